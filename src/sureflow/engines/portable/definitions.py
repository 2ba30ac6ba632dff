"""Most of the catalogue, in terms of what is left for each engine to render.

A definition has the meaning of its function, errors included. Read with NULL for each error, as
the engines read it, it is NULL wherever the function has no result.
"""

from collections.abc import Callable
from dataclasses import replace

from sureflow.engines.portable import casts, numbers, temporal, text
from sureflow.engines.portable.building import choose, null, once, refused
from sureflow.engines.portable.primitives import PRIMITIVES, Primitive, Refused, Traits
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Cast,
    Expr,
    InList,
    Literal,
    Opaque,
    Rewrite,
    map_operands,
)
from sureflow.plan.logic import FALSE, any_of
from sureflow.plan.types import Type
from sureflow.semantics.calls import call
from sureflow.semantics.catalogue import FUNCTIONS
from sureflow.semantics.functions import arithmetic
from sureflow.semantics.functions import numbers as real
from sureflow.semantics.functions.logic import COMPARISONS
from sureflow.semantics.records import constant
from sureflow.semantics.text_forms import INTERVAL_UNITS

COMPARING = (*COMPARISONS, "not_distinct", "greatest", "least")
INTERVAL_MAKERS = tuple(f"to_{unit}s" for unit in INTERVAL_UNITS)
REFUSED = {
    **dict.fromkeys(("random", "uuid"), "a check and the result would see different values"),
    **dict.fromkeys(
        ("json_extract", "json_extract_string", "json_valid"),
        "engines differ on what JSON is and how it is written",
    ),
    **dict.fromkeys(("unhex", "decode"), "engines differ on which input is an error"),
}
"""The functions that only DuckDB computes."""

_NUMERIC = {function.name for function in (*arithmetic.FAMILY, *real.FAMILY)}
_WHOLLY: dict[str, Callable[[Call], Expr | None]] = {
    "is_true": lambda c: call("coalesce", c.args[0], FALSE),
    "nullif": lambda c: choose(call("eq", *c.args), null(c.type), c.args[0]),
    **numbers.WHOLLY,
    **text.WHOLLY,
    **temporal.WHOLLY,
}
_DEFINITIONS = {**_WHOLLY, **numbers.PARTLY, **text.PARTLY, **temporal.PARTLY}

RENDERED = frozenset({*FUNCTIONS, *PRIMITIVES} - {*_WHOLLY, *REFUSED, *INTERVAL_MAKERS})
"""What each engine's table must render or refuse."""


def is_nested(type_: Type) -> bool:
    return isinstance(type_, t.List | t.Struct)


def require_comparable(type_: Type, what: str) -> None:
    if is_nested(type_):
        raise Refused(f"{what} of {type_}", "engines differ on NULL and NaN inside such values")


def require_groupable(type_: Type, what: str) -> None:
    if any(isinstance(part, t.Float) for part in t.parts(type_)):
        require_comparable(type_, what)


def definer(traits: Traits, *, proved_total: bool = False) -> Rewrite:
    @once
    def define(expr: Expr) -> Expr:
        found = _definition(expr, traits)
        if found is None and proved_total and isinstance(expr, Call):
            found = numbers.unchecked(expr)
        return map_operands(expr, define) if found is None else define(found)

    return define


def _definition(expr: Expr, traits: Traits) -> Expr | None:
    if isinstance(expr, Cast):
        return casts.define_cast(expr)
    if isinstance(expr, Opaque) and not isinstance(expr, Primitive):
        raise Refused(f"this use of `{expr.name}`", "only DuckDB knows it", expr.place)
    if isinstance(expr, InList):
        return _in_list(expr)
    if not isinstance(expr, Call):
        return None
    name, types = expr.function, [arg.type for arg in expr.args]
    if reason := REFUSED.get(name) or traits.refused.get(name):
        raise refused(expr, reason)
    if name == "date_trunc" and constant(expr.args[0]) in traits.truncates:
        return None
    if FUNCTIONS[name].strict and any(
        isinstance(a, Literal) and a.value is None for a in expr.args
    ):
        return null(expr.type)
    if name in COMPARING and is_nested(types[0]):
        raise refused(expr, "engines differ on NULL and NaN inside such values")
    if name in ("coalesce", "greatest", "least", "and", "or") and len(types) == 1:
        return expr.args[0]
    if name in ("list_contains", "list_sort"):
        element = list(t.parts(types[0]))[1]
        if is_nested(element) or isinstance(element, t.Float | t.Null):
            raise refused(expr, "engines differ on NULL and NaN inside such values")
    if t.INTERVAL in types and name in (*COMPARISONS, "not_distinct", "is_null"):
        return temporal.on_lengths(expr)
    if expr.type == t.INTERVAL:
        raise temporal.no_intervals()
    if name in _NUMERIC and (wide := numbers.widened(expr)):
        return wide
    return _DEFINITIONS[name](expr) if name in _DEFINITIONS else None


def _in_list(test: InList) -> Expr | None:
    require_comparable(test.operand.type, "`IN`")
    known = tuple(value for value in test.values if value.value is not None)
    if len(known) < len(test.values):
        return any_of([*([replace(test, values=known)] if known else []), null(t.BOOLEAN)])
    return None if known else FALSE


def doubt(operation: Expr) -> Expr | None:
    """TRUE on the rare values where DuckDB's answer is not known to be that of the definition."""
    if isinstance(operation, Cast):
        return casts.doubt(operation)
    if isinstance(operation, Call):
        return text.doubt(operation) or temporal.doubt(operation)
    return None

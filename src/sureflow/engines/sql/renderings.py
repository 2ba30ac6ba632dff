"""Parts from which the dialects put their tables together."""

from collections.abc import Callable, Sequence

from sureflow.engines.sql.dialect import Rendering
from sureflow.plan import types as t
from sureflow.plan.expressions import Call
from sureflow.semantics.casts import extremes
from sureflow.semantics.functions.nested import field_position
from sureflow.semantics.records import constant


def infix(sign: str) -> Rendering:
    return lambda _, args: f"({f' {sign} '.join(args)})"


def same_name(names: str) -> dict[str, Rendering]:
    return {name: name + "({all})" for name in names.split()}


LOGIC: dict[str, Rendering] = {
    "and": infix("AND"),
    "or": infix("OR"),
    "not": "(NOT {0})",
    "is_null": "({0} IS NULL)",
    "eq": "({0} = {1})",
    "ne": "({0} <> {1})",
    "lt": "({0} < {1})",
    "le": "({0} <= {1})",
    "gt": "({0} > {1})",
    "ge": "({0} >= {1})",
    "not_distinct": "({0} IS NOT DISTINCT FROM {1})",
    "coalesce": "coalesce({all})",
}
"""As the standard has them."""
PLAIN_UNITS = ("year", "quarter", "month", "day", "hour", "minute", "second")
"""Of `date_trunc`: those that depend on no setting."""
SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "modulo": "%"}


def field_name(call: Call) -> str:
    """Of `struct_field`, as the struct's type has it."""
    struct = call.args[0].type
    position = field_position(struct, constant(call.args[1]))
    assert isinstance(struct, t.Struct) and position is not None
    return struct.fields[position][0]


def with_pattern(template: str, render: Callable[[str], str]) -> Rendering:
    """A function of a constant pattern. `render` gives the SQL that stands for `{pattern}`."""

    def rendering(call: Call, args: Sequence[str]) -> str:
        return template.format(*args, pattern=render(constant(call.args[1])))

    return rendering


def within(value: str, type_: t.Type) -> str:
    """Whether an exact number with no more digits after the point than `type_` fits it."""
    if isinstance(type_, t.Decimal):
        whole = "9" * (type_.precision - type_.scale) or "0"
        highest = f"{whole}.{'9' * type_.scale}".rstrip(".")
        return f"{value} BETWEEN -{highest} AND {highest}"
    low, high = extremes(t.Decimal(t.MAX_PRECISION, 0) if type_ == t.INT128 else type_)
    return f"{value} BETWEEN {low} AND {high}"

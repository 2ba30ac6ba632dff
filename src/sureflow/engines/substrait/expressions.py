"""Lowered expressions as Substrait's messages, in their JSON form."""

import base64
import datetime as dt
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from sureflow.engines.portable.carriers import carrier
from sureflow.engines.portable.primitives import TOTAL, Primitive, Refusal, Refused
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    InList,
    Literal,
    Measure,
    Over,
    SortKey,
    subexpressions,
)
from sureflow.plan.types import Type, Value
from sureflow.semantics.calls import cast, literal
from sureflow.semantics.properties import op_may_raise
from sureflow.semantics.values import EXACT

Json: TypeAlias = dict[str, Any]

_KINDS: dict[Type, str] = {
    **{t.Integer(bits): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{t.Float(bits): f"fp{bits}" for bits in (32, 64)},
    t.BOOLEAN: "bool",
    t.STRING: "string",
    t.BINARY: "binary",
    t.DATE: "date",
    t.TIMESTAMP: "precision_timestamp",
    t.TIMESTAMPTZ: "precision_timestamp_tz",
}
_SHORT = {"string": "str", "binary": "vbin", "decimal": "dec", "precision_timestamp": "pts"}
_EPOCH = dt.datetime(1970, 1, 1)


class Standard(NamedTuple):
    """A function of `extension:io.substrait:functions_FAMILY`."""

    family: str
    name: str
    signature: str | None = None
    """Where it does not follow from the types of the arguments."""
    options: tuple[tuple[str, str], ...] = ()


RAISES = (("overflow", "ERROR"),)
NONE = Refusal("it has no standard function that consumers agree on")
MEASURES: dict[str, Standard | Refusal] = {
    "count": Standard("aggregate_generic", "count", "any"),
    "sum": Standard("arithmetic", "sum", None, RAISES),
    **{
        name: Standard("arithmetic", name)
        for name in ("min", "max", "row_number", "rank", "dense_rank")
    },
    **{name: Standard("boolean", name) for name in ("bool_and", "bool_or")},
    **{name: Standard("arithmetic", name, "any_i32") for name in ("lag", "lead", "nth_value")},
    **{name: Standard("arithmetic", name, "any") for name in ("first_value", "last_value")},
    **dict.fromkeys(
        [
            "bit_and",
            "bit_or",
            "bit_xor",
            "stddev_samp",
            "stddev_pop",
            "var_samp",
            "var_pop",
            "list",
            "string_agg",
        ],
        NONE,
    ),
}


def _kind(type_: Type) -> str:
    held = carrier(type_) if type_ in (t.INT128, t.NULL) else type_
    if isinstance(held, t.Decimal):
        return "decimal"
    if held not in _KINDS:
        raise Refused(f"a value of {type_}", "consumers do not agree on such a type")
    return _KINDS[held]


def type_of(type_: Type) -> Json:
    held, details = carrier(type_), {}
    if isinstance(held, t.Decimal):
        details = {"precision": held.precision, "scale": held.scale}
    elif isinstance(held, t.Timestamp):
        details = {"precision": 6}
    return {_kind(type_): {**details, "nullability": "NULLABILITY_NULLABLE"}}


def constant_of(value: Value, type_: Type) -> Json:
    kind, held = _kind(type_), carrier(type_)
    if value is None:
        return {"literal": {"null": type_of(type_)}}
    if isinstance(held, t.Decimal):
        digits = int(EXACT.scaleb(value, held.scale)).to_bytes(16, "little", signed=True)
        value = {
            "value": base64.b64encode(digits).decode(),
            "precision": held.precision,
            "scale": held.scale,
        }
    elif isinstance(held, t.Timestamp):
        micros = (value.replace(tzinfo=None) - _EPOCH) // dt.timedelta(microseconds=1)
        value = {"precision": 6, "value": micros}
    elif held == t.DATE:
        value = (value - _EPOCH.date()).days
    elif held == t.BINARY:
        value = base64.b64encode(value).decode()
    elif isinstance(held, t.Float) and not math.isfinite(value):
        value = "NaN" if math.isnan(value) else "-" * (value < 0) + "Infinity"
    return {"literal": {"boolean" if kind == "bool" else kind: value, "nullable": True}}


def field(position: int) -> Json:
    return {
        "selection": {
            "direct_reference": {"struct_field": {"field": position}},
            "root_reference": {},
        }
    }


def converted(value: Json, type_: Type) -> Json:
    behaviour = "FAILURE_BEHAVIOR_THROW_EXCEPTION"
    return {"cast": {"type": type_of(type_), "input": value, "failure_behavior": behaviour}}


class Writer:
    """Writes expressions, and keeps the list of the functions that they use."""

    def __init__(self, renderings: "Mapping[str, Rendering]") -> None:
        self._renderings = renderings
        self.functions: dict[tuple[str, str], int] = {}
        self._positions: Mapping[Column, int] = {}

    def over(self, columns: Sequence[Column]) -> "Writer":
        self._positions = {column: position for position, column in enumerate(columns)}
        return self

    def expr(self, expr: Expr) -> Json:
        match expr:
            case Column():
                return field(self._positions[expr])
            case Literal():
                return constant_of(expr.value, expr.type)
            case Case():
                ifs = [
                    {"if": self.expr(when), "then": self.expr(then)} for when, then in expr.branches
                ]
                return {"if_then": {"ifs": ifs, "else": self.expr(expr.otherwise)}}
            case InList():
                options = list(map(self.expr, expr.values))
                return {"singular_or_list": {"value": self.expr(expr.operand), "options": options}}
            case Cast():
                return self._cast(expr)
            case Primitive() if expr.name == TOTAL:
                parts = subexpressions(expr.args[0])
                if any(map(op_may_raise, parts)):
                    raise Refused("TRY or TRY_CAST", "it has no way to catch an error")
                return self.expr(expr.args[0])
        operation = expr.as_call() if isinstance(expr, Primitive) else expr
        assert isinstance(operation, Call)
        rendering = self._renderings[operation.function]
        if isinstance(rendering, Refusal):
            raise Refused(f"`{operation.function}`", rendering.reason, operation.place)
        if isinstance(rendering, Standard):
            return self.scalar(rendering, operation.args, operation.type)
        return rendering(self, operation)

    def _cast(self, operation: Cast) -> Json:
        source, target = operation.operand.type, operation.type
        if t.TIMESTAMPTZ in (source, target) or (
            target == t.STRING and not isinstance(source, t.Integer)
        ):
            raise Refused(f"the cast from {source} to {target}", "consumers do not agree on it")
        return converted(self.expr(operation.operand), target)

    def call(self, function: Standard, args: Sequence[Expr], type_: Type, *more: Json) -> Json:
        """`more` are further arguments, which are rendered already and are in the signature."""
        kinds = [_SHORT.get(_kind(arg.type), _kind(arg.type)) for arg in args]
        family = function.family + "_decimal" * (
            function.family == "arithmetic" and function.signature is None and "dec" in kinds
        )
        signature = "_".join(kinds) if function.signature is None else function.signature
        anchor = self.functions.setdefault(
            (family, f"{function.name}:{signature}"), len(self.functions) + 1
        )
        return {
            "function_reference": anchor,
            "arguments": [*({"value": self.expr(arg)} for arg in args), *more],
            "options": [{"name": name, "preference": [value]} for name, value in function.options],
            "output_type": type_of(type_),
        }

    def scalar(self, function: Standard, args: Sequence[Expr], type_: Type, *more: Json) -> Json:
        return {"scalar_function": self.call(function, args, type_, *more)}

    def sorts(self, keys: Sequence[SortKey]) -> list[Json]:
        return [
            {
                "expr": self.expr(key.expr),
                "direction": f"SORT_DIRECTION_{'DESC' if key.descending else 'ASC'}_NULLS_"
                + ("FIRST" if key.nulls_first else "LAST"),
            }
            for key in keys
        ]

    def measure(self, given: Measure) -> Json:
        name, args = given.function, list(given.args)
        function = MEASURES[name]
        if isinstance(function, Refusal):
            raise Refused(f"`{name}`", function.reason, given.place)
        if given.ignore_nulls or (name in ("min", "max") and not isinstance(given.type, t.Number)):
            raise Refused(f"this use of `{name}`", "it has no such standard function", given.place)
        if name == "count" and not args:
            args = [literal(True)]
        args[1:] = [cast(arg, t.INT32) for arg in args[1:]]
        if name == "sum":
            args = [cast(args[0], given.type)]
        invocation = "AGGREGATION_INVOCATION_" + ("DISTINCT" if given.distinct else "ALL")
        phase = "AGGREGATION_PHASE_INITIAL_TO_RESULT"
        return {**self.call(function, args, given.type), "phase": phase, "invocation": invocation}

    def window(self, over: Over) -> Json:
        def bound(offset: int | None) -> Json:
            if not offset:
                return {"unbounded" if offset is None else "current_row": {}}
            return {"preceding" if offset < 0 else "following": {"offset": abs(offset)}}

        frame, given = over.frame, over.measure
        if frame.unit == "range" and (frame.start or frame.end):
            raise Refused(
                "a frame of values or groups", "consumers do not agree on it", given.place
            )
        if given.function.startswith("bool_") and frame.start is not None:
            raise Refused(f"this window of `{given.function}`", NONE.reason, given.place)
        if given.type == t.FLOAT64 and given.function == "sum" and frame.start is not None:
            raise Refused(
                "this window of `sum`", "consumers round it in their own ways", given.place
            )
        function = {
            **self.measure(given),
            "partitions": list(map(self.expr, over.partition_by)),
            "sorts": self.sorts(over.order_by),
            "bounds_type": f"BOUNDS_TYPE_{frame.unit.upper()}",
            "lower_bound": bound(frame.start),
            "upper_bound": bound(frame.end),
        }
        return {"window_function": function}


Rendering: TypeAlias = Standard | Refusal | Callable[[Writer, Call], Json]

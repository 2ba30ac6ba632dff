"""Substrait's rendering of each function of a lowered plan."""

from sureflow.engines.portable.building import choose
from sureflow.engines.portable.carriers import carrier
from sureflow.engines.portable.primitives import Primitive, Refused
from sureflow.engines.substrait.expressions import (
    NONE,
    RAISES,
    Json,
    Rendering,
    Standard,
    Writer,
    constant_of,
    converted,
)
from sureflow.plan import types as t
from sureflow.plan.expressions import Call, Case, Expr
from sureflow.plan.types import Type
from sureflow.semantics.calls import call, cast, literal
from sureflow.semantics.properties import op_may_raise
from sureflow.semantics.records import constant
from sureflow.semantics.values import DAY, SECOND


def _arithmetic(name: str) -> Rendering:
    def render(writer: Writer, operation: Call) -> Json:
        type_, args = carrier(operation.type), operation.args
        if isinstance(type_, t.Float):
            if name == "modulus":
                raise Refused("`%` of floats", "it has no such standard function", operation.place)
            return writer.scalar(Standard("arithmetic", name), args, type_)
        if isinstance(type_, t.Integer) and op_may_raise(operation) and name != "modulus":
            # A consumer may ignore the option and wrap around. A cast is sure to raise.
            wide: Type = t.INT64 if type_.bits < 64 else t.Decimal(19, 0)
            args = tuple(cast(arg, wide) for arg in args)
        held = [held for arg in args if isinstance(held := carrier(arg.type), t.Decimal)]
        result = _decimal_result(name, *held) if held else args[0].type
        rendered = writer.scalar(Standard("arithmetic", name, None, RAISES), args, result)
        return rendered if result == type_ else converted(rendered, type_)

    return render


def _decimal_result(name: str, a: t.Decimal, b: t.Decimal) -> t.Decimal:
    """As the extension has it, but where that would drop digits after the point."""
    before = (a.precision - a.scale, b.precision - b.scale)
    scale = a.scale + b.scale if name == "multiply" else max(a.scale, b.scale)
    digits = {"multiply": sum(before) + 1, "modulus": min(before)}.get(name, max(before) + 1)
    if digits + scale > t.MAX_PRECISION and scale > 6:
        raise Refused(f"`{name}` of {a} and {b}", "it would round that to fewer digits")
    return t.Decimal(min(digits + scale, t.MAX_PRECISION), scale)


def _divide(writer: Writer, operation: Call) -> Json:
    a, b = operation.args
    if not constant(b):
        # Dividing integers is sure to raise on zero.
        unless_null = choose(call("is_null", a), literal(1), literal(0))
        zero = choose(call("eq", b, literal(0.0)), unless_null, literal(1))
        one = cast(Call("int_divide", (literal(1), zero), t.INT32), t.FLOAT64)
        b = Call("multiply", (choose(call("eq", b, literal(-0.0)), literal(0.0), b), one), b.type)
    return writer.scalar(Standard("arithmetic", "divide"), (a, b), operation.type)


def _extreme(sign: str) -> Rendering:
    def render(writer: Writer, operation: Call) -> Json:
        best = operation.args[0]
        for other in operation.args[1:]:
            best = Case(
                ((call(sign, other, best), other),), call("coalesce", best, other), best.type
            )
        return writer.expr(best)

    return render


def _counted(name: str) -> Rendering:
    def render(writer: Writer, operation: Call) -> Json:
        if operation.args[0].type != t.STRING:
            raise Refused(f"`{operation.function}` of {operation.args[0].type}", NONE.reason)
        return converted(writer.scalar(Standard("string", name), operation.args, t.INT64), t.INT64)

    return render


def _slice(writer: Writer, operation: Call) -> Json:
    value, *bounds = operation.args
    args = [value, *(cast(bound, t.INT32) for bound in bounds)]
    return writer.scalar(Standard("string", "substring"), args, t.STRING)


def _concat(writer: Writer, operation: Call) -> Json:
    if operation.type != t.STRING:
        raise Refused(f"`||` of {operation.type}", NONE.reason)
    joined = writer.scalar(Standard("string", "concat", "str"), operation.args, t.STRING)
    lacking = writer.expr(call("or", *(call("is_null", arg) for arg in operation.args)))
    return {
        "if_then": {"ifs": [{"if": lacking, "then": constant_of(None, t.STRING)}], "else": joined}
    }


def _round_away(writer: Writer, operation: Call) -> Json:
    function = Standard("rounding", "round", None, (("rounding", "TIE_AWAY_FROM_ZERO"),))
    return writer.scalar(function, (*operation.args, literal(0)), t.FLOAT64)


def _round_even(writer: Writer, operation: Call) -> Json:
    (a,), two = operation.args, literal(2.0)

    def rounded(value: Expr) -> Expr:
        return Primitive("round_away", "", (value,), t.FLOAT64)

    tied = call("eq", call("abs", call("subtract", a, rounded(a))), literal(0.5))
    even = call("multiply", two, rounded(call("divide", a, two)))
    return writer.expr(Case(((tied, even),), rounded(a), t.FLOAT64))


def _part(start: int, length: int) -> Rendering:
    """Out of the ISO text of a date, since consumers do not take the standard `extract`."""

    def render(writer: Writer, operation: Call) -> Json:
        text = {"value": converted(writer.expr(operation.args[0]), t.STRING)}
        bounds = ({"value": constant_of(n, t.INT32)} for n in (start, length))
        function = Standard("string", "substring", "str_i32_i32")
        return converted(writer.scalar(function, (), t.STRING, text, *bounds), t.INT64)

    return render


def _shift(writer: Writer, operation: Call) -> Json:
    moment, count = operation.args[0], constant(operation.args[1])
    if count is None or moment.type == t.TIMESTAMPTZ:
        raise Refused("this sum of a moment and an interval", NONE.reason)
    if operation.function == "add_months":
        kind, by = "iyear", {"interval_year_to_month": {"years": 0, "months": count}}
    else:
        days, micros = (count, 0) if operation.function == "add_days" else divmod(count, DAY)
        parts = {"days": days, "seconds": micros // SECOND, "subseconds": micros % SECOND}
        kind, by = "iday", {"interval_day_to_second": {**parts, "precision": 6}}
    function = Standard("datetime", "add", f"pts_{kind}")
    moved = writer.scalar(
        function, [cast(moment, t.TIMESTAMP)], t.TIMESTAMP, {"value": {"literal": by}}
    )
    return converted(moved, t.DATE) if moment.type == t.DATE else moved


_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "lt", "le": "lte", "gt": "gt", "ge": "gte"}

FUNCTIONS: dict[str, Rendering] = {
    **{name: Standard("boolean", name, "bool") for name in ("and", "or", "not")},
    **{ours: Standard("comparison", name, "any_any") for ours, name in _COMPARISONS.items()},
    "not_distinct": Standard("comparison", "is_not_distinct_from", "any_any"),
    **{name: Standard("comparison", name, "any") for name in ("is_null", "coalesce")},
    "isnan": Standard("comparison", "is_nan"),
    "greatest": _extreme("gt"),
    "least": _extreme("lt"),
    **{name: _arithmetic(name) for name in ("add", "subtract", "multiply")},
    "modulo": _arithmetic("modulus"),
    **{
        ours: Standard("arithmetic", name, None, RAISES)
        for ours, name in (
            ("plus", "add"),
            ("minus", "subtract"),
            ("times", "multiply"),
            ("int_divide", "divide"),
        )
    },
    "divide": _divide,
    "divide_ieee": Standard("arithmetic", "divide", None, (("on_division_by_zero", "IEEE"),)),
    **{
        name: Standard("arithmetic", name)
        for name in [
            "abs",
            "sqrt",
            "exp",
            "sin",
            "cos",
            "tan",
            "asin",
            "acos",
            "atan",
            "atan2",
            "bitwise_and",
            "bitwise_or",
        ]
    },
    "xor": Standard("arithmetic", "bitwise_xor"),
    **{name: Standard("logarithmic", name) for name in ("ln", "log10", "log2")},
    **{name: Standard("rounding", name) for name in ("floor", "ceil")},
    "round_away": _round_away,
    "round_even": _round_even,
    **dict.fromkeys(("whole", "narrow"), lambda w, c: converted(w.expr(c.args[0]), c.type)),
    "concat_strict": _concat,
    "length": _counted("char_length"),
    "strlen": _counted("octet_length"),
    "strpos": _counted("strpos"),
    "slice": _slice,
    **{
        name: Standard("string", name)
        for name in [
            "lower",
            "upper",
            "trim",
            "ltrim",
            "rtrim",
            "repeat",
            "reverse",
            "replace",
            "contains",
            "starts_with",
            "ends_with",
            "like",
        ]
    },
    "year": _part(1, 4),
    "month": _part(6, 2),
    "day": _part(9, 2),
    **dict.fromkeys(("add_days", "add_months", "add_micros"), _shift),
    **dict.fromkeys(
        [
            "error",
            "power_ieee",
            "parse",
            "octet_length",
            "string_split",
            "split_part",
            "ascii",
            "md5",
            "sha1",
            "sha256",
            "hex",
            "to_base64",
            "encode",
            "regexp_matches",
            "regexp_extract",
            "regexp_replace",
            "now",
            "doy",
            "epoch_days",
            "epoch_us",
            "struct_field",
            "struct_pack",
            "list_value",
            "list_extract",
            "list_contains",
            "list_sort",
            "array_to_string",
        ],
        NONE,
    ),
}

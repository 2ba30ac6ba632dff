"""Lowered expressions as Polars's own. Each gives NULL where it has no result, and never raises."""

import decimal
import functools
import operator
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import polars as pl
import pyarrow as pa

from sureflow.engines.portable.carriers import carried_value, carrier, converted
from sureflow.engines.portable.patterns import rust_pattern, rust_replacement
from sureflow.engines.portable.primitives import Primitive, Refusal, Refused
from sureflow.engines.sql.renderings import field_name
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type, to_arrow
from sureflow.plan.expressions import Call, Case, Cast, Column, Expr, InList, Literal, operands
from sureflow.plan.types import Type, Value
from sureflow.semantics.properties import op_may_raise
from sureflow.semantics.records import constant

Rendering: TypeAlias = Callable[..., Any] | Refusal
"""From the call and its rendered operands."""

ROW = "row"
"""A column that every frame has, so that one with no other still has its rows."""
_OPERATORS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


@functools.cache
def dtype(type_: Type) -> Any:
    return pl.Series(pa.array([], arrow_type(carrier(type_)))).dtype


def name_of(column: Column) -> str:
    return f"c{column.id}"


def series(values: list[Value], type_: Type) -> Any:
    table = to_arrow([(value,) for value in values], t.Schema((t.Field("v", type_),)))
    return pl.Series(converted(table.column(0).combine_chunks(), arrow_type(carrier(type_))))


def literal(value: Value, type_: Type) -> Any:
    if value is not None and isinstance(type_, t.List | t.Struct):
        return pl.lit(series([value], type_)).first()
    value = carried_value(value, type_)
    if value is not None and isinstance(carrier(type_), t.Decimal):
        value = decimal.Decimal(value)
    return pl.lit(value, dtype(type_))


def render(expr: Expr) -> Any:
    match expr:
        case Column():
            return pl.col(name_of(expr))
        case Literal():
            return literal(expr.value, expr.type)
        case Case():
            result = render(expr.otherwise)
            for when, then in reversed(expr.branches):
                result = pl.when(render(when)).then(render(then)).otherwise(result)
            return result
        case InList():
            values = series([value.value for value in expr.values], expr.operand.type)
            return render(expr.operand).is_in(values.implode())
        case Cast():
            return _cast(render(expr.operand), expr.operand.type, expr.type)
    call = expr.as_call() if isinstance(expr, Primitive) else expr
    assert isinstance(call, Call)
    rendering = FUNCTIONS[call.function]
    if isinstance(rendering, Refusal):
        raise Refused(f"`{call.function}`", rendering.reason, call.place)
    return rendering(call, *map(render, operands(call)))


def _cast(value: Any, source: Type, target: Type) -> Any:
    source, target = carrier(source), carrier(target)
    if isinstance(source, t.Decimal) and isinstance(target, t.Decimal):
        if source.scale > target.scale:
            unit = 10 ** (source.scale - target.scale)
            digits = value.to_physical()
            rounded = (digits.abs() + _wide(unit // 2)) // _wide(unit)
            return _decimal(pl.when(digits < 0).then(_wide(0) - rounded).otherwise(rounded), target)
    elif isinstance(target, t.Float):
        value = value.cast(pl.Float64)
    return value.cast(dtype(target), strict=False)


def _wide(number: int) -> Any:
    return pl.lit(number, pl.Int128)


def _decimal(digits: Any, type_: t.Decimal) -> Any:
    """From its digits as an Int128, or NULL if there are too many."""
    whole = digits.cast(pl.Decimal(type_.precision, 0), strict=False)
    if not type_.scale:
        return whole
    unit = pl.lit(decimal.Decimal(1).scaleb(-type_.scale), pl.Decimal(t.MAX_PRECISION, type_.scale))
    return (whole * unit).cast(dtype(type_))


def _digits(value: Any, type_: Type, scale: int | None = None) -> Any:
    held = carrier(type_)
    if not isinstance(held, t.Decimal):
        return value.cast(pl.Int128)
    shift = 0 if scale is None else scale - held.scale
    return value.to_physical() * _wide(10**shift) if shift else value.to_physical()


def _arithmetic(call: Call, a: Any, b: Any) -> Any:
    """Integers wrap around, and decimals round or raise, so both are computed as Int128."""
    apply, type_ = _OPERATORS[call.function], carrier(call.type)
    if isinstance(type_, t.Float) or (isinstance(type_, t.Integer) and not op_may_raise(call)):
        return apply(a, b)
    if not isinstance(type_, t.Decimal):
        wide = pl.Int128 if type_ == t.INT64 else pl.Int64
        return apply(a.cast(wide), b.cast(wide)).cast(dtype(type_), strict=False)
    scale = None if call.function == "multiply" else type_.scale
    x, y = _digits(a, call.args[0].type, scale), _digits(b, call.args[1].type, scale)
    lengths = [getattr(carrier(arg.type), "precision", 0) for arg in call.args]
    if scale is None and sum(lengths) > t.MAX_PRECISION:
        x = pl.when((x.cast(pl.Float64) * y.cast(pl.Float64)).abs() < 1.5e38).then(x)
    return _decimal(apply(x, y), type_)


def _truncated(a: Any, b: Any) -> Any:
    """Polars rounds a quotient down, and gives NULL for a zero divisor."""
    size = a.abs() // b.abs()
    return pl.when((a < 0) != (b < 0)).then(_wide(0) - size).otherwise(size)


def _int_divide(call: Call, a: Any, b: Any) -> Any:
    if (divisor := constant(call.args[1]) or 0) > 0:
        return pl.when(a < 0).then((a + literal(divisor - 1, call.type)) // b).otherwise(a // b)
    return _truncated(a.cast(pl.Int128), b.cast(pl.Int128)).cast(dtype(call.type), strict=False)


def _modulo(call: Call, a: Any, b: Any) -> Any:
    type_ = carrier(call.type)
    if isinstance(type_, t.Float):
        raise Refused("`%` of floats", "it computes that inexactly", call.place)
    a, b = _digits(a, type_), _digits(b, type_)
    size = a.abs() % b.abs()
    rest = pl.when(a < 0).then(_wide(0) - size).otherwise(size)
    return _decimal(rest, type_) if isinstance(type_, t.Decimal) else rest.cast(dtype(type_))


def _divide_ieee(_: Call, a: Any, b: Any) -> Any:
    # By a constant, Polars would multiply with its inverse, which rounds twice.
    return a / (b * (a.is_nan().cast(pl.Float64) + 1.0))


def _power(_: Call, a: Any, b: Any) -> Any:
    # With a constant exponent, Polars would multiply or take a root, which rounds in another way.
    return a.pow(b * (a.is_null().cast(pl.Float64) + (a.is_nan().cast(pl.Float64) * 0.0 + 1.0)))


def _extreme(name: str) -> Rendering:
    def pick(call: Call, *values: Any) -> Any:
        if isinstance(call.type, t.Float | t.Binary | t.Uuid):
            beats = operator.gt if name == "max" else operator.lt
            return functools.reduce(
                lambda a, b: pl.when(a.is_null() | beats(b, a)).then(b).otherwise(a), values
            )
        return getattr(pl, f"{name}_horizontal")(*values)

    return pick


def _like(call: Call, value: Any, _: Any) -> Any:
    if (pattern := constant(call.args[1])) is None:
        raise Refused("`LIKE`", "its pattern is no constant", call.place)
    wild = {"%": ".*", "_": "."}
    tokens = re.findall(r"\\.|.", pattern, re.DOTALL)
    body = "".join(wild.get(token) or f"\\x{{{ord(token[-1]):x}}}" for token in tokens)
    return value.str.contains(f"(?s)\\A{body}\\z")


def _trim(method: str) -> Rendering:
    def strip(call: Call, value: Any, characters: Any) -> Any:
        stripped = getattr(value.str, method)(characters)
        return (
            stripped if constant(call.args[1]) else pl.when(characters.is_not_null()).then(stripped)
        )

    return strip


def _repeat(_: Call, value: Any, count: Any) -> Any:
    copies = pl.when(value != "").then(count).otherwise(0)
    return pl.when(value.is_not_null() & count.is_not_null()).then(
        value.repeat_by(copies).list.join("")
    )


def _replace(call: Call, value: Any, old: Any, new: Any) -> Any:
    if constant(call.args[1]) is None or constant(call.args[2]) is None:
        return value.str.split(old).list.join(new)
    return value.str.replace_many([constant(call.args[1])], [constant(call.args[2])])


def _regexp_replace(call: Call, value: Any, *_: Any) -> Any:
    replace = value.str.replace_all if call.args[3:] else value.str.replace
    pattern = f"(?:{rust_pattern(constant(call.args[1]))})"
    return replace(pattern, rust_replacement(constant(call.args[2])))


def _regexp_extract(call: Call, value: Any, *_: Any) -> Any:
    found = value.str.extract(rust_pattern(constant(call.args[1])), constant(call.args[2]))
    return _or_empty(found, value)


def _or_empty(found: Any, value: Any) -> Any:
    return pl.when(value.is_not_null()).then(found.fill_null(""))


def _strpos(_: Call, value: Any, part: Any) -> Any:
    before = value.str.split(part).list.first().str.len_chars().cast(pl.Int64) + 1
    found = _contains(_, value, part)
    return (
        pl.when(found & (part == ""))
        .then(1)
        .when(found)
        .then(before)
        .when(~found)
        .then(0)
        .cast(pl.Int64)
    )


def _contains(_: Call, value: Any, part: Any) -> Any:
    return value.str.contains(part, literal=True)


def _element(items: Any, index: Any) -> Any:
    near = pl.when((index != 0) & index.is_between(-(2**31), 2**31)).then(index)
    return items.list.get(near - (near > 0).cast(pl.Int64), null_on_oob=True)


def _parse(call: Call, value: Any) -> Any:
    if call.type == t.DATE:
        return value.str.to_date("%Y-%m-%d", strict=False)
    return value.cast(dtype(call.type), strict=False)


def _concat(call: Call, a: Any, b: Any) -> Any:
    if isinstance(call.type, t.List):
        return pl.when(a.is_not_null() & b.is_not_null()).then(pl.concat_list(a, b))
    return a + b


def _list_value(call: Call, *items: Any) -> Any:
    if any(isinstance(arg.type, t.List) for arg in call.args):
        raise Refused("a list of lists", "it would join them into one", call.place)
    return pl.concat_list(*items) if items else literal((), call.type)


def _struct_pack(call: Call, *values: Any) -> Any:
    pairs = zip(call.args[::2], values[1::2], strict=True)
    return pl.struct([value.alias(constant(name)) for name, value in pairs])


def _method(name: str, *given: Any) -> Rendering:
    return lambda _, value, *rest: operator.attrgetter(name)(value)(*rest, *given)


def _counted(name: str) -> Rendering:
    return lambda _, value: operator.attrgetter(name)(value)().cast(pl.Int64)


def _applied(function: Callable[[Any, Any], Any]) -> Rendering:
    return lambda _, *values: functools.reduce(function, values)


_NO_DIGESTS = Refusal("it has no digests")

FUNCTIONS: dict[str, Rendering] = {
    **{
        name: _applied(getattr(operator, name))
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "xor")
    },
    **dict.fromkeys(("and", "bitwise_and"), _applied(operator.and_)),
    **dict.fromkeys(("or", "bitwise_or"), _applied(operator.or_)),
    "not": _method("not_"),
    "is_null": _method("is_null"),
    "not_distinct": _method("eq_missing"),
    "coalesce": lambda _, *values: pl.coalesce(*values),
    "greatest": _extreme("max"),
    "least": _extreme("min"),
    "error": lambda call, _: literal(None, call.type),
    **dict.fromkeys(_OPERATORS, _arithmetic),
    "plus": _applied(operator.add),
    "minus": _applied(operator.sub),
    "times": _applied(operator.mul),
    "divide": lambda call, a, b: _divide_ieee(call, a, pl.when(b != 0).then(b)),
    "divide_ieee": _divide_ieee,
    "int_divide": _int_divide,
    "modulo": _modulo,
    "power_ieee": _power,
    **{
        name: _method(name) for name in ("abs", "floor", "ceil", "sqrt", "exp", "sin", "cos", "tan")
    },
    **{f"a{name}": _method(f"arc{name}") for name in ("sin", "cos", "tan")},
    "atan2": lambda _, a, b: pl.arctan2(a, b),
    "ln": _method("log"),
    "log10": _method("log10"),
    "log2": _method("log", 2.0),
    "isnan": _method("is_nan"),
    "round_away": _method("round", 0, "half_away_from_zero"),
    "round_even": _method("round", 0, "half_to_even"),
    "whole": lambda call, value: value.cast(dtype(call.type), strict=False),
    "narrow": lambda _, value: value.cast(pl.Float32),
    "parse": _parse,
    "concat_strict": _concat,
    "length": lambda c, v: (v.str.len_chars() if c.args[0].type == t.STRING else v.list.len()).cast(
        pl.Int64
    ),
    "strlen": _counted("str.len_bytes"),
    "octet_length": _counted("bin.size"),
    "slice": lambda _, value, start, *length: pl.when(
        pl.all_horizontal(x.is_not_null() for x in (start, *length))
    ).then(value.str.slice(start - 1, *(n.clip(0) for n in length))),
    "lower": _method("str.to_lowercase"),
    "upper": _method("str.to_uppercase"),
    "trim": _trim("strip_chars"),
    "ltrim": _trim("strip_chars_start"),
    "rtrim": _trim("strip_chars_end"),
    "repeat": _repeat,
    "reverse": _method("str.reverse"),
    "replace": _replace,
    "strpos": _strpos,
    "contains": _contains,
    "starts_with": _method("str.starts_with"),
    "ends_with": _method("str.ends_with"),
    "like": _like,
    "string_split": _method("str.split"),
    "split_part": lambda _, value, by, index: _or_empty(
        _element(value.str.split(by), index), value
    ),
    "ascii": Refusal("it can't give the code point of a character"),
    **dict.fromkeys(("md5", "sha1", "sha256"), _NO_DIGESTS),
    "hex": lambda _, value: value.cast(pl.Binary).bin.encode("hex").str.to_uppercase(),
    "to_base64": _method("bin.encode", "base64"),
    "encode": _method("cast", pl.Binary),
    "regexp_matches": lambda c, value, _: value.str.contains(rust_pattern(constant(c.args[1]))),
    "regexp_extract": _regexp_extract,
    "regexp_replace": _regexp_replace,
    "now": Refusal("it has no clock, so a run must fix one"),
    **{name: _counted(f"dt.{name}") for name in ("year", "month", "day")},
    "doy": _counted("dt.ordinal_day"),
    "epoch_days": _counted("to_physical"),
    "epoch_us": _counted("to_physical"),
    "add_days": lambda _, day, n: (
        (day.to_physical() + n).cast(pl.Int32, strict=False).cast(pl.Date)
    ),
    "add_months": lambda _, moment, n: moment.dt.offset_by(n.cast(pl.String) + "mo"),
    "add_micros": lambda call, moment, n: (moment.to_physical() + n).cast(dtype(call.type)),
    "struct_field": lambda call, value, _: value.struct.field(field_name(call)),
    "struct_pack": _struct_pack,
    "list_value": _list_value,
    "list_extract": lambda _, items, index: _element(items, index),
    "list_contains": lambda _, items, item: pl.when(item.is_not_null()).then(
        items.list.contains(item)
    ),
    "list_sort": lambda _, items: items.list.sort(nulls_last=True),
    "array_to_string": lambda _, items, by: pl.when(items.list.drop_nulls().list.len() > 0).then(
        items.list.join(by)
    ),
}

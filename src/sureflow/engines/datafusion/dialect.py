"""DataFusion's rendering of lowered plans. Each operation is rendered only so as never to raise."""

import datetime as dt
from collections.abc import Callable, Sequence

from sureflow.engines.portable.carriers import carried_value, carrier
from sureflow.engines.portable.measures import POSITIONAL
from sureflow.engines.portable.patterns import rust_pattern, rust_replacement
from sureflow.engines.portable.primitives import Refusal, Refused, Traits
from sureflow.engines.sql.dialect import (
    Dialect,
    MeasureRendering,
    MeasureSql,
    Rendering,
    Sql,
    Syntax,
)
from sureflow.engines.sql.measures import over_bits, standard_call, with_bare_offsets
from sureflow.engines.sql.renderings import LOGIC, SIGNS, field_name, same_name, with_pattern
from sureflow.plan import types as t
from sureflow.plan.display import double_quoted
from sureflow.plan.expressions import Call, Cast
from sureflow.plan.types import Type, Value
from sureflow.semantics.coercion import as_decimal
from sureflow.semantics.properties import op_may_raise
from sureflow.semantics.records import constant

_NAMES: dict[Type, str] = {
    t.BOOLEAN: "BOOLEAN",
    t.INT8: "TINYINT",
    t.INT16: "SMALLINT",
    t.INT32: "INT",
    t.INT64: "BIGINT",
    t.FLOAT32: "REAL",
    t.FLOAT64: "DOUBLE",
    t.STRING: "VARCHAR",
    t.BINARY: "BYTEA",
    t.DATE: "DATE",
    t.TIMESTAMP: "TIMESTAMP(6)",
}
_TIMESTAMP = "arrow_cast({}, 'Timestamp(Microsecond, None)')"


def quote_text(text: str) -> str:
    # Its parser reads a quote after a backslash in its own way.
    if "\\'" in text or "''" in text:
        return "(" + " || chr(39) || ".join(f"'{part}'" for part in text.split("'")) + ")"
    return "'" + text.replace("'", "''") + "'"


def type_name(type_: Type) -> str:
    match held := carrier(type_):
        case t.Decimal():
            return f"DECIMAL({held.precision},{held.scale})"
        case t.List():
            return f"{type_name(held.element)}[]"
        case t.Struct():
            fields = (f"{double_quoted(name)} {type_name(field)}" for name, field in held.fields)
            return f"STRUCT<{', '.join(fields)}>"
        case _:
            return _NAMES[held]


def literal(value: Value, type_: Type) -> str:
    value, name = carried_value(value, type_), type_name(type_)
    if value is None:
        return f"CAST(NULL AS {name})"
    if isinstance(type_, t.List):
        return f"CAST(make_array({', '.join(literal(v, type_.element) for v in value)}) AS {name})"
    if isinstance(type_, t.Struct):
        pairs = zip(value, type_.fields, strict=True)
        return (
            f"named_struct({', '.join(f'{quote_text(n)}, {literal(v, f)}' for v, (n, f) in pairs)})"
        )
    match carrier(type_):
        case t.Boolean():
            return "TRUE" if value else "FALSE"
        case t.String():
            return quote_text(value)
        case t.Binary():
            return f"X'{value.hex()}'"
        case t.Timestamp():
            return _TIMESTAMP.format(
                (value - dt.datetime(1970, 1, 1)) // dt.timedelta(microseconds=1)
            )
        case t.Decimal() if not isinstance(value, int):
            return f"CAST('{value:f}' AS {name})"
        case _:
            return f"CAST('{value}' AS {name})"


def _fitted(value: str, type_: Type) -> str:
    """`greatest` hides the cast, which the optimizer would drop from a comparison."""
    return f"greatest(TRY_CAST({value} AS {type_name(type_)}))"


def _cast(operation: Cast, value: str) -> Sql:
    source, target = operation.operand.type, operation.type
    if isinstance(target, t.Float):
        return Sql(f"CAST(CAST({value} AS DOUBLE) AS {type_name(target)})")
    if target == t.STRING or carrier(source) == carrier(target):
        return Sql(f"CAST({value} AS {type_name(target)})")
    if isinstance(source, t.Date):
        return Sql(_TIMESTAMP.format(f"CAST(arrow_cast({value}, 'Int32') AS BIGINT) * 86400000000"))
    return Sql(_fitted(value, target))


def _arithmetic(call: Call, args: Sequence[str]) -> str:
    """Integers wrap around, and decimals overflow unseen, so both are computed in a wider type."""
    a, b = args
    sign, type_ = SIGNS[call.function], carrier(call.type)
    if isinstance(type_, t.Float):
        return f"({a} {sign} {b})"
    if call.function == "modulo":
        if isinstance(type_, t.Decimal):
            return _fitted(f"{a} % nullif({b}, {literal(0, call.args[1].type)})", type_)
        if constant(call.args[1]) in (None, 0, -1):
            b = f"nullif(CASE WHEN {b} = -1 THEN - {b} ELSE {b} END, {literal(0, type_)})"
        return f"({a} % {b})"
    if isinstance(type_, t.Integer):
        if not op_may_raise(call):
            return f"({a} {sign} {b})"
        wide = "BIGINT" if type_.bits < 64 else "DECIMAL(19,0)"
        return _fitted(f"CAST({a} AS {wide}) {sign} CAST({b} AS {wide})", type_)
    x, y = (as_decimal(carrier(arg.type)) for arg in call.args)
    digits = x.precision + y.precision
    if sign != "*":
        digits = max(x.precision - x.scale, y.precision - y.scale) + max(x.scale, y.scale) + 1
    if digits > t.MAX_PRECISION:
        a, b = f"CAST({a} AS DECIMAL(39,{x.scale}))", f"CAST({b} AS DECIMAL(39,{y.scale}))"
    return _fitted(f"{a} {sign} {b}", type_)


def _int_divide(call: Call, args: Sequence[str]) -> str:
    a, b = args
    if not op_may_raise(call):
        return f"({a} / {b})"
    assert isinstance(call.type, t.Integer)
    fails = f"{b} = 0 OR {b} = -1 AND {a} = {literal(call.type.lowest, call.type)}"
    return f"({a} / CASE WHEN NOT ({fails}) THEN {b} END)"


def _power(_: Call, args: Sequence[str]) -> str:
    a, b = args
    pole = f"{a} = 0 AND {b} < 0 AND NOT isnan({b})"
    infinite = f"1.0 / power({a}, abs({b}))"
    return (
        f"CASE WHEN {pole} THEN {infinite} ELSE power(CASE WHEN NOT ({pole}) THEN {a} END, {b}) END"
    )


def _pattern(pattern: str) -> str:
    return quote_text(rust_pattern(pattern))


def _regexp_extract(call: Call, args: Sequence[str]) -> str:
    """Groups that took no part are left out of a match, so only the wanted one may capture."""
    pattern, group = rust_pattern(constant(call.args[1])), constant(call.args[2])
    whole = quote_text(f"\\A(?:(?s:.*?)({pattern}))?(?s:.*)")
    return f"regexp_replace({args[0]}, {whole}, '${{{group + 1}}}')"


def _regexp_replace(call: Call, args: Sequence[str]) -> str:
    new = quote_text(rust_replacement(constant(call.args[2])))
    return (
        f"regexp_replace({', '.join([args[0], _pattern(constant(call.args[1])), new, *args[3:]])})"
    )


def _concat(call: Call, args: Sequence[str]) -> str:
    if call.type != t.STRING:
        raise Refused(f"`||` of {call.type}", "it joins only text that way", call.place)
    return f"({args[0]} || {args[1]})"


def _sum(parts: MeasureSql) -> str:
    type_ = carrier(parts.measure.type)
    if isinstance(type_, t.Decimal):
        narrow = as_decimal(carrier(parts.measure.args[0].type)).precision <= 19
        wide = f"DECIMAL({t.MAX_PRECISION if narrow else 60},{type_.scale})"
        parts = parts._replace(args=[f"CAST({parts.args[0]} AS {wide})"])
    return _inexact("sum")(parts) if type_ == t.FLOAT64 else _typed("sum")(parts)


def _slides(parts: MeasureSql) -> bool:
    return parts.over is not None and parts.over.frame.start is not None


def _inexact(name: str) -> Callable[[MeasureSql], str]:
    def render(parts: MeasureSql) -> str:
        if _slides(parts):
            reason = "it moves the start of a frame by subtracting, which is wrong for doubles"
            raise Refused(f"this window of `{name}`", reason, parts.measure.place)
        return standard_call(name, parts)

    return render


def _typed(name: str) -> Callable[[MeasureSql], str]:
    def render(parts: MeasureSql) -> str:
        text = standard_call(name, with_bare_offsets(parts), nulls_inside=False)
        plain = isinstance(parts.measure.type, t.List | t.Struct)
        return text if plain else f"CAST({text} AS {type_name(parts.measure.type)})"

    return render


def _unsliding(name: str) -> Callable[[MeasureSql], str]:
    def render(parts: MeasureSql) -> str:
        if _slides(parts):
            raise Refused(f"this window of `{name}`", "its frame can't move", parts.measure.place)
        return _typed(name)(parts)

    return render


def _extreme(name: str, direction: str) -> Callable[[MeasureSql], str]:
    def render(parts: MeasureSql) -> str:
        if parts.over or not isinstance(parts.measure.type, t.Float):
            return standard_call(name, parts)
        return f"first_value({parts.args[0]} ORDER BY {parts.args[0]} {direction} NULLS LAST)"

    return render


def _unnest(items: str, keep_empty: bool) -> tuple[str, str]:
    positions = f"range(1, coalesce(CAST(array_length({items}) AS BIGINT), 0) + 1)"
    if keep_empty:
        empty = "make_array(CAST(NULL AS BIGINT))"
        positions = f"CASE WHEN array_length({items}) > 0 THEN {positions} ELSE {empty} END"
    return f"unnest({items})", f"unnest({positions})"


FUNCTIONS: dict[str, Rendering] = {
    **LOGIC,
    **same_name("greatest least abs isnan floor ceil exp ln log10 log2 sqrt"),
    **same_name("sin cos tan asin acos atan atan2"),
    **same_name("lower upper reverse replace repeat ltrim rtrim split_part ascii md5"),
    **same_name("contains starts_with ends_with"),
    **dict.fromkeys(SIGNS, _arithmetic),
    "plus": "({0} + {1})",
    "minus": "({0} - {1})",
    "times": "({0} * {1})",
    "error": lambda call, _: literal(None, call.type),
    "divide": "({0} / CASE WHEN abs({1}) <> 0 THEN {1} END)",
    "divide_ieee": "({0} / {1})",
    "int_divide": _int_divide,
    "power_ieee": _power,
    "round_away": "round({0})",
    "round_even": "CASE WHEN abs({0} - round({0})) = 0.5 THEN 2 * round({0} / 2) "
    "ELSE round({0}) END",
    **dict.fromkeys(("whole", "narrow", "parse"), lambda c, a: _fitted(a[0], c.type)),
    "bitwise_and": "({0} & {1})",
    "bitwise_or": "({0} | {1})",
    "xor": "({0} ^ {1})",
    "concat_strict": _concat,
    "length": lambda c, a: (
        f"CAST({'' if c.args[0].type == t.STRING else 'array_'}length({a[0]}) AS BIGINT)"
    ),
    "strlen": "CAST(octet_length({0}) AS BIGINT)",
    "octet_length": "CAST(length(encode({0}, 'hex')) / 2 AS BIGINT)",
    "slice": "substr({all})",
    "trim": "btrim({0}, {1})",
    "strpos": "CAST(strpos({0}, {1}) AS BIGINT)",
    "like": "({0} LIKE {1})",
    "string_split": "CASE WHEN {0} = '' THEN make_array({0}) ELSE string_to_array({0}, {1}) END",
    "sha1": Refusal("it has no SHA-1"),
    "sha256": "encode(sha256({0}), 'hex')",
    "hex": "upper(encode({0}, 'hex'))",
    "to_base64": "rpad(encode({0}, 'base64'), (length(encode({0}, 'base64')) + 3) / 4 * 4, '=')",
    "encode": "CAST({0} AS BYTEA)",
    "regexp_matches": with_pattern("(regexp_instr({0}, {pattern}) > 0)", _pattern),
    "regexp_extract": _regexp_extract,
    "regexp_replace": _regexp_replace,
    "now": "CAST(now() AS TIMESTAMP(6))",
    **{n: f"CAST(date_part('{n}', {{0}}) AS BIGINT)" for n in ("year", "month", "day", "doy")},
    "epoch_days": "CAST(arrow_cast({0}, 'Int32') AS BIGINT)",
    "epoch_us": "arrow_cast({0}, 'Int64')",
    "add_days": "arrow_cast(TRY_CAST(arrow_cast({0}, 'Int32') + {1} AS INT), 'Date32')",
    "add_months": "({0} + arrow_cast(TRY_CAST({1} AS INT), 'Interval(YearMonth)'))",
    "add_micros": _TIMESTAMP.format("arrow_cast({0}, 'Int64') + {1}"),
    "struct_field": lambda c, a: (
        f"CASE WHEN {a[0]} IS NOT NULL THEN get_field({a[0]}, {quote_text(field_name(c))}) END"
    ),
    "struct_pack": "named_struct({all})",
    "list_value": lambda c, a: f"make_array({', '.join(a)})" if a else literal((), c.type),
    "list_extract": "array_element({0}, CASE WHEN {1} BETWEEN -2147483647 AND 2147483647 "
    "THEN {1} ELSE 0 END)",
    "list_contains": "CASE WHEN {0} IS NOT NULL AND {1} IS NOT NULL "
    "THEN coalesce(array_has({0}, {1}), FALSE) END",
    "list_sort": "array_sort({0}, 'ASC', 'NULLS LAST')",
    "array_to_string": "CASE WHEN array_max({0}) IS NOT NULL THEN array_to_string({0}, {1}) END",
}
MEASURES: dict[str, MeasureRendering] = {
    "count": "count",
    "sum": _sum,
    "min": _extreme("min", "ASC"),
    "max": _extreme("max", "DESC"),
    "bool_and": over_bits("min"),
    "bool_or": over_bits("max"),
    **{name: _unsliding(name) for name in ("bit_and", "bit_or", "bit_xor")},
    **{name: _inexact(name) for name in ("stddev_samp", "stddev_pop", "var_samp", "var_pop")},
    "list": "array_agg",
    "string_agg": "string_agg",
    **{name: _typed(name) for name in POSITIONAL},
}

# Above a full join, it takes a constant of the left side for constant still, and skips sorts.
TRAITS = Traits(full_joins="none", fenced=True, total_order_floats=True)
DATAFUSION = Dialect(
    name="DataFusion",
    quote=double_quoted,
    type_name=type_name,
    literal=literal,
    cast=_cast,
    functions=FUNCTIONS,
    measures=MEASURES,
    fail="",
    syntax=Syntax(materialized=False, semi_join="LEFT {0} JOIN", no_keys=""),
    unnest=_unnest,
)

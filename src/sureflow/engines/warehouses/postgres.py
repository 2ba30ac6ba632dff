"""PostgreSQL's rendering of lowered plans, for a UTF-8 database of version 15 or later."""

import math
from collections.abc import Sequence

from sureflow.engines.portable.carriers import carrier
from sureflow.engines.portable.measures import AGGREGATES, POSITIONAL
from sureflow.engines.portable.patterns import portable_pattern
from sureflow.engines.portable.primitives import Refusal, Refused, Traits
from sureflow.engines.sql.dialect import (
    Dialect,
    MeasureRendering,
    MeasureSql,
    Rendering,
    Sql,
    Syntax,
)
from sureflow.engines.sql.measures import standard_call, with_bare_offsets
from sureflow.engines.sql.renderings import (
    LOGIC,
    PLAIN_UNITS,
    SIGNS,
    same_name,
    with_pattern,
    within,
)
from sureflow.plan import types as t
from sureflow.plan.display import double_quoted
from sureflow.plan.expressions import Call, Cast
from sureflow.plan.types import Type, Value

_NAMES: dict[Type, str] = {
    t.BOOLEAN: "BOOLEAN",
    t.INT8: "SMALLINT",
    t.INT16: "SMALLINT",
    t.INT32: "INTEGER",
    t.INT64: "BIGINT",
    t.FLOAT32: "REAL",
    t.FLOAT64: "DOUBLE PRECISION",
    t.STRING: "TEXT",
    t.BINARY: "BYTEA",
    t.DATE: "DATE",
    t.TIME: "TIME",
    t.TIMESTAMP: "TIMESTAMP",
    t.UUID: "UUID",
}
_BY_CODE_POINT = 'COLLATE "C"'
_LONGEST_NAME = 63
_NAN, _INFINITY = (f"CAST('{word}' AS DOUBLE PRECISION)" for word in ("NaN", "Infinity"))


def quote(name: str) -> str:
    if not 0 < len(name.encode()) <= _LONGEST_NAME or "\0" in name:
        raise Refused(f"the name {name!r}", f"its names have 1 to {_LONGEST_NAME} bytes")
    return double_quoted(name)


def _quote_text(text: str) -> str:
    if "\0" in text:
        raise Refused("a NUL character in a constant", "its text can't hold one")
    return "E" * ("\\" in text) + "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def type_name(type_: Type) -> str:
    held = type_ if type_ in _NAMES else carrier(type_)
    if isinstance(type_, t.List):
        if isinstance(type_.element, t.List) or type_.element in (t.TIMESTAMPTZ, t.JSON):
            raise Refused(f"{type_}", "its arrays hold only plain values")
        return f"{type_name(type_.element)}[]"
    if isinstance(held, t.Struct):
        raise Refused("a struct", "it has no such type")
    return (
        f"NUMERIC({held.precision},{held.scale})" if isinstance(held, t.Decimal) else _NAMES[held]
    )


def _typed(value: str, type_: Type) -> str:
    cast = f"CAST({value} AS {type_name(type_)})"
    is_text = type_ in (t.STRING, t.JSON, t.List(t.STRING))
    return f"({cast} {_BY_CODE_POINT})" if is_text else cast


def literal(value: Value, type_: Type) -> str:
    match type_:
        case _ if value is None:
            return _typed("NULL", type_)
        case t.Boolean():
            return "TRUE" if value else "FALSE"
        case t.String() | t.Json():
            return f"({_quote_text(value)} {_BY_CODE_POINT})"
        case t.List():
            return _typed(f"ARRAY[{', '.join(literal(v, type_.element) for v in value)}]", type_)
        case t.Binary():
            return f"decode('{value.hex()}', 'hex')"
        case t.Integer() if type_ == t.INT32 and value >= 0:
            return str(value)
        case t.Float() if math.isnan(value):
            text = "NaN"
        case t.Decimal():
            text = f"{value:f}"
        case t.Timestamp():
            text = str(value.replace(tzinfo=None))
        case _:
            text = str(value)
    return _typed(_quote_text(text), type_)


def read_as(sql: str, type_: Type) -> str:
    """Text compares by code point, and instants are in UTC whatever the session's zone."""
    if type_ == t.TIMESTAMPTZ:
        return f"({sql} AT TIME ZONE 'UTC')"
    return _typed(sql, type_) if type_ in (t.STRING, t.JSON, t.List(t.STRING)) else sql


def exported(sql: str, type_: Type) -> str:
    if type_ == t.TIMESTAMPTZ:
        return f"({sql} AT TIME ZONE 'UTC')"
    return f"CAST({sql} AS JSON)" if type_ == t.JSON else sql


def _fitted(text: str, exact: str, type_: Type) -> Sql:
    """`exact` is `text` in a form that never raises."""
    total = _typed(f"CASE WHEN {within(exact, type_)} THEN {exact} END", type_)
    fails = f"NOT {within(exact, type_)}" if type_ == t.INT8 else None
    return Sql(text, fails, total)


def _cast(operation: Cast, value: str) -> Sql:
    source, target = operation.operand.type, operation.type
    if source == t.DATE and target == t.STRING:
        return Sql(_typed(f"to_char(CAST({value} AS TIMESTAMP), 'YYYY-MM-DD')", target))
    if isinstance(target, t.Integer | t.Decimal):
        scale = target.scale if isinstance(target, t.Decimal) else 0
        cuts = isinstance(source, t.Decimal) and source.scale > scale
        return _fitted(_typed(value, target), f"round({value}, {scale})" if cuts else value, target)
    return Sql(_typed(value, target))


def _arithmetic(call: Call, args: Sequence[str]) -> Sql:
    (a, b), sign = args, SIGNS[call.function]
    text = f"({a} {sign} {b})"
    if isinstance(call.type, t.Float):
        if sign == "%":
            raise Refused("`%` of floats", "it has no such operator", call.place)
        return Sql(text)
    if sign == "%":
        return Sql(_typed(text, call.type), total=_typed(f"{a} % nullif({b}, 0)", call.type))
    text = _typed(text, call.type) if isinstance(carrier(call.type), t.Decimal) else text
    return _fitted(text, f"(CAST({a} AS NUMERIC) {sign} {b})", call.type)


def _int_divide(call: Call, args: Sequence[str]) -> Sql:
    a, b = args
    return _fitted(f"({a} / {b})", f"div({a}, nullif({b}, 0))", call.type)


def _parse(call: Call, args: Sequence[str]) -> Sql:
    (value,) = args
    text = _typed(value, call.type)
    if call.type == t.DATE:
        month = f"CAST(left({value}, 8) || '01' AS DATE)"
        days = f"extract(DAY FROM {month} + INTERVAL '1 month -1 day')"
        real = f"CAST(right({value}, 2) AS INTEGER) <= {days}"
        return Sql(text, total=_typed(f"CASE WHEN {real} THEN {value} END", t.DATE))
    return (
        Sql(text)
        if call.type == t.FLOAT64
        else _fitted(text, f"CAST({value} AS NUMERIC)", call.type)
    )


def _power(_: Call, args: Sequence[str]) -> str:
    """It raises at a pole, and for a fraction as the power of a negative number."""
    a, b = args
    pole, fraction = f"{a} = 0 AND {b} < 0", f"{b} <> trunc({b})"
    unreal = f"{fraction} AND {a} < 0 AND {a} > - {_INFINITY}"
    base = f"CASE WHEN {unreal} THEN {_NAN} WHEN {fraction} THEN abs({a}) ELSE {a} END"
    side = f"sign(atan2(power({base}, abs({b})), -1))"
    return f"CASE WHEN {pole} THEN {side} * {_INFINITY} ELSE power({base}, {b}) END"


def _concat(call: Call, args: Sequence[str]) -> str:
    a, b = args
    if isinstance(call.type, t.List):
        return f"CASE WHEN {a} IS NOT NULL AND {b} IS NOT NULL THEN {a} || {b} END"
    return f"({a} || {b})"


def _pattern(pattern: str) -> str:
    return _quote_text(portable_pattern(pattern, end="$", boundary=r"\y"))


def _of_bytes(template: str) -> Rendering:
    def render(call: Call, args: Sequence[str]) -> str:
        data = args[0] if call.args[0].type == t.BINARY else f"convert_to({args[0]}, 'UTF8')"
        return _typed(template.format(data), t.STRING)

    return render


def _measure(name: str) -> MeasureRendering:
    def render(parts: MeasureSql) -> str:
        given = parts.measure
        if given.ignore_nulls:
            raise Refused(f"`{name}` with IGNORE NULLS", "it has no such clause", given.place)
        if name in ("min", "max") and given.type in (t.BINARY, t.UUID):
            raise Refused(f"`{name}` of {given.type}", "it has no such aggregate", given.place)
        text = standard_call(name, with_bare_offsets(parts) if parts.over else parts)
        return _typed(text, given.type) if name == "sum" else text

    return render


def _unnest(items: str, element: str, position: str, keep_empty: bool) -> tuple[str, str]:
    table = f"unnest({items}) WITH ORDINALITY AS {position}_of({element}, {position})"
    return f"{'LEFT ' * keep_empty}JOIN LATERAL {table} ON TRUE", position


FUNCTIONS: dict[str, Rendering] = {
    **LOGIC,
    **same_name("greatest least abs floor ceil sqrt exp ln log10 sin cos tan asin acos atan atan2"),
    **same_name("reverse replace ltrim rtrim starts_with ascii"),
    **dict.fromkeys(SIGNS, _arithmetic),
    "plus": "({0} + {1})",
    "minus": "({0} - {1})",
    "times": "({0} * {1})",
    "error": lambda c, a: Sql(POSTGRES.failure(a[0], c.type), total=literal(None, c.type)),
    "divide": lambda _, a: Sql(
        f"({a[0]} / {a[1]})", f"{a[1]} = 0 AND {a[0]} = {_NAN}", f"({a[0]} / nullif({a[1]}, 0))"
    ),
    "divide_ieee": "CASE WHEN {1} = 0 THEN {0} * sign(atan2({1}, -1)) * "
    + _INFINITY
    + " ELSE {0} / nullif({1}, 0) END",
    "int_divide": _int_divide,
    "power_ieee": _power,
    "log2": "(ln({0}) / ln(CAST(2 AS DOUBLE PRECISION)))",
    "isnan": f"({{0}} = {_NAN})",
    "round_even": "round({0})",
    "round_away": "CASE WHEN abs({0} - round({0})) = 0.5 THEN {0} + sign({0}) * 0.5 "
    "ELSE round({0}) END",
    **dict.fromkeys(("whole", "narrow"), lambda c, a: _typed(a[0], c.type)),
    "parse": _parse,
    "bitwise_and": "({0} & {1})",
    "bitwise_or": "({0} | {1})",
    "xor": "({0} # {1})",
    "concat_strict": _concat,
    "length": lambda c, a: (
        f"CAST({'length' if c.args[0].type == t.STRING else 'cardinality'}({a[0]}) AS BIGINT)"
    ),
    **dict.fromkeys(("strlen", "octet_length"), "CAST(octet_length({0}) AS BIGINT)"),
    "slice": lambda _, a: f"substr({', '.join([a[0], *(f'CAST({n} AS INTEGER)' for n in a[1:])])})",
    **{
        n: f'({n}(CAST({{0}} AS TEXT) COLLATE "und-x-icu") {_BY_CODE_POINT})'
        for n in ("lower", "upper")
    },
    "trim": "btrim({0}, {1})",
    "repeat": "repeat({0}, CAST({1} AS INTEGER))",
    "strpos": "CAST(strpos({0}, {1}) AS BIGINT)",
    "contains": "(strpos({0}, {1}) > 0)",
    "ends_with": "(right({0}, length({1})) = {1})",
    "like": "({0} LIKE {1})",
    "string_split": "CASE WHEN {0} = '' THEN ARRAY[{0}] ELSE string_to_array({0}, {1}) END",
    "split_part": "split_part({0}, {1}, CAST({2} AS INTEGER))",
    "md5": _of_bytes("md5({})"),
    "sha1": Refusal("it has SHA-1 only in an extension"),
    "sha256": _of_bytes("encode(sha256({}), 'hex')"),
    "hex": _of_bytes("upper(encode({}, 'hex'))"),
    "to_base64": _of_bytes("replace(encode({}, 'base64'), chr(10), '')"),
    "encode": "convert_to({0}, 'UTF8')",
    "regexp_matches": with_pattern("({0} ~ {pattern})", _pattern),
    "regexp_extract": with_pattern(
        "coalesce((regexp_match({0}, {pattern}))[{2}], left({0}, 0))", _pattern
    ),
    "regexp_replace": Refusal("it takes the longest match, and not the first"),
    "now": "(now() AT TIME ZONE 'UTC')",
    **{
        n: f"CAST(extract({n.upper()} FROM {{0}}) AS BIGINT)"
        for n in ("year", "month", "day", "doy")
    },
    "epoch_days": "CAST({0} - DATE '1970-01-01' AS BIGINT)",
    "epoch_us": "CAST(extract(EPOCH FROM {0}) * 1000000 AS BIGINT)",
    "add_days": "({0} + CAST({1} AS INTEGER))",
    "add_months": "({0} + make_interval(months => CAST({1} AS INTEGER)))",
    "add_micros": "({0} + CAST({1} || ' microseconds' AS INTERVAL))",
    "date_trunc": "date_trunc({0}, {1})",
    **dict.fromkeys(("struct_field", "struct_pack"), Refusal("it has no structs")),
    "list_value": lambda c, a: _typed(f"ARRAY[{', '.join(a)}]", c.type),
    "list_extract": "({0})[CAST(CASE WHEN {1} BETWEEN 1 AND 2147483647 THEN {1} "
    "WHEN {1} BETWEEN -2147483647 AND -1 THEN cardinality({0}) + {1} + 1 END AS INTEGER)]",
    "list_contains": "CASE WHEN {0} IS NOT NULL AND {1} IS NOT NULL "
    "THEN ({1} = ANY({0})) IS TRUE END",
    "list_sort": "CASE WHEN {0} IS NOT NULL THEN ARRAY(SELECT v FROM unnest({0}) AS v "
    "ORDER BY v NULLS LAST) END",
    "array_to_string": "CASE WHEN cardinality(array_remove({0}, NULL)) > 0 "
    "THEN array_to_string({0}, {1}) END",
}
MEASURES: dict[str, MeasureRendering] = {
    **{name: _measure(name) for name in (*AGGREGATES, *POSITIONAL)},
    "list": _measure("array_agg"),
}

TRAITS = Traits(
    truncates=PLAIN_UNITS,
    refused={"regexp_extract": "it takes the longest match, and not the first"},
    subqueries=True,
    full_joins="keyed",
)
POSTGRES: Dialect = Dialect(
    name="PostgreSQL",
    quote=quote,
    type_name=type_name,
    literal=literal,
    cast=_cast,
    functions=FUNCTIONS,
    measures=MEASURES,
    # random() keeps the planner from raising for a branch that no row takes.
    fail="CAST(CAST(CAST({0} || left(CAST(random() AS TEXT), 0) || '!' AS INTEGER) AS TEXT) "
    "AS {type})",
    syntax=Syntax(semi_join=None, lateral_unnest=_unnest),
)

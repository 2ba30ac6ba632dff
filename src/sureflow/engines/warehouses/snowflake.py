"""Snowflake's rendering of lowered plans. It follows the documentation, and has never been run."""

import math
import re
from collections.abc import Sequence
from functools import partial

from sureflow.engines.portable.carriers import carrier
from sureflow.engines.portable.measures import POSITIONAL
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
from sureflow.engines.sql.measures import over_bits, positional_call, standard_call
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
from sureflow.semantics.coercion import as_decimal

_NAMES: dict[Type, str] = {
    t.BOOLEAN: "BOOLEAN",
    t.FLOAT64: "DOUBLE",
    t.STRING: "VARCHAR",
    t.BINARY: "BINARY",
    t.DATE: "DATE",
    t.TIME: "TIME(6)",
    t.TIMESTAMP: "TIMESTAMP_NTZ(6)",
}
_PRODUCT_SCALE = 12
_CONTROLS = {r"\t": "\t", r"\n": "\n", r"\f": "\f", r"\r": "\r"}
_INFINITY, _NAN = "CAST('inf' AS DOUBLE)", "CAST('NaN' AS DOUBLE)"
_UNTYPED = Refusal("its arrays and objects hold values of no fixed type")


def _quote_text(text: str) -> str:
    escaped = re.sub(r"[\\']", r"\\\g<0>", text)
    return "'" + re.sub(r"[\0-\x1f]", lambda found: f"\\x{ord(found[0]):02x}", escaped) + "'"


def type_name(type_: Type) -> str:
    held = type_ if type_ in (*_NAMES, t.UUID, t.JSON) else carrier(type_)
    if isinstance(held, t.Integer):
        return "NUMBER(38,0)"
    if isinstance(held, t.Decimal) and held.scale < t.MAX_PRECISION:
        return f"NUMBER({held.precision},{held.scale})"
    if held not in _NAMES:
        raise Refused(f"a value of {type_}", "it has no such type")
    return _NAMES[held]


def literal(value: Value, type_: Type) -> str:
    name = type_name(type_)
    match type_:
        case _ if value is None:
            return f"CAST(NULL AS {name})"
        case t.Boolean():
            return "TRUE" if value else "FALSE"
        case t.String():
            return _quote_text(value)
        case t.Binary():
            return f"TO_BINARY('{value.hex()}', 'HEX')"
        case t.Integer():
            return f"({value})" if value < 0 else str(value)
        case t.Decimal():
            return f"CAST({value:f} AS {name})"
        case t.Float():
            return _NAN if math.isnan(value) else f"CAST('{value}' AS DOUBLE)"
        case t.Date():
            return f"DATE_FROM_PARTS({value.year}, {value.month}, {value.day})"
    clock = f"{value.hour}, {value.minute}, {value.second}, {value.microsecond * 1000}"
    if type_ == t.TIME:
        return f"TIME_FROM_PARTS({clock})"
    return f"TIMESTAMP_NTZ_FROM_PARTS({value.year}, {value.month}, {value.day}, {clock})"


def read_as(sql: str, type_: Type) -> str:
    if type_ == t.TIMESTAMPTZ:
        return f"CAST(CONVERT_TIMEZONE('UTC', {sql}) AS TIMESTAMP_NTZ(6))"
    return sql


def exported(sql: str, type_: Type) -> str:
    if type_ != t.TIMESTAMPTZ:
        return sql
    written = f"TO_VARCHAR({sql}, 'YYYY-MM-DD HH24:MI:SS.FF6') || ' +00:00'"
    return f"TO_TIMESTAMP_TZ({written}, 'YYYY-MM-DD HH24:MI:SS.FF6 TZH:TZM')"


def _fitted(exact: str, type_: Type, attempt: str | None = None) -> Sql:
    """Every integer type is NUMBER(38,0), so the narrower ones get a check of their own."""
    attempt = attempt or exact
    total = f"CAST(IFF({within(attempt, type_)}, {attempt}, NULL) AS {type_name(type_)})"
    if isinstance(carrier(type_), t.Integer):
        return Sql(exact, f"NOT ({within(exact, type_)})", total)
    return Sql(f"CAST({exact} AS {type_name(type_)})", total=total)


def _cast(operation: Cast, value: str) -> Sql:
    source, target = operation.operand.type, operation.type
    if source == t.DATE and target == t.STRING:
        return Sql(f"TO_VARCHAR({value}, 'YYYY-MM-DD')")
    if isinstance(target, t.Integer | t.Decimal):
        scale = target.scale if isinstance(target, t.Decimal) else 0
        cuts = isinstance(source, t.Decimal) and source.scale > scale
        return _fitted(f"ROUND({value}, {scale})" if cuts else value, target)
    return Sql(f"CAST({value} AS {type_name(target)})")


def _arithmetic(call: Call, args: Sequence[str]) -> Sql:
    (a, b), sign = args, SIGNS[call.function]
    if isinstance(call.type, t.Float):
        if sign == "%":
            raise Refused("`%` of floats", "it is documented for fixed-point results", call.place)
        return Sql(f"({a} {sign} {b})")
    if sign == "%":
        return Sql(f"MOD({a}, {b})", total=f"MOD({a}, NULLIF({b}, 0))")
    scales = [as_decimal(carrier(arg.type)).scale for arg in call.args]
    if sign == "*" and sum(scales) > max(_PRODUCT_SCALE, *scales):
        raise Refused(
            f"a product of {call.type}", "it would round that to fewer digits", call.place
        )
    return _fitted(f"({a} {sign} {b})", call.type)


def _int_divide(call: Call, args: Sequence[str]) -> Sql:
    def quotient(a: str, b: str) -> str:
        return f"CAST(({a} - MOD({a}, {b})) / {b} AS NUMBER(38,0))"

    return _fitted(quotient(*args), call.type, quotient(args[0], f"NULLIF({args[1]}, 0)"))


def _parse(call: Call, args: Sequence[str]) -> Sql:
    (value,), name = args, type_name(call.type)
    if call.type == t.DATE:
        return Sql(f"TO_DATE({value}, 'YYYY-MM-DD')", total=f"TRY_TO_DATE({value}, 'YYYY-MM-DD')")
    if isinstance(call.type, t.Integer):
        return _fitted(f"CAST({value} AS {name})", call.type, f"TRY_CAST({value} AS {name})")
    return Sql(f"CAST({value} AS {name})", total=f"TRY_CAST({value} AS {name})")


def _pattern(pattern: str) -> str:
    """As POSIX has it: every group captures, no repeat is lazy, and brackets take no escapes."""
    rendered = portable_pattern(pattern, end="$")
    rendered = re.sub(r"\\.", lambda found: _CONTROLS.get(found[0], found[0]), rendered)
    tokens = re.findall(r"\\.|\[[^\]]+\]|\(\?:|[*+?}]\??|.", rendered, re.DOTALL)
    if any(token[0] == "[" and "\\" in token for token in tokens):
        raise Refused("an escape inside brackets in a pattern", "it is not known to mean the same")
    return _quote_text("".join(k[0] if k[0] in "(*+?}" else k for k in tokens))


def _ungrouped(name: str) -> MeasureRendering:
    def render(parts: MeasureSql) -> str:
        if parts.over:
            raise Refused(f"`{name}` as a window", "it takes no frame", parts.measure.place)
        return standard_call(name, parts)

    return render


def _joined(parts: MeasureSql) -> str:
    text = f"LISTAGG({', '.join(parts.args)}) WITHIN GROUP ({parts.order})"
    return f"IFF(COUNT({parts.args[0]}) > 0, {text}, NULL)"


FUNCTIONS: dict[str, Rendering] = {
    **LOGIC,
    **same_name("abs floor ceil sqrt exp ln sin cos tan asin acos atan atan2"),
    **same_name("lower upper reverse replace repeat trim ltrim rtrim contains split_part"),
    **same_name("length octet_length md5 sha1"),
    **dict.fromkeys(SIGNS, _arithmetic),
    "greatest": "GREATEST_IGNORE_NULLS({all})",
    "least": "LEAST_IGNORE_NULLS({all})",
    "plus": "({0} + {1})",
    "minus": "({0} - {1})",
    "times": "({0} * {1})",
    "error": lambda c, a: Sql(SNOWFLAKE.failure(a[0], c.type), total=literal(None, c.type)),
    "divide": lambda _, a: Sql(f"({a[0]} / {a[1]})", total=f"({a[0]} / NULLIF({a[1]}, 0))"),
    "divide_ieee": f"IFF({{1}} = 0, {{0}} * {_INFINITY} "
    f"* SIGN(ATAN2({{1}}, -1)), {{0}} / NULLIF({{1}}, 0))",
    "int_divide": _int_divide,
    "power_ieee": "POWER({0}, {1})",
    "log10": "LOG(10, {0})",
    "log2": "LOG(2, {0})",
    "isnan": f"({{0}} = {_NAN})",
    "round_away": "IFF(ABS({0} - TRUNC({0})) >= 0.5, TRUNC({0}) + SIGN({0}), TRUNC({0}))",
    "round_even": "IFF(ABS({0} - TRUNC({0})) = 0.5, 2 * ROUND({0} / 2), ROUND({0}))",
    "whole": lambda c, a: f"CAST({a[0]} AS {type_name(c.type)})",
    "narrow": Refusal("it has no float32"),
    "parse": _parse,
    "bitwise_and": "BITAND({0}, {1})",
    "bitwise_or": "BITOR({0}, {1})",
    "xor": "BITXOR({0}, {1})",
    "concat_strict": "({0} || {1})",
    "strlen": "OCTET_LENGTH({0})",
    "slice": "SUBSTR({all})",
    "strpos": "IFF({1} = '' AND {0} IS NOT NULL, 1, POSITION({1}, {0}))",
    "starts_with": "STARTSWITH({0}, {1})",
    "ends_with": "ENDSWITH({0}, {1})",
    "like": r"({0} LIKE {1} ESCAPE '\\')",
    "ascii": "UNICODE({0})",
    "sha256": "SHA2({0}, 256)",
    "hex": "HEX_ENCODE({0})",
    "to_base64": "BASE64_ENCODE({0})",
    "encode": "TO_BINARY({0}, 'UTF-8')",
    "regexp_matches": with_pattern("(REGEXP_INSTR({0}, {pattern}) > 0)", _pattern),
    "regexp_extract": with_pattern(
        "COALESCE(REGEXP_SUBSTR({0}, {pattern}, 1, 1, 'ce', {2}), LEFT({0}, 0))", _pattern
    ),
    "regexp_replace": Refusal("it takes the longest match, and not the first"),
    "now": "SYSDATE()",
    **same_name("year month day"),
    "doy": "DAYOFYEAR({0})",
    "epoch_days": "DATEDIFF(day, DATE_FROM_PARTS(1970, 1, 1), {0})",
    "epoch_us": "DATE_PART(epoch_microsecond, {0})",
    "add_days": "DATEADD(day, {1}, {0})",
    "add_months": "DATEADD(month, {1}, {0})",
    "add_micros": "DATEADD(microsecond, {1}, {0})",
    "date_trunc": "DATE_TRUNC({0}, {1})",
    **dict.fromkeys(("string_split", "struct_field", "struct_pack", "list_value"), _UNTYPED),
    **dict.fromkeys(("list_extract", "list_contains", "list_sort", "array_to_string"), _UNTYPED),
}
MEASURES: dict[str, MeasureRendering] = {
    **{name: name for name in ("count", "sum", "min", "max")},
    **{name: name for name in ("stddev_samp", "stddev_pop", "var_samp", "var_pop")},
    "bool_and": over_bits("min"),
    "bool_or": over_bits("max"),
    **{f"bit_{name}": _ungrouped(f"BIT{name.upper()}_AGG") for name in ("and", "or", "xor")},
    "list": _UNTYPED,
    "string_agg": _joined,
    **{name: partial(positional_call, name) for name in POSITIONAL},
}

TRAITS = Traits(
    truncates=PLAIN_UNITS,
    refused={"regexp_extract": "it takes the longest match, and not the first"},
)
SNOWFLAKE: Dialect = Dialect(
    name="Snowflake",
    quote=double_quoted,
    type_name=type_name,
    literal=literal,
    cast=_cast,
    functions=FUNCTIONS,
    measures=MEASURES,
    # RANDOM() keeps the compiler from raising for a branch that no row takes.
    fail="CAST(TO_VARCHAR(TO_NUMBER({0} || LEFT(TO_VARCHAR(RANDOM()), 0) || '!')) AS {type})",
    syntax=Syntax(materialized=False, semi_join=None, no_limit="LIMIT NULL", no_keys=""),
)

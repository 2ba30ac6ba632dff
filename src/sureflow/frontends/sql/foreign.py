"""The meaning of other dialects' operators, casts and functions, where we model it.

Each function here gives None where we do not, and the value is then opaque.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from sureflow.frontends.builders import NULL, Builder
from sureflow.frontends.sql import dialects
from sureflow.frontends.sql.dialects import Dialect
from sureflow.frontends.sql.parser import Node
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Literal
from sureflow.plan.logic import is_null
from sureflow.plan.types import Type
from sureflow.semantics import calls

_NUMBERS = t.Integer | t.Decimal | t.Float
_TIMES = t.Date | t.Timestamp
_ZERO = calls.literal(0)
_TEXT_DIGESTS = {"postgres", "redshift", "snowflake", "spark", "spark2", "databricks", "mysql"}


def comparable(values: Sequence[Expr], dialect: Dialect) -> bool:
    """Whether the dialect compares these as DuckDB does."""
    if dialect.native:
        return True
    typed = [value for value in values if value.type != t.NULL]
    if any(value.type == t.JSON or isinstance(value.type, t.List | t.Struct) for value in typed):
        return False
    texts = [value for value in typed if value.type == t.STRING]
    if len(texts) == len(typed):
        return dialect.plain_text
    # Text beside another type is converted, each dialect in its own way, unless it is a constant.
    return all(isinstance(text, Literal) for text in texts) and (dialect.casts_raise or not texts)


def arithmetic(name: str, a: Expr, b: Expr, build: Builder, dialect: Dialect) -> Expr | None:
    types = [value.type for value in (a, b) if value.type != t.NULL]
    if not all(isinstance(type_, _NUMBERS) for type_ in types):
        return _time_arithmetic(name, a, b, build, dialect)
    whole = all(isinstance(type_, t.Integer) for type_ in types)
    if dialect.wide_numbers and whole and t.INT128 not in types:
        a, b = build.cast(a, t.INT64), build.cast(b, t.INT64)
    if name in ("add", "subtract", "multiply"):
        # Past 38 digits, or Snowflake's scale of 12, others round where DuckDB raises or keeps all.
        scale = sum(type_.scale for type_ in types if isinstance(type_, t.Decimal))
        rounds = name == "multiply" and dialect.name != "postgres" and scale > 6
        return None if rounds else build.call(name, a, b)
    if dialect.null_on_zero_divisor:
        b = build.call("nullif", b, _ZERO)
    # Nearly every other dialect raises on a zero divisor, whatever the semantics asked for.
    build = replace(build, semantics="reference")
    if name != "divide":
        return build.call(name, a, b) if whole else None
    if whole and dialect.integer_division == "truncates":
        return build.call("int_divide", a, b)
    if (whole and dialect.integer_division == "float") or t.FLOAT64 in types:
        return build.call("divide", a, b)
    return None


def _time_arithmetic(name: str, a: Expr, b: Expr, build: Builder, dialect: Dialect) -> Expr | None:
    if name not in ("add", "subtract") or not isinstance(a.type, _TIMES) or not dialect.plain_text:
        return None
    if a.type == t.DATE and isinstance(b.type, t.Integer):
        return build.call(name, a, build.cast(b, t.INT32))
    if b.type != t.INTERVAL or a.type == t.TIMESTAMPTZ:
        return None
    if a.type != t.DATE or not dialect.days_keep_date:
        return build.call(name, a, b)
    if isinstance(b, Literal) and b.value is not None:
        moved = build.call(name, a, b)
        return moved if b.value.microseconds else build.cast(moved, t.DATE)
    return None


def cast(value: Expr, to: Type, build: Builder, dialect: Dialect) -> Expr | None:
    source = value.type
    if source in (to, t.NULL):
        return build.cast(value, to)
    never_fails = dialect.plain_text and isinstance(source, t.Integer | t.Date) and to == t.STRING
    if not dialect.casts_raise and not never_fails:
        return None
    if isinstance(to, t.Integer) and isinstance(source, t.Decimal | t.Float):
        if dialect.to_integer == "unknown":
            return None
        return build.cast(rounded(value, to, build, dialect), to)
    alike = (
        (isinstance(source, t.Integer | t.Decimal) and isinstance(to, _NUMBERS))
        or (isinstance(source, t.Float) and isinstance(to, t.Float))
        or ((prints_alike(value) or source == t.UUID) and to == t.STRING)
        or (source == t.DATE and to == t.STRING and dialect.plain_text)
        or ({source, to} == {t.DATE, t.TIMESTAMP})
        or (source == t.BOOLEAN and isinstance(to, t.Integer))
        or (isinstance(value, Literal) and source == t.STRING and _reads_alike(value.value, to))
    )
    return build.cast(value, to) if alike else None


def rounded(value: Expr, to: Type, build: Builder, dialect: Dialect) -> Expr:
    """`value` as the dialect rounds it before a cast to `to`."""
    rounding = {"truncates": "trunc", "rounds_away": "round"}.get(dialect.to_integer)
    if rounding and isinstance(to, t.Integer) and isinstance(value.type, t.Decimal | t.Float):
        return build.call(rounding, value)
    return value


def _reads_alike(text: str | None, to: Type) -> bool:
    """Every dialect reads plain digits and ISO dates with no zone alike."""
    if text is None or isinstance(to, _NUMBERS):
        return text is None or text.removeprefix("-").isdigit()
    iso = text[:4].isdigit() and text[4:5] == "-" and len(text) in (10, 19)
    return iso and to in (t.DATE, t.TIMESTAMP)


def function(name: str, args: Sequence[Expr], build: Builder, dialect: Dialect) -> Expr | None:
    types = [arg.type for arg in args]
    if not args:
        return build.call("now") if name == "now" else None
    if name in ("coalesce", "ifnull", "nvl"):
        return build.call("coalesce", *args) if dialect.name != "oracle" else None
    if name == "nullif":
        return build.call(name, *args) if comparable(args, dialect) else None
    if name in dialects.TEXT_FUNCTIONS:
        same = dialect.counts_characters and set(types) == {t.STRING}
        return build.call(name, *args) if same and (name, len(args)) != ("replace", 2) else None
    match name, args:
        case "concat", _ if dialect.concat_skips_null is not None and all(map(prints_alike, args)):
            if dialect.concat_skips_null:
                return build.call("concat", *args)
            return build.concat([build.cast(arg, t.STRING) for arg in args])
        case (("greatest" | "least"), _) if dialect.greatest_skips_null is not None:
            if not comparable(args, dialect):
                return None
            extreme = build.call(name, *args)
            return extreme if dialect.greatest_skips_null else build.strictly(extreme, args)
        case "iff", [condition, then, otherwise]:
            return build.case([(condition, then)], otherwise)
        case "nvl2", [value, then, otherwise]:
            return build.case([(is_null(value), otherwise)], then)
        case "zeroifnull", [value]:
            return build.call("coalesce", value, _ZERO)
        case "nullifzero", [value]:
            return build.call("nullif", value, _ZERO)
        case "mod", [a, b]:
            return arithmetic("modulo", a, b, build, dialect)
        case (("div0" | "safe_divide"), [a, b]) if t.FLOAT64 in types or name == "safe_divide":
            quotient = arithmetic("divide", a, b, build, dialect)
            on_zero = build.strictly(_ZERO, [a]) if name == "div0" else NULL
            return quotient and build.case([(build.call("eq", b, _ZERO), on_zero)], quotient)
        case "md5", [text] if text.type == t.STRING and dialect.name in _TEXT_DIGESTS:
            return build.call("md5", text)
        case "abs", [value] if isinstance(value.type, _NUMBERS):
            return build.call(name, value)
        case (("floor" | "ceil" | "ceiling"), [value]) if isinstance(value.type, t.Decimal):
            return build.call(name, value)
        case "round", [value, *digits] if isinstance(value.type, t.Decimal) and len(digits) < 2:
            return build.call(name, *args) if all(_at_least(d, 0) for d in digits) else None
        case (("year" | "quarter" | "month" | "day"), [value]):
            return date_part(name, value, build)
        case (("substr" | "substring"), [text, start, *length]) if len(length) < 2:
            plain = _at_least(start, 1) and all(_at_least(n, 0) for n in length)
            if plain and text.type == t.STRING and dialect.counts_characters:
                return build.call("substring", *args)
        case (("left" | "right"), [text, length]) if _at_least(length, 0):
            if text.type == t.STRING and dialect.counts_characters:
                return build.call(name, *args)
    return None


def date_part(part: str, value: Expr, build: Builder) -> Expr | None:
    if part in ("year", "quarter", "month", "day", "hour", "minute") and value.type in (
        t.DATE,
        t.TIMESTAMP,
    ):
        return build.call("date_part", calls.literal(part), value)
    return None


def prints_alike(value: Expr) -> bool:
    is_whole = isinstance(value.type, t.Decimal) and value.type.scale == 0
    return is_whole or isinstance(value.type, t.String | t.Integer | t.Null)


def is_hex_digest(node: Node) -> bool:
    """BigQuery's `to_hex(md5(x))`, of which dbt makes its surrogate keys."""
    inner = node.expressions[0] if len(node.expressions) == 1 else None
    return (
        node.name.lower() == "to_hex"
        and isinstance(inner, exp.Anonymous)
        and inner.name.lower() == "md5"
        and len(inner.expressions) == 1
    )


def _at_least(value: Expr, least: int) -> bool:
    return isinstance(value, Literal) and type(value.value) is int and value.value >= least

"""BigQuery, by the GoogleSQL reference.

Unless its page says otherwise, a function or operator is NULL if an argument is, and raises on an
overflow. BIGNUMERIC is wider than any type of a plan, so it is an `other` type.
"""

from sureflow.frontends.sql.dialects import meanings as m
from sureflow.frontends.sql.dialects import numbers as n
from sureflow.frontends.sql.dialects.bigquery_idioms import spell_out_first_rows
from sureflow.frontends.sql.dialects.dialect import Dialect, listed_in
from sureflow.frontends.sql.dialects.entries import Entry, Meaning, Use
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.unknowns import UNKNOWN
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr

_REFERENCE = "https://cloud.google.com/bigquery/docs/reference/standard-sql"
_NUMERIC = t.Decimal(38, 9)


def _page(
    page: str, *rows: tuple[str, str, Meaning] | tuple[str, str, Meaning, str]
) -> list[Entry]:
    return [Entry(*row[:3], f"{_REFERENCE}/{page}", *row[3:]) for row in rows]


def _compared_without_nan(use: Use) -> Expr:
    """A plan has NaN equal to itself and above every number, so only the greater side matters."""
    build, name = use.build.plain(), "eq" if use.spelling == "ne" else use.spelling
    greater = use.args[1] if name in ("lt", "le") else use.args[0]
    is_number = build.call("not", build.call("isnan", greater))
    holds = build.strictly(build.call("and", build.call(name, *use.args), is_number), use.args)
    return build.call("not", holds) if use.spelling == "ne" else holds


_FALSE_OF_NAN = Meaning(
    "As a plan compares them, but false of NaN", _compared_without_nan, "partial"
)

_EXACT = "int|decimal|unscaled"
_SCALAR = "plain|other"
_ORDERED = ("int", "decimal|unscaled", "bool", "text", "date", "timestamp", "instant")

_COMPARISONS = (
    *_page(
        "conversion_rules",
        ("common type", "int, int", m.WIDER_INTEGER),
        ("common type", f"decimal|unscaled, {_EXACT}", n.FINER_DECIMAL),
        ("common type", "double, int", m.FIRST_TYPE),
        # A constant such as 0.5 is a FLOAT64, but takes the type of a NUMERIC that it meets.
        ("common type", "decimal|unscaled, short fraction", m.FIRST_TYPE),
        ("common type", "computed double, decimal|unscaled", m.FIRST_TYPE),
        ("common type", "date, iso date", m.FIRST_TYPE),
        ("common type", "timestamp|instant, iso timestamp", m.FIRST_TYPE),
    ),
    *_page(
        "operators",
        *(("=, <", f"{kind}, {kind}", m.COMPARED) for kind in _ORDERED),
        ("=, <", "double, double", _FALSE_OF_NAN),
        ("=", "bytes, bytes", m.COMPARED),
        ("=", "other, other", m.COMPARED),
        ("<", "other, other", m.strict(t.BOOLEAN)),
        ("like", "text, text", m.MATCHED),
    ),
    *_page(
        "conditional_expressions",
        ("coalesce, ifnull", "any...", m.COALESCE),
        ("if", "bool, any, any", m.IF),
        ("nullif", "any, any", m.NULLIF_IN_COMMON_TYPE),
        ("nullif", "double, number", m.UNLESS_EQUAL),
    ),
)

_ARITHMETIC = (
    *_page(
        "operators",
        ("+, -, *", "int, int", n.integer_arithmetic(t.INT64)),
        ("-", "int", n.integer_arithmetic(t.INT64)),
        ("-", "decimal|unscaled|double", n.OWN_TYPE_ARITHMETIC),
        ("/", "int, int", n.double_division()),
        ("+, -, *", "exact, exact", n.decimal_arithmetic(_NUMERIC.scale)),
        ("+, *, /", "exact, exact", n.keeps_sign(_NUMERIC)),
        *(
            row
            for takes in (
                "int|double, int|double",
                "computed double, number",
                "number, computed double",
            )
            for row in (("+, -, *", takes, n.DOUBLE_ARITHMETIC), ("/", takes, n.double_division()))
        ),
        ("+, *, /", "number, number", n.keeps_sign(UNSCALED)),
        ("-", "number, number", m.strict(UNSCALED)),
        ("+, -, *, /", "number|other, number|other", m.strict(UNKNOWN)),
        ("+, -", "date, int", m.DAYS_LATER, "run"),
        ("+, -", "date, int", m.strict(t.DATE)),
        ("+, -", "date|timestamp, interval", m.MOVED, "run"),
        ("+, -", "date|timestamp, interval", m.strict(t.TIMESTAMP)),
        ("+, -", "instant, interval", m.strict(t.TIMESTAMPTZ)),
    ),
    *_page(
        "mathematical_functions",
        ("abs", "int", n.integer_arithmetic(t.INT64)),
        ("abs", "decimal|unscaled|double", n.OWN_TYPE_ARITHMETIC),
        ("div, mod", "int, int", n.integer_division(t.INT64)),
        # With other types an overflow gives NULL too.
        ("safe_divide", "int, int", n.guarded_division(zero=False)),
        ("safe_divide", "number, number", n.guarded_division(zero=False), "run"),
        ("floor, ceil, ceiling", "decimal", m.same(), "run"),
        ("round", "decimal, int >= 0?", m.same(), "run"),
        ("floor, ceil, ceiling, round, trunc", "decimal|unscaled, int?", n.keeps_sign(m.FIRST)),
        ("floor, ceil, ceiling, round, trunc", "int|double, int?", n.keeps_sign(t.FLOAT64)),
        ("greatest", "plain...", m.of_common_type("greatest", strictly=True)),
        ("least", "plain...", m.of_common_type("least", strictly=True)),
        ("greatest, least", "int|double...", m.strict(t.FLOAT64)),
        ("greatest, least", f"{_SCALAR}...", m.strict(UNKNOWN)),
        ("rand", "", m.never_null(t.FLOAT64, pure=False)),
    ),
)

_CASTS = _page(
    "conversion_functions",
    ("cast", "exact, exact", n.number_cast()),
    ("cast", "double, int", n.number_cast("half away")),
    ("cast", "short fraction, decimal|unscaled", m.CAST),
    ("cast", "exact, double", m.CAST),
    ("cast", "number, number", n.keeps_sign(m.LAST)),
    ("cast", "int|bool|date, text", m.CAST),
    ("cast", "moment, moment", m.CAST),
    ("cast", "digits, number", m.CAST),
    ("cast", "iso date, date", m.CAST),
    ("cast", "iso timestamp, timestamp|instant", m.CAST),
    ("cast", f"{_SCALAR}, {_SCALAR}", m.strict(m.LAST)),
    ("try_cast", "int|bool|date, text", m.CAST),
    ("try_cast", "digits, int", m.CAST),
)

_TEXT = (
    *_page(
        "string_functions",
        ("concat, ||", "text|int|null...", m.JOINED),
        ("concat, ||", "bytes...", m.JOINED_BYTES),
        ("concat, ||", "text|number|moment|bool...", m.strict(t.STRING)),
        ("length, char_length, character_length", "text", m.same("length")),
        ("lower, upper", "text", m.same(), "run"),
        ("lower, upper, reverse", "text", m.strict(t.STRING)),
        ("trim, ltrim, rtrim, initcap", "text, text?", m.strict(t.STRING)),
        ("replace", "text, text, text", m.same()),
        ("regexp_replace", "text, text, text", m.strict(t.STRING)),
        ("starts_with", "text, text", m.same()),
        ("ends_with, regexp_contains", "text, text", m.strict(t.BOOLEAN)),
        ("strpos", "text, text", m.strict(t.INT64)),
        ("substr, substring", "text, int >= 1, int >= 0?", m.same("substring")),
        ("left, right", "text, int >= 0", m.same()),
        ("substr, substring, left, right", "text, int, int?", m.strict(t.STRING)),
        ("lpad", "text, int, text?", m.strict(t.STRING)),
        ("to_hex(md5)", "text", m.same("md5")),
        ("to_hex, to_base64", "bytes", m.strict(t.STRING)),
    ),
    *_page(
        "hash_functions",
        ("md5, sha1, sha256, sha512", "text|bytes", m.strict(t.BINARY)),
        ("farm_fingerprint", "text|bytes", m.strict(t.INT64)),
    ),
    *_page("utility-functions", ("generate_uuid", "", m.never_null(t.STRING, pure=False))),
)

_TIMES = (
    *_page(
        "date_functions",
        ("current_date", "", m.TODAY),
        ("date", "moment", m.strict(t.DATE)),
        ("date", "instant, text", m.strict(t.DATE)),
        ("date", "int, int, int", m.strict(t.DATE)),
        ("date_add, date_sub", "date, interval", m.strict(t.DATE)),
        ("date_diff", "moment, moment, unit", m.strict(t.INT64)),
        ("date_trunc", "moment, unit", m.strict(m.FIRST)),
        ("extract", "date unit, date", m.date_part()),
        ("extract", "unit, date", m.strict(t.INT64)),
        ("last_day", "date, unit?", m.strict(t.DATE)),
        ("format_date", "text, date", m.strict(t.STRING)),
        ("parse_date", "text, text", m.strict(t.DATE)),
    ),
    *_page(
        "datetime_functions",
        ("current_datetime", "", m.never_null(t.TIMESTAMP, pure=False)),
        ("interval", "int|digits", m.strict(t.INTERVAL)),
        ("datetime", "moment", m.strict(t.TIMESTAMP)),
        ("datetime", "instant, text", m.strict(t.TIMESTAMP)),
        ("datetime_add, datetime_sub", "timestamp, interval", m.strict(t.TIMESTAMP)),
        ("datetime_diff", "timestamp, timestamp, unit", m.strict(t.INT64)),
        ("datetime_trunc", "timestamp|instant, unit", m.strict(m.FIRST)),
    ),
    *_page(
        "timestamp_functions",
        ("current_timestamp", "", m.NOW),
        ("timestamp", "text|date|timestamp, text?", m.strict(t.TIMESTAMPTZ)),
        ("timestamp_add, timestamp_sub", "instant, interval", m.strict(t.TIMESTAMPTZ)),
        ("timestamp_diff", "instant, instant, unit", m.strict(t.INT64)),
        ("timestamp_trunc", "timestamp|instant, unit, text?", m.strict(m.FIRST)),
        ("timestamp_millis", "int", m.strict(t.TIMESTAMPTZ)),
        ("unix_seconds", "instant", m.strict(t.INT64)),
        ("extract", "unit, timestamp|instant", m.strict(t.INT64)),
    ),
)


_AGGREGATES = (
    *_page(
        "aggregate_functions",
        ("count", "any?", m.aggregate()),
        # One NaN makes the least value NaN, which in a plan is the greatest.
        ("min", "double", m.some_aggregate(t.FLOAT64)),
        ("min", "exact|unscaled|bool|text|bytes|moment|other", m.aggregate()),
        ("min", "any", m.some_aggregate(m.FIRST)),
        ("max", "any", m.aggregate()),
        ("sum", _EXACT, n.total(n.sum_type(t.INT64), summary="of the argument's type")),
        ("sum, avg", "double", m.aggregate()),
        ("avg", "int", m.aggregate(), "run"),
        ("avg", "int", m.some_aggregate(t.FLOAT64, keeps_sign=True)),
        ("avg", "decimal", m.some_aggregate(_NUMERIC, keeps_sign=True)),
        ("sum, avg", "any", m.some_aggregate(UNKNOWN)),
        ("logical_and", "bool", m.aggregate("bool_and")),
        ("logical_or", "bool", m.aggregate("bool_or")),
        ("string_agg", "text, text?", m.some_aggregate(t.STRING)),
    ),
    *_page(
        "numbering_functions",
        ("row_number, rank, dense_rank", "", m.aggregate()),
        ("ntile", "int >= 1", m.aggregate()),
    ),
    *_page(
        "navigation_functions",
        ("lag, lead", "any, int >= 0?", m.aggregate()),
        ("lag, lead", "any, int >= 0, any", m.SHIFTED),
        ("first_value, last_value", "any", m.aggregate()),
        ("nth_value", "any, int >= 1", m.aggregate()),
    ),
)

# sqlglot calls BigQuery's DATETIME a TIMESTAMP, and its TIMESTAMP a TIMESTAMPTZ.
_TYPES: dict[str, t.Type] = {
    "BOOLEAN": t.BOOLEAN,
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT", "BIGINT"), t.INT64),
    "DECIMAL": _NUMERIC,
    "DOUBLE": t.FLOAT64,
    "TEXT": t.STRING,
    "BINARY": t.BINARY,
    "DATE": t.DATE,
    "TIMESTAMP": t.TIMESTAMP,
    "TIMESTAMPTZ": t.TIMESTAMPTZ,
    "JSON": t.JSON,
}


def dialect(name: str) -> Dialect:
    return Dialect(
        name=name,
        entries=(*_COMPARISONS, *_ARITHMETIC, *_CASTS, *_TEXT, *_TIMES, *_AGGREGATES),
        rests_on="The GoogleSQL reference. No column is taken to have a collation.",
        built_in=listed_in("bigquery_functions.txt"),
        types=_TYPES,
        decimal=n.fixed_decimal,
        bare_decimal=_NUMERIC,
        wide_numbers=True,
        conversions_raise=True,
        fractions_are_doubles=True,
        like_escape="\\",
        rounds_to_integer="round",
        using_leads=True,
        early_aliases=False,
        groups_by_alias_first=True,
        filters_by_alias_first=True,
        recursion_keeps_types=True,
        unnest_spreads_structs=True,
        calls_give_rows=False,
        prepare=spell_out_first_rows,
    )

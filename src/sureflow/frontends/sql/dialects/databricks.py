"""Databricks, by its SQL language reference.

Whether ANSI mode is on depends on the age of the account and on the runtime. Without it an integer
wraps, and a decimal that overflows, a zero divisor and a failed cast give NULL. An entry with no
condition allows for both modes. A query that sureflow runs is read in ANSI mode.
"""

from sureflow.frontends.sql.dialects import meanings as m
from sureflow.frontends.sql.dialects import numbers as n
from sureflow.frontends.sql.dialects.dialect import Dialect, listed_in
from sureflow.frontends.sql.dialects.entries import Entry, Meaning
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.plan import types as t

_DOCS = "https://docs.databricks.com/aws/en"
_TYPE_RULES = "sql/language-manual/sql-ref-datatype-rules"
_NULLS = "sql/language-manual/sql-ref-null-semantics"
_NAN = "sql/language-manual/data-types/special-floating-point-values"
_ANSI_MODE = "sql/language-manual/parameters/ansi_mode"
_SUMMARY = "dashboards/manage/data-modeling/custom-calculations/function-reference"


def _entry(names: str, takes: str, meaning: Meaning, page: str, when: str = "") -> Entry:
    """A page with no folder is that of a function."""
    path = page if "/" in page else f"sql/language-manual/functions/{page}"
    return Entry(names, takes, meaning, f"{_DOCS}/{path}", when)


_DECIMAL = "int|decimal|unscaled"
_ORDERED = ("int", "decimal|unscaled", "bool", "date", "timestamp", "instant")

_COMPARISONS = (
    _entry("common type", "int, int", m.WIDER_INTEGER, _TYPE_RULES),
    _entry("common type", "decimal, exact", n.LOSSLESS_DECIMAL, _TYPE_RULES),
    _entry("common type", "double, number", m.FIRST_TYPE, _TYPE_RULES),
    _entry("common type", "timestamp|instant, date", m.FIRST_TYPE, _TYPE_RULES),
    _entry("common type", "date, iso date", m.FIRST_TYPE, _TYPE_RULES, "ansi"),
    _entry("common type", "instant, iso timestamp", m.FIRST_TYPE, _TYPE_RULES, "ansi"),
    *(_entry("=, <", f"{kind}, {kind}", m.COMPARED, _NULLS) for kind in _ORDERED),
    *(_entry("=, <", f"{kind}, {kind}", m.COMPARED, _NAN) for kind in ("real", "double")),
    *(_entry("=", f"{kind}, {kind}", m.COMPARED, _NULLS) for kind in ("text", "bytes", "other")),
    _entry("<", "text, text", m.COMPARED, _NULLS, "run"),
    # The order of text is that of its collation.
    _entry("<", "text, text", m.strict(t.BOOLEAN), _NULLS),
    _entry("coalesce", "any...", m.COALESCE, "coalesce"),
    _entry("ifnull", "any, any", m.COALESCE, "ifnull"),
    _entry("nvl", "any, any", m.COALESCE, "nvl"),
    _entry("nullif", "any, any", m.NULLIF, "nullif"),
    _entry("if, iff", "bool, any, any", m.IF, "iff"),
    _entry("zeroifnull", "number", m.ZERO_IF_NULL, _SUMMARY),
    _entry("nullifzero", "number", m.NULL_IF_ZERO, _SUMMARY),
)

_ARITHMETIC = (
    _entry("+, -, *", "int, int", n.integer_arithmetic(), _ANSI_MODE, "ansi"),
    _entry("+, -, *", "int, int", n.integer_arithmetic(overflow="wraps"), _ANSI_MODE),
    _entry("-, abs", "int", n.integer_arithmetic(), _ANSI_MODE, "ansi"),
    _entry("-, abs", "int", n.integer_arithmetic(overflow="wraps"), _ANSI_MODE),
    _entry("%, mod", "int, int", n.integer_division(), _ANSI_MODE, "ansi"),
    _entry("%, mod", "int, int", n.integer_division(null_on_zero=True), _ANSI_MODE),
    _entry("div", "int, int", n.integer_division(t.INT64), _ANSI_MODE, "ansi"),
    _entry("+, -, *", "exact, exact", n.decimal_arithmetic(0), _ANSI_MODE, "ansi"),
    _entry("+, -, *", "exact, exact", n.decimal_arithmetic(0, "is NULL"), _ANSI_MODE),
    _entry("-, abs", "decimal|real|double", n.OWN_TYPE_ARITHMETIC, _SUMMARY),
    _entry("+, -, *", "double, number", n.DOUBLE_ARITHMETIC, _TYPE_RULES),
    _entry("+, -, *", "number, double", n.DOUBLE_ARITHMETIC, _TYPE_RULES),
    *(
        entry
        for takes in ("int|real, int|real", "double, number", "number, double")
        for entry in (
            _entry("/", takes, n.double_division(), "slashsign", "ansi"),
            _entry("/", takes, n.double_division(null_on_zero=True), "slashsign"),
        )
    ),
    _entry(
        "+, *, /", f"{_DECIMAL}, {_DECIMAL}", n.keeps_sign(UNSCALED, pure=False), _ANSI_MODE, "ansi"
    ),
    _entry("-", f"{_DECIMAL}, {_DECIMAL}", m.strict(UNSCALED, pure=False), _ANSI_MODE, "ansi"),
    _entry("+, -, *, /", f"{_DECIMAL}, {_DECIMAL}", m.some_value(UNSCALED, pure=False), _ANSI_MODE),
    _entry("round", "decimal, int >= 0?", m.same(), _SUMMARY, "run"),
    _entry("floor, ceil, ceiling", "decimal", m.same(), _SUMMARY, "run"),
    _entry("round", "decimal|unscaled, int >= 0?", n.keeps_sign(UNSCALED), _SUMMARY, "ansi"),
    _entry("round", "real|double, int >= 0?", n.keeps_sign(m.FIRST), _SUMMARY),
    _entry("rand", "", m.never_null(t.FLOAT64, pure=False), _SUMMARY),
)

_CASTS = (
    _entry("cast", "exact, exact", n.LOSSLESS_CAST, "cast", "ansi"),
    _entry("cast", "int, int", n.number_cast("toward zero", "wraps"), "cast"),
    _entry("cast", "exact|real, double", m.CAST, _TYPE_RULES),
    _entry("cast", "int|date, text", m.CAST, "cast"),
    _entry("cast", "moment, moment", m.CAST, "cast"),
    _entry("cast", "digits, number", m.CAST, "cast", "ansi"),
    _entry("cast", "iso date, date", m.CAST, "cast"),
    _entry("cast", "iso timestamp, timestamp|instant", m.CAST, "cast"),
    _entry("cast", "plain, text", m.strict(t.STRING, pure=False), "cast"),
    _entry("cast", "number, number", n.keeps_sign(m.LAST), _TYPE_RULES, "ansi"),
    _entry("cast", "plain, plain", m.strict(m.LAST), _TYPE_RULES, "ansi"),
)

_TEXT = (
    _entry("concat, ||", "text|int|null...", m.JOINED, "concat"),
    _entry("concat, ||", "bytes...", m.JOINED_BYTES, "concat"),
    _entry("concat, ||", "text|number|moment|bool...", m.strict(t.STRING, pure=False), "concat"),
    _entry("md5", "text", m.same(), "md5"),
    _entry(
        "length, len, char_length, character_length", "text", m.same("length", t.INT32), "length"
    ),
    # Which letters have a case depends on the collation.
    _entry("lower", "text", m.same(), "lower", "run"),
    _entry("lower", "text", m.strict(t.STRING), "lower"),
    _entry("lcase", "text", m.strict(t.STRING), "lcase"),
    _entry("upper", "text", m.same(), "upper", "run"),
    _entry("upper, ucase", "text", m.strict(t.STRING), "upper"),
    _entry("substr, substring", "text, int >= 1, int >= 0?", m.same("substring"), "substring"),
    _entry("substr, substring", "text, int32, int32?", m.strict(t.STRING), "substring"),
    _entry("trim, ltrim, rtrim", "text, text?", m.strict(t.STRING), "trim"),
    _entry("btrim", "text, text?", m.strict(t.STRING), "btrim"),
)

_ADD, _DIFF = "dateadd, date_add, timestampadd", "timestampdiff, datediff, date_diff, timediff"
_TIMES = (
    _entry("current_timestamp", "", m.NOW, "current_timestamp"),
    _entry("current_date, curdate", "", m.TODAY, "curdate"),
    _entry("now", "", m.NOW, "now"),
    _entry(_ADD, "unit, int, date|instant", m.strict(t.TIMESTAMPTZ), "dateadd"),
    _entry(_DIFF, "unit, moment, moment", m.strict(t.INT64), "timestampdiff"),
    _entry(
        "date_trunc", "date unit|time unit, date|instant", m.strict(t.TIMESTAMPTZ), "date_trunc"
    ),
    _entry("+, -", "timestamp|instant, interval", m.strict(m.FIRST), "plussign"),
    _entry("+, -", "date, interval", m.strict(), "plussign"),
)

_AGGREGATES = (
    _entry("count", "any...?", m.aggregate(), _SUMMARY),
    _entry("min, max", "any", m.aggregate(), _SUMMARY),
    _entry(
        "sum", "exact", n.total(n.sum_type(t.INT64), summary="a bigint or a decimal"), "sum", "ansi"
    ),
    _entry("sum", "int", n.total(n.sum_type(t.INT64), "wraps", summary="a bigint"), "sum"),
    _entry("sum", "real|double", m.aggregate(), "sum"),
    _entry("avg, mean", "real|double", m.aggregate("avg"), "avg"),
    _entry("avg, mean", "int", m.aggregate("avg"), "avg", "run"),
    _entry("avg, mean", "int", m.some_aggregate(t.FLOAT64, keeps_sign=True), "avg"),
    _entry("avg, mean", "decimal", m.some_aggregate(UNSCALED, keeps_sign=True), "avg", "ansi"),
    _entry("bool_or, any, some", "bool", m.aggregate("bool_or"), _SUMMARY),
    *(_entry(name, "", m.counted(t.INT32), name) for name in ("row_number", "rank", "dense_rank")),
    _entry("ntile", "int >= 1", m.counted(t.INT32), _SUMMARY),
    _entry("lag, lead", "any, int >= 0?", m.aggregate(), _SUMMARY),
    _entry("lag, lead", "any, int >= 0, any", m.SHIFTED, _SUMMARY),
    _entry("first_value, last_value", "any", m.aggregate(), _SUMMARY),
)

# sqlglot calls Databricks' TIMESTAMP a TIMESTAMPTZ.
_TYPES: dict[str, t.Type] = {
    "BOOLEAN": t.BOOLEAN,
    "TINYINT": t.INT8,
    "SMALLINT": t.INT16,
    "INT": t.INT32,
    "BIGINT": t.INT64,
    "FLOAT": t.FLOAT32,
    "DOUBLE": t.FLOAT64,
    **dict.fromkeys(("TEXT", "VARCHAR"), t.STRING),
    "BINARY": t.BINARY,
    "DATE": t.DATE,
    "TIMESTAMPNTZ": t.TIMESTAMP,
    **dict.fromkeys(("TIMESTAMPTZ", "TIMESTAMPLTZ"), t.TIMESTAMPTZ),
    "VARIANT": t.JSON,
}


def dialect(name: str) -> Dialect:
    return Dialect(
        name=name,
        entries=(*_COMPARISONS, *_ARITHMETIC, *_CASTS, *_TEXT, *_TIMES, *_AGGREGATES),
        rests_on="Databricks' SQL reference, and Spark's registry for the kind of each function.",
        built_in=listed_in("databricks_functions.txt"),
        types=_TYPES,
        decimal=n.fixed_decimal,
        bare_decimal=t.Decimal(10, 0),
        sorts_by="alias",
        rounds_frame_offsets=True,
        decimals_have_forms=True,
        pads_only_columns=True,
        like_escape="\\",
        cast_parses_as_try=True,
        rounds_to_integer="trunc",
        casts_by_call=True,
        using_leads=True,
        rollup_repeats_keys=True,
        totals_need_rows=True,
        having_makes_a_group=True,
        substitutes_variables=True,
        fields_take_names=True,
        misread_comments=r"--.*\\\n",
        run_as=frozenset({"ansi"}),
    )

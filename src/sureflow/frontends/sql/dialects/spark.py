"""Apache Spark 4. `spark` runs as in ANSI mode, and `spark2` as without it.

Without ANSI mode an integer wraps, and a decimal that overflows, a zero divisor and a failed cast
give NULL. An entry with no condition allows for both modes.
"""

from sureflow.frontends.sql.dialects import meanings as m
from sureflow.frontends.sql.dialects import numbers as n
from sureflow.frontends.sql.dialects.dialect import Dialect, listed_in
from sureflow.frontends.sql.dialects.entries import TESTED, UNCHECKED, Entry, Meaning
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.plan import types as t


def _entry(names: str, takes: str, meaning: Meaning, when: str = "") -> Entry:
    return Entry(names, takes, meaning, TESTED, when)


def _sum_type(of: t.Type) -> t.Type:
    return t.INT64 if isinstance(of, t.Integer) else t.Decimal(t.MAX_PRECISION, t.scale_of(of))


_KEPT_SCALE = 6
_DECIMAL = "int|decimal|unscaled"
_PRINTED = "text|int|whole decimal|null"
_ORDERED = ("decimal|unscaled", "real", "double", "date", "timestamp", "instant", "text", "bool")

_COMPARISONS = (
    _entry("common type", "decimal, exact", n.LOSSLESS_DECIMAL),
    _entry("common type", "double, number", m.FIRST_TYPE),
    _entry("common type", "timestamp, date", m.FIRST_TYPE),
    _entry("common type", "instant, date|timestamp", m.FIRST_TYPE),
    # Without ANSI mode, a CASE or UNION of these is text.
    _entry("common type", "date, iso date", m.FIRST_TYPE, "ansi"),
    _entry("common type", "timestamp|instant, iso timestamp", m.FIRST_TYPE, "ansi"),
    _entry("compared type", "date, iso date", m.FIRST_TYPE),
    _entry("compared type", "timestamp|instant, iso timestamp", m.FIRST_TYPE),
    *(_entry("=, <", f"{kind}, {kind}", m.COMPARED) for kind in _ORDERED),
    _entry("=", "bytes, bytes", m.COMPARED),
    _entry("like", "text, text", m.MATCHED),
    Entry("ilike", "text, text", m.MATCHED, UNCHECKED),
    _entry("ifnull, nvl", "any, any", m.COALESCE),
    _entry("nullif", "any, any", m.NULLIF),
    _entry("nvl2", "any, any, any", m.IF_NOT_NULL),
    _entry("zeroifnull", "number", m.ZERO_IF_NULL),
    _entry("nullifzero", "number", m.NULL_IF_ZERO),
    _entry("greatest", "plain, plain...", m.of_common_type("greatest")),
    _entry("least", "plain, plain...", m.of_common_type("least")),
)

_ARITHMETIC = (
    _entry("+, -, *", "int, int", n.integer_arithmetic(), "ansi"),
    _entry("+, -, *", "int, int", n.integer_arithmetic(overflow="wraps")),
    _entry("-, abs", "int", n.integer_arithmetic(), "ansi"),
    _entry("-, abs", "int", n.integer_arithmetic(overflow="wraps")),
    _entry("%, mod", "int, int", n.integer_division(), "ansi"),
    _entry("%, mod", "int, int", n.integer_division(null_on_zero=True)),
    _entry("div", "int, int", n.integer_division(t.INT64), "ansi"),
    _entry("div", "int32, int", n.integer_division(t.INT64, null_on_zero=True)),
    _entry("div", "int, int", n.integer_division(t.INT64, null_on_zero=True), "run"),
    _entry("+, -, *", "exact, exact", n.decimal_arithmetic(_KEPT_SCALE), "ansi"),
    _entry("+, -, *", "exact, exact", n.decimal_arithmetic(_KEPT_SCALE, "is NULL")),
    _entry("-, abs", "decimal|real|double", n.OWN_TYPE_ARITHMETIC),
    _entry("+, -, *", "real, real", n.OWN_TYPE_ARITHMETIC),
    _entry("+, -, *", "double, number", n.DOUBLE_ARITHMETIC),
    _entry("+, -, *", "number, double", n.DOUBLE_ARITHMETIC),
    *(
        entry
        for takes in ("int|real, int|real", "double, number", "number, double")
        for entry in (
            _entry("/", takes, n.double_division(), "ansi"),
            _entry("/", takes, n.double_division(null_on_zero=True)),
        )
    ),
    # The result is rounded to a scale that follows from the precisions of the arguments.
    _entry("+, *, /", f"{_DECIMAL}, {_DECIMAL}", n.keeps_sign(UNSCALED, pure=False), "ansi"),
    _entry("-", f"{_DECIMAL}, {_DECIMAL}", m.strict(UNSCALED, pure=False), "ansi"),
    _entry("+, -, *, /", f"{_DECIMAL}, {_DECIMAL}", m.some_value(UNSCALED, pure=False)),
    _entry("floor, ceil, ceiling", "decimal", m.same(), "run"),
    _entry("round", "decimal, int >= 0?", m.same(), "run"),
    _entry("floor, ceil, ceiling", "int|real|double", m.strict(t.INT64)),
    _entry("round", "decimal|unscaled, int >= 0?", n.keeps_sign(UNSCALED), "ansi"),
    _entry("round", "real|double, int >= 0?", n.keeps_sign(m.FIRST)),
)

_CASTS = (
    _entry("cast", "exact, int", n.number_cast("toward zero"), "ansi"),
    _entry("cast", "int, int", n.number_cast("toward zero", "wraps")),
    _entry("cast", "real|double, int", n.number_cast("toward zero"), "ansi, run"),
    _entry("cast", "number, int", m.strict(m.LAST)),
    _entry("cast", "exact, decimal", n.number_cast(), "ansi"),
    _entry("cast", "exact, decimal", n.number_cast(overflow="is NULL")),
    _entry("cast", "exact|real, real|double", m.CAST),
    _entry("cast", "int|whole decimal|bool, text", m.CAST),
    _entry("cast", "date, text", m.CAST),
    _entry("cast", "moment, moment", m.CAST),
    _entry("cast", "bool, int", m.CAST),
    _entry("cast", "digits, number", m.CAST, "ansi"),
    _entry("cast", "iso date, date", m.CAST),
    _entry("cast", "iso timestamp, timestamp|instant", m.CAST),
    _entry("cast", "plain, text", m.strict(t.STRING, pure=False)),
    _entry("cast", "text, number|moment|bool", m.strict(m.LAST), "ansi"),
)

_TEXT = (
    _entry("||, concat", f"{_PRINTED}...", m.JOINED),
    _entry("||, concat", "bytes...", m.JOINED_BYTES),
    _entry("||, concat", "text, text|number|moment|bool...", m.strict(t.STRING, pure=False)),
    _entry("concat_ws", "text, text...", m.filled(t.STRING)),
    _entry("length, char_length, character_length", "text", m.same("length", t.INT32)),
    Entry("lower, upper", "text", m.same(), UNCHECKED),
    _entry("lower, upper, initcap, trim, ltrim, rtrim, sha1", "text", m.strict(t.STRING)),
    _entry("reverse, md5", "text", m.same()),
    _entry("replace", "text, text, text", m.same()),
    _entry("substr, substring", "text, int >= 1, int >= 0?", m.same("substring")),
    _entry("left, right", "text, int >= 0", m.same()),
    _entry("substr, substring, left, right", "text, int32...", m.strict(t.STRING)),
    _entry("lpad, rpad", "text, int32, text?", m.strict(t.STRING)),
    _entry("sha2", "text, int32", m.some_value(t.STRING)),
    _entry("uuid", "", m.never_null(t.STRING, pure=False)),
    _entry("rand, random", "", m.never_null(t.FLOAT64, pure=False)),
)

_TIMES = (
    _entry("+, -", "date, int32", m.DAYS_LATER, "run"),
    _entry("+, -", "date, whole days", m.MOVED_DATE, "run"),
    _entry("+, -", "date|timestamp, interval", m.MOVED, "run"),
    # A date wraps in both modes.
    _entry("+, -, date_add, date_sub, add_months", "date, int32", m.strict(t.DATE)),
    _entry("+, -", "timestamp|instant, interval", m.strict(m.FIRST)),
    _entry("+, -", "date, interval", m.strict()),
    _entry("datediff", "moment, moment", m.strict(t.INT32)),
    _entry("now, current_timestamp", "", m.NOW),
    _entry("current_date", "", m.TODAY),
    _entry("year, quarter, month, day", "date|timestamp", m.date_part(), "run"),
    _entry("extract", "date unit, date", m.date_part(), "run"),
    _entry("extract", "date unit|time unit, timestamp", m.date_part(), "run"),
    _entry("year, quarter, month, day, dayofweek, weekofyear", "moment", m.strict(t.INT32)),
    _entry("extract, date_part", "date unit, moment", m.strict(t.INT32)),
    _entry("date_trunc", "date unit|time unit, moment", m.strict(t.TIMESTAMPTZ)),
    _entry("date, to_date, last_day", "moment", m.strict(t.DATE)),
)

_AGGREGATES = (
    _entry("sum", "exact", n.total(_sum_type, summary="a bigint or a decimal"), "ansi"),
    _entry("sum", "int", n.total(_sum_type, "wraps", summary="a bigint")),
    _entry("sum", "decimal", n.total(_sum_type, "is NULL", summary="a decimal")),
    _entry("sum", "real|double", m.aggregate()),
    _entry("avg", "real|double", m.aggregate()),
    Entry("avg, stddev_samp, stddev_pop, var_samp, var_pop", "number", m.aggregate(), UNCHECKED),
    _entry("avg", "int", m.some_aggregate(t.FLOAT64, keeps_sign=True)),
    _entry("avg", "decimal", m.some_aggregate(UNSCALED, keeps_sign=True), "ansi"),
    _entry("bool_and, bool_or", "bool", m.aggregate()),
    _entry("row_number, rank, dense_rank", "", m.counted(t.INT32)),
    _entry("ntile", "int >= 1", m.counted(t.INT32)),
    _entry("percent_rank, cume_dist", "", m.aggregate()),
    _entry("lag, lead", "any, int >= 0?", m.aggregate()),
    _entry("lag, lead", "any, int >= 0, any", m.SHIFTED),
    _entry("first_value, last_value", "any", m.aggregate()),
    _entry("nth_value", "any, int >= 1", m.aggregate()),
)

# Only a run uses these. With no entry, it warns that DuckDB may compute another value.
_TRANSLATED = tuple(
    _entry(names, takes, m.TRANSLATED)
    for names, takes in (
        ("cast", "decimal, text"),
        ("cast", "int, bool"),
        ("concat_ws", "text, text..."),
        ("trim, ltrim, rtrim", "text"),
        ("repeat", "text, int32"),
        ("instr, contains, startswith, endswith", "text, text"),
        ("&, |", "int, int"),
        ("floor, ceil, ceiling", "int"),
        ("sign", "int"),
        ("exp", "int|double"),
        ("pow, power", "int, int"),
        ("date_add, date_sub, add_months", "date, int >= 0"),
        ("year, quarter, month, day, hour, minute", "instant"),
        ("weekofyear, dayofmonth, dayofyear", "moment"),
        ("date_trunc", "date unit|time unit, timestamp|instant"),
        ("date, to_date, last_day", "moment"),
        ("stddev, variance", "int|double"),
    )
)

_TYPES: dict[str, t.Type] = {
    "BOOLEAN": t.BOOLEAN,
    "TINYINT": t.INT8,
    "SMALLINT": t.INT16,
    "INT": t.INT32,
    "BIGINT": t.INT64,
    "FLOAT": t.FLOAT32,
    "DOUBLE": t.FLOAT64,
    "TEXT": t.STRING,
    "VARCHAR": t.STRING,
    "BINARY": t.BINARY,
    "DATE": t.DATE,
    "TIMESTAMPNTZ": t.TIMESTAMP,
    "TIMESTAMPTZ": t.TIMESTAMPTZ,
    "TIMESTAMPLTZ": t.TIMESTAMPTZ,
    "INTERVAL": t.INTERVAL,
}


def dialect(name: str) -> Dialect:
    tables = (m.relational(), _COMPARISONS, _ARITHMETIC, _CASTS, _TEXT, _TIMES, _AGGREGATES)
    return Dialect(
        name=name,
        entries=tuple(entry for table in (*tables, _TRANSLATED) for entry in table),
        rests_on="Generated tests against Spark 4 with ANSI mode on and off, and its registry.",
        built_in=listed_in("spark_functions.txt"),
        types=_TYPES,
        decimal=n.fixed_decimal,
        bare_decimal=t.Decimal(10, 0),
        sorts_by="alias",
        rounds_frame_offsets=True,
        decimals_have_forms=True,
        pads_only_columns=True,
        like_escape="\\",
        cast_parses_as_try=True,
        failed_casts_are_null=name == "spark2",
        rounds_to_integer="trunc",
        casts_by_call=True,
        using_leads=True,
        rollup_repeats_keys=True,
        totals_need_rows=True,
        having_makes_a_group=True,
        substitutes_variables=True,
        fields_take_names=True,
        misread_comments=r"--.*\\\n",
        rows_come="before windows",
        run_as=frozenset({"ansi"} if name == "spark" else ()),
    )

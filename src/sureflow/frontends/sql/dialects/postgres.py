"""PostgreSQL 15 to 18."""

from sureflow.frontends.sql.dialects import meanings as m
from sureflow.frontends.sql.dialects import numbers as n
from sureflow.frontends.sql.dialects import postgres_translation
from sureflow.frontends.sql.dialects.dialect import Dialect, listed_in
from sureflow.frontends.sql.dialects.entries import TESTED, UNCHECKED, Entry, Meaning
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.sql.dialects.postgres_numbers import PostgresBuilder
from sureflow.plan import types as t


def _entry(names: str, takes: str, meaning: Meaning, when: str = "") -> Entry:
    return Entry(names, takes, meaning, TESTED, when)


def _sum_type(of: t.Type) -> t.Type:
    is_small = isinstance(of, t.Integer) and of.bits <= 32
    return t.INT64 if is_small else t.Decimal(t.MAX_PRECISION, t.scale_of(of))


_NUMERIC = "int|decimal|unscaled"
_PRINTED = "text|int|whole decimal|null"
_ORDERED = ("decimal|unscaled", "real", "double", "date", "time", "timestamp", "instant")

_COMPARISONS = (
    _entry("common type", f"decimal|unscaled, {_NUMERIC}", n.FINER_DECIMAL),
    _entry("common type", "double, number", m.FIRST_TYPE),
    _entry("common type", "timestamp, date|iso timestamp", m.FIRST_TYPE),
    _entry("common type", "instant, date|timestamp|iso timestamp", m.FIRST_TYPE),
    _entry("common type", "date, iso date", m.FIRST_TYPE),
    _entry("common type", "int|decimal, digits", m.FIRST_TYPE),
    *(_entry("=, <", f"{kind}, {kind}", m.COMPARED) for kind in (*_ORDERED, "bool", "interval")),
    *(_entry("=", f"{kind}, {kind}", m.COMPARED) for kind in ("text", "bytes", "uuid")),
    _entry("<", "text, text", m.COMPARED, "run"),
    # The order of text is that of the database's collation.
    _entry("<", "text, text", m.strict(t.BOOLEAN)),
    _entry("like", "text, text", m.MATCHED),
    Entry("ilike", "text, text", m.MATCHED, UNCHECKED),
    _entry("ilike", "text, text", m.strict(t.BOOLEAN)),
    # These compare across their types, so the first value keeps its own.
    _entry("nullif", "moment, moment", m.NULLIF),
    _entry("nullif", "real, double", m.NULLIF),
    _entry("nullif", "any, any", m.NULLIF_IN_COMMON_TYPE),
    _entry("greatest", "plain...", m.of_common_type("greatest")),
    _entry("least", "plain...", m.of_common_type("least")),
    _entry("greatest, least", "text...", m.filled(t.STRING)),
)

_ARITHMETIC = (
    _entry("+, -, *", "int, int", n.integer_arithmetic()),
    _entry("-, abs", "int", n.integer_arithmetic()),
    _entry("/, %, mod", "int, int", n.integer_division()),
    _entry("+, -, *", "exact, exact", n.decimal_arithmetic(t.MAX_PRECISION), "run"),
    _entry("-", "decimal", n.OWN_TYPE_ARITHMETIC, "run"),
    _entry("+, -, *", f"{_NUMERIC}, {_NUMERIC}", n.OPEN_ARITHMETIC),
    _entry("-", "decimal|unscaled", n.OPEN_ARITHMETIC),
    _entry("/", f"{_NUMERIC}, {_NUMERIC}", n.keeps_sign(UNSCALED, pure=False)),
    _entry("%, mod", f"{_NUMERIC}, {_NUMERIC}", n.keeps_sign(UNSCALED)),
    _entry("+, -, *", "real, real", n.OWN_TYPE_ARITHMETIC),
    _entry("-", "real|double", n.OWN_TYPE_ARITHMETIC),
    _entry("abs", "decimal|unscaled|real|double", n.OWN_TYPE_ARITHMETIC),
    _entry("+, -, *", "real, exact", n.DOUBLE_ARITHMETIC),
    _entry("+, -, *", "exact, real", n.DOUBLE_ARITHMETIC),
    _entry("+, -, *", "double, number", n.DOUBLE_ARITHMETIC),
    _entry("+, -, *", "number, double", n.DOUBLE_ARITHMETIC),
    _entry("/", "double, number", n.double_division()),
    _entry("/", "number, double", n.double_division()),
    _entry("floor, ceil, ceiling", "decimal", m.same()),
    _entry("round", "decimal, int >= 0?", m.same()),
    _entry("floor, ceil, ceiling, round, trunc", "decimal|unscaled", n.keeps_sign(UNSCALED)),
    _entry("round, trunc", f"{_NUMERIC}, int32", n.keeps_sign(UNSCALED)),
    _entry("floor, ceil, ceiling, round, trunc", "int|real|double", n.keeps_sign(t.FLOAT64)),
)

_CASTS = (
    _entry("cast", "int|decimal, unscaled", n.AS_DECIMAL),
    _entry("cast", "exact, exact", n.number_cast()),
    _entry("cast", "real|double, int", n.number_cast("half even")),
    _entry("cast", "int, real|double", m.CAST),
    _entry("cast", "decimal|unscaled, double", n.OPEN_TO_DOUBLE),
    _entry("cast", "decimal, real", m.CAST, "run"),
    _entry("cast", "real|double, real|double", m.CAST),
    _entry("cast", "number, number", n.keeps_sign(m.LAST)),
    _entry("cast", "int|whole decimal|date|uuid, text", m.CAST),
    _entry("cast", "moment, moment", m.CAST),
    _entry("cast", "bool, int32", m.CAST),
    _entry("cast", "digits, number", m.CAST),
    _entry("cast", "iso date, date", m.CAST),
    _entry("cast", "iso timestamp, timestamp|instant", m.CAST),
    # An infinite timestamp has no time of day.
    _entry("cast", "timestamp|instant, time", m.some_value(t.TIME, pure=False)),
    _entry("cast", "plain, plain", m.strict(m.LAST, pure=False)),
    _entry("cast to varchar(n)", "text|int|whole decimal|date|uuid, int", m.CUT),
    _entry("cast to varchar(n)", "plain, int", m.strict(t.STRING, pure=False)),
)

_TEXT = (
    _entry("||", f"{_PRINTED}...", m.JOINED),
    _entry("||", "bytes...", m.JOINED_BYTES),
    _entry("||", "plain...", m.strict(t.STRING, pure=False)),
    _entry("concat", f"{_PRINTED}...", m.JOINED_SKIPPING_NULL),
    _entry("concat", "any...", m.never_null(t.STRING, pure=False)),
    _entry("concat_ws", "text, plain...", m.filled(t.STRING, pure=False)),
    _entry("length, char_length, character_length", "text", m.same("length", t.INT32)),
    # Which letters have a case depends on the database's locale.
    Entry("lower, upper", "text", m.same(), UNCHECKED),
    _entry("lower, upper, initcap, btrim, trim, ltrim, rtrim", "text...", m.strict(t.STRING)),
    _entry("reverse, md5", "text", m.same()),
    _entry("replace", "text, text, text", m.same()),
    _entry("starts_with", "text, text", m.same()),
    _entry("substr, substring", "text, int >= 1, int >= 0?", m.same("substring")),
    _entry("left, right", "text, int >= 0", m.same()),
    _entry("substr, substring, left, right, repeat", "text, int32...", m.strict(t.STRING)),
    _entry("lpad, rpad", "text, int32, text?", m.strict(t.STRING)),
    _entry("split_part", "text, text, int32", m.strict(t.STRING)),
    _entry("translate, regexp_replace", "text, text, text", m.strict(t.STRING)),
    _entry("strpos, position", "text, text", m.strict(t.INT32)),
    _entry("->>", "json, text|int32?", m.some_value(t.STRING)),
    _entry("->", "json, text|int32?", m.some_value(t.JSON)),
    _entry("gen_random_uuid", "", m.never_null(t.UUID, pure=False)),
    _entry("random", "", m.never_null(t.FLOAT64, pure=False)),
)

_TIMES = (
    _entry("+, -", "date, int32", m.DAYS_LATER),
    _entry("+, -", "date|timestamp, interval", m.MOVED),
    _entry("+, -", "instant, interval", m.strict(t.TIMESTAMPTZ)),
    _entry("-", "date, date", m.strict(t.INT32)),
    _entry("-", "moment, moment", m.strict(t.INTERVAL)),
    _entry("+, -", "interval, interval", m.strict(t.INTERVAL)),
    _entry("*", "interval, number", m.strict(t.INTERVAL)),
    _entry("*", "number, interval", m.strict(t.INTERVAL)),
    _entry("now, current_timestamp", "", m.NOW),
    _entry("current_date", "", m.TODAY),
    _entry("localtimestamp", "", m.LOCAL_NOW),
    _entry("extract, date_part", "date unit, date", m.date_part(), "run"),
    _entry("extract, date_part", "date unit|time unit, timestamp", m.date_part(), "run"),
    # An infinite date has no month, and an infinite year.
    _entry("extract", "unit, moment|interval", m.some_value(UNSCALED)),
    _entry("date_part", "unit, moment|interval", m.some_value(t.FLOAT64)),
    Entry("date_trunc", "unit, date", m.TRANSLATED, UNCHECKED),
    _entry("date_trunc", "unit, timestamp", m.strict(t.TIMESTAMP)),
    _entry("date_trunc", "unit, date|instant", m.strict(t.TIMESTAMPTZ)),
    _entry("date", "moment", m.strict(t.DATE)),
    _entry("to_date", "text, text", m.strict(t.DATE)),
    _entry("to_timestamp", "text, text", m.strict(t.TIMESTAMPTZ)),
    _entry("at time zone", "instant, text", m.strict(t.TIMESTAMP)),
    _entry("at time zone", "timestamp, text", m.strict(t.TIMESTAMPTZ)),
    _entry("generate_series", "int, int, int >= 1?", m.same()),
)

_SPREADS = "stddev_samp, stddev_pop, var_samp, var_pop"
_AGGREGATES = (
    _entry("sum", _NUMERIC, n.total(_sum_type, summary="a bigint of integers, and else a numeric")),
    _entry("sum", "double", m.aggregate()),
    _entry("sum", "real", m.some_aggregate(t.FLOAT32, keeps_sign=True)),
    _entry("sum, avg", "interval", m.some_aggregate(t.INTERVAL)),
    _entry("avg", "real|double", m.aggregate()),
    _entry("avg", _NUMERIC, n.DECIMAL_MEAN),
    Entry(f"avg, {_SPREADS}", "number", m.aggregate(), UNCHECKED),
    _entry("bool_and, bool_or", "bool", m.aggregate()),
    _entry("row_number, rank, dense_rank, percent_rank, cume_dist", "", m.aggregate()),
    _entry("ntile", "int >= 1", m.aggregate()),
    _entry("lag, lead", "any, int32?", m.aggregate()),
    _entry("lag, lead", "any, int32, any", m.SHIFTED_IN_COMMON_TYPE),
    _entry("first_value, last_value", "any", m.aggregate()),
    _entry("nth_value", "any, int >= 1", m.aggregate()),
)

# Only a run uses these. With no entry, it warns that DuckDB may compute another value.
_TRANSLATED = tuple(
    _entry(names, takes, m.TRANSLATED)
    for names, takes in (
        ("cast", "bool|timestamp|decimal, text"),
        ("cast", "text, int|decimal|double|bool|date|timestamp"),
        ("cast", "int, bool"),
        ("||", "text|date|timestamp|decimal|bool..."),
        ("concat", "text|date|timestamp|decimal..."),
        ("concat_ws", "text, text|int..."),
        ("btrim, ltrim, rtrim", "text, text?"),
        ("ascii, octet_length, bit_length", "text"),
        ("left, repeat", "text, int32"),
        ("lpad, rpad", "text, int32, text?"),
        ("translate", "text, text, text"),
        ("strpos, position", "text, text"),
        ("%, mod", "exact, exact"),
        ("&, |", "int, int"),
        ("floor, ceil, ceiling, trunc, sign", "int|decimal|double"),
        ("sqrt, exp, ln", "int|double"),
        ("power", "int|double, int|double"),
        ("round", "int"),
        ("+, -", "instant|interval, interval"),
        ("-", "date, date"),
        ("-", "timestamp, timestamp"),
        ("*", "interval, int"),
        ("extract, date_part", "unit, moment"),
        ("date_trunc", "unit, timestamp|instant"),
        ("date", "moment"),
        ("at time zone", "timestamp|instant, text"),
        ("any", "int|text, list"),
        ("stddev, variance", "int|double"),
        ("bit_and, bit_or", "int"),
        ("every", "bool"),
    )
)

_TYPES: dict[str, t.Type] = {
    "BOOLEAN": t.BOOLEAN,
    "SMALLINT": t.INT16,
    "INT": t.INT32,
    "BIGINT": t.INT64,
    "FLOAT": t.FLOAT32,
    "DOUBLE": t.FLOAT64,
    "TEXT": t.STRING,
    "VARCHAR": t.STRING,
    "VARBINARY": t.BINARY,
    "DATE": t.DATE,
    "TIME": t.TIME,
    "TIMESTAMP": t.TIMESTAMP,
    "TIMESTAMPTZ": t.TIMESTAMPTZ,
    "INTERVAL": t.INTERVAL,
    "UUID": t.UUID,
    "JSON": t.JSON,
    "JSONB": t.JSON,
}


def dialect(name: str) -> Dialect:
    tables = (m.relational(), _COMPARISONS, _ARITHMETIC, _CASTS, _TEXT, _TIMES, _AGGREGATES)
    return Dialect(
        name=name,
        entries=tuple(entry for table in (*tables, _TRANSLATED) for entry in table),
        rests_on="Generated tests against PostgreSQL 15 and 18, and their `pg_proc`.",
        built_in=listed_in("postgres_functions.txt"),
        types=_TYPES,
        decimal=n.open_decimal,
        decimals_have_forms=True,
        conversions_raise=True,
        exponents_are_exact=True,
        escaped_strings=True,
        interval_units="year|month|day|hour|minute|second",
        cuts_interval_fractions=True,
        like_escape="\\",
        loose_tilde=True,
        loose_concatenation=True,
        rows_are_values=False,
        rows_are_null_by_field=True,
        keyword_values=frozenset(
            {"user", "current_user", "session_user", "system_user"}
            | {"current_role", "current_catalog", "current_schema"}
        ),
        using_leads=True,
        using_widens=True,
        early_aliases=False,
        sorts_by="column",
        reads_ungrouped_columns=True,
        case_sensitive_names=True,
        names_columns_after_calls=True,
        values_prefix="column",
        merges_endings=True,
        runs_recursion=True,
        having_makes_a_group=True,
        recursion_keeps_types=True,
        rows_come="last",
        builder=PostgresBuilder,
        parsed_as_written=frozenset({"to_char", "to_date", "to_timestamp", "to_hex", "avg"}),
        corrected=postgres_translation.computed,
        retyped=postgres_translation.retyped,
    )

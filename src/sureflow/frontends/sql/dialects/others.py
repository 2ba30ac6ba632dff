"""The dialects with no table. Of SQL that their engines run, only relational facts are proved.

The other entries here say how sureflow itself computes a query that is written in one of them.
"""

from dataclasses import replace

from sureflow.frontends.sql.dialects import meanings as m
from sureflow.frontends.sql.dialects import numbers as n
from sureflow.frontends.sql.dialects.dialect import Dialect
from sureflow.frontends.sql.dialects.entries import UNCHECKED, Entry, Meaning
from sureflow.plan import types as t

STANDARD = "the SQL standard"

_NO_ROWS_FROM_CALLS = frozenset(
    {"trino", "presto", "athena", "tsql", "fabric", "sqlite", "oracle", "teradata"}
)


def _run(names: str, takes: str, meaning: Meaning) -> Entry:
    return Entry(names, takes, meaning, UNCHECKED)


def _compared(*kinds: str) -> tuple[Entry, ...]:
    return tuple(_run("=, <", f"{kind}, {kind}", m.COMPARED) for kind in kinds)


def division(*, truncates: bool | None, null_on_zero: bool = False) -> tuple[Entry, ...]:
    whole = n.integer_division(null_on_zero=null_on_zero)
    double = n.double_division(null_on_zero=null_on_zero)
    return (
        _run("%, mod, div", "int, int", whole),
        *(() if truncates is None else [_run("/", "int, int", whole if truncates else double)]),
        _run("/", "double, number", double),
        _run("/", "number, double", double),
    )


def extremes(*, strictly: bool) -> tuple[Entry, ...]:
    names = ("greatest", "least")
    return tuple(
        _run(name, "plain...", m.of_common_type(name, strictly=strictly)) for name in names
    )


_RELATIONAL = (
    *m.relational(STANDARD),
    Entry("row_number, rank, dense_rank", "", m.aggregate(), STANDARD),
)
PRINTED = "text|int|whole decimal|null"
EVERYDAY = (
    _run("common type", "decimal, exact", n.FINER_DECIMAL),
    _run("common type", "real|double, number", m.FIRST_TYPE),
    _run("common type", "timestamp|instant, moment", m.FIRST_TYPE),
    *_compared("decimal", "real", "double", "bool", "date", "time", "timestamp", "instant", "uuid"),
    _run("+, -, *", "int, int", n.OWN_TYPE_ARITHMETIC),
    _run("+, -, *", "exact, exact", n.decimal_arithmetic(6)),
    _run("+, -, *", "number, real|double", n.OWN_TYPE_ARITHMETIC),
    _run("+, -, *", "real|double, number", n.OWN_TYPE_ARITHMETIC),
    _run("-, abs", "number", n.OWN_TYPE_ARITHMETIC),
    _run("floor, ceil, ceiling", "decimal", m.same()),
    _run("round", "decimal, int >= 0?", m.same()),
    _run("ifnull, nvl", "any...", m.COALESCE),
    _run("nullif", "any, any", m.NULLIF),
    _run("if, iif", "any, any, any", m.IF),
    _run("now, current_timestamp", "", m.NOW),
    _run("current_date", "", m.TODAY),
    _run("localtimestamp", "", m.LOCAL_NOW),
    _run("year, quarter, month, day", "date|timestamp", m.date_part()),
    _run("extract", "date unit|time unit, date|timestamp", m.date_part()),
    _run("sum, stddev_samp, stddev_pop, var_samp, var_pop", "number", m.aggregate()),
    _run("bool_and, bool_or, percent_rank, cume_dist, ntile", "any?", m.aggregate()),
    _run("lag, lead", "exact, int, number", m.SHIFTED_TO_FINER),
    _run("lag, lead, first_value, last_value, nth_value", "any...", m.aggregate()),
)
_MEAN = _run("avg", "number", m.aggregate())
_PLAIN_TEXT = (
    *_compared("text"),
    _run("like, ilike", "text, text", m.MATCHED),
    _run("||, concat", f"{PRINTED}...", m.JOINED),
    _run("lower, upper, length, reverse, replace, starts_with", "text...", m.same()),
    _run("substr, substring", "text, int >= 1, int >= 0?", m.same("substring")),
    _run("cast", "int|date, text", m.CAST),
    _run("+, -", "date, whole days", m.MOVED_DATE),
    _run("+, -", "date|timestamp, interval", m.MOVED),
)
_RAISING_CASTS = (
    _run("cast", "exact, decimal|real|double", m.CAST),
    _run("cast", "int|bool, int", m.CAST),
    _run("cast", "real|double, real|double", m.CAST),
    _run("cast", "date|timestamp, date|timestamp", m.CAST),
    _run("cast", "digits, number", m.CAST),
    _run("cast", "iso timestamp, date|timestamp", m.CAST),
    _run("common type", "date|timestamp, iso timestamp", m.FIRST_TYPE),
    _run("common type", "number, digits", m.FIRST_TYPE),
)
_TRINO = (
    *division(truncates=True),
    *extremes(strictly=True),
    *_PLAIN_TEXT,
    *_RAISING_CASTS,
    _run("cast", "number, int", n.number_cast("half away")),
    _run("cast to varchar(n)", "text|int|date, int", m.CUT),
    _MEAN,
)
_OWN: dict[str, tuple[Entry, ...]] = {
    **dict.fromkeys(("trino", "presto", "athena"), _TRINO),
    "hive": (*division(truncates=False, null_on_zero=True), *_PLAIN_TEXT, _MEAN),
    "tsql": (
        *division(truncates=True),
        *_RAISING_CASTS,
        _run("cast", "number, int", n.number_cast("toward zero")),
    ),
    "sqlite": (
        _run("+, -, *", "int, int", n.integer_arithmetic(t.INT64)),
        *division(truncates=True, null_on_zero=True),
        *extremes(strictly=True),
        _run("||", f"{PRINTED}...", m.JOINED),
        _MEAN,
    ),
}


def dialect(name: str) -> Dialect:
    own = _OWN.get(name, (*division(truncates=None), _MEAN))
    plain = Dialect(
        name=name,
        entries=(*_RELATIONAL, *own, *EVERYDAY),
        rests_on="The SQL standard, for counting, grouping and joining alone.",
        calls_give_rows=name not in _NO_ROWS_FROM_CALLS,
    )
    match name:
        case "trino" | "presto" | "athena":
            return replace(
                plain,
                bare_decimal=t.Decimal(38, 0),
                rounds_to_integer="round",
                using_leads=True,
                using_widens=True,
                early_aliases=False,
            )
        case "hive":
            return replace(
                plain,
                bare_decimal=t.Decimal(10, 0),
                like_escape="\\",
                cast_parses_as_try=True,
                failed_casts_are_null=True,
                rounds_to_integer="trunc",
                using_leads=True,
                rollup_repeats_keys=True,
            )
        case "tsql":
            return replace(
                plain,
                bare_decimal=t.Decimal(18, 0),
                default_text_length=30,
                rounds_to_integer="trunc",
            )
        case "sqlite":
            return replace(
                plain, wide_numbers=True, fractions_are_doubles=True, reads_ungrouped_columns=True
            )
    return plain

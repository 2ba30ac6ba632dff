"""MySQL and MariaDB.

Only integers and decimals are held as a plan's types. Text compares by its collation, a date may be
zero, a boolean is any small integer, and a float may have declared digits, so those are `other`.
"""

from sureflow.frontends.sql.dialects import meanings as m
from sureflow.frontends.sql.dialects import numbers as n
from sureflow.frontends.sql.dialects.dialect import Dialect
from sureflow.frontends.sql.dialects.entries import TESTED, UNCHECKED, Entry, Meaning
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.sql.dialects.others import EVERYDAY, PRINTED, division, extremes
from sureflow.plan import types as t


def _entry(names: str, takes: str, meaning: Meaning, when: str = "elsewhere") -> Entry:
    return Entry(names, takes, meaning, TESTED, when)


_RELATIONAL = tuple(entry for entry in m.relational() if entry.takes != "bool, bool")

_NUMBERS = (
    _entry("common type", "decimal, exact", n.LOSSLESS_DECIMAL),
    _entry("=, <", "decimal, decimal", m.COMPARED, ""),
    # An overflow of 64 bits raises, whether they are signed or not.
    _entry("+, -, *", "int, int", n.integer_arithmetic(t.INT128)),
    _entry("-, abs", "int", n.integer_arithmetic(t.INT128)),
    _entry("%, mod, div", "int, int", n.integer_division(t.INT128, null_on_zero=True)),
    _entry("+, -, *", "exact, exact", n.SHORT_ARITHMETIC),
    _entry("+, -, *", "exact|unscaled, exact|unscaled", m.strict(UNSCALED)),
    _entry("-, abs", "decimal", n.OWN_TYPE_ARITHMETIC, ""),
    # How many places a quotient has is a setting of the session.
    _entry("/", "exact|unscaled, exact|unscaled", n.keeps_sign(UNSCALED, null_on_zero=True)),
    _entry("round", "decimal, int >= 0?", n.keeps_sign(UNSCALED)),
    _entry("greatest", "exact, exact...", m.of_common_type("greatest", strictly=True), ""),
    _entry("least", "exact, exact...", m.of_common_type("least", strictly=True), ""),
)

_NULLS = (
    _entry("ifnull", "any, any", m.COALESCE, ""),
    _entry("nullif", "exact, exact", m.NULLIF, ""),
    _entry("nullif", "other text, other text|text constant", m.UNLESS_EQUAL),
)

# A constant takes the collation of the column that it meets, and stays an unknown value of it.
_TEXT = (
    _entry("common type", "other text, text constant", m.FIRST_TYPE),
    _entry("cast", "text constant, other text", m.strict(m.LAST)),
    _entry("<", "other text, other text", m.strict(t.BOOLEAN)),
    _entry("like", "other text, other text|text", m.strict(t.BOOLEAN)),
    _entry("lower, upper, trim, ltrim, rtrim, reverse", "other text", m.strict(m.FIRST)),
    _entry("lower, upper, trim, ltrim, rtrim", "text|other", m.strict()),
    _entry("left, right", "other text, int", m.strict(m.FIRST)),
    _entry("substring, substr", "other text, int, int?", m.strict(m.FIRST)),
    # MariaDB gives the text back if the pattern is empty, even if its replacement is NULL.
    _entry("replace", "other text, other text|text, other text|text", m.filled(m.FIRST)),
    _entry("concat", "other text|other date|text|exact...", m.strict()),
    _entry("length, char_length", "text|other", m.strict(t.INT64)),
    _entry("instr, locate", "other text|text, other text|text", m.strict(t.INT64)),
    _entry("concat", f"{PRINTED}...", m.JOINED, "run"),
    _entry("char_length", "text", m.same("length"), "run"),
    _entry("ltrim, rtrim, trim", "text", m.same(), "run"),
    _entry("left, right", "text, int >= 0", m.same(), "run"),
    _entry("substring, substr", "text, int >= 1, int >= 0?", m.same("substring"), "run"),
    _entry("replace", "text, text, text constant", m.same(), "run"),
)

# Arithmetic on a zero date, or past the year 9999, gives NULL. So it has no entry for the server.
_DATES = (
    _entry("compared type", "other date, iso date|date", m.FIRST_TYPE),
    _entry("cast", "iso date|date, other date", m.strict(m.LAST)),
    _entry("<", "other date, other date", m.strict(t.BOOLEAN)),
    _entry("year, month, day", "other date", m.strict(t.INT64)),
    _entry("now, current_timestamp, current_date", "", m.never_null(pure=False)),
    _entry("=, <", "date|timestamp, date|timestamp", m.COMPARED, "run"),
    _entry("year, quarter, month, day", "date|timestamp", m.date_part(), "run"),
    _entry("hour, minute", "timestamp", m.date_part(), "run"),
    _entry("last_day", "date|timestamp", m.same(), "run"),
)

_AGGREGATES = (
    _entry("sum", "int", m.aggregate()),
    _entry("sum, avg", "exact", m.some_aggregate(UNSCALED, keeps_sign=True)),
    _entry("row_number, rank, dense_rank", "", m.aggregate(), ""),
    _entry("ntile", "int >= 1", m.aggregate(), ""),
    _entry("lag, lead", "any, int >= 0?", m.aggregate(), ""),
)

_RUN_BY_SUREFLOW = (
    *division(truncates=None, null_on_zero=True),
    *extremes(strictly=True),
    Entry("md5", "text", m.same(), UNCHECKED),
    Entry("avg", "number", m.aggregate(), UNCHECKED),
    *EVERYDAY,
)

# A catalog may leave UNSIGNED out, so each integer's type has room for both kinds.
_TYPES: dict[str, t.Type] = {
    f"{sign}{name}": type_
    for sign in ("", "U")
    for name, type_ in (
        *dict.fromkeys(("TINYINT", "SMALLINT", "MEDIUMINT", "INT"), t.INT64).items(),
        ("BIGINT", t.INT128),
    )
}


def dialect(name: str) -> Dialect:
    return Dialect(
        name=name,
        entries=(
            *_RELATIONAL,
            *_NUMBERS,
            *_NULLS,
            *_TEXT,
            *_DATES,
            *_AGGREGATES,
            *_RUN_BY_SUREFLOW,
        ),
        rests_on="Generated tests against MySQL 9 and MariaDB 10.11, in their default SQL modes.",
        types=_TYPES,
        decimal=n.fixed_decimal,
        bare_decimal=t.Decimal(10, 0),
        wrapping_casts=True,
        whole_second_casts=True,
        keyword_values=frozenset({"current_role", "utc_date", "utc_time", "utc_timestamp"}),
        aliases_may_hide_columns=True,
        true_may_be_a_position=True,
        rounds_stored_quotients=True,
        calls_give_rows=False,
        misread_comments=r"/\*M?!",
    )

"""The types of generated columns in each dialect, their edge values, and rules to give them."""

import re
from decimal import Context, Decimal
from typing import NamedTuple

from tests.support.dialects.engines import Sql

NUMBERS = ("int", "decimal", "float")
TIMES = ("date", "timestamp", "zoned")
_FAMILIES = {
    "ints": r"(bigint|integer|int)\[\]|array<(big)?int>",
    "texts": r"(text|varchar)\[\]|array<string>",
    "int": r"u?(tiny|small|big|huge)?int(eger)?(\(\d+\))?( unsigned)?",
    "decimal": r"(decimal|numeric)(\(.*\))?",
    "float": r"double( precision)?|real|float",
    "text": r"(text|string( collate \w+)?|citext|bpchar|(var)?char|character( varying)?)(\(\d+\))?",
    "bool": r"boolean",
    "date": r"date",
    "zoned": r"timestamp(\(\d\))? with time zone|timestamptz|timestamp_ltz",
    "timestamp": r"timestamp(\(\d\))?( without time zone)?|timestamp_(ntz|s|ms|ns)|datetime(\(\d\))?",
    "interval": r"interval.*",
    "json": r"jsonb?",
}


def family_of(type_name, dialect):
    """Types of one family mostly take the same operations."""
    name = type_name.lower()
    if (name, dialect) == ("timestamp", "spark"):
        return "zoned"
    return next((f for f, pattern in _FAMILIES.items() if re.fullmatch(pattern, name)), "other")


class ColumnType(NamedTuple):
    sql: str
    ours: str | None
    """As `verify` is told of it. None if a plan's types have no such thing."""
    values: tuple
    foreign: tuple = ()
    """Further values, which the type `ours` can't hold."""


def _integer(sql, bits, signed=True):
    high = 2 ** (bits - signed) - 1
    values = (0, 1, 2, 3, 7, -1, -7, 100, 2025, 2100, 50_000, 2**53 + 3, high, high - 1, -high - 1)
    kept = tuple(v for v in values if (-high - 1 if signed else 0) <= v <= high)
    # Arrow and Ibis have no integer of 128 bits.
    return ColumnType(sql, f"{'u' * (not signed)}int{bits}" if bits < 128 else None, kept)


def _decimal(precision, scale, foreign=()):
    exact = Context(prec=80)
    unit = Decimal(1).scaleb(-scale)
    high = exact.subtract(Decimal(10 ** (precision - scale)), unit)
    usual = map(Decimal, ("0", "1", "2", "-1", "0.5", "2.5", "-2.5", "1.25", "7", "99.99", "100"))
    values = (unit, 2 * unit, *usual, high, high.copy_negate())
    kept = [v for v in values if v.copy_abs() <= high and exact.remainder(v, unit) == 0]
    name = f"decimal({precision},{scale})"
    return ColumnType(name, name, tuple(dict.fromkeys(f"{v:f}" for v in kept)), foreign)


_FLOATS = ("0", "1", "-1", "0.1", "0.5", "2.5", "-2.5", "3.5", "100", "1e-30", "1e30", "16777217")
_FLOATS += ("NaN", "Infinity", "-Infinity", "-0.0")
_SHORT = ("a", "A", "a ", "ab", "B", "", " a", "1", "01", "é", "ß")
_TEXTS = (
    *_SHORT,
    "-7",
    "1.5",
    "a,b",
    "a%",
    "a\\b",
    "a\nb",
    "2024-02-29",
    "true",
    "İx😀",
    "hello world",
)
_DATES = ("2024-01-31", "2024-01-30", "2024-02-29", "2025-10-26", "2025-03-30", "2021-01-03")
_DATES += ("1970-01-01", "1969-12-31", "1900-03-01", "9999-12-30")
# The clocks of Berlin and New York skip or repeat some of these.
_LOCAL = (
    "2025-03-30 02:30:00",
    "2025-03-30 03:30:00",
    "2025-03-09 02:30:00",
    "2025-03-09 03:30:00",
)
_LOCAL += ("2024-01-31 23:59:59.999999", "2024-02-01 00:00:00", "2024-02-01 00:00:00.5")
_LOCAL += ("1969-12-31 23:59:59.5",)
_ZONED = (
    "2025-10-26 00:30:00",
    "2025-10-26 01:30:00",
    "2025-11-02 05:30:00",
    "2025-11-02 06:30:00",
)
_ZONED = tuple(f"{v}+00:00" for v in (*_ZONED, "2024-12-31 23:30:00", "2025-01-01 00:00:00.5"))
_SPANS = tuple(
    Sql(f"interval '{n}' {unit}") for n, unit in ((1, "day"), (0, "day"), (-3, "day"), (2, "hour"))
)
_MONTHS = (Sql("interval '1' month"), Sql("interval '30' day"), Sql("interval '24' hour"))
_JSON = ("null", "1", '"a"', '{"a": 1}', '{"a": null}', "[1, 2]", "[]")
_ENDLESS = ("infinity", "-infinity")
_MOODS = ("b", "a", "B")
MOOD = f"enum ({', '.join(map(repr, _MOODS))})"
"""An enum whose order is not that of its text."""


def _arrays(sql, ours, spelled, one, two):
    items = ("", one, f"{one}, {two}", f"{one}, {one}", f"{two}, null")
    return ColumnType(sql, ours, tuple(Sql(f"cast({spelled.format(i)} as {sql})") for i in items))


def _shared(text, double, array, endless=(), nan=()):
    of = (lambda name: f"array<{name}>") if "(" in array else (lambda name: f"{name}[]")
    return [
        *(_integer("smallint", 16), _integer("integer", 32), _integer("bigint", 64)) * 2,
        *(_decimal(*size, nan) for size in ((10, 2), (10, 2), (4, 1), (18, 0), (18, 6), (38, 18))),
        ColumnType(double, "float64", _FLOATS),
        ColumnType("real", "float32", _FLOATS),
        *[ColumnType(text, "string", _TEXTS)] * 2,
        ColumnType("boolean", "boolean", ("true", "false")),
        ColumnType("date", "date", _DATES, endless),
        _arrays(of("integer"), "array<int32>", array, "1", "2"),
        _arrays(of(text), "array<string>", array, "'a'", "'b'"),
    ]


def _times():
    return [
        ColumnType("timestamp", "timestamp", _LOCAL, _ENDLESS),
        *[ColumnType("timestamptz", "timestamptz", _ZONED, _ENDLESS)] * 2,
        ColumnType("interval", "interval", _SPANS, _MONTHS),
        ColumnType("mood", None, _MOODS),
    ]


_FINE = ("0", "1", "1.0", "-1", "2.5", "0.00000000001", "0.00000000002", "0.4", "1e40", "100")
TYPES = {
    "duckdb": [
        *_shared("varchar", "double", "[{}]", _ENDLESS),
        *_times(),
        *(_integer("tinyint", 8), _integer("hugeint", 128)),
        *(_integer("utinyint", 8, signed=False), _integer("ubigint", 64, signed=False)),
        ColumnType("json", None, _JSON),
        ColumnType("timestamp_s", None, _LOCAL),
    ],
    "postgres": [
        *_shared("text", "double precision", "array[{}]", _ENDLESS, ("NaN",)),
        *_times(),
        *[ColumnType("numeric", None, _FINE, ("NaN", "Infinity"))] * 2,
        *(ColumnType(name, None, _SHORT) for name in ("char(3)", "char(3)", "citext")),
        ColumnType("varchar(3)", "string", _SHORT),
        ColumnType("jsonb", None, _JSON),
        ColumnType("timestamp(0)", None, _LOCAL),
    ],
    "mysql": [
        *(_integer(name, bits) for name, bits in (("tinyint", 8), ("int", 32), ("bigint", 64))),
        *(_integer("int unsigned", 32, False), _integer("bigint unsigned", 64, False)),
        *(_decimal(*size) for size in ((10, 2), (4, 1), (18, 0), (18, 6), (38, 18))),
        ColumnType("double", None, _FLOATS[:-4]),
        *[ColumnType("varchar(20)", None, _TEXTS)] * 3,
        *[ColumnType("date", "date", _DATES, ("0000-00-00", "2024-00-15"))] * 2,
        ColumnType("datetime(6)", "timestamp", _LOCAL, ("0000-00-00 00:00:00",)),
        ColumnType("boolean", None, (0, 1, 2)),
    ],
    "spark": [
        *_shared("string", "double", "array({})"),
        *(_integer("tinyint", 8), _decimal(38, 18), _decimal(38, 0)),
        ColumnType("timestamp_ntz", "timestamp", _LOCAL),
        ColumnType("timestamp", "timestamptz", _ZONED),
        ColumnType("interval day to second", None, _SPANS),
        ColumnType("string collate utf8_lcase", None, _SHORT),
    ],
}
KEYS = [_integer("integer", 32), _integer("bigint", 64), _integer("smallint", 16)]

_SIGNS = ("{} >= 0", "{} >= 0", "{} > 0", "{} <> 0", "{} between 0 and 100", "{} between -7 and 7")
CONDITIONS = {
    "int": (*_SIGNS, "{} between 2000 and 2100", "{} in (1, 2, 7)", "{} >= 100"),
    "decimal": (*_SIGNS, "{} between 0 and 100", "{} > 0", "{} <= 1"),
    "float": _SIGNS,
    "text": (
        "{} <> ''",
        "{} in ('a', 'ab', 'B')",
        "length({}) <= 2",
        "length({}) >= 1",
        "{} > 'a'",
    ),
    "date": ("{} >= date '2024-01-01'", "{} between date '2024-01-01' and date '2025-12-31'"),
}
"""Each reads alike in every dialect, and as a rule."""

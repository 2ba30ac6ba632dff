"""PostgreSQL's types and ours, and the SQL that takes a value from one to the other."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sureflow.io.stores.postgres.session import text_array
from sureflow.io.stores.sql.text import quoted
from sureflow.plan import types as t

_NATIVE: dict[str, t.Type] = {
    "bool": t.BOOLEAN,
    "int2": t.INT16,
    "int4": t.INT32,
    "int8": t.INT64,
    "float4": t.FLOAT32,
    "float8": t.FLOAT64,
    "text": t.STRING,
    "bytea": t.BINARY,
    "date": t.DATE,
    "time": t.TIME,
    "timestamp": t.TIMESTAMP,
    "timestamptz": t.TIMESTAMPTZ,
    "interval": t.INTERVAL,
    "uuid": t.UUID,
    "jsonb": t.JSON,
}
_NAMES = {type_: name for name, type_ in _NATIVE.items()}
_ALIKE: dict[str, t.Type] = {"varchar": t.STRING, "json": t.JSON, "oid": t.INT64}
_MODIFIER_HEADER = 4
_MOST_HOURS = 2_562_046  # Arrow counts an interval's time in nanoseconds, in 64 bits
_LAST_TIMESTAMP = "294247-01-01 00:00:00+00"  # and a timestamp from 1970, not from 2000
DAYS: dict[t.Type, tuple[int, int]] = {
    t.DATE: (-2_440_588, 2_145_042_905),
    **dict.fromkeys((t.TIMESTAMP, t.TIMESTAMPTZ), (-2_440_588, 106_751_982)),
}
"""From PostgreSQL's first day, in 4714 BC, to the last that `unfit_sql` lets through."""


class Collation(NamedTuple):
    name: str
    deterministic: bool


@dataclass(frozen=True, slots=True)
class PgType:
    sql: str
    """The declared type, with its modifier. For a domain, the other fields describe its base."""
    base_sql: str
    name: str | None
    """The name of a built-in type, or else None."""
    modifier: int = -1
    element: "PgType | None" = None
    fields: tuple[tuple[str, "PgType"], ...] = ()
    labels: tuple[str, ...] | None = None
    checks: tuple[str, ...] = ()
    """The CHECK conditions of its domains, on `VALUE`."""
    citext: Literal["", "citext", "ascii_citext"] = ""
    collation: Collation | None = None
    """None for one that compares by code point, and for a type that has none."""

    @property
    def mark(self) -> t.Mark | None:
        """How it differs from the text that it is read as."""
        name, collation = self.sql, self.collation
        if self.labels is not None:
            return t.Mark(name, labels=self.labels)
        if self.name not in ("text", "varchar", "bpchar", "name", "char") and not self.citext:
            return t.Mark(name, unknown="order")
        mark = t.Mark(name, case=self.citext)
        if self.name == "bpchar":
            width = self.modifier - _MODIFIER_HEADER
            mark = replace(mark, spaces="padding", width=width if width > 0 else None)
        elif self.name == "varchar":
            mark = replace(mark, spaces="kept")
        if collation:
            return replace(
                mark,
                name=f"{name} COLLATE {collation.name}",
                collation=collation.name,
                unknown="order" if collation.deterministic else "equality",
            )
        return None if mark == t.Mark(name) else mark

    @property
    def builtin(self) -> str | None:
        """The short name, such as `int4`, if it says all about the type."""
        if self.sql != self.base_sql or self.modifier >= 0:
            return None
        return f"{self.element.builtin}[]" if self.element else self.name

    @property
    def decimal(self) -> t.Decimal | None:
        """The precision and scale of a numeric that declares some which we have."""
        precision, scale = divmod(self.modifier - _MODIFIER_HEADER, 1 << 16)
        fits = self.name == "numeric" and 0 <= scale <= precision <= t.MAX_PRECISION
        return t.Decimal(precision, scale) if fits else None

    @property
    def loose(self) -> bool:
        """Whether it holds numbers whose scale only the values tell."""
        if self.element:
            return self.element.loose
        own = self.name in ("numeric", "money") and self.decimal is None
        return own or any(field.loose for _, field in self.fields)

    @property
    def plain(self) -> bool:
        """Whether it takes every staged value as it is."""
        if self.sql != self.base_sql:
            return False
        if self.element:
            return self.element.plain
        bare = self.name in (*_NATIVE, "numeric", "varchar", "json") and self.modifier < 0
        return bare or self.decimal is not None


def plan_type(pg: PgType, loose: t.Decimal) -> t.Type:
    """Return our type for a PostgreSQL type. One that has no counterpart is read as text."""
    if pg.element:
        return t.List(plan_type(pg.element, loose))
    if pg.fields:
        return t.Struct(tuple((name, plan_type(field, loose)) for name, field in pg.fields))
    if pg.name in ("numeric", "money"):
        return pg.decimal or replace(loose, mark=t.Mark(pg.sql, unscaled=True))
    type_ = (_NATIVE | _ALIKE).get(pg.name or "", t.STRING)
    return t.String(pg.mark) if type_ == t.STRING else type_


def storable_type(type_: t.Type) -> t.Type:
    match type_:
        case t.Integer():
            wide = (i for i in (t.INT16, t.INT32, t.INT64) if i.highest >= type_.highest)
            return next(wide, t.Decimal(min(len(str(type_.highest)), t.MAX_PRECISION), 0))
        case t.Null():
            return t.STRING
        case t.Struct() | t.List(t.Struct() | t.List()):
            return t.JSON  # the rows of a PostgreSQL array must be of one length
        case t.List():
            return t.List(storable_type(type_.element))
        case _:
            return type_


def sql_type(type_: t.Type, like: PgType | None = None) -> str:
    """Return the SQL name of a storable type. JSON for a `json` column keeps its text."""
    if isinstance(type_, t.List):
        return sql_type(type_.element, like and like.element) + "[]"
    if isinstance(type_, t.Decimal):
        return f"numeric({type_.precision},{type_.scale})"
    return "json" if like and like.name == "json" else _NAMES[type_]


def target_type(pg: PgType, loose: t.Decimal) -> t.Type:
    return storable_type(plan_type(pg, loose))


def read_sql(value: str, pg: PgType, type_: t.Type) -> str:
    """Return SQL that the driver reads exactly. Decimals and nested values come as text."""
    if type_ != t.STRING and is_nested(pg, type_):
        return f"to_json({value})::text"
    if isinstance(type_, t.List) and pg.element:
        element = read_sql("item", pg.element, type_.element)
        if element.startswith("item::"):
            return f"{value}{element.removeprefix('item')}[]"
        items = f"ARRAY(SELECT {element} FROM unnest({value}) item)"
        return f"CASE WHEN {value} IS NOT NULL THEN {items} END"
    if isinstance(type_, t.Decimal):
        exact = pg.decimal == type_
        return f"{value}::text" if exact else f"round({value}::numeric, {type_.scale})::text"
    # Only a cast keeps the declaration of an XML document.
    if type_ == t.STRING and pg.name not in ("text", "varchar", "xml") and pg.labels is None:
        return as_text(value)
    return f"{value}::{sql_type(type_, pg)}"


def is_nested(pg: PgType, type_: t.Type) -> bool:
    """Whether the value travels as JSON text."""
    inner = pg.element or pg
    documents = pg.name in ("json", "jsonb") and isinstance(type_, t.List | t.Struct)
    return documents or bool(inner.fields or inner.element)


def as_text(value: str) -> str:
    """Return SQL for the text that psql prints. A cast would trim char(n), and mask an inet."""
    return f"CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END"


def unfit_sql(value: str, pg: PgType, type_: t.Type, *, in_json: bool = False) -> str | None:
    """Return a condition that is TRUE where `type_` can't hold the value.

    `in_json` is for a part of a value that travels as JSON.
    """
    in_json = in_json or (isinstance(type_, t.List | t.Struct) and is_nested(pg, type_))
    if pg.element and type_ != t.STRING:
        tests = [f"array_ndims({value}) > 1", f"array_lower({value}, 1) <> 1"]
        inner = type_.element if isinstance(type_, t.List) else type_
        if element := unfit_sql("item", pg.element, inner, in_json=in_json):
            tests.append(f"EXISTS (SELECT FROM (SELECT unnest({value}) item) u WHERE {element})")
        return f"({' OR '.join(tests)})"
    match type_:
        case t.Struct() if pg.fields:
            pairs = zip(pg.fields, type_.fields, strict=True)
            found = [
                unfit_sql(f"({value}).{quoted(n)}", a, b, in_json=True) for (n, a), (_, b) in pairs
            ]
            return f"({' OR '.join(filter(None, found))})" if any(found) else None
        case t.Json() if in_json:  # Its own `null` would become NULL, and its strings lose quotes.
            return f"{value} IS NOT NULL"
        case t.Decimal() if pg.decimal == type_:
            return f"{value} = 'NaN'::numeric"
        case t.Decimal():
            number, limit = f"{value}::numeric", f"1e{type_.precision - type_.scale}"
            return f"(abs({number}) >= {limit} OR {number} <> round({number}, {type_.scale}))"
        case t.Timestamp():
            last = f"'{_LAST_TIMESTAMP}'::{_NAMES[type_]}"
            return f"({value} >= {last} OR NOT isfinite({value}))"
        case t.Date():
            return f"NOT isfinite({value})"
        case t.Time():
            return f"{value} = '24:00'::time"
        case t.Interval():
            return f"abs(extract(hour FROM {value})) > {_MOST_HOURS}"
        case _:
            return None


def over_numbers(value: str, pg: PgType, measure: str) -> str:
    """Return SQL for the greatest `measure` of the unscaled numbers in `value`; `{}` is each."""
    if pg.element:
        inner = over_numbers("item", pg.element, measure)
        return f"(SELECT max({inner}) FROM (SELECT unnest({value}) item) u)"
    if pg.fields:
        loose = ((f"({value}).{quoted(name)}", field) for name, field in pg.fields if field.loose)
        return f"greatest({', '.join(over_numbers(*pair, measure) for pair in loose)})"
    number = f"{value}::numeric"
    return f"CASE WHEN abs({number}) < 1e{t.MAX_PRECISION} THEN {measure.format(number)} END"


def write_sql(value: str, pg: PgType) -> str:
    """Return SQL that casts a staged value. It may round or cut, so rows are checked first."""
    if pg.fields:
        filled = f"jsonb_populate_record(NULL::{pg.sql}, {value})"
        return f"CASE WHEN {value} <> 'null' THEN {filled} END"
    if pg.element and pg.element.fields:
        items = f"SELECT {write_sql('item', pg.element)} FROM jsonb_array_elements({value}) item"
        return f"CASE WHEN {value} IS NOT NULL THEN ARRAY({items})::{pg.sql} END"
    if pg.loose and pg.modifier < 0 and pg.name == "numeric":
        return f"trim_scale({value})::{pg.sql}"
    return f"{value}::{pg.sql}"


def refused_sql(value: str, pg: PgType, type_: t.Type) -> list[str]:
    """Return conditions that are TRUE where the column would not keep a staged value as it is.

    Each may assume that those before it are not TRUE. The last may also raise.
    """
    if pg.plain:
        return []
    tests = []
    if pg.labels is not None:
        tests.append(f"{value} <> ALL ({text_array(pg.labels)})")
    if pg.element and pg.element.labels is not None:
        tests.append(f"NOT array_remove({value}, NULL) <@ {text_array(pg.element.labels)}")
    if pg.checks and not is_nested(pg, type_):
        holds = " AND ".join(pg.checks)
        tests.append(f"(SELECT NOT ({holds}) FROM (SELECT {value}::{pg.base_sql} AS value) base)")
    staged = sql_type(type_)
    back = f"({read_sql(f'({write_sql(value, pg)})', pg, type_)})::{staged}"
    if type_ == t.INTERVAL:  # `=` takes a month for 30 days
        return [*tests, f"{back}::text IS DISTINCT FROM {value}::text"]
    return [*tests, f"{back} IS DISTINCT FROM {value}::{staged}"]

"""What a SQLite file says of its tables."""

import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from sureflow.io.metadata.definitions import ForeignKey
from sureflow.io.protocol import TableName
from sureflow.io.stores.sql.catalog import Constraint, SqlColumn, TableInfo, reference
from sureflow.io.stores.sql.text import quoted
from sureflow.io.stores.sqlite import values
from sureflow.plan import types as t

_ROWID_NAMES = ("rowid", "_rowid_", "oid")
_COLLATIONS = {
    "A": t.Mark("text COLLATE NOCASE", case="ascii"),
    "a ": t.Mark("text COLLATE RTRIM", spaces="ignored"),
}
"""By the text that each takes for `a`."""
_OPTIONAL_SHADOWS = {
    "content": r"id|docid|langid|[cl]\d.*",
    "docsize": "id|docid|sz|size|origin",
    "stat": "id|value",
}
"""The tables that a full-text index may do without, by their suffix, and their columns."""
_NO_CONTENT = re.compile(
    r"""(?is)CREATE VIRTUAL .*\bfts5\W.*\bcontent\s*=\s*(''|""|``|\[\])?\s*[,)]"""
)


@dataclass(frozen=True)
class Column(SqlColumn):
    declaration: str


@dataclass(frozen=True)
class Relation(TableInfo[Column]):
    unique: list[Constraint]
    """Every unique index on plain columns. `keys` lacks those whose values have many spellings."""


def table_names(database: sqlite3.Connection) -> list[str]:
    """SQLite tells a shadow table by its name, so it takes a user's `notes_content` for one."""

    def is_users(table: str) -> bool:
        usual = _OPTIONAL_SHADOWS.get(table.rpartition("_")[2].lower())
        columns = database.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
        return usual is not None and not all(re.fullmatch(usual, name) for (name,) in columns)

    found = database.execute(
        "SELECT name, type FROM pragma_table_list WHERE schema = 'main'"
        " AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_sureflow_*'"
    ).fetchall()
    return sorted(n for n, kind in found if kind == "table" or (kind == "shadow" and is_users(n)))


def describe(database: sqlite3.Connection, table: TableName) -> Relation | None:
    listing = 'SELECT name, type, "notnull", pk FROM pragma_table_xinfo(?) WHERE hidden <> 1'
    found = database.execute(listing, [table.name]).fetchall()
    if not found or table.schema not in (None, "main"):
        return None
    listing = 'SELECT name, origin FROM pragma_index_list(?) WHERE "unique" AND NOT partial'
    indexes = database.execute(listing, [table.name]).fetchall()
    primary = [name for name, _, _, place in found if place]
    # A primary key that has no index is the rowid. Any other may hold NULL.
    alias = [] if any(origin == "pk" for _, origin in indexes) else primary
    listing = "SELECT name, coll FROM pragma_index_xinfo(?) WHERE key"
    keys = [
        dict.fromkeys(alias, "BINARY"),
        *(dict(database.execute(listing, [i])) for i, _ in indexes),
    ]
    unique = [
        Constraint(
            "unique",
            f"UNIQUE ({', '.join(key)})",
            list(key),
            items=[f"{quoted(n)} COLLATE {quoted(c)}" for n, c in key.items()],
        )
        for key in keys
        if key and None not in key
    ]
    columns = {}
    for name, declared, filled, _ in found:
        filterable = values.declared_type(declared) in (t.INT64, t.STRING)
        columns[name] = Column(name, not (filled or name in alias), filterable, declared.upper())
    moments = {name for name, c in columns.items() if re.search("DATE|TIME", c.declaration)}
    exact = [tuple(each.columns) for each in unique if moments.isdisjoint(each.columns)]
    rowid = rowid_name(database, table, [*columns])
    row_id = (
        [t.Field(rowid, t.INT64)]
        if rowid
        else [t.Field(name, column_type(database, table, columns[name])) for name in primary]
    )
    return Relation(table, columns, exact, row_id, unique)


def constraints(database: sqlite3.Connection, table: Relation) -> Iterator[Constraint]:
    yield from _checks(table_sql(database, table.name), table)
    for key in foreign_keys(database, table.name.name):
        if None not in key.parent_columns:
            yield reference(key, key.parent, costly=False)
    yield from table.unique


def table_sql(database: sqlite3.Connection, table: TableName) -> str:
    listing = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
    return "".join(sql for (sql,) in database.execute(listing, [table.name]))


def is_contentless(database: sqlite3.Connection, table: TableName) -> bool:
    """Whether it is a full-text index that can be searched, but gives NULL for its text."""
    return bool(_NO_CONTENT.match(table_sql(database, table)))


def foreign_keys(database: sqlite3.Connection, table: str) -> Iterator[ForeignKey]:
    """None counts as enforced, since each connection decides that for itself."""
    listing = """SELECT id, "table", on_delete, on_update, "from", (SELECT name
            FROM pragma_table_info("table")
            WHERE coalesce(name = "to" COLLATE NOCASE, pk = k.seq + 1))
        FROM pragma_foreign_key_list(?) AS k ORDER BY id, seq"""
    found = groupby(database.execute(listing, [table]), lambda row: row[:4])
    for (_, parent, on_delete, on_update), rows in found:
        own, theirs = zip(*(row[4:] for row in rows), strict=True)
        yield ForeignKey(None, own, TableName(t.ascii_lower(parent)), theirs, on_delete, on_update)


def _checks(definition: str, table: Relation) -> Iterator[Constraint]:
    """No pragma lists them, so each is cut from the table's SQL as it was written."""
    import sqlglot

    tokens = iter(sqlglot.tokenize(definition, "sqlite"))
    for token in tokens:
        if definition[token.start : token.end + 1].upper() != "CHECK":
            continue
        depth, words = 0, set()
        for last in tokens:
            depth += {"(": 1, ")": -1}.get(definition[last.start : last.end + 1], 0)
            words.add(last.text.lower())
            if not depth:
                break
        test = definition[token.end + 1 : last.end + 1].strip()
        read = [name for name in (*table.columns, *_ROWID_NAMES) if name.lower() in words]
        yield Constraint("check", f"CHECK {test}", read, test)


def column_type(
    database: sqlite3.Connection, table: TableName, column: Column, written: t.Type | None = None
) -> t.Type:
    """Return a target column's type. If the declaration leaves it open, some values tell."""

    def sample() -> dict[str, int]:
        name = quoted(column.name)
        rows = f"(SELECT {name} FROM {quoted(table.name)} WHERE {name} IS NOT NULL LIMIT 1000)"
        return values.counting_in(census(database, rows, column.name), written)

    type_ = values.column_type(column.declaration, None, sample)
    if type_ != t.STRING:
        return type_
    return t.JSON if written == t.JSON else t.String(mark(database, table, column.name))


def census(database: sqlite3.Connection, rows: str, column: str) -> dict[str, int]:
    counts = (f"total({test.format(quoted(column))})" for test in values.CENSUS.values())
    found = database.execute(f"SELECT {', '.join(counts)} FROM {rows}")
    return dict(zip(values.CENSUS, map(int, found.fetchone()), strict=True))


def mark(database: sqlite3.Connection, table: TableName, column: str) -> t.Mark | None:
    """No pragma names a column's collation, but a UNION takes that of its first side."""
    source = quoted(table.name)
    empty = f"SELECT {source}.{quoted(column)} FROM {source} WHERE 0"
    for other, found in _COLLATIONS.items():
        union = f"{empty} UNION SELECT 'a' UNION SELECT '{other}'"
        try:
            if len(database.execute(union).fetchall()) == 1:
                return found
        except sqlite3.OperationalError as error:
            if "no such collation" not in str(error):
                raise
            name = str(error).rpartition(": ")[2]
            return t.Mark(f"text COLLATE {name}", unknown="equality")
    return None


def rowid_name(database: sqlite3.Connection, table: TableName, columns: list[str]) -> str | None:
    """Views and tables WITHOUT ROWID have none, and a column may hide it."""
    taken = {name.lower() for name in columns}
    for name in (name for name in _ROWID_NAMES if name not in taken):
        try:
            first = database.execute(f"SELECT {name} FROM {quoted(table.name)} LIMIT 1")
        except sqlite3.OperationalError:
            return None
        return None if first.fetchone() == (None,) else name
    return None

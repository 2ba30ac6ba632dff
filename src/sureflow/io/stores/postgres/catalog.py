"""What a PostgreSQL database says of its own tables."""

import re
from dataclasses import dataclass, replace

from sureflow.errors import SchemaError
from sureflow.io.protocol import Json, TableName
from sureflow.io.stores.postgres.session import Session, literal
from sureflow.io.stores.postgres.types import Collation, PgType, over_numbers
from sureflow.io.stores.sql.catalog import SqlColumn, TableInfo
from sureflow.io.stores.sql.text import qualified, quoted
from sureflow.plan.types import MAX_PRECISION, Decimal

NAME_BYTES = 63
INDEX_KEY = "(indkey::int2[])[:indnkeyatts - 1]"
_TYPE = """
    format_type(t.oid, {modifier}) AS sql, {modifier} AS modifier, t.oid::int8 AS oid, t.typtype,
    CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname END AS builtin,
    (SELECT e.oid::int8 FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid) AS element,
    t.typbasetype::int8, t.typtypmod, t.typnotnull, t.typrelid::int8, t.typname"""
_BY_CODE_POINT = re.compile(r"(C|POSIX)(\.UTF-?8)?|PG_UNICODE_FAST", re.IGNORECASE)
_IN_UNICODE_ORDER = ("UTF8", "SQL_ASCII", "LATIN1")
"""The encodings whose bytes sort as their characters do."""


@dataclass(frozen=True)
class StoredColumn(SqlColumn):
    type: PgType
    generated: bool
    always_identity: bool
    readable: bool
    """Whether this user may select it."""

    @property
    def is_generated(self) -> bool:
        return self.generated


@dataclass(frozen=True)
class Relation(TableInfo[StoredColumn]):
    """Its name has its schema, and the primary key is the first of its keys."""

    oid: int
    kind: str
    enforced: bool
    """Whether its constraints hold for all rows that a query of it gives."""
    row_security: bool
    """Whether policies limit the rows that this user sees."""

    @property
    def sql(self) -> str:
        return qualified(self.name)


def check_names(table: TableName, columns: tuple[str, ...] = ()) -> None:
    for name in (table.schema or "", table.name, *columns):
        if (size := len(name.encode())) > NAME_BYTES or "\0" in name:
            raise SchemaError(
                f"PostgreSQL can't keep the name `{name}`",
                code="SF563",
                cause=f"it has {size} bytes, and names are cut at {NAME_BYTES}"
                if size > NAME_BYTES
                else "it has a NUL in it",
                next_step="choose a shorter name for the table or column",
            )


def resolve(session: Session, table: TableName) -> TableName:
    """Return where the table is or would be created. As in SQL, lower case matches too."""
    check_names(table)
    spellings = [qualified(table), qualified(table).lower()]
    oids = ", ".join(f"to_regclass({literal(spelling)})" for spelling in spellings)
    if not table.schema:  # SQL would take the catalog's `pg_class` before the user's.
        oids = (
            f"to_regclass(quote_ident(current_schema()) || {literal('.' + spellings[0])}), {oids}"
        )
    found = session.rows(
        "SELECT relname, nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace"
        f" WHERE pg_class.oid = coalesce({oids})"
    )
    if found:
        return TableName(found[0]["relname"], found[0]["nspname"])
    return TableName(table.name, table.schema or session.value("current_schema()") or "public")


def find(session: Session, table: TableName) -> Relation | None:
    name = resolve(session, table)
    found = session.rows(
        "SELECT oid::int8, relkind, row_security_active(oid) AS secured,"
        " ARRAY(SELECT DISTINCT relkind FROM pg_class"
        f" WHERE oid <> c.oid AND oid IN ({with_heirs('c.oid')})) AS heirs"
        f" FROM pg_class c WHERE oid = to_regclass({literal(qualified(name))})"
    )
    if not found:
        return None
    oid, kind, secured, heirs = found[0].values()
    # A foreign table enforces nothing, and a key says nothing of tables that inherit.
    enforced = "f" not in (kind, *heirs) and not (kind == "r" and heirs)
    columns = {}
    for row in _attributes(session, oid):
        column, type_ = row["attname"], _type(session, row)
        filterable = type_.name in ("int2", "int4", "int8", "text", "varchar")
        nullable = not (row["not_null"] and enforced)
        generated, is_identity = bool(row["attgenerated"]), row["attidentity"] == "a"
        columns[column] = StoredColumn(
            column, nullable, filterable, type_, generated, is_identity, row["readable"]
        )
    keys = _keys(session, oid) if enforced else ()
    return Relation(name, columns, keys, (), oid, kind, enforced, secured)


def with_heirs(oids: str) -> str:
    """Return a query for the oids that DELETE reaches, with partitions and child tables."""
    return (
        f"WITH RECURSIVE heirs (id) AS (SELECT unnest(ARRAY[{oids}]::oid[])"
        " UNION SELECT inhrelid FROM pg_inherits JOIN heirs ON inhparent = id) TABLE heirs"
    )


def names_of(session: Session, oids: str) -> list[TableName]:
    found = session.rows(
        "SELECT relname, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
        f" WHERE c.oid IN ({oids}) ORDER BY 2, 1"
    )
    return [TableName(*row.values()) for row in found]


def column_names(table: str, numbers: str) -> str:
    """Return SQL for the names of a table's columns, from an array of their numbers."""
    return (
        f"ARRAY(SELECT attname FROM unnest({numbers}) WITH ORDINALITY k (number, place)"
        f" JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY place)"
    )


def measure_scale(session: Session, table: Relation, column: StoredColumn) -> Decimal:
    """Find a decimal type for a `numeric` of no scale. If none fits, whole parts come first."""
    measures = {
        "shown": "scale({})",
        "needed": "min_scale({})",
        "whole": "length(ltrim(trunc(abs({}))::text, '0'))",
    }
    items = ", ".join(
        f"coalesce(max({over_numbers(quoted(column.name), column.type, measure)}), 0) AS {name}"
        for name, measure in measures.items()
    )
    (found,) = session.rows(f"SELECT {items} FROM {table.sql}")
    room = MAX_PRECISION - found["whole"]
    scale = found["shown"] if found["shown"] <= room else min(found["needed"], room)
    return Decimal(MAX_PRECISION, scale)


def _attributes(session: Session, oid: int) -> list[Json]:
    return session.rows(
        f"SELECT attname, attgenerated, attidentity, {_TYPE.format(modifier='atttypmod')},"
        " attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid"
        " AND contype = 'n' AND conkey[1] = attnum AND NOT convalidated) AS not_null,"
        " has_column_privilege(attrelid, attnum, 'SELECT') AS readable,"
        # As JSON, since the releases of PostgreSQL name these columns differently.
        " to_jsonb(c) AS collation, getdatabaseencoding() AS encoding,"
        " (SELECT to_jsonb(d) - 'datacl' FROM pg_database d WHERE datname = current_database())"
        " AS database FROM pg_attribute JOIN pg_type t ON t.oid = atttypid"
        " LEFT JOIN pg_collation c ON c.oid = attcollation"
        f" WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    )


def _type(session: Session, row: Json) -> PgType:
    def other(oid: int, modifier: int) -> PgType:
        query = f"SELECT {_TYPE.format(modifier=modifier)} FROM pg_type t WHERE t.oid = {oid}"
        return _type(session, row | session.rows(query)[0])

    own = PgType(row["sql"], row["sql"], row["builtin"], row["modifier"], collation=_collation(row))
    if row["typname"] == "citext" and row["typtype"] == "b":
        database = row["database"]
        in_c = (_locale(database, "dat") or database["datctype"]) in ("C", "POSIX")
        is_ascii = in_c or row["encoding"] == "SQL_ASCII"
        return replace(own, citext="ascii_citext" if is_ascii else "citext")
    if row["element"]:
        return replace(own, name=None, element=other(row["element"], row["modifier"]))
    if row["typtype"] == "c":
        fields = _attributes(session, row["typrelid"])
        return replace(own, fields=tuple((f["attname"], _type(session, f)) for f in fields))
    if row["typtype"] == "e":
        labels = session.value(
            f"ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = {row['oid']}"
            " ORDER BY enumsortorder)"
        )
        return replace(own, labels=tuple(labels))
    if row["typtype"] == "d":
        base = other(row["typbasetype"], row["typtypmod"])
        checks = session.value(
            "ARRAY(SELECT pg_get_expr(conbin, 0) FROM pg_constraint"
            f" WHERE contypid = {row['oid']} AND contype = 'c')"
        )
        if row["typnotnull"]:
            checks.append("num_nulls(VALUE) = 0")
        return replace(base, sql=row["sql"], checks=(*base.checks, *checks))
    return own


def _collation(row: Json) -> Collation | None:
    """Return a column's collation, or None if it sorts by code point."""
    if (own := row["collation"]) is None:
        return None
    is_default = own["collprovider"] == "d"
    holder, prefix = (row["database"], "dat") if is_default else (own, "coll")
    locale = _locale(holder, prefix) or holder[f"{prefix}collate"] or ""
    is_icu = holder.get("datlocprovider" if is_default else "collprovider") == "i"
    if _BY_CODE_POINT.fullmatch(locale) and not is_icu and row["encoding"] in _IN_UNICODE_ORDER:
        return None
    return Collation(quoted(locale if is_default else own["collname"]), own["collisdeterministic"])


def _locale(holder: Json, prefix: str) -> str | None:
    """Return the locale of a database or collation whose provider is not libc."""
    return holder.get(f"{prefix}locale") or holder.get(f"{prefix}iculocale")


def _keys(session: Session, oid: int) -> list[tuple[str, ...]]:
    found = session.rows(
        f"SELECT {column_names('indrelid', INDEX_KEY)} AS columns FROM pg_index"
        f" WHERE indrelid = {oid} AND indisunique AND indisvalid AND indpred IS NULL"
        " AND indexprs IS NULL ORDER BY indisprimary DESC, columns"
    )
    return [tuple(row["columns"]) for row in found]

"""The connection to a SQLite file."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import BaseFileLock

from sureflow.engines.protocol import BATCH_ROWS, Dataset
from sureflow.errors import SchemaError
from sureflow.io.fs.atomic_files import file_errors, take_lock
from sureflow.io.protocol import Load, Reader, RefusedError, Staging, TableName
from sureflow.io.stores.sql.catalog import Constraint, not_a_table
from sureflow.io.stores.sql.constraints import STAGED_PARENT, CheckBuilder
from sureflow.io.stores.sql.limits import Limit
from sureflow.io.stores.sql.publish import Destination, SqlTransaction
from sureflow.io.stores.sql.staging import SqlStaging
from sureflow.io.stores.sql.store import INCOMING, SqlRows, SqlStore
from sureflow.io.stores.sql.text import quoted
from sureflow.io.stores.sqlite import catalog, writing
from sureflow.io.stores.sqlite.catalog import Relation
from sureflow.io.stores.sqlite.definitions import SQLiteTableBuilder
from sureflow.io.stores.sqlite.session import Session, lock_file, sqlite_errors, transaction
from sureflow.io.stores.sqlite.source import TableReader
from sureflow.plan.types import Field, Mark, Schema, Time, Timestamp, Type


class SQLiteStore(SqlStore[Session, Relation]):
    kind, title = "sqlite", "SQLite"
    capabilities = replace(SqlStore.capabilities, has_schemas=False)

    def __init__(self, path: Path) -> None:
        self.path = self.label = path
        self._lock: BaseFileLock | None = None
        self._shared: Callable[[], Session] | None = None

    def reader(self, table: TableName) -> Reader:
        return TableReader(self, table)

    def table_names(self, schema: str | None) -> list[str]:
        if schema not in (None, "main"):
            return []
        with self.transaction("list the tables") as session:
            return catalog.table_names(session.database)

    def virtual_tables(self, schema: str | None) -> list[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND NOT rootpage"
        return self._listed(query) if schema in (None, "main") else []

    def other_objects(self, schema: str | None) -> list[str]:
        return self._listed(
            "SELECT iif(type = 'table', 'virtual table', type) || ' ' || name AS name"
            " FROM sqlite_master WHERE NOT rootpage UNION ALL"
            " SELECT 'the user_version ' || user_version FROM pragma_user_version"
            " WHERE user_version"
        )

    def _listed(self, query: str) -> list[str]:
        with self.transaction("list the tables") as session:
            return sorted(row["name"] for row in session.rows(query))

    @contextmanager
    def one_snapshot(self) -> Iterator[None]:
        with ExitStack() as stack:
            opened = cache(lambda: stack.enter_context(transaction(self.path, "read the tables")))
            with self.sharing(self._shared or opened):
                yield

    @contextmanager
    def sharing(self, session: Callable[[], Session]) -> Iterator[None]:
        """Send all work through one session."""
        outer, self._shared = self._shared, session
        try:
            yield
        finally:
            self._shared = outer

    def exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def transaction(self, doing: str) -> Iterator[Session]:
        opened = nullcontext(self._shared()) if self._shared else transaction(self.path, doing)
        with opened as session, sqlite_errors(f"{doing} in {self.path}"):
            yield session

    def describe(self, session: Session, table: TableName) -> Relation | None:
        return catalog.describe(session.database, table)

    def constraints(self, session: Session, table: Relation) -> list[Constraint]:
        return list(catalog.constraints(session.database, table))

    def has_insert_trigger(self, session: Session, table: Relation) -> bool:
        own = f"tbl_name = {self.sql.literal(table.name.name)} COLLATE NOCASE"
        return bool(session.rows(f"SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND {own}"))

    def existing(self, table: TableName, written: Schema | None = None) -> Schema | None:
        if not self.exists():
            return None
        wanted = {field.name.casefold(): writing.storable(field.type) for field in written or ()}
        with self.transaction(f"look at `{table}`") as session:
            if (found := self.describe(session, table)) is None:
                return None
            if not catalog.table_sql(session.database, table):
                raise not_a_table(table)
            fields = []
            for name, column in found.columns.items():
                type_ = catalog.column_type(
                    session.database, table, column, wanted.get(name.casefold())
                )
                fields.append(Field(name, type_, column.nullable))
        return Schema(tuple(fields))

    def storable(self, table: TableName, schema: Schema) -> Schema:
        if table.schema not in (None, "main"):
            advice = f"name the table `{table.name}`, or `{table.schema}_{table.name}`"
            raise SchemaError(f"SQLite has no schemas, so no table `{table}`", next_step=advice)
        return super().storable(table, schema)

    def storable_type(self, type_: Type) -> Type | None:
        return writing.storable(type_)

    def sql_type(self, type_: Type) -> str:
        return writing.declaration(type_)

    def lock(self, tables: Sequence[TableName]) -> None:
        """A run holds the whole file, since SQLite has one writer at a time."""
        if self._lock is None:
            self._lock = take_lock(lock_file(self.path), str(self.path))

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()
        self._lock = None

    def staging(self, load: Load) -> Staging:
        self.lock([])
        if not self.exists():
            with file_errors(f"create {self.path}"):
                self.path.touch()
        return _Staging(self, load)

    def read(
        self, rows: SqlRows[Session, Relation], columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        name, schema = rows.info.name, rows.schema.select(columns)
        # With the table's name, since SQLite takes a quoted name that it lacks for text.
        items = ", ".join(f"{quoted(name.name)}.{quoted(column)}" for column in columns)
        with rows.open_session() as session, sqlite_errors(session.doing):
            found = session.database.execute(f"SELECT {items} {rows.from_clause}")
            while chunk := found.fetchmany(BATCH_ROWS // 8):
                yield writing.decoded(chunk, schema, name)

    @contextmanager
    def incoming(self, session: Session, rows: Dataset) -> Iterator[str]:
        columns = ", ".join(f"{quoted(f.name)} {self.sql_type(f.type)}" for f in rows.schema)
        insert = f"INSERT INTO {INCOMING} VALUES ({', '.join('?' * len(rows.schema.names))})"
        session.run(f"CREATE TEMPORARY TABLE {INCOMING} ({columns})")
        for batch in rows.batches(rows.schema.names):
            session.database.executemany(insert, writing.encoded(batch, rows.schema))
        yield INCOMING
        session.run(f"DROP TABLE {INCOMING}")


class _Transaction(SqlTransaction[Session, Destination[Relation]]):
    # A table's own ON CONFLICT clause would skip or replace rows in silence.
    insert, update = "INSERT OR ABORT INTO {table} ({columns})", "UPDATE OR ABORT {table}"
    table_builder = SQLiteTableBuilder

    def __init__(self, store: SQLiteStore, session: Session, destinations: Sequence[Any]) -> None:
        super().__init__(store, session, destinations)
        session.run("ROLLBACK")
        session.run("BEGIN IMMEDIATE")  # waits for another writer, which a first write would not
        self._orphans_before = self._orphans()

    def where_absent(self, table: str, match: str, key: Sequence[str]) -> str:
        """If the key has no index, SQLite builds one for a join, but not for NOT EXISTS."""
        return f"LEFT JOIN {table} AS old ON {match} WHERE old.{quoted(key[0])} IS NULL"

    def upsert(
        self, destination: Destination[Relation], rows: str, changes: str, insert: str
    ) -> None:
        self._spell_keys_as_stored(destination, rows)
        super().upsert(destination, rows, changes, insert)

    def _spell_keys_as_stored(self, destination: Destination[Relation], rows: str) -> None:
        """A time has many spellings, such as with a `T` or `.000`, and SQLite compares the text."""
        key, ours = destination.table.schema.select(destination.table.key), {}
        usual = []
        for index, field in enumerate(key):
            if isinstance(field.type, Time | Timestamp):
                function = f"_sureflow_spelling_{index}"
                self.session.database.create_function(function, 1, writing.respeller(field.type))
                column = f"old.{quoted(field.name)}"
                ours[field.name] = f"{function}({column})"
                usual.append(writing.is_spelled_as_encoded(column, field.type))
        if not ours:
            return
        columns = self.sql.quoted_list(key.names)
        respelled = ", ".join(ours.get(name, f"old.{quoted(name)}") for name in key.names)
        changes = ", ".join(f"{name} = old.{name}" for name in map(quoted, ours))
        # Without the index, each stored key would scan the new rows.
        self.session.run(f"CREATE INDEX {rows}_key ON {rows} ({columns})")
        self.session.run(
            f"UPDATE {rows} AS new SET {changes} FROM {self.sql.qualified(destination.name)} AS old"
            f" WHERE NOT ({' AND '.join(usual)})"
            f" AND ({respelled}) = ({', '.join(f'new.{quoted(name)}' for name in key.names)})"
        )

    def move_in(self, destination: Destination[Relation]) -> None:
        """In a copy, AUTOINCREMENT goes on from where the source is."""
        super().move_in(destination)
        positions = [*filter(None, map(destination.next_id, destination.table.schema.names))]
        if positions and self.store.describe(self.session, TableName("sqlite_sequence")):
            self.session.run(
                f"UPDATE sqlite_sequence SET seq = max(seq, {max(positions) - 1})"
                f" WHERE name = {self.sql.literal(destination.name.name)} COLLATE NOCASE"
            )

    def finish(self) -> None:
        """SQLite does not enforce foreign keys here, so a load may only not add to the orphans."""
        for child, parent, _, _ in self._orphans() - self._orphans_before:
            raise RefusedError(
                f"rows of `{child}` would have no parent in `{parent}`",
                next_step="fix the rows or the foreign key, and run again",
            )
        super().finish()

    def _orphans(self) -> Counter[tuple[Any, ...]]:
        names = ", ".join(self.sql.literal(each.name.name) for each in self.destinations)
        found = self.session.rows(
            f"""SELECT k."table", k.parent, k.fkid, k.rowid AS id FROM (
                SELECT DISTINCT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) f
                WHERE m.name COLLATE NOCASE IN ({names}) OR f."table" COLLATE NOCASE IN ({names})
            ) child, pragma_foreign_key_check(child.name) k"""
        )
        return Counter(tuple(row.values()) for row in found)


class _CheckBuilder(CheckBuilder):
    child_prefix = "+new."  # which has no affinity, so that the parent's applies

    def as_parent(
        self, session: Session, parent: Relation | None, column: str, native: Mark | None
    ) -> str:
        mark = catalog.mark(session.database, parent.name, column) if parent else native
        return mark.name.removeprefix("text") if mark and not mark.unknown else " COLLATE BINARY"


class _Staging(SqlStaging):
    store: SQLiteStore
    transaction_type, check_builder = _Transaction, _CheckBuilder

    def limits(self, destination: Destination[Any], field: Field, stored: Any) -> Iterator[Limit]:
        return writing.limits(field.type, stored)

    def keep_parent(self, session: Session, rows: str, columns: str) -> None:
        super().keep_parent(session, rows, columns)
        session.run(f"CREATE INDEX {STAGED_PARENT}_key ON {STAGED_PARENT} ({columns})")

    @contextmanager
    def publishing(self, *others: Staging) -> Iterator[SqlTransaction[Any, Any]]:
        """Reads go through the publishing session, since it may lock all others out."""
        with super().publishing(*others) as opened, self.store.sharing(lambda: opened.session):
            yield opened

"""The transaction that moves staged rows into their tables. Each step can be overridden."""

import json
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import pyarrow as pa

from sureflow.engines.protocol import ArrowTable, Dataset
from sureflow.io.formats import is_tracked, trimmed
from sureflow.io.metadata.dead_letters import DEAD_LETTERS
from sureflow.io.metadata.definitions import parents_first
from sureflow.io.protocol import Json, PublishTransaction, Staging, TableName, TargetTable
from sureflow.io.rows.changes import RowRemover, identities, selective_keys, table_of
from sureflow.io.stores.sql.definitions import TableBuilder
from sureflow.io.stores.sql.store import S, SqlRows, SqlStore, T, parsed
from sureflow.plan.types import Field, Schema, marks_in


@dataclass(frozen=True)
class Destination(Generic[T]):
    """One table of a load. The table of dead letters is one too."""

    staging: Staging
    table: TargetTable
    name: TableName
    """As the store resolved it."""
    existing: T | None

    def stored(self, name: str) -> Any:
        """The table's own column, if it is there already."""
        return self.existing.columns.get(name) if self.existing else None

    def next_id(self, name: str) -> int | None:
        """In a copy, the number that the source would give to the next row."""
        column = self.table.definition and self.table.definition.columns.get(name)
        return column.next_id if column else None

    def merges_texts(self, name: str) -> bool:
        """Whether the column takes different texts for equal, as one that ignores case does."""
        return any(mark.merges_texts for mark in marks_in(self.table.schema[name].type))


D = TypeVar("D", bound=Destination[Any])


class SqlTransaction(PublishTransaction, Generic[S, D]):
    insert = "INSERT INTO {table} ({columns})"
    update = "UPDATE {table}"
    table_builder: type[TableBuilder[Any]] = TableBuilder
    list_type = "TEXT"
    """The type of the commit log's column `tables`, which takes what `text_list` gives."""

    def __init__(self, store: SqlStore[S, Any], session: S, destinations: Sequence[D]) -> None:
        self.store, self.sql, self.session = store, store.sql, session
        self.destinations = destinations
        self.stagings = list(dict.fromkeys(each.staging for each in destinations))
        self._restaged: dict[TableName, Dataset] = {}

    def table(self, table: TargetTable) -> SqlRows[S, Any] | None:
        return self.store.open_rows(lambda: nullcontext(self.session), table.name, table.schema)

    def delete_rows(self, table: TargetTable, rows: pa.Table) -> int:
        """Rows are matched by their hashes, since not every type has an equality."""
        stored = self.table(table)
        near = stored and stored.filter_by_keys(selective_keys(rows, table.schema))
        return self.delete_matching(near, RowRemover(rows)) if near else 0

    def restage(self, table: TargetTable, rows: Dataset) -> None:
        self._restaged[table.name] = rows

    def apply(self) -> None:
        prepared = [found for each in self.destinations if (found := self.prepare(each))]
        self.fill(self._parents_first([each for each in prepared if each.table != DEAD_LETTERS]))
        for letters in (each for each in prepared if each.table == DEAD_LETTERS):
            if ids := letters.staging.load.replayed:
                replayed = ArrowTable(
                    "ids", DEAD_LETTERS.schema.select(["id"]), pa.table({"id": ids})
                )
                self._delete_listed(letters.name, replayed)
            self.move_in(letters)

    def commit(self, *records: Json) -> None:
        for staging, record in zip(self.stagings, records, strict=True):
            load, own = staging.load, (d for d in self.destinations if d.staging is staging)
            texts = map(self.sql.literal, (load.id, load.run_id, load.flow, json.dumps(record)))
            names = self.text_list([str(each.name) for each in own if each.table != DEAD_LETTERS])
            if is_tracked(record):
                self._trim_last_record(load.flow, names)
            self.log_commit("load_id, run_id, flow, record, tables", ", ".join([*texts, names]))
        self.finish()

    def prepare_schema(self) -> None:
        """Make all that `apply` and `commit` would, where DDL commits by itself."""
        for destination in self.destinations:
            self.prepare(destination)
        self.prepare_commit_log()

    def prepare(self, destination: D) -> D | None:
        """Create the table, or add its missing columns. Return None if that has filled it too."""
        table, name = destination.table, self.sql.qualified(destination.name)
        found = self.store.describe(self.session, destination.name)
        definitions = [
            self.column_sql(field, table, is_key=field.name in table.key)
            + (" NOT NULL" if found is None and field.name in table.key else "")
            for field in table.schema
            if found is None or field.name not in found.columns
        ]
        if found is None and table.definition:
            self.builder(destination).create()
        elif found is None:
            self.create_table(destination.name, definitions, table.key)
        else:
            for definition in definitions:
                self.session.run(f"ALTER TABLE {name} ADD COLUMN {definition}")
        return replace(destination, existing=found)

    def column_sql(self, field: Field, table: TargetTable, *, is_key: bool) -> str:
        return f"{self.sql.quoted(field.name)} {self.store.sql_type(field.type)}"

    def builder(self, destination: D) -> Any:
        staging, table = destination.staging, destination.table
        return self.table_builder(self.store, self.session, staging, table, destination.name)

    def create_table(self, name: TableName, columns: list[str], key: Sequence[str] = ()) -> None:
        items = [*columns, f"PRIMARY KEY ({self.sql.quoted_list(key)})"] if key else columns
        self.session.run(f"CREATE TABLE {self.sql.qualified(name)} ({', '.join(items)})")

    def parents(self, destination: D) -> Iterable[TableName]:
        found = destination.existing
        return self.store.parents(self.session, found) if found else ()

    def fill(self, destinations: Sequence[D]) -> None:
        """Write the tables, which come with each parent before its children."""
        for destination in reversed(destinations):
            if destination.staging.load.mode == "replace":
                self.empty(destination)
        for destination in destinations:
            self.move_in(destination)

    def empty(self, destination: D) -> None:
        self.session.run(f"DELETE FROM {self.sql.qualified(destination.name)}")

    def staged_rows(self, destination: D) -> AbstractContextManager[str]:
        """Yield a FROM item that has the staged rows, in the types of the table."""
        return self.store.incoming(self.session, self.rows_of(destination))

    def rows_of(self, destination: D) -> Dataset:
        table = destination.table
        return self._restaged.get(table.name) or destination.staging.rows(table)

    def written_columns(self, destination: D) -> Sequence[str]:
        """A generated column is left to the database, and verification compares what it made."""
        stored = ((name, destination.stored(name)) for name in destination.table.schema.names)
        return [name for name, column in stored if not (column and column.is_generated)]

    def updated_columns(self, destination: D) -> Sequence[str]:
        return self.written_columns(destination)

    def move_in(self, destination: D) -> None:
        names, key = self.written_columns(destination), destination.table.key
        table, columns = self.sql.qualified(destination.name), self.sql.quoted_list(names)
        with self.staged_rows(destination) as rows:
            insert = self.insert.format(table=table, columns=columns)
            values = ", ".join(f"new.{self.sql.quoted(name)}" for name in names)
            insert += f" SELECT {values} FROM {rows} AS new"
            if not (destination.staging.load.mode == "upsert" and key):
                self.session.run(insert)
                return
            # A key that matches may still differ, as citext's `Ada` and `ADA` do.
            updated = self.updated_columns(destination)
            changed = (n for n in updated if n not in key or destination.merges_texts(n))
            changes = ", ".join(f"{name} = new.{name}" for name in map(self.sql.quoted, changed))
            self.upsert(destination, rows, changes, insert)

    def upsert(self, destination: D, rows: str, changes: str, insert: str) -> None:
        """`changes` is the SET list, which may be empty. `insert` would insert all the rows."""
        table = self.sql.qualified(destination.name)
        match = self.sql.same_key("old", "new", destination.table.key)
        if changes:
            update = self.update.format(table=table)
            self.session.run(f"{update} AS old SET {changes} FROM {rows} AS new WHERE {match}")
        self.session.run(f"{insert} {self.where_absent(table, match, destination.table.key)}")

    def where_absent(self, table: str, match: str, key: Sequence[str]) -> str:
        """Return the clauses that keep the rows `new` for which no row `old` meets `match`."""
        return f"WHERE NOT EXISTS (SELECT 1 FROM {table} AS old WHERE {match})"

    def delete_matching(self, rows: SqlRows[S, Any], remover: RowRemover) -> int:
        names, ids = list(rows.schema.names), Schema(tuple(rows.info.row_id))
        wide = Schema((*rows.schema, *(field for field in ids if field.name not in names)))
        matched = (
            batch.select(list(ids.names)).filter(
                ~remover.survivors(identities(batch.select(names)))
            )
            for batch in replace(rows, schema=wide).batches(wide.names)
        )
        found = table_of(matched, ids)
        self._delete_listed(rows.info.name, ArrowTable("ids", ids, found))
        return int(found.num_rows)

    def text_list(self, texts: Sequence[str]) -> str:
        return self.sql.literal(json.dumps(texts))

    def prepare_commit_log(self) -> str:
        log = self.store.commit_log(self.session)
        assert log is not None
        if self.store.describe(self.session, log) is None:
            texts = ["load_id TEXT", "run_id TEXT", "flow TEXT", f"tables {self.list_type}"]
            self.create_table(log, ["position BIGINT", *texts, "record TEXT"])
        return self.sql.qualified(log)

    def log_commit(self, columns: str, values: str) -> None:
        log = self.prepare_commit_log()
        self.session.run(
            f"INSERT INTO {log} (position, {columns})"
            f" SELECT coalesce(max(position) + 1, 0), {values} FROM {log}"
        )

    def finish(self) -> None:
        self.session.run("COMMIT")
        for staging in self.stagings:
            staging.discard()

    def _trim_last_record(self, flow: str, tables: str) -> None:
        log, literal = self.prepare_commit_log(), self.sql.literal
        last = f"SELECT max(position) FROM {log} WHERE flow = {literal(flow)} AND tables = {tables}"
        for row in self.session.rows(
            f"SELECT position, record FROM {log} WHERE position = ({last})"
        ):
            if smaller := trimmed(parsed(row["record"])):
                self.session.run(
                    f"UPDATE {log} SET record = {literal(json.dumps(smaller))}"
                    f" WHERE position = {row['position']}"
                )

    def _delete_listed(self, table: TableName, listed: ArrowTable) -> None:
        columns = self.sql.quoted_list(listed.schema.names)
        with self.store.incoming(self.session, listed) as rows:
            where = f"({columns}) IN (SELECT {columns} FROM {rows})"
            self.session.run(f"DELETE FROM {self.sql.qualified(table)} WHERE {where}")

    def _parents_first(self, destinations: list[D]) -> list[D]:
        by_name = {self.store.canonical(str(each.name)): each for each in destinations}
        parents = {
            name: [self.store.canonical(str(parent)) for parent in self.parents(each)]
            for name, each in by_name.items()
        }
        return [by_name[name] for name in parents_first(parents)]

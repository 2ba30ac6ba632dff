"""Tables in this process's memory: a source, and the target of a node that is not stored."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from sureflow.engines.protocol import ArrowTable, Dataset
from sureflow.io.formats import IncrementalState
from sureflow.io.fs.staged_files import StagedFiles
from sureflow.io.protocol import (
    Commit,
    DeadLetter,
    Json,
    Load,
    PublishTransaction,
    Reader,
    SourceSnapshot,
    Staging,
    StoreCapabilities,
    TableName,
    TargetRows,
    TargetStore,
    TargetTable,
)
from sureflow.io.rows.changes import Change, History, RowRemover, table_of
from sureflow.io.snapshots.local_snapshot import LocalSnapshot
from sureflow.plan.arrow import plan_schema
from sureflow.plan.rules import Table
from sureflow.plan.types import Schema


def collected(rows: Dataset) -> pa.Table:
    return table_of(rows.batches(rows.schema.names), rows.schema)


def without(rows: pa.Table, schema: Schema, deletes: pa.Table) -> pa.Table:
    return table_of(map(RowRemover(deletes).filter, rows.to_batches()), schema)


def appended(rows: pa.Table, more: pa.Table) -> pa.Table:
    """Concatenate two tables, merging their batches once there are many tiny ones."""
    both = pa.concat_tables([rows, more])
    crumbled = both.column(0).num_chunks > 64 + both.num_rows // 1000
    return both.combine_chunks() if crumbled else both


def described(name: str, rows: pa.Table) -> Table:
    """Describe an Arrow table. Arrow does not enforce NOT NULL, so the rows must confirm it."""
    fields = zip(plan_schema(rows.schema, name), rows.columns, strict=True)
    return Table(
        Schema(tuple(replace(f, nullable=f.nullable or c.null_count > 0) for f, c in fields))
    )


@dataclass(frozen=True, slots=True)
class MemoryReader(Reader):
    name: str
    rows: pa.Table

    def describe(self) -> Table:
        return described(self.name, self.rows)

    def snapshot(self, work: Path) -> SourceSnapshot:
        table = self.describe()
        batches = ArrowTable(self.name, table.schema, self.rows).batches(table.schema.names)
        return LocalSnapshot.versioned_by_content(self.name, table, batches, work)


@dataclass(frozen=True, slots=True)
class MemoryRows(ArrowTable, TargetRows):
    """An Arrow table as the rows of a target."""


class MemoryStore(TargetStore):
    """A target of one table, which takes whatever columns its next `replace` has."""

    kind = "memory"
    capabilities = StoreCapabilities(deletes_rows=True, holds_maps=True)

    def __init__(self) -> None:
        self.tables: dict[TableName, pa.Table] = {}
        self._last_commit: Commit | None = None
        self._history = History()

    def reader(self, table: TableName) -> Reader:
        return MemoryReader(str(table), self.tables[table])

    def existing(self, table: TableName, written: Schema | None = None) -> Schema | None:
        return None

    def lock(self, tables: Sequence[TableName]) -> None:
        """The node that owns the store refreshes it one thread at a time."""

    def staging(self, load: Load) -> Staging:
        return _MemoryStaging(load, self)

    def is_unmodified(self, table: TableName) -> bool:
        return True

    def changes_since(self, table: TargetTable, state: Json) -> Change:
        return self._history.since(state)

    def accept(
        self, load: Load, record: Json, rows: pa.Table | None, change: Change | None
    ) -> None:
        """Commit. `rows` is None after a change to a table that this process does not hold."""
        name, last = load.tables[0].name, self._last_commit
        if change and last and (before := IncrementalState.in_commit(last.record)):
            self._history.add(before.checksums[0].to_json(), change)
        else:
            self._history = History()
        self.tables = {} if rows is None else {name: rows}
        self._last_commit = Commit(load.id, load.run_id, load.flow, (str(name),), record)

    def commits(self, table: TableName) -> list[Commit]:
        return [self._last_commit] if self._last_commit else []

    def stored(self, table: TargetTable) -> TargetRows | None:
        return _held(self.tables, table)

    def dead_letters(self, run_id: str, flow: str) -> Iterator[DeadLetter]:
        return iter(())


class _MemoryStaging(StagedFiles, PublishTransaction):
    """It is its own `PublishTransaction` too."""

    def __init__(self, load: Load, store: MemoryStore) -> None:
        super().__init__(load, load.work / "staging" / load.id)
        self._store, self._next = store, dict(store.tables)
        self._change = None if load.mode == "replace" else Change.none(load.tables[0].schema)

    @contextmanager
    def publishing(self, *others: Staging) -> Iterator[PublishTransaction]:
        yield self

    def table(self, table: TargetTable) -> TargetRows | None:
        return _held(self._next, table)

    def delete_rows(self, table: TargetTable, rows: pa.Table) -> int:
        self._change = replace(Change.none(table.schema), deletes=rows)
        if (held := self._next.get(table.name)) is None:
            return int(rows.num_rows)
        self._next[table.name] = without(held, table.schema, rows)
        return int(held.num_rows - self._next[table.name].num_rows)

    def apply(self) -> None:
        (table,) = self.load.tables
        rows = collected(self.rows(table))
        if self._change is None:
            self._next[table.name] = rows
            return
        self._change = replace(self._change, inserts=rows)
        if table.name in self._next:
            self._next[table.name] = appended(self._next[table.name], rows)

    def commit(self, *records: Json) -> None:
        (record,) = records
        rows = self._next.get(self.load.tables[0].name)
        self._store.accept(self.load, record, rows, self._change)
        self.discard()


def _held(tables: Mapping[TableName, pa.Table], table: TargetTable) -> TargetRows | None:
    rows = tables.get(table.name)
    return None if rows is None else MemoryRows(str(table.name), table.schema, rows)

"""The base of the SQL stores' sources, and of snapshots that stay open on a server."""

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from sureflow.errors import Diagnostic, StoreError
from sureflow.io.metadata.definitions import TableDefinition
from sureflow.io.protocol import Json, Reader, SourceSnapshot, Split, TableName
from sureflow.io.snapshots.cast_reader import CastReader, match_declared
from sureflow.io.stores.sql.catalog import key_rule, missing_table
from sureflow.io.stores.sql.store import S, SqlStore, T
from sureflow.plan import types as t
from sureflow.plan.rules import Table
from sureflow.plan.types import Schema, Value


@dataclass(frozen=True)
class SqlReader(Reader, Generic[S, T]):
    store: SqlStore[S, T]
    name: TableName
    declared: Schema = field(default_factory=lambda: Schema(()))
    measured: dict[str, Any] = field(default_factory=dict)
    """The types that `describe` last chose by the rows. The plan was proved for them."""
    choose: Callable[[Sequence[str]], Sequence[str]] = list
    """Takes the table's columns, and returns those that are read."""

    @abstractmethod
    def schema(self, session: S, relation: T, wanted: Mapping[str, t.Type]) -> Schema:
        """Choose the type of each column. `wanted` has those that the user declared."""

    @abstractmethod
    def read_definition(self, session: S, relation: T) -> TableDefinition: ...

    def declaring(self, declared: Schema) -> Reader:
        return CastReader(str(self.name), replace(self, declared=declared, measured={}), declared)

    def selecting(self, choose: Callable[[Sequence[str]], Sequence[str]]) -> Reader:
        return replace(self, choose=choose)

    def describe(self) -> Table:
        self.measured.clear()
        with self.store.transaction(f"read `{self.name}`") as session:
            return self.table(session, self.find(session))

    def definition(self) -> TableDefinition:
        with self.store.transaction(f"read `{self.name}`") as session:
            return self.read_definition(session, self.find(session))

    def find(self, session: S) -> T:
        if (relation := self.store.describe(session, self.name)) is None:
            known = self.store.table_names(self.name.schema)
            raise missing_table(self.store.label, self.name, known)
        return relation

    def table(self, session: S, relation: T) -> Table:
        columns = {name: relation.columns[name] for name in self.choose([*relation.columns])}
        keys = [key for key in relation.keys if columns.keys() >= set(key)]
        relation = replace(relation, columns=columns, keys=keys)
        declared = match_declared(str(self.name), list(relation.columns), self.declared)
        schema = self.schema(session, relation, {name: f.type for name, f in declared.items()})
        rules = (
            key_rule(key, nullable=any(schema[name].nullable for name in key))
            for key in dict.fromkeys(self.keys(relation, schema))
        )
        return Table(schema, tuple(rules))

    def keys(self, relation: T, schema: Schema) -> Iterable[tuple[str, ...]]:
        """Return the keys that stay unique as they are read. Two documents can give one struct."""
        nested = {each.name for each in schema if isinstance(each.type, t.List | t.Struct)}
        return (key for key in relation.keys if nested.isdisjoint(key))


class ServerSnapshot(ABC, Generic[S]):
    """One moment of a database."""

    pins = 0

    @abstractmethod
    def reading(self, table: TableName) -> AbstractContextManager[S]: ...

    @abstractmethod
    def close(self) -> None: ...

    def is_alive(self) -> bool:
        return True


def snapshot_gone(table: TableName, cause: str | None) -> StoreError:
    message = f"the snapshot in which `{table}` was being read is gone"
    advice = "run `sureflow resume`, which reads the rest in a new snapshot"
    return StoreError(message, code="SF564", cause=cause, next_step=advice)


def hidden_columns_warning(table: TableName, which: str) -> Diagnostic:
    message, cause = f"`{table}` is read without {which}", "this user may not read them"
    advice = "if they are needed, grant this user SELECT on them"
    return Diagnostic("SF568", message, None, cause, advice, "warning")


N = TypeVar("N", bound=ServerSnapshot[Any])


class Snapshots(Generic[N]):
    """Gives one snapshot to all tables that are read at the same time, so that they agree."""

    def __init__(self, open_snapshot: Callable[[], N]) -> None:
        self._open, self._mutex = open_snapshot, threading.Lock()
        self._current: N | None = None

    def take(self) -> N:
        with self._mutex:
            if not (self._current and self._current.pins and self._current.is_alive()):
                self._current = self._open()
            self._current.pins += 1
            return self._current

    def release(self, snapshot: N) -> None:
        with self._mutex:
            snapshot.pins -= 1
            if not snapshot.pins:
                snapshot.close()

    def close(self) -> None:
        with self._mutex:
            if self._current:
                self._current.close()
            self._current = None


class LiveTable(SourceSnapshot, Generic[N, T]):
    """A table in a server's snapshot, which it holds until it is closed. A subclass adds `read`."""

    version = None
    dataset = None
    notes: Sequence[str] = ()

    def __init__(self, reader: SqlReader[Any, T], snapshots: Snapshots[N]) -> None:
        self.sql, self._snapshots = reader.store.sql, snapshots
        self.snapshot, self._holds, self._where = snapshots.take(), True, "TRUE"
        try:
            with self.snapshot.reading(reader.name) as session:
                self.relation = reader.find(session)
                self.table: Table = reader.table(session, self.relation)
                # Counted now: a TRUNCATE later on may empty the table even for this snapshot.
                self._count = int(session.value(f"SELECT count(*) {self._rows()}"))
                self.inspect(session, reader)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def inspect(self, session: Any, reader: SqlReader[Any, T]) -> None:
        """Set the `notes` and the `warnings`."""

    @abstractmethod
    def reached(self, column: str, start: Value) -> str | None:
        """Return a condition for the rows of `from_cursor`, if the server can tell them."""

    @abstractmethod
    def split_key(self) -> Sequence[str]:
        """Return the columns along which the table is cut, which an index starts with."""

    @abstractmethod
    def bound_sql(self, text: str) -> str:
        """Return SQL for a value of a split's key."""

    def count(self) -> int:
        return self._count

    def from_cursor(self, column: str, start: Value) -> SourceSnapshot:
        if (reached := self.reached(column, start)) is None:
            return self
        part = copy.copy(self)
        part._holds, part._where = False, reached
        with self.snapshot.reading(self.relation.name) as session:
            part._count = int(session.value(f"SELECT count(*) {part._rows()}"))
        return part

    def splits(self, rows: int) -> list[Split]:
        key = self.split_key()
        if not key or self._count <= rows:
            return [{}]
        columns = self.sql.quoted_list(key)
        texts = ", ".join(
            f"{self.sql.as_text(name)} AS {name}" for name in map(self.sql.quoted, key)
        )
        bounds: list[list[str] | None] = [None]
        with self.snapshot.reading(self.relation.name) as session:
            # Each step walks the key's index, so nothing is sorted.
            for _ in range((self._count - 1) // rows):
                rest = f"{self._rows()} AND {self._compared(key, '>', bounds[-1])}"
                step = f"ORDER BY {columns} LIMIT 1 OFFSET {rows - bool(bounds[-1])}"
                found = session.rows(f"SELECT {texts} FROM (SELECT {columns} {rest} {step}) bound")
                bounds += [list(row.values()) for row in found]
        ends = zip(bounds, [*bounds[1:], None], strict=True)
        return [{"key": list(key), "from": low, "below": high} for low, high in ends]

    def where(self, split: Split | None) -> str:
        ends = ((">=", "from"), ("<", "below")) if split else ()
        tests = (self._compared(split["key"], op, split[end]) for op, end in ends if split)
        return " AND ".join([self._where, *tests])

    def places(
        self, split: Split | None, positions: Sequence[int], records: Sequence[Json]
    ) -> list[str]:
        return list(map(self.relation.place_of, records, positions))

    def close(self) -> None:
        if self._holds:
            self._holds = False
            self._snapshots.release(self.snapshot)

    def _rows(self) -> str:
        return f"FROM {self.sql.qualified(self.relation.name)} WHERE {self._where}"

    def _compared(self, key: Sequence[str], operator: str, bound: Sequence[str] | None) -> str:
        values = ", ".join(map(self.bound_sql, bound or ()))
        return f"({self.sql.quoted_list(key)}) {operator} ({values})" if bound else "TRUE"

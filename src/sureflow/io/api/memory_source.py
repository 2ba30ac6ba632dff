"""A source's table held in memory, with its recent changes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from sureflow.checksum import Checksum
from sureflow.engines.protocol import ArrowTable, Dataset
from sureflow.errors import SchemaError, StoreError
from sureflow.io.protocol import Json, SourceSnapshot, Split
from sureflow.io.rows.changes import Change, ChangeFeed, History, canonical, identities
from sureflow.io.snapshots.local_snapshot import row_ranges
from sureflow.io.stores.memory import appended, without
from sureflow.plan import types as t
from sureflow.plan.arrow import as_arrow, plan_schema
from sureflow.plan.rules import Table
from sureflow.plan.types import Schema


def fitted(frame: Any, schema: Schema, name: str) -> pa.Table:
    """Convert rows to the source's types. Raises rather than change a value."""
    rows = None if frame is None else as_arrow(frame)
    if rows is None or not rows.num_rows:
        return Change.none(schema).inserts
    present = [column for column in schema.names if column in rows.column_names]
    found = plan_schema(rows.select(present).schema, name)
    for wanted in schema:
        fits = wanted.name in present and _alike(found[wanted.name].type, wanted.type)
        if not fits or (rows[wanted.name].null_count and not wanted.nullable):
            raise SchemaError(
                f"`{name}` gave rows that don't fit its column `{wanted}`",
                cause=f"they have {found}" + (", with a NULL there" if fits else ""),
                next_step="fix the rows, or make the source again with a `schema=` that fits",
            )
    return canonical(rows, schema, name)


def _alike(found: t.Type, wanted: t.Type) -> bool:
    """Whether Arrow's cast is exact or fails. Text is left out: it would read '007' as 7."""
    if isinstance(found, t.List) and isinstance(wanted, t.List):
        return _alike(found.element, wanted.element)
    if isinstance(found, t.Struct) and isinstance(wanted, t.Struct):
        fields = dict(wanted.fields)
        return all(name in fields and _alike(part, fields[name]) for name, part in found.fields)
    if isinstance(found, t.Float):
        return isinstance(wanted, t.Integer) or wanted in (found, t.Float(64))
    if isinstance(found, t.Integer):
        return isinstance(wanted, t.Number)
    decimals = isinstance(found, t.Decimal) and isinstance(wanted, t.Decimal)
    return decimals or found in (wanted, t.NULL)


def state_of(rows: pa.Table) -> Checksum:
    return Checksum.of(identities(rows))


class MemoryTable:
    """A table in memory. Its state is a checksum, since version numbers can repeat."""

    def __init__(self, name: str, schema: Schema, rows: pa.Table) -> None:
        self.name, self.schema, self.rows = name, schema, rows
        self.state, self.history = state_of(rows), History()

    def apply(self, change: Change) -> bool:
        """Apply a change, and return whether the table is now different."""
        change = change.net()
        rows = without(self.rows, self.schema, change.deletes)
        if lacking := change.deletes.num_rows - (self.rows.num_rows - rows.num_rows):
            raise StoreError(
                f"a change of `{self.name}` deletes {lacking:,} row(s) that it does not have",
                code="SF587",
                next_step="give each deleted row whole, as it was; the change was not applied",
            )
        return self._step(change, appended(rows, change.inserts))

    def replace(self, rows: pa.Table) -> bool:
        return self._step(Change(rows, self.rows, "a diff of its snapshots").net(), rows)

    def snapshot(self, position: Json, audit: Callable[[], None] | None = None) -> "MemorySnapshot":
        rows, position = self.rows, position | {"state": self.state.to_json()}
        history = self.history.copy()  # another thread may change the source meanwhile
        return MemorySnapshot(
            self.name,
            Table(self.schema),
            position,
            lambda: rows,
            lambda since: history.since(since["state"]),
            audit,
        )

    def _step(self, change: Change, rows: pa.Table) -> bool:
        if change.size:
            self.history.add(self.state.to_json(), change)
            self.state += state_of(change.inserts) - state_of(change.deletes)
            self.rows = rows
        return bool(change.size)


@dataclass(frozen=True, slots=True)
class MemorySnapshot(SourceSnapshot):
    """A snapshot of a table in memory. It is its own `ChangeFeed`."""

    name: str
    table: Table
    position: Json
    whole: Callable[[], pa.Table]
    changes: Callable[[Json], Change]
    auditor: Callable[[], None] | None = None
    notes: Sequence[str] = field(default=())

    @property
    def version(self) -> str:
        return repr(self.position["state"])

    @property
    def dataset(self) -> Dataset:
        return self.rows()

    def rows(self) -> Dataset:
        return ArrowTable(self.name, self.table.schema, self.whole())

    def change_feed(self) -> ChangeFeed:
        return self

    def audit(self) -> None:
        if self.auditor:
            self.auditor()

    def count(self) -> int:
        return int(self.whole().num_rows)

    def splits(self, rows: int) -> list[Split]:
        return row_ranges(self.count(), rows)

    def read(self, split: Split | None, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        rows = self.whole()[split["start"] : split["stop"]] if split else self.whole()
        return ArrowTable(self.name, self.table.schema, rows).batches(columns)

    def places(
        self, split: Split | None, positions: Sequence[int], records: Sequence[Json]
    ) -> list[str]:
        start = split["start"] if split else 0
        return [f"{self.name}, row {start + position + 1}" for position in positions]

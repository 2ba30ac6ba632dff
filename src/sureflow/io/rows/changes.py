"""Changes to a bag of rows, and looking rows up by the values of their columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from sureflow.checksum import Checksum, row_hashes
from sureflow.checksum.terms import Lanes
from sureflow.engines.protocol import BATCH_ROWS, Dataset
from sureflow.io.protocol import Json, KeyFilter, Rows
from sureflow.io.rows.bitmap_filter import BitmapFilter
from sureflow.io.rows.matching import paired
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type, conform
from sureflow.plan.types import Schema

MOST_CHANGED_ROWS = 2_000_000
"""A change is held in memory. Past this size a recompute, which streams, takes over."""
_MOST_STEPS = 64
_MOST_KEYS_SENT = 10_000

Mask: TypeAlias = npt.NDArray[np.bool_]


class NeedsFullRefresh(Exception):
    """The change is unavailable or too large, so the table is recomputed. The message says why."""


@dataclass(frozen=True)
class Change:
    """Rows to insert and rows to delete. Both tables have the form that `table_of` gives."""

    inserts: pa.Table
    deletes: pa.Table
    trust: str = ""
    """Why the change is believed to be complete. The report shows it after "trusted as".

    `{span}` in it stands for the two versions.
    """

    @staticmethod
    def none(schema: Schema) -> "Change":
        return Change(table_of((), schema), table_of((), schema))

    @property
    def size(self) -> int:
        return int(self.inserts.num_rows + self.deletes.num_rows)

    @property
    def rows(self) -> pa.Table:
        """The inserted and the deleted rows together."""
        return pa.concat_tables([self.inserts, self.deletes])

    def each(self, convert: Callable[[pa.Table], pa.Table]) -> "Change":
        return Change(convert(self.inserts), convert(self.deletes), self.trust)

    @cached_property
    def checksum(self) -> Checksum:
        return checksum_of(self.inserts.to_batches()) - checksum_of(self.deletes.to_batches())

    def net(self) -> "Change":
        """Return the change without the rows that it both inserts and deletes."""
        if not (self.inserts.num_rows and self.deletes.num_rows):
            return self
        added, removed = pair_off(identities(self.inserts), identities(self.deletes))
        return replace(
            self, inserts=self.inserts.filter(~added), deletes=self.deletes.filter(~removed)
        )

    def then(self, later: "Change") -> "Change":
        return Change(
            pa.concat_tables([self.inserts, later.inserts]),
            pa.concat_tables([self.deletes, later.deletes]),
            later.trust,
        ).net()


class ChangeFeed(Protocol):
    """Tells how a table differs from its earlier states."""

    @property
    def position(self) -> Json:
        """Has a `version` for display, and a `state` that is equal only if the rows are."""

    def changes(self, since: Json) -> Change:
        """Return the change since an earlier position, or raise `NeedsFullRefresh`."""

    def rows(self) -> Dataset:
        """Return the current rows, without a copy. If they are `Rows`, a lookup may skip some."""


class RowRemover:
    """Filters a stream of rows, removing one match for each row that it was given."""

    def __init__(self, rows: pa.Table) -> None:
        self._pending = identities(rows)

    @property
    def pending(self) -> int:
        return int(self._pending.shape[1])

    def filter(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.filter(self.survivors(identities(batch))) if self.pending else batch

    def survivors(self, hashes: Lanes) -> Mask:
        gone, found = pair_off(hashes, self._pending)
        self._pending = self._pending[:, ~found]
        return ~gone


@dataclass(frozen=True, slots=True)
class Changed(Rows):
    """A dataset as it will be after a change."""

    base: Dataset
    change: Change

    @property
    def schema(self) -> Schema:
        return self.base.schema

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        remover = RowRemover(self.change.deletes)
        for batch in self.base.batches(self.schema.names if remover.pending else columns):
            yield remover.filter(batch).select(list(columns))
        yield from self.change.inserts.select(list(columns)).to_batches(BATCH_ROWS)

    def filter_by_keys(self, wanted: KeyFilter) -> Dataset:
        return Changed(look_up(self.base, wanted), self.change.each(lambda r: _having(r, wanted)))


class History:
    """The last changes of a table in memory, each with the state that it started from."""

    def __init__(self) -> None:
        self._steps: list[tuple[Json, Change]] = []

    def add(self, before: Json, change: Change) -> None:
        self._steps.append((before, change))
        while len(self._steps) > _MOST_STEPS or (
            sum(step.size for _, step in self._steps) > MOST_CHANGED_ROWS
        ):
            del self._steps[0]

    def copy(self) -> "History":
        other = History()
        other._steps = list(self._steps)
        return other

    def since(self, state: Json) -> Change:
        for start in reversed(range(len(self._steps))):
            if self._steps[start][0] == state:
                return reduce(Change.then, (change for _, change in self._steps[start:]))
        raise NeedsFullRefresh("this process has not seen the state that is on record")


@dataclass(frozen=True, slots=True)
class _Found:
    rows: Dataset
    wanted: KeyFilter

    @property
    def schema(self) -> Schema:
        return self.rows.schema

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        bitmap = BitmapFilter(self.wanted)
        for batch in self.rows.batches(list(dict.fromkeys([*columns, *self.wanted]))):
            if (found := _having(bitmap.filter(batch), self.wanted)).num_rows:
                yield found.select(list(columns))


def can_look_up(type_: t.Type) -> bool:
    """Whether Arrow and SQL agree on which values are equal. They don't on 0.0 and -0.0."""
    return isinstance(type_, t.Integer | t.Decimal | t.String | t.Date | t.Timestamp | t.Boolean)


def values_of(rows: pa.Table, schema: Schema, columns: Iterable[str]) -> KeyFilter:
    return {name: rows[name].unique() for name in columns if can_look_up(schema[name].type)}


def few_keys(rows: Dataset, schema: Schema, key: Sequence[str]) -> KeyFilter:
    """Return a filter for the keys of some rows. With many rows, it lets everything through."""
    plain = [name for name in key if not any(t.marks_in(schema[name].type))]
    batches, count = [], 0
    for batch in rows.batches(plain) if plain else ():
        batches.append(batch)
        if (count := count + batch.num_rows) > _MOST_KEYS_SENT:
            return {}
    return values_of(table_of(batches, schema.select(plain)), schema, plain)


def selective_keys(rows: pa.Table, schema: Schema) -> KeyFilter:
    """Return a filter on the two columns that best tell these rows from others."""
    found = values_of(rows, schema, rows.column_names)
    ranked = sorted(found, key=lambda n: (isinstance(schema[n].type, t.Decimal), -len(found[n])))
    return {name: found[name] for name in ranked[:2]}


def look_up(rows: Dataset, wanted: KeyFilter) -> Dataset:
    """Return exactly the rows that match the filter."""
    if not wanted:
        return rows
    return _Found(rows.filter_by_keys(wanted) if isinstance(rows, Rows) else rows, wanted)


def table_of(batches: Iterable[pa.RecordBatch], schema: Schema) -> pa.Table:
    """Collect batches, by column position. All are nullable, so any two results concatenate."""
    arrow = pa.schema([(field.name, arrow_type(field.type)) for field in schema])
    named = [pa.RecordBatch.from_arrays(batch.columns, schema=arrow) for batch in batches]
    return pa.Table.from_batches(named, arrow)


def canonical(rows: pa.Table, schema: Schema, name: str) -> pa.Table:
    return table_of((conform(batch, schema, name) for batch in rows.to_batches()), schema)


def bounded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = 0
    for batch in batches:
        rows += batch.num_rows
        if rows > MOST_CHANGED_ROWS:
            raise NeedsFullRefresh(f"the change has more than {MOST_CHANGED_ROWS:,} rows")
        yield batch


def checksum_of(batches: Iterable[pa.RecordBatch]) -> Checksum:
    return sum((Checksum.of(row_hashes(b)) for b in batches if b.num_rows), Checksum())


def identities(rows: pa.Table | pa.RecordBatch) -> Lanes:
    """Return row hashes that also differ when only the formatting of JSON does."""
    parts = [np.zeros((2, 0), np.uint64)]
    for batch in rows.to_batches() if isinstance(rows, pa.Table) else [rows]:
        if batch.num_rows:
            plain = [c.storage if c.type == pa.json_() else c for c in batch.columns]
            parts.append(row_hashes(pa.record_batch(plain, names=batch.schema.names)))
    return np.concatenate(parts, axis=1)


def pair_off(first: Lanes, second: Lanes) -> tuple[Mask, Mask]:
    """Match equal hashes one to one, and return a mask of the matched ones for each side."""
    mine = np.flatnonzero(_among(first[0], second[0]))
    theirs = np.flatnonzero(_among(second[0], first[0][mine]))
    masks = np.zeros(first.shape[1], bool), np.zeros(second.shape[1], bool)
    if len(mine):
        left, right = paired(first[:, mine], second[:, theirs])
        masks[0][mine[left]] = True
        masks[1][theirs[right]] = True
    return masks


def _among(values: npt.NDArray[np.uint64], others: npt.NDArray[np.uint64]) -> Mask:
    found: Mask = pc.is_in(pa.array(values), pa.array(others)).to_numpy(zero_copy_only=False)
    return found


def _having(rows: pa.Table | pa.RecordBatch, wanted: KeyFilter) -> pa.Table | pa.RecordBatch:
    for name, values in wanted.items():
        rows = rows.filter(pc.is_in(rows[name], values))
    return rows

"""Comparing the rows that a source's records give with those that the tables have.

Rows are compared by their hashes, which are held in memory for each record of the source.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from sureflow.checksum.terms import Lanes
from sureflow.engines.protocol import Dataset
from sureflow.errors import Diagnostic
from sureflow.graph.formulas import clocked_columns
from sureflow.graph.row_pipeline import pipeline_of
from sureflow.graph.targets import converted
from sureflow.io.metadata.json_records import record_json
from sureflow.io.protocol import RECORD, BadRecord, SourceSnapshot, Staging
from sureflow.io.rows.changes import Mask, identities, pair_off
from sureflow.io.rows.spool import Spool
from sureflow.io.snapshots.marked_records import Ints
from sureflow.plan.relations import schema_of
from sureflow.redaction import redact_data
from sureflow.run.edits.children import stale_children
from sureflow.run.edits.history import Timelines
from sureflow.run.edits.latest_by import stale_records
from sureflow.run.edits.table_edit import KnownRows, StoredTable
from sureflow.run.edits.tombstones import Tombstones
from sureflow.run.executors.error_isolation import RowErrorIsolator
from sureflow.run.target import FlowTarget
from sureflow.verification.results import EXAMPLES, Records

_NONE = np.zeros((2, 0), np.uint64)


class HashSet:
    def __init__(self, hashes: Lanes) -> None:
        self._sorted = hashes[:, np.argsort(hashes[0])]

    def has(self, hashes: Lanes) -> Mask:
        if not (size := self._sorted.shape[1]):
            return np.zeros(hashes.shape[1], bool)
        places = np.minimum(np.searchsorted(self._sorted[0], hashes[0]), size - 1)
        return np.asarray((self._sorted[:, places] == hashes).all(axis=0))


def hashes_of(rows: Dataset | None, columns: Sequence[str], among: Lanes | None = None) -> Lanes:
    """The hash of these columns in each row, or in each whose hash is `among` the given."""
    if rows is None or not set(columns) <= set(rows.schema.names):
        return _NONE
    parts = map(identities, rows.batches(list(columns)))
    wanted = None if among is None else HashSet(among)
    kept = (part[:, wanted.has(part)] if wanted else part for part in parts)
    return np.concatenate([_NONE, *kept], axis=1)


def only_in_table(
    target: FlowTarget, index: int, rows: Dataset, comparable: Sequence[str]
) -> tuple[int, Records]:
    """Count the stored rows that `rows` lack, by their key or else by the comparable columns."""
    stored = StoredTable(target, index, target.store.stored).present
    columns = list(target.entity_key(index) or comparable)
    if stored is None or not (columns := [name for name in columns if name in stored.schema.names]):
        return 0, []
    ends = [stored.schema.names[-1]] if target.flow.settings.history else []
    known, count = HashSet(hashes_of(rows, columns)), 0
    examples: Records = []
    for batch in stored.batches([*columns, *ends]):
        current = (batch.filter(batch[ends[0]].is_null()) if ends else batch).select(columns)
        extra = current.filter(~known.has(identities(current)))
        count += extra.num_rows
        examples += record_json(extra.slice(0, EXAMPLES - len(examples)))
    return count, target.env.session().masked(examples)


def count_doubles(target: FlowTarget, index: int, staging: Staging) -> int:
    """Count the staged rows that a table with no key has already, whatever the clock gave them."""
    mapping = target.mappings[index]
    table, clocked = mapping.table, clocked_columns(target.inlined_plan(mapping))
    stored = None if table.key else StoredTable(target, index, target.store.stored).present
    columns = [name for n, name in enumerate(table.schema.names) if n not in clocked]
    if not (stored and columns):
        return 0
    staged = hashes_of(staging.rows(table), columns)
    return int(HashSet(hashes_of(stored, columns, staged)).has(staged).sum())


@dataclass(slots=True)
class Differences:
    """Each mask has an entry for each readable record."""

    missing: Mask
    """Loading the record would bring the tables closer to the source."""
    conflicting: Mask
    """A table has other values under its key, which the flow may not overwrite."""
    latest: Mask
    """The record gives rows, and no later one is known to have replaced them."""
    absent_rows: dict[int, Ints] = field(default_factory=dict)
    """By table, the record of each row that it lacks altogether."""
    stored_rows: dict[int, tuple[KnownRows, Ints]] = field(default_factory=dict)
    """By appended table, the rows that it has, and the record of each."""
    tombstones: Tombstones | None = None
    """The flow's own, and those of the records that need no loading."""


class FlowRows:
    """The rows that a flow computes from some records. A record that fails gives none."""

    def __init__(self, target: FlowTarget, records: SourceSnapshot) -> None:
        self.target, self._session = target, target.env.session(target.flow)
        isolator = RowErrorIsolator(self._session, isolate_errors=True, proved_total=False)
        pipeline = target.pipeline
        self.records = isolator.keep(pipeline.record_schema, _numbered(records))
        shared = isolator.keep(schema_of(target.flow.plan), isolator.run(self.records, pipeline))
        self.tables: list[Spool] = []
        for mapping in target.mappings:
            plan, schema = mapping.output.plan, mapping.table.schema
            steps = pipeline_of(converted(plan, schema) if mapping.converts else plan)
            self.tables.append(isolator.keep(schema, isolator.run(shared, steps)))
        self.deletes: Spool | None = None
        if deletes := target.mappings[0].deletes:
            rows = isolator.run(shared, pipeline_of(deletes))
            self.deletes = isolator.keep(schema_of(deletes), rows)
        self.failing = self.mask(list(isolator.rejects))

    def mask(self, records: Sequence[int] | Ints) -> Mask:
        found = np.zeros(self.records.rows, bool)
        found[np.asarray(records, np.int64)] = True
        return found

    def keys(self, index: int, key: Sequence[str] = ()) -> tuple[Ints, Lanes]:
        """The record and the key's hash of each row, and then of each delete."""
        parts, key = (self.tables[index], self.deletes), key or self.target.entity_key(index)
        keys = np.concatenate([hashes_of(rows, key) for rows in parts], axis=1)
        return np.concatenate([_records(rows) for rows in parts]), keys

    def only_in_table(self, index: int, comparable: Sequence[str]) -> tuple[int, Records]:
        return only_in_table(self.target, index, self.tables[index], comparable)

    def stale_children(self, wanted: Mask) -> Iterator[Diagnostic]:
        """Warn of the stored rows of unnested items that these records have lost."""

        def owners(index: int) -> Spool:
            rows = self.tables[index]
            return _only(rows, wanted[_records(rows)], 0, self.target.env.state.scratch)

        read = self.target.store.stored
        return stale_children(self.target, read, self.tables.__getitem__, self.deletes, owners)

    def examples(self, wanted: Mask) -> Records:
        first = self.mask(np.flatnonzero(wanted)[:EXAMPLES])
        return self._session.masked([record for _, record in self._as_json(first)])

    def without_dead_letters(self, wanted: Mask) -> Mask:
        """Leave out the records that wait among the dead letters."""
        if not (self.target.flow.settings.dead_letters and wanted.any()):
            return wanted
        found = self.target.store.all_dead_letters(self.target.flow.name)
        letters, rest = Counter(letter.record for letter in found), wanted.copy()
        for number, record in self._as_json(wanted) if letters else ():
            if letters[text := json.dumps(redact_data(record), ensure_ascii=False)] > 0:
                letters[text] -= 1
                rest[number] = False
        return rest

    def _as_json(self, wanted: Mask) -> Iterator[tuple[int, dict[str, object]]]:
        for batch in self.records.batches(self.records.schema.names):
            found = batch.filter(wanted[batch[RECORD].to_numpy()])
            numbers = found[RECORD].to_pylist()
            yield from zip(numbers, record_json(found.drop_columns(RECORD)), strict=True)


class Comparison:
    """`expected` marks the records that the tables may have, and `order` is that of arrival.

    `arrival_column` is the source's column that tells it, if a table's row may be later than
    every record that the source still has.
    """

    def __init__(
        self,
        rows: FlowRows,
        comparable: Mapping[int, Sequence[str]],
        expected: Mask,
        order: Ints,
        arrival_column: str | None = None,
    ) -> None:
        self._rows, self._target, self._comparable = rows, rows.target, comparable
        self._expected, self._order, self._arrival_column = expected, order, arrival_column
        self._eligible = ~rows.failing
        self._found = Differences(rows.failing.copy(), rows.mask([]), self._eligible)
        self._found.tombstones = Tombstones.of(rows.target, rows.target.store.stored)

    def run(self) -> Differences:
        settings, found = self._target.flow.settings, self._found
        for index in range(len(self._target.mappings)):
            stored = StoredTable(self._target, index, self._target.store.stored)
            if settings.history:
                self._history(stored)
            elif settings.mode == "upsert":
                self._upserted(index, stored)
            else:
                self._appended(index, stored)
        lacking = (found.missing | found.conflicting) & self._expected
        lacking = self._rows.without_dead_letters(lacking)
        found.conflicting &= lacking
        found.missing &= lacking & ~found.conflicting if settings.mode == "upsert" else lacking
        return found

    def _appended(self, index: int, stored: StoredTable) -> None:
        rows, key = self._rows.tables[index], list(stored.table.key)
        records = _records(rows)
        own = (self._expected & self._eligible)[records]
        columns = key or list(self._comparable[index])
        hashes, names = hashes_of(rows, columns), stored.table.schema.names
        if key:
            is_stored = own & HashSet(hashes_of(stored.present, key, hashes)).has(hashes)
            self._found.conflicting[records[is_stored & ~self._is_same(index, stored)]] = True
        else:
            # Where the comparable columns are alike, the rows that are alike in all go first.
            alike = self._is_same(index, stored, names)
            order = np.flatnonzero(own)[np.argsort(~alike[own], kind="stable")]
            is_stored = np.zeros(len(records), bool)
            paired, _ = pair_off(hashes[:, order], hashes_of(stored.present, columns, hashes))
            is_stored[order[paired]] = True
        self._found.missing[records[own & ~is_stored]] = True
        self._found.absent_rows[index] = records[own & ~is_stored]
        known = KnownRows(columns, hashes, hashes_of(rows, names))
        self._found.stored_rows[index] = known.only(is_stored), records[is_stored]

    def _upserted(self, index: int, stored: StoredTable) -> None:
        rows, key, found = self._rows.tables[index], stored.table.key, self._found
        deletes = self._rows.deletes
        if deletes and found.tombstones:
            found.tombstones = found.tombstones.adding(deletes)
        records, keys = self._rows.keys(index)
        has_key = HashSet(hashes_of(stored.present, key, keys)).has(keys)
        is_right = np.concatenate([self._is_same(index, stored), ~has_key[rows.rows :]])
        wins = self._wins(records, keys)
        if index == 0:  # the other tables follow the records that win here
            self._eligible &= self._rows.mask(records[wins])
        wrong = wins & ~HashSet(keys[:, wins & is_right]).has(keys)
        if stored.order:
            stale = self._rows.mask(self._stale(stored, stored.order, rows, deletes))
            self._eligible &= ~stale
            wrong &= ~stale[records]
        elif not self._target.flow.picks_latest and (column := self._arrival(index, stored)):
            stale = self._rows.mask(self._stale(stored, column, rows))
            found.conflicting[records[wrong]] |= stale[records[wrong]]
        found.missing[records[wrong]] = True
        found.absent_rows[index] = records[wrong & ~has_key]

    def _history(self, stored: StoredTable) -> None:
        """Of the records with one key and time, the last corrects the others."""
        rows, deletes, found = self._rows.tables[0], self._rows.deletes, self._found
        records, keys = self._rows.keys(0, stored.table.key)

        def timelines_of(wanted: Mask) -> Timelines:
            ends = deletes and _only(deletes, wanted, rows.rows, stored.folder)
            new = _only(rows, wanted, 0, stored.folder)
            return Timelines(stored, new, ends, None, found.tombstones)

        timelines = timelines_of(wins := self._wins(records, keys))
        # Where the order of arrival does not decide, the table may have any one of them.
        agrees = np.isin(np.arange(len(records)), timelines.records_that_agree())
        rivals = wins & ~agrees & HashSet(keys[:, wins & agrees]).has(keys)
        if rivals.any():
            timelines = timelines_of(wins := wins & ~rivals)
        counting = timelines.records_that_count()
        found.tombstones, found.absent_rows[0] = timelines.next_tombstones(), records[counting]
        found.missing[records[wins & HashSet(keys[:, counting]).has(keys)]] = True

    def _wins(self, records: Ints, keys: Lanes) -> Mask:
        """Whether each row is of the last record that has its key. Ties all win."""
        order = np.where(self._eligible[records], self._order[records], -1)
        _, groups = np.unique(keys[0], return_inverse=True)
        last = np.zeros(len(records), np.int64)
        np.maximum.at(last, groups, order)
        return np.asarray(order == last[groups])

    def _is_same(self, index: int, stored: StoredTable, columns: Sequence[str] = ()) -> Mask:
        names = list(dict.fromkeys([*stored.table.key, *(columns or self._comparable[index])]))
        # A column that is yet to be added counts as NULL, which at a row's end hashes as nothing.
        has = [name for name in names if not stored.present or name in stored.present.schema.names]
        hashes = hashes_of(self._rows.tables[index], list(dict.fromkeys([*has, *names])))
        return HashSet(hashes_of(stored.present, has, hashes)).has(hashes)

    def _arrival(self, index: int, stored: StoredTable) -> str | None:
        wanted = (self._arrival_column or "").casefold()
        return next((name for name in self._comparable[index] if name.casefold() == wanted), None)

    def _stale(self, stored: StoredTable, column: str, *parts: Spool | None) -> list[int]:
        mapping = stored.mapping
        own = mapping.output.schema.names[mapping.table.schema.names.index(column)]
        ordered = replace(mapping, output=replace(mapping.output, latest_by=own))
        found = (stale_records(self._target, ordered, rows, stored.read) for rows in parts if rows)
        return [record for records in found for record in records]


def _numbered(records: SourceSnapshot) -> Iterator[pa.RecordBatch]:
    start = 0
    for item in records.read(None, records.table.schema.names):
        if not isinstance(item, BadRecord):
            yield item.append_column(RECORD, pa.arange(start, start := start + item.num_rows))


def _only(rows: Spool, wanted: Mask, start: int, folder: Path) -> Spool:
    """Number the rows from `start`, in `RECORD`, and keep those with a wanted number."""

    def batches() -> Iterator[pa.RecordBatch]:
        done = start
        for batch in rows.batches(rows.schema.names):
            own = np.arange(done, done := done + batch.num_rows)
            batch = batch.drop_columns(RECORD).append_column(RECORD, pa.array(own))
            yield batch.filter(wanted[own])

    return Spool(rows.schema, folder, batches())


def _records(rows: Spool | None) -> Ints:
    parts = [batch[RECORD].to_numpy() for batch in rows.batches([RECORD])] if rows else []
    return np.concatenate([np.zeros(0, np.int64), *parts])

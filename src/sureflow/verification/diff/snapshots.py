"""The comparison of two snapshots, which are read at the same time."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sureflow.engines.protocol import Dataset
from sureflow.errors import StoreError
from sureflow.io.protocol import Buckets, HashedRows, SourceSnapshot
from sureflow.io.rows import matching
from sureflow.io.rows.spool import Spool
from sureflow.verification.diff.columns import ColumnPair
from sureflow.verification.diff.comparison import Comparison, DiffOptions, Writer, strong_keys
from sureflow.verification.diff.partitions import Partitions
from sureflow.verification.diff.records import Records
from sureflow.verification.diff.results import TableDiff
from sureflow.verification.diff.sides import Mask, Side, Sums, bucket_count, no_sums

T = TypeVar("T")

_MOST_BUCKETS = 1 << 20
_ROWS_OF_A_SERVER_BUCKET, _MOST_SERVER_BUCKETS = 32, 1 << 18
_KEYS_OF_A_PARTITION, _MOST_KEY_PARTITIONS = 400_000, 200
_KEY_HASHES = pa.schema([("low", pa.uint64()), ("high", pa.uint64())])


def diff_snapshots(
    snapshots: Sequence[SourceSnapshot],
    options: DiffOptions,
    work: Path,
    writer: Writer | None = None,
) -> TableDiff:
    """`writer` gets every differing row. `work` is a folder for temporary files."""
    comparison = Comparison([snapshot.table for snapshot in snapshots], options)
    result = comparison.result
    stopped = threading.Event()
    if not comparison.pairs:
        result.left, result.right = (snapshot.count() for snapshot in snapshots)
        for side, snapshot in zip(comparison.sides, snapshots, strict=True):
            result.warnings += Records(side, snapshot, options, work, stopped).warnings()
        return result
    tables = [
        _Table(side, Records(side, snapshot, options, work, stopped), work)
        for side, snapshot in zip(comparison.sides, snapshots, strict=True)
    ]

    def both(step: Callable[[_Table], T]) -> list[T]:
        with ThreadPoolExecutor(2) as pool:
            futures = [pool.submit(step, table) for table in tables]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                stopped.set()  # After an error or Ctrl-C, the other side need not finish.
                raise
        return [future.result() for future in futures]

    count = max(snapshot.count() for snapshot in snapshots)
    left, right = (table.in_server for table in tables)
    if left and right and left.form == right.form and options.where is None:
        buckets = _server_buckets(left, right, count)
        unreadable = np.any(both(lambda table: table.hash_in_server(buckets)), axis=0)
        differs = (tables[0].sums != tables[1].sums).any(0) | unreadable
        near = both(lambda table: table.fetch_from_server(buckets, differs))
    else:
        both(lambda table: table.hash_here(bucket_count(count, _MOST_BUCKETS)))
        differs = (tables[0].sums != tables[1].sums).any(0)
        near = both(lambda table: table.read_again(differs))
    for snapshot in snapshots:
        snapshot.check_unchanged()
    comparison.pair_off(near, work, writer)
    result.left, result.right = (table.rows for table in tables)
    result.problems += _other_kinds(snapshots, comparison.pairs)
    for table in tables:
        result.problems += (*table.records.problems(), *table.records.lookalikes())
        result.warnings += table.records.warnings()
        if table.repeated_keys:
            result.repeated_keys[table.side.name] = table.repeated_keys
    if result.same and count and not result.left:
        result.warnings.append("no row meets the condition, so none was compared")
    return result


def _other_kinds(snapshots: Sequence[SourceSnapshot], pairs: Sequence[ColumnPair]) -> Iterator[str]:
    """An ObjectId is read as text, but between two MongoDB collections it is none."""
    for pair in pairs:
        left, right = (s.stored_kinds(f.name) for s, f in zip(snapshots, pair.fields, strict=True))
        in_any_case = {path.casefold(): kinds for path, kinds in right.items()}
        for path, kinds in left.items():
            others = right.get(path) or in_any_case.get(path.casefold())
            if others and set(kinds).isdisjoint(others):
                mine, theirs = (" or ".join(sorted(each)) for each in (kinds, others))
                yield f"`{pair.name}{path}` is {mine} on the left, and {theirs} on the right"


def _server_buckets(left: HashedRows, right: HashedRows, rows: int) -> Buckets:
    if left.has_ranges and right.has_ranges:
        return left.ranges(max(_ROWS_OF_A_SERVER_BUCKET, rows // _MOST_SERVER_BUCKETS))
    return Buckets(bucket_count(rows // _ROWS_OF_A_SERVER_BUCKET, _MOST_SERVER_BUCKETS))


class _Table:
    """The two passes over one side: first the sums of all buckets, then the rows of some."""

    sums: Sums

    def __init__(self, side: Side, records: Records, work: Path) -> None:
        self.side, self.records, self._work = side, records, work
        self.rows = self.repeated_keys = 0
        snapshot, key = records.snapshot, side.key_names
        is_enforced = any(set(key) >= set(each.columns) for each in strong_keys(snapshot.table))
        self._key_may_repeat = bool(key) and not is_enforced
        self.in_server: HashedRows | None = snapshot.hashed(side.schema.names, key)

    def hash_here(self, buckets: int) -> None:
        self.sums = no_sums(buckets)
        parts = min(1 + self.records.snapshot.count() // _KEYS_OF_A_PARTITION, _MOST_KEY_PARTITIONS)
        with Partitions(self._work / f"keys-{self.side.name}", _KEY_HASHES, parts) as keys:
            for batch in self.records.compared():
                hashes = self.side.add_to(self.sums, batch)
                if self._key_may_repeat:
                    keys.write(pa.record_batch(list(hashes), schema=_KEY_HASHES), hashes[1])
        for part in range(parts):
            lanes = np.array([column.to_numpy() for column in keys.read(part)])
            self.repeated_keys += matching.repeated(lanes)
        self.rows = int(self.sums[0].sum())

    def read_again(self, wanted: Mask) -> Dataset:
        """A view, or a store with no snapshots, may give other rows the second time."""
        again = no_sums(1)

        def summed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                self.side.add_to(again, batch)
                yield batch

        batches = self.records.compared() if wanted.any() else ()
        rows = self._spool(summed(self.side.rows_in(wanted, batches)))
        if (again[:, 0] != self.sums[:, wanted].sum(1)).any():
            raise self._changed()
        return rows

    def hash_in_server(self, buckets: Buckets) -> Mask:
        """Return the buckets with a record that can't be read, which never counts as agreeing."""
        assert self.in_server
        self.sums, has_unreadable = no_sums(buckets.count), np.zeros(buckets.count, np.bool_)
        for batch in self.in_server.digests(buckets):
            bucket, *sums, unreadable = (column.to_numpy() for column in batch)
            self.sums[:, bucket] = np.array(sums).view(np.uint64)
            has_unreadable[bucket] = unreadable > 0
            self.records.passed(int(sums[0].sum()))
        if self._key_may_repeat:
            self.repeated_keys = self.in_server.repeated_keys()
        return has_unreadable

    def fetch_from_server(self, buckets: Buckets, wanted: Mask) -> Dataset:
        assert self.in_server
        numbers = np.flatnonzero(wanted).tolist()
        found = self.in_server.read(buckets, numbers) if numbers else ()
        rows = self._spool(self.records.conformed(self.records.readable(found)))
        self.rows = rows.rows + int(self.sums[0, ~wanted].sum())
        self.records.require_all(self.rows + self.records.bad_count)
        return rows

    def _spool(self, batches: Iterable[pa.RecordBatch]) -> Spool:
        return Spool(self.side.schema, self._work, batches)

    def _changed(self) -> StoreError:
        return StoreError(
            f"the table on the {self.side.name} gave other rows when it was read again",
            code="SF505",
            next_step="compare it when nothing is writing to it, or compare a copy",
        )

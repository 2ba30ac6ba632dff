"""How the rows of one of the two tables are hashed, and sorted into buckets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sureflow.checksum import row_hashes
from sureflow.checksum.terms import Lanes
from sureflow.plan.types import Schema
from sureflow.verification.diff.columns import ColumnPair

NAMES = ("left", "right")

Sums: TypeAlias = npt.NDArray[np.uint64]
"""Shape (3, buckets): each bucket's count of rows, and the two lanes of the sum of their hashes."""
Mask: TypeAlias = npt.NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Side:
    """It holds no rows, so it can be sent to a cluster's executors."""

    index: int
    pairs: Sequence[ColumnPair]
    key: Sequence[ColumnPair]

    @property
    def name(self) -> str:
        return NAMES[self.index]

    @property
    def schema(self) -> Schema:
        return Schema(tuple(pair.fields[self.index] for pair in self.pairs))

    @property
    def key_names(self) -> list[str]:
        return [pair.fields[self.index].name for pair in self.key]

    def hashes(self, batch: pa.RecordBatch, pairs: Sequence[ColumnPair]) -> Lanes:
        """Hash each row's values in these columns."""
        arrays = [p.converts[self.index](batch.column(p.fields[self.index].name)) for p in pairs]
        return row_hashes(pa.RecordBatch.from_arrays(arrays, [pair.name for pair in pairs]))

    def key_hashes(self, batch: pa.RecordBatch) -> Lanes:
        """With no key, the whole row stands for it."""
        return self.hashes(batch, self.key or self.pairs)

    def add_to(self, sums: Sums, batch: pa.RecordBatch) -> Lanes:
        """Add each row to the bucket of its key, and return the hashes of the keys."""
        rows = self.hashes(batch, self.pairs)
        keys = self.key_hashes(batch) if self.key else rows
        buckets = _buckets(keys, sums.shape[1])
        for lane, values in zip(sums, (np.uint64(1), *rows), strict=True):
            np.add.at(lane, buckets, values)
        return keys

    def rows_in(self, wanted: Mask, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Keep the rows of the wanted buckets."""
        for batch in batches:
            kept = wanted[_buckets(self.key_hashes(batch), len(wanted))]
            if kept.any():
                yield batch.filter(kept)


def no_sums(buckets: int) -> Sums:
    return np.zeros((3, buckets), np.uint64)


def _buckets(hashes: Lanes, count: int) -> Any:
    """`count` is a power of two."""
    return (hashes[0] & np.uint64(count - 1)).view(np.int64)


def bucket_count(wanted: int, most: int) -> int:
    return min(1 << wanted.bit_length(), most)

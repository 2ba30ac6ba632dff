"""The comparison of two tables of a run.

On a cluster, all executors hash the rows and keep those that may differ. One of them pairs those
off, and the driver gets only sums and the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sureflow.engines.protocol import Dataset
from sureflow.io.protocol import Rows
from sureflow.plan.rules import Table
from sureflow.plan.types import Schema
from sureflow.verification.diff.comparison import Comparison, DiffOptions, Writer
from sureflow.verification.diff.differences import rows_schema
from sureflow.verification.diff.results import TableDiff
from sureflow.verification.diff.sides import Mask, Side, Sums, no_sums
from sureflow.verification.session import Batches, QuerySession

_BUCKETS, _BUCKETS_ON_A_CLUSTER = 1 << 16, 1 << 8
"""Each task of a cluster returns all of its buckets."""


def diff_datasets(
    data: QuerySession,
    tables: Sequence[Dataset],
    *,
    key: Sequence[str] = (),
    columns: Sequence[str] = (),
    writer: Writer | None = None,
) -> TableDiff:
    """The tables are read on this thread, one at a time, as an open transaction requires."""
    options = DiffOptions(key, columns, sensitive=data.sensitive)
    comparison = Comparison([Table(rows.schema) for rows in tables], options)
    result, sides = comparison.result, list(zip(comparison.sides, tables, strict=True))
    buckets = _BUCKETS_ON_A_CLUSTER if data.engine.name == "spark" else _BUCKETS
    left, right = (
        sum(data.each_part(rows, partial(_sums, side, buckets)), no_sums(buckets))
        for side, rows in sides
    )
    result.left, result.right = int(left[0].sum()), int(right[0].sum())
    differs = (left != right).any(0)
    if comparison.pairs and differs.any():
        near = _Both([_near(data, side, rows, differs) for side, rows in sides])
        pair_off = partial(_pair_off, comparison, data.folder.absolute(), writer)
        (result,) = data.each_part(near, pair_off)
    elif writer:
        with writer(rows_schema(comparison.pairs)):
            pass
    return result


@dataclass(frozen=True, slots=True)
class _Both(Rows):
    """The rows of two sides as a single part, so that one task gets them all."""

    sides: Sequence[Dataset]
    schema = Schema(())

    def batches(self, columns: Sequence[str]) -> Batches:
        raise NotImplementedError("each side is read by itself")

    def parts(self) -> list[Dataset]:
        return [self]


def _pair_off(
    comparison: Comparison, work: Path, writer: Writer | None, rows: Dataset
) -> TableDiff:
    assert isinstance(rows, _Both)
    comparison.pair_off(rows.sides, work, writer)
    return comparison.result


def stored_or_computed(data: QuerySession, table: str) -> Dataset:
    """Return a table of the session as rows that are the same on every read."""
    rows = data.scan(table)
    return data.local(rows) or data.spool(rows)


def _sums(side: Side, buckets: int, rows: Dataset) -> Sums:
    sums = no_sums(buckets)
    for batch in rows.batches(side.schema.names or rows.schema.names[:1]):
        if not side.pairs:
            sums[0, 0] += batch.num_rows
        elif batch.num_rows:
            side.add_to(sums, batch)
    return sums


def _near(data: QuerySession, side: Side, rows: Dataset, wanted: Mask) -> Dataset:
    kept = data.mapped(rows, side.schema, partial(_rows_in, side, wanted))
    return stored_or_computed(data.including({"_sureflow_near": kept}), "_sureflow_near")


def _rows_in(side: Side, wanted: Mask, batches: Batches) -> Batches:
    return side.rows_in(wanted, (batch.select(list(side.schema.names)) for batch in batches))

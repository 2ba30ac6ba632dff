"""The comparison of two tables of a run. On a cluster, executors find the rows that may differ."""

from collections.abc import Sequence
from functools import partial

from sureflow.engines.protocol import Dataset
from sureflow.io.rows.spool import Spool
from sureflow.plan.rules import Table
from sureflow.verification.diff.comparison import Comparison, DiffOptions, Writer
from sureflow.verification.diff.results import TableDiff
from sureflow.verification.diff.sides import Mask, Side, Sums, no_sums
from sureflow.verification.session import Batches, QuerySession

_BUCKETS = 1 << 14
"""Few, since each task of a cluster returns them all."""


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
    left, right = (
        sum(data.each_part(rows, partial(_sums, side)), no_sums(_BUCKETS)) for side, rows in sides
    )
    result.left, result.right = int(left[0].sum()), int(right[0].sum())
    if not comparison.pairs:
        return result
    differs = (left != right).any(0)
    near = [_near(data, side, rows, differs) for side, rows in sides] if differs.any() else None
    nothing = [Spool(side.schema, data.folder, ()) for side in comparison.sides]
    comparison.pair_off(near or nothing, data.folder, writer)
    return result


def stored_or_computed(data: QuerySession, table: str) -> Dataset:
    """Return a table of the session as rows that are the same on every read."""
    rows = data.scan(table)
    return data.local(rows) or data.spool(rows)


def _sums(side: Side, rows: Dataset) -> Sums:
    sums = no_sums(_BUCKETS)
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

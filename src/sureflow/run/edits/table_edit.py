"""The edit of one table, and the stored rows that it is planned from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sureflow.checksum.terms import Lanes
from sureflow.engines.protocol import Dataset
from sureflow.io.protocol import RECORD, TargetRows, TargetTable
from sureflow.io.rows.changes import Mask
from sureflow.io.rows.spool import Spool
from sureflow.plan.types import Schema
from sureflow.run.executors.error_isolation import RECORD_FIELD
from sureflow.run.target import FlowTarget
from sureflow.verification.session import Counted
from sureflow.verification.tables import near_keys

ReadTable = Callable[[TargetTable], TargetRows | None]


@dataclass(frozen=True, slots=True)
class TableEdit:
    remove: Counted | None = None
    """Stored rows, in those written columns that the table has."""
    write: Dataset | None = None
    """The rows to write, if they are not the staged ones."""
    deleted: int | None = None


@dataclass(frozen=True, slots=True)
class KnownRows:
    """Computed rows that a table has already. It is `columns` that they were recognized by."""

    columns: list[str]
    hashes: Lanes
    whole: Lanes
    """The hashes of all their columns, of which some may come out differently next time."""

    def only(self, wanted: Mask) -> "KnownRows":
        return KnownRows(self.columns, self.hashes[:, wanted], self.whole[:, wanted])


class StoredTable:
    """One table of a flow. `read` is that of the store, or of the publishing transaction."""

    def __init__(self, target: FlowTarget, index: int, read: ReadTable) -> None:
        self.target, self.mapping, self.read = target, target.mappings[index], read
        self.table, self.folder = self.mapping.table, target.env.state.scratch
        present = target.present(self.table)
        has_key = present and set(self.table.key) <= set(present.schema.names)
        self.present = read(present) if present and has_key else None
        """The stored rows. They must be read on this thread, unlike a `copy` of them."""

    @property
    def order(self) -> str | None:
        return order.name if (order := self.mapping.order) else None

    def copy(self, columns: Sequence[str] | None = None, part: Dataset | None = None) -> Spool:
        rows = part or self.present
        if rows is None:
            return Spool(
                self.table.schema.select(columns or self.table.schema.names), self.folder, ()
            )
        names = columns or rows.schema.names
        return Spool(rows.schema.select(names), self.folder, rows.batches(names))

    def near(self, key: Sequence[str], keys: Dataset) -> Spool:
        """A copy of at least the rows that have one of the keys."""
        return self.copy(part=self.present and near_keys(self.present, key, keys))


def numbered(rows: Dataset, columns: Sequence[str], folder: Path) -> Spool:
    """Copy some columns, and add a `RECORD` that counts the rows."""

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in rows.batches(columns):
            yield batch.append_column(RECORD, pa.arange(start, start := start + batch.num_rows))

    return Spool(Schema((*rows.schema.select(columns), RECORD_FIELD)), folder, batches())


def without_records(rows: Dataset, records: Sequence[int], folder: Path) -> Spool:
    """Leave out the rows with these numbers, and the column `RECORD`, which is the last."""
    kept = (
        batch.filter(~np.isin(batch[RECORD].to_numpy(), records)).drop_columns(RECORD)
        for batch in rows.batches(rows.schema.names)
    )
    return Spool(Schema(rows.schema.fields[:-1]), folder, kept)

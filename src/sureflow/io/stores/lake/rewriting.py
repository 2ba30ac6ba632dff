"""Writing a lake table's data files, and writing some again without certain rows."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureflow.checksum import Checksum, row_hashes
from sureflow.engines.protocol import Dataset
from sureflow.io.protocol import RefusedError, TableName
from sureflow.io.rows.changes import RowRemover, checksum_of, look_up, selective_keys, table_of
from sureflow.io.rows.spool import Spool, grouped
from sureflow.io.stores.lake.format import FILE_ROWS, DataFile, LakeRows, Writer
from sureflow.plan.arrow import arrow_type
from sureflow.plan.types import Schema

_FILE_BYTES = 128 << 20
_FILES_AT_ONCE = 2
_SURE_HIT = 10
"""With this many rows to remove for each file, most files have one, so no key is read first."""


@dataclass(frozen=True, slots=True)
class Rewritten:
    file: DataFile
    rest: list[DataFile]
    copies: list[DataFile]
    """The files of `rest` that were read back, and have exactly the values that went in."""
    dropped: Checksum
    """The rows of `file` that are in no file of `copies`."""


class Removal:
    """Removes one stored row for each of `rows`. Only the rows that may match are hashed."""

    def __init__(self, writer: Writer, table: TableName, rows: pa.Table, spill: Path) -> None:
        self._writer, self._table, self._spill = writer, table, spill
        self._names, self._remover = rows.column_names, RowRemover(rows)
        self._keys = selective_keys(rows, writer.schema)
        self._mutex = threading.Lock()

    @property
    def pending(self) -> int:
        return self._remover.pending

    def rewrite(self, files: Sequence[DataFile]) -> list[Rewritten]:
        probes = self.pending < _SURE_HIT * len(files)

        def rewritten(file: DataFile) -> Rewritten | None:
            is_wanted = self.pending and (not probes or self._may_hold(file))
            return self._rewritten(file) if is_wanted else None

        with ThreadPoolExecutor(_FILES_AT_ONCE, "sureflow-rewrite") as pool:
            return list(filter(None, pool.map(rewritten, files)))

    def _may_hold(self, file: DataFile) -> bool:
        found = look_up(LakeRows(self._writer.schema, self._writer, [file]), self._keys)
        return any(batch.num_rows for batch in found.batches([*self._keys] or self._names[:1]))

    def _rewritten(self, file: DataFile) -> Rewritten | None:
        writer, schema, gone = self._writer, self._writer.schema, list[Checksum]()
        batches = (self._without_matches(b, gone) for b in writer.read(file, schema.names))
        with closing(Spool(schema, self._spill, batches)) as survivors:
            if not (dropped := sum(gone, Checksum())).rows:
                return None
            rest, copies = [], []
            for rows in _file_tables(self._table, schema, survivors.batches(schema.names)):
                rest += (written := writer.write(rows))
                read = LakeRows(schema, writer, written).batches(schema.names)
                if table_of(read, schema).equals(rows):
                    copies += written
                else:  # as with a NaN, which equals nothing, so the checksums decide
                    dropped += checksum_of(rows.select(self._names).to_batches())
        return Rewritten(file, rest, copies, dropped)

    def _without_matches(self, batch: pa.RecordBatch, gone: list[Checksum]) -> pa.RecordBatch:
        positions = np.arange(batch.num_rows)
        if self._keys:
            near = reduce(pc.and_, (pc.is_in(batch[n], v) for n, v in self._keys.items()))
            positions = np.flatnonzero(near.to_numpy(zero_copy_only=False))
        if not len(positions):
            return batch
        # No lake type hashes unlike its storage.
        hashes = row_hashes(batch.select(self._names).take(positions))
        with self._mutex:
            survivors = self._remover.survivors(hashes)
        gone.append(Checksum.of(hashes[:, ~survivors]))
        kept = np.ones(batch.num_rows, dtype=bool)
        kept[positions] = survivors
        return batch.filter(kept)


def write_files(
    writer: Writer, table: TableName, batches: Iterable[pa.RecordBatch]
) -> list[DataFile]:
    tables = _file_tables(table, writer.schema, batches)
    return [file for rows in tables for file in writer.write(rows)]


def write_part(writer: Writer, table: TableName, part: Dataset) -> list[DataFile]:
    return write_files(writer, table, part.batches(part.schema.names))


def _file_tables(
    table: TableName, schema: Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.Table]:
    padded = (_padded(table, schema, batch) for batch in batches)
    return (table_of(group, schema) for group in grouped(padded, FILE_ROWS, _FILE_BYTES))


def _padded(table: TableName, schema: Schema, batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = []
    for field in schema:
        written = field.name in batch.schema.names
        column = batch[field.name] if written else pa.nulls(len(batch), arrow_type(field.type))
        if column.null_count and not field.nullable:
            raise RefusedError(f"`{table}` refuses a NULL in `{field.name}`")
        columns.append(column)
    return pa.record_batch(columns, names=list(schema.names))

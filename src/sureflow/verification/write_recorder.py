"""The last step before a sink: recording the checksum and the row hashes of what it is given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from sureflow.checksum import Checksum
from sureflow.io.fs.atomic_files import sync
from sureflow.io.protocol import RefusedError, TargetTable
from sureflow.io.rows.spool import arrow_writer
from sureflow.plan.arrow import arrow_schema
from sureflow.verification.tables import hash_log_schema, with_hash


class WriteRecorder:
    def __init__(self, table: TargetTable, log_hashes: Callable[[pa.RecordBatch], None]) -> None:
        self._table, self._log_hashes = table, log_hashes
        self._logged = list(hash_log_schema(table.schema, table.key).names)
        self.checksum = Checksum()

    def record(self, computed: pa.RecordBatch) -> pa.RecordBatch:
        """Return the table's columns, which come first in `computed`, under the table's names."""
        schema = self._table.schema
        batch = computed.select(range(len(schema))).rename_columns(list(schema.names))
        for field in schema:
            if not field.nullable and batch[field.name].null_count:
                raise RefusedError(f"`{self._table.name}` refuses a NULL in `{field.name}`")
        hashed, checksum = with_hash(batch)
        self.checksum += checksum
        hashed = _decoded(hashed)
        self._log_hashes(hashed.select(self._logged))
        return hashed.select(range(len(schema)))


def _decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
    for index, column in enumerate(batch.columns):
        if isinstance(column, pa.DictionaryArray):
            batch = batch.set_column(index, batch.schema.names[index], column.dictionary_decode())
    return batch


@contextmanager
def recording_writes(
    table: TargetTable, hash_log: Path, *, durable: bool
) -> Iterator[WriteRecorder]:
    with arrow_writer(
        hash_log, arrow_schema(hash_log_schema(table.schema, table.key))
    ) as log_hashes:
        yield WriteRecorder(table, log_hashes)
    if durable:
        sync(hash_log)

"""Rows spread over files by a hash, so that each part fits in memory."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sureflow.io.rows.spool import arrow_writer, read_arrow_file


class Partitions(ExitStack):
    """Write within its context, and read after it."""

    def __init__(self, prefix: Path, schema: pa.Schema, count: int) -> None:
        super().__init__()
        self.schema = pa.schema([field.with_nullable(True) for field in schema])
        self._prefix, self._count = prefix, count
        self._writers: dict[int, Callable[[pa.RecordBatch], None]] = {}

    def write(self, batch: pa.RecordBatch, hashes: Any) -> None:
        """`hashes` has an unsigned number for each row."""
        sizes, start = [batch.num_rows], 0
        if self._count > 1:
            parts = (hashes % np.uint64(self._count)).astype(np.uint16)
            batch, sizes = batch.take(np.argsort(parts, kind="stable")), np.bincount(parts).tolist()
        for part, size in enumerate(sizes):
            if size and part not in self._writers:
                self._writers[part] = self.enter_context(
                    arrow_writer(self._path(part), self.schema)
                )
            if size:
                self._writers[part](batch.slice(start, size))
            start += size

    def read(self, part: int) -> pa.RecordBatch:
        found = (
            read_arrow_file(self._path(part), self.schema.names) if part in self._writers else ()
        )
        if batches := list(found):
            return pa.concat_batches(batches)
        return pa.record_batch([pa.nulls(0, field.type) for field in self.schema], self.schema)

    def _path(self, part: int) -> Path:
        return self._prefix.with_name(f"{self._prefix.name}-{part}.arrow")

"""Comparing a table in its target with what was recorded while it was written."""

import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, takewhile

import pyarrow as pa

from sureflow.checksum import Checksum, row_hashes
from sureflow.engines.protocol import Dataset
from sureflow.io.protocol import Rows, TargetRows
from sureflow.io.rows.changes import few_keys
from sureflow.io.stores.sql.text import quoted_list, same_key
from sureflow.plan.types import INT64, Field, Schema
from sureflow.verification.session import Counted, QuerySession

HASH = Field("_sureflow_hash", INT64)
"""Half of a row's hash. It finds rows; the whole checksum decides whether a table passes."""
_BATCHES_AHEAD = 3


@dataclass(frozen=True, slots=True)
class ReadBack:
    checksum: Checksum = field(default_factory=Checksum)
    nulls: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "ReadBack") -> "ReadBack":
        return ReadBack(self.checksum + other.checksum, self.nulls + other.nulls)


def hash_log_schema(schema: Schema, key: Sequence[str]) -> Schema:
    """The columns that are logged for each written row, so that a mismatch can be named."""
    return Schema((*schema.select(key), HASH))


def with_hash(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Checksum]:
    hashes = row_hashes(batch)
    low = pa.Array.from_buffers(pa.int64(), batch.num_rows, [None, pa.py_buffer(hashes[0])])
    return batch.append_column(HASH.name, low), Checksum.of(hashes)


def read_back(rows: Dataset, threads: int = 1) -> ReadBack:
    shares = rows.streams() if isinstance(rows, Rows) else [rows.batches(rows.schema.names)]
    if len(shares) <= 1 or threads == 1:
        return _read_ahead(chain.from_iterable(shares))
    stopped = threading.Event()

    def read(share: Iterable[pa.RecordBatch]) -> ReadBack:
        return sum(map(_found, takewhile(lambda _: not stopped.is_set(), share)), ReadBack())

    with ThreadPoolExecutor(threads, "sureflow-read") as pool:
        try:
            return sum(pool.map(read, shares), ReadBack())
        finally:
            stopped.set()  # after an error or Ctrl-C, the others need not finish


def _read_ahead(batches: Iterable[pa.RecordBatch]) -> ReadBack:
    """This thread reads, since a transaction may be tied to it, while another hashes."""
    found = ReadBack()
    pending: deque[Future[ReadBack]] = deque()
    with ThreadPoolExecutor(1, "sureflow-hash") as pool:
        for batch in batches:
            while pending and pending[0].done():
                found += pending.popleft().result()
            if len(pending) < _BATCHES_AHEAD:
                pending.append(pool.submit(_found, batch))
            else:
                found += _found(batch)
    return sum((part.result() for part in pending), found)


def _found(batch: pa.RecordBatch) -> ReadBack:
    nulls = Counter({name: batch.column(name).null_count for name in batch.schema.names})
    return ReadBack(Checksum.of(row_hashes(batch)), nulls)


def rows_written(
    data: QuerySession, stored: Dataset, key: Sequence[str], hash_log: Dataset
) -> Counted:
    """The rows of a table that have a written key or, with no key, equal a written row."""
    columns = quoted_list(stored.schema.names)
    if key:
        is_searchable = isinstance(stored, TargetRows) and stored.searchable
        if is_searchable or data.engine.name != "spark":  # a cluster's driver reads no file
            stored = near_keys(stored, key, hash_log)
        data = data.including({"stored": stored, "hash_log": hash_log})
        match = same_key("stored", "hash_log", key)
        sql = f"SELECT {columns} FROM stored SEMI JOIN hash_log ON {match}"
    else:
        data = data.including({"stored": hashed(data, stored), "hash_log": hash_log})
        sql = f"""
            SELECT {columns} FROM stored
            JOIN (SELECT {HASH.name}, count(*) AS _sureflow_copies FROM hash_log GROUP BY ALL)
                USING ({HASH.name})
            QUALIFY row_number() OVER (PARTITION BY {HASH.name}) <= _sureflow_copies"""
    return data.spool(data.query(sql, "stored", "hash_log"))


def near_keys(stored: Dataset, key: Sequence[str], keys: Dataset) -> Dataset:
    """At least the stored rows that have one of the keys. The store leaves out what it can."""
    if isinstance(stored, Rows) and (wanted := few_keys(keys, stored.schema, key)):
        return stored.filter_by_keys(wanted)
    return stored


def hashed(data: QuerySession, rows: Dataset) -> Dataset:
    return data.mapped(rows, Schema((*rows.schema, HASH)), _with_hashes)


def _with_hashes(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return (with_hash(batch)[0] for batch in batches)

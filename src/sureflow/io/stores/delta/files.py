"""The data files of a Delta table, read and written with Arrow."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq
from deltalake.fs import DeltaStorageHandler

from sureflow.engines.protocol import BATCH_ROWS
from sureflow.io.fs.atomic_files import sync
from sureflow.io.rows.pruning import FilePruner, as_bounds, has_bounds
from sureflow.io.stores.lake.format import DataFile
from sureflow.io.stores.parquet.spark_times import from_legacy_calendar, is_ancient, legacy_columns
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type, conform
from sureflow.plan.types import Schema

_PLAIN = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_FOREIGN = re.compile(r"([^/]*=[^/]*/)*(?![._]|part-[0-9a-f]{32}\.)[^/]*\.parquet")
_LONGEST_TEXT_BOUND = 64
_SAMPLE_ROWS = 4096
_SEARCHERS = 2
"""How many row groups a lookup reads at once. It holds their possible matches in memory."""


@dataclass(frozen=True, slots=True)
class Place:
    size: int
    partition: Mapping[str, pa.Scalar]
    statistics: str | None = None

    @property
    def spelled(self) -> dict[str, str | None]:
        return {name: value.cast(pa.string()).as_py() for name, value in self.partition.items()}


class Folder:
    def __init__(self, uri: str, options: dict[str, str]) -> None:
        self.uri, self.options = uri, options
        self.local = None if "://" in uri else Path(uri)

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.uri, self.options)

    @cached_property
    def remote(self) -> pa.fs.FileSystem:
        return pa.fs.PyFileSystem(DeltaStorageHandler(self.uri, self.options))

    def read(
        self, file: DataFile, schema: Schema, pruner: FilePruner | None
    ) -> Iterator[pa.RecordBatch]:
        with self._opened(file.id) as parquet:
            groups = list(range(parquet.num_row_groups))
            if pruner and len(groups) > 1 and not legacy_columns(parquet):
                groups = pruner.row_groups(parquet)
            if not (pruner and self.local and len(groups) > 1):
                yield from self._batches(file, parquet, groups, schema)
                return

        def search(group: int) -> list[pa.RecordBatch]:
            with self._opened(file.id, parquet.metadata) as own:
                return list(map(pruner.filter, self._batches(file, own, [group], schema)))

        with ThreadPoolExecutor(_SEARCHERS, "sureflow-search") as pool:
            for start in range(0, len(groups), _SEARCHERS):
                yield from chain.from_iterable(pool.map(search, groups[start : start + _SEARCHERS]))

    def misread_fields(self, path: str, names: Mapping[str, pa.DataType]) -> Iterator[str]:
        """Say what delta-rs would misread in a file. `names` are the table's `stored_fields`."""
        folded = {name.lower() for name in names}
        in_maps = tuple(f"{name}." for name, type_ in names.items() if pa.types.is_map(type_))
        with self._opened(path) as parquet:
            for name, type_ in stored_fields(pa.struct(parquet.schema_arrow)):
                if name not in names and name.lower() in folded:
                    yield f"`{name}` in another case than the table"
                if name not in names and name.startswith(in_maps):  # read as another field
                    yield f"the dropped field `{name}` inside a map"
                if pa.types.is_timestamp(type_) and type_.unit == "ns":
                    yield f"nanoseconds in `{name}`"
            legacy = sorted(legacy_columns(parquet))
            batches = parquet.iter_batches(BATCH_ROWS, None, legacy, False) if legacy else ()
            for batch, name in ((batch, name) for batch in batches for name in legacy):
                if is_ancient(batch[name]):
                    yield f"old dates or times of Spark's legacy calendar in `{name}`"

    @contextmanager
    def _opened(self, path: str, metadata: Any = None) -> Iterator[pq.ParquetFile]:
        with self._open(path) as opened:
            yield pq.ParquetFile(
                opened,
                metadata=metadata,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )

    def _open(self, path: str) -> pa.NativeFile:
        """A shallow clone names its files by their whole URLs."""
        if self.local:
            return pa.OSFile(str(self.local / re.sub(r"^file:(//)?", "", path)))
        if path.startswith(self.uri.partition("://")[0] + "://"):
            folder, _, name = path.rpartition("/")
            return Folder(folder, self.options).remote.open_input_file(name)
        return self.remote.open_input_file(path)

    def _batches(
        self, file: DataFile, parquet: pq.ParquetFile, groups: list[int], schema: Schema
    ) -> Iterator[pa.RecordBatch]:
        partition = file.native.partition
        # Delta's names know no case, and a file that was converted may have its own.
        names = set(parquet.schema_arrow.names)
        spelled = {name.lower(): name for name in names}
        present = {
            name: name if name in names else spelled[name.lower()]
            for name in schema.names
            if name.lower() in spelled and name not in partition
        }
        # Arrow's own threads must not call a file system that is written in Python.
        batches = parquet.iter_batches(BATCH_ROWS, groups, list(present.values()), bool(self.local))
        legacy = legacy_columns(parquet).intersection(present.values())
        for batch in batches if groups else ():
            for name in legacy:
                values = from_legacy_calendar(batch[name], name, Path(file.id))
                batch = batch.set_column(batch.schema.get_field_index(name), name, values)
            columns = [
                _respelled(batch[present[field.name]], arrow_type(field.type))
                if field.name in present
                else pa.repeat(partition[field.name], batch.num_rows)
                if field.name in partition
                else pa.nulls(batch.num_rows, arrow_type(field.type))
                for field in schema
            ]
            yield conform(pa.record_batch(columns, names=list(schema.names)), schema, self.uri)

    def write(self, rows: pa.Table, schema: Schema, partition_by: Sequence[str]) -> DataFile:
        """Write one file. The rows must all have the same values in `partition_by`."""
        place = Place(0, {name: rows[name][0] for name in partition_by})
        folders = [f"{_safe(name)}={_safe(value)}" for name, value in place.spelled.items()]
        path = "/".join([*folders, f"part-{uuid.uuid4().hex}.parquet"])
        rows = rows.drop_columns(list(partition_by))
        buffer = pa.BufferOutputStream()
        options = {"store_schema": False, "store_decimal_as_integer": True}
        pq.write_table(rows, buffer, BATCH_ROWS, use_dictionary=_repetitive(rows), **options)
        content = buffer.getvalue()
        self.put(path, content)
        statistics = _statistics(rows, schema)
        return DataFile(path, rows.num_rows, {}, Place(content.size, place.partition, statistics))

    def foreign_files(self) -> list[str]:
        """List the Parquet files, here and in partition folders, that `write` did not name."""
        files = pa.fs.SubTreeFileSystem(self.uri, pa.fs.LocalFileSystem()) if self.local else None
        everything = pa.fs.FileSelector("", allow_not_found=True, recursive=True)
        found = (files or self.remote).get_file_info(everything)
        return [info.path for info in found if info.is_file and _FOREIGN.fullmatch(info.path)]

    def get(self, path: str) -> bytes:
        if self.local:
            return (self.local / path).read_bytes()
        with self.remote.open_input_file(path) as file:
            return bytes(file.read())

    def delete(self, path: str) -> None:
        if self.local:
            (self.local / path).unlink()
        else:
            self.remote.delete_file(path)

    def put(self, path: str, content: bytes | pa.Buffer) -> None:
        if self.local:
            (self.local / path).parent.mkdir(parents=True, exist_ok=True)
            (self.local / path).write_bytes(content)
            sync(self.local / path)
        else:
            # Only a buffered stream hands delta-rs the bytes that it takes.
            with self.remote.open_output_stream(path, None, 1 << 20) as stream:
                stream.write(content)


def stored_fields(type_: pa.DataType, above: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Yield the path that the files have for each nested field, and its type."""
    is_map = pa.types.is_map(type_)
    parts = map(type_.field, range(type_.num_fields))
    for index, field in enumerate((type_.key_field, type_.item_field) if is_map else parts):
        mapped = (field.metadata or {}).get(b"delta.columnMapping.physicalName", b"").decode()
        path = above + ((mapped or field.name) if pa.types.is_struct(type_) else f"[{index}]")
        yield path, field.type
        yield from stored_fields(field.type, f"{path}.")


def _respelled(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    """A cast would fill a nested field with NULLs if the file spells it in another case."""
    type_ = _with_names_of(wanted, values.type)
    return values if type_ == values.type else values.view(type_)


def _with_names_of(wanted: pa.DataType, found: pa.DataType) -> pa.DataType:
    def like(model: pa.Field, own: pa.Field) -> pa.Field:
        return own.with_type(_with_names_of(model.type, own.type))

    if pa.types.is_struct(wanted) and pa.types.is_struct(found):
        lacking = {f.name.lower(): f for f in wanted if f.name not in found.names}
        exact = {f.name: f for f in wanted}
        models = (exact.get(f.name) or lacking.pop(f.name.lower(), f) for f in found)
        return pa.struct(like(m, f).with_name(m.name) for m, f in zip(models, found, strict=True))
    if pa.types.is_list(wanted) and pa.types.is_map(found):
        key, item = map(like, wanted.value_type, (found.key_field, found.item_field))
        return pa.map_(key, item, found.keys_sorted)
    if pa.types.is_list(wanted) and hasattr(found, "value_field"):
        item = like(wanted.value_field, found.value_field)
        if item != found.value_field:
            size = getattr(found, "list_size", -1)
            return pa.large_list(item) if pa.types.is_large_list(found) else pa.list_(item, size)
    return found


def _repetitive(rows: pa.Table) -> list[str]:
    """Find the columns with few values. For any other, a dictionary is too slow to build."""
    sample = rows[:_SAMPLE_ROWS]
    flat = (field.name for field in rows.schema if not pa.types.is_nested(field.type))
    return [name for name in flat if len(sample[name].unique()) <= len(sample) // 8]


def _safe(text: str | None) -> str:
    """Make a folder name for a partition's value. Readers take the value from the log."""
    if text is None:
        return "__HIVE_DEFAULT_PARTITION__"
    return text if _PLAIN.fullmatch(text) else hashlib.sha256(text.encode()).hexdigest()[:16]


def _statistics(rows: pa.Table, schema: Schema) -> str:
    """Compute a file's statistics. Doubles get no bounds, or other readers would skip NaN."""
    low: dict[str, Any] = {}
    high: dict[str, Any] = {}
    nulls: dict[str, int] = {}
    for field in (field for field in schema if field.name in rows.column_names):
        column = rows[field.name]
        if not isinstance(field.type, t.Struct):
            nulls[field.name] = column.null_count
        if has_bounds(field.type) and column.null_count < len(column):
            ends = pc.min_max(column)
            spelled = _spelled(pa.array([ends["min"], ends["max"]], column.type), field.type)
            if spelled:
                low[field.name], high[field.name] = spelled
    counts = {"numRecords": rows.num_rows, "nullCount": nulls}
    # delta-rs misreads the escapes of some characters past U+FFFF, and would skip their rows.
    return json.dumps({**counts, "minValues": low, "maxValues": high}, ensure_ascii=False)


def _spelled(ends: pa.Array, type_: t.Type) -> list[Any] | None:
    if isinstance(type_, t.Integer | t.String):
        values = as_bounds(ends)
        return values if all(len(str(v)) <= _LONGEST_TEXT_BOUND for v in values) else None
    try:
        if isinstance(type_, t.Date):
            return [value.isoformat() for value in ends.to_pylist()]
        low, high = as_bounds(ends)
        moments = pa.array([low // 1000, -(-high // 1000)], pa.timestamp("ms")).to_pylist()
    except (OverflowError, ValueError):
        return None
    zone = "Z" if isinstance(type_, t.Timestamp) and type_.zoned else ""
    return [moment.isoformat(timespec="milliseconds") + zone for moment in moments]

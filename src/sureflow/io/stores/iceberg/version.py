"""Reading one snapshot of an Iceberg table."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyiceberg.conversions import from_bytes
from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, _dataframe_to_data_files, pyarrow_to_schema
from pyiceberg.manifest import FileFormat, ManifestContent
from pyiceberg.schema import index_by_name, make_compatible_name, sanitize_column_names
from pyiceberg.table import FileScanTask, TableProperties
from pyiceberg.table.snapshots import Operation, ancestors_of
from pyiceberg.transforms import IdentityTransform

from sureflow.errors import SchemaError, SureflowError
from sureflow.io.protocol import Json
from sureflow.io.rows.pruning import Bounds, FilePruner, has_bounds
from sureflow.io.stores.iceberg.evolution import evolved
from sureflow.io.stores.lake.format import (
    CONTRACT,
    ENTRY,
    REARRANGED,
    DataFile,
    commit_conflict,
    has_reusable_name,
    has_size,
    has_tracking,
    read_entry,
    unusable,
)
from sureflow.io.stores.lake.limits import (
    has_nanoseconds,
    has_struct_lists,
    has_unusual_years,
    is_in_nanoseconds,
    null_struct_lists,
)
from sureflow.io.stores.lake.required_fields import has_required_fields
from sureflow.io.stores.parquet.spark_times import refuse_wrapped_int96
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_schema, conform, plan_schema
from sureflow.redaction import redact


@contextmanager
def iceberg_errors(doing: str, location: str) -> Iterator[None]:
    try:
        yield
    except (CommitFailedException, TableAlreadyExistsError):
        raise commit_conflict(location) from None
    except SureflowError:
        raise
    except Exception as error:  # each catalog's client raises errors of its own
        raise unusable(f"{doing} {location}", error) from None


class IcebergFiles:
    """Files are read by pyiceberg, which matches columns by id and applies deletes."""

    def __init__(self, metadata: Any, io: Any, location: str) -> None:
        self.metadata, self.io, self.location = metadata, io, location
        self.native_schema = metadata.schema()
        self.arrow = self.native_schema.as_arrow()
        self.schema = plan_schema(self.arrow, location)
        # Columns can swap their names, and one that is dropped and added again has a new id.
        ids = sorted(index_by_name(self.native_schema).items())
        self._reading = hashlib.sha256(ascii(ids).encode()).hexdigest()[:16]

    def read(
        self, file: DataFile, columns: Sequence[str], pruner: FilePruner | None = None
    ) -> Iterator[pa.RecordBatch]:
        wanted = self.schema.select(columns)
        with iceberg_errors("read", self.location):
            fields = [field for field in self.native_schema.fields if field.name in columns]
            self._check_times(file, fields)
            self._check_lists(file, fields)
            partition, older = self._partition(file), self._older_types(file, fields)
            asked = (_as_stored(field, older, partition) for field in fields)
            scan = ArrowScan(self.metadata, self.io, type(self.native_schema)(*asked), AlwaysTrue())
            for batch in scan.to_record_batches([file.native]):
                columns_now = [
                    evolved(values, older[field.field_id], field.field_type, partition)
                    if field.field_id in older
                    else values
                    for field, values in zip(fields, batch.columns, strict=True)
                ]
                rows = pa.record_batch(columns_now, batch.schema.names) if older else batch
                yield conform(rows, wanted, self.location)

    def _partition(self, file: DataFile) -> dict[int, Any]:
        """Return the values that all of the file's rows have, by the id of their field."""
        stored = file.native.file
        return {
            field.source_id: stored.partition[index]
            for index, field in enumerate(self.metadata.specs()[stored.spec_id].fields)
            if isinstance(field.transform, IdentityTransform)
        }

    def _older_types(self, file: DataFile, fields: Sequence[Any]) -> dict[int, Any]:
        """Return the file's own types of the columns with structs, where they differ, by id."""
        types = {
            field.field_id: field.field_type
            for field in fields
            if any(isinstance(part, t.Struct) for part in t.parts(self.schema[field.name].type))
        }
        if not types:
            return {}
        version = self.metadata.format_version
        with self._fragment(file) as fragment:
            own = pyarrow_to_schema(
                fragment.physical_schema, self.metadata.name_mapping(), version <= 2, version
            )
        found = {field.field_id: field.field_type for field in own.fields}
        return {id_: found[id_] for id_, type_ in types.items() if found.get(id_, type_) != type_}

    @contextmanager
    def _fragment(self, file: DataFile) -> Iterator[ds.Fragment]:
        stored = file.native.file
        kind = ds.OrcFileFormat if stored.file_format == FileFormat.ORC else ds.ParquetFileFormat
        with self.io.new_input(stored.file_path).open() as source:
            yield kind().make_fragment(source)

    def _check_times(self, file: DataFile, fields: Sequence[Any]) -> None:
        """pyiceberg cuts nanoseconds. Files adopted from Hive can also have INT96, which wraps."""
        ids = {
            field.field_id
            for field in fields
            if any(isinstance(part, t.Timestamp) for part in t.parts(self.schema[field.name].type))
        }
        stored = file.native.file
        has_adopted = TableProperties.DEFAULT_NAME_MAPPING in self.metadata.properties
        if ids and has_adopted and stored.file_format == FileFormat.PARQUET:
            with self.io.new_input(stored.file_path).open() as source:
                refuse_wrapped_int96(source, redact(stored.file_path))
        if found := self._columns_with(file, ids, is_in_nanoseconds, has_nanoseconds):
            raise SchemaError(
                f"`{self.location}.{min(found)}` has nanoseconds in {redact(stored.file_path)}",
                code="SF512",
                cause="pyiceberg would cut them to microseconds",
                next_step="leave the column out, or rewrite the table with rounded times",
            )

    def _check_lists(self, file: DataFile, fields: Sequence[Any]) -> None:
        """pyiceberg reads a NULL list of structs, or map to structs, as an empty one."""
        ids = {f.field_id for f in fields if has_struct_lists(self.arrow.field(f.name).type)}
        if found := self._columns_with(file, ids, has_struct_lists, null_struct_lists):
            raise SchemaError(
                f"`{self.location}.{min(found)}` has a NULL list or map of structs",
                code="SF512",
                cause="pyiceberg would read it as an empty one",
                next_step="leave the column out, or rewrite the table with empty ones",
            )

    def _columns_with(
        self,
        file: DataFile,
        ids: Collection[int],
        has_type: Callable[[pa.DataType], bool],
        has_value: Callable[[pa.Array], object],
    ) -> set[str]:
        """Name those of the columns that have such a type and value in the file itself."""
        if not ids:
            return set()
        mapping = self.metadata.name_mapping() or ()
        mapped = {name: field.field_id for field in mapping for name in field.names}

        def is_read(column: pa.Field) -> bool:
            own = (column.metadata or {}).get(b"PARQUET:field_id") or mapped.get(column.name)
            return has_type(column.type) and (own is None or int(own) in ids)

        with self._fragment(file) as fragment:
            names = [column.name for column in fragment.physical_schema if is_read(column)]
            # To its end, so that none of Arrow's threads is left reading the file.
            batches = fragment.to_batches(columns=names) if names else ()
            return {name for batch in batches for name in names if has_value(batch[name])}

    def write(self, rows: pa.Table) -> list[DataFile]:
        with iceberg_errors("write to", self.location):
            fields = [
                self.arrow.field(f.name)
                if has_required_fields(self.arrow.field(f.name).type)
                else f
                for f in arrow_schema(self.schema)
            ]
            typed = rows.cast(pa.schema(fields))
            metadata, typed = _with_file_names(self._metadata_for(typed), typed)
            try:
                written = list(_dataframe_to_data_files(metadata, typed, self.io))
            except OverflowError as error:
                raise SchemaError(
                    f"a partition of {self.location} would have a year outside 1 to 9999",
                    code="SF514",
                    cause=f"pyiceberg can't write it: {error}",
                    next_step="correct those rows, or partition by another column",
                ) from None
            for file in written:
                file.spec_id = self.metadata.default_spec_id
            return [self.described(FileScanTask(file)) for file in written]

    def _metadata_for(self, rows: pa.Table) -> Any:
        """Ask for no bounds if pyiceberg would fail to turn them into Python's dates."""
        if not any(map(has_unusual_years, rows.columns)):
            return self.metadata
        own = TableProperties.METRICS_MODE_COLUMN_CONF_PREFIX
        kept = {k: v for k, v in self.metadata.properties.items() if not k.startswith(own)}
        no_bounds = kept | {TableProperties.DEFAULT_WRITE_METRICS_MODE: "counts"}
        return self.metadata.model_copy(update={"properties": no_bounds})

    def portable(self) -> "IcebergFiles":
        return IcebergFiles(self.metadata, self.io, self.location)

    def described(self, task: FileScanTask) -> DataFile:
        file, bounds = task.file, {}
        for field in self.native_schema.fields:
            if has_bounds(self.schema[field.name].type):
                low, high = (
                    _bound(field.field_type, (ends or {}).get(field.field_id))
                    for ends in (file.lower_bounds, file.upper_bounds)
                )
                nulls = (file.null_value_counts or {}).get(field.field_id)
                bounds[field.name] = Bounds(low, high, nulls)
        deletes = sorted(delete.file_path for delete in task.delete_files)
        rows = None if deletes else file.record_count
        name = " less ".join([file.file_path, *deletes])
        return DataFile(name, rows, bounds, task, self._reading)


class IcebergVersion(IcebergFiles):
    checks: Mapping[str, str] = {}
    plain = True
    has_change_feed = False

    def __init__(self, table: Any, snapshot: Any, location: str) -> None:
        super().__init__(table.metadata, table.io, location)
        self.table, self.snapshot = table, snapshot
        self.id = f"{table.metadata.table_uuid}/{self._reading}"
        self.number: int = (snapshot.sequence_number or 0) if snapshot else 0
        self.next_number: int = table.metadata.next_sequence_number()
        self.partition_by = tuple(field.name for field in table.spec().fields)

    @cached_property
    def files(self) -> list[DataFile]:
        if self.snapshot is None:
            return []
        with iceberg_errors("read", self.location):
            tasks = list(self.table.scan(snapshot_id=self.snapshot.snapshot_id).plan_files())
            for task in tasks:
                if _is_in_nan_partition(task.file):
                    task.delete_files |= self._deletes_in_nan_partitions
            files = (self._with_origin(self.described(task)) for task in tasks)
            return sorted(files, key=lambda file: file.id)

    def _with_origin(self, file: DataFile) -> DataFile:
        if not has_reusable_name(path := file.native.file.file_path):
            return file
        return replace(file, origin=f"snapshot {self._added_by[path]}")

    @cached_property
    def _added_by(self) -> dict[str, int]:
        """The id of the snapshot that added each file."""
        return {
            entry.data_file.file_path: entry.snapshot_id
            for manifest in self.snapshot.manifests(self.io)
            for entry in manifest.fetch_manifest_entry(self.io)
        }

    @cached_property
    def _deletes_in_nan_partitions(self) -> set[Any]:
        """pyiceberg misses these, since NaN equals nothing. Each names the files that it is for."""
        return {
            entry.data_file
            for manifest in self.snapshot.manifests(self.io)
            if manifest.content == ManifestContent.DELETES
            for entry in manifest.fetch_manifest_entry(self.io)
            if _is_in_nan_partition(entry.data_file)
        }

    def entries(self) -> Iterator[Json]:
        logged = (
            read_entry(text, self.location, snapshot.sequence_number or 0)
            for snapshot in ancestors_of(self.snapshot, self.metadata)
            if (text := snapshot.summary and snapshot.summary[ENTRY])
        )
        last, copy = next(logged, None), self._copy()
        if copy and last and copy["load_id"] == last["load_id"]:
            last = last | {"contract": copy["contract"]}
        elif copy and (last is None or (self._is_current and has_tracking(copy))):
            yield copy  # ours have expired, or were rolled back, which a cursor must notice
        if last:
            yield last
        yield from logged

    @property
    def _is_current(self) -> bool:
        return bool(self.snapshot.snapshot_id == self.metadata.current_snapshot_id)

    def _copy(self) -> Json | None:
        properties = self.metadata.properties
        if ENTRY not in properties or CONTRACT not in properties:
            return None
        return read_entry(properties[ENTRY], self.location, -1) | {"contract": properties[CONTRACT]}

    def rearranged_since(self, number: int) -> bool:
        for snapshot in ancestors_of(self.snapshot, self.metadata):
            if snapshot.sequence_number == number:
                return number > 0 and snapshot.schema_id == self.native_schema.schema_id
            summary = snapshot.summary
            if not (summary and (summary.operation == Operation.REPLACE or summary[REARRANGED])):
                break
        return False

    def is_damaged(self) -> bool:
        files = (file.native.file for file in self.files)
        sizes = {file.file_path.removeprefix("file://"): file.file_size_in_bytes for file in files}
        return not all(has_size(Path(p), size) for p, size in sizes.items() if p.startswith("/"))

    def earlier(self, number: int) -> "IcebergVersion | None":
        snapshots = (s for s in self.metadata.snapshots if s.sequence_number == number)
        snapshot = next(snapshots, None)
        # Version 0 is the empty table, but format version 1 gives every snapshot that number.
        is_known = snapshot is not None if number else snapshot is None
        return IcebergVersion(self.table, snapshot, self.location) if is_known else None

    def added_since(self, number: int) -> set[str]:
        return set()

    def feed(self, since: int, *, only_adds: bool) -> str:
        span = f"v{since}→v{self.number}"
        if only_adds:
            return f"the files Iceberg appends {span} added"
        return f"a diff of the data files that changed {span}"


def _as_stored(field: Any, older: Mapping[int, Any], partition: Mapping[int, Any]) -> Any:
    """Return the field to ask pyiceberg for. It would read a NULL partition as the default."""
    if field.field_id in older:
        return field.model_copy(update={"field_type": older[field.field_id]})
    if field.field_id in partition and partition[field.field_id] is None:
        return field.model_copy(update={"initial_default": None})
    return field


def _with_file_names(metadata: Any, rows: pa.Table) -> tuple[Any, pa.Table]:
    """A file spells `a b` as `a_x20b`. In a list of lists, pyiceberg would write NULL for it."""
    schema = pa.schema(map(_with_file_name, rows.schema))
    if schema.types == rows.schema.types:
        return metadata, rows
    columns = [
        pa.chunked_array([chunk.view(type_) for chunk in column.chunks], type_)
        for column, type_ in zip(rows.columns, schema.types, strict=True)
    ]
    renamed = metadata.model_copy(update={"schemas": [sanitize_column_names(metadata.schema())]})
    return renamed, pa.table(columns, schema=schema)


def _with_file_name(field: pa.Field) -> pa.Field:
    type_ = field.type
    if pa.types.is_struct(type_):
        type_ = pa.struct(map(_with_file_name, type_))
    elif pa.types.is_list(type_) or pa.types.is_large_list(type_):
        of = pa.list_ if pa.types.is_list(type_) else pa.large_list
        type_ = of(_with_file_name(type_.value_field))
    return field.with_name(make_compatible_name(field.name)).with_type(type_)


def _is_in_nan_partition(file: Any) -> bool:
    values = (file.partition[index] for index in range(len(file.partition)))
    return any(isinstance(value, float) and math.isnan(value) for value in values)


def _bound(type_: Any, stored: bytes | None) -> Any:
    try:
        return None if stored is None or "_ns" in str(type_) else from_bytes(type_, stored)
    except Exception:  # a bound from before the column was widened
        return None

"""Parquet files, read where they lie."""

import copy
import hashlib
import itertools
import os
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sureflow.engines.protocol import BATCH_ROWS, Dataset, ParquetFiles
from sureflow.errors import Diagnostic, SchemaError, StoreError
from sureflow.io.files.input_files import matches_nothing
from sureflow.io.fs.atomic_files import file_digest
from sureflow.io.protocol import Json, KeyFilter, Reader, Rows, SourceFile, SourceSnapshot, Split
from sureflow.io.rows.workers import PART_ROWS
from sureflow.io.snapshots.statistics import Extent, rules_of_extents
from sureflow.io.stores.parquet.partitions import folder_note, partition_row
from sureflow.io.stores.parquet.spark_times import from_legacy_calendar, legacy_columns, whole_int96
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type, conform, indexes_in_metadata, plan_schema
from sureflow.plan.fingerprint import digest
from sureflow.plan.rules import Rule, Table
from sureflow.plan.types import Date, Decimal, Field, Integer, Schema, String, Type

FolderColumns = Callable[[Sequence[Path], Collection[str]], Sequence[tuple[Field, pa.Array]]]
"""Takes files and their columns, and gives the columns that folders add, with a value per file."""

_SIGNATURE_BYTES = 28
_INTERVAL = arrow_type(t.INTERVAL)
_BYTES_OF_A_LENGTH = 4
"""The least that a text value takes, unless it is stored as a dictionary."""


@contextmanager
def parquet_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, IndexError) as error:
        raise StoreError(
            f"could not read {path} as Parquet",
            code="SF531",
            cause=str(error),
            next_step="check that the file is whole, and that this user may read it",
        ) from None


@dataclass(frozen=True, slots=True)
class ParquetReader(Reader):
    name: str
    find_files: Callable[[], Sequence[Path]]
    warnings_of: Callable[[Sequence[Path]], Sequence[Diagnostic]]
    folders: FolderColumns | None = None
    label: Callable[[Path], str] | None = None
    """Names each file, if the user named the files and not a table."""

    def has_no_files(self) -> bool:
        return self.label is not None and matches_nothing(self.find_files)

    def describe(self) -> Table:
        return ParquetSnapshot(self.name, self.find_files(), self.folders).table

    def snapshot(self, work: Path) -> SourceSnapshot:
        files = self.find_files()
        taken = ParquetSnapshot(self.name, files, self.folders, self.label)
        taken.warnings = [*self.warnings_of(files), *taken.index_warnings()]
        return taken


@dataclass(frozen=True, slots=True)
class _File:
    path: Path
    stamp: tuple[int, int]
    arrow: pa.Schema
    group_sizes: tuple[int, ...]
    constants: Mapping[str, pa.Scalar]
    """The values of its partition columns."""
    legacy: frozenset[str]
    """Its columns in Spark's legacy calendar."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the absolute path, since another process has another working folder."""
        path = self.path.absolute()
        return _File, (path, self.stamp, self.arrow, self.group_sizes, self.constants, self.legacy)

    @staticmethod
    def open(path: Path) -> "_File":
        with parquet_errors(path):
            stamp = _stamp(path)
            with pq.ParquetFile(path) as file:
                _refuse_encrypted(path, file.metadata)
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                arrow, sizes = file.schema_arrow, tuple(group.num_rows for group in groups)
                legacy, intervals = legacy_columns(file), _interval_leaves(file)
            if intervals:
                arrow = pa.schema(
                    f.with_type(_INTERVAL) if f.name in intervals else f for f in arrow
                )
            if (row := partition_row(path, arrow)) is None:
                return _File(path, stamp, arrow, sizes, {}, legacy)
            constants = {name: row[name][0] for name in row.column_names if name not in arrow.names}
            whole = pa.schema(f if f.name in constants else arrow.field(f.name) for f in row.schema)
            return _File(path, stamp, whole, sizes, constants, legacy)

    def without_constants(self) -> "_File":
        stored = (field for field in self.arrow if field.name not in self.constants)
        return replace(self, arrow=pa.schema(stored, self.arrow.metadata), constants={})

    def with_constant(self, name: str, value: pa.Scalar) -> "_File":
        arrow = self.arrow.append(pa.field(name, value.type))
        return replace(self, arrow=arrow, constants={**self.constants, name: value})


class ParquetSnapshot(SourceSnapshot, Rows):
    """Parquet files, read in place. They can't be locked, so a change is detected afterwards."""

    def __init__(
        self,
        name: str,
        paths: Sequence[Path],
        folders: FolderColumns | None = None,
        label: Callable[[Path], str] | None = None,
    ) -> None:
        self._name = name
        self._labels = list(map(label, paths)) if label else None
        self._files = [_File.open(path) for path in paths]
        named = {column for file in self._files for column in file.constants}
        if folders and not all(named.issubset(file.arrow.names) for file in self._files):
            self._files = [file.without_constants() for file in self._files]  # folders give them
        own = {column for file in self._files for column in file.arrow.names}
        added = folders(paths, own) if folders else ()
        for field, values in added:
            pairs = zip(self._files, values, strict=True)
            self._files = [file.with_constant(field.name, value) for file, value in pairs]
        self.notes: Sequence[str] = folder_note([field.name for field, _ in added])
        self.schema: Schema = _common_schema(name, self._files)
        self.table: Table = Table(self.schema)
        stamps = repr([(file.path.name, file.stamp, file.group_sizes) for file in self._files])
        stamps += "".join(repr((field.name, values.to_pylist())) for field, values in added)
        self.version: str = hashlib.sha256(stamps.encode()).hexdigest()[:32]

    @cached_property
    def content_version(self) -> str:
        return digest(list(map(_content_digest, self._files)))

    @property
    def dataset(self) -> Dataset:
        plain = all(
            file.arrow.field(field.name).type == arrow_type(field.type) != _INTERVAL
            or (isinstance(field.type, String) and file.arrow.field(field.name).type != pa.null())
            for file in self._files
            for field in self.schema
        )
        paths = tuple(file.path for file in self._files)
        alike = len({tuple(file.arrow.names) for file in self._files}) == 1
        alike = alike and not any(file.constants or file.legacy for file in self._files)
        return ParquetFiles(self._name, self.schema, paths) if plain and alike else self

    def files(self) -> list[SourceFile] | None:
        if self._labels is None:
            return None
        found, start = [], 0
        for label, file in zip(self._labels, self._files, strict=True):
            split = {"start": start, "stop": (start := start + sum(file.group_sizes))}
            found.append(SourceFile(label, split, partial(_content_digest, file)))
        return found

    def holding(self, wanted: KeyFilter) -> list[Path]:
        """Return the files whose statistics allow a wanted row."""
        from sureflow.io.rows.pruning import FilePruner  # `check` needs none of it

        pruner, found = FilePruner(wanted), []
        for file in self._files:
            with parquet_errors(file.path), pq.ParquetFile(file.path) as opened:
                if file.legacy or pruner.row_groups(opened):
                    found.append(file.path)
        return found

    def only(self, paths: Collection[Path]) -> "ParquetSnapshot":
        """Return some of the files, with the column types that all of them have in common."""
        part = copy.copy(self)
        part._files = [file for file in self._files if file.path in paths]
        return part

    def smaller_than(self, rows: int) -> list[Path]:
        return [file.path for file in self._files if sum(file.group_sizes) < rows]

    def with_unread_partitions(self) -> list[Path]:
        """Return the files in another program's `column=value` folders, which lack that column."""
        columns = ((file, *file.path.parent.name.partition("=")[:2]) for file in self._files)
        return [
            file.path
            for file, name, equals in columns
            if equals and not file.constants and name not in file.arrow.names
        ]

    def index_warnings(self) -> list[Diagnostic]:
        ranges = (name for file in self._files for name in indexes_in_metadata(file.arrow))
        return [
            Diagnostic(
                "SF533",
                f"`{self._name}` is read without `{name}`",
                cause="pandas wrote that index as a range in the metadata, and not as a column",
                next_step="write the file with `to_parquet(index=True)`",
                severity="warning",
            )
            for name in dict.fromkeys(ranges)
            if name not in self.schema.names
        ]

    @property
    def partitionings(self) -> set[frozenset[str]]:
        return {frozenset(file.constants) for file in self._files}

    def metadata_facts(self, columns: Collection[str]) -> list[tuple[str, tuple[Rule, ...]]]:
        """Return the rules that the row groups' statistics give."""
        fields = [field for field in self.schema if field.name in columns]
        extents: dict[str, list[Extent]] = {field.name: [] for field in fields}
        for file in self._files:
            with parquet_errors(file.path):
                metadata = pq.read_metadata(file.path)
            for group in map(metadata.row_group, range(metadata.num_row_groups)):
                if not group.num_rows:
                    continue
                chunks = {c.path_in_schema: c for c in map(group.column, range(group.num_columns))}
                # A dot would also name a field of a struct.
                for field in fields:
                    is_unsure = "." in field.name or field.name in file.legacy
                    chunk = None if is_unsure else chunks.get(field.name)
                    extents[field.name].append(_extent(chunk and chunk.statistics, field.type))
        rules = (rule for f in fields for rule in rules_of_extents(f, extents[f.name]))
        return [("file statistics", tuple(rules))]

    def count(self) -> int:
        return sum(sum(file.group_sizes) for file in self._files)

    def splits(self, rows: int) -> list[Split]:
        """Cut at the end of a row group where one is near, so that no group is decoded twice."""
        ends = list(itertools.accumulate(s for file in self._files for s in file.group_sizes))
        splits: list[Split] = []
        start, total = 0, self.count()
        while start < total or not splits:
            limit = min(start + rows, total)
            stop = max((end for end in ends if start + rows // 2 < end <= limit), default=limit)
            splits.append({"start": start, "stop": stop})
            start = stop
        return splits

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self.read(None, columns)

    def parts(self) -> list[Dataset]:
        parts: list[Dataset] = []
        for file in (file for file in self._files if any(file.group_sizes)):
            alone = copy.copy(self)
            alone._files = [file]
            parts += [_Rows(self.schema, alone, split) for split in alone.splits(PART_ROWS)]
        return parts

    def groups(self, columns: Sequence[str]) -> list[Iterator[pa.RecordBatch]]:
        """Return a stream for each row group. Text may come as a dictionary."""
        canonical = partial(
            conform, schema=self.schema.select(columns), table=self._name, dictionaries=True
        )
        return [
            map(canonical, _read_group(file, group, columns, 0, size))
            for file in self._files
            for group, size in enumerate(file.group_sizes)
        ]

    def read(self, split: Split | None, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._read(split, columns, dictionaries=False)

    def read_encoded(self, split: Split | None, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._read(split, columns, dictionaries=True)

    def _read(
        self, split: Split | None, columns: Sequence[str], *, dictionaries: bool
    ) -> Iterator[pa.RecordBatch]:
        start, stop = (split["start"], split["stop"]) if split else (0, self.count())
        wanted, position = self.schema.select(columns), 0
        for file in self._files:
            for group, size in enumerate(file.group_sizes):
                if position < stop and position + size > start:
                    for batch in _read_group(
                        file, group, columns, start - position, stop - position
                    ):
                        yield conform(batch, wanted, self._name, dictionaries=dictionaries)
                position += size

    def places(
        self, split: Split | None, positions: Sequence[int], records: Sequence[Json]
    ) -> list[str]:
        return [self._place((split["start"] if split else 0) + position) for position in positions]

    def check_unchanged(self) -> None:
        for file in self._files:
            if not file.path.exists() or _stamp(file.path) != file.stamp:
                raise StoreError(
                    f"{file.path} changed while the run was reading it",
                    code="SF505",
                    next_step="run again when nothing is writing to it",
                )

    def _place(self, row: int) -> str:
        for file in self._files:
            if row < sum(file.group_sizes):
                break
            row -= sum(file.group_sizes)
        return f"{file.path.name}, row {row + 1}"


@dataclass(frozen=True, slots=True)
class _Rows:
    schema: Schema
    file: ParquetSnapshot
    split: Split

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self.file.read(self.split, columns)


def _extent(statistics: Any, type_: Type) -> Extent:
    if not statistics:
        return Extent()
    nulls = statistics.null_count if statistics.has_null_count else None
    # Bytes may have been cut short, or ordered as text by an old writer.
    stored_as_number = statistics.physical_type in ("INT32", "INT64")
    if statistics.has_min_max and stored_as_number and isinstance(type_, Integer | Decimal | Date):
        with suppress(OverflowError, ValueError):  # a date past Python's years
            return Extent(statistics.min, statistics.max, nulls)
    return Extent(nulls=nulls)


def _content_digest(file: _File) -> str:
    """The values that its folders give are a part of its content."""
    values = sorted((name, str(value)) for name, value in file.constants.items())
    return digest(file_digest(file.path), values)


def _refuse_encrypted(path: Path, metadata: pq.FileMetaData) -> None:
    """Only a file with encrypted columns signs its footer. Arrow would abort on such a column."""
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        if int.from_bytes(file.read(4), "little") == metadata.serialized_size + _SIGNATURE_BYTES:
            raise OSError("it has encrypted columns")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _read_group(
    file: _File, group: int, columns: Sequence[str], start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    position = 0
    with parquet_errors(file.path), _open(file, group) as opened:
        stored = [name for name in columns if name not in file.constants]
        stored = stored or opened.schema_arrow.names[:1]
        intervals = _interval_leaves(opened)
        _refuse_nested_intervals(file.path, intervals, stored)
        for batch in _batches(file.path, opened, group, stored):
            for name in file.legacy.intersection(stored):
                values = from_legacy_calendar(batch[name], name, file.path)
                batch = batch.set_column(batch.schema.get_field_index(name), name, values)
            for name in (n for n in stored if n in intervals):
                values = _as_intervals(batch[name])
                batch = batch.set_column(batch.schema.get_field_index(name), name, values)
            for name, value in file.constants.items():
                batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
            skipped = max(0, start - position)
            if skipped < batch.num_rows:
                yield batch.slice(skipped, stop - position - skipped)
            position += batch.num_rows
            if position >= stop:
                return


def _open(file: _File, group: int) -> pq.ParquetFile:
    """Text with few values is read as a dictionary, which is quicker even with a cast after it."""
    metadata = pq.read_metadata(file.path)
    texts = {field.name for field in file.arrow if field.type in (pa.string(), pa.string_view())}
    leaves = _leaves(metadata)
    chunks = map(metadata.row_group(group).column, range(metadata.num_columns))
    repetitive = [
        index
        for index, chunk in enumerate(chunks)
        if leaves.column(index).name == chunk.path_in_schema
        and chunk.path_in_schema in texts
        and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)  # Arrow can't
        and chunk.total_uncompressed_size < _BYTES_OF_A_LENGTH * chunk.num_values
    ]
    return pq.ParquetFile(
        file.path,
        metadata=metadata,
        read_dictionary=repetitive,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _leaves(metadata: pq.FileMetaData) -> pq.ParquetSchema:
    """`metadata.schema` makes a cycle, which would keep a copy of the footer for each row group."""
    return pq.ParquetSchema(metadata)


def _interval_leaves(opened: pq.ParquetFile) -> list[str]:
    return [leaf.path for leaf in _leaves(opened.metadata) if leaf.converted_type == "INTERVAL"]


def _as_intervals(stored: pa.Array) -> pa.Array:
    """Arrow reads an INTERVAL as its twelve bytes: months, days and milliseconds."""
    parts = (value and struct.unpack("<III", value) for value in stored.to_pylist())
    return pa.array([p and (p[0], p[1], p[2] * 1_000_000) for p in parts], _INTERVAL)


def _refuse_nested_intervals(path: Path, leaves: Sequence[str], columns: Sequence[str]) -> None:
    for name in (n for n in columns for leaf in leaves if leaf.startswith(f"{n}.")):
        raise SchemaError(
            f"`{name}` of {path} has an INTERVAL in a list or struct, which sureflow can't read",
            code="SF511",
            next_step="export it as text or a number",
        )


def _batches(
    path: Path, opened: pq.ParquetFile, group: int, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    batches = opened.iter_batches(BATCH_ROWS, [group], columns, use_threads=False)
    int96 = {leaf.path for leaf in _leaves(opened.metadata) if leaf.physical_type == "INT96"}
    inside = [name for name in columns if any(leaf.startswith(f"{name}.") for leaf in int96)]
    if not (moments := [name for name in columns if name in int96 or name in inside]):
        yield from batches
        return
    with pq.ParquetFile(path, pre_buffer=False, coerce_int96_timestamp_unit="us") as again:
        coarse = again.iter_batches(BATCH_ROWS, [group], moments, use_threads=False)
        for batch, micros in zip(batches, coarse, strict=True):
            whole = {name: whole_int96(micros[name], batch[name], name, path) for name in moments}
            names = batch.schema.names
            yield pa.record_batch([whole.get(name, batch[name]) for name in names], names=names)


def _common_schema(name: str, files: Sequence[_File]) -> Schema:
    """Files are matched by column name. A column is NOT NULL only if it is in all of them."""
    schemas = [plan_schema(file.arrow, name) for file in files]
    types = {field.name: field.type for field in schemas[0]}
    origins = dict.fromkeys(types, files[0].path)
    for file, schema in zip(files, schemas, strict=True):
        found = {field.name: field.type for field in schema}
        for column in types | found:
            wider = (
                _wider(types[column], found[column])
                if column in types and column in found
                else None
            )
            if wider is None:
                origin = origins.get(column, files[0].path)
                raise SchemaError(
                    f"the files of `{name}` differ in the column `{column}`",
                    code="SF513",
                    cause=f"it is {types.get(column, 'missing')} in {origin},"
                    f" and {found.get(column, 'missing')} in {file.path}",
                    next_step="read the files as separate sources, and join them with UNION ALL",
                )
            if wider != types[column]:
                types[column], origins[column] = wider, file.path
    nullable = {field.name for schema in schemas for field in schema if field.nullable}
    return Schema(
        tuple(Field(column, type_, column in nullable) for column, type_ in types.items())
    )


def _wider(one: Type, other: Type) -> Type | None:
    """Return the type that holds every value of both, if they differ only in width or in NULLs."""
    match one, other:
        case _ if other in (one, t.NULL):
            return one
        case t.Null(), _:
            return other
        case t.Float(), t.Float():
            return t.FLOAT64
        case t.List(), t.List():
            element = _wider(one.element, other.element)
            return element and replace(one, element=element)
        case t.Struct(), t.Struct() if dict(one.fields).keys() == dict(other.fields).keys():
            theirs = dict(other.fields)
            fields = [(name, w) for name, own in one.fields if (w := _wider(own, theirs[name]))]
            return t.Struct(tuple(fields)) if len(fields) == len(theirs) else None
        case Integer() | Decimal(), Integer() | Decimal():
            return _wider_number([one, other])
    return None


def _wider_number(types: Sequence[Integer | Decimal]) -> Type | None:
    integers = [each for each in types if isinstance(each, Integer)]
    if len(integers) == len(types):
        for each in (*integers, t.INT16, t.INT32, t.INT64):
            if all(each.lowest <= own.lowest and own.highest <= each.highest for own in integers):
                return each
    decimals = [n if isinstance(n, Decimal) else Decimal(len(str(n.highest)), 0) for n in types]
    scale = max(each.scale for each in decimals)
    precision = scale + max(each.precision - each.scale for each in decimals)
    return Decimal(precision, scale) if precision <= t.MAX_PRECISION else None

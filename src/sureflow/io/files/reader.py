"""A file or glob as a source. Parsers are imported late: a cached `describe` needs none."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from sureflow.errors import StoreError
from sureflow.io.files.input_files import (
    CHUNK_BYTES,
    ENDINGS,
    JSON_ENDINGS,
    PACKINGS,
    Part,
    find_files,
    find_parts,
    glob_warnings,
    label_of,
    matches_nothing,
)
from sureflow.io.files.options import FileOptions
from sureflow.io.files.schema_cache import Survey, load_survey, store_survey
from sureflow.io.fs.atomic_files import file_errors
from sureflow.io.protocol import Reader, SourceSnapshot
from sureflow.plan.rules import Table
from sureflow.plan.types import Field, Schema, within_days

if TYPE_CHECKING:
    from sureflow.io.files.text_table import TextTable


def is_file_pattern(text: str) -> bool:
    """Whether this names files, and not `connection.table`."""
    return text.lower().endswith(tuple(f".{ending}" for ending in ENDINGS + PACKINGS))


def file_reader(
    name: str,
    pattern: str,
    folder: Path,
    options: FileOptions,
    declared: Schema,
    cache: Path | None,
) -> Reader:
    """`pattern` is relative to `folder`. `cache` is a folder that keeps what was inferred."""
    if options.date_format:
        from sureflow.io.files.datetimes import moment_patterns

        moment_patterns(options.date_format)  # refuses a wrong one before any file is read
    if not pattern.lower().endswith(".parquet"):
        return TextReader(name, pattern, folder, options, declared, cache)
    from sureflow.io.snapshots.cast_reader import CastReader
    from sureflow.io.stores.parquet.reader import ParquetReader

    folders = partial(_folder_columns, name, folder, options, declared)
    find, label = partial(find_files, pattern, folder), partial(label_of, folder=folder)
    parquet = ParquetReader(name, find, partial(glob_warnings, pattern, folder), folders, label)
    return CastReader(name, parquet, declared) if len(declared) else parquet


def _folder_columns(
    name: str,
    folder: Path,
    options: FileOptions,
    declared: Schema,
    paths: Sequence[Path],
    in_files: Collection[str],
) -> list[tuple[Field, pa.Array]]:
    from sureflow.io.files.hive_partitions import Folders

    labels = [label_of(path, folder) for path in paths]
    return Folders(name, labels, options, declared).columns(in_files)


class _Files:
    """The files that a pattern matched at one moment."""

    def __init__(self, pattern: str, folder: Path) -> None:
        self._paths = find_files(pattern, folder)
        self.stamps = {path: _stamp(path) for path in self._paths}
        self.parts = find_parts(self._paths, folder)
        self.contents: dict[Path, bytes] = {}
        """The digest of each file, once `digest` has read them."""

    def digest(self) -> str:
        digest = hashlib.sha256()
        labels = {part.path: part.label for part in self.parts}
        for path in self._paths:
            with file_errors(f"read {labels[path]}"), path.open("rb") as file:
                content = self.contents[path] = hashlib.file_digest(file, "sha256").digest()
            digest.update(os.fsencode(labels[path]) + b"\0" + content)
        return digest.hexdigest()[:32]

    def unpacked_digest(self, part: Part) -> bytes:
        digest = hashlib.sha256()
        with self.unchanged(part.path), part.open() as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
        return digest.digest()

    @contextmanager
    def unchanged(self, only: Path | None = None) -> Iterator[None]:
        """A change is the cause of whatever else went wrong, so it takes that error's place."""
        try:
            yield
        except Exception:
            self._check(only)
            raise
        self._check(only)

    def _check(self, only: Path | None) -> None:
        for path in [only] if only else self._paths:
            if _stamp(path) != self.stamps[path]:
                raise StoreError(
                    f"{path} changed while it was being read",
                    code="SF505",
                    next_step="run again when nothing is writing to it",
                ) from None


def _stamp(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


class TextReader(Reader):
    def __init__(
        self,
        name: str,
        pattern: str,
        folder: Path,
        options: FileOptions,
        declared: Schema,
        cache: Path | None,
    ) -> None:
        self._name, self._options, self._declared = name, options, declared
        self._declaring = partial(TextReader, name, pattern, folder, options, cache=None)
        self.options_digest = hashlib.sha256(str(options).encode()).hexdigest()[:16]
        self._find = partial(_Files, pattern, folder.absolute())
        self._warnings = partial(glob_warnings, pattern, folder.absolute())
        entry = hashlib.sha256(repr((name, pattern, str(folder))).encode()).hexdigest()[:32]
        self._cache_file = cache.absolute() / f"file-{entry}.json" if cache else None
        self._last: dict[str, Survey] = {}
        self._surveyed: dict[str, TextTable] = {}
        """The table of the last survey, by its digest. It still has the cells that it parsed."""

    def describe(self) -> Table:
        files = self._find()
        if known := self._recall(files):
            return Table(within_days(known.schema))
        with files.unchanged():
            schema = self._table(files.parts).declared_schema()
        return Table(within_days(schema or self._survey(files, files.digest()).schema))

    def endings(self) -> set[str]:
        """Return the formats of the files, which a pattern such as `*.zip` does not tell."""
        return {part.ending for part in self._find().parts}

    def with_types(self, fields: Sequence[Field]) -> "TextReader":
        """Return a reader with these columns declared, in place of any of the same names."""
        names = {field.name.casefold() for field in fields}
        kept = (field for field in self._declared if field.name.casefold() not in names)
        return self._declaring(Schema((*kept, *fields)))

    def has_no_files(self) -> bool:
        return matches_nothing(self._find)

    def is_untyped(self) -> bool:
        files = self._find()
        return not (self._recall(files) or self._survey(files, files.digest())).has_records

    def snapshot(self, work: Path) -> SourceSnapshot:
        from sureflow.io.files.snapshot import FilesSnapshot

        files = self._find()
        digest, survey = files.digest(), self._recall(files)
        # Two writes within one tick of the clock leave the same stamp.
        if survey is None or survey.digest != digest:
            survey = self._survey(files, digest)
        with files.unchanged(), file_errors(f"keep a copy of `{self._name}` in {work}"):
            records = (self._surveyed.pop(digest, None) or self._table(files.parts)).records(survey)
            table, digests = Table(survey.schema), (files.contents, files.unpacked_digest)
            pinned = FilesSnapshot(self._name, table, records, work, files.parts, *digests)
        pinned.version, pinned.notes = digest, survey.notes
        pinned.warnings = [*survey.warnings, *self._warnings([*files.stamps])]
        return pinned

    def _key(self, files: _Files) -> str:
        return repr(([*files.stamps.values()], str(self._options), self._declared))

    def _recall(self, files: _Files) -> Survey | None:
        key = self._key(files)
        if key in self._last or self._cache_file is None:
            return self._last.get(key)
        return load_survey(self._cache_file, key, self._declared)

    def _survey(self, files: _Files, digest: str) -> Survey:
        table, key = self._table(files.parts), self._key(files)
        with files.unchanged():
            survey = replace(table.survey(), digest=digest)
        self._last, self._surveyed = {key: survey}, {digest: table}
        if self._cache_file:
            store_survey(self._cache_file, key, survey)
        return survey

    def _table(self, parts: Sequence[Part]) -> "TextTable":
        from sureflow.io.files.text_table import TextTable

        are_json = parts[0].ending in JSON_ENDINGS
        for part in parts:
            if part.ending == "parquet":
                raise StoreError(
                    f"{part.label} is Parquet, which is read only where it lies unpacked",
                    code="SF540",
                    next_step="unpack it, and end the path under `from` in .parquet",
                )
            if (part.ending in JSON_ENDINGS) != are_json:
                raise StoreError(
                    f"{parts[0].label} and {part.label} are in different formats",
                    code="SF513",
                    next_step="narrow the glob under `from`, or read the files as separate sources",
                )
        return TextTable(self._name, parts, self._options, self._declared)

"""Reading one version of a Delta table."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError, DeltaError

from sureflow.errors import SchemaError, StoreError, SureflowError, Unsupported
from sureflow.io.protocol import Json
from sureflow.io.rows.changes import Change, bounded, table_of
from sureflow.io.rows.partitioning import split_by
from sureflow.io.rows.pruning import Bounds, FilePruner, as_bounds, has_bounds
from sureflow.io.stores.delta.files import Folder, Place, stored_fields
from sureflow.io.stores.lake.format import (
    ENTRY,
    REARRANGED,
    DataFile,
    commit_conflict,
    has_reusable_name,
    has_size,
    read_entry,
    unusable,
)
from sureflow.plan import types as t
from sureflow.plan.arrow import conform, plan_schema
from sureflow.plan.types import Schema
from sureflow.redaction import redact

_CONSTRAINT = "delta.constraints."
_ESCAPED_BYTES = re.compile(rb"(\\u00[0-9A-F]{2})+")
_MILLISECOND = 1000
_MOST_COMMITS_READ = 10
"""Past this many commits, opening the earlier version is quicker than reading each."""
_LACKING = re.compile(r"feature|append-only|object.store", re.IGNORECASE)
_CHANGE_NO_ROW = {"OPTIMIZE", "VACUUM START", "VACUUM END", "SET TBLPROPERTIES"}
_CHANGE_NO_ROW |= {"UNSET TBLPROPERTIES", "ADD CONSTRAINT", "DROP CONSTRAINT"}


def copy_path(copy: int) -> str:
    return f"_sureflow/{copy}.json"


@contextmanager
def delta_errors(doing: str, location: str) -> Iterator[None]:
    try:
        yield
    except SureflowError:
        raise
    except Exception as error:  # delta-rs raises some of Arrow's errors as a bare Exception
        # It has one class for a lost race and for a table with a feature that it can't write.
        if isinstance(error, CommitFailedError) and not _LACKING.search(str(error)):
            raise commit_conflict(location) from None
        raise unusable(f"{doing} {location}", error) from None


@dataclass(frozen=True, slots=True)
class _FileBounds(Mapping[str, Bounds]):
    """A file's bounds, read lazily: tables have many files, and few columns are asked about."""

    names: tuple[str, ...]
    of_all_files: Callable[[str], list[Bounds]]
    index: int

    def __getitem__(self, name: str) -> Bounds:
        if name not in self.names:
            raise KeyError(name)
        return self.of_all_files(name)[self.index]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(slots=True)
class DeltaFiles:
    """Reads and writes the data files of a table. It is a `Writer`."""

    folder: Folder
    schema: Schema
    partition_by: list[str]

    def read(
        self, file: DataFile, columns: Sequence[str], pruner: FilePruner | None = None
    ) -> Iterator[pa.RecordBatch]:
        with delta_errors("read", redact(self.folder.uri)):
            yield from self.folder.read(file, self.schema.select(columns), pruner)

    def write(self, rows: pa.Table) -> list[DataFile]:
        with delta_errors("write to", redact(self.folder.uri)):
            parts = split_by(rows, self.partition_by)
            return [self.folder.write(part, self.schema, self.partition_by) for part in parts]

    def portable(self) -> "DeltaFiles":
        return DeltaFiles(self.folder, self.schema, self.partition_by)


class DeltaVersion:
    def __init__(self, handle: DeltaTable, folder: Folder) -> None:
        self.handle, self._folder, metadata = handle, folder, handle.metadata()
        self.id, self.number = str(metadata.id), handle.version()
        self.next_number = self.number + 1
        self.configuration = metadata.configuration
        if self.configuration.get("delta.columnMapping.mode", "none") != "none":
            # A column that is dropped and added again has lost its values, and no feed says so.
            columns = json.dumps(json.loads(handle.schema().to_json()), sort_keys=True)
            self.id += "/" + hashlib.sha256(columns.encode()).hexdigest()[:16]
        self.has_change_feed = self.is_set("delta.enableChangeDataFeed")
        self.partition_by = tuple(metadata.partition_columns)
        self.arrow = pa.schema(handle.schema().to_arrow())
        self.schema = plan_schema(self.arrow, folder.uri)
        self.checks: Any = {
            key.removeprefix(_CONSTRAINT): text
            for key, text in self.configuration.items()
            if key.startswith(_CONSTRAINT)
        }
        self._entries: list[Json] | None = None

    def is_set(self, setting: str) -> bool:
        return self.configuration.get(setting, "").strip().lower() == "true"

    @cached_property
    def plain(self) -> bool:
        """False with deletion vectors or column mapping, which only delta-rs can read."""
        if self.configuration.get("delta.columnMapping.mode", "none") != "none":
            return False
        if "deletionVectors" not in (self.handle.protocol().reader_features or ()):
            return True
        with delta_errors("read", self._folder.uri):
            return not any(batch.num_rows for batch in self.handle.deletion_vectors())

    @cached_property
    def files(self) -> list[DataFile]:
        with delta_errors("read", self._folder.uri):
            self._refuse_escaped_partitions()
            if not self.plain:
                stamp = (self._commit_info(self.number) or {}).get("timestamp")
                return [DataFile(f"version {self.number} of {self.id} at {stamp}", None, {}, None)]
            actions = pa.table(self.handle.get_add_actions(flatten=False))
        if not actions.num_rows:
            return []

        def part(group: str, name: str) -> list[Any]:
            values = actions[group].combine_chunks() if group in actions.column_names else None
            if values is None or name not in getattr(values.type, "names", ()):
                return [None] * actions.num_rows
            found = pc.struct_field(values, [name])
            return list(found) if group == "partition" else as_bounds(found)

        partitions = {name: part("partition", name) for name in self.partition_by}
        measured = tuple(field.name for field in self.schema if has_bounds(field.type))

        @cache
        def bounds(name: str) -> list[Bounds]:
            if name in partitions:
                values = as_bounds(pa.array(partitions[name]))
                return [Bounds(value, value, None if value is None else 0) for value in values]
            low, high, nulls = (part(group, name) for group in ("min", "max", "null_count"))
            if isinstance(self.schema[name].type, t.Timestamp):  # both are cut to milliseconds
                low = [None if value is None else value - _MILLISECOND for value in low]
                high = [None if value is None else value + _MILLISECOND for value in high]
            elif isinstance(self.schema[name].type, t.String):
                # If a writer escaped a character past U+FFFF, delta-rs may read a lower one.
                high = [None if text and max(text) > "\uffff" else text for text in high]
            return list(map(Bounds, low, high, nulls))

        names = ("path", "size_bytes", "num_records", "modification_time")
        columns = (actions[name].to_pylist() for name in names)
        files = [
            DataFile(
                unquote(path),
                rows,
                _FileBounds(measured, bounds, index),
                Place(size, {name: found[index] for name, found in partitions.items()}),
                origin=f"{size} bytes at {written}" if has_reusable_name(path) else "",
            )
            for index, (path, size, rows, written) in enumerate(zip(*columns, strict=True))
        ]
        return sorted(files, key=lambda file: file.id)

    def _refuse_escaped_partitions(self) -> None:
        """delta-rs logs each byte as an escape, which readers take for six bytes of text."""
        if not any(self.schema[name].type == t.BINARY for name in self.partition_by):
            return
        actions = pa.table(self.handle.get_add_actions(flatten=False))
        rows = actions["partition"].to_pylist() if actions.num_rows else ()
        for name, value in (item for row in rows for item in row.items()):
            if isinstance(value, bytes) and _ESCAPED_BYTES.fullmatch(value):
                raise SchemaError(
                    f"{redact(self._folder.uri)} has escaped bytes in its partitions by `{name}`",
                    code="SF512",
                    cause=f"{value[:60].decode()} may mean the escaped bytes, or that very text",
                    next_step="write the table again, and partition it by no binary column",
                )

    def read(
        self, file: DataFile, columns: Sequence[str], pruner: FilePruner | None = None
    ) -> Iterator[pa.RecordBatch]:
        wanted = self.schema.select(columns)
        with delta_errors("read", self._folder.uri):
            if file.native is not None:
                yield from self._folder.read(file, wanted, pruner)
                return
            if self._misread:
                raise SchemaError(
                    f"{redact(self._folder.uri)} has a file with {self._misread}",
                    code="SF512",
                    cause="with deletion vectors or column mapping, its values would be misread",
                    next_step="copy it to a new table with the program that wrote it",
                )
            for batch in pa.RecordBatchReader.from_stream(self.handle.scan(list(columns))):
                yield conform(batch, wanted, self._folder.uri)

    @cached_property
    def _misread(self) -> str | None:
        names = dict(stored_fields(pa.struct(self.arrow)))
        paths = pa.table(self.handle.get_add_actions(flatten=False))["path"].to_pylist()
        found = (w for path in paths for w in self._folder.misread_fields(unquote(path), names))
        return next(found, None)

    def portable(self) -> DeltaFiles:
        if not self.plain:
            raise Unsupported(
                f"executors can't read {redact(self._folder.uri)}",
                code="SF660",
                cause="it has deletion vectors or column mapping",
                next_step="run on one machine",
            )
        return DeltaFiles(self._folder, self.schema, list(self.partition_by))

    def entries(self) -> Iterator[Json]:
        # The last one is asked for often, and the whole log may be long.
        if self._entries is None:
            first = next(self._logged(), None)
            if first and first.get("trimmed") and (whole := self._copied(first["number"])):
                first = whole if whole["load_id"] == first["load_id"] else first
            self._entries = [first] if first else []
        yield from self._entries
        if self._entries:
            logged = self._logged()
            next(logged, None)
            yield from logged

    def is_damaged(self) -> bool:
        local = self._folder.local
        files = (file for file in self.files if file.native)
        return local is not None and not all(
            has_size(local / f.id.removeprefix("file://"), f.native.size) for f in files
        )

    def earlier(self, number: int) -> "DeltaVersion | None":
        with suppress(DeltaError, OSError):
            handle = DeltaTable(self._folder.uri, number, self._folder.options)
            return DeltaVersion(handle, self._folder)
        return None

    def added_since(self, number: int) -> set[str]:
        later = range(number + 1, self.number + 1)
        adds = (self._actions(n, "add") for n in later if len(later) <= _MOST_COMMITS_READ)
        return {unquote(add["path"]) for found in adds for add in found or ()}

    def feed(self, since: int, *, only_adds: bool) -> Change | str:
        span = f"v{since}→v{self.number}"
        if only_adds:
            return f"the files Delta commits {span} added"
        if self.rearranged_since(since):
            return replace(Change.none(self.schema), trust=f"none: Delta only compacted {span}")
        diff = f"a diff of the files that changed {span}, since the change feed is"
        if not self.has_change_feed:
            return f"{diff} off"
        sides: tuple[list[pa.RecordBatch], list[pa.RecordBatch]] = ([], [])
        updated = Counter[int]()
        try:
            with delta_errors("read the change feed of", self._folder.uri):
                feed = self.handle.load_cdf(since + 1, self.number)
                for batch in bounded(pa.RecordBatchReader.from_stream(feed)):
                    kinds = batch["_change_type"].cast(pa.string())
                    added = pc.is_in(kinds, pa.array(["insert", "update_postimage"]))
                    rows = conform(batch, self.schema, self._folder.uri)
                    sides[0].append(rows.filter(added))
                    sides[1].append(rows.filter(pc.invert(added)))
                    versions = batch["_commit_version"].filter(pc.equal(kinds, "update_preimage"))
                    updated.update(dict(v.values() for v in pc.value_counts(versions).to_pylist()))
        except StoreError:
            return f"{diff} gone"
        if any(updated[n] < self._rows_updated(n) for n in range(since + 1, self.number + 1)):
            return f"{diff} incomplete"
        inserts, deletes = (table_of(side, self.schema) for side in sides)
        return Change(inserts, deletes, f"coming from Delta CDF {span}")

    def rearranged_since(self, number: int) -> bool:
        later = map(self._commit_info, range(self.number, number, -1))
        return number >= 0 and all(
            info and (info.get("operation") in _CHANGE_NO_ROW or REARRANGED in info)
            for info in later
        )

    def _rows_updated(self, number: int) -> int:
        """delta-rs's feed omits each row that is there before and after, however many times."""
        metrics = (self._commit_info(number) or {}).get("operationMetrics") or {}
        return int(metrics.get("num_updated_rows", 0))

    def _commit_info(self, number: int) -> Json | None:
        """Read a commit's own log file. delta-rs's `history` starts at the newest commit."""
        found = self._actions(number, "commitInfo")
        return None if found is None else next(iter(found), {})

    def _actions(self, number: int, kind: str) -> list[Json] | None:
        with delta_errors("read the log of", self._folder.uri), suppress(FileNotFoundError):
            lines = self._folder.get(f"_delta_log/{number:020}.json").splitlines()
            named = (line for line in lines if f'"{kind}"'.encode() in line)
            return [action for line in named if (action := json.loads(line).get(kind))]
        return None

    def _logged(self) -> Iterator[Json]:
        found = False
        for number in range(self.number, -1, -1):
            info = self._commit_info(number)
            if info is None or (ENTRY not in info and self._never_ours):
                break
            if ENTRY in info:
                found = True
                yield read_entry(info[ENTRY], self._folder.uri, number)
        if not found and (entry := self._copied(-1)):
            yield entry

    def _copied(self, number: int) -> Json | None:
        if self._copy is not None:
            with delta_errors("read the log of", self._folder.uri), suppress(FileNotFoundError):
                return read_entry(self._folder.get(copy_path(self._copy)), self._folder.uri, number)
        return None

    @property
    def _never_ours(self) -> bool:
        expires = "delta.setTransactionRetentionDuration" in self.configuration
        return self._copy is None and not expires

    @cached_property
    def _copy(self) -> int | None:
        """Find our record's copy by its transaction number, which outlasts the commit's log."""
        with delta_errors("read the log of", self._folder.uri):
            return self.handle.transaction_version(ENTRY)

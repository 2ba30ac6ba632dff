"""The interface that Delta and Iceberg each implement."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from sureflow.errors import ConcurrentWriteError, StoreError
from sureflow.io.formats import is_tracked, trimmed
from sureflow.io.protocol import BatchStreams, Json, KeyFilter, TargetRows
from sureflow.io.rows.changes import Change
from sureflow.io.rows.pruning import Bounds, FilePruner
from sureflow.plan import types as t
from sureflow.plan.fingerprint import digest
from sureflow.plan.types import Schema

ENTRY = "sureflow"
"""The key of our record among a commit's own metadata."""
CONTRACT = "sureflow.contract"
"""The key of a copy of the contract, for people and other tools."""
REARRANGED = "sureflow.rearranged"
"""Marks a commit of ours that only moves rows to other files."""
ENTRY_FORMAT = "sureflow-lake/1"
FILE_ROWS = 262_144
"""Deleting a row rewrites its file, so files are kept small."""
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class DataFile:
    id: str
    """Together with `reading` and `origin`, it is equal only if the rows are."""
    rows: int | None
    bounds: Mapping[str, Bounds] = field(compare=False)
    native: Any = field(compare=False)
    reading: str = ""
    """Identifies the mapping from column names to the file's columns, if that can change."""
    origin: str = ""
    """Identifies the commit that added the file, if it `has_reusable_name`."""


class Files(Protocol):
    @property
    def schema(self) -> Schema: ...

    def read(
        self, file: DataFile, columns: Sequence[str], pruner: FilePruner | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Read a file in canonical types. Rows that `pruner` does not want may be left out."""

    def portable(self) -> "Files":
        """Return a copy that holds no connection, so that it can be sent to another process."""


class Writer(Files, Protocol):
    def write(self, rows: pa.Table) -> list[DataFile]: ...


class Version(Files, Protocol):
    id: str
    """The table's id. It changes when the table is dropped and created again."""
    number: int
    next_number: int
    partition_by: tuple[str, ...]
    checks: Mapping[str, str]
    arrow: pa.Schema
    """The columns, with the nested fields that may not be NULL."""
    has_change_feed: bool

    @property
    def plain(self) -> bool:
        """Whether each data file can be read by itself."""

    @property
    def files(self) -> Sequence[DataFile]: ...

    def entries(self) -> Iterator[Json]:
        """Read our records in this and earlier commits, newest first, each with its `number`."""

    def rearranged_since(self, number: int) -> bool:
        """Whether the log says that no commit after `number` changed a row, as in a compaction."""

    def is_damaged(self) -> bool:
        """Whether a file on this machine is gone, or has another size than the log says."""

    def earlier(self, number: int) -> "Version | None": ...

    def added_since(self, number: int) -> Collection[str]:
        """Guess the ids of the files that were added after `number`, if that is quick."""

    def feed(self, since: int, *, only_adds: bool) -> Change | str:
        """Return the change from the format's log, or else how to describe a diff of the files."""


class PendingCommit(Writer, Protocol):
    """The table's next version, while its files are being written."""

    def portable(self) -> Writer: ...

    def commit(
        self, added: Sequence[DataFile], removed: Sequence[DataFile], entry: Json | None
    ) -> Version:
        """Raises `ConcurrentWriteError` unless the table is still at the draft's base."""

    def rearrange(self, added: Sequence[DataFile], removed: Sequence[DataFile]) -> None:
        """Commit other files for the same rows, and go on from there."""


class LakeTable(Protocol):
    kind: str
    location: str
    first_version: int

    def open(self) -> Version | None: ...

    def storable(self, type_: t.Type) -> t.Type | None:
        """Return how the format stores a scalar type, or None if it can't."""

    def draft(
        self,
        base: Version | None,
        schema: Schema,
        partition_by: Sequence[str],
        checks: Mapping[str, str] | None = None,
    ) -> PendingCommit:
        """Start the next version. If the schema changes, its commit must remove every file.

        `checks` replace the constraints that we added, where the format has constraints.
        """


@dataclass(frozen=True, slots=True)
class LakeRows(TargetRows):
    """Some of a table's files as rows. They have no `keys`: no table format enforces one."""

    schema: Schema
    source: Files
    files: Sequence[DataFile]
    pruner: FilePruner | None = None

    @property
    def content_id(self) -> str:
        """Files are never edited, so their ids identify the rows."""
        return content_digest(self.schema, self.files)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for file in self.files:
            yield from self.source.read(file, columns, self.pruner)

    def streams(self) -> BatchStreams:
        return [self.source.read(file, self.schema.names, self.pruner) for file in self.files]

    def parts(self) -> list["LakeRows"]:
        source = self.source.portable()
        return [LakeRows(self.schema, source, [replace(file, bounds={})]) for file in self.files]

    def filter_by_keys(self, wanted: KeyFilter) -> "LakeRows":
        pruner = FilePruner(wanted)
        files = [file for file in self.files if pruner.may_match(file.bounds)]
        return LakeRows(self.schema, self.source, files, pruner)


def has_reusable_name(path: str) -> bool:
    """Writers put a UUID in a file's name. An adopted file may be replaced and added again."""
    return not _UUID.search(path.rpartition("/")[2])


def content_digest(schema: Schema, files: Iterable[DataFile]) -> str:
    """Return a digest that is equal only for versions with the same rows."""
    contents = sorted(file.id + file.reading + file.origin for file in files)
    return digest(sorted((f.name, str(f.type)) for f in schema), contents)


def difference(old: Version, new: Version) -> tuple[list[DataFile], list[DataFile]]:
    """Return the files that were added, and those that were removed."""
    before, after = set(old.files), set(new.files)
    return [f for f in new.files if f not in before], [f for f in old.files if f not in after]


def current_entry(version: Version) -> Json | None:
    """Return our last record, unless someone has changed a row since."""
    entry = next(version.entries(), None)
    if entry is None or entry["mark"] == content_digest(version.schema, version.files):
        return entry
    rearranged = entry["number"] != version.number and version.rearranged_since(entry["number"])
    return entry if rearranged else None


def is_owned(version: Version | None) -> bool:
    """Whether a Python sink made the table, or is about to. It then follows the node's columns."""
    return version is None or bool(next(version.entries(), {}).get("owned"))


def has_size(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False


def read_entry(text: str | bytes, location: str, number: int) -> Json:
    try:
        entry: Json = json.loads(text)
        if entry["format"] == ENTRY_FORMAT:
            return entry | {"number": number}
    except (ValueError, TypeError, KeyError):
        pass
    raise StoreError(
        f"a commit of {location} has a record that this sureflow can't read",
        code="SF585",
        next_step="upgrade sureflow",
    )


def for_log(entry: Json) -> Json:
    """Return the entry as the log keeps it for good. Only the table's one copy has it whole."""
    contract = json.loads(entry["contract"])
    if (smaller := trimmed(contract["record"]["commit"])) is None:
        return entry
    contract["record"]["commit"] = smaller
    return {**entry, "contract": json.dumps(contract), "trimmed": True}


def has_tracking(entry: Json) -> bool:
    return is_tracked(json.loads(entry["contract"])["record"]["commit"])


def commit_conflict(location: str) -> ConcurrentWriteError:
    return ConcurrentWriteError(
        f"another writer has committed to {location} since this run read it",
        code="SF581",
        next_step="this run did not change it; run again, to start from the other's commit",
    )


def unusable(doing: str, error: BaseException) -> StoreError:
    return StoreError(
        f"could not {doing}",
        code="SF580",
        cause=str(error)[:2000],
        next_step="check the location, the credentials, and that no file of the table is missing",
    )


def map_type(type_: t.Type, leaf: Callable[[t.Type], t.Type | None]) -> t.Type | None:
    match type_:
        case t.List():
            element = map_type(type_.element, leaf)
            return element and t.List(element)
        case t.Struct():
            fields = [(n, found) for n, part in type_.fields if (found := map_type(part, leaf))]
            return t.Struct(tuple(fields)) if len(fields) == len(type_.fields) else None
        case t.Integer(bits=128) | t.Integer(bits=64, signed=False):
            return t.Decimal(t.MAX_PRECISION if type_.bits == 128 else 20, 0)
        case t.Integer(signed=False):
            return leaf(t.Integer(type_.bits * 2, True))
        case t.Null() | t.Json() | t.Uuid():
            return t.STRING
        case t.Interval():
            return None
        case _:
            return leaf(type_)

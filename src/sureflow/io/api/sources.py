"""The sources that transforms are called on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from sureflow.checksum import Checksum
from sureflow.errors import UsageError
from sureflow.io.api.memory_source import MemorySnapshot, MemoryTable, fitted, state_of
from sureflow.io.protocol import Json, Reader, SourceSnapshot
from sureflow.io.rows.changes import Change, NeedsFullRefresh, canonical
from sureflow.io.stores.memory import described
from sureflow.plan.arrow import arrow_schema, as_arrow, plan_schema
from sureflow.plan.rules import Table

T = TypeVar("T")


class NamedSource(ABC):
    name: str

    @abstractmethod
    def _source_reader(self) -> Reader:
        """Return the runner's reader. The name is chosen not to clash in a user's subclass."""

    def pipe(self, transform: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return transform(self, *args, **kwargs)


@dataclass(frozen=True, slots=True)
class Snapshot:
    table: pa.Table
    version: int


@dataclass(frozen=True, slots=True)
class SourceBatch:
    """How a source got from one version to another. Make it with one of the three methods."""

    inserts: pa.Table | None = None
    deletes: pa.Table | None = None
    snapshot: Snapshot | None = None
    trust: str = ""

    @staticmethod
    def unchanged() -> "SourceBatch":
        return SourceBatch()

    @staticmethod
    def from_changes(
        inserts: Any = None, deletes: Any = None, *, trust: str = "the source's own changes"
    ) -> "SourceBatch":
        """`trust` tells the report why this is the whole change."""
        added, removed = (None if rows is None else as_arrow(rows) for rows in (inserts, deletes))
        return SourceBatch(added, removed, trust=trust)

    @staticmethod
    def from_snapshot(snapshot: Snapshot) -> "SourceBatch":
        """Use this when the change is unknown. Whatever reads the source is then recomputed."""
        return SourceBatch(snapshot=snapshot)


class VersionedSource(NamedSource):
    """A table with numbered versions, which can tell how two of them differ."""

    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def latest(self) -> int: ...

    @abstractmethod
    def snapshot(self, version: int | None = None) -> Snapshot: ...

    @abstractmethod
    def changes(self, since: int, until: int) -> SourceBatch: ...

    def table_id(self) -> str | None:
        """Return an id only if it and a version number always identify the same rows.

        Without it, each refresh reads the snapshot, and checks the change against it.
        """
        return None

    def _source_reader(self) -> Reader:
        return _VersionsReader(self)


@dataclass(frozen=True, slots=True)
class _VersionsReader(Reader):
    source: VersionedSource

    def describe(self) -> Table:
        return Table(plan_schema(self.source.schema(), self.source.name))

    def snapshot(self, work: Path) -> SourceSnapshot:
        source, table = self.source, self.describe()
        name, schema, version, id_ = source.name, table.schema, source.latest(), source.table_id()
        whole = cache(lambda: fitted(source.snapshot(version).table, schema, name))
        state = state_of(whole()).to_json() if id_ is None else f"{id_}@{version}"

        def changes(since: Json) -> Change:
            if since.get("id") != id_ or since.get("version", version) >= version:
                raise NeedsFullRefresh("it is another table than the one on record")
            batch = source.changes(since["version"], version)
            if batch.snapshot:
                raise NeedsFullRefresh("it does not know its change")
            inserts, deletes = (fitted(r, schema, name) for r in (batch.inserts, batch.deletes))
            moved = state_of(inserts) - state_of(deletes)
            if id_ is None and (Checksum.from_json(since["state"]) + moved).to_json() != state:
                raise NeedsFullRefresh(
                    "its change does not lead from the state on record to its snapshot"
                )
            return Change(inserts, deletes, batch.trust).net()

        position = {"version": version, "id": id_, "state": state}
        return MemorySnapshot(name, table, position, whole, changes)


@dataclass(frozen=True, slots=True)
class _StaticReader(Reader):
    held: MemoryTable
    version: int

    def describe(self) -> Table:
        return Table(self.held.schema)

    def snapshot(self, work: Path) -> SourceSnapshot:
        return self.held.snapshot({"version": self.version})


class StaticSource(NamedSource):
    """A table in memory: Arrow, Polars or pandas."""

    def __init__(self, table: Any, version: int = 0, *, name: str = "static") -> None:
        if not isinstance(version, int):
            raise UsageError(f"a version can't be {version!r}", next_step="give a name as `name=`")
        self.version, self.name = version, name
        self._held = self._holding(as_arrow(table))

    @property
    def table(self) -> pa.Table:
        return self._held.rows.cast(arrow_schema(self._held.schema))

    def latest(self) -> int:
        return self.version

    def snapshot(self) -> Snapshot:
        return Snapshot(self.table, self.version)

    def apply(self, inserts: Any = None, deletes: Any = None, version: int | None = None) -> None:
        """Add rows, and take one row out for each of `deletes`."""
        added, removed = (fitted(rows, self._held.schema, self.name) for rows in (inserts, deletes))
        self._held.apply(Change(added, removed, "the changes that were applied to it"))
        self._advance(version)

    def replace(self, table: Any, version: int | None = None) -> None:
        """Replace the whole table. The next refresh processes only the difference."""
        new = self._holding(as_arrow(table))
        if new.schema == self._held.schema:
            self._held.replace(new.rows)
        else:
            self._held = new
        self._advance(version)

    def _source_reader(self) -> Reader:
        return _StaticReader(self._held, self.version)

    def _holding(self, rows: pa.Table) -> MemoryTable:
        schema = described(self.name, rows).schema
        return MemoryTable(self.name, schema, canonical(rows, schema, self.name))

    def _advance(self, version: int | None) -> None:
        self.version = self.version + 1 if version is None else version

    def __repr__(self) -> str:
        return f"StaticSource({self.name}@v{self.version}, {self._held.rows.num_rows} rows)"

"""Delta and Iceberg tables as sources and sinks of the Python API."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import pyarrow as pa

from sureflow.errors import ConcurrentWriteError, StoreError, UsageError
from sureflow.io.api.sinks import TableSink, column_names
from sureflow.io.api.sources import Snapshot, SourceBatch, VersionedSource
from sureflow.io.api.storage import StorageOptions, as_storage
from sureflow.io.metadata.contract import Contract
from sureflow.io.protocol import TableName, TargetStore
from sureflow.io.registry import store_package
from sureflow.io.rows.changes import NeedsFullRefresh
from sureflow.io.stores.lake.format import LakeTable, current_entry
from sureflow.io.stores.lake.reader import LakeReader
from sureflow.io.stores.lake.store import LakeStore
from sureflow.io.stores.memory import collected
from sureflow.plan.arrow import arrow_schema
from sureflow.redaction import register_url


class _LakeSource(VersionedSource):
    def __init__(self, lake: LakeTable, name: str, where: Any) -> None:
        self._lake, self.name, self._where = lake, name, where

    def _source_reader(self) -> LakeReader:
        return LakeReader(self._lake, self._where)

    def schema(self) -> pa.Schema:
        return arrow_schema(self._source_reader().latest().at.schema)

    def latest(self) -> int:
        return self._source_reader().latest().at.number

    def table_id(self) -> str:
        return self._source_reader().latest().at.id

    def snapshot(self, version: int | None = None) -> Snapshot:
        snapshot = self._source_reader().at(version)
        return Snapshot(collected(snapshot.rows()), snapshot.at.number)

    def changes(self, since: int, until: int) -> SourceBatch:
        if since < self._lake.first_version:  # all snapshots of Iceberg's format 1 have number 0
            return SourceBatch.from_snapshot(self.snapshot(until))
        if since == until:
            return SourceBatch.unchanged()
        try:
            change = (
                self._source_reader().at(until).changes(self._source_reader().at(since).position)
            )
        except NeedsFullRefresh:
            return SourceBatch.from_snapshot(self.snapshot(until))
        return SourceBatch.from_changes(change.inserts, change.deletes, trust=change.trust)

    def contract(self, version: int | None = None) -> Contract | None:
        """Return the contract that a sink stored, or None if the rows have changed since."""
        return _contract(self._lake, version)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._lake.location})"


class DeltaSource(_LakeSource):
    """A Delta table as a source. With `where`, only the rows that meet it are read."""

    def __init__(
        self,
        uri: str | os.PathLike[str],
        *,
        name: str | None = None,
        where: Any = None,
        storage_options: StorageOptions = None,
    ) -> None:
        lake = _delta(uri, storage_options, {})
        super().__init__(lake, name or lake.location.rpartition("/")[2], where)


class IcebergSource(_LakeSource):
    """An Iceberg table as a source. `table` is `namespace.name` in a pyiceberg catalog."""

    def __init__(
        self, catalog: Any, table: str, *, name: str | None = None, where: Any = None
    ) -> None:
        super().__init__(_iceberg(catalog, table), name or table.rpartition(".")[2], where)


class _LakeSink(TableSink):
    def __init__(
        self, lake: LakeTable, url: str, partition_by: Sequence[str], compact_every: int | None
    ) -> None:
        self._compact_every = _checked_count("compact_every", compact_every)
        self._lake, self._sink_url, self._partition_by = lake, url, column_names(partition_by)
        self._sink_table = TableName(lake.location.rpartition("/")[2])

    def contract(self, version: int | None = None) -> Contract | None:
        """Return the stored contract, or None if the rows have changed since."""
        return _contract(self._lake, version)

    def source(self) -> VersionedSource:
        return _LakeSource(self._lake, self._sink_table.name.rpartition(".")[2], None)

    @abstractmethod
    def maintain(self) -> None: ...

    def _after_write(self) -> None:
        head = self._lake.open() if self._compact_every else None
        entry = next(head.entries(), None) if head else None
        if entry and entry["writes"] % self._compact_every == 0:
            try:
                self.maintain()
            except ConcurrentWriteError:
                return  # the next maintenance will catch up
            except StoreError as error:
                warnings.warn(
                    f"the rows are written, but maintenance failed: {error}", stacklevel=5
                )

    def _is_table_of(self, source: object) -> bool:
        if not isinstance(source, _LakeSource) or source._lake.location != self._lake.location:
            return False
        mine, theirs = self._lake.open(), source._lake.open()
        return mine is not None and theirs is not None and mine.id == theirs.id

    def _open_store(self) -> TargetStore:
        return LakeStore(self._lake.kind.lower(), lambda name: self._lake, owned=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._lake.location})"


class DeltaSink(_LakeSink):
    """A Delta table as a sink. The node's guarantees become NOT NULL and CHECK constraints."""

    def __init__(
        self,
        uri: str | os.PathLike[str],
        *,
        storage_options: StorageOptions = None,
        partition_by: Sequence[str] = (),
        checkpoint_interval: int | None = None,
        log_retention: timedelta | None = None,
        compact_every: int | None = None,
        vacuum_retention: timedelta | None = None,
    ) -> None:
        _checked_count("checkpoint_interval", checkpoint_interval)
        spans = {"log_retention": log_retention, "vacuum_retention": vacuum_retention}
        for name, span in spans.items():
            if span is not None and not (isinstance(span, timedelta) and span >= timedelta(0)):
                raise UsageError(f"{name} can't be {span!r}", next_step="give a timedelta")
        properties = {}
        if checkpoint_interval:
            properties["delta.checkpointInterval"] = str(checkpoint_interval)
        if log_retention is not None:
            seconds = int(log_retention.total_seconds())
            properties["delta.logRetentionDuration"] = f"interval {seconds} seconds"
        lake = _delta(uri, storage_options, properties)
        super().__init__(lake, f"delta:{lake.location}", partition_by, compact_every)
        self._vacuum_retention = vacuum_retention

    def maintain(self) -> None:
        """Compact the small files. With `vacuum_retention`, then delete those past it."""
        store_package("delta").maintain(self._lake, self._vacuum_retention)


class IcebergSink(_LakeSink):
    """An Iceberg table as a sink. `table` is `namespace.name`; both are created if missing."""

    def __init__(
        self,
        catalog: Any,
        table: str,
        *,
        partition_by: Sequence[str] = (),
        compact_every: int | None = None,
        keep_snapshots: int | None = None,
    ) -> None:
        url = f"iceberg:{id(catalog)}/{table}"
        super().__init__(_iceberg(catalog, table), url, partition_by, compact_every)
        # The last write must outlast the compaction after it.
        self._keep_snapshots = _checked_count("keep_snapshots", keep_snapshots, least=2)

    def maintain(self) -> None:
        """Compact the small files. With `keep_snapshots`, then expire all older snapshots."""
        store_package("iceberg").maintain(self._lake, self._keep_snapshots)


def _checked_count(name: str, count: int | None, least: int = 1) -> int | None:
    if count is not None and not (isinstance(count, int) and count >= least):
        raise UsageError(f"{name} can't be {count!r}", next_step=f"give {least} or more")
    return count


def _delta(
    uri: str | os.PathLike[str], options: StorageOptions, properties: dict[str, str]
) -> LakeTable:
    register_url(os.fspath(uri))
    delta = store_package("delta")
    lake: LakeTable = delta.DeltaLocation(delta.absolute(uri), as_storage(options), properties)
    return lake


def _iceberg(catalog: Any, table: str) -> LakeTable:
    if not (hasattr(catalog, "load_table") and isinstance(table, str) and "." in table):
        raise UsageError(
            "an Iceberg table takes a pyiceberg catalog and a name with its namespace",
            next_step='give load_catalog("lake") and "namespace.table"',
        )
    lake: LakeTable = store_package("iceberg").IcebergLocation(lambda: catalog, table)
    return lake


def _contract(lake: LakeTable, number: int | None) -> Contract | None:
    version = lake.open()
    if version and number is not None and number != version.number:
        version = version.earlier(number)
    entry = current_entry(version) if version else None
    return Contract.from_json(entry["contract"]) if entry else None

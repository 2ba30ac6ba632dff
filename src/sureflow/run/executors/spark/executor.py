"""The executor for Spark. Every step that reads a row runs in a task."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from sureflow.engines.protocol import Dataset, Engine, EngineOptions
from sureflow.engines.spark.engine import SparkEngine
from sureflow.engines.spark.sessions import open_session
from sureflow.errors import Diagnostic, PreconditionError
from sureflow.graph.model import Graph, Source
from sureflow.io.files.reader import TextReader
from sureflow.io.formats import PartitionRecord
from sureflow.io.protocol import BadRecord, Reader, SourceSnapshot, Split, TargetRows
from sureflow.io.rows.workers import PART_ROWS
from sureflow.io.snapshots.read_errors import short_read, unreadable
from sureflow.io.stores.lake.reader import LakeSnapshot
from sureflow.plan.relations import Plan
from sureflow.plan.rules import Table
from sureflow.plan.types import Schema
from sureflow.run.executors.base import Executor, Job
from sureflow.run.executors.spark.datasets import Written, WrittenFile, write_share
from sureflow.run.executors.spark.eligibility import require_shared_folder
from sureflow.run.executors.spark.engine import ClusterEngine
from sureflow.run.executors.spark.partition import build_on_executors
from sureflow.run.executors.spark.session import ClusterSession
from sureflow.run.executors.spark.tasks import Tasks
from sureflow.verification.tables import ReadBack, read_back


def describe_on_executor(spark: Any, options: EngineOptions, reader: Reader) -> Table:
    """Describe a source. A text file is read by a task, as its types depend on every record."""
    if not isinstance(reader, TextReader):
        return reader.describe()
    tasks = Tasks(open_session(None if spark == "spark" else spark, options))
    return tasks.map(TextReader.describe, [reader])[0]


@dataclass(slots=True)
class DistributedSnapshot(SourceSnapshot):
    """A table that executors read. The runner never splits it."""

    table: Table
    version: str | None
    dataset: Dataset
    rows: int
    notes: Sequence[str] = ()
    copy_of: SourceSnapshot | None = None
    warnings: Sequence[Diagnostic] = ()

    def count(self) -> int:
        return self.rows

    def check_unchanged(self) -> None:
        if self.copy_of:
            self.copy_of.check_unchanged()


class SparkExecutor(Executor):
    rows_on = "executors"

    def __init__(self, graph: Graph, engine: Engine, clock: datetime, scratch: Path) -> None:
        assert isinstance(engine, SparkEngine)
        self._graph, folder = graph, scratch.absolute()
        no_tables = dict[str, Dataset]().__getitem__
        self._session = ClusterSession(
            ClusterEngine(engine.session, folder), clock, folder, no_tables
        )
        self.workers = self._session
        require_shared_folder(self._session)

    def session(
        self, engine: Engine, find: Callable[[str], Dataset], views: Mapping[str, Plan]
    ) -> ClusterSession:
        return replace(self._session, find=find, views=views)

    def snapshot_source(self, source: Source) -> SourceSnapshot:
        name, session = source.name, self._session
        if isinstance(source.reader, TextReader):
            return self._texts[name]
        snapshot = source.reader.snapshot(session.folder)
        if isinstance(snapshot, LakeSnapshot):
            snapshot.count_by(session)
        if snapshot.dataset is not None:
            return snapshot
        copy = partial(_copy_split, name, snapshot, session.new_folder())
        copies = session.engine.tasks.map(copy, snapshot.splits(PART_ROWS))
        files = [file for files in copies for file in files]
        return replace(_copied(name, snapshot, files), copy_of=snapshot)

    def snapshot_table(self, name: str, rows: Dataset) -> SourceSnapshot:
        found = self.read_back(rows).checksum
        return DistributedSnapshot(Table(rows.schema), str(found), rows, found.rows)

    def build_partition(self, job: Job, number: int) -> PartitionRecord:
        session = job.session()
        assert isinstance(session, ClusterSession)
        return build_on_executors(job, session, number)

    def read_back(self, rows: Dataset) -> ReadBack:
        return sum(self._session.each_part(rows, read_back), ReadBack())

    def shareable(self, rows: TargetRows, schema: Schema) -> TargetRows:
        return rows  # they are files, which any process can read

    @cached_property
    def _texts(self) -> dict[str, DistributedSnapshot]:
        """Copy all text sources at once. One task parses each, as a single machine would."""
        sources, session = self._graph.sources.values(), self._session
        texts = {s.name: s.reader for s in sources if isinstance(s.reader, TextReader)}
        copies = session.engine.tasks.map(
            partial(_copy_text, session.new_folder()), list(texts.items())
        )
        return dict(zip(texts, copies, strict=True))


def _copy_text(folder: Path, source: tuple[str, Reader]) -> DistributedSnapshot:
    name, reader = source
    with tempfile.TemporaryDirectory() as work, closing(reader.snapshot(Path(work))) as snapshot:
        copies = (
            _copy_split(name, snapshot, folder, split) for split in snapshot.splits(PART_ROWS)
        )
        return _copied(name, snapshot, [file for files in copies for file in files])


def _copy_split(
    name: str, snapshot: SourceSnapshot, folder: Path, split: Split
) -> list[WrittenFile]:
    def readable(item: pa.RecordBatch | BadRecord) -> pa.RecordBatch:
        if isinstance(item, BadRecord):
            raise PreconditionError.from_diagnostic(unreadable(name, item).diagnostic)
        return item

    schema = snapshot.table.schema
    return write_share(folder, schema, map(readable, snapshot.read(split, schema.names)))


def _copied(
    name: str, snapshot: SourceSnapshot, files: Sequence[WrittenFile]
) -> DistributedSnapshot:
    rows = Written(snapshot.table.schema, files)
    if rows.rows != snapshot.count():
        raise short_read(name, rows.rows, snapshot.count())
    return DistributedSnapshot(
        snapshot.table,
        snapshot.version,
        rows,
        snapshot.count(),
        snapshot.notes,
        warnings=snapshot.warnings,
    )

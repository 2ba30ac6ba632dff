"""A flow together with its tables, and what the run and the target know of its loads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from sureflow.engines.protocol import Dataset
from sureflow.errors import StoreError
from sureflow.graph.formulas import clocked_columns, constant_value
from sureflow.graph.model import VALID_FROM, Flow, views_of
from sureflow.graph.row_pipeline import RowPipeline, pipeline_of, through_views
from sureflow.graph.targets import TargetMapping, converted
from sureflow.io.formats import CommitRecord, IncrementalState, TombstoneState
from sureflow.io.protocol import Commit, Staging, TableName, TargetTable
from sureflow.plan.expressions import Expr
from sureflow.plan.relations import Plan
from sureflow.plan.traversal import inline
from sureflow.plan.types import Schema
from sureflow.report.model import FlowResult
from sureflow.run.env import RunEnv
from sureflow.run.state.flow_state import FlowState, LoadAttempt, count_records, written_checksum
from sureflow.verification.results import TableResult


class LoggedCommit(NamedTuple):
    """A `Commit` with its record parsed."""

    load_id: str
    run_id: str
    flow: str
    record: CommitRecord

    @staticmethod
    def of(commit: Commit) -> "LoggedCommit":
        record = CommitRecord.from_json(commit.record)
        return LoggedCommit(commit.load_id, commit.run_id, commit.flow, record)


class FlowTarget:
    def __init__(self, env: RunEnv, flow: Flow, mappings: tuple[TargetMapping, ...]) -> None:
        self.env, self.flow, self.mappings = env, flow, mappings
        self.store = env.graph.targets[flow.connection or ""]
        self.readable = self.store.capabilities.readable
        self.state = FlowState(env.state, flow.name)
        self.together: Mapping[TableName, Staging | None] = {}
        """What `Load.together` is for this flow's next staging."""
        self.is_resumed = False

    def note_start(self) -> None:
        """Record the commit that the run builds on. It may publish over no other."""
        self.is_resumed = bool(self.state.start.get() or self.state.attempts)
        if self.state.start.get():
            return
        last = self.last_commit()
        # A run that release 0.1 began has no such record, but the ids of runs sort by time.
        is_later = last and self.is_resumed and last.run_id > self.env.state.id
        tracking = last and last.flow == self.flow.name and last.record.tracking
        start = {"load_id": last.load_id if last and not is_later else None}
        lacking = {"missing": tracking.missing, "doubt": tracking.doubt} if tracking else {}
        others = [each and each.load_id for each in self._last_of_other_tables()]
        self.state.start.set({**start, **lacking, "others": others})

    def later_commit(self) -> LoggedCommit | None:
        """Another run's commit to any of the flow's tables since this run began."""
        start = self.state.start.get() or {}
        if (last := self.last_commit()) and last.load_id != start.get("load_id"):
            return last
        pairs = zip(self._last_of_other_tables(), start.get("others", ()), strict=False)
        changed = (commit for commit, known in pairs if commit and commit.load_id != known)
        return next((commit for commit in changed if commit.run_id != self.env.state.id), None)

    def _last_of_other_tables(self) -> list[LoggedCommit | None]:
        return [self.last_commit(table) for table in range(1, len(self.mappings))]

    def present(self, table: TargetTable) -> TargetTable | None:
        """The table with only those written columns that it has already. None if there are none."""
        existing = self.store.existing(table.name) if self.readable else None
        names = [name for name in table.schema.names if existing and name in existing.names]
        return replace(table, schema=table.schema.select(names)) if names else None

    @property
    def pipeline(self) -> RowPipeline:
        flow = self.flow
        pipeline = pipeline_of(flow.plan, through_windows=flow.picks_latest)
        # `source.sum(x)` is about the table that the flow names, even if that is a view.
        if any(total.side == "source" for e in flow.expect for total in e.aggregates):
            return pipeline
        # A replay inlines every view, but must not send a view's rows through it a second time.
        first = self.state.driving_table.get()
        return through_views(
            pipeline, {n: v for n, v in self.env.inputs.views.items() if n != first}
        )

    @property
    def driving_table(self) -> str:
        """Name of the table that drives this flow. Sources get one name, as they can be renamed."""
        name = self.pipeline.scanned_table
        return name if name in self.env.graph.producers else "a source" if name else "its query"

    def inlined_plan(self, mapping: TargetMapping) -> Plan:
        """The plan of one table, with the views inlined and in the table's own types."""
        plan = inline(self.flow.plan_of(mapping.output), self.env.inputs.views)
        return converted(plan, mapping.table.schema) if mapping.converts else plan

    def entity_key(self, index: int = 0) -> tuple[str, ...]:
        """The table's key, without the time that a history adds to it."""
        key = self.mappings[index].table.key
        return key[:-1] if self.flow.settings.history else key

    def entity_marks(self) -> Schema:
        return Schema(tuple(f for f in self.mappings[0].key_marks if f.name in self.entity_key()))

    def is_timed_by_clock(self) -> bool:
        """Whether a history's versions start at the run's time, and not at one of their own."""
        (mapping,) = self.mappings
        return len(mapping.table.schema) - 2 in clocked_columns(self.inlined_plan(mapping))

    def export_time(self) -> Expr | None:
        """The time of all records, if it is a written constant such as a parameter."""
        output = self.mappings[0].output
        if (name := VALID_FROM if self.flow.settings.history else output.latest_by) is None:
            return None
        plan = inline(self.flow.plan_of(output), views_of(self.env.graph.flows))
        return constant_value(plan, plan.columns[output.schema.names.index(name)])

    def time_columns(self) -> list[str]:
        """In a history, the columns that repeat the time at which a version starts."""
        (mapping,), key = self.mappings, self.entity_key()
        formulas = mapping.output.expressions
        named = zip(mapping.table.schema.names[:-2], formulas.values(), strict=False)
        return [name for name, each in named if each == formulas[VALID_FROM] and name not in key]

    def versioned_columns(self) -> list[str]:
        """In a history, the columns in which a change makes a version: all but times and clocks."""
        (mapping,), times = self.mappings, self.time_columns()
        clocked = clocked_columns(self.inlined_plan(mapping))
        return [
            name
            for index, name in enumerate(mapping.table.schema.names[:-2])
            if name in mapping.table.key or not (index in clocked or name in times)
        ]

    def commits(self, table: int = 0) -> list[LoggedCommit]:
        return list(map(LoggedCommit.of, self.store.commits(self.mappings[table].table.name)))

    def last_commit(self, table: int = 0) -> LoggedCommit | None:
        commit = self.env.retrying(lambda: self.store.last_commit(self.mappings[table].table.name))
        return LoggedCommit.of(commit) if commit else None

    def last_progress(self) -> CommitRecord | None:
        """The flow's last record that has a cursor or a list of files."""

        def has_it(commit: LoggedCommit) -> bool:
            record = commit.record
            progress = record.files if self.flow.settings.tracks_files else record.cursor
            return commit.flow == self.flow.name and progress is not None

        if (last := self.last_commit()) is None or has_it(last):
            return last.record if last else None
        return next((commit.record for commit in reversed(self.commits()) if has_it(commit)), None)

    @cached_property
    def stored_tombstones(self) -> TombstoneState | None:
        """None once the table has been dropped, emptied or replaced, which starts it over."""
        is_replay = len(self.state.attempts) > 1
        if (self.flow.settings.mode == "replace" and not is_replay) or (
            last := self.last_commit()
        ) is None:
            return None
        log = [last] if last.record.tombstones else reversed(self.commits())
        records = (commit.record for commit in log)
        found = next((r.tombstones for r in records if r.tombstones or r.replaced_all), None)
        if found and found.table_is_empty:
            return found if self.present(self.mappings[0].table) else None
        return found if found and self.table_with_rows() else None

    def incremental_state(self) -> IncrementalState | None:
        last = self.last_commit()
        return last.record.incremental if last else None

    def is_published(self) -> bool:
        """Whether the last attempt committed. The target decides: a run may die just after that."""
        last = self.state.attempts[-1] if self.state.attempts else None
        if last and last.commit is None:
            commits = [self.last_commit()] if self.flow.settings.incremental else self.commits()
            if found := next((c for c in commits if c and c.load_id == last.load_id), None):
                self.state.mark_committed(found.record)
        return last is not None and last.commit is not None

    def is_superseded(self, attempts: Sequence[LoadAttempt]) -> bool:
        """Whether another run has published to the tables since these attempts."""
        if self.flow.settings.incremental:
            last, own = self.last_commit(), attempts[-1].commit
            return last is not None and _checksums(last.record) != _checksums(own)
        ours = {attempt.load_id for attempt in attempts}
        for log in map(self.commits, range(len(self.mappings))):
            is_ours = [c.load_id in ours for c in log if c.load_id in ours or c.record.applied]
            if True in is_ours and not all(is_ours[is_ours.index(True) :]):
                return True
        return False

    def offer_if_published(self) -> bool:
        """If the flow is published, let later flows and assertions read its tables."""
        published = self.is_published()
        if published and self.readable:
            for mapping in self.mappings:
                self.env.inputs.provide(mapping.output.name, partial(self._published, mapping))
        return published

    def table_with_rows(self) -> str | None:
        """Name of one of the flow's tables that is not empty, if there is one."""
        for mapping in self.mappings:
            present = self.readable and self.store.existing(mapping.table.name)
            stored = self.store.stored(replace(mapping.table, schema=present)) if present else None
            if stored and any(self.env.session().each_part(stored, _has_rows)):
                return str(mapping.table.name)
        return None

    def summary(self, attempts: Sequence[LoadAttempt] | None = None) -> FlowResult:
        """The flow's result as far as it is known without reading the target."""
        flow, state = self.flow, self.state
        attempts = state.attempts if attempts is None else attempts
        attempts = [*attempts[:1], *(replay for replay in attempts[1:] if replay.commit)]
        result = FlowResult(flow.name, flow.connection or "", partitions=state.statuses())
        result.outputs = [output.name for output in flow.outputs]
        if attempts:
            result.in_source, result.outcome = attempts[0].in_source, "not_published"
            if commit := attempts[0].commit:
                result.outcome = "published" if commit.applied else "already_committed"
        records = state.records(attempts)
        result.counts = count_records([record.counts() for record in records], attempts)
        commits = [attempt.commit for attempt in attempts if attempt.commit]
        if commits and (tracking := commits[-1].tracking):
            result.missing, result.doubt = tracking.missing, tracking.doubt
        elif not commits and (start := state.start.get()):
            result.missing, result.doubt = start.get("missing", 0), start.get("doubt")
        result.commit = attempts[-1].load_id if commits and not state.idle.get() else None
        for index, mapping in enumerate(self.mappings):
            written, staged = state.written(attempts, index), written_checksum(records, index)
            counted = sum(record.tables[index].committed for record in records)
            deleted = [n for commit in commits if (n := commit.edit(index).deleted) is not None]
            result.tables.append(
                TableResult(
                    table=str(mapping.table.name),
                    flow=flow.name,
                    mode=flow.settings.reported_mode,
                    published=result.published,
                    status="not_verified",
                    written=written.rows,
                    committed=counted + written.rows - staged.rows,
                    deleted=sum(deleted) if deleted else None,
                    checksum_written=str(written),
                )
            )
        return result

    def _published(self, mapping: TargetMapping) -> Dataset:
        stored = self.store.stored(mapping.table)
        if stored is None:
            raise StoreError(f"the table `{mapping.table.name}` is gone", code="SF504")
        return self.env.as_computed(mapping, stored)


def _checksums(record: CommitRecord | None) -> object:
    return record.incremental.checksums if record and record.incremental else None


def _has_rows(rows: Dataset) -> bool:
    return any(batch.num_rows for batch in rows.batches(rows.schema.names[:1]))

"""Loading every record of the inputs: a replace, or an append or upsert with no cursor."""

from dataclasses import replace
from functools import cached_property

from sureflow.graph.formulas import clocked_columns, constant_value
from sureflow.graph.model import views_of
from sureflow.io.formats import CommitRecord
from sureflow.io.protocol import SourceSnapshot, Staging
from sureflow.io.snapshots.local_snapshot import LocalSnapshot
from sureflow.plan.fingerprint import digest
from sureflow.plan.relations import Window
from sureflow.plan.traversal import bottom_up, inline, tables
from sureflow.run.edits.latest_by import ordered_table
from sureflow.run.outcome import Outcome
from sureflow.run.strategies.base import LoadStrategy
from sureflow.run.strategies.stager import Stager
from sureflow.run.tracking.comparison import FlowRows, count_doubles
from sureflow.run.tracking.warnings import warn_of_deleted
from sureflow.verification.tables import rows_written


class FullLoad(LoadStrategy):
    def stage(self, outcome: Outcome) -> Staging | None:
        staging = Stager(self).stage_all(outcome)
        if staging:
            self.edits.find_source_keys(outcome)
            if self.mode == "upsert":
                self._warn_of_idle_order(outcome)
            if self.mode == "append" and self.target.readable and not self.env.executor.workers:
                self._warn_of_doubles(staging, outcome)
                self._warn_of_return(outcome)
                self._warn_of_other_flow(outcome)
            if self.mode == "append":
                self._warn_of_unkept_records(outcome)
        return staging

    def commit_record(self) -> CommitRecord:
        """An append of the same rows from the same inputs is logged, but not applied again."""
        if self.flow.settings.replace_where:
            return replace(super().commit_record(), replaced_where=self.edits.condition_digest)
        if self.mode != "append":
            return super().commit_record()
        graph, name = self.env.graph, self.flow.name
        sources = sorted(graph.lineage(self.flow.inputs) & set(graph.sources))
        snapshots = list(map(self.env.inputs.snapshot, sources))
        versions = [snapshot.version for snapshot in snapshots]
        load_digest, by_content = self.load_digest(name, sources, versions), ""
        if not self.env.executor.workers:  # a cluster's driver reads no file
            made = graph.lineage(self.flow.inputs) & set(graph.producers)
            flows = sorted({self.flow.definition, *(graph.producers[n].definition for n in made)})
            by_content = self.load_digest(name, sources, list(map(_content, snapshots)), flows)
        earlier = [commit.record for commit in self.target.commits() if commit.flow == name]
        # A live database may rightly return to an earlier state, so only its last load counts.
        candidates = earlier if all(versions) else earlier[-1:]
        record = replace(
            super().commit_record(),
            load_digest=load_digest,
            by_content=by_content,
            records_digest=self._records_digest,
        )
        repeated = any(map(record.repeats, candidates))
        return replace(record, applied=not (repeated and self._target_has_the_rows()))

    def audit(self, outcome: Outcome) -> None:
        """An upsert from a table keeps the rows that are deleted there. Files come and go."""
        source = self.target.pipeline.scanned_table or ""
        if self.mode == "upsert" and source in self.env.graph.sources and self.target.readable:
            records = self.env.inputs.snapshot(source)
            if records.files() is None and not self.env.executor.workers:
                warn_of_deleted(FlowRows(self.target, records), source, {}, outcome)

    def _warn_of_idle_order(self, outcome: Outcome) -> None:
        """A constant such as `$day` can only order loads, and for that it must be stored."""
        flow, target = self.flow, self.target
        if not (flow.picks_latest and target.readable) or ordered_table(target):
            return
        *_, ranked = (node for node in bottom_up(flow.plan) if isinstance(node, Window))
        rows = inline(ranked.source, views_of(self.env.graph.flows))
        orders = [key.expr for _, over in ranked.items for key in over.order_by]
        if all(constant_value(rows, each) for each in orders) and target.table_with_rows():
            outcome.warn(
                "SF620",
                f"flow `{flow.name}` loads records that may be older than its stored rows",
                "its `latest_by` is the same for all records, and is no column of the table",
                "write it as a column, and name that column in `latest_by`",
            )

    def _warn_of_doubles(self, staging: Staging, outcome: Outcome) -> None:
        target = self.target
        if self.flow.settings.replace_where or all(m.table.key for m in target.mappings):
            return
        if not (why := self._why_old_records() or self._why_same_records()):
            return
        for index, table in enumerate(mapping.table for mapping in target.mappings):
            if (doubled := count_doubles(target, index, staging)) and self.commit_record().applied:
                what = f"appends {doubled:,} rows that `{table.name}` has"
                outcome.warn("SF616", f"flow `{self.flow.name}` {what}", *why)

    def _why_old_records(self) -> tuple[str, str] | None:
        """A cause and an advice, if the flow reads all of a table that grows from run to run."""
        graph = self.env.graph
        read = (graph.sources.get(name) for name in sorted(graph.lineage(self.flow.inputs)))
        if followed := next((s.name for s in read if s and (s.cursor or s.tracks_files)), None):
            return (
                f"it reads `{followed}` through a join or another flow's table, and so gets"
                " the old records too",
                f"name `{followed}` first in its FROM, or use another `mode`",
            )
        if tracked := next((c for c in self.target.commits() if c.record.tracking), None):
            return (
                f"run {tracked.run_id} loaded only what was new, and this one loads everything",
                "check the table for doubles, and give the source a `cursor` or `track` again",
            )
        driving = tables(self.target.pipeline.driving_table).keys() & graph.producers.keys()
        for name in sorted(graph.lineage(driving)):
            writer = graph.producers.get(name)
            if writer and writer.connection and writer.settings.mode != "replace":
                return (
                    f"it reads the whole table of `{name}`, with the rows of earlier runs",
                    f"read the source of `{name}` instead, or use another `mode`",
                )
        return None

    def _why_same_records(self) -> tuple[str, str] | None:
        """A retry is not recognized if a lookup, the flow or other rows have changed meanwhile."""
        target = self.target
        if not self._records_digest or any(
            clocked_columns(target.inlined_plan(mapping)) for mapping in target.mappings
        ):
            return None
        same = (c for c in target.commits() if c.record.records_digest == self._records_digest)
        if (earlier := next(same, None)) is None:
            return None
        return (
            f"run {earlier.run_id} has appended the same records",
            "check the table for doubles, and give the flow a `key`",
        )

    @cached_property
    def _records_digest(self) -> str:
        """Of the files that the flow reads record by record, or else of its staged rows."""
        source = self.target.pipeline.scanned_table or ""
        if self.env.executor.workers:
            return ""
        snapshot = self.env.inputs.snapshot(source) if source in self.env.graph.sources else None
        content = _content(snapshot) if snapshot and snapshot.files() else self.load_digest()
        return digest(content)[:16]

    def _warn_of_return(self, outcome: Outcome) -> None:
        """A copied table is known by its rows, so a return to earlier ones looks like a retry."""
        graph, name = self.env.graph, self.flow.name
        read = sorted(graph.lineage(self.flow.inputs) & set(graph.sources))
        snapshots = {source: self.env.inputs.snapshot(source) for source in read}
        copied = [n for n, s in snapshots.items() if isinstance(s, LocalSnapshot) and not s.files()]
        if not copied or (record := self.commit_record()).applied:
            return
        if (last := self.target.last_commit()) and last.record.load_digest != record.load_digest:
            outcome.warn(
                "SF616",
                f"flow `{name}` appends nothing: `{copied[0]}` is as it was at an earlier load",
                "other loads came in between, so its rows may be new ones with the same values",
                "to tell them apart, write a column such as the day of the load",
            )

    def _warn_of_other_flow(self, outcome: Outcome) -> None:
        """Another day of the same source may give the same rows, which looks like a retry."""
        if (record := self.commit_record()).applied:
            return
        earlier = [commit.record for commit in self.target.commits()]
        alike = {each.by_content for each in earlier if each.load_digest == record.load_digest}
        if alike and alike.isdisjoint({"", record.by_content}):
            outcome.warn(
                "SF616",
                f"flow `{self.flow.name}` appends nothing: an earlier load gave the same rows",
                "the flow or a parameter has changed, so they may be new rows with the same values",
                "to tell them apart, write a column such as the day of the load",
            )

    def _warn_of_unkept_records(self, outcome: Outcome) -> None:
        """A skipped append stores no dead letters, and only the same inputs had the same ones."""
        graph, state = self.env.graph, self.target.state
        rejected = state.counts(state.attempts).rejected
        if not rejected or (record := self.commit_record()).applied:
            return
        sources = graph.lineage(self.flow.inputs) & set(graph.sources)
        is_live = not all(self.env.inputs.snapshot(name).version for name in sources)
        earlier = (commit.record for commit in self.target.commits() if commit.record.applied)
        same = {each.by_content for each in earlier if record.repeats(each)}
        if is_live or (record.by_content and same.isdisjoint({"", record.by_content})):
            outcome.warn(
                "SF616",
                f"flow `{self.flow.name}` stores no dead letters for {rejected:,} bad records",
                "its other rows repeat an earlier load, whose bad records may have been others",
                "look for them in `_sureflow_dlq`, and fix the rest in the source",
            )

    def _target_has_the_rows(self) -> bool:
        """False once the rows of the earlier load have all been removed."""
        target = self.target
        if not target.readable:
            return True
        for index, table in enumerate(mapping.table for mapping in target.mappings):
            stored = target.store.stored(table)
            log = target.state.hash_log(target.state.attempts, index, table)
            if stored and rows_written(self.env.session(), stored, table.key, log).rows:
                return True
        return False


def _content(snapshot: SourceSnapshot) -> str | None:
    """A Parquet file's version has its time in it, which another delivery changes."""
    if (files := snapshot.files()) is None:
        return snapshot.version
    return digest([(file.name, file.content_digest()) for file in files])

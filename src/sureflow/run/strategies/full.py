"""Loading every record of the inputs: a replace, or an append or upsert with no cursor."""

from dataclasses import replace

from sureflow.io.formats import CommitRecord
from sureflow.io.protocol import SourceSnapshot, Staging
from sureflow.io.snapshots.local_snapshot import LocalSnapshot
from sureflow.plan.fingerprint import digest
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
            if self.mode == "append" and self.target.readable and not self.env.executor.workers:
                self._warn_of_doubles(staging, outcome)
                self._warn_of_return(outcome)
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
            by_content = self.load_digest(name, sources, list(map(_content, snapshots)))
        earlier = [commit.record for commit in self.target.commits() if commit.flow == name]
        # A live database may rightly return to an earlier state, so only its last load counts.
        candidates = earlier if all(versions) else earlier[-1:]
        repeated = any(
            record.load_digest == load_digest or (by_content and record.by_content == by_content)
            for record in candidates
        )
        applies = not (repeated and self._target_has_the_rows())
        return CommitRecord(applies, load_digest, by_content=by_content)

    def audit(self, outcome: Outcome) -> None:
        """An upsert from a table keeps the rows that are deleted there. Files come and go."""
        source = self.target.pipeline.scanned_table or ""
        if self.mode == "upsert" and source in self.env.graph.sources and self.target.readable:
            records = self.env.inputs.snapshot(source)
            if records.files() is None and not self.env.executor.workers:
                warn_of_deleted(FlowRows(self.target, records), source, {}, outcome)

    def _warn_of_doubles(self, staging: Staging, outcome: Outcome) -> None:
        """A cursor or `track` holds only for a flow that its source drives, unlike this one."""
        graph, target = self.env.graph, self.target
        read = (graph.sources.get(name) for name in sorted(graph.lineage(self.flow.inputs)))
        followed = next((s.name for s in read if s and (s.cursor or s.tracks_files)), None)
        if followed is None or self.flow.settings.replace_where:
            return
        for index, table in enumerate(mapping.table for mapping in target.mappings):
            if (doubled := count_doubles(target, index, staging)) and self.commit_record().applied:
                outcome.warn(
                    "SF616",
                    f"flow `{self.flow.name}` appends {doubled:,} rows that `{table.name}` has",
                    f"it reads `{followed}` through a join or another flow's table, and so gets"
                    " the old records too",
                    f"name `{followed}` first in its FROM, or use another `mode`",
                )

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

"""Staging the partitions of one load, on several workers. Every strategy uses this."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from sureflow.engines.protocol import Dataset
from sureflow.errors import BuildError, Diagnostic, SureflowError
from sureflow.graph.sensitive import WITHHELD
from sureflow.io.formats import PartitionRecord
from sureflow.io.protocol import (
    BadRecord,
    Json,
    Load,
    Mode,
    SourceSnapshot,
    Split,
    Staging,
    TableName,
)
from sureflow.io.snapshots.read_errors import short_read
from sureflow.plan.fingerprint import digest
from sureflow.plan.relations import Plan
from sureflow.plan.rules import Table
from sureflow.plan.traversal import inline, inputs, tables
from sureflow.redaction import redact_json
from sureflow.run.edits.latest_by import superseded_filter
from sureflow.run.executors.base import Job, Records, Refuse
from sureflow.run.outcome import Outcome
from sureflow.run.planning import note_snapshots
from sureflow.run.state.flow_state import LoadAttempt, redacted_totals
from sureflow.run.strategies.base import LoadStrategy
from sureflow.verification.expectations import measure_totals
from sureflow.verification.session import QuerySession

_PROBLEMS_SHOWN = 5


@dataclass(frozen=True, slots=True)
class _QueryRecords:
    """A plan that does not go record by record is one partition, and its rows are the records."""

    session: QuerySession
    plan: Plan
    proved_total: bool

    def read(self, split: Split | None, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self.session.batches(self.plan, proved_total=self.proved_total)

    def places(
        self, split: Split | None, positions: Sequence[int], records: Sequence[Json]
    ) -> list[str]:
        return [f"row {position + 1} of the query" for position in positions]


class Stager:
    def __init__(
        self,
        strategy: LoadStrategy,
        positions: Mapping[str, Json] | None = None,
        recompute: Callable[[], Dataset] | None = None,
    ) -> None:
        """An incremental load gives the `positions` of its inputs, and a way to `recompute`."""
        self._strategy, self._positions, self._recompute = strategy, positions, recompute
        self._env, self._flow, self._target = strategy.env, strategy.flow, strategy.target
        self._state = strategy.target.state
        self._mutex, self._bad_counts, self._given_up = threading.Lock(), dict[int, int](), False

    def stage_all(
        self,
        outcome: Outcome,
        snapshot: SourceSnapshot | None = None,
        session: QuerySession | None = None,
    ) -> Staging | None:
        """Stage every partition that is not done, and return None if one failed.

        A load of only some records gives their `snapshot`, and a `session` that reads them.
        """
        env, flow, state, pipeline = self._env, self._flow, self._state, self._target.pipeline
        if flow.settings.dead_letters:
            state.driving_table.set(self._target.driving_table)
        records: Records
        if (table := pipeline.scanned_table) and table not in env.inputs.views:
            records = snapshot = snapshot or env.inputs.snapshot(table)
            attempt = self.begin(self._with_upstream(snapshot.version), snapshot.count())
            can_split = pipeline.can_split and not env.executor.workers  # Spark splits by itself
            can_split &= not flow.settings.history  # identical records must meet
            rows = flow.settings.partition_rows
            attempt.splits = attempt.splits or ([*snapshot.splits(rows)] if can_split else [None])
        else:
            records = _QueryRecords(env.session(flow), pipeline.driving_table, self._proved_total())
            attempt = self.begin(self._with_upstream(None), None)
            attempt.splits = [None]
        staging = self.open(attempt, flow.settings.mode)
        if flow.name in self._strategy.plan.snapshot_changed and staging.done():
            attempt.in_source = None
            is_live = snapshot is not None and snapshot.version is None
            live = table if is_live else self._live_lookup()
            if flow.settings.delete_missing and not flow.settings.cursor_source:
                live = self._live_source(flow.inputs)
            # `delete_missing` reads the source again, even if every partition is done.
            reads_on = flow.settings.delete_missing or len(staging.done()) < len(attempt.splits)
            if live and reads_on and not flow.copies:
                outcome.warn(
                    "SF575",
                    f"flow `{flow.name}` has rows from more than one snapshot of `{live}`",
                    "the partitions that were done before the run stopped are not read again",
                    "if their rows have changed since the run began, start a new run",
                )
        else:
            attempt.totals = self._input_totals(session or env.check_session())
        state.save()
        drop = env.retrying(lambda: superseded_filter(self._target))
        if not self.run_partitions(attempt, staging, records, outcome, drop=drop):
            return None
        read = sum(record.read for record in state.records([attempt]))
        if table and attempt.in_source not in (None, read):
            staging.discard()
            state.drop_last_attempt()
            raise short_read(table, read, attempt.in_source or 0)
        return staging

    def begin(self, version: str | None, in_source: int | None) -> LoadAttempt:
        """Continue the run's earlier attempt if its inputs are the same, or else start again."""
        if self._positions is not None:
            version = digest(version, self._positions)
        basis = digest(version, [str(mapping.table.schema) for mapping in self._target.mappings])
        if self._env.executor.workers:  # a cluster stages other files than one machine does
            basis = digest(basis, "cluster")
        attempts = self._state.attempts
        if attempts and attempts[-1].input_digest != basis:
            self.open(attempts[-1], self._flow.settings.mode).discard()
            self._state.drop_last_attempt()
        if not attempts:
            attempts.append(LoadAttempt(self._state.next_load_id(), basis, [], in_source))
        attempts[-1].in_source = in_source
        return attempts[-1]

    def open(self, attempt: LoadAttempt, mode: Mode, replayed: tuple[str, ...] = ()) -> Staging:
        run, settings, mappings = self._env.state, self._flow.settings, self._target.mappings
        load = Load(
            id=attempt.load_id,
            run_id=run.id,
            flow=self._flow.name,
            mode=mode,
            tables=tuple(mapping.table for mapping in mappings),
            work=run.work,
            has_dead_letter_table=settings.dead_letters,
            replayed=replayed,
            partition_by=tuple(map(mappings[0].stored_name, settings.partition_by)),
            guarantees=self._guarantees(),
            durable=run.durable,
            recompute=self._recompute,
            workers=self._env.executor.workers,
            together=self._target.together,
            edits_stored_rows=settings.history if replayed else settings.edits_stored_rows,
        )
        return self._env.retrying(lambda: self._target.store.staging(load))

    def run_partitions(
        self,
        attempt: LoadAttempt,
        staging: Staging,
        records: Records,
        outcome: Outcome,
        *,
        refuse: Refuse | None = None,
        drop: Refuse | None = None,
    ) -> bool:
        env, flow, state = self._env, self._flow, self._state
        done = {n: PartitionRecord.from_json(r) for n, r in env.retrying(staging.done).items()}
        if not (done or self._strategy.is_replay):
            self._warn_of_older_tables()
        for number, partition in state.partitions(attempt).items():
            if number in done:
                self._bad_counts[number] = done[number].rejected
                state.mark_done(attempt, number, done[number])
            elif partition["status"] != "pending":
                state.mark(attempt, number, "pending")
        job = Job(
            flow=flow,
            mappings=self._target.mappings,
            pipeline=self._target.pipeline,
            records=records,
            staging=staging,
            state=state,
            attempt=attempt,
            session=partial(env.session, flow),
            proved_total=self._proved_total(),
            progress=env.progress,
            cancelled=env.retrying.cancelled,
            enforce_max_errors=self._enforce_max_errors,
            refuse=refuse,
            drop=drop,
        )
        waiting = [number for number in range(len(attempt.splits)) if number not in done]
        env.progress.start(flow.name, attempt.in_source)
        env.progress.advance(flow.name, sum(record.read for record in done.values()))
        if len(waiting) <= 1 or env.options.workers == 1:
            errors = [self._run_partition(job, number) for number in waiting]
        else:
            with ThreadPoolExecutor(env.options.workers, "sureflow-worker") as pool:
                try:
                    errors = list(pool.map(partial(self._run_partition, job), waiting))
                except BaseException:
                    job.cancelled.set()
                    pool.shutdown(cancel_futures=True)
                    raise
        failures = list({error.diagnostic: error for error in errors if error}.values())
        for error in failures[:_PROBLEMS_SHOWN]:
            outcome.fail(error)
        return not failures

    def _run_partition(self, job: Job, number: int) -> SureflowError | None:
        if self._given_up:
            return None
        tries = 0

        def build() -> PartitionRecord:
            nonlocal tries
            tries += 1
            # A commit whose reply was lost may have gone through.
            if tries > 1 and (done := job.staging.done().get(number)):
                return PartitionRecord.from_json(done)
            return self._env.executor.build_partition(job, number)

        self._state.mark(job.attempt, number, "leased")
        try:
            self._state.mark_done(job.attempt, number, self._env.retrying(build))
        except SureflowError as error:
            self._state.mark(job.attempt, number, "failed")
            found = error.diagnostic
            prefix = "" if isinstance(error, BuildError) else f"flow `{self._flow.name}`: "
            return BuildError(
                prefix + found.message,
                code=found.code,
                place=found.place,
                cause=found.cause,
                next_step=found.next_step or "fix the cause, then run `sureflow retry`",
            )
        return None

    def _enforce_max_errors(self, partition: int, bad: Sequence[BadRecord]) -> None:
        name, settings = self._flow.name, self._flow.settings
        if not settings.dead_letters:
            shown, reason = bad[0].record, bad[0].reason
            if self._env.sensitive:
                shown = {} if "_raw" in shown else self._env.session().masked([shown])[0]
                reason = WITHHELD
            record = json.dumps(redact_json(shown), ensure_ascii=False)
            raise BuildError(
                f"flow `{name}` fails on the record at {bad[0].place}",
                code="SF601",
                cause=f"{reason}\nthe record: {record[:2000]}",
                next_step="fix the record or the flow, or set `on_error: dead_letter`",
            )
        with self._mutex:
            self._bad_counts[partition] = len(bad)
            if settings.max_errors is None or sum(self._bad_counts.values()) <= settings.max_errors:
                return
            self._given_up = True
        raise BuildError(
            f"flow `{name}` has more than {settings.max_errors} bad records",
            code="SF602",
            cause="\n".join(f"{record.place}: {record.reason}" for record in bad[:_PROBLEMS_SHOWN]),
            next_step="fix the records or the flow, or raise `max_errors`",
        )

    def _warn_of_older_tables(self) -> None:
        """A flow may combine a live database with rows that were built before the run stopped."""
        name = self._flow.name
        if len(note_snapshots(self._env, self._strategy.plan, self._flow)) > 1:
            warning = Diagnostic(
                "SF575",
                f"flow `{name}` has rows from more than one snapshot of a database",
                cause="it reads a table or view that was built before the run stopped",
                next_step="if the source has changed since the run began, start a new run",
                severity="warning",
            )
            self._env.state.keep_warnings(f"snapshots/{name}", [warning])

    def _live_lookup(self) -> str | None:
        """A source with no versions that the flow reads beside its records."""
        sides = (side for step in self._target.pipeline.steps for side in inputs(step)[1:])
        return self._live_source(tuple(name for side in sides for name in tables(side)))

    def _live_source(self, names: tuple[str, ...]) -> str | None:
        env = self._env
        sources = sorted(env.tables_read(names) & set(env.graph.sources))
        return next((name for name in sources if env.inputs.snapshot(name).version is None), None)

    def _with_upstream(self, version: str | None) -> str | None:
        """Add the versions of other flows' tables, which may be edited before a resume."""
        read = tables(inline(self._flow.plan, self._env.inputs.views))
        upstream = sorted(name for name in read if name in self._env.graph.producers)
        versions = [self._env.inputs.snapshot(name).version for name in upstream]
        return digest(version, versions) if upstream else version

    def _guarantees(self) -> dict[TableName, Table]:
        """The proof describes a table only if it gets every row, with no name or type changed."""
        if self._strategy.mode != "replace" or self._strategy.plan.is_proof_stale(self._flow.name):
            return {}
        promises, mappings = self._env.proof.flows[self._flow.name].promises, self._target.mappings
        return {m.table.name: promises[m.output.name] for m in mappings if not m.converts}

    def _proved_total(self) -> bool:
        """Whether neither the flow nor a view that is inlined into it can raise."""
        env, flow, mappings = self._env, self._flow, self._target.mappings
        if self._strategy.plan.is_proof_stale(flow.name) or any(m.converts for m in mappings):
            return False
        views = env.graph.lineage(flow.inputs, stop_at_stored=True) & set(env.inputs.views)
        return all(env.proof.flows[name].total for name in (flow.name, *views))

    def _input_totals(self, session: QuerySession) -> Json:
        totals = [t for e in self._flow.expect for t in e.aggregates if t.side == "input"]
        found: Json = {}
        for table in dict.fromkeys(total.table for total in totals):
            own = [total for total in totals if total.table == table]
            found |= measure_totals(session, session.scan(table), own)
        return redacted_totals(found)

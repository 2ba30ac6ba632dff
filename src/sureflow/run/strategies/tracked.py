"""Loading only the records that are new, by a cursor or by a list of files.

That record of progress is trusted only while it fits the tables and the source. Otherwise the
two are compared. If a table was changed, what it lacks is loaded again. If records turn up that
the progress has passed, they are reported until `--reconcile` loads them.
"""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from sureflow.errors import AuditError, PostconditionError, SchemaError
from sureflow.graph.formulas import may_admit_later, record_formulas
from sureflow.io.formats import CommitRecord, CursorState, FilesState, Tracking
from sureflow.io.protocol import SourceSnapshot, Staging
from sureflow.io.rows.changes import Mask
from sureflow.io.snapshots.marked_records import Ints, MarkedRecords, Role, Selection
from sureflow.plan.display import counted, show_records
from sureflow.plan.expressions import Column
from sureflow.plan.fingerprint import digest, fingerprint
from sureflow.plan.relations import Window
from sureflow.plan.traversal import inline
from sureflow.plan.types import STRING
from sureflow.run.edits.latest_by import ordered_table
from sureflow.run.outcome import Outcome
from sureflow.run.state.flow_state import LoadAttempt
from sureflow.run.strategies.base import LoadStrategy
from sureflow.run.strategies.stager import Stager
from sureflow.run.target import LoggedCommit
from sureflow.run.tracking.comparison import Comparison, Differences, FlowRows, only_in_table
from sureflow.run.tracking.tables import TableTracker, state_key
from sureflow.run.tracking.warnings import missing_rows_warnings

_INCOMPARABLE = "its rows have no key, and may come out differently today"


class TrackedLoad(LoadStrategy):
    """The progress is part of the commit record, so it moves only together with the rows."""

    _before: CommitRecord | None = None
    """The flow's last record, if the load goes on from it."""
    _tracking: Tracking
    _compared = False
    _overtaken_by: LoggedCommit | None = None
    """A load of the same source that the flow's own progress does not know of."""

    @abstractmethod
    def _of_another_name(self) -> CommitRecord | None:
        """The record of a flow that was this one before it was renamed."""

    @abstractmethod
    def _read(self, outcome: Outcome, *, keep_old: bool, repairs: bool) -> MarkedRecords:
        """Mark the source's records. It may keep the old ones unasked, if they need comparing."""

    @abstractmethod
    def _with_progress(self, record: CommitRecord) -> CommitRecord:
        """Add the cursor or the list of files, as it is after this load."""

    @property
    @abstractmethod
    def _source_shrank(self) -> bool:
        """Whether `_read` found that the source may have lost a loaded record."""

    def _may_overwrite(self, *, repairs: bool) -> bool:
        """Whether a record that differs from its row is known to be the later one."""
        return True

    def _warn_of_disorder(self, staging: Staging, outcome: Outcome) -> None:
        """Warn if an upsert may write records over later ones, which an earlier run loaded."""
        if order := self._unwritten_order:
            outcome.warn(
                "SF620",
                f"flow `{self.flow.name}` loads records that may be older than its stored rows",
                f"its `latest_by` is not written, so the `{order}` of those rows is not known",
                "write `latest_by` as a column of the table",
            )

    @abstractmethod
    def _loads_old(
        self, old: Mask, rows: FlowRows, found: Differences, order: Ints, outcome: Outcome
    ) -> None:
        """Called for old records that are loaded, although later ones may have left the source."""

    def _uncompared_growth(self) -> int:
        """For a flow whose rows can't be compared, how many records are known to be late."""
        return 0

    def stage(self, outcome: Outcome) -> Staging | None:
        flow, target, rebuilds = self.flow, self.target, self.mode == "replace"
        last = None if rebuilds else target.last_progress() or self._of_another_name()
        previous = last.tracking if last else None
        self.tracker = self._check_tables(previous)
        is_dropped = target.readable and target.present(target.mappings[0].table) is None
        self._before = None if is_dropped else last
        self._note_comparable(last)
        self._tracking = replace(
            previous or Tracking({}, ""),
            source=self._origin,
            needs_repair=False,
            missing=0,
            definition=self._definition,
            settings=self._settings,
        )
        repair = None if rebuilds else self._why_repair(last)
        if last and not repair and self.mode == "append":
            self._overtaken_by = self._load_since(last)
        reconciles = self.env.options.reconcile or (flow.settings.rebuild and not rebuilds)
        has_moved = previous is not None and previous.source not in ("", self._origin)
        if has_moved:
            message = (
                f"`{self._source}` is now read from another place than flow `{flow.name}` loaded"
            )
            outcome.warn("SF616", message, next_step="if it is other data, use `--full-refresh`")
        looks_back = bool(last) and (
            reconciles or has_moved or not previous or previous.missing > 0 or self._may_admit_old
        )
        keep_old = target.readable and bool(repair or looks_back or self._overtaken_by)
        marked = self._read(outcome, keep_old=keep_old, repairs=bool(repair))
        self._tracking = replace(
            self._tracking, source_shrank=self._tracking.source_shrank or self._source_shrank
        )
        records = self._pick(marked, repair, previous, outcome, reconciles=reconciles)
        session = self.env.check_session().including({self._source: records.readable})
        if staging := Stager(self).stage_all(outcome, records, session):
            self.edits.find_source_keys(outcome)
            if rebuilds:
                self._warn_of_dropped_rows(staging, outcome)
            elif self._before and records.count() and self._overwrites_blindly:
                self._warn_of_disorder(staging, outcome)
        return staging

    def commit_record(self) -> CommitRecord:
        return self._with_progress(replace(super().commit_record(), tracking=self._tracking))

    def is_idle(self) -> bool:
        state, tables = self.target.state, range(len(self.target.mappings))
        if self._before is None or state.counts(state.attempts).read:
            return False
        if any(self.edits.written(i).rows or self.edits.removed(i).rows for i in tables):
            return False
        after = self.completed(self.commit_record())
        cursor, known = after.cursor, self._before.cursor
        if cursor and known and not self._compared:  # an older marker is only more cautious
            cursor = replace(cursor, marker=known.marker)
        now, then = replace(after, cursor=cursor).to_json(), self._before.to_json()
        parts = ("cursor", "files", "tracking", "tombstones", "copied_columns")
        return all(now.get(part) == then.get(part) for part in parts)

    @property
    def _source(self) -> str:
        return self.flow.settings.cursor_source or ""

    @property
    def _snapshot(self) -> SourceSnapshot:
        return self.env.inputs.snapshot(self._source)

    @property
    def _origin(self) -> str:
        return digest(self.env.graph.sources[self._source].origin)[:16]

    @cached_property
    def _digests(self) -> tuple[str, str]:
        """Digests of the plan and of the sources' columns. New columns change both."""
        graph, flow = self.env.graph, self.flow
        plans = [inline(flow.plan_of(output), self.env.inputs.views) for output in flow.outputs]
        read = sorted(graph.lineage(flow.inputs) & set(graph.sources))
        schemas = [str(graph.sources[name].table.schema) for name in read]
        return digest(*map(fingerprint, plans)), digest(schemas)

    @cached_property
    def _definition(self) -> str:
        graph = self.env.graph
        read = graph.lineage(self.flow.inputs, stop_at_stored=True) & set(graph.producers)
        views = (flow for flow in map(graph.producers.__getitem__, read) if not flow.connection)
        return digest(self.flow.definition, sorted(view.definition for view in views))[:16]

    @property
    def _settings(self) -> str:
        keys = [[name.casefold() for name in sorted(m.table.key)] for m in self.target.mappings]
        return digest(keys, self.env.graph.sources[self._source].reader.options_digest)[:16]

    @property
    def _comparable(self) -> dict[int, list[str]]:
        assert self.tracker is not None
        return {index: list(columns) for index, columns in self.tracker.comparable.items()}

    @property
    def _can_compare(self) -> bool:
        mappings = enumerate(self.target.mappings)
        return self.target.readable and all(m.table.key or self._comparable[i] for i, m in mappings)

    @property
    def _may_admit_old(self) -> bool:
        """Whether the flow may now give rows for a record that it left out when that was new."""
        return self._can_compare and any(
            may_admit_later(
                inline(self.flow.plan_of(mapping.output), self.env.inputs.views),
                [mapping.table.schema.names.index(name) for name in self.target.entity_key(index)],
            )
            for index, mapping in enumerate(self.target.mappings)
        )

    @property
    def _overwrites_blindly(self) -> bool:
        """Whether a record replaces the stored row of its key, whichever of them is later."""
        if self.flow.settings.history:
            return self.target.is_timed_by_clock()
        return self.mode == "upsert" and not ordered_table(self.target)

    @property
    def _unwritten_order(self) -> str | None:
        """The text of a `latest_by` that only picks among the records of one load."""
        windows = (step for step in self.target.pipeline.steps if isinstance(step, Window))
        orders = (key.expr for each in windows for _, over in each.items for key in over.order_by)
        return next((order.name for order in orders if isinstance(order, Column)), None)

    def _was_other_plan(self, before: CursorState | FilesState | None) -> bool:
        plan, schemas = self._digests
        if before is None or before.plan_digest == plan:
            return False
        then = self._before and self._before.tracking and self._before.tracking.definition
        return before.schemas_digest == schemas or bool(then and then != self._definition)

    def _warn_if_changed(
        self, before: CursorState | FilesState | None, loaded: str, outcome: Outcome
    ) -> None:
        then = self._before and self._before.tracking and self._before.tracking.settings
        if self._was_other_plan(before) or (then and then != self._settings):
            outcome.warn(
                "SF616",
                f"flow `{self.flow.name}` or a parameter of it has changed since its last load,"
                f" and {loaded} are not loaded again",
                next_step="if that is not intended, start over with `--full-refresh`",
            )

    def _check_tables(self, previous: Tracking | None) -> TableTracker:
        tracker, state = TableTracker(self.target, previous), self.target.state
        if self.target.mappings[1:] and (tracker.changes or not previous):
            # Opening a staging undoes a load that died between the commits of its tables.
            attempt = state.attempts[-1] if state.attempts else None
            Stager(self).open(attempt or LoadAttempt(state.next_load_id(), "", [], None), self.mode)
            tracker = TableTracker(self.target, previous)
        return tracker

    def _note_comparable(self, last: CommitRecord | None) -> None:
        """A column compares if every stored row got it from its record by today's formula."""
        assert self.tracker is not None
        was_other = self._was_other_plan((last.cursor or last.files) if last else None)
        is_unedited = bool(last and last.tracking and last.tracking.definition == self._definition)
        for index, mapping in enumerate(self.target.mappings):
            table, present = mapping.table, self.target.present(mapping.table)
            whole = inline(self.flow.plan_of(mapping.output), self.env.inputs.views)
            found = record_formulas(whole, self._source)
            now = {table.schema.names[position]: formula for position, formula in found.items()}
            recorded = last and last.tracking and last.tracking.tables.get(state_key(table.name))
            checksum = self.tracker.checksum_found(table)
            if present and self.mode != "replace" and (checksum is None or checksum.rows):
                then = recorded.comparable if recorded else {} if was_other else now
                if is_unedited and not was_other:
                    # Only the source's types changed. With no key, `1.50` would double `1.5`.
                    alike = {f.name for f in table.schema if table.key or f.type != STRING}
                    then = {**then, **{n: now[n] for n in alike & then.keys() & now.keys()}}
                # An upsert can give old rows their values of a column that the source has gained.
                fills = is_unedited and self.mode == "upsert"
                gained = set(now) - set(recorded.columns) if recorded and fills else set()
                now = {
                    n: f
                    for n, f in now.items()
                    if n in gained or (then.get(n) == f and n in present.schema.names)
                }
            self.tracker.comparable[index] = now

    def _why_repair(self, last: CommitRecord | None) -> str | None:
        assert self.tracker is not None
        if self.tracker.changes:
            return "; ".join(self.tracker.changes)
        if last and last.tracking:
            return "its last record does not fit its tables" if last.tracking.needs_repair else None
        if self.mode != "append":
            return None
        if last and (run := self._run_without_progress()):
            return f"run {run} has loaded it with no cursor"
        filled = self._before is None and self.target.table_with_rows()
        return f"it has no progress on record, and `{filled}` has rows" if filled else None

    def _run_without_progress(self) -> str | None:
        """A run that loaded since the progress last moved. A replay does not count."""
        own = [commit for commit in self.target.commits() if commit.flow == self.flow.name]
        runs = {commit.run_id for commit in own if commit.record.cursor}
        return own[-1].run_id if own and own[-1].run_id not in runs else None

    def _load_since(self, last: CommitRecord) -> LoggedCommit | None:
        """The flow may have had another name meanwhile, or a cursor in place of `track`."""
        if (latest := self.target.last_commit()) is None or latest.record == last:
            return None
        since = takewhile(lambda commit: commit.record != last, reversed(self.target.commits()))
        return next(
            (c for c in since if c.record.tracking and c.record.tracking.source == self._origin),
            None,
        )

    def _warn_if_overtaken(self, effect: str, outcome: Outcome) -> None:
        if other := self._overtaken_by:
            outcome.warn(
                "SF616",
                f"flow `{self.flow.name}` {effect}",
                f"run {other.run_id} has loaded `{self._source}` since, as flow `{other.flow}`"
                " and with progress of its own",
                "if that is not intended, start over with `--full-refresh`",
            )

    def _warn_of_edited_replays(self, late: int, outcome: Outcome) -> None:
        """A dead letter that was edited for its replay gave other rows than its record does."""
        if self.mode != "append" or all(mapping.table.key for mapping in self.target.mappings):
            return
        if replays := [c for c in self.target.commits() if c.record.displaced]:
            outcome.warn(
                "SF616",
                f"flow `{self.flow.name}` appends {counted(late, 'late record')}"
                " that a replay may have loaded with other values",
                f"run {replays[-1].run_id} has replayed dead letters, which may have been edited",
                "if they were, check the table for doubles, and give the flow a `key`",
            )

    def _pick(
        self,
        marked: MarkedRecords,
        repair: str | None,
        previous: Tracking | None,
        outcome: Outcome,
        *,
        reconciles: bool,
    ) -> Selection:
        roles, doubt, cause = marked.roles(), self._tracking.doubt, None
        picked, missing, still_there = roles == Role.NEW, 0, 0
        surplus = self._tracking.surplus
        if not self._can_compare:
            doubt = self._without_comparing(repair, outcome, reconciles=reconciles) or doubt
            if picked.any():
                self._warn_if_overtaken("may append records that its tables have", outcome)
        elif repair or self._overtaken_by or not picked.all():
            self._compared, rows = True, FlowRows(self.target, marked)
            expected = np.ones(len(roles), bool) if repair or self._overtaken_by else ~picked
            order = marked.arrival_order() + picked * len(roles)
            found = self._compare(rows, expected, order, repairs=bool(repair))
            self.edits.compared_tombstones = found.tombstones
            loaded = found.missing if repair or reconciles else found.missing & (roles != Role.OLD)
            if self._tracking.source_shrank and self.mode == "upsert":
                self._loads_old(loaded & ~picked, rows, found, order, outcome)
            # A new record whose key is taken fails as it does on any other night.
            taken = found.conflicting & picked
            picked = loaded | taken | (picked & ~expected)
            outcome.warnings += rows.stale_children(found.latest & ~picked)
            for index, (known, records) in found.stored_rows.items():
                self.edits.already_stored[index] = known.only((picked & ~taken)[records])
            if any((roles[records] == Role.NEW).any() for _, records in found.stored_rows.values()):
                self._warn_if_overtaken("leaves out new records that its tables have", outcome)
            lacking = (found.missing & ~loaded) | (found.conflicting & ~taken)
            missing, cause = int(lacking.sum()), show_records(rows.examples(lacking))
            if (found.conflicting & ~taken).any():
                cause += (
                    "\nsome keys are stored with other values: only `--full-refresh` loads those"
                )
            if repair:
                doubt = self._repaired(repair, found, roles, previous, outcome) or doubt
                surplus = max(surplus, self._surplus(rows) if previous else 0)
            elif late := (loaded & (roles != Role.NEW)).sum():
                outcome.notes.append(f"Flow {self.flow.name}: {late:,} late records loaded.")
                self._warn_of_edited_replays(int(late), outcome)
            still_there = missing + int(loaded.sum())
        if previous and previous.missing > still_there and self._source_shrank:
            doubt = f"records that were never loaded have since left `{self._source}`"
        outcome.warnings += missing_rows_warnings(self.flow.name, missing, doubt, cause)
        if surplus:
            message = f"flow `{self.flow.name}`: its tables got {surplus:,} rows from elsewhere"
            advice = "`--full-refresh` drops them, and `--reconcile` accepts them"
            outcome.warn("SF618", message, next_step=advice)
        if reconciles:
            surplus, doubt = 0, None
        self._tracking = replace(self._tracking, surplus=surplus, missing=missing, doubt=doubt)
        return marked if picked.all() else marked.picked(picked, self.env.state.scratch)

    def _compare(
        self, rows: FlowRows, expected: Mask, order: Ints, *, repairs: bool
    ) -> Differences:
        cursor = self.env.graph.sources[self._source].cursor
        arrival = cursor.column if cursor and self._snapshot.files() is not None else None
        found = Comparison(rows, self._comparable, expected, order, arrival).run()
        if not self._may_overwrite(repairs=repairs):
            absent = rows.mask(np.concatenate(list(found.absent_rows.values())))
            found.missing &= absent | rows.failing
        return found

    def _repaired(
        self,
        why: str,
        found: Differences,
        roles: Ints,
        previous: Tracking | None,
        outcome: Outcome,
    ) -> str | None:
        """Warn of the repair, and say why rows may still be missing if some may be."""
        assert self.tracker is not None
        outcome.warn(
            "SF617" if previous else "SF616",
            f"flow `{self.flow.name}` can't go on from its last load: {why}",
            f"so all of `{self._source}` was compared with the tables,"
            f" and the {found.missing.sum():,} records that they lack are loaded",
            "find what else changes them; rows that only they have are left as they are",
        )
        is_exact = self.mode == "append" and self._before is not None
        for index, shortfall in self.tracker.shortfall.items():
            records = found.absent_rows[index]
            if shortfall > ((roles[records] != Role.NEW).sum() if is_exact else len(records)):
                return f"{why}, and `{self._source}` no longer has all of those rows"
        if previous and self._tracking.source_shrank and not is_exact:
            return f"{why}, and `{self._source}` may no longer have every record that was loaded"
        return None

    def _surplus(self, rows: FlowRows) -> int:
        """While a folder has every loaded record, a row that it does not give is from elsewhere."""
        assert self.tracker is not None
        if self.flow.settings.delete_missing:
            return 0
        if self._snapshot.files() is None or self._tracking.source_shrank:
            return sum(max(0, -shortfall) for shortfall in self.tracker.shortfall.values())
        return sum(rows.only_in_table(*each)[0] for each in self._comparable.items())

    def _without_comparing(
        self, repair: str | None, outcome: Outcome, *, reconciles: bool
    ) -> str | None:
        """Rows with no key, and no column that follows from the record, can't be found again."""
        assert self.tracker is not None
        name, why = self.flow.name, _INCOMPARABLE
        late = self._uncompared_growth()
        is_asked = reconciles and (late or self._tracking.doubt)
        if self.tracker.changes or (self._before and (repair or is_asked)):
            raise SchemaError(
                f"flow `{name}` can't be reconciled with its source: {why}",
                code="SF615",
                cause=repair,
                next_step="give it a `key`, or load everything again with `--full-refresh`",
            )
        if repair:
            message = f"flow `{name}` appends all of `{self._source}`, although {repair}"
            outcome.warn("SF616", message, next_step="if that is not meant, use `--full-refresh`")
        return f"{late:,} rows arrived below the cursor, and can't be told: {why}" if late else None

    def _warn_of_dropped_rows(self, staging: Staging, outcome: Outcome) -> None:
        for index, mapping in enumerate(self.target.mappings):
            rows, name = staging.rows(mapping.table), mapping.table.name
            count, examples = only_in_table(self.target, index, rows, self._comparable[index])
            if not count:
                continue
            message = f"`--full-refresh` drops {count:,} rows that only `{name}` still has"
            advice = "`--reconcile` loads what is missing, and drops nothing"
            if self.env.options.fail_on_warning:
                cause = show_records(examples)
                raise PostconditionError(message, code="SF619", cause=cause, next_step=advice)
            outcome.warn("SF619", message, show_records(examples), advice)

    def _audit(self, marked: MarkedRecords, outcome: Outcome) -> FlowRows | None:
        """Fail unless the tables have every row that these records give."""
        if self.tracker is None:  # an earlier part of the run has published the flow
            self.tracker = TableTracker(self.target, None)
            self._note_comparable(self.target.last_progress())
        if not self._can_compare:
            message = f"flow `{self.flow.name}` was not audited for late rows: {_INCOMPARABLE}"
            outcome.warn("SF614", message)
            return None
        rows = FlowRows(self.target, marked)
        found = self._compare(rows, ~rows.mask([]), marked.arrival_order(), repairs=False)
        if (lacking := found.missing | found.conflicting).any():
            outcome.fail(
                AuditError(
                    f"flow `{self.flow.name}`: {lacking.sum():,} rows of `{self._source}` are"
                    " missing from its tables, or differ there",
                    code="SF613",
                    cause=show_records(rows.examples(lacking)),
                    next_step="load them with `--reconcile`; if they arrived below a cursor,"
                    " set or raise `lookback`",
                )
            )
        return rows

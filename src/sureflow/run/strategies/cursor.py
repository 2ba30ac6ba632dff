"""Appending or upserting the records past a source's cursor."""

from contextlib import suppress
from dataclasses import replace

from sureflow.errors import SchemaError
from sureflow.io.formats import CommitRecord, CursorState
from sureflow.io.protocol import Staging
from sureflow.io.rows.changes import Mask
from sureflow.io.snapshots.cursors import NewRecords, can_go_on, hashed_otherwise
from sureflow.io.snapshots.marked_records import Ints, MarkedRecords, Role
from sureflow.io.snapshots.read_errors import short_read
from sureflow.plan.display import counted
from sureflow.redaction import MASK
from sureflow.run.outcome import Outcome
from sureflow.run.strategies.tracked import TrackedLoad
from sureflow.run.tracking.comparison import Differences, FlowRows, count_doubles
from sureflow.run.tracking.warnings import overwritten_by_late, warn_of_deleted


class CursorLoad(TrackedLoad):
    _new: NewRecords
    _old = 0
    """How many records below the window are loaded, after files have left the source."""

    def stage(self, outcome: Outcome) -> Staging | None:
        staging = super().stage(outcome)
        if (
            staging
            and self._new.lost_bad_records
            and self.mode == "append"
            and self.target.readable
        ):
            self._warn_of_replayed(staging, outcome)
        return staging

    def audit(self, outcome: Outcome) -> None:
        if self.target.readable and (rows := self._audit(self._past(None), outcome)):
            warn_of_deleted(rows, self._source, self._comparable, outcome)

    def _of_another_name(self) -> CommitRecord | None:
        """A renamed flow is recognized by its plan, and by the rows that it last loaded."""
        for theirs in {c.flow: c.record for c in self.target.commits() if c.record.cursor}.values():
            if theirs.cursor and theirs.cursor.plan_digest == self._digests[0]:
                with suppress(SchemaError):
                    if self._past(theirs.cursor).recognized:
                        return theirs
        return None

    def _read(self, outcome: Outcome, *, keep_old: bool, repairs: bool) -> MarkedRecords:
        flow, source = self.flow, self._source
        before = self._before.cursor if self._before else None
        self._warn_if_changed(before, "the rows up to its cursor", outcome)
        new = self._past(before, keep_old=keep_old)
        if new.changed_below and not keep_old and self._can_compare:
            new.close()
            new = self._past(before, keep_old=True)
        if new.seen_in_source != (in_source := self._snapshot.count()):
            raise short_read(source, new.seen_in_source, in_source)
        self._new, is_hidden = new, self.env.session().hides(new.after.column)
        if new.in_doubt and self._may_double_edits:
            outcome.warn(
                "SF616",
                f"flow `{flow.name}` appends {counted(new.in_doubt)} that may be loaded already",
                f"as many rows at the cursor of `{source}` are gone, so they may have been edited",
                "check the table for doubles; to load edits, use an `upsert` with a `key`",
            )
        start = f"from {MASK if is_hidden else before.window_start}" if before else "from the start"
        count = (new.roles() == Role.NEW).sum()
        outcome.notes.append(
            f"Flow {flow.name}: {count:,} new records of {source} {start};"
            f" its cursor {new.after.column} is at {MASK if is_hidden else new.after.greatest}."
        )
        return new

    def _with_progress(self, record: CommitRecord) -> CommitRecord:
        (plan, schemas), rebuilt = self._digests, self.mode == "replace"
        cursor = replace(self._new.after, plan_digest=plan, schemas_digest=schemas, rebuilt=rebuilt)
        return replace(record, cursor=cursor)

    @property
    def _source_shrank(self) -> bool:
        """Files are archived. A row that leaves a table is deleted, and no loss to make up for."""
        if not self._snapshot.count():
            return self._before is not None
        return self._new.shrank and self._snapshot.files() is not None

    @property
    def _may_double_edits(self) -> bool:
        """Where a file has given way to one with only new records, no row was edited."""
        has_keys = all(mapping.table.key for mapping in self.target.mappings)
        goes_on = self._snapshot.files() is None or self._new.has_loaded_rows
        return self.mode == "append" and not has_keys and goes_on

    def _loads_old(
        self, old: Mask, rows: FlowRows, found: Differences, order: Ints, outcome: Outcome
    ) -> None:
        self._old = int(old.sum()) if self._snapshot.files() is not None else 0

    def _warn_of_disorder(self, staging: Staging, outcome: Outcome) -> None:
        """Records past the cursor are later than all stored rows, if the cursor orders them."""
        order, cursor = self._unwritten_order, self._new.after.column
        late = self._new.late + self._old
        if order and (late or order.casefold() != cursor.casefold()):
            super()._warn_of_disorder(staging, outcome)
        elif self._snapshot.files() is not None:  # a table's row is its latest
            # An unreadable record moves no cursor, so its replay may lie on either side of it.
            self.target.state.may_be_late.set(bool(late or self._new.after.bad_hashes))
            present = self.target.present(self.target.mappings[0].table)
            is_written = present and cursor.casefold() in map(str.casefold, present.schema.names)
            if late or (is_written and self.flow.settings.dead_letters):
                outcome.warnings += overwritten_by_late(self.target, staging, cursor)
            if late and self.flow.settings.delete_when:
                outcome.warn(
                    "SF620",
                    f"flow `{self.flow.name}` loaded {late:,} late records,"
                    " which may delete a later row or undo a later delete",
                    next_step=f"set `latest_by: {cursor}`, and write that column",
                )

    def _warn_of_replayed(self, staging: Staging, outcome: Outcome) -> None:
        """A record that is fixed in its source is new, also if its dead letter was replayed."""
        for index, mapping in enumerate(self.target.mappings):
            if doubled := count_doubles(self.target, index, staging):
                outcome.warn(
                    "SF616",
                    f"flow `{self.flow.name}` appends {counted(doubled)}"
                    f" that `{mapping.table.name}` has already",
                    f"a bad record of `{self._source}` may have been both replayed and fixed there",
                    "check the table for doubles, and give the flow a `key`",
                )

    def _uncompared_growth(self) -> int:
        return max(0, self._new.growth_below)

    def _past(self, before: CursorState | None, *, keep_old: bool = False) -> NewRecords:
        name, scratch, snapshot = self._source, self.env.state.scratch, self._snapshot
        cursor = self.env.graph.sources[name].cursor
        assert cursor is not None
        schema, appends = snapshot.table.schema, self.mode != "upsert"
        if before and before.column.casefold() != cursor.column.casefold():
            raise self._cannot_continue(before, f"the cursor of `{name}` is now `{cursor.column}`")
        if before and not snapshot.count():  # an empty export has no types to go by
            new = NewRecords(name, snapshot, cursor, None, scratch, appends=appends)
            new.after = before
            if self.flow.settings.delete_missing:  # its rows go, so they are new if they return
                new.after = replace(before, window_hashes="", rows_below=0, checksum_below=None)
            return new
        if before and not can_go_on(before, type_ := schema[cursor.column].type):
            raise self._cannot_continue(before, f"`{name}.{cursor.column}` is now {type_}")
        new = NewRecords(
            name, snapshot, cursor, before, scratch, appends=appends, keep_old=keep_old
        )
        if before and appends and new.in_doubt and (changed := hashed_otherwise(before, schema)):
            raise self._cannot_continue(
                before,
                f"can't tell if it has loaded {new.in_doubt:,} rows of `{name}` at the cursor",
                f"`{changed[0]}` is gone or has another type, so those rows can't be recognized",
            )
        return new

    def _cannot_continue(self, before: CursorState, why: str, cause: str = "") -> SchemaError:
        return SchemaError(
            f"flow `{self.flow.name}` has loaded by `{before.column}`, and {why}",
            code="SF615",
            cause=cause or None,
            next_step="undo the change (`columns` fixes the types of a source),"
            " or load everything again with `--full-refresh`",
        )

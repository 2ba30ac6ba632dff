"""Appending or upserting the records of the files that no load has had."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sureflow.errors import PreconditionError
from sureflow.io.formats import CommitRecord, FilesState, columns_record
from sureflow.io.rows.changes import Mask
from sureflow.io.snapshots.marked_records import Ints, MarkedRecords, Role
from sureflow.io.snapshots.tracked_files import Delivery, FileRecords, FolderListing
from sureflow.plan.display import counted, show_records
from sureflow.run.edits.latest_by import ordered_table
from sureflow.run.outcome import Outcome
from sureflow.run.strategies.tracked import TrackedLoad
from sureflow.run.tracking.comparison import Comparison, Differences, FlowRows, HashSet, hashes_of

_NAMES_SHOWN = 10


class FilesLoad(TrackedLoad):
    _next: FilesState
    _absent: frozenset[str] = frozenset()
    _before_absent = 0
    """How many of the files that are read were loaded before one that is gone."""

    def audit(self, outcome: Outcome) -> None:
        last = self.target.last_progress()
        if self.target.readable and last and last.files:
            listing = FolderListing(self._snapshot, last.files, appends=self.mode == "append")
            self._absent = frozenset(content for _, content in listing.loaded) - listing.present
            scratch = self.env.state.scratch
            self._audit(
                FileRecords(self._source, self._snapshot, listing.deliveries, scratch), outcome
            )

    def _of_another_name(self) -> CommitRecord | None:
        """A renamed flow is recognized by its glob."""
        for commit in reversed(self.target.commits()):
            tracking = commit.record.tracking
            if commit.record.files and tracking and tracking.source == self._origin:
                return commit.record
        return None

    def _read(self, outcome: Outcome, *, keep_old: bool, repairs: bool) -> MarkedRecords:
        before = (self._before and self._before.files) or FilesState()
        listing = FolderListing(self._snapshot, before, appends=self.mode == "append")
        self._warn_if_changed(before, "the contents that it has had", outcome)
        if listing.changed and self.mode == "append":
            self._require_keys(listing.changed)
        self._absent = frozenset(content for _, content in listing.loaded) - listing.present
        unconfirmed = self._absent if repairs else self._absent & set(before.unconfirmed)
        rebuilt = self.mode == "replace"
        self._next = FilesState(listing.loaded, sorted(unconfirmed), rebuilt, *self._digests)
        returned = listing.present & set(before.unconfirmed)
        deliveries = [
            replace(each, role=Role.DUE)
            if each.role == Role.OLD and each.digest in returned
            else each
            for each in listing.deliveries
        ]
        if not (keep_old or any(each.role == Role.DUE for each in deliveries)):
            deliveries = [each for each in deliveries if each.role == Role.NEW]
        gone = (n for n, (_, content) in enumerate(listing.loaded) if content in self._absent)
        last_gone = max(gone, default=0)
        self._before_absent = sum(each.order < last_gone for each in deliveries)
        new = [each.file.name for each in deliveries if each.role != Role.OLD]
        note = f"Flow {self.flow.name}: {counted(len(new), 'new file')} of {self._source}"
        outcome.notes.append(f"{note}: {_listed(new)}." if new else f"{note}.")
        if listing.repeated:
            names = _listed([each.file.name for each in listing.repeated])
            outcome.notes.append(f"Flow {self.flow.name}: skipped {names}, as loaded already.")
        had = {content for _, content in before.loaded}
        skipped = {each.digest: each for each in listing.repeated if each.digest in had}
        if skipped and self.mode == "upsert" and self._can_compare and not repairs:
            fresh = [each for each in deliveries if each.role == Role.NEW]
            self._warn_of_skipped_changes([*skipped.values()], fresh, outcome)
        warns_anyway = self._overwrites_blindly and self._unwritten_order
        if self.mode == "upsert" and self._can_compare and not warns_anyway:
            self._warn_of_undone_files(listing, before, outcome)
        columns = columns_record(self._snapshot.table.schema)
        self._tracking = replace(self._tracking, source_columns=columns)
        return FileRecords(self._source, self._snapshot, deliveries, self.env.state.scratch)

    def _with_progress(self, record: CommitRecord) -> CommitRecord:
        return replace(record, files=self._next)

    @property
    def _source_shrank(self) -> bool:
        return bool(self._absent)

    def _may_overwrite(self, *, repairs: bool) -> bool:
        """In an intact table, a row that differs may be from a later file, now archived."""
        is_ordered = self.flow.settings.history or self.target.mappings[0].output.latest_by
        return bool(repairs or is_ordered or self.mode == "append" or not self._absent)

    def _loads_old(
        self, old: Mask, rows: FlowRows, found: Differences, order: Ints, outcome: Outcome
    ) -> None:
        """A file that is gone may have deleted their rows, or have given them other values."""
        settings, doubtful = self.flow.settings, old & (order < self._before_absent)
        if not (settings.delete_when or settings.history):
            doubtful &= ~rows.mask(found.absent_rows[0])
        if doubtful.any():
            outcome.warn(
                "SF620",
                f"flow `{self.flow.name}` loads {counted(int(doubtful.sum()), 'old record')} again,"
                " which may undo a later file that is gone",
                show_records(rows.examples(doubtful)),
                "deliver the last record of those keys again",
            )

    def _warn_of_skipped_changes(
        self, skipped: list[Delivery], fresh: list[Delivery], outcome: Outcome
    ) -> None:
        """A known content under a new name is a second delivery, or else a return to old values."""
        records = FileRecords(self._source, self._snapshot, skipped, self.env.state.scratch)
        rows = FlowRows(self.target, records)
        found = Comparison(rows, self._comparable, ~rows.mask([]), records.arrival_order()).run()
        if fresh:
            found.missing |= self._contradicted(rows, fresh)
        if found.missing.any():
            names = _listed([each.file.name for each in skipped])
            outcome.warn(
                "SF620",
                f"flow `{self.flow.name}` skipped {names} as loaded already,"
                f" but {found.missing.sum():,} of those records differ from its tables",
                show_records(rows.examples(found.missing)),
                "remove a second delivery; to load it, give it the name of another loaded file",
            )

    def _contradicted(self, rows: FlowRows, fresh: list[Delivery]) -> Mask:
        """The records that will differ from the tables once the fresh files are loaded."""
        records = FileRecords(self._source, self._snapshot, fresh, self.env.state.scratch)
        theirs, (index, shared) = FlowRows(self.target, records), self._what_rivals_share()
        (numbers, keys), (_, their_keys) = rows.keys(index, shared), theirs.keys(index, shared)
        own, other = rows.tables[index], theirs.tables[index]
        columns = list(dict.fromkeys([*shared, *self._comparable[index]]))
        same_row = HashSet(hashes_of(other, columns)).has(hashes_of(own, columns))
        same_delete = HashSet(their_keys[:, other.rows :]).has(keys[:, own.rows :])
        agrees = np.concatenate([same_row, same_delete])
        return rows.mask(numbers[HashSet(their_keys).has(keys) & ~agrees])

    def _warn_of_undone_files(
        self, listing: FolderListing, before: FilesState, outcome: Outcome
    ) -> None:
        """A corrected file is loaded whole, also over the rows of files since its first load.

        With `latest_by`, that happens only where they tie.
        """
        places = (order for order, (name, _) in enumerate(before.loaded) if name in listing.changed)
        first = next(places, len(before.loaded))
        later = [each for each in listing.deliveries if first < each.order < len(before.loaded)]
        changed = [each for each in listing.deliveries if each.file.name in listing.changed]
        if not (later and changed):
            return
        self.target.state.may_be_late.set(self._overwrites_blindly)
        records, others = (
            FileRecords(self._source, self._snapshot, deliveries, self.env.state.scratch)
            for deliveries in (changed, later)
        )
        rows = FlowRows(self.target, records)
        found = Comparison(rows, self._comparable, ~rows.mask([]), records.arrival_order()).run()
        rival = self._what_rivals_share()
        numbers, keys = rows.keys(*rival)
        _, their_keys = FlowRows(self.target, others).keys(*rival)
        if (undoing := found.missing & rows.mask(numbers[HashSet(their_keys).has(keys)])).any():
            order = "write `latest_by` as a column"
            order = order if self._overwrites_blindly else "use a `latest_by` with no ties"
            outcome.warn(
                "SF620",
                f"flow `{self.flow.name}` loads {_listed(listing.changed)} again,"
                f" and {undoing.sum():,} of those records overwrite what later files gave",
                show_records(rows.examples(undoing)),
                f"deliver the last record of those keys again, and {order}",
            )

    def _what_rivals_share(self) -> tuple[int, Sequence[str]]:
        """A table, and the columns in which two records are equal if the last one loaded wins."""
        target = self.target
        if self._overwrites_blindly:
            return 0, target.entity_key()
        mapping = ordered_table(target) or target.mappings[0]
        order = [mapping.order.name] if mapping.order else []
        return target.mappings.index(mapping), list(dict.fromkeys([*mapping.table.key, *order]))

    def _require_keys(self, changed: list[str]) -> None:
        for table in (m.table.name for m in self.target.mappings if not m.table.key):
            raise PreconditionError(
                f"{_listed(changed)} has changed since flow `{self.flow.name}` appended it",
                code="SF903",
                place=self.flow.place,
                cause=f"`{table}` has no key, so its old rows can't be told from the new ones",
                next_step="put the earlier file back, and deliver only new rows under a new name;"
                " or give the flow a `key`, or use `--full-refresh`",
            )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more

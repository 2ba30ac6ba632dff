"""The one way in which stored rows change a load: rows to remove, and rows to write.

Deletes, `replace_where`, history, a late `latest_by` and a repair each give a `TableEdit`. It is
planned and carried out under the publishing lock, and recorded for the verification.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sureflow.checksum import Checksum
from sureflow.checksum.terms import Lanes
from sureflow.engines.protocol import Dataset
from sureflow.errors import ConcurrentWriteError, Diagnostic, Unsupported
from sureflow.io.formats import CommitRecord, EditRecord, TombstoneState
from sureflow.io.fs.atomic_files import file_errors
from sureflow.io.protocol import Mode, PublishTransaction, Staging, TargetTable
from sureflow.io.rows.changes import identities, pair_off, table_of
from sureflow.io.rows.spool import Spool, grouped
from sureflow.io.stores.sql.text import quoted_list
from sureflow.plan.fingerprint import rule_fingerprint
from sureflow.run.edits import deletes, history
from sureflow.run.edits.children import stale_children
from sureflow.run.edits.exports import Export, export_warning
from sureflow.run.edits.latest_by import ordered_table, stale_records
from sureflow.run.edits.spellings import SPELLED_TYPES, doubtful_spellings, respelled_keys
from sureflow.run.edits.table_edit import (
    KnownRows,
    StoredTable,
    TableEdit,
    numbered,
    without_records,
)
from sureflow.run.edits.tombstones import Tombstones, latest_time
from sureflow.run.outcome import Outcome
from sureflow.run.state.flow_state import REMOVED, RESTAGED
from sureflow.run.target import FlowTarget
from sureflow.verification.session import Counted
from sureflow.verification.tables import rows_written
from sureflow.verification.write_recorder import recording_writes

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1_000_000, 128 << 20


class Edits:
    def __init__(self, target: FlowTarget, mode: Mode) -> None:
        self._target, self._mode, self._settings = target, mode, target.flow.settings
        self.already_stored: dict[int, KnownRows] = {}
        """By table, staged rows that it has already."""
        self.compared_tombstones: Tombstones | None = None
        """Set if a comparison with the source has added to the stored ones."""
        self.records: list[EditRecord] = []
        self.tombstones: TombstoneState | None = None
        self.warnings: list[Diagnostic] = []
        self._export: Export | None = None
        self._deletes: Dataset | None = None
        self._edits: list[TableEdit] = []
        self._tombstones: Tombstones | None = None

    @property
    def reads_tables(self) -> bool:
        decides = self._settings.edits_stored_rows or ordered_table(self._target)
        return self._mode != "replace" and bool(decides or self.already_stored)

    @property
    def condition_digest(self) -> str | None:
        condition = self._target.mappings[0].output.replace_where
        return rule_fingerprint(condition) if condition else None

    def find_source_keys(self, outcome: Outcome) -> None:
        if self._settings.delete_missing and self._mode != "replace":
            self._export = deletes.source_keys(self._target, outcome)

    def plan(self, transaction: PublishTransaction, staging: Staging) -> None:
        self._edits, self.records, self.warnings = [], [], []
        target = self._target
        if self._mode != "replace" and target.readable and not self._settings.history:
            history.require_no_history(target)
        self._tombstones = self.compared_tombstones or Tombstones.of(target, transaction.table)
        if self._tombstones and (self._tombstones.unreadable or self._tombstones.undone):
            self.warnings.append(self._tombstones.warning_of_dropped())
        self._deletes = deletes.deleting_records(self._target, staging)
        if self._mode != "replace" and target.readable and not target.env.executor.workers:
            self._warn_of_respelled(transaction, staging)
        if self.reads_tables:
            tables = range(len(self._target.mappings))
            self._edits = [self._plan(transaction, staging, index) for index in tables]
        if target.readable and not target.env.executor.workers:
            self.warnings += stale_children(
                target,
                transaction.table,
                lambda index: staging.rows(target.mappings[index].table),
                self._deletes,
            )
        if any(edit != TableEdit() for edit in self._edits):
            self.records = [self._record(index, edit) for index, edit in enumerate(self._edits)]
        if self._tombstones:
            self.tombstones = self._next_tombstones(self._tombstones, transaction, staging)

    def overwritten(self, transaction: PublishTransaction, index: int) -> Dataset | None:
        """The stored rows that have a key which the load writes or removes."""
        state, stored = self._target.state, StoredTable(self._target, index, transaction.table)
        if not stored.table.key or stored.present is None:
            return None
        attempt = replace(state.attempts[-1], commit=self._as_commit())
        keys = state.touched([attempt], index, stored.table)
        rows = stored.near(stored.table.key, keys)
        return rows_written(self._target.env.session(), rows, stored.table.key, keys)

    def written(self, index: int) -> Checksum:
        state = self._target.state
        return state.written([replace(state.attempts[-1], commit=self._as_commit())], index)

    def removed(self, index: int) -> Checksum:
        return self._as_commit().edit(index).removed

    def carry_out(self, transaction: PublishTransaction) -> None:
        pairs = list(zip(self._target.mappings, self._edits, strict=False))
        for mapping, edit in reversed(pairs):  # a child table comes after its parent
            if edit.remove:
                self._remove(transaction, mapping.table, edit.remove)
            if edit.write:
                transaction.restage(mapping.table, edit.write)

    def note_result(self, transaction: PublishTransaction) -> None:
        if self.tombstones and self._settings.history:
            # Only the transaction sees a table that it has created.
            time = latest_time(self._target, transaction.table(self._target.mappings[0].table))
            self.tombstones = replace(self.tombstones, table_time=time)

    @property
    def _source_keys(self) -> Dataset | None:
        return self._export.keys if self._export else None

    def _as_commit(self) -> CommitRecord:
        return CommitRecord(applied=True, edits=self.records)

    def _warn_of_respelled(self, transaction: PublishTransaction, staging: Staging) -> None:
        for index, mapping in enumerate(self._target.mappings):
            types = (mapping.output.schema[name].type for name in mapping.output.key)
            is_spelled = any(isinstance(each, SPELLED_TYPES) for each in types)
            if is_spelled and not self._settings.replace_where:
                stored = StoredTable(self._target, index, transaction.table)
                parts = [staging.rows(mapping.table), *filter(None, [self._deletes])]
                self.warnings += filter(None, [respelled_keys(stored, parts)])

    def _plan(self, transaction: PublishTransaction, staging: Staging, index: int) -> TableEdit:
        target, settings = self._target, self._settings
        stored = StoredTable(target, index, transaction.table)
        if settings.replace_where:
            return TableEdit() if self._mode == "upsert" else deletes.replaced_rows(stored)
        staged = staging.rows(stored.table)
        if doubt := doubtful_spellings(stored, [staged, *filter(None, [self._deletes])]):
            self.warnings.append(doubt)
        if settings.history:
            edit = self._next_versions(stored, staged)
        else:
            edit = TableEdit(write=self._without_stale(stored, staged) or self._new(index, staged))
            if settings.delete_when or settings.delete_missing:
                remove = deletes.deleted_rows(stored, staged, self._deletes, self._source_keys)
                edit = replace(edit, remove=remove, deleted=remove.rows if remove else 0)
        if settings.delete_missing and (doubt := export_warning(stored, self._export)):
            self.warnings.append(doubt)
        deletes.require_within_limit(stored, edit.deleted or 0, self._source_keys)
        if edit.write and not target.store.capabilities.restages:
            raise Unsupported(
                f"a {target.store.kind} table can't leave out rows that `{stored.table.name}` has",
                code="SF344",
                next_step="start a new run, or rebuild the table with `--full-refresh`",
            )
        return edit

    def _next_versions(self, stored: StoredTable, staged: Dataset) -> TableEdit:
        known = self._tombstones
        timelines = history.Timelines(stored, staged, self._deletes, self._source_keys, known)
        if known and known.has_forgotten and (keys := known.undecided(timelines.changes())).rows:
            self.warnings.append(known.warning(keys))
        if known and self._settings.delete_when and (keys := timelines.revived()).rows:
            self.warnings.append(known.warning_of_ties(keys))
        self.warnings += filter(None, [timelines.disorder()])
        self._tombstones = timelines.next_tombstones()
        return timelines.edit()

    def _next_tombstones(
        self, known: Tombstones, transaction: PublishTransaction, staging: Staging
    ) -> TombstoneState:
        stored = StoredTable(self._target, 0, transaction.table)
        if not self._settings.history:
            if known.kept.num_rows:
                written = (self._edits and self._edits[0].write) or staging.rows(stored.table)
                self._warn_of_absent(stored, known.tied(written), known.warning_of_ties)
                if known.has_forgotten:
                    self._warn_of_absent(stored, known.undecided(written), known.warning)
            if self._deletes:
                known = known.adding(self._deletes)
        stays = self._mode != "replace" and stored.present
        is_empty = not self.written(0).rows and (not stays or stays.count() == self.removed(0).rows)
        return known.to_state(table_is_empty=is_empty)

    def _warn_of_absent(
        self, stored: StoredTable, keys: Counted, warning: Callable[[Counted], Diagnostic]
    ) -> None:
        """A key that the table has can't have a later delete."""
        if not keys.rows:
            return
        tables = {"new": keys, "old": stored.near(stored.table.key, keys)}
        session = self._target.env.session().including(tables)
        sql = f"FROM new ANTI JOIN old USING ({quoted_list(stored.table.key)})"
        query = session.query(sql, *tables, marks=stored.mapping.key_marks)
        if (absent := session.spool(query)).rows:
            self.warnings.append(warning(absent))

    def _without_stale(self, stored: StoredTable, staged: Dataset) -> Dataset | None:
        """Staging left out the stale records, but another program may have written since."""
        target, mapping = self._target, stored.mapping
        if ordered_table(target) is not mapping:
            return None
        columns = list(dict.fromkeys([*mapping.table.key, stored.order or ""]))
        folder = target.env.state.scratch
        if not stale_records(target, mapping, numbered(staged, columns, folder), stored.read):
            return None
        if target.mappings[1:]:
            raise ConcurrentWriteError(
                f"`{mapping.table.name}` got later rows for some keys while this run was staging",
                next_step="this run did not change it; start a new run",
            )
        rows = numbered(staged, staged.schema.names, folder)
        return without_records(rows, stale_records(target, mapping, rows, stored.read), folder)

    def _new(self, index: int, staged: Dataset) -> Dataset | None:
        if (known := self.already_stored.get(index)) is None or not known.hashes.size:
            return None
        left = np.ones(known.hashes.shape[1], bool)

        def rest(rows: Dataset, columns: Sequence[str], hashes: Lanes) -> Iterator[pa.RecordBatch]:
            for batch in rows.batches(rows.schema.names):
                is_stored, found = pair_off(identities(batch.select(columns)), hashes[:, left])
                left[np.flatnonzero(left)[found]] = False
                yield batch.filter(~is_stored)

        # Rows that differ only in looked-up columns are not taken for each other if it can be told.
        folder, schema = self._target.env.state.scratch, staged.schema
        rows = Spool(schema, folder, rest(staged, schema.names, known.whole))
        return (
            Spool(schema, folder, rest(rows, known.columns, known.hashes)) if left.any() else rows
        )

    def _record(self, index: int, edit: TableEdit) -> EditRecord:
        written = self._log(index, RESTAGED, edit.write) if edit.write else None
        removed = self._log(index, REMOVED, edit.remove) if edit.remove else Checksum()
        return EditRecord(written, removed, edit.deleted)

    def _log(self, index: int, name: str, rows: Dataset) -> Checksum:
        state, table = self._target.state, self._target.mappings[index].table
        path = state.hash_log_file(state.attempts[-1], name, index)
        table = replace(table, schema=table.schema.select(rows.schema.names))
        with (
            file_errors("record the rows of a commit"),
            recording_writes(table, path, durable=state.run.durable) as recorder,
        ):
            for batch in rows.batches(rows.schema.names):
                recorder.record(batch)
        return recorder.checksum

    def _remove(self, transaction: PublishTransaction, table: TargetTable, rows: Dataset) -> None:
        table = replace(table, schema=table.schema.select(rows.schema.names))
        for group in grouped(rows.batches(rows.schema.names), _ROWS_AT_ONCE, _BYTES_AT_ONCE):
            part = table_of(group, table.schema)
            if transaction.delete_rows(table, part) != part.num_rows:
                raise ConcurrentWriteError(
                    f"some rows of `{table.name}` changed while they were being removed",
                    next_step="this run did not change it; run again",
                )

"""What is remembered of records that leave no row, so that a late record can be ordered.

A delete leaves no row, and neither does a record that changes nothing in a history. The commit
keeps the time and the key's hash of the newest such records, and the time of the last one that
it has had to forget.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from sureflow.engines.protocol import ArrowTable, Dataset
from sureflow.errors import Diagnostic
from sureflow.frontends.marks.keys import equality_key
from sureflow.graph.targets import read_back_as
from sureflow.io.formats import TombstoneState
from sureflow.io.metadata.json_records import record_json, value_from_json
from sureflow.io.protocol import RECORD
from sureflow.io.rows.changes import identities, table_of
from sureflow.io.rows.spool import Spool
from sureflow.io.stores.sql.text import quoted_list
from sureflow.plan.arrow import to_arrow
from sureflow.plan.display import show_records
from sureflow.plan.expressions import Column, Expr
from sureflow.plan.fingerprint import digest
from sureflow.plan.relations import Project, by_name, schema_of
from sureflow.plan.types import INT64, STRING, Decimal, Field, Integer, Schema, Type, mark_of, parts
from sureflow.run.edits.spellings import ordered
from sureflow.run.edits.table_edit import ReadTable, StoredTable
from sureflow.run.target import FlowTarget
from sureflow.verification.session import Counted

MOST_KEPT = 10_000

KEY, TIME, VALUES = "_sf_key", "_sf_at", "_sf_low"
"""The key's hash, the record's time, and the hash of its values, which is NULL for a delete."""


@dataclass(frozen=True, slots=True)
class Tombstones:
    target: FlowTarget
    time: Field
    """The table's column that orders records, in the type in which it is compared."""
    kept: pa.Table
    """Newest first. A last row with no key has the time up to which some were forgotten."""
    unreadable: int = 0
    """How many stored ones have a time that the column's present type lacks."""
    table_time: Any = None
    """In a history, the latest time in the table, as JSON."""
    undone: bool = False
    """Whether some were dropped, because the history was taken back to before them."""

    @staticmethod
    def of(target: FlowTarget, read: ReadTable) -> "Tombstones | None":
        """Those of the last load. None if the flow needs none."""
        if (time := _time_column(target)) is None:
            return None
        stored, entries = target.stored_tombstones, []
        alike = (time.name, _columns_digest(target))
        if stored and (stored.time_column, stored.columns_digest) != alike:
            stored = stored.forgotten()
        for key, at, values in (found := stored.entries if stored else ()):
            with suppress(ValueError):
                entries.append((_number(key), value_from_json(at, time.type), _number(values)))
        then = stored.table_time if stored else None
        is_checked = entries and then is not None
        now = latest_time(target, StoredTable(target, 0, read).present) if is_checked else then
        if time.type == STRING and now and _spaced(now) == now:
            # The times of a history that were timestamps have lost their `T` in the table.
            entries, then = [(k, _spaced(at), v) for k, at, v in entries], _spaced(then)
        kept = entries
        with suppress(ValueError):
            last = value_from_json(now, time.type)
            if now is not None and last < value_from_json(then, time.type):
                kept = [(k, min(at, last), v) for k, at, v in entries if k is None or at <= last]
        rows, unreadable = to_arrow(kept, _schema(time)), len(found) - len(entries)
        return Tombstones(target, time, rows, unreadable, now, kept != entries)

    def to_state(self, *, table_is_empty: bool) -> TombstoneState:
        entries = [(_hex(e[KEY]), e[TIME], _hex(e[VALUES])) for e in record_json(self.kept)]
        columns = _columns_digest(self.target)
        return TombstoneState(self.time.name, columns, entries, table_is_empty, self.table_time)

    def adding(self, records: Dataset) -> "Tombstones":
        """`records` has the key and the time, and in a history `VALUES`."""
        values = VALUES if VALUES in records.schema.names else "NULL::BIGINT"
        newest = self._query(
            f"""SELECT {KEY}, {TIME}, {VALUES} FROM (
                SELECT {KEY}, {TIME}, {values} AS {VALUES}, 0 AS age FROM new
                UNION ALL SELECT *, 1 FROM kept)
            WHERE {TIME} IS NOT NULL
            QUALIFY row_number() OVER (PARTITION BY {KEY}, {TIME} ORDER BY age) = 1
            ORDER BY {TIME} DESC, {KEY} NULLS LAST LIMIT {MOST_KEPT + 1}""",
            records,
        )
        kept = table_of(list(newest.batches(newest.schema.names)), _schema(self.time))
        keys = kept[KEY].to_pylist()[:MOST_KEPT]
        keys = keys[: keys.index(None)] if None in keys else keys
        kept = kept.slice(0, len(keys) + 1)
        keys += [None] * (kept.num_rows - len(keys))
        return replace(self, kept=kept.set_column(0, KEY, pa.array(keys, pa.int64())))

    def of_keys(self, keys: Dataset) -> Counted:
        """The tombstones of these keys, each with its key's own columns."""
        columns = f"{quoted_list(self.target.entity_key())}, {TIME}, {VALUES}"
        return self._query(f"SELECT DISTINCT {columns} FROM new JOIN kept USING ({KEY})", keys)

    def older_records(self, rows: Dataset) -> Counted:
        """The key and the `RECORD` of each of the rows that is older than a delete of its key."""
        return self._query(
            f"""SELECT {quoted_list(self.target.entity_key())}, {RECORD} FROM new SEMI JOIN kept
            ON new.{KEY} = kept.{KEY} AND ({self._time_is("<")} OR new.{TIME} IS NULL)""",
            rows,
        )

    @property
    def rows(self) -> Dataset:
        return ArrowTable("tombstones", _schema(self.time), self.kept)

    @property
    def has_forgotten(self) -> bool:
        return bool(self.kept[KEY].null_count)

    def undecided(self, rows: Dataset) -> Counted:
        """The key of each of the rows that a forgotten record may have followed."""
        return self._query(
            f"""SELECT {quoted_list(self.target.entity_key())} FROM new SEMI JOIN kept
            ON kept.{KEY} IS NULL AND ({self._time_is("<")} OR new.{TIME} IS NULL)""",
            rows,
        )

    def tied(self, rows: Dataset) -> Counted:
        """The key of each of the rows that has the time of a delete of its key."""
        return self._query(
            f"""SELECT {quoted_list(self.target.entity_key())} FROM new SEMI JOIN kept
            ON new.{KEY} = kept.{KEY} AND {self._time_is("=")}""",
            rows,
        )

    def warning_of_ties(self, keys: Counted) -> Diagnostic:
        why = "each has the time of a delete of its key, and has brought the row back"
        return out_of_date(self.target, keys, why)

    def warning(self, keys: Counted) -> Diagnostic:
        why = f"they are older than some {self._what} that it no longer remembers"
        return out_of_date(self.target, keys, why)

    def warning_of_dropped(self) -> Diagnostic:
        retyped = f"`{self.time.name}` is now {self.time.type}, and their times are not"
        return Diagnostic(
            "SF620",
            f"flow `{self.target.flow.name}` has forgotten {self._what}",
            cause="its table was taken back to before them" if self.undone else retyped,
            next_step="check that no record from before this change arrives late",
            severity="warning",
        )

    @property
    def _what(self) -> str:
        return "deletes and unchanged records" if self.target.flow.settings.history else "deletes"

    def _time_is(self, operator: str) -> str:
        new, kept = (ordered(f"{table}.{TIME}", self.time.type) for table in ("new", "kept"))
        return f"{new} {operator} {kept}"

    def _query(self, sql: str, rows: Dataset) -> Counted:
        tables = {"new": self._hashed(rows), "kept": self.rows}
        session = self.target.env.session().including(tables)
        return session.spool(session.query(sql, *tables))

    def _hashed(self, rows: Dataset) -> Dataset:
        """Add `KEY`, and `TIME` if the rows have a time."""
        key, session = self.target.entity_key(), self.target.env.session().including({"rows": rows})
        marks = {field.name: mark_of(field.type) for field in self.target.mappings[0].key_marks}
        plan = session.scan("rows")
        columns = by_name(plan.columns)
        items: dict[str, Expr] = {n: columns[n] for n in (*key, RECORD, VALUES) if n in columns}
        if self.time.name in columns:
            items[TIME] = read_back_as(columns[self.time.name], self.time.type)
        names = list(items)
        # Spellings that the table takes for one key get one hash.
        hashed = {
            f"{KEY}{index}": equality_key(columns[name], None, mark)
            if (mark := marks.get(name))
            else columns[name]
            for index, name in enumerate(key)
        }
        plan = Project(plan, tuple((Column.new(n, e.type), e) for n, e in (items | hashed).items()))
        schema = Schema((*schema_of(plan).select(names), Field(KEY, INT64)))

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in session.batches(plan):
                hashes = identities(batch.select(list(hashed)))[0].astype("int64")
                yield batch.select(names).append_column(KEY, pa.array(hashes))

        return Spool(schema, session.folder, batches())


def latest_time(target: FlowTarget, stored: Dataset | None) -> Any:
    """The last time at which a history starts or ends a version, as JSON."""
    times = target.mappings[0].table.schema.names[-2:]
    if not (target.flow.settings.history and stored and set(times) <= set(stored.schema.names)):
        return None
    rows = Spool(stored.schema.select(times), target.env.state.scratch, stored.batches(times))
    session = target.env.session().including({"t": rows})
    sql = f"SELECT max(greatest({quoted_list(times)})) AS {TIME} FROM t"
    (batch,) = (batch for batch in session.batches(session.query(sql, "t")) if batch.num_rows)
    return record_json(batch)[0][TIME]


def out_of_date(target: FlowTarget, keys: Counted, why: str) -> Diagnostic:
    session = target.env.session().including({"keys": keys})
    return Diagnostic(
        "SF620",
        f"flow `{target.flow.name}` loaded {keys.rows:,} late records that may be out of date",
        cause=f"{why}\n{show_records(session.examples(session.scan('keys')))}",
        next_step="check those keys against the source, and deliver their last record again",
        severity="warning",
    )


def _time_column(target: FlowTarget) -> Field | None:
    settings, mapping = target.flow.settings, target.mappings[0]
    is_whole_truth = settings.delete_missing and not (settings.history and target.export_time())
    if not target.readable or is_whole_truth:
        return None
    if settings.history:
        return None if target.is_timed_by_clock() else mapping.table.schema.fields[-2]
    if mapping.order is None or mapping.order.name in mapping.table.key:
        return None
    # Another flow may have deleted from the table.
    is_needed = settings.delete_when or (settings.mode == "upsert" and target.stored_tombstones)
    return mapping.order if is_needed else None


def _schema(time: Field) -> Schema:
    return Schema((Field(KEY, INT64), Field(TIME, time.type), Field(VALUES, INT64)))


def _columns_digest(target: FlowTarget) -> str:
    """Of the hashed columns' names, and of what in their types changes a value's hash."""
    key, schema = target.entity_key(), target.mappings[0].table.schema
    hashed = target.versioned_columns() if target.flow.settings.history else []
    kinds = [_kind(part) for name in (*key, *hashed) for part in parts(schema[name].type)]
    marks = ((field.name, mark_of(field.type)) for field in target.entity_marks())
    folds = [[name, mark.case, mark.trims] for name, mark in marks if mark and mark.merges_texts]
    return digest([*key], [*hashed], kinds, folds)[:16]


def _kind(type_: Type) -> str:
    """Equal values of one kind have one hash, so a column may be widened."""
    return "number" if isinstance(type_, Integer | Decimal) else type(type_).__name__


def _spaced(time: Any) -> Any:
    return re.sub(r"^(\d{4}-\d\d-\d\d)T", r"\1 ", time) if isinstance(time, str) else time


def _hex(number: int | None) -> str | None:
    return None if number is None else format(number, "x")


def _number(text: str | None) -> int | None:
    return None if text is None else int(text, 16)

"""What is remembered of records that leave no row, so that a late record can be ordered.

A delete leaves no row, and neither does a record that changes nothing in a history. The commit
keeps the time and the key's hash of the newest such records, and the time of the last one that
it has had to forget.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from sureflow.engines.protocol import ArrowTable, Dataset
from sureflow.errors import Diagnostic
from sureflow.graph.formulas import clocked_columns
from sureflow.graph.targets import converted
from sureflow.io.formats import TombstoneState
from sureflow.io.metadata.json_records import record_json, value_from_json
from sureflow.io.protocol import RECORD
from sureflow.io.rows.changes import identities, table_of
from sureflow.io.rows.spool import Spool
from sureflow.io.stores.sql.text import quoted_list
from sureflow.plan.arrow import to_arrow
from sureflow.plan.display import show_records
from sureflow.plan.fingerprint import digest
from sureflow.plan.types import INT64, Field, Schema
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

    @staticmethod
    def of(target: FlowTarget) -> "Tombstones | None":
        """Those of the last load. None if the flow needs none."""
        if (time := _time_column(target)) is None:
            return None
        stored, entries = target.stored_tombstones, []
        if stored and stored.time_column == time.name:
            is_alike = stored.columns_digest == _columns_digest(target)
            for key, at, values in (stored if is_alike else stored.forgotten()).entries:
                with suppress(ValueError):  # the column now has a type that its old times lack
                    entries.append((_number(key), value_from_json(at, time.type), _number(values)))
        return Tombstones(target, time, to_arrow(entries, _schema(time)))

    def to_state(self, *, table_is_empty: bool) -> TombstoneState:
        entries = [(_hex(e[KEY]), e[TIME], _hex(e[VALUES])) for e in record_json(self.kept)]
        return TombstoneState(self.time.name, _columns_digest(self.target), entries, table_is_empty)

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
            ON new.{KEY} = kept.{KEY} AND (new.{TIME} < kept.{TIME} OR new.{TIME} IS NULL)""",
            rows,
        )

    @property
    def has_forgotten(self) -> bool:
        return bool(self.kept[KEY].null_count)

    def undecided(self, rows: Dataset) -> Counted:
        """The key of each of the rows that a forgotten record may have followed."""
        return self._query(
            f"""SELECT {quoted_list(self.target.entity_key())} FROM new SEMI JOIN kept
            ON kept.{KEY} IS NULL AND (new.{TIME} < kept.{TIME} OR new.{TIME} IS NULL)""",
            rows,
        )

    def warning(self, keys: Counted) -> Diagnostic:
        session, flow = self.target.env.session().including({"keys": keys}), self.target.flow
        what = "deletes and unchanged records" if flow.settings.history else "deletes"
        return Diagnostic(
            "SF620",
            f"flow `{flow.name}` loaded {keys.rows:,} late records that may be out of date",
            cause=f"they are older than some {what} that it no longer remembers\n"
            + show_records(session.examples(session.scan("keys"))),
            next_step="check those keys against the source, and deliver their last record again",
            severity="warning",
        )

    def _query(self, sql: str, rows: Dataset) -> Counted:
        kept = ArrowTable("tombstones", _schema(self.time), self.kept)
        tables = {"new": self._hashed(rows), "kept": kept}
        session = self.target.env.session().including(tables)
        return session.spool(session.query(sql, *tables))

    def _hashed(self, rows: Dataset) -> Dataset:
        """Add `KEY`, and `TIME` if the rows have a time."""
        key, session = list(self.target.entity_key()), self.target.env.session()
        names = [n for n in (*key, RECORD, VALUES, self.time.name) if n in rows.schema.names]
        fields = [replace(f, name=TIME) if f.name == self.time.name else f for f in rows.schema]
        fields = [fields[rows.schema.names.index(name)] for name in names]
        schema = Schema((*fields, Field(KEY, INT64)))

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in rows.batches(names):
                hashes = pa.array(identities(batch.select(key))[0].astype("int64"))
                yield pa.record_batch([*batch.columns, hashes], names=list(schema.names))

        hashed = Spool(schema, session.folder, batches())
        if TIME not in schema.names or schema[TIME].type == self.time.type:
            return hashed
        # A table may hold a number as text, which sorts differently.
        own = Schema(
            tuple(replace(f, type=self.time.type) if f.name == TIME else f for f in schema)
        )
        session = session.including({"rows": hashed})
        return session.spool(converted(session.scan("rows"), own, back=True))


def _time_column(target: FlowTarget) -> Field | None:
    settings, mapping = target.flow.settings, target.mappings[0]
    if not target.readable or settings.delete_missing:  # there, the source is the whole truth
        return None
    if settings.history:
        position = len(mapping.table.schema) - 2
        is_clock = position in clocked_columns(target.inlined_plan(mapping))
        return None if is_clock else mapping.table.schema.fields[position]
    order = mapping.output.latest_by
    if not (settings.delete_when and order) or mapping.stored_name(order) in mapping.table.key:
        return None
    return Field(mapping.stored_name(order), mapping.output.schema[order].type)


def _schema(time: Field) -> Schema:
    return Schema((Field(KEY, INT64), Field(TIME, time.type), Field(VALUES, INT64)))


def _columns_digest(target: FlowTarget) -> str:
    hashed = target.versioned_columns() if target.flow.settings.history else ()
    return digest([*target.entity_key()], [*hashed])[:16]


def _hex(number: int | None) -> str | None:
    return None if number is None else format(number, "x")


def _number(text: str | None) -> int | None:
    return None if text is None else int(text, 16)

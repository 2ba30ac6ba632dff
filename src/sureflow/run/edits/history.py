"""Merging a load into a history.

Each key has a timeline of events: a new row, a delete, a stored version, or the end of one. They
are sorted by time, a new row that repeats the event before it is dropped, and each version ends
where the next event begins. So a row that arrives late takes its place between the others. Events
that leave no version are kept as tombstones, and take part in later loads.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from sureflow.engines.protocol import ArrowTable, Dataset
from sureflow.errors import Diagnostic, PostconditionError, SchemaError
from sureflow.graph.model import VALID_FROM, VALID_TO
from sureflow.graph.targets import converted
from sureflow.io.protocol import RECORD, PublishTransaction
from sureflow.io.rows.changes import identities
from sureflow.io.rows.spool import Spool
from sureflow.io.snapshots.marked_records import Ints
from sureflow.io.stores.sql.text import quoted, quoted_list, same_key
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type, to_arrow
from sureflow.plan.display import show_records
from sureflow.plan.relations import Plan
from sureflow.run.edits.spellings import ordered
from sureflow.run.edits.table_edit import StoredTable, TableEdit
from sureflow.run.edits.tombstones import Tombstones
from sureflow.run.target import FlowTarget
from sureflow.semantics.calls import cast
from sureflow.semantics.interpreter import evaluate
from sureflow.verification.session import Counted


class _Kind(IntEnum):
    """Of two events of a key at one time, the first kind here wins."""

    NEW = 0
    DELETE = 1
    STORED = 2
    END = 3
    SEEN = 4
    """An unchanged record of an earlier load."""


_OWN = ("_sf_id", "_sf_kind", "_sf_low", "_sf_high", RECORD)
_IS_CHANGE = f"line._sf_kind = {_Kind.NEW} OR line._sf_kind = {_Kind.DELETE} AND _sf_ends_one"


class Timelines:
    """`keys` are those of the whole source, for `delete_missing`."""

    def __init__(
        self,
        stored: StoredTable,
        new: Dataset,
        deletes: Dataset | None,
        keys: Dataset | None,
        tombstones: Tombstones | None,
    ) -> None:
        self._tombstones = tombstones
        target, mapping = stored.target, stored.mapping
        self._stored, self._schema, self._key = stored, stored.table.schema, target.entity_key()
        self._from, self._to = (quoted(mapping.stored_name(n)) for n in (VALID_FROM, VALID_TO))
        self._time = self._schema.fields[-2].type
        self._marks = target.entity_marks()
        _require_times(stored)
        self._session = target.env.session()
        events = [(_Kind.NEW, new), *([(_Kind.DELETE, deletes)] if deletes else [])]
        if keys and stored.present:
            events.append((_Kind.DELETE, self._missing(keys, new)))
        touched = (batch for _, rows in events for batch in rows.batches(self._key))
        touched_keys = Spool(self._schema.select(self._key), stored.folder, touched)
        near = stored.near(self._key, touched_keys)
        self._session = self._session.including({"old": near, "touched": touched_keys})
        own = self._spool(f"FROM old SEMI JOIN touched USING ({self._keys})", "old", "touched")
        fields = (*self._schema, *(t.Field(name, t.INT64) for name in _OWN))
        schema = t.Schema(tuple(t.Field(field.name, field.type) for field in fields))
        rows = Spool(schema, stored.folder, self._events([*events, (_Kind.STORED, own)]))
        tables: dict[str, Dataset] = {"rows": rows}
        if tombstones and tombstones.kept.num_rows:
            tables["tombstones"] = tombstones.of_keys(touched_keys)
        if following := self._next_export():
            tables["next_export"] = following
        self._session = self._session.including(tables)
        self._is_past_export = "next_export" in tables
        self._remembers = "tombstones" in tables
        self._session = self._session.including({"events": self._spool(self._timeline(), *tables)})
        until = f"lead(_sf_at) OVER (PARTITION BY {self._keys} ORDER BY _sf_at) AS _sf_until"
        line = self._spool(f"SELECT *, {until} FROM events WHERE NOT _sf_repeats", "events")
        self._session = self._session.including({"line": line})

    def edit(self) -> TableEdit:
        is_cut = f"line._sf_kind = {_Kind.STORED} AND line._sf_until IS DISTINCT FROM {self._to}"
        write = self._session.spool(self._versions(f"line._sf_kind = {_Kind.NEW} OR {is_cut}"))
        if self._remembers:
            # A late change makes a version of the unchanged record after it.
            times = self._stored.target.time_columns()
            seen = converted(self._versions(f"line._sf_kind = {_Kind.SEEN}", times), self._schema)
            both = chain(write.batches(write.schema.names), self._session.batches(seen))
            write = Spool(write.schema, self._stored.folder, both)
        present = self._stored.present
        remove = self._spool(
            f"""SELECT {quoted_list((present or self._stored.table).schema.names)} FROM rows
            WHERE _sf_kind = {_Kind.STORED} AND NOT EXISTS (
                SELECT 1 FROM line WHERE {same_key("line", "rows", self._key)}
                AND line._sf_at = rows.{self._from}
                AND line._sf_kind IN ({_Kind.NEW}, {_Kind.STORED}))""",
            "line",
            "rows",
        )
        settings, deleted = self._stored.target.flow.settings, None
        if settings.delete_when or settings.delete_missing:
            sql = f"SELECT count(*) FROM line WHERE _sf_kind = {_Kind.DELETE} AND _sf_ends_one"
            ((deleted,),) = self._session.rows(self._session.query(sql, "line"))
        return TableEdit(remove if remove.rows else None, write, deleted)

    def records_that_count(self) -> Ints:
        """The `RECORD` of each new row or delete that changes the history."""
        # A row that repeats the version before it still takes away a version or an end at its time.
        sql = f"""SELECT {RECORD} FROM rows WHERE _sf_id IN (
            SELECT _sf_id FROM line WHERE {_IS_CHANGE} UNION ALL SELECT _sf_id FROM events
            WHERE _sf_kind = {_Kind.NEW} AND _sf_over IN ({_Kind.STORED}, {_Kind.END}))"""
        return self._records(sql, "line", "rows", "events")

    def records_that_agree(self) -> Ints:
        """The `RECORD` of each new row or delete that says what the table says of its time."""
        sql = f"""SELECT new.{RECORD} FROM rows AS new LEFT JOIN rows AS old
            ON old._sf_kind = {_Kind.STORED} AND {same_key("new", "old", self._key)}
            AND old.{self._from} <= new.{self._from}
            AND coalesce(new.{self._from} < old.{self._to}, true)
            WHERE new._sf_kind = {_Kind.NEW} AND new._sf_low = old._sf_low
            OR new._sf_kind = {_Kind.DELETE} AND old._sf_id IS NULL"""
        return self._records(sql, "rows")

    def changes(self) -> Dataset:
        """The key and the time of each new row or delete that starts or ends a version."""
        sql = f"SELECT {self._keys}, _sf_at AS {self._from} FROM line WHERE {_IS_CHANGE}"
        return self._spool(sql, "line")

    def revived(self) -> Counted:
        """The key of each new row that takes the place of an earlier load's delete."""
        is_over_end = f"_sf_kind = {_Kind.NEW} AND _sf_over = {_Kind.END}"
        return self._spool(f"SELECT {self._keys} FROM events WHERE {is_over_end}", "events")

    def disorder(self) -> Diagnostic | None:
        """Warn of text times that sort wrongly, because only some have a `T`."""
        if self._time != t.STRING:
            return None
        time = ordered("_sf_at", self._time)
        sql = f"""SELECT {self._keys}, _sf_at AS {self._from} FROM events
            QUALIFY {time} <= lag({time}) OVER (PARTITION BY {self._keys} ORDER BY _sf_at)"""
        if not (found := self._session.examples(self._session.query(sql, "events"))):
            return None
        return Diagnostic(
            "SF620",
            f"`{self._stored.table.name}` has versions out of order",
            cause="its times are text, and only some have a `T`\n" + show_records(found),
            next_step="give the times one spelling, or make them timestamps",
            severity="warning",
        )

    def next_tombstones(self) -> Tombstones | None:
        if self._tombstones is None:
            return None
        sql = f"""SELECT {self._keys}, _sf_at AS {self._from}, _sf_low FROM events
            WHERE _sf_repeats OR _sf_low IS NULL AND NOT _sf_follows_one"""
        found = self._spool(sql, "events")
        return self._tombstones.adding(found) if found.rows else self._tombstones

    @property
    def _keys(self) -> str:
        return quoted_list(self._key)

    @property
    def _clock(self) -> str:
        if self._time == t.DATE:
            return "now()::DATE"
        zoned = isinstance(self._time, t.Timestamp) and self._time.zoned
        now = "now()" if zoned else "now()::TIMESTAMP"
        # A table whose times come from the records may keep no fraction of a second.
        return now if self._stored.target.is_timed_by_clock() else f"date_trunc('second', {now})"

    def _just_after(self, time: str) -> str:
        if self._time == t.DATE:
            return f"{time} + 1"
        if self._stored.target.is_timed_by_clock():
            return f"{time} + INTERVAL 1 MICROSECOND"
        return f"date_trunc('second', {time}) + INTERVAL 1 SECOND"

    @cached_property
    def _spans(self) -> Dataset:
        """The key and the times of every stored version."""
        return self._stored.copy([*self._key, *self._schema.names[-2:]])

    @cached_property
    def _export(self) -> Dataset | None:
        """One row with the time of all records, if they have one."""
        if (time := self._stored.target.export_time()) is None:
            return None
        schema = t.Schema((t.Field("_sf_at", self._time),))
        return ArrowTable(
            "day", schema, to_arrow([(evaluate(cast(time, self._time), {}),)], schema)
        )

    def _next_export(self) -> Dataset | None:
        """The time of the next whole export, if a later one than this was loaded already.

        Each export has started or ended a version, or else left a tombstone.
        """
        stored, known = self._stored, self._tombstones
        if not (stored.target.flow.settings.delete_missing and stored.present and self._export):
            return None
        tables = {"spans": self._spans, "day": self._export}
        times = [f"SELECT {name} AS _sf_at FROM spans" for name in (self._from, self._to)]
        if known:
            tables["kept"] = known.rows
            times.append("SELECT _sf_at FROM kept")
        self._session = self._session.including(tables)
        sql = f"""SELECT times._sf_at FROM ({" UNION ALL ".join(times)}) AS times
            JOIN day ON times._sf_at > day._sf_at ORDER BY 1 LIMIT 1"""
        found = self._spool(sql, *tables)
        return found if found.rows else None

    def _spool(self, sql: str, *tables: str) -> Counted:
        return self._session.spool(self._session.query(sql, *tables, marks=self._marks))

    def _records(self, sql: str, *tables: str) -> Ints:
        parts = (batch[RECORD].to_numpy() for batch in self._spool(sql, *tables).batches([RECORD]))
        return np.concatenate([np.zeros(0, np.int64), *parts])

    def _versions(self, condition: str, times: Sequence[str] = ()) -> Plan:
        values = [
            f"line._sf_at AS {quoted(name)}" if name in times else f"rows.{quoted(name)}"
            for name in self._schema.names[:-2]
        ]
        sql = f"""SELECT {", ".join(values)},
                line._sf_at AS {self._from}, line._sf_until AS {self._to}
            FROM line JOIN rows USING (_sf_id) WHERE {condition}"""
        return self._session.query(sql, "line", "rows")

    def _missing(self, keys: Dataset, new: Dataset) -> Dataset:
        """A version that the source lacks ends at the export's time, or else now."""
        self._session = self._session.including({"old": self._spans, "source": keys, "new": new})
        key, start, end, tables = self._keys, self._from, self._to, ["old", "source", "new"]
        lacking = f"old ANTI JOIN source USING ({key}) ANTI JOIN new USING ({key})"
        if self._export:
            self._session = self._session.including({"day": self._export})
            sql = f"""SELECT {key}, _sf_at AS {start} FROM {lacking} CROSS JOIN day
                WHERE {start} <= _sf_at AND (_sf_at < {end} OR {end} IS NULL)"""
            return self._spool(sql, *tables, "day")
        earliest = self._just_after(f"old.{start}")
        sql = f"""SELECT {key}, greatest({self._clock}, {earliest}) AS {start}
            FROM {lacking} WHERE old.{end} IS NULL"""
        return self._spool(sql, *tables)

    def _events(self, parts: list[tuple[_Kind, Dataset]]) -> Iterator[pa.RecordBatch]:
        compared, start = self._stored.target.versioned_columns(), 0
        for kind, rows in parts:
            for batch in rows.batches(rows.schema.names):
                count, has = batch.num_rows, batch.schema.names
                columns = [
                    batch[f.name] if f.name in has else pa.nulls(count, arrow_type(f.type))
                    for f in self._schema
                ]
                whole = pa.record_batch(columns, names=list(self._schema.names))
                low, high = identities(whole.select(compared)).astype("int64")
                ids = pa.arange(start, start := start + count)
                own = [ids, pa.repeat(int(kind), count), pa.array(low), pa.array(high)]
                own.append(batch[RECORD] if RECORD in has else ids)
                yield pa.record_batch([*columns, *own], names=[*self._schema.names, *_OWN])

    def _event_time(self) -> str:
        """A key that comes back with a time from before it was missed starts again now.

        So does a later change of it whose time is before that start, as in an export that lags.
        """
        target, time = self._stored.target, f"rows.{self._from}"
        if not target.flow.settings.delete_missing or target.export_time():
            return time
        by_key = f"OVER (PARTITION BY {self._keys})"

        def greatest(value: str, kind: _Kind) -> str:
            return f"max({value}) FILTER (WHERE _sf_kind = {kind}) {by_key}"

        # Only a column of the record's own time can tell that it is an older one after all.
        own = (name for name in target.time_columns() if self._schema[name].type == self._time)
        is_later = next((f"{time} >= {greatest(quoted(n), _Kind.STORED)}" for n in own), "true")
        return f"""CASE WHEN _sf_kind = {_Kind.NEW} AND {time} = {greatest(time, _Kind.NEW)}
            AND ({time} < _sf_missed OR {time} >= _sf_missed AND {time} < _sf_last AND {is_later})
            THEN greatest({self._clock}, _sf_last) ELSE {time} END"""

    def _timeline(self) -> str:
        keys, start, end = self._keys, self._from, self._to
        by_time = f"(PARTITION BY {keys} ORDER BY _sf_at)"
        remembered = f"""
                UNION ALL SELECT {keys}, NULL, {_Kind.END}, NULL, NULL, _sf_at
                FROM tombstones WHERE _sf_low IS NULL
                UNION ALL SELECT {keys}, min(_sf_id), {_Kind.SEEN}, _sf_low, min(_sf_high), _sf_at
                FROM tombstones JOIN rows USING ({keys}, _sf_low)
                WHERE _sf_kind <> {_Kind.DELETE} GROUP BY {keys}, _sf_low, _sf_at"""
        # The next export lacked each key that has no version at its time.
        lacked = f"""
                UNION ALL SELECT {keys}, NULL, {_Kind.END}, NULL, NULL, _sf_at
                FROM rows CROSS JOIN next_export WHERE _sf_kind = {_Kind.NEW} AND NOT EXISTS (
                    SELECT 1 FROM versions WHERE {same_key("versions", "rows", self._key)}
                    AND versions.{start} <= next_export._sf_at
                    AND coalesce(next_export._sf_at < versions.{end}, true))"""
        return f"""
            WITH versions AS (
                SELECT {keys}, _sf_id, {start}, {end}, _sf_low, _sf_high,
                    lead({start}) OVER (PARTITION BY {keys} ORDER BY {start}) AS _sf_next
                FROM rows WHERE _sf_kind = {_Kind.STORED}
            ), ends AS (
                SELECT {keys}, {end} FROM versions
                WHERE {end} IS NOT NULL AND {end} IS DISTINCT FROM _sf_next
            ), spans AS (
                SELECT {keys}, max(coalesce({end}, {start})) AS _sf_last,
                    max({end}) FILTER (WHERE {end} IS DISTINCT FROM _sf_next) AS _sf_missed
                FROM versions GROUP BY {keys}
            ), timed AS (
                SELECT {keys}, _sf_id, _sf_kind, _sf_low, _sf_high, {self._event_time()} AS _sf_at
                FROM rows LEFT JOIN spans USING ({keys})
            ), events AS (
                SELECT * FROM timed WHERE _sf_kind <> {_Kind.NEW} OR NOT EXISTS (
                    SELECT 1 FROM versions WHERE {same_key("versions", "timed", self._key)}
                    AND versions.{start} = timed._sf_at
                    AND versions._sf_low = timed._sf_low AND versions._sf_high = timed._sf_high)
                UNION ALL SELECT {keys}, NULL, {_Kind.END}, NULL, NULL, {end} FROM ends
                {remembered if self._remembers else ""}
                {lacked if self._is_past_export else ""}
            ), winners AS (
                SELECT {keys}, _sf_id, _sf_kind, _sf_at, _sf_high,
                    CASE WHEN _sf_kind <> {_Kind.DELETE} THEN _sf_low END AS _sf_low,
                    min(_sf_kind) FILTER (WHERE _sf_kind >= {_Kind.STORED})
                        OVER (PARTITION BY {keys}, _sf_at) AS _sf_over
                FROM events
                QUALIFY row_number()
                    OVER (PARTITION BY {keys}, _sf_at ORDER BY _sf_kind, _sf_id) = 1
            ), neighbours AS (
                SELECT *, lag(_sf_low) OVER {by_time} IS NOT NULL AS _sf_follows_one,
                    _sf_kind IN ({_Kind.NEW}, {_Kind.SEEN})
                    AND _sf_low IS NOT DISTINCT FROM lag(_sf_low) OVER {by_time}
                    AND _sf_high IS NOT DISTINCT FROM lag(_sf_high) OVER {by_time} AS _sf_repeats
                FROM winners
            )
            SELECT *, CASE _sf_over WHEN {_Kind.STORED} THEN true WHEN {_Kind.END} THEN false
                ELSE _sf_follows_one END AS _sf_ends_one
            FROM neighbours"""


def _require_times(stored: StoredTable) -> None:
    start, end = stored.table.schema.fields[-2:]
    computed = stored.mapping.output.schema[VALID_FROM].type
    is_alike = start.type == end.type and (start.type == t.STRING) == (computed == t.STRING)
    lacks_them = stored.present is None and stored.target.table_with_rows()
    if lacks_them or not is_alike:
        raise SchemaError(
            f"`{stored.table.name}` is no history: it needs `{VALID_FROM}` and `{VALID_TO}`,"
            f" both like {computed}",
            next_step="add and fill them, or write the history to a new table",
        )


def require_no_history(target: FlowTarget) -> None:
    """A flow that knows nothing of versions would overwrite them, or add rows with no time."""
    for index, table in enumerate(mapping.table for mapping in target.mappings):
        existing = target.store.existing(table.name)
        unwritten = set(existing.names if existing else ()) - set(table.schema.names)
        if not {VALID_FROM, VALID_TO} <= set(map(str.casefold, unwritten)):
            continue
        last = target.last_commit(index)
        key = last.record.unique_keys.get(str(table.name), ()) if last else ()
        if VALID_FROM in map(str.casefold, key):
            raise SchemaError(
                f"`{table.name}` is a history, and flow `{target.flow.name}` writes no versions",
                next_step=f"set `mode: history`, or drop `{VALID_FROM}`; nothing was published",
            )


def require_no_overlap(target: FlowTarget, transaction: PublishTransaction) -> None:
    """Readers assume this of the whole table, which others may have written to as well."""
    table, key = target.mappings[0].table, target.entity_key()
    if (stored := transaction.table(table)) is None:
        return
    columns = [*key, *table.schema.names[-2:]]
    rows = target.env.executor.shareable(stored, stored.schema.select(columns))
    session, (start, end) = target.env.session().including({"t": rows}), map(quoted, columns[-2:])
    following = f"lead({start}) OVER (PARTITION BY {quoted_list(key)} ORDER BY {start})"
    sql = f"""SELECT {quoted_list(columns)} FROM t QUALIFY {start} IS NULL OR {end} <= {start}
        OR {following} IS NOT NULL AND NOT coalesce({end} <= {following}, false)"""
    if found := session.examples(session.query(sql, "t", marks=target.entity_marks())):
        raise PostconditionError(
            f"`{table.name}` has versions that overlap, or that last no time",
            cause=show_records(found),
            next_step="correct them in the table; nothing was published",
        )

"""`delete_missing` takes its source for the present state. These warn where its times deny that."""

from dataclasses import dataclass

from sureflow.engines.protocol import Dataset
from sureflow.errors import Diagnostic
from sureflow.graph.model import VALID_FROM
from sureflow.graph.targets import read_back_as
from sureflow.io.stores.sql.text import quoted, quoted_list, same_key
from sureflow.plan import types as t
from sureflow.plan.display import show_records
from sureflow.plan.expressions import Column, Expr
from sureflow.plan.relations import Filter, extend
from sureflow.run.edits.spellings import ordered
from sureflow.run.edits.table_edit import StoredTable
from sureflow.run.target import FlowTarget
from sureflow.semantics.calls import call, cast
from sureflow.verification.results import Records

TIME = "_sf_at"


@dataclass(frozen=True, slots=True)
class Export:
    """The whole source of a flow with `delete_missing`."""

    keys: Dataset
    times: Dataset | None
    """The key and the `TIME` of each good record, if the records have times of their own."""


def record_time(target: FlowTarget) -> tuple[str, t.Type] | None:
    """The output's column that orders the records, and the type in which it is compared."""
    mapping = target.mappings[0]
    if target.export_time():
        return None
    if target.flow.settings.history:
        time = mapping.table.schema.fields[-2].type
        return None if target.is_timed_by_clock() else (VALID_FROM, time)
    name, order = mapping.output.latest_by, mapping.order
    return (name, order.type) if name and order else None


def export_warning(stored: StoredTable, export: Export | None) -> Diagnostic | None:
    target, column = stored.target, _stored_time(stored)
    if not (column and stored.present and column in stored.present.schema.names):
        return None
    if not target.flow.settings.history and (time := target.export_time()):
        return _of_older(stored, column, []) if _has_later_row(stored, column, time) else None
    if export is None or export.times is None:
        return None
    return _compared(stored, column, export.keys, export.times)


def _stored_time(stored: StoredTable) -> str | None:
    """A version that returns starts at the run's time, but its own column keeps the record's."""
    if not stored.target.flow.settings.history:
        return stored.order
    schema = stored.table.schema
    start = schema.fields[-2]
    has = stored.present.schema.names if stored.present else ()
    own = (n for n in stored.target.time_columns() if n in has and schema[n].type == start.type)
    return next(own, start.name)


def _has_later_row(stored: StoredTable, column: str, time: Expr) -> bool:
    session = stored.target.env.session().including({"old": stored.copy([column])})
    rows = session.scan("old")
    common = stored.mapping.order.type if stored.mapping.order else time.type
    is_later = call("gt", read_back_as(rows.columns[0], common), cast(time, common))
    return bool(session.spool(Filter(rows, is_later)).rows)


def _compared(stored: StoredTable, column: str, keys: Dataset, times: Dataset) -> Diagnostic | None:
    """A live table may have lost its latest row, so a later row alone shows nothing.

    Its key must have gone back in time, or all records must have one time, as in a dated export.
    """
    target, type_ = stored.target, times.schema[TIME].type
    key, is_history = target.entity_key(), target.flow.settings.history
    span = stored.table.schema.names[-2:] if is_history else ()
    copy = stored.copy(list(dict.fromkeys([*key, column, *span])))
    session = target.env.session().including({"old": copy, "source": keys, "times": times})
    rows = session.scan("old")
    value = read_back_as(rows.columns[copy.schema.names.index(column)], type_)
    old = extend(rows, ((Column.new(TIME, type_), value),))
    tables = dict.fromkeys(("old", "versions"), session.spool(old))
    session = session.including(tables)
    own = ordered(TIME, type_)
    dated = f"""SELECT max({own}) AS _sf_last,
        count({TIME}) > 1 AND min({own}) = max({own}) AS _sf_is_dated FROM times"""

    def has(table: str, condition: str = "true") -> str:
        return f"EXISTS (FROM {table} WHERE {same_key('old', table, key)} AND {condition})"

    def keys_where(condition: str) -> Records:
        sql = f"""SELECT DISTINCT {quoted_list(key)} FROM old CROSS JOIN ({dated}) AS export
            WHERE {condition}"""
        query = session.query(sql, *tables, "source", "times", marks=target.entity_marks())
        return session.examples(query)

    then, now = (ordered(f"{table}.{TIME}", type_) for table in ("old", "times"))
    is_later = f"{then} > _sf_last"
    went_back = f"{then} IS NOT NULL AND {has('times')} AND NOT {has('times', f'{now} >= {then}')}"
    if not span:
        found = keys_where(f"_sf_is_dated AND {is_later} OR {went_back}")
        return _of_older(stored, column, found) if found else None
    start, end = map(quoted, span)
    if column in span:  # a version after a gap may have started at the run's time
        is_first = f"NOT {has('versions', f'versions.{start} < old.{start}')}"
        follows_one = has("versions", f"versions.{end} = old.{start}")
        went_back += f" AND {is_later} AND ({is_first} OR {follows_one})"
    if found := keys_where(f"{end} IS NULL AND (_sf_is_dated AND {is_later} OR {went_back})"):
        return _of_older(stored, column, found)
    is_missing = f"{end} IS NULL AND {start} < _sf_last AND NOT {has('source')}"
    is_current = has("versions", f"versions.{end} IS NULL")
    returns = f"{end} > _sf_last AND {has('times')} AND NOT {is_current}"
    is_past = "_sf_is_dated AND _sf_last::DATE < now()::DATE - 1"
    found = keys_where(f"{is_past} AND ({is_missing} OR {returns})")
    return _of_past(stored, found) if found else None


def _of_older(stored: StoredTable, column: str, keys: Records) -> Diagnostic:
    cause = f"rows with a later `{column}` were not overwritten, but keys were added and deleted"
    advice = "load the latest export again; if the source was restored, empty the table"
    if stored.target.flow.settings.history:
        cause = "its keys were taken for the current ones, so versions may have been ended or begun"
        advice = "load the history anew, with `latest_by: $day` if exports come in any order"
    return Diagnostic(
        "SF620",
        f"flow `{stored.target.flow.name}` loaded an export that is older than its table",
        cause=f"{cause}\n{show_records(keys)}" if keys else cause,
        next_step=advice,
        severity="warning",
    )


def _of_past(stored: StoredTable, keys: Records) -> Diagnostic:
    cause = "all its records have one time, but a missing row ends now, and returns now"
    return Diagnostic(
        "SF620",
        f"flow `{stored.target.flow.name}` loaded a past export as of the run's time",
        cause=f"{cause}\n{show_records(keys)}",
        next_step="load the history anew, with that time as a parameter: `latest_by: $day`",
        severity="warning",
    )

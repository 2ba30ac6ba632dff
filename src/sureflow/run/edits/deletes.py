"""The stored rows that `delete_when`, `delete_missing` and `replace_where` remove."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import reduce
from itertools import chain

import numpy as np
import pyarrow as pa

from sureflow.engines.protocol import Dataset
from sureflow.errors import PostconditionError
from sureflow.graph.model import VALID_TO
from sureflow.graph.row_pipeline import RowPipeline, pipeline_of
from sureflow.graph.targets import converted, read_back_as
from sureflow.io.metadata.json_records import value_from_json
from sureflow.io.protocol import RECORD, BadRecord, Staging
from sureflow.io.rows.changes import Mask, can_look_up, look_up
from sureflow.io.rows.spool import Spool
from sureflow.io.snapshots.read_errors import short_read
from sureflow.io.stores.sql.text import quoted_list, same_key
from sureflow.plan.arrow import arrow_type, to_arrow
from sureflow.plan.display import show_records
from sureflow.plan.expressions import Call, Column, Literal, columns_in, substitute
from sureflow.plan.logic import conjuncts
from sureflow.plan.relations import Filter, Project, by_name, scan, schema_of, select
from sureflow.plan.types import Field, Row, Schema, marks_in
from sureflow.run.edits.exports import TIME, Export, record_time
from sureflow.run.edits.latest_by import stale_records
from sureflow.run.edits.table_edit import StoredTable, TableEdit, numbered, without_records
from sureflow.run.executors.error_isolation import RowErrorIsolator
from sureflow.run.outcome import Outcome
from sureflow.run.target import FlowTarget
from sureflow.verification.session import Counted


def replaced_rows(stored: StoredTable) -> TableEdit:
    mapping, rule = stored.mapping, stored.mapping.output.replace_where
    assert rule is not None
    if stored.present is None:
        return TableEdit(deleted=0)
    schema, wanted = stored.present.schema, {}
    for part in conjuncts(rule.expr):
        match part:
            case Call(function="eq", args=(Column(name=name), Literal(value=value, type=type_))):
                field = mapping.table.schema[mapping.stored_name(name)]
                is_plain = can_look_up(type_) and not any(marks_in(field.type))
                if is_plain and field.type == type_ and field.name in schema.names:
                    wanted[field.name] = pa.array([value], arrow_type(type_))
    rows = scan("stored", schema)
    columns = by_name(rows.columns)
    values = {
        column: read_back_as(columns[name], column.type)
        if (name := mapping.stored_name(column.name)) in columns
        else Literal(None, column.type)
        for column in columns_in(rule.expr)
    }
    near = stored.copy(part=look_up(stored.present, wanted))
    session = stored.target.env.session().including({"stored": near})
    remove = session.spool(Filter(rows, substitute(rule.expr, values)))
    return TableEdit(remove=remove if remove.rows else None, deleted=remove.rows)


def deleting_records(target: FlowTarget, staging: Staging) -> Dataset | None:
    """The keys that records delete. Raises if one of them is also written."""
    mapping = target.mappings[0]
    if (plan := mapping.deletes) is None:
        return None
    staged, key = staging.rows(mapping.table), mapping.table.key
    deletes = target.state.deletes(target.state.attempts[-1], schema_of(plan))
    session = target.env.session().including({"deletes": deletes, "new": staged})
    match = same_key("deletes", "new", key)
    sql = f"SELECT {quoted_list(key)} FROM deletes SEMI JOIN new ON {match}"
    query = session.query(sql, "deletes", "new", marks=mapping.key_marks)
    if both := session.examples(query):
        raise PostconditionError(
            f"flow `{target.flow.name}` both writes and deletes a key of `{mapping.table.name}`",
            cause=show_records(both),
            next_step="set `latest_by` to a column that orders them; nothing was published",
        )
    return deletes


def deleted_rows(
    stored: StoredTable, staged: Dataset, deletes: Dataset | None, keys: Dataset | None
) -> Counted | None:
    """`keys` are those of the whole source, for `delete_missing`."""
    target, key = stored.target, stored.table.key
    if stored.present is None or not (deletes or keys):
        return None
    if deletes and stored.order:
        rows = numbered(deletes, deletes.schema.names, stored.folder)
        stale = stale_records(target, stored.mapping, rows, stored.read)
        deletes = without_records(rows, stale, stored.folder)
    old = stored.near(key, deletes) if deletes and not keys else stored.copy()
    given = {"old": old, "new": staged, "deletes": deletes, "source": keys}
    tables = {name: rows for name, rows in given.items() if rows}

    def has(table: str) -> str:
        return f"EXISTS (SELECT 1 FROM {table} WHERE {same_key('old', table, key)})"

    tests = [has("deletes")] if deletes else []
    tests += [f"(NOT {has('source')} AND NOT {has('new')})"] if keys else []
    sql = f"SELECT {quoted_list(old.schema.names)} FROM old WHERE {' OR '.join(tests)}"
    session = target.env.session().including(tables)
    remove = session.spool(session.query(sql, *tables, marks=stored.mapping.key_marks))
    return remove if remove.rows else None


def require_within_limit(stored: StoredTable, deleted: int, keys: Dataset | None) -> None:
    flow, name = stored.target.flow, stored.table.name
    if not deleted or stored.present is None:
        return
    if (
        keys
        and not flow.settings.allow_empty
        and not any(map(len, keys.batches(keys.schema.names)))
    ):
        raise PostconditionError(
            f"flow `{flow.name}` gives no rows, so `delete_missing` would delete all of `{name}`",
            code="SF712",
            place=flow.place,
            next_step="if that is meant, set `allow_empty: true`; nothing was published",
        )
    if (limit := flow.settings.max_deleted) is None:
        return
    if flow.settings.history:
        ends = stored.present.batches([stored.mapping.stored_name(VALID_TO)])
        rows = sum(batch.column(0).null_count for batch in ends)
    else:
        rows = stored.present.count()
    if deleted > (Decimal(limit[:-1]) * rows / 100 if limit.endswith("%") else int(limit)):
        raise PostconditionError(
            f"flow `{flow.name}` would delete {deleted:,} of the {rows:,} rows of `{name}`,"
            f" and `max_deleted` is {limit}",
            code="SF712",
            place=flow.place,
            next_step="check that the source is whole, or raise it; nothing was published",
        )


def source_keys(target: FlowTarget, outcome: Outcome) -> Export | None:
    """The key of each row that the whole source gives, and of each record that is bad.

    None if a bad record has no key that can be read: it might be that of any row.
    """
    env, mapping, pipeline = target.env, target.mappings[0], target.pipeline
    key = target.entity_key()
    positions = [mapping.table.schema.names.index(name) for name in key]
    schema, session = mapping.table.schema.select(key), env.session(target.flow)
    to_keys = _to_columns(target, positions, schema)
    bad: list[BadRecord] = []

    def readable() -> Iterator[pa.RecordBatch]:
        if (table := pipeline.scanned_table) is None or table in env.inputs.views:
            yield from session.batches(pipeline.driving_table)
            return
        snapshot, read = env.inputs.snapshot(table), 0
        for item in snapshot.read(None, pipeline.record_schema.names):
            if isinstance(item, BadRecord):
                bad.append(item)
            else:
                read += item.num_rows
                yield item
        if read + len(bad) != snapshot.count():
            raise short_read(table, read + len(bad), snapshot.count())

    def keys_of(
        records: Iterator[pa.RecordBatch], steps: RowPipeline
    ) -> tuple[Spool, Spool, Spool]:
        """The flow's rows, their keys, and the records that fail on the way to them."""
        isolator = RowErrorIsolator(session, isolate_errors=True, proved_total=False)
        rows = Spool(pipeline.record_schema, session.folder, records)
        rows = numbered(rows, rows.schema.names, session.folder)
        shared = isolator.keep(schema_of(target.flow.plan), isolator.run(rows, steps))
        keys = isolator.keep(schema, isolator.run(shared, to_keys))
        failing = (
            batch.filter(np.isin(batch[RECORD].to_numpy(), list(isolator.rejects)))
            for batch in (rows.batches(rows.schema.names) if isolator.rejects else ())
        )
        return shared, keys, Spool(rows.schema, session.folder, failing)

    shared, keys, failing = keys_of(readable(), pipeline)
    found, unknown = [keys], failing.rows + len(bad)
    behind = to_keys.positions_behind(range(len(key)))
    behind = None if behind is None else pipeline.positions_behind(behind)
    # A key such as `concat(a, b)` has a value even where a field or a lookup gives none.
    if unknown and behind is not None:
        partial_rows = [_salvaged(each, pipeline.record_schema) for each in bad]
        nullable = Schema(tuple(replace(f, nullable=True) for f in pipeline.record_schema))
        salvaged = to_arrow(partial_rows, nullable).to_batches()
        batches = chain(failing.batches(pipeline.record_schema.names), salvaged)
        whole = (batch.filter(_has_values(batch.select(behind))) for batch in batches)
        # No filter can tell whether the flow would keep a bad record.
        unfiltered = tuple(step for step in pipeline.steps if not isinstance(step, Filter))
        _, keys, failing = keys_of(whole, replace(pipeline, steps=unfiltered))
        found.append(keys)
        keyed: set[int] = set()
        unkeyed = {n for b in failing.batches([RECORD]) for n in b[RECORD].to_pylist()}
        for batch in keys.batches([*key, RECORD]):  # with `unnest`, each item needs its key
            keyed.update(batch[RECORD].to_pylist())
            unkeyed.update(batch.filter(~_has_values(batch))[RECORD].to_pylist())
        unknown -= len(keyed - unkeyed)
    if unknown:
        outcome.warn(
            "SF618",
            f"flow `{target.flow.name}` deletes no missing rows:"
            f" {unknown:,} bad records have no key",
            cause="any row that seems to be gone may be one of them",
            next_step="fix those records",
        )
        return None
    keys = Spool(schema, session.folder, chain.from_iterable(each.batches(key) for each in found))
    if (time := record_time(target)) is None:
        return Export(keys, None)
    positions.append(mapping.output.schema.names.index(time[0]))
    timed = Schema((*schema, Field(TIME, time[1])))
    isolator = RowErrorIsolator(session, isolate_errors=True, proved_total=False)
    times = isolator.run(shared, _to_columns(target, positions, timed))
    return Export(keys, isolator.keep(timed, times))


def _to_columns(target: FlowTarget, positions: list[int], schema: Schema) -> RowPipeline:
    """The steps from the flow's rows to some columns of its table."""
    plan = target.mappings[0].output.plan
    if isinstance(plan, Project):
        items = (plan.items[position] for position in positions)
        plan = Project(plan.source, tuple((Column.new(c.name, c.type), e) for c, e in items))
    else:
        plan = select(plan, tuple(plan.columns[position] for position in positions))
    return pipeline_of(converted(plan, schema) if target.mappings[0].converts else plan)


def _has_values(batch: pa.RecordBatch) -> Mask:
    """Which rows have no NULL."""
    valid = (np.asarray(column.is_valid()) for column in batch.columns)
    return reduce(np.logical_and, valid, np.ones(batch.num_rows, bool))


def _salvaged(bad: BadRecord, schema: Schema) -> Row:
    """The record with NULL in place of each value that can't be read."""
    values: list[object] = [None] * len(schema)
    for index, field in enumerate(schema):
        with suppress(ValueError):
            values[index] = value_from_json(bad.record.get(field.name), field.type)
    return tuple(values)

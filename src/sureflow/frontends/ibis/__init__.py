"""Ibis expressions into plans, and SQL into Ibis. Ibis is imported by the first call."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import pyarrow as pa

from sureflow.errors import UsageError
from sureflow.frontends.ibis.tables import is_ibis_table, table_op
from sureflow.frontends.limits import deep_stack
from sureflow.frontends.marks.plans import with_marks_spelled_out
from sureflow.plan.arrow import arrow_schema, as_arrow, conform, frame_schema, is_frame, plan_schema
from sureflow.plan.relations import Plan
from sureflow.plan.types import Field, Schema
from sureflow.semantics.calls import Semantics


def bind_ibis(
    expr: Any,
    inputs: Mapping[str, Any] = MappingProxyType({}),
    *,
    semantics: Semantics = "reference",
    schemas: Mapping[str, Schema] = MappingProxyType({}),
) -> Plan:
    """The plan of an Ibis table. A part of it that is one of `inputs` is a scan of that name.

    `schemas` has what Ibis does not know of the inputs: the marks of their types, and their NULLs.
    """
    from sureflow.frontends.ibis.relations import Relations

    root, names = table_op(expr), {table_op(table): name for name, table in inputs.items()}
    with deep_stack(None):
        return with_marks_spelled_out(Relations(root, names, semantics, schemas).plan())


def refuse_namesakes(
    queries: Iterable[Any], named: Mapping[str, Any], ruled: Sequence[Any]
) -> None:
    """Refuse two Ibis tables of one name, among those of the queries, `tables` and the rules."""
    roots = [query.op() for query in queries if is_ibis_table(query)]
    if roots or ruled:
        from sureflow.frontends.ibis import inputs

        given = {name: table.op() for name, table in named.items() if is_ibis_table(table)}
        inputs.refuse_namesakes(roots, given, ruled)


def refuse_rules_of_others(required: Mapping[str, Sequence[Any]], named: Mapping[str, Any]) -> None:
    """`required` has, for each input, the relations whose columns its rules are written with."""
    for name, relations in required.items():
        for ruled in relations:
            from sureflow.frontends.ibis import inputs

            given = named[name].op() if is_ibis_table(named.get(name)) else None
            inputs.refuse_rule_of_another(name, given, ruled)


def ibis_table(name: str, schema: Schema) -> Any:
    import ibis

    from sureflow.frontends.ibis.types import ibis_schema

    return ibis.table(ibis_schema(schema), name=name)


def schema_from_ibis(columns: Any) -> Schema:
    """Of a frame, a table or schema of Ibis, or a mapping from names to types."""
    from sureflow.frontends.types import parse_type

    if (schema := frame_schema(columns, "the frame")) is not None:
        return schema
    is_series = hasattr(type(columns), "iloc")
    is_mapping = callable(getattr(columns, "items", None))  # A table may have a column `items`.
    if is_series or not (is_mapping or callable(getattr(columns, "schema", None))):
        raise UsageError(
            f"a {type(columns).__module__}.{type(columns).__name__} does not describe a table",
            next_step="give a data frame, an Ibis table, or a mapping of column names to types",
        )
    fields = []
    for name, type_ in (columns if is_mapping else columns.schema()).items():
        if isinstance(type_, str):
            fields.append(Field(name, *parse_type(type_)))
        else:
            from sureflow.frontends.ibis.types import plan_field

            fields.append(plan_field(name, type_))
    return Schema(tuple(fields))


def sql_table(
    query: str,
    tables: Mapping[str, Any],
    *,
    dialect: str = "duckdb",
    semantics: Semantics | None = None,
) -> Any:
    """A query as an Ibis table. With no `semantics`, it has that of the plan that it is part of."""
    from sureflow.frontends.ibis.embedded import embed

    return embed(query, {name: _as_ibis(t) for name, t in tables.items()}, dialect, semantics)


def _as_ibis(table: Any) -> Any:
    if not is_frame(table):
        return table
    import ibis

    rows = as_arrow(table)
    schema = plan_schema(rows.schema, "the frame")
    batches = [
        conform(batch, schema, "the frame").cast(arrow_schema(schema))
        for batch in rows.to_batches()
    ]
    return ibis.memtable(pa.Table.from_batches(batches, arrow_schema(schema)))


def asof_join(left: Any, right: Any, *, on: str, by: Any = (), tolerance: Any = None) -> Any:
    """Each left row with the latest right row at or before it, or else with NULLs.

    A right column whose name the left table has too gets the suffix `_right`.
    """
    import ibis

    by = [by] if isinstance(by, str) else list(by)
    keys, left, right = [*by, on], _as_ibis(left), _as_ibis(right)
    for table in (left, right):
        if missing := [key for key in keys if key not in table_op(table).schema]:
            raise UsageError(f"asof_join needs the column `{missing[0]}` in both tables")
    taken, shown = {*left.columns, *right.columns}, {}
    for name in right.columns:
        shown[name] = name
        while name in left.columns and shown[name] in taken:
            shown[name] += "_right"
        taken.add(shown[name])
    # One match for each distinct key, so that left rows with the same key all stay.
    wanted = left.select(**{f"__asof_{key}": left[key] for key in keys}).distinct()
    rows = right.select(**{new: right[old] for old, new in shown.items()})
    at, then = wanted[f"__asof_{on}"], rows[shown[on]]
    near = [wanted[f"__asof_{key}"] == rows[shown[key]] for key in by] + [then <= at]
    pairs = wanted.join(rows, near if tolerance is None else [*near, then >= at - tolerance])
    window = ibis.window(group_by=list(wanted.columns), order_by=ibis.desc(shown[on]))
    numbered = pairs.mutate(__asof_number_=ibis.row_number().over(window))
    latest = numbered.filter(numbered["__asof_number_"] == 0)
    joined = left.left_join(latest, [left[key] == latest[f"__asof_{key}"] for key in keys])
    return joined.select(*left.columns, *shown.values())

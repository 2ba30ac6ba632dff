"""Our plans beside DuckDB's own run of the same text."""

import duckdb

from sureflow.engines.duckdb import DuckDBEngine
from sureflow.engines.duckdb.types import type_name
from sureflow.engines.protocol import ArrowTable, EngineOptions
from sureflow.plan.arrow import plan_schema


def run(plan, datasets):
    engine = DuckDBEngine(EngineOptions(threads=1))
    try:
        return rows_of(engine.execute(plan, datasets))
    finally:
        engine.close()


def rows_of(batches):
    return [row for b in batches for row in zip(*(c.to_pylist() for c in b.columns), strict=True)]


def bag(rows):
    """Doubles are rounded, since the order of additions is free."""
    return sorted(repr([f"{v + 0.0:.9g}" if type(v) is float else v for v in r]) for r in rows)


def datasets(tables):
    return {name: ArrowTable(name, plan_schema(t.schema, name), t) for name, t in tables.items()}


def assert_same(plan, data, connection, sql):
    theirs = connection.sql(sql)
    types = [duckdb.sqltype(type_name(column.type)) for column in plan.columns]
    assert types == theirs.types
    assert bag(run(plan, data)) == bag(rows_of(theirs.to_arrow_table().to_batches()))

"""Proving one query without data, and writing a transform's body in SQL."""

from collections.abc import Mapping, Sequence
from typing import Any

from sureflow.contracts.backends import input_schema
from sureflow.contracts.contract import OnInferred, Requires, StatedContract
from sureflow.contracts.report import Report
from sureflow.frontends.ibis import bind_ibis, refuse_namesakes, sql_table
from sureflow.frontends.rules import RuleSpec
from sureflow.frontends.sql import bind_query
from sureflow.plan import traversal
from sureflow.plan.relations import Plan
from sureflow.plan.rules import Table
from sureflow.plan.types import Schema
from sureflow.semantics.calls import Semantics


def verify(
    expr: Any,
    *,
    tables: Mapping[str, Any] | None = None,
    requires: Requires = None,
    ensures: Sequence[RuleSpec] | None = None,
    semantics: Semantics = "reference",
    on_inferred: OnInferred = "error",
    dialect: str = "duckdb",
) -> Report:
    """Prove the contract of an Ibis table, or of SQL over `tables`. An unproved one doesn't raise.

    `tables` gives each name a data frame, a table or schema of Ibis, or a mapping of column types.
    """
    contract = StatedContract(requires, ensures, semantics, "error", on_inferred)
    refuse_namesakes([expr], tables or {}, contract.ibis_tables)
    schemas = {name: input_schema(table) for name, table in (tables or {}).items()}
    plan = plan_of(expr, tables or {}, schemas, dialect, semantics)
    known = {name: Table(schema) for name, schema in (schemas | traversal.tables(plan)).items()}
    return contract.prove("the query", plan, known)


def plan_of(
    query: Any,
    tables: Mapping[str, Any],
    schemas: Mapping[str, Schema],
    dialect: str,
    semantics: Semantics,
) -> Plan:
    """The plan of SQL text, or of an Ibis table."""
    if isinstance(query, str):
        return bind_query(query, schemas, dialect=dialect, semantics=semantics)
    named = {name: table for name, table in tables.items() if hasattr(type(table), "op")}
    return bind_ibis(query, named, semantics=semantics, schemas={n: schemas[n] for n in named})


def sql(
    query: str, /, *, dialect: str = "duckdb", semantics: Semantics | None = None, **tables: Any
) -> Any:
    """SQL over Ibis tables, as an Ibis table. By default it uses the contract's `semantics`."""
    return sql_table(query, tables, dialect=dialect, semantics=semantics)

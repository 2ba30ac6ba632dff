"""SQL that a warehouse runs, read to be proved. Its plan may hold parts that no engine can run."""

import re
from collections.abc import Collection, Mapping

from sqlglot import exp

from sureflow.errors import BindError
from sureflow.frontends.builders import distinct_names, project
from sureflow.frontends.elsewhere import loosened
from sureflow.frontends.limits import deep_stack
from sureflow.frontends.sql import lenient, type_names
from sureflow.frontends.sql.dialects.dialect import Dialect
from sureflow.frontends.sql.expressions import read_expression
from sureflow.frontends.sql.parser import Source, Text
from sureflow.frontends.sql.queries import read_query
from sureflow.frontends.sql.scope import Binder, Context, Lenient, Scope
from sureflow.frontends.unknowns import unmodelled_type, without_stand_ins
from sureflow.plan.relations import Plan
from sureflow.plan.types import Schema, Type

_PADDED = re.compile(r"\bchar(acter)?\s*\(", re.I)


def bind_warehouse_query(
    text: Text,
    tables: Mapping[str, Schema],
    dialect: Dialect,
    options: Lenient,
    stored_ctes: Collection[str] = (),
) -> Plan:
    """The CTEs named in `stored_ctes` are left out, and read as the tables of those names."""
    source = Source(text, dialect, translated=False)
    with deep_stack(source.text.place()):
        tree = source.statement()
        for cte in list(tree.find_all(exp.CTE)) if stored_ctes else ():
            if cte.alias.lower() in stored_ctes:
                cte.pop()
        dialect.prepare(tree)
        binder = Binder(source, "duckdb", {}, tables, read_expression, read_query, lenient=options)
        plan = without_stand_ins(read_query(tree, Context(binder, Scope())))
        plan = loosened(plan, options.assumed)
    names = distinct_names(column.name for column in plan.columns)
    return project(plan, zip(names, plan.columns, strict=True))


def columns_read(text: Text, table: str, dialect: Dialect, expected: Collection[str]) -> list[str]:
    """The columns that a query takes `table` to have, if its own are `expected`."""
    source = Source(text, dialect, translated=False)
    with deep_stack(source.text.place()):
        return [
            name
            for node in source.statement().find_all(exp.Table)
            if ".".join(part.name for part in node.parts).lower() == table
            for name in lenient.columns_named(node, expected)
        ]


def column_type(written: str, dialect: Dialect) -> Type:
    """The type of a column, as the warehouse's own catalog spells it."""
    if dialect.pads_only_columns and _PADDED.search(written):
        return unmodelled_type(written)
    try:
        source = Source(f"CAST(NULL AS {written})", dialect, translated=False)
        node = source.expression().args["to"]
        if "(" not in written and not dialect.native and node.is_type("decimal"):
            # The parser gives it a cast's default scale, but a catalog may leave any scale out.
            node.set("expressions", [])
        return type_names.engine_type(node, source)
    except (BindError, KeyError):
        return unmodelled_type(written)

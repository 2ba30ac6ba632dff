"""Preparing a plan for the interpreter."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Column,
    Expr,
    Literal,
    Measure,
    Opaque,
    Over,
    columns_in,
    parts_of,
)
from sureflow.plan.logic import all_of, conjuncts
from sureflow.plan.traversal import (
    all_subexpressions,
    inputs,
    recursions,
    rewrite_plan,
)
from sureflow.semantics.properties import is_volatile


def replayable(
    plan: r.Plan, needed: Mapping[Column, None], schemas: Mapping[str, t.Schema]
) -> tuple[r.Plan, set[Column]]:
    """`plan` with NULL for each opaque or volatile column that is not needed, and those columns."""
    blanked: set[Column] = set()

    def is_spare(column: Column, exprs: Iterable[Expr], opaque: bool = False) -> bool:
        is_unknown = opaque or any(
            is_volatile(e) or not blanked.isdisjoint(columns_in(e)) for e in exprs
        )
        if is_unknown and column not in needed:
            blanked.add(column)
        return is_unknown and column not in needed

    def blank(column: Column) -> Measure:
        return Measure("min", (Literal(None, column.type),), column.type)

    def rewrite(node: r.Plan) -> r.Plan:
        match node:
            case r.Project():
                return replace(
                    node,
                    items=tuple(
                        (c, Literal(None, c.type) if is_spare(c, [e]) else e) for c, e in node.items
                    ),
                )
            case r.Aggregate():
                return replace(
                    node,
                    measures=tuple(
                        (c, blank(c) if is_spare(c, parts_of(m), m.opaque) else m)
                        for c, m in node.measures
                    ),
                )
            case r.Window():
                return replace(
                    node,
                    items=tuple(
                        (c, Over(blank(c)) if is_spare(c, parts_of(o), o.measure.opaque) else o)
                        for c, o in node.items
                    ),
                )
            case r.Alias() | r.UnionAll():
                for source in inputs(node):
                    blanked.update(
                        c for c, o in zip(node.columns, source.columns, strict=True) if o in blanked
                    )
            case r.Scan() if node.schema != schemas[node.table]:
                whole = r.scan(node.table, schemas[node.table])
                named = r.by_name(whole.columns)
                return r.Project(
                    whole,
                    tuple(
                        (c, named[f.name]) for c, f in zip(node.columns, node.schema, strict=True)
                    ),
                )
            case r.Filter():
                # The stand-in for dead letters may keep every row. Other SQL may keep none.
                parts = conjuncts(node.condition)
                return replace(
                    node,
                    condition=all_of(
                        p for p in parts if not (isinstance(p, Opaque) and p.template == "true")
                    ),
                )
        return node

    return rewrite_plan(plan, rewrite), blanked


def is_replayable(plan: r.Plan) -> bool:
    if recursions(plan):
        return False  # Made-up rows may well have a cycle.
    parts = all_subexpressions(plan)
    return not any(isinstance(part, Opaque) and not part.agreeing for part in parts)

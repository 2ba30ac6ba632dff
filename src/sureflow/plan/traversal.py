"""Walking and rebuilding plans. Each node is visited once, and depth costs no stack."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar, assert_never

from sureflow.plan.expressions import (
    Column,
    Expr,
    Measure,
    Rewrite,
    map_measure,
    map_over,
    map_sort_keys,
    mapped_by,
    subexpressions,
)
from sureflow.plan.relations import (
    Aggregate,
    Alias,
    Apply,
    Distinct,
    Filter,
    Join,
    Limit,
    Plan,
    Previous,
    Project,
    Recursive,
    Scan,
    Sort,
    UnionAll,
    Unnest,
    Values,
    Window,
)
from sureflow.plan.types import Schema

_Node = TypeVar("_Node")


def inputs(plan: Plan) -> tuple[Plan, ...]:
    match plan:
        case Scan() | Values() | Previous():
            return ()
        case Recursive():
            return (plan.start, plan.step)
        case Join():
            return (plan.left, plan.right)
        case Apply():
            return (plan.source, plan.subquery)
        case UnionAll():
            return plan.sources
        case _:
            return (plan.source,)


def with_inputs(plan: Plan, new: tuple[Plan, ...]) -> Plan:
    """`plan` over other inputs, which give the columns that it reads."""
    if new == inputs(plan):
        return plan
    match plan:
        case Scan() | Values() | Previous():
            raise ValueError("a leaf has no inputs")
        case Recursive():
            return replace(plan, start=new[0], step=new[1])
        case Join():
            return replace(plan, left=new[0], right=new[1])
        case Apply():
            return replace(plan, source=new[0], subquery=new[1])
        case UnionAll():
            return replace(plan, sources=new)
        case _:
            return replace(plan, source=new[0])


def post_order(root: _Node, below: Callable[[_Node], Iterable[_Node]]) -> Iterator[_Node]:
    """Every node of a graph once, each after those below it."""
    seen = {root}
    stack = [(root, iter(below(root)))]
    while stack:
        node, pending = stack[-1]
        child = next((child for child in pending if child not in seen), None)
        if child is None:
            stack.pop()
            yield node
        else:
            seen.add(child)
            stack.append((child, iter(below(child))))


def bottom_up(plan: Plan) -> Iterator[Plan]:
    """Every node once, each after its inputs."""
    return post_order(plan, inputs)


def readers_of(plan: Plan) -> Counter[Plan]:
    """How often each node is an input of another."""
    return Counter(source for node in bottom_up(plan) for source in inputs(node))


def rewrite_plan(plan: Plan, rewrite: Callable[[Plan], Plan]) -> Plan:
    """Apply `rewrite` to every node, after its inputs. Shared nodes stay shared."""
    done: dict[Plan, Plan] = {}
    for node in bottom_up(plan):
        done[node] = rewrite(with_inputs(node, tuple(done[child] for child in inputs(node))))
    return done[plan]


def map_expressions(plan: Plan, rewrite: Rewrite) -> Plan:
    """The one node `plan`, with `rewrite` applied to each expression that it evaluates."""
    match plan:
        case Scan() | Values() | Alias() | Distinct() | UnionAll() | Limit():
            return plan
        case Recursive() | Previous():
            return plan
        case Filter() | Join():
            return replace(plan, condition=rewrite(plan.condition))
        case Project():
            return replace(plan, items=tuple((c, rewrite(expr)) for c, expr in plan.items))
        case Apply():
            return plan if plan.operand is None else replace(plan, operand=rewrite(plan.operand))
        case Aggregate():
            measures = tuple((c, map_measure(measure, rewrite)) for c, measure in plan.measures)
            return replace(plan, measures=measures)
        case Window():
            return replace(plan, items=tuple((c, map_over(o, rewrite)) for c, o in plan.items))
        case Unnest():
            return replace(plan, items=rewrite(plan.items))
        case Sort():
            return replace(plan, keys=map_sort_keys(plan.keys, rewrite))
        case _:
            assert_never(plan)


def expressions(plan: Plan) -> list[Expr]:
    """The expressions that the one node `plan` evaluates."""
    return mapped_by(map_expressions, plan)


def all_expressions(plan: Plan) -> Iterator[Expr]:
    """The expressions of `plan` and of every node below it."""
    return (expr for node in bottom_up(plan) for expr in expressions(node))


def all_subexpressions(plan: Plan) -> Iterator[Expr]:
    return (part for expr in all_expressions(plan) for part in subexpressions(expr))


def measures_of(node: Plan) -> list[tuple[Column, Measure]]:
    if isinstance(node, Window):
        return [(column, over.measure) for column, over in node.items]
    return list(node.measures) if isinstance(node, Aggregate) else []


def recursions(plan: Plan) -> list[Recursive]:
    return [node for node in bottom_up(plan) if isinstance(node, Recursive)]


def tables(plan: Plan) -> dict[str, Schema]:
    """The tables that `plan` scans."""
    return {node.table: node.schema for node in bottom_up(plan) if isinstance(node, Scan)}


def inline(plan: Plan, views: Mapping[str, Plan]) -> Plan:
    """`plan` with each scan of a name in `views` reading that plan instead."""

    def read_view(node: Plan) -> Plan:
        if isinstance(node, Scan) and node.table in views:
            return Alias(views[node.table], node.columns, node.table)
        return node

    return rewrite_plan(plan, read_view)


def inline_views(queries: Iterable[tuple[str, Plan]]) -> dict[str, Plan]:
    """Each named query, with those before it inlined. Give a query after those that it reads."""
    views: dict[str, Plan] = {}
    for name, query in queries:
        views[name] = inline(query, views)
    return views


def rename_tables(plan: Plan, names: Mapping[str, str]) -> Plan:
    def renamed(node: Plan) -> Plan:
        if isinstance(node, Scan) and names.get(node.table, node.table) != node.table:
            return replace(node, table=names[node.table])
        return node

    return rewrite_plan(plan, renamed)

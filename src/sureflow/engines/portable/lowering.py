"""The rewrites, in their order."""

import math
from collections import Counter
from dataclasses import replace

from sureflow.engines.portable.building import choose, like, once
from sureflow.engines.portable.definitions import (
    COMPARING,
    definer,
    require_comparable,
    require_groupable,
)
from sureflow.engines.portable.faults import catcher
from sureflow.engines.portable.joins import arrange_joins, as_one_sided
from sureflow.engines.portable.primitives import Refused, Traits
from sureflow.engines.portable.subqueries import without_subqueries
from sureflow.engines.portable.windows import plain_measures
from sureflow.engines.sql.liveness import liveness
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Column,
    Expr,
    InList,
    Literal,
    Measure,
    Over,
    Rewrite,
    map_operands,
    map_sort_keys,
    operands,
    subexpressions,
)
from sureflow.plan.relations import Plan
from sureflow.plan.traversal import (
    bottom_up,
    expressions,
    map_expressions,
    measures_of,
    rewrite_plan,
    with_inputs,
)
from sureflow.semantics.calls import call

_WORTH_SHARING, _LARGEST = 8, 48
"""Sizes of expressions, in operations."""


def lower(plan: Plan, traits: Traits, *, plain: bool = False, proved_total: bool = False) -> Plan:
    """Unless `plain`, each operation of the result is to give NULL where it has no result."""
    refuse_duckdb_only(plan)
    plan = _each_expression(_pruned(plan), catcher(plain=plain))
    if not traits.subqueries:
        plan = arrange_joins(without_subqueries(arrange_joins(plan), checked=not plain))
    if traits.full_joins != "all":
        keyed = traits.full_joins == "keyed"
        plan = rewrite_plan(plan, lambda node: as_one_sided(node, keep_keyed=keyed))
    plan = rewrite_plan(plan, plain_measures)
    plan = _each_expression(plan, definer(traits, proved_total=proved_total))
    plan = rewrite_plan(plan, _comparable)
    if traits.total_order_floats:
        plan = rewrite_plan(_each_expression(plan, _canonical_comparer()), _canonical_keys)
    if traits.fenced:
        plan = rewrite_plan(plan, _fenced)
    return plan if plain else rewrite_plan(plan, _in_steps)


def refuse_duckdb_only(plan: Plan) -> None:
    for node in bottom_up(plan):
        if isinstance(node, r.Recursive):
            raise Refused("a recursive CTE", "sureflow runs one only on DuckDB", node.place)
        for column in (column for column in node.columns if t.holds_map(column.type)):
            raise Refused(f"the map `{column.name}`", "sureflow has maps only on DuckDB")


def _each_expression(plan: Plan, rewrite: Rewrite) -> Plan:
    return rewrite_plan(plan, lambda node: map_expressions(node, rewrite))


def _pruned(plan: Plan) -> Plan:
    """`plan` with NULL for each value that nothing reads, so that none is refused in vain."""
    reads = liveness(plan).reads

    def prune(node: Plan) -> Plan:
        if not isinstance(node, r.Project):
            return node
        items = [(c, e if c in reads or c == e else Literal(None, c.type)) for c, e in node.items]
        return replace(node, items=tuple(items))

    return rewrite_plan(plan, prune)


def _comparable(node: Plan) -> Plan:
    for column in node.columns if isinstance(node, r.Distinct) else ():
        require_groupable(column.type, "distinct rows")
    for key in node.keys if isinstance(node, r.Sort) else ():
        require_comparable(key.expr.type, "an order")
    return node


def _fenced(node: Plan) -> Plan:
    """With limits that cut nothing, and that an optimizer moves nothing past."""
    if isinstance(node, r.Limit) and node.count is None:
        return replace(node, count=2**62)
    return r.Limit(node, 1) if isinstance(node, r.Aggregate) and not node.keys else node


def _canonical(value: Expr) -> Expr:
    """With one zero and one NaN."""
    if not isinstance(value.type, t.Float):
        return value
    if isinstance(value, Literal):
        number = value.value
        return (
            value if number is None else like(math.nan if math.isnan(number) else number + 0, value)
        )
    summed = Call("add", (value, like(0, value)), value.type)
    return choose(call("isnan", value), like(math.nan, value), summed)


def _canonical_comparer() -> Rewrite:
    @once
    def rewrite(expr: Expr) -> Expr:
        expr = map_operands(expr, rewrite)
        if isinstance(expr, InList):
            values = (v for v in map(_canonical, expr.values) if isinstance(v, Literal))
            return InList(_canonical(expr.operand), tuple(values))
        compares = isinstance(expr, Call) and expr.function in COMPARING
        return map_operands(expr, _canonical) if compares else expr

    return rewrite


def _canonical_keys(node: Plan) -> Plan:
    def of_measure(given: Measure) -> Measure:
        compares = given.distinct or given.function in ("min", "max")
        return replace(given, args=tuple(map(_canonical, given.args))) if compares else given

    def of_over(over: Over) -> Over:
        order = map_sort_keys(over.order_by, _canonical)
        return Over(
            of_measure(over.measure), tuple(map(_canonical, over.partition_by)), order, over.frame
        )

    match node:
        case r.Sort():
            return map_expressions(node, _canonical)
        case r.Window():
            return replace(node, items=tuple((c, of_over(over)) for c, over in node.items))
        case r.Aggregate() | r.Distinct():
            keys = node.keys if isinstance(node, r.Aggregate) else node.columns
            measures = tuple((c, of_measure(given)) for c, given in measures_of(node))
            fresh = {k: Column.new(k.name, k.type) for k in keys if isinstance(k.type, t.Float)}
            if not fresh:
                return replace(node, measures=measures) if isinstance(node, r.Aggregate) else node
            source = r.extend(node.source, tuple((new, _canonical(k)) for k, new in fresh.items()))
            grouped = r.Aggregate(source, tuple(fresh.get(k, k) for k in keys), measures)
            return r.Project(grouped, tuple((c, fresh.get(c, c)) for c in node.columns))
        case _:
            return node


def _in_steps(node: Plan) -> Plan:
    """A projection or filter, with its large or repeated parts computed by projections below it.

    Definitions and renderings repeat their operands, so the text would grow with every level.
    """
    if not isinstance(node, r.Project | r.Filter):
        return node
    whole = Call("list_value", tuple(expressions(node)), t.NULL)
    uses = Counter(id(part) for expr in subexpressions(whole) for part in operands(expr))
    levels: list[list[tuple[Column, Expr]]] = []
    measured: dict[int, tuple[int, int]] = {}
    roots = set(map(id, whole.args))

    @once
    def step(expr: Expr) -> Expr:
        new = map_operands(expr, step)
        below = [measured[id(part)] for part in operands(expr)]
        size, level = 1 + sum(s for s, _ in below), max((n for _, n in below), default=0)
        repeated = uses[id(expr)] > 1 and size > _WORTH_SHARING
        if repeated or (size > _LARGEST and id(expr) not in roots):
            levels.extend([] for _ in range(level + 1 - len(levels)))
            levels[level].append((column := Column.new("part", expr.type), new))
            new, size, level = column, 1, level + 1
        measured[id(expr)] = size, level
        return new

    stepped, source = map_expressions(node, step), node.source
    for items in levels:
        source = r.extend(source, tuple(items))
    if not levels:
        return node
    stepped = with_inputs(stepped, (source,))
    return stepped if isinstance(node, r.Project) else r.select(stepped, node.columns)

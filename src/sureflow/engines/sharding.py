"""Running a plan on parts of its largest table, and merging what they give."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from sureflow.engines.choice import open_engine
from sureflow.engines.order import FloatOrder, find_ties, refuse_row_order, require_float_order
from sureflow.engines.protocol import ArrowTable
from sureflow.engines.running import collected, datasets_of, prepared
from sureflow.engines.sql.checks import varies
from sureflow.errors import UsageError
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import Case, Column, Expr, Literal, Measure
from sureflow.plan.relations import Plan
from sureflow.plan.traversal import bottom_up, inputs, readers_of, with_inputs
from sureflow.semantics.calls import call, cast, literal, measure
from sureflow.semantics.properties import is_volatile, outer_columns

_MERGED_BY = {
    **dict.fromkeys(("sum", "count", "count_if"), "sum"),
    **{
        name: name for name in ("min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor")
    },
}
_MOST_THREADS = 4


def run_sharded(
    con: Any,
    plan: Plan,
    engine: Any = "duckdb",
    *,
    shards: int = 2,
    deterministic: bool = False,
    float_order: FloatOrder = "rows",
    tolerance: bool = False,
) -> pa.Table:
    """Like `run`, with the largest table cut into `shards` that are computed apart.

    A sum of doubles is refused unless `float_order` is `"any"`. With `tolerance`, a column
    `NAME_tolerance` says for each row how far from the result of `run` that can leave `NAME`.
    """
    require_float_order(float_order)
    if not isinstance(shards, int) or isinstance(shards, bool) or shards < 1:
        raise UsageError(f"shards is {shards!r}", next_step="give a whole number of at least 1")
    plan = prepared(plan, tolerance)
    refuse_row_order("Sharded", plan, [] if deterministic else find_ties(plan), float_order)
    tables = datasets_of(con, plan)
    closed = (node for node, outer in outer_columns(plan).items() if not outer)
    scans = [node for node in closed if isinstance(node, r.Scan)]
    with closing(open_engine(engine)) as opened:
        opened.check(plan)
        if not scans:
            return collected(plan, opened.execute(plan, tables))
        scan = max(scans, key=lambda node: len(tables[node.table].table))
        name, whole = max(tables, key=len) + "_part", tables[scan.table]
        part, merge = split(plan, scan, name)

        def compute(index: int) -> pa.Table:
            start, end = (len(whole.table) * i // shards for i in (index, index + 1))
            shard = replace(whole, table=whole.table.slice(start, end - start))
            return collected(part, opened.execute(part, {**tables, name: shard}))

        with ThreadPoolExecutor(min(shards, _MOST_THREADS)) as pool:
            gathered = pa.concat_tables(pool.map(compute, range(shards)))
        parts = ArrowTable(name, r.schema_of(part), gathered)
        return collected(plan, opened.execute(merge, {**tables, name: parts}))


def split(plan: Plan, scan: r.Scan, name: str) -> tuple[Plan, Plan]:
    """A plan over one shard of `scan`, and one over the rows of all shards. Both call it `name`."""
    readers = readers_of(plan)
    parents = {source: node for node in bottom_up(plan) for source in inputs(node)}
    outer = outer_columns(plan)
    cut: Plan = scan
    part: Plan = replace(scan, table=name)

    def above() -> Plan | None:
        return parents[cut] if readers[cut] == 1 and not outer[parents[cut]] else None

    while (parent := above()) and _is_row_wise(parent, cut):
        part = with_inputs(parent, tuple(part if s is cut else s for s in inputs(parent)))
        cut = parent
    parent = above()
    if isinstance(parent, r.Aggregate) and all(_is_mergeable(m) for _, m in parent.measures):
        partials, merges, results = _in_two_steps(parent)
        part, gathered = _handed_over(r.Aggregate(part, parent.keys, partials), name)
        merged = r.Aggregate(gathered, parent.keys, merges)
        keys = tuple((key, key) for key in parent.keys)
        return part, _replaced(plan, parent, r.Project(merged, keys + results))
    part, gathered = _handed_over(
        r.Distinct(part) if isinstance(parent, r.Distinct) else part, name
    )
    return part, _replaced(plan, cut, gathered)


def _is_row_wise(node: Plan, source: Plan) -> bool:
    """Whether each row of `source` gives its rows of `node` without regard to the others."""
    others = [n for other in inputs(node) if other is not source for n in bottom_up(other)]
    if any(varies(other, is_volatile) for other in others):
        return False
    if not isinstance(node, r.Join):
        by_row = r.Filter | r.Project | r.Alias | r.Unnest | r.Apply
        return isinstance(node, by_row) and node.source is source
    if source is node.left:
        return node.kind in ("inner", "left", "semi", "anti")
    return node.kind in ("inner", "right")


def _is_mergeable(given: Measure) -> bool:
    return not (given.opaque or given.distinct) and given.function in (*_MERGED_BY, "avg")


def _in_two_steps(node: r.Aggregate) -> tuple[Any, Any, tuple[tuple[Column, Expr], ...]]:
    """The measures of a shard, those over the shards, and each result from the latter."""
    partials, merges = [], []

    def merged(given: Measure, function: str) -> Column:
        first = replace(measure(function, *given.args, semantics="duckdb"), filter=given.filter)
        partials.append((column := Column.new("part", first.type), first))
        second = measure(_MERGED_BY[function], column, semantics="duckdb")
        merges.append((column := Column.new("merged", second.type), second))
        return column

    results = []
    for column, given in node.measures:
        if given.function == "avg":
            total, count = (cast(merged(given, f), t.FLOAT64) for f in ("sum", "count"))
            some = call("gt", count, literal(0.0))
            value: Expr = Case(
                ((some, call("divide", total, count)),), Literal(None, t.FLOAT64), t.FLOAT64
            )
        else:
            value = cast(merged(given, given.function), given.type, place=given.place)
        results.append((column, value))
    return tuple(partials), tuple(merges), tuple(results)


def _handed_over(part: Plan, name: str) -> tuple[Plan, Plan]:
    """`part` under plain names, and a plan that reads such rows as the columns of `part`."""
    values: list[Expr] = [*part.columns, literal(True)]
    named = r.Project(part, tuple((Column.new(f"c{i}", v.type), v) for i, v in enumerate(values)))
    scan = r.Scan(name, r.schema_of(named), (*part.columns, Column.new("row", t.BOOLEAN)))
    return named, r.select(scan, part.columns)


def _replaced(plan: Plan, old: Plan, new: Plan) -> Plan:
    done: dict[Plan, Plan] = {}
    for node in bottom_up(plan):
        done[node] = new if node is old else with_inputs(node, tuple(done[s] for s in inputs(node)))
    return done[plan]

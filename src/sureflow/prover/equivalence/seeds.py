"""Inputs that are constructed so that a plan gives a row. Random rows seldom pass many joins."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace

from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Literal, columns_in
from sureflow.plan.logic import all_of, conjuncts, is_not_null
from sureflow.plan.reads import Reads
from sureflow.plan.traversal import bottom_up, inputs, measures_of, rewrite_plan, with_inputs
from sureflow.prover.equivalence.changes import Changes
from sureflow.prover.equivalence.join_order import with_joins_ordered
from sureflow.prover.explain.construction import Constructor, Input, StoredRows, Style
from sureflow.prover.explain.demands import Demand
from sureflow.prover.explain.inputs import MOST_EXAMPLE_ROWS, Database, Inputs, put
from sureflow.prover.explain.partial import Unknown

_STEPS = 600
_MOST_CONDITIONS, _MOST_SORT_COLUMNS = 6, 3
_APART = Style(reuses_rows=False)


def constructed(changes: Changes, tables: Inputs) -> Iterator[Database]:
    """Inputs on which a row shows a change on its way to the result, and then any row."""
    plan = changes.plan
    readers = (_lowest_with(plan, each) for each in dict.fromkeys(changes.conditions()))
    for found in itertools.islice(filter(None, readers), _MOST_CONDITIONS):
        yield from _giving_a_row(_through(plan, *found), tables)
    yield from _giving_a_row(plan, tables)
    yield from _giving_a_row(_through(plan, None, None), tables)


def past_limits(changes: Changes, seed: Database, tables: Inputs) -> Iterator[Database]:
    """The seed with one more row than a limit keeps, which differ in a column that sorts them."""
    nodes = bottom_up(changes.plan)
    counts = [n.offset + n.count for n in nodes if isinstance(n, r.Limit) and n.count]
    if not counts or counts[-1] >= MOST_EXAMPLE_ROWS:
        return
    reads = Reads(changes.plan)
    sorting = [*(c for c in changes.columns() if c in reads.sorting), *reads.sorting]
    stored = dict.fromkeys(each for c in sorting for each in reads.stored_behind([c]))
    for name, column in itertools.islice(stored, _MOST_SORT_COLUMNS):
        source, rows = tables.sources[name], seed[name][:1]
        while rows and len(rows) <= counts[-1]:
            rows.append(source.following(rows[-1], source.position[column], rows))
        yield tables.repaired(seed | {name: rows + seed[name][1:]}, random.Random(0))


def _lowest_with(plan: r.Plan, condition: Expr) -> tuple[r.Plan, Expr] | None:
    read = set(columns_in(condition))
    return next(((n, condition) for n in bottom_up(plan) if read.issubset(n.columns)), None)


def _through(plan: r.Plan, target: r.Plan | None, condition: Expr | None) -> r.Plan:
    """Only the rows that come from those of `target` that meet the condition.

    With no target, only the rows to which every table contributes.
    """
    done: dict[r.Plan, r.Plan] = {}
    above = set(bottom_up(plan)) if target is None else {target}
    for old in bottom_up(plan):
        is_fed = [source in above for source in inputs(old)]
        node = with_inputs(old, tuple(done[source] for source in inputs(old)))
        if any(is_fed):
            above.add(old)
            node = _needing(node, is_fed)
        done[old] = r.Filter(node, condition) if old is target and condition else node
    return done[plan]


def _needing(node: r.Plan, is_needed: list[bool]) -> r.Plan:
    """The operator without the rows that it gives while these of its inputs are empty."""
    match node:
        case r.UnionAll():
            return replace(node, sources=tuple(itertools.compress(node.sources, is_needed)))
        case r.Join(kind="left" | "right" | "full"):
            padded = {"left": [1], "right": [0], "full": [0, 1]}[node.kind]
            return replace(node, kind="inner") if any(is_needed[i] for i in padded) else node
        case r.Aggregate(keys=()):
            group = Column.new("", t.INT32)
            source = r.extend(node.source, ((group, Literal(0, t.INT32)),))
            return r.select(r.Aggregate(source, (group,), node.measures), node.columns)
        case r.Apply(kind="scalar") if is_needed[1]:
            return r.Filter(node, is_not_null(node.output))
    return node


def _giving_a_row(plan: r.Plan, tables: Inputs) -> Iterator[Database]:
    def input_of(name: str) -> Input:
        table = tables.sources[name].table
        return Input(table.schema, None, table.rules, table.rules, key=name)

    def row_of(plan: r.Plan, style: Style, stored: StoredRows = ()) -> StoredRows | None:
        demand = Demand(need=frozenset(plan.columns))
        found = next(Constructor(input_of, style, _STEPS, {}).rows(plan, demand, stored), None)
        return found and found.stored

    plan = with_joins_ordered(plan)
    for each in (plan, _without_tests_of_totals(plan)):
        if first := row_of(each, Style()) or row_of(each, _APART):
            yield _database(first, tables)
            if each is not plan and (both := row_of(each, _APART, first)):
                yield _database(both, tables)
            return


def _without_tests_of_totals(plan: r.Plan) -> r.Plan:
    """Each constructed group has one row, which such a test may rule out. The search adds more."""
    reads = Reads(plan)
    totals = {column for node in bottom_up(plan) for column, _ in measures_of(node)}

    def relaxed(node: r.Plan) -> r.Plan:
        if not isinstance(node, r.Filter | r.Join):
            return node
        parts = conjuncts(node.condition)
        kept = (part for part in parts if totals.isdisjoint(reads.behind(columns_in(part))))
        return replace(node, condition=all_of(kept))

    return rewrite_plan(plan, relaxed)


def _database(stored: StoredRows, tables: Inputs) -> Database:
    database: Database = {name: [] for name in tables.sources}
    for name, cells in stored:
        source = tables.sources[name]
        known = {source.position[c]: v for c, v in cells.items() if not isinstance(v, Unknown)}
        database[name].append(put(source.plain, list(known), list(known.values())))
    return database

"""A plan without the columns that a rule does not depend on. Wide models make searches slow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from sureflow.plan import relations as r
from sureflow.plan.expressions import Column, columns_in
from sureflow.plan.reads import Reads
from sureflow.plan.rules import Condition, Rule, Table, other_columns, other_table, own_columns
from sureflow.plan.traversal import bottom_up, inputs, with_inputs
from sureflow.plan.types import Schema
from sureflow.project.dbt.slices import sliced
from sureflow.prover.proving import Prover
from sureflow.prover.smt.goals import Goals


def prover_of(plan: r.Plan, given: Mapping[str, Table]) -> Prover:
    """The warehouse runs the plan, and may skip an operation that would raise."""
    return Prover(plan, given, Goals(errors_stop=False))


def pruned(plan: r.Plan, rule: Rule) -> r.Plan:
    """It has the same rows, where `plan` does not raise."""
    names: Iterable[str] = getattr(rule, "columns", ())
    if isinstance(rule, Condition):
        names = [column.name for column in columns_in(rule.expr)]
    reads, nodes = Reads(plan), list(bottom_up(plan))
    subqueries = [column for node in nodes for column in _subqueries(node)]
    outputs = [column for column in plan.columns if column.name in names]
    needed = set(reads.behind([*outputs, *reads.deciding, *reads.sorting, *subqueries]))
    done: dict[r.Plan, r.Plan] = {}
    for node in nodes:
        done[node] = _narrowed(node, tuple(done[child] for child in inputs(node)), needed)
    return done[plan]


def narrow_prover(plan: r.Plan, rule: Rule, known: Mapping[str, Table]) -> Prover:
    """A prover of the pruned plan, over tables of only the columns that it reads."""
    plan = pruned(plan, rule)
    reads = Reads(plan)
    subqueries = [column for node in bottom_up(plan) for column in _subqueries(node)]
    outputs = [column for column in plan.columns if column.name in own_columns(rule)]
    needed = set(reads.behind([*outputs, *reads.deciding, *reads.sorting, *subqueries]))
    names: dict[str, set[str]] = defaultdict(set)
    # Scans of a table and of a part of it may have the same columns.
    for scan in (node for node in bottom_up(plan) if isinstance(node, r.Scan)):
        names[scan.table].update(column.name for column in scan.columns if column in needed)
    names[other_table(rule) or ""].update(other_columns(rule))
    given = dict(known)
    for name, table in given.items():
        for each in table.rules:
            if names[name].issuperset(own_columns(each)):
                names[other_table(each) or ""].update(other_columns(each))

    def fits(name: str, each: Rule) -> bool:
        other = other_table(each)
        has_parent = not other or (other in given and names[other] >= set(other_columns(each)))
        return has_parent and names[name].issuperset(own_columns(each))

    for name, table in given.items():
        schema = Schema(tuple(f for f in table.schema if f.name in names[name]))
        given[name] = Table(schema, tuple(each for each in table.rules if fits(name, each)))
    done: dict[r.Plan, r.Plan] = {}
    for node in bottom_up(plan):
        if isinstance(node, r.Scan):
            kept = tuple(column for column in node.columns if column.name in names[node.table])
            done[node] = r.Scan(node.table, given[node.table].schema, kept)
        else:
            below = tuple(done[child] for child in inputs(node))
            done[node] = _narrowed(node, below, needed)
    return prover_of(done[plan], given)


def provers_for(plan: r.Plan, rule: Rule, known: Mapping[str, Table]) -> Iterator[Prover]:
    """The quickest first. The last one knows all that bears on the rule."""
    if part := sliced(plan, rule):
        yield narrow_prover(part, rule, known)
    yield narrow_prover(plan, rule, known)


def _subqueries(node: r.Plan) -> list[Column]:
    return [node.output] if isinstance(node, r.Apply) else []


def _narrowed(node: r.Plan, below: tuple[r.Plan, ...], needed: set[Column]) -> r.Plan:
    match node:
        case r.Project():
            return r.Project(below[0], tuple(item for item in node.items if item[0] in needed))
        case r.Aggregate():
            measures = tuple(item for item in node.measures if item[0] in needed)
            return r.Aggregate(below[0], node.keys, measures)
        case r.Window():
            items = tuple(item for item in node.items if item[0] in needed)
            return r.Window(below[0], items) if items else below[0]
        case r.Alias():
            own = dict(zip(node.source.columns, node.columns, strict=True))
            return replace(node, source=below[0], columns=tuple(own[c] for c in below[0].columns))
        case r.UnionAll():
            kept = [index for index, column in enumerate(node.columns) if column in needed]
            sources = (
                r.select(new, tuple(old.columns[index] for index in kept))
                for old, new in zip(node.sources, below, strict=True)
            )
            return r.UnionAll(tuple(sources), tuple(node.columns[index] for index in kept))
    return with_inputs(node, below)

"""A plan without the columns that a rule does not depend on. Wide models make searches slow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from sureflow.plan import relations as r
from sureflow.plan.expressions import Column
from sureflow.plan.narrowing import narrowed, needed_for
from sureflow.plan.rules import Rule, Table, other_columns, other_table, own_columns
from sureflow.plan.traversal import bottom_up
from sureflow.plan.types import Schema
from sureflow.project.dbt.slices import sliced
from sureflow.prover.proving import Prover
from sureflow.prover.smt.goals import Goals


def prover_of(plan: r.Plan, given: Mapping[str, Table]) -> Prover:
    """The warehouse runs the plan, and may skip an operation that would raise."""
    return Prover(plan, given, Goals(errors_stop=False))


def pruned(plan: r.Plan, rule: Rule) -> r.Plan:
    """It has the same rows, where `plan` does not raise."""
    return narrowed(plan, _needed(plan, rule))


def _needed(plan: r.Plan, rule: Rule) -> set[Column]:
    names = own_columns(rule)
    return needed_for(plan, (column for column in plan.columns if column.name in names))


def narrow_prover(plan: r.Plan, rule: Rule, known: Mapping[str, Table]) -> Prover:
    """A prover of the pruned plan, over tables of only the columns that it reads."""
    plan = pruned(plan, rule)
    needed = _needed(plan, rule)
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

    def scanned(scan: r.Scan) -> r.Scan:
        kept = tuple(column for column in scan.columns if column.name in names[scan.table])
        return r.Scan(scan.table, given[scan.table].schema, kept)

    return prover_of(narrowed(plan, needed, scanned), given)


def provers_for(plan: r.Plan, rule: Rule, known: Mapping[str, Table]) -> Iterator[Prover]:
    """The quickest first. The last one knows all that bears on the rule."""
    if part := sliced(plan, rule):
        yield narrow_prover(part, rule, known)
    yield narrow_prover(plan, rule, known)

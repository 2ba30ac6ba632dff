"""The rows that an example still needs, so that the tests before the refuted one pass."""

from collections.abc import Iterator, Sequence

from sureflow.plan import relations as r
from sureflow.plan.expressions import Column, substitute
from sureflow.plan.logic import conjuncts, is_not_null
from sureflow.plan.reads import Reads
from sureflow.plan.rules import References
from sureflow.plan.traversal import bottom_up
from sureflow.plan.types import Row
from sureflow.project.dbt.examples import Example
from sureflow.prover.explain import cases
from sureflow.prover.explain.construction import Demand, constants, not_null_column
from sureflow.prover.explain.partial import Unknown


def missing_parents(example: Example, name: str) -> Iterator[tuple[str, Sequence[str], Row]]:
    """Rows that other tables need for the foreign keys of this one."""
    entry = example.known.entries[name]
    if not example[name]:
        yield name, (), ()
    for rule, _ in entry.assumed:
        if isinstance(rule, References):
            places = [entry.schema.names.index(column) for column in rule.columns]
            for values in dict.fromkeys(tuple(row[i] for i in places) for row in example[name]):
                if not any(isinstance(value, Unknown | None) for value in values):
                    yield rule.table, rule.parent_columns, values


def missing_matches(example: Example, name: str) -> Iterator[tuple[r.Plan, Demand]]:
    """Matches for the left joins, here or upstream, that put NULL where a test rules it out."""
    tested = (not_null_column(rule) for rule, _ in example.known.entries[name].assumed)
    pending = {name: set(filter(None, tested))}
    for table in reversed(example.known.in_order(example.known.entries[name].ancestors)):
        found = example.input_of(table)
        query = found.query if found and table in pending else None
        if query is None or not (rows := example.run.computed.get(query)):
            continue
        wanted = (column for column in query.columns if column.name in pending[table])
        reads = Reads(query)
        behind = reads.behind(c for c in wanted if any(row[c] is None for row in rows))
        for parent, column in reads.stored_behind(behind):
            pending.setdefault(parent, set()).add(column)
        for join in bottom_up(query):
            if isinstance(join, r.Join) and join.kind == "left" and not join.lateral:
                yield from _matches(example, join, [c for c in join.right.columns if c in behind])


def _matches(
    example: Example, join: r.Join, columns: Sequence[Column]
) -> Iterator[tuple[r.Plan, Demand]]:
    if not columns or not example.run.computed.get(join):
        return
    rights = example.run.records(join.right)
    conditions = (
        substitute(join.condition, constants(left))
        for left in example.run.records(join.left)
        if not any(cases.is_met(join.condition, {**left, **right}) for right in rights)
    )
    for condition in dict.fromkeys(conditions):
        yield join.right, Demand.of(side=[*conjuncts(condition), *map(is_not_null, columns)])

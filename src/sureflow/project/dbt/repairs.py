"""The rows that an example still needs, so that the tests before the refuted one pass."""

from collections.abc import Iterator, Mapping, Sequence

from sureflow.plan import relations as r
from sureflow.plan.expressions import Column, Expr, substitute
from sureflow.plan.logic import conjuncts, is_not_null, negation
from sureflow.plan.reads import Reads
from sureflow.plan.rules import References, Unique
from sureflow.plan.traversal import bottom_up
from sureflow.plan.types import Row
from sureflow.project.dbt.examples import Example
from sureflow.prover.explain import cases
from sureflow.prover.explain.demands import Demand, constants, equals, not_null_column
from sureflow.prover.explain.inputs import converted
from sureflow.prover.explain.partial import Unknown


def missing_parents(example: Example, name: str) -> Iterator[tuple[str, Sequence[str], Row]]:
    """Rows that other tables need for the foreign keys of this one."""
    entry = example.known.entries[name]
    if not example[name]:
        yield name, (), ()
    for rule, _ in entry.assumed:
        if isinstance(rule, References):
            is_whole = rule.table not in example.known.parts
            held = _values(example, rule.table, rule.parent_columns) if is_whole else []
            for values in _values(example, name, rule.columns):
                if values not in held:
                    yield rule.table, rule.parent_columns, values


def fitting_in(
    example: Example, name: str, columns: Sequence[str], named: Mapping[str, Column]
) -> Iterator[Expr]:
    """What a new row, whose `columns` are given, needs so as to ask for no repair in its turn.

    It has a new key, and refers to rows that are there. Tables may refer to each other in a ring.
    """
    if name in example.known.parts:
        return
    for rule, _ in example.known.entries[name].assumed:
        match rule:
            case Unique(columns=(column,)) if column not in columns:
                taken = _values(example, name, [column])
                yield from (negation(equals(named[column], value)) for (value,) in taken)
            case References(columns=(column,)) if column not in columns:
                if rule.table in example.known.entries:
                    for (value,) in _values(example, rule.table, rule.parent_columns)[:1]:
                        yield equals(named[column], converted(value, named[column].type))


def _values(example: Example, name: str, columns: Sequence[str]) -> list[Row]:
    """Those of its rows that are known and have no NULL, each once."""
    places = [example.known.entries[name].schema.names.index(column) for column in columns]
    found = dict.fromkeys(tuple(row[i] for i in places) for row in example[name])
    return [row for row in found if not any(isinstance(value, Unknown | None) for value in row)]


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

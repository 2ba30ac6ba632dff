"""Which rows of a replayed example fail a test, and where their fault came in."""

import itertools
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sureflow.errors import EvaluationError
from sureflow.plan import relations as r
from sureflow.plan.expressions import Column
from sureflow.plan.reads import Reads
from sureflow.plan.rules import Condition, References, Unique, own_columns
from sureflow.plan.traversal import bottom_up
from sureflow.plan.types import Value
from sureflow.project.dbt.examples import Example
from sureflow.project.dbt.table_facts import TableInfo
from sureflow.project.dbt.test_to_rule import Meaning
from sureflow.prover.explain import cases
from sureflow.prover.explain.causes import Cause, Tracer
from sureflow.prover.explain.partial import PartialInterpreter
from sureflow.semantics.interpreter import Meter, Unmodelled
from sureflow.semantics.measures import Record
from sureflow.semantics.values import key

_MOST_WORK = 20_000


def cause_of(example: Example, meaning: Meaning, query: r.Plan, subject: TableInfo) -> Cause:
    tracer, name = Tracer(example.run, example.input_of), subject.node.name
    plan, rule = meaning.plan, meaning.rule
    records = example.run.records(plan)
    columns = [r.by_name(plan.columns)[each] for each in own_columns(rule)]
    if isinstance(rule, Condition):
        condition = rule.over(plan.columns)
        for record in (each for each in records if not cases.is_met(condition, each)):
            return tracer.of_row(
                name, plan, record, replace(rule, or_null=False).over(plan.columns)
            )
    if isinstance(rule, Unique):
        keys = [tuple(record[column] for column in columns) for record in records]
        counts = Counter(key(each) for each in keys if not (rule.or_null and None in each))
        for values in (each for each in keys if counts[key(each)] > 1):
            return tracer.of_repeats(name, plan, dict(zip(columns, values, strict=True)))
    if isinstance(rule, References):
        return _cause_of_orphan(tracer, example, meaning, rule, name)
    causes = _causes_of_any_query(tracer, example, query, name)
    untested = Cause("source", name, "no earlier test rules out the rows that it finds")
    return next((cause for cause in causes if cause.kind != "source"), untested)


def _causes_of_any_query(
    tracer: Tracer, example: Example, query: r.Plan, name: str
) -> Iterator[Cause]:
    """Those of the rows that a model repeats or lacks, and of the values that the query reads.

    A repeated or a missing row counts only if the test passes once that alone is put right.
    """
    reads = Reads(query)
    deciding = reads.behind(reads.deciding)
    scans = [node for node in bottom_up(query) if isinstance(node, r.Scan)]
    for scan in scans:
        if not ((table := example.input_of(scan.table)) and table.query):
            continue
        records = example.run.records(scan)
        read = [column for column in scan.columns if column in deciding] or scan.columns
        for values, rest in _repeats(records, read):
            if _passes_with(example, query, scan, rest):
                yield tracer.of_repeats(name, scan, values)
        others = [other for other in scans if other.table != scan.table]
        for column, value in _absences(example, scan, read, others):
            lost = tracer.of_absence(name, scan, column, value)
            added = {**dict.fromkeys(scan.columns), column: value}
            if lost and _passes_with(example, query, scan, [*records, added]):
                yield lost
    for scan in (each for each in scans if each.table == name):
        for record, column in itertools.product(example.run.records(scan)[:2], scan.columns):
            if column in deciding:
                yield tracer.of_value(name, scan, record, column)


def _repeats(
    records: Sequence[Record], read: Sequence[Column]
) -> Iterator[tuple[dict[Column, Value], list[Record]]]:
    """Values that several records have, each with the records that are left if only one has."""
    for record in records[:2]:
        values = {c: record[c] for c in read}
        for other in (each for each in records if each is not record):
            if shared := {c: v for c, v in values.items() if key(other[c]) == key(v)}:
                rest = (o for o in records if any(key(o[c]) != key(v) for c, v in shared.items()))
                yield shared, [record, *rest]
                break


def _absences(
    example: Example, scan: r.Scan, read: Sequence[Column], others: Sequence[r.Scan]
) -> Iterator[tuple[Column, Value]]:
    """Values that the test's other tables hold, and that a column of `scan` lacks."""
    for column in read:
        held = {key(None), *(key(record[column]) for record in example.run.records(scan))}
        for other in others:
            for record, theirs in itertools.product(example.run.records(other), other.columns):
                if theirs.type == column.type and key(record[theirs]) not in held:
                    held.add(key(record[theirs]))
                    yield column, record[theirs]


def _passes_with(example: Example, query: r.Plan, scan: r.Scan, records: Sequence[Record]) -> bool:
    """Whether the test finds no row if the scanned table holds these instead."""
    rows = [tuple(record[column] for column in scan.columns) for record in records]
    run = PartialInterpreter(ChainMap({scan.table: rows}, example), Meter(_MOST_WORK))  # type: ignore[arg-type]
    with suppress(EvaluationError, Unmodelled):
        return not run.records(query)
    return False


def _cause_of_orphan(
    tracer: Tracer, example: Example, meaning: Meaning, rule: References, name: str
) -> Cause:
    parent = meaning.parent_rows[0] if meaning.parent_rows else rule.table
    theirs = r.scan(parent, example.known.table(parent).schema)
    column = r.by_name(meaning.plan.columns)[rule.columns[0]]
    field = r.by_name(theirs.columns)[rule.parent_columns[0]]
    held = {key(record[field]) for record in example.run.records(theirs)}
    for record in example.run.records(meaning.plan):
        if record[column] is not None and key(record[column]) not in held:
            cause = tracer.of_tested_value(
                name, meaning.plan, record, column, lambda value: key(value) in held
            )
            if cause.kind != "source":
                return replace(cause, reason=f"{cause.reason}, which {parent} need not hold")
            if lost := tracer.of_absence(parent, theirs, field, record[column]):
                return lost
    return Cause("source", name, f"no earlier test puts each `{column.name}` in {parent}")

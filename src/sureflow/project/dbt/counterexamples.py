"""Small inputs on which a test fails while each test before it passes, and the cause of each."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, get_args

from sureflow.errors import BindError, EvaluationError
from sureflow.frontends.limits import deep_stack
from sureflow.frontends.unknowns import is_unmodelled
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import Call, Column, Expr, columns_in
from sureflow.plan.logic import is_not_null, is_not_true, negation
from sureflow.plan.reads import Reads
from sureflow.plan.rules import Condition, References, Rule, Unique, own_columns
from sureflow.plan.traversal import inline, tables
from sureflow.plan.types import Row
from sureflow.project.dbt import implied_keys, repairs, unit_tests
from sureflow.project.dbt.examples import Example, completed, constant_rows
from sureflow.project.dbt.fault_causes import cause_of
from sureflow.project.dbt.manifest import Manifest
from sureflow.project.dbt.pruning import pruned
from sureflow.project.dbt.table_facts import TableFacts, TableInfo
from sureflow.project.dbt.test_to_rule import Meaning, as_written
from sureflow.prover import verdicts
from sureflow.prover.explain import replay
from sureflow.prover.explain.causes import Cause, Kind
from sureflow.prover.explain.construction import Constructor, Input, StoredRows, Style
from sureflow.prover.explain.demands import Demand, equals, not_null_column
from sureflow.prover.explain.inputs import converted
from sureflow.prover.explain.search import Search
from sureflow.prover.results import Counterexample
from sureflow.semantics.interpreter import Unmodelled

_STYLES = (Style(), Style(digits=True, numbers_all_rows=True, reuses_rows=False))
_UNLIKELY = ("overlapping union", "constant value", "source")
"""Causes that are told only of a test that has no other."""
_STEPS = 800
_STEPS_FOR_A_MODEL = 30
_STEPS_FOR_MORE_CAUSES = 500
_MOST_REPLAYS = 10
_MOST_CAUSES = 4
_MOST_REPAIRS = 8
_MOST_ADDED_ROWS = 12
_MOST_REPLAYED_OPERATORS = 12_000
"""For one test, over all its candidates. None is begun after that."""
_TRIES = 120
_MOST_SEARCHED_OPERATORS = 60


@dataclass(frozen=True, slots=True)
class Fault:
    cause: Cause
    counterexample: Counterexample
    """Rows of the stored tables, and what the tested model makes of them."""
    unit_test: dict[str, Any] | None = None


class _Project:
    """The tables as an example sees them. With `first_runs`, incremental ones are built again."""

    def __init__(self, known: TableFacts, subject: TableInfo, *, first_runs: bool) -> None:
        self.known, self.subject, self.first_runs = known, subject, first_runs
        above = subject.ancestors - {subject.node.name}
        self._copied_keys = implied_keys.of_copied_tables(known, above)
        self.input_of = functools.cache(self._input_of)

    def _input_of(self, name: str) -> Input | None:
        entry = self.known.entries.get(name)
        if entry is None or not entry.is_read:
            return None
        is_built = self.first_runs or entry is self.subject
        query = entry.plan or (entry.first_run if is_built else None)
        assumed = [] if entry is self.subject else entry.assumed
        required = [rule for each in assumed if (rule := _everywhere(*each))]
        if query is None:
            required += [*entry.batch_rules, *entry.rules, *self._copied_keys.get(name, ())]
            required += implied_keys.of_incremental_table(entry)
        unwritable = frozenset(
            field.name
            for field in entry.schema
            if is_unmodelled(field.type) or field.type == t.NULL
        )
        known = (*entry.rules, *entry.batch_rules)
        key = (entry.key, self.first_runs, entry is self.subject)
        upstream = len(entry.ancestors) if query else 0
        rules = tuple(dict.fromkeys(required))
        constant = constant_rows(entry.first_run) if entry.first_run and not query else ()
        return Input(entry.schema, query, known, rules, unwritable, key, upstream, constant)


def _everywhere(rule: Rule, where: Condition | None) -> Rule | None:
    """A rule with a `where`, as one of all rows. Other kinds are left to the replay."""
    if where is None or not isinstance(rule, Condition):
        return None if where else rule
    met = rule.over(columns_in(rule.expr))
    return Condition(Call("or", (is_not_true(where.expr), met), t.BOOLEAN), label=rule.label)


class Refuter:
    def __init__(self, known: TableFacts, manifest: Manifest) -> None:
        self.known, self.manifest = known, manifest
        self.obstacle = ""
        """What last kept a candidate from being replayed."""
        self._replayed_operators = 0
        self._has_rows: dict[object, bool] = {}
        self._from_nothing: dict[bool, dict[str, list[Row] | Unmodelled]] = {True: {}, False: {}}

    def refute(
        self, meaning: Meaning, query: r.Plan, subject: TableInfo, *, searching: bool = False
    ) -> list[Fault]:
        """A fault for each cause in a model's SQL or, if none is found, one for an untested source.

        Candidates are constructed along the path of a fault or, with `searching`, drawn at random.
        """
        above = self.known.ancestors_of(tables(query)) - {subject.node.name}
        has_first_runs = any(self.known.entries[name].first_run for name in above)
        faults: list[Fault] = []
        if not searching:
            self.obstacle, self._replayed_operators = "", 0
        # An incremental table that can't be built from made-up rows may still hold such rows.
        for first_runs in (True, False) if has_first_runs and not searching else (False,):
            project = _Project(self.known, subject, first_runs=first_runs)
            with suppress(BindError), deep_stack(None):
                if searching:
                    faults = self._searched(project, meaning, query)
                else:
                    faults = self._constructed(project, meaning, query)
            if faults:
                break
        faults.sort(key=lambda fault: get_args(Kind).index(fault.cause.kind))
        return faults[:1] + [fault for fault in faults[1:] if fault.cause.kind not in _UNLIKELY]

    def _constructor(self, project: _Project, style: Style) -> Constructor:
        steps = _STEPS + _STEPS_FOR_A_MODEL * len(project.subject.ancestors)
        return Constructor(project.input_of, style, steps, self._has_rows)

    def _constructed(self, project: _Project, meaning: Meaning, query: r.Plan) -> list[Fault]:
        faults: dict[tuple[str, str], Fault] = {}
        plan, demand = _breaking(meaning, query)
        for style in _STYLES:
            constructor, replays, rejected = self._constructor(project, style), 0, False
            for found in constructor.rows(plan, demand):
                if found.passed_on and faults:
                    continue
                replays += 1
                if fault := self._replayed(project, found.stored, meaning, query, faults):
                    faults[fault.cause.table, fault.cause.reason] = fault
                    if fault.cause.kind not in _UNLIKELY:
                        constructor.steps = min(constructor.steps, _STEPS_FOR_MORE_CAUSES)
                rejected |= fault is None
                if self._replayed_operators > _MOST_REPLAYED_OPERATORS:
                    return list(faults.values())
                if replays == _MOST_REPLAYS or len(faults) == _MOST_CAUSES:
                    break
            is_settled = any(fault.cause.kind != "source" for fault in faults.values())
            if is_settled or not (rejected or constructor.has_raised):
                break
        return list(faults.values())

    def _searched(self, project: _Project, meaning: Meaning, query: r.Plan) -> list[Fault]:
        """Searches the nearest queries alone, and then makes their inputs give the rows found."""
        local = as_written(query, "") if isinstance(meaning.rule, References) else meaning
        subject = project.subject
        plan = inline(
            local.plan, {subject.node.name: subject.first_run} if subject.first_run else {}
        )
        plan = self.known.opened(
            plan, tables(local.plan), deeply=True, most=_MOST_SEARCHED_OPERATORS
        )
        if not all(map(project.input_of, tables(plan))) or not replay.is_replayable(
            pruned(plan, local.rule)
        ):
            return []
        prover = self.known.prover_for(plan, local.rule)
        search = Search(prover, (), [local.rule.expr] if isinstance(local.rule, Condition) else [])
        if (example := verdicts.counterexample(prover, search, local.rule, _TRIES)) is None:
            return []
        wanted = [
            (name, rows.names, row) for name, rows in example.inputs.items() for row in rows.rows
        ]
        for style in (Style(reuses_rows=False), Style()):
            constructor = self._constructor(project, style)
            constructor.steps = _STEPS
            stored: StoredRows | None = ()
            for name, columns, values in wanted:
                if stored is not None:
                    stored = self._with_row(constructor, stored, name, columns, values)
            if stored is not None and (
                fault := self._replayed(project, stored, meaning, query, {})
            ):
                return [fault]
        return []

    def _with_row(
        self,
        constructor: Constructor,
        stored: StoredRows,
        table: str,
        columns: Sequence[str],
        values: Row,
        more: Callable[[Mapping[str, Column]], Iterable[Expr]] = lambda _: (),
    ) -> StoredRows | None:
        """`stored`, with what it takes for `table` to have a row of these values."""
        table, where = self.known.parts.get(table) or (table, None)
        rows = r.scan(table, self.known.table(table).schema)
        named = r.by_name(rows.columns)
        wanted = [
            equals(named[name], converted(value, named[name].type))
            for name, value in zip(columns, values, strict=True)
        ]
        wanted += [where.over(rows.columns)] if where else []
        wanted += more(named)
        found = next(constructor.rows(rows, Demand.of(side=wanted), stored), None)
        return found.stored if found else None

    def _replayed(
        self,
        project: _Project,
        stored: StoredRows,
        meaning: Meaning,
        query: r.Plan,
        earlier: Mapping[tuple[str, str], Fault],
    ) -> Fault | None:
        for fills in (False, True):
            if self._replayed_operators > _MOST_REPLAYED_OPERATORS:
                break
            try:
                if found := self._passing_earlier_tests(project, stored, query, fills=fills):
                    example, stored = found
                    cause = cause_of(example, meaning, query, project.subject)
                    return earlier.get((cause.table, cause.reason)) or self._fault(
                        example, stored, cause, query, project.subject
                    )
            except EvaluationError:
                pass
            except Unmodelled as error:
                self.obstacle = str(error)
        return None

    def _passing_earlier_tests(
        self, project: _Project, stored: StoredRows, query: r.Plan, *, fills: bool
    ) -> tuple[Example, StoredRows] | None:
        """The example, with the parent rows that foreign keys ask for, if only `query` fails."""
        involved, subject = self.known.ancestors_of(tables(query)), project.subject.node.name
        for _ in range(_MOST_REPAIRS):
            database = completed(stored, project.input_of, fills=fills)
            from_nothing = (
                {} if project.subject.first_run else self._from_nothing[project.first_runs]
            )
            example = Example(self.known, project.input_of, database, from_nothing)
            try:
                if not example.run.records(query):
                    return None
                failed = example.failed_check(involved, but=subject)
            finally:
                self._replayed_operators += len(example.run.computed)
            if failed is None:
                return example, stored
            constructor, before = self._constructor(project, Style()), stored
            parents = repairs.missing_parents(example, failed[0])
            for parent, columns, values in itertools.islice(parents, _MOST_ADDED_ROWS):
                fitting = functools.partial(repairs.fitting_in, example, parent, columns)
                add = functools.partial(
                    self._with_row, constructor, stored, parent, columns, values
                )
                stored = add(fitting) or add() or stored
                involved |= self.known.ancestors_of(self.known.parts.get(parent, [parent])[:1])
            if stored == before:
                matches = repairs.missing_matches(example, failed[0])
                for rows, demand in itertools.islice(matches, 4 * _MOST_ADDED_ROWS):
                    found = next(constructor.rows(rows, demand, stored), None)
                    stored = found.stored if found else stored
            if stored == before:
                break
        return None

    def _fault(
        self, example: Example, stored: StoredRows, cause: Cause, query: r.Plan, subject: TableInfo
    ) -> Fault:
        name, reads = subject.node.name, Reads(query)
        tested = [column for table, column in reads.stored_behind(reads.deciding) if table == name]
        inputs = {}
        for table, rows in example.stored.items():
            schema = self.known.entries[table].schema
            shown = [field.name for field in schema if not is_unmodelled(field.type)]
            shown += [c for other, cells in stored if other == table for c in cells]
            inputs[table] = unit_tests.columns_of(schema, rows, shown or schema.names[:1])
        output = unit_tests.columns_of(
            subject.schema, example[name], tested or subject.schema.names[:1]
        )
        read = tuple(dict.fromkeys(column for _, cells in stored for column in cells))
        unit_test = None
        with suppress(EvaluationError, Unmodelled):
            unit_test = unit_tests.unit_test(example, subject, query, tested, self.manifest)
        return Fault(cause, Counterexample(inputs, output, read=read), unit_test)


def _breaking(meaning: Meaning, query: r.Plan) -> tuple[r.Plan, Demand]:
    """The rows that would break the rule."""
    plan, rule = meaning.plan, meaning.rule
    columns = [r.by_name(plan.columns)[name] for name in own_columns(rule)]
    present = [is_not_null(column) for column in columns]
    match rule:
        case Condition():
            condition = replace(rule, or_null=False).over(plan.columns)
            is_two_valued = rule.or_null or not_null_column(rule)
            return plan, Demand.of(
                [negation(condition) if is_two_valued else is_not_true(condition)]
            )
        case Unique():
            return plan, Demand.of(side=present if rule.or_null else (), same=columns)
        case References():
            return plan, Demand.of(present)
    return query, Demand.of()

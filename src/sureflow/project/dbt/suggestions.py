"""The tests that would prove another one, each on the table where the gap really closes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sureflow.plan import relations as r
from sureflow.plan.display import json_value
from sureflow.plan.expressions import (
    Call,
    Column,
    Expr,
    InList,
    Literal,
    columns_in,
    subexpressions,
    substitute,
)
from sureflow.plan.logic import is_not_null
from sureflow.plan.rules import Condition, References, Rule, Unique, own_columns
from sureflow.plan.traversal import bottom_up, inline, tables
from sureflow.plan.types import BOOLEAN, JSON
from sureflow.project.dbt.proving import TestProver
from sureflow.project.dbt.selections import Selection
from sureflow.project.dbt.slices import sliced
from sureflow.project.dbt.table_facts import TableFacts, TableInfo
from sureflow.project.dbt.test_to_rule import Meaning
from sureflow.prover import text
from sureflow.prover.explain import suggestions
from sureflow.prover.explain.cases import is_strict
from sureflow.prover.explain.demands import not_null_column
from sureflow.prover.ranges.casts import same_value
from sureflow.prover.results import Assumption
from sureflow.semantics.catalogue import FUNCTIONS

_MOST_PROOFS = 6
"""How many queries the prover looks at for one test. Queries that only copy cost nothing."""
_OPERATORS_OF_A_PROOF = 50
"""A larger query counts as several."""


@dataclass(frozen=True, slots=True)
class SuggestedTest:
    table: str
    kind: str
    column: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        listed = [
            ", ".join(map(str, value)) if isinstance(value, list) else f"{name}: {value}"
            for name, value in self.arguments.items()
        ]
        on = f"{self.table}.{self.column}" if self.column else self.table
        return f"`{self.kind}` on {on}" + (f" ({', '.join(listed)})" if listed else "")


class _Absurd(Exception):
    """The gap would close only with a test that no useful table can pass."""


class Suggester:
    def __init__(self, known: TableFacts, proving: TestProver) -> None:
        self.known, self.proving = known, proving
        self._proofs = 0

    def suggest(self, meaning: Meaning, subject: TableInfo, *, is_bug: bool) -> list[SuggestedTest]:
        """With `is_bug`, a test of a model would only be refuted in its turn, so none is given."""
        self._proofs, name = 0, subject.node.name
        plan, rule = meaning.plan, meaning.rule
        if isinstance(plan, r.Scan) and plan.table == name and subject.plan:
            pending = self._step(name, rule)
        else:
            opened = self.known.opened(plan, tables(plan), deeply=False)
            pending = self._proved(
                inline(opened, {name: subject.batches[0]} if subject.batches else {}), rule
            )
        found: dict[str, SuggestedTest] = {}
        seen: set[tuple[str, str]] = set()
        try:
            for each in pending:
                if each.table not in self.known.entries or each.table in tables(plan):
                    return []
                entry, wanted = self.known.entries[each.table], self._sensible(each)
                if (each.table, wanted.label) in seen:
                    continue
                seen.add((each.table, wanted.label))
                if entry.plan and (further := self._step(each.table, wanted)):
                    pending += further
                elif entry.plan and is_bug:
                    return []
                else:
                    found |= {str(test): test for test in self._tests(entry, wanted)}
        except _Absurd:
            return []
        return list(found.values())

    def _step(self, name: str, rule: Rule) -> list[Assumption]:
        """Rules of the model's inputs under which `rule` holds of it."""
        plan, rows = self.known.entries[name].plan, self.known.entries[name].selection
        assert plan, "only a model has inputs"
        if rows and (copied := _copied(rows, plan, rule)):
            return [Assumption(rows.scan.table, each) for each in copied]
        return self._proved(plan, rule)

    def _proved(self, plan: r.Plan, rule: Rule) -> list[Assumption]:
        plan = sliced(plan, rule) or plan
        size = sum(1 for _ in bottom_up(plan))
        for origin in self.proving.origins(rule):
            self._proofs += 1 + size // _OPERATORS_OF_A_PROOF
            if self._proofs > _MOST_PROOFS:
                break
            if found := suggestions.suggest(self.known.prover_for(plan, origin), origin):
                return found
        return []

    def _sensible(self, wanted: Assumption) -> Rule:
        """The rule, without the columns of a key that have only one value."""
        entry, rule = self.known.entries[wanted.table], wanted.rule
        if not isinstance(rule, Unique):
            return rule
        constant = {name for each in entry.rules if (name := _constant_column(each))}
        key = tuple(name for name in rule.columns if name not in constant)
        tested = (set(each.columns) for each, _ in entry.assumed if isinstance(each, Unique))
        # Whoever tested a wider key has said that these columns repeat.
        is_too_narrow = any(set(key) < columns - constant for columns in tested)
        if is_too_narrow or all(entry.schema[name].type == BOOLEAN for name in key):
            raise _Absurd
        return text.unique(key, or_null=rule.or_null)

    def _tests(self, entry: TableInfo, rule: Rule) -> Iterator[SuggestedTest]:
        table, present = entry.node.name, list[str]()
        match rule:
            case Unique(columns=(column,)):
                if text.unique((column,), or_null=True) not in entry.rules:
                    yield SuggestedTest(table, "unique", column)
                present = [] if rule.or_null else [column]
            case Unique():
                kind, listed = "dbt_utils.unique_combination_of_columns", list(rule.columns)
                yield SuggestedTest(table, kind, "", {"combination_of_columns": listed})
            case References(columns=(column,), parent_columns=(parent_column,)):
                if rule.table not in self.known.entries:
                    raise _Absurd
                to = self.known.entries[rule.table].node.reference
                yield SuggestedTest(
                    table, "relationships", column, {"to": to, "field": parent_column}
                )
            case Condition() if name := not_null_column(rule):
                present = [name]
            case Condition(expr=InList(operand=Column(name=column), values=values)):
                listed = [json_value(value.value) for value in values if value.value is not None]
                yield SuggestedTest(table, "accepted_values", column, {"values": listed})
                present = [] if rule.or_null else [column]
            case Condition() if text.is_rule_text(rule.expr):
                kind = "dbt_utils.expression_is_true"
                yield SuggestedTest(table, kind, "", {"expression": text.show(rule.expr)})
                present = [] if rule.or_null else list(own_columns(rule))
            case _:
                raise _Absurd
        known = set(map(not_null_column, entry.rules))
        yield from (SuggestedTest(table, "not_null", name) for name in present if name not in known)


def _constant_column(rule: Rule) -> str | None:
    match rule:
        case Condition(expr=Call("eq", (Column(name=name), Literal()))):
            return name
        case Condition(expr=Call("is_null", (Column(name=name),))):
            return name
    return None


def _copied(rows: Selection, plan: r.Plan, rule: Rule) -> list[Rule]:
    """The rule on the one table that a query filters, if its columns are copies from there."""
    named = r.by_name(plan.columns)
    values = [same_value(rows.values[named[name]]) for name in own_columns(rule)]
    if not_null_column(rule) and all(
        map(_is_null_only_if_an_operand_is, subexpressions(values[0]))
    ):
        return [text.condition(is_not_null(column)) for column in columns_in(values[0])]
    if isinstance(rule, Unique):
        values = [value for value in values if columns_in(value)]
    columns = [value for value in values if isinstance(value, Column)]
    if not columns or len(columns) != len(values):
        return []
    names = tuple(column.name for column in columns)
    if isinstance(rule, Unique):
        return [text.unique(tuple(dict.fromkeys(names)), or_null=rule.or_null)]
    if isinstance(rule, References):
        return [text.references(names, rule.table, rule.parent_columns)]
    if isinstance(rule, Condition):
        copies = dict(zip(columns_in(rule.expr), columns, strict=True))
        if all(ours.type == theirs.type for ours, theirs in copies.items()):
            return [text.condition(substitute(rule.expr, copies), or_null=rule.or_null)]
    return []


def _is_null_only_if_an_operand_is(part: Expr) -> bool:
    if isinstance(part, Column | Literal):
        return isinstance(part, Column) or part.value is not None
    if isinstance(part, Call):
        return is_strict(part) and not FUNCTIONS[part.function].adds_null
    operand = getattr(part, "operand", None)
    return is_strict(part) and (operand is None or operand.type != JSON)

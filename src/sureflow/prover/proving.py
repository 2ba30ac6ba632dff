"""Proving rules about the output of one plan, under one set of assumptions."""

import functools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import assert_never

from sureflow.plan import relations as r
from sureflow.plan import rules
from sureflow.plan.expressions import Call, Cast, Expr, columns_in, operands
from sureflow.plan.logic import conjuncts, is_not_null
from sureflow.plan.rules import Rule, Table
from sureflow.prover import keys, lifting, text
from sureflow.prover.derive.analysis import analyse
from sureflow.prover.derive.context import Site
from sureflow.prover.facts import Facts, Size, Variable
from sureflow.prover.ranges import domains as d
from sureflow.prover.ranges.evaluation import IS_TRUE, Scope, has_unknown
from sureflow.prover.registry import By, Why, because
from sureflow.prover.results import Assumption
from sureflow.prover.smt import terms as s
from sureflow.prover.smt.encoder import Encoder
from sureflow.prover.smt.goals import Goals, Lemma
from sureflow.prover.totals import ONE, Term, Totals, is_summable

_FEW_VALUES = 10_000
_MOST_HAZARD_WORK = 4000
"""In predicates given to the solver. Past it, what intervals leave open stays a hazard."""


class Prover:
    def __init__(
        self,
        plan: r.Plan,
        tables: Mapping[str, Table],
        goals: Goals | None = None,
        *,
        ideal: bool = False,
    ) -> None:
        self.plan, self.tables, self.goals = plan, tables, goals or Goals()
        self.context = analyse(plan, tables, ideal=ideal, errors_stop=self.goals.errors_stop)
        self.facts = self.context.facts[plan].copy()
        self.totals = Totals(self.context, self.goals)
        self.columns = r.by_name(plan.columns)
        self._hazard_work = 0

    def assuming(self, more: Sequence[Assumption]) -> "Prover":
        tables = dict(self.tables)
        for assumption in more:
            known = tables[assumption.table]
            tables[assumption.table] = Table(known.schema, (*known.rules, assumption.rule))
        return Prover(self.plan, tables, self.goals)

    def variables(self, names: Sequence[str]) -> list[Variable]:
        return [self.facts.names[self.columns[name]] for name in names]

    def goal(self, rule: rules.Condition) -> Expr:
        read = tuple(self.columns[column.name] for column in columns_in(rule.expr))
        return self.context.bind(self.facts, rule.over(read))

    @functools.cached_property
    def no_rows(self) -> Why | None:
        return self.goals.never(self.facts)

    @functools.cached_property
    def size(self) -> Size:
        facts = self.facts.copy()
        facts.size = keys.bounded_by_origins(facts)
        few = [v for v, domain in facts.domains.items() if 1 < (domain.size or 0) <= _FEW_VALUES]
        found = keys.minimal_keys(facts, list(facts.names.values()))
        for key in found + (keys.minimal_keys(facts, few) if few else []):
            if why := keys.is_key(facts, key):
                bounded = keys.bounded_by_key(facts, key, why)
                if self.goals.errors_stop or bounded.high < keys.MOST_COUNTED:
                    facts.size = bounded
        return facts.size

    def prove(self, rule: Rule) -> Why | None:
        why = self._directly(rule)
        if why is None and isinstance(rule, rules.Unique | rules.References | rules.MaxRows):
            return self.no_rows
        return why

    def _directly(self, rule: Rule) -> Why | None:
        match rule:
            case rules.Condition():
                return self.holds(self.facts, self.goal(rule))
            case rules.Unique():
                return self._unique(self.variables(rule.columns), weak=rule.or_null)
            case rules.References():
                variables = self.variables(rule.columns)
                if any(not self.facts.domains[variable].has_value for variable in variables):
                    return because(
                        By.VALUES_ARE_INCLUDED, "it has no value", self.facts.why(variables)
                    )
                return keys.included(self.facts, variables, rule.table, rule.parent_columns)
            case rules.MaxRows() | rules.MinRows():
                size = self.size
                fits = (
                    size.high <= rule.count
                    if isinstance(rule, rules.MaxRows)
                    else size.low >= rule.count
                )
                return (
                    because(size.why.rule, rule.label, [size.why, self.facts.size.why])
                    if fits
                    else None
                )
            case rules.SameRowsAs():
                return self._same_total(ONE, self.totals.table(rule.table), ONE)
            case rules.Conserves():
                table = self.totals.table(rule.table)
                ours = self.columns[rule.column]
                theirs = r.by_name(table.columns)[rule.source_column]
                if all(is_summable(column.type, self.context.ideal) for column in (ours, theirs)):
                    return self._same_total(ours, table, theirs)
                return None
            case rules.Fresh() | rules.SameRows():
                return None
            case _:
                assert_never(rule)

    def holds(self, facts: Facts, condition: Expr) -> Why | None:
        """`condition` is TRUE on every row, and raises on none."""
        premises, parts = [], conjuncts(condition)
        if has_unknown(condition, raising=True) and self.context.has_opaque:
            return None
        for part in parts:
            why = self._by_intervals(facts, part) or self._by_solver(facts, part)
            if why is None:
                return None
            premises.append(why)
        return premises[0] if len(parts) == 1 else because(By.CONDITION_HOLDS, "", premises)

    def _by_intervals(self, facts: Facts, condition: Expr) -> Why | None:
        domain, risks = Scope(facts.domains).risks(condition)
        variables = columns_in(condition)
        if domain == IS_TRUE and not risks:
            return because(
                By.INTERVAL_ARITHMETIC, lambda: text.show(condition), facts.why(variables)
            )
        stated = (
            p.why
            for p in facts.predicates
            if p.variables == variables and not p.guard and p.expr == condition
        )
        return next(stated, None)

    def _by_solver(self, facts: Facts, condition: Expr) -> Why | None:
        def prove(lemmas: Sequence[Lemma]) -> Why | None:
            return self.goals.prove(
                facts,
                lambda encoder: encoder.holds(condition),
                columns_in(condition),
                lambda: text.show(condition),
                lemmas,
            )

        if why := prove(()):
            return why
        lifted = lifting.lemmas(self.totals, facts, condition) if facts.measured else []
        return prove(lifted) if lifted else None

    def _unique(self, key: Sequence[Variable], *, weak: bool) -> Why | None:
        if weak and any(not self.facts.domains[variable].has_value for variable in key):
            return because(By.KEY_CLOSURE, "it has no value", self.facts.why(key))
        why = keys.is_key(self.facts, key, key if weak else ())
        if why or weak or not (why := keys.is_key(self.facts, key, key)):
            return why
        present = [self.holds(self.facts, is_not_null(variable)) for variable in key]
        return because(By.KEY_CLOSURE, "", [why, *filter(None, present)]) if all(present) else None

    def _same_total(self, ours: Expr, table: r.Scan, theirs: Expr) -> Why | None:
        both = []
        for sign in map(Fraction, (1, -1)):
            why = self.totals.not_negative(
                [(self.plan, Term(sign, ours)), (table, Term(-sign, theirs))]
            )
            if why is None:
                return None
            both.append(why)
        return because(By.TOTAL_IS_CONSERVED, f"the total equals that of {table.table}", both)

    def is_safe(self, site: Site) -> bool:
        """Whether the solver rules out what intervals could not."""
        operation, facts = site.operation, site.facts
        if not isinstance(operation, Call | Cast) or self._hazard_work > _MOST_HAZARD_WORK:
            return False
        variables = site.variables
        _, predicates = self.goals.bearing_on(facts, variables)
        is_related = site.path or any(len(p.variables) > 1 and not p.equates for p in predicates)
        is_encoded = (
            d.is_exact_number(operation.type) or getattr(operation, "function", "") == "divide"
        )
        if not (is_encoded and (is_related or _repeats(operation))):
            return False

        self._hazard_work += len(predicates)

        def claim(encoder: Encoder) -> s.Term:
            reaches = [encoder.holds(condition) for condition in site.path]
            encoder.encode(operation)
            return s.not_(s.and_(*reaches, encoder.own_failure[operation]))

        return self.goals.prove(facts, claim, variables, "") is not None

    def open_sites(self) -> list[Site]:
        return [site for site in self.context.sites if not self.is_safe(site)]


def _repeats(operation: Expr) -> bool:
    """Intervals lose that two operands read the same column."""
    read = [column for operand in operands(operation) for column in columns_in(operand)]
    return len(set(read)) < len(read)

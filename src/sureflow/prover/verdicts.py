"""The verdict on one rule, with its proof or with what is wrong and how to fix it."""

import math
from dataclasses import replace

from sureflow.errors import EvaluationError
from sureflow.plan import relations as r
from sureflow.plan import rules
from sureflow.plan.expressions import Column, columns_in
from sureflow.plan.rules import Rule, Table
from sureflow.prover import approximation, registry, text
from sureflow.prover.explain import suggestions
from sureflow.prover.explain.inputs import Database
from sureflow.prover.explain.search import TRIES, Lead, Result, Search, passing
from sureflow.prover.explain.warnings import describe_join, multiplying_join
from sureflow.prover.proving import Prover
from sureflow.prover.ranges.evaluation import Scope
from sureflow.prover.registry import Why
from sureflow.prover.results import Assumption, Counterexample, Verdict
from sureflow.prover.smt import terms as s
from sureflow.semantics.interpreter import Unmodelled
from sureflow.semantics.properties import is_volatile
from sureflow.semantics.rules import holds

_OUTPUT = ""
"""The name of the output among the tables. No input has it."""
_MOST_LEADS = 6


def decide(prover: Prover, rule: Rule) -> tuple[Verdict, Why | None]:
    why, tolerance = prover.prove(rule), 0.0
    if why is None and isinstance(rule, rules.Condition) and rule.approx:
        why, tolerance = approximation.prove_approximately(prover, rule) or (None, 0.0)
    if why:
        return Verdict(rule, "proved", steps=registry.steps(why), tolerance=tolerance), why
    value = "TRUE or FALSE"
    if isinstance(rule, rules.Condition):
        domain = Scope(prover.facts.domains).value(prover.goal(replace(rule, or_null=False)))
        possible = {"TRUE": 1 in domain, "FALSE": 0 in domain, "NULL": domain.null}
        value = " or ".join(name for name, is_possible in possible.items() if is_possible)
    return Verdict(rule, "unknown", _reason(prover, rule), value), None


def _only_null_breaks(prover: Prover, rule: rules.Condition | rules.Unique) -> bool:
    if (
        isinstance(rule, rules.Condition)
        and not Scope(prover.facts.domains).value(prover.goal(rule)).null
    ):
        return False
    return not rule.or_null and prover.prove(replace(rule, or_null=True)) is not None


def _reason(prover: Prover, rule: Rule) -> str:
    if isinstance(rule, rules.Fresh):
        return "it depends on the clock, so it can only be checked on the data"
    if isinstance(rule, rules.SameRows):
        return "`same_rows` is never proved, so it can only be checked on the data"
    if isinstance(rule, rules.Condition | rules.Unique) and _only_null_breaks(prover, rule):
        return f"only NULL can break it; if NULL is allowed, write `or_null({rule.label})`"
    if isinstance(rule, rules.Condition):
        return _condition_reason(prover, rule)
    if isinstance(rule, rules.References):
        return f"nothing shows that each value is in {rule.table}"
    wanted = prover.variables(rule.columns) if isinstance(rule, rules.Unique) else []
    named = rules.other_table(rule)
    origins = [
        o
        for o in prover.facts.origins
        if o.source == named or set(wanted) & set(o.columns.values())
    ]
    rows = [origin.row for origin in origins if origin.row]
    if not isinstance(rule, rules.MinRows) and (
        join := multiplying_join(prover, prover.plan, rows[:1])
    ):
        return f"{describe_join(prover, join)} can repeat a row"
    if isinstance(rule, rules.Unique):
        return "nothing shows that two rows differ on these columns"
    for origin in origins or prover.facts.origins if not isinstance(rule, rules.MaxRows) else ():
        if isinstance(origin.lost_at, r.Join):
            return f"{describe_join(prover, origin.lost_at)} can drop a row"
        if origin.lost_at:
            return f"the {type(origin.lost_at).__name__.lower()} can drop rows of the input"
    return (
        "nothing shows that the totals agree" if named else "nothing bounds the number of rows so"
    )


def _condition_reason(prover: Prover, rule: rules.Condition) -> str:
    goal, facts = prover.goal(rule), prover.facts
    if rule.approx and math.isinf(approximation.rounding_bound(prover, rule)):
        return "the rounding error has no bound: that takes `max_rows` and bounds on the values"
    if is_volatile(rule.expr):
        return "it calls a function whose result is not known"
    domain, risks = Scope(facts.domains).risks(goal)
    if risks and 0 not in domain and not domain.null:
        return "the rule's own expression can raise an error"
    known = [text.describe(c, facts.domains[facts.names[c]]) for c in _columns(prover, rule)[:3]]
    for node in prover.context.kept:
        added = prover.context.markers_of(node)
        if isinstance(node, r.Join) and any(
            facts.padded.get(v) in added and not facts.not_null(v) for v in columns_in(goal)
        ):
            return f"{describe_join(prover, node)} gives NULL where it finds no match"
    return (
        f"it does not follow from what is known: {'; '.join(known)}"
        if known
        else "it is not always TRUE"
    )


def used(
    prover: Prover, rule: Rule, why: Why, provers: dict[object, Prover]
) -> tuple[Assumption, ...]:
    """The assumptions of a proof, shown to suffice by proving the rule from them alone."""
    cited = {
        str(step.assumption): step.assumption for step in registry.chain(why) if step.assumption
    }
    stated = [
        Assumption(name, r)
        for name in (*prover.context.stored, *prover.context.parents)
        for r in prover.tables[name].rules
    ]
    if all(str(assumption) in cited for assumption in stated):
        return tuple(cited.values())
    if (key := frozenset(cited)) not in provers and len(provers) < 12:
        provers[key] = Prover(prover.plan, _keeping(prover, cited), prover.goals)
    if key in provers and decide(provers[key], rule)[1]:
        return tuple(cited.values())
    return tuple((cited | {str(assumption): assumption for assumption in stated}).values())


def _keeping(prover: Prover, cited: dict[str, Assumption]) -> dict[str, Table]:
    return {
        name: Table(
            table.schema, tuple(r for r in table.rules if str(Assumption(name, r)) in cited)
        )
        for name, table in prover.tables.items()
    }


def _columns(prover: Prover, rule: Rule) -> list[Column]:
    return [prover.columns[name] for name in rules.own_columns(rule)]


def _leads(prover: Prover, rule: Rule) -> list[Lead]:
    leads = [passing(prover.facts)]
    if isinstance(rule, rules.Condition):
        goal = prover.goal(rule)
        leads.insert(
            0,
            (
                prover.facts,
                lambda e: s.not_(s.or_(e.encode(goal).fails, e.encode(goal).is_true)),
                [goal],
            ),
        )
    for node, read in prover.context.read.items():
        if isinstance(node, r.UnionAll) or (isinstance(node, r.Aggregate) and not node.keys):
            leads += map(passing, read)
    return leads[:_MOST_LEADS]


def counterexample(
    prover: Prover, search: Search, rule: Rule, tries: int = TRIES
) -> Counterexample | None:
    schemas = {**search.inputs.schemas, _OUTPUT: r.schema_of(prover.plan)}
    if isinstance(rule, rules.Condition) and rule.approx:
        bound = approximation.rounding_bound(prover, rule)
        if math.isinf(bound):
            return None
        rule = replace(rule, expr=approximation.loosened(rule.expr, 2 * bound)) if bound else rule

    def is_broken(database: Database, result: Result) -> bool:
        try:
            return not isinstance(result, EvaluationError) and not holds(
                rule, _OUTPUT, schemas, {**database, _OUTPUT: result}
            )
        except Unmodelled:
            return False

    return search.find(
        is_broken,
        _columns(prover, rule),
        _leads(prover, rule),
        stored=[(rules.other_table(rule) or "", name) for name in rules.other_columns(rule)],
        rows=rule.count + 1 if isinstance(rule, rules.MaxRows) else 12,
        tries=tries,
    )


def refute(prover: Prover, search: Search, verdict: Verdict, *, suggest: bool) -> Verdict:
    rule = verdict.rule
    if isinstance(rule, rules.Fresh):
        return verdict
    example = counterexample(prover, search, rule)
    fixes = tuple(suggestions.suggest(prover, rule)) if suggest else ()
    return replace(
        verdict,
        status="refuted" if example else "unknown",
        counterexample=example,
        suggestion=fixes,
    )

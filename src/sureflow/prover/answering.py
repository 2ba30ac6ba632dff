"""One proof from start to end: every verdict first, then their explanations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sureflow.errors import UsageError
from sureflow.plan.relations import Plan
from sureflow.plan.rules import Condition, Rule, Table, other_table
from sureflow.plan.traversal import recursions
from sureflow.prover import summary, verdicts
from sureflow.prover.consistency import check_assumptions
from sureflow.prover.derive.tables import stored_facts
from sureflow.prover.explain import hazards, warnings
from sureflow.prover.explain.search import Search
from sureflow.prover.proving import Prover
from sureflow.prover.results import Proof
from sureflow.prover.smt.goals import Goals

# Explaining costs a pass over the plan each time, so a very wide plan gets it for its first few.
_MOST_SUGGESTIONS = 12
_MOST_HAZARD_EXAMPLES = 3
_MOST_HAZARD_NEEDS = 200


def answer(
    plan: Plan,
    tables: Mapping[str, Table],
    rules: Sequence[Rule],
    *,
    explain: bool,
    errors_stop: bool = True,
) -> Proof:
    named = [name for name in map(other_table, rules) if name]
    if missing := [name for name in named if name not in tables]:
        raise UsageError(f"a rule names `{missing[0]}`, and the prover was given no such table")
    prover = Prover(plan, tables, Goals(errors_stop=errors_stop))
    context, facts = prover.context, prover.facts
    is_opaque, is_volatile = context.has_opaque, context.has_volatile
    for name in named:
        stored_facts(context, name)
    check_assumptions(prover)
    # Everything that is decided comes first, so that explaining can't change it.
    decided = [verdicts.decide(prover, rule) for rule in rules]
    sites = prover.open_sites()
    ties = tuple(dict.fromkeys(warnings.known_ties(prover)))
    warned = tuple(dict.fromkeys(warnings.warnings(prover, ties)))
    guarantees = tuple(dict.fromkeys(summary.guarantees(prover)))

    search = None
    if explain and (sites or not all(why for _, why in decided)):
        search = Search(prover, named, [rule.expr for rule in rules if isinstance(rule, Condition)])
    answers, provers, unproved = [], dict[object, Prover](), 0
    for verdict, why in decided:
        if explain and why:
            verdict = replace(verdict, uses=verdicts.used(prover, verdict.rule, why, provers))
        elif search:
            unproved += 1
            verdict = verdicts.refute(
                prover, search, verdict, suggest=unproved <= _MOST_SUGGESTIONS
            )
        answers.append(verdict)
    found = [
        hazards.hazard(
            prover,
            site,
            search if i < _MOST_HAZARD_EXAMPLES else None,
            explain=explain and i < _MOST_HAZARD_NEEDS,
        )
        for i, site in enumerate(sites)
    ]
    distinct = {(h.diagnostic.message, h.diagnostic.place, h.needs): h for h in reversed(found)}
    return Proof(
        verdicts=tuple(answers),
        facts={
            c.name: summary.column_facts(c, facts.domains[facts.names[c]]) for c in plan.columns
        },
        guarantees=guarantees,
        hazards=tuple(reversed(distinct.values())),
        total=not (sites or is_opaque or recursions(plan)),
        warnings=warned,
        ties=ties,
        deterministic=not (ties or is_opaque or is_volatile),
    )

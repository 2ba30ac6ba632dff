"""Proofs about an Ibis table that a transform returns, which the user's own backend runs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sureflow.errors import SureflowError
from sureflow.frontends.elsewhere import Assumed, EngineSettings
from sureflow.frontends.ibis import bind_ibis, schema_from_ibis, stored_tables
from sureflow.plan import traversal
from sureflow.plan.fingerprint import fingerprint
from sureflow.plan.relations import Plan
from sureflow.plan.rules import Rule, Table
from sureflow.plan.types import Schema
from sureflow.prover import prove
from sureflow.prover.results import Proof, Step, Verdict


@dataclass(frozen=True, slots=True)
class BackendProver:
    """A prover that keeps only the verdicts which also hold for the SQL that Ibis writes."""

    settings: EngineSettings

    def __call__(
        self, plan: Plan, tables: Mapping[str, Table], rules: Sequence[Rule], /, *, explain: bool
    ) -> Proof:
        from sureflow.frontends.ibis.returned import as_a_backend_runs_it

        proof, assumed = prove(plan, tables, rules, explain=explain), Assumed(self.settings)
        loose = as_a_backend_runs_it(plan, assumed)
        there = proof
        if proof.hazards or fingerprint(loose) != fingerprint(plan):
            there = prove(loose, tables, rules, explain=False, errors_stop=False)
        pairs = zip(proof.verdicts, there.verdicts, strict=True)
        verdicts = tuple(_on_a_backend(here, other, assumed) for here, other in pairs)
        return replace(proof, verdicts=verdicts, facts=there.facts, guarantees=there.guarantees)


def input_schema(table: Any) -> Schema:
    """Of an input as the user gives it. A computed column is NOT NULL only if that is proved.

    Ibis gives `lag` or `max` of a column that column's type, with its NOT NULL.
    """
    schema, stored = schema_from_ibis(table), stored_tables(table)
    is_computed = stored and stored[0].op() != table.op()
    if not is_computed or all(field.nullable for field in schema):
        return schema
    filled: set[str] = set()
    with suppress(SureflowError):
        plan = bind_ibis(table, {f"input {i}": each for i, each in enumerate(stored)})
        known = {name: Table(columns) for name, columns in traversal.tables(plan).items()}
        facts = BackendProver(EngineSettings())(plan, known, (), explain=False).facts
        filled = {name for name, found in facts.items() if not found.nullable}
    return Schema(tuple(f if f.name in filled else replace(f, nullable=True) for f in schema))


def _on_a_backend(here: Verdict, there: Verdict, assumed: Assumed) -> Verdict:
    if not here.proved:
        return here
    if there.proved:
        stated = [Step("assumed", "the backend's time zone is UTC")] if assumed.used else []
        return replace(here, steps=(*stated, *here.steps))
    if assumed.missed:
        cause = "has a time zone of its own; if that is UTC, give the transform time_zone='UTC'"
    else:
        cause = (
            "may skip an operation that would raise, draw a random value twice,"
            " or round `//` of integers past 2^53"
        )
    reason = f"it holds where sureflow runs the query, but the backend of an Ibis table {cause}"
    return Verdict(here.rule, "unknown", reason, value="TRUE or FALSE")

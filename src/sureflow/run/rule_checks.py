"""Deciding a flow's rules for this run: by their proof, or else on the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sureflow.errors import AuditError, PostconditionError, PreconditionError, SureflowError
from sureflow.graph.model import Assertion, Flow
from sureflow.graph.proving import Claim
from sureflow.plan.display import show_records
from sureflow.plan.rules import Condition, References, Rule, Unique, other_table, own_columns
from sureflow.report.check import OF_EACH_BATCH
from sureflow.run.env import RunEnv
from sureflow.run.outcome import Outcome
from sureflow.run.planning import RunPlan
from sureflow.verification.assertions import Checked, limit_of, rule_result
from sureflow.verification.results import Evidence, Finding, RuleResult
from sureflow.verification.rules import check_rules
from sureflow.verification.session import QuerySession


def broken_rule(
    result: RuleResult, rule: Rule, kind: type[SureflowError], effect: str = "nothing was written"
) -> SureflowError:
    table = result.table or result.subject
    advice = {
        PreconditionError: f"fix the data of `{table}`, or the rule; {effect}",
        AuditError: "a proved rule must hold: please report this, with the project",
    }
    return kind(
        f"`{table}` breaks `{result.rule}`"
        + (f", which `{result.subject}` requires" if table != result.subject else ""),
        place=rule.place,
        cause="\n".join(filter(None, [result.detail, show_records(result.examples)])),
        next_step=advice.get(kind, "fix the data or the flow; the table was not published"),
    )


def not_built(claim: Claim, *, failed: bool) -> RuleResult:
    """The result for a flow that was not built. After a failure, its proof may assume too much."""
    result = _unchecked(claim)
    if claim.handling == "check" or (claim.handling == "proved" and failed):
        return replace(result, status="not_run", detail="the flow was not built")
    return result


def _unchecked(claim: Claim) -> RuleResult:
    table = claim.table if claim.table != claim.subject else None
    if claim.handling == "proved":
        held = RuleResult(claim.subject, claim.kind, claim.rule.label, "holds", "proved", table)
        return _with_scope(replace(held, detail=limit_of(claim.rule)), claim)
    result = RuleResult(claim.subject, claim.kind, claim.rule.label, "not_run", "data", table)
    if claim.handling == "check":
        return result
    return replace(result, evidence="assumed", detail="it is not proved, and was let through")


def _with_scope(result: RuleResult, claim: Claim) -> RuleResult:
    """A key is also checked against the rows that the table has."""
    if result.status != "holds" or not claim.of_batch or claim.kind == "key":
        return result
    return replace(result, detail="; ".join(filter(None, [OF_EACH_BATCH, result.detail])))


def check_unproved(
    env: RunEnv,
    plan: RunPlan,
    flow: Flow,
    session: QuerySession,
    outcome: Outcome,
    *,
    replay: bool = False,
    check: Callable[[QuerySession, str, Sequence[Rule]], list[Finding]] = check_rules,
) -> list[RuleResult]:
    """Return a result for each of the flow's claims. A broken one is a problem in `outcome`."""
    claims, changed = env.proof.flows[flow.name].claims, flow.name in plan.snapshot_changed
    doubted = [plan.is_proof_stale(flow.name) or _is_normalized(plan, flow, c) for c in claims]
    results = {index: _unchecked(claim) for index, claim in enumerate(claims)}
    to_check: dict[str, list[int]] = {}
    for index, claim in enumerate(claims):
        rule, proved = claim.rule, claim.handling == "proved"
        if claim.handling not in ("proved", "check"):
            continue
        if why := changed and _why_not_checkable(plan, flow, rule, replay=replay):
            results[index] = replace(results[index], status="not_run", evidence="data", detail=why)
        elif not proved or ((doubted[index] or env.options.audit) and not _is_approximate(rule)):
            to_check.setdefault(claim.table, []).append(index)
    for table, indices in to_check.items():
        findings = check(session, table, [claims[index].rule for index in indices])
        for index, finding in zip(indices, findings, strict=True):
            claim = claims[index]
            audited = claim.handling == "proved" and not doubted[index]
            evidence: Evidence = "target" if doubted[index] else "data"
            result = rule_result(claim.subject, claim.kind, claim.rule, finding, evidence)
            result = replace(result, table=results[index].table)
            if result.status == "broken":
                kind = AuditError if audited else PostconditionError
                outcome.fail(broken_rule(result, claim.rule, kind))
            elif audited:
                result = replace(result, evidence="proved", audited=True)
            results[index] = _with_scope(result, claim)
    return list(results.values())


def report_assertion(assertion: Assertion, checked: Checked, outcome: Outcome) -> None:
    """If the assertion is broken, add a problem or a warning to `outcome`."""
    result = checked.result
    if result.status != "broken":
        return
    shown = [("unexpected:", result.unexpected), ("missing:", result.missing)]
    shown += [(f"breaking `{r.rule}`:", r.examples) for r in checked.rules if r.status == "broken"]
    tables = [f"{title}\n{show_records(rows)}" for title, rows in shown if rows]
    before = result.kind == "validate"
    error: SureflowError = (PreconditionError if before else AuditError)(
        f"{result.kind} assertion `{assertion.name}` failed"
        + (f": {assertion.description}" if assertion.description else ""),
        code="SF901" if before else "SF706",
        place=assertion.place,
        cause="\n".join([result.detail or "", *tables]),
        next_step="fix the data, or the assertion",
    )
    if assertion.warns:
        outcome.warnings.append(replace(error.diagnostic, severity="warning"))
    else:
        outcome.fail(error)


def _is_normalized(plan: RunPlan, flow: Flow, claim: Claim) -> bool:
    """A proof is about JSON as it was computed, and not as `jsonb` gives it back."""
    mappings = plan.targets[flow.name].mappings if flow.connection else ()
    read = own_columns(claim.rule)
    return any(m.output.name == claim.table and m.normalized_columns & {*read} for m in mappings)


def _is_approximate(rule: Rule) -> bool:
    return isinstance(rule, Condition) and rule.approx


def _why_not_checkable(plan: RunPlan, flow: Flow, rule: Rule, *, replay: bool) -> str | None:
    other = other_table(rule)
    own = {output.name for output in flow.outputs}
    if replay and not isinstance(rule, Condition | Unique | References):
        return "it is about a whole load, and dead letters were replayed since"
    if not replay and other in plan.snapshot_changed and other not in own:
        return f"the run was resumed, and the snapshot of `{other}` that it first read is gone"
    if _is_approximate(rule):
        return "its proof rests on a validation of other rows, and it can't be checked exactly"
    return None

"""The verify phase: read each published table back, and check the `verify` assertions."""

from collections.abc import Iterator, Mapping, Sequence

from sureflow.errors import AuditError
from sureflow.errors.diagnostic import with_cause_added
from sureflow.graph.model import Assertion
from sureflow.report.model import FlowResult, Problem
from sureflow.run.env import RunEnv
from sureflow.run.outcome import Outcome
from sureflow.run.phases.flow_verification import FlowVerification, check_dead_letters
from sureflow.run.planning import RunPlan
from sureflow.run.rule_checks import report_assertion
from sureflow.run.strategies.base import LoadStrategy
from sureflow.verification.assertions import Checked, check_assertion, not_run


def verify(
    env: RunEnv,
    plan: RunPlan,
    strategies: Mapping[str, LoadStrategy],
    earlier: Sequence[Outcome],
    *,
    sources_at_hand: bool,
    after_replay: bool = False,
) -> Iterator[Outcome]:
    """`sources_at_hand` says whether this process has the snapshots that the run read."""
    env.progress.phase("verify")
    verified = {outcome.flow: outcome.verified for outcome in earlier if outcome.ok}
    failed = not all(outcome.ok for outcome in earlier)
    with env.timed("verify"):
        for name, strategy in strategies.items():
            if strategy.target.offer_if_published():
                outcome = _verify_flow(strategy, verified.get(name), sources_at_hand, after_replay)
                yield outcome
                failed |= not outcome.ok
        known = {name: found for o in earlier for name, found in o.failed_assertions.items()}
        with Outcome().catching() as outcome:
            checked = []
            for assertion in env.graph.verify:
                is_skipped = env.options.fail_fast and (failed or not outcome.ok)
                checked.append(
                    known.get(assertion.name)
                    or _check(env, plan, assertion, outcome, sources_at_hand, is_skipped)
                )
            env.state.save_assertions("verify", [(each.result, each.rules) for each in checked])
        yield outcome


def _verify_flow(
    strategy: LoadStrategy, known: FlowResult | None, has_sources: bool, after_replay: bool
) -> Outcome:
    """`known` is the result of a verification inside the publishing transaction."""
    env, target = strategy.env, strategy.target
    with Outcome(target.flow.name).catching() as outcome:
        attempts, read = target.state.attempts, target.store.stored
        result = known or env.retrying(
            lambda: FlowVerification(strategy, attempts, read, after_replay=after_replay).run(
                outcome
            )
        )
        check_dead_letters(target, result, outcome)
        outcome.verified = result
    if env.options.audit and strategy.has_audit:
        name = target.flow.name
        with outcome.catching():
            if has_sources:
                strategy.audit(found := Outcome(name))
                _keep(env, f"audit/{name}", found, outcome)
            else:
                what = f"flow `{name}` was not audited"
                _recall(env, f"audit/{name}", what, "the run's snapshots are gone", outcome)
    return outcome


def _check(
    env: RunEnv,
    plan: RunPlan,
    assertion: Assertion,
    outcome: Outcome,
    has_sources: bool,
    is_skipped: bool,
) -> Checked:
    read, check = env.tables_read(assertion.inputs), f"verify/{assertion.name}"
    if absent := sorted(name for name in read if not env.inputs.has(name)):
        return not_run(assertion, "verify", f"`{absent[0]}` was not published")
    sources = sorted(read & set(env.graph.sources))
    if sources and not (has_sources and plan.snapshot_changed.isdisjoint(sources)):
        why = f"it reads `{sources[0]}`, whose snapshot of that time is gone"
        replayed = (t.flow for t in plan.targets.values() if t.state.attempts[1:])
        is_outdated = any(output.name in read for flow in replayed for output in flow.outputs)
        what = f"verify assertion `{assertion.name}` was not checked"
        _recall(env, check, what, why, outcome, may_be_cured=is_outdated)
        return not_run(assertion, "verify", why)
    if is_skipped:
        return not_run(assertion, "verify", "an earlier check failed")
    checked = check_assertion(env.check_session(), assertion, "verify")
    report_assertion(assertion, checked, found := Outcome())
    _keep(env, check, found, outcome)
    return checked


def _keep(env: RunEnv, check: str, found: Outcome, outcome: Outcome) -> None:
    env.state.keep_findings(check, [*(each.diagnostic for each in found.problems), *found.warnings])
    outcome.problems += found.problems
    outcome.warnings += found.warnings


def _recall(
    env: RunEnv, check: str, what: str, why: str, outcome: Outcome, *, may_be_cured: bool = False
) -> None:
    """A check that can't be repeated keeps what it found, so that a failed run stays failed."""
    found = env.state.findings(check)
    if found is None or (found and may_be_cured):
        cause = f"it failed before dead letters were replayed, and {why}" if found else why
        outcome.warn("SF707", what, cause, "start a new run to check that")
        return
    for each in found:
        origin = f"this was found earlier, and not checked again: {why}"
        kept = with_cause_added(each, origin)
        if kept.severity == "error":
            outcome.problems.append(Problem(kept, AuditError, outcome.flow))
        else:
            outcome.warnings.append(kept)

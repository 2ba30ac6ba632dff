"""The build phase of one flow: check its inputs, stage its rows, and check its rules on them."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from sureflow.engines.protocol import Dataset
from sureflow.errors import PostconditionError, PreconditionError
from sureflow.graph.model import Flow
from sureflow.io.fs.atomic_files import file_errors
from sureflow.io.protocol import Staging
from sureflow.io.rows.spool import ArrowFiles, write_arrow_file
from sureflow.plan.arrow import arrow_schema
from sureflow.plan.fingerprint import digest, rule_fingerprint
from sureflow.plan.relations import Plan, schema_of
from sureflow.plan.traversal import inline
from sureflow.run.edits.absent_columns import stale_values, unread_values
from sureflow.run.env import RunEnv
from sureflow.run.outcome import Outcome
from sureflow.run.planning import RunPlan, note_snapshots
from sureflow.run.rule_checks import broken_rule, check_unproved
from sureflow.run.strategies.base import LoadStrategy
from sureflow.verification.assertions import rule_result
from sureflow.verification.results import RuleResult
from sureflow.verification.rules import check_rules


def build(strategy: LoadStrategy) -> Outcome:
    """The outcome has no staging if the flow is published already, or could not be staged."""
    env, flow = strategy.env, strategy.flow
    with Outcome(flow.name).catching() as outcome:
        if strategy.target.offer_if_published():
            return outcome
        with env.timed("build"):
            strategy.check_start()
            _check_inputs(env, flow, outcome)
            if not (outcome.ok and (staging := strategy.stage(outcome))):
                return outcome
            _check_staged(strategy, staging, outcome)
            outcome.warnings += stale_values(strategy.target, staging)
            outcome.warnings += unread_values(strategy.target, strategy.plan.targets)
            env.state.save_rules(f"flow/{flow.name}", outcome.rules)
        if not outcome.ok:
            staging.discard()  # a resume would find the same rows, and the same broken rule
        elif not env.options.all_or_nothing:
            env.inputs.check_unchanged(env.graph.lineage(flow.inputs, stop_at_stored=True))
    return outcome


def build_replay(strategy: LoadStrategy) -> Outcome:
    """Stage dead letters. The results of the run's own rules stay as they are until publishing."""
    graph, flow = strategy.env.graph, strategy.flow
    with Outcome(flow.name).catching() as outcome:
        if staging := strategy.stage(outcome):
            _check_staged(strategy, staging, outcome)
    own = {output.name for output in flow.outputs}
    readers = [f.name for f in graph.flows if f.connection and own & graph.lineage(f.inputs)]
    if outcome.staging and outcome.ok and readers:
        note = f"Built before the replay into {flow.name}, and not again: {', '.join(readers)}."
        outcome.notes.append(note)
    return outcome


def prepare_view(env: RunEnv, plan: RunPlan, flow: Flow) -> Outcome:
    """Let later flows read a view: inlined if that is safe, and otherwise computed once."""
    with Outcome(flow.name).catching() as outcome:
        _check_inputs(env, flow, outcome)
        if not outcome.ok:
            return outcome
        (output,) = flow.outputs
        query = inline(flow.plan_of(output), env.inputs.views)
        path = env.state.work / f"view-{env.graph.flows.index(flow)}.arrow"
        if not path.exists():
            note_snapshots(env, plan, flow)
        if env.proof.fuses(flow.name):
            env.inputs.views[output.name] = query
        else:
            env.inputs.provide(output.name, partial(_compute_once, env, flow, query, path))
        with env.timed("build"):
            rules = check_unproved(env, plan, flow, env.session(), outcome)
            env.state.save_rules(f"flow/{flow.name}", rules)
    return outcome


def _compute_once(env: RunEnv, flow: Flow, query: Plan, path: Path) -> Dataset:
    """Keep the rows in a file, so that every reader gets the same ones, also after a resume."""
    schema = schema_of(query)
    if not path.exists():
        with file_errors(f"keep the rows of `{flow.name}`"):
            path.parent.mkdir(exist_ok=True)
            partial_file = path.with_suffix(".part")
            write_arrow_file(partial_file, arrow_schema(schema), env.session(flow).batches(query))
            partial_file.replace(path)
    return ArrowFiles(schema, (path,))


def _check_inputs(env: RunEnv, flow: Flow, outcome: Outcome) -> None:
    """Check the required rules that involve another flow's table, which validation could not."""
    graph, results = env.graph, []
    for name in {**flow.requires, **flow.inferred}:
        is_source = name in graph.sources
        wanted = flow.required_of(name) if is_source else flow.inferred.get(name, ())
        rules = [rule for rule in wanted if graph.waits_for_flows(name, rule)]
        findings = check_rules(env.check_session(), name, rules) if rules else []
        for rule, finding in zip(rules, findings, strict=True):
            result = replace(rule_result(flow.name, "requires", rule, finding, "data"), table=name)
            if is_source:
                results.append(result)
            if result.status == "broken":
                effect = f"`{flow.name}` was not built"
                outcome.fail(broken_rule(result, rule, PreconditionError, effect))
    if results:
        env.state.save_rules(f"inputs/{flow.name}", results)


def _check_staged(strategy: LoadStrategy, staging: Staging, outcome: Outcome) -> None:
    env, flow, target = strategy.env, strategy.flow, strategy.target
    own, others = {m.output.name: m for m in target.mappings}, env.check_session()

    @cache
    def find(name: str) -> Dataset:
        """Read only if a rule is left to check, since the staged rows may be a whole table."""
        if name not in own:
            return others.find(name)
        return env.as_computed(own[name], strategy.staged_rows(own[name], staging))

    session = replace(others, find=find)
    check = partial(check_unproved, check=strategy.check_rules, replay=strategy.is_replay)
    rules = env.retrying(lambda: check(env, strategy.plan, flow, session, outcome))
    outcome.rules = _across_replays(strategy, rules) if flow.settings.dead_letters else rules
    counts = target.state.counts(target.state.attempts)
    empties = strategy.mode == "replace" and counts.rejected and not counts.written
    if empties and not flow.settings.allow_empty and (table := target.table_with_rows()):
        outcome.fail(
            PostconditionError(
                f"flow `{flow.name}` would empty `{table}`: its records were all set aside",
                code="SF711",
                next_step="fix the records or the flow, or set `allow_empty: true`",
            )
        )
    needs_rows = flow.settings.replace_where and not (
        strategy.is_replay or flow.settings.allow_empty
    )
    if needs_rows and not counts.written:
        outcome.fail(
            PostconditionError(
                f"flow `{flow.name}` gives no rows where `{flow.settings.replace_where}`",
                code="SF711",
                next_step="if there are meant to be none, set `allow_empty: true`",
            )
        )
    outcome.staging = staging


def _across_replays(strategy: LoadStrategy, rules: list[RuleResult]) -> list[RuleResult]:
    """A replay checks only its own rows, so a rule added since is unknown for the earlier ones."""
    claims = strategy.env.proof.flows[strategy.flow.name].claims
    held = strategy.target.state.rules_held
    ids = [digest(claim.table, rule_fingerprint(claim.rule)) for claim in claims]
    if strategy.is_replay and (earlier := held.get()) is not None:
        why = "it holds for the replayed records, and is not known of the rows before them"
        rules = [
            replace(result, status="not_run", detail=why)
            if result.status == "holds" and id_ not in earlier
            else result
            for id_, result in zip(ids, rules, strict=True)
        ]
    # A replay with a broken rule is not published, so what held of the earlier rows still does.
    if all(result.status != "broken" for result in rules):
        held.set([id_ for id_, r in zip(ids, rules, strict=True) if r.status == "holds"])
    return rules

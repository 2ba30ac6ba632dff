"""The validate phase: check that today's input is one that the project allows."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from sureflow.errors import (
    Diagnostic,
    PreconditionError,
    ProjectChangedError,
    SchemaError,
    VerificationError,
)
from sureflow.graph.inference import emptied_by, rules_from_metadata
from sureflow.graph.model import Source
from sureflow.graph.sensitive import withheld, without_quoted
from sureflow.graph.targets import conversion_hazards
from sureflow.io.metadata.definitions import not_carried
from sureflow.io.protocol import BadRecord
from sureflow.io.snapshots.read_errors import unreadable
from sureflow.plan.relations import Plan, Scan, UnionAll
from sureflow.plan.rules import Rule
from sureflow.plan.traversal import bottom_up, inline, inputs, tables
from sureflow.report.model import Problem
from sureflow.run.env import RunEnv
from sureflow.run.outcome import Outcome
from sureflow.run.planning import RunPlan
from sureflow.run.rule_checks import broken_rule, report_assertion
from sureflow.verification.assertions import check_assertion, not_run, rule_result
from sureflow.verification.results import RuleResult


def validate(env: RunEnv, plan: RunPlan, *, will_build: bool) -> Outcome:
    env.progress.phase("validate")
    with Outcome().catching() as outcome:
        mappings = {name: target.mappings for name, target in plan.targets.items()}
        for found in conversion_hazards(env.graph, env.proof, mappings):
            if found.severity == "error":
                outcome.problems.append(Problem(found, VerificationError))
            else:
                outcome.warnings.append(found)
        for flow in env.graph.flows:
            for output in flow.outputs:
                env.engine_for(flow).check(flow.plan_of(output))
        with env.timed("validate"):
            snapshot_sources(env, plan)
            for name in env.graph.sources:
                snapshot = env.inputs.snapshot(name)
                is_sensitive = bool(env.graph.sources[name].sensitive)
                notes = map(without_quoted, snapshot.notes) if is_sensitive else snapshot.notes
                outcome.notes += [f"Source {name}: {note}" for note in notes]
                outcome.warnings += (withheld(each, env.sensitive) for each in snapshot.warnings)
                if env.options.audit:
                    snapshot.audit()
            for listing in env.graph.listed.values():
                outcome.notes += map(not_carried, listing["others"])
            _warn_of_absent_lookups(env, plan, outcome)
            if will_build:
                _warn_of_second_snapshot(env, plan, outcome)
            # Rows from an earlier snapshot keep its warnings.
            earlier = env.state.kept_warnings("validate") if plan.snapshot_changed else []
            env.state.keep_warnings("validate", dict.fromkeys([*earlier, *outcome.warnings]))
            env.state.put_redacted("notes", [*env.executor.notes, *outcome.notes])
            _refuse_unreadable(env, outcome, will_build=will_build)
            env.state.save_rules("validate", check_sources(env, plan, env.graph.sources, outcome))
            _check_assertions(env, outcome)
            _refuse_to_empty(env, plan, outcome)
    return outcome


def _warn_of_absent_lookups(env: RunEnv, plan: RunPlan, outcome: Outcome) -> None:
    """A night may bring no records. If it brings some, they need the files of their lookups."""
    sources = env.graph.sources
    absent = {n for n, s in sources.items() if s.may_have_no_files and s.reader.has_no_files()}
    for flow in (target.flow for target in plan.targets.values()) if absent else ():
        looked_up = {
            name
            for node in bottom_up(inline(flow.plan, env.inputs.views))
            if not isinstance(node, UnionAll)
            for side in inputs(node)[1:]
            for name in absent & tables(side).keys()
            if _may_have_records(env, node)
        }
        for name in sorted(looked_up):
            message = f"`{name}` has no file, so flow `{flow.name}` reads it as an empty table"
            advice = "deliver the file, and load these records again"
            outcome.warn("SF625", message, next_step=advice)


def _may_have_records(env: RunEnv, node: Plan) -> bool:
    if isinstance(node, Scan) and node.table in env.graph.sources:
        return bool(env.inputs.snapshot(node.table).count())
    below = inputs(node) if isinstance(node, UnionAll) else inputs(node)[:1]
    return not below or any(_may_have_records(env, each) for each in below)


def _warn_of_second_snapshot(env: RunEnv, plan: RunPlan, outcome: Outcome) -> None:
    """A wildcard promises one snapshot, which a resumed run on a live database can't keep."""
    by_connection: dict[str, set[str]] = {}  # a copy has a wildcard for each schema
    for listing in env.graph.listed.values():
        by_connection.setdefault(listing["connection"], set()).update(listing["flows"])
    for connection, names in by_connection.items():
        own = [plan.targets[name] for name in names & plan.snapshot_changed & plan.targets.keys()]
        # A leased partition may have been staged just before the run died.
        has_rows = any(target.state.statuses().keys() & {"done", "leased"} for target in own)
        if has_rows and not all(target.is_published() for target in own):
            message = f"this run has rows from more than one snapshot of `{connection}`"
            advice = "if the source has changed since the run began, start a new run"
            outcome.warnings.append(Diagnostic("SF575", message, None, None, advice, "warning"))
            env.state.keep_notes(f"snapshot/{connection}", [f"Resumed: {message}."])


def snapshot_sources(env: RunEnv, plan: RunPlan) -> None:
    """Take a snapshot of each source. A resumed run must find the versions that it read before."""
    run, earlier = env.state.id, env.state.source_versions.get()
    advice = "start a new run with `sureflow run`"
    plan.feeds.seek_sources()
    try:
        with ExitStack() as stack:
            for store in env.graph.stores.values():
                stack.enter_context(store.one_snapshot())
            versions = {
                n: env.retrying(partial(env.inputs.snapshot, n)).version for n in env.graph.sources
            }
    except SchemaError as error:
        if earlier is None:
            raise
        message = f"a source has changed since run {run} read it"
        raise ProjectChangedError(
            message, code="SF801", cause=str(error), next_step=advice
        ) from None
    if changed := [name for name in versions if earlier and earlier[name] != versions[name]]:
        message = f"the source `{changed[0]}` has changed since run {run} read it"
        raise ProjectChangedError(message, code="SF801", next_step=advice)
    env.state.source_versions.set(versions)
    env.state.source_snapshots.set({name: env.inputs.snapshot(name).label for name in versions})


def check_sources(
    env: RunEnv, plan: RunPlan, names: Iterable[str], outcome: Outcome
) -> list[RuleResult]:
    """Check what the sources and their readers require, with one pass over each source."""
    graph, results = env.graph, []
    for name in names:
        stated = [(name, rule) for rule in graph.sources[name].requires]
        for flow in graph.flows:
            early = (r for r in flow.required_of(name) if not graph.waits_for_flows(name, r))
            stated += [(flow.name, rule) for rule in early if name in flow.inputs]
        results += _check_source(env, plan, graph.sources[name], stated, outcome)
    return results


def _check_assertions(env: RunEnv, outcome: Outcome) -> None:
    session, checked = env.check_session(), []
    for assertion in env.graph.validate:
        if env.options.fail_fast and not outcome.ok:
            why = "an earlier check failed, with --fail-fast"
            checked.append(not_run(assertion, "validate", why))
        else:
            checked.append(check_assertion(session, assertion, "validate"))
            report_assertion(assertion, checked[-1], outcome)
    env.state.save_assertions("validate", [(each.result, each.rules) for each in checked])


def _check_source(
    env: RunEnv, plan: RunPlan, source: Source, stated: list[tuple[str, Rule]], outcome: Outcome
) -> list[RuleResult]:
    rules = list(dict.fromkeys(rule for _, rule in stated))
    settled = rules_from_metadata(source, env.inputs.snapshot(source.name), rules)
    skip = env.options.fail_fast and not outcome.ok
    open_rules = [] if skip else [r for r in rules if r not in settled or env.options.audit]
    found = env.retrying(lambda: plan.feeds.check_source(source.name, open_rules))
    findings = dict(zip(open_rules, found, strict=True))
    results = []
    for subject, rule in stated:
        result = RuleResult(subject, "requires", rule.label, "not_run", "data")
        if rule in findings:
            result = rule_result(subject, "requires", rule, findings[rule], "data")
        if rule in settled and result.status != "broken":
            result = replace(result, status="holds", evidence="metadata", detail=settled[rule])
        result = replace(result, table=source.name if subject != source.name else None)
        if result.status == "broken":
            outcome.fail(broken_rule(result, rule, PreconditionError))
        results.append(result)
    return results


def _refuse_unreadable(env: RunEnv, outcome: Outcome, *, will_build: bool) -> None:
    """Find unreadable records in the sources that no flow is about to read record by record."""
    graph = env.graph
    readers = [f for f in graph.flows if f.connection and (will_build or f.settings.dead_letters)]
    read = graph.lineage((name for flow in readers for name in flow.inputs), stop_at_stored=True)
    for name in (name for name in graph.sources if name not in read):
        snapshot = env.inputs.snapshot(name)
        items = () if snapshot.dataset else snapshot.read(None, snapshot.table.schema.names[:1])
        if bad := next((item for item in items if isinstance(item, BadRecord)), None):
            outcome.fail(PreconditionError.from_diagnostic(unreadable(name, bad).diagnostic))


def _refuse_to_empty(env: RunEnv, plan: RunPlan, outcome: Outcome) -> None:
    if all(target.flow.settings.allow_empty for target in plan.targets.values()):
        return  # counting a source may cost a read
    empty = {name: name for name in env.graph.sources if not env.inputs.snapshot(name).count()}
    for flow in env.graph.flows:
        settings, cause = flow.settings, empty and emptied_by(flow.plan, empty)
        if cause and settings.replace_where and not settings.allow_empty:
            outcome.fail(
                PreconditionError(
                    f"`{cause}` has no rows, so flow `{flow.name}` would leave none where"
                    f" `{settings.replace_where}`",
                    code="SF902",
                    place=flow.place,
                    next_step="if there are meant to be none, set `allow_empty: true`",
                )
            )
        if not (cause and settings.mode == "replace"):
            continue
        empty |= {output.name: cause for output in flow.outputs}
        is_guarded = flow.connection and not flow.settings.allow_empty
        if is_guarded and (table := plan.targets[flow.name].table_with_rows()):
            outcome.fail(
                PreconditionError(
                    f"`{cause}` has no rows, so flow `{flow.name}` would empty the table `{table}`",
                    code="SF902",
                    place=flow.place,
                    next_step="if the table is meant to be empty, set `allow_empty: true`",
                )
            )

"""The runner. The command line and the Python API both start a run with `execute`."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from typing import Literal

from sureflow.engines.choice import open_engine
from sureflow.engines.protocol import EngineOptions
from sureflow.errors import BuildError, Diagnostic, ProjectChangedError, SureflowError
from sureflow.graph.digest import graph_digest
from sureflow.graph.model import Graph
from sureflow.graph.proving import GraphProof
from sureflow.graph.sensitive import sensitive_names
from sureflow.report.model import Problem, RunReport
from sureflow.run.env import RunEnv
from sureflow.run.executors.choice import choose_executor
from sureflow.run.inputs import Inputs
from sureflow.run.options import RunOptions
from sureflow.run.outcome import Outcome
from sureflow.run.phases.load import choose_strategies, load_flows, replay_flows
from sureflow.run.phases.validate import snapshot_sources, validate
from sureflow.run.phases.verify import verify
from sureflow.run.planning import RunPlan, plan_run
from sureflow.run.progress import Progress
from sureflow.run.reporting import fold_outcomes, new_report, source_locations
from sureflow.run.retry import Cancelled, Retrier
from sureflow.run.state.run_state import RunState
from sureflow.run.strategies.incremental import refresh_status

Command = Literal["validate", "run", "replay", "verify", "status"]
_INTERRUPTED = Diagnostic("SF603", "interrupted", next_step="continue with `sureflow resume`")


def execute(
    command: Command,
    graph: Graph,
    proof: GraphProof,
    state: RunState,
    options: RunOptions,
    progress: Progress | None = None,
) -> RunReport:
    """Take a proved graph through the other phases. `run` continues wherever `state` stopped.

    A failure in a phase is a problem in the report. Only a changed project raises.
    """
    config_hash, started = _begin(command, graph, state)
    report = new_report(graph, proof, options, state.id, config_hash, started)
    outcomes: list[Outcome] = []
    plan, last, sensitive = None, Outcome(), sensitive_names(graph)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, state.scratch, ignore_errors=True)
        stack.callback(graph.close)
        settings = EngineOptions(options.memory_limit, state.scratch / "spill", eager=True)
        engine = checker = stack.enter_context(closing(open_engine(options.engine, settings)))
        if options.check_engine not in (None, options.engine):
            checker = stack.enter_context(closing(open_engine(options.check_engine, settings)))
        clock, retry = datetime.fromisoformat(started), Retrier(progress or Progress())
        try:
            with last.catching():
                executor = choose_executor(
                    command, graph, options, engine, clock, state.scratch, retry
                )
                report.rows_on, report.notes = executor.rows_on, list(executor.notes)
                inputs = stack.enter_context(closing(Inputs(graph, state.scratch, executor)))
                env = RunEnv(
                    graph,
                    proof,
                    options,
                    state,
                    engine,
                    checker,
                    executor,
                    inputs,
                    retry,
                    sensitive,
                )
                report.timings = env.timings
                plan = plan_run(env, command)
                _COMMANDS[command](env, plan, outcomes)
        except (KeyboardInterrupt, Cancelled):
            last.problems.append(Problem(_INTERRUPTED, None))
        targets = plan.targets if plan and command != "validate" else {}
        fold_outcomes(report, [*outcomes, last], targets, proof, state, sensitive)
        report.sources = source_locations(graph, state)
        if plan and options.all_or_nothing:
            _discard_unpublished(plan, outcomes)
    if command != "validate" and all(flow.published for flow in report.flows):
        shutil.rmtree(state.work, ignore_errors=True)
    return report


# Each command adds outcomes as they come, so that an error or Ctrl-C loses none of the earlier.


def _run(env: RunEnv, plan: RunPlan, outcomes: list[Outcome]) -> None:
    strategies = choose_strategies(plan)
    if _has_passed_checks(env.state) and plan.all_published():
        outcomes += verify(env, plan, strategies, (), sources_at_hand=False)
        return
    if env.state.changed_for_replay.get():
        raise ProjectChangedError(
            f"the project has changed since run {env.state.id} began",
            cause="what it has built would be mixed with rows of the project that was replayed",
            next_step="start a new run with `sureflow run`",
        )
    outcomes.append(validation := validate(env, plan, will_build=True))
    if validation.ok:
        env.state.validated.set(True)
        if views := _unread_views(env.graph):
            env.state.has_unchecked_views.set(True)
        outcomes += load_flows(env, plan, strategies)
        if views and views <= {outcome.flow for outcome in outcomes if outcome.ok}:
            env.state.has_unchecked_views.set(False)
        outcomes += verify(env, plan, strategies, tuple(outcomes), sources_at_hand=True)


def _validate(env: RunEnv, plan: RunPlan, outcomes: list[Outcome]) -> None:
    outcomes.append(validate(env, plan, will_build=False))


def _replay(env: RunEnv, plan: RunPlan, outcomes: list[Outcome]) -> None:
    outcomes += replay_flows(env, plan)
    _verify(env, plan, outcomes, after_replay=True)


def _verify(
    env: RunEnv, plan: RunPlan, outcomes: list[Outcome], *, after_replay: bool = False
) -> None:
    outcomes += verify(
        env,
        plan,
        choose_strategies(plan),
        tuple(outcomes),
        sources_at_hand=False,
        after_replay=after_replay,
    )
    if not (plan.all_published() and _has_passed_checks(env.state)):
        undone = "passed all its checks" if plan.all_published() else "published every flow"
        advice = "finish it with `sureflow resume`, or start a new run"
        raise BuildError(f"run {env.state.id} has not {undone}", code="SF604", next_step=advice)


def _status(env: RunEnv, plan: RunPlan, outcomes: list[Outcome]) -> None:
    snapshot_sources(env, plan)
    outcomes += refresh_status(env, plan)


_COMMANDS: dict[Command, Callable[[RunEnv, RunPlan, list[Outcome]], None]] = {
    "run": _run,
    "validate": _validate,
    "replay": _replay,
    "verify": _verify,
    "status": _status,
}


def _unread_views(graph: Graph) -> set[str]:
    """A published table shows that the views under it have passed. Nothing shows that of these."""
    read = graph.lineage(name for flow in graph.flows if flow.connection for name in flow.inputs)
    return {f.name for f in graph.flows if not (f.connection or f.outputs[0].name in read)}


def _has_passed_checks(state: RunState) -> bool:
    return bool(state.validated.get() and not state.has_unchecked_views.get())


def _begin(command: Command, graph: Graph, state: RunState) -> tuple[str, str]:
    """Lock the run, and return the project's digest and the time at which the run first started."""
    state.hold()
    config_hash = graph_digest(graph)
    if state.config_hash.get() not in (None, config_hash):
        if command != "replay":  # fixing the project is how dead letters come to load
            raise ProjectChangedError(
                f"the project has changed since run {state.id}",
                cause="a query, rule, setting or connection differs, or the columns of a source",
                next_step="undo the change, or start a new run with `sureflow run`",
            )
        state.changed_for_replay.set(True)
    state.config_hash.set(config_hash)
    state.started.set(started := state.started.get() or datetime.now(UTC).isoformat())
    return config_hash, started


def _discard_unpublished(plan: RunPlan, outcomes: list[Outcome]) -> None:
    with suppress(SureflowError):
        for outcome in outcomes:
            if outcome.flow and outcome.staging and not plan.targets[outcome.flow].is_published():
                outcome.staging.discard()

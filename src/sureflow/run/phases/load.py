"""Taking the flows through build and publish, in the order of the graph."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace

from sureflow.graph.model import Flow, Settings
from sureflow.plan.traversal import inputs, tables
from sureflow.run.env import RunEnv
from sureflow.run.outcome import Outcome
from sureflow.run.phases.build import build, build_replay, prepare_view
from sureflow.run.phases.publish import Staged, publish
from sureflow.run.phases.validate import check_sources
from sureflow.run.planning import RunPlan
from sureflow.run.related import related_flows
from sureflow.run.strategies.base import LoadStrategy
from sureflow.run.strategies.cursor import CursorLoad
from sureflow.run.strategies.files import FilesLoad
from sureflow.run.strategies.full import FullLoad
from sureflow.run.strategies.incremental import IncrementalLoad
from sureflow.run.strategies.replay import ReplayLoad, require_none_passed_over
from sureflow.run.target import FlowTarget


def choose_strategies(plan: RunPlan) -> dict[str, LoadStrategy]:
    def choose(settings: Settings) -> type[LoadStrategy]:
        if settings.incremental:
            return IncrementalLoad
        if settings.tracks_files:
            return FilesLoad
        return CursorLoad if settings.cursor_source else FullLoad

    return {name: choose(t.flow.settings)(plan, t) for name, t in plan.targets.items()}


def load_flows(
    env: RunEnv, plan: RunPlan, strategies: Mapping[str, LoadStrategy]
) -> Iterator[Outcome]:
    """A flow that fails stops the flows that read it, and those that are published with it."""
    env.progress.phase("build and publish")
    env.inputs.views = {}  # each comes back once its inputs are checked
    return _Loader(env, plan, strategies).run()


class _Loader:
    """Builds the flows one by one, and publishes a group when the last of its flows is built."""

    def __init__(self, env: RunEnv, plan: RunPlan, strategies: Mapping[str, LoadStrategy]) -> None:
        self._env, self._plan, self._strategies = env, plan, strategies
        related = related_flows(env, plan.targets)
        self._groups = related.groups
        self._unbuilt = {flow.name: flow for flow in related.order}
        self._reads = {flow.name: self._read_by(flow) for flow in related.order}
        self._waiting: dict[str, Staged] = {}
        self._failed: set[str] = set()

    def run(self) -> Iterator[Outcome]:
        env, is_atomic = self._env, self._env.options.all_or_nothing
        while self._unbuilt:
            flow = self._next_flow()
            for name in sorted(self._reads[flow.name]):
                yield from self._make_readable(name, flow)
            yield from self._build(flow)
            if not is_atomic and self._groups[flow.name].isdisjoint(self._unbuilt):
                yield from self._publish(self._groups[flow.name])
        if is_atomic:
            env.inputs.check_unchanged(env.graph.sources)
        while self._waiting and not self._failed:
            yield from self._publish(self._groups[next(iter(self._waiting))])

    def _read_by(self, flow: Flow) -> set[str]:
        producers = self._env.graph.producers
        read = self._env.graph.lineage(flow.inputs, stop_at_stored=True)
        return {producers[name].name for name in read if name in producers}

    def _next_flow(self) -> Flow:
        """A flow that reads an unpublished table comes last, so that its group can finish first."""
        ready = [
            f
            for f in self._unbuilt.values()
            if self._unbuilt.keys().isdisjoint(self._reads[f.name])
        ]
        return min(ready, key=lambda f: not self._waiting.keys().isdisjoint(self._reads[f.name]))

    def _make_readable(self, name: str, reader: Flow) -> Iterator[Outcome]:
        """The group's own flows can read a staged whole table. For others it is published now."""
        if (staged := self._waiting.get(name)) is None:
            return
        is_whole = type(staged.strategy) is FullLoad and staged.strategy.mode == "replace"
        is_inside = reader.connection is None or reader.name in self._groups[name]
        can_wait = is_whole and is_inside and not reader.settings.incremental
        if can_wait or self._env.options.all_or_nothing:
            staged.offer_rows()
        else:
            yield from self._publish(self._groups[name])

    def _build(self, flow: Flow) -> Iterator[Outcome]:
        del self._unbuilt[flow.name]
        if not self._failed.isdisjoint(self._reads[flow.name]):
            self._env.progress.say(f"{flow.name}: skipped")
            self._failed.add(flow.name)
            return
        if strategy := self._strategies.get(flow.name):
            strategy.target.together = {
                mapping.table.name: staged.staging if (staged := self._waiting.get(name)) else None
                for name in self._groups[flow.name]
                if name in self._waiting or name in self._unbuilt or name in self._failed
                for mapping in self._plan.targets[name].mappings
            }
        outcome = build(strategy) if strategy else prepare_view(self._env, self._plan, flow)
        yield outcome
        if not outcome.ok:
            self._failed.add(flow.name)
        elif strategy and outcome.staging:
            staged = Staged(strategy, outcome.staging, outcome.rules, outcome.warnings)
            self._waiting[flow.name] = staged

    def _publish(self, group: Set[str]) -> Iterator[Outcome]:
        names = [name for name in self._waiting if name in group]
        members = [self._waiting.pop(name) for name in names]
        if failed := sorted(group & self._failed):
            for name in names:
                self._env.progress.say(f"{name}: not published, since `{failed[0]}` failed")
            self._failed.update(names)
        elif members:
            outcomes = publish(self._env, members)
            yield from outcomes
            if not all(outcome.ok for outcome in outcomes):
                self._failed.update(names)


def replay_flows(env: RunEnv, plan: RunPlan) -> Iterator[Outcome]:
    """Replay each published flow's dead letters. After a failure, no other flow is replayed."""
    env.progress.phase("replay")
    failed = False
    with env.timed("build"):
        for target in _parents_first(env, plan):
            _drop_unpublished_replay(target)
            if target.is_published() and target.flow.settings.dead_letters:
                for outcome in _replay(env, plan, target, after_failure=failed):
                    failed |= not outcome.ok
                    yield outcome
                _drop_unpublished_replay(target)
            target.offer_if_published()
        for target in plan.targets.values():
            with Outcome(target.flow.name).catching() as outcome:
                require_none_passed_over(target)
            yield outcome


def _parents_first(env: RunEnv, plan: RunPlan) -> list[FlowTarget]:
    """A replayed parent lets its children in. Flows that read each other keep the graph's order."""
    graph = env.graph
    if any(name in graph.producers for flow in graph.flows for name in flow.inputs):
        return list(plan.targets.values())
    order = related_flows(env, plan.targets).order
    return [plan.targets[flow.name] for flow in order if flow.name in plan.targets]


def _replay(
    env: RunEnv, plan: RunPlan, target: FlowTarget, *, after_failure: bool
) -> Iterator[Outcome]:
    flow, graph = target.flow, env.graph
    sides = (side for step in target.pipeline.steps for side in inputs(step)[1:])
    looked_up = graph.lineage((n for side in sides for n in tables(side)), stop_at_stored=True)
    with Outcome().catching() as checked:
        check_sources(env, plan, sorted(looked_up & set(graph.sources)), checked)
    yield checked
    if after_failure or not checked.ok:
        return
    # The dead letters were never validated, so the flow's proof says nothing about them.
    strategy = ReplayLoad(replace(plan, snapshot_changed={flow.name}), target)
    yield (built := build_replay(strategy))
    if built.staging and built.ok:
        yield from publish(env, [Staged(strategy, built.staging, built.rules, built.warnings)])


def _drop_unpublished_replay(target: FlowTarget) -> None:
    if not target.is_published() and target.state.attempts[1:]:
        target.state.drop_last_attempt()

"""What a run decides before it reads a row."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

from sureflow.errors import AuditError, SchemaError
from sureflow.graph.definitions import with_definitions
from sureflow.graph.model import Flow, views_of
from sureflow.graph.targets import map_targets, readers_of_normalized
from sureflow.run.env import RunEnv
from sureflow.run.incremental.source_changes import ChangeFeeds
from sureflow.run.target import FlowTarget


@dataclass(frozen=True, slots=True)
class RunPlan:
    targets: Mapping[str, FlowTarget]
    """Each flow that writes tables, in the order of the graph."""
    snapshot_changed: Set[str]
    """The flows and tables whose rows may come from another snapshot than the validated one."""
    reads_normalized: Set[str]
    """The flows that read text which a store has reformatted."""
    feeds: ChangeFeeds
    snapshot_id: str = field(default_factory=lambda: uuid4().hex)
    """Names the snapshots of live databases that this process reads."""

    def is_proof_stale(self, flow: str) -> bool:
        """Whether the flow's proof is about other rows than those that it reads."""
        return flow in self.snapshot_changed or flow in self.reads_normalized

    def all_published(self) -> bool:
        return all(target.is_published() for target in self.targets.values())


def plan_run(env: RunEnv, command: str) -> RunPlan:
    """Lock the tables that the command may write, and map each output to its table."""
    graph = env.graph
    for flow in graph.flows:
        if flow.connection and command not in ("validate", "verify"):
            tables = [output.table for output in flow.outputs if output.table]
            env.retrying(partial(graph.targets[flow.connection].lock, tables))
    try:
        mappings = env.retrying(lambda: map_targets(graph))
    except SchemaError as error:
        if command != "verify":
            raise
        raise AuditError(
            f"a table has changed its columns since the run: {error.diagnostic.message}",
            code="SF703",
            cause=error.diagnostic.cause,
        ) from None
    if command == "run" and graph.listed:
        mappings = dict(env.retrying(partial(with_definitions, graph, mappings)))
    env.inputs.views = views_of(graph.flows)
    targets = {f.name: FlowTarget(env, f, mappings[f.name]) for f in graph.flows if f.connection}
    if command == "run":
        for target in targets.values():
            target.note_start()
    normalized = readers_of_normalized(graph, mappings)
    return RunPlan(targets, _snapshot_changed(env), normalized, ChangeFeeds(env, targets))


def note_snapshots(env: RunEnv, plan: RunPlan, flow: Flow) -> set[str]:
    """Keep which snapshots of live databases a flow's rows come from, before it computes any."""
    versions, found = env.state.source_versions.get() or {}, set[str]()
    for name in flow.inputs:
        if producer := env.graph.producers.get(name):
            unrecorded = ["earlier"] if name in plan.snapshot_changed else []
            found.update(env.state.get(f"snapshot_ids/{producer.name}", unrecorded))
        elif name in versions and versions[name] is None:
            found.add(plan.snapshot_id)
    if found:
        env.state.put(f"snapshot_ids/{flow.name}", sorted(found))
    return found


def _snapshot_changed(env: RunEnv) -> set[str]:
    """A resumed run can't read a live database again as it was when the first rows were staged."""
    if not (env.state.has_started_a_partition() or any(env.state.work.glob("view-*.arrow"))):
        return set()
    versions = env.state.source_versions.get() or {}
    changed = {name for name, version in versions.items() if version is None}
    for flow in env.graph.flows:
        if not changed.isdisjoint(flow.inputs):
            changed |= {flow.name, *(output.name for output in flow.outputs)}
    return changed

"""Refreshing nodes through the runner."""

import tempfile
import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from sureflow.contracts.assembly import Assembly
from sureflow.contracts.node_state import NodeState
from sureflow.contracts.results import NodeRefresh, NodeStatus, Refresh, Settled, Status
from sureflow.engines.order import FloatOrder, require_float_order
from sureflow.errors import UnverifiedRunWarning, UsageError
from sureflow.graph.model import Graph
from sureflow.graph.proving import prove_graph
from sureflow.io.api.custom_sink import SinkWrite
from sureflow.report.check import CheckReport
from sureflow.report.model import FlowResult, RefreshResult, RunReport
from sureflow.run.options import RunOptions
from sureflow.run.runner import Command, execute
from sureflow.run.state.run_state import Runs
from sureflow.verification.results import RuleResult


class Group:
    """Nodes that are refreshed together, against the same versions of their sources."""

    def __init__(self, nodes: Sequence[NodeState]) -> None:
        self._nodes = tuple(dict.fromkeys(nodes))

    def refresh(
        self,
        *,
        engine: Any = "duckdb",
        audit: bool = False,
        unverified: bool = False,
        full: bool = False,
        float_order: FloatOrder = "rows",
    ) -> Refresh:
        """Refresh all the nodes, with the same options as `Node.refresh`."""
        return refresh_nodes(
            self._nodes, engine, float_order, audit=audit, unverified=unverified, full=full
        )

    def status(self) -> Status:
        """Say whether a refresh would change each node, and each stored node that they read."""
        _, report = run_once("status", Assembly(self._nodes).graph(unverified=True), RunOptions())
        return Status([_status(flow.name, flow.refresh) for flow in report.flows if flow.refresh])

    def __repr__(self) -> str:
        return f"Group({', '.join(node.name for node in self._nodes)})"


def group(*nodes: NodeState) -> Group:
    if not nodes or not all(isinstance(node, NodeState) for node in nodes):
        raise UsageError("a group takes one or more nodes", next_step="call transforms on sources")
    return Group(nodes)


def refresh_nodes(
    nodes: Sequence[NodeState],
    engine: Any,
    float_order: FloatOrder,
    *,
    audit: bool,
    unverified: bool,
    full: bool,
) -> Refresh:
    require_float_order(float_order)
    assembly = Assembly(nodes)
    routes = {node: _route(node, unverified) for node in assembly.nodes}
    graph = assembly.graph(unverified=unverified, full=full, in_row_order=float_order == "rows")
    check_engine = next((node._check_engine for node in assembly.nodes if node._check_engine), None)
    options = RunOptions(engine, check_engine=check_engine, audit=audit, all_or_nothing=True)
    checked, report = run_once("run", graph, options)
    flows, results = {flow.name: flow for flow in report.flows}, []
    for node, route in routes.items():
        name = assembly.names[node]
        flow = flows.get(name)
        write = _write(flow, graph) if flow and node.sink else None
        needs, gives = (_settled(report.rules, name, kind) for kind in ("requires", "ensures"))
        refresh = flow.refresh if flow else None
        results.append(NodeRefresh(name, route, needs, gives, write, refresh, not node._refreshed))
        node._refreshed = True
        if node.sink and flow and flow.outcome == "published":
            node.sink._after_write()
    return Refresh(results, report, checked)


def run_once(command: Command, graph: Graph, options: RunOptions) -> tuple[CheckReport, RunReport]:
    """Prove and execute a graph, keep no state, and raise the worst problem if there is one."""
    proof = prove_graph(graph, explain=False)
    for error in proof.errors():
        raise error
    with (
        tempfile.TemporaryDirectory(prefix="sureflow-") as folder,
        closing(Runs(Path(folder)).start(durable=False)) as state,
    ):
        report = execute(command, graph, proof, state, options)
    report.raise_problem()
    return CheckReport(graph, proof), report


def _status(name: str, found: RefreshResult) -> NodeStatus:
    current = found.how == "unchanged"
    return NodeStatus(name, current, found.reason, found.location, found.version, found.epoch)


def _write(flow: FlowResult, graph: Graph) -> SinkWrite:
    refresh, (table,) = flow.refresh, flow.tables
    assert refresh is not None
    by_change = refresh.how == "changed" or refresh.rules
    mode = "skipped" if refresh.how == "unchanged" else "update" if by_change else "overwrite"
    return SinkWrite(
        graph.targets[flow.connection].reported_mode or mode,
        refresh.version,
        flow.name,
        refresh.location or table.table,
        refresh.epoch,
        refresh.inserted,
        refresh.deleted,
        verified=table.status == "passed",
    )


def _route(node: NodeState, unverified: bool) -> Literal["proved", "checked", "unverified"]:
    report = node.report
    on_unproved = report._proof.flow.settings.on_unproved
    if report.proved:
        return "proved"
    if on_unproved == "check" and not report.issues:
        return "checked"
    if on_unproved == "warn":
        message = f"`{node.name}` runs unverified: its contract is not proved"
        warnings.warn(message, UnverifiedRunWarning, stacklevel=5)
    elif not unverified:
        report._refuse_unproved()
    return "unverified"


def _settled(rules: Sequence[RuleResult], subject: str, kind: str) -> tuple[Settled, ...]:
    return tuple(
        Settled(
            rule.table or subject,
            rule.rule,
            rule.evidence,
            rule.detail if rule.evidence == "metadata" else None,
        )
        for rule in rules
        if (rule.subject, rule.kind) == (subject, kind)
    )

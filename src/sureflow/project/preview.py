"""A flow's first rows, computed from the sources. Nothing is checked and nothing is written."""

import tempfile
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from sureflow.engines import open_engine
from sureflow.engines.protocol import EngineOptions
from sureflow.errors import SureflowError
from sureflow.graph.model import Flow, Graph, Output
from sureflow.graph.sensitive import sensitive_names, withheld
from sureflow.io.stores.memory import collected
from sureflow.plan.relations import Filter, Limit, Plan
from sureflow.plan.traversal import inline_views, rewrite_plan
from sureflow.redaction import MASK
from sureflow.run.executors.local import LocalExecutor
from sureflow.run.inputs import Inputs


def preview_rows(graph: Graph, name: str, rows: int) -> dict[str, pa.Table]:
    """The first rows of a source, or of each table of a flow, by table."""
    views = as_views(graph)
    shown = [output.name for f in graph.flows if f.name == name for output in f.outputs] or [name]
    lenient = any(flow.settings.dead_letters for flow in graph.flows)
    with tempfile.TemporaryDirectory(prefix="sureflow-") as scratch:
        executor = LocalExecutor(datetime.now(UTC), folder := Path(scratch))
        with (
            closing(graph),
            closing(Inputs(graph, folder, executor)) as inputs,
            closing(open_engine("duckdb", EngineOptions(spill_folder=folder))) as engine,
        ):
            session = executor.session(
                engine, inputs.readable if lenient else inputs.dataset, views
            )
            sensitive = sensitive_names(graph)
            try:
                found = {t: collected(session.spool(Limit(session.scan(t), rows))) for t in shown}
            except SureflowError as error:
                raise type(error).from_diagnostic(withheld(error.diagnostic, sensitive)) from None
            return {name: _masked(table, sensitive) for name, table in found.items()}


def as_views(graph: Graph) -> dict[str, Plan]:
    """Return each flow's tables as queries of the sources alone."""
    return inline_views((o.name, _lenient(f, o)) for f in graph.flows for o in f.outputs)


def _masked(table: pa.Table, sensitive: frozenset[str]) -> pa.Table:
    for index, name in enumerate(table.column_names):
        if name.casefold() in sensitive:
            table = table.set_column(index, name, pa.repeat(MASK, table.num_rows))
    return table


def _lenient(flow: Flow, output: Output) -> Plan:
    """A record that would become a dead letter is left out, and raises no error."""
    plan = flow.plan_of(output)
    return rewrite_plan(plan, _without_guard) if flow.settings.dead_letters else plan


def _without_guard(node: Plan) -> Plan:
    return replace(node, rejects=None) if isinstance(node, Filter) else node

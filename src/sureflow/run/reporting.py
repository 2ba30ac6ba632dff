"""Folding the outcomes of a run, and the results in its state, into the report."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version

from sureflow.engines.choice import engine_name
from sureflow.errors import Diagnostic
from sureflow.graph.model import Graph
from sureflow.graph.proving import GraphProof
from sureflow.graph.sensitive import WITHHELD, withheld
from sureflow.report.model import Location, RunReport
from sureflow.run.options import RunOptions
from sureflow.run.outcome import Outcome
from sureflow.run.rule_checks import not_built
from sureflow.run.state.run_state import RunState
from sureflow.run.target import FlowTarget
from sureflow.run.tracking.warnings import missing_rows_warnings


def new_report(
    graph: Graph, proof: GraphProof, options: RunOptions, run_id: str, digest: str, started: str
) -> RunReport:
    kinds = {name: store.kind for name, store in {**graph.stores, **graph.targets}.items()}
    report = RunReport(run_id, digest, started, engine_name(options.engine), kinds, {**_versions()})
    report.warnings += proof.warnings()
    report.addresses = dict(graph.addresses)
    if options.memory_limit is not None and "polars" in (options.engine, options.check_engine):
        message = "Polars takes no memory limit, so it runs without one"
        advice = "leave the limit out, or choose the engine `duckdb` or `datafusion`"
        report.warnings.append(Diagnostic("SF467", message, next_step=advice, severity="warning"))
    return report


def fold_outcomes(
    report: RunReport,
    outcomes: Sequence[Outcome],
    targets: Mapping[str, FlowTarget],
    proof: GraphProof,
    state: RunState,
    sensitive: frozenset[str],
) -> None:
    for outcome in outcomes:
        report.problems += (
            replace(problem, diagnostic=withheld(problem.diagnostic, sensitive))
            for problem in outcome.problems
        )
        report.warnings += outcome.warnings
        report.notes += outcome.notes
    for name, target in targets.items():
        own = [outcome for outcome in reversed(outcomes) if outcome.flow == name]
        result = next((o.verified for o in own if o.verified), None) or target.summary()
        result.refresh = next((o.refresh for o in own if o.refresh), None)
        result.unrestored = [found for outcome in own for found in outcome.unrestored]
        if sensitive:
            result.unrestored = [replace(found, error=WITHHELD) for found in result.unrestored]
        if not any(warning.code == "SF614" for outcome in own for warning in outcome.warnings):
            report.warnings += missing_rows_warnings(name, result.missing, result.doubt)
        report.flows.append(result)
    # These come from the state, so that a resumed run also reports those of its earlier parts.
    rules = state.rule_results()
    report.rules = rules.get("validate", []) + rules.get("validate assertions", [])
    for name, flow in proof.flows.items():
        waiting = [not_built(claim, failed=bool(report.problems)) for claim in flow.claims]
        report.rules += rules.get(f"inputs/{name}", []) + rules.get(f"flow/{name}", waiting)
    report.rules += rules.get("verify assertions", [])
    report.assertions = state.assertion_results("validate") + state.assertion_results("verify")
    report.notes = list(dict.fromkeys(state.get("notes", []) + state.kept_notes() + report.notes))


def source_locations(graph: Graph, state: RunState) -> list[Location]:
    versions = state.source_snapshots.get() or state.source_versions.get() or {}
    return [Location(name, s.address, versions.get(name)) for name, s in graph.sources.items()]


@cache
def _versions() -> dict[str, str]:
    versions = {name: version(name) for name in ("sureflow", "duckdb", "pyarrow")}
    return {**versions, "python": platform.python_version()}

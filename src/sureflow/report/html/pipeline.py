"""The pipeline as boxes in columns, each to the right of what it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, TypeAlias

from sureflow.graph.model import Graph
from sureflow.plan.display import counted
from sureflow.report.check import CheckReport
from sureflow.report.model import RunReport

Tone: TypeAlias = Literal["good", "bad", "open", "idle"]

HEIGHT = 44
_LEAST_WIDTH, _LETTER_WIDTH, _PADDING = 190, 8, 20
_GAP_X, _GAP_Y, _MARGIN = 60, 12, 4
_LONGEST_LABEL = 48


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    reads: Sequence[str]
    tone: Tone
    result: str
    """The result in words, for readers who do not see the colour."""


@dataclass(frozen=True, slots=True)
class Box:
    step: Step
    x: int
    y: int
    width: int

    @property
    def label(self) -> str:
        name = self.step.name
        return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


@dataclass(frozen=True, slots=True)
class Drawing:
    boxes: Sequence[Box]
    edges: Sequence[str]
    """SVG paths."""
    width: int
    height: int


def pipeline_steps(checked: CheckReport, report: RunReport | None) -> list[Step]:
    graph = checked.graph
    results = _proved(checked) | (_ran(graph, report) if report else {})

    def maker(table: str) -> str:
        return graph.producers[table].name if table in graph.producers else table

    reads: dict[str, list[str]] = {name: [] for name in graph.sources}
    reads |= {flow.name: list(dict.fromkeys(map(maker, flow.inputs))) for flow in graph.flows}
    return [Step(name, read, *results[name]) for name, read in reads.items()]


def draw(steps: Sequence[Step]) -> Drawing:
    """Lay the steps out. Each must come after those that it reads."""
    depth: dict[str, int] = {}
    columns: dict[int, list[Step]] = {}
    for step in steps:
        depth[step.name] = 1 + max((depth[name] for name in step.reads), default=-1)
        columns.setdefault(depth[step.name], []).append(step)
    rows: dict[str, int] = {}
    boxes: dict[str, Box] = {}
    x = _MARGIN
    for _, column in sorted(columns.items()):
        rows |= _rows(column, rows)
        letters = min(max(len(step.name) for step in column), _LONGEST_LABEL)
        width = max(_LEAST_WIDTH, letters * _LETTER_WIDTH + _PADDING)
        for step in column:
            boxes[step.name] = Box(step, x, _MARGIN + rows[step.name] * (HEIGHT + _GAP_Y), width)
        x += width + _GAP_X
    return Drawing(
        [boxes[step.name] for step in steps],
        [_edge(boxes[name], boxes[step.name]) for step in steps for name in step.reads],
        max((box.x + box.width for box in boxes.values()), default=0) + _MARGIN,
        max((box.y for box in boxes.values()), default=0) + HEIGHT + _MARGIN,
    )


def _rows(column: Sequence[Step], placed: Mapping[str, int]) -> dict[str, int]:
    """Order a column by the mean height of each step's inputs, so that few edges cross."""
    ordered = sorted(column, key=lambda step: fmean([placed[name] for name in step.reads] or [0]))
    return {step.name: row for row, step in enumerate(ordered)}


def _edge(start: Box, end: Box) -> str:
    x, y, to_y = start.x + start.width, start.y + HEIGHT // 2, end.y + HEIGHT // 2
    return f"M{x} {y}C{x + _GAP_X // 2} {y} {end.x - _GAP_X // 2} {to_y} {end.x} {to_y}"


def _proved(checked: CheckReport) -> dict[str, tuple[Tone, str]]:
    results: dict[str, tuple[Tone, str]] = dict.fromkeys(checked.graph.sources, ("idle", "source"))
    for name, proof in checked.proof.flows.items():
        proved, stated = sum(c.verdict.proved for c in proof.claims), len(proof.claims)
        tone: Tone = "bad" if proof.errors() else "open" if proved < stated else "good"
        each = " per batch" if any(claim.is_proved_of_batch for claim in proof.claims) else ""
        results[name] = (
            (tone, f"{proved} of {stated} proved{each}") if stated else ("idle", "no rules")
        )
        if proof.errors() and proved == stated:
            results[name] = ("bad", "may raise")
    return results


def _ran(graph: Graph, report: RunReport) -> dict[str, tuple[Tone, str]]:
    statuses: dict[str, set[str]] = {}
    for rule in report.rules:
        name = rule.table if rule.table and rule.table in graph.sources else rule.subject
        name = graph.producers[name].name if name in graph.producers else name
        warned = rule.status == "broken" and rule.severity == "warn"
        statuses.setdefault(name, set()).add("not_run" if warned else rule.status)
    results: dict[str, tuple[Tone, str]] = {
        flow.name: ("idle", "not in this report") for flow in graph.flows if flow.connection
    }
    for name in statuses.keys() & graph.sources.keys():
        all_hold = statuses[name] == {"holds"}
        results[name] = ("good", "validated") if all_hold else ("open", "not validated")
    failed = {problem.flow for problem in report.problems}
    for flow in report.flows:
        rows = sum(table.written for table in flow.tables)
        if flow.name in failed or any(table.status == "failed" for table in flow.tables):
            results[flow.name] = ("bad", "published, failed" if flow.published else "failed")
        elif not flow.published:
            results[flow.name] = ("idle", flow.outcome.replace("_", " "))
        elif not flow.tables or any(table.status != "passed" for table in flow.tables):
            results[flow.name] = ("open", "not verified")
        else:
            unsettled = "not_run" in statuses.get(flow.name, ())
            results[flow.name] = ("open" if unsettled else "good", f"{counted(rows)} verified")
    for name in (name for name, found in statuses.items() if "broken" in found):
        results[name] = ("bad", "a rule is broken")
    return results

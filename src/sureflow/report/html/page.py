"""Fills the templates. Every value passes through `_text`, and is then escaped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from sureflow.errors.diagnostic import printable
from sureflow.redaction import redact
from sureflow.report import outline
from sureflow.report.check import CheckReport
from sureflow.report.html import pipeline
from sureflow.report.model import RunReport
from sureflow.report.outline import Block, Grid, Heading
from sureflow.report.proof_outline import check_outline, counterexamples

if TYPE_CHECKING:
    from jinja2 import Environment

_TONES: dict[object, pipeline.Tone] = {
    **dict.fromkeys(("passed", "holds", "proved", "published", "already committed"), "good"),
    "same": "good",
    "different": "bad",
    **dict.fromkeys(("failed", "broken", "refuted", "not proved"), "bad"),
    **dict.fromkeys(("incomplete", "not_verified", "not verified", "not_run", "unknown"), "open"),
    **dict.fromkeys(("not published", "skipped"), "open"),
}
_VERDICT_COLUMNS = ("Status", "Outcome", "Verdict")


@dataclass(frozen=True, slots=True)
class _Bar:
    label: str
    parts: Sequence[tuple[str, float, str]]
    """The class, the share of the bar's width, and the caption of each."""


def report_html(checked: CheckReport, report: RunReport | None = None) -> str:
    """The page of a run, or of a check alone. It is ASCII, so that any pipe may carry it."""
    if report:
        title, summary = outline.title(report), outline.evidence_line(report)
        tone, blocks = _TONES[report.status], outline.outline(report)
        tone = "open" if tone == "good" and report.missing_rows else tone
    else:
        title = f"Check {'FAILED' if checked.errors else 'PASSED'}"
        summary, tone = checked.summary(), "bad" if checked.errors else "good"
        blocks = check_outline(checked)
    return page_html(
        title,
        summary,
        tone,
        pipeline.pipeline_steps(checked, report),
        [*blocks, *counterexamples(checked.claims)],
        report,
    )


def page_html(
    title: str,
    summary: str,
    tone: pipeline.Tone,
    steps: Sequence[pipeline.Step],
    blocks: Sequence[Block],
    report: RunReport | None = None,
) -> str:
    sections = _sections(blocks)
    page = (
        _templates()
        .get_template("page.html")
        .render(
            title=title,
            summary=summary,
            tone=tone,
            opening=sections.pop("")[1:],
            problems=sections.pop("Problems", []),
            sections=sections,
            drawing=pipeline.draw(steps),
            box_height=pipeline.HEIGHT,
            records=list(_record_bars(report)) if report else [],
            timings=list(_timing_bars(report)) if report else [],
        )
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def fragment_html(title: str, status: str, blocks: Sequence[Block]) -> str:
    template = _templates().get_template("fragment.html")
    return template.render(title=title, tone=_TONES.get(status, "idle"), blocks=blocks)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        finalize=_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(toned_rows=_toned_rows, kind=lambda block: type(block).__name__)
    return environment


def _text(value: object) -> object:
    if hasattr(value, "__html__"):
        return value
    return "" if value is None else printable(redact(str(value)))


def _sections(blocks: Sequence[Block]) -> dict[str, list[Block]]:
    """Group the blocks by heading, and leave out the empty sections."""
    sections: dict[str, list[Block]] = {"": []}
    current = sections[""]
    for block in blocks:
        if isinstance(block, Heading):
            current = sections.setdefault(block.text, [])
        elif not isinstance(block, Grid) or block.rows:
            current.append(block)
    return {heading: found for heading, found in sections.items() if found or not heading}


def _toned_rows(grid: Grid) -> list[tuple[str, int | None, Sequence[object]]]:
    """Each row with its tone and the column that gives it. What needs attention comes first."""
    judged = not grid.of_data
    at = next(
        (i for i, name in enumerate(grid.header) if judged and name in _VERDICT_COLUMNS), None
    )
    rows = [("" if at is None else _TONES.get(row[at], ""), at, row) for row in grid.rows]
    return sorted(rows, key=lambda row: {"bad": 0, "open": 1}.get(row[0], 2))


def _record_bars(report: RunReport) -> Iterator[_Bar]:
    for flow in (flow for flow in report.flows if flow.counts.read):
        counts = flow.counts
        parts = (
            ("good", counts.written, "written"),
            ("idle", counts.filtered, "filtered"),
            ("open", counts.rejected, "dead-lettered"),
            ("bad", abs(counts.unaccounted), "unaccounted"),
        )
        whole = sum(count for _, count, _ in parts)
        yield _Bar(flow.name, [(tone, n / whole, f"{n:,} {what}") for tone, n, what in parts if n])


def _timing_bars(report: RunReport) -> Iterator[_Bar]:
    longest = max(report.timings.values(), default=0) or 1
    for phase, seconds in report.timings.items():
        yield _Bar(phase, [("time", seconds / longest, f"{seconds:.2f} s")])

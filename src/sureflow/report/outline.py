"""The report as people read it: headings, paragraphs and tables of plain text, in no format yet."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from sureflow.plan.display import counted, show_json_value
from sureflow.report.model import RunReport
from sureflow.verification.results import Records, TableResult


@dataclass(frozen=True, slots=True)
class Heading:
    text: str


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str


@dataclass(frozen=True, slots=True)
class Message:
    """An error or a warning, whose line breaks and spaces count."""

    text: str


@dataclass(frozen=True, slots=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    of_data: bool = False
    """Whether the rows are users' data, so that no cell is styled as a verdict."""


Block: TypeAlias = Heading | Paragraph | Message | Grid

_SCOPES = {
    "whole_table": "the whole table",
    "rows_written": "the rows that this run wrote",
    "before_plus_written": "the table before, plus the rows written",
    "change": "the change, against the checksum on record",
}


def title(report: RunReport) -> str:
    only_validated = not report.flows and report.timings.keys() == {"prove", "validate"}
    what = "validation" if only_validated else "verification"
    verdict = f"Run {report.run_id}: {what} {report.status.upper().replace('_', ' ')}"
    missing = report.missing_rows
    return f"{missing[0].upper()}{missing[1:]}. {verdict}" if missing else verdict


def evidence_line(report: RunReport) -> str:
    """One line that counts the rules by their evidence, and those that have none."""
    held = Counter(rule.evidence for rule in report.rules if rule.status == "holds")
    parts = {
        "proved": held["proved"],
        "settled by metadata": held["metadata"],
        "checked on data": held["data"] + held["target"],
        "broken": sum(rule.status == "broken" for rule in report.rules),
        "assumed or not run": sum(rule.status == "not_run" for rule in report.rules)
        + sum(result.status == "not_run" for result in report.all_assertions),
    }
    return "rules: " + (", ".join(f"{n} {how}" for how, n in parts.items() if n) or "none")


def outline(report: RunReport) -> list[Block]:
    sections = (_opening, _run, _problems, _rules, _counts, _tables, _checks, _ending)
    return [block for section in sections for block in section(report)]


def findings_outline(report: RunReport) -> list[Block]:
    """The short form of the report, for a notebook's cell."""
    return [block for section in (_problems, _rules, _tables) for block in section(report)]


def _opening(report: RunReport) -> Iterator[Block]:
    yield Paragraph(evidence_line(report).capitalize() + ".")
    yield Paragraph(
        "Proved: a rule marked `proved` holds for every input that meets the rules marked"
        " `requires`."
    )
    passed = [table for table in report.tables if table.status == "passed"]
    landed = (
        f" For {len(passed)} of {len(report.tables)} tables, every row that the run computed was"
        " found in the target exactly once, with the same values."
    )
    if any(table.scope == "change" for table in passed):
        landed += (
            " Of an incremental table only the change was read back; `sureflow verify` reads the"
            " whole."
        )
    if any(table.scope not in ("whole_table", "change") for table in passed):
        landed += (
            " After an append or an upsert, the table checks and `expect` cover the rows that"
            " this run wrote, not the table's other rows."
        )
    yield Paragraph(
        "Only checked: the other rules and the assertions were checked on this run's data, and"
        " say nothing of other data." + (landed if report.tables else "")
    )
    yield Paragraph(
        "Covered by neither: whatever no rule or assertion states. A wrong expression computes"
        " wrong values, and they land faithfully."
    )


def _run(report: RunReport) -> Iterator[Block]:
    def listed(items: dict[str, object]) -> str:
        return ", ".join(f"{name} {value}" for name, value in items.items())

    yield Heading("Run")
    yield Grid(
        ("Item", "Value"),
        [
            ("Started", report.started),
            ("Config hash", report.config_hash),
            (
                "Engine",
                report.engine + (f", rows on the {report.rows_on}" if report.rows_on else ""),
            ),
            ("Versions", listed({**report.versions})),
            ("Connections", listed({n: f"({kind})" for n, kind in report.connections.items()})),
            ("Timings", listed({phase: f"{s:.2f} s" for phase, s in report.timings.items()})),
            ("Partitions", listed({**report.partitions})),
        ],
    )
    places = [("read", each) for each in report.sources] + [("wrote", t) for t in report.targets]
    if any(place.address for _, place in places):
        yield Grid(
            ("Access", "Name", "Where", "Snapshot or commit"),
            [(access, place.name, place.address, place.snapshot) for access, place in places],
        )
    yield from map(Paragraph, report.notes)


def _problems(report: RunReport) -> Iterator[Block]:
    if report.problems:
        yield Heading("Problems")
        yield from (Message(str(problem.diagnostic)) for problem in report.problems)
    if report.warnings:
        yield Heading("Warnings")
        yield from (Message(str(warning)) for warning in report.warnings)


def _rules(report: RunReport) -> Iterator[Block]:
    yield Heading("Rules")
    yield Grid(
        ("Subject", "Kind", "Rule", "Status", "Evidence", "Detail"),
        [
            (
                r.subject,
                r.kind,
                r.rule,
                r.status,
                f"{r.evidence}, audited" if r.audited else r.evidence,
                r.detail,
            )
            for r in report.rules
        ],
    )
    for rule in report.rules:
        yield from _records(f"What breaks {rule.rule} in {rule.subject}:", rule.examples)


def _counts(report: RunReport) -> Iterator[Block]:
    yield Heading("Counts")
    yield Grid(
        (
            "Flow",
            "Outcome",
            "In source",
            "Read",
            "Written",
            "Filtered",
            "Dead-lettered",
            "Unaccounted",
        ),
        [
            (flow.name, flow.outcome.replace("_", " "), flow.in_source, *numbers)
            for flow in report.flows
            for c in [flow.counts]
            for numbers in [(c.read, c.written, c.filtered, c.rejected, c.unaccounted)]
        ],
    )


def _tables(report: RunReport) -> Iterator[Block]:
    yield Heading("Tables")
    yield Grid(
        (
            "Table",
            "Published",
            "Status",
            "Compared",
            "Written",
            "Committed",
            "In target",
            "Checksum",
        ),
        [
            (
                table.table,
                "yes" if table.published else "no",
                table.status.replace("_", " "),
                _SCOPES.get(table.scope or ""),
                table.written,
                table.committed,
                table.rows_in_target,
                table.checksum_written,
            )
            for table in report.tables
        ],
    )
    for table in report.tables:
        if table.deleted is not None:
            yield Paragraph(f"{table.table}: {counted(table.deleted)} deleted.")
        yield from _mismatch(table)


def _mismatch(table: TableResult) -> Iterator[Block]:
    if table.detail:
        yield Paragraph(f"{table.table}: {table.detail}")
    if found := table.mismatch:
        yield from _records("Missing keys:", found.missing_keys)
        yield from _records("Extra keys:", found.extra_keys)
        yield from _records("Changed keys:", found.changed_keys)
        yield from _records("Rows that were not written, as they stand in the target:", found.rows)


def _checks(report: RunReport) -> Iterator[Block]:
    constraints = [result for flow in report.flows for result in flow.constraints]
    yield Heading("Constraints")
    yield Grid(
        ("Table", "Constraint", "Status", "Violations"),
        [(c.table, c.constraint, c.status, c.violations) for c in constraints],
    )
    yield Heading("Assertions")
    yield Grid(
        ("Name", "Kind", "Assertion", "Status", "Detail"),
        [(a.name, a.kind, a.assertion, a.status, a.detail) for a in report.all_assertions],
    )
    for result in report.all_assertions:
        yield from _records(f"Rows that {result.name} misses:", result.missing)
        yield from _records(f"Rows that {result.name} does not expect:", result.unexpected)


def _ending(report: RunReport) -> Iterator[Block]:
    unrestored = [(flow.name, item) for flow in report.flows for item in flow.unrestored]
    if unrestored:
        yield Heading("Finalize")
        for flow, item in unrestored:
            yield Paragraph(f"Flow {flow} was not published, since this could not be restored:")
            yield Message(f"{item.definition}\n{item.error}")
    yield Heading("Dead letters")
    yield Grid(
        ("Flow", "Counted", "In the target"),
        [
            (flow.name, flow.counts.rejected, flow.letters_in_target)
            for flow in report.flows
            if flow.counts.rejected or flow.letters_in_target is not None
        ],
    )


def _records(caption: str, records: Records | None) -> Iterator[Block]:
    if records:
        yield Paragraph(caption)
        shown = [list(map(show_json_value, row.values())) for row in records]
        yield Grid(list(records[0]), shown, of_data=True)

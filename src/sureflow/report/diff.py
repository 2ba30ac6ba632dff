"""The result of `diff` as a page."""

from collections.abc import Iterator

from sureflow.plan.display import show_value
from sureflow.report.html.page import page_html
from sureflow.report.outline import Block, Grid, Heading, Paragraph
from sureflow.verification.diff.results import DatabaseDiff, TableDiff

_COUNTS = ("Left", "Right", "Only on the left", "Only on the right", "Changed")


def diff_html(found: TableDiff | DatabaseDiff, left: str, right: str) -> str:
    """`left` and `right` are the tables as the user named them."""
    blocks: list[Block] = [
        Heading("Rows"),
        Paragraph(f"Left: {left}"),
        Paragraph(f"Right: {right}"),
    ]
    if isinstance(found, TableDiff):
        blocks += [Grid(_COUNTS, [_counts(found)]), Heading("Differences"), *_details(found)]
    else:
        rows = [(name, "same" if t else "different", *_counts(t)) for name, t in found.items()]
        blocks.append(Grid(("Table", "Status", *_COUNTS), rows))
        for name, table in found.items():
            blocks += [Heading(f"Table {name}"), *_details(table)]
    title = "The tables agree" if found.same else "The tables differ"
    return page_html(title, found.summary(), "good" if found.same else "bad", [], blocks)


def _counts(found: TableDiff) -> list[str]:
    counts = (found.left, found.right, found.only_left, found.only_right, found.changed)
    return [f"{count:,}" for count in counts]


def _details(found: TableDiff) -> Iterator[Block]:
    yield from (Paragraph(f"{problem[0].upper()}{problem[1:]}.") for problem in found.problems)
    yield from (Paragraph(f"Warning: {warning}.") for warning in found.warnings)
    columns = [(name, f"{n:,}", found.patterns.get(name)) for name, n in found.columns.items()]
    yield Grid(("Column", "Changed values", "Pattern"), columns, of_data=True)
    examples = [
        (each.row_text, f"{each.column} changed", *map(show_value, each.values))
        if each.column
        else (each.row_text, each.kind.replace("_", " on the "), "", "")
        for each in found.examples
    ]
    if examples:
        yield Paragraph("Examples:")
    yield Grid(("Row", "Difference", "Left", "Right"), examples, of_data=True)
    if found.within_tolerance:
        yield Paragraph(f"Rows that differ within the tolerance: {found.within_tolerance:,}.")
    for side, count in found.repeated_keys.items():
        yield Paragraph(f"Keys that repeat on the {side}: {count:,}.")

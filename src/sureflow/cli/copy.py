"""`sureflow copy`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from sureflow.cli import tuning
from sureflow.cli.output import Format, Json, reporting, show, tell
from sureflow.plan.display import counted

if TYPE_CHECKING:
    from sureflow.project.commands import Finished

Tables = Annotated[
    list[str] | None, typer.Option(metavar="GLOB...", help="Only the tables that match.")
]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="GLOB...", help="Not the tables that match.")
]
Names = Annotated[
    str, typer.Option(metavar="STYLE", help="Of tables and columns: keep, lower or snake_case.")
]


class TakesSeveralGlobs(TyperCommand):
    """Accepts `--tables a b` by repeating the option. A URL ends the list."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            option = spread[-2] if spread[1:] else None
            goes_on = not (word.startswith("-") or ":" in word)
            spread += [option, word] if goes_on and option in ("--tables", "--exclude") else [word]
        return super().parse_args(ctx, spread)


def copy(
    source: Annotated[str, typer.Argument(help="The URL of the database to read.")],
    target: Annotated[str, typer.Argument(help="The URL of the database to write.")],
    tables: Tables = None,
    exclude: Exclude = None,
    names: Names = "keep",
    on_error: Annotated[
        str, typer.Option(metavar="WHAT", help="At a bad record: fail or dead_letter.")
    ] = "fail",
    workers: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many partitions are built at once.")
    ] = 2,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where runs are kept. [default: .sureflow]")
    ] = None,
    json: Json = False,
) -> None:
    """Copy a database with its keys and indexes, and verify every row."""
    with reporting(json):
        from sureflow.cli.progress import terminal_progress
        from sureflow.cli.results import show_run
        from sureflow.project.copying import CopyRequest, run_copy
        from sureflow.project.options import run_options
        from sureflow.run.progress import Progress

        tuning.leave_out_dataframes()
        request = CopyRequest(source, target, tables or (), exclude or (), names, on_error)
        options = run_options("duckdb", workers, None)
        with terminal_progress() if sys.stderr.isatty() else nullcontext(Progress()) as progress:
            finished = run_copy(request, state_dir, options, progress)
        if json:
            show_run(finished, "run", Format.json, Path())
        _show_copy(finished)


def _show_copy(finished: "Finished") -> None:
    from sureflow.io.metadata.definitions import NOT_CARRIED
    from sureflow.report.hazards import folded

    report = finished.report
    for diagnostic in (*folded(report.warnings), *(each.diagnostic for each in report.problems)):
        tell(diagnostic)
    lines = []
    for flow in sorted(report.flows, key=lambda flow: flow.tables[0].table):
        (table,), rejected = flow.tables, flow.counts.rejected
        status = table.status.replace("_", " ") if flow.published else "not published"
        status += f"; {rejected:,} dead-lettered" if rejected and flow.published else ""
        lines.append((table.table, f"{table.written:,}" if flow.published else "", status))
    if lines:
        lines.insert(0, ("table", "rows", ""))
        name_width, count_width = (max(len(line[i]) for line in lines) for i in (0, 1))
        for name, count, status in lines:
            show(f"{name:{name_width}}  {count:>{count_width}}  {status}".rstrip())
    landed = [table for table in report.tables if table.published]
    rejected = sum(flow.counts.rejected for flow in report.flows if flow.published)
    show(
        f"copy {report.status.replace('_', ' ')}: {len(landed)} of {len(report.tables)} tables,"
        f" {counted(sum(table.written for table in landed))}"
        + (f", {rejected:,} dead-lettered" if rejected else "")
    )
    if left := sum(note.startswith(NOT_CARRIED) for note in report.notes):
        show(f"not carried: {left:,}, which the report lists")
    for file in finished.files.values():
        show(f"report: {file}")
    raise typer.Exit(report.exit_code)

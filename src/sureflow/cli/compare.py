"""The options and the output that `compare` and `dbt compare` share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sureflow.cli.output import Format, show, show_findings, show_json
from sureflow.errors import VerificationError

if TYPE_CHECKING:
    from sureflow.report.changes import ChangeReport


class ChangeFormat(StrEnum):
    text = "text"
    markdown = "markdown"
    json = "json"
    sarif = "sarif"
    junit = "junit"


class Failure(StrEnum):
    different = "different"
    unknown = "unknown"
    lost = "lost"


Form = Annotated[ChangeFormat, typer.Option("--format", help="What to print on standard output.")]
Data = Annotated[
    bool,
    typer.Option(
        "--data",
        help="Also compute each table that differs or is unknown both ways, from today's sources,"
        " and show the rows that change.",
    ),
]
FailOn = Annotated[
    list[Failure] | None,
    typer.Option(
        metavar="WHAT",
        help="Exit with 4 on a `different` or removed table, also on an `unknown` one, or on a"
        " `lost` proof. Repeatable.",
    ),
]


def error_format(form: ChangeFormat) -> Format:
    return Format.text if form == "markdown" else Format(form)


def show_changes(
    found: "ChangeReport", form: ChangeFormat, fail_on: list[Failure] | None, project: Path
) -> None:
    findings = found.findings(fail_on or ())
    if form == "json":
        show_json(found.to_json())
    elif form in ("text", "markdown"):
        show(found.text() if form == "text" else found.markdown().rstrip())
    else:
        show_findings(findings, Format(form), project)
    if any(diagnostic.severity == "error" for diagnostic in findings.diagnostics):
        raise typer.Exit(VerificationError.exit_code)

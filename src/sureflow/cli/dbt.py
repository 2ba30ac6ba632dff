"""The commands for dbt projects. The work is imported only once a command runs."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sureflow.cli import compare
from sureflow.cli.output import (
    Format,
    Json,
    reporting,
    show,
    show_document,
    show_findings,
    show_json,
    tell,
)
from sureflow.errors import SureflowError, VerificationError

app = typer.Typer(help="Work with a dbt project.", no_args_is_help=True, rich_markup_mode=None)

_HERE = Path()


class FailOn(StrEnum):
    model = "model"
    refuted = "refuted"
    unknown = "unknown"
    unread = "unread"
    warning = "warning"
    stale = "stale"


class Show(StrEnum):
    findings = "findings"
    source = "source"
    unknown = "unknown"
    proved = "proved"
    warnings = "warnings"
    all = "all"


class Assume(StrEnum):
    hashed_keys = "hashed-keys"
    incremental = "incremental"
    scalar_functions = "scalar-functions"


@app.command()
def check(
    project: Annotated[
        Path, typer.Argument(help="The dbt project, or the folder with its manifest.json.")
    ] = _HERE,
    selector: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a selector there that skips the proved tests."),
    ] = None,
    fail_on: Annotated[
        list[FailOn] | None,
        typer.Option(
            metavar="WHAT",
            help="Exit with 4 on a test that a `model`'s own SQL can break, on any `refuted` test,"
            " an `unknown` or refuted one, an `unread` model, a `warning` or a `stale` selector."
            " Repeatable.",
        ),
    ] = None,
    assume: Annotated[
        list[Assume] | None,
        typer.Option(
            metavar="WHAT",
            help="`hashed-keys`: different values get different hashes. `incremental`: the"
            " older rows of an incremental model came from today's SQL, and no table was rebuilt"
            " without those downstream. `scalar-functions`: a"
            " function that is not known gives one value for each row. Repeatable.",
        ),
    ] = None,
    listed: Annotated[
        list[Show] | None,
        typer.Option(
            "--show",
            metavar="WHAT",
            help="List in full the `findings`, the tests that guard a `source`, the `unknown` or"
            " `proved` ones, the `warnings`, or `all`. Repeatable.",
        ),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Report only what this earlier `--json` output lacks."),
    ] = None,
    tests_file: Annotated[
        Path | None,
        typer.Option("--write-tests", metavar="FILE", help="Add the suggested tests to this YAML."),
    ] = None,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Neither read nor write .sureflow/cache.")
    ] = False,
    time_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of the warehouse's sessions.")
    ] = None,
    ansi: Annotated[
        bool | None, typer.Option("--ansi/--no-ansi", help="Whether Spark is in ANSI mode.")
    ] = None,
    engine_version: Annotated[
        str | None, typer.Option(metavar="N", help="Of the warehouse, such as 2 for DuckDB.")
    ] = None,
    dialect: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of the SQL. [default: the adapter's]")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show each proof's steps.")] = False,
    form: Annotated[
        Format,
        typer.Option("--format", metavar="<text|json|sarif|junit|html>", help="What to print."),
    ] = Format.text,
    json: Json = False,
) -> None:
    """Find the faults of a compiled dbt project, and prove its tests. No warehouse is needed."""
    with reporting(json, form, project / "dbt_project.yml") as form:
        from sureflow.frontends.elsewhere import EngineSettings
        from sureflow.project.dbt import console
        from sureflow.project.dbt.baseline import load_baseline, without_known
        from sureflow.project.dbt.checking import check_project
        from sureflow.project.dbt.manifest import load_manifest
        from sureflow.project.dbt.properties_file import write_tests
        from sureflow.project.dbt.selector import NAME, stale_selector, write_selector

        known = load_baseline(baseline) if baseline else None
        manifest, settings = (
            load_manifest(project, dialect),
            EngineSettings(time_zone, ansi, engine_version),
        )
        cache = None if no_cache else manifest.root / ".sureflow" / "cache" / "dbt"
        checked = check_project(manifest, assume or (), settings, cache)
        notes = []
        if selector:
            skipped = write_selector(checked, selector)
            notes.append(f"wrote {selector}: `dbt build --selector {NAME}` skips {skipped} tests")
        if stale := stale_selector(checked):
            checked = replace(checked, warnings=(stale, *checked.warnings))
        if known:
            checked = without_known(checked, known)
        if tests_file:
            notes += write_tests(checked, tests_file)
        findings = checked.findings(fail_on or ())
        shown = list(Show) if Show.all in (listed or ()) else listed or []
        if form == "json":
            show_json(checked.to_json())
        elif form == "text":
            show("\n".join(console.report_lines(checked, shown, explain=explain)))
        elif form == "html":
            from sureflow.project.dbt.page import check_html

            show_document(check_html(checked))
        else:
            show_findings(findings, form, manifest.root / "dbt_project.yml")
        # A test is told here only if it fails the command, since the report has them all.
        told = [
            each
            for each in findings.diagnostics
            if each.code != "SF000"
            and (each.code != "SF355" or (each.severity == "error" and form != "text"))
        ]
        for line in (*console.warning_lines(told, in_full=Show.warnings in shown), *notes):
            tell(line)
        for bug in checked.bugs:
            tell(bug)
        if checked.bugs:
            raise typer.Exit(SureflowError.exit_code)
        if any(diagnostic.severity == "error" for diagnostic in findings.diagnostics):
            raise typer.Exit(VerificationError.exit_code)


@app.command("compare")
def compare_with(
    state: Annotated[
        Path, typer.Option(metavar="OLD", help="The earlier project, or its manifest's folder.")
    ],
    project: Annotated[
        Path, typer.Argument(help="The dbt project, or the folder with its manifest.json.")
    ] = _HERE,
    fail_on: compare.FailOn = None,
    assume: Annotated[
        list[Assume] | None, typer.Option(metavar="WHAT", help="As for `dbt check`.")
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="As for `dbt check`.")
    ] = None,
    ansi: Annotated[
        bool | None, typer.Option("--ansi/--no-ansi", help="As for `dbt check`.")
    ] = None,
    engine_version: Annotated[
        str | None, typer.Option(metavar="N", help="As for `dbt check`.")
    ] = None,
    dialect: Annotated[str | None, typer.Option(metavar="NAME", help="As for `dbt check`.")] = None,
    json: Json = False,
    form: compare.Form = compare.ChangeFormat.text,
) -> None:
    """Say what each model computes differently than in an earlier compiled project."""
    with reporting(json, compare.error_format(form), project / "dbt_project.yml"):
        from sureflow.frontends.elsewhere import EngineSettings
        from sureflow.project.dbt.comparing import compare_projects
        from sureflow.project.dbt.manifest import load_manifest

        old, new = (load_manifest(path, dialect) for path in (state, project))
        settings = EngineSettings(time_zone, ansi, engine_version)
        found = compare_projects(old, new, assume or (), settings)
        form = compare.ChangeFormat.json if json else form
        compare.show_changes(found, form, fail_on, new.root / "dbt_project.yml")

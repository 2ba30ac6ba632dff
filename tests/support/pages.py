"""Runs the examples of a Markdown page, in order, in the current folder."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from sureflow.cli.app import app

BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DBT_HOW_TO = Path(__file__).parents[2] / "docs" / "how-to" / "check-a-dbt-project.md"
"""Its commands need a compiled project, so the tests of the dbt example run it."""


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[1] or block[0] in ("python", "console")]


def run_page(page):
    variables = {"__name__": "__main__"}
    for language, file, text in examples(page):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(text, encoding="utf-8")
        elif language == "python":
            # With the page's own line numbers, since Hypothesis reads a function's source.
            above = page.read_text(encoding="utf-8").partition(text)[0].count("\n")
            exec(compile("\n" * above + text, str(page), "exec"), variables)
        else:
            for session in text.split("$ sureflow")[1:]:
                _run_command(*session.splitlines())


def _run_command(command, *shown):
    """Each line shown must be in the output. `…` stands for anything."""
    words, _, code = command.partition("# exit ")
    done = CliRunner().invoke(app, shlex.split(words), catch_exceptions=False)
    assert done.exit_code == int(code or 0), done.output
    for line in shown:
        assert re.search(".*".join(map(re.escape, line.split("…"))), done.output), done.output

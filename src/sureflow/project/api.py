"""A project as an object, for orchestrators."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from sureflow.project.backfill import Backfill
from sureflow.project.commands import Commands, Finished
from sureflow.project.loading import Selection
from sureflow.project.options import run_options
from sureflow.report.json_report import report_json
from sureflow.report.plan import plan_json


class Project:
    """Each method is the command of its name, and returns what that prints with `--json`.

    Where the command would exit with another code than 0, the method raises the error that has
    this `exit_code`, so that a scheduler can't miss a failure.
    """

    def __init__(self, commands: Commands, params: Mapping[str, object]) -> None:
        self._commands = commands
        self._params = {name: str(value) for name, value in params.items()}

    def check(self, *, job: str | None = None, select: Sequence[str] = ()) -> dict[str, Any]:
        checked = self._commands.check(self._selection(job, select))
        checked.raise_errors()
        return checked.to_json()

    def plan(
        self, *, job: str | None = None, select: Sequence[str] = (), dialect: str = "duckdb"
    ) -> dict[str, Any]:
        checked = self._commands.check(self._selection(job, select))
        checked.raise_errors()
        return plan_json(checked, dialect)

    def compare(
        self, base: str | os.PathLike[str], *, fail_on: Sequence[str] = (), data: bool = False
    ) -> dict[str, Any]:
        found = self._commands.compare(os.fspath(base), self._selection(None, ()), data=data)
        found.raise_errors([fail_on] if isinstance(fail_on, str) else fail_on)
        return found.to_json()

    def preview(self, flow: str, *, rows: int = 10) -> pa.Table:
        """The first rows of the flow's first table."""
        return next(iter(self._commands.preview(flow, self._selection(None, ()), rows).values()))

    def validate(
        self,
        *,
        job: str | None = None,
        select: Sequence[str] = (),
        engine: Any = "duckdb",
        workers: int = 2,
        memory_limit: int | str | None = None,
        audit: bool = False,
        full_refresh: bool = False,
        fail_fast: bool = False,
    ) -> dict[str, Any]:
        options = run_options(engine, workers, memory_limit, audit=audit, fail_fast=fail_fast)
        selection = replace(self._selection(job, select), full_refresh=full_refresh)
        return _passed(self._commands.start("validate", selection, options))

    def run(
        self,
        *,
        job: str | None = None,
        select: Sequence[str] = (),
        engine: Any = "duckdb",
        workers: int = 2,
        memory_limit: int | str | None = None,
        audit: bool = False,
        full_refresh: bool = False,
        fail_fast: bool = False,
        reconcile: bool = False,
        fail_on: str = "error",
    ) -> dict[str, Any]:
        options = run_options(
            engine,
            workers,
            memory_limit,
            audit=audit,
            fail_fast=fail_fast,
            reconcile=reconcile,
            fail_on=fail_on,
        )
        selection = replace(self._selection(job, select), full_refresh=full_refresh)
        return _passed(self._commands.start("run", selection, options))

    def backfill(
        self,
        param: str,
        first: object,
        last: object,
        *,
        job: str | None = None,
        select: Sequence[str] = (),
        engine: Any = "duckdb",
        workers: int = 2,
        memory_limit: int | str | None = None,
        fail_on: str = "error",
        restart: bool = False,
    ) -> dict[str, Any]:
        options = run_options(engine, workers, memory_limit, fail_on=fail_on)
        selection = self._selection(job, select)
        backfill = Backfill(
            self._commands, param, str(first), str(last), selection, options, restart
        )
        with closing(backfill.run()) as runs:
            for finished in runs:
                finished.report.raise_problem()
        return backfill.to_json()

    def resume(
        self,
        run: str | None = None,
        *,
        engine: Any = "duckdb",
        workers: int = 2,
        memory_limit: int | str | None = None,
    ) -> dict[str, Any]:
        return _passed(
            self._commands.resume("run", run, run_options(engine, workers, memory_limit))
        )

    def retry(
        self,
        run: str | None = None,
        *,
        dead_letters: bool = False,
        engine: Any = "duckdb",
        workers: int = 2,
        memory_limit: int | str | None = None,
    ) -> dict[str, Any]:
        options = run_options(engine, workers, memory_limit)
        return _passed(self._commands.resume("replay" if dead_letters else "run", run, options))

    def verify(
        self,
        run: str | None = None,
        *,
        engine: Any = "duckdb",
        memory_limit: int | str | None = None,
    ) -> dict[str, Any]:
        return _passed(self._commands.resume("verify", run, run_options(engine, 1, memory_limit)))

    def runs(self) -> list[dict[str, Any]]:
        return self._commands.runs()

    def _selection(self, job: str | None, select: Sequence[str]) -> Selection:
        return Selection(job, [select] if isinstance(select, str) else list(select), self._params)


def load_project(
    path: str | os.PathLike[str] = ".",
    *,
    params: Mapping[str, object] | None = None,
    state_dir: str | os.PathLike[str] | None = None,
    env: str | None = None,
) -> Project:
    """Read a project file, or the one in a folder. No source or target is opened yet."""
    commands = Commands.at(Path(path), Path(state_dir) if state_dir else None, environment=env)
    return Project(commands, params or {})


def _passed(finished: Finished) -> dict[str, Any]:
    finished.report.raise_problem()
    return report_json(finished.report)

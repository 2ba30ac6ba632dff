"""What each command does. The command line and `load_project` both call these."""

import time
from collections.abc import Container
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pyarrow as pa

from sureflow.errors import BindError, Diagnostic, StoreError, SureflowError, UsageError
from sureflow.errors.diagnostic import suggest
from sureflow.graph.definitions import with_definitions
from sureflow.graph.digest import graph_digest
from sureflow.graph.drift import source_drift, with_drift
from sureflow.graph.model import Graph
from sureflow.graph.proof_cache import CachingProver
from sureflow.graph.proving import prove_graph
from sureflow.graph.targets import conversion_hazards, map_targets
from sureflow.plan.rules import Table
from sureflow.plan.types import with_marks
from sureflow.project.loading import ProjectFile, Selection
from sureflow.project.run_context import (
    default_digests,
    option_digests,
    require_same_defaults,
    require_same_options,
    require_same_variables,
    variable_digests,
)
from sureflow.project.sources import Describe, table_from_json, table_to_json
from sureflow.project.wildcards import expand
from sureflow.report.check import CheckReport
from sureflow.run.progress import Progress
from sureflow.run.state.run_state import Runs, RunState

# `check` needs none of the runner, so the commands that do import it themselves.
if TYPE_CHECKING:
    from sureflow.report.changes import ChangeReport
    from sureflow.report.model import RunReport
    from sureflow.run.options import RunOptions
    from sureflow.run.runner import Command


@dataclass(frozen=True, slots=True)
class Finished:
    checked: CheckReport
    report: "RunReport"
    files: dict[str | None, Path]
    """The Markdown report of each sink."""


@dataclass(frozen=True, slots=True)
class Commands:
    project: ProjectFile
    state_dir: Path
    progress: Progress = field(default_factory=Progress)
    notes_drift: bool = True
    """False where the earlier runs may have read other databases, as those of `copy` do."""

    @staticmethod
    def at(
        path: Path,
        state_dir: Path | None = None,
        progress: Progress | None = None,
        environment: str | None = None,
    ) -> "Commands":
        project = ProjectFile.read(path, environment)
        state_dir = state_dir or project.path.parent / ".sureflow"
        if project.environment:
            state_dir = (
                state_dir / "environments" / quote(project.environment, safe="").replace(".", "%2E")
            )
        return Commands(project, state_dir, progress or Progress())

    def check(self, selection: Selection) -> CheckReport:
        """Prove the project. Also check the conversions to the types of each reachable target."""
        graph, warnings = self._graph(selection, offline=True)
        checked = self._prove(graph)
        with closing(graph):
            try:
                mappings = with_definitions(graph, map_targets(graph))
                warnings += conversion_hazards(graph, checked.proof, mappings)
            except StoreError as error:
                warnings.append(replace(error.diagnostic, severity="warning"))
        return replace(checked, more=tuple(warnings))

    def compare(self, base: str, selection: Selection, *, data: bool = False) -> "ChangeReport":
        """Compare the project with a git revision, or with the one in another folder."""
        from sureflow.project.comparing import compare_with

        return compare_with(self.project, base, selection, self._cache, data=data)

    def preview(self, flow: str, selection: Selection, rows: int) -> dict[str, pa.Table]:
        """The first rows of each table of a flow, computed from the sources."""
        from sureflow.project.preview import preview_rows

        if rows < 0:
            raise UsageError(f"`rows` can't be {rows}", next_step="give 0 or more")
        spec = expand(self.project.spec, self.project.path.parent).spec
        if flow not in spec.flows and flow not in spec.sources:
            advice = suggest(flow, [*spec.flows, *spec.sources])
            raise UsageError(f"there is no flow `{flow}`", code="SF005", next_step=advice)
        graph, _ = self.project.graph(replace(selection, job=None, select=[flow]), None)
        return preview_rows(graph, flow, rows)

    def start(self, command: "Command", selection: Selection, options: "RunOptions") -> Finished:
        """Start `validate` or `run`. A contract that is not proved raises before the run begins."""
        from sureflow.run.executors.choice import describer

        started = time.perf_counter()
        self.progress.phase("prove")
        graph, drift = self._graph(selection, describe=describer(options))
        for found in drift:
            self.progress.say(found.message)
        checked = replace(self._prove(graph), more=tuple(drift))
        checked.raise_errors()
        runs = Runs(self.state_dir)
        with closing(runs.start()) as state:
            sources = {name: table_to_json(s.table) for name, s in checked.graph.sources.items()}
            state.put(
                "request",
                {
                    "command": command,
                    "project": self.project.path.name,
                    "selection": asdict(selection),
                    "audit": options.audit,
                    "reconcile": options.reconcile,
                    "fail_on_warning": options.fail_on_warning,
                    "sources": sources,
                    "listed": checked.graph.listed,
                    "options": option_digests(self.project.spec),
                    "variables": variable_digests(self.project.spec, selection.params),
                    "defaults": default_digests(self.project.spec, selection.params),
                },
            )
            state.keep_warnings("project", drift)
            runs.pass_on_warnings(state, lambda other: _work_asked(other) == _work_asked(state))
            runs.prune(self.project.spec.keep_runs)
            runs.drop_work(lambda other: _work_asked(other) == _work_asked(state))
            return self._execute(command, checked, state, options, started)

    def resume(self, command: "Command", run_id: str | None, options: "RunOptions") -> Finished:
        """Resume, replay or verify a run, with the selection and the columns that it began with."""
        started = time.perf_counter()
        with closing(self._earlier(run_id)) as state:
            state.hold()
            request = state.get("request")
            self.progress.phase("prove")
            selection, described = Selection(**request["selection"]), _described(request)
            build = partial(
                self.project.graph, selection, self._cache / "files", listed=request.get("listed")
            )
            graph, _ = build(described=described)
            # A copy lists the stores' own types, and a query that depends on them is another plan.
            is_copy = command == "run" and graph.listed
            unreached: tuple[Diagnostic, ...] = ()
            if is_copy or state.config_hash.get() != graph_digest(graph):
                with closing(graph):
                    typed, unreached = _with_store_types(graph)
                graph, _ = build(described=described | typed)
            checked = self._prove(graph)
            if command == "replay":
                checked = replace(checked, more=unreached)
                checked.raise_errors()
                require_same_variables(self.project.spec, request, state.id)
                require_same_defaults(self.project.spec, request, state.id)
            else:
                require_same_options(self.project.spec, request, state.id)
            if command == "run" and not run_id and state.get("ended", {}).get("exit_code") == 0:
                checked = replace(checked, more=(_nothing_to_resume(state),))
            options = replace(
                options,
                audit=options.audit or request["audit"],
                reconcile=request.get("reconcile", False),
                fail_on_warning=request.get("fail_on_warning", False),
            )
            return self._execute(command, checked, state, options, started)

    def runs(self) -> list[dict[str, Any]]:
        listed = []
        for run_id in Runs(self.state_dir).ids():
            try:
                with closing(Runs(self.state_dir).open(run_id)) as state:
                    found = {
                        "command": state.get("request", {}).get("command", "run"),
                        "started": state.get("started"),
                        **state.get("ended", {"status": "incomplete"}),
                    }
            except StoreError:
                found = {"status": "damaged"}
            listed.append({"id": run_id, **found})
        return listed

    @property
    def _cache(self) -> Path:
        return self.state_dir / "cache"

    def _graph(
        self, selection: Selection, *, offline: bool = False, describe: Describe | None = None
    ) -> tuple[Graph, list[Diagnostic]]:
        """Build the graph, and warn of each source whose columns changed since a run passed."""
        earlier = self._sources_last_passed() if self.notes_drift else {}
        cache = self._cache / "files"
        try:
            graph, warnings = self.project.graph(
                selection, cache, offline=offline, describe=describe, remembered=earlier
            )
        except BindError as error:
            if not earlier:
                raise
            # If the project fits the earlier columns, their change is what broke it.
            with suppress(SureflowError):
                old, _ = self.project.graph(selection, cache, offline=offline, described=earlier)
                with closing(old):
                    now = {name: source.reader.describe() for name, source in old.sources.items()}
                error = with_drift(error, source_drift(old, earlier, now))
            raise error from None
        now = {name: source.table for name, source in graph.sources.items()}
        is_seen = not (offline and any(warning.code == "SF509" for warning in warnings))
        return graph, warnings + (source_drift(graph, earlier, now) if is_seen else [])

    def _sources_last_passed(self) -> dict[str, Table]:
        """The columns of each source in the last run that read it and passed."""
        runs, found = Runs(self.state_dir), dict[str, Table]()
        for run_id in runs.ids()[::-1]:
            with suppress(StoreError), closing(runs.open(run_id)) as state:
                request = state.get("request", {})
                asked = (request.get("command"), request.get("project"))
                passed = state.get("ended", {}).get("exit_code") == 0
                if passed and asked == ("run", self.project.path.name):
                    found |= _described(request, but=found)
                    if not any(map(request["selection"].get, ("job", "select"))):
                        break
        return found

    def _prove(self, graph: Graph) -> CheckReport:
        return CheckReport(graph, prove_graph(graph, CachingProver(self._cache / "proofs")))

    def _earlier(self, run_id: str | None) -> RunState:
        """The named run, or else the last that was asked to write something."""
        runs = Runs(self.state_dir)
        for candidate in [run_id] if run_id else runs.ids()[::-1]:
            state = runs.open(candidate)
            if state.get("request", {}).get("command") == "run":
                return state
            state.close()
        message = f"run {run_id} built nothing" if run_id else "there is no run yet"
        raise UsageError(message, code="SF003", next_step="start one with `sureflow run`")

    def _execute(
        self,
        command: "Command",
        checked: CheckReport,
        state: RunState,
        options: "RunOptions",
        started: float,
    ) -> Finished:
        from sureflow.report.files import write_reports
        from sureflow.run.runner import execute

        proving = time.perf_counter() - started
        report = execute(command, checked.graph, checked.proof, state, options, self.progress)
        report.warnings += checked.more
        report.add_new_warnings(state.kept_warnings())
        if options.fail_on_warning:
            report.fail_on_data_warnings()
        report.timings = {"prove": proving, **report.timings}
        state.put("ended", {"status": report.status, "exit_code": report.exit_code})
        files = write_reports(checked, report, state.folder)
        if state.has_unreported_warnings.get():
            state.has_unreported_warnings.set(False)
        return Finished(checked, report, files)


def _described(request: dict[str, Any], but: Container[str] = ()) -> dict[str, Table]:
    sources = request["sources"].items()
    return {name: table_from_json(table) for name, table in sources if name not in but}


def _with_store_types(graph: Graph) -> tuple[dict[str, Table], tuple[Diagnostic, ...]]:
    """A run records a column as plain text. Only its database knows that it is `citext`, say."""
    found, warnings = {}, []
    for name, source in graph.sources.items():
        try:
            if source.reader.definition():
                schema = with_marks(source.table.schema, source.reader.describe().schema)
                found[name] = replace(source.table, schema=schema)
        except SureflowError as error:  # dead letters can be replayed without their source
            message = f"`{name}` is taken to have no collations, enums or padded text"
            cause = error.diagnostic.message
            warnings.append(Diagnostic("SF509", message, None, cause, severity="warning"))
    return found, tuple(warnings)


def _nothing_to_resume(state: RunState) -> Diagnostic:
    return Diagnostic(
        "SF010",
        f"the last run, {state.id}, had already passed, so it was only verified again",
        cause="a run that stops before it has proved its contracts leaves nothing to resume",
        next_step="if a later run failed, start it again",
        severity="warning",
    )


def _work_asked(state: RunState) -> list[Any]:
    request = state.get("request", {})
    selection = request.get("selection", {})
    return [*map(request.get, ("command", "project")), *map(selection.get, ("job", "select"))]

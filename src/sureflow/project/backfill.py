"""One run for each value of a parameter. The state folder remembers which have passed."""

import datetime as dt
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from sureflow.errors import Diagnostic, ProjectChangedError, StoreError, UsageError
from sureflow.graph.model import Flow, Graph, views_of
from sureflow.io.fs.atomic_files import file_digest, file_errors, read_json, take_lock, write_json
from sureflow.io.protocol import Json, TableName
from sureflow.io.registry import as_target
from sureflow.plan.fingerprint import digest, fingerprint, rule_fingerprint
from sureflow.plan.traversal import inline
from sureflow.project.commands import Commands, Finished
from sureflow.project.document import read_text, texts_in
from sureflow.project.loading import Selection
from sureflow.project.names import Names
from sureflow.project.run_context import had_params
from sureflow.project.sources import Sources, row_count
from sureflow.project.values import parameter_values
from sureflow.redaction import is_secret_name, redact
from sureflow.run.options import RunOptions
from sureflow.run.state.run_state import Runs

FORMAT = "sureflow-backfill/1"
MOST_RUNS = 100_000
_MIXED = "mixed"
"""The project's version on record, while the values that are done have had several."""


@dataclass
class Backfill:
    commands: Commands
    param: str
    first: str
    last: str
    selection: Selection
    options: RunOptions
    restart: bool = False
    skipped: list[str] = field(default_factory=list)
    """The values that an earlier call has loaded."""
    runs: list[dict[str, Any]] = field(default_factory=list)
    _warnings: dict[tuple[str, str], Diagnostic] = field(default_factory=dict)
    """Those of all runs, by their code and message."""
    _erasing_flows: set[str] = field(default_factory=set)
    _first_inputs: dict[str, str] = field(default_factory=dict)
    _loaded_before: dict[str, int] = field(default_factory=dict)
    """By table, how many values it had when the backfill started over."""
    _earlier_runs: dict[str, Json] = field(default_factory=dict)
    """What each earlier run was asked to do, by its id."""
    _appended: Counter[str] = field(default_factory=Counter)
    """By table, the rows that this call has appended with no key."""

    def run(self) -> Generator[Finished, None, None]:
        """Yield each run. It ends after the first that fails."""
        project, values = self.commands.project, self._values()
        urls = [redact(connection.url) for connection in project.spec.connections.values()]
        span = [self.param, values[0], values[-1]]
        asked = digest(project.path.name, urls, span, asdict(self.selection))
        path = self.commands.state_dir / "backfills" / f"{asked}.json"
        version = self._version()
        with file_errors(f"create {path.parent}"):
            path.parent.mkdir(parents=True, exist_ok=True)
        lock = take_lock(path.with_suffix(".lock"), "this backfill")
        try:
            stored: Json = {"done": 0}
            # A restart needs no record, so a damaged one does not stop it.
            with suppress(StoreError) if self.restart else nullcontext():
                stored = read_json(path) if path.exists() else stored
            # A finished backfill that is given again after an edit is meant to run again.
            is_outdated = stored["done"] == len(values) and stored["project"] != version
            self.skipped = [] if is_outdated or self.restart else values[: stored["done"]]
            if not self.skipped:
                before = self._still_loaded(stored)
                stored = {"format": FORMAT, "done": 0, "project": version, "before": before}
            self._loaded_before = stored.get("before", {})
            if stored["project"] == version:
                self._first_inputs = stored.get("inputs", {})
            self._require_rows(stored.get("rows", []))
            self._earlier_runs = dict(self._requests_of_runs())  # before new runs prune them
            yield from self._run_rest(values, stored, version, path)
        finally:
            lock.release()

    def to_json(self) -> dict[str, Any]:
        last = self.runs[-1] if self.runs else {"status": "passed", "exit_code": 0}
        verdict = {"status": last["status"], "exit_code": last["exit_code"]}
        runs = {"param": self.param, "skipped": self.skipped, "runs": self.runs}
        warnings = [each.to_json() for each in self._warnings.values()]
        return {**verdict, **runs, "warnings": warnings}

    def _run_rest(
        self, values: Sequence[str], progress: Json, version: str, path: Path
    ) -> Iterator[Finished]:
        """Counting may read a whole table, so until the end only "not empty" is on record."""
        graph, left = None, progress.get("rows", [])
        is_mixed = progress["project"] != version

        def record(rows: Sequence[Json]) -> None:
            with file_errors("record the backfill"):
                write_json(path, {**progress, "rows": rows, "inputs": self._first_inputs})

        try:
            for value in values[len(self.skipped) :]:
                record(_at_most_one(left))
                finished = self._run_one(value, follows_edit=is_mixed and not self.runs)
                graph, has_passed = finished.checked.graph, not finished.report.exit_code
                done = progress["done"] + has_passed
                loaded_by = _MIXED if is_mixed and done < len(values) else version
                progress = {**progress, "done": done, "project": loaded_by}
                if not any(each["rows"] for each in left):
                    left = _rows_left(graph)
                record(_at_most_one(left))
                yield finished
                if not has_passed:
                    return
        finally:
            record(_rows_left(graph) if graph else left)

    def _version(self) -> str:
        """A digest of the project file, its query files and the variables that it reads."""
        path, spec = self.commands.project.path, self.commands.project.spec
        files = filter(None, (spec.flow(name).file for name in spec.flows))
        queries = [read_text(path.parent / file, file) for file in files]
        own = file_digest(path).hex()
        own = digest(own, queries) if queries else own
        given = {self.param, *self.selection.params}
        params = {name: text for name, text in spec.params.items() if name not in given}
        variables = [
            redact(str(text))
            for key, text in texts_in(spec.model_copy(update={"params": params}))
            if text.variables and not is_secret_name(key)
        ]
        return digest(own, variables) if variables else own

    def _counted(self, left: Sequence[Json]) -> Iterator[tuple[Json, int]]:
        """Each table on record, with the number of rows that it has now."""
        if not left:
            return
        spec, folder = self.commands.project.spec, self.commands.project.path.parent
        with closing(Sources(spec, Names(spec, folder), folder, None)) as opened:
            for each in left:
                table, store = TableName(*each["table"]), opened.stores.get(each["connection"])
                if target := as_target(store) if store else None:
                    yield each, row_count(target, table)

    def _require_rows(self, left: Sequence[Json]) -> None:
        """Refuse to skip values whose rows may be gone."""
        for each, rows in list(self._counted(left)):
            if rows < each["rows"]:
                raise ProjectChangedError(
                    f"`{TableName(*each['table'])}` has lost rows since `${self.param}` was loaded"
                    f" up to {self.skipped[-1]}",
                    code="SF805",
                    cause=f"it has {rows:,} now" if rows else "it is gone or empty",
                    next_step="load all values again with `--restart`, or give a later range",
                )

    def _still_loaded(self, stored: Json) -> dict[str, int]:
        """By table, how many values earlier calls have loaded, unless it is empty now."""
        before = stored.get("before", {})
        counted = self._counted(stored.get("rows", []))
        tables = [f"{t['connection']}.{TableName(*t['table'])}" for t, rows in counted if rows]
        return {table: max(stored["done"], before.get(table, 0)) for table in tables}

    def _run_one(self, value: str, *, follows_edit: bool) -> Finished:
        self.commands.progress.phase(f"backfill {self.param}={value}")
        selection = replace(self.selection, params={**self.selection.params, self.param: value})
        finished = self.commands.start("run", selection, self.options)
        report = finished.report
        report.warnings += self._erasing(finished.checked.graph)
        report.warnings += self._appended_again(finished, value)
        if follows_edit:
            report.warnings.append(self._warning_of_edit())
        self._warnings |= {(each.code, each.message): each for each in report.warnings}
        if self.options.fail_on_warning:
            report.fail_on_data_warnings()
        verdict = {"status": report.status, "exit_code": report.exit_code}
        written = {table.table: table.written for table in report.tables if table.published}
        self.runs.append({"value": value, "id": report.run_id, **verdict, "written": written})
        return finished

    def _requests_of_runs(self) -> Iterator[tuple[str, Json]]:
        runs = Runs(self.commands.state_dir)
        for run_id in runs.ids():
            with suppress(StoreError), closing(runs.open(run_id)) as state:
                if request := state.get("request"):
                    yield run_id, request

    def _appended_again(self, finished: Finished, value: str) -> Iterator[Diagnostic]:
        """An append with no key knows a repeat only if its rows are the very same."""
        graph, position = finished.checked.graph, len(self.skipped) + len(self.runs)
        results = (flow for flow in finished.report.flows if flow.outcome == "published")
        written = {(t.flow, t.table): t.written for flow in results for t in flow.tables}
        spec, given = self.commands.project.spec, {**self.selection.params, self.param: value}
        tries = {run for run, asked in self._earlier_runs.items() if had_params(spec, asked, given)}
        with closing(graph):
            for flow, table in _plain_appends(graph):
                if not (rows := written.get((flow.name, str(table)))):
                    continue
                store, name = graph.targets[flow.connection or ""], f"{flow.connection}.{table}"
                self._appended[name] += rows
                is_again = position < self._loaded_before.get(name, 0)
                if not is_again and tries and store.capabilities.readable:
                    was_published = any(each.run_id in tries for each in store.commits(table))
                    is_again = was_published and row_count(store, table) > self._appended[name]
                if is_again:
                    yield Diagnostic(
                        "SF622",
                        f"flow `{flow.name}` has appended to `{table}` a second time"
                        f" for {self.param}={value}",
                        flow.place,
                        next_step="check the table for doubles, and use `replace_where`",
                        severity="warning",
                    )

    def _warning_of_edit(self) -> Diagnostic:
        return Diagnostic(
            "SF622",
            f"the project has changed since `${self.param}` was loaded up to {self.skipped[-1]},"
            " and those values are not loaded again",
            next_step="if the change affects their rows, use `--restart`",
            severity="warning",
        )

    def _erasing(self, graph: Graph) -> Iterator[Diagnostic]:
        """Warn once of each flow that replaces the rows of one value by those of another."""
        views = views_of(graph.flows)
        for flow in (flow for flow in graph.flows if flow.connection):
            part = flow.outputs[0].replace_where
            if not (part or flow.settings.mode == "replace"):
                continue
            plans = [fingerprint(inline(flow.plan_of(each), views)) for each in flow.outputs]
            read = sorted(graph.lineage(flow.inputs, stop_at_stored=True) & set(graph.sources))
            inputs = digest(plans, [graph.sources[name].address for name in read])
            replaced = digest(flow.name, rule_fingerprint(part) if part else None)
            is_other = self._first_inputs.setdefault(replaced, inputs) != inputs
            if is_other and flow.name not in self._erasing_flows:
                self._erasing_flows.add(flow.name)
                what = f"all rows where `{part.label}`" if part else "its whole table"
                yield Diagnostic(
                    "SF622",
                    f"flow `{flow.name}` replaces {what} for each `${self.param}`,"
                    " so only the rows of the last one stay",
                    flow.place,
                    next_step=f"to keep them all, use `${self.param}` in `replace_where`",
                    severity="warning",
                )

    def _values(self) -> list[str]:
        declared = self.commands.project.spec.params
        first, last = (
            parameter_values(declared, {self.param: text})[self.param]
            for text in (self.first, self.last)
        )
        if isinstance(first, str) and isinstance(last, str):  # a default in quotes is text
            first, last = _day(first), _day(last)
        if type(first) is not type(last) or type(first) not in (int, dt.date):
            message = f"a backfill steps through days or whole numbers, not from `{self.first}`"
            raise UsageError(message, code="SF004", next_step="write them like 2026-01-31 or 7")
        step = 1 if isinstance(first, int) else dt.timedelta(days=1)
        if not 0 < (count := (last - first) // step + 1) <= MOST_RUNS:
            raise UsageError(
                f"a backfill from {first} to {last} has {max(count, 0):,} runs",
                code="SF004",
                next_step=f"give the earlier value first, and at most {MOST_RUNS:,} values",
            )
        return [str(first + step * index) for index in range(count)]


def _plain_appends(graph: Graph) -> Iterator[tuple[Flow, TableName]]:
    for flow in graph.flows:
        settings = flow.settings
        if settings.mode == "append" and not (settings.replace_where or settings.cursor_source):
            yield from ((flow, out.table) for out in flow.outputs if out.table and not out.key)


def _rows_left(graph: Graph) -> list[Json]:
    """The least number of rows that each table should have. A replace may rightly shrink it."""
    found: list[Json] = []
    with suppress(StoreError), closing(graph):  # a run reports a target that it can't reach
        for flow in graph.flows:
            store = graph.targets.get(flow.connection or "")
            for table in filter(None, (output.table for output in flow.outputs)):
                if store and store.capabilities.readable:
                    rows = row_count(store, table)
                    least = min(rows, 1) if flow.settings.mode == "replace" else rows
                    name = [table.name, table.schema]
                    found.append({"connection": flow.connection, "table": name, "rows": least})
    return found


def _at_most_one(left: Sequence[Json]) -> list[Json]:
    return [{**each, "rows": min(each["rows"], 1)} for each in left]


def _day(text: str) -> dt.date | None:
    try:
        day = dt.date.fromisoformat(text)
    except ValueError:
        return None
    return day if str(day) == text else None

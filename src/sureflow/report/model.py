"""What a run found."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from sureflow.errors import AuditError, Diagnostic, SureflowError
from sureflow.verification.results import (
    AssertionResult,
    ConstraintResult,
    RuleResult,
    TableResult,
)

Verdict = Literal["passed", "failed", "incomplete", "not_verified"]

INTERRUPTED = 130
# Of several problems, the one that says most about what to do next gives the exit code.
_PRECEDENCE = (INTERRUPTED, 1, 8, 9, 6, 5, 7)
_ABOUT_DATA = re.compile(r"SF(?!509|516|708)[5-9]..")


@dataclass(frozen=True, slots=True)
class Problem:
    diagnostic: Diagnostic
    kind: type[SureflowError] | None
    """The error that Python callers get. None for an interruption."""
    flow: str | None = None

    @staticmethod
    def of(error: SureflowError, flow: str | None = None) -> "Problem":
        return Problem(error.diagnostic, type(error), flow)

    @property
    def exit_code(self) -> int:
        return self.kind.exit_code if self.kind else INTERRUPTED


@dataclass(frozen=True, slots=True)
class Counts:
    read: int = 0
    written: int = 0
    filtered: int = 0
    rejected: int = 0

    @property
    def unaccounted(self) -> int:
        return self.read - self.written - self.filtered - self.rejected


@dataclass(frozen=True, slots=True)
class Unrestored:
    definition: str
    error: str


@dataclass(frozen=True, slots=True)
class Location:
    """Where a table was read or written, and which snapshot or commit of it."""

    name: str
    address: str
    snapshot: str | None


@dataclass(slots=True)
class RefreshResult:
    """How an incremental table was brought up to date."""

    how: Literal["unchanged", "changed", "recomputed"] = "recomputed"
    reason: str | None = None
    """Why it was recomputed."""
    inputs: list[str] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)
    inserted: int = 0
    deleted: int = 0
    rows: int = 0
    repaired: bool = False
    epoch: dict[str, int | None] = field(default_factory=dict)
    """The version of each input that has versions."""
    location: str = ""
    started_from: int | None = None
    version: int | None = None
    """The table's version after the run, if its store has versions."""

    def lines(self) -> list[str]:
        rules = f" ({', '.join(self.rules)})" if self.rules else ""
        counts = f"{self.inserted} inserted, {self.deleted} deleted"
        outcome = {
            "unchanged": "nothing has changed",
            "changed": f"by its change{rules}: {counts}",
            "recomputed": f"recomputed and diffed ({self.reason}): {counts}"
            if self.rules
            else f"recomputed ({self.reason})",
        }
        return [*self.inputs, outcome[self.how]]


@dataclass(slots=True)
class FlowResult:
    name: str
    connection: str
    outcome: Literal["published", "already_committed", "not_published", "skipped"] = "skipped"
    partitions: Counter[str] = field(default_factory=Counter)
    """How many partitions are pending, leased, done and failed."""
    counts: Counts = Counts()
    in_source: int | None = None
    """The source's own count of the records, in the snapshot that was read."""
    tables: list[TableResult] = field(default_factory=list)
    constraints: list[ConstraintResult] = field(default_factory=list)
    expectations: list[AssertionResult] = field(default_factory=list)
    unrestored: list[Unrestored] = field(default_factory=list)
    letters_in_target: int | None = None
    refresh: RefreshResult | None = None
    outputs: list[str] = field(default_factory=list)
    """The names of its outputs, under which their rules are reported."""
    missing: int = 0
    """How many records of its source the tables are known to lack."""
    doubt: str | None = None
    """Why they may lack others."""
    commit: str | None = None
    """The id of the load in the target's log, if it made a commit."""

    @property
    def published(self) -> bool:
        return self.outcome in ("published", "already_committed")


@dataclass(slots=True)
class RunReport:
    run_id: str
    config_hash: str
    started: str
    engine: str
    connections: dict[str, str]
    """The kind of each connection. It never holds a URL."""
    versions: dict[str, str]
    target: str | None = None
    rows_on: Literal["executors", "driver"] | None = None
    """On Spark: where the rows were read, hashed and written."""
    timings: dict[str, float] = field(default_factory=dict)
    flows: list[FlowResult] = field(default_factory=list)
    rules: list[RuleResult] = field(default_factory=list)
    assertions: list[AssertionResult] = field(default_factory=list)
    """The results of `validate` and `verify`. Each flow has its own `expect` results."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    addresses: dict[str, str] = field(default_factory=dict)
    """The host and database, or the path, of each connection."""
    sources: list[Location] = field(default_factory=list)

    @property
    def targets(self) -> list[Location]:
        return [
            Location(table.table, self.addresses.get(flow.connection, ""), flow.commit)
            for flow in self.flows
            for table in flow.tables
        ]

    @property
    def missing_rows(self) -> str | None:
        """What every verdict says first, if rows are missing or may be."""
        if short := [flow for flow in self.flows if flow.missing]:
            counts = ", ".join(f"{flow.missing:,} from `{flow.name}`" for flow in short)
            return f"rows are missing: {counts}"
        doubted = ", ".join(f"`{flow.name}`" for flow in self.flows if flow.doubt)
        return f"rows may be missing from {doubted}" if doubted else None

    @property
    def worst_problem(self) -> Problem | None:
        def rank(problem: Problem) -> int:
            return (*_PRECEDENCE, problem.exit_code).index(problem.exit_code)

        return min(self.problems, key=rank, default=None)

    def add_new_warnings(self, warnings: Iterable[Diagnostic]) -> None:
        known = {(each.code, each.message) for each in self.warnings}
        given = {(each.code, each.message): each for each in warnings}
        self.warnings += (each for text, each in given.items() if text not in known)

    def fail_on_data_warnings(self) -> None:
        """Make a problem of each warning about the data. Those about the code stay warnings."""
        about_data = [each for each in self.warnings if is_about_data(each)]
        self.warnings = [each for each in self.warnings if each not in about_data]
        self.problems += (Problem(replace(w, severity="error"), AuditError) for w in about_data)

    def raise_problem(self) -> None:
        """Raise the error that decides the exit code, if there is one."""
        problem = self.worst_problem
        if problem is None:
            return
        if problem.kind is None:
            raise KeyboardInterrupt
        error = problem.kind.from_diagnostic(problem.diagnostic)
        error.report = self
        raise error

    @property
    def exit_code(self) -> int:
        return problem.exit_code if (problem := self.worst_problem) else 0

    @property
    def status(self) -> Verdict:
        if self.exit_code in (INTERRUPTED, 5, 6):
            return "incomplete"
        if self.problems:
            return "failed"
        if any(not flow.published for flow in self.flows):
            return "incomplete"
        unverified = any(table.status == "not_verified" for table in self.tables)
        return "not_verified" if unverified else "passed"

    @property
    def tables(self) -> list[TableResult]:
        return [table for flow in self.flows for table in flow.tables]

    @property
    def all_assertions(self) -> list[AssertionResult]:
        return self.assertions + [result for flow in self.flows for result in flow.expectations]

    @property
    def partitions(self) -> dict[str, int]:
        states = ("pending", "leased", "done", "failed")
        return {state: sum(flow.partitions[state] for flow in self.flows) for state in states}

    def by_sink(self) -> list["RunReport"]:
        """One report for each sink, with its flows' share of the run and all that is common."""
        sinks = dict.fromkeys(flow.connection for flow in self.flows)
        return [self._share(sink) for sink in sinks] or [self]

    def _share(self, sink: str) -> "RunReport":
        flows = [flow for flow in self.flows if flow.connection == sink]
        elsewhere = (flow for flow in self.flows if flow.connection != sink)
        others = {name for flow in elsewhere for name in (flow.name, *flow.outputs)}
        return replace(
            self,
            target=sink,
            flows=flows,
            rules=[rule for rule in self.rules if rule.subject not in others],
            problems=[problem for problem in self.problems if problem.flow not in others],
        )


def is_about_data(warning: Diagnostic) -> bool:
    return bool(_ABOUT_DATA.fullmatch(warning.code))


def rows_line(table: TableResult) -> str:
    deleted = f" (deleted {table.deleted:,})" if table.deleted else ""
    return f"{table.table} {table.written:,}{deleted}"

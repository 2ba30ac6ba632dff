"""Verifying one flow: that what was computed is what landed. It reads no source."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sureflow.checksum import Checksum
from sureflow.engines.protocol import Dataset
from sureflow.errors import AuditError, SureflowError
from sureflow.graph.sensitive import WITHHELD, mentions
from sureflow.graph.targets import TargetMapping
from sureflow.io.protocol import TargetRows, TargetTable
from sureflow.plan.display import show_records
from sureflow.plan.rules import References, Unique
from sureflow.redaction import MASK
from sureflow.report.model import FlowResult
from sureflow.run.outcome import Outcome
from sureflow.run.state.flow_state import LoadAttempt
from sureflow.run.strategies.base import LoadStrategy
from sureflow.run.target import FlowTarget
from sureflow.verification.expectations import judge, measure_totals, merge_totals
from sureflow.verification.mismatch import name_mismatch
from sureflow.verification.results import (
    ConstraintKind,
    ConstraintResult,
    Finding,
    Mismatch,
    TableResult,
)
from sureflow.verification.rules import check_rules
from sureflow.verification.tables import ReadBack, rows_written

ReadTable = Callable[[TargetTable], TargetRows | None]


class FlowVerification:
    """`read` gives the tables as they are published, or as the publishing transaction sees them."""

    def __init__(
        self,
        strategy: LoadStrategy,
        attempts: Sequence[LoadAttempt],
        read: ReadTable,
        *,
        after_replay: bool = False,
    ) -> None:
        self._strategy, self._target, self._read = strategy, strategy.target, read
        self._env, self._flow, self._state = strategy.env, strategy.flow, strategy.target.state
        self._attempts = [attempt for attempt in attempts if attempt.commit]
        self._superseded = self._target.is_superseded(attempts)
        # A replay comes days later, so it is no fault that later runs have changed older rows.
        self._may_be_outdated = self._superseded and (after_replay or len(self._attempts) > 1)
        self._last_replay = self._attempts[1:][-1:]
        if after_replay and self._last_replay and self._target.is_superseded(self._last_replay):
            self._last_replay = []
        # A replay answers for its own rows, and `verify` for all those of the run.
        self._judges_replay = after_replay and bool(self._last_replay)
        self._outdated: set[str] = set()
        self._session = self._env.session()
        self._written: dict[str, Dataset] = {}
        self._whole: dict[str, Dataset] = {}
        self._result = self._target.summary(attempts)
        self._problems: list[SureflowError] = []

    def run(self, outcome: Outcome) -> FlowResult:
        self._check_counts()
        if self._target.readable:
            self._result.tables = [self._table(*each) for each in enumerate(self._target.mappings)]
            self._check_foreign_keys()
            self._warn_of_outdated(outcome)
        else:
            sink = self._flow.connection
            outcome.warn("SF708", f"`{sink}` can't be read back, so it is not verified")
        self._check_expectations()
        for result in self._result.expectations if self._target.readable else ():
            if result.status == "not_run":
                message = f"flow `{self._flow.name}`: assertion `{result.name}` was not checked"
                outcome.warn("SF707", message, result.detail, "start a new run to check that")
        for problem in self._problems:
            outcome.fail(problem)
        return self._result

    def _fail(self, code: str, message: str, cause: str | None = None) -> None:
        self._problems.append(_failure(self._flow.name, code, message, cause))

    def _warn_of_outdated(self, outcome: Outcome) -> None:
        for table in self._result.tables:
            if table.status == "not_verified":
                what = "only its replayed rows" if table.scope else "none of its rows"
                outcome.warn(
                    "SF707",
                    f"flow `{self._flow.name}`: {what} in `{table.table}` could be verified",
                    table.detail,
                    "verify the latest run instead",
                )

    def _check_counts(self) -> None:
        counts, stated = self._result.counts, self._state.counts(self._attempts)
        if lost := counts.unaccounted:
            self._fail("SF702", f"{lost} of {counts.read} records are unaccounted for")
        if stated != counts:
            message = "the state store's counts differ from those recorded at write time"
            self._fail("SF702", message, f"stated {stated}, recorded {counts}")
        if self._result.in_source not in (None, counts.read):
            self._fail("SF702", f"{counts.read} records were read, of {self._result.in_source}")

    def _table(self, index: int, mapping: TargetMapping) -> TableResult:
        table, result = mapping.table, self._result.tables[index]
        faults = []
        if (written := result.written) != result.committed:
            faults.append(f"{written} rows were handed over, and {result.committed} committed")
        if (stored := self._read(table)) is None:
            faults.append("the table is missing")
        else:
            result = self._compare_or_excuse(index, mapping, stored, result)
            faults += filter(None, [result.detail])
        if not faults and mapping.output.name in self._outdated and not self._judges_replay:
            why = "rows that this run wrote have changed, and a later run has written to this table"
            return replace(result, status="not_verified", detail=why)
        if not faults:
            return replace(result, status="passed")
        if self._superseded:
            faults.append("a later run has written to this table")
        message = f"the table `{table.name}` is not what was written: {'; '.join(faults)}"
        self._fail("SF703", message, _describe(result.mismatch) if result.mismatch else None)
        return replace(result, status="failed", detail="; ".join(faults))

    def _compare_or_excuse(
        self, index: int, mapping: TargetMapping, stored: TargetRows, result: TableResult
    ) -> TableResult:
        """Where later runs may explain a difference, only the last replay's rows must match."""
        problems, constraints = len(self._problems), len(self._result.constraints)
        compared = self._compare(index, mapping, stored, result, self._attempts)
        if not (compared.detail and self._may_be_outdated):
            return compared
        del self._problems[problems:], self._result.constraints[constraints:]
        self._written.pop(mapping.output.name, None)
        self._outdated.add(mapping.output.name)
        if not self._last_replay:
            return result
        return self._compare(index, mapping, stored, result, self._last_replay)

    def _compare(
        self,
        index: int,
        mapping: TargetMapping,
        stored: TargetRows,
        result: TableResult,
        attempts: Sequence[LoadAttempt],
    ) -> TableResult:
        first, *replays = (attempt.commit for attempt in attempts if attempt.commit)
        known = self._strategy.known_contents(mapping, stored)
        if first.incremental and first.incremental.by_change:
            # The recorded checksum moved with the change, and the table's must have moved alike.
            expected = first.incremental.checksums[index]
            if isinstance(known, Checksum):
                return _compared(replace(result, scope="change"), expected, known)
            actual = self._read_back(mapping, stored, stored)
            return _compared(replace(result, scope="whole_table"), expected, actual)
        expected = self._state.written(attempts, index)
        for replay in replays:
            expected -= replay.displaced[index]
        table, log = mapping.table, self._state.hash_log(attempts, index, mapping.table)
        whole = self._flow.settings.mode == "replace" and mapping.output.name not in self._outdated
        touched = self._state.touched(attempts, index, table)  # a deleted key must have no row
        rows = stored if whole else rows_written(self._session, stored, table.key, touched)
        actual = self._read_back(mapping, stored, rows, known if whole else None)
        result = replace(result, scope="whole_table" if whole else "rows_written")
        if actual != expected:
            result = replace(result, mismatch=name_mismatch(self._session, rows, table.key, log))
        if (before := first.before[index]) and not self._superseded:
            result = replace(result, scope="before_plus_written", rows_before=before.rows)
            expected += before - first.edit(index).removed
            actual = self._env.executor.read_back(stored).checksum
        return _compared(result, expected, actual)

    def _read_back(
        self, mapping: TargetMapping, stored: TargetRows, rows: Dataset, known: object = None
    ) -> Checksum:
        """Read the `rows` that this run wrote to a table, and check its constraints on them."""
        found = known if isinstance(known, ReadBack) else self._env.executor.read_back(rows)
        self._written[mapping.output.name], self._whole[mapping.output.name] = rows, stored
        self._check_constraints(mapping, stored, found)
        return found.checksum

    def _check_constraints(
        self, mapping: TargetMapping, stored: TargetRows, found: ReadBack
    ) -> None:
        table = mapping.table
        facts = self._env.proof.flows[self._flow.name].proofs[mapping.output.name].facts
        for computed, field in zip(mapping.output.schema, table.schema, strict=True):
            # A history also writes the versions that it closes, of which the proof says nothing.
            is_proved = not (facts[computed.name].nullable or self._flow.settings.history)
            if is_proved or not field.nullable or field.name in table.key:
                text, nulls = f"{field.name} is not null", found.nulls[field.name]
                self._constraint(table, "not_null", text, Finding(nulls))
        if table.key:
            rule = Unique(table.key, label=f"unique({', '.join(table.key)})")
            finding = Finding()
            is_enforced = any(set(key) <= set(table.key) for key in stored.keys)
            if not (is_enforced or stored.content_id in self._strategy.unique_contents):
                (finding,) = check_rules(self._session.including({"t": stored}), "t", [rule])
            self._constraint(table, "unique", rule.label, finding)

    def _check_foreign_keys(self) -> None:
        """Check keys into the project's tables. Those into sources were checked before."""
        env, mappings = self._env, {m.output.name: m for m in self._target.mappings}
        for claim in env.proof.flows[self._flow.name].claims:
            rule = claim.rule
            if not isinstance(rule, References) or claim.handling not in ("proved", "check"):
                continue
            parent_flow = env.graph.producers.get(rule.table)
            if claim.table not in self._written or not (parent_flow and parent_flow.connection):
                continue
            if rule.table in self._whole:
                parent = env.as_computed(mappings[rule.table], self._whole[rule.table])
            elif rule.table not in mappings and env.inputs.has(rule.table):
                parent = env.inputs.dataset(rule.table)
            else:
                continue
            child = env.as_computed(mappings[claim.table], self._written[claim.table])
            session = self._session.including({claim.table: child} | {rule.table: parent})
            (found,) = check_rules(session, claim.table, [rule])
            self._constraint(mappings[claim.table].table, "foreign_key", rule.label, found)

    def _constraint(
        self, table: TargetTable, kind: ConstraintKind, text: str, found: Finding
    ) -> None:
        name, bad, examples = str(table.name), found.bad_rows, found.examples or None
        if bad:
            self._fail("SF704", f"{bad} rows of `{name}` break `{text}`", show_records(examples))
        result = ConstraintResult(name, kind, text, "broken" if bad else "holds", bad, examples)
        self._result.constraints.append(result)

    def _check_expectations(self) -> None:
        totals = [total for expectation in self._flow.expect for total in expectation.aggregates]
        parts = [record.totals for record in self._state.records(self._attempts)]
        known = merge_totals([total for total in totals if total.side == "source"], parts)
        known |= self._attempts[0].totals
        for mapping in self._target.mappings:
            name = mapping.output.name
            own = [total for total in totals if total.side == "target" and total.table == name]
            if own and name in self._written and name not in self._outdated:
                rows = self._env.as_computed(mapping, self._written[name])
                session = self._session.including({name: rows})
                known |= measure_totals(session, session.scan(name), own)
        why = "its table was not read as a whole, in the snapshot or state that this run left"
        for expectation in self._flow.expect:
            result = judge(self._flow.name, expectation, known, why)
            if result.status != "not_run" and mentions(expectation.text, self._env.sensitive):
                result = replace(result, left=MASK, right=MASK, detail=WITHHELD)
            self._result.expectations.append(result)
            if result.status == "broken":
                self._problems.append(
                    AuditError(
                        f"flow `{self._flow.name}`: assertion `{result.name}` failed:"
                        f" {result.detail}",
                        code="SF701",
                        place=expectation.place,
                        next_step="fix the flow, its data or the assertion",
                    )
                )


def check_dead_letters(target: FlowTarget, result: FlowResult, outcome: Outcome) -> None:
    """Count the dead letters in the target, where they appear only after the commit."""
    if target.flow.settings.dead_letters and target.readable and result.outcome == "published":
        found = sum(1 for _ in target.store.dead_letters(target.env.state.id, result.name))
        result.letters_in_target, counted = found, result.counts.rejected
        if found != counted:
            message = f"{counted} records were dead-lettered, and the target has {found}"
            outcome.fail(_failure(result.name, "SF705", message))


def _failure(flow: str, code: str, message: str, cause: str | None = None) -> AuditError:
    advice = "see the report for what differs and what was published"
    return AuditError(f"flow `{flow}`: {message}", code=code, cause=cause, next_step=advice)


def _compared(result: TableResult, expected: Checksum, actual: Checksum) -> TableResult:
    result = replace(result, rows_in_target=actual.rows, checksum_in_target=str(actual))
    if actual == expected and not result.mismatch:
        return result
    wanted = f"expected {expected.rows} rows with the checksum {expected}"
    return replace(result, detail=f"{wanted}, and found {actual.rows} with {actual}")


def _describe(mismatch: Mismatch) -> str:
    parts = [f"{mismatch.missing} missing, {mismatch.extra} extra, {mismatch.changed} changed"]
    shown = {
        "missing keys:": mismatch.missing_keys,
        "extra keys:": mismatch.extra_keys,
        "changed keys:": mismatch.changed_keys,
        "in the target, and not written:": mismatch.rows,
    }
    return "\n".join(parts + [f"{title}\n{show_records(r)}" for title, r in shown.items() if r])

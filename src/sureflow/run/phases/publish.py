"""The publish phase: the last checks, and one commit for a group of staged flows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from sureflow.checksum import Checksum
from sureflow.engines.protocol import Dataset
from sureflow.errors import Diagnostic, PostconditionError, SureflowError
from sureflow.graph.targets import TargetMapping
from sureflow.io.formats import CommitRecord
from sureflow.io.metadata.definitions import not_carried
from sureflow.io.protocol import PublishTransaction, RefusedError, Staging, TargetRows, TargetTable
from sureflow.plan.rules import Unique
from sureflow.report.model import FlowResult, rows_line
from sureflow.run.edits.history import require_no_overlap
from sureflow.run.env import RunEnv
from sureflow.run.outcome import Outcome
from sureflow.run.phases.flow_verification import FlowVerification
from sureflow.run.rule_checks import broken_rule, report_assertion
from sureflow.run.strategies.base import LoadStrategy
from sureflow.run.strategies.replay import note_checksums_left
from sureflow.verification.assertions import check_assertion, rule_result
from sureflow.verification.results import RuleResult
from sureflow.verification.rules import check_rules
from sureflow.verification.tables import near_keys


@dataclass(frozen=True, slots=True)
class Staged:
    """A flow that is built, and whose rules hold on its staged rows."""

    strategy: LoadStrategy
    staging: Staging
    rules: list[RuleResult]
    warnings: Sequence[Diagnostic]

    def offer_rows(self) -> None:
        """Let later flows read the rows before they are published."""
        for mapping in self.strategy.target.mappings:
            self.strategy.env.inputs.provide(mapping.output.name, partial(self._rows, mapping))

    def _rows(self, mapping: TargetMapping) -> Dataset:
        rows = self.strategy.staged_rows(mapping, self.staging)
        return self.strategy.env.as_computed(mapping, rows)


def publish(env: RunEnv, group: Sequence[Staged]) -> list[Outcome]:
    """Publish all flows of the group or none, and return an outcome for each.

    A group of several flows needs one store that has `multi_load_commit`.
    """
    members = [_Member(staged) for staged in group]
    try:
        with env.timed("publish"):
            env.retrying(lambda: _attempt(members))
    except SureflowError as error:
        members[0].outcome.fail(_for_group(error, members))
    else:
        for member in members:
            with member.outcome.catching():
                member.finish()
    finally:
        for member in members:
            env.state.save_rules(f"flow/{member.flow.name}", member.rules)
    return [member.outcome for member in members]


def _for_group(error: SureflowError, members: Sequence["_Member"]) -> SureflowError:
    """Name the tables that a refusal holds back. Other flows of the run may be published."""
    if isinstance(error, RefusedError):
        tables = ", ".join(f"`{m.table.name}`" for each in members for m in each.target.mappings)
        cause = filter(None, [error.diagnostic.cause, f"not published: {tables}"])
        error.diagnostic = replace(error.diagnostic, cause="\n".join(cause))
    return error


def _attempt(members: Sequence["_Member"]) -> None:
    pending = []
    for member in members:
        if not member.target.is_published():  # the reply to an earlier commit may have been lost
            member.record = member.strategy.commit_record()
            if member.strategy.up_to_date:
                member.staging.discard()
                member.target.state.mark_committed(member.record)
            else:
                pending.append(member)
    # `apply` moves in every staging of a transaction, so repeated appends are logged separately.
    for applies in (False, True):
        if together := [member for member in pending if member.record.applied == applies]:
            _commit(together, applies=applies)
        if not all(member.outcome.ok for member in members):
            return


def _commit(members: Sequence["_Member"], *, applies: bool) -> None:
    first, *others = [member.staging for member in members]
    if applies:
        for member in members:
            member.staging.prepare_schema()
            member.keep_notes()
    with first.publishing(*others) as transaction:
        # The publishing lock is held from here on, so state that fits now still fits at the commit.
        for member in members:
            member.keep_notes()
            member.strategy.check_state(transaction)
            member.note_checksums_before(transaction)
        idle = False
        if applies:
            for member in reversed(members):  # children lose their rows before their parents
                member.strategy.before_apply(transaction, member.staging)
            if not (idle := all(member.strategy.is_idle() for member in members)):
                transaction.apply()
                for member in members:
                    member.strategy.after_apply(transaction)
            for member in members:
                member.record = member.strategy.completed(member.record)
        for member in members:
            member.check_before_commit(transaction)
        if not all(member.outcome.ok for member in members):
            return
        for member in members:
            member.keep_warnings()
            member.keep_notes()
        if not idle:
            transaction.commit(*(member.record.to_json() for member in members))
    for member in members:
        if idle:
            member.staging.discard()
            member.target.state.idle.set(True)
        member.target.state.mark_committed(member.record)


class _Member:
    """One flow of a group that is being published."""

    record: CommitRecord

    def __init__(self, staged: Staged) -> None:
        self.strategy, self.staging, self.rules = staged.strategy, staged.staging, [*staged.rules]
        self.target = target = staged.strategy.target
        self.env, self.flow = target.env, target.flow
        self.outcome = Outcome(self.flow.name)
        self._verified: FlowResult | None = None
        self._warnings_of_build = staged.warnings

    def note_checksums_before(self, transaction: PublishTransaction) -> None:
        before = [self._checksum_before(transaction, m.table) for m in self.target.mappings]
        self.record = replace(self.record, before=before)

    def check_before_commit(self, transaction: PublishTransaction) -> None:
        if self.strategy.mode != "replace":  # even if nothing was applied: readers assume the keys
            self._check_keys(transaction)
        if self.flow.settings.history and self.outcome.ok:
            with self.outcome.catching():
                require_no_overlap(self.target, transaction)
                table = self.target.mappings[0].table  # other flows know a history by this key
                self.record = replace(self.record, unique_keys={str(table.name): table.key})
        if self.flow.settings.publish_verified and self.outcome.ok:
            self._verify(transaction)

    def keep_warnings(self) -> None:
        """The run may die just after its commit. That has the count of missing rows (SF614)."""
        found = [*self._warnings_of_build, *self.staging.warnings, *self.strategy.edits.warnings]
        subject = f"loads/{self.target.state.attempts[-1].load_id}"
        self.env.state.keep_warnings(subject, (each for each in found if each.code != "SF614"))

    def keep_notes(self) -> None:
        """Only the attempt that makes a table learns what it lacks. MySQL's outlives a failure."""
        notes = [*self.staging.notes]
        if self.flow.copies and not self.target.store.capabilities.carries_definitions:
            notes.append(not_carried("keys, indexes, defaults and comments"))
        for table in (mapping.table for mapping in self.target.mappings):
            lost = table.definition.lost_from_values if table.definition else ()
            notes += (not_carried(f"of `{table.name}`, {what}") for what in lost)
        self.env.state.keep_notes(f"flow/{self.flow.name}", notes)

    def finish(self) -> None:
        if not self.target.offer_if_published():
            self.staging.discard()
            if self._verified:
                tables = [replace(table, published=False) for table in self._verified.tables]
                withheld = replace(self._verified, outcome="not_published", tables=tables)
                self.outcome.verified = withheld
            return
        self.strategy.after_commit()
        self.keep_warnings()
        self.outcome.warnings += [*self.staging.warnings, *self.strategy.edits.warnings]
        self.keep_notes()
        self.outcome.verified, result = self._verified, self.target.summary()
        if result.counts.rejected:
            note_checksums_left(self.target)
        rows = ", ".join(map(rows_line, result.tables))
        self.env.progress.say(f"{self.flow.name}: {result.outcome.replace('_', ' ')}; rows: {rows}")

    def _checksum_before(
        self, transaction: PublishTransaction, table: TargetTable
    ) -> Checksum | None:
        """Appended rows with no key can't be found again, so they are verified by what they add."""
        appends = self.strategy.mode == "append" and self.record.applied
        if table.key or not (appends and self.target.readable):
            return None
        present = self.target.store.existing(table.name)
        if present is not None and not set(table.schema.names) <= set(present.names):
            return None
        if known := self.strategy.checksum_on_record(table):
            return known
        stored = transaction.table(table)
        return self.env.executor.read_back(stored).checksum if stored else Checksum()

    def _check_keys(self, transaction: PublishTransaction) -> None:
        """A proof covers only the batch, so keys are checked against the whole table."""
        mappings = {mapping.output.name: mapping for mapping in self.target.mappings}
        for position, claim in enumerate(self.env.proof.flows[self.flow.name].claims):
            rule = claim.rule
            if not isinstance(rule, Unique) or claim.kind == "requires" or claim.handling == "warn":
                continue
            mapping = mappings[claim.table]
            columns = tuple(dict.fromkeys(map(mapping.stored_name, rule.columns)))
            stored = transaction.table(mapping.table)
            if stored is None or any(set(key) <= set(columns) for key in stored.keys):
                continue
            is_key = set(columns) == set(mapping.table.key) and not rule.or_null
            rows = self._may_repeat(mapping, stored) if is_key else stored
            keys = self.env.executor.shareable(rows, stored.schema.select(columns))
            session = self.env.session().including({"keys": keys})
            (finding,) = check_rules(session, "keys", [replace(rule, columns=columns)])
            result = rule_result(claim.subject, claim.kind, rule, finding, "target")
            self.rules[position] = result
            if result.status == "broken":
                self.outcome.fail(broken_rule(result, rule, PostconditionError))
            elif is_key and stored.content_id:
                known = {**self.record.unique_keys, str(mapping.table.name): mapping.table.key}
                self.record = replace(self.record, unique_keys=known)
                self.strategy.unique_contents.add(stored.content_id)

    def _may_repeat(self, mapping: TargetMapping, stored: TargetRows) -> TargetRows:
        """If the key was unique at the last commit, only the keys written since can repeat."""
        target, table = self.target, mapping.table
        if self.env.options.audit or self.env.executor.workers:
            return stored
        last = target.store.last_commit(table.name)
        known = last and CommitRecord.from_json(last.record).unique_keys.get(str(table.name))
        if tuple(known or ()) != table.key or not target.store.is_unmodified(table.name):
            return stored
        attempt = replace(target.state.attempts[-1], commit=self.record)
        written = target.state.hash_log([attempt], target.mappings.index(mapping), table)
        near = near_keys(stored, table.key, written)
        return near if isinstance(near, TargetRows) else stored

    def _verify(self, transaction: PublishTransaction) -> None:
        """For `publish: verified`: verify the tables as the transaction sees them."""
        env, mappings = self.env, self.target.mappings
        tables: dict[TargetTable, TargetRows | None] = {}
        for mapping in mappings:
            stored = transaction.table(mapping.table)
            tables[mapping.table] = stored and env.executor.shareable(stored, stored.schema)
        *earlier, last = self.target.state.attempts
        attempts = [*earlier, replace(last, commit=self.record)]
        self._verified = FlowVerification(self.strategy, attempts, tables.get).run(self.outcome)
        own = {m.output.name: env.as_computed(m, t) for m in mappings if (t := tables[m.table])}
        for assertion in env.graph.verify:
            read = env.tables_read(assertion.inputs)
            ready = all(name in own or env.inputs.has(name) for name in read)
            if ready and read & set(own) and not assertion.warns:
                checked = check_assertion(env.check_session().including(own), assertion, "verify")
                if checked.result.status == "broken":
                    self.outcome.failed_assertions[assertion.name] = checked
                    report_assertion(assertion, checked, self.outcome)

"""Staging tables in the target. A partition's rows, dead letters and record commit together."""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from sureflow.engines.protocol import Dataset
from sureflow.errors import ConcurrentWriteError, StoreError
from sureflow.io.metadata.dead_letters import DEAD_LETTERS, dead_letters_to_batches
from sureflow.io.protocol import (
    DeadLetter,
    Json,
    Load,
    PartitionWrite,
    PublishTransaction,
    RefusedError,
    Staging,
    TableName,
    TargetTable,
    TransientError,
)
from sureflow.io.stores.postgres import catalog, constraint_checks
from sureflow.io.stores.postgres.commit_log import CommitLog
from sureflow.io.stores.postgres.destination import Destination
from sureflow.io.stores.postgres.invalid_values import escaped, invalid_values
from sureflow.io.stores.postgres.locks import TableLocks, mark_writing
from sureflow.io.stores.postgres.publishing import Transaction
from sureflow.io.stores.postgres.session import Session, literal, text_array
from sureflow.io.stores.postgres.source import row_security_warning
from sureflow.io.stores.sql.store import SqlStore
from sureflow.io.stores.sql.text import qualified


def _refuse_later_schema(session: Session, found: TableName) -> None:
    """Nobody named a copy's tables, so a namesake along the `search_path` may be unrelated."""
    if (first := session.value("current_schema()")) not in (None, found.schema):
        raise StoreError(
            f"the copy goes to the schema `{first}`, but `{found.name}` means `{found}` there",
            code="SF343",
            cause="the target's `search_path` has both schemas",
            next_step="set `search_path` to one of them, or name it in a wildcard flow's `to`",
        )


class PostgresStaging(Staging):
    def __init__(
        self, store: SqlStore[Session, catalog.Relation], locks: TableLocks, load: Load
    ) -> None:
        self.load, self._store, self._locks = load, store, locks
        self._id = literal(load.id)
        locks.keep()
        with store.transaction(f"stage `{load.flow}`") as session:
            self._names = [catalog.resolve(session, table.name) for table in load.tables]
            for table, name in zip(load.tables, self._names, strict=True):
                if table.definition and not table.name.schema:
                    _refuse_later_schema(session, name)
            self.log = log = CommitLog.open(session, self._names[0])
            encoding = session.value("getdatabaseencoding()")
            self.destinations = {
                table.name: Destination(
                    self,
                    table,
                    name,
                    catalog.find(session, name),
                    log.own(f"{load.id}_{n}"),
                    encoding,
                )
                for n, (table, name) in enumerate(zip(load.tables, self._names, strict=True))
            }
            self.letters = Destination(
                self, DEAD_LETTERS, DEAD_LETTERS.name, None, log.own(f"{load.id}_dlq"), encoding
            )
            self.checks = {
                name: list(constraint_checks.Builder(store, each).build(session, self._names))
                for name, each in self.destinations.items()
            }
            log.drop_others(session, load.id, self._names)
            self._create(session)
            session.run("COMMIT")
        self.has_constraints = any(self.checks.values())
        self.warnings = [
            row_security_warning(each.name, "were neither replaced nor verified")
            for each in self.destinations.values()
            if each.existing and each.existing.row_security
        ]

    def done(self) -> dict[int, Json]:
        with self._store.transaction(f"stage `{self.load.flow}`") as session:
            found = session.rows(
                f"SELECT number, record FROM {self.log.partitions}"
                f" WHERE load_id = {self._id} AND record IS NOT NULL"
            )
        return {row["number"]: row["record"] for row in found}

    def lease(self, partition: int) -> str:
        token = uuid.uuid4().hex
        with self._writing("stage") as session:
            session.run(
                f"INSERT INTO {self.log.partitions} AS p"
                f" VALUES ({self._id}, {partition}, '{token}') ON CONFLICT (load_id, number)"
                " DO UPDATE SET lease = excluded.lease WHERE p.record IS NULL; COMMIT"
            )
        return token

    def constraint_violations(self, rows: Mapping[TableName, Dataset]) -> dict[int, str]:
        with self._store.transaction(f"check the rows of `{self.load.flow}`") as session:
            checker = constraint_checks.Checker(session, self.log)
            for name, destination in self.destinations.items():
                checker.check(destination, rows[name], self.checks[name])
            return checker.reasons()

    @contextmanager
    def partition(self, partition: int, lease: str) -> Iterator[PartitionWrite]:
        with self._writing("stage") as session:
            yield _Partition(self, session, partition, lease)

    def rows(self, table: TargetTable) -> Dataset:
        opened = partial(self._store.transaction, f"read the staged rows of `{table.name}`")
        staged = self._store.open_rows(opened, self.destinations[table.name].staged, table.schema)
        if staged is None:
            raise self._taken_over()
        return staged

    @contextmanager
    def publishing(self, *others: Staging) -> Iterator[PublishTransaction]:
        with self._writing("publish", "UPDATE") as session:
            destinations: list[Destination] = []
            for staging in (self, *others):
                assert isinstance(staging, PostgresStaging)
                if staging is not self:
                    staging._claim(session, "UPDATE")
                destinations += staging.destinations.values()
                if staging.load.has_dead_letter_table:
                    destinations.append(staging.letters)
            yield Transaction(self._store, session, destinations, self.log)

    def discard(self) -> None:
        with self._store.transaction(f"drop the staging of `{self.load.flow}`") as session:
            self.log.drop_load(session, self.load.id)
            session.run("COMMIT")

    def _create(self, session: Session) -> None:
        """The tables are logged: an unlogged one would lose its rows and keep the done records."""
        destinations = [*self.destinations.values(), self.letters]
        staged = text_array(destination.staged.name for destination in destinations)
        if session.rows(
            f"INSERT INTO {self.log.loads} VALUES ({self._id},"
            f" {text_array(map(str, self._names))}, {staged}) ON CONFLICT DO NOTHING RETURNING id"
        ):
            for each in destinations:
                session.run(f"CREATE TABLE {qualified(each.staged)} ({each.staged_columns()})")

    @contextmanager
    def _writing(self, verb: str, strength: str = "KEY SHARE") -> Iterator[Session]:
        """Begin a transaction during which no other run can drop this load's staging."""
        self._locks.keep()
        with self._store.transaction(f"{verb} `{self.load.flow}`") as session:
            self._claim(session, strength)
            yield session

    def _claim(self, session: Session, strength: str) -> None:
        mark_writing(session, self._names)
        if session.rows(f"SELECT id FROM {self.log.loads} WHERE id = {self._id} FOR {strength}"):
            return
        if session.rows(f"SELECT 1 FROM {self.log.commits} WHERE load_id = {self._id}"):
            # A commit whose answer was lost has just gone through, as the next try will see.
            raise TransientError(f"`{self.load.flow}` is published already")
        raise self._taken_over()

    def _taken_over(self) -> ConcurrentWriteError:
        return ConcurrentWriteError(
            f"the staging of `{self.load.flow}` is gone: another run has taken its tables over",
            code="SF521",
            next_step="start a new run when that one has ended",
        )


class _Partition(PartitionWrite):
    def __init__(self, staging: PostgresStaging, session: Session, number: int, lease: str) -> None:
        self._staging, self._session, self._number, self._lease = staging, session, number, lease

    def write(self, table: TargetTable, batches: Iterable[pa.RecordBatch]) -> int:
        destination = self._staging.destinations[table.name]

        def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
            for _, reason in invalid_values(batch, destination, silent_only=True):
                raise RefusedError(reason)
            return batch

        return self._session.copy(destination.staged, destination.arrow, map(checked, batches))

    def commit(self, letters: Sequence[DeadLetter], record: Json) -> None:
        staging, session = self._staging, self._session
        if letters:
            letters = [escaped(letter, staging.letters.encoding) for letter in letters]
            session.copy(
                staging.letters.staged, staging.letters.arrow, dead_letters_to_batches(letters)
            )
        if not session.rows(
            f"UPDATE {staging.log.partitions} SET record = {literal(json.dumps(record))}"
            f" WHERE load_id = {literal(staging.load.id)} AND number = {self._number}"
            f" AND lease = {literal(self._lease)} AND record IS NULL RETURNING number"
        ):
            raise ConcurrentWriteError(
                f"partition {self._number} was taken over by another worker", code="SF521"
            )
        self._check_unique_conflicts()
        session.run("COMMIT")

    def _check_unique_conflicts(self) -> None:
        """Partitions that were checked at the same time did not see each other's rows."""
        staging, session = self._staging, self._session
        contested = {
            n: t for n, t in staging.checks.items() if any(test.across_partitions for test in t)
        }
        if not (contested and staging.load.has_dead_letter_table):
            return
        session.run(
            f"SELECT FROM {staging.log.loads} WHERE id = {literal(staging.load.id)}"
            " FOR NO KEY UPDATE"
        )
        for name, tests in contested.items():
            if constraint_checks.has_unique_conflicts(session, staging.destinations[name], tests):
                raise TransientError(f"another partition took a unique value of `{name}` first")

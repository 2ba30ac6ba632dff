"""Staging for a SQL store: partitions are local files, and one transaction moves them in."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sureflow.engines.protocol import Dataset
from sureflow.io.fs.staged_files import StagedFiles
from sureflow.io.metadata.dead_letters import DEAD_LETTERS
from sureflow.io.protocol import RECORD, Load, Staging, TableName
from sureflow.io.rows.spool import WithoutRecords
from sureflow.io.stores.sql.constraints import STAGED_PARENT, CheckBuilder
from sureflow.io.stores.sql.limits import Limit
from sureflow.io.stores.sql.publish import Destination, SqlTransaction
from sureflow.io.stores.sql.store import SqlStore
from sureflow.plan.types import Field


class SqlStaging(StagedFiles):
    transaction_type: type[SqlTransaction[Any, Any]] = SqlTransaction
    check_builder = CheckBuilder

    def __init__(self, store: SqlStore[Any, Any], load: Load) -> None:
        super().__init__(load, load.work / "staging")
        self.store = store
        with store.transaction(f"stage `{load.flow}`") as session:
            names = [store.resolve(session, table.name) for table in load.tables]
            self.destinations = [
                Destination(self, table, name, store.describe(session, name))
                for table, name in zip(load.tables, names, strict=True)
            ]
            self._checks = [
                (each.table.name, check)
                for each in self.destinations
                for check in self.check_builder(store, each).build(session, names)
            ]
            if load.has_dead_letter_table and (name := store.dead_letter_table(session)):
                self.destinations.append(Destination(self, DEAD_LETTERS, name, None))
        self._limits = [
            (each.table.name, field.name, *limit)
            for each in self.destinations[: len(names)]
            for field in each.table.schema
            for limit in self.limits(each, field)
        ]
        self.has_constraints = bool(self._checks or self._limits)

    def limits(self, destination: Destination[Any], field: Field) -> Iterable[Limit]:
        return ()

    def constraint_violations(self, rows: Mapping[TableName, Dataset]) -> dict[int, str]:
        """The rows that the database could not even take are left out of its checks."""
        reasons: dict[int, str] = {}
        for name, column, why, test in self._limits:
            for batch in rows[name].batches([column, RECORD]):
                failed = batch[RECORD].filter(test(batch[column])).to_pylist()
                reasons |= dict.fromkeys(failed, f"`{name}` refuses it: `{column}` {why}")
        rows = {name: WithoutRecords(found, dict(reasons)) for name, found in rows.items()}
        with self.store.transaction(f"check the rows of `{self.load.flow}`") as session:
            for name, check in self._checks:
                if check.staged_parent:
                    with self.store.incoming(session, check.staged_parent) as parent:
                        copy = f"{STAGED_PARENT} AS SELECT * FROM {parent}"
                        session.run(f"CREATE TEMPORARY TABLE {copy}")
                with self.store.incoming(session, rows[name]):
                    failed = (row[RECORD] for row in session.rows(check.query))
                    reasons |= dict.fromkeys(failed, f"`{name}` refuses it: {check.reason}")
                if check.staged_parent:
                    session.run(f"DROP TABLE {STAGED_PARENT}")
        return reasons

    def prepare_schema(self) -> None:
        if not self.store.capabilities.transactional_ddl:
            with self.store.transaction(f"make the tables of `{self.load.flow}`") as session:
                transaction = self.transaction_type(self.store, session, self.destinations)
                transaction.prepare_schema()
                session.run("COMMIT")

    @contextmanager
    def publishing(self, *others: Staging) -> Iterator[SqlTransaction[Any, Any]]:
        more = [d for other in others if isinstance(other, SqlStaging) for d in other.destinations]
        with self.store.transaction(f"publish `{self.load.flow}`") as session:
            yield self.transaction_type(self.store, session, [*self.destinations, *more])

"""Where loading into MySQL differs from the SQL base."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sureflow.io.metadata.dead_letters import DEAD_LETTERS
from sureflow.io.metadata.definitions import not_carried
from sureflow.io.protocol import (
    RECORD,
    BadRecord,
    Load,
    RefusedError,
    Staging,
    TableName,
    TargetTable,
    TransientError,
)
from sureflow.io.rows.changes import RowRemover, identities
from sureflow.io.stores.mysql import catalog, writing
from sureflow.io.stores.mysql.catalog import Relation
from sureflow.io.stores.mysql.definitions import (
    UNFINISHED,
    MySQLTableBuilder,
    column_comment,
    exact_collation,
    key_length,
    new_length,
)
from sureflow.io.stores.mysql.locks import TableLocks, mark_writing
from sureflow.io.stores.mysql.scan import Scan
from sureflow.io.stores.mysql.session import SQL, Session, literal, qualified, quoted, quoted_list
from sureflow.io.stores.mysql.types import sql_type
from sureflow.io.stores.sql.limits import Limit
from sureflow.io.stores.sql.publish import Destination, SqlTransaction
from sureflow.io.stores.sql.staging import SqlStaging
from sureflow.io.stores.sql.store import SqlRows, SqlStore
from sureflow.plan.types import STRING, Field

_DELETED_AT_ONCE = 5000


class Transaction(SqlTransaction[Session, Destination[Relation]]):
    table_builder = MySQLTableBuilder
    _orphans: dict[str, tuple[str, set[Any]]] | None = None
    """While the server checks no foreign key: each one's query for orphans, and those it had."""

    def prepare_schema(self) -> None:
        """A copy's table that a run created but did not complete is made anew, with its notes."""
        session = self.session
        for each in self.destinations:
            found = each.table.definition and self.store.describe(session, each.name)
            if found and found.comment == UNFINISHED:
                session.reusable, name = False, qualified(each.name)
                if not session.value(f"EXISTS (SELECT 1 FROM {name})"):
                    session.run("SET foreign_key_checks = 0")
                    session.run(f"DROP TABLE {name}")
        super().prepare_schema()

    def column_sql(self, field: Field, table: TargetTable, *, is_key: bool) -> str:
        length = key_length(table.schema, table.key) if is_key else None
        type_ = sql_type(field.type, exact_collation(self.session), length)
        return f"{quoted(field.name)} {type_}{column_comment(field.type)}"

    def create_table(self, name: TableName, columns: list[str], key: Sequence[str] = ()) -> None:
        items = [*columns, f"PRIMARY KEY ({quoted_list(key)})"] if key else columns
        self.session.run(f"CREATE TABLE {qualified(name)} ({', '.join(items)}) ENGINE = InnoDB")

    def fill(self, destinations: Sequence[Destination[Relation]]) -> None:
        own = {each.name for each in destinations}
        replaces = any(each.staging.load.mode == "replace" for each in destinations)
        if replaces or any(own.intersection(self.parents(each)) for each in destinations):
            self._suspend_foreign_keys()
        super().fill(destinations)

    def move_in(self, destination: Destination[Relation]) -> None:
        if destination.staging.load.mode == "upsert" and destination.table.key:
            super().move_in(destination)
        else:
            rows, names = self.rows_of(destination), [*self.written_columns(destination)]
            writing.insert(self.session, qualified(destination.name), rows, names)

    def upsert(
        self, destination: Destination[Relation], rows: str, changes: str, insert: str
    ) -> None:
        match = SQL.same_key("old", "new", destination.table.key)
        if changes:
            names = map(quoted, self.written_columns(destination))
            changes = ", ".join(f"old.{name} = new.{name}" for name in names)
            table = qualified(destination.name)
            self.session.run(f"UPDATE {table} AS old JOIN {rows} AS new ON {match} SET {changes}")
        super().upsert(destination, rows, "", insert)

    def exclude_writers(self, table: TargetTable) -> None:
        """LOCK TABLES would end the transaction, so the rows are locked. Inserts may go on."""
        if found := self.store.describe(self.session, table.name):
            self.session.rows(f"SELECT count(*) AS n FROM {qualified(found.name)} FOR UPDATE")

    def delete_matching(self, rows: SqlRows[Session, Relation], remover: RowRemover) -> int:
        """A row has no address, so it is named by the digest of its text."""
        self._suspend_foreign_keys()
        digest = f"sha2({Scan(rows.info, rows.schema).line}, 256)"
        scan = Scan(rows.info, rows.schema, extra=digest)
        seen, doomed = Counter[str](), Counter[str]()
        for lines in self.session.lines(f"SELECT {scan.line} {rows.from_clause}"):
            for item in scan.parse(lines):
                if not isinstance(item, BadRecord):
                    survives = remover.survivors(identities(item.drop_columns(RECORD)))
                    seen.update(item[RECORD].to_pylist())
                    doomed.update(item[RECORD].filter(~survives).to_pylist())
        delete = f"DELETE {rows.from_clause} AND {digest}"
        whole = [literal(each) for each, count in doomed.items() if count == seen[each]]
        for start in range(0, len(whole), _DELETED_AT_ONCE):
            self.session.run(f"{delete} IN ({', '.join(whole[start : start + _DELETED_AT_ONCE])})")
        for each, count in doomed.items():
            if count < seen[each]:
                self.session.run(f"{delete} = {literal(each)} LIMIT {count}")
        return doomed.total()

    def prepare_commit_log(self) -> str:
        log = catalog.resolve(self.session, TableName("_sureflow_commits"))
        if self.store.describe(self.session, log) is None:
            text = sql_type(STRING, exact_collation(self.session))
            self.session.run(
                f"CREATE TABLE IF NOT EXISTS {qualified(log)} (position BIGINT AUTO_INCREMENT"
                f" PRIMARY KEY, load_id VARCHAR(64) UNIQUE, run_id {text}, flow {text},"
                f" tables {text}, record {text}) ENGINE = InnoDB"
            )
        return qualified(log)

    def log_commit(self, columns: str, values: str) -> None:
        try:
            self.session.run(
                f"INSERT INTO {self.prepare_commit_log()} ({columns}) VALUES ({values})"
            )
        except RefusedError:
            # A commit whose answer was lost has just gone through, as the next try will see.
            raise TransientError("the load is published already") from None

    def finish(self) -> None:
        for text, (query, before) in (self._orphans or {}).items():
            for values in self._found(query) - before:
                raise RefusedError(
                    f"the loaded rows break the {text}",
                    code="SF566",
                    cause=f"({', '.join(map(str, values))}) would have no parent",
                    next_step="fix the rows or the foreign key, and run again",
                )
        super().finish()

    def _suspend_foreign_keys(self) -> None:
        """MySQL can't defer a key, and would cascade a delete. Orphans are compared instead."""
        if self._orphans is not None:
            return
        session, self._orphans = self.session, {}
        session.run("SET foreign_key_checks = 0")
        for name in (each.name for each in self.destinations):
            keys = (catalog.foreign_keys(session, name, to_it=to_it) for to_it in (False, True))
            for child, key in (pair for found in keys for pair in found):
                own = [f"child.{quoted(column)}" for column in key.columns]
                theirs = [f"parent.{quoted(column)}" for column in key.parent_columns]
                query = (
                    f"SELECT DISTINCT {', '.join(own)} FROM {qualified(child)} child WHERE"
                    f" {' AND '.join(f'{column} IS NOT NULL' for column in own)} AND NOT EXISTS"
                    f" (SELECT 1 FROM {qualified(key.parent)} parent"
                    f" WHERE ({', '.join(theirs)}) = ({', '.join(own)}))"
                )
                if (text := f"{key} of `{child}`") not in self._orphans:
                    self._orphans[text] = query, self._found(query)

    def _found(self, query: str) -> set[Any]:
        return {tuple(row.values()) for row in self.session.rows(query)}


class MySQLStaging(SqlStaging):
    transaction_type = Transaction

    def __init__(self, store: SqlStore[Session, Relation], locks: TableLocks, load: Load) -> None:
        super().__init__(store, load)
        self._locks = locks

    def limits(self, destination: Destination[Any], field: Field, stored: Any) -> Iterator[Limit]:
        table, existing = destination.table, destination.existing
        yield from writing.limits(field.type, stored)
        is_native = table.definition and table.definition.origin == self.store.kind
        if not (existing or is_native) and (length := new_length(table, field.name)):
            yield from writing.length_limit(field.type, length)

    def suspend_foreign_keys(self, session: Session) -> None:
        session.reusable = False
        session.run("SET foreign_key_checks = 0")

    @contextmanager
    def publishing(self, *others: Staging) -> Iterator[SqlTransaction[Any, Any]]:
        self._locks.keep()
        with super().publishing(*others) as transaction:
            session = transaction.session
            session.reusable = False
            for each in transaction.destinations:
                if each.table != DEAD_LETTERS:
                    mark_writing(session, each.name)
                found = each.table.definition and self.store.describe(session, each.name)
                if found and found.comment == UNFINISHED:
                    transaction.builder(each).complete()
                elif found:
                    self._advance_sequence(session, each, found)
            session.run("BEGIN")  # since DDL has ended the transaction
            yield transaction

    def _advance_sequence(
        self, session: Session, destination: Destination[Relation], table: Relation
    ) -> None:
        """In a copy, AUTO_INCREMENT goes on from where the source is."""
        numbered = (name for name, c in table.columns.items() if "auto_increment" in c.extra)
        position = destination.next_id(next(numbered, "")) or 0
        change = f"ALTER TABLE {qualified(table.name)} AUTO_INCREMENT = {position}"
        if position > (table.next_id or 1) and (error := session.attempt(change)):
            what = f"of `{destination.table.name}`, the position of its sequence"
            self.notes = [*self.notes, not_carried(f"{what}: {error.diagnostic.cause}")]

"""Snapshots that several connections read at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from sureflow.errors import SureflowError
from sureflow.io.protocol import TableName, TransientError
from sureflow.io.stores.postgres.session import Server, Session, literal
from sureflow.io.stores.sql.source import ServerSnapshot, snapshot_gone

SNAPSHOT_HOLDER = "sureflow snapshot"
"""The `application_name` of a session that holds a snapshot."""
_READING = "REPEATABLE READ, READ ONLY"


class Snapshot(ServerSnapshot[Session]):
    """An exported snapshot. Its session touches no table, so publishing never waits for it."""

    def __init__(self, server: Server) -> None:
        self._server, self._holder = server, server.connect()
        try:
            self._holder.doing = "take a snapshot"
            self._holder.run(f"SET application_name = '{SNAPSHOT_HOLDER}'")
            self._holder.run(f"BEGIN ISOLATION LEVEL {_READING}")
            self._id = self._holder.value("pg_export_snapshot()")
            # A restarted server may give another snapshot the same id.
            self.contents = self._holder.value("txid_current_snapshot()::text")
        except BaseException:
            self.close()
            raise

    @property
    def oldest_unseen(self) -> int:
        """The id of the oldest transaction whose rows this snapshot may not see."""
        return int(self.contents.partition(":")[0])

    @contextmanager
    def reading(self, table: TableName) -> Iterator[Session]:
        with self._server.transaction(f"read `{table}`", _READING) as session:
            if not self._import(session):
                label = self._server.label
                raise snapshot_gone(table, f"the connection to {label} that held it has ended")
            yield session

    def is_alive(self) -> bool:
        return self._holder.usable and self._holder.answers()

    def close(self) -> None:
        self._holder.close()

    def _import(self, session: Session) -> bool:
        try:
            session.run(f"SET TRANSACTION SNAPSHOT {literal(self._id)}")
        except TransientError:
            raise
        except SureflowError:
            return False
        return bool(session.value("txid_current_snapshot()::text") == self.contents)

"""What the database servers share: idle connections, and the locks that a run holds."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from sureflow.errors import ConcurrentWriteError
from sureflow.io.protocol import TableName
from sureflow.io.stores.server_urls import server_label
from sureflow.io.stores.sql.store import SqlSession

RESUME = "see that the server is up, then run `sureflow resume`"
CHECK_LOGIN = "check the host, port, database, user and password of the connection"
LOCK_SECONDS = 1
"""A server needs a moment to notice that the last holder of a lock was killed."""


class ServerSession(SqlSession):
    """One connection, for one thread at a time."""

    doing = "connect"
    """Completes "could not" in messages."""

    @abstractmethod
    def answers(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...


C = TypeVar("C", bound=ServerSession)


class SqlServer(ABC, Generic[C]):
    def __init__(self, url: str) -> None:
        self.label, self.was_reached = server_label(url), False
        self._idle: list[C] = []
        self._mutex = threading.Lock()

    @abstractmethod
    def connect(self) -> C:
        """Open a session, which the caller must close."""

    def take_idle(self) -> C | None:
        with self._mutex:
            return self._idle.pop() if self._idle else None

    def keep_idle(self, session: C) -> None:
        with self._mutex:
            self._idle.append(session)

    def close(self) -> None:
        while session := self.take_idle():
            session.close()


class SessionLocks(ABC, Generic[C]):
    """Locks that keep two runs off one table, and end with their connection."""

    def __init__(self, server: SqlServer[C]) -> None:
        self._server, self._mutex = server, threading.RLock()
        self._session: C | None = None
        self._tables: list[TableName] = []

    @abstractmethod
    def try_lock(self, session: C, table: TableName) -> bool:
        """Wait for at most `LOCK_SECONDS`."""

    @abstractmethod
    def wait_for_writers(self, session: C, table: TableName) -> None:
        """A killed run's transaction may outlive its lock."""

    def take(self, tables: Iterable[TableName]) -> None:
        """Lock the tables, whose names must be resolved."""
        with self._mutex:
            session = self._holder()
            for table in sorted(set(tables) - set(self._tables), key=str):
                self._lock(session, table)
                self.wait_for_writers(session, table)
                self._tables.append(table)

    def keep(self) -> None:
        """Take the locks again if their connection has dropped."""
        with self._mutex:
            if self._tables:
                self._holder()

    def release(self) -> None:
        with self._mutex:
            self._disconnect()
            self._tables = []

    def _holder(self) -> C:
        if self._session and self._session.answers():
            return self._session
        self._disconnect()
        self._session = session = self._server.connect()
        try:
            for table in self._tables:
                self._lock(session, table)
        except BaseException:
            self._disconnect()
            raise
        return session

    def _disconnect(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def _lock(self, session: C, table: TableName) -> None:
        session.doing = f"lock `{table}`"
        if not self.try_lock(session, table):
            raise ConcurrentWriteError(
                f"another run is in progress, and holds `{table}` at {self._server.label}",
                next_step="wait for it to end, then try again",
            )

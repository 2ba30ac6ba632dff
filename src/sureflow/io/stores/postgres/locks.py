"""Advisory locks, which keep two runs off one table and die with their process."""

import hashlib
import time
from collections.abc import Iterable

from sureflow.io.protocol import TableName
from sureflow.io.stores.postgres.session import Session
from sureflow.io.stores.sql.server import LOCK_SECONDS, SessionLocks


def lock_key(*parts: object) -> int:
    digest = hashlib.sha256(repr(("sureflow", *map(str, parts))).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def mark_writing(session: Session, tables: Iterable[TableName]) -> None:
    """Make the next run wait for this transaction, which may outlive a killed process."""
    for table in tables:
        session.run(f"SELECT pg_advisory_xact_lock_shared({lock_key('writing', table)})")


class TableLocks(SessionLocks[Session]):
    def try_lock(self, session: Session, table: TableName) -> bool:
        deadline = time.monotonic() + LOCK_SECONDS
        while not session.value(f"pg_try_advisory_lock({lock_key('held', table)})"):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def wait_for_writers(self, session: Session, table: TableName) -> None:
        session.run(f"SELECT pg_advisory_xact_lock({lock_key('writing', table)})")

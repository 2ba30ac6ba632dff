"""Named locks, which keep two runs off one table and end with their connection."""

import hashlib

from sureflow.io.protocol import TableName, TransientError
from sureflow.io.stores.mysql.session import Session
from sureflow.io.stores.sql.server import LOCK_SECONDS, SessionLocks

_TRANSACTION_SECONDS = 600


def _name(kind: str, table: TableName) -> str:
    return f"'sureflow {kind} {hashlib.sha256(str(table).lower().encode()).hexdigest()[:40]}'"


def mark_writing(session: Session, table: TableName) -> None:
    """Make the next run wait for this session, which may outlive a killed process."""
    if not session.value(f"get_lock({_name('writing', table)}, {_TRANSACTION_SECONDS})"):
        raise TransientError(f"an earlier run's transaction on `{table}` has not ended yet")


class TableLocks(SessionLocks[Session]):
    def try_lock(self, session: Session, table: TableName) -> bool:
        return bool(session.value(f"get_lock({_name('held', table)}, {LOCK_SECONDS})"))

    def wait_for_writers(self, session: Session, table: TableName) -> None:
        mark_writing(session, table)
        session.run(f"DO release_lock({_name('writing', table)})")

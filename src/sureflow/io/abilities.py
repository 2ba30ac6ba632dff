"""What only some stores can do. The runner asks with `isinstance`, and has a slower way without."""

from collections.abc import Collection, Sequence
from typing import Protocol, runtime_checkable

import pyarrow as pa

from sureflow.checksum import Checksum
from sureflow.io.changes import Change
from sureflow.io.protocol import Commit, Json, Shares, TableName, TargetTable
from sureflow.plan.rules import Rule

# Of a target


@runtime_checkable
class Located(Protocol):
    def describe(self, table: TableName) -> tuple[str, int | None]:
        """The table's location and version."""


@runtime_checkable
class Vouching(Protocol):
    def untouched(self, table: TableName) -> bool:
        """Whether, without reading it, the table is known to be as our last commit left it."""


@runtime_checkable
class Logging(Protocol):
    def changes_since(self, table: TargetTable, state: Json) -> Change:
        """From our commit that left the table with this checksum. Raises `NoChange`."""


@runtime_checkable
class Versioned(Protocol):
    def last_commit_of(self, table: TableName) -> Commit | None:
        """The last of `commits`, without reading the others."""

    def damaged(self, table: TableName) -> bool:
        """Whether a file is gone, or has another size than the log says."""


# Of a load


@runtime_checkable
class Numbering(Protocol):
    def next_version(self, table: TargetTable) -> int: ...


@runtime_checkable
class Removing(Protocol):
    """The `Publication` of a store with a true attribute `removes_rows`."""

    def remove(self, table: TargetTable, rows: pa.Table) -> int:
        """Delete one stored row for each of `rows`, and count those that were found."""


@runtime_checkable
class Moving(Protocol):
    def moved(self, table: TargetTable) -> Checksum | None:
        """By how much this transaction moves the table's checksum, as read back."""


@runtime_checkable
class Immutable(Protocol):
    @property
    def identity(self) -> str:
        """What was read of stored rows under one identity need not be read again."""


@runtime_checkable
class Divisible(Protocol):
    """Stored rows that several threads can read back at once."""

    def shares(self) -> Shares:
        """Every column of every row once. Text may come as a dictionary."""


def identity_of(rows: object) -> str | None:
    return rows.identity if isinstance(rows, Immutable) else None


# Of a source


@runtime_checkable
class Grounded(Protocol):
    def grounds(self, columns: Collection[str]) -> list[tuple[str, tuple[Rule, ...]]]:
        """What is known of these columns without reading them, by where it comes from."""


@runtime_checkable
class Resuming(Protocol):
    def resume(self, recorded: Sequence[Json], *, afresh: bool) -> None:
        """Pick up at the positions that the targets have on record."""

"""The boundary between the runner and the stores.

A store subclasses the classes here. It must write the abstract methods. Every other method has a
default that is correct for any store, and is overridden to be faster or to know more. What the
runner must know before it calls anything is in `StoreCapabilities`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import pyarrow as pa

from sureflow.engines.protocol import Dataset
from sureflow.errors import Diagnostic, StoreError, SureflowError
from sureflow.plan.rules import Condition, Rule, Table
from sureflow.plan.types import Schema, Value

if TYPE_CHECKING:
    from sureflow.checksum import Checksum
    from sureflow.io.metadata.definitions import TableDefinition
    from sureflow.io.rows.changes import Change, ChangeFeed
    from sureflow.io.rows.workers import Workers

Json: TypeAlias = dict[str, Any]
Split: TypeAlias = Json
"""A part of a source, such as a key range. It is stored, and read again after a restart."""
Mode: TypeAlias = Literal["replace", "append", "upsert"]
KeyFilter: TypeAlias = Mapping[str, pa.Array]
"""For some columns, the values that a row may have there. NULL may be one of them."""
BatchStreams: TypeAlias = Sequence[Iterable[pa.RecordBatch]]
MetadataFacts: TypeAlias = list[tuple[str, tuple[Rule, ...]]]
"""Rules that hold, grouped by where they come from, such as "file statistics"."""

RECORD = "_sureflow_record"
"""The int64 column that says which record of a partition a row came from."""


class TransientError(StoreError):
    """A temporary fault, such as a dropped connection. The runner tries again."""

    default_code = "SF501"


class RefusedError(SureflowError):
    """The target's own constraints refuse the rows. Nothing was changed."""

    exit_code = 7
    default_code = "SF720"
    definition: str | None = None
    """The SQL of the index or constraint that could not be restored, if that was the cause."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreCapabilities:
    """What a target can do. The runner and `StoreSuite` both go by this record."""

    readable: bool = True
    """Written rows can be read back, and so be verified."""
    deletes_rows: bool = False
    """`PublishTransaction.delete_rows` is implemented."""
    restages: bool = False
    """`PublishTransaction.restage` is implemented."""
    reports_checksum_delta: bool = False
    """`PublishTransaction.checksum_delta` is implemented."""
    multi_load_commit: bool = False
    """One transaction can publish the stagings of several loads."""
    transactional_ddl: bool = True
    """A rollback undoes new tables and columns. If not, `Staging.prepare_schema` makes them."""
    partitioning: bool = False
    """`Load.partition_by` is supported."""
    has_schemas: bool = True
    """A table's name can have a schema in it."""
    carries_definitions: bool = False
    """A new table gets its `TargetTable.definition`, and `Staging.notes` lists what it did not."""
    holds_maps: bool = False
    """A column can have a map type."""
    normalizes_json: bool = False
    """JSON text is reformatted on the way in, as by PostgreSQL's `jsonb`."""
    executor_io: bool = False
    """A cluster's executors can read and write the rows, through `Load.workers`."""


@dataclass(frozen=True, slots=True)
class TableName:
    name: str
    schema: str | None = None
    catalog: str | None = None
    """Only a store with three-part names sets it, when it resolves a name."""

    @staticmethod
    def parse(text: str) -> "TableName":
        """Read `name` or `schema.name`. Any further dot stays in the name."""
        first, dot, rest = text.partition(".")
        return TableName(rest, first) if dot else TableName(text)

    @property
    def parts(self) -> list[str]:
        return [part for part in (self.catalog, self.schema, self.name) if part]

    def __str__(self) -> str:
        return ".".join(self.parts)

    def __repr__(self) -> str:
        # Stored digests contain this text, so an unset catalog must not show.
        catalog = f", catalog={self.catalog!r}" if self.catalog else ""
        return f"TableName(name={self.name!r}, schema={self.schema!r}{catalog})"


@dataclass(frozen=True, slots=True)
class BadRecord:
    """A source record that can't be read in the source's types."""

    place: str
    record: Json
    """The whole record. An unreadable value is kept as it was found."""
    reason: str


@dataclass(frozen=True, slots=True)
class Cursor:
    column: str
    look_back: Callable[[Value], Value] | None = None
    """Takes the greatest value that was read, and gives the value where the next read starts."""


@dataclass(frozen=True, slots=True)
class SourceFile:
    """One file of a source."""

    name: str
    split: Split
    """Its records."""
    content_digest: Callable[[], str]


@dataclass(frozen=True, slots=True)
class TargetTable:
    name: TableName
    schema: Schema
    """The columns that are written, with the target's own names and types where it has them."""
    key: tuple[str, ...] = ()
    definition: "TableDefinition | None" = field(default=None, compare=False, repr=False)
    """For a copy: what a new table gets besides its columns, under the target's names."""


@dataclass(frozen=True, slots=True)
class DeadLetter:
    id: str
    run_id: str
    flow: str
    place: str
    record: str
    """The record as JSON text."""
    reason: str


@dataclass(frozen=True, slots=True)
class Load:
    """One flow's write to its tables in one run. The tables are published together."""

    id: str
    """Unique, and the same after a restart. Lower-case letters, digits and `_`; 40 at most."""
    run_id: str
    flow: str
    mode: Mode
    """An upsert appends to a table that has no key, and keeps the values of unwritten columns."""
    tables: tuple[TargetTable, ...]
    work: Path
    """A folder that lasts until the run has ended."""
    has_dead_letter_table: bool = False
    """Whether the table of dead letters must exist afterwards, even if it is empty."""
    replayed: tuple[str, ...] = ()
    """The ids of the dead letters that publishing removes."""
    partition_by: tuple[str, ...] = ()
    """The partition columns of the first table. Empty unless the store has `partitioning`."""
    guarantees: Mapping[TableName, Table] = field(default_factory=dict)
    """The rules that each whole table meets once it is published, where they are known."""
    durable: bool = True
    """False if the run can't be resumed, so that its staging need not survive a power cut."""
    recompute: Callable[[], Dataset] | None = field(default=None, compare=False)
    """For a load that writes only a change: computes the whole table as it is after the change."""
    workers: "Workers | None" = field(default=None, compare=False)
    """On a cluster, only these may read and write rows. None unless the store has `executor_io`."""
    together: "Mapping[TableName, Staging | None]" = field(default_factory=dict, compare=False)
    """The other tables that its transaction will publish, and their stagings if they are built."""


@dataclass(frozen=True, slots=True)
class Commit:
    """The target's own record of a published load."""

    load_id: str
    run_id: str
    flow: str
    tables: tuple[str, ...]
    record: Json


@dataclass(frozen=True, slots=True)
class Dependency:
    """`child` has a foreign key to `parent`, or its rows are a part of the parent's."""

    child: TableName
    parent: TableName
    is_part: bool = False


# Rows


class Rows(ABC):
    """A `Dataset` that may offer quicker ways to read it than one full scan."""

    __slots__ = ()

    if TYPE_CHECKING:  # so that a subclass may use an attribute or a property

        @property
        def schema(self) -> Schema: ...

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Read the named columns, in that order and in their canonical Arrow types."""

    @property
    def content_id(self) -> str | None:
        """A text that is equal only for equal rows, if the store has one without reading them."""
        return None

    def filter_by_keys(self, wanted: KeyFilter) -> Dataset:
        """Return at least the rows that match the filter. Others may come too."""
        return self

    def streams(self) -> BatchStreams:
        """Return every row once, in streams that threads can read at the same time.

        Text may come as a dictionary array.
        """
        return [self.batches(self.schema.names)]

    def parts(self) -> Sequence[Dataset] | None:
        """Return parts that can be pickled and read by other processes, if there are such."""
        return None


def content_id_of(rows: Dataset | None) -> str | None:
    return rows.content_id if isinstance(rows, Rows) else None


class TargetRows(Rows):
    """Some columns of a table, as the target holds them."""

    __slots__ = ()

    keys: Sequence[tuple[str, ...]] = ()
    """The sets of columns that the target itself keeps unique and not NULL."""
    searchable: bool = False
    """Whether `count` and `filter_by_keys` run in the store, and so transfer few rows."""

    def count(self) -> int:
        return sum(batch.num_rows for batch in self.batches(self.schema.names[:1]))


# Sources


@dataclass(frozen=True, slots=True)
class Buckets:
    """How two servers divide their rows: by a hash of the key, or else into ranges of it."""

    count: int
    """For a hash it is a power of two."""
    bounds: Sequence[int] | None = None
    """The key at which each range but the first begins."""
    most_rows: int = 0
    """A range with more rows than this differs anyway, and need not be hashed to its end."""


class HashedRows(ABC):
    """Some columns of a snapshot, which its server can hash, so that equal rows are not sent."""

    form: str
    """Between two tables of one form, equal digests mean equal rows."""
    has_ranges: bool = False
    """Whether the key is one integer, and an index finds each range of it."""

    def ranges(self, rows: int) -> Buckets:
        """Divide the records into ranges of at most `rows`."""
        raise NotImplementedError("the table does not have `has_ranges`")

    @abstractmethod
    def digests(self, buckets: Buckets) -> Iterator[pa.RecordBatch]:
        """Describe each bucket that has records.

        The columns are int64: its number, its count of records, the two halves of their digest,
        and its count of records that can't be read.
        """

    @abstractmethod
    def read(self, buckets: Buckets, wanted: Sequence[int]) -> Iterator[pa.RecordBatch | BadRecord]:
        """Read the records of the wanted buckets."""

    @abstractmethod
    def repeated_keys(self) -> int:
        """Count the keys that stand in more than one record."""


class SourceSnapshot(ABC):
    """A source at one moment. Every read sees the same records, from any thread."""

    __slots__ = ()

    warnings: Sequence[Diagnostic] = ()
    """What the user must be told on the console, such as that some rows are hidden."""

    if TYPE_CHECKING:  # a subclass has each of these, as an attribute or a property

        @property
        def table(self) -> Table:
            """The columns, and the rules that the store enforces."""

        @property
        def version(self) -> str | None:
            """Equal exactly when the records are. None for a live database."""

        @property
        def notes(self) -> Sequence[str]:
            """What was detected about the source, for the report."""

        @property
        def dataset(self) -> Dataset | None:
            """All records, if they are on this machine and every one of them is readable."""

    @property
    def label(self) -> str | None:
        """What a report calls this snapshot."""
        return self.version

    @abstractmethod
    def count(self) -> int:
        """Return the source's own count of its records, readable or not."""

    def splits(self, rows: int) -> list[Split]:
        """Cut the records into one or more splits of about `rows`.

        If `version` is None, the splits must also cover every record of a later snapshot.
        """
        return [{}]

    def read(
        self, split: Split | None, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch | BadRecord]:
        """Read a split, or everything. A record is bad whichever columns are asked for."""
        assert self.dataset is not None, "a snapshot with no dataset must override `read`"
        return self.dataset.batches(columns)

    def read_encoded(
        self, split: Split | None, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch | BadRecord]:
        """Like `read`, but text may come as a dictionary array, which is quicker to hash."""
        return self.read(split, columns)

    def places(
        self, split: Split | None, positions: Sequence[int], records: Sequence[Json]
    ) -> list[str]:
        """Say where some records are in the source. Positions count a split's readable records."""
        return [f"row {position + 1}" for position in positions]

    def from_cursor(self, column: str, start: Value) -> "SourceSnapshot":
        """Return at least the records whose `column` is NULL, or at or above `start`."""
        return self

    def marker(self) -> Json | None:
        """Return where the source stands, for a later call of `has_writes_below`."""
        return None

    def has_writes_below(self, column: str, start: Value, since: Json | None) -> bool:
        """Whether a record with `column` below `start` may have been written after a marker."""
        return True

    def files(self) -> Sequence[SourceFile] | None:
        """Return the files that the records come from, if the source is a file or a glob."""
        return None

    def metadata_facts(self, columns: Collection[str]) -> MetadataFacts | None:
        """Return what is known of these columns without reading them, if there is metadata."""
        return None

    def hashed(self, columns: Sequence[str], key: Sequence[str]) -> HashedRows | None:
        """Return these columns for a comparison in the server, if it can hash them exactly."""
        return None

    def change_feed(self) -> "ChangeFeed | None":
        """Return the changes since earlier snapshots, if the source keeps them."""
        return None

    def audit(self) -> None:
        """Raise `AuditError` if the source has broken an assumption that its reader relies on."""

    def check_unchanged(self) -> None:
        """Raise `StoreError` if the records changed while they were being read."""

    def close(self) -> None:
        """Release what the snapshot holds."""


class Reader(ABC):
    """One table or set of files, as a source."""

    __slots__ = ()

    options_digest: str | None = None
    """Stands for the settings, such as a delimiter, that decide which rows the same bytes give."""
    can_seek: bool = False
    """Whether the reader keeps a position in this process, and so needs `seek` after a restart."""

    @abstractmethod
    def describe(self) -> Table:
        """Return the columns, and the rules that the store itself enforces."""

    @abstractmethod
    def snapshot(self, work: Path) -> SourceSnapshot:
        """Take a snapshot. `work` is a folder for temporary files, which the caller removes."""

    def definition(self) -> "TableDefinition | None":
        """Return a database table's keys, indexes, defaults and comments."""
        return None

    def declaring(self, declared: Schema) -> "Reader | None":
        """Return a reader that uses the declared column types. With None, the caller casts."""
        return None

    def selecting(self, choose: Callable[[Sequence[str]], Sequence[str]]) -> "Reader":
        """Return a reader that may leave out the columns which `choose` does not return.

        A value there that can't be read then makes no bad record.
        """
        return self

    def has_no_files(self) -> bool:
        """Whether it is a glob that matches nothing."""
        return False

    def is_untyped(self) -> bool:
        """Whether its types are inferred from records, and there are none."""
        return False

    def seek(self, recorded: Sequence[Json], *, from_start: bool) -> None:
        """Continue from the positions that the targets have recorded, or else `from_start`."""


class Store(ABC):
    """A connection. It opens nothing until it is used, and serves several threads at once."""

    __slots__ = ()

    kind: str
    """The store's name in messages, such as "duckdb"."""

    @abstractmethod
    def reader(self, table: TableName) -> Reader: ...

    def table_names(self, schema: str | None) -> list[str]:
        """List the tables of a schema, or of the default one, without views and sureflow's own."""
        raise StoreError(
            f"a {self.kind} connection can't list its tables",
            code="SF343",
            next_step="write a flow for each table",
        )

    def other_schemas(self) -> list[str]:
        """List the user's schemas besides the default one."""
        return []

    def other_objects(self, schema: str | None) -> list[str]:
        """Describe what a schema has besides tables, such as "view sales" or "trigger audit"."""
        return []

    def one_snapshot(self) -> AbstractContextManager[object]:
        """Make the snapshots that are taken meanwhile agree, if they would not anyway."""
        return nullcontext()

    def close(self) -> None:
        """Release every lock and handle. The store may be used again afterwards."""


# Targets


class PartitionWrite(ABC):
    """The staging of one partition. Leaving its context without `commit` leaves nothing behind."""

    @abstractmethod
    def write(self, table: TargetTable, batches: Iterable[pa.RecordBatch]) -> int:
        """Stage all of the partition's rows for a table, and return the target's count of them."""

    @abstractmethod
    def commit(self, letters: Sequence[DeadLetter], record: Json) -> None:
        """Commit the rows, the dead letters and the partition's record together.

        Raises `ConcurrentWriteError` if the partition is done or has been leased again since.
        """


class PublishTransaction(ABC):
    """Makes staged rows visible. Leaving its context without `commit` changes nothing."""

    @abstractmethod
    def table(self, table: TargetTable) -> TargetRows | None:
        """Return the table as this transaction sees it, or None if there is no such table.

        It must be read on this thread, one stream at a time.
        """

    @abstractmethod
    def apply(self) -> None:
        """Create the tables or add missing columns, and move in the rows and dead letters."""

    @abstractmethod
    def commit(self, *records: Json) -> None:
        """Log a `Commit` for each load, commit, and drop the stagings.

        There is one record for each staging, in their order. Without `apply`, no row changes.
        """

    def delete_rows(self, table: TargetTable, rows: pa.Table) -> int:
        """Before `apply`, delete one stored row for each of `rows`. Return how many were found.

        `table` has only those written columns that the stored table has already.
        """
        raise NotImplementedError("the store does not have `deletes_rows`")

    def restage(self, table: TargetTable, rows: Dataset) -> None:
        """Have `apply` move these rows in, and not the staged ones. The staging stays as it is."""
        raise NotImplementedError("the store does not have `restages`")

    def exclude_writers(self, table: TargetTable) -> None:
        """Keep other programs from writing the table, if the transaction does not do so already.

        It is called before stored rows decide what is written.
        """

    def checksum_delta(self, table: TargetTable) -> "Checksum | None":
        """Read back by how much this transaction changes the table's checksum, if that is cheap."""
        return None


class Staging(ABC):
    """Holds a load's rows, unseen by the target's readers, until they are published."""

    load: Load
    has_constraints: bool = False
    """Whether `constraint_violations` may find something that `write` would let through."""
    warnings: Sequence[Diagnostic] = ()
    notes: Sequence[str] = ()
    """Both are read after publishing. Warnings go to the console, and notes to the report."""

    @abstractmethod
    def done(self) -> dict[int, Json]:
        """Return the record of each committed partition."""

    @abstractmethod
    def lease(self, partition: int) -> str:
        """Take a partition over. Whoever held it before can no longer commit it."""

    @abstractmethod
    def partition(self, partition: int, lease: str) -> AbstractContextManager[PartitionWrite]: ...

    @abstractmethod
    def rows(self, table: TargetTable) -> Dataset:
        """Return the staged rows of all committed partitions."""

    @abstractmethod
    def publishing(self, *others: "Staging") -> AbstractContextManager[PublishTransaction]:
        """Begin the transaction that publishes this load, and then the `others`.

        Those are stagings of the same store. There are none unless it has `multi_load_commit`.
        """

    @abstractmethod
    def discard(self) -> None:
        """Drop all that is staged."""

    def prepare_schema(self) -> None:
        """Create tables and columns now, in a store without `transactional_ddl`.

        It is called before each `publishing` that may `apply`, and must be safe to repeat.
        """

    def constraint_violations(self, rows: Mapping[TableName, Dataset]) -> dict[int, str]:
        """Return the reason for each record that the target would refuse, by its `RECORD`.

        A repeat of a table's own `key` is not one: the runner finds it, and publishes nothing.
        """
        return {}

    def row_checks(self, table: TargetTable) -> Sequence[Condition]:
        """Return the table's constraints that executors must check, as the commit will not."""
        return ()

    def next_version(self, table: TargetTable) -> int | None:
        """Return the number that the coming commit will have, if the store numbers commits."""
        return None


class TargetStore(Store):
    """A store that can also be written."""

    capabilities: StoreCapabilities = StoreCapabilities()
    needs_full_write: bool = False
    """True after a write that failed at an unknown point, so that no change may build on it."""
    reported_mode: str | None = None
    """How a user's own sink said that it stored the last write."""

    @abstractmethod
    def existing(self, table: TableName, written: Schema | None = None) -> Schema | None:
        """Return the columns of a table, or None if there is none. It changes nothing.

        A column that is wider than any one type of ours, such as a `numeric` of no scale, gets a
        type that also holds what is `written`.
        """

    @abstractmethod
    def lock(self, tables: Sequence[TableName]) -> None:
        """Hold the tables until `close` or the death of the process.

        Raises `ConcurrentWriteError` if another run holds one. A store without locks must raise
        it at `commit` instead, if another run has committed since this call.
        """

    @abstractmethod
    def staging(self, load: Load) -> Staging:
        """Open the load's staging, and drop what other loads left staged for its tables."""

    @abstractmethod
    def commits(self, table: TableName) -> list[Commit]:
        """Return the published loads of a table, oldest first."""

    @abstractmethod
    def stored(self, table: TargetTable) -> TargetRows | None:
        """Return the published rows of a table, or None if there is no such table."""

    @abstractmethod
    def dead_letters(self, run_id: str, flow: str) -> Iterator[DeadLetter]:
        """Read the published dead letters of one flow in one run."""

    def all_dead_letters(self, flow: str) -> Iterator[DeadLetter]:
        """Read the published dead letters of one flow in every run."""
        from sureflow.io.metadata.dead_letters import DEAD_LETTERS, dead_letters_in

        return dead_letters_in(self.stored(DEAD_LETTERS), None, flow)

    def storable(self, table: TableName, schema: Schema) -> Schema:
        """Return the types in which new columns would be stored.

        Raises `SchemaError` for a name or a type that the store can't hold.
        """
        return schema

    def dependencies(self, tables: Sequence[TableName]) -> list[Dependency]:
        """Return how these tables are tied to each other, under the names that are given."""
        return []

    def last_commit(self, table: TableName) -> Commit | None:
        commits = self.commits(table)
        return commits[-1] if commits else None

    def location(self, table: TableName) -> tuple[str, int | None] | None:
        """Return the table's location and version, if the store has its own."""
        return None

    def is_unmodified(self, table: TableName) -> bool:
        """Whether the table is known, without reading it, to be as our last commit left it."""
        return False

    def is_damaged(self, table: TableName) -> bool:
        """Whether the table is known, without reading it, to have lost or damaged files."""
        return False

    def changes_since(self, table: TargetTable, state: Json) -> "Change | None":
        """Return the change since our commit that left the table with this checksum.

        Returns None if the store keeps no log, and raises `NeedsFullRefresh` if it is too short.
        """
        return None

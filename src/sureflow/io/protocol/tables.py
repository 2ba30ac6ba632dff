"""What sources and targets share: the names of tables, and their rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import pyarrow as pa

from sureflow.engines.protocol import Dataset
from sureflow.errors import SchemaError, StoreError
from sureflow.plan.rules import Rule
from sureflow.plan.types import Schema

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
_OWN_COLUMNS = {f"_sureflow_{word}" for word in ("record", "key", "bad", "hash", "place", "role")}


def refuse_own_columns(table: str, columns: Iterable[str]) -> None:
    """Refuse the names of the columns that a run puts beside the user's."""
    for name in (name for name in columns if name.casefold() in _OWN_COLUMNS):
        raise SchemaError(
            f"`{table}` has the column `{name}`, and that name is sureflow's own",
            next_step="rename the column",
        )


class TransientError(StoreError):
    """A temporary fault, such as a dropped connection. The runner tries again."""

    default_code = "SF501"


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

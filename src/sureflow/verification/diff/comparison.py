"""The steps that every comparison shares, wherever its tables are.

Each row's hash is added to a bucket that its key chooses. If all buckets agree, so do the tables.
Otherwise the rows of the other buckets are fetched, spread over files that each fit in memory, and
paired off. `snapshots.py` and `datasets.py` find those rows, and this module does the rest.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import pyarrow as pa

from sureflow.engines.protocol import Dataset
from sureflow.errors import UsageError
from sureflow.plan.arrow import arrow_schema
from sureflow.plan.rules import Table, Unique
from sureflow.verification.diff.columns import ColumnPair, Columns, match_columns
from sureflow.verification.diff.differences import Differences, rows_schema
from sureflow.verification.diff.partitions import Partitions
from sureflow.verification.diff.results import TableDiff
from sureflow.verification.diff.sides import NAMES, Side
from sureflow.verification.diff.tolerance import read_tolerance

Writer: TypeAlias = Callable[[pa.Schema], AbstractContextManager[Callable[[pa.RecordBatch], None]]]
"""Takes the columns of the differing rows, and gives a function that takes each batch of them."""

_PARTITION_BYTES, _MOST_PARTITIONS = 32 << 20, 400
_BYTES_TO_PAIR_A_ROW = 100


@dataclass(frozen=True, slots=True)
class DiffOptions:
    key: Sequence[str] | None = None
    """None for the table's own. With no columns, the rows are compared as bags."""
    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    where: str | None = None
    tolerance: Mapping[str, object] = field(default_factory=dict)
    sensitive: Collection[str] = ()
    """The names, in lower case, of columns whose values are not shown."""
    of_many_tables: bool = False
    """`exclude` and `tolerance` may then name columns that this table does not have."""
    on_rows: Callable[[int], None] = lambda count: None
    """Is told of each batch that is read, from two threads."""


class Comparison:
    """Matches the columns of two tables, and fills `result` from the rows that may differ."""

    def __init__(self, tables: Sequence[Table], options: DiffOptions) -> None:
        left, right = (table.schema for table in tables)
        if options.of_many_tables:
            options = _for_these(tables, options)
        key_names = options.key
        if key_names is None:
            key_names = _own_key(tables, match_columns(left, right, (), options.exclude))
        wanted = [*options.columns, *key_names] if options.columns else []
        columns = match_columns(left, right, wanted, options.exclude)
        key = list(dict.fromkeys(columns.named(name, "key") for name in key_names))
        given = {columns.named(name, "tolerance"): v for name, v in options.tolerance.items()}
        if given and (not key or not given.keys().isdisjoint(key)):
            raise UsageError(
                "a tolerance needs a key, and is not for its columns", next_step="give a key"
            )
        self._tolerances = {pair.name: read_tolerance(pair, size) for pair, size in given.items()}
        self._sensitive = options.sensitive
        self.pairs: Sequence[ColumnPair] = columns.pairs
        self.sides = [Side(index, columns.pairs, key) for index in range(2)]
        self.result = TableDiff(key=tuple(p.name for p in key), problems=list(_problems(columns)))

    def pair_off(self, rows: Sequence[Dataset], work: Path, writer: Writer | None) -> None:
        """`rows` has, for each side, at least the rows that differ."""
        with writer(rows_schema(self.pairs)) if writer else nullcontext() as write:
            found = Differences(self.result, self.sides, self._tolerances, self._sensitive, write)
            work.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=work) as folder:
                count = _partition_count(rows)
                left, right = (
                    _spread(side, each, Path(folder, side.name), count)
                    for side, each in zip(self.sides, rows, strict=True)
                )
                for part in range(count):
                    found.add(left.read(part), right.read(part))
            found.finish()


def strong_keys(table: Table) -> list[Unique]:
    """Return the keys that no two rows share, not even through NULLs."""
    keys = (rule for rule in table.rules if isinstance(rule, Unique))
    return [
        key
        for key in keys
        if not (key.or_null and any(table.schema[name].nullable for name in key.columns))
    ]


def _for_these(tables: Sequence[Table], options: DiffOptions) -> DiffOptions:
    left, right = ({name.casefold() for name in table.schema.names} for table in tables)
    exclude = [name for name in options.exclude if name.casefold() in left | right]
    tolerance = {n: size for n, size in options.tolerance.items() if n.casefold() in left & right}
    return replace(options, exclude=exclude, tolerance=tolerance)


def _own_key(tables: Sequence[Table], columns: Columns) -> list[str]:
    for index, table in enumerate(tables):
        compared = {pair.fields[index].name: pair.name for pair in columns.pairs}
        for key in strong_keys(table):
            if key.columns and compared.keys() >= set(key.columns):
                return [compared[name] for name in key.columns]
    return []


def _problems(columns: Columns) -> Iterator[str]:
    for side, names in zip(NAMES, (columns.only_left, columns.only_right), strict=True):
        yield from (f"the column `{name}` is only on the {side}" for name in names)
    for name, (left, right) in columns.incomparable.items():
        types = f"it is {left} on the left, and {right} on the right"
        yield f"the column `{name}` can't be compared: {types}"
    if not columns.pairs:
        yield "no column is compared"


def _partition_count(rows: Sequence[Dataset]) -> int:
    batches = (batch for each in rows for batch in each.batches(each.schema.names))
    size = sum(batch.nbytes + batch.num_rows * _BYTES_TO_PAIR_A_ROW for batch in batches)
    return min(1 + size // _PARTITION_BYTES, _MOST_PARTITIONS)


def _spread(side: Side, rows: Dataset, prefix: Path, count: int) -> Partitions:
    with Partitions(prefix, arrow_schema(side.schema), count) as parts:
        for batch in rows.batches(side.schema.names):
            parts.write(batch, side.key_hashes(batch)[1])
    return parts

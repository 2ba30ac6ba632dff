"""Skipping files and row groups by the bounds of their columns."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sureflow.io.protocol import KeyFilter
from sureflow.io.rows.bitmap_filter import BitmapFilter
from sureflow.plan import types as t

if TYPE_CHECKING:
    import pyarrow.parquet as pq


@dataclass(frozen=True, slots=True)
class Bounds:
    """The bounds of a column, with dates and timestamps as integers. None is unknown.

    Text may be cut short: a value can lie above `high` if it starts with it.
    """

    low: int | str | None = None
    high: int | str | None = None
    nulls: int | None = None


class FilePruner:
    """Tells from bounds whether a file or a row group can hold a wanted row."""

    def __init__(self, wanted: KeyFilter) -> None:
        self.filter = BitmapFilter(wanted).filter
        self._values = {
            name: (sorted(plain), values.null_count > 0)
            for name, values in wanted.items()
            if (plain := _ordered(values.drop_null())) is not None
        }

    def may_match(self, bounds: Mapping[str, Bounds]) -> bool:
        return all(
            _may_hold(bounds[name], *values)
            for name, values in self._values.items()
            if name in bounds
        )

    def row_groups(self, parquet: "pq.ParquetFile") -> list[int]:
        """Return the groups that may match. Only the bounds of integers and dates are used."""
        arrow, leaves = parquet.schema_arrow, [column.path for column in parquet.schema]
        exact = {
            name: leaves.index(name)
            for name in self._values
            if leaves.count(name) == 1 and name in arrow.names and _exact(arrow.field(name).type)
        }
        groups = enumerate(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
        return [
            number
            for number, group in groups
            if self.may_match({n: _bounds(group.column(i).statistics) for n, i in exact.items()})
        ]


def _exact(type_: pa.DataType) -> bool:
    return bool(pa.types.is_signed_integer(type_) or pa.types.is_date32(type_))


def _bounds(statistics: Any) -> Bounds:
    if statistics is None or not statistics.has_min_max or not isinstance(statistics.min_raw, int):
        return Bounds()
    return Bounds(statistics.min_raw, statistics.max_raw, statistics.null_count)


def _may_hold(bounds: Bounds, values: Sequence[Any], null: bool) -> bool:
    if null and bounds.nulls != 0:
        return True
    first = 0 if bounds.low is None else bisect.bisect_left(values, bounds.low)
    if first == len(values):
        return False
    value, high = values[first], bounds.high
    if isinstance(high, str):
        # Writers mark a cut in the last character, each in its own way.
        return bool(value <= high or (len(high) >= 8 and value.startswith(high[:-1])))
    return high is None or bool(value <= high)


def has_bounds(type_: t.Type) -> bool:
    """Statistics leave out NaN and round decimals, so those types have none."""
    return isinstance(type_, t.String | t.Date | t.Timestamp) or (
        isinstance(type_, t.Integer) and type_.bits <= 64
    )


def as_bounds(values: pa.Array) -> list[Any]:
    if pa.types.is_date32(values.type):
        values = values.cast(pa.int32())
    elif pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us", values.type.tz)).cast(pa.int64())
    return list(values.to_pylist())


def _ordered(values: pa.Array) -> list[Any] | None:
    kinds = (pa.types.is_integer, pa.types.is_string, pa.types.is_date32, pa.types.is_timestamp)
    return as_bounds(values) if any(kind(values.type) for kind in kinds) else None

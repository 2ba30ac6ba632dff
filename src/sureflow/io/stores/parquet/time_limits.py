"""Infinite dates and timestamps, and the time 24:00. DuckDB has them, and Parquet does not."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sureflow.io.stores.parquet.reader import parquet_errors

_RANGES = {
    "DATE": (2 - (1 << 31), (1 << 31) - 2),
    "TIMESTAMP": (2 - (1 << 63), (1 << 63) - 2),
    "TIME": (0, 86_400_000_000 - 1),
}


def time_range(type_: pa.DataType) -> tuple[int, int] | None:
    """Return the numbers that stand for the least and the greatest ordinary value."""
    if pa.types.is_timestamp(type_):
        return _RANGES["TIMESTAMP"]
    return {pa.date32(): _RANGES["DATE"], pa.time64("us"): _RANGES["TIME"]}.get(type_)


def columns_out_of_range(paths: Iterable[Path]) -> list[str]:
    """Name the columns that have such a value, by the statistics of files that we wrote."""
    found = set()
    for path in paths:
        with parquet_errors(path):
            footer = pq.read_metadata(path)
        for index in range(footer.num_columns):
            column = footer.schema.column(index)
            if (ends := _RANGES.get(column.logical_type.type)) is None:
                continue
            for group in map(footer.row_group, range(footer.num_row_groups)):
                own = group.column(index).statistics
                if own and own.has_min_max and (own.min_raw < ends[0] or own.max_raw > ends[1]):
                    found.add(column.path)
    return sorted(found)

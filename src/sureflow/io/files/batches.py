"""Converted columns as a batch of good records, with the bad ones set aside."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sureflow.io.files.cells import Ints, Mask, Unreadable
from sureflow.io.files.input_files import Part
from sureflow.io.metadata.json_records import record_json
from sureflow.io.protocol import BadRecord
from sureflow.io.snapshots.local_snapshot import PLACE
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type

_LINE_BITS = 40


def first_mark(part_index: int) -> int:
    """A mark is one number for a part and a line: this, plus the line."""
    return part_index << _LINE_BITS


def split_mark(mark: int) -> tuple[int, int]:
    return divmod(mark, 1 << _LINE_BITS)


def spell_mark(parts: Sequence[Part], mark: int) -> str:
    index, line = split_mark(mark)
    return f"{parts[index].label}:{line}"


@dataclass(frozen=True, slots=True)
class Converted:
    values: pa.Array
    lost: Mask
    """Where the type can't hold what was found."""
    found: Callable[[Ints], list[Any]]
    """What stands in the file at these rows."""


def sort_records(
    parts: Sequence[Part],
    schema: t.Schema,
    columns: Sequence[Converted],
    marks: Ints,
    unreadable: Sequence[Unreadable],
) -> Iterator[pa.RecordBatch | BadRecord]:
    """The lines of `unreadable` are marks."""
    arrays = [c.values.cast(arrow_type(f.type)) for f, c in zip(schema, columns, strict=True)]
    batch = pa.RecordBatch.from_arrays([*arrays, pa.array(marks)], [*schema.names, PLACE])
    faults = [
        column.lost if field.nullable else column.lost | np.asarray(column.values.is_null())
        for field, column in zip(schema, columns, strict=True)
    ]
    is_bad = np.logical_or.reduce(faults)
    bad = [(mark, {"_raw": text}, reason) for mark, text, reason in unreadable]
    if is_bad.any():
        rows = np.flatnonzero(is_bad)
        records = record_json(batch.take(rows).drop_columns([PLACE]))
        reasons: list[list[str]] = [[] for _ in rows]
        for field, column, fault in zip(schema, columns, faults, strict=True):
            own = np.flatnonzero(fault[rows])
            for index, value in zip(own, column.found(rows[own]) if len(own) else (), strict=True):
                lost = column.lost[rows[index]]
                records[index][field.name] = value if lost else None
                reasons[index].append(_reason(field, value if lost else None))
        bad += zip(marks[rows].tolist(), records, map("; ".join, reasons), strict=True)
        batch = batch.filter(~is_bad)
    for mark, record, reason in sorted(bad, key=lambda item: item[0]):
        yield BadRecord(spell_mark(parts, mark), record, reason)
    yield batch


def _reason(field: t.Field, value: Any) -> str:
    if value is None:
        return f"`{field.name}` is NULL, and is declared not null"
    return f"{refusal_of(field.name, value)} {field.type} can't hold unchanged"


def refusal_of(name: str, value: Any) -> str:
    """How a reason begins. A replay knows by it that the value has not been mended."""
    shown = repr(value)
    shown = shown if len(shown) <= 60 else shown[:59] + "…"
    return f"`{name}` is {shown}, which"

"""Converted columns as a batch of good records, with the bad ones set aside."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sureflow.io.files.cells import Block, Mask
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


def spell_mark(parts: Sequence[Part], mark: int) -> str:
    index, line = divmod(mark, 1 << _LINE_BITS)
    return f"{parts[index].label}:{line}"


def sort_records(
    parts: Sequence[Part],
    schema: t.Schema,
    block: Block,
    columns: Sequence[tuple[pa.Array, Mask]],
    texts: Sequence[pa.Array],
    show: Callable[[str], Any],
) -> Iterator[pa.RecordBatch | BadRecord]:
    """Each column comes with where its type can't hold its text. `show` makes that a JSON value."""
    arrays = [
        values.cast(arrow_type(f.type)) for f, (values, _) in zip(schema, columns, strict=True)
    ]
    batch = pa.record_batch([*arrays, pa.array(block.lines)], [*schema.names, PLACE])
    faults = [
        lost if field.nullable else lost | np.asarray(values.is_null())
        for field, (values, lost) in zip(schema, columns, strict=True)
    ]
    bad = [
        (m, {"_raw": raw.decode(errors="backslashreplace")}, r) for m, raw, r in block.unreadable
    ]
    if (is_bad := np.logical_or.reduce(faults)).any():
        rows = np.flatnonzero(is_bad)
        records = record_json(batch.take(rows).drop_columns([PLACE]))
        reasons: list[list[str]] = [[] for _ in rows]
        for column, (field, fault) in enumerate(zip(schema, faults, strict=True)):
            for index in np.flatnonzero(fault[rows]):
                is_lost = columns[column][1][row := rows[index]]
                records[index][field.name] = show(texts[column][row].as_py()) if is_lost else None
                reasons[index].append(_reason(field, records[index][field.name]))
        bad += zip(block.lines[rows].tolist(), records, map("; ".join, reasons), strict=True)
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

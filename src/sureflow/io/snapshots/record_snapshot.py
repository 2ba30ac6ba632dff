"""A snapshot of a store in which each value has its own type, as in SQLite and MongoDB."""

import hashlib
import itertools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from sureflow.checksum import row_hashes
from sureflow.engines.protocol import Dataset
from sureflow.io.fs.atomic_files import file_errors
from sureflow.io.protocol import BadRecord, Json, SourceSnapshot, Split
from sureflow.io.protocol.tables import refuse_own_columns
from sureflow.io.rows.spool import Spool
from sureflow.plan.arrow import arrow_type, storage_type
from sureflow.plan.rules import Table
from sureflow.plan.types import STRING, Field, Type

Convert: TypeAlias = Callable[[Any], Any]
"""Converts a value that is not NULL for Arrow. Raises ValueError rather than change it."""

_KEY, _BAD = "_sureflow_key", "_sureflow_bad"
_CHUNK_RECORDS = 8192


@dataclass(frozen=True, slots=True)
class Layout:
    """How a store's records become rows."""

    table: Table
    converters: Mapping[str, Convert]
    as_found: Callable[[Any], Any]
    """Converts a raw value to JSON, for a dead letter."""
    place: Callable[[str], str]
    """Turns a record's key into its place, for messages."""
    stored_kinds: Callable[[str], Mapping[str, Collection[str]]] = lambda column: {}
    at_once: Callable[[Sequence[Any], Type], pa.Array | None] = lambda values, type_: None
    """Converts a column as `converters` would, or gives None if each value needs a look."""


class RecordSnapshot(SourceSnapshot):
    """A local copy of records, each with a text key that stays the same in later snapshots.

    Splits are ranges of those keys. They are right in any order of the records, and quick to
    read if that is the order of the keys.
    """

    def __init__(
        self, layout: Layout, records: Iterable[tuple[str, Mapping[str, Any]]], work: Path
    ) -> None:
        refuse_own_columns("the table", layout.table.schema.names)
        self.table: Table = layout.table
        self._layout = layout
        self.version: str | None = None
        self.notes: Sequence[str] = ()
        self._spans: list[tuple[range, str, str]] = []
        self._bad = 0
        with file_errors("copy a source"):
            self._spool = Spool(self.table.schema, work, self._batches(iter(records)))
        self.counted = self._spool.rows
        """The caller puts the source's own count here."""

    @property
    def dataset(self) -> Dataset | None:
        return None if self._bad or self.counted != self._spool.rows else self._spool

    def count(self) -> int:
        return self.counted

    def stored_kinds(self, column: str) -> Mapping[str, Collection[str]]:
        return self._layout.stored_kinds(column)

    def content_digest(self) -> str:
        digest = hashlib.sha256()
        for batch in self._spool.batches([*self.table.schema.names, _KEY, _BAD]):
            digest.update(row_hashes(batch).T.tobytes())
        return digest.hexdigest()[:32]

    def splits(self, rows: int) -> list[Split]:
        bounds: set[str] = set()
        first = rows
        for batch in self._spool.batches([_KEY]):
            bounds.update(batch[_KEY][row].as_py() for row in range(first, len(batch), rows))
            first = first - len(batch) if first >= len(batch) else (first - len(batch)) % rows
        ends = [None, *sorted(bounds - {""}), None]
        return [{"from": low, "below": high} for low, high in itertools.pairwise(ends)]

    def read(
        self, split: Split | None, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch | BadRecord]:
        for batch in self._within(split, columns):
            yield from (BadRecord(*json.loads(bad)) for bad in batch[_BAD].drop_null().to_pylist())
            yield batch.filter(batch[_BAD].is_null()).select(list(columns))

    def places(
        self, split: Split | None, positions: Sequence[int], records: Sequence[Json]
    ) -> list[str]:
        readable = [batch[_KEY].filter(batch[_BAD].is_null()) for batch in self._within(split, [])]
        keys = pa.chunked_array(readable, pa.string()).take(pa.array(positions, pa.int64()))
        return list(map(self._layout.place, keys.to_pylist()))

    def close(self) -> None:
        self._spool.close()

    def _within(self, split: Split | None, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        low, high = (split["from"] or "", split["below"]) if split else ("", None)
        for rows, least, greatest in self._spans:
            if greatest < low or (high is not None and least >= high):
                continue
            for batch in self._spool.between(rows.start, rows.stop, [*columns, _KEY, _BAD]):
                inside = pc.greater_equal(batch[_KEY], low)
                if high is not None:
                    inside = pc.and_(inside, pc.less(batch[_KEY], high))
                yield batch.filter(inside)

    def _batches(
        self, records: Iterator[tuple[str, Mapping[str, Any]]]
    ) -> Iterator[pa.RecordBatch]:
        start = 0
        while chunk := list(itertools.islice(records, _CHUNK_RECORDS)):
            keys, values = zip(*chunk, strict=True)
            self._spans.append((range(start, start + len(keys)), min(keys), max(keys)))
            start += len(keys)
            yield self._batch(keys, values)

    def _batch(self, keys: Sequence[str], records: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
        layout, schema = self._layout, self.table.schema
        reasons = {
            row: f"`{min(record.keys() - layout.converters.keys())}` is an unknown field"
            for row, record in enumerate(records)
            if not record.keys() <= layout.converters.keys()
        }
        arrays = [self._column(field, records, reasons) for field in schema]
        bad: list[str | None] = [None] * len(keys)
        for row, reason in reasons.items():
            found = {name: layout.as_found(value) for name, value in records[row].items()}
            whole = dict.fromkeys(schema.names) | found
            bad[row] = json.dumps([layout.place(keys[row]), whole, reason])
        self._bad += len(reasons)
        arrays += [pa.array(texts, arrow_type(STRING)) for texts in (keys, bad)]
        return pa.RecordBatch.from_arrays(arrays, names=[*schema.names, _KEY, _BAD])

    def _column(
        self, field: Field, records: Sequence[Mapping[str, Any]], reasons: dict[int, str]
    ) -> pa.Array:
        name, convert = field.name, self._layout.converters[field.name]
        values = [record.get(name) for record in records]
        array = self._layout.at_once(values, field.type)
        if array is not None and (field.nullable or not array.null_count):
            return array
        for row, value in enumerate(values):
            try:
                if value is not None:
                    values[row] = convert(value)
                elif not field.nullable:
                    raise ValueError
            except (ValueError, ArithmeticError):
                values[row] = None
                shown = json.dumps(self._layout.as_found(value), ensure_ascii=False)[:200]
                reasons.setdefault(row, f"`{name}` is {shown}, which is not a valid {field.type}")
        return pa.array(values, storage_type(field.type)).cast(arrow_type(field.type))


def exact_float(value: Any) -> float:
    """Convert a number to a float. Raises ValueError if a float can't hold it exactly."""
    if type(value) is bool or not isinstance(value, int | float):
        raise ValueError
    if isinstance(value, int) and float(value) != value:
        raise ValueError
    return float(value)

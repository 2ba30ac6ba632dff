"""Counting and describing how the rows of one partition differ."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from sureflow.io.rows import matching
from sureflow.plan.arrow import arrow_type
from sureflow.plan.types import Value
from sureflow.verification.diff.columns import ColumnPair, values_of
from sureflow.verification.diff.patterns import pattern_of
from sureflow.verification.diff.results import WITHHELD, Example, TableDiff
from sureflow.verification.diff.sides import Side
from sureflow.verification.diff.tolerance import exceeds, roughly

_EXAMPLES = 3
_VALUES_FOR_A_PATTERN = 1000


def rows_schema(pairs: Sequence[ColumnPair]) -> pa.Schema:
    """That of the differing rows."""
    sides = ((side, pair.fields[i]) for pair in pairs for i, side in enumerate(("left", "right")))
    fields = [(f"{side}.{field.name}", arrow_type(field.type)) for side, field in sides]
    return pa.schema([("difference", pa.string()), *fields])


def _taken(batches: Sequence[pa.RecordBatch], pair: ColumnPair, places: Any) -> list[pa.Array]:
    sides = zip(batches, pair.fields, strict=True)
    return [rows.column(field.name).take(places) for rows, field in sides]


class Differences:
    def __init__(
        self,
        result: TableDiff,
        sides: Sequence[Side],
        tolerances: Mapping[str, Fraction],
        sensitive: Collection[str],
        write: Callable[[pa.RecordBatch], None] | None,
    ) -> None:
        self._result, self._sides = result, sides
        self._pairs, self._key = sides[0].pairs, sides[0].key
        self._tolerances, self._sensitive, self._write = tolerances, sensitive, write
        self._samples: dict[str, list[tuple[Value, Value]]] = defaultdict(list)

    def add(self, left: pa.RecordBatch, right: pa.RecordBatch) -> None:
        """Equal rows cancel first, so that of a repeated key only the differing ones are paired."""
        _, (left, right) = self._paired([left, right], self._pairs)
        if self._tolerances:
            left, right = map(self._in_order, self._sides, (left, right))
        if self._key:
            partners, (left, right) = self._paired([left, right], self._key)
            self._add_changed(partners)
        self._result.only_left += left.num_rows
        self._result.only_right += right.num_rows
        for index, (kind, rows) in enumerate((("only_left", left), ("only_right", right))):
            shown = sum(example.kind == kind for example in self._result.examples)
            named = self._named(rows.slice(0, _EXAMPLES - shown), index)
            self._result.examples += (Example(kind, row) for row in named)
            self._written(kind, [rows, None] if index == 0 else [None, rows], rows.num_rows)

    def finish(self) -> None:
        result = self._result
        result.columns = {
            p.name: result.columns[p.name] for p in self._pairs if p.name in result.columns
        }
        for name, sample in self._samples.items():
            if name.casefold() not in self._sensitive and (pattern := pattern_of(sample)):
                is_whole = len(sample) == result.columns[name]
                result.patterns[name] = (
                    pattern if is_whole else f"{pattern}, in a sample of {len(sample):,}"
                )

    def _in_order(self, side: Side, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Rows of a repeated key are paired in order, so sorting brings near values together."""
        exact = [pair for pair in self._pairs if pair.name not in self._tolerances]
        near = (pair.fields[side.index] for pair in self._pairs if pair not in exact)
        values = [roughly(rows.column(field.name)) for field in near]
        return rows.take(np.lexsort([*values, side.hashes(rows, exact)[0]]))

    def _paired(
        self, batches: Sequence[Any], pairs: Sequence[ColumnPair]
    ) -> tuple[list[Any], list[Any]]:
        """For each side, the rows that have a partner by these columns, and the others."""
        hashes = [side.hashes(rows, pairs) for side, rows in zip(self._sides, batches, strict=True)]
        left, right = matching.paired(*hashes)
        in_order = np.argsort(left)
        found = list(zip(batches, (left[in_order], right[in_order]), strict=True))
        alone = [rows.take(matching.others(rows.num_rows, taken)) for rows, taken in found]
        return [rows.take(taken) for rows, taken in found], alone

    def _add_changed(self, batches: Sequence[pa.RecordBatch]) -> None:
        result, is_changed = self._result, np.zeros(batches[0].num_rows, np.bool_)
        for pair in self._pairs if len(is_changed) else ():
            old, new = (
                s.hashes(rows, [pair]) for s, rows in zip(self._sides, batches, strict=True)
            )
            places = np.flatnonzero((old != new).any(0))
            if (allowed := self._tolerances.get(pair.name)) is not None:
                places = places[exceeds(pair, _taken(batches, pair, places), allowed)]
            if len(places):
                is_changed[places] = True
                result.columns[pair.name] = result.columns.get(pair.name, 0) + len(places)
                self._add_samples(batches, pair, places)
        count = int(is_changed.sum())
        result.changed += count
        result.within_tolerance += len(is_changed) - count
        self._written("changed", [rows.filter(is_changed) for rows in batches], count)

    def _add_samples(
        self, batches: Sequence[pa.RecordBatch], pair: ColumnPair, places: Any
    ) -> None:
        sample = self._samples[pair.name]
        sides = _taken(batches, pair, places[: _VALUES_FOR_A_PATTERN - len(sample)])
        values = list(zip(*map(values_of, sides, pair.fields), strict=True))
        keys = self._named(batches[0].take(places[: max(0, _EXAMPLES - len(sample))]), 0)
        is_hidden = pair.name.casefold() in self._sensitive
        for key, both in zip(keys, values, strict=False):
            shown = (WITHHELD, WITHHELD) if is_hidden else both
            self._result.examples.append(Example("changed", key, pair.name, shown))
        sample += values

    def _named(self, rows: pa.RecordBatch, index: int) -> list[dict[str, Value]]:
        fields = [pair.fields[index] for pair in self._key or self._pairs]
        columns = (
            [WITHHELD] * rows.num_rows
            if field.name.casefold() in self._sensitive
            else values_of(rows.column(field.name), field)
            for field in fields
        )
        names = [field.name for field in fields]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def _written(self, kind: str, batches: Sequence[pa.RecordBatch | None], count: int) -> None:
        if self._write and count:
            arrays = [
                pa.nulls(count, arrow_type(field.type)) if rows is None else rows.column(field.name)
                for pair in self._pairs
                for rows, field in zip(batches, pair.fields, strict=True)
            ]
            schema = rows_schema(self._pairs)
            self._write(
                pa.RecordBatch.from_arrays([pa.repeat(kind, count), *arrays], schema=schema)
            )

"""Delimited files, sheets or JSON as one typed table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sureflow.engines.protocol import BATCH_ROWS
from sureflow.errors import StoreError
from sureflow.io.files import limits, numbers
from sureflow.io.files.batches import Converted, first_mark, sort_records, split_mark
from sureflow.io.files.cells import Block, Findings, Ints, Unreadable
from sureflow.io.files.delimited import DelimitedFile
from sureflow.io.files.encodings import encoding_of
from sureflow.io.files.headers import name_key
from sureflow.io.files.hive_partitions import Folders, files_differ
from sureflow.io.files.inference import Evidence, remarks
from sureflow.io.files.input_files import JSON_ENDINGS, Part
from sureflow.io.files.json_file import json_blocks
from sureflow.io.files.json_syntax import parse
from sureflow.io.files.json_values import JsonEvidence, read_json_cells, read_values
from sureflow.io.files.options import FileOptions
from sureflow.io.files.scalars import Scalar, read_scalars, without_nulls
from sureflow.io.files.schema_cache import Survey
from sureflow.io.files.xlsx import Sheet
from sureflow.io.protocol import BadRecord
from sureflow.io.rows.read_ahead import Replay, read_ahead
from sureflow.io.snapshots.cast_reader import match_declared
from sureflow.io.stores.parquet.partitions import folder_note
from sureflow.plan import types as t

_BATCH_BYTES = 24 << 20
_BATCH_ARRAYS = 20_000
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?|summe:?|gesamt:?")


class TextTable:
    """A survey reads every record to choose the types. `records` then converts the same cells."""

    def __init__(
        self, name: str, parts: Sequence[Part], options: FileOptions, declared: t.Schema
    ) -> None:
        self._name, self._parts, self._options, self._declared = name, parts, options, declared
        self._is_json = parts[0].ending in JSON_ENDINGS
        self._folders = Folders(name, [part.label for part in parts], options, declared)
        self._own = [
            field.name for field in declared if name_key(field.name) not in self._folders.keys
        ]
        self._surveyed = Replay[Block]()

    def declared_schema(self) -> t.Schema | None:
        """Return the columns, if the header shows that all of them are declared."""
        if not self._own or self._parts[1:] or self._is_json or self._folders.keys:
            return None
        names = self._open(self._parts[0], Findings()).names
        declared = match_declared(self._name, names, self._declared)
        return (
            t.Schema(tuple(map(declared.__getitem__, names)))
            if declared.keys() >= {*names}
            else None
        )

    def survey(self) -> Survey:
        found, columns, unreadable = Findings(), dict[str, Evidence](), list[Unreadable]()
        stated = {name_key(field.name): field.type for field in self._declared}
        comma = (
            numbers.SHEET_COMMA if any(p.ending == "xlsx" for p in self._parts) else numbers.COMMA
        )
        new = JsonEvidence if self._is_json else partial(Evidence, comma=comma)
        blocks = self._surveyed.recording(_joined(self._blocks(found)))
        for block in blocks if self._is_json else read_ahead(blocks):
            unreadable = unreadable or block.unreadable
            for name, texts in block.columns.items():
                if name not in columns:
                    columns[name] = new(self._options, stated.get(name_key(name)))
                columns[name].add(texts)
            limits.check_columns(len(columns), self._parts[0].place())
        if not columns and not self._own:
            raise self._no_records(unreadable)
        columns = columns or {
            name: new(self._options, stated[name_key(name)]) for name in self._own
        }
        in_folders = [field for field, _ in self._folders.columns(columns)]
        declared = match_declared(
            self._name, [*columns, *(f.name for f in in_folders)], self._declared
        )
        shown = set[str]().union(*(evidence.shown() for evidence in columns.values()))
        fields, spellings, noted = [], [], []
        for name, evidence in columns.items():
            if evidence.seen or name in declared or name not in found.unnamed:
                type_, spelling, note = evidence.settle(name, self._parts[0].place(), shown, found)
                fields.append(declared.get(name, t.Field(name, type_)))
                spellings.append(spelling)
                noted.append((name, note))
        notes = [
            *dict.fromkeys(found.notes),
            *remarks(noted),
            *folder_note([f.name for f in in_folders]),
        ]
        if found.blank_rows:
            notes.append(f"empty rows skipped: {found.blank_rows:,}")
        return Survey(
            t.Schema((*fields, *in_folders)), spellings, notes, [*found.warnings.values()]
        )

    def records(self, survey: Survey) -> Iterator[pa.RecordBatch | BadRecord]:
        own = t.Schema(survey.schema.fields[: len(survey.spellings)])
        in_folders = [values for _, values in self._folders.columns(own.names)]
        step = max(1, limits.BLOCK_CELLS // sum(1 for field in own for _ in t.parts(field.type)))

        def converted(block: Block, start: int) -> list[pa.RecordBatch | BadRecord]:
            marks = block.lines[start : start + step]
            texts = {
                name_key(name): cells[start : start + step] for name, cells in block.columns.items()
            }
            absent = pa.nulls(len(marks), pa.string())
            columns = [
                self._convert(texts.get(name_key(field.name), absent), field.type, spelling)
                for field, spelling in zip(own, survey.spellings, strict=True)
            ]
            for values in (values.take(marks // first_mark(1)) for values in in_folders):
                columns.append(
                    Converted(values, np.zeros(len(marks), bool), partial(_texts_at, values))
                )
            unreadable = [] if start else block.unreadable
            return list(sort_records(self._parts, survey.schema, columns, marks, unreadable))

        blocks = self._surveyed.replay() or _joined(self._blocks(Findings()))
        pieces = (
            converted(b, start) for b in blocks for start in range(0, len(b.lines) or 1, step)
        )
        return self._folders.checking(
            own.names, (item for items in read_ahead(pieces) for item in items)
        )

    def _convert(self, texts: pa.Array, type_: t.Type, spelling: str) -> Converted:
        if self._is_json:
            options = replace(self._options, date_format=spelling) if spelling else self._options
            values, lost = read_values(texts, type_, options)
            return Converted(
                values, lost, lambda rows: [parse(v or "null") for v in _texts_at(texts, rows)]
            )
        if isinstance(type_, t.String):
            values, lost = without_nulls(texts, self._options.nulls), np.zeros(len(texts), bool)
        elif isinstance(type_, Scalar):
            values, lost = read_scalars(texts, type_, spelling, self._options.nulls)
        else:
            values, lost = read_json_cells(texts, type_, self._options)
        return Converted(values, lost, partial(_texts_at, texts))

    def _open(self, part: Part, found: Findings) -> Sheet | DelimitedFile:
        if part.ending == "xlsx":
            return Sheet(part, self._options, self._own, found)
        encoding = encoding_of(part, self._options.encoding, found)
        return DelimitedFile(part, self._options, encoding, self._own, found)

    def _blocks(self, found: Findings) -> Iterator[Block]:
        """Yield the blocks of every part, with marks for lines and one spelling for each name."""
        spelled: dict[str, str] = {}
        first: dict[str, str] = {}
        for index, part in enumerate(self._parts):
            if self._is_json:
                blocks = json_blocks(
                    part, self._options, encoding_of(part, self._options.encoding, found)
                )
            else:
                grid = self._open(part, found)
                named = {name_key(name): name for name in grid.names if name not in found.unnamed}
                self._check_alike(part, first := first or named, named)
                blocks = _with_names(part, grid.names, grid.blocks(), found)
            start = first_mark(index)
            for columns, lines, unreadable in blocks:
                yield Block(
                    {
                        spelled.setdefault(name_key(name), name): cells
                        for name, cells in columns.items()
                    },
                    lines + start,
                    [item._replace(line=item.line + start) for item in unreadable],
                )

    def _check_alike(self, part: Part, first: dict[str, str], own: dict[str, str]) -> None:
        for key, name in (first | own).items():
            if (key in first) != (key in own):
                has, lacks = (part, self._parts[0]) if key in own else (self._parts[0], part)
                raise files_differ(
                    self._name, name, f"{has.label} has it, and {lacks.label} does not"
                )

    def _no_records(self, unreadable: Sequence[Unreadable]) -> StoreError:
        index, line = split_mark(unreadable[0].line) if unreadable else (0, None)
        return StoreError(
            f"`{self._name}` has no record to take its columns from",
            code="SF542",
            place=self._parts[index].place(line),
            cause=unreadable[0].reason if unreadable else None,
            next_step="write each record as an object, or declare the source's `columns`",
        )


def _texts_at(texts: pa.Array, rows: Ints) -> list[Any]:
    return list(texts.take(rows).to_pylist())


def _with_names(
    part: Part, names: list[str], blocks: Iterable[Block], found: Findings
) -> Iterator[Block]:
    """Begin with an empty block, as a file may have no rows. Note a last row that is a total."""
    yield (
        last := Block(dict.fromkeys(names, pa.array([], pa.string())), np.zeros(0, np.int64), [])
    )
    for block in blocks:
        last = block if len(block.lines) else last
        yield block
    cells = (column[-1].as_py() for column in [*last.columns.values()][:3] if len(column))
    if any(_TOTAL.fullmatch(cell.strip()) for cell in cells if cell):
        found.notes.append(
            f"{part.label}:{last.lines[-1]} looks like a total, and is read as a record"
        )


def _joined(blocks: Iterator[Block]) -> Iterator[Block]:
    """Blocks of a good size, so that small files and wide rows cost no more for each cell."""
    held, names, rows, size = list[Block](), dict[str, None](), 0, 0
    for block in blocks:
        names_after = names | dict.fromkeys(block.columns)
        cells = (rows + len(block.lines)) * len(names_after)
        crowded = len(held) * len(names) > _BATCH_ARRAYS or cells > limits.BLOCK_CELLS
        if held and (rows > BATCH_ROWS // 2 or size > _BATCH_BYTES or crowded):
            yield _join(held, names)
            held, names_after, rows, size = [], dict.fromkeys(block.columns), 0, 0
        held.append(block)
        names, rows = names_after, rows + len(block.lines) + len(block.unreadable)
        size += sum(column.get_total_buffer_size() for column in block.columns.values())
        size += sum(len(item.text) for item in block.unreadable)
    if held:
        yield _join(held, names)


def _join(blocks: Sequence[Block], names: Iterable[str]) -> Block:
    absent = [(block.columns, pa.nulls(len(block.lines), pa.string())) for block in blocks]
    return Block(
        {name: pa.concat_arrays([own.get(name, nulls) for own, nulls in absent]) for name in names},
        np.concatenate([block.lines for block in blocks]),
        [item for block in blocks for item in block.unreadable],
    )

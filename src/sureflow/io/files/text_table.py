"""Delimited files, sheets or JSON as one typed table."""

import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from sureflow.engines.protocol import BATCH_ROWS
from sureflow.errors import StoreError
from sureflow.errors.diagnostic import nearest
from sureflow.io.files import limits, numbers
from sureflow.io.files.batches import first_mark, sort_records, spell_mark
from sureflow.io.files.cells import Block, Findings, Input, Mask
from sureflow.io.files.delimited import delimited_blocks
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
from sureflow.io.rows.read_ahead import Replay, map_ahead, read_ahead
from sureflow.io.snapshots.cast_reader import match_declared
from sureflow.io.stores.parquet.partitions import folder_note
from sureflow.plan import types as t

_BATCH_BYTES = 24 << 20
_BATCH_ARRAYS = 20_000
_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|summe|gesamt):?\s*")


class TextTable:
    """A survey reads every record to choose the types. `records` then converts the same cells."""

    def __init__(self, name: str, parts: Sequence[Part], options: FileOptions, declared: t.Schema):
        self._name, self._parts, self._options, self._declared = name, parts, options, declared
        self._is_json = parts[0].ending in JSON_ENDINGS
        self._folders = Folders(name, [part.label for part in parts], options, declared)
        self._own = [name for name in declared.names if name_key(name) not in self._folders.keys]
        self._surveyed = Replay[Block]()

    def declared_schema(self) -> t.Schema | None:
        """Return the columns, if the header shows that all of them are declared."""
        if not self._own or self._parts[1:] or self._is_json or self._folders.keys:
            return None
        names = [*next(self._blocks(Findings())).columns]
        declared = match_declared(self._name, names, self._declared)
        return t.Schema(tuple(declared[n] for n in names)) if len(declared) == len(names) else None

    def survey(self) -> Survey:
        found = Findings()
        columns = self._evidence(found)
        in_folders = t.Schema(tuple(field for field, _ in self._folders.columns(columns)))
        declared = match_declared(self._name, [*columns, *in_folders.names], self._declared)
        shown = set[str]().union(*(evidence.shown() for evidence in columns.values()))
        fields, spellings, noted = [], [], []
        for name, evidence in columns.items():
            if evidence.seen or name in declared or name not in found.unnamed:
                type_, spelling, note = evidence.settle(name, self._parts[0].place(), shown, found)
                fields.append(declared.get(name, t.Field(name, type_)))
                spellings.append(spelling)
                noted.append((name, note))
        last = fields[-1].name if fields else ""
        if last in found.unnamed and last not in declared and self._options.header is None:
            message = "the last column has values and no name"
            cause = f"it is read as `{last}`, but a name may be missing or a row may have slipped"
            advice = "name the column, or set `header: true` if that is right"
            found.warn("SF554", self._parts[0].place(), message, cause, advice)
        notes = [*dict.fromkeys(found.notes), *remarks(noted), *folder_note(in_folders.names)]
        if found.blank_rows:
            notes.append(f"empty rows skipped: {found.blank_rows:,}")
        schema = t.Schema((*fields, *in_folders))
        return Survey(schema, spellings, notes, [*found.warnings.values()], found.has_records)

    def _evidence(self, found: Findings) -> dict[str, Evidence]:
        stated = {name_key(field.name): field.type for field in self._declared}
        has_sheet = any(part.ending == "xlsx" for part in self._parts)
        comma = numbers.SHEET_COMMA if has_sheet else numbers.COMMA
        new = partial(JsonEvidence if self._is_json else Evidence, self._options, comma=comma)
        columns, fault = dict[str, Evidence](), None
        blocks = self._surveyed.recording(_joined(self._blocks(found)))
        # Parsing JSON holds Python's lock, so nothing else could run meanwhile.
        for cells, lines, unreadable in blocks if self._is_json else read_ahead(blocks):
            found.has_records |= bool(len(lines) or unreadable)
            for mark, _, reason in unreadable[:1]:
                fault = fault or f"at {spell_mark(self._parts, mark)}, {reason}"
            columns |= {n: new(stated.get(name_key(n))) for n in cells if n not in columns}
            limits.check_columns(len(columns), self._parts[0].place())
            list(map_ahead(operator.call, [partial(columns[n].add, cells[n]) for n in cells]))
        if not columns and not self._own:
            message = f"`{self._name}` has no record to take its columns from"
            advice = "write each record as an object, or declare the source's `columns`"
            raise StoreError(message, code="SF542", cause=fault, next_step=advice)
        if not columns:
            return {name: new(stated[name_key(name)]) for name in self._own}
        absent = self._absent_fields([*columns], found) if self._is_json else []
        return columns | {name: new(stated[name_key(name)]) for name in absent}

    def _absent_fields(self, names: Sequence[str], found: Findings) -> list[str]:
        """The declared fields that no record has. Only an undeclared one can be the same field."""
        present, stated = set(map(name_key, names)), set(map(name_key, self._declared.names))
        nullable = (name for name in self._own if self._declared[name].nullable)
        absent = [name for name in nullable if name_key(name) not in present]
        others = [name for name in names if name_key(name) not in stated]
        for name in absent:
            message = f"no record has the declared field `{name}`, so it is NULL"
            if others:
                close = nearest(name, others)
                cause = f"it may be misspelled or renamed{f', as `{close}`' if close else ''}"
                advice = "correct its name, or end this warning by declaring all other fields"
                found.warn("SF556", self._parts[0].place(), message, cause, advice)
            else:
                found.notes.append(message)
        return absent

    def records(self, survey: Survey) -> Iterator[pa.RecordBatch | BadRecord]:
        own = t.Schema(survey.schema.fields[: len(survey.spellings)])
        in_folders = [values for _, values in self._folders.columns(own.names)]
        rows = max(1, limits.BLOCK_CELLS // sum(1 for field in own for _ in t.parts(field.type)))

        def converted(block: Block) -> list[pa.RecordBatch | BadRecord]:
            cells = {name_key(name): texts for name, texts in block.columns.items()}
            count = len(block.lines)
            absent, sound = pa.nulls(count, pa.string()), np.zeros(count, bool)
            texts = [cells.get(name_key(name), absent) for name in own.names]
            columns = list(map(self._convert, texts, own, survey.spellings))
            columns += [(each.take(block.lines // first_mark(1)), sound) for each in in_folders]
            show = parse if self._is_json else str
            return list(sort_records(self._parts, survey.schema, block, columns, texts, show))

        blocks = self._surveyed.replay() or _joined(self._blocks(Findings()))
        pieces = (piece for block in blocks for piece in _cut(block, rows))
        items = itertools.chain.from_iterable(map_ahead(converted, pieces))
        return self._folders.checking(own.names, items)

    def _convert(self, texts: pa.Array, field: t.Field, spelling: str) -> tuple[pa.Array, Mask]:
        options = self._options
        if self._is_json:
            options = replace(options, date_format=spelling or options.date_format)
            return read_values(texts, field.type, options)
        if isinstance(field.type, t.String):
            return without_nulls(texts, options.nulls), np.zeros(len(texts), bool)
        if isinstance(field.type, Scalar):
            return read_scalars(texts, field.type, spelling, options.nulls)
        return read_json_cells(texts, field.type, options)

    def _blocks(self, found: Findings) -> Iterator[Block]:
        """Yield the blocks of every part, with marks for lines and one spelling for each name."""
        spelled, first = dict[str, str](), set[str]()
        for index, part in enumerate(self._parts):
            file, start = Input(part, self._options, self._own, found), first_mark(index)
            if part.ending != "xlsx":
                file.encoding = encoding_of(file)
            read = _READERS.get(part.ending, delimited_blocks)
            last = Block.empty(())
            for block in read(file):
                cells = {spelled.setdefault(name_key(n), n): c for n, c in block.columns.items()}
                first = first or cells.keys() - found.unnamed
                if not self._is_json and (odd := (cells.keys() ^ first) - found.unnamed):
                    labels = part.label, self._parts[0].label
                    has, lacks = labels if min(odd) in cells else reversed(labels)
                    cause = f"{has} has it, and {lacks} does not"
                    raise files_differ(self._name, min(odd), cause)
                last = block if len(block.lines) and not self._is_json else last
                unreadable = [(line + start, text, why) for line, text, why in block.unreadable]
                yield Block(cells, block.lines + start, unreadable)
            if any(_TOTAL.fullmatch(c[-1].as_py() or "") for c in [*last.columns.values()][:3]):
                advice = "remove it from the file, or leave it out with the flow's `where`"
                cause = "it is read as a record, so a sum would count its amounts twice"
                file.warn(int(last.lines[-1]), "the last row looks like a total", cause, advice)


_READERS = dict.fromkeys(JSON_ENDINGS, json_blocks) | {"xlsx": lambda file: Sheet(file).blocks()}


def _joined(blocks: Iterator[Block]) -> Iterator[Block]:
    """Blocks of a good size, so that small files and wide rows cost no more for each cell."""
    for _, alike in itertools.groupby(blocks, lambda block: block.columns.keys()):
        held, rows, size = list[Block](), 0, 0
        for block in alike:
            held.append(block)
            rows += len(block.lines) + len(block.unreadable)
            size += sum(column.get_total_buffer_size() for column in block.columns.values())
            size += sum(len(text) for _, text, _ in block.unreadable)
            crowded = len(held) * len(block.columns) > _BATCH_ARRAYS
            if rows > BATCH_ROWS // 2 or size > _BATCH_BYTES or crowded:
                yield _join(held)
                held, rows, size = [], 0, 0
        if held:
            yield _join(held)


def _join(blocks: Sequence[Block]) -> Block:
    columns = {n: pa.concat_arrays([b.columns[n] for b in blocks]) for n in blocks[0].columns}
    unreadable = [item for block in blocks for item in block.unreadable]
    return Block(columns, np.concatenate([block.lines for block in blocks]), unreadable)


def _cut(block: Block, rows: int) -> Iterator[Block]:
    for start in range(0, len(block.lines) or 1, rows):
        cells = {name: texts.slice(start, rows) for name, texts in block.columns.items()}
        yield Block(cells, block.lines[start : start + rows], [] if start else block.unreadable)

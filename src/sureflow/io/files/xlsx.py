"""A sheet of an xlsx workbook."""

import io
import itertools
import re
import statistics
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sureflow.errors import SureflowError
from sureflow.errors.diagnostic import suggest
from sureflow.io.files import limits
from sureflow.io.files.cells import Block, Input
from sureflow.io.files.headers import SAMPLE_ROWS, Row, read_header
from sureflow.io.files.xlsx_cells import Cells, shared_texts

_BLOCK_CELLS = 200_000
_TOO_WIDE = "it has a value to the right of the last column"
_ASKS_TO_RECALCULATE = re.compile(rb"""fullCalcOnLoad\s*=\s*["'](?:1|true)""")


class Sheet:
    def __init__(self, file: Input) -> None:
        self._file, self._options = file, file.options
        with file.part.open() as stream:
            self._packed = stream.read()

    def blocks(self) -> Iterator[Block]:
        """The first block is empty, so that the names cost no reading of records."""
        file, skip = self._file, self._options.skip or 0
        with self._errors():
            reader = self._open()
            sheet = Cells(file, reader, self._choose(reader))
            is_stale = _ASKS_TO_RECALCULATE.search(
                reader.archive.read(reader.parser.workbook_part_name)
            )
            rest = (row for row in sheet.rows() if row.line > skip)
            head = list(itertools.islice(rest, SAMPLE_ROWS))
        # A sheet saves no empty cells, so its rows are filled up to the width that most have.
        reaches = [row.reach for row in head] or [0]
        widest = max(*reaches, len(file.declared))
        width = widest if self._options.header == 0 else statistics.median_low(reaches)
        head = [replace(r, cells=(r.cells + [""] * width)[: max(width, r.reach)]) for r in head]
        names, line = read_header(file, head)
        yield Block.empty(names)
        body, width = itertools.chain([row for row in head if row.line > line], rest), len(names)
        while True:
            with self._errors():
                rows = list(itertools.islice(body, _BLOCK_CELLS // width))
            if not rows:
                break
            good = [row for row in rows if row.reach <= width]
            cells = [[cell or None for cell in row.cells] + [None] * width for row in good]
            yield Block(
                {
                    name: pa.array([c[i] for c in cells], pa.string())
                    for i, name in enumerate(names)
                },
                np.array([row.line for row in good], np.int64),
                [(r.line, "\t".join(r.cells).encode(), _TOO_WIDE) for r in rows if r.reach > width],
            )
            file.found.blank_rows += rows[-1].line - line - len(rows)
            line = rows[-1].line
        texts = sheet.text_numbers.items()
        file.found.text_numbers |= {names[i]: text for i, text in texts if i < width}
        sheet.warn_of_placeholders(asks_to_recalculate=bool(is_stale))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="openpyxl")
                yield
        except SureflowError:
            raise
        except Exception as error:  # openpyxl has no error of its own for a damaged workbook
            message = f"could not read {self._file.part.label} as an xlsx workbook"
            advice = "fetch the file again, or save it as xlsx without a password"
            raise self._file.error("SF551", None, message, advice, str(error)) from None

    def _open(self) -> Any:
        from openpyxl.reader.excel import ExcelReader
        from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, STYLES_TYPE, WORKSHEET_TYPE

        packed = io.BytesIO(self._packed)
        reader: Any = ExcelReader(packed, read_only=True, keep_links=False)
        members, place = reader.archive.NameToInfo, self._file.part.place()
        unpacked = sum(member.file_size for member in members.values())
        limits.check_expansion(unpacked, len(self._packed), place)
        reader.read_manifest()
        sheets = [members.get(own.PartName[1:]) for own in reader.package.findall(WORKSHEET_TYPE)]
        if unpacked - sum(sheet.file_size for sheet in sheets if sheet) > limits.SHARED_TEXT_BYTES:
            what = f"the workbook's texts pass the limit of {limits.SHARED_TEXT_BYTES >> 20} MiB"
            raise limits.past_limit(what, place, "save the sheet as CSV")
        for styles in reader.package.findall(STYLES_TYPE):  # openpyxl tries only their usual name
            members[ARC_STYLE] = members.get(styles.PartName[1:]) or members.get(ARC_STYLE)
        if texts := reader.package.find(SHARED_STRINGS):
            with reader.archive.open(texts.PartName[1:]) as source:
                reader.shared_strings = list(shared_texts(source))
        reader.read_strings = lambda: None  # openpyxl would read them again, in its own way
        reader.read()
        return reader

    def _choose(self, reader: Any) -> Any:
        sheets, wanted = reader.wb.worksheets, self._options.sheet
        if wanted is None:
            shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
            glances = [(s, Cells(self._file, reader, s, glance=True).rows()) for s in shown]
            heads = [(s, list(itertools.islice(rows, SAMPLE_ROWS))) for s, rows in glances]
            filled = [sheet for sheet, rows in heads if rows]
            tables = [sheet for sheet, rows in heads if not _is_prose(rows)]
            found = tables or filled or shown[:1]
        else:
            found = [s for s in sheets if s.title.casefold() == str(wanted).casefold()]
            if isinstance(wanted, int) and 1 <= wanted <= len(sheets):
                found = [sheets[wanted - 1]]
        if len(found) != 1:
            titles = [sheet.title for sheet in found or sheets]
            has = "several sheets with data" if found else f"no sheet `{wanted}`"
            advice = "set `sheet`: " + suggest(str(wanted or ""), titles)
            raise self._file.error("SF552", None, f"{self._file.part.label} has {has}", advice)
        if wanted is None and sheets[1:]:
            self._file.found.notes.append(f"sheet {found[0].title!r}")
        return found[0]


def _is_prose(rows: list[Row]) -> bool:
    """Whether a sheet is a cover or a read-me: a few lone cells, and no numbers."""
    return len(rows) < SAMPLE_ROWS and not any(row.filled[1:] or row.has_values for row in rows)

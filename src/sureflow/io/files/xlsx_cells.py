"""The cells of a sheet's XML as text.

openpyxl's own cells would change values: it deletes `x005F_` from text, skips cells and rows that
are out of order, and takes a number with the format `0.0 km` for a date.
"""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import IO, Any
from xml.etree.ElementTree import Element

from sureflow.io.files.cells import Input
from sureflow.io.files.headers import Row
from sureflow.io.files.xlsx_formats import Kind, shown_as

_MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_ROW, _CELL, _VALUE, _FORMULA, _INLINE, _SHARED, _RUN, _TEXT = (
    _MAIN + tag for tag in ("row", "c", "v", "f", "is", "si", "r", "t")
)
_DOUBTFUL = re.compile(r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*")
_ESCAPE = re.compile(r"_x((?i:D[89AB][\dA-F]{2}))__x((?i:D[C-F][\dA-F]{2}))_|_x((?i:[\dA-F]{4}))_")
_TOTAL = re.compile(r"SUBTOTAL\(|SUM\(\$?([A-Z]+)\$?\d+:\$?\1\$?\d+\)$")
_LOCAL_FORMATS = {
    **dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 75), 81], "yyyy-mm-dd"),
    **dict.fromkeys([32, 33, 75, 76, 77, 78, 80], "h:mm:ss"),
    79: "[h]:mm:ss",
}
"""Built-in formats of Chinese, Japanese, Korean and Thai Excel, which a file gives by number."""
_RECALCULATE = "open the workbook in a spreadsheet program, recalculate it, and save it"


def shared_texts(source: IO[bytes]) -> Iterator[str]:
    return map(_rich_text, _elements(source, _SHARED))


def _elements(source: IO[bytes], tag: str) -> Iterator[Element]:
    from openpyxl.xml.functions import iterparse

    for _, element in iterparse(source):
        if element.tag == tag:
            yield element
            element.clear()


def _rich_text(element: Element) -> str:
    runs = [element, *element.findall(_RUN)]
    return "".join(_unescaped(run.findtext(_TEXT, "")) for run in runs)


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        try:
            return bytes.fromhex("".join(found.groups(""))).decode("utf-16-be")
        except ValueError:  # half of a surrogate pair
            return found[0]

    return _ESCAPE.sub(character, text)


def _iso_moment(text: str) -> Any:
    from openpyxl.utils.datetime import from_ISO8601

    # A sheet has no zones, but JavaScript writers end each time with a Z.
    for kind in (datetime.datetime, datetime.time):
        with suppress(ValueError):
            return kind.fromisoformat(text.removesuffix("Z"))
    return from_ISO8601(text)


class Cells:
    """Reads one of openpyxl's read-only sheets. A `glance` only shows what kind of sheet it is."""

    def __init__(self, file: Input, reader: Any, sheet: Any, *, glance: bool = False) -> None:
        self._file, self._reader, self._sheet, self._glance = file, reader, sheet, glance
        self._format = cache(self._format_of)
        self.text_numbers: dict[int, str] = {}
        """For each column, the first cell such as `1.500` that was saved as text."""
        self._zeros: dict[int, int | None] = {}
        """For each column with formulas, the line of the first, or None if a result is not 0."""
        self._has_results = False

    def rows(self) -> Iterator[Row]:
        """Yield the rows that are not blank."""
        line = last = 0
        parts = {sheet.name: part.target for sheet, part in self._reader.parser.find_sheets()}
        with self._reader.archive.open(parts[self._sheet.title]) as source:
            for element in _elements(source, _ROW):
                line = int(float(element.get("r", line + 1)))
                if (row := Row(line, self._texts(element, line), line)).filled:
                    if line <= last:
                        raise ValueError(f"row {line} is saved after row {last}")
                    last = line
                    yield row

    def warn_of_placeholders(self, *, asks_to_recalculate: bool) -> None:
        """XlsxWriter saves 0 as each formula's result, and asks the reader to recalculate.

        Apache POI's streaming writer saves 0.0, and need not ask.
        """
        if self._has_results and not asks_to_recalculate:
            return
        for column, line in self._zeros.items():
            if line:
                message = "the formulas of a column seem not to be calculated, and are read as 0"
                cause = f"{_name(column, line)} and the formulas under it have 0 as their result"
                self._warn(line, message, cause, _RECALCULATE)

    def _texts(self, row: Element, line: int) -> list[str]:
        from openpyxl.utils import coordinate_to_tuple

        texts, column = list[str](), -1
        for cell in row.iterfind(_CELL):
            column = coordinate_to_tuple(name)[1] - 1 if (name := cell.get("r")) else column + 1
            texts += [""] * (column + 1 - len(texts))
            if text := self._text(cell, column, line):
                if texts[column] not in ("", text):
                    raise ValueError(f"{_name(column, line)} is saved with two values")
                texts[column] = text
        return texts

    def _text(self, cell: Element, column: int, line: int) -> str:
        kind, value, inline = cell.get("t", "n"), cell.findtext(_VALUE), cell.find(_INLINE)
        if inline is not None:
            kind, text = "inlineStr", _rich_text(inline)
        elif kind == "s" and value:
            text = self._reader.shared_strings[int(value)]
        else:
            text = _unescaped(value or "")
        if cell.find(_FORMULA) is not None and not self._glance:
            if inline is None and (value is None or (kind == "n" and not value)):
                message = f"the formula in {_name(column, line)} has no saved result"
                raise self._file.error("SF551", line, message, _RECALCULATE)
            if text in ("0", "0.0"):
                self._zeros.setdefault(column, line)
            elif not _TOTAL.match(cell.findtext(_FORMULA, "")):  # writers are often given these
                self._zeros[column] = None
            self._has_results |= text != "0.0"
        if not text:
            return ""
        if kind == "b":
            return "true" if int(text) else "false"
        if kind == "n":
            return self._number(text, self._format(cell.get("s")), column, line)
        if kind == "d":
            return _moment_text(_iso_moment(text), shown_as(self._format(cell.get("s"))))
        if _DOUBTFUL.fullmatch(text):
            self.text_numbers.setdefault(column, text.strip())
        if text == "#VALUE!" and cell.get("vm"):
            self._warn_of_rich_value(column, line)
        elif text == "#VALUE!" and shown_as(self._format(cell.get("s"))) != "number":
            self._warn_of_no_date(column, line)
        return text

    def _format_of(self, style: str | None) -> str:
        from openpyxl.cell.read_only import ReadOnlyCell

        cell: Any = ReadOnlyCell(self._sheet, 1, 1, None, style_id=int(style or 0))
        return _LOCAL_FORMATS.get(cell.style_array.numFmtId) or cell.number_format or ""

    def _number(self, text: str, number_format: str, column: int, line: int) -> str:
        number = float(text) if re.search("[.eE]", text) else int(text)
        if (shown := shown_as(number_format, number)) != "number":
            try:
                moment = _moment(number, shown, self._sheet.parent.epoch)
            except (OverflowError, ValueError):
                self._warn_of_no_date(column, line)
                return "#VALUE!"
            return _moment_text(moment, shown)
        text = repr(number).removesuffix(".0")
        if re.fullmatch("00+", number_format) and text.isdigit():
            return text.zfill(len(number_format))
        return text.replace(".", self._file.options.decimal or ".")

    def _warn_of_rich_value(self, column: int, line: int) -> None:
        message = "a cell's value is saved outside its sheet, and is read as #VALUE!"
        cause = f"{_name(column, line)} holds a picture, a linked data type or a newer error"
        self._warn(line, message, cause, "convert the cell to text, or delete it")

    def _warn_of_no_date(self, column: int, line: int) -> None:
        message = "a cell with a date format has no date, and is read as #VALUE!"
        cause = f"{_name(column, line)} holds that error, or a number such as 20240131"
        self._warn(line, message, cause, "correct the cell, or give it a number format")

    def _warn(self, line: int, message: str, cause: str, advice: str) -> None:
        if not self._glance:
            self._file.found.warn("SF557", self._file.part.place(line), message, cause, advice)


def _moment(number: float, shown: Kind, epoch: datetime.datetime) -> object:
    """The 1904 date system has negative times, and its day 0 is a real day."""
    from openpyxl.utils.datetime import MAC_EPOCH, from_excel

    is_negative_time = shown == "time" and number < 0 and epoch == MAC_EPOCH
    moment = from_excel(number, epoch, shown == "duration" or is_negative_time)
    if isinstance(moment, datetime.time) and shown != "time" and epoch == MAC_EPOCH:
        return datetime.datetime.combine(epoch, moment)
    return moment


def _moment_text(moment: object, shown: Kind) -> str:
    is_midnight = isinstance(moment, datetime.datetime) and moment.timetz() == datetime.time()
    if is_midnight and shown not in ("date and time", "time"):
        return str(moment).partition(" ")[0]
    return str(moment)


def _name(column: int, line: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column + 1)}{line}"

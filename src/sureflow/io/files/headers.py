"""Which row of a table names its columns, and what the names are."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sureflow.errors import StoreError
from sureflow.io.files import limits
from sureflow.io.files.cells import Findings
from sureflow.io.files.input_files import Part
from sureflow.io.files.options import FileOptions
from sureflow.io.files.scalars import USUAL_NULLS

SAMPLE_ROWS = 60
_VALUE = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*([eE][-+]\d+)?")
_PERIOD = re.compile(r"(19|20)\d\d(-\d\d)?")
"""Years and months do head columns."""


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]
    last_line: int

    @cached_property
    def filled(self) -> list[int]:
        return [index for index, cell in enumerate(self.cells) if cell.strip()]

    @property
    def reach(self) -> int:
        return self.filled[-1] + 1 if self.filled else 0

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.cells))


def is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell.strip()) is not None


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\ufeff", "").strip())


def name_key(name: str) -> str:
    """Names with one key are one column."""
    return clean_name(name).casefold()


def find_header(rows: Sequence[Row]) -> tuple[int, bool]:
    """Which of these rows, none of them blank, is the header, and whether that is certain.

    A title is narrower than the table under it. So is a header that lacks a name, so a row
    counts as a title only above a row of nothing but names.
    """
    reaches = Counter(row.reach for row in rows[1:])
    usual = max(reaches, key=lambda reach: (reaches[reach], reach), default=0)
    comments = next((i for i, row in enumerate(rows) if not _is_comment(row, usual)), 0)
    index = next((i for i, row in enumerate(rows) if i >= comments and _spans(row, usual)), 0)
    if index == comments:
        return index, True
    header, above = rows[index], rows[comments:index]
    set_apart = header.line > above[-1].line + 1
    lone = all(len(row.filled) == 1 for row in above)
    typed_below = any(row.has_values for row in rows[index + 1 :])
    padded = all(len(row.cells) >= usual for row in above)
    centred = lone and typed_below and usual > 2
    indented = any(row.filled[0] > header.filled[0] for row in above) and not centred
    if header.has_values or indented or any(len(r.filled) >= len(header.filled) for r in above):
        return comments, True
    return index, (lone and (typed_below or padded or set_apart)) or (set_apart and typed_below)


def _spans(row: Row, usual: int) -> bool:
    return row.reach >= usual and (usual < 2 or len(row.filled) > 1)


def _is_comment(row: Row, usual: int) -> bool:
    return row.cells[0].startswith("#") and len(row.filled) < usual


def read_header(
    part: Part, rows: Sequence[Row], options: FileOptions, declared: Sequence[str], found: Findings
) -> tuple[list[str], int]:
    """Return the names of the columns, and the number of lines above the first record."""
    skip = options.skip
    if options.header == 0 and (rows or declared):
        return _given_names(part, rows, declared), rows[0].line - 1 if rows else skip or 0
    if not rows:
        raise StoreError(
            f"{part.label} has no header" + (f" after line {skip}" if skip else ": it is empty"),
            code="SF542",
            next_step="lower `skip`" if skip else "fetch the file again, or give it a header",
        )
    index, certain = find_header(rows) if options.finds_header else (0, True)
    header, *body = rows[index:]
    place = part.place(header.line)
    if not certain:
        raise StoreError(
            f"the header could be line {rows[0].line} or line {header.line}",
            code="SF542",
            place=part.place(rows[0].line),
            cause=f"line {rows[0].line} has fewer fields than the rows under it",
            next_step=f"set `skip: {header.line - 1}` if it is a title, or else `skip: 0`",
        )
    if index:
        found.notes.append(f"the header is line {header.line}, under a title")
    if options.header is None:
        _check_guess(part, rows[:index], header, body, skip is None, found)
    stacked = rows[index : index + (options.header or 1)]
    written = _stacked_names(stacked)
    limits.check_columns(len(written), place)
    if any("\0" in name or "\ufffd" in name for name in written):
        raise StoreError(
            f"the header of {part.label} is not text",
            code="SF541",
            place=place,
            next_step="set `encoding`, or give the file the ending of its real format",
        )
    names = [name or f"column{number}" for number, name in enumerate(written, 1)]
    check_distinct(names, part, header.line)
    found.unnamed |= set(names) - set(written)
    return names, stacked[-1].last_line


def _given_names(part: Part, rows: Sequence[Row], declared: Sequence[str]) -> list[str]:
    widths = Counter(len(row.cells) for row in rows) or {len(declared): 1}
    width = max(widths, key=widths.__getitem__)
    limits.check_columns(width, part.place())
    numbered = [f"column{number}" for number in range(1, width + 1)]
    if set(map(name_key, declared)) <= set(numbered):
        return numbered
    if len(declared) not in widths:
        raise StoreError(
            f"`columns` names {len(declared)} columns, and {part.label} has {width}",
            code="SF542",
            next_step="name every column in order, or call them `column1`, `column2` and so on",
        )
    return list(declared)


def _stacked_names(rows: Sequence[Row]) -> list[str]:
    """Join the words above each column. A merged cell is saved only in its first column."""
    names, above = [], list[str]()
    for cells in itertools.zip_longest(*(row.cells for row in rows), fillvalue=""):
        words = [clean_name(cell) for cell in cells]
        first = next((level for level, word in enumerate(words) if word), 0)
        above = above[:first] + words[len(above[:first]) :]
        names.append(" ".join(filter(None, above)))
    return names


def _check_guess(
    part: Part,
    titles: Sequence[Row],
    header: Row,
    body: Sequence[Row],
    unconfirmed: bool,
    found: Findings,
) -> None:
    """Refuse or warn where the header may be a record, or may go on in another row."""
    place, cells = part.place(header.line), [cell.strip() for cell in header.cells]
    advice = f"set `header: false` if it is a record, or else `skip: {header.line - 1}`"
    if unconfirmed and (
        is_value(cells[0]) or any(is_value(c) and not _PERIOD.fullmatch(c) for c in cells)
    ):
        message = "the first row looks like data, not like the names of columns"
        raise StoreError(message, code="SF542", place=place, next_step=advice)
    typed = next((index for index, row in enumerate(body[:4]) if row.has_values), 0)
    more = [row for row in titles if row.filled[1:] and not row.cells[0].startswith("#")]
    columns = zip(*(row.cells + [""] * len(cells) for row in body), strict=False)
    for name, column in zip(cells, columns, strict=False):
        below = [cell.strip() for cell in column if cell.strip()]
        if unconfirmed and name and below and _is_like(name, below):
            cause = f"{name[:40]!r} is like the values under it, and is read as a name"
            found.warn(
                "SF554",
                "the header may be a record, or stand among the records again",
                place,
                cause,
                advice,
            )
        values = [cell for cell in column[typed:] if cell.strip()]
        if (
            typed
            and column[0].strip() not in ("", *USUAL_NULLS)
            and values
            and all(map(is_value, values))
        ):
            more += body[:1]
    # An index has no name in the first column, and a remark none in the last.
    gaps = {index for row in body for index in row.filled} - {0, len(cells) - 1, *header.filled}
    if min(gaps, default=len(cells)) < len(cells):
        more += body[:1]
    if more:
        fate = "is read as a record" if more[0].line > header.line else "is skipped as a title"
        found.warn(
            "SF554",
            "the header may have several rows, or be a title",
            part.place(more[0].line),
            f"{str(more[0].cells)[:120]} {fate}",
            "set `header` to its number of rows, and `skip` to the number of lines above it",
        )


def _is_like(name: str, values: Sequence[str]) -> bool:
    """Whether a name stands among the values too, or is a code, date or amount as most are."""
    if name in values or _PERIOD.fullmatch(name):
        return name in values or all(map(_PERIOD.fullmatch, values))
    own, *others = (re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text)) for text in (name, *values))
    return bool(re.search("[9@]", own)) and 2 * others.count(own) > len(others)


def check_distinct(names: Sequence[str], part: Part, line: int) -> None:
    seen: dict[str, str] = {}
    for name in names:
        key = name_key(name)
        if key in seen or key in ("_sureflow_place", "_sureflow_record"):
            raise StoreError(
                f"the columns `{seen[key]}` and `{name}` have one name"
                if key in seen
                else f"the name `{name}` is kept for sureflow's own use",
                code="SF543",
                place=part.place(line),
                next_step="rename it in the file; case and outer spaces don't tell names apart."
                " If the first row is not the header, set `header` or `skip`",
            )
        seen[key] = name

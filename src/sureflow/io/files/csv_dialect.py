"""The delimiter, quote and escape of a delimited file, from its first rows.

DuckDB's sniffer always picks one reading. Here two that fit equally well stop the run.
"""

import csv
import io
import itertools
import re
from dataclasses import replace

from sureflow.io.files import limits
from sureflow.io.files.cells import Input
from sureflow.io.files.csv_records import Dialect, Records
from sureflow.io.files.datetimes import DAY_FIRST, may_be_moment
from sureflow.io.files.encodings import utf8_chunks
from sureflow.io.files.headers import SAMPLE_ROWS, Row, find_header, is_value
from sureflow.io.files.options import FileOptions

_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*[\r\n]', re.IGNORECASE)


class Sample:
    """The first rows of `head`, which stands under `skip` lines, as one dialect cuts them."""

    def __init__(self, head: bytes, skip: int, dialect: Dialect, options: FileOptions) -> None:
        self.dialect, self.rows, records = dialect, list[Row](), Records(head, dialect)
        self.has_open_quote = records.starts[-1] < len(head)
        lines = records.lines + skip + 1
        self.misquoted = lines[:-1][records.misquoted]
        for index, text in enumerate(records.unpadded()):
            cells = _cells(bytes(text.as_buffer()).decode("utf-8", "replace"), dialect)
            if (row := Row(int(lines[index]), cells, int(lines[index + 1]) - 1)).filled:
                self.rows.append(row)
            if len(self.rows) == SAMPLE_ROWS:
                break
        self.header = find_header(self.rows)[0] if self.rows and options.finds_header else 0
        header, *body = self.rows[self.header :] or [Row(0, [], 0)]
        fitting = sum(header.reach <= len(row.cells) <= len(header.cells) + 1 for row in body)
        share = (fitting + 1) / (len(body) + 1)
        is_table = header.cells[1:] and not (self.header and header.line in self.misquoted)
        self.fit = (share, -self.header) if is_table else (0.0, 0)
        """The share of the rows that are as wide as the header, then how early the header is."""
        uneven = sum(not row.reach <= len(header.cells) <= len(row.cells) for row in self.rows)
        self.faults = uneven + len(self.misquoted) + any(map(_is_wrapped, header.cells))

    def rivals(self, best: "Sample") -> bool:
        """Whether this fits as well, or fits mostly without taking as many rows for a title."""
        share = self.fit[0]
        return (share > 0 and self.fit == best.fit) or (share > 0.5 and self.header < best.header)

    def columns(self) -> list[list[str]]:
        """Return the values of each column that has any."""
        columns = zip(*(row.cells for row in self.rows[self.header + 1 :]), strict=False)
        return [values for column in columns if (values := list(filter(None, column)))]


def _cells(text: str, dialect: Dialect) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    rows = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        escapechar=dialect.escape or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
    )
    cells = next(rows, [])[: limits.COLUMNS + 1]
    return [re.sub(r'^( +)"(.*)" *$', r"\1\2", cell) for cell in cells] if ' "' in text else cells


def _is_wrapped(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == "'"


def best_sample(file: Input) -> Sample:
    options, notes = file.options, file.found.notes
    stated, skip = options.delimiter, options.skip or 0
    if hint := _SEP_LINE.match(next(utf8_chunks(file, 0, 1), b"")):
        stated, skip = stated or hint[1].decode(), skip or 1
        notes.append(f"delimiter {stated!r}, after a `sep=` line")
    usual = "\t" if file.part.ending == "tsv" else ",;"[options.decimal == ","]
    for size in (1 << 16, 1 << 19, 1 << 22, limits.RECORD_BYTES):
        head = next(utf8_chunks(file, skip, size), b"").removesuffix(b"\x1a") + b"\n"
        others = [mark for mark in ",;\t|" if mark != usual and mark.encode() in head]
        samples = [_sample(head, skip, mark, options) for mark in stated or [usual, *others]]
        best = max(samples, key=lambda sample: sample.fit)
        if len(best.rows) > (5 if size < 1 << 22 else 0) or len(head) < size:
            break
    rivals = [sample.dialect.delimiter for sample in samples if sample.rivals(best)]
    if rivals[1:] and not (usual == best.dialect.delimiter == "\t"):
        message = f"the delimiter could be {rivals[0]!r} or {rivals[1]!r}"
        raise file.error("SF545", best.rows[best.header].line, message, "set `delimiter`")
    doubts = []
    if not stated and best.rows and len(best.rows[0].cells) == 1 and " " in best.rows[0].cells[0]:
        spaces = _sample(head, skip, " ", options)
        signs = sum(all(map(is_value, column)) for column in spaces.columns()) + 2 * (b' "' in head)
        are_dates = all(may_be_moment(row.cells[0], DAY_FIRST) for row in best.rows[1:])
        if signs and not (spaces.faults or are_dates):
            # Two columns with one of numbers may be one column, such as `net weight` over `5 kg`.
            best = spaces if best.faults or signs > 1 or spaces.rows[0].cells[2:] else best
            doubts.append(("delimiter", "spaces may part the fields", '" "', '","'))
    dialect, wrapped = best.dialect, any(all(map(_is_wrapped, c)) for c in best.columns())
    if options.escape is None and dialect.escape:
        doubts.append(("escape", "a backslash may be an escape", "\\", "none"))
    if options.quote is None and (dialect.quote == "'" or wrapped):
        doubts.append(("quote", "values may be in single quotes", '"\'"', "'\"'"))
    for (key, message, yes, no), row in itertools.product(doubts, best.rows[:2][-1:]):
        advice = f"set `{key}: {yes}` if so, or else `{key}: {no}`"
        file.warn(row.line, message, f"this line is read as {row.cells!s:.120}", advice)
    file.found.delimiters.add(dialect.delimiter)
    if not stated and dialect.delimiter != ",":
        notes.append(f"delimiter {dialect.delimiter!r}")
    if dialect.spaced and dialect.delimiter != " ":
        notes.append("a space follows each delimiter")
    return best


def _sample(head: bytes, skip: int, delimiter: str, options: FileOptions) -> Sample:
    """Return the reading with this delimiter that has the most sound rows, RFC 4180's on a tie."""
    quote, escape = '"' if options.quote is None else options.quote, options.escape or ""
    dialects = [Dialect(delimiter, quote, escape)]
    first = Sample(head, skip, dialects[0], options)
    if delimiter == " ":
        dialects.append(replace(dialects[0], spaced=True))
    elif _is_spaced(first):
        dialects = [replace(dialects[0], spaced=True)]
    opens = b"'" in head and any(cell.lstrip()[:1] == "'" for r in first.rows for cell in r.cells)
    if options.quote is None and delimiter != "'" and opens:
        dialects += [replace(each, quote="'") for each in dialects]
    if options.escape is None and delimiter != "\\" and b"\\" in head:
        dialects += [replace(each, escape="\\") for each in dialects]
    samples = (first if d == first.dialect else Sample(head, skip, d, options) for d in dialects)
    return max(samples, key=lambda sample: len(sample.rows) - 2 * sample.faults)


def _is_spaced(sample: Sample) -> bool:
    """Whether a space follows each delimiter of the header, and one of the next row."""
    rows = [[c[:1] == " " for c in row.cells[1:]] for row in sample.rows[sample.header :][:2]]
    return bool(rows) and all(rows[0]) and any(rows[-1])

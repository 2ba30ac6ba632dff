"""Delimited text cut into records, which Arrow then splits into fields.

Arrow and DuckDB can't do the cutting. Neither gives the line of a good record, and Arrow accepts
a quote that is never closed, and joins text after a closing quote to the value.
"""

import re
from dataclasses import astuple, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sureflow.io.files.cells import Ints, Mask

_LF, _CR, _SPACE = b"\n\r "


@dataclass(frozen=True, slots=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str = ""
    spaced: bool = False
    """Whether a space after a delimiter belongs to it, or any number of them after a space."""


class Records:
    """The whole records at the start of `data`. Record `r` begins at byte `starts[r]`, after
    `lines[r]` lines. Both arrays have one more item, for where the rest of `data` begins."""

    def __init__(self, data: bytes, dialect: Dialect) -> None:
        self.data, self.dialect, buffer = data, dialect, np.frombuffer(data, np.uint8)
        breaks = np.flatnonzero(buffer == _LF)
        if b"\r" in data:
            returns = np.flatnonzero(buffer == _CR)
            breaks = np.union1d(breaks, returns[buffer.take(returns + 1, mode="clip") != _LF])
        ends: Ints = breaks
        strays = ends[:0]
        if dialect.escape:
            escaped = re.escape(dialect.escape.encode()) + b"(?s:.)"
            buffer = np.frombuffer(re.sub(escaped, b"\x80\x80", data), np.uint8)
            ends = ends[buffer[ends] != 0x80]
        if dialect.quote and dialect.quote.encode() in data:
            ends, strays = _outside_quotes(buffer, ends, dialect)
        self.starts = np.concatenate([[0], ends + 1]).astype(np.int32)
        self.lines: Ints = np.searchsorted(breaks, self.starts)
        self.misquoted: Mask = np.isin(np.arange(len(ends)), np.searchsorted(ends, strays))
        buffers = [None, pa.py_buffer(self.starts), pa.py_buffer(data)]
        self.texts = pc.ascii_rtrim(pa.Array.from_buffers(pa.string(), len(ends), buffers), "\r\n")
        """They may have invalid bytes."""

    def raw(self, record: int) -> bytes:
        return bytes(self.texts[record].as_buffer())

    def unpadded(self) -> pa.Array:
        """Return the texts without the spaces that belong to their delimiters."""
        if not self.dialect.spaced:
            return self.texts
        delimiter, quote, escape = map(re.escape, astuple(self.dialect)[:3])
        escaped = f"|{escape}(?s:.)" if escape else ""
        quoted = f"(?:{quote}(?:[^{quote}{escape}]{escaped})*{quote})*" if quote else ""
        start = "^ *| +$|( ) *" if self.dialect.delimiter == " " else f"({delimiter}) ?|^"
        return pc.replace_substring_regex(self.texts, f"(?:{start})({quoted})", r"\1\2")


def _outside_quotes(buffer: Ints, breaks: Ints, dialect: Dialect) -> tuple[Ints, Ints]:
    """Return the line breaks that no quotes enclose, and where text follows a closing quote.

    A run of quotes of even length changes nothing. An odd run at the start of a field opens a
    quote or closes one. Any other odd run closes a quote or is plain text, as in `5" nail`.
    """
    quotes = np.flatnonzero(buffer == ord(dialect.quote))
    heads = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
    starts, lengths = quotes[heads], np.diff(heads, append=len(quotes))
    separates = np.zeros(256, bool)
    separates[[ord(dialect.delimiter), _LF, _CR]] = True
    leading = separates[buffer[starts - 1]] | (starts == 0)
    if dialect.spaced:
        delimited = buffer.take(starts - 2, mode="clip") == ord(dialect.delimiter)
        leading |= delimited & (buffer[starts - 1] == _SPACE)
    odd = (lengths & 1).astype(bool)
    toggles = np.cumsum(odd & leading)
    inside = ((toggles - np.maximum.accumulate(toggles * (odd & ~leading))) & 1).astype(bool)
    was_inside = np.concatenate([[False], inside])
    closed = (starts + lengths)[~inside & (was_inside[:-1] | leading)]
    strays = closed[~separates[buffer.take(closed, mode="clip")]]
    return breaks[~was_inside[np.searchsorted(starts, breaks)]], strays


def split_fields(
    texts: pa.Array, width: int, dialect: Dialect, empty_is_null: bool
) -> tuple[list[pa.Array], Ints]:
    """Return the columns of the records that have `width` fields, and each record's count."""
    counts = np.full(len(texts), width)

    def set_aside(row: csv.InvalidRow) -> str:
        counts[row.number - 2] = row.actual_columns
        return "skip"

    # An empty first line keeps Arrow from taking a value's first character for a byte-order mark.
    lines = pa.concat_arrays([pa.array([""]), texts, pa.array([""])])
    data = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
    if escape := dialect.escape.encode():
        # Arrow would drop it before any character, and so turn `\N` into `N`.
        special = re.escape(f"{dialect.escape}{dialect.quote}{dialect.delimiter}\r\n".encode())
        pattern = re.escape(escape) + b"([%s]?)" % special
        data = re.sub(pattern, lambda found: found[0] if found[1] else escape * 2, bytes(data))
    names = list(map(str, range(width)))
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data), skip_rows=1, column_names=names),
        csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=empty_is_null,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns], counts

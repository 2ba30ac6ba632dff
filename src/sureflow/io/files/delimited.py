"""CSV and its relatives."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from sureflow.errors import StoreError
from sureflow.io.files import limits
from sureflow.io.files.cells import Block, Findings, Ints, Unreadable
from sureflow.io.files.csv_dialect import best_sample
from sureflow.io.files.csv_records import Records, split_fields, unpadded
from sureflow.io.files.encodings import undecodable, utf8_chunks
from sureflow.io.files.headers import read_header
from sureflow.io.files.input_files import Part
from sureflow.io.files.options import FileOptions

_MISQUOTED = (
    'text follows a closing quote; write a quote in quotes as "", or set `escape` or `quote`'
)


class DelimitedFile:
    """`declared` names the columns of a file without a header."""

    def __init__(
        self,
        part: Part,
        options: FileOptions,
        encoding: str,
        declared: Sequence[str],
        found: Findings,
    ) -> None:
        self._part, self._options, self._encoding, self._found = part, options, encoding, found
        sample = best_sample(part, options, encoding, found)
        if not sample.rows and sample.has_open_quote:
            raise self._open_quote(f"{part.label} ends inside a quote", (options.skip or 0) + 1)
        self.names, self._skip = read_header(part, sample.rows, options, declared, found)
        self._dialect = sample.dialect
        found.delimiters.add(self._dialect.delimiter)
        self._least = self._most = len(self.names)
        if options.header == 0:
            return
        header = sample.rows[sample.header]
        if header.last_line > header.line and header.line in sample.misquoted:
            raise self._open_quote("the header has a quote that is not closed", header.line)
        while self.names[self._least - 1] in found.unnamed:
            self._least -= 1
        # One row with a field too many has slipped. If all end in a delimiter, that may be a habit.
        body = [row for row in sample.rows if row.line > self._skip]
        if body[1:] and self._least > 1 and (most := min(len(r.cells) for r in body)) > self._most:
            self._most = most
            if options.header is None and any(row.reach <= len(self.names) for row in body):
                found.warn(
                    "SF554",
                    "the rows have more fields than the header has names",
                    part.place(header.line),
                    f"their empty last field is dropped, so `{self.names[-1]}` is"
                    f" {body[0].cells[len(self.names) - 1][:40]!r} in the first",
                    "add the name if one is missing, or else set `header: true`",
                )

    def blocks(self) -> Iterator[Block]:
        pending, line = b"", self._skip + 1
        for chunk in utf8_chunks(self._part, self._encoding, self._skip):
            data = pending + chunk.removesuffix(b"\x1a")
            data += b"\n" * (data[-1:] not in b"\r\n")
            records = Records(data, self._dialect)
            sizes = np.asarray(pc.binary_length(records.texts))
            # Empty lines wait for the next chunk: in a lone column they are NULL, unless last.
            count = len(np.trim_zeros(sizes, "b"))
            pending = data[records.starts[count] :]
            if len(
                long := np.flatnonzero(np.append(sizes[:count], len(pending)) > limits.RECORD_BYTES)
            ):
                raise limits.record_too_long(self._part.place(line + int(records.lines[long[0]])))
            if count:
                yield self._block(records, records.lines[:count] + line, data.isascii())
            line += int(records.lines[count])
        self._found.blank_rows += (
            blank := len(pending.splitlines()) - len(pending.lstrip().splitlines())
        )
        if pending.strip():
            raise self._open_quote(f"{self._part.label} ends inside a quote", line + blank)

    def _block(self, records: Records, lines: Ints, is_ascii: bool) -> Block:
        texts, delimiter = records.texts[: len(lines)], self._dialect.delimiter
        reasons = dict.fromkeys(np.flatnonzero(records.misquoted).tolist(), _MISQUOTED)
        if not is_ascii and undecodable(records.data[: records.starts[-1]], self._encoding):
            found = {
                row: undecodable(records.raw(row), self._encoding) for row in range(len(lines))
            }
            reasons |= {row: reason for row, reason in found.items() if reason}
        filled = pc.binary_length(pc.ascii_ltrim(texts, delimiter))
        wanted = (np.asarray(filled) > 0) | (self._most == 1)
        wanted[list(reasons)] = False
        rows, texts = np.flatnonzero(wanted), unpadded(texts.filter(wanted), self._dialect)
        width, empty_is_null = len(self.names), self._options.empty_is_null
        columns, counts = split_fields(texts, self._most, self._dialect, empty_is_null)
        if (short := (counts >= self._least) & (counts < self._most)).any():
            padding = pc.binary_repeat(delimiter, short * (self._most - counts))
            padded = pc.binary_join_element_wise(texts, padding, "")
            columns, counts = split_fields(padded, self._most, self._dialect, empty_is_null)
        fits, overflows = counts == self._most, np.zeros(len(columns[0]), bool)
        for column in columns[width:]:
            overflows |= np.asarray(pc.not_equal(column, "").fill_null(False))
        if overflows.any():
            columns, fits[fits] = [column.filter(~overflows) for column in columns], ~overflows
        for row, count in zip(rows[~fits].tolist(), counts[~fits].tolist(), strict=True):
            if records.raw(row).strip(f" \t\x1a{delimiter}".encode()):
                others = "the file" if self._options.header == 0 else "the header"
                reasons[row] = f"it has {count} field{'s' * (count > 1)}, and {others} has {width}"
        unreadable = [
            Unreadable.of(int(lines[r]), records.raw(r), why) for r, why in reasons.items()
        ]
        self._found.blank_rows += len(lines) - len(unreadable) - len(columns[0])
        return Block(dict(zip(self.names, columns, strict=False)), lines[rows[fits]], unreadable)

    def _open_quote(self, message: str, line: int) -> StoreError:
        return StoreError(
            message,
            code="SF544",
            place=self._part.place(line),
            next_step="fetch the file again if it is cut off, or close the quote in that record;"
            " `quote` and `escape` are for other ways to quote",
        )

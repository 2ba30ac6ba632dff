"""CSV and its relatives."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from sureflow.io.files import limits
from sureflow.io.files.cells import Block, Input, Ints
from sureflow.io.files.csv_dialect import best_sample
from sureflow.io.files.csv_records import Records, split_fields
from sureflow.io.files.encodings import undecodable, utf8_chunks
from sureflow.io.files.headers import Row, read_header

_MISQUOTED = 'text follows a closing quote; write a quote in quotes as "", or set `escape`'
_CLOSE_IT = "fetch the file again if it is cut off, or else close the quote, or set `escape`"


def delimited_blocks(file: Input) -> Iterator[Block]:
    """The first block is empty, so that the names cost no reading of records."""
    sample = best_sample(file)
    ends_open = f"{file.part.label} ends inside a quote"
    if not sample.rows and sample.has_open_quote:
        raise file.error("SF544", (file.options.skip or 0) + 1, ends_open, _CLOSE_IT)
    names, skip = read_header(file, sample.rows)
    for row in sample.rows[sample.header :][:1]:
        if row.line < row.last_line <= skip and row.line in sample.misquoted:
            raise file.error("SF544", row.line, "the header has an unclosed quote", _CLOSE_IT)
    widths = _widths(file, names, [row for row in sample.rows if row.line > skip])
    yield Block.empty(names)
    pending, line = b"", skip + 1
    for chunk in utf8_chunks(file, skip):
        data = pending + chunk.removesuffix(b"\x1a")
        records = Records(data if data[-1:] in b"\r\n" else data + b"\n", sample.dialect)
        # Empty lines wait for the next chunk: in a lone column they are NULL, unless last.
        sizes = np.trim_zeros(np.asarray(pc.binary_length(records.texts)), "b")
        pending, lines = records.data[records.starts[len(sizes)] :], records.lines + line
        if (too_long := np.append(sizes, len(pending)) > limits.RECORD_BYTES).any():
            raise limits.record_too_long(file.part.place(int(lines[too_long.argmax()])))
        if len(sizes):
            yield _block(file, records, lines[: len(sizes)], names, widths)
        line = int(lines[len(sizes)])
    blank_rows = len(pending.splitlines()) - len(pending.lstrip().splitlines())
    file.found.blank_rows += blank_rows
    if pending.strip():
        raise file.error("SF544", line + blank_rows, ends_open, _CLOSE_IT)


def _widths(file: Input, names: list[str], body: list[Row]) -> tuple[int, int]:
    """Return the fewest and the most fields of a record. Those past the last name are empty."""
    least = max(n for n, name in enumerate(names, 1) if name not in file.found.unnamed)
    most = min((len(row.cells) for row in body), default=0)
    # One row with a field too many has slipped. If all end in a delimiter, that may be a habit.
    if len(body) < 2 or least < 2 or most <= len(names):
        return least, len(names)
    if file.options.header is None and any(row.reach <= len(names) for row in body):
        value = body[0].cells[len(names) - 1]
        cause = f"the empty last one is dropped, so `{names[-1]}` is {value!r:.40}"
        advice = "add the name if one is missing, or else set `header: true`"
        file.warn(body[0].line, "the rows have more fields than there are names", cause, advice)
    return least, most


def _block(
    file: Input, records: Records, lines: Ints, names: list[str], widths: tuple[int, int]
) -> Block:
    (least, most), dialect, texts = widths, records.dialect, records.texts[: len(lines)]
    faults = dict.fromkeys(np.flatnonzero(records.misquoted).tolist(), _MISQUOTED)
    if not records.data.isascii() and undecodable(file, records.data):
        faults |= {r: why for r in range(len(lines)) if (why := undecodable(file, records.raw(r)))}
    wanted = (np.asarray(pc.binary_length(pc.ascii_ltrim(texts, dialect.delimiter))) > 0) | (
        most == 1
    )
    wanted[list(faults)] = False
    rows, texts = np.flatnonzero(wanted), records.unpadded()[: len(lines)]
    texts = texts if wanted.all() else texts.filter(wanted)
    columns, counts = split_fields(texts, most, dialect, file.options.empty_is_null)
    if (short := (counts >= least) & (counts < most)).any():
        padding = pc.binary_repeat(dialect.delimiter, short * (most - counts))
        texts = pc.binary_join_element_wise(texts, padding, "")
        columns, counts = split_fields(texts, most, dialect, file.options.empty_is_null)
    fits = counts == most
    if ends := [np.asarray(pc.equal(c, "").fill_null(True)) for c in columns[len(names) :]]:
        fits[fits] = kept = np.logical_and.reduce(ends)
        columns = [column.filter(kept) for column in columns]
    for row, count in zip(rows[~fits].tolist(), counts[~fits].tolist(), strict=True):
        if records.raw(row).strip(f" \t\x1a{dialect.delimiter}".encode()):
            own = "the file" if file.options.header == 0 else "the header"
            faults[row] = f"it has {count} field{'s' * (count > 1)}, and {own} has {len(names)}"
    file.found.blank_rows += len(lines) - len(faults) - len(columns[0])
    unreadable = [(int(lines[row]), records.raw(row), why) for row, why in faults.items()]
    return Block(dict(zip(names, columns, strict=False)), lines[rows[fits]], unreadable)

"""The records of a JSON or JSON Lines file, as columns of JSON text."""

import codecs
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureflow.errors import StoreError
from sureflow.io.files import json_syntax, limits
from sureflow.io.files.cells import Block, Input
from sureflow.io.files.encodings import undecodable, utf8_chunks
from sureflow.io.files.headers import check_distinct, clean_name, name_key
from sureflow.io.files.json_syntax import Fields
from sureflow.io.files.json_values import plain_texts
from sureflow.io.files.numbers import only

Texts = tuple[Sequence[int], Sequence[bytes]]
"""Records, and the line on which each begins."""
_GROUP = 128
"""So many records are checked at once. One doubtful record sends them all to the slow parser."""
_SKIMMER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
_SPACE = re.compile(r"[ \t\n]*")
_NEXT_STATE = {"top [": "item", "item ]": "top", "end ]": "top", "end ,": "item"}
"""A document is read at its top, before an item of an array, or at the end of an item."""


def json_blocks(file: Input) -> Iterator[Block]:
    skip = file.options.skip or 0
    chunks = utf8_chunks(file, skip)
    head = next(chunks, b"")
    cut = _lines if _has_a_record_a_line(file, head) else partial(_documents, file)
    for lines, texts in cut(itertools.chain([head], chunks), skip + 1):
        if len(longest := max(texts, key=len, default=b"")) > limits.RECORD_BYTES:
            raise limits.record_too_long(file.part.place(lines[texts.index(longest)]))
        if columns := json_syntax.alike_columns(texts):
            yield _named(file, Block(columns, np.array(lines), []))
            continue
        objects, kept, faulty = list[Fields](), list[int](), []
        for group in (slice(start, start + _GROUP) for start in range(0, len(texts), _GROUP)):
            if sound := json_syntax.sound_objects(texts[group]):
                objects += sound
                kept += lines[group]
                continue
            for line, text in zip(lines[group], texts[group], strict=True):
                if text := text.strip(b" \t\x1a\x1e").removeprefix(codecs.BOM_UTF8):
                    if fault := undecodable(file, text) or json_syntax.fault_of(text.decode()):
                        faulty.append((line, text, fault))
                    else:
                        objects.append(json_syntax.fields_of(text.decode()))
                        kept.append(line)
        limits.check_columns(width := len(json_syntax.keys_of(objects)), file.part.place())
        for start in range(0, len(objects) or 1, rows := limits.BLOCK_CELLS // (width or 1)):
            some, own = objects[start : start + rows], np.array(kept[start : start + rows], int)
            columns = {key: json_syntax.column_of(some, key) for key in json_syntax.keys_of(some)}
            yield _named(file, Block(columns, own, [] if start else faulty))


def _named(file: Input, block: Block) -> Block:
    """Name the columns, and join those whose keys differ only in case or in outer spaces."""
    columns, names = dict[str, pa.Array](), dict[str, str]()
    for key, texts in block.columns.items():
        own = clean_name(key).replace("\0", "\\0") or "column"
        if file.options.nulls:
            is_null = pc.is_in(plain_texts(texts), pa.array(file.options.nulls))
            texts = only(texts, pc.invert(pc.and_(is_null, pc.starts_with(texts, '"'))))
        if (name := names.setdefault(name_key(own), own)) in columns:
            if (both := np.asarray(pc.and_(texts.is_valid(), columns[name].is_valid()))).any():
                check_distinct(file, [name, own], int(block.lines[both][0]))
            texts = pc.coalesce(columns[name], texts)
        columns[name] = texts
    check_distinct(file, [*columns], None)
    return block._replace(columns=columns)


def _has_a_record_a_line(file: Input, head: bytes) -> bool:
    first, *rest = head.strip().splitlines() or [b""]
    if file.part.ending != "json":
        return first.strip() not in (b"[", b"{") and bool(rest or not first.startswith(b"["))
    try:
        return bool(rest and first.startswith(b"{") and _SKIMMER.decode(first.decode("latin-1")))
    except (ValueError, RecursionError):
        return False


def _lines(chunks: Iterable[bytes], line: int) -> Iterator[Texts]:
    for texts in map(bytes.splitlines, chunks):
        yield range(line, line := line + len(texts)), texts


def _documents(file: Input, chunks: Iterable[bytes], line: int) -> Iterator[Texts]:
    """Yield the items of arrays, and values that stand one after another."""
    text, at, state = "", 0, "top"

    def broken(reason: str, position: int) -> StoreError:
        end = len(text.rstrip())
        last = line + text.count("\n", at, position) - text.count("\n", end, position)
        message = f"{file.part.label} is " + ("cut off" if position >= end else "not JSON")
        advice = "fetch the file again if it is cut off, or fix it there"
        return file.error("SF548", last, message, advice, reason.removesuffix(" at"))

    for chunk in itertools.chain(chunks, [b""]):
        # Latin-1 keeps each byte as it is, and a record is decoded once it has been cut out.
        more = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode("latin-1")
        text, lines, texts = text[at:] + more, list[int](), list[bytes]()
        at = end = 0
        while space := _SPACE.match(text, end):
            start = space.end()
            if following := _NEXT_STATE.get(f"{state} {text[start : start + 1]}"):
                state, end = following, start + 1
                continue
            line, at = line + text.count("\n", at, start), start
            if start == len(text):
                break
            if state == "end":
                raise broken("Expecting ',' or ']'", start)
            try:
                _, end = _SKIMMER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                if more and (error.pos > len(text) - 16 or error.msg.startswith("Unterminated")):
                    break
                raise broken(error.msg, error.pos) from None
            except RecursionError:
                what = f"a record is {json_syntax.TOO_DEEP}"
                raise limits.past_limit(what, file.part.place(line), "flatten it") from None
            lines.append(line)
            texts.append(text[start:end].encode("latin-1"))
            state = "end" if state == "item" else state
        if len(text) - at > limits.RECORD_BYTES:
            raise limits.record_too_long(file.part.place(line))
        yield lines, texts
    if state != "top":
        raise broken("Expecting ',' or ']'", len(text))

"""The records of a JSON or JSON Lines file, as columns of JSON text."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureflow.errors import StoreError
from sureflow.io.files import json_syntax, limits
from sureflow.io.files.cells import Block, Unreadable
from sureflow.io.files.encodings import undecodable, utf8_chunks
from sureflow.io.files.headers import check_distinct, clean_name, name_key
from sureflow.io.files.input_files import Part
from sureflow.io.files.json_syntax import Fields
from sureflow.io.files.json_values import plain_texts
from sureflow.io.files.numbers import only
from sureflow.io.files.options import FileOptions

Texts = tuple[Sequence[int], Sequence[bytes]]
"""Records, and the line on which each begins."""
_GROUP = 64
"""So many records are checked at once. One doubtful record sends them all to the slow parser."""
_SKIMMER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
_SPACE = re.compile(r"[ \t\n]*")
_NEXT_STATE = {
    ("top", "["): "item",
    ("item", "]"): "top",
    ("end", "]"): "top",
    ("end", ","): "item",
}
"""A document is read at its top, before an item of an array, or at the end of an item."""


def json_blocks(part: Part, options: FileOptions, encoding: str) -> Iterator[Block]:
    skip = options.skip or 0
    chunks = utf8_chunks(part, encoding, skip)
    head = next(chunks, b"")
    cut = _lines if _has_a_record_a_line(part, head) else _documents
    for lines, texts in cut(part, itertools.chain([head], chunks), skip + 1):
        if max(map(len, texts), default=0) > limits.RECORD_BYTES:
            raise limits.record_too_long(part.place(lines[texts.index(max(texts, key=len))]))
        objects, kept, unreadable = list[Fields](), list[int](), list[Unreadable]()
        for start in range(0, len(texts), _GROUP):
            own = slice(start, start + _GROUP)
            if sound := json_syntax.sound_objects(texts[own]):
                objects += sound
                kept += lines[own]
                continue
            for line, text in zip(lines[own], texts[own], strict=True):
                if text := _stripped(text):
                    try:
                        objects.append(_checked(text, encoding))
                        kept.append(line)
                    except ValueError as error:
                        unreadable.append(Unreadable.of(line, text, str(error)))
        yield Block({}, np.zeros(0, np.int64), unreadable)
        yield from _as_blocks(part, objects, kept, options)


def _stripped(text: bytes) -> bytes:
    return text.strip(b" \t\x1a\x1e").removeprefix("\ufeff".encode())


def _checked(text: bytes, encoding: str) -> Fields:
    if reason := undecodable(text, encoding):
        raise ValueError(reason)
    if not isinstance(json_syntax.parse(text.decode()), dict):
        raise ValueError("it is not a JSON object")
    return json_syntax.fields_of(text.decode())


def _as_blocks(
    part: Part, objects: list[Fields], lines: list[int], options: FileOptions
) -> Iterator[Block]:
    names = {
        key: clean_name(key).replace("\0", "\\0") or "column"
        for key in json_syntax.keys_of(objects)
    }
    keys = {name_key(name): name for name in reversed(names.values())}
    limits.check_columns(len(keys), part.place())
    if len(keys) < len(names) or any(key.startswith("_sureflow_") for key in keys):
        for line, fields in zip(lines, objects, strict=True):
            check_distinct([names[key] for key in fields], part, line)
    step = limits.BLOCK_CELLS // max(1, len(names))
    for start in range(0, len(objects), step):
        some, columns = objects[start : start + step], dict[str, pa.Array]()
        for key in json_syntax.keys_of(some) if step < len(objects) else names:
            name, texts = keys[name_key(names[key])], json_syntax.column_of(some, key)
            if options.nulls:
                is_null = pc.is_in(plain_texts(texts), pa.array(options.nulls))
                texts = only(texts, pc.invert(pc.and_(is_null, pc.starts_with(texts, '"'))))
            columns[name] = pc.coalesce(columns[name], texts) if name in columns else texts
        yield Block(columns, np.array(lines[start : start + step]), [])


def _has_a_record_a_line(part: Part, head: bytes) -> bool:
    first, *rest = head.strip().splitlines() or [b""]
    if part.ending != "json":
        return first.strip() not in (b"[", b"{") and bool(rest or not first.startswith(b"["))
    try:
        return bool(rest and first.startswith(b"{") and _SKIMMER.decode(first.decode("latin-1")))
    except (ValueError, RecursionError):
        return False


def _lines(part: Part, chunks: Iterable[bytes], line: int) -> Iterator[Texts]:
    for texts in map(bytes.splitlines, chunks):
        yield range(line, line := line + len(texts)), texts


def _documents(part: Part, chunks: Iterable[bytes], line: int) -> Iterator[Texts]:
    """Yield the items of arrays, and values that stand one after another."""
    text, at, state = "", 0, "top"

    def broken(reason: str, position: int) -> StoreError:
        end = len(text.rstrip())
        return StoreError(
            f"{part.label} is " + ("cut off" if position >= end else "not JSON"),
            code="SF548",
            place=part.place(
                line + text.count("\n", at, position) - text.count("\n", end, position)
            ),
            cause=reason.removesuffix(" at"),
            next_step="fetch the file again if it is cut off, or fix it there",
        )

    for chunk in itertools.chain(chunks, [b""]):
        # Latin-1 keeps each byte as it is, and a record is decoded once it has been cut out.
        more = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode("latin-1")
        text, lines, texts = text[at:] + more, list[int](), list[bytes]()
        at = end = 0
        while space := _SPACE.match(text, end):
            if (start := space.end()) < len(text) and (state, text[start]) in _NEXT_STATE:
                state, end = _NEXT_STATE[state, text[start]], start + 1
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
                raise limits.past_limit(what, part.place(line), "flatten it") from None
            lines.append(line)
            texts.append(text[start:end].encode("latin-1"))
            state = "end" if state == "item" else state
        if len(text) - at > limits.RECORD_BYTES:
            raise limits.record_too_long(part.place(line))
        yield lines, texts
    if state != "top":
        raise broken("Expecting ',' or ']'", len(text))

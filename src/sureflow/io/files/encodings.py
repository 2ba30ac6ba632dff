"""Text in any encoding as UTF-8. A byte that has no meaning stays invalid, to be found later."""

import codecs
import io
from collections.abc import Iterator

import chardet

from sureflow.io.files import input_files, limits
from sureflow.io.files.cells import Input
from sureflow.io.files.input_files import Part

_MARKED = ("utf-8-sig", "utf-16", "utf-32")
# Given more code pages to choose from, chardet names a wrong one for most short Western texts.
_UNSTATED = (*_MARKED, "ascii", "utf-8", "utf-16-le", "utf-16-be", "cp1252")
_ASCII = bytes(range(128))


def _keep_invalid(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start]
    return chr(0xDC00 + (byte if byte > 0x7F and error.end == error.start + 1 else 0xFF)), error.end


codecs.register_error("sureflow.keep_invalid", _keep_invalid)


def encoding_of(file: Input) -> str:
    """Return the stated encoding, unless a byte-order mark overrules it, or else chardet's."""
    stated = file.options.encoding
    sample = _sample(file.part, search=not stated)
    # The byte past `max_bytes` tells chardet that the sample may end inside a character.
    result = chardet.detect(sample + b" ", max_bytes=len(sample) or 1, include_encodings=_UNSTATED)
    detected = codecs.lookup(result["encoding"] or "utf-8").name
    if stated:
        stated = codecs.lookup(stated).name
        return detected if detected in _MARKED or detected.startswith(stated) else stated
    if detected not in ("ascii", "utf-8", "utf-8-sig"):
        file.found.notes.append(f"encoding {detected}")
    words = [word for word in sample.split() if not word.isascii()]
    if words and not detected.startswith("utf"):
        cause = f"that gives text such as {b' '.join(words).decode(detected, 'replace')!r:.80}"
        advice = f"set `encoding` to {detected} if that is right, or to another such as cp1250"
        message = f"a file is not UTF-8, and was read as {detected}"
        file.found.warn("SF553", file.part.place(), message, cause, advice)
    return detected


def _sample(part: Part, *, search: bool) -> bytes:
    """Return the first line and, if that is ASCII, a line with many other bytes."""
    with part.open() as file:
        first, *lines = file.read(1 << 14).splitlines(keepends=True) or [b""]
        if not first.isascii():
            return first
        lines[-1:] = [b"".join(lines[-1:]) + file.readline(1 << 14)]
        while search and b"".join(lines).isascii() and (more := file.read(1 << 20)):
            if not more.isascii():
                lines = (more + file.readline(1 << 20)).splitlines(keepends=True)
    return first + max(lines, key=lambda line: (len(line.translate(None, _ASCII)), len(line)))


def utf8_chunks(file: Input, skip: int, size: int = 0) -> Iterator[bytes]:
    """Each chunk ends with a line, unless that line is longer than any record may be."""
    with file.part.open() as stream:
        text = io.TextIOWrapper(stream, file.encoding, "sureflow.keep_invalid", newline="")
        while skip and text.readline(limits.RECORD_BYTES):
            skip -= 1
        while chunk := text.read(size or input_files.CHUNK_BYTES):
            chunk += text.readline(limits.RECORD_BYTES + 2)
            yield chunk.encode("utf-8", "surrogateescape")


def undecodable(file: Input, text: bytes) -> str | None:
    """Return the reason for a bad record, if this text has invalid bytes."""
    try:
        text.decode()
    except UnicodeDecodeError:
        name = file.encoding.removesuffix("-sig")
        return f"it has bytes that are not {name}; if the file is in another one, set `encoding`"
    return None

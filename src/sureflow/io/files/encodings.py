"""Text in any encoding as UTF-8. A byte that has no meaning stays invalid, to be found later."""

import codecs
import io
from collections.abc import Iterator

import chardet

from sureflow.io.files import input_files, limits
from sureflow.io.files.cells import Input
from sureflow.io.files.input_files import Part

_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_UNICODE = (*_MARKED, "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
# Given other Latin code pages too, chardet names a wrong one for most short Western texts.
_OTHER_SCRIPTS = ("cp1251", "koi8-r", "cp866", "cp1253", "cp1255", "cp932", "cp949", "gb18030")
_CANDIDATES = (*_UNICODE, "ascii", "cp1252", *_OTHER_SCRIPTS)
_CHANCE = 0.04
"""Up to this confidence, chardet takes some short Western texts for another script."""
_HEAD_BYTES = 1 << 14


def _keep_invalid(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start]
    return chr(0xDC00 + (byte if byte > 0x7F and error.end == error.start + 1 else 0xFF)), error.end


codecs.register_error("sureflow.keep_invalid", _keep_invalid)


def encoding_of(file: Input) -> str:
    """Return the stated encoding, unless a byte-order mark overrules it, or else chardet's."""
    stated = file.options.encoding and codecs.lookup(file.options.encoding).name
    sample = _sample(file.part, search=not stated)
    # The byte past `max_bytes` tells chardet that the sample may end inside a character.
    result = chardet.detect(
        sample + b" ", max_bytes=len(sample) or 1, include_encodings=_CANDIDATES
    )
    detected = codecs.lookup(result["encoding"] or "utf-8").name
    if stated:
        unmarked = f"{stated}-le" if stated in ("utf-16", "utf-32") else stated
        return detected if detected in _MARKED or detected.startswith(stated) else unmarked
    words = b" ".join(word for word in sample.split() if not word.isascii())
    if detected not in _UNICODE and words:
        if detected in _OTHER_SCRIPTS and result["confidence"] > _CHANCE:
            cause = f"as {detected}, it has text such as {words.decode(detected, 'replace')!r:.80}"
            advice = f"set `encoding` to {detected} if that is right, or else to its own"
            raise file.error("SF541", None, f"{file.part.label} is not UTF-8", advice, cause)
        detected, message = "cp1252", "a file is not UTF-8, and was read as cp1252"
        cause = f"that gives text such as {words.decode(detected, 'replace')!r:.80}"
        advice = "set `encoding` to cp1252 if that is right, or to another such as cp1250 or utf-8"
        file.found.warn("SF553", file.part.place(), message, cause, advice)
    if detected not in ("ascii", "utf-8", "utf-8-sig"):
        file.found.notes.append(f"encoding {detected}")
    return detected


def _sample(part: Part, *, search: bool) -> bytes:
    """Return the first line and, if that is ASCII, the first that is not, or else the longest.

    With more lines, a single damaged one would rule out UTF-8 for the whole file.
    """
    with part.open() as file:
        head = file.read(_HEAD_BYTES) + file.readline(_HEAD_BYTES)
        first, *lines = head.splitlines(keepends=True) or [b""]
        while search and head.isascii() and (head := file.read(1 << 20)):
            if not head.isascii():
                lines = (head + file.readline(1 << 20)).splitlines(keepends=True)
    longest = max(lines, key=len, default=b"")
    line = next((line for line in lines if not line.isascii()), longest) if first.isascii() else b""
    # At the end of the file, a last letter such as `é` is no UTF-8 character that was cut short.
    return first + line + b"\n" * (len(line) < _HEAD_BYTES and not line[-1:].isascii())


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

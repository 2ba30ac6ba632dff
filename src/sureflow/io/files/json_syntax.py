"""JSON values cut into their parts, each still the text that stands in the file.

msgspec does the cutting. DuckDB and Arrow would read `1.10` as a float, and give no lines.
The `json` module reads what msgspec refuses, such as NaN, and names the faults.
"""

import itertools
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureflow.io.files import limits
from sureflow.io.files.numbers import only

Fields = dict[str, msgspec.Raw]
TOO_DEEP = f"nested deeper than the limit of {limits.NESTING} levels"
_OBJECT, _ARRAY = msgspec.json.Decoder(Fields), msgspec.json.Decoder(list[msgspec.Raw])
_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(str(number)))


class Number(str):
    """A number with a fraction, an exponent or very many digits, as it was written."""

    __slots__ = ()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} stands twice in one object")
    return fields


_DECODER = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) < 100 else Number(digits),
    parse_float=Number,
    parse_constant=Number,
    object_pairs_hook=_object,
)


def parse(text: str) -> Any:
    """Raises ValueError with the reason."""
    try:
        level = [value := _DECODER.decode(text)]
        if "\\u" in text:
            dump(value)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error.msg}, at character {error.pos + 1}") from None
    except UnicodeEncodeError:
        raise ValueError("it has half of a surrogate pair, which is no character") from None
    except RecursionError:
        raise ValueError(f"it is {TOO_DEEP}") from None
    if text.count("{") + text.count("[") > limits.NESTING:
        for _ in range(limits.NESTING):
            inner = (v.values() if isinstance(v, dict) else v for v in level)
            level = [v for v in itertools.chain(*inner) if isinstance(v, dict | list)]
        if level and isinstance(value, dict | list):
            raise ValueError(f"it is {TOO_DEEP}")
    return value


def fault_of(text: str, kind: type = dict) -> str | None:
    try:
        return None if isinstance(parse(text), kind) else "it is not a JSON object"
    except ValueError as error:
        return str(error)


def dump(value: Any) -> str:
    return _ENCODER.encode(value).decode()


def sound_objects(texts: Sequence[bytes], keys: tuple[str, ...] = ()) -> list[Any] | None:
    """Return the fields of each text, if it is quick to see that `parse` would take them all."""
    joined = b"".join(texts)
    is_nested = b"[" in joined or _count(joined, "{") > len(texts)
    if is_nested and max(text.count(b"{") + text.count(b"[") for text in texts) > limits.NESTING:
        return None
    with suppress(ValueError):
        objects = whole = list(map((_decoder(keys) if keys else _OBJECT).decode, texts))
        if is_nested or b"\\" in joined or not joined.isascii():
            whole = list(map(msgspec.json.decode, texts))
        # Of a repeated key only the last is kept, so a colon goes missing.
        if (colons := _count(joined, ":")) == len(keys) * len(texts):
            return objects
        if _count(msgspec.json.encode(whole), ":") == colons and b"\\u003" not in joined:
            return objects
    return None


def alike_columns(texts: Sequence[bytes]) -> dict[str, pa.Array] | None:
    """Return the columns, if the records are sound and all have the same keys. That is quickest."""
    keys = tuple(key for first in sound_objects(texts[:1]) or () for key in first)
    if not (0 < len(keys) <= limits.STRUCT_FIELDS and (records := sound_objects(texts, keys))):
        return None
    return {key: json_array([*map(attrgetter(f"f{n}"), records)]) for n, key in enumerate(keys)}


@lru_cache(8)
def _decoder(keys: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    names = {f"f{number}": key for number, key in enumerate(keys)}
    fields = [(name, msgspec.Raw) for name in names]
    record = msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(record)


def _count(data: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def fields_of(text: str) -> Fields:
    with suppress(ValueError):
        return _OBJECT.decode(text)
    return {key: msgspec.Raw(dump(value)) for key, value in parse(text).items()}


def items_of(text: str) -> list[msgspec.Raw]:
    with suppress(ValueError):
        return _ARRAY.decode(text)
    return [msgspec.Raw(dump(value)) for value in parse(text)]


def keys_of(objects: Sequence[Fields]) -> list[str]:
    is_first_whole = objects and len(set[str]().union(*objects)) == len(objects[0])
    return list(dict.fromkeys(itertools.chain(*(objects[:1] if is_first_whole else objects))))


def column_of(objects: Sequence[Fields], key: str) -> pa.Array:
    return json_array([fields.get(key) for fields in objects])


def json_array(values: Sequence[msgspec.Raw | None]) -> pa.Array:
    """Return the values' texts, with NULL for `null`."""
    data = _ENCODER.encode_lines(values)
    buffer = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(buffer == ord("\n"))
    if len(ends) > len(values):  # a list or an object spans lines
        return json_array([v and msgspec.Raw(bytes(v).replace(b"\n", b" ")) for v in values])
    buffers = [None, pa.py_buffer(np.append(0, ends + 1).astype(np.int32)), pa.py_buffer(data)]
    texts = pc.ascii_rtrim(pa.Array.from_buffers(pa.string(), len(values), buffers), "\n")
    if (buffer[ends - 2] == ord("-")).any():
        texts = pc.if_else(pc.equal(texts, "-0"), "0", texts)
    is_null = buffer[ends - 1] == ord("l")  # no other value ends in that letter
    return only(texts, pa.array(~is_null)) if is_null.any() else texts

"""The 128-bit hash of a row, as two lanes of 64 bits. docs/verification.md specifies it.

Stored checksums depend on every name and step in this package: a change needs a new format version.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sureflow.checksum.json_text import canonical_json
from sureflow.checksum.terms import Lanes, Terms

Counts: TypeAlias = npt.NDArray[np.int64]
Bytes: TypeAlias = npt.NDArray[np.uint8]

_CHUNK_ROWS = 65_536
"""Fewer would fit a core's cache, but two threads would then wait more for Python's lock."""
_GROUP_DIGITS = 9  # a remainder below 10^9 and a 32-bit limb fit one word together
_BLOCK_BYTES = 64
_BLOCK_MASKS = (np.tri(_BLOCK_BYTES + 1, _BLOCK_BYTES, -1, dtype=np.uint8) * 255).view("<u4")
"""For each length, the bits of a block that belong to a value of that length."""
_LIMBS = [f"limb {index}" for index in range(_BLOCK_BYTES // 4)]
_LOW_HALF = 0xFFFFFFFF
_CANONICAL_NAN = 0x7FF8000000000000


def row_hashes(batch: pa.RecordBatch) -> Lanes:
    """The hash of each row. Columns have their canonical Arrow types, or a dictionary of one."""
    return _hashes(batch.columns, batch.num_rows)


def _hashes(arrays: Sequence[pa.Array], rows: int) -> Lanes:
    hashes = np.empty((2, rows), dtype=np.uint64)
    for start in range(0, rows, _CHUNK_ROWS):
        terms = Terms(min(_CHUNK_ROWS, rows - start))
        for terms.column, array in enumerate(arrays):
            _add_column(terms, array.slice(start, _CHUNK_ROWS))
        hashes[:, start : start + _CHUNK_ROWS] = terms.hashes()
    return hashes


def _add_column(terms: Terms, array: pa.Array) -> None:
    """A NULL adds nothing."""
    if array.null_count == len(array):
        return
    terms.valid = _valid(array) if array.null_count else None
    if isinstance(array, pa.DictionaryArray):
        values = Terms(len(array.dictionary), terms.column)
        _add_column(values, array.dictionary)
        codes = _numbers(array.indices)
        terms.add_sums(values.sums().take(codes, axis=1, mode="clip"))
    else:
        terms.add_one(_add_values(terms, array))


def _add_values(terms: Terms, array: pa.Array) -> str:
    """Gives their kind."""
    type_, kinds = array.type, pa.types
    if kinds.is_decimal(type_) or type_ == pa.uint64():
        _add_decimal(terms, array if kinds.is_decimal(type_) else array.cast(pa.decimal128(20, 0)))
        return "number"
    if kinds.is_integer(type_) or kinds.is_date32(type_):
        terms.add_word("value", _numbers(array))
        return "number" if kinds.is_integer(type_) else "date"
    if kinds.is_timestamp(type_) or kinds.is_time64(type_):
        terms.add_word("value", _numbers(array))
        return "timestamp" if kinds.is_timestamp(type_) else "time"
    if kinds.is_floating(type_):
        terms.add_word("value", _float_bits(_numbers(array.cast(pa.float64()))))
        return "float"
    if kinds.is_boolean(type_):
        terms.add_word("value", _numbers(array.cast(pa.uint8())))
        return "boolean"
    if kinds.is_list(type_) or kinds.is_map(type_):
        _add_list(terms, array)
        return "list"
    if kinds.is_struct(type_):
        terms.add_hash("fields", _hashes(array.flatten(), len(array)))
        return "struct"
    kind, raw = _as_bytes(array)
    _add_bytes(terms, raw)
    return kind


def _as_bytes(array: pa.Array) -> tuple[str, pa.Array]:
    if array.type in (pa.string(), pa.binary()):
        return str(array.type), array
    if array.type == pa.json_():
        texts = [text and canonical_json(text) for text in array.storage.to_pylist()]
        return "json", pa.array(texts, pa.string())
    if array.type == pa.uuid():
        return "uuid", array.storage.cast(pa.binary())
    if pa.types.is_interval(array.type):
        return "interval", array.view(pa.binary(16)).cast(pa.binary())
    raise TypeError(f"{array.type} is not a canonical type")


def _valid(array: pa.Array) -> npt.NDArray[np.bool_]:
    return _numbers(array.is_valid().cast(pa.uint8())).view(np.bool_)


def _numbers(array: pa.Array) -> npt.NDArray[Any]:
    """The array's bits as integers, with no copy. A decimal gives two."""
    size = array.type.byte_width
    kind = "u" if pa.types.is_unsigned_integer(array.type) else "i"
    count = len(array) * max(1, size // 8)
    return np.frombuffer(array.buffers()[1], f"<{kind}{min(size, 8)}", count, array.offset * size)


def _offsets(array: pa.Array) -> npt.NDArray[np.int32]:
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def _float_bits(bits: Counts) -> Counts:
    values = bits.view(np.float64)
    return np.where(np.isnan(values), _CANONICAL_NAN, np.where(values == 0, 0, bits))


def _add_decimal(terms: Terms, array: pa.Array) -> None:
    """The floor and the digits of the fraction count apart, so the scale does not."""
    low, high = _numbers(array).reshape(-1, 2).T
    low, scale = np.ascontiguousarray(low), array.type.scale
    wide = not np.array_equal(high, low >> 63)
    for group in reversed(range(-(-scale // _GROUP_DIGITS))):
        digits = min(_GROUP_DIGITS, scale - group * _GROUP_DIGITS)
        if wide:
            high, low, remainder = _long_division(high, low, 10**digits)
        else:
            quotient = low // 10**digits
            low, remainder = quotient, low - quotient * 10**digits
        remainder *= 10 ** (_GROUP_DIGITS - digits)
        terms.add_limbs([f"fraction {group}"], remainder)
    terms.add_word("value", low)
    if wide:  # or else it is zero, as for every integer of 64 bits
        terms.add_word("overflow", high + (low < 0))


def _long_division(high: Counts, low: Counts, divisor: int) -> tuple[Counts, Counts, Counts]:
    high, remainder = np.divmod(high, divisor)
    middle, remainder = np.divmod(remainder << 32 | low >> 32 & _LOW_HALF, divisor)
    last, remainder = np.divmod(remainder << 32 | low & _LOW_HALF, divisor)
    return high, middle << 32 | last, remainder


def _add_bytes(terms: Terms, array: pa.Array) -> None:
    offsets = _offsets(array)
    first, size = int(offsets[0]), int(offsets[-1] - offsets[0])
    if not size:
        return
    padded = np.empty(size + _BLOCK_BYTES, dtype=np.uint8)
    padded[:size] = np.frombuffer(array.buffers()[2], np.uint8, size, first)
    starts = np.subtract(offsets[:-1], first, dtype=np.int64)
    lengths = np.subtract(offsets[1:], offsets[:-1], dtype=np.int64)
    terms.add_limbs(["length"], lengths)
    _add_block(terms, padded, starts, lengths)
    (long,) = np.nonzero(lengths > _BLOCK_BYTES)
    if len(long):
        rest = np.zeros((2, len(array)), dtype=np.uint64)
        rest[:, long] = _further_blocks(padded, starts[long], lengths[long])
        terms.add_hash("rest", rest)


def _add_block(terms: Terms, padded: Bytes, starts: Counts, lengths: Counts) -> None:
    shortest, longest = (min(int(end), _BLOCK_BYTES) for end in (lengths.min(), lengths.max()))
    width = -(-longest // 4)
    block_at: npt.NDArray[np.void] = np.ndarray(
        (len(padded) - _BLOCK_BYTES + 1,), f"V{4 * width}", padded, strides=(1,)
    )
    limbs = block_at[starts].view("<u4").reshape(-1, width)
    masks = np.ascontiguousarray(_BLOCK_MASKS[:, :width])
    limbs &= masks[longest] if shortest == longest else masks.take(lengths, axis=0, mode="clip")
    terms.add_limbs(_LIMBS[:width], limbs.T)


def _further_blocks(padded: Bytes, starts: Counts, lengths: Counts) -> Lanes:
    counts = (lengths - 1) // _BLOCK_BYTES
    positions = _positions(counts)
    skipped = positions * _BLOCK_BYTES
    starts, lengths = np.repeat(starts, counts) + skipped, np.repeat(lengths, counts) - skipped
    hashes = np.empty((2, len(positions)), dtype=np.uint64)
    for start in range(0, len(positions), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        terms = Terms(len(positions[chunk]))
        terms.add_limbs(["position"], positions[chunk])
        _add_block(terms, padded, starts[chunk], lengths[chunk])
        hashes[:, chunk] = terms.hashes()
    return _sum_runs(hashes, counts)


def _add_list(terms: Terms, array: pa.Array) -> None:
    offsets = _offsets(array).astype(np.int64)
    items, counts = array.values.slice(offsets[0], offsets[-1] - offsets[0]), np.diff(offsets)
    hashes = _hashes([pa.array(_positions(counts)), items], len(items))
    terms.add_hash("items", _sum_runs(hashes, counts))


def _positions(counts: Counts) -> Counts:
    """For runs of 2 and 3 items: 1, 2, 1, 2, 3."""
    ends = np.cumsum(counts)
    positions = np.arange(1, int(ends[-1]) + 1, dtype=np.int64)
    positions -= np.repeat(ends - counts, counts)
    return positions


def _sum_runs(items: Lanes, counts: Counts) -> Lanes:
    running, ends = np.zeros((2, items.shape[1] + 1), dtype=np.uint64), np.cumsum(counts)
    np.cumsum(items, axis=1, out=running[:, 1:])
    sums: Lanes = running.take(ends, axis=1) - running.take(ends - counts, axis=1)
    return sums

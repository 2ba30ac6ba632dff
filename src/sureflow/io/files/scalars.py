"""A column of text as a column of a given type."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureflow.io.files.cells import Mask
from sureflow.io.files.datetimes import read_moments
from sureflow.io.files.numbers import matches, only, plainly_written, read_numbers
from sureflow.plan import types as t

TRUTHS = {"true": "false", "yes": "no", "wahr": "falsch", "vrai": "faux", "verdadero": "falso"}
"""The words that show a column to be boolean."""
_DECLARED_TRUTHS = TRUTHS | {"t": "f", "y": "n", "1": "0", "on": "off", "ja": "nein", "oui": "non"}
_BOOLEANS = dict.fromkeys(_DECLARED_TRUTHS, True) | dict.fromkeys(_DECLARED_TRUTHS.values(), False)
USUAL_NULLS = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "-"]
_UUID = r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
Scalar = t.Boolean | t.Number | t.Date | t.Time | t.Timestamp | t.Uuid | t.Binary


def without_nulls(texts: pa.Array, nulls: Sequence[str] | None) -> pa.Array:
    """The empty text is left alone: only the file's own reader knows whether it was quoted."""
    if markers := [marker for marker in nulls or () if marker]:
        marked = pc.is_in(texts, pa.array(markers))
        return only(texts, pc.invert(marked)) if marked.true_count else texts
    return texts


def trimmed(texts: pa.Array, nulls: Sequence[str] | None) -> pa.Array:
    """Outside a text column, spaces around a value mean nothing, and a blank is NULL."""
    texts = pc.utf8_trim_whitespace(texts)
    blank = pc.is_in(texts, pa.array(["", *(marker.strip() for marker in nulls or ())]))
    return only(texts, pc.invert(blank)) if blank.true_count else texts


def read_scalars(
    texts: pa.Array, type_: Scalar, spelling: str, nulls: Sequence[str] | None
) -> tuple[pa.Array, Mask]:
    """The values in their storage type, and which of them it can't hold unchanged."""
    if not nulls and (plain := plainly_written(texts, type_, spelling)) is not None:
        return plain, np.zeros(len(texts), bool)
    encoded = texts.dictionary_encode()
    distinct = trimmed(encoded.dictionary, nulls)
    read = _read(distinct, type_, spelling)
    lost = pc.and_(read.is_null(), distinct.is_valid())
    lost_rows = np.zeros(len(texts), bool)
    if lost.true_count:
        lost_rows = np.asarray(lost.take(encoded.indices).fill_null(False))
    return read.take(encoded.indices), lost_rows


def _read(values: pa.Array, type_: Scalar, spelling: str) -> pa.Array:
    match type_:
        case t.Integer() | t.Decimal() | t.Float():
            return read_numbers(values, type_, spelling)
        case t.Boolean():
            words = pc.index_in(pc.ascii_lower(values), pa.array(list(_BOOLEANS)))
            return pa.array(_BOOLEANS.values()).take(words)
        case t.Uuid():
            digits = pc.replace_substring(only(values, matches(values, _UUID)), "-", "")
            return _from_hex(digits, pa.binary(16))
        case t.Binary():
            digits = only(values, matches(values, r"(?:0x|\\x)(?:[0-9a-fA-F]{2})*"))
            return _from_hex(pc.utf8_slice_codeunits(digits, 2), pa.binary())
        case _:
            return read_moments(values, spelling).as_type(type_)


def _from_hex(digits: pa.Array, type_: pa.DataType) -> pa.Array:
    return pa.array([None if d is None else bytes.fromhex(d) for d in digits.to_pylist()], type_)

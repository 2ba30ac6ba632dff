"""The type of a SQLite column, whose declaration binds none of its values."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sureflow.io.metadata.json_records import value_from_json
from sureflow.io.snapshots.record_snapshot import Convert, exact_float
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type

CENSUS = {
    "integer": "typeof({0}) = 'integer'",
    "real": "typeof({0}) = 'real'",
    "text": "typeof({0}) = 'text'",
    "blob": "typeof({0}) = 'blob'",
    "date": "{0} GLOB '[0-9][0-9][0-9][0-9]-??-??'",
    "moment": "{0} GLOB '[0-9][0-9][0-9][0-9]-??-??[ T]??:??*'",
    "zoned": "{0} GLOB '????-??-??[ T]??:??*[Z+-]*'",
    "time": "{0} GLOB '[0-9][0-9]:[0-9][0-9]*'",
}
"""The conditions on a column that are counted, where its declaration does not settle its type."""

_KINDS: dict[t.Type | None, str] = {
    t.BOOLEAN: "integer",
    t.INT64: "integer",
    t.FLOAT64: "real",
    t.STRING: "text",
    t.JSON: "text",
    t.BINARY: "blob",
    t.DATE: "text date",
    t.TIME: "text time",
    t.TIMESTAMP: "text moment",
    t.TIMESTAMPTZ: "text moment zoned",
}
_DECIMAL = re.compile(r"(?:DECIMAL|NUMERIC)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)")
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?"
_FORMS: dict[t.Type, re.Pattern[str]] = {
    t.DATE: re.compile(_DAY),
    t.TIME: re.compile(_CLOCK),
    t.TIMESTAMP: re.compile(rf"{_DAY}([ T]{_CLOCK})?"),
    t.TIMESTAMPTZ: re.compile(rf"{_DAY}[ T]{_CLOCK}(Z|[+-]\d\d(:?\d\d)?)"),
}
_CLASSES: dict[t.Type, type] = {t.INT64: int, t.FLOAT64: float, t.STRING: str, t.BINARY: bytes}


def column_type(
    declaration: str, wanted: t.Type | None, census: Callable[[], Mapping[str, int]]
) -> t.Type:
    """Choose a column's type. If no value is of the kind `wanted`, the column is cast later."""
    if wanted and (own := _as_wanted(wanted, census())):
        return own
    return declared_type(declaration) or _by_values(declaration.upper(), census())


def declared_type(declaration: str) -> t.Type | None:
    """Return the type that a declaration settles, whatever the values are."""
    declaration = declaration.upper()
    if "BOOL" in declaration:
        return t.BOOLEAN
    if found := _DECIMAL.fullmatch(declaration):
        precision, scale = int(found[1]), int(found[2] or 0)
        if 0 < precision <= t.MAX_PRECISION and scale <= precision:
            return t.Decimal(precision, scale)
    # SQLite's own rules of affinity, in their order.
    affinities = (("INT", t.INT64), ("CHAR|CLOB|TEXT", t.STRING), ("REAL|FLOA|DOUB", t.FLOAT64))
    for pattern, type_ in affinities:
        if re.search(pattern, declaration):
            return type_
    return None


def counting_in(counts: dict[str, int], written: t.Type | None) -> dict[str, int]:
    """Count a value that will be written, if the column is empty or it is a fraction."""
    kinds = _KINDS.get(t.FLOAT64 if isinstance(written, t.Decimal) else written, "").split()
    if kinds == ["real"] or not any(counts.values()):
        return counts | {kind: counts[kind] + 1 for kind in kinds}
    return counts


def _as_wanted(wanted: t.Type, counts: Mapping[str, int]) -> t.Type | None:
    match wanted:
        case t.Integer() if counts["integer"]:
            return t.INT64
        case t.Float() if counts["integer"] or counts["real"]:
            return t.FLOAT64
        case t.Decimal() | t.Boolean() if counts["integer"] or counts["real"]:
            return wanted
        case t.Binary() if counts["blob"]:
            return wanted
        case _:
            return (wanted if wanted in _FORMS else t.STRING) if counts["text"] else None


def _by_values(declaration: str, counts: Mapping[str, int]) -> t.Type:
    """Return the kind that most values have. A tie goes to the one that fits the declaration."""
    choices: list[tuple[t.Type, int]] = []
    if "DATE" in declaration or "TIME" in declaration:
        naive = counts["moment"] - counts["zoned"]
        if declaration == "DATE" and not naive:
            choices.append((t.DATE, counts["date"]))
        if declaration == "TIME":
            choices.append((t.TIME, counts["time"]))
        choices += [(t.TIMESTAMP, naive + counts["date"]), (t.TIMESTAMPTZ, counts["zoned"])]
    text = (t.STRING, counts["text"] - max((count for _, count in choices), default=0))
    number = (t.FLOAT64 if counts["real"] else t.INT64, counts["integer"] + counts["real"])
    blob = (t.BINARY, counts["blob"])
    if "BLOB" in declaration:
        choices.append(blob)
    if declaration.startswith(("NUM", "DEC")) or number[1] > 0:
        choices.append(number)
    return max([*choices, text, blob], key=lambda choice: choice[1])[0]


def converter(type_: t.Type) -> Convert:
    def boolean(value: Any) -> bool:
        if type(value) is not int or value not in (0, 1):
            raise ValueError
        return bool(value)

    def number(value: Any) -> Any:
        """SQLite keeps a decimal as a float, whose shortest spelling is what was inserted."""
        if not isinstance(value, int | float):
            raise ValueError
        return value_from_json(repr(value), type_)

    def temporal(value: Any) -> Any:
        if not (isinstance(value, str) and _FORMS[type_].fullmatch(value)):
            raise ValueError
        return value_from_json(value, type_)

    if isinstance(type_, t.Decimal):
        return number
    simple: dict[t.Type, Convert] = {
        t.BOOLEAN: boolean,
        t.FLOAT64: exact_float,
        t.INT64: _only(int),
        t.STRING: _only(str),
        t.BINARY: _only(bytes),
    }
    return simple.get(type_, temporal)


def converted_at_once(found: Sequence[Any], type_: t.Type) -> pa.Array | None:
    """Convert a column as `converter` would, or return None if each value needs a look."""
    classes = set(map(type, found)) - {NoneType}
    if type_ in _CLASSES and classes <= {_CLASSES[type_]}:
        return pa.array(found, arrow_type(type_))
    if type_ not in _FORMS or not classes <= {str}:
        return None
    texts = pa.array(found, pa.string())
    fits = pc.match_substring_regex(texts, f"^({_FORMS[type_].pattern})$")
    # Arrow has a year 0, and Python has not.
    if not pc.all(pc.and_not(fits, pc.starts_with(texts, "0000")), min_count=0).as_py():
        return None
    try:
        return texts.cast(arrow_type(type_))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _only(kind: type) -> Convert:
    def convert(value: Any) -> Any:
        if type(value) is not kind:
            raise ValueError
        return value

    return convert


class NotText(bytes):
    """A value that is stored as text, but is not valid UTF-8."""


def decode(stored: bytes) -> str | NotText:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return NotText(stored)


def as_found(value: Any) -> Any:
    if isinstance(value, NotText):
        return {"bytes": value.hex()}
    if isinstance(value, bytes):
        return "0x" + value.hex()
    return str(value) if value in (float("inf"), float("-inf")) else value

"""How a target's values are written to SQLite and read back, and which of them it would change."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sureflow.errors import SchemaError
from sureflow.io.metadata.json_records import python_values
from sureflow.io.protocol import TableName
from sureflow.io.stores.sql.limits import Limit, as_text, four_digit_years
from sureflow.io.stores.sqlite import values
from sureflow.io.stores.sqlite.catalog import Column
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type, storage_type

_DECLARATIONS: dict[t.Type, str] = {
    t.BOOLEAN: "BOOLEAN",
    t.INT64: "INTEGER",
    t.FLOAT64: "REAL",
    t.BINARY: "BLOB",
    t.DATE: "DATE",
    t.TIME: "TIME",
    t.TIMESTAMP: "TIMESTAMP",
    t.TIMESTAMPTZ: "TIMESTAMPTZ",
}
_NUMBER = r"^[\s\v]*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?[\s\v]*$"
_TEMPORAL = t.Date | t.Time | t.Timestamp


def storable(type_: t.Type) -> t.Type | None:
    if t.INTERVAL in t.parts(type_):
        return None
    match type_:
        case t.Integer():
            return t.INT64
        case t.Float():
            return t.FLOAT64
        case t.Uuid() | t.Null():
            return t.STRING
        case t.List() | t.Struct():
            return t.JSON
        case _:
            return type_


def declaration(type_: t.Type) -> str:
    if isinstance(type_, t.Decimal):
        return f"DECIMAL({type_.precision},{type_.scale})"
    mark = t.mark_of(type_)  # its name is the SQL of text with a collation
    return mark.name if mark else _DECLARATIONS.get(type_, "TEXT")


def limits(type_: t.Type, stored: Column | None) -> Iterator[Limit]:
    yield from four_digit_years(type_)
    if isinstance(type_, t.Float):
        yield "is NaN, which SQLite makes NULL", pc.is_nan
    if isinstance(type_, t.Decimal) and type_.precision > 15:
        yield "has more digits than SQLite keeps", _too_precise
    keeps_text = not stored or re.search("^$|CHAR|CLOB|TEXT|BLOB", stored.declaration)
    if isinstance(type_, t.String | t.Json) and not keeps_text:
        why = "is text that this column makes a number"
        yield why, lambda texts: pc.match_substring_regex(as_text(texts), _NUMBER)


def encoded(batch: pa.RecordBatch, schema: t.Schema) -> Iterator[tuple[Any, ...]]:
    columns = []
    for field, array in zip(schema, batch.columns, strict=True):
        found = python_values(array)
        if isinstance(field.type, t.Decimal | _TEMPORAL):
            encode = _number if isinstance(field.type, t.Decimal) else str
            found = [None if value is None else encode(value) for value in found]
        columns.append(found)
    return zip(*columns, strict=True)


def decoded(rows: Sequence[tuple[Any, ...]], schema: t.Schema, table: TableName) -> pa.RecordBatch:
    columns = zip(schema, zip(*rows, strict=True), strict=True)
    arrays = [_decoded_column(found, field, table) for field, found in columns]
    return pa.record_batch(arrays, names=list(schema.names))


def _decoded_column(found: Sequence[Any], field: t.Field, table: TableName) -> pa.Array:
    if (array := values.converted_at_once(found, field.type)) is not None:
        return array
    convert = values.converter(t.STRING if field.type == t.JSON else field.type)
    try:
        plain = [None if value is None else convert(value) for value in found]
    except (ValueError, ArithmeticError):
        raise SchemaError(
            f"`{table}.{field.name}` holds a value that is not a valid {field.type}",
            code="SF512",
            next_step="read the table as a source to find the row, and fix it",
        ) from None
    return pa.array(plain, storage_type(field.type)).cast(arrow_type(field.type))


def is_spelled_as_encoded(column: str, type_: t.Time | t.Timestamp) -> str:
    """Return SQL that is true only of a time which `respeller` would leave as it is."""
    start, zone = "??:??:??", ""
    if isinstance(type_, t.Timestamp):
        start, zone = f"????-??-?? {start}", "+00:00" if type_.zoned else ""
    return (
        f"({column} GLOB '{start}{zone}'"
        f" OR {column} GLOB '{start}.??????{zone}' AND {column} NOT GLOB '*.000000*')"
    )


def respeller(type_: t.Type) -> Callable[[Any], Any]:
    """Return a function that spells a stored time as `encoded` does."""
    convert = values.converter(type_)

    def respelled(stored: Any) -> Any:
        try:
            time = convert(stored)
            return str(time.astimezone(UTC) if time.tzinfo else time)
        except (ValueError, OverflowError):
            return stored

    return respelled


def _number(value: Decimal) -> int | float:
    whole = int(value)
    return whole if whole == value and abs(whole) < 1 << 63 else float(value)


def _too_precise(decimals: pa.Array) -> pa.Array:
    found = (v is not None and Decimal(repr(_number(v))) != v for v in decimals.to_pylist())
    return pa.array(found, pa.bool_())

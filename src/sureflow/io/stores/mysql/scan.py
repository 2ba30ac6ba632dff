"""Reading rows as the server's own text, which is exact for every type.

The server joins each row into one line of CSV, so that the driver handles one value for each row,
and Arrow does the rest.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sureflow.engines.protocol import BATCH_ROWS
from sureflow.io.protocol import RECORD, BadRecord, Json
from sureflow.io.stores.mysql.catalog import Relation
from sureflow.io.stores.mysql.session import quoted
from sureflow.io.stores.mysql.types import Column
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type
from sureflow.plan.types import Schema

_PARSING = csv.ParseOptions(newlines_in_values=True)
_FEW_ROWS = 8
_WITHIN_UNICODE = ("", "binary", "latin1", "utf8", "utf8mb3", "utf8mb4")
"""Any other character set may hold bytes that the server converts to `?`."""
_NO_TEXT = b"\xff"
"""Starts the stored bytes of such a value, so that they are no UTF-8."""


class Scan:
    """Reads the columns of `schema`. A record is bad if its type can't hold one of its values."""

    def __init__(self, table: Relation, schema: Schema, extra: str | None = None) -> None:
        """`extra` is SQL for a text with no comma in it, which becomes the column `RECORD`."""
        self._has_extra = extra is not None
        self._table, self._schema, self._position = table, schema, 0
        items = (f"coalesce({_text_sql(table.columns[name])}, '')" for name in schema.names)
        self.line = f"CAST(concat_ws(',', {extra or 0}, {', '.join(items)}) AS BINARY)"
        """SQL for a row's line. Its first field keeps a row of one NULL from being empty."""

    def parse(self, lines: bytes) -> Iterator[pa.RecordBatch | BadRecord]:
        names = [str(number) for number in range(len(self._schema.names) + 1)]
        table = csv.read_csv(
            pa.BufferReader(lines),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(lines) + 1),
            _PARSING,
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        for texts in table.to_batches(BATCH_ROWS):
            yield from self._converted(texts.remove_column(0), texts.column(0))

    def _converted(
        self, texts: pa.RecordBatch, extra: pa.Array
    ) -> Iterator[pa.RecordBatch | BadRecord]:
        names, unfit, arrays = list(self._schema.names), dict[int, list[t.Field]](), []
        for field, column in zip(self._schema, texts.columns, strict=True):
            stored = self._table.columns[field.name]
            arrays.append(array := _or_null(column, stored, field.type))
            if array.null_count > column.null_count:
                lost = pc.and_(array.is_null(), column.is_valid())
                for row in pc.indices_nonzero(lost).to_pylist():
                    unfit.setdefault(row, []).append(field)
        batch = pa.record_batch(arrays, names=names)
        if self._has_extra:
            batch = batch.append_column(RECORD, extra.cast(pa.string()))
        for row, fields in sorted(unfit.items()):
            values = (column[row].as_py() for column in texts.columns)
            record = dict(zip(names, map(_as_found, values), strict=True))
            reason = "; ".join(
                f"`{field.name}` is {record[field.name]!s:.200}, which {field.type} can't hold"
                for field in fields
            )
            yield BadRecord(self._table.place_of(record, self._position + row), record, reason)
        self._position += len(batch)
        yield batch.filter([row not in unfit for row in range(len(batch))]) if unfit else batch


def _as_found(value: bytes | None) -> str | Json | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError as error:
        return {"bytes": error.object.removeprefix(_NO_TEXT).hex()}


def _text_sql(column: Column) -> str:
    name = quoted(column.name)
    if column.is_binary:
        return f"concat('\"', hex({name}), '\"')"
    if column.data_type == "bit":
        return f"{name} + 0"
    if column.data_type in ("float", "double"):
        # A FLOAT's text has six digits, and MySQL rounds a DOUBLE's to 22 characters, but not JSON.
        return f"nullif(concat(json_extract(json_array({name} * 1e0), '$[0]')), 'null')"
    if isinstance(column.type, t.String | t.Json):
        text = f"CAST(CONVERT({name} USING utf8mb4) AS BINARY)"
        if column.charset not in _WITHIN_UNICODE:
            stored = f"CAST({name} AS BINARY)"
            back = f"CAST(CONVERT(CONVERT({name} USING utf8mb4) USING {column.charset}) AS BINARY)"
            text = f"if({back} = {stored}, {text}, concat(x'{_NO_TEXT.hex()}', {stored}))"
        return f"concat('\"', replace({text}, '\"', '\"\"'), '\"')"
    return f"concat({name})"


def _or_null(texts: pa.Array, column: Column, type_: t.Type) -> pa.Array:
    """Convert the texts. Those that don't fit are found by halves, and become NULL."""
    try:
        return _typed(texts, column, type_)
    except pa.ArrowInvalid:
        if len(texts) == 1:
            return pa.nulls(1, arrow_type(type_))
    step = 1 if len(texts) <= _FEW_ROWS else (len(texts) + 1) // 2
    parts = (texts.slice(start, step) for start in range(0, len(texts), step))
    return pa.concat_arrays([_or_null(part, column, type_) for part in parts])


def _typed(raw: pa.Array, column: Column, type_: t.Type) -> pa.Array:
    texts, wanted = raw.cast(pa.string()), arrow_type(type_)
    if column.is_binary:
        values = [None if text is None else bytes.fromhex(text) for text in texts.to_pylist()]
        return pa.array(values, pa.binary()).cast(wanted)
    match type_:
        case t.Float():
            return texts.cast(pa.float64()).cast(wanted)
        case t.Time():
            moments = pc.binary_join_element_wise("1970-01-01", texts, " ")
            return moments.cast(pa.timestamp("us")).cast(pa.int64()).cast(wanted)
        case t.Timestamp():
            return texts.cast(pa.timestamp("us")).cast(wanted)
        case t.Decimal() if column.is_long_decimal or type_ != column.type:
            return texts.cast(pa.decimal256(76, column.scale or 0)).cast(wanted)
        case _:
            return texts.cast(wanted)

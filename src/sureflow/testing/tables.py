"""Small tables from the rows that are written in a test."""

import datetime
import decimal
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sureflow.errors import SchemaError, UsageError
from sureflow.errors.diagnostic import suggest
from sureflow.frontends.ibis import schema_from_ibis
from sureflow.io.api.sources import StaticSource
from sureflow.io.metadata.json_records import value_from_json
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_schema, arrow_type, as_arrow, storage_type
from sureflow.plan.display import show_value

_ARROW_ERRORS = (pa.ArrowException, TypeError, ValueError, ArithmeticError)


def source(rows: Any, schema: Any, *, name: str = "source") -> StaticSource:
    """Make a source from `rows`: tuples in the order of the columns, mappings, or a table.

    `schema` is a mapping of column names to types, or an Ibis schema.
    """
    return StaticSource(typed_table(rows, schema_from_ibis(schema), name), name=name)


def typed_table(rows: Any, schema: t.Schema, name: str) -> pa.Table:
    """Build a typed table. No value is changed to fit, or the test would check other data."""
    if isinstance(rows, str | bytes):
        raise UsageError(f"the rows of `{name}` are a text", next_step="give a list of rows")
    if not isinstance(rows, Sequence):
        given = as_arrow(rows)
        for missing in (column for column in schema.names if column not in given.column_names):
            raise UsageError(f"`{name}` has no column `{missing}`", next_step="add it")
        rows = given.to_pylist()
    cells = [_cells(row, schema, name) for row in rows]
    arrays = [
        _column([row[index] for row in cells], field, name) for index, field in enumerate(schema)
    ]
    return pa.Table.from_arrays(arrays, schema=arrow_schema(schema))


def _cells(row: Any, schema: t.Schema, name: str) -> Sequence[Any]:
    if isinstance(row, Mapping):
        for key in (key for key in row if key not in schema.names):
            message = f"`{name}` has no column `{key}`"
            raise UsageError(message, next_step=suggest(str(key), schema.names))
        return [row.get(column) for column in schema.names]
    cells = row if isinstance(row, tuple | list) else [row]
    if len(cells) != len(schema):
        message = f"the row {row!r} does not have the {len(schema)} values of `{name}`"
        raise UsageError(message, next_step=f"give {', '.join(schema.names)}")
    return cells


def _column(values: list[Any], field: t.Field, name: str) -> pa.Array:
    try:
        if not field.nullable and any(value is None for value in values):
            raise ValueError("the column is not null")
        held = [_held(value, field.type) for value in values]
        return pa.array(held, storage_type(field.type)).cast(arrow_type(field.type))
    except _ARROW_ERRORS as error:
        message = f"`{name}.{field.name}` can't hold the values {show_value(values[:10])}"
        advice = f"give values of the type {field.type}"
        raise SchemaError(message, code="SF512", cause=str(error), next_step=advice) from None


def _held(value: Any, type_: t.Type) -> Any:
    """Convert a value for Arrow, which would silently drop a fraction, a time or a zone."""
    match type_, value:
        case _, None:
            return None
        case _, np.floating() | np.integer() | np.bool_():
            return _held(value.item(), type_)
        case t.Integer() | t.Decimal() | t.Float(), bool():
            raise ValueError(f"{value} is not a number")
        case t.Decimal() | t.Integer(bits=128), int() | float() | str():
            return decimal.Decimal(str(value))
        case t.Integer(), float() | decimal.Decimal() if value != int(value):
            raise ValueError(f"{value} is not a whole number")
        case t.Float(bits=32), float():
            struct.pack("<f", value)  # raises where Arrow would give infinity
        case t.Date() | t.Time() | t.Timestamp() | t.Uuid(), str():
            return _held(value_from_json(value, type_), type_)
        case t.Date() | t.Time() | t.Timestamp(), int() | float():
            raise ValueError(f"{value} is a number")
        case t.Date(), datetime.datetime():
            raise ValueError(f"{value} has a time of day")
        case t.Time(), datetime.time() if value.tzinfo:
            raise ValueError(f"{value} has a time zone")
        case t.Timestamp(zoned=zoned), datetime.datetime() if zoned != bool(value.tzinfo):
            raise ValueError(f"{value} has {'no' if zoned else 'a'} time zone")
        case t.Timestamp(), _ if getattr(value, "nanosecond", 0):
            raise ValueError(f"{value} has nanoseconds")
        case t.Uuid(), _ if hasattr(value, "bytes"):
            return value.bytes
        case t.List(element=element), list() | tuple() | np.ndarray():
            return [_held(item, element) for item in value]
        case t.Struct(fields=fields), tuple():
            return {n: _held(item, inner) for (n, inner), item in zip(fields, value, strict=True)}
        case t.Struct(fields=fields), Mapping():
            types = dict(fields)
            for key in value.keys() - types.keys():
                raise ValueError(f"the struct has no field `{key}`")
            return {key: _held(item, types[key]) for key, item in value.items()}
        case t.List() | t.Struct(), _:
            raise ValueError(f"{value!r} is not a valid {type_}")
    return value

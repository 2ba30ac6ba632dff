"""The nested values of an older Iceberg file, with the fields that the table has now.

In a list or map that lies in another, pyiceberg matches fields by name. A renamed one would be
NULL, and a dropped one would come back. So they are matched by id here.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import promote
from pyiceberg.types import ListType, MapType, StructType, TimestampType, TimestamptzType


def evolved(values: Any, stored: Any, wanted: Any, partition: Mapping[int, Any]) -> pa.Array:
    """Convert values of the file's type to the table's. `partition` has constants by field id."""
    mask = values.is_null()
    if isinstance(stored, StructType) and isinstance(wanted, StructType):
        found = {f.field_id: (values.field(i), f.field_type) for i, f in enumerate(stored.fields)}
        parts = [
            evolved(*found[field.field_id], field.field_type, partition)
            if field.field_id in found
            else pa.repeat(_missing(field, partition), len(values))
            for field in wanted.fields
        ]
        return pa.StructArray.from_arrays(parts, [f.name for f in wanted.fields], mask=mask)
    if isinstance(stored, ListType) and isinstance(wanted, ListType):
        values = pa.concat_arrays([values])  # since the offsets of a slice take no mask
        items = evolved(values.values, stored.element_type, wanted.element_type, partition)
        return pa.LargeListArray.from_arrays(values.offsets, items, mask=mask)
    if isinstance(stored, MapType) and isinstance(wanted, MapType):
        values = pa.concat_arrays([values])
        keys = evolved(values.keys, stored.key_type, wanted.key_type, partition)
        items = evolved(values.items, stored.value_type, wanted.value_type, partition)
        return pa.MapArray.from_arrays(values.offsets, keys, items, mask=mask)
    are_times = all(isinstance(each, TimestampType | TimestamptzType) for each in (stored, wanted))
    type_ = wanted if stored == wanted or are_times else promote(stored, wanted)
    return values.cast(schema_to_pyarrow(type_, include_field_ids=False))


def _missing(field: Any, partition: Mapping[int, Any]) -> pa.Scalar:
    value = partition.get(field.field_id, field.initial_default)
    if value is None and field.required:
        raise ValueError(f"a file lacks the required field `{field.name}`")
    type_ = schema_to_pyarrow(field.field_type, include_field_ids=False)
    return pa.nulls(1, type_)[0] if value is None else pa.scalar(value, type_)

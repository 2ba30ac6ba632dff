"""The one Arrow type that carries each plan type, and conversion to and from Python values."""

import datetime
import decimal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, assert_never

import pyarrow as pa

from sureflow.errors import SchemaError, UsageError
from sureflow.plan import duckdb_relations
from sureflow.plan import types as t
from sureflow.plan.types import Field, Period, Row, Schema, Type, Value

_SIMPLE: dict[Type, pa.DataType] = {
    t.NULL: pa.null(),
    t.BOOLEAN: pa.bool_(),
    t.STRING: pa.string(),
    t.BINARY: pa.binary(),
    t.DATE: pa.date32(),
    t.TIME: pa.time64("us"),
    t.INTERVAL: pa.month_day_nano_interval(),
    t.UUID: pa.uuid(),
    t.JSON: pa.json_(),
}
_EXTENSIONS: dict[str, Type] = {
    "arrow.uuid": t.UUID,
    "arrow.json": t.JSON,
    "arrow.bool8": t.BOOLEAN,
}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_EXACTLY_CONVERTED = frozenset([type(None), bool, int, float, str, decimal.Decimal])
_FRAMES = {
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
    ("polars", "LazyFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
}


def arrow_type(type_: Type) -> pa.DataType:
    match type_:
        case t.Integer(bits=128):
            return pa.decimal128(t.MAX_PRECISION, 0)
        case t.Integer() | t.Float():
            return pa.type_for_alias(str(type_))
        case t.Decimal():
            return pa.decimal128(type_.precision, type_.scale)
        case t.Timestamp():
            return pa.timestamp("us", "UTC" if type_.zoned else None)
        case t.List():
            return pa.list_(arrow_type(type_.element))
        case t.Struct():
            return pa.struct([(name, arrow_type(field)) for name, field in type_.fields])
        case t.Map():
            return _map(arrow_type(type_.key), arrow_type(type_.value))
        case t.Null() | t.Boolean() | t.String() | t.Binary() | t.Date() | t.Time():
            return _SIMPLE[type_]
        case t.Interval() | t.Uuid() | t.Json():
            return _SIMPLE[type_]
        case _:
            assert_never(type_)


def _map(key: pa.DataType, value: pa.DataType) -> pa.DataType:
    """Arrow has no keys of the type NULL. Such a map is empty, so any type will do."""
    return pa.map_(pa.int32() if pa.types.is_null(key) else key, value)


def arrow_schema(schema: Schema) -> pa.Schema:
    return pa.schema([pa.field(f.name, arrow_type(f.type), f.nullable) for f in schema])


def plan_type(arrow: pa.DataType, *, maps: bool = False) -> Type | None:
    """The plan type that holds the values of an Arrow type, if there is one.

    Unless `maps`, that of a map is the list of its entries.
    """
    kinds = pa.types
    if isinstance(arrow, pa.BaseExtensionType):
        return _EXTENSIONS.get(arrow.extension_name)
    if kinds.is_list_view(arrow) or kinds.is_large_list_view(arrow):  # Arrow's cast garbles them
        return None
    if kinds.is_dictionary(arrow) or kinds.is_run_end_encoded(arrow):
        return plan_type(arrow.value_type)
    if kinds.is_integer(arrow):
        return t.Integer(arrow.bit_width, kinds.is_signed_integer(arrow))
    if kinds.is_floating(arrow):
        return t.Float(max(32, arrow.bit_width))
    if kinds.is_decimal(arrow):
        fits = 0 <= arrow.scale <= arrow.precision <= t.MAX_PRECISION
        return t.Decimal(arrow.precision, arrow.scale) if fits else None
    if kinds.is_timestamp(arrow):
        return t.Timestamp(zoned=arrow.tz is not None)
    if kinds.is_struct(arrow):
        whole = (f for f in arrow if "\0" not in f.name)  # an engine would get the name cut there
        fields = [(f.name, type_) for f in whole if (type_ := plan_type(f.type, maps=maps))]
        return t.Struct(tuple(fields)) if 0 < len(dict(fields)) == arrow.num_fields else None
    if kinds.is_map(arrow) and maps:
        key, value = (plan_type(part, maps=True) for part in (arrow.key_type, arrow.item_type))
        return key and value and t.Map(key, value)
    if kinds.is_map(arrow):
        entry = plan_type(pa.struct([arrow.key_field, arrow.item_field]))
        return entry and t.List(entry, is_map=True)
    if hasattr(arrow, "value_type"):
        element = plan_type(arrow.value_type, maps=maps)
        return element and t.List(element)
    families = (
        (t.NULL, [kinds.is_null]),
        (t.BOOLEAN, [kinds.is_boolean]),
        (t.STRING, [kinds.is_string, kinds.is_large_string, kinds.is_string_view]),
        (t.BINARY, [kinds.is_binary, kinds.is_large_binary, kinds.is_binary_view]),
        (t.BINARY, [kinds.is_fixed_size_binary]),
        (t.DATE, [kinds.is_date]),
        (t.TIME, [kinds.is_time]),
        (t.INTERVAL, [kinds.is_interval]),
    )
    return next((type_ for type_, tests in families if any(test(arrow) for test in tests)), None)


def plan_schema(arrow: pa.Schema, table: str) -> Schema:
    if len(set(arrow.names)) < len(arrow):
        raise SchemaError(f"two columns of `{table}` have one name", next_step="rename one")
    fields = []
    for field in arrow:
        type_ = plan_type(field.type)
        if type_ is None:
            raise SchemaError(
                f"`{table}.{field.name}` has the type {field.type}, which sureflow can't hold",
                code="SF511",
                next_step="convert the column to a number, text, date, list or struct type",
            )
        fields.append(Field(field.name, type_, field.nullable))
    return Schema(tuple(fields))


def conform(
    batch: pa.RecordBatch, schema: Schema, table: str, *, dictionaries: bool = False
) -> pa.RecordBatch:
    """The columns of `schema`, in their canonical Arrow types. No value changes, or it raises.

    With `dictionaries`, a dictionary of the canonical type stays one.
    """
    arrays = []
    for field in schema:
        array, wanted = batch.column(field.name), arrow_type(field.type)
        coded = dictionaries and isinstance(array, pa.DictionaryArray)
        found = array.type.value_type if coded else array.type
        try:
            arrays.append(array if found == wanted else _cast(array, wanted))
            if t.INTERVAL in t.parts(field.type):
                _require_microseconds(arrays[-1])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise SchemaError(
                f"`{table}.{field.name}` holds a value that {field.type} can't hold unchanged",
                code="SF512",
                cause=str(error),
            ) from None
    if not arrays:
        return batch.select([])
    return pa.RecordBatch.from_arrays(arrays, names=list(schema.names))


def _require_microseconds(array: Any) -> None:
    """Arrow's interval has nanoseconds, which the engines would drop."""
    if isinstance(array, pa.DictionaryArray):
        _require_microseconds(array.dictionary)
    elif isinstance(array, pa.ListArray):
        first, end = array.offsets[0].as_py(), array.offsets[-1].as_py()
        _require_microseconds(array.values[first:end])
    elif isinstance(array, pa.StructArray):
        for field in array.flatten():
            _require_microseconds(field)
    elif pa.types.is_interval(array.type) and len(filled := array.drop_null()):
        words = pa.Array.from_buffers(
            pa.int64(), 2 * len(filled), [None, filled.buffers()[1]], offset=2 * filled.offset
        )
        if (words.to_numpy()[1::2] % 1000).any():
            raise pa.ArrowInvalid("an interval has nanoseconds")


def _cast(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Add the casts that Arrow lacks: to the type NULL, and from the categories of Polars."""
    if isinstance(array, pa.JsonArray):
        array = array.storage  # which may be another kind of string
    try:
        return array.cast(wanted)
    except pa.ArrowNotImplementedError:
        if array.null_count == len(array):
            return pa.nulls(len(array), wanted)
        if isinstance(array, pa.DictionaryArray):
            return _cast(array.dictionary, wanted).take(array.indices)
        if pa.types.is_struct(array.type) and pa.types.is_struct(wanted):
            found = dict(zip(array.type.names, array.flatten(), strict=True))
            fields = [_cast(found.get(f.name, pa.nulls(len(array))), f.type) for f in wanted]
            return pa.StructArray.from_arrays(fields, wanted.names, mask=array.is_null())
        if pa.types.is_list(wanted) and hasattr(array, "value_lengths"):
            ends = array.value_lengths().fill_null(0).to_numpy().cumsum()
            offsets = pa.concat_arrays([pa.array([0]), pa.array(ends, pa.int64())]).cast(pa.int32())
            items = _cast(array.flatten(), wanted.value_type)
            return pa.ListArray.from_arrays(offsets, items, mask=array.is_null())
        raise


def is_frame(value: object) -> bool:
    """Whether this is a table of pandas, Polars or Arrow, which need not be installed."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    return not _FRAMES.isdisjoint(kinds)


def as_arrow(frame: Any, choose: Callable[[Sequence[str]], Sequence[str]] = list) -> pa.Table:
    """Convert a frame or a mapping of columns to an Arrow table, with the chosen columns."""
    is_relation = type(frame).__name__ == "DuckDBPyRelation"
    try:
        table, changed = duckdb_relations.export(frame) if is_relation else (_as_table(frame), [])
        if len(set(table.column_names)) < table.num_columns:
            raise ValueError("two of its columns have one name")
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise UsageError(
            f"a {type(frame).__name__} is not a table",
            cause=str(error),
            next_step="give an Arrow table, or a Polars or pandas DataFrame",
        ) from None
    chosen = choose(table.column_names)
    if name := next((name for name in changed if name in chosen), None):
        raise SchemaError(
            f"`{name}` holds a value that DuckDB may change for Arrow",
            code="SF512",
            next_step="cast the column to text, or leave it out",
        )
    return table if chosen == table.column_names else table.select(chosen)


def _as_table(frame: Any) -> pa.Table:
    if hasattr(type(frame), "iloc") and frame.ndim == 1:
        raise TypeError("it is one column")
    if is_frame(frame) and hasattr(type(frame), "iloc"):
        return _from_pandas(frame)
    if isinstance(frame, Mapping):
        return _from_mapping(frame)
    if is_frame(frame) and hasattr(frame, "collect"):
        frame = frame.collect()
    if is_frame(frame) and "Object" in map(str, getattr(frame, "dtypes", ())):
        raise TypeError("Polars gives Arrow only the addresses of a column of objects")
    return frame if isinstance(frame, pa.Table) else pa.table(frame)


def holds_labels(index: Any) -> bool:
    """Whether a pandas index is data. An unnamed one of integers only numbers the rows."""
    is_named = any(name is not None for name in index.names)
    return is_named or (index.dtype.kind not in "iu" and len(index) > 0)


def indexes_in_metadata(schema: pa.Schema) -> list[str]:
    """Name the pandas indexes of evenly spaced integers, of which Arrow holds only the bounds."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    names = (index.get("name") for index in indexes if isinstance(index, dict))
    return [str(name) for name in names if name is not None]


def series_indexes(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the index of each column that is a pandas series."""
    return {name: v.index for name, v in columns.items() if hasattr(type(v), "iloc")}


def _from_pandas(frame: Any) -> pa.Table:
    table = pa.Table.from_pandas(frame, preserve_index=holds_labels(frame.index))
    levels = (frame.index.get_level_values(level) for level in range(frame.index.nlevels))
    _require_unchanged([*(values for _, values in frame.items()), *levels], table)
    return table


def _from_mapping(columns: Mapping[str, Any]) -> pa.Table:
    for name, values in columns.items():
        if isinstance(values, Mapping | str | bytes) or is_frame(values):  # Arrow would iterate it
            raise TypeError(f"`{name}` is a {type(values).__name__}, and not a list of values")
    indexes = series_indexes(columns)
    for (first, one), (name, other) in pairwise(indexes.items()):
        if not one.equals(other):  # Arrow pairs values by position, and pandas by their labels
            raise UsageError(
                f"the series `{first}` and `{name}` have different indexes",
                next_step="give a `pandas.DataFrame` of the series, or each one's `to_numpy()`",
            )
    held = {name: _as_column(values) for name, values in columns.items()}
    table = pa.table(held)
    _require_unchanged(held.values(), table)
    return table


def _as_column(values: Any) -> Any:
    """Arrow would read a Polars series as Python objects, which have no nanoseconds."""
    if type(values).__module__.startswith("polars.series"):
        return values.to_list() if str(values.dtype) == "Object" else values.to_arrow()
    return list(values) if isinstance(values, Iterator) else values


def _require_unchanged(columns: Iterable[Any], table: pa.Table) -> None:
    """Arrow types a column of Python objects by its first values, and makes the others fit."""
    for values, name, column in zip(columns, table.column_names, table.columns, strict=False):
        if _has_moved_times(values, column) or (
            _needs_check(values) and not all(map(_is_kept, values, column.to_pylist()))
        ):
            raise SchemaError(
                f"`{name}` holds a value that {column.type} can't hold unchanged",
                code="SF512",
                next_step="give all of its values one type, as `pandas.to_datetime` does for times",
            )


def _has_moved_times(values: Any, column: pa.ChunkedArray) -> bool:
    """Arrow ignores the 10 of NumPy's `datetime64[10s]`, and wraps a day past 32 bits."""
    has_times = getattr(getattr(values, "dtype", None), "char", "") == "M"
    return has_times and bool((values != column.to_numpy()).sum() > column.null_count)


def _needs_check(values: Any) -> bool:
    """A typed array needs none, but for NumPy's text and bytes, which Arrow cuts at a NUL."""
    dtype = getattr(values, "dtype", None)
    dtype = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    is_typed = dtype is not None and getattr(dtype, "char", "") not in ("O", "S", "U")
    if is_typed or isinstance(values, pa.Array | pa.ChunkedArray):
        return False
    return not _EXACTLY_CONVERTED.issuperset(map(type, values))


def _is_kept(given: Any, held: Any) -> bool:
    if held is None or isinstance(given, pa.Scalar):
        return True
    if isinstance(held, dict):
        return all(key in held and _is_kept(value, held[key]) for key, value in given.items())
    if isinstance(held, list):
        return all(map(_is_kept, given, held))
    if isinstance(given, datetime.datetime) and given.tzinfo and getattr(held, "tzinfo", None):
        # In the hour that a zone repeats, Python calls no time equal to one of another zone.
        return bool(given - _EPOCH == held - _EPOCH)
    if hasattr(given, "kwds"):  # of a pandas DateOffset, Arrow takes only the plural units
        return given.n == 1 and all(unit.endswith("s") for unit in given.kwds)
    return bool(given == held or held != held)  # NaN equals nothing


def frame_schema(given: Any, table: str) -> Schema | None:
    """Return the columns of a frame, or of a schema of Arrow or Polars. Anything else has None."""
    if hasattr(type(given), "collect_schema"):  # a lazy frame need not be computed
        given = given.collect_schema()
    if type(given).__module__.startswith("polars.schema"):
        given = given.to_frame()
    arrow = as_arrow(given).schema if is_frame(given) else given
    return plan_schema(arrow, table) if isinstance(arrow, pa.Schema) else None


def to_arrow(rows: Iterable[Row], schema: Schema) -> pa.Table:
    """A small table from plan values."""
    rows = list(rows)
    arrays = []
    for index, field in enumerate(schema):
        values = [_to_storage(row[index], field.type) for row in rows]
        arrays.append(pa.array(values, storage_type(field.type)).cast(arrow_type(field.type)))
    return pa.Table.from_arrays(arrays, schema=arrow_schema(schema))


def to_rows(table: pa.Table | pa.RecordBatch, schema: Schema) -> list[Row]:
    """The plan values of a small table whose columns are those of `schema`, in order."""
    columns = [
        [_from_python(value, field.type) for value in column.to_pylist()]
        for field, column in zip(schema, table.columns, strict=True)
    ]
    return list(zip(*columns, strict=True)) if columns else [()] * table.num_rows


def storage_type(type_: Type) -> pa.DataType:
    """`arrow_type` without extension types, which many Arrow kernels refuse."""
    match type_:
        case t.Uuid() | t.Json():
            return arrow_type(type_).storage_type
        case t.List():
            return pa.list_(storage_type(type_.element))
        case t.Struct():
            return pa.struct([(name, storage_type(field)) for name, field in type_.fields])
        case t.Map():
            return _map(storage_type(type_.key), storage_type(type_.value))
        case _:
            return arrow_type(type_)


def _to_storage(value: Value, type_: Type) -> object:
    match type_:
        case _ if value is None:
            return None
        case t.Integer(bits=128):
            return decimal.Decimal(value)
        case t.Interval():
            return (value.months, value.days, value.microseconds * 1000)
        case t.Uuid():
            return value.bytes
        case t.List():
            return [_to_storage(item, type_.element) for item in value]
        case t.Struct():
            pairs = zip(type_.fields, value, strict=True)
            return {name: _to_storage(item, field) for (name, field), item in pairs}
        case t.Map():
            return [(_to_storage(k, type_.key), _to_storage(v, type_.value)) for k, v in value]
        case _:
            return value


def _from_python(value: Value, type_: Type) -> Value:
    match type_:
        case _ if value is None:
            return None
        case t.Integer():
            return int(value)
        case t.Timestamp(zoned=True):
            return value.astimezone(datetime.UTC)
        case t.Interval():
            return Period(value.months, value.days, value.nanoseconds // 1000)
        case t.List():
            return tuple(_from_python(item, type_.element) for item in value)
        case t.Struct():
            return tuple(_from_python(value[name], field) for name, field in type_.fields)
        case t.Map():
            pairs = ((_from_python(k, type_.key), _from_python(v, type_.value)) for k, v in value)
            return tuple(pairs)
        case _:
            return value

"""Which columns of two tables stand for each other, and the form in which they compare."""

import decimal
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureflow.engines import open_engine
from sureflow.engines.protocol import ArrowTable, EngineOptions
from sureflow.errors import UsageError
from sureflow.errors.diagnostic import suggest
from sureflow.io.metadata.json_records import python_values
from sureflow.plan import types as t
from sureflow.plan.arrow import to_rows
from sureflow.plan.expressions import Column
from sureflow.plan.relations import Project, scan
from sureflow.plan.types import Field, Schema, Value

Convert: TypeAlias = Callable[[Any], Any]
_DIGITS_OF_A_DOUBLE = 15
_WHOLE_FLOATS, WHOLE_DOUBLES = 2**24, 2**53
"""From here on some integers are missing, so a value's shortest digits name another number."""
_MICROSECONDS_OF_A_DAY = decimal.Decimal(86_400_000_000)


@dataclass(frozen=True, slots=True)
class ColumnPair:
    fields: tuple[Field, Field]
    converts: tuple[Convert, Convert]
    """For each side, from its array to one that hashes alike exactly where the values agree."""

    @property
    def name(self) -> str:
        return self.fields[0].name


@dataclass(frozen=True, slots=True)
class Columns:
    pairs: Sequence[ColumnPair]
    only_left: Sequence[str]
    only_right: Sequence[str]
    incomparable: dict[str, tuple[t.Type, t.Type]]
    """The two types of each column whose values can't be compared."""

    def named(self, name: str, option: str) -> ColumnPair:
        names = [pair.name for pair in self.pairs]
        if (found := _spelled(name, names)) is None:
            raise UsageError(
                f"`{option}` names `{name}`, which is not a column that is compared",
                next_step=suggest(name, names),
            )
        return self.pairs[names.index(found)]


def values_of(array: pa.Array, field: Field) -> list[Value]:
    """Convert a few values for a person to read. A date past the year 9999 comes as text."""
    try:
        return [value for (value,) in to_rows(pa.table([array], [field.name]), Schema((field,)))]
    except (OverflowError, ValueError):
        return python_values(array)


def _spelled(name: str, names: Collection[str]) -> str | None:
    """Case matters only where it tells two columns apart."""
    alike = [each for each in names if each.casefold() == name.casefold()]
    return name if name in names else alike[0] if len(alike) == 1 else None


def match_columns(
    left: Schema, right: Schema, wanted: Sequence[str], excluded: Sequence[str]
) -> Columns:
    """With nothing `wanted`, all columns are."""

    def chosen(schema: Schema) -> dict[str, Field]:
        kept, gone = ({_spelled(n, schema.names) for n in names} for names in (wanted, excluded))
        return {f.name: f for f in schema if (f.name in kept or not wanted) and f.name not in gone}

    for name in (*wanted, *excluded):
        if not (_spelled(name, left.names) or _spelled(name, right.names)):
            advice = suggest(name, {*left.names, *right.names})
            raise UsageError(f"neither table has a column `{name}`", next_step=advice)
    mine, theirs = chosen(left), chosen(right)
    pairs, only_left, incomparable = [], [], {}
    for name, field in mine.items():
        other = _spelled(name, theirs)
        if other is None or (other != name and other in mine):
            only_left.append(name)
        elif converts := _converts(field.type, (match := theirs.pop(other)).type):
            pairs.append(ColumnPair((field, match), converts))
        else:
            incomparable[name] = (field.type, match.type)
    return Columns(pairs, only_left, list(theirs), incomparable)


def _converts(a: t.Type, b: t.Type) -> tuple[Convert, Convert] | None:
    if (widths := (_padded_width(a), _padded_width(b)))[0] != widths[1] and a == b:
        mine, theirs = widths
        return partial(_unpadded, mine or theirs), partial(_unpadded, theirs or mine)
    if _hash_alike(a, b):
        return _unchanged, _unchanged
    kinds = {type(a), type(b)}
    if isinstance(a, t.Number) and isinstance(b, t.Number):
        return _as_double, _as_double
    if kinds == {t.Boolean, t.Integer}:
        return (_as_integer, _unchanged) if a == t.BOOLEAN else (_unchanged, _as_integer)
    if kinds == {t.Date, t.Timestamp}:
        return _as_microseconds, _as_microseconds
    if kinds == {t.String, t.Json}:
        return _as_json, _as_json
    if isinstance(a, t.List | t.Struct) and isinstance(b, t.Json | t.String):
        return partial(_nested_as_json, a), _as_json
    if isinstance(a, t.Json | t.String) and isinstance(b, t.List | t.Struct):
        return _as_json, partial(_nested_as_json, b)
    if isinstance(a, t.List) and isinstance(b, t.List):
        items = _converts(a.element, b.element)
        return items and (partial(_each_item, items[0]), partial(_each_item, items[1]))
    if isinstance(a, t.Struct) and isinstance(b, t.Struct):
        return _struct_converts(dict(a.fields), dict(b.fields))
    if kinds == {t.String, t.Uuid}:
        return (_as_text, _unchanged) if a == t.UUID else (_unchanged, _as_text)
    return None


def _hash_alike(a: t.Type, b: t.Type) -> bool:
    match a, b:
        case (t.Null(), _) | (_, t.Null()) | (t.Integer() | t.Decimal(), t.Integer() | t.Decimal()):
            return True
        case t.List(element=mine), t.List(element=theirs):
            return _hash_alike(mine, theirs)
        case t.Struct(fields=own), t.Struct(fields=others) if len(own) == len(others):
            pairs = zip(own, others, strict=True)
            return all(
                _spelled(m, dict(others)) == n and _hash_alike(x, y) for (m, x), (n, y) in pairs
            )
    return a == b or (type(a) is type(b) and isinstance(a, t.Float | t.Timestamp))


def _struct_converts(a: dict[str, t.Type], b: dict[str, t.Type]) -> tuple[Convert, Convert] | None:
    """Fields match by name, as columns do, and take the order of the left side."""
    mine: dict[str, Convert] = {}
    theirs: dict[str, Convert] = {}
    for name, type_ in a.items():
        other = _spelled(name, b)
        if other is None or not (converts := _converts(type_, b[other])):
            return None
        mine[name], theirs[other] = converts
    if not len(a) == len(b) == len(theirs):
        return None
    return partial(_each_field, mine), partial(_each_field, theirs)


def _each_field(converts: dict[str, Convert], array: Any) -> Any:
    fields = dict(zip(array.type.names, array.flatten(), strict=True))
    converted = [convert(fields[name]) for name, convert in converts.items()]
    return pa.StructArray.from_arrays(converted, list(converts), mask=array.is_null())


def _each_item(convert: Convert, array: Any) -> Any:
    offsets = np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum())
    return pa.ListArray.from_arrays(offsets, convert(array.flatten()), mask=array.is_null())


def _padded_width(type_: t.Type) -> int | None:
    return type_.mark.width if isinstance(type_, t.String) and type_.mark else None


def _unpadded(width: int | None, array: Any) -> Any:
    """A char(n) value agrees with its text, whether that was copied with its padding or without."""
    return pc.if_else(pc.equal(pc.utf8_length(array), width), pc.ascii_rtrim(array, " "), array)


def _unchanged(array: Any) -> Any:
    return array


def _as_integer(array: Any) -> Any:
    return array.cast(pa.int8())


def _as_text(array: Any) -> Any:
    return pa.array([value and str(value) for value in array.to_pylist()], pa.string())


def _as_microseconds(array: Any) -> Any:
    """A date is its midnight. A late one has more microseconds than an int64 holds."""
    if pa.types.is_timestamp(array.type):
        return array.cast(pa.int64())
    return pc.multiply(array.cast(pa.int32()).cast(pa.decimal128(10)), _MICROSECONDS_OF_A_DAY)


def _as_double(array: Any) -> Any:
    """An exact number agrees with the double that is written with the same digits, and no other."""
    lost = pa.nulls(len(array), pa.string())
    if array.type == pa.float64():
        doubles = array
    else:
        texts = array.cast(pa.string())
        doubles = texts.cast(pa.float64())
        if pa.types.is_floating(array.type):
            exact = array.cast(pa.float64())
            doubles = pc.if_else(pc.less(pc.abs(exact), _WHOLE_FLOATS), doubles, exact)
        longest = pc.max(pc.binary_length(texts)).as_py() or 0
        if longest > _DIGITS_OF_A_DOUBLE and not pa.types.is_floating(array.type):
            pairs = zip(texts.to_pylist(), doubles.to_pylist(), strict=True)
            lost = pa.array([_unless_kept(*pair) for pair in pairs], pa.string())
    return pa.StructArray.from_arrays([doubles, lost], ["double", "lost"], mask=array.is_null())


def _unless_kept(text: str | None, double: float) -> str | None:
    if text is None or (number := decimal.Decimal(text)) == double:
        return None
    return None if abs(double) < WHOLE_DOUBLES and number == decimal.Decimal(repr(double)) else text


def _as_json(array: Any) -> Any:
    """The checksum leaves text that is no JSON as it is, so such text agrees with no value."""
    return array if array.type == pa.json_() else array.cast(pa.json_())


def _nested_as_json(type_: t.Type, array: Any) -> Any:
    """Write lists and structs as a flow does for a store that has no such types."""
    from sureflow.semantics.calls import cast

    if array.null_count == len(array):
        return pa.nulls(len(array), pa.json_())
    schema = Schema((Field("value", type_),))
    rows = scan("rows", schema)
    plan = Project(rows, ((Column.new("value", t.JSON), cast(rows.columns[0], t.JSON)),))
    given = ArrowTable("rows", schema, pa.table([array], ["value"]))
    with closing(open_engine("duckdb", EngineOptions(threads=1))) as engine:
        parts = [batch.column(0) for batch in engine.execute(plan, {"rows": given})]
    return pa.chunked_array(parts, pa.json_()).combine_chunks()

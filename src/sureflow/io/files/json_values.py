"""The type that holds a column of JSON texts, and those texts as an array of a type."""

import itertools
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureflow.errors import Place
from sureflow.io.files import datetimes, json_syntax, limits, numbers
from sureflow.io.files.cells import Findings, Mask
from sureflow.io.files.headers import name_key
from sureflow.io.files.inference import Evidence, warn_if_rounded
from sureflow.io.files.json_syntax import column_of, dump, json_array, keys_of, parse
from sureflow.io.files.options import FileOptions
from sureflow.io.files.scalars import Scalar, read_scalars, trimmed
from sureflow.io.metadata.json_records import value_from_json
from sureflow.plan import types as t
from sureflow.plan.arrow import storage_type, to_arrow

_KINDS: dict[bytes, type] = {b'"': str, b"{": dict, b"[": list, b"t": bool, b"f": bool}


def _kinds(texts: pa.Array) -> set[type]:
    """The first character of a value tells its kind. `float` stands for any number."""
    firsts = pc.binary_slice(texts.view(pa.binary()), 0, 1).unique().drop_null()
    return {_KINDS.get(first, float) for first in firsts.to_pylist()}


class Shape:
    """What has stood at one place in the records."""

    def __init__(self, options: FileOptions) -> None:
        self._options = options
        self._kinds: set[type] = set()
        self._range = numbers.NumberRange()
        self._moments: set[t.Type | None] = set()
        self._element: Shape | None = None
        self._fields: dict[str, Shape] = {}

    def add(self, texts: pa.Array) -> None:
        self._kinds |= _kinds(texts := texts.drop_null())
        if not len(texts) or len(self._kinds) > 1:
            return
        if float in self._kinds and numbers.are_small_integers(texts):
            self._range.add_small_integers(texts)
        elif float in self._kinds:
            self._range.add(texts)
        elif str in self._kinds and None not in self._moments:
            spelling = self._options.date_format or datetimes.ISO
            if datetimes.may_be_moment(parse(texts[0].as_py()), spelling):
                self._moments |= datetimes.read_moments(
                    plain_texts(texts.unique()), spelling
                ).types()
            else:
                self._moments.add(None)
        elif list in self._kinds:
            items = itertools.chain.from_iterable(map(json_syntax.items_of, texts.to_pylist()))
            self._element = self._element or Shape(self._options)
            self._element.add(json_array(list(items)))
        elif dict in self._kinds and len(self._fields) <= limits.STRUCT_FIELDS:
            objects = list(map(json_syntax.fields_of, texts.to_pylist()))
            keys = keys_of(objects)[: limits.STRUCT_FIELDS + 1]
            self._fields |= {key: Shape(self._options) for key in keys if key not in self._fields}
            for key in keys if len(self._fields) <= limits.STRUCT_FIELDS else ():
                self._fields[key].add(column_of(objects, key))

    def type(self) -> t.Type:
        if len(self._kinds) > 1:
            return t.JSON
        if float in self._kinds:
            self._range.code_like = False
            return t.JSON if self._range.type() == t.STRING else self._range.type()
        if bool in self._kinds:
            return t.BOOLEAN
        if self._element:
            return t.List(self._element.type())
        if dict in self._kinds:
            keys = {name_key(key) for key in self._fields if key and "\0" not in key}
            if not 0 < len(keys) == len(self._fields) <= limits.STRUCT_FIELDS:
                return t.JSON
            return t.Struct(tuple((key, shape.type()) for key, shape in self._fields.items()))
        return (next(iter(self._moments)) if len(self._moments) == 1 else None) or t.STRING

    def floats(self) -> Iterator[numbers.NumberRange]:
        """Yield the range of each part that is read as floats."""
        if (type_ := self.type()) == t.FLOAT64:
            yield self._range
        elif isinstance(type_, t.List | t.Struct):
            for part in [self._element] if self._element else self._fields.values():
                yield from part.floats()


class JsonEvidence(Evidence):
    """What the values of one field show. Only here, at the top, may dates have any spelling."""

    def __init__(self, options: FileOptions, declared: t.Type | None, comma: str) -> None:
        super().__init__(options, declared, comma)
        self._numbers.spellings, self._words = [], None
        self._shape, self._has_empty = Shape(options), False

    def add(self, texts: pa.Array) -> None:
        if self._declared is None:
            self._shape.add(texts)
        if self.open and len(strings := texts.filter(pc.starts_with(texts, '"')).unique()):
            plain = plain_texts(strings)
            self._has_empty |= trimmed(plain, None).null_count > 0
            super().add(plain)

    def settle(
        self, name: str, place: Place, shown: set[str], found: Findings
    ) -> tuple[t.Type, str, str | None]:
        type_ = self._declared or self._shape.type()
        for seen in self._shape.floats():
            warn_if_rounded(seen, name, place, found)
        may_be_dates = type_ == t.STRING and not self._declared and not self._has_empty
        if may_be_dates or isinstance(self._declared, t.Date | t.Time | t.Timestamp):
            return super().settle(name, place, shown, found)
        return type_, "", "is kept as json" if type_ == t.JSON and not self._declared else None


def plain_texts(texts: pa.Array) -> pa.Array:
    """Return what a string says, and of any other value its compact JSON."""
    inner = pc.binary_slice(texts.view(pa.binary()), 1, -1).view(pa.string())
    plain = pc.if_else(pc.starts_with(texts, '"'), inner, texts)
    return _rewritten(texts, plain, lambda value: value if type(value) is str else dump(value))


def _rewritten(texts: pa.Array, simple: pa.Array, write: Callable[[object], str]) -> pa.Array:
    """Return `simple`, with each list, object and escaped string parsed and written again."""
    if not _kinds(texts) & {list, dict} and b"\\" not in bytes(texts.buffers()[2] or b""):
        return simple
    mask = pc.match_substring_regex(texts, r"^[\[{]|\\").fill_null(False)
    written = [write(parse(text)) for text in texts.filter(mask).to_pylist()]
    return pc.replace_with_mask(simple, mask, pa.array(written, pa.string()))


def read_values(texts: pa.Array, type_: t.Type, options: FileOptions) -> tuple[pa.Array, Mask]:
    """The values in their storage type, and which of them it can't hold unchanged."""
    lost = np.zeros(len(texts), bool)
    match type_:
        case t.Json():
            return _rewritten(texts, texts, dump), lost
        case t.String():
            return plain_texts(texts), lost
        case t.List():
            present, lost = _opening_with(texts, "[")
            lists = list(map(json_syntax.items_of, pc.if_else(present, texts, "[]").to_pylist()))
            offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
            items = json_array(list(itertools.chain.from_iterable(lists)))
            items, lost_items = read_values(items, type_.element, options)
            lost[np.searchsorted(offsets, np.flatnonzero(lost_items), side="right") - 1] = True
            return pa.ListArray.from_arrays(offsets, items, mask=pc.invert(present)), lost
        case t.Struct():
            present, lost = _opening_with(texts, "{")
            objects = list(map(json_syntax.fields_of, pc.if_else(present, texts, "{}").to_pylist()))
            types = dict(type_.fields)
            lost |= np.array([not fields.keys() <= types.keys() for fields in objects], bool)
            read = [read_values(column_of(objects, name), types[name], options) for name in types]
            structs = pa.StructArray.from_arrays(
                [values for values, _ in read], list(types), mask=pc.invert(present)
            )
            return structs, np.logical_or.reduce([lost, *(mask for _, mask in read)])
        case t.Integer() | t.Decimal() | t.Float():
            if _kinds(texts) <= {float}:
                return read_scalars(texts, type_, numbers.PLAIN, None)
            spelling = {None: numbers.PLAIN, ".": numbers.POINT, ",": numbers.COMMA}[
                options.decimal
            ]
            own = pc.replace_substring(texts, ".", options.decimal or ".")
            plain = pc.if_else(pc.starts_with(texts, '"'), plain_texts(texts), own)
            return read_scalars(plain, type_, spelling, None)
        case _ if isinstance(type_, Scalar):
            return read_scalars(
                plain_texts(texts), type_, options.date_format or datetimes.ISO, None
            )
    rows, schema = [], t.Schema((t.Field("value", type_),))
    for row, text in enumerate(texts.fill_null("null").to_pylist()):
        try:
            rows.append(to_arrow([(value_from_json(parse(text), type_),)], schema)[0][0])
        except (ValueError, TypeError, OverflowError):
            rows.append(None)
            lost[row] = True
    return pa.array(rows, storage_type(type_)), lost


def _opening_with(texts: pa.Array, bracket: str) -> tuple[pa.Array, Mask]:
    """Return which values open with the bracket, and which of the others are not NULL."""
    opens = pc.starts_with(texts, bracket)
    return opens.fill_null(False), ~np.asarray(opens.fill_null(True))


def read_json_cells(texts: pa.Array, type_: t.Type, options: FileOptions) -> tuple[pa.Array, Mask]:
    """The same for cells of a delimited file or a sheet, which may not be JSON at all."""
    texts = trimmed(texts, options.nulls)
    values = texts.fill_null("null").to_pylist()
    broken = np.array([bool(json_syntax.fault_of(text, object)) for text in values], bool)
    if type_ == t.JSON:
        return numbers.only(texts, pa.array(~broken)), broken
    sound = [None if bad else msgspec.Raw(text) for text, bad in zip(values, broken, strict=True)]
    read, lost = read_values(json_array(sound), type_, options)
    return read, lost | broken

"""The plan types that SQL's type names stand for."""

import functools
from collections.abc import Callable
from contextlib import suppress

from sqlglot import exp

from sureflow.errors import BindError
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.sql.parser import Node, Source
from sureflow.frontends.types import suggest_type
from sureflow.frontends.unknowns import unmodelled_type, users_type
from sureflow.plan import types as t
from sureflow.plan.types import Type

_TYPES: dict[str, Type] = {
    "BOOLEAN": t.BOOLEAN,
    "TINYINT": t.INT8,
    "SMALLINT": t.INT16,
    "INT": t.INT32,
    "BIGINT": t.INT64,
    "INT128": t.INT128,
    "UTINYINT": t.UINT8,
    "USMALLINT": t.UINT16,
    "UINT": t.UINT32,
    "UBIGINT": t.UINT64,
    "FLOAT": t.FLOAT32,
    "DOUBLE": t.FLOAT64,
    "DATE": t.DATE,
    "TIME": t.TIME,
    "INTERVAL": t.INTERVAL,
    "UUID": t.UUID,
    **dict.fromkeys(("TEXT", "VARCHAR", "NVARCHAR", "CHAR", "NCHAR", "BPCHAR"), t.STRING),
    **dict.fromkeys(("BINARY", "VARBINARY", "BLOB"), t.BINARY),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "DATETIME", "DATETIME2"), t.TIMESTAMP),
    **dict.fromkeys(("TIMESTAMPTZ", "TIMESTAMPLTZ"), t.TIMESTAMPTZ),
    **dict.fromkeys(("JSON", "JSONB"), t.JSON),
}
_PADDED = ("CHAR", "NCHAR", "BPCHAR")
_WIDEST_DECIMAL = t.Decimal(38, 9)


def read_type(node: Node, source: Source) -> Type:
    """The type in which sureflow holds such values, in a query that it runs."""
    if not isinstance(node, exp.DataType) or not isinstance(node.this, exp.DType):
        raise _no_such_type(node, source)
    source.only(node, "this", "expressions", "nested")
    kind, dialect = node.this.name, source.dialect
    if kind in ("ARRAY", "LIST") and len(node.expressions) == 1:
        return t.List(read_type(node.expressions[0], source))
    if kind == "MAP" and dialect.native and len(node.expressions) == 2:
        return t.Map(*(read_type(each, source) for each in node.expressions))
    if kind == "STRUCT" and node.expressions:
        return _struct(node, source)
    if not dialect.native and kind in ("VARIANT", "OBJECT", "SUPER", "ARRAY"):
        return t.JSON
    sizes = parameters(node, source)
    if kind in ("DECIMAL", "BIGDECIMAL"):
        if not sizes:
            return dialect.bare_decimal or _WIDEST_DECIMAL
        precision, scale = (*sizes, 0)[:2]
        if len(sizes) > 2 or not 0 <= scale <= precision or not 0 < precision <= t.MAX_PRECISION:
            advice = "use a precision from 1 to 38, and a scale that is no greater"
            raise source.error("SF130", f"there is no type `{source.written(node)}`", node, advice)
        return t.Decimal(precision, scale)
    type_ = _TYPES.get(kind)
    if isinstance(type_, t.Float) and len(sizes) == 1 and 0 < sizes[0] <= 53:
        return t.FLOAT32 if sizes[0] <= 24 else t.FLOAT64
    # A precision other than 6 makes another type, with other values.
    if type_ is None or (sizes and type_ != t.STRING and dialect.native and sizes != [6]):
        raise _no_such_type(node, source)
    if dialect.wide_numbers and isinstance(type_, t.Integer | t.Float):
        return t.INT64 if isinstance(type_, t.Integer) else t.FLOAT64
    return type_


def engine_type(node: Node, source: Source, *, cast: bool = False) -> Type:
    """The type of a `cast` or a column in the dialect's own engine, or else a stand-in for it."""
    dialect = source.dialect
    with suppress(BindError):
        if dialect.native:
            return read_type(node, source)
        if found := _listed_type(node, source, cast):
            return found
    is_users = dialect.rows_are_null_by_field and node.this == exp.DType.USERDEFINED
    return (users_type if is_users else unmodelled_type)(node.sql(dialect.name))


def _listed_type(node: Node, source: Source, cast: bool) -> Type | None:
    if not isinstance(node, exp.DataType) or not isinstance(node.this, exp.DType):
        return None
    source.only(node, "this", "expressions", "nested")
    kind, dialect = node.this.name, source.dialect
    if kind == "ARRAY" and len(node.expressions) == 1 and dialect.types:
        element = engine_type(node.expressions[0], source, cast=cast)
        return None if isinstance(element, t.List) else t.List(element)
    if kind == "STRUCT" and node.expressions and dialect.types:
        return _struct(node, source, functools.partial(engine_type, cast=cast))
    sizes = parameters(node, source)
    if kind == "DECIMAL" and kind not in dialect.types:
        # A catalog may leave the scale out, so only a cast has the dialect's default.
        if not sizes and cast and dialect.bare_decimal:
            sizes = [dialect.bare_decimal.precision, dialect.bare_decimal.scale]
        if not sizes:
            return UNSCALED if dialect.decimal(1, 0) else None
        return dialect.decimal(*(*sizes, 0)[:2])
    found = dialect.types.get(kind)
    if isinstance(found, t.Float) and sizes:
        return None
    return found


def is_exact(node: Node, source: Source) -> bool:
    """Whether a cast to it does no more than convert to its plan type: it pads and cuts nothing."""
    if not isinstance(node, exp.DataType) or not isinstance(node.this, exp.DType):
        return False
    kind = node.this.name
    if kind == "DECIMAL":
        return True
    if source.dialect.whole_second_casts and isinstance(_TYPES.get(kind), t.Time | t.Timestamp):
        return False
    is_listed = kind in _TYPES or kind in source.dialect.types
    return is_listed and kind not in (*_PADDED, "JSON", "JSONB") and not node.expressions


def text_length(node: Node, source: Source) -> int | None:
    """The most characters that a cast to this type of text gives."""
    if node.this.name in _PADDED:
        return None
    if node.expressions:
        return next(iter(parameters(node, source)), None)
    return source.dialect.default_text_length


def parameters(node: Node, source: Source) -> list[int]:
    texts = [parameter.name for parameter in node.expressions if parameter.name.upper() != "MAX"]
    if not all(text.isascii() and text.isdigit() and len(text) < 12 for text in texts):
        raise _no_such_type(node, source)
    return [int(text) for text in texts]


def _struct(node: Node, source: Source, read: Callable[[Node, Source], Type] = read_type) -> Type:
    fields = []
    for field in node.expressions:
        if not isinstance(field, exp.ColumnDef) or not field.args.get("kind"):
            raise _no_such_type(node, source)
        source.only(field, "this", "kind")
        fields.append((field.name, read(field.args["kind"], source)))
    if len({name.lower() for name, _ in fields}) < len(fields):
        raise source.error("SF130", "the struct has two fields of one name", node)
    return t.Struct(tuple(fields))


def _no_such_type(node: Node, source: Source) -> BindError:
    written = source.written(node)
    message = f"`{written}` is not a type that sureflow can hold"
    return source.error("SF130", message, node, suggest_type(written))

"""Calls by name."""

from collections.abc import Sequence

from sqlglot import exp

from sureflow.frontends.builders import OPERATOR_NAMES
from sureflow.frontends.deferred import Element, Grouping
from sureflow.frontends.sql import lenient
from sureflow.frontends.sql.containers import array_of, map_arguments
from sureflow.frontends.sql.dialects.kinds import KINDS
from sureflow.frontends.sql.measures import is_aggregate, measure_call
from sureflow.frontends.sql.names import field_of
from sureflow.frontends.sql.opaque import field_name, opaque, taken_name
from sureflow.frontends.sql.parser import Node, called
from sureflow.frontends.sql.scope import Context
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Literal, Try
from sureflow.semantics import calls

# The catalogue's own names. In DuckDB they are other functions, as `divide` is `//`, or none.
_NOT_DUCKDB_NAMES = OPERATOR_NAMES | {
    *("and", "or", "not", "is_null", "is_true", "struct_field", "floor_divide", "to_int"),
    *("divide_ieee", "power_ieee"),
}
_ADDED = ("int", "float", "text", "cardinality")
_NOT_A_VALUE = exp.Lambda | exp.Kwarg | exp.PropertyEQ
_AGGREGATE_CLAUSE = exp.Distinct | exp.Order | exp.IgnoreNulls | exp.RespectNulls | exp.Limit


def function_call(node: Node, cx: Context) -> Expr:
    name, nodes = node.name.lower(), node.expressions
    if name in ("unnest", "explode" if not cx.dialect.native else "unlist"):
        return element(node, cx)
    if name in ("grouping", "grouping_id") and 0 < len(nodes) < 64:
        keys = tuple(cx.bind(key) for key in nodes)
        return cx.defer(Grouping(keys, cx.source.place(node)), name, t.INT64, node)
    if is_aggregate(name, cx):
        return measure_call(node, cx)
    if lenient.is_known_to_give_rows(name, cx):
        return _rows(name, node, cx)
    for arg in nodes:
        if isinstance(arg, _AGGREGATE_CLAUSE):
            raise cx.source.error("SF108", f"`{name}` is not an aggregate function", node)
    is_of_query = len(nodes) == 1 and isinstance(nodes[0], exp.Select | exp.SetOperation)
    if name == "array" and is_of_query and cx.dialect.native:
        return array_of(nodes[0], node, cx)
    if name == "columns":
        raise cx.source.unsupported("COLUMNS(...) here", node, "name the columns, or use * EXCLUDE")
    if name == "struct_pack" and (cx.dialect.native or not cx.binder.lenient):
        return struct(node, cx)
    if any(isinstance(arg, _NOT_A_VALUE) for arg in nodes):
        return opaque(node, cx)
    if len(nodes) == 1 and isinstance(inner := nodes[0], exp.Anonymous):
        both = f"{name}({inner.name.lower()})"
        if both in cx.dialect.by_name:
            args = [cx.bind(arg) for arg in inner.expressions]
            if found := cx.at(node).meaning(both, args):
                return found
    is_added = name in _ADDED and not cx.binder.lenient
    if not (cx.dialect.native or is_added or name in cx.dialect.by_name):
        return opaque(node, cx)
    args = lenient.arguments(name, nodes, cx)
    return (is_added and _added(name, args, node, cx)) or apply(name, args, node, cx)


def apply(name: str, args: Sequence[Expr], node: Node, cx: Context) -> Expr:
    build = cx.at(node)
    if found := build.meaning(name, args):
        return found
    if not cx.dialect.native:
        return opaque(node, cx)
    match name, args:
        case "if", [condition, then, otherwise]:
            return build.case([(condition, then)], otherwise)
        case "date", [value]:
            return build.cast(value, t.DATE)
        case "try", [value]:
            return Try(value)
        case "typeof" | "alias" | "stats", _:
            raise cx.source.unsupported(f"`{name}`, which describes DuckDB's own plan,", node)
        case "struct_extract", [value, Literal(value=str(field))]:
            return field_of(value, field, node, cx)
        case "current_date" | "today", []:
            return build.cast(build.call("now"), t.DATE)
        case "get_current_timestamp" | "transaction_timestamp" | "current_timestamp", []:
            return build.call("now")
        case "current_localtimestamp", []:
            return build.cast(build.call("now"), t.TIMESTAMP)
    if name in _NOT_DUCKDB_NAMES:
        return opaque(node, cx)
    return build.call(name, *map_arguments(name, args, node, cx))


def _added(name: str, args: Sequence[Expr], node: Node, cx: Context) -> Expr | None:
    """The functions that sureflow adds to every dialect."""
    build = cx.at(node)
    match name, args:
        case "int", [value] if not cx.dialect.casts_by_call:
            return calls.call("to_int", value, semantics=build.semantics, place=build.place)
        case "float", [value] if not cx.dialect.casts_by_call:
            return build.cast(value, t.FLOAT64)
        case "text", [value] if cx.dialect.native or _prints_alike(value):
            return build.cast(value, t.STRING)
        case "cardinality", [value] if isinstance(value.type, t.List):
            return build.call("len", value)
    return None


def _prints_alike(value: Expr) -> bool:
    return any(KINDS[kind](value) for kind in ("text", "int", "whole decimal", "null"))


def element(node: Node, cx: Context) -> Expr:
    if len(node.expressions) != 1:
        raise cx.source.unsupported("UNNEST with options", node, "unnest one level at a time")
    items = cx.bind(node.expressions[0])
    if not isinstance(items.type, t.List):
        message = f"UNNEST takes a list here, and this is {items.type}"
        raise cx.source.error("SF133", message, node)
    return cx.defer(Element(items, cx.source.place(node)), "unnest", items.type.element, node)


def _rows(name: str, node: Node, cx: Context) -> Expr:
    """DuckDB has some of these names too, as functions of one value."""
    if name != "generate_series" or cx.binder.lenient:
        raise cx.source.unsupported(f"`{name}`, which gives rows,", node, "unnest a list")
    items = cx.at(node).call(name, *map(cx.bind, node.expressions))
    assert isinstance(items.type, t.List)
    return cx.defer(Element(items, cx.source.place(node)), name, items.type.element, node)


def struct(node: Node, cx: Context) -> Expr:
    fields: dict[str, tuple[str, Expr]] = {}
    for item in node.expressions:
        if isinstance(item, exp.PropertyEQ | exp.Kwarg):
            name, value = item.this.name, item.expression
            # A name with no place in the text is the parser's own `col1`.
            is_made_up = not item.this.meta and called(node, cx.source) == "struct"
            if cx.dialect.fields_take_names and is_made_up:
                name = taken_name(value) or name
        elif isinstance(item, exp.Column | exp.Alias):
            name, value = item.alias_or_name, item.unalias()
        else:
            raise cx.source.error("SF133", "a struct's field needs a name", item, "write name := …")
        if name.lower() in fields or not name:
            raise cx.source.error("SF104", f"the struct has two fields `{name}`", item)
        bound = cx.bind(value)
        if cx.dialect.native and isinstance(item, exp.Column):
            name = field_name(item, bound)
        fields[name.lower()] = (name, bound)
    return cx.at(node).struct(fields.values())

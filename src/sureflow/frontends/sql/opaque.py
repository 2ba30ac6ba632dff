"""Expressions with no modelled meaning, handed to DuckDB with their operands bound by us."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import ErrorLevel, exp

from sureflow.engines.duckdb.types import type_name
from sureflow.errors import BindError
from sureflow.frontends import duckdb_catalog as duckdb
from sureflow.frontends.sql import lenient
from sureflow.frontends.sql.dialects import dialect_named
from sureflow.frontends.sql.names import dotted
from sureflow.frontends.sql.parser import Node, Source, called, chain, unwrapped
from sureflow.frontends.sql.scope import Context, Scope
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Opaque
from sureflow.plan.fingerprint import digest
from sureflow.semantics import calls

_SYNTAX = (
    exp.Kwarg | exp.PropertyEQ | exp.Order | exp.Ordered | exp.Distinct | exp.Interval | exp.Slice
    | exp.Where | exp.WindowSpec | exp.JSONKeyValue | exp.Tuple | exp.Limit | exp.Alias
)  # fmt: skip
_WRAPPERS = exp.Window | exp.Filter | exp.WithinGroup | exp.IgnoreNulls | exp.RespectNulls
_CONSTANT_SYNTAX = exp.Array | exp.Struct | exp.Cast
_NEVER = exp.Collate | exp.Columns | exp.PositionalColumn | exp.Parameter | exp.SessionParameter


def opaque(node: Node, cx: Context) -> Expr:
    if cx.binder.lenient and not cx.dialect.native:
        return lenient.unread(node, cx)
    name = _name(node, cx)
    if isinstance(node, exp.Anonymous) and cx.dialect.native:
        duckdb.require_function(name, cx.source.place(node))
    sql, args = _in_duckdb(node, cx, name)
    template = duckdb.escaped(sql)
    for index, marker in enumerate(args):
        template = template.replace(marker, f"{{{index}}}")
    if cx.dialect.fields_take_names and (rows := list(node.find_all(exp.Tuple, exp.ArraysZip))):
        # The translation drops the fields' names, and two calls that differ in them are not one.
        template += f" /* {digest([taken_name(e) for row in rows for e in row.expressions])} */"
    value = duckdb.opaque(name, f"({template})", list(args.values()), cx.source.place(node))
    return translated(value, node, cx)


def translated(value: Expr, node: Node, cx: Context, args: Sequence[Expr] | None = None) -> Expr:
    """`value`, which DuckDB computes for `node`, marked unless the dialect is known to agree."""
    name = called(node, cx.source)
    if cx.dialect.native:
        return value
    if name in cx.dialect.by_name:
        args = _arguments(node, cx) if args is None else args
        if args is not None and cx.binder.table.translates(name, args):
            return value
    return cx.at(node).untested(value, name)


def _arguments(node: Node, cx: Context) -> list[Expr] | None:
    """Those of a call, with its unit first. None if one is no plain value."""
    while isinstance(node, _WRAPPERS):
        node = node.this
    parts = chain(node) if isinstance(node, exp.DPipe) else list(node.iter_expressions())
    if isinstance(node, exp.Extract) or "unit" in node.args:
        parts.sort(key=lambda part: not isinstance(part, exp.Var) and part.arg_key != "unit")
    try:
        return [
            calls.literal(part.name.lower()) if isinstance(part, exp.Var) else cx.bind(part)
            for part in parts
        ]
    except BindError:
        return None


def foreign_measure(node: Node, cx: Context) -> Expr:
    """Another dialect's aggregate, computed as sqlglot translates it. Nothing is known of it."""
    name, place = _name(node, cx), cx.source.place(node)
    sql, args = _in_duckdb(node, cx, name)
    source = Source(sql, dialect_named("duckdb"))
    source.fixed_place = place
    native = Context(
        replace(cx.binder, source=source),
        Scope(),
        deferred=cx.deferred,
        aliases={marker: _giving(value) for marker, value in args.items()},
        windows={},
    )
    value = native.bind(source.expression())
    return translated(Opaque(name, "{0}", (value,), value.type, place), node, cx)


def _giving(value: Expr) -> Callable[[], Expr]:
    return lambda: value


def _name(node: Node, cx: Context) -> str:
    while isinstance(node, _WRAPPERS):
        node = node.this
    written = cx.source.written(node).partition("(")[0].strip()
    if isinstance(node, exp.Anonymous):
        return str(node.name).lower()
    return written.lower() if written.isidentifier() else str(node.key)


def _in_duckdb(node: Node, cx: Context, name: str) -> tuple[str, dict[str, Expr]]:
    """DuckDB's SQL for `node`, with a marker in the place of each operand."""
    args: dict[str, Expr] = {}
    prefix = f"a{uuid.uuid4().hex}"

    def copy(part: Any, variables: frozenset[str] | None, keep: bool) -> Any:
        if isinstance(part, list):
            return [copy(item, variables, keep=False) for item in part]
        if not isinstance(part, exp.Expr):
            return part
        if isinstance(part, _NEVER):
            raise cx.source.unsupported(part.key.upper(), part)
        if not keep and _is_operand(part, variables):
            marker = f"{prefix}_{len(args)}_"
            args[marker] = value = cx.bind(part)
            return _stand_in(marker, value)
        if isinstance(part, exp.Lambda | exp.Comprehension):
            named = [part.args.get("expression"), part.args.get("position"), *part.expressions]
            variables = (variables or frozenset()) | {n.name.lower() for n in named if n}
        below = {
            key: copy(value, variables, keep=key == "this" and isinstance(part, _WRAPPERS))
            for key, value in part.args.items()
        }
        if isinstance(part, exp.Lambda):
            below["colon"] = True
        if isinstance(part, exp.Anonymous) and cx.dialect.native:
            _keep_names(part, below.get("expressions") or [], args, cx)
        return part.__class__(**below)

    copied = copy(node, None, keep=True)
    try:
        if not cx.dialect.native:
            copied = copied.transform(lambda part: _as_the_dialect_reads(part, cx), copy=False)
        sql = copied.sql(dialect="duckdb", unsupported_level=ErrorLevel.RAISE, copy=False)
    except RecursionError:
        raise
    except Exception as error:
        raise BindError(
            f"`{name}` of {cx.dialect.name} has no translation that sureflow can run",
            code="SF106",
            place=cx.source.place(node),
            cause=str(error).partition("\n")[0],
            next_step="write it with other functions",
        ) from None
    return sql, args


def _keep_names(call: Node, copies: list[Node], args: dict[str, Expr], cx: Context) -> None:
    """Some functions show an argument's name, and a marker has another one than its column."""
    name = call.name.lower()
    if name == "alias":
        raise cx.source.unsupported("`alias`, which describes DuckDB's own plan,", call)
    for index, item in enumerate(call.expressions):
        if name == "struct_pack" and isinstance(item, exp.Column):
            field = exp.to_identifier(field_name(item, args.get(copies[index].name)), quoted=True)
            copies[index] = exp.PropertyEQ(this=field, expression=copies[index])


def field_name(column: Node, value: Expr | None) -> str:
    """DuckDB spells the field of `struct_pack(a)` as the table spells the column."""
    if isinstance(value, Column) and value.name.lower() == column.name.lower():
        return value.name
    return str(column.name)


def taken_name(value: Node) -> str:
    """The name that Spark gives to the field for `(a)`, `f(x).a` or `m['a']`, or else nothing."""
    value = unwrapped(value)
    if isinstance(value, exp.Bracket) and value.expressions[0].is_string:
        return str(value.expressions[0].name)
    return str(value.alias_or_name) if isinstance(value, exp.Column | exp.Dot | exp.Alias) else ""


def _is_operand(part: Node, variables: frozenset[str] | None) -> bool:
    if variables is not None:
        # The body of a lambda stays SQL, but for what it reads from the row.
        names = dotted(part) if isinstance(part, exp.Column) else None
        is_column = names is not None and names[0].lower() not in variables
        return is_column or isinstance(part, exp.Placeholder | exp.Query)
    if dotted(part) and isinstance(part.parent, exp.Dot | exp.Column | exp.Bracket):
        return True  # The `x` of `x.f()`.
    if isinstance(part, _SYNTAX | exp.Lambda | exp.Comprehension | exp.DataType | exp.JSONPath):
        return False
    return any(
        isinstance(below, exp.Column | exp.Placeholder | exp.Query | exp.Func | exp.Binary)
        and not isinstance(below, _CONSTANT_SYNTAX | exp.PropertyEQ)
        for below in part.walk()
    )


def _stand_in(marker: str, value: Expr) -> Node:
    column = exp.column(marker)
    if not isinstance(value.type, t.Null | t.List | t.Map | t.Struct):
        # sqlglot chooses some translations by the types of the operands.
        column.type = exp.DataType.build(type_name(value.type), dialect="duckdb")
    return column


def _as_the_dialect_reads(part: Node, cx: Context) -> Node:
    """The parser kept some calls as written. To translate one, sqlglot needs its own node."""
    if isinstance(part, exp.Anonymous) and part.name.isidentifier():
        return exp.func(part.name, *part.expressions, dialect=cx.dialect.grammar, copy=False)
    return part

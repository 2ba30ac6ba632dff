"""CAST and TRY_CAST."""

import re

from sqlglot import exp

from sureflow.errors import BindError
from sureflow.frontends.sql import containers, type_names
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.sql.opaque import opaque, translated
from sureflow.frontends.sql.parser import Node
from sureflow.frontends.sql.scope import Context
from sureflow.frontends.unknowns import is_unmodelled
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Literal, Opaque, Try
from sureflow.plan.types import Type
from sureflow.semantics import calls
from sureflow.semantics.properties import may_raise

_WRITTEN_AS_TRY = re.compile(r"^try_cast\s*\(|\?::", re.I)


def cast(node: Node, cx: Context) -> Expr:
    if cx.binder.lenient and not cx.dialect.native:
        return _elsewhere(node, cx)
    build, written = cx.at(node), node.args["to"]
    if cx.dialect.native and not cx.binder.lenient and written.this == exp.DType.ENUM:
        return containers.as_enum(node, cx)
    to, value = type_names.read_type(written, cx.source), cx.bind(node.this)
    is_printed = to in (t.STRING, t.JSON) and containers.is_source_map(value, cx.binder.tables)
    if isinstance(to, t.Map) or (is_printed and cx.dialect.native):
        value = containers.as_map(value, node, cx)
    is_moment = isinstance(to, t.Time | t.Timestamp) and not cx.binder.lenient
    if is_moment and any(digits < 6 for digits in type_names.parameters(written, cx.source)):
        advice = "leave the precision out, and use date_trunc"
        raise cx.source.unsupported("a cast that drops digits of a second", node, advice)
    if node.args.get("format"):
        return build.cast(opaque(node, cx), to)
    if not cx.dialect.native:
        return _in_duckdb(value, to, node, cx)
    if not isinstance(node, exp.TryCast):
        return build.cast(value, to)
    # `Try` would also swallow an error of the operand, and a nested cast fails element by element.
    if not may_raise(value) and not isinstance(to, t.List | t.Map | t.Struct):
        try:
            found = calls.cast(value, to, place=build.place)
            return found if isinstance(found, Literal) or found is value else Try(found)
        except BindError:
            pass
    return build.opaque_cast(value, to, "TRY_CAST")


def _is_trying(node: Node, cx: Context) -> bool:
    if cx.dialect.cast_parses_as_try:
        return _WRITTEN_AS_TRY.search(cx.source.written(node)) is not None
    return isinstance(node, exp.TryCast)


def _by_table(value: Expr, to: Type, node: Node, cx: Context) -> Expr | None:
    build, written = cx.at(node), node.args["to"]
    if value.type == t.NULL:
        return Literal(None, to)
    if to == t.STRING and (length := type_names.text_length(written, cx.source)) is not None:
        name = "try_cast to varchar(n)" if _is_trying(node, cx) else "cast to varchar(n)"
        return build.meaning(name, [value, calls.literal(length)])
    if not type_names.is_exact(written, cx.source):
        return None
    # One stand-in may hold several of the engine's types.
    wraps = cx.dialect.wrapping_casts and isinstance(to, t.Integer)
    if value.type == to and not (
        build.elsewhere and (to == UNSCALED or is_unmodelled(to) or wraps)
    ):
        return build.cast(value, to)
    name = "try_cast" if _is_trying(node, cx) else "cast"
    spelling = f"{name} {written.sql()}" if to == UNSCALED else ""
    return build.meaning(name, [value, Literal(None, to)], spelling=spelling)


def _in_duckdb(value: Expr, to: Type, node: Node, cx: Context) -> Expr:
    """Another dialect's cast, in a query that sureflow runs."""
    build = cx.at(node)
    if found := _by_table(value, to, node, cx):
        return found
    is_trying = _is_trying(node, cx) or cx.dialect.failed_casts_are_null
    args = [value, Literal(None, to)]
    rounding = cx.dialect.rounds_to_integer
    if rounding and isinstance(to, t.Integer) and isinstance(value.type, t.Decimal | t.Float):
        value = build.call(rounding, value)
    found = build.opaque_cast(value, to, "TRY_CAST" if is_trying else "CAST")
    if to == t.STRING and (length := type_names.text_length(node.args["to"], cx.source)):
        cut = build.meaning("cast to varchar(n)", [found, calls.literal(length)])
        return build.untested(cut or found, "cast")
    if not type_names.is_exact(node.args["to"], cx.source) or _is_trying(node, cx):
        return build.untested(found, "cast")
    return translated(found, node, cx, args)


def _elsewhere(node: Node, cx: Context) -> Expr:
    """Another dialect's cast, in a query that its own engine runs."""
    if node.args.get("format"):
        return opaque(node, cx)
    value, to = cx.bind(node.this), type_names.engine_type(node.args["to"], cx.source, cast=True)
    if found := _by_table(value, to, node, cx):
        return found
    name = "try_cast" if _is_trying(node, cx) else "cast"
    spelling = f"{name} {node.args['to'].sql()}"
    return Opaque(name, spelling, (value,), to, cx.source.place(node))

"""Calls of aggregates and window functions, with their clauses."""

from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import exp

from sureflow.errors import BindError
from sureflow.errors.diagnostic import suggest
from sureflow.frontends import duckdb_catalog as duckdb
from sureflow.frontends.deferred import Element, Grouping, place_of
from sureflow.frontends.sql import lenient
from sureflow.frontends.sql.frames import read_frame
from sureflow.frontends.sql.opaque import foreign_measure
from sureflow.frontends.sql.parser import Node, called, unwrapped
from sureflow.frontends.sql.scope import Context, Outer
from sureflow.frontends.unknowns import UNKNOWN
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Column,
    Expr,
    Frame,
    Literal,
    Measure,
    Over,
    SortKey,
    columns_in,
)
from sureflow.plan.types import Type
from sureflow.semantics.catalogue import FUNCTIONS, MEASURES

_MEASURES = {name for known in MEASURES.values() for name in (known.name, *known.aliases)}
_SCALARS = {name for known in FUNCTIONS.values() for name in (known.name, *known.aliases)}
_ORDERED_SETS = {"percentile_cont": "quantile_cont", "percentile_disc": "quantile_disc"}
_WINDOW_ONLY = frozenset(
    {"row_number", "rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist", "ntile"}
    | {"lag", "lead", "first_value", "last_value", "nth_value", "fill"}
)
_WINDOW_SPELLINGS = {"first": "first_value", "last": "last_value"}
_KINDS = {
    Measure: "an aggregate",
    Grouping: "GROUPING",
    Over: "a window function",
    Element: "UNNEST",
}


@dataclass
class _Written:
    """A call, with the clauses that the parser hangs around it and on its last argument."""

    name: str = ""
    args: list[Node] = field(default_factory=list)
    distinct: bool = False
    ignore_nulls: bool = False
    filter: Node = None
    order: Node = None
    within: Node = None
    window: Node = None
    earlier_reads: dict[Outer, int] = field(default_factory=dict)
    """How many columns had been read from each query around, before the arguments were bound."""


def is_measure(name: str) -> bool:
    return name in _MEASURES or (name not in _SCALARS and duckdb.is_aggregate(name))


def is_aggregate(name: str, cx: Context) -> bool:
    """Or a window function."""
    if cx.binder.table.aggregates(name):
        return True
    if cx.dialect.native or not cx.binder.lenient:
        return is_measure(name)
    found = cx.dialect.built_in(name)
    return found is not None and found.kind in ("aggregate", "window")


def sort_key(node: Node, value: Expr, cx: Context) -> SortKey:
    """The parser has already put NULLs where the dialect does."""
    cx.source.only(node, "this", "desc", "nulls_first")
    return SortKey(value, bool(node.args.get("desc")), bool(node.args.get("nulls_first")))


def forbid(cx: Context, exprs: list[Expr], where: str, *kinds: type) -> None:
    parts = cx.deferred.needed(exprs).values() if cx.deferred else ()
    for part in parts:
        if isinstance(part, kinds):
            raise BindError(
                f"{_KINDS[type(part)]} is not allowed in {where}",
                code="SF108",
                place=place_of(part),
                next_step="compute it in a subquery, or filter with HAVING or QUALIFY",
            )


def measure_call(node: Node, cx: Context) -> Expr:
    if cx.deferred is None:
        raise cx.needs_rows(node)
    if call := _read(node, cx):
        call.earlier_reads = {outer: len(outer.reads) for outer in cx.scope.outers()}
        inner = cx if call.window else replace(cx, alias_first=None)
        args = _arguments(call, node, inner)

        def aggregate(name: str, *args: Expr, gives: Type | None = None) -> Expr:
            measure = _measure(name, list(args), call, node, inner)
            return _deferred(replace(measure, type=gives or measure.type), call, node, cx)

        if cx.dialect.native:
            return aggregate(call.name, *args)
        if found := cx.at(node).meaning(call.name, args, aggregate=aggregate):
            return found
    if not cx.binder.lenient:
        return foreign_measure(_with_own_window(node, cx), cx)
    return _unread_measure(node, cx)


def _unread_measure(node: Node, cx: Context) -> Expr:
    """Another engine's aggregate or window function with no entry. It may give any value."""
    name = called(node, cx.source)
    known = cx.dialect.built_in(name)
    is_known = cx.binder.table.aggregates(name) or (known and known.kind == "aggregate")
    has_clause = isinstance(node, exp.Filter | exp.WithinGroup)
    if isinstance(node, exp.Window) or not (is_known or has_clause):
        return lenient.unread(node, cx)
    args = tuple(lenient.operands(node, replace(cx, alias_first=None)))
    type_ = (known and known.type) or UNKNOWN
    measure = Measure(f"unread {name}", args, type_, opaque=True, place=cx.source.place(node))
    # Two calls that differ in a keyword must not be taken for one.
    spelling = Literal(cx.source.written(node), t.STRING)
    return _deferred(replace(measure, args=(*args, spelling)), _Written(), node, cx)


def _deferred(measure: Measure, call: _Written, node: Node, cx: Context) -> Expr:
    read = [*measure.args, *(key.expr for key in measure.order_by)]
    read += [measure.filter] if measure.filter else []
    if call.window:
        over = Over(measure, *_window(call, cx))
        read += [*over.partition_by, *(key.expr for key in over.order_by), *over.frame.args]
        forbid(cx, read, "a window function", Over, Element)
        return cx.defer(over, measure.function, measure.type, node)
    forbid(cx, read, "an aggregate", Measure, Grouping, Over, Element)
    columns = {c for expr in read for c in columns_in(expr)} if cx.scope.outer else None
    if cx.scope.outer and columns and columns <= set(cx.scope.outer.reads):
        return _in_outer_query(measure, columns, call, node, cx)
    return cx.defer(measure, measure.function, measure.type, node)


def _in_outer_query(
    measure: Measure, columns: set[Column], call: _Written, node: Node, cx: Context
) -> Expr:
    """SQL gives an aggregate to the nearest query that has one of the columns which it reads."""
    crossed: list[Outer] = []
    for outer in cx.scope.outers() if cx.dialect.native else ():
        crossed.append(outer)
        own = [*outer.scope.columns, *(c for each in outer.scope.relations for c in each.columns)]
        if columns.isdisjoint(own):
            continue
        if outer.deferred is None:
            break
        result = outer.deferred.add(measure, measure.function, measure.type)
        for each in crossed:
            each.reads[call.earlier_reads.get(each, len(each.reads)) :] = [result]
        return result
    raise cx.source.unsupported("an aggregate of the outer query's columns alone", node)


def _read(node: Node, cx: Context) -> _Written | None:
    call, only = _Written(), cx.source.only
    if isinstance(node, exp.Window):
        call.window, node = node, node.this
    while not isinstance(node, exp.Func):
        if isinstance(node, exp.Filter) and call.filter is None:
            call.filter = node.expression.this
        elif isinstance(node, exp.WithinGroup) and call.within is None:
            call.within = node.expression
        elif isinstance(node, exp.IgnoreNulls | exp.RespectNulls):
            call.ignore_nulls = isinstance(node, exp.IgnoreNulls)
        else:
            raise cx.source.error("SF108", "this is not an aggregate or window function", node)
        node = node.this
    call.name = node.name.lower() if isinstance(node, exp.Anonymous) else ""
    if not cx.dialect.native and not cx.binder.table.aggregates(call.name):
        return None
    if cx.dialect.native and call.name not in _ORDERED_SETS and not is_measure(call.name):
        duckdb.require_function(call.name or node.key, cx.source.place(node))
        raise cx.source.error("SF108", f"`{call.name}` is not an aggregate function", node)
    for arg in node.expressions:
        while isinstance(arg, exp.Order | exp.IgnoreNulls | exp.RespectNulls):
            only(arg, "this", "expressions")
            call.order = arg if isinstance(arg, exp.Order) else call.order
            call.ignore_nulls |= isinstance(arg, exp.IgnoreNulls)
            arg = arg.this
        if isinstance(arg, exp.Distinct):
            only(arg, "expressions")
            call.distinct = True
            call.args += arg.expressions
        elif arg is not None:
            call.args.append(arg)
    return call


def _arguments(call: _Written, node: Node, cx: Context) -> list[Expr]:
    if call.name == "count" and len(call.args) == 1 and isinstance(call.args[0], exp.Star):
        cx.source.only(call.args.pop())
        if call.distinct:
            raise cx.source.unsupported("count(DISTINCT *)", node)
    return [cx.bind(arg) for arg in call.args]


def _measure(name: str, args: list[Expr], call: _Written, node: Node, cx: Context) -> Measure:
    build = cx.at(node)
    order = _sort_keys(call.order, cx)
    if call.within is not None:
        name, args, order = _ordered_set(name, args, _sort_keys(call.within, cx), node, cx)
    if call.window:
        name = _WINDOW_SPELLINGS.get(name, name) if not (call.filter or order) else name
    elif name in _WINDOW_ONLY:
        message = f"`{name}` is a window function"
        raise cx.source.error("SF108", message, node, "add OVER (ORDER BY ...)")
    takes_nulls = name in ("lag", "lead", "first_value", "last_value", "nth_value")
    has_own_order = name in _WINDOW_ONLY and bool(order)
    if (
        (call.ignore_nulls and not takes_nulls)
        or (name in _WINDOW_ONLY and (call.distinct or call.filter))
        or (has_own_order and not cx.dialect.native)
    ):
        raise cx.source.unsupported(f"this clause of `{name}`", node)
    if name == "count" and call.distinct and len(args) > 1 and not cx.dialect.native:
        args = [build.strictly(build.struct((f"v{i}", a) for i, a in enumerate(args)), args)]
    if call.window and (has_own_order or _window(call, cx)[2].template):
        measure = duckdb.opaque_measure(name, args, True, build.place)
    else:
        measure = build.measure(name, *args, over=call.window is not None)
    condition = cx.condition(call.filter) if call.filter else None
    if measure.filter is not None:
        condition = build.call("and", condition, measure.filter) if condition else measure.filter
    return replace(
        measure,
        distinct=call.distinct or measure.distinct,
        filter=condition,
        order_by=order or measure.order_by,
        ignore_nulls=call.ignore_nulls or measure.ignore_nulls,
    )


def _ordered_set(
    name: str, args: list[Expr], order: tuple[SortKey, ...], node: Node, cx: Context
) -> tuple[str, list[Expr], tuple[SortKey, ...]]:
    if name in ("string_agg", "listagg"):
        return name, args, order
    if len(order) != 1 or name not in (*_ORDERED_SETS, *_ORDERED_SETS.values(), "mode"):
        raise cx.source.unsupported(f"this WITHIN GROUP for `{name}`", node)
    if name == "mode":
        # The order decides among values that are equally common.
        return name, [order[0].expr, *args], order
    if order[0].descending:
        # DuckDB counts a negative fraction from the top.
        fraction = args[0] if len(args) == 1 else None
        if not isinstance(fraction, Literal) or not isinstance(fraction.type, t.Number):
            raise cx.source.unsupported("a descending percentile with no constant fraction", node)
        args = [replace(fraction, value=-fraction.value if fraction.value else fraction.value + 1)]
    return _ORDERED_SETS.get(name, name), [order[0].expr, *args], ()


def _sort_keys(order: Node, cx: Context) -> tuple[SortKey, ...]:
    if order is None:
        return ()
    cx.source.only(order, "this", "expressions")
    return tuple(sort_key(item, cx.bind(item.this), cx) for item in order.expressions)


def _clauses(window: Node, cx: Context) -> dict[str, Any]:
    """A window's clauses, with those that it takes from named windows."""
    clauses: dict[str, Any] = {}
    seen: set[str] = set()
    while True:
        cx.source.only(window, "this", "partition_by", "order", "spec", "alias", "over")
        if str(window.args.get("over") or "OVER").upper() != "OVER":
            raise cx.source.unsupported("KEEP", window)
        for key in ("partition_by", "order", "spec"):
            if value := window.args.get(key):
                if key in clauses:
                    raise cx.source.error("SF108", "a named window's clause is given twice", window)
                clauses[key] = value
        if not (name := window.alias.lower()):
            return clauses
        if name not in cx.windows or name in seen:
            advice = suggest(name, set(cx.windows) - seen)
            raise cx.source.error("SF103", f"there is no window `{window.alias}`", window, advice)
        seen.add(name)
        window = cx.windows[name]


def _with_own_window(node: Node, cx: Context) -> Node:
    if isinstance(node, exp.Window) and node.alias:
        clauses = _clauses(node, cx)
        node = node.copy()
        node.args.update(clauses, alias=None)
    return node


def _window(call: _Written, cx: Context) -> tuple[tuple[Expr, ...], tuple[SortKey, ...], Frame]:
    """Its partition, order and frame."""
    clauses = _clauses(call.window, cx)
    partition = tuple(cx.bind(key) for key in clauses.get("partition_by", ()))
    if cx.dialect.aliases_may_hide_columns and "order" in clauses:
        _refuse_aliases(clauses["order"], cx)
    order = _sort_keys(clauses.get("order"), cx)
    if spec := clauses.get("spec"):
        return partition, order, read_frame(spec, order, cx)
    whole = cx.dialect.whole_value_windows and call.name.endswith("_value")
    return partition, order, Frame("rows", None, None) if whole else Frame()


def _refuse_aliases(order: Node, cx: Context) -> None:
    """Where a window's sort key names both, MariaDB takes the alias and MySQL the column."""
    select = order.parent_select
    aliases = {
        item.alias.lower(): unwrapped(item.this)
        for item in (select.expressions if select else ())
        if isinstance(item, exp.Alias)
    }
    for key in (unwrapped(item.this) for item in order.expressions):
        name = key.name.lower()
        if isinstance(key, exp.Column) and not key.table and name in cx.scope.index:
            named = aliases.get(name, key)
            if not isinstance(named, exp.Column) or named.name.lower() != name:
                what = "a window's sort key that is both an alias and a column"
                raise cx.source.unsupported(what, key, "choose another alias")

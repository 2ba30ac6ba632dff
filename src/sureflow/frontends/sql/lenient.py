"""Reading on past what can't be modelled, in a query that a warehouse runs and we only prove.

Whatever is put in the place of such a part can do all that the part could, so proofs stay true.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sqlglot import ErrorLevel, exp

from sureflow.errors import BindError
from sureflow.frontends import duckdb_catalog as duckdb
from sureflow.frontends.builders import NULL
from sureflow.frontends.deferred import Element
from sureflow.frontends.elsewhere import has_zone, in_unknown_zone
from sureflow.frontends.sql import type_names
from sureflow.frontends.sql.dialects.kinds import ORDINARY_DIGITS, UNIT, UNSCALED
from sureflow.frontends.sql.parser import Node, called, has_doubled_quote
from sureflow.frontends.sql.scope import Context, Reader
from sureflow.frontends.unknowns import (
    OTHER_COLUMNS,
    UNKNOWN,
    UNREAD,
    UNREAD_QUERY,
    VOLATILE,
    bare,
    is_unmodelled,
    type_of_call,
    unknown_rows,
    unmodelled_type,
)
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Known, Literal, Opaque, map_operands
from sureflow.plan.logic import TRUE
from sureflow.plan.relations import Plan
from sureflow.plan.types import Type
from sureflow.semantics import calls

_FATAL = ("SF103", "SF104", "SF107")
"""A wrong name shows that a table's columns are not those that we were told of."""
_KEYWORD = re.compile(
    rf"{UNIT.pattern}|(mon|tues|wednes|thurs|fri|satur|sun)day|sysdate|current_\w+"
    r"|_partition(time|date)|_table_suffix|_file_name|metadata\$\w+"
)
_DRAWS = re.compile(
    r"\b(rand\w*|uniform|normal|\w*uuid\w*|newid|nextval|seq\d)\s*\(|\.nextval", re.I
)
_VARIES = re.compile(r"rand|uuid|nextval|currval|seed|now\b|current_|local|\bage\b|today", re.I)
_OFFSET = re.compile(r"\s*\d+-\d+-\d+[ T]\d+:[\d:.]+\s*[-+A-Za-z].*")
_BOUNDS = exp.GT | exp.GTE | exp.LT | exp.LTE | exp.Between
_OPERATORS = exp.Binary | exp.Cast | exp.Case | exp.If | exp.Array | exp.AtTimeZone | exp.Exists
_FLATTENED = ("seq", "key", "path", "index", "value", "this")
_CLAUSES_OF_A_CALL = exp.Window | exp.Filter | exp.WithinGroup | exp.IgnoreNulls | exp.RespectNulls


def value(node: Node, cx: Context, read: Reader) -> Expr:
    if _gives_rows(node, cx):
        return _element(node, cx, read)
    if _is_quoted_call(node, cx):
        args = tuple(operands(node, cx)) or (TRUE,)
        return Opaque(UNREAD, _spelled(node, cx), args, UNKNOWN, cx.source.place(node))
    if has_doubled_quote(node):
        return _some_constant(calls.literal(cx.source.written(node)), t.STRING)
    if is_keyword_value(node, cx):
        return unread(node, cx)
    try:
        found = read(node, cx)
    except BindError as error:
        is_keyword = isinstance(node, exp.Column) and _KEYWORD.fullmatch(_spelled(node, cx).lower())
        is_name = isinstance(node, exp.Column) or (_is_misnamed(error) and not _is_qualified(node))
        if node is None or (is_name and not (is_keyword and error.code == "SF103")):
            raise
        if "COLUMNS(" in error.diagnostic.message:
            raise  # It stands for several values.
        found = _choice(node, cx) or unread(node, cx)
    if isinstance(found, Literal):
        return _constant(found, node, cx)
    # A cast to a value's own type gives its operand, of which nothing new is known.
    if any(cx.bound.get(id(part)) is found for part in node.iter_expressions()):
        return found
    return _drawn_or_pure(found, node, cx)


def _is_quoted_call(node: Node, cx: Context) -> bool:
    """`"ABS"(x)` and `"coalesce"(x)` are functions of the user's own."""
    name = node.this if isinstance(node, exp.Anonymous) else None
    return cx.dialect.case_sensitive_names and isinstance(name, exp.Identifier) and name.quoted


def is_keyword_value(node: Node, cx: Context) -> bool:
    is_word = isinstance(node, exp.Column) and not node.table and not node.this.args.get("quoted")
    return is_word and node.name.lower() in cx.dialect.keyword_values


def _constant(value: Literal, node: Node, cx: Context) -> Expr:
    assert cx.binder.lenient
    is_exact = value.value is not None and isinstance(value.type, t.Integer | t.Decimal)
    if is_exact and not cx.dialect.native and abs(value.value) >= 10**ORDINARY_DIGITS:
        # It could show the ends of the type that stands in for numbers of any size.
        return _some_constant(value, UNSCALED)
    if value.value is None or isinstance(value.type, t.Boolean | t.Integer):
        return value
    if has_zone(value.type) and not cx.binder.lenient.assumed.holds("utc"):
        return in_unknown_zone(value)
    has_offset = (
        cx.dialect.native and value.type == t.STRING and _OFFSET.fullmatch(str(value.value))
    )
    if has_offset and not cx.binder.lenient.assumed.holds("utc"):
        # As an instant, it would be taken for the same time with no offset.
        return _some_constant(
            value, t.TIMESTAMPTZ if isinstance(node.parent, _BOUNDS) else t.STRING
        )
    if cx.dialect.native or cx.dialect.types:
        return value
    # With no table, two constants that differ here may be equal there.
    return _some_constant(value, unmodelled_type(f"constant {value.type}"))


def _some_constant(value: Literal, type_: Type) -> Expr:
    text, known = calls.literal(repr(value.value)), Known(strict=True, raises=False)
    return Opaque("constant", "constant", (text,), type_, pure="constant", known=known)


def _drawn_or_pure(found: Expr, node: Node, cx: Context) -> Expr:
    if isinstance(node, exp.Anonymous):
        built_in = cx.dialect.built_in(called(node, cx.source))
        if (built_in and built_in.kind == "volatile") or _DRAWS.match(f"{node.name}("):
            return _volatile(found)
    is_duckdbs = isinstance(found, Opaque) and cx.dialect.native and found.known is None
    reads_other_rows = isinstance(node, _CLAUSES_OF_A_CALL)
    if isinstance(found, Opaque) and is_duckdbs and not reads_other_rows and _is_pure(found):
        return replace(found, pure=found.pure or _spelled(node, cx))
    return found


def _volatile(found: Expr) -> Expr:
    inner = bare(found)
    if not isinstance(inner, Opaque) or inner.name == UNREAD:
        return found
    known = inner.known and replace(inner.known, sees_form=False)
    drawn = replace(inner, name=VOLATILE, pure="", known=known)
    return drawn if inner is found else map_operands(found, lambda e: drawn if e is inner else e)


def arguments(name: str, nodes: Sequence[Node], cx: Context) -> list[Expr]:
    """A bare word is a unit where an entry takes one, though a column may have that name."""

    def argument(position: int, node: Node) -> Expr:
        is_word = isinstance(node, exp.Var) or (isinstance(node, exp.Column) and not node.table)
        is_unit = is_word and UNIT.fullmatch(node.name.lower()) and not cx.dialect.native
        if is_unit and cx.binder.table.takes_unit(name, position):
            return calls.literal(node.name.lower())
        return cx.bind(node)

    return [argument(position, node) for position, node in enumerate(nodes)]


def rows(node: Node, cx: Context, error: BindError) -> Plan:
    """Stands for an item of FROM, or the query of a CTE, that can't be read."""
    if cx.binder.lenient is None or _is_misnamed(error):
        raise error
    cx.binder.lenient.skipped.append(error.diagnostic)
    alias, query = node.args.get("alias"), node.this if isinstance(node, exp.CTE) else node.unnest()
    names = [column.name for column in alias.args.get("columns") or []] if alias else []
    types: list[Type] = []
    if isinstance(query, exp.Query) and not query.is_star and not node.args.get("pivots"):
        selected = (e.alias_or_name or f"column {i}" for i, e in enumerate(query.selects))
        names += list(selected)[len(names) :]
        types = _types_of_first_step(query, cx)
    elif _is_flatten(node.this) and cx.dialect.has_flatten:
        names = names or list(_FLATTENED)
    elif not names or not isinstance(node, exp.Lateral | exp.Unnest):
        left = cx.scope.outer.scope.index if cx.scope.outer else {}
        names += [*columns_named(node, cx.binder.lenient.expected, left), OTHER_COLUMNS]
        names = list(dict.fromkeys(name.lower() for name in names))
    if isinstance(offset := node.args.get("offset"), exp.Expr):
        names.append(offset.name)
    types += [UNKNOWN] * len(names)
    reads = list(_columns_read(node, cx))
    return unknown_rows(zip(names, types, strict=False), reads, cx.source.place(node))


def columns_named(table: Node, expected: Iterable[str], taken: Container[str] = ()) -> list[str]:
    """The columns that a table must have, going by the query around it.

    A bare name that is `taken` is a column of a table that it is joined to.
    """
    root, select = table.root(), table.find_ancestor(exp.Select)
    own = table.alias_or_name.lower()
    qualified = [c.name for c in root.find_all(exp.Column) if c.table and c.table.lower() == own]
    names: list[str] = []
    ctes = {cte.alias.lower() for cte in root.find_all(exp.CTE)}
    stored = {
        tuple(part.name for part in each.parts) or id(each)
        for each in root.find_all(exp.Table)
        if each.db or each.name.lower() not in ctes
    }
    joins = (select.args.get("joins") or []) if select else []
    if select and joins and table.parent is joins[-1] and taken:
        names += [c.name for c in select.find_all(exp.Column) if not c.table]
    if select and not select.args.get("joins") and not isinstance(table, exp.CTE):
        names += [c.name for c in select.find_all(exp.Column) if c.parent_select is select]
    if len(stored) <= 1 or (select and select.is_star and not select.args.get("joins")):
        # `*` may have brought any name here that the query does not make itself.
        made = {alias.alias.lower() for alias in root.find_all(exp.Alias)}
        for each in root.find_all(exp.Select):
            read = [c.name for c in each.find_all(exp.Column) if c.parent_select is each]
            shadowed = {e.alias.lower() for e in each.expressions}
            if len(stored) <= 1 or not each.args.get("joins"):
                names += [n for n in read if n.lower() in shadowed or n.lower() not in made]
        names += _from_star([name.lower() for name in expected], made)
    names = [*qualified, *(name for name in names if name.lower() not in taken)]
    return [name for name in dict.fromkeys(name.lower() for name in names) if name not in ("", "*")]


def _from_star(expected: list[str], made: set[str]) -> Iterator[str]:
    """DuckDB stores a second `a` as `a_1`, so beside the query's own `a`, the table has one."""
    for name in expected:
        if name not in made:
            first = name.removesuffix("_1")
            yield from (first, name) if first in made and first in expected else (name,)


def _is_flatten(node: Node) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == "flatten"


def _is_misnamed(error: BindError) -> bool:
    return error.code in _FATAL or "no table or struct" in error.diagnostic.message


def _is_qualified(call: Node) -> bool:
    """`a.f(x)` may name a function of the schema `a`."""
    named = call.expression if isinstance(call, exp.Dot) else None
    return isinstance(named, exp.Func)


def _types_of_first_step(query: Node, cx: Context) -> list[Type]:
    """A recursive query has the types of its first branch."""
    if isinstance(query, exp.Union) and cx.dialect.recursion_keeps_types:
        cte = query.parent
        if isinstance(cte, exp.CTE) and any(
            table.name.lower() == cte.alias.lower() for table in query.find_all(exp.Table)
        ):
            with suppress(BindError):
                types = [column.type for column in cx.subquery(query.this)[0].columns]
                return [UNKNOWN if type_ == t.NULL else type_ for type_ in types]
    return []


def _spelled(node: Node, cx: Context) -> str:
    return str(node.sql(cx.dialect.name, unsupported_level=ErrorLevel.IGNORE))


def is_known_to_give_rows(name: str, cx: Context) -> bool:
    found = cx.dialect.built_in(name)
    return found.kind == "rows" if found else name in ("unnest", "explode")


def _gives_rows(node: Node, cx: Context) -> bool:
    if isinstance(node, exp.Dot):
        node = node.expression
    if isinstance(node, exp.Explode | exp.ExplodingGenerateSeries):
        return True
    if not isinstance(node, exp.Func) or cx.binder.lenient is None:
        return False
    name = called(node, cx.source)
    return is_known_to_give_rows(name, cx) or cx.binder.lenient.functions.get(name, False)


def _element(node: Node, cx: Context, read: Reader) -> Expr:
    """A call in the SELECT list that gives any number of rows for each row."""
    if called(node, cx.source) in ("unnest", "explode"):
        with suppress(BindError):
            return read(node, cx)
    place = cx.source.place(node)
    items = Opaque(
        "rows", _spelled(node, cx), tuple(_columns_read(node, cx)), t.List(UNKNOWN), place
    )
    return cx.defer(Element(items, place), "unnest", UNKNOWN, node)


def flattened(node: Node, type_: Type, cx: Context) -> list[tuple[str, Expr]] | None:
    """The columns into which DuckDB's `unnest(x, recursive := true)` spreads a struct."""
    options = [cx.source.written(option) for option in node.expressions[1:]]
    names = duckdb.unnested_columns(type_, options)
    if not names or any(is_unmodelled(t.Struct(((name, t.BINARY),))) for name in names):
        return None
    row, place = cx.bind(node), cx.source.place(node)
    return [(name, Opaque("field", "", (row,), UNKNOWN, place)) for name in names]


def _choice(node: Node, cx: Context) -> Expr | None:
    """A CASE or COALESCE whose results have no common type still says where it is NULL."""
    forgotten = cx.at(node).forgotten
    if isinstance(node, exp.Case) and not node.this:
        tests, otherwise = node.args["ifs"], node.args.get("default")
        branches = [(cx.condition(b.this), forgotten(cx.bind(b.args["true"]))) for b in tests]
        return cx.at(node).case(branches, forgotten(cx.bind(otherwise) if otherwise else NULL))
    if isinstance(node, exp.Anonymous) and node.name.lower() in ("coalesce", "ifnull"):
        return cx.at(node).call("coalesce", *(forgotten(cx.bind(e)) for e in node.expressions))
    return None


def unread(node: Node, cx: Context) -> Expr:
    """A value that the dialect's table may say a little of, and else nothing is known of."""
    name, spelling, place = called(node, cx.source), _spelled(node, cx), cx.source.place(node)
    if isinstance(node, exp.Column):
        # A pseudo-column differs from row to row, and a keyword does not.
        args: tuple[Expr, ...] = cx.scope.columns[: node.name.startswith("_") or "$" in node.name]
        return Opaque(node.name.lower(), spelling, args or (TRUE,), UNKNOWN, place)
    args = tuple(operands(node, cx))
    is_call = isinstance(node, exp.Func) and not isinstance(node, _OPERATORS)
    is_plain = not any(map(_has_own_names, (node, *node.iter_expressions())))
    if is_plain and not isinstance(node, exp.Anonymous | exp.Cast | _CLAUSES_OF_A_CALL):
        shape = _spelled_without(node, cx)
        if found := cx.at(node).meaning(name, args, spelling=shape, only="partial"):
            return found
    built_in = cx.dialect.built_in(name) if is_call else None
    type_, pure = _plain_type(node, cx), False
    if built_in and built_in.type and not any(is_unmodelled(arg.type) for arg in args):
        type_ = built_in.type
    elif isinstance(node, exp.Anonymous) and all(id(arg) in cx.bound for arg in node.expressions):
        type_ = type_of_call(name, args)
    if isinstance(node, exp.Query | exp.Exists) or (not is_plain and node.find(exp.Query)):
        name = UNREAD_QUERY
    elif _is_qualified(node) or (is_call and not _is_scalar(name, cx)):
        name = UNREAD
    elif not is_plain and _DRAWS.search(spelling):
        name = VOLATILE
    elif is_plain and not isinstance(node, _CLAUSES_OF_A_CALL):
        pure = bool(args) and (built_in.kind == "scalar" if built_in else not is_call)
        # Equal decimals may differ in scale, which a function can show.
        pure &= not any(isinstance(part, t.Decimal) for arg in args for part in t.parts(arg.type))
    # One stand-in may hold several types, and the way to a value decides which one it has.
    is_mixed = pure and any(is_unmodelled(arg.type) for arg in args)
    known = Known(sees_form=True) if is_mixed else None
    return Opaque(name, spelling, args or (TRUE,), type_, place, spelling * pure, known=known)


def _has_own_names(node: Node) -> bool:
    return isinstance(node, exp.Lambda | exp.Comprehension | exp.Any | exp.All) or (
        isinstance(node, exp.Query) and not _is_value(node)
    )


def _is_value(query: Node) -> bool:
    """Whether a subquery stands for its one value, and not for its rows."""
    return isinstance(query, exp.Subquery) and query.arg_key != "query"


def _is_scalar(name: str, cx: Context) -> bool:
    if built_in := cx.dialect.built_in(name):
        return built_in.kind in ("scalar", "volatile")
    return name in cx.dialect.by_name and not cx.binder.table.aggregates(name)


def _spelled_without(node: Node, cx: Context) -> str:
    """The syntax of an operation, with a gap for each operand."""
    parts = (
        f"{key}={part}" for key, part in node.args.items() if part and id(part) not in cx.bound
    )
    return f"{called(node, cx.source)} {' '.join(parts)}"


def _plain_type(node: Node, cx: Context) -> Type:
    if isinstance(node, exp.Cast):
        return type_names.engine_type(node.to, cx.source, cast=True)
    is_test = isinstance(node, exp.Predicate | exp.Connector | exp.Not | exp.Escape)
    return t.BOOLEAN if is_test else UNKNOWN


def operands(node: Node, cx: Context) -> Iterator[Expr]:
    """The values that a part which is not read may depend on."""
    for part in node.iter_expressions():
        is_callee = part.arg_key == "this" and isinstance(node, _CLAUSES_OF_A_CALL | exp.Escape)
        if _has_own_names(part) or isinstance(node, exp.Query | exp.Comprehension):
            yield from _columns_read(part, cx)
        elif isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func):
            yield from operands(part, cx) if part is node.expression else _columns_read(part, cx)
        elif part.is_star and not isinstance(part, exp.Query):
            # It stands for every column, so it is no function of the first.
            yield Opaque("*", "*", cx.scope.columns[:1], UNKNOWN)
        elif isinstance(part, exp.Condition | exp.Subquery | exp.Interval) and not is_callee:
            yield cx.bind(part)
        elif not isinstance(part, exp.DataType):
            yield from operands(part, cx)


def _columns_read(node: Node, cx: Context) -> Iterator[Expr]:
    """What a part with names of its own may read of the rows around it."""
    for part in node.walk():
        if _gives_rows(part, cx) and part is not node and cx.scope.columns:
            if not part.find_ancestor(exp.Query) or part.parent_select is node.parent_select:
                yield cx.bind(part)
        elif isinstance(part, exp.Column | exp.Placeholder) and not part.is_star:
            with suppress(BindError):
                yield cx.bind(part)


def _is_pure(found: Opaque) -> bool:
    """Whether it is one of DuckDB's own functions of one row, and draws no random number."""
    is_read = found.name not in (UNREAD, UNREAD_QUERY) and found.template not in ("", "{0}")
    return is_read and bool(found.args) and not _VARIES.search(found.template)

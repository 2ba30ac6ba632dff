"""FROM: tables, subqueries, lists and the joins between them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from sureflow.errors import BindError
from sureflow.errors.diagnostic import suggest
from sureflow.frontends import joins as special_joins
from sureflow.frontends import limits
from sureflow.frontends.builders import distinct_names, one_row, project, union_all
from sureflow.frontends.deferred import Deferred, Element, Grouping
from sureflow.frontends.filters import filtered
from sureflow.frontends.sql import lenient
from sureflow.frontends.sql.measures import forbid
from sureflow.frontends.sql.names import fields_of, the_only
from sureflow.frontends.sql.parser import Node, Source
from sureflow.frontends.sql.pivots import read_pivot
from sureflow.frontends.sql.predicates import compare
from sureflow.frontends.sql.scope import Context, Outer, Relation, Scope
from sureflow.frontends.unknowns import OTHER_COLUMNS, misplaced, spread_places
from sureflow.plan import logic
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Literal, Measure, Over
from sureflow.plan.relations import Columns, Join, JoinKind, Plan, Unnest, Values, extend, scan
from sureflow.semantics import calls

_SERIES = ("generate_series", "range")
_FILE_NAME = re.compile(r"\.(csv|tsv|parquet|json|jsonl|ndjson|gz|xlsx|duckdb)$", re.I)


@dataclass(frozen=True)
class Rows:
    plan: Plan
    scope: Scope


def read_from(select: Node, cx: Context) -> tuple[Plan, Scope]:
    start = select.args.get("from_")
    joins = [*(select.args.get("joins") or []), *(select.args.get("laterals") or [])]
    if start is None:
        if joins:
            raise cx.source.error("SF101", "a join needs a FROM clause", joins[0])
        return one_row(), cx.scope
    cx.source.only(start, "this")
    rows = _joined(start.this, joins, cx)
    return rows.plan, rows.scope


def _joined(first: Node, joins: Sequence[Node], cx: Context) -> Rows:
    if len(joins) >= limits.MAX_JOINED_TABLES:
        place = cx.source.place(joins[-1])
        raise limits.too_large("tables in one FROM", limits.MAX_JOINED_TABLES, place)
    # A comma binds less tightly than JOIN, so `a, b RIGHT JOIN c` pads `b` alone.
    groups: list[list[Node]] = [[]]
    for join in joins:
        if _is_comma(join, cx):
            groups.append([])
        groups[-1].append(join)
    rows = _one_by_one(_item(first, cx), groups[0], cx)
    for comma, *rest in groups[1:]:
        if _is_list(comma.this) and not any(map(_heeds_grouping, rest)):
            # The same rows, from an Unnest and plain joins in place of a lateral join.
            rows = _one_by_one(rows, [comma, *rest], cx)
        else:
            rows = _join(rows, comma, rest, cx)
    return rows


def _one_by_one(rows: Rows, joins: Sequence[Node], cx: Context) -> Rows:
    for join in joins:
        # A PIVOT after the join's condition takes the rows of both tables.
        rows = _pivoted(_join(rows, join, [], cx), join.args.get("pivots") or [], cx)
    return rows


def _pivoted(rows: Rows, pivots: Sequence[Node], cx: Context) -> Rows:
    for pivot in pivots:
        if not cx.dialect.native:
            raise cx.source.unsupported("PIVOT", pivot)
        alias = pivot.args.get("alias")
        plan = renamed(read_pivot(pivot, rows.plan, rows.scope, cx), alias, cx.source)
        relation = Relation(alias.name if alias else "", plan.columns)
        rows = Rows(plan, Scope((relation,), plan.columns, cx.scope.outer))
    return rows


def _heeds_grouping(join: Node) -> bool:
    """Whether it matters how many of the tables before `join` are its left side."""
    by_name = join.args.get("using") or join.args.get("method") or join.args.get("pivots")
    return bool(by_name) or join.text("side").upper() in ("RIGHT", "FULL")


def _is_comma(join: Node, cx: Context) -> bool:
    plain = not any(join.args.get(key) for key in ("on", "using", "side", "kind", "method"))
    return isinstance(join, exp.Join) and plain and cx.source.written(join).startswith(",")


def _is_list(node: Node) -> bool:
    return isinstance(node, exp.Unnest) or isinstance(node.this, exp.Unnest)


def _join(left: Rows, join: Node, rest: Sequence[Node], cx: Context) -> Rows:
    written = join.this if isinstance(join, exp.Join) else join
    outer = Outer(left.scope)
    right = _joined(written, rest, cx.within(Scope(outer=outer)))
    lateral = not set(outer.reads).isdisjoint(left.plan.columns)
    kind = _kind(join, written, cx)
    if lateral and kind in ("right", "full"):
        raise cx.source.error("SF103", f"the right of a {kind} join can't read its left", join)
    both = Scope(
        left.scope.relations + right.scope.relations,
        left.scope.columns + right.scope.columns,
        left.scope.outer,
    )
    cx.binder.spend(len(both.columns) // 20, join)
    inner, place = cx.within(both), cx.source.place(join)
    pairs = _shared_columns(left.scope, right.scope, join, cx)
    method = join.text("method").upper()
    tests = ["eq"] * len(pairs)
    if method == "ASOF" and pairs:
        tests[-1] = "ge"
    condition = logic.all_of(
        compare(test, a, b, join, inner) for test, (a, b) in zip(tests, pairs, strict=True)
    )
    if on := join.args.get("on"):
        condition = logic.all_of([condition, inner.condition(on)])
        forbid(inner, [condition], "ON", Measure, Grouping, Over, Element)
    deferred = inner.deferred or Deferred()
    if method == "ASOF":
        if not cx.dialect.native or deferred.parts:
            raise cx.source.unsupported("this ASOF JOIN", join)
        plan = special_joins.nearest(kind, left.plan, right.plan, condition, place)
    elif method == "POSITIONAL":
        if not cx.dialect.native or lateral or on or pairs or join.side or join.kind:
            raise cx.source.unsupported("this POSITIONAL JOIN", join)
        plan = special_joins.by_position(left.plan, right.plan, place)
    elif not deferred.needed([condition]):
        walked = _walked(left.plan, right.plan, kind, condition)
        plan = walked or Join(kind, left.plan, right.plan, condition, lateral, place)
    elif kind == "inner":
        plan = Join(kind, left.plan, right.plan, logic.TRUE, lateral, place)
        plan = filtered(plan, condition, deferred, place)
    elif kind in ("left", "semi", "anti"):
        matches = filtered(right.plan, condition, deferred, place)
        plan = Join(kind, left.plan, matches, logic.TRUE, True, place)
    else:
        plan = special_joins.with_subqueries(
            kind, left.plan, right.plan, condition, deferred, place
        )
    if kind in ("semi", "anti"):
        return Rows(plan, left.scope)
    if kind in ("right", "full"):
        moved = dict(zip(left.plan.columns + right.plan.columns, plan.columns, strict=True))
        both, pairs = _moved(both, moved), [(moved[a], moved[b]) for a, b in pairs]
    return _merged(Rows(plan, both), pairs, kind, join, cx) if pairs else Rows(plan, both)


def _moved(scope: Scope, moved: Mapping[Column, Column]) -> Scope:
    """`scope` over a join that gives new columns in the places of those of its sides."""

    def new(columns: Columns) -> Columns:
        return tuple(moved[column] for column in columns)

    relations = tuple(replace(each, columns=new(each.columns)) for each in scope.relations)
    return Scope(relations, new(scope.columns), scope.outer)


def _kind(join: Node, written: Node, cx: Context) -> JoinKind:
    if isinstance(written, exp.Lateral) and (
        written.args.get("outer") or written.args.get("cross_apply") is False
    ):
        return "left"
    if not isinstance(join, exp.Join):
        return "inner"
    cx.source.only(join, "this", "on", "side", "kind", "using", "method", "hint", "pivots")
    if join.method not in ("", "NATURAL", "ASOF", "POSITIONAL"):
        raise cx.source.unsupported(f"{join.method} JOIN", join)
    has_condition = join.args.get("on") or join.args.get("using")
    if written.args.get("pivots") and not has_condition and not _is_comma(join, cx):
        what = "a PIVOT after a join with no ON or USING"
        raise cx.source.unsupported(what, join, "put the table that it takes in a subquery")
    kinds: dict[tuple[str, str], JoinKind] = {
        **{("", kind): "inner" for kind in ("", "INNER", "CROSS")},
        **{("LEFT", kind): "left" for kind in ("", "OUTER")},
        **{("RIGHT", kind): "right" for kind in ("", "OUTER")},
        **{("FULL", kind): "full" for kind in ("", "OUTER")},
        **{(side, "SEMI"): "semi" for side in ("", "LEFT")},
        **{(side, "ANTI"): "anti" for side in ("", "LEFT")},
    }
    if (join.side, join.kind) not in kinds:
        raise cx.source.unsupported(f"{join.side} {join.kind} JOIN".strip(), join)
    stated = has_condition or join.method or join.kind == "CROSS"
    if cx.dialect.native and not stated and not cx.source.written(join).startswith(","):
        raise cx.source.error("SF101", "the join has no condition", join, "add ON or USING")
    return kinds[join.side, join.kind]


def _walked(left: Plan, right: Plan, kind: JoinKind, condition: Expr) -> Plan | None:
    """A join with nothing but a list's elements is an Unnest of the left rows."""
    bare = isinstance(right, Unnest) and isinstance(right.source, Values)
    if not bare or not isinstance(right, Unnest) or right.source.columns:
        return None
    if condition != logic.TRUE or kind not in ("inner", "left"):
        return None
    return replace(right, source=left, keep_empty=kind == "left")


def _shared_columns(
    left: Scope, right: Scope, join: Node, cx: Context
) -> list[tuple[Column, Column]]:
    wanted = {node.name.lower(): node for node in join.args.get("using") or []}
    if isinstance(join, exp.Join) and join.method == "NATURAL":
        wanted = {name: join for name in left.index if name in right.index}
        if OTHER_COLUMNS in left.index or OTHER_COLUMNS in right.index:
            raise cx.source.unsupported("a NATURAL JOIN of a table of unknown columns", join)
        if not wanted:
            raise cx.source.error("SF103", "the tables of this NATURAL JOIN share no column", join)

    def find(scope: Scope, side: str, name: str, node: Node) -> Column:
        if name not in scope.index:
            advice = suggest(name, (column.name for column in scope.columns))
            raise cx.source.error("SF103", f"the {side} table has no column `{name}`", node, advice)
        return the_only(scope.index[name], name, scope, node, cx)

    return [(find(left, "left", *item), find(right, "right", *item)) for item in wanted.items()]


def _merged(
    rows: Rows, pairs: list[tuple[Column, Column]], kind: JoinKind, join: Node, cx: Context
) -> Rows:
    """USING shows each pair as one column."""
    values = {a: _merged_value(a, b, kind, join, cx) for a, b in pairs}
    shown = {
        a: v if isinstance(v, Column) else Column.new(a.name, v.type) for a, v in values.items()
    }
    computed = tuple((shown[a], v) for a, v in values.items() if v is not shown[a])
    plan = extend(rows.plan, computed) if computed else rows.plan
    hidden = {b for _, b in pairs}
    ordered = dict.fromkeys([*(shown if cx.dialect.using_leads else ()), *rows.scope.columns])
    columns = tuple(shown.get(c, c) for c in ordered if c not in hidden)
    return Rows(plan, replace(rows.scope, columns=columns))


def _merged_value(left: Column, right: Column, kind: JoinKind, join: Node, cx: Context) -> Expr:
    if kind == "full":
        return cx.at(join).call("coalesce", left, right)
    sides: tuple[Expr, ...] = (left, right)
    # Each of two decimals keeps its own digits.
    are_alike = left.type == right.type or all(isinstance(side.type, t.Decimal) for side in sides)
    if cx.dialect.using_widens and not are_alike:
        sides = cx.at(join).unify(sides)
    return sides[kind == "right"]


def _item(node: Node, cx: Context) -> Rows:
    if joins := node.args.get("joins"):
        # `(a JOIN b ON ...)`, whose joins the parser hangs on `a`.
        node.args["joins"] = None
        try:
            return _joined(node, joins, cx)
        finally:
            node.args["joins"] = joins
    try:
        return _item_with_pivots(node, cx)
    except BindError as error:
        if error.diagnostic.message.startswith("a recursive CTE"):
            raise
        plan = lenient.rows(node, cx.within(cx.scope), error)
    relation = Relation(node.alias_or_name, plan.columns)
    return Rows(plan, Scope((relation,), plan.columns, cx.scope.outer))


def _item_with_pivots(node: Node, cx: Context) -> Rows:
    if not cx.dialect.native or not (pivots := node.args.get("pivots")):
        return _single_item(node, cx)
    node.args["pivots"] = None
    try:
        return _pivoted(_single_item(node, cx), pivots, cx)
    finally:
        node.args["pivots"] = pivots


def _single_item(node: Node, cx: Context) -> Rows:
    alias, path = node.args.get("alias"), ""
    inner = node.this
    if isinstance(node, exp.Lateral):
        cx.source.only(node, "this", "alias", "view", "outer", "cross_apply", "ordinality")
        if isinstance(inner, exp.Query):
            plan = cx.binder.read_query(inner, cx)
        else:
            plan = _table_function(inner, alias, node.args.get("ordinality"), cx)
    elif isinstance(node, exp.Unnest):
        plan = _table_function(node, alias, False, cx)
    elif isinstance(node, exp.Table):
        cx.source.only(node, "this", "alias", "db", "catalog", "ordinality", "hints")
        if isinstance(inner, exp.Identifier | exp.Dot):
            path = table_name(node, cx.source)
            plan = _table(path, node, cx)
        elif isinstance(inner, exp.Values):
            plan = read_values(inner, cx)
        else:
            plan = _table_function(inner or node, alias, node.args.get("ordinality"), cx)
    elif isinstance(node, exp.Subquery) and _is_from_item(inner):
        cx.source.only(node, "this", "alias")
        rows = _item(inner, cx)
        if alias is None:
            return rows
        visible = rows.scope.columns
        plan = project(
            rows.plan, zip(distinct_names(c.name for c in visible), visible, strict=True)
        )
    elif isinstance(node, exp.Subquery | exp.Values):
        plan = cx.binder.read_query(node, cx)
    else:
        raise cx.source.unsupported("this kind of table", node)
    if not isinstance(inner, exp.Explode):
        # The parser gives FLATTEN six column names that the user did not write.
        plan = renamed(plan, alias, cx.source)
    cx.binder.spend(len(plan.columns), node)
    name = alias.name if alias else ""
    relation = Relation(name or path.rpartition(".")[2], plan.columns, "" if name else path)
    return Rows(plan, Scope((relation,), plan.columns, cx.scope.outer))


def _is_from_item(node: Node) -> bool:
    joined = isinstance(node, exp.Subquery) and (node.args.get("joins") or _is_from_item(node.this))
    return isinstance(node, exp.Table | exp.Unnest) or bool(joined)


def renamed(plan: Plan, alias: Node, source: Source) -> Plan:
    names = [column.name for column in alias.args.get("columns") or []] if alias else []
    if not names:
        return plan
    if len(names) > len(plan.columns) or not all(names):
        message = f"{len(names)} names are given for {len(plan.columns)} columns"
        raise source.error("SF133", message, alias)
    if any(column.name == OTHER_COLUMNS for column in plan.columns):
        raise source.unsupported("naming the columns of a table of unknown columns", alias)
    # DuckDB takes fewer names than columns, so their number does not tell what a call gives.
    spread = spread_places(plan.columns) if source.dialect.native else []
    unsure = range(spread[0] + 1, len(names)) if spread else ()
    names += [column.name for column in plan.columns[len(names) :]]
    if names == [column.name for column in plan.columns] and not unsure:
        return plan
    values = (misplaced(c) if i in unsure else c for i, c in enumerate(plan.columns))
    return project(plan, zip(distinct_names(names), values, strict=True))


def table_name(node: Node, source: Source) -> str:
    name = ".".join(part.name for part in node.parts)
    quoted = source.written(node.this).startswith("'")
    if quoted or (len(node.parts) == 1 and _FILE_NAME.search(name)):
        raise source.unsupported("a file as a table", node, "declare the file as a source")
    return name


def _table(name: str, node: Node, cx: Context) -> Plan:
    if len(node.parts) == 1 and (cte := cx.ctes.get(name.lower())):
        return cte(node, cx)
    if node.db.lower() == "recurring" and node.name.lower() in cx.ctes:
        raise refuse_recurring(node, cx.source)
    tables = cx.binder.tables
    found = [name] if name in tables else [key for key in tables if key.lower() == name.lower()]
    if len(found) > 1:
        advice = "write " + " or ".join(f"`{key}`" for key in found)
        raise cx.source.error("SF104", f"the table `{name}` is ambiguous", node, advice)
    if not found:
        advice = suggest(name, [*tables, *cx.ctes])
        raise cx.source.error("SF102", f"there is no table `{name}`", node.this, advice)
    return scan(found[0], tables[found[0]])


def refuse_recurring(node: Node, source: Source) -> Exception:
    advice = "read the CTE by its own name, which gives the rows of the round before"
    return source.unsupported("`recurring`", node, advice)


def is_list_function(node: Node) -> bool:
    named = isinstance(node, exp.Anonymous) and node.name.lower() in (*_SERIES, "unnest", "explode")
    return named or isinstance(node, exp.Unnest)


def reads_elsewhere(node: Node) -> bool:
    return isinstance(node, exp.Func) and not is_list_function(node)


def refuse_table_function(node: Node, source: Source) -> Exception:
    name = source.written(node).partition("(")[0].strip()
    advice = "declare the data as a source; a query itself reads no file"
    return source.unsupported(f"the table function `{name}`", node, advice)


def _table_function(node: Node, alias: Node, ordinality: object, cx: Context) -> Plan:
    # A warehouse also flattens objects, whose fields have no index.
    if isinstance(node, exp.Explode) and cx.dialect.has_flatten and not cx.binder.lenient:
        return _flattened(node, cx)
    if not is_list_function(node):
        raise refuse_table_function(node, cx.source)
    name = "unnest" if isinstance(node, exp.Unnest) else node.name.lower()
    inner, build = cx.within(cx.scope), cx.at(node)
    cx.source.only(node, "this", "expressions", "alias", "offset", "explode_array")
    args = [inner.bind(arg) for arg in node.expressions]
    forbid(inner, args, "FROM", Measure, Grouping, Over, Element)
    if name in _SERIES and cx.binder.lenient and not cx.dialect.native:
        if (items := build.meaning(name, args)) is None:
            raise refuse_table_function(node, cx.source)
        args = [items]
    elif name in _SERIES:
        args = [build.call(name, *args)]
    if len(args) != 1 or not isinstance(args[0].type, t.List):
        given = ", ".join(str(arg.type) for arg in args)
        raise cx.source.error("SF133", f"UNNEST takes one list, and is given ({given})", node)
    offset = node.args.get("offset") or ordinality
    own_names = [column.name for column in alias.args.get("columns") or []] if alias else []
    label = own_names[0] if own_names else (alias and alias.name) or name
    element = Column.new(label, args[0].type.element)
    label = offset.name if isinstance(offset, exp.Expr) else "".join(own_names[1:2]) or "ordinality"
    position = Column.new(label, t.INT64) if offset else None
    source = (inner.deferred or Deferred()).attach(one_row(), args)
    plan = Unnest(source, args[0], element, position)
    outputs: list[tuple[str, Expr]] = [(element.name, element)]
    if isinstance(element.type, t.Struct) and cx.dialect.unnest_spreads_structs:
        outputs += fields_of(element, node, cx)
    if position and node.args.get("offset_base") == 0:
        outputs.append((position.name, build.call("subtract", position, calls.literal(1))))
    elif position:
        outputs.append((position.name, position))
    return project(plan, outputs)


def _flattened(node: Node, cx: Context) -> Plan:
    """Snowflake's FLATTEN of an array, with its columns `index` and `value`."""
    cx.source.only(node, "this")
    named = isinstance(node.this, exp.Kwarg) and node.this.this.name.lower() == "input"
    items = Context(cx.binder, cx.scope).bind(node.this.expression if named else node.this)
    build = cx.at(node)
    items = build.opaque_cast(build.opaque_cast(items, t.JSON), t.List(t.JSON))
    value, position = Column.new("value", t.JSON), Column.new("position", t.INT64)
    index = build.call("subtract", position, calls.literal(1))
    return project(Unnest(one_row(), items, value, position), [("index", index), ("value", value)])


def read_values(node: Node, cx: Context) -> Plan:
    inner = cx.within(cx.scope)
    written = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
    for row, tuple_ in zip(written, node.expressions, strict=True):
        if not row or len(row) != len(written[0]):
            raise cx.source.error("SF133", "the rows of VALUES differ in length", tuple_)
    build = cx.at(node)
    columns = [
        build.unify([inner.bind(v) for v in values]) for values in zip(*written, strict=True)
    ]
    first = 0 if cx.dialect.native else 1
    names = [f"{cx.dialect.values_prefix}{index + first}" for index in range(len(columns))]
    rows = list(zip(*columns, strict=True))
    constants = [tuple(v.value for v in row if isinstance(v, Literal)) for row in rows]
    if all(len(row) == len(names) for row in constants):
        outputs = (Column.new(name, value.type) for name, value in zip(names, rows[0], strict=True))
        return Values(tuple(outputs), tuple(constants))
    forbid(inner, [v for row in rows for v in row], "VALUES", Measure, Grouping, Over, Element)
    attach = (inner.deferred or Deferred()).attach
    plans = [project(attach(one_row(), row), zip(names, row, strict=True)) for row in rows]
    return union_all(plans) if len(plans) > 1 else plans[0]

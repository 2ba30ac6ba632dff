"""Whole queries: set operations, and the tables that a query reads."""

from collections.abc import Sequence
from contextlib import suppress

from sqlglot import exp

from sureflow.errors import BindError, Place
from sureflow.frontends.builders import NULL, Builder, compare_sets, project, union_all
from sureflow.frontends.sql import sources
from sureflow.frontends.sql.ctes import with_ctes
from sureflow.frontends.sql.parser import Node, Source
from sureflow.frontends.sql.scope import Context, Relation, Scope
from sureflow.frontends.sql.select import Item, limited, read_order, read_select
from sureflow.frontends.unknowns import OTHER_COLUMNS, forgotten, misplaced, spread_places
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr
from sureflow.plan.relations import Distinct, JoinKind, Plan, Sort

_ENDINGS = ("order", "limit", "offset")


def read_query(node: Node, cx: Context) -> Plan:
    if not isinstance(node, exp.Query | exp.Values | exp.Paren):
        raise cx.source.error("SF101", "this is not a query", node, "start it with SELECT or WITH")
    if clause := node.args.get("with_"):
        cx = with_ctes(clause, cx)
    if isinstance(node, exp.Select):
        return read_select(node, cx)
    if isinstance(node, exp.SetOperation):
        plan = _set_operations(node, cx)
    elif isinstance(node, exp.Values):
        cx.source.only(node, "expressions", "alias", *_ENDINGS)
        plan = sources.read_values(node, cx)
    else:
        cx.source.only(node, "this", "alias", "with_", *_ENDINGS)
        if endings := _endings_inside(node, cx):
            return _read_with(node.this, endings, cx)
        plan = read_query(node.this, cx)
    if order := node.args.get("order"):
        plan = _sorted(plan, order, cx)
    return limited(plan, node, cx)


def _endings_inside(node: Node, cx: Context) -> dict[str, Node]:
    """The clauses after `(SELECT ...)` that are read as if there were no brackets."""
    inner, own = node.this, {key: node.args[key] for key in _ENDINGS if node.args.get(key)}
    if cx.dialect.merges_endings and isinstance(inner, exp.Query | exp.Values):
        for key in filter(inner.args.get, own):
            raise cx.source.error("SF101", f"this query has two {key.upper()} clauses", own[key])
        return own
    is_open = isinstance(inner, exp.Select) and not any(map(inner.args.get, _ENDINGS))
    return own if cx.dialect.native and is_open and "order" in own else {}


def _read_with(query: Node, endings: dict[str, Node], cx: Context) -> Plan:
    query.args.update(endings)
    try:
        return read_query(query, cx)
    finally:
        query.args.update(dict.fromkeys(endings))


def _sorted(plan: Plan, order: Node, cx: Context) -> Plan:
    scope = Scope((Relation("", plan.columns),), plan.columns, cx.scope.outer)
    items = [Item(column, None, column.name) for column in plan.columns]
    if cx.dialect.native and not any(column.name == OTHER_COLUMNS for column in plan.columns):
        order = _with_numbers(order, scope)
    keys = read_order(order, items, Context(cx.binder, scope))
    for key in (item.node for item, _ in keys if item.node and cx.dialect.native):
        # DuckDB would take it for that item, in which a name may mean another value than here.
        selects = order.parent.find_all(exp.Select)
        if any(key == item.unalias() for select in selects for item in select.expressions):
            what = "an ORDER BY that repeats an expression of the query inside"
            raise cx.source.unsupported(what, key, "order by the column's name or number")
    return Sort(plan, tuple(key for _, key in keys))


def _with_numbers(order: Node, scope: Scope) -> Node:
    """DuckDB also orders a set operation by a column as any of its sides names it."""
    sides, selects = [order.parent], []
    while sides:
        side = sides.pop().unnest()
        if isinstance(side, exp.SetOperation) and not side.args.get("by_name"):
            sides += [side.this, side.expression]
        elif isinstance(side, exp.Select) and len(side.expressions) == len(scope.columns):
            selects.append(side)
        else:
            return order
    if any(item.find(exp.Star, exp.Anonymous) for side in selects for item in side.expressions):
        return order  # Such an item may give any number of columns.
    numbered = order.copy()
    numbered.parent = order.parent
    for key in [each.this for each in numbered.expressions]:
        if not isinstance(key, exp.Column) or (not key.table and key.name.lower() in scope.index):
            continue
        numbers = {
            number
            for side in selects
            for number, item in enumerate(side.expressions, 1)
            if item.unalias() == key
            or (not key.table and item.alias_or_name.lower() == key.name.lower())
        }
        if len(numbers) == 1:
            key.replace(exp.Literal.number(*numbers))
    return numbered


def _set_operations(node: Node, cx: Context) -> Plan:
    steps = [node]
    while isinstance(left := steps[-1].this, exp.SetOperation) and not any(
        left.args.get(key) for key in ("with_", *_ENDINGS)
    ):
        steps.append(left)
    steps.reverse()
    plans = [read_query(steps[0].this, cx)]
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        cx.source.only(step, "this", "expression", "distinct", "by_name", "with_", *_ENDINGS)
        plans.append(read_query(step.expression, cx))
        # A run of like unions is one operator.
        if isinstance(step, exp.Union) and following and _flavour(step) == _flavour(following):
            continue
        kind, distinct, by_name = _flavour(step)
        plans = _aligned(plans, by_name, step, cx)
        if kind is exp.Union:
            plans = [Distinct(union_all(plans)) if distinct else union_all(plans)]
        else:
            join: JoinKind = "semi" if kind is exp.Intersect else "anti"
            plans = [compare_sets(join, plans[0], plans[1], distinct)]
    return plans[0]


def _flavour(step: Node) -> tuple[type, bool, bool]:
    return type(step), bool(step.args.get("distinct")), bool(step.args.get("by_name"))


def _aligned(plans: Sequence[Plan], by_name: bool, step: Node, cx: Context) -> list[Plan]:
    """The plans with the same columns and types, in the same order."""
    names = [column.name for column in plans[0].columns]
    rows: list[Sequence[Expr]] = [plan.columns for plan in plans]
    if by_name:
        spelled: dict[str, str] = {}
        for column in (column for plan in plans for column in plan.columns):
            spelled.setdefault(column.name.lower(), column.name)
        names = list(spelled.values())
        named = [{column.name.lower(): column for column in plan.columns} for plan in plans]
        rows = [[columns.get(name, NULL) for name in spelled] for columns in named]
    for row in rows:
        if len(row) != len(names):
            message = f"the sides of {step.key.upper()} have {len(names)} and {len(row)} columns"
            raise cx.source.error("SF133", message, step.expression, "give both the same columns")
    cx.binder.spend(len(names) * len(plans), step)
    if any(column.name == OTHER_COLUMNS for plan in plans for column in plan.columns):
        raise cx.source.unsupported(f"{step.key.upper()} of tables with unknown columns", step)
    spread = [spread_places(plan.columns) for plan in plans]
    if all(spread) and len(set().union(*spread)) > 1 and not by_name:
        # The columns before the first such call line up, and so do those after the last.
        unsure = range(min(map(min, spread)), max(map(max, spread)) + 1)
        rows = [[misplaced(v) if i in unsure else v for i, v in enumerate(row)] for row in rows]
    build, common = cx.at(step.expression), _common_or_unknown if cx.binder.lenient else _common
    if not cx.dialect.native and not cx.binder.lenient:
        for number, values in enumerate(zip(*rows, strict=True), 1):
            if _mixes_text(values):
                what = f"{step.key.upper()} of text and another type, in column {number},"
                raise cx.source.unsupported(what, step.expression, "cast both to one type")
    columns = [common(values, build) for values in zip(*rows, strict=True)]
    return [
        project(plan, zip(names, values, strict=True))
        for plan, values in zip(plans, zip(*columns, strict=True), strict=True)
    ]


def _common(values: Sequence[Expr], build: Builder) -> Sequence[Expr]:
    types = {value.type for value in values}
    if len(types) == 1:
        return values
    if t.STRING in types and t.JSON not in types:
        return [build.convert(value, t.STRING) for value in values]
    return build.unify(values)


def _mixes_text(values: Sequence[Expr]) -> bool:
    """Text beside another type is converted, by each dialect in its own way."""
    types = {value.type for value in values} - {t.NULL}
    return t.STRING in types and len(types) > 1


def _common_or_unknown(values: Sequence[Expr], build: Builder) -> Sequence[Expr]:
    if not _mixes_text(values):
        with suppress(BindError):
            return _common(values, build)
    return [forgotten(value) for value in values]


def tables_in(tree: Node, source: Source) -> dict[str, Place]:
    found: dict[str, tuple[str, Place]] = {}
    pending: list[tuple[Node, dict[str, int], int]] = [(tree, {}, 0)]
    # `ctes` numbers the CTEs in scope, and only those below `known` are in sight.
    while pending:
        node, ctes, known = pending.pop()
        below = []
        if clause := node.args.get("with_"):
            ctes = {name: 0 for name, number in ctes.items() if number < known}
            for number, cte in enumerate(clause.expressions, 1):
                ctes.setdefault(cte.alias.lower(), number)
                below.append((cte.this, ctes, number + bool(clause.args.get("recursive"))))
            known = len(clause.expressions) + 1
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier | exp.Dot):
            name = sources.table_name(node, source)
            if node.db.lower() == "recurring" and node.name.lower() in ctes:
                raise sources.refuse_recurring(node, source)
            if len(node.parts) > 1 or ctes.get(name.lower(), known) >= known:
                found.setdefault(name.lower(), (name, source.place(node.this)))
        elif isinstance(node, exp.Table) and sources.reads_elsewhere(node.this):
            raise sources.refuse_table_function(node.this, source)
        below += [(child, ctes, known) for child in node.iter_expressions() if child is not clause]
        pending += reversed(below)
    return dict(found.values())

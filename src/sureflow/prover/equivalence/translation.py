"""A plan as a sum of terms."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import assert_never

from sureflow.plan import relations as r
from sureflow.plan import rules
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    InList,
    Literal,
    Measure,
    Opaque,
    Over,
    Raises,
    SortKey,
    Try,
    columns_in,
    parts_of,
    substitute,
)
from sureflow.plan.logic import all_of, conjuncts
from sureflow.plan.traversal import bottom_up, inputs, rewrite_plan
from sureflow.prover.equivalence import nodes as n
from sureflow.prover.equivalence import subqueries as q
from sureflow.prover.equivalence import windows
from sureflow.prover.equivalence.laws import Law, use
from sureflow.prover.equivalence.nodes import Node, Undecided
from sureflow.prover.equivalence.tables import TableModel
from sureflow.prover.equivalence.terms import Bag, Term, anchors, simplified
from sureflow.prover.equivalence.volatility import is_drawn
from sureflow.prover.ranges.domains import is_exact_number
from sureflow.semantics.catalogue import MEASURES

Scope = Mapping[Column, Node]

_EXTREMES = {"min": "least", "max": "greatest", "bool_and": "least", "bool_or": "greatest"}
_PICKING = ("any_value", "first", "last", "arg_min", "arg_max")
_ROW_NUMBER = Measure("row_number", (), t.INT64)
_MOST_STEPS = 20_000


def value_of(expr: Expr, scope: Scope) -> Node:
    if is_drawn(expr):
        return n.variable(n.held(expr.type))  # Nothing that is compared may read it.
    match expr:
        case Column():
            return scope[expr]
        case Literal():
            return n.constant(expr.value, expr.type)
        case Call():
            args = [value_of(arg, scope) for arg in expr.args]
            return n.call(expr.function, args, expr.type, tuple(arg.type for arg in expr.args))
        case Cast():
            return n.cast(value_of(expr.operand, scope), expr.operand.type, expr.type)
        case Case():
            result = value_of(expr.otherwise, scope)
            for when, then in reversed(expr.branches):
                result = n.case(value_of(when, scope), value_of(then, scope), result)
            return result
        case InList():
            operand = value_of(expr.operand, scope)
            return n.or_(*(n.compare("eq", operand, value_of(v, scope)) for v in expr.values))
        case Try() | Raises():
            # Here errors matter, so it is a function of its columns that only its text names.
            read = columns_in(expr)
            text = substitute(expr, {c: Column(-i, "", c.type) for i, c in enumerate(read, 1)})
            return n.function(repr(text), map(scope.__getitem__, read), expr.type)
        case Opaque():
            types = ", ".join(str(each.type) for each in (*expr.args, expr))
            args = [value_of(arg, scope) for arg in expr.args]
            is_strict = bool(expr.known and expr.known.strict)
            if expr.known and expr.known.sees_form:
                args += [_form(arg) for arg in args if isinstance(arg.type, t.Decimal)]
            return n.function(f"{expr.pure} ({types})", args, expr.type, strict=is_strict)
        case _:
            assert_never(expr)


@functools.lru_cache(maxsize=4096)
def _form(value: Node) -> Node:
    """Stands for the row or branch that a decimal comes from, which decides its digits."""
    if value.is_("case"):
        return n.case(value.args[0], _form(value.args[1]), _form(value.args[2]))
    if not value.args or q.is_subquery(value):
        return n.ZERO
    parts = (_form(arg) if isinstance(arg.type, t.Decimal) else arg for arg in value.args)
    return n.coalesce(n.function(f"form of {value.op.name}", parts, n.INTEGER), n.ZERO)


class Translator:
    """A term has an output for each column of its plan, and then one for each key of its order."""

    def __init__(self, known: Mapping[str, rules.Table]) -> None:
        self._known, self._steps = known, 0
        self.tables: dict[str, TableModel] = {}
        self._shared: dict[r.Plan, Bag] = {}
        self._orders: dict[r.Plan, tuple[SortKey, ...]] = {}

    def bag(self, plan: r.Plan) -> Bag:
        plan = rewrite_plan(plan, _with_filter_pushed)
        for node in bottom_up(plan):
            self._orders[node] = self._order_of(node)
        return self._rows(plan, {})

    def _order_of(self, node: r.Plan) -> tuple[SortKey, ...]:
        """An engine tends to keep the order of a subquery, so a limit above it may show that."""
        below = [self._orders[source] for source in inputs(node)]
        match node:
            case r.Sort():
                return node.keys + below[0]
            case r.Join() if node.kind not in ("semi", "anti"):
                return below[0] + below[1]
            case r.Aggregate() | r.Distinct() | r.UnionAll() | r.Recursive():
                return ()
        return below[0] if below else ()

    def _rows(self, plan: r.Plan, outer: Scope) -> Bag:
        """With no outputs for its order."""
        return [term.giving(*term.outputs[: len(plan.columns)]) for term in self._bag(plan, outer)]

    def _scoped(self, plan: r.Plan, outer: Scope) -> Iterator[tuple[Term, Scope]]:
        for term in self._bag(plan, outer):
            yield term, _scope(plan, term, outer)

    def _bag(self, plan: r.Plan, outer: Scope) -> Bag:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Undecided("the queries are too large")
        match plan:
            case r.Scan():
                if plan.table not in self.tables:
                    self.tables[plan.table] = TableModel(plan.table, self._known)
                row = (table := self.tables[plan.table]).new_row()
                cells = tuple(table.column(field.name, row) for field in plan.schema)
                return simplified([Term(row, (table.has(row),), cells)])
            case r.Values():
                types = [column.type for column in plan.columns]
                return simplified(
                    Term((), (), tuple(map(n.constant, row, types))) for row in plan.rows
                )
            case r.Alias():
                if plan.source not in self._shared:
                    self._shared[plan.source] = self._bag(plan.source, {})
                return [term.renamed() for term in self._shared[plan.source]]
            case r.Filter():
                rows = self._scoped(plan.source, outer)
                return simplified(term.where(value_of(plan.condition, s)) for term, s in rows)
            case r.Project():
                width = len(plan.source.columns)
                return [
                    term.giving(*(value_of(e, scope) for _, e in plan.items), *term.outputs[width:])
                    for term, scope in self._scoped(plan.source, outer)
                ]
            case r.Sort():
                keys = [key.expr for key in plan.keys]
                return self._extended(plan.source, outer, lambda s: [value_of(k, s) for k in keys])
            case r.Join():
                return self._join(plan, outer)
            case r.Apply():
                return self._extended(plan.source, outer, lambda s: [self._subquery(plan, s)])
            case r.Distinct():
                return q.distinct(self._rows(plan.source, outer))
            case r.UnionAll():
                return simplified(term for each in plan.sources for term in self._rows(each, outer))
            case r.Aggregate():
                return self._groups(plan, outer)
            case r.Window():
                return self._windowed(plan.source, [over for _, over in plan.items], outer)
            case r.Limit():
                return self._limited(plan, outer)
            case r.Unnest():
                return self._unnested(plan, outer)
            case r.Recursive() | r.Previous():
                raise Undecided("a recursive CTE has changed")
            case _:
                assert_never(plan)

    def _extended(self, source: r.Plan, outer: Scope, more: Callable[[Scope], list[Node]]) -> Bag:
        return [_with(source, term, more(scope)) for term, scope in self._scoped(source, outer)]

    def _join(self, join: r.Join, outer: Scope) -> Bag:
        left, right, kind = join.left, join.right, join.kind
        if kind == "right":
            return self._pairs(join, right, left, outer, is_padded=True)
        if kind in ("semi", "anti"):
            return self._filtered(join, left, right, outer, keeps=kind == "semi")
        bag = self._pairs(join, left, right, outer, is_padded=kind != "inner")
        if kind == "full":
            nothing = Term((), (), tuple(map(n.null, self._types(left))))
            unmatched = self._filtered(join, right, left, outer, keeps=False)
            bag += (_side_by_side(join, nothing, term) for term in unmatched)
        return simplified(bag)

    def _types(self, plan: r.Plan) -> list[t.Type]:
        return [each.type for each in (*plan.columns, *(key.expr for key in self._orders[plan]))]

    def _matches(
        self, join: r.Join, own: r.Plan, other: r.Plan, outer: Scope
    ) -> Iterator[tuple[Term, Bag]]:
        """Each term of one side, with the terms of the other that its row is joined to."""
        independent = None if join.lateral else self._bag(other, outer)
        for term, scope in self._scoped(own, outer):
            bag = self._bag(other, scope) if independent is None else independent
            tested = (b.where(value_of(join.condition, _scope(other, b, scope))) for b in bag)
            yield term, simplified(each.renamed() for each in tested)

    def _pairs(
        self, join: r.Join, own: r.Plan, other: r.Plan, outer: Scope, *, is_padded: bool
    ) -> Bag:
        bag = []
        for term, matches in self._matches(join, own, other, outer):
            for match in q.padded(matches, self._types(other)) if is_padded else matches:
                sides = (term, match) if own is join.left else (match, term)
                bag.append(_side_by_side(join, *sides))
        return simplified(bag)

    def _filtered(
        self, join: r.Join, own: r.Plan, other: r.Plan, outer: Scope, *, keeps: bool
    ) -> Bag:
        tests = ((term, q.exists(bag)) for term, bag in self._matches(join, own, other, outer))
        return simplified(term.where(test if keeps else n.not_(test)) for term, test in tests)

    def _subquery(self, apply: r.Apply, scope: Scope) -> Node:
        bag = self._rows(apply.subquery, scope)
        if apply.kind == "exists":
            return q.exists(bag)
        if apply.kind == "scalar":
            # With several rows it raises. The least of one value is that value.
            return q.extreme("least", bag, apply.output.type)
        assert apply.operand
        operand = value_of(apply.operand, scope)
        tests = [(term, n.compare(apply.comparison, operand, term.outputs[0])) for term in bag]
        surely = q.exists(term.where(test) for term, test in tests)
        perhaps = q.exists(term.where(n.is_null(test)) for term, test in tests)
        return n.or_(surely, n.and_(perhaps, n.null(t.BOOLEAN)))

    def _groups(self, plan: r.Aggregate, outer: Scope) -> Bag:
        source, bag = plan.source, self._bag(plan.source, outer)

        def keys(term: Term) -> list[Node]:
            return list(map(_scope(source, term, outer).__getitem__, plan.keys))

        groups = (
            q.distinct([term.giving(*keys(term)) for term in bag]) if plan.keys else [Term((), ())]
        )
        result = []
        for group in groups:
            copies = (term.renamed() for term in bag)
            members = simplified(c.where(*map(n.same, keys(c), group.outputs)) for c in copies)
            values = [self._aggregate(m, source, members, outer) for _, m in plan.measures]
            result.append(group.giving(*group.outputs, *values))
        return result

    def _aggregate(self, measure: Measure, source: r.Plan, members: Bag, outer: Scope) -> Node:
        name, type_, width = measure.function, measure.type, len(source.columns)
        is_ordered = measure.opaque or MEASURES[name].order_sensitive
        bag = []
        for term in members:
            scope = _scope(source, term, outer)
            args = [value_of(arg, scope) for arg in measure.args]
            kept = [value_of(measure.filter, scope)] if measure.filter else []
            if not measure.opaque and MEASURES[name].skips_null:
                kept += map(n.present, args)
            if is_ordered:
                args += [
                    *(value_of(k.expr, scope) for k in measure.order_by),
                    *term.outputs[width:],
                ]
            bag.append(term.where(*kept).giving(*args))
        bag = simplified(bag)
        if name in _PICKING and not (measure.opaque or measure.ignore_nulls):
            rows = q.as_set(term.giving(term.outputs[0]) for term in bag)
            if len(rows) == 1 and not rows[0].reads(value := rows[0].outputs[0]):
                use(Law.ONE_ROW_GROUP)
                return n.case(q.exists(rows), value, n.null(type_))
        if is_ordered:
            spelled = _spelled(Over(replace(measure, filter=None)), self._orders[source])
            return q.applied(spelled, bag, type_)
        if name in _EXTREMES:
            return q.extreme(_EXTREMES[name], bag, type_)
        bag = q.distinct(bag) if measure.distinct else bag
        count = functools.partial(q.total, [term.giving(n.ONE) for term in bag], n.INTEGER)
        if name == "count":
            return count()
        given = measure.args[0].type
        if name == "count_if":
            trues = [term.where(term.outputs[0]).giving(n.ONE) for term in bag]
            return n.case(q.exists(bag), q.total(trues, n.INTEGER), n.null(type_))
        is_mean = name == "avg" and type_ == t.FLOAT64
        is_sum = name == "sum" and n.held(type_) == n.held(given)
        if not (is_mean or is_sum) or not (is_exact_number(given) or given == t.FLOAT64):
            return q.applied(f"{name} {n.held(type_)}", bag, type_)
        value = q.total(bag, given)
        if is_mean:
            sides = n.cast(value, given, type_), n.cast(count(), n.INTEGER, type_)
            value = n.call("divide", sides, type_, (type_, type_))
        return n.case(q.exists(bag), value, n.null(type_))

    def _windowed(
        self, source: r.Plan, overs: Sequence[Over], outer: Scope, sorted_by: int = 0
    ) -> Bag:
        """The first `sorted_by` keys of the order of `source` count as the windows' own."""
        bag, width = self._bag(source, outer), len(source.columns)
        inherited = self._orders[source]
        columns = tuple(Column.new("", key.expr.type) for key in inherited[:sorted_by])
        keys = tuple(replace(key, expr=c) for key, c in zip(inherited, columns, strict=False))

        def values(exprs: Sequence[Expr], term: Term) -> list[Node]:
            sorted_ = dict(zip(columns, term.outputs[width:], strict=False))
            scope = {**_scope(source, term, outer), **sorted_}
            return [value_of(expr, scope) for expr in exprs]

        def sharing(exprs: Sequence[Expr], row: Term) -> Bag:
            own, copies = values(exprs, row), (term.renamed() for term in bag)
            return simplified(c.where(*map(n.same, values(exprs, c), own)) for c in copies)

        def has_no_ties(over: Over) -> bool:
            placed = [*over.partition_by, *(key.expr for key in over.order_by)]
            peers = (sharing(placed, row) for row in bag)
            return all(len(each) == 1 and not each[0].variables for each in peers)

        def window(over: Over) -> Iterator[Node]:
            measure, over = (
                over.measure,
                windows.plain(replace(over, order_by=keys + over.order_by)),
            )
            known = None if measure.opaque else MEASURES[measure.function]
            if known and over.is_whole and not (known.window_only or known.order_sensitive):
                for row in bag:
                    members = [m.giving(*m.outputs[:-1]) for m in sharing(over.partition_by, row)]
                    yield self._aggregate(measure, source, members, outer)
                return
            by_place = not known or known.order_sensitive or over.frame.unit == "rows"
            if (settled := windows.without_ties(over)) and has_no_ties(over):
                use(Law.KEY_LOOKUP)
                over, by_place = settled, False
            ties = slice(width + sorted_by, None) if by_place else slice(0)
            name, read = over.measure.function, parts_of(replace(over, partition_by=()))
            spelled = _spelled(over, inherited[sorted_by:] if by_place else ())
            for row in bag:
                members = sharing(over.partition_by, row)
                rows = [m.giving(*values(read, m), *m.outputs[ties]) for m in members]
                own = [*values([each.expr for each in over.order_by], row), *row.outputs[ties]]
                if known and name in windows.RANKS and not (by_place or measure.order_by):
                    found = windows.rank(name, rows, own, over.order_by)
                else:
                    found = q.applied(spelled, rows, measure.type, own)
                is_number = known and name in (*windows.RANKS, "row_number")
                yield n.case(n.compare("lt", n.ONE, found), found, n.ONE) if is_number else found

        # Ties are broken by the row itself, so that one row has one number on both sides.
        bag = [term.giving(*term.outputs, _identity(term, i)) for i, term in enumerate(bag)]
        return [
            _with(source, term.giving(*term.outputs[:-1]), found)
            for term, *found in zip(bag, *map(window, overs), strict=True)
        ]

    def _limited(self, limit: r.Limit, outer: Scope) -> Bag:
        bag, width = [], len(limit.columns)
        if limit.count is None and not limit.offset:
            return self._bag(limit.source, outer)
        below = limit.source
        while isinstance(below, r.Project | r.Limit | r.Alias | r.Filter):
            below = below.source
        # Any other order of a subquery is only likely to last.
        sorted_by = len(below.keys) if isinstance(below, r.Sort) else 0
        for term in self._windowed(limit.source, [Over(_ROW_NUMBER)], outer, sorted_by):
            number, outputs = term.outputs[width], term.outputs[:width] + term.outputs[width + 1 :]
            kept = [n.compare("lt", n.constant(limit.offset, n.INTEGER), number)]
            if limit.count is not None:
                last = n.constant(limit.offset + limit.count, n.INTEGER)
                kept.append(n.compare("le", number, last))
            bag.append(term.where(*kept).giving(*outputs))
        return simplified(bag)

    def _unnested(self, plan: r.Unnest, outer: Scope) -> Bag:
        bag, added = [], plan.columns[len(plan.source.columns) :]
        for term, scope in self._scoped(plan.source, outer):
            place = (value_of(plan.items, scope), position := n.variable(n.INTEGER, "position"))
            outputs = (n.function("element", place, plan.element.type), position)[: len(added)]
            rows = [Term((position,), (n.node(n.Op("has", "a list"), place, t.BOOLEAN),), outputs)]
            [row] = q.padded(rows, [column.type for column in added]) if plan.keep_empty else rows
            bag.append(_with(plan.source, term.times(row.giving()), row.outputs))
        return bag


def _with_filter_pushed(node: r.Plan) -> r.Plan:
    """A filter that drops branches of a union must do so before a join multiplies them out."""
    if not (isinstance(node, r.Filter) and isinstance(join := node.source, r.Join)):
        return node
    if join.kind != "inner" or join.lateral:
        return node
    tests, sides = list(conjuncts(node.condition)), []
    for side in (join.left, join.right):
        own = [test for test in tests if set(columns_in(test)) <= set(side.columns)]
        tests = [test for test in tests if test not in own]
        sides.append(_with_filter_pushed(r.Filter(side, all_of(own))) if own else side)
    return r.Filter(replace(join, left=sides[0], right=sides[1]), all_of(tests))


def _scope(plan: r.Plan, term: Term, outer: Scope) -> Scope:
    return {**outer, **dict(zip(plan.columns, term.outputs, strict=False))}


def _with(source: r.Plan, term: Term, values: Sequence[Node]) -> Term:
    """`term` with more outputs after those of its columns."""
    width = len(source.columns)
    return term.giving(*term.outputs[:width], *values, *term.outputs[width:])


def _side_by_side(join: r.Join, left: Term, right: Term) -> Term:
    a, b = len(join.left.columns), len(join.right.columns)
    columns = left.outputs[:a] + right.outputs[:b]
    return left.times(right).giving(*columns, *left.outputs[a:], *right.outputs[b:])


def _identity(term: Term, index: int) -> Node:
    places = {v: [v.op.name] for v in term.variables}
    for has in sorted(anchors(term), key=lambda each: each.op.name):
        for position, part in enumerate(has.args):
            places.get(part, []).append(f"{has.op.name} {position}")
    return n.function(f"row {index}", sorted(places, key=lambda v: places[v][:2]), n.INTEGER)


def _spelled(over: Over, inherited: Sequence[SortKey]) -> str:
    """All that tells one window or aggregate from another, but for the values that it reads."""
    given, frame = over.measure, over.frame

    def directions(keys: Sequence[SortKey]) -> list[tuple[bool, bool]]:
        return [(key.descending, key.nulls_first) for key in keys]

    types = [str(each.type if given.opaque else n.held(each.type)) for each in (*given.args, given)]
    flags = (given.opaque, given.distinct, given.ignore_nulls, given.filter is None)
    orders = directions(given.order_by), directions(over.order_by + tuple(inherited))
    bounds = (frame.unit, frame.start, frame.end, frame.template)
    return f"{given.function} {types} {flags} {orders} {len(over.order_by)} {bounds}"

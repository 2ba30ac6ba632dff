"""Where the order of rows shows in a result: in how ties break, and in sums of doubles.

`in_row_order` makes both follow the order that the interpreter has, which starts from that of the
scanned tables. `refuse_row_order` is for the engines whose tables have none.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal as OneOf
from typing import TypeAlias

import pyarrow as pa

from sureflow.engines.protocol import Dataset, Engine
from sureflow.errors import Unsupported, UsageError
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Frame, Literal, Measure, Over, SortKey
from sureflow.plan.logic import is_null
from sureflow.plan.relations import Plan
from sureflow.plan.rules import Table
from sureflow.plan.traversal import bottom_up, inputs, measures_of, tables, with_inputs
from sureflow.prover.results import Tie
from sureflow.semantics.calls import measure
from sureflow.semantics.catalogue import MEASURES
from sureflow.semantics.properties import rounds

FloatOrder: TypeAlias = OneOf["rows", "any"]
Order: TypeAlias = tuple[SortKey, ...]

WIDEST_ORDERED_FRAME = 128
"""Up to so many rows, a moving sum of doubles is added up again for each row."""

_BY_POSITION = ("row_number", "ntile", "lag", "lead")
_BY_PEERS = ("rank", "dense_rank", "percent_rank", "cume_dist")


def require_float_order(float_order: object) -> None:
    if float_order not in ("rows", "any"):
        raise UsageError(f"float_order is {float_order!r}", next_step="give 'rows' or 'any'")


def rounding_measures(plan: Plan) -> Iterator[Measure]:
    return (m for node in bottom_up(plan) for _, m in measures_of(node) if rounds(m))


def find_ties(plan: Plan) -> list[Tie]:
    """The places that can depend on ties, when nothing is known of the tables."""
    if not any(_Ordering(ties=True, floats=False).demands(node) for node in bottom_up(plan)):
        return []
    from sureflow.prover.explain.warnings import known_ties
    from sureflow.prover.proving import Prover

    known = {name: Table(found) for name, found in tables(plan).items()}
    return list(known_ties(Prover(plan, known)))


def refuse_row_order(system: str, plan: Plan, ties: Sequence[Tie], float_order: FloatOrder) -> None:
    for tie in ties:
        raise Unsupported(
            f"{system} tables have no row order, and {tie}",
            code="SF461",
            place=tie.place,
            next_step="order by more columns, or require `unique(...)` of those that it has",
        )
    for given in rounding_measures(plan) if float_order == "rows" else ():
        raise Unsupported(
            f"{system} tables have no row order, and the rounding of `{given.function}` of "
            "doubles depends on it",
            code="SF462",
            place=given.place,
            next_step="cast to a decimal first, or accept any order with float_order='any'",
        )


class InRowOrder:
    """An engine that computes each plan `in_row_order`."""

    def __init__(self, engine: Engine, ties: bool, floats: bool) -> None:
        self.name, self.engine, self.ties, self.floats = engine.name, engine, ties, floats

    def check(self, plan: Plan) -> None:
        self.engine.check(in_row_order(plan, ties=self.ties, floats=self.floats))

    def execute(
        self, plan: Plan, tables: Mapping[str, Dataset], *, proved_total: bool = False
    ) -> Generator[pa.RecordBatch, None, None]:
        ordered = in_row_order(plan, ties=self.ties, floats=self.floats)
        return self.engine.execute(ordered, tables, proved_total=proved_total)

    def close(self) -> None:
        self.engine.close()


def keeping_order(
    engine: Engine, plan: Plan, ties: Sequence[Tie], float_order: FloatOrder
) -> Engine:
    """`engine`, made to give the interpreter's rows for `plan` and its parts, or a refusal."""
    if engine.name == "spark":
        refuse_row_order("Spark", plan, ties, float_order)
        return engine
    floats = float_order == "rows" and any(rounding_measures(plan))
    return InRowOrder(engine, bool(ties), floats) if ties or floats else engine


def in_row_order(plan: Plan, *, ties: bool = True, floats: bool = True) -> Plan:
    """`plan`, with ordinal columns that carry the order of rows to where it shows."""
    return _Ordering(ties, floats).rewrite(plan)


def is_numbering(node: Plan) -> bool:
    """Whether `node` numbers the rows of a table, which must then be read in their order."""
    return isinstance(node, r.Window) and any(
        over.measure.function == "row_number" and not (over.order_by or over.partition_by)
        for _, over in node.items
    )


class _Ordering:
    def __init__(self, ties: bool, floats: bool) -> None:
        self._ties, self._floats = ties, floats
        self._done: dict[Plan, tuple[Plan, Order]] = {}

    def demands(self, node: Plan) -> bool:
        if isinstance(node, r.Window):
            return any(self._shows_in(over) for _, over in node.items)
        if isinstance(node, r.Limit):
            return self._ties and node.count != 0
        return any(self._shows(given) for _, given in measures_of(node))

    def rewrite(self, plan: Plan) -> Plan:
        nodes = list(bottom_up(plan))
        wanted: set[Plan] = set()
        for node in reversed(nodes):
            if node in wanted or self.demands(node):
                wanted.update(_ordering_inputs(node))
        if not wanted:
            return plan
        for node in nodes:
            self._done[node] = self._node(node, node in wanted)
        return self._bare(plan)

    def _shows(self, given: Measure) -> bool:
        if given.opaque or given.distinct:
            return False
        if rounds(given):
            return self._floats
        return self._ties and MEASURES[given.function].order_sensitive

    def _shows_in(self, over: Over) -> bool:
        given = over.measure
        if given.function in _BY_PEERS and not given.order_by:
            return False  # It ignores its frame, and more keys would split its ties.
        if over.frame.template.endswith(("GROUP", "TIES")) or (given.opaque and given.order_by):
            return False  # More keys would change which rows are peers.
        by_rows = self._ties and over.frame.unit == "rows" and not over.is_whole
        return by_rows or self._shows(over.measure)

    def _bare(self, node: Plan) -> Plan:
        plan, _ = self._done[node]
        return plan if plan.columns == node.columns else r.select(plan, node.columns)

    def _ordinal(self, node: Plan) -> tuple[Plan, Column]:
        """The rows of `node` with one ascending column, never NULL, that has their order."""
        plan, order = self._done[node]
        if len(order) == 1 and isinstance(order[0].expr, Column):
            return plan, order[0].expr
        return _numbered(plan, order)

    def _node(self, node: Plan, wanted: bool) -> tuple[Plan, Order]:
        if not (wanted or self.demands(node)):
            return with_inputs(node, tuple(map(self._bare, inputs(node)))), ()
        match node:
            case r.Scan():
                plan, number = _numbered(node, ())
                return plan, (SortKey(number),)
            case r.Values():
                rows = tuple((*row, index) for index, row in enumerate(node.rows))
                return r.Values((*node.columns, number := _new()), rows), (SortKey(number),)
            case r.Alias():
                plan, inner = self._ordinal(node.source)
                source = r.select(plan, (*node.source.columns, inner))
                return r.Alias(source, (*node.columns, number := _new())), (SortKey(number),)
            case r.UnionAll():
                return self._union(node)
            case r.Previous():
                plan, number = _numbered(node, tuple(map(SortKey, node.columns)))
                return plan, (SortKey(number),)
            case r.Recursive():
                start, step = map(self._bare, inputs(node))
                plan = replace(node, start=start, step=step, number=node.number or _new())
                plan, number = _numbered(
                    plan, tuple(map(SortKey, plan.columns[-1:] + node.outputs))
                )
                return plan, (SortKey(number),)
            case r.Join():
                return self._join(node)
            case r.Aggregate() | r.Distinct():
                return self._groups(node, wanted)
        plan, order = self._done[node.source]
        match node:
            case r.Project():
                carried = tuple((k.expr, k.expr) for k in order if isinstance(k.expr, Column))
                return r.Project(plan, node.items + carried), order
            case r.Sort():
                keys = tuple((Column.new("key", key.expr.type), key.expr) for key in node.keys)
                pairs = zip(node.keys, keys, strict=True)
                order = (*(replace(key, expr=column) for key, (column, _) in pairs), *order)
                return r.Sort(r.extend(plan, keys), order), order
            case r.Limit():
                return replace(node, source=_sorted(plan, order)), order
            case r.Window():
                items = tuple((column, self._over(over, order)) for column, over in node.items)
                return r.Window(plan, items), order
            case r.Unnest():
                unnested = replace(
                    node, source=plan, position=(position := node.position or _new())
                )
                return r.extend(unnested, ((number := _new(), position),)), (
                    *order,
                    SortKey(number),
                )
            case r.Apply():
                return replace(node, source=plan, subquery=self._bare(node.subquery)), order
            case _:
                return replace(node, source=plan), order

    def _over(self, over: Over, order: Order) -> Over:
        if not self._shows_in(over):
            return over
        given, longer = over.measure, over.order_by + order
        if not given.order_by:
            if over.is_whole and not rounds(given):
                return replace(over, order_by=longer, frame=Frame("rows", None, None))
            first = given.function == "first_value" and not given.ignore_nulls
            if given.function in _BY_POSITION or (first and over.frame == Frame()):
                return replace(over, order_by=longer)
        if over.frame.unit == "rows" and not over.is_whole:
            over = replace(over, order_by=longer)
            start, end = over.frame.start, over.frame.end
            if rounds(given) and None not in (start, end) and end - start < WIDEST_ORDERED_FRAME:
                # DuckDB adds a frame up in a tree, unless the sum has another order than it.
                longer += (replace(longer[-1], expr=is_null(longer[-1].expr)),)
            elif not given.order_by:
                return over
        # More keys would change which rows tie, and so the frame.
        return replace(over, measure=replace(given, order_by=given.order_by + longer))

    def _groups(self, node: r.Aggregate | r.Distinct, wanted: bool) -> tuple[Plan, Order]:
        keys = node.keys if isinstance(node, r.Aggregate) else node.columns
        number = _new()
        plan, order = self._done[node.source]
        first: tuple[tuple[Column, Measure], ...] = ()
        if wanted and keys:
            plan, inner = self._ordinal(node.source)
            first = ((number, measure("min", inner)),)
        measures = tuple(
            (column, replace(m, order_by=m.order_by + order) if self._shows(m) else m)
            for column, m in measures_of(node)
        )
        if isinstance(node, r.Distinct) and not keys:
            plan = r.Distinct(self._bare(node.source))
        else:
            plan = r.Aggregate(plan, keys, measures + first)
        if wanted and not keys:
            plan = r.extend(plan, ((number, Literal(0, t.INT64)),))
        return plan, (SortKey(number),) if wanted else ()

    def _union(self, node: r.UnionAll) -> tuple[Plan, Order]:
        parts = []
        for index, source in enumerate(node.sources):
            plan, inner = self._ordinal(source)
            items: list[tuple[Column, Expr]] = [(column, column) for column in source.columns]
            items += [(_new(), Literal(index, t.INT64)), (inner, inner)]
            parts.append(r.Project(plan, tuple(items)))
        added = (_new(), _new())
        return r.UnionAll(tuple(parts), node.columns + added), tuple(map(SortKey, added))

    def _join(self, node: r.Join) -> tuple[Plan, Order]:
        left, order = self._done[node.left]
        if node.kind in ("semi", "anti"):
            return replace(node, left=left, right=self._bare(node.right)), order
        if node.kind in ("right", "full"):
            # Rows with no left side come last, as a NULL ordinal does.
            left, number = self._ordinal(node.left)
            order = (SortKey(number),)
        right, more = self._done[node.right]
        return replace(node, left=left, right=right), order + more


def _ordering_inputs(node: Plan) -> tuple[Plan, ...]:
    """The inputs whose order decides that of `node`, or its values."""
    if isinstance(node, r.Apply) or (isinstance(node, r.Join) and node.kind in ("semi", "anti")):
        return inputs(node)[:1]
    return () if isinstance(node, r.Recursive) else inputs(node)


def _new() -> Column:
    return Column.new("ordinal", t.INT64)


def _numbered(plan: Plan, order: Order) -> tuple[Plan, Column]:
    number = _new()
    return r.Window(plan, ((number, Over(measure("row_number"), (), order)),)), number


def _sorted(plan: Plan, order: Order) -> Plan:
    below = plan
    while isinstance(below, r.Project | r.Limit):
        below = below.source
    return plan if isinstance(below, r.Sort) and below.keys == order else r.Sort(plan, order)

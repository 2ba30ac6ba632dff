"""Likely mistakes in a query, found with no contract written."""

import re
from collections.abc import Iterator, Sequence

from sureflow.errors import Diagnostic, Place
from sureflow.plan import relations as r
from sureflow.plan.expressions import (
    Call,
    Case,
    Column,
    Expr,
    Measure,
    Opaque,
    Over,
    columns_in,
    operands,
    subexpressions,
)
from sureflow.plan.logic import is_not_null
from sureflow.plan.traversal import bottom_up, expressions, inputs, measures_of
from sureflow.prover import keys, text
from sureflow.prover.derive.conditions import equated
from sureflow.prover.derive.context import Context
from sureflow.prover.facts import Facts, Variable
from sureflow.prover.proving import Prover
from sureflow.prover.registry import By
from sureflow.prover.results import Tie
from sureflow.prover.smt.goals import is_simple
from sureflow.semantics.catalogue import MEASURES

_ORDER_FREE = re.compile(
    r"(unread )?(count(_?if|_big)?|(bit|bool|logical)_?(and|or|xor)(_agg)?|every|any|some|histogram"
    r"|median|(percentile|quantile)(_cont|_disc)?)"
)
"""The opaque aggregates that are known to give one result for every order of their rows."""


def _warning(code: str, message: str, place: Place | None, cause: str, cure: str) -> Diagnostic:
    return Diagnostic(code, message, place, cause, cure, "warning")


def describe_join(prover: Prover, join: r.Join) -> str:
    on = " and ".join(map(text.show, prover.context.conditions[join]))
    names = [node.table for node in bottom_up(join.right) if isinstance(node, r.Scan)]
    where = f" at {join.place}" if join.place and join.place.file else ""
    to = f" to {names[0]}" if names else ""
    return f"the {join.kind} join{to}{f' on `{on[:120]}`' if on else ''}{where}"


def multiplying_join(prover: Prover, root: r.Plan, rows: Sequence[Variable] = ()) -> r.Join | None:
    """The first join that can repeat a row of the side with `rows`, or else of its left side."""
    for node in bottom_up(root):
        if isinstance(node, r.Join) and node.kind not in ("semi", "anti"):
            sides, facts = prover.context.read[node], prover.context.facts[node]
            side = next(
                (side for side in sides if any(row in side.domains for row in rows)),
                None if rows else sides[0],
            )
            if (
                side
                and side.identity <= facts.domains.keys()
                and not keys.is_key(facts, side.identity, side.identity)
            ):
                return node
    return None


def _summed(expr: Expr, definitions: dict[Variable, Expr], depth: int = 0) -> Iterator[Variable]:
    """The variables whose values are added up. What a CASE only tests is not."""
    if isinstance(expr, Column) and (expr not in definitions or depth > 6):
        yield expr
    elif isinstance(expr, Column):
        yield from _summed(definitions[expr], definitions, depth + 1)
    else:
        parts = (
            [*(then for _, then in expr.branches), expr.otherwise]
            if isinstance(expr, Case)
            else operands(expr)
        )
        for part in parts:
            yield from _summed(part, definitions, depth)


def _fan_out(prover: Prover, node: r.Aggregate) -> Iterator[Diagnostic]:
    source, below = prover.context.read[node][0], node.source
    while not isinstance(below, r.Join | r.Aggregate | r.Distinct | r.UnionAll) and inputs(below):
        below = inputs(below)[0]
    if not isinstance(below, r.Join) or len(source.identity) < 2:
        return
    definitions = source.definitions()
    grouping = [source.names[key] for key in node.keys if key in source.names]
    owned = [
        (k.given, k.gives) for k in source.dependencies if k.why.rule is By.ROW_DETERMINES_COLUMNS
    ]
    for column, measure in node.measures:
        bound = prover.context.facts[node].measured.get(prover.context.facts[node].names[column])
        if not bound or measure.distinct or measure.function not in ("sum", "count"):
            continue
        read = [variable for arg in bound.measure.args for variable in _summed(arg, definitions)]
        owners = [
            next((given for given, gives in owned if variable in gives), source.identity)
            for variable in read
        ]
        rows = [row for given in owners for row in given if row in source.identity]
        choices = [rows] if read else [[row] for row in source.identity]
        if any(keys.is_key(source, [*choice, *grouping], choice) for choice in choices):
            continue
        if join := multiplying_join(prover, node.source, rows):
            shown = text.show_measure(bound.measure)
            yield _warning(
                "SF230",
                f"`{shown}` can count a row more than once",
                measure.place or join.place,
                f"{describe_join(prover, join)} can match one row with several",
                "if each row has one match, require `unique(...)` of the other table; "
                "otherwise aggregate before the join",
            )
            return


def _not_in(prover: Prover, node: r.Apply, negated: set[Expr]) -> Iterator[Diagnostic]:
    if node.kind == "any" and node.comparison == "eq" and node.output in negated:
        found = prover.context.read[node][1]
        value = found.names[node.subquery.columns[0]]
        if not prover.holds(found, is_not_null(value)):
            yield _warning(
                "SF231",
                f"NOT IN reads `{value.name}`, which can be NULL",
                node.place,
                "one NULL in the subquery, and NOT IN is TRUE for no row",
                f"use NOT EXISTS, or require `{text.name(value.name)} is not null`",
            )


def _filter(prover: Prover, node: r.Filter) -> Iterator[Diagnostic]:
    context = prover.context
    before, after, parts = context.read[node][0], context.facts[node], context.conditions[node]
    if node.rejects or not before.size.high or not columns_in(node.condition):
        return
    is_hard = any(not (is_simple(part) or equated(part)) and _is_linear(part) for part in parts)
    if not after.size.high or (
        is_hard and prover.goals.never(after) and not prover.goals.never(before)
    ):
        known = [
            text.describe(v, before.domains[v])
            for part in parts
            for v in columns_in(part)
            if v in before.reasons
        ]
        cause = "its parts contradict each other" + (
            f", given that {' and '.join(list(dict.fromkeys(known))[:3])}" if known else ""
        )
        yield _warning(
            "SF233",
            "this filter is never true",
            node.place,
            cause,
            "correct the condition, or the requires that rule it out",
        )
        return
    below = node.source
    while isinstance(below, r.Join | r.Apply | r.Filter):
        if isinstance(below, r.Join) and below.kind in ("left", "right", "full"):
            markers = context.markers_of(below) & before.domains.keys() & after.domains.keys()
            if any(after.not_null(m) and not before.not_null(m) for m in markers):
                yield _warning(
                    "SF232",
                    f"this filter turns a {below.kind} join into "
                    + ("a one-sided one" if below.kind == "full" else "an inner one"),
                    node.place or below.place,
                    f"it drops the rows that {describe_join(prover, below)} fills with NULL",
                    "move the condition into ON to keep those rows, or write an inner join",
                )
        below = inputs(below)[0]


def _is_linear(condition: Expr) -> bool:
    """Conditions that could contradict others cheaply enough to ask the solver."""
    return len(columns_in(condition)) > 1 and not any(
        isinstance(part, Call) and part.function in ("or", "like", "multiply")
        for part in subexpressions(condition)
    )


def _is_settled(facts: Facts, order: Sequence[Expr], shown: Sequence[Variable]) -> bool:
    """Rows that tie on `order` are one row, or can't be told apart by what is `shown`."""
    variables = [expr for expr in order if isinstance(expr, Column)]
    found = keys.determined(facts, variables)
    return facts.size.high <= 1 or facts.identity <= found.keys() or all(v in found for v in shown)


def _is_order_sensitive(measure: Measure) -> bool:
    return not measure.opaque and MEASURES[measure.function].order_sensitive


def _has_own_order(measure: Measure) -> bool:
    """Then the order of its window does not break its ties."""
    is_ordered = bool(measure.order_by) or measure.function in ("arg_min", "arg_max")
    return is_ordered and _is_order_sensitive(measure)


def _measure_is_settled(facts: Facts, measure: Measure, group: Sequence[Expr]) -> bool:
    order = [*group, *(key.expr for key in measure.order_by)]
    order += measure.args[1:] if measure.function in ("arg_min", "arg_max") else ()
    return _is_settled(
        facts, order, [v for arg in measure.args if arg not in order for v in columns_in(arg)]
    )


def _limit_ties(context: Context, node: r.Limit) -> Iterator[Tie]:
    (source,), below = context.read[node], node.source
    while isinstance(below, r.Project | r.Limit):
        below = below.source
    sorted_by = context.conditions[below] if isinstance(below, r.Sort) else ()
    order = [variable for variable in sorted_by if variable in source.domains]
    cuts = node.offset or (node.count is not None and node.count < source.size.high)
    if cuts and not _is_settled(source, order, [source.names[c] for c in node.columns]):
        what = "keeps some of the rows that tie in its order" if order else "has no order"
        yield Tie(f"LIMIT {what}", node.place)


def _by_row(over: Over) -> bool:
    """Whether rows that tie in the window's order can get different results."""
    measure = over.measure
    counts_rows = over.frame.unit == "rows" and not over.is_whole
    has_frame = measure.opaque or not MEASURES[measure.function].window_only
    return (counts_rows and has_frame) or _is_order_sensitive(measure)


def _window_ties(context: Context, node: r.Window) -> Iterator[Tie]:
    facts, visible = (
        context.facts[node],
        [context.read[node][0].names[c] for c in node.source.columns],
    )
    # Rows that are alike may swap places unseen, unless two orders number them each its own way.
    orders = {(over.partition_by, over.order_by) for over in context.overs[node] if _by_row(over)}
    visible += facts.identity if len(orders) > 1 else ()
    for over in context.overs[node]:
        measure, placed = over.measure, [*over.partition_by, *(key.expr for key in over.order_by)]
        depends = f"`{measure.function}` depends on the order of"
        if _by_row(over) and not _is_settled(facts, placed, visible):
            shown = ", ".join(map(text.show, placed))
            yield Tie(f"{depends} rows that tie on ({shown})", measure.place)
        elif _has_own_order(measure) and not _measure_is_settled(facts, measure, over.partition_by):
            yield Tie(f"{depends} the rows in its frame", measure.place)


def _aggregate_ties(facts: Facts, node: r.Aggregate) -> Iterator[Tie]:
    for column, measure in node.measures:
        if _is_order_sensitive(measure):
            known = facts.measured.get(facts.names[column])
            group = [variable for variable, _ in known.grouped_by or ()] if known else []
            if not (known and _measure_is_settled(known.source, known.measure, group)):
                what = f"`{measure.function}` depends on the order of the rows in its group"
                yield Tie(what, measure.place)


def _opaque_ties(context: Context, node: r.Plan) -> Iterator[Tie]:
    for _, measure in measures_of(node):
        if measure.opaque and not _ORDER_FREE.fullmatch(measure.function):
            facts = context.read[node][0]
            order = (key.expr for key in measure.order_by if isinstance(key.expr, Column))
            placed = [facts.names[each] for each in order if each in facts.names]
            if not keys.is_key(facts, placed):
                name = measure.function.removeprefix("unread ")
                yield Tie(f"`{name}` may depend on the order of its rows", measure.place)


def ties(prover: Prover) -> Iterator[Tie]:
    """With those that an opaque aggregate may have."""
    yield from known_ties(prover)
    for node in prover.context.read:
        yield from _opaque_ties(prover.context, node)


def known_ties(prover: Prover) -> Iterator[Tie]:
    context = prover.context
    unseen = {n.subquery for n in context.read if isinstance(n, r.Apply) and n.kind == "exists"}
    for node in context.read:
        if isinstance(node, r.Limit) and node not in unseen and node.count != 0:
            yield from _limit_ties(context, node)
        elif isinstance(node, r.Window):
            yield from _window_ties(context, node)
        elif isinstance(node, r.Aggregate):
            yield from _aggregate_ties(context.facts[node], node)


def _untested(nodes: Sequence[r.Plan]) -> Iterator[Diagnostic]:
    """One warning for all the calls of another dialect that DuckDB may compute otherwise."""
    parts = (part for node in nodes for e in expressions(node) for part in subexpressions(e))
    found = {p.untested: p.place for p in parts if isinstance(p, Opaque) and p.untested}
    if found:
        (_, dialect), place = next(iter(found.items()))
        names = ", ".join(dict.fromkeys(f"`{name}`" for name, _ in found))
        yield _warning(
            "SF238",
            f"the result may differ from that of {dialect} itself",
            place,
            f"DuckDB computes a translation of {names}, which is not tested against {dialect}",
            "compare the result once, or write these parts in DuckDB's own SQL",
        )


def warnings(prover: Prover, found_ties: Sequence[Tie]) -> Iterator[Diagnostic]:
    nodes = list(prover.context.read)
    parts = (
        (part for node in nodes for e in expressions(node) for part in subexpressions(e))
        if any(isinstance(n, r.Apply) for n in nodes)
        else iter(())
    )
    negated = {
        part.args[0]
        for part in parts
        if isinstance(part, Call) and part.function == "not" and isinstance(part.args[0], Column)
    }
    for node in nodes:
        if isinstance(node, r.Aggregate):
            yield from _fan_out(prover, node)
        elif isinstance(node, r.Apply):
            yield from _not_in(prover, node, set(negated))
        elif isinstance(node, r.Filter):
            yield from _filter(prover, node)
    yield from _untested(nodes)
    for tie in found_ties:
        cure = "order by more columns, or require `unique(...)` of those that it has"
        yield _warning(
            "SF234", "the result depends on how ties break", tie.place, tie.description, cure
        )

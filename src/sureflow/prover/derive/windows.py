"""Window functions."""

from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Frame, Literal, Over, map_sort_keys
from sureflow.plan.logic import any_of, is_null
from sureflow.plan.relations import Window
from sureflow.prover import keys, text
from sureflow.prover.derive import grouping
from sureflow.prover.derive.conditions import define, narrow, relation, state
from sureflow.prover.derive.context import Context, Copied, read_by
from sureflow.prover.facts import Facts, Measured, Size, Variable
from sureflow.prover.ranges import domains as d
from sureflow.prover.ranges.evaluation import Scope
from sureflow.prover.ranges.numbers import floats, ints
from sureflow.prover.registry import By, because

_RANKS = ("dense_rank", "rank", "row_number")
"""From the smallest to the largest, on one row."""
_EXACT_AGGREGATES = ("count", "min", "max", "sum", "bool_and", "bool_or")


def holds_current_row(frame: Frame) -> bool:
    def reaches(bound: t.Value, sign: int) -> bool:
        parts = bound if isinstance(bound, t.Period) else (bound,)
        return bound is None or all(part * sign >= 0 for part in parts)

    return reaches(frame.start, -1) and reaches(frame.end, 1)


def numbers_rows(function: str) -> bool:
    """Ranks give tied rows one number, so they make no key."""
    return function == "row_number"


def window(context: Context, node: Window, source: Facts) -> Facts:
    source = source.copy()
    overs = context.overs[node] = [_bind(context, source, over) for _, over in node.items]
    facts, whole = source.copy(), keys.bounded_by_origins(source)
    counts: dict[object, Variable] = {}
    ranks: dict[object, dict[str, Variable]] = {}
    for (column, _), over in zip(node.items, overs, strict=True):
        partition = [variable for variable in over.partition_by if isinstance(variable, Column)]
        size, function = whole._replace(low=1, high=max(whole.high, 1)), over.measure.function
        if why := keys.is_key(source, partition):
            size = size.at_most(1, why)
        if over.partition_by not in counts:
            counts[over.partition_by] = grouping.group_size(context, facts, size)
            facts.depend(
                partition,
                [counts[over.partition_by]],
                because(By.PARTITION_DETERMINES_AGGREGATE, ""),
            )
        rows = counts[over.partition_by]
        if over.measure.opaque:
            variable = context.declare(facts, column.name, column.type)
        elif function in (*_RANKS, "percent_rank", "cume_dist", "ntile"):
            siblings = ranks.setdefault((over.partition_by, over.order_by), {})
            variable = _rank(context, facts, column, over, rows, siblings)
        elif function in ("lag", "lead"):
            variable = _neighbour(context, facts, source, column, over)
        else:
            spec: object = (
                over.partition_by
                if over.is_whole
                else (over.partition_by, over.order_by, over.frame)
            )
            # Functions may break ties differently, and then a frame of rows differs too.
            spec = column if spec != over.partition_by and over.frame.unit == "rows" else spec
            if spec not in counts:
                counts[spec] = grouping.group_size(context, facts, _frame_size(over.frame, size))
                state(facts, relation("le", counts[spec], rows), because(By.WINDOW_RANGE, ""))
            measured, holds_row = (
                Measured(over.measure, source, counts[spec]),
                holds_current_row(over.frame),
            )
            variable = grouping.add_measure(context, facts, measured, holds_row=holds_row)
            is_exact = function in _EXACT_AGGREGATES and d.equal_means_same(column.type)
            if over.is_whole and is_exact:
                facts.depend(partition, [variable], because(By.PARTITION_DETERMINES_AGGREGATE, ""))
        facts.names[column] = variable
    added = facts.domains.keys() - source.domains.keys()
    facts.depend(facts.identity, added, because(By.ROW_DETERMINES_COLUMNS, ""))
    return facts


def _bind(context: Context, source: Facts, over: Over) -> Over:
    def variable(expr: Expr) -> Variable:
        bound = context.bind(source, expr)
        return define(
            context, source, text.show(bound), bound, context.evaluate(source, [bound])[0]
        )

    return Over(
        grouping.bind_measure(context, source, over.measure),
        tuple(map(variable, over.partition_by)),
        map_sort_keys(over.order_by, variable),
        over.frame,
    )


def _frame_size(frame: Frame, partition: Size) -> Size:
    size = partition._replace(low=int(holds_current_row(frame)))
    if frame.unit == "rows" and frame.start is not None and frame.end is not None:
        return size.at_most(max(frame.end - frame.start + 1, 0), because(By.WINDOW_RANGE, ""))
    return size


def _rank(
    context: Context,
    facts: Facts,
    column: Column,
    over: Over,
    rows: Variable,
    siblings: dict[str, Variable],
) -> Variable:
    function, variable = over.measure.function, context.new(column.name, column.type)
    domain, why = ints(1, facts.domains[rows].high), because(By.WINDOW_RANGE, "")
    if function in ("percent_rank", "cume_dist"):
        domain = floats(0.0 if function == "percent_rank" else 5e-324, 1.0, False)
    elif function == "ntile":
        parts = Scope(facts.domains).value(over.measure.args[0])
        domain = ints(1, max(parts.high, 1)).with_null(parts.null)
    else:
        context.lineage[variable] = context.lineage[rows]
        state(facts, relation("le", variable, rows), why)
        for other, sibling in siblings.items():
            if other != function:
                is_less = _RANKS.index(function) < _RANKS.index(other)
                state(facts, relation("le" if is_less else "ge", variable, sibling), why)
        siblings[function] = variable
    order = [
        e
        for e in (*over.partition_by, *(key.expr for key in over.order_by))
        if isinstance(e, Column)
    ]
    no_ties = keys.is_key(facts, order) if function in _RANKS else None
    narrow(facts, variable, domain, By.WINDOW_RANGE, facts.why([rows]))
    key = [*order[: len(over.partition_by)], variable]
    if numbers_rows(function) or no_ties:
        premises = [] if numbers_rows(function) else filter(None, [no_ties])
        facts.depend(
            key,
            facts.identity,
            because(By.ROW_NUMBER_IS_KEY, f"({text.names(key)}) is a key", premises),
        )
    elif function in _RANKS:
        facts.depend(key, order, why)
    return variable


def _neighbour(
    context: Context, facts: Facts, source: Facts, column: Column, over: Over
) -> Variable:
    measure, variable = over.measure, context.new(column.name, column.type)
    value, *rest = measure.args
    found = [Scope(source.domains).value(arg) for arg in measure.args]
    domain = d.join(found[0], found[2]) if len(found) > 2 else found[0].with_null()
    domain = domain.with_null(domain.null or any(offset.null for offset in found[1:2]))
    if any(arg.type != column.type for arg in (value, *rest[1:])):
        domain = d.top(column.type)
    narrow(facts, variable, domain, By.AGGREGATE_TAKES_A_VALUE, source.why(read_by(measure)))
    context.lineage[variable] = Copied(tuple((arg, source) for arg in (value, *rest[1:])))
    offset = (rest[0].value if isinstance(rest[0], Literal) else None) if rest else 1
    if len(rest) > 1 or not isinstance(value, Column) or value.type != column.type:
        return variable
    grouping.take_a_value(facts, variable, source, value)
    if over.order_by and over.order_by[0].expr == value and offset and domain.kind != "other":
        is_less = ((measure.function == "lag") == (offset > 0)) != over.order_by[0].descending
        no_ties = keys.is_key(
            source, [e for e in (*over.partition_by, value) if isinstance(e, Column)]
        )
        name = ("lt" if no_ties else "le") if is_less else ("gt" if no_ties else "ge")
        bound = relation(name, variable, value)
        why = because(By.WINDOW_FOLLOWS_ORDER, lambda: text.show(bound), filter(None, [no_ties]))
        state(facts, any_of([is_null(variable), is_null(value), bound]), why)
    return variable

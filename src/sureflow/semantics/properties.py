"""What can be said of an expression or plan without any data. Each answer errs on the safe side."""

import datetime as dt
from collections.abc import Mapping

from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Cast,
    Column,
    Expr,
    Literal,
    Measure,
    Opaque,
    Raises,
    Try,
    columns_in,
    map_operands,
    operands,
    subexpressions,
)
from sureflow.plan.relations import Aggregate, Plan, Previous, Recursive
from sureflow.plan.traversal import (
    all_subexpressions,
    bottom_up,
    expressions,
    inputs,
    map_expressions,
    rewrite_plan,
)
from sureflow.semantics.casts import cast_may_raise
from sureflow.semantics.catalogue import FUNCTIONS, MEASURES

ROW_COUNT_DIGITS = 19
"""No table has 2^63 rows."""
_ROUNDING = ("sum", "avg", "stddev_samp", "stddev_pop", "var_samp", "var_pop")


def op_may_raise(expr: Expr) -> bool:
    """Whether this one operation can raise, given that its operands do not."""
    match expr:
        case Call():
            raises = FUNCTIONS[expr.function].raises
            return raises(expr) if callable(raises) else raises
        case Cast():
            return cast_may_raise(expr.operand.type, expr.type, exact=expr.exact)
        case _:
            return isinstance(expr, Opaque)


def may_raise(expr: Expr) -> bool:
    pending, seen = [expr], set()
    while pending:
        part = pending.pop()
        if id(part) not in seen and not isinstance(part, Try | Raises):
            if op_may_raise(part):
                return True
            seen.add(id(part))
            pending += operands(part)
    return False


def measure_may_raise(measure: Measure) -> bool:
    """Whether the function itself can raise, given that its arguments do not."""
    if measure.opaque or measure.function not in ("sum", "avg"):
        return measure.opaque or MEASURES[measure.function].raises
    match measure.args[0].type:
        case t.Decimal(precision=precision):
            return precision + ROW_COUNT_DIGITS > t.MAX_PRECISION
        case t.Integer(bits=bits):
            return bits == 128 or measure.type == t.INT64
        case _:
            return False


def rounds(given: Measure) -> bool:
    """Whether it adds doubles up, so that its last digits depend on the order of the rows."""
    return not given.opaque and given.function in _ROUNDING and given.args[0].type == t.FLOAT64


def is_volatile(expr: Expr) -> bool:
    """Whether two evaluations on one row, in one run, can differ."""
    return any(
        isinstance(part, Opaque) or _volatility(part) == "volatile" for part in subexpressions(expr)
    )


def is_timeless(expr: Expr) -> bool:
    """Whether it has the same value on a row in every run."""
    return all(
        not isinstance(part, Opaque) and _volatility(part) == "immutable"
        for part in subexpressions(expr)
    )


def changes_by_itself(expr: Expr) -> bool:
    """Whether it is known to read the clock or a random number. An unknown function is not."""
    return any(_volatility(part) in ("clock", "volatile") for part in subexpressions(expr))


def reads_clock(plan: Plan) -> bool:
    return any(_volatility(part) == "clock" for part in all_subexpressions(plan))


def pin_clock(plan: Plan, instant: dt.datetime) -> Plan:
    """`plan` with `now()` as a constant. An instant with no zone is in UTC."""
    if not reads_clock(plan):
        return plan
    zoned = instant.astimezone(dt.UTC) if instant.tzinfo else instant.replace(tzinfo=dt.UTC)

    def pin(expr: Expr) -> Expr:
        if _volatility(expr) == "clock":
            return Literal(zoned, t.TIMESTAMPTZ)
        return map_operands(expr, pin)

    return rewrite_plan(plan, lambda node: map_expressions(node, pin))


def outer_columns(plan: Plan) -> dict[Plan, frozenset[Column]]:
    """For each node, from the bottom up: the columns that it reads from the queries around it."""
    outer: dict[Plan, frozenset[Column]] = {}
    for node in bottom_up(plan):
        read = {column for expr in expressions(node) for column in columns_in(expr)}
        read.update(node.keys if isinstance(node, Aggregate) else ())
        read.update(*(outer[source] for source in inputs(node)))
        if isinstance(node, Previous):
            read.add(node.loop)
        elif isinstance(node, Recursive):
            read.discard(node.loop)
        # What an input reads from outside stays outside, even if it passes that column on.
        first = outer[inputs(node)[0]] if inputs(node) else frozenset()
        outer[node] = first | read.difference(*(source.columns for source in inputs(node)))
    return outer


def in_rounds(outer: Mapping[Plan, frozenset[Column]]) -> set[Plan]:
    """Of the nodes of `outer_columns`, those that a recursion computes again in each round."""
    steps = (node.step for node in outer if isinstance(node, Recursive))
    return {node for step in steps for node in bottom_up(step) if outer[node]}


def _volatility(expr: Expr) -> str:
    return FUNCTIONS[expr.function].volatility if isinstance(expr, Call) else "immutable"

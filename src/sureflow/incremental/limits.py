"""Which plans can be refreshed by a change. To delete a row, a plan must reproduce it exactly."""

from sureflow.incremental.lookups import group_keys, is_stored_alike
from sureflow.io.rows.changes import NeedsFullRefresh
from sureflow.plan import types as t
from sureflow.plan.expressions import Call, Cast, Column, Expr, Measure, columns_in
from sureflow.plan.reads import Reads
from sureflow.plan.relations import (
    Aggregate,
    Alias,
    Distinct,
    Filter,
    Limit,
    Plan,
    Project,
    Recursive,
    Sort,
    Window,
)
from sureflow.plan.traversal import all_subexpressions, bottom_up, expressions, measures_of
from sureflow.semantics.properties import is_volatile, reads_clock

_ORDER_FREE = {"count", "sum", "avg", "min", "max", "bool_and", "bool_or"}
_PICKS = {"min", "max", "lag", "lead", "first_value", "last_value", "arg_min", "arg_max"}


def why_unstable(plan: Plan) -> str | None:
    """Why the plan may give other rows although no table has changed."""
    if reads_clock(plan):
        return "its plan reads the clock"
    for node in bottom_up(plan):
        if any(map(is_volatile, expressions(node))) or any(m.opaque for m in _measures(node)):
            return "its plan has a random number, or a function that sureflow does not know"
    return None


def require_one_zero(plan: Plan) -> None:
    """Refuse a plan that can tell 0.0 from -0.0, since changes and checksums can't."""
    signed = [arg for part in all_subexpressions(plan) for arg in _signed(part)]
    if not signed:
        return
    reads = Reads(plan)
    behind = reads.behind(column for arg in signed for column in columns_in(arg))
    if any(_has_float(column.type) for column in behind if column in reads.stored):
        raise NeedsFullRefresh("its plan can tell 0.0 from -0.0, which a change does not")


def _signed(expr: Expr) -> tuple[Expr, ...]:
    """The operands for which 0.0 and -0.0 can give different results."""
    match expr:
        case Cast() if _has_float(expr.operand.type):
            as_text = any(part in (t.STRING, t.JSON) for part in t.parts(expr.type))
            return (expr.operand,) if as_text else ()
        case Call(function="divide_ieee"):
            return expr.args[1:]
        case Call(function="power_ieee" | "array_to_string"):
            return expr.args[:1]
        case Call(function="atan2"):
            return expr.args
    return ()


def _has_float(type_: t.Type) -> bool:
    return any(isinstance(part, t.Float) for part in t.parts(type_))


def is_repeatable(plan: Plan, *, ties: bool) -> bool:
    return all(_repeats(node, ties) for node in bottom_up(plan))


def why_not_reproducible(plan: Plan, *, ties: bool, bits: bool) -> str | None:
    """Why a rerun may give other rows. With `bits`, a difference in rounding counts too."""
    if ties:
        return "its result depends on how ties break"
    if bits and _rounds_by_order(plan):
        return "a sum of doubles rounds by the order of its rows"
    return why_unstable(plan)


def _rounds_by_order(plan: Plan) -> bool:
    return any(
        isinstance(measure.type, t.Float) and measure.function not in _PICKS
        for node in bottom_up(plan)
        for measure in _measures(node)
    )


def require_repeatable(plan: Plan, but: Plan | None, *, ties: bool) -> None:
    for node in bottom_up(plan):
        if isinstance(node, Limit):
            raise NeedsFullRefresh("its plan has a LIMIT")
        if isinstance(node, Recursive):
            raise NeedsFullRefresh("its plan has a recursive CTE")
        if node is not but and not _repeats(node, ties):
            raise NeedsFullRefresh(
                "its plan has ties, or groups or sums doubles, below its last step"
            )


def stored_groups(plan: Plan) -> tuple[Aggregate | Window | Distinct, dict[Expr, int]] | None:
    """The plan's last grouping, and the position of each of its keys that reach the result."""
    node, places = plan, {column: index for index, column in enumerate(plan.columns)}
    while isinstance(node, Project | Alias | Filter | Sort):
        if isinstance(node, Project):
            items = ((expr, column) for column, expr in node.items if column in places)
            places = {expr: places[column] for expr, column in items if isinstance(expr, Column)}
        elif isinstance(node, Alias):
            pairs = zip(node.source.columns, node.columns, strict=True)
            places = {inner: places[outer] for inner, outer in pairs if outer in places}
        node = node.source
    if not isinstance(node, Aggregate | Window | Distinct):
        return None
    keys: dict[Expr, int] = {
        c: index for c, index in places.items() if c in group_keys(node) and is_stored_alike(c.type)
    }
    return (node, keys) if keys else None


def _repeats(node: Plan, ties: bool) -> bool:
    if isinstance(node, Limit):
        return not ties
    # Where equal values look different, as 0.0 and -0.0 do, either may stand for the group.
    keys = group_keys(node) if isinstance(node, Aggregate | Distinct) else ()
    keys = node.outputs if isinstance(node, Recursive) and node.distinct else keys
    types = [*(key.type for key in keys), *(measure.type for measure in _measures(node))]
    if any(isinstance(part, t.Float | t.Interval) for type_ in types for part in t.parts(type_)):
        return False
    if isinstance(node, Window):
        return not ties
    return not ties or all(measure.function in _ORDER_FREE for measure in _measures(node))


def _measures(node: Plan) -> list[Measure]:
    return [measure for _, measure in measures_of(node)]

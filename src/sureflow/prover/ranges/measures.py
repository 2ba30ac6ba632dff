"""Interval rules for aggregates, by function name."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from sureflow.plan import types as t
from sureflow.plan.expressions import Measure
from sureflow.prover.ranges import domains as d
from sureflow.prover.ranges.domains import Domain
from sureflow.prover.ranges.numbers import INF, floats, ints, widened


class Input(NamedTuple):
    """What an aggregate reads: values that are not NULL, and how many of them."""

    values: Domain
    fewest: int
    most: int
    ideal: bool = False
    """Treat sums of doubles as free of rounding."""


def rounding_factor(count: int) -> float:
    """What a sum of so many doubles errs by at most, as a share of the sum of magnitudes."""
    k = (count + 2) * 2**-53
    return k / (1 - k) if k < 0.5 else INF


def magnitude(a: Domain) -> float:
    return float(max(abs(a.low), abs(a.high))) if a.has_range else 0.0


def sum_range(measure: Measure, given: Input) -> Domain | None:
    a, fewest, most = given.values, max(given.fewest, 1), given.most
    if a.kind == "int" and t.scale_of(measure.args[0].type) == t.scale_of(measure.type):
        if not d.is_exact_number(measure.type):
            return None
        return ints(min(a.low * fewest, a.low * most), max(a.high * fewest, a.high * most))
    if a.kind != "float" or measure.type != t.FLOAT64:
        return None
    if not a.has_range:
        return a
    # Adding a number of the same sign never brings a rounded sum nearer to zero.
    growth = most * (1 + (0 if given.ideal else rounding_factor(most)))
    growth = min(growth, 4.0 * most)
    low, high = a.low * (growth if a.low < 0 else 1), a.high * (growth if a.high > 0 else 1)
    if not given.ideal:
        slack = 0.0 if a.low >= 0 or a.high <= 0 else magnitude(a) * (growth - most)
        low = widened(low - slack, 0, 2**-50)[0] if a.low < 0 else low
        high = widened(0, high + slack, 2**-50)[1] if a.high > 0 else high
    if low != low or high != high:
        return None
    return floats(low, high, a.nan or (low == -INF and high == INF))


def mean_range(measure: Measure, given: Input) -> Domain | None:
    a, source = given.values, measure.args[0].type
    if measure.type != t.FLOAT64 or not isinstance(source, t.Integer | t.Decimal | t.Float):
        return None
    if a.kind == "int":
        ends = []
        for side, point in enumerate((a.low, a.high)):
            exact = Fraction(point, 10 ** t.scale_of(source))
            is_tight = given.ideal or (float(exact) == exact and abs(point) <= 2**53)
            ends.append(
                float(exact) if is_tight else widened(float(exact), float(exact), 2**-48)[side]
            )
        return floats(ends[0], ends[1], False)
    total = sum_range(measure, given)
    if total is None or not a.has_range or math.isinf(magnitude(total)):
        return total and floats(-INF if a.low < 0 else 0.0, INF if a.high > 0 else 0.0, total.nan)
    slack = 0.0 if given.ideal else mean_error(a, given.most)
    low = max(a.low - slack, min(total.low, 0.0))
    return floats(low, min(a.high + slack, max(total.high, 0.0)), total.nan)


def mean_error(a: Domain, count: int) -> float:
    size = magnitude(a)
    return size and size * rounding_factor(count + 4) + 5e-324


def _takes_a_value(measure: Measure, given: Input) -> Domain | None:
    return given.values if measure.type == measure.args[0].type else None


def _median(measure: Measure, given: Input) -> Domain:
    a = given.values
    is_small = isinstance(measure.args[0].type, t.Integer) and magnitude(a) <= 2**51
    if is_small and measure.type == t.FLOAT64:
        return floats(float(a.low), float(a.high), False)
    return d.top(measure.type).with_null(False)


def _joined_text(measure: Measure, given: Input) -> Domain | None:
    if given.values.kind != "text" or len(measure.args) > 1:
        return None
    return d.make("text", False, given.values.low, d.MOST_ROWS)


AGGREGATE_RULES: dict[str, Callable[[Measure, Input], Domain | None]] = {
    "sum": sum_range,
    "avg": mean_range,
    **dict.fromkeys(["min", "max", "any_value", "bool_and", "bool_or"], _takes_a_value),
    "count_if": lambda measure, given: ints(given.values.low, given.values.high * given.most),
    "median": _median,
    "string_agg": _joined_text,
}
"""Aggregates that skip NULLs, and are NULL only where they read no value."""

PICKS_A_VALUE = frozenset(
    {"min", "max", "any_value", "arg_min", "arg_max", "first", "last"}
    | {"lag", "lead", "first_value", "last_value", "nth_value"}
)
"""Measures whose result is NULL or one of the values of their first argument."""


def aggregate_range(measure: Measure, given: Input) -> tuple[Domain, bool]:
    """The values of an aggregate, and whether they can leave its type."""
    whole = d.top(measure.type)
    if measure.opaque:
        return whole, False
    most = given.most if given.values.has_value else 0
    if measure.function == "count":
        if measure.distinct and given.values.size is not None:
            most = min(most, given.values.size)
        fewest = min(given.fewest, 1) if measure.distinct else given.fewest
        return ints(min(fewest, most), most), False
    rule = AGGREGATE_RULES.get(measure.function)
    if rule is None or not measure.args:
        return whole, False
    if most == 0:
        return whole.only_null(), False
    result = rule(measure, given._replace(fewest=1) if measure.distinct else given)
    if result is None:
        return whole, measure.function == "sum" and whole.kind == "int"
    overflows = result.kind == "int" and (result.low < whole.low or result.high > whole.high)
    if overflows:
        result = result.between(whole.low, whole.high)
    return whole if result.is_empty else result.with_null(given.fewest == 0), overflows

"""Interval rules for casts, forwards and backwards."""

import math
from fractions import Fraction

from sureflow.plan import types as t
from sureflow.plan.expressions import Cast, Expr
from sureflow.plan.types import scale_of
from sureflow.prover.ranges.calendar import is_ordinary, ordinary
from sureflow.prover.ranges.domains import (
    ENDLESS_DATE,
    Domain,
    above,
    below,
    is_exact_number,
    make,
    top,
)
from sureflow.prover.ranges.numbers import Outcome, floats, ints, rounded, unbounded, widened
from sureflow.semantics.values import DAY, single


def factor(source: t.Type, target: t.Type) -> int | None:
    """What a cast multiplies a point by, if it does no more than that where it succeeds."""
    if (is_exact_number(source) or source == t.BOOLEAN) and is_exact_number(target):
        gain = scale_of(target) - scale_of(source)
        return 10**gain if gain >= 0 else None
    return 1 if isinstance(source, t.Timestamp) and isinstance(target, t.Timestamp) else None


def same_value(expr: Expr) -> Expr:
    """`expr` without the casts between exact numbers that change no value."""
    while (
        isinstance(expr, Cast)
        and is_exact_number(expr.operand.type)
        and factor(expr.operand.type, expr.type)
    ):
        expr = expr.operand
    return expr


def is_injective(cast: Cast, a: Domain) -> bool:
    source, target = cast.operand.type, cast.type
    if factor(source, target) or (source == t.DATE and isinstance(target, t.Timestamp)):
        return True
    if target == t.STRING:
        return isinstance(source, t.Integer | t.Decimal | t.Boolean | t.Date | t.Uuid)
    if target == t.FLOAT64 and isinstance(source, t.Integer):
        return bool(a.low >= -(2**53) and a.high <= 2**53)
    return source == t.FLOAT32 and target == t.FLOAT64


def rounds_correctly(point: int, source: t.Type, target: t.Type) -> bool:
    """Whether an exact number becomes the nearest float. Engines cut corners with large ones."""
    if target == t.FLOAT32:
        return abs(point) <= 2**24 and scale_of(source) <= 10
    return abs(point) <= 2**53 and scale_of(source) <= 22


def cast_range(cast: Cast, a: Domain) -> Outcome | None:
    source, target = cast.operand.type, cast.type
    if times := factor(source, target):
        values = a.values and frozenset(value * times for value in a.values)
        holes = frozenset(hole * times for hole in a.holes)
        result = make("int", False, a.low * times, a.high * times, False, values, holes)
        # A zone is added or dropped by way of the calendar, which ends before the type does.
        return result, isinstance(source, t.Timestamp) and not is_ordinary(a, source)
    if is_exact_number(source) and is_exact_number(target):
        unit = 10 ** (scale_of(source) - scale_of(target))
        return ints(rounded(a.low, unit), rounded(a.high, unit)), cast.exact
    if is_exact_number(source) and isinstance(target, t.Float):
        return _to_float(cast, a)
    if isinstance(source, t.Float) and is_exact_number(target):
        return _from_float(cast, a)
    if source == t.FLOAT32 and target == t.FLOAT64:
        return a, False
    if source == t.DATE and isinstance(target, t.Timestamp):
        low, high = top(target).low, top(target).high
        low = a.low * DAY if abs(a.low) <= ordinary(source) else low
        high = a.high * DAY if abs(a.high) <= ordinary(source) else high
        return ints(low, high), not is_ordinary(a, source)
    if isinstance(source, t.Timestamp) and target == t.DATE:
        low = a.low // DAY if abs(a.low) <= ordinary(source) else -ENDLESS_DATE
        high = a.high // DAY if abs(a.high) <= ordinary(source) else ENDLESS_DATE
        return ints(low, high), cast.exact
    if target == t.STRING and isinstance(source, t.Integer):
        return make("text", False, 1, max(len(str(a.low)), len(str(a.high)))), False
    if target == t.STRING and top(source).kind in ("int", "float"):
        return make("text", False, 1, 64), False
    return None


def _to_float(cast: Cast, a: Domain) -> Outcome:
    source, target = cast.operand.type, cast.type
    error = 2**-20 if target == t.FLOAT32 else 2**-48
    ends = []
    for side, point in enumerate((a.low, a.high)):
        end = point / 10 ** scale_of(source)
        # A large value inside the range is not sure to stay inside its rounded ends.
        is_tight = rounds_correctly(2 * point, source, target) or (
            isinstance(source, t.Integer) and source.bits <= 64 and target == t.FLOAT64
        )
        ends.append(end if is_tight else widened(end, end, error)[side])
    result = floats(ends[0], ends[1], False, target)
    is_exact = isinstance(source, t.Integer) and all(
        rounds_correctly(end, source, target) for end in (a.low, a.high)
    )
    raises = (cast.exact and not is_exact) or unbounded(result)
    return result if 0 in a else result.without([0.0]), raises


def _from_float(cast: Cast, a: Domain) -> Outcome:
    whole, unit = top(cast.type), 10 ** scale_of(cast.type)
    if not a.has_range:
        return ints(1, 0), True
    ends = []
    for side, end in enumerate((a.low, a.high)):
        if math.isinf(end):
            ends.append(whole.high + 1 if end > 0 else whole.low - 1)
            continue
        if unit > 1 and (abs(end) * unit > 2**50 or cast.operand.type == t.FLOAT32):
            end = max(-1e300, min(1e300, widened(end, end, 2**-20)[side]))
        ends.append((math.ceil if side else math.floor)(Fraction(end) * unit))
    at_the_edge = isinstance(cast.type, t.Integer) and ends[0] == whole.low < 0
    return ints(*ends), a.nan or cast.exact or at_the_edge


def operand_range(cast: Cast, result: Domain) -> Domain:
    """Where the operand lies if the cast succeeds with a value in `result`."""
    source, target = cast.operand.type, cast.type
    whole = top(source).with_null(False)
    times = factor(source, target)
    if source == t.FLOAT32 and target == t.FLOAT64:
        values = result.values and frozenset(v for v in result.values if single(v) == v)
        return make(*result[:5], values, frozenset(h for h in result.holes if single(h) == h))
    if not result.has_range:
        return whole
    if times:
        values = result.values and frozenset(v // times for v in result.values if v % times == 0)
        holes = frozenset(hole // times for hole in result.holes if hole % times == 0)
        low, high = -(-result.low // times), result.high // times
        return make("int", False, low, high, False, values, holes)
    low, high = whole.low, whole.high
    if source == t.DATE and isinstance(target, t.Timestamp):
        low = -(-result.low // DAY) if abs(result.low) <= ordinary(target) else low
        high = result.high // DAY if abs(result.high) <= ordinary(target) else high
    elif isinstance(source, t.Timestamp) and target == t.DATE:
        low = result.low * DAY if abs(result.low) <= ordinary(target) else low
        high = (result.high + 1) * DAY - 1 if abs(result.high) <= ordinary(target) else high
    elif is_exact_number(source) and target == t.FLOAT64 and scale_of(source) <= 22:
        unit = 10 ** scale_of(source)
        if abs(result.low) * unit < 2**50:
            low = math.floor(Fraction(below(result.low)) * unit) + 1
        if abs(result.high) * unit < 2**50:
            high = math.ceil(Fraction(above(result.high)) * unit) - 1
        whole = whole if 0 in result else whole.without([0])
    return whole.between(low, high)

"""Interval rules for arithmetic.

A rule is given arguments that are not NULL. It answers with the exact range of the result, which
may leave the type, and says whether the function can raise for another reason. None is no answer.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TypeAlias

from sureflow.plan import types as t
from sureflow.plan.expressions import Call, Literal
from sureflow.plan.types import scale_of
from sureflow.prover.ranges.domains import (
    Domain,
    Point,
    above,
    below,
    is_exact_number,
    join_all,
    make,
    truths,
)
from sureflow.semantics.values import quotient, single

Outcome: TypeAlias = tuple[Domain, bool]
IntervalRule: TypeAlias = Callable[[Call, Sequence[Domain]], Outcome | None]
INF = math.inf


def ints(low: int, high: int) -> Domain:
    return make("int", False, low, high)


def floats(low: float, high: float, nan: bool, type_: t.Type = t.FLOAT64) -> Domain:
    if type_ == t.FLOAT32:
        low, high = single(low), single(high)
    return make("float", False, low + 0.0, high + 0.0, nan)


def widened(low: float, high: float, error: float) -> tuple[float, float]:
    """A range that allows for a relative error. Zero stays, since errors keep the sign."""
    if low and math.isfinite(low):
        low = below(low - abs(low) * error) if low < 0 else max(0.0, below(low - low * error))
    if high and math.isfinite(high):
        high = above(high + high * error) if high > 0 else min(0.0, above(high - high * error))
    return low, high


def unbounded(a: Domain) -> bool:
    return a.has_range and (a.low == -INF or a.high == INF)


def rounded(a: int, unit: int) -> int:
    """`a / unit`, with halves away from zero."""
    return quotient(2 * a + (unit if a >= 0 else -unit), 2 * unit)


def same_scale(call: Call) -> bool:
    return all(
        is_exact_number(e.type) and scale_of(e.type) == scale_of(call.type)
        for e in (call, *call.args)
    )


def scale_gains(call: Call) -> list[int] | None:
    """What brings the points of each exact argument to the scale of the result."""
    gains = [scale_of(call.type) - scale_of(arg.type) for arg in call.args]
    is_exact = all(is_exact_number(expr.type) for expr in (call, *call.args))
    return [10**gain for gain in gains] if is_exact and min(gains) >= 0 else None


def scales_add(call: Call) -> bool:
    scales = [scale_of(arg.type) for arg in call.args if is_exact_number(arg.type)]
    return len(scales) == 2 and is_exact_number(call.type) and sum(scales) == scale_of(call.type)


def all_floats(call: Call) -> bool:
    return isinstance(call.type, t.Float) and all(arg.type == call.type for arg in call.args)


def _corners(apply: Callable[[Point, Point], Point], a: Domain, b: Domain) -> list[Point]:
    if not (a.has_range and b.has_range):
        return []
    return [apply(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]


def _hull(corners: list[float], nan: bool, type_: t.Type) -> Domain:
    """Rounding is monotone, so the extremes of `+ - * /` are at the corners."""
    numbers = [corner for corner in corners if corner == corner]
    low, high = min(numbers, default=INF), max(numbers, default=-INF)
    return floats(low, high, nan or len(numbers) < len(corners), type_)


def _sides(divisor: Domain) -> list[Domain]:
    zero: Point = 0.0 if divisor.kind == "float" else 0
    sides = (divisor.between(divisor.low, below(zero)), divisor.between(above(zero), divisor.high))
    return [side for side in sides if side.has_range]


def _additive(apply: Callable[[Point, Point], Point]) -> IntervalRule:
    def rule(call: Call, args: Sequence[Domain]) -> Outcome | None:
        a, b = args
        if all_floats(call):
            return _hull(_corners(apply, a, b), a.nan or b.nan, call.type), False
        gains = scale_gains(call)
        if gains is None:
            return None
        corners = _corners(lambda x, y: apply(x * gains[0], y * gains[1]), a, b)
        return ints(min(corners), max(corners)), False

    return rule


def multiply(call: Call, args: Sequence[Domain]) -> Outcome | None:
    a, b = args
    if not (all_floats(call) or scales_add(call)):
        return None
    corners = _corners(operator.mul, a, b)
    if all_floats(call):
        nan = a.nan or b.nan or (0 in a and unbounded(b)) or (0 in b and unbounded(a))
        product = _hull([*corners, 0.0] if nan and corners else corners, nan, call.type)
    else:
        product = ints(min(corners), max(corners))
    is_square = call.args[0] == call.args[1] and product.has_range
    return product.between(type(product.low)(0), product.high) if is_square else product, False


def _divide(raises_on_zero: bool) -> IntervalRule:
    def rule(call: Call, args: Sequence[Domain]) -> Outcome | None:
        if not all_floats(call):
            return None
        a, b = args
        if 0 in b and not raises_on_zero:
            return floats(-INF, INF, True), False
        corners = [c for side in _sides(b) for c in _corners(operator.truediv, a, side)]
        corners += [0.0] if unbounded(a) and unbounded(b) else []
        return _hull(corners, a.nan or b.nan, call.type), 0 in b

    return rule


def _whole_division(divide: Callable[[int, int], int]) -> IntervalRule:
    def rule(call: Call, args: Sequence[Domain]) -> Outcome | None:
        a, b = args
        if not (isinstance(call.type, t.Integer) and same_scale(call)):
            return None
        corners = [c for side in _sides(b) for c in _corners(divide, a, side)]
        return ints(min(corners, default=1), max(corners, default=0)), 0 in b

    return rule


def modulo(call: Call, args: Sequence[Domain]) -> Outcome | None:
    a, b = args
    if not same_scale(call):
        return None
    most = max(abs(b.low), abs(b.high)) - 1
    return ints(max(min(a.low, 0), -most), min(max(a.high, 0), most)), 0 in b


def negate(call: Call, args: Sequence[Domain]) -> Outcome | None:
    (a,) = args
    if not (all_floats(call) or same_scale(call)):
        return None
    return make(a.kind, False, 0 - a.high, 0 - a.low, a.nan) if a.has_range else a, False


def absolute(call: Call, args: Sequence[Domain]) -> Outcome | None:
    (a,) = args
    if not (all_floats(call) or same_scale(call)):
        return None
    if not a.has_range:
        return a, False
    sizes = (abs(a.low), abs(a.high))
    low = type(a.low)(0) if a.low <= 0 <= a.high else min(sizes)
    result = make(a.kind, False, low, max(sizes), a.nan)
    return result if 0 in a else result.without([0]), False


def sign(call: Call, args: Sequence[Domain]) -> Outcome | None:
    (a,) = args
    if not isinstance(call.type, t.Integer):
        return None
    signs = [(end > 0) - (end < 0) for end in (a.low, a.high) if a.has_range] + [0] * a.nan
    return ints(min(signs), max(signs)), False


def digits_of(call: Call) -> int | None:
    """The constant number of digits that `round` or `trunc` keeps."""
    if len(call.args) == 1:
        return 0
    digits = call.args[1]
    return digits.value if isinstance(digits, Literal) and isinstance(digits.value, int) else None


def rounding_unit(call: Call) -> int | None:
    """For rounding of an exact number to its result's scale, the points that make one."""
    source, digits = call.args[0].type, digits_of(call)
    if not (is_exact_number(source) and is_exact_number(call.type)) or digits is None:
        return None
    if scale_of(call.type) != min(digits, scale_of(source)):
        return None
    return int(10 ** (scale_of(source) - scale_of(call.type)))


def _rounding(to_unit: Callable[[int, int], int]) -> IntervalRule:
    def whole(value: float) -> float:
        return float(to_unit(*value.as_integer_ratio())) if math.isfinite(value) else value

    def rule(call: Call, args: Sequence[Domain]) -> Outcome | None:
        a, digits = args[0], digits_of(call)
        if unit := rounding_unit(call):
            return ints(to_unit(a.low, unit), to_unit(a.high, unit)), False
        if not (call.type == call.args[0].type == t.FLOAT64) or digits is None:
            return None
        if not a.has_range:
            return (a, False) if digits >= 0 else None
        if digits == 0:
            return floats(whole(a.low), whole(a.high), a.nan), False
        if not 0 < digits <= 15:
            return None
        return floats(_digits(a.low, digits, -1), _digits(a.high, digits, 1), a.nan), False

    return rule


def _digits(end: float, digits: int, outward: int) -> float:
    """A bound for an end that is scaled, rounded to a whole number and scaled back."""
    if abs(end) * 10**digits > 2**50:
        return widened(end, end, 2**-40)[outward > 0]
    scaled = Fraction(end * 10**digits)
    return float((math.ceil(scaled) if outward > 0 else math.floor(scaled)) / 10**digits)


def sqrt(call: Call, args: Sequence[Domain]) -> Outcome | None:
    (a,) = args
    if call.type != t.FLOAT64 or not all_floats(call) or not a.has_range or a.low < 0:
        return None
    return floats(math.sqrt(a.low), math.sqrt(a.high), a.nan), False


def exp(call: Call, args: Sequence[Domain]) -> Outcome | None:
    (a,) = args
    if call.type != t.FLOAT64 or not all_floats(call) or not a.has_range:
        return None
    high = math.exp(a.high) if a.high < 709 else INF
    low = math.exp(min(a.low, 709)) if a.low > -700 else 0.0
    return floats(*widened(low, max(high, 1e-300), 2**-48), a.nan), False


def _logarithm(log: Callable[[float], float]) -> IntervalRule:
    def rule(call: Call, args: Sequence[Domain]) -> Outcome | None:
        a = args[0]
        if len(args) > 1 or not all_floats(call) or not a.has_range or a.low <= 0:
            return None
        return floats(*widened(log(a.low), log(a.high), 2**-48), a.nan), False

    return rule


def _float_test(test: Callable[[float], bool]) -> IntervalRule:
    def rule(call: Call, args: Sequence[Domain]) -> Outcome | None:
        (a,) = args
        if a.kind != "float":
            return None
        samples = [a.low, a.high] * a.has_range + [math.nan] * a.nan + [0.0] * (a.low < a.high)
        return join_all(truths(test(x), not test(x), False) for x in samples), False

    return rule


NUMBER_RULES: dict[str, IntervalRule] = {
    "add": _additive(operator.add),
    "subtract": _additive(operator.sub),
    "multiply": multiply,
    "divide": _divide(raises_on_zero=True),
    "divide_ieee": _divide(raises_on_zero=False),
    "int_divide": _whole_division(quotient),
    "floor_divide": _whole_division(operator.floordiv),
    "modulo": modulo,
    "negate": negate,
    "abs": absolute,
    "sign": sign,
    "round": _rounding(rounded),
    "trunc": _rounding(quotient),
    "floor": _rounding(operator.floordiv),
    "ceil": _rounding(lambda a, unit: -(-a // unit)),
    "sqrt": sqrt,
    "exp": exp,
    "ln": _logarithm(math.log),
    "log10": _logarithm(math.log10),
    "log2": _logarithm(math.log2),
    "isnan": _float_test(math.isnan),
    "isinf": _float_test(math.isinf),
    "isfinite": _float_test(math.isfinite),
}

"""How values compare, and when they fit their type."""

import datetime as dt
import decimal
import math
import struct
from fractions import Fraction
from typing import Any

from sureflow.errors import EvaluationError, Place
from sureflow.plan import types as t
from sureflow.plan.types import Period, Type, Value

SECOND = 1_000_000
DAY = 86_400 * SECOND
EXACT = decimal.Context(prec=200, rounding=decimal.ROUND_HALF_UP)
"""Wide enough that no sum or product of two decimals is rounded."""


class Unmodelled(Exception):
    """The interpreter does not know this value. Only an engine can compute it."""


class Fault(Exception):
    """An operation has no result. The interpreter adds which operation, and its place."""


def evaluation_error(operation: str, cause: str, place: Place | None) -> EvaluationError:
    return EvaluationError(
        f"{operation} has no result",
        place=place,
        cause=cause,
        next_step="correct the input, or keep such values away with a filter, CASE or TRY_CAST",
    )


def key(value: Value) -> Any:
    """What a value is compared, sorted and grouped by.

    There is one zero and one NaN, which is above every number. NULL is above that.
    """
    match value:
        case None:
            return (2,)
        case float() if math.isnan(value):
            return (1,)
        case Period():
            return (0, (value.months * 30 + value.days) * DAY + value.microseconds)
        case tuple():
            return (0, tuple(map(key, value)))
        case _:
            return (0, value)


def fit(value: Value, type_: Type) -> Value:
    """An exact result as a value of `type_`. Only floats are rounded."""
    match type_:
        case _ if value is None:
            return None
        case t.Integer():
            return _within(int(value), type_)
        case t.Decimal():
            unscaled = round_half_away(Fraction(value) * 10**type_.scale)
            if abs(unscaled) >= 10**type_.precision:
                raise Fault(f"the result overflows {type_}")
            return decimal.Decimal(unscaled).scaleb(-type_.scale, EXACT)
        case t.Float():
            return single(value) if type_.bits == 32 else float(value)
        case t.Interval():
            months, days = _within(value.months, t.INT32), _within(value.days, t.INT32)
            return Period(months, days, _within(value.microseconds, t.INT64))
        case _:
            return value


def as_moment(value: dt.date) -> dt.datetime:
    """A date or a timestamp of either kind, as a timestamp with no zone."""
    if isinstance(value, dt.datetime):
        return value.replace(tzinfo=None)
    return dt.datetime.combine(value, dt.time())


def single(value: float) -> float:
    """The nearest float32."""
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def round_half_away(value: Fraction) -> int:
    whole = math.floor(abs(value) + Fraction(1, 2))
    return -whole if value < 0 else whole


def quotient(dividend: int, divisor: int) -> int:
    """Integer division toward zero."""
    if divisor == 0:
        raise Fault("division by zero")
    whole = abs(dividend) // abs(divisor)
    return whole if (dividend < 0) == (divisor < 0) else -whole


def remainder(dividend: int, divisor: int) -> int:
    return dividend - quotient(dividend, divisor) * divisor


def _within(value: int, type_: t.Integer) -> int:
    if not type_.lowest <= value <= type_.highest:
        raise Fault(f"the result overflows {type_}")
    return value

"""Roughly when a date or a timestamp is, where its exact value depends on the engine.

Two moments that lie days apart have one order in every time zone and at every precision.
"""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sureflow.plan import types as t
from sureflow.plan.types import Period, Type, Value

_DAY = dt.timedelta(days=1)
_CONVERSIONS = ("cast", "to_date", "date", "to_timestamp", "to_timestamp_ntz")
_SIGNS = {"+": 1, "add": 1, "-": -1, "subtract": -1}
_UNITS = {
    "year": Period(months=12),
    "month": Period(months=1),
    "week": Period(days=7),
    "day": Period(days=1),
    "hour": Period(microseconds=3600 * 10**6),
    "minute": Period(microseconds=60 * 10**6),
}
_IF_EARLIER = {"lt": True, "le": True, "<": True, "<=": True}
_IF_EARLIER |= {"gt": False, "ge": False, ">": False, ">=": False}


class Span(NamedTuple):
    first: dt.datetime
    last: dt.datetime


def around(value: Value) -> Span | None:
    if not isinstance(value, dt.date) or not 1000 < value.year < 9000:
        return None
    day = dt.datetime(value.year, value.month, value.day)
    return Span(day - _DAY, day + 2 * _DAY)


def is_moment(type_: Type) -> bool:
    """A stand-in for a warehouse's type has that type's name in its only field."""
    if isinstance(type_, t.Struct):
        name = type_.fields[0][0].rpartition(": ")[2]
        return name.partition("(")[0] in ("timestamp", "timestamptz", "datetime", "date")
    return isinstance(type_, t.Date | t.Timestamp)


def result(
    function: str, values: Sequence[Value], spans: Sequence[Span | None], type_: Type
) -> Span | None:
    """When the result of a call is. `spans` are those of `values`."""
    match (function, *values):
        case ("convert", _) if spans[0] and not isinstance(type_, t.String | t.Number):
            return _moved(spans[0], Period(), 0)
        case ("convert_timezone", *_) if spans[-1]:
            return _moved(spans[-1], Period(), 0)
        case _ if function in _CONVERSIONS and spans and spans[-1] and is_moment(type_):
            return _moved(spans[-1], Period(), 0)
        case (sign, _, Period() as period) if sign in _SIGNS and spans[0]:
            return _moved(spans[0], period, _SIGNS[sign])
        case ("dateadd", str() as unit, int() as count, _) if unit in _UNITS and spans[2]:
            return _moved(spans[2], _UNITS[unit], count)
        case ("date_trunc", "day" | "hour" | "minute", _) if spans[1]:
            return _moved(spans[1], Period(), 0)
    return None


def compared(function: str, spans: Sequence[Span | None]) -> bool | None:
    """None unless it is a comparison, of two moments that lie apart."""
    match spans:
        case [Span() as a, Span() as b] if function in _IF_EARLIER:
            if a.last < b.first or b.last < a.first:
                return _IF_EARLIER[function] == (a.last < b.first)
    return None


def _moved(span: Span, period: Period, times: int) -> Span | None:
    """It also grows by what a change of zone, or a cut to the date, can do."""
    with suppress(OverflowError):
        fixed = dt.timedelta(days=period.days, microseconds=period.microseconds)
        ends = [times * (fixed + period.months * length * _DAY) for length in (28, 31)]
        slack = (5 if period.months else 2) * _DAY
        return Span(span.first + min(ends) - slack, span.last + max(ends) + slack)
    return None

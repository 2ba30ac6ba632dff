"""Sets of values, over-approximated.

Values are held as points. Integers, booleans, dates (days), times and timestamps (microseconds)
and decimals (units of their scale) are ints. Doubles are floats, with one zero and with NaN kept
apart. Strings are themselves, and their range is that of their length.
"""

import datetime
import decimal
import functools
import math
import struct
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

from sureflow.plan import types as t
from sureflow.semantics.values import DAY, single

Point: TypeAlias = Any
Kind: TypeAlias = Literal["int", "float", "text", "other"]

MOST_ROWS = 2**63 - 1
"""No table or group has more, since a count is an int64."""
LONGEST_VALUE = 2**32
"""No string or list has more elements."""
# The ends of these two ranges stand for `infinity` and `-infinity`.
ENDLESS_DATE, ENDLESS_TIMESTAMP = 2**31 - 1, 2**63 - 1
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_MOST_HOLES = 16
_MOST_JOINED_VALUES = 1024
_NO_HOLES: frozenset[Point] = frozenset()


class Domain(NamedTuple):
    kind: Kind
    null: bool
    low: Point
    high: Point
    """Below `low` where there is no value but NULL or NaN."""
    nan: bool = False
    values: frozenset[Point] | None = None
    holes: frozenset[Point] = _NO_HOLES

    @property
    def has_range(self) -> bool:
        return bool(self.low <= self.high)

    @property
    def has_value(self) -> bool:
        return self.nan or bool(self.low <= self.high)

    @property
    def is_empty(self) -> bool:
        return not (self.null or self.nan or self.low <= self.high)

    @property
    def size(self) -> int | None:
        """How many values other than NULL there are, if finitely many."""
        if not self.has_range:
            return int(self.nan)
        if self.values is not None:
            return len(self.values) + self.nan
        return self.high - self.low + 1 - len(self.holes) if self.kind == "int" else None

    def points(self, most: int) -> list[Point] | None:
        """Every value but NULL and NaN, in order, if there are at most `most`."""
        if self.size is None or self.size > most:
            return None
        if self.values is not None or not self.has_range:
            return sorted(self.values or ())
        return [point for point in range(self.low, self.high + 1) if point not in self.holes]

    def __contains__(self, point: Point) -> bool:
        if point is None or point != point:
            return self.null if point is None else self.nan
        if self.values is not None:
            return point in self.values
        size = len(point) if self.kind == "text" else point
        return self.low <= size <= self.high and point not in self.holes

    def with_null(self, null: bool = True) -> "Domain":
        return self if self.null == null else Domain(self.kind, null, *self[2:])

    def only_null(self) -> "Domain":
        return Domain(self.kind, True, 1, 0)

    def between(self, low: Point, high: Point) -> "Domain":
        low, high = max(low, self.low), min(high, self.high)
        return make(self.kind, self.null, low, high, self.nan, self.values, self.holes)

    def without(self, points: Iterable[Point]) -> "Domain":
        return make(*self[:6], self.holes.union(points))


def make(
    kind: Kind,
    null: bool,
    low: Point,
    high: Point,
    nan: bool = False,
    values: frozenset[Point] | None = None,
    holes: frozenset[Point] = _NO_HOLES,
) -> Domain:
    """A domain in normal form: its range is as tight as its values and holes make it."""
    size: Any = len if kind == "text" else lambda point: point
    if values is not None:
        values = frozenset(v for v in values if low <= size(v) <= high and v not in holes)
        if not values:
            return Domain(kind, null, 1, 0, nan)
        return Domain(kind, null, min(map(size, values)), max(map(size, values)), nan, values)
    if holes:
        if kind == "text":
            low += low == 0 and "" in holes
        else:
            while low in holes and low < high:
                low = above(low)
            while high in holes and low < high:
                high = below(high)
            if low in holes:
                return Domain(kind, null, 1, 0, nan)
        holes = frozenset(sorted(h for h in holes if low <= size(h) <= high)[:_MOST_HOLES])
    if low > high:
        return Domain(kind, null, 1, 0, nan)
    if low == high and kind in ("int", "float"):
        return Domain(kind, null, low, high, nan, frozenset([low]))
    return Domain(kind, null, low, high, nan, None, holes)


def above(point: Point) -> Point:
    return math.nextafter(point, math.inf) if isinstance(point, float) else point + 1


def below(point: Point) -> Point:
    return math.nextafter(point, -math.inf) if isinstance(point, float) else point - 1


def next_single(point: float, *, up: bool) -> float:
    """The first float32 from `point` on. Bounds are doubles, also those of a float32."""
    near = single(point)
    if near == point or (near > point) == up:
        return near
    (bits,) = struct.unpack("i", struct.pack("f", abs(near)))
    (size,) = struct.unpack("f", struct.pack("i", bits + (1 if (point > 0) == up else -1)))
    return math.copysign(size, point)


def meet(a: Domain, b: Domain) -> Domain:
    if a is b:
        return a
    values = a.values if b.values is None else b.values
    if a.values is not None and b.values is not None:
        values = a.values & b.values
    low, high = max(a.low, b.low), min(a.high, b.high)
    return make(a.kind, a.null and b.null, low, high, a.nan and b.nan, values, a.holes | b.holes)


def join(a: Domain, b: Domain) -> Domain:
    if a is b:
        return a
    null, nan = a.null or b.null, a.nan or b.nan
    if not (a.has_range and b.has_range):
        return (a if a.has_range else b)._replace(null=null, nan=nan)
    low, high = min(a.low, b.low), max(a.high, b.high)
    if a.values and b.values and len(a.values) + len(b.values) <= _MOST_JOINED_VALUES:
        return Domain(a.kind, null, low, high, nan, a.values | b.values)
    # Zero matters most, as a divisor.
    gaps = a.holes | b.holes | ({0} if a.kind in ("int", "float") and low < 0 < high else _NO_HOLES)
    holes = frozenset(point for point in gaps if point not in a and point not in b)
    return make(a.kind, null, low, high, nan, None, holes)


def join_all(domains: Iterable[Domain]) -> Domain:
    return functools.reduce(join, domains)


def disjoint(a: Domain, b: Domain) -> bool:
    return meet(a, b).is_empty


@functools.cache
def top(type_: t.Type) -> Domain:
    """Every value of a type, and NULL."""
    match type_:
        case t.Boolean():
            return truths(True, True, True)
        case t.Integer():
            return Domain("int", True, type_.lowest, type_.highest)
        case t.Decimal():
            return Domain("int", True, 1 - 10**type_.precision, 10**type_.precision - 1)
        case t.Date():
            return Domain("int", True, -ENDLESS_DATE, ENDLESS_DATE)
        case t.Timestamp():
            return Domain("int", True, -ENDLESS_TIMESTAMP, ENDLESS_TIMESTAMP)
        case t.Time():
            return Domain("int", True, 0, DAY)
        case t.Float():
            return Domain("float", True, -math.inf, math.inf, True)
        case t.String():
            return Domain("text", True, 0, MOST_ROWS)
        case t.Null():
            return Domain("other", True, 1, 0)
        case _:
            return Domain("other", True, 0, 0)


@functools.cache
def truths(true: bool, false: bool, null: bool) -> Domain:
    return make("int", null, int(not false), int(true))


def of_points(points: Iterable[Point], type_: t.Type) -> Domain:
    whole, listed = top(type_), list(points)
    values = frozenset(point for point in listed if point is not None and point == point)
    null, nan = any(p is None for p in listed), any(p != p for p in listed)
    if whole.kind == "other":
        return whole.with_null(null) if values else Domain("other", null, 1, 0)
    return make(whole.kind, null, whole.low, whole.high, nan, values)


def of_values(values: Iterable[t.Value], type_: t.Type) -> Domain:
    return of_points((to_point(value, type_) for value in values), type_)


def is_exact_number(type_: t.Type) -> bool:
    return isinstance(type_, t.Integer | t.Decimal)


def equal_means_same(type_: t.Type) -> bool:
    """Whether no function tells equal values apart, as a cast to text does 0.0 and -0.0."""
    return top(type_).kind in ("int", "text") or isinstance(type_, t.Uuid | t.Binary)


def to_point(value: t.Value, type_: t.Type) -> Point:
    if value is None:
        return None
    match type_:
        case t.Boolean() | t.Integer():
            return int(value)
        case t.Float():
            return float(value) + 0.0
        case t.String():
            return value
        case t.Decimal():
            return int(Fraction(value) * 10**type_.scale)
        case t.Date():
            return (value - _EPOCH.date()).days
        case t.Timestamp():
            return (value.replace(tzinfo=None) - _EPOCH) // _MICROSECOND
        case t.Time():
            return (datetime.datetime.combine(_EPOCH, value) - _EPOCH) // _MICROSECOND
        case _:
            return 0


@functools.cache
def writable(type_: t.Type) -> Domain:
    """The part of a type that Python values, and so literals and counterexamples, reach."""
    match type_:
        case t.Date():
            ends: Any = (datetime.date.min, datetime.date.max)
        case t.Timestamp():
            ends = (datetime.datetime.min, datetime.datetime.max)
        case t.Time():
            ends = (datetime.time.min, datetime.time.max)
        case _:
            return top(type_)
    return top(type_).between(*(to_point(end, type_) for end in ends))


def from_point(point: Point, type_: t.Type) -> t.Value:
    """The value of a point of `writable(type_)`."""
    if point is None:
        return None
    match type_:
        case t.Boolean():
            return bool(point)
        case t.Float():
            return float(point)
        case t.Decimal():
            return decimal.Decimal(f"{point}e-{type_.scale}")
        case t.Date():
            return _EPOCH.date() + datetime.timedelta(days=point)
        case t.Timestamp():
            moment = _EPOCH + point * _MICROSECOND
            return moment.replace(tzinfo=datetime.UTC) if type_.zoned else moment
        case t.Time():
            return (_EPOCH + point * _MICROSECOND).time()
        case _:
            return point

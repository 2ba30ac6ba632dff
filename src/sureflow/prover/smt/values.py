"""SQL values as terms.

A double is a Real that only stands for its place in the order, with three large numbers for the
infinities and NaN. Arithmetic on doubles is never that of the Reals.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from sureflow.plan import types as t
from sureflow.prover.ranges import domains as d
from sureflow.prover.smt import terms as s
from sureflow.prover.smt.terms import Sort, Term

INFINITY = 2**1024
NAN = s.number(INFINITY + 1, "Real")
MOST_VALUES = 128


class Encoded(NamedTuple):
    value: Term
    null: Term = s.FALSE
    fails: Term = s.FALSE
    """Evaluating it raises, and then the other two mean nothing."""

    @property
    def is_true(self) -> Term:
        return s.and_(s.not_(self.null), self.value)

    @property
    def is_false(self) -> Term:
        return s.and_(s.not_(self.null), s.not_(self.value))


def sort_of(type_: t.Type) -> Sort:
    if type_ == t.BOOLEAN:
        return "Bool"
    return "Real" if isinstance(type_, t.Float) else "String" if type_ == t.STRING else "Int"


def can_write(point: d.Point) -> bool:
    if not isinstance(point, str):
        return True
    return len(point) <= 256 and all(ord(c) <= s.HIGHEST_CHARACTER for c in point)


def constant(point: d.Point, sort: Sort) -> Term:
    if sort == "Bool":
        return s.TRUE if point else s.FALSE
    if sort == "String":
        return s.string(point)
    if point != point:
        return NAN
    if isinstance(point, float) and math.isinf(point):
        return s.number(INFINITY if point > 0 else -INFINITY, sort)
    return s.number(Fraction(point), sort)


def point_of(value: object, type_: t.Type) -> d.Point:
    """A value of the solver's model, as a point."""
    if not isinstance(value, Fraction):
        return value
    if type_ == t.STRING:
        return ""  # The solver gave a term that is no constant, and any guess is replayed.
    if not isinstance(type_, t.Float):
        return int(value)
    if abs(value) > Fraction(1.7e308):
        return math.nan if value > INFINITY else math.inf if value > 0 else -math.inf
    return float(value)


def member(encoded: Encoded, domain: d.Domain) -> Term:
    value, sort, parts = encoded.value, encoded.value.sort, list[Term]()
    points = domain.points(MOST_VALUES) if domain.values else None
    if not domain.has_range:
        parts = [s.FALSE]
    elif points and all(map(can_write, points)):
        parts = [s.or_(*(s.test("=", value, constant(point, sort)) for point in points))]
    elif domain.kind == "text":
        length = Term("str.len", "Int", (value,))
        parts = [s.test(">=", length, s.number(domain.low))] * (domain.low > 0)
        parts += [s.test("<=", length, s.number(domain.high))] * (domain.high < d.LONGEST_VALUE)
    elif domain.kind != "other" and sort != "Bool":
        low, high = constant(domain.low, sort), constant(domain.high, sort)
        parts = [s.test("<=", low, value), s.test("<=", value, high)]
    holes = [hole for hole in sorted(domain.holes) if can_write(hole)]
    inside = s.and_(*parts, *(s.not_(s.test("=", value, constant(h, sort))) for h in holes))
    inside = s.or_(inside, s.test("=", value, NAN)) if domain.nan else inside
    return s.or_(encoded.null, inside) if domain.null else s.and_(s.not_(encoded.null), inside)


def real(encoded: Encoded, type_: t.Type) -> Term:
    """The number that a value stands for."""
    if encoded.value.sort == "Real":
        return encoded.value
    value, scale = Term("to_real", "Real", (encoded.value,)), t.scale_of(type_)
    return s.compute("*", s.number(Fraction(1, 10**scale), "Real"), value) if scale else value


def is_finite(value: Term) -> Term:
    ends = s.number(-INFINITY, "Real"), s.number(INFINITY, "Real")
    return s.and_(s.test("<", ends[0], value), s.test("<", value, ends[1]))

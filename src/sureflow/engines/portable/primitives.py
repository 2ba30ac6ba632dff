"""What an engine renders beyond the catalogue, and how it refuses."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from sureflow.errors import Place, Unsupported
from sureflow.plan.expressions import Call, Expr, Opaque
from sureflow.plan.types import Type

PRIMITIVES = {
    "plus": "`a + b` of integers, known not to overflow on a row that counts",
    "minus": "the same of `a - b`",
    "times": "the same of `a * b`",
    "whole": "a whole number that is known to fit, in another type",
    "narrow": "a double as the nearest float32",
    "parse": "text in the plain form of a number or date, as one; no result if it does not fit",
    "round_away": "a double to a whole one, with halves away from zero",
    "round_even": "the same, with halves to even",
    "slice": "the characters from a position of at least 1, and so many of them if that is given",
    "year": "of a date",
    "month": "of a date",
    "day": "of a date",
    "doy": "the day of the year of a date",
    "epoch_days": "the days from 1970 to a date",
    "add_days": "to a date",
    "add_months": "to a timestamp, on the last day of a month that is too short",
    "add_micros": "to a timestamp",
}
TOTAL = "total"
"""The primitive whose operand is rendered so that it never raises."""


@dataclass(frozen=True, slots=True)
class Primitive(Opaque):
    """One of `PRIMITIVES`, or a function of the catalogue on operands that are made safe for it."""

    def as_call(self) -> Call:
        """The form in which a table of renderings takes it."""
        return Call(self.name, self.args, self.type)


def primitive(name: str, type_: Type, *args: Expr) -> Primitive:
    return Primitive(name, "", args, type_)


@dataclass(frozen=True, slots=True)
class Traits:
    """What the rewrites need to know of an engine."""

    truncates: tuple[str, ...] = ()
    """The units for which it renders `date_trunc` itself."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """Functions that it renders only for the operands that definitions give them, and why."""
    subqueries: bool = False
    """It computes every subquery and lateral join as the interpreter does."""
    full_joins: Literal["all", "keyed", "none"] = "all"
    """Which it can be given: `keyed` ones have an equality between the sides."""
    fenced: bool = False
    """It moves a constant filter below an aggregate with no keys, and a sort below OFFSET."""
    total_order_floats: bool = False
    """It tells -0.0 from 0.0, and NaNs apart by their bits."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """Stands in a table of renderings for a function that has none."""

    reason: str


class Refused(Exception):
    """Raised where the engine's name is not known. `refusing` adds it."""

    def __init__(self, what: str, reason: str, place: Place | None = None) -> None:
        self.what, self.reason, self.place = what, reason, place


@contextlib.contextmanager
def refusing(system: str) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        raise Unsupported(
            f"{system} can't compute {refused.what}: {refused.reason}",
            place=refused.place,
            next_step="write it another way, or compute this step on DuckDB",
        ) from None

"""A test of a year, month or day against a constant, as a range of the date that it is taken from.

The solver knows no calendar, so each such test brings its own facts.
"""

import datetime as dt
from collections.abc import Iterator

from sureflow.plan import types as t
from sureflow.prover.equivalence import nodes as n
from sureflow.prover.equivalence.nodes import Node

_MOMENTS = (t.DATE, t.TIMESTAMP)
_MONTHS = {"year": 12, "quarter": 3, "month": 1}


def period_facts(test: Node) -> Iterator[Node]:
    """They hold of infinite dates too, whose year is NULL."""
    if not test.is_("eq", "lt", "le", "same"):
        return
    for value, constant in (test.args, test.args[::-1]):
        if constant.is_constant and (period := _period(value, constant.op.detail.value)):
            moment, *ends = period
            start, end = (_as_constant(each, moment.type) for each in ends)
            is_before, is_after = n.compare("lt", moment, start), n.compare("le", end, moment)
            is_within = n.and_(n.not_(is_before), n.not_(is_after))
            yield n.same(n.is_true(n.compare("eq", value, constant)), n.is_true(is_within))
            yield n.implies([n.compare("lt", value, constant)], is_before)
            yield n.implies([n.compare("lt", constant, value)], is_after)
            first, last = (_as_constant(each, moment.type) for each in (dt.date.min, dt.date.max))
            is_finite = n.compare("le", first, moment), n.compare("le", moment, last)
            yield n.implies(is_finite, n.present(value))


def _truncated(value: Node) -> tuple[str, Node] | None:
    """The unit that `value` cuts a date or timestamp down to, and that date or timestamp."""
    if value.type not in _MOMENTS:
        return None
    if value.op.kind == "cast" and (value.args[0].type, value.type) == (t.TIMESTAMP, t.DATE):
        return "day", value.args[0]
    return _unit_and_moment(value, "date_trunc")


def _unit_and_moment(value: Node, function: str) -> tuple[str, Node] | None:
    if not (value.is_(function) and value.args[0].is_constant and value.args[1].type in _MOMENTS):
        return None
    unit, moment = value.args
    if moment.op.kind == "cast" and moment.args[0].type == t.DATE:
        moment = moment.args[0]
    return unit.op.detail.value, moment


def _period(value: Node, constant: t.Value) -> tuple[Node, dt.date, dt.date] | None:
    """A moment, and the days from and before which it lies if `value` equals `constant`."""
    if (found := _unit_and_moment(value, "date_part")) and found[0] == "year":
        if not (isinstance(constant, int) and dt.MINYEAR < constant < dt.MAXYEAR):
            return None
        return found[1], dt.date(constant, 1, 1), dt.date(constant + 1, 1, 1)
    if isinstance(constant, dt.datetime):
        constant = constant.date() if constant.time() == dt.time() else None
    if not (isinstance(constant, dt.date) and dt.MINYEAR < constant.year < dt.MAXYEAR):
        return None
    match _truncated(value):
        case "day", moment:
            return moment, constant, constant + dt.timedelta(days=1)
        case unit, moment if unit in _MONTHS:
            if constant.day == 1 and (constant.month - 1) % _MONTHS[unit] == 0:
                years, month = divmod(constant.month - 1 + _MONTHS[unit], 12)
                return moment, constant, dt.date(constant.year + years, month + 1, 1)
    return None


def _as_constant(day: dt.date, type_: t.Type) -> Node:
    return n.constant(day if type_ == t.DATE else dt.datetime.combine(day, dt.time()), type_)

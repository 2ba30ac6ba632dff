"""Values for the columns of one stored row, such that the row meets some conditions."""

import itertools
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal

from sureflow.errors import EvaluationError
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Column,
    Expr,
    Literal,
    Opaque,
    columns_in,
    subexpressions,
)
from sureflow.plan.logic import is_null
from sureflow.plan.types import Type, Value
from sureflow.prover.explain.cases import is_met, truth, value_of
from sureflow.prover.explain.inputs import awkward, literals
from sureflow.prover.explain.partial import CLOCK, Unknown, as_written, made_up, written_as
from sureflow.prover.ranges import domains as d
from sureflow.semantics.measures import Record
from sureflow.semantics.values import DAY

_Seen = Callable[[Type], Iterable[Value]]

_CASTABLE_TEXT = ("1", "2024-01-01", "2", "2024-01-02")
_FIRST_DAY = 19_722
_MOST_CANDIDATES = 8
_MOST_TRIES = 300
_MOST_UNDECIDED = 4
"""What only an engine can tell of a few values, it will hardly tell of others."""
_LONGEST_TEXT = 300


def plain_value(type_: Type, number: int, *, digits: bool = False) -> Value:
    """The `number`th plain value of a type, from 1. With `digits`, text can be cast to a number."""
    domain = d.top(type_)
    point: d.Point | None = None
    match type_:
        case t.String():
            return str(number) if digits or number > 26 else string.ascii_lowercase[number - 1]
        case t.Integer() | t.Decimal():
            point = number * 10 ** t.scale_of(type_)
        case t.Float():
            point = float(number)
        case t.Date() | t.Timestamp():
            point = (_FIRST_DAY + number) * (1 if type_ == t.DATE else DAY)
    if point is not None and point in domain:
        return d.from_point(point, type_)
    values = [value for value in awkward(type_, domain, ()) if value is not None]
    return values[(number - 1) % len(values)] if values else None


def solve_row(
    plain: Mapping[Column, Value],
    conditions: Sequence[Expr],
    fixed: Mapping[Column, Value],
    *,
    unlike: Mapping[Column, Value],
    seen: _Seen,
) -> dict[Column, Value] | None:
    """`fixed`, and a value for each other column of `plain`, where possible the one given there.

    A column whose plain value is unknown stays NULL where it can. Other values differ from
    `unlike` where they can, and are drawn from the conditions and from those `seen` in other rows.
    """
    free = [column for column in plain if column not in fixed]
    reading: dict[tuple[Column, ...], list[Expr]] = {}
    for condition in conditions:
        read = tuple(column for column in columns_in(condition) if column not in fixed)
        reading.setdefault(read, []).append(condition)
    if not all(is_met(condition, fixed) for condition in reading.pop((), ())):
        return None
    joint = {read: listed for read, listed in reading.items() if len(read) > 1}
    row, options = dict(fixed), {}
    for column in free:
        own = reading.get((column,), [])
        shared = [each for read, listed in joint.items() if column in read for each in listed]
        candidates = _candidates(column, plain[column], [*own, *shared], fixed, seen)
        if is_null(column) in own or plain[column] is None:
            candidates = iter([None])
        fitting = _fitting(column, candidates, own, fixed) if own else candidates
        if column in unlike and not (unlike[column] is None and isinstance(plain[column], Unknown)):
            fitting = _with_last(fitting, unlike[column])
        found = list(itertools.islice(fitting, _MOST_CANDIDATES if shared else 1))
        if not found:
            return None
        row[column] = found[0]
        if shared:
            options[column] = found
    return row if _settle(row, options, joint) else None


def _fitting(
    column: Column,
    candidates: Iterable[Value],
    conditions: Sequence[Expr],
    fixed: Mapping[Column, Value],
) -> Iterator[Value]:
    row, undecided = dict(fixed), 0
    for value in candidates:
        if undecided < _MOST_UNDECIDED or value is None:
            row[column] = value
            outcome = _first_unmet(conditions, row)
            undecided += outcome is None
            if outcome:
                yield value


def _first_unmet(conditions: Iterable[Expr], row: Mapping[Column, Value]) -> bool | None:
    """The truth of the first condition that is not met, or True."""
    return next((each for each in (truth(c, row) for c in conditions) if not each), True)


def _candidates(
    column: Column, plain: Value, conditions: Sequence[Expr], fixed: Record, seen: _Seen
) -> Iterator[Value]:
    yield None if isinstance(plain, Unknown) else plain
    written = [each for condition in conditions for each in literals(condition)]
    if isinstance(plain, Unknown):
        yield plain
    elif column.type == t.JSON:
        yield made_up(t.JSON, 1)
    equal = [value for value in _equated(column, conditions, fixed) if value != plain]
    yield from equal
    written = [each for each in written if not isinstance(each.value, Unknown | None)]
    if isinstance(plain, Unknown):
        plain_ones = (each.value for each in written if isinstance(each.value, str | int | Decimal))
        yield from (written_as(column.type, value) for value in dict.fromkeys(plain_ones))
        return
    values = [each.value for each in written if each.type == column.type]
    if column.type == t.STRING:
        numbers = [each.value for each in written if isinstance(each.type, t.Integer)]
        values += map(str, numbers)
        if any(_reads_length(condition) for condition in conditions):
            values += [str(plain).rjust(n, "0") for n in numbers if 1 < n <= _LONGEST_TEXT]
        values += _CASTABLE_TEXT
    tried = {repr(value) for value in (plain, *equal)}

    def untried(listed: Iterable[Value]) -> Iterator[Value]:
        for value in listed:
            if repr(value) not in tried:
                tried.add(repr(value))
                yield value

    yield from untried(values)
    yield from untried(seen(column.type))
    clock = Literal(CLOCK, t.TIMESTAMPTZ)
    others = awkward(column.type, d.top(column.type), [*written[:12], clock])
    yield from untried([*others[:4], None, *others])


def _equated(column: Column, conditions: Sequence[Expr], fixed: Record) -> Iterator[Value]:
    """The values that it has to equal. A cell may also hold whatever a function gives elsewhere."""
    for condition in conditions:
        match condition:
            case Call("eq" | "not_distinct", (a, b)) | Opaque(name="eq", args=(a, b)):
                other = b if a == column else a if b == column else None
                if other is None or not all(each in fixed for each in columns_in(other)):
                    continue
                with suppress(EvaluationError):
                    value = value_of(other, fixed)
                    if other.type == column.type:
                        yield value
                    elif isinstance(text := as_written(value), str) and column.type == t.STRING:
                        yield text


def _reads_length(condition: Expr) -> bool:
    return any(getattr(part, "function", "") == "length" for part in subexpressions(condition))


def _with_last(values: Iterator[Value], last: Value) -> Iterator[Value]:
    held = []
    for value in values:
        if value == last:
            held.append(value)
        else:
            yield value
    yield from held


def _settle(
    row: dict[Column, Value],
    options: Mapping[Column, Sequence[Value]],
    joint: Mapping[tuple[Column, ...], Sequence[Expr]],
) -> bool:
    """Choose among the options, in place, until the conditions on several columns are met."""
    order, tries, undecided = list(options), itertools.count(), 0

    def choose(index: int) -> bool:
        nonlocal undecided
        if index == len(order):
            return True
        column, chosen = order[index], set(order[: index + 1])
        due = [
            c
            for read, listed in joint.items()
            if column in read and chosen >= set(read)
            for c in listed
        ]
        for value in options[column]:
            row[column] = value
            if next(tries) > _MOST_TRIES or undecided > 3 * _MOST_UNDECIDED:
                return False
            outcome = _first_unmet(due, row)
            undecided += outcome is None
            if outcome and choose(index + 1):
                return True
        return False

    return choose(0)

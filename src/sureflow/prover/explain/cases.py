"""Splitting a condition into the ways in which it can be TRUE, each a list of simpler conditions.

This only steers the making of an example, so a way may be missed, or may fail when it is tried.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sureflow.errors import EvaluationError
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    InList,
    Literal,
    Opaque,
    columns_in,
    map_operands,
    operands,
)
from sureflow.plan.logic import TRUE, is_not_null, is_not_true, is_null, negation
from sureflow.plan.types import Value
from sureflow.prover.explain.partial import PartialInterpreter, Unknown, passes_null_on
from sureflow.semantics.catalogue import FUNCTIONS
from sureflow.semantics.interpreter import Meter
from sureflow.semantics.measures import Record

_MOST_WAYS = 3
_SCALARS = PartialInterpreter({}, Meter())


class Way(NamedTuple):
    conditions: tuple[Expr, ...] = ()
    guards: tuple[Expr, ...] = ()
    """What makes each CASE or NULLIF take the branch that this way is about."""


_Split: TypeAlias = Callable[[Expr], Iterator[Way]]


def is_met(condition: Expr, row: Record) -> bool:
    return truth(condition, row) is True


def value_of(expr: Expr, row: Record) -> Value:
    return _SCALARS.value(expr, row)


def truth(condition: Expr, row: Record) -> bool | None:
    """Whether it is TRUE, or None if only an engine could tell."""
    try:
        value = _SCALARS.value(condition, row)
    except EvaluationError:
        return False
    return None if isinstance(value, Unknown) else bool(value)


def is_strict(expr: Expr) -> bool:
    """Whether it is NULL wherever an operand is."""
    if isinstance(expr, Call):
        return FUNCTIONS[expr.function].strict
    if isinstance(expr, Opaque):
        return bool(expr.known and expr.known.strict)
    return isinstance(expr, Cast | InList)


def every_way(conditions: Sequence[Expr]) -> Iterator[Way]:
    return _all(_true, conditions)


def some_ways(conditions: Sequence[Expr]) -> list[tuple[Expr, ...]]:
    """A few ways to meet all the conditions, with their guards split too."""
    options: list[list[tuple[Expr, ...]]] = []
    for condition in conditions:
        read = columns_in(condition)
        if len(read) == 1:
            # A value for one column is found by trying some, however involved the condition is.
            options.append([(condition,)])
            continue
        found = (
            way.conditions + guards
            for way in itertools.islice(_true(condition), 8 * _MOST_WAYS)
            for guards in some_ways(way.guards)[:1]
        )
        options.append(list(itertools.islice(found, _MOST_WAYS)))
        if not options[-1]:
            return []
    return [
        tuple(part for ways in options for part in ways[min(index, len(ways) - 1)])
        for index in range(max(map(len, options), default=1))
    ]


def _all(split: _Split, parts: Sequence[Expr]) -> Iterator[Way]:
    most = None if len(parts) == 1 else 2 * _MOST_WAYS
    for ways in itertools.product(*(itertools.islice(split(part), most) for part in parts)):
        yield Way(sum((w.conditions for w in ways), ()), sum((w.guards for w in ways), ()))


def _any(split: _Split, parts: Sequence[Expr]) -> Iterator[Way]:
    return (way for part in parts for way in split(part))


def _as_it_is(condition: Expr) -> Iterator[Way]:
    if columns_in(condition):
        yield Way((condition,))
    elif is_met(condition, {}):
        yield Way()


def _true(expr: Expr) -> Iterator[Way]:
    match expr:
        case Call("and", args):
            return _all(_true, args)
        case Call("or", args):
            return _any(_true, args)
        case Call("not", (inner,)):
            return _false(inner)
        case Call("is_true", (inner,)):
            return _true(inner)
        case Call("is_null", (inner,)):
            return _null(inner)
    return _by_branch(_true, expr) or _as_it_is(expr)


def _false(expr: Expr) -> Iterator[Way]:
    match expr:
        case Call("and", args):
            return _any(_false, args)
        case Call("or", args):
            return _all(_false, args)
        case Call("not", (inner,)):
            return _true(inner)
        case Call("is_true", (inner,)):
            return itertools.chain(_false(inner), _null(inner))
        case Call("is_null", (inner,)):
            return _present(inner)
    return _by_branch(_false, expr) or _as_it_is(negation(expr))


def _null(expr: Expr) -> Iterator[Way]:
    match expr:
        case Call("coalesce", args):
            return _all(_null, args)
        case Call("nullif", (a, b)):
            return itertools.chain([Way(guards=(Call("eq", (a, b), t.BOOLEAN),))], _null(a))
        case Case():
            return _branches(_null, expr, lambda result: result)
    if not is_strict(expr):
        passed = operands(expr) if isinstance(expr, Opaque) and passes_null_on(expr) else ()
        return itertools.chain(_any(_null, passed), _as_it_is(is_null(expr)))
    adds_null = isinstance(expr, Call) and FUNCTIONS[expr.function].adds_null
    own = _as_it_is(is_null(expr)) if adds_null else ()
    return itertools.chain(_any(_null, operands(expr)), own)


def _present(expr: Expr) -> Iterator[Way]:
    match expr:
        case Call("coalesce", args):
            has_default = isinstance(args[-1], Literal) and args[-1].value is not None
            return iter([Way()]) if has_default else _any(_present, args)
        case Case():
            return _branches(_present, expr, lambda result: result)
    if is_strict(expr) and expr.type == t.STRING:
        return _all(_present, operands(expr))
    return _as_it_is(is_not_null(expr))


def _by_branch(split: _Split, expr: Expr) -> Iterator[Way] | None:
    """If a CASE or a COALESCE gives the value or an operand of `expr`, the ways of its branches."""
    if is_strict(expr) and any(_is_null_constant(operand) for operand in operands(expr)):
        return iter(())
    if choice := _as_case(expr):
        return _branches(split, choice, lambda result: result)
    for operand in operands(expr):
        if choice := _as_case(operand):

            def around(result: Expr, old: Expr = operand) -> Expr:
                return map_operands(expr, lambda each: result if each is old else each)

            return _branches(split, choice, around)
    return None


def _is_null_constant(expr: Expr) -> bool:
    return isinstance(expr, Literal) and expr.value is None


def _as_case(expr: Expr) -> Case | None:
    match expr:
        case Case():
            return expr
        case Call("coalesce", (*first, last)) if all(isinstance(arg, Column) for arg in first):
            return Case(tuple((is_not_null(arg), arg) for arg in first), last, expr.type)
        case Cast() if inner := _as_case(expr.operand):
            branches = tuple((when, Cast(then, expr.type)) for when, then in inner.branches)
            return Case(branches, Cast(inner.otherwise, expr.type), expr.type)
    return None


def _branches(split: _Split, case: Case, around: Callable[[Expr], Expr]) -> Iterator[Way]:
    skipped: tuple[Expr, ...] = ()
    for when, then in (*case.branches, (TRUE, case.otherwise)):
        for way in split(around(then)):
            yield Way(way.conditions, (*skipped, when, *way.guards))
        skipped += (is_not_true(when),)

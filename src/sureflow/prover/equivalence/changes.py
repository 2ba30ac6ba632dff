"""Where two similar plans differ, as conditions on the rows that reach those places.

This only steers the search for a difference, so a wrong match of two columns costs time alone.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Column,
    Expr,
    Literal,
    Measure,
    Over,
    columns_in,
    operands,
    parts_of,
    substitute,
)
from sureflow.plan.logic import all_of, conjuncts, is_not_null, is_not_true, is_null, negation
from sureflow.plan.traversal import bottom_up, expressions, map_expressions
from sureflow.prover.ranges import domains as d

_Part: TypeAlias = Expr | Measure | Over
_MOST_PAIRS = 4


class Changes:
    """What one plan computes and the other does not, in terms of the first one's columns."""

    def __init__(self, ours: r.Plan, theirs: r.Plan) -> None:
        self.plan, own = ours, _numbered_columns(ours)
        renamed = {c: own[name] for name, c in _numbered_columns(theirs).items() if name in own}
        translated = (
            map_expressions(node, lambda expr: substitute(expr, renamed))
            for node in bottom_up(theirs)
        )
        mine, others = (
            Counter(part for node in nodes for part in _parts(node))
            for nodes in (bottom_up(ours), translated)
        )
        self._ours, self._theirs = list(mine - others), list(others - mine)

    def columns(self) -> list[Column]:
        """Those that the changed parts read."""
        parts = (parts_of(p) if isinstance(p, Measure | Over) else [p] for p in self._ours)
        return [column for exprs in parts for expr in exprs for column in columns_in(expr)]

    def conditions(self) -> Iterator[Expr]:
        """On a row that meets one of these, the change is likely to show."""
        ours, theirs = (
            [part for part in parts if not isinstance(part, Measure | Over)]
            for parts in (self._ours, self._theirs)
        )
        alike = ((a, b) for a in ours for b in theirs if a.type == b.type)
        for a, b in itertools.islice(alike, _MOST_PAIRS):
            yield from _told_apart(a, b)
        yield from (is_not_true(part) for part in theirs if part.type == t.BOOLEAN)
        for part in self._ours:
            if isinstance(part, Measure | Over):
                yield from _telling_arguments(part.measure if isinstance(part, Over) else part)


def _numbered_columns(plan: r.Plan) -> dict[tuple[str, t.Type, int], Column]:
    """By name and type, and by how many such columns come before."""
    seen, numbered = Counter[tuple[str, t.Type]](), {}
    for column in dict.fromkeys(c for node in bottom_up(plan) for c in node.columns):
        seen[column.name, column.type] += 1
        numbered[column.name, column.type, seen[column.name, column.type]] = column
    return numbered


def _parts(node: r.Plan) -> list[_Part]:
    match node:
        case r.Filter() | r.Join():
            return list(conjuncts(node.condition))
        case r.Aggregate():
            return [*expressions(node), *(measure for _, measure in node.measures)]
        case r.Window():
            return [*expressions(node), *(over for _, over in node.items)]
        case r.Project():
            return [expr for column, expr in node.items if expr != column]
    return list(expressions(node))


def _told_apart(a: Expr, b: Expr) -> Iterator[Expr]:
    """The innermost difference comes first, as it is the easiest to meet."""
    below = list(zip(operands(a), operands(b), strict=False))
    changed = [(x, y) for x, y in below if x != y]
    if type(a) is type(b) and len(changed) == 1 and changed[0][0].type == changed[0][1].type:
        yield from _told_apart(*changed[0])
    if not (columns_in(a) or columns_in(b)):
        return
    if a.type == t.BOOLEAN:
        yield from (all_of([x, is_not_true(y)]) for x, y in ((a, b), (b, a)))
    else:
        yield negation(Call("not_distinct", (a, b), t.BOOLEAN))


def _telling_arguments(measure: Measure) -> Iterator[Expr]:
    """A sum differs from a maximum only on values above zero, and two counts only on NULL."""
    for arg in measure.args[:1]:
        if d.is_exact_number(arg.type):
            yield Call("lt", (Literal(d.from_point(0, arg.type), arg.type), arg), t.BOOLEAN)
        yield from (is_not_null(arg), is_null(arg))

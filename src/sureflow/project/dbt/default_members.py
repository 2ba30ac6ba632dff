"""Foreign keys that fall back on a constant row of their parent, as `coalesce(d.id, -1)` does."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal

from sureflow.errors import EvaluationError
from sureflow.plan import relations as r
from sureflow.plan.expressions import Call, Case, Column, Expr, columns_in
from sureflow.plan.types import Value
from sureflow.project.dbt.selections import branches
from sureflow.prover.ranges.casts import same_value
from sureflow.semantics.interpreter import Unmodelled
from sureflow.semantics.measures import Record
from sureflow.semantics.properties import is_timeless
from sureflow.semantics.scalars import evaluate

_EXACT = (str, int, Decimal, type(None))


def always_held(query: r.Plan, name: str) -> set[Value]:
    """Values that the column of this name has, whatever the query's inputs are."""
    return {
        value
        for node, [expr] in branches(query, [r.by_name(query.columns)[name]])
        for row in (node.rows if isinstance(node, r.Values) else ())
        for value in _exact_value(expr, dict(zip(node.columns, row, strict=True)))
    }


def other_values(query: r.Plan, name: str, held: Collection[Value]) -> Iterator[r.Plan]:
    """Plans of that one column. Each of its values is NULL, is `held`, or is given by one."""
    for node, [whole] in branches(query, [r.by_name(query.columns)[name]]):
        for expr in _alternatives(whole):
            constant = [] if columns_in(expr) else _exact_value(expr, {})
            if not (constant and (constant[0] is None or constant[0] in held)):
                yield r.Project(node, ((Column.new(name, expr.type), expr),))


def _alternatives(expr: Expr) -> list[Expr]:
    """Its value is always that of one of these."""
    match expr := same_value(expr):
        case Call("coalesce", parts):
            pass
        case Case():
            parts = (*(then for _, then in expr.branches), expr.otherwise)
        case _:
            return [expr]
    return [each for part in parts for each in _alternatives(part)]


def _exact_value(expr: Expr, row: Record) -> list[Value]:
    """The value, if it is NULL or of a kind that Python and SQL compare alike."""
    with suppress(EvaluationError, Unmodelled):
        if is_timeless(expr) and type(value := evaluate(expr, row)) in _EXACT:
            return [value]
    return []

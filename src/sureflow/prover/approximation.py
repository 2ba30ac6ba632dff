"""`approx` rules: true if sums of doubles did not round, and off by at most a proved bound."""

import math

from sureflow.plan import rules
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Column,
    Expr,
    Literal,
    columns_in,
    map_operands,
    operands,
)
from sureflow.plan.logic import all_of, any_of, negation
from sureflow.plan.reads import Reads
from sureflow.plan.traversal import measures_of
from sureflow.prover.derive.context import Aggregated, Copied
from sureflow.prover.facts import Facts, Size
from sureflow.prover.proving import Prover
from sureflow.prover.ranges import measures
from sureflow.prover.ranges.evaluation import Scope
from sureflow.prover.ranges.functions import OPPOSITE
from sureflow.prover.registry import By, Why, because

_SLACK = 1 + 2**-20
"""For the rounding of the bounds themselves."""


def _error(prover: Prover, facts: Facts, expr: Expr, depth: int = 0) -> float:
    """How far a value is from what it would be if sums of doubles were exact."""
    if isinstance(expr, Literal):
        return 0.0
    if depth > 60:
        return math.inf
    if not isinstance(expr, Column):
        errors = [_error(prover, facts, part, depth + 1) for part in operands(expr)]
        return _through(facts, expr, errors) if any(errors) else 0.0
    match lineage := prover.context.lineage.get(expr):
        case Copied():
            return max(_error(prover, source, part, depth + 1) for part, source in lineage.sources)
        case Aggregated(measure, source, count):
            inherited = max(
                (_error(prover, source, arg, depth + 1) for arg in measure.args), default=0.0
            )
            size = prover.context.lineage[count]
            if (
                measure.function in ("sum", "avg")
                and measure.type == t.FLOAT64
                and isinstance(size, Size)
            ):
                values = Scope(source.domains).value(measure.args[0])
                if values.kind == "int":
                    return math.inf if inherited else measures.magnitude(values) * 2**-48
                if (
                    values.nan
                    or (measure.distinct and inherited)
                    or math.isinf(measures.magnitude(values) * 4 * size.high)
                ):
                    return math.inf
                each = measures.mean_error(values, size.high) + inherited
                return each * _SLACK * (size.high if measure.function == "sum" else 1)
            return inherited if measure.function in ("min", "max") or not inherited else math.inf
        case _:
            return 0.0


def _through(facts: Facts, expr: Expr, errors: list[float]) -> float:
    if not isinstance(expr, Call) or expr.type != t.FLOAT64:
        return math.inf
    if expr.function in ("coalesce", "greatest", "least", "negate", "abs"):
        return max(errors)
    scope = Scope(facts.domains)
    own, last = measures.magnitude(scope.value(expr)) * 2**-51 + 1e-323, expr.args[-1]
    if expr.function in ("add", "subtract"):
        return (sum(errors) + own) * _SLACK
    if expr.function == "multiply" and not all(errors):
        return (
            max(errors) * measures.magnitude(scope.value(expr.args[errors.index(0)])) + own
        ) * _SLACK
    if expr.function in ("divide", "divide_ieee") and isinstance(last, Literal) and last.value:
        return float((errors[0] / abs(last.value) + own) * _SLACK)
    return math.inf


def rounding_bound(prover: Prover, rule: rules.Condition) -> float:
    """The most that the two sides of a comparison in `rule` move against each other."""
    goal, facts, reads = prover.goal(rule), prover.facts, Reads(prover.plan)
    rounded = {
        column
        for node in prover.context.read
        for column, measure in measures_of(node)
        if measure.function in ("sum", "avg") and column.type == t.FLOAT64
    }
    # Rounding that decides which rows there are has no bound.
    if not rounded.isdisjoint(reads.behind(reads.deciding + reads.steering)):
        return math.inf

    def bound(expr: Expr) -> float:
        if isinstance(expr, Call) and expr.function in OPPOSITE:
            return sum(_error(prover, facts, side) for side in expr.args)
        if isinstance(expr, Call) and expr.function in ("and", "or", "not", "is_true"):
            return max(map(bound, expr.args))
        is_null_test = isinstance(expr, Call) and expr.function == "is_null"
        error = _error(prover, facts, operands(expr)[0] if is_null_test else expr)
        return 0.0 if not error or (is_null_test and math.isfinite(error)) else math.inf

    return bound(goal)


def prove_approximately(prover: Prover, rule: rules.Condition) -> tuple[Why, float] | None:
    tolerance = rounding_bound(prover, rule)
    if not 0 < tolerance < math.inf:
        return None
    why = Prover(prover.plan, prover.tables, prover.goals, ideal=True).prove(rule)
    if why is None:
        return None
    premises = [why, *prover.facts.why(columns_in(prover.goal(rule)))]
    return because(
        By.ROUNDING_BOUND, f"rounding moves it by at most {tolerance:.3g}", premises
    ), tolerance


def loosened(expr: Expr, tolerance: float, wanted: bool = True) -> Expr:
    """`expr`, with each comparison of doubles given the benefit of the doubt."""
    if isinstance(expr, Call) and expr.function in ("and", "or", "is_true", "not"):
        return map_operands(
            expr, lambda part: loosened(part, tolerance, wanted != (expr.function == "not"))
        )
    if not (
        isinstance(expr, Call) and expr.function in OPPOSITE and expr.args[0].type == t.FLOAT64
    ):
        return expr
    gap = Call("abs", (Call("subtract", expr.args, t.FLOAT64),), t.FLOAT64)
    is_far = Call("gt", (gap, Literal(tolerance, t.FLOAT64)), t.BOOLEAN)
    return any_of([expr, negation(is_far)]) if wanted else all_of([expr, is_far])

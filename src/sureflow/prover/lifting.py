"""Relations between aggregates, lifted from relations that hold on each row."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Cast,
    Column,
    Expr,
    Literal,
    Measure,
    columns_in,
    subexpressions,
)
from sureflow.plan.logic import TRUE, all_of, any_of, is_not_null, is_not_true
from sureflow.prover import text
from sureflow.prover.derive.conditions import relation
from sureflow.prover.facts import Facts, Variable
from sureflow.prover.ranges import domains as d
from sureflow.prover.ranges.evaluation import IS_TRUE, Scope
from sureflow.prover.ranges.functions import OPPOSITE
from sureflow.prover.registry import By, Why, because
from sureflow.prover.smt import terms as s
from sureflow.prover.smt.encoder import Encoder
from sureflow.prover.smt.functions import REAL_ZERO
from sureflow.prover.smt.goals import Lemma
from sureflow.prover.smt.values import real
from sureflow.prover.totals import ONE, Term, Totals, never_negative, summand, weighted

_MOST_MEASURES = 6
_RANK = {"min": 0, "avg": 1, "max": 2}


def lemmas(totals: Totals, facts: Facts, goal: Expr) -> list[Lemma]:
    reached, _ = totals.goals.bearing_on(facts, columns_in(goal))
    measures = [variable for variable in reached if variable in facts.measured][:_MOST_MEASURES]
    found = [lemma for variable in measures for lemma in _by_count(totals, facts, variable)]
    found += (lemma for variable in measures for lemma in _bounds_table(facts, variable))
    forms = [{a: Fraction(1), b: Fraction(-1)} for a, b in itertools.combinations(measures, 2)]
    definitions = facts.definitions()
    for part in subexpressions(goal) if measures else ():
        part = definitions.get(part, part) if isinstance(part, Column) else part
        if isinstance(part, Call) and part.function in (*OPPOSITE, "not_distinct"):
            form: dict[Variable, Fraction] = defaultdict(Fraction)
            for side, factor in zip(part.args, (1, -1), strict=True):
                _collect(side, Fraction(factor), definitions, form, 0)
            forms += [form] if form not in forms and len(forms) < 24 else []
    for form, sign in itertools.product(forms, (1, -1)):
        found += _linear(totals, facts, [Term(sign * k, v) for v, k in form.items()])
    for a, b in itertools.permutations(measures, 2):
        if facts.measured[a].rows == facts.measured[b].rows:
            found += _pair(totals, facts, a, b)
    return found


def _collect(
    expr: Expr,
    factor: Fraction,
    definitions: dict[Variable, Expr],
    form: dict[Variable, Fraction],
    depth: int,
) -> None:
    """Guess a linear form. A wrong guess gives a useless lemma, not a false one."""
    parts: list[tuple[Expr, Fraction]] = []
    match expr:
        case Column() if expr in definitions:
            parts = [(definitions[expr], factor)]
        case Column():
            form[expr] += factor
        case Cast():
            parts = [(expr.operand, factor)]
        case Call(function="coalesce"):
            parts = [(expr.args[0], factor)]
        case Call(function="add" | "subtract" | "negate"):
            last = factor if expr.function == "add" else -factor
            parts = [*((arg, factor) for arg in expr.args[:-1]), (expr.args[-1], last)]
        case Call(function="multiply"):
            pairs = (expr.args, expr.args[::-1])
            parts = [
                (a, factor * Fraction(b.value))
                for a, b in pairs
                if isinstance(b, Literal) and b.value and d.is_exact_number(b.type)
            ]
    for part, times in parts if depth < 10 else ():
        _collect(part, times, definitions, form, depth + 1)


def _lemma(facts: Facts, terms: Sequence[Term], why: Why) -> Lemma:
    counts = [
        facts.measured[v].rows for _, v in terms if isinstance(v, Column) and v in facts.measured
    ]

    def claim(encoder: Encoder) -> s.Term:
        padded = (encoder.encode(count).null for count in counts)
        return s.or_(*padded, s.test(">=", weighted(encoder, terms), REAL_ZERO))

    def gives() -> str:
        return " + ".join(f"{factor} * {text.show(expr)}" for factor, expr in terms) + " >= 0"

    return Lemma(claim, because(By.RELATION_LIFTS, gives, [why]))


def _by_count(totals: Totals, facts: Facts, variable: Variable) -> Iterator[Lemma]:
    """A total lies between the size of its group times the bounds of what one row adds."""
    measure, source, count = facts.measured[variable][:3]
    if (added := summand(measure)) is not None:
        domain, unit = Scope(source.domains).value(added), 10 ** t.scale_of(added.type)
        ends = [domain.low, domain.high] * domain.has_range + [0] * domain.null
        why = because(By.AGGREGATE_RANGE, "", source.why(columns_in(added)))
        for sign, end in ((1, min(ends)), (-1, max(ends))):
            yield _lemma(
                facts,
                [Term(Fraction(sign), variable), Term(Fraction(-sign * end, unit), count)],
                why,
            )


def _bounds_table(facts: Facts, variable: Variable) -> Iterator[Lemma]:
    """An extreme over all rows of a table bounds each of them, wherever else it is read."""
    measure, source, count, _, grouped_by = facts.measured[variable]
    if measure.function not in ("min", "max") or measure.filter or grouped_by is None:
        return
    read = [measure.args[0], *(key for key, _ in grouped_by)]
    for whole, other in itertools.product(source.origins, facts.origins):
        is_whole = whole.covered is not None and whole.row in whole.covered
        copies: dict[Expr, Variable] = {
            v: other.columns[n] for n, v in whole.columns.items() if n in other.columns
        }
        if (
            is_whole
            and other.row
            and other.source == whole.source
            and all(e in copies for e in read)
        ):
            value, *own = (copies[expr] for expr in read)
            same = [
                relation("not_distinct", a, b) for a, (_, b) in zip(own, grouped_by, strict=True)
            ]
            bound = relation("le" if measure.function == "min" else "ge", variable, value)
            is_member = all_of([is_not_null(count), is_not_null(value), *same])
            claim = any_of([is_not_true(is_member), bound])
            why = because(By.AGGREGATE_BOUNDS_ROW, text.show(bound), [whole.why, other.why])
            yield Lemma(functools.partial(Encoder.holds, condition=claim), why, columns_in(claim))


def _linear(totals: Totals, facts: Facts, terms: Sequence[Term]) -> list[Lemma]:
    ideal = totals.context.ideal
    known = [facts.measured[v] for _, v in terms if isinstance(v, Column) and v in facts.measured]
    added = [expr for m in known if (expr := summand(m.measure, ideal=ideal)) is not None]
    if len(terms) < 2 or len(added) < len(terms):
        return []
    why = None
    if len({m.rows for m in known}) == 1:
        on_rows = [Term(term.factor, expr) for term, expr in zip(terms, added, strict=True)]
        why = never_negative(totals.goals, known[0].source, on_rows)
    elif len(wholes := [m.whole_of for m in known if m.whole_of]) == len(terms):
        why = totals.not_negative(
            [
                (node, Term(term.factor, summand(m, ideal=ideal) or ONE))
                for term, (node, m) in zip(terms, wholes, strict=True)
            ]
        )
    return [_lemma(facts, terms, why)] if why else []


def _reads(measure: Measure) -> Expr:
    """The rows that a measure does not skip."""
    return all_of([*map(is_not_null, measure.args), measure.filter or TRUE])


def _has_read(variable: Variable, measure: Measure) -> Expr:
    return relation("ge", variable, ONE) if measure.function == "count" else is_not_null(variable)


def _pair(totals: Totals, facts: Facts, a: Variable, b: Variable) -> Iterator[Lemma]:
    (first, source), second = facts.measured[a][:2], facts.measured[b].measure

    def on_each_row(condition: Expr) -> Why | None:
        claim = any_of([is_not_true(_reads(first)), condition])
        if Scope(source.domains).value(claim) == IS_TRUE:
            return because(By.RELATION_LIFTS, "", source.why(columns_in(claim)))
        return totals.goals.prove(
            source,
            lambda e: e.encode(claim).is_true,
            columns_in(claim),
            lambda: text.show(condition),
        )

    if not {first.function, second.function} <= {*_RANK, "sum", "count"} or not (
        both := on_each_row(_reads(second))
    ):
        return
    follows = any_of([is_not_true(_has_read(a, first)), _has_read(b, second)])
    yield Lemma(lambda encoder: encoder.holds(follows), because(By.RELATION_LIFTS, "", [both]))
    if "count" in (first.function, second.function) or first.args[0].type != second.args[0].type:
        return
    x, y, scope = first.args[0], second.args[0], Scope(source.domains)
    ranks = [_RANK.get(first.function, 9), _RANK.get(second.function, 3)]
    values = [scope.value(x), scope.value(y)]
    if "avg" in (first.function, second.function):
        # A mean of doubles, or of decimals, can round past its extremes.
        is_small = isinstance(x.type, t.Integer) and all(
            max(-v.low, v.high) <= 2**53 for v in values
        )
        if (
            not (is_small or totals.context.ideal)
            or ranks[0] == ranks[1]
            or ranks[1] == 3
            or not isinstance(x.type, t.Integer | t.Decimal | t.Float)
        ):
            return
    if second.function == "sum" and not (d.is_exact_number(y.type) and values[1].low >= 0):
        return
    # The least of one need not be below the least, or the mean, of more rows.
    if (
        ranks[0] > ranks[1]
        or values[0].kind == "other"
        or (
            ranks[1] < 2
            and _reads(first) != _reads(second)
            and not _same_rows(scope, first, second)
        )
    ):
        return
    for name in ("le",) if 1 in ranks else ("lt", "le"):
        if ordered := on_each_row(relation(name, x, y)):
            gives = f"{a.name} {'<' if name == 'lt' else '<='} {b.name}"
            why = because(
                By.RELATION_LIFTS,
                gives,
                [both, ordered, *source.why(columns_in(x) + columns_in(y))],
            )
            yield Lemma(lambda encoder, name=name: _ordered(encoder, name, a, b), why)  # type: ignore[misc]
            return


def _same_rows(scope: Scope, first: Measure, second: Measure) -> bool:
    return scope.value(_reads(first)) == scope.value(_reads(second)) == IS_TRUE


def _ordered(encoder: Encoder, name: str, a: Variable, b: Variable) -> s.Term:
    x, y = encoder.encode(a), encoder.encode(b)
    sides = (x.value, y.value) if a.type == b.type else (real(x, a.type), real(y, b.type))
    return s.or_(x.null, y.null, encoder.compare(name, *sides))

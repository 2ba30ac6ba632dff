"""Linear relations between totals: row counts and sums, of operators and of tables.

To show that a sum of terms is not negative, each term is handed down the plan, in exchange for
one that is no larger. Where terms come to rest, they must not be negative on any one row.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Case,
    Column,
    Expr,
    Literal,
    Measure,
    columns_in,
    operands,
    subexpressions,
    substitute,
)
from sureflow.plan.logic import is_not_null
from sureflow.plan.rules import Conserves, SameRowsAs
from sureflow.plan.traversal import bottom_up, tables
from sureflow.prover import keys
from sureflow.prover.derive.context import Context
from sureflow.prover.derive.rows import scan
from sureflow.prover.facts import Facts
from sureflow.prover.ranges import domains as d
from sureflow.prover.ranges.casts import same_value
from sureflow.prover.registry import By, Why, assumed, because
from sureflow.prover.results import Assumption
from sureflow.prover.smt import terms as s
from sureflow.prover.smt.encoder import Encoder
from sureflow.prover.smt.functions import REAL_ZERO
from sureflow.prover.smt.goals import Goals
from sureflow.prover.smt.values import real
from sureflow.semantics.properties import is_volatile

ONE = Literal(1, t.INT64)
_MOST_PARTS = 400


class Term(NamedTuple):
    """`factor` times the sum of `expr` over all rows, where NULL counts as zero."""

    factor: Fraction
    expr: Expr


class Route(NamedTuple):
    """Each row here comes from one row of `to`, which gives at most one, or at least one."""

    to: r.Plan
    columns: Mapping[Column, Expr]
    at_most_once: Why | None
    at_least_once: Why | None
    padded: bool = False


def only_where(condition: Expr, expr: Expr) -> Expr:
    return Case(((condition, expr),), Literal(None, expr.type), expr.type)


def summand(measure: Measure, *, ideal: bool = False) -> Expr | None:
    """What a row adds to a measure, if the measure is an exact total."""
    if measure.distinct or measure.opaque:
        return None
    if measure.function == "count":
        expr = only_where(is_not_null(measure.args[0]), ONE) if measure.args else ONE
    elif measure.function == "count_if":
        expr = only_where(measure.args[0], ONE)
    elif measure.function == "sum" and is_summable(measure.args[0].type, ideal):
        expr = measure.args[0]
    else:
        return None
    return only_where(measure.filter, expr) if measure.filter else expr


def is_summable(type_: t.Type, ideal: bool) -> bool:
    return d.is_exact_number(type_) or (ideal and type_ == t.FLOAT64)


def weighted(encoder: Encoder, terms: Sequence[Term]) -> s.Term:
    parts = []
    for factor, expr in terms:
        encoded = encoder.encode(expr)
        value = s.ite(encoded.null, REAL_ZERO, real(encoded, expr.type))
        parts.append(s.compute("*", s.number(factor, "Real"), value))
    return s.compute("+", REAL_ZERO, *parts) if parts else REAL_ZERO


def never_negative(goals: Goals, facts: Facts, terms: Sequence[Term]) -> Why | None:
    variables = [variable for term in terms for variable in columns_in(term.expr)]
    if not variables and all(term.expr == ONE and term.factor >= 0 for term in terms):
        return because(By.RELATION_LIFTS, "")

    def claim(encoder: Encoder) -> s.Term:
        return s.test(">=", weighted(encoder, terms), REAL_ZERO)

    return goals.prove(facts, claim, variables, "the relation holds on each row")


def _plain(expr: Expr) -> Expr:
    expr = same_value(expr)
    if isinstance(expr, Call) and expr.function == "coalesce" and len(expr.args) == 2:
        default = same_value(expr.args[1])
        return _plain(expr.args[0]) if isinstance(default, Literal) and default.value == 0 else expr
    return expr


def _merged(terms: Sequence[Term]) -> list[Term]:
    factors: dict[Expr, Fraction] = defaultdict(Fraction)
    apart = [term for term in terms if is_volatile(term.expr)]
    for factor, expr in terms:
        if not is_volatile(expr):
            factors[_plain(expr)] += factor
    return [Term(factor, expr) for expr, factor in factors.items() if factor] + apart


class Totals:
    def __init__(self, context: Context, goals: Goals) -> None:
        self.context, self.goals = context, goals
        self.scans: dict[str, r.Scan] = {}

    def table(self, name: str) -> r.Scan:
        """The one scan where all terms about a table meet."""
        if name not in self.scans:
            node = self.scans[name] = r.scan(name, self.context.tables[name].schema)
            self.context.facts[node] = scan(self.context, node)
        return self.scans[name]

    def not_negative(self, terms: Sequence[tuple[r.Plan, Term]]) -> Why | None:
        for direct in (False, True):
            if why := _Descent(self, terms, direct).run():
                return why
        return None


class _Descent:
    def __init__(self, totals: Totals, terms: Sequence[tuple[r.Plan, Term]], direct: bool) -> None:
        self.totals, self.context, self.direct = totals, totals.context, direct
        self.pending: dict[r.Plan, list[Term]] = defaultdict(list)
        self.premises: list[Why] = []
        for node, term in terms:
            self.pending[node].append(term)
        read = [tables(node).keys() for node in self.pending]
        self.wanted = {name for names in read for name in names if sum(name in n for n in read) > 1}

    def run(self) -> Why | None:
        below = {node for root in self.pending for node in bottom_up(root)}
        for node in [node for node in reversed(self.context.read) if node in below]:
            terms = _merged(self.pending.pop(node, []))
            if terms and not self._hand_down(node, terms):
                return None
        if self.direct:
            self._follow_rules()
        if not all(self._settle(node, _merged(terms)) for node, terms in self.pending.items()):
            return None
        return because(By.TOTAL_IS_CONSERVED, "the totals agree with their inputs'", self.premises)

    def _follow_rules(self) -> None:
        """An input may itself be known to have the rows or the sums of another."""
        done: set[str] = set()
        while name := next(
            (n for n, s in self.totals.scans.items() if self.pending.get(s) and n not in done), None
        ):
            done.add(name)
            node = self.totals.scans[name]
            for rule in self.context.tables[name].rules:
                if (
                    not isinstance(rule, SameRowsAs | Conserves)
                    or rule.table not in self.context.tables
                ):
                    continue
                other = self.totals.table(rule.table)
                ours: Expr = ONE
                theirs: Expr = ONE
                if isinstance(rule, Conserves):
                    ours = r.by_name(node.columns)[rule.column]
                    theirs = r.by_name(other.columns)[rule.source_column]
                terms = _merged(self.pending[node])
                moved = [Term(factor, theirs) for factor, expr in terms if expr == ours]
                if moved and other is not node and d.is_exact_number(theirs.type):
                    self.pending[other] += moved
                    self.pending[node] = [term for term in terms if term.expr != ours]
                    self.premises.append(assumed(Assumption(name, rule)))

    def _holds(self, node: r.Plan, terms: Sequence[Term]) -> Why | None:
        facts = self.context.facts[node].copy()
        bound = [Term(factor, self.context.bind(facts, expr)) for factor, expr in terms]
        return never_negative(self.totals.goals, facts, bound)

    def _settle(self, node: r.Plan, terms: Sequence[Term]) -> bool:
        why = self._holds(node, terms) if terms else None
        self.premises += [why] if why else []
        return bool(why or not terms)

    def _send(self, node: r.Plan, terms: Sequence[Term], columns: Mapping[Column, Expr]) -> bool:
        self.pending[node] += [Term(factor, substitute(expr, columns)) for factor, expr in terms]
        return True

    def _hand_down(self, node: r.Plan, terms: list[Term]) -> bool:
        if sum(_size(term.expr) for term in terms) > _MOST_PARTS:
            return self._settle(node, terms)
        match node:
            case r.Scan():
                table = self.totals.table(node.table)
                named = r.by_name(table.columns)
                return self._send(
                    table,
                    terms,
                    {c: named[f.name] for c, f in zip(node.columns, node.schema, strict=True)},
                )
            case r.Alias() | r.UnionAll():
                sources = node.sources if isinstance(node, r.UnionAll) else [node.source]
                return all(
                    self._send(s, terms, dict(zip(node.columns, s.columns, strict=True)))
                    for s in sources
                )
            case r.Project() if not (self.context.ideal and _rounds(node, terms)):
                return self._send(node.source, terms, dict(node.items))
            case r.Aggregate():
                added = {c: summand(m, ideal=self.context.ideal) for c, m in node.measures}
                summed = {c: expr for c, expr in added.items() if expr is not None}
                self._send(node.source, [term for term in terms if term.expr in summed], summed)
                terms = [term for term in terms if term.expr not in summed]
        routes, chosen = list(self._routes(node)), defaultdict(list)
        for term in terms:
            fitting = [index for index, route in enumerate(routes) if _fits(term, route)]
            best = max(fitting, key=lambda index: self._merit(routes[index]), default=None)
            chosen[best].append(term)
        for index, group in chosen.items():
            is_exact = (
                index is not None and routes[index].at_most_once and routes[index].at_least_once
            )
            if isinstance(node, r.Filter) and not is_exact and (index is None or not self.direct):
                self._send(
                    node.source, [Term(f, only_where(node.condition, e)) for f, e in group], {}
                )
            elif not (
                self._settle(node, group)
                if index is None
                else self._take(node, routes[index], group)
            ):
                return False
        return True

    def _merit(self, route: Route) -> tuple[bool, int, bool]:
        leads_on = not self.wanted.isdisjoint(tables(route.to))
        known = bool(route.at_most_once) + bool(route.at_least_once)
        return leads_on, known, isinstance(route.to, r.Scan) == self.direct

    def _take(self, node: r.Plan, route: Route, terms: list[Term]) -> bool:
        self.premises += filter(None, [route.at_most_once, route.at_least_once])
        if route.at_most_once and route.at_least_once:
            return self._send(route.to, terms, route.columns)
        if route.at_least_once:
            moved = [Term(factor, substitute(expr, route.columns)) for factor, expr in terms]
            return self._settle(route.to, moved) and self._send(route.to, moved, {})
        if self._settle(node, terms):
            return True
        # Any row may be missing, so only what it takes away can be counted on.
        losses = [Term(factor, _where_negative(factor, expr)) for factor, expr in terms]
        return bool(route.at_most_once) and self._send(
            route.to,
            [
                loss
                for loss, term in zip(losses, terms, strict=True)
                if term.expr != ONE or term.factor < 0
            ],
            route.columns,
        )

    def _routes(self, node: r.Plan) -> Iterator[Route]:
        facts, read = self.context.facts[node], self.context.read[node]
        always, subset = because(By.TOTAL_IS_CONSERVED, ""), because(By.SUBSET_OF_ROWS, "")
        match node:
            case r.Sort() | r.Window() | r.Apply():
                yield Route(node.source, _same(node.source.columns), always, always)
            case r.Limit():
                yield Route(node.source, _same(node.columns), subset, None)
            case r.Distinct() | r.Aggregate(keys=[_, *_]):
                columns = node.keys if isinstance(node, r.Aggregate) else node.columns
                each_alone = keys.is_key(read[0], [read[0].names[c] for c in columns])
                exact = tuple(column for column in columns if d.equal_means_same(column.type))
                yield Route(node.source, _same(exact), subset, each_alone)
            case r.Unnest():
                yield Route(
                    node.source,
                    _same(node.source.columns),
                    None,
                    always if node.keep_empty else None,
                )
            case r.Join(kind="semi" | "anti"):
                yield Route(node.left, _same(node.columns), subset, self.context.kept[node].left)
            case r.Join():
                pads = (node.kind in ("right", "full"), node.kind in ("left", "full"))
                for side, known, kept, padded in zip(
                    (node.left, node.right), read, self.context.kept[node], pads, strict=True
                ):
                    if side not in self.context.varying:
                        whole = known.identity <= facts.domains.keys() and not padded
                        once = keys.is_key(facts, known.identity) if whole else None
                        yield Route(side, _same(side.columns), once, kept, padded)
        for origin in facts.origins:
            if origin.row and origin.source is not node:
                source = origin.source
                to = self.totals.table(source) if isinstance(source, str) else source
                named = (
                    r.by_name(to.columns)
                    if isinstance(source, str)
                    else {str(i): c for i, c in enumerate(to.columns)}
                )
                copies = {variable: named[name] for name, variable in origin.columns.items()}
                mapping = {
                    c: copies[facts.names[c]] for c in node.columns if facts.names[c] in copies
                }
                kept = origin.why if origin.covered and origin.row in origin.covered else None
                once = keys.is_key(facts, [origin.row], [origin.row])
                yield Route(to, mapping, once, kept, not facts.not_null(origin.row))


def _same(columns: r.Columns) -> dict[Column, Expr]:
    return {column: column for column in columns}


def _size(expr: Expr) -> int:
    sizes: dict[int, int] = {}
    for part in reversed(list(subexpressions(expr))):
        sizes[id(part)] = 1 + sum(sizes.get(id(operand), 8) for operand in operands(part))
    return sizes[id(expr)]


def _rounds(node: r.Project, terms: Sequence[Term]) -> bool:
    """A double is followed only through copies, since arithmetic on it is not exact."""
    read = {column for term in terms for column in columns_in(term.expr)}
    return any(
        c in read and isinstance(c.type, t.Float) and not isinstance(_plain(e), Column)
        for c, e in node.items
    )


def _fits(term: Term, route: Route) -> bool:
    """On a padded row a term must be NULL, since that row has no counterpart."""
    expr = term.expr
    if is_volatile(expr) and not route.at_most_once:
        return False
    if isinstance(expr, Case) and expr == only_where(expr.branches[0][0], ONE):
        counted = columns_in(expr)
        expr = counted[0] if counted and expr.branches[0][0] == is_not_null(counted[0]) else expr
    is_covered = all(column in route.columns for column in columns_in(expr))
    return is_covered and (not route.padded or isinstance(expr, Column))


def _where_negative(factor: Fraction, expr: Expr) -> Expr:
    zero = Literal(d.from_point(0, expr.type), expr.type)
    takes_away = Call("lt" if factor > 0 else "gt", (expr, zero), t.BOOLEAN)
    return expr if expr == ONE else only_where(takes_away, expr)

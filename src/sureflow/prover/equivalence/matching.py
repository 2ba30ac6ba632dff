"""Whether two sums of terms are the same bag, or add up to the same number."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from sureflow.plan import types as t
from sureflow.prover.equivalence import nodes as n
from sureflow.prover.equivalence import subqueries as q
from sureflow.prover.equivalence.alignment import alignments, kinds, likeness, words, words_of
from sureflow.prover.equivalence.laws import Law, use
from sureflow.prover.equivalence.nodes import Node
from sureflow.prover.equivalence.reasoning import Reasoner
from sureflow.prover.equivalence.terms import Bag, Term, simplified, with_exact_outputs
from sureflow.prover.equivalence.totals import has_total, summands
from sureflow.prover.ranges.domains import is_exact_number

Context: TypeAlias = tuple[Node, ...]
"""Conditions that are TRUE where a claim has to hold."""

_ALIGNMENTS_TRIED = 3
_PARTNERS_TRIED = 3
_MOST_SPLIT_TERMS = 16


class Matcher:
    def __init__(self, reasoner: Reasoner) -> None:
        self.reasoner = reasoner
        self._subqueries: dict[tuple[frozenset[Node], Node, Node], bool] = {}

    def same_bags(self, context: Context, left: Bag, right: Bag, *, adding: bool = False) -> bool:
        """With `adding`, only the totals of their outputs have to be equal."""
        left, right = _without_twins(left, right)
        if not left and not right:
            return True
        left, right = (self._refined(context, bag) for bag in (left, right))
        left, right = self._unpaired(context, left, right, adding)
        if self._count_alike(context, left, right, adding):
            return True
        # An outer join on one side may be written as a union on the other.
        parts = [self._refined(context, _split(bag)) for bag in (left, right)]
        if not len(left) + len(right) < sum(map(len, parts)) <= _MOST_SPLIT_TERMS:
            return False
        left, right = self._unpaired(context, parts[0], parts[1], adding)
        return self._count_alike(context, left, right, adding)

    def _refined(self, context: Context, bag: Bag) -> Bag:
        """With each outer join that must find a row, or can't, as an inner or an anti join."""
        done, pending = [], list(bag)
        while pending:
            term = pending.pop(0)
            choices = (
                _with_instead(term, each, each.args[1 - side])
                for each in term.conditions
                if each.is_("padded")
                for side in (1, 0)
                if self._is_empty(context, _with_instead(term, each, each.args[side]))
            )
            if simpler := next(choices, None):
                pending[:0] = simplified([simpler])
            else:
                done.append(term)
        return done

    def _is_empty(self, context: Context, term: Term, *, deeply: bool = True) -> bool:
        claims = (*context, *(part for each in term.conditions for part in n.conjuncts(each)))
        return any(self.reasoner.rules_out(claims, rounds) for rounds in range(1 + deeply))

    def _unpaired(self, context: Context, left: Bag, right: Bag, adding: bool) -> tuple[Bag, Bag]:
        left, right = _without_twins(left, right)
        unpaired = []
        for term in left:
            own = words_of(term)
            alike = [other for other in right if kinds(other) == kinds(term)]
            alike.sort(key=lambda other: likeness(own, words_of(other)), reverse=True)
            partners = (
                other
                for other in alike[:_PARTNERS_TRIED]
                for aligned in itertools.islice(alignments(term, other), _ALIGNMENTS_TRIED)
                if self._same_terms(context, term, aligned, adding)
            )
            if partner := next(partners, None):
                right.remove(partner)
            else:
                unpaired.append(term)
        return unpaired, right

    def _same_terms(self, context: Context, a: Term, b: Term, adding: bool) -> bool:
        """Both are over the same variables."""
        if set(a.conditions) != set(b.conditions):
            goal = n.same(a.condition, b.condition)
            if not self._proves(context, goal, a.conditions, b.conditions, a.conditions):
                self.reasoner.failures.append((*context, n.not_(goal)))
                return False
        context = n.in_order((*context, *a.conditions, *b.conditions))
        pairs = [(x, y) for x, y in zip(a.outputs, b.outputs, strict=True) if x is not y]
        if adding:
            pairs = [
                (n.coalesce(x, n.zero(x.type)), n.coalesce(y, n.zero(y.type))) for x, y in pairs
            ]
        if len(pairs) > 1 and self.reasoner.entails(
            context, n.and_(*itertools.starmap(_agree, pairs))
        ):
            return True
        return all(self._same_values(context, x, y) for x, y in pairs)

    def _same_values(self, context: Context, a: Node, b: Node) -> bool:
        if a.type != b.type:
            return False
        if self._proves(context, _agree(a, b), [a], [b]):
            return True
        self.reasoner.failures.append((*context, n.not_(_agree(a, b))))
        is_number = is_exact_number(a.type) or a.type == t.FLOAT64
        if not is_number or not (has_total(a) or has_total(b)):
            return False
        sums = summands(a), summands(b)
        # With no total taken apart, this would ask the same question again.
        if not all(
            any(term.variables for term in bag) or not has_total(v)
            for bag, v in zip(sums, (a, b), strict=True)
        ):
            return False
        use(Law.LINEAR_TOTAL)
        nulls = n.is_null(a), n.is_null(b)
        if not self._proves(context, n.same(*nulls), nulls[:1], nulls[1:]):
            return False
        return self.same_bags(context, *sums, adding=True)

    def _proves(
        self,
        context: Context,
        goal: Node,
        left: Sequence[Node],
        right: Sequence[Node],
        given: Sequence[Node] = (),
    ) -> bool:
        """`goal` compares `left` with `right`, whose subqueries matter only where `given` holds."""
        if self.reasoner.entails(context, goal):
            return True
        lemmas = tuple(self._lemmas(context, left, right, given))
        return self.reasoner.entails(context + lemmas, goal, deeply=True)

    def _lemmas(
        self, context: Context, left: Sequence[Node], right: Sequence[Node], given: Sequence[Node]
    ) -> Iterator[Node]:
        """Equalities between the subqueries of one side and those of the other."""
        mine, theirs = _guarded_subqueries(left), _guarded_subqueries(right)
        open_ = [each for each in mine if each not in theirs]
        others = [each for each in theirs if each not in mine]
        pending, found = set(open_), list[Node]()
        # A subquery's arguments come before it, and a group's existence before its measures.
        for a in sorted(
            open_, key=lambda each: (len(list(n.below([each]))), each.op.name != "exists")
        ):
            own = words(a)
            alike = [b for b in others if (b.op.name, b.type) == (a.op.name, a.type)]
            alike.sort(key=lambda b: likeness(own, words(b)), reverse=True)
            for b in alike[:_PARTNERS_TRIED]:
                guards = (*given, *mine[a], *theirs[b])
                unsettled = pending | {b}
                known = tuple(each for each in guards if unsettled.isdisjoint(n.below([each])))
                if self._same_subqueries((*context, *found, *known), a, b):
                    found.append(n.implies(known, n.identical(a, b)))
                    pending.remove(a)
                    break
        return iter(found)

    def _same_subqueries(self, context: Context, a: Node, b: Node) -> bool:
        key = (frozenset(context), a, b)
        if key not in self._subqueries:
            if a.op.name == "total":
                use(Law.LINEAR_TOTAL)
                is_same = self.same_bags(context, summands(a), summands(b), adding=True)
            else:
                use(Law.SAME_INPUT)
                own = q.own_arguments(a), q.own_arguments(b)
                is_same = (
                    len(own[0]) == len(own[1])
                    and all(self._same_values(context, *pair) for pair in zip(*own, strict=True))
                    and self._same_inputs(context, a, b)
                )
            self._subqueries[key] = is_same
        return self._subqueries[key]

    def _same_inputs(self, context: Context, a: Node, b: Node) -> bool:
        # The function may pass a value on to one that tells 0.0 from -0.0.
        bags = [with_exact_outputs(q.opened(each)) for each in (a, b)]
        shapes = {tuple(output.type for output in term.outputs) for bag in bags for term in bag}
        return len(shapes) <= 1 and self.same_bags(context, *bags)

    def _count_alike(self, context: Context, left: Bag, right: Bag, adding: bool) -> bool:
        """Each group of terms over the same variables is compared one value of those at a time."""
        groups: dict[tuple[str, ...], tuple[Bag, Bag]] = defaultdict(lambda: ([], []))
        for side, bag in enumerate((left, right)):
            for term in bag:
                groups[tuple(kinds(term))][side].append(term)
        return all(self._group_counts_alike(context, *sides, adding) for sides in groups.values())

    def _group_counts_alike(self, context: Context, left: Bag, right: Bag, adding: bool) -> bool:
        first = (left + right)[0]
        if len(left) == len(right) == 1 and not adding:
            return all(
                self.reasoner.entails(context, n.not_(x.condition), deeply=True)
                for x in left + right
            )
        use(Law.COUNTED_TERMS)
        row = tuple(n.variable(output.type) for output in first.outputs)
        nothing = n.zero(first.outputs[0].type) if adding else n.ZERO

        def share(term: Term) -> Node:
            term = term if term is first else next(alignments(first, term))
            if adding:
                return n.case(term.condition, n.coalesce(term.outputs[0], nothing), nothing)
            return n.case(term.where(*map(_agree, term.outputs, row)).condition, n.ONE, nothing)

        shares = [[nothing, *map(share, bag)] for bag in (left, right)]
        goal = n.same(*(n.logic("plus", *side, type_=nothing.type) for side in shares))
        if self._proves(context, goal, *shares):
            return True
        self.reasoner.failures.append((*context, n.not_(goal)))
        return False


def _agree(a: Node, b: Node) -> Node:
    """As values of a result, 0.0 and -0.0 count as the same. Two spellings of a text do not."""
    return n.same(a, b) if isinstance(a.type, t.Float) else n.identical(a, b)


def _without_twins(left: Bag, right: Bag) -> tuple[Bag, Bag]:
    """Leaves out the terms that both sides have, but for the names of their variables."""
    others: dict[Node, Bag] = defaultdict(list)
    for term in right:
        others[q.applied("", [term], t.BOOLEAN)].append(term)
    unpaired = []
    for term in left:
        if twins := others[q.applied("", [term], t.BOOLEAN)]:
            twins.pop()
        else:
            unpaired.append(term)
    return unpaired, [term for terms in others.values() for term in terms]


def _with_instead(term: Term, old: Node, new: Node) -> Term:
    return term._replace(conditions=tuple(new if each is old else each for each in term.conditions))


def _split(bag: Bag) -> Bag:
    """With the first outer join of each term as its matches and its padded rows."""
    parts = []
    for term in bag:
        join = next((each for each in term.conditions if each.is_("padded")), None)
        parts += [_with_instead(term, join, case) for case in join.args[:2]] if join else [term]
    return simplified(parts)


def _guarded_subqueries(roots: Iterable[Node]) -> dict[Node, frozenset[Node]]:
    """Each subquery, with conditions that hold wherever CASE lets its value through."""
    found: dict[Node, frozenset[Node]] = {}
    pending = [(root, frozenset[Node]()) for root in roots]
    while pending:
        value, guards = pending.pop()
        if value in found and found[value] <= guards:
            continue
        guards = found[value] = found.get(value, guards) & guards
        for index, arg in enumerate(value.args):
            is_chosen = value.is_("case") and index == 1
            pending.append((arg, guards.union(n.conjuncts(value.args[0])) if is_chosen else guards))
    return {value: guards for value, guards in found.items() if q.is_subquery(value)}

"""Values that are computed from a whole bag: EXISTS, totals, extremes, and any other function.

Such a node applies a closed `Definition` to all that its terms read from outside. So two subqueries
that differ only in the names of their variables are one node, and no variable can be captured.
"""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sureflow.plan import types as t
from sureflow.prover.equivalence import nodes as n
from sureflow.prover.equivalence.laws import Law, use
from sureflow.prover.equivalence.nodes import Node
from sureflow.prover.equivalence.terms import Bag, Term, anchors, equalities, simplified
from sureflow.prover.ranges.domains import equal_means_same

_MOST_SPARE_ROWS = 3


class Definition:
    def __init__(self, terms: tuple[Term, ...], parameters: tuple[Node, ...]) -> None:
        self.terms, self.parameters = terms, parameters
        self.shape = hash(
            tuple(p.shape for term in terms for p in (*term.conditions, *term.outputs))
        )


_definitions: weakref.WeakValueDictionary[Any, Definition] = weakref.WeakValueDictionary()


def applied(name: str, bag: Sequence[Term], type_: t.Type, own: Sequence[Node] = ()) -> Node:
    """The function `name` of a bag and of `own` values, which come last among its arguments."""
    parameters: dict[Node, Node] = {}
    terms = tuple(_closed(term, parameters) for term in bag)
    key = (terms, tuple(parameters.values()))
    if (definition := _definitions.get(key)) is None:
        definition = _definitions[key] = Definition(*key)
    return n.node(n.Op("subquery", name, definition), (*parameters, *own), n.held(type_))


def _closed(term: Term, parameters: dict[Node, Node]) -> Term:
    bound: dict[Node, Node] = {}
    done: dict[Node, Node] = {}

    def closed(value: Node) -> Node:
        if value in done:
            return done[value]
        if not term.reads(value):
            op = n.Op("variable", "parameter", ("parameter", len(parameters)))
            done[value] = parameters.setdefault(value, n.node(op, (), value.type))
        elif value.op.kind == "variable":
            op = value.op._replace(detail=("bound", len(bound)))
            done[value] = bound[value] = n.node(op, (), value.type)
        else:
            args = sorted(value.args, key=term.reads) if value.is_("same") else value.args
            done[value] = n.node(value.op, map(closed, args), value.type)
        return done[value]

    result = term.mapped(closed)
    for unread in term.variables:
        closed(unread)
    return result._replace(variables=tuple(bound.values()))


def opened(subquery: Node) -> Bag:
    """Its terms, over new variables."""
    definition: Definition = subquery.op.detail
    given, bag = dict(zip(definition.parameters, subquery.args, strict=False)), []
    for term in definition.terms:
        new = tuple(map(n.fresh, term.variables))
        rewrite = n.replacer(given | dict(zip(term.variables, new, strict=True)))
        bag.append(term.mapped(rewrite)._replace(variables=new))
    return simplified(bag)


def own_arguments(subquery: Node) -> tuple[Node, ...]:
    return subquery.args[len(subquery.op.detail.parameters) :]


def is_subquery(value: Node, *names: str) -> bool:
    return value.op.kind == "subquery" and (not names or value.op.name in names)


def exists(bag: Iterable[Term]) -> Node:
    parts = map(_null_safe, as_set(term.giving() for term in bag))
    return n.or_(*(n.is_true(n.and_(*_independent_parts(term))) for term in parts))


def _null_safe(term: Term) -> Term:
    """`x = outer` as `x IS NOT DISTINCT FROM outer`, for an `outer` that is not NULL.

    A correlated subquery then has the same terms as the group that it could be joined to.
    """
    conditions = []
    for each in term.conditions:
        outer = [arg for arg in each.args if not term.reads(arg)]
        is_tie = each.is_("eq") and len(outer) == 1 and each.args[0].type == each.args[1].type
        if is_tie and not isinstance(outer[0].type, t.Nested) and outer[0].variables:
            conditions += [n.same(*each.args), *n.conjuncts(n.present(outer[0]))]
        else:
            conditions.append(each)
    return term._replace(conditions=n.in_order(conditions))


def _guarded(name: str, terms: Bag, type_: t.Type, otherwise: Node) -> Node:
    """The function of a bag, with the conditions that read none of its rows taken outside."""
    terms = list(map(_null_safe, terms))
    shared = set.intersection(
        *({c for c in each.conditions if not each.reads(c)} for each in terms)
    )
    terms = [
        each._replace(conditions=tuple(c for c in each.conditions if c not in shared))
        for each in terms
    ]
    return n.case(n.and_(*shared), applied(name, terms, type_), otherwise)


def _independent_parts(term: Term) -> Iterator[Node]:
    yield from (each for each in term.conditions if not term.reads(each))
    left = set(term.variables)
    for start in term.variables:
        group = {start} & left
        while group:
            linked = [each for each in term.conditions if not group.isdisjoint(each.variables)]
            reached = left.intersection(frozenset[Node]().union(*(c.variables for c in linked)))
            if reached <= group:
                left -= group
                variables = tuple(each for each in term.variables if each in group)
                yield applied("exists", [Term(variables, tuple(linked))], t.BOOLEAN)
                break
            group |= reached


def as_set(terms: Iterable[Term]) -> Bag:
    """Terms with the same rows, each perhaps more or less often."""
    done, pending = [], simplified(terms)
    while pending:
        term = pending.pop(0)
        if (changed := _set_step(term)) is None:
            done.append(term)
        else:
            pending[:0] = simplified(changed)
    return simplified(done)


def _set_step(term: Term) -> Bag | None:
    """Terms in the place of `term`, or None if it is as simple as it gets."""
    anchored = {part for has in anchors(term) for part in has.args}
    loose = set(term.variables) - anchored
    for condition in filter(term.reads, term.conditions):
        rest = term._replace(conditions=tuple(c for c in term.conditions if c is not condition))
        if is_subquery(condition, "exists"):
            return [rest.times(inner) for inner in opened(condition)]
        if condition.is_("padded") and (own := _padded_variables(condition, rest)):
            use(Law.OUTER_JOIN)
            return [rest._replace(variables=tuple(v for v in term.variables if v not in own))]
        is_union = condition.is_("or") and not loose.isdisjoint(condition.variables)
        if is_union and any(map(is_subquery, n.below([condition]))):
            return [rest.where(choice) for choice in condition.args]
    return _without_spare_rows(term) or _with_outer_values(term)


def _without_spare_rows(term: Term) -> Bag | None:
    """Rows need not be looked for if other rows of the term meet all that is asked of them."""
    rows = [each for each in term.conditions if each.op.kind == "has" and each.op.detail]
    free = set(term.variables).difference(*(each.variables for each in term.outputs))
    spares = [row for row in rows if len(free.intersection(row.args)) == len(row.args) > 0]
    known = set(term.conditions)
    known |= {n.present(value) for value, _, is_present in equalities(known) if is_present}

    def merged(spare: Node, moved: dict[Node, Node], depth: int) -> Iterator[Term]:
        for other in (row for row in rows if row.op == spare.op):
            now = moved | dict(zip(spare.args, other.args, strict=True))
            kept = frozenset[Node]().union(*(each.variables for each in now.values()))
            if not kept.isdisjoint(now):
                continue
            result = term.mapped(n.replacer(now))
            parts = (part for each in result.conditions for part in n.conjuncts(each))
            if (unmet := next((part for part in parts if part not in known), None)) is None:
                yield result._replace(variables=tuple(v for v in term.variables if v not in now))
            elif depth < _MOST_SPARE_ROWS:
                for row in spares:
                    if unmet.variables.issuperset(row.args) and kept.isdisjoint(row.args):
                        yield from merged(row, now, depth + 1)

    if found := next((result for spare in spares for result in merged(spare, {}, 1)), None):
        use(Law.SOME_ROW)
    return [found] if found else None


def _padded_variables(padded: Node, rest: Term) -> set[Node]:
    """The variables of an outer join that nothing else reads. It leaves each row at least once."""
    own = set(padded.args[2:])
    read = frozenset[Node]().union(*(each.variables for each in rest.conditions + rest.outputs))
    is_whole = padded.op.detail == "whole" and len(own) == len(padded.args) - 2
    is_whole &= own <= set(rest.variables)
    return own if is_whole and read.isdisjoint(own) else set()


def _with_outer_values(term: Term) -> Bag | None:
    """Where a value equals one from outside, the other conditions may read that one instead."""
    for condition in term.conditions:
        for value, outer, is_present in equalities([condition]):
            if term.reads(value) and not term.reads(outer) and equal_means_same(value.type):
                others = tuple(each for each in term.conditions if each is not condition)
                rest = term._replace(conditions=others)
                if (new := rest.mapped(n.replacer({value: outer}))) != rest:
                    return [new.where(condition, n.present(outer) if is_present else n.TRUE)]
    return None


def total(bag: Iterable[Term], type_: t.Type) -> Node:
    """The sum of the only output, to which NULL adds nothing. It is 0 for no rows."""
    terms, zero = simplified(bag), n.zero(type_)
    if len(terms) == 1 and not terms[0].variables:
        use(Law.ONE_ROW_GROUP)
        return n.case(terms[0].condition, n.coalesce(terms[0].outputs[0], zero), zero)
    return _guarded("total", terms, type_, zero) if terms else zero


def extreme(name: str, bag: Iterable[Term], type_: t.Type) -> Node:
    """The `least` or `greatest` value of the only output, or NULL if there is none."""
    terms = as_set(term.where(n.present(term.outputs[0])) for term in bag)
    if len(terms) == 1 and not terms[0].reads(value := terms[0].outputs[0]):
        use(Law.ONE_ROW_GROUP)
        return n.case(exists(terms), value, n.null(type_))
    if len(terms) == 1 and value.op.kind == "cast" and type_ == t.DATE:
        [moment] = value.args
        if moment.type == t.TIMESTAMP:
            # A later moment has no earlier date.
            return n.cast(extreme(name, [terms[0].giving(moment)], moment.type), moment.type, type_)
    return _guarded(name, terms, type_, n.null(type_)) if terms else n.null(type_)


def distinct(bag: Bag) -> Bag:
    use(Law.DISTINCT_VALUES)
    return [term for part in _apart(bag) for term in _distinct(part)]


def _apart(bag: Bag) -> list[Bag]:
    """Groups of terms that share no row, since they differ in a constant."""
    width = len(bag[0].outputs) if bag else 0
    tags = [i for i in range(width) if all(_is_tag(term.outputs[i]) for term in bag)]
    groups: dict[tuple[t.Value, ...], Bag] = {}
    for term in bag:
        groups.setdefault(tuple(term.outputs[i].op.detail.value for i in tags), []).append(term)
    return list(groups.values())


def _is_tag(value: Node) -> bool:
    return value.is_constant and equal_means_same(value.type)


def _distinct(bag: Bag) -> Bag:
    columns = zip(*(term.outputs for term in bag), strict=True)
    row = tuple(
        values[0]
        if len(set(values)) == 1 and not values[0].variables
        else n.variable(values[0].type)
        for values in columns
    )
    having = simplified(term.where(*map(n.same, term.outputs, row)) for term in bag)
    if len(bag) == len(having) == 1 and not having[0].variables:
        return bag  # Its outputs fix its variables, so no row repeats.
    variables = tuple(value for value in row if value.op.kind == "variable")
    return simplified([Term(variables, (exists(having),), row)])


def padded(bag: Bag, types: Sequence[t.Type]) -> Bag:
    """The rows of `bag`, or else one row of NULLs."""
    use(Law.OUTER_JOIN)
    nulls, is_empty = tuple(map(n.null, types)), n.not_(exists(bag))
    if not bag:
        return [Term((), (), nulls)]
    first, *others = bag
    matched = first.condition
    outputs = tuple(n.case(matched, v, none) for v, none in zip(first.outputs, nulls, strict=True))
    if not first.variables and not others:
        return [Term((), (), outputs)]
    # The row of NULLs takes the place where all variables are NULL.
    unmatched = n.and_(is_empty, *map(n.is_null, first.variables))
    op = n.Op("logic", "padded", "part" if others else "whole")
    condition = n.node(op, (matched, unmatched, *first.variables), t.BOOLEAN)
    return [Term(first.variables, (condition,), outputs), *others]

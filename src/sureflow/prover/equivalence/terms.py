"""The normal form of a bag of rows: a sum of terms.

A term gives its `outputs` once for each value of its `variables` that meets its `conditions`.
`SELECT name FROM dept WHERE id > 5`, where `id` is the key of `dept`, is the one term

    variables  k
    conditions dept(k), 5 < k
    outputs    dept.name(k)
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sureflow.prover.equivalence import nodes as n
from sureflow.prover.equivalence.laws import Law, use
from sureflow.prover.equivalence.nodes import Node, Undecided
from sureflow.prover.equivalence.tables import Key, TableModel
from sureflow.prover.ranges.domains import equal_means_same

MOST_TERMS = 96


class Term(NamedTuple):
    variables: tuple[Node, ...]
    conditions: tuple[Node, ...]
    outputs: tuple[Node, ...] = ()

    def mapped(self, rewrite: Callable[[Node], Node]) -> "Term":
        conditions, outputs = (tuple(map(rewrite, part)) for part in self[1:])
        return Term(self.variables, conditions, outputs)

    def renamed(self, new: Sequence[Node] | None = None) -> "Term":
        """The same term over other variables, which are new ones unless they are given."""
        new = tuple(map(n.fresh, self.variables) if new is None else new)
        rewrite = n.replacer(dict(zip(self.variables, new, strict=True)))
        return self.mapped(rewrite)._replace(variables=new)

    def where(self, *conditions: Node) -> "Term":
        return self._replace(conditions=self.conditions + conditions)

    def giving(self, *outputs: Node) -> "Term":
        return self._replace(outputs=outputs)

    def times(self, other: "Term") -> "Term":
        return Term(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def reads(self, value: Node) -> bool:
        return not value.variables.isdisjoint(self.variables)

    @property
    def condition(self) -> Node:
        return n.is_true(n.and_(*self.conditions))


Bag: TypeAlias = list[Term]


def with_exact_outputs(bag: Iterable[Term]) -> Bag:
    """Two such bags are equal only if they also agree on the sign of each zero."""
    return [term.giving(*map(n.exactly, term.outputs)) for term in bag]


def simplified(terms: Iterable[Term]) -> Bag:
    """Without the terms that are plainly empty, and the variables that their conditions fix."""
    bag = list(filter(None, map(_simplified, terms)))
    if len(bag) > MOST_TERMS:
        raise Undecided(f"a query multiplies out to more than {MOST_TERMS} unions")
    return bag


def _simplified(term: Term) -> Term | None:
    while True:
        conditions = n.in_order(part for each in term.conditions for part in n.conjuncts(each))
        known = set(conditions)
        if n.FALSE in known or any(c.is_("not") and c.args[0] in known for c in conditions):
            return None
        term = term._replace(conditions=tuple(c for c in conditions if not _follows(c, known)))
        if not term.variables or not (fixed := _fixed(term) or _found_by_key(term)):
            return term
        left = tuple(each for each in term.variables if each not in fixed)
        term = term.mapped(n.replacer(fixed))._replace(variables=left)


def _follows(condition: Node, known: set[Node]) -> bool:
    """Whether the other conditions plainly imply this one."""
    if condition.is_("padded"):
        return known >= set(n.conjuncts(condition.args[0]))
    if not (condition.is_("not") and condition.args[0].is_("is_null")):
        return False
    [value] = condition.args[0].args
    rows = (each for each in known if each.op.kind == "has" and each.op.detail)
    return any(has.op.detail.is_filled(value, has.args) for has in rows)


def equalities(conditions: Iterable[Node]) -> Iterator[tuple[Node, Node, bool]]:
    """Each value that a condition ties to another, and whether that also rules NULL out."""
    for condition in conditions:
        if condition.is_("eq", "same"):
            a, b = condition.args
            yield from ((a, b, condition.is_("eq")), (b, a, condition.is_("eq")))
        elif condition.is_("is_null"):
            yield condition.args[0], n.null(condition.args[0].type), False


def _fixed(term: Term) -> dict[Node, Node]:
    choices = [
        (value, other)
        for value, other, _ in equalities(term.conditions)
        if value in term.variables and value not in other.variables and value.type == other.type
    ]
    if not choices:
        return {}
    # A value from outside is taken first: it leaves the other variables as they are.
    value, other = min(choices, key=lambda pair: (term.reads(pair[1]), bool(pair[1].args)))
    use(Law.FIXED_VARIABLE)
    if not (equal_means_same(value.type) or other.is_null_constant):
        other = n.logic("canonical", other, type_=other.type)
    return {value: other}


def _found_by_key(term: Term) -> dict[Node, Node]:
    rows = (each for each in term.conditions if each.op.kind == "has" and each.op.detail)
    for has in sorted(rows, key=lambda each: each.op.name):
        table: TableModel = has.op.detail
        free = [part for part in has.args if part in term.variables]
        is_plain = all(part in free or part.variables.isdisjoint(free) for part in has.args)
        for key in table.other_keys if free and is_plain else ():
            if (values := _key_values(table, key, has, free, term)) is not None:
                use(Law.KEY_LOOKUP)
                found = zip(has.args, table.found_by(key, values, has.args), strict=True)
                return {part: value for part, value in found if part in free}
    return {}


def _key_values(
    table: TableModel, key: Key, has: Node, free: Sequence[Node], term: Term
) -> list[Node] | None:
    given = {
        value: other
        for value, other, is_present in equalities(term.conditions)
        if other.variables.isdisjoint(free) and (is_present or not key.weak)
    }
    cells = [table.column(name, has.args) for name in key.columns]
    if not key.weak:
        given |= {cell: cell for cell in cells if cell.variables.isdisjoint(free)}
    return [given[cell] for cell in cells] if given.keys() >= set(cells) else None


def anchors(term: Term) -> list[Node]:
    """The tests for a table's row in which a variable of the term stands as it is."""
    found, pending = [], list(term.conditions)
    for condition in pending:
        if condition.op.kind == "has" and not set(condition.args).isdisjoint(term.variables):
            found.append(condition)
        elif condition.is_("and", "is_true", "padded"):
            pending += condition.args[:1] if condition.is_("padded") else condition.args
    return list(dict.fromkeys(found))

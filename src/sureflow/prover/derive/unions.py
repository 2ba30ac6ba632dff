"""UNION ALL, and constant rows."""

import itertools
from collections.abc import Sequence

from sureflow.plan.expressions import Literal
from sureflow.plan.logic import all_of, any_of, is_true
from sureflow.plan.relations import UnionAll, Values
from sureflow.prover import keys
from sureflow.prover.derive import padding
from sureflow.prover.derive.conditions import inherit, narrow, relation, state
from sureflow.prover.derive.context import Context, Copied
from sureflow.prover.derive.renaming import compacted, with_row_id
from sureflow.prover.facts import Facts, Predicate, Size, Variable
from sureflow.prover.ranges import domains as d
from sureflow.prover.registry import By, Why, because
from sureflow.semantics.values import key as comparable

_MOST_CELLS = 256
_MOST_COMPARED = 200_000
Branch = tuple[Facts, list[Variable]]


def values(context: Context, node: Values) -> Facts:
    count, why = len(node.rows), because(By.CONSTANT_ROWS, "")
    facts = Facts(size=Size(count, count, why, count))
    facts.identity = frozenset([context.row_id(facts, "constants")])
    cells = [[row[index] for row in node.rows] for index in range(len(node.columns))]
    for column, listed in zip(node.columns, cells, strict=True):
        variable = facts.names[column] = context.new(column.name, column.type)
        narrow(facts, variable, d.of_values(listed or [None], column.type), why.rule, [])
        if len(set(map(comparable, listed))) == count:
            facts.depend([variable], facts.identity, why)
    if len(set(map(comparable, node.rows))) == count:
        facts.depend(facts.names.values(), facts.identity, why)
    facts.depend(facts.identity, facts.domains, why)
    if 1 < count * len(cells) <= _MOST_CELLS and len(cells) > 1:
        rows = [
            all_of(
                relation("not_distinct", variable, Literal(value, variable.type))
                for variable, value in zip(facts.names.values(), row, strict=True)
            )
            for row in node.rows
        ]
        state(facts, any_of(rows), why)
    return facts


def union_all(context: Context, node: UnionAll, sources: Sequence[Facts]) -> Facts:
    everything = [
        (facts, [facts.names[column] for column in source.columns])
        for source, facts in zip(node.sources, sources, strict=True)
    ]
    branches = [branch for branch in everything if branch[0].size.high] or everything[:1]
    empty = [facts.size.why for facts in sources if not facts.size.high]
    facts = Facts(size=padding.total_size((s.size for s in sources), By.UNION_OF_BRANCHES))
    for index, column in enumerate(node.columns):
        parts = [(branch, variables[index]) for branch, variables in branches]
        variable = facts.names[column] = context.new(column.name, column.type)
        premises = [why for branch, part in parts for why in branch.why([part])]
        domain = d.join_all(branch.domains[part] for branch, part in parts)
        narrow(facts, variable, domain, By.UNION_OF_BRANCHES, premises + empty)
        context.lineage[variable] = Copied(tuple((part, branch) for branch, part in parts))
    outputs = list(facts.names.values())
    facts.identity = frozenset([context.row_id(facts, "a union")])
    for positions in _referring(branches[0]) if len(outputs) <= _MOST_CELLS else ():
        copies = [(branch, [variables[i] for i in positions]) for branch, variables in branches]
        inherit(facts, [outputs[i] for i in positions], copies)
    for weak in (False, True) if len(branches) ** 2 * len(outputs) <= _MOST_COMPARED else ():
        for positions, why in _keys(branches, weak):
            facts.depend([outputs[i] for i in positions], facts.identity, why, weak=weak)
    if len(branches) * len(outputs) <= _MOST_CELLS:
        _one_of(context, facts, branches, outputs)
    with_row_id(context, facts, "a union")
    return facts


def _referring(branch: Branch) -> list[list[int]]:
    facts, variables = branch
    composite = [o.needs for o in facts.origins if len(o.needs) > 1 and o.needs <= set(variables)]
    return [[index] for index in range(len(variables))] + [
        sorted(map(variables.index, needs)) for needs in composite
    ]


def _one_of(
    context: Context, facts: Facts, branches: list[Branch], outputs: list[Variable]
) -> None:
    """Relations between columns hold branch by branch."""
    markers, why = [], because(By.UNION_OF_BRANCHES, "")
    for branch, variables in branches:
        branch = compacted(context, branch).copy()
        branch.dependencies = []
        markers.append(padding.pad(context, facts, branch))
        for output, variable in zip(outputs, variables, strict=True):
            state(facts, relation("not_distinct", output, variable), why, markers[-1])
    facts.predicates.append(Predicate(any_of(map(is_true, markers)), (*markers, *outputs), why))


def are_apart(a: d.Domain, b: d.Domain, weak: bool) -> bool:
    return d.disjoint(a.with_null(False) if weak else a, b)


def _keys(branches: list[Branch], weak: bool) -> list[tuple[list[int], Why]]:
    width = range(len(branches[0][1]))
    pairs, tags = list(itertools.combinations(branches, 2)), list[list[int]]()
    for pair in pairs:
        (a, ours), (b, theirs) = pair
        tags.append([i for i in width if are_apart(a.domains[ours[i]], b.domains[theirs[i]], weak)])
        if not (tags[-1] or _split(*pair, list(width)) or _topped_up(pair, list(width), weak)):
            return []

    def check(positions: list[int]) -> Why | None:
        premises: list[Why | None] = []
        for tag, pair in zip(tags, pairs, strict=True):
            if set(tag).isdisjoint(positions):
                premises.append(_split(*pair, positions) or _topped_up(pair, positions, weak))
                if not premises[-1]:
                    return None
        for facts, variables in branches:
            key = [variables[i] for i in positions]
            premises += [keys.is_key(facts, key, key if weak else ()), *facts.why(key)]
        if not all(premises):
            return None
        gives = "the branches have a key, and are disjoint on it"
        return because(By.DISJOINT_UNION_KEEPS_KEY, gives, filter(None, premises))

    own = [keys.minimal_keys(facts, variables, weak=weak) for facts, variables in branches]
    if not all(own):
        return []
    found = []
    for first in own[0][:3]:
        chosen = [first, *(candidates[0] for candidates in own[1:])]
        base = [
            i
            for i in width
            if any(vs[i] in key for key, (_, vs) in zip(chosen, branches, strict=True))
        ]
        useful = sorted({i for tag in tags for i in tag})
        singles = [[i] for i in useful if all(i in tag for tag in tags)][:4]
        for extra in [[], *singles, useful]:
            positions = sorted({*base, *extra})
            why = check(positions)
            for i in positions[::-1] if why and len(positions) * len(branches) <= 40 else ():
                rest = [other for other in positions if other != i]
                if (i not in extra or extra is useful) and (shorter := check(rest)):
                    positions, why = rest, shorter
            found += [(positions, why)] if why else []
    return found


def _topped_up(pair: Sequence[Branch], positions: list[int], weak: bool) -> Why | None:
    """One branch holds values of a column, and the other only values that it lacks."""
    for (a, ours), (b, theirs) in (pair, pair[::-1]):
        for absent, i in itertools.product(a.excluded, positions):
            applies = absent.unless is None or not a.domains[absent.unless].has_value
            one_null = weak or a.not_null(ours[i]) or b.not_null(theirs[i])
            if (
                absent.variable == ours[i]
                and applies
                and one_null
                and (why := keys.included(b, [theirs[i]], absent.source, [absent.column]))
            ):
                return because(By.DISJOINT_UNION_KEEPS_KEY, "", [absent.why, why])
    return None


def _split(first: Branch, second: Branch, positions: list[int]) -> Why | None:
    """Both branches have the key of one table's row, and no row of it can be in both."""
    (a, ours), (b, theirs) = first, second
    for x, y in itertools.product(a.origins[:8], b.origins[:8]):
        if not x.keys or x.source != y.source:
            continue
        if not (x.row and y.row and a.not_null(x.row) and b.not_null(y.row)):
            continue
        copied = {(ours[i], theirs[i]) for i in positions}
        for key, why in x.keys:
            if not all((x.columns.get(n), y.columns.get(n)) in copied for n in key):
                continue
            both = [(x.columns[n], y.columns[n]) for n in x.columns if n in y.columns]
            if apart := [(u, v) for u, v in both if d.disjoint(a.domains[u], b.domains[v])]:
                premises = [why, *a.why([apart[0][0]]), *b.why([apart[0][1]])]
                return because(By.DISJOINT_UNION_KEEPS_KEY, "no row is in both branches", premises)
    return None

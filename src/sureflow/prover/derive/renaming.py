"""Fresh variables for each reader of shared facts, and forgetting so that facts stay small."""

from collections import defaultdict
from collections.abc import Iterable

from sureflow.plan.expressions import substitute
from sureflow.plan.relations import Plan
from sureflow.prover import keys
from sureflow.prover.derive.context import Context, Copied
from sureflow.prover.facts import Dependency, Facts, Origin, Predicate, Variable, Variables
from sureflow.prover.registry import By, because

MOST_HIDDEN = 300
_HIDDEN_KEPT = 40
_MOST_ORIGINS = 48


def renamed(context: Context, facts: Facts) -> Facts:
    """Two readers see different rows at one time, so they must share no variable."""
    new = {variable: context.new(variable.name, variable.type) for variable in facts.domains}
    context.lineage.update({copy: Copied(((old, facts),)) for old, copy in new.items()})

    def each(variables: Iterable[Variable]) -> Variables:
        return frozenset(map(new.__getitem__, variables))

    return Facts(
        names={column: new[variable] for column, variable in facts.names.items()},
        domains=dict(zip(new.values(), facts.domains.values(), strict=True)),
        reasons={new[variable]: why for variable, why in facts.reasons.items()},
        predicates=[
            Predicate(
                substitute(p.expr, new),
                tuple(new[variable] for variable in p.variables),
                p.why,
                p.guard and new[p.guard],
                p.defines and new[p.defines],
                p.equates and (new[p.equates[0]], new[p.equates[1]]),
            )
            for p in facts.predicates
        ],
        dependencies=[
            Dependency(each(d.given), each(d.gives), each(d.needs), d.why)
            for d in facts.dependencies
        ],
        identity=each(facts.identity),
        size=facts.size,
        origins=[
            o._replace(
                columns={name: new[variable] for name, variable in o.columns.items()},
                needs=each(o.needs),
                row=o.row and new[o.row],
                covered=None if o.covered is None else each(o.covered),
            )
            for o in facts.origins
        ],
        padded={new[variable]: new[marker] for variable, marker in facts.padded.items()},
        present={new[marker]: each(variables) for marker, variables in facts.present.items()},
        measured={
            new[v]: m._replace(
                rows=new[m.rows],
                grouped_by=m.grouped_by and tuple((a, new[b]) for a, b in m.grouped_by),
            )
            for v, m in facts.measured.items()
        },
    )


def with_row_id(context: Context, facts: Facts, name: str) -> Variable:
    """Name each row by one variable, from here on."""
    row, why = context.row_id(facts, name), because(By.ROW_DETERMINES_COLUMNS, "")
    facts.depend(facts.identity, [row], why)
    facts.depend([row], facts.domains, why)
    facts.identity = frozenset([row])
    return row


def as_shared(context: Context, node: Plan, facts: Facts) -> Facts:
    """The facts of a node with several readers, who may join it to itself."""
    facts = compacted(context, facts).copy()
    row = with_row_id(context, facts, "a shared query")
    columns = {str(index): facts.names[column] for index, column in enumerate(node.columns)}
    covered, why = frozenset([row, *columns.values()]), because(By.VALUES_ARE_INCLUDED, "")
    facts.origins.append(Origin(node, columns, why, row=row, covered=covered, size=facts.size))
    return facts


def compacted(context: Context, facts: Facts) -> Facts:
    """Without the hidden variables that are furthest from the visible ones."""
    visible = list(dict.fromkeys(facts.names.values()))
    if len(facts.domains) <= len(visible) + _HIDDEN_KEPT:
        return facts
    kept, facts = _nearest(facts, visible), facts.copy()
    found = [
        (key, weak, keys.is_key(facts, key, key if weak else ()))
        for weak in (False, True)
        for key in keys.minimal_keys(facts, visible, weak=weak)
    ]
    rows = [origin.row for origin in facts.origins if origin.row in kept]
    found += [((row,), False, keys.is_key(facts, [row])) for row in rows]
    if not (len(facts.identity) == 1 and facts.identity <= kept):
        kept.add(with_row_id(context, facts, "the query"))
    for key, weak, why in found:
        if why:
            facts.depend(key, facts.identity, why, weak=weak)
    return _restricted(facts, frozenset(kept))


def _nearest(facts: Facts, visible: list[Variable]) -> set[Variable]:
    links: dict[Variable, list[Variable]] = defaultdict(list)
    for p in facts.predicates:
        for variable in [p.defines] if p.defines else p.variables:
            links[variable] += [*p.variables, *filter(None, [p.guard])]
    for variable, marker in facts.padded.items():
        links[variable].append(marker)
    for variable, measured in facts.measured.items():
        links[variable].append(measured.rows)
    kept, reached = set(visible), list(visible)
    copied = [o for o in facts.origins if o.row and not kept.isdisjoint(o.columns.values())]
    kept.update(origin.row for origin in copied[:6] + copied[-2:] if origin.row)
    kept.update(facts.outer)
    room = 2 * len(visible) + _HIDDEN_KEPT if len(visible) > 64 else len(visible) + _HIDDEN_KEPT - 4
    for variable in reached:
        for other in links[variable]:
            if other not in kept and len(kept) < room:
                kept.add(other)
                reached.append(other)
    return kept


def _restricted(facts: Facts, kept: Variables) -> Facts:
    origins = [
        o._replace(
            columns={name: variable for name, variable in o.columns.items() if variable in kept},
            row=o.row if o.row in kept else None,
            covered=None if o.covered is None else o.covered & kept,
        )
        for o in facts.origins
        if o.needs <= kept and not kept.isdisjoint(o.columns.values())
    ]
    dependencies = {
        (d.given, gives, d.needs): d._replace(gives=gives)
        for d in facts.dependencies
        if d.given <= kept and d.needs <= kept and (gives := (d.gives & kept) - d.given)
    }
    return Facts(
        names=facts.names,
        domains={v: domain for v, domain in facts.domains.items() if v in kept},
        reasons={v: why for v, why in facts.reasons.items() if v in kept},
        predicates=[
            p
            for p in facts.predicates
            if kept.issuperset(p.variables) and p.guard in (kept if p.guard else [None])
        ][-4 * len(kept) :],
        dependencies=list(dependencies.values())[-4 * len(kept) :],
        identity=facts.identity,
        size=facts.size,
        origins=origins[: max(_MOST_ORIGINS, len(facts.names))],
        padded={v: marker for v, marker in facts.padded.items() if v in kept and marker in kept},
        present={marker: vs & kept for marker, vs in facts.present.items() if marker in kept},
        measured={
            v: m
            for v, m in facts.measured.items()
            if kept.issuperset([v, m.rows, *(key for _, key in m.grouped_by or ())])
        },
        # A padded copy is NULL on some rows, and the marker that says so may be gone.
        outer={v: column for v, column in facts.outer.items() if v not in facts.padded},
    )

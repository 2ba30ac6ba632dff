"""Questions to the facts: what determines what, what is a key, and what is included in what."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from sureflow.plan.relations import Plan
from sureflow.prover import text
from sureflow.prover.facts import Dependency, Facts, Size, Variable, Variables
from sureflow.prover.registry import TYPED, By, Why, because

Derivation: TypeAlias = dict[Variable, tuple[Iterable[Variable], Why] | None]
"""Each determined variable, with those it follows from. None marks one that was given."""

_MOST_KEYS = 6
MOST_COUNTED = 2**30
"""Where an engine may skip an overflow, only a key with fewer values than this bounds the rows.

The range of a result leaves out the rows on which it overflows. So a result that may overflow, and
has so few values, is not taken to determine its argument.
"""


def not_null_given(facts: Facts, variables: Iterable[Variable]) -> set[Variable]:
    """What else is not NULL on the rows where `variables` are not, by way of outer joins."""
    found, pending = set(), list(variables)
    while pending:
        variable = pending.pop()
        if variable not in found:
            found.add(variable)
            pending += facts.present.get(variable, ())
            pending += [facts.padded[variable]] if variable in facts.padded else []
    return found


def applies(dependency: Dependency, facts: Facts, not_null: set[Variable]) -> bool:
    return all(need in not_null or facts.not_null(need) for need in dependency.needs)


def determined(
    facts: Facts, given: Iterable[Variable], not_null: Iterable[Variable] = ()
) -> Derivation:
    """What two rows agree on if they agree on `given`, and have no NULL in `not_null`."""
    present = not_null_given(facts, not_null)
    found: Derivation = {}
    for variable, domain in facts.domains.items():
        if domain.values is not None or domain.low > domain.high:
            nulls = domain.null and variable not in present
            if (domain.size or 0) + nulls <= 1:
                found[variable] = ((), facts.reasons.get(variable, TYPED))
    found = dict.fromkeys(given) | found
    pending = [d for d in facts.dependencies if not d.needs or applies(d, facts, present)]
    known = set(found)  # a comparison of sets hashes nothing again
    while True:
        before, waiting = len(found), []
        for variable, marker in facts.padded.items():
            if marker not in found and variable in found and variable in facts.present[marker]:
                found[marker] = ((variable,), facts.reasons.get(marker, TYPED))
                known.add(marker)
        for dependency in pending:
            if not dependency.given <= known:
                waiting.append(dependency)
            elif new := dependency.gives - known:
                found.update(dict.fromkeys(new, (dependency.given, _used(dependency, facts))))
                known |= new
        if len(found) == before:
            return found
        # Chains of dependencies run either way through the list.
        pending = waiting[::-1]


def _used(dependency: Dependency, facts: Facts) -> Why:
    if not dependency.needs:
        return dependency.why
    return because(By.KEY_CLOSURE, "", [dependency.why, *facts.why(dependency.needs)])


def support(found: Derivation, goal: Iterable[Variable]) -> tuple[list[Variable], list[Why]]:
    """The given variables and the steps that `goal` was derived from."""
    given, steps, seen, pending = [], [], set(), list(goal)
    while pending:
        variable = pending.pop()
        if variable not in seen:
            seen.add(variable)
            step = found[variable]
            if step is None:
                given.append(variable)
            else:
                pending += step[0]
                steps.append(step[1])
    return given, steps[::-1]


def is_key(
    facts: Facts, variables: Iterable[Variable], not_null: Iterable[Variable] = ()
) -> Why | None:
    variables = tuple(variables)
    premises = [facts.size.why]
    if facts.size.high > 1:
        found = determined(facts, variables, not_null)
        if not facts.identity <= found.keys():
            return None
        premises = support(found, facts.identity)[1]
    return because(
        By.KEY_CLOSURE,
        lambda: f"({text.names(variables)}) is a key" if variables else "there is at most one row",
        premises,
    )


def minimal_keys(
    facts: Facts, among: Sequence[Variable], *, weak: bool = False
) -> list[tuple[Variable, ...]]:
    """A few keys within `among` from which no variable can be dropped."""
    if facts.size.high <= 1:
        return [()]
    among, keys = list(dict.fromkeys(among)), list[tuple[Variable, ...]]()
    left_out = [frozenset[Variable]()]
    for excluded in left_out:
        usable = [variable for variable in among if variable not in excluded]
        found = determined(facts, usable, usable if weak else ())
        if not facts.identity <= found.keys():
            continue
        used = set(support(found, facts.identity)[0])
        key = [variable for variable in usable if variable in used]
        if weak and not is_key(facts, key, key):
            continue
        for variable in key[::-1] if len(key) <= 24 else ():
            rest = [other for other in key if other != variable]
            key = rest if is_key(facts, rest, rest if weak else ()) else key
        if tuple(key) not in keys:
            keys.append(tuple(key))
            if len(keys) < _MOST_KEYS and len(left_out) < 2 * _MOST_KEYS:
                left_out += [excluded | {variable} for variable in key[:4]]
    return keys


def equal_variables(facts: Facts, variable: Variable) -> dict[Variable, tuple[Why, ...]]:
    """The variables that equal `variable` on the rows where it is not NULL."""
    present, links = not_null_given(facts, [variable]), defaultdict(list)
    for predicate in facts.predicates:
        guard = predicate.guard
        if predicate.equates and (guard is None or guard in present or facts.not_null(guard)):
            a, b = predicate.equates
            links[a].append((b, predicate.why))
            links[b].append((a, predicate.why))
    found: dict[Variable, tuple[Why, ...]] = {variable: ()}
    reached = [variable]
    for current in reached:
        for other, why in links[current]:
            if other not in found:
                found[other] = (*found[current], why)
                reached.append(other)
    return found


def inclusions(
    facts: Facts, variables: Sequence[Variable]
) -> Iterator[tuple[str | Plan, list[list[str]], Why]]:
    """Sources that hold each value of `variables` with no NULL, and which columns may stand."""
    classes = [equal_variables(facts, variable) for variable in variables]
    present = not_null_given(facts, (variable for equal in classes for variable in equal))
    for origin in facts.origins:
        names = [[n for n, v in origin.columns.items() if v in equal] for equal in classes]
        if all(names) and all(need in present or facts.not_null(need) for need in origin.needs):
            links = [equal[origin.columns[n[0]]] for equal, n in zip(classes, names, strict=True)]
            premises = [origin.why, *facts.why(origin.needs), *(w for link in links for w in link)]
            yield origin.source, names, because(By.VALUES_ARE_INCLUDED, "", premises)


def included(
    facts: Facts, variables: Sequence[Variable], source: str | Plan, columns: Sequence[str]
) -> Why | None:
    def gives() -> str:
        parent = source if isinstance(source, str) else "the shared query"
        return f"each value of ({text.names(variables)}) is in {parent} ({', '.join(columns)})"

    for found, names, why in inclusions(facts, variables):
        if found == source and all(c in choices for c, choices in zip(columns, names, strict=True)):
            return because(By.VALUES_ARE_INCLUDED, gives, [why])
    return None


def value_count(facts: Facts, variable: Variable) -> tuple[int | None, Why]:
    """How many values a variable has at most, NULL included."""
    domain, why = facts.domains[variable], facts.reasons.get(variable, TYPED)
    count = domain.size
    for origin in facts.origins:
        is_smaller = origin.size.high < (count or origin.size.high + 1)
        if is_smaller and origin.needs <= {variable} and variable in origin.columns.values():
            # NULL may come from padding, and so counts apart.
            count = origin.size.high
            why = because(By.VALUES_ARE_INCLUDED, "", [why, origin.why, origin.size.why])
    return None if count is None else count + domain.null, why


def bounded_by_key(facts: Facts, key: Iterable[Variable], is_a_key: Why) -> Size:
    counts = [value_count(facts, variable) for variable in key]
    if any(count is None for count, _ in counts):
        return facts.size
    most = math.prod(count or 0 for count, _ in counts)
    premises = [is_a_key, *(why for _, why in counts)]
    return facts.size.at_most(
        most, because(By.KEY_BOUNDS_ROWS, lambda: f"at most {most} rows", premises)
    )


def bounded_by_origins(facts: Facts) -> Size:
    """No more rows than a table has, of which none repeats."""
    size = facts.size
    for origin in facts.origins:
        is_smaller = (origin.size.high, len(origin.size.tables)) < (size.high, len(size.tables))
        if origin.row and is_smaller and facts.not_null(origin.row):
            why = is_key(facts, [origin.row])
            if why:
                why = because(By.JOIN_PINS_KEY, "no row repeats", [why, origin.size.why, size.why])
                size = origin.size._replace(low=min(size.low, origin.size.high), why=why)
    return size


def agreeing(facts: Facts, given: Iterable[Variable]) -> Variables:
    return frozenset(determined(facts, given))

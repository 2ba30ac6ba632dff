"""Joins that take more than one operator to spell.

Each gives the left columns and then the right ones, or new columns in their places.
"""

from dataclasses import replace

from sureflow.errors import BindError, Place
from sureflow.frontends.builders import as_of
from sureflow.frontends.deferred import Deferred, inputs_of
from sureflow.frontends.filters import filtered
from sureflow.plan.copying import copied
from sureflow.plan.expressions import Column, Expr, Literal, Over, columns_in, substitute
from sureflow.plan.logic import TRUE
from sureflow.plan.relations import (
    Join,
    JoinKind,
    Plan,
    Project,
    UnionAll,
    Window,
    alias,
    new_columns,
    select,
)
from sureflow.plan.traversal import inputs
from sureflow.semantics import calls
from sureflow.semantics.properties import outer_columns


def with_subqueries(
    kind: JoinKind, left: Plan, right: Plan, on: Expr, deferred: Deferred, place: Place | None
) -> Plan:
    """A right or full join whose condition has subqueries."""
    columns = left.columns + right.columns
    if sides := _each_on_its_side(left, right, on, deferred):
        return select(Join(kind, *sides, on, place=place), columns)

    def matching(kind: JoinKind, kept: Plan, other: Plan) -> Plan:
        return Join(kind, kept, filtered(other, on, deferred, place), TRUE, True, place)

    if kind == "right":
        return select(matching("left", right, left), columns)
    nulls = tuple((Column.new(c.name, c.type), Literal(None, c.type)) for c in left.columns)
    parts = [
        select(matching("left", left, right), columns),
        Project(matching("anti", right, left), nulls + tuple((c, c) for c in right.columns)),
    ]
    return UnionAll(tuple(_sharing(part, (left, right)) for part in parts), new_columns(columns))


def _each_on_its_side(
    left: Plan, right: Plan, on: Expr, deferred: Deferred
) -> tuple[Plan, Plan] | None:
    """The sides with the subqueries' values, if none reads both. The join then stays plain."""
    for column in deferred.needed([on]):
        parts = deferred.needed([column]).values()
        read = {c for part in parts for expr in inputs_of(part) for c in columns_in(expr)}
        if read.isdisjoint(right.columns):
            left = deferred.attach(left, [column])
        elif read.isdisjoint(left.columns):
            right = deferred.attach(right, [column])
        else:
            return None
    return left, right


def _sharing(plan: Plan, sides: tuple[Plan, Plan]) -> Plan:
    """A copy of `plan` that reads `sides` through aliases."""
    repeated: set[Plan] = set()
    for node, outer in outer_columns(plan).items():
        if outer or any(source in sides or source in repeated for source in inputs(node)):
            repeated.add(node)
    return copied(plan, repeated)


def by_position(left: Plan, right: Plan, place: Place | None) -> Plan:
    """The nth row of each side, padded where the other has none."""
    first, second = _numbered(left, place), _numbered(right, place)
    same = calls.call("eq", first.columns[-1], second.columns[-1])
    return select(Join("full", first, second, same, place=place), left.columns + right.columns)


def nearest(kind: JoinKind, left: Plan, right: Plan, on: Expr, place: Place | None) -> Plan:
    """An ASOF join. A right or full one adds the right rows that are nearest to none."""
    if kind not in ("right", "full"):
        return as_of(kind, left, right, on, place)
    if outer_columns(right)[right]:
        raise BindError(
            f"an ASOF {kind} join that reads the query around it is not supported",
            code="SF106",
            place=place,
            next_step="write an inner or left ASOF join",
        )
    numbered = _numbered(right, place)
    candidates, rows = alias(numbered), alias(numbered)
    on = substitute(on, dict(zip(numbered.columns, candidates.columns, strict=True)))
    chosen = as_of("left" if kind == "full" else "inner", left, candidates, on, place)
    same = calls.call("eq", candidates.columns[-1], rows.columns[-1])
    joined = Join(kind, select(chosen, (*left.columns, candidates.columns[-1])), rows, same)
    return select(joined, left.columns + rows.columns[:-1])


def _numbered(source: Plan, place: Place | None) -> Plan:
    number = replace(calls.measure("row_number"), place=place)
    return Window(source, ((Column.new("row_number", number.type), Over(number)),))

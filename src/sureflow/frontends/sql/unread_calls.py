"""What a call of a function that is not known may do to the rows of its SELECT."""

from collections.abc import Iterable, Iterator, Sequence

from sureflow.frontends.deferred import Computed, Element, Subquery, inputs_of
from sureflow.frontends.elsewhere import SCALAR_FUNCTIONS
from sureflow.frontends.sql.scope import Context
from sureflow.frontends.unknowns import UNREAD, UNREAD_QUERY
from sureflow.plan.expressions import (
    Column,
    Expr,
    Opaque,
    Over,
    columns_in,
    operands,
    subexpressions,
)
from sureflow.plan.relations import Plan
from sureflow.plan.traversal import all_expressions


def may_aggregate(values: Iterable[Expr]) -> bool:
    return any(_unread(value, UNREAD, UNREAD_QUERY) for value in values)


def may_give_rows(values: Sequence[Expr], cx: Context) -> bool:
    options = cx.binder.lenient
    if not options or not cx.dialect.calls_give_rows:
        return False
    calls = (call for value in _with_parts(values, cx) for call in _unread(value, UNREAD))
    # An unread call's template starts with the name of its function.
    if all(call.template.partition("(")[0].lower() in options.functions for call in calls):
        return False
    return not options.assumed.holds(SCALAR_FUNCTIONS)


def may_be_one_group(values: Sequence[Expr], rows: Plan, cx: Context) -> bool:
    """Whether the SELECT would be a valid aggregate of all rows, if such a call were one."""
    options = cx.binder.lenient
    if not options:
        return False
    read, own = list(_with_parts(values, cx)), set(rows.columns)
    parts = cx.deferred.needed(values).values() if cx.deferred else ()
    hides_query = any(isinstance(p, Subquery) and _may_aggregate_outside(p) for p in parts)
    if not (hides_query or may_aggregate(read)) or any(_reads_bare(value, own) for value in read):
        return False
    hides_query |= any(_unread(value, UNREAD_QUERY) for value in read)
    return hides_query or not options.assumed.holds(SCALAR_FUNCTIONS)


def _may_aggregate_outside(subquery: Subquery) -> bool:
    """An aggregate that reads only columns of the query around it belongs to that query."""
    values = all_expressions(subquery.plan)
    reads = (set(columns_in(call)) for v in values for call in _unread(v, UNREAD, UNREAD_QUERY))
    return bool(subquery.reads) and any(own and own <= set(subquery.reads) for own in reads)


def _unread(value: Expr, *names: str) -> list[Opaque]:
    return [p for p in subexpressions(value) if isinstance(p, Opaque) and p.name in names]


def _with_parts(values: Sequence[Expr], cx: Context) -> Iterator[Expr]:
    yield from values
    for part in cx.deferred.needed(values).values() if cx.deferred else ():
        if isinstance(part, Computed | Element | Over):
            yield from inputs_of(part)


def _reads_bare(value: Expr, own: set[Column]) -> bool:
    if isinstance(value, Opaque) and value.name in (UNREAD, UNREAD_QUERY):
        return False
    if isinstance(value, Column):
        return value in own
    return any(_reads_bare(operand, own) for operand in operands(value))

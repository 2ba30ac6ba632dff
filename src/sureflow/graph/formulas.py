"""Which columns of a flow follow from a record alone, and so compare from one run to the next."""

from collections.abc import Collection

from sureflow.plan.expressions import Cast, Column, Expr, columns_in, substitute
from sureflow.plan.fingerprint import digest, rule_fingerprint
from sureflow.plan.relations import (
    Aggregate,
    Alias,
    Apply,
    Filter,
    Join,
    Plan,
    Project,
    Recursive,
    Scan,
    UnionAll,
    Unnest,
)
from sureflow.plan.rules import Condition
from sureflow.plan.traversal import bottom_up, inputs
from sureflow.semantics.properties import changes_by_itself, is_timeless


def record_formulas(plan: Plan, source: str) -> dict[int, str]:
    """By position, a digest of how each such column is computed from a record of `source`.

    A column that reads a lookup, the clock or a random number has none.
    """
    known: dict[Column, str] = {}

    def define(column: Column, expr: Expr, *tags: str) -> None:
        if isinstance(expr, Cast) and expr.exact:
            expr = expr.operand
        read = [known.get(each) for each in columns_in(expr)]
        if isinstance(expr, Column) and not tags and expr in known:
            known[column] = known[expr]
        elif is_timeless(expr) and all(read):
            known[column] = digest(*tags, rule_fingerprint(Condition(expr, label="")), read)[:12]

    for node in bottom_up(plan):
        match node:
            case Scan(table=table) if table == source:
                for column, field in zip(node.columns, node.schema, strict=True):
                    known[column] = digest(field.name.casefold())[:12]
            case Project():
                for column, expr in node.items:
                    define(column, expr)
            case Alias():
                for column, original in zip(node.columns, node.source.columns, strict=True):
                    define(column, original)
            case Unnest():
                define(node.element, node.items, "element")
    return {index: known[column] for index, column in enumerate(plan.columns) if column in known}


def clocked_columns(plan: Plan) -> set[int]:
    """The positions of the columns that read the clock or a random number."""
    clocked: set[Column] = set()
    for node in bottom_up(plan):
        clocked |= _computed_from(node, clocked)
    return {index for index, column in enumerate(plan.columns) if column in clocked}


def constant_value(plan: Plan, expr: Expr) -> Expr | None:
    """`expr` with no columns in it, if it is the same constant in each of the plan's rows."""
    values = {column: _constant_column(plan, column) for column in columns_in(expr)}
    known = {column: value for column, value in values.items() if value}
    return substitute(expr, known) if is_timeless(expr) and known == values else None


def _constant_column(plan: Plan, column: Column) -> Expr | None:
    passed = inputs(plan)[:1]
    match plan:
        case Project():
            return constant_value(plan.source, dict(plan.items)[column])
        case Alias():
            return _constant_column(plan.source, plan.source.columns[plan.columns.index(column)])
        case Join():  # an outer join puts NULL in place of the other side's constants
            passed = (plan.left,) * (plan.kind not in ("right", "full"))
            passed += (plan.right,) * (plan.kind in ("inner", "right"))
        case UnionAll() | Recursive():
            return None
    source = next((each for each in passed if column in each.columns), None)
    return _constant_column(source, column) if source else None


def may_admit_later(plan: Plan, key: Collection[int]) -> bool:
    """Whether the clock or a lookup decides which rows a record gives. `key` has positions."""
    steps = [plan]
    while below := inputs(steps[-1]):
        steps.append(below[0])
    changing: set[Column] = set()
    for step in reversed(steps):
        match step:
            case Filter(rejects=None) if _may_change(step.condition, changing):
                return True
            case Join() if step.kind != "left":
                return True
            case Unnest() if _may_change(step.items, changing):
                return True
            case Join() | Apply():
                changing |= set(step.columns) - set(inputs(step)[0].columns)
        changing |= _computed_from(step, changing)
    # With the clock in its key, no row can be found again.
    is_looked_up = any(plan.columns[position] in changing for position in key)
    return is_looked_up and clocked_columns(plan).isdisjoint(key)


def shared_by_items(plan: Plan, key: Collection[int]) -> list[int]:
    """The positions in `key` that tell the record, if its other positions tell an unnested item."""
    steps = [plan]
    while not isinstance(steps[-1], Aggregate | UnionAll) and (below := inputs(steps[-1])):
        steps.append(below[0])
    of_item: set[Column] = set()
    for step in reversed(steps):
        if isinstance(step, Unnest) or (of_item and isinstance(step, Join | Apply)):
            of_item |= set(step.columns) - set(inputs(step)[0].columns)
        of_item |= _computed_from(step, of_item) if of_item else set()
    shared = [position for position in key if plan.columns[position] not in of_item]
    varies = any(constant_value(plan, plan.columns[position]) is None for position in shared)
    return shared if varies and len(shared) < len(key) else []


def _computed_from(node: Plan, changing: set[Column]) -> set[Column]:
    items: list[tuple[Column, Expr]] = [*node.items] if isinstance(node, Project) else []
    if isinstance(node, Alias):
        items += zip(node.columns, node.source.columns, strict=True)
    return {column for column, expr in items if _may_change(expr, changing)}


def _may_change(expr: Expr, changing: set[Column]) -> bool:
    return changes_by_itself(expr) or not changing.isdisjoint(columns_in(expr))

"""MySQL computes with more digits of a quotient than it keeps in a table, even a temporary one.

So `x * 3` is 1.0000 where `x` is `1 / 3` in a view, and 0.9999 where it is stored.
"""

from collections.abc import Collection
from dataclasses import replace

from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.plan import relations as r
from sureflow.plan.expressions import Column, Expr, Known, Opaque, subexpressions
from sureflow.plan.traversal import bottom_up, rewrite_plan

_KNOWN = Known(strict=True, raises=False, keeps_sign=True)


def with_rounded_quotients(
    plan: r.Plan, views: Collection[str], *, is_stored: bool
) -> tuple[r.Plan, bool]:
    """Also whether its result may still have such digits, as those of `views` may."""
    kept, unrounded = _kept_columns(plan), set[Column]()

    def has_more_digits(value: Expr) -> bool:
        return value.type == UNSCALED and any(
            part in unrounded or (isinstance(part, Opaque) and part.name == "/")
            for part in subexpressions(value)
        )

    def rewrite(node: r.Plan) -> r.Plan:
        if isinstance(node, r.Scan) and node.table in views:
            unrounded.update(node.columns)
        items = []
        for column, value in _items(node):
            if has_more_digits(value):
                if column in kept and not isinstance(value, Column):
                    value = _rounded(value)
                else:
                    unrounded.add(column)
            items.append((column, value))
        return replace(node, items=tuple(items)) if isinstance(node, r.Project) else node

    found = rewrite_plan(plan, rewrite)
    if not any(map(has_more_digits, found.columns)):
        return found, False
    if not is_stored:
        return found, True
    stored = (
        (Column.new(c.name, c.type), _rounded(c)) if has_more_digits(c) else (c, c)
        for c in found.columns
    )
    return r.Project(found, tuple(stored)), False


def _rounded(value: Expr) -> Expr:
    return Opaque("stored", "stored", (value,), value.type, pure="stored", known=_KNOWN)


def _items(node: r.Plan) -> list[tuple[Column, Expr]]:
    if isinstance(node, r.Alias):
        return list(zip(node.columns, node.source.columns, strict=True))
    return list(node.items) if isinstance(node, r.Project) else []


def _kept_columns(plan: r.Plan) -> set[Expr]:
    """Those that pass through a temporary table, themselves or as a copy."""
    kept = set[Expr]()
    for node in reversed(list(bottom_up(plan))):
        if isinstance(node, r.UnionAll):
            kept.update(column for source in node.sources for column in source.columns)
        below = node.source if isinstance(node, r.Project) else node
        while isinstance(below, r.Filter | r.Sort):
            below = below.source
        if isinstance(node, r.Distinct | r.Limit) or isinstance(below, r.Aggregate | r.Window):
            kept.update(node.columns)
        kept.update([value for column, value in _items(node) if column in kept])
    return kept

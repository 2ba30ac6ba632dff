"""MySQL computes with more digits of a quotient than it keeps in a table, even a temporary one.

So `x * 3` is 1.0000 where `x` is `1 / 3` in a view, and 0.9999 where it is stored.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.unknowns import is_unmodelled, unmodelled_name
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Column,
    Expr,
    Known,
    Opaque,
    columns_in,
    operands,
    subexpressions,
    substitute,
)
from sureflow.plan.traversal import bottom_up, map_expressions, measures_of, rewrite_plan

_KNOWN = Known(strict=True, raises=False, keeps_sign=True)
_KEEP_DIGITS = frozenset(
    {*"+-*%", "mod", "abs", "convert", "ifnull", "nullif", "greatest", "least"}
)


def with_rounded_quotients(
    plan: r.Plan, views: Mapping[str, Collection[str]], *, is_stored: bool
) -> tuple[r.Plan, list[str]]:
    """Also the names of its columns that may still have such digits, as `views` gives them."""
    rounding = _Rounding(plan, views)
    found = rewrite_plan(plan, rounding.rewrite)
    if is_stored:
        found = rounding.stored(found, found.columns)
    return found, [column.name for column in found.columns if column in rounding.unrounded]


class _Rounding:
    """Takes a plan's nodes from the bottom up. A column that is rounded gets a new identity."""

    def __init__(self, plan: r.Plan, views: Mapping[str, Collection[str]]) -> None:
        self.unrounded: set[Column] = set()
        self._views = views
        self._doubles: set[Column] = set()
        self._keys: set[Column] = set()
        self._renamed: dict[Column, Column] = {}
        # A scalar subquery gives its value to the reader through no table.
        applied = (node for node in bottom_up(plan) if isinstance(node, r.Apply))
        self._scalars = {node.subquery.columns[0] for node in applied if node.kind == "scalar"}

    def stored(self, source: r.Plan, columns: Collection[Column]) -> r.Plan:
        changed = self.unrounded.intersection(columns) - self._scalars
        self._renamed |= {c: Column.new(c.name, c.type) for c in source.columns if c in changed}
        items = ((self._now(c), _rounded(c)) if c in changed else (c, c) for c in source.columns)
        return r.Project(source, tuple(items)) if changed else source

    def rewrite(self, node: r.Plan) -> r.Plan:
        if isinstance(node, r.Aggregate | r.Window):
            rounded = self.unrounded.intersection(map(self._now, _keys_of(node)))
            source = self.stored(node.source, rounded)
            if isinstance(node, r.Aggregate):
                node = replace(node, keys=tuple(map(self._now, node.keys)))
            node = replace(node, source=source)
            self._keys.update(map(self._now, rounded))
        if self._renamed:
            node = map_expressions(node, lambda value: substitute(value, self._renamed))
        match node:
            case r.Scan():
                names = self._views.get(node.table, ())
                self.unrounded.update(c for c in node.columns if c.name in names)
            case r.Distinct() | r.Limit():
                return replace(node, source=self.stored(node.source, node.columns))
            case r.UnionAll():
                return replace(node, sources=tuple(self.stored(s, s.columns) for s in node.sources))
            case r.Aggregate() | r.Window():
                for column, measure in measures_of(node):
                    is_mean = measure.function in ("avg", "unread avg")
                    if any(map(self._is_double, measure.args)):
                        self._doubles.add(column)
                    elif is_mean or any(map(self._has_more_digits, measure.args)):
                        self.unrounded.update(filter(_may_be_decimal, [column]))
                return map_expressions(node, self._gathered)
            case r.Alias():
                for column, value in zip(node.columns, node.source.columns, strict=True):
                    self._define(column, value)
            case r.Apply(kind="scalar"):
                self._define(node.output, node.subquery.columns[0])
            case r.Project():
                return self._selected(node)
        return node

    def _selected(self, node: r.Project) -> r.Plan:
        below = node.source
        while isinstance(below, r.Filter | r.Sort):
            below = below.source
        is_kept, items = isinstance(below, r.Aggregate | r.Window), []
        for column, value in node.items:
            is_computed = is_kept and not isinstance(value, Column)
            if is_computed and self._keys.intersection(columns_in(value)):
                # The grouping query sees a key's digits and one around it does not, in like plans.
                value = Opaque("grouped quotient", "", (value,), value.type, known=_KNOWN)
            items.append((self._now(column), value))
            self._define(*items[-1])
        node = replace(node, items=tuple(items))
        return self.stored(node, node.columns) if is_kept else node

    def _now(self, column: Column) -> Column:
        return self._renamed.get(column, column)

    def _define(self, column: Column, value: Expr) -> None:
        if self._has_more_digits(value):
            self.unrounded.add(column)
        elif self._is_double(value):
            self._doubles.add(column)

    def _gathered(self, value: Expr) -> Expr:
        """Whether an aggregate or window rounds its argument depends on how it is run."""
        return _rounded(value, "gathered") if self._has_more_digits(value) else value

    def _has_more_digits(self, value: Expr) -> bool:
        if isinstance(value, Column):
            return value in self.unrounded
        if not _may_be_decimal(value):
            return False
        if isinstance(value, Opaque) and value.name in ("/", "avg"):
            return value.type == UNSCALED or not self._is_double(value)
        keeps = not isinstance(value, Opaque) or value.name in _KEEP_DIGITS
        return keeps and any(map(self._has_more_digits, operands(value)))

    def _is_double(self, value: Expr) -> bool:
        return is_unmodelled(value.type) and any(
            part in self._doubles
            or isinstance(part.type, t.Float)
            or unmodelled_name(part.type).startswith(("double", "float"))
            for part in subexpressions(value)
        )


def _keys_of(node: r.Aggregate | r.Window) -> list[Column]:
    if isinstance(node, r.Aggregate):
        return list(node.keys)
    return [key for _, over in node.items for key in over.partition_by if isinstance(key, Column)]


def _may_be_decimal(value: Expr) -> bool:
    return value.type == UNSCALED or is_unmodelled(value.type)


def _rounded(value: Expr, name: str = "stored") -> Expr:
    return Opaque(name, name, (value,), value.type, pure=name, known=_KNOWN)

"""Lowered plans as lazy frames. Each has `ROW`, and the columns that something reads."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import polars as pl

from sureflow.engines.polars.expressions import ROW, literal, name_of, render, series
from sureflow.engines.polars.measures import aggregate, sort, windows
from sureflow.engines.portable.joins import key_pair
from sureflow.engines.sql.liveness import liveness
from sureflow.plan import relations as r
from sureflow.plan.expressions import Column, Expr, Literal, columns_in
from sureflow.plan.logic import all_of, conjuncts
from sureflow.plan.relations import Columns, Plan

Reader: TypeAlias = Callable[[r.Scan, Columns], tuple[Any, Sequence[str]]]
"""A lazy frame with these columns of a scan, and their names there."""

_MOST_ROWS = 2**32 - 1


def lazy_frame(plan: Plan, read: Reader) -> Any:
    """Its columns are those of `plan`, by position, and then `ROW`."""
    frame = _Frames(plan, read).result
    return frame.select(*(render(c).alias(f"r{i}") for i, c in enumerate(plan.columns)), ROW)


class _Frames:
    def __init__(self, plan: Plan, read: Reader) -> None:
        self._read, self._live = read, liveness(plan)
        self._frames: dict[Plan, Any] = {}
        for node in self._live.nodes:
            self._frames[node] = self._frame(node).select(self._names(node.columns))
        self.result = self._frames[plan]

    def _names(self, columns: Iterable[Column]) -> list[str]:
        return [ROW, *map(name_of, self._live.needed(columns))]

    def _renamed(self, source: Plan, columns: Columns) -> Any:
        pairs = zip(columns, source.columns, strict=True)
        values = (render(old).alias(name_of(new)) for new, old in pairs if self._live.needed([new]))
        return self._frames[source].select(ROW, *values)

    def _frame(self, node: Plan) -> Any:
        match node:
            case r.Scan():
                frame, names = self._read(node, columns := self._live.needed(node.columns))
                values = [pl.col(n).alias(name_of(c)) for n, c in zip(names, columns, strict=False)]
                return _marked(frame.select(values or pl.col(names[0]).alias("any")))
            case r.Values():
                held = {
                    name_of(column): series([row[index] for row in node.rows], column.type)
                    for index, column in enumerate(node.columns)
                    if self._live.needed([column])
                }
                return pl.LazyFrame(
                    {ROW: pl.Series([True] * len(node.rows), dtype=pl.Boolean), **held}
                )
            case r.Alias():
                return self._renamed(node.source, node.columns)
            case r.UnionAll():
                return pl.concat([self._renamed(source, node.columns) for source in node.sources])
            case r.Join():
                return self._join(node)
        assert not isinstance(node, r.Recursive | r.Previous), "`lower` refuses them"
        frame = self._frames[node.source]
        match node:
            case r.Filter():
                return _filtered(frame, node.condition)
            case r.Project():
                items = [(c, e) for c, e in node.items if c != e and self._live.needed([c])]
                return _extended(frame, [(name_of(column), expr) for column, expr in items])
            case r.Aggregate():
                measures = [
                    aggregate(m).alias(name_of(c))
                    for c, m in node.measures
                    if self._live.needed([c])
                ]
                if node.keys:
                    return _marked(frame.group_by(*map(name_of, node.keys)).agg(measures))
                return _marked(frame.select(measures or pl.len()))
            case r.Window():
                return windows(frame, [item for item in node.items if self._live.needed([item[0]])])
            case r.Unnest():
                return _unnested(frame, node)
            case r.Distinct():
                return frame.unique()
            case r.Sort():
                return sort(frame, node.keys)
            case r.Limit():
                count = None if node.count is None else min(node.count, _MOST_ROWS)
                return frame.slice(min(node.offset, _MOST_ROWS), count)
        raise AssertionError("a lowered plan has no subquery")

    def _join(self, node: r.Join) -> Any:
        sides = (node.right, node.left) if node.kind == "right" else (node.left, node.right)
        kind = "left" if node.kind == "right" else node.kind
        left, right = (self._frames[side] for side in sides)
        parts = conjuncts(node.condition)
        pairs = [key_pair(part, *(side.columns for side in sides)) for part in parts]
        keys = [
            (pair, getattr(part, "function", ""))
            for part, pair in zip(parts, pairs, strict=True)
            if pair
        ]
        rest = [part for part, pair in zip(parts, pairs, strict=True) if not pair]

        def joined(how: str) -> Any:
            if not keys and how == "inner":
                return (
                    left.join(right.drop(ROW), how="cross")
                    if self._live.needed(sides[1].columns)
                    else left.join(right, how="cross")
                )
            names = [f"key{position}" for position in range(len(keys))]
            a, b = (
                _extended(
                    frame, [(n, pair[side]) for n, (pair, _) in zip(names, keys, strict=True)]
                )
                for side, frame in enumerate((left, right))
            )
            strict = [name for name, (_, how) in zip(names, keys, strict=True) if how == "eq"]
            b = b.drop_nulls(strict) if strict else b
            return a.join(b, on=names or ROW, how=how, nulls_equal=len(strict) < len(keys))

        if not rest and kind != "full":
            return joined(kind)
        # Which rows have a match is a matter of their values, so it is found by value.
        inner = _filtered(joined("inner"), all_of(rest))

        def matching(side: int, how: str) -> Any:
            read = [name_of(c) for c in columns_in(node.condition) if c in sides[side].columns]
            found = inner.select(ROW, *read)
            return (left, right)[side].join(found, on=[ROW, *read], how=how, nulls_equal=True)

        if kind in ("inner", "semi", "anti"):
            return inner if kind == "inner" else matching(0, kind)
        padded = [
            matching(side, "anti").with_columns(
                literal(None, c.type).alias(name_of(c))
                for c in self._live.needed(sides[1 - side].columns)
            )
            for side in range(1 + (kind == "full"))
        ]
        return pl.concat([part.select(self._names(node.columns)) for part in (inner, *padded)])


def _marked(frame: Any) -> Any:
    return frame.with_columns(pl.lit(True).alias(ROW))


def _extended(frame: Any, items: Sequence[tuple[str, Expr]]) -> Any:
    return frame.with_columns(render(expr).alias(name) for name, expr in items)


def _filtered(frame: Any, condition: Expr) -> Any:
    if isinstance(condition, Literal):
        return frame if condition.value else frame.clear()
    return frame.filter(render(condition))


def _unnested(frame: Any, node: r.Unnest) -> Any:
    element = name_of(node.element)
    position = name_of(node.position) if node.position else "position"
    frame = _extended(frame, [(element, node.items)])
    size = pl.col(element).list.len().cast(pl.Int64)
    frame = frame if node.keep_empty else frame.filter(size > 0)
    frame = frame.with_columns(pl.int_ranges(1, size + 1).alias(position))
    return frame.explode(element, position, empty_as_null=True, keep_nulls=True)

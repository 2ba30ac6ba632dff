"""Aggregates and windows in Polars.

A window sorts its rows, and numbers their partitions, peers and places. Each function is then an
expression over those numbers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from sureflow.engines.polars.expressions import ROW, dtype, name_of, render
from sureflow.engines.portable.carriers import carrier
from sureflow.engines.portable.primitives import Refused
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Frame, Measure, Over, SortKey
from sureflow.semantics.properties import rounds
from sureflow.semantics.records import constant

_PARTITION, _PEER, _PLACE, _INDEX = "partition", "peer", "place", "index"
_APART = 2**31
"""No partition has so many rows."""


def _any(value: Any) -> Any:
    return value.count() > 0


def _sum(given: Measure, value: Any) -> Any:
    if isinstance(carrier(given.type), t.Decimal):
        value = value.cast(dtype(given.type))
    return pl.when(_any(value)).then((value.unique() if given.distinct else value).sum())


def _extreme(name: str) -> Callable[[Measure, Any], Any]:
    def pick(given: Measure, value: Any) -> Any:
        if name == "max" and isinstance(given.type, t.Float):
            return (
                pl.when(value.is_nan().any())
                .then(pl.lit(float("nan"), dtype(given.type)))
                .otherwise(value.max())
            )
        return getattr(value, name)()

    return pick


def _of_any(method: str, *args: Any) -> Callable[[Measure, Any], Any]:
    return lambda _, value: pl.when(_any(value)).then(getattr(value, method)(*args))


def _in_order(given: Measure, value: Any) -> Any:
    kept = value.is_not_null() if given.filter is None else render(given.filter)
    items = value.filter(kept).sort_by(render(given.order_by[0].expr).filter(kept))
    return pl.when(kept.any()).then(
        items.str.join(constant(given.args[1])) if given.args[1:] else items.implode()
    )


def _known(given: Measure, value: Any) -> Any:
    return value.drop_nulls() if given.ignore_nulls else value


MEASURES: dict[str, Callable[[Measure, Any], Any] | None] = {
    "count": lambda m, v: (v.drop_nulls().n_unique() if m.distinct else v.count()).cast(pl.Int64),
    "sum": _sum,
    "min": _extreme("min"),
    "max": _extreme("max"),
    "bool_and": _of_any("all"),
    "bool_or": _of_any("any"),
    **{f"bit_{name}": _of_any(f"bitwise_{name}") for name in ("and", "or", "xor")},
    "stddev_samp": _of_any("std", 1),
    "stddev_pop": _of_any("std", 0),
    "var_samp": _of_any("var", 1),
    "var_pop": _of_any("var", 0),
    "list": _in_order,
    "string_agg": _in_order,
    "first_value": lambda m, v: _known(m, v).first(),
    "last_value": lambda m, v: _known(m, v).last(),
    "nth_value": lambda m, v: _known(m, v).slice(constant(m.args[1]) - 1, 1).first(),
    **dict.fromkeys(("row_number", "rank", "dense_rank", "lag", "lead")),
}
"""None where the place of a row in its partition decides."""


def _argument(given: Measure) -> Any:
    return render(given.args[0]) if given.args else pl.col(ROW)


def aggregate(given: Measure) -> Any:
    rendering = MEASURES[given.function]
    assert rendering
    return rendering(given, _argument(given))


def sort(frame: Any, keys: Sequence[SortKey]) -> Any:
    names = [f"key{position}" for position in range(len(keys))]
    keyed = frame.with_columns(
        render(key.expr).alias(name) for key, name in zip(keys, names, strict=True)
    )
    descending, nulls_last = [k.descending for k in keys], [not k.nulls_first for k in keys]
    return (
        keyed.sort(names, descending=descending, nulls_last=nulls_last).drop(names)
        if keys
        else frame
    )


def windows(frame: Any, items: Sequence[tuple[Column, Over]]) -> Any:
    alike: dict[tuple[tuple[Expr, ...], tuple[SortKey, ...]], list[tuple[Column, Over]]] = {}
    for column, over in items:
        alike.setdefault((over.partition_by, over.order_by), []).append((column, over))
    # What numbers rows in the order that they have comes before any sort.
    for (partition, order), overs in sorted(alike.items(), key=lambda item: any(item[0])):
        keys = (*map(SortKey, partition), *order)
        frame = sort(frame, keys).with_row_index(_PLACE)
        frame = frame.with_columns(
            pl.col(_PLACE).cast(pl.Int64),
            _runs(partition).alias(_PARTITION),
            _runs([key.expr for key in keys]).alias(_PEER),
        )
        for column, over in overs:
            frame = _window(frame, over, name_of(column))
        frame = frame.drop(_PLACE, _PARTITION, _PEER)
    return frame


def _runs(keys: Sequence[Expr]) -> Any:
    """A number that grows by one wherever `keys` change."""
    changes = [render(key).ne_missing(render(key).shift()) for key in keys]
    changed = functools.reduce(lambda a, b: a | b, changes, pl.col(_PLACE) == 0)
    return changed.cast(pl.Int64).cum_sum()


def _window(frame: Any, over: Over, name: str) -> Any:
    given, place, peer = over.measure, pl.col(_PLACE), pl.col(_PEER)
    match given.function:
        case "row_number":
            value = place + 1 - (place.min().over(_PARTITION) if over.partition_by else 0)
        case "rank":
            value = place.min().over(_PEER) - place.min().over(_PARTITION) + 1
        case "dense_rank":
            value = peer - peer.min().over(_PARTITION) + 1
        case "lag" | "lead":
            back = constant(given.args[1]) * (1 if given.function == "lag" else -1)
            is_near = pl.col(_PARTITION).shift(back) == pl.col(_PARTITION)
            value = pl.when(is_near).then(render(given.args[0]).shift(back))
        case _ if over.frame == Frame("rows", None, None):
            value = aggregate(given).over(_PARTITION)
        case _ if (
            over.frame.start is None
            and over.frame.end == 0
            and (running := _running(given)) is not None
        ):
            frame = frame.with_columns(running.over(_PARTITION).alias(name))
            return (
                frame
                if over.frame.unit == "rows"
                else frame.with_columns(pl.col(name).last().over(_PEER))
            )
        case _:
            return _sliding(frame, over, name)
    return frame.with_columns(value.alias(name))


def _running(given: Measure) -> Any:
    value = _argument(given)
    match given.function:
        case "count":
            return value.cum_count().cast(pl.Int64)
        case "sum":
            return value.cast(dtype(given.type)).cum_sum().forward_fill()
        case "min" | "max" if isinstance(given.type, t.Integer | t.Decimal | t.Date | t.Timestamp):
            return getattr(value, f"cum_{given.function}")().forward_fill()
        case "last_value":
            return value.forward_fill() if given.ignore_nulls else value
        case "first_value" if not given.ignore_nulls:
            return value.first()
        case _:
            return None


def _sliding(frame: Any, over: Over, name: str) -> Any:
    """Any other frame, over an index on which the partitions lie far apart."""
    given, start, end = over.measure, over.frame.start, over.frame.end
    by_value = over.frame.unit == "range" and bool(start or end)
    if by_value:
        reach = max(abs(start or 0), abs(end or 0)) + 1
        if None in (start, end) or start > 0 or end < 0 or reach > 2**62 // _APART * 2**16:
            reason = "a range of values must be bounded, and lie around the row"
            raise Refused(f"this window of `{given.function}`", reason, given.place)
        key = render(over.order_by[0].expr).cast(pl.Int128)
        gap = (key - key.shift()).abs().clip(0, reach).cast(pl.Int64).fill_null(reach)
        step = (
            pl.when(pl.col(_PARTITION).diff() != 0)
            .then(reach)
            .when(pl.col(_PEER).diff() == 0)
            .then(0)
            .otherwise(gap)
        )
        index = step.cum_sum()
    else:
        start = -_APART if start is None else max(min(start, _APART), -_APART)
        end = _APART if end is None else max(min(end, _APART), -_APART)
        index = (pl.col(_PARTITION) - 1) * (2 * _APART) + pl.col(
            _PLACE if over.frame.unit == "rows" else _PEER
        )
    if start > end:
        return frame.with_columns(
            pl.lit(0 if given.function == "count" else None, dtype(given.type)).alias(name)
        )
    frames = {"period": f"{end - start + 1}i", "offset": f"{start}i", "closed": "left"}
    if not rounds(given):
        value = aggregate(given).rolling(_INDEX, **frames)
    elif start == -_APART or end == _APART:
        reason = "it would hold each row's frame, which has no bound, in memory"
        raise Refused(f"this window of `{given.function}`", reason, given.place)
    else:
        # Polars would move the frame by subtracting, which keeps the rounding of rows gone.
        held = _argument(given).drop_nulls().implode().rolling(_INDEX, **frames)
        rendering = MEASURES[given.function]
        assert rendering
        value = held.list.agg(rendering(given, pl.element()))
    return frame.with_columns(index.alias(_INDEX)).with_columns(value.alias(name)).drop(_INDEX)

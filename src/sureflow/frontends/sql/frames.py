"""The frame of a window."""

from fractions import Fraction

from sqlglot import exp

from sureflow.frontends.builders import window_frame
from sureflow.frontends.sql.parser import Node
from sureflow.frontends.sql.scope import Context
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Frame, Literal, SortKey
from sureflow.plan.types import Period, Value

_EXCLUSIONS = ("CURRENT ROW", "GROUP", "TIES")


def read_frame(spec: Node, order: tuple[SortKey, ...], cx: Context) -> Frame:
    excluded = spec.text("exclude").upper().replace("NO OTHERS", "")
    is_read = not excluded or (cx.dialect.native and excluded in _EXCLUSIONS)
    cx.source.only(spec, "kind", "start", "start_side", "end", "end_side", *["exclude"] * is_read)
    unit = spec.args["kind"].lower()
    bounds = [_bound(spec, "start", cx), _bound(spec, "end", cx)]
    varies = any(offset and not _is_constant(offset, unit) for offset, _ in bounds)
    if varies and not cx.dialect.native:
        raise cx.source.unsupported("a frame whose offset is not a constant", spec)
    if not varies:
        start, end = (_constant(offset, side, spec, cx) for offset, side in bounds)
        if cx.dialect.rounds_frame_offsets and any(
            _is_finer(offset, order) for offset, _ in bounds
        ):
            raise cx.source.unsupported("an offset with more decimals than the sort key", spec)
        frame = window_frame(Frame(unit, start, end), order, cx.source.place(spec))
        if not excluded:
            return frame
    args = tuple(offset for offset, _ in bounds if offset)
    slots = iter(("({0}) ", "({1}) "))
    between = " AND ".join((next(slots) if offset else "") + side for offset, side in bounds)
    template = f"{unit.upper()} BETWEEN {between}{excluded and ' EXCLUDE '}{excluded}"
    return Frame(unit, template=template, args=args)


def _bound(spec: Node, which: str, cx: Context) -> tuple[Expr | None, str]:
    """Its offset, and the words after that."""
    written, side = spec.args.get(which), (spec.args.get(f"{which}_side") or "").upper()
    if (written == "CURRENT ROW" and not side) or (which == "end" and not written):
        return None, "CURRENT ROW"
    if written == "UNBOUNDED" and side == ("PRECEDING" if which == "start" else "FOLLOWING"):
        return None, f"UNBOUNDED {side}"
    if not isinstance(written, exp.Expr) or side not in ("PRECEDING", "FOLLOWING"):
        raise cx.source.error("SF101", "this frame has a wrong bound", spec)
    return cx.bind(written), side


def _is_constant(offset: Expr, unit: str) -> bool:
    kinds = t.Integer | t.Decimal | t.Float | t.Interval if unit == "range" else t.Integer
    return (
        isinstance(offset, Literal) and isinstance(offset.type, kinds) and offset.value is not None
    )


def _is_finer(offset: Expr | None, order: tuple[SortKey, ...]) -> bool:
    key = order[0].expr.type if order else None
    if not isinstance(offset, Literal) or not isinstance(key, t.Decimal):
        return False
    is_fraction = isinstance(offset.type, t.Decimal | t.Float)
    return is_fraction and (Fraction(str(offset.value)) * 10**key.scale).denominator != 1


def _constant(offset: Expr | None, side: str, spec: Node, cx: Context) -> Value:
    if not isinstance(offset, Literal):
        return 0 if side == "CURRENT ROW" else None
    parts = offset.value if isinstance(offset.value, Period) else (offset.value,)
    if not all(part >= 0 for part in parts):
        raise cx.source.error("SF133", "a frame's offset is negative", spec)
    signed = [-part if side == "PRECEDING" else part for part in parts]
    return Period(*signed) if isinstance(offset.value, Period) else signed[0]

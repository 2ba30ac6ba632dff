"""Aggregate and window calls as SQL."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from sureflow.engines.portable.primitives import Refusal, Refused
from sureflow.engines.sql.dialect import Dialect, MeasureRendering, MeasureSql
from sureflow.plan import types as t
from sureflow.plan.expressions import Case, Expr, Frame, Literal, Measure, Over, SortKey
from sureflow.plan.types import Period, Value
from sureflow.semantics.calls import literal
from sureflow.semantics.catalogue import MEASURES
from sureflow.semantics.properties import may_raise
from sureflow.semantics.records import constant

Render: TypeAlias = Callable[[Expr], str]


def direction(key: SortKey) -> str:
    return f"{'DESC' if key.descending else 'ASC'} NULLS {'FIRST' if key.nulls_first else 'LAST'}"


def filtered(measure: Measure, expr: Expr) -> Expr:
    """An input of `measure`, evaluated only on the rows that pass its filter."""
    if measure.filter is None or not may_raise(expr):
        return expr
    return Case(((measure.filter, expr),), Literal(None, expr.type), expr.type)


def measure_sql(
    measure: Measure, dialect: Dialect, render: Render, over: Over | None = None
) -> str:
    def render_input(expr: Expr) -> str:
        return render(filtered(measure, expr))

    name = measure.function
    rendering = dialect.quote(name) if measure.opaque else dialect.measures[name]
    if isinstance(rendering, Refusal):
        raise Refused(f"`{name}`", rendering.reason, measure.place)
    parts = MeasureSql(
        measure,
        over,
        list(map(render_input, measure.args)),
        _order(measure.order_by, render_input),
        None if measure.filter is None else render(measure.filter),
        "" if over is None else _window(over, dialect, render),
    )
    if not isinstance(rendering, str):
        return rendering(parts)
    text = standard_call(rendering, parts)
    loose = measure.opaque or (measure.type == t.INT64 and name in ("sum", "count_if"))
    return f"CAST({text} AS {dialect.type_name(measure.type)})" if loose else text


def standard_call(name: str, parts: MeasureSql, *, nulls_inside: bool = True) -> str:
    """`nulls_inside` says on which side of the bracket IGNORE NULLS stands."""
    measure = parts.measure
    args = ", ".join(parts.args) or ("*" if measure.function == "count" else "")
    inside, after = ["DISTINCT" if measure.distinct else "", args, parts.order], ""
    conditions = [] if parts.filter is None else [parts.filter]
    if measure.ignore_nulls and (measure.opaque or MEASURES[measure.function].window_only):
        inside, after = (
            ([*inside, "IGNORE NULLS"], "") if nulls_inside else (inside, " IGNORE NULLS")
        )
    elif measure.ignore_nulls:
        conditions += [f"{arg} IS NOT NULL" for arg in parts.args]
    after += f" FILTER (WHERE {' AND '.join(conditions)})" if conditions else ""
    return f"{name}({' '.join(filter(None, inside))}){after}{parts.window}"


def with_bare_offsets(parts: MeasureSql) -> MeasureSql:
    """With the arguments after the first as plain digits, which is all that some engines take."""
    offsets = (str(constant(arg)) for arg in parts.measure.args[1:])
    return parts._replace(args=[*parts.args[:1], *offsets])


def positional_call(name: str, parts: MeasureSql) -> str:
    """For an engine that refuses `rank`, `lag` and the like over a window with no order."""
    if "ORDER BY" not in parts.window:
        before, unit, frame = parts.window[:-1].partition("ROWS BETWEEN")
        parts = parts._replace(window=f"{before} ORDER BY TRUE {unit}{frame})")
    return standard_call(name, with_bare_offsets(parts), nulls_inside=False)


def over_bits(name: str) -> MeasureRendering:
    """`bool_and` as the `min`, or `bool_or` as the `max`, of zeros and ones."""

    def render(parts: MeasureSql) -> str:
        bit = f"CAST({parts.args[0]} AS INTEGER)"
        return f"({standard_call(name, parts._replace(args=[bit]))} = 1)"

    return render


def _window(over: Over, dialect: Dialect, render: Render) -> str:
    partition = ", ".join(map(render, over.partition_by))
    parts = [partition and f"PARTITION BY {partition}", _order(over.order_by, render)]
    framed = over.measure.function in ("first_value", "last_value", "nth_value")
    if over.frame.template:
        parts.append(over.frame.template.format(*map(render, over.frame.args)))
    elif over.frame != Frame() or (framed and over.order_by):
        start = _bound(over.frame.start, "PRECEDING", dialect)
        end = _bound(over.frame.end, "FOLLOWING", dialect)
        parts.append(f"{over.frame.unit.upper()} BETWEEN {start} AND {end}")
    return f" OVER ({' '.join(filter(None, parts))})"


def _order(keys: Sequence[SortKey], render: Render) -> str:
    rendered = [f"{render(k.expr)} {direction(k)}" for k in keys if not isinstance(k.expr, Literal)]
    return f"ORDER BY {', '.join(rendered)}" if rendered else "ORDER BY (NULL IS NULL)" * bool(keys)


def _bound(offset: Value, unbounded: str, dialect: Dialect) -> str:
    if offset is None:
        return f"UNBOUNDED {unbounded}"
    if offset in (0, Period()):
        return "CURRENT ROW"
    before = offset < Period() if isinstance(offset, Period) else offset < 0
    if before:
        offset = Period(*(-part for part in offset)) if isinstance(offset, Period) else -offset
    size = literal(offset)
    text = str(offset) if isinstance(offset, int) else dialect.literal(size.value, size.type)
    return f"{text} {'PRECEDING' if before else 'FOLLOWING'}"

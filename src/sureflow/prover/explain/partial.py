"""The interpreter, on plans that hold functions which it can't compute.

Such a function gives an `Unknown`, which may be copied like any value. A run ends with `Unmodelled`
only if one decides which rows there are. So the rows that come out are those of every engine,
whatever its functions give.
"""

import datetime as dt
import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sureflow.errors import EvaluationError
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.display import show_value
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    InList,
    Literal,
    Measure,
    Opaque,
    Over,
    Raises,
    Try,
    columns_in,
    map_operands,
    map_over,
    operands,
)
from sureflow.plan.logic import all_of, conjuncts
from sureflow.plan.types import Row, Value
from sureflow.prover.explain import moments, plain_calls
from sureflow.semantics import measures, scalars
from sureflow.semantics.catalogue import FUNCTIONS
from sureflow.semantics.interpreter import Interpreter, Meter
from sureflow.semantics.measures import Record
from sureflow.semantics.values import Unmodelled, key

CLOCK = dt.datetime(2030, 1, 1, tzinfo=dt.UTC)
"""The time at which an example runs, if that matters."""
PICKS_A_VALUE = ("min", "max", "any_value", "first", "last", "first_value", "last_value")

_PATHS = ("->", "->>")
_CASTS = ("cast", "convert")
_PASS_NULL_ON = frozenset(
    {*_PATHS, *_CASTS, "try_cast", "+", "-", "*", "/", "eq", "ne", "lt", "le", "gt", "ge"}
    | {"year", "quarter", "month", "week", "day", "hour", "minute", "second", "lpad", "rpad"}
    | {"attimezone", "convert_timezone", "dateadd", "datediff", "date_trunc"}
)


@dataclass(frozen=True, slots=True)
class Unknown:
    """A value that only an engine can compute. Two that are equal stand for the same value."""

    identity: object
    present: bool
    """It is known not to be NULL."""
    function: str = field(compare=False)
    span: moments.Span | None = field(default=None, compare=False)
    is_free: bool = field(default=False, compare=False)
    """It is made up, or a part of such a value. So it has each path that is read of it."""

    def __str__(self) -> str:
        if isinstance(self.identity, _Written):
            return show_value(self.identity.constant)
        if not isinstance(self.identity, _MadeUp):
            return f"{self.function}(...)"
        return (
            f"(a time on {self.identity.day})" if self.span else f"(value {self.identity.number})"
        )


@dataclass(frozen=True, slots=True)
class _MadeUp:
    type: t.Type
    number: int

    @property
    def day(self) -> dt.date:
        return dt.date(2023, 12, 31) + dt.timedelta(self.number)


@dataclass(frozen=True, slots=True)
class _Written:
    type: t.Type
    constant: Value


def written_as(type_: t.Type, constant: Value) -> Unknown:
    """The value of such a type that equals a constant with which a query compares it."""
    return Unknown(_Written(type_, constant), True, "a made-up value")


def made_up(type_: t.Type, number: int) -> Unknown:
    """The `number`th value of a type whose values can't be written out."""
    identity = _MadeUp(type_, number)
    span = moments.around(identity.day) if moments.is_moment(type_) else None
    return Unknown(identity, True, "a made-up value", span, is_free=True)


def passes_null_on(call: Opaque) -> bool:
    """Whether it is NULL wherever an argument is. It may be NULL elsewhere too."""
    return bool(call.known and call.known.strict) or call.name in _PASS_NULL_ON


def is_present(value: Value) -> bool:
    return value.present if isinstance(value, Unknown) else value is not None


def decided(value: Value) -> Value:
    if isinstance(value, Unknown):
        raise Unmodelled(f"`{value.function}` is not modelled")
    return value


def _first_unknown(values: Iterable[Value]) -> Unknown | None:
    return next((value for value in values if isinstance(value, Unknown)), None)


def _any(function: str, *, present: bool = False) -> Unknown:
    return Unknown(object(), present, function)


class PartialInterpreter(Interpreter):
    """It computes an operator only when its rows are asked for, and keeps them in `computed`."""

    def __init__(
        self, tables: Mapping[str, Sequence[Row]], meter: Meter, *, knows_clock: bool = True
    ) -> None:
        super().__init__(tables, meter)
        self.knows_clock = knows_clock

    def records(self, plan: r.Plan) -> list[Record]:
        """The rows of a plan that reads no column from outside itself."""
        if plan not in self.computed:
            self.computed[plan] = self.compute(plan, {})
            self.meter.spend((1 + len(self.computed[plan])) * (1 + len(plan.columns) / 16))
        return self.computed[plan]

    def rows(self, plan: r.Plan, outer: Record) -> list[Record]:
        return super().rows(plan, outer) if outer else self.records(plan)

    def compute(self, plan: r.Plan, outer: Record) -> list[Record]:
        match plan:
            case r.Recursive():
                raise Unmodelled("a recursive CTE is not replayed")  # Its rows may have a cycle.
            case r.Limit(count=0):
                return []
            case r.Join() if self._has_no_pairs(plan, outer):
                return []
            case r.Filter() if self._drops_each_left_row(plan, outer):
                return []
            case r.Project():
                return [self.project(plan.items, row) for row in self.rows(plan.source, outer)]
            case r.Aggregate():
                return self.aggregate(plan.keys, plan.measures, self.rows(plan.source, outer))
            case r.Window():
                return self.window(plan.items, self.rows(plan.source, outer))
            case r.Distinct():
                return self.aggregate(plan.columns, (), self.rows(plan.source, outer))
            case r.Sort():
                rows = self.rows(plan.source, outer)
                if len(rows) < 2:
                    return rows
                for row, by in itertools.product(rows, plan.keys):
                    decided(self.value(by.expr, row))
            case r.Unnest():
                for row in self.rows(plan.source, outer):
                    decided(self.value(plan.items, row))
        return super().compute(plan, outer)

    def _has_no_pairs(self, plan: r.Join, outer: Record) -> bool:
        """One empty side can settle a join, though the other can't be computed."""
        sides = [] if plan.kind in ("right", "full") else [plan.left]
        if plan.kind in ("inner", "right", "semi") and not plan.lateral:
            sides.append(plan.right)
        for side in sides:
            with suppress(Unmodelled):
                if not outer and not self.records(side):
                    return True
        return False

    def _drops_each_left_row(self, plan: r.Filter, outer: Record) -> bool:
        """A filter can settle a lateral join below it, though what that adds can't be computed."""
        join = plan.source
        if outer or not (isinstance(join, r.Join) and join.lateral and join.kind == "inner"):
            return False
        own = set(join.left.columns)
        parts = [part for part in conjuncts(plan.condition) if own.issuperset(columns_in(part))]
        with suppress(Unmodelled):
            return not any(self.passes(all_of(parts), row) for row in self.records(join.left))
        return False

    def passes(self, condition: Expr, row: Record) -> bool:
        undecided: Value = True
        for part in conjuncts(condition):
            truth = self.value(part, row)
            if isinstance(truth, Unknown):
                undecided = truth
            elif not truth:
                return False
        return bool(decided(undecided))

    def subquery(self, plan: r.Apply, row: Record) -> Value:
        try:
            if plan.operand is not None:
                decided(self.value(plan.operand, row))
                for inner in self.rows(plan.subquery, row):
                    decided(inner[plan.subquery.columns[0]])
            return super().subquery(plan, row)
        except Unmodelled:
            return _any("subquery")

    def project(self, items: Iterable[tuple[Column, Expr]], row: Record) -> Record:
        return {c: row[e] if isinstance(e, Column) else self.value(e, row) for c, e in items}

    def aggregate(
        self,
        keys: Sequence[Column],
        items: Sequence[tuple[Column, Measure]],
        rows: Sequence[Record],
    ) -> list[Record]:
        parts = [[rows[i] for i in group] for group in _groups(rows, keys)] if keys else [rows]
        return [
            {column: part[0][column] for column in keys}
            | {column: self._measure(measure, part) for column, measure in items}
            for part in parts
        ]

    def window(self, items: Sequence[tuple[Column, Over]], rows: Sequence[Record]) -> list[Record]:
        added = {column: self._over(over, rows) for column, over in items} if rows else {}
        return [{**row, **{c: added[c][i] for c in added}} for i, row in enumerate(rows)]

    def _with_inputs_computed(
        self, over: Over, rows: Sequence[Record]
    ) -> tuple[Over, list[Record]]:
        items: list[tuple[Column, Expr]] = []

        def named(expr: Expr) -> Expr:
            items.append((Column(-1 - len(items), "", expr.type), expr))
            return items[-1][0]

        over = map_over(over, named)
        return over, [self.project(items, row) for row in rows]

    def _measure(self, measure: Measure, rows: Sequence[Record]) -> Value:
        over, rows = self._with_inputs_computed(Over(measure), rows)
        unknown = _first_unknown(value for row in rows for value in row.values())
        if unknown is None:
            with suppress(Unmodelled):
                return measures.aggregate(over.measure, rows)
        if unknown is None or measure.opaque or measure.filter or not measure.args:
            return _any(measure.function)
        values = [self.value(over.measure.args[0], row) for row in rows]
        if measure.function in PICKS_A_VALUE and all(value == values[0] for value in values):
            return values[0]
        has_value = measure.function in ("sum", "avg", "min", "max") and any(
            map(is_present, values)
        )
        return _any(unknown.function, present=has_value or measure.function == "count")

    def _over(self, over: Over, rows: Sequence[Record]) -> list[Value]:
        over, rows = self._with_inputs_computed(over, rows)
        results: list[Value] = [_any(over.measure.function) for _ in rows]
        partition = [column for column in over.partition_by if isinstance(column, Column)]
        with suppress(Unmodelled):
            for group in _groups(rows, partition):
                part, ignored, within = [rows[i] for i in group], set(partition), over
                if len(group) == 1 and {over.frame.start, over.frame.end} <= {None, 0}:
                    ignored |= {by.expr for by in over.order_by if isinstance(by.expr, Column)}
                    within = replace(over, order_by=())
                if not _first_unknown(
                    v for row in part for c, v in row.items() if c not in ignored
                ):
                    values = measures.window(replace(within, partition_by=()), part)
                    for position, value in zip(group, values, strict=True):
                        results[position] = value
        return results

    def value(self, expr: Expr, row: Record) -> Value:
        match expr:
            case Column():
                return row[expr]
            case Literal():
                return expr.value
            case Case():
                for when, then in expr.branches:
                    if isinstance(truth := self.value(when, row), Unknown):
                        return _any(truth.function)
                    if truth:
                        return self.value(then, row)
                return self.value(expr.otherwise, row)
            case Call(function="and" | "or"):
                return self._connective(expr, row)
            case Call(function="coalesce"):
                return self._coalesce(expr, row)
            case Try() | Raises():
                try:
                    value = self.value(expr.operand, row)
                except EvaluationError:
                    return None if isinstance(expr, Try) else True
                if isinstance(value, Unknown):
                    return _any(value.function)
                return value if isinstance(expr, Try) else False
        values = [self.value(operand, row) for operand in operands(expr)]
        if _is_clock(expr):
            return CLOCK if self.knows_clock else _any("now", present=True)
        if isinstance(expr, Opaque):
            return _placed_in_time(expr, values, _opaque(expr, values))
        if unknown := _first_unknown(values):
            return _placed_in_time(expr, values, _of_unknown(expr, values, unknown))
        if isinstance(expr, InList):
            return scalars.evaluate(replace(expr, operand=Literal(values[0], t.NULL)), {})
        try:
            return scalars.apply(expr, values)
        except Unmodelled:
            return _any(expr.function if isinstance(expr, Call) else "cast")

    def _connective(self, call: Call, row: Record) -> Value:
        settles, truths = call.function == "or", []
        for arg in call.args:
            truths.append(self.value(arg, row))
            if truths[-1] is settles:
                return settles
        if unknown := _first_unknown(truths):
            return _any(unknown.function)
        return None if None in truths else not settles

    def _coalesce(self, call: Call, row: Record) -> Value:
        open_values = []
        for arg in call.args:
            if (value := self.value(arg, row)) is not None:
                open_values.append(value)
            if is_present(value):
                break
        if len(open_values) < 2:
            return open_values[0] if open_values else None
        identity = ("coalesce", *open_values)
        return Unknown(identity, is_present(open_values[-1]), open_values[0].function)


def _is_clock(expr: Expr) -> bool:
    if isinstance(expr, Opaque):
        return expr.name == "now" and expr.type == t.TIMESTAMPTZ
    return isinstance(expr, Call) and FUNCTIONS[expr.function].volatility == "clock"


def _opaque(call: Opaque, values: Sequence[Value]) -> Value:
    is_strict, unknown = bool(call.known and call.known.strict), _first_unknown(values)
    if passes_null_on(call) and any(value is None for value in values):
        return None
    if call.name in _PATHS and values and values[0] == "{}" and call.args[0].type == t.JSON:
        return None
    if call.name in (*_PATHS, *_CASTS) and unknown and unknown.is_free and len(values) == 1:
        identity = (call.pure or id(call), call.type, unknown)
        return Unknown(identity, True, call.name, is_free=True)
    plain = [as_written(value) for value in values] if call.type == t.BOOLEAN else values
    is_plain = not any(isinstance(value, Unknown | None) for value in plain)
    if is_plain and (result := plain_calls.computed(call, plain)) is not None:
        return written_as(call.type, result) if isinstance(call.type, t.Struct) else result
    if call.agreeing and not unknown:
        given = iter(values)
        with suppress(Unmodelled):
            return scalars.evaluate(map_operands(call, lambda a: Literal(next(given), a.type)), {})
        return _any(call.name)
    # A function that parses made-up text would more likely raise than give a value.
    parses = call.type != t.STRING and any(
        isinstance(value, str) and not isinstance(arg, Literal)
        for arg, value in zip(call.args, values, strict=True)
    )
    present = is_strict and all(map(is_present, values)) and not parses
    is_steady = (is_strict or call.name == "cast") and call.name != "volatile" and not parses
    if not (call.pure or is_steady):
        return _any(call.name, present=present)
    return Unknown((call.pure or id(call), call.type, *_spelled(values)), present, call.name)


def as_written(value: Value) -> Value:
    is_written = isinstance(value, Unknown) and isinstance(value.identity, _Written)
    return value.identity.constant if is_written else value


def _placed_in_time(expr: Expr, values: Sequence[Value], result: Value) -> Value:
    """`result`, with what follows from knowing roughly when the operands are."""
    if not isinstance(result, Unknown):
        return result
    spans = [v.span if isinstance(v, Unknown) else moments.around(v) for v in values]
    if not any(spans) or isinstance(expr, InList):
        return result
    function = expr.name if isinstance(expr, Opaque) else getattr(expr, "function", "cast")
    if (truth := moments.compared(function, spans)) is not None:
        return truth
    span = moments.result(function, values, spans, expr.type)
    return replace(result, present=True, span=span) if span else result


def _of_unknown(expr: Call | Cast | InList, values: Sequence[Value], unknown: Unknown) -> Value:
    """An operation of the catalogue, on values of which one is unknown."""
    if not isinstance(expr, Call):
        is_plain = isinstance(expr, Cast) and expr.operand.type != t.JSON
        identity = (getattr(expr, "values", "cast"), expr.type, unknown)
        return Unknown(identity, unknown.present and is_plain, unknown.function)
    function = FUNCTIONS[expr.function]
    if function.strict and any(value is None for value in values):
        return None
    if expr.function == "is_null" and unknown.present:
        return False
    is_same = len(values) == 2 and values[0] == values[1]
    if expr.function == "not_distinct" and (is_same or (None in values and unknown.present)):
        return is_same
    is_comparable = is_same and unknown.present and not isinstance(expr.args[0].type, t.Float)
    if is_comparable and expr.function in ("eq", "le", "ge", "ne", "lt", "gt"):
        return expr.function in ("eq", "le", "ge")
    if expr.function in ("eq", "not_distinct") and _are_made_up_apart(*values):
        return False
    if function.volatility != "immutable":
        return _any(expr.function)
    present = function.strict and not function.adds_null and all(map(is_present, values))
    return Unknown((expr.function, expr.type, *_spelled(values)), present, unknown.function)


def _spelled(values: Iterable[Value]) -> list[object]:
    """Equal numbers of two scales may give a function different results."""
    return [value if isinstance(value, Unknown) else repr(value) for value in values]


def _groups(rows: Sequence[Record], by: Sequence[Column]) -> list[list[int]]:
    found = measures.groups(rows, by)
    firsts = [[rows[group[0]][column] for column in by] for group in found]
    if unknown := _first_unknown(value for first in firsts for value in first):
        for ours, theirs in itertools.combinations(firsts, 2):
            if not any(map(_differ, ours, theirs)):
                decided(unknown)
    return found


def _are_made_up_apart(a: Value, b: Value) -> bool:
    match a, b:
        case Unknown(identity=_MadeUp() as ours), Unknown(identity=_MadeUp() as theirs):
            return ours.type == theirs.type and ours.number != theirs.number
    return False


def _differ(a: Value, b: Value) -> bool:
    if _are_made_up_apart(a, b):
        return True
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return (a is None and is_present(b)) or (b is None and is_present(a))
    return bool(key(a) != key(b))

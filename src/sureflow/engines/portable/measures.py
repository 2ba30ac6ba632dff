"""Aggregates and windows, in terms of the few that each engine renders."""

from dataclasses import replace

from sureflow.engines.portable.building import choose, compare, minus, present, whole
from sureflow.engines.portable.definitions import require_comparable
from sureflow.engines.portable.primitives import Refused, primitive
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Frame, Measure, Over, SortKey, columns_in
from sureflow.plan.logic import TRUE, all_of, is_true, negation
from sureflow.plan.relations import Plan
from sureflow.plan.types import Value
from sureflow.semantics.calls import call, cast, literal, measure
from sureflow.semantics.catalogue import MEASURES
from sureflow.semantics.properties import rounds

AGGREGATES = (
    *("count", "sum", "min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"),
    *("stddev_samp", "stddev_pop", "var_samp", "var_pop", "list", "string_agg"),
)
POSITIONAL = (
    *("row_number", "rank", "dense_rank", "lag", "lead"),
    *("first_value", "last_value", "nth_value"),
)
RENDERED = frozenset({*AGGREGATES, *POSITIONAL})
"""What each engine's table must render or refuse. Only `list` and `string_agg` come with an order,
which is one int64 column, and only `list` with a filter."""

WHOLE, RUNNING = Frame("rows", None, None), Frame("rows", None, 0)


def refused_measure(given: Measure, reason: str) -> Refused:
    return Refused(f"this use of `{given.function}`", reason, given.place)


def double(value: Expr) -> Expr:
    return cast(value, t.FLOAT64)


class Steps:
    """The projections and windows that are put over a source, one after another."""

    def __init__(self, source: Plan) -> None:
        self.plan = source
        self._known: dict[Expr | Over, Column] = {}
        self._values: list[tuple[Column, Expr]] = []
        self._overs: list[tuple[Column, Over]] = []

    def column(self, expr: Expr) -> Column:
        if isinstance(expr, Column):
            return expr
        if expr not in self._known:
            self._wait_for(expr, [*self._values, *self._overs])
            self._known[expr] = Column.new("v", expr.type)
            self._values.append((self._known[expr], expr))
        return self._known[expr]

    def window(self, over: Over) -> Column:
        for key in (*over.partition_by, *(key.expr for key in over.order_by)):
            require_comparable(key.type, "partitions or an order")
        args = over.measure.args
        args = (*map(self.column, args[:1]), *args[1:])
        partition = tuple(dict.fromkeys(map(self.column, over.partition_by)))
        keys = {self.column(key.expr): key for key in reversed(over.order_by)}
        order = dict.fromkeys(self.column(key.expr) for key in over.order_by)
        order_by = tuple(replace(keys[column], expr=column) for column in order)
        over = Over(replace(over.measure, args=args), partition, order_by, over.frame)
        if over not in self._known:
            for read in (*args, *partition, *order):
                self._wait_for(read, list(self._overs))
            self._known[over] = Column.new("w", over.measure.type)
            self._overs.append((self._known[over], over))
        return self._known[over]

    def _wait_for(self, expr: Expr, pending: list[tuple[Column, Value]]) -> None:
        if not {column for column, _ in pending}.isdisjoint(columns_in(expr)):
            self._flush()

    def _flush(self) -> Plan:
        if self._values:
            self.plan = r.extend(self.plan, tuple(self._values))
        if self._overs:
            self.plan = r.Window(self.plan, tuple(self._overs))
        self._values, self._overs = [], []
        return self.plan

    def finished(self) -> Plan:
        return self._flush()


class Measures:
    """What aggregates and windows have in common. `emit` has the engine compute a measure."""

    def emit(self, given: Measure) -> Expr:
        raise NotImplementedError

    def special(self, given: Measure) -> Expr | None:
        raise NotImplementedError

    def value(self, given: Measure) -> Expr:
        if given.opaque:
            raise refused_measure(given, "only DuckDB knows it")
        name, args = given.function, given.args
        if given.filter is not None and MEASURES[name].skips_null and name in _MASKABLE:
            first = args[0] if args else whole(1)
            given = replace(given, args=(choose(given.filter, first), *args[1:]), filter=None)
        if given.distinct and name in ("min", "max", "bool_and", "bool_or", "bit_and", "bit_or"):
            given = replace(given, distinct=False)
        if given.distinct and name not in ("count", "sum", "avg"):
            raise refused_measure(given, "it is over distinct values")
        if given.distinct or name in ("min", "max"):
            require_comparable(args[0].type, f"`{name}`")
        if not (rounds(given) or MEASURES[name].order_sensitive):
            given = replace(given, order_by=())
        if MEASURES[name].skips_null:
            given = replace(given, ignore_nulls=False)
        match name:
            case "count_if":
                ones = choose(given.args[0], whole(1), negation(given.args[0]), whole(0))
                return cast(
                    self.value(replace(given, function="sum", args=(ones,), type=t.INT128)),
                    given.type,
                )
            case "avg":
                return self._mean(given)
            case "min" | "max" if given.type == t.BOOLEAN:
                return self.emit(
                    replace(given, function="bool_and" if name == "min" else "bool_or")
                )
        return self.special(given) or self.emit(replace(given, order_by=()))

    def _mean(self, given: Measure) -> Expr:
        type_ = measure("sum", given.args[0], semantics="duckdb").type
        total = double(self.value(replace(given, function="sum", type=type_)))
        count = double(self.value(replace(given, function="count", type=t.INT64)))
        if isinstance(type_, t.Decimal) and type_.scale:
            # Two whole numbers are divided, so that the mean is rounded only once.
            unit = literal(10.0**type_.scale)
            total = primitive("round_even", t.FLOAT64, call("multiply", total, unit))
            count = call("multiply", count, unit)
        return choose(compare("gt", count, 0), call("divide", total, count))


_MASKABLE = {
    *AGGREGATES,
    "avg",
    "count_if",
    "median",
    "quantile_cont",
    "any_value",
    "arg_min",
    "arg_max",
}


class Groups(Steps, Measures):
    def __init__(self, node: r.Aggregate) -> None:
        super().__init__(node.source)
        self._keys = node.keys
        self._measures: dict[Measure, Column] = {}

    def emit(self, given: Measure) -> Expr:
        given = replace(given, args=(*map(self.column, given.args[:1]), *given.args[1:]))
        return self._measures.setdefault(given, Column.new(given.function, given.type))

    def finished(self) -> Plan:
        measures = tuple((column, given) for given, column in self._measures.items())
        return r.Aggregate(self._flush(), self._keys, measures)

    def _number(self, *order: SortKey) -> Column:
        return self.window(Over(measure("row_number"), self._keys, order))

    def _at(self, condition: Expr, value: Expr) -> Expr:
        """`value` on the one row of a group where `condition` holds."""
        return self.value(measure("max", choose(condition, value)))

    def special(self, given: Measure) -> Expr | None:
        name, order = given.function, given.order_by
        value = given.args[0] if given.args else TRUE
        counts = [] if given.filter is None else [is_true(given.filter)]
        if given.ignore_nulls or MEASURES[name].skips_null:
            counts.append(present(*given.args))
        counted = all_of(counts)
        first = [] if counted == TRUE else [SortKey(counted, descending=True)]
        match name:
            case "first" | "last" | "any_value" | "arg_min" | "arg_max":
                if name == "last":
                    order = tuple(
                        SortKey(k.expr, not k.descending, not k.nulls_first) for k in order
                    )
                by = [SortKey(arg, name == "arg_max") for arg in given.args[1:]]
                number = self._number(*first, *by, *order)
                return self._at(all_of([compare("eq", number, 1), counted]), value)
            case "median" | "quantile_cont":
                return self._quantile(given)
            case "list" | "string_agg":
                condition = self.column(counted) if name == "list" else None
                args = given.args if name == "list" else (*given.args, literal(","))[:2]
                by_number = (SortKey(self._number(*order)),)
                return self.emit(Measure(name, args, given.type, False, condition, by_number))
            case "sum" if rounds(given) and order:
                # No engine's sum keeps an order, but a running total does.
                number = self._number(*order)
                plain = replace(given, order_by=())
                running = self.window(Over(plain, self._keys, (SortKey(number),), RUNNING))
                size = self.window(Over(measure("count"), self._keys, (), WHOLE))
                return self._at(call("eq", number, size), running)
        return None

    def _quantile(self, given: Measure) -> Expr:
        value = given.args[0]
        if not isinstance(value.type, t.Integer | t.Float):
            raise refused_measure(given, "engines round a quantile of decimals in their own ways")
        share = double(given.args[1]) if given.args[1:] else literal(0.5)
        index = double(minus(self._number(SortKey(value)), 1))
        size = self.window(Over(measure("count", value), self._keys, (), WHOLE))
        position = self.column(call("multiply", double(minus(size, 1)), share))
        low, high = (
            self._at(call("eq", index, call(end, position)), double(value))
            for end in ("floor", "ceil")
        )
        part = self.value(measure("max", call("subtract", position, call("floor", position))))
        between = call("add", low, call("multiply", call("subtract", high, low), part))
        return cast(choose(call("eq", low, high), low, between), given.type)

"""Windows, in terms of the few functions and frames that each engine renders."""

from dataclasses import replace

from sureflow.engines.order import WIDEST_ORDERED_FRAME
from sureflow.engines.portable.building import (
    choose,
    minus,
    null,
    plus,
    present,
    times,
    whole,
)
from sureflow.engines.portable.definitions import require_groupable
from sureflow.engines.portable.measures import (
    RENDERED,
    RUNNING,
    WHOLE,
    Groups,
    Measures,
    Steps,
    double,
    refused_measure,
)
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Column,
    Expr,
    Frame,
    Literal,
    Measure,
    Over,
    SortKey,
)
from sureflow.plan.logic import all_of
from sureflow.plan.relations import Plan
from sureflow.plan.types import Period, Value
from sureflow.semantics.calls import call, literal, measure
from sureflow.semantics.catalogue import MEASURES
from sureflow.semantics.properties import rounds
from sureflow.semantics.values import DAY

_FOR_GROUPS = ("list", "string_agg", "arg_min", "arg_max", "median", "quantile_cont")


def plain_measures(node: Plan) -> Plan:
    if isinstance(node, r.Aggregate):
        for key in node.keys:
            require_groupable(key.type, "groups")
        groups = Groups(node)
        items = [(column, groups.value(given)) for column, given in node.measures]
        steps: Steps = groups
        kept = node.keys
    elif isinstance(node, r.Window):
        if grouped := [item for item in node.items if is_joined_back(item[1])]:
            others = tuple(item for item in node.items if not is_joined_back(item[1]))
            joined = plain_measures(r.Window(node.source, others)) if others else node.source
            for column, over in grouped:
                joined = _joined_back(joined, node.source, column, over)
            return r.select(joined, node.columns)
        steps = Steps(node.source)
        items = [(column, _Frames(steps, over).value(over.measure)) for column, over in node.items]
        kept = node.source.columns
    else:
        return node
    return r.Project(steps.finished(), (*((column, column) for column in kept), *items))


def is_joined_back(over: Over) -> bool:
    """Whether it is over whole partitions, and computed only for groups."""
    given = over.measure
    return over.is_whole and (given.distinct or given.function in _FOR_GROUPS)


def _joined_back(rows: Plan, source: Plan, column: Column, over: Over) -> Plan:
    keys = tuple((Column.new("key", key.type), key) for key in over.partition_by)
    given = replace(over.measure, order_by=over.measure.order_by + over.order_by)
    groups = r.Aggregate(r.extend(source, keys), tuple(dict(keys)), ((column, given),))
    same = all_of(call("not_distinct", key, copy) for copy, key in keys)
    return r.Join("inner", rows, plain_measures(groups), same)


class _Frames(Measures):
    """The frames that engines get are of rows, or ranges of peers or of one int64."""

    def __init__(self, steps: Steps, over: Over) -> None:
        self._steps, self._over = steps, over

    def _ranking(self, name: str, *args: Expr) -> Expr:
        return self._steps.window(replace(self._over, measure=measure(name, *args), frame=Frame()))

    def _size(self) -> Expr:
        return self._steps.window(Over(measure("count"), self._over.partition_by, (), WHOLE))

    def emit(self, given: Measure) -> Expr:
        if given.distinct or given.filter is not None or given.order_by:
            raise refused_measure(
                given, "it is a window with DISTINCT, FILTER or an order of its own"
            )
        if given.function not in RENDERED or given.function in ("list", "string_agg"):
            raise refused_measure(given, "it is computed only for groups and whole partitions")
        return self._steps.window(replace(self._framed(given), measure=given))

    def _framed(self, given: Measure) -> Over:
        over, frame = self._over, self._over.frame
        if over.is_whole:
            ordered = MEASURES[given.function].order_sensitive
            return replace(over, frame=WHOLE, order_by=over.order_by if ordered else ())
        offsets = [end for end in (frame.start, frame.end) if end not in (None, 0, Period())]
        if frame.unit == "rows":
            return over
        if not offsets:
            start, end = (None if bound is None else 0 for bound in (frame.start, frame.end))
            return replace(over, frame=Frame("range", start, end))
        if frame.unit == "groups":
            by_group = (SortKey(self._ranking("dense_rank")),)
            return replace(over, order_by=by_group, frame=replace(frame, unit="range"))
        key = over.order_by[0].expr
        is_moment = isinstance(key.type, t.Date | t.Timestamp)
        if not (is_moment or key.type in (t.INT8, t.INT16, t.INT32, t.INT64)):
            raise refused_measure(given, f"its frame is a range of {key.type}")

        def size(end: Value) -> int | None:
            if isinstance(end, Period) and not end.months:
                return end.days * DAY + end.microseconds
            if not (end is None or isinstance(end, int)):
                raise refused_measure(given, "its frame is a range of months or of fractions")
            return end and end * (DAY if is_moment else 1)

        number = call("epoch_us", key) if is_moment else whole(key)
        by_number = (replace(over.order_by[0], expr=number),)
        return replace(
            over, order_by=by_number, frame=Frame("range", size(frame.start), size(frame.end))
        )

    def special(self, given: Measure) -> Expr | None:
        name = given.function
        if given.order_by and MEASURES[name].order_sensitive:
            raise refused_measure(
                given, "its result depends on the order of the peers in its frame"
            )
        match name:
            case "row_number" | "rank" | "dense_rank":
                return self._ranking(name)
            case "percent_rank":
                others = call("greatest", minus(self._size(), 1), whole(1))
                return call("divide", double(minus(self._ranking("rank"), 1)), double(others))
            case "cume_dist":
                return call("divide", double(self._ranking("count")), double(self._size()))
            case "ntile":
                return self._tile(given.args[0])
            case "lag" | "lead":
                return self._neighbour(given)
            case "first" | "last" | "any_value":
                skips = given.ignore_nulls or name == "any_value"
                picker = "last_value" if name == "last" else "first_value"
                return self.emit(replace(given, function=picker, ignore_nulls=skips))
            case "nth_value":
                if not isinstance(position := given.args[1], Literal):
                    raise refused_measure(given, "its position is no constant")
                return None if 0 < (position.value or 0) < 2**31 else null(given.type)
            case "sum" if rounds(given):
                return self._float_sum(given)
        return None

    def _tile(self, tiles: Expr) -> Expr:
        index, size = minus(self._ranking("row_number"), 1), self._size()
        small = call("int_divide", size, tiles)
        large = call("modulo", size, tiles)
        in_large = call("lt", index, times(large, plus(small, 1)))
        later = call("int_divide", minus(index, large), call("greatest", small, whole(1)))
        return plus(choose(in_large, call("int_divide", index, plus(small, 1)), later), 1)

    def _shifted(self, value: Expr, ahead: int) -> Expr:
        if abs(ahead) >= 2**31:
            return null(value.type)
        name = "lead" if ahead > 0 else "lag"
        return self._ranking(name, value, whole(abs(ahead))) if ahead else value

    def _neighbour(self, given: Measure) -> Expr:
        value, offset, *default = (*given.args, whole(1))[: max(len(given.args), 2)]
        if not isinstance(offset, Literal) or offset.value is None:
            raise refused_measure(given, "its offset is no constant")
        ahead = offset.value if given.function == "lead" else -offset.value
        if given.ignore_nulls and ahead:
            if abs(ahead) > 1:
                raise refused_measure(given, "it skips NULLs, and has an offset above 1")
            picker = Measure(
                "first_value" if ahead > 0 else "last_value",
                (value,),
                value.type,
                ignore_nulls=True,
            )
            frame = Frame("rows", 1, None) if ahead > 0 else Frame("rows", None, -1)
            found = self._steps.window(replace(self._over, measure=picker, frame=frame))
            return call("coalesce", found, *default)
        found_there = self._shifted(value, ahead)
        if not default:
            return found_there
        return choose(present(self._shifted(whole(1), ahead)), found_there, default[0])

    def _float_sum(self, given: Measure) -> Expr | None:
        """Engines slide a frame by subtracting, which keeps the rounding and NaN of rows gone."""
        over, frame, value = self._over, self._over.frame, given.args[0]
        if frame.start is None or over.is_whole:
            if not given.order_by or (frame.unit == "rows" and not over.is_whole):
                return None
            order = over.order_by + given.order_by
            number = self._steps.window(Over(measure("row_number"), over.partition_by, order))
            by_number = Over(
                replace(given, order_by=()), over.partition_by, (SortKey(number),), RUNNING
            )
            running = self._steps.window(by_number)
            if not over.is_whole and frame.end != 0:
                raise refused_measure(
                    given, "it adds doubles in row order, up to another row's peers"
                )
            peers = () if over.is_whole else tuple(key.expr for key in over.order_by)
            last = Over(
                measure("last_value", running), over.partition_by + peers, (SortKey(number),), WHOLE
            )
            return self._steps.window(last)
        if (
            frame.unit != "rows"
            or frame.end is None
            or frame.end - frame.start >= WIDEST_ORDERED_FRAME
        ):
            return None
        terms = [self._shifted(value, ahead) for ahead in range(frame.start, frame.end + 1)]
        total: Expr = literal(0.0)
        for term in terms:
            total = call("add", total, call("coalesce", term, literal(0.0)))
        return choose(present(call("coalesce", *terms)), total) if terms else null(t.FLOAT64)

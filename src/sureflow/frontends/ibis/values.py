"""Ibis's value operations, with Ibis's meaning and result types."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import ibis
import ibis.expr.operations as ops
import sqlglot
from ibis.common.temporal import normalize_timezone
from sqlglot import exp

from sureflow.errors import BindError
from sureflow.frontends import duckdb_catalog as duckdb
from sureflow.frontends.builders import NULL, Builder, window_frame
from sureflow.frontends.deferred import Deferred, Element, Part, Subquery
from sureflow.frontends.ibis.types import plan_type, unsupported
from sureflow.frontends.limits import Sizes
from sureflow.plan import logic
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Frame, Literal, Measure, Over, SortKey
from sureflow.plan.relations import Columns, Plan, Project
from sureflow.plan.types import Period, Type, Value
from sureflow.semantics import calls
from sureflow.semantics.calls import Semantics
from sureflow.semantics.text_forms import INTERVAL_UNITS


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())


_CALLS = _pairs("""
    Equals:eq NotEquals:ne Less:lt LessEqual:le Greater:gt GreaterEqual:ge IdenticalTo:not_distinct
    Not:not IsNull:is_null NullIf:nullif Negate:negate Abs:abs Divide:divide Power:power
    FloorDivide:floor_divide Modulus:modulo Ceil:ceil Floor:floor Sqrt:sqrt Exp:exp Ln:ln
    Log2:log2 Log10:log10 Sign:sign IsNan:isnan IsInf:isinf Lowercase:lower Uppercase:upper
    StringLength:length Reverse:reverse StringContains:contains StartsWith:starts_with
    EndsWith:ends_with StringReplace:replace StrRight:right Repeat:repeat ArrayLength:len
    ArrayContains:list_contains DateAdd:add DateSub:subtract TimestampAdd:add
    TimestampSub:subtract TimestampDiff:subtract ExtractYear:year ExtractQuarter:quarter
    ExtractMonth:month ExtractDay:day ExtractHour:hour ExtractMinute:minute ExtractSecond:second
    ExtractDayOfYear:dayofyear ExtractWeekOfYear:week RandomScalar:random DateNow:today
    TimestampNow:now Coalesce:coalesce Greatest:greatest Least:least Array:list_value
""")
_WIDENING = _pairs("Add:add Subtract:subtract Multiply:multiply")
_MEASURES = _pairs("""
    Count:count CountStar:count CountDistinct:count Sum:sum Mean:avg Min:min Max:max Any:bool_or
    All:bool_and Median:median Quantile:quantile_cont Mode:mode Arbitrary:any_value First:first
    Last:last ArgMax:first ArgMin:first ArrayCollect:list GroupConcat:string_agg
    StandardDev:stddev Variance:var Covariance:covar Correlation:corr BitAnd:bit_and BitOr:bit_or
    BitXor:bit_xor ApproxCountDistinct:approx_count_distinct RowNumber:row_number MinRank:rank
    DenseRank:dense_rank PercentRank:percent_rank CumeDist:cume_dist NTile:ntile Lag:lag Lead:lead
    NthValue:nth_value
""")
_FROM_ZERO = (ops.RowNumber, ops.MinRank, ops.DenseRank, ops.NTile)
_ONE = calls.literal(1)


@dataclass
class Values:
    semantics: Semantics
    column: Callable[[Any], Expr]
    subquery: Callable[[Any], tuple[Plan, Columns]] | None = None
    """None where an expression may read one row only."""
    deferred: Deferred = field(default_factory=Deferred)
    _sizes: Sizes = field(default_factory=Sizes)
    _bound: dict[Any, Expr] = field(default_factory=dict)

    def bind(self, op: Any) -> Expr:
        if op not in self._bound:
            value = self._value(op, Builder(self.semantics, untyped_text=True))
            # Ibis's decimal types are a guess, and casting to them would round in silence.
            if not isinstance(op, ops.Field | ops.Alias) and "decimal" not in str(op.dtype):
                value = Builder(self.semantics).convert(value, plan_type(op.dtype))
            self._bound[op] = self._sizes.check(value)
        return self._bound[op]

    def sort_keys(self, keys: Any) -> tuple[SortKey, ...]:
        return tuple(SortKey(self.bind(k.arg), not k.ascending, k.nulls_first) for k in keys)

    def _value(self, op: Any, build: Builder) -> Expr:
        bind, kind = self.bind, type(op).__name__
        if kind in _CALLS:
            args = (a for arg in op.args for a in (arg if isinstance(arg, tuple) else [arg]))
            return build.call(_CALLS[kind], *map(bind, args))
        if kind in _WIDENING:
            sides = [bind(op.left), bind(op.right)]
            if op.dtype.is_integer():
                sides = [build.cast(side, plan_type(op.dtype)) for side in sides]
            return build.call(_WIDENING[kind], *sides)
        match op:
            case ops.Field():
                return self.column(op)
            case ops.Alias():
                return bind(op.arg)
            case ops.Literal():
                return _literal(op)
            case ops.Cast(arg=ops.Literal(value=int() as count)) if op.to.is_interval() and (
                op.arg.dtype.is_integer()
            ):
                # Ibis writes the 0 of a window's other bound this way.
                return _literal(ops.Literal(count, op.to))
            case ops.Cast() if op.to.is_timestamp() and op.to.scale in range(6):
                raise unsupported(op, f" to {op.to}, which drops digits")
            case ops.Cast() if not op.to.is_interval() and not (
                op.to.is_temporal() and op.arg.dtype.is_numeric()
            ):
                return build.cast(bind(op.arg), plan_type(op.to))
            case ops.And() | ops.Or():
                connect = logic.all_of if isinstance(op, ops.And) else logic.any_of
                return connect(build.cast(bind(side), t.BOOLEAN) for side in op.args)
            case ops.Xor():
                return build.call("ne", bind(op.left), bind(op.right))
            case ops.NotNull():
                return logic.is_not_null(bind(op.arg))
            case ops.Between():
                value, low, high = build.unify([bind(arg) for arg in op.args], comparing=True)
                return logic.all_of([build.call("ge", value, low), build.call("le", value, high)])
            case ops.InValues():
                options = [bind(option) for option in op.options]
                return build.is_in(bind(op.value), options) if options else logic.FALSE
            case ops.IfElse():
                condition, then, otherwise = map(bind, op.args)
                return build.case([(condition, then)], otherwise)
            case ops.SearchedCase() | ops.SimpleCase():
                tests = [bind(case) for case in op.cases]
                if isinstance(op, ops.SimpleCase):
                    tests = [build.call("eq", bind(op.base), test) for test in tests]
                branches = list(zip(tests, map(bind, op.results), strict=True))
                return build.case(branches, bind(op.default))
            case ops.Clip() if op.dtype.is_integer() and not all(map(_whole, op.args[1:])):
                raise unsupported(op, " with a bound that its column's type would round")
            case ops.Clip():
                value = bind(op.arg)
                for name, bound in (("least", op.upper), ("greatest", op.lower)):
                    value = value if bound is None else build.call(name, value, bind(bound))
                return build.strictly(value, [bind(op.arg)])
            case ops.Round():
                digits = build.cast(bind(op.digits), t.INT32)
                return build.call("round", bind(op.arg), digits)
            case ops.StringConcat():
                return build.concat([bind(part) for part in op.arg])
            case ops.StringSQLLike() if op.escape is None:
                name = "ilike" if isinstance(op, ops.StringSQLILike) else "like"
                return build.call(name, bind(op.arg), bind(op.pattern))
            case ops.Substring() if _natural(op.start) and (not op.length or _natural(op.length)):
                length = [bind(op.length)] if op.length else []
                return build.call(
                    "substring", bind(op.arg), calls.literal(op.start.value + 1), *length
                )
            case ops.DateDiff():
                days = build.call("subtract", bind(op.left), bind(op.right))
                return build.call("to_days", build.cast(days, t.INT32))
            case ops.ExtractEpochSeconds():
                return build.call("trunc", self._opaque(op))
            case ops.Date():
                return build.cast(bind(op.arg), t.DATE)
            case ops.TimestampTruncate() | ops.DateTruncate():
                return build.call("date_trunc", calls.literal(op.unit.singular), bind(op.arg))
            case ops.DateDelta() | ops.TimestampDelta():
                moments = map(bind, (op.part, op.right, op.left))
                if known := calls.try_call("date_diff", *moments, semantics=self.semantics):
                    return known
            case ops.StructField():
                return build.call("struct_field", bind(op.arg), calls.literal(op.field))
            case ops.StructColumn():
                return build.struct(zip(op.names, map(bind, op.values), strict=True))
            case (
                ops.Unnest()
                | ops.Subquery()
                | ops.WindowFunction()
                | ops.Reduction()
                | ops.Analytic()
            ):
                return self._across_rows(op, build)
        return self._opaque(op)

    def _across_rows(self, op: Any, build: Builder) -> Expr:
        if self.subquery is None:
            message = f"{type(op).__name__} is not allowed here: this sees one row at a time"
            raise BindError(message, code="SF108", next_step="compute the value in the transform")
        part: Part
        type_: Type = t.BOOLEAN
        if isinstance(op, ops.Unnest):
            part = Element(items := self.bind(op.arg))
            type_ = items.type.element if isinstance(items.type, t.List) else t.NULL
        elif isinstance(op, ops.InSubquery):
            plan, reads = self.subquery(op.rel)
            needle, value = build.unify([self.bind(op.needle), plan.columns[0]], comparing=True)
            if value != plan.columns[0]:
                plan = Project(plan, ((Column.new("value", value.type), value),))
            part = Subquery("any", plan, reads, needle)
        elif isinstance(op, ops.ExistsSubquery):
            part = Subquery("exists", *self.subquery(op.rel))
        elif isinstance(op, ops.Subquery):
            part = Subquery("scalar", *self.subquery(op.rel))
            type_ = part.plan.columns[0].type
        elif isinstance(op, ops.WindowFunction):
            measure = self._measure(op.func, build, over=True)
            frame = Frame(op.how, self._offset(op.start), self._offset(op.end))
            keys, order = tuple(map(self.bind, op.group_by)), self.sort_keys(op.order_by)
            over = Over(measure, keys, order, window_frame(frame, order))
            column = self.deferred.add(over, measure.function, measure.type)
            return (
                build.call("subtract", column, _ONE) if isinstance(op.func, _FROM_ZERO) else column
            )
        elif isinstance(op, ops.Reduction):
            part = self._measure(op, build, over=False)
            type_ = part.type
        else:
            raise unsupported(op, " outside a window")
        return self.deferred.add(part, type(op).__name__.lower(), type_)

    def _measure(self, op: Any, build: Builder, over: bool) -> Measure:
        given = dict(zip(op.argnames, op.args, strict=True))
        name = _MEASURES.get(type(op).__name__)
        if name is None or (name == "corr" and op.how == "sample"):
            raise unsupported(op)
        conditions = [self.bind(op.where)] if given.pop("where", None) else []
        args = [self.bind(arg) for arg in given.values() if isinstance(arg, ops.Value)]
        if isinstance(op, ops.ArgMax | ops.ArgMin):
            # Not the catalogue's `arg_max`, which passes over a row whose value is NULL.
            return replace(
                build.measure(name, args[0], over=over),
                filter=logic.all_of(conditions) if conditions else None,
                order_by=(SortKey(args[1], descending=isinstance(op, ops.ArgMax)),),
            )
        if isinstance(op, ops.Lag | ops.Lead) and op.offset is None:
            args.insert(1, _ONE)
        default = args[2].type if isinstance(op, ops.Lag | ops.Lead) and args[2:] else None
        if isinstance(default, t.Float | t.Decimal) and isinstance(args[0].type, t.Integer):
            raise unsupported(op, " with a default that its column's type would round")
        if isinstance(op, ops.NthValue):
            args[1] = build.call("add", build.cast(args[1], t.INT64), _ONE)
        if name in ("sum", "avg") and args[0].type == t.BOOLEAN:
            args = [build.cast(args[0], t.INT32)]
        if name in ("stddev", "var", "covar"):
            name += "_samp" if op.how == "sample" else "_pop"
        if name == "median" and not op.arg.dtype.is_numeric():
            name, args = "quantile_disc", [*args, calls.literal(0.5)]
        if name == "quantile_cont" and not op.arg.dtype.is_numeric():
            name = "quantile_disc"
        if over and name in ("first", "last") and not (op.include_null and conditions):
            if op.order_by:
                raise unsupported(op, " with an order of its own inside a window")
            value = build.case([(conditions[0], args[0])]) if conditions else args[0]
            picked = build.measure(f"{name}_value", value, over=True)
            # In a window Ibis writes FIRST_VALUE or LAST_VALUE, whatever `include_null` says.
            return replace(picked, ignore_nulls=bool(conditions))
        if given.get("include_null") is False:
            conditions.append(logic.is_not_null(args[0]))
        return replace(
            build.measure(name, *args, over=over),
            distinct=isinstance(op, ops.CountDistinct) or bool(given.get("distinct")),
            filter=logic.all_of(conditions) if conditions else None,
            order_by=self.sort_keys(given.get("order_by", ())),
        )

    def _offset(self, bound: Any) -> Value:
        if bound is None:
            return None
        offset, sign = self.bind(bound.value), -1 if bound.preceding else 1
        if not isinstance(offset, Literal) or offset.value is None:
            raise unsupported(bound, " unless it is a constant")
        if isinstance(offset.value, Period):
            return Period(*(sign * part for part in offset.value)) if any(offset.value) else 0
        return sign * offset.value

    def _opaque(self, op: Any) -> Expr:
        """Ibis's own DuckDB SQL for this one operation, over operands that we bind."""
        if isinstance(op, ops.ScalarParameter | ops.ScalarUDF | ops.RowID):
            raise unsupported(op)
        prefix = f"a{uuid.uuid4().hex}"

        def free(node: Any) -> bool:
            if not isinstance(node, ops.Value) or node == op:
                return False
            varies = node.relations or node.find((ops.TimestampNow, ops.DateNow, ops.RandomScalar))
            return bool(varies) and not node.find(ops.Argument, filter=ops.Value)

        operands = op.find_topmost(free)
        types = {f"{prefix}_{index}_": each.dtype for index, each in enumerate(operands)}
        table = ibis.table(types or {prefix: "int8"}, name="row")
        fields = {each: table[name].op() for each, name in zip(operands, types, strict=True)}
        try:
            sql = ibis.to_sql(table.select(x=op.replace(fields).to_expr()), dialect="duckdb")
            query: Any = sqlglot.parse_one(str(sql), read="duckdb")
        except Exception as error:
            raise unsupported(op, f": {error}") from None
        for column in query.find_all(exp.Column):
            if column.name in types:
                column.set("table", None)
        template = duckdb.escaped(query.expressions[0].unalias().sql("duckdb"))
        for index, name in enumerate(types):
            template = template.replace(f'"{name}"', f"{{{index}}}")
        args = [self.bind(operand) for operand in operands]
        return duckdb.opaque(type(op).__name__, f"({template})", args, None)


def _natural(op: Any) -> bool:
    return isinstance(op, ops.Literal) and op.value is not None and op.value >= 0


def _whole(op: Any) -> bool:
    if op is None or not (op.dtype.is_floating() or op.dtype.is_decimal()):
        return True
    return isinstance(op, ops.Literal) and not float(op.value or 0) % 1 > 0


def _literal(op: Any) -> Expr:
    if op.value is None:
        return calls.cast(NULL, plan_type(op.dtype))
    if op.dtype.is_interval():
        if (unit := INTERVAL_UNITS.get(op.dtype.unit.singular)) is None:
            raise unsupported(op, " in nanoseconds")
        return Literal(Period(*(part * op.value for part in unit)), t.INTERVAL)
    if op.dtype.is_decimal() and op.dtype.precision is None:
        return calls.literal(op.value)
    value: Any = dict(op.value) if op.dtype.is_struct() else op.value
    if op.dtype.is_timestamp() and op.dtype.timezone and value.tzinfo is None:
        # `ibis.timestamp` keeps only a zone's short name, which may stand for several.
        if (zone := normalize_timezone(op.dtype.timezone)) is None:
            raise unsupported(op, f" in the zone {op.dtype.timezone}: give the moment in UTC")
        value = value.replace(tzinfo=zone)
    return calls.literal(value, plan_type(op.dtype))

"""What is wanted of an operator's rows, and what that asks of the rows below it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from sureflow.plan import rules
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    Literal,
    Measure,
    Over,
    columns_in,
    parts_of,
    substitute,
)
from sureflow.plan.logic import is_not_null, is_null
from sureflow.plan.types import Value
from sureflow.prover.explain import cases
from sureflow.prover.explain.partial import PICKS_A_VALUE
from sureflow.semantics.measures import Record
from sureflow.semantics.values import key

Columns: TypeAlias = frozenset[Column]

_GIVE_THE_ONLY_VALUE = (*PICKS_A_VALUE, "sum", "avg", "median", "bool_and", "bool_or")


@dataclass(frozen=True, slots=True)
class Demand:
    goal: tuple[Expr, ...] = ()
    """Conditions on the rows, for which every way to meet them is wanted."""
    side: tuple[Expr, ...] = ()
    """Conditions for which one way is enough."""
    need: Columns = frozenset()
    """The columns to compute, among them all that the other fields read."""
    same: Columns | None = None
    """If set, two rows are wanted, which agree on these columns."""

    @staticmethod
    def of(
        goal: Sequence[Expr] = (), side: Sequence[Expr] = (), same: Iterable[Column] | None = None
    ) -> "Demand":
        agreed = None if same is None else frozenset(same)
        return Demand(
            tuple(goal), tuple(side), columns_read([*goal, *side, *(agreed or ())]), agreed
        )

    def given(self, conditions: Sequence[Expr]) -> "Demand":
        if not conditions:
            return self
        return replace(
            self, side=(*self.side, *conditions), need=self.need | columns_read(conditions)
        )

    def through(self, values: Mapping[Column, Expr]) -> "Demand":
        """The same demand, on the columns from which `values` are computed."""
        return Demand(
            tuple(substitute(each, values) for each in self.goal),
            tuple(substitute(each, values) for each in self.side),
            columns_read(values.get(column, column) for column in self.need),
            None if self.same is None else columns_read(values.get(c, c) for c in self.same),
        )

    def split(self, columns: Columns) -> tuple["Demand", "Demand"]:
        """What is demanded of these columns alone, and the rest. Each is for one row."""
        goals, sides = (_by_reach(listed, columns) for listed in (self.goal, self.side))
        own = Demand(goals[0], sides[0], self.need & columns)
        return own, Demand(goals[1], sides[1], self.need - columns)


def equals(column: Column, value: Value) -> Expr:
    if value is None:
        return is_null(column)
    return Call("not_distinct", (column, Literal(value, column.type)), t.BOOLEAN)


def constants(record: Record) -> dict[Column, Expr]:
    return {column: Literal(value, column.type) for column, value in record.items()}


def columns_read(exprs: Iterable[Expr]) -> Columns:
    return frozenset(c for e in exprs for c in ((e,) if isinstance(e, Column) else columns_in(e)))


def _by_reach(
    conditions: Sequence[Expr], columns: Columns
) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """Those that read only these columns, and the others."""
    inside, outside = list[Expr](), list[Expr]()
    for condition in conditions:
        (inside if columns.issuperset(columns_in(condition)) else outside).append(condition)
    return tuple(inside), tuple(outside)


def is_met_by(records: Sequence[Record], demand: Demand) -> bool:
    if len(records) != (1 if demand.same is None else 2):
        return False
    agree = all(key(records[0][c]) == key(records[-1][c]) for c in demand.same or ())
    conditions = (*demand.goal, *demand.side)
    return agree and all(cases.is_met(each, record) for each in conditions for record in records)


def within_rules(
    demand: Demand, known: Sequence[rules.Rule], named: Mapping[str, Column]
) -> Demand | None:
    """None if the rules leave no room for the demand. A key that NULL escapes asks for a NULL."""
    wanted = 1 if demand.same is None else 2
    if any(isinstance(rule, rules.MaxRows) and rule.count < wanted for rule in known):
        return None
    present = {named[name] for name in map(not_null_column, known) if name}
    if any(is_null(column) in demand.goal for column in present & demand.need):
        return None
    for rule in known if demand.same is not None else ():
        if isinstance(rule, rules.Unique):
            columns = [named[name] for name in rule.columns]
            if (demand.same or frozenset()).issuperset(columns):
                nullable = [
                    c for c in columns if c not in present and is_not_null(c) not in demand.side
                ]
                if not (rule.or_null and nullable):
                    return None
                demand = demand.given([is_null(nullable[0])])
    return demand


def not_null_column(rule: rules.Rule) -> str | None:
    """The column, if all that the rule says is that it is not NULL."""
    match rule:
        case rules.Condition(expr=Call("not", (Call("is_null", (Column(name=name),)),))):
            return name
    return None


def below_measures(demand: Demand, items: Sequence[tuple[Column, Over]]) -> Demand:
    """The demand on a row that is alone in its group. What can't be told so is left to a check."""
    values = {column: _of_one_row(over.measure) for column, over in items}
    told = {column: value for column, value in values.items() if value is not None}
    kept = demand.split(demand.need - (values.keys() - told.keys()))[0]
    same = None if demand.same is None else demand.same & kept.need
    below = replace(kept, same=same).through(told)
    return replace(
        below, need=below.need | columns_read(e for _, over in items for e in parts_of(over))
    )


def _of_one_row(measure: Measure) -> Expr | None:
    null, one, zero = (Literal(value, measure.type) for value in (None, 1, 0))
    if measure.opaque:
        return None
    if measure.function in ("row_number", "rank", "dense_rank"):
        return one
    if measure.function in ("lag", "lead"):
        return measure.args[2] if len(measure.args) > 2 else null
    value: Expr
    if measure.function == "count":
        value, null = (
            Case(((is_not_null(measure.args[0]), one),), zero, one.type) if measure.args else one,
            zero,
        )
    elif measure.function in _GIVE_THE_ONLY_VALUE:
        value = measure.args[0]
        if value.type != measure.type:
            value = Cast(value, measure.type)
    else:
        return None
    return Case(((measure.filter, value),), null, measure.type) if measure.filter else value

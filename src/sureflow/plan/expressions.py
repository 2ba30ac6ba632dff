"""Scalar expressions, and the calls that aggregates and windows make.

Expressions compare by structure. Every implicit conversion is spelled out as a `Cast`, so the
arguments of a `Call` already have the types that its function takes.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal as OneOf
from typing import TypeAlias, TypeVar, assert_never

from sureflow.errors import Place
from sureflow.plan.types import BOOLEAN, Type, Value

_column_ids = itertools.count(1)


@dataclass(frozen=True, slots=True)
class Column:
    """A column, and the expression that reads it. The id is its identity; the name is a label."""

    id: int
    name: str = field(compare=False)
    type: Type = field(compare=False)

    def __hash__(self) -> int:
        return self.id  # The generated one builds a tuple, on the prover's hottest path.

    @staticmethod
    def new(name: str, type: Type) -> "Column":
        return Column(next(_column_ids), name, type)


@dataclass(frozen=True, slots=True, eq=False)
class Literal:
    value: Value
    type: Type
    flexible: bool = False
    """Written with no type, like `1` or `'2026-01-01'`, so it may take that of its neighbour."""

    # By spelling, since Python's `==` merges 0.0 with -0.0 and tells NaN from itself.
    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Literal)
            and self.type == other.type
            and repr(self.value) == repr(other.value)
        )

    def __hash__(self) -> int:
        return hash((repr(self.value), self.type))


@dataclass(frozen=True, slots=True)
class Call:
    """A function of the catalogue.

    `and`, `or` and `coalesce` take any number of arguments, evaluate them from the left, and
    stop at the first that settles the result (FALSE, TRUE and not NULL). All others evaluate
    every argument.
    """

    function: str
    args: tuple["Expr", ...]
    type: Type
    place: Place | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Cast:
    operand: "Expr"
    type: Type
    exact: bool = False
    """Raise where SQL's cast would round or cut the value."""
    place: Place | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Case:
    """The result of the first branch whose condition is TRUE. Nothing after it is evaluated."""

    branches: tuple[tuple["Expr", "Expr"], ...]
    otherwise: "Expr"
    type: Type


@dataclass(frozen=True, slots=True)
class InList:
    """SQL's three-valued `IN`, over constants of the operand's type."""

    operand: "Expr"
    values: tuple[Literal, ...]
    type: Type = BOOLEAN


@dataclass(frozen=True, slots=True)
class Try:
    """The operand's value, or NULL where evaluating it raises."""

    operand: "Expr"

    @property
    def type(self) -> Type:
        return self.operand.type


@dataclass(frozen=True, slots=True)
class Raises:
    """Whether evaluating the operand raises. Never NULL."""

    operand: "Expr"
    type: Type = BOOLEAN


@dataclass(frozen=True, slots=True)
class Known:
    """The little that is known of an opaque function which another engine computes."""

    strict: bool = False
    """It is NULL exactly when an argument is. The rest holds only if this does."""
    raises: bool = True
    keeps_sign: bool = False
    """It is not negative unless an argument is. NaN is not negative."""
    agrees_with: str = ""
    """A function of the catalogue, or `cast`, whose value it has wherever that does not raise."""
    within: int | None = None
    """If set, it agrees only where the size of each argument is below this."""
    sees_form: bool = False
    """It depends on its arguments alone, but may tell equal ones apart, such as 1.0 and 1.00."""


@dataclass(frozen=True, slots=True)
class Opaque:
    """A function outside the catalogue. It may be NULL, raise, or differ between calls.

    `template` is DuckDB's SQL, as `str.format` takes it: `{0}` stands for the first argument.
    """

    name: str
    template: str
    args: tuple["Expr", ...]
    type: Type
    place: Place | None = field(default=None, compare=False, repr=False)
    pure: str = field(default="", compare=False)
    """If it is known to depend on `args` alone, a text that no other function has."""
    known: Known | None = field(default=None, kw_only=True)
    untested: tuple[str, str] | None = field(default=None, compare=False, kw_only=True)
    """A call and its dialect, if nothing shows that `template` computes what that engine does."""

    @property
    def agreeing(self) -> Call | Cast | None:
        """The operation that `known` says it agrees with."""
        if not self.known or not (name := self.known.agrees_with):
            return None
        if name == "cast":
            return Cast(self.args[0], self.type, place=self.place)
        return Call(name, self.args, self.type, self.place)


Expr: TypeAlias = Column | Literal | Call | Cast | Case | InList | Try | Raises | Opaque


@dataclass(frozen=True, slots=True)
class SortKey:
    expr: Expr
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, slots=True)
class Measure:
    """A call of an aggregate or window function.

    The arguments are evaluated only on the rows where `filter` is TRUE. `count` with no
    argument counts rows. An opaque measure names a DuckDB function outside the catalogue.
    """

    function: str
    args: tuple[Expr, ...]
    type: Type
    distinct: bool = False
    filter: Expr | None = None
    order_by: tuple[SortKey, ...] = ()
    ignore_nulls: bool = False
    opaque: bool = False
    place: Place | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Frame:
    """The rows that a window function sees. The default is SQL's: up to the row and its ties.

    A bound is None for unbounded. Otherwise it is an offset from the current row, negative for
    PRECEDING and 0 for CURRENT ROW: a count of rows or groups, or for `range` a number or Period.
    """

    unit: OneOf["rows", "range", "groups"] = "range"
    start: Value = None
    end: Value = 0
    template: str = ""
    """If set, DuckDB's SQL for a frame that no two constants give. Its measure is then opaque."""
    args: tuple["Expr", ...] = ()


@dataclass(frozen=True, slots=True)
class Over:
    measure: Measure
    partition_by: tuple[Expr, ...] = ()
    order_by: tuple[SortKey, ...] = ()
    frame: Frame = Frame()

    @property
    def is_whole(self) -> bool:
        """Whether each row's frame is its whole partition."""
        all_tie = self.frame.unit != "rows" and not self.order_by
        ends = (self.frame.start, self.frame.end)
        is_open = all(end is None or (all_tie and end == 0) for end in ends)
        return is_open and not self.frame.template


Rewrite: TypeAlias = Callable[[Expr], Expr]
_Holder = TypeVar("_Holder")


def operands(expr: Expr) -> tuple[Expr, ...]:
    """The expressions directly below `expr`, in the order of evaluation."""
    match expr:
        case Call() | Opaque():
            return expr.args
        case Column() | Literal():
            return ()
        case Cast() | InList() | Try() | Raises():
            return (expr.operand,)
        case Case():
            return (*itertools.chain.from_iterable(expr.branches), expr.otherwise)
        case _:
            assert_never(expr)


def map_operands(expr: Expr, rewrite: Rewrite) -> Expr:
    """`expr` with `rewrite` applied to each expression directly below it."""
    match expr:
        case Column() | Literal():
            return expr
        case Call():
            return Call(expr.function, tuple(map(rewrite, expr.args)), expr.type, expr.place)
        case Opaque():
            return replace(expr, args=tuple(map(rewrite, expr.args)))
        case Cast() | InList() | Try() | Raises():
            return replace(expr, operand=rewrite(expr.operand))
        case Case():
            branches = tuple((rewrite(when), rewrite(then)) for when, then in expr.branches)
            return Case(branches, rewrite(expr.otherwise), expr.type)
        case _:
            assert_never(expr)


def subexpressions(expr: Expr) -> Iterator[Expr]:
    """`expr` and everything below it, each object once."""
    seen: set[int] = set()
    pending = [expr]
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield current
            pending.extend(reversed(operands(current)))


def columns_in(expr: Expr) -> tuple[Column, ...]:
    """The columns that `expr` reads, each once, from the left."""
    if isinstance(expr, Column):
        return (expr,)
    found: dict[int, Column] = {}
    seen: set[int] = set()
    pending: list[Expr] = [expr]
    while pending:
        part = pending.pop()
        if isinstance(part, Column):
            found.setdefault(part.id, part)
        elif not isinstance(part, Literal) and id(part) not in seen:
            seen.add(id(part))
            pending += operands(part)[::-1]
    return tuple(found.values())


def substitute(expr: Expr, replacements: Mapping[Column, Expr]) -> Expr:
    if isinstance(expr, Column):
        return replacements.get(expr, expr)
    return map_operands(expr, lambda operand: substitute(operand, replacements))


def map_sort_keys(keys: tuple[SortKey, ...], rewrite: Rewrite) -> tuple[SortKey, ...]:
    return tuple(replace(key, expr=rewrite(key.expr)) for key in keys)


def map_measure(measure: Measure, rewrite: Rewrite) -> Measure:
    return replace(
        measure,
        filter=None if measure.filter is None else rewrite(measure.filter),
        args=tuple(map(rewrite, measure.args)),
        order_by=map_sort_keys(measure.order_by, rewrite),
    )


def map_over(over: Over, rewrite: Rewrite) -> Over:
    return Over(
        map_measure(over.measure, rewrite),
        tuple(map(rewrite, over.partition_by)),
        map_sort_keys(over.order_by, rewrite),
        replace(over.frame, args=tuple(map(rewrite, over.frame.args))),
    )


def mapped_by(mapper: Callable[[_Holder, Rewrite], object], holder: _Holder) -> list[Expr]:
    """The expressions of `holder` that a function such as `map_measure` rewrites."""
    found: list[Expr] = []

    def collect(expr: Expr) -> Expr:
        found.append(expr)
        return expr

    mapper(holder, collect)
    return found


def parts_of(item: Measure | Over) -> list[Expr]:
    return mapped_by(map_over, item if isinstance(item, Over) else Over(item))

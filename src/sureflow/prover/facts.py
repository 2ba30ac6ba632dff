"""What is known of the rows of one operator.

Facts speak of variables, not of the plan's columns. A copy of a column is the same variable, and
a variable outlives the projection that drops its column: think of the rows as carrying hidden
columns. Each scan adds a hidden row id, so a key is a set of variables that determines those ids.
The facts of an operator are built on a copy of its input's, and never change afterwards.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from sureflow.plan.expressions import Column, Expr, Measure, operands
from sureflow.plan.relations import Plan
from sureflow.prover.ranges.domains import MOST_ROWS, Domain
from sureflow.prover.registry import TYPED, Why

Variable: TypeAlias = Column
Variables: TypeAlias = frozenset[Variable]
NONE: Variables = frozenset()


class Predicate(NamedTuple):
    """`expr` is TRUE on each row where `guard`, if there is one, is not NULL."""

    expr: Expr
    variables: tuple[Variable, ...]
    why: Why
    guard: Variable | None = None
    defines: Variable | None = None
    equates: tuple[Variable, Variable] | None = None


class Dependency(NamedTuple):
    """Two rows that agree on `given` agree on `gives`, unless one of `needs` is NULL.

    NULL agrees with NULL. So a strong key needs nothing, and a weak one needs its own columns.
    """

    given: Variables
    gives: Variables
    needs: Variables
    why: Why


class Size(NamedTuple):
    """How many rows there are. Also at most `factor` times the sizes of `tables` multiplied."""

    low: int = 0
    high: int = MOST_ROWS
    why: Why = TYPED
    factor: int = MOST_ROWS
    tables: tuple[str, ...] = ()

    def at_most(self, high: int, why: Why) -> "Size":
        if high >= self.high:
            return self
        return Size(min(self.low, high), high, why, high)


class Origin(NamedTuple):
    """Each row, unless one of `needs` is NULL, copies from one row of `source` what isn't NULL."""

    source: str | Plan
    columns: Mapping[str, Variable]
    why: Why
    needs: Variables = NONE
    row: Variable | None = None
    """The id of that row. It is NULL, like the columns, only where an outer join padded."""
    covered: Variables | None = None
    """Each row of `source` has its values of these variables in some row here."""
    size: Size = Size()
    keys: tuple[tuple[frozenset[str], Why], ...] = ()
    """The strong keys of `source`."""
    lost_at: Plan | None = None
    """The operator that may have dropped rows."""


class Measured(NamedTuple):
    """A variable is `measure` over a group of the rows of `source`, and `rows` is its size."""

    measure: Measure
    source: "Facts"
    rows: Variable
    whole_of: tuple[Plan, Measure] | None = None
    """If the group is all rows of an operator: that, and the measure over its columns."""
    grouped_by: tuple[tuple[Variable, Variable], ...] | None = None
    """Each grouping column, as a variable of `source` and as one of these facts."""


class Exclusion(NamedTuple):
    """No value of `variable` is in that column of `source`, on rows where `unless` is NULL."""

    variable: Variable
    source: str | Plan
    column: str
    why: Why
    unless: Variable | None = None


@dataclass(slots=True, eq=False)
class Facts:
    names: dict[Column, Variable] = field(default_factory=dict)
    domains: dict[Variable, Domain] = field(default_factory=dict)
    reasons: dict[Variable, Why] = field(default_factory=dict)
    predicates: list[Predicate] = field(default_factory=list)
    dependencies: list[Dependency] = field(default_factory=list)
    identity: Variables = NONE
    """No two rows agree on these."""
    size: Size = field(default_factory=Size)
    origins: list[Origin] = field(default_factory=list)
    padded: dict[Variable, Variable] = field(default_factory=dict)
    """A variable is NULL where its marker is. A marker is TRUE on matched rows, and else NULL."""
    present: dict[Variable, Variables] = field(default_factory=dict)
    """What is not NULL where a marker is not."""
    computed: dict[Expr, Variable] = field(default_factory=dict)
    measured: dict[Variable, Measured] = field(default_factory=dict)
    outer: dict[Variable, Column] = field(default_factory=dict)
    """Copies of the columns that a subquery reads from outside."""
    excluded: tuple[Exclusion, ...] = ()

    def copy(self) -> "Facts":
        return Facts(
            dict(self.names),
            dict(self.domains),
            dict(self.reasons),
            list(self.predicates),
            list(self.dependencies),
            self.identity,
            self.size,
            list(self.origins),
            dict(self.padded),
            dict(self.present),
            dict(self.computed),
            dict(self.measured),
            dict(self.outer),
            self.excluded,
        )

    def with_names(self, names: dict[Column, Variable]) -> "Facts":
        return replace(self, names=names)

    def why(self, variables: Iterable[Variable]) -> list[Why]:
        return [self.reasons[variable] for variable in variables if variable in self.reasons]

    def definitions(self) -> dict[Variable, Expr]:
        """What each computed variable equals."""
        return {p.defines: operands(p.expr)[1] for p in self.predicates if p.defines}

    def not_null(self, variable: Variable) -> bool:
        return not self.domains[variable].null

    def depend(
        self, given: Iterable[Variable], gives: Iterable[Variable], why: Why, *, weak: bool = False
    ) -> None:
        given = frozenset(given)
        self.dependencies.append(Dependency(given, frozenset(gives), given if weak else NONE, why))

    def lose_rows(self, node: Plan | None, keeping: Variables | None = None) -> None:
        """Some rows go. With `keeping`, one stays for each value of those variables."""
        self.origins = [
            origin
            if origin.covered is None
            else origin._replace(
                covered=None if keeping is None else origin.covered & keeping,
                lost_at=origin.lost_at or node,
            )
            for origin in self.origins
        ]
        self.size = self.size._replace(low=0 if keeping is None else min(self.size.low, 1))

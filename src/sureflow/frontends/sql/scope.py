"""Which names are in sight at one point of a query, and the state that binding carries."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from sureflow.errors import BindError, Diagnostic
from sureflow.frontends import limits
from sureflow.frontends.deferred import Computed, Deferred, Part
from sureflow.frontends.elsewhere import Assumed
from sureflow.frontends.sql.dialects.dialect import Dialect
from sureflow.frontends.sql.dialects.entries import DialectBuilder, Table
from sureflow.frontends.sql.parser import Node, Source
from sureflow.frontends.unknowns import VOLATILE, is_unmodelled
from sureflow.plan.expressions import Call, Column, Expr, Opaque, subexpressions
from sureflow.plan.relations import Columns, Plan
from sureflow.plan.types import BOOLEAN, NULL, Schema, Type, Value
from sureflow.semantics.calls import Semantics

_RANDOM = frozenset({"random", "rand", "uuid", "gen_random_uuid", "uuidv4", "uuidv7", VOLATILE})


def _index(columns: Iterable[tuple[str, Column]]) -> dict[str, list[Column]]:
    index: dict[str, list[Column]] = {}
    for name, column in columns:
        index.setdefault(name.lower(), []).append(column)
    return index


@dataclass(frozen=True, eq=False)
class Relation:
    """One item of FROM."""

    name: str
    columns: Columns
    path: str = ""
    """A table's whole dotted name, where it has no alias."""

    @cached_property
    def index(self) -> dict[str, list[Column]]:
        return _index((column.name, column) for column in self.columns)

    def answers_to(self, qualifier: str) -> bool:
        return qualifier == self.name.lower() or f".{self.path.lower()}".endswith(f".{qualifier}")


@dataclass(frozen=True, eq=False)
class Scope:
    relations: tuple[Relation, ...] = ()
    columns: Columns = ()
    """What `*` gives and a bare name may mean. USING makes one of two."""
    outer: "Outer | None" = None

    @cached_property
    def index(self) -> dict[str, list[Column]]:
        return _index((column.name, column) for column in self.columns)

    def outers(self) -> Iterator["Outer"]:
        """From the nearest to the farthest."""
        outer = self.outer
        while outer:
            yield outer
            outer = outer.scope.outer

    def qualified(self, qualifier: str) -> list[Relation]:
        return [r for r in self.relations if qualifier and r.answers_to(qualifier.lower())]


@dataclass(frozen=True, eq=False)
class Outer:
    """The scope around a subquery, with what the subquery has read from it and beyond."""

    scope: Scope
    reads: list[Column] = field(default_factory=list)
    deferred: Deferred | None = None
    """That of the query around, which computes an aggregate of its own columns."""
    aliases: Container[str] = ()
    """Those of the query around, which some engines let a subquery read."""


Cte: TypeAlias = Callable[[Node, "Context"], Plan]
"""Gives the rows of a CTE under new columns, for one place that reads it."""
Ctes: TypeAlias = Mapping[str, Cte]
Reader: TypeAlias = Callable[[Node, "Context"], Expr]


@dataclass(frozen=True, eq=False)
class Lenient:
    """Asks to read on past what can't be modelled or run."""

    expected: tuple[str, ...] = ()
    """The columns that the query is known to give, which tell what an unknown `*` holds."""
    functions: Mapping[str, bool] = field(default_factory=dict)
    """The user's own functions, and whether each may give several rows for one."""
    assumed: Assumed = field(default_factory=Assumed)
    skipped: list[Diagnostic] = field(default_factory=list)
    """Why each table or CTE was taken for any rows at all."""
    is_test: bool = False
    """In a test, IS NULL of a column is what `not_null` means, whatever the column's type."""


@dataclass(eq=False)
class Binder:
    """What holds for one whole text."""

    source: Source
    semantics: Semantics
    params: Mapping[str, Value]
    tables: Mapping[str, Schema]
    read_expression: Reader
    read_query: Callable[[Node, "Context"], Plan]
    sizes: limits.Sizes = field(default_factory=limits.Sizes)
    nodes: list[Node] = field(default_factory=list)
    """Every node that was bound, kept so that its id stays its own."""
    work: int = 0
    lenient: Lenient | None = None

    @cached_property
    def table(self) -> Table:
        dialect, assumed = self.source.dialect, self.lenient.assumed if self.lenient else None
        entries, raises = dialect.by_name, dialect.conversions_raise
        return Table(dialect.name, entries, dialect.run_as, raises, assumed)

    def spend(self, work: int, node: Node) -> None:
        self.work += work
        if self.work > limits.MAX_WORK:
            place = self.source.place(node)
            raise limits.too_large("columns and operations in all", limits.MAX_WORK, place)


@dataclass(frozen=True, eq=False)
class Context:
    binder: Binder
    scope: Scope
    ctes: Ctes = field(default_factory=dict)
    deferred: Deferred | None = None
    """None where an expression may read one row only."""
    aliases: Mapping[str, Callable[[], Expr]] = field(default_factory=dict)
    alias_first: Callable[[Node, Column], bool] | None = None
    """Whether a name that is both an alias and this column means the alias."""
    windows: Mapping[str, Node] = field(default_factory=dict)
    bound: dict[int, Expr] = field(init=False, default_factory=dict)
    """By the id of a node, so that a reader may give up and leave the operands to another."""

    @property
    def source(self) -> Source:
        return self.binder.source

    @property
    def dialect(self) -> Dialect:
        return self.binder.source.dialect

    def bind(self, node: Node) -> Expr:
        if id(node) not in self.bound:
            self.binder.nodes.append(node)
            self.bound[id(node)] = self.binder.read_expression(node, self)
        return self.bound[id(node)]

    def condition(self, node: Node) -> Expr:
        value = self.bind(node)
        is_converted = self.binder.lenient and value.type not in (BOOLEAN, NULL)
        if is_unmodelled(value.type) or (is_converted and not self.dialect.native):
            return Opaque("cast", "", (value,), BOOLEAN)
        return value if value.type == BOOLEAN else self.at(node).cast(value, BOOLEAN)

    def at(self, node: Node) -> DialectBuilder:
        binder = self.binder
        return self.dialect.builder(binder.semantics, self.source.place(node), table=binder.table)

    def within(self, scope: Scope) -> "Context":
        """A fresh context for another part of the same query."""
        return Context(self.binder, scope, self.ctes, Deferred())

    def subquery(self, node: Node) -> tuple[Plan, Columns]:
        """The plan of a query that may read this scope, and the columns that it does read."""
        outer = Outer(self.scope, deferred=self.deferred, aliases=self.aliases)
        plan = self.binder.read_query(node, self.within(Scope(outer=outer)))
        return plan, tuple(dict.fromkeys(outer.reads))

    def note_reads(self, columns: Sequence[Column], until: Outer | None) -> None:
        """Tell each subquery between here and `until` that it reads `columns` from outside."""
        for outer in self.scope.outers():
            if outer is until:
                break
            outer.reads.extend(columns)

    def defer(self, part: Part, name: str, type_: Type, node: Node) -> Column:
        if self.deferred is None:
            raise self.needs_rows(node)
        return self.deferred.add(part, name, type_)

    def needs_rows(self, node: Node) -> BindError:
        return self.source.error(
            "SF108",
            "an aggregate, window, UNNEST or subquery is not allowed here",
            node,
            "this expression sees one row at a time; compute the value in a query",
        )

    def once(self, value: Expr) -> Expr:
        """`value` in a form that may be read twice, and is then still one random draw."""
        if self.deferred is None or not is_random(value):
            return value
        return self.deferred.add(Computed(value), "drawn", value.type)


def is_random(value: Expr) -> bool:
    return any(
        (part.function if isinstance(part, Call) else part.name) in _RANDOM
        for part in subexpressions(value)
        if isinstance(part, Call | Opaque)
    )

"""What the SQL writer asks of a dialect. There is no default rendering: it renders, or refuses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sureflow.engines.portable.primitives import Refusal
from sureflow.plan.expressions import Call, Cast, Measure, Over
from sureflow.plan.types import Type, Value


class Sql(NamedTuple):
    """One operation, over operands that are already rendered."""

    text: str
    fails: str | None = None
    """TRUE where the operation has no result although `text` would give one."""
    total: str | None = None
    """Like `text`, with NULL wherever the operation has no result. None to use `attempt`."""


Rendering: TypeAlias = str | Refusal | Callable[[Call, Sequence[str]], str | Sql]
"""A template, where `{0}` is the first operand and `{all}` is all of them, or a function."""


class MeasureSql(NamedTuple):
    """The parts of an aggregate or window call, rendered."""

    measure: Measure
    over: Over | None
    args: Sequence[str]
    order: str
    """Its own ORDER BY clause, if it has one."""
    filter: str | None
    window: str
    """Its OVER clause after a space, if it has one."""


MeasureRendering: TypeAlias = str | Refusal | Callable[[MeasureSql], str]
"""The name of the function, or a function."""


@dataclass(frozen=True, slots=True)
class Syntax:
    """Where the clauses of a query differ. The defaults are DuckDB's."""

    materialized: bool = True
    """A CTE can be marked to be computed once."""
    semi_join: str | None = "{0} JOIN"
    """The template over SEMI or ANTI. None where EXISTS is the only way."""
    most_rows: int = 2**62
    no_limit: str = ""
    """The clause that an OFFSET needs before it, where there is no limit."""
    no_keys: str = "()"
    """What an aggregate with no keys groups by."""
    lateral_unnest: Callable[[str, str, str, bool], tuple[str, str]] | None = None
    """From a list, names for its elements and positions, and `keep_empty`: what follows the table
    in FROM, and the SQL of a position counted from 1."""


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    quote: Callable[[str], str]
    type_name: Callable[[Type], str]
    literal: Callable[[Value, Type], str]
    cast: Callable[[Cast, str], Sql]
    functions: Mapping[str, Rendering]
    measures: Mapping[str, MeasureRendering]
    fail: str
    """The template that raises with the text `{0}`, and has the type `{type}`."""
    syntax: Syntax = Syntax()
    unnest: Callable[[str, bool], tuple[str, str]] | None = None
    """From a list and `keep_empty`, the select items for its elements and their positions."""
    attempt: str = "{0}"
    """The template for a value that is NULL where its operand raises. With no such thing, each
    operation that can raise gives its `total`."""
    raised: str = ""
    """The template for whether its operand raises. A lowered plan needs none."""
    text_list: str = ""
    """The template for `{all}` texts as one JSON array. A lowered plan needs none."""
    is_volatile: Callable[[str], bool] = lambda _: False
    """Whether the template of an opaque function may differ between calls."""

    def failure(self, text: str, type_: Type) -> str:
        return self.fail.format(text, type=self.type_name(type_))

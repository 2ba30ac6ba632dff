"""The rules of a contract, checked for names and types.

A rule belongs to a table, not to one plan, so it names its columns. `label` is the rule as the
user wrote it, and takes no part in comparisons.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from sureflow.errors import Place
from sureflow.plan.expressions import Expr, columns_in, substitute
from sureflow.plan.logic import is_not_false
from sureflow.plan.relations import Columns, by_name
from sureflow.plan.types import Period, Schema


@dataclass(frozen=True, slots=True, kw_only=True)
class _Stated:
    label: str = field(compare=False)
    place: Place | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True, slots=True)
class Condition(_Stated):
    """`expr` is TRUE on every row or, with `or_null`, FALSE on none.

    The columns of `expr` are placeholders, which `over` matches to real ones by name.
    """

    expr: Expr
    or_null: bool = False
    approx: bool = False
    """It need hold only up to the proved rounding error of sums of doubles."""

    def over(self, columns: Columns) -> Expr:
        """What must be TRUE on each row of a plan with these columns."""
        named = by_name(columns)
        expr = substitute(self.expr, {c: named[c.name] for c in columns_in(self.expr)})
        return is_not_false(expr) if self.or_null else expr


@dataclass(frozen=True, slots=True)
class Unique(_Stated):
    """No two rows agree on `columns`. NULL agrees with NULL, unless `or_null` leaves it out."""

    columns: tuple[str, ...]
    or_null: bool = False


@dataclass(frozen=True, slots=True)
class References(_Stated):
    """Each value of `columns` with no NULL in it is a value of `parent_columns` in `table`."""

    columns: tuple[str, ...]
    table: str
    parent_columns: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class MaxRows(_Stated):
    count: int


@dataclass(frozen=True, slots=True)
class MinRows(_Stated):
    count: int


@dataclass(frozen=True, slots=True)
class SameRowsAs(_Stated):
    """The table has as many rows as `table`."""

    table: str


@dataclass(frozen=True, slots=True)
class SameRows(_Stated):
    """The table and `table` are equal as bags. `columns` stand for its `other_columns`."""

    table: str
    columns: tuple[str, ...]
    other_columns: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Conserves(_Stated):
    """The sum of `column` equals that of `source_column` in `table`. No values sum to zero."""

    column: str
    table: str
    source_column: str


@dataclass(frozen=True, slots=True)
class Fresh(_Stated):
    """Some row's `column` is at most `age` before the run's clock."""

    column: str
    age: Period


Rule: TypeAlias = (
    Condition | Unique | References | MaxRows | MinRows | SameRows | SameRowsAs | Conserves | Fresh
)
_OfTwoTables: TypeAlias = References | SameRows | SameRowsAs | Conserves


@dataclass(frozen=True, slots=True)
class Table:
    """What is known of a table without its data: its columns, and rules that its rows meet."""

    schema: Schema
    rules: tuple[Rule, ...] = ()


def own_columns(rule: Rule) -> tuple[str, ...]:
    """The columns of its own table that `rule` reads."""
    match rule:
        case Condition():
            return tuple(column.name for column in columns_in(rule.expr))
        case Unique() | References() | SameRows():
            return rule.columns
        case Conserves() | Fresh():
            return (rule.column,)
        case _:
            return ()


def other_columns(rule: Rule) -> tuple[str, ...]:
    """Those of its `other_table`."""
    if isinstance(rule, References):
        return rule.parent_columns
    if isinstance(rule, SameRows):
        return rule.other_columns
    return (rule.source_column,) if isinstance(rule, Conserves) else ()


def other_table(rule: Rule) -> str | None:
    """The table that `rule` compares its own with."""
    return rule.table if isinstance(rule, _OfTwoTables) else None


def rename_other_table(rule: Rule, names: Mapping[str, str]) -> Rule:
    if isinstance(rule, _OfTwoTables):
        return replace(rule, table=names.get(rule.table, rule.table))
    return rule

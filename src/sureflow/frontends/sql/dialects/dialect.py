"""The record of all that is particular to one dialect."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, Literal, NamedTuple

from sqlglot.dialects.dialect import Dialect as Grammar
from sqlglot.dialects.dialect import NormalizationStrategy

from sureflow.frontends.sql.dialects.entries import DialectBuilder, Entry
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr
from sureflow.plan.types import Type


class BuiltIn(NamedTuple):
    """What an engine's own catalogue says of a function."""

    kind: Literal["scalar", "volatile", "aggregate", "window", "rows"]
    type: Type | None = None
    """That of the result, if all overloads have the same."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Dialect:
    """The defaults are those of a dialect of which nothing is known but its grammar."""

    name: str
    entries: tuple[Entry, ...]
    """The table of meanings. The first entry that fits a call decides."""
    rests_on: str
    """The evidence for the table, as one sentence of the docs."""
    builder: type[DialectBuilder] = DialectBuilder
    built_in: Callable[[str], BuiltIn | None] = lambda name: None

    # Types
    types: Mapping[str, Type] = field(default_factory=dict)
    """By sqlglot's name, the engine's types whose values and comparisons a plan type has."""
    decimal: Callable[[int, int], Type | None] = lambda precision, scale: None
    """The plan type of the engine's decimals of a precision and scale."""
    bare_decimal: t.Decimal | None = None
    """What a cast to DECIMAL means with no precision. None if each value keeps its own scale."""
    decimals_have_forms: bool = False
    """Equal decimals of one plan type may differ in their digits, which a function can show."""
    texts_have_forms: bool = False
    """Equal texts may differ in their trailing blanks, which a function can show."""
    pads_only_columns: bool = False
    """A column of char(n) is padded, though a cast to char(n) gives plain text."""
    default_text_length: int | None = None
    """Where a cast to VARCHAR with no length cuts the text."""
    wide_numbers: bool = False
    """In a query that sureflow runs, INT, SMALLINT and FLOAT all name 64-bit types."""
    wrapping_casts: bool = False
    """A cast to an integer wraps around, as from an unsigned one."""
    whole_second_casts: bool = False
    """A cast to a time or a timestamp with no precision drops the fraction of a second."""
    conversions_raise: bool = False
    """An implicit conversion that fails raises an error, and never gives NULL."""

    # Comments
    misread_comments: str | None = None
    """A pattern for the start of a comment that the engine does not skip as sqlglot does."""
    substitutes_variables: bool = False
    """`${name}` is replaced before the text is parsed, even in a string."""

    # Constants
    fractions_are_doubles: bool = False
    exponents_are_exact: bool = False
    """`1e3` is a decimal, and so is a whole number past 64 bits."""
    escaped_strings: bool = False
    r"""`e'\n'` is a text."""
    interval_units: str | None = None
    """A pattern for the only words that are a unit after `INTERVAL '3'`. Others are an alias."""
    cuts_interval_fractions: bool = False
    """`INTERVAL '1.5' hour` is one hour."""

    # Expressions
    like_escape: str | None = None
    loose_tilde: bool = False
    """`~a + 1` is `~(a + 1)`."""
    loose_concatenation: bool = False
    """`a || b - c` is `a || (b - c)`, and the operators on bits are at the level of `||`."""
    cast_parses_as_try: bool = False
    """sqlglot reads its CAST as TRY_CAST."""
    failed_casts_are_null: bool = False
    """In a query that sureflow runs, a cast with no entry gives NULL where it fails."""
    rounds_to_integer: str | None = None
    """The function that such a cast first applies to a fraction, if DuckDB rounds otherwise."""
    casts_by_call: bool = False
    """`int(x)` and `float(x)` are its own casts, and not the functions that sureflow adds."""
    rows_are_values: bool = True
    """In a query that sureflow runs, a table's name may stand for its row."""
    fields_take_names: bool = False
    """`struct`, `arrays_zip` and `(a, b)` name each field after its column."""
    rows_are_null_by_field: bool = False
    """A row IS NULL if all of its fields are, and IS NOT NULL if none is."""
    keyword_values: frozenset[str] = frozenset()
    """Words that mean a value of the session, even if a column has that name."""
    whole_value_windows: bool = False
    """With no frame, `first_value` and its like see the whole partition."""

    # Clauses
    using_leads: bool = False
    """`*` gives the columns of USING first, and not where the left table has them."""
    using_widens: bool = False
    """A column of USING has the common type of both sides, in every kind of join."""
    early_aliases: bool = True
    """WHERE and the SELECT list itself can read an alias of that list."""
    groups_by_alias_first: bool = False
    filters_by_alias_first: bool = False
    """In HAVING and QUALIFY, an alias hides a column of its name, except inside an aggregate."""
    sorts_by: Literal["column", "alias", "unknown"] = "unknown"
    """What a name that is both means inside an expression of ORDER BY."""
    reads_ungrouped_columns: bool = False
    """Past GROUP BY, a column that is no key may still be read, and so hides an alias."""
    aliases_may_hide_columns: bool = False
    """In a window's ORDER BY, and in a key that HAVING repeats, such a name may mean the alias."""
    rounds_stored_quotients: bool = False
    """A quotient has more digits in a calculation than in a table, even a temporary one."""
    rounds_frame_offsets: bool = False
    """The offset of a RANGE frame is rounded to the type of its sort key."""
    true_may_be_a_position: bool = False
    """`ORDER BY true` may mean `ORDER BY 1`."""
    case_sensitive_names: bool = False
    names_columns_after_calls: bool = False
    """A column with no alias has the name of the function or column below its casts."""
    values_prefix: str = "col"
    having_makes_a_group: bool = False
    """With no GROUP BY and no aggregate, HAVING still makes one group of all rows."""
    rollup_repeats_keys: bool = False
    """In `GROUP BY a, b GROUPING SETS (...)`, the first keys are no part of each set."""
    totals_need_rows: bool = False
    """Of no rows, ROLLUP and its like give no grand total."""
    merges_endings: bool = False
    """ORDER BY and LIMIT after `(SELECT ...)` are read as if there were no brackets."""
    runs_recursion: bool = False
    """The step of a recursive CTE reads the rows of the round before, as that of a plan does."""
    recursion_keeps_types: bool = False
    """A recursive CTE has the types of its first branch."""
    has_flatten: bool = False
    unnest_spreads_structs: bool = False
    calls_give_rows: bool = True
    """A function in the SELECT list may give several rows, or none."""
    rows_come: Literal["before windows", "before distinct on", "last", "unknown"] = "unknown"
    """When such a function multiplies the rows."""

    # A query that sureflow runs
    run_as: frozenset[str] = frozenset()
    """The conditions of entries that it meets, such as `ansi`."""
    parsed_as_written: frozenset[str] = frozenset()
    """Calls with no exact entry that `corrected` needs to see as they were written."""
    corrected: Callable[[Any, Any], Expr | None] = lambda node, cx: None
    """Computes a node in DuckDB where sqlglot's translation of it would be wrong."""
    retyped: Callable[[Any, Expr, Any], Expr] = lambda node, value, cx: value

    # A query that the engine runs
    prepare: Callable[[Any], None] = lambda tree: None
    """Rewrites idioms in the parsed query as the plain SQL that they amount to."""

    @property
    def native(self) -> bool:
        return self.name == "duckdb"

    @functools.cached_property
    def grammar(self) -> Grammar:
        return Grammar.get_or_raise(self.name)

    def tells_apart(self, *names: Any) -> bool:
        """Whether identifiers that differ at most in case and quotes are different names."""
        folds = (NormalizationStrategy.LOWERCASE, NormalizationStrategy.UPPERCASE)
        if self.grammar.normalization_strategy not in folds:
            return False
        return len({self.grammar.normalize_identifier(name.copy()).name for name in names}) > 1

    @functools.cached_property
    def by_name(self) -> Mapping[str, list[Entry]]:
        found = defaultdict(list)
        for entry in self.entries:
            for name in entry.names:
                found[name].append(entry)
        return dict(found)

    @functools.cached_property
    def computed_calls(self) -> frozenset[str]:
        """The names that have a meaning which sureflow can run."""
        exact = (entry for entry in self.entries if entry.meaning.kind == "exact")
        names = (name for entry in exact for name in entry.names)
        return frozenset(part for name in names for part in name.rstrip(")").split("("))


_LISTED_TYPES = (t.BOOLEAN, t.INT32, t.INT64, t.FLOAT64, t.STRING, t.DATE, t.TIMESTAMP)


def listed_in(file: str) -> Callable[[str], BuiltIn | None]:
    """Looks a function up in a file of this package, whose lines are `kind [type]: names`."""
    return lambda name: _listed(file).get(name)


@functools.cache
def _listed(file: str) -> dict[str, BuiltIn]:
    types = {str(type_): type_ for type_ in _LISTED_TYPES}
    found: dict[str, BuiltIn] = {}
    for line in resources.files(__package__).joinpath(file).read_text("utf-8").splitlines():
        if not line.startswith("#"):
            head, _, names = line.partition(": ")
            kind: Any
            kind, _, type_ = head.partition(" ")
            found |= dict.fromkeys(names.split(), BuiltIn(kind, types.get(type_)))
    return found

"""Where a dialect's meaning parts from DuckDB's."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

from sqlglot.dialects.dialect import Dialect as Grammar
from sqlglot.dialects.dialect import Dialects

from sureflow.errors import BindError
from sureflow.errors.diagnostic import suggest


@dataclass(frozen=True)
class Dialect:
    """The defaults are those of a dialect of which little is known: much is opaque there."""

    name: str
    integer_division: Literal["truncates", "float", "unknown"] = "unknown"
    null_on_zero_divisor: bool = False
    to_integer: Literal["as_duckdb", "truncates", "rounds_away", "unknown"] = "unknown"
    concat_skips_null: bool | None = None
    greatest_skips_null: bool | None = None
    like_escape: str | None = None
    plain_text: bool = False
    """Text compares by its characters, with no collation, and the empty string is not NULL."""
    counts_characters: bool = False
    casts_raise: bool = False
    """A cast that fails raises, and gives no NULL or wrapped value."""
    wide_numbers: bool = False
    """INT, SMALLINT and FLOAT all name 64-bit types."""
    days_keep_date: bool = False
    """A date plus an interval of days or months is a date."""
    using_leads: bool = False
    """`*` gives the columns of USING first, and not where the left table has them."""
    early_aliases: bool = True
    """WHERE and the SELECT list itself can read an alias of that list."""

    @property
    def native(self) -> bool:
        return self.name == "duckdb"

    @property
    def grammar(self) -> Grammar:
        return _grammar(self.name)


_STANDARD = Dialect("", plain_text=True, counts_characters=True, casts_raise=True, using_leads=True)
_POSTGRES = replace(
    _STANDARD,
    integer_division="truncates",
    to_integer="as_duckdb",
    concat_skips_null=True,
    greatest_skips_null=True,
    like_escape="\\",
)
_STRICT = replace(_STANDARD, concat_skips_null=False, greatest_skips_null=False)
_SPARK = replace(
    _STRICT,
    integer_division="float",
    to_integer="truncates",
    greatest_skips_null=True,
    like_escape="\\",
    days_keep_date=True,
)
_TRINO = replace(
    _STRICT,
    integer_division="truncates",
    to_integer="rounds_away",
    days_keep_date=True,
    early_aliases=False,
)
_KNOWN = {
    "duckdb": replace(_POSTGRES, integer_division="float", like_escape=None, using_leads=False),
    "postgres": replace(_POSTGRES, early_aliases=False),
    "redshift": replace(_POSTGRES, concat_skips_null=False, to_integer="unknown"),
    "snowflake": replace(_STRICT, to_integer="rounds_away", wide_numbers=True, days_keep_date=True),
    "bigquery": replace(
        _STRICT,
        integer_division="float",
        to_integer="rounds_away",
        like_escape="\\",
        wide_numbers=True,
        early_aliases=False,
    ),
    "spark": _SPARK,
    "databricks": _SPARK,
    "spark2": replace(_SPARK, null_on_zero_divisor=True, casts_raise=False),
    "hive": replace(_SPARK, null_on_zero_divisor=True, casts_raise=False, greatest_skips_null=None),
    "trino": _TRINO,
    "presto": _TRINO,
    "athena": _TRINO,
    "mysql": Dialect(
        "", null_on_zero_divisor=True, concat_skips_null=False, greatest_skips_null=False
    ),
    "tsql": Dialect("", integer_division="truncates", to_integer="truncates", casts_raise=True),
    "sqlite": Dialect(
        "",
        integer_division="truncates",
        null_on_zero_divisor=True,
        greatest_skips_null=False,
        wide_numbers=True,
    ),
}
_SPELLINGS = {"postgresql": "postgres", "sqlserver": "tsql"}
_NOT_SQL = {"", "dax", "prql", "tableau"}


def dialect_named(name: str) -> Dialect:
    key = _SPELLINGS.get(str(name).lower(), str(name).lower())
    names = [dialect.value for dialect in Dialects if dialect.value not in _NOT_SQL]
    if key not in names:
        raise BindError(
            f"there is no dialect `{name}`", code="SF134", next_step=suggest(key, names)
        )
    return replace(_KNOWN.get(key, Dialect(key)), name=key)


@functools.cache
def _grammar(name: str) -> Grammar:
    return Grammar.get_or_raise(name)


SAME_AGGREGATES = frozenset(
    {"count", "sum", "min", "max", "avg", "bool_and", "bool_or", "stddev_samp", "stddev_pop"}
    | {"var_samp", "var_pop", "row_number", "rank", "dense_rank", "percent_rank", "cume_dist"}
    | {"ntile", "lag", "lead", "first_value", "last_value", "nth_value"}
)
SAME_FUNCTIONS = frozenset({"coalesce", "nullif", "abs", "grouping", "cardinality"})
TEXT_FUNCTIONS = frozenset(
    {"lower", "upper", "length", "char_length", "character_length", "replace", "starts_with"}
    | {"ends_with", "reverse"}
)
TRANSLATED_FUNCTIONS = frozenset(
    {"concat", "greatest", "least", "ifnull", "nvl", "nvl2", "iff", "zeroifnull", "nullifzero"}
    | {"md5", "to_hex", "round", "floor", "ceil", "ceiling", "mod", "substr", "left", "right"}
    | {"year", "month", "day", "quarter", "now", "int", "float", "text", "unnest", "explode"}
    | {"generate_series", "div0", "safe_divide"}
)
READ_AS_WRITTEN = SAME_AGGREGATES | SAME_FUNCTIONS | TEXT_FUNCTIONS | TRANSLATED_FUNCTIONS
"""Another dialect's calls that we give a meaning. sqlglot translates the rest, which are opaque."""

"""What DuckDB knows of functions outside the catalogue. It is asked to describe, never to run."""

import functools
import re
import threading
from collections.abc import Sequence
from typing import Any
from typing import Literal as OneOf

from sureflow.engines.duckdb.types import TYPE_NAMES, literal, quote_text, type_name
from sureflow.errors import BindError, Place
from sureflow.errors.diagnostic import nearest
from sureflow.frontends.marks.results import computed
from sureflow.plan import types as t
from sureflow.plan.display import double_quoted
from sureflow.plan.expressions import Expr, Literal, Measure, Opaque
from sureflow.plan.types import Type

_LOCKED_DOWN: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "256MB",
    "threads": 1,
}
_TYPES = {
    **{name: type_ for type_, name in TYPE_NAMES.items()},
    "TIMESTAMP WITH TIME ZONE": t.TIMESTAMPTZ,
}
_AGGREGATE_MACROS = frozenset(
    {"geomean", "geometric_mean", "wavg", "weighted_avg"}
    | {"json_group_array", "json_group_object", "json_group_structure"}
)
_PLAIN_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_lock = threading.Lock()


def escaped(sql: str) -> str:
    """`sql` as a piece of an opaque template."""
    return sql.replace("{", "{{").replace("}", "}}")


def opaque(name: str, template: str, args: Sequence[Expr], place: Place | None) -> Opaque:
    """The value of a DuckDB expression, in which `{0}` stands for the first argument."""
    sql = template.format(*_stand_ins(args))
    # WHERE admits no aggregate, window or UNNEST, which a macro could otherwise hide.
    query = f"SELECT {sql} FROM {_row(args)} WHERE ({sql}) IS NULL"
    type_ = computed(name, args, _type_of(query, name, args, place))
    return Opaque(name, template, tuple(args), type_, place)


def opaque_call(name: str, args: Sequence[Expr], place: Place | None) -> Opaque:
    require_function(name, place)
    slots = ", ".join(f"{{{index}}}" for index in range(len(args)))
    return opaque(name, f"{name}({slots})", args, place)


def opaque_measure(name: str, args: Sequence[Expr], over: bool, place: Place | None) -> Measure:
    require_function(name, place)
    window = " OVER (ORDER BY one)" if over and name not in _AGGREGATE_MACROS else ""
    query = f"SELECT {name}({', '.join(_stand_ins(args))}){window} FROM {_row(args)}"
    return Measure(name, tuple(args), _type_of(query, name, args, place), opaque=True, place=place)


def is_aggregate(name: str) -> bool:
    return name in _AGGREGATE_MACROS or _functions().get(name) in ("aggregate", "window")


def kind_of(name: str) -> OneOf["scalar", "volatile", "aggregate", "rows"] | None:
    if name in ("unnest", "unlist") or name in _special_functions()["rows"]:
        return "rows"
    if is_aggregate(name):
        return "aggregate"
    if name in _special_functions()["volatile"]:
        return "volatile"
    return "scalar" if name in _functions() else None


def require_function(name: str, place: Place | None) -> None:
    kind = _functions().get(name)
    if not _PLAIN_NAME.fullmatch(name) or kind is None:
        close = nearest(name, filter(_PLAIN_NAME.fullmatch, _functions()))
        raise BindError(
            f"there is no function `{name}`",
            code="SF105",
            place=place,
            next_step=f"did you mean `{close}`?" if close else "use one of DuckDB's functions",
        )


def column_name(sql: str) -> str | None:
    """What DuckDB calls a column that is written as `sql` with no alias. This only parses."""
    if sql.lower() == "count(*)":  # by far the most common, and DuckDB takes a while to start
        return "count_star()"
    import duckdb

    try:
        return duckdb.SQLExpression(sql).get_name()
    except (duckdb.Error, UnicodeError, TypeError):
        return None


def columns_chosen(item: str, names: Sequence[str]) -> list[str] | str:
    """The names that `SELECT item` gives over columns with `names`, or the reason for none."""
    import duckdb

    row = ", ".join(f"NULL AS {double_quoted(name)}" for name in names)
    with _lock:
        try:
            [query] = _connection().extract_statements(f"SELECT {item}\nFROM (SELECT {row})")
            return list(_connection().sql(query.query).columns)
        except (duckdb.Error, ValueError) as error:
            return str(error).partition("\n")[0].partition("Error: ")[2]


def unnested_columns(type_: Type, options: Sequence[str]) -> list[str]:
    """The fields that `unnest` with `options` gives for a type. Empty if it reaches no struct."""
    names = columns_chosen(f"unnest({literal(None, type_)}, {', '.join(options)}) AS _", ["one"])
    return [] if isinstance(names, str) or names == ["_"] else names


@functools.cache
def _connection() -> Any:
    import duckdb

    connection = duckdb.connect(":memory:", config=_LOCKED_DOWN)
    connection.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
    return connection


@functools.cache
def _functions() -> dict[str, str]:
    query = """
        SELECT function_name, min(function_type) FROM duckdb_functions()
        WHERE function_type IN ('scalar', 'macro', 'aggregate', 'window') GROUP BY ALL
    """
    with _lock:
        return dict(_connection().execute(query).fetchall())


@functools.cache
def _special_functions() -> dict[str, frozenset[str]]:
    query = r"""
        SELECT list(function_name) FILTER (regexp_matches(macro_definition, '^unnest\(')),
            list(function_name) FILTER (stability = 'VOLATILE')
        FROM duckdb_functions() WHERE function_type IN ('scalar', 'macro')
    """
    with _lock:
        found = _connection().execute(query).fetchone()
    return dict(zip(("rows", "volatile"), map(frozenset, found), strict=True))


@functools.lru_cache(maxsize=4096)
def _describe(query: str) -> Any:
    """The DuckDB type of the query's only column, or the reason why it has none."""
    import duckdb

    with _lock:
        try:
            statements = _connection().extract_statements(query)
            if len(statements) != 1:
                return "it is not one expression"
            types = _connection().sql(query).types
        except (duckdb.Error, UnicodeError) as error:
            return str(error)
    return types[0] if len(types) == 1 else "it gives several columns"


def _type_of(query: str, name: str, args: Sequence[Expr], place: Place | None) -> Type:
    described = _describe(query)
    if isinstance(described, str):
        given = ", ".join(str(arg.type) for arg in args)
        raise BindError(
            f"`{name}` can't be applied to ({given})" if args else f"`{name}` can't be used so",
            code="SF133",
            place=place,
            cause="\n".join(described.partition("\n\nLINE")[0].strip().splitlines()[:8]),
            next_step="check the arguments, and cast those that have another type",
        )
    if (type_ := _plan_type(described)) is None:
        raise BindError(
            f"`{name}` gives the type {described}, which sureflow can't hold",
            code="SF130",
            place=place,
            next_step="use a function that gives a number, text, date, list, struct or map",
        )
    return type_


def _plan_type(type_: Any) -> Type | None:
    if known := _TYPES.get(str(type_).upper()):
        return known
    if type_.id == "decimal":
        return t.Decimal(*(value for _, value in type_.children))
    if type_.id == "list":
        element = _plan_type(type_.children[0][1])
        return element and t.List(element)
    if type_.id == "map":
        key, value = (_plan_type(child) for _, child in type_.children)
        return key and value and t.Map(key, value)
    if type_.id == "struct":
        fields = [(name, of) for name, child in type_.children if (of := _plan_type(child))]
        if fields and len(fields) == len(type_.children) and all(name for name, _ in fields):
            return t.Struct(tuple(fields))
    return None


def _stand_ins(args: Sequence[Expr]) -> list[str]:
    """Constants stay, since a format or a field's name can decide the type of the result."""
    return [_constant(arg) or f"argument_{index}" for index, arg in enumerate(args)]


def _constant(arg: Expr) -> str | None:
    if isinstance(arg, Literal) and isinstance(arg.type, t.List) and arg.value:
        items = [_constant(Literal(item, arg.type.element)) or "" for item in arg.value]
        return f"[{', '.join(items)}]" if all(items) else None
    if not isinstance(arg, Literal) or isinstance(arg.value, tuple | bytes | None):
        return None
    text = quote_text(str(arg.value))
    return text if arg.type == t.STRING else f"CAST({text} AS {type_name(arg.type)})"


def _row(args: Sequence[Expr]) -> str:
    columns = (f"{literal(None, arg.type)} AS argument_{i}" for i, arg in enumerate(args))
    return f"(SELECT {', '.join(['1 AS one', *columns])})"

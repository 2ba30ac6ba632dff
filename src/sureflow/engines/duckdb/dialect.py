"""DuckDB's rendering of each function of the catalogue."""

import re
from collections.abc import Sequence

from sureflow.engines.duckdb.types import cast, literal, type_name
from sureflow.engines.sql.dialect import Dialect, Rendering, Sql
from sureflow.engines.sql.renderings import LOGIC, same_name
from sureflow.plan import types as t
from sureflow.plan.display import double_quoted
from sureflow.plan.expressions import Call
from sureflow.semantics.functions.nested import field_position
from sureflow.semantics.records import constant

_VOLATILE = re.compile(
    r"(?i)\b(random|uuid|uuidv[47]|gen_random_uuid|nextval|currval|setseed|error|stats|sleep_ms"
    r'|current_query|write_log)"?\s*\('
)


def _divide(_: Call, args: Sequence[str]) -> Sql:
    a, b = args
    return Sql(f"({a} / {b})", f"({b} = 0 AND {a} IS NOT NULL)", f"({a} / nullif({b}, 0))")


def _int_divide(_: Call, args: Sequence[str]) -> Sql:
    a, b = args
    return Sql(f"({a} // {b})", total=f"TRY({a} // nullif({b}, 0))")


def _modulo(_: Call, args: Sequence[str]) -> Sql:
    a, b = args
    return Sql(f"({a} % {b})", total=f"({a} % nullif({b}, 0))")


def _floor_divide(call: Call, args: Sequence[str]) -> Sql:
    a, b = args
    if isinstance(call.type, t.Float):
        return Sql(f"floor({a} // {b})", total=f"floor({a} / nullif({b}, 0))")

    def floored(b: str) -> str:
        lower = f"{a} % {b} <> 0 AND ({a} < 0) <> ({b} < 0)"
        return f"({a} // {b} - CAST({lower} AS {type_name(call.type)}))"

    return Sql(floored(b), total=f"TRY{floored(f'nullif({b}, 0)')}")


def _power(_: Call, args: Sequence[str]) -> Sql:
    a, b = args
    text = f"pow({a}, {b})"
    return Sql(text, f"(isfinite({a}) AND isfinite({b}) AND NOT isfinite({text}))")


def _like(keyword: str) -> Rendering:
    return lambda _, args: f"({args[0]} {keyword} {' ESCAPE '.join(args[1:])})"


def _finite(template: str, *positions: int) -> Rendering:
    """DuckDB gives NULL for an infinite date, which no type of ours has. That must not pass."""

    def render(call: Call, args: Sequence[str]) -> str:
        text = template.format(all=", ".join(args))
        tests = [f"isinf({args[i]})" for i in positions if call.args[i].type != t.TIME]
        refusal = f"CAST(CASE WHEN {' OR '.join(tests)} THEN 'an infinite date' END AS INTEGER)"
        typed = f"CAST(CAST({refusal} AS VARCHAR) AS {type_name(call.type)})"
        return f"coalesce({text}, {typed})" if tests else text

    return render


def _struct_field(call: Call, args: Sequence[str]) -> str:
    position = field_position(call.args[0].type, constant(call.args[1]))
    assert position is not None
    return f"struct_extract_at({args[0]}, {position + 1})"


def _struct_pack(call: Call, args: Sequence[str]) -> str:
    pairs = zip(call.args[::2], args[1::2], strict=True)
    fields = (f"{double_quoted(constant(name))} := {value}" for name, value in pairs)
    return f"struct_pack({', '.join(fields)})"


def _unnest(items: str, keep_empty: bool) -> tuple[str, str]:
    positions = f"range(1, len({items}) + 1)"
    if keep_empty:
        # Lists that are unnested together are padded to the longest.
        positions = f"CASE WHEN len({items}) > 0 THEN {positions} ELSE [NULL] END"
    return f"unnest({items})", f"unnest({positions})"


_SAME_NAME = """
    nullif greatest least
    abs sign round trunc floor ceil isnan isinf isfinite sqrt exp ln log10 log2
    sin cos tan asin acos atan atan2 radians degrees pi xor random
    concat concat_ws length strlen octet_length substring left right lower upper trim ltrim rtrim
    lpad rpad repeat reverse replace strpos contains starts_with ends_with string_split split_part
    ascii md5 sha1 sha256 hex unhex to_base64 encode decode uuid
    regexp_matches regexp_full_match regexp_extract regexp_replace
    now date_trunc make_date strftime
    to_years to_quarters to_months to_weeks to_days to_hours to_minutes to_seconds
    to_milliseconds to_microseconds
    list_value list_extract array_to_string
    json_extract json_extract_string json_valid
"""
_MEASURES = """
    count sum avg min max bool_and bool_or count_if bit_and bit_or bit_xor list string_agg
    any_value first last arg_min arg_max median quantile_cont stddev_samp stddev_pop var_samp
    var_pop row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value
    last_value nth_value
"""

FUNCTIONS: dict[str, Rendering] = {
    **same_name(_SAME_NAME),
    **LOGIC,
    "is_true": "({0} IS TRUE)",
    "error": lambda _, args: Sql(f"error({args[0]})", total="NULL"),
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "negate": "(- {0})",
    "divide": _divide,
    "divide_ieee": "({0} / {1})",
    "int_divide": _int_divide,
    "floor_divide": _floor_divide,
    "modulo": _modulo,
    "power": _power,
    "power_ieee": "pow({0}, {1})",
    "bitwise_and": "({0} & {1})",
    "bitwise_or": "({0} | {1})",
    "concat_strict": "({0} || {1})",
    "like": _like("LIKE"),
    "ilike": _like("ILIKE"),
    "date_part": _finite("date_part({all})", 1),
    "date_diff": _finite("date_diff({all})", 1, 2),
    **{
        name: _finite(name + "({all})", 0)
        for name in ("last_day", "dayname", "monthname", "epoch", "epoch_us")
    },
    "strptime": lambda _, args: Sql(
        f"strptime({args[0]}, {args[1]})", total=f"try_strptime({args[0]}, {args[1]})"
    ),
    "struct_field": _struct_field,
    "struct_pack": _struct_pack,
    "list_contains": "CASE WHEN {1} IS NOT NULL THEN list_contains({0}, {1}) END",
    "list_sort": "list_sort({0}, 'ASC', 'NULLS LAST')",
}

DUCKDB = Dialect(
    name="DuckDB",
    quote=double_quoted,
    type_name=type_name,
    literal=literal,
    cast=cast,
    functions=FUNCTIONS,
    measures={name: name for name in _MEASURES.split()},
    attempt="TRY({0})",
    raised="TRY(hash({0})) IS NULL",
    fail="error({0})",
    text_list="CAST(to_json([{all}]) AS VARCHAR)",
    unnest=_unnest,
    is_volatile=lambda template: _VOLATILE.search(template) is not None,
)

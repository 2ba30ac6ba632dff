"""Random expressions as text: SQL's own syntax from templates, and calls from the catalogue."""

import functools
import re
from decimal import Context, Decimal
from typing import NamedTuple

from tests.support.dialects import exclusions
from tests.support.dialects.catalogue import catalogue_of
from tests.support.dialects.column_types import NUMBERS, TIMES
from tests.support.dialects.markup import VARIES, optional, value

# `{T}` is of the result's family, `{n}` a number that is no wider, and `{c}` a constant number.
# A prefix names the dialects that have the syntax, by their first letters.
_ARITHMETIC = """{T} + {n} | {T} - {n} | {T} * {n} | {T} / {n} | {T} % {n} | - {T} | abs({T})
    | {T} + {c} | {T} - {c} | {c} - {T} | {T} * {c} | {T} * {c} + {n} | {T} / {c} | {T} % {c}
    | {T} * {T} | {T} / nullif({n}, 0) | round({T}) | round({T}, {digits}) | floor({T}) | ceil({T})"""
_TIME = """{T} + {span} | {T} - {span} | dp:{T} + {interval} | date_trunc('{unit}', {time})"""
_TEMPLATES = {
    "any": """coalesce({T}, {T}) | coalesce({T}, {literal}) | nullif({T}, {T}) | greatest({T}, {T})
        | least({T}, {literal}) | case when {bool} then {T} end | case when {bool} then {T} else {T} end
        | case {int} when {int} then {T} else {literal} end | dms:if({bool}, {T}, {T}) | dms:ifnull({T}, {T})""",
    "int": _ARITHMETIC
    + """| d:{T} // {T} | ms:{T} div {T} | length({text}) | extract({part} from {time}) | {T} & {T}
        | dp:{date} - {date} | position({text} in {text}) | {ints}[{small}] | sign({T}) | mod({T}, {T})
        | d:date_diff('{unit}', {time}, {time}) | s:datediff({date}, {date}) | date_part('{part}', {time})""",
    "decimal": _ARITHMETIC + "| coalesce({T}, {n}) | greatest({n}, {T}) | dp:trunc({T})",
    "float": _ARITHMETIC + "| coalesce({n}, {T}) | sqrt({T}) | power({n}, {small}) | ln({T})",
    "text": """{T} || {T} | {T} || {any} | concat({T}, {any}) | upper({T}) | lower({T}) | trim({T})
        | substring({T}, {small}, {small}) | substring({T} from {small}) | trim(both {literal} from {T})
        | left({T}, {small}) | right({T}, {small}) | replace({T}, {literal}, {literal}) | md5({T})
        | {T} collate {collation} | {texts}[{small}] | dp:{json} ->> 'a' | concat_ws('-', {T}, {T})""",
    "bool": """{T} and {T} | {T} or {T} | not {T} | {any} is null | {any} is not null | {T} is not true
        | {text} like {pattern} | {text} ilike {pattern} | {text} not like {pattern} escape '!'
        | dp:{text} similar to {pattern} | dp:{text} ~ 'a' | s:{text} rlike 'a'""",
    "date": "{T} + {small} | {T} - {int} | " + _TIME,
    "timestamp": _TIME + "| dp:{zoned} at time zone '{zone}'",
    "zoned": _TIME + "| dp:{timestamp} at time zone '{zone}' | coalesce({T}, {time})",
    "interval": "{timestamp} - {timestamp} | {zoned} - {zoned} | {T} * {small} | - {T} | {T} + {T}",
    "ints": "{T} || {T}",
    "texts": "dp:string_to_array({text}, ',') | s:split({text}, ',')",
    "json": "dp:{T} -> 'a' | dp:{T} -> 0",
}
_WORDS = {
    "small": ("1", "2", "1", "2", "3", "0", "-1"),
    "digits": ("0", "1", "2", "-1", "12"),
    "unit": ("day", "month", "year", "hour", "week", "second", "quarter"),
    "part": ("year", "month", "day", "hour", "minute", "second", "dow", "doy", "week", "epoch"),
    "zone": ("UTC", "Europe/Berlin", "America/New_York"),
    "span": tuple(f"interval '1' {unit}" for unit in ("day", "month", "hour", "year", "second")),
    "pattern": ("'a%'", "'_'", "'%'", "'a'", "'a\\%'", "'%b'", "'a_'"),
}
_COLLATIONS = {
    "duckdb": ("nocase", "noaccent", "de"),
    "postgres": ("nocase", '"C"', '"und-x-icu"'),
    "mysql": ("utf8mb4_bin", "utf8mb4_general_ci"),
    "spark": ("utf8_lcase", "unicode", "utf8_binary_rtrim"),
}
_LITERALS = {
    "int": ("0", "1", "1", "2", "7", "-1", "100", "100", "1000", "100000", "3000000000"),
    "decimal": ("0.5", "1.0", "0.1", "2.50", "0.995", "-1.5", "100.0", "0.0000001"),
    "float": ("1e0", "0.5e0", "1e-1", "1e10"),
    "text": ("'a'", "'A'", "''", "'a '", "'ab'", "'1'", "' '", "','", "'b'"),
    "bool": ("true", "false"),
    "date": ("date '2024-02-29'", "date '2025-10-26'", "date '2025-01-01'"),
    "timestamp": ("timestamp '2024-02-01 00:00:00'", "timestamp '2025-10-26 02:30:00'"),
    "zoned": (
        "cast('2025-10-26 02:30:00' as {zoned})",
        "cast('2025-01-01 00:00:00+00:00' as {zoned})",
    ),
    "interval": _WORDS["span"][:1],
}
_EVERYDAY = re.compile(
    r"(l|r|b)?(trim|pad)|(date|time|timestamp)_?(add|sub|diff|trunc|part)|to_(date|char|timestamp)|sha\d*"
    r"|(regexp|split|concat|substr|char|try|make|array|list|json|bool|stddev|var|percentile)(_\w+)?"
    r"|year|month|day|hour|quarter|last_day|add_months|initcap|reverse|repeat|translate|ascii|exp|log\d*"
    r"|(starts|ends)_?with|contains|instr|strpos|nvl2?|pow|sign|trunc|date|len|size|cardinality|strftime"
    r"|sum|avg|min|max|count(_if)?|median|mode|any_value|first|last|every|\w+_agg|(arg_?)?m(in|ax)(_by)?"
)
_ORDERED_SET = re.compile(r"mode|percentile_\w+|\w*rank|cume_dist")
_COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">", ">=")
_CAST_FROM = {
    **dict.fromkeys(NUMBERS, (*NUMBERS, "text", "bool")),
    **dict.fromkeys(TIMES, (*TIMES, "text")),
    "bool": ("bool", "int"),
}


class Value(NamedTuple):
    """A column in scope, or an expression."""

    sql: str
    family: str
    samples: tuple = ()
    """Values that it may have."""
    guard: str | None = None
    """The column that must not be zero for it to be computed."""


class Expressions:
    """Over the columns of `scope`. `subquery(family)` gives a scalar subquery, or a test if None."""

    def __init__(self, rng, engine, scope, subquery=None):
        self.rng, self.dialect, self.scope, self.subquery = rng, engine.dialect, scope, subquery
        self.catalogue = catalogue_of(engine)

    def chance(self, probability):
        return self.rng.random() < probability

    def column(self, *families):
        found = [column for column in self.scope if column.family in families or not families]
        return self.rng.choice(found) if found else None

    def any(self, depth):
        """An expression that reads a column, if a few tries give one."""
        if self.chance(0.2) and (converted := self._converted(self.column())):
            return converted
        for _ in range(6):
            family = self.column().family
            if self.chance(0.35):
                family = self.rng.choice((*_CAST_FROM, "text", "text", "int", "other"))
            sql = self.of(family, depth)
            if any(column.sql in sql for column in self.scope):
                break
        return Value(sql, family)

    def _converted(self, column):
        """A cast to a neighbouring type, which keeps some of what is known of a column."""
        family = self.rng.choice(_kin(column.family))
        types = self.catalogue.types.get(family)
        return types and Value(
            value(f"cast({value(column.sql)} as {self.rng.choice(types)})"), family
        )

    def of(self, family, depth):
        rng, draw = self.rng, self.rng.random()
        if family in ("any", "time"):
            column = self.column(*TIMES * (family == "time"))
            family = column.family if column else "date"
        if depth <= 0:
            if self.subquery and draw < 0.04:
                return self.subquery(family)
            column = self.column(family)
            if column and draw < 0.93:
                return value(column.sql)
            if family == "bool":
                return self.comparison(0)
            return (not column and draw < 0.5 and self.cast(family, -1)) or self.literal(family)
        if family == "bool" and draw < 0.55:
            return self.comparison(depth - 1)
        if draw > 0.8:
            made = self.cast(family, depth - 1)
        elif draw > 0.6 or family == "other":
            made = self.call(rng.choice(("scalar",) * 9 + ("operator",)), family, depth - 1)
            made = made and value(made.sql)
        else:
            made = self.template(family if self.chance(0.75) else "any", family, depth - 1)
        return made or self.of(family, 0)

    def template(self, group, family, depth):
        choices = _templates(group, self.dialect)
        if not choices:
            return None

        def fill(found):
            slot, below = found[1], self.rng.randint(0, depth)
            if slot in _WORDS or slot == "collation":
                return self.rng.choice(_WORDS.get(slot) or _COLLATIONS[self.dialect])
            if slot in ("n", "c"):
                narrower = self.rng.choice(NUMBERS[: NUMBERS.index(family) + 1])
                if slot == "c":
                    return self.literal(narrower)
                return self.of(narrower if self.column(narrower) else family, below)
            if slot == "literal":
                return self.literal(family)
            return self.of(family if slot == "T" else slot, below)

        sql = re.sub(r"\{(\w+)\}", fill, self.rng.choice(choices))
        is_call = re.fullmatch(r"\w+\(.*\)", sql)
        # Without brackets, the dialect's precedence decides.
        return value(sql if is_call or self.chance(0.05) else f"({sql})")

    def array(self, family):
        items = f"{self.of(family, 0)}, {self.of(family, 0)}"
        return value(f"array({items})" if self.dialect == "spark" else f"array[{items}]")

    def literal(self, family):
        if family in ("ints", "texts"):
            return self.array(family[:-1])
        if family not in _LITERALS or self.chance(0.02):
            return value("null")
        zoned = "timestamp" if self.dialect == "spark" else "timestamptz"
        return value(self.rng.choice(_LITERALS[family]).format(zoned=zoned))

    def near(self, column):
        """A constant at one of the column's values, or beside it by less than the column can hold."""
        sample = str(self.rng.choice(column.samples)) if column.samples else ""
        if column.family in NUMBERS and re.fullmatch(r"-?[\d.]+", sample):
            step = Decimal(self.rng.choice((0, 0, 5, -5, -5, 1, -1)))
            step = step.scaleb(-self.rng.choice((1, 2, 3, 3, 7))) if step else step
            return f"{Context(prec=60).add(Decimal(sample), step):f}"
        if column.family in ("text", "other", *TIMES) and re.fullmatch(r"[\w :.+-]+", sample):
            return f"'{sample}'"
        return self.literal(column.family)

    def comparison(self, depth, left=None):
        rng, draw = self.rng, self.rng.random()
        if self.subquery and not left and self.chance(0.12):
            return self.subquery(None)
        left = left or (self.any(depth) if depth else self.column())
        sql, operator = value(left.sql), rng.choice(_COMPARISONS)
        if draw < 0.55:
            return value(f"({sql} {operator} {self.near(left)})")
        if draw < 0.65:
            return value(
                f"({sql} {'not ' * self.chance(0.2)}between {self.near(left)} and {self.near(left)})"
            )
        if draw < 0.75:
            return value(
                f"({sql} {'not ' * self.chance(0.3)}in ({self.near(left)}, {self.near(left)}))"
            )
        other = self.column(*_kin(left.family)) or left
        operator = rng.choice((operator,) * 5 + ("is distinct from", "is not distinct from"))
        return value(f"({sql} {operator} {value(other.sql)})")

    def cast(self, family, depth):
        source = self.column(*_CAST_FROM.get(family, (family,) * (family not in ("text", "other"))))
        if source and source.family == "text" != family and self.chance(0.6):
            return None  # It would mostly raise.
        if not source or not self.catalogue.types.get(family):
            return None
        types, castable = self.catalogue.types[family], self.catalogue.castable
        if castable and family == "other" and source.family != "text":
            types = [name for name in types if (source.family, name) in castable] or types
        to = self.rng.choice(types)
        operand = self.of(source.family, depth) if depth > 0 else value(source.sql)
        if self.dialect == "mysql":
            return value(f"cast({operand} as {to})")
        if self.dialect != "postgres" and self.chance(0.15):
            return value(f"try_cast({operand} as {to})")
        return value(f"{operand}::{to}" if self.chance(0.3) else f"cast({operand} as {to})")

    def call(self, kind, family, depth):
        """Of the catalogue's functions, everyday ones and those that fit the scope come more often."""
        named = self.catalogue.signatures.get((kind, family))
        if not named:
            return None
        rng, families = self.rng, {"any", *(column.family for column in self.scope)}
        names = rng.choices(list(named), k=8 if self.chance(0.5) else 1)
        name = next(filter(_EVERYDAY.fullmatch, names), names[0])
        signature = max(
            rng.choices(named[name], k=4), key=lambda each: families.issuperset(each.arguments)
        )
        arguments = [self._argument(signature, i, depth) for i in range(len(signature.arguments))]
        if kind == "operator":
            sql = f"({' '.join([*arguments[:-1], name, *arguments[-1:]])})"
        else:
            sql = f"{name}({', '.join(arguments)})"
        if self.dialect == "postgres" and kind == "aggregate" and _ORDERED_SET.fullmatch(name):
            sql = f"{name}({', '.join(arguments[:-1])}) within group (order by {self.column().sql})"
        varies = signature.volatile or exclusions.VARYING.fullmatch(name)
        return Value(VARIES * bool(varies) + sql, signature.result)

    def _argument(self, signature, index, depth):
        family, rng = signature.arguments[index], self.rng
        is_sized = exclusions.SIZED_BY_ARGUMENT.fullmatch(signature.name)
        if signature.example and family != "any":
            is_kept = family == "other" or is_sized or self.chance(0.6 if index else 0.1)
            return signature.example[index] if is_kept else self.of(family, depth)
        if is_sized and family in ("any", *NUMBERS):
            return rng.choice(_WORDS["small"])
        if is_sized and family in TIMES:
            return self.literal(family)
        if family == "text" and {*signature.arguments} & {*TIMES, "interval"}:
            return f"'{rng.choice((*_WORDS['unit'], *_WORDS['part'], *_WORDS['zone'], 'YYYY-MM', '%Y'))}'"
        if index and family in ("int", "text", "float") and self.chance(0.5):
            return rng.choice(
                {"int": _WORDS["small"], "float": ("0.5",)}.get(family, _LITERALS["text"])
            )
        return self.of(family, depth)

    def condition(self):
        first = self.of("bool", 1) if self.chance(0.4) else self.comparison(int(self.chance(0.25)))
        return first + optional(f" and {self.comparison(0)}") * self.chance(0.2)


def _kin(family):
    return next((group for group in (NUMBERS, TIMES) if family in group), (family,))


@functools.cache
def _templates(group, dialect):
    listed = re.split(r"(?<!\|)\|(?!\|)", _TEMPLATES.get(group, ""))
    parts = (each.strip().rpartition(":") for each in listed if each.strip())
    return [sql for only, _, sql in parts if not only or dialect[0] in only]

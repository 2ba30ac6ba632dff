"""The words with which an entry says what arguments it takes.

Arguments are parted by commas, and choices by `|`. `?` ends an argument that may be left out, and
`...` one that may be repeated: `text, int >= 1, int >= 0?`.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sureflow.frontends.unknowns import UNKNOWN, is_unmodelled, unmodelled_name, unmodelled_type
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Literal

UNSCALED = t.Decimal(38, 16)
"""Stands for an engine's decimals whose scale is not known. Only their order can be relied on."""
FINEST_SCALE = 12
"""No finer number meets an unscaled one, so the steps of the stand-in can't be seen."""
ORDINARY_DIGITS = 20
"""Within this many digits, a stand-in holds ordinary numbers. NaN and larger ones lie beyond."""

UNIT = re.compile(
    r"(iso)?(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second)s?|dayof\w+"
    r"|(iso)?do[wy]|epoch\w*|decade|century|[dhmsy]|dd|mm|yy|yyyy|hh|ms"
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d( \d\d:[0-5]\d:[0-5]\d)?", re.ASCII)
_DIGITS = re.compile(r"-?\d{1,18}", re.ASCII)


def _of(*types: t.Type) -> Callable[[Expr], bool]:
    return lambda value: value.type in types


def _other(names: str) -> Callable[[Expr], bool]:
    pattern = re.compile(rf"({names})(\(\d+\))?")
    return lambda value: pattern.fullmatch(unmodelled_name(value.type)) is not None


def _text_like(pattern: re.Pattern[str]) -> Callable[[Expr], bool]:
    return lambda value: (
        isinstance(value, Literal)
        and value.type == t.STRING
        and isinstance(value.value, str)
        and pattern.fullmatch(value.value.lower()) is not None
    )


def _at_least(least: int) -> Callable[[Expr], bool]:
    return lambda value: (
        isinstance(value, Literal) and type(value.value) is int and least <= value.value < 2**30
    )


def _is_short_fraction(value: Expr) -> bool:
    """A constant double that a decimal with nine places can spell."""
    if not isinstance(value, Literal) or not isinstance(value.value, float):
        return False
    return abs(value.value) < 1e6 and round(value.value, 9) == value.value


def _is_plain(value: Expr) -> bool:
    return not isinstance(value.type, t.Json | t.List | t.Struct)


KINDS: dict[str, Callable[[Expr], bool]] = {
    "any": lambda value: True,
    "plain": _is_plain,
    "other": lambda value: is_unmodelled(value.type) and value.type != UNKNOWN,
    "other timestamp": _of(*map(unmodelled_type, ("timestamp", "timestamptz"))),
    "other text": _other("varchar|(tiny|medium|long)?text"),
    "other date": _other("date|datetime"),
    "null": _of(t.NULL),
    "bool": _of(t.BOOLEAN),
    "int": lambda value: isinstance(value.type, t.Integer),
    "int32": _of(t.INT8, t.INT16, t.INT32),
    "unsigned": lambda value: isinstance(value.type, t.Integer) and not value.type.signed,
    "decimal": lambda value: isinstance(value.type, t.Decimal) and value.type != UNSCALED,
    "whole decimal": lambda value: isinstance(value.type, t.Decimal) and not value.type.scale,
    "unscaled": _of(UNSCALED),
    "real": _of(t.FLOAT32),
    "double": _of(t.FLOAT64),
    "computed double": lambda value: value.type == t.FLOAT64 and not isinstance(value, Literal),
    "text": _of(t.STRING),
    "bytes": _of(t.BINARY),
    "date": _of(t.DATE),
    "time": _of(t.TIME),
    "timestamp": _of(t.TIMESTAMP),
    "instant": _of(t.TIMESTAMPTZ),
    "interval": _of(t.INTERVAL),
    "uuid": _of(t.UUID),
    "json": _of(t.JSON),
    "list": lambda value: isinstance(value.type, t.List),
    # Constants
    "int >= 0": _at_least(0),
    "int >= 1": _at_least(1),
    "int >= 40": _at_least(40),
    "short fraction": _is_short_fraction,
    "text constant": _text_like(re.compile(".*", re.DOTALL)),
    "digits": _text_like(_DIGITS),
    "iso date": _text_like(_ISO_DATE),
    "iso timestamp": _text_like(_ISO_TIMESTAMP),
    "whole days": lambda value: (
        isinstance(value, Literal)
        and isinstance(value.value, t.Period)
        and not value.value.microseconds
    ),
    "unit": _text_like(UNIT),
    "date unit": _text_like(re.compile("year|quarter|month|day")),
    "time unit": _text_like(re.compile("hour|minute")),
}
"""`plain` is any type but JSON, lists, structs and `other`, which is a type that no plan holds."""
_GROUPS = {
    "exact": ("int", "decimal"),
    "number": ("int", "decimal", "unscaled", "real", "double"),
    "moment": ("date", "timestamp", "instant"),
}


class Parameter(NamedTuple):
    kinds: tuple[str, ...]
    optional: bool
    repeats: bool


def parameters(takes: str) -> tuple[Parameter, ...]:
    found = []
    for word in filter(None, takes.split(", ")):
        choices = word.removesuffix("?").removesuffix("...").split("|")
        kinds = tuple(kind for choice in choices for kind in _GROUPS.get(choice, [choice]))
        if unknown := set(kinds) - KINDS.keys():
            raise ValueError(f"there is no kind of argument {unknown}")
        found.append(Parameter(kinds, word.endswith("?"), "..." in word))
    return tuple(found)


def fits(wanted: Sequence[Parameter], args: Sequence[Expr]) -> bool:
    if len(args) < sum(not each.optional for each in wanted):
        return False
    if len(args) > len(wanted) and not (wanted and wanted[-1].repeats):
        return False
    return all(
        any(KINDS[kind](arg) for kind in wanted[min(index, len(wanted) - 1)].kinds)
        for index, arg in enumerate(args)
    )

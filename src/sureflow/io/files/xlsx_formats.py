"""What kind of value a sheet's number is, which only its number format tells."""

import operator
import re
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["number", "date", "date and time", "time", "duration"]

_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?!h+]|m+]|s+]|[<=>])[^]]*]|(?<=[s\]])[.,]0+')
_CONDITION = re.compile(r"\[(<>|[<>]=?|=)\s*([-+]?\d*\.?\d+(?:e[-+]?\d+)?)]")
_DIGIT_PLACES = re.compile(r"[#?]|(?<![\d:])0+(?![\d:])|general|standard")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class _Section(NamedTuple):
    kind: Kind
    comparison: str | None
    bound: float


def shown_as(number_format: str, number: float = 1) -> Kind:
    """A section that shows only a text, as the first of `[=0]"-";d.m.yy`, decides nothing."""
    sections = _sections(number_format)
    for kind, comparison, bound in sections:
        if comparison is None or _COMPARISONS[comparison](number, bound):
            return kind
    return sections[0].kind if sections else "number"


@cache
def _sections(number_format: str) -> list[_Section]:
    found = []
    for section in _LITERALS.sub("", number_format.lower()).split(";"):
        if kind := _kind(_CONDITION.sub("", section)):
            condition = _CONDITION.search(section)
            comparison, bound = condition.groups() if condition else (None, 0)
            found.append(_Section(kind, comparison, float(bound)))
    return found


def _kind(codes: str) -> Kind | None:
    if _DIGIT_PLACES.search(codes) and "yy" not in codes:
        return "number"
    has_day = re.search("[dy]|ge|aaa", codes)  # the last two are Japanese years and weekdays
    if re.search(r"\[[hms]", codes):
        return "duration"
    if not has_day and re.search("[hs]", codes):
        return "time"
    if has_day or "m" in codes:
        return "date and time" if "h" in codes else "date"
    return None

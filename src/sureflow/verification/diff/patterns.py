"""One description that fits all of a column's changed values, which often names the cause."""

import datetime as dt
import decimal
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from sureflow.verification.diff.tolerance import distance

Pairs = Sequence[tuple[Any, Any]]

_SPANS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_MOST_DECIMALS, _MOST_DIGITS = 12, 80
_SIMPLE: dict[str, Callable[[Any, Any], bool]] = {
    "NULL became empty": lambda a, b: a is None and b == "",
    "empty became NULL": lambda a, b: a == "" and b is None,
    "NULL became 0": lambda a, b: a is None and b == 0,
    "NULL became a value": lambda a, b: a is None,
    "a value became NULL": lambda a, b: b is None,
}
_OF_TEXT: dict[str, Callable[[str, str], bool]] = {
    "only the spaces at either end differ": lambda a, b: a.strip() == b.strip(),
    "only the case differs": lambda a, b: a.casefold() == b.casefold(),
    "cut short": lambda a, b: a.startswith(b),
}


def pattern_of(pairs: Pairs) -> str | None:
    """From the left value to the right one."""
    return next(_patterns(pairs), None)


def _patterns(pairs: Pairs) -> Iterator[str]:
    yield from (name for name, fits in _SIMPLE.items() if all(fits(*pair) for pair in pairs))
    if all(isinstance(value, str) for pair in pairs for value in pair):
        yield from (name for name, fits in _OF_TEXT.items() if all(fits(*pair) for pair in pairs))
    found = [distance(*pair) for pair in pairs]
    gaps = [gap for gap in found if gap]
    if len(gaps) < len(found):
        return
    is_time = isinstance(pairs[0][0], dt.date | dt.time)
    yield from _cut_times(pairs, gaps) if is_time else _roundings(pairs, gaps)
    if len(set(gaps)) == 1 and (is_time or len(gaps) > 1):
        words = ("earlier", "later") if is_time else ("smaller", "larger")
        size = _span(abs(gaps[0])) if is_time else _number(abs(gaps[0]))
        yield f"all {words[gaps[0] > 0]} by {size}"
    if not is_time and len(pairs) > 1 and all(a for a, _ in pairs):
        factors = {Fraction(str(b)) / Fraction(str(a)) for a, b in pairs}
        yield from (f"all multiplied by {_number(each)}" for each in factors if len(factors) == 1)


def _roundings(pairs: Pairs, gaps: Sequence[Fraction]) -> Iterator[str]:
    values = [Fraction(str(b)) for _, b in pairs]
    for decimals in range(_MOST_DECIMALS + 1):
        unit = Fraction(1, 10**decimals)
        if all(value % unit == 0 for value in values) and all(abs(gap) < unit for gap in gaps):
            if all(abs(gap) <= unit / 2 for gap in gaps):
                yield f"rounded to {decimals} decimals"
            elif all(abs(b) < abs(b - gap) for b, gap in zip(values, gaps, strict=True)):
                yield f"cut to {decimals} decimals"


def _cut_times(pairs: Pairs, gaps: Sequence[Fraction]) -> Iterator[str]:
    for name, micros in (("seconds", 10**6), ("milliseconds", 10**3)):
        is_whole = all(getattr(b, "microsecond", 1) % micros == 0 for _, b in pairs)
        if is_whole and all(abs(gap) < Fraction(micros, 10**6) for gap in gaps):
            if max(gaps) < 0:
                yield f"cut to whole {name}"
            elif all(abs(gap) <= Fraction(micros, 2 * 10**6) for gap in gaps):
                yield f"rounded to whole {name}"


def _span(seconds: Fraction) -> str:
    name, size = next(((n, s) for n, s in _SPANS if seconds % s == 0), _SPANS[-1])
    return f"{_number(seconds / size)} {name}{'' if seconds == size else 's'}"


def _number(value: Fraction) -> str:
    rounded = decimal.Context(prec=_MOST_DIGITS).divide(value.numerator, value.denominator)
    return f"{rounded:f}" if rounded == value else str(value)

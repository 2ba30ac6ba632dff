"""Functions of dates and times. The calendar is Gregorian, in UTC, and weeks are ISO's."""

import calendar
import datetime as dt
import re
from collections.abc import Callable, Collection, Sequence

from sureflow.plan import types as t
from sureflow.plan.expressions import Expr
from sureflow.plan.types import DATE, INT64, STRING, TIMESTAMP, TIMESTAMPTZ, Period, Value
from sureflow.semantics.records import (
    Function,
    Signature,
    constant,
    first_of,
    overloads,
    takes,
    where,
)
from sureflow.semantics.text_forms import INTERVAL_UNITS
from sureflow.semantics.values import DAY, SECOND, Fault, Unmodelled, as_moment

_EPOCH = dt.datetime(1970, 1, 1)
_MOMENTS = (DATE, TIMESTAMP, TIMESTAMPTZ)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_FIELDS = {"Y": "year", "m": "month", "d": "day", "H": "hour", "M": "minute", "S": "second"}

_CLOCK_PARTS: dict[str, Callable[[dt.datetime], int]] = {
    "hour": lambda m: m.hour,
    "minute": lambda m: m.minute,
    "second": lambda m: m.second,
    "millisecond": lambda m: m.second * 1000 + m.microsecond // 1000,
    "microsecond": lambda m: m.second * SECOND + m.microsecond,
}
PARTS: dict[str, Callable[[dt.datetime], int]] = {
    "year": lambda m: m.year,
    "quarter": lambda m: (m.month + 2) // 3,
    "month": lambda m: m.month,
    "week": lambda m: m.isocalendar().week,
    "day": lambda m: m.day,
    "dow": lambda m: m.isoweekday() % 7,
    "isodow": lambda m: m.isoweekday(),
    "doy": lambda m: m.timetuple().tm_yday,
    "isoyear": lambda m: m.isocalendar().year,
    "decade": lambda m: m.year // 10,
    "century": lambda m: (m.year + 99) // 100,
    **_CLOCK_PARTS,
}
PART_ALIASES = {
    "dayofweek": "dow",
    "weekday": "dow",
    "dayofyear": "doy",
    "dayofmonth": "day",
    "weekofyear": "week",
}


def part_name(written: str) -> str:
    """The one name of a part of a date that plans use."""
    name = written.lower()
    name = name.removesuffix("s") if name.removesuffix("s") in INTERVAL_UNITS else name
    return PART_ALIASES.get(name, name)


def _naive(value: Value) -> dt.datetime:
    return dt.datetime.combine(_EPOCH, value) if isinstance(value, dt.time) else as_moment(value)


def _microseconds(value: Value) -> int:
    return (_naive(value) - _EPOCH) // dt.timedelta(microseconds=1)


def _truncate(part: str, moment: dt.datetime) -> dt.datetime:
    unit = INTERVAL_UNITS[part]
    midnight = moment.replace(hour=0, minute=0, second=0, microsecond=0)
    if unit.months:
        return midnight.replace(month=moment.month - (moment.month - 1) % unit.months, day=1)
    if unit.days:
        return midnight - dt.timedelta(days=moment.weekday() % unit.days)
    return moment - dt.timedelta(microseconds=_microseconds(moment) % unit.microseconds)


def _difference(part: str, start: Value, end: Value) -> int:
    """The number of boundaries between the two, except that weeks are whole ones."""
    unit = INTERVAL_UNITS[part]
    if unit.months:
        first, last = ((m.year * 12 + m.month - 1) // unit.months for m in (start, end))
        return int(last - first)
    first, last = (_microseconds(m) // (unit.microseconds or DAY) for m in (start, end))
    return int((last - first) / 7) if part == "week" else int(last - first)


def _part_among(parts: Collection[str]) -> Callable[[Sequence[Expr]], bool]:
    return lambda args: constant(args[0]) in parts


def _truncated_date(args: Sequence[Expr]) -> Signature:
    return Signature((STRING, TIMESTAMP), TIMESTAMP)


def _make_date(year: int, month: int, day: int) -> dt.date:
    if not dt.MINYEAR <= year <= dt.MAXYEAR:
        raise Unmodelled("a year outside 1 to 9999")
    try:
        return dt.date(year, month, day)
    except (ValueError, OverflowError):
        raise Fault("there is no such date") from None


def _has_plain_format(args: Sequence[Expr]) -> bool:
    form = constant(args[1])
    return isinstance(form, str) and bool(re.fullmatch(r"(%[YmdHMS]|[-/:. T_])+", form))


def _has_plain_distinct_fields(args: Sequence[Expr]) -> bool:
    fields = re.findall("%.", constant(args[1])) if _has_plain_format(args) else []
    return 0 < len(fields) == len(set(fields))


def _strftime(value: Value, form: str) -> str:
    def field(found: re.Match[str]) -> str:
        return str(getattr(_naive(value), _FIELDS[found[1]])).zfill(4 if found[1] == "Y" else 2)

    return re.sub("%(.)", field, form)


def _strptime(text: str, form: str) -> dt.datetime:
    def field(found: re.Match[str]) -> str:
        return f"(?P<{_FIELDS[found[1]]}>[0-9]{{{4 if found[1] == 'Y' else 2}}})"

    found = re.fullmatch(re.sub("%(.)", field, form.replace(".", r"\.")), text)
    if not found:
        if re.search(r"(?i)\d|infinity|epoch", text):
            raise Unmodelled("text that follows its format loosely")
        raise Fault("the text does not have the format")
    fields = {name: int(digits) for name, digits in found.groupdict().items()}
    day = _make_date(fields.pop("year", 1900), fields.pop("month", 1), fields.pop("day", 1))
    try:
        return dt.datetime.combine(day, dt.time(**fields))  # type: ignore[arg-type]
    except ValueError:
        raise Fault("there is no such time") from None


def _interval_of(unit: str) -> Function:
    def evaluate(count: int | float) -> Period:
        if isinstance(count, float) and not (count.is_integer() and abs(count) < 2**32):
            raise Unmodelled("a fraction or a huge number of seconds")
        return Period(*(part * int(count) for part in INTERVAL_UNITS[unit]))

    whole = (t.INT32, INT64) if INTERVAL_UNITS[unit].microseconds == 0 else (INT64,)
    counts = (t.FLOAT64,) if unit in ("second", "millisecond") else whole
    typing = overloads(*(((count,), t.INTERVAL) for count in counts))
    return Function(f"to_{unit}s", f"An interval of so many {unit}s", typing, evaluate, raises=True)


def _of_moment(gives: t.Type, moments: Sequence[t.Type] = _MOMENTS) -> Callable[..., Value]:
    return overloads(*(((moment,), gives) for moment in moments))


FAMILY = (
    Function(
        "now",
        "The run's clock",
        takes(gives=TIMESTAMPTZ),
        lambda: None,
        never_null=True,
        volatility="clock",
        aliases=("current_timestamp", "get_current_timestamp", "transaction_timestamp"),
    ),
    Function(
        "date_part",
        f"A part, also as a function of that name: {', '.join(PARTS)}",
        first_of(
            where(_part_among(PARTS), overloads(*(((STRING, m), INT64) for m in _MOMENTS))),
            where(_part_among(_CLOCK_PARTS), takes(STRING, t.TIME, gives=INT64)),
        ),
        lambda part, value: PARTS[part](_naive(value)),
        aliases=("datepart", "extract"),
    ),
    Function(
        "date_trunc",
        "The start of the year, quarter, month, week, day or smaller unit",
        where(
            _part_among(INTERVAL_UNITS),
            overloads(((STRING, DATE), _truncated_date), *(((STRING, m), m) for m in _MOMENTS[1:])),
        ),
        _truncate,
        raises=True,
        aliases=("datetrunc",),
    ),
    Function(
        "date_diff",
        "The number of boundaries of a unit from the first to the second",
        where(
            lambda args: (
                constant(args[0]) in INTERVAL_UNITS
                and (constant(args[0]) != "week" or TIMESTAMPTZ not in (a.type for a in args))
            ),
            overloads(*(((STRING, m, m), INT64) for m in _MOMENTS)),
        ),
        _difference,
        lambda call: (
            call.args[1].type != DATE or INTERVAL_UNITS[constant(call.args[0])].microseconds > 0
        ),
        aliases=("datediff",),
    ),
    Function(
        "last_day",
        "The last day of the month",
        _of_moment(DATE),
        lambda m: dt.date(m.year, m.month, calendar.monthrange(m.year, m.month)[1]),
        raises=True,
    ),
    Function("dayname", "In English", _of_moment(STRING), lambda m: _DAYS[m.weekday()]),
    Function("monthname", "In English", _of_moment(STRING), lambda m: _MONTHS[m.month - 1]),
    Function(
        "epoch", "Seconds since 1970", _of_moment(t.FLOAT64), lambda m: _microseconds(m) / SECOND
    ),
    Function(
        "epoch_us",
        "Microseconds since 1970",
        _of_moment(INT64),
        _microseconds,
        lambda call: call.args[0].type == DATE,
    ),
    Function(
        "make_date",
        "From a year, month and day",
        takes(INT64, INT64, INT64, gives=DATE),
        _make_date,
        raises=True,
    ),
    Function(
        "strftime",
        "As text, by a format of `%Y %m %d %H %M %S`",
        where(_has_plain_format, overloads(*(((m, STRING), STRING) for m in _MOMENTS))),
        _strftime,
    ),
    Function(
        "strptime",
        "From text, by such a format",
        where(_has_plain_distinct_fields, takes(STRING, STRING, gives=TIMESTAMP)),
        _strptime,
        raises=True,
    ),
    *map(_interval_of, INTERVAL_UNITS),
)

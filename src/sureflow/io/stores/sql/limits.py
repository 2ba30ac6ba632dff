"""Tests for the values that a database would refuse or change, made before they are sent."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from sureflow.plan import types as t

Test: TypeAlias = Callable[[pa.Array], pa.Array]
Limit: TypeAlias = tuple[str, Test]
"""Why a value is refused, and the test that finds such values."""

_DAY = 86_400_000_000
_DAYS = (-719_162, 2_932_896)


def four_digit_years(type_: t.Type) -> Iterator[Limit]:
    if isinstance(type_, t.Date | t.Timestamp):
        unit = 1 if type_ == t.DATE else _DAY
        yield "is outside the years 1 to 9999", outside(_DAYS[0] * unit, (_DAYS[1] + 1) * unit - 1)


def outside(low: int, high: int) -> Test:
    return lambda v: pc.or_(pc.less(as_number(v), low), pc.greater(as_number(v), high))


def as_number(values: pa.Array) -> pa.Array:
    return (values.cast(pa.int32()) if values.type == pa.date32() else values).cast(pa.int64())


def as_text(values: pa.Array) -> pa.Array:
    return getattr(values, "storage", values)

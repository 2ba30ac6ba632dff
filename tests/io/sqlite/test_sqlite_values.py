import itertools

import pyarrow as pa
import pytest

from sureflow.io.stores.sqlite import values
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type, storage_type

DAYS = ["2026-01-02", "2026-02-30", "2024-02-29", "0000-01-01", "0001-01-01", "9999-12-31", ""]
CLOCKS = ["03:04", "03:04:05", "24:00:00", "23:59:60", "03:04:05.5", "03:04:05.1234560", "03"]
ZONES = ["", "Z", "+02", "-0530", "+05:30", "+24:00", "+01:99", "\n"]
TIMES = ["".join(parts) for parts in itertools.product(DAYS, ["", " ", "T"], CLOCKS, ZONES)]
FOUND = [*TIMES, *DAYS, 1, 2**62 + 1, 1.5, -0.0, "1", "a\0b", b"a", values.NotText(b"\xff")]


@pytest.mark.parametrize(
    "type_", [t.INT64, t.FLOAT64, t.STRING, t.BINARY, t.DATE, t.TIMESTAMP, t.TIMESTAMPTZ], ids=str
)
def test_a_column_is_converted_at_once_as_its_values_are_one_by_one(type_):
    arrays = [(value, values.converted_at_once([value, None], type_)) for value in FOUND]
    converted = [(value, array) for value, array in arrays if array is not None]
    assert converted
    for value, array in converted:
        expected = pa.array([values.converter(type_)(value), None], storage_type(type_))
        assert array.equals(expected.cast(arrow_type(type_))), value

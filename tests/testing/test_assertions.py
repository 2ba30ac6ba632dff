import datetime
import decimal
import itertools
import uuid

import numpy as np
import pyarrow as pa
import pytest
from ibis import _

import sureflow as sf
from sureflow.errors import SchemaError, UsageError
from sureflow.io import ParquetSink
from sureflow.testing import assert_contract, assert_engines_agree, source, trial

ORDERS = {"id": "int64", "amount": "int32"}
DATA = {"orders": [(1, 30), (2, 5), (3, 30)]}


@sf.transform(requires=["amount between 0 and 1000", sf.unique("id")], ensures=[_.doubled >= 22])
def big(orders):
    return orders.filter(_.amount > 10).select(doubled=_.amount * 2)


@sf.transform(ensures=["n >= 0"])
def counted(rows):
    return rows.aggregate(n=_.count())


@pytest.fixture
def node():
    return source([], ORDERS, name="orders").pipe(big)


def test_a_node_runs_on_the_rows_given(node):
    assert assert_contract(node) is None
    out = assert_contract(node, DATA, expected=[{"doubled": 60}, (60,)])
    assert out.to_pylist() == [{"doubled": 60}] * 2
    assert assert_contract(counted(node), DATA, expected=[2]).num_rows == 1


def test_a_failure_shows_missing_and_unexpected_rows(node):
    with pytest.raises(AssertionError) as failure:
        assert_contract(node, DATA, expected=[60, 61])
    assert str(failure.value).splitlines()[1:] == [
        *("1 missing:", "  doubled", "  61"),
        *("1 unexpected:", "  doubled", "  60"),
    ]


def test_data_that_breaks_a_precondition_is_shown(node):
    with pytest.raises(AssertionError, match=r"(?s)amount between 0 and 1000.*-77"):
        assert_contract(node, {"orders": [(1, -77)]})


def test_an_unproved_contract_upstream_fails():
    loose = sf.transform(ensures=["amount > 0"], on_unproved="check")(lambda orders: orders)
    with pytest.raises(AssertionError, match="amount > 0: refuted"):
        assert_contract(counted(loose(source([], ORDERS))))


def test_a_stored_node_is_an_input_that_must_keep_its_promise(node, tmp_path):
    reader = counted(node.write(ParquetSink(tmp_path / "big"))).write(ParquetSink(tmp_path / "n"))
    assert_contract(reader, {"big": [22, 24]}, expected=[2])
    with pytest.raises(AssertionError, match="doubled"):
        assert_contract(reader, {"big": [3]})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "lacks `orders`"),
        ({"order": []}, "did you mean `orders`"),
        ({"orders": [(1,)]}, "does not have the 2 values"),
        ({"orders": [{"amont": 1}]}, "did you mean `amount`"),
        ({"orders": pa.table({"id": [1]})}, "no column `amount`"),
    ],
)
def test_data_of_the_wrong_shape_is_refused(node, data, message):
    with pytest.raises(UsageError, match=message):
        assert_contract(node, data)


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("int64", 1.5),
        ("int64", decimal.Decimal("1.5")),
        ("int8", 300),
        ("!int64", None),
        ("string", 1),
        ("float64", 2**53 + 1),
        ("decimal(5,2)", "1.234"),
        ("date", datetime.datetime(2024, 1, 1, 12)),
        ("timestamp", "2024-01-01T12:00+02:00"),
        ("timestamp", "2024-01-01T12:00:00.1234567"),
        ("timestamp", 5),
        ("time", datetime.time(1, tzinfo=datetime.UTC)),
        ("float32", 1e300),
        ("float64", True),
        ("int64", np.float32(1.5)),
        ("array<string>", "abc"),
        ("array<int64>", {1.5}),
        ("struct<a: int64>", (1.5,)),
        ("array<int64>", [1.5]),
        ("struct<a: int64>", {"a": 1, "b": 2}),
    ],
)
def test_no_value_is_changed_to_fit(type_, value):
    with pytest.raises(SchemaError, match=r"`t\.x` can't hold"):
        source([{"x": value}], {"x": type_}, name="t")


def test_decimals_and_dates_may_be_written_as_text():
    rows = source([("1.10", "2024-02-29")], {"price": "decimal(5,2)", "day": "date"}).table
    assert rows.to_pylist() == [
        {"price": decimal.Decimal("1.10"), "day": datetime.date(2024, 2, 29)}
    ]


def test_engines_that_differ_are_caught(node, monkeypatch):
    engines = ["duckdb", "polars"]
    assert_engines_agree(node, DATA, engines=engines)
    run = trial.Trial.run
    monkeypatch.setattr(
        trial.Trial, "run", lambda self, data, e: run(self, data, e).slice(int(e == "polars"))
    )
    with pytest.raises(AssertionError, match="polars gives other rows than duckdb\n1 missing"):
        assert_engines_agree(node, DATA, engines=engines)


def test_doubles_are_added_in_the_order_of_the_rows():
    summed = sf.transform(lambda loads: loads.aggregate(kg=_.kg.sum()))
    node = summed(source([], {"kg": "float64"}, name="loads"))
    weights = [(1 + n % 7) / 10 * 3.0 ** (n % 11) for n in range(500)]
    data, total = {"loads": weights}, list(itertools.accumulate(weights))[-1]
    assert_engines_agree(node, data)
    assert_contract(node, data, expected=[total], engine="polars")
    assert_contract(node, data, expected=[total * (1 + 1e-12)], float_order="any")
    for wrong, order in ((1e-12, "rows"), (1e-8, "any")):
        with pytest.raises(AssertionError, match="1 missing"):
            assert_contract(node, data, expected=[total * (1 + wrong)], float_order=order)


def test_ties_break_alike_on_every_engine():
    first = sf.transform(lambda orders: orders.order_by(_.amount.desc()).limit(1))
    assert_engines_agree(first(source([], ORDERS, name="orders")), DATA)


def test_rows_of_every_kind_of_type_are_compared():
    types = {"u": "uuid", "j": "json", "l": "array<int8>", "s": "struct<a: date>", "h": "hugeint"}
    row = (uuid.UUID(int=1), "[1]", [1], {"a": "2024-01-01"}, 2**70)
    node = sf.transform(lambda t: t)(source([], types, name="t"))
    assert_contract(node, {"t": [row]}, expected=[row])
    with pytest.raises(AssertionError, match="1 unexpected"):
        assert_contract(node, {"t": [row]}, expected=[])

"""Values and names that pyiceberg would change, or fails on."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sureflow as sf
from sureflow import errors
from tests.support.lakes import Iceberg


@pytest.fixture
def iceberg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Iceberg(tmp_path)


def source(select):
    with duckdb.connect("source.db") as connection:
        connection.execute(f"CREATE TABLE t AS SELECT {select}")
    return "duckdb:source.db"


@pytest.mark.parametrize(
    "value",
    ["DATE '0044-03-15 (BC)'", "TIMESTAMP '10000-01-01'", "TIMESTAMPTZ '0001-12-31 (BC) 23:00+00'"],
)
def test_years_that_python_lacks_are_copied(iceberg, value):
    sf.copy(source(f'{value} AS "a b"'), iceberg.url)
    landed = duckdb.from_arrow(iceberg.read("t")).select(f'"a b" = {value}')
    assert landed.fetchall() == [(True,)]


@pytest.mark.parametrize("transform", ["identity", "day"])
def test_a_partition_in_such_a_year_is_refused(iceberg, transform):
    table = iceberg.catalog.create_table("default.t", pa.schema([("v", pa.date32())]))
    table.update_spec().add_field("v", transform).commit()
    with pytest.raises(errors.SchemaError, match="outside 1 to 9999"):
        sf.copy(source("DATE '10000-01-01' AS v"), iceberg.url)


@pytest.mark.parametrize(
    "select", ['1 "a b", 2 a_x20b', """1 "s.a", {'a': 2} s""", "{'1a': 1, '_1a': 2} s"]
)
def test_names_that_clash_are_refused(iceberg, select):
    with pytest.raises(errors.SchemaError, match="would have one name"):
        sf.copy(source(select), iceberg.url)
    assert not iceberg.exists("t")


def test_a_nested_name_that_files_spell_otherwise_keeps_its_values(iceberg):
    rows = source("""1 "p q", [[{'a b': 1, '1c': 2}]] AS "v w" """)
    with duckdb.connect("source.db") as connection:
        schema = connection.table("t").to_arrow_table().schema
    iceberg.catalog.create_table("default.t", schema).update_spec().add_identity("p q").commit()
    sf.copy(rows, iceberg.url)
    (file,) = iceberg.files("t")
    with iceberg.table("t").io.new_input(file).open() as opened:
        assert pq.read_table(opened)["v_x20w"].to_pylist() == [[[{"a_x20b": 1, "_1c": 2}]]]
    assert sf.diff(f"{iceberg.url}#t", f"{rows}#t")


@pytest.mark.parametrize("int96", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_nanoseconds_are_not_cut(iceberg, nested, int96):
    def rows(unit, whole, fine):
        type_ = pa.timestamp(unit)
        if nested:
            fine, type_ = [{"at": fine}], pa.list_(pa.struct([("at", type_)]))
        return pa.table(
            {"whole": pa.array([whole], f"timestamp[{unit}]"), "fine": pa.array([fine], type_)}
        )

    cut, file = rows("us", 1, 1), iceberg.root / "adopted.parquet"
    pq.write_table(cut, file)
    iceberg.catalog.create_table("default.t", cut.schema).add_files([file.as_uri()])
    pq.write_table(rows("ns", 1000, 1001), file, use_deprecated_int96_timestamps=int96)
    assert sf.diff(f"{iceberg.url}#t", cut, exclude="fine")
    with pytest.raises(errors.SchemaError, match=r"t\.fine` has nanoseconds"):
        sf.diff(f"{iceberg.url}#t", cut)

"""What agrees, what is said of a difference, and how tables are named."""

import datetime as dt
import gc
import json
import sqlite3
import uuid
import zipfile
from contextlib import closing
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import sureflow as sf
from sureflow.cli.app import app
from sureflow.errors import SchemaError, UsageError
from sureflow.io.stores.parquet.reader import ParquetSnapshot

NOON = dt.datetime(2026, 1, 1, 12)


def documents(**fields):
    arrays = [pa.array([text], pa.json_()) for text in fields.values()]
    return pa.StructArray.from_arrays(arrays, list(fields))


def sureflow(*words, expect):
    done = CliRunner().invoke(app, ["diff", *map(str, words)], catch_exceptions=False)
    assert done.exit_code == expect, done.stderr
    return done


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        (pa.array([1], pa.int8()), pa.array([Decimal("1.00")]), True),
        (pa.array([Decimal("0.10")]), pa.array([0.1]), True),
        (pa.array([2**53]), pa.array([2.0**53]), True),
        (pa.array([2**53 + 1]), pa.array([2.0**53]), False),
        (pa.array([Decimal("0.1000000000000000001")]), pa.array([0.1]), False),
        (pa.array([1152921504606847000]), pa.array([2.0**60]), False),
        (pa.array([123456790]), pa.array([123456792.0], pa.float32()), False),
        (pa.array([123456792]), pa.array([123456792.0], pa.float32()), True),
        (pa.array([{"a": 1, "b": 2}]), pa.array([{"b": 2, "a": 1}]), True),
        (pa.array([{"a": 1, "b": 2}]), pa.array([{"b": 1, "a": 2}]), False),
        (pa.array([{"x": 1, "X": 2}]), pa.array([{"X": 1, "x": 2}]), False),
        (pa.array([[Decimal("0.1"), None]]), pa.array([[0.1, None]]), True),
        (pa.array([[2**53 + 1]]), pa.array([[2.0**53]]), False),
        (pa.array([[1152921504606847000]]), pa.array([[2.0**60]]), False),
        (pa.array([[7], None, [], [2**60]])[1:], pa.array([None, [], [2.0**60]]), True),
        (pa.array([[1], []]), pa.array([[1.0], None]), False),
        (documents(a="null", b="1"), documents(b="1", a=None), False),
        (documents(a="0.1", b="1"), documents(b="1", a="0.10000000000000000001"), False),
        (documents(a="[1]", b="2"), documents(b="2", a="[1.0]"), True),
        (pa.array([None], pa.int64()), pa.array([0.0]), False),
        (pa.array([NOON]), pa.array([NOON], pa.timestamp("us", "Europe/Oslo")), True),
        (pa.array(['{"a": 1, "b": 2}'], pa.json_()), pa.array(['{"b":2,"a":1.0}']), True),
        (pa.array(['"a"'], pa.json_()), pa.array(["a"]), False),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), pa.array([str(uuid.UUID(int=1))]), True),
        (pa.array([NOON.date()]), pa.array([NOON.replace(hour=0)]), True),
        (pa.array([NOON.date()]), pa.array([NOON]), False),
        (pa.array([[1, None]]), pa.array(["[1.0, null]"], pa.json_()), True),
        (pa.array([[1]]), pa.array(['["1"]'], pa.json_()), False),
        (pa.array([None], pa.list_(pa.int8())), pa.array(["null"], pa.json_()), False),
        (pa.array([True]), pa.array([2]), False),
        (pa.array(["1"]), pa.array([1]), False),
        (pa.array([None], pa.string()), pa.array([""]), False),
    ],
)
def test_values_agree_whatever_their_types(left, right, same):
    assert sf.diff(pa.table({"v": left}), pa.table({"V": right})).same == same


@pytest.mark.parametrize(
    ("left", "right", "pattern"),
    [
        ([NOON, NOON], [NOON + dt.timedelta(hours=1)] * 2, "all later by 1 hour"),
        ([NOON.replace(microsecond=n) for n in (1, 9)], [NOON] * 2, "cut to whole seconds"),
        ([1.234, 5.678], [1.23, 5.68], "rounded to 2 decimals"),
        ([None, "a"], ["", "a"], "NULL became empty"),
        ([3, 7], [300, 700], "all multiplied by 100"),
        ([3, 6], [1, 2], "all multiplied by 1/3"),
        ([NOON.replace(microsecond=n) for n in (1, 9)], [NOON.replace(second=1)] * 2, None),
        ([3, 7], [4, 9], None),
    ],
)
def test_a_pattern_is_named_where_there_is_one(left, right, pattern):
    sides = (pa.table({"id": [1, 2], "v": values}) for values in (left, right))
    assert sf.diff(*sides, key="id").patterns.get("v") == pattern


def test_a_tolerance_is_exact_and_lets_no_null_through():
    left = pa.table({"id": [1, 2, 3, 4], "v": [1.0, 1.0, 1.0, 1.0]})
    right = pa.table({"id": [1, 2, 3, 4], "v": [1.01, 1.011, None, float("nan")]})
    found = sf.diff(left, right, key="id", tolerance={"v": 0.01})
    assert (found.changed, found.within_tolerance) == (3, 1)
    with pytest.raises(sf.errors.UsageError, match="needs a key"):
        sf.diff(left, right, tolerance={"v": 1})


def test_repeated_keys_are_reported_and_each_row_counts():
    left, right = pa.table({"id": [1, 1, 2], "v": [5, 6, 7]}), pa.table({"id": [1, 2], "v": [6, 7]})
    found = sf.diff(left, right, key="id")
    assert (found.only_left, found.changed, found.repeated_keys) == (1, 0, {"left": 1})
    assert sf.diff(left, left, key="id").repeated_keys == {"left": 1, "right": 1}


def test_a_column_on_one_side_is_a_difference_unless_it_is_excluded():
    left, right = pa.table({"id": [1], "more": [2]}), pa.table({"id": [1]})
    assert not sf.diff(left, right).same
    assert sf.diff(left, right, exclude="more").same
    assert not sf.diff(left, right, exclude=["id", "more"]).same


@pytest.mark.parametrize("where", [[], ["--where", "id > 0"]])
def test_a_record_that_cannot_be_read_never_agrees(tmp_path, where):
    (tmp_path / "a.csv").write_text("id,v\n1,a\n2,b\n3,c\n4,d,extra\n5,e\n")
    done = sureflow(tmp_path / "a.csv", tmp_path / "a.csv", *where, expect=7)
    assert "can't be read on the left: 1" in done.stdout


@pytest.mark.slow
def test_a_projects_tables_keep_their_keys_and_their_secrets(tmp_path, monkeypatch, postgres):
    monkeypatch.chdir(tmp_path)
    create = (
        "create table people (id int primary key, card text); insert into people values (1, '{}')"
    )
    postgres.run(create.format("top-secret-1") + "; create table more (n int)")
    with duckdb.connect("w.duckdb") as connection:
        connection.execute(create.format("top-secret-2"))
    (tmp_path / "sureflow.yaml").write_text(
        f"connections: {{shop: '{postgres.url}', w: 'duckdb:w.duckdb'}}\n"
        "sources: {people: {from: shop.people, sensitive: [card]}}\n"
    )
    done = sureflow("shop.people", "w.people", "--json", "--out", "rows.csv", expect=7)
    assert json.loads(done.stdout)["rows"] == {
        "left": 1,
        "right": 1,
        "only_left": 0,
        "only_right": 0,
        "changed": 1,
    }
    assert "top-secret" not in done.output and "top-secret-2" in (tmp_path / "rows.csv").read_text()
    sureflow("shop.people", "w.people", "--out", "rows.csv", expect=2)
    every = json.loads(sureflow("shop.*", "w.*", "--exclude", "card", "--json", expect=7).stdout)
    assert {name: each["status"] for name, each in every["tables"].items()} == {
        "people": "same",
        "more": "different",
    }
    assert (
        "The tables differ" in sureflow("people", "w.people", "--format", "html", expect=7).stdout
    )


def test_every_table_from_python(tmp_path):
    for name, cents in (("a", 1.0), ("b", 1.5)):
        with duckdb.connect(tmp_path / f"{name}.duckdb") as connection:
            connection.execute("create table alike as select 1 as n")
            connection.execute("create table paid (id int primary key, cents double, note text)")
            connection.execute("insert into paid values (1, ?, '')", [cents])
    left, right = (f"duckdb:{tmp_path}/{name}.duckdb#" for name in "ab")
    found = sf.diff(left + "*", right + "*")
    assert not found and not found.same and found["alike"].same
    assert found["paid"].rows["right.cents"].to_pylist() == [1.5]
    assert sf.diff(left + "*", right + "*", tolerance={"cents": 0.5})
    assert sf.diff(left + "paid", right + "paid", columns="cents").changed == 1  # by its own key
    with pytest.raises(sf.errors.UsageError, match="both sides"):
        sf.diff(left + "*", right + "paid")


def test_data_frames_are_tables():
    import pandas as pd
    import polars as pl

    columns = {"id": [1, 2], "name": ["a", None], "seen": [NOON, None], "x": [0.5, None]}
    indexed = pd.DataFrame(columns).astype({"name": "category"}).set_index("id")
    assert sf.diff(indexed, pl.DataFrame(columns))
    changed = pl.DataFrame(columns | {"name": ["a", ""]})
    assert sf.diff(indexed, changed, key="id").patterns == {"name": "NULL became empty"}


def test_a_tolerance_of_time_is_exact_at_its_limit():
    later = [NOON + dt.timedelta(seconds=1, microseconds=n) for n in (-500_000, 0, 1, 500_000)]
    left, right = (pa.table({"id": range(4), "at": at}) for at in ([NOON] * 4, later))
    found = sf.diff(left, right, key="id", tolerance={"at": "1s"})
    assert found.rows["left.id"].to_pylist() == [2, 3]


def test_rows_that_change_between_the_two_reads_are_no_agreement(postgres):
    postgres.run(
        "create view drifting as select 1 as id,"
        " (extract(epoch from clock_timestamp()) * 1e6)::int8 as n"
    )
    with pytest.raises(sf.errors.StoreError, match="other rows when it was read again"):
        sf.diff(f"{postgres.url}#drifting", pa.table({"id": [1], "n": [0]}), key="id")


def test_two_reads_that_end_early_are_no_agreement(tmp_path, monkeypatch):
    pq.write_table(pa.table({"id": [1]}), path := tmp_path / "a.parquet")
    monkeypatch.setattr(ParquetSnapshot, "read", lambda *_: iter(()))
    with pytest.raises(sf.errors.StoreError):
        sf.diff(path, path)


def test_no_value_is_shown_where_the_flows_cannot_say_which_are_sensitive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sureflow.yaml").write_text(
        "sources: {people: {from: gone.csv, sensitive: [card]}}\n"
        "flows: {f: {sql: 'SELECT id, upper(card) AS loud FROM people'}}"
    )
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"id,loud\n1,SECRET-{name}\n")
    done = sureflow("a.csv", "b.csv", "--key", "id", expect=7)
    assert "loud: 1" in done.stdout and "SECRET" not in done.output


def test_the_page_shows_values_as_text(tmp_path, browser):
    for name, note in (("a", "plain"), ("b", "<b id=x>bold</b>")):
        (tmp_path / f"{name}.csv").write_text(f"id,note\n1,{note}\n")
    words = (tmp_path / "a.csv", tmp_path / "b.csv", "--key", "id", "--format", "html")
    page = browser.new_page()
    page.set_content(sureflow(*words, expect=7).stdout)
    assert page.inner_text("h1") == "The tables differ"
    assert "'<b id=x>bold</b>'" in page.locator("td").all_inner_texts()


def test_no_copy_of_a_parquet_footer_outlives_its_row_group(tmp_path):
    """The command line collects cycles rarely, so memory would grow with the table."""
    pq.write_table(pa.table({"s": ["a"] * 30}), path := tmp_path / "a.parquet", row_group_size=1)
    gc.collect()
    gc.disable()
    try:
        assert sf.diff(path, path)
        assert sum(type(each) is pq.FileMetaData for each in gc.get_objects()) < 10
    finally:
        gc.enable()


def test_a_guess_about_a_file_is_a_warning_and_no_difference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_bytes("id,name\n1,Zoë\n".encode("cp1252"))
    (tmp_path / "b.csv").write_bytes("id,name\n1,Zoë\n".encode())
    for form in ("text", "json", "html"):
        shown = sureflow("a.csv", "b.csv", "--format", form, expect=0).stdout
        assert "not UTF-8" in shown and "1,Zo" in shown and "encoding" in shown
    (tmp_path / "sureflow.yaml").write_text("sources: {a: {from: a.csv, sensitive: [name]}}")
    shown = sureflow("a", "b.csv", expect=0).stdout
    assert "not UTF-8" in shown and "Zo" not in shown


def test_a_condition_that_no_row_meets_is_a_warning():
    left, right = (pa.table({"k": [None, "a"], "v": [n, n]}) for n in (1, 2))
    assert "no row meets" in str(sf.diff(left, right, where="k <> 'a'"))
    assert not sf.diff(left, left, where="k = 'a'").warnings


@pytest.mark.parametrize(
    ("cells", "values", "same"),
    [
        (["12345", "1.10"], ["12345", "1.10"], True),
        (["12345", "1.10"], ["12345", "1.1"], False),
        (["", ""], pa.array([None, None], pa.int32()), True),
        (["t", "f"], [True, False], True),
        (["t", "x"], [True, None], False),
        (["007", "8"], [7, 8], False),
    ],
)
def test_a_delimited_file_has_no_types_of_its_own_to_differ_in(tmp_path, cells, values, same):
    (tmp_path / "a.csv").write_text("id,v\n1,{}\n2,{}\n".format(*cells))
    table = pa.table({"id": [1, 2], "v": values})
    assert sf.diff(tmp_path / "a.csv", table).same == same
    assert sf.diff(table, tmp_path / "a.csv").same == same


def test_one_odd_value_in_a_file_is_one_changed_row(tmp_path):
    for name, last in (("a", "6"), ("b", "n/a")):
        (tmp_path / f"{name}.csv").write_text(f"id,v\n1,5\n2,{last}\n")
    found = sf.diff(tmp_path / "a.csv", tmp_path / "b.csv", key="id")
    assert (found.changed, found.problems) == (1, [])


@pytest.mark.parametrize(
    ("left", "right", "changed"),
    [
        (["1", "a"], [1, "a"], [0]),
        (['{"a": 1}'], [{"a": 1}], [0]),
        ([{"a": ["1", "true"]}], [{"a": [1, True]}], [0]),
        ([{"a": "b"}, {"a": "c"}], [{"a": "b"}, {"a": 1}], [1]),
    ],
)
def test_a_string_of_a_json_file_is_not_what_it_spells(tmp_path, left, right, changed):
    paths = tmp_path / "a.json", tmp_path / "b.json"
    for path, values in zip(paths, (left, right), strict=True):
        path.write_text(json.dumps([{"id": n, "v": value} for n, value in enumerate(values)]))
    for sides in (paths, paths[::-1]):
        assert sf.diff(*sides, key="id").rows["left.id"].to_pylist() == changed


@pytest.mark.parametrize("named", ["{}.zip", "{}", "{}_declared"])
@pytest.mark.parametrize("value", [1, True, [1], {"a": 1}])
def test_json_strings_stay_text_in_an_archive_and_in_a_source(tmp_path, monkeypatch, named, value):
    monkeypatch.chdir(tmp_path)
    sources = {}
    for name, held in (("text", json.dumps(value)), ("value", value)):
        with zipfile.ZipFile(f"{name}.zip", "w") as archive:
            archive.writestr("rows.jsonl", json.dumps({"id": 1, "v": held}))
        sources[name] = {"from": f"{name}.zip"}
        sources[f"{name}_declared"] = {"from": f"{name}.zip", "columns": {"id": "int64"}}
    sources["text_declared"]["columns"]["V"] = "text"
    (tmp_path / "sureflow.yaml").write_text(json.dumps({"sources": sources, "flows": {}}))
    assert not sf.diff(named.format("text"), named.format("value"))
    assert not sf.diff("value.zip", named.format("text"))
    assert sf.diff("value.zip", named.format("value"))


def test_two_files_do_not_trade_their_types(tmp_path):
    paths = tmp_path / "a.csv", tmp_path / "b.csv"
    for path, value in zip(paths, ("5", ""), strict=True):
        path.write_text(f"id,v\n1,{value}\n")
    for sides in (paths, paths[::-1]):
        found = sf.diff(*sides, key="id")
        assert (found.changed, found.problems) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "type_", "odd", "usual"),
    [
        ("mysql", "json", "json_array(date '2026-01-01')", """'["2026-01-01"]'"""),
        ("mysql", "enum('', 'a')", "'refused'", "''"),
        ("mariadb", "enum('a', 'a')", "2", "1"),
        ("mariadb", "set('a', '')", "2", "0"),
        ("mariadb", "year(2)", "2070", "1970"),
    ],
)
def test_values_that_mysql_prints_alike_are_never_the_same(request, server, type_, odd, usual):
    database = request.getfixturevalue(f"{server}_server").new_database()
    for name, value in (("odd", odd), ("usual", usual)):
        database.run(
            f"set sql_mode = ''; create table {name} (n int, v {type_});"
            f" insert into {name} values (1, {value}), (2, null)"
        )
    sides = f"{database.url}#odd", f"{database.url}#usual"
    found = sf.diff(*sides)
    assert not found.same
    (problem,) = found.problems
    assert "on the left, `v`" in problem
    assert sf.diff(*sides, columns="n")
    assert sf.diff(sides[1], sides[1])


def test_rows_of_a_repeated_key_meet_their_nearest_partners():
    left = pa.table({"k": [1] * 4, "tag": [*"aabb"], "v": [1.0, 5.0, 2.0, 3.0]})
    right = pa.table({"k": [1] * 4, "tag": [*"bbaa"], "v": [3.01, 2.01, 5.01, 1.01]})
    assert sf.diff(left, right, key="k", tolerance={"v": 0.1}).within_tolerance == 4


def test_every_table_means_those_of_other_schemas_too(tmp_path):
    for number, name in enumerate("ab"):
        with duckdb.connect(tmp_path / f"{name}.duckdb") as connection:
            connection.execute("create table t as select 1 as n; create schema sales")
            connection.execute(f"create table sales.t as select {number} as n")
    left, right = (f"duckdb:{tmp_path}/{name}.duckdb#" for name in "ab")
    found = sf.diff(left + "*", right + "*")
    assert {name: each.same for name, each in found.items()} == {"t": True, "sales.t": False}
    assert sf.diff(left + "main.*", right + "main.*")


@pytest.mark.parametrize(
    "values",
    [
        [NOON.date(), NOON],
        [NOON, 5],
        ["a", b"a"],
        [{"b": [b"a"]}, {"b": ["a"]}],
        [{"a": 1}, {b"a": 2}],
        [{"a": 2}, {"a": np.float16(1.5)}],
        [{"a": [1]}, {"a": np.ma.array([1, 2], mask=[False, True])}],
    ],
)
def test_python_values_that_arrow_would_change_are_refused(values):
    import pandas as pd

    objects = pd.Series(values, dtype=object, name="v")
    frames = [{"v": values}, {"v": iter(values)}, {"v": objects.to_numpy()}, objects.to_frame()]
    if not isinstance(values[0], dict):
        frames += [pd.DataFrame({"n": [1, 2]}, objects), objects.astype("category").to_frame()]
    for frame in frames:
        with pytest.raises(sf.errors.SchemaError, match="`v`"):
            sf.diff(frame, {"v": [1]})
    assert sf.diff({"v": iter(values[:1])}, pa.table({"v": values[:1]}))


@pytest.mark.parametrize(("count", "unit"), [(1, "10s"), (1, "2D"), (2**32 + 1, "D")])
def test_numpy_times_that_arrow_would_move_are_refused(count, unit):
    usual = {"v": np.array([1, "NaT"], f"datetime64[{unit[-1]}]")}
    assert sf.diff(usual, usual)
    with pytest.raises(SchemaError, match="`v`"):
        sf.diff({"v": np.array([count, "NaT"], f"datetime64[{unit}]")}, usual)


def test_a_field_name_is_not_cut_at_a_nul():
    with pytest.raises(SchemaError, match="can't hold"):
        sf.diff({"v": [{"a\0b": 1}]}, {"v": ['{"a": 1}']})


def test_columns_may_come_from_an_iterator():
    left, right = ({"id": [1], "v": [value]} for value in (1, 2))
    assert sf.diff(left, right, key=iter(["id"]), columns=iter(["v"])).columns == {"v": 1}


def test_nothing_of_a_frame_is_lost_on_its_way_to_arrow():
    import pandas as pd

    assert not sf.diff(*(pd.DataFrame({"v": [1, 2]}, index=[*order]) for order in ("ab", "ba")))
    assert sf.diff(pd.DataFrame({"v": [1, 2]}, index=[7, 3]), pa.table({"v": [1, 2]}))
    cut = ([NOON.date(), NOON], [pd.Timestamp(1, unit="ns"), None])
    for values in (*cut, *([None, {"at": times}] for times in cut)):
        frame = pd.DataFrame({"v": pd.Series(values, dtype=object)})
        with pytest.raises(sf.errors.SureflowError, match="`v`"):
            sf.diff(frame, frame)
    days = pd.DataFrame({"v": pd.Series([NOON.date(), pd.NaT], dtype=object)})
    assert sf.diff(days, pa.table({"v": [NOON.date(), None]}))
    nested = pa.table({"v": [[{"day": NOON.date(), "at": NOON.astimezone()}, None], None]})
    assert sf.diff(nested.to_pandas(), nested)
    twice = pa.table([[1], [2]], ["a", "a"])
    with pytest.raises(sf.errors.UsageError, match="not a table"):
        sf.diff(twice, twice)


def test_an_excluded_column_of_a_frame_may_have_any_type():
    table = pa.table({"id": [1], "took": pa.array([1], pa.duration("s"))})
    assert sf.diff(table, table, exclude="took")
    left, right = (pa.table({"id": [1], "a": [1], "A": [n]}) for n in (1, 2))
    assert not sf.diff(left, right, exclude="a")
    with pytest.raises(sf.errors.UsageError, match="neither table"):
        sf.diff(left, right, exclude="b")


def test_a_table_with_no_snapshot_can_agree_without_its_zero_dates(mariadb_server):
    database = mariadb_server.new_database()
    database.run(
        "set sql_mode = ''; create table t (id int primary key, day date) engine MyISAM;"
        "insert into t values (1, '0000-00-00')"
    )
    table = f"{database.url}#t"
    found = sf.diff(table, pa.table({"id": [1]}), exclude="day")
    assert found.same and "no snapshot" in found.warnings[0]
    assert not sf.diff(table, table)


@pytest.mark.parametrize(("allowed", "same"), [(255, False), (256, True)])
def test_a_tolerance_takes_a_large_double_for_its_value_and_not_its_digits(allowed, same):
    sides = (pa.table({"id": [1], "v": [2.0**60 + gap]}) for gap in (0, 256))
    assert sf.diff(*sides, key="id", tolerance={"v": allowed}).same == same


@pytest.mark.parametrize("nest", [lambda v: v, lambda v: [None, {"gap": v}]])
def test_a_condition_drops_no_nanoseconds_of_an_interval(nest):
    def table(nanoseconds):
        return pa.table({"id": [1, 2], "v": [None, nest(pa.MonthDayNano((1, 1, nanoseconds)))]})

    assert sf.diff(table(-1000), table(-1000), where="id > 0")
    with pytest.raises(SchemaError, match="nanoseconds"):
        sf.diff(table(1), table(2), where="id > 0")


@pytest.mark.parametrize("value", ["to_hours({})", "[{{gap: -to_hours({})}}]"])
def test_an_interval_of_duckdb_never_overflows(tmp_path, value):
    with duckdb.connect(tmp_path / "a.db") as database:
        for name, hours in (("long", 2_562_046), ("too_long", 2_562_048)):
            database.execute(f"create table {name} as select {value.format(hours)} v")
    assert sf.diff(*[f"duckdb:{tmp_path}/a.db#long"] * 2)
    with pytest.raises(SchemaError, match="2,562,046 hours"):
        sf.diff(*[f"duckdb:{tmp_path}/a.db#too_long"] * 2)


def test_every_table_includes_a_virtual_one(tmp_path):
    for word in "ab":
        with closing(sqlite3.connect(tmp_path / word)) as database:
            database.executescript(
                "create table t (n int); create virtual table words using fts5(word);"
                f" insert into words values ('{word}')"
            )
    found = sf.diff(*(f"sqlite:{tmp_path / word}#*" for word in "ab"))
    assert {name: each.same for name, each in found.items()} == {"t": True, "words": False}


def test_every_table_includes_the_one_that_a_text_index_reads(tmp_path):
    for cents in "12":
        with closing(sqlite3.connect(tmp_path / cents)) as database:
            database.executescript(
                "create table notes_content (id integer primary key, body text, cents int);"
                f" insert into notes_content values (1, 'a', {cents});"
                " create virtual table notes using fts5(body, content = notes_content);"
                " create virtual table old using fts4(body)"
            )
    found = sf.diff(*(f"sqlite:{tmp_path / cents}#*" for cents in "12"))
    same = {name: each.same for name, each in found.items()}
    assert same == {"notes": True, "old": True, "notes_content": False}


@pytest.mark.parametrize("content", ["content=''", 'CONTENT = "", prefix=2', "content="])
def test_a_text_index_that_keeps_no_text_is_not_called_the_same(tmp_path, content):
    for word in "ab":
        with closing(sqlite3.connect(tmp_path / word)) as database:
            database.executescript(
                f"create virtual table words using fts5(word, {content});"
                f" insert into words values ('{word}');"
                " create table t (fts5 int, content text check (content = ''))"
            )
    found = sf.diff(*(f"sqlite:{tmp_path / word}#*" for word in "ab"))
    assert {name: each.same for name, each in found.items()} == {"t": True, "words": False}
    assert "is read as NULL" in found["words"].problems[0]


def test_an_index_that_an_arrow_table_has_only_as_metadata_is_not_passed_over():
    pd = pytest.importorskip("pandas")
    frames = [pd.DataFrame({"v": [1, 2]}, pd.RangeIndex(n, n + 2, name="id")) for n in (5, 8)]
    tables = [pa.Table.from_pandas(frame) for frame in frames]
    with pytest.raises(UsageError, match="`id` would not be compared"):
        sf.diff(*tables)
    assert not sf.diff(*(table.to_pandas() for table in tables))
    assert sf.diff(*tables, exclude="id")
    assert sf.diff(*(pa.Table.from_pandas(frame.reset_index(drop=True)) for frame in frames))


def test_every_table_of_postgres_is_compared_once(postgres_server):
    left, right = (postgres_server.new_database() for _ in range(2))
    for n, database in enumerate((left, right)):
        database.run(
            f"""create schema old; create table events (n int) partition by list (n);
            create table old.part partition of events default; insert into events values ({n});
            create table pg_am as select {n} n; create table parent (n int);
            create schema added; alter extension plpgsql add schema added;
            create table added.own as select {n} n; create table added.chunk () inherits (parent)"""
        )

    def same(tables):
        found = sf.diff(f"{left.url}#{tables}", f"{right.url}#{tables}")
        return {name: each.same for name, each in found.items()}

    assert same("*") == {"events": False, "parent": True, "pg_am": False, "added.own": False}
    assert same("old.*") == {"part": False}


def test_a_table_with_a_dot_is_not_taken_for_one_of_a_schema(tmp_path):
    for n in (1, 2):
        with duckdb.connect(tmp_path / f"{n}.db") as database:
            database.execute(
                f'create schema hr; create table hr.p (n int); create table "hr.p" as select {n} n'
            )
    found = sf.diff(*(f"duckdb:{tmp_path}/{n}.db#*" for n in (1, 2)))
    assert {name: each.same for name, each in found.items()} == {"hr.p": True, '"hr.p"': False}


def test_tables_that_a_grant_may_hide_are_no_agreement(mariadb_server):
    database = mariadb_server.new_database()
    database.run("create table shown (n int); create table hidden (n int)")
    user = f"u{database.name}"
    mariadb_server.as_root(f"create user {user}; grant select on {database.name}.shown to {user}")
    mariadb_server.as_root("set global lc_messages = 'de_DE'")
    try:
        found = sf.diff(*[f"mysql://{user}@127.0.0.1:{mariadb_server.port}/{database.name}#*"] * 2)
    finally:
        mariadb_server.as_root("set global lc_messages = 'en_US'")
    assert {name: each.same for name, each in found.items()} == {"shown": True, "*": False}
    assert sf.diff(*[f"{database.url}#*"] * 2)


@pytest.mark.parametrize(
    ("charset", "codes"), [("cp1250", ("81", "83")), ("sjis", ("8540", "8541"))]
)
def test_bytes_that_are_no_character_are_not_read_as_a_question_mark(mysql_server, charset, codes):
    database = mysql_server.new_database()
    for name, code in zip("ab", codes, strict=True):
        database.run(
            f"create table {name} (v varchar(5) charset {charset});"
            f" insert into {name} values (x'{code}'), ('§?\"'), (''), (null)"
        )
    found = sf.diff(f"{database.url}#a", f"{database.url}#b")
    assert (found.left, found.only_left, found.same) == (3, 0, False)
    assert f"'bytes': '{codes[0]}'" in found.problems[0]


@pytest.mark.parametrize(
    "url",
    ["postgresql://ada:a/{}@127.0.0.1/shop", "mysql://ada:a?{}@127.0.0.1/shop", "password={}"],
)
def test_a_url_that_names_no_table_shows_no_password(url):
    password = uuid.uuid4().hex
    done = sureflow(url.format(password), "b.csv", expect=2)
    assert "is no table" in done.stderr
    assert password not in done.stderr


def test_a_time_of_the_repeated_hour_may_stand_beside_other_zones():
    first = dt.datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"))
    times = [NOON.replace(tzinfo=dt.UTC), first, first.replace(fold=1)]
    assert sf.diff({"at": times}, {"at": [each.astimezone(dt.UTC) for each in times]})


def test_what_arrow_would_take_for_other_columns_is_refused():
    import pandas as pd
    import polars as pl

    twins = pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], ["a", "a"])
    for frame in (
        pd.DataFrame({"v": [5, 6]}).to_dict(),
        pd.Series([{"v": NOON.date()}, {"v": NOON}]),
        pl.DataFrame({"v": pl.Series([object()], dtype=pl.Object)}),
        {"v": np.array(["a\0b"])},
        {"v": np.array([b"a\0b"])},
        {"v": dict(enumerate([NOON.date(), NOON])).values()},
        {"v": [pd.DateOffset(n=3, months=1)]},
        {"v": [np.uint64(2**63), -1]},
        {"v": [2**64]},
        {"v": pl.Series([1]).cast(pl.Datetime("ns"))},
        {"v": pl.Series([1]).cast(pl.Time)},
        {"v": pl.Series([object()], dtype=pl.Object)},
        {"v": pd.Series([1, 2], index=["a", "b"])},
        {"v": pd.Series([1, 2]), "w": pd.Series([3, 4], index=[1, 0])},
        {"v": twins},
        {"v": pa.array([[1, 2], None], pa.list_view(pa.int64()))},
    ):
        with pytest.raises(sf.errors.SureflowError):
            sf.diff(frame, frame)


def test_a_dict_may_hold_series():
    import pandas as pd
    import polars as pl

    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]}, index=[7, 3])
    series = {**frame, "c": pl.Series([NOON, None]), "d": pl.Series(["x", "y"])}
    lists = {"a": [1, 2], "b": [3, 4], "c": [NOON, None], "d": ["x", "y"]}
    assert sf.diff(series, lists)
    assert not sf.diff(series, lists | {"c": [None, NOON]})


@pytest.mark.parametrize(
    "value",
    [
        "'10:00:00+02'::timetz",
        "[{t: '10:00:00+02'::timetz}]",
        f"map {{1: {2**128 - 1}::uhugeint}}",
        "['1'::bit]::bit[1]",
        "to_hours(5000000)",
    ],
)
def test_a_column_that_a_duckdb_relation_would_change_is_refused(value):
    import duckdb

    with duckdb.connect() as connection:
        relation = connection.sql(f"SELECT [1]::int[1] AS id, {value} AS v")
        with pytest.raises(SchemaError, match="`v`"):
            sf.diff(relation, {"id": [[1]]})
        assert sf.diff(relation, {"id": [[1]]}, exclude="v")


def test_two_relations_may_share_a_connection():
    import duckdb

    with duckdb.connect() as connection:
        query = "SELECT to_days(count(*)::int) AS wait FROM range(3000000) _(n) WHERE n % {} = 0"
        assert sf.diff(connection.sql(query.format(2)), connection.sql(query.format(2)))
        assert not sf.diff(connection.sql(query.format(2)), connection.sql(query.format(3)))


def test_objects_that_arrow_keeps_are_compared():
    table = pa.table(
        {
            "text": ["a", "b"],
            "json": pa.array(["1", None], pa.json_()),
            "floats": [[0.5, 1.5], None],
            "period": [pa.MonthDayNano([1, 2, 3000]), None],
        }
    )
    columns = table.to_pandas().to_dict("list") | {
        "text": np.array(["a", "b"]),
        "json": pa.array(["1", None], pa.json_(pa.large_string())),
    }
    assert sf.diff(columns, table)
    assert sf.diff({"v": [{"x": float("nan")}]}, pa.table({"v": [{"x": float("nan")}]}))


def test_a_parquet_file_with_a_name_twice_is_refused(tmp_path):
    pq.write_table(pa.table([[1], [2]], ["a", "a"]), path := tmp_path / "a.parquet")
    with pytest.raises(SchemaError, match="one name"):
        sf.diff(path, path)


def test_digits_that_a_float_drops_are_no_agreement(tmp_path):
    (path := tmp_path / "a.csv").write_text("v\n0.100000000000000006\n")
    (problem,) = sf.diff(path, {"v": [Decimal("0.1")]}).problems
    assert "0.100000000000000006" in problem and "declare" in problem
    path.write_text(f"v\n{0.1:.17g}\n")
    found = sf.diff(path, {"v": [0.1]})
    assert found.same and not found.warnings


def test_a_hash_sign_in_a_name_leads_to_no_other_table(mariadb_server):
    database = mariadb_server.new_database()
    database.run("create table a (n int); create table `x#a` select 1 as n")
    with pytest.raises(sf.errors.SureflowError):
        sf.diff(f"{database.url}#x#a", f"{database.url}#a")


@pytest.mark.parametrize(
    "options",
    [["--where", "id = 1", "--where", "id = 2"], ["--tolerance", "v=0", "--tolerance", "v=5"]],
)
def test_no_option_is_dropped_for_a_later_one(tmp_path, options):
    (left := tmp_path / "a.csv").write_text("id,v\n1,1\n2,2\n")
    (right := tmp_path / "b.csv").write_text("id,v\n1,3\n2,2\n")
    command = ["diff", str(left), str(right), "--key", "id"]
    runs = (CliRunner().invoke(app, command + each) for each in (options[:2], options[2:], options))
    assert [run.exit_code for run in runs] == [7, 0, 2]


@pytest.mark.parametrize(
    ("written", "is_date"),
    [
        ("Wed 03 Jan 2024", True),
        ("Wednesday, Jan 3, 2024", True),
        ("Mon 03 Jan 2024", False),
        ("Wedding 03 Jan 2024", False),
    ],
)
def test_only_its_own_weekday_is_dropped_from_a_date(tmp_path, written, is_date):
    (path := tmp_path / "a.csv").write_text(f'id,v\n1,"{written}"\n2,4 Jan 2024\n')
    dates = {"id": [1, 2], "v": [dt.date(2024, 1, 3), dt.date(2024, 1, 4)]}
    assert sf.diff(path, dates).same == is_date


@pytest.mark.parametrize("last", ["called", "5"])
def test_records_that_are_taken_for_a_title_get_a_warning(tmp_path, last):
    for name in ("ada", "bo"):
        (tmp_path / f"{name}.csv").write_text(f"name,\n{name},\ncy,left\ndi,{last}\n")
    left, right = sf.diff(tmp_path / "ada.csv", tmp_path / "bo.csv").warnings
    assert "['ada', ''] is skipped" in left and "['bo', ''] is skipped" in right


def test_an_environment_needs_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("id\n1\n")
    assert "no environment `prod`" in sureflow("a.csv", "a.csv", "--env", "prod", expect=2).stderr


@pytest.mark.parametrize(
    ("kind", "last"), [("date", "5881580-07-10"), ("timestamp", "294247-01-10")]
)
def test_no_time_is_within_a_tolerance_of_infinity(kind, last):
    left, right = (
        duckdb.sql(f"SELECT 1 AS id, '{value}'::{kind} AS v").to_arrow_table()
        for value in ("infinity", last)
    )
    assert sf.diff(left, right, key="id", tolerance={"v": "2d"}).changed == 1


def test_duckdb_names_differ_by_the_case_of_a_letter_past_ascii(tmp_path):
    for file, value in (("left", 1), ("right", 2)):
        with duckdb.connect(tmp_path / file) as database:
            database.execute(f"CREATE TABLE É AS SELECT {value} v; CREATE TABLE é AS SELECT 0 v")
    found = sf.diff(f"duckdb:{tmp_path}/left#*", f"duckdb:{tmp_path}/right#*")
    assert (found["É"].same, found["é"].same) == (False, True)

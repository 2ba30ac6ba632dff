import datetime as dt
import decimal
from pathlib import Path

import pyarrow as pa
import pytest

import sureflow as sf
from sureflow import errors
from sureflow.io import StaticSource
from sureflow.io.stores.delta.files import Folder
from sureflow.io.stores.lake import rewriting
from tests.support.lakes import bag, ints, query

POSITIVE = "SELECT k, v FROM a WHERE v > 0"


def job(lake, sql=POSITIVE, **contract):
    return query(sql, a=lake.source("a"), **contract).write(lake.sink("out"))


def test_a_new_process_applies_only_the_change(lake):
    lake.create("a", ints("k v", (1, 1), (2, 2), (3, -1)))
    first = job(lake).refresh()
    assert (first.writes[0].mode, first.writes[0].verified) == ("overwrite", True)
    lake.append("a", ints("k v", (4, 4), (4, 4)))
    lake.delete("a", "k = 1")
    node = job(lake)
    assert not node.status().up_to_date
    done = node.refresh()
    assert (done["out"].how, done["out"].resumed) == ("changed", True)
    assert (done.writes[0].written, done.writes[0].deleted) == (2, 1)
    assert done.to_json()["tables"][0]["scope"] == "change"
    assert "2 insert(s), 1 delete(s); Δ trusted as" in str(done)
    assert bag(lake.read("out")) == bag(node.to_arrow()) == {(2, 2): 1, (4, 4): 2}
    version = lake.version("out")
    assert str(job(lake).refresh().writes[0]).endswith("already committed")
    assert lake.version("out") == version
    assert job(lake).status().up_to_date


def test_only_the_files_that_matter_are_read_and_rewritten(delta, monkeypatch):
    monkeypatch.setattr(rewriting, "FILE_ROWS", 1)
    delta.create("a", ints("k v", (1, 1)))
    delta.create("b", ints("k w", (1, 10)))

    def refresh():
        sql, keys = "SELECT a.k, v, w FROM a JOIN b USING (k)", {"a": ["references(k, b.k)"]}
        node = query(
            sql, a=delta.source("a"), b=delta.source("b"), requires=keys | {"b": ["unique(k)"]}
        )
        return node.write(delta.sink("out")).refresh()

    refresh()
    for k in (2, 3):
        delta.append("b", ints("k w", (k, 10 * k)))
        delta.append("a", ints("k v", (k, k)))
        refresh()
    before, read, real = delta.files("out"), set(), Folder.read

    def watched(folder, file, *args):
        read.add((folder.uri.rpartition("/")[2], file.id))
        return real(folder, file, *args)

    monkeypatch.setattr(Folder, "read", watched)
    delta.update("b", "w", 0, "k = 2")
    refresh()
    assert sorted(table for table, _ in read) == ["a", "b", "out", "out"]
    assert len(before & delta.files("out")) == 2
    assert bag(delta.read("out")) == {(1, 1, 10): 1, (2, 2, 0): 1, (3, 3, 30): 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "breach"),
    [
        ("unique(k)", lambda lake: lake.append("a", ints("k v", (1, 9)))),
        ("v < 10", lambda lake: lake.append("a", ints("k v", (2, 10)))),
        ("references(k, b.k)", lambda lake: lake.append("a", ints("k v", (7, 1)))),
        ("references(k, b.k)", lambda lake: lake.delete("b", "k = 1")),
        ("max_rows(1)", lambda lake: lake.append("a", ints("k v", (2, 1)))),
    ],
)
def test_a_change_that_breaks_a_precondition_changes_no_sink(delta, rule, breach):
    a, b = delta.create("a", ints("k v", (1, 1))), delta.create("b", ints("k", (1,), (2,)))
    plain = query("SELECT k FROM a", name="plain", a=b).write(delta.sink("plain"))
    checked = query(POSITIVE, a=a, b=b, requires={"a": [rule]}).write(delta.sink("out"))
    both = sf.group(plain, checked)
    both.refresh()
    versions = delta.version("plain"), delta.version("out")
    delta.append("b", ints("k", (3,)))
    breach(delta)
    for _ in range(2):
        with pytest.raises(errors.PreconditionError):
            both.refresh()
    assert (delta.version("plain"), delta.version("out")) == versions


def test_a_checked_postcondition_sees_the_change_against_the_table(lake):
    lake.create("a", ints("k v", (1, 1)))
    node = job(lake, ensures=["unique(k)"], on_unproved="check")
    node.refresh()
    lake.update("a", "v", 5, "k = 1")
    node.refresh()
    lake.append("a", ints("k v", (1, 2)))
    with pytest.raises(errors.PostconditionError):
        node.refresh()
    assert bag(lake.read("out")) == {(1, 5): 1}


def test_an_edit_is_noticed_and_repaired_and_a_compaction_is_none(lake):
    lake.create("a", ints("k v", (1, 1), (2, 2)))
    job(lake).refresh()
    lake.append("a", ints("k v", (3, 3)))
    job(lake).refresh()
    lake.compact("out")
    lake.vacuum("out")
    assert job(lake).refresh()["out"].how == "unchanged"
    lake.update("out", "v", 7, "k = 1")
    assert lake.source("out").contract() is None
    done = job(lake).refresh()
    assert [warning["code"] for warning in done.to_json()["warnings"]] == ["SF610"]
    assert "edited by someone else" in done.summary()
    assert bag(lake.read("out")) == bag(lake.read("a"))


def test_rows_that_are_garbled_on_their_way_fail_the_refresh(lake, monkeypatch):
    lake.create("a", ints("k v", (1, 1)))
    job(lake).refresh()
    lake.append("a", ints("k v", (2, 2)))
    with monkeypatch.context() as patch:
        patch.setattr(rewriting, "table_of", lambda batches, schema: ints("k v", (2, 3)))
        with pytest.raises(errors.AuditError, match="not what was written"):
            job(lake).refresh()
        with pytest.raises(errors.AuditError, match="not what was written"):
            job(lake).refresh(full=True)
    assert bag(lake.read("out")) == {(1, 1): 1}
    job(lake).refresh()
    assert bag(lake.read("out")) == bag(lake.read("a"))


@pytest.mark.slow
def test_jobs_chain_through_a_table_and_its_contract(lake):
    a = lake.create("a", ints("k v", (1, 1), (2, 2)))
    first = query(POSITIVE, name="first", a=a, requires=["unique(k)"], ensures=["unique(k)"])
    first = first.write(lake.sink("first"))
    sql, needs = "SELECT count(*) AS n, v FROM a GROUP BY v", ["unique(k)", "v >= 1"]
    second = query(sql, name="second", a=first, requires=needs).write(lake.sink("second"))
    second.refresh()
    for k in (3, 4):
        lake.append("a", ints("k v", (k, 2)))
        first.refresh()
    assert [node.up_to_date for node in second.status().values()] == [True, False]
    lake.delete("a", "k = 1")
    assert second.refresh()["second"].how == "changed"
    assert bag(lake.read("second")) == {(3, 2): 1}
    assert second.sink.contract().epoch == {"first": lake.version("first")}
    contract = lake.source("first").contract()
    assert (contract.epoch, "unique(k)" in contract.guarantees) == ({"a": lake.version("a")}, True)

    def origins():
        done = query(sql, a=lake.source("first"), requires=needs[:1]).refresh()
        return [str(rule) for rule in done["out"].preconditions]

    assert origins() == ["first: unique(k) (stored contract)"]
    lake.append("first", lake.read("first")[:1])
    with pytest.raises(errors.PreconditionError):
        origins()


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("SELECT k, now() AS at FROM a", "reads the clock"),
        ("SELECT k, random() AS r FROM a", "random number"),
    ],
)
def test_a_plan_that_changes_by_itself_is_recomputed(delta, sql, why):
    delta.create("a", ints("k v", (1, 1)))
    job(delta, sql).refresh()
    before = bag(delta.read("out"))
    assert why in job(delta, sql).refresh()["out"].reason
    assert len(before) == len(delta.read("out")) and bag(delta.read("out")) != before


def test_a_large_change_is_recomputed_since_that_is_cheaper(delta):
    delta.create("a", ints("k v", (0, 1)))
    job(delta).refresh()
    delta.append("a", ints("k v", *((k, 1) for k in range(1500))))
    assert "cheaper" in job(delta).refresh()["out"].reason
    assert len(delta.read("out")) == 1501


def test_a_source_with_other_columns_is_refused(lake):
    lake.create("a", ints("k v", (1, 1)))
    node = job(lake)
    node.refresh()
    lake.drop("a")
    lake.create("a", pa.table({"k": ["1"], "v": [1]}))
    with pytest.raises(errors.SchemaError):
        node.refresh()
    assert bag(lake.read("out")) == {(1, 1): 1}


def test_values_of_every_type_are_written_and_taken_out_again(lake):
    values = {
        "tiny": pa.array([1, -128], pa.int8()),
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "f": [float("nan"), -0.0],
        "d": pa.array([decimal.Decimal("1.000000001"), None], pa.decimal128(38, 9)),
        "text": ["é" * 80, ""],
        "raw": [b"\0", None],
        "day": [dt.date(1, 1, 1), dt.date(9999, 12, 31)],
        "naive": [dt.datetime(2026, 1, 1, 0, 0, 0, 999_999), None],
        "zoned": pa.array([1, 2], pa.timestamp("us", "UTC")),
        "items": [[1, None], []],
        "record": [{"x": 1, "y": "a"}, None],
        "Odd name.": [True, None],
    }
    rows = pa.table(values)
    source = StaticSource(rows, name="a")
    node = query("SELECT * FROM a", a=source).write(lake.sink("out"))
    node.refresh()
    for index in (0, 1):
        source.apply(deletes=rows[index : index + 1])
        assert node.refresh()["out"].how == "changed"
        assert repr(node.to_arrow().to_pylist()) == repr(rows[index + 1 :].to_pylist())


def test_partitions_keep_their_values(lake):
    rows = pa.table({"p": ["a/b c%41", None, "x=y", "plain"], "v": [1, 2, 3, 4]})
    source = StaticSource(rows, name="a")
    node = query("SELECT * FROM a", a=source).write(lake.sink("out", partition_by="p"))
    node.refresh()
    assert (bag(lake.read("out")), len(lake.files("out"))) == (bag(rows), 4)
    source.apply(deletes=rows[:2])
    node.refresh()
    assert bag(lake.read("out")) == bag(rows[2:])
    with pytest.raises(errors.SchemaError, match="partitioned by"):
        query("SELECT * FROM a", a=source).write(lake.sink("out", partition_by="v")).refresh(
            full=True
        )


def test_reproducible_refuses_what_a_rerun_may_change(delta):
    source = StaticSource(pa.table({"k": [1], "f": [0.5]}), name="a")
    summed = query("SELECT sum(f) AS f FROM a", a=source)
    summed.write(delta.sink("out"), reproducible=sf.equivalent(floats="plan")).refresh()
    with pytest.raises(errors.Unsupported, match="sum of doubles"):
        summed.write(delta.sink("out"), reproducible=sf.equivalent())
    with pytest.raises(errors.Unsupported, match="ties"):
        query("FROM a LIMIT 1", a=source).write(delta.sink("o"), reproducible=sf.equivalent())


def test_a_lost_data_file_is_noticed(lake):
    lake.create("a", ints("k v", (1, 1)))
    job(lake).refresh()
    Path(lake.files("out").pop().removeprefix("file://")).unlink()
    assert "edited" in job(lake).refresh()["out"].reason
    assert bag(lake.read("out")) == {(1, 1): 1}


def test_a_table_that_was_there_keeps_its_columns_and_a_source_its_rows(lake):
    lake.create("a", ints("k v", (1, 1)))
    lake.create("out", pa.table({"note": ["x"], "v": pa.array([5], pa.int32()), "k": [5]}))
    job(lake).refresh()
    lake.update("a", "v", 2, "k = 1")
    assert job(lake).refresh()["out"].how == "changed"
    assert (bag(lake.read("out")), bag(job(lake).to_arrow())) == ({(None, 2, 1): 1}, {(1, 2): 1})
    with pytest.raises(errors.UsageError, match="overwrite"):
        query(POSITIVE, a=lake.source("a")).write(lake.sink("a"))


def test_a_row_that_one_sink_refuses_changes_no_other(delta):
    source = StaticSource(pa.table({"p": ["a"], "v": [1]}))
    first = query("FROM a", name="first", a=source).write(delta.sink("first"))
    second = query("FROM a", a=first).write(delta.sink("out", partition_by="p"))
    second.refresh()
    source.apply({"p": [""], "v": [2]})
    with pytest.raises(errors.BuildError, match="refuses"):
        second.refresh()
    assert len(delta.read("first")) == 1


def test_a_rule_that_reads_the_clock_is_not_stored_for_later_readers(lake):
    a = lake.create("a", ints("k v", (1, 1)))
    rules = ["v < year(now())", "v < 9"]
    query("FROM a", a=a, requires=rules, ensures=rules).write(lake.sink("out")).refresh()
    stored = lake.source("out").contract().guarantees
    assert [rule in stored for rule in rules] == [False, True]

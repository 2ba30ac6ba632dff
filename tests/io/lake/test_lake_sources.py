import datetime as dt
import math
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from deltalake.transaction import AddAction

from sureflow import errors
from sureflow.io import DeltaSink, DeltaSource, IcebergSource
from sureflow.io.rows.changes import look_up
from sureflow.io.stores.delta.files import Folder
from tests.support.lakes import Iceberg, bag, ints, query


def origins(source, *rules):
    done = query("SELECT * FROM a", a=source, requires=list(rules)).refresh()
    return [rule.origin for rule in done["out"].preconditions]


def test_each_precondition_says_where_it_comes_from(delta):
    schema = pa.schema([pa.field("k", pa.int64(), False), ("v", pa.int64()), ("f", pa.float64())])
    source = delta.create("a", pa.table({"k": [1, 2], "v": [5, 6], "f": [1.0, 2.0]}, schema))
    delta.table("a").alter.add_constraint({"positive": "v > 0"})
    assert origins(source, "k is not null", "v >= 0", "k <= 2", "f < 3", "unique(k)") == [
        "NOT NULL in the schema",
        "Delta constraint",
        "file statistics",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        ([1.0, float("nan"), 2.0], "x <= 2"),
        (["a" * 70 + "b", "a"], f"x <= '{'a' * 64}'"),
        ([dt.datetime(2026, 1, 1, 0, 0, 0, 900)], "x <= timestamp '2026-01-01'"),
        ([1, None], "x >= 1"),
    ],
    ids=["nan", "long text", "microseconds", "null"],
)
def test_statistics_that_hide_a_value_settle_nothing_and_skip_nothing(lake, values, rule):
    source = lake.create("a", pa.table({"x": values}))
    with pytest.raises(errors.PreconditionError):
        origins(source, rule)
    assert len(lake.source("a", where=f"({rule}) IS NOT TRUE").snapshot().table) == 1


def test_where_skips_a_file_on_proof_and_filters_changes(delta, monkeypatch):
    delta.create("a", ints("k v", (1, 10), (2, 50)))
    (skipped,) = delta.files("a")
    delta.append("a", ints("k v", (3, 40), (4, 60)))
    read, real = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda *args: read.append(args[1].id) or real(*args))
    node = query("FROM a", a=delta.source("a", where="v * 2 > 100"), ensures=["v > 50"])
    node.refresh()
    assert read and not any(skipped.endswith(name) for name in read)
    delta.update("a", "v", 70, "k = 1")
    delta.update("a", "v", 0, "k = 4")
    assert node.refresh()["out"].how == "changed"
    assert bag(node.to_arrow()) == {(1, 70): 1}
    with pytest.raises(errors.SchemaError, match="row alone"):
        delta.source("a", where="random() > v").latest()


@pytest.mark.parametrize(
    ("feed", "vacuum", "words"),
    [(True, False, "Delta CDF"), (False, False, "feed is off"), (False, True, "are gone")],
)
def test_without_a_change_feed_files_are_diffed(delta, feed, vacuum, words):
    node = query("FROM a", a=delta.create("a", ints("k v", (1, 1), (2, 2)), feed=feed))
    node.refresh()
    delta.update("a", "v", 3, "k = 1")
    if vacuum:
        delta.vacuum("a")
    assert words in str(node.refresh())
    assert bag(node.to_arrow()) == {(1, 3): 1, (2, 2): 1}


def test_a_lost_change_feed_falls_back_to_the_files(delta):
    node = query("FROM a", a=delta.create("a", ints("k v", (1, 1), (2, 2))))
    node.refresh()
    delta.update("a", "v", 3, "k = 1")
    for file in (delta.root / "a" / "_change_data").iterdir():
        file.unlink()
    assert "feed is gone" in str(node.refresh())
    assert bag(node.to_arrow()) == {(1, 3): 1, (2, 2): 1}


def test_a_change_feed_that_leaves_out_repeated_rows_is_not_used(delta):
    node = query("FROM a", a=delta.create("a", ints("v", (1,), (1,), (2,), (3,), (3,))))
    node.refresh()
    delta.table("a").update({"v": "v + 1"})
    assert node.refresh()["out"].how == "changed"
    assert bag(node.to_arrow()) == bag(delta.read("a"))


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.delete("f > 1 AND k = 2"),
        lambda table: table.update({"k": "k + 1"}, predicate="f > 1"),
    ],
    ids=["delete", "update"],
)
def test_a_change_feed_that_has_a_number_for_a_nan_is_not_used(delta, edit):
    rows = pa.table({"k": [1, 2, 3], "f": [1.5, float("nan"), 1.5]})
    node = query("SELECT k FROM a WHERE isnan(f)", a=delta.create("a", rows))
    node.refresh()
    edit(delta.table("a"))
    node.refresh()
    now = delta.read("a").to_pylist()
    assert bag(node.to_arrow()) == {(row["k"],): 1 for row in now if math.isnan(row["f"])}


def test_an_adopted_iceberg_file_that_is_corrected_and_added_again_is_read_again(tmp_path):
    iceberg = Iceberg(tmp_path)
    node, file = (
        query("FROM a", a=iceberg.create("a", ints("k v", (1, 1)))),
        tmp_path / "day.parquet",
    )
    for v in (2, 3):
        if file.exists():
            iceberg.table("a").delete("k = 2")
        pq.write_table(ints("k v", (2, v)), file)
        iceberg.table("a").add_files([file.as_uri()])
        node.refresh()
        assert bag(node.to_arrow()) == {(1, 1): 1, (2, v): 1}
    iceberg.append("a", ints("k v", (4, 4)))
    assert node.refresh()["out"].how == "changed"


def test_an_adopted_delta_file_that_is_corrected_and_added_again_is_read_again(delta):
    node = query("FROM a", a=delta.create("a", ints("k v", (1, 1))))
    file = delta.root / "a" / "day.parquet"
    for v in (2, 3):
        table = delta.table("a")
        pq.write_table(ints("k v", (2, v)), file)
        added = AddAction(file.name, file.stat().st_size, {}, v, True, '{"numRecords": 1}')
        table.create_write_transaction([added], "append", table.schema())
        node.refresh()
        assert bag(node.to_arrow()) == {(1, 1): 1, (2, v): 1}


def test_partitions_of_another_writer_are_read_and_replaced(delta):
    rows = pa.table({"p": ["a b/c%20", None], "day": [dt.date(2026, 1, 2)] * 2, "v": [1, 2]})
    source = delta.create("a", rows, partition_by=["p", "day"])
    assert bag(source.snapshot().table) == bag(rows)
    delta.create("out", rows, partition_by=["p", "day"])
    query("FROM a WHERE v = 2", a=source).write(delta.sink("out")).refresh()
    assert bag(delta.read("out")) == bag(rows[1:])


def test_versions_and_their_changes(lake):
    source = lake.create("a", ints("k v", (1, 1)))
    first = source.latest()
    lake.update("a", "v", 2, "k = 1")
    batch = source.changes(first, source.latest())
    assert (bag(batch.inserts), bag(batch.deletes)) == ({(1, 2): 1}, {(1, 1): 1})
    assert bag(source.snapshot(first).table) == {(1, 1): 1}
    for absent in (lambda: source.snapshot(99), lake.source("nothing").latest):
        with pytest.raises(errors.StoreError, match=r"no version 99|there is no"):
            absent()


def test_a_delta_sink_holds_other_writers_to_the_guarantees(delta):
    source = delta.create("a", ints("k v", (1, 5), (None, 6)))
    query("FROM a WHERE v > 4", a=source, ensures=["v >= 5"]).write(delta.sink("out")).refresh()
    assert [field.nullable for field in delta.table("out").schema().fields] == [True, False]
    delta.append("out", ints("k v", (None, 5)))
    with pytest.raises(Exception, match=r"(?i)invalid data"):
        delta.append("out", ints("k v", (1, 4)))


def test_a_constraint_of_the_sink_is_not_passed_by(delta):
    node = query("FROM a", a=delta.create("a", ints("k v", (1, 5)))).write(delta.sink("out"))
    node.refresh()
    delta.table("out").alter.add_constraint({"theirs": "v < 9"})
    delta.append("a", ints("k v", (2, 9)))
    with pytest.raises(errors.BuildError, match="v < 9"):
        node.refresh()
    assert bag(delta.read("out")) == {(1, 5): 1}


def test_maintenance_keeps_a_sink_small_and_resumable(delta):
    source, nothing = delta.create("a", ints("k v", (0, 0))), dt.timedelta(0)
    options = {"compact_every": 3, "vacuum_retention": nothing, "log_retention": nothing}
    hows = []
    for k in range(1, 8):
        sink = delta.sink("out", checkpoint_interval=2, **options)
        hows.append(query("FROM a", a=source).write(sink).refresh()["out"].how)
        delta.append("a", ints("k v", (k, k)))
    assert hows == ["recomputed"] + ["changed"] * 6
    assert len(list((delta.root / "out").glob("*.parquet"))) == len(delta.files("out")) == 2
    log = delta.root / "out" / "_delta_log"
    assert any(log.glob("*.checkpoint.parquet")) and not (log / f"{0:020}.json").exists()
    assert len(list((delta.root / "out" / "_sureflow").iterdir())) == 1
    assert len(delta.read("out")) == 7


def test_maintenance_commits_carry_the_contract(delta):
    node = query("FROM a", a=delta.create("a", ints("k v", (0, 0)))).write(delta.sink("out"))
    node.refresh()
    delta.append("a", ints("k v", (1, 1)))
    node.refresh()
    node.sink.maintain()
    (last,) = DeltaTable(delta.root / "out").history(1)
    assert (last["operation"], last["sureflow.contract"]) == (
        "OPTIMIZE",
        node.sink.contract().to_json(),
    )
    assert node.refresh()["out"].how == "unchanged"


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: DeltaSink("t", compact_every=0),
        lambda: DeltaSink("t", vacuum_retention=7),
        lambda: IcebergSource("catalog", "db.t"),
    ],
)
def test_wrong_arguments_are_refused(wrong):
    with pytest.raises(errors.UsageError):
        wrong()


@pytest.mark.parametrize(
    "feature", [{"delta.columnMapping.mode": "name"}, {"delta.enableDeletionVectors": "true"}]
)
def test_tables_with_newer_features_are_followed(delta, feature):
    configuration = {"delta.enableChangeDataFeed": "true", **feature}
    write_deltalake(delta.root / "a", ints("k v", (1, 1), (2, 2)), configuration=configuration)
    node = query("FROM a", a=delta.source("a"))
    node.refresh()
    delta.append("a", ints("k v", (3, 3)))
    delta.delete("a", "k = 1")
    assert node.refresh()["out"].reason is None
    assert bag(node.to_arrow()) == {(2, 2): 1, (3, 3): 1}


def test_an_old_version_has_its_own_contract_and_changes(delta):
    source = delta.create("a", ints("k v", (1, 1), (2, 2)), feed=False)
    node = query("FROM a", a=source).write(delta.sink("out"))
    first = node.refresh().writes[0].version
    delta.update("a", "v", 3, "k = 1")
    node.refresh()
    delta.table("a").alter.set_table_properties({"delta.checkpointInterval": "7"})
    assert (node.sink.contract(first).epoch, node.sink.contract().epoch) == ({"a": 0}, {"a": 1})
    assert bag(source.changes(0, 1).inserts) == {(1, 3): 1}


@pytest.mark.parametrize("type_", [pa.int32(), pa.int64()])
def test_a_lookup_in_several_row_groups_finds_exactly_the_wanted_rows(tmp_path, type_):
    """Some keys have the low bits of a wanted one."""
    keys = [k + twin for k in range(-20, 20) for twin in (0, 1 << 18)] + [None, 7]
    groups = WriterProperties(max_row_group_size=16)
    write_deltalake(tmp_path, pa.table({"k": pa.array(keys, type_)}), writer_properties=groups)
    rows = DeltaSource(tmp_path)._source_reader().latest().rows()
    found = look_up(rows, {"k": pa.array([-19, 7, 99, None], type_)})
    assert [k for b in found.batches(["k"]) for k in b["k"].to_pylist()] == [-19, 7, None, 7]


def test_one_source_sees_each_commit_and_a_table_made_anew(tmp_path):
    source = DeltaSource(tmp_path / "t")
    for k in (1, 2):
        shutil.rmtree(tmp_path / "t", ignore_errors=True)
        for count in (1, 2):
            write_deltalake(tmp_path / "t", pa.table({"k": [k]}), mode="append")
            assert source.snapshot().table["k"].to_pylist() == [k] * count

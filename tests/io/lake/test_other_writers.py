"""What Spark and Trino do to tables, and the Python libraries don't: made here by the specs."""

import datetime as dt
import json
import math
import struct
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestWriterV2,
)
from pyiceberg.table.snapshots import Operation
from pyiceberg.typedef import Record
from pyiceberg.types import LongType
from pyroaring import BitMap

import sureflow as sf
from sureflow import errors
from sureflow.io.registry import open_store
from tests.support.lakes import Iceberg, bag, ints, query

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
ROWS = ints("k v", (1, 10), (2, 20), (3, 30))


@pytest.fixture
def iceberg(tmp_path):
    return Iceberg(tmp_path)


def last_action(folder, kind):
    lines = (x for f in sorted(folder.glob("_delta_log/*.json")) for x in f.read_text().split("\n"))
    return [found[kind] for found in map(json.loads, filter(None, lines)) if kind in found][-1]


def commit(folder, operation, *actions):
    number = len(list(folder.glob("_delta_log/*.json")))
    info = {"commitInfo": {"timestamp": 1_800_000_000_000 + number, "operation": operation}}
    text = "\n".join(map(json.dumps, [info, *actions]))
    (folder / "_delta_log" / f"{number:020}.json").write_text(text)


def delete_by_vector(folder, positions):
    """Spark writes no change file for this: the feed is the difference of the two vectors."""
    bitmap = struct.pack("<iqi", 1681511377, 1, 0) + BitMap(positions).serialize()
    words = struct.iter_unpack(">I", bitmap + bytes(-len(bitmap) % 4))
    text = "".join(Z85[word // 85**i % 85] for (word,) in words for i in range(4, -1, -1))
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap)}
    old = last_action(folder, "add")
    new = old | {"deletionVector": vector | {"cardinality": len(positions)}}
    commit(folder, "DELETE", {"remove": old | {"deletionTimestamp": 1}}, {"add": new})


def delete_by_position(iceberg, name, positions, partition=()):
    class Deletes(ManifestWriterV2):
        def content(self):
            return ManifestContent.DELETES

        @property
        def _meta(self):
            return super()._meta | {"content": "deletes"}

    table, path = iceberg.table(name), iceberg.root / f"{uuid.uuid4()}.parquet"
    (data,) = iceberg.files(name)
    pq.write_table(pa.table({"file_path": [data] * len(positions), "pos": positions}), path)
    file = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(*partition),
        record_count=len(positions),
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = table.spec().spec_id
    with pytest.MonkeyPatch.context() as patch, table.transaction() as transaction:
        patch.setattr("pyiceberg.manifest.ManifestWriterV2", Deletes)
        with transaction.update_snapshot().fast_append() as snapshot:
            snapshot.append_data_file(file)


def add_to_partition(table, rows, value):
    """As a migration from Hive does: the file has no field ids, and need not have the column."""
    table.update_spec().add_identity("p").commit()
    pq.write_table(rows, path := Path(table.location().removeprefix("file://")) / "hive.parquet")
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(value),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = table.spec().spec_id
    mapping = table.schema().name_mapping.model_dump_json()
    with table.transaction() as transaction:
        transaction.set_properties({"schema.name-mapping.default": mapping})
        with transaction.update_snapshot().fast_append() as snapshot:
            snapshot.append_data_file(file)


def swap_names(table):
    for old, new in ("kx", "vk", "xv"):
        table.update_schema().rename_column(old, new).commit()


def add_again(table):
    table.update_schema(allow_incompatible_changes=True).delete_column("v").commit()
    table.update_schema().add_column("v", LongType()).commit()


@pytest.mark.parametrize("feed", ["true", "false"])
def test_deletion_vectors_are_followed(delta, feed):
    features = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": feed}
    write_deltalake(delta.root / "a", ROWS, configuration=features)
    node = query("FROM a", a=delta.source("a"))
    node.refresh()
    for positions, left in ([0], ROWS[1:]), ([0, 2], ROWS[1:2]):
        delete_by_vector(delta.root / "a", positions)
        assert node.refresh()["out"].how == "changed"
        assert bag(node.to_arrow()) == bag(left)
    counted = query("SELECT count(*) AS n FROM a", a=delta.source("a"))
    counted.refresh()
    assert bag(counted.to_arrow()) == {(1,): 1}


def test_mapped_columns_that_swap_their_names_are_followed(delta):
    write_deltalake(delta.root / "a", ROWS, configuration={"delta.columnMapping.mode": "name"})
    node = query("SELECT k FROM a", a=delta.source("a"))
    node.refresh()
    metadata = last_action(delta.root / "a", "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["name"], schema["fields"][1]["name"] = "v", "k"
    renamed = metadata | {"schemaString": json.dumps(schema)}
    commit(delta.root / "a", "RENAME COLUMN", {"metaData": renamed})
    node.refresh()
    assert bag(node.to_arrow()) == bag(ROWS.select(["v"]))


def test_a_delta_file_may_spell_a_column_in_another_case(delta):
    source = delta.create("a", ROWS)
    metadata = last_action(delta.root / "a", "metaData")
    upper = metadata | {"schemaString": metadata["schemaString"].replace('"v"', '"V"')}
    commit(delta.root / "a", "CONVERT", {"metaData": upper})
    assert bag(source.snapshot().table) == bag(ROWS)


def test_a_delta_file_may_spell_a_nested_field_in_another_case(delta):
    def nested(name):
        part, type_ = {name: 1, "b": 2}, pa.struct([(name, pa.int64()), ("b", pa.int64())])
        return pa.table(
            {
                "s": [None, {"inner": part}],
                "l": [[part, None], None],
                "m": pa.array([None, [("k", part)]], pa.map_(pa.string(), type_)),
            }
        )

    write_deltalake(delta.root / "a", nested("v"))
    metadata = last_action(delta.root / "a", "metaData")
    upper = metadata | {"schemaString": metadata["schemaString"].replace('"v"', '"V"')}
    commit(delta.root / "a", "CONVERT", {"metaData": upper})
    assert sf.diff(f"delta:{delta.root}#a", nested("V"))


@pytest.mark.parametrize(
    ("usual", "odd", "says"),
    [
        ({"v": [1, 2]}, {"V": [1, 2]}, "another case"),
        ({"V": [1, 2], "l": [[{"v": 1}], None]}, {"V": [1, 2], "l": [[{"V": 1}], None]}, "case"),
        ({"d": [dt.date(1600, 1, 1), None]}, {"d": [dt.date(1, 1, 1), None]}, "legacy calendar"),
        ({"t": [dt.datetime(2026, 1, 1), None]}, {"t": pa.array([1, 2], "timestamp[ns]")}, "nano"),
    ],
)
def test_what_is_misread_beside_deletion_vectors_is_refused(delta, usual, odd, says):
    marks = {"org.apache.spark.version": "3.5.1", "org.apache.spark.legacyDateTime": ""}
    for name, columns in ("usual", usual), ("odd", odd):
        folder = delta.root / name
        features = {"delta.enableDeletionVectors": "true"}
        write_deltalake(folder, pa.table(usual), configuration=features)
        pq.write_table(pa.table(columns, metadata=marks), file := folder / "spark.parquet")
        old = last_action(folder, "add")
        new = old | {"path": file.name, "size": file.stat().st_size}
        commit(folder, "WRITE", {"remove": old | {"deletionTimestamp": 1}}, {"add": new})
        delete_by_vector(folder, [1])
    assert sf.diff(f"delta:{delta.root}#usual", pa.table(usual)[:1])
    with pytest.raises(errors.SchemaError, match=says):
        sf.diff(f"delta:{delta.root}#odd", pa.table(usual)[:1])


def test_an_unknown_delta_feature_is_named(delta):
    def require(name, reader):
        features = {"readerFeatures": reader, "writerFeatures": ["rowTracking", "domainMetadata"]}
        features["writerFeatures"] += reader
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        commit(delta.root / name, "UPGRADE PROTOCOL", {"protocol": versions | features})

    source = delta.create("a", ROWS)
    delta.create("out", ROWS)
    require("out", [])
    with pytest.raises(errors.StoreError, match=r"(?i)rowTracking") as refusal:
        query("FROM a WHERE k = 1", a=source).write(delta.sink("out")).refresh()
    assert not isinstance(refusal.value, errors.ConcurrentWriteError)
    require("a", ["hiddenRows"])
    with pytest.raises(errors.StoreError, match="hiddenRows"):
        source.snapshot()


@pytest.mark.parametrize("damage", ['{"add": {"path": 3}}', '{"commitInfo": {', '{"add": {}}'])
def test_a_damaged_delta_log_is_a_store_error(delta, damage):
    source = delta.create("a", ROWS)
    (delta.root / "a" / "_delta_log" / f"{1:020}.json").write_text(damage)
    with pytest.raises(errors.StoreError):
        source.snapshot()


def test_position_deletes_are_followed_in_a_source_and_in_a_sink(iceberg):
    node = query("FROM a", a=iceberg.create("a", ROWS)).write(iceberg.sink("out"))
    node.refresh()
    delete_by_position(iceberg, "a", [0])
    assert node.refresh()["out"].how == "changed"
    assert bag(iceberg.read("out")) == bag(ROWS[1:])
    delete_by_position(iceberg, "out", [0])
    assert len(iceberg.read("out")) == 1
    node.refresh()
    assert bag(iceberg.read("out")) == bag(ROWS[1:])
    counted = query("SELECT count(*) AS n FROM a", a=iceberg.source("a"))
    counted.refresh()
    assert bag(counted.to_arrow()) == {(2,): 1}


@pytest.mark.parametrize("change", [swap_names, add_again])
def test_iceberg_columns_that_come_to_mean_others(iceberg, change):
    made = query("FROM a WHERE v > 9", a=iceberg.create("a", ROWS), ensures=["v > 9"])
    made.write(iceberg.sink("out")).refresh()
    change(iceberg.table("out"))
    assert iceberg.source("out").contract() is None
    with pytest.raises(errors.PreconditionError):
        query("FROM a", a=iceberg.source("out"), requires=["v > 9"]).refresh()
    node = query("SELECT v FROM a", a=iceberg.source("a"))
    node.refresh()
    change(iceberg.table("a"))
    node.refresh()
    assert bag(node.to_arrow()) == bag(iceberg.read("a").select(["v"]))


def test_position_deletes_are_applied_in_a_partition_of_nan(iceberg):
    rows = pa.table({"k": [1, 2], "p": [math.nan] * 2})
    add_to_partition(iceberg.catalog.create_table("default.a", rows.schema), rows, math.nan)
    delete_by_position(iceberg, "a", [0], [math.nan])
    assert iceberg.source("a").snapshot().table["k"].to_pylist() == [2]


@pytest.mark.parametrize("value", [None, 0])
def test_a_column_that_a_file_lacks_has_its_partition_and_not_its_default(iceberg, value):
    table = iceberg.catalog.create_table("default.a", ROWS.schema)
    table.update_schema().add_column("p", LongType(), default_value=9).commit()
    add_to_partition(table, ROWS, value)
    assert iceberg.source("a").snapshot().table["p"].to_pylist() == [value] * 3


@pytest.mark.parametrize(
    "path", ["inner", "element", "element.element", "element.value", "value.element", "value.value"]
)
def test_nested_iceberg_fields_are_matched_by_id(iceberg, path):
    def nested(value, type_):
        for step in reversed(path.split(".")):
            value, type_ = {
                "inner": ({"inner": value}, pa.struct([("inner", type_)])),
                "element": ([value, value], pa.list_(type_)),
                "value": ([("k", value)], pa.map_(pa.string(), type_)),
            }[step]
        can_be_null = path != "element"
        return pa.table({"s": pa.array([None, value][not can_be_null :], type_)})

    def rows(type_, **fields):
        return nested(fields, pa.struct([(name, type_) for name in fields]))

    iceberg.create("a", rows(pa.int32(), a=1, b=2, c=3))
    change, at = iceberg.table("a").update_schema, f"s.{path}".split(".")
    for old, new in ("ax", "ba"):
        change().rename_column((*at, old), new).commit()
    change().delete_column((*at, "c")).update_column((*at, "x"), LongType()).commit()
    change().add_column((*at, "c"), LongType()).commit()
    change().add_column((*at, "d"), LongType(), default_value=7).commit()
    assert sf.diff(f"{iceberg.url}#a", rows(pa.int64(), x=1, a=2, c=None, d=7))


def test_a_field_dropped_from_a_mapped_delta_map_is_not_read_as_another(delta):
    type_ = pa.map_(pa.string(), pa.struct([("old", pa.int64())]))
    rows = pa.table({"m": pa.array([[("k", {"old": 1})]], type_)})
    write_deltalake(delta.root / "a", rows, configuration={"delta.columnMapping.mode": "name"})
    assert sf.diff(f"{delta.url}#a", rows)
    metadata = last_action(delta.root / "a", "metaData")
    schema = json.loads(metadata["schemaString"])
    (field,) = schema["fields"][0]["type"]["valueType"]["fields"]
    field["name"] = "new"
    field["metadata"] = {"delta.columnMapping.id": 9, "delta.columnMapping.physicalName": "col-9"}
    replaced = metadata | {"schemaString": json.dumps(schema)}
    commit(delta.root / "a", "REPLACE COLUMNS", {"metaData": replaced})
    with pytest.raises(errors.SchemaError, match="inside a map"):
        sf.diff(f"{delta.url}#a", f"{delta.url}#a")


def test_a_promoted_iceberg_column_keeps_its_values(iceberg):
    iceberg.create("a", pa.table({"k": pa.array([-1, 7], pa.int32())}))
    iceberg.table("a").update_schema().update_column("k", LongType()).commit()
    iceberg.append("a", ints("k", (1 << 40,)))
    assert bag(iceberg.source("a", where="k < 0").snapshot().table) == {(-1,): 1}


def test_an_iceberg_compaction_is_no_edit(iceberg, monkeypatch):
    node = query("FROM a", a=iceberg.create("a", ROWS)).write(iceberg.sink("out"))
    node.refresh()
    table, copy = iceberg.table("out"), iceberg.root / "compacted.parquet"
    (task,) = table.scan().plan_files()
    copy.write_bytes(table.io.new_input(task.file.file_path).open().read())
    names = ("content", "file_format", "partition", "record_count", "file_size_in_bytes")
    file = DataFile.from_args(file_path=str(copy), **{n: getattr(task.file, n) for n in names})
    file.spec_id = 0
    # pyiceberg has no totals for this operation.
    totals = "pyiceberg.table.update.snapshot.update_snapshot_summaries"
    monkeypatch.setattr(totals, lambda summary, previous_summary: summary)
    with table.transaction() as transaction, transaction.update_snapshot().overwrite() as snapshot:
        snapshot._operation = Operation.REPLACE
        snapshot.delete_data_file(task.file).append_data_file(file)
    monkeypatch.undo()
    assert node.refresh()["out"].how == "unchanged"
    iceberg.delete("a", "k = 1")
    assert node.refresh()["out"].how == "changed"
    assert bag(iceberg.read("out")) == bag(ROWS[1:])


def test_an_iceberg_sink_whose_partitioning_has_changed(iceberg):
    iceberg.create("out", ROWS)
    iceberg.table("out").update_spec().add_identity("k").commit()
    iceberg.append("out", ints("k v", (4, 40), (None, 50)))
    iceberg.table("out").update_spec().remove_field("k").add_identity("v").commit()
    query("FROM a WHERE k = 1", a=iceberg.create("a", ROWS)).write(iceberg.sink("out")).refresh()
    assert bag(iceberg.read("out")) == bag(ROWS[:1])


def test_rows_leave_an_iceberg_sink_with_hidden_partitions(iceberg):
    iceberg.create("out", ROWS[:0])
    iceberg.table("out").update_spec().add_field("v", "bucket[4]").commit()
    node = query("FROM a", a=iceberg.create("a", ROWS)).write(iceberg.sink("out"))
    node.refresh()
    iceberg.delete("a", "k = 1")
    node.refresh()
    assert bag(iceberg.read("out")) == bag(ROWS[1:])


def test_a_delta_commit_whose_reply_is_lost_counts_as_made(delta, monkeypatch):
    real = DeltaTable.create_write_transaction

    def unanswered(*args, **options):
        real(*args, **options)
        raise CommitFailedError("version 1 already exists")  # to the repeated request

    node = query("FROM a", a=delta.create("a", ROWS[:1])).write(delta.sink("out"))
    node.refresh()
    delta.append("a", ROWS[1:])
    monkeypatch.setattr(DeltaTable, "create_write_transaction", unanswered)
    assert node.refresh()["out"].how == "changed"
    assert bag(delta.read("out")) == bag(ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("error", [CommitFailedException, CommitStateUnknownException, OSError])
def test_an_iceberg_commit_counts_as_made_just_if_it_landed(iceberg, monkeypatch, error):
    real, lands = type(iceberg.catalog).commit_table, True

    def unanswered(*args):
        if lands:
            real(*args)
        raise error("no reply")

    def refresh():
        with monkeypatch.context() as patch:
            patch.setattr(type(iceberg.catalog), "commit_table", unanswered)
            return node.refresh()["out"].how

    node = query("FROM a", a=iceberg.create("a", ROWS[:1])).write(iceberg.sink("out"))
    assert refresh() == "recomputed"
    iceberg.append("a", ROWS[1:2])
    assert refresh() == "changed"
    iceberg.append("a", ROWS[2:])
    lands = False
    with pytest.raises(errors.StoreError):
        refresh()
    assert bag(iceberg.read("out")) == bag(ROWS[:2])


def test_equal_numbers_of_icebergs_first_format_do_not_mean_unchanged(iceberg):
    iceberg.catalog.create_table("default.a", ROWS.schema, properties={"format-version": "1"})
    source = iceberg.source("a")
    before = source.latest()
    iceberg.append("a", ROWS)
    assert bag(source.changes(before, source.latest()).snapshot.table) == bag(ROWS)


def test_iceberg_writes_nothing_to_a_path_that_it_would_cut_short(iceberg):
    node = query("FROM a", a=iceberg.create("a", ROWS)).write(iceberg.sink("out#2"))
    for attempt in node.refresh, lambda: open_store("iceberg:./a?b", {}, iceberg.root):
        with pytest.raises(errors.UsageError, match="can't use the folder"):
            attempt()
    assert not (iceberg.root / "default" / "out").exists()


ITEM = pa.struct([("a", pa.int64())])


@pytest.mark.parametrize(
    ("type_", "null", "empty"),
    [
        (pa.list_(ITEM), None, []),
        (pa.map_(pa.string(), ITEM), None, []),
        (pa.struct([("b", pa.list_(ITEM))]), {"b": None}, {"b": []}),
    ],
)
def test_a_null_list_of_structs_is_not_read_as_an_empty_one(tmp_path, type_, null, empty):
    catalog = SqlCatalog(
        tmp_path.name, uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}"
    )
    catalog.create_namespace("default")
    for name, value in (("null", null), ("empty", empty)):
        rows = pa.table({"k": [1], "v": pa.array([value], type_)})
        pq.write_table(rows, file := tmp_path / f"{name}.parquet")
        catalog.create_table(f"default.{name}", rows.schema).add_files([f"file://{file}"])
    assert sf.diff(f"iceberg:{tmp_path}#empty", rows)
    assert sf.diff(f"iceberg:{tmp_path}#null", rows, exclude="v")
    with pytest.raises(errors.SchemaError, match="NULL list"):
        sf.diff(f"iceberg:{tmp_path}#null", rows)

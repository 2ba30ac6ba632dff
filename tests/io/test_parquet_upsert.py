from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sureflow.io.stores.parquet import staging
from tests.support.projects import Folder

UPSERT = "flows: {t: {from: a.csv, to: w.t, mode: upsert, key: k, partition_rows: 2}}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_ROW_GROUP_ROWS", 2)
    made = Folder(tmp_path, "parquet").project(UPSERT, a="k,v / 1,a / 2,a / 3,a / 4,a")
    made.run()
    return made


def files(folder):
    return {path.name for path in (folder.path / "w" / "t").iterdir()}


def test_only_the_files_that_may_have_a_key_are_rewritten(folder):
    before = sorted(files(folder))
    folder.csv("a", "k,v / 3,b").run()
    assert files(folder) & set(before) == {before[0]}
    assert folder.rows("t") == [(1, "a"), (2, "a"), (3, "b"), (4, "a")]


def test_small_files_do_not_pile_up(folder):
    for key in (5, 6, 7, 8):
        folder.csv("a", f"k,v / {key},b").run()
    assert (len(files(folder)), len(folder.rows("t"))) == (4, 8)


def test_a_large_rewrite_is_cut_into_files(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_FILE_ROWS", 65_536)
    folder = Folder(tmp_path, "parquet").project(UPSERT.replace(", partition_rows: 2", ""))
    for value in "ab":
        folder.csv("a", "k,v / " + " / ".join(f"{k},{value}" for k in range(140_000))).run()
    assert len(files(folder)) == 3
    assert folder.rows("t", "v, count(*) OVER ()")[-1] == ("b", 140_000)
    assert folder.rows("t", "min(v)") == [("b",)]


def test_the_rest_of_a_file_keeps_the_times_that_spark_wrote(tmp_path):
    never = datetime(9999, 12, 31)
    (table := tmp_path / "w" / "t").mkdir(parents=True)
    int96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"k": [1, 2], "ends": [never] * 2}), table / "a.parquet", **int96)
    flow = "flows: {t: {from: a.csv, to: w.t, key: k, replace_where: k = 1}}"
    folder = Folder(tmp_path, "parquet").project(flow, a="k,ends / 1,2026-01-01 00:00:00")
    folder.run()
    assert folder.rows("t") == [(1, datetime(2026, 1, 1)), (2, never)]

"""What each release stored still opens whole. `make.py` says how the archives are made."""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from tests.support.archives import unpacked
from tests.support.projects import Folder

RELEASES = sorted(Path(__file__).parent.glob("release-*.tar.xz"))
release = unpacked(RELEASES)


def add_event(folder):
    with (folder.path / "events.csv").open("a") as events:
        events.write("4,40,a\n")


def test_the_first_release_is_among_them():
    assert RELEASES[0].name == "release-0.1.0.tar.xz"


def test_its_run_verifies_and_a_changed_row_is_named(release):
    folder = Folder(release / "files")
    assert [run["status"] for run in folder.sureflow("runs").json["runs"]] == ["passed"]
    done = folder.sureflow("verify").json
    assert [table["status"] for table in done["tables"]] == ["passed"] * 5
    assert done["counts"]["dead_lettered"] == 3
    folder.sql("UPDATE loaded SET amount = 11 WHERE id = 1")
    changed = folder.sureflow("verify", expect=7).json["tables"][0]["mismatch"]["changed_keys"]
    assert changed == [{"id": 1}]


def test_its_dead_letters_are_replayed(release):
    folder = Folder(release / "files")
    folder.sql("UPDATE _sureflow_dlq SET record = replace(record, 'n/a', '20')")
    folder.sureflow("retry", "--dead-letters")
    assert folder.rows("loaded") == [(1, 10, "a"), (2, 20, "b"), (3, 30, "b")]


def test_the_next_run_goes_on_from_its_cursors_and_its_record(release):
    folder = Folder(release / "files")
    add_event(folder)
    sale = pa.table({"shop": ["y"], "cents": [12]})
    write_deltalake(folder.path / "lake/sales", sale, mode="append")
    tables = {table["flow"]: table for table in folder.run().json["tables"]}
    assert [tables[f"in_{kind}"]["written"] for kind in ("duckdb", "parquet", "delta")] == [1] * 3
    assert tables["totals"]["scope"] == "change"
    totals = pa.table(DeltaTable(folder.path / "lake/totals").scan()).to_pylist()
    assert sorted(tuple(row.values()) for row in totals) == [("x", 2, 7), ("y", 2, 12)]


def test_its_contract_and_partition_values_are_read(release):
    folder = Folder(release / "files").write(
        "sureflow.yaml",
        """
        connections: {files: 'parquet:files', lake: 'delta:lake'}
        sources:
          totals: {from: lake.totals, requires: [unique(shop)]}
          by_shop: {from: files.by_shop}
        """,
    )
    (rule,) = folder.sureflow("validate").json["rules"]
    assert (rule["evidence"], rule["detail"]) == ("metadata", "stored contract")
    rows = folder.sureflow("preview by_shop").json["rows"]
    assert sorted((row["shop"], row["cents"]) for row in rows) == [("x", 5), ("x", 7), ("y", 9)]


def test_the_next_run_goes_on_from_its_ledger(release, postgres, monkeypatch):
    folder = Folder(release / "server")
    postgres.run((folder.path / "dump.sql").read_text())
    monkeypatch.setenv("STORED_URL", postgres.url)
    add_event(folder)
    folder.run()
    assert postgres.run("SELECT id FROM loaded ORDER BY id") == [(1,), (3,), (4,)]
    assert postgres.run("SELECT count(*) FROM _sureflow_dlq") == [(1,)]

"""A later release carries on from the archives that `make_edge_cases.py` wrote."""

import json
from pathlib import Path

from tests.stored.test_releases import add_event
from tests.support.archives import unpacked
from tests.support.projects import Folder

ARCHIVES = sorted(Path(__file__).parent.glob("edge-cases-*.tar.xz"))
release = unpacked(ARCHIVES)


def test_the_first_release_is_among_them():
    assert ARCHIVES[0].name == "edge-cases-0.1.0.tar.xz"


def test_iceberg_tables_go_on_from_their_cursor_and_their_record(release, monkeypatch):
    monkeypatch.chdir(release / "iceberg")
    folder, totals = Folder(Path()), Folder(Path("totals.yaml"))
    assert totals.sureflow("verify").json["status"] == "passed"
    add_event(folder)
    loaded = folder.run()
    assert (loaded.json["tables"][0]["written"], loaded.json["warnings"]) == (1, [])
    assert totals.run().json["tables"][0]["scope"] == "change"
    Folder(Path()).write(
        "read.yaml",
        """
        connections: {shelf: {url: 'iceberg:./shelf', options: {warehouse: shelf}}}
        sources: {totals: {from: shelf.totals}}
        """,
    )
    rows = Folder(Path("read.yaml")).sureflow("preview totals").json["rows"]
    assert sorted((row["kind"], row["most"]) for row in rows) == [("a", 40), ("b", 30)]


def test_a_failed_run_is_resumed_with_the_partitions_that_it_had_done(release):
    folder = Folder(release / "failed")

    def leases():
        records = folder.path.glob(".sureflow/runs/*/writes/*/*.json")
        return {path.stem: json.loads(path.read_text())["lease"] for path in records}

    before = leases()
    folder.sql("CREATE OR REPLACE TABLE t (id BIGINT, day DATE)")
    assert folder.sureflow("resume").assertion("all")["right"] == 15
    assert folder.rows("t", "id") == [(n,) for n in range(6)]
    assert set(before) == {"0", "2"}
    assert before.items() < leases().items()


def test_an_append_from_parquet_is_not_repeated(release):
    folder = Folder(release / "parquet")
    folder.run()
    assert folder.rows("t") == [(1,), (2,), (2,)]


def test_an_append_from_a_char_column_is_not_repeated(release, postgres, monkeypatch):
    folder = Folder(release / "char")
    postgres.run((folder.path / "dump.sql").read_text())
    monkeypatch.setenv("STORED_URL", postgres.url)
    folder.run()
    for table in ("new_table", "char_table"):
        assert postgres.run(f"SELECT code FROM {table} ORDER BY 1") == [("a   ",), ("abcd",)]

"""What is SQLite's own as a target. The files are read back with `sqlite3` alone."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from sureflow.io.stores.sqlite.session import Session
from tests.support.stores import project


@pytest.fixture
def sql(tmp_path):
    def run(script):
        with closing(sqlite3.connect(tmp_path / "w.db")) as database:
            if script.startswith("SELECT"):
                return database.execute(script).fetchall()
            database.executescript(script)
            return None

    return run


@pytest.fixture
def load(tmp_path):
    def run(rows, settings="", expect=0, query="SELECT * FROM a"):
        text = f'sources: {{a: a.csv}}\nflows: {{t: {{sql: "{query}", to: w.t, {settings}}}}}'
        return project(tmp_path, text, w="sqlite:w.db").csv("a", rows).run(expect=expect)

    return run


def test_a_new_table_has_plain_sqlite_values(sql, load):
    query = "SELECT id, price, day, day::TIMESTAMP AS moment, id = 1 AS first, [id] AS ids FROM a"
    load("id,price,day / 1,9.99,2026-01-02", "key: [id]", query=query)
    assert sql("SELECT * FROM t") == [(1, 9.99, "2026-01-02", "2026-01-02 00:00:00", 1, "[1]")]
    assert sql("SELECT name FROM pragma_table_info('t') WHERE pk") == [("id",)]


@pytest.mark.parametrize(
    ("column", "good", "bad", "reason"),
    [
        ("v INT CHECK (t.v > 0 /* ) */ AND v <> length(')'))", "2", "-1", "CHECK (t.v > 0"),
        ("v TEXT COLLATE NOCASE UNIQUE", "a", "A", "UNIQUE (v)"),
        ("v INT REFERENCES parent", "7", "8", "foreign key (v)"),
        ("v STRING", "x", "007", "makes a number"),
        ("v REAL", "1.5", "NaN", "NaN"),
        ("v DECIMAL(30,2)", "0.25", "1234567890123456789.25", "more digits"),
        ("v INT NOT NULL", "1", "", "NULL"),
    ],
)
def test_what_the_table_would_refuse_or_change_is_a_dead_letter(
    sql, load, column, good, bad, reason
):
    sql(
        f"CREATE TABLE parent (k INTEGER PRIMARY KEY); INSERT INTO parent VALUES (7); CREATE TABLE t (id INT, {column})"
    )
    load(f"id,v / 1,{good} / 2,{bad}", "on_error: dead_letter")
    assert sql("SELECT id, CAST(v AS TEXT) FROM t") == [(1, good)]
    [(found,)] = sql("SELECT reason FROM _sureflow_dlq")
    assert reason in found


@pytest.mark.parametrize("clause", ["IGNORE", "REPLACE"])
def test_a_conflict_clause_drops_no_row(sql, load, clause):
    sql(f"CREATE TABLE t (id INT, v INT UNIQUE ON CONFLICT {clause})")
    load("id,v / 1,5 / 2,5", "partition_rows: 1", expect=7)
    assert sql("SELECT * FROM t") == []


def test_a_replace_neither_cascades_nor_leaves_orphans(sql, load):
    sql("""CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1);
        CREATE TABLE child (t REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1), (99)""")
    load("id / 1 / 2")
    assert "no parent" in load("id / 2", expect=7).err
    assert (sql("SELECT * FROM t"), sql("SELECT * FROM child")) == ([(1,), (2,)], [(1,), (99,)])


def test_an_upsert_matches_keys_as_the_table_does(sql, load):
    sql("CREATE TABLE t (k TEXT COLLATE NOCASE PRIMARY KEY, v); INSERT INTO t VALUES ('Ada', 1)")
    load("k,v / ADA,2", "mode: upsert, key: [k]")
    assert sql("SELECT * FROM t") == [("ADA", 2)]


def test_an_upsert_scans_a_table_with_no_index_only_once(sql, load, monkeypatch):
    sql("CREATE TABLE t (id INT, v INT)")
    real, steps = Session.run, []

    def explained(session, statement):
        if " AS old " in statement:
            steps.extend(row["detail"] for row in session.rows(f"EXPLAIN QUERY PLAN {statement}"))
        real(session, statement)

    monkeypatch.setattr(Session, "run", explained)
    load("id,v / 1,2", "mode: upsert, key: [id]")
    assert sum("AUTOMATIC" in step for step in steps) == 2, steps


def test_a_key_is_unique_by_value_and_not_by_spelling(sql, load):
    sql(
        "CREATE TABLE t (at DATETIME NOT NULL PRIMARY KEY); INSERT INTO t VALUES ('2026-01-02T03:04')"
    )
    load("at / 2026-01-02 03:04:00", "mode: append, key: [at]", expect=7)
    assert sql("SELECT count(*) FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("column", "stored", "given"),
    [
        ("DATETIME PRIMARY KEY", "2026-01-02T03:04", "2026-01-02 03:04:00"),
        ("DATETIME", "2026-01-02 03:04:00.000000", "2026-01-02 03:04:00"),
        ("TIMESTAMP", "2026-01-02T05:04:00.5+02:00", "2026-01-02 03:04:00.5Z"),
        ("TIMESTAMP", "2026-01-02 03:04:00.500+00", "2026-01-02 03:04:00.5Z"),
        ("TIMESTAMP", "2026-01-02 03:04:00.000000+00:00", "2026-01-02 03:04:00Z"),
        ("TIME", "03:04", "03:04:00"),
    ],
)
def test_an_upsert_finds_a_time_in_another_spelling(sql, load, column, stored, given):
    sql(f"CREATE TABLE t (k INT, at {column}, v INT); INSERT INTO t VALUES (1, '{stored}', 1)")
    load(f"k,at,v / 1,{given},2", "mode: upsert, key: [k, at]")
    assert sql("SELECT * FROM t") == [(1, stored, 2)]


@pytest.mark.parametrize(
    "table", ["(id INT PRIMARY KEY, rowid INT) WITHOUT ROWID", "(id INT, rowid INT)"]
)
def test_an_incremental_delete_finds_its_row(sql, load, table):
    sql(f"CREATE TABLE t {table}")
    load("id,rowid / 1,7 / 2,7", "mode: incremental")
    load("id,rowid / 2,7 / 3,7", "mode: incremental")
    assert sql("SELECT * FROM t ORDER BY 1") == [(2, 7), (3, 7)]


def test_a_load_too_large_for_the_cache_is_verified_before_its_commit(sql, load):
    load("id / 1", "publish: verified", query="SELECT id, repeat('x', 5000000) AS v FROM a")
    assert sql("SELECT length(v) FROM t") == [(5000000,)]


def test_a_view_and_a_schema_are_refused(sql, load, tmp_path):
    sql("CREATE VIEW t AS SELECT 1 AS id")
    assert "SF567" in load("id / 1", expect=5).err
    folder = project(tmp_path, "flows: {t: {from: a.csv, to: w.sales.t}}", w="sqlite:w.db")
    assert "no schemas" in folder.run(expect=5).err


def test_a_run_killed_while_publishing_is_rolled_back_and_resumed(sql, tmp_path):
    sql("""CREATE TABLE a AS WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 3000)
        SELECT id, hex(randomblob(1000)) AS v FROM n""")
    folder = project(tmp_path, "flows: {t: {from: w.a, to: w.t, mode: append}}", w="sqlite:w.db")
    dying = (
        "import os, sureflow; from sureflow.io.stores.sqlite import store;"
        " store._Transaction.finish = lambda self: os._exit(9); sureflow.load_project('.').run()"
    )
    assert subprocess.run([sys.executable, "-c", dying], cwd=tmp_path).returncode == 9
    assert (tmp_path / "w.db-journal").exists()
    folder.sureflow("resume")
    assert sql("SELECT count(*) FROM t") == [(3000,)]


def test_a_column_named_true_hides_no_rows(sql, load):
    sql('CREATE TABLE t (id INT, n INT UNIQUE, "true" INT); INSERT INTO t VALUES (1, 1, 0)')
    load("id,n,true / 2,2,0", "mode: upsert, key: id, delete_missing: true")
    assert sql("SELECT * FROM t") == [(2, 2, 0)]

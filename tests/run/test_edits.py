"""Deletes, `replace_where` and history. `StoreSuite` runs each on every target."""

from datetime import date

import pytest

from sureflow import load_project
from sureflow.errors import PreconditionError
from sureflow.io.stores.sql.publish import SqlTransaction
from sureflow.run.edits import tombstones
from tests.support.stores import project, read_table

FLOW = "flows: {t: {from: a.csv, to: w.t, key: [k], %s}}"
MIRROR = FLOW % "mode: upsert, delete_missing: true%s"
CHANGES = FLOW % "mode: upsert, delete_when: op = 'D'%s"
HISTORY = FLOW % "mode: history, latest_by: at%s"


def problem(done):
    return done.json["problems"][0]["code"]


def test_a_delete_is_ordered_like_a_write(folder):
    text = CHANGES % ", latest_by: at, columns: {k: k, at: at, n: 6 // n}"
    folder.project(text, a="k,at,op,n / 1,5,U,1 / 2,5,U,1 / 3,5,U,1").run()
    done = folder.csv("a", "k,at,op,n / 1,4,D,0 / 2,6,U,2 / 2,7,D,0 / 3,6,D,0 / 3,7,U,3").run()
    assert (folder.rows("t"), done.json["tables"][0]["deleted"]) == ([(1, 5, 6), (3, 7, 2)], 1)
    folder.sql("INSERT INTO t VALUES (2, 5, 6)")
    found = folder.sureflow("verify", expect=7).json["tables"][0]["mismatch"]
    assert found["extra_keys"] == [{"k": 2}]


def test_a_record_older_than_a_delete_does_not_bring_its_row_back(folder):
    text = CHANGES % ", latest_by: at"
    for lines in ("1,1,U", "1,5,D / 2,5,D", "3,1,U", "1,3,U / 2,4,U / 4,1,U"):
        folder.project(text, a=f"k,at,op / {lines}").run()
    assert folder.rows("t", "k") == [(3,), (4,)]
    folder.csv("a", "k,at,op / 1,6,U").run()
    assert folder.rows("t", "k, t.at") == [(1, 6), (3, 1), (4, 1)]


@pytest.mark.parametrize("start_over", ["DROP TABLE t", "DELETE FROM t", "--full-refresh"])
def test_a_table_that_starts_over_forgets_its_deletes(folder, start_over):
    source = "sources: {a: {from: a.csv, track: files}}\n"
    text = source + (CHANGES % ", latest_by: at").replace("a.csv", "a")
    folder.project(text, a="k,at,op / 1,5,D / 2,1,U").run()
    folder.csv("a", "k,at,op / 1,1,U")
    if start_over.startswith("--"):
        folder.sureflow("run", start_over)
    else:
        folder.sql(start_over)
    folder.run()
    assert folder.rows("t", "k") == [(1,)]


@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_record_older_than_a_forgotten_delete_is_a_warning(folder, monkeypatch, mode):
    monkeypatch.setattr(tombstones, "MOST_KEPT", 2)
    text = FLOW % f"mode: {mode}, latest_by: at, delete_when: op = 'D'"
    folder.project(text, a="k,at,op / 1,4,D / 2,5,D / 3,6,D / 9,1,U").run()
    assert not folder.csv("a", "k,at,op / 3,5,U / 4,4,U").run().json["warnings"]
    done = folder.csv("a", "k,at,op / 1,3,U").sureflow("run", "--fail-on", "warning", expect=7)
    assert problem(done) == "SF620"


def test_a_write_and_a_delete_in_no_order_publish_nothing(folder):
    done = folder.project(CHANGES % "", a="k,op / 1,U / 1,D").run(expect=7)
    assert "both writes and deletes" in done.err
    assert "`k` is NULL" in folder.csv("a", "k,op / 1,U / ,D").run(expect=6).err


@pytest.mark.parametrize(
    "flow", [MIRROR % "", "flows: {t: {from: a.csv, to: w.t, replace_where: k > 0}}"]
)
def test_a_delete_that_the_store_drops_fails_the_verification(folder, monkeypatch, flow):
    folder.project(flow, a="k / 1 / 2").run()
    monkeypatch.setattr(SqlTransaction, "delete_rows", lambda _, table, rows: rows.num_rows)
    assert problem(folder.csv("a", "k / 1").run(expect=7)) == "SF703"


@pytest.mark.parametrize(("limit", "code"), [("1", 7), ("2", 0), ("49%", 7), ("50%", 0)])
def test_past_max_deleted_nothing_is_published(folder, limit, code):
    folder.project(MIRROR % f", max_deleted: {limit}", a="k / 1 / 2 / 3 / 4").run()
    folder.csv("a", "k / 1 / 2 / 5").run(expect=code)
    assert folder.rows("t") == ([(1,), (2,), (3,), (4,)] if code else [(1,), (2,), (5,)])


def test_an_empty_source_deletes_nothing_unless_that_is_allowed(folder):
    folder.project(MIRROR % "", a="k / 1").run()
    assert problem(folder.csv("a", "k").run(expect=7)) == "SF712"
    folder.project(MIRROR % ", allow_empty: true").run()
    assert folder.rows("t") == []


def test_a_bad_record_is_not_a_missing_one(folder):
    text = "sources: {a: {from: a.csv, columns: {k: int32, n: int32}, cursor: at}}\n" + (
        MIRROR % ", on_error: dead_letter, columns: {k: k, n: 6 // n}"
    ).replace("a.csv", "a")
    folder.project(text, a="k,n,at / 1,1,1 / 2,1,1 / 3,1,1 / 4,1,1 / 5,1,2").run()
    folder.csv("a", "k,n,at / 1,0,3 / 2,x,3 / 3,1,1 / 5,1,2").run()
    assert folder.rows("t", "k") == [(1,), (2,), (3,), (5,)]
    assert "SF618" in folder.csv("a", "k,n,at / 1,0,3 / 2,x,3 / ?,1,1").run().err
    assert len(folder.rows("t")) == 4


def test_a_replayed_delete_removes_its_row(folder):
    text = CHANGES % ", on_error: dead_letter, requires: [%s]"
    folder.project(text % "k > 0", a="k,op / 1,U / 2,U").run()
    folder.project(text % "k > 1", a="k,op / 1,D / 3,U").run()
    folder.project(text % "k > 0").sureflow("retry", "--dead-letters")
    assert folder.rows("t", "k") == [(2,), (3,)]


DAILY = """
params: {day: 2026-01-01}
flows: {t: {from: days/$day/*.csv, to: w.t, replace_where: day = $day%s}}
"""


def test_replace_where_is_proved_or_else_checked(folder):
    folder.project(DAILY % ", where: day = $day").csv(
        "days/2026-01-01/a", "day / 2026-01-01 / 2026-01-02"
    )
    assert folder.run().rule("day = $day")["evidence"] == "proved"
    assert folder.project(DAILY % "").run(expect=7).rule("day = $day")["status"] == "broken"


def test_an_empty_day_needs_allow_empty(folder):
    folder.project(DAILY % "").csv("days/2026-01-01/a", "day / 2026-01-01").run()
    assert problem(folder.csv("days/2026-01-01/a", "day").run(expect=9)) == "SF902"
    (folder.path / "days/2026-01-01/a.csv").unlink()
    folder.run(expect=5)
    folder.project(DAILY % ", allow_empty: true").run()
    assert folder.rows("t") == []


def test_a_backfill_goes_on_where_it_stopped(folder):
    days = [f"2026-01-0{n}" for n in (1, 2, 3)]
    for day in days:
        folder.project(DAILY % "").csv(f"days/{day}/a", f"day / {day}" if day != days[1] else "day")
    with pytest.raises(PreconditionError):
        load_project(folder.path).backfill("day", date(2026, 1, 1), days[2])
    folder.csv(f"days/{days[1]}/a", f"day / {days[1]}")
    command = f"backfill day {days[0]} {days[2]}"
    done = folder.sureflow(command).json
    assert (done["skipped"], [run["value"] for run in done["runs"]]) == (days[:1], days[1:])
    assert "0 runs, and 3 earlier" in folder.sureflow(command, as_json=False).out
    assert folder.rows("t", "day::text") == [(day,) for day in days]
    folder.sureflow(f"backfill day {days[2]} {days[0]}", expect=2)


def versions(folder):
    return folder.rows("t", "k, valid_from, valid_to, v")


def test_a_version_takes_its_place_in_time(folder):
    folder.project(HISTORY % "", a="k,at,v / 1,1,a / 1,2,a / 1,5,c / 1,5,c / 2,1,").run()
    done = folder.csv("a", "k,at,v / 1,3,b / 1,6,c / 2,6,").run()
    assert versions(folder) == [
        (1, 1, 3, "a"),
        (1, 3, 5, "b"),
        (1, 5, None, "c"),
        (2, 1, None, None),
    ]
    assert done.json["tables"][0]["written"] == 2
    folder.csv("a", "k,at,v / 1,3,a / 1,5,d").run()
    assert versions(folder)[:3] == [(1, 1, 5, "a"), (1, 5, 6, "d"), (1, 6, None, "c")]


def test_a_late_change_ends_at_the_unchanged_record_after_it(folder):
    for lines in ("1,1,a", "1,5,a", "1,7,a / 2,1,a", "1,3,b"):
        folder.project(HISTORY % "", a=f"k,at,v / {lines}").run()
    assert folder.rows("t", "k, t.at, valid_to, v")[:3] == [
        (1, 1, 3, "a"),
        (1, 3, 5, "b"),
        (1, 5, None, "a"),
    ]
    folder.csv("a", "k,at,v / 1,6,c").run()
    assert versions(folder)[2:5] == [(1, 5, 6, "a"), (1, 6, 7, "c"), (1, 7, None, "a")]


def test_a_late_version_ends_at_a_delete_that_ended_nothing(folder):
    for lines in ("1,1,a / 1,9,", "1,2, / 2,5,", "1,4,b / 2,1,b"):
        folder.project(HISTORY % ", delete_when: v is null", a=f"k,at,v / 3,1,x / {lines}").run()
    assert versions(folder)[:3] == [(1, 1, 2, "a"), (1, 4, 9, "b"), (2, 1, 5, "b")]


def test_a_delete_ends_a_version_and_a_later_row_starts_one(folder):
    text = HISTORY % ", delete_when: v is null"
    done = folder.project(text, a="k,at,v / 1,1,a / 1,2, / 2,1,a / 3,1,").run()
    assert done.json["tables"][0]["deleted"] == 1
    assert folder.run().json["tables"][0]["deleted"] == 0
    folder.csv("a", "k,at,v / 1,4,a / 2,1,").run()
    assert versions(folder) == [(1, 1, 2, "a"), (1, 4, None, "a")]


def test_a_key_that_was_missing_comes_back_with_its_old_time(folder):
    both, one = "k,at,v / 1,2020-01-01,a / 2,2020-01-01,b", "k,at,v / 1,2020-01-01,a"
    for lines in (both, one, both, both):
        folder.project(HISTORY % ", delete_missing: true", a=lines).run()
        assert folder.sql("SELECT count(*) FROM t WHERE valid_to IS NULL") == [(lines.count("/"),)]


def test_versions_that_overlap_are_not_published(folder):
    folder.project(HISTORY % "", a="k,at,v / 1,1,a / 1,2,b").run()
    folder.sql("UPDATE t SET valid_to = 9 WHERE valid_from = 1")
    assert "overlap" in folder.csv("a", "k,at,v / 2,1,a").run(expect=7).err


@pytest.mark.parametrize(
    ("on", "verdict"),
    [
        ("t.valid_to IS NULL", "proved"),
        ("t.valid_from <= o.at AND (o.at < t.valid_to OR t.valid_to IS NULL)", "proved"),
        ("o.at >= t.valid_from AND o.at < coalesce(t.valid_to, 999)", "proved"),
        ("t.valid_from <= o.at AND (o.at <= t.valid_to OR t.valid_to IS NULL)", "unknown"),
        ("t.valid_from <= o.at AND (o.id < t.valid_to OR t.valid_to IS NULL)", "unknown"),
        ("t.valid_from <= o.at", "unknown"),
    ],
)
def test_a_join_as_of_a_time_is_proved_not_to_multiply_rows(folder, on, verdict):
    text = f"""
    sources: {{o: {{from: o.csv, requires: [unique(id)]}}}}
    flows:
      t: {{from: a.csv, to: w.t, key: [k], mode: history, latest_by: at}}
      joined:
        sql: SELECT o.id, t.v FROM o LEFT JOIN t ON t.k = o.k AND {on}
        ensures: [unique(id), same_rows_as(o)]
        on_unproved: check
    """
    rules = (
        folder.project(text, a="k,at,v / 1,1,a", o="id,k,at / 1,1,1")
        .sureflow("check")
        .json["rules"]
    )
    assert {r["verdict"] == "proved" for r in rules if r["subject"] == "joined"} == {
        verdict == "proved"
    }


@pytest.mark.parametrize(
    "keys",
    [
        "delete_missing: true",
        "mode: upsert, max_deleted: 5",
        "mode: upsert, delete_missing: true, max_deleted: many",
        "mode: upsert, replace_where: k = 1",
        "replace_where: unique(k)",
        "mode: history, latest_by: at, delete_missing: true",
        "mode: history, columns: {k: k, valid_to: at}",
    ],
)
def test_keys_that_do_not_fit_together_are_refused(folder, keys):
    assert "SF344" in folder.project(FLOW % keys, a="k,at / 1,1").sureflow("check", expect=3).err


@pytest.mark.parametrize("engine", ["polars", "datafusion"])
def test_other_engines_merge_a_history_alike(folder, engine):
    text = HISTORY % ", delete_missing: true"
    for lines in ("1,2020-01-01,a / 2,2020-01-01,a", "1,2020-01-02,b"):
        folder.project(text, a=f"k,at,v / {lines}").run("--engine", engine)
    assert folder.rows("t", "k, v, valid_to IS NULL") == [(1, "a", 0), (1, "b", 1), (2, "a", 0)]


@pytest.mark.parametrize("url", ["parquet:w", "delta:w", "duckdb:w.duckdb"])
@pytest.mark.parametrize(
    ("keys", "rows"),
    [("replace_where: k > 1", 2), ("mode: upsert, delete_missing: true", 1), ("mode: history", 3)],
)
def test_rows_are_removed_in_the_load_that_adds_a_column(tmp_path, url, keys, rows):
    def load(settings, lines):
        text = FLOW % f"{settings}, on_schema_change: add_columns, publish: verified"
        return project(tmp_path, text, w=url).csv("a", lines).run()

    load("mode: append" if "replace" in keys else keys, "k / 1 / 2")
    load(keys, "k,more / 2,x")
    assert len(read_table(url, tmp_path)[1]) == rows

"""Deletes, `replace_where` and history. `StoreSuite` runs each on every target."""

from datetime import date

import pytest

from sureflow import load_project
from sureflow.errors import BuildError, PreconditionError
from sureflow.io.stores.sql.publish import SqlTransaction
from sureflow.run.edits import tombstones
from tests.support.stores import project, read_table

FLOW = "flows: {t: {from: a.csv, to: w.t, key: [k], %s}}"
MIRROR = FLOW % "mode: upsert, delete_missing: true%s"
CHANGES = FLOW % "mode: upsert, delete_when: op = 'D'%s"
HISTORY = FLOW % "mode: history, latest_by: at%s"
BY_DAY = "params: {d: 1}\nflows: {t: {from: $d.csv, to: w.t, replace_where: d = $d, %s}}"
MISSING, STRICT = ", delete_missing: true", ("--fail-on", "warning")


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


@pytest.mark.slow
def test_a_record_older_than_a_delete_does_not_bring_its_row_back(folder):
    text = CHANGES % ", latest_by: at"
    for lines in ("1,1,U", "1,5,D / 2,5,D", "3,1,U", "1,3,U / 2,4,U / 4,1,U"):
        folder.project(text, a=f"k,at,op / {lines}").run()
    assert folder.rows("t", "k") == [(3,), (4,)]
    folder.csv("a", "k,at,op / 1,6,U").run()
    assert folder.rows("t", "k, t.at") == [(1, 6), (3, 1), (4, 1)]


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_late_version_ends_at_a_delete_that_ended_nothing(folder):
    for lines in ("1,1,a / 1,9,", "1,2, / 2,5,", "1,4,b / 2,1,b"):
        folder.project(HISTORY % ", delete_when: v is null", a=f"k,at,v / 3,1,x / {lines}").run()
    assert versions(folder)[:3] == [(1, 1, 2, "a"), (1, 4, 9, "b"), (2, 1, 5, "b")]


@pytest.mark.slow
def test_a_delete_ends_a_version_and_a_later_row_starts_one(folder):
    text = HISTORY % ", delete_when: v is null"
    done = folder.project(text, a="k,at,v / 1,1,a / 1,2, / 2,1,a / 3,1,").run()
    assert done.json["tables"][0]["deleted"] == 1
    assert folder.run().json["tables"][0]["deleted"] == 0
    folder.csv("a", "k,at,v / 1,4,a / 2,1,").run()
    assert versions(folder) == [(1, 1, 2, "a"), (1, 4, None, "a")]


@pytest.mark.slow
def test_a_key_that_was_missing_comes_back_with_its_old_time(folder):
    both, one = "k,at,v / 1,2020-01-01,a / 2,2020-01-01,b", "k,at,v / 1,2020-01-01,a"
    for lines in (both, one, both, both):
        folder.project(HISTORY % ", delete_missing: true", a=lines).run()
        assert folder.sql("SELECT count(*) FROM t WHERE valid_to IS NULL") == [(lines.count("/"),)]


@pytest.mark.slow
@pytest.mark.parametrize("columns", ["", ", columns: [k, v]"])
def test_a_change_from_before_a_key_came_back_becomes_current(folder, columns):
    other = "k,at,v / 1,2020-01-01,a"
    for lines in (f"{other} / 2,2020-01-01,b", other):
        folder.project(HISTORY % (MISSING + columns), a=lines).run()
    folder.sql("UPDATE t SET valid_to = '2020-02-01' WHERE k = 2")
    folder.csv("a", f"{other} / 2,2020-01-01,b").run()
    folder.sql("UPDATE t SET valid_from = '2020-02-03' WHERE k = 2 AND valid_to IS NULL")
    for _ in range(2):
        folder.csv("a", f"{other} / 2,2020-02-02,c").run()
        versions = folder.sql("SELECT v, valid_to IS NULL FROM t WHERE k = 2 ORDER BY valid_from")
        assert versions == [("b", False), ("b", False), ("c", True)]


def test_the_end_of_a_version_is_as_sensitive_as_its_start(folder):
    text = "sources: {a: {from: a.csv, sensitive: [at]}}\n" + (HISTORY % "").replace("a.csv", "a")
    folder.project(text, a="k,at / 1,7654321").run()
    folder.sql("UPDATE t SET valid_to = valid_from")
    done = folder.csv("a", "k,at / 2,1").run(expect=7)
    assert problem(done) == "SF710"
    assert "7654321" not in done.out + done.err + folder.report()


def test_versions_that_overlap_are_not_published(folder):
    folder.project(HISTORY % "", a="k,at,v / 1,1,a / 1,2,b").run()
    folder.sql("UPDATE t SET valid_to = 9 WHERE valid_from = 1")
    assert "overlap" in folder.csv("a", "k,at,v / 2,1,a").run(expect=7).err


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["polars", "datafusion"])
def test_other_engines_merge_a_history_alike(folder, engine):
    text = HISTORY % ", delete_missing: true"
    for lines in ("1,2020-01-01,a / 2,2020-01-01,a", "1,2020-01-02,b"):
        folder.project(text, a=f"k,at,v / {lines}").run("--engine", engine)
    assert folder.rows("t", "k, v, valid_to IS NULL") == [(1, "a", 0), (1, "b", 1), (2, "a", 0)]


@pytest.mark.slow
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


def codes(done):
    return [warning["code"] for warning in done.json["warnings"] if warning["code"] > "SF6"]


def replay_first_run(folder, expect=0):
    first = min((folder.path / ".sureflow" / "runs").iterdir()).name
    return folder.sureflow("retry", "--dead-letters", "--run", first, expect=expect)


@pytest.mark.parametrize(
    "where",
    ["where: n > 0", "join: {c: {from: c.csv, on: c.id = n}}, where: c.id > 0"],
)
def test_a_delete_needs_no_column_that_where_reads(folder, where):
    text = CHANGES % f", {where}, columns: [k, n], ensures: [n is not null], on_unproved: check"
    folder.project(text, a="k,n,op / 1,1,U / 2,1,U", c="id / 0 / 1").run()
    done = folder.csv("a", "k,n,op / 1,,D / 2,0,D / 3,,U").run()
    assert folder.rows("t", "k") == [(2,)]
    assert "join" in where or done.rule("n is not null")["evidence"] == "proved"


def test_a_full_refresh_does_not_bring_a_deleted_row_back(folder):
    text = "sources: {a: {from: 'a*.csv', cursor: at}}\n" + (CHANGES % "").replace("a.csv", "a")
    folder.project(text, a="k,at,op / 1,1,U / 2,1,U").run()
    folder.csv("a2", "k,at,op / 1,2,D").run()
    assert "both writes and deletes" in folder.run("--full-refresh", expect=7).err
    assert folder.rows("t", "k") == [(2,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "deleted", "late"),
    [("1.5", "5.5", "2"), ("2026-01-01 00:00:00", "2026-01-05 10:00:00", "2026-01-02")],
)
def test_a_delete_outlasts_a_night_whose_times_have_another_type(folder, stored, deleted, late):
    text = CHANGES % ", latest_by: at"
    folder.project(text, a=f"k,at,op / 1,{deleted},D / 2,{stored},U").run()
    folder.csv("a", f"k,at,op / 1,{late},U / 2,{late},X").run()
    assert folder.rows("t", "k, op") == [(2, "X")]


def test_deletes_whose_times_no_longer_compare_are_forgotten_with_a_warning(folder):
    folder.project(CHANGES % ", latest_by: at", a="k,at,op / 1,5,D / 2,1,U").run()
    folder.sql("ALTER TABLE t ALTER \"at\" TYPE date USING DATE '2026-01-01'")
    assert codes(folder.csv("a", "k,at,op / 1,2026-01-02,U").run()) == ["SF620"]
    assert codes(folder.run()) == []


@pytest.mark.parametrize("mode", ["upsert", "history"])
@pytest.mark.parametrize(
    ("key", "type_", "remembers"),
    [("1", "decimal(30, 2)", True), ("1", "text", False), ("A", "text COLLATE nocase", False)],
)
def test_a_delete_outlasts_a_new_type_of_the_key_or_warns(folder, mode, key, type_, remembers):
    text = FLOW % f"mode: {mode}, latest_by: at, delete_when: op = 'D'"
    folder.project(text, a=f"k,at,op / {key},5,D / 2,1,U").run()
    folder.sql(f"ALTER TABLE t ALTER k TYPE {type_}")
    warns = "SF620" in codes(folder.csv("a", f"k,at,op / {key},3,U").run())
    current = folder.rows("t WHERE valid_to IS NULL" if mode == "history" else "t")
    assert (warns, len(current)) == ((False, 1) if remembers else (True, 2))


@pytest.mark.parametrize("separator", [" ", "T"])
def test_times_keep_their_order_when_latest_by_becomes_text(folder, separator):
    text, day = CHANGES % ", latest_by: at", f"2026-01-05{separator}"
    first = (f"{k},{day}10:00:00,{op}" for k, op in enumerate("DDUU"))
    folder.project(text, a=" / ".join(["k,at,op", *first])).run()
    folder.sql('ALTER TABLE t ALTER "at" TYPE text')
    source = "sources: {a: {from: a.csv, columns: {k: int64, at: text, op: text}}}\n"
    second = (f"{k},{day}{hour}:00:00,X" for k, hour in enumerate(["09", "11"] * 2))
    folder.project(source + text.replace("a.csv", "a"), a=" / ".join(["k,at,op", *second])).run()
    assert folder.rows("t", "k, op") == [(1, "X"), (2, "U"), (3, "X")]


@pytest.mark.parametrize(("separator", "warns"), [(" ", False), ("T", True)])
def test_a_history_whose_times_become_text_keeps_their_order_or_warns(folder, separator, warns):
    first = "k,at,v / 1,2026-01-05 08:00:00,a / 1,2026-01-05 10:00:00,a"
    folder.project(HISTORY % "", a=first).run()
    for column in ("at", "valid_from", "valid_to"):
        folder.sql(f'ALTER TABLE t ALTER "{column}" TYPE text')
    source = "sources: {a: {from: a.csv, columns: {k: int64, at: text, v: text}}}\n"
    text = source + (HISTORY % "").replace("a.csv", "a")
    done = folder.project(text, a=f"k,at,v / 1,2026-01-05{separator}09:00:00,b").run()
    assert ("SF620" in codes(done)) == warns
    assert warns or folder.rows("t WHERE valid_to IS NULL", "valid_from, v") == [
        ("2026-01-05 10:00:00", "a")
    ]


@pytest.mark.parametrize("mode", ["mode: upsert", "mode: append", "replace_where: k = 1"])
def test_a_flow_that_writes_no_versions_leaves_a_history_alone(each_target, mode):
    each_target.project(FLOW % "mode: history", a="k,v / 1,a").run()
    each_target.project(FLOW % mode, a="k,v / 1,b")
    assert problem(each_target.run(expect=5)) == "SF510"
    assert each_target.rows("t", "k, v") == [(1, "a")]


def test_a_history_that_is_taken_back_after_its_first_load_drops_later_tombstones(folder):
    folder.project(HISTORY % "", a="k,at,v / 1,1,a / 1,5,b / 1,9,b").run()
    folder.sql("DELETE FROM t WHERE v = 'b'; UPDATE t SET valid_to = NULL")
    assert codes(folder.csv("a", "k,at,v / 1,6,b / 1,7,c").run()) == ["SF620"]
    assert folder.rows("t WHERE valid_to IS NULL", "v") == [("c",)]


def test_a_text_latest_by_is_ordered_by_the_collation_of_its_source(folder):
    folder.sql("CREATE TABLE a (k int, v text COLLATE nocase)")
    folder.project((FLOW % "mode: upsert, latest_by: v").replace("a.csv", "w.a"))
    for rows in ("(1, 'b'), (2, 'D')", "(1, 'C'), (2, 'c')"):
        folder.sql(f"DELETE FROM a; INSERT INTO a VALUES {rows}")
        folder.run()
    assert folder.rows("t") == [(1, "C"), (2, "D")]


def test_an_upsert_may_leave_out_columns_that_are_named_like_those_of_a_history(folder):
    folder.project(FLOW % "mode: upsert", a="k,v,valid_from,valid_to / 1,a,1,2").run()
    folder.csv("a", "k,v / 1,b").run()
    assert folder.rows("t") == [(1, "b", 1, 2)]


def test_a_history_warns_that_a_retyped_column_hides_an_unchanged_record(folder):
    folder.project(HISTORY % "", a="k,at,v / 1,1,7 / 1,5,7").run()
    folder.sql("ALTER TABLE t ALTER v TYPE text")
    assert "SF620" in codes(folder.csv("a", "k,at,v / 1,3,x").run())


def test_another_flow_does_not_bring_a_deleted_row_back(folder):
    folder.project(CHANGES % ", latest_by: at", a="k,at,op / 1,5,D / 2,1,U").run()
    other = (FLOW % "mode: upsert, latest_by: at").replace("{t:", "{other:")
    folder.project(other, a="k,at,op / 1,3,U / 3,3,U").run()
    assert folder.rows("t", "k") == [(2,), (3,)]


def test_deletes_match_keys_as_the_table_does(folder):
    folder.sql('CREATE TABLE t (k text COLLATE nocase, "at" bigint, op text)')
    for lines in ("a,1,U / b,1,U", "A,5,D", "a,3,U"):
        folder.project(CHANGES % ", latest_by: at", a=f"k,at,op / {lines}").run()
    assert folder.rows("t", "k") == [("b",)]
    assert "both writes" in folder.csv("a", "k,at,op / c,1,U / C,2,D").run(expect=7).err


@pytest.mark.slow
def test_a_history_matches_keys_as_the_table_does(folder):
    times = '"at" bigint, valid_from bigint, valid_to bigint'
    folder.sql(f"CREATE TABLE t (k text COLLATE nocase, v text, {times})")
    for lines in ("a,1,x / b,1,x", "A,5,y / B,2,D / C,9,D", "a,3,z / a,4,z / c,1,x"):
        folder.project(HISTORY % ", delete_when: v = 'D'", a=f"k,at,v / {lines}").run()
    assert folder.rows("t", "lower(k), valid_from, valid_to") == [
        ("a", 1, 3),
        ("a", 3, 5),
        ("a", 5, None),
        ("b", 1, 2),
        ("c", 1, 9),
    ]
    folder.sql("INSERT INTO t VALUES ('a', 'x', 7, 7, NULL)")
    folder.csv("a", "k,at,v / d,1,x").run(expect=7)


def test_keys_that_an_unknown_collation_may_take_for_one_are_a_warning(folder):
    folder.sql("CREATE TABLE t (k text COLLATE noaccent, op text)")
    folder.project(CHANGES % "", a="k,op / é,U / b,U").run()
    assert codes(folder.csv("a", "k,op / b,D / c,U").run()) == []
    assert codes(folder.csv("a", "k,op / e,D").run()) == ["SF621"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flow", "later"),
    [
        (CHANGES, "1,D"),
        (MIRROR, "2,U"),
        (FLOW % "mode: history, delete_when: op = 'D'%s", "1,D"),
    ],
)
def test_a_replay_that_may_undo_a_later_delete_is_a_warning(folder, flow, later):
    text = flow % ", on_error: dead_letter, requires: [k > %d]"
    folder.project(text % 1, a="k,op / 0,U / 1,U / 2,U").run()
    folder.project(text % 0, a=f"k,op / {later}").run()
    assert codes(replay_first_run(folder)) == ["SF620"]


@pytest.mark.parametrize(("first", "code"), [(1, 8), (2, 0)])
def test_dead_letters_are_not_replayed_into_a_part_that_was_replaced_since(folder, first, code):
    text = """
    params: {first: 1, last: 1}
    flows:
      t:
        from: a.csv
        to: w.t
        where: d between $first and $last
        replace_where: d between $first and $last
        on_error: dead_letter
        requires: [k > %d]
    """
    folder.project(text % 1, a="k,d / 1,1 / 2,1 / 3,2").run()
    folder.project(text % 0).run("--param", f"first={first}", "--param", "last=2")
    replay_first_run(folder, expect=code)
    assert folder.rows("t") == [(1, 1), (2, 1), (3, 2)]


@pytest.mark.parametrize("parent", ["w.t: {key: [k], columns: [k]}, ", ""])
def test_items_that_a_rewritten_record_no_longer_has_are_a_warning(folder, parent):
    child = "w.items: {key: [k, x], unnest: xs as x, columns: [k, x]}"
    folder.project(f"flows: {{t: {{from: a.jsonl, mode: upsert, to: {{{parent}{child}}}}}}}")
    for k, xs, expected in [(1, [1, 2], []), (2, [1], []), (1, [1], ["SF618"])]:
        assert codes(folder.write("a.jsonl", f'{{"k": {k}, "xs": {xs}}}').run()) == expected


ITEMS = "key: [k, x], unnest: xs as x, columns: [k, x]"
WITH_PARENT = "t: {from: a, mode: upsert, to: {w.t: {key: [k], columns: [k]}, w.items: {%s}}}"
INTO_ITEMS = "mode: upsert, to: w.items, key: [k, x]"


def nights_of_items(folder, flows, *nights):
    folder.project(f"sources: {{a: {{from: a.jsonl, cursor: at}}}}\nflows: {{{flows}}}")
    other = '{"k": 2, "at": 9, "xs": [5]}'
    return [
        codes(folder.write("a.jsonl", f'{{"k": 1, "at": {at}, "xs": {xs}}}\n{other}').run())
        for at, xs in nights
    ]


@pytest.mark.slow
@pytest.mark.parametrize("at", [1, 20])
@pytest.mark.parametrize(
    ("flows", "left"),
    [
        (WITH_PARENT % ITEMS, [1]),
        (WITH_PARENT % "key: [k, x], unnest: xs as x, columns: {k: 'k::int', x: x}", []),
        (f"v: {{from: a, unnest: xs as x, columns: [k, x]}}, t: {{from: v, {INTO_ITEMS}}}", [1]),
        (f"t: {{sql: 'SELECT k, unnest(xs) AS x FROM a', {INTO_ITEMS}}}", [1]),
        (f"t: {{from: a, mode: history, latest_by: at, to: w.items, {ITEMS}}}", [1]),
    ],
)
def test_a_lost_item_is_a_warning_on_either_side_of_the_cursor(folder, flows, left, at):
    assert nights_of_items(folder, flows, (1, [1, 2]), (at, left)) == [[], ["SF618"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "items"),
    [("delete_missing: true", [1]), ("delete_when: x = 2 AND at > 1", [1, 2])],
)
def test_an_item_that_is_deleted_is_no_warning(folder, settings, items):
    view = "v: {from: a, unnest: xs as x, columns: [k, x, at]}"
    flows = f"{view}, t: {{from: v, {INTO_ITEMS}, columns: [k, x], {settings}}}"
    assert nights_of_items(folder, flows, (1, [1, 2]), (20, items)) == [[], []]
    assert folder.rows("items") == [(1, 1), (2, 5)]


@pytest.mark.slow
def test_an_older_record_has_not_lost_the_items_of_a_later_one(folder):
    flows = (WITH_PARENT % ITEMS).replace("columns: [k]", "columns: [k, at], latest_by: at")
    assert nights_of_items(folder, flows, (5, [1, 2]), (1, [1])) == [[], []]


@pytest.mark.slow
def test_a_backfill_warns_of_a_table_that_keeps_only_its_last_run(folder):
    text = """
    params: {d: 1}
    flows:
      t: {from: a.csv, to: w.t, where: d = $d}
      by_path: {from: $d.csv, to: w.by_path}
      kept: {from: a.csv, to: w.kept, where: d = $d, replace_where: d = $d}
      total: {sql: select count(*) as n from kept, to: w.total}
    """
    folder.project(text, **dict.fromkeys("a123", "d / 1 / 2 / 3"))
    warnings = folder.sureflow("backfill d 1 3").json["warnings"]
    assert sorted(each["message"].split("`")[1] for each in warnings) == ["by_path", "t"]
    folder.sureflow("backfill d 2 3", "--fail-on", "warning", expect=7)


def test_a_view_cannot_delete(folder):
    text = "flows: {v: {from: a.csv, delete_when: op = 'D'}, t: {from: v, to: w.t}}"
    assert "SF344" in folder.project(text, a="k,op / 1,D").run(expect=3).err


@pytest.mark.slow
def test_a_history_of_daily_exports_ends_a_missing_row_on_its_day(folder):
    flow = FLOW % "mode: history, latest_by: $day, delete_missing: true"
    folder.project("params: {day: 2026-01-01}\n" + flow.replace("a.csv", "$day.csv"))
    for day, lines in enumerate(["1,a / 2,a", "1,a", "1,a / 2,a / 3,a", "1,a / 3,b"], 1):
        folder.csv(f"2026-01-0{day}", f"k,v / {lines}")
    columns = "k, day(valid_from), day(valid_to), v"
    others = [(2, 1, 2, "a"), (2, 3, 4, "a"), (3, 3, 4, "a"), (3, 4, None, "b")]
    for again in ((), ("--restart",)):
        folder.sureflow("backfill day 2026-01-01 2026-01-04", *again)
        assert folder.rows("t", columns) == [(1, 1, None, "a"), *others]
    folder.csv("2026-01-02", "k,v / 2,a").run("--param", "day=2026-01-02")
    ones = [(1, 1, 2, "a"), (1, 3, None, "a")]
    assert folder.rows("t", columns) == [*ones, (2, 1, 3, "a"), *others[1:]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "loads",
    [
        [(1, "1 / 3"), (3, "1"), (2, "1 / 2 / 3")],
        [(1, "1 / 3"), (2, "1"), (3, "1"), (2, "1 / 2 / 3")],
        [(3, "1"), (1, "1 / 3"), (2, "1 / 2 / 3")],
    ],
)
def test_a_day_that_is_loaded_late_ends_at_the_next_export_that_lacks_its_row(folder, loads):
    folder.project("params: {day: 2026-01-01}\n" + HISTORY.replace(" at", " $day") % MISSING)
    for day, lines in loads:
        folder.csv("a", f"k / {lines}").run("--param", f"day=2026-01-0{day}", *STRICT)
    found = folder.rows("t", "k, day(valid_from), day(valid_to)")
    assert [row for row in found if row[0] > 1] == [(2, 2, 3), (3, 1, 3)]
    assert found[0][:2] == (1, 1)
    assert folder.sql("SELECT k FROM t WHERE valid_to IS NULL") == [(1,)]


def test_an_upsert_of_an_older_export_is_a_warning(folder):
    flow = MIRROR % ", latest_by: day, columns: {k: k, day: $day}"
    folder.project("params: {day: 2}\n" + flow, a="k / 1 / 3").run()
    for day, lines, expected in [(1, "1 / 2", ["SF620"]), (2, "1 / 3", [])]:
        assert codes(folder.csv("a", f"k / {lines}").run("--param", f"day={day}")) == expected
    assert folder.rows("t") == [(1, 2), (3, 2)]


BY_EXPORT = """params: {day: 2026-01-01}
sources: {a: a.csv}
flows:
  v: {from: a, columns: {k: k, day: $day}}
  t: {%s, to: w.t, key: [k], mode: %s, latest_by: day, delete_missing: true}"""
DAY_INPUTS = [
    "from: v",
    "sql: 'SELECT k, $day AS day FROM a'",
    "sql: 'SELECT DISTINCT k, day FROM a CROSS JOIN (SELECT $day AS day)'",
]


@pytest.mark.slow
@pytest.mark.parametrize("rows", DAY_INPUTS)
def test_a_day_from_a_query_or_view_dates_a_history(folder, rows):
    folder.project(BY_EXPORT % (rows, "history"))
    for day, lines in [(3, "1 / 3"), (1, "1 / 2")]:
        folder.csv("a", f"k / {lines}").run("--param", f"day=2026-01-0{day}", *STRICT)
    found = folder.rows("t", "k, day(valid_from), day(valid_to)")
    assert found == [(1, 1, 3), (1, 3, None), (2, 1, 3), (3, 3, None)]


@pytest.mark.slow
@pytest.mark.parametrize("rows", DAY_INPUTS)
def test_a_day_from_a_query_or_view_shows_an_older_upsert(folder, rows):
    folder.project(BY_EXPORT % (rows, "upsert"), a="k / 3").run("--param", "day=2026-01-03")
    assert codes(folder.csv("a", "k / 1").run()) == ["SF620"]


def test_a_day_that_an_outer_join_may_drop_is_no_constant(folder):
    rows = "sql: 'SELECT k, day FROM a LEFT JOIN (SELECT $day AS day) ON k > 1'"
    folder.project(BY_EXPORT % (rows, "upsert"), a="k / 3").run("--param", "day=2026-01-03")
    assert codes(folder.csv("a", "k / 1").run()) == []


def dated(lines):
    """`1,2` is the key 1 on the second of January."""
    return "k,at / " + lines.replace(",", ",2020-01-0")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["upsert", "history"])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("1,1 / 2,2", ["SF620"]),  # a key has gone back
        ("2,2 / 4,9", ["SF620"]),
        ("4,2 / 5,2", ["SF620"]),  # a dated export
        ("1,1", []),  # the latest rows were deleted
        ("1,1 / 2,4 / 4,2", []),
    ],
)
def test_an_export_is_known_to_be_older_by_its_records(folder, mode, lines, expected):
    text = FLOW % f"mode: {mode}, latest_by: at{MISSING}"
    folder.project(text, a=dated("1,1 / 2,3 / 3,3")).run()
    assert codes(folder.csv("a", dated(lines)).run()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("columns", ["[k]", "[k, at]"])
def test_a_row_that_has_returned_to_a_history_is_no_sign_of_an_older_export(folder, columns):
    folder.project(HISTORY % f"{MISSING}, columns: {columns}", a=dated("1,1 / 2,2 / 3,3")).run()
    folder.csv("a", dated("1,1 / 2,2")).run(*STRICT)
    folder.sql("UPDATE t SET valid_to = valid_to - 3")
    for lines in ("1,1 / 2,2 / 3,3", "1,4 / 2,2 / 3,3"):
        assert codes(folder.csv("a", dated(lines)).run()) == []
    assert folder.rows("t WHERE valid_to IS NULL", "k") == [(1,), (2,), (3,)]


@pytest.mark.slow
def test_a_past_export_that_ends_or_restarts_a_version_now_is_a_warning(folder):
    folder.project(HISTORY % MISSING)
    exports = ["1,1 / 2,1", "1,2 / 2,2 / 3,2", "1,3 / 3,3", "1,4 / 2,4 / 3,4"]
    found = [codes(folder.csv("a", dated(lines)).run()) for lines in exports]
    assert found == [[], [], ["SF620"], ["SF620"]]


@pytest.mark.slow
@pytest.mark.parametrize(("order", "expected"), [("$day", ["SF620"]), ("n", [])])
def test_a_constant_order_that_is_not_written_is_a_warning(folder, order, expected):
    flow = FLOW % f"mode: upsert, columns: [k], latest_by: {order}"
    folder.project("params: {day: 2}\n" + flow, a="k,n / 1,1")
    assert [codes(folder.run()) for _ in range(2)] == [[], expected]


@pytest.mark.slow
@pytest.mark.parametrize("type_", ["TIMESTAMP_S", "TIMESTAMP_MS"])
def test_a_missing_row_ends_at_a_time_that_its_table_can_hold(folder, type_):
    folder.sql(f"CREATE TABLE t (k BIGINT, valid_from {type_}, valid_to {type_})")
    folder.project(HISTORY % f"{MISSING}, columns: [k]")
    for keys in ([1, 2, 3], [1], [1, 2]):
        lines = (f"{k},{2999 if k == 3 else 2020}-01-01 00:00:00" for k in keys)
        folder.csv("a", " / ".join(["k,at", *lines])).run()
        assert [k for (k,) in folder.rows("t WHERE valid_to IS NULL", "k")] == keys


def test_a_bad_record_keeps_its_row_although_where_would_drop_it(folder):
    lookup = "join: {c: {from: c.csv, on: c.id = k, required: true}}"
    text = MIRROR % f", on_error: dead_letter, columns: [k], where: c.n = 1, {lookup}"
    folder.project(text, a="k / 1 / 2 / 3", c="id,n / 1,1 / 2,1 / 3,1").run()
    assert folder.csv("c", "id,n / 1,1 / 3,0").run().json["counts"]["dead_lettered"] == 1
    assert folder.rows("t") == [(1,), (2,)]


def test_a_replay_that_may_undo_a_delete_of_its_own_run_is_a_warning(folder):
    text = CHANGES % ", latest_by: at, columns: [k], on_error: dead_letter, requires: [at > %d]"
    folder.project(text % 1, a="k,op,at / 1,U,1 / 1,D,2 / 2,U,2").run()
    assert codes(folder.project(text % 0).sureflow("retry", "--dead-letters")) == ["SF620"]


@pytest.mark.parametrize("lines", ["1,,D / 2,1,U", "1,,D / 1,2,U"])
def test_a_delete_that_has_no_time_is_a_bad_record(folder, lines):
    folder.project(CHANGES % ", latest_by: at", a="k,at,op / 1,1,U").run()
    assert "`at` is NULL" in folder.csv("a", f"k,at,op / {lines}").run(expect=6).err


def test_a_backfill_runs_again_for_another_database(folder, monkeypatch):
    text = "params: {d: 1}\nflows: {t: {sql: select $d as d, to: w.t, replace_where: d = $d}}"
    project(folder.path, text, w="${URL}")
    for url in ("duckdb:test.duckdb", "duckdb:w.duckdb"):
        monkeypatch.setenv("URL", url)
        folder.sureflow("backfill d 1 2")
    assert folder.rows("t") == [(1,), (2,)]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_record_at_the_time_of_its_delete_is_a_warning(folder, mode):
    text = FLOW % f"mode: {mode}, latest_by: at, delete_when: op = 'D'"
    for lines in ("1,5,U / 2,1,U / 3,1,U", "1,5,D / 2,5,D", "1,5,D / 3,5,U", "3,5,V"):
        folder.project(text, a=f"k,at,op / {lines}").run(*STRICT)
    for key in (1, 2):
        done = folder.csv("a", f"k,at,op / {key},5,U").run(*STRICT, expect=7)
        assert problem(done) == "SF620"
    folder.run(*STRICT)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("track", "mode"), [("", "upsert"), (", track: files", "upsert"), ("", "history")]
)
def test_an_old_value_of_a_field_that_no_record_has_is_a_warning(folder, track, mode):
    def night(line, *options):
        flow = (FLOW % f"mode: {mode}").replace("a.csv", "a")
        folder.project(f"sources: {{a: {{from: a.jsonl{track}}}}}\n{flow}").write("a.jsonl", line)
        return [each["code"] for each in folder.run(*options).json["warnings"]]

    night('{"k": 1, "coupon": "a"}\n{"k": 2, "coupon": "b"}\n{"k": 3, "coupon": "c"}')
    assert night('{"k": 4}') == ["SF515"]
    assert night('{"k": 1}') == ["SF623"]
    assert "SF623" not in night('{"k": 2, "coupon": null}')
    assert (2, None) in folder.rows("t", "k, coupon")
    night('{"k": 5}', "--reconcile")
    assert night('{"k": 3}') == []


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_rows_that_return_to_an_emptied_source_are_not_taken_for_loaded(folder, mode):
    flow = (FLOW % f"mode: {mode}, allow_empty: true{MISSING}").replace("a.csv", "a")
    folder.project("sources: {a: {from: w.a, cursor: k}}\n" + flow)
    folder.sql("CREATE TABLE a (k int)")
    for statement in ("INSERT INTO a VALUES (1), (2)", "DELETE FROM a"):
        folder.sql(statement)
        folder.run()
    folder.sql("INSERT INTO a VALUES (1), (2)")
    done = folder.run().json
    assert (done["counts"]["written"], done["counts"]["flows"]["t"]["missing"]) == ({"t": 1}, 1)


@pytest.mark.slow
def test_a_backfill_notices_an_edit_of_a_query_file(folder):
    def backfill(value):
        folder.write("q.sql", f"SELECT $d AS d, {value} AS v")
        return [each["code"] for each in load_project(folder.path).backfill("d", 1, 2)["warnings"]]

    folder.project("params: {d: 1}\nflows: {t: {file: q.sql, to: w.t, replace_where: d = $d}}")
    with pytest.raises(BuildError):
        backfill("6 // (2 - $d)")
    assert (backfill("7"), folder.rows("t")) == (["SF622"], [(1, 6), (2, 7)])
    assert (backfill("8"), folder.rows("t")) == ([], [(1, 8), (2, 8)])


def test_a_backfill_returns_the_warnings_of_its_runs(folder):
    flows = "flows: {t: {from: a, where: d = $d, to: w.t, mode: append}}"
    folder.project(f"params: {{d: 1}}\nsources: {{a: {{from: a.csv, cursor: d}}}}\n{flows}")
    folder.csv("a", "d / 1 / 2")
    (warning,) = load_project(folder.path).backfill("d", 1, 2)["warnings"]
    assert warning["code"] == "SF616"


def test_a_backfill_notices_another_value_of_a_variable(folder, monkeypatch):
    flow = "{sql: 'SELECT $d AS d, $v AS v', to: w.t, replace_where: d = $d}"
    folder.project(f"params: {{d: '${{D}}', v: '${{V}}'}}\nflows: {{t: {flow}}}")
    ran = []
    for unused, value in ("1a", "2a", "2b"):
        monkeypatch.setenv("D", f"2026-01-0{unused}")
        monkeypatch.setenv("V", value)
        ran.append(len(folder.sureflow("backfill d 2026-02-01 2026-02-01").json["runs"]))
    assert (ran, folder.rows("t", "v")) == ([1, 0, 1], [("b",)])


@pytest.mark.slow
def test_a_backfill_skips_no_values_whose_rows_are_gone(folder):
    text = "params: {d: 1}\nflows: {t: {from: $d.csv, to: w.t, replace_where: d = $d}}"
    folder.project(text).csv("1", "d / 1").csv("2", "d / 2").sureflow("backfill d 1 3", expect=5)
    folder.csv("3", "d / 3")
    for statement in ("DELETE FROM t WHERE d = 2", "DROP TABLE t"):
        folder.sql(statement)
        assert "SF805" in folder.sureflow("backfill d 1 3", expect=8).out
    folder.sureflow("backfill d 1 3", "--restart")
    assert folder.sureflow("backfill d 1 3").json["skipped"] == ["1", "2", "3"]


def test_a_backfill_warns_of_a_part_that_keeps_only_its_last_run(folder):
    folder.project("params: {d: 1}\nflows: {t: {from: $d.csv, to: w.t, replace_where: d > 0}}")
    done = folder.csv("1", "d / 1").csv("2", "d / 2").sureflow("backfill d 1 2")
    assert [each["code"] for each in done.json["warnings"]] == ["SF622"]


def test_a_lookups_column_does_not_stand_in_for_an_absent_field(folder):
    flow = FLOW % "mode: upsert, join: {c: {from: c.csv, on: c.id = k}}"
    folder.project(flow.replace("a.csv", "a.jsonl"), c="id,note / 1,c")
    folder.write("a.jsonl", '{"k": 1, "note": "a"}').run()
    assert "SF623" in folder.write("a.jsonl", '{"k": 1}').run().err


def test_a_declared_field_that_no_record_has_is_written_as_null(folder):
    source = "sources: {a: {from: a.jsonl, columns: {k: int64, coupon: text}}}"
    folder.project(f"{source}\n{FLOW % 'mode: upsert'}".replace("a.csv", "a"))
    for line in ('{"k": 1, "coupon": "a"}', '{"k": 1}'):
        folder.write("a.jsonl", line).run(*STRICT)
    assert folder.rows("t") == [(1, None)]


def test_a_time_with_no_zone_in_a_column_with_one_is_a_warning(folder):
    folder.project(FLOW % "mode: upsert", a="k,at,opens / 1,2026-01-01T10:00+02:00,never").run()
    done = folder.csv("a", "k,at,opens / 1,2026-01-01T10:00,09:30").run()
    assert {"SF516", "SF518"} <= {each["code"] for each in done.json["warnings"]}


def test_a_day_with_no_file_loses_its_rows_whatever_the_state_folder_knows(folder):
    folder.project(BY_DAY % "allow_empty: true").csv("1", "d / 1").run()
    (folder.path / "1.csv").unlink()
    folder.run("--state-dir", str(folder.path / "other"), *STRICT)
    assert folder.rows("t") == []


def test_a_table_with_rows_that_is_left_out_is_a_warning_about_the_data(folder):
    folder.sql("CREATE TABLE t AS SELECT 1 AS d")
    assert problem(folder.project(BY_DAY % "allow_empty: true").run(*STRICT, expect=7)) == "SF625"


def test_records_of_a_day_with_no_file_for_their_lookup_are_a_warning(folder):
    text = BY_DAY % "allow_empty: true, join: {r: {from: r$d.csv, on: r.day = d}}"
    folder.project(text, r1="day,rate / 1,5").csv("1", "d / 1").csv("2", "d / 2").run(*STRICT)
    assert problem(folder.run("--param", "d=2", *STRICT, expect=7)) == "SF625"
    folder.run("--param", "d=3", *STRICT)


def test_a_part_of_a_union_is_no_lookup(folder):
    sql = "FROM a UNION ALL SELECT d FROM b LEFT JOIN c USING (d)"
    flow = f"{{sql: {sql}, to: w.t, replace_where: d = $d, allow_empty: true}}"
    sources = "sources: {a: a$d.csv, b: b$d.csv, c: c$d.csv}"
    files = {"a1": "d / 1", "b1": "d / 1", "c1": "d / 1", "a2": "d / 2", "b3": "d / 3"}
    folder.project(f"params: {{d: 1}}\n{sources}\nflows: {{t: {flow}}}", **files).run()
    folder.run("--param", "d=2", *STRICT)
    assert "`c` has no file" in folder.run("--param", "d=3", *STRICT, expect=7).err


def test_a_replay_does_not_undo_the_correction_of_a_version(folder):
    lookup = ", join: {c: {from: c.csv, on: c.id = v, required: true}}, on_error: dead_letter"
    first = folder.project(HISTORY % lookup, a="k,at,v / 1,1,b", c="id / a").run().json["run"]["id"]
    folder.csv("a", "k,at,v / 1,1,a").csv("c", "id / a / b").run()
    folder.sureflow("retry", "--dead-letters", "--run", first)
    assert folder.rows("t", "v") == [("a",)]


@pytest.mark.slow
@pytest.mark.parametrize("most_kept", [10, 1])
def test_a_history_that_is_restored_forgets_the_undone_export(folder, monkeypatch, most_kept):
    monkeypatch.setattr(tombstones, "MOST_KEPT", most_kept)
    text = "params: {day: 2026-01-01}\n" + HISTORY.replace(" at", " $day") % MISSING
    folder.project(text, a="k,v / 1,a / 2,a / 3,a").run()
    folder.sql("CREATE TABLE saved AS FROM t")
    folder.csv("a", "k,v / 1,a / 2,a / 3,b").run("--param", "day=2062-01-02")
    folder.sql("DELETE FROM t; INSERT INTO t FROM saved")
    assert "taken back" in folder.run("--param", "day=2026-01-02").err
    folder.sql("DELETE FROM t WHERE valid_to IS NOT NULL")  # a purge takes nothing back
    folder.csv("a", "k,v / 1,c / 3,b / 4,a").run("--param", "day=2026-01-03", *STRICT)
    current = "SELECT k, v FROM t WHERE valid_to IS NULL ORDER BY k"
    assert folder.sql(current) == [(1, "c"), (3, "b"), (4, "a")]


@pytest.mark.parametrize(
    ("flow", "record", "lookup"),
    [
        ("columns: {k: 'concat(a, b)'}", "1,5x,1", "1,5"),
        ("columns: {k: 'concat(a, b)'}", "1,5,1,more", "1,5"),
        ("unnest: \"string_split(c, '|') as i\", columns: {k: int(i)}", "1,5,1|x2", "1,5"),
        ("unnest: \"string_split(c, '|') as i\", columns: {k: try_cast(i as int)}", "1,x,1|?", "1,5"),
        ("join: {l: {from: l.csv, on: l.a = a, required: true}}, columns: {k: 'concat(a, l.b)'}", "1,5,1", "9,9"),
    ],
)  # fmt: skip
def test_a_bad_record_with_part_of_its_key_deletes_nothing(folder, flow, record, lookup):
    text = "sources: {a: {from: a.csv, columns: {a: int32, b: int32, c: string}}}\n"
    text += (MIRROR % f", on_error: dead_letter, {flow}").replace("a.csv", "a")
    folder.project(text, a="a,b,c / 3,3,3 / 1,5,1|2", l="a,b / 3,3 / 1,5").run()
    before = folder.rows("t")
    done = folder.csv("a", f"a,b,c / 3,3,3 / {record}").csv("l", f"a,b / 3,3 / {lookup}").run()
    assert ("SF618" in done.err, folder.rows("t")) == (True, before)


@pytest.mark.parametrize("is_link", [True, False])
def test_a_day_whose_files_are_out_of_reach_is_not_an_empty_day(folder, is_link):
    text = """
    params: {day: 1}
    sources: {s: {from: 'in/$day/*.csv'}}
    flows: {t: {from: s, to: w.t, replace_where: d = $day, allow_empty: true}}
    """
    folder.project(text).csv("in/1/a", "d / 1").run()
    (folder.path / "in/1").rename(folder.path / "moved")
    if is_link:
        (folder.path / "in/1").symlink_to("gone")
    else:
        folder.csv("in/1/a.csv/part-0", "d / 1")
    assert ("SF559" in folder.run(expect=5).err, folder.rows("t")) == (True, [(1,)])


def test_a_replace_by_another_flow_clears_the_tombstones(folder):
    upsert = "mode: upsert, key: k, latest_by: at, delete_when: v = 0"
    text = f"flows: {{t: {{from: a.csv, to: w.t, {upsert}}}}}"
    folder.project(text, a="k,at,v / 1,1,1 / 2,9,0").run()
    folder.project("flows: {other: {from: a.csv, to: w.t}}", a="k,at,v / 1,1,1").run()
    folder.project(text, a="k,at,v / 2,2,2").run()
    assert folder.rows("t") == [(1, 1, 1), (2, 2, 2)]

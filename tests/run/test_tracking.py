"""A cursor or a list of files is checked against its tables and its source, night after night."""

import gzip
import json
import os
import shutil
import sys
import zipfile
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sureflow.io.files.input_files import Part
from sureflow.run import runner
from tests.support.servers import PASSWORD, Database
from tests.support.stores import project

BY_CURSOR = """
sources: {s: {from: 'in/*.csv', cursor: at%s}}
flows: {t: {from: s, to: w.t, %s}}
"""
BY_FILES = """
sources: {s: {from: 'in/*.csv', track: files}}
flows: {t: {from: s, to: w.t, %s}}
"""
APPEND, KEYED, UPSERT = "mode: append", "mode: append, key: [k]", "mode: upsert, key: [k]"
HISTORY = "mode: history, key: [k], latest_by: at"


def codes(done, kind="warnings"):
    return [found["code"] for found in done.json[kind] if found["code"] >= "SF6"]


def deliver(folder, **files):
    for name, lines in files.items():
        if lines is None:
            (folder.path / f"in/{name}.csv").unlink()
        else:
            folder.csv(f"in/{name}", f"k,at / {lines}" if lines else "k,at")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("mode", [APPEND, KEYED, UPSERT])
def test_a_late_row_is_reported_until_it_is_reconciled(folder, mode):
    deliver(folder.project(BY_CURSOR % ("", mode)), a="1,1", c="3,3").run()
    assert codes(deliver(folder, a=None, b="2,2").run()) == ["SF614"]
    said = folder.sureflow("run", as_json=False).out.splitlines()
    assert said[1].startswith("rows are missing: 1 from `t`; verification of `w` passed")
    assert "Rows are missing" in folder.report().splitlines()[0]
    assert codes(folder.sureflow("verify")) == ["SF614"]
    assert codes(folder.run("--fail-on", "warning", expect=7), "problems") == ["SF614"]
    done = folder.run("--reconcile", "--fail-on", "warning")
    assert (done.json["counts"]["written"], done.json["missing_rows"]) == ({"t": 1}, None)
    assert folder.rows("t") == [(1, 1), (2, 2), (3, 3)]


def test_a_late_row_that_leaves_the_source_unloaded_stays_in_the_verdict(folder):
    deliver(folder.project(BY_CURSOR % ("", APPEND)), a="1,1", c="3,3").run()
    deliver(folder, b="2,2").run()
    for _ in range(2):
        (folder.path / "in/b.csv").unlink(missing_ok=True)
        assert folder.run().json["missing_rows"] == "rows may be missing from `t`"
    deliver(folder, b="2,2").run("--reconcile")
    assert (codes(folder.run()), len(folder.rows("t"))) == ([], 3)


def test_a_raised_lookback_loads_the_rows_that_it_reaches(folder):
    deliver(folder.project(BY_CURSOR % (", lookback: 1", KEYED)), a="1,1 / 6,6 / 10,10").run()
    folder.project(BY_CURSOR % (", lookback: 6", KEYED))
    assert deliver(folder, b="2,2 / 5,5").run().json["counts"]["flows"]["t"]["missing"] == 1
    assert folder.rows("t", "k") == [(1,), (5,), (6,), (10,)]


@pytest.mark.slow
def test_a_superseded_record_and_a_dead_letter_are_not_missing(folder):
    flow = f"{UPSERT}, on_error: dead_letter, columns: {{k: k, n: 12 // (at - 2), seen: now()}}"
    deliver(folder.project(BY_CURSOR % ("", flow)), a="9,0", b="1,1 / 2,2").run()
    deliver(folder, c="1,3 / 4,4").run()
    assert codes(deliver(folder, a=None).run("--audit")) == ["SF618"]
    assert folder.run("--reconcile").json["counts"]["read"] == 0


def test_an_update_in_the_source_database_hides_no_late_row(postgres, tmp_path):
    postgres.run("CREATE TABLE s (k int PRIMARY KEY, at int); INSERT INTO s VALUES (1, 1), (5, 5)")
    text = (BY_CURSOR % ("", UPSERT)).replace("'in/*.csv'", "db.s")
    folder = project(tmp_path, text, db=postgres.url, w="duckdb:w.duckdb")
    folder.run()
    postgres.run("UPDATE s SET at = 6 WHERE k = 1; INSERT INTO s VALUES (2, 2)")
    assert codes(folder.run()) == ["SF614"]
    postgres.run("DELETE FROM s WHERE k = 5")
    assert codes(folder.run("--reconcile", "--audit")) == ["SF618"]
    assert folder.rows("t") == [(1, 6), (2, 2), (5, 5)]


@pytest.mark.slow
@pytest.mark.parametrize("text", [BY_CURSOR % ("", APPEND), BY_FILES % APPEND, BY_FILES % UPSERT])
def test_a_changed_table_is_repaired(each_target, text):
    folder = deliver(each_target.project(text), a="1,1", b="2,2 / 3,3")
    folder.run()
    folder.change("t", "DELETE FROM t WHERE k = 2")
    assert codes(deliver(folder, c="4,4").run()) == ["SF617"]
    assert (codes(folder.run()), folder.rows("t", "k")) == ([], [(1,), (2,), (3,), (4,)])


@pytest.mark.slow
def test_rows_from_elsewhere_are_reported_until_they_are_accepted(folder):
    deliver(folder.project(BY_FILES % UPSERT), a="1,1").run()
    folder.sql("INSERT INTO t VALUES (7, 7)")
    said = [codes(folder.run(*options)) for options in ([], [], ["--reconcile"], [])]
    assert said == [["SF617", "SF618"], ["SF618"], ["SF618"], []]


def test_rows_that_a_restore_lost_for_good_stay_in_the_verdict(delta, tmp_path):
    folder = project(tmp_path, BY_FILES % APPEND, w=delta.url)
    deliver(folder, a="1,1").run()
    deliver(folder, b="2,2", c="3,3").run()
    delta.table("t").restore(0)
    assert codes(deliver(folder, a=None, b=None).run()) == ["SF617", "SF614"]
    assert codes(deliver(folder, a="1,1", b="2,2").run()) == ["SF614"]
    assert sorted(delta.read("t")["k"].to_pylist()) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("dropped", ["orders", "items"])
def test_a_flow_with_one_table_dropped_fills_only_that(folder, dropped):
    text = """
    sources: {s: {from: s.jsonl, cursor: id}}
    flows:
      f:
        from: s
        mode: append
        to:
          w.orders: {key: [id], columns: [id]}
          w.items: {unnest: items as item, columns: {id: id, item: item}}
    """
    folder.project(text).write("s.jsonl", '{"id": 1, "items": [7, 7]}\n{"id": 2, "items": [8]}\n')
    folder.run()
    folder.sql(f"DROP TABLE {dropped}")
    assert codes(folder.run()) == ["SF617"]
    assert (folder.rows("orders"), folder.rows("items")) == ([(1,), (2,)], [(1, 7), (1, 7), (2, 8)])


def test_rows_that_can_not_be_recognized_stop_a_repair(folder):
    deliver(folder.project(BY_CURSOR % ("", APPEND + ", columns: {r: random()}")), a="1,1 / 2,2")
    folder.run()
    folder.sql("DELETE FROM t WHERE rowid = 0")
    assert codes(folder.run(expect=5), "problems") == ["SF615"]


@pytest.mark.slow
def test_a_replay_onto_a_changed_table_leaves_it_to_be_repaired(folder):
    flow = APPEND + ", on_error: dead_letter, columns: {k: k, n: 6 // %s}"
    deliver(folder.project(BY_CURSOR % ("", flow % "(at - 2)")), a="1,1 / 2,2").run()
    folder.sql("DELETE FROM t")
    folder.project(BY_CURSOR % ("", flow % "at")).sureflow("retry", "--dead-letters", expect=7)
    assert "SF617" in codes(folder.run())
    assert folder.rows("t", "k") == [(1,), (2,)]


def test_a_full_refresh_warns_of_the_rows_that_it_drops(folder):
    deliver(folder.project(BY_CURSOR % ("", APPEND)), a="1,1", b="2,2").run()
    refused = deliver(folder, a=None).run("--full-refresh", "--fail-on", "warning", expect=7)
    assert (codes(refused, "problems"), len(folder.rows("t"))) == (["SF619"], 2)
    assert (codes(folder.run("--full-refresh")), folder.rows("t")) == (["SF619"], [(2, 2)])


def test_an_overtaken_run_is_not_resumed_from_any_state_folder(folder):
    text = "flows: {t: {from: %s.csv, to: w.t}}"
    folder.project(text % "a", a="k / 1", b="k / 2").sql("CREATE TABLE t (k bigint CHECK (k > 1))")
    monday = ("--state-dir", str(folder.path / "monday"))
    folder.run(*monday, expect=6)
    folder.sql("DROP TABLE t")
    folder.project(text % "b").run()
    done = folder.project(text % "a").sureflow("retry", *monday, expect=8)
    assert (codes(done, "problems"), folder.rows("t")) == (["SF804"], [(2,)])


def test_a_resume_notices_that_the_key_of_its_source_has_moved(folder):
    folder.project("flows: {f: {from: w.s, to: w.out, ensures: [unique(id)]}}")
    folder.sql("CREATE TABLE s (id int PRIMARY KEY, k int NOT NULL); CREATE TABLE out (id int)")
    folder.run(expect=5)
    folder.sql("DROP TABLE out; CREATE OR REPLACE TABLE s (id int NOT NULL, k int PRIMARY KEY)")
    assert "constraints since the proof" in folder.sureflow("resume", expect=5).err


@pytest.mark.slow
def test_each_file_is_loaded_once_by_its_content(folder):
    folder.project(BY_FILES % APPEND + "verify: {n: {table: t, rules: [at > 0]}}")
    assert folder.run().json["tables"] == []
    deliver(folder, a="1,5", again="1,5", later="").run()
    deliver(folder, a=None, again=None, later=None).run()
    shutil.rmtree(folder.path / ".sureflow")
    assert folder.run().json["counts"]["written"] == {"t": 0}
    deliver(folder, renamed="1,5", later="2,1").run()
    assert folder.rows("t") == [(1, 5), (2, 1)]
    assert codes(deliver(folder, later="2,1 / 3,1").run(expect=9), "problems") == ["SF903"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "nights"),
    [(UPSERT, ["1,1", "1,2 / 2,2", "1,1"]), (KEYED, ["1,1", "1,1 / 2,2"])],
)
def test_a_changed_file_is_new_data_where_there_is_a_key(folder, mode, nights):
    for lines in nights:
        assert codes(deliver(folder.project(BY_FILES % mode), a=lines).run()) == []
    assert folder.rows("t") == [(1, 1), (2, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flow", "second", "warned"),
    [(UPSERT, "1,2", ["SF620"]), (UPSERT, "2,2", []), (UPSERT + ", latest_by: at", "1,2", [])],
)
def test_a_skipped_file_that_would_change_a_row_is_a_warning(folder, flow, second, warned):
    deliver(folder.project(BY_FILES % flow), a="1,1").run()
    assert codes(deliver(folder, b=second, b_again=second).run()) == []
    assert codes(deliver(folder, c="1,1").run()) == warned


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flow", "fresh", "warned"),
    [
        (UPSERT, "1,2", ["SF620"]),
        (UPSERT, "1,1 / 2,2", []),
        (UPSERT + ", latest_by: at", "1,2", []),
        (UPSERT + ", delete_when: at = 2", "1,2", ["SF620"]),
    ],
)
def test_a_skipped_file_is_held_against_the_new_files_of_its_run(folder, flow, fresh, warned):
    deliver(folder.project(BY_FILES % flow), a="1,1").run()
    assert codes(deliver(folder, b=fresh, c="1,1").run()) == warned


def test_a_changed_flow_warns_of_the_files_that_it_has_had(folder):
    deliver(folder.project(BY_FILES % (APPEND + ", where: k > 1")), a="1,1 / 2,1").run()
    folder.project(BY_FILES % APPEND)
    assert [codes(folder.run()) for _ in range(2)] == [["SF616"], []]


UNWRITTEN = UPSERT + ", latest_by: at, columns: [k]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "record", "warned"),
    [
        (BY_FILES % UNWRITTEN, "1,3", ["SF620"]),
        (BY_CURSOR % (", lookback: 9", UNWRITTEN), "1,3", ["SF620"]),
        (BY_CURSOR % (", lookback: 9", UNWRITTEN), "1,7", []),
        (BY_CURSOR % (", lookback: 9", UPSERT), "1,3", ["SF620"]),
        (BY_CURSOR % (", lookback: 9", UPSERT), "2,3 / 3,3", []),
    ],
    ids=["files", "cursor", "in order", "no latest_by", "no later row"],
)
def test_a_late_record_that_may_overwrite_a_later_row_is_a_warning(folder, text, record, warned):
    assert codes(deliver(folder.project(text), a="1,5 / 2,1").run()) == []
    assert codes(deliver(folder, b=record).run()) == warned
    assert codes(folder.run()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flows", "warned"),
    [
        ("t: {sql: 'SELECT s.k, now() AS loaded FROM d JOIN s USING (k)', %s}", ["SF616"]),
        ("t: {sql: 'SELECT s.k FROM s JOIN d USING (k)', %s}", []),
        ("raw: {from: s, to: w.raw, mode: append}, t: {from: raw, %s}", ["SF616"]),
    ],
)
def test_an_append_that_gets_old_records_of_a_tracked_source_warns(folder, flows, warned):
    sources = "sources: {s: {from: 'in/*.csv', track: files}, d: d.csv}"
    folder.project(f"{sources}\nflows: {{{flows % 'to: w.t, mode: append'}}}", d="k / 1 / 2")
    assert codes(deliver(folder, a="1,1").run()) == []
    assert codes(deliver(folder, b="2,1").run()) == warned


def test_a_bad_record_of_a_tracked_file_is_named_and_set_aside_once(folder):
    text = BY_FILES % (APPEND + ", on_error: dead_letter, requires: [k > 0]")
    folder.project(text.replace("track:", "columns: {at: int32}, track:"))
    deliver(folder, b="1,x / 2,2").run()
    deliver(folder, a="3,3 / 4,y", c="5,5 / 0,0").run()
    places = [("in/a.csv:3",), ("in/b.csv:2",), ("in/c.csv:3",)]
    assert (folder.rows("_sureflow_dlq", "place"), len(folder.rows("t"))) == (places, 3)


@pytest.mark.parametrize("track", [", track: files", ""])
def test_a_parquet_file_that_is_delivered_again_is_appended_once(folder, track):
    folder.project(
        f"sources: {{s: {{from: s.parquet{track}}}}}\nflows: {{t: {{from: s, to: w.t, {APPEND}}}}}"
    )
    for time in (1_000_000, 2_000_000):
        pq.write_table(pa.table({"k": [1, 2]}), folder.path / "s.parquet")
        os.utime(folder.path / "s.parquet", (time, time))
        folder.run()
    assert folder.rows("t") == [(1,), (2,)]


def test_a_header_alone_retypes_nothing(folder):
    text = f"""
    flows:
      t: {{from: a.csv, to: w.t, {UPSERT}}}
      total: {{sql: SELECT sum(n) AS n FROM t, to: w.total}}
    """
    folder.project(text, a="k,n / 1,250").run()
    assert folder.csv("a", "k,n").run("--fail-on", "warning").json["counts"]["written"]["t"] == 0
    shutil.rmtree(folder.path / ".sureflow")
    folder.run()
    assert folder.rows("total") == [(250,)]


def test_identical_rows_are_no_tie(folder):
    folder.project("flows: {t: {from: 'in/*.csv', to: w.t, key: [k], latest_by: at}}")
    deliver(folder, a="1,5 / 1,4", b="1,5").run()
    assert folder.rows("t") == [(1, 5)]
    folder.csv("in/a", "k,at,v / 1,5,x").csv("in/b", "k,at,v / 1,5,y").sql("DROP TABLE t")
    folder.run(expect=7)


def test_a_later_row_that_is_written_while_the_run_stages_still_wins(
    postgres, tmp_path, monkeypatch
):
    from sureflow.io.stores.postgres.staging import PostgresStaging

    postgres.run("CREATE TABLE t (k int8 PRIMARY KEY, at int8); INSERT INTO t VALUES (1, 1)")
    flows = f"flows: {{t: {{from: a.csv, to: w.t, {UPSERT}, latest_by: at}}}}"
    monkeypatch.setattr(
        PostgresStaging, "prepare_schema", lambda _: postgres.run("UPDATE t SET at = 9")
    )
    project(tmp_path, flows, w=postgres.url).csv("a", "k,at / 1,5 / 2,5").run()
    assert postgres.run("SELECT * FROM t ORDER BY k") == [(1, 9), (2, 5)]


def test_the_dead_letters_of_a_lake_load_that_died_are_not_kept_twice(delta, tmp_path):
    flow = APPEND + ", on_error: dead_letter, requires: [k > 0]"
    folder = project(tmp_path, BY_CURSOR % ("", flow), w=delta.url)
    deliver(folder, a="1,1 / -1,1").run()
    table = delta.table("t").table_uri.removeprefix("file://").rstrip("/")
    shutil.copytree(table, tmp_path / "before")
    deliver(folder, b="2,2 / -2,2").run()
    shutil.rmtree(table)
    shutil.move(tmp_path / "before", table)
    folder.run()
    assert sorted(delta.read("_sureflow_dlq")["place"].to_pylist()) == ["in/a.csv:3", "in/b.csv:3"]


@pytest.mark.slow
def test_only_the_last_record_has_the_window(folder):
    folder.project(BY_CURSOR % ("", APPEND))
    for night in range(3):
        deliver(folder, **{f"f{night}": " / ".join(f"{k},{night}" for k in range(500))}).run()
        folder.run()
    records = folder.sql("SELECT record FROM _sureflow.commits ORDER BY position")
    assert [bool(json.loads(record)["cursor"]["seen"]) for (record,) in records] == [0, 0, 1]


@pytest.mark.slow
def test_a_history_takes_tracked_files_through_a_view_and_a_lookup(folder):
    text = """
    sources: {s: {from: 'in/*.csv', track: files}}
    flows:
      v: {from: s, where: k > 0}
      t:
        from: v
        join: {n: {from: names.csv, on: n.id = k}}
        columns: {k: k, at: at, name: n.name}
        to: w.t
        mode: history
        key: [k]
    """
    deliver(folder.project(text, names="id,name / 1,a"), a="1,1 / 0,0").run()
    deliver(folder, b="1,2").run()
    assert codes(folder.run("--full-refresh", "--audit")) == []
    assert folder.rows("t", '"at", valid_to IS NULL') == [(1, False), (2, True)]


def test_a_record_that_a_lookup_kept_out_is_missing_once_it_is_let_in(folder):
    flow = "mode: append, key: [k], join: {c: {from: c.csv, on: c.id = k}}, where: c.is_known"
    folder.csv("in/a", "k,at / 1,1 / 2,2")
    folder.project(BY_CURSOR % ("", flow), c="id,is_known / 1,false / 2,true").run()
    assert "SF614" not in folder.run().err
    assert "SF614" in folder.csv("c", "id,is_known / 1,true / 2,true").run().err
    folder.run("--reconcile")
    assert folder.rows("t", "k") == [(1,), (2,)]


@pytest.mark.parametrize("source", [BY_FILES, BY_CURSOR % ("", "%s")])
def test_a_record_that_the_clock_kept_out_is_missing_once_it_is_let_in(folder, monkeypatch, source):
    class Future(datetime):
        @classmethod
        def now(cls, tz):
            return datetime(3000, 1, 1, tzinfo=tz)

    folder.csv("in/a", "k,at / 1,2020-01-01 / 2,2999-01-01")
    folder.project(source % "mode: append, where: at < current_date").run()
    monkeypatch.setattr(runner, "datetime", Future)
    assert "SF614" in folder.run().err


LOOKUP = "join: {c: {from: c.csv, on: c.id = k%s}}"
ITEMS = f"{LOOKUP % ', many: true'}, unnest: c as item, columns: {{k: k, n: item.n}}"
CODES = f"{LOOKUP % ''}, columns: {{k: k, n: c.n}}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flow", "later", "rows"),
    [
        (f"mode: upsert, key: [k, n], {ITEMS}", "1,9 / 1,7", [(1, 7), (1, 9), (2, 8)]),
        (f"{APPEND}, {ITEMS}", "1,9 / 1,6 / 1,7", [(1, 6), (1, 7), (1, 9), (2, 8)]),
        (f"mode: upsert, key: [n], delete_missing: true, {CODES}", "1,9", [(1, 9), (2, 8)]),
        (f"{UPSERT}, delete_when: c.n = 9, {CODES}", "1,9", [(2, 8)]),
    ],
)
def test_rows_that_a_lookup_now_gives_for_an_old_record_are_missing(folder, flow, later, rows):
    deliver(folder.project(BY_CURSOR % ("", flow), c="id,n / 1,7 / 2,8"), a="1,1 / 2,2").run()
    assert codes(folder.csv("c", f"id,n / {later} / 2,8").run()) == ["SF614"]
    folder.run("--reconcile")
    assert (folder.rows("t"), codes(folder.run())) == (rows, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "expected"),
    [({"a": "1,1 / 9,2 / 3,3"}, ["SF616"]), ({"a": None, "b": "9,2"}, []), ({"b": "9,2"}, [])],
)
def test_an_append_of_a_row_that_was_edited_at_the_cursor_is_a_warning(folder, files, expected):
    deliver(folder.project(BY_CURSOR % ("", APPEND)), a="1,1 / 2,2").run()
    assert codes(deliver(folder, **files).run()) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "between"),
    [
        (BY_FILES % APPEND, (BY_FILES % APPEND).replace("{t:", "{other:")),
        (BY_CURSOR % ("", APPEND), (BY_CURSOR % ("", APPEND)).replace("{t:", "{other:")),
        (BY_FILES % APPEND, BY_CURSOR % ("", APPEND)),
        (BY_CURSOR % ("", KEYED), BY_FILES % KEYED),
    ],
)
def test_an_edit_that_is_undone_loads_no_record_twice(folder, first, between):
    for k, text in enumerate([first, between, first, first], 1):
        done = deliver(folder.project(text), **{f"f{k}": f"{k},{k}"}).run()
        assert k == 2 or codes(done) == ["SF616"] * (k == 3)
    assert folder.rows("t", "k") == [(1,), (2,), (3,), (4,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("where: k > 1", LOOKUP % ""),
        ("key: [k]", "key: [k, at]"),
        ("track: files", "track: files, nulls: ['2']"),
    ],
)
def test_an_edit_is_noticed_whatever_it_does_to_the_plan(folder, old, new):
    text = BY_FILES % f"{UPSERT}, columns: [k, at], where: k > 1"
    deliver(folder.project(text, c="id / 1"), a="1,1 / 3,2").run()
    assert codes(folder.project(text.replace(old, new)).run()) == ["SF616"]
    assert codes(folder.csv("in/a", "k,at,more / 4,4,4").run()) == []


@pytest.mark.slow
@pytest.mark.parametrize(("later", "expected"), [("1,5", ["SF620"]), ("3,5", [])])
def test_a_corrected_file_that_undoes_a_later_one_is_a_warning(folder, later, expected):
    deliver(folder.project(BY_FILES % UPSERT), a="1,1 / 2,1").run()
    deliver(folder, b=later).run()
    assert codes(deliver(folder, a="1,1 / 2,2").run()) == expected


def test_each_correction_of_a_file_is_held_against_those_since_its_first_load(folder):
    deliver(folder.project(BY_FILES % UPSERT), a="1,1 / 2,1").run()
    nights = [{"b": "1,5"}, {"a": "1,5 / 2,2"}, {"a": "1,1 / 2,2"}]
    assert [codes(deliver(folder, **files).run()) for files in nights] == [[], [], ["SF620"]]


@pytest.mark.slow
@pytest.mark.parametrize("flow", [f"{UPSERT}, latest_by: at", HISTORY])
@pytest.mark.parametrize(
    ("again", "expected"), [("1,5,x,U", ["SF620"]), ("1,5,,D", ["SF620"]), ("1,6,x,U", [])]
)
def test_a_corrected_file_that_ties_with_a_later_one_is_a_warning(folder, flow, again, expected):
    folder.project(BY_FILES % f"{flow}, delete_when: op = 'D'")
    folder.csv("in/a", "k,at,v,op / 1,5,x,U / 2,5,x,U").run()
    folder.csv("in/b", "k,at,v,op / 1,5,y,U / 2,4,y,U").run()
    assert codes(folder.csv("in/a", f"k,at,v,op / {again} / 2,5,z,U").run()) == expected


@pytest.mark.parametrize(("first", "late"), [("1,5,U", "1,3,D"), ("1,5,D / 2,5,U", "1,3,U")])
def test_a_late_record_among_deletes_in_no_order_is_a_warning(folder, first, late):
    folder.project(BY_CURSOR % (", lookback: 9", f"{UPSERT}, delete_when: op = 'D'"))
    folder.csv("in/a", f"k,at,op / {first}").run()
    assert codes(folder.csv("in/b", f"k,at,op / {late}").run()) == ["SF620"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "flow", "later"),
    [
        ("track: files", f"{UPSERT}, delete_when: v = 'D'", "1,2,D"),
        ("track: files", "mode: history, key: [k]", "1,2,y"),
        ("track: files", f"{UPSERT}, latest_by: at", "1,1,y"),
        ("track: files", HISTORY, "1,1,y"),
        ("cursor: at", f"{UPSERT}, delete_when: v = 'D'", "1,2,D"),
        ("cursor: at", "mode: history, key: [k]", "1,2,y"),
        ("cursor: at", f"{UPSERT}, columns: [k, v]", "1,2,y"),
        ("cursor: at", f"{UPSERT}, columns: [k, v], latest_by: at", "1,2,y"),
    ],
)
def test_reconciling_warns_that_it_may_undo_a_file_that_is_gone(folder, source, flow, later):
    folder.project(BY_FILES.replace("track: files", source) % flow)
    folder.csv("in/base", "k,at,v / 1,1,x / 2,1,x").run()
    folder.csv("in/changes", f"k,at,v / {later}").run()
    assert codes(folder.csv("in/changes", "k,at,v / 3,3,x").run()) == []
    assert codes(folder.run("--reconcile")) == ["SF620"]


def test_reconciling_undoes_no_file_that_came_earlier(folder):
    text = BY_FILES % f"{UPSERT}, delete_when: at = 0, where: k < %d"
    deliver(folder.project(text % 3), a="1,1").run()
    deliver(folder, a=None, b="2,2 / 3,3").run()
    assert "SF620" not in codes(folder.project(text % 4).run("--reconcile"))
    assert folder.rows("t") == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.slow
def test_old_rows_lack_the_values_of_a_column_that_their_source_has_gained(postgres, tmp_path):
    postgres.run("CREATE TABLE s (k int, at int); INSERT INTO s VALUES (1, 1), (2, 2), (3, 3)")
    text = (BY_CURSOR % ("", f"{UPSERT}, on_schema_change: add_columns")).replace("in/*.csv", "d.s")
    folder = project(tmp_path, text, d=postgres.url, w="duckdb:w.duckdb")
    folder.run()
    for missing, change in enumerate(["ALTER TABLE s ADD n int; ", ""], 1):
        postgres.run(f"{change}UPDATE s SET n = 7 WHERE k = {missing}")
        assert folder.run().json["counts"]["flows"]["t"]["missing"] == missing
    folder.run("--reconcile")
    assert folder.rows("t", "k, n") == [(1, 7), (2, 7), (3, None)]


def test_a_replay_of_a_record_that_a_later_run_has_loaded_is_a_warning(folder):
    lookup = "join: {c: {from: c.csv, on: c.id = k, required: true}}, on_error: dead_letter"
    folder.project(BY_CURSOR % ("", f"{APPEND}, columns: [k], {lookup}"), c="id / 2")
    first = deliver(folder, a="1,1 / 2,2").run().json["run"]["id"]
    folder.csv("c", "id / 1 / 2").csv("in/a", "k,at,n / 1,1,0 / 2,2,0").run("--reconcile")
    assert codes(folder.sureflow("retry", "--dead-letters", "--run", first)) == ["SF616"]


def test_a_source_that_the_same_run_writes_is_a_warning(folder):
    text = """
    sources: {s: {from: w.raw, cursor: k}}
    flows:
      raw: {from: a.csv, to: w.raw}
      t: {from: s, to: w.t, mode: append}
    """
    folder.project(text, a="k / 1")
    said = [codes(folder.run(*chosen)) for chosen in (["--select=raw"], ["--select=t"], [])]
    assert said == [[], [], ["SF624"]]


def test_a_file_is_the_same_however_it_is_packed(folder):
    folder.project((BY_FILES % APPEND).replace("*.csv", "*"))
    deliver(folder, a="1,1").run()
    content = (folder.path / "in/a.csv").read_bytes()
    (folder.path / "in/b.csv.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(folder.path / "in/c.zip", "w") as archive:
        archive.writestr("old.csv", content)
        archive.writestr("new.csv", "k,at\n2,2\n")
        archive.writestr("twin.csv", "k,at\n2,2\n")
    folder.run()
    assert folder.rows("t") == [(1, 1), (2, 2), (2, 2)]


def test_an_append_of_a_file_that_was_packed_again_is_a_repeat(folder):
    folder.project("flows: {t: {from: a.csv.gz, to: w.t, mode: append}}")
    for time in (1, 2):
        (folder.path / "a.csv.gz").write_bytes(gzip.compress(b"k\n1\n", mtime=time))
        folder.run()
    assert folder.rows("t") == [(1,)]


def test_a_file_that_is_listed_by_its_packed_bytes_stays_loaded(folder, monkeypatch):
    folder.project((BY_FILES % APPEND).replace("in/*.csv", "*.gz"))
    (folder.path / "a.csv.gz").write_bytes(gzip.compress(b"k\n1\n"))
    with monkeypatch.context() as patch:
        patch.setattr(Part, "is_packed", False)
        folder.run()
    assert (codes(folder.run()), folder.rows("t")) == ([], [(1,)])


@pytest.mark.slow
@pytest.mark.parametrize("text", [BY_FILES % HISTORY, BY_CURSOR % (", lookback: 5", HISTORY)])
def test_reconciling_a_history_undoes_no_correction(folder, text):
    folder.project(text).csv("in/b", "k,at,v / 1,1,x / 2,1,x / 2,2,y").run()
    folder.csv("in/a", "k,at,v / 1,1,y / 2,2,x").run()
    assert codes(folder.run("--reconcile", "--audit")) == []
    assert folder.rows("t") == [(1, 1, "y", 1, None), (2, 1, "x", 1, None)]


@pytest.mark.slow
def test_a_correction_to_the_version_before_is_missing_until_it_is_loaded(folder):
    folder.project(BY_CURSOR % ("", HISTORY)).csv("in/a", "k,at,v / 1,1,x / 1,2,y / 2,9,z").run()
    assert codes(folder.csv("in/a", "k,at,v / 1,1,x / 1,2,x / 2,9,z").run()) == ["SF614"]
    folder.run("--reconcile")
    assert folder.rows("t", "k, v") == [(1, "x"), (2, "z")]


def test_a_key_that_returns_on_the_day_that_it_was_missed_is_missing(folder):
    folder.project(BY_CURSOR % ("", f"{HISTORY}, delete_missing: true"))
    both = "1,2020-01-01 / 2,2020-01-02"
    said = [codes(deliver(folder, a=lines).run()) for lines in (both, "2,2020-01-02", both)]
    assert said == [[], [], ["SF614"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "nights"),
    [
        (BY_CURSOR % (", lookback: 5", "%s"), [{"a": "1,5"}, {"b": "1,3"}]),
        (BY_FILES, [{"a": "1,1"}, {"b": "1,2"}, {"a": "1,1 / 2,1"}]),
    ],
)
def test_an_older_record_that_becomes_the_current_version_is_a_warning(folder, text, nights):
    folder.project(text % "mode: history, key: [k]")
    *earlier, last = (codes(deliver(folder, **files).run()) for files in nights)
    assert (any(earlier), last) == (False, ["SF620"])


def test_a_renamed_file_that_grows_is_not_appended_again(folder):
    deliver(folder.project(BY_FILES % APPEND), a="1,1").run()
    deliver(folder, a=None, b="1,1").run()
    assert codes(deliver(folder, b="1,1 / 2,2").run(expect=9), "problems") == ["SF903"]


def test_an_append_that_is_no_longer_tracked_warns_of_its_doubles(folder):
    deliver(folder.project(BY_FILES % APPEND), a="1,1").run()
    assert codes(folder.project(BY_FILES.replace(", track: files", "") % APPEND).run()) == ["SF616"]


def test_rows_of_the_window_lack_the_values_of_a_new_column_too(folder):
    folder.project(BY_CURSOR % (", lookback: 9", f"{UPSERT}, on_schema_change: add_columns"))
    deliver(folder, a="1,1 / 2,2").run()
    assert codes(folder.csv("in/a", "k,at,v / 1,1,x / 2,2,").run()) == ["SF614"]
    folder.run("--reconcile")
    assert folder.rows("t") == [(1, 1, "x"), (2, 2, None)]


def test_a_cursor_needs_only_its_columns_and_notices_a_wider_grant(postgres, tmp_path):
    user = f"user_{postgres.name}"
    postgres.run(
        "CREATE TABLE s AS SELECT k, k AS at, k AS v FROM generate_series(1, 2) k;"
        f"CREATE USER {user} PASSWORD '{PASSWORD}'; GRANT SELECT (k, at) ON s TO {user}"
    )
    text = BY_CURSOR % ("", f"{UPSERT}, on_schema_change: add_columns")
    url = postgres.server.url(postgres.name, user)
    folder = project(tmp_path, text.replace("'in/*.csv'", "db.s"), db=url, w="duckdb:w.duckdb")
    assert [codes(folder.run()) for _ in range(2)] == [[], []]
    postgres.run(f"GRANT SELECT ON s TO {user}")
    assert codes(folder.run()) == ["SF614"]


def test_a_source_database_that_is_swapped_for_its_clone_is_compared(postgres, tmp_path):
    name, admin = postgres.name, Database(postgres.server, "postgres")
    postgres.run("CREATE TABLE s AS SELECT k, k AS at, k AS v FROM generate_series(1, 2) k")
    admin.run(f"CREATE DATABASE {name}_saved TEMPLATE {name}")
    postgres.run("UPDATE s SET v = 9 WHERE k = 1")
    text = (BY_CURSOR % ("", UPSERT)).replace("'in/*.csv'", "db.s")
    folder = project(tmp_path, text, db=postgres.url, w="duckdb:w.duckdb")
    folder.run()
    admin.run(f"DROP DATABASE {name} WITH (FORCE)")
    admin.run(f"ALTER DATABASE {name}_saved RENAME TO {name}")
    assert codes(folder.run()) == ["SF614"]


def test_an_attribute_that_is_dropped_and_added_again_changes_old_rows(postgres, tmp_path):
    postgres.run(
        "CREATE TYPE pair AS (a int, b int);"
        "CREATE TABLE s AS SELECT k, k AS at, ARRAY[(k, k)::pair] AS v FROM generate_series(1, 2) k"
    )
    text = (BY_CURSOR % ("", UPSERT)).replace("'in/*.csv'", "db.s")
    folder = project(tmp_path, text, db=postgres.url, w="duckdb:w.duckdb")
    folder.run()
    postgres.run("ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE b int")
    assert codes(folder.run()) == ["SF614"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", [APPEND, KEYED, UPSERT])
def test_a_computed_column_is_still_compared_after_its_input_is_retyped(folder, mode):
    folder.project(BY_CURSOR % ("", f"{mode}, columns: {{k: k, cents: '(v * 100)::bigint'}}"))
    folder.csv("in/a", "k,at,v / 1,1,1.5 / 2,2,2.5").run()
    assert codes(folder.csv("in/b", "k,at,v / 3,3,1.25").run("--audit")) == []
    assert codes(folder.csv("in/a", "k,at,v / 1,1,7.5 / 2,2,2.5").run()) == ["SF614"]


def test_a_retyped_number_that_prints_otherwise_doubles_no_row(folder):
    folder.project(BY_CURSOR % ("", f"{APPEND}, columns: {{k: k, text: 'v::text'}}"))
    folder.csv("in/a", "k,at,v / 1,1,1.5").run()
    folder.csv("in/b", "k,at,v / 2,2,1.25").run("--reconcile")
    assert folder.rows("t") == [(1, "1.5"), (2, "1.25")]


@pytest.mark.parametrize(
    ("first", "second", "code", "rows"),
    [
        ({"a": "1"}, {"a": "1\n2", "b": "3"}, 9, [1]),
        ({"a": "1", "b": "3"}, {"a": "1\n2"}, 9, [1, 3]),
        ({"a": "1"}, {"a": "1", "b": "3"}, 0, [1, 3]),
    ],
)
def test_a_zip_that_gains_or_loses_members_is_a_known_name(folder, first, second, code, rows):
    folder.project(BY_FILES.replace("in/*.csv", "*.zip") % APPEND)
    for members, expected in ((first, 0), (second, code)):
        with zipfile.ZipFile(folder.path / "export.zip", "w") as archive:
            for name, lines in members.items():
                archive.writestr(f"{name}.csv", f"k\n{lines}\n")
        folder.run(expect=expected)
    assert folder.rows("t") == [(k,) for k in rows]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("columns: {k: k / 2, v: v}", "columns: {k: k / 2, v: v}, semantics: duckdb"),
        ("columns: {k: \"'a  ' || k\", v: v}", "columns: {k: \"'a ' || k\", v: v}"),
    ],
)
def test_a_small_edit_is_noticed_on_the_night_of_a_new_type(folder, first, second):
    folder.project(BY_FILES % f"{APPEND}, {first}").csv("in/a", "k,v / 1,1.25").run()
    deliver(folder, a=None).project(BY_FILES % f"{APPEND}, {second}")
    assert codes(folder.csv("in/b", "k,v / 2,1.5").run()) == ["SF616"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("required: false", "required: true", ["SF616"]),
        ("requires: [k > 0]", "requires: [k > 1]", ["SF616"]),
        ("max_errors: 5", "max_errors: 6, description: daily, allow_empty: true", []),
        ("required: false", "many: false", []),
    ],
)
def test_each_key_that_decides_rows_is_an_edit_on_the_night_of_a_new_type(
    folder, old, new, expected
):
    lookup = "join: {c: {from: c.csv, on: c.id = k, required: false}}"
    bad = "requires: [k > 0], on_error: dead_letter, max_errors: 5"
    text = BY_FILES % f"{APPEND}, columns: [k, v], {lookup}, {bad}"
    folder.project(text, c="id / 2").csv("in/a", "k,v / 1,1.25").run()
    deliver(folder, a=None).project(text.replace(old, new))
    assert codes(folder.csv("in/b", "k,v / 2,1.5").run()) == expected


@pytest.mark.parametrize(("factor", "expected"), [(2, []), (30, ["SF616"])])
def test_a_python_edit_is_noticed_on_the_night_of_a_new_type(folder, factor, expected):
    code = "from night_factor import BY\ndef scaled(s): return s.mutate(k=s.k * BY)"
    folder.write("night_steps.py", code).write("night_factor.py", "BY = 2")
    folder.project((BY_FILES % APPEND).replace("from: s", "python: 'night_steps:scaled'"))
    folder.csv("in/a", "k,v / 1,1.25").run()
    del sys.modules["night_steps"], sys.modules["night_factor"]
    deliver(folder, a=None).write("night_factor.py", f"BY = {factor}")
    assert codes(folder.csv("in/b", "k,v / 2,1.5").run()) == expected

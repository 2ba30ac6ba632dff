"""Dead letters that are replayed, or not stored, while other runs load the same table."""

import pytest

from tests.support.stores import project

LOOKUP = (
    "join: {c: {from: c.csv, on: c.id = v, required: true}}, on_error: dead_letter, columns: [k, v]"
)
FLOW = "flows: {t: {from: s.csv, to: w.t, %s, " + LOOKUP + "}}"
APPEND, UPSERT = "mode: append", "mode: upsert, key: [k]"
BY_CURSOR = """
sources: {s: {from: 'in/*.csv', cursor: at, columns: {k: int64, v: int64, at: int64}}}
flows: {t: {from: s, to: w.t, on_error: dead_letter, %s}}
"""


def codes(done):
    return [found["code"] for found in done.json["warnings"] if found["code"] >= "SF6"]


def replay(folder, run=None, expect=0):
    which = ["--run", run.json["run"]["id"]] if run else []
    folder.csv("c", "id / 1 / 2 / 3")
    return folder.sureflow("retry", "--dead-letters", *which, expect=expect)


def replay_fixed(folder):
    folder.sql("""UPDATE _sureflow_dlq SET record = replace(record, '"x"', '9')""")
    return replay(folder)


@pytest.mark.parametrize("mode", [APPEND, "mode: incremental"])
def test_the_replay_of_a_skipped_load_names_the_run_that_has_its_dead_letters(folder, mode):
    first = folder.project(FLOW % mode, s="k,v / 1,1 / 2,2", c="id / 1").run()
    second = folder.run()
    assert codes(second) == []
    assert f"--run {first.json['run']['id']}" in replay(folder, expect=8).err
    replay(folder, first)
    assert folder.rows("t") == [(1, 1), (2, 2)]
    if mode == APPEND:
        replay(folder, second)


def test_a_replay_is_refused_if_its_flow_no_longer_has_dead_letters(folder):
    folder.project(FLOW % APPEND, s="k,v / 1,1 / 2,2", c="id / 1").run()
    folder.project((FLOW % APPEND).replace("dead_letter", "fail"))
    assert "SF803" in replay(folder, expect=8).err


def test_a_skipped_append_warns_of_a_new_bad_record_in_a_live_table(tmp_path, postgres):
    postgres.run("CREATE TABLE s (k int PRIMARY KEY, v int); INSERT INTO s VALUES (1, 1)")
    text = (FLOW % APPEND).replace("s.csv", "a.s")
    folder = project(tmp_path, text, a=postgres.url, w="duckdb:w.duckdb").csv("c", "id / 1")
    folder.run()
    postgres.run("INSERT INTO s VALUES (2, 2)")
    assert "stores no dead letters for 1 bad" in folder.run().out


def test_a_skipped_append_warns_of_the_bad_records_of_another_parameter(folder):
    text = "params: {last: 1}\n" + FLOW % f"{APPEND}, where: k <= $last"
    folder.project(text, s="k,v / 1,1 / 2,2", c="id / 1").run()
    assert "stores no dead letters for 1 bad" in folder.run("--param", "last=2").out


def test_a_replay_keeps_a_row_that_a_later_run_wrote_again_unchanged(folder):
    folder.project(FLOW % UPSERT, s="k,v / 1,1", c="id / 1").run()
    bad = folder.csv("s", "k,v / 1,2").run()
    folder.csv("s", "k,v / 1,1").run()
    assert replay(folder, bad).json["counts"]["dead_lettered"] == 1
    assert folder.rows("t") == [(1, 1)]


@pytest.mark.parametrize("other", [UPSERT, "mode: replace", "mode: incremental"])
def test_a_replay_does_not_fail_on_a_table_that_a_later_run_has_rewritten(folder, other):
    text = (FLOW % UPSERT)[:-1] + f", u: {{from: u.csv, to: w.u, {other}}}}}"
    first = folder.project(text, s="k,v / 1,1 / 2,2", c="id / 1", u="k,v / 1,1").run()
    folder.csv("s", "k,v / 3,1").csv("u", "k,v / 1,2").run()
    done = replay(folder, first)
    assert (done.json["status"], codes(done)) == ("not_verified", ["SF707"])
    assert [table["status"] for table in done.json["tables"]] == ["passed", "not_verified"]
    assert (folder.rows("t"), folder.rows("u")) == ([(1, 1), (2, 2), (3, 1)], [(1, 2)])


def test_a_second_replay_does_not_fail_on_a_replayed_row_that_was_updated_since(folder):
    first = folder.project(FLOW % UPSERT, s="k,v / 1,1 / 2,2", c="id / 1").run()
    replay(folder, first)
    folder.csv("s", "k,v / 2,3").run()
    assert codes(replay(folder, first)) == ["SF707"]


@pytest.mark.parametrize("mode", [APPEND, UPSERT])
def test_a_replayed_run_does_not_pass_without_the_rows_that_it_first_wrote(folder, mode):
    first = folder.project(FLOW % mode, s="k,v / 1,1 / 2,2", c="id / 1").run()
    folder.csv("s", "k,v / 3,1").run()
    assert replay(folder, first).json["status"] == "passed"
    folder.sql("DELETE FROM t WHERE k = 1")
    done = folder.sureflow("verify", "--run", first.json["run"]["id"])
    assert (done.json["status"], codes(done)) == ("not_verified", ["SF707"])
    folder.sql("DELETE FROM t WHERE k = 2")
    assert "SF703" in folder.sureflow("verify", "--run", first.json["run"]["id"], expect=7).err


def test_the_latest_record_wins_if_each_night_is_replayed_in_turn(folder):
    folder.project(FLOW % UPSERT, s="k,v / 1,1", c="id / 1").run()
    for night in [folder.csv("s", f"k,v / 1,{v}").run() for v in (2, 3)]:
        replay(folder, night)
    assert folder.rows("t") == [(1, 3)]


@pytest.mark.parametrize(
    ("mode", "later", "warned"),
    [
        (UPSERT, f"{UPSERT}, delete_when: k = 3", ["SF620"]),
        (UPSERT, f"{UPSERT}, delete_missing: true", ["SF620"]),
        (APPEND, "replace_where: k > 1", ["SF620"]),
        (UPSERT, UPSERT, []),
    ],
)
def test_a_replay_warns_after_the_deletes_of_another_flow(folder, mode, later, warned):
    first = folder.project(FLOW % mode, s="k,v / 1,1 / 2,2", c="id / 1").run()
    folder.project(f"flows: {{d: {{from: d.csv, to: w.t, {later}}}}}", d="k,v / 3,1").run()
    assert codes(replay(folder.project(FLOW % mode), first)) == warned


@pytest.mark.parametrize(("at", "warned"), [(2, ["SF620"]), (7, [])])
def test_a_replay_warns_if_a_late_record_overwrites_a_row(folder, at, warned):
    folder.project(BY_CURSOR % UPSERT).csv("in/a", "k,v,at / 1,1,5").run()
    folder.csv("in/b", f"k,v,at / 1,x,{at}").run()
    assert codes(replay_fixed(folder)) == warned


def test_a_replay_warns_if_a_corrected_file_overwrites_a_later_one(folder):
    source = "sources: {s: {from: 'in/*.csv', track: files}}\n"
    folder.project(source + (FLOW % UPSERT).replace("s.csv", "s"), c="id / 1 / 3")
    for name, v in [("a", 1), ("b", 3), ("a", 2)]:
        folder.csv(f"in/{name}", f"k,v / 1,{v}").run()
    assert codes(replay(folder)) == ["SF620"]


def test_a_record_past_the_cursor_is_late_for_a_replayed_row(folder):
    folder.project(BY_CURSOR % UPSERT).csv("in/a", "k,v,at / 2,1,1 / 1,x,9").run()
    replay_fixed(folder)
    assert codes(folder.csv("in/b", "k,v,at / 1,5,5").run()) == ["SF620"]


@pytest.mark.parametrize("is_replayed", [True, False])
def test_a_record_that_is_both_replayed_and_fixed_in_its_source_warns(folder, is_replayed):
    folder.project(BY_CURSOR % APPEND).csv("in/a", "k,v,at / 1,1,1 / 2,x,2").run()
    if is_replayed:
        replay_fixed(folder)
    assert codes(folder.csv("in/a", "k,v,at / 1,1,1 / 2,9,2").run()) == ["SF616"] * is_replayed


def test_a_replay_is_refused_after_a_default_in_use_was_edited(folder):
    text = "params: {last: %d}\n" + FLOW % f"{APPEND}, where: k <= $last"
    folder.project(text % 2, s="k,v / 1,1 / 2,2", c="id / 1").run()
    assert "`last` has changed" in replay(folder.project(text % 1), expect=8).err
    replay(folder.project(text % 2))
    assert folder.rows("t") == [(1, 1), (2, 2)]


def test_a_replay_ignores_the_default_of_a_given_parameter(folder):
    flow = FLOW % f"{APPEND}, where: k <= $last"
    folder.project("params: {last: 0}\n" + flow, s="k,v / 1,1 / 2,2", c="id / 1")
    folder.run("--param", "last=2")
    replay(folder.project("params: {last: 1}\n" + flow))
    assert folder.rows("t") == [(1, 1), (2, 2)]


@pytest.mark.parametrize("follows", ["cursor: k", "track: files"])
def test_reconciling_warns_that_it_may_add_the_original_of_an_edited_record(folder, follows):
    source = f"sources: {{s: {{from: 'in/*.csv', {follows}}}}}\n"
    folder.project(source + (FLOW % APPEND).replace("s.csv", "s"), c="id / 1")
    folder.csv("in/a", "k,v / 1,7 / 2,1").run()
    folder.sql("UPDATE _sureflow_dlq SET record = replace(record, '7', '1')")
    replay(folder)
    assert codes(folder.csv("c", "id / 1 / 7").run("--reconcile")) == ["SF616"]
    assert folder.rows("t") == [(1, 1), (1, 7), (2, 1)]
    assert codes(folder.run("--reconcile")) == []

"""A backfill that is given again, after a failure or to start over."""

import pytest

DAILY = "params: {d: 1}\nflows:\n  t: {from: $d.csv, to: w.t, %s}\n"


def warns(folder, *args, expect=0):
    done = folder.sureflow("backfill d 1 2", *args, expect=expect)
    return "SF622" in [each["code"] for each in done.json["warnings"]]


@pytest.mark.parametrize(
    ("mode", "erases"), [("mode: replace", True), ("replace_where: d = $d", False)]
)
def test_the_last_value_warns_that_it_replaces_the_skipped_ones(folder, mode, erases):
    folder.project(DAILY % mode).csv("1", "d / 1").sureflow("backfill d 1 2", expect=5)
    assert warns(folder.csv("2", "d / 2")) == erases


def test_an_edit_is_reported_until_the_backfill_ends(folder):
    text = DAILY % "replace_where: d = $d, columns: {d: d, x: %d // v}"
    folder.project(text % 6).csv("1", "d,v / 1,1").csv("2", "d,v / 2,0")
    assert not warns(folder, expect=6)
    assert warns(folder.project(text % 8), expect=6)
    assert warns(folder.csv("2", "d,v / 2,1"))
    assert (warns(folder), folder.rows("t")) == (False, [(1, 6), (2, 8)])


@pytest.mark.parametrize(("columns", "days"), [("{d: d, at: now()}", [1, 2, 2]), ("[d]", [1, 2])])
def test_a_failed_value_that_is_appended_again_warns(folder, columns, days):
    other = "  u: {from: u$d.csv, to: w.u, mode: append, columns: {x: 6 // v}}"
    text = DAILY % f"mode: append, columns: {columns}" + other
    folder.project(text, u1="v / 1", u2="v / 0").csv("1", "d / 1").csv("2", "d / 2")
    assert not warns(folder, expect=6)
    assert warns(folder.csv("u2", "v / 2")) == (days == [1, 2, 2])
    assert folder.rows("t", "d") == [(day,) for day in days]


def test_a_restart_warns_of_a_corrected_value_unless_the_table_was_emptied(folder):
    assert not warns(folder.project(DAILY % "mode: append").csv("1", "d / 1").csv("2", "d / 2"))
    assert warns(folder.csv("2", "d / 2 / 3"), "--restart")
    folder.sql("DELETE FROM t")
    assert not warns(folder.csv("1", "d / 0").csv("2", "d / 4"), "--restart")


def test_a_restart_needs_no_readable_progress(folder):
    folder.project(DAILY % "replace_where: d = $d").csv("1", "d / 1").sureflow("backfill d 1 1")
    (progress,) = folder.path.glob(".sureflow/backfills/*.json")
    progress.write_text("{")
    assert len(folder.sureflow("backfill d 1 1", "--restart").json["runs"]) == 1


def test_a_range_that_overlaps_an_earlier_one_warns_unless_the_table_was_emptied(folder):
    folder.project(DAILY % "mode: append, columns: {d: d, at: now()}")
    folder.csv("1", "d / 1").csv("2", "d / 2").sureflow("backfill d 2 2")
    (warning,) = folder.sureflow("backfill d 1 2").json["warnings"]
    assert warning["message"].endswith("a second time for d=2")
    folder.sql("DELETE FROM t")
    assert not warns(folder, "--restart")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("default", "given", "doubles"),
    [
        ("2", [], True),
        ("1", ["d=2", "region=eu"], True),
        ("${DAY}", [], True),
        ("2", ["region=us"], False),
    ],
)
def test_an_earlier_run_counts_however_it_got_its_values(
    folder, monkeypatch, default, given, doubles
):
    text = DAILY.replace(" {d: 1}", f"\n  region: eu\n  d: {default}")
    folder.project(text % "mode: append, columns: {d: d, at: now()}")
    monkeypatch.setenv("DAY", "2")
    folder.csv("1", "d / 1").csv("2", "d / 2").run(*(f"--param={each}" for each in given))
    monkeypatch.setenv("DAY", "3")
    found = [each["message"][-3:] for each in folder.sureflow("backfill d 1 2").json["warnings"]]
    assert found == ["d=2"] * doubles

"""What the console says of hazards, and of rules that are proved only of a batch."""

import sqlite3
from contextlib import closing

import pytest

import sureflow as sf
from tests.support.projects import Folder

FLOWS = """
flows:
  a: {from: t.csv, columns: {x: n * 2, y: n * 3, z: 1 / n}, to: w.a}
  b: {from: t.csv, columns: {x: n + 1}, to: w.b}
"""


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path).project(FLOWS, t="n / 1")


def messages(done):
    return [warning["message"] for warning in done.json["warnings"]]


@pytest.mark.parametrize("command", ["check", "run"])
def test_hazards_of_one_kind_take_one_line_and_json_has_each(folder, command):
    done = folder.sureflow(command)
    assert len(messages(done)) == 4
    assert [line for line in done.err.splitlines() if line.startswith("warning")] == [
        "warning[SF201]: 3 operations can overflow; `sureflow check --hazards` lists them",
        "warning[SF203]: " + next(m for m in messages(done) if "zero" in m),
    ]


def test_hazards_are_listed_on_request(folder):
    assert folder.sureflow("check", "--hazards", as_json=False).err.count("warning[SF201]") == 3
    assert folder.sureflow("check", "--hazards").err.count("warning[SF201]") == 3


def test_an_ignored_hazard_is_quiet_and_still_fails(folder):
    folder.sql("create table b (x int)")
    folder.project("defaults: {on_inferred: ignore}" + FLOWS)
    assert messages(folder.sureflow("check")) == messages(folder.run()) == []
    folder.csv("t", "n / 0").run(expect=6)


@pytest.mark.parametrize("mode", ["replace", "incremental", "append", "upsert"])
def test_the_output_says_when_a_rule_is_proved_of_each_batch(folder, mode):
    flow = f"{{from: t.csv, where: n > 0, ensures: [n > 0], key: [n], mode: {mode}, to: w.t}}"
    folder.project(f"flows: {{t: {flow}}}")
    batched = mode in ("append", "upsert")
    assert folder.sureflow("check").rule("n > 0").get("scope") == ("batch" if batched else None)
    for form in ("text", "html"):
        shown = folder.sureflow("check", "--format", form, as_json=False).out
        assert ("of each batch, not of the whole table" in shown) == batched
    assert ("of each batch" in (folder.run().rule("n > 0").get("detail") or "")) == batched


@pytest.mark.parametrize(
    "query",
    [
        "select date '2026-01-01' + i::int as d from range(700) t(i)",
        "select current_date - i::int as d, date_trunc('week', now()) as w from range(9, 0, -1) t(i)",
        "select date_trunc('month', d) + interval 1 month as d, d::date + 1 as e"
        " from generate_series(date '2026-01-01', current_date, interval 1 day) t(d)",
    ],
)
def test_a_date_spine_has_no_hazard(query):
    assert [issue.diagnostic.message for issue in sf.verify(query, tables={}).issues] == []


def test_a_series_has_the_range_of_its_ends_and_no_less():
    query = "select i, i::int as j from generate_series(3000000000, 2, -999) t(i)"
    report = sf.verify(query, tables={}, ensures=["i >= 2", "i <= 3000000000"])
    assert [verdict.proved for verdict in report.verdicts] == [True, True]
    assert [issue.diagnostic.code for issue in report.issues] == ["SF204"]
    assert not sf.verify("from generate_series(5, 9) t(i)", ensures=["i < 9"]).proved


def test_date_trunc_is_a_hazard_only_where_a_store_can_hold_a_value_that_fails(folder, postgres):
    postgres.run(
        "create table t (at timestamptz, day date); insert into t values"
        " ('4714-11-24 BC', '2026-01-01'), ('294246-12-31', '5874897-12-31')"
    )
    with closing(sqlite3.connect(folder.path / "s.db")) as database:
        database.executescript("create table t (day date); insert into t values ('0001-01-01')")
    folder.csv("t", "day / 9999-12-31").write(
        "sureflow.yaml",
        f"""
        connections: {{w: 'duckdb:w.duckdb', pg: '{postgres.url}', lite: 'sqlite:s.db'}}
        flows:
          view: {{from: t.csv}}
          a: {{from: view, columns: {{x: "date_trunc('year', day)"}}, to: w.a}}
          b: {{from: lite.t, columns: {{x: "date_trunc('year', day)"}}, to: w.b}}
          c: {{from: pg.t, where: year("at") > 0, columns: {{x: "date_trunc('year', t.at)"}}, to: w.c}}
          d: {{from: pg.t, columns: {{x: "date_trunc('year', day)"}}, to: w.d}}
        """,
    )
    assert [warning["line"] for warning in folder.sureflow("check").json["warnings"]] == [7]
    folder.run("--select", "a", "--select", "b", "--select", "c")
    folder.run("--select", "d", expect=6)

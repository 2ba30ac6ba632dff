import datetime as dt
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sureflow.graph import proving

B = "id,n / 1,5 / 2,6"
LOAD = "flows: {t: {from: a, to: w.t}}\n"
HOUR_AGO = (dt.datetime.now(dt.UTC) - dt.timedelta(hours=1)).strftime("%Y-%m-%d %H:%M:%S")


@pytest.mark.parametrize(
    ("rule", "good", "bad", "bad_rows"),
    [
        ("n >= id", "id,n / 4,9", "id,n / 4,9 / 6,", 1),
        ("or_null(n >= id)", "id,n / 4,9 / 6,", "id,n / 4,3 / 6,", 1),
        ("10 // n > 0", "id,n / 1,1", "id,n / 1,0", 1),
        ("unique(id)", "id,n / 1,1 / ,2", "id,n / 1,1 / ,2 / ,3", 2),
        ("or_null(unique(id))", "id,n / 1,1 / ,2 / ,3", "id,n / 1,1 / 1,2", 2),
        ("references(id, b.id)", "id,n / 1,1 / ,2", "id,n / 3,1 / 3,2 / 1,1", 2),
        ("references((id, n), b.(id, n))", "id,n / 1,5 / 9,", "id,n / 1,6", 1),
        ("max_rows(1)", "id,n / 1,1", B, 1),
        ("min_rows(2)", B, "id,n / 1,1", 1),
        ("same_rows_as(b)", B, "id,n / 1,1", 1),
        ("same_rows(b)", "N,id / 6.0,2 / 5.0,1", "id,n / 1,5 / 2,7", 1),
        ("same_rows(b)", B, "id,n / 1,5 / 2,6 / 2,6 / 2,6", 2),
        ("conserves(n, b.n)", "id,n / 1,11", "id,n / 1,12", 1),
        # With the clock in its id, two workers would collect different tests.
        pytest.param(
            "fresh(at, interval 6 hour)",
            f"at / {HOUR_AGO}",
            "at / 2020-01-01 00:00:00",
            1,
            id="fresh",
        ),
    ],
)
def test_each_rule_holds_and_breaks_on_data(folder, rule, good, bad, bad_rows):
    text = f"sources:\n  b: b.csv\n  a:\n    from: a.csv\n    requires: [{rule}]\n{LOAD}"
    passed = folder.project(text, a=good, b=B).sureflow("validate").rule(rule)
    assert (passed["status"], passed["evidence"]) == ("holds", "data")
    assert not (folder.path / "w.duckdb").exists()
    failed = folder.csv("a", bad).run(expect=9).rule(rule)
    assert (failed["status"], failed["bad_rows"], folder.rows("t")) == ("broken", bad_rows, None)
    assert "FAILED" in folder.report()


def test_freshness_fails_on_an_empty_table(folder):
    text = "sources: {a: {from: a.csv, columns: {at: timestamp}, requires: [fresh(at, interval 6 hour)]}}"
    assert "no rows" in folder.project(text, a="at").run(expect=9).err


def test_a_constraint_of_the_store_settles_a_rule(folder):
    folder.sql(
        "CREATE TABLE a (id INT PRIMARY KEY, e TEXT UNIQUE); INSERT INTO a VALUES (1, NULL), (2, NULL)"
    )
    text = "sources: {a: {from: w.a, requires: [unique(id), id is not null, unique(e)]}}\n" + LOAD
    rules = folder.project(text).run(expect=9).json["rules"]
    assert [(r["status"], r["evidence"]) for r in rules] == [("holds", "metadata")] * 2 + [
        ("broken", "data")
    ]


@pytest.mark.parametrize(("phase", "code"), [("validate", 9), ("verify", 7)])
def test_assertions_in_both_forms(folder, phase, code):
    table = "a" if phase == "validate" else "t"
    text = f"""
        sources: {{a: a.csv}}
        {LOAD}
        {phase}:
          bag: {{query: "SELECT n, s FROM {table}", expected: [[6, null], [5, 'null'], [5, 'null']]}}
          doubled: {{query: SELECT n FROM {table}, expected: [5, 6]}}
          rounded: {{query: SELECT max(n) FROM {table}, expected: [5.9]}}
          tolerated: {{table: {table}, rules: [n = 5], max_bad: 1}}
          too_many: {{table: {table}, rules: [n = 6], max_bad: 1}}
          warned: {{table: {table}, rules: [n = 0], severity: warn}}
        """
    done = folder.project(text, a='n,s / 5,"null" / 5,"null" / 6,').run(expect=code)
    broken = [a["name"] for a in done.json["assertions"] if a["status"] == "broken"]
    assert broken == ["doubled", "rounded", "too_many", "warned"]
    assert (len(done.json["problems"]), done.assertion("doubled")["unexpected"]) == (3, [{"n": 5}])
    assert (folder.rows("t") is None) == (phase == "validate")
    fast = folder.run("--fail-fast", expect=code)
    assert [a["status"] for a in fast.json["assertions"]][1:3] == ["broken", "not_run"]


def test_an_unreadable_record_fails_validation_unless_it_can_be_set_aside(folder):
    text = "sources: {a: {from: a.csv, columns: {id: int64}}}\n" + LOAD
    assert "a.csv:3" in folder.project(text, a="id / 1 / x").sureflow("validate", expect=9).err
    folder.project("defaults: {on_error: dead_letter}\n" + text).sureflow("validate")


def test_declared_types_of_a_typed_source_change_no_value(folder):
    folder.sql("CREATE TABLE a AS FROM (VALUES (1, 1.0), (2, 1.5), (3, NULL), (4, 0.0)) v(id, n)")
    folder.project(
        """
        sources: {a: {from: w.a, columns: {n: !int32}}}
        flows: {t: {from: a, to: w.t, on_error: dead_letter, columns: {id: id, n: 1 // n}}}
        """
    ).run()
    assert folder.rows("t") == [(1, 1)]
    assert folder.rows("_sureflow_dlq", "place") == [(f"a, row {n}",) for n in (2, 3, 4)]


def test_audit_catches_a_wrong_proof(folder, monkeypatch):
    text = "flows: {t: {from: a.csv, to: w.t, ensures: [id > 1], on_unproved: check}}"
    real = proving.GraphProof._claim
    believed = lambda *a, **k: proving.replace(real(*a, **k), handling="proved")  # noqa: E731
    monkeypatch.setattr(proving.GraphProof, "_claim", believed)
    assert folder.project(text, a=B).run().rule("id > 1")["evidence"] == "proved"
    assert folder.run("--audit", expect=7).rule("id > 1")["status"] == "broken"


@pytest.mark.parametrize("statistics", [True, False])
def test_parquet_statistics_settle_only_what_they_show(folder, statistics):
    rows = pa.table(
        {
            "n": [1, 2, 9, 3],
            "gap": [1, None, 1, 1],
            "price": pa.array([1, 2, 3, 4], pa.int8()).cast(pa.decimal128(9, 2)),
            "x": [1.0, math.nan, 1.0, 1.0],
        }
    )
    options = {"write_statistics": statistics, "store_decimal_as_integer": True}
    pq.write_table(rows, folder.path / "a.parquet", row_group_size=2, **options)
    settled = ["n between 1 and 9", "or_null(gap = 1)", "price > 0.99", "x is not null"]
    broken = ["n < 9", "gap >= 1", "price > 1", "x <= 1"]
    folder.project(f"sources: {{a: {{from: a.parquet, requires: {settled + broken}}}}}")
    found = [(r["status"], r["evidence"]) for r in folder.run(expect=9).json["rules"]]
    assert found == [("holds", "metadata" if statistics else "data")] * 4 + [("broken", "data")] * 4


@pytest.mark.parametrize(
    ("first", "second", "holds"),
    [
        ([(1, 1), (1, 2)], [(2, 0), (2, 1)], True),
        ([(1, 1), (1, 2)], [(1, 2), (2, 1)], False),
        ([(1, 1), (1, 1)], [(2, 0)], False),
        ([(1, 2), (2, 1)], [(1, 2)], False),
        ([(2, 1), (1, 2)], [(0, 0)], True),
        ([(1, None)], [(1, None)], False),
    ],
)
def test_a_key_is_checked_across_files_in_or_out_of_order(folder, first, second, holds):
    for name, rows in (("a1", first), ("a2", second)):
        columns = [pa.array(values, pa.int64()) for values in zip(*rows, strict=True)]
        pq.write_table(pa.table(columns, names=["p", "q"]), folder.path / f"{name}.parquet")
    folder.project("sources: {a: {from: a*.parquet, requires: [unique(p, q)]}}")
    folder.sureflow("validate", expect=0 if holds else 9)


def test_a_proved_rule_does_not_hold_of_a_flow_whose_input_failed(folder):
    project = """
    sources: {a: {from: a.csv, requires: [n > 0]}}
    flows: {t: {from: a, to: w.t, ensures: [n >= 0]}}
    """

    def status(command, rows, expect):
        done = folder.project(project, a=rows).sureflow(command, expect=expect)
        return done.json["rules"][-1]["status"]

    assert status("run", "n / -1", 9) == "not_run"
    assert status("validate", "n / 1", 0) == "holds"

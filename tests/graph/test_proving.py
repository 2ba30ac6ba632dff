"""Contracts across flows, and what a flow may not pass on."""

import pytest

from sureflow.graph import proof_cache
from sureflow.run.phases import build

SOURCES = """
sources:
  a: {from: a.csv, columns: {id: int32, n: int32}, requires: [unique(id), n between 0 and 9]}
flows:
"""


def verdicts(folder, flows, expect=0):
    done = folder.project(SOURCES + flows).sureflow("check", expect=expect)
    return {rule["rule"]: rule["verdict"] for rule in done.json["rules"]}


@pytest.mark.parametrize("to", ["", ", to: w.up"])
def test_a_link_is_proved_from_what_is_upstream(folder, to):
    flows = f"  up: {{from: a, where: n > 2{to}}}\n  down: {{from: up, to: w.t, requires: [%s]}}"
    assert verdicts(folder, flows % "n >= 3, unique(id)") == {
        "n >= 3": "proved",
        "unique(id)": "proved",
    }
    assert verdicts(folder, flows % "n >= 4", expect=4) == {"n >= 4": "refuted"}


def test_a_rule_about_a_source_is_proved_through_a_stored_flow(folder):
    flows = """
      up: {sql: "SELECT id % 2 AS g, sum(n) AS n FROM a GROUP BY ALL", to: w.up}
      down: {sql: SELECT sum(n) AS n FROM up, to: w.t, ensures: [conserves(n, a.n)]}"""
    assert verdicts(folder, flows) == {"conserves(n, a.n)": "proved"}


@pytest.mark.parametrize(
    ("upstream", "passed_on"),
    [
        ("on_unproved: check", True),
        ("on_unproved: warn", False),
        ("on_unproved: check, mode: append", False),
    ],
)
def test_only_a_rule_that_covers_every_row_is_passed_on(folder, upstream, passed_on):
    flows = f"""
      up: {{from: a, to: w.up, ensures: [n > 4], {upstream}}}
      down: {{from: up, to: w.t, ensures: [n > 3]}}"""
    assert (verdicts(folder, flows, expect=0 if passed_on else 4)["n > 3"] == "proved") == passed_on


def test_what_is_required_of_an_appended_table_is_checked_on_all_its_rows(folder):
    folder.sql("CREATE TABLE up AS SELECT 7 AS id, -1 AS n")
    flows = (
        "  up: {from: a, to: w.up, mode: append}\n  down: {from: up, to: w.t, requires: [n >= 0]}"
    )
    done = folder.project(SOURCES + flows, a="id,n / 1,1").run(expect=7)
    assert (done.rule("n >= 0")["examples"], folder.rows("t")) == ([{"id": 7, "n": -1}], None)


def test_a_rule_that_was_let_through_is_counted_in_the_verdict(folder):
    folder.project(
        SOURCES + "  t: {from: a, to: w.t, ensures: [n > 4], on_unproved: warn}", a="id,n / 1,1"
    )
    assert "1 assumed or not run" in folder.sureflow("run", as_json=False).out
    assert folder.run().rule("n > 4")["status"] == "not_run"


def test_a_checked_rule_of_a_view_stops_its_readers(folder):
    flows = "  v: {from: a, ensures: [n > 4], on_unproved: check}\n  t: {from: v, to: w.t, ensures: [n > 3]}"
    folder.project(SOURCES + flows, a="id,n / 1,1").run(expect=7)
    assert folder.rows("t") is None


@pytest.mark.parametrize("rule", ["same_rows_as(a)", "conserves(n, a.n)", "references(id, up.id)"])
def test_dead_letters_are_an_unknown_filter(folder, rule):
    flows = f"""
      up: {{from: a, to: w.up, on_error: %s}}
      t: {{from: {"a" if "up" in rule else "up"}, to: w.t, ensures: [{rule}]}}"""
    assert verdicts(folder, flows % "fail") == {rule: "proved"}
    assert verdicts(folder, flows % "dead_letter", expect=4)[rule] != "proved"


def test_a_sibling_key_from_other_values_is_not_proved(folder):
    flows = "  f: {from: a, to: {w.p: {columns: [id]}, w.c: {columns: {p: %s}, ensures: [references(p, p.id)]}}}"
    assert verdicts(folder, flows % "id") == {"references(p, p.id)": "proved"}
    assert verdicts(folder, flows % "n", expect=4) == {"references(p, p.id)": "unknown"}


def test_a_join_that_multiplies_rows_is_named(folder):
    text = """
        sources:
          invoices: {from: i.csv, columns: {id: !int64, fee: !int32}, requires: [unique(id)]}
          lines: {from: l.csv, columns: {invoice: int64}}
        flows:
          t:
            sql: SELECT id, fee FROM invoices JOIN lines ON invoice = id
            to: w.t
            ensures: [unique(id)]
        """
    done = folder.project(text).sureflow("check", expect=4)
    assert "join" in done.rule("unique(id)")["reason"]
    assert len(done.rule("unique(id)")["counterexample"]["inputs"]["lines"]) == 2


def test_on_inferred(folder):
    flows = "  t: {from: a, to: w.t, columns: {q: 10 // n}, on_inferred: %s}"
    (warning, *_) = folder.project(SOURCES + flows % "warn").sureflow("check").json["warnings"]
    assert warning["code"] == "SF203"
    folder.project(SOURCES + flows % "error").sureflow("check", expect=4)


def test_check_redoes_only_what_changed_and_survives_a_damaged_cache(folder, monkeypatch):
    proofs, real = [], proof_cache.prove
    monkeypatch.setattr(proof_cache, "prove", lambda *a, **k: proofs.append(1) or real(*a, **k))
    flows = "  t: {from: a, to: w.t, ensures: [n < 10]}\n  u: {from: a, to: w.u, ensures: [n < %d]}"
    counts = []
    for bound, code in [(11, 0), (11, 0), (9, 4)]:
        verdicts(folder, flows % bound, expect=code)
        counts.append(len(proofs))
    assert counts == [2, 2, 3]
    for entry in folder.path.glob(".sureflow/cache/proofs/*"):
        entry.write_text(entry.read_text().replace("refuted", "proved"))
    assert verdicts(folder, flows % 9, expect=4)["n < 9"] == "refuted"


def test_a_cached_proof_is_not_served_once_the_provers_code_has_changed(tmp_path, monkeypatch):
    (tmp_path / "prover").mkdir()
    monkeypatch.setattr(proof_cache, "__file__", str(tmp_path / "graph/proof_cache.py"))
    stamps = set()
    for code in ("wrong = True", "wrong = None"):
        (tmp_path / "prover/keys.py").write_text(code)
        stamps.add(proof_cache.code_stamp.__wrapped__(("prover",)))
    assert len(stamps) == 2


SUMS = """
sources:
  a: {from: a.csv, columns: {g: int32, x: float64}}
flows:
  v: {sql: "SELECT g, sum(x) AS s FROM a GROUP BY g"%s}
  t: {from: v, to: w.t%s}
  %s
"""


@pytest.mark.parametrize(
    ("view", "reader", "more", "fused"),
    [
        ("", ", where: s > 0", "", True),
        ("", ", join: {b: {from: v, on: s = b.s}}, columns: [g, s]", "", False),
        ("", ", where: g > 0", "u: {from: v, to: w.u}", True),
        ("", ", where: s > 0", "u: {from: v, to: w.u, where: s <= 0}", False),
        ("", "", "u: {sql: SELECT t.g FROM t JOIN v ON t.s = v.s, to: w.u}", False),
        ("", ", ensures: ['references(g, v.g)']", "", True),
        ("", ", ensures: ['references(s, v.s)']", "", False),
        (", ensures: [s > 0], on_unproved: check", "", "", False),
    ],
)
def test_a_sum_of_doubles_is_computed_once_where_readers_could_disagree(
    folder, monkeypatch, view, reader, more, fused
):
    """Engines add in any order, so another computation of `v` may have other sums."""
    computed, real = [], build._compute_once
    monkeypatch.setattr(build, "_compute_once", lambda *a: computed.append(1) or real(*a))
    folder.project(SUMS % (view, reader, more), a="g,x / 1,0.5 / 1,2").run()
    assert (folder.rows("t"), bool(computed)) == ([(1, 2.5)], not fused)


def test_every_record_meets_the_same_rows_of_a_random_subquery(folder):
    shuffled = (
        "SELECT id AS partner, row_number() OVER (ORDER BY r) AS place"
        " FROM (SELECT id, random() AS r FROM a)"
    )
    flows = f"""
      t:
        sql: SELECT id, partner FROM a JOIN ({shuffled}) ON id = place
        to: w.t
        partition_rows: 1
        ensures: [unique(partner)]"""
    done = folder.project(SOURCES + flows, a="id,n" + "".join(f" / {i},1" for i in range(1, 13)))
    assert done.run().rule("unique(partner)")["evidence"] == "proved"
    assert folder.rows("t", "partner") == [(i,) for i in range(1, 13)]


@pytest.mark.parametrize("to", ["", ", to: w.up"])
def test_a_source_can_be_required_to_refer_to_a_flow(folder, to):
    rule = "references(n, up.id)"
    flows = f"""
      up: {{from: a, where: id < 5{to}}}
      t: {{from: a, to: w.t, requires: ['{rule}']}}"""
    done = folder.project(SOURCES + flows, a="id,n / 1,1 / 9,1").run()
    assert (done.rule(rule)["status"], done.rule(rule)["evidence"]) == ("holds", "data")
    done = folder.csv("a", "id,n / 1,9 / 9,1").run(expect=9)
    assert done.rule(rule)["status"] == "broken"
    assert folder.rows("t") == [(1, 1), (9, 1)]


def test_a_cursor_does_not_reach_through_a_view_that_is_computed_whole(folder):
    text = """
        sources: {a: {from: a.csv, columns: {id: int32, n: int32}, cursor: id}}
        flows:
          v: {sql: "SELECT n AS id, id AS n FROM a WHERE id > 1%s"}
          t: {from: v, to: w.t, mode: append}"""
    done = folder.project(text % " AND random() < 2", a="id,n / 1,1 / 2,9").run(expect=3)
    assert "SF341" in done.out
    folder.project(text % "").run()
    assert folder.rows("t") == [(9, 2)]


@pytest.mark.parametrize(
    ("stated", "code"),
    [
        ("[valid_to is null]", 3),
        ("[or_null(valid_to < n)]", 3),
        ("['unique(id, valid_to)']", 0),
        ("[same_rows_as(s)]", 3),
        ("['conserves(id, s.id)']", 3),
        ("[min_rows(1)]", 3),
        ("[valid_from = n]", 0),
        ("[valid_from = n], delete_missing: true", 3),
    ],
)
def test_a_rule_that_may_hold_of_records_and_not_of_versions_is_refused(folder, stated, code):
    keys = f"mode: history, key: [id], latest_by: n, on_unproved: check, ensures: {stated}"
    text = f"sources: {{s: a.csv}}\nflows: {{t: {{from: s, to: w.t, {keys}}}}}"
    folder.project(text, a="id,n / 1,2026-01-01")
    assert ("SF344" in folder.sureflow("check", expect=code).err) == bool(code)

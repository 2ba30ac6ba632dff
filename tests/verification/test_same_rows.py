"""`same_rows` compares values, where `same_rows_as` compares counts."""

import pytest

import sureflow as sf

ROWS = "id,card / 1,secret-1 / 2,secret-2"
PROJECT = """
sources: {{a: {{from: a.csv, sensitive: [card]}}}}
flows: {{t: {{sql: "{sql}", to: w.t}}}}
verify: {{copied: {{table: t, rules: [same_rows_as(a), same_rows(a)], max_bad: {max_bad}}}}}
"""
SHIFTED = "SELECT id + id // 2 AS id, card FROM a"


def test_a_changed_value_breaks_only_the_rule_on_values(each_target):
    done = each_target.project(PROJECT.format(sql=SHIFTED, max_bad=0), a=ROWS).run(expect=7)
    counts, values = done.rule("same_rows_as(a)"), done.rule("same_rows(a)")
    assert counts["status"] == "holds" and "only the counts" in counts["detail"]
    assert (values["status"], values["bad_rows"]) == ("broken", 1)
    assert [(row["only in"], row["id"]) for row in values["examples"]] == [("t", 3), ("a", 2)]
    assert "secret" not in done.err + each_target.report()


@pytest.mark.parametrize(
    ("sql", "max_bad"), [("SELECT card, id::double AS id FROM a", 0), (SHIFTED, 1)]
)
def test_it_holds_in_any_order_and_type_or_within_max_bad(folder, sql, max_bad):
    done = folder.project(PROJECT.format(sql=sql, max_bad=max_bad), a=ROWS).run()
    assert done.rule("same_rows(a)")["status"] == "holds"


def test_columns_that_cannot_be_compared_break_it_whatever_max_bad(folder):
    text = PROJECT.format(sql="SELECT id::text AS id, card FROM a", max_bad=9)
    assert "can't be compared" in folder.project(text, a=ROWS).run(expect=7).err


def test_a_column_of_one_table_only_is_refused(folder):
    folder.project(PROJECT.format(sql="SELECT id FROM a", max_bad=0), a=ROWS)
    assert "only one has `card`" in folder.sureflow("check", expect=4).err


def test_as_a_contract_it_is_checked_on_the_data(folder):
    text = """
        sources: {a: a.csv}
        flows: {t: {from: a, to: w.t, ensures: [same_rows(a)], on_unproved: check}}"""
    found = folder.project(text, a=ROWS).run().rule("same_rows(a)")
    assert (found["status"], found["evidence"]) == ("holds", "data")


@pytest.mark.parametrize(("sql", "status"), [("n", "unknown"), ("-n AS n", "refuted")])
def test_the_prover_only_refutes_it(sql, status):
    tables = {"t": {"n": "int32"}}
    found = sf.verify(f"SELECT {sql} FROM t", tables=tables, ensures=[sf.same_rows("t")])
    assert [verdict.status for verdict in found.verdicts] == [status]

"""A view that gives other rows at each reading is never taken for one table."""

import pytest

from tests.support.dbt import Manifest


def readers_of(path, sql, adapter="duckdb", materialized="view"):
    """Each test but `own` passes if `v` is one table, and can fail if it is read anew."""
    project = Manifest(path, adapter).source("t", "id INTEGER, k INTEGER, ts TIMESTAMP")
    project.model("v", sql, "id INTEGER, k INTEGER", materialized=materialized)
    project.test("unique", "v", "k", name="own").test("not_null", "v", "k", name="own_too")
    project.model("a", "select k from {v}").test("unique", "a", "k", name="leaning")
    project.test("relationships", "a", "k", to="{v}", field="k", name="parent")
    project.model("b", "select v.k from {a} a left join {v} v on a.k = v.k")
    project.model("c", "select k from {b}").test("not_null", "c", "k", name="rejoined")
    return project


def proved(project):
    return {name for name, verdict in project.verdicts().items() if verdict == "proved"} - {
        "own",
        "own_too",
    }


@pytest.mark.parametrize(
    ("adapter", "sql"),
    [
        ("duckdb", "select id, k from {t} limit 5"),
        ("duckdb", "select id, k from {t} where random() < 0.5"),
        ("duckdb", "select id, k from {t} where ts > now() - interval 1 day"),
        ("duckdb", "select id, k from {t} using sample 10%"),
        ("duckdb", "select !! from {t} where ts > current_date"),
        ("duckdb", "select id, case when ts < now() then k else 0 end as k from {t}"),
        ("postgres", "select id, age(ts) as k from {t}"),
        ("snowflake", "select id, uuid_string() as k from {t}"),
        ("bigquery", "select id, generate_uuid() as k from {t}"),
        ("redshift", "select id, k from {t} where ts < getdate()"),
    ],
)
def test_what_varies_is_neither_assumed_nor_compared_with_itself(tmp_path, adapter, sql):
    assert not proved(readers_of(tmp_path, sql, adapter))
    assert proved(readers_of(tmp_path, sql, adapter, "table")) >= {"leaning", "parent"}


def test_a_column_that_varies_costs_the_others_no_proof(tmp_path):
    project = readers_of(tmp_path, "select id, k, now() as loaded from {t}")
    assert proved(project) == {"leaning", "parent", "rejoined"}


def test_a_row_rule_holds_however_often_a_view_is_read(tmp_path):
    project = readers_of(tmp_path, "select id, k from {t} where ts < now() and k > 0")
    project.model("twice", "select k from {v} union all select k from {v}")
    project.test("not_null", "twice", "k", name="rows")
    sql = "with c as (select k from {v}) select b.k from c a left join c b on a.k = b.k"
    assert proved(project.model("shared", sql).test("not_null", "shared", "k")) == {"rows"}


def test_one_reading_is_one_table(tmp_path):
    project = readers_of(tmp_path, "select distinct k from {t} where ts < now()")
    project.model("copy", "select k from {a}")
    project.test("relationships", "copy", "k", to="{a}", field="k", name="stored")
    assert proved(project) == {"leaning", "stored"}


def test_the_cache_sees_that_an_unread_view_has_come_to_vary(tmp_path):
    assert "parent" in proved(readers_of(tmp_path, "select !! from {t}"))
    assert not proved(readers_of(tmp_path, "select !! from {t} where random() < 0.5"))

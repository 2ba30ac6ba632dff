"""Tables that keep the rows of earlier runs."""

import pytest

from tests.support.dbt import Manifest

ASSUME = ("--assume", "incremental")


@pytest.fixture
def project(tmp_path):
    project = Manifest(tmp_path).source("t", "id INTEGER, n INTEGER").test("unique", "t", "id")
    return project.test("not_null", "t", "id")


def ledger(project, sql, **config):
    return project.model("m", sql, "id INTEGER, n INTEGER", materialized="incremental", **config)


def test_a_row_rule_is_proved_only_under_the_assumption(project):
    ledger(project, "select id, coalesce(n, 0) as n from {t}").test("not_null", "m", "n", name="it")
    project.model("copy", "select * from {m}").test("not_null", "copy", "id", name="later")
    rule = project.check("--json").rule("it")
    assert (rule["verdict"], rule["suggestion"]) == ("unknown", "`--assume incremental` proves it")
    done = project.check("--json", *ASSUME)
    assert done.rule("it")["uses"] == ["incremental"]
    assert done.rule("later")["uses"] == ["incremental", "not_null_t_id"]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"unique_key": "id"}, "proved"),
        ({"unique_key": ["ID"], "incremental_strategy": "merge"}, "proved"),
        ({}, "unknown"),
        ({"unique_key": "n"}, "unknown"),
        ({"unique_key": ["id", "n"]}, "unknown"),
        ({"unique_key": "id", "incremental_strategy": "append"}, "unknown"),
        ({"unique_key": "id", "incremental_predicates": ["n > 0"]}, "unknown"),
        ({"unique_key": "id", "post_hook": ["insert into {{ this }} values (1, 1)"]}, "unknown"),
        ({"unique_key": "id", "pre_hook": ["delete from {{ this }} where n > 1"]}, "proved"),
        ({"unique_key": "id", "merge_on_using_columns": ["n"]}, "unknown"),
    ],
    ids=str,
)
def test_a_key_is_proved_only_if_a_new_row_replaces_the_old_one(project, config, expected):
    ledger(project, "select id, n from {t}", **config).test("unique", "m", "id")
    assert project.verdicts(*ASSUME) == {"unique_m_id": expected}


@pytest.mark.parametrize(
    "config",
    [
        {"merge_update_set_expressions": {"id": "null"}},
        {"merge_clauses": {"when_not_matched": [{"action": "insert", "mode": "explicit"}]}},
        {"not_matched_by_source_action": "update set id = null"},
        {"incremental_strategy": "our_own"},
        {"pre_hook": ["update {{ this }} set id = null"]},
    ],
    ids=str,
)
def test_a_table_that_holds_more_than_its_batches_is_only_refuted(project, config):
    ledger(project, "select id, n from {t}", unique_key="id", **config)
    project.test("not_null", "m", "id").test("unique", "m", "id").test("not_null", "m", "n")
    assert project.verdicts(*ASSUME) == {
        "not_null_m_id": "unknown",
        "unique_m_id": "unknown",
        "not_null_m_n": "refuted",
    }


@pytest.mark.parametrize(
    ("materialized", "macro", "expected"),
    [
        ("incremental", "get_incremental_merge_sql", "unknown"),
        ("incremental", "duckdb__get_merge_sql", "unknown"),
        ("incremental", "materialization_incremental_duckdb", "unknown"),
        ("incremental", "get_incremental_append_sql", "proved"),
        ("table", "materialization_table_default", "unknown"),
        ("table", "materialization_table_snowflake", "proved"),
    ],
)
def test_a_project_may_replace_how_dbt_builds_a_table(project, materialized, macro, expected):
    config = {"materialized": materialized, "incremental_strategy": "merge", "unique_key": "id"}
    project.model("m", "select id from {t}", "id INTEGER", **config).test("unique", "m", "id")
    assert project.verdicts(*ASSUME) == {"unique_m_id": "proved"}
    project.macros["macro.p.own"] = {"name": macro, "package_name": "p"}
    assert project.verdicts(*ASSUME) == {"unique_m_id": expected}


def test_a_microbatch_reads_only_one_period_of_an_input(project):
    project.source("u", "n INTEGER, at DATE").test("not_null", "t", "n")
    project.test("relationships", "t", "n", to="{u}", field="n")
    sql = "select t.id, u.n from {t} t left join {u} u on u.n = t.n"
    ledger(project, sql, incremental_strategy="microbatch")
    project.test("not_null", "m", "id").test("not_null", "m", "n")
    assert project.verdicts(*ASSUME) == {"not_null_m_id": "proved", "not_null_m_n": "proved"}
    project.sources["source.p.u"]["config"] = {"event_time": "at"}
    assert project.verdicts(*ASSUME) == {"not_null_m_id": "proved", "not_null_m_n": "unknown"}


@pytest.mark.parametrize(("first", "expected"), [("id + 7", "proved"), ("id", "unknown")])
def test_a_computed_key_is_the_same_in_both_branches(project, first, expected):
    branches = f"{{% if is_incremental() %}} id + 7 {{% else %}} {first} {{% endif %}}"
    more = {"raw_code": f"select id, {branches} as n from {{{{ source('raw', 't') }}}}"}
    ledger(project, "select id, id + 7 as n from {t}", unique_key="n", more=more)
    assert project.test("unique", "m", "id").verdicts(*ASSUME) == {"unique_m_id": expected}


def test_equal_values_can_give_two_computed_keys(project):
    """1 month equals 30 days."""
    project.source("u", "span INTERVAL").test("unique", "u", "date '2024-01-01' + span")
    project.model("copy", "select span from {u}").test("unique", "copy", "span")
    sql = "select span, date '2024-01-01' + span as due from {u} where span is not null limit 1"
    project.model("m", sql, materialized="incremental", unique_key="due")
    assert "proved" not in project.test("unique", "m", "span").verdicts(*ASSUME).values()


def test_a_key_that_is_rounded_as_it_is_stored_replaces_no_row(project):
    ledger(project, "select avg(id) as id, 1 as n from {t}", unique_key="id")
    assert project.test("unique", "m", "id").verdicts(*ASSUME) == {"unique_m_id": "unknown"}


def test_a_merge_does_not_stop_a_batch_from_repeating_its_key(project):
    ledger(project, "select a.id, b.n from {t} a join {t} b on a.n = b.n", unique_key="id")
    assert project.test("unique", "m", "id").verdicts(*ASSUME) == {"unique_m_id": "refuted"}


def test_the_first_run_is_recovered_from_the_incremental_branch(project):
    newer = "where n > (select max(n) from %s)"
    template = (
        "select id, n from {{ source('raw', 't') }}\n{%% if is_incremental() %%}\n%s\n{%% endif %%}"
    )
    more = {"raw_code": template % (newer % "{{ this }}")}
    ledger(project, "select id, n from {t}\n\n" + newer % '"db"."main"."m"', more=more)
    rule = project.test("not_null", "m", "n", name="it").check("--json", *ASSUME).rule("it")
    assert rule["verdict"] == "refuted"
    assert "is_incremental: false" in rule["unit_test"]


def test_a_snapshot_keeps_row_rules_and_no_key(project):
    columns = "id INTEGER, n INTEGER, dbt_valid_to TIMESTAMP"
    project.model("s", "select id, n from {t}", columns, unique_key="id")
    project.nodes["model.p.s"]["resource_type"] = "snapshot"
    project.test("not_null", "s", "id").test("not_null", "s", "n").test("unique", "s", "id")
    assert project.verdicts(*ASSUME) == {
        "not_null_s_id": "proved",
        "not_null_s_n": "refuted",
        "unique_s_id": "unknown",
    }


def test_a_snapshot_updates_its_own_columns_whatever_the_query_gives(project):
    sql = "select id, null::timestamp as dbt_valid_to from {t}"
    project.model("s", sql, "id INTEGER, dbt_valid_to TIMESTAMP", unique_key="id")
    project.nodes["model.p.s"]["resource_type"] = "snapshot"
    project.test("is_true", "s", "dbt_valid_to is null", name="it")
    assert project.verdicts(*ASSUME) == {"it": "unknown"}


MEMBERS = "select id, n from {t} union all select -1, null"
LOOKUP = "select coalesce(d.id, %s) as id, t.n from {t} t left join {dim} d on d.n = t.n"
MERGED = {"materialized": "incremental", "unique_key": "id"}


def star(project, fact, dim, *, members=MEMBERS, lookup=LOOKUP % "-1"):
    project.model("dim", members, "id INTEGER, n INTEGER", **dim)
    project.model("fact", lookup, "id INTEGER, n INTEGER", **fact)
    return project.test("relationships", "fact", "id", name="it", to="{dim}", field="id")


@pytest.mark.parametrize(
    ("fact", "dim", "uses"),
    [
        ({}, {}, []),
        ({}, MERGED, ["incremental"]),
        (MERGED, MERGED, ["incremental"]),
        (MERGED, {**MERGED, "incremental_strategy": "append"}, ["incremental"]),
        (MERGED, {}, None),
        (MERGED, {**MERGED, "unique_key": "n"}, None),
        (MERGED, {**MERGED, "incremental_strategy": "insert_overwrite"}, None),
        (MERGED, {**MERGED, "full_refresh": True}, None),
        (MERGED, {**MERGED, "not_matched_by_source_action": "delete"}, None),
        (MERGED, {**MERGED, "pre_hook": ["delete from {{ this }} where n = 1"]}, None),
        (MERGED, {**MERGED, "pre_hook": ["drop table if exists {{ this }}"]}, None),
        (MERGED, {**MERGED, "merge_on_using_columns": ["n"]}, None),
        (MERGED, {**MERGED, "merge_clauses": {"when_matched": [{"action": "delete"}]}}, None),
        ({**MERGED, "merge_update_set_expressions": {"id": "0"}}, MERGED, None),
        ({**MERGED, "post_hook": ["update {{ this }} set id = 0"]}, MERGED, None),
    ],
    ids=str,
)
def test_a_foreign_key_is_proved_only_if_its_parent_loses_no_value(project, fact, dim, uses):
    assert star(project, fact, dim).check("--json", *ASSUME).rule("it").get("uses") == uses
    assert (project.verdicts()["it"] == "proved") == (uses == [])


@pytest.mark.parametrize(
    "changed",
    [
        {"lookup": LOOKUP % "-2"},
        {"lookup": LOOKUP % "t.n"},
        {"lookup": LOOKUP % "case when t.n > 0 then -1 else -2 end"},
        {"lookup": LOOKUP % "-1" + " union all select n, n from {t}"},
        {"members": "select id, n from {t} union all select -1, n from {t} where n > 0"},
        {"members": f"select * from ({MEMBERS}) x where n > 0"},
        {"members": f"select * from ({MEMBERS}) x order by id desc limit 1"},
    ],
    ids=str,
)
def test_a_default_needs_a_constant_row_of_the_parent(project, changed):
    assert star(project, {}, {}, **changed).verdicts()["it"] != "proved"


def test_the_cache_sees_an_edit_to_the_macro_of_a_hook(project):
    project.macros["macro.p.tidy"] = macro = {"name": "tidy", "macro_sql": "select 1"}
    star(project, MERGED, {**MERGED, "pre_hook": ["{{ tidy() }}"]})
    assert project.verdicts(*ASSUME) == {"it": "proved"}
    macro["macro_sql"] = "delete from {{ this }} where n = 1"
    assert project.verdicts(*ASSUME) == {"it": "unknown"}

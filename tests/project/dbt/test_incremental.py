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
    ],
    ids=str,
)
def test_a_key_is_proved_only_if_a_new_row_replaces_the_old_one(project, config, expected):
    ledger(project, "select id, n from {t}", **config).test("unique", "m", "id")
    assert project.verdicts(*ASSUME) == {"unique_m_id": expected}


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

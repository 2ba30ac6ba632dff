"""`sureflow dbt compare`: two compiled projects, model by model."""

import json

import pytest
from typer.testing import CliRunner

from sureflow.cli.app import app
from tests.support.dbt import Manifest

STAGED = "select id, lower(email) as email, n from {t}"


def project(path, staged=STAGED, adapter="postgres", **config):
    path.mkdir()
    made = Manifest(path, adapter).source("t", "id integer, email text, n numeric")
    made.test("unique", "t", "id").test("not_null", "t", "id")
    made.model("staged", staged, **config).test("unique", "staged", "id")
    made.model("ids", "select id, now() as seen from {staged}")
    return made.model("emails", "select distinct email from {staged}").write()


def compared(path, old=STAGED, new=STAGED, **options):
    old, new = project(path / "old", old, **options), project(path / "new", new, **options)
    done = CliRunner().invoke(app, ["dbt", "compare", str(new), "--state", str(old), "--json"])
    assert done.exit_code == 0, done.stderr
    found = json.loads(done.stdout)
    return {flow["name"]: flow["verdict"] for flow in found["flows"]}, found["lost"]


@pytest.mark.parametrize("adapter", ["postgres", "duckdb", "snowflake"])
def test_a_refactor_that_the_tests_justify_is_the_same(tmp_path, adapter):
    new = "with s as (select distinct * from {t}) select id, lower(email) as email, n from s"
    verdicts, lost = compared(tmp_path, new=new, adapter=adapter)
    assert (verdicts, lost) == (dict.fromkeys(("staged", "ids", "emails"), "same"), [])


def test_a_changed_column_reaches_only_its_readers(tmp_path):
    verdicts, _ = compared(tmp_path, new=STAGED.replace("lower(email)", "email"))
    assert verdicts["ids"] == "same" and "same" not in (verdicts["staged"], verdicts["emails"])


def test_a_fan_out_is_shown_and_loses_a_test(tmp_path):
    new = "select a.id, lower(a.email) as email, a.n from {t} a join {t} b on a.id <= b.id"
    verdicts, lost = compared(tmp_path, new=new)
    assert verdicts["staged"] == "different"
    assert lost == [{"subject": "staged", "rule": "unique_staged_id"}]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("n::numeric(30, 14)", "n::numeric(30, 20)"),
        ("mine(n)", "mine( n )"),
        ("n / 3", "n / 3.0"),
        ("coalesce(n, 0)::text", "coalesce(n, 0.00)::text"),
        ("round(n, 1)", "round(n, 2)"),
    ],
)
def test_what_is_not_modelled_is_not_taken_for_the_same(tmp_path, old, new):
    verdicts, _ = compared(
        tmp_path, *(STAGED.replace(", n ", f", {each} as n ") for each in (old, new))
    )
    assert verdicts["staged"] != "same"


@pytest.mark.parametrize("adapter", ["postgres", "snowflake", "redshift"])
def test_a_cast_that_is_not_modelled_is_the_same_where_it_is_unchanged(tmp_path, adapter):
    old = "select id, md5(cast(n / 3 as text) || email) as email, email::timestamp as n from {t}"
    verdicts, _ = compared(tmp_path, old, f"with s as ({old}) select * from s", adapter=adapter)
    assert set(verdicts.values()) == {"same"}


def test_an_equal_number_of_another_scale_is_not_the_same_to_a_reader_that_prints_it(tmp_path):
    for name, zero in (("old", "0"), ("new", "0.00")):
        (tmp_path / name).mkdir()
        made = Manifest(tmp_path / name, "postgres").source("t", "n numeric")
        made.model("filled", f"select coalesce(n, {zero}) as n from {{t}}")
        made.model("passed", "select n from {filled}")
        made.model("printed", "select n::text as n from {passed}").write()
    arguments = ["dbt", "compare", str(tmp_path / "new"), "--state", str(tmp_path / "old")]
    flows = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["flows"]
    assert [flow["verdict"] for flow in flows] == ["same", "same", "unknown"]


def test_an_edited_incremental_model_is_unknown(tmp_path):
    verdicts, _ = compared(tmp_path, new=f"{STAGED} where true", materialized="incremental")
    assert set(verdicts.values()) == {"unknown"}


def test_reordered_columns_reach_a_reader_that_goes_by_position(tmp_path):
    for name, columns in (("old", "id, n"), ("new", "n, id")):
        (tmp_path / name).mkdir()
        made = Manifest(tmp_path / name).source("t", "id INTEGER, n INTEGER")
        made.model("staged", f"select {columns} from {{t}}")
        made.model("both", "select id, n from {t} union all select * from {staged}").write()
    words = ["dbt", "compare", str(tmp_path / "new"), "--state", str(tmp_path / "old"), "--json"]
    found = json.loads(CliRunner().invoke(app, words).stdout)
    assert [flow["verdict"] for flow in found["flows"]] == ["same", "different"]

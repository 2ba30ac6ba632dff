"""`sureflow dbt compare`: two compiled projects, model by model."""

import itertools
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


@pytest.mark.parametrize(("adapter", "verdict"), [("snowflake", "unknown"), ("postgres", "same")])
def test_quoting_a_models_name_moves_it_where_the_case_changes(tmp_path, adapter, verdict):
    old, new = (
        project(tmp_path / side, adapter=adapter, more={"relation_name": name})
        for side, name in (("old", "db.main.staged"), ("new", 'db.main."staged"'))
    )
    done = CliRunner().invoke(app, ["dbt", "compare", str(new), "--state", str(old), "--json"])
    verdicts = {flow["name"]: flow["verdict"] for flow in json.loads(done.stdout)["flows"]}
    assert verdicts["staged"] == verdict


@pytest.mark.parametrize(
    ("sql", "materialized"),
    [
        ("select id, rowid as r from {staged}", "table"),
        ("select first(id) as id from {staged}", "incremental"),
    ],
)
def test_an_unread_model_may_follow_a_changed_order(tmp_path, sql, materialized):
    def side(name, order):
        (tmp_path / name).mkdir()
        made = Manifest(tmp_path / name).source("t", "id integer")
        made.model("staged", f"select id from {{t}} order by id {order}")
        return str(made.model("reader", sql, materialized=materialized).write())

    arguments = ["dbt", "compare", side("new", "desc"), "--state", side("old", "asc"), "--json"]
    flows = json.loads(CliRunner().invoke(app, arguments).stdout)["flows"]
    assert [note["kind"] for note in flows[-1]["notes"]] == ["ties"]


def test_a_changed_column_reaches_only_its_readers(tmp_path):
    verdicts, _ = compared(tmp_path, new=STAGED.replace("lower(email)", "email"))
    assert verdicts["ids"] == "same" and "same" not in (verdicts["staged"], verdicts["emails"])


def test_a_fan_out_is_shown_and_loses_a_test(tmp_path):
    new = "select a.id, lower(a.email) as email, a.n from {t} a join {t} b on a.id <= b.id"
    verdicts, lost = compared(tmp_path, new=new)
    assert verdicts["staged"] == "different"
    assert lost == [{"subject": "staged", "rule": "unique_staged_id"}]


@pytest.mark.slow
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


def report(path, build, *versions, adapter="postgres"):
    """`build` adds to a project with the source `t`, given what differs between the versions."""
    for name, version in zip(("old", "new"), versions, strict=True):
        (path / name).mkdir()
        made = Manifest(path / name, adapter)
        made.source("t", "id integer, s text, d numeric(9,2), n numeric, seen timestamptz")
        made.source("padded", "id integer, c char(3), e char(5)").test("unique", "padded", "id")
        build(made.source("bare").source("other"), version)
        made.write()
    words = ["dbt", "compare", str(path / "new"), "--state", str(path / "old"), "--json"]
    return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("adapter", "sql", "old", "new"),
    [
        ("postgres", "select round(d, %s)::text as c from {t}", "3", "4"),
        ("postgres", "select %s.n::text as c from {t} a join {t} b on a.n = b.n and a.id < b.id", "a", "b"),
        ("postgres", "select %s as c from {bare}", '"a"', '"A"'),
        ("snowflake", "select id as %s from {t}", "id", '"id"'),
        ("bigquery", "select cast(s as date format '%s') as c from {t}", "YYYY-MM-DD", "YYYY-DD-MM"),
        ("duckdb", "select * %s from {bare}", "", "exclude (a)"),
        ("duckdb", "select count(*) as c from (select distinct * %s from {bare})", "", "exclude (a)"),
        ("duckdb", "select id from {t} where seen > '2020-01-01 00:00:00%s'", "", "+00"),
        ("duckdb", "select id from {t} where seen > timestamptz '2020-01-01 00:00:00%s'", "", "Z"),
        ("duckdb", "select c from (select id, mine(id) over () as c from {t} %s", "where id > 1)", ") where id > 1"),
        ("postgres", "select to_jsonb(q.*) as c from (select id, %s as v from {t}) q", "s", "lower(s)"),
        ("postgres", "select jsonb_agg(q.*) as c from (select id, %s as v from {t}) q", "s", "lower(s)"),
        ("spark", "select hash(*) as c from (select id, %s as v from {t}) q", "s", "lower(s)"),
        ("spark", "select %s as c from {padded} a join {padded} b on a.c = b.e", "a.c", "b.e"),
        ("databricks", "select id from (select id, %s as c from {padded}) where c = 'a'", "c", "coalesce(c, c)"),
        ("spark", "select d / %s as c from {t}, (select 3 as k)", "3", "k"),
        ("spark", "select d / %s as c from {t}", "3", "(1 + 2)"),
        ("databricks", "select -id as id from {t} t order by coalesce(%s, 0) limit 1", "id", "t.id"),
        ("snowflake", "select -id as id from {t} t order by coalesce(%s, 0) limit 1", "id", "-t.id"),
        ("redshift", "select -id as id from {t} t order by coalesce(%s, 0) offset 1", "id", "t.id"),
        ("postgres", "select a / 2 as c from (select a from {bare} %s) q", "", "union all select a from {other} where false"),
    ],
)  # fmt: skip
def test_what_a_plan_leaves_out_is_not_taken_for_the_same(tmp_path, adapter, sql, old, new):
    found = report(
        tmp_path, lambda made, part: made.model("m", sql % part), old, new, adapter=adapter
    )
    assert found["flows"][0]["verdict"] != "same"


def with_macro(name, text, sql="select id from {t}", **config):
    def build(made, part):
        made.macros[f"macro.p.{name}"] = {
            "name": name,
            "package_name": "p",
            "macro_sql": text % part,
        }
        made.model("m", sql, **config)

    return build


def with_start_hook(made, part):
    hook = {"resource_type": "operation", "name": "hook", "tags": ["on-run-start"]}
    made.nodes["operation.p.hook"] = hook | {"raw_code": f"set time zone {part}"}
    made.model("m", "select seen::date as c from {t}")


def with_helper(made, part):
    names = ("materialization_incremental_default", "get_merge_sql", "default__get_merge_sql")
    for name, called in itertools.pairwise(names):
        own = {"name": name, "depends_on": {"macros": [f"macro.dbt.{called}"]}}
        made.macros[f"macro.dbt.{name}"] = own | {"package_name": "dbt"}
    with_macro("postgres__get_merge_sql", "limit %s", materialized="incremental")(made, part)


def with_event_time(made, part):
    made.source("events", "id integer", config={"event_time": part})
    config = {"materialized": "incremental", "incremental_strategy": "microbatch"}
    made.model("m", "select id from {events}", **config)


def configured(key, **config):
    return lambda made, part: made.model("m", "select id from {t}", **config, **{key: part})


SURROUNDINGS = {
    "a function": with_macro("udfs", "create function f(x int) returns int return x + %s", "select f(id) as c from {t}"),
    "a function that one calls": with_macro("udfs", "create function g(x int) return %s; create function f(x int) return g(x)", "select f(id) as c from {t}"),
    "the macro of a pre-hook": with_macro("zone", "set time zone %s", **{"pre-hook": [{"sql": "{{ zone() }}"}]}),
    "a materialization": with_macro("materialization_table_default", "{{ sql }} limit %s"),
    "a strategy": with_macro("get_incremental_own_sql", "limit %s", materialized="incremental", incremental_strategy="own"),
    "a macro that a pre-hook dispatches to": with_macro("postgres__zone", "set time zone %s", **{"pre-hook": [{"sql": "{{ adapter.dispatch('zone')() }}"}]}),
    "an overridden strategy": with_macro("default__get_incremental_delete_insert_sql", "limit %s", materialized="incremental", incremental_strategy="delete+insert"),
    "a snapshot's strategy": with_macro("snapshot_own_strategy", "limit %s", strategy="own", more={"resource_type": "snapshot"}),
    "the macro that names a schema": with_macro("generate_schema_name", "schema_%s"),
    "an overridden helper": with_helper,
    "a hook at the start": with_start_hook,
    "an adapter's own config": configured("matched_condition", materialized="incremental"),
    "an alias": configured("alias"),
    "a snapshot's schema": configured("target_schema", more={"resource_type": "snapshot"}),
    "the period of a microbatch": with_event_time,
}  # fmt: skip


@pytest.mark.parametrize("name", SURROUNDINGS)
@pytest.mark.parametrize(("new", "verdict"), [("1", "same"), ("2", "unknown")])
def test_a_model_changes_with_what_is_around_its_query(tmp_path, name, new, verdict):
    def build(made, part):
        SURROUNDINGS[name](made, part)
        made.model("reader", "select * from {m}")

    changed, reader = (flow["verdict"] for flow in report(tmp_path, build, "1", new)["flows"])
    assert (changed, reader) == (verdict, "same" if name == "an alias" else verdict)


@pytest.mark.parametrize(
    ("adapter", "table", "old", "new", "read"),
    [
        ("postgres", "t", "coalesce(d, 0)", "coalesce(d, 0.00)", "v::text"),
        ("spark", "padded", "c", "coalesce(c, c)", "v = 'a'"),
        ("postgres", "t", "s", "lower(s)", "to_jsonb(q.*)"),
        ("redshift", "t", "s", "case when s = 'a' then 'a' else s end", "len(v)"),
    ],
)
def test_a_reader_can_show_what_equal_columns_hide(tmp_path, adapter, table, old, new, read):
    def build(made, value):
        made.model("first", f"select id, {value} as v from {{{table}}}")
        made.model("m", f"select {read} as c from {{first}} q")

    assert report(tmp_path, build, old, new, adapter=adapter)["flows"][1]["verdict"] != "same"


@pytest.mark.parametrize(
    ("sql", "step", "verdict"),
    [
        ("select id from db.main.first", 1, "same"),
        ("select id from db.main.first", 2, "unknown"),
        ('select id from "main"."first"', 2, "unknown"),
        ("select id from first", 2, "unknown"),
        ("select id from {again}", 2, "unknown"),
        ("select id from elsewhere.first", 2, "same"),
        ("with first as (select id from {t}) select id from first", 2, "same"),
        ("select id from {inlined}", 2, "same"),
    ],
)
def test_a_change_reaches_a_reader_that_has_no_ref(tmp_path, sql, step, verdict):
    def build(made, step):
        made.model("first", f"select id, id + {step} as v from {{t}}", "id integer, v integer")
        made.source("again", "id integer", relation_name="db.main.first")
        made.model("inlined", "select id from {first}", materialized="ephemeral")
        made.model("m", sql).model("last", "select * from {m}")

    verdicts = {f["name"]: f["verdict"] for f in report(tmp_path, build, 1, step)["flows"]}
    assert (verdicts["m"], verdicts["last"]) == (verdict, verdict)


@pytest.mark.parametrize(
    "config",
    [
        {"materialized": "incremental", "more": {"raw_code": "{% if is_incremental() %} {{ var('k') }} {% endif %}"}},
        {"pre-hook": [{"sql": "set time zone '{{\nvar(\"k\") }}'"}]},
        {"post-hook": [{"sql": "delete from {{ this }} where id < {{ var('k', 0) }}"}]},
        {"more": {"raw_code": "{% if flags.FULL_REFRESH %} {{ var('k') }} {% endif %}"}},
    ],
)  # fmt: skip
@pytest.mark.parametrize(
    ("old", "verdict"),
    [("{k: 1, j: 2}", "same"), ("{k: 2}", "unknown"), ("{k: 1, p: {k: 2}}", "unknown"), (None, "unknown")],
)  # fmt: skip
def test_a_var_that_is_not_compiled_is_read_from_the_project_file(tmp_path, config, old, verdict):
    for path, values in ((tmp_path, "{k: 1}"), (tmp_path / "prod", old)):
        path.mkdir(exist_ok=True)
        made = Manifest(path).source("t", "id INTEGER").model("m", "select id from {t}", **config)
        made.model("plain", "select 1 as k", more={"raw_code": "select {{ var('k') }} as k"})
        file = made.write() / "dbt_project.yml"
        file.write_text(f"vars: {values}") if values else file.unlink()
    words = ["dbt", "compare", str(tmp_path), "--state", str(tmp_path / "prod"), "--json"]
    flows = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)["flows"]
    assert {flow["name"]: flow["verdict"] for flow in flows} == {"m": verdict, "plain": "same"}


def test_a_changed_order_reaches_an_aggregate_that_is_not_modelled(tmp_path):
    def build(made, order):
        made.model("first", f"select id, s from {{t}} order by id {order}")
        made.model("m", "select string_agg(s, ',') as c from {first}")

    assert report(tmp_path, build, "asc", "desc")["flows"][1]["verdict"] == "unknown"


def test_a_tag_changes_no_incremental_model(tmp_path):
    found = report(tmp_path, configured("tags", materialized="incremental"), ["a"], ["b"])
    assert found["flows"][0]["verdict"] == "same"


@pytest.mark.parametrize(("hashed", "verdict"), [("sha256", "same"), ("path", "unknown")])
def test_a_seed_that_dbt_did_not_hash_may_have_changed(tmp_path, hashed, verdict):
    def build(made, _):
        checksum = {"name": hashed, "checksum": "seeds/s.csv"}
        made.model("s", "", "id integer", more={"resource_type": "seed", "checksum": checksum})
        made.model("m", "select id from {s}")

    assert report(tmp_path, build, None, None)["flows"][-1]["verdict"] == verdict


@pytest.mark.parametrize(("new", "verdicts"), [("a", []), ("b", ["unknown"]), (None, ["removed"])])
def test_a_changed_seed_is_listed_though_no_model_reads_it(tmp_path, new, verdicts):
    def build(made, checksum):
        more = {"resource_type": "seed", "checksum": {"name": "sha256", "checksum": checksum}}
        if checksum:
            made.model("s", "", "id integer", more=more)

    assert [flow["verdict"] for flow in report(tmp_path, build, "a", new)["flows"]] == verdicts


def test_an_old_contract_does_not_take_its_types_from_the_new_catalog(tmp_path):
    def build(made, part):
        declared, built = part
        more = {"contract": {"enforced": True}, "columns": {"n": {"data_type": declared}}}
        made.model("m", "select n from {t}", built, more=more)

    found = report(tmp_path, build, ("numeric", None), ("numeric(9,2)", "n numeric(9,2)"))
    assert found["flows"][0]["verdict"] != "same"


def test_a_test_that_is_narrowed_to_stay_proved_is_lost(tmp_path):
    def build(made, where):
        made.model("m", "select id from {t}" + " where id > 0" * (not where))
        made.test("not_null", "m", "id", config={"where": where})

    assert report(tmp_path, build, None, "id > 0")["lost"] == [
        {"subject": "m", "rule": "not_null_m_id"}
    ]


def test_a_column_that_is_only_named_is_not_added(tmp_path):
    def build(made, where):
        made.model("m", f"select * from {{bare}} {where}")

    found = report(tmp_path, build, "", "where a is null or a is not null")
    assert found["flows"][0]["verdict"] == "unknown"


def test_the_type_of_a_contract_changes_a_model(tmp_path):
    def build(made, type_):
        more = {"contract": {"enforced": True}, "columns": {"d": {"name": "d", "data_type": type_}}}
        made.model("m", "select d from {t}", more=more, contract={"enforced": True})

    assert report(tmp_path, build, "numeric(9,2)", "numeric(9,1)")["flows"][0]["verdict"] != "same"


def test_a_time_with_an_offset_is_not_the_same_time_without_one(tmp_path):
    made = Manifest(tmp_path).source("t", "seen timestamptz")
    made.model("m", "select seen from {t} where seen > '2020-01-01 00:00:00+00'")
    made.test("is_true", "m", "seen > '2020-01-01 00:00:00'", name="later")
    made.test("not_null", "m", "seen", name="filled")
    assert made.verdicts() == {"later": "unknown", "filled": "proved"}
    assert made.verdicts("--time-zone", "UTC")["later"] == "proved"


def test_a_changed_model_that_reads_its_own_table_keeps_no_column(tmp_path):
    sql = 'select n + %d as n, n as earlier from "db"."main"."m"'
    for name, step in (("old", 1), ("new", 2)):
        (tmp_path / name).mkdir()
        made = Manifest(tmp_path / name).model("m", sql % step, "n integer, earlier integer")
        made.model("reader", "select earlier from {m}").write()
    for state, expected in (("old", ["different", "unknown"]), ("new", ["same", "same"])):
        words = ["dbt", "compare", str(tmp_path / "new"), "--state", str(tmp_path / state)]
        flows = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["flows"]
        assert [flow["verdict"] for flow in flows] == expected


@pytest.mark.parametrize(
    ("read", "verdict"),
    [
        ("c = v", "unknown"),
        ("coalesce(c, v)", "unknown"),
        ("v = 'a'::char(3)", "unknown"),
        ("pg_typeof(v)::text", "unknown"),
        ("c = 'a'", "same"),
    ],
)
def test_text_in_the_place_of_a_varchar_reaches_a_reader_with_a_char(tmp_path, read, verdict):
    def build(made, value):
        made.source("codes", "c character(3), v character varying(5)")
        made.model("first", f"select c, {value} as v from {{codes}}")
        made.model("second", "select * from {first}")
        made.model("third", f"select {read} as x from {{second}}")

    flows = report(tmp_path, build, "v", "v::text")["flows"]
    assert [flow["verdict"] for flow in flows] == ["same", "same", verdict]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("select max(x) as x from (select 'a' as x union all select 'B') q", "select 'a' as x", "unknown"),
        ("select x from (select 'a' as x union all select 'B') q order by x limit 1", "select 'B' as x", "unknown"),
        ("select max(s) as x from {t}", "select max(s) as x from (select max(s) as s from {t} group by id) q", "same"),
    ],
)  # fmt: skip
def test_text_may_sort_by_any_collation(tmp_path, old, new, verdict):
    found = report(tmp_path, lambda made, sql: made.model("m", sql), old, new)
    assert found["flows"][0]["verdict"] == verdict


@pytest.mark.parametrize(
    ("adapter", "old", "new", "verdict"),
    [
        ("postgres", "'1.5 day'", "'1.5' day", "unknown"),
        ("postgres", "'1.5 day'", "'1.5 hour'", "unknown"),
        ("postgres", "'1.5' day", "'1.5' hour", "unknown"),
        ("postgres", "'1.5 day'", " '1.5 DAY'", "same"),
        ("mysql", "1.5 hour", "'1.5' hour", "unknown"),
        ("mysql", "-1.5 hour", "'-1.5' hour", "unknown"),
    ],
)
def test_the_quotes_of_an_interval_decide_its_fraction(tmp_path, adapter, old, new, verdict):
    def build(made, amount):
        made.model("m", f"select date '2020-01-01' + interval {amount} as due")

    assert report(tmp_path, build, old, new, adapter=adapter)["flows"][0]["verdict"] == verdict


def test_two_readings_of_a_random_view_are_not_one(tmp_path):
    def build(made, sql):
        made.model("drawn", "select id, random() as r from {padded}", materialized="view")
        made.model("m", sql)

    twice = "select a.r, b.r as q from {drawn} a join {drawn} b on a.id = b.id"
    found = report(tmp_path, build, twice, "select r, r as q from {drawn} where id is not null")
    assert found["flows"][1]["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("value", "read", "verdict"),
    [("random()", "b", "unknown"), ("random()", "c", "unknown"), ("now()", "c", "same")],
)
def test_several_readings_of_a_random_view_may_not_be_swapped(tmp_path, value, read, verdict):
    def build(made, other):
        rows = "{v} a join {v} b using (id)" + " join {v} c using (id)" * (other == "c")
        made.model("v", f"select id, {value} as r from {{padded}}", materialized="view")
        made.model("m", f"select a.r, {other}.r as q from {rows}")
        made.model("ids", f"select a.id from {rows}")

    found = {f["name"]: f["verdict"] for f in report(tmp_path, build, "a", read)["flows"]}
    assert (found["m"], found["ids"]) == (verdict, "same")


def with_source(made, stated):
    made.source("sheet", "id integer", **stated).model("m", "select id from {sheet}")


def with_contract(made, config):
    more = {"contract": {"enforced": True}, "columns": {"d": {"data_type": "number"}}}
    made.model("m", "select d from {t}", "d NUMBER", more=more, **config)


def with_config(made, config):
    made.model("m", "select s, id from {t}", **config)


@pytest.mark.parametrize(
    ("adapter", "build", "old", "new", "is_same"),
    [
        ("duckdb", with_source, {"meta": {"plugin": "excel"}}, {"meta": {"plugin": "excel", "sheet_name": "b"}}, False),
        ("duckdb", with_source, {"meta": {"owner": "a"}}, {"meta": {"owner": "b"}}, True),
        ("snowflake", with_source, {"external": {"location": "@a"}}, {"external": {"location": "@b"}}, False),
        ("snowflake", with_contract, {"materialized": "view"}, {}, False),
        ("duckdb", with_config, {}, {"materialized": "external"}, False),
        ("databricks", with_config, {}, {"partition_by": "s"}, False),
        ("databricks", with_config, {}, {"partition_by": "id"}, True),
    ],
)  # fmt: skip
def test_how_a_table_is_stored_can_change_its_rows(tmp_path, adapter, build, old, new, is_same):
    [flow] = report(tmp_path, build, old, new, adapter=adapter)["flows"]
    assert (flow["verdict"] == "same") == is_same


def test_a_var_reaches_a_model_that_neither_version_has_compiled(tmp_path):
    for name, least in (("old", 1), ("new", 2), ("again", 2)):
        (tmp_path / name).mkdir()
        made = Manifest(tmp_path / name).model("compiled", "select 1 as a")
        made.model("m", "", more={"raw_code": "select {{ var('least') }} as a"}).write()
        (tmp_path / name / "dbt_project.yml").write_text(f"vars: {{least: {least}}}")
    for state, verdict in (("old", "unknown"), ("again", "same")):
        words = ["dbt", "compare", str(tmp_path / "new"), "--state", str(tmp_path / state)]
        flows = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["flows"]
        assert [flow["verdict"] for flow in flows] == ["same", verdict]


def test_an_external_model_that_moves_is_unknown(tmp_path):
    build = configured("location", materialized="external")
    found = report(tmp_path, build, "a.parquet", "b.parquet", adapter="duckdb")
    assert found["flows"][0]["verdict"] == "unknown"


def with_seed_hook(made, part):
    tidy = {"name": "tidy", "macro_sql": f"delete from {{{{ this }}}} where id = {part}"}
    made.macros["macro.p.tidy"] = tidy | {"package_name": "p"}
    made.model("s", "", "id integer", more={"resource_type": "seed"}, post_hook=["{{ tidy() }}"])
    made.model("m", "select id from {s}")


def with_end_hook(made, sql):
    hook = {"resource_type": "operation", "name": "hook", "tags": ["on-run-end"]}
    made.nodes["operation.p.hook"] = hook | {"raw_code": sql, "package_name": "p"}
    made.model("m", "select id from {t}")


def with_file(made, part):
    where, read = part
    made.model(
        "first", f"select id from {{t}} {where}", materialized="external", location="out/a.parquet"
    )
    made.source("file", "id integer", relation_name=f"read_parquet('{read}')")
    made.model("m", "select id from {file}")


def with_hook_on_first(made, where):
    made.model("first", f"select id from {{t}} {where}")
    hook = "delete from {{ this }} where id in (select id from {{ target.schema }}.first)"
    made.model("m", "select id from {t}", post_hook=[hook])


def with_name_as_value(made, alias):
    made.model("first", "select id from {t}", alias=alias)
    made.nodes["model.p.first"]["relation_name"] = f"db.main.{alias}"
    made.model("m", "select '{first}' as origin, id from {first}")


def beside_query(value, **config):
    def build(made, where):
        made.model("first", f"select id from {{t}} {where}")
        made.model("m", f"select id, {value} as c from {{t}}", **config)

    return build


def with_function(made, where):
    sql = "create macro top() as (select max(id) from {{ ref('first') }})"
    made.macros["macro.p.define"] = {"name": "define", "package_name": "p", "macro_sql": sql}
    beside_query("top()")(made, where)


def with_latest_version(made, latest):
    made.model("v1", "select 1 as id").model("v2", "select 2 as id")
    hook = "delete from {{ this }} where id in (select id from {{ ref('blocked') }})"
    made.model("m", "select id from {t}", post_hook=[hook])
    made.nodes["model.p.m"]["depends_on"]["nodes"].append(made.ids[latest])


def with_bare_null(made, part):
    materialized, where = part
    made.model("first", f"select id, null as x from {{t}} {where}", materialized=materialized)
    made.model("m", "select id, coalesce(x, '007') as y from {first}")


def named_by(expression):
    def build(made, folder):
        macro = {"name": "generate_schema_name", "macro_sql": f"{{{{ {expression} }}}}"}
        made.macros["macro.p.generate_schema_name"] = macro | {"package_name": "p"}
        made.model("m", "select id from {t}", more={"fqn": ["p", folder, "m"]})

    return build


def looking(call, built):
    def build(made, sql):
        made.macros["macro.p.look"] = {"name": "look", "package_name": "p", "macro_sql": call}
        made.model("first", f"select {sql} from {{t}}", built)
        made.model("m", "select id from {first}", more={"raw_code": "select {{ look() }}"})
        made.nodes["model.p.m"]["depends_on"]["macros"] = ["macro.p.look"]

    return build


def with_versions(**config):
    def build(made, latest):
        for v in (1, 2):
            more = {"name": "rates", "version": v, "latest_version": latest}
            made.model(f"v{v}", f"select {v} as id", more=more)
        made.model("m", "select id from {t}", **config)

    return build


def with_hook(text, when="post_hook"):
    def build(made, config):
        made.model("other", "select 1 as id", tags=config.pop("others", []))
        made.model("m", "select id from {t}", **{when: [text]}, **config)

    return build


def with_moved_source(made, name):
    made.source("limits", "id integer", relation_name=f"db.main.{name}")
    made.model("m", "select id from {t}", pre_hook=[SET % "{{ source('raw', 'limits') }}"])


def with_end_hook_on(table):
    def build(made, where):
        made.model("first", f"select id from {{t}} {where}")
        with_end_hook(made, f"delete from {table} where id in (select id from first)")

    return build


def with_branch(condition):
    def build(made, least):
        template = f"select id from t {{% if {condition} %}} where id > {least} {{% endif %}}"
        made.model("m", "select id from {t}", more={"raw_code": template})

    return build


def with_hidden_reading(made, value):
    made.model("first", f"select id, {value} as v from {{t}}")
    template = "select id from first {% if flags.WHICH == 'build' %} where v > 0 {% endif %}"
    made.model("m", "select id from {first}", more={"raw_code": template})


def with_rendered(key, template):
    def build(made, value):
        more = {"unrendered_config": {key: template}}
        made.model("m", "select id from {t}", more=more, **{key: value})

    return build


def with_search_order(made, package):
    chosen = {"depends_on": {"macros": [f"macro.{package}.default__tidy"]}}
    macro = {"name": "tidy", "package_name": "a", "macro_sql": "{{ adapter.dispatch('tidy')() }}"}
    made.macros["macro.a.tidy"] = macro | chosen
    made.model("m", "select id from {t}", post_hook=["{{ tidy() }}"])


STAR, QUERY = "{{ adapter.get_columns_in_relation(r) }}", "{{ run_query(q) }}"
TYPES = "{{ adapter.get_columns_in_relation(r)[0].data_type }}"
TOP, SET = "getvariable('top')", "set variable top = (select max(id) from %s)"
KEEP = ["delete from {{ this }} where id < {{ model.config.meta.least }}"]


@pytest.mark.parametrize(
    ("build", "old", "new", "is_same"),
    [
        (with_seed_hook, 1, 1, True),
        (with_seed_hook, 1, 2, False),
        (with_end_hook, "delete from m where id = 1", "delete from m where id = 2", False),
        (with_end_hook, "grant select on m to a", "grant select on m to b", True),
        (with_file, ("", "./out/*.parquet"), ("where id > 0", "./out/*.parquet"), False),
        (with_file, ("", "raw/a.parquet"), ("where id > 0", "raw/a.parquet"), True),
        (with_hook_on_first, "", "", True),
        (with_hook_on_first, "", "where id > 0", False),
        (with_name_as_value, "eu", "europe", False),
        (looking(STAR, "id integer"), "id", "id, s", False),
        (looking(STAR, "id integer, s text"), "id", "id, s", True),
        (looking(STAR, "id integer, s text"), "id, s", "id, null as s", True),
        (looking(STAR, None), "id, s", "id, null as s", False),
        (looking(TYPES, "id integer, c integer"), "id, id as c", "id, s as c", False),
        (looking(TYPES, "id integer, c text"), "id, id as c", "id, s as c", True),
        (looking(STAR, "id integer, c integer"), "id, id as c", "id, s as c", True),
        (beside_query(TOP, pre_hook=[SET % "{{ ref('first') }}"]), "", "where id > 0", False),
        (beside_query(TOP, sql_header=SET % "main.first"), "", "where id > 0", False),
        (beside_query(TOP, sql_header=SET % "main.t"), "", "where id > 0", True),
        (with_function, "", "where id > 0", False),
        (with_function, "", "", True),
        (with_bare_null, ("table", ""), ("view", ""), False),
        (with_bare_null, ("table", ""), ("table", ""), True),
        (with_latest_version, "v1", "v2", False),
        (with_versions(pre_hook=[SET % "{{ ref('rates') }}"]), 1, 2, False),
        (with_versions(pre_hook=[SET % "{{ ref('rates') }}"]), 1, 1, True),
        (with_versions(), 1, 2, True),
        (with_moved_source, "a", "b", False),
        (with_moved_source, "a", "a", True),
        (with_hook("set variable k = {{ model.config.meta.k }}", "pre_hook"), {"meta": {"k": 1}}, {"meta": {"k": 2}}, False),
        (with_hook("{% for c in model.columns %} update {{ this }} set {{ c }} = 0 {% endfor %}"), {}, {"more": {"columns": {"id": {}}}}, False),
        (with_hook("delete from {{ this }} where {{ picked(graph.nodes) }}"), {}, {"others": ["pii"]}, False),
        (with_hook("delete from {{ this }} where id = 1"), {}, {"others": ["pii"], "tags": ["a"]}, True),
        (with_config, {}, {"a_new_setting": 1}, False),
        (with_config, {}, {"tags": ["a"], "unique_key": "id"}, True),
        (with_config, {}, {"post_hook": ["select tidy"]}, False),
        (with_config, {}, {"post_hook": ["grant select on {{ this }} to a; analyze {{ this }}"]}, True),
        (with_end_hook, "analyze m", "alter table m add z int", False),
        (with_end_hook_on("m"), "", "where id > 0", False),
        (with_end_hook_on("log"), "", "where id > 0", True),
        (with_branch("flags.WHICH == 'build'"), 1, 2, False),
        (with_branch("load_relation(this) is none"), 1, 2, False),
        (with_branch("flags['WHICH'] == 'build'"), 1, 2, False),
        (with_branch("run_started_at.weekday() == 6"), 1, 2, False),
        (with_branch("run_query('select max(id) from t')[0][0] > 1"), 1, 2, False),
        (with_hidden_reading, "id", "-id", False),
        (with_branch("false"), 1, 2, True),
        (with_rendered("alias", "{{ var('name') }}"), "a", "b", False),
        (with_rendered("schema", "{{ target.name }}_{{ var('name') }}"), "ci_a", "ci_b", False),
        (with_rendered("schema", "{{ target.name }}"), "prod", "ci", True),
        (with_config, {"database": "a"}, {"schema": "a"}, False),
        (with_search_order, "a", "p", False),
        (with_search_order, "a", "a", True),
        (named_by("node.fqn[1]"), "sales", "finance", False),
        (named_by("target.schema"), "sales", "finance", True),
        (looking(QUERY, None), "id, s", "id, null as s", False),
        (looking(QUERY, None), "id, s", "id, s as s", True),
        (with_config, {"post_hook": KEEP, "meta": {"least": 1}}, {"post_hook": KEEP, "meta": {"least": 2}}, False),
        (with_config, {"materialized": "incremental", "meta": {"a": 1}}, {"materialized": "incremental"}, True),
        (with_config, {"materialized": "incremental"}, {"materialized": "incremental", "tidy": False}, False),
        (with_config, {"materialized": "external"}, {"materialized": "external", "parquet_read_options": {"filename": True}}, False),
        (with_config, {}, {"more": {"columns": {"s": {"column_mask": {"function": "hide"}}}}}, False),
    ],
)  # fmt: skip
def test_a_change_can_reach_a_model_past_its_compiled_sql(tmp_path, build, old, new, is_same):
    flows = report(tmp_path, build, old, new, adapter="duckdb")["flows"]
    assert ({flow["name"]: flow["verdict"] for flow in flows}["m"] == "same") == is_same


@pytest.mark.parametrize(("column", "verdict"), [("id", "same"), ("tags", "unknown")])
def test_a_view_keeps_the_null_arrays_that_bigquery_empties(tmp_path, column, verdict):
    def build(made, materialized):
        made.source("u", "id INT64, tags ARRAY<STRING>")
        made.model(
            "m", f"select if(id > 0, {column}, null) as c from {{u}}", materialized=materialized
        )

    assert (
        report(tmp_path, build, "view", "table", adapter="bigquery")["flows"][0]["verdict"]
        == verdict
    )


def verdict_of(name, found):
    return next(flow["verdict"] for flow in found["flows"] if flow["name"] == name)


def add_macros(made, **bodies):
    for name, body in bodies.items():
        made.macros[f"macro.p.{name}"] = {"name": name, "package_name": "p", "macro_sql": body}


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        ("{{ days() }}", "unknown"),
        ("{{ outer() }}", "unknown"),
        ("{{ by_value() }}", "unknown"),
        ("{{ context['da' ~ 'ys']() }}", "unknown"),
        ("{{ by_var() }}", "unknown"),
        ("{{ var('rendered') }}", "unknown"),
        ("{{ by_function() }}", "unknown"),
        ("{{ by_name() }}", "unknown"),
        ("(select max(id) from {{ var('table') }})", "unknown"),
        ("{{ steady() }} + days", "same"),
    ],
)
def test_a_macro_counts_though_only_an_uncompiled_branch_calls_it(tmp_path, call, verdict):
    template = f"select id from t {{% if is_incremental() %}} where id > {call} {{% endif %}}"
    for side, days in (("old", 1), ("new", 2)):
        (tmp_path / side).mkdir()
        made = Manifest(tmp_path / side).source("t", "id integer")
        add_macros(made, days=str(days), outer="{{ days() }}", by_var="{{ var('n') }}", steady="1")
        add_macros(made, by_function="f()", udfs=f"create macro f() as {days}")
        add_macros(made, by_value="{{ apply(days, 1) }}")
        add_macros(made, by_name="(select max(id) from first)")
        made.model("first", f"select id + {days} as id from {{t}}")
        made.model(
            "m", "select id from {t}", materialized="incremental", more={"raw_code": template}
        )
        values = {"n": days, "rendered": "{{ days() }}", "table": "main.first"}
        (made.write() / "dbt_project.yml").write_text(json.dumps({"vars": values}))
    words = ["dbt", "compare", str(tmp_path / "new"), "--state", str(tmp_path / "old"), "--json"]
    assert verdict_of("m", json.loads(CliRunner().invoke(app, words).stdout)) == verdict


@pytest.mark.parametrize(
    ("built", "old", "new", "verdict"),
    [
        (None, ("id", "a"), ("id", "b"), "unknown"),
        (None, ("id", "a"), ("id + 1", "a"), "unknown"),
        (None, ("id", "a"), ("id", "a"), "same"),
        ("id integer, n integer", ("id", "a"), ("id + 1", "b"), "same"),
    ],
)
def test_a_macro_finds_no_columns_in_a_table_that_is_not_built(tmp_path, built, old, new, verdict):
    def build(made, part):
        value, left_out = part
        add_macros(made, others="{{ adapter.get_columns_in_relation(table) }}")
        made.model("first", f"select id, {value} as n from {{t}}", built)
        template = f"select id {{{{ others(ref('first'), '{left_out}') }}}}"
        made.model("m", "select id from {first}", more={"raw_code": template})

    assert verdict_of("m", report(tmp_path, build, old, new)) == verdict


@pytest.mark.parametrize(
    "reader",
    [
        {"language": "python", "compiled_code": "pass", "raw_code": 'session.table("first")'},
        {"depends_on": {"nodes": ["source.p.own"]}, "raw_code": "{% if is_incremental() %}"},
    ],
)
def test_python_and_an_uncompiled_source_can_read_a_changed_table(tmp_path, reader):
    def build(made, step):
        made.source("own", relation_name='"db"."main"."first"')
        made.model("first", f"select id + {step} as id from {{t}}")
        made.model("m", "select 1 as id", materialized="incremental", more=reader)

    assert verdict_of("m", report(tmp_path, build, 1, 2)) == "unknown"


@pytest.mark.parametrize(("text", "is_same"), [("'from {first}'", False), ("1 /* it's */", True)])
def test_the_name_of_a_moved_table_is_a_value_anywhere_in_a_text(tmp_path, text, is_same):
    def build(made, alias):
        more = {"relation_name": f"db.main.{alias}"}
        made.model("first", "select id from {t}", alias=alias, more=more)
        made.model("m", f"select {text} as c from {{first}} where 'a' = 'a'")

    assert (verdict_of("m", report(tmp_path, build, "a", "b")) == "same") == is_same


@pytest.mark.parametrize(
    ("old", "verdict"), [("c\nUS \n", "unknown"), ("c\nUS\n\n", "unknown"), ("c\r\nUS", "same")]
)
def test_the_end_of_a_seed_counts_though_dbt_does_not_hash_it(tmp_path, old, verdict):
    def build(made, text):
        (made.path / "s.csv").write_bytes(text.encode())
        more = {"resource_type": "seed", "original_file_path": "s.csv"}
        made.model("s", "", "c text", more=more).model("m", "select c from {s}")

    assert verdict_of("m", report(tmp_path, build, old, "c\nUS\n")) == verdict


@pytest.mark.parametrize(
    ("value", "verdict"),
    [
        *((each, "unknown") for each in ("k / 3", "floor(k) / 3", "coalesce(abs(k / 3), 0)")),
        ("(select avg(floor(k)) from {u})", "unknown"),
        ("(select k / 3 from {u} order by k limit 1)", "unknown"),
        *((each, "same") for each in ("k * 3", "round(k / 3, 2)", "f / 3")),
    ],
)
@pytest.mark.parametrize("changed", ["made", "copied"])
def test_mysql_rounds_a_quotient_when_a_view_becomes_a_table(tmp_path, changed, value, verdict):
    """Three thirds are 1.0000 through views, and 0.9999 through a table."""

    def build(made, materialized):
        kinds = {"made": "view", "copied": "view", changed: materialized}
        made.source("u", "k int, f double")
        made.model("made", f"select {value} as x from {{u}}", materialized=kinds["made"])
        made.model("copied", "select x from {made}", materialized=kinds["copied"])
        made.model("tripled", "select x * 3 as y from {copied}")

    found = report(tmp_path, build, "view", "table", adapter="mysql")
    assert verdict_of("tripled", found) == verdict


@pytest.mark.parametrize(
    ("old", "inner", "verdict"),
    [
        ("id / 3 * 3 as y from {u}", "id / 3 as x from {u}", "same"),
        ("id / 3 * 3 as y from {u}", "distinct id, id / 3 as x from {u}", "unknown"),
        (
            "id / count(*) * 3 as y from {u} group by id",
            "id / count(*) as x from {u} group by id",
            "unknown",
        ),
        (
            "id / 3 * 3 as y from {u} union all select id / 7 * 3 from {u}",
            "id / 3 as x from {u} union all select id / 7 from {u}",
            "unknown",
        ),
    ],
)
def test_mysql_rounds_a_quotient_in_a_temporary_table(tmp_path, old, inner, verdict):
    def build(made, sql):
        made.source("u", "id int").test("unique", "u", "id").test("not_null", "u", "id")
        made.model("m", sql)

    new = f"with c as (select {inner}) select x * 3 as y from c"
    found = report(tmp_path, build, f"select {old}", new, adapter="mysql")
    assert verdict_of("m", found) == verdict


@pytest.mark.parametrize(
    ("inner", "verdict"),
    [
        ("id, x from {v}", "same"),
        ("distinct id, x from {v}", "unknown"),
        ("id, x from {v} group by id, x", "unknown"),
        ("id, x, row_number() over (order by id) as n from {v}", "unknown"),
        ("id, x from {v} where id < 2 union all select id, x from {v} where id >= 2", "unknown"),
    ],
)
def test_mysql_rounds_another_views_quotient_in_a_temporary_table(tmp_path, inner, verdict):
    def build(made, rows):
        made.source("u", "id int").test("unique", "u", "id").test("not_null", "u", "id")
        made.model("v", "select id, id / 3 as x from {u}", materialized="view")
        made.model("m", f"select id, x * 3 as y from {rows}")
        made.model("copied", f"select id, x from {rows}")

    found = report(tmp_path, build, "{v}", f"(select {inner}) c", adapter="mysql")
    assert (verdict_of("m", found), verdict_of("copied", found)) == (verdict, "same")


@pytest.mark.parametrize(("value", "verdict"), [("x * 3", "unknown"), ("x", "same")])
def test_mysql_does_not_round_a_scalar_subquery(tmp_path, value, verdict):
    def build(made, sql):
        made.source("u", "k int").model("m", sql)

    mean = "(select sum(k) / count(*) as x from {u})"
    old, new = f"select {value.replace('x', mean)} as y", f"select {value} as y from {mean} c"
    assert verdict_of("m", report(tmp_path, build, old, new, adapter="mysql")) == verdict

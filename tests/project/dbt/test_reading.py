"""The SQL of real warehouses: what is not modelled costs little, and proves nothing false."""

import os

import duckdb
import pytest
from typer.testing import CliRunner

from sureflow.cli.app import app
from sureflow.frontends import duckdb_catalog
from tests.support.dbt import Manifest
from tests.support.projects import Folder

COLUMNS = {
    "duckdb": "id INTEGER, s VARCHAR, n DECIMAL(9,2), ts TIMESTAMP_NS, j JSON, a VARCHAR[], g ENUM('a')",
    "postgres": "id integer, s character varying(9), n numeric, ts timestamp with time zone, j jsonb, a text[], g USER-DEFINED",
    "snowflake": "id NUMBER, s TEXT, n NUMBER, ts TIMESTAMP_TZ, j VARIANT, a ARRAY, g GEOGRAPHY",
    "bigquery": "id INT64, s STRING, n NUMERIC, ts TIMESTAMP, j JSON, a ARRAY<STRUCT<`k` STRING>>, g GEOGRAPHY",
    "redshift": "id bigint, s character varying(256), n numeric(18,2), ts timestamp without time zone, j super",
    "databricks": "id bigint, s string, n decimal(10,2), ts timestamp, j map<string,string>, a array<string>",
}  # fmt: skip


def project(tmp_path, adapter):
    made = Manifest(tmp_path, adapter).source("t", COLUMNS[adapter]).test("unique", "t", "id")
    for column in ("id", "s", "n", "ts", "j"):
        made.test("not_null", "t", column)
    return made


def proved(tmp_path, adapter, sql, kind="unique", column="id", options=()):
    made = project(tmp_path, adapter).model("m", sql).test(kind, "m", column, name="it")
    done = made.check("--json", *options)
    assert done.json["unread"] == [], done.json["warnings"]
    assert "bug in sureflow" not in done.out
    return done.rule("it")["verdict"] == "proved"


@pytest.mark.parametrize("adapter", COLUMNS)
def test_an_unknown_function_costs_only_its_own_column(tmp_path, adapter):
    sql = "select id, mine(s) as x, util.mine(day, n) + 1 as y, coalesce(mine(s), 0) as z from {t} where mine(id)"
    scalar = ["--assume", "scalar-functions"]
    assert proved(tmp_path, adapter, sql, options=scalar)
    assert proved(tmp_path, adapter, sql, "not_null", "z")
    assert not proved(tmp_path, adapter, sql, "not_null", "x", scalar)
    assert not proved(tmp_path, adapter, sql, "is_true", "z < 3000000000", scalar)


@pytest.mark.parametrize("adapter", COLUMNS)
def test_an_unknown_function_may_give_rows_where_the_engine_allows_that(tmp_path, adapter):
    allows = adapter in ("duckdb", "postgres", "databricks")
    assert proved(tmp_path, adapter, "select id, mine(s) as x from {t}") != allows


@pytest.mark.parametrize(
    ("adapter", "sql"),
    [
        ("snowflake", "select id, j:a.b::string x, datediff(day, ts, current_timestamp::timestamp_ntz) y from {t}"),
        ("snowflake", "select id from {t} t, lateral flatten(input => t.j) f qualify row_number() over (partition by id order by f.seq) = 1"),
        ("snowflake", "select distinct id from {t}, table(split_to_table(s, ',')) where value = 'a'"),
        ("snowflake", "with r as (select id, 1 l from {t} union all select id, l + 1 from r) select distinct id from r"),
        ("snowflake", "select s as id, listagg(distinct n, ',') within group (order by n) x, mine(g) y from {t} group by 1"),
        ("snowflake", "with m as (select date_trunc('month', ts) k from {t} group by 1) select id from {t} left join m on k = date_trunc('month', ts)"),
        ("bigquery", "select u.* from (select array_agg(o order by ts desc limit 1)[offset(0)] u from (select ts, s as id from {t}) o group by id)"),
        ("bigquery", "select lower(s) as s, max(id) as n, lower(s) as id from {t} group by s"),
        ("bigquery", "select * except (s), (select k from unnest(a) limit 1) as k from {t} where _partitiontime is null"),
        ("postgres", "select id::text, g = 'a' as x, j ->> 'a' as y from {t}"),
        ("postgres", "select t.id from {t} t left join lateral (select s from {t} u where u.s = t.s order by ts limit 1) z on true"),
        ("redshift", "select id, json_extract_path_text(s, 'a', true) x, getdate() y from {t}"),
        ("databricks", "select cast(id as string) as id, j['a'] as x, transform(a, e -> upper(e)) as y from {t}"),
        ("duckdb", "select g as id, max(ts) as last from {t} group by all"),
        ("duckdb", "with p as (pivot {t} on s using sum(n) group by id) select distinct id from p"),
        ("duckdb", "with f as (select * from read_parquet('x')) select distinct id from f"),
    ],
)  # fmt: skip
def test_keys_are_proved_through_a_warehouses_own_sql(tmp_path, adapter, sql):
    assert proved(tmp_path, adapter, sql)


@pytest.mark.parametrize(
    ("adapter", "sql"),
    [
        ("postgres", "select id, generate_series(1, 3) as x from {t}"),
        ("postgres", "select id, jsonb_array_elements(j) ->> 'a' as x from {t}"),
        ("postgres", "select id, (jsonb_each(j)).key from {t}"),
        ("postgres", "select id, mine(regexp_matches(s, 'a', 'g')) as x from {t}"),
        ("postgres", "select id, pg_catalog.unnest(a) as x from {t}"),
        ("databricks", "select id, explode_outer(a) as x from {t}"),
        ("duckdb", "select id, regexp_split_to_table(s, ',') as x from {t}"),
        ("duckdb", "select id, unnest(mine(s)) as x from {t}"),
        ("duckdb", "select id, unnest(mine(s)).a as x from {t}"),
        ("duckdb", "select s as id, mine(n) as x from {t} group by all"),
        ("duckdb", "select id from (select distinct * from 'x.csv')"),
        ("duckdb", "select t.id from {t} t join {t} u on mine(u.id) = mine(t.id)"),
        ("duckdb", "select t.id from {t} t join {t} u on u.id = mine(t.id)"),
        ("duckdb", "with recursive r as (select id from {t} union all select id from r) select id from r"),
        ("bigquery", "select s as id, _table_suffix as x from {t} group by all"),
        ("snowflake", "select id from {t}, lateral flatten(j)"),
        ("snowflake", "select id::number as id from {t}"),
        ("snowflake", "select t.id from {t} t join {t} u on u.id = uniform(1, 9, random())"),
        ("redshift", "select cast(id as varchar(2)) as id from {t}"),
    ],
)  # fmt: skip
def test_what_can_repeat_a_key_is_not_proved(tmp_path, adapter, sql):
    assert not proved(tmp_path, adapter, sql)


@pytest.mark.parametrize(
    ("sql", "is_present"),
    [
        ("select unnest([{'id': null::int}], recursive := true), id from {t}", False),
        ("select unnest([{'id': null::int}], max_depth := 2) as x, id from {t}", False),
        ("select unlist({'id': null::int}), id from {t}", False),
        ("select id from (select unnest([{'a': null::int, 'b': null::int}], recursive := true), id as c from {t}) q(x, id)", False),
        ("select unnest([{'id': null::int}], max_depth := 1) as x, id from {t}", True),
        ("select k, id from (select unnest([{'k': s}], recursive := true), id from {t})", True),
    ],
)  # fmt: skip
def test_an_unnested_struct_takes_a_name_and_a_place_for_each_field(tmp_path, sql, is_present):
    assert proved(tmp_path, "duckdb", sql, "not_null") == is_present


@pytest.mark.parametrize(
    ("items", "verdict"), [("unnest(mine(s)), id", "unknown"), ("id, unnest(mine(s))", "proved")]
)
def test_the_catalog_shows_that_a_field_took_a_columns_name(tmp_path, items, verdict):
    made = project(tmp_path, "duckdb")
    made.model("m", f"select {items} from {{t}}", "id INTEGER, id_1 INTEGER")
    assert made.test("not_null", "m", "id").verdicts() == {"not_null_m_id": verdict}


@pytest.mark.parametrize(
    ("adapter", "sql", "is_present"),
    [
        ("databricks", "select s, id, inline(mine(s)) from {t} union all select inline(mine(s)), id, s from {t}", False),
        ("databricks", "select s, id, explode(j) as (k, v) from {t} union all select explode(j), id, s from {t}", False),
        ("databricks", "select s, id, json_tuple(s, 'a', 'b') from {t} union all select json_tuple(s, 'a', 'b'), id, s from {t}", False),
        ("databricks", "select s, id, explode(a) from {t} union all select explode(a), id, s from {t}", True),
        ("databricks", "select posexplode(a), id from {t} union all select posexplode(a), id from {t}", True),
        ("databricks", "select id, s, explode(j) from {t} union all select id, explode(j), s from {t}", True),
        ("duckdb", "select s, id, unnest(mine(s)) from {t} union all select unnest(mine(s)), id, s from {t}", False),
        ("duckdb", "select id from (select unnest(mine(s)), id as c from {t}) q(x, id)", False),
        ("duckdb", "select id from (select id as c, unnest(mine(s)) from {t}) q(id, x)", True),
    ],
)  # fmt: skip
def test_a_call_that_may_give_several_columns_moves_later_ones(tmp_path, adapter, sql, is_present):
    assert proved(tmp_path, adapter, sql, "not_null") == is_present


@pytest.mark.parametrize(("items", "is_key"), [("unnest(j.x), id", False), ("s, id", True)])
def test_a_columns_number_may_mean_a_field_of_an_earlier_call(tmp_path, items, is_key):
    rows = "(select id, s, mine(s) as j from {t} union all select id, s, mine(s) from {t})"
    sql = f"select distinct on (2) {items} from {rows}"
    made = project(tmp_path, "duckdb").model("m", sql).test("unique", "m", "id", name="it")
    assert (made.check("--json").rule("it")["verdict"] == "proved") == is_key


@pytest.mark.parametrize(
    ("items", "verdict"), [("*, 1 as id", "unknown"), ("1 as id, *", "proved")]
)
def test_the_catalog_shows_that_a_files_column_took_a_name(tmp_path, items, verdict):
    made = project(tmp_path, "duckdb")
    made.model("m", f"select * from (select {items} from 'x.csv')", "id INTEGER, id_1 INTEGER")
    assert made.test("not_null", "m", "id").verdicts() == {"not_null_m_id": verdict}


def test_a_function_that_the_project_creates_may_give_rows(tmp_path):
    made = project(tmp_path, "duckdb").model("m", "select id, parts(s) as x from {t}")
    made.macros["macro.p.f"] = {"macro_sql": "create macro parts(x) as unnest(split(x, ','))"}
    assert made.test("unique", "m", "id").verdicts() == {"unique_m_id": "unknown"}


@pytest.mark.parametrize(
    ("adapter", "value", "is_present"),
    [
        ("snowflake", "dateadd(day, 1, s::date)", True),
        ("snowflake", "upper(trim(s)) || n / 100", True),
        ("snowflake", "try_cast(s as date)", False),
        ("snowflake", "j::string", False),
        ("snowflake", "cast(regexp_substr(s, 'a') as text)", False),
        ("snowflake", "(regexp_substr(s, 'a'))::text", False),
        ("snowflake", "n / nullif(id, 0)", False),
        ("snowflake", "dateadd(day, null, ts)", False),
        ("bigquery", "timestamp_trunc(ts, month)", True),
        ("bigquery", "safe_cast(s as int64)", False),
        ("bigquery", "safe.date(s)", False),
        ("postgres", "substring(s from 'a+')", False),
        ("postgres", "extract(month from ts)", False),
        ("databricks", "cast(s as int)", False),
        ("databricks", "id / n", False),
    ],
)
def test_only_functions_that_make_no_null_keep_not_null(tmp_path, adapter, value, is_present):
    assert (
        proved(tmp_path, adapter, f"select {value} as x from {{t}}", "not_null", "x") == is_present
    )


def test_a_lateral_subquery_may_compare_a_numeric_with_a_double(tmp_path):
    made = Manifest(tmp_path, "postgres").source("t", "n numeric(18,0), x double precision")
    sql = "select a.x from {t} a cross join lateral (select 1 as c from {t} b where b.n = a.x) s"
    assert made.model("m", sql).test("not_null", "m", "x").verdicts() == {"not_null_m_x": "proved"}


def test_a_source_that_the_catalog_lacks_takes_its_types_from_its_copies(tmp_path):
    made = Manifest(tmp_path).source("f", relation_name="read_csv('f.csv', header = true)")
    made.test("unique", "f", "id").test("accepted_range", "f", "n", low=0, high=5)
    sql = "with s as (select * from {f}) select id as k, n, upper(name) as name from s"
    made.model("m", sql, "k INTEGER, n INTEGER, name VARCHAR").test("unique", "m", "k")
    made.model("u", "select * from {f} union all select * from {f}").test("unique", "u", "id")
    verdicts = made.test("is_true", "m", "n < 6", name="small").verdicts()
    assert verdicts == {"unique_m_k": "proved", "small": "proved", "unique_u_id": "unknown"}


def queries_that_ask_for_files(folder):
    secret, made = folder / "secret.csv", folder / "made"
    return [
        f"select * from read_csv('{secret}')",
        f"select * from '{secret}'",
        f"select * from query('select * from read_text(''{secret}'')')",
        f"select (select content from read_text('{secret}')) as id",
        f"select json_execute_serialized_sql('{secret}') as id",
        "select st_point(1, 2) as id",
        f"select write_log('{made}') as id",
        f"copy (select 1 as id) to '{made}'",
        f"select 1 as id; copy (select 1) to '{made}'",
        f"attach '{made}' as made",
        f"export database '{made}'",
        "install spatial",
        "load spatial",
    ]


def test_nothing_in_a_query_is_run(tmp_path):
    """The file is a pipe with no writer, so to open it would hang."""
    os.mkfifo(tmp_path / "secret.csv")
    loaded = "select list(extension_name order by 1) from duckdb_extensions() where loaded"
    before = duckdb.connect().sql(loaded).fetchall()
    made, folder = project(tmp_path, "duckdb"), Folder(tmp_path)
    for index, sql in enumerate(queries_that_ask_for_files(tmp_path)):
        made.model(f"m{index}", sql).test("not_null", f"m{index}", "id")
        made.test("singular", f"m{index}", sql, name=f"singular{index}")
        folder.write("sureflow.yaml", f'flows:\n  f:\n    sql: "{sql}"\n')
        assert CliRunner().invoke(app, ["check", str(tmp_path)]).exit_code in (0, 3, 4)
    assert set(made.verdicts().values()) == {"unknown"}
    assert not (tmp_path / "made").exists()
    assert duckdb.connect().sql(loaded).fetchall() == before
    with pytest.raises(duckdb.PermissionException):
        duckdb_catalog._connection().sql(f"select * from read_text('{__file__}')").fetchall()


def test_names_that_differ_only_in_case_are_not_taken_for_one(tmp_path, postgres):
    postgres.run('create table t as select null::int as a, 1 as "A", 2 as b')
    postgres.run('create table "T" as select null::int as b')
    made = Manifest(tmp_path, "postgres").source("T", "b integer")
    made.source("t", "a integer, A integer, b integer")
    made.test("not_null", "t", '"A"').test("not_null", "t", "b")
    queries = {
        "twin_columns": "select A as x from {t}",
        "twin_tables": "select b as x from {T} union all select b from {t}",
        "no_twin": "select b as x from {t}",
    }
    for name, sql in queries.items():
        made.model(name, sql).test("not_null", name, "x", name=f"of_{name}")
    verdicts = made.verdicts()
    for name, sql in queries.items():
        holds = (None,) not in postgres.run(sql.format(t="t", T='"T"'))
        assert (verdicts[f"of_{name}"] == "proved") == holds


@pytest.mark.parametrize(("separator", "is_proved"), [("','", True), ("''", False), ("b", False)])
def test_a_split_has_a_meaning_only_where_duckdbs_versions_agree(tmp_path, separator, is_proved):
    project = Manifest(tmp_path).source("t", "b varchar")
    parts = f"len(split('', {separator})) = {int(is_proved)}"
    project.model("m", f"select case when {parts} then 1 end as v from {{t}} where b = ''")
    verdict = project.test("not_null", "m", "v", name="it").verdicts()["it"]
    assert (verdict == "proved") == is_proved


def test_a_rounded_unsigned_number_may_outgrow_its_type(tmp_path):
    project = Manifest(tmp_path).source("t", "n utinyint")
    project.model("m", "select round(n, -1) as v from {t}")
    project.test("singular", "m", "select * from {m} where v > 255", name="it")
    assert project.verdicts()["it"] != "proved"

"""Names and syntax that an engine reads in another way than DuckDB or sqlglot does."""

import duckdb
import pytest
from typer.testing import CliRunner

import sureflow as sf
from sureflow.cli.app import app
from sureflow.errors import BindError
from sureflow.frontends.sql import bind_query
from sureflow.semantics.interpreter import run
from tests.support.dbt import Manifest
from tests.support.projects import Outcome

ROWS = "(select 1 as id, 5 as n union all select 2, 3) as t"
WIDER = "(select 5::float8 as n) as w"


def rows(query, dialect):
    return sorted(run(bind_query(query, {}, dialect=dialect), {}))


@pytest.fixture
def verdict(tmp_path):
    """Of `dbt compare`, on a model with each of two words in the place of `@`."""

    def compare(adapter, query, *words):
        folders, mark = [], '"' if adapter == "postgres" else "`"
        for name, word in zip(("old", "new"), words, strict=True):
            (tmp_path / name).mkdir()
            project = Manifest(tmp_path / name, adapter)
            for table, columns in (("t", "id int, n int"), ("u", "k int, utc_date int")):
                project.source(table, columns)
                project.sources[f"source.p.{table}"]["relation_name"] = f"db.{mark}{table}{mark}"
            project.model("m", query.replace("@", word), more={"relation_name": "db.m"})
            folders.append(str(project.write()))
        done = CliRunner().invoke(
            app, ["dbt", "compare", folders[1], "--state", folders[0], "--json"]
        )
        [model] = Outcome(done.exit_code, done.stdout, done.stderr).json["flows"]
        return model["verdict"]

    return compare


@pytest.mark.parametrize(
    ("adapter", "query", "before", "after"),
    [
        ("mysql", "select id from {t} where exists (select k as n from {u} where @ = 7)", "n", "k"),
        ("spark", "select id from {t} where exists (select k as n from {u} where @ = 7)", "n", "k"),
        (
            "postgres",
            "select id from {t} where exists (select max(k) as n from {u} having @ = 7)",
            "n",
            "max(k)",
        ),
        (
            "postgres",
            "select id, sum(k) as n from {t}, {u} group by id having @ > 9",
            "n",
            "sum(k)",
        ),
        ("mysql", "select rank() over (order by @) as r, -n as n from {t} t", "n", "t.n"),
        ("mysql", "select -n as n from {t} t group by -n having -@ < 0", "n", "t.n"),
        (
            "mysql",
            "select (select id as k from {t} order by (select @), id limit 1) as v from {u} u",
            "k",
            "u.k",
        ),
        ("mysql", "select n from {t} order by @, id limit 1", "+1", "1 + 0"),
        ("mysql", "select n from {t} order by @, id limit 1", "true", "1 + 0"),
        ("spark", "select n from {t} order by @, id limit 1", "+(1)", "1"),
        ("mysql", "select @ as v from {u} u", "utc_date", "u.utc_date"),
        ("postgres", f"select @ / 2 as v from {{t}} t left join {WIDER} using (n)", "n", "t.n"),
        (
            "postgres",
            "select concat(nullif(@, timestamp '2000-01-01')) as v from {t}",
            "date '2020-01-01' + n",
            "cast(date '2020-01-01' + n as timestamp)",
        ),
        ("spark", "select @ as v from {t}", "'a''b'", '"a""b"'),
        ("spark", "from {t} |> select @ n", "distinct", ""),
        ("bigquery", "from {t} |> @", "limit 2 |> where n > 1", "where n > 1 |> limit 2"),
        ("bigquery", "select -n as n from {t} t qualify rank() over (order by @) = 1", "n", "t.n"),
    ],
)
def test_queries_that_the_engine_tells_apart_are_not_the_same(
    verdict, adapter, query, before, after
):
    assert verdict(adapter, query, before, after) != "same"


@pytest.mark.parametrize(
    ("adapter", "query", "before", "after"),
    [
        ("mysql", "select t.n as n, rank() over (order by @) as r from {t} t", "n", "t.n"),
        ("mysql", "select id, sum(n) as n from {t} t group by id having @ > 9", "n", "sum(t.n)"),
        (
            "postgres",
            "select @ as v from {t} t left join (select k::bigint as n from {u}) u using (n)",
            "n",
            "t.n",
        ),
        ("spark", "select 'a''b' as v from {t} where @", "n > 1", "1 < n"),
        ("bigquery", "select id, id as n from {t} qualify rank() over (order by @) = 1", "n", "id"),
    ],
)
def test_a_clear_name_keeps_its_proof(verdict, adapter, query, before, after):
    assert verdict(adapter, query, before, after) == "same"


@pytest.mark.parametrize(
    ("dialect", "query", "reason"),
    [
        ("duckdb", f"select -id as id from {ROWS} order by +id limit 1", "alias and a column"),
        ("sqlite", f"select id, -sum(n) as n from {ROWS} group by id having n > 0", "GROUP BY"),
        ("mysql", f"select -n as n, rank() over (order by n) from {ROWS}", "alias and a column"),
        (
            "duckdb",
            f"select (select z from (select 9 as n, (select n) as z)) from {ROWS}",
            "outer query",
        ),
        ("postgres", f"select id from {ROWS} order by -(-1) desc limit 1", "column's number"),
        (
            "spark",
            f"select sum(n) over (order by n * 1.0 range 1.96 preceding) from {ROWS}",
            "more decimals",
        ),
        ("spark", "select 'a''b'::string", "doubled quote"),
        ("spark", f"from {ROWS} |> select distinct n", "pipe syntax"),
    ],
)
def test_a_run_refuses_what_it_would_misread(dialect, query, reason):
    with pytest.raises(BindError, match=reason):
        rows(query, dialect)


def test_a_number_after_a_plus_is_no_position_in_duckdb():
    query = f"select id from {ROWS} order by +(1) desc, id limit 1"
    assert rows(query, "duckdb") == duckdb.sql(query).fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("dialect", "window", "kept"),
    [
        ("duckdb", "(order by n) = 1", -3),
        ("bigquery", "(order by n) = 1", -5),
        ("bigquery", "w = 1 window w as (order by n)", -3),
    ],
)
def test_an_alias_hides_a_column_in_the_qualify_of_bigquery(dialect, window, kept):
    assert rows(f"select -n as n from {ROWS} qualify rank() over {window}", dialect) == [(kept,)]


def test_spark_sorts_by_a_field_of_an_alias():
    structs = f"(select id, struct(-id as a) as z from {ROWS}) as q"
    query = f"select struct(id as a) as z, id from {structs} order by z.a limit 1"
    assert [id_ for _, id_ in rows(query, "spark")] == [1]


@pytest.mark.parametrize("join", [f"{ROWS} join {WIDER}", f"{WIDER} right join {ROWS}"])
def test_a_column_of_using_has_the_common_type_in_postgres(join):
    assert rows(f"select n / 2 from {join} using (n) where id = 1", "postgres") == [(2.5,)]


def test_nullif_of_an_integer_and_a_double_is_a_double_in_postgres():
    assert rows(f"select nullif(n, 0::float8) / 2 from {ROWS}", "postgres") == [(1.5,), (2.5,)]


@pytest.mark.parametrize(("default", "warns"), [("2.7", True), ("2", False)])
def test_a_default_of_lag_that_spark_would_cut_gets_a_warning(default, warns):
    query = f"select lag(n, 1, {default}) over (order by n) as v from t"
    report = sf.verify(query, tables={"t": {"n": "int32"}}, dialect="spark")
    assert ("may differ from that of spark" in str(report)) == warns


@pytest.mark.parametrize("dialect", ["postgres", "mysql", "spark"])
def test_a_key_of_group_by_means_an_alias_before_an_outer_column(dialect):
    keys = "select k as n from (select 5 as k union all select 5) as u group by n"
    assert rows(f"select id from {ROWS} where n in ({keys})", dialect) == [(1,)]


@pytest.mark.parametrize("dialect", ["postgres", "mysql"])
def test_a_frame_keeps_an_offset_that_is_finer_than_its_key(dialect):
    query = f"select sum(n) over (order by n * 1.0 range 1.96 preceding) from {ROWS}"
    assert rows(query, dialect) == [(3,), (5,)]

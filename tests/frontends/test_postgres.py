"""The `postgres` dialect beside a real server. Its locale is C, so the text here is ASCII, or ß."""

import datetime as dt
import decimal

import duckdb
import pyarrow as pa
import pytest

from sureflow.errors import BindError
from sureflow.frontends.sql import bind_query
from sureflow.frontends.sql.dialects import dialect_named
from sureflow.frontends.sql.scope import Lenient
from sureflow.frontends.sql.warehouse import bind_warehouse_query
from sureflow.plan import types as t
from tests.support import oracle

TABLE = """
    create table t (a int, b bigint, s text, m decimal(12, 2), f float8, ts timestamp, l int[]);
    insert into t values (1, 10, 'Hello you', 2.50, 2.5, '2024-01-31 13:45:56.789', array[1, 2]),
        (2, -7, 'straße', -3.55, -0.5, '1969-12-31 23:59:59.5', array[3, null]),
        (3, null, null, null, null, null, null), (4, 10, '', 100.01, 3, '2020-02-29', array[5])
"""
DB = duckdb.connect().execute(TABLE)
DATA = oracle.datasets({"t": DB.table("t").to_arrow_table()})
SCHEMAS = {"t": DATA["t"].schema}
QUERIES = r"""
select sum(b) / count(*), sum(a) / count(*), sum(b) filter (where a < 3) / 2 from t
select b / sum(b) over (), avg(m) over (order by a rows 1 preceding), lag(a, 1, 0.5) over (order by a) from t
select round(avg(a)), avg(a)::int, avg(distinct b), avg(a) filter (where a > 9), round(var_pop(a), 1) from t
select case when count(*) > 0 then sum(m) / 7 else sum(m) end, coalesce(avg(m), sum(m)) from t
select round(m / 2, 2), (a / 2.0)::int, floor(0.3 / 0.1), 1 / (m / 3), round(f), round(m ^ 2, 3) from t
select round(a) / 2, trunc(b, -1) / 4, sign(b) / 2, nullif(a, 2.5) / 2, factorial(a) / 4 from t
select m::numeric::text, 1.23456789012::numeric, (f / 2.5 * 1.005)::numeric(9, 2), f::text, s || f from t
select m = '2.504', m > '2.499', m in ('2.504'), coalesce(m, '1.005'), 0.1::real = 0.1, 0.1::real in (0.1, 1) from t
select extract(year from ts) / 10, date_part('month', ts) / 2, date_part('year', ts) || 'Q' from t
select extract(second from ts), extract(milliseconds from ts), extract(epoch from ts)::bigint from t
select extract(epoch from ts - ts::date) / 60, extract(day from age(ts, '2023-03-15'::timestamp)) from t
select to_char(ts, 'Dy, DD Mon YYYY"Q"Q HH12:MI:SS.MS AM'), to_char(ts, 'Month.') from t
select to_date('05 Jan 2024', 'DD Mon YYYY'), to_date('202403', 'yyyymm')
select substring(s, -1, 3), substr(s, a - 3), substring(s from 0 for 3), substring(s for a) from t
select split_part(s, '', 1), split_part(s, ' ', -1), string_to_array(s, ' '), string_to_array(s, null) from t
select upper(s), trim(e' a\u00a0'), to_hex(b), to_hex(-a), concat(a > 1, f), concat_ws('-', a > 1, s) from t
select (a, b) = (3, 1), (a, b) <> (3, 1), (a, b) >= (3, 1), (a, b) not in ((3, 1), (1, 10)) from t
select a = any(l), a <> all(l), l[-1], l[a], l || array[9], array_cat(l, l), array_length(l[2:9], 1) from t
select percentile_cont(0.3) within group (order by m), corr(a, 1), regr_slope(a, 1) from t
((select a from t order by a limit 2) offset 1)
(select a from t union all select 9 limit 2) order by 1 desc
select interval '3' h, interval '3' days, interval '3' day
""".strip().splitlines()


@pytest.fixture(scope="module")
def server(postgres_server):
    database = postgres_server.new_database()
    database.run(TABLE)
    with database.connect(autocommit=True) as connection:
        yield connection


def plain(value):
    if isinstance(value, pa.MonthDayNano):
        return dt.timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
    return f"{float(value) + 0:.13g}" if type(value) in (int, float, decimal.Decimal) else value


@pytest.mark.parametrize("sql", QUERIES)
def test_rows_are_those_of_postgres(server, sql):
    ours = oracle.run(bind_query(sql, SCHEMAS, dialect="postgres"), DATA)
    theirs = server.execute(sql).fetchall()
    assert oracle.bag(map(plain, row) for row in ours) == oracle.bag(map(plain, r) for r in theirs)


@pytest.mark.parametrize(
    "sql",
    [
        "select '01' union select 1",
        "select s::char(3) from t",
        "select ts::timestamp(0) from t",
        "select l::text from t",
        "select (ts - ts) || '' from t",
        "select to_char(ts, 'WW') from t",
        "select to_date('05/01/69', 'DD/MM/YY')",
        "select substring(s from '2') from t",
        r"select s ~ '\bH' from t",
        "select format('%s', s) from t",
        "select div(m, 2) from t",
        "select ts at time zone 'UTC+2' from t",
        "select ts::date at time zone 'Asia/Tokyo' from t",
        "select date_trunc('millennium', ts) from t",
        "select unnest(array[array[1], array[2]])",
        "select l[-1:1] from t",
        "select count(t) from t",
        'select *, b as "A" from t',
    ],
)
def test_what_duckdb_would_compute_otherwise_is_refused(server, sql):
    server.execute(sql)
    with pytest.raises(BindError) as caught:
        bind_query(sql, SCHEMAS, dialect="postgres")
    assert caught.value.code == "SF106"


@pytest.mark.parametrize(
    "value", ["sum(b)", "sum(a)", "round(max(a))", "extract(month from max(ts))", "count(*)"]
)
def test_a_proof_takes_a_quotient_for_whole_only_where_postgres_does(server, value):
    sql = f"select {value} / 2 from t"
    [column] = bind_warehouse_query(sql, SCHEMAS, dialect_named("postgres"), Lenient()).columns
    [(theirs,)] = server.execute(sql)
    assert isinstance(column.type, t.Integer) == isinstance(theirs, int)

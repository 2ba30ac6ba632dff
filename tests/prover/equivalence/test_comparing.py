"""Refactors that keep the rows, and near misses. DuckDB on the two texts is the oracle."""

import functools
import random

import duckdb
import ibis
import pytest

import sureflow as sf
from sureflow.frontends.ibis import schema_from_ibis
from sureflow.testing import assert_same
from tests.support.equivalence.oracle import bag, replays

TABLES = {
    "shop": {"id": "!int32", "city": "string", "code": "int32"},
    "sale": {"id": "!int64", "shop_id": "int32", "cents": "int32", "kind": "string"},
    "visit": {"shop_id": "int32", "n": "int32", "x": "float64"},
}
REQUIRES = {
    "shop": ["unique(id)", "or_null(unique(code))"],
    "sale": ["unique(id)", "references(shop_id, shop.id)"],
}
RANKED = "select *, rank() over (partition by shop_id order by n) as r from visit"
BY_SHOP = "select shop_id, sum(n) as s, count(*) as c, max(n) as m from visit group by 1"
SAME = {
    "a CTE is inlined": ("with v as (select n + 1 as m from visit) select m from v where m > 3", "select n + 1 from visit where n >= 3"),
    "joins are reordered": ("select v.n, p.city, s.cents from visit v join shop p on v.shop_id = p.id join sale s on s.shop_id = p.id", "select v.n, p.city, s.cents from sale s, visit v, shop p where p.id = s.shop_id and s.shop_id = v.shop_id"),
    "a left join to a key is idle": ("select v.n from visit v left join shop p on v.shop_id = p.id", "select n from visit"),
    "so is one to a key that may be NULL": ("select v.n from visit v left join shop p on v.n = p.code", "select n from visit"),
    "a foreign key finds its row": ("select s.id from sale s join shop p on s.shop_id = p.id", "select id from sale where shop_id is not null"),
    "a filter makes an outer join inner": ("select p.id, v.n from shop p left join visit v on v.shop_id = p.id where v.n > 1", "select p.id, v.n from shop p join visit v on v.shop_id = p.id and v.n > 1"),
    "an anti join is an outer join": ("select p.id from shop p left join visit v on v.shop_id = p.id where v.shop_id is null", "select id from shop p where not exists (select 1 from visit where shop_id = p.id)"),
    "an outer join is a union": ("select p.id, v.n from shop p left join visit v on v.shop_id = p.id", "select p.id, v.n from shop p join visit v on v.shop_id = p.id union all select id, null from shop p anti join visit v on v.shop_id = p.id"),
    "IN is a join to distinct values": ("select id from shop where id in (select shop_id from visit)", "select id from shop join (select distinct shop_id from visit) v on id = shop_id"),
    "a scalar subquery is a grouped join": ("select id, (select count(*) from visit where shop_id = p.id) from shop p", f"select id, coalesce(c, 0) from shop left join ({BY_SHOP}) v on id = shop_id"),
    "so is one under a total": ("select sum(n) from visit v where n > (select avg(n) from visit where shop_id = v.shop_id)", "select sum(n) from visit v left join (select shop_id, avg(n) as a from visit group by 1) g on g.shop_id = v.shop_id where n > a"),
    "a row is its own partner": ("select distinct a.n from visit a join visit b on a.shop_id = b.shop_id", "select distinct n from visit where shop_id is not null"),
    "an aggregate moves below a join": ("select city, sum(n), count(*), max(n) from visit join shop on id = shop_id group by city", f"select city, sum(s), sum(c), max(m) from ({BY_SHOP}) v join shop on id = shop_id group by city"),
    "and below a join that repeats rows": ("select sum(v.n) from visit v join sale s using (shop_id)", "select sum(v.n * s.c) from visit v join (select shop_id, count(*) as c from sale group by 1) s using (shop_id)"),
    "an average is taken in two levels": ("select avg(n) from visit", "select sum(s) / sum(c) from (select sum(n) as s, count(n) as c from visit group by shop_id)"),
    "FILTER is CASE": ("select shop_id, count(*) filter (n > 1), sum(n) filter (n < 3) from visit group by 1", "select shop_id, sum(case when n > 1 then 1 else 0 end), sum(case when n < 3 then n end) from visit group by 1"),
    "a distinct count is two groupings": ("select shop_id, count(distinct n) from visit group by 1", "select shop_id, count(n) from (select distinct shop_id, n from visit) group by 1"),
    "a key needs no grouping": ("select id, city from shop group by all", "select distinct id, city from shop"),
    "a union is merged": ("select n from visit where n < 2 union all select n from visit where n >= 2", "select n from visit where n is not null"),
    "a distinct union is merged": ("select n from visit where n < 3 union select n from visit where shop_id = 1", "select distinct n from visit where n < 3 or shop_id = 1"),
    "a rollup is a union": ("select shop_id, count(*) from visit group by rollup (shop_id)", "select shop_id, count(*) from visit group by 1 union all select null, count(*) from visit"),
    "a filter on the partition passes a window": (f"select * from ({RANKED}) where shop_id = 2", f"{RANKED} where shop_id = 2"),
    "QUALIFY is a subquery": (f"{RANKED} qualify r = 1", f"select * from ({RANKED}) where r < 2"),
    "a whole window is a grouped join": ("select n, sum(n) over (partition by shop_id) from visit", f"select n, s from visit v join ({BY_SHOP}) g on v.shop_id is not distinct from g.shop_id"),
    "a limit passes a lookup": ("select s.id, city from sale s left join shop p on p.id = shop_id order by s.id limit 2", "select s.id, city from (select * from sale order by id limit 2) s left join shop p on p.id = shop_id"),
    "a limit is a row number": ("select id from sale order by id desc limit 2", "select id from sale qualify row_number() over (order by id desc) <= 2"),
    "an unknown function is unchanged": ("select levenshtein(kind, 'a') from sale where cents > 1", "select d from (select cents, levenshtein(kind, 'a') as d from sale) where not cents <= 1"),
    "a recursion is unchanged": ("with recursive r(n) as (select 1 union all select n + 1 from r where n < 4) select n from r where n > 1", "with recursive q(m) as (select 1 union all select m + 1 from q where m < 4) select m from q where 2 <= m"),
    "DISTINCT ON is a row number": ("select distinct on (shop_id) id from sale order by shop_id, cents, id", "select id from sale qualify row_number() over (partition by shop_id order by cents, id) = 1"),
    "without ties a rank is a row number": ("select id, rank() over (order by cents, id) from sale", "select id, row_number() over (order by cents, id) from sale"),
    "and ROWS is RANGE": ("select sum(cents) over (order by id) from sale", "select sum(cents) over (order by id rows unbounded preceding) from sale"),
    "the first rank has the maximum": ("select id from sale where cents is not null qualify rank() over (partition by shop_id order by cents desc) = 1", "select id from sale qualify cents = max(cents) over (partition by shop_id)"),
    "a key has no duplicates to remove": ("select id from sale qualify row_number() over (partition by id order by kind) = 1", "select id from sale"),
    "a default is written out": ("select lag(cents) over (order by id) from sale", "select lag(cents, 1, null) over (order by id) from sale"),
    "any value of one is that value": ("select p.id, any_value(city), count(*) from shop p join sale on shop_id = p.id group by 1", "select p.id, city, count(*) from shop p join sale on shop_id = p.id group by 1, 2"),
    "a pattern is a prefix": ("select id from sale where kind like 'a%'", "select id from sale where starts_with(kind, 'a')"),
}  # fmt: skip
DIFFERENT = {
    "a bound moves": ("select n from visit where n > 3", "select n from visit where n >= 3"),
    "a left join to no key repeats rows": ("select p.id from shop p left join visit v on v.shop_id = p.id", "select id from shop"),
    "a foreign key may be NULL": ("select s.id from sale s join shop p on s.shop_id = p.id", "select id from sale"),
    "NULLs repeat in a weak key": ("select distinct code from shop", "select code from shop"),
    "a filter moves out of ON": ("select p.id from shop p left join sale s on s.id = p.id and s.cents > 1", "select p.id from shop p left join sale s on s.id = p.id where s.cents > 1"),
    "NOT IN meets a NULL": ("select id from shop where id not in (select shop_id from visit)", "select id from shop p where not exists (select 1 from visit where shop_id = p.id)"),
    "a NULL finds no group": ("select n, (select sum(n) from visit where shop_id = v.shop_id) from visit v", "select n, sum(n) over (partition by shop_id) from visit"),
    "a row may not be its own partner": ("select distinct a.n from visit a join visit b on a.shop_id = b.shop_id and b.x > 1", "select distinct n from visit where shop_id is not null"),
    "a count of nothing is 0": ("select id, (select count(*) from visit where shop_id = p.id) from shop p", f"select id, c from shop left join ({BY_SHOP}) v on id = shop_id"),
    "a sum of nothing is NULL": ("select sum(n) filter (n > 1) from visit", "select sum(case when n > 1 then n else 0 end) from visit"),
    "averages do not nest": ("select avg(n) from visit", "select avg(a) from (select avg(n) as a from visit group by shop_id)"),
    "a NULL is on neither side": ("select n from visit where n < 2 union all select n from visit where n >= 2", "select n from visit"),
    "another filter does not pass a window": (f"select * from ({RANKED}) where n = 2", f"{RANKED} where n = 2"),
    "nor a limit": ("select * from (select id, cents from sale order by id limit 1) where cents > 1", "select id, cents from sale where cents > 1 order by id limit 1"),
    "a limit follows the order of its subquery": ("select id from (select id from sale order by id) limit 1", "select id from (select id from sale order by id desc) limit 1"),
    "a rank may tie": ("select rank() over (order by cents) from sale", "select row_number() over (order by cents) from sale"),
    "and so may the ends of a frame": ("select count(*) over (order by cents) from sale", "select count(*) over (order by cents rows unbounded preceding) from sale"),
    "NULLs have a first rank but no maximum": ("select id from sale qualify rank() over (order by cents desc) = 1", "select id from sale qualify cents = max(cents) over ()"),
    "or come before it": ("select id from sale qualify rank() over (order by cents desc nulls first) = 1 and cents is not null", "select id from sale qualify cents = max(cents) over ()"),
    "the first value may be NULL": ("select first(cents order by id) from sale", "select any_value(cents order by id) from sale"),
    "only the solver finds these rows": ("select s.id from sale s join shop p on s.shop_id = p.id where s.cents = p.code * 7 + 12345 and p.code > 900 and city like '%zq_x'", "select id from sale where false"),
}  # fmt: skip


def compared(before, after, **options):
    return sf.compare(before, after, tables=TABLES, requires=REQUIRES, **options)


@functools.cache
def databases():
    """Connections to small databases that meet `REQUIRES`."""
    rng, made = random.Random(0), []

    def some(*values):
        return rng.choice([*values, None])

    for size in (0, 1, 3, 4, 6, 8):
        codes = [*rng.sample(range(1, 9), size // 2), *[None] * size]
        shops = [(i + 1, some("a", "b"), codes[i]) for i in range(size)]
        sales = [(i, some(1, size), some(1, 2, 3), some("a", "ab", "b")) for i in range(size)]
        visits = [(some(1, 2, 9), some(1, 2, 3, 4), some(0.5)) for _ in range(2 * size)]
        made.append(connection := duckdb.connect(config={"threads": 1}))
        for (name, columns), rows in zip(TABLES.items(), (shops, sales, visits), strict=True):
            types = {"int32": "int", "float64": "double"}
            listed = (
                f"{c} {types.get(of.lstrip('!'), of.lstrip('!'))}" for c, of in columns.items()
            )
            connection.execute(f"create table {name} ({', '.join(listed)})")
            for row in rows:
                connection.execute(f"insert into {name} values ({', '.join('?' * len(row))})", row)
    return made


@pytest.mark.parametrize("name", SAME)
def test_a_refactor_is_proved_the_same(name):
    for connection in databases():
        before, after = (connection.execute(sql).fetchall() for sql in SAME[name])
        width = range(len((*before, ())[0]))
        assert bag(before, width, roughly=True) == bag(after, width, roughly=True)
    assert compared(*SAME[name], by="position").verdict == "same"
    assert compared(*SAME[name][::-1], by="position").verdict == "same"


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_near_miss_is_refuted_by_a_small_input(name):
    found = compared(*DIFFERENT[name], by="position")
    schemas = {table: schema_from_ibis(columns) for table, columns in TABLES.items()}
    assert found.verdict == "different"
    assert replays(found.counterexample, DIFFERENT[name], schemas)
    assert sum(len(rows.rows) for rows in found.counterexample.inputs.values()) <= 4


def test_equal_doubles_may_differ_as_text():
    query = "select {}.x::varchar as x from visit a join visit b on a.x = b.x and a.n < b.n"
    assert duckdb.sql("select 0e0 = -0e0, 0e0::text = (-0e0)::text").fetchall() == [(True, False)]
    assert compared(query.format("a"), query.format("b")).verdict != "same"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("greatest(x, -x)", "greatest(-x, x)"),
        ("max(x)", "max(case when x = 0 then 0e0 else x end)"),
        ("list(x)", "list(case when x = 0 then 0e0 else x end)"),
    ],
)
def test_the_sign_of_a_zero_passes_through_a_function(before, after):
    texts = [f"select {each}::varchar as x from visit" for each in (before, after)]
    rows = [duckdb.sql(f"with visit(x) as (select -0e0) {text}").fetchall() for text in texts]
    assert rows[0] != rows[1]
    assert compared(*texts).verdict != "same"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("select id from (from sale order by id) order by cents limit 1", "select id from sale order by cents, id limit 1"),
        ("select id, row_number() over (order by cents) from (from sale order by id)", "select id, row_number() over (order by cents, id) from sale"),
        ("select s.id from (from sale order by id) s, visit limit 1", "select id from sale, visit order by id limit 1"),
    ],
)  # fmt: skip
def test_the_order_of_a_subquery_is_no_substitute_for_a_sort_key(before, after):
    assert compared(before, after, by="position").verdict != "same"


MOMENTS = ["-infinity", "2023-12-31 23:59:59", "2024-01-01", "2024-02-29 12:00:00", "2024-03-01", "2024-12-31 23:59:59.999999", "2025-01-01", "infinity", None]  # fmt: skip


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ("year(d) = 2024", "d between '2024-01-01' and '2024-12-31'", True),
        ("year(ts) between 2023 and 2024", "ts >= '2023-01-01' and ts < '2025-01-01'", True),
        ("ts::date = '2024-02-29'", "ts >= '2024-02-29' and ts < '2024-03-01'", True),
        ("date_trunc('quarter', d) = '2024-10-01'", "d >= '2024-10-01' and d < '2025-01-01'", True),
        ("date_trunc('day', ts)::date = d", "ts::date = d", True),
        ("d = (select max(ts)::date from t)", "d = (select max(ts::date) from t)", True),
        ("year(ts) = 2024", "ts between '2024-01-01' and '2024-12-31'", False),
        ("year(d) >= 2024", "d >= '2024-01-01'", False),
        ("date_trunc('month', d) = '2024-02-02'", "d >= '2024-02-02' and d < '2024-03-02'", False),
    ],
)
def test_a_period_is_a_range(before, after, is_same):
    texts = [f"select ts::varchar as shown from t where {each}" for each in (before, after)]
    table = "with t as (select ts, ts::date as d from unnest(?::timestamp[]) u(ts))"
    rows = [set(duckdb.execute(f"{table} {text}", [MOMENTS]).fetchall()) for text in texts]
    assert (rows[0] == rows[1]) == is_same
    assert bool(sf.compare(*texts, tables={"t": {"ts": "timestamp", "d": "date"}})) == is_same


def test_a_double_rounds_to_even_as_an_integer_but_not_as_a_decimal():
    assert duckdb.sql("select 25e-1::int, 25e-1::decimal(9, 0)").fetchall() == [(2, 3)]
    texts = (f"select x::{each} as x from visit" for each in ("int", "decimal(9, 0)"))
    assert compared(*texts).verdict != "same"


def test_each_column_has_a_verdict_of_its_own():
    found = compared(
        "select kind, sum(cents) as cents, count(*) as n, max(id) as last from sale group by 1",
        "select count(id) as N, kind, max(cents) as cents, min(id) as first from sale group by 2",
    )
    assert found.columns == {
        **dict.fromkeys(("N", "kind"), "same"),
        "cents": "different",
        "first": "added",
        "last": "removed",
    }
    assert not found
    assert "before:" in found.explain() and "by sum_of_terms" in found.explain()


def test_columns_that_are_the_same_one_by_one_are_not_both_called_so():
    found = compared(
        "select * from (values (1, 1), (2, 2)) v(a, b)",
        "select * from (values (1, 2), (2, 1)) v(a, b)",
    )
    assert (found.verdict, found.columns) == ("different", {"a": "same", "b": "different"})


@pytest.mark.parametrize("value", ["random()", "uuid()", "gen_random_uuid()::varchar", "uuidv7()"])
def test_a_volatile_value_is_not_the_same_as_itself(value):
    query = f"select id, {value} as drawn from sale"
    found = compared(query, query)
    assert (found.verdict, found.columns) == ("unknown", {"id": "same", "drawn": "unknown"})
    query = f"select id from ({query}) where drawn::varchar < '5'"
    assert compared(query, query).columns == {"id": "unknown"}


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ("select n from visit", "select n::bigint as n from visit", ["type"]),
        ("select n from visit limit 1", "select n from visit where true limit 1", ["ties"]),
        ("select id from sale order by id limit 1", "from (select id from sale) order by 1 limit 1", []),
        ("select sum(x) as s from visit", "select sum(s) as s from (select sum(x) as s from visit group by n)", ["rounding"]),
        ("select mode(n) as m from visit", "select mode(n) as m from visit where true", ["ties"]),
        ("select median(n) as m from visit", "select median(n) as m from visit where true", []),
        ("select mode(id order by id) as m from sale", "select mode(id order by id) as m from sale where true", []),
        ("select n from visit", "select n + 1 - 1 as n from visit", ["hazard"]),
    ],
)  # fmt: skip
def test_what_the_rows_do_not_show_is_stated_apart(before, after, kinds):
    found = compared(before, after)
    assert (found.verdict, [note.kind for note in found.notes]) == ("same", kinds)


def test_a_dialect_keeps_its_meaning():
    texts = ("select n from visit where n / 2 = 1", "select n from visit where n in (2, 3)")
    assert compared(*texts, dialect="postgres").verdict == "same"
    assert compared(*texts).verdict == "different"


def test_ibis_is_compared_with_sql():
    visit = ibis.table(TABLES["visit"], name="visit")
    total = visit.filter(visit.n > 1).group_by("shop_id").aggregate(s=visit.n.sum())
    sql = "select shop_id, sum(n) as s from visit where n >= 2 group by 1"
    assert sf.compare(total, sql, tables={"visit": visit})


def test_rules_that_no_input_meets_prove_nothing():
    with pytest.raises(sf.errors.VerificationError):
        sf.compare(
            "from visit",
            "from visit limit 0",
            tables=TABLES,
            requires={"visit": ["n > 1", "n < 0"]},
        )


def test_the_assertion_fails_with_the_rows_that_differ():
    assert_same(*SAME["a key needs no grouping"], tables=TABLES, requires=REQUIRES)
    with pytest.raises(AssertionError, match="input visit"):
        assert_same(*DIFFERENT["a bound moves"], tables=TABLES)


@pytest.mark.parametrize("number", [f"1.{'0' * 40}1", "1.00000000000000000001e0", "1e-400"])
def test_a_number_that_the_engine_reads_exactly_is_not_rounded(number):
    queries = (f"select y from t where y >= {each}" for each in (number, float(number)))
    with pytest.raises(sf.errors.BindError, match="too many digits"):
        sf.compare(*queries, tables={"t": {"y": "int64"}}, dialect="postgres")


def test_columns_that_differ_only_in_case_are_compared_each_with_its_own():
    table = ibis.table({"a": "int32", "A": "int32"}, name="t")
    assert sf.compare(table, table.mutate(a=table.A)).columns == {"a": "different", "A": "same"}
    assert sf.compare(table, table.drop("a")).columns == {"a": "removed", "A": "same"}
    assert sf.compare(table, table.select("A", "a"))


def test_tables_of_two_schemas_are_not_taken_for_one():
    backend = ibis.duckdb.connect()
    for number, schema in enumerate(("dev", "prod")):
        backend.raw_sql(f"create schema {schema}; create table {schema}.t as select {number} as x")
    dev, prod = (backend.table("t", database=schema) for schema in ("dev", "prod"))
    with pytest.raises(sf.errors.BindError, match="both named `t`"):
        sf.compare(dev, prod)
    with pytest.raises(sf.errors.BindError, match="both named `t`"):
        sf.verify(prod, tables={"t": dev}, requires=["x = 0"], ensures=["x = 0"])
    assert sf.compare(dev, prod, tables={"dev": dev, "prod": prod}).verdict == "different"
    assert sf.compare(dev, backend.table("t", database="dev").select("x"))


@pytest.mark.parametrize("call", ["to_json((@, 1))", "arrays_zip(@)", "to_json(struct((@)))"])
def test_spark_shows_a_columns_name_in_the_field_that_it_makes(call):
    tables = {"t": ibis.table({"items": "array<int32>"}, name="t")}

    def query(name, table):
        return f"select {call.replace('@', name)} as j from (select items as {name} from t) {table}"

    for name, verdict in (("a", "same"), ("b", "unknown")):
        found = sf.compare(query("a", "x"), query(name, "y"), tables=tables, dialect="spark")
        assert found.verdict == verdict

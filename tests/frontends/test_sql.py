import contextlib
import random
import re

import duckdb
import pytest

from sureflow.errors import BindError
from sureflow.frontends.rules import bind_rule, tables_named
from sureflow.frontends.sql import bind_query, tables_read
from sureflow.frontends.types import parse_type
from sureflow.plan.expressions import Opaque
from sureflow.plan.traversal import bottom_up
from sureflow.semantics import interpreter
from tests.support import fuzz, oracle

DB = duckdb.connect()
DB.execute("""
    create table t as from (values (1, 10, 'x', [1, 2], {'p': 1}, date '2024-01-31'),
        (2, 10, 'y', [], {'p': 2}, date '2024-03-01'), (3, null, null, null, null, null),
        (4, 20, 'x', [3], {'p': null}, date '2023-12-31')) v(a, b, s, l, r, d);
    create table u as from (values (1::bigint, 10), (1, 10), (5, null)) v(a, c)
""")
DATA = oracle.datasets({name: DB.table(name).to_arrow_table() for name in "tu"})
SCHEMAS = {name: data.schema for name, data in DATA.items()}
QUERIES = """
select a + 1, -a, a / 2, a // 2, 2 ^ a, 1.50 * a, .5, a::tinyint + -1, divide(7, a), (A) from t
select a, sum(b) over w, lag(a) over (w), count() over (order by a rows 1 preceding) from t window w as (order by b, a)
select a, max(a) over (order by d range between interval 40 day preceding and current row) from t
select a, rank() over (order by a) n from t qualify row_number() over (partition by b order by a) = 1
select b, s, grouping(b, s), count(*) + 1, 1 as k from t group by cube (b, s)
select b + 1 as b, sum(a) as a from t group by rollup (b + 1) having a > 2
select a from u intersect all select a from t union all (select a from u except all select a from t)
select b from t except select c from u union by name select 'z' as z, 1 as b
select a, b in (select c from u), b > all (select c from u), (select max(c) from u where u.a = t.a) from t
select a from t where not exists (select 1 from u where u.a = t.a) and b in (select c from u)
select a from t where b not in (select c from u) or (a, b) in (select a, c from u)
select t.a, x from t, lateral (select c + t.a as x from u where u.a = t.a)
select a, e, n from t left join unnest(l) with ordinality q(e, n) on true
select a, unnest(l), unnest([7]) as z from t
select * from range(3), generate_series(1, 2) g, (values (1, 'a'), (2.5, null))
select distinct on (b) b, a from t order by b, a desc
select * from t full join u using (a)
select * from t natural right join u
select * exclude (l, r) replace (a * 2 as a) rename (s as z) from t
select b, count(distinct s), sum(a) filter (where a > 1), string_agg(s, '-' order by a desc) from t group by all
select percentile_cont(0.25) within group (order by a desc), mode() within group (order by b), bit_or(a) from t
select a + 1 as x, x * 2 as y, r.p, r['p'], l[1], l[-1], s[1:1] from t where y > 4
select list_transform(l, lambda e: e + a), levenshtein(s, 'x{0}'), a & 1, position('x' in s) from t
select d + interval 1 month, d - interval (a) day, extract(dow from d), d + interval '1.5 hour' from t
select case b when 10 then 'a' end, b between 5 and 15, a in (1, b), s not like 'x%', try_cast(s as int), b = 1 is null from t
select upper('{"k": "v"}' ->> 'k'), trim(leading 'x' from s), substring(s from 1 for 1), if(a > 1, 1, 2.5) from t
with x(k) as (select a from t), y as (from x join x z using (k)) from y order by all desc limit 2 offset 1
select count(*) from t, u right join (select 9 as z) on c = z
select t.a, c from t left join u on u.a = t.a and c in (select b from t)
select b, (select count(*) from u where c = b) from t group by rollup (b)
select 1 from t group by all
select a in [1, null], a = any(l), a > all(l), a in l, (a, b) in ((1, 10), (3, null)), +a from t
select t.s.upper().lower(), s.levenshtein('x'), s[1:1].upper(), [x + a for x in l if x > 1] from t
select * from t asof left join u on u.a < t.a and b = c
select count(distinct (a, b)), list(a order by a desc), geomean(a), quantile_cont(a, [0.1, 0.5]) from t
select last_value(b ignore nulls) over (order by a), sum(a) over (order by b groups 1 preceding) from t
select unnest(r), {'a': a}, struct_pack(z := a), e'a\\nb', 1::int8, -9223372036854775808, t from t
select struct_pack(A, t.B)::varchar from t
select [struct_pack(A, x) for x in l]::varchar, list_transform(l, lambda x: struct_pack(x, t.b)) from t
select exists (with z as (from u where u.a = t.a) from z), a in (values (1)) from t
select a, (with y as (from u where u.a = t.a), z as (from y) select count(*) from z, z w) as n from t
select -a as a from t order by a + 0 limit 1
select * from (t join u using (a)) j, (select 1)
select t.a from t, u, u v where t.a = u.a and u.c = v.c and v.a + 1 = 2
select a in (1, l[2]), a not in (0, l[2]), a not in [1, null], a in [1, 2][2:] from t
select a & 6 | 1, a::tinyint & 300, a::utinyint | -1, a & null, ~a + 1, 2 * ~a - 1, @(-a) - 3 & 6 from t
select count(*), count(e) from t, unnest(l) q(e) right join (select 9 as z) on z = 1
select count(*) from u, t, unnest(l) q(a) join (select 1 as a) using (a)
select mode() within group (order by a desc), mode() within group (order by a) from t
select count(*) from t group by +1
(select -a as a from t) order by a + 0 limit 1
select a from t union all select a from u order by -a limit 1
select b // 20 as b, date(min(d)::timestamp) as d from t group by all having b // 20 = 0
select 1 || 2 & 3, 1 << 2 || 3, s || 'y' ^@ 'xy', l @> [1] = l && [3], [1.0] <-> [2.0] < 3 from t
select interval '3' h, interval '3' hours, interval '1 day' d, interval '1:30' ms, interval '3' "day"
select list_contains([], null), list_contains(l, nullif(a, 2)), null in l, contains(l, a) from t
select 5 as k, k + 1, count(*) from t group by k, rollup (b)
""".strip().splitlines()


@pytest.mark.parametrize("sql", QUERIES)
def test_rows_names_and_types_are_duckdbs(sql):
    plan = bind_query(sql, SCHEMAS, semantics="duckdb")
    assert [column.name for column in plan.columns] == DB.sql(f"from ({sql})").columns
    oracle.assert_same(plan, DATA, DB, sql)


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", "select -7 / 2, concat('a', null), 'abc'::varchar(2)", (-3, "a", "ab")),
        (
            "snowflake",
            "select concat('a', null), greatest(1, null), iff(true, 1, 2)",
            (None, None, 1),
        ),
        ("spark", "select cast(2.7 as int), 7 / 2, 'a_' like 'a\\\\_'", (2, 3.5, True)),
        ("bigquery", "select cast(2.5 as int64), safe_divide(1, 0)", (3, None)),
        ("bigquery", "select b from t order by b limit 1", (None,)),
        ("postgres", "select b from t order by b desc limit 1", (None,)),
        (
            "snowflake",
            "select max(datediff(day, d, dateadd(day, 3, d))), count_if(a > 1) from t",
            (3, 3),
        ),
        (
            "snowflake",
            "select sum(f.value::int + f.index) from t, lateral flatten(input => l) f",
            (7,),
        ),
        ("spark", "select sum(e) from t lateral view explode(l) x as e", (6,)),
        ("bigquery", "select sum(e * n) from t, unnest(l) e with offset n", (2,)),
        ("postgres", "select * from u join (select 10 as c) v using (c) limit 1", (10, 1)),
        ("postgres", "select count(*) from t where exists (select 5 b from u where b = 10)", (2,)),
        ("postgres", "select c as k from u where c > 0 group by k", (10,)),
        ("postgres", "select ~1 + 1, 1e-1 + 2e-1 = 3e-1, 7 / 1e1 > 0", (-3, True, True)),
        ("postgres", "select interval '1.5' day = interval '1 day'", (True,)),
        ("postgres", "select string_agg(s, ',' order by a) from t", ("x,y,x",)),
        (
            "spark",
            "select struct((a), (r).p, b + 1).a, struct(r['p']).p from t where a = 2",
            (2, 2),
        ),
        (
            "spark",
            "select struct((a) as col1).col1, named_struct('col1', (b)).col1 from t where a = 2",
            (2, 10),
        ),
    ],
)
def test_a_dialect_keeps_its_meaning(dialect, sql, expected):
    assert oracle.run(bind_query(sql, SCHEMAS, dialect=dialect), DATA) == [expected]


@pytest.mark.parametrize(
    ("sql", "code", "marked", "advice"),
    [
        ("select a,\n  uper(s) from t", "SF105", "uper(s)", "`upper`"),
        ("select u.cc from u", "SF103", "u.cc", "`c`"),
        ("select 1 from tt", "SF102", "tt", "`t`"),
        ("select a from t, u", "SF104", "a", "`t.a` or `u.a`"),
        ("select a + b from t group by a", "SF108", "b", "GROUP BY"),
        ("select a from t where sum(b) > 1", "SF108", "sum(b)", "HAVING"),
        ("select 1, d * (a + 1) from t", "SF133", "d * (a + 1)", "cast"),
        ("select [alias(a) for x in l] from t", "SF106", "alias(a)", "another way"),
        ("select $n", "SF109", "$n", "params"),
        ("select * from t using sample 1", "SF106", "using sample 1", "another way"),
        ("select s collate nocase from t", "SF106", "s collate nocase", "another way"),
        ("from read_csv('x.csv')", "SF106", "read_csv('x.csv')", "source"),
        ("from 'x.csv'", "SF106", "'x.csv'", "source"),
        ("select a from t order by 'a' desc", "SF133", "'a'", '"a"'),
        ("select * exclude (t.a) from t join u using (a)", "SF106", "t.a", "`a` alone"),
        ("select s like any (select 'x') from t", "SF106", "s like any (select 'x')", "EXISTS"),
        ("select '{}' -> 'a' || s from t", "SF101", "||", "syntax"),
        ("select '{}' -> 'a' is null", "SF101", "is", "syntax"),
        (
            "select 5 k, k + 1 from t group by rollup (k)",
            "SF106",
            "group by rollup (k)",
            "subquery",
        ),
        ("from t order by -1", "SF103", "-1", "DESC"),
        ("select -a a from t union select 1 order by -a", "SF106", "-a", "name or number"),
        ('from t where s = "paid"', "SF103", '"paid"', "single quotes"),
        ("drop table t", "SF101", "drop", "syntax"),
    ],
)
def test_an_error_points_into_the_text(sql, code, marked, advice):
    with pytest.raises(BindError) as caught:
        bind_query(sql, SCHEMAS)
    found = caught.value.diagnostic
    assert (found.code, found.place.text) == (code, marked)
    assert advice in found.next_step


@pytest.mark.parametrize(
    "clause", ["group by distinct rollup (a), rollup (a)", "window w as (), w as (order by a)"]
)
def test_no_part_of_a_clause_is_passed_over(clause):
    with pytest.raises(BindError):
        bind_query(f"select a from t {clause}", SCHEMAS, dialect="postgres")


@pytest.mark.parametrize(
    ("dialect", "value", "is_opaque"),
    [
        ("snowflake", "a / 3", True),
        ("mysql", "s = 'x'", True),
        ("spark", "round(a / 2)", True),
        ("mysql", "a | 1", True),
        ("postgres", "l || l", True),
        ("bigquery", "t", True),
        ("duckdb", "a & 3 | 4", False),
        ("trino", "to_hex(md5(to_utf8(s)))", True),
        ("bigquery", "to_hex(md5(s))", False),
    ],
)
def test_what_a_dialect_leaves_unmodelled_is_opaque(dialect, value, is_opaque):
    [(_, bound)] = bind_query(f"select {value} from t", SCHEMAS, dialect=dialect).items
    assert isinstance(bound, Opaque) == is_opaque


def test_a_function_that_gives_rows_is_not_taken_for_a_value():
    plan = bind_query("select generate_series(1, 3) as n", {}, dialect="postgres")
    assert sorted(oracle.run(plan, {})) == [(1,), (2,), (3,)]
    with pytest.raises(BindError, match="gives rows"):
        bind_query("select regexp_matches(s, 'a') from t", SCHEMAS, dialect="postgres")


def test_calls_and_filters_mark_their_whole_text():
    plan = bind_query("select (a + 1) * -b::int from t\nwhere s in ('x') and b > 1", SCHEMAS)
    assert plan.items[0][1].place.text == "(a + 1) * -b::int"
    assert (plan.source.place.line, plan.source.place.text) == (2, "s in ('x') and b > 1")


def test_parameters_are_values():
    plan = bind_query("select $n + 1, $s", {}, params={"n": 1, "s": "it's"})
    assert interpreter.run(plan, {}) == [(2, "it's")]


@pytest.mark.slow
def test_large_queries_give_plans_of_linear_size():
    steps = (f"c{n + 1} as (select x.a from c{n} x join c{n} y using (a))" for n in range(200))
    chain = f"with c0 as (from u), {', '.join(steps)} from c200"
    assert len(list(bottom_up(bind_query(chain, SCHEMAS)))) < 1000
    assert list(tables_read(chain)) == ["u"]
    doubling = ", ".join(f"x{n} + x{n} as x{n + 1}" for n in range(1999))
    assert len(bind_query(f"select a as x0, {doubling} from u", SCHEMAS).columns) == 2000
    listed = bind_query(f"from u where a in ({', '.join(map(str, range(50_000)))})", SCHEMAS)
    assert len(listed.condition.values) == 50_000


@pytest.mark.parametrize(
    "value", ["(" * 500 + "a" + ")" * 500, "a" + " + a" * 5000, "not " * 5000 + "true"], ids=len
)
def test_too_deep_is_refused(value):
    with pytest.raises(BindError) as caught:
        bind_query(f"select {value} from t", SCHEMAS)
    assert caught.value.code == "SF107"


RULES = ["unique(a, b)", "or_null(unique(a))", "references((a, b), u.(a, c))", "max_rows(3)"]
RULES += ["fresh(d, interval 6 hour)", "conserves(a, u.c)", "approx(a < 2)", "same_rows_as(u)"]


@pytest.mark.parametrize("text", RULES)
def test_rule_text_and_its_table(text):
    rule = bind_rule(text.upper(), SCHEMAS["t"], SCHEMAS)
    assert rule.label == text.upper()
    assert tables_named(rule) == tables_named(text) == (("u",) if re.search(r"\bu\b", text) else ())
    assert set(getattr(rule, "columns", ())) <= {"a", "b"}


@pytest.mark.parametrize("text", ["0 < a < 5", "5 >= a > 0", "a = b = 1", "a = b < 1"])
def test_a_chain_of_comparisons_is_no_rule_as_it_is_no_query(text):
    with pytest.raises(duckdb.ParserException, match="Chained"):
        DB.sql(f"select {text} from t")
    with pytest.raises(BindError, match="chain of comparisons"):
        bind_rule(text, SCHEMAS["t"], SCHEMAS)


def test_not_null_is_not_taken_for_its_opposite():
    with pytest.raises(BindError) as caught:
        bind_rule("not_null(a)", SCHEMAS["t"], SCHEMAS)
    assert "is not null" in caught.value.diagnostic.next_step


@pytest.mark.parametrize("text", ["!int64", "decimal(12,2)", "array<struct<a b: timestamptz>>"])
def test_a_type_reads_as_it_prints(text):
    type_, nullable = parse_type(text)
    assert "!" * (not nullable) + str(type_) == text


@pytest.mark.slow
@pytest.mark.fuzz
def test_damaged_text_raises_only_our_errors():
    dice = random.Random(fuzz.SEED)
    texts = [re.findall(r"\w+|'[^']*'|\S", text) for text in QUERIES + RULES]
    words = [word for text in texts for word in text]
    bound = 0
    for _ in range(2000 * fuzz.SCALE):
        text = list(dice.choice(texts))
        for _ in range(dice.randint(1, 2)):
            at = dice.randrange(len(text) + 1)
            text[at : at + dice.randint(0, 2)] = dice.sample(words, dice.randint(0, 1))
        sql, dialect = " ".join(text), dice.choice(["duckdb"] * 3 + ["postgres", "snowflake"])
        with contextlib.suppress(BindError):
            bind_rule(sql, SCHEMAS["t"], SCHEMAS)
        with contextlib.suppress(BindError):
            tables_read(sql, dialect=dialect)
            bound += bool(bind_query(sql, SCHEMAS, dialect=dialect))
    assert bound > 100

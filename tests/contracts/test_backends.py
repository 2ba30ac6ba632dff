"""An Ibis table that a transform returns meets its proved rules on the backend that runs it."""

import duckdb
import ibis
import pytest

import sureflow as sf


def rows(table, definition, zone="UTC"):
    with duckdb.connect() as connection:
        connection.execute(f"set timezone = '{zone}'; create table t as {definition}")
        return connection.execute(str(ibis.to_sql(table, dialect="duckdb"))).fetchall()


def test_sql_of_another_dialect_keeps_its_meaning():
    @sf.transform(requires=["a >= 0"], ensures=["a >= 2"])
    def halves(t):
        return sf.sql("select a from t where a / 2 > 0", dialect="postgres", t=t)

    result = halves(ibis.table({"a": "int64"}, name="t"))
    assert rows(result, "select unnest([1, 2]) as a") == [(2,)]


def test_narrow_integers_are_multiplied_in_the_type_that_was_proved():
    @sf.transform(requires=["a between 0 and 100000"], ensures=["n >= 0"])
    def squares(t):
        return t.select(n=t.a * t.a)

    result = squares(ibis.table({"a": "int32"}, name="t"))
    assert result.schema() == ibis.schema({"n": "int64"})
    assert rows(result, "select 100000::int as a") == [(10**10,)]


@pytest.mark.parametrize(("most", "is_proved"), [(2**53 - 1, True), (2**53 + 3, False)])
def test_floor_division_is_exact_only_within_a_double(most, is_proved):
    def whole(t):
        return t.select("a", q=t.a // 1)

    table = ibis.table({"a": "int64"}, name="t")
    [(a, q)] = rows(whole(table), f"select {most} as a")
    assert (q <= a) == is_proved
    rules = {"requires": [f"a between 0 and {most}"], "ensures": ["q <= a"]}
    proving = sf.transform(**rules, on_unproved="check")(whole)
    proving(table)
    assert proving.report.proved == is_proved


def test_the_backends_time_zone_is_unknown_until_it_is_stated():
    def local(t):
        return sf.sql("select ts::date as day from t", t=t)

    table = ibis.table({"ts": "!timestamp('UTC')"}, name="t")
    start, end = (f"timestamptz '{year}-01-01 00:00:00+00'" for year in (2025, 2026))
    [(day,)] = rows(local(table), f"select {start} as ts", "America/New_York")
    assert day.year == 2024
    rules = {"requires": [f"ts between {start} and {end}"], "ensures": ["day >= date '2025-01-01'"]}
    with pytest.raises(sf.errors.VerificationError, match="time_zone='UTC'"):
        sf.transform(**rules)(local)(table)
    stated = sf.transform(**rules, time_zone="UTC")(local)
    stated(table)
    assert "time zone is UTC" in stated.report.explain()


@pytest.mark.parametrize(
    ("compute", "is_filled"),
    [
        (lambda t: t.select(a=t.a.lag()), False),
        (lambda t: t.filter(t.a > 1).aggregate(a=lambda rows: rows.a.max()), False),
        (lambda t: t.filter(t.a > 0).select(a=lambda rows: rows.a.abs()), True),
    ],
)
def test_a_computed_input_is_not_null_only_if_that_is_proved(compute, is_filled):
    given = compute(ibis.table({"a": "!int32"}, name="t"))
    assert not given.schema()["a"].nullable
    assert ((None,) not in rows(given, "select 1 as a")) == is_filled
    rule = {"ensures": ["a is not null"]}
    for query in ("select a from u", given.select("a")):
        assert sf.verify(query, tables={"u": given}, **rule).proved == is_filled
    copied = sf.transform(**rule, on_unproved="check")(lambda u: u.select("a"))
    copied(given)
    assert copied.report.proved == is_filled


@pytest.fixture(scope="module")
def backend():
    made = ibis.duckdb.connect()
    made.raw_sql("""
        create table t (a int not null); insert into t values (1), (2);
        create table none (a int not null);
        create view plain as from t where a > 0;
        create view padded as select none.a from t left join none on t.a = none.a;
        create view above as from padded;
        create macro outer_rows() as table from padded;
        create view called as from outer_rows();
        create schema dev; create table dev.t as select 1 as a;
        create schema prod; create table prod.t as select unnest([2, 3]) as a;
    """)
    return made


@ibis.udf.scalar.builtin(name="isfinite")
def is_finite(x: float) -> bool: ...


def lagged(t):
    return t.select(a=t.a.lag())


TYPED_NOT_NULL = {
    "a filter by a function": lambda db, t: t.filter(is_finite(t.a)),
    "a sample": lambda db, t: t.sample(0.5).union(t).distinct(),
    "a group": lambda db, t: t.group_by("a").aggregate(n=t.a.approx_median()),
    "a plain view": lambda db, t: db.table("plain"),
    "a plain query": lambda db, t: db.sql("from plain", schema=t.schema()),
    "an outer join in a view": lambda db, t: db.table("padded"),
    "a view of that view": lambda db, t: db.table("above"),
    "a macro of that view": lambda db, t: db.table("called"),
    "a query of that view": lambda db, t: db.sql("from padded", schema=t.schema()),
    "an alias of a lag": lambda db, t: lagged(t).alias("lagged"),
    "a lag of a query": lambda db, t: lagged(db.sql("from t", schema=t.schema())),
    "a union with a lag": lambda db, t: t.union(lagged(t)),
}


@pytest.mark.parametrize("name", TYPED_NOT_NULL)
def test_a_not_null_of_ibis_is_kept_exactly_where_the_backend_keeps_it(backend, name):
    given = TYPED_NOT_NULL[name](backend, backend.table("t"))
    assert not given.schema()["a"].nullable
    is_filled = (None,) not in backend.raw_sql(ibis.to_sql(given.select("a"))).fetchall()
    rule = {"ensures": ["a is not null"]}
    assert sf.verify("select a from u", tables={"u": given}, **rule).proved == is_filled
    copied = sf.transform(**rule, on_unproved="check")(lambda u: u.select("a"))
    copied(given)
    assert copied.report.proved == is_filled


def test_a_view_that_a_query_reads_keeps_no_not_null_of_an_outer_join(backend):
    assert sf.verify(backend.table("plain"), ensures=["a is not null"])
    assert not sf.verify(backend.table("padded"), ensures=["a is not null"])


def test_a_column_that_ibis_does_not_fill_is_not_proved_filled(backend):
    table = backend.table("t")
    filled = sf.transform(ensures=["a is not null"], on_unproved="check")(lambda u: u.fill_null(0))
    for given in (lagged(table), sf.transform(lagged)(table)):
        assert (None,) in backend.raw_sql(ibis.to_sql(filled(given))).fetchall()
        assert not filled.report.proved


def test_a_rule_about_a_namesake_is_refused(backend):
    dev, prod = (backend.table("t", database=schema) for schema in ("dev", "prod"))
    totals = sf.conserves("a", of=prod.a)
    for rule in (sf.same_rows_as(prod), totals, sf.or_null(sf.references("a", to=prod.a))):
        with pytest.raises(sf.errors.BindError, match="both named `t`"):
            sf.verify(dev, ensures=[rule])
        assert sf.verify(prod, ensures=[rule]).verdicts[0].proved


def test_no_other_table_is_taken_for_the_input_that_has_its_name(backend):
    table, elsewhere = backend.table("t"), ibis.duckdb.connect()
    large = table.filter(table.a > 1)
    with pytest.raises(sf.errors.BindError, match="both named `t`"):
        sf.compare(large, table, tables={"t": large})
    with pytest.raises(sf.errors.BindError, match="both named `t`"):
        sf.compare(table, elsewhere.create_table("t", schema=table.schema()))
    with pytest.raises(sf.errors.UsageError, match="not one of its arguments"):
        sf.transform(lambda t: table)(large)


def test_one_table_may_be_given_in_several_ways(backend):
    table = backend.table("t")
    described = ibis.table({"a": "int32"}, name="any")
    for given in (table.unbind(), described, backend.table("t", database="main")):
        rules = ["a is not null", sf.same_rows_as(table)]
        assert sf.verify(table.select("a"), tables={"t": given}, ensures=rules)
    assert sf.transform(ensures=["a is not null"])(lambda t: table)(table).equals(table)
    parts = {s: backend.table("t", database=s).filter(ibis._.a > 0) for s in ("dev", "prod")}
    assert sf.verify(
        ibis.union(*parts.values()),
        tables=parts,
        requires={name: ["a > 0"] for name in parts},
        ensures=["a > 0"],
    )


def test_a_proof_names_a_backend_that_it_takes_to_compute_as_duckdb(backend):
    rest = sf.transform(requires=["a < 0"], ensures=["a <= 0"])(lambda t: t.select(a=t.a % 3))
    rest(backend.table("t"))
    assert "as DuckDB does" not in rest.report.explain()
    rest(ibis.polars.connect().create_table("t", ibis.memtable({"a": [-7]})))
    assert "polars computes as DuckDB does [assumed]" in rest.report.explain()


def test_a_bound_of_clip_is_not_rounded():
    table = ibis.table({"a": "int32"}, name="t")
    whole = table.select(a=table.a.clip(upper=2.0))
    assert sf.verify(whole, requires=["a >= 0"], ensures=["a <= 2"])
    with pytest.raises(sf.errors.BindError, match="would round"):
        sf.verify(table.select(a=table.a.clip(upper=1.5)))


@pytest.mark.parametrize("how", ["any", "all"])
def test_dropping_the_nulls_of_no_columns_keeps_the_rows_that_the_backend_keeps(how):
    table = ibis.table({"a": "int32"}, name="t")
    kept = table.drop_null([], how=how)
    is_kept = rows(kept, "select 1 as a") == [(1,)]
    assert sf.verify(kept, ensures=[sf.same_rows_as(table)]).proved == is_kept

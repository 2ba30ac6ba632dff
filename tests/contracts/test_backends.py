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

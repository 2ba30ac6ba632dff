import datetime as dt

import ibis
import pyarrow as pa
import pytest
from ibis import _

from sureflow import engines, equivalent
from sureflow.errors import BindError, UsageError
from sureflow.frontends.ibis import asof_join, bind_ibis, schema_from_ibis, sql_table
from sureflow.frontends.rules import bind_rule, references
from sureflow.frontends.sql import bind_query
from sureflow.plan.fingerprint import fingerprint
from tests.support import oracle

TABLES = {
    "t": pa.table(
        {
            "a": [1, -7, 3, 4],
            "b": [1, 1, None, 2],
            "s": ["x", " yz", None, "x"],
            "l": [[1, 2], [], None, [3]],
        }
    ),
    "u": pa.table({"a": [1, 1, 5], "b": [1, 1, 2], "v": [0.5, 0.5, None]}),
}
DATA = oracle.datasets(TABLES)
t, u = (ibis.memtable(table) for table in TABLES.values())
WINDOW = ibis.window(group_by="b", order_by="a")
CASES = [
    t.select(f=_.a // 2, m=_.a % 2, q=_.a / 2, c=_.b.clip(2, 3), i=(_.a > 1).ifelse("p", "q")),
    t.select(x=_.s.substr(1, 1), y=_.s.strip(), z=_.s.find("z"), w=_.s + "!", e=_.l[0]),
    t.select(n=ibis.row_number().over(WINDOW), s=_.a.sum().over(WINDOW), p=_.a.lag().over(WINDOW)),
    t.group_by("b").agg(n=_.count(), d=_.s.nunique(), s=_.a.sum(where=_.a > 0) + 1, m=_.a.mean()),
    t.filter(_.a > _.a.mean(), _.b.isin(u.b)),
    t.filter(~(u.a == t.a).any()).drop("l"),
    t.outer_join(u, "a"),
    t.asof_join(u, "a"),
    t.order_by(_.a.desc()).select(c=_.b + 1).filter(_.c > 0).head(1),
    t.select(f=_.b.first().over(order_by="a"), r=_.a.rank(), n=_.a.ntile(2), d=_.a - _.a.mean()),
    t.select(m=_.l.map(lambda x: x + 1), r=(_.a / 3).round(), c=_.a.cases((1, "a"), else_="b")),
    t.agg(s=_.a.std(), l=_.a.collect(order_by="a"), m=_.s.argmax(_.a), n=(_.a > 1).sum()),
    t.select(low=_.s.argmin(_.a).over(group_by="b"), top=_.s.argmax(_.a).over(group_by="b")),
    t.select(z=_.b.last().over(rows=(None, 0), order_by="a"), c=_.l.contains(_.b.nullif(1))),
    t.select(f=_.b.first().over(rows=(0, 1), order_by="a")),
    t.agg(m=ibis.date(2024, 1, _.a.abs()).median()),
    u.distinct().union(u.distinct()).difference(u.filter(_.a > 1)),
    t.order_by(_.a.desc()).filter(_.a < 4).limit(2),
    t.unnest("l", offset="i", keep_empty=True),
    u.fill_null({"v": 1.0}).drop_null(),
    sql_table(
        "select b, count(*) as n from x join y using (b) group by b",
        {"x": t.filter(_.a > 0), "y": u},
    ).filter(_.n > 1),
    asof_join(u, t.drop("l"), on="a", by="b", tolerance=3),
]


@pytest.mark.parametrize("expr", CASES)
def test_rows_and_types_are_those_of_ibis(expr):
    plan = bind_ibis(expr, {"t": t, "u": u})
    assert [(c.name, c.type) for c in plan.columns] == [
        (f.name, f.type) for f in schema_from_ibis(expr)
    ]
    expected = oracle.rows_of(expr.to_pyarrow().to_batches())
    assert oracle.bag(oracle.run(plan, DATA)) == oracle.bag(expected)


MOMENTS = [dt.datetime(2023, 12, 31, 23), dt.datetime(2024, 1, 1, 1), None, dt.datetime(2024, 3, 9)]
EVENTS = pa.table(
    {
        "at": MOMENTS,
        "day": [moment and moment.date() for moment in MOMENTS],
        "g": [1, 1, 1, 2],
        "n": [1, 2, None, None],
        "s": ["x", None, "y", "z"],
    }
)
events = ibis.memtable(EVENTS)
DAY, NEW_YEAR = ibis.interval(days=1), dt.datetime(2024, 1, 1)
UNITS = ("year", "quarter", "month", "week", "day")
LATEST_FIRST = events.order_by(_.at.desc())


def summed(window):
    return events.select("g", total=_.n.sum().over(window))


@pytest.mark.parametrize(
    "expr",
    [
        events.select(**{unit: _.day.delta(NEW_YEAR.date(), unit=unit) for unit in UNITS}),
        events.select(**{u: _.at.delta(NEW_YEAR, unit=u) for u in (*UNITS, "hour", "second")}),
        events.group_by("g").agg(top=_.s.argmax(_.n), low=_.s.argmin(_.n)),
        events.agg(top=_.s.argmax(_.n, where=_.n < 2), none=_.s.argmin(_.n, where=_.n > 2)),
        summed(ibis.trailing_range_window(ibis.interval(hours=3), order_by="at")),
        summed(ibis.range_window(preceding=0, following=DAY, order_by="at")),
        summed(ibis.window(range=(-DAY, 0), order_by="day")),
        summed(ibis.window(range=(-1, 0), order_by="day")),
        LATEST_FIRST.select("at", i=ibis.row_number(), total=_.n.cumsum(), before=_.s.lag()),
        LATEST_FIRST.filter(ibis.row_number() < 1),
    ],
)
def test_what_is_modelled_runs_on_every_engine_as_in_ibis(expr):
    plan = bind_ibis(expr, {"events": events})
    expected = expr.to_pyarrow()
    for engine in engines.ENGINES:
        found = engines.run({"events": EVENTS}, plan, engine)
        assert equivalent().difference(found, expected) is None


def test_epoch_seconds_drop_the_fraction():
    moments = [dt.datetime(year, 1, 1, microsecond=750_000) for year in (1969, 2024)]
    table = pa.table({"at": moments})
    expr = (rows := ibis.memtable(table)).select(s=_.at.epoch_seconds())
    found = oracle.run(bind_ibis(expr, {"rows": rows}), oracle.datasets({"rows": table}))
    assert [seconds for (seconds,) in found] == list(expr.execute()["s"])


def test_a_constant_keeps_its_zone():
    expr = t.select(at=ibis.timestamp("2024-02-01 05:00:00", timezone="CET"))
    found = oracle.run(bind_ibis(expr, {"t": t}), DATA)
    assert found == oracle.rows_of(expr.to_pyarrow().to_batches())
    with pytest.raises(BindError, match="zone JST"):
        bind_ibis(t.select(at=ibis.timestamp("2024-02-01", timezone="Asia/Tokyo")), {"t": t})


def test_an_interval_is_no_offset_from_a_number():
    with pytest.raises(BindError, match="does not suit the ORDER BY"):
        bind_ibis(summed(ibis.window(range=(-DAY, 0), order_by="n")))


def test_a_difference_of_dates_is_an_interval():
    plan = bind_ibis(events.select(same=_.day.min() + (_.day - _.day.min()) == _.day))
    assert oracle.bag(oracle.run(plan, {})) == oracle.bag([(True,)] * 3 + [(None,)])


def test_a_cast_that_drops_digits_is_not_passed_over():
    with pytest.raises(BindError, match="drops digits"):
        bind_ibis(events.select(_.at.cast("timestamp(0)")))


def test_a_default_that_would_be_rounded_is_refused():
    with pytest.raises(BindError, match="would round"):
        bind_ibis(t.select(t.a.lag(default=0.5).over(WINDOW)))


def test_asof_join_keeps_each_left_row():
    joined = asof_join(u, t, on="a", by="b", tolerance=3).select("a", "a_right")
    assert sorted(oracle.run(bind_ibis(joined), {})) == [(1, 1), (1, 1), (5, 4)]


@pytest.mark.parametrize("semantics", ["reference", "duckdb"])
def test_sql_in_ibis_gives_back_its_plan(semantics):
    query = "select sum(a) / 2 as half, sum(b) as total from t"
    ours = bind_ibis(sql_table(query, {"t": t}), {"t": t}, semantics=semantics)
    direct = bind_query(query, {"t": DATA["t"].schema}, semantics=semantics)
    assert fingerprint(ours) == fingerprint(direct)


def test_an_arrow_table_is_a_schema_and_its_column_is_none():
    assert schema_from_ibis(EVENTS).names == tuple(EVENTS.column_names)
    with pytest.raises(UsageError, match="does not describe a table"):
        schema_from_ibis(EVENTS[0])


def test_rules_in_ibis():
    schema, other = DATA["t"].schema, ibis.table(u.schema(), name="u")
    assert bind_rule(_.a > 5, schema, {}).label == "(_.a > 5)"
    tables = {"u": DATA["u"].schema}
    stated = bind_rule(references(_.b, to=other.a), schema, tables)
    assert stated == bind_rule("references(b, u.a)", schema, tables)
    with pytest.raises(BindError, match="did you mean `a`"):
        bind_rule(_.aa > 5, schema, {})

"""Executors against one machine, for each store and mode. `make cluster-tests` runs this file.

But for the flights, Spark is in local mode here, where tasks still run in processes of their own.
"""

import runpy
import shutil
from contextlib import nullcontext
from unittest.mock import Mock

import duckdb
import pytest

import sureflow as sf
from sureflow.errors import SureflowError
from sureflow.report.json_report import report_json
from tests.support.cluster import ROOT, Run, blind
from tests.support.lakes import bag, ints, query, recomputed
from tests.support.projects import Folder

CONNECTIONS = "connections: {w: 'parquet:w', d: 'delta:d', i: 'iceberg:./i'}\n"


class Twins:
    """One project twice: on DuckDB, and on executors with a blind driver."""

    def __init__(self, path, spark):
        self.here, self.there, self.spark = (
            Folder(path / "a", "parquet"),
            Folder(path / "b", "parquet"),
            spark,
        )

    def project(self, text):
        return self.write("sureflow.yaml", CONNECTIONS + text)

    def write(self, name, text):
        for folder in (self.here, self.there):
            folder.write(name, text)
        return self

    def parquet(self, name, sql):
        for folder in (self.here, self.there):
            duckdb.sql(sql).write_parquet(str(folder.path / f"{name}.parquet"))
        return self

    def both(self, command="run", **options):
        return (
            _report(self.here, command, nullcontext(), options),
            _report(self.there, command, blind(), {**options, "engine": self.spark}),
        )

    def agree(self, command="run", status="passed", **options):
        alone, spread = self.both(command, **options)
        assert (spread["status"], spread["run"]["rows_on"]) == (status, "executors"), spread[
            "problems"
        ]
        for key in ("exit_code", "tables", "counts", "rules", "constraints", "assertions"):
            assert spread[key] == alone[key], key
        return spread


def _report(folder, command, sight, options):
    try:
        with sight:
            return getattr(sf.load_project(folder.path), command)(**options)
    except SureflowError as error:
        if error.report is None:
            raise
        return report_json(error.report)


@pytest.fixture
def twins(tmp_path, spark):
    return Twins(tmp_path, spark)


def test_each_type_has_the_same_checksum_in_each_store(twins):
    columns = """n, n::utinyint AS small, 18446744073709551615::ubigint AS big, 'é' || n AS "A text",
        [0.0, -0.0, 'nan'::double, NULL][n + 1] AS x, (n / 7)::decimal(12, 3) AS money, n > 1 AS flag,
        date '1500-01-01' + n::int AS day, timestamp '2024-03-10 02:30:00.000001' AS naive,
        timestamptz '2024-03-10 02:30:00+02' AS instant, 'ab'::blob AS bytes, [n, NULL] AS list,
        {'a': n, 'b': ['x']} AS struct"""
    flows = "".join(f"\n  {to}: {{from: t.parquet, to: {to}.t{to}}}" for to in "wdi")
    twins.project(f"flows:{flows}").parquet("t", f"SELECT {columns} FROM range(4) t(n)").agree()


@pytest.mark.parametrize("store", "wdi")
def test_upserts_and_appends_into_partitioned_tables(twins, store):
    twins.project(f"""flows:
      latest: {{from: t.csv, to: {store}.latest, mode: upsert, key: [id], partition_by: [day]}}
      log: {{from: t.csv, where: id > 1, to: {store}.log, mode: append, publish: verified}}""")
    twins.write("t.csv", "id,day\n1,mon\n2,mon\n3,tue\n").agree()
    report = twins.write("t.csv", "id,day\n3,wed\n4,mon\n").agree()
    assert [table["scope"] for table in report["tables"]] == ["rows_written", "before_plus_written"]


def test_a_record_flow_with_two_tables_counts_records(twins):
    twins.project("""flows:
      orders:
        from: t.jsonl
        where: id <> 3
        to:
          w.heads: {columns: [id], key: [id]}
          w.items: {unnest: items as item, columns: {id: id, item: item}}
        expect:
          every_item: count(items) == source.sum(cardinality(items))
          weights: source.sum(weight::double) == 4""")
    lines = [f'{{"id": {n}, "weight": {n}.5, "items": {[7] * n}}}' for n in (1, 2, 3)]
    report = twins.write("t.jsonl", "\n".join(lines)).agree()
    assert report["counts"]["flows"]["orders"]["records"]["filtered"] == 1


def test_broken_rules_and_assertions_name_the_same_rows(twins):
    twins.project("""sources:
  t: {from: t.parquet, columns: {id: int32}, requires: [id <> 4000, unique(part)]}
validate:
  parts: {query: SELECT part FROM t WHERE id < 2, expected: [0, 0, 5]}
  many: {query: SELECT 1 FROM t, expected: [1]}
  alike: {table: t, rules: [same_rows(most)]}
flows:
  most: {sql: SELECT * FROM t WHERE id > 0}
  out: {from: t, to: w.out}""")
    twins.parquet("t", "SELECT n AS id, least(n, 4998) AS part FROM range(5000) t(n)")
    alone, spread = twins.both()
    assert (spread["exit_code"], spread["assertions"]) == (9, alone["assertions"])
    assert {r["status"] for r in spread["rules"]} == {"broken"}
    assert sorted(r["bad_rows"] for r in spread["rules"]) == [1, 1, 2]
    assert twins.there.rows("out") is None


def test_an_edited_table_fails_and_its_keys_are_named(twins):
    twins.project("flows: {t: {from: t.parquet, to: w.t, key: [id]}}")
    twins.parquet("t", "SELECT n AS id, n AS v FROM range(5) t(n)").agree()
    for folder in (twins.here, twins.there):
        folder.change("t", "UPDATE t SET v = 9 WHERE id = 1; DELETE FROM t WHERE id = 2")
    (table,) = twins.agree("verify", status="failed")["tables"]
    assert table["mismatch"]["changed_keys"] == [{"id": 1}]


@pytest.mark.parametrize(
    ("flow", "rows", "told"),
    [
        ("sql: SELECT 10 // id AS q FROM t", "id\n1\n0\n", "zero"),
        ("from: t", "id\n1\n1,2\n", "t.csv"),
    ],
)
def test_a_bad_record_stops_the_run(twins, flow, rows, told):
    twins.project(f"sources: {{t: t.csv}}\nflows:\n  out:\n    {flow}\n    to: w.out")
    _, spread = twins.write("t.csv", rows).both()
    assert spread["exit_code"] != 0
    assert told in str(spread["problems"])
    assert twins.there.rows("out") is None


def test_a_deltas_own_constraint_is_checked(twins, delta):
    delta.create("t", ints("id", (1,)))
    delta.table("t").alter.add_constraint({"positive": "id > 0"})
    twins.write(
        "sureflow.yaml",
        f"connections: {{d: '{delta.url}'}}\nflows: {{t: {{from: t.csv, to: d.t}}}}",
    )
    twins.write("t.csv", "id\n2\n-1\n")
    report = _report(twins.there, "run", blind(), {"engine": twins.spark})
    assert "CHECK (id > 0)" in str(report["problems"])
    assert bag(delta.read("t")) == {(1,): 1}


def test_lookups_guards_and_latest_by(twins):
    twins.project("""sources: {t: t.parquet, names: {from: names.parquet, requires: [unique(id)]}}
flows:
  out:
    from: t
    join: {name: {from: names, on: name.id = t.id, required: true}}
    columns: {id: t.id, at: t.at, text: name.text}
    key: [id]
    latest_by: at
    to: w.out""")
    twins.parquet("t", "SELECT n % 2 AS id, n AS at FROM range(5) t(n)")
    twins.parquet("names", "SELECT n AS id, 'x' AS text FROM range(2) t(n)").agree()
    alone, spread = twins.parquet("names", "SELECT 0::bigint AS id, 'y' AS text").both()
    assert [r["problems"][0]["code"] for r in (alone, spread)] == ["SF601", "SF601"]
    assert twins.there.rows("out") == [(0, 4, "x"), (1, 3, "x")]


def test_a_step_that_a_check_reads_too_is_kept_in_files(twins):
    twins.project("""sources: {t: {from: t.parquet, requires: [unique(n), n is not null]}}
flows:
  top: {sql: SELECT n FROM t ORDER BY n DESC LIMIT 2}
  out: {sql: SELECT 100 // n AS q FROM top, to: w.out}""")
    twins.parquet("t", "SELECT n FROM range(5) t(n)").agree()
    assert twins.there.rows("out") == [(25,), (33,)]


def test_a_resume_keeps_what_executors_staged(twins, monkeypatch):
    twins.project("flows: {t: {from: t.parquet, to: d.t}}").parquet("t", "SELECT 1 AS n")
    with monkeypatch.context() as patch:
        patch.setattr("sureflow.run.phases.load.publish", Mock(side_effect=KeyboardInterrupt))
        twins.there.run("--engine", "spark", expect=130)
    monkeypatch.setattr("sureflow.run.executors.spark.executor.build_on_executors", None)
    with blind():
        report = twins.there.sureflow("resume", "--engine", "spark").json
    assert report["tables"] == twins.here.run().json["tables"]


def test_no_rows_give_an_empty_table(twins):
    flows = "".join(f"\n  {to}: {{from: t.parquet, where: n < 0, to: {to}.t{to}}}" for to in "wd")
    twins.project(f"flows:{flows}").parquet("t", "SELECT 1 AS n").agree()


def test_a_refresh_between_lakes_recomputes_or_skips(lake, spark):
    lake.create("a", ints("k v", (1, 5), (1, 6), (2, -1)))
    sql = "SELECT k, count(*) AS n FROM a GROUP BY k"
    node = query(sql, a=lake.source("a", where="v > 0"))
    node = node.write(lake.sink("out"))
    versions = []
    for rows in (None, None, ints("k v", (2, 1))):
        if rows:
            lake.append("a", rows)
        with blind():
            assert node.refresh(engine=spark).to_json()["run"]["rows_on"] == "executors"
        versions.append(lake.version("out"))
    assert versions[0] == versions[1] < versions[2]
    assert bag(lake.read("out")) == recomputed(
        sql.replace("GROUP", "WHERE v > 0 GROUP"), a=lake.read("a")
    )


def test_local_mode_goes_through_the_driver_and_says_so(folder, spark):
    folder.project("flows: {t: {from: t.csv, to: w.t}}", t="id / 1")
    report = folder.run("--engine", "spark").json
    assert (report["status"], report["run"]["rows_on"]) == ("passed", "driver")
    assert any("`t` writes to duckdb" in note for note in report["notes"])


def test_the_flights_verify_when_an_executor_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("FLIGHTS_WAREHOUSE", "delta:lake/delta")
    example = ROOT / "examples" / "flights"
    for name in "ab":
        (tmp_path / name).mkdir()
        shutil.copy(example / "sureflow.yaml", tmp_path / name)
        runpy.run_path(str(example / "get_data.py"))["get_data"](tmp_path / name / "data")
    with Run(tmp_path / "b") as run:
        assert run.kill_an_executor_that_writes() == 2, run.report()
        report = run.report()
    alone = Folder(tmp_path / "a").run().json
    assert (report["status"], report["run"]["rows_on"]) == ("passed", "executors")
    for key in ("tables", "counts", "rules", "constraints", "assertions"):
        assert report[key] == alone[key], key

"""Faults at each step of a load, and the run that follows."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from sureflow import load_project
from sureflow.errors import ConcurrentWriteError, StoreError
from sureflow.io.fs import staged_files
from sureflow.io.protocol import Load, TableName, TargetTable, TransientError
from sureflow.io.snapshots.local_snapshot import LocalSnapshot
from sureflow.io.stores.parquet import ParquetStore, layout
from sureflow.plan.types import INT64, Field, Schema
from sureflow.run import retry, runner
from sureflow.run.executors.local import LocalExecutor
from sureflow.run.state.flow_state import FlowState
from sureflow.run.strategies.base import LoadStrategy
from sureflow.run.strategies.stager import Stager
from tests.support.stores import copying, project

ROWS = "id,v / " + " / ".join(f"{n},{n * 10}" for n in range(6))
ALL = [(n, n * 10) for n in range(6)]
LOAD = """
flows:
  t:
    from: a.csv
    to: w.t
    mode: %s
    partition_rows: 2
    expect: {total: sum(v) == source.sum(v)}
"""


def failing(monkeypatch, owner, name, error, *, at=1, after=False):
    """Make the `at`-th call raise, before or after it has done its work."""
    real, calls = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        calls.append(args)
        if len(calls) != at:
            return real(*args, **kwargs)
        if after:
            real(*args, **kwargs)
        raise error

    monkeypatch.setattr(owner, name, wrapper)
    return calls


def test_resume_builds_only_what_is_not_done(each_target, monkeypatch):
    calls = failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt, at=2)
    done = each_target.project(LOAD % "append", a=ROWS).run("--workers", "1", expect=130)
    assert (done.json["status"], done.json["partitions"]["done"]) == ("incomplete", 1)
    assert each_target.rows("t") is None
    each_target.sureflow("verify", expect=6)
    assert each_target.sureflow("resume").assertion("total")["right"] == 150
    assert ([number for *_, number in calls], each_target.rows("t")) == ([0, 1, 1, 2], ALL)
    assert [run["status"] for run in each_target.sureflow("runs").json["runs"]] == ["passed"]


def test_retry_runs_a_failed_partition_and_counts_it_once(each_target, monkeypatch):
    each_target.project(LOAD % "replace", a="id,v / 9,9").run()
    failing(monkeypatch, staged_files.PartitionFiles, "commit", StoreError("disk trouble"), at=2)
    done = each_target.csv("a", ROWS).run(expect=6)
    assert done.json["partitions"] == {"pending": 0, "leased": 0, "done": 2, "failed": 1}
    assert each_target.rows("t") == [(9, 9)]
    assert each_target.sureflow("retry").json["counts"]["read"] == 6
    assert each_target.rows("t") == ALL


@pytest.mark.parametrize("after", [False, True])
def test_a_transient_fault_is_retried_even_if_the_commit_went_through(folder, monkeypatch, after):
    monkeypatch.setattr(retry, "RETRY_PAUSES", (0.0,))
    failing(monkeypatch, staged_files.PartitionFiles, "commit", TransientError("blip"), after=after)
    assert "trying again" in folder.project(LOAD % "append", a=ROWS).run().err
    assert folder.rows("t") == ALL


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "resume"])
def test_an_append_that_died_after_its_commit_is_not_repeated(each_target, monkeypatch, command):
    failing(monkeypatch, FlowState, "save", KeyboardInterrupt, at=2)
    each_target.project(LOAD % "append", a=ROWS).run(expect=130)
    assert each_target.rows("t") == ALL
    for _ in range(2):
        each_target.sureflow(command)
    assert each_target.rows("t") == ALL


def test_an_append_is_made_again_once_its_rows_are_gone(each_target):
    each_target.project(LOAD % "append", a=ROWS).run()
    each_target.change("t", "DELETE FROM t")
    each_target.run()
    assert each_target.rows("t") == ALL


def test_a_commit_of_several_parquet_tables_is_completed(folder, monkeypatch):
    folder.kind = "parquet"
    folder.project("flows: {f: {from: a.csv, to: {w.t: {}, w.u: {}}}}", a="id,v / 9,9").run()
    failing(monkeypatch, layout, "swap_in", KeyboardInterrupt, after=True)
    folder.csv("a", ROWS).run(expect=130)
    assert (folder.rows("t"), folder.rows("u")) == (ALL, [(9, 9)])
    folder.sureflow("resume")
    assert folder.rows("t") == folder.rows("u") == ALL


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda f: f.project(LOAD % "append"), "SF800"),
        (lambda f: f.csv("a", ROWS.replace("50", "51")), "SF801"),
        (lambda f: f.csv("a", ROWS.replace("50", "many")), "SF801"),
    ],
)
def test_resume_refuses_a_changed_project_or_file(folder, monkeypatch, change, code):
    failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt, at=2)
    folder.project(LOAD % "replace", a=ROWS).run("--workers", "1", expect=130)
    change(folder)
    assert code in folder.sureflow("resume", expect=8).err


def test_a_read_that_ends_early_publishes_nothing(each_target, monkeypatch):
    each_target.project(LOAD % "replace", a="id,v / 9,9").run()
    real = LocalSnapshot.read
    short = lambda self, piece, columns: (b.slice(1) for b in real(self, piece, columns))  # noqa: E731
    with monkeypatch.context() as patched:
        patched.setattr(LocalSnapshot, "read", short)
        assert "SF508" in each_target.csv("a", ROWS).run(expect=5).err
    assert each_target.rows("t") == [(9, 9)]
    each_target.sureflow("resume")
    assert each_target.rows("t") == ALL


def test_a_second_run_is_refused_while_the_first_holds_the_table(each_target, monkeypatch):
    import sureflow

    real, found = runner.load_flows, []

    def second():
        with pytest.raises(ConcurrentWriteError, match="in progress") as raised:
            sureflow.load_project(each_target.path).run()
        found.append(raised.value.exit_code)

    def overlapping(*args):
        monkeypatch.undo()
        thread = threading.Thread(target=second)
        thread.start()
        thread.join()
        return real(*args)

    (each_target.path / "w").mkdir()
    monkeypatch.setattr(runner, "load_flows", overlapping)
    each_target.project(LOAD % "append", a=ROWS).run()
    assert (found, each_target.rows("t")) == ([5], ALL)


@pytest.mark.slow
def test_a_target_that_another_run_creates_meanwhile_is_not_written(each_target, monkeypatch):
    real = runner.load_flows

    def overtaken(*args):
        subprocess.run([sys.executable, "-m", "sureflow", "run", each_target.path], check=True)
        return real(*args)

    monkeypatch.setattr(runner, "load_flows", overtaken)
    done = each_target.project(LOAD % "append", a=ROWS).run(expect=5)
    assert "another run has created" in done.err
    assert each_target.rows("t") == ALL


def test_a_late_worker_is_fenced_off(tmp_path):
    table = TargetTable(TableName("t"), Schema((Field("id", INT64),)))
    with closing(ParquetStore(tmp_path)) as store:
        staging = store.staging(Load("load", "run", "t", "replace", (table,), tmp_path))
        with staging.partition(0, staging.lease(0)) as late:
            with staging.partition(0, staging.lease(0)) as successor:
                with pytest.raises(ConcurrentWriteError):
                    late.commit([], {"by": "late"})
                successor.commit([], {"by": "successor"})
            assert staging.done() == {0: {"by": "successor"}}


def test_a_resumed_read_of_a_live_source_rests_on_no_proof(folder, monkeypatch):
    """Row 0 was staged, and then took the id of a row that is read after the resume."""
    real = LocalSnapshot.versioned_by_content

    def live(name, *args):
        pinned = real(name, *args)
        pinned.version = None
        return pinned

    monkeypatch.setattr(LocalSnapshot, "versioned_by_content", live)
    folder.sql("CREATE TABLE a AS SELECT range AS id FROM range(4)")
    folder.project(
        """
        sources: {a: {from: w.a, requires: [unique(id)]}}
        flows: {t: {from: a, to: w.t, partition_rows: 2, ensures: [unique(id), same_rows_as(a)]}}
        """
    )
    failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt, at=2)
    folder.run("--workers", "1", expect=130)
    folder.sql("UPDATE a SET id = 3 - id")
    done = folder.sureflow("resume", expect=7)
    rules = {
        r["rule"]: (r["status"], r["evidence"]) for r in done.json["rules"] if r["subject"] == "t"
    }
    assert rules == {"unique(id)": ("broken", "target"), "same_rows_as(a)": ("not_run", "data")}
    assert folder.rows("t") is None


def test_a_parquet_source_that_changes_during_the_run_is_refused(folder, monkeypatch):
    write = "COPY (SELECT range AS id FROM range({})) TO '" + str(folder.path / "a.parquet") + "'"
    folder.sql(write.format(3))
    real = runner.load_flows
    monkeypatch.setattr(
        runner, "load_flows", lambda *args: (folder.sql(write.format(5)), real(*args))[1]
    )
    folder.project(
        "flows: {t: {sql: SELECT count(*) AS n FROM a, to: w.t}}\nsources: {a: a.parquet}"
    )
    assert "SF505" in folder.run(expect=5).err
    assert folder.rows("t") is None


def test_the_next_run_cleans_up_and_old_runs_are_pruned(folder, monkeypatch):
    folder.kind = "parquet"
    failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt, at=2)
    folder.project("keep_runs: 1" + LOAD % "replace", a=ROWS).run("--workers", "1", expect=130)
    staging = folder.path / "w" / "_sureflow" / "staging"
    assert list(staging.iterdir())
    folder.run()
    assert (list(staging.iterdir()), len(folder.sureflow("runs").json["runs"])) == ([], 1)


def test_a_new_run_frees_the_work_of_its_forerunner_which_it_has_overtaken(folder, monkeypatch):
    failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt, at=2)
    first = folder.project(LOAD % "replace", a=ROWS).run("--workers", "1", expect=130).json["run"]
    work = folder.path / ".sureflow/runs" / first["id"] / "work"
    folder.sureflow("validate")
    assert work.exists()
    folder.run()
    assert not work.exists()
    assert "SF804" in folder.sureflow("resume", "--run", first["id"], expect=8).err
    assert folder.rows("t") == ALL


def test_a_damaged_state_file_is_a_clear_error(folder):
    folder.project(LOAD % "replace", a=ROWS).run()
    next(folder.path.glob(".sureflow/runs/*/state.db")).write_bytes(b"not a database" * 99)
    assert "SF503" in folder.sureflow("resume", expect=5).err
    folder.run()


def test_a_run_that_dies_as_it_creates_its_state_leaves_no_damaged_one(folder, monkeypatch):
    folder.project(LOAD % "replace", a=ROWS)
    connect = sqlite3.connect

    def connect_and_die(*args, **options):
        connect(*args, **options).close()
        raise SystemExit(137)

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_and_die)
        folder.run(expect=137)
    assert "SF003" in folder.sureflow("resume", expect=2).err
    folder.run()
    assert folder.rows("t") == ALL


def test_no_partition_is_kept_whose_lookup_has_changed(folder):
    folder.sql("CREATE TABLE rates AS FROM (VALUES (1::bigint, -5::bigint), (2, 0)) t(id, rate)")
    text = """
    sources: {a: a.csv}
    flows:
      rates: {from: more.csv, to: w.rates, mode: append, key: [id]}
      out:
        sql: select a.id, r.rate, 10 // r.rate as share from a join rates r on r.id = a.id
        to: w.out
        partition_rows: 1
        requires: {rates: [rate >= 0]}
        ensures: [rate >= 0]
    """
    folder.project(text, a="id / 1 / 2", more="id,rate / 3,1").run(expect=6)
    folder.sql("UPDATE rates SET rate = 5 WHERE id < 3")
    folder.sureflow("retry")
    assert folder.rows("out") == [(1, 5, 2), (2, 5, 2)]


def warned(done):
    found = done.json["warnings"] + done.json["problems"]
    return [each["code"] for each in found if each["code"] >= "SF5"]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "options"), [("resume", []), ("run", ["--fail-on=warning"])])
def test_the_warnings_of_a_run_that_died_after_its_commit_are_given(
    folder, monkeypatch, command, options
):
    text = "sources: {a: {from: a.csv, cursor: id}}\nflows: {t: {from: a, to: w.t, %s}}"
    folder.project(text % "mode: append", a="id / 1").run()
    folder.project(text % "mode: append, where: id > 1", a="id / 1 / 2")
    failing(monkeypatch, FlowState, "mark_committed", MemoryError)
    with pytest.raises(MemoryError):
        load_project(folder.path).run(fail_on="warning")
    assert warned(folder.sureflow(command, *options, expect=7)) == ["SF616"]
    assert warned(folder.sureflow("verify", expect=7)) == ["SF616"]
    assert (warned(folder.run()), folder.rows("t")) == ([], [(1,), (2,)])


def test_a_resumed_run_keeps_the_warning_of_its_drift(folder, monkeypatch):
    folder.project("flows: {t: {from: a.csv, to: w.t, columns: [id]}}", a="id / 1").run()
    failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt)
    assert warned(folder.csv("a", ROWS).run(expect=130)) == ["SF515", "SF603"]
    assert warned(folder.sureflow("resume")) == ["SF515"]


def test_a_table_with_partitions_of_two_snapshots_is_a_warning(postgres, tmp_path):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")
    flow = {"partition_rows": 2, "columns": {"n": "6 // (id - 3)"}}
    folder = copying(tmp_path, postgres.url, "duckdb:w.duckdb", **flow)
    folder.run(expect=6)
    postgres.run("UPDATE t SET id = id + 10")
    assert warned(folder.sureflow("retry")) == ["SF575"]


@pytest.mark.slow
def test_an_append_of_a_table_that_returns_to_earlier_rows_is_a_warning(folder):
    folder.project("flows: {t: {from: w.a, to: w.t, mode: append}}")
    said = []
    for value in (1, 2, 2, 1):
        folder.sql(f"CREATE OR REPLACE TABLE a AS SELECT {value} AS n")
        said.append(warned(folder.run()))
    assert said == [[], [], [], ["SF616"]]


ALL_ROWS = "verify: {all: {table: t, rules: [same_rows_as(a)]}}"


@pytest.mark.slow
def test_a_run_that_failed_on_a_check_of_its_source_stays_failed(folder):
    flows = "flows: {t: {from: a, to: w.t, mode: append}}"
    folder.project(f"sources: {{a: {{from: a.csv, cursor: id}}}}\n{flows}\n{ALL_ROWS}", a="id / 5")
    folder.run("--audit")
    assert [warned(folder.sureflow("verify")) for _ in range(2)] == [[], []]
    folder.csv("a", "id / 1 / 5").run("--audit", expect=7)
    for command in ("resume", "verify"):
        assert warned(folder.sureflow(command, expect=7)) == ["SF614", "SF613", "SF706"]
    assert load_project(folder.path).runs()[-1]["status"] == "failed"


def test_checks_that_a_killed_run_never_made_are_a_warning(folder, monkeypatch):
    flows = "flows: {t: {from: a, to: w.t, mode: upsert, key: [id]}}"
    folder.project(f"sources: {{a: a.csv}}\n{flows}\n{ALL_ROWS}", a="id / 1")
    failing(monkeypatch, FlowState, "mark_committed", MemoryError)
    with pytest.raises(MemoryError):
        load_project(folder.path).run(audit=True)
    assert warned(folder.sureflow("resume")) == ["SF707", "SF707"]


def test_a_replay_may_have_cured_an_assertion(folder):
    lookup = "join: {c: {from: c.csv, on: c.id = k, required: true}}, on_error: dead_letter"
    text = f"sources: {{a: a.csv}}\nflows: {{t: {{from: a, to: w.t, {lookup}}}}}\n{ALL_ROWS}"
    folder.project(text, a="k / 1 / 2", c="id / 1").run(expect=7)
    assert warned(folder.csv("c", "id / 1 / 2").sureflow("retry", "--dead-letters")) == ["SF707"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("sources: {a: {from: a.csv, requires: [id > 1]}}", 9),
        (
            "flows: {v: {from: a.csv, ensures: [id > 1], on_unproved: check},"
            " t: {from: a.csv, to: w.t}}",
            7,
        ),
    ],
)
def test_a_broken_rule_that_holds_back_no_table_is_not_forgotten(folder, text, code):
    folder.project(text, a="id / 1").run(expect=code)
    folder.sureflow("resume", expect=code)
    assert warned(folder.sureflow("verify", expect=6)) == ["SF604"]


def test_a_retry_with_another_snapshot_of_a_lookup_says_so(postgres, tmp_path):
    postgres.run("CREATE TABLE c (id int PRIMARY KEY); INSERT INTO c VALUES (1)")
    lookup = "join: {c: {from: d.c, on: c.id = k, required: true}}"
    text = f"flows: {{t: {{from: a.csv, to: w.t, partition_rows: 1, {lookup}}}}}\n"
    text += "verify: {all: {table: t, rules: [same_rows_as(d.c)]}}"
    folder = project(tmp_path, text, d=postgres.url, w="duckdb:w.duckdb")
    folder.csv("a", "k / 1 / 2").run(expect=6)
    postgres.run("INSERT INTO c VALUES (2), (3)")
    assert warned(folder.sureflow("retry")) == ["SF575", "SF707"]


@pytest.mark.parametrize("reads", ["from: d.s", "sql: SELECT DISTINCT k FROM d.s"])
def test_deletes_by_a_later_snapshot_than_the_rows_are_a_warning(
    postgres, tmp_path, monkeypatch, reads
):
    postgres.run("CREATE TABLE s (k int PRIMARY KEY); INSERT INTO s VALUES (1), (2)")
    text = f"flows: {{t: {{{reads}, to: w.t, mode: upsert, key: k, delete_missing: true}}}}"
    folder = project(tmp_path, text, d=postgres.url, w="duckdb:w.duckdb")
    failing(monkeypatch, LoadStrategy, "check_state", KeyboardInterrupt)
    folder.run(expect=130)
    postgres.run("UPDATE s SET k = 3 WHERE k = 1")
    assert warned(folder.sureflow("resume")) == ["SF575"]


@pytest.mark.parametrize(
    "flows",
    [
        "t: {from: a.csv, where: d = $day, columns: [k], to: w.t, mode: append}",
        "v: {from: a.csv, where: d = $day}, t: {from: v, columns: [k], to: w.t, mode: append}",
    ],
)
def test_the_same_rows_by_another_parameter_are_skipped_with_a_warning(folder, flows):
    folder.project(f"params: {{day: 1}}\nflows: {{{flows}}}", a="k,d / 7,1 / 7,2")
    said = [warned(folder.run("--param", f"day={day}")) for day in (1, 1, 2)]
    assert (said, folder.rows("t")) == ([[], [], ["SF616"]], [(7,)])


def test_an_append_of_the_same_file_with_another_lookup_is_a_warning(folder):
    lookup = "join: {c: {from: c.csv, on: c.id = k}}"
    folder.project(f"flows: {{t: {{from: a.csv, to: w.t, mode: append, {lookup}}}}}", a="k / 1")
    said = [warned(folder.csv("c", lines).run()) for lines in ("id / 1", "id / 1", "id / 1 / 2")]
    assert said == [[], [], ["SF616"]]
    assert warned(folder.csv("a", "k / 1 / 2").run()) == []


def test_an_append_of_a_table_that_another_flow_adds_to_is_a_warning(folder):
    text = """
    flows:
      raw: {from: a.csv, to: w.raw, mode: append}
      t: {from: raw, to: w.t, mode: append}
    """
    assert [warned(folder.project(text, a=f"k / {k}").run()) for k in (1, 2)] == [[], ["SF616"]]


def test_an_append_of_rows_that_a_grown_table_gave_before_is_a_warning(folder):
    folder.project("params: {d: 1}\nflows: {t: {from: w.a, where: d = $d, to: w.t, mode: append}}")
    folder.sql("CREATE TABLE a AS SELECT 1 AS d")
    folder.run()
    folder.sql("INSERT INTO a VALUES (2)")
    assert [warned(folder.run(f"--param=d={d}")) for d in (2, 1)] == [[], ["SF616"]]


@pytest.mark.parametrize(
    ("later", "exit_code", "code"), [("4,0", 7, "SF701"), ("1,9", 0, "SF707")], ids=["kept", "lost"]
)
def test_a_late_replay_checks_an_expectation_only_on_the_runs_own_rows(
    folder, later, exit_code, code
):
    lookup = "join: {c: {from: c.csv, on: c.id = k, required: true}}, on_error: dead_letter"
    flow = f"from: a.csv, to: w.t, mode: upsert, key: [k], expect: {{n: count(*) == 1}}, {lookup}"
    folder.project(f"flows: {{t: {{{flow}}}}}", a="k,v / 1,0 / 2,0 / 3,0", c="id / 1 / 2")
    first = folder.run(expect=7).json["run"]["id"]
    folder.csv("a", f"k,v / {later}").csv("c", "id / 1 / 3 / 4").run()
    done = folder.sureflow("retry", "--dead-letters", "--run", first, expect=exit_code)
    assert warned(done) == [code]


def test_resume_warns_if_tonights_run_never_began(folder):
    def codes(*args):
        return [each["code"] for each in folder.sureflow("resume", *args).json["warnings"]]

    folder.project("flows: {t: {from: a.csv, to: w.t, columns: [k]}}", a="k / 1")
    passed = folder.run().json["run"]["id"]
    folder.csv("a", "renamed / 2").run(expect=4)
    assert codes() == ["SF010"]
    assert codes("--run", passed) == []


def test_an_append_of_a_querys_earlier_result_is_a_warning(folder):
    flow = "{sql: 'SELECT count(*) AS n FROM a WHERE k = 1', to: w.t, mode: append}"
    folder.project(f"sources: {{a: a.csv}}\nflows: {{t: {flow}}}", a="k / 1").run()
    assert warned(folder.csv("a", "k / 1 / 2").run()) == ["SF616"]


def test_a_run_is_not_continued_with_other_options_of_a_connection(postgres, tmp_path):
    def with_options(**options):
        flows = "flows: {t: {sql: SELECT 1 AS n, to: w.t}}"
        return project(tmp_path, flows, w={"url": postgres.url, "options": options})

    with_options(options="-c search_path=public", sslpassword="first-one").run()
    with_options(options="-c search_path=public", sslpassword="renewed").sureflow("resume")
    assert "SF800" in with_options(options="-c search_path=b").sureflow("resume", expect=8).out


def test_dead_letters_are_not_replayed_with_another_nights_variable(folder, monkeypatch):
    lookup = "join: {c: {from: c.csv, on: c.id = k, required: true}}, on_error: dead_letter"
    flow = f"{{from: a.csv, to: w.t, columns: {{k: k, day: $day}}, {lookup}}}"
    monkeypatch.setenv("DAY", "1")
    folder.project(f"params: {{day: '${{DAY}}'}}\nflows: {{t: {flow}}}", a="k / 1 / 2", c="id / 1")
    folder.run()
    monkeypatch.setenv("DAY", "2")
    assert "SF803" in folder.csv("c", "id / 1 / 2").sureflow("retry --dead-letters", expect=8).out
    monkeypatch.setenv("DAY", "1")
    folder.sureflow("retry --dead-letters")
    assert folder.rows("t") == [(1, "1"), (2, "1")]


def test_a_run_is_verified_with_renewed_credentials(tmp_path):
    def with_key(key):
        connection = {"url": "iceberg:./w", "options": {"s3.access-key-id": key}}
        return project(tmp_path, "flows: {t: {sql: SELECT 1 AS n, to: w.t}}", w=connection)

    with_key("first").run()
    assert with_key("second").sureflow("verify").json["status"] == "passed"


@pytest.mark.parametrize("later", ["t", "u"])
def test_resume_overwrites_no_later_load_of_any_of_its_tables(folder, monkeypatch, later):
    flows = "flows: {f: {from: a.csv, to: {w.t: {}, w.u: {}}}}"
    failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt)
    folder.project(flows, a="k / 1").run(expect=130)
    (stopped,) = folder.sureflow("runs").json["runs"]
    folder.project(f"flows: {{g: {{from: b.csv, to: w.{later}}}}}", b="k / 2").run()
    assert "SF804" in folder.project(flows).sureflow("resume", "--run", stopped["id"], expect=8).out
    assert folder.rows(later) == [(2,)]


@pytest.mark.parametrize(("query", "warns"), [("FROM a.s EXCEPT FROM t", True), ("FROM t", False)])
def test_a_resumed_flow_warns_of_a_table_from_the_first_snapshot(
    tmp_path, postgres, monkeypatch, query, warns
):
    postgres.run("CREATE TABLE s AS SELECT 1 AS k")
    flows = f"flows: {{t: {{from: a.s, to: w.t}}, u: {{sql: {query}, to: w.u}}}}"
    folder = project(tmp_path, flows, a=postgres.url, w="duckdb:w.duckdb")
    failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt, at=2)
    folder.run(expect=130)
    postgres.run("UPDATE s SET k = 2")
    assert ("SF575" in folder.sureflow("resume").out) == warns


VIEW = "sql: 'SELECT k, random() AS r FROM a.s', ensures: [k > 0], on_unproved: check"
BOTH = "SELECT k FROM a.s EXCEPT SELECT k FROM t"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "query", "stop", "after", "rows", "warns"),
    [
        ("from: a.s, to: w.t", BOTH, (LocalExecutor, "build_partition"), True, [(2,)], True),
        ("from: a.s, to: w.t", BOTH, (LocalExecutor, "build_partition"), False, [], False),
        (VIEW, BOTH, (LocalExecutor, "build_partition"), False, [(2,)], True),
        (VIEW, BOTH, (Stager, "run_partitions"), False, [(2,)], True),
        (VIEW, "SELECT k FROM t", (Stager, "run_partitions"), False, [(1,)], False),
    ],
)
def test_rows_that_outlive_a_stop_unrecorded_are_of_the_first_snapshot(
    tmp_path, postgres, monkeypatch, first, query, stop, after, rows, warns
):
    postgres.run("CREATE TABLE s AS SELECT 1 AS k")
    flows = f"flows: {{t: {{{first}}}, u: {{sql: {query}, to: w.u}}}}"
    folder = project(tmp_path, flows, a=postgres.url, w="duckdb:w.duckdb")
    failing(monkeypatch, *stop, KeyboardInterrupt, after=after)
    folder.run(expect=130)
    postgres.run("UPDATE s SET k = 2")
    assert ("SF575" in folder.sureflow("resume").out, folder.rows("u")) == (warns, rows)


@pytest.mark.slow
def test_two_tables_of_different_resumes_are_of_two_snapshots(tmp_path, postgres, monkeypatch):
    postgres.run("CREATE TABLE s AS SELECT 1 AS k")
    last = "v: {sql: FROM u EXCEPT FROM t, to: w.v}"
    flows = f"flows: {{t: {{from: a.s, to: w.t}}, u: {{from: a.s, to: w.u}}, {last}}}"
    folder = project(tmp_path, flows, a=postgres.url, w="duckdb:w.duckdb")
    for command in ("run", "resume"):
        failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt, at=2)
        folder.sureflow(command, expect=130)
        postgres.run("UPDATE s SET k = k + 1")
    assert (warned(folder.sureflow("resume")), folder.rows("v")) == (["SF575"], [(2,)])


def test_a_resume_and_a_replay_compare_text_as_the_source_does(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "a.db")) as source:
        source.executescript(
            "CREATE TABLE s (k INTEGER, name TEXT COLLATE NOCASE, n TEXT);"
            " INSERT INTO s VALUES (1, 'ADA', '1'), (2, 'ADA', 'two')"
        )
    query = "SELECT k, name = 'ada' AS is_ada, %s(n AS INT) AS n FROM a.s"
    flows = f'flows: {{t: {{sql: "{query}", to: w.t, on_error: dead_letter}}}}'
    urls = {"a": "sqlite:a.db", "w": "duckdb:w.duckdb"}
    failing(monkeypatch, LocalExecutor, "build_partition", KeyboardInterrupt)
    (folder := project(tmp_path, flows % "CAST", **urls)).run(expect=130)
    folder.sureflow("resume")
    project(tmp_path, flows % "TRY_CAST", **urls).sureflow("retry", "--dead-letters")
    assert folder.rows("t") == [(1, True, 1), (2, True, None)]
    (tmp_path / "a.db").unlink()
    assert "SF509" in warned(folder.sureflow("retry", "--dead-letters"))

"""Random histories of a nightly load, held to a simple model: `python -m tests.support.nights`.

Between runs an operator changes the source, the target, the settings and the state folder. After
each run the target must equal the model, or the run must have said that it does not. Only the
public API is used, and each target is read with its own library, so an earlier release can be
tried by putting it on PYTHONPATH, with `--released` for the flows that it has.
"""

import argparse
import json
import random
import shutil
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from unittest import mock

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import sureflow
from sureflow.errors import SureflowError

NIGHTS = 7
KEYED = {"key": ["k"]}
LATEST = {**KEYED, "latest_by": "at"}
DELETES = {"delete_when": "v = 'gone'"}
# Each flow has a kind of source, and its keys. Release 0.1 has the first six.
FLOWS = {
    "cursor append": ("folder", {"mode": "append"}),
    "cursor keyed": ("folder", {"mode": "append", **KEYED}),
    "cursor upsert": ("folder", {"mode": "upsert", **LATEST}),
    "table upsert": ("table", {"mode": "upsert", **KEYED}),
    "replace": ("whole table", {"allow_empty": True, "partition_rows": 2}),
    "incremental": ("whole table", {"mode": "incremental", "allow_empty": True}),
    "files append": ("tracked", {"mode": "append"}),
    "files upsert": ("tracked", {"mode": "upsert", **LATEST}),
    "files delete_when": ("tracked", {"mode": "upsert", **LATEST, **DELETES}),
    "cursor delete_when": ("folder", {"mode": "upsert", **LATEST, **DELETES}),
    "files history deletes": ("tracked", {"mode": "history", **LATEST, **DELETES}),
    "files history": ("tracked", {"mode": "history", **LATEST}),
    "cursor history": ("folder", {"mode": "history", **LATEST}),
    "table delete_missing": (
        "table",
        {"mode": "upsert", **KEYED, "delete_missing": True, "allow_empty": True},
    ),
    "replace_where": (
        "whole table",
        {"replace_where": "k % 2 = $part", "where": "k % 2 = $part", "allow_empty": True},
    ),
}
RELEASED = list(FLOWS)[:6], ["duckdb", "parquet", "delta", "postgres", "iceberg"]


class Killed(BaseException):
    pass


# Targets. `save` keeps the table as it is, and `restore` takes it back there.


class Database:
    def __init__(self, url, run):
        self.url, self.run = url, run

    def rows(self):
        try:
            return self.run("SELECT * FROM t")
        except Exception as error:
            assert "no such table" in str(error) or "t exist" in str(error), error
            return []

    def save(self):
        self.run("DROP TABLE IF EXISTS saved")
        self.run("CREATE TABLE saved AS SELECT * FROM t")

    def restore(self):
        self.run("DELETE FROM t")
        self.run("INSERT INTO t SELECT * FROM saved")

    def drop(self):
        self.run("DROP TABLE t")

    def expire(self):
        pass


def in_file(scheme, connect, path):
    def run(sql):
        with closing(connect(path)) as connection:
            rows = connection.execute(sql).fetchall()
            connection.commit()
            return rows

    return Database(f"{scheme}:{path}", run)


def on_server(server):
    database = server.new_database()
    return Database(database.url, lambda sql: list(database.run(sql) or ()))


def tuples(table):
    return [tuple(row.values()) for row in table.to_pylist()]


class Parquet:
    def __init__(self, folder):
        self.url, self.table, self.saved = f"parquet:{folder}/w", folder / "w/t", folder / "saved"

    def rows(self):
        return [row for file in self.table.glob("*.parquet") for row in tuples(pq.read_table(file))]

    def save(self):
        shutil.rmtree(self.saved, ignore_errors=True)
        shutil.copytree(self.table, self.saved)

    def restore(self):
        self.drop()
        shutil.copytree(self.saved, self.table)

    def drop(self):
        shutil.rmtree(self.table)

    def expire(self):
        pass


class Delta:
    """A lake's records go with its table, so nothing is left to notice a drop. None is tried."""

    drop = None

    def __init__(self, folder):
        self.url, self.path = f"delta:{folder}/w", folder / "w/t"

    def table(self):
        from deltalake import DeltaTable

        return DeltaTable(self.path)

    def rows(self):
        return tuples(pa.table(self.table().scan())) if (self.path / "_delta_log").exists() else []

    def save(self):
        self.saved = self.table().version()

    def restore(self):
        if self.saved != self.table().version():
            self.table().restore(self.saved)

    def expire(self):
        table = self.table()
        table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
        table.create_checkpoint()
        table.cleanup_metadata()
        table.alter.set_table_properties({"delta.logRetentionDuration": "interval 30 days"})


class Iceberg:
    drop = None

    def __init__(self, folder):
        self.url, self.root = f"iceberg:{folder}/w", folder / "w"

    def table(self):
        from pyiceberg.catalog.sql import SqlCatalog

        catalog = SqlCatalog("w", uri=f"sqlite:///{self.root}/catalog.db")
        return catalog.load_table("default.t") if catalog.table_exists("default.t") else None

    def rows(self):
        table = self.root.exists() and self.table()
        return tuples(table.scan().to_arrow()) if table else []

    def save(self):
        self.saved = self.table().current_snapshot().snapshot_id

    def restore(self):
        self.table().manage_snapshots().set_current_snapshot(snapshot_id=self.saved).commit()

    def expire(self):
        table = self.table()
        old = {each.snapshot_id for each in table.snapshots()}
        if old := old - {table.current_snapshot().snapshot_id}:
            table.maintenance.expire_snapshots().by_ids(list(old)).commit()


TARGETS = {
    "duckdb": lambda folder, _: in_file("duckdb", duckdb.connect, folder / "w.duckdb"),
    "parquet": lambda folder, _: Parquet(folder),
    "sqlite": lambda folder, _: in_file("sqlite", sqlite3.connect, folder / "w.db"),
    "delta": lambda folder, _: Delta(folder),
    "postgres": lambda _, server: on_server(server("postgres")),
    "mariadb": lambda _, server: on_server(server("mariadb")),
    "iceberg": lambda folder, _: Iceberg(folder),
}


# Sources. A record is (k, at, v), and no two have the same `at`.


class Source:
    def __init__(self, rng, keys):
        self.rng, self.keys, self.times = rng, keys, [100]

    def record(self, *, late=False):
        rng, newest = self.rng, max(self.times)
        at = rng.choice(sorted(set(range(newest - 30, newest)) - set(self.times))) if late else 0
        self.times.append(at := at or newest + rng.randint(1, 9))
        key = len(self.times) + 10 if self.keys.get("mode") == "append" else rng.randint(1, 6)
        if "delete_when" in self.keys and rng.random() < 0.3:
            return key, at, "gone"
        return key, at, rng.choice("ab") if self.keys.get("mode") == "history" else f"v{at}"


class DropFolder(Source):
    def __init__(self, rng, keys, folder):
        super().__init__(rng, keys)
        self.folder, self.files, self.archived = folder / "in", {}, {}
        self.folder.mkdir()
        self.spec, self.connections = {"from": "in/*.csv"}, {}
        self.changes = [self.late, self.late, self.repeat, self.archive, self.archive, self.quiet]
        if "delete_when" not in keys:
            self.changes += [self.bring_back] + [self.correct] * (keys["mode"] != "append")

    def records(self):
        return [record for records in self.files.values() for record in records]

    def write(self, name, records):
        self.files[name] = records
        lines = ["k,at,v", *(",".join(map(str, record)) for record in records)]
        (self.folder / name).write_text("\n".join(lines) + "\n")

    def grow(self, *, late=False):
        records = [self.record(late=late) for _ in range(self.rng.randint(1, 3))]
        self.write(f"{self.rng.getrandbits(32):08x}.csv", records)

    def late(self):
        self.grow(late=True)

    def quiet(self):
        self.write(f"{self.rng.getrandbits(32):08x}.csv", [])

    def repeat(self):
        """To a cursor that appends, a copy under another name would be more rows."""
        name = self.rng.choice(list(self.files))
        is_same = "cursor" in self.spec and self.keys["mode"] == "append"
        self.write(name if is_same or "delete_when" in self.keys else f"2{name}", self.files[name])

    def correct(self):
        name = self.rng.choice(list(self.files))
        old = self.files[name]
        for files in (self.files, self.archived):
            for copy in [other for other in files if files[other] == old and other != name]:
                (self.folder / copy).unlink(missing_ok=True)
                del files[copy]
        self.write(name, [(k, at, f"{v}c") for k, at, v in old])

    def archive(self):
        if "track" in self.spec or len([records for records in self.files.values() if records]) > 1:
            name = next(iter(self.files))
            self.archived[name] = self.files.pop(name)
            (self.folder / name).unlink()

    def bring_back(self):
        if self.archived:
            self.write(*self.archived.popitem())


class SourceTable(Source):
    def __init__(self, rng, keys, database):
        super().__init__(rng, keys)
        self.run, self.connections = database.run, {"db": database.url}
        self.spec = {"from": "db.s"}
        self.run('CREATE TABLE s (k BIGINT PRIMARY KEY, "at" BIGINT, v TEXT)')
        self.changes = [self.late, self.late, self.delete, self.delete, self.restart]

    def records(self):
        return self.run("SELECT * FROM s")

    def grow(self, *, late=False):
        for _ in range(self.rng.randint(1, 3)):
            key, at, value = self.record(late=late)
            self.run(f"DELETE FROM s WHERE k = {key}")
            self.run(f"INSERT INTO s VALUES ({key}, {at}, '{value}')")

    def late(self):
        self.grow(late=True)

    def delete(self):
        self.run(f"DELETE FROM s WHERE k = {self.rng.randint(1, 6)}")

    def restart(self):
        self.run("DROP TABLE s")
        self.run('CREATE TABLE s (k BIGINT PRIMARY KEY, "at" BIGINT, v TEXT)')
        self.times = [self.rng.randint(40, 90)]
        self.grow()


class Model:
    """The records that runs have seen, and the table that they give."""

    def __init__(self, keys):
        self.keys, self.mode, self.seen = keys, keys.get("mode", "replace"), {}
        self.unsure = set()

    def see(self, records, part):
        if "replace_where" in self.keys:
            self.seen = {key: row for key, row in self.seen.items() if row[0] % 2 != part}
            records = [record for record in records if record[0] % 2 == part]
        elif self.mode in ("replace", "incremental") or "delete_missing" in self.keys:
            self.seen = {}
        self.add(records)

    def add(self, records):
        by_time = "latest_by" in self.keys
        self.seen |= {record[: 1 + by_time]: record[:3] for record in records}

    def start_from(self, rows):
        self.seen = {}
        self.add(rows)

    def accept_loss(self, rows, records):
        """A delete or an unchanged record that the source has lost may still be remembered."""
        if self.mode == "history" or "delete_when" in self.keys:
            self.unsure |= {record[0] for record in self.seen.values() if record not in records}
        else:
            self.start_from(rows)

    def rows(self):
        """A history has a version for each run of equal values."""
        runs = groupby(sorted(self.seen.values()), lambda record: (record[0], record[2]))
        ordered = [next(run) for _, run in runs]
        if self.mode != "history":
            ordered = sorted(self.seen.values())
        following = [*ordered[1:], (None, None)]
        ends = [b[1] if a[0] == b[0] else None for a, b in zip(ordered, following, strict=False)]
        pairs = [pair for pair in zip(ordered, ends, strict=True) if pair[0][2] != "gone"]
        if self.mode == "history":
            return [(*record, record[1], end) for record, end in pairs]
        return [record for record, end in pairs if end is None]

    def fits(self, rows):
        """A late record that equals the version after it does not take that version away."""
        merged = []
        for row in rows:
            last = merged[-1] if merged and self.mode == "history" else None
            if last and (last[0], last[2], last[4]) == (row[0], row[2], row[3]):
                merged[-1] = (*last[:4], row[4])
            else:
                merged.append(row)
        sides = (
            [row for row in side if row[0] not in self.unsure] for side in (merged, self.rows())
        )
        return next(sides) == next(sides)


class History:
    """`server` takes the name of a kind of server, and gives one that is running."""

    def __init__(self, seed, flow, target, folder, server, *, released=False):
        self.rng = rng = random.Random(seed)
        self.kind, keys = FLOWS[flow]
        self.keys, self.folder, self.released = dict(keys), folder, released
        self.target, self.model = TARGETS[target](folder, server), Model(keys)
        if "table" in self.kind:
            live = server and rng.random() < 0.5
            database = in_file("sqlite", sqlite3.connect, folder / "s.db")
            self.source = SourceTable(
                rng, keys, on_server(server("postgres")) if live else database
            )
        else:
            self.source = DropFolder(rng, keys, folder)
        progress = {"tracked": {"track": "files"}, "whole table": {}}
        self.source.spec |= progress.get(self.kind, {"cursor": "at"})
        self.state, self.part, self.has_saved, self.is_tampered = 0, 0, False, False
        self.killed, self.log, self.runs = [], [], 0

    def play(self):
        self.source.grow()
        for _ in range(NIGHTS):
            self.run()
            for _ in range(self.rng.randint(1, 3)):
                self.operate()
        self.run(**({} if self.released else {"reconcile": True}))
        if not self.released:
            assert not self.run(), "it still warns after --reconcile"

    def operate(self):
        rng, source = self.rng, self.source
        others = [self.save, self.restore, self.restore, self.drop, self.expire, self.lose_state]
        others += [self.change_settings, self.kill, self.resume_stale, self.cure]
        has_records = getattr(source, "files", True)
        choices = [[source.grow], source.changes if has_records else [source.grow], others]
        action = rng.choice(rng.choices(choices, [3, 4, 4])[0])
        self.log.append(action.__name__)
        action()

    # What operators do

    def save(self):
        if self.target.rows():
            self.target.save()
            self.has_saved = True

    def restore(self):
        if not self.has_saved:
            return self.save()
        if self.target.rows():
            self.target.restore()
            self.tampered()
        return None

    def drop(self):
        if self.target.drop and self.target.rows():
            self.target.drop()
            self.tampered()

    def tampered(self):
        self.is_tampered = True
        if "replace_where" in self.keys:  # a run answers only for its own part
            self.model.start_from(self.target.rows())

    def expire(self):
        if self.target.rows():
            self.target.expire()
            self.has_saved &= bool(self.target.drop)

    def lose_state(self):
        self.state += 1

    def change_settings(self):
        self.keys["partition_rows"] = self.rng.choice([2, 1000])
        self.keys["publish"] = self.rng.choice(["always", "verified"])
        if "cursor" in self.source.spec and "key" in self.keys:
            self.source.spec["lookback"] = self.rng.choice([1, 10, 100])

    def cure(self):
        rebuilds = self.released or (self.rng.random() < 0.3 and self.source.records())
        self.run(**{"full_refresh" if rebuilds else "reconcile": True})

    def kill(self):
        """The run dies as it notes some step. It is resumed, or else overtaken."""
        self.source.grow()
        project = self.project()
        with suppress(Killed, SureflowError), dying_at(self.rng.randint(6, 22)):
            project.run()
        run = project.runs()[-1]["id"]
        if self.rng.random() < 0.5:
            self.judge("resume", lambda: project.resume(run))
        else:
            self.killed.append((self.state, run))
            self.source.grow()
            self.state += self.rng.randint(0, 1)
            self.run()

    def resume_stale(self):
        if not self.killed:
            self.kill()
        if self.killed:
            (state, run), before = self.killed.pop(), sorted(self.target.rows())
            with suppress(SureflowError):
                self.project(state).resume(run)
            if (rows := sorted(self.target.rows())) != before:
                self.model.see(self.source.records(), self.part)
                assert self.model.fits(rows), f"a stale resume changed {before} to {rows}"

    # Runs

    def project(self, state=None):
        text = {
            "connections": {"w": self.target.url, **self.source.connections},
            "params": {"part": 0},
            "sources": {"s": self.source.spec},
            "flows": {"t": {"from": "s", "to": "w.t", **self.keys}},
        }
        (self.folder / "sureflow.yaml").write_text(json.dumps(text))
        folder = self.folder / f"state-{self.state if state is None else state}"
        return sureflow.load_project(self.folder, params={"part": self.part}, state_dir=folder)

    def run(self, **options):
        if "replace_where" in self.keys and not self.killed:
            self.part = self.rng.randint(0, 1)
        return self.judge(f"run {' '.join(options)}", lambda: self.project().run(**options))

    def judge(self, what, command):
        """Return the warnings about the data. No run has a reason to fail."""
        self.runs += 1
        records, model = self.source.records(), self.model
        model.see(records, self.part)
        try:
            report = command()
            said = [each["code"] for each in report["warnings"] if each["code"].startswith("SF61")]
        except SureflowError as error:
            assert self.released, f"{what} failed: {error}"
            said = [error.diagnostic.code]
        self.log.append(f"[{what.strip()}: {' '.join(said) or 'passed'}]")
        rows = sorted(self.target.rows(), key=lambda row: row[:2])
        is_cure = "reconcile" in what or "full_refresh" in what
        # A cure accepts the loss of what the source no longer has. So does a table's delete.
        if (is_cure and not self.released) or (said and (is_cure or "table" in self.kind)):
            assert said or model.fits(rows) or "full" in what, f"{rows} is not {model.rows()}"
            if said or self.is_tampered or "full" in what or "table" in self.kind:
                model.accept_loss(rows, records)
            model.see(records, self.part)
            said_enough = not is_cure or self.released
        else:
            said_enough = True
        is_right = model.fits(rows)
        assert is_right or (said and said_enough), f"{what} left {rows}, and not {model.rows()}"
        if said and "table" in self.kind:  # the source may delete a row before it is loaded
            model.start_from(rows)
        return said


@contextmanager
def dying_at(step):
    """From its n-th note on, the run's state takes no more, and the process unwinds."""
    modules = (module for name, module in [*sys.modules.items()] if name.startswith("sureflow.run"))
    state = next(module.RunState for module in modules if "RunState" in vars(module))
    real, steps = state.put, iter(range(step))

    def put(*arguments):
        if next(steps, None) is None:
            raise Killed
        return real(*arguments)

    with mock.patch.object(state, "put", put):
        yield


def case(seed, flows=tuple(FLOWS), targets=tuple(TARGETS)):
    """The two counts share no factor, so consecutive seeds go through every pair."""
    return flows[seed % len(flows)], targets[seed % len(targets)]


def play(seed, flow, target, folder, server, *, released=False):
    history = History(seed, flow, target, folder, server, released=released)
    try:
        history.play()
    except Exception as error:
        error.add_note(f"seed {seed}, {flow} into {target}: {' '.join(history.log)}")
        raise
    return history.runs


def main():
    from tests.support.servers import MariaDB, Postgres

    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--histories", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--released", action="store_true")
    asked, failed, runs = parser.parse_args(), 0, 0
    with ExitStack() as stack:
        kinds = {"postgres": Postgres, "mariadb": MariaDB}
        server = cache(lambda name: stack.enter_context(kinds[name]()))
        for seed in range(asked.seed, asked.seed + asked.histories):
            flow, target = case(seed, *RELEASED) if asked.released else case(seed)
            with tempfile.TemporaryDirectory(prefix="sureflow-nights-") as folder:
                try:
                    runs += play(seed, flow, target, Path(folder), server, released=asked.released)
                except Exception as error:
                    failed += 1
                    print(f"{error.__notes__[-1]}\n  {type(error).__name__}: {error}", flush=True)
    print(f"{asked.histories - failed} of {asked.histories} histories passed, with {runs} runs")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

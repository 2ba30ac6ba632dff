"""The same small work on a large, old or deep thing, beside a small, young or shallow one."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks.measure import SUREFLOW, Pair, Side, project
from tests.support.servers import MariaDB, Postgres

SERVERS = {"PostgreSQL": Postgres, "MariaDB": MariaDB}
FILE_STORES = {
    "SQLite": "sqlite:w.db",
    "DuckDB": "duckdb:w.duckdb",
    "Parquet": "parquet:w",
    "Delta": "delta:w",
    "Iceberg": "iceberg:./w",
}
ACCOUNTS = "SELECT i AS id, i * 7 % {0} AS cents, 'name ' || i AS name FROM range({1}, {2}) t(i)"
UPSERT = "flows: {f: {from: in.parquet, to: w.accounts, mode: upsert, key: id}}"
LAKES = {
    "Delta, maintained": (1000, {"compact_every": 20, "checkpoint_interval": 20}),
    "Iceberg, maintained": (1000, {"compact_every": 20, "keep_snapshots": 20}),
    "Delta": (200, {}),
    "Iceberg": (200, {}),
}
SOURCE = {"delta.enableChangeDataFeed": "true", "delta.checkpointInterval": "20"}
STEPS = {
    "compute and filter": "SELECT id, greatest(cents - 1, 0) AS cents FROM t{1} WHERE id <> {0}",
    "join": "SELECT a.id, a.cents, d.name FROM t{1} a LEFT JOIN d ON a.id = d.id",
}


def upserts(folder, stores=(*SERVERS, *FILE_STORES)):
    """Each turn changes the row in the middle of the table."""
    for store in stores:
        with ExitStack() as stack:
            server = stack.enter_context(SERVERS[store]()) if store in SERVERS else None
            sides = []
            for rows in (5_000_000, 500_000):
                url = server.new_database().url if server else FILE_STORES[store]
                place = project(
                    folder / store / str(rows), f"connections: {{w: '{url}'}}\n{UPSERT}"
                )
                duckdb.sql(f"COPY ({ACCOUNTS.format(1000, 0, rows)}) TO '{place}/in.parquet'")
                subprocess.run([SUREFLOW, "run", place], check=True, capture_output=True)
                change = partial(_change_one_row, place, rows // 2, count(1001))
                sides.append(Side([SUREFLOW, "run", place], reset=change))
            yield Pair(f"A one-row upsert into 5M rows, {store}", "500,000 rows", 1.3, *sides)
        shutil.rmtree(folder / store)


def _change_one_row(place, row, turns):
    duckdb.sql(f"COPY ({ACCOUNTS.format(next(turns), row, row + 1)}) TO '{place}/in.parquet'")


def aging(folder):
    """Each refresh adds 100 rows. A turn is a new process, which first refreshes another table."""
    call = "from benchmarks.growth import time_refresh; time_refresh({!r}, {!r}, {!r})".format
    for kind, (age, _) in LAKES.items():
        old, young, warm_up = (folder / kind / name for name in ("old", "young", "warm-up"))
        for table, refreshes in ((old, age), (young, 10), (warm_up, 2)):
            for _ in range(0 if table.exists() else refreshes - 1):
                refresh(kind, table)
        calls = (call(kind, str(warm_up), str(table)) for table in (old, young))
        sides = (Side([sys.executable, "-c", each], in_process=True) for each in calls)
        yield Pair(f"The {age:,}th small refresh, {kind}", "the 10th", 1.5, *sides)


def refresh(kind, folder):
    """Return the seconds of one refresh. The source is a Delta table that is kept compact."""
    from deltalake import DeltaTable, write_deltalake
    from pyiceberg.catalog.sql import SqlCatalog

    import sureflow as sf
    from sureflow.io import DeltaSink, DeltaSource, IcebergSink

    @sf.transform(on_inferred="ignore")
    def result(events):
        return sf.sql("SELECT id, cents FROM events WHERE cents > 0", events=events)

    folder.mkdir(parents=True, exist_ok=True)
    source, options = folder / "events", LAKES[kind][1]
    number = DeltaTable(source).version() + 1 if source.exists() else 0
    rows = pa.table({"id": range(100 * number, 100 * number + 100), "cents": range(100)})
    write_deltalake(source, rows, mode="append", configuration=None if number else SOURCE)
    if number % 20 == 19:
        DeltaTable(source).optimize.compact()
    if kind.startswith("Delta"):
        sink = DeltaSink(folder / "result", **options)
    else:
        catalog = SqlCatalog("c", uri=f"sqlite:///{folder}/c.db", warehouse=f"file://{folder}")
        sink = IcebergSink(catalog, "n.result", **options)
    started = time.perf_counter()
    done = result(DeltaSource(source)).write(sink).refresh()
    assert done.writes[0].verified and (done["result"].how == "changed" or not number)
    return time.perf_counter() - started


def time_refresh(kind, warm_up, folder):
    refresh(kind, Path(warm_up))
    print(json.dumps([refresh(kind, Path(folder)), None]))


def chains(folder):
    """Reading a query and proving its key and a range, after the same on a chain of four."""
    call = "from benchmarks.growth import time_chain; time_chain({!r}, {})".format
    for shape in STEPS:
        sides = (Side([sys.executable, "-c", call(shape, n)], in_process=True) for n in (400, 40))
        yield Pair(f"A chain of 400 CTEs that {shape}", "a chain of 40", 12, *sides)


def time_chain(shape, length):
    import sureflow as sf

    tables = {name: {"id": "int64", "cents": "int64", "name": "text"} for name in ("t0", "d")}
    rules = ["unique(id)", "cents between 0 and 1000"]
    for last in (4, length):
        steps = (f"t{n} AS ({STEPS[shape].format(n, n - 1)})" for n in range(1, last + 1))
        query = f"WITH {', '.join(steps)} SELECT * FROM t{last}"
        started = time.perf_counter()
        report = sf.verify(
            query, tables=tables, requires=dict.fromkeys(tables, rules), ensures=rules
        )
        assert report.proved
    print(json.dumps([time.perf_counter() - started, None]))

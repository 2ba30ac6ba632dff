"""A verified refresh of a Delta table, against recomputing and overwriting it.

The sources are TPC-H's `lineitem` and `orders` in Delta. Each round changes 1,000 rows, and times
building the nodes anew, proving, refreshing and verifying. The peer is DuckDB on the same files,
with delta-rs to overwrite, and checks nothing. The two run in turns, in one warm process.

    python -m benchmarks.refresh [CASE ...] [--rounds N] [--scales 0.1 1]
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

import sureflow as sf
from benchmarks.measure import Pair, Side
from sureflow.io import DeltaSink, DeltaSource
from tests.support import tpc

LEAST_SPEEDUP, MOST_GROWTH = 5, 2
ROWS = 1000
WARM_UP_SCALE = 0.01
JOIN = """SELECT l_orderkey, l_linenumber, l_quantity, l_extendedprice, o_custkey, o_orderdate
    FROM lineitem {} JOIN orders ON l_orderkey = o_orderkey"""
TOTALS = """SELECT {0}, count(*) AS lines, sum(l_quantity) AS quantity
    FROM lineitem JOIN orders ON l_orderkey = o_orderkey GROUP BY {0}"""


class Lake:
    def __init__(self, root, scale):
        self.root, self.files, self.round = root, tpc.files("h", scale), 0
        feed = {"delta.enableChangeDataFeed": "true"}
        for name in ("lineitem", "orders") if not (root / "orders").exists() else ():
            rows = duckdb.sql(f"FROM '{self.files[name]}'").to_arrow_reader()
            write_deltalake(root / name, rows, configuration=feed)

    def sample(self, table):
        self.round += 1
        return f"(FROM '{self.files[table]}' USING SAMPLE {ROWS} (reservoir, {self.round}))"

    def append(self, table, sql):
        write_deltalake(self.root / table, duckdb.sql(sql).to_arrow_table(), mode="append")

    def new_lines(self):
        """Of orders that lie all over their table."""
        lines = self.sample("lineitem")
        number = f"(l_linenumber + {10 * self.round})::int"
        self.append("lineitem", f"SELECT * REPLACE ({number} AS l_linenumber) FROM {lines}")

    def new_orders(self):
        """250, of four lines each."""
        lines, orders = self.sample("lineitem"), self.sample("orders")
        first, n = 10**8 + ROWS * self.round, "(row_number() OVER () - 1)"
        keys = f"{first} + {n} // 4 AS l_orderkey, ({n} % 4)::int AS l_linenumber"
        self.append("lineitem", f"SELECT * REPLACE ({keys}) FROM {lines}")
        key = f"{first} + {n} AS o_orderkey"
        self.append("orders", f"SELECT * REPLACE ({key}) FROM (FROM {orders} LIMIT 250)")

    def updates(self):
        """Of orders that lie all over their table."""
        keys = duckdb.sql(f"SELECT o_orderkey FROM {self.sample('orders')}").fetchall()
        where = f"o_orderkey IN ({', '.join(str(key) for (key,) in keys)})"
        DeltaTable(self.root / "orders").update({"o_custkey": "o_custkey + 1"}, predicate=where)

    def refresh(self, case):
        @sf.transform(requires={"orders": [sf.unique("o_orderkey")]}, on_inferred="ignore")
        def result(lineitem, orders):
            return sf.sql(CASES[case][0], lineitem=lineitem, orders=orders)

        sources = (DeltaSource(self.root / name) for name in ("lineitem", "orders"))
        done = result(*sources).write(DeltaSink(self.root / case)).refresh()
        assert done.writes[0].verified
        return done["result"]

    def overwrite(self, case):
        with duckdb.connect() as connection:
            for name in ("lineitem", "orders"):
                connection.read_parquet(DeltaTable(self.root / name).file_uris()).create_view(name)
            rows = connection.sql(CASES[case][0]).to_arrow_reader()
            write_deltalake(self.root / f"{case}-peer", rows, mode="overwrite")

    def digest(self, table):
        rows = pa.RecordBatchReader.from_stream(DeltaTable(self.root / table).scan())
        return duckdb.from_arrow(rows).query("t", "SELECT count(*), sum(hash(t)) FROM t").fetchall()


CASES = {
    "join": (JOIN.format(""), Lake.new_lines),
    "left-join": (JOIN.format("LEFT"), Lake.new_orders),
    "aggregate": (TOTALS.format("l_orderkey"), Lake.new_orders),
    "few-groups": (TOTALS.format("o_orderpriority"), Lake.new_orders),
    "updates": (JOIN.format(""), Lake.updates),
}


def timed(work, *args):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(*args)
    return time.perf_counter() - wall, time.process_time() - cpu, result


def pairs(folder):
    """Each turn is a new process, which first does the same work on a small lake to warm up."""
    lakes = [Lake(folder / str(scale), scale) for scale in (WARM_UP_SCALE, 1)]
    for lake in lakes:
        lake.refresh("join")

    def side(work, table, reset=lambda: None):
        call = f"from benchmarks.refresh import turn; turn({str(folder)!r}, {work!r})"
        digest = partial(lakes[-1].digest, table)
        return Side([sys.executable, "-c", call], digest, reset, in_process=True)

    def change(how):
        for lake in lakes:
            how(lake)
        os.sync()  # or the refresh's own fsync would wait for the files of the peer's last turn

    peer = side("overwrite", "join-peer")
    for what, how, target in (
        ("new rows", Lake.new_lines, 0.1),
        ("scattered updates", Lake.updates, 1),
    ):
        ours = side("refresh", "join", partial(change, how))
        yield Pair(
            f"1,000 {what} under a stored join", "recompute and overwrite", target, ours, peer
        )


def turn(folder, work):
    for scale in (WARM_UP_SCALE, 1):
        seconds, *_ = timed(getattr(Lake(Path(folder, str(scale)), scale), work), "join")
    print(json.dumps([seconds, None]))


def measure(lake, case, rounds):
    """The median wall and CPU seconds of the refresh, and of the peer."""
    first, times = timed(lake.refresh, case), []
    for _ in range(rounds):
        CASES[case][1](lake)
        *ours, done = timed(lake.refresh, case)
        times.append((*ours, *timed(lake.overwrite, case)[:2]))
    assert lake.digest(case) == lake.digest(f"{case}-peer")
    wall, cpu, peer_wall, peer_cpu = medians = list(
        map(statistics.median, zip(*times, strict=True))
    )
    print(
        f"  {case:11} {done.how:10} {wall:5.2f} s ({cpu:5.2f} CPU); peer {peer_wall:5.2f} s"
        f" ({peer_cpu:5.2f} CPU); ratio {wall / peer_wall:.3f} ({cpu / peer_cpu:.3f} CPU);"
        f" first build {first[0]:.1f} s ({first[1]:.1f} CPU)",
        flush=True,
    )
    return medians


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1])
    options, found = parser.parse_args(), {}
    for scale in options.scales:
        print(f"scale {scale:g}")
        with tempfile.TemporaryDirectory() as folder:
            lake = Lake(Path(folder), scale)
            found |= {(case, scale): measure(lake, case, options.rounds) for case in options.cases}
    if {("join", 1), ("join", 0.1)} <= set(found):
        large, small = found["join", 1], found["join", 0.1]
        speedup, growth = large[2] / large[0], large[0] / small[0]
        print(f"join: {speedup:.1f} times as fast as the peer; {growth:.2f} times the time at 0.1")
        return int(speedup < LEAST_SPEEDUP or growth > MOST_GROWTH)
    return 0


if __name__ == "__main__":
    sys.exit(main())

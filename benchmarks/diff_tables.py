"""`sureflow diff` on TPC-H's `orders`, equal and with 1% changed, beside reladiff and datacompy.

    python -m benchmarks.diff_tables [parquet postgres mariadb] [--rounds 3] [--scale 1] [--memory]

With `--memory` no peer runs, and each table has ten times the rows.
"""

import argparse
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import duckdb

import sureflow as sf
from benchmarks.measure import ROOT, SUREFLOW, Pair, Side, compare, project, run
from tests.support import tpc
from tests.support.servers import MariaDB, Postgres

PEER_PYTHON = ROOT / "build/diff-peers/bin/python"
KEY = "o_orderkey"
COLUMNS = {
    "o_custkey": "bigint",
    "o_orderstatus": "varchar(1)",
    "o_totalprice": "decimal(15,2)",
    "o_orderdate": "date",
    "o_orderpriority": "varchar(15)",
    "o_clerk": "varchar(15)",
    "o_shippriority": "int",
    "o_comment": "varchar(79)",
}
# TPC-H uses 8 of every 32 keys. This picks 1% of the rows, all over the table.
IS_CHANGED = f"{KEY} % 101 = 0"
COPY_KEY = f"{KEY} + n * 101000000 AS {KEY}"
WORK = {"equal": "equal", "changed": "1% changed"}


def fill_parquet(folder, orders, times):
    """Both sides are written alike."""
    rows = f"SELECT o.* REPLACE ({COPY_KEY}) FROM '{orders}' o, range({times}) r(n)"
    price = f"(o_totalprice + ({IS_CHANGED})::int)::decimal(15,2) AS o_totalprice"
    duckdb.sql("SET enable_progress_bar = false")
    duckdb.sql(f"COPY ({rows}) TO '{folder}/equal.parquet'")
    duckdb.sql(f"COPY (SELECT * REPLACE ({price}) FROM ({rows})) TO '{folder}/changed.parquet'")
    (folder / "orders.parquet").hardlink_to(folder / "equal.parquet")


def fill_database(database, folder, orders, names):
    """`ten_NAME` is a view with each row ten times, under other keys."""
    listed = ", ".join(f"{name} {type_}" for name, type_ in COLUMNS.items())
    for name in names:
        database.run(f"CREATE TABLE {name} ({KEY} bigint PRIMARY KEY, {listed})")
    flows = f"flows: {{f: {{from: '{orders}', to: db.{names[0]}, mode: append}}}}"
    sf.load_project(project(folder, f"connections: {{db: '{database.url}'}}\n{flows}")).run()
    if "changed" in names:
        values = ", ".join(COLUMNS).replace(
            "o_totalprice", f"o_totalprice + CASE WHEN {IS_CHANGED} THEN 1 ELSE 0 END"
        )
        database.run(f"INSERT INTO changed SELECT {KEY}, {values} FROM {names[0]}")
    database.run("CREATE TABLE ten (n int)")
    database.run(f"INSERT INTO ten VALUES {', '.join(f'({n})' for n in range(10))}")
    for name in names:
        columns = f"{COPY_KEY}, {', '.join(COLUMNS)}"
        database.run(f"CREATE VIEW ten_{name} AS SELECT {columns} FROM {name}, ten")
    is_postgres = database.url.startswith("postgresql")
    database.run("VACUUM ANALYZE" if is_postgres else f"ANALYZE TABLE {', '.join(names)}")


def ours(left, right, folder):
    """A difference is exit code 7, which is no failure here."""
    script = f'"$@" > {folder}/ours.json || test $? = 7'
    command = ["sh", "-c", script, "-", SUREFLOW, "diff", left, right, "--key", KEY, "--json"]
    return Side(command, lambda: json.loads((folder / "ours.json").read_text())["rows"]["changed"])


def peer(script, arguments, folder):
    found = folder / "peer.txt"
    command = [PEER_PYTHON, ROOT / "benchmarks/peers" / script, found, KEY, *arguments]
    return Side(command, lambda: int(found.read_text()))


def pairs(kind, left, right, folder, prefix=""):
    """`left` and `right` are the URLs of two databases, or None for Parquet."""
    for table, work in WORK.items():
        if kind == "parquet":
            files = [folder / "orders.parquet", folder / f"{table}.parquet"]
            theirs = peer("datacompy_diff.py", files, folder)
            yield Pair(f"Parquet, {work}", "datacompy", 1, ours(*files, folder), theirs)
            continue
        theirs = peer("reladiff_diff.py", [left, "orders", right, table, *COLUMNS], folder)
        mine = ours(f"{left}#{prefix}orders", f"{right}#{prefix}{table}", folder)
        other = {"postgres": "PostgreSQL", "mariadb": "MariaDB"}[kind]
        yield Pair(f"PostgreSQL and {other}, {work}", "reladiff", 1, mine, theirs)


def databases(servers, kinds, folder, orders):
    """The URL of the left database, and that of the right one for each kind."""
    if not (wanted := [kind for kind in kinds if kind != "parquet"]):
        return None, {}
    postgres, rights = servers.enter_context(Postgres()), {}
    fill_database(left := postgres.new_database(), folder / "left", orders, ["orders"])
    for kind in wanted:
        server = postgres if kind == "postgres" else servers.enter_context(RoomyMariaDB())
        fill_database(right := server.new_database(), folder / kind, orders, list(WORK))
        rights[kind] = right.url
    return left.url, rights


class RoomyMariaDB(MariaDB):
    _options = (*MariaDB._options, "--innodb-buffer-pool-size=1G")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["parquet", "postgres", "mariadb"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    orders = tpc.files("h", options.scale)["orders"]
    with ExitStack() as servers, tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        left, rights = databases(servers, options.kinds, folder, orders)
        if "parquet" in options.kinds:
            fill_parquet(folder, orders, 10 if options.memory else 1)
        for kind in options.kinds:
            for pair in pairs(kind, left, rights.get(kind), folder, "ten_" * options.memory):
                if options.memory:
                    turn = run(pair.ours)
                    print(f"{pair.work}: {turn.seconds:.1f} s, {turn.megabytes:.0f} MB", flush=True)
                else:
                    print(compare(pair, options.rounds), flush=True)


if __name__ == "__main__":
    main()

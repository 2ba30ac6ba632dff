"""A verified `sureflow copy` of TPC-H with its keys, beside pgloader's and pgcopydb's unverified.

Both peers come from Debian. A peer that is not installed is left out, and then only our own time
and memory are printed.

    python -m benchmarks.copy_database [--scale 0.1] [--rounds 3] [--alone]
"""

import argparse
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import sureflow as sf
from benchmarks.measure import SUREFLOW, Pair, Side, compare, project, run
from tests.support import tpc
from tests.support.servers import Database, MariaDB, Postgres

PRIMARY_KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "part": "p_partkey",
    "supplier": "s_suppkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "customer": "c_custkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
FOREIGN_KEYS = (
    ("nation", "n_regionkey", "region"),
    ("supplier", "s_nationkey", "nation"),
    ("customer", "c_nationkey", "nation"),
    ("partsupp", "ps_partkey", "part"),
    ("partsupp", "ps_suppkey", "supplier"),
    ("orders", "o_custkey", "customer"),
    ("lineitem", "l_orderkey", "orders"),
    ("lineitem", "l_partkey, l_suppkey", "partsupp"),
)


def fill(source, folder, scale):
    files = tpc.files("h", scale)
    flows = (
        f"  {name}: {{from: '{files[name]}', to: db.{name}, key: [{key}]}}"
        for name, key in PRIMARY_KEYS.items()
    )
    text = f"connections: {{db: '{source.url}'}}\nflows:\n" + "\n".join(flows)
    sf.load_project(project(folder, text)).run()
    for child, columns, parent in FOREIGN_KEYS:
        source.run(f"ALTER TABLE {child} ADD FOREIGN KEY ({columns}) REFERENCES {parent}")
    source.run("VACUUM ANALYZE")


def fill_mariadb(source, mariadb, folder):
    """By the servers' own bulk commands, which is quickest. The foreign keys come last."""
    columns = """SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', '
        ORDER BY attnum) FROM pg_attribute WHERE attrelid = '{}'::regclass AND attnum > 0"""
    for name, key in PRIMARY_KEYS.items():
        listed = source.value(columns.format(name)).replace(" text", " varchar(199)")
        export = f"COPY (SELECT * FROM {name} ORDER BY {key}) TO STDOUT"
        subprocess.run(["psql", "-X", source.url, "-c", export, "-o", folder / "rows"], check=True)
        mariadb.run(
            f"CREATE TABLE {name} ({listed}, PRIMARY KEY ({key}));"
            f" LOAD DATA INFILE '{folder / 'rows'}' INTO TABLE {name}"
        )
    for child, own, parent in FOREIGN_KEYS:
        key = f"FOREIGN KEY ({own}) REFERENCES {parent} ({PRIMARY_KEYS[parent]})"
        mariadb.run(f"SET foreign_key_checks = 0; ALTER TABLE {child} ADD {key}")


def landed(target):
    """The rows of each table and the number of keys. pgloader uses a schema of its own."""
    tables = target.run("SELECT schemaname, tablename FROM pg_tables ORDER BY 2")
    counts = [target.value(f"SELECT count(*) FROM {s}.{t}") for s, t in tables if t in PRIMARY_KEYS]
    keys = "SELECT count(*) FROM pg_constraint JOIN pg_class c ON c.oid = conrelid WHERE"
    return counts, target.value(f"{keys} contype IN ('p', 'f') AND relname !~ '^(pg_|_sureflow)'")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="run no peer")
    parser.add_argument("--sources", nargs="+", default=["MariaDB", "PostgreSQL"])
    options = parser.parse_args()
    with Postgres() as server, MariaDB() as other, tempfile.TemporaryDirectory() as temporary:
        folder, source, mariadb = Path(temporary), server.new_database(), other.new_database()
        fill(source, folder / "fill", options.scale)
        if "MariaDB" in options.sources:
            fill_mariadb(source, mariadb, folder / "fill")
        target = Database(server, "target")

        def reset():
            source.run("DROP DATABASE IF EXISTS target")
            source.run("CREATE DATABASE target")
            shutil.rmtree(folder / "work", ignore_errors=True)

        side = partial(Side, result=partial(landed, target), reset=reset)
        pgloader = ["pgloader", "--root-dir", folder / "work", mariadb.url, target.url]
        pgcopydb = ["pgcopydb", "clone", "--dir", folder / "work", "--source", source.url]
        for name, origin, limit, peer in (
            ("MariaDB", mariadb, 1, pgloader),
            ("PostgreSQL", source, 2.5, [*pgcopydb, "--target", target.url]),
        ):
            if name not in options.sources:
                continue
            work = f"Copy TPC-H at scale {options.scale:g} from {name} to PostgreSQL"
            ours = side([SUREFLOW, "copy", origin.url, target.url, "--state-dir", folder / "work"])
            if shutil.which(peer[0]) and not options.alone:
                line = compare(Pair(work, peer[0], limit, ours, side(peer)), options.rounds)
            else:
                turn = run(ours)
                line = f"{work}: {turn.seconds:.1f} s, {turn.megabytes:.0f} MB"
            print(line, flush=True)


if __name__ == "__main__":
    main()

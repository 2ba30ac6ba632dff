"""Verified loads of TPC-H tables, beside unverified ones."""

import shutil
import sys
from functools import partial

import duckdb

from benchmarks.measure import PEER_PYTHON, ROOT, SUREFLOW, Pair, Side, digest, project
from tests.support import tpc
from tests.support.servers import Postgres

PEERS = ROOT / "benchmarks/peers"
ORDERS_DIGEST = """
    SELECT count(*), sum(hashtext(concat_ws('|', o_orderkey, o_custkey, o_orderstatus,
        o_totalprice::numeric(15, 2), o_orderdate, o_orderpriority, o_clerk, o_shippriority,
        o_comment)))
    FROM orders WHERE {}"""


def parquet(folder):
    source = tpc.files("h", 1)["lineitem"]
    flow = f"{{from: '{source}', to: lake.lineitem}}"
    project(folder, f"connections: {{lake: 'parquet:lake'}}\nflows: {{lineitem: {flow}}}")
    copy = f"import duckdb; duckdb.sql(\"COPY (FROM '{source}') TO '{folder}/copy.parquet'\")"
    yield Pair(
        "`lineitem`, Parquet to Parquet",
        "DuckDB's bare `COPY`",
        1.5,
        Side(
            [SUREFLOW, "run", folder],
            partial(digest, f"FROM '{folder}/lake/lineitem/*.parquet'"),
            partial(shutil.rmtree, folder / "lake", ignore_errors=True),
        ),
        Side([sys.executable, "-c", copy], partial(digest, f"FROM '{folder}/copy.parquet'")),
    )


def text_files(folder):
    """Each turn starts with no state, so that the types are inferred again."""
    orders = f"FROM '{tpc.files('h', 1)['orders']}' LIMIT 750000"
    typed = "SELECT * REPLACE (o_totalprice::decimal(15,2) AS o_totalprice) FROM '{}'".format

    def reset():
        for name in ("lake", ".sureflow"):
            shutil.rmtree(folder / name, ignore_errors=True)

    for ending, label, function, target in (
        ("csv", "CSV", "read_csv", 1.8),
        ("jsonl", "JSON Lines", "read_json", 2.5),
    ):
        source, copied = folder / f"orders.{ending}", folder / "copy.parquet"
        duckdb.sql(f"COPY ({orders}) TO '{source}'")
        flow = f"{{from: {source.name}, to: lake.orders}}"
        project(folder, f"connections: {{lake: 'parquet:lake'}}\nflows: {{orders: {flow}}}")
        copy = f"COPY (FROM {function}('{source}', sample_size=-1)) TO '{copied}'"
        ours = partial(digest, typed(f"{folder}/lake/orders/*.parquet"))
        theirs = partial(digest, typed(copied))
        yield Pair(
            f"750,000 orders, {label} to Parquet",
            "DuckDB's bare `COPY`, with types from all rows",
            target,
            Side([SUREFLOW, "run", folder], ours, reset),
            Side([sys.executable, "-c", f"import duckdb; duckdb.sql({copy!r})"], theirs),
        )


def _into_postgres(database, command, where="TRUE", env=None):
    emptied = (
        "DROP SCHEMA IF EXISTS public, public_staging, _sureflow CASCADE; CREATE SCHEMA public"
    )

    def reset():
        database.run(emptied)
        database.run("CHECKPOINT")

    return Side(command, partial(database.run, ORDERS_DIGEST.format(where)), reset, env=env)


def _orders_load(folder, database, source, more=""):
    flow = f"{{from: orders, to: w.orders, key: o_orderkey{more}}}"
    text = f"connections: {{w: '{database.url}'}}\nsources: {{orders: {source}}}"
    return [SUREFLOW, "run", project(folder, f"{text}\nflows: {{load: {flow}}}")]


def postgres(folder):
    # The generator's own file asks for Arrow's string views, which dlt refuses.
    source = folder / "orders.parquet"
    duckdb.read_parquet(str(tpc.files("h", 1)["orders"])).write_parquet(str(source))
    with Postgres() as server:
        database = server.new_database()
        ours = _into_postgres(database, _orders_load(folder, database, f"'{source}'"))
        work = "`orders` into PostgreSQL with its key"
        quiet = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(folder / "dlt")}
        for beside, target, script in (
            ("dlt's merge", 0.5, "dlt_merge.py"),
            ("a bare ADBC copy, then the key", 1.7, "adbc_copy.py"),
        ):
            command = [PEER_PYTHON, PEERS / script, source, database.url]
            yield Pair(work, beside, target, ours, _into_postgres(database, command, env=quiet))


def bad_records(folder):
    """Each hundredth order has a price that is no number. The other orders are compared."""
    orders, is_bad = tpc.files("h", 1)["orders"], "o_custkey % 100 = 7"
    price = f"CASE WHEN {is_bad} THEN 'n/a' ELSE o_totalprice::text END AS o_totalprice"
    duckdb.sql(f"COPY (FROM '{orders}') TO '{folder}/clean.csv'")
    duckdb.sql(f"COPY (SELECT * REPLACE ({price}) FROM '{orders}') TO '{folder}/dirty.csv'")
    with Postgres() as server:
        database, sides = server.new_database(), []
        for name, where in (("dirty", "TRUE"), ("clean", f"NOT {is_bad}")):
            source = f"{{from: ../{name}.csv, columns: {{o_totalprice: 'decimal(15,2)'}}}}"
            command = _orders_load(folder / name, database, source, ", on_error: dead_letter")
            sides.append(_into_postgres(database, command, where))
        yield Pair("The same from CSV, 1% of records dead-lettered", "the clean file", 1.3, *sides)

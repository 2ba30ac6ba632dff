"""One example for each extra, to be run where only that extra is installed.

python -m tests.support.extra_examples EXTRA [URL]
"""

import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import ibis
import pyarrow as pa

import sureflow as sf
from sureflow.io import StaticSource

ROWS = pa.table({"id": [1, 2], "shop": ["a", "b"]})


@sf.transform(requires={"orders": ["unique(id)"]}, ensures=["unique(id)"])
def positive(orders):
    return orders.filter(orders.id > 0)


def refreshed(source=None, **options):
    node = positive(source or StaticSource(ROWS, name="orders"))
    node.refresh(**options)
    assert sf.diff(node.to_arrow(), ROWS).same
    return node


def run_project(connections, source, target):
    sources = {"rows": {"from": source, "columns": {"id": "int64", "shop": "text"}}}
    Path("orders.csv").write_text("id,shop\n1,a\n2,b\n")
    flow = {"from": "rows", "to": target, "columns": ["id", "shop"]}
    project = {"connections": connections, "sources": sources, "flows": {"orders": flow}}
    Path("sureflow.yaml").write_text(str(project))
    sf.load_project(".").run()


def load_into(url):
    run_project({"there": url}, "orders.csv", "there.orders")
    read_from(url)


def read_from(connection):
    run_project({"there": connection, "here": "parquet:here"}, "there.orders", "here.copy")
    assert sf.diff("parquet:here#copy", ROWS).same


def core():
    assert sf.verify(ibis.memtable(ROWS), ensures=["id > 0"]).proved
    assert sf.verify(ibis.memtable({"n": [1]})).proved
    refreshed()


def mongodb(url):
    import pymongo

    with pymongo.MongoClient(url) as client:
        client.get_database().orders.insert_many(ROWS.to_pylist())
    read_from(url)


def adbc(driver):
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("CREATE TABLE orders AS SELECT 1 AS id, 'a' AS shop UNION SELECT 2, 'b'")
    read_from({"url": f"adbc:{driver}", "options": {"uri": "shop.db"}})


def substrait():
    assert refreshed().to_substrait()


def flight():
    from pyarrow import flight as arrow_flight

    from sureflow.io.flight import FlightSource

    class Server(arrow_flight.FlightServerBase):
        def get_flight_info(self, context, descriptor):
            endpoints = [arrow_flight.FlightEndpoint(b"all", [])]
            return arrow_flight.FlightInfo(ROWS.schema, descriptor, endpoints, -1, -1)

        def do_get(self, context, ticket):
            return arrow_flight.RecordBatchStream(ROWS)

    with Server("grpc://127.0.0.1:0") as server:
        refreshed(FlightSource(f"grpc://127.0.0.1:{server.port}", "orders"))


def testing():
    from hypothesis import given, settings

    from sureflow.testing import assert_contract, cases

    node = refreshed()

    @settings(max_examples=3, deadline=None, derandomize=True)
    @given(cases(node))
    def check(data):
        assert_contract(node, data)

    check()


EXAMPLES = {
    **{example.__name__: example for example in (core, mongodb, adbc, substrait, flight, testing)},
    **dict.fromkeys(["postgres", "mysql"], load_into),
    **{lake: partial(load_into, f"{lake}:./lake") for lake in ("delta", "iceberg")},
    **{name: partial(refreshed, engine=name) for name in ("polars", "datafusion", "spark")},
}

if __name__ == "__main__":
    EXAMPLES[sys.argv[1]](*sys.argv[2:])

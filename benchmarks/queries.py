"""The 22 TPC-H queries on the same Parquet files, timed inside the process after its imports.

Before the clock starts, both sides have opened DuckDB, and ours has read and proved each query, as
a run has before it builds.
"""

import json
import sys
import time

import duckdb

from benchmarks.measure import Pair, Side
from sureflow.engines.duckdb import DuckDBEngine
from sureflow.engines.protocol import EngineOptions, ParquetFiles
from sureflow.frontends.sql import bind_query
from sureflow.prover import prove
from tests.support import tpc


def pairs(folder):
    tpc.files("h", 1)
    sides = [
        Side([sys.executable, "-m", "benchmarks.queries", side], in_process=True)
        for side in ("plans", "text")
    ]
    yield Pair("The 22 TPC-H queries from our plans", "their text on DuckDB", 1.15, *sides)


def plans():
    files, schemas, known = tpc.files("h", 1), tpc.schemas("h"), tpc.tpch_tables()
    tables = {name: ParquetFiles(name, schemas[name], (path,)) for name, path in files.items()}
    engine = DuckDBEngine(EngineOptions(eager=True))

    def prepared(text):
        plan = bind_query(text, schemas, semantics="duckdb")
        total = prove(plan, known, (), explain=False).total
        engine.check(plan)
        return lambda: list(engine.execute(plan, tables, proved_total=total))

    return prepared


def text():
    connection = duckdb.connect()
    for name, path in tpc.files("h", 1).items():
        connection.read_parquet(str(path)).create_view(name)
    return lambda text: lambda: connection.sql(text).to_arrow_table().to_batches()


def summary(batches):
    """Doubles are rounded, since the order of a sum moves their last digits."""
    rows = (zip(*(column.to_pylist() for column in b.columns), strict=True) for b in batches)
    spelled = [[f"{v:.8g}" if isinstance(v, float) else str(v) for v in r] for b in rows for r in b]
    return sorted(spelled)


if __name__ == "__main__":
    prepare = {"plans": plans, "text": text}[sys.argv[1]]()
    ready = [prepare(query) for query in tpc.queries("h").values()]
    started = time.perf_counter()
    results = [execute() for execute in ready]
    print(json.dumps([time.perf_counter() - started, list(map(summary, results))]))

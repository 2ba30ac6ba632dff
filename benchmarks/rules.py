"""Validating `lineitem` from its Parquet file, timed inside the process after its imports."""

import importlib
import json
import sys
import time

from benchmarks.measure import PEER_PYTHON, ROOT, Pair, Side, project

KEY = "unique(l_orderkey, l_linenumber)"
BOUNDS = [
    "l_orderkey >= 1",
    "l_partkey is not null",
    "l_suppkey is not null",
    "l_linenumber between 1 and 7",
    "l_quantity between 1 and 50",
    "l_extendedprice > 0",
    "l_discount between 0 and 1",
    "l_tax between 0 and 1",
    "l_shipdate >= DATE '1992-01-01'",
]
OTHERS = [
    "l_returnflag in ('A', 'N', 'R')",
    "l_linestatus in ('F', 'O')",
    "l_receiptdate > l_shipdate",
]


def _validation(folder, *options):
    return Side([sys.executable, "-m", "benchmarks.rules", folder, *options], in_process=True)


def pairs(folder):
    """`audit` makes sureflow check every rule on the rows, whatever is known of them."""
    import sureflow as sf
    from tests.support import tpc

    source = tpc.files("h", 1)["lineitem"]

    def requiring(name, origin, more=""):
        stated = json.dumps({"lineitem": {"from": origin, "requires": [KEY, *BOUNDS, *OTHERS]}})
        lake = "connections: {lake: 'delta:../lake'}\n" if "lake." in origin + more else ""
        return project(folder / name, f"{lake}sources: {stated}\n{more}")

    peer = [PEER_PYTHON, ROOT / "benchmarks/peers/pandera_rules.py", source]
    scan = _validation(requiring("file", str(source)), "audit")
    yield Pair(
        "13 rules on `lineitem`", "pandera on Polars", 0.6, scan, Side(peer, in_process=True)
    )

    flow = {"from": "lineitem", "to": "lake.stored", "ensures": OTHERS}
    sf.load_project(requiring("store", str(source), f"flows: {json.dumps({'f': flow})}")).run()
    stored = requiring("stored", "lake.stored")
    work = "The same where statistics and a stored contract settle all but the key"
    yield Pair(work, "a full scan", 0.6, _validation(stored), _validation(stored, "audit"))


def _validate(folder, *options):
    from sureflow import load_project

    late = "engines.duckdb.engine io.stores.delta run.runner prover.answering report.files"
    for module in (*(f"sureflow.{name}" for name in late.split()), "jinja2", "z3"):
        importlib.import_module(module)
    started = time.perf_counter()
    report = load_project(folder).validate(audit="audit" in options)
    print(json.dumps([time.perf_counter() - started, [rule["status"] for rule in report["rules"]]]))


if __name__ == "__main__":
    _validate(*sys.argv[1:])

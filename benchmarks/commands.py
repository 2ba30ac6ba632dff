"""Whole commands on the example projects."""

import shutil
import subprocess
import sys
from functools import partial

import duckdb

from benchmarks.measure import ROOT, SUREFLOW, Pair, Side


def start(folder):
    subprocess.run([sys.executable, ROOT / "examples/flights/get_data.py"], check=True)
    imports = Side([sys.executable, "-c", "import duckdb, pyarrow"])
    beside = "importing duckdb and pyarrow"
    yield Pair("`sureflow --help`", beside, 1, Side([SUREFLOW, "--help"]), imports)
    check = [SUREFLOW, "check", ROOT / "examples/flights", "--state-dir", folder]
    yield Pair("`check` on the flights example, cached", beside, 2, Side(check), imports)


def dbt(folder):
    """Both start from nothing each time, apart from their caches: of proofs, and of parsing."""
    example = shutil.copytree(ROOT / "examples/dbt", folder / "example")
    marts = sorted(path.stem for path in example.glob("models/marts/*.sql"))

    def side(command, database, env=None):
        def counts():
            with duckdb.connect(str(example / database), read_only=True) as connection:
                return [connection.table(mart).count("*").fetchall() for mart in marts]

        return Side(command, counts, partial((example / database).unlink, True), env=env)

    build = f"cd '{example}' && exec '{ROOT}/.venv/dbt/bin/dbt' build --quiet --threads 2"
    quiet = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DBT_VERSION_CHECK": "false"}
    ours = side([SUREFLOW, "run", example], "sureflow.duckdb")
    peer = side(["sh", "-c", build], "bike_hire.duckdb", quiet)
    yield Pair("The dbt example's models and tests", "`dbt build`", 0.5, ours, peer)

"""Writes `release-VERSION.tar.xz`: what this release leaves behind, for later ones to open.

    python -m tests.stored.make

Run it once for a release that adds a stored format, and never make an older archive again.
`make_edge_cases.py` and `make_nightly.py` write further archives.
"""

import os
import shutil
import subprocess
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
from deltalake import write_deltalake

from tests.support.projects import Folder
from tests.support.servers import Postgres

EVENTS = "id,amount,kind\n1,10,a\n2,n/a,b\n3,30,b\n"
SOURCES = """
sources:
  events: {from: events.csv, columns: {amount: int32}, cursor: id}
"""
LOAD = "{from: events, to: %s.loaded, mode: append, key: id, on_error: dead_letter}"
FILES = f"""
connections: {{w: 'duckdb:w.duckdb', files: 'parquet:files', lake: 'delta:lake'}}
{SOURCES}
  sales: {{from: lake.sales, requires: [cents >= 0]}}
flows:
  in_duckdb: {LOAD % "w"}
  in_parquet: {LOAD % "files"}
  in_delta: {LOAD % "lake"}
  by_shop: {{from: sales, to: files.by_shop, partition_by: [shop]}}
  totals:
    sql: SELECT shop, count(*) AS sales, max(cents) AS most FROM sales GROUP BY shop
    to: lake.totals
    mode: incremental
    ensures: [unique(shop), most >= 0]
verify:
  shops: {{query: SELECT count(*) FROM totals, expected: [2]}}
"""
SERVER = f"connections: {{w: '${{STORED_URL}}'}}{SOURCES}flows: {{in_postgres: {LOAD % 'w'}}}"


def project(path, text):
    return Folder(path).write("sureflow.yaml", text).write("events.csv", EVENTS)


def dump(server, database):
    command = [server.program().with_name("pg_dump"), "--inserts", "--no-owner", database.url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return "\n".join(line for line in lines if line and not line.startswith(("\\", "--")))


def main():
    archive = Path(__file__).absolute().with_name(f"release-{version('sureflow')}.tar.xz")
    with tempfile.TemporaryDirectory() as root, Postgres() as server:
        os.chdir(root)
        files = project(Path("files"), FILES)
        sales = pa.table({"shop": ["x", "x", "y"], "cents": [5, 7, 9]})
        write_deltalake(files.path / "lake/sales", sales)
        files.run()
        database = server.new_database()
        os.environ["STORED_URL"] = database.url
        project(Path("server"), SERVER).run()
        Path("server/dump.sql").write_text(dump(server, database))
        shutil.rmtree("server/.sureflow")
        shutil.rmtree("files/.sureflow/cache")
        notes = [*Path("files").rglob("*.json"), *Path("files").rglob("report*")]
        for note in notes:  # logs and reports say where a table lay
            note.write_text(note.read_text().replace(str(Path.cwd()), ""))
        with tarfile.open(archive, "x:xz") as tar:
            for name in ("files", "server"):
                tar.add(name)


if __name__ == "__main__":
    main()

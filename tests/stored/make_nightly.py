"""Writes `nightly-VERSION.tar.xz`: loaded files, tombstones, a history and a halted backfill.

    python -m tests.stored.make_nightly

As with `make.py`, never make an older archive again.
"""

import os
import shutil
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.support.projects import Folder

CHANGES = "{from: changes, to: %s, mode: %s, key: k, latest_by: at, delete_when: op = 'D'}"
INBOX = f"""
connections: {{w: 'duckdb:w.duckdb', lite: 'sqlite:w.db', lake: 'delta:lake'}}
sources:
  changes: {{from: inbox/*.csv, track: files}}
flows:
  in_duckdb: {CHANGES % ("w.t", "upsert")}
  in_sqlite: {CHANGES % ("lite.t", "upsert")}
  in_delta: {CHANGES % ("lake.t", "upsert")}
  versions: {CHANGES % ("w.versions", "history")}
"""
DAYS = """
params: {day: 1}
flows: {t: {from: $day.csv, to: w.t, replace_where: day = $day}}
"""


def main():
    archive = Path(__file__).absolute().with_name(f"nightly-{version('sureflow')}.tar.xz")
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        inbox = Folder(Path("inbox")).write("sureflow.yaml", INBOX)
        inbox.csv("inbox/1", "k,at,op,v / 1,1,U,a / 2,1,U,a").run()
        inbox.csv("inbox/2", "k,at,op,v / 1,5,D,a").run()
        days = Folder(Path("days")).project(DAYS).csv("1", "day,v / 1,a").csv("2", "day,v / 9,a")
        os.chdir("days")
        Folder(Path()).sureflow("backfill day 1 2", expect=7)
        os.chdir(root)
        for folder in (inbox, days):
            shutil.rmtree(folder.path / ".sureflow/cache")
        for note in Path().rglob("report*"):  # reports say where a table lay
            note.unlink()
        for log in Path().rglob("_delta_log/*.json"):  # and so does Delta's log
            log.write_text(log.read_text().replace(str(Path.cwd()), ""))
        with tarfile.open(archive, "x:xz") as tar:
            for name in ("inbox", "days"):
                tar.add(name)


if __name__ == "__main__":
    main()

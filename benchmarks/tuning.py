"""Each setting of `cli/tuning.py`, against the same command without it."""

import shutil
import sys
from functools import partial

import duckdb

from benchmarks.measure import Pair, Side, project
from tests.support import tpc

PROJECT = """
connections: {out: 'parquet:out'}
flows: {t: {from: a.parquet, to: out.t, key: [id]}}
"""
SETTINGS = ("collect_rarely", "skip_unused_startup", "leave_out_dataframes")


def pairs(folder):
    path = project(folder, PROJECT)
    duckdb.sql("SELECT range AS id FROM range(100)").write_parquet(str(path / "a.parquet"))
    for setting in SETTINGS:
        yield _pair("100 rows", path, setting)
    (path / "a.parquet").unlink()
    (path / "a.parquet").symlink_to(tpc.files("h", 1)["lineitem"])
    yield _pair(
        "`lineitem`", project(path, PROJECT.replace(", key: [id]", "")), "keep_freed_memory"
    )


def _pair(rows, path, setting):
    ours, without = (_side(path, patch) for patch in ("pass", f"tuning.{setting} = int"))
    return Pair(f"A load of {rows} with `{setting}`", "without it", 1, ours, without)


def _side(path, patch):
    script = f"from sureflow.cli import main, tuning; {patch}; main()"
    reset = partial(shutil.rmtree, path / "out", ignore_errors=True)
    return Side([sys.executable, "-c", script, "run", path], reset=reset)

"""Counts the changed rows of two Parquet files with datacompy on Polars."""

import sys
from pathlib import Path

import polars as pl
from datacompy import PolarsCompare

out, key, left, right = sys.argv[1:]
found = PolarsCompare(pl.read_parquet(left), pl.read_parquet(right), join_columns=key)
Path(out).write_text(str(len(found.intersect_rows) - found.count_matching_rows()))

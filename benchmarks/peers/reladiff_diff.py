"""Counts the changed rows of two database tables with reladiff, which sends no telemetry."""

import sys
from pathlib import Path

from reladiff import connect_to_table, diff_tables

out, key, left, left_table, right, right_table, *columns = sys.argv[1:]
sides = (connect_to_table(*side, key) for side in ((left, left_table), (right, right_table)))
found = diff_tables(*sides, extra_columns=tuple(columns))
Path(out).write_text(str(len({row[0] for _, row in found})))

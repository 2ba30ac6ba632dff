"""Read a file source whole, as plain Python values."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from sureflow.io.files import FileOptions, file_reader
from sureflow.io.protocol import BadRecord
from sureflow.plan.types import Field, Schema


@dataclass
class Result:
    types: dict
    rows: list
    places: list
    bad: list
    notes: list
    version: str
    warnings: list

    def column(self, name):
        return [row[list(self.types).index(name)] for row in self.rows]


def declare(columns):
    fields = (c if isinstance(c, Field) else Field(name, c) for name, c in (columns or {}).items())
    return Schema(tuple(fields))


def read_files(folder, pattern, columns=None, cache=None, **options):
    reader = file_reader("data", pattern, folder, FileOptions(**options), declare(columns), cache)
    table = reader.describe()
    with tempfile.TemporaryDirectory() as work:
        pinned = reader.snapshot(Path(work))
        assert pinned.table == table
        rows, bad = [], []
        for item in pinned.read(None, table.schema.names):
            if isinstance(item, BadRecord):
                bad.append(item)
            else:
                item.validate(full=True)
                rows += zip(*(column.to_pylist() for column in item.columns), strict=True)
        assert pinned.count() == len(rows) + len(bad)
        places = pinned.places(None, list(range(len(rows))), []) if rows else []
        pinned.close()
    types = {field.name: str(field.type) for field in table.schema}
    return Result(
        types, rows, places, bad, list(pinned.notes), pinned.version, list(pinned.warnings)
    )


def read_content(content, name="f.csv", columns=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_files(Path(folder), name, columns, **options)

"""What the runner asks of an engine, and what an engine asks of the data."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from sureflow.errors import SchemaError
from sureflow.plan.arrow import conform
from sureflow.plan.relations import Plan
from sureflow.plan.types import Boolean, Date, Field, Number, Schema

BATCH_ROWS = 65_536


class Dataset(Protocol):
    """Rows that can be read any number of times, also from several threads at once."""

    @property
    def schema(self) -> Schema: ...

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The named columns, at least one, in that order and in their canonical Arrow types."""


@dataclass(frozen=True, slots=True)
class ArrowTable:
    name: str
    schema: Schema
    table: pa.Table

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        wanted = self.schema.select(columns)
        for batch in self.table.select(list(columns)).to_batches(BATCH_ROWS):
            yield conform(batch, wanted, self.name)


@dataclass(frozen=True, slots=True)
class ParquetFiles:
    """Local files whose columns are stored in their canonical types.

    An engine may read `paths` itself. They are plain paths, never patterns.
    """

    name: str
    schema: Schema
    paths: tuple[Path, ...]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        wanted = self.schema.select(columns)
        for path in self.paths:
            with pq.ParquetFile(path, pre_buffer=False) as file:
                for batch in file.iter_batches(BATCH_ROWS, columns=list(columns)):
                    yield conform(batch, wanted, self.name)


def fields_to_read(fields: Sequence[Field], dataset: Dataset, table: str) -> list[Field]:
    """`fields`, which the dataset must have. Where only the number of rows counts, a cheap one."""
    present = {field.name: field.type for field in dataset.schema}
    for field in fields:
        if present.get(field.name) != field.type:
            raise SchemaError(
                f"the plan reads `{table}.{field.name}` as {field.type}",
                cause=f"the table has {present.get(field.name, 'no such column')}",
                next_step="bind the query again, to the table's present columns",
            )
    cheap = Number | Boolean | Date
    return list(fields) or [min(dataset.schema, key=lambda f: not isinstance(f.type, cheap))]


@dataclass(frozen=True, slots=True)
class EngineOptions:
    memory_limit: int | None = None
    """In bytes. Past it the engine spills to `spill_folder`."""
    spill_folder: Path | None = None
    threads: int | None = None
    eager: bool = False
    """Work is coming, so the engine may get ready on a thread of its own."""


class Engine(Protocol):
    """Computes plans. One engine serves several threads at once."""

    name: str

    def check(self, plan: Plan) -> None:
        """Raise `Unsupported` unless `execute` would compute the meaning of `plan`."""

    def execute(
        self, plan: Plan, tables: Mapping[str, Dataset], *, proved_total: bool = False
    ) -> Generator[pa.RecordBatch, None, None]:
        """The rows of `plan`, under its column names and in their canonical Arrow types.

        Raises `EvaluationError` exactly where the reference interpreter does, and lets an error
        of a dataset through as it is. A scan reads the dataset's columns by name, and the dataset
        may have others. With `proved_total` the prover has shown that no operation raises on
        these tables, so the engine need not look for errors.
        """

    def close(self) -> None: ...

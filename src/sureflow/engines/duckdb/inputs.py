"""How one execution reads its datasets."""

import glob
import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence

import duckdb
import pyarrow as pa

from sureflow.engines.duckdb.types import quote_text, type_name
from sureflow.engines.protocol import ArrowTable, Dataset, ParquetFiles, fields_to_read
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type, to_arrow
from sureflow.plan.display import double_quoted
from sureflow.plan.relations import Columns, Plan, Scan, Values
from sureflow.plan.types import Field, Schema, Type

_MOST_RENDERED_ROWS = 64
_STORED_AS_ANOTHER = (t.NULL, t.INT128, t.JSON, t.UUID)


class Inputs:
    def __init__(self, cursor: duckdb.DuckDBPyConnection, tables: Mapping[str, Dataset]) -> None:
        self.failures: list[BaseException] = []
        """What datasets raised. DuckDB passes on only the text."""
        self.stored: dict[Plan, str] = {}
        """The temporary table of each node that has one. Its columns are c0, c1 and so on."""
        self.copies = False
        """Whether streams are copied to tables. DuckDB knows the size only of those."""
        self._cursor, self._tables = cursor, tables
        self._numbers = itertools.count()
        self._open: list[Generator[pa.RecordBatch, None, None]] = []

    def read(self, node: Plan, columns: Columns, alias: str) -> tuple[str, list[str]] | None:
        places = {column: position for position, column in enumerate(node.columns)}
        positions = [places[column] for column in columns]
        if node in self.stored:
            return self.stored[node], [f"{alias}.c{position}" for position in positions]
        if isinstance(node, Values):
            if len(node.rows) <= _MOST_RENDERED_ROWS or not node.columns:
                return None
            schema = Schema(tuple(Field(f"c{i}", c.type) for i, c in enumerate(node.columns)))
            dataset: Dataset = ArrowTable("values", schema, to_arrow(node.rows, schema))
        else:
            assert isinstance(node, Scan)
            schema, dataset = node.schema, self._tables[node.table]
        fields = [schema.fields[position] for position in positions]
        read = fields_to_read(fields, dataset, node.table if isinstance(node, Scan) else "values")
        if isinstance(dataset, ParquetFiles) and _reads_natively(dataset):
            table, names = _parquet_scan(dataset), [double_quoted(field.name) for field in fields]
        else:
            table, names = f"input_{next(self._numbers)}", [f"c{i}" for i in range(len(fields))]
            self._cursor.register(table, _Stream(self, dataset, read))
            if self.copies:
                self._cursor.execute(f"CREATE TEMPORARY TABLE {table}_copy AS FROM {table}")
                table += "_copy"
        return table, [typed(f"{alias}.{n}", f.type) for n, f in zip(names, fields, strict=True)]

    def batches(self, dataset: Dataset, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        def watched() -> Generator[pa.RecordBatch, None, None]:
            try:
                for batch in dataset.batches(names):
                    yield batch.rename_columns([f"c{i}" for i in range(len(names))])
            except GeneratorExit:
                raise
            except BaseException as error:
                self.failures.append(error)
                raise

        self._open.append(stream := watched())
        return stream

    def close(self) -> None:
        """End the scans that were left unfinished, so that their datasets let go."""
        for stream in self._open:
            if not stream.gi_running:  # type: ignore[attr-defined]
                stream.close()


class _Stream:
    """Gives DuckDB a new scan each time, and no way to push a filter into Arrow's semantics."""

    def __init__(self, inputs: Inputs, dataset: Dataset, fields: Sequence[Field]) -> None:
        self._inputs, self._dataset, self._fields = inputs, dataset, fields
        self._schema = pa.schema([(f"c{i}", arrow_type(f.type)) for i, f in enumerate(fields)])

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = self._inputs.batches(self._dataset, [field.name for field in self._fields])
        # A dataset may call a column not nullable, which Arrow counts as another schema.
        alike = (pa.RecordBatch.from_arrays(batch.columns, batch.schema.names) for batch in batches)
        return pa.RecordBatchReader.from_batches(self._schema, alike).__arrow_c_stream__()


def typed(sql: str, type_: Type) -> str:
    return f"CAST({sql} AS {type_name(type_)})" if _holds(type_, _STORED_AS_ANOTHER) else sql


def _holds(type_: Type, kinds: Sequence[Type]) -> bool:
    return any(part in kinds for part in t.parts(type_))


def _reads_natively(files: ParquetFiles) -> bool:
    """DuckDB renames columns that differ only in case, and splits patterns at a backslash."""
    names = {name.lower() for name in files.schema.names}
    odd = "" in names or len(names) < len(files.schema)
    odd = odd or any(_holds(field.type, [t.NULL]) for field in files.schema)
    return bool(files.paths) and not odd and not any("\\" in p.as_posix() for p in files.paths)


def _parquet_scan(files: ParquetFiles) -> str:
    paths = ", ".join(quote_text(glob.escape(path.absolute().as_posix())) for path in files.paths)
    return f"read_parquet([{paths}], hive_partitioning = false, can_have_nan = true)"

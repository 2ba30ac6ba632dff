"""Runs plans on an embedded DuckDB."""

import contextlib
import tempfile
import threading
from collections.abc import Container, Generator, Iterator, Mapping, Sequence

import duckdb
import pyarrow as pa

from sureflow.engines.duckdb.dialect import DUCKDB
from sureflow.engines.duckdb.inputs import Inputs, typed
from sureflow.engines.duckdb.outputs import exported, retyped, translated
from sureflow.engines.protocol import BATCH_ROWS, Dataset, EngineOptions
from sureflow.engines.sql.checks import Check, Precautions, precautions, widen_sums
from sureflow.engines.sql.writer import Writer, by_position, named_tables
from sureflow.errors import UsageError
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type
from sureflow.plan.expressions import Column, Literal
from sureflow.plan.fingerprint import fingerprint
from sureflow.plan.relations import Apply, Join, Limit, Plan, Project, UnionAll
from sureflow.plan.traversal import bottom_up
from sureflow.semantics.properties import outer_columns
from sureflow.semantics.values import evaluation_error

_MOST_JOINS_UNSIZED = 3
"""With more, a bad order of joins costs more than a copy of the inputs."""
_SETTINGS: dict[str, str | bool | int] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "arrow_lossless_conversion": True,
    "max_expression_depth": 100_000,
    # A check raises this error, for exactly the rows that reach the subquery.
    "scalar_subquery_error_on_multiple_rows": False,
}


def to_sql(plan: Plan) -> str:
    """Readable SQL over tables with the names of the scans. DuckDB decides where it raises."""
    writer = Writer(plan, DUCKDB, named_tables(DUCKDB, typed), plain=True)
    return writer.query([column.name for column in plan.columns])


class DuckDBEngine:
    name = "duckdb"

    def __init__(self, options: EngineOptions | None = None) -> None:
        self._options = options or EngineOptions()
        self._lock = threading.Lock()
        self._resources = contextlib.ExitStack()
        self._databases: dict[bool, duckdb.DuckDBPyConnection] = {}
        """By whether it uses statistics, which can't be set for one statement."""
        self._starting: dict[bool, threading.Thread] = {}
        self._get_ready(self._options.memory_limit is None)

    def check(self, plan: Plan) -> None:
        to_sql(plan)
        self._get_ready(self._uses_statistics(plan))

    def execute(
        self, plan: Plan, tables: Mapping[str, Dataset], *, proved_total: bool = False
    ) -> Generator[pa.RecordBatch, None, None]:
        plan = widen_sums(plan)
        needed = Precautions() if proved_total else precautions(plan, DUCKDB)
        cursor = self._cursor(self._uses_statistics(plan))
        with contextlib.closing(_Execution(cursor, tables)) as execution:
            for node in needed.stored:
                execution.store(node)
            if needed.checks:
                execution.check(needed.checks)
            yield from execution.stream(plan, needed.guarded)

    def close(self) -> None:
        while self._starting:
            self._starting.popitem()[1].join()
        with self._lock:
            self._resources.close()
            self._databases.clear()

    def _uses_statistics(self, plan: Plan) -> bool:
        """A memory limit holds for one database, so under a limit there is only one."""
        return self._options.memory_limit is None and not _may_be_miscounted(plan)

    def _get_ready(self, statistics: bool) -> None:
        def start() -> None:
            with contextlib.suppress(UsageError):  # the first statement raises it
                self._cursor(statistics).close()

        if self._options.eager and statistics not in self._starting:
            self._starting[statistics] = threading.Thread(target=start, name="sureflow-engine")
            self._starting[statistics].start()

    def _cursor(self, statistics: bool) -> duckdb.DuckDBPyConnection:
        with self._lock:
            if statistics not in self._databases:
                self._databases[statistics] = self._connect(statistics)
            return self._databases[statistics].cursor()

    def _connect(self, statistics: bool) -> duckdb.DuckDBPyConnection:
        options = self._options
        settings = dict(_SETTINGS)
        if not statistics:
            settings["disabled_optimizers"] = "statistics_propagation"
        if options.memory_limit is not None:
            settings["memory_limit"] = f"{options.memory_limit}B"
        if options.threads is not None:
            settings["threads"] = options.threads
        try:
            if options.spill_folder:
                options.spill_folder.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix="sureflow-", dir=options.spill_folder)
            settings["temp_directory"] = self._resources.enter_context(folder)
            database = duckdb.connect(":memory:", config=dict(settings))
        except (OSError, duckdb.Error) as error:
            raise UsageError(
                "the engine can't start with these options",
                cause=str(error),
                next_step="check the memory limit, the number of threads and the spill folder",
            ) from None
        self._resources.callback(database.close)
        database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
        return database


def _may_be_miscounted(plan: Plan) -> bool:
    """Whether `plan` has a join that keeps a row with no match, or a subquery that becomes one.

    DuckDB's statistics bound the rows of any join by the product of its sides. Where they show one
    side to be empty, the bound is 0, and a sum above it wraps around at 64 bits.
    """
    return any(
        outer
        or (isinstance(node, Join) and node.kind not in ("inner", "semi"))
        or (isinstance(node, Apply) and node.kind != "scalar")
        for node, outer in outer_columns(plan).items()
    )


class _Execution:
    """The statements of one `execute`. Its cursor owns their temporary tables and views."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection, tables: Mapping[str, Dataset]) -> None:
        self._cursor = cursor
        self._inputs = Inputs(cursor, tables)

    def store(self, node: Plan) -> None:
        table = f"stored_{len(self._inputs.stored)}"
        with self._statement(node) as (_, query):
            self._cursor.execute(f"CREATE TEMPORARY TABLE {table} AS {query}")
        self._inputs.stored[node] = table

    def check(self, checks: Sequence[Check]) -> None:
        """Raise the error of the first check that finds a row."""
        if len(checks) > 1 and not self._inputs.stored:  # a CTE is checked for each of its readers
            first: dict[str, Check] = {}
            for check in checks:
                first.setdefault(fingerprint(check.query), check)
            checks = list(first.values())
        parts = []
        for number, check in enumerate(checks):
            (report,) = check.query.columns
            numbered = (Column.new("check", t.INT32), Literal(number, t.INT32))
            parts.append(Project(Limit(check.query, 1), (numbered, (report, report))))
        columns = (Column.new("check", t.INT32), Column.new("fault", t.STRING))
        with self._statement(UnionAll(tuple(parts), columns)) as (writer, query):
            found = self._cursor.execute(query).fetchall()
        if found:
            number, text = min(found)
            if error := writer.renderer.error(text or ""):
                raise error
            node = checks[number].node
            place = node.place if isinstance(node, Apply) else None
            raise evaluation_error("a scalar subquery", "it gives several rows", place)

    def stream(self, plan: Plan, guarded: Container[Column]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(column.name, arrow_type(column.type)) for column in plan.columns])
        with (
            self._statement(plan, guarded, export=True) as (_, query),
            self._cursor.sql(query).to_arrow_reader(BATCH_ROWS) as reader,
        ):
            for batch in reader:
                arrays = list(map(retyped, batch.columns, schema.types))
                yield pa.record_batch(arrays, schema=schema) if arrays else batch.select([])

    def close(self) -> None:
        self._cursor.close()
        self._inputs.close()

    @contextlib.contextmanager
    def _statement(
        self, plan: Plan, guarded: Container[Column] = (), *, export: bool = False
    ) -> Iterator[tuple[Writer, str]]:
        inputs = self._inputs
        joins = [n for n in bottom_up(plan) if isinstance(n, Join) and n.kind == "inner"]
        inputs.copies = len(joins) > _MOST_JOINS_UNSIZED
        writer = Writer(plan, DUCKDB, inputs.read, guarded=guarded, stored=inputs.stored)
        try:
            yield writer, writer.query(by_position(plan), exported if export else None)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            if not inputs.failures:
                raise writer.renderer.error(str(error)) or translated(error) from None
        if inputs.failures:
            raise inputs.failures[0]

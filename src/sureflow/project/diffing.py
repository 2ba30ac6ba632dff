"""`diff`: from what the user calls two tables to their comparison."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from sureflow.errors import StoreError, SureflowError, UsageError
from sureflow.io.protocol import Reader, SourceSnapshot, Store, TableName
from sureflow.io.registry import open_store
from sureflow.io.stores.sql.text import quoted
from sureflow.project.diff_inputs import Exclusion, FileTable, FrameReader, with_comparable_types
from sureflow.redaction import MASK, is_secret_name, register_url
from sureflow.verification.diff.comparison import DiffOptions, Writer
from sureflow.verification.diff.results import DatabaseDiff, TableDiff
from sureflow.verification.diff.sides import NAMES
from sureflow.verification.diff.snapshots import diff_snapshots

if TYPE_CHECKING:
    from sureflow.project.loading import ProjectFile
    from sureflow.project.sources import Sources

_Table = Reader | FileTable


class _Tables(NamedTuple):
    """Every table of a store, or of one of its schemas."""

    store: Store
    schema: str | None

    def names(self, *, in_all_schemas: bool) -> dict[str, TableName]:
        store = self.store
        own = [*store.table_names(self.schema), *store.virtual_tables(self.schema)]
        if not in_all_schemas:  # The rows of these would otherwise be compared with no table.
            own += (name for name, root in store.partitions(self.schema).items() if root.schema)
        found = {_label(name): TableName(name, self.schema) for name in own}
        for schema in store.other_schemas() if in_all_schemas else ():
            found |= {_label(schema, n): TableName(n, schema) for n in store.table_names(schema)}
        return found


def _label(*parts: str) -> str:
    """Quotes tell the table `hr.people` from the table `people` of the schema `hr`."""
    return ".".join(quoted(part) if set('."*') & set(part) else part for part in parts)


def has_project(folder: Path) -> bool:
    return any(folder.glob("sureflow.y*ml"))


class Differ(ExitStack):
    """Finds tables by their names in `folder`, and closes what it opened for them.

    With `keeps_rows`, each result holds its differing rows in memory.
    """

    def __init__(
        self, folder: Path, environment: str | None = None, *, keeps_rows: bool = False
    ) -> None:
        if environment and not has_project(folder):
            raise UsageError(
                f"there is no environment `{environment}`, since this folder has no project",
                code="SF005",
                next_step="run it in the project's folder, or leave out `--env`",
            )
        super().__init__()
        self._folder, self._environment, self._keeps_rows = folder, environment, keeps_rows
        self._stores: dict[str, Store] = {}

    @cached_property
    def _project(self) -> "ProjectFile | None":
        if not has_project(self._folder):
            return None
        from sureflow.project.loading import ProjectFile

        return ProjectFile.read(self._folder, self._environment)

    @cached_property
    def _sources(self) -> "Sources":
        from sureflow.project.names import Names
        from sureflow.project.sources import Sources
        from sureflow.project.values import parameter_values

        assert self._project
        spec = self._project.spec
        params = parameter_values(spec.params, {})
        sources = Sources(spec, Names(spec, self._folder), self._folder, None, params)
        return self.enter_context(closing(sources))

    @cached_property
    def _sensitive(self) -> tuple[frozenset[str], bool]:
        """The project's sensitive columns, and whether those computed from them are known too."""
        specs = self._project.spec.sources.values() if self._project else ()
        names = frozenset(name.casefold() for spec in specs for name in spec.sensitive)
        if not (names and self._project):
            return names, True
        from sureflow.graph.sensitive import sensitive_names
        from sureflow.project.loading import Selection

        try:
            with closing(self._project.graph(Selection(), None, offline=True)[0]) as graph:
                return names | sensitive_names(graph), True
        except SureflowError:
            return names, False

    def _found(self, table: Any) -> _Table | _Tables:
        if not isinstance(table, str | os.PathLike):
            return FrameReader(table)
        text = os.fspath(table)
        url, mark, name = text.rpartition("#")
        if os.path.isfile(self._folder / text):  # noqa: PTH113 (a long URL makes Path raise)
            return self._files(text)
        register_url(url if mark and "@" not in name else text)  # even if it names no table
        if mark and ":" in url:
            if url not in self._stores:
                self._stores[url] = self.enter_context(closing(open_store(url, {}, self._folder)))
            return _in_store(self._stores[url], name)
        connection, _, name = text.partition(".")
        if self._project and text in self._project.spec.sources:
            return self._sources.reader(text)
        if self._project and name and connection in self._project.spec.connections:
            return _in_store(self._sources.stores[connection], name)
        return self._files(text)

    def _files(self, pattern: str) -> FileTable:
        from sureflow.io.files import is_file_pattern

        if "://" in pattern or not (is_file_pattern(pattern) or (self._folder / pattern).is_file()):
            has_secret = "=" in pattern and is_secret_name(pattern)  # as in `host=… password=…`
            raise UsageError(
                f"`{MASK if has_secret else pattern}` is no table",
                code="SF009",
                next_step="give a file, `URL#table`, or `connection.table` of the project here",
            )
        return FileTable(pattern, self._folder)

    def diff(
        self, left: Any, right: Any, options: DiffOptions, writer: Writer | None = None
    ) -> TableDiff | DatabaseDiff:
        match self._found(left), self._found(right):
            case _Tables() as mine, _Tables() as theirs:
                if writer or options.key or options.columns or options.where:
                    raise UsageError(
                        "`*` takes no option but `exclude` and `tolerance`",
                        next_step="compare one table at a time",
                    )
                return DatabaseDiff(dict(self._each_table(mine, theirs, options)))
            case (Reader() | FileTable()) as mine, (Reader() | FileTable()) as theirs:
                return self._one_table([mine, theirs], options, writer)
        raise UsageError("`*` must stand on both sides", code="SF009")

    def _each_table(
        self, left: _Tables, right: _Tables, options: DiffOptions
    ) -> Iterator[tuple[str, TableDiff]]:
        are_whole = left.schema is None and right.schema is None
        mine, theirs = (side.names(in_all_schemas=are_whole) for side in (left, right))
        if not mine and not theirs:
            raise StoreError(
                "neither side has a table", code="SF009", next_step="check the two schemas"
            )
        for name in mine:
            others = (other for other in theirs if other == name or other not in mine)
            alike = [other for other in others if other.casefold() == name.casefold()]
            if not alike:
                yield name, TableDiff(problems=["the table is only on the left"])
                continue
            other = theirs.pop(name if name in alike else alike[0])
            sides = [left.store.reader(mine[name]), right.store.reader(other)]
            yield name, self._one_table(sides, replace(options, of_many_tables=True), None)
        for name in theirs:
            yield name, TableDiff(problems=["the table is only on the right"])
        if unsure := [
            f"the {name} may have more tables, since its user has no grant on the whole database"
            for name, side in zip(NAMES, (left, right), strict=True)
            if side.store.may_hide_tables(side.schema)
        ]:
            yield "*", TableDiff(problems=unsure)

    def _one_table(
        self, sides: Sequence[_Table], options: DiffOptions, writer: Writer | None
    ) -> TableDiff:
        kept: list[pa.Table] = []

        @contextmanager
        def keeping(schema: pa.Schema) -> Iterator[Callable[[pa.RecordBatch], None]]:
            batches: list[pa.RecordBatch] = []
            yield batches.append
            kept.append(pa.Table.from_batches(batches, schema))

        sensitive, are_all_known = self._sensitive
        exclusion = Exclusion(options)
        readers = [side.reader() if isinstance(side, FileTable) else side for side in sides]
        with tempfile.TemporaryDirectory(prefix="sureflow-") as work, ExitStack() as opened:

            def snapshot(reader: Reader) -> SourceSnapshot:
                taken = reader.selecting(exclusion.choose).snapshot(
                    Path(tempfile.mkdtemp(dir=work))
                )
                return opened.enter_context(closing(taken))

            try:
                # Two DuckDB relations may share a connection, which takes one call at a time.
                are_frames = all(isinstance(side, FrameReader) for side in sides)
                with ThreadPoolExecutor(1 if are_frames else 2) as pool:
                    snapshots = list(pool.map(snapshot, readers))
                are_inferred = [isinstance(side, FileTable) for side in sides]
                snapshots = with_comparable_types(readers, snapshots, are_inferred, snapshot)
                if not are_all_known:  # Any column may then be computed from a sensitive one.
                    sensitive |= {f.name.casefold() for s in snapshots for f in s.table.schema}
                options = replace(exclusion.options_for(snapshots), sensitive=sensitive)
                writer = keeping if self._keeps_rows else writer
                found = diff_snapshots(snapshots, options, Path(work), writer)
            except SureflowError as error:
                if isinstance(error, UsageError) or not sensitive:
                    raise
                from sureflow.graph.sensitive import withheld

                raise type(error).from_diagnostic(withheld(error.diagnostic, sensitive)) from None
        return replace(found, rows=kept[0]) if kept else found


def _in_store(store: Store, name: str) -> Reader | _Tables:
    table = TableName.parse(name)
    return _Tables(store, table.schema) if table.name == "*" else store.reader(table)


def file_writer(path: Path) -> Writer:
    """Writes the differing rows to a new Parquet or CSV file."""
    from pyarrow import csv, parquet

    kind = {".parquet": parquet.ParquetWriter, ".csv": csv.CSVWriter}.get(path.suffix.lower())
    if kind is None or path.exists():
        problem = "exists already" if kind else "does not end in .parquet or .csv"
        raise UsageError(f"`{path}` {problem}", next_step="name a new Parquet or CSV file")

    @contextmanager
    def writing(schema: pa.Schema) -> Iterator[Callable[[pa.RecordBatch], None]]:
        try:
            with kind(str(path), schema) as file:
                yield file.write_batch
        except BaseException as error:
            path.unlink(missing_ok=True)
            if isinstance(error, OSError | pa.ArrowInvalid | pa.ArrowNotImplementedError):
                message, advice = (
                    f"`{path}` can't be written",
                    "check its folder; lists and JSON need Parquet",
                )
                raise UsageError(message, cause=str(error), next_step=advice) from None
            raise

    return writing


def diff(
    left: Any,
    right: Any,
    *,
    key: str | Sequence[str] | None = None,
    columns: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    where: str | None = None,
    tolerance: Mapping[str, object] | None = None,
) -> TableDiff | DatabaseDiff:
    """Compare two tables by value. The result holds every differing row in memory.

    Each is an Arrow table, a data frame, a file or glob, `URL#table`, or `connection.table` of the
    project in the current folder. With `*` for both tables, the result maps each table's name to
    its own.
    """

    def listed(names: str | Sequence[str]) -> Sequence[str]:
        return [names] if isinstance(names, str) else [*names]

    options = DiffOptions(
        None if key is None else listed(key),
        listed(columns),
        listed(exclude),
        where,
        tolerance or {},
    )
    with Differ(Path(), keeps_rows=True) as differ:
        return differ.diff(left, right, options)

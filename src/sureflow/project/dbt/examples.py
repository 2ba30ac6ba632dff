"""Building a project's models and running its tests on a few made-up rows, as dbt would."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from sureflow.errors import EvaluationError
from sureflow.plan.relations import Plan
from sureflow.plan.traversal import tables
from sureflow.plan.types import Row
from sureflow.project.dbt.table_facts import TableFacts
from sureflow.prover.explain.cells import plain_value
from sureflow.prover.explain.construction import Input, StoredRows
from sureflow.prover.explain.partial import PartialInterpreter
from sureflow.semantics.interpreter import Meter, Unmodelled

Database: TypeAlias = dict[str, list[Row]]

_MOST_WORK = 60_000


class Example(Mapping[str, Sequence[Row]]):
    """The rows of every table, given those of the stored ones. A model is built once it is read."""

    def __init__(
        self,
        known: TableFacts,
        input_of: Callable[[str], Input | None],
        stored: Database,
        from_nothing: dict[str, list[Row] | Unmodelled],
    ) -> None:
        """`from_nothing` keeps, across examples, the tables that no made-up row reaches."""
        self.known, self.input_of, self.stored = known, input_of, stored
        self._built: dict[str, list[Row] | Unmodelled] = {}
        self._from_nothing = from_nothing
        self.run = PartialInterpreter(self, Meter(_MOST_WORK))

    def is_reached(self, name: str) -> bool:
        entry = self.known.entries.get(name)
        return entry is not None and not entry.ancestors.isdisjoint(self.stored)

    def __getitem__(self, name: str) -> Sequence[Row]:
        if (table := self.input_of(name)) is None:
            raise Unmodelled(f"the rows of `{name}` are not known")
        if table.query is None:
            return [*self.stored.get(name, ()), *table.constant_rows]
        built = self._built if self.is_reached(name) else self._from_nothing
        if name not in built:
            run = (
                self.run
                if built is self._built
                else PartialInterpreter(self, Meter(_MOST_WORK / 8))
            )
            try:
                built[name] = rows_of(run, table.query)
            except Unmodelled as error:
                built[name] = error
        if isinstance(rows := built[name], Unmodelled):
            raise Unmodelled(*rows.args)
        return rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.known.entries)

    def __len__(self) -> int:
        return len(self.known.entries)

    def failed_check(self, names: Collection[str], but: str) -> tuple[str, Plan] | None:
        """Builds these tables, and gives the first assumed test of one that does not pass."""
        # A test that asks for recent rows would rule out every example.
        run = PartialInterpreter(self, self.run.meter, knows_clock=False)
        for name in self.known.in_order(names):
            is_reached = self.is_reached(name)
            try:
                is_empty = not self[name]
            except Unmodelled:
                if not is_reached:
                    continue  # Its tests end the same way on any example.
                is_empty = False
            for check in self.known.entries[name].checks if name != but else ():
                if check.gave_rule and not is_empty and self.run.records(check.query):
                    return name, check.query
                if not check.gave_rule and check.tables.issubset(names):
                    with suppress(Unmodelled):
                        if run.records(check.query):
                            return name, check.query
        return None


def constant_rows(first_run: Plan) -> list[Row]:
    """Those that an incremental table gets with no input, like a dimension's `unknown` row."""
    nothing = PartialInterpreter(dict.fromkeys(tables(first_run), ()), Meter(_MOST_WORK))
    try:
        return rows_of(nothing, first_run)
    except (EvaluationError, Unmodelled):
        return []


def rows_of(run: PartialInterpreter, plan: Plan) -> list[Row]:
    return [tuple(record[column] for column in plan.columns) for record in run.records(plan)]


def completed(
    stored: StoredRows, input_of: Callable[[str], Input | None], *, fills: bool
) -> Database:
    """Whole rows. The cells that do not matter are NULL or, with `fills`, plain values."""
    database: Database = {}
    for name, cells in stored:
        table, rows = input_of(name), database.setdefault(name, [])
        assert table, "its rows were made up"
        row = (
            cells[field.name]
            if field.name in cells
            else plain_value(field.type, len(rows) + 1, digits=True)
            if fills and field.name not in table.unwritable
            else None
            for field in table.schema
        )
        rows.append(tuple(row))
    return database

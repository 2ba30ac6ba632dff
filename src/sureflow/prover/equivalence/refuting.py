"""A smallest input on which two plans give other rows, as the interpreter has replayed it."""

import datetime as dt
import decimal
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from sureflow.errors import EvaluationError
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Literal
from sureflow.plan.rules import Table
from sureflow.prover.equivalence.changes import Changes
from sureflow.prover.equivalence.examples import Example
from sureflow.prover.equivalence.join_order import with_joins_ordered, without_unread_columns
from sureflow.prover.equivalence.proving import Pair
from sureflow.prover.equivalence.results import Difference
from sureflow.prover.equivalence.seeds import constructed, past_limits
from sureflow.prover.explain import replay
from sureflow.prover.explain.inputs import Database
from sureflow.prover.explain.search import Result, Search
from sureflow.prover.proving import Prover
from sureflow.prover.results import Rows
from sureflow.prover.smt.goals import Goals
from sureflow.semantics.interpreter import Meter, Unmodelled, run
from sureflow.semantics.properties import pin_clock
from sureflow.semantics.values import key

_SOME_MOMENT = dt.datetime(2024, 1, 2, tzinfo=dt.UTC)
_QUICK_TRIES, _SEEDED_TRIES, _TRIES = 60, 600, 1500
_MOST_WORK = 500_000
_MODERATE = 1e9
"""Larger doubles would swallow small ones in a sum, depending on the order of the rows."""


class Refuter:
    """Both plans are run as one, whose rows have the number of their side and all columns."""

    def __init__(
        self,
        plans: tuple[r.Plan, r.Plan],
        tables: Mapping[str, Table],
        goals: Goals,
        *,
        has_ties: bool,
        rounds: bool,
    ) -> None:
        self._plans, self._has_ties, self._rounds = plans, has_ties, rounds
        columns = plans[0].columns + plans[1].columns
        self._pinned = [pin_clock(plan, _SOME_MOMENT) for plan in plans]
        parts = []
        for side, plan in enumerate(self._pinned):
            values = (c if c in plan.columns else Literal(None, c.type) for c in columns)
            items = ((Column.new("", v.type), v) for v in (Literal(side, t.INT32), *values))
            parts.append(r.Project(plan, tuple(items)))
        self._both = r.UnionAll(tuple(parts), r.new_columns(parts[0].columns))
        self._places = {column: index for index, column in enumerate(columns, 1)}
        cheaper = without_unread_columns(with_joins_ordered(self._both))
        self._search = Search(Prover(cheaper, tables, goals), [], [])

    def can_replay(self, pairs: Sequence[Pair]) -> bool:
        return replay.is_replayable(self._replayable(pairs))

    def _read(self, pairs: Sequence[Pair]) -> list[Column]:
        return [self._both.columns[self._places[column]] for pair in pairs for column in pair]

    def _replayable(self, pairs: Sequence[Pair]) -> r.Plan:
        reads, schemas = self._search.reads, self._search.inputs.schemas
        return replay.replayable(
            self._both, reads.behind(self._read(pairs) + reads.deciding), schemas
        )[0]

    def _side(self, rows: Iterable[t.Row], side: int, pairs: Sequence[Pair]) -> list[t.Row]:
        places = [self._places[pair[side]] for pair in pairs]
        return [tuple(row[place] for place in places) for row in rows if row[0] == side]

    def _bags(self, rows: list[t.Row], pairs: Sequence[Pair]) -> list[Counter[object]]:
        def compared(row: t.Row) -> object:
            return tuple(_comparable(value, roughly=self._rounds) for value in row)

        return [Counter(map(compared, self._side(rows, side, pairs))) for side in (0, 1)]

    def _test(self, pairs: Sequence[Pair]) -> Callable[[Database, Result], bool]:
        plan = self._replayable(pairs)

        def differs(database: Database, result: Result) -> bool:
            if isinstance(result, EvaluationError):
                return False
            before, after = bags = self._bags(result, pairs)
            if before == after or (self._rounds and not _is_moderate(database)):
                return False
            if not (self._has_ties or self._rounds):
                return True
            # A difference that depends on the order of the input is one of ties or rounding.
            try:
                backwards = {name: rows[::-1] for name, rows in database.items()}
                result = run(plan, backwards, Meter(_MOST_WORK))
            except (EvaluationError, Unmodelled):
                return False
            return self._bags(result, pairs) == bags

        return differs

    def quickly(self, pairs: Sequence[Pair]) -> Database | None:
        found = self._found(pairs, [], _QUICK_TRIES)
        if found is None and self._seeds:
            found = self._found(pairs, self._seeds, _SEEDED_TRIES)
        if found is None:
            found = next((each for each in self._past_limits if self._is_found(each, pairs)), None)
        return found

    def _is_found(self, database: Database, pairs: Sequence[Pair]) -> bool:
        return self._search.inputs.are_allowed(database) and self.shows(database, pairs)

    @cached_property
    def _changes(self) -> list[Changes]:
        return [Changes(*self._pinned), Changes(*self._pinned[::-1])]

    @cached_property
    def _seeds(self) -> list[Database]:
        found = (seed for side in self._changes for seed in constructed(side, self._search.inputs))
        return list({repr(seed): seed for seed in found}.values())

    @cached_property
    def _past_limits(self) -> list[Database]:
        return [
            each
            for side in self._changes
            for seed in self._seeds[-1:]
            for each in past_limits(side, seed, self._search.inputs)
        ]

    def thoroughly(self, pairs: Sequence[Pair], examples: Iterable[Example]) -> Database | None:
        seeds = [self._database(example) for example in examples]
        seeds.sort(key=lambda seed: math.prod(len(rows) + 1 for rows in seed.values()))
        return self._found(pairs, seeds, _TRIES)

    def _found(self, pairs: Sequence[Pair], seeds: list[Database], tries: int) -> Database | None:
        found = self._search.find(
            self._test(pairs), self._read(pairs), [], seeds=seeds, tries=tries
        )
        if found is None:
            return None
        database = {name: list(rows.rows) for name, rows in found.inputs.items()}
        return database if self.shows(database, pairs) else None

    def _database(self, example: Example) -> Database:
        database: Database = {}
        for name, source in self._search.inputs.sources.items():
            columns = r.by_name(source.columns)
            models = (
                {columns[c]: point for c, point in row.items()} for row in example.get(name, ())
            )
            rows = [source.row_from(columns, model) for model in models]
            database[name] = list(filter(source.fits, rows))
        return database

    def shows(self, database: Database, pairs: Sequence[Pair]) -> bool:
        """Whether these columns differ on an input, in the plans as they were written."""
        try:
            return self._test(pairs)(
                database, run(self._replayable(pairs), database, Meter(_MOST_WORK))
            )
        except (EvaluationError, Unmodelled):
            return False

    def difference(self, database: Database, pairs: Sequence[Pair]) -> Difference:
        rows, schemas = run(self._replayable(pairs), database), self._search.inputs.schemas
        before, after = (
            Rows(tuple(pair[side].name for pair in pairs), tuple(self._side(rows, side, pairs)))
            for side in (0, 1)
        )
        reads = self._search.reads
        read = reads.stored_behind(self._read(pairs) + reads.deciding + reads.steering)
        inputs = {name: Rows(schemas[name].names, tuple(database[name])) for name in database}
        return Difference(inputs, before, after, tuple(column for _, column in read))


def _comparable(value: t.Value, *, roughly: bool) -> object:
    """Equal numbers agree whatever their types. A boolean is no number."""
    if isinstance(value, float | decimal.Decimal) and roughly and math.isfinite(value):
        return key(float(f"{value:.9g}"))
    if isinstance(value, decimal.Decimal) and decimal.Decimal(repr(float(value))) == value:
        return key(float(value))
    return (value,) if isinstance(value, bool) else key(value)


def _is_moderate(database: Database) -> bool:
    values = (value for rows in database.values() for row in rows for value in row)
    return not any(isinstance(v, float) and _MODERATE < abs(v) < math.inf for v in values)

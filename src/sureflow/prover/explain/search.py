"""The search for a smallest input that breaks a rule or raises. Only a replayed one counts."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from sureflow.errors import EvaluationError
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr
from sureflow.plan.reads import Reads
from sureflow.plan.traversal import all_expressions, bottom_up, tables
from sureflow.prover.explain import replay
from sureflow.prover.explain.inputs import MOST_EXAMPLE_ROWS, Database, Inputs, literals, put
from sureflow.prover.facts import Facts
from sureflow.prover.proving import Prover
from sureflow.prover.results import Counterexample, Rows
from sureflow.prover.smt import terms as s
from sureflow.prover.smt.goals import Claim
from sureflow.semantics.interpreter import Meter, Unmodelled, run

Result: TypeAlias = list[t.Row] | EvaluationError
Test: TypeAlias = Callable[[Database, Result], bool]
Lead: TypeAlias = tuple[Facts, Claim, Sequence[Expr]]
"""A row to ask the solver for."""

TRIES = 1200
_WORK = 60_000
_WORK_FOR_A_PLAN = 8 * _WORK


class Search:
    def __init__(self, prover: Prover, others: Sequence[str], exprs: Sequence[Expr]) -> None:
        self.prover, self.reads = prover, Reads(prover.plan)
        written = [*exprs, *all_expressions(prover.plan)]
        constants = list(dict.fromkeys(c for expr in written for c in literals(expr)))[:40]
        self.inputs = Inputs(prover, [*tables(prover.plan), *others], constants)
        self.spent = 0.0

    def find(
        self,
        test: Test,
        columns: Sequence[Column],
        leads: Sequence[Lead],
        *,
        stored: Sequence[tuple[str, str]] = (),
        seeds: Sequence[Database] = (),
        rows: int = 0,
        tries: int = TRIES,
    ) -> Counterexample | None:
        """`columns` are those that `test` reads. It may take as many as `rows` rows.

        `seeds` are further inputs to start from.
        """
        if self.spent > _WORK_FOR_A_PLAN:
            return None
        plan, blanked = replay.replayable(
            self.prover.plan,
            self.reads.behind([*columns, *self.reads.deciding]),
            self.inputs.schemas,
        )
        self.spent += sum(1 + len(node.columns) / 16 for node in bottom_up(plan))
        if not replay.is_replayable(plan):
            return None
        hunt = _Hunt(
            self,
            plan,
            test,
            [*self.reads.stored_behind([*columns, *self.reads.deciding]), *stored],
            tries,
        )
        found = hunt.run(leads, seeds, rows)
        result = None if found is None else hunt.result(found)
        if found is None or result is None or not test(found, result):
            return None
        inputs = {name: Rows(self.inputs.schemas[name].names, tuple(found[name])) for name in found}
        if isinstance(result, EvaluationError):
            problem = result.diagnostic
            return Counterexample(
                inputs, None, ": ".join(filter(None, [problem.message, problem.cause]))
            )
        shown = [index for index, column in enumerate(plan.columns) if column not in blanked]
        output = tuple(tuple(row[index] for index in shown) for row in result)
        return Counterexample(inputs, Rows(tuple(plan.columns[i].name for i in shown), output))


class _Hunt:
    def __init__(
        self, search: Search, plan: r.Plan, test: Test, read: Sequence[tuple[str, str]], tries: int
    ) -> None:
        self.search, self.inputs = search, search.inputs
        self.plan, self.test, self.tries = plan, test, tries
        self.rng = random.Random(0)
        self.places = {
            name: sorted({source.position[column] for table, column in read if table == name})
            for name, source in self.inputs.sources.items()
        }
        self.limit = search.spent + _WORK * tries / TRIES
        self.tested: dict[str, bool] = {}

    def result(self, database: Database) -> Result | None:
        meter = Meter(_WORK / 4)
        try:
            return run(self.plan, database, meter)
        except EvaluationError as error:
            return error
        except Unmodelled:
            return None
        finally:
            self.search.spent += 1 + meter.spent

    def breaks(self, database: Database) -> bool:
        spelled = repr(database)
        if spelled not in self.tested:
            result = self.result(database) if self.inputs.are_allowed(database) else None
            self.tested[spelled] = result is not None and self.test(database, result)
        return self.tested[spelled]

    def breaks_either_way(self, database: Database) -> bool:
        """Ties break by the order of the input, so a robust example survives its reversal."""
        return self.breaks(database) and self.breaks(
            {n: rows[::-1] for n, rows in database.items()}
        )

    def run(self, leads: Sequence[Lead], seeds: Sequence[Database], rows: int) -> Database | None:
        fragile, patience = None, self.tries
        for candidate in self._candidates(leads, seeds, rows):
            database = self.inputs.repaired(candidate, self.rng)
            if self.breaks_either_way(database):
                return self._shrunk(database, self.breaks_either_way)
            if fragile is None and self.breaks(database):
                fragile, patience = database, min(patience, 200)
            patience -= 1
            if patience <= 0 or self.search.spent > self.limit:
                break
        return fragile and self._shrunk(fragile, self.breaks)

    def _candidates(
        self, leads: Sequence[Lead], given: Sequence[Database], rows: int
    ) -> Iterator[Database]:
        sources, rng = self.inputs.sources, self.rng
        empty: Database = {name: [] for name in sources}
        seeds = [{name: [source.plain] for name, source in sources.items()}]
        yield empty
        yield seeds[0]
        together: Database = {name: [] for name in sources}
        for facts, wanted, read in leads:
            if (model := self.search.prover.goals.example(facts, wanted, read)) is not None:
                seeds.append({name: [] for name in sources})
                self.inputs.from_model(facts, model, seeds[-1])
                self.inputs.from_model(facts, model, together)
                yield seeds[-1]
        seeds += [together] * (len(seeds) > 2)
        yield from given
        seeds += given[::-1]
        for seed in seeds[::-1]:
            yield seed
            for name in sources:
                yield from (seed | {name: seed[name] * count} for count in (0, 2, 3))
            if 3 < rows <= MOST_EXAMPLE_ROWS:
                yield from (self._many(seed, name, rows) for name in sources)
        while sources:
            database = dict(rng.choice([empty, *seeds, seeds[-1]]))
            for _ in range(rng.choice((1, 2, 3, 4, 6))):
                name = rng.choice(list(sources))
                database[name] = self._mutated(name, list(database[name]))
            yield database

    def _many(self, seed: Database, name: str, count: int) -> Database:
        source = self.inputs.sources[name]
        rows = seed[name][:1] or [source.plain]
        for _ in range(count):
            following = rows[-1]
            for index in self.places[name] if self.rng.random() < 0.8 or len(rows) > 1 else ():
                following = source.following(following, index, rows)
            rows.append(following)
        return seed | {name: rows}

    def _mutated(self, name: str, rows: list[t.Row]) -> list[t.Row]:
        source, places, rng = self.inputs.sources[name], self.places[name], self.rng
        some = rng.sample(places, min(len(places), rng.choice((1, 1, 2, 3))))
        share, index = rng.random(), rng.randrange(len(rows) or 1)
        if not rows or share < 0.2:
            return [*rows, source.varied(source.plain, places, rng)]
        if share < 0.5:
            return [*rows, source.varied(rows[index], some, rng)]
        if share < 0.58:
            return rows + [rows[index]] * rng.choice((1, 2))
        if share < 0.68 and len(some) > 1:
            return [*rows, *self._shifted(rows.pop(index), some[0], some[1], name)]
        rows[index : index + 1] = [source.varied(rows[index], some, rng)] * (share < 0.94)
        return rows

    def _shifted(self, row: t.Row, a: int, b: int, name: str) -> list[t.Row]:
        """Two rows that differ only in where one column ends and the next begins."""
        source, places = self.inputs.sources[name], sorted([a, b])
        types = {type(source.columns[place].type) for place in places}
        pairs: list[tuple[t.Value, t.Value]] = [(row[places[0]], row[places[1]])]
        if types == {t.String}:
            between = self.rng.choice([v for v in source.pool(a) if v is not None] or [""])
            pairs = [("a" + between, "b"), ("a", between + "b")]
        elif types == {t.Integer}:
            pairs = self.rng.choice([[(1, 23), (12, 3)], [(1, 2), (2, 1)]])
        return [put(row, places, pair) for pair in pairs]

    def _shrunk(self, database: Database, breaks: Callable[[Database], bool]) -> Database:
        self.limit = self.search.spent + _WORK / 2
        while self.search.spent < self.limit:
            simpler = (
                c for c in self._simpler(database) if self.search.spent < self.limit and breaks(c)
            )
            if (found := next(simpler, None)) is None:
                break
            database = found
        return database

    def _simpler(self, database: Database) -> Iterator[Database]:
        for name, rows in database.items():
            yield from (database | {name: rows[:i] + rows[i + 1 :]} for i in range(len(rows)))
        for name, rows in database.items():
            for index, row in enumerate(rows if len(rows) < 6 else ()):
                for place in self.places[name][:16]:
                    for value in self.inputs.sources[name].pool(place)[:3]:
                        if repr(value) == repr(row[place]):
                            break
                        yield database | {
                            name: [*rows[:index], put(row, [place], [value]), *rows[index + 1 :]]
                        }


def passing(facts: Facts) -> Lead:
    return facts, lambda encoder: s.TRUE, ()

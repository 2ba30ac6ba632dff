"""Proving one test, from the nearest tables first and then through the queries that make them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from sureflow.graph.upstream import upstream_foreign_keys
from sureflow.plan.relations import Plan, Scan
from sureflow.plan.rules import Condition, References, Rule, Unique, other_table
from sureflow.plan.traversal import tables
from sureflow.project.dbt.hashes import HASHED_KEYS, Hashing
from sureflow.project.dbt.pruning import prover_of, pruned
from sureflow.project.dbt.selections import Narrowing
from sureflow.project.dbt.slices import sliced
from sureflow.project.dbt.table_facts import Dependencies, TableFacts
from sureflow.project.dbt.test_to_rule import Meaning, as_written
from sureflow.project.dbt.volatility import Readings
from sureflow.prover import registry
from sureflow.prover.proving import Prover
from sureflow.prover.results import Step, Verdict


@dataclass(frozen=True, slots=True)
class Answer:
    verdict: Verdict
    dependencies: Dependencies = frozenset()


@dataclass(frozen=True, slots=True)
class _Attempt:
    prover: Prover
    rule: Rule
    parts_of: Mapping[str, str] = field(default_factory=dict)
    assumes: Dependencies = frozenset()


class TestProver:
    def __init__(self, known: TableFacts) -> None:
        self.known = known
        self._analysed: dict[str, Callable[[], Prover]] = {}

    def start_model(self, name: str, prover: Callable[[], Prover] | None) -> None:
        """The tests of one model share its analysis."""
        self._analysed = {name: prover} if prover else {}

    def prove(self, meaning: Meaning) -> Answer:
        """From the nearest tables alone, which is quick."""
        return self._first_proof(meaning, self._nearest(meaning.plan, meaning.rule))

    def prove_as_it_stands(self, meaning: Meaning) -> Answer:
        """From what is known of the tables that its plan reads, and none of their queries."""
        plans = filter(None, [sliced(meaning.plan, meaning.rule), meaning.plan])
        provers = (self.known.prover_for(plan, meaning.rule) for plan in plans)
        return self._first_proof(meaning, (_Attempt(each, meaning.rule) for each in provers))

    def prove_further(self, meaning: Meaning, query: Plan) -> Answer:
        """Where `prove` has failed. A proof that needs hashed keys to differ says so."""
        return self._first_proof(meaning, self._further(meaning, query))

    def prove_of_each_reading(self, meaning: Meaning, unsteady: Collection[str]) -> Answer:
        """A proof in which no two readings of a table are taken to give the same rows.

        The facts of the `unsteady` models do take that for granted, so their queries are read.
        """
        plan = self.known.opened(meaning.plan, {*unsteady, *tables(meaning.plan)}, deeply=False)
        readings = Readings(self.known.table)
        is_open = tables(plan).keys().isdisjoint(unsteady)
        if isinstance(meaning.rule, Condition | Unique) and is_open and (apart := readings(plan)):
            attempt = _Attempt(prover_of(apart, readings.tables), meaning.rule, readings.of)
            return self._first_proof(meaning, [attempt])
        return Answer(Verdict(meaning.rule, "unknown"))

    def _first_proof(self, meaning: Meaning, attempts: Iterable[_Attempt]) -> Answer:
        for attempt in attempts:
            if why := attempt.prover.prove(attempt.rule):
                verdict = Verdict(attempt.rule, "proved", steps=registry.steps(why))
                dependencies = self.known.dependencies(
                    attempt.prover, attempt.rule, why, attempt.parts_of
                )
                steps = verdict.steps
                if other_table(attempt.rule) not in (None, other_table(meaning.rule)):
                    steps += (Step("parent_keeps_every_value", meaning.rule.label),)
                return Answer(replace(verdict, steps=steps), dependencies | attempt.assumes)
        return Answer(Verdict(meaning.rule, "unknown"))

    def origins(self, rule: Rule) -> Iterator[Rule]:
        """`rule`; and for a foreign key, one into each input of which its parent loses no value."""
        yield rule
        yield from upstream_foreign_keys(rule, self.known.query_of)

    def _through_to_the_parent(self, plan: Plan, rule: References) -> Iterator[_Attempt]:
        """Reads the query of each model between the child and the parent, tested or not."""
        known, above = self.known, self.known.ancestors_of(tables(plan))
        for origin in self.origins(rule):
            parent = origin.table if isinstance(origin, References) else ""
            between = {n for n in above if n != parent and parent in known.entries[n].ancestors}
            if len(between) > 1:
                opened = known.opened(plan, between, deeply=False)
                yield _Attempt(known.prover_for(opened, origin), origin)

    def _nearest(self, plan: Plan, rule: Rule) -> Iterator[_Attempt]:
        """From the query of each table that the test reads, and what is known of its inputs."""
        opened = self.known.opened(plan, tables(plan), deeply=False)
        analysed = self._analysed.get(plan.table) if isinstance(plan, Scan) else None
        if part := sliced(opened, rule):
            yield _Attempt(self.known.prover_for(part, rule), rule)
        for origin in self.origins(rule):
            if analysed and other_table(origin) in (None, *analysed().tables):
                yield _Attempt(analysed(), origin)
            else:
                yield _Attempt(self.known.prover_for(opened, origin), origin)

    def _further(self, meaning: Meaning, query: Plan) -> Iterator[_Attempt]:
        plan, rule, known = meaning.plan, meaning.rule, self.known
        if any(known.entries[n].assumed for n in tables(plan) if n in known.entries):
            for origin in self.origins(rule):
                yield _Attempt(known.prover_for(plan, origin), origin)
        near, deep = (known.opened(plan, tables(plan), deeply=each) for each in (False, True))
        if tables(deep).keys() == tables(near).keys():
            deep = near
        else:
            for origin in self.origins(rule):
                yield _Attempt(known.prover_for(deep, origin), origin)
        if isinstance(rule, References):
            yield from self._through_to_the_parent(plan, rule)
            # The parent may keep just the rows that the child needs.
            whole = as_written(query, rule.label)
            opened = known.opened(whole.plan, tables(whole.plan), deeply=True)
            yield _Attempt(known.prover_for(opened, whole.rule), whole.rule)
        narrowing, narrowed = Narrowing(known.tables(tables(deep)), known.partial), deep
        if any(known.partial.get(name) for name in tables(deep)):
            narrowed = narrowing(deep)
            for origin in self.origins(rule) if narrowing.tables else ():
                prover = known.prover_for(narrowed, origin, narrowing.tables)
                yield _Attempt(prover, origin, narrowing.parts_of)
        for rows in dict.fromkeys((plan, near, narrowed)) if isinstance(rule, Unique) else ():
            hashing = Hashing()
            hashed = hashing(pruned(rows, rule))
            if hashing.tables:
                prover = known.prover_for(hashed, rule, narrowing.tables | hashing.tables)
                yield _Attempt(prover, rule, narrowing.parts_of, frozenset([HASHED_KEYS]))

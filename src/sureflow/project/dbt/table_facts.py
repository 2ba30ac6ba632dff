"""What is known of each table, and which of the tests that still run each fact rests on."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from sureflow.errors import VerificationError
from sureflow.graph.upstream import upstream_queries
from sureflow.plan.relations import Plan, scan
from sureflow.plan.rules import Condition, Rule, Table, other_table, own_columns
from sureflow.plan.traversal import bottom_up, inline, inline_views, tables
from sureflow.plan.types import Schema
from sureflow.project.dbt.manifest import Node
from sureflow.project.dbt.pruning import narrow_prover
from sureflow.project.dbt.selections import Partial, Selection, selection_of
from sureflow.prover import verdicts
from sureflow.prover.consistency import check_assumptions
from sureflow.prover.explain.demands import not_null_column
from sureflow.prover.proving import Prover
from sureflow.prover.registry import Why
from sureflow.prover.results import Assumption

Dependencies = frozenset[str]
"""The names of tests that run, of constraints, and of assumptions that the user turned on."""

_LONGEST_CHAIN = 4
_MOST_TRACED = 16
_MOST_OPERATORS = 400


@dataclass(frozen=True, slots=True)
class Check:
    """A test that is not proved, so that it still runs and an example has to pass it."""

    query: Plan
    tables: frozenset[str]
    gave_rule: bool


@dataclass(eq=False)
class TableInfo:
    node: Node
    schema: Schema
    plan: Plan | None = None
    """Its query, if its rows are just what that gives."""
    why_no_plan: str = ""
    is_read: bool = True
    reads_clock: bool = False
    rules: dict[Rule, Rule] = field(default_factory=dict)
    assumed: list[tuple[Rule, Condition | None]] = field(default_factory=list)
    """The rules that only a test or a constraint secures, and where each holds."""
    checks: list[Check] = field(default_factory=list)
    ancestors: frozenset[str] = frozenset()
    """Itself, too."""
    secured_by: set[str] = field(default_factory=set)
    stated: set[str] = field(default_factory=set)
    """The user's statements about the warehouse by which its query and its tests were read."""

    batches: tuple[Plan, ...] = ()
    """Of an incremental model or a snapshot, each query that is known to add rows to it."""
    first_run: Plan | None = None
    """The query that makes such a table from nothing."""
    batch_rules: tuple[Rule, ...] = ()
    """The row rules that all its batches meet."""
    has_built_columns: Plan | None = None
    """Its query as written, if that tells which columns the table has."""
    is_empty: bool = False
    """Its query can give no row, like a placeholder for a missing source."""
    key: str = ""
    """A digest of its query and of all that was learned of it, for the cache."""
    rules_key: str = ""
    """One of its rules alone, which an edit to its query often leaves as they were."""
    related: set[str] = field(default_factory=set)
    """The tables that its tests read."""

    @functools.cached_property
    def size(self) -> int:
        return sum(1 for _ in bottom_up(self.plan)) if self.plan else 0

    @functools.cached_property
    def selection(self) -> Selection | None:
        """Its query, if that only filters one table and computes from its rows."""
        return selection_of(self.plan) if self.plan else None


class TableFacts:
    def __init__(self, schemas: Mapping[str, Schema]) -> None:
        self.entries: dict[str, TableInfo] = {}
        self.partial: dict[str, list[Partial]] = defaultdict(list)
        self.parts: dict[str, tuple[str, Condition]] = {}
        """By a name of its own, the rows of a table to which a test limits a foreign key."""
        self._schemas = schemas
        self._dependencies: dict[tuple[str, str], Callable[[], Dependencies]] = {}
        self._order: dict[str, int] = {}

    def add(self, entry: TableInfo) -> None:
        self.entries[entry.node.name] = entry
        self._order[entry.node.name] = len(self._order)

    def table(self, name: str) -> Table:
        entry = self.entries.get(name)
        if name in self.parts:
            return Table(self._schemas[self.parts[name][0]])
        return Table(self._schemas[name], tuple(entry.rules) if entry else ())

    def tables(self, names: Iterable[str], given: Mapping[str, Table] = {}) -> dict[str, Table]:
        """Those named, and those that their foreign keys lead to."""
        found: dict[str, Table] = {}
        pending = list(names)
        for _ in range(_LONGEST_CHAIN + 1):
            new = {n: given.get(n) or self.table(n) for n in pending if n not in found}
            found |= new
            pending = [n for each in new.values() for n in map(other_table, each.rules) if n]
        return found

    def prover_for(self, plan: Plan, rule: Rule, given: Mapping[str, Table] = {}) -> Prover:
        """A prover that is quick to make, and good for this rule only."""
        names = [*tables(plan), *filter(None, [other_table(rule)])]
        return narrow_prover(plan, rule, self.tables(names, given))

    def learn(
        self,
        name: str,
        rule: Rule,
        dependencies: Callable[[], Dependencies],
        where: Condition | None = None,
    ) -> None:
        if where:
            self.partial[name].append(Partial(rule, where))
        elif self.entries[name].rules.setdefault(rule, rule) is not rule:
            return
        self._dependencies[name, rule.label] = functools.cache(dependencies)

    def assume_test(self, name: str, rule: Rule, where: Condition | None, test: str) -> bool:
        """False if no row could meet the rule, since anything could be proved from that."""
        entry = self.entries[name]
        if isinstance(rule, Condition) and not self._allows_a_row(name, rule):
            return False
        entry.assumed.append((rule, where))
        entry.secured_by.add(test)
        self.learn(name, rule, lambda: frozenset([test]), where)
        return True

    def _allows_a_row(self, name: str, rule: Condition) -> bool:
        known = self.table(name)
        conditions = [each for each in known.rules if isinstance(each, Condition)]
        # Only rules that share a column with it, directly or through others, can contradict it.
        read, rules = set(own_columns(rule)), list[Rule]()
        while more := [c for c in conditions if c not in rules and read & set(own_columns(c))]:
            rules += more
            read.update(*map(own_columns, more))
        if all(map(not_null_column, [*rules, rule])):
            return True
        try:
            table = Table(known.schema.select(sorted(read)), (*rules, rule))
            check_assumptions(Prover(scan(name, table.schema), {name: table}))
        except VerificationError:
            return False
        return True

    def dependencies(
        self, prover: Prover, rule: Rule, why: Why, parts_of: Mapping[str, str] = {}
    ) -> Dependencies:
        used = [
            Assumption(parts_of.get(each.table, each.table), each.rule)
            for each in verdicts.used(prover, rule, why, {})
        ]
        if len(used) > _MOST_TRACED:
            return self.all_dependencies(each.table for each in used)
        found = (self._dependencies.get((each.table, each.rule.label)) for each in used)
        return frozenset().union(*(dependencies() for dependencies in found if dependencies))

    def all_dependencies(self, names: Iterable[str]) -> Dependencies:
        """All that the rules of these tables can rest on."""
        above = self.ancestors_of(names)
        return frozenset().union(*(self.entries[name].secured_by for name in above))

    def stated_of(self, names: Iterable[str]) -> Dependencies:
        """The statements by which these tables, and all that they come from, were read."""
        above = self.ancestors_of(names)
        return frozenset().union(*(self.entries[name].stated for name in above))

    def ancestors_of(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset[str]().union(
            *(self.entries[n].ancestors for n in names if n in self.entries)
        )

    def key_of(self, names: Iterable[str]) -> list[str]:
        """The digests of all tables that a verdict on these can depend on."""
        reached: frozenset[str] = frozenset()
        while more := self.ancestors_of(names) - reached:
            reached |= more
            names = {name for each in more for name in self.entries[each].related}
        return [self.entries[name].key for name in sorted(reached)]

    def opened(
        self, plan: Plan, forced: Collection[str], *, deeply: bool, most: int = _MOST_OPERATORS
    ) -> Plan:
        """`plan` over the queries of `forced`, and `deeply` of each model that no test secures."""

        def query_of(name: str, chosen: Mapping[str, Plan]) -> Plan | None:
            if (entry := self.entries.get(name)) is None:
                return None
            size = entry.size + sum(self.entries[other].size for other in chosen)
            is_free = deeply and not entry.assumed and size <= most
            # Two models are built at two times, so their clocks must not be taken for one.
            is_timeless = not entry.reads_clock or (not chosen and len(forced) == 1)
            return entry.plan if is_timeless and (name in forced or is_free) else None

        return self.inlined(plan, upstream_queries(plan, query_of))

    def inlined(self, plan: Plan, names: Iterable[str]) -> Plan:
        queries = ((name, self.entries[name].plan) for name in self.in_order(names))
        return inline(plan, inline_views((name, query) for name, query in queries if query))

    def query_of(self, name: str) -> Plan | None:
        return self.entries[name].plan if name in self.entries else None

    def in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self._order.__getitem__)

"""Making the stored rows from which a plan gives a wanted row, or two rows with the same key.

A demand is carried down the plan one operator at a time, and on through the query of each table
that has one, so its cost grows with the path and not with all that lies upstream. Whatever the
demand does not need stays empty. The result is a candidate, which counts only once it is replayed.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from sureflow.errors import EvaluationError
from sureflow.plan import relations as r
from sureflow.plan import rules
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    Literal,
    Measure,
    Opaque,
    Over,
    columns_in,
    operands,
    substitute,
)
from sureflow.plan.logic import FALSE, TRUE, any_of, conjuncts, is_not_null, is_null, negation
from sureflow.plan.traversal import map_expressions, rewrite_plan, tables
from sureflow.plan.types import Row, Schema, Value
from sureflow.prover.explain import cases
from sureflow.prover.explain.cells import plain_value, solve_row
from sureflow.prover.explain.demands import (
    Columns,
    Demand,
    below_measures,
    columns_read,
    constants,
    equals,
    is_met_by,
    within_rules,
)
from sureflow.prover.explain.partial import PartialInterpreter, made_up
from sureflow.semantics.interpreter import Meter
from sureflow.semantics.measures import Record
from sureflow.semantics.properties import outer_columns
from sureflow.semantics.values import Unmodelled, key

StoredRows: TypeAlias = tuple[tuple[str, Mapping[str, Value]], ...]
"""Each row with its table. It holds only the cells that matter."""

_PROBE_STEPS = 1000
_MOST_DEAD_ENDS = 80
"""Each join on the path doubles the ways to run into the same one."""
_MOST_GOAL_WAYS = 12
_MOST_UNION_PAIRS = 4


@dataclass(frozen=True, slots=True)
class Input:
    """A table that a plan scans."""

    schema: Schema
    query: r.Plan | None
    """If there is none, its rows are made up."""
    known: Sequence[rules.Rule]
    """Rules that hold of it. A demand against one of them is given up at once."""
    required: Sequence[rules.Rule]
    """Rules that its rows have to be made to meet."""
    unwritable: frozenset[str] = frozenset()
    """The columns for which no value can be written out."""
    key: object = None
    """Equal for two inputs of which the same rows can be made."""
    upstream: int = 0
    """How many tables it is made from."""
    constant_rows: Sequence[Row] = ()
    """The rows that it has besides those that are made up."""


class Found(NamedTuple):
    records: Sequence[Record]
    """The rows that the plan is expected to give."""
    stored: StoredRows
    passed_on: bool = False
    """A stored table already meets the demand, and the operators only hand its values on."""


@dataclass(frozen=True, slots=True)
class Style:
    """Choices that are free. Where a candidate fails in one style, it may work in another."""

    reuses_rows: bool = True
    digits: bool = False
    numbers_all_rows: bool = False
    """Rows of two tables get different values, so that they do not match by chance."""


class Constructor:
    def __init__(
        self,
        input_of: Callable[[str], Input | None],
        style: Style,
        steps: int,
        has_rows: dict[object, bool],
    ) -> None:
        """`has_rows` keeps, by a table's key, whether any row at all could be made for it."""
        self.has_rows = has_rows
        self.input_of, self.style, self.steps = input_of, style, steps
        self.has_raised = False
        """Whether an operation had no result on the values that were made up."""
        self.conflicts = 0
        """How often a choice failed that could have been made otherwise."""
        self._dead_ends = 0
        self._branches: dict[r.Plan, list[r.Plan]] = {}
        self._items: dict[r.Plan, dict[Column, Expr]] = {}
        self._unsolvable: set[object] = set()
        self._run = PartialInterpreter({}, Meter())

    def _turn_back(self) -> None:
        self.conflicts += 1
        self._dead_ends += 1
        if self._dead_ends > _MOST_DEAD_ENDS:
            self.steps = -1

    def rows(self, node: r.Plan, demand: Demand, stored: StoredRows = ()) -> Iterator[Found]:
        """A candidate for each way to meet the goal or to repeat a row. With neither, just one."""
        self.steps -= 1
        is_open = bool(demand.goal) or demand.same is not None
        for way in itertools.islice(cases.every_way(demand.goal), _MOST_GOAL_WAYS):
            sides = cases.some_ways((*demand.side, *way.guards))
            self.conflicts += not sides
            for side in sides:
                if self.steps < 0:
                    return
                conflicts, is_found = self.conflicts, False
                simpler = Demand(
                    way.conditions, tuple(dict.fromkeys(side)), demand.need, demand.same
                )
                for found in self._operator(node, simpler, stored):
                    is_found = True
                    yield found
                    if not is_open:
                        return
                if is_found or conflicts == self.conflicts:
                    break

    def _operator(self, node: r.Plan, demand: Demand, stored: StoredRows) -> Iterator[Found]:
        match node:
            case r.Scan():
                return self._scan(node, demand, stored)
            case r.Values():
                return self._values(node, demand, stored)
            case r.Project() | r.Alias():
                return self._computed(node.source, self._items_of(node), demand, stored)
            case r.Filter():
                return self.rows(node.source, demand.given(conjuncts(node.condition)), stored)
            case r.Sort():
                return self.rows(node.source, demand, stored)
            case r.Limit(offset=0) if node.count is None or node.count > (demand.same is not None):
                return self.rows(node.source, demand, stored)
            case r.Distinct():
                return self._grouped(node.source, node.columns, (), demand, stored)
            case r.Aggregate():
                return self._grouped(node.source, node.keys, node.measures, demand, stored)
            case r.Window():
                return self._window(node, demand, stored)
            case r.UnionAll():
                return self._union(node, demand, stored)
            case r.Join():
                return self._join(node, demand, stored)
            case r.Apply():
                return self._apply(node, demand, stored)
        return iter(())

    def _mapped(
        self,
        candidates: Iterable[Found],
        step: Callable[[Sequence[Record]], Sequence[Record]],
        demand: Demand | None = None,
    ) -> Iterator[Found]:
        """Each candidate after one more operator, if it then meets `demand`."""
        for found in candidates:
            try:
                records = step(found.records)
            except (EvaluationError, Unmodelled) as error:
                records = ()
                self.has_raised |= isinstance(error, EvaluationError)
            if records and (demand is None or is_met_by(records, demand)):
                yield found._replace(records=records)
            else:
                self._turn_back()

    def _computed(
        self, source: r.Plan, values: Mapping[Column, Expr], demand: Demand, stored: StoredRows
    ) -> Iterator[Found]:
        values = {column: values[column] for column in demand.need}
        # Most operators of a real query only copy columns, so a run of them is taken in one step.
        while isinstance(source, r.Project | r.Alias):
            theirs = self._items_of(source)
            given = (values.values(), (theirs.get(c, c) for c in columns_read(values.values())))
            if not any(all(isinstance(expr, Column) for expr in each) for each in given):
                break
            values = {column: substitute(expr, theirs) for column, expr in values.items()}
            source, self.steps = source.source, self.steps - 1
        items = list(values.items())
        parsed = (part for _, expr in items for part in _casts_of_text(expr))
        succeed = [Call("or", (is_null(part), is_not_null(part)), t.BOOLEAN) for part in parsed]
        below = self.rows(source, demand.through(values).given(succeed), stored)
        return self._mapped(below, lambda rows: [self._run.project(items, row) for row in rows])

    def _copied(
        self, source: r.Plan, columns: r.Columns, demand: Demand, stored: StoredRows
    ) -> Iterator[Found]:
        copies = dict(zip(columns, source.columns, strict=True))
        return self._computed(source, copies, demand, stored)

    def _items_of(self, node: r.Project | r.Alias) -> Mapping[Column, Expr]:
        if node not in self._items:
            self._items[node] = dict(
                node.items
                if isinstance(node, r.Project)
                else zip(node.columns, node.source.columns, strict=True)
            )
        return self._items[node]

    def _values(self, node: r.Values, demand: Demand, stored: StoredRows) -> Iterator[Found]:
        records = [dict(zip(node.columns, row, strict=True)) for row in node.rows[:40]]
        choices = itertools.combinations(records, 1 if demand.same is None else 2)
        if chosen := next((each for each in choices if is_met_by(each, demand)), None):
            yield Found(chosen, stored)
        else:
            self.conflicts += 1

    def _scan(self, node: r.Scan, demand: Demand, stored: StoredRows) -> Iterator[Found]:
        table = self.input_of(node.table)
        named = dict(zip(node.schema.names, node.columns, strict=True))
        if table is None or not self.has_rows.get(table.key, True):
            return
        if (allowed := within_rules(demand, table.known, named)) is None:
            return
        conditions = [
            e.over(node.columns) for e in table.required if isinstance(e, rules.Condition)
        ]
        keys = [each for each in table.required if isinstance(each, rules.Unique)]
        demand = allowed.given(conditions)
        demand = replace(demand, need=demand.need | {named[c] for k in keys for c in k.columns})
        if table.query is None:
            found = self._stored(node, table, demand, stored)
            if found is None:
                self._turn_back()
            candidates: Iterable[Found] = [found] if found else []
        else:
            candidates = self._copied(table.query, node.columns, demand, stored)
        conflicts = self.conflicts
        for found in candidates:
            self.has_rows[table.key] = True
            rows = [{column.name: row[column] for column in row} for row in found.records]
            if len(rows) == 2 and any(_clash(rule, *rows) for rule in keys):
                self.conflicts += 1
            else:
                yield found
        if table.query and table.key not in self.has_rows and self.conflicts > conflicts:
            # A filter on what is not modelled would defeat each later demand too, and slowly.
            probe = Constructor(self.input_of, Style(digits=True), _PROBE_STEPS, self.has_rows)
            has_row = (
                next(probe._copied(table.query, node.columns, Demand.of(side=conditions), ()), None)
                is not None
            )
            self.has_rows[table.key] = has_row or (probe.steps < 0 and not probe.conflicts)
            if not self.has_rows[table.key]:
                self.conflicts = conflicts

    def _stored(
        self, node: r.Scan, table: Input, demand: Demand, stored: StoredRows
    ) -> Found | None:
        conditions = [*demand.goal, *demand.side]
        keys = [each for each in table.required if isinstance(each, rules.Unique)]
        need = [column for column in node.columns if column in demand.need]
        constant = [dict(zip(table.schema.names, row, strict=True)) for row in table.constant_rows]

        def solved(position: int, fixed: Record, unlike: Record) -> Record | None:
            """Completes the row at this position, or adds one at the end."""
            nonlocal stored
            others = [
                cells for i, (n, cells) in enumerate(stored) if n == node.table and i != position
            ]
            number = 1 + (position if self.style.numbers_all_rows else len(others))
            plain = {
                column: (None if column.type == t.NULL else made_up(column.type, number))
                if column.name in table.unwritable
                else plain_value(column.type, number, digits=self.style.digits)
                for column in need
            }
            problem = (tuple(conditions), *((c.id, repr(value)) for c, value in fixed.items()))
            if self._unsolvable and problem in self._unsolvable:
                return None
            seen = functools.partial(self._seen, stored)
            row = solve_row(plain, conditions, fixed, unlike=unlike, seen=seen)
            if row is None:
                self._unsolvable.add(problem)
                return None
            if clashing := _clashing(keys, row, [*others, *constant]):
                free = [c for c in need if c not in fixed and c.name in clashing.columns][:1]
                new = [negation(equals(c, o[c.name])) for c in free for o in (*others, *constant)]
                if free:
                    row = solve_row(plain, [*conditions, *new], fixed, unlike=unlike, seen=seen)
                if row is None or _clashing(keys, row, [*others, *constant]):
                    return None
            cells = {column.name: value for column, value in row.items()}
            stored = (*stored[:position], (node.table, cells), *stored[position + 1 :])
            return row

        first = None
        for position, (name, cells) in enumerate(stored if self.style.reuses_rows else ()):
            if first is None and name == node.table:
                first = solved(
                    position, {c: cells[c.name] for c in node.columns if c.name in cells}, {}
                )
        if first is None and (first := solved(len(stored), {}, {})) is None:
            records = ([{c: cells[c.name] for c in need}] for cells in constant)
            return next((Found(each, stored) for each in records if is_met_by(each, demand)), None)
        if demand.same is None:
            return Found([first], stored, passed_on=bool(demand.goal))
        second = solved(len(stored), {column: first[column] for column in demand.same}, first)
        return None if second is None else Found([first, second], stored, passed_on=True)

    def _seen(self, stored: StoredRows, type_: t.Type) -> Iterator[Value]:
        for name, cells in stored:
            if table := self.input_of(name):
                of_type = {field.name for field in table.schema if field.type == type_}
                yield from (v for c, v in cells.items() if c in of_type and v is not None)

    def _grouped(
        self,
        source: r.Plan,
        keys: r.Columns,
        measures: Sequence[tuple[Column, Measure]],
        demand: Demand,
        stored: StoredRows,
    ) -> Iterator[Found]:
        """Each group has one row, or two if the demand is on their number."""
        is_twice = demand.same is not None
        if demand.same is not None and demand.same.issuperset(keys):
            return
        items = [item for item in measures if item[0] in demand.need]
        kept = [column for column in keys if is_twice or column in demand.need]

        def step(rows: Sequence[Record]) -> Sequence[Record]:
            return self._run.aggregate(kept, items, rows)

        if not keys:
            yield from self._mapped([Found((), stored)], step, demand)
        below = below_measures(demand, [(column, Over(measure)) for column, measure in items])
        below = replace(below, need=below.need.union(kept))
        is_found = False
        # One row can't meet a demand such as `count(x) > 1`, which is seen before going further.
        changed = [each for each in below.side if each not in demand.side] if items else []
        fits = next(cases.every_way(changed), None) is not None
        candidates = self.rows(source, below, stored) if fits else iter(())
        if is_twice and fits:
            apart = self._two_groups(source, keys, below, stored)
            candidates = itertools.chain(itertools.islice(candidates, 1), apart, candidates)
        for found in self._mapped(candidates, step, demand):
            is_found = True
            yield found._replace(passed_on=found.passed_on and not is_twice)
            if is_twice:
                return
        if not (is_found or is_twice) and any(m.function == "count" for _, m in items):
            pair = replace(demand.split(frozenset(keys))[0], same=frozenset(keys))
            pair = replace(pair, need=below.need.union(keys))
            yield from self._mapped(self.rows(source, pair, stored), step, demand)

    def _two_groups(
        self, source: r.Plan, keys: r.Columns, demand: Demand, stored: StoredRows
    ) -> Iterator[Found]:
        """Rows that are made one after the other, since repeating a row may not change its keys."""
        single, same = replace(demand, same=None), demand.same or frozenset()
        for first in itertools.islice(self.rows(source, single, stored), 1):
            [row] = first.records
            other = any_of(negation(equals(c, row[c])) for c in keys if c not in same)
            wanted = single.given([*(equals(c, row[c]) for c in same), other])
            for second in itertools.islice(self.rows(source, wanted, first.stored), 1):
                yield Found([row, *second.records], second.stored)

    def _window(self, node: r.Window, demand: Demand, stored: StoredRows) -> Iterator[Found]:
        items = [item for item in node.items if item[0] in demand.need]
        for column, over in items if demand.same is not None else ():
            is_apart = over.measure.function == "row_number" and columns_read(
                over.partition_by
            ) <= (demand.same or frozenset())
            if is_apart and column in columns_read([*demand.side, *(demand.same or ())]):
                return iter(())
        below = self.rows(node.source, below_measures(demand, items), stored)
        return self._mapped(below, lambda rows: self._run.window(items, rows), demand)

    def _union(self, node: r.UnionAll, demand: Demand, stored: StoredRows) -> Iterator[Found]:
        if node not in self._branches:
            self._branches[node] = sorted(node.sources, key=self._distance)
        for source in self._branches[node]:
            yield from self._copied(source, node.columns, demand, stored)
        if demand.same is None:
            return
        single = replace(demand, same=None)
        pairs = itertools.combinations(self._branches[node], 2)
        for ours, theirs in itertools.islice(pairs, _MOST_UNION_PAIRS):
            for first in itertools.islice(self._copied(ours, node.columns, single, stored), 1):
                equal = single.given([equals(c, first.records[0][c]) for c in demand.same])
                for second in self._copied(theirs, node.columns, equal, first.stored):
                    yield Found([*first.records, *second.records], second.stored)
                    return

    def _distance(self, source: r.Plan) -> int:
        """Roughly how far its rows come from. A near branch gives a small example, and soon."""
        read = filter(None, map(self.input_of, tables(source)))
        return max((table.upstream for table in read), default=0) // 10

    def _join(self, node: r.Join, demand: Demand, stored: StoredRows) -> Iterator[Found]:
        sides = (node.left, node.right)
        kept = {"left": [0], "anti": [0], "right": [1], "full": [0, 1]}.get(node.kind, [])
        parts = conjuncts(node.condition)
        if node.lateral:
            if demand.same is not None:
                yield from self._lateral(node.left, node.right, parts, demand, stored, twice=True)
            yield from self._lateral(node.left, node.right, parts, demand, stored)
        can_match = node.kind != "anti" and not node.lateral
        # A side with no column of the key repeats the other's rows, which is the likelier bug.
        multiplying = [
            index
            for index in ((1, 0) if demand.same is not None and node.kind != "semi" else ())
            if not (demand.same or frozenset()).intersection(sides[index].columns)
        ]
        for index in multiplying if can_match else ():
            for found in self._matched(sides[index], sides[1 - index], parts, demand, stored):
                yield found._replace(passed_on=False)
                break
        unmatched = set()
        for index in kept:
            padding = {
                c: Literal(None, c.type) for c in demand.need.intersection(sides[1 - index].columns)
            }
            for found in self._padded(sides[index], padding, demand, stored):
                unmatched.add(index)
                yield found
        if not can_match:
            return
        if demand.same is not None:
            firsts = [i for i in ((0,) if node.kind == "semi" else (0, 1)) if i not in multiplying]
            firsts = [index for index in firsts if index not in unmatched]
        else:
            first = int(
                bool(demand.goal) and columns_read(demand.goal).isdisjoint(node.left.columns)
            )
            is_done = first in unmatched and columns_read(demand.goal).isdisjoint(
                sides[1 - first].columns
            )
            firsts = [] if is_done else [first]
        for index in firsts:
            yield from self._matched(sides[index], sides[1 - index], parts, demand, stored)

    def _padded(
        self, source: r.Plan, padding: Mapping[Column, Literal], demand: Demand, stored: StoredRows
    ) -> Iterator[Found]:
        cells = {column: padding[column].value for column in demand.need if column in padding}
        is_padding_the_goal = not columns_read(demand.goal).isdisjoint(padding)
        for found in self.rows(source, demand.through(padding), stored):
            records = [{**record, **cells} for record in found.records]
            yield Found(records, found.stored, found.passed_on and not is_padding_the_goal)

    def _matched(
        self,
        ours: r.Plan,
        theirs: r.Plan,
        parts: Sequence[Expr],
        demand: Demand,
        stored: StoredRows,
    ) -> Iterator[Found]:
        """Rows that match. If two are wanted, they have two rows of `ours` and one of `theirs`."""
        own = frozenset(ours.columns)
        equated = [
            (a, b)
            for part in parts
            if isinstance(part, Call) and part.function == "eq"
            for a, b in (part.args, part.args[::-1])
            if columns_in(a) and own.issuperset(columns_in(a)) and own.isdisjoint(columns_in(b))
        ]
        present = [is_not_null(each) for pair in equated for each in pair if columns_in(each)]
        demand = demand.given([*present, *parts])
        same = (
            None if demand.same is None else demand.same & own | columns_read(a for a, _ in equated)
        )
        conflicts, is_found = self.conflicts, False
        for found in self._one_after_the_other((ours, same), (theirs, None), demand, stored):
            is_found = True
            yield found
        if not is_found and self.conflicts > conflicts:
            # The other side may allow only certain values of the join's columns.
            yield from self._one_after_the_other((theirs, None), (ours, same), demand, stored)

    def _one_after_the_other(
        self,
        first: tuple[r.Plan, Columns | None],
        second: tuple[r.Plan, Columns | None],
        demand: Demand,
        stored: StoredRows,
    ) -> Iterator[Found]:
        own, rest = demand.split(frozenset(first[0].columns))
        for a in self.rows(first[0], replace(own, same=first[1]), stored):
            each = [rest.through(constants(record)) for record in a.records]
            given = replace(each[0].given(each[-1].side if each[1:] else ()), same=second[1])
            for b in self.rows(second[0], given, a.stored):
                records = [{**x, **y} for x in a.records for y in b.records]
                yield Found(records, b.stored, a.passed_on or b.passed_on)

    def _lateral(
        self,
        left: r.Plan,
        right: r.Plan,
        parts: Sequence[Expr],
        demand: Demand,
        stored: StoredRows,
        *,
        twice: bool = False,
    ) -> Iterator[Found]:
        """`right` may read the columns of `left`. With `twice`, it gives both rows."""
        demand, outer = demand.given(parts), outer_columns(right)[right]
        own, rest = demand.split(frozenset(left.columns))
        same = None if demand.same is None else demand.same.intersection(left.columns) | outer
        own = replace(own, need=own.need | outer, same=None if twice else same)
        for a in self.rows(left, own, stored):
            values = constants(a.records[0])
            bound = rewrite_plan(
                right,
                lambda n, values=values: map_expressions(n, lambda e: substitute(e, values)),  # type: ignore[misc]
            )
            if outer_columns(bound)[bound]:
                return
            given = rest.through(values)
            if twice and demand.same is not None:
                given = replace(given, same=demand.same.intersection(right.columns))
            for b in self.rows(bound, given, a.stored):
                records = [{**x, **y} for x in a.records for y in b.records]
                yield Found(records, b.stored, not twice and (a.passed_on or b.passed_on))

    def _apply(self, node: r.Apply, demand: Demand, stored: StoredRows) -> Iterator[Found]:
        output = node.output
        if output not in demand.need:
            yield from self.rows(node.source, demand, stored)
            return
        without_row = Literal(None, output.type) if node.kind == "scalar" else FALSE
        yield from self._padded(node.source, {output: without_row}, demand, stored)
        value: Expr = node.subquery.columns[0] if node.kind == "scalar" else TRUE
        parts = []
        if node.operand is not None:
            parts = [Call(node.comparison, (node.operand, node.subquery.columns[0]), t.BOOLEAN)]
        found = self._lateral(
            node.source, node.subquery, parts, demand.through({output: value}), stored
        )
        yield from self._mapped(
            found, lambda rows: [{**row, output: self._run.value(value, row)} for row in rows]
        )


def _casts_of_text(expr: Expr) -> Iterator[Expr]:
    """The casts of a text column that are computed for every row, and fail on most text."""
    if isinstance(expr, Cast) or (isinstance(expr, Opaque) and expr.name == "cast"):
        operand = operands(expr)[0]
        if isinstance(operand, Column) and operand.type == t.STRING and expr.type != t.STRING:
            yield expr
    if not isinstance(expr, Column | Case):
        for operand in operands(expr):
            yield from _casts_of_text(operand)


def _clash(rule: rules.Unique, a: Mapping[str, Value], b: Mapping[str, Value]) -> bool:
    if rule.or_null and any(a[column] is None for column in rule.columns):
        return False
    return all(key(a[column]) == key(b[column]) for column in rule.columns)


def _clashing(
    keys: Sequence[rules.Unique], row: Record, others: Sequence[Mapping[str, Value]]
) -> rules.Unique | None:
    cells = {column.name: value for column, value in row.items()}
    return next((rule for rule in keys for other in others if _clash(rule, cells, other)), None)

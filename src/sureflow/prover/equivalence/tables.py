"""A table as functions of its key: whether it has a row, and the value of each other column."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sureflow.plan import rules
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, columns_in
from sureflow.plan.relations import scan
from sureflow.prover.equivalence import nodes as n
from sureflow.prover.equivalence.laws import Law, use
from sureflow.prover.equivalence.nodes import Node
from sureflow.prover.proving import Prover
from sureflow.prover.ranges.domains import equal_means_same

Row = tuple[Node, ...]
"""The values of a table's key. With no key, a number that tells its rows apart."""


class Key(NamedTuple):
    columns: tuple[str, ...]
    weak: bool
    """It says nothing of rows with a NULL in it."""


class TableModel:
    def __init__(self, name: str, known: Mapping[str, rules.Table]) -> None:
        self.name, self.rules = name, known[name].rules
        self.columns = (plan := scan(name, known[name].schema)).columns
        self.types = {column.name: column.type for column in self.columns}
        facts = Prover(plan, known).facts
        self.domains = {c.name: facts.domains[facts.names[c]] for c in self.columns}
        self.has_one_row = facts.size.low == facts.size.high == 1
        keys = [Key((), False)] * (facts.size.high <= 1) + [
            Key(rule.columns, rule.or_null and any(self.domains[c].null for c in rule.columns))
            for rule in self.rules
            if isinstance(rule, rules.Unique)
        ]
        usable = [
            key
            for key in keys
            if not key.weak and all(equal_means_same(self.types[c]) for c in key.columns)
        ]
        self.key = min((key.columns for key in usable), key=len, default=None)
        self.other_keys = [
            key
            for key in dict.fromkeys(keys)
            if self.key is None or not set(self.key) <= set(key.columns)
        ]
        self._cells: dict[Row, dict[Column, Node]] = {}

    def new_row(self) -> Row:
        if self.key is None:
            return (n.variable(n.INTEGER, f"row of {self.name}"),)
        return tuple(n.variable(n.held(self.types[name])) for name in self.key)

    def has(self, row: Row) -> Node:
        if self.has_one_row:
            return n.TRUE
        return n.node(n.Op("has", self.name, self), row, t.BOOLEAN)

    def column(self, name: str, row: Row) -> Node:
        if self.key and name in self.key:
            return row[self.key.index(name)]
        return n.function(f"{self.name}.{name}", row, self.types[name])

    def is_filled(self, value: Node, row: Row) -> bool:
        """Whether `value` is a column of the row that is never NULL."""
        if self.key and value in row:
            return not self.domains[self.key[row.index(value)]].null
        name = value.op.name.removeprefix(f"{self.name}.")
        is_filled = name in self.domains and not self.domains[name].null
        return is_filled and value is self.column(name, row)

    def found_by(self, key: Key, values: Sequence[Node], like: Row) -> Row:
        """The row that has these values of `key`, if there is one."""
        values = [
            v if equal_means_same(v.type) else n.logic("canonical", v, type_=v.type) for v in values
        ]
        name = f"{self.name} by {', '.join(key.columns)}"
        return tuple(n.function(f"{name} {i}", values, part.type) for i, part in enumerate(like))

    def keys_hold(self, row: Row) -> Iterator[Node]:
        for key in self.other_keys:
            values = [self.column(name, row) for name in key.columns]
            is_keyed = map(n.present, values if key.weak else ())
            found = map(n.same, self.found_by(key, values, row), row)
            yield n.implies([self.has(row), *is_keyed], n.and_(*found))

    def parents_exist(self, row: Row, models: Mapping[str, "TableModel"]) -> Iterator[Node]:
        for rule in self.rules:
            if not isinstance(rule, rules.References) or rule.table not in models:
                continue
            parent, own = models[rule.table], [self.column(name, row) for name in rule.columns]
            pairs = dict(zip(rule.parent_columns, own, strict=True))
            if any(n.held(parent.types[name]) != v.type for name, v in pairs.items()):
                continue
            theirs = parent.new_row()
            if parent.key:
                theirs = tuple(map(pairs.get, parent.key, theirs))
            equal = (n.same(parent.column(name, theirs), v) for name, v in pairs.items())
            use(Law.FOREIGN_KEY)
            yield n.implies(
                [self.has(row), *map(n.present, own)], n.and_(parent.has(theirs), *equal)
            )

    def rules_hold(
        self, row: Row, read: set[Node], value: Callable[[Expr, Mapping[Column, Node]], Node]
    ) -> Iterator[Node]:
        """What the table's rules and types say of those of the row's values that are `read`."""
        if (cells := self._cells.get(row)) is None:
            cells = self._cells[row] = {c: self.column(c.name, row) for c in self.columns}
        wanted = {column for column, cell in cells.items() if cell in read}
        for rule in self.rules:
            if isinstance(rule, rules.Condition) and not rule.approx:
                condition = rule.over(self.columns)
                if not wanted.isdisjoint(columns := columns_in(condition)):
                    wanted.update(columns)
                    yield n.implies([self.has(row)], value(condition, cells))
        for column in filter(wanted.__contains__, self.columns):
            within = n.Op("logic", "within", self.domains[column.name])
            yield n.implies([self.has(row)], n.node(within, [cells[column]], t.BOOLEAN))

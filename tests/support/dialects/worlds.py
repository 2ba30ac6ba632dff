"""Two tables with rules, and several databases that meet those rules, loaded into an engine."""

import functools
import random
from typing import NamedTuple

from tests.support.dialects.claims import Claim
from tests.support.dialects.column_types import CONDITIONS, KEYS, MOOD, TYPES, ColumnType, family_of
from tests.support.dialects.markup import render

_ZONES = ("Europe/Berlin", "Europe/Berlin", "America/New_York")
_WIDTH = 4


class Column(NamedTuple):
    name: str
    type: ColumnType
    family: str
    not_null: bool
    unique: bool
    condition: str | None
    values: tuple
    """Those of its type that meet the condition."""


class Database(NamedTuple):
    number: int
    settings: dict
    rows: dict
    is_plain: bool
    """It is in UTC, and a plan's types hold all of its values, as `verify` takes for granted."""


@functools.cache
def _judged(engine, type_, condition):
    """Each value that meets the condition, with a number that equal values share."""
    values = (*type_.values, *type_.foreign)
    engine.create_table("pool", {"i": "integer", "v": type_.sql}, enumerate(values))
    where = f"where {condition.format('v')}" if condition else ""
    rows = engine.run(f"select i, dense_rank() over (order by v) from pool {where}").rows
    return {values[i]: rank for i, rank in sorted(rows)}


class World:
    """`a` and `b` each have a key `id`, a column `k` to join on, and columns of any type."""

    def __init__(self, engine, seed):
        self.engine, self.dialect, self.seed = engine, engine.dialect, seed
        self._rng = rng = random.Random(f"{engine.name} {seed}")
        self.databases = []
        self.restore()
        self.tables = {name: self._columns(name) for name in "ab"}
        self.has_parents = rng.random() < 0.4
        self.given = {name: list(self._rules(name)) for name in self.tables}
        ansi, zone = seed % 2 == 0, rng.choice(_ZONES)
        settings = [("UTC", ansi), (zone, not ansi)]
        if self.dialect != "spark":  # where each run costs a hundred times as much
            settings = [("UTC", True), (zone, True)] * 2
        self.databases = [self._database(number, *each) for number, each in enumerate(settings)]
        self.catalog = {name: engine.types_of(f"select * from {name}0") for name in self.tables}

    def restore(self):
        """Also after the engine has crashed."""
        engine = self.engine
        engine.reset()
        if self.dialect in ("duckdb", "postgres"):
            engine.execute(f"create type mood as {MOOD}")
        if self.dialect == "postgres":
            engine.execute(
                "create collation nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
            )
        for database in self.databases:
            self.load(database)

    def use(self, database):
        if self.engine.settings != database.settings:
            self.engine.configure(**database.settings)

    def run(self, database, marked):
        self.use(database)
        return self.engine.run(render(marked, database.number))

    def load(self, database):
        self.use(database)
        for name, columns in self.tables.items():
            types = {column.name: column.type.sql for column in columns}
            self.engine.create_table(f"{name}{database.number}", types, database.rows[name])

    def meets_its_rules(self, database):
        tests = (rule.test(f"§{name}") for name, rules in self.given.items() for rule in rules)
        return not any(self.run(database, test).rows for test in tests)

    def _columns(self, table):
        rng, key = self._rng, self._rng.choice(KEYS)._replace(values=tuple(range(8)))
        columns = [
            Column("id", key, "int", rng.random() < 0.9, rng.random() < 0.9, None, key.values),
            Column("k", key, "int", rng.random() < 0.5, False, None, key.values[:4]),
        ]
        for index in range(_WIDTH):
            type_ = rng.choice(TYPES[self.dialect])
            family = family_of(type_.sql, self.dialect)
            condition = rng.choice(CONDITIONS.get(family, [None])) if rng.random() < 0.65 else None
            if not set(_judged(self.engine, type_, condition)) & set(type_.values):
                condition = None
            values = tuple(_judged(self.engine, type_, condition))
            unique = len(values) > 3 and rng.random() < 0.35
            name = f"{table}{family[0]}{index}"
            columns.append(
                Column(name, type_, family, rng.random() < 0.65, unique, condition, values)
            )
        return columns

    def _rules(self, table):
        for column in self.tables[table]:
            if column.not_null:
                yield Claim("not_null", (column.name,))
            if column.unique:
                yield Claim("unique", (column.name,))
            if column.condition:
                yield Claim("condition", (column.name,), column.condition)
        if table == "b" and self.has_parents:
            yield Claim("references", ("k",), ("a", "id"))

    def _database(self, number, zone, ansi):
        rows, is_plain = {}, zone == "UTC"
        for name, columns in self.tables.items():
            size = self._rng.choice((0, 1, 1, 2, 3) if number == 2 else (4, 5, 6, 7))
            cells = []
            for column in columns:
                if (name, column.name) == ("b", "k") and self.has_parents:
                    column = column._replace(values=[r[0] for r in rows["a"] if r[0] is not None])
                cells.append(self._cells(column, size, is_plain))
            rows[name] = list(zip(*cells, strict=False))
        database = Database(number, {"time_zone": zone, "ansi": ansi}, rows, is_plain)
        self.load(database)
        return database

    def _cells(self, column, size, is_plain):
        """Fewer than `size`, if the column's rules allow no more."""
        rng = self._rng
        values = [v for v in column.values if not (is_plain and v in column.type.foreign)]
        rng.shuffle(values)
        if column.unique:
            ranks = _judged(self.engine, column.type, column.condition)
            cells = list({ranks[value]: value for value in values}.values())[:size]
        else:
            few = values[: rng.choice((2, 4, 20))]
            cells = rng.choices(few, k=size) if few else []
        if column.not_null:
            return cells
        return [None if rng.random() < 0.2 else v for v in cells] + [None] * (size - len(cells))

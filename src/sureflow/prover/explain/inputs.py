"""Small inputs that meet every assumption, made of awkward values."""

import datetime
import math
import random
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from sureflow.errors import EvaluationError
from sureflow.plan import rules
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Literal, columns_in, subexpressions
from sureflow.plan.relations import new_columns
from sureflow.prover.derive.tables import stored_facts
from sureflow.prover.facts import Facts, Variable
from sureflow.prover.proving import Prover
from sureflow.prover.ranges import domains as d
from sureflow.prover.smt import terms as s
from sureflow.semantics.interpreter import Unmodelled, evaluate
from sureflow.semantics.rules import holds
from sureflow.semantics.values import DAY, key, single

Database: TypeAlias = dict[str, list[t.Row]]
MOST_EXAMPLE_ROWS = 128
_TEXTS = ["a", "b", "", " ", "A", " a", "ab", "1", "01", "ß", "x" * 12, "-", "a-", "-a", "aa"]
_DOUBLES = [0.1, 0.2, 0.3, 0.5, -0.0, math.nan, math.inf, -math.inf, 1e16, 1e-200, 1e308, 0.7]
_INTEGERS = [-1, 3, -3, 11, 12, 10, 5, 23, 100, 2**31 - 1, 2**53, 2**53 + 1, 2**62]
_DAYS = [19723, 19724, 19388, 19782, 19722, 19813, 18628]


def awkward(type_: t.Type, domain: d.Domain, constants: Sequence[Literal]) -> list[t.Value]:
    """Values of a column, with the plainest first."""
    if domain.kind == "other":
        return _others(type_) + [None] * domain.null
    points: list[d.Point] = list(domain.points(8) or sorted(domain.values or ())[:8])
    if domain.kind == "text":
        written = [c.value for c in constants if isinstance(c.value, str) and len(c.value) < 64]
        written = [
            part
            for c in written
            for part in (c, c.replace("%", "").replace("_", "a"), c + "a", "a" + c)
        ]
        padded = [c.ljust(min(domain.low, 999), "a") for c in ("a", "b", "c", *written)]
        points += [*_TEXTS[:2], *padded, *_TEXTS, "a" * min(domain.high, 300)]
    else:
        unit: d.Point = 1.0 if domain.kind == "float" else 10 ** t.scale_of(type_)
        domain = d.meet(domain, d.writable(type_))
        if isinstance(type_, t.Date | t.Timestamp):
            unit = 1 if type_ == t.DATE else DAY
            points += [day * unit for day in _DAYS] + [_DAYS[0] * unit + unit // 24]
        points += [
            unit,
            2 * unit,
            0 * unit,
            domain.low,
            d.above(domain.low),
            domain.high,
            d.below(domain.high),
        ]
        points += [
            p
            for c in constants
            for near in _near(c, type_)
            for p in (near, d.above(near), d.below(near))
        ]
        points += [*_DOUBLES, -1.0, 3.0] if domain.kind == "float" else _INTEGERS
        points += [domain.low + unit, domain.high - unit]
        if type_ == t.FLOAT32:
            points = [single(float(point)) for point in points]
    values = {repr(point): d.from_point(point, type_) for point in points if point in domain}
    return [*values.values(), *[None] * domain.null]


def _near(constant: Literal, type_: t.Type) -> list[d.Point]:
    value, numbers = constant.value, t.Integer | t.Decimal | t.Float
    if value is None:
        return []
    if isinstance(type_, numbers) and isinstance(constant.type, numbers) and math.isfinite(value):
        return [d.to_point(value, type_)]
    if isinstance(type_, t.Date | t.Timestamp) and isinstance(value, datetime.date):
        point = d.to_point(value, constant.type) * (DAY if constant.type == t.DATE else 1)
        return [point // DAY if type_ == t.DATE else point]
    return []


def _others(type_: t.Type) -> list[t.Value]:
    def few(inner: t.Type) -> list[t.Value]:
        return [*awkward(inner, d.top(inner), ())[:2], None, None][:3]

    match type_:
        case t.List():
            a, b, _ = few(type_.element)
            return [(a,), (), (a, b), (a, a), (None,)]
        case t.Struct():
            return list(zip(*(few(inner) for _, inner in type_.fields), strict=True))
        case t.Map():
            keys = [key for key in few(type_.key) if key is not None]
            return [*(((key, value),) for key in keys for value in few(type_.value)[:2]), ()]
        case t.Binary():
            return [b"a", b"b", b""]
        case t.Uuid():
            return [uuid.UUID(int=n) for n in (1, 2, 3)]
        case t.Interval():
            return [t.Period(0, 1), t.Period(), t.Period(1), t.Period(0, 30), t.Period(0, -1)]
        case t.Json():
            return ["{}", "1", "null", '{"a":1}']
        case _:
            return []


class Source:
    """Makes the rows of one table."""

    def __init__(self, prover: Prover, name: str, constants: Sequence[Literal]) -> None:
        self.name, self.table, self.prover = name, prover.tables[name], prover
        self.facts = stored_facts(prover.context, name)
        self.columns = new_columns(self.table.schema)
        self.position = {column.name: index for index, column in enumerate(self.columns)}
        self.conditions = [
            r.over(self.columns) for r in self.table.rules if isinstance(r, rules.Condition)
        ]
        self._constants = [*constants, *(c for e in self.conditions for c in literals(e))][:80]
        self._pools: dict[int, list[t.Value]] = {}
        self._fits: dict[str, bool] = {}
        self.plain: t.Row = tuple(next(iter(self.pool(i)), None) for i in range(len(self.columns)))
        if not self.fits(self.plain):
            found = prover.goals.example(self.facts, lambda encoder: s.TRUE)
            self.plain = self.row_from(self.facts.origins[0].columns, found or {})

    def pool(self, index: int) -> list[t.Value]:
        if index not in self._pools:
            column = self.columns[index]
            domain = self.facts.domains[self.facts.origins[0].columns[column.name]]
            own = [condition for condition in self.conditions if columns_in(condition) == (column,)]
            values = awkward(column.type, domain, self._constants)
            self._pools[index] = [v for v in values if _all_true(own, {column: v})]
        return self._pools[index]

    def fits(self, row: t.Row) -> bool:
        spelled = repr(row)
        if spelled not in self._fits:
            present = all(
                f.nullable or v is not None for f, v in zip(self.table.schema, row, strict=True)
            )
            self._fits[spelled] = present and _all_true(
                self.conditions, dict(zip(self.columns, row, strict=True))
            )
        return self._fits[spelled]

    def row_from(self, columns: Mapping[str, Variable], model: Mapping[Variable, d.Point]) -> t.Row:
        row = list(self.plain)
        for name, variable in columns.items():
            point, type_ = model.get(variable), variable.type
            point = single(point) if type_ == t.FLOAT32 and point is not None else point
            if variable in model and (
                point is None or (d.top(type_).kind != "other" and point in d.writable(type_))
            ):
                row[self.position[name]] = d.from_point(point, type_)
        return tuple(row)

    def varied(self, row: t.Row, indexes: Iterable[int], rng: random.Random) -> t.Row:
        """`row` with other values at these places, as far as its rules allow."""
        for index in indexes:
            pool = self.pool(index) or [row[index]]
            share = rng.random()
            value = rng.choice(pool[:2] if share < 0.4 else pool[-1:] if share < 0.52 else pool)
            row = changed if self.fits(changed := put(row, [index], [value])) else row
        return row

    def following(self, row: t.Row, index: int, others: Sequence[t.Row]) -> t.Row:
        """`row` with a value that none of `others` has, if its rules allow one."""
        taken = {key(other[index]) for other in others}
        fresh = _successors([other[index] for other in others], self.columns[index].type)
        fresh += [value for value in self.pool(index) if key(value) not in taken][:6]
        return next(filter(self.fits, (put(row, [index], [value]) for value in fresh)), row)

    def made_unique(self, row: t.Row, others: Sequence[t.Row], rng: random.Random) -> t.Row | None:
        for _ in range(6):
            clash = next(self._clashes(row, others), None)
            if clash is None:
                return row
            row = self.following(row, rng.choice(clash), others)
        return None

    def _clashes(self, row: t.Row, others: Sequence[t.Row]) -> Iterator[list[int]]:
        for rule in self.table.rules:
            if isinstance(rule, rules.Unique) and rule.columns:
                places = [self.position[name] for name in rule.columns]
                own = pick(row, places)
                if not (rule.or_null and None in own) and any(
                    key(pick(o, places)) == key(own) for o in others
                ):
                    yield places


def _successors(values: Sequence[t.Value], type_: t.Type) -> list[t.Value]:
    points, kind = [d.to_point(v, type_) for v in values if v is not None], d.top(type_).kind
    if kind == "text":
        return [f"a{len(values)}"]
    following = max(points, default=0) + 1
    return (
        [d.from_point(following, type_)]
        if kind != "other" and following in d.writable(type_)
        else []
    )


def literals(expr: Expr) -> list[Literal]:
    parts = [getattr(part, "values", (part,))[:4] for part in subexpressions(expr)]
    return [value for listed in parts for value in listed if isinstance(value, Literal)]


def pick(row: t.Row, places: Sequence[int]) -> t.Row:
    return tuple(row[place] for place in places)


def put(row: t.Row, places: Sequence[int], values: Sequence[t.Value]) -> t.Row:
    cells = list(row)
    for place, value in zip(places, values, strict=True):
        cells[place] = value
    return tuple(cells)


def _all_true(conditions: Sequence[Expr], row: Mapping[Column, t.Value]) -> bool:
    try:
        return all(evaluate(condition, row) for condition in conditions)
    except (EvaluationError, Unmodelled):
        return False


class Inputs:
    """The tables of one search: those that are read, and all that their rules name."""

    def __init__(self, prover: Prover, names: Iterable[str], constants: Sequence[Literal]) -> None:
        reached = list(dict.fromkeys(names))
        for name in reached:
            named = map(rules.other_table, prover.tables[name].rules)
            reached += [
                n for n in dict.fromkeys(named) if n and n in prover.tables and n not in reached
            ]
        self.sources = {name: Source(prover, name, constants) for name in reached}
        self.schemas = {name: source.table.schema for name, source in self.sources.items()}

    def from_model(
        self, facts: Facts, model: Mapping[Variable, d.Point], database: Database
    ) -> None:
        for origin in facts.origins:
            source = self.sources.get(origin.source) if isinstance(origin.source, str) else None
            marker = facts.padded.get(origin.row) if origin.row else None
            if source and origin.row and not (marker and model.get(marker, True) is None):
                row = source.row_from(origin.columns, model)
                database[source.name] += [row] * (
                    source.fits(row) and row not in database[source.name]
                )

    def repaired(self, database: Database, rng: random.Random) -> Database:
        """With keys made unique, missing parents added, and enough rows."""
        result: Database = {name: [] for name in self.sources}
        for name, source in self.sources.items():
            rows, fewest = list(database[name]), source.facts.size.low
            rows += [source.plain] * (min(fewest, MOST_EXAMPLE_ROWS) - len(rows))
            for row in rows[: source.facts.size.high]:
                result[name] += filter(None, [source.made_unique(row, result[name], rng)])
        for name, source in self.sources.items():
            for row in list(result[name]):
                self._add_parents(result, name, row, rng, 0)
            for rule in source.table.rules:
                if isinstance(rule, rules.SameRowsAs) and rule.table in result:
                    short, long = sorted((name, rule.table), key=lambda n: len(result[n]))
                    for _ in range(len(result[long]) - len(result[short])):
                        self._insert(result, short, self.sources[short].plain, rng, 0)
        return result

    def _insert(
        self, database: Database, name: str, row: t.Row, rng: random.Random, depth: int
    ) -> None:
        source = self.sources[name]
        unique = source.made_unique(row, database[name], rng)
        if unique is None or depth > 8:
            return
        database[name].append(unique)
        self._add_parents(database, name, unique, rng, depth)

    def _add_parents(
        self, database: Database, name: str, row: t.Row, rng: random.Random, depth: int
    ) -> None:
        source = self.sources[name]
        for rule in source.table.rules:
            if isinstance(rule, rules.References) and rule.table in self.sources:
                parent = self.sources[rule.table]
                places = [parent.position[column] for column in rule.parent_columns]
                value = pick(row, [source.position[column] for column in rule.columns])
                if None not in value and all(
                    key(pick(p, places)) != key(value) for p in database[rule.table]
                ):
                    value = tuple(map(converted, value, (parent.columns[p].type for p in places)))
                    self._insert(
                        database, rule.table, put(parent.plain, places, value), rng, depth + 1
                    )

    def are_allowed(self, database: Database) -> bool:
        for name, source in self.sources.items():
            if not all(map(source.fits, database[name])):
                return False
            for rule in source.table.rules:
                if isinstance(rule, rules.Fresh):
                    # The clock can be any moment, so any value is recent on some run.
                    if all(row[source.position[rule.column]] is None for row in database[name]):
                        return False
                elif (
                    not isinstance(rule, rules.Condition)
                    and (rules.other_table(rule) or name) in database
                    and not _surely_holds(rule, name, self.schemas, database)
                ):
                    return False
        return True


def _surely_holds(
    rule: rules.Rule, table: str, schemas: Mapping[str, t.Schema], database: Database
) -> bool:
    try:
        return holds(rule, table, schemas, database)
    except Unmodelled:
        return False


def converted(value: t.Value, type_: t.Type) -> t.Value:
    if value is None or not d.is_exact_number(type_) or not math.isfinite(value):
        return value
    point = d.to_point(value, type_)
    return d.from_point(point if point in d.top(type_) else 0, type_)

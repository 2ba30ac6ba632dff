"""Plans as SQL queries.

Every column gets a name of its own, so no name needs a table before it, in a subquery or not.
"""

import itertools
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias, assert_never

from sureflow.engines.portable.primitives import Refused
from sureflow.engines.sql.checks import at_most_one_row
from sureflow.engines.sql.dialect import Dialect
from sureflow.engines.sql.expressions import Renderer, is_volatile
from sureflow.engines.sql.liveness import liveness
from sureflow.engines.sql.measures import Render, direction, measure_sql
from sureflow.engines.sql.recursion import round_number, rounds
from sureflow.engines.sql.select import Select
from sureflow.plan.expressions import (
    Call,
    Case,
    Column,
    Expr,
    Raises,
    Try,
    columns_in,
    subexpressions,
)
from sureflow.plan.logic import FALSE, TRUE, all_of, conjuncts
from sureflow.plan.relations import (
    Aggregate,
    Alias,
    Apply,
    Columns,
    Distinct,
    Filter,
    Join,
    Limit,
    Plan,
    Previous,
    Project,
    Recursive,
    Scan,
    Sort,
    UnionAll,
    Unnest,
    Values,
    Window,
)
from sureflow.plan.traversal import bottom_up, inputs
from sureflow.plan.types import BOOLEAN, Type
from sureflow.semantics.interpreter import endless
from sureflow.semantics.properties import in_rounds, may_raise, op_may_raise, outer_columns
from sureflow.semantics.values import evaluation_error

Reader: TypeAlias = Callable[[Plan, Columns, str], tuple[str, Sequence[str]] | None]
"""Where a scan or stored node is read: its table, and the SQL of these columns under this alias.

For `Values` it may give None, and the rows are then rendered out.
"""

_DEEPEST = 24
"""A subquery nested deeper than this becomes a CTE."""
_SIGNS = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def by_position(plan: Plan) -> list[str]:
    return [f"c{position}" for position in range(len(plan.columns))]


def named_tables(dialect: Dialect, read_as: Callable[[str, Type], str] | None = None) -> Reader:
    """Reads tables with the names of the scans."""

    def read(node: Plan, columns: Columns, alias: str) -> tuple[str, list[str]] | None:
        if not isinstance(node, Scan):
            return None
        names = dict(zip(node.columns, map(dialect.quote, node.schema.names), strict=True))
        values = [(f"{alias}.{names[column]}", column.type) for column in columns]
        for column in columns:
            dialect.type_name(column.type)  # which refuses a type that the dialect lacks
        return dialect.quote(node.table), [read_as(*v) if read_as else v[0] for v in values]

    return read


class Writer:
    """Writes one query. Its expressions are total, except those of the `guarded` columns.

    No check can look into the rounds of a recursion, so there every expression is guarded.
    """

    def __init__(
        self,
        plan: Plan,
        dialect: Dialect,
        read: Reader,
        *,
        plain: bool = False,
        guarded: Container[Column] = (),
        stored: Container[Plan] = (),
    ) -> None:
        self.renderer = Renderer(dialect, self._reference)
        self._plan, self._dialect, self._read = plan, dialect, read
        self._plain, self._guarded, self._stored = plain, guarded, stored
        self._live = liveness(plan, stored)
        self._outer = outer_columns(plan)
        self._in_rounds = in_rounds(self._outer)
        self._read_in_rounds = {below for node in self._in_rounds for below in inputs(node)}
        self._is_in_round = False
        self._numbers = itertools.count(1)
        self._taken = {node.table.lower() for node in bottom_up(plan) if isinstance(node, Scan)}
        self._names: dict[Column, str] = {}
        self._inlined = self._subqueries_in_filters()
        self._subqueries: dict[Column, str] = {}
        self._selects: dict[Plan, Select] = {}
        self._ctes: list[str] = []

    def query(
        self, outputs: Sequence[str], export: Callable[[str, Type], str] | None = None
    ) -> str:
        """The query, with columns named `outputs` and passed through `export`."""
        for node in self._live.nodes:
            self._is_in_round = node in self._in_rounds
            self._selects[node] = self._shared(node, self._select(node))
        last = self._selects[self._plan]
        prefix = "WITH " + ",\n".join(self._ctes) + "\n" if self._ctes else ""
        table = self._fresh("result")
        items = []
        for column, name in zip(self._plan.columns, outputs, strict=True):
            sql = f"{table}.{self._name(column)}"
            items.append(
                f"{export(sql, column.type) if export else sql} AS {self._dialect.quote(name)}"
            )
        order = ", ".join(f"{table}.{name} {way}" for name, way in last.order)
        text = f"SELECT {', '.join(items) or '1'}\nFROM ({prefix}{last.text()}) AS {table}"
        return f"{text}\nORDER BY {order}" if order else text

    def _fresh(self, label: str) -> str:
        stem = "_".join(re.findall("[a-z][a-z0-9]*", label.lower()))[:40] or "c"
        return next(name for n in self._numbers if (name := f"{stem}_{n}") not in self._taken)

    def _name(self, column: Column) -> str:
        if column not in self._names:
            self._names[column] = self._fresh(column.name)
        return self._names[column]

    def _reference(self, column: Column) -> str:
        return self._subqueries.get(column) or self._name(column)

    def _needed(self, columns: Iterable[Column]) -> Columns:
        return tuple(c for c in columns if c in self._live.reads and c not in self._inlined)

    def _passed(self, columns: Iterable[Column]) -> dict[str, str]:
        return {name: name for name in map(self._name, self._needed(columns))}

    def _render(self, expr: Expr) -> str:
        plain = self._plain or is_volatile(expr, self._dialect)
        if plain:
            return self.renderer.plain(expr)
        return self.renderer.guarded(expr) if self._is_in_round else self.renderer.total(expr)

    def _conjuncts(self, condition: Expr, joins: bool = False) -> list[str]:
        parts, rendered = conjuncts(condition), []
        for index, part in enumerate(parts):
            if not (self._is_in_round and may_raise(part)):
                rendered.append(self._render(part))
            elif joins and isinstance(part, Call) and part.function == "eq":
                rendered.append(self.renderer.plain(part))  # A guard would cost the hash join.
            elif any(is_volatile(each, self._dialect) for each in parts):
                rendered.append(self.renderer.plain(part))
            else:
                rendered.append(
                    self._render(Case(((all_of(parts[:index]), part),), FALSE, BOOLEAN))
                )
        return rendered

    def _rendering_of(self, column: Column) -> Render:
        return self.renderer.guarded if column in self._guarded else self._render

    def _subqueries_in_filters(self) -> set[Column]:
        """The subqueries that only a filter right above reads, where they can become semi joins."""
        inlined: set[Column] = set()
        for node in self._live.nodes:
            if not isinstance(node, Filter) or node in self._stored:
                continue
            simple = {
                column
                for part in conjuncts(node.condition)
                if not self._catches(part)
                for column in columns_in(part)
            }
            below = node.source
            while isinstance(below, Apply) and self._live.readers[below] == 1:
                if below in self._stored or below.output not in simple:
                    break
                if self._live.reads[below.output] > 1:
                    break
                inlined.add(below.output)
                below = below.source
        return inlined

    def _shared(self, node: Plan, select: Select) -> Select:
        """`select`, moved to a CTE if it has several readers or is nested deeply."""
        shared = self._live.readers[node] > 1 and not isinstance(node, Scan)
        shared |= node in self._read_in_rounds
        if self._outer[node] or not (shared or select.depth > _DEEPEST):
            return select
        if isinstance(node, Apply) and node.output in self._inlined:
            return select
        name = self._fresh("step")
        once = shared and self._dialect.syntax.materialized
        self._ctes.append(f"{name} AS {'MATERIALIZED ' if once else ''}(\n{select.text()})")
        return replace(Select.over(select.items, name), order=select.order)

    def _table(self, select: Select) -> str:
        return f"({select.text()}) AS {self._fresh('t')}"

    def _open(self, node: Plan) -> Select:
        select = self._selects[node]
        if select.is_open:
            return select
        nested = Select.over(select.items, self._table(select), select.depth + 1)
        return replace(nested, order=select.order)

    def _renamed(self, source: Plan, columns: Columns) -> Select:
        pairs = zip(columns, source.columns, strict=True)
        items = {self._name(new): self._name(old) for new, old in pairs if self._needed([new])}
        return replace(self._open(source), items=items, order=())

    def _select(self, node: Plan) -> Select:
        if isinstance(node, Scan | Values) or node in self._stored:
            return self._leaf(node)
        match node:
            case Alias():
                return self._renamed(node.source, node.columns)
            case UnionAll():
                parts = [self._renamed(source, node.columns) for source in node.sources]
                union = "\nUNION ALL\n".join(part.text() for part in parts)
                depth = max(part.depth for part in parts) + 1
                return Select.over(parts[0].items, f"({union}) AS {self._fresh('t')}", depth)
            case Join():
                return self._join(node)
            case Recursive():
                return self._recursion(node)
            case Previous():
                held = zip(node.columns, self._held(node.loop, node.columns), strict=True)
                items = {self._name(c): name for c, name in held if self._needed([c])}
                return Select(items, f"{self._name(node.loop)} AS {self._fresh('t')}")
            case Limit():
                below = self._selects[node.source]
                below = self._open(node.source) if below.limit else below
                return replace(below, limit=self._limit(node))
        below = self._open(node.source)
        if isinstance(node, Project):
            needed = set(self._needed(node.columns))
            items = {self._name(c): self._rendering_of(c)(e) for c, e in node.items if c in needed}
            return replace(below, items=items | {name: name for name, _ in below.order})
        below, items = below.unordered(), self._passed(node.source.columns)
        match node:
            case Filter():
                safe, attempts = self._split(node.condition)
                return self._where(self._where(replace(below, items=items), safe), attempts)
            case Apply():
                if node.output in self._inlined:
                    self._subqueries[node.output] = self._subquery(node)
                elif self._needed([node.output]):
                    items[self._name(node.output)] = self._subquery(node)
            case Aggregate():
                items = self._passed(node.keys)
                keys = tuple(items)
                for column, measure in node.measures:
                    if self._needed([column]):
                        render = self._rendering_of(column)
                        items[self._name(column)] = measure_sql(measure, self._dialect, render)
                keys = keys or tuple(filter(None, [self._dialect.syntax.no_keys]))
                return replace(below, items=items or {self._fresh("n"): "count(*)"}, group_by=keys)
            case Window():
                for column, over in node.items:
                    if self._needed([column]):
                        sql = measure_sql(over.measure, self._dialect, self._render, over)
                        items[self._name(column)] = sql
            case Unnest():
                name = self._fresh("items")
                below = replace(below, items=items | {name: self._render(node.items)})
                below = Select.over(items, self._table(below), below.depth + 1)
                return self._unnested(node, below, name)
            case Distinct():
                return replace(below, items=items, distinct=True)
            case Sort():
                order = [(self._fresh("key"), key) for key in node.keys]
                items |= {name: self._render(key.expr) for name, key in order}
                below = replace(below, order=tuple((name, direction(key)) for name, key in order))
            case _:
                assert_never(node)
        return replace(below, items=items)

    def _held(self, loop: Column, columns: Columns) -> list[str]:
        return [f"{self._name(loop)}_c{position}" for position in range(len(columns))]

    def _recursion(self, node: Recursive) -> Select:
        loop, held = self._name(node.loop), self._held(node.loop, node.outputs)
        start, step = (
            replace(
                self._open(source),
                items=dict(zip(held, map(self._name, source.columns), strict=True)),
                order=(),
            )
            for source in inputs(node)
        )
        union = "UNION" if node.distinct else "UNION ALL"
        stop = self.renderer.stop(endless(node), BOOLEAN)
        query = rounds(loop, held, self._table(start), union, self._table(step), stop)
        values = zip(node.columns, [*held, round_number(f"{loop}_round")], strict=False)
        items = {self._name(column): sql for column, sql in values if self._needed([column])}
        return Select(items, f"({query}) AS {self._fresh('t')}", depth=step.depth + 2)

    def _limit(self, node: Limit) -> str:
        syntax = self._dialect.syntax
        if node.offset + (node.count or 0) > syntax.most_rows < 2**62:
            raise Refused("this LIMIT", f"it counts only to {syntax.most_rows}", node.place)
        count = syntax.no_limit if node.count is None else f"LIMIT {min(node.count, 2**62)}"
        skips = node.offset or node.count is None
        return f"{count} OFFSET {min(node.offset, 2**62)}".strip() if skips else count

    def _unnested(self, node: Unnest, below: Select, items: str) -> Select:
        element = self._name(node.element)
        number = self._name(node.position) if node.position else self._fresh("n")
        if lateral := self._dialect.syntax.lateral_unnest:
            clause, position = lateral(items, element, self._fresh("n"), node.keep_empty)
            below, value = replace(below, source=f"{below.source}\n{clause}"), element
        elif self._dialect.unnest:
            value, position = self._dialect.unnest(items, node.keep_empty)
        else:
            raise Refused("UNNEST", "it has no typed lists")
        counted = {number: position} if node.position or node.keep_empty else {}
        unnested = replace(below, items={**below.items, element: value, **counted})
        return Select.over(unnested.items, self._table(unnested), below.depth + 1)

    def _split(
        self, condition: Expr, joins: bool = False
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The conjuncts that catch no error, and the others.

        One that does keeps an optimizer from moving any of its neighbours, equalities included.
        """
        catching = map(self._catches, conjuncts(condition))
        parts = list(zip(self._conjuncts(condition, joins), catching, strict=True))
        safe = tuple(sql for sql, catches in parts if not catches)
        return safe, tuple(sql for sql, catches in parts if catches)

    def _where(self, select: Select, conditions: tuple[str, ...]) -> Select:
        if conditions and select.where:
            select = Select.over(select.items, self._table(select), select.depth + 1)
        return replace(select, where=conditions or select.where)

    def _leaf(self, node: Plan) -> Select:
        columns = self._needed(node.columns)
        names = list(map(self._name, columns))
        alias = self._fresh("t")
        if found := self._read(node, columns, alias):
            return Select(dict(zip(names, found[1], strict=True)), f"{found[0]} AS {alias}")
        assert isinstance(node, Values)
        positions = [node.columns.index(column) for column in columns]
        rendered = [
            ", ".join(self._dialect.literal(row[i], node.columns[i].type) for i in positions) or "1"
            for row in node.rows or [(None,) * len(node.columns)]
        ]
        header = f"{alias}({', '.join(names) or self._fresh('n')})"
        select = Select.over(names, f"(VALUES ({'), ('.join(rendered)})) AS {header}")
        return select if node.rows else replace(select, where=("FALSE",))

    def _join(self, node: Join) -> Select:
        left, right = self._selects[node.left], self._selects[node.right]
        depth, items = max(left.depth, right.depth) + 1, self._passed(node.columns)
        condition = " AND ".join(self._conjuncts(node.condition, joins=True)) or "TRUE"
        semi_join, tests = self._dialect.syntax.semi_join, node.kind in ("semi", "anti")
        correlated = self._outer[node] and (tests or node.kind == "left")
        if node.lateral or correlated or (tests and not semi_join):
            # Inside the right side, the condition may be anything and read any outer column.
            right = self._open(node.right).unordered()
            right = replace(right, where=(*right.where, condition))
            if tests:
                test = f"{'NOT ' if node.kind == 'anti' else ''}EXISTS ({right.text()})"
                return Select(items, self._table(left), (test,), depth=depth)
            joined = f"{node.kind.upper()} JOIN LATERAL {self._table(right)} ON TRUE"
        elif node.kind == "inner" and self._catches(node.condition):
            safe, attempts = self._split(node.condition, joins=True)
            source = (
                f"{self._table(left)}\nJOIN {self._table(right)} ON {' AND '.join(safe) or 'TRUE'}"
            )
            return Select(items, source, attempts, depth=depth)
        elif node.kind == "inner" and node.condition == TRUE:
            joined = f"CROSS JOIN {self._table(right)}"
        else:
            keyword = (semi_join if tests and semi_join else "{0} JOIN").format(node.kind.upper())
            joined = f"{keyword} {self._table(right)} ON {condition}"
        return Select(items, f"{self._table(left)}\n{joined}", depth=depth)

    def _subquery(self, node: Apply) -> str:
        if node.kind == "exists":
            return f"(EXISTS ({self._selects[node.subquery].text()}))"
        name = self._name(node.subquery.columns[0])
        text = replace(self._open(node.subquery), items={name: name}, order=()).text()
        if node.operand is None and self._is_in_round and not at_most_one_row(node.subquery):
            error = evaluation_error("a scalar subquery", "it gives several rows", node.place)
            stop = self.renderer.stop(error, node.output.type)
            only = f"CASE WHEN count(*) > 1 THEN {stop} ELSE any_value({name}) END"
            return f"(SELECT {only} FROM ({text}) AS {self._fresh('t')})"
        if node.operand is None:
            return f"({text})"
        test = "IN" if node.comparison == "eq" else f"{_SIGNS[node.comparison]} ANY"
        return f"({self._render(node.operand)} {test} ({text}))"

    def _catches(self, expr: Expr) -> bool:
        caught = (isinstance(e, Try | Raises) or op_may_raise(e) for e in subexpressions(expr))
        return self._dialect.attempt != "{0}" and any(caught)

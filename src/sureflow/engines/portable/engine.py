"""What Polars, DataFusion and Spark do alike: look for a failing row, and then compute.

A check fetches the values of one such row. The interpreter then says what is wrong with it, so
that each engine raises the same error.
"""

import contextlib
import datetime as dt
from collections.abc import Generator, Iterator, Mapping
from typing import Protocol

import pyarrow as pa

from sureflow.engines.portable.carriers import restored
from sureflow.engines.portable.faults import suspicion
from sureflow.engines.portable.lowering import lower, refuse_duckdb_only
from sureflow.engines.portable.primitives import Traits, refusing
from sureflow.engines.portable.windows import is_joined_back
from sureflow.engines.protocol import Dataset
from sureflow.engines.sql.checks import Check, find_checks, varies, widen_sums
from sureflow.errors import SureflowError, Unsupported
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.arrow import to_rows
from sureflow.plan.display import show_value
from sureflow.plan.expressions import Column, Expr, Literal, columns_in, subexpressions
from sureflow.plan.relations import Plan
from sureflow.plan.traversal import bottom_up, inputs, readers_of, with_inputs
from sureflow.semantics.properties import outer_columns, pin_clock
from sureflow.semantics.scalars import evaluate
from sureflow.semantics.values import Unmodelled, evaluation_error


class Execution(Protocol):
    """The queries of one `execute`. Each plan that it gets is lowered."""

    def batches(self, plan: Plan) -> Iterator[pa.RecordBatch]:
        """The columns by position, in whichever Arrow types carry them."""

    def keep(self, plan: Plan) -> str:
        """Compute `plan`, and give the name of a table with its rows, as c0, c1 and so on."""

    def close(self) -> None: ...


class PortableEngine:
    name: str
    title: str
    traits: Traits

    def check(self, plan: Plan) -> None:
        plan = widen_sums(pin_clock(plan, dt.datetime.now(dt.UTC)))
        with refusing(self.title):
            self.rehearse(lower(plan, self.traits))
            if checks := _checks(plan, proved_total=False):
                self.rehearse(lower(_numbers_of(checks), self.traits))

    def execute(
        self, plan: Plan, tables: Mapping[str, Dataset], *, proved_total: bool = False
    ) -> Generator[pa.RecordBatch, None, None]:
        with refusing(self.title), contextlib.closing(self.start(tables)) as execution:
            lowered = self.cleared(plan, execution, proved_total)
            for batch in execution.batches(lowered):
                yield restored(batch, plan.columns)

    def close(self) -> None:
        pass

    def rehearse(self, lowered: Plan) -> None:
        """Render a plan, which raises `Refused` for what has no rendering."""
        raise NotImplementedError

    def start(self, tables: Mapping[str, Dataset]) -> Execution:
        raise NotImplementedError

    def cleared(self, plan: Plan, execution: Execution, proved_total: bool) -> Plan:
        """Raise the error that `plan` has on these tables. If it has none, give it lowered."""
        refuse_duckdb_only(plan)
        plan = widen_sums(plan)
        unsteady = _unsteady(plan, _checks(plan, proved_total))
        done: dict[Plan, Plan] = {}
        for node in bottom_up(plan):
            done[node] = with_inputs(node, tuple(done[source] for source in inputs(node)))
            if node in unsteady:
                table = execution.keep(self._checked(done[node], execution, proved_total))
                fields = (t.Field(f"c{i}", column.type) for i, column in enumerate(node.columns))
                done[node] = r.Scan(table, t.Schema(tuple(fields)), node.columns)
        return self._checked(done[plan], execution, proved_total)

    def _checked(self, plan: Plan, execution: Execution, proved_total: bool) -> Plan:
        lowered = lower(plan, self.traits, proved_total=proved_total)
        checks = _checks(plan, proved_total)
        if checks and (found := self.rows(_numbers_of(checks), execution)):
            check = checks[min(found)[0]]
            raise self._error(check, self.rows(r.Limit(check.query, 1), execution))
        return lowered

    def rows(self, plan: Plan, execution: Execution) -> list[t.Row]:
        batches = execution.batches(lower(plan, self.traits))
        return [
            row for b in batches for row in to_rows(restored(b, plan.columns), r.schema_of(plan))
        ]

    def _error(self, check: Check, rows: list[t.Row]) -> SureflowError:
        if not check.exprs:
            place = check.node.place if isinstance(check.node, r.Apply) else None
            return evaluation_error("a scalar subquery", "it gives several rows", place)
        row = dict(zip(_read_by(check.exprs), rows[0] if rows else (), strict=False))
        for expr in check.exprs if rows else ():
            try:
                evaluate(expr, row)
            except Unmodelled:
                break
            except SureflowError as error:
                return error
        places = (getattr(e, "place", None) for expr in check.exprs for e in subexpressions(expr))
        return Unsupported(
            f"{self.title} can't be trusted with a value in this data",
            code="SF464",
            place=next(filter(None, places), None),
            cause="on the row with "
            + ", ".join(f"{column.name} = {show_value(value)}" for column, value in row.items()),
            next_step="bring the value into a usual form, or compute this step on DuckDB",
        )


def _unsteady(plan: Plan, checks: list[Check]) -> set[Plan]:
    """The nodes that may be computed twice, and could then differ."""
    outer, readers = outer_columns(plan), readers_of(plan)
    again = {node for check in checks for node in bottom_up(check.query)}
    for node in reversed(outer):
        if readers[node] > 1:
            again.add(node)
        joins = isinstance(node, r.Join) and (node.lateral or node.kind != "inner")
        joins |= isinstance(node, r.Window) and any(is_joined_back(o) for _, o in node.items)
        if node in again or joins or isinstance(node, r.Apply):
            again.update(inputs(node))
    closed = (node for node in outer if node in again and node.columns and not outer[node])
    return {node for node in closed if varies(node, lambda _: False)}


def _read_by(exprs: tuple[Expr, ...]) -> list[Column]:
    return list(dict.fromkeys(column for expr in exprs for column in columns_in(expr)))


def _checks(plan: Plan, proved_total: bool) -> list[Check]:
    def report(rows: Plan, exprs: tuple[Expr, ...]) -> Plan:
        values: list[Expr] = [*_read_by(exprs), Literal(0, t.INT32)]
        return r.Project(rows, tuple((Column.new("value", v.type), v) for v in values))

    found = find_checks(plan, lambda expr: suspicion(expr, proved_total=proved_total), report)
    return [check for check in found if check.exprs or not proved_total]


def _numbers_of(checks: list[Check]) -> Plan:
    """A query for the number of each check that finds a row."""
    parts = []
    for number, check in enumerate(checks):
        numbered = r.Project(
            check.query, ((Column.new("check", t.INT32), Literal(number, t.INT32)),)
        )
        parts.append(r.Limit(numbered, 1))
    return r.UnionAll(tuple(parts), (Column.new("check", t.INT32),))

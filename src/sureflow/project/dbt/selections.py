"""Plans that only filter one table and compute from its rows, and rules that hold only there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sureflow.plan import relations as r
from sureflow.plan import rules
from sureflow.plan.expressions import Column, Expr, columns_in, substitute
from sureflow.plan.logic import all_of, conjuncts
from sureflow.plan.rules import Condition, Rule, Table
from sureflow.plan.traversal import rewrite_plan
from sureflow.prover.proving import Prover
from sureflow.prover.smt.goals import Goals

_DEEPEST = 24
_MOST_BRANCHES = 64


@dataclass(frozen=True, slots=True)
class Selection:
    """The rows of `scan` that meet `conditions`, with each column as an expression of the row."""

    scan: r.Scan
    conditions: tuple[Expr, ...]
    values: Mapping[Column, Expr]

    def reads(self, expr: Expr) -> bool:
        return all(column in self.values for column in columns_in(expr))

    def where(self, conditions: Sequence[Expr]) -> "Selection":
        more = (part for c in conditions for part in conjuncts(substitute(c, self.values)))
        return replace(self, conditions=(*self.conditions, *more))

    def rows(self) -> r.Plan:
        return r.Filter(self.scan, all_of(self.conditions)) if self.conditions else self.scan


@dataclass(frozen=True, slots=True)
class Partial:
    """`rule` holds of the rows of a table that meet `where`."""

    rule: Rule
    where: Condition


def selection_of(plan: r.Plan, depth: int = 0) -> Selection | None:
    if isinstance(plan, r.Scan):
        return Selection(plan, (), {column: column for column in plan.columns})
    if not isinstance(plan, r.Filter | r.Project | r.Alias | r.Sort) or depth > _DEEPEST:
        return None
    if (below := selection_of(plan.source, depth + 1)) is None:
        return None
    if isinstance(plan, r.Filter):
        return below.where([plan.condition]) if below.reads(plan.condition) else None
    items = copies(plan)
    if not all(map(below.reads, items.values())):
        return None
    return replace(below, values={c: substitute(e, below.values) for c, e in items.items()})


def copies(plan: r.Project | r.Alias | r.Sort) -> dict[Column, Expr]:
    if isinstance(plan, r.Project):
        return dict(plan.items)
    return dict(zip(plan.columns, plan.source.columns, strict=True))


def branches(query: r.Plan, columns: Sequence[Column]) -> Iterator[tuple[r.Plan, list[Expr]]]:
    """The columns have just the values of these expressions, each on the rows of its plan."""
    pending: list[tuple[r.Plan, list[Expr]]] = [(query, list(columns))]
    for node, exprs in pending:
        while isinstance(node, r.Project | r.Alias | r.Sort):
            values, node = copies(node), node.source
            exprs = [substitute(expr, values) for expr in exprs]
        if isinstance(node, r.UnionAll) and len(pending) < _MOST_BRANCHES:
            for source in node.sources:
                theirs = dict(zip(node.columns, source.columns, strict=True))
                pending.append((source, [substitute(expr, theirs) for expr in exprs]))
        elif isinstance(node, r.Distinct):
            pending.append((node.source, exprs))
        else:
            yield node, exprs


class Narrowing:
    """Lets a query that keeps only such rows read a table of its own, which has a partial rule."""

    def __init__(
        self, known: Mapping[str, Table], partial: Mapping[str, Sequence[Partial]]
    ) -> None:
        self._known, self._partial = known, partial
        self.tables: dict[str, Table] = {}
        self.parts_of: dict[str, str] = {}

    def __call__(self, plan: r.Plan) -> r.Plan:
        return rewrite_plan(plan, self._node)

    def _node(self, node: r.Plan) -> r.Plan:
        if isinstance(node, r.Filter):
            return self._side(node, ())
        if isinstance(node, r.Join) and not node.lateral:
            parts = conjuncts(node.condition)
            left = self._side(node.left, parts) if node.kind in ("inner", "right") else node.left
            keeps_right = node.kind in ("right", "full")
            right = node.right if keeps_right else self._side(node.right, parts)
            return replace(node, left=left, right=right)
        return node

    def _side(self, plan: r.Plan, parts: Sequence[Expr]) -> r.Plan:
        chosen = selection_of(plan)
        if chosen is None or not (partial := self._partial.get(chosen.scan.table)):
            return plan
        chosen = chosen.where([part for part in parts if chosen.reads(part)])
        table, whole = chosen.scan.table, self._known[chosen.scan.table]
        prover = Prover(chosen.rows(), {table: whole}, Goals(errors_stop=False))
        if not (held := [each for each in partial if prover.prove(each.where)]):
            return plan
        name = f"{table} (part {len(self.tables) + 1})"
        of_rows = rules.Condition | rules.Unique | rules.References | rules.MaxRows
        kept = [rule for rule in whole.rules if isinstance(rule, of_rows)]
        self.tables[name] = Table(whole.schema, (*kept, *(each.rule for each in held)))
        self.parts_of[name] = table
        rows = replace(chosen, scan=replace(chosen.scan, table=name)).rows()
        return r.Project(rows, tuple((column, chosen.values[column]) for column in plan.columns))

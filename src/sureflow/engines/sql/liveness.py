"""Which nodes and columns a plan's result depends on."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from sureflow.plan.expressions import Column, Expr, Measure, columns_in
from sureflow.plan.relations import (
    Aggregate,
    Alias,
    Apply,
    Columns,
    Distinct,
    Plan,
    Project,
    Recursive,
    UnionAll,
    Window,
)
from sureflow.plan.traversal import bottom_up, expressions, inputs


@dataclass(frozen=True, slots=True)
class Liveness:
    nodes: list[Plan]
    """From the bottom up."""
    readers: Counter[Plan]
    reads: Counter[Column]
    """How many expressions and positions read each column. Passing it on does not count."""

    def needed(self, columns: Iterable[Column]) -> Columns:
        return tuple(column for column in columns if column in self.reads)


def liveness(plan: Plan, stored: Container[Plan] = ()) -> Liveness:
    """Nothing below a node in `stored` is needed."""
    nodes = list(bottom_up(plan))[::-1]
    # A rewrite may give a column again above a node that reads it, which a single pass would miss.
    live = set(plan.columns)
    while True:
        readers, reads = Counter([plan]), Counter(plan.columns)
        missed: set[Column] = set()
        for node in nodes:
            if readers[node] and node not in stored:
                if isinstance(node, Project):
                    missed.update(c for c, expr in node.items if c not in live and c != expr)
                readers.update(inputs(node))
                reads.update(found := list(_read_by(node, live)))
                live.update(found)
        if missed.isdisjoint(live):
            return Liveness([node for node in nodes[::-1] if readers[node]], readers, reads)


def measure_inputs(measure: Measure) -> list[Expr]:
    """What a measure evaluates on the rows that pass its filter."""
    return [*measure.args, *(key.expr for key in measure.order_by)]


def _read_by(node: Plan, live: Container[Column]) -> Iterator[Column]:
    exprs: list[Expr]
    match node:
        case Alias() | UnionAll():
            exprs = [
                inner
                for source in inputs(node)
                for inner, column in zip(source.columns, node.columns, strict=True)
                if column in live
            ]
        case Project():
            exprs = [expr for column, expr in node.items if column in live and expr != column]
        case Aggregate():
            measures = tuple(item for item in node.measures if item[0] in live)
            exprs = [*node.keys, *expressions(Aggregate(node.source, (), measures))]
        case Window():
            exprs = expressions(Window(node.source, tuple(i for i in node.items if i[0] in live)))
        case Apply() if node.kind != "exists":
            exprs = [node.subquery.columns[0], *expressions(node)]
        case Recursive():
            exprs = [*node.start.columns, *node.step.columns]
        case Distinct():
            exprs = list(node.columns)
        case _:
            exprs = expressions(node)
    for expr in exprs:
        yield from [expr] if isinstance(expr, Column) else columns_in(expr)

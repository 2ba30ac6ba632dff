"""A plan without the columns that some of its outputs do not depend on."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from sureflow.plan import relations as r
from sureflow.plan.expressions import Column
from sureflow.plan.reads import Reads
from sureflow.plan.traversal import bottom_up, inputs, with_inputs


def needed_for(plan: r.Plan, outputs: Iterable[Column]) -> set[Column]:
    reads = Reads(plan)
    subqueries = [node.output for node in bottom_up(plan) if isinstance(node, r.Apply)]
    return set(reads.behind([*outputs, *reads.deciding, *reads.sorting, *subqueries]))


def narrowed(
    plan: r.Plan, needed: set[Column], scanned: Callable[[r.Scan], r.Plan] = lambda scan: scan
) -> r.Plan:
    """It has the same rows, where `plan` does not raise. `scanned` replaces each scan."""
    done: dict[r.Plan, r.Plan] = {}
    for node in bottom_up(plan):
        below = tuple(done[child] for child in inputs(node))
        done[node] = scanned(node) if isinstance(node, r.Scan) else _narrowed(node, below, needed)
    return done[plan]


def _narrowed(node: r.Plan, below: tuple[r.Plan, ...], needed: set[Column]) -> r.Plan:
    match node:
        case r.Project():
            return r.Project(below[0], tuple(item for item in node.items if item[0] in needed))
        case r.Aggregate():
            measures = tuple(item for item in node.measures if item[0] in needed)
            return r.Aggregate(below[0], node.keys, measures)
        case r.Window():
            items = tuple(item for item in node.items if item[0] in needed)
            return r.Window(below[0], items) if items else below[0]
        case r.Alias():
            own = dict(zip(node.source.columns, node.columns, strict=True))
            return replace(node, source=below[0], columns=tuple(own[c] for c in below[0].columns))
        case r.UnionAll():
            kept = [index for index, column in enumerate(node.columns) if column in needed]
            sources = (
                r.select(new, tuple(old.columns[index] for index in kept))
                for old, new in zip(node.sources, below, strict=True)
            )
            return r.UnionAll(tuple(sources), tuple(node.columns[index] for index in kept))
    return with_inputs(node, below)

"""A plan that is cheaper to interpret: each test as early as it can be, and no spare column.

It may raise on other rows, and break ties otherwise. So it is only used to search.
"""

from dataclasses import replace

from sureflow.plan import relations as r
from sureflow.plan.expressions import Expr, columns_in
from sureflow.plan.logic import all_of, conjuncts
from sureflow.plan.narrowing import narrowed, needed_for
from sureflow.plan.traversal import rewrite_plan


def with_joins_ordered(plan: r.Plan) -> r.Plan:
    def ordered(node: r.Plan) -> r.Plan:
        if not isinstance(node, r.Filter):
            return node
        return _filtered(node.source, list(conjuncts(node.condition)))

    return rewrite_plan(plan, ordered)


def without_unread_columns(plan: r.Plan) -> r.Plan:
    needed = needed_for(plan, plan.columns)
    return narrowed(
        plan, needed, lambda scan: r.select(scan, tuple(c for c in scan.columns if c in needed))
    )


def _filtered(source: r.Plan, tests: list[Expr]) -> r.Plan:
    if isinstance(source, r.Apply):
        late = [test for test in tests if source.output in columns_in(test)]
        below = _filtered(source.source, [test for test in tests if test not in late])
        return r.Filter(replace(source, source=below), all_of(late))
    parts: list[r.Plan] = []
    pending: list[r.Plan] = [source]
    while pending:
        part = pending.pop()
        if isinstance(part, r.Join) and part.kind == "inner" and not part.lateral:
            pending += [part.right, part.left]
            tests = [*conjuncts(part.condition), *tests]
        else:
            parts.append(part)
    if len(parts) == 1:
        return r.Filter(source, all_of(tests))
    reads = {test: set(columns_in(test)).intersection(source.columns) for test in tests}

    def ready(*joined: r.Plan) -> list[Expr]:
        known = {column for each in joined for column in each.columns}
        return [test for test, read in reads.items() if read <= known]

    def taken(*joined: r.Plan) -> Expr:
        found = ready(*joined)
        for test in found:
            del reads[test]
        return all_of(found)

    result, *others = (r.Filter(part, taken(part)) for part in parts)
    joined: r.Plan = result
    while others:
        others.remove(following := max(others, key=lambda each: bool(ready(joined, each))))
        joined = r.Join("inner", joined, following, taken(joined, following))
    return r.select(joined, source.columns)

"""The part of a plan through which the values of some columns come.

Most row rules hold whichever rows a join or a grouping keeps, and are far quicker to prove
without them.
"""

from collections.abc import Iterable

from sureflow.plan import relations as r
from sureflow.plan.expressions import Column, columns_in
from sureflow.plan.logic import all_of, conjuncts
from sureflow.plan.rules import Condition, Rule, own_columns

_DEEPEST = 150
_UNPADDED = {"inner": (0, 1), "left": (0,), "semi": (0,), "anti": (0,), "right": (1,)}


class _NotOneRow(Exception):
    """The values are computed from several rows, or an outer join may pad them."""


def sliced(plan: r.Plan, rule: Rule) -> r.Plan | None:
    """A plan with no joins, such that a row rule holds of `plan` if it holds of this one."""
    if not isinstance(rule, Condition):
        return None
    named = r.by_name(plan.columns)
    try:
        return _Slicer().slice(plan, (named[name] for name in own_columns(rule)), 0)
    except _NotOneRow:
        return None


class _Slicer:
    def __init__(self) -> None:
        self._done: dict[tuple[r.Plan, frozenset[Column]], r.Plan] = {}

    def slice(self, node: r.Plan, columns: Iterable[Column], depth: int) -> r.Plan:
        """For each row of `node`, it has one with the same values in `columns`."""
        needed = frozenset(columns)
        if depth > _DEEPEST:
            raise _NotOneRow
        if (node, needed) not in self._done:
            self._done[node, needed] = self._operator(node, needed, depth + 1)
        return self._done[node, needed]

    def _operator(self, node: r.Plan, needed: frozenset[Column], depth: int) -> r.Plan:
        match node:
            case r.Scan() | r.Values():
                return node
            case r.Project():
                items = tuple(item for item in node.items if item[0] in needed)
                read = (column for _, expr in items for column in columns_in(expr))
                return r.Project(self.slice(node.source, read, depth), items)
            case r.Alias() | r.UnionAll():
                kept = [index for index, column in enumerate(node.columns) if column in needed]
                branches = []
                for source in node.sources if isinstance(node, r.UnionAll) else [node.source]:
                    theirs = tuple(source.columns[index] for index in kept)
                    branches.append(r.select(self.slice(source, theirs, depth), theirs))
                ours = tuple(node.columns[index] for index in kept)
                if isinstance(node, r.Alias):
                    return r.Alias(branches[0], ours, node.name)
                return r.UnionAll(tuple(branches), ours)
            case r.Filter():
                below = self.slice(node.source, needed, depth)
                parts = [p for p in conjuncts(node.condition) if needed.issuperset(columns_in(p))]
                return r.Filter(below, all_of(parts)) if parts else below
            case r.Join():
                for side in ((node.left, node.right)[i] for i in _UNPADDED.get(node.kind, ())):
                    if needed.issubset(side.columns) and (side is node.left or not node.lateral):
                        return self.slice(side, needed, depth)
            case r.Aggregate() if node.keys and needed.issubset(node.keys):
                return self.slice(node.source, needed, depth)
            case r.Window() | r.Apply() | r.Unnest() | r.Distinct() | r.Sort() | r.Limit():
                if needed.issubset(node.source.columns):
                    return self.slice(node.source, needed, depth)
        raise _NotOneRow

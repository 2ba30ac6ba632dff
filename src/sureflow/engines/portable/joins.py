"""Moves conditions into the joins that they speak of, so that no engine meets a cross product."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sureflow.plan import relations as r
from sureflow.plan.expressions import Call, Column, Expr, Literal, columns_in
from sureflow.plan.logic import TRUE, all_of, any_of, conjuncts, negation
from sureflow.plan.relations import Plan
from sureflow.plan.traversal import bottom_up, inputs, readers_of, with_inputs


def key_pair(
    part: Expr, left: Collection[Column], right: Collection[Column]
) -> tuple[Expr, Expr] | None:
    """The two sides of an equality between a value of the left rows and one of the right."""
    if isinstance(part, Call) and part.function in ("eq", "not_distinct"):
        for a, b in (part.args, part.args[::-1]):
            if _is_of(a, left) and _is_of(b, right):
                return a, b
    return None


def filtered(source: Plan, parts: Sequence[Expr]) -> Plan:
    return r.Filter(source, all_of(parts)) if parts else source


def as_one_sided(node: Plan, *, keep_keyed: bool) -> Plan:
    """A full join as a left join, and the right rows that it leaves out."""
    if not isinstance(node, r.Join) or node.kind != "full":
        return node
    equalities = (
        c for c in conjuncts(node.condition) if isinstance(c, Call) and c.function == "eq"
    )
    if keep_keyed and any(key_pair(c, node.left.columns, node.right.columns) for c in equalities):
        return node
    alone = r.Join("anti", node.right, node.left, node.condition)
    nulls = tuple((Column.new(c.name, c.type), Literal(None, c.type)) for c in node.left.columns)
    padded = r.Project(alone, (*nulls, *((column, column) for column in alone.columns)))
    both = r.UnionAll((replace(node, kind="left"), padded), r.new_columns(node.columns))
    return r.Project(both, tuple(zip(node.columns, both.columns, strict=True)))


def arrange_joins(plan: Plan) -> Plan:
    arranger = _Arranger()
    for step in (arranger.sunk, arranger.connected):
        readers = readers_of(plan)
        done: dict[Plan, Plan] = {}
        inside = {
            source
            for node in bottom_up(plan)
            if _is_inner(node)
            for source in inputs(node)
            if readers[source] == 1
        }
        for node in bottom_up(plan):
            new = with_inputs(node, tuple(done[source] for source in inputs(node)))
            waits = step == arranger.connected and node in inside
            done[node] = new if waits else step(new)
            if readers[node] > 1:
                arranger.shared.add(done[node])
        plan = done[plan]
    return plan


def _is_of(expr: Expr, columns: Collection[Column]) -> bool:
    read = columns_in(expr)
    return bool(read) and all(column in columns for column in read)


def _is_inner(node: Plan) -> bool:
    return isinstance(node, r.Join) and node.kind == "inner" and not node.lateral


def _factored(condition: Expr) -> list[Expr]:
    """The conjuncts, with what all sides of an OR have in common taken out of it."""
    parts: list[Expr] = []
    for part in conjuncts(condition):
        sides = (
            [conjuncts(a) for a in part.args]
            if isinstance(part, Call) and part.function == "or"
            else []
        )
        common = [c for c in sides[0] if all(c in side for side in sides)] if sides else []
        rest = any_of(all_of(c for c in side if c not in common) for side in sides)
        parts += [*common, rest] if common else [part]
    return parts


class _Arranger:
    def __init__(self) -> None:
        self.shared: set[Plan] = set()

    def sunk(self, node: Plan) -> Plan:
        if isinstance(node, r.Filter):
            return self._sink(node.source, _factored(node.condition))
        if not isinstance(node, r.Join) or node.lateral or node.kind == "full":
            return node
        parts = _factored(node.condition)
        if node.kind == "inner":
            return self._sink(replace(node, condition=TRUE), parts)
        side = node.left if node.kind == "right" else node.right
        own = [part for part in parts if _is_of(part, side.columns)]
        sides = tuple(self._sink(s, own) if s is side else s for s in inputs(node))
        return with_inputs(replace(node, condition=all_of(p for p in parts if p not in own)), sides)

    def _sink(self, node: Plan, parts: list[Expr]) -> Plan:
        """What reads an outer column stays on top, where it can become a join's condition."""
        if not parts or node in self.shared:
            return filtered(node, parts)

        def take(columns: Collection[Column]) -> list[Expr]:
            taken = [part for part in parts if _is_of(part, columns)]
            parts[:] = [part for part in parts if not _is_of(part, columns)]
            return taken

        parts = list(parts)
        match node:
            case r.Filter(condition=condition):
                below = self._sink(node.source, take(set(node.columns)))
                if isinstance(below, r.Filter) and below not in self.shared:
                    parts = [*conjuncts(below.condition), *parts]
                    below = below.source
                return filtered(below, [*conjuncts(condition), *parts])
            case r.Project():
                passed = {c for c, e in node.items if c == e} & set(node.source.columns)
                node = replace(node, source=self._sink(node.source, take(passed)))
            case r.Apply():
                node = replace(node, source=self._sink(node.source, take(set(node.source.columns))))
                return filtered(*_as_join(node, parts))
            case r.Join(kind="inner", lateral=False, condition=condition):
                left, right = (self._sink(side, take(set(side.columns))) for side in inputs(node))
                node = r.Join("inner", left, right, all_of([condition, *take(node.columns)]))
            case r.Join(kind="inner" | "left" | "semi" | "anti"):
                node = replace(node, left=self._sink(node.left, take(set(node.left.columns))))
        return filtered(node, parts)

    def connected(self, node: Plan) -> Plan:
        """A tree of inner joins, in an order in which each has a key if that can be."""
        leaves: list[Plan] = []
        parts: list[Expr] = []
        keyless, pending = False, [node]
        while pending:
            part = pending.pop()
            if (
                isinstance(part, r.Join)
                and _is_inner(part)
                and (part is node or part not in self.shared)
            ):
                own = conjuncts(part.condition)
                keyless |= not any(key_pair(c, part.left.columns, part.right.columns) for c in own)
                parts += own
                pending += [part.right, part.left]
            else:
                leaves.append(part)
        if not keyless or len(leaves) < 3:
            return node
        joined = leaves.pop(0)
        while leaves:
            have = set(joined.columns)
            keyed = (f for f in leaves if any(key_pair(c, have, f.columns) for c in parts))
            leaves.remove(leaf := next(keyed, leaves[0]))
            have.update(leaf.columns)
            now = [part for part in parts if not leaves or _is_of(part, have)]
            parts = [part for part in parts if part not in now]
            joined = r.Join("inner", joined, leaf, all_of(now))
        return r.select(joined, node.columns)


def _as_join(node: r.Apply, parts: list[Expr]) -> tuple[Plan, list[Expr]]:
    """EXISTS, NOT EXISTS or IN as a semi or anti join, if one of `parts` asks for just that."""
    absent = negation(node.output)
    wanted = node.output if node.output in parts else absent
    if node.kind == "scalar" or wanted not in parts or (node.kind == "any" and wanted is absent):
        return node, parts
    test: Expr = TRUE
    if node.operand is not None:
        test = Call(node.comparison, (node.operand, node.subquery.columns[0]), TRUE.type)
    join = r.Join("anti" if wanted is absent else "semi", node.source, node.subquery, test, True)
    known = replace(TRUE, value=wanted is not absent)
    return r.extend(join, ((node.output, known),)), [part for part in parts if part != wanted]

"""Reading a plan once more, also where it depends on the row of a query around it."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from sureflow.plan.expressions import Column, substitute
from sureflow.plan.relations import Alias, Plan, Recursive
from sureflow.plan.traversal import inputs, map_expressions, post_order, with_inputs


def copied(plan: Plan, repeated: Collection[Plan]) -> Plan:
    """`plan` under new columns. The nodes in `repeated` are copied, and the others shared.

    `repeated` has at least each node that reads a column from outside itself. Once `plan` is
    copied, only its copies may be read.
    """
    moved: dict[Column, Column] = {}
    done: dict[Plan, Plan] = {}
    nodes = list(post_order(plan, lambda node: inputs(node) if node in repeated else ()))
    for node in nodes:
        for column in (*node.columns, *([node.loop] if isinstance(node, Recursive) else [])):
            moved.setdefault(column, Column.new(column.name, column.type))
    for node in nodes:
        if node in repeated:
            over_copies = with_inputs(node, tuple(done[source] for source in inputs(node)))
            done[node] = _giving(
                map_expressions(over_copies, lambda e: substitute(e, moved)), moved
            )
        else:
            shared = node if isinstance(node, Alias) else Alias(node, node.columns)
            done[node] = _giving(shared, moved)
    return done[plan]


def _giving(node: Plan, moved: Mapping[Column, Column]) -> Plan:
    """`node` with other columns in the places that name one."""

    def renamed(value: Any) -> Any:
        if isinstance(value, Column):
            return moved.get(value, value)
        return tuple(map(renamed, value)) if type(value) is tuple else value

    own = {each.name: renamed(getattr(node, each.name)) for each in fields(node) if each.init}
    return replace(node, **own)

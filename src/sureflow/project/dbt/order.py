"""The order in which a project's tables are proved."""

from graphlib import CycleError, TopologicalSorter

from sureflow.errors import ProjectError
from sureflow.plan.traversal import post_order
from sureflow.project.dbt import templates
from sureflow.project.dbt.manifest import Manifest, Node


def in_order(manifest: Manifest) -> list[Node]:
    """Where it can, a table also follows those that its tests compare it with."""
    before = {
        id_: [parent.id for parent in manifest.parents_of(node)]
        for id_, node in manifest.tables.items()
    }

    for test in manifest.tests:
        tested = templates.tested_table(test, manifest)
        for other in test.parents:
            is_table = other in before
            if tested and is_table and tested.id not in post_order(other, before.__getitem__):
                before[tested.id].append(other)
    try:
        return [manifest.tables[id_] for id_ in TopologicalSorter(before).static_order()]
    except CycleError as error:
        message = f"models read each other in a circle: {' -> '.join(error.args[1])}"
        raise ProjectError(message, code="SF350", next_step="compile the project again") from None

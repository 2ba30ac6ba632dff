"""The order in which a project's tables are proved."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from sureflow.errors import ProjectError
from sureflow.project.dbt import templates
from sureflow.project.dbt.manifest import Manifest, Node


def in_order(manifest: Manifest) -> list[Node]:
    """Where it can, a table also follows those that its tests compare it with."""
    before = {
        id_: [parent.id for parent in manifest.parents_of(node)]
        for id_, node in manifest.tables.items()
    }

    def above(start: str) -> Iterator[str]:
        seen, pending = {start}, [start]
        for id_ in pending:
            yield id_
            pending += [parent for parent in before[id_] if parent not in seen]
            seen.update(before[id_])

    for test in manifest.tests:
        tested = templates.tested_table(test, manifest)
        for other in test.parents:
            if tested and other in before and tested.id not in above(other):
                before[tested.id].append(other)
    try:
        return [manifest.tables[id_] for id_ in TopologicalSorter(before).static_order()]
    except CycleError as error:
        message = f"models read each other in a circle: {' -> '.join(error.args[1])}"
        raise ProjectError(message, code="SF350", next_step="compile the project again") from None

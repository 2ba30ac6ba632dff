"""The definitions that copies give their new tables, under the targets' names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sureflow.graph.model import Graph
from sureflow.graph.targets import TargetMapping
from sureflow.io.metadata.definitions import ColumnDefinition, ForeignKey, TableDefinition
from sureflow.io.protocol import TableName
from sureflow.plan.types import marks_in

Mappings = Mapping[str, tuple[TargetMapping, ...]]


@dataclass(frozen=True, slots=True)
class _Copy:
    source: TableDefinition
    table: TableName
    columns: Mapping[str, str]
    """The target's name for each column that is read."""
    route: tuple[str, str | None]
    """The source's connection and the target's."""

    def renamed(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Return the target's names, or none if a column is not copied."""
        return tuple(map(self.columns.__getitem__, names)) if set(names) <= {*self.columns} else ()


def with_definitions(graph: Graph, mappings: Mappings) -> Mappings:
    connections = {
        flow: listing["connection"]
        for listing in graph.listed.values()
        for flow in listing["flows"]
    }
    copies = {}
    for flow in graph.flows:
        source = graph.sources[flow.copies] if flow.copies else None
        if source and (definition := source.reader.definition()):
            table = mappings[flow.name][0].table
            columns = dict(zip(source.table.schema.names, table.schema.names, strict=True))
            route = connections[flow.name], flow.connection
            copies[flow.name] = _Copy(definition, table.name, columns, route)
    parents = {(copy.route, copy.source.name): copy for copy in copies.values()}
    defined = dict(mappings)
    for name, copy in copies.items():
        (mapping,) = mappings[name]
        definition = _for_target(copy, parents)
        is_native = definition.origin == graph.targets[copy.route[1] or ""].kind
        translated = {
            name: column
            for name in copy.columns
            if (column := copy.source.columns.get(name)) and not (is_native and column.native)
        }
        lost = _lost_in_translation(mapping, copy, translated)
        definition = replace(definition, native_parts=[*definition.native_parts, *lost])
        table = replace(mapping.table, definition=definition)
        defined[name] = (replace(mapping, table=table),)
    return defined


def _lost_in_translation(
    mapping: TargetMapping, copy: _Copy, translated: Mapping[str, ColumnDefinition]
) -> list[tuple[str, None]]:
    """An enum, a collation or another type of the source's own becomes plain text elsewhere."""
    columns: dict[str, list[str]] = {}
    for name, field in zip(copy.columns, mapping.output.schema, strict=True):
        for mark in marks_in(field.type) if name in translated else ():
            if mark.labels or mark.unknown or mark.merges_texts:
                columns.setdefault(mark.name, []).append(f"`{field.name}`")
    lost = [f"the type {name} of {', '.join(names)}" for name, names in columns.items()]
    lost += (what for column in translated.values() for what in column.native_only)
    return [(what, None) for what in lost]


def _for_target(
    copy: _Copy, parents: Mapping[tuple[tuple[str, str | None], TableName], _Copy]
) -> TableDefinition:
    source = copy.source
    # A statement of the source's own has the old names in it.
    keeps_names = all(old == new for old, new in copy.columns.items())
    parts = [(what, sql if keeps_names else None) for what, sql in source.native_parts]
    keys: list[ForeignKey] = []
    for key in source.foreign_keys:
        parent = parents.get((copy.route, key.parent))
        own, theirs = copy.renamed(key.columns), parent and parent.renamed(key.parent_columns)
        if parent and own and theirs:
            keys.append(replace(key, columns=own, parent=parent.table, parent_columns=theirs))
        else:
            parts.append((f"{key}, which is not copied", None))
    for own in (source.primary_key, *(index.columns for index in source.indexes)):
        if own and not copy.renamed(own):
            parts.append((f"the key or index on ({', '.join(own)}), which is not read", None))
    indexes = (replace(index, columns=copy.renamed(index.columns)) for index in source.indexes)
    return replace(
        source,
        columns={
            new: source.columns.get(old, ColumnDefinition()) for old, new in copy.columns.items()
        },
        primary_key=copy.renamed(source.primary_key),
        indexes=[index for index in indexes if index.columns],
        foreign_keys=keys,
        native_parts=parts,
    )

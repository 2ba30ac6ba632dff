"""The tables of a project and what reads what, worked out before anything is bound or opened."""

import graphlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sureflow.errors import BindError, Place, ProjectError
from sureflow.errors.diagnostic import UserText, suggest
from sureflow.frontends.rules import tables_named
from sureflow.frontends.sql import tables_read
from sureflow.graph.expect import names_in
from sureflow.io.files import is_file_pattern
from sureflow.io.files.input_files import ENDINGS
from sureflow.io.protocol import TableName
from sureflow.io.registry import store_type
from sureflow.project.document import Text, invalid, read_text
from sureflow.project.python_flows import tables_of_transform
from sureflow.project.spec import AssertionSpec, FlowSpec, ProjectSpec, SourceSpec, TableSpec

_DRIVERS = ("from_", "sql", "file", "python")


@dataclass(frozen=True, slots=True)
class PlannedTable:
    name: str
    table: TableName | None
    spec: TableSpec


@dataclass(frozen=True, slots=True)
class PlannedFlow:
    name: Text
    spec: FlowSpec
    connection: str | None
    tables: tuple[PlannedTable, ...]
    query: UserText | None

    @property
    def dialect(self) -> str:
        return str(self.spec.dialect or "duckdb")

    @property
    def siblings(self) -> dict[str, str]:
        """What the flow's own rules and expectations may call its tables."""
        names = {str(self.name): self.tables[0].name} if len(self.tables) == 1 else {}
        for planned in self.tables:
            stored = (
                [planned.table.name, f"{self.connection}.{planned.table}"] if planned.table else []
            )
            names |= dict.fromkeys([*stored, planned.name], planned.name)
        return names


class Names:
    """A flow's table goes by the flow's name, or by its own if the flow has several.

    Where it is free, a table's own name and `connection.table` mean that table too.
    """

    def __init__(self, spec: ProjectSpec, folder: Path) -> None:
        self._spec, self._folder = spec, folder
        self.sources: dict[str, SourceSpec] = {str(name): s for name, s in spec.sources.items()}
        self._meanings: dict[str, str] = {}
        for name in (*spec.sources, *spec.flows):
            if name.casefold() in self._meanings:
                raise invalid(
                    f"two sources or flows are named `{name}`", name, "rename one", "SF320"
                )
            self._meanings[name.casefold()] = str(name)
        self.flows = {str(name): self._plan(name) for name in spec.flows}
        self.makers = {table.name: flow for flow in self.flows.values() for table in flow.tables}
        self._written: dict[tuple[str, str, str], tuple[PlannedFlow, str]] = {}
        self._add_aliases()
        self.reads = cache(self._reads)

    def resolve(self, name: str, place: Place | None, reader: PlannedFlow | None = None) -> str:
        """The graph's name for a table. A file or `connection.table` becomes a source."""
        found = self._meanings.get(name.casefold())
        connection = name.partition(".")[0]
        outside = is_file_pattern(name) or ("." in name and connection in self._spec.connections)
        # A flow that reads the table which it writes reads it as it was before the run.
        if found is not None and not (outside and reader and self.makers.get(found) is reader):
            return found
        if not outside:
            known = [
                *self.sources,
                *self.makers,
                *(f"{c}.{name.partition('.')[2]}" for c in self._spec.connections if "." in name),
            ]
            message = f"there is no source or flow `{name}`"
            raise BindError(message, code="SF102", place=place, next_step=suggest(name, known))
        self._refuse_second_spelling(name, place, reader)
        written = (
            UserText(str(name), place.file, place.line or 1, place.column or 1)
            if place
            else UserText(str(name))
        )
        self.sources.setdefault(str(name), SourceSpec.model_validate({"from": Text.at(written)}))
        return str(name)

    def location(self, connection: str) -> str:
        """A text that is equal for all connections to the same place."""
        spec = self._spec.connections[connection]  # type: ignore[index]
        scheme, _, path = spec.url.partition(":")
        kind = store_type(scheme)
        if kind and kind.takes_path and path and "://" not in spec.url:
            path = os.path.realpath(self._folder / os.path.expanduser(path))  # noqa: PTH111
        return repr((scheme, path, sorted(spec.options.items())))

    def stored_as(self, connection: str, table: TableName) -> tuple[str, str, str]:
        scheme = self._spec.connections[connection].url.partition(":")[0]  # type: ignore[index]
        kind = store_type(scheme)
        schema = table.schema or (kind.default_schema if kind else "")
        return self.location(connection), schema.casefold(), table.name.casefold()

    def _refuse_second_spelling(
        self, name: str, place: Place | None, reader: PlannedFlow | None
    ) -> None:
        """Refuse a second name for a flow's table, which would read it as it was before the run."""
        connection, _, table = name.partition(".")
        if connection not in self._spec.connections or not all(table.split(".")):
            return
        flow, spelled = self._written.get(
            self.stored_as(connection, TableName.parse(table)), (reader, "")
        )
        if flow is not reader:
            raise ProjectError(
                f"`{name}` is the table that flow `{flow and flow.name}` writes as `{spelled}`",
                code="SF320",
                place=place,
                next_step="spell it alike in both places",
            )

    def writer_of(self, source: str) -> PlannedFlow | None:
        """The flow that writes the table which a source reads."""
        connection, _, table = self.sources[source].from_.partition(".")
        if connection not in self._spec.connections or not all(table.split(".")):
            return None
        found = self._written.get(self.stored_as(connection, TableName.parse(table)))
        return found[0] if found else None

    def connections_used(self) -> set[str]:
        """Those of the whole project, whichever part of it runs."""
        for flow in self.flows:
            self.reads(flow)
        for assertion in (*self._spec.validate_.values(), *self._spec.verify.values()):
            self.assertion_reads(assertion)
        for source in [*self.sources]:
            self.source_reads(source)
        read = {source.from_.partition(".")[0] for source in self.sources.values()}
        return read | {flow.connection for flow in self.flows.values() if flow.connection}

    def split_table(self, text: Text) -> tuple[str, TableName]:
        connection, _, table = text.partition(".")
        if not table or "" in table.split("."):
            raise invalid(f"`{text}` is not a table", text, "write `connection.table`", "SF311")
        if connection not in self._spec.connections:
            advice = suggest(connection, self._spec.connections)
            if table.lower() in (*ENDINGS, "xls", "ods", "xml", "avro", "orc"):
                advice += f"; a source may be a file that ends in .{', .'.join(ENDINGS)}"
            raise invalid(f"there is no connection `{connection}`", text, advice, "SF311")
        return connection, TableName.parse(table)

    def in_order(self, wanted: Iterable[str]) -> list[PlannedFlow]:
        """The flows that make the wanted tables and all that they read, each after its inputs."""
        needs: dict[str, list[str]] = {}
        pending = [self.makers[name] for name in wanted if name in self.makers][::-1]
        while pending:
            flow = pending.pop()
            if flow.name not in needs:
                read = self.reads(str(flow.name)).values()
                upstream = [self.makers[name] for name in read if name in self.makers]
                needs[str(flow.name)] = [str(other.name) for other in upstream]
                pending += upstream
        try:
            return [self.flows[name] for name in graphlib.TopologicalSorter(needs).static_order()]
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            message = "flows read each other in a cycle: " + " reads ".join(cycle)
            raise invalid(message, self.flows[cycle[0]].name, "break the circle", "SF321") from None

    def assertion_reads(self, spec: AssertionSpec) -> dict[str, str]:
        named = dict(tables_read(spec.query.origin)) if spec.query else {}
        named |= {spec.table: spec.table.place} if spec.table else {}
        named |= _in_rules(spec.rules)
        return {str(name): self.resolve(name, place) for name, place in named.items()}

    def source_reads(self, name: str) -> dict[str, str]:
        named = _in_rules(self.sources[name].requires)
        found = {table: self.resolve(table, place) for table, place in named.items()}
        for table in (table for table, meaning in found.items() if meaning in self.makers):
            raise BindError(
                f"source `{name}` is validated before `{table}` is built",
                code="SF102",
                place=named[table],
                next_step="state the rule in a flow's `ensures`, or under `verify`",
            )
        return found

    def _reads(self, flow_name: str) -> dict[str, str]:
        """Each table that a flow names, as written, and its name in the graph."""
        flow = self.flows[flow_name]
        spec = flow.spec
        named: dict[str, Place] = (
            tables_read(flow.query, dialect=flow.dialect) if flow.query else {}
        )
        texts = [spec.from_, *(lookup.from_ for lookup in spec.join.values()), *spec.requires]
        named |= {str(text): text.place for text in texts if text}
        named |= _in_rules(rule for rules in spec.requires.values() for rule in rules)
        if spec.python:
            named |= dict.fromkeys(
                tables_of_transform(spec.python, self._folder), spec.python.place
            )
        own = {name.casefold() for name in flow.siblings}
        for name, place in _in_rules(r for t in flow.tables for r in t.spec.ensures).items():
            # In a flow of one table, a name that an input also has means the input.
            if name.casefold() not in own or (len(flow.tables) == 1 and self._is_other(name, flow)):
                named.setdefault(name, place)
        for text in spec.expect.values():
            named |= {n: text.place for n in names_in(text) if n in self._spec.sources}
        return {name: self.resolve(name, place, flow) for name, place in named.items()}

    def _is_other(self, name: str, flow: PlannedFlow) -> bool:
        return self._meanings.get(name.casefold(), flow.tables[0].name) != flow.tables[0].name

    def _plan(self, name: Text) -> PlannedFlow:
        spec = self._spec.flow(name)
        drivers = [key.rstrip("_") for key in _DRIVERS if getattr(spec, key)]
        if len(drivers) != 1:
            has = " and ".join(f"`{key}`" for key in drivers) or "nothing to drive it"
            advice = "give it one of `from`, `sql`, `file` and `python`"
            raise invalid(f"flow `{name}` has {has}", name, advice, "SF322")
        query = spec.sql.origin if spec.sql else None
        if spec.file:
            path = self._folder / spec.file
            query = UserText(read_text(path, spec.file), str(path))
        targets = [self.split_table(text) for text in spec.to]
        if len({connection for connection, _ in targets}) > 1:
            message = f"the tables of flow `{name}` are published together, so in one connection"
            raise invalid(message, name, "use one flow for each connection", "SF322")
        tables = tuple(self._tables(name, spec, targets)) or (PlannedTable(str(name), None, spec),)
        return PlannedFlow(name, spec, targets[0][0] if targets else None, tables, query)

    def _tables(
        self, name: Text, spec: FlowSpec, targets: list[tuple[str, TableName]]
    ) -> Iterator[PlannedTable]:
        beside = {key: getattr(spec, key) for key in TableSpec.model_fields if getattr(spec, key)}
        if spec.columns == {}:
            raise invalid(f"flow `{name}` has no `columns`", name, "list some, or remove the key")
        if len(targets) > 1 and (misplaced := set(beside) - {"latest_by"}):
            message = f"flow `{name}` has several tables, so `{min(misplaced)}` belongs under one"
            raise invalid(message, name, "move it under the table that it is about", "SF322")
        for position, ((connection, table), own) in enumerate(
            zip(targets, spec.to.values(), strict=True)
        ):
            shared = beside if position == 0 else {}
            if twice := set(shared) & own.model_fields_set:
                raise invalid(
                    f"flow `{name}` has `{min(twice)}` twice", name, "remove one", "SF322"
                )
            output = str(name)
            if len(targets) > 1:
                free = self._meanings.get(table.name.casefold(), name) == name
                free = free and not self._starts_with_connection(table.name)
                output = table.name if free else f"{connection}.{table}"
                self._meanings[output.casefold()] = output
            yield PlannedTable(output, table, own.model_copy(update=shared))

    def _add_aliases(self) -> None:
        for flow in self.flows.values():
            if self._meanings[flow.name.casefold()] not in self.makers:
                self._meanings[flow.name.casefold()] = flow.tables[0].name
            for table in (planned.table for planned in flow.tables if planned.table):
                stored = self.stored_as(flow.connection or "", table)
                spelled = f"{flow.connection}.{table}"
                if stored in self._written:
                    other, first = self._written[stored]
                    message = f"flows `{other.name}` and `{flow.name}` both write `{first}`"
                    raise invalid(message, flow.name, "write each table from one flow", "SF320")
                self._written[stored] = flow, spelled
            own = {planned.table.name for planned in flow.tables if planned.table}
            for alias, meaning in flow.siblings.items():
                if not (alias in own and self._starts_with_connection(alias)):
                    self._meanings.setdefault(alias.casefold(), meaning)

    def _starts_with_connection(self, name: str) -> bool:
        """A table that is named `shop.orders` must not stand for the table `orders` of `shop`."""
        return any(name.casefold().startswith(f"{c.casefold()}.") for c in self._spec.connections)


def _in_rules(rules: Iterable[Text]) -> dict[str, Place]:
    return {table: rule.place for rule in rules for table in tables_named(rule.origin)}

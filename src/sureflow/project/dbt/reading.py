"""The plan of each model and test, over tables that are named as the project names them."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from sureflow.errors import BindError, Diagnostic
from sureflow.errors.diagnostic import UserText
from sureflow.frontends.builders import project
from sureflow.frontends.elsewhere import Assumed, EngineSettings
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.sql.scope import Lenient
from sureflow.frontends.sql.warehouse import bind_warehouse_query, column_type, columns_read
from sureflow.frontends.unknowns import OTHER_COLUMNS, UNKNOWN, forgotten
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Known, Literal, Opaque
from sureflow.plan.fingerprint import digest
from sureflow.plan.logic import TRUE
from sureflow.plan.relations import Alias, Plan, Project, Scan, schema_of
from sureflow.plan.traversal import bottom_up, rename_tables, tables
from sureflow.plan.types import Field, Schema, Type
from sureflow.project.dbt.cache import Cache
from sureflow.project.dbt.hashes import hashed_parts
from sureflow.project.dbt.hooks import own_functions, why_not_its_select
from sureflow.project.dbt.manifest import Manifest, Node
from sureflow.project.dbt.quotients import with_rounded_quotients
from sureflow.project.dbt.selections import branches
from sureflow.project.dbt.storage import Values, as_read_back, cut_to
from sureflow.semantics import calls

_PART = r'"(?:[^"]|"")+"|`[^`]+`|\[[^\]]+\]|[\w$-]+'
_DOTTED = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))*")
_ROUNDS = re.compile(r"(time|interval).*\(\s*[0-5]\s*\)", re.I)
"""A type that keeps fewer digits of a second than ours."""
_SIZED_TEXT = re.compile(r"(?:varchar|varying)\s*\(\s*(\d+)", re.I)
_CUT_TEXT = ("postgres", "spark", "databricks", "mysql")
_UNDECLARED = " (not by ref)"


@dataclass(frozen=True, slots=True)
class Read:
    plan: Plan
    skipped: tuple[Diagnostic, ...] = ()
    """Why each of its tables or CTEs that is taken for any rows at all could not be read."""
    key: str = ""
    """A digest of all that the plan was read from."""


class Reader:
    """Each table must be added before what reads it."""

    def __init__(
        self,
        manifest: Manifest,
        settings: EngineSettings,
        assume: Collection[str],
        cache: Cache | None = None,
    ) -> None:
        self._cache = cache or Cache()
        self._schema_keys: dict[int, tuple[Schema, str]] = {}
        self.manifest, self.dialect = manifest, manifest.dialect
        self.schemas: dict[str, Schema] = {}
        self.used: dict[str, set[str]] = defaultdict(set)
        """By a node's id, the user's statements about the warehouse that its plan rests on."""
        self._missed: dict[str, set[str]] = defaultdict(set)
        self._assumed = Assumed(settings, assume)
        self._functions = own_functions(manifest)
        self._types: dict[str, Type] = {}
        self.views_of_quotients: dict[str, list[str]] = {}
        """Their columns that give readers more digits than a table would."""
        self._built = {lookup_name(node): node for node in manifest.tables.values() if node.catalog}
        self._readers: dict[str, list[Node]] = defaultdict(list)
        for node in (*manifest.tables.values(), *manifest.tests):
            for parent in node.parents:
                self._readers[parent].append(node)

    def stored(self, node: Node) -> Schema:
        """The columns of a table that is not known by its query."""
        built = node if node.catalog else self._built.get(lookup_name(node))
        if built and built.catalog:
            return self._schema(built.catalog.items())
        return self._guessed(node)

    def model(self, node: Node, sql: str | None = None) -> Read:
        """`sql` is another branch of its query than the compiled one."""
        if node.raw.get("language") == "python" or not node.sql:
            why = (
                "it is written in Python" if node.sql else "the manifest has no compiled SQL of it"
            )
            raise BindError(why, next_step="run `dbt docs generate`" * (not node.sql) or None)
        read = self.query(node, sql or node.sql)
        plan = read.plan
        if self.dialect.rounds_stored_quotients:
            views, is_stored = self.views_of_quotients, not node.is_view
            plan, unrounded = with_rounded_quotients(plan, views, is_stored=is_stored)
            views[node.name] = unrounded
            seen = [views.get(name) for name in tables(plan)]
            read = replace(read, key=digest(read.key, is_stored, seen))
        return replace(read, plan=self._as_stored(node, plan))

    def as_written_to(self, node: Node, plan: Plan, schema: Schema) -> Plan:
        """The rows of `plan` once they are in the table, whose columns are those of `schema`."""
        named = {column.name.lower(): column for column in plan.columns}
        values: list[tuple[str, Expr]] = []
        for field in schema:
            value: Expr | None = named.get(field.name.lower())
            if value is not None and node.catalog.get(field.name):
                value = self._converted(value, node.catalog[field.name])
            if value is None:
                value = Opaque(field.name.lower(), "", (TRUE,), field.type)
            values.append((field.name, forgotten(value, field.type)))
        return project(plan, values)

    def schema_key(self, name: str) -> str:
        schema = self.schemas[name]
        if id(schema) not in self._schema_keys:
            fields = [(f.name, str(f.type), t.marks_in(f.type)) for f in schema]
            self._schema_keys[id(schema)] = (schema, digest(fields))
        return self._schema_keys[id(schema)][1]

    def query(self, node: Node, sql: str, parents: Iterable[Node] = ()) -> Read:
        """dbt orders only what is named by `ref`, so any other table is read with no rules."""
        declared = self.with_ephemerals(parents or self.manifest.parents_of(node))
        declared = [parent for parent in declared if parent.name in self.schemas]
        names = {lookup_name(parent): parent.name for parent in declared}
        sql = _with_plain_names(sql, declared)
        lowered = sql.lower()
        _refuse_twins(declared, lowered)
        for path, other in self._built.items():
            if path not in names and path.rpartition(".")[2] in lowered:
                names[path] = other.name + _UNDECLARED
                if names[path] not in self.schemas:
                    self.schemas[names[path]] = self.stored(other)
        expected, is_test = tuple(node.catalog or node.columns), node.id not in self.manifest.tables
        file = self.manifest.root / (node.raw.get("compiled_path") or f"{node.name}.sql")
        scope = [(path, name, self.schema_key(name)) for path, name in names.items()]
        key = digest(sql, str(file), scope, expected, is_test, self._functions)

        def bind() -> tuple[Read, set[str], set[str]]:
            assumed = replace(self._assumed, used=set(), missed=set())
            options = Lenient(expected, self._functions, assumed, is_test=is_test)
            plan = bind_warehouse_query(
                UserText(sql, str(file)),
                {path: self.schemas[name] for path, name in names.items()},
                self.dialect,
                options,
                [path for path in names if path.startswith("__dbt__cte__")],
            )
            read = Read(rename_tables(plan, names), tuple(dict.fromkeys(options.skipped)), key)
            return read, assumed.used, assumed.missed

        read, used, missed = self._cache.get(("read", key), bind)
        self.used[node.id] |= used
        self._missed[node.id] |= missed
        return read

    def unstated(self) -> dict[str, int]:
        """Each statement that was not made, and how many queries it would tell more of."""
        return dict(
            sorted(Counter(name for each in self._missed.values() for name in each).items())
        )

    def type_of(self, written: str | None) -> Type:
        if written and written not in self._types:
            self._types[written] = column_type(written, self.dialect)
        return self._types[written] if written else UNKNOWN

    def _schema(self, columns: Iterable[tuple[str, str | None]]) -> Schema:
        return Schema(tuple(Field(name, self.type_of(written)) for name, written in columns))

    def with_ephemerals(self, parents: Iterable[Node]) -> list[Node]:
        """dbt writes out an ephemeral model's own ephemeral parents, too."""
        found = list(parents)
        for node in found:
            if node.materialized == "ephemeral":
                found += [p for p in self.manifest.parents_of(node) if p not in found]
        return found

    def _as_stored(self, node: Node, plan: Plan) -> Plan:
        """A table with a contract has the declared columns, and converts each value to its type."""
        values: list[tuple[str, Expr]] = [(column.name, column) for column in plan.columns]
        is_enforced = (node.raw.get("contract") or {}).get("enforced")
        built = {name.lower(): written for name, written in node.catalog.items()}
        if self.dialect.native:
            values = _without_hidden(values, list(built))
        if is_enforced and node.materialized in ("table", "incremental", "external"):
            declared = {name.lower(): c.get("data_type") for name, c in node.columns.items()}
            for index, column in enumerate(plan.columns):
                written = declared.get(column.name.lower()) or ""
                written = written if "(" in written else built.get(column.name.lower(), written)
                bare = self.dialect.bare_decimal
                if bare and "(" not in written and self.type_of(written) == UNSCALED:
                    # The catalog may not show it, but the column was made with the default scale.
                    written = f"decimal({bare.precision}, {bare.scale})"
                value, size = self._converted(column, written), _SIZED_TEXT.search(written)
                is_sized = size and value is column and self.dialect.name in _CUT_TEXT
                if size and is_sized and not self._is_never_cut(node, plan, column, int(size[1])):
                    value = cut_to(value, int(size[1]))
                values[index] = (column.name, value)
            # dbt stores the columns in the contract's order, not in the query's.
            places = {name: index for index, name in enumerate(declared)}
            values.sort(key=lambda item: places.get(item[0].lower(), len(places)))
        if node.catalog and any(name == OTHER_COLUMNS for name, _ in values):
            # The catalog tells what the `*` of an unknown table held.
            named = {name.lower(): value for name, value in values}
            if all(name.lower() in named for name in node.catalog):
                values = [(name, named[name.lower()]) for name in node.catalog]
        types = {name: self.type_of(written) for name, written in built.items()}
        return project(plan, as_read_back(node, values, types, self.manifest))

    def _is_never_cut(self, node: Node, plan: Plan, column: Column, length: int) -> bool:
        """Whether it is a hash, which has no spaces, or copies a column that is no longer."""
        table, name = _origins(plan).get(column, ("", ""))
        catalogs = (p.catalog for p in self.manifest.parents_of(node) if p.name == table)
        written = (of for each in catalogs for own, of in each.items() if own == name)
        if size := _SIZED_TEXT.search(next(written, "")):
            return int(size[1]) <= length
        return all(hashed_parts(value) for _, [value] in branches(plan, [column]))

    def _converted(self, value: Expr, written: str) -> Expr:
        to = self.type_of(written)
        if not written or to == UNKNOWN:
            return value
        if value.type == t.NULL:
            return Literal(None, to)
        # One stand-in may hold several types, and a size may cut or round.
        is_same = value.type == to and not _ROUNDS.search(written)
        is_same &= not (to == UNSCALED and "(" in written)
        is_widened = isinstance(value.type, t.Integer | t.Decimal) and value.type != UNSCALED
        is_widened &= isinstance(to, t.Integer | t.Decimal) and t.scale_of(to) >= t.scale_of(
            value.type
        )
        if is_same:
            return value
        if (
            is_widened or (isinstance(value.type, t.Integer) and to == t.STRING)
        ) and self.dialect.conversions_raise:
            return calls.cast(value, to)
        known = Known(strict=self.dialect.conversions_raise and value.type != t.JSON)
        if all(isinstance(each, t.Integer | t.Decimal) for each in (value.type, to)):
            known, spelling = replace(known, keeps_sign=True), f"convert {written.lower()}"
            return Opaque("convert", spelling, (value,), to, pure=spelling, known=known)
        return Opaque("convert", "", (value,), to, known=known)

    def _guessed(self, node: Node) -> Schema:
        """With no catalog entry, a table has the columns that are documented or read."""
        stated = {name: column.get("data_type") for name, column in node.columns.items()}
        stated |= node.config.get("column_types") or {}
        types = {name.lower(): self.type_of(written) for name, written in stated.items()}
        readers = [reader for reader in self._readers[node.id] if reader.sql]
        for reader in readers:
            sql = _with_plain_names(reader.sql or "", [node])
            find = functools.partial(
                columns_read, sql, lookup_name(node), self.dialect, reader.catalog
            )
            with suppress(BindError):
                for name in self._cache.get(
                    ("columns", sql, lookup_name(node), reader.catalog), find
                ):
                    types.setdefault(name, UNKNOWN)
        types[OTHER_COLUMNS] = UNKNOWN
        self.schemas[node.name] = Schema(tuple(Field(*item) for item in types.items()))
        for reader in readers:
            if reader.parents == [node.id] and not why_not_its_select(reader, self.manifest):
                with suppress(BindError):
                    types |= self._copied_types(reader, node)
        return Schema(tuple(Field(*item) for item in types.items()))

    def _copied_types(self, reader: Node, node: Node) -> dict[str, Type]:
        """A column has the type that the catalog gives to a plain copy of it."""
        plan = self.model(reader).plan
        origins = {c: name for c, (table, name) in _origins(plan).items() if table == node.name}
        built = {name.lower(): written for name, written in reader.catalog.items()}
        return {
            origins[column]: self.type_of(built[column.name.lower()])
            for column in plan.columns
            if column in origins and column.type == UNKNOWN and column.name.lower() in built
        }

    def agrees_with_catalog(self, node: Node, plan: Plan, column: str | None) -> bool:
        """Whether the table that was last built has the query's columns, and `column` its type."""
        ours, built = schema_of(plan), self._schema(node.catalog.items())
        if [name.lower() for name in ours.names] != [name.lower() for name in built.names]:
            return False
        pairs = zip(ours, built, strict=True)
        return all(a.type == b.type for a, b in pairs if a.name.lower() == (column or "").lower())


def _without_hidden(values: Values, built: list[str]) -> Values:
    """An earlier field of a struct of unknown type took the name `a`, if DuckDB stored an `a_1`."""
    names = [name.lower() for name, _ in values]
    doubled = {name for name in names if f"{name}_1" in built and f"{name}_1" not in names}
    are_all_stored = True
    found: Values = []
    for name, value in values:
        is_hidden = name.lower() in doubled and not are_all_stored
        found.append((name, Opaque("field", "", (value,), UNKNOWN) if is_hidden else value))
        are_all_stored &= name.lower() in built
    return found


def _origins(plan: Plan) -> dict[Column, tuple[str, str]]:
    """The table and the name of the column that each plain copy is of."""
    origins: dict[Column, tuple[str, str]] = {}
    for part in bottom_up(plan):
        copies: Iterable[tuple[Column, Expr]] = ()
        if isinstance(part, Scan):
            named = zip(part.columns, part.schema.names, strict=True)
            origins |= {column: (part.table, name) for column, name in named}
        elif isinstance(part, Project):
            copies = part.items
        elif isinstance(part, Alias):
            copies = zip(part.columns, part.source.columns, strict=True)
        origins |= {c: origins[e] for c, e in copies if isinstance(e, Column) and e in origins}
    return origins


def _refuse_twins(tables: Collection[Node], lowered_sql: str) -> None:
    """The binder ignores the case of a name, by which a warehouse may tell two of them apart."""
    quoted = {t.relation for t in tables if t.relation[-1] in '"`]'}
    for names in (quoted, *(table.catalog for table in tables)):
        for name, count in Counter(map(str.lower, names)).items():
            if count > 1 and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", lowered_sql):
                message = f"several tables or columns are named {name}, apart from their case"
                raise BindError(message, code="SF104", next_step="rename one")


def lookup_name(node: Node) -> str:
    """The name under which the binder looks a table up."""
    if not _DOTTED.fullmatch(node.relation):
        return "external_" + re.sub(r"\W", "_", node.id).lower()
    return _unquoted(node.relation)


def _unquoted(dotted: str) -> str:
    parts = re.findall(_PART, dotted)
    return ".".join(p[1:-1].replace('""', '"') if p[0] in '"`[' else p for p in parts).lower()


def _with_plain_names(sql: str, tables: Iterable[Node]) -> str:
    """dbt-duckdb spells an external source as a file's name, or as a call that reads it."""
    for node in sorted(tables, key=lambda node: -len(node.relation)):
        if not _DOTTED.fullmatch(node.relation):
            sql = sql.replace(node.relation, lookup_name(node) + "\n" * node.relation.count("\n"))
    return sql

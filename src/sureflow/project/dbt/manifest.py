"""What dbt's `manifest.json` and `catalog.json` say of a project's tables and tests."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sureflow.errors import BindError, Diagnostic, ProjectError
from sureflow.frontends.sql.dialects import dialect_named
from sureflow.frontends.sql.dialects.dialect import Dialect

Json = Mapping[str, Any]

STANDS_FOR = "sureflow_stands_for"
_TABLES = ("model", "snapshot", "seed", "source")
_DIALECTS = {
    **dict.fromkeys(("sqlserver", "synapse"), "tsql"),
    **dict.fromkeys(("alloydb", "greenplum", "timescaledb"), "postgres"),
    **dict.fromkeys(("glue", "fabricspark"), "spark"),
    "motherduck": "duckdb",
    "mariadb": "mysql",
}
_BASE_PACKAGES = ("dbt", "dbt_postgres", "dbt_spark", "dbt_fabric")
"""Those on which other adapters build."""
_OTHER_NULLS = {
    **dict.fromkeys(("oracle", "exasol"), "an empty text is NULL there"),
    "clickhouse": "an outer join fills in defaults there, and not NULL",
}
_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.S)
_VALUE = re.compile(r"(?:(\w+)\.)?(\w+)")
_CALLED = re.compile(r"""\w+(?=\s*\(|['"])""")
"""A name that a macro calls, or quotes for `dispatch`."""
_EMPTIED = re.compile(r"\swhere false limit 0\)")
_COMPILE = "run `dbt docs generate`, which compiles every model and test, and writes the catalog"


@dataclass(frozen=True, eq=False)
class Node:
    """A model, snapshot, seed, source or test."""

    id: str
    name: str
    """Unlike dbt's own, that of no other table."""
    raw: Json
    catalog: Mapping[str, str] = field(default_factory=dict)
    """Each column's type in the warehouse, in order. Empty if the table is not built."""

    @property
    def kind(self) -> str:
        return str(self.raw["resource_type"])

    @property
    def config(self) -> Json:
        return self.raw.get("config") or {}

    @property
    def materialized(self) -> str:
        return "snapshot" if self.kind == "snapshot" else str(self.config.get("materialized"))

    @property
    def is_input(self) -> bool:
        return self.kind in ("seed", "source")

    @property
    def is_view(self) -> bool:
        """Its query runs whenever it is read."""
        return self.materialized in ("view", "ephemeral")

    @property
    def sql(self) -> str | None:
        return self.raw.get("compiled_code") or self.raw.get("compiled_sql")

    @property
    def template(self) -> str:
        """The text of its file, with the Jinja in it."""
        return str(self.raw.get("raw_code") or self.raw.get("raw_sql") or "")

    def hooks(self, when: str) -> list[str]:
        """Those of `pre` or `post`, with their Jinja."""
        hooks = self.config.get(f"{when}-hook") or self.config.get(f"{when}_hook") or []
        return [hook["sql"] if isinstance(hook, dict) else str(hook) for hook in hooks]

    @property
    def parents(self) -> list[str]:
        return list(dict.fromkeys((self.raw.get("depends_on") or {}).get("nodes") or ()))

    @property
    def columns(self) -> dict[str, Json]:
        """Those that the project documents."""
        return {name.strip('"`'): c for name, c in (self.raw.get("columns") or {}).items()}

    @property
    def relation(self) -> str:
        """The table as compiled SQL spells it."""
        if self.materialized == "ephemeral":
            return f"__dbt__cte__{self.raw.get('alias') or self.raw['name']}"
        own = self.raw.get("identifier") or self.raw.get("alias") or self.raw["name"]
        parts = (self.raw.get("database"), self.raw.get("schema"), own)
        return str(self.raw.get("relation_name") or ".".join(filter(None, parts)))

    @property
    def file(self) -> str | None:
        """Where an `external` model is written, if the profile names no other root."""
        if self.materialized != "external":
            return None
        own = (
            f"{self.raw.get('alias') or self.raw['name']}.{self.config.get('format') or 'parquet'}"
        )
        return posixpath.normpath(str(self.config.get("location") or own))

    @property
    def reference(self) -> str:
        """As the project's own files name it."""
        if self.kind == "source":
            return f"source({self.raw['source_name']!r}, {self.raw['name']!r})"
        version = self.raw.get("version")
        return f"ref({self.raw['name']!r}{'' if version is None else f', v={version!r}'})"


@dataclass(frozen=True, eq=False)
class Manifest:
    root: Path
    """The project's folder."""
    dialect: Dialect
    adapter: str
    tables: Mapping[str, Node]
    tests: tuple[Node, ...]
    macros: Mapping[str, Json]
    nodes: Mapping[str, Json]
    """All that a selector can select."""
    warnings: tuple[Diagnostic, ...] = ()
    version: tuple[int, ...] = ()
    """Of the dbt that wrote it, if it says so."""
    name: str = ""
    """Of the project, as against the packages that it installs."""
    functions: Mapping[str, Json] = field(default_factory=dict)
    unbuilt: frozenset[str] = frozenset()
    """The ids of the project's tables that may not have existed when it was compiled."""

    @cached_property
    def own_macros(self) -> frozenset[str]:
        """The names of all macros but those of dbt and its adapters."""
        return frozenset(str(m.get("name")) for m in self.macros.values() if self._is_own(m))

    @cached_property
    def shared_files(self) -> frozenset[str]:
        """Those that several models write, which dbt allows."""
        counts = Counter(node.file for node in self.tables.values())
        return frozenset(file for file, count in counts.items() if file and count > 1)

    def _is_own(self, macro: Json) -> bool:
        return macro.get("package_name") not in (*_BASE_PACKAGES, f"dbt_{self.adapter}")

    @cached_property
    def _macro_ids(self) -> dict[str, list[str]]:
        """By id, by name, and by the name under which `dispatch` finds a macro."""
        found: dict[str, list[str]] = {}
        for id_, macro in self.macros.items():
            name = str(macro.get("name"))
            for key in {id_, name, name.partition("__")[2] or name}:
                found.setdefault(key, []).append(id_)
        return found

    def with_macros(self, texts: Sequence[str] = (), called: Iterable[str] = ()) -> list[str]:
        """The texts, and the source of each macro that they or the `called` macros may run.

        dbt's own are left out, but followed, since the project may override what they call.
        """
        words = re.findall(r"\w+", " ".join(filter(_TAG.search, texts)))
        names, sources = [*called, *words], {}
        seen: set[str] = set()
        for name in names:
            for id_ in set(self._macro_ids.get(name, ())) - seen:
                seen.add(id_)
                macro = self.macros[id_]
                names += [str(macro.get("name")), *called_macros(macro)]
                if self._is_own(macro):
                    sources[id_] = macro.get("macro_sql") or ""
                    tags = "".join(_TAG.findall(sources[id_]))
                    names += _CALLED.findall(tags)
                    # Any other name may be a macro that is passed on as a value.
                    near = (macro.get("package_name"), self.name, "dbt")
                    for package, word in set(_VALUE.findall(tags)):
                        names += (f"macro.{p}.{word}" for p in ([package] if package else near))
        return [*texts, *(sources[id_] for id_ in sorted(sources))]

    def parents_of(self, node: Node) -> list[Node]:
        """The tables that it names by `ref` or `source`."""
        return [self.tables[id_] for id_ in node.parents if id_ in self.tables]


def called_macros(raw: Json) -> list[str]:
    """The ids of the macros that dbt saw a node or a macro call."""
    return list((raw.get("depends_on") or {}).get("macros") or ())


def load_manifest(path: Path, dialect: str | None = None) -> Manifest:
    """`path` is the project's folder, the folder of its artifacts, or the manifest itself."""
    file = _find(path)
    manifest, warnings = _read(file), []
    if file.with_name("catalog.json").exists():
        catalog = _read(file.with_name("catalog.json"))
    else:
        catalog = {}
        message = "there is no catalog.json, so few columns have a type and few tests are proved"
        warnings.append(Diagnostic("SF352", message, next_step=_COMPILE, severity="warning"))
    try:
        nodes = {**manifest["nodes"], **(manifest.get("sources") or {})}
        nodes |= manifest.get("unit_tests") or {}
        nodes = {id_: n for id_, n in nodes.items() if (n.get("config") or {}).get("enabled", True)}
        nodes = _without_stand_ins(nodes)
        built = {**(catalog.get("nodes") or {}), **(catalog.get("sources") or {})}
        raws = {id_: raw for id_, raw in nodes.items() if raw["resource_type"] in _TABLES}
        uses = Counter(_name(raw).lower() for raw in raws.values())
        tables = {
            id_: Node(id_, _name(raw) if uses[_name(raw).lower()] == 1 else id_, raw, _types(entry))
            for id_, raw in raws.items()
            for entry in [built.get(id_) or {}]
        }
        tests = [Node(i, n["name"], n) for i, n in nodes.items() if n["resource_type"] == "test"]
        version = str((manifest.get("metadata") or {}).get("dbt_version") or "")
        adapter = str((manifest.get("metadata") or {}).get("adapter_type") or "")
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise _unreadable(file, f"it is not laid out as dbt writes it ({error!r})") from None
    models = [n for n in tables.values() if n.kind == "model" and n.raw.get("language") != "python"]
    if models and not any(model.sql for model in models):
        raise ProjectError(f"`{file}` holds no compiled SQL", code="SF351", next_step=_COMPILE)
    if flag := _narrowing_flag(file, manifest, [*models, *tests]):
        raise ProjectError(
            f"`{file}` was compiled with `--{flag}`, so its SQL is not that of a real build",
            code="SF351",
            next_step=_COMPILE,
        )
    folders = (file.parent, *([path] if path.is_dir() else []), file.parent / "..")
    folders += tuple(file.resolve().parents)  # `target-path` may be several folders deep.
    root = next((f for f in folders if (f / "dbt_project.yml").exists()), file.parent)
    return Manifest(
        root.resolve() if root.name == ".." else root,
        dialect_named(dialect) if dialect else _dialect(adapter),
        adapter,
        dict(sorted(tables.items())),
        tuple(sorted(tests, key=lambda test: test.id)),
        manifest.get("macros") or {},
        nodes,
        tuple(warnings),
        tuple(map(int, re.findall(r"\d+", version)[:3])),
        str((manifest.get("metadata") or {}).get("project_name") or ""),
        manifest.get("functions") or {},
        frozenset(
            id_
            for id_, node in tables.items()
            if not (node.catalog or node.kind == "source" or node.materialized == "ephemeral")
        ),
    )


def _without_stand_ins(nodes: Mapping[str, Json]) -> dict[str, Json]:
    """A test of a source that `--write-tests` declared counts for the source that it repeats."""
    originals = {}
    for id_, raw in nodes.items():
        meta = raw.get("meta") or (raw.get("config") or {}).get("meta") or {}
        original = (
            nodes.get(str(meta.get(STANDS_FOR))) if raw["resource_type"] == "source" else None
        )
        if original and original.get("relation_name") == raw.get("relation_name"):
            originals[id_] = meta[STANDS_FOR]
    found = dict(nodes)
    for id_, raw in nodes.items() if originals else ():
        parents = (raw.get("depends_on") or {}).get("nodes") or ()
        if raw["resource_type"] == "test" and (own := [p for p in parents if p in originals]):
            renamed = {"nodes": [originals.get(parent, parent) for parent in parents]}
            found[id_] = {**raw, "depends_on": renamed, "attached_node": originals[own[0]]}
    return found


def _narrowing_flag(file: Path, manifest: Json, nodes: list[Node]) -> str | None:
    """With `--empty` or `--sample`, dbt filters each input, and tests seem unable to fail."""
    for node in nodes:
        if _EMPTIED.search(node.sql or "") and not _EMPTIED.search(node.raw.get("raw_code") or ""):
            return "empty"
    with suppress(ProjectError, KeyError, TypeError, AttributeError):
        results = _read(file.with_name("run_results.json"))
        if results["metadata"]["invocation_id"] == manifest["metadata"]["invocation_id"]:
            return next((flag for flag in ("empty", "sample") if results["args"].get(flag)), None)
    return None


def _find(path: Path) -> Path:
    for file in (path, path / "target" / "manifest.json", path / "manifest.json"):
        if file.is_file():
            return file
    raise ProjectError(
        f"there is no manifest.json in `{path}` or its `target` folder",
        code="SF350",
        next_step=f"{_COMPILE}; or name the folder that holds the manifest",
    )


def _read(file: Path) -> Json:
    try:
        found = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise _unreadable(file, str(error)) from None
    if not isinstance(found, dict):
        raise _unreadable(file, "it is not a JSON object")
    return found


def _unreadable(file: Path, cause: str) -> ProjectError:
    return ProjectError(f"`{file}` can't be read", code="SF350", cause=cause, next_step=_COMPILE)


def _dialect(adapter: str) -> Dialect:
    if adapter in _OTHER_NULLS:
        raise ProjectError(
            f"a proof may not hold for the adapter `{adapter}`",
            code="SF353",
            cause=_OTHER_NULLS[adapter],
            next_step=f"if no model depends on that, go on with `--dialect {adapter}`",
        )
    try:
        return dialect_named(_DIALECTS.get(adapter, adapter))
    except BindError:
        raise ProjectError(
            f"the SQL of the adapter `{adapter}` is not known",
            code="SF353",
            next_step="name a dialect that means the same with `--dialect`",
        ) from None


def _name(raw: Json) -> str:
    if raw["resource_type"] == "source":
        return f"{raw['source_name']}.{raw['name']}"
    return str(raw["name"]) + ("" if raw.get("version") is None else f".v{raw['version']}")


def _types(entry: Json) -> dict[str, str]:
    listed = sorted((entry.get("columns") or {}).items(), key=lambda item: item[1].get("index", 0))
    types = {str(column.get("name") or key): str(column["type"]) for key, column in listed}
    # BigQuery also lists each field of a struct.
    return {n: of for n, of in types.items() if "." not in n or n.partition(".")[0] not in types}

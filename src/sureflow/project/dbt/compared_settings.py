"""All that decides the rows of a dbt table, besides its compiled query."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from sureflow.project.dbt import hooks
from sureflow.project.dbt.compilation import tags_of, why_it_compiles_anew
from sureflow.project.dbt.incremental import filtered_inputs
from sureflow.project.dbt.manifest import Json, Manifest, Node, called_macros

_KEEP_THE_ROWS = frozenset(
    {"enabled", "alias", "schema", "database", "target_schema", "target_database", "tags", "meta"}
    | {"docs", "persist_docs", "grants", "group", "access", "quoting", "contract", "labels"}
    | {"on_configuration_change", "concurrent_batches", "freshness", "static_analysis", "indexes"}
    | {"cluster_by", "sort", "dist", "transient", "copy_grants", "snowflake_warehouse", "query_tag"}
    | {"materialized", "location_root", "databricks_compute"}
)
"""Any other key of a config may decide the rows of a table."""
_KEEP_A_QUERYS_ROWS = _KEEP_THE_ROWS.union(
    {"unique_key", "incremental_strategy", "incremental_predicates", "on_schema_change", "begin"},
    {"lookback", "batch_size", "event_time", "full_refresh", "column_types", "packages"},
    {"partition_by", "file_format", "format", "location"},
)
"""These do nothing to a table that is just its query's result, or are allowed for as it is read."""
_HOOKS = frozenset({"pre-hook", "post-hook", "pre_hook", "post_hook", "sql_header"})
_NOT_DECLARED = frozenset(
    {"database", "schema", "target_database", "target_schema", "relation_name", "root_path"}
    | {"created_at", "checksum", "raw_code", "raw_sql", "depends_on", "refs", "sources"}
    | {"compiled", "compiled_code", "compiled_sql", "compiled_path", "build_path", "extra_ctes"}
    | {"extra_ctes_injected", "config", "unrendered_config", "config_call_dict"}
)
"""The parts of a node that come from its query, or from the target or time of its compilation."""
_NAMING = tuple(f"generate_{part}_name" for part in ("database", "schema", "alias"))
_VAR = re.compile(r"""\bvar\b(?:\s*\(\s*\\*['"](\w+)\\*['"]\s*[,)])?""")
"""Its name is empty unless it is spelled out."""
_READS_ITS_NODE = re.compile(r"\b(model|config)\s*[-.\[|,)}%]")
_CALLS_BY_NAME = re.compile(r"\bcontext\s*(\[|\.get\b|\|)|\bdispatch\s*\([^,()]*[~+]")
_READS_THE_GRAPH = re.compile(r"\bgraph\s*[-.\[|,)}%]")


def location(node: Node) -> str | None:
    """As the project names it, whatever the target that it was compiled for."""
    if node.kind == "source" or node.materialized == "ephemeral":
        return None
    written = dict(node.config)
    for key, value in (node.raw.get("unrendered_config") or {}).items():
        if re.search(r"\{[{%].*\b(target|env_var)\b", str(value), re.S):
            written[key] = written.get(key) if _VAR.search(str(value)) else value
    if node.materialized == "external" and written.get("location"):
        return str(written["location"])
    above = (written.get(f"target_{key}") or written.get(key) for key in ("database", "schema"))
    parts = [*above, written.get("alias") or node.name]
    return ".".join(str(part or "") for part in parts).lstrip(".")


def _declaration(raw: Json) -> dict[str, object]:
    """All that Jinja can read of a node, such as its config, tags and documented columns."""
    stated = [*raw.items(), *(raw.get("config") or {}).items()]
    return {k: v for k, v in stated if k not in _NOT_DECLARED and v not in (None, "", [], {})}


def _words(texts: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(texts).lower()))


def names_of(table: Node) -> set[str]:
    keys = ("name", "alias", "identifier")
    return {str(table.raw.get(key) or table.raw["name"]).lower() for key in keys}


def _external_definition(source: Node) -> Json:
    """The files of an external table, or what a plugin of dbt-duckdb loads into the source."""
    meta = {**(source.raw.get("source_meta") or {}), **(source.raw.get("meta") or {})}
    meta |= {**(source.config.get("meta") or {}), **source.config}
    stated = {**(source.raw.get("external") or {}), **(meta if "plugin" in meta else {})}
    return {key: value for key, value in stated.items() if value}


def project_vars(manifest: Manifest) -> Json | None:
    """Those of `dbt_project.yml`, which a manifest lacks. None if that file can't be read."""
    try:
        return dict(YAML(typ="safe").load(manifest.root / "dbt_project.yml").get("vars") or {})
    except (OSError, YAMLError, AttributeError, TypeError, ValueError):
        return None


class TableSettings:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def uncompiled_vars(self, node: Node, values: Json | None) -> dict[str, object]:
        """A setting for each var that can decide its rows, and not show in its compiled SQL."""
        texts = [*self._uncompiled(node), *self._manifest.with_macros(called=_NAMING)]
        found: dict[str, object] = {}
        for name, value in self._vars_behind(texts, values or {}).items():
            shown = f"var `{name}`" if name else "vars"
            if values is None:
                found[f"{shown}, without the dbt_project.yml of each version, may have"] = object()
            else:
                found[shown] = value
        return found

    def unseen_jinja(self, node: Node, values: Json | None) -> list[str]:
        """All that may give SQL which a build runs for the node, and which the manifest lacks."""
        texts = [*self._hooks(node), *(self._source(node) if self.compiles_anew(node) else ())]
        return texts + [t for each in self._vars_behind(texts, values or {}).values() for t in each]

    def _vars_behind(self, texts: list[str], values: Json) -> dict[str, list[str]]:
        """The values of each var that they read. dbt renders those, so they can call macros."""
        scopes = [values, *(each for each in values.values() if isinstance(each, dict))]
        names, found = _VAR.findall("\n".join(texts)), dict[str, list[str]]()
        for name in names:
            if name not in found:
                own = [each[name] for each in scopes if name in each] if name else [values]
                # Its type counts too, and a tag shows the strings in a list or dictionary.
                shown = [f"{{{{ {own!r} }}}}", *(each for each in own if isinstance(each, str))]
                found[name] = shown + self._manifest.with_macros([str(own)])[1:]
                names += _VAR.findall("\n".join(found[name]))
        return found

    def _hooks(self, node: Node) -> list[str]:
        return [t for when in ("pre", "post") for t in hooks.hook_texts(node, self._manifest, when)]

    def of(self, node: Node, *, is_query: bool) -> dict[str, object]:
        if node.kind == "source":
            return {"location": node.relation, "external definition": _external_definition(node)}
        ignored = _KEEP_A_QUERYS_ROWS if is_query else _KEEP_THE_ROWS
        ignored -= {"meta"} if node.raw.get("language") == "python" else set()
        stated = ((k, v) for k, v in node.config.items() if v not in (None, "", [], {}))
        found: dict[str, object] = {k: v for k, v in stated if k not in ignored | _HOOKS}
        naming = self._manifest.with_macros(called=_NAMING)
        declared = _declaration(node.raw)
        named_by = declared.keys() & set(re.findall(r"[.'\"](\w+)", " ".join(naming))) - {"alias"}
        found |= {f"`{key}`, which may decide its name,": declared[key] for key in named_by}
        found |= {
            "macro that names it": naming,
            "storage in files": node.materialized == "external",
        }
        found |= self._around_query(node) | self._read_by_jinja(node)
        if self.compiles_anew(node):
            found["definition"] = self._source(node)
        if is_query:
            return found
        if "meta" in str([found, node.kind == "seed" or self._source(node)]):
            own = (node.raw, *node.columns.values())
            metas = ((each.get("name"), each.get("meta")) for each in own if each.get("meta"))
            found["`meta`"] = [node.config.get("meta") or None, *metas]
        if node.kind == "seed":
            checksum = node.raw.get("checksum") or {}
            if checksum.get("name") == "path":
                return found | {"file, which is too large for dbt to hash, may have": object()}
            return found | {"file": checksum}
        filtered = filtered_inputs(node, self._manifest)
        for parent in self._manifest.parents_of(node):
            if parent.name in filtered:
                found[f"`event_time` of `{parent.name}`"] = parent.config["event_time"]
        return found | {"materialization": node.materialized, "definition": self._source(node)}

    def words_beside_query(self, node: Node) -> set[str]:
        """Of the SQL that can pass values to its query, or change what that has stored."""
        around = self._around_query(node) if node.kind != "source" else {}
        if names_of(node).isdisjoint(_words(self._run_hooks["end"])):
            around.pop("on-run-end hook", None)
        return _words(text for texts in around.values() for text in texts)

    def _around_query(self, node: Node) -> dict[str, list[str]]:
        """A header or a hook may set the session up, so that a query means something else."""
        return {
            "sql_header": self._manifest.with_macros([str(node.config.get("sql_header") or "")]),
            "pre-hook": hooks.hook_texts(node, self._manifest, "pre"),
            "post-hook": hooks.post_hooks_that_matter(node, self._manifest),
            "on-run-start hook": self._run_hooks["start"],
            "on-run-end hook": self._run_hooks["end"],
            "materialization macro": self._materializations(node),
            **{f"function `{name}`": text for name, text in self._called_functions(node)},
        }

    def _uncompiled(self, node: Node) -> list[str]:
        """The Jinja that a build renders, and whose result the manifest may lack."""
        texts = [text for each in self._around_query(node).values() for text in each]
        texts += self._source(node) if self.compiles_anew(node) else ()
        return [text for text in texts if "{" in text]

    def compiles_anew(self, node: Node) -> bool:
        """Whether a build may take another branch of its Jinja than the manifest shows."""
        if not node.sql:
            return True
        source = self._source(node)
        if node.materialized == "incremental" and any("is_incremental" in text for text in source):
            return True
        return why_it_compiles_anew(node, self._manifest) is not None

    def _read_by_jinja(self, node: Node) -> dict[str, object]:
        texts = self._uncompiled(node)
        named = sorted(self._latest_versions.keys() & _words(texts))
        found: dict[str, object] = {
            f"latest version of `{name}`": self._latest_versions[name] for name in named
        }
        if any(map(_READS_ITS_NODE.search, texts)):
            found["properties, which a hook or macro reads,"] = _declaration(node.raw)
        if any(map(_READS_THE_GRAPH.search, texts)):
            found["`graph`, which a hook or macro reads,"] = self._graph
        if any(map(_CALLS_BY_NAME.search, texts)):
            found["macros, which it calls by a computed name,"] = self._all_macros
        found["dispatched macro"] = [self._dispatched[t] for t in texts if t in self._dispatched]
        return found

    @cached_property
    def _latest_versions(self) -> dict[str, object]:
        """What a `ref` with no version stands for."""
        raws = (node.raw for node in self._manifest.tables.values())
        return {r["name"].lower(): r["latest_version"] for r in raws if r.get("latest_version")}

    @cached_property
    def _all_macros(self) -> list[str]:
        return self._manifest.with_macros(called=self._manifest.own_macros)

    @cached_property
    def _graph(self) -> str:
        nodes = self._manifest.nodes.items()
        return json.dumps({id_: _declaration(raw) for id_, raw in nodes}, sort_keys=True)

    @cached_property
    def _dispatched(self) -> dict[str, list[str]]:
        """By a macro's text, those that dbt chose for it by the project's search order."""
        texts = ((macro.get("macro_sql") or "", macro) for macro in self._manifest.macros.values())
        return {text: sorted(called_macros(macro)) for text, macro in texts if "dispatch" in text}

    def _source(self, node: Node) -> list[str]:
        """The manifest lacks the branch that was not compiled, and does not list its macros."""
        words = re.findall(r"\w+", " ".join(tags_of(node.template)))
        called = [*called_macros(node.raw), *words]
        return [node.template, *self._manifest.with_macros(called=called)]

    @cached_property
    def _run_hooks(self) -> dict[str, list[str]]:
        """A package's own hooks keep its logs. An old manifest does not tell which those are."""
        found: dict[str, list[str]] = {"start": [], "end": []}
        for raw in self._manifest.nodes.values():
            is_own = self._manifest.name in ("", raw.get("package_name"))
            if is_own and raw.get("resource_type") == "operation":
                texts = self._manifest.with_macros([raw.get("raw_code") or ""])
                if "on-run-start" in (raw.get("tags") or ()):
                    found["start"] += texts
                elif not hooks.is_housekeeping(texts[0]):
                    found["end"] += texts
        return found

    def _materializations(self, node: Node) -> list[str]:
        """dbt finds these by name, so no model lists them as its macros."""
        names = hooks.materialization_macros(node, self._manifest)
        if node.materialized == "incremental":
            strategy = str(node.config.get("incremental_strategy") or "default")
            names.append(f"get_incremental_{strategy.replace('+', '_')}_sql")
        if node.materialized == "snapshot":
            names.append(f"snapshot_{str(node.config.get('strategy')).rpartition('.')[2]}_strategy")
        return self._manifest.with_macros(called=names)

    @cached_property
    def _functions(self) -> dict[str, list[str]]:
        """The texts that define each of the warehouse's functions that the project creates."""
        found = hooks.function_definitions(self._manifest)
        for raw in self._manifest.functions.values():
            parts = (raw.get(key) for key in ("raw_code", "compiled_code", "arguments", "returns"))
            name = str(raw.get("alias") or raw["name"]).lower()
            found.setdefault(name, []).append("\n".join(map(str, parts)))
        return found

    def _called_functions(self, node: Node) -> Iterator[tuple[str, list[str]]]:
        if not self._functions:
            return
        header = str(node.config.get("sql_header") or "")
        texts = [node.sql or "", node.template, header, *self.unseen_jinja(node, None)]
        seen = set[str]()
        for text in texts:
            for name in {
                name.lower() for name in hooks.CALLED.findall(text)
            } & self._functions.keys() - seen:
                seen.add(name)
                texts += self._functions[name]
                yield name, sorted(set(self._functions[name]))

"""All that decides the rows of a dbt table, besides its compiled query."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from sureflow.project.dbt.hooks import hook_changes_rows, hook_texts, materialization_macros
from sureflow.project.dbt.incremental import filtered_inputs
from sureflow.project.dbt.manifest import Json, Manifest, Node

_KEEP_THE_ROWS = frozenset(
    {"enabled", "alias", "schema", "database", "target_schema", "target_database", "tags", "meta"}
    | {"docs", "persist_docs", "grants", "group", "access", "quoting", "contract", "labels"}
    | {"on_configuration_change", "concurrent_batches", "freshness", "static_analysis", "indexes"}
    | {"cluster_by", "sort", "dist", "transient", "copy_grants", "snowflake_warehouse", "query_tag"}
    | {"materialized", "location_root", "databricks_compute"}
)
"""Any other key of a config may decide the rows of a table that is not just its query's result."""
_DEFINES = re.compile(r"create\s+(?:or\s+replace\s+)?(?:\w+\s+)?(?:macro|function)\b", re.I)
_NAMED = re.compile(r"(\w+)\W?\s*\(")
_VAR = re.compile(r"""(?:\b|\\[nt])var\s*\(\s*(?:\\*['"](\w+)\\*['"]\s*[,)])?""")
"""Also in the `repr` of a text. Its name is empty if it is computed."""


def location(node: Node) -> str | None:
    """As the project names it, whatever the target that it was compiled for."""
    if node.kind == "source" or node.materialized == "ephemeral":
        return None
    written = {**node.config, **(node.raw.get("unrendered_config") or {})}
    above = (written.get(f"target_{key}") or written.get(key) for key in ("database", "schema"))
    return ".".join(map(str, filter(None, [*above, written.get("alias") or node.name])))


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
        texts = [str(self.of(node, is_query=True))]
        if hook_changes_rows(node, self._manifest):
            texts += hook_texts(node, self._manifest, "post")
        if node.materialized == "incremental":
            source = [node.template, *map(str, self._macros(_macros_of(node.raw)))]
            texts += source if any("is_incremental" in text for text in source) else ()
        found: dict[str, object] = {}
        for name in {name for text in texts for name in _VAR.findall(text)}:
            shown = f"var `{name}`" if name else "vars"
            if values is None:
                found[f"{shown}, without the dbt_project.yml of each version, may have"] = object()
            else:
                scopes = [values, *(each for each in values.values() if isinstance(each, dict))]
                own = [each[name] for each in scopes if name in each]
                found[shown] = values if not name or _VAR.search(str(own)) else own
        return found

    def of(self, node: Node, *, is_query: bool) -> dict[str, object]:
        if node.kind == "source":
            return {"location": node.relation}
        # A header or a hook may set the session up, so that the same query means something else.
        before = node.config.get("sql_header") or None, node.config.get("pre-hook") or None
        found: dict[str, object] = {
            "sql_header": before[0] and self._with_macros([str(before[0])]),
            "pre-hook": before[1] and self._with_macros([str(before[1])]),
            "on-run-start hook": self._start_hooks,
            "materialization macro": self._materializations(node),
            **{f"function `{name}`": text for name, text in self._called_functions(node)},
        }
        if is_query:
            return found
        is_python = node.raw.get("language") == "python"
        ignored = _KEEP_THE_ROWS - {"meta"} if is_python else _KEEP_THE_ROWS
        found = {k: v for k, v in node.config.items() if v and k not in ignored} | found
        if node.kind == "seed":
            checksum = node.raw.get("checksum") or {}
            if checksum.get("name") == "path":
                return found | {"file, which is too large for dbt to hash, may have": object()}
            return found | {"file": checksum}
        filtered = filtered_inputs(node, self._manifest)
        for parent in self._manifest.parents_of(node):
            if parent.name in filtered:
                found[f"`event_time` of `{parent.name}`"] = parent.config["event_time"]
        # The manifest lacks the branch that was not compiled, so its source stands for it.
        source = [node.raw.get("raw_code"), *self._macros(_macros_of(node.raw))]
        return found | {"materialization": node.materialized, "definition": source}

    @cached_property
    def _start_hooks(self) -> list[object]:
        """A package's own hooks keep its logs."""
        return [
            self._with_macros([raw.get("raw_code") or ""])
            for raw in self._manifest.nodes.values()
            if raw.get("resource_type") == "operation" and "on-run-start" in (raw.get("tags") or ())
            if raw.get("package_name", "") == self._manifest.name
        ]

    def _materializations(self, node: Node) -> list[object]:
        """dbt finds these by name, so no model lists them as its macros."""
        names = materialization_macros(node, self._manifest)
        names.append(f"get_incremental_{node.config.get('incremental_strategy')}_sql")
        return self._named_macros(names)

    @cached_property
    def _functions(self) -> dict[str, list[str]]:
        """The texts that define each of the warehouse's functions that the project creates."""
        manifest, found = self._manifest, dict[str, list[str]]()
        texts = [macro.get("macro_sql") or "" for macro in manifest.macros.values()]
        for raw in manifest.nodes.values():
            config = raw.get("config") or {}
            texts += [raw.get("raw_code") or ""] if raw.get("resource_type") == "operation" else []
            texts += [str(config.get(key) or "") for key in ("pre-hook", "post-hook", "sql_header")]
        for body in (body for text in texts for body in _DEFINES.split(text)[1:]):
            if name := _NAMED.search(body):
                found.setdefault(name[1].lower(), []).append(body)
        for raw in manifest.functions.values():
            parts = (raw.get(key) for key in ("raw_code", "compiled_code", "arguments", "returns"))
            found.setdefault(str(raw.get("alias") or raw["name"]).lower(), []).append(str([*parts]))
        return found

    def _called_functions(self, node: Node) -> Iterator[tuple[str, list[str]]]:
        texts, seen = [node.sql or "", node.template] if self._functions else [], set[str]()
        for text in texts:
            for name in {
                name.lower() for name in _NAMED.findall(text)
            } & self._functions.keys() - seen:
                seen.add(name)
                texts += self._functions[name]
                yield name, sorted(set(self._functions[name]))

    def _with_macros(self, texts: list[str]) -> list[object]:
        words = sorted(
            {
                word
                for text in texts
                if "{{" in text or "{%" in text
                for word in re.findall(r"\w+", text)
            }
        )
        return [*texts, *self._named_macros(words)]

    def _named_macros(self, names: Iterable[str]) -> list[object]:
        own = self._manifest.own_macros
        return list(self._macros(id_ for name in names for id_ in own.get(name, ())))

    def _macros(self, ids: Iterable[str]) -> Iterator[object]:
        """Their sources, and those of the macros that they call."""
        called = list(ids)
        for id_ in called:
            macro = self._manifest.macros.get(id_) or {}
            called += (each for each in _macros_of(macro) if each not in called)
            yield macro.get("macro_sql")


def _macros_of(raw: Json) -> list[str]:
    return list((raw.get("depends_on") or {}).get("macros") or ())

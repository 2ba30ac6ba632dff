"""What dbt does besides running a model's query: materializations, hooks and macros."""

import re
from collections.abc import Iterator

from sureflow.project.dbt.manifest import Manifest, Node

_NOT_ITS_SELECT = {
    "incremental": "an incremental model also holds the rows of earlier runs",
    "snapshot": "a snapshot also holds the rows of earlier runs",
}
_HIDE_ROWS = ("partition_expiration_days", "row_access_policy", "row_filter")
"""The settings by which a warehouse removes or hides rows of a table after dbt has built it."""
_DELETES_ROWS = re.compile(r"\b(delete|truncate)(\s+(?!on\b)|[`{])", re.I)
_DROPS_A_TABLE = re.compile(r"\bdrop(\s+table\b|_relation)", re.I)
_WRITES_ROWS = re.compile(
    r"\b((insert|upsert|merge)(\s+(?!on\b)|[`{])|update[\s\"`{].*?[\s\"`}]set\s|replace\s+into"
    r"|copy\s+(into|.*?\sfrom\s)|load\s+data|(call|exec|execute)\s+(?!on\b|%|-%|and\b|or\b|statement\b)"
    r"|create\s+(or\s+replace\s+)?(table|view)|(drop|rename|alter|modify)\s+column|rename\s+to"
    r"|alter\s+table\s+(\{\{.*?\}\}|\S+)\s+(drop|rename|alter|modify)\s+(?!constraint|primary)"
    r"|swap\s+with|(masking|access)\s+policy|row\s+(level\s+security|filter)|set\s+mask)",
    re.I | re.S,
)
_DEFINES_FUNCTION = re.compile(
    r"create\s+(?:or\s+replace\s+)?(?:temp\w*\s+)?(?:macro|function)", re.I
)
_GIVES_ROWS = re.compile(
    r"\b(unnest|unlist|setof|returns\s+table|generate_subscripts|\w+_to_table)\b", re.I
)


def why_not_its_select(node: Node, manifest: Manifest) -> str | None:
    """Why the table may hold other rows than its query gives on today's inputs."""
    how = node.materialized
    if how != "table" and not node.is_view and not _is_parquet(node):
        return _NOT_ITS_SELECT.get(how, f"a `{how}` may hold other rows than its query gives now")
    if has_own_materialization(node, manifest):
        return f"the project has its own `{how}` materialization"
    if setting := setting_that_hides_rows(node):
        return f"its `{setting}` may take rows away"
    return "a post-hook may change its rows" if hook_changes_rows(node, manifest) else None


def setting_that_hides_rows(node: Node) -> str | None:
    return next(filter(node.config.get, _HIDE_ROWS), None)


def materialization_macros(node: Node, manifest: Manifest) -> list[str]:
    """The names under which dbt looks for the node's materialization."""
    return [f"materialization_{node.materialized}_{of}" for of in ("default", manifest.adapter)]


def has_own_materialization(node: Node, manifest: Manifest) -> bool:
    return any(name in manifest.own_macros for name in materialization_macros(node, manifest))


def has_own_macro(manifest: Manifest, pattern: str) -> bool:
    """Whether the project or a package has a macro of such a name, which replaces dbt's."""
    return any(map(re.compile(pattern).fullmatch, manifest.own_macros))


def hook_texts(node: Node, manifest: Manifest, when: str) -> list[str]:
    """Its hooks of `pre` or `post`, and the macros that they may call."""
    hooks = node.config.get(f"{when}-hook") or node.config.get(f"{when}_hook") or []
    texts = [hook["sql"] if isinstance(hook, dict) else str(hook) for hook in hooks]
    return list(_with_macros(texts, manifest))


def hook_changes_rows(node: Node, manifest: Manifest) -> bool:
    texts = hook_texts(node, manifest, "post")
    return any(_WRITES_ROWS.search(text) or _DELETES_ROWS.search(text) for text in texts)


def pre_hook_writes_rows(node: Node, manifest: Manifest) -> bool:
    return any(map(_WRITES_ROWS.search, hook_texts(node, manifest, "pre")))


def pre_hook_removes_rows(node: Node, manifest: Manifest) -> bool:
    texts = hook_texts(node, manifest, "pre")
    return any(_DELETES_ROWS.search(text) or _DROPS_A_TABLE.search(text) for text in texts)


def own_functions(manifest: Manifest) -> dict[str, bool]:
    """Those that the project's own hooks and macros create, and whether each gives rows."""
    texts = [macro.get("macro_sql") for macro in manifest.macros.values()]
    for raw in manifest.nodes.values():
        texts += [raw.get("raw_code")] if raw.get("resource_type") == "operation" else []
        config = raw.get("config") or {}
        texts += [str(config.get("pre-hook") or ""), config.get("sql_header")]
    bodies = (body for text in texts for body in _DEFINES_FUNCTION.split(text or "")[1:])
    found: dict[str, bool] = {}
    for body in bodies:
        if name := re.search(r"(\w+)\W?\s*\(", body):
            key = name[1].lower()
            found[key] = found.get(key, False) or _GIVES_ROWS.search(body) is not None
    return found


def _with_macros(texts: list[str], manifest: Manifest) -> Iterator[str]:
    """The texts, and each macro that they may call, but for those of dbt and its adapters."""
    seen: set[str] = set()
    for text in texts:
        yield text
        called = set(re.findall(r"\w+", text)) - seen if "{" in text else set()
        seen |= called
        for name, ids in manifest.own_macros.items() if called else ():
            if name in called or name.partition("__")[2] in called:  # by `dispatch`
                texts += (manifest.macros[id_].get("macro_sql") or "" for id_ in ids)


def _is_parquet(node: Node) -> bool:
    config = node.config
    named = config.get("format") or str(config.get("location") or "parquet").rpartition(".")[2]
    return node.materialized == "external" and named == "parquet" and not config.get("options")

"""Jinja that may compile to other SQL in a build than it did for the manifest."""

import re
from collections.abc import Iterator
from functools import lru_cache

from sureflow.project.dbt.manifest import Manifest, Node

_COMMENT = re.compile(r"\{#.*?#\}|(\{\{.*?\}\}|\{%.*?%\})", re.S)
_TAG_START = re.compile(r"\{[{%]")
_STRING_OR_BRACE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[{}]""", re.S)
_NO_STAMP = r"^(?!\{\{-?\s*\w+\s*-?\}\}).*"
_LOOKS_UP = r"(?<!\w)((load|get)_\w*relation|get_missing_columns)\b"
_ASKS_ABOUT = {
    "the run": [
        r"\bflags(\.[A-Z]|\.get\b|\[['\"]|\s*\|)|[=(,]\s*flags\s*[-%,)]"
        r"|\b(invocation_args_dict|selected_resources|should_full_refresh)\b"
        rf"|{_NO_STAMP}\b(invocation_id|thread_id)\b"
    ],
    "its own table": [_LOOKS_UP, r"[=(,\[]\s*(this\s*[-.,)\[\]%]|model\.(name|alias)\b)"],
    "a table's rows": [
        r"(?<!\bdo )\b(run_query|adapter\.execute)\b"
        r"|\b(load_result|get_column_values|get_single_value|get_query_results_as_dict)\b"
    ],
    "the clock": [rf"{_NO_STAMP}\b(run_started_at|modules\.datetime|py_current_timestring)\b"],
    "a random value": [r"(\||\bfilter\b|\bmap\(\s*['\"])\s*random\b"],
}
"""Jinja asks if each of the patterns is in some tag. To print `this`, or the whole
time or id of the run as a stamp, is not to ask."""
_ASK_FOR_MESSAGES = ("default__star", "pretty_time")
"""These macros of dbt_utils ask only to word a comment or a log."""
_IN_TAG = r"(?:(?![%}]\}).)*"
_UNSEEN = re.compile(
    rf"(\{{\{{-?|\{{%-?\s*do\b)\s*(log|exceptions\.\w+)\({_IN_TAG}\)\s*-?[%}}]\}}"
    rf"|\{{%-?\s*if\b{_IN_TAG}%\}}\s*\{{%-?\s*endif\s*-?%\}}"
    rf"|\{{%-?\s*set\s+(?P<name>\w+)\s*"
    rf"(={_IN_TAG}|-?%\}}(?:(?!set\b).)*\bendset\s*-?)%\}}",
    re.S,
)
"""A message, an empty branch or an assignment. None of them prints SQL."""
_CALLED = re.compile(r"([\w.]+|[\])])\s*\(")
_CHANGES_NOTHING = re.compile(r"if|and|or|not|in|log|exceptions\.\w+|\w+\.keys")


def why_it_compiles_anew(node: Node, manifest: Manifest) -> str | None:
    """Its hooks may stand in its file, but give none of its query."""
    template = node.template
    for hook in (*node.hooks("pre"), *node.hooks("post")):
        template = template.replace(hook, "")
    arguments = (node.raw.get("test_metadata") or {}).get("kwargs") or {}
    own = [tag for text in (template, *arguments.values()) for tag in _deciding_tags(str(text))]
    known = (manifest.macros.get(f"macro.dbt_utils.{name}", {}) for name in _ASK_FOR_MESSAGES)
    skipped = [macro.get("macro_sql") for macro in known]
    macros = manifest.with_macros(own)[len(own) :]
    tags = own + [tag for text in macros if text not in skipped for tag in _deciding_tags(text)]
    own_name = re.compile(rf"""(['"]){re.escape(node.raw.get("alias") or node.name)}\1""")
    tags += [own_name.sub("this", tag) for tag in own if re.search(_LOOKS_UP, tag)]
    for subject, patterns in _ASKS_ABOUT.items():
        if all(any(re.search(pattern, tag, re.S) for tag in tags) for pattern in patterns):
            return (
                f"its Jinja asks about {subject}, so a build may run other SQL than the manifest's"
            )
    unbuilt = [parent.name for parent in manifest.parents_of(node) if parent.id in manifest.unbuilt]
    if unbuilt and any(re.search(_LOOKS_UP, text) for text in (*own, *macros)):
        return (
            f"its Jinja looks at a table, and the catalog does not show that `{unbuilt[0]}` was"
            " built, so a build may run other SQL than the manifest's"
        )
    return None


@lru_cache(maxsize=4096)
def _deciding_tags(text: str) -> tuple[str, ...]:
    """The tags that may decide the SQL. Many macros ask about the run only to raise an error."""

    def unless_it_matters(part: re.Match[str]) -> str:
        rest = part.string[: part.start()] + " " + part.string[part.end() :]
        is_read = part["name"] and re.search(rf"\b{part['name']}\b", rest)
        is_idle = all(map(_CHANGES_NOTHING.fullmatch, _CALLED.findall(part[0])))
        return "" if is_idle and not is_read else part[0]

    text = _COMMENT.sub(lambda tag: tag[1] or "", text)
    while (shorter := _UNSEEN.sub(unless_it_matters, text)) != text:
        text = shorter
    return tuple(tags_of(text))


def tags_of(text: str) -> Iterator[str]:
    """A `}}` in a string or after a nested dictionary ends no tag."""
    end = 0
    while start := _TAG_START.search(text, end):
        depth, end = 0, len(text)
        for token in _STRING_OR_BRACE.finditer(text, start.start()):
            depth += (token[0] == "{") - (token[0] == "}")
            if depth == 0:
                end = token.end()
                break
        yield text[start.start() : end]

"""Finds a table's name in SQL or Jinja that does not use `ref`, and that no parser may read."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from sureflow.project.dbt.manifest import Node
from sureflow.project.dbt.reading import lookup_name

COMMENT = r"--[^\n]*|/\*.*?\*/"
_PRINTED = "\1"
"""Stands for whatever a tag of Jinja prints."""
_PART = rf""""[^"]+"|`[^`]+`|\[[^\]'\[]+\]|[\w${_PRINTED}]+(?:-\w+)*"""
_TOKEN = re.compile(
    rf"{COMMENT}|'(?P<text>(?:[^']|'')*)'|(?P<name>(?:{_PART})(?:\s*\.+\s*(?:{_PART}))*)|\S", re.S
)
_TAG = re.compile(r"\{#.*?#\}|\{\{.*?\}\}|\{%.*?%\}", re.S)
_NAMES_NO_TABLE = re.compile(
    r"^\W*config\s*\(.*|\b(ref|source)\s*\([^()]*\)|\bvar\s*\([^,()]*", re.S
)
_JINJA_STRING = re.compile(r"""(['"])((?:\\.|(?!\1)[^\\])*)\1""", re.S)
_STARTS_CTE = re.compile(r"\s*(\([^()]*\)\s*)?as\s*(\w+\s*){0,2}\(")
_STARTS_TABLES = frozenset(
    {"from", "join", "straight_join", "apply", "pivot", "unpivot", "summarize", "describe"}
    | {"table", "into", "update", "identifier"}
)
_ENDS_TABLES = frozenset(
    {"select", "with", "where", "group", "having", "qualify", "window", "order", "values", "set"}
)


def needed_word(table: Node) -> str:
    """What SQL in lower case must contain to name the table. A glob for its file needs nothing."""
    return "" if table.file else lookup_name(table).rpartition(".")[2]


def names_table(sql: str, table: Node) -> bool:
    """Whether `sql` may read the table, by its file, its name, or one that a session completes."""
    if file := table.file:
        paths = map(posixpath.normpath, re.findall(r"'([^'\s]*[./][^'\s]*)'", sql))
        if any(fnmatchcase(file, path) or path.startswith(f"{file}/") for path in paths):
            return True
    *above, last = lookup_name(table).split(".")
    return last in sql.lower() and any(
        name[-1] == last and all(part in above or _PRINTED in part for part in name[:-1])
        for name in _table_names(sql.lower().replace("$$", " "), at_table=True)
    )


def template_names_table(template: str, table: Node) -> bool:
    """Any string in a tag may be a name, as for `get_relation`, or SQL that it runs or prints."""
    texts: list[str] = []

    def rendered(tag: re.Match[str]) -> str:
        if not tag[0].startswith("{#"):
            texts.extend(s for _, s in _JINJA_STRING.findall(_NAMES_NO_TABLE.sub("", tag[0])))
        if tag[0].startswith("{{"):
            return _PRINTED
        return "," if re.match(r"\{%\W*(else|elif|endfor)\b", tag[0]) else " "

    sql = _TAG.sub(rendered, template)
    return any(names_table(text, table) for text in (sql, *texts))


@dataclass(slots=True)
class _Brackets:
    """What is known of the SQL since an opening bracket."""

    lists_tables: bool
    ctes: set[str]
    in_condition: bool = False
    is_recursive: bool = False
    open_cte: str = ""
    """The one that is being defined, whose own query still reads the table of that name."""


def _table_names(sql: str, *, at_table: bool) -> Iterator[list[str]]:
    """The parts of each name that is qualified, or that stands for a table and is no CTE's."""
    stack = [_Brackets(at_table, set())]
    for token in _TOKEN.finditer(sql):
        word, level = token[0], stack[-1]
        if word.startswith(("--", "/*")):
            continue
        if token["text"]:  # as for `query` and `query_table`
            yield from _table_names(token["text"].replace("''", "'"), at_table=at_table)
        elif word[0] == '"' and " " in word:  # a text, to some warehouses
            yield from _table_names(word.replace('"', " "), at_table=False)
        if token["name"]:
            name = ".".join(p.strip('"`[]') for p in re.findall(_PART, word)).split(".")
            if word == "with" or not _STARTS_CTE.match(sql, token.end()):
                if name[1:] or (at_table and name[0] not in level.ctes):
                    yield name
            elif not level.lists_tables:
                level.open_cte = name[0]
        level.is_recursive |= word == "recursive"
        if level.is_recursive or word in (",", "select") or word in _STARTS_TABLES:
            level.ctes.add(level.open_cte)
        if word == "(":
            stack.append(_Brackets(level.lists_tables and not level.in_condition, {*level.ctes}))
        elif word == ")" and stack[1:]:
            stack.pop()
        elif word == ";":
            stack = [_Brackets(False, set())]
        elif word in _STARTS_TABLES or word in _ENDS_TABLES:
            level.lists_tables, level.in_condition = word in _STARTS_TABLES, False
        elif word in (",", "on", "in", "using"):
            level.in_condition = word != ","
        is_next_in_list = stack[-1].lists_tables and word in (",", "(", "[", "using")
        at_table = word in _STARTS_TABLES or is_next_in_list or (at_table and word == "only")

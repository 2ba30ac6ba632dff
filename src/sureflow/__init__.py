"""Data pipelines with evidence: prove, validate, build, publish, verify."""

from typing import TYPE_CHECKING

from sureflow.lazy import lazy_names

if TYPE_CHECKING:
    from sureflow import contracts, engines, errors, io
    from sureflow.contracts import Node, Report, compare, group, sql, transform, verify
    from sureflow.engines.equivalence import equivalent
    from sureflow.frontends.ibis import asof_join
    from sureflow.frontends.rules import (
        approx,
        conserves,
        fresh,
        max_rows,
        min_rows,
        or_null,
        references,
        same_rows,
        same_rows_as,
        unique,
    )
    from sureflow.project.api import load_project
    from sureflow.project.copying import copy
    from sureflow.project.diffing import diff

__all__ = [
    "Node",
    "Report",
    "approx",
    "asof_join",
    "compare",
    "conserves",
    "contracts",
    "copy",
    "diff",
    "engines",
    "equivalent",
    "errors",
    "fresh",
    "group",
    "io",
    "load_project",
    "max_rows",
    "min_rows",
    "or_null",
    "references",
    "same_rows",
    "same_rows_as",
    "sql",
    "transform",
    "unique",
    "verify",
]

_RULES = "approx conserves fresh max_rows min_rows or_null references same_rows same_rows_as unique"

__getattr__ = lazy_names(
    __name__,
    {
        **{name: name for name in ("contracts", "engines", "errors", "io")},
        **dict.fromkeys(
            ("Node", "Report", "compare", "group", "sql", "transform", "verify"), "contracts"
        ),
        **dict.fromkeys(_RULES.split(), "frontends.rules"),
        "asof_join": "frontends.ibis",
        "diff": "project.diffing",
        "equivalent": "engines.equivalence",
        "load_project": "project.api",
        "copy": "project.copying",
    },
)

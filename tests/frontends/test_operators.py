"""Every two neighbouring operators group as they do in DuckDB's own parser, or are refused."""

import pytest
from sqlglot import exp

from sureflow.errors import BindError
from sureflow.frontends.duckdb_catalog import column_name
from sureflow.frontends.sql import reading
from sureflow.frontends.sql.parser import unwrapped

SYMBOLS = "or and = <> < like glob ~ !~~ || & | << >> -> ->> ^@ @> <@ && <-> <=> + - * / // % ^"
INFIX = [*SYMBOLS.split(), "is distinct from", "not like", "similar to", "between z and"]
BEFORE = [*(f"a {operator}" for operator in INFIX), "not", "-", "~", "@"]
AFTER = [*(f"{operator} c" for operator in INFIX), "is null", "notnull", "not in (z)", "::int"]


def shape(node):
    node = unwrapped(node)
    name = "" if isinstance(node.this, exp.Expr) else node.name
    return (node.key, name, *map(shape, node.iter_expressions()))


def ours(text):
    try:
        with reading(text) as source:
            return shape(source.expression())
    except BindError:
        return None


@pytest.mark.parametrize("before", BEFORE)
def test_operators_group_as_in_duckdb(before):
    compared = 0
    for after in AFTER:
        bare = f"{before} b {after}"
        if (theirs := column_name(bare)) and (found := ours(bare)):
            bracketed = (f"({before} b) {after}", f"{before} (b {after})")
            assert found in [ours(text) for text in bracketed if column_name(text) == theirs], bare
            compared += 1
    assert compared > 10

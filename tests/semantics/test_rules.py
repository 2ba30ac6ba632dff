import math

import pytest

from sureflow.frontends.rules import bind_rule
from sureflow.plan import types as t
from sureflow.semantics.rules import holds

SCHEMAS = dict.fromkeys("tu", t.Schema((t.Field("a", t.FLOAT64),)))


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ("a > 0", [math.nan], [None]),
        ("or_null(a > 0)", [None], [0.0]),
        ("unique(a)", [1.0, None], [None, None]),
        ("or_null(unique(a))", [None, None], [math.nan, math.nan]),
        ("references(a, u.a)", [None, 1.0], [3.0]),
        ("max_rows(1)", [1.0], [1.0, 1.0]),
        ("min_rows(1)", [None], []),
        ("same_rows_as(u)", [None, None], [1.0]),
        ("same_rows(u)", [2.0, 1.0], [1.0, 2.0, 2.0]),
        ("conserves(a, u.a)", [3.0, None], [2.0]),
    ],
)
def test_a_rule_holds_and_breaks(text, good, bad):
    rule = bind_rule(text, SCHEMAS["t"], SCHEMAS)
    for values, expected in ((good, True), (bad, False)):
        tables = {"t": [(value,) for value in values], "u": [(1.0,), (2.0,)]}
        assert holds(rule, "t", SCHEMAS, tables) is expected

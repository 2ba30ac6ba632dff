"""The reference meaning of a rule."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, assert_never

from sureflow.errors import EvaluationError
from sureflow.plan import types as t
from sureflow.plan.relations import new_columns
from sureflow.plan.rules import (
    Condition,
    Conserves,
    Fresh,
    MaxRows,
    MinRows,
    References,
    Rule,
    SameRows,
    SameRowsAs,
    Unique,
)
from sureflow.plan.types import Row, Schema, Value
from sureflow.semantics.scalars import evaluate
from sureflow.semantics.values import Unmodelled, as_moment, key


def holds(
    rule: Rule, table: str, schemas: Mapping[str, Schema], tables: Mapping[str, Sequence[Row]]
) -> bool:
    """Whether `table` meets `rule`. A condition that raises on a row is not TRUE there."""

    def project(name: str, columns: Sequence[str]) -> list[Row]:
        positions = [schemas[name].names.index(column) for column in columns]
        return [tuple(row[position] for position in positions) for row in tables[name]]

    rows = tables[table]
    match rule:
        case Condition():
            columns = new_columns(schemas[table])
            condition = rule.over(columns)
            try:
                return all(evaluate(condition, dict(zip(columns, r, strict=True))) for r in rows)
            except EvaluationError:
                return False
        case Unique():
            keys = [k for k in project(table, rule.columns) if not (rule.or_null and None in k)]
            return len(set(map(key, keys))) == len(keys)
        case References():
            parents = set(map(_comparable, project(rule.table, rule.parent_columns)))
            return all(None in k or _comparable(k) in parents for k in project(table, rule.columns))
        case MaxRows():
            return len(rows) <= rule.count
        case MinRows():
            return len(rows) >= rule.count
        case SameRowsAs():
            return len(rows) == len(tables[rule.table])
        case SameRows():
            for mine, theirs in zip(rule.columns, rule.other_columns, strict=True):
                _require_plain(schemas[table][mine].type, schemas[rule.table][theirs].type)
            sides = (project(table, rule.columns), project(rule.table, rule.other_columns))
            own_rows, other_rows = (Counter(map(_comparable, side)) for side in sides)
            return own_rows == other_rows
        case Conserves():
            own = _total(project(table, [rule.column]))
            return bool(key(own) == key(_total(project(rule.table, [rule.source_column]))))
        case Fresh():
            raise Unmodelled("`fresh` depends on the clock")
        case _:
            assert_never(rule)


def _require_plain(mine: t.Type, theirs: t.Type) -> None:
    """`diff` has its own rules for JSON, for intervals, and for a double beside a decimal."""
    are_exact = all(isinstance(each, t.Integer | t.Decimal) for each in (mine, theirs))
    if not (are_exact or mine == theirs) or {t.JSON, t.INTERVAL} & set(t.parts(mine)):
        raise Unmodelled(f"`same_rows` on {mine} and {theirs} is decided on the data")


def _comparable(values: Row) -> Any:
    """Dates and timestamps of either kind meet as instants."""
    return key(tuple(as_moment(v) if isinstance(v, dt.date) else v for v in values))


def _total(rows: Sequence[Row]) -> Value:
    """The exact sum, so that it does not depend on the order of the rows."""
    values = [value for (value,) in rows if value is not None]
    special = [value for value in values if not math.isfinite(value)]
    return sum(special) if special else sum(map(Fraction, values))

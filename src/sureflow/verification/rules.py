"""Checking rules on data. All row rules of a table share one scan; only a failure reads more."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import assert_never

from sureflow.plan.display import counted, json_value, show_json_value
from sureflow.plan.expressions import Column, Expr, Measure, SortKey, Try
from sureflow.plan.logic import TRUE, all_of, is_not_null, is_not_true
from sureflow.plan.relations import Aggregate, Columns, Filter, Join, Plan, Sort, by_name, select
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
from sureflow.plan.types import INTERVAL, Row
from sureflow.redaction import MASK
from sureflow.semantics.calls import call, literal, measure
from sureflow.semantics.interpreter import evaluate
from sureflow.semantics.properties import may_raise
from sureflow.verification.diff.datasets import diff_datasets, stored_or_computed
from sureflow.verification.expectations import show
from sureflow.verification.keys import is_plainly_unique
from sureflow.verification.results import Finding
from sureflow.verification.session import QuerySession
from sureflow.verification.totals import amounts, ordered


def check_rules(data: QuerySession, table: str, rules: Sequence[Rule]) -> list[Finding]:
    rows = data.scan(table)
    measures = {index: m for index, rule in enumerate(rules) if (m := _measure(rule, rows))}
    values = dict(zip(measures, _aggregate(data, rows, list(measures.values())), strict=True))
    return [_finding(data, table, rows, rule, values, index) for index, rule in enumerate(rules)]


def count_rows(data: QuerySession, rows: Plan) -> int:
    return int(_aggregate(data, rows, [measure("count")])[0])


def _aggregate(data: QuerySession, rows: Plan, measures: Sequence[Measure]) -> Row:
    items = tuple((Column.new(f"m{index}", m.type), m) for index, m in enumerate(measures))
    return data.rows(Aggregate(rows, (), items))[0] if items else ()


def _measure(rule: Rule, rows: Plan) -> Measure | None:
    match rule:
        case Condition():
            return replace(measure("count"), filter=_breaks(rule, rows))
        case MaxRows() | MinRows() | SameRowsAs():
            return measure("count")
        case Fresh():
            return measure("max", by_name(rows.columns)[rule.column])
        case _:
            return None


def _breaks(rule: Condition, rows: Plan) -> Expr:
    """A condition that is true on the rows that break the rule, or on which it raises."""
    holds = rule.over(rows.columns)
    return is_not_true(Try(holds) if may_raise(holds) else holds)


def _finding(
    data: QuerySession, table: str, rows: Plan, rule: Rule, values: Mapping[int, int], index: int
) -> Finding:
    value = values.get(index, 0)
    match rule:
        case Condition():
            if not value:
                return Finding()
            bad = data.examples(Filter(rows, _breaks(rule, rows)))
            return Finding(value, f"{counted(value)} {'breaks' if value == 1 else 'break'} it", bad)
        case Unique():
            stored = data.local(rows)
            is_unique = stored is not None and is_plainly_unique(stored, rule.columns)
            return Finding() if is_unique else _repeats(data, rows, rule)
        case References():
            return _orphans(data, rows, rule)
        case MaxRows():
            return _whole(max(0, value - rule.count), f"the table has {counted(value)}")
        case MinRows():
            return _whole(max(0, rule.count - value), f"the table has {counted(value)}")
        case SameRowsAs():
            other = count_rows(data, data.scan(rule.table))
            detail = f"the table has {counted(value)}, and `{rule.table}` has {other:,}"
            return _whole(abs(value - other), detail)
        case SameRows():
            return _other_rows(data, table, rule)
        case Conserves():
            return _conserved(data, rows, rule)
        case Fresh():
            return _freshness(data, rule, values[index])
        case _:
            assert_never(rule)


def _whole(bad_rows: int, detail: str) -> Finding:
    return Finding(bad_rows, detail, countable=False) if bad_rows else Finding()


def _named(rows: Plan, names: Sequence[str]) -> Columns:
    columns = by_name(rows.columns)
    return tuple(columns[name] for name in names)


def _counted(rows: Plan, keys: Columns) -> tuple[Aggregate, Column]:
    size = measure("count")
    taken = any(key.name.casefold() == "rows" for key in keys)
    count = Column.new("_sureflow_rows" if taken else "rows", size.type)
    return Aggregate(rows, tuple(dict.fromkeys(keys)), ((count, size),)), count


def _groups_and_rows(data: QuerySession, groups: Plan, count: Column) -> tuple[int, int]:
    found = _aggregate(data, groups, [measure("count"), measure("sum", count)])
    return found[0], found[1] or 0


def _repeats(data: QuerySession, rows: Plan, rule: Unique) -> Finding:
    keys = _named(rows, rule.columns)
    kept = Filter(rows, all_of(map(is_not_null, keys)) if rule.or_null else TRUE)
    groups, count = _counted(kept, keys)
    repeated = Filter(groups, call("gt", count, literal(1)))
    values, bad_rows = _groups_and_rows(data, repeated, count)
    if not values:
        return Finding()
    data = data.including({"_sureflow_repeated": data.spool(select(repeated, groups.keys))})
    again, found = data.scan("_sureflow_repeated"), Filter(rows, TRUE)
    pairs = zip(groups.keys, again.columns, strict=True)
    culprits = Join("semi", found, again, all_of(call("not_distinct", a, b) for a, b in pairs))
    examples = data.examples(Sort(culprits, tuple(map(SortKey, keys))))
    spelled = ", ".join(
        dict.fromkeys(_spell([example[key.name] for key in keys]) for example in examples[:6])
    )
    are = "key is" if values == 1 else "keys are"
    detail = f"{values:,} {are} repeated, in {counted(bad_rows)}: {spelled}"
    return Finding(bad_rows, detail + (", …" if values > 3 else ""), examples)


def _orphans(data: QuerySession, rows: Plan, rule: References) -> Finding:
    parent = data.scan(rule.table)
    keys, parent_keys = _named(rows, rule.columns), _named(parent, rule.parent_columns)
    groups, count = _counted(Filter(rows, all_of(map(is_not_null, keys))), keys)
    pairs = zip(keys, parent_keys, strict=True)
    orphans = Join("anti", groups, parent, all_of(call("eq", a, b) for a, b in pairs))
    values, bad_rows = _groups_and_rows(data, orphans, count)
    if not values:
        return Finding()
    order = (SortKey(count, descending=True), *map(SortKey, keys))
    examples = data.examples(Sort(orphans, order))
    spelled = ", ".join(_spell([example[key.name] for key in keys]) for example in examples)
    detail = (
        f"{counted(bad_rows)} with {counted(values, 'value')}"
        f" that `{rule.table}` lacks: {spelled}{', …' if values > len(examples) else ''}"
    )
    return Finding(bad_rows, detail, examples)


def _spell(key: Sequence[object]) -> str:
    return show_json_value(key[0]) if len(key) == 1 else f"({', '.join(map(show_json_value, key))})"


def _other_rows(data: QuerySession, table: str, rule: SameRows) -> Finding:
    """A changed row is in each table and not in the other, and counts once."""
    sides = [stored_or_computed(data, name) for name in (table, rule.table)]
    found = diff_datasets(data, sides, columns=rule.columns)
    if found.problems:
        return _whole(max(found.left, found.right, 1), "; ".join(found.problems))
    if found.same:
        return Finding()
    names = [name for name in sides[0].schema.names if name in rule.columns]
    places = {"only_left": table, "only_right": rule.table}
    examples = [
        {"only in": places[example.kind]}
        | dict(zip(names, map(json_value, example.row.values()), strict=True))
        for example in found.examples
    ]
    detail = (
        f"{counted(found.only_left)} only in `{table}`, and {found.only_right:,} only in"
        f" `{rule.table}`"
    )
    return Finding(max(found.only_left, found.only_right), detail, data.masked(examples))


def _conserved(data: QuerySession, rows: Plan, rule: Conserves) -> Finding:
    mine, theirs = (
        amounts(data, plan, [("sum", by_name(plan.columns)[column])])[0].value or 0
        for plan, column in ((rows, rule.column), (data.scan(rule.table), rule.source_column))
    )
    detail = f"the sum is {show(mine)}, and that of `{rule.table}` is {show(theirs)}"
    if data.hides(rule.column) or data.hides(rule.source_column):
        detail = f"the sum differs from that of `{rule.table}`"
    return _whole(int(ordered(mine) != ordered(theirs)), detail)


def _freshness(data: QuerySession, rule: Fresh, newest: object) -> Finding:
    if not isinstance(newest, date):
        return _whole(1, f"it finds no rows with a `{rule.column}`")
    moment = newest if isinstance(newest, datetime) else datetime.combine(newest, time())
    now = data.clock.astimezone(UTC).replace(tzinfo=None)
    oldest = evaluate(call("subtract", literal(now), literal(rule.age, INTERVAL)), {})
    stale = moment.replace(tzinfo=None) < oldest
    shown = MASK if data.hides(rule.column) else newest
    return _whole(int(stale), f"the newest `{rule.column}` is {shown}, before {oldest} UTC")

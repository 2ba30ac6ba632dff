"""What a test claims, read from its compiled query: it passes if that gives no row.

A test's name says nothing for sure, since a project may override any macro.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sureflow.errors import EvaluationError
from sureflow.plan import relations as r
from sureflow.plan import rules
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Column,
    Expr,
    InList,
    Known,
    Literal,
    Opaque,
    columns_in,
    map_operands,
    substitute,
)
from sureflow.plan.fingerprint import rule_fingerprint
from sureflow.plan.logic import (
    FALSE,
    TRUE,
    all_of,
    any_of,
    conjuncts,
    is_not_null,
    is_not_true,
    is_null,
    negation,
)
from sureflow.plan.rules import Condition, Rule
from sureflow.plan.traversal import map_expressions, rewrite_plan, tables
from sureflow.project.dbt.manifest import Node
from sureflow.project.dbt.selections import Selection, copies, selection_of
from sureflow.prover.ranges.casts import same_value
from sureflow.prover.ranges.domains import equal_means_same
from sureflow.semantics import calls
from sureflow.semantics.catalogue import FUNCTIONS
from sureflow.semantics.interpreter import Meter, Unmodelled, run
from sureflow.semantics.properties import is_volatile

_MOST_RULES = 32
_MOST_SET_WORK = 50_000
_ANY_ROW = ("!=0", "<>0", ">0", ">=1")
_COUNT_DIFFERENCE = ("sum(coalesce(diff_count,0))", "coalesce(diff_count,0)")


@dataclass(frozen=True, slots=True)
class Meaning:
    """The test passes if `rule` holds of `plan`."""

    plan: r.Plan
    rule: Rule
    gives: tuple[str, Rule, Condition | None] | None = None
    """What follows when it passes: a table, a rule, and the rows that the rule is limited to."""
    is_exact: bool = True
    """It finds bad rows wherever the rule is broken."""
    parent_rows: tuple[str, Condition] | None = None
    """For a foreign key into only some rows of a table: that table, and their condition."""


@dataclass(frozen=True, slots=True)
class Settings:
    """How dbt turns the rows of a test's query into its result."""

    passes_if_empty: bool
    objects_to_one_row: bool
    blocks: bool
    """One row is an error, which stops whatever reads the table."""
    compares_counts: bool

    @staticmethod
    def of(test: Node) -> "Settings":
        def setting(key: str, default: str) -> str:
            return re.sub(r"\s", "", str(test.config.get(key) or default)).lower()

        is_error, measure = (
            setting("severity", "error") == "error",
            setting("fail_calc", "count(*)"),
        )
        warn_if, error_if = setting("warn_if", "!=0"), setting("error_if", "!=0")
        used = [warn_if, error_if] if is_error else [warn_if]
        zero_passes = all(re.fullmatch(r"(!=|<>)0|>\d+|(>=|=)0*[1-9]\d*", each) for each in used)
        counts = measure in ("count(*)", "count(1)") and zero_passes
        sees_rows = counts and str(test.config.get("limit")) != "0"
        return Settings(
            passes_if_empty=counts,
            objects_to_one_row=sees_rows and any(each in _ANY_ROW for each in used),
            blocks=sees_rows and is_error and all(each in _ANY_ROW for each in used),
            compares_counts=measure in _COUNT_DIFFERENCE and zero_passes,
        )


def with_unknown_clock(plan: r.Plan) -> r.Plan:
    """A test runs at another time than the models before and after it."""

    def rewrite(expr: Expr) -> Expr:
        if isinstance(expr, Call) and FUNCTIONS[expr.function].volatility == "clock":
            return Opaque("now", "", (TRUE,), expr.type, known=Known(strict=True, raises=False))
        return map_operands(expr, rewrite)

    return rewrite_plan(plan, lambda node: map_expressions(node, rewrite))


def meanings_of(query: r.Plan, label: str) -> tuple[Meaning, ...]:
    """The test passes if each of these holds. One query may state several rules."""
    found = [_no_row(node, conditions, label) for node, conditions in _alternatives(query, ())]
    if not all(found):
        return (as_written(query, label),)
    return tuple(_if_steady(meaning) for meaning in found if meaning)


def _if_steady(meaning: Meaning) -> Meaning:
    """A rule that may be true at one moment only gives nothing to later proofs."""
    stated = (*(meaning.gives or ()), *(meaning.parent_rows or ()))
    if any(is_volatile(each.expr) for each in stated if isinstance(each, Condition)):
        return replace(meaning, gives=None)
    return meaning


def _alternatives(
    node: r.Plan, conditions: Sequence[Expr]
) -> Iterator[tuple[r.Plan, Sequence[Expr]]]:
    """The branches of a UNION, and the sides of an OR in HAVING, find bad rows each on its own."""
    node, parts = below_copies(node, conditions)
    either = next((p for p in parts if isinstance(p, Call) and p.function == "or"), None)
    if isinstance(node, r.Filter):
        yield from _alternatives(node.source, [*conjuncts(node.condition), *parts])
    elif isinstance(node, r.Distinct):
        yield from _alternatives(node.source, parts)
    elif isinstance(node, r.UnionAll) and len(node.sources) <= _MOST_RULES:
        for source in node.sources:
            own = dict(zip(node.columns, source.columns, strict=True))
            yield from _alternatives(source, [substitute(part, own) for part in parts])
    elif isinstance(node, r.Aggregate) and either and not set(columns_in(either)) <= set(node.keys):
        rest = [part for part in parts if part is not either]
        yield from ((node, [*conjuncts(side), *rest]) for side in _disjuncts(either))
    else:
        yield node, parts


def _disjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Call) and condition.function == "or":
        return [side for arg in condition.args for side in _disjuncts(arg)]
    return [condition]


def as_written(query: r.Plan, label: str) -> Meaning:
    return Meaning(query, rules.MaxRows(0, label=label))


def equal_counts(query: r.Plan, label: str) -> Meaning | None:
    """For a test whose result is `diff_count`, the distance between two counts of rows."""
    named = [column for column in query.columns if column.name.lower() == "diff_count"]
    node, values = below_copies(query, named)
    match node, values:
        case r.Join(), [Call(function="abs", args=(Call(function="subtract", args=(a, b)),))]:
            sides = [_counted(side, same_value(e)) for side, e in ((node.left, a), (node.right, b))]
            if (first := sides[0]) and (second := sides[1]):
                both = r.Join("inner", first, second, TRUE)
                ours, theirs = both.columns
                named_apart = Column.new("other", theirs.type)
                plan = r.Project(both, ((ours, ours), (named_apart, theirs)))
                rule = Condition(calls.call("eq", ours, named_apart), label=label)
                return Meaning(plan, rule, is_exact=False)
    return None


def _counted(side: r.Plan, count: Expr) -> r.Plan | None:
    """A plan of the one count that `count` is, if `side` is grouped by nothing but constants."""
    node, [value] = below_copies(side, [count])
    if not isinstance(node, r.Aggregate) or not _counts_rows(node, value):
        return None
    rows = selection_of(node.source)
    if rows is None or not all(isinstance(rows.values[key], Literal) for key in node.keys):
        return None
    measure = calls.measure("count")
    return r.Aggregate(r.alias(rows.rows()), (), ((Column.new("rows", measure.type), measure),))


def below_copies(node: r.Plan, exprs: Sequence[Expr]) -> tuple[r.Plan, list[Expr]]:
    while isinstance(node, r.Project | r.Alias | r.Sort):
        exprs, node = [substitute(expr, copies(node)) for expr in exprs], node.source
    return node, list(exprs)


def _no_row(node: r.Plan, conditions: Sequence[Expr], label: str) -> Meaning | None:
    """The claim that no row of `node` meets `conditions`."""
    node, parts = below_copies(node, conditions)
    match node:
        case r.Scan():
            return _row_rule(node, all_of(parts), label)
        case r.Filter():
            return _no_row(node.source, [*conjuncts(node.condition), *parts], label)
        case r.Distinct():
            return _no_row(node.source, parts, label)
        case r.Limit(offset=0) if node.count != 0 and not parts:
            return _no_row(node.source, parts, label)
        case r.Aggregate() if node.keys:
            on_keys = [part for part in parts if set(columns_in(part)) <= set(node.keys)]
            others = [part for part in parts if part not in on_keys]
            if not others:
                return _no_row(node.source, on_keys, label)
            rows = selection_of(node.source)
            if rows and len(others) == 1 and _means_repeated(node, others[0]):
                return _key(rows.where(on_keys), [rows.values[key] for key in node.keys], label)
        case r.Window(items=((count, over),)) if not over.order_by and over.partition_by:
            rows = selection_of(node.source)
            grouped = r.Aggregate(node.source, (), ((count, over.measure),))
            is_whole = over.frame == type(over.frame)()
            if rows and is_whole and len(parts) == 1 and _means_repeated(grouped, parts[0]):
                return _key(rows, [substitute(e, rows.values) for e in over.partition_by], label)
        case r.Join(kind="left" | "anti", lateral=False):
            if tables(node.right):
                return _foreign_key(node, parts, label)
            return _in_set(node, parts, label)
    return None


def _in_set(join: r.Join, conditions: Sequence[Expr], label: str) -> Meaning | None:
    """The claim that each row finds its value among constant rows."""
    allowed, condition = set(join.right.columns), join.condition
    if not (isinstance(condition, Call) and condition.function == "eq"):
        return None
    value, member = sorted(condition.args, key=allowed.__contains__)
    own = [part for part in conditions if allowed.isdisjoint(columns_in(part))]
    unmatched = [part for part in conditions if part not in own]
    is_unmatched = unmatched == ([is_null(member)] if join.kind == "left" else [])
    if (
        isinstance(member, Column)
        and is_unmatched
        and allowed & set(columns_in(condition)) == {member}
    ):
        with suppress(EvaluationError, Unmodelled):
            rows = run(r.select(join.right, (member,)), {}, Meter(_MOST_SET_WORK))
            listed = tuple(Literal(each, member.type) for (each,) in rows if each is not None)
            if listed and value.type == member.type and member not in columns_in(value):
                return _no_row(join.left, [*own, is_not_true(InList(value, listed))], label)
    return None


def _row_rule(scan: r.Scan, bad: Expr, label: str) -> Meaning:
    good = _opposite(bad)
    is_two_valued = isinstance(bad, Call) and bad.function == "is_null"
    rule = Condition(good, or_null=not is_two_valued, label=label)
    return Meaning(scan, rule, (scan.table, rule, None) if columns_in(good) else None)


def _opposite(condition: Expr) -> Expr:
    match condition:
        case Call(function="not", args=(inner,)):
            return _plain(inner)
        case Call(function="or"):
            return all_of(map(_opposite, condition.args))
        case Call(function="and"):
            return any_of(map(_opposite, condition.args))
        case Literal(value=bool(value)):
            return FALSE if value else TRUE
    return negation(condition)


def _plain(condition: Expr) -> Expr:
    match condition:
        case Call(function="eq", args=(inner, Literal(value=True))) if inner.type == t.BOOLEAN:
            return inner
    return condition


def _counts_rows(node: r.Aggregate, value: Expr) -> bool:
    measure = dict(node.measures).get(value) if isinstance(value, Column) else None
    if measure is None or measure.function != "count" or measure.distinct or measure.filter:
        return False
    return all(isinstance(arg, Literal) and arg.value is not None for arg in measure.args)


def _means_repeated(node: r.Aggregate, condition: Expr) -> bool:
    match condition:
        case Call(function=name, args=(count, Literal(value=int(limit)))):
            is_over_one = (name, limit) in (("gt", 1), ("ge", 2), ("ne", 1))
            return is_over_one and _counts_rows(node, same_value(count))
    return False


def _key(rows: Selection, keys: list[Expr], label: str) -> Meaning:
    present = [is_not_null(key) for key in keys]
    or_null = all(each in rows.conditions for each in present)
    if or_null:
        rows = replace(rows, conditions=tuple(c for c in rows.conditions if c not in present))
    columns = [key for key in keys if isinstance(key, Column)]
    if len(columns) == len(keys):
        rule = rules.Unique(tuple(dict.fromkeys(c.name for c in columns)), or_null, label=label)
        return Meaning(rows.rows(), rule, (rows.scan.table, rule, _where(rows)))
    items = tuple((Column.new(f"key {i + 1}", key.type), key) for i, key in enumerate(keys))
    rule = rules.Unique(tuple(column.name for column, _ in items), or_null, label=label)
    # Rows that agree on all that the keys read agree on the keys.
    read = tuple(dict.fromkeys(column.name for key in keys for column in columns_in(key)))
    whole = replace(rows, conditions=(*rows.conditions, *(present if or_null else ())))
    gives = (rows.scan.table, rules.Unique(read, label=label), _where(whole))
    types = (column.type for key in keys for column in columns_in(key))
    is_function = read and not any(map(is_volatile, keys)) and all(map(equal_means_same, types))
    return Meaning(r.Project(rows.rows(), items), rule, gives if is_function else None)


def _foreign_key(join: r.Join, conditions: Sequence[Expr], label: str) -> Meaning | None:
    child, parent = selection_of(join.left), selection_of(join.right)
    if child is None or parent is None:
        return None
    pairs: list[tuple[Column, Column]] = []
    for part in conjuncts(join.condition):
        if not (isinstance(part, Call) and part.function == "eq"):
            return None
        a, b = sorted(part.args, key=parent.reads)
        if not (child.reads(a) and parent.reads(b)):
            return None
        a, b = same_value(substitute(a, child.values)), same_value(substitute(b, parent.values))
        if not (isinstance(a, Column) and isinstance(b, Column)):
            return None
        pairs.append((a, b))
    of_parent = [substitute(c, parent.values) for c in conditions if not child.reads(c)]
    unmatched = [Call("is_null", (b,), t.BOOLEAN) for _, b in pairs]
    if not pairs or not set(of_parent) <= set(unmatched) or (join.kind == "left" and not of_parent):
        return None
    child = child.where([condition for condition in conditions if child.reads(condition)])
    present = [is_not_null(a) for a, _ in pairs]
    lets_null_pass = all(each in child.conditions for each in present)
    child = replace(child, conditions=tuple(c for c in child.conditions if c not in present))
    ours, theirs = (tuple(column.name for column in side) for side in zip(*pairs, strict=True))
    rule = rules.References(ours, parent.scan.table, theirs, label=label)
    gives = (child.scan.table, rule, _where(child))
    if lets_null_pass and set(parent.conditions) <= {is_not_null(b) for _, b in pairs}:
        return Meaning(child.rows(), rule, gives)
    if lets_null_pass and (where := _where(parent)) and not is_volatile(where.expr):
        # The same condition gets the same name in every test, so one such key can prove another.
        named = f"{parent.scan.table} (some rows, {rule_fingerprint(where)[:16]})"
        rule = replace(rule, table=named)
        gives = (child.scan.table, rule, _where(child))
        return Meaning(child.rows(), rule, gives, parent_rows=(parent.scan.table, where))
    rows = r.Filter(join, all_of(conditions))
    return replace(as_written(rows, label), gives=gives)


def _where(rows: Selection) -> Condition | None:
    return Condition(all_of(rows.conditions), label="where") if rows.conditions else None

"""Tracing a row that breaks a rule back through a replayed example, to where the fault came in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal as OneOf
from typing import TypeAlias

from sureflow.errors import Place
from sureflow.plan import relations as r
from sureflow.plan import rules
from sureflow.plan.display import show_value
from sureflow.plan.expressions import (
    Call,
    Case,
    Column,
    Expr,
    Literal,
    Measure,
    columns_in,
    operands,
    subexpressions,
)
from sureflow.plan.logic import conjuncts
from sureflow.plan.reads import Reads
from sureflow.plan.traversal import all_expressions, bottom_up, inputs
from sureflow.plan.types import Integer, Type, Value
from sureflow.prover import text
from sureflow.prover.explain.cases import is_met
from sureflow.prover.explain.construction import Input
from sureflow.prover.explain.demands import not_null_column
from sureflow.prover.explain.partial import PartialInterpreter, Unknown
from sureflow.semantics.measures import Record
from sureflow.semantics.values import key

Kind: TypeAlias = OneOf[
    "fan-out",
    "NULL from an outer join",
    "missing CASE branch",
    "missing DISTINCT",
    "finer grouping",
    "dropped rows",
    "computed value",
    "fan-out on an untested key",
    "overlapping union",
    "constant value",
    "source",
]
"""From the likeliest to be a bug. With `source`, no query brings the fault in."""

_LONGEST_EXCERPT = 100


@dataclass(frozen=True, slots=True)
class Cause:
    kind: Kind
    table: str
    """The table whose query brings the fault in or, for `source`, that is stored with it."""
    reason: str
    fix: str = ""
    place: Place | None = None
    word: str = ""
    """A word to look for in the query's text, where the plan has no place."""
    is_tested: bool = False
    """For `source`: a rule says something else of the same values, such as another key."""


@dataclass(frozen=True, slots=True)
class _Rejected:
    """A value that fails a test, and which others of its type would pass in its place."""

    value: Value
    type: Type
    passes: Callable[[Value], bool]


class Tracer:
    """`run` holds the example's rows. `table` is always the one whose query has `node`."""

    def __init__(self, run: PartialInterpreter, input_of: Callable[[str], Input | None]) -> None:
        self.run, self.input_of = run, input_of
        self._rejected: _Rejected | None = None

    def of_row(self, table: str, node: r.Plan, record: Record, condition: Expr) -> Cause:
        """Why `record` has the values that `condition` reads."""
        read = columns_in(condition)
        tests_null = any(getattr(e, "function", "") == "is_null" for e in subexpressions(condition))
        blamed = [column for column in read if (record[column] is None) == tests_null] or read
        if not blamed:
            return Cause("source", table, "any row fails the test")

        def of_column(column: Column) -> Cause:
            return self.of_tested_value(
                table, node, record, column, lambda v: is_met(condition, {**record, column: v})
            )

        return _likeliest([of_column(column) for column in blamed])

    def of_tested_value(
        self,
        table: str,
        node: r.Plan,
        record: Record,
        column: Column,
        passes: Callable[[Value], bool],
    ) -> Cause:
        """An expression that makes this value out of one that `passes` is its cause."""
        tracer = Tracer(self.run, self.input_of)
        tracer._rejected = _Rejected(record[column], column.type, passes)
        return tracer.of_value(table, node, record, column)

    def _spoils(self, operand: Expr, record: Record, result: Value) -> bool:
        """Whether `result` is the rejected value, while the operand's own would have passed."""
        rejected = self._rejected
        if rejected is None or result is None or key(result) != key(rejected.value):
            return False
        is_alike = operand.type == rejected.type or (
            isinstance(operand.type, Integer) and isinstance(rejected.type, Integer)
        )
        if not (is_alike and columns_in(operand)):
            return False
        given = self.run.value(operand, record)
        return given is not None and rejected.passes(given)

    def of_value(self, table: str, node: r.Plan, record: Record, column: Column) -> Cause:
        value = record[column]
        match node:
            case r.Scan():
                return self._of_scanned_value(node, record, column)
            case r.Project():
                below = self.run.records(node.source)[self.run.records(node).index(record)]
                return self._of_expr(table, node.source, below, dict(node.items)[column], column)
            case r.Alias() | r.UnionAll():
                rows = [(s, row) for s in inputs(node) for row in self.run.records(s)]
                source, below = rows[self.run.records(node).index(record)]
                return self.of_value(
                    table, source, below, source.columns[node.columns.index(column)]
                )
            case r.Join() if not (node.lateral and column in node.right.columns):
                side = node.left if column in node.left.columns else node.right
                below = {each: record[each] for each in side.columns}
                pads = ("full", "right" if side is node.left else "left")
                if node.kind in pads and not (
                    below in self.run.records(side) and self.run.passes(node.condition, record)
                ):
                    return _padding(table, node, side)
                return self.of_value(table, side, below, column)
            case r.Aggregate() | r.Window() if column not in node.source.columns:
                return self._of_measure(table, node, record, column)
            case r.Values():
                return _constant(table, column, value)
        source = inputs(node)[0]
        if column not in source.columns:
            what = "an unnested list" if isinstance(node, r.Unnest) else "a subquery"
            reason = f"{what} can give {_shown(value)}"
            return Cause(
                "computed value", table, reason, _fix_of(value), getattr(node, "place", None)
            )
        shared = {each: record[each] for each in source.columns if each in record}
        return self.of_value(table, source, self._matching(source, shared)[0], column)

    def _of_scanned_value(self, node: r.Scan, record: Record, column: Column) -> Cause:
        scanned, position = self.input_of(node.table), node.columns.index(column)
        assert scanned, "its rows were replayed"
        if scanned.query is None:
            reason = f"no test rules out {_shown(record[column])} in {node.table}.{column.name}"
            cause = Cause("source", node.table, reason)
        else:
            below = self.run.records(scanned.query)[self.run.records(node).index(record)]
            cause = self.of_value(node.table, scanned.query, below, scanned.query.columns[position])
        is_tested = any(
            isinstance(rule, rules.Condition)
            and not not_null_column(rule)
            and column.name in rules.own_columns(rule)
            for rule in scanned.required
        )
        return replace(cause, is_tested=cause.is_tested or is_tested)

    def _of_expr(self, table: str, node: r.Plan, record: Record, expr: Expr, to: Column) -> Cause:
        """`expr` is computed from `record`, on the way to the column `to`."""

        def follow(part: Expr) -> Cause:
            return self._of_expr(table, node, record, part, to)

        def is_null(part: Expr) -> bool:
            return self.run.value(part, record) is None

        value = self.run.value(expr, record)
        if isinstance(expr, Column):
            return self.of_value(table, node, record, expr)
        if not columns_in(expr):
            return _constant(table, to, value)
        if isinstance(expr, Case):
            taken = (then for when, then in expr.branches if self.run.value(when, record))
            result = next(taken, expr.otherwise)
            if value is not None or result is not expr.otherwise or not isinstance(result, Literal):
                return follow(result)
            tested = [column for when, _ in expr.branches for column in columns_in(when)]
            if tested and all(map(is_null, tested)):
                return follow(tested[0])
            reason = f"the CASE of `{to.name}` gives NULL where no branch applies"
            return Cause("missing CASE branch", table, reason, "add an ELSE", _place(expr), "case")
        parts = operands(expr)
        if isinstance(expr, Call) and expr.function == "coalesce":
            if value is not None:
                return follow(next(part for part in parts if not is_null(part)))
            # One value would be enough, so a test of the source closes the gap.
            return min(map(follow, parts), key=lambda cause: cause.kind != "source")
        causes = [follow(p) for p in parts if (is_null(p) if value is None else columns_in(p))]
        if causes and (cause := _likeliest(causes)).kind != "source":
            return cause
        is_changed = getattr(expr, "function", "") in ("subtract", "negate")
        is_changed |= any(self._spoils(part, record, value) for part in parts)
        if causes and (value is None or not (is_changed or any(c.is_tested for c in causes))):
            return causes[0]
        reason = f"`{_excerpt(expr)}` can give {_shown(value)}"
        return Cause("computed value", table, reason, _fix_of(value), _place(expr), to.name)

    def _of_measure(
        self, table: str, node: r.Aggregate | r.Window, record: Record, column: Column
    ) -> Cause:
        if isinstance(node, r.Window):
            measure, shared = dict(node.items)[column].measure, node.source.columns
        else:
            measure, shared = dict(node.measures)[column], node.keys
        rows, value = self._matching(node.source, {c: record[c] for c in shared}), record[column]
        rows = [row for row in rows if not measure.filter or self.run.value(measure.filter, row)]
        if measure.args and measure.function != "count":
            for row in rows:
                if (self.run.value(measure.args[0], row) is None) == (value is None):
                    cause = self._of_expr(table, node.source, row, measure.args[0], column)
                    if cause.kind != "source" or not self._spoils(measure.args[0], row, value):
                        return cause
        reason = f"`{_excerpt(measure)}` can give {_shown(value)}"
        return Cause("computed value", table, reason, _fix_of(value), measure.place, column.name)

    def of_repeats(self, table: str, node: r.Plan, values: Mapping[Column, Value]) -> Cause:
        """Why several rows of `node` have these values."""
        match node:
            case r.Scan():
                return self._of_scanned_repeats(table, node, values)
            case r.Project():
                return self._of_projected_repeats(table, node, values)
            case r.Alias() | r.UnionAll():
                for source in inputs(node):
                    below = _renamed(values, node, source)
                    if len(self._matching(source, below)) > 1:
                        return self.of_repeats(table, source, below)
                reason = f"two branches of a UNION can give the same {_listed(values)}"
                fix = (
                    "add a column that tells the branches apart to the key, or keep one of the rows"
                )
                return Cause("overlapping union", table, reason, fix, word="union")
            case r.Join():
                return self._of_joined_repeats(table, node, values)
            case r.Aggregate() | r.Distinct():
                return self._of_grouped_repeats(table, node, values)
            case r.Values():
                return Cause("constant value", table, f"listed rows repeat {_listed(values)}")
        source = inputs(node)[0]
        below = {column: value for column, value in values.items() if column in source.columns}
        if below and len(self._matching(source, below)) > 1:
            cause = self.of_repeats(table, source, below)
            return (cause.kind == "source" and self._of_numbering(table, node, below)) or cause
        if isinstance(node, r.Unnest):
            reason = "unnesting a list repeats its row for each element"
            return Cause("fan-out", table, reason, "add the element to the key", word="unnest")
        reason = f"a window or a subquery can give two rows the same {_listed(values)}"
        return Cause("computed value", table, reason, word=next(iter(values)).name)

    def _of_numbering(self, table: str, node: r.Plan, key: Mapping[Column, Value]) -> Cause | None:
        """A query that numbers the rows of each key, and marks none, meant to keep just one."""
        reader = self.input_of(table)
        if not (isinstance(node, r.Window) and reader and reader.query):
            return None
        computed = (e for e in all_expressions(reader.query) if not isinstance(e, Column))
        used = {column for expr in computed for column in columns_in(expr)}
        for number, over in node.items:
            is_by_key = {c for expr in over.partition_by for c in columns_in(expr)} == key.keys()
            if over.measure.function == "row_number" and is_by_key and number not in used:
                reason = f"it numbers the rows of each {_listed(key)}, and keeps more than one"
                fix, place = "keep only the row whose number is 1", over.measure.place
                return Cause("missing DISTINCT", table, reason, fix, place, "row_number")
        return None

    def _of_scanned_repeats(
        self, table: str, node: r.Scan, values: Mapping[Column, Value]
    ) -> Cause:
        scanned = self.input_of(node.table)
        assert scanned, "its rows were replayed"
        if scanned.query is None:
            reason = f"no test rules out that {node.table} repeats {_listed(values)}"
            cause = Cause("source", node.table, reason)
        else:
            below = _renamed(values, node, scanned.query)
            cause = self.of_repeats(node.table, scanned.query, below)
        names = {column.name for column in values}
        keys = [e.columns for e in scanned.known if isinstance(e, rules.Unique)]
        keys = [each for each in keys if not names.issuperset(each)]
        if cause.kind != "source" or not keys:
            return cause
        reader = self.input_of(table)
        if reader and reader.query and node in bottom_up(reader.query):
            shown = set(Reads(reader.query).stored_behind(reader.query.columns))
            if not any(all((node.table, name) in shown for name in each) for each in keys):
                reason = (
                    f"it keeps a row for each `{', '.join(keys[0])}` of {node.table}, and several"
                    f" can have the same {_listed(values)}"
                )
                fix = "add DISTINCT or GROUP BY"
                return Cause("missing DISTINCT", table, reason, fix, word="select")
        return replace(cause, is_tested=True)

    def _of_projected_repeats(
        self, table: str, node: r.Project, values: Mapping[Column, Value]
    ) -> Cause:
        pairs = zip(self.run.records(node), self.run.records(node.source), strict=True)
        first, second, *_ = (below for row, below in pairs if _has(row, values))
        exprs = {column: expr for column, expr in node.items if column in values}
        for column, expr in exprs.items():
            if any(key(first[read]) != key(second[read]) for read in columns_in(expr)):
                reason = f"`{_excerpt(expr)}` can give the same value for different inputs"
                return Cause("computed value", table, reason, "", _place(expr), column.name)
        below = {read: first[read] for expr in exprs.values() for read in columns_in(expr)}
        if not below:
            reason = f"{_listed(values)} is the same in every row"
            return Cause("constant value", table, reason, word=next(iter(values)).name)
        return self.of_repeats(table, node.source, below)

    def _of_joined_repeats(self, table: str, node: r.Join, values: Mapping[Column, Value]) -> Cause:
        first, second, *_ = self._matching(node, values)
        compared = [c for c in columns_in(node.condition) if c in first and first[c] == second[c]]

        def repeats_of(side: r.Plan) -> Cause | None:
            own = {c: first[c] for c in (*values, *compared) if c in side.columns}
            is_computed = side is node.left or not node.lateral
            if own and is_computed and len(self._matching(side, own)) > 1:
                return self.of_repeats(table, side, own)
            return None

        sides = [node.left] if node.kind in ("semi", "anti") else [node.left, node.right]
        keyed = [side for side in sides if not values.keys().isdisjoint(side.columns)]
        for side in keyed:
            own = {column: value for column, value in values.items() if column in side.columns}
            if (side is node.left or not node.lateral) and len(self._matching(side, own)) > 1:
                cause = self.of_repeats(table, side, own) if len(keyed) == 1 else repeats_of(side)
                if cause and (len(keyed) == 1 or cause.kind != "constant value"):
                    return cause
        many = node.left if keyed == [node.right] else node.right
        if node.kind != "inner" and not self.run.passes(node.condition, first):
            return _padding(table, node, node.right if node.kind == "left" else keyed[0])
        below = repeats_of(many)
        is_unkeyed = below is not None and below.kind == "source" and not below.is_tested
        on = [column for column in columns_in(node.condition) if column in many.columns]
        return Cause(
            "fan-out on an untested key" if is_unkeyed else "fan-out",
            table,
            f"{_join(node)} can match one row with several",
            f"reduce {_name(many)} to one row for each {_listed(on)} before the join"
            if on
            else "give the join a condition",
            node.place,
            "join",
        )

    def _of_grouped_repeats(
        self, table: str, node: r.Aggregate | r.Distinct, values: Mapping[Column, Value]
    ) -> Cause:
        keys = node.keys if isinstance(node, r.Aggregate) else node.columns
        below = {column: value for column, value in values.items() if column in keys}
        measures = node.measures if isinstance(node, r.Aggregate) else ()
        if below:
            cause = self.of_repeats(table, node.source, below)
            is_untested = cause.kind == "source" and not cause.is_tested
            # Beside a join, the other grouping columns mostly describe the keyed table's row.
            has_join = any(isinstance(each, r.Join) for each in bottom_up(node.source))
            if is_untested and (has_join or not measures):
                return cause
            if cause.kind.startswith("fan-out") and not measures:
                return cause
        first, second, *_ = self._matching(node, values)
        apart = [column for column in keys if key(first[column]) != key(second[column])]
        clause = "GROUP BY" if isinstance(node, r.Aggregate) else "DISTINCT"
        reason = f"{clause} keeps rows apart that have the same {_listed(values)}"
        reason += f" and differ in {_listed(apart[:1])}"
        fix = f"aggregate {_listed(apart[:1])}, or add it to the key"
        return Cause("finer grouping", table, reason, fix, word=clause.lower())

    def of_absence(self, table: str, node: r.Plan, column: Column, value: Value) -> Cause | None:
        """The operator that loses `value`, if some table before `column` still has it."""
        for below_table, source, expr in self._lineage(table, node, column):
            for read in columns_in(expr):
                if not self._matching(source, {read: value}):
                    if cause := self.of_absence(below_table, source, read, value):
                        return cause
                elif expr != read:
                    reason = f"`{_excerpt(expr)}` changes the value that is referred to"
                    return Cause("computed value", table, reason, "", _place(expr), column.name)
                else:
                    what = _join(node) if isinstance(node, r.Join) else "a filter"
                    reason = f"{what} can drop a row that another table refers to"
                    fix = "keep that row, or drop the rows that refer to it"
                    return Cause("dropped rows", table, reason, fix, getattr(node, "place", None))
        return None

    def _lineage(
        self, table: str, node: r.Plan, column: Column
    ) -> Iterator[tuple[str, r.Plan, Expr]]:
        if isinstance(node, r.Project):
            yield table, node.source, dict(node.items)[column]
        elif isinstance(node, r.Scan):
            if (scanned := self.input_of(node.table)) and scanned.query:
                yield node.table, scanned.query, scanned.query.columns[node.columns.index(column)]
        elif isinstance(node, r.Alias | r.UnionAll):
            yield from ((table, s, s.columns[node.columns.index(column)]) for s in inputs(node))
        elif not (isinstance(node, r.Join) and node.lateral):
            yield from ((table, s, column) for s in inputs(node) if column in s.columns)

    def _matching(self, node: r.Plan, values: Mapping[Column, Value]) -> list[Record]:
        return [row for row in self.run.records(node) if _has(row, values)]


def _has(row: Record, values: Mapping[Column, Value]) -> bool:
    return all(key(row[column]) == key(value) for column, value in values.items())


def _renamed(values: Mapping[Column, Value], node: r.Plan, source: r.Plan) -> dict[Column, Value]:
    pairs = zip(node.columns, source.columns, strict=True)
    return {theirs: values[ours] for ours, theirs in pairs if ours in values}


def _likeliest(causes: Sequence[Cause]) -> Cause:
    return min(causes, key=lambda cause: cause.kind == "source")


def _padding(table: str, join: r.Join, side: r.Plan) -> Cause:
    reason = f"{_join(join)} gives NULL where it finds no match"
    fix = f"use an inner join, or COALESCE the columns of {_name(side)}"
    return Cause("NULL from an outer join", table, reason, fix, join.place, "join")


def _constant(table: str, column: Column, value: Value) -> Cause:
    reason = f"`{column.name}` is set to {_shown(value)}"
    return Cause("constant value", table, reason, _fix_of(value), word=column.name)


def _fix_of(value: Value) -> str:
    return "give it a value, or filter such rows out" if value is None else "change it, or the test"


def _join(node: r.Join) -> str:
    parts = [part for part in conjuncts(node.condition) if columns_in(part)]
    on = [c for part in parts for c in columns_in(part) if c in node.right.columns]
    described = f"the {node.kind if parts or node.kind != 'inner' else 'cross'} join"
    return f"{described} to {_name(node.right)}" + (f" on {_listed(on)}" if on else "")


def _name(node: r.Plan) -> str:
    """A side of a join, as the query names it: the CTE, or else the first table."""
    while not (isinstance(node, r.Alias) and node.name) and inputs(node):
        node = inputs(node)[0]
    if isinstance(node, r.Alias):
        return node.name
    return node.table if isinstance(node, r.Scan) else "a subquery"


def _listed(columns: Sequence[Column] | Mapping[Column, Value]) -> str:
    return f"`{', '.join(dict.fromkeys(column.name for column in columns))}`"


def _shown(value: Value) -> str:
    return "a value" if isinstance(value, Unknown) else show_value(value)


def _excerpt(part: Expr | Measure) -> str:
    shown = text.show_measure(part) if isinstance(part, Measure) else text.show(part)
    return shown if len(shown) <= _LONGEST_EXCERPT else shown[: _LONGEST_EXCERPT - 3] + "..."


def _place(expr: Expr) -> Place | None:
    places = (getattr(part, "place", None) for part in subexpressions(expr))
    return next(filter(None, places), None)

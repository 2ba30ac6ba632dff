"""One SELECT, clause by clause in the order in which SQL evaluates them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlglot import exp

from sureflow.errors import BindError, EvaluationError
from sureflow.frontends import duckdb_catalog as duckdb
from sureflow.frontends import limits
from sureflow.frontends.builders import distinct_names, first_rows, project
from sureflow.frontends.deferred import Computed, Deferred, Element, Grouping
from sureflow.frontends.filters import filtered
from sureflow.frontends.sql import columns, lenient, names, unread_calls
from sureflow.frontends.sql.duckdb_syntax import BARE
from sureflow.frontends.sql.grouping import Grouped, KeySets, has_empty_total, key_sets, reads_rows
from sureflow.frontends.sql.measures import forbid, sort_key
from sureflow.frontends.sql.parser import Node, has_plus, unwrapped
from sureflow.frontends.sql.scope import Context, Scope, is_random
from sureflow.frontends.sql.sources import read_from
from sureflow.frontends.unknowns import (
    OTHER_COLUMNS,
    any_rows_as,
    is_unmodelled,
    misplaced,
    repeated,
    spread_places,
)
from sureflow.plan import types as t
from sureflow.plan.display import double_quoted
from sureflow.plan.expressions import (
    Column,
    Expr,
    Literal,
    Measure,
    Opaque,
    Over,
    SortKey,
    substitute,
)
from sureflow.plan.logic import all_of
from sureflow.plan.relations import (
    Alias,
    Distinct,
    Filter,
    Limit,
    Plan,
    Project,
    Sort,
    new_columns,
    select,
)
from sureflow.plan.traversal import expressions
from sureflow.semantics.properties import is_timeless
from sureflow.semantics.scalars import evaluate
from sureflow.semantics.values import Unmodelled

_CLAUSES = ("with_", "expressions", "distinct", "from_", "laterals", "joins", "where", "group")
_LATE_CLAUSES = ("having", "qualify", "windows", "order", "limit", "offset", "hint")
_LARGEST_INLINED_ALIAS = 32


@dataclass
class Item:
    """An expression of the SELECT, with the text that an error about it points to."""

    value: Expr
    node: Node
    name: str = ""


def read_select(node: Node, outer: Context) -> Plan:
    outer.source.only(node, *_CLAUSES, *_LATE_CLAUSES)
    return _Select(node, outer).plan()


class _Select:
    def __init__(self, node: Node, outer: Context) -> None:
        self.node = node
        self.outer_reads = len(outer.scope.outer.reads) if outer.scope.outer else 0
        self.rows, scope = read_from(node, outer)
        self.deferred = Deferred()
        self.aliases: dict[str, Callable[[], Expr]] = {}
        windows: dict[str, Node] = {}
        for window in node.args.get("windows") or []:
            if windows.setdefault(window.name.lower(), window) is not window:
                raise outer.source.error("SF104", f"there are two windows `{window.name}`", window)
        early = self.aliases if outer.dialect.early_aliases else {}
        self.cx = Context(outer.binder, scope, outer.ctes, self.deferred, early, windows=windows)
        self.items: list[Item] = []
        self.key_nodes: list[Node] = []

    def plan(self) -> Plan:
        cx, clause = self.cx, self.node.args.get
        self._read_items()
        plan = self.rows
        if where := clause("where"):
            condition = all_of(cx.condition(each) for _, each in columns.expanded(where.this, cx))
            forbid(cx, [condition], "WHERE", Measure, Grouping, Over, Element)
            plan = filtered(plan, condition, self.deferred, cx.source.place(where.this))
        if not cx.dialect.early_aliases:
            self.cx = cx = replace(cx, aliases=self.aliases)
        sets = self._key_sets()
        late = self._after_grouping(sets, self.key_nodes)
        # DuckDB reads HAVING before it knows the expressions that GROUP BY ALL stands for.
        by_all = cx.dialect.native and sets and self.node.args["group"].args.get("all")
        keyless = self._after_grouping(sets, ()) if by_all else late
        having, qualify = (
            [Item(_late_condition(found, context), found.this)] if found else []
            for found, context in ((clause("having"), keyless), (clause("qualify"), late))
        )
        forbid(cx, [item.value for item in having], "HAVING", Over, Element)
        forbid(cx, [item.value for item in qualify], "QUALIFY", Element)
        order = self._order(late)
        distinct_on = self._distinct_on(late)
        read = [*self.items, *having, *qualify, *(item for item, _ in order), *distinct_on]
        parts = self.deferred.needed(item.value for item in read).values()
        if unread_calls.may_give_rows([key for keys in sets for key in keys], cx):
            plan = repeated(plan)
        is_grouped = sets or any(isinstance(part, Measure | Grouping) for part in parts)
        if having and not (is_grouped or cx.dialect.having_makes_a_group):
            what = "HAVING with no GROUP BY and no aggregate"
            raise cx.source.unsupported(what, having[0].node, "filter with WHERE")
        if is_grouped or having:
            plan = self._aggregate(plan, sets or [()], read)
        elif unread_calls.may_be_one_group([item.value for item in read], plan, cx):
            plan = any_rows_as(plan.columns, self._outer_reads())
        for item in having:
            plan = filtered(plan, item.value, self.deferred, cx.source.place(item.node))
        if cx.dialect.rows_come in ("before windows", "unknown"):
            plan = self._multiplied(plan, [item.value for item in read])
        for item in qualify:
            # Every window sees the rows from before QUALIFY.
            needed = self.deferred.needed((each.value for each in read), plan.columns)
            windows = [column for column, part in needed.items() if isinstance(part, Over)]
            plan = self.deferred.attach(plan, windows)
            plan = filtered(plan, item.value, self.deferred, cx.source.place(item.node))
        keys = [replace(key, expr=item.value) for item, key in order]
        return self._output(plan, keys, [item.value for item in distinct_on])

    def _outer_reads(self) -> list[Column]:
        return self.cx.scope.outer.reads[self.outer_reads :] if self.cx.scope.outer else []

    def _multiplied(self, plan: Plan, values: Sequence[Expr]) -> Plan:
        """`plan` with the rows that the calls in `values` give."""
        needed = self.deferred.needed(values, plan.columns)
        plan = self.deferred.attach(plan, [c for c, p in needed.items() if isinstance(p, Element)])
        return repeated(plan) if unread_calls.may_give_rows(values, self.cx) else plan

    def _read_items(self) -> None:
        cx = self.cx
        for node in self.node.expressions:
            if isinstance(node, exp.Alias) and not isinstance(node.args["alias"], exp.Identifier):
                raise cx.source.error("SF101", "a column's alias must be a name", node)
            expanded = [
                output
                for name, each in columns.expanded(node, cx)
                for output in ([(name, cx.bind(each))] if name else self._outputs(each))
            ]
            cx.binder.spend(len(expanded), node)
            self.items += [Item(value, node, name) for name, value in expanded]
            if isinstance(node, exp.Alias) and expanded:
                self.aliases[node.alias.lower()] = partial(self._aliased, self.items[-1])
            if len(self.items) > limits.MAX_COLUMNS:
                raise limits.too_large("columns", limits.MAX_COLUMNS, cx.source.place(node))
        if not self.items:
            raise cx.source.error("SF101", "the query selects no column", self.node)
        if cx.dialect.case_sensitive_names:
            self._refuse_case_twins()

    def _outputs(self, node: Node) -> list[tuple[str, Expr]]:
        if names.is_star(node):
            return names.expand_star(node, self.cx)
        return self._unnested_struct(node) or [self._named(node)]

    def _refuse_case_twins(self) -> None:
        """There `"Name"` and `name` are two columns, and a plan could not tell them apart."""
        seen: dict[str, str] = {}
        for item in self.items:
            is_folded = isinstance(item.node, exp.Alias) and not item.node.args["alias"].quoted
            name = item.name.lower() if is_folded else item.name
            if seen.setdefault(name.lower(), name) != name:
                what = "a name that differs from another only in case"
                raise self.cx.source.unsupported(what, item.node, "rename one of the columns")

    def _unnested_struct(self, node: Node) -> list[tuple[str, Expr]] | None:
        node = node.unalias()
        if isinstance(node, exp.Anonymous) and node.name.lower() in ("unnest", "unlist"):
            values = [self.cx.bind(arg) for arg in node.expressions[:1]]
            is_struct = len(node.expressions) == 1 and isinstance(values[0].type, t.Struct)
            if is_struct and not is_unmodelled(values[0].type):
                return names.fields_of(values[0], node, self.cx)
            if node.expressions[1:] and self.cx.binder.lenient and self.cx.dialect.native:
                return lenient.flattened(node, values[0].type, self.cx)
        return None

    def _named(self, node: Node) -> tuple[str, Expr]:
        cx = self.cx
        if isinstance(node, exp.Alias):
            cx.source.only(node, "this", "alias")
            if not node.alias:
                raise cx.source.error("SF101", "a column's name is empty", node)
            if node.meta.get(BARE) and _is_clause(node, cx):
                advice = f"for a column of that name, write `AS {node.alias}`"
                raise cx.source.unsupported(f"{node.alias.upper()} here", node, advice)
            return node.alias, cx.bind(node.this)
        value, written = cx.bind(node), cx.source.written(node)
        if isinstance(node, exp.PositionalColumn) and isinstance(value, Column):
            return value.name, value
        if (parts := names.dotted(unwrapped(node))) and not written.startswith("+"):
            own = isinstance(value, Column) and value.name.lower() == parts[-1].lower()
            return value.name if own and isinstance(value, Column) else parts[-1], value
        name = duckdb.column_name(written) if cx.dialect.native else None
        if cx.dialect.names_columns_after_calls and cx.binder.lenient:
            name = _call_name(node)
        if name is None and cx.dialect.native and cx.windows:
            # DuckDB spells a named window out.
            windows = ", ".join(map(cx.source.written, cx.windows.values()))
            query = duckdb.column_name(f"(SELECT {written} WINDOW {windows})")
            name = query and query.removeprefix("(SELECT ")[:-1]
        return name or " ".join(written.split()), value

    def _aliased(self, item: Item) -> Expr:
        """Small values are copied to where they are read. A chain of copies could double."""
        value = item.value
        if self.cx.binder.sizes.of(value)[1] > _LARGEST_INLINED_ALIAS or is_random(value):
            item.value = self.deferred.add(Computed(value), item.name, value.type)
        return item.value

    def _key_sets(self) -> KeySets:
        group = self.node.args.get("group")
        if not group:
            return []
        if group.args.get("all") is False:
            raise self.cx.source.unsupported("GROUP BY DISTINCT", group)
        if group.args.get("all"):
            self.cx.source.only(group, "all")
            own = set(self.rows.columns)
            items = [
                item
                for item in self.items
                if reads_rows(item.value, self.deferred, own) and not self._is_windowed(item.value)
            ]
            if items and all(unread_calls.may_aggregate([item.value]) for item in items):
                raise self.cx.source.unsupported("GROUP BY ALL of unknown functions alone", group)
            self.key_nodes += [item.node.unalias() for item in items]
            sets = [tuple(dict.fromkeys(item.value for item in items))] if items else []
        else:
            sets = key_sets(group, self._key, self.cx)
        keys = list({key for keys in sets for key in keys})
        forbid(self.cx, keys, "GROUP BY", Measure, Grouping, Over, Element)
        # DuckDB pads every other use of such a constant too, and ours are already folded.
        constants = [key for key in keys if isinstance(key, Literal) and self.cx.dialect.native]
        if any(key not in each for key in constants for each in sets):
            what = "a constant as a key that a grouping set leaves out"
            raise self.cx.source.unsupported(what, group, "select the constant in a subquery")
        self.cx.binder.spend(len(sets) * len(self.rows.columns), group)
        return sets

    def _is_windowed(self, value: Expr) -> bool:
        return any(isinstance(part, Over) for part in self.deferred.needed([value]).values())

    def _key(self, node: Node) -> Expr:
        if item := _by_position(node, self.items, self.cx):
            self.key_nodes.append(item.node.unalias())
            return item.value
        if self.cx.dialect.groups_by_alias_first and isinstance(node, exp.Column):
            # There a name means the output column before the input's.
            self.key_nodes.append(node)
            return _ordered_by(node, self.items, self.cx).value
        self.key_nodes.append(node)
        return self.cx.bind(node)

    def _after_grouping(self, sets: KeySets, key_nodes: Sequence[Node]) -> Context:
        """Past GROUP BY, a name that is both an alias and a column that is gone means the alias."""
        parts = self.deferred.parts.values()
        is_grouped = sets or any(isinstance(part, Measure) for part in parts)
        if not is_grouped or self.cx.dialect.reads_ungrouped_columns:
            return self.cx
        keys = {key for keys in sets for key in keys}

        def alias_first(node: Node, column: Column) -> bool:
            if column in keys:
                return False
            part = node
            while part is not None and part is not self.node:
                if any(type(key) is type(part) and key == part for key in key_nodes):
                    self._refuse_alias_in_having(node, column)
                    return False
                part = part.parent
            return True

        return replace(self.cx, alias_first=alias_first)

    def _refuse_alias_in_having(self, node: Node, column: Column) -> None:
        """In `SELECT -g AS g ... GROUP BY -g HAVING -g < 0`, MySQL's last `g` is the alias."""
        cx = self.cx
        is_unclear = cx.dialect.aliases_may_hide_columns and node.find_ancestor(exp.Having)
        if is_unclear and self.aliases[column.name.lower()]() != column:
            what = "a name in HAVING that is both an alias and a column"
            raise cx.source.unsupported(what, node, "choose another alias")

    def _order(self, cx: Context) -> list[tuple[Item, SortKey]]:
        """Engines differ on a name inside a sort key that is both an alias and a column."""
        if cx.dialect.sorts_by == "alias":
            cx = replace(cx, alias_first=lambda node, column: True)
        order = read_order(self.node.args.get("order"), self.items, cx)
        is_cut = self.node.args.get("limit") or self.node.args.get("offset")
        if cx.dialect.sorts_by == "unknown" and cx.binder.lenient and is_cut:
            columns = cx.scope.index
            both = {n for n in self.aliases if n in columns and self.aliases[n]() not in columns[n]}
            for item in (item for item, _ in order if all(item is not own for own in self.items)):
                if both & {c.name.lower() for c in item.node.find_all(exp.Column) if not c.table}:
                    item.value = Opaque("alias or column", "", (item.value,), item.value.type)
        return order

    def _distinct_on(self, cx: Context) -> list[Item]:
        distinct = self.node.args.get("distinct")
        if distinct is None:
            return []
        cx.source.only(distinct, "on")
        on = distinct.args.get("on")
        nodes = on.expressions if isinstance(on, exp.Tuple) else [on] if on else []
        return [item for node in nodes for item in _each_ordered_by(node, self.items, cx)]

    def _aggregate(self, plan: Plan, sets: KeySets, read: Sequence[Item]) -> Plan:
        values = [item.value for item in read]
        grouped = Grouped(plan, sets, values, self.deferred, has_empty_total(self.cx))
        for item in {id(item): item for item in read}.values():
            item.value = grouped.read(item.value, partial(self._ungrouped, item.node))
        return grouped.plan

    def _ungrouped(self, node: Node, column: Column) -> BindError:
        uses = (use for use in node.find_all(exp.Column) if use.name.lower() == column.name.lower())
        return self.cx.source.error(
            "SF108",
            f"`{column.name}` is neither in GROUP BY nor inside an aggregate",
            next(uses, node),
            f"add it to GROUP BY, or write any_value({column.name})",
        )

    def _output(self, plan: Plan, order: list[SortKey], distinct_on: list[Expr]) -> Plan:
        values = [item.value for item in self.items]
        sorted_by = [*(key.expr for key in order), *distinct_on]
        if self.cx.dialect.rows_come != "before windows":
            # The calls wait for the windows, which see the rows as they were.
            needed = self.deferred.needed([*values, *sorted_by], plan.columns)
            gives_rows = any(isinstance(part, Element) for part in needed.values())
            if gives_rows or unread_calls.may_give_rows([*values, *sorted_by], self.cx):
                windows = [c for c, part in needed.items() if isinstance(part, Over)]
                plan = self.deferred.attach(plan, windows)
                if distinct_on and self.cx.dialect.rows_come != "before distinct on":
                    return self._rows_after_distinct_on(plan, order, distinct_on)
                plan = self._multiplied(plan, [*values, *sorted_by])
        return self._selected(plan, order, distinct_on, self.node.args.get("distinct"))

    def _rows_after_distinct_on(self, plan: Plan, order: list[SortKey], keys: list[Expr]) -> Plan:
        sorted_by, distinct = [*(key.expr for key in order), *keys], self.node.args["distinct"]
        parts = self.deferred.needed(sorted_by, plan.columns).values()
        if any(isinstance(p, Element) for p in parts) or unread_calls.may_give_rows(
            sorted_by, self.cx
        ):
            # A sort key can't wait, and then no call does.
            plan = self._multiplied(plan, [*(item.value for item in self.items), *sorted_by])
            if not any(isinstance(part, Element) for part in parts):
                # The call may also be a plain one, so any of these rows may be left.
                return self._selected(repeated(plan), order, [], None)
            return self._selected(plan, order, keys, distinct)
        plan = self.deferred.attach(plan, sorted_by)
        plan = first_rows(plan, keys, order, self.cx.source.place(distinct))
        plan = self._multiplied(plan, [item.value for item in self.items])
        return self._selected(plan, order, [], None)

    def _selected(
        self, plan: Plan, order: list[SortKey], distinct_on: list[Expr], distinct: Node
    ) -> Plan:
        values = [item.value for item in self.items]
        outputs = list(zip(distinct_names(item.name for item in self.items), values, strict=True))
        extra = [*(key.expr for key in order), *distinct_on]
        shown = set(values) if extra else set()
        hidden = [value for value in dict.fromkeys(extra) if value not in shown]
        outputs += [(v.name if isinstance(v, Column) else "sort_key", v) for v in hidden]
        plan = project(self.deferred.attach(plan, [*values, *hidden]), outputs)
        visible = plan.columns[: len(values)]
        held = dict(zip([*values, *hidden], plan.columns, strict=True)) if extra else {}
        order = [replace(key, expr=held[key.expr]) for key in order]
        if distinct:
            if distinct_on or hidden:
                keys = [held[value] for value in distinct_on] or visible
                plan = first_rows(plan, keys, order, self.cx.source.place(distinct))
            else:
                plan = Distinct(plan)
        plan = limited(Sort(plan, tuple(order)) if order else plan, self.node, self.cx)
        return plan if plan.columns == visible else select(plan, visible)


def _late_condition(clause: Node, cx: Context) -> Expr:
    """That of HAVING or QUALIFY. A named window is written outside it, and reads the columns."""

    def is_in_clause(node: Node, column: Column) -> bool:
        return node.find_ancestor(type(clause)) is clause

    if cx.dialect.filters_by_alias_first:
        cx = replace(cx, alias_first=is_in_clause)
    return cx.condition(clause.this)


def _is_clause(alias: Node, cx: Context) -> bool:
    """Whether DuckDB takes a name with no AS for a part of the expression before it."""
    word, last = alias.alias.lower(), cx.source.written(alias).lower().split()[-2:-1]
    follows_interval = any(before.endswith("::interval") or before == "interval" for before in last)
    is_unit = re.fullmatch(cx.dialect.interval_units or "", word)
    return word == "export_state" or bool(follows_interval and is_unit)


def _call_name(node: Node) -> str | None:
    """That of the column or function, below any cast or window."""
    while isinstance(node, exp.Cast | exp.Paren | exp.Window | exp.Filter):
        node = node.this
    return str(node.name) if isinstance(node, exp.Column | exp.Anonymous) else None


def _by_position(node: Node, items: Sequence[Item], cx: Context) -> Item | None:
    if isinstance(node, exp.Boolean) and cx.dialect.true_may_be_a_position:
        raise cx.source.unsupported("a constant boolean as a key", node, "remove it")
    if not isinstance(node, exp.Literal) or not node.is_int:
        return None
    # `+1` is a value in DuckDB, and a position in MySQL.
    if has_plus(node):
        if not cx.dialect.native:
            raise cx.source.unsupported("a column's number with a sign", node, "remove the `+`")
        return None
    if any(item.name == OTHER_COLUMNS for item in items):
        raise cx.source.unsupported("a column's number, in a table of unknown columns,", node)
    if not 1 <= (position := int(node.name[:20])) <= len(items):
        advice = f"use a number from 1 to {len(items)}"
        raise cx.source.error("SF103", f"there is no column number {node.name}", node, advice)
    return items[position - 1]


def _ordered_by(node: Node, items: Sequence[Item], cx: Context) -> Item:
    """In ORDER BY and DISTINCT ON, a bare name means the output column before the input's."""
    node = unwrapped(node)
    if isinstance(node, exp.PositionalColumn) and cx.dialect.native:
        node = node.this
    if item := _by_position(node, items, cx):
        before = (Column.new(each.name, each.value.type) for each in items[: int(node.name) - 1])
        return Item(misplaced(item.value), node) if spread_places(before) else item
    if isinstance(node, exp.Neg) and _is_signed_integer(node):
        raise cx.source.error("SF103", "a column's number is negative", node, "write `1 DESC`")
    if node.is_string and cx.dialect.native:
        advice = f"for a column, write {double_quoted(node.name)}"
        raise cx.source.error("SF133", "a constant text orders nothing", node, advice)
    if (parts := names.dotted(node)) and len(parts) == 1:
        named = [item for item in items if item.name.lower() == parts[0].lower()]
        if parts[0].lower() in cx.scope.index and isinstance(node, exp.Column):
            named = [item for item in named if not _is_other_name(item.node, node, cx)]
        aliased = [item for item in named if isinstance(item.node, exp.Alias)]
        if has_plus(node) and aliased and parts[0].lower() in cx.scope.index:
            what = "`+` before a name that is both an alias and a column"
            raise cx.source.unsupported(what, node, "choose another alias")
        if aliased or len(named) == 1:
            return (aliased or named)[-1]
    return Item(cx.bind(node), node)


def _is_signed_integer(node: Node) -> bool:
    """PostgreSQL takes even `-(-1)` for a position."""
    while isinstance(node, exp.Neg | exp.Paren):
        node = node.this
    return bool(node.is_int)


def _is_other_name(item: Node, column: Node, cx: Context) -> bool:
    """In PostgreSQL, the alias `"X"` does not hide the column `x`."""
    return isinstance(item, exp.Alias) and cx.dialect.tells_apart(item.args["alias"], column.this)


def _each_ordered_by(node: Node, items: Sequence[Item], cx: Context) -> list[Item]:
    return [_ordered_by(each, items, cx) for _, each in columns.expanded(node, cx)]


def read_order(order: Node, items: Sequence[Item], cx: Context) -> list[tuple[Item, SortKey]]:
    if order is None:
        return []
    cx.source.only(order, "expressions")
    keys = []
    for node in order.expressions:
        everything = cx.source.written(node.this).upper() == "ALL" or isinstance(node.this, exp.Var)
        chosen = items if everything else _each_ordered_by(node.this, items, cx)
        keys += [(item, sort_key(node, item.value, cx)) for item in chosen]
    return keys


def limited(plan: Plan, query: Node, cx: Context) -> Plan:
    limit, offset = query.args.get("limit"), query.args.get("offset")
    if not limit and not offset:
        return plan
    count = skipped = None
    if limit:
        fetch = isinstance(limit, exp.Fetch)
        cx.source.only(
            limit, "limit_options", *(("count", "direction") if fetch else ["expression"])
        )
        if options := limit.args.get("limit_options"):
            cx.source.only(options, "rows")
        written = limit.args.get("count" if fetch else "expression")
        count = _row_count(written, cx) if written else 1 if fetch else None
    if offset:
        cx.source.only(offset, "expression")
        skipped = _row_count(offset.expression, cx)
    place = cx.source.place(limit or offset)
    if count is None and not skipped:
        return plan
    if not cx.binder.lenient and (found := _in_order_of_cte(plan)):
        return select(Limit(Sort(*found), count, skipped or 0, place), plan.columns)
    return Limit(plan, count, skipped or 0, place)


def _in_order_of_cte(plan: Plan) -> tuple[Plan, tuple[SortKey, ...]] | None:
    """Engines take the first rows of a sorted CTE in its order, which an `Alias` does not keep.

    Gives `plan` with the columns that the order reads, and that order.
    """
    steps: list[Project | Filter | Limit | Alias] = []
    while isinstance(plan, Project | Filter | Limit | Alias):
        steps.append(plan)
        plan = plan.source
    if not isinstance(plan, Sort) or not any(isinstance(step, Alias | Filter) for step in steps):
        return None
    order, is_shared = plan.keys, sum(isinstance(step, Alias) for step in steps)
    for step in reversed(steps):
        keys = [key.expr for key in order]
        if isinstance(step, Alias):
            is_shared -= 1
            outputs = step.columns + new_columns(plan.columns[len(step.columns) :])
            moved = dict(zip(plan.columns, outputs, strict=True))
            keys, plan = [substitute(key, moved) for key in keys], Alias(plan, outputs, step.name)
        else:
            changes: dict[str, Any] = {} if plan is step.source else {"source": plan}
            if isinstance(step, Project):
                held = {value: column for column, value in step.items}
                added = {k: Column.new("sort_key", k.type) for k in keys if k not in held}
                keys = [(held | added)[key] for key in keys]
                if added:
                    changes["items"] = step.items + tuple((c, key) for key, c in added.items())
            if changes and is_shared and any(map(is_random, expressions(step))):
                return None  # A copy of the step would draw other values than other readers see.
            plan = replace(step, **changes) if changes else step
        order = tuple(replace(key, expr=expr) for key, expr in zip(order, keys, strict=True))
    return plan, order


def _row_count(node: Node, cx: Context) -> int | None:
    if cx.source.written(node).upper() == "ALL":
        return None
    value = Context(cx.binder, Scope()).bind(node)
    if isinstance(value.type, t.Integer) and is_timeless(value):
        with suppress(Unmodelled, EvaluationError):
            value = Literal(evaluate(value, {}), value.type)
    if not isinstance(value, Literal) or not isinstance(value.type, t.Integer | t.Null):
        raise cx.source.unsupported("a LIMIT or OFFSET that is not a whole number", node)
    if value.value is not None and not 0 <= value.value < 1 << 62:
        raise cx.source.error("SF133", "a LIMIT or OFFSET is out of range", node)
    return value.value  # type: ignore[no-any-return]

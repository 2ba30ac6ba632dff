"""A flow's `where`, lookups, `unnest`, `columns` and `latest_by`, as plans."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sureflow.errors import BindError
from sureflow.errors.diagnostic import UserText, suggest
from sureflow.frontends.marks.plans import window_of
from sureflow.graph.model import ROWS, VALID_FROM, VALID_TO, Output
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Cast,
    Column,
    Expr,
    Literal,
    Measure,
    Over,
    SortKey,
    columns_in,
    map_operands,
    substitute,
)
from sureflow.plan.logic import all_of, conjuncts, is_not_true, is_null, is_true
from sureflow.plan.relations import (
    Aggregate,
    Apply,
    Columns,
    Filter,
    Join,
    Plan,
    Project,
    Scan,
    Unnest,
    Window,
    extend,
    new_columns,
    schema_of,
    select,
)
from sureflow.plan.rules import Condition
from sureflow.project.document import Text, invalid
from sureflow.project.names import PlannedTable
from sureflow.project.spec import LookupSpec
from sureflow.semantics.calls import call, cast, literal, measure
from sureflow.semantics.properties import is_volatile, may_raise

Bind = Callable[[UserText, Columns, Mapping[str, Columns]], Expr]

_UNNEST = re.compile(r"(?P<items>.+?)\s+as\s+(?P<name>\w+)\s*", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Scope:
    """What an expression of the flow can read."""

    columns: Columns
    lookups: Mapping[str, Columns]
    driver_name: str | None

    @property
    def qualified(self) -> dict[str, Columns]:
        return {**({self.driver_name: self.columns} if self.driver_name else {}), **self.lookups}

    @property
    def everything(self) -> dict[Column, str]:
        """Each column, with the name under which it is written if the flow lists none."""
        looked_up = {c: f"{name}_{c.name}" for name, own in self.lookups.items() for c in own}
        return {column: column.name for column in self.columns} | looked_up


def guarded(plan: Plan, columns: Columns, rules: Sequence[Condition]) -> Plan:
    """Add filters that make a record which breaks one of the rules an error."""
    for rule in rules:
        plan = Filter(plan, rule.over(columns), rule.place, rejects=f"it breaks `{rule.label}`")
    return plan


class RecordPlan:
    """Grows the plan that all of a flow's tables share, one clause at a time."""

    def __init__(self, driver: Plan, driver_name: str | None, bind: Bind) -> None:
        self.plan, self._bind = driver, bind
        self.scope = Scope(driver.columns, {}, driver_name)
        self.picks_latest = False
        self._true_of_writes: Expr | None = None

    def expression(self, text: UserText, scope: Scope | None = None) -> Expr:
        scope = scope or self.scope
        return self._bind(text, scope.columns, scope.qualified)

    def where(self, text: Text, delete_when: Text | None) -> None:
        """A record that deletes may lack the columns that `text` reads, so only FALSE drops it."""
        condition = self._condition(text, self.scope)
        if delete_when:
            deletes = self._condition(delete_when, self.scope)
            self._true_of_writes = None if is_volatile(condition) else condition
            condition = call("coalesce", condition, deletes)
        self.plan = Filter(self.plan, condition, text.place)

    def look_up(self, name: Text, spec: LookupSpec, table: Scan, keys: Sequence[set[str]]) -> None:
        """Add a lookup. `keys` are the sets of columns that are known to be unique in `table`."""
        if name.casefold() in {known.casefold() for known in self.scope.lookups}:
            raise invalid(f"two lookups are named `{name}`", name, "rename one", "SF320")
        beside = replace(self.scope, lookups={**self.scope.lookups, str(name): table.columns})
        on = self._condition(spec.on, beside)
        _refuse_one_sided(on, name, spec, table.columns)
        on = self._hoisted(on, set(table.columns), str(name))
        pinned = _equated_columns(on, table.columns)
        single = spec.many or any(key <= pinned for key in keys)
        if not single:
            matches = self._apply(table, on, "matches", lambda columns: measure("count"))
            self._guard(call("le", matches, literal(1)), f"`{name}` matches several rows", spec)
        found: Expr
        if spec.many:
            rows = self._apply(table, on, "rows", _all_rows)
            listed = Column.new(str(name), rows.type)
            self.plan = extend(
                self.plan, ((listed, call("coalesce", rows, Literal((), rows.type))),)
            )
            self.scope = replace(self.scope, columns=(*self.scope.columns, listed))
            found = call("gt", call("length", listed), literal(0))
        else:
            found = Column.new("found", t.BOOLEAN)
            marked = extend(table, ((found, literal(True)),)) if spec.required else table
            self.plan = Join("left", self.plan, marked, on, place=spec.on.place)
            self.scope = beside
        if spec.required:
            self._guard(is_true(found), f"`{name}` is required, and no row matches", spec)

    def outputs(
        self,
        tables: Sequence[PlannedTable],
        delete_when: Text | None = None,
        *,
        history: bool = False,
    ) -> tuple[Plan, list[Output]]:
        """The shared plan, and each table's own over it. Their rules are not bound yet."""
        everything = tuple(self.scope.everything)
        renamed = dict(zip(everything, new_columns(everything), strict=True))
        scope = Scope(
            tuple(renamed[column] for column in self.scope.columns),
            {
                name: tuple(map(renamed.__getitem__, own))
                for name, own in self.scope.lookups.items()
            },
            self.scope.driver_name,
        )
        names = [
            f"{i}_{c.name}" if self.scope.lookups else c.name for i, c in enumerate(everything)
        ]
        schema = t.Schema(tuple(t.Field(n, c.type) for n, c in zip(names, everything, strict=True)))
        rows = Scan(ROWS, schema, tuple(renamed.values()))
        outputs = [self._output(planned, rows, scope) for planned in tables]
        if delete_when and (order := tables[0].spec.latest_by) and not history:
            self._require_time(delete_when, order, outputs[0], renamed)
        for planned, output in zip(tables, outputs, strict=True):
            if planned.spec.latest_by and not history:
                self._keep_latest(
                    planned, output, scope, {new: old for old, new in renamed.items()}
                )
        if history:
            outputs = [self._versioned(tables[0], outputs[0], scope)]
        if delete_when:
            deletes = self._condition(delete_when, scope)
            writes = is_not_true(deletes)
            if self._true_of_writes:  # it drops no more records, but proofs need it
                writes = all_of([writes, substitute(self._true_of_writes, renamed)])
            outputs = [_deleting(outputs[0], rows, writes, deletes, delete_when)]
        if schema_of(self.plan) == schema:
            return self.plan, outputs
        return Project(self.plan, tuple(zip(new_columns(schema), everything, strict=True))), outputs

    def _output(self, planned: PlannedTable, rows: Scan, scope: Scope) -> Output:
        spec = planned.spec
        plan: Plan = rows
        if spec.unnest:
            plan, element = self._unnested(spec.unnest, rows, scope)
            others = (c for c in scope.columns if c.name.casefold() != element.name.casefold())
            scope = replace(scope, columns=(*others, element))
        items: list[tuple[str, Expr]] = [(name, c) for c, name in scope.everything.items()]
        if spec.columns is not None:
            items = [(str(name), self._column(text, scope)) for name, text in spec.columns.items()]
        folded = [name.casefold() for name, _ in items]
        if not items or len(set(folded)) < len(folded):
            message = f"`{planned.name}` needs columns with distinct names"
            raise invalid(
                message, next(iter(spec.columns or ()), None), "list them under `columns`", "SF322"
            )
        if plan is not rows or items != [(c.name, c) for c in rows.columns]:
            plan = Project(plan, tuple((Column.new(name, expr.type), expr) for name, expr in items))
        key = tuple(dict.fromkeys(spelled(name, plan.columns, planned.name) for name in spec.key))
        written = {column.name.casefold(): column.name for column in plan.columns}
        latest_by = written.get(spec.latest_by.casefold()) if spec.latest_by else None
        if spec.latest_by and latest_by is None:
            order = self._column(spec.latest_by, scope)
            latest_by = next((name for name, expr in items if expr == order), None)
        return Output(planned.name, plan, planned.table, key, latest_by=latest_by)

    def _versioned(self, planned: PlannedTable, output: Output, scope: Scope) -> Output:
        """Each record is a version that has no end yet. Publishing puts them in order."""
        for name in (n for n in output.schema.names if n.casefold() in (VALID_FROM, VALID_TO)):
            message = f"`{output.name}` is a history, which writes `{name}` itself"
            advice = "leave it out under `columns`, or give it another name there"
            raise invalid(message, planned.spec.key[0], advice, "SF344")
        text, written = planned.spec.latest_by, output.expressions
        if output.latest_by:
            time = written[output.latest_by]
        else:
            time = self._column(text, scope) if text else self.expression(UserText("now()"), scope)
        source = output.plan.source if isinstance(output.plan, Project) else output.plan
        columns = written | {VALID_FROM: time, VALID_TO: Literal(None, time.type)}
        plan = Project(source, tuple((Column.new(n, e.type), e) for n, e in columns.items()))
        return replace(output, plan=plan, key=(*output.key, VALID_FROM), latest_by=None)

    def _column(self, text: Text, scope: Scope) -> Expr:
        """Bind an expression. A column's exact name needs no quotes, whatever its characters."""
        named = (column for column in scope.columns if column.name == text)
        if found := next(named, None):
            return found
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
            raise invalid(f"in SQL, `{text}` is a subtraction", text, f"write `DATE '{text}'`")
        return self.expression(text.origin, scope)

    def _unnested(self, text: Text, rows: Scan, scope: Scope) -> tuple[Plan, Column]:
        parts = _UNNEST.fullmatch(text)
        if parts is None:
            raise invalid("`unnest` needs a name", text, "write `unnest: items as item`", "SF322")
        items = self.expression(text.replaced(parts["items"]).origin, scope)
        if not isinstance(items.type, t.List):
            raise BindError(
                f"`unnest` takes a list, and this is {items.type}",
                code="SF133",
                place=text.place,
                next_step="cast it, as in `items::STRUCT(sku TEXT, quantity INT)[] as item`",
            )
        element = Column.new(parts["name"], items.type.element)
        return Unnest(rows, items, element), element

    def _require_time(
        self, delete_when: Text, order: Text, output: Output, renamed: Mapping[Column, Column]
    ) -> None:
        """NULL counts as the oldest time, so such a delete would be dropped in silence."""
        if output.latest_by:
            to_shared = {new: old for old, new in renamed.items()}
            time = substitute(output.expressions[output.latest_by], to_shared)
        else:
            time = self._column(order, self.scope)
        lacks_time = all_of([self._condition(delete_when, self.scope), is_null(time)])
        reason = f"it deletes a row, and `{order}` is NULL"
        self.plan = Filter(self.plan, is_not_true(lacks_time), order.place, rejects=reason)

    def _keep_latest(
        self, planned: PlannedTable, output: Output, scope: Scope, to_shared: Mapping[Column, Expr]
    ) -> None:
        """Keep each key's latest record. Ties all stay, so that the key's check reports them."""
        text = planned.spec.latest_by
        if text is None or self.picks_latest or planned.spec.unnest or not output.key:
            message = "`latest_by` belongs to one table of a flow, with a `key` and no `unnest`"
            raise invalid(message, text, "move it to the table with one row a record", "SF322")
        written = output.expressions
        order = written[output.latest_by] if output.latest_by else self._column(text, scope)
        named = [*((name, written[name]) for name in output.key), (str(text), order)]
        values = tuple((Column.new(name, e.type), substitute(e, to_shared)) for name, e in named)
        *key, latest = (column for column, _ in values)
        over = Over(measure("rank"), tuple(key), (SortKey(latest, descending=True),))
        over = window_of(over, text.place)
        rank = Column.new("rank", over.measure.type)
        ranked = Window(extend(self.plan, values), ((rank, over),))
        self.plan = select(Filter(ranked, call("eq", rank, literal(1))), self.plan.columns)
        self.picks_latest = True

    def _condition(self, text: Text, scope: Scope) -> Expr:
        condition = self.expression(text.origin, scope)
        if condition.type not in (t.BOOLEAN, t.NULL):
            message = f"a condition belongs here, and this is {condition.type}"
            raise BindError(
                message, code="SF133", place=text.place, next_step="compare it with something"
            )
        return cast(condition, t.BOOLEAN)

    def _hoisted(self, on: Expr, theirs: set[Column], name: str) -> Expr:
        """The record's side of the condition is computed first, so its errors are the record's."""
        if not may_raise(on):
            return on
        if theirs.isdisjoint(columns_in(on)):
            column = Column.new(name, on.type)
            self.plan = extend(self.plan, ((column, on),))
            return column
        is_lazy = not isinstance(on, Call) or on.function in ("or", "coalesce")
        return on if is_lazy else map_operands(on, lambda part: self._hoisted(part, theirs, name))

    def _apply(
        self, table: Scan, on: Expr, name: str, total: Callable[[Columns], Measure]
    ) -> Column:
        """One more column: an aggregate over the rows of `table` that match the record."""
        again = Scan(table.table, table.schema, new_columns(table.columns))
        matching = Filter(
            again, substitute(on, dict(zip(table.columns, again.columns, strict=True)))
        )
        found = total(again.columns)
        subquery = Aggregate(matching, (), ((Column.new(name, found.type), found),))
        self.plan = Apply(self.plan, "scalar", subquery, Column.new(name, found.type))
        return self.plan.output

    def _guard(self, holds: Expr, reason: str, spec: LookupSpec) -> None:
        self.plan = Filter(self.plan, holds, spec.on.place, rejects=f"the lookup {reason}")


def _deleting(output: Output, rows: Scan, writes: Expr, deletes: Expr, text: Text) -> Output:
    """A record that deletes needs only its key, so its other columns are never computed."""
    written = output.expressions

    def projected(names: Iterable[str], where: Expr) -> Plan:
        items = tuple((Column.new(name, written[name].type), written[name]) for name in names)
        return Project(Filter(rows, where, text.place), items)

    identifying = dict.fromkeys([*output.key, *filter(None, [output.latest_by])])
    return replace(output, plan=projected(written, writes), deletes=projected(identifying, deletes))


def _refuse_one_sided(on: Expr, name: Text, spec: LookupSpec, theirs: Columns) -> None:
    """A bare name means the record's column, so `id = customer_id` would match nothing."""
    read, names = columns_in(on), {column.name.casefold() for column in theirs}
    shared = [column.name for column in read if column.name.casefold() in names]
    if shared and set(theirs).isdisjoint(read):
        raise BindError(
            f"the lookup `{name}` compares only columns of the record",
            code="SF104",
            place=spec.on.place,
            next_step=f"write the lookup's own as `{name}.{shared[0]}`",
        )


def _all_rows(columns: Columns) -> Measure:
    fields = (part for column in columns for part in (literal(column.name), column))
    return replace(
        measure("list", call("struct_pack", *fields)), order_by=tuple(map(SortKey, columns))
    )


def _equated_columns(on: Expr, columns: Columns) -> set[str]:
    """The columns of a lookup that `=` ties to the record, at most widened on the way."""
    found = set()
    for part in conjuncts(on):
        if isinstance(part, Call) and part.function == "eq":
            for mine, other in (part.args, part.args[::-1]):
                if isinstance(mine, Cast) and isinstance(mine.type, t.Integer):
                    mine = mine.operand if isinstance(mine.operand.type, t.Integer) else mine
                alone = set(columns).isdisjoint(columns_in(other)) and not is_volatile(other)
                if isinstance(mine, Column) and mine in columns and alone:
                    found.add(mine.name)
    return found


def spelled(name: Text, columns: Columns, table: str) -> str:
    names = [column.name for column in columns]
    found = next((known for known in names if known.casefold() == name.casefold()), None)
    if found is None:
        message = f"`{table}` has no column `{name}`"
        raise BindError(message, code="SF103", place=name.place, next_step=suggest(name, names))
    return found

"""A plan of SQL that another engine runs, loosened so that it can do all that the engine may.

That engine has a time zone of its own, and may compute a value again wherever it is read. It may
also skip an operation that would raise, which is for the prover to allow for.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from sureflow.errors import UsageError
from sureflow.frontends.unknowns import UNREAD, UNREAD_QUERY, VOLATILE, any_rows_as, is_unmodelled
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    InList,
    Known,
    Literal,
    Opaque,
    Rewrite,
    columns_in,
    map_operands,
    subexpressions,
)
from sureflow.plan.logic import any_of, is_not_null
from sureflow.plan.traversal import (
    all_expressions,
    bottom_up,
    expressions,
    inputs,
    map_expressions,
    measures_of,
    readers_of,
    rewrite_plan,
    with_inputs,
)
from sureflow.semantics.catalogue import FUNCTIONS, MEASURES
from sureflow.semantics.functions.logic import COMPARISONS

SCALAR_FUNCTIONS = "scalar-functions"

_UTC = ("utc", "etc/utc", "gmt", "etc/gmt", "z", "+00:00")
_BLIND_TO_ZONES = frozenset(
    {*COMPARISONS, "not_distinct", "is_null", "coalesce", "nullif", "greatest", "least", "now"}
    | {"list_value", "list_extract", "struct_pack", "struct_field", "length", "epoch", "epoch_us"}
)
_MOST_COPIED_OPERATORS = 300


@dataclass(frozen=True, slots=True)
class EngineSettings:
    """What the user states of the engine that runs their SQL. None is not known."""

    time_zone: str | None = None
    ansi: bool | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        if self.version is not None and not self.version.partition(".")[0].isdecimal():
            raise UsageError(
                f"`{self.version}` is not a version", next_step="write it like 2 or 1.4"
            )


@dataclass(eq=False)
class Assumed:
    """Answers what a query may assume of its engine, and keeps track of what it did."""

    settings: EngineSettings = field(default_factory=EngineSettings)
    assumptions: Collection[str] = ()
    used: set[str] = field(default_factory=set)
    """The statements that the plan rests on, named as on the command line."""
    missed: set[str] = field(default_factory=set)
    """Those that were not made, and would have given a part of the query more meaning."""

    def holds(self, condition: str) -> bool:
        stated = self.settings
        match condition.split():
            case ["utc"]:
                known = stated.time_zone and stated.time_zone.lower() in _UTC
                name = "time-zone UTC"
            case ["ansi"]:
                known, name = stated.ansi, "ansi"
            case ["version", major]:
                known = stated.version and int(stated.version.partition(".")[0]) >= int(major)
                name = f"engine-version {major}"
            case _:
                known = condition in self.assumptions or None
                name = f"assume {condition}"
        if known or known is None:
            (self.used if known else self.missed).add(name)
        return bool(known)


def loosened(plan: r.Plan, assumed: Assumed) -> r.Plan:
    def in_any_zone(expr: Expr) -> Expr:
        if _reads_zone(expr) and not assumed.holds("utc"):
            return _zoned_value(expr, in_any_zone)
        return map_operands(expr, in_any_zone)

    plan = rewrite_plan(plan, lambda node: map_expressions(node, in_any_zone))
    plan = rewrite_plan(plan, _with_keys_computed_first)
    return _computed_for_each_reader(_drawn_for_each_use(plan))


def has_zone(type_: t.Type) -> bool:
    return t.TIMESTAMPTZ in t.parts(type_)


def _reads_zone(expr: Expr) -> bool:
    match expr:
        case Literal():
            # Text with no offset was read as UTC.
            return expr.value is not None and has_zone(expr.type)
        case Cast():
            return has_zone(expr.type) != has_zone(expr.operand.type)
        case InList():
            return has_zone(expr.operand.type)
        case Call() if expr.function not in _BLIND_TO_ZONES:
            return any(has_zone(each.type) for each in (expr, *expr.args))
    return False


def _zoned_value(expr: Expr, below: Rewrite) -> Expr:
    if isinstance(expr, InList):
        operand = below(expr.operand)
        return any_of(Call("eq", (operand, below(each)), t.BOOLEAN) for each in expr.values)
    if isinstance(expr, Literal):
        return in_unknown_zone(expr)
    assert isinstance(expr, Call | Cast)
    expr = map_operands(expr, below)
    args: tuple[Expr, ...]
    if isinstance(expr, Cast):
        name, args, strict = "cast", (expr.operand,), expr.operand.type != t.JSON
    else:
        assert isinstance(expr, Call)
        record = FUNCTIONS[expr.function]
        # The parts of an infinite timestamp are NULL.
        has_parts = expr.function in ("date_trunc", "add", "subtract", "strftime")
        name, args = expr.function, expr.args
        strict = record.strict and not record.adds_null and has_parts
    spelling = f"zoned {name} {expr.type}"
    return Opaque(name, spelling, args, expr.type, expr.place, spelling, known=Known(strict))


def in_unknown_zone(constant: Literal) -> Expr:
    """Some instant, which is the same wherever this constant is written."""
    text = Literal(str(constant.value), t.STRING)
    known = Known(strict=True, raises=False)
    return Opaque("constant", "zoned", (text,), constant.type, pure="zoned", known=known)


def _with_keys_computed_first(node: r.Plan) -> r.Plan:
    """Make a column of each join key that a pure function computes from the left row.

    Equal values of a type that is not modelled may still give a function different results, so
    the prover needs to see that one row has one key.
    """
    if not isinstance(node, r.Join):
        return node
    left, keys = set(node.left.columns), dict[Expr, Column]()

    def named(expr: Expr) -> Expr:
        if not (isinstance(expr, Opaque) and columns_in(expr) and left >= set(columns_in(expr))):
            return map_operands(expr, named)
        parts = [part for part in subexpressions(expr) if isinstance(part, Opaque)]
        if _is_drawn(expr) or not all(part.pure for part in parts):
            return expr
        if not any(is_unmodelled(column.type) for column in columns_in(expr)):
            return expr
        return keys.setdefault(expr, Column.new(expr.name, expr.type))

    joined = map_expressions(node, named)
    if not keys:
        return node
    extended = r.extend(node.left, tuple((column, expr) for expr, column in keys.items()))
    return r.select(with_inputs(joined, (extended, node.right)), node.columns)


def _is_drawn(expr: Expr) -> bool:
    return any(
        part.name == VOLATILE
        if isinstance(part, Opaque)
        else isinstance(part, Call) and FUNCTIONS[part.function].volatility == "volatile"
        for part in subexpressions(expr)
    )


def _drawn_for_each_use(plan: r.Plan) -> r.Plan:
    """An optimizer may put a random column's expression in each place that reads the column."""
    drawn: dict[Column, Expr | None] = {}

    def redrawn(expr: Expr) -> Expr:
        if not (isinstance(expr, Column) and expr in drawn):
            return map_operands(expr, redrawn)
        if (definition := drawn[expr]) and not columns_in(definition):
            # The column may also be NULL by an outer join.
            return Case(((is_not_null(expr), definition),), Literal(None, expr.type), expr.type)
        return Opaque(VOLATILE, "", (expr,), expr.type)

    def rewrite(node: r.Plan) -> r.Plan:
        if isinstance(node, r.Alias | r.UnionAll):
            for source in inputs(node):
                for outer, inner in zip(node.columns, source.columns, strict=True):
                    if inner in drawn:
                        drawn[outer] = drawn[inner] if isinstance(node, r.Alias) else None
        if not isinstance(node, r.Project):
            return map_expressions(node, redrawn)
        items, copied = [], set[Column]()
        for column, expr in node.items:
            # One copy of the column can stand for the draw that was made.
            if isinstance(expr, Column) and expr in drawn and expr not in copied:
                copied.add(expr)
                drawn[column] = drawn[expr]
            elif column != expr and _is_drawn(expr := redrawn(expr)):
                drawn[column] = expr
            items.append((column, expr))
        return replace(node, items=tuple(items))

    has_draws = any(map(_is_drawn, all_expressions(plan)))
    return rewrite_plan(plan, rewrite) if has_draws else plan


def _varies(node: r.Plan) -> bool:
    """Whether two runs of this one operator can give different rows."""
    if isinstance(node, r.Limit):
        return True
    for _, measure in measures_of(node):
        if measure.opaque or MEASURES[measure.function].order_sensitive:
            return True
    parts = (part for expr in expressions(node) for part in subexpressions(expr))
    return any(map(_is_drawn, expressions(node))) or any(
        isinstance(part, Opaque) and part.name in (UNREAD, UNREAD_QUERY, "rows") for part in parts
    )


def _computed_for_each_reader(plan: r.Plan) -> r.Plan:
    """A CTE that can vary may be computed again for each reader, so each gets a copy of its own."""
    varying: set[r.Plan] = set()
    for node in bottom_up(plan):
        if _varies(node) or not varying.isdisjoint(inputs(node)):
            varying.add(node)
    if all(count < 2 for node, count in readers_of(plan).items() if node in varying):
        return plan
    seen, room = set[r.Plan](), _MOST_COPIED_OPERATORS

    def copied(node: r.Plan) -> r.Plan:
        nonlocal room
        if node not in varying:
            return node
        room -= node in seen
        if room < 0 and isinstance(node, r.Alias) and node.source in seen:
            return any_rows_as(node.columns)
        seen.add(node)
        return replace(with_inputs(node, tuple(map(copied, inputs(node)))))

    return copied(plan)

"""Values and rows of which little or nothing is known, for plans that are proved and never run."""

import datetime as dt
import decimal
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sureflow.errors import Place
from sureflow.frontends.builders import one_row, project
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    Known,
    Literal,
    Opaque,
    map_operands,
)
from sureflow.plan.fingerprint import digest
from sureflow.plan.logic import all_of, is_not_null
from sureflow.plan.relations import Columns, Plan, Project, Unnest, select
from sureflow.plan.traversal import map_expressions, rewrite_plan
from sureflow.plan.types import Type, Value

_MARK = "type that is not modelled: "
_USERS = "user-defined "
OTHER_COLUMNS = "(other columns)"
"""Stands for the columns of a table that no text names, so that `DISTINCT *` proves no more."""
UNREAD = "unread"
"""The name of an opaque call of a function that is not known. It may aggregate, or give rows."""
UNREAD_QUERY = "unread subquery"
"""That of a subquery which can't be read. It may hold an aggregate of the query around it."""
VOLATILE = "volatile"
"""That of a value which is drawn again each time that it is computed."""
_SPREADS = re.compile(
    r"(un(nest|list)|(inline|(pos)?explode|variant_explode)(_outer)?|stack|json_tuple) ?\(", re.I
)

_ANY_VALUE: dict[type, Value] = {
    t.Boolean: False,
    t.Integer: 0,
    t.Float: 0.0,
    t.String: "",
    t.Binary: b"",
    t.Date: dt.date(2000, 1, 1),
    t.Time: dt.time(),
    t.Interval: t.Period(),
    t.Uuid: uuid.UUID(int=0),
    t.Json: "0",
    t.List: (),
    t.Map: (),
}


def unmodelled_type(name: str) -> Type:
    """A stand-in for a warehouse's type. Its values can be copied, grouped and tested for NULL."""
    return t.Struct(((_MARK + name.lower(), t.BINARY),))


UNKNOWN = unmodelled_type("")
"""Two values of this type may really be of two types, so they can't even be compared."""


def type_of_call(name: str, args: Sequence[Expr]) -> Type:
    """Whatever a call's type is, a like call has the same one, so the two can be compared."""
    if any(arg.type == UNKNOWN for arg in args):
        return UNKNOWN
    parts = (repr(arg.value) if isinstance(arg, Literal) else str(arg.type) for arg in args)
    # The name of a type may not grow with each call that is nested in another.
    return unmodelled_type(f"{name} {digest(*parts)[:16]}")


def is_unmodelled(type_: Type) -> bool:
    return isinstance(type_, t.Struct) and type_.fields[0][0].startswith(_MARK)


def unmodelled_name(type_: Type) -> str:
    """The name of the warehouse's type that it stands for, in lower case, or else nothing."""
    if isinstance(type_, t.Struct) and is_unmodelled(type_):
        return type_.fields[0][0].removeprefix(_MARK)
    return ""


def users_type(name: str) -> Type:
    """A stand-in for a type that the engine does not come with. It may be a row."""
    return unmodelled_type(_USERS + name)


def is_users_type(type_: Type) -> bool:
    return isinstance(type_, t.Struct) and type_.fields[0][0].startswith(_MARK + _USERS)


def present_if(value: Opaque, args: Sequence[Expr]) -> Expr:
    """`value`, with the one fact that it is not NULL where none of `args` is."""
    condition = all_of(_presence(arg) for arg in args if not _is_present(arg))
    some = Literal(_any_value(value.type), value.type)
    filler = Case(((condition, some),), Literal(None, value.type), value.type)
    return Call("coalesce", (value, filler), value.type)


def bare(value: Expr) -> Expr:
    """What `present_if` was given."""
    match value:
        case Call(function="coalesce", args=(Opaque() as inner, Case(branches=((_, Literal()),)))):
            return inner
    return value


def forgotten(value: Expr, type_: Type = UNKNOWN) -> Expr:
    """`value` converted in a way that is not known, but that makes no NULL."""
    if value.type == type_:
        return value
    if value.type == t.NULL:
        return Literal(None, type_)
    return Opaque("convert", "", (value,), type_, known=Known(strict=True))


def spread_places(columns: Iterable[Column]) -> list[int]:
    """The places of calls that may give several columns. Each is named as it is written."""
    return [i for i, c in enumerate(columns) if is_unmodelled(c.type) and _SPREADS.match(c.name)]


def misplaced(value: Expr) -> Expr:
    """Stands where such a call may have put another column than `value`."""
    return Opaque("field", "", (value,), UNKNOWN)


def unknown_rows(
    columns: Iterable[tuple[str, Type]], args: Sequence[Expr] = (), place: Place | None = None
) -> Plan:
    """Any number of rows with any values, which may depend on `args`."""
    row = Column.new("row", UNKNOWN)
    rows = Unnest(one_row(), Opaque("rows", "", tuple(args), t.List(UNKNOWN), place), row)
    return project(rows, ((name, Opaque(name, name, (row,), of, place)) for name, of in columns))


def any_rows_as(columns: Columns, args: Sequence[Expr] = ()) -> Plan:
    """The same, under columns that exist already."""
    rows = unknown_rows(((column.name, column.type) for column in columns), args)
    return Project(rows, tuple(zip(columns, rows.columns, strict=True)))


def repeated(source: Plan, place: Place | None = None) -> Plan:
    """Each row of `source` any number of times."""
    items = Opaque("rows", "", source.columns[:1], t.List(UNKNOWN), place)
    return select(Unnest(source, items, Column.new("row", UNKNOWN)), source.columns)


def untested(value: Expr, name: str, dialect: str, place: Place | None) -> Opaque:
    """`value`, which DuckDB computes with no evidence that `dialect` means the same."""
    found = value if isinstance(value, Opaque) else Opaque(name, "{0}", (value,), value.type, place)
    return replace(found, untested=(name, dialect))


def without_stand_ins(plan: Plan) -> Plan:
    """`plan` with nothing computed from the struct that stands in for an unmodelled type."""

    def rewrite(expr: Expr) -> Expr:
        expr = map_operands(expr, rewrite)
        if isinstance(expr, Cast) and is_unmodelled(expr.operand.type):
            return Opaque("cast", "", (expr.operand,), expr.type, expr.place)
        if isinstance(expr, Call) and any(is_unmodelled(arg.type) for arg in expr.args):
            is_compared = expr.function in ("eq", "not_distinct") and expr.args[0].type != UNKNOWN
            if not is_compared and expr.function not in ("is_null", "coalesce"):
                return Opaque(expr.function, "", expr.args, expr.type, expr.place)
        return expr

    return rewrite_plan(plan, lambda node: map_expressions(node, rewrite))


def _is_present(value: Expr) -> bool:
    return isinstance(value, Literal) and value.value is not None


def _presence(value: Expr) -> Expr:
    """Read from the operands where it can be, so that nested calls do not double in size."""
    if bare(value) is not value and isinstance(value, Call) and isinstance(value.args[1], Case):
        condition, filler = value.args[1].branches[0]
        if _is_present(filler):
            return condition
    return is_not_null(value)


def _any_value(type_: Type) -> Value:
    match type_:
        case t.Decimal():
            return decimal.Decimal(0).scaleb(-type_.scale)
        case t.Timestamp():
            return dt.datetime(2000, 1, 1, tzinfo=dt.UTC if type_.zoned else None)
        case t.Struct():
            return tuple(_any_value(of) for _, of in type_.fields)
    return _ANY_VALUE.get(type(type_))

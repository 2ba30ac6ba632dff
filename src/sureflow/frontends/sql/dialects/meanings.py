"""What an entry can say of a function. The meanings of numbers are in `numbers`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from sureflow.frontends.builders import NULL
from sureflow.frontends.sql.dialects.entries import TESTED, DialectBuilder, Entry, Meaning, Use
from sureflow.frontends.unknowns import is_unmodelled, present_if, type_of_call
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Known, Literal, Opaque
from sureflow.plan.logic import is_null
from sureflow.plan.types import Type
from sureflow.semantics import calls

Gives: TypeAlias = Type | int | Callable[[Sequence[Expr]], Type | None] | None
"""A result's type: itself, that of the argument at a position, a rule, or None if not known."""
FIRST, LAST = 0, -1

ZERO = calls.literal(0)


def result_type(use: Use, gives: Gives) -> Type:
    if isinstance(gives, int):
        return use.args[gives].type
    if found := gives(use.args) if callable(gives) else gives:
        return found
    return type_of_call(use.spelling or use.name, use.args)


def _of_type(gives: Gives) -> str:
    return f", of type {gives}" if isinstance(gives, Type) else ""


def unknown_value(use: Use, gives: Gives, known: Known, *, pure: bool = True) -> Opaque:
    """A value of which only `known` is known. A cast's target is no argument of it."""
    type_, args = result_type(use, gives), use.args
    if use.name in ("cast", "try_cast"):
        args = (args[0], *(arg for arg in args[1:] if arg != Literal(None, arg.type)))
    spelling = f"{use.spelling or use.name} {type_}"
    name = "cast" if use.name.startswith("cast") else use.name
    known = replace(known, sees_form=bool(args) and not pure)
    return Opaque(name, spelling, args, type_, use.build.place, spelling * pure, known=known)


# Partial meanings


def strict(gives: Gives = None, *, pure: bool = True) -> Meaning:
    """`pure` is false where equal arguments can give different results."""
    return Meaning(
        f"NULL exactly when an argument is{_of_type(gives)}",
        lambda use: unknown_value(use, gives, Known(strict=True), pure=pure),
        "partial",
    )


def filled(gives: Gives = None, *, pure: bool = True) -> Meaning:
    def apply(use: Use) -> Expr:
        value = unknown_value(use, gives, Known(), pure=pure)
        return present_if(value, value.args)

    return Meaning(f"NULL only if an argument is{_of_type(gives)}", apply, "partial")


def never_null(gives: Gives = None, *, pure: bool = True) -> Meaning:
    return Meaning(
        f"Never NULL{_of_type(gives)}",
        lambda use: present_if(unknown_value(use, gives, Known(), pure=pure), ()),
        "partial",
    )


def some_value(gives: Gives = None, *, pure: bool = True) -> Meaning:
    return Meaning(
        f"Some value or NULL{_of_type(gives)}",
        lambda use: unknown_value(use, gives, Known(), pure=pure),
        "partial",
    )


TRANSLATED = Meaning("Run as sqlglot translates it", lambda use: None, "translated")


# Exact meanings


def _typed(use: Use, value: Expr | None, gives: Type | None) -> Expr | None:
    # A run keeps DuckDB's type, which holds the same values.
    return use.build.cast(value, gives) if value and gives and use.build.elsewhere else value


def same(function: str | None = None, gives: Type | None = None) -> Meaning:
    """A function of the catalogue: that of the entry's own name, unless another is given."""

    def apply(use: Use) -> Expr | None:
        found = calls.try_call(function or use.name, *use.args, place=use.build.place)
        return _typed(use, found and use.build.plain().call(function or use.name, *use.args), gives)

    named = f"`{function}`" if function else "The function of that name"
    return Meaning(f"{named}{_of_type(gives)}", apply)


def date_part(gives: Type | None = None) -> Meaning:
    """For `extract(unit, value)`, and for `year(value)` and its like."""

    def apply(use: Use) -> Expr | None:
        unit = use.args[0] if len(use.args) == 2 else calls.literal(use.name)
        return _typed(use, use.build.call("date_part", unit, use.args[-1]), gives)

    return Meaning(f"`date_part`{_of_type(gives)}", apply)


def of_common_type(function: str, *, strictly: bool = False) -> Meaning:
    """`coalesce`, `greatest` or `least`. `strictly` makes it NULL if any argument is."""

    def apply(use: Use) -> Expr | None:
        build, is_ordered = use.build, function != "coalesce"
        if is_ordered and not is_comparable(use.args, build, "<"):
            return None
        found = build.call(function, *build.unify(use.args))
        return build.strictly(found, use.args) if strictly else found

    return Meaning(f"`{function}`{', but NULL if any argument is' if strictly else ''}", apply)


def is_comparable(values: Sequence[Expr], build: DialectBuilder, name: str) -> bool:
    """Whether the table has these values compare, by `=` or `<`, as a plan does."""
    if (met := build.common_type(values, comparing=True)) is None:
        return False
    entries = build.table.fitting(name, [Literal(None, met)] * 2)
    return met == t.NULL or any(entry.meaning is COMPARED for entry in entries)


def _nullif(use: Use, *, promotes: bool) -> Expr | None:
    build = use.build
    if not is_comparable(use.args, build, "=") or not (met := build.met(use.args, True)):
        return None
    if not build.elsewhere:
        is_float = promotes and isinstance(met[0].type, t.Float)
        return build.call("nullif", *(met if is_float else use.args))
    if promotes or met[0].type == use.args[0].type:
        return build.call("nullif", *met)
    return build.case([(build.call("eq", *met), NULL)], use.args[0])


def _unless_equal(use: Use) -> Expr | None:
    met = use.build.met(use.args, True)
    equal = met and use.build.meaning("=", met, spelling="eq")
    return use.build.case([(equal, NULL)], use.args[0]) if equal else None


def _short_constant(use: Use) -> Expr | None:
    text, length = use.args
    if isinstance(text, Literal) and isinstance(length, Literal):
        return text if len(str(text.value).encode()) <= length.value else None
    return None


def _as_text(use: Use) -> list[Expr]:
    return [use.build.convert(arg, t.STRING) for arg in use.args]


def _moved_date(use: Use) -> Expr:
    moved = use.build.call("add" if use.name == "+" else "subtract", *use.args)
    return use.build.cast(moved, t.DATE)


def _days_later(use: Use) -> Expr:
    day, count = use.args
    name = "subtract" if use.name in ("-", "date_sub") else "add"
    return use.build.call(name, day, use.build.cast(count, t.INT32))


def _cut(use: Use) -> Expr:
    return use.build.call("left", use.build.cast(use.args[0], t.STRING), use.args[1])


def _target(use: Use) -> Type:
    return use.args[1].type


COMPARED = Meaning("As a plan compares them", lambda use: None)
"""For `=` and `<`."""
MATCHED = Meaning("As a plan matches them, with the dialect's escape", lambda use: None)
"""For `like` and `ilike`."""
COALESCE = of_common_type("coalesce")
NULLIF = Meaning("`nullif`", lambda use: _nullif(use, promotes=False))
NULLIF_IN_COMMON_TYPE = Meaning(
    "`nullif`, of the common type", lambda use: _nullif(use, promotes=True)
)
UNLESS_EQUAL = Meaning("The first, or NULL if `=` holds", _unless_equal, "partial")
"""For `nullif` of values that do not compare as in a plan."""
IF = Meaning("`CASE`", lambda use: use.build.case([(use.args[0], use.args[1])], use.args[2]))
IF_NOT_NULL = Meaning(
    "The second argument, or the third if the first is NULL",
    lambda use: use.build.case([(is_null(use.args[0]), use.args[2])], use.args[1]),
)
ZERO_IF_NULL = Meaning(
    "`coalesce` with 0", lambda use: use.build.meaning("coalesce", [*use.args, ZERO])
)
NULL_IF_ZERO = Meaning(
    "`nullif` with 0", lambda use: use.build.meaning("nullif", [*use.args, ZERO])
)
JOINED = Meaning("`concat_strict`", lambda use: use.build.concat(_as_text(use)))
JOINED_BYTES = Meaning("`concat_strict`", lambda use: use.build.concat(use.args))
JOINED_SKIPPING_NULL = same("concat")
MOVED = Meaning(
    "`add` and `subtract`",
    lambda use: use.build.call("add" if use.name == "+" else "subtract", *use.args),
)
MOVED_DATE = Meaning("`add` and `subtract`, of type date", _moved_date)
DAYS_LATER = Meaning("A date that many days later or earlier", _days_later)
NOW = Meaning("`now`", lambda use: use.build.call("now"))
TODAY = Meaning("The date of `now`", lambda use: use.build.cast(use.build.call("now"), t.DATE))
LOCAL_NOW = Meaning(
    "`now` with no zone", lambda use: use.build.cast(use.build.call("now"), t.TIMESTAMP)
)
CAST = Meaning("The cast of a plan", lambda use: use.build.cast(use.args[0], _target(use)))
CUT = Meaning("The first n characters of the text", _cut)
UNCUT = Meaning("The text, which fits or raises", lambda use: use.build.cast(use.args[0], t.STRING))
SHORT_CONSTANT = Meaning("A constant of at most n bytes, unchanged", _short_constant)
FIRST_TYPE = Meaning("The type of the first", lambda use: Literal(None, use.args[0].type))
"""For `common type`."""


def _wider(use: Use) -> Expr | None:
    types = [arg.type for arg in use.args if isinstance(arg.type, t.Integer)]
    low, high = min(each.lowest for each in types), max(each.highest for each in types)
    signed = (t.INT8, t.INT16, t.INT32, t.INT64, t.INT128)
    return Literal(None, next(i for i in signed if i.lowest <= low and high <= i.highest))


WIDER_INTEGER = Meaning("The wider type", _wider)


# Aggregates and window functions


def _aggregate(use: Use, name: str, *args: Expr) -> Expr:
    assert use.aggregate
    return use.aggregate(name, *args)


def aggregate(function: str | None = None, gives: Type | None = None) -> Meaning:
    def apply(use: Use) -> Expr | None:
        return _typed(use, _aggregate(use, function or use.name, *use.args), gives)

    named = f"`{function}`" if function else "The function of that name"
    return Meaning(f"{named}{_of_type(gives)}", apply, aggregates=True)


def counted(gives: t.Integer) -> Meaning:
    """A window function that numbers rows in a type which is narrower than a plan's."""

    def apply(use: Use) -> Expr:
        assert use.aggregate
        return use.aggregate(use.name, *use.args, gives=gives if use.build.elsewhere else None)

    return Meaning(f"The function of that name{_of_type(gives)}", apply, aggregates=True)


def _shifted(use: Use) -> Expr | None:
    value, offset, default = use.args
    if use.build.elsewhere and use.build.common_type([value, default]) != value.type:
        return None
    if value.type == t.STRING and isinstance(default.type, t.Float):
        return None  # each engine prints a double in its own way
    if isinstance(value.type, t.Integer) and _is_finer(default.type, value.type):
        return None  # DuckDB would round the fraction, which Spark cuts
    default = use.build.unify([value, default])[1] if use.build.elsewhere else default
    return _aggregate(use, use.name, value, offset, default)


def _shifted_in_common_type(use: Use) -> Expr:
    value, default = use.build.unify([use.args[0], use.args[2]])
    return _aggregate(use, use.name, value, use.args[1], default)


def _shifted_to_finer(use: Use) -> Expr | None:
    """DuckDB would round the default to the value's type."""
    return _shifted_in_common_type(use) if _is_finer(use.args[2].type, use.args[0].type) else None


def _is_finer(type_: Type, other: Type) -> bool:
    return isinstance(type_, t.Float) or t.scale_of(type_) > t.scale_of(other)


SHIFTED_TO_FINER = Meaning(
    "The function of that name, of the default's finer type", _shifted_to_finer, aggregates=True
)
SHIFTED = Meaning("The function of that name, if the default fits", _shifted, aggregates=True)
SHIFTED_IN_COMMON_TYPE = Meaning(
    "The function of that name, of the common type", _shifted_in_common_type, aggregates=True
)


def some_aggregate(gives: Gives = None, *, keeps_sign: bool = False) -> Meaning:
    """An aggregate that is NULL exactly when its first argument has no value in the group."""

    def apply(use: Use) -> Expr:
        least, type_ = _aggregate(use, "min", use.args[0]), result_type(use, gives)
        known = Known(strict=True, keeps_sign=keeps_sign and not is_unmodelled(type_))
        return Opaque(use.name, use.name, (least,), type_, use.build.place, known=known)

    sign = ", and not negative unless one is" if keeps_sign else ""
    summary = f"NULL exactly when there is no value{sign}{_of_type(gives)}"
    return Meaning(summary, apply, "partial", aggregates=True)


def relational(evidence: str = TESTED) -> tuple[Entry, ...]:
    """What the SQL standard fixes for every engine: counting, and the equality that groups use."""
    return (
        Entry("common type", "int, int", WIDER_INTEGER, evidence),
        Entry("=, <", "int, int", COMPARED, evidence),
        Entry("=", "bool, bool", COMPARED, evidence),
        Entry("=", "other, other", COMPARED, evidence),
        Entry("coalesce", "any...", COALESCE, evidence),
        Entry("count", "any...?", aggregate(), evidence),
        Entry("min, max", "any", aggregate(), evidence),
    )

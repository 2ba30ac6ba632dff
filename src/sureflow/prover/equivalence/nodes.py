"""Values and conditions over summed variables. Equal nodes are one object, so sharing is free.

No operation raises here. Where SQL's would, a node has some value of its own, which can't matter
on an input where neither plan raises. So integers have no width, and decimals only a scale.
"""

import decimal
import itertools
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from typing import Literal as OneOf

from sureflow.errors import EvaluationError
from sureflow.plan import types as t
from sureflow.plan.expressions import Call, Cast, Expr, Literal
from sureflow.prover.ranges.domains import equal_means_same, is_exact_number
from sureflow.semantics.catalogue import FUNCTIONS
from sureflow.semantics.scalars import evaluate
from sureflow.semantics.values import Unmodelled

INTEGER = t.INT128
_ANY_WIDTH = frozenset(
    {"eq", "lt", "le", "add", "subtract", "multiply", "negate", "abs", "modulo", "int_divide"}
    | {"greatest", "least"}
)
_MIRRORED = {"gt": "lt", "ge": "le"}


class Undecided(Exception):
    """The plans are too large to compare, or have a part that is not modelled."""


class Op(NamedTuple):
    kind: OneOf["variable", "constant", "call", "cast", "logic", "function", "has", "subquery"]
    """A `function` is any function of its arguments. `has` tells whether a table has a row."""
    name: str
    detail: Any = None


class Node:
    __slots__ = ("__weakref__", "args", "number", "op", "shape", "type", "variables")

    def __init__(self, op: Op, args: tuple["Node", ...], type_: t.Type) -> None:
        self.op, self.args, self.type, self.number = op, args, type_, next(_numbers)
        own = op.detail.shape if op.kind == "subquery" else zlib.crc32(op.name.encode())
        self.shape: int = hash((own, *(arg.shape for arg in args)))
        """The same for two nodes that differ only in which variables they read."""
        self.variables: frozenset[Node] = frozenset(
            [self] if op.kind == "variable" else itertools.chain(*(a.variables for a in args))
        )

    def __repr__(self) -> str:
        if self.op.kind == "variable":
            return f"v{self.number}"
        return f"{self.op.name}({', '.join(map(repr, self.args))})" if self.args else self.op.name

    def is_(self, *names: str) -> bool:
        return self.op.kind in ("logic", "call") and self.op.name in names

    @property
    def is_constant(self) -> bool:
        return self.op.kind == "constant"

    @property
    def is_null_constant(self) -> bool:
        return self.is_constant and self.op.detail.value is None


_numbers = itertools.count()
_nodes: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()


def node(op: Op, args: Iterable[Node], type_: t.Type) -> Node:
    """The node as it is given, with nothing simplified."""
    key = (op, tuple(args), type_)
    if (found := _nodes.get(key)) is None:
        found = _nodes[key] = Node(*key)
    return found


def held(type_: t.Type) -> t.Type:
    if not is_exact_number(type_):
        return type_
    return t.Decimal(t.MAX_PRECISION, scale) if (scale := t.scale_of(type_)) else INTEGER


def variable(type_: t.Type, kind: str = "") -> Node:
    """A new one. It can stand only for another of its `kind`, which is its type by default."""
    return node(Op("variable", kind or str(type_), next(_numbers)), (), type_)


def fresh(like: Node) -> Node:
    return variable(like.type, like.op.name)


def constant(value: t.Value, type_: t.Type) -> Node:
    type_ = held(type_)
    value = int(value) if type_ == INTEGER and value is not None else value
    return node(Op("constant", repr(value), Literal(value, type_)), (), type_)


TRUE, FALSE = constant(True, t.BOOLEAN), constant(False, t.BOOLEAN)
ZERO, ONE = constant(0, INTEGER), constant(1, INTEGER)
_DAY = constant("day", t.STRING)


def null(type_: t.Type) -> Node:
    return constant(None, type_)


def zero(type_: t.Type) -> Node:
    if isinstance(type_, t.Float):
        return constant(0.0, type_)
    return constant(decimal.Decimal(0).scaleb(-t.scale_of(type_)), type_)


def function(name: str, args: Iterable[Node], type_: t.Type, *, strict: bool = False) -> Node:
    """A `strict` one is NULL exactly when an argument is."""
    return node(Op("function", name, strict), args, held(type_))


def logic(name: str, *args: Node, type_: t.Type = t.BOOLEAN) -> Node:
    return node(Op("logic", name), args, type_)


def in_order(nodes: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(sorted(set(nodes), key=lambda each: (each.shape, each.number)))


def _connective(name: str, parts: Iterable[Node], neutral: Node, decisive: Node) -> Node:
    flat = (each for part in parts for each in (part.args if part.is_(name) else [part]))
    args = in_order(each for each in flat if each is not neutral)
    if decisive in args:
        return decisive
    return logic(name, *args) if len(args) > 1 else args[0] if args else neutral


def and_(*parts: Node) -> Node:
    return _connective("and", parts, TRUE, FALSE)


def or_(*parts: Node) -> Node:
    return _connective("or", parts, FALSE, TRUE)


def not_(part: Node) -> Node:
    if part.is_constant:
        return part if part.is_null_constant else FALSE if part is TRUE else TRUE
    if part.is_("lt", "le") and not isinstance(part.args[0].type, t.Nested):
        return compare("le" if part.is_("lt") else "lt", *part.args[::-1])
    return part.args[0] if part.is_("not") else logic("not", part)


def never_null(value: Node) -> bool:
    if value.op.kind == "subquery":
        return value.op.name in ("exists", "total")
    if value.is_("not", "and", "or"):
        return all(map(never_null, value.args))
    is_test = value.is_("is_null", "is_true", "same", "identical") or value.op.kind == "has"
    return is_test or (value.is_constant and not value.is_null_constant)


def is_null(value: Node) -> Node:
    if value.is_null_constant:
        return TRUE
    if value.is_("case") and value.args[2].is_null_constant:
        return or_(not_true(value.args[0]), is_null(value.args[1]))
    return FALSE if never_null(value) else logic("is_null", value)


def present(value: Node) -> Node:
    return not_(is_null(value))


def is_true(condition: Node) -> Node:
    if never_null(condition):
        return condition
    return FALSE if condition.is_null_constant else logic("is_true", condition)


def not_true(condition: Node) -> Node:
    return not_(is_true(condition))


def implies(premises: Iterable[Node], conclusion: Node) -> Node:
    return or_(not_true(and_(*premises)), is_true(conclusion))


def same(a: Node, b: Node) -> Node:
    """IS NOT DISTINCT FROM."""
    if a is b:
        return TRUE
    if a.is_null_constant or b.is_null_constant:
        return is_null(b if a.is_null_constant else a)
    if a.is_constant and b.is_constant and equal_means_same(a.type):
        return TRUE if a.op.detail.value == b.op.detail.value else FALSE
    return logic("same", *in_order((a, b)))


def identical(a: Node, b: Node) -> Node:
    """No function tells them apart, as one may `0.0` and `-0.0`, or `1 month` and `30 days`."""
    return same(a, b) if a is b or equal_means_same(a.type) else logic("identical", a, b)


def exactly(value: Node) -> Node:
    """A stand-in that is equal only for identical values."""
    if not isinstance(value.type, t.Float) or value.is_null_constant:
        return value
    return function("exactly", [value], value.type, strict=True)


def case(condition: Node, then: Node, otherwise: Node) -> Node:
    condition = and_(*conjuncts(condition))
    if condition.is_constant or then is otherwise:
        return then if condition is TRUE else otherwise
    if then.is_("case") and then.args[2] is otherwise:
        return case(and_(condition, then.args[0]), then.args[1], otherwise)
    return logic("case", condition, then, otherwise, type_=then.type)


def coalesce(value: Node, other: Node) -> Node:
    return case(present(value), value, other)


def compare(name: str, a: Node, b: Node) -> Node:
    return call(name, (a, b), t.BOOLEAN, (a.type, b.type))


def call(name: str, args: Sequence[Node], type_: t.Type, takes: tuple[t.Type, ...]) -> Node:
    """A function of the catalogue, which `takes` arguments of these types."""
    match name:
        case "and" | "or" | "not" | "is_null" | "is_true":
            return _LOGIC[name](*args)
        case "not_distinct":
            return same(*args)
        case "ne":
            return not_(call("eq", args, type_, takes))
        case "gt" | "ge":
            return call(_MIRRORED[name], args[::-1], type_, takes[::-1])
        case "coalesce":
            rest = args[1:]
            return coalesce(args[0], call(name, rest, type_, takes[1:])) if rest else args[0]
        case "nullif":
            return case(compare("eq", *args), null(type_), args[0])
        case "divide_ieee" if takes == (t.FLOAT64, t.FLOAT64):
            by_zero = function("divided by zero", args, type_, strict=True)
            is_zero = compare("eq", args[1], zero(type_))
            return case(is_zero, by_zero, call("divide", args, type_, takes))
    if name in _ANY_WIDTH and all(map(is_exact_number, takes)):
        takes, type_ = tuple(map(held, takes)), held(type_)
    # Of two equal values, such as 0.0 and -0.0, `greatest` gives the first.
    picks_any = name in ("greatest", "least") and equal_means_same(type_)
    if (picks_any or name in ("eq", "add", "multiply")) and len(set(takes)) == 1:
        args = sorted(args, key=lambda arg: (arg.shape, arg.number))
    if FUNCTIONS[name].strict and any(arg.is_null_constant for arg in args):
        return null(type_)
    return _folded(node(Op("call", name, (takes, type_)), args, held(type_)))


def cast(value: Node, source: t.Type, target: t.Type) -> Node:
    if value.is_null_constant or source == t.NULL:
        return null(target)
    if isinstance(target, t.Decimal) and not is_exact_number(source):
        # 2.5 as a double is the integer 2, but the decimal 3.
        target = t.Decimal(t.MAX_PRECISION, target.scale)
    elif isinstance(target, t.Number):
        source, target = held(source), held(target)
    elif target == t.DATE and value.is_("date_trunc") and value.args[0] is _DAY:
        value, source = value.args[1], value.args[1].type
    if source == target:
        return value
    return _folded(node(Op("cast", f"cast {target}", ((source,), target)), (value,), held(target)))


def as_expression(operation: Node, operand: Callable[[Node, t.Type], Expr]) -> Call | Cast:
    """One call or cast as a plan has it. `operand` gives each argument that is no constant."""
    takes, type_ = operation.op.detail

    def argument(arg: Node, of: t.Type) -> Expr:
        if not arg.is_constant:
            return operand(arg, of)
        value = arg.op.detail.value
        return Literal(
            decimal.Decimal(value) if type(value) is int and t.Decimal is type(of) else value, of
        )

    args = tuple(map(argument, operation.args, takes))
    return (
        Cast(args[0], type_)
        if operation.op.kind == "cast"
        else Call(operation.op.name, args, type_)
    )


def _folded(operation: Node) -> Node:
    is_fixed = operation.op.kind == "cast" or FUNCTIONS[operation.op.name].volatility == "immutable"
    if not is_fixed or not all(arg.is_constant for arg in operation.args):
        return operation
    try:
        expr = as_expression(operation, lambda arg, of: Literal(None, of))
        return constant(evaluate(expr, {}), operation.type)
    except (EvaluationError, Unmodelled):
        return operation


_LOGIC: dict[str, Callable[..., Node]] = {
    "and": and_,
    "or": or_,
    "not": not_,
    "is_null": is_null,
    "is_true": is_true,
    "same": same,
    "identical": identical,
    "case": case,
}


def rebuilt(old: Node, args: tuple[Node, ...]) -> Node:
    """The operation of `old` on other arguments, simplified."""
    op = old.op
    if op.kind == "call":
        return call(op.name, args, op.detail[1], op.detail[0])
    if op.kind == "cast":
        return cast(args[0], op.detail[0][0], op.detail[1])
    if op.kind == "logic" and op.name in _LOGIC:
        return _LOGIC[op.name](*args)
    return node(op, args, old.type)


def replacer(replacements: Mapping[Node, Node]) -> Callable[[Node], Node]:
    """Puts nodes in the place of others, each of which reads a variable."""
    done, read = dict(replacements), frozenset[Node]().union(*(n.variables for n in replacements))

    def replaced(old: Node) -> Node:
        if read.isdisjoint(old.variables):
            return old
        if old not in done:
            args = tuple(map(replaced, old.args))
            done[old] = old if args == old.args else rebuilt(old, args)
        return done[old]

    return replaced


def below(roots: Iterable[Node], seen: set[Node] | None = None) -> Iterator[Node]:
    """Each node once, and none that is in `seen`. A subquery's own terms are not entered."""
    seen, pending = set() if seen is None else seen, list(roots)[::-1]
    while pending:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            yield current
            pending += current.args[::-1]


def conjuncts(condition: Node) -> Iterator[Node]:
    """Conditions that are all TRUE exactly when `condition` is."""
    args = condition.args
    if condition.is_("and", "is_true"):
        parts: Iterable[Node] = args
    elif condition.is_("not") and args[0].is_("or"):
        parts = map(not_, args[0].args)
    elif condition.is_("case") and (args[2] is FALSE or args[2].is_null_constant):
        parts = args[:2]
    elif condition.is_("eq") and args[0] is args[1] and not isinstance(args[0].type, t.Nested):
        parts = [present(args[0])]
    elif condition.is_("eq", "lt", "le", "like") and any(map(_is_guarded, args)):
        inner = tuple(arg.args[1] if _is_guarded(arg) else arg for arg in args)
        parts = [*(arg.args[0] for arg in args if _is_guarded(arg)), rebuilt(condition, inner)]
    else:
        if condition is not TRUE:
            yield FALSE if condition.is_null_constant else condition
        return
    for part in parts:
        yield from conjuncts(part)


def _is_guarded(value: Node) -> bool:
    return value.is_("case") and value.args[2].is_null_constant

"""Solver encodings by function name, for arguments that are not NULL.

An exact encoding gives the result and when the call raises, leaving aside a result that is
outside its type. A lemma only says something of a result, which stays a symbol.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from sureflow.plan import types as t
from sureflow.plan.expressions import Call, Cast, Literal
from sureflow.plan.types import scale_of
from sureflow.prover.ranges import calendar, casts, numbers
from sureflow.prover.ranges.domains import ENDLESS_DATE, is_exact_number
from sureflow.prover.smt import terms as s
from sureflow.prover.smt.terms import Term, compute, number, test
from sureflow.prover.smt.values import INFINITY, NAN, can_write, is_finite
from sureflow.semantics.values import DAY

Exact: TypeAlias = tuple[Term, Term] | None
Encoding: TypeAlias = Callable[[Call, Sequence[Term]], Exact]
Lemma: TypeAlias = Callable[[Call, Sequence[Term], Term], Term | None]
ZERO, REAL_ZERO, REAL_ONE = number(0), number(0, "Real"), number(1, "Real")


def times(term: Term, factor: int) -> Term:
    return term if factor == 1 else compute("*", number(factor), term)


def length(text: Term) -> Term:
    return Term("str.len", "Int", (text,))


def truncated(a: Term, b: Term) -> Term:
    """SMT's `div` is Euclidean, and SQL's goes toward zero."""
    mirrored = compute("-", compute("div", compute("-", a), b))
    return s.ite(test(">=", a, ZERO), compute("div", a, b), mirrored)


def floored(a: Term, b: Term) -> Term:
    mirrored = compute("div", compute("-", a), compute("-", b))
    return s.ite(test(">", b, ZERO), compute("div", a, b), mirrored)


def rounded(a: Term, unit: Term) -> Term:
    half = s.ite(test(">=", a, ZERO), unit, compute("-", unit))
    return truncated(compute("+", times(a, 2), half), times(unit, 2))


def _additive(op: str) -> Encoding:
    def encode(call: Call, args: Sequence[Term]) -> Exact:
        if gains := numbers.scale_gains(call):
            return compute(op, *map(times, args, gains)), s.FALSE
        if all(arg.type == t.DATE for arg in call.args):
            return compute(op, *args), s.FALSE
        return None

    return encode


def _division(divide: Callable[[Term, Term], Term]) -> Encoding:
    def encode(call: Call, args: Sequence[Term]) -> Exact:
        fits = numbers.same_scale(call) and (
            isinstance(call.type, t.Integer) or call.function == "modulo"
        )
        return (divide(*args), test("=", args[1], ZERO)) if fits else None

    return encode


def _remainder(a: Term, b: Term) -> Term:
    mirrored = compute("-", compute("mod", compute("-", a), b))
    return s.ite(test(">=", a, ZERO), compute("mod", a, b), mirrored)


def _signed(apply: Callable[[Term, Term], Term]) -> Encoding:
    def encode(call: Call, args: Sequence[Term]) -> Exact:
        if numbers.all_floats(call):
            return s.ite(test("=", args[0], NAN), NAN, apply(args[0], REAL_ZERO)), s.FALSE
        return (apply(args[0], ZERO), s.FALSE) if numbers.same_scale(call) else None

    return encode


def _rounding(to_unit: Callable[[Term, Term], Term]) -> Encoding:
    def encode(call: Call, args: Sequence[Term]) -> Exact:
        unit = numbers.rounding_unit(call)
        return (to_unit(args[0], number(unit)), s.FALSE) if unit else None

    return encode


def _on(sort: s.Sort, encode: Callable[..., Term]) -> Encoding:
    return lambda call, args: (encode(*args), s.FALSE) if args[0].sort == sort else None


def _like(call: Call, args: Sequence[Term]) -> Exact:
    pattern = call.args[1].value if isinstance(call.args[1], Literal) else None
    if len(args) > 2 or not isinstance(pattern, str) or not can_write(pattern):
        return None
    core, text = pattern.strip("%"), args[0]
    if "%" not in core and "_" not in core:
        op = {(0, 0): "=", (0, 1): "str.prefixof", (1, 0): "str.suffixof"}.get(
            (pattern.startswith("%"), pattern.endswith("%"))
        )
        found = test(op, s.string(core), text) if op else test("str.contains", text, s.string(core))
        return found, s.FALSE
    wildcards = {"%": Term("re.all", "RegLan"), "_": Term("re.allchar", "RegLan")}
    parts = [wildcards.get(c) or Term("str.to_re", "RegLan", (s.string(c),)) for c in pattern]
    return test("str.in_re", text, compute("re.++", *parts) if parts[1:] else parts[0]), s.FALSE


def _slice(call: Call, args: Sequence[Term]) -> Exact:
    counts = [arg.value if isinstance(arg, Literal) else None for arg in call.args[1:]]
    if args[0].sort != "String" or not all(isinstance(n, int) and 0 < n < 2**31 for n in counts):
        return None
    text, size = args[0], length(args[0])
    if call.function == "substring":
        start, count = compute("-", args[1], number(1)), args[2] if args[2:] else size
    elif call.function == "left":
        start, count = ZERO, args[1]
    else:
        start, count = s.ite(test("<", size, args[1]), ZERO, compute("-", size, args[1])), args[1]
    return compute("str.substr", text, start, count), s.FALSE


def _is_infinite(a: Term) -> Term:
    return s.or_(*(test("=", a, number(end, "Real")) for end in (INFINITY, -INFINITY)))


ENCODINGS: dict[str, Encoding] = {
    "not": _on("Bool", s.not_),
    "add": _additive("+"),
    "subtract": _additive("-"),
    "multiply": lambda call, args: (
        (compute("*", *args), s.FALSE) if numbers.scales_add(call) else None
    ),
    "int_divide": _division(truncated),
    "floor_divide": _division(floored),
    "modulo": _division(_remainder),
    "negate": _signed(lambda a, zero: compute("-", a)),
    "abs": _signed(lambda a, zero: s.ite(test("<", a, zero), compute("-", a), a)),
    "round": _rounding(rounded),
    "trunc": _rounding(truncated),
    "floor": _rounding(floored),
    "ceil": _rounding(lambda a, unit: compute("-", floored(compute("-", a), unit))),
    "isnan": _on("Real", lambda a: test("=", a, NAN)),
    "isinf": _on("Real", _is_infinite),
    "isfinite": _on("Real", is_finite),
    "concat_strict": _on("String", lambda a, b: compute("str.++", a, b)),
    "length": _on("String", length),
    "starts_with": _on("String", lambda a, b: test("str.prefixof", b, a)),
    "ends_with": _on("String", lambda a, b: test("str.suffixof", b, a)),
    "contains": _on("String", lambda a, b: test("str.contains", a, b)),
    "like": _like,
    **dict.fromkeys(["substring", "left", "right"], _slice),
}


def encode_cast(cast: Cast, a: Term) -> Exact:
    source, target = cast.operand.type, cast.type
    if (factor := casts.factor(source, target)) and is_exact_number(target):
        return times(s.ite(a, number(1), ZERO) if a.sort == "Bool" else a, factor), s.FALSE
    if is_exact_number(source) and is_exact_number(target):
        unit = number(10 ** (scale_of(source) - scale_of(target)))
        cuts = s.not_(test("=", compute("mod", a, unit), ZERO))
        return rounded(a, unit), cuts if cast.exact else s.FALSE
    return (a, s.FALSE) if source == t.FLOAT32 and target == t.FLOAT64 else None


def cast_lemma(cast: Cast, a: Term, result: Term) -> Term | None:
    source, target = cast.operand.type, cast.type
    if isinstance(source, t.Integer) and isinstance(target, t.Float):
        most = 2**53 if target.bits == 64 else 2**24
        above = test(">=", result, number(most, "Real"))
        beyond = s.ite(test(">", a, ZERO), above, test("<=", result, number(-most, "Real")))
        exact = test("=", result, Term("to_real", "Real", (a,)))
        return s.ite(s.within(a, -most, most), exact, beyond)
    if is_exact_number(source) and target == t.FLOAT64:
        return test("=", test("=", a, ZERO), test("=", result, REAL_ZERO))
    unit, result_unit, reach = (
        calendar.tick(source),
        calendar.tick(target),
        calendar.ordinary(source),
    )
    if unit and result_unit:
        exact = compute("div", times(a, unit), number(result_unit))
        return s.implies(s.within(a, -reach, reach), test("=", result, exact))
    return None


def _compared(a: Term, b: Term) -> Callable[[str], Term]:
    return lambda op: test(op, a, b)


def _follows(result: Term, reference: Term, exact: Callable[[str], Term]) -> Term:
    """Rounding never crosses a double, so the result is on the side that the exact one is."""
    return s.and_(*(s.implies(exact(op), test(op, result, reference)) for op in ("<=", ">=")))


def _sum_lemma(call: Call, args: Sequence[Term], result: Term) -> Term | None:
    op, (a, b) = "+" if call.function == "add" else "-", args
    if numbers.all_floats(call):
        exact = compute(op, a, b)
        sides = [_follows(result, c, _compared(exact, c)) for c in (a, b, REAL_ZERO)]
        is_zero = test("=", test("=", exact, REAL_ZERO), test("=", result, REAL_ZERO))
        return s.implies(
            s.and_(is_finite(a), is_finite(b)), s.and_(*sides, is_zero, test("<", result, NAN))
        )
    if call.type == call.args[0].type == t.DATE and isinstance(call.args[1].type, t.Integer):
        finite = s.within(a, 1 - ENDLESS_DATE, ENDLESS_DATE - 1)
        return test("=", result, s.ite(finite, compute(op, a, b), a))
    shift = calendar.shift_of(call.args[1], 1 if op == "+" else -1)
    if shift and isinstance(call.type, t.Timestamp) and call.type == call.args[0].type:
        reach = calendar.ordinary(call.type)
        return s.implies(s.within(a, -reach, reach), s.within(compute("-", result, a), *shift))
    return None


def _product_lemma(call: Call, args: Sequence[Term], result: Term) -> Term | None:
    if not numbers.all_floats(call):
        return None
    sides = [
        s.implies(test(">=", a, REAL_ZERO), _follows(result, a, _compared(b, REAL_ONE)))
        for a, b in (args, args[::-1])
    ]
    signs = s.implies(
        s.and_(*(test(">=", a, REAL_ZERO) for a in args)), test(">=", result, REAL_ZERO)
    )
    return s.implies(s.and_(*map(is_finite, args)), s.and_(*sides, signs, test("<", result, NAN)))


def _quotient_lemma(call: Call, args: Sequence[Term], result: Term) -> Term | None:
    if not numbers.all_floats(call):
        return None
    a, b = args
    sides = s.and_(
        _follows(result, REAL_ZERO, _compared(a, REAL_ZERO)),
        _follows(result, REAL_ONE, _compared(a, b)),
        s.implies(test(">=", a, REAL_ZERO), _follows(result, a, _compared(REAL_ONE, b))),
        test("<", result, NAN),
    )
    return s.implies(s.and_(is_finite(a), is_finite(b), test(">", b, REAL_ZERO)), sides)


def _whole_lemma(low: int, high: int) -> Lemma:
    def lemma(call: Call, args: Sequence[Term], result: Term) -> Term | None:
        if not (numbers.all_floats(call) and len(args) == 1):
            return None
        ends = [compute("+", args[0], number(end, "Real")) for end in (low, high)]
        near = s.and_(test("<=", ends[0], result), test("<=", result, ends[1]))
        return s.ite(is_finite(args[0]), near, test("=", result, args[0]))

    return lemma


def _truncation_lemma(call: Call, args: Sequence[Term], result: Term) -> Term | None:
    source, longest = call.args[1].type, calendar.LONGEST.get(calendar.part_of(call))
    unit, result_unit, reach = (
        calendar.tick(source),
        calendar.tick(call.type),
        calendar.ordinary(source),
    )
    if not (unit and result_unit and longest):
        return None
    lost = compute("-", times(args[1], unit), times(result, result_unit))
    whole = test("=", compute("mod", times(result, result_unit), number(min(longest, DAY))), ZERO)
    return s.implies(
        s.within(args[1], -reach, reach), s.and_(s.within(lost, 0, longest - 1), whole)
    )


def _difference_lemma(call: Call, args: Sequence[Term], result: Term) -> Term | None:
    _, a, b = args
    source, part = call.args[1].type, calendar.part_of(call)
    if not calendar.tick(source) or source != call.args[2].type or part not in calendar.LONGEST:
        return None
    if source == t.DATE and part == "day":
        return test("=", result, compute("-", b, a))
    return _follows(result, ZERO, _compared(b, a))


def _shorter(call: Call, args: Sequence[Term], result: Term) -> Term | None:
    return (
        test("<=", length(result), length(args[0]))
        if args[0].sort == result.sort == "String"
        else None
    )


LEMMAS: dict[str, Lemma] = {
    "add": _sum_lemma,
    "subtract": _sum_lemma,
    "multiply": _product_lemma,
    "divide": _quotient_lemma,
    "divide_ieee": _quotient_lemma,
    "floor": _whole_lemma(-1, 0),
    "ceil": _whole_lemma(0, 1),
    "round": _whole_lemma(-1, 1),
    "date_trunc": _truncation_lemma,
    "date_diff": _difference_lemma,
    **dict.fromkeys(["trim", "ltrim", "rtrim", "substring", "left", "right"], _shorter),
}

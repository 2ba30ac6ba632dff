"""Expressions as SQL, in three forms that differ in what becomes of an error.

- `plain` raises wherever the engine chooses to evaluate it. It is for people to read.
- `total` never raises, so an optimizer may move it anywhere. It is right on each row where the
  expression has a result.
- `guarded` raises on exactly the rows where the expression has none, if it is evaluated there.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, assert_never

from sureflow.engines.portable.primitives import TOTAL, Primitive, Refusal, Refused
from sureflow.engines.sql.dialect import Dialect, Sql
from sureflow.errors import EvaluationError
from sureflow.plan import types as t
from sureflow.plan.display import show_value
from sureflow.plan.expressions import (
    Call,
    Case,
    Cast,
    Column,
    Expr,
    InList,
    Literal,
    Opaque,
    Raises,
    Try,
    operands,
    subexpressions,
)
from sureflow.semantics import scalars, text_forms
from sureflow.semantics.casts import cast_adds_null
from sureflow.semantics.catalogue import FUNCTIONS
from sureflow.semantics.properties import may_raise, op_may_raise
from sureflow.semantics.values import Fault, Unmodelled, evaluation_error

Operation: TypeAlias = Call | Cast | Opaque

_REPORT = re.compile(r"sureflow fault (\d+) (\[.*\])", re.DOTALL)
_STOP = re.compile(r"\(sureflow stop (\d+)\)$", re.MULTILINE)
_GOES_ON = {"and": "{0} IS NOT FALSE", "or": "{0} IS NOT TRUE", "coalesce": "{0} IS NULL"}


@dataclass(frozen=True, slots=True)
class FirstFault(Opaque):
    """A report of the first operation in `args` that has no result, for `Renderer.error`."""


def is_volatile(expr: Expr, dialect: Dialect) -> bool:
    return any(
        (isinstance(part, Opaque) and dialect.is_volatile(part.template))
        or (isinstance(part, Call) and FUNCTIONS[part.function].volatility == "volatile")
        for part in subexpressions(expr)
    )


class Renderer:
    def __init__(self, dialect: Dialect, column: Callable[[Column], str]) -> None:
        self._dialect = dialect
        self._column = column
        self._reported: list[Operation] = []
        self._stops: list[EvaluationError] = []
        self._totals: dict[int, tuple[Expr, str]] = {}

    def plain(self, expr: Expr) -> str:
        return self._render(expr, self.plain, self._raising)

    def total(self, expr: Expr) -> str:
        if isinstance(expr, Column):
            return self._column(expr)
        if id(expr) not in self._totals:
            self._totals[id(expr)] = expr, self._render(expr, self.total, self._silenced)
        return self._totals[id(expr)][1]

    def guarded(self, expr: Expr) -> str:
        fail, faults = self._dialect.failure, self._faults(expr)
        whens = " ".join(f"WHEN {c} THEN {fail(self._report(op), expr.type)}" for c, op in faults)
        if not whens:
            return self.total(expr)
        if null_on_error(expr):
            return f"coalesce({self.total(expr)}, CASE {whens} END)"
        return f"CASE {whens} ELSE {self.total(expr)} END"

    def stop(self, error: EvaluationError, type_: t.Type) -> str:
        """A value of `type_` that raises `error`."""
        self._stops.append(error)
        text = f"{error.diagnostic.message} (sureflow stop {len(self._stops) - 1})"
        return self._dialect.failure(self._dialect.literal(text, t.STRING), type_)

    def error(self, message: str) -> EvaluationError | None:
        """The error that `message` reports, if it came from SQL of this renderer."""
        if (stop := _STOP.search(message)) and int(stop[1]) < len(self._stops):
            return self._stops[int(stop[1])]
        found = _REPORT.search(message)
        if not found or int(found[1]) >= len(self._reported):
            return None
        try:
            texts = json.JSONDecoder().raw_decode(found[2])[0]
        except json.JSONDecodeError:
            return None
        operation = self._reported[int(found[1])]
        pairs = list(zip(texts, (part.type for part in operands(operation)), strict=False))
        try:
            if not isinstance(operation, Opaque):
                scalars.apply(operation, [_read(text, type_) for text, type_ in pairs])
        except EvaluationError as error:
            return error
        except (Fault, Unmodelled, OverflowError):
            pass
        shown = [show_value(s) if s is None or type_ == t.STRING else s for s, type_ in pairs]
        cause = f"the operands are invalid, or {operation.type} can't hold the result"
        return evaluation_error(scalars.describe(operation, shown), cause, operation.place)

    def _render(
        self, expr: Expr, below: Callable[[Expr], str], finish: Callable[[Operation, Sql], str]
    ) -> str:
        match expr:
            case Column():
                return self._column(expr)
            case Literal():
                return self._dialect.literal(expr.value, expr.type)
            case FirstFault():
                faults = (fault for arg in expr.args for fault in self._faults(arg))
                return f"CASE {' '.join(f'WHEN {c} THEN {self._report(o)}' for c, o in faults)} END"
            case Primitive() if expr.name == TOTAL:
                return self.total(expr.args[0])
            case Call() | Cast() | Opaque():
                text = finish(expr, self._operation(expr, list(map(below, operands(expr)))))
                return self._typed(text, expr) if _may_lose_type(expr) else text
            case Case():
                whens = [f"WHEN {below(when)} THEN {below(then)}" for when, then in expr.branches]
                otherwise = below(expr.otherwise)
                return f"CASE {' '.join(whens)} ELSE {otherwise} END" if whens else otherwise
            case InList():
                values = ", ".join(self._dialect.literal(v.value, v.type) for v in expr.values)
                return f"({below(expr.operand)} IN ({values}))" if values else "FALSE"
            case Try() if null_on_error(expr.operand):
                return self.total(expr.operand)
            case Try():
                raises = self.total(Raises(expr.operand))
                return f"CASE WHEN NOT {raises} THEN {self.total(expr.operand)} END"
            case Raises():
                conditions = [condition for condition, _ in self._faults(expr.operand)]
                return f"({' OR '.join(conditions)})" if conditions else "FALSE"
            case _:
                assert_never(expr)

    def _operation(self, operation: Operation, args: Sequence[str]) -> Sql:
        if isinstance(operation, Cast):
            return self._dialect.cast(operation, args[0])
        if isinstance(operation, Primitive):
            operation = operation.as_call()
        if isinstance(operation, Opaque):
            return Sql(self._typed(operation.template.format(*args), operation))
        rendering = self._dialect.functions[operation.function]
        if isinstance(rendering, Refusal):
            raise Refused(f"`{operation.function}`", rendering.reason, operation.place)
        if isinstance(rendering, str):
            return Sql(rendering.format(*args, all=", ".join(args)))
        rendered = rendering(operation, args)
        return Sql(rendered) if isinstance(rendered, str) else rendered

    def _typed(self, text: str, expr: Expr) -> str:
        return f"CAST({text} AS {self._dialect.type_name(expr.type)})"

    def _raising(self, operation: Operation, sql: Sql) -> str:
        if sql.fails is None or not op_may_raise(operation):
            return sql.text
        message = scalars.describe(operation, ["…"]) + " has no result"
        fail = self._dialect.failure(self._dialect.literal(message, t.STRING), operation.type)
        return f"CASE WHEN {sql.fails} THEN {fail} ELSE {sql.text} END"

    def _silenced(self, operation: Operation, sql: Sql) -> str:
        if not op_may_raise(operation):
            return sql.text
        if sql.total is not None:
            return sql.total
        attempt = self._dialect.attempt.format(sql.text)
        return f"CASE WHEN {sql.fails} THEN NULL ELSE {attempt} END" if sql.fails else attempt

    def _faults(self, expr: Expr, reached: tuple[str, ...] = ()) -> Iterator[tuple[str, Operation]]:
        """In the order of evaluation, each operation that may raise, and where it does.

        No condition is ever NULL. `reached` holds those under which `expr` is evaluated.
        """
        if not may_raise(expr):
            return
        match expr:
            case Call() if expr.function in _GOES_ON:
                for arg in expr.args:
                    yield from self._faults(arg, reached)
                    reached += (_GOES_ON[expr.function].format(self.total(arg)),)
            case Case():
                for when, then in expr.branches:
                    yield from self._faults(when, reached)
                    yield from self._faults(then, (*reached, f"{self.total(when)} IS TRUE"))
                    reached += (f"{self.total(when)} IS NOT TRUE",)
                yield from self._faults(expr.otherwise, reached)
            case _:
                for part in operands(expr):
                    yield from self._faults(part, reached)
                if isinstance(expr, Operation) and op_may_raise(expr):
                    conditions = (*reached, *self._no_result(expr))
                    yield f"({' AND '.join(f'({c})' for c in conditions)})", expr

    def _no_result(self, operation: Operation) -> list[str]:
        args = [self.total(part) for part in operands(operation)]
        if _strict(operation) and not _adds_null(operation):
            return [*(f"{arg} IS NOT NULL" for arg in args), f"{self.total(operation)} IS NULL"]
        return [self._dialect.raised.format(self._operation(operation, args).text)]

    def _report(self, operation: Operation) -> str:
        string = self._dialect.type_name(t.STRING)
        args = [self.total(part) for part in operands(operation)]
        if isinstance(operation, Opaque):
            # Only the engine knows the cause, so it is made to say it.
            return f"CAST({self._operation(operation, args).text} AS {string})"
        self._reported.append(operation)
        shown = self._dialect.text_list.format(
            all=", ".join(f"CAST({a} AS {string})" for a in args)
        )
        return f"('sureflow fault {len(self._reported) - 1} ' || {shown})"


def _read(text: str | None, type_: t.Type) -> t.Value:
    return text if text is None or type_ in (t.STRING, t.JSON) else text_forms.parse(text, type_)


def _strict(expr: Expr) -> bool:
    return isinstance(expr, Cast) or (isinstance(expr, Call) and FUNCTIONS[expr.function].strict)


def _adds_null(operation: Operation) -> bool:
    if isinstance(operation, Cast):
        return cast_adds_null(operation.operand.type, operation.type)
    return isinstance(operation, Opaque) or FUNCTIONS[operation.function].adds_null


def null_on_error(expr: Expr) -> bool:
    """Whether the total form is NULL wherever `expr` raises."""
    if isinstance(expr, Case):
        results = (*(then for _, then in expr.branches), expr.otherwise)
        settled = not any(may_raise(when) for when, _ in expr.branches)
        return settled and all(map(null_on_error, results))
    if _strict(expr):
        return all(map(null_on_error, operands(expr)))
    return isinstance(expr, Try | Raises) or not any(map(may_raise, operands(expr)))


def _may_lose_type(operation: Operation) -> bool:
    """An engine may fold a call with a constant NULL to a NULL of no type."""
    return isinstance(operation, Call) and any(
        arg.value is None if isinstance(arg, Literal) else not _reads_a_column(arg)
        for arg in operation.args
    )


def _reads_a_column(expr: Expr) -> bool:
    return any(isinstance(part, Column) for part in subexpressions(expr))

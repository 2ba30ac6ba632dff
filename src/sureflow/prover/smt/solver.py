"""The one module that knows Z3. It is loaded when the first goal needs it."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from sureflow.prover.smt.terms import Term, script

WORK_LIMIT = 400_000
"""In Z3's own units, which count alike on every machine."""
_BACKSTOP_MILLISECONDS = 20_000
_TOKEN = re.compile(r'"(?:[^"]|"")*"|[()]|[^\s()]+')

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def recording(listener: Callable[[str], None]) -> Iterator[None]:
    """Give `listener` each goal that is closed meanwhile, as a whole SMT-LIB script."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


_shared: ContextVar[list[Any] | None] = ContextVar("shared", default=None)


@contextlib.contextmanager
def one_context() -> Iterator[None]:
    """Meanwhile all solvers use one context, since making one costs more than most goals do."""
    token = _shared.set([])
    try:
        yield
    finally:
        _shared.reset(token)


class Answer(NamedTuple):
    status: Literal["unsat", "sat", "unknown"]
    core: Sequence[int] = ()
    model: Sequence[Any] = ()


class Solver:
    """One context, for the goals of one plan."""

    def __init__(self) -> None:
        shared = _shared.get()
        self._context: list[Any] = [] if shared is None else shared
        """It holds the context once there is one."""
        self.limits_reached = 0

    def _run(self, commands: str) -> str:
        import z3

        if not self._context:
            self._context.append(z3.Context())
            self._run("(set-option :produce-unsat-cores true)")
        reply = str(z3.Z3_eval_smtlib2_string(self._context[0].ref(), commands))
        # Z3 skips a command that it can't read, and then answers for the rest.
        if re.search(r"^\(error", reply, re.MULTILINE):
            raise RuntimeError(f"the solver refused a goal: {reply}")
        return reply

    def check(self, assertions: Sequence[Term], wanted: Sequence[Term] = ()) -> Answer:
        """Whether the assertions can all hold, with values for the constants in `wanted`."""
        try:
            return self._check(assertions, wanted)
        except BaseException:
            self._context.clear()  # It may still hold the assertions of this goal.
            raise

    def _check(self, assertions: Sequence[Term], wanted: Sequence[Term]) -> Answer:
        import z3

        text = script(assertions, wanted)
        # The limits are set for the search alone, since they would stop `push` and `pop` too.
        self._run(f"(push)\n{text}")
        try:
            work = WORK_LIMIT if self.limits_reached < 4 else WORK_LIMIT // 10
            status = self._run(
                f"(set-option :rlimit {work})(set-option :timeout {_BACKSTOP_MILLISECONDS})"
                "(check-sat)(set-option :rlimit 0)(set-option :timeout 4294967295)"
            ).strip()
        except z3.Z3Exception:
            status = "unknown"
        if status == "unsat":
            core = sorted(map(int, re.findall(r"a(\d+)", self._run("(get-unsat-core)"))))
            answer = Answer("unsat", core)
            if listener := _listener.get():
                listener(f"(set-logic ALL)\n{text}\n(check-sat)\n")
        elif status == "sat":
            reply = self._run(f"(get-value ({' '.join(t.op for t in wanted)}))") if wanted else "()"
            pairs = _parse(iter(_TOKEN.findall(reply)[1:]))
            answer = Answer("sat", (), [_value(value) for _, value in pairs])
        else:
            self.limits_reached += 1
            self._context.clear()
            return Answer("unknown")
        self._run("(pop)")
        return answer


def _parse(tokens: Iterator[str]) -> list[Any]:
    items: list[Any] = []
    for token in tokens:
        if token == ")":
            break
        items.append(_parse(tokens) if token == "(" else token)
    return items


def _value(item: Any) -> Any:
    match item:
        case "true" | "false":
            return item == "true"
        case ["-", operand]:
            return -_value(operand)
        case ["/", numerator, denominator]:
            return Fraction(_value(numerator), _value(denominator))
        case str() if item.startswith('"'):
            text = item[1:-1].replace('""', '"')
            return re.sub(r"\\u\{([0-9a-f]+)\}", lambda found: chr(int(found[1], 16)), text)
        case str() if item[0].isdigit():
            return Fraction(item)
        case _:
            return Fraction(0)

"""The weakest bounds on the inputs under which intervals show what is wanted.

Values are traced back to the stored columns, so each try costs an expression and not a plan.
"""

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Measure, columns_in
from sureflow.plan.logic import is_not_null
from sureflow.plan.rules import MaxRows
from sureflow.prover import text
from sureflow.prover.derive.context import Aggregated, Context, Copied, Stored, read_by
from sureflow.prover.derive.grouping import measure_input
from sureflow.prover.facts import Facts, Size, Variable
from sureflow.prover.ranges import domains as d
from sureflow.prover.ranges.evaluation import Scope
from sureflow.prover.ranges.measures import aggregate_range
from sureflow.prover.results import Assumption

_MOST_TRACED = 60
_MOST_TRACING = 30_000
"""Variables evaluated for one plan, after which no further search for bounds begins."""
_USUAL_ROWS = 10**9


class Knob(NamedTuple):
    """One thing that can be required: `low`, `high`, `nonzero`, `present` or `rows`."""

    kind: str
    table: str
    column: str = ""


Setting = Mapping[Knob, d.Point]


class Tracer:
    def __init__(
        self, context: Context, variables: Sequence[Variable], *, nulls: bool = False
    ) -> None:
        """With `nulls` the answer is only a guess, since outer joins are not traced."""
        self.nulls = nulls
        self.context, self.setting = context, dict[Knob, d.Point]()
        self.stored: dict[Stored, Variable] = {}
        self.tables: list[str] = []
        self._done: dict[Variable, d.Domain] = {}
        self.traced = list(dict.fromkeys(variables))
        for variable in self.traced:
            more: Sequence[Variable] = ()
            match lineage := context.lineage.get(variable):
                case Stored():
                    self.stored[lineage] = variable
                case Size():
                    self.tables += [name for name in lineage.tables if name not in self.tables]
                case Copied():
                    more = [v for expr, _ in lineage.sources[:16] for v in columns_in(expr)]
                case Aggregated():
                    more = [*read_by(lineage.measure), lineage.rows]
            room = max(_MOST_TRACED - len(self.traced), 0)
            self.traced += [v for v in dict.fromkeys(more) if v not in self.traced][:room]

    def use(self, setting: Setting) -> None:
        self.setting, self._done = dict(setting), {}

    def pins_a_column(self) -> bool:
        """Whether the setting in use leaves a column a single value."""
        lows = {knob: point for knob, point in self.setting.items() if knob.kind == "low"}
        return any(self.setting.get(k._replace(kind="high")) == low for k, low in lows.items())

    def scope(self, facts: Facts, variables: Sequence[Variable]) -> Scope:
        return Scope({variable: self.domain(facts, variable) for variable in variables})

    def domain(self, facts: Facts, variable: Variable) -> d.Domain:
        known = facts.domains[variable]
        if variable not in self.traced:
            return known
        if variable not in self._done:
            self._done[variable] = self._derived(variable)
        traced = self._done[variable]
        narrowed = d.meet(
            known, traced.with_null(traced.null or not self.nulls or variable in facts.padded)
        )
        if narrowed.has_value or not (
            traced.has_range and known.has_range and known.kind != "text"
        ):
            return known if narrowed.is_empty else narrowed
        # No value gets this far, so any one will do.
        nearest = known.low if traced.high < known.low else known.high
        return known._replace(nan=False).between(nearest, nearest)

    def aggregate(self, measure: Measure, source: Facts, count: Variable) -> tuple[d.Domain, bool]:
        size = self._derived(count)
        return aggregate_range(
            measure, measure_input(measure, self.scope(source, read_by(measure)), size)
        )

    def _derived(self, variable: Variable) -> d.Domain:
        self.context.traced += 1
        whole = d.top(variable.type)
        match lineage := self.context.lineage.get(variable):
            case Stored():
                return self.bounded(lineage, whole)
            case Size():
                caps = [
                    max(self.setting.get(Knob("rows", name), d.MOST_ROWS), 1)
                    for name in lineage.tables
                ]
                return whole.between(
                    0, min(lineage.high, lineage.factor * math.prod(caps))
                ).with_null(False)
            case Copied():
                return d.join_all(
                    self.scope(facts, columns_in(e)).value(e) for e, facts in lineage.sources
                )
            case Aggregated() if lineage.measure.function in ("count", "sum", "avg", "min", "max"):
                found = self.aggregate(*lineage)[0]
                given = measure_input(
                    lineage.measure,
                    self.scope(lineage.source, read_by(lineage.measure)),
                    self._fewest(lineage),
                )
                return found.with_null(found.null and not given.fewest)
            case _:
                return whole

    def _fewest(self, lineage: Aggregated) -> d.Domain:
        size = self.context.lineage[lineage.rows]
        return d.top(t.INT64).between(size.low if isinstance(size, Size) else 0, d.MOST_ROWS)

    def bounded(self, stored: Stored, domain: d.Domain) -> d.Domain:
        low, high, nonzero, present = (
            self.setting.get(Knob(kind, *stored)) for kind in ("low", "high", "nonzero", "present")
        )
        if high is not None:
            domain = domain._replace(nan=False).between(domain.low, high)
        domain = domain if low is None else domain.between(low, domain.high)
        return (domain.without([0]) if nonzero else domain).with_null(not present)

    def known(self, stored: Stored) -> d.Domain:
        variable = self.stored[stored]
        return d.meet(
            self.context.stored[stored.table].domains[variable], d.writable(variable.type)
        )


def _ordinal(point: d.Point) -> int:
    if not isinstance(point, float):
        return int(point)
    bits = int(struct.unpack("q", struct.pack("d", abs(point)))[0])
    return bits if point >= 0 else -bits


def _point(ordinal: int, like: d.Point) -> d.Point:
    if not isinstance(like, float):
        return ordinal
    return math.copysign(struct.unpack("d", struct.pack("q", abs(ordinal)))[0], ordinal)


def _furthest(good: int, bad: int, works: Callable[[int], bool]) -> int:
    if works(bad):
        return bad
    while abs(good - bad) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if works(middle) else (good, middle)
    return good


def _starts(tracer: Tracer, constants: Sequence[d.Point]) -> Iterator[dict[Knob, d.Point]]:
    """Settings that pin every column to one value."""
    numeric = {
        s: tracer.known(s)
        for s, v in tracer.stored.items()
        if tracer.known(s).kind in ("int", "float") and v.type != t.BOOLEAN
    }
    fixed: dict[Knob, d.Point] = {
        Knob("present", *s): True for s in tracer.stored if tracer.nulls and tracer.known(s).null
    }
    for rows in (_USUAL_ROWS, 1) if tracer.tables else (0,):
        for anchor in (0, 1, *constants, math.inf, -math.inf):
            setting = fixed | {Knob("rows", name): rows for name in tracer.tables}
            for stored, domain in numeric.items():
                point = max(domain.low, min(domain.high, anchor))
                point = float(point) if domain.kind == "float" else int(point)
                setting |= {Knob("low", *stored): point, Knob("high", *stored): point}
            yield setting


def weakest(
    tracer: Tracer, wanted: Callable[[], bool], constants: Sequence[d.Point] = ()
) -> list[Assumption]:
    def works(setting: Setting) -> bool:
        tracer.use(setting)
        return wanted()

    if len(tracer.stored) > 12 or tracer.context.traced > _MOST_TRACING or works({}):
        return []
    for stored in tracer.stored:
        nonzero = {Knob("nonzero", *stored): True}
        if tracer.known(stored).kind in ("int", "float") and works(nonzero):
            return _assumptions(tracer, nonzero)
    setting = next((start for start in _starts(tracer, constants) if works(start)), None)
    if setting is None:
        return []
    for knob in sorted(setting, key=lambda knob: knob.kind not in ("low", "high")):
        # A column that has bounds of its own keeps them, if it can.
        rest = {other: value for other, value in setting.items() if other != knob}
        is_free = knob.kind == "present" or (knob.kind != "rows" and _is_slack(tracer, knob))
        setting = rest if is_free and works(rest) else setting
    bounds = [knob for knob in setting if knob.kind in ("low", "high")]
    limits = {knob: getattr(tracer.known(Stored(*knob[1:])), knob.kind) for knob in bounds}

    def widened(reach: int) -> dict[Knob, d.Point]:
        ends = {k: (_ordinal(start[k]), _ordinal(limits[k])) for k in bounds}
        moved = {
            k: _point(min(a + reach, b) if k.kind == "high" else max(a - reach, b), limits[k])
            for k, (a, b) in ends.items()
        }
        return start | moved

    # First all bounds together, so that no column takes all the room.
    start = dict(setting)
    if len({knob[1:] for knob in bounds}) > 1:
        bits = _furthest(0, 129, lambda bits: works(widened(2**bits - 1)))
        setting = widened(2**bits - 1)
    for knob in [*bounds, *(knob for knob in setting if knob.kind == "rows")]:
        rest, limit = {k: v for k, v in setting.items() if k != knob}, limits.get(knob, d.MOST_ROWS)
        if works(rest):
            setting = rest
        elif knob.kind != "rows" or not any(k in setting for k in bounds):

            def still(
                ordinal: int, knob: Knob = knob, limit: d.Point = limit, rest: Setting = rest
            ) -> bool:
                return works({**rest, knob: _point(ordinal, limit)})

            setting[knob] = _point(
                _furthest(_ordinal(setting[knob]), _ordinal(limit), still), limit
            )
    return _assumptions(tracer, setting) if works(setting) else []


def _is_slack(tracer: Tracer, knob: Knob) -> bool:
    stored = Stored(*knob[1:])
    known, whole = tracer.known(stored), d.writable(tracer.stored[stored].type)
    return bool(known.low != whole.low and known.high != whole.high)


def _assumptions(tracer: Tracer, setting: Setting) -> list[Assumption]:
    found = []
    for stored, variable in tracer.stored.items():
        column = Column.new(stored.column, variable.type)
        low, high, nonzero, present = (
            setting.get(Knob(kind, *stored)) for kind in ("low", "high", "nonzero", "present")
        )
        parts = [text.compare(column, "ne", 0)] if nonzero else []
        parts += [text.compare(column, "ge", low)] if low is not None else []
        parts += [text.compare(column, "le", high)] if high is not None else []
        or_null = tracer.known(stored).null and not present
        parts = parts or [is_not_null(column)] * bool(present)
        found += [Assumption(stored.table, text.condition(part, or_null=or_null)) for part in parts]
    caps = [(knob.table, count) for knob, count in setting.items() if knob.kind == "rows"]
    return found + [Assumption(table, MaxRows(n, label=f"max_rows({n})")) for table, n in caps]

"""Inputs from the solver that may meet some conditions. Only a replay can tell whether they do."""

from collections import defaultdict
from collections.abc import Sequence

from sureflow.plan import types as t
from sureflow.prover.equivalence.nodes import Node
from sureflow.prover.equivalence.reasoning import Problem, Reasoner
from sureflow.prover.equivalence.tables import TableModel
from sureflow.prover.ranges.domains import Point, is_exact_number
from sureflow.prover.smt import terms as s
from sureflow.prover.smt.solver import Answer, Solver
from sureflow.prover.smt.values import Encoded, point_of
from sureflow.semantics.values import DAY

Example = dict[str, list[dict[str, Point]]]
"""For each table, the values that some of its rows have in some of their columns."""

_ORDINARY_DAYS = (7305, 25567)
_MOST_RETRIES = 8


def example(reasoner: Reasoner, claims: Sequence[Node]) -> Example | None:
    problems = (Problem(claims, reasoner, rounds) for rounds in (2, 1, 0))
    if not (problem := next((each for each in problems if not each.is_full), None)):
        return None
    encoder, facts = problem.encoded(spells_text=True)
    cells: list[tuple[Node, str, Node]] = []
    for has in problem.rows():
        table: TableModel = has.op.detail
        columns = ((name, table.column(name, has.args)) for name in table.types)
        cells += [(has, "", has), *((has, *pair) for pair in columns if pair[1] in problem.nodes)]
    wanted = []
    for part in (part for *_, cell in cells for part in encoder.node(cell)[:2]):
        wanted.append(encoder.symbol(part.sort))
        facts.append(s.test("=", wanted[-1], part))
    wishes = [_is_ordinary(encoder.node(cell), cell.type) for _, name, cell in cells if name]
    answer = _solved(reasoner.solver, s.and_(*facts), wishes, wanted)
    if answer.status != "sat":
        return None
    rows: dict[Node, dict[str, Point]] = defaultdict(dict)
    values = zip(cells, answer.model[::2], answer.model[1::2], strict=True)
    for (has, name, cell), value, null in values:
        rows[has][name] = None if null else point_of(value, cell.type)
    found: Example = defaultdict(list)
    for has, row in rows.items():
        if row.pop(""):
            found[has.op.name].append(row)
    return found


def _is_ordinary(cell: Encoded, type_: t.Type) -> s.Term:
    """Zero, one and NULL hide most changes to arithmetic, and a huge number overflows."""
    within = s.TRUE
    if is_exact_number(type_):
        unit = 10 ** t.scale_of(type_)
        within = s.within(cell.value, 3 * unit, 3000 * unit)
    elif isinstance(type_, t.Date | t.Timestamp):
        unit = 1 if type_ == t.DATE else DAY
        within = s.within(cell.value, *(day * unit for day in _ORDINARY_DAYS))
    elif isinstance(type_, t.Float):
        low, high = s.number(3, "Real"), s.number(3000, "Real")
        within = s.and_(s.test("<=", low, cell.value), s.test("<=", cell.value, high))
    return s.and_(s.not_(cell.null), within)


def _solved(
    solver: Solver, facts: s.Term, wishes: list[s.Term], wanted: Sequence[s.Term]
) -> Answer:
    """A model of the facts, which grants the wishes that it can."""
    for _ in range(_MOST_RETRIES):
        answer = solver.check([facts, *wishes], wanted)
        refused = {index - 1 for index in answer.core} - {-1}
        if answer.status == "sat" or (answer.status == "unsat" and not refused):
            return answer
        if not refused:
            break
        wishes = [wish for index, wish in enumerate(wishes) if index not in refused]
    return solver.check([facts], wanted)

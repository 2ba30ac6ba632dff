"""Input tables for Hypothesis, built row by row so that they meet their rules."""

import datetime
import random
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from sureflow.contracts.node import Node
from sureflow.errors import MissingExtraError, UsageError
from sureflow.plan import types as t
from sureflow.plan.arrow import to_arrow
from sureflow.plan.expressions import Literal, columns_in
from sureflow.plan.logic import all_of
from sureflow.plan.relations import scan
from sureflow.plan.rules import Fresh, References
from sureflow.plan.traversal import all_expressions
from sureflow.prover.explain.inputs import Database, Inputs, Source, literals, pick, put
from sureflow.prover.proving import Prover
from sureflow.prover.ranges import domains as d
from sureflow.semantics.calls import call
from sureflow.semantics.values import DAY
from sureflow.testing.trial import Trial

try:
    from hypothesis import strategies as st
except ImportError:
    raise MissingExtraError(
        "`cases` needs Hypothesis", next_step="install sureflow with the extra `testing`"
    ) from None

_LONGEST_TEXT = 12


def cases(node: Node, max_rows: int = 5) -> st.SearchStrategy[dict[str, pa.Table]]:
    """Generate `data` for `assert_contract`: tables that meet the lineage's requirements.

    Each has at most `max_rows` rows, unless a rule asks for more.
    """
    tables = _Tables(Trial(node), max_rows)
    return st.composite(lambda draw: tables.drawn(draw))()


class _Tables:
    """A row is added only if the tables still meet their rules, so nothing is filtered out."""

    def __init__(self, trial: Trial, max_rows: int) -> None:
        tables = trial.inputs
        exprs = (expr for flow in trial.flows.values() for expr in all_expressions(flow.plan))
        constants = [c for expr in exprs for c in literals(expr)]
        first = next(iter(tables))
        prover = Prover(scan(first, tables[first].schema), tables)
        self._inputs = Inputs(prover, tables, constants)
        self._max_rows = max_rows
        seed = {name: list(_recent_rows(source)) for name, source in self._inputs.sources.items()}
        self._smallest = self._repaired(seed)
        if not self._inputs.are_allowed(self._smallest):
            raise UsageError(
                f"found no small tables that meet the rules of {', '.join(tables)}",
                next_step="write the rows by hand, and pass them as `data`",
            )

    def drawn(self, draw: st.DrawFn) -> dict[str, pa.Table]:
        database, sources = self._smallest, self._inputs.sources
        for name, source in sources.items():
            for _ in range(draw(st.integers(0, self._max_rows))):
                database = self._grown(draw, database, source)
            database = database | {name: list(draw(st.permutations(database[name])))}
        return {name: to_arrow(rows, sources[name].table.schema) for name, rows in database.items()}

    def _grown(self, draw: st.DrawFn, database: Database, source: Source) -> Database:
        row, grown = _row(draw, source), dict(database)
        for rule in source.table.rules:
            if isinstance(rule, References) and rule.table in database:
                row = self._with_parent(draw, grown, source, row, rule)
        grown[source.name] = [*grown[source.name], row]
        grown = self._repaired(grown)
        small = all(
            len(rows) <= max(self._max_rows, len(self._smallest[name]))
            for name, rows in grown.items()
        )
        return grown if small and self._inputs.are_allowed(grown) else database

    def _with_parent(
        self, draw: st.DrawFn, database: Database, source: Source, row: t.Row, rule: References
    ) -> t.Row:
        """Point `row` at an existing parent row, or at a new one that is added to `database`."""
        parent, existing = self._inputs.sources[rule.table], database[rule.table]
        places = [source.position[name] for name in rule.columns]
        parent_places = [parent.position[name] for name in rule.parent_columns]
        if None in pick(row, places):
            return row
        is_old = bool(existing) and (len(existing) >= self._max_rows or draw(st.booleans()))
        target = draw(st.sampled_from(existing)) if is_old else _row(draw, parent)
        pointing = _with_values(source, row, places, pick(target, parent_places))
        if pointing is not None and not is_old:
            database[rule.table] = [*existing, target]
        return pointing or row

    def _repaired(self, database: Database) -> Database:
        return self._inputs.repaired(database, random.Random(0))


def _row(draw: st.DrawFn, source: Source) -> t.Row:
    row = source.plain
    for index in draw(st.permutations(range(len(row)))):
        row = _with_values(source, row, [index], [draw(_values(source, index))]) or row
    return row


def _with_values(
    source: Source, row: t.Row, places: Sequence[int], values: Sequence[t.Value]
) -> t.Row | None:
    """Where a relation ties these columns to others, the solver finds values for those."""
    if source.fits(changed := put(row, places, values)):
        return changed
    variables = source.facts.origins[0].columns
    columns = [source.columns[place] for place in places]
    tied = (c for condition in source.conditions for c in [columns_in(condition)] if len(c) > 1)
    if not any(column in read for read in tied for column in columns):
        return None
    pinned = all_of(
        call("not_distinct", variables[column.name], Literal(value, column.type))
        for column, value in zip(columns, values, strict=True)
    )
    model = source.prover.goals.example(source.facts, lambda e: e.holds(pinned), [pinned])
    solved = put(source.row_from(variables, model or {}), places, values)
    related = [source.position[name] for name, v in variables.items() if v in (model or {})]
    changed = put(changed, related, pick(solved, related))
    return changed if source.fits(changed) else None


def _values(source: Source, index: int) -> st.SearchStrategy[Any]:
    """Draw one of the prover's edge cases, or any value in the column's range."""
    column = source.columns[index]
    domain = source.facts.domains[source.facts.origins[0].columns[column.name]]
    domain = d.meet(domain, d.writable(column.type)) if domain.kind in ("int", "float") else domain
    awkward = st.sampled_from(source.pool(index) or [source.plain[index]])
    points: st.SearchStrategy[Any]
    if not domain.has_range or domain.values is not None or domain.kind == "other":
        return awkward
    if domain.kind == "text":
        longest = min(domain.high, domain.low + _LONGEST_TEXT)
        letters = st.characters(codec="utf-8", exclude_characters="\0")
        points = st.text(letters, min_size=domain.low, max_size=longest)
    elif domain.kind == "int":
        points = st.integers(domain.low, domain.high)
    elif column.type == t.FLOAT64:
        points = st.floats(domain.low, domain.high)
    else:
        return awkward
    return awkward | points.map(lambda point: d.from_point(point, column.type))


def _recent_rows(source: Source) -> Iterator[t.Row]:
    tomorrow = datetime.datetime.now(datetime.UTC).date() + datetime.timedelta(days=2)
    for rule in source.table.rules:
        if isinstance(rule, Fresh):
            index = source.position[rule.column]
            type_ = source.columns[index].type
            point = d.to_point(tomorrow, t.DATE) * (1 if type_ == t.DATE else DAY)
            yield put(source.plain, [index], [d.from_point(point, type_)])

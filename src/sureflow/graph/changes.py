"""What a change to a project does to each of its tables, column by column.

A project file and a dbt manifest each give their tables as `Version`s. The tables are compared in
dependency order, each from what is known of those that it reads.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sureflow.engines.order import rounding_measures
from sureflow.errors import Place
from sureflow.frontends.unknowns import OTHER_COLUMNS
from sureflow.graph.upstream import upstream_queries
from sureflow.plan import relations as r
from sureflow.plan.expressions import Column
from sureflow.plan.fingerprint import fingerprint
from sureflow.plan.reads import Reads
from sureflow.plan.rules import Rule, Table, other_table
from sureflow.plan.traversal import bottom_up, inline, inline_views, rewrite_plan, tables
from sureflow.plan.types import Field, Float, Schema
from sureflow.prover.equivalence.comparing import ROUNDING_NOTE, compare_plans, tie_note
from sureflow.prover.equivalence.origins import Origins, with_steady_calls_marked
from sureflow.prover.equivalence.results import ColumnVerdict, Comparison
from sureflow.prover.equivalence.sharing import Structures
from sureflow.prover.equivalence.volatility import steady_columns
from sureflow.prover.explain import warnings
from sureflow.prover.proving import Prover
from sureflow.prover.results import Tie

_OLD = " (before)"
_OPERATORS_DOWN_TO_SOURCES, _MOST_OPERATORS = 150, 500
_MOST_READERS_SEARCHED = 8


@dataclass(frozen=True, slots=True)
class Version:
    """One table in one version of a project."""

    table: Table
    reads: tuple[str, ...] = ()
    query: r.Plan | None = None
    """None for a source, and where the query is not known."""
    text: object = None
    """Equal in two versions only if the query is written alike."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """All else that decides its rows, each under a name for messages."""
    is_query: bool = True
    """False if it keeps rows of earlier runs, or sets some aside."""
    deciding: tuple[str, ...] = ()
    """The columns that decide which of the query's rows it keeps."""
    needs_same_inputs: bool = False
    """True if values that its query does not show can decide its rows."""
    with_forms: frozenset[str] = frozenset()
    """The columns whose equal values a reader may tell apart, as it can 1.0 and 1.00."""
    later_reads: object = None
    """Equal in two versions only if equal queries also load equal rows after the first run."""
    written_by: tuple[str, ...] = ()
    """If it is read as an earlier run left it, the tables of the flow that wrote it."""
    location: str | None = None
    """Where it is stored, if anywhere."""
    requires: Mapping[str, tuple[Rule, ...]] = field(default_factory=dict)
    is_source: bool = False
    is_seed: bool = False
    """A source that the project itself stores."""
    place: Place | None = None

    def with_settings(self, more: Mapping[str, object]) -> "Version":
        return replace(self, settings={**self.settings, **more})


@dataclass(frozen=True, slots=True)
class Change:
    name: str
    verdict: Literal["same", "different", "unknown", "added", "removed"]
    found: Comparison
    place: Place | None = None
    is_edited: bool = True
    """False if the change reaches it only through what it reads, or not at all."""

    @property
    def depends_on_order(self) -> bool:
        return _has_ties(self.found) or ROUNDING_NOTE in self.found.notes

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **self.found.to_json(), "verdict": self.verdict}


def compare_versions(
    old: Mapping[str, Version], new: Mapping[str, Version], *, errors_stop: bool = True
) -> list[Change]:
    """Each mapping is in dependency order. Sources are not listed, unless a seed changed."""
    project, changes = _Project(old, new, errors_stop), []
    for name, version in new.items():
        if name not in old:
            found = Comparison("different", _all(version, "added"))
            change = Change(name, "added", found, version.place)
        else:
            found = project.results[name] = project.with_order_noted(name, project.compared(name))
            is_edited = (old[name].text, old[name].settings) != (version.text, version.settings)
            if found and old[name].location not in (None, version.location):
                # Readers in the project follow it, and others keep reading the old place.
                reason = (
                    f"it has the same rows, but no longer writes them to `{old[name].location}`"
                )
                found, is_edited = replace(found, verdict="unknown", reason=reason), True
            change = Change(name, found.verdict, found, version.place, is_edited)
        if not version.is_source or (version.is_seed and change.verdict != "same"):
            changes.append(change)
    for name, version in old.items():
        if name not in new and (version.is_seed or not version.is_source):
            changes.append(
                Change(name, "removed", Comparison("different", _all(version, "removed")))
            )
    doubts = project.doubts_of_later_runs()
    return [doubted(c, doubts[c.name]) if c.name in doubts else c for c in changes]


def doubted(change: Change, reason: str) -> Change:
    """A difference that was shown stands, and no column stays the same."""
    columns: dict[str, ColumnVerdict]
    columns = {c: "unknown" if v == "same" else v for c, v in change.found.columns.items()}
    found = replace(change.found, columns=columns, same_row_count=False)
    if change.verdict != "same":
        return replace(change, found=found)
    return replace(
        change, verdict="unknown", found=replace(found, verdict="unknown", reason=reason)
    )


def _has_ties(found: Comparison) -> bool:
    return any(note.kind == "ties" for note in found.notes)


def _all(version: Version, verdict: ColumnVerdict) -> dict[str, ColumnVerdict]:
    return dict.fromkeys(version.table.schema.names, verdict)


def _named(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


class _Project:
    def __init__(
        self, old: Mapping[str, Version], new: Mapping[str, Version], errors_stop: bool
    ) -> None:
        self.old, self.new, self.errors_stop = old, new, errors_stop
        self.results: dict[str, Comparison] = {}
        self._rescaled: dict[str, set[str]] = {}
        self._reordered: set[str] = set()
        self._rewritten: set[str] = set()
        """The tables whose rows may come in another order, with or without an ORDER BY."""
        self._reconfigured: set[str] = set()
        """The tables whose queries do not show their change, and so can't be inlined."""
        self._searches_left = _MOST_READERS_SEARCHED

    def is_unchanged(self, name: str) -> bool:
        """Also in the names, types and order of its columns, which a reader can depend on."""
        if not self.results.get(name) or self._rescaled.get(name):
            return False
        old, new = ([(f.name, f.type) for f in v[name].table.schema] for v in (self.old, self.new))
        return old == new or self.new[name].is_source

    def same_columns(self, name: str) -> set[str] | None:
        """Those with the same values and types in both versions. None if the rows may differ."""
        found = self.results.get(name)
        if found is None or not found.same_row_count:
            return None
        old, new = (
            {(f.name.lower(), f.type) for f in v[name].table.schema} for v in (self.old, self.new)
        )
        same = {column.lower() for column, verdict in found.columns.items() if verdict == "same"}
        if len({frozenset(column for column, _ in side) for side in (old, new)}) > 1:
            same.discard(OTHER_COLUMNS)  # It stands for other columns in each version.
        return same & {column for column, _ in old & new} - self._rescaled.get(name, set())

    def doubts_of_later_runs(self) -> dict[str, str]:
        """The tables that may differ in a later run, each with why. A comparison covers one."""
        doubts: dict[str, str] = {}
        while True:
            found = {n: why for n in self.results if (why := self._doubt(n, doubts))}
            if found.keys() == doubts.keys():
                return found
            doubts = found

    def _doubt(self, name: str, doubts: Mapping[str, str]) -> str | None:
        old, new = self.old[name], self.new[name]
        if old.later_reads != new.later_reads:
            return f"`{name}` changed, and reads its source both whole and from a cursor"
        is_kept = all(self.is_unchanged(each) and each not in doubts for each in new.written_by)
        if old.written_by != new.written_by or not is_kept:
            writers = _named(dict.fromkeys(old.written_by + new.written_by))
            return f"`{name}` is read as {writers} wrote it, which may have changed"
        return next((doubts[each] for each in old.reads + new.reads if each in doubts), None)

    def compared(self, name: str) -> Comparison:
        old, new = self.old[name], self.new[name]
        keys = old.settings.keys() | new.settings.keys()
        if edited := sorted(key for key in keys if old.settings.get(key) != new.settings.get(key)):
            self._reconfigured.add(name)
            return self._unknown(name, f"its {' and '.join(edited)} changed")
        keeps_rows = not (new.is_source or (new.is_query and new.query))
        if keeps_rows and old.location != new.location:
            return self._unknown(
                name, "it is stored in another table, which has other earlier rows"
            )
        changed = [
            each for each in dict.fromkeys(old.reads + new.reads) if not self.is_unchanged(each)
        ]
        is_edited = old.text != new.text
        follows_order = self._follows_changed_order(name, is_edited)
        if follows_order:
            changed += sorted(self._reordered.intersection(new.reads).difference(changed))
        if not is_edited and not changed:
            return Comparison("same", _all(new, "same"), same_row_count=True)
        cause = (
            "its definition changed"
            if is_edited
            else f"it reads {_named(changed)}, which may have changed"
        )
        if old.query is None or new.query is None:
            return self._unknown(name, f"{cause}, and its rows are not known from a query")
        if changed and new.needs_same_inputs:
            return self._unknown(name, f"it reads {_named(changed)}, which may have changed")
        if follows_order:
            inlined = self._to_inline(old.query, new.query) | self._reordered
            found = self._over_inputs(name, old.query, new.query, inlined, refute=True)
        else:
            found = self._compared_queries(name, old.query, new.query, changed, is_edited)
        self._rescaled[name] = self._may_be_rescaled(old.query, new.query, new, is_edited)
        if not found._same_zeros:
            doubles = (c.name for c in new.query.columns if isinstance(c.type, Float))
            self._rescaled[name].update(map(str.lower, doubles))
        if found.verdict == "unknown" and changed:
            found = replace(found, reason="; ".join(filter(None, [cause, found.reason])))
        same = {column.lower() for column, verdict in found.columns.items() if verdict == "same"}
        if same.issuperset(map(str.lower, old.deciding + new.deciding)):
            return found
        columns = {c: "unknown" if v == "same" else v for c, v in found.columns.items()}
        return replace(found, columns=columns, same_row_count=False)

    def _follows_changed_order(self, name: str, is_edited: bool) -> bool:
        """Whether a changed ORDER BY in what it reads can break its ties. Notes its own order."""
        old, new = self.old[name], self.new[name]
        inherits = not self._reordered.isdisjoint(old.reads + new.reads)
        if old.query is None or new.query is None or not (is_edited or inherits):
            return False
        structures = Structures(old.query, new.query).of
        is_sorted = structures[old.query].is_sorted or structures[new.query].is_sorted
        if new.is_query and (inherits or is_sorted):
            self._reordered.add(name)
        return inherits and self._first_tie(new.query) is not None

    def with_order_noted(self, name: str, found: Comparison) -> Comparison:
        """Any rewrite of what it reads, such as a swap in a union, can change ties and rounding."""
        old, new = self.old[name], self.new[name]
        inherits = not self._rewritten.isdisjoint(new.reads)
        if inherits or (old.text != new.text and not _is_one_plan(old.query, new.query)):
            self._rewritten.add(name)
        if not (inherits and found.same_row_count):
            return found
        notes = list(found.notes)
        tie = self._first_tie(new.query) if new.query and not _has_ties(found) else None
        reordered = sorted(self._reordered.intersection(new.reads))
        if reordered and not tie and _may_hide_ties(new.query):
            tie = Tie(f"a part that is not modelled may follow the order of {_named(reordered)}")
        if tie and not _has_ties(found):
            notes.append(tie_note(tie))
        if ROUNDING_NOTE not in notes and new.query and any(rounding_measures(new.query)):
            notes.append(ROUNDING_NOTE)
        return replace(found, notes=tuple(notes))

    def _first_tie(self, query: r.Plan) -> Tie | None:
        known = {each: version.table for each, version in self.new.items()}
        return next(warnings.ties(Prover(query, known)), None)

    def _may_be_rescaled(
        self, old: r.Plan, new: r.Plan, version: Version, is_edited: bool
    ) -> set[str]:
        """The columns that may now have 1.00 for 1.0. That is equal, but a reader can print it."""
        formed = [column for column in new.columns if column.name in version.with_forms]
        if not formed:
            return set()
        before, after, reads = Origins(old), Origins(new), Reads(new)
        forms = {column.name.lower(): before.of(column) for column in old.columns}
        return {
            column.name.lower()
            for column in formed
            if (is_edited and forms.get(column.name.lower()) != after.of(column))
            or any(c.lower() in self._rescaled.get(t, ()) for t, c in reads.stored_behind([column]))
        }

    def _unknown(self, name: str, reason: str) -> Comparison:
        return Comparison("unknown", _all(self.new[name], "unknown"), reason=reason)

    def _compared_queries(
        self, name: str, old: r.Plan, new: r.Plan, changed: list[str], is_edited: bool
    ) -> Comparison:
        found = self._unknown(name, "")
        if all(self.same_columns(each) is not None for each in changed):
            if not is_edited and _is_one_plan(old, new):
                found = self._by_lineage(new)
            else:
                found = self._over_inputs(name, old, new, set(), refute=False)
            if found.same_row_count and "unknown" not in found.columns.values():
                return found
        if not is_edited:
            self._searches_left -= 1
            if self._searches_left < 0:
                return found
        deeper = self._over_inputs(name, old, new, self._to_inline(old, new), refute=True)
        if _same_count(deeper) >= _same_count(found):
            return deeper
        # The two proofs may have kept other columns together, so only one can say "same".
        columns: dict[str, ColumnVerdict]
        columns = {c: "unknown" if v == "same" else v for c, v in deeper.columns.items()}
        columns |= {c: v for c, v in found.columns.items() if v == "same"}
        noted = {note.kind for note in deeper.notes}
        caveats = (note for note in found.notes if note.kind in {"ties", "rounding"} - noted)
        return replace(
            deeper,
            columns=columns,
            notes=(*deeper.notes, *caveats),
            same_row_count=True,
            _same_zeros=found._same_zeros,
        )

    def _by_lineage(self, plan: r.Plan) -> Comparison:
        """Of an unchanged query: a column is the same if all that it depends on is."""
        reads, steady = Reads(plan), steady_columns(with_steady_calls_marked(plan))

        def is_same(columns: list[Column]) -> bool:
            if steady is None or not steady.issuperset(columns):
                return False  # A part that is not modelled may read anything.
            stored = reads.stored_behind([*columns, *reads.deciding, *reads.sorting])
            return all(column.lower() in (self.same_columns(t) or ()) for t, column in stored)

        columns: dict[str, ColumnVerdict] = {
            column.name: "same" if is_same([column]) else "unknown" for column in plan.columns
        }
        verdict: Literal["same", "unknown"] = "same" if is_same(list(plan.columns)) else "unknown"
        return Comparison(verdict, columns, same_row_count=is_same([]))

    def _to_inline(self, old: r.Plan, new: r.Plan) -> set[str]:
        """All tables above the sources if those are few, and else the changed ones."""
        for is_all, most in ((True, _OPERATORS_DOWN_TO_SOURCES), (False, _MOST_OPERATORS)):
            found: list[dict[str, r.Plan]] = []
            for plan, versions in ((old, self.old), (new, self.new)):
                queries = {
                    name: version.query
                    for name, version in versions.items()
                    if version.is_query and (is_all or not self.is_unchanged(name))
                    if name not in self._reconfigured
                }
                found.append(upstream_queries(plan, lambda name, _: queries.get(name)))  # noqa: B023
            sizes = (sum(1 for query in side.values() for _ in bottom_up(query)) for side in found)
            if max(sizes) <= most:
                return found[0].keys() | found[1].keys()
        return set()

    def _over_inputs(
        self, name: str, old: r.Plan, new: r.Plan, inlined: set[str], *, refute: bool
    ) -> Comparison:
        def opened(plan: r.Plan, versions: Mapping[str, Version]) -> r.Plan:
            queries = ((n, v.query) for n, v in versions.items() if n in inlined and v.is_query)
            return inline(plan, inline_views((n, query) for n, query in queries if query))

        inputs = _Inputs(self, [name, *inlined])
        plans = (
            inputs.bound(opened(old, self.old), is_old=True),
            inputs.bound(opened(new, self.new), is_old=False),
        )
        # Rows that are made up for a changed table may be none that its query can give.
        refute &= not any(map(inputs.reads_a_change, plans))
        found = compare_plans(
            *plans, inputs.tables, errors_stop=self.errors_stop, refute=refute, for_readers=True
        )
        shown = found.counterexample.inputs if found.counterexample else ()
        if derived := [each for each in shown if each in self.new and not self.new[each].is_source]:
            return replace(found, reason=f"for rows that meet what is known of {_named(derived)}")
        return found


def _may_hide_ties(query: r.Plan | None) -> bool:
    return query is None or steady_columns(with_steady_calls_marked(query)) is None


def _is_one_plan(old: r.Plan | None, new: r.Plan | None) -> bool:
    return old is not None and new is not None and fingerprint(old) == fingerprint(new)


def _same_count(found: Comparison) -> int:
    return sum(verdict == "same" for verdict in found.columns.values()) + found.same_row_count


class _Inputs:
    """The tables that both versions of a query read, with the rules of the new version.

    Where a table's rows pair off, it is one table that has each changed column twice.
    """

    def __init__(self, project: _Project, readers: Iterable[str]) -> None:
        self._project, self._readers = (
            project,
            [project.new[n] for n in readers if n in project.new],
        )
        self.tables: dict[str, Table] = {}
        self._changed: set[tuple[str, str]] = set()
        self._unpaired: set[str] = set()

    def bound(self, plan: r.Plan, *, is_old: bool) -> r.Plan:
        def rebound(node: r.Plan) -> r.Plan:
            return self._scan(node, is_old) if isinstance(node, r.Scan) else node

        return rewrite_plan(plan, rebound)

    def reads_a_change(self, plan: r.Plan) -> bool:
        reads = Reads(plan)
        stored = reads.stored_behind([*plan.columns, *reads.deciding, *reads.sorting])
        return not (self._changed.isdisjoint(stored) and self._unpaired.isdisjoint(tables(plan)))

    def _scan(self, scan: r.Scan, is_old: bool) -> r.Plan:
        name, project = scan.table, self._project
        same = project.same_columns(name)
        if same is None and (is_old or name not in project.new):
            name += _OLD * is_old
            self.tables[name] = Table(Schema(tuple(Field(f.name, f.type) for f in scan.schema)))
            self._unpaired.add(name)
            return r.Scan(name, self.tables[name].schema, scan.columns)
        self._add(name)
        own = project.new[name].table.schema.names
        # An exact spelling wins, since a source may have both `a` and `A`.
        spelled = {each.lower(): each for each in own} | {each: each for each in own}
        names = [
            f.name + _OLD
            if is_old and f.name.lower() not in (same or ())
            else spelled.get(f.name) or spelled[f.name.lower()]
            for f in scan.schema
        ]
        whole = r.scan(name, self.tables[name].schema)
        return r.Project(
            whole,
            tuple(zip(scan.columns, map(r.by_name(whole.columns).__getitem__, names), strict=True)),
        )

    def _add(self, name: str) -> None:
        project = self._project
        if name in self.tables or name not in project.new:
            return
        table, same = project.new[name].table, project.same_columns(name)
        rules = table.rules + tuple(
            r for each in self._readers for r in each.requires.get(name, ())
        )
        fields = list(table.schema)
        if same is None:
            self._unpaired |= (
                set() if project.new[name].is_source and name not in project.old else {name}
            )
        else:
            gone = [f for f in project.old[name].table.schema if f.name.lower() not in same]
            fields += (Field(f.name + _OLD, f.type) for f in gone)
            self._changed |= {(name, f.name) for f in fields if f.name.lower() not in same}
        rules = tuple(rule for rule in rules if other_table(rule) in (None, *project.new))
        self.tables[name] = Table(Schema(tuple(fields)), rules)
        for parent in filter(None, map(other_table, rules)):
            self._add(parent)

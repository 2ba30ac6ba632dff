"""A Delta or Iceberg table as a source."""

import copy
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from sureflow.engines import open_engine
from sureflow.engines.protocol import ArrowTable, Dataset, EngineOptions
from sureflow.errors import SchemaError, StoreError, SureflowError
from sureflow.frontends.rules import bind_rule
from sureflow.frontends.sql import bind_expression
from sureflow.io.metadata.contract import Contract
from sureflow.io.protocol import BadRecord, Json, KeyFilter, Reader, Rows, SourceSnapshot, Split
from sureflow.io.rows.changes import (
    MOST_CHANGED_ROWS,
    Change,
    ChangeFeed,
    NeedsFullRefresh,
    bounded,
    checksum_of,
    table_of,
)
from sureflow.io.rows.pruning import Bounds, as_bounds
from sureflow.io.rows.workers import Workers, count_of, parts_of
from sureflow.io.snapshots.statistics import Extent, rules_of_extents
from sureflow.io.stores.lake.format import (
    DataFile,
    LakeRows,
    LakeTable,
    Version,
    content_digest,
    current_entry,
    difference,
)
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type
from sureflow.plan.expressions import Opaque, columns_in, subexpressions
from sureflow.plan.fingerprint import rule_fingerprint
from sureflow.plan.logic import is_not_true
from sureflow.plan.relations import Filter, new_columns, scan, select
from sureflow.plan.rules import Condition, Rule, Table, Unique
from sureflow.plan.types import Schema, Value
from sureflow.prover import prove
from sureflow.semantics.properties import is_timeless, is_volatile

_READ_ALIKE = {"and", "or", "not", "in", "between", "when", "then", "else", "abs", "coalesce"}
_READ_ALIKE |= {"length", "char_length", "character_length", "lower", "upper", "isnan"}
"""The words before a parenthesis that mean the same in Spark, delta-rs and DuckDB."""


class LakeReader(Reader):
    def __init__(self, table: LakeTable, where: Any = None) -> None:
        self._table, self._where = table, where
        self._described: Table | None = None

    def describe(self) -> Table:
        self._described = self.latest().table
        return self._described

    def latest(self) -> "LakeSnapshot":
        version = self._table.open()
        if version is None:
            raise StoreError(
                f"there is no {self._table.kind} table at {self._table.location}",
                code="SF504",
                next_step="check the location",
            )
        return LakeSnapshot(self._table, version, self._where)

    def at(self, number: int | None) -> "LakeSnapshot":
        latest = self.latest()
        if number is None or number == latest.at.number:
            return latest
        version = latest.at.earlier(number) if 0 <= number < latest.at.number else None
        if version is None:
            raise StoreError(f"{self._table.location} has no version {number}", code="SF504")
        return LakeSnapshot(self._table, version, self._where)

    def snapshot(self, work: Path) -> "LakeSnapshot":
        snapshot, described = self.latest(), self._described
        held = set(map(rule_fingerprint, snapshot.table.rules))
        if described and not held.issuperset(map(rule_fingerprint, described.rules)):
            raise SchemaError(
                f"{self._table.location} lost a constraint or its contract while this run started",
                next_step="run again",
            )
        return snapshot


class LakeSnapshot(SourceSnapshot):
    """One version of a table, and its `ChangeFeed`. It never changes, so nothing is copied."""

    def __init__(self, lake: LakeTable, version: Version, where: Any) -> None:
        self._lake, self.at, self._schema = lake, version, version.schema
        self._where = _bound_where(where, version.schema) if where is not None else None
        self._mutex = threading.Lock()
        self._counts: dict[str, int] = {}

    @cached_property
    def position(self) -> Json:
        return {"version": self.at.number, "id": self.at.id, "state": self._state(self.at.files)}

    @property
    def version(self) -> str:
        return str(self.position["state"])

    @property
    def notes(self) -> Sequence[str]:
        skipped = len(self.at.files) - len(self._files)
        proof = f"; {skipped} file(s) are proved to hold no row of `where`" if skipped else ""
        return [f"{self._lake.kind} version {self.at.number}{proof}"]

    @cached_property
    def table(self) -> Table:
        rules = (rule for _, stated in self._stated for rule in stated)
        return Table(self._schema, tuple(rules))

    def metadata_facts(self, columns: Collection[str]) -> list[tuple[str, tuple[Rule, ...]]]:
        """Return the stated rules, and those that the files' statistics give."""
        measured = self._schema.select(sorted(columns))
        return [*self._stated, ("file statistics", _statistics(measured, self._files))]

    @property
    def dataset(self) -> Dataset:
        return self.rows()

    def rows(self) -> Dataset:
        return self._only(self.at, self._files)

    def change_feed(self) -> ChangeFeed:
        return self

    def from_cursor(self, column: str, start: Value) -> "LakeSnapshot":
        """Leave out the files whose integers, dates or times all lie below `start`."""
        type_, part = self._schema[column].type, copy.copy(self)
        (least,) = as_bounds(pa.array([start], arrow_type(type_)))

        def below(bounds: Bounds) -> bool:
            return bounds.nulls == 0 and isinstance(bounds.high, int) and bounds.high < least

        part._files = [f for f in self._files if not below(f.bounds.get(column, Bounds()))]
        return part

    @property
    def label(self) -> str:
        return f"version {self.at.number}"

    def marker(self) -> Json:
        return self.position

    def has_writes_below(self, column: str, start: Value, since: Json | None) -> bool:
        is_same_table = since and since.get("id") == self.at.id
        earlier = self.at.earlier(since["version"]) if since and is_same_table else None
        if not (since and earlier) or self._state(earlier.files) != since["state"]:
            return True
        (least,) = as_bounds(pa.array([start], arrow_type(self._schema[column].type)))
        added = set(self._files) - set(earlier.files)
        lows = (file.bounds.get(column, Bounds()).low for file in added)
        return any(not isinstance(low, int) or low < least for low in lows)

    def count(self) -> int:
        return sum(map(self._count, self._files))

    def count_by(self, workers: Workers) -> None:
        """Have the workers count the rows of the files that `count` would otherwise read."""
        files = [file for file in self._files if file.rows is None or self._where]
        counts = workers.each_part(self._only(self.at, files), count_of)
        self._counts.update(zip((file.id for file in files), counts, strict=True))

    def splits(self, rows: int) -> list[Split]:
        splits: list[Split] = [{"files": []}]
        held = 0
        for file in self._files:
            if held >= rows:
                splits.append({"files": []})
                held = 0
            splits[-1]["files"].append(file.id)
            held += self._count(file)
        return splits

    def read(
        self, split: Split | None, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch | BadRecord]:
        return self._only(self.at, self._of(split)).batches(columns)

    def places(
        self, split: Split | None, positions: Sequence[int], records: Sequence[Json]
    ) -> list[str]:
        def place(position: int) -> str:
            for file in self._of(split):
                if position < self._count(file):
                    return f"{file.id}, row {position + 1}"
                position -= self._count(file)
            return self._lake.location

        return list(map(place, positions))

    def changes(self, since: Json) -> Change:
        new, number = self.at, since.get("version")
        if since.get("id") != new.id:
            raise NeedsFullRefresh("it is another table than the one on record")
        if not isinstance(number, int) or number >= new.number:
            raise NeedsFullRefresh(f"its version {number} is gone, or is not the one on record")
        old, added, removed = self._difference(number, since["state"])
        if any(file.origin for file in removed):
            raise NeedsFullRefresh("it has lost an adopted file, which may have other rows by now")
        found = new.feed(number, only_adds=not removed)
        if isinstance(found, Change) and _fits_files(
            found, LakeRows(self._schema, new, added), LakeRows(self._schema, old, removed)
        ):
            return found.each(
                lambda rows: self._collected(self._matching(ArrowTable("", self._schema, rows)))
            ).net()
        if isinstance(found, Change):
            found = "a diff of the files that changed, since the change feed does not add up"
        if sum(file.rows or 0 for file in (*added, *removed)) > MOST_CHANGED_ROWS:
            raise NeedsFullRefresh(f"its changed files have more than {MOST_CHANGED_ROWS:,} rows")
        try:
            inserts = self._collected(self._only(new, added))
            return Change(inserts, self._collected(self._only(old, removed)), found).net()
        except StoreError:
            raise NeedsFullRefresh(f"the files of its version {number} are gone") from None

    @cached_property
    def _stated(self) -> list[tuple[str, tuple[Rule, ...]]]:
        entry = current_entry(self.at)
        stored = Contract.from_json(entry["contract"])._rules if entry else ()
        if self._where:  # a count of rows does not survive a filter
            stored = tuple(rule for rule in stored if isinstance(rule, Condition | Unique))
        checks = (exact_check(text, self._schema) for text in self.at.checks.values())
        return [
            ("Delta constraint", tuple(filter(None, checks))),
            ("stored contract", stored),
            ("the source's where", (self._where,) if self._where else ()),
        ]

    @cached_property
    def _files(self) -> list[DataFile]:
        return [file for file in self.at.files if not self._proved_empty(file)]

    def _proved_empty(self, file: DataFile) -> bool:
        if self._where is None:
            return False
        read = self._schema.select([column.name for column in columns_in(self._where.expr)])
        if not (known := _statistics(read, [file])):
            return False
        never = Condition(is_not_true(self._where.expr), label="no row matches")
        with suppress(SureflowError):
            proof = prove(scan("file", read), {"file": Table(read, known)}, [never], explain=False)
            return proof.verdicts[0].proved
        return False

    def _difference(
        self, number: int, state: str
    ) -> tuple[Version, list[DataFile], list[DataFile]]:
        """Return a version that can read the removed files, the added files, and the removed."""
        new, guess = self.at, self.at.added_since(number)
        if guess and self._state([f for f in new.files if f.id not in guess]) == state:
            return new, [file for file in new.files if file.id in guess], []
        old = new.earlier(number)
        if old is not None and old.schema != new.schema:
            raise NeedsFullRefresh("its columns have changed")
        if old is None or self._state(old.files) != state:
            raise NeedsFullRefresh(f"its version {number} is gone, or is not the one on record")
        return old, *difference(old, new)

    def _state(self, files: Sequence[DataFile]) -> str:
        where = f"-{rule_fingerprint(self._where)}" if self._where else ""
        return content_digest(self._schema, files) + where

    def _of(self, split: Split | None) -> list[DataFile]:
        wanted = set(split["files"]) if split else None
        return [file for file in self._files if wanted is None or file.id in wanted]

    def _count(self, file: DataFile) -> int:
        if file.rows is not None and self._where is None:
            return file.rows
        with self._mutex:
            if file.id not in self._counts:
                self._counts[file.id] = count_of(self._only(self.at, [file]))
            return self._counts[file.id]

    def _only(self, version: Version, files: Sequence[DataFile]) -> Dataset:
        return self._matching(LakeRows(self._schema, version, files))

    def _matching(self, rows: Dataset) -> Dataset:
        return _Matching(rows, self._where) if self._where else rows

    def _collected(self, rows: Dataset) -> pa.Table:
        return table_of(bounded(rows.batches(self._schema.names)), self._schema)


@dataclass(frozen=True, slots=True)
class _Matching(Rows):
    rows: Any
    where: Condition

    @property
    def schema(self) -> Schema:
        schema: Schema = self.rows.schema
        return schema

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        source = scan("rows", self.schema)
        named = {column.name: column for column in source.columns}
        kept = Filter(source, self.where.over(source.columns))
        # One thread keeps the order of the rows, by which a record's place is told.
        with closing(open_engine("duckdb", EngineOptions(threads=1))) as engine:
            plan = select(kept, tuple(named[name] for name in columns))
            yield from engine.execute(plan, {"rows": self.rows})

    def parts(self) -> list[Dataset]:
        return [replace(self, rows=part) for part in parts_of(self.rows)]

    def filter_by_keys(self, wanted: KeyFilter) -> Dataset:
        return replace(self, rows=self.rows.filter_by_keys(wanted))


def _fits_files(change: Change, added: LakeRows, removed: LakeRows) -> bool:
    """Whether the log's change leads from the rows of the removed files to those of the added.

    The rows are counted, and floats compared: statistics omit NaN, so delta-rs may take a column
    with one for a constant, and then logs or writes that constant in its place.
    """
    if all(file.rows is not None for file in (*added.files, *removed.files)):
        more, fewer = (sum(file.rows or 0 for file in side.files) for side in (added, removed))
        if more - fewer != change.inserts.num_rows - change.deletes.num_rows:
            return False
    floats = [f.name for f in added.schema if any(isinstance(p, t.Float) for p in t.parts(f.type))]
    if not floats:
        return True
    try:
        moved = checksum_of(added.batches(floats)) - checksum_of(removed.batches(floats))
    except StoreError:  # the removed files are gone
        return False
    return moved == change.each(lambda rows: rows.select(floats)).checksum


def exact_check(text: str, schema: Schema) -> Condition | None:
    """Turn a CHECK into a rule, unless engines may disagree on it, as on NaN or time zones."""
    rule = bound_check(text, schema)
    exact = t.Integer | t.Decimal | t.String | t.Date | t.Boolean
    if rule is None or not all(isinstance(part.type, exact) for part in subexpressions(rule.expr)):
        return None
    agreed = {None, "and", "or", "not", "is_null", "eq", "ne", "lt", "le", "gt", "ge"}
    agreed |= {"add", "subtract", "multiply", "negate", "length"}
    used = {getattr(part, "function", None) for part in subexpressions(rule.expr)}
    return rule if used <= agreed else None


def bound_check(text: str, schema: Schema) -> Condition | None:
    """Bind a Delta constraint. What engines read differently gets Spark's meaning, or none."""
    calls = {name.lower() for name in re.findall(r"(\w+)\s*\(", re.sub("'[^']*'", "", text))}
    try:
        if "\\" in text or "[" in re.sub("'[^']*'", "", text) or not calls <= _READ_ALIKE:
            expr = bind_expression(text, new_columns(schema), dialect="spark")
            is_known = not any(isinstance(part, Opaque) for part in subexpressions(expr))
            usable = is_known and expr.type == t.BOOLEAN and not is_volatile(expr)
            return Condition(expr, label=text) if usable else None
        rule = bind_rule(text if "'" in text else text.replace("`", '"'), schema, {})
    except SureflowError:
        return None
    return rule if isinstance(rule, Condition) and not is_volatile(rule.expr) else None


def _bound_where(text: Any, schema: Schema) -> Condition:
    rule = bind_rule(text, schema, {})
    if isinstance(rule, Condition) and not (rule.or_null or rule.approx) and is_timeless(rule.expr):
        return rule
    raise SchemaError(
        f"`where={text!r}` is not a condition whose value depends on the row alone",
        code="SF586",
        next_step="move it into the transform",
    )


def _statistics(schema: Schema, files: Sequence[DataFile]) -> tuple[Rule, ...]:
    """Derive rules from statistics. Only the bounds of integers are exact enough to use."""
    rules: list[Rule] = []
    for field in schema:
        bounds = [file.bounds.get(field.name, Bounds()) for file in files]
        exact = isinstance(field.type, t.Integer)
        extents = [
            Extent(b.low, b.high, b.nulls) if exact else Extent(nulls=b.nulls) for b in bounds
        ]
        rules += rules_of_extents(field, extents)
    return tuple(rules)

"""How the two tables of a `diff` are read, so that only their values can make them differ."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sureflow.errors import UsageError
from sureflow.io.protocol import BadRecord, Reader, SourceSnapshot
from sureflow.plan import types as t
from sureflow.plan.rules import Table
from sureflow.plan.types import Field, Schema
from sureflow.verification.diff.columns import match_columns
from sureflow.verification.diff.comparison import DiffOptions

Choose = Callable[[Sequence[str]], Sequence[str]]


class Exclusion:
    """Keeps excluded columns from being read, since they may hold what sureflow can't."""

    def __init__(self, options: DiffOptions) -> None:
        self._options, self._dropped = options, set[str]()
        needed = " ".join([options.where or "", *options.columns]).casefold()
        self._names = {n.casefold() for n in options.exclude if n.casefold() not in needed}

    def choose(self, names: Sequence[str]) -> Sequence[str]:
        folded = [name.casefold() for name in names]
        dropped = {name for name in self._names if folded.count(name) == 1}
        if len(dropped) == len(names):
            return names
        self._dropped |= dropped
        return [name for name in names if name.casefold() not in dropped]

    def options_for(self, snapshots: Sequence[SourceSnapshot]) -> DiffOptions:
        """Return the options, without the exclusion of columns that neither side has read."""
        gone = self._dropped - {f.name.casefold() for s in snapshots for f in s.table.schema}
        exclude = [name for name in self._options.exclude if name.casefold() not in gone]
        return replace(self._options, exclude=exclude)


@dataclass(frozen=True)
class FrameReader(Reader):
    """An Arrow table or a data frame."""

    frame: Any
    choose: Choose = list

    def selecting(self, choose: Choose) -> Reader:
        return replace(self, choose=choose)

    def describe(self) -> Table:
        return self.snapshot(Path()).table

    def snapshot(self, work: Path) -> SourceSnapshot:
        from sureflow.io.api.memory_source import MemorySnapshot
        from sureflow.io.rows.changes import Change, canonical
        from sureflow.plan.arrow import as_arrow, indexes_in_metadata, plan_schema

        rows = as_arrow(self.frame, self.choose)
        if isinstance(self.frame, Mapping):
            _require_no_labels(self.frame)
        for name in indexes_in_metadata(rows.schema):
            if name not in rows.column_names and name in self.choose([*rows.column_names, name]):
                raise UsageError(
                    f"the pandas index `{name}` would not be compared, since it is only metadata",
                    next_step="give the table's `to_pandas()`, or `exclude` the index",
                )
        schema = plan_schema(rows.schema, "the table")
        held, none = canonical(rows, schema, "the table"), Change.none(schema)
        return MemorySnapshot(
            "the table", Table(schema), {"state": ""}, lambda: held, lambda since: none
        )


def _require_no_labels(columns: Mapping[str, Any]) -> None:
    from sureflow.plan.arrow import holds_labels, series_indexes

    for name, index in series_indexes(columns).items():
        if holds_labels(index):
            raise UsageError(
                f"the index of the series `{name}` would not be compared",
                next_step="give a `pandas.DataFrame` of the series, or each one's `to_numpy()`",
            )


@dataclass(frozen=True)
class FileTable:
    """A file or glob that is no source of a project, so that its types are only inferred."""

    pattern: str
    folder: Path

    def reader(self) -> Reader:
        from sureflow.io.files import FileOptions, file_reader

        return file_reader(self.pattern, self.pattern, self.folder, FileOptions(), Schema(()), None)


def with_comparable_types(
    readers: Sequence[Reader],
    snapshots: Sequence[SourceSnapshot],
    are_inferred: Sequence[bool],
    read: Callable[[Reader], SourceSnapshot],
) -> list[SourceSnapshot]:
    """Return the snapshots, with a new one for each side whose files need other types."""
    from sureflow.io.files.input_files import JSON_ENDINGS
    from sureflow.io.files.reader import TextReader

    files = {i: reader for i, reader in enumerate(readers) if isinstance(reader, TextReader)}
    endings = {index: reader.endings() for index, reader in files.items()}
    are_json = sum(each <= {*JSON_ENDINGS} for each in endings.values()) == len(readers)
    found = list(snapshots)
    for index, reader in files.items():
        fields = _columns_as_json(snapshots[index], snapshots[1 - index]) if are_json else []
        if are_inferred[index]:
            is_delimited = endings[index].isdisjoint([*JSON_ENDINGS, "xlsx"])
            # Against the left side's new types, or the two might trade theirs.
            fields += _types_to_compare(found[index], found[1 - index], is_delimited=is_delimited)
        if fields:
            found[index] = read(reader.with_types(fields))
    return found


def _types_to_compare(
    own: SourceSnapshot, other: SourceSnapshot, *, is_delimited: bool
) -> list[Field]:
    """Return other types for the columns whose inferred one can't be compared.

    Text is never read as a number, since `007` would then agree with 7.
    """
    fields = list[Field]()
    columns = match_columns(own.table.schema, other.table.schema, (), ())
    for name, (mine, theirs) in columns.incomparable.items():
        if mine == t.STRING:
            has_words = is_delimited and isinstance(theirs, t.Boolean | t.Binary)
            fields += [Field(name, theirs)] * (has_words or _is_all_null(own, name))
        elif theirs == t.STRING and is_delimited:
            fields.append(Field(name, t.STRING))
    return fields


def _columns_as_json(own: SourceSnapshot, other: SourceSnapshot) -> list[Field]:
    """Of two JSON files, return the first one's columns whose strings must keep their quotes.

    Text is otherwise taken for the JSON that it spells, so `"1"` would agree with `1`.
    """
    pairs = match_columns(own.table.schema, other.table.schema, (), ()).pairs
    return [Field(p.name, t.JSON) for p in pairs if _parses_text(*(f.type for f in p.fields))]


def _parses_text(a: t.Type, b: t.Type) -> bool:
    if isinstance(a, t.List) and isinstance(b, t.List):
        return _parses_text(a.element, b.element)
    if isinstance(a, t.Struct) and isinstance(b, t.Struct):
        theirs = {name.casefold(): type_ for name, type_ in b.fields}
        return any(_parses_text(type_, theirs[name.casefold()]) for name, type_ in a.fields)
    return a != b and t.STRING in (a, b)


def _is_all_null(snapshot: SourceSnapshot, column: str) -> bool:
    items = snapshot.read(None, [column])
    return all(isinstance(item, BadRecord) or item[0].null_count == len(item) for item in items)

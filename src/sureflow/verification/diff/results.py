"""What a comparison of two tables found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from sureflow.plan.display import counted, json_value, show_value
from sureflow.plan.types import Value

WITHHELD = "(withheld)"


@dataclass(frozen=True, slots=True)
class Example:
    kind: str
    """`only_left`, `only_right` or `changed`."""
    row: dict[str, Value]
    """The row's key, or all of it if there is none."""
    column: str | None = None
    values: tuple[Value, Value] = (None, None)

    @property
    def row_text(self) -> str:
        return ", ".join(f"{name} = {show_value(value)}" for name, value in self.row.items())

    def __str__(self) -> str:
        row = self.row_text
        return f"{row}: {' -> '.join(map(show_value, self.values))}" if self.column else row

    def to_json(self) -> dict[str, Any]:
        found = {"kind": self.kind, "row": {name: json_value(v) for name, v in self.row.items()}}
        left, right = map(json_value, self.values)
        return found | (
            {"column": self.column, "left": left, "right": right} if self.column else {}
        )


@dataclass(slots=True, repr=False)
class TableDiff:
    """How two tables differ. A count is of rows, unless it says otherwise."""

    left: int = 0
    right: int = 0
    only_left: int = 0
    only_right: int = 0
    changed: int = 0
    within_tolerance: int = 0
    """These differ by no more than the tolerances, and count as agreeing."""
    key: tuple[str, ...] = ()
    columns: dict[str, int] = field(default_factory=dict)
    """For each column that has any, how many of its values changed."""
    patterns: dict[str, str] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)
    repeated_keys: dict[str, int] = field(default_factory=dict)
    """For each side that has any, how many keys stand in more than one row."""
    problems: list[str] = field(default_factory=list)
    """Differences other than of rows: columns that don't match, and records that can't be read."""
    warnings: list[str] = field(default_factory=list)
    """What the reader of the result should know, such as a guess about a file. No difference."""
    rows: pa.Table | None = None
    """Each differing row: its `difference`, and its columns as `left.NAME` and `right.NAME`."""

    @property
    def same(self) -> bool:
        return not (self.only_left or self.only_right or self.changed or self.problems)

    def __bool__(self) -> bool:
        """So that `assert diff(...)` can fail."""
        return self.same

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def __repr__(self) -> str:
        return str(self)

    def summary(self) -> str:
        by = f"by {', '.join(self.key)}" if self.key else "as whole rows, with no key"
        rows = counted(self.left)
        if self.same and self.left == self.right:
            return f"same: {rows}, compared {by}"
        counts = f"{rows} on the left and {self.right:,} on the right"
        return f"different: {counts}, compared {by}"

    def _lines(self) -> Iterator[str]:
        yield self.summary()
        yield from (f"  {problem}" for problem in self.problems)
        yield from (f"  warning: {warning}" for warning in self.warnings)
        for kind, count in (("only_left", self.only_left), ("only_right", self.only_right)):
            if count:
                yield f"  {count:,} only on the {kind.removeprefix('only_')}"
                yield from (f"    {each}" for each in self.examples if each.kind == kind)
        if self.changed:
            yield f"  {self.changed:,} changed"
        for name, count in self.columns.items():
            pattern = f"; {self.patterns[name]}" if name in self.patterns else ""
            yield f"    {name}: {count:,}{pattern}"
            yield from (f"      {each}" for each in self.examples if each.column == name)
        if self.within_tolerance:
            yield f"  {self.within_tolerance:,} differ within the tolerance"
        for side, count in self.repeated_keys.items():
            yield f"  keys that repeat on the {side}: {count:,}"

    def to_json(self) -> dict[str, Any]:
        counts = ("left", "right", "only_left", "only_right", "changed")
        more = ("patterns", "within_tolerance", "repeated_keys", "problems", "warnings")
        return {
            "status": "same" if self.same else "different",
            "rows": {name: getattr(self, name) for name in counts},
            "columns": self.columns,
            "examples": [example.to_json() for example in self.examples],
            **({"key": list(self.key)} if self.key else {}),
            **{name: value for name in more if (value := getattr(self, name))},
        }


class DatabaseDiff(Mapping[str, TableDiff]):
    """How each table of two databases differs, by the table's name."""

    def __init__(self, tables: Mapping[str, TableDiff]) -> None:
        self._tables = dict(tables)

    def __getitem__(self, name: str) -> TableDiff:
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    @property
    def same(self) -> bool:
        return all(self._tables.values())

    def __bool__(self) -> bool:
        """So that `assert diff(...)` can fail."""
        return self.same

    def summary(self) -> str:
        same = sum(map(bool, self.values()))
        return f"tables: {same} same, {len(self) - same} different"

    def __repr__(self) -> str:
        ordered = sorted(self.items(), key=lambda item: not item[1])
        return "\n".join([*(f"{name}: {each}" for name, each in ordered), self.summary()])

    def to_json(self) -> dict[str, Any]:
        tables = {name: each.to_json() for name, each in self.items()}
        return {"status": "same" if self.same else "different", "tables": tables}

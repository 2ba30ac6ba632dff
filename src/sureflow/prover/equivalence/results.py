"""What a comparison of two queries found."""

import itertools
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from sureflow.prover.equivalence.laws import Law
from sureflow.prover.results import Rows

ColumnVerdict: TypeAlias = Literal["same", "different", "unknown", "added", "removed"]


@dataclass(frozen=True, slots=True)
class Difference:
    """An input that meets every assumption, and the rows that each query gives for it."""

    inputs: Mapping[str, Rows]
    before: Rows
    after: Rows
    read: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The names of the input columns worth printing."""

    def __str__(self) -> str:
        lines = []
        for name, rows in self.inputs.items():
            shown = f"\n{textwrap.indent(str(rows.narrowed(self.read)), '  ')}"
            lines.append(f"input {name}:{shown if rows.rows else ' no rows'}")
        left, right = (
            [f"{title}:", *textwrap.indent(str(rows), "  ").splitlines()]
            for title, rows in (("before", self.before), ("after", self.after))
        )
        width = max(map(len, left)) + 4
        pairs = itertools.zip_longest(left, right, fillvalue="")
        return "\n".join([*lines, *((a.ljust(width) + b).rstrip() for a, b in pairs)])

    def to_json(self) -> dict[str, Any]:
        inputs = {name: rows.to_json() for name, rows in self.inputs.items()}
        return {"inputs": inputs, "before": self.before.to_json(), "after": self.after.to_json()}


@dataclass(frozen=True, slots=True)
class Note:
    """Something that the verdict on the rows does not cover."""

    kind: Literal["ties", "rounding", "type", "hazard"]
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True, repr=False)
class Comparison:
    """`same` means: the same bag of rows, on every input that meets `requires` and on which neither
    query raises an error. `notes` has what that leaves out."""

    verdict: Literal["same", "different", "unknown"]
    columns: Mapping[str, ColumnVerdict]
    """Those that are `same` are so together, and so is the number of rows."""
    counterexample: Difference | None = None
    reason: str = ""
    notes: tuple[Note, ...] = ()
    same_row_count: bool = False
    """Whether both are proved to give equally many rows."""
    _laws: tuple[Law, ...] = ()
    _same_zeros: bool = True
    """False if a double that is `same` may now be -0.0 for 0.0. Only `for_readers` finds out."""

    def __bool__(self) -> bool:
        """So that `assert compare(...)` can fail."""
        return self.verdict == "same"

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}" if self.reason else self.verdict]
        for verdict in ("different", "unknown", "added", "removed", "same"):
            names = [name for name, found in self.columns.items() if found == verdict]
            if names and self.verdict != "same":
                lines.append(f"  {verdict}: {', '.join(names)}")
        if self.counterexample:
            lines.append(textwrap.indent(str(self.counterexample), "  "))
        return "\n".join(lines + [f"  note: {note}" for note in self.notes])

    def __repr__(self) -> str:
        return str(self)

    def explain(self) -> str:
        """The verdict, and the laws that were at work in what is proved."""
        laws = (
            f"  by {law.name.lower()}, a law that is only tested: {law.value}" for law in self._laws
        )
        return "\n".join([str(self), *laws])

    def to_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"verdict": self.verdict, "columns": dict(self.columns)}
        if self.counterexample:
            found["counterexample"] = self.counterexample.to_json()
        if self.reason:
            found["reason"] = self.reason
        if self.notes:
            found["notes"] = [{"kind": note.kind, "message": note.message} for note in self.notes]
        return found

"""What the reader of each format gives: cells that are still text, and what it found on the way."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sureflow.errors import Diagnostic, Place

Ints: TypeAlias = npt.NDArray[np.integer[Any]]
Mask: TypeAlias = npt.NDArray[np.bool_]


class Unreadable(NamedTuple):
    """A record that has no fields."""

    line: int
    text: str
    reason: str

    @classmethod
    def of(cls, line: int, text: bytes, reason: str) -> "Unreadable":
        return cls(line, text.decode("utf-8", "backslashreplace"), reason)


class Block(NamedTuple):
    columns: dict[str, pa.Array]
    lines: Ints
    unreadable: list[Unreadable]


@dataclass(slots=True)
class Findings:
    notes: list[str] = field(default_factory=list)
    warnings: dict[str, Diagnostic] = field(default_factory=dict)
    """By message, so that a glob of like files warns once."""
    delimiters: set[str] = field(default_factory=set)
    blank_rows: int = 0
    unnamed: set[str] = field(default_factory=set)
    """The default names of columns that a header leaves without one."""
    dotted_texts: dict[str, str] = field(default_factory=dict)
    """For columns of a sheet, a cell such as `1.500` that was saved as text, not as a number."""

    def warn(self, code: str, message: str, place: Place, cause: str, next_step: str) -> None:
        warning = Diagnostic(code, message, place, cause, next_step, "warning")
        self.warnings.setdefault(message, warning)

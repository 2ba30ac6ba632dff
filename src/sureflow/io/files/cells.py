"""What the reader of each format takes, and what it gives: cells that are still text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sureflow.errors import Diagnostic, Place, StoreError
from sureflow.io.files.input_files import Part
from sureflow.io.files.options import FileOptions

Ints: TypeAlias = npt.NDArray[np.integer[Any]]
Mask: TypeAlias = npt.NDArray[np.bool_]


class Block(NamedTuple):
    columns: dict[str, pa.Array]
    lines: Ints
    unreadable: list[tuple[int, bytes, str]]
    """The line, text and fault of each record that has no fields."""

    @classmethod
    def empty(cls, names: Sequence[str]) -> "Block":
        return cls(dict.fromkeys(names, pa.array([], pa.string())), np.zeros(0, np.int64), [])


@dataclass(slots=True)
class Findings:
    """What the files of a source have shown so far."""

    notes: list[str] = field(default_factory=list)
    warnings: dict[str, Diagnostic] = field(default_factory=dict)
    delimiters: set[str] = field(default_factory=set)
    has_records: bool = False
    blank_rows: int = 0
    unnamed: set[str] = field(default_factory=set)
    """The default names of columns that a header leaves without one."""
    text_numbers: dict[str, str] = field(default_factory=dict)
    """For columns of a sheet, a cell such as `1.500` or `1,500` that was saved as text."""

    def warn(self, code: str, place: Place, message: str, cause: str, advice: str) -> None:
        """A glob of like files warns once."""
        self.warnings.setdefault(
            message, Diagnostic(code, message, place, cause, advice, "warning")
        )


@dataclass(slots=True)
class Input:
    """One file, while it is read."""

    part: Part
    options: FileOptions
    declared: Sequence[str]
    found: Findings
    encoding: str = "utf-8"

    def warn(self, line: int, message: str, cause: str, advice: str) -> None:
        self.found.warn("SF554", self.part.place(line), message, cause, advice)

    def error(
        self, code: str, line: int | None, message: str, advice: str, cause: str | None = None
    ) -> StoreError:
        place = self.part.place(line)
        return StoreError(message, code=code, place=place, cause=cause, next_step=advice)

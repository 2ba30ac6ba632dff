"""One record for every error and warning: a code, a place, the cause and the next step."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from sureflow.redaction import redact, redact_json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST_EXCERPT = 160


@dataclass(frozen=True, slots=True)
class Place:
    """Where something stands in a file or in a piece of the user's text. Counts start at 1."""

    file: str | None = None
    line: int | None = None
    column: int | None = None
    excerpt: str = ""
    """The line of text, with `marked` the offsets of the part to underline."""
    marked: tuple[int, int] = (0, 0)

    def __str__(self) -> str:
        parts = (self.file or "<text>", self.line, self.line and self.column)
        return ":".join(str(part) for part in parts if part)

    @property
    def text(self) -> str:
        return self.excerpt[self.marked[0] : self.marked[1]]


@dataclass(frozen=True, slots=True)
class UserText:
    """A query, rule or expression, with where it starts in its file."""

    content: str
    file: str | None = None
    line: int = 1
    column: int = 1
    indent: int = 0
    """How far the lines after the first are indented in the file, as in a YAML block."""

    def place(self, start: int = 0, end: int | None = None) -> Place:
        """The place of `content[start:end]`, cut to its first line."""
        line_start = self.content.rfind("\n", 0, start) + 1
        line_end = self.content.find("\n", start)
        if line_end < 0:
            line_end = len(self.content)
        end = line_end if end is None else min(end, line_end)
        shown_from = max(line_start, start - _WIDEST_EXCERPT)
        shown_to = min(line_end, start + _WIDEST_EXCERPT)
        return Place(
            file=self.file,
            line=self.line + self.content.count("\n", 0, start),
            column=start - line_start + (self.indent + 1 if line_start else self.column),
            excerpt=self.content[shown_from:shown_to],
            marked=(start - shown_from, min(end, shown_to) - shown_from),
        )


@dataclass(frozen=True, slots=True)
class Diagnostic:
    code: str
    message: str
    place: Place | None = None
    cause: str | None = None
    next_step: str | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        if self.place:
            lines += _pointer(self.place)
        for label, text in (("cause:", self.cause), ("next: ", self.next_step)):
            if text:
                lines.append(f"{label} " + text.replace("\n", "\n       "))
        return printable(redact("\n".join(lines)))

    def to_json(self) -> dict[str, Any]:
        place = self.place or Place()
        fields = {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "file": place.file,
            "line": place.line,
            "column": place.column,
            "cause": self.cause,
            "next": self.next_step,
        }
        return {key: redact_json(value) for key, value in fields.items() if value is not None}


def _pointer(place: Place) -> list[str]:
    number = str(place.line or "")
    margin = " " * len(number)
    lines = [f"{margin}--> {place}"]
    if place.excerpt:
        start, end = place.marked
        lines += [
            f"{margin} |",
            f"{number} | {place.excerpt.expandtabs(1).rstrip()}",
            f"{margin} | {' ' * start}{'^' * max(1, end - start)}",
        ]
    return lines


def with_cause_added(diagnostic: Diagnostic, line: str) -> Diagnostic:
    return replace(diagnostic, cause="\n".join(filter(None, [diagnostic.cause, line])))


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that data can't drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most likely misspells."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.55)
    return by_folded[close[0]] if close else None


def suggest(name: str, known: Iterable[str]) -> str:
    """The next step for an unknown name: the nearest one, or else the choices."""
    names = list(dict.fromkeys(known))
    if close := nearest(name, names):
        return f"did you mean `{close}`?"
    if not names:
        return "nothing of that kind is defined here"
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return "use one of " + ", ".join(f"`{choice}`" for choice in names[:12]) + more

"""What the user says about a file, where detection can't decide."""

import string
from dataclasses import dataclass, field

from sureflow.errors import ProjectError


@dataclass(frozen=True)
class FileOptions:
    """None means that it is detected."""

    nulls: tuple[str, ...] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    skip: int | None = None
    sheet: str | int | None = None
    header: int | None = field(default=None, repr=False)
    """How many rows name the columns."""
    quote: str | None = field(default=None, repr=False)
    escape: str | None = field(default=None, repr=False)
    """These two are empty if the file has none."""

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise bad_option("delimiter", mark, "give one ASCII character, or `tab`")
        if self.escape == (self.quote or '"'):  # a doubled quote is always read as one
            object.__setattr__(self, "escape", "")
        for key, mark in (("quote", self.quote), ("escape", self.escape)):
            if mark == "none":
                object.__setattr__(self, key, "")
            elif mark and (
                len(mark) > 1 or mark not in string.punctuation or mark == self.delimiter
            ):
                raise bad_option(key, mark, "give one mark that is not the delimiter, or `none`")
        if self.decimal not in (None, ".", ","):
            raise bad_option("decimal", self.decimal, 'give "." or ","')
        if (self.skip or 0) < 0:
            raise bad_option("skip", self.skip, "give the number of lines above the header")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise bad_option("encoding", self.encoding, "give one such as cp1252") from None

    def __str__(self) -> str:
        """Stored state has a digest of this, so keys that 0.1 lacked show only if they are set."""
        later = (self.header, self.quote, self.escape)
        return repr(self) + ("" if later == (None, None, None) else repr(later))

    @property
    def finds_header(self) -> bool:
        """Whether rows above the header are recognized as a title."""
        return self.skip is None and self.header in (None, 1)

    @property
    def empty_is_null(self) -> bool:
        return self.nulls is None or "" in self.nulls


def bad_option(key: str, value: object, next_step: str) -> ProjectError:
    return ProjectError(f"`{key}` can't be {value!r}", code="SF550", next_step=next_step)

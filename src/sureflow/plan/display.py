"""Values and little tables as people read them."""

import datetime
import decimal
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sureflow.errors.diagnostic import printable
from sureflow.plan.types import Period, Value
from sureflow.redaction import redact

_WIDEST_CELL = 60


def double_quoted(name: str) -> str:
    """A name, as standard SQL quotes it."""
    return '"' + name.replace('"', '""') + '"'


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_value(value: Value) -> str:
    """Text is quoted, so that NULL, 'NULL' and the empty string stay apart."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case str():
            return "'" + printable(value).replace("'", "''").replace("\n", "\\n") + "'"
        case bytes():
            return "0x" + value.hex()
        case decimal.Decimal():
            return f"{value:f}"
        case Period():
            return f"{value.months} months {value.days} days {value.microseconds} microseconds"
        case tuple() | list():
            return f"[{', '.join(map(show_value, value))}]"
        case dict():
            return "{" + ", ".join(f"{k}: {show_value(v)}" for k, v in value.items()) + "}"
        case _:
            return str(value)


def show_json_value(value: Any) -> str:
    """JSON spells decimals and dates as text too, so text is quoted only where it would mislead."""
    shown = show_value(value)
    plain = (
        isinstance(value, str) and value == " ".join(value.split()) and value not in ("", "NULL")
    )
    return value if plain and shown == f"'{value}'" else shown


def show_records(records: Sequence[dict[str, Any]] | None) -> str:
    rows = [list(record.values()) for record in records or ()]
    return show_table(list(records[0]), rows, show_json_value) if records else ""


def show_table(
    names: Sequence[str],
    rows: Iterable[Sequence[Value]],
    show: Callable[[Value], str] = show_value,
) -> str:
    lines = [[printable(name) for name in names]]
    lines += [[_cut(redact(show(value))) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join(text if len(lines) > 1 else [*text, "(no rows)"])


def json_value(value: Value) -> Any:
    """A JSON value that keeps every digit: what JSON has no exact form for becomes text."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case Period():
            return value._asdict()
        case tuple() | list():
            return [json_value(item) for item in value]
        case dict():
            return {key: json_value(item) for key, item in value.items()}
        case _:
            return show_value(value)


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"

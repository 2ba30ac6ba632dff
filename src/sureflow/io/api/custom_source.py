"""The base class for a user's own source, which is polled at each refresh."""

import base64
import datetime
import decimal
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from sureflow.checksum import Checksum
from sureflow.errors import AuditError, SchemaError, UsageError
from sureflow.io.api.memory_source import MemoryTable, fitted, state_of
from sureflow.io.api.sources import NamedSource, Snapshot
from sureflow.io.protocol import Json, Reader, SourceSnapshot
from sureflow.io.rows.changes import Change
from sureflow.io.stores.memory import described
from sureflow.plan.arrow import arrow_schema, as_arrow, frame_schema, plan_schema
from sureflow.plan.rules import Table
from sureflow.plan.types import Schema


@dataclass(frozen=True, slots=True)
class Batch:
    """The result of one poll: new rows, the whole table (`snapshot`), or `changes` with deletes."""

    rows: Any
    cursor: Any = None
    kind: Literal["append", "snapshot", "changes"] = "append"
    deletes: Any = None

    def __post_init__(self) -> None:
        if self.kind not in ("append", "snapshot", "changes"):
            raise UsageError(f"a batch's kind is append, snapshot or changes, not {self.kind!r}")
        if self.deletes is not None and self.kind != "changes":
            raise UsageError('only a batch with kind="changes" has `deletes`')


class Source(NamedSource):
    """Implement `read`, and `restore` to resume after a restart. The table is held in memory."""

    def __init__(self, name: str, *, schema: Any = None, assumes: str | None = None) -> None:
        self.name, self.assumes = name, assumes
        self._source_feed = _Feed(self, None if schema is None else _declared(schema, name))

    @abstractmethod
    def read(self, since: Any) -> Batch | None:
        """Return what came after the cursor `since` (None at first), or None if nothing did."""

    def restore(self, cursor: Any) -> Any:
        """Return the whole table as it was at `cursor`, or None if that is not available."""
        return None

    def schema(self) -> pa.Schema:
        return arrow_schema(self._source_feed.describe().schema)

    def latest(self) -> int:
        """Read what is new, and return the version."""
        self._source_feed.poll()
        return self._source_feed.version

    def snapshot(self) -> Snapshot:
        """Return the table as of the last read."""
        return Snapshot(
            (self._source_feed.held or self._source_feed.poll()).rows, self._source_feed.version
        )

    def _source_reader(self) -> Reader:
        return self._source_feed

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name}@v{self._source_feed.version})"


class _Feed(Reader):
    can_seek = True

    def __init__(self, source: Source, schema: Schema | None) -> None:
        self._source, self.schema, self._name = source, schema, source.name
        self.held: MemoryTable | None = None
        self.version, self._cursor, self._resumed = 0, None, False
        self._mutex = threading.RLock()

    def describe(self) -> Table:
        return Table(self.schema or self.poll().schema)

    def snapshot(self, work: Path) -> SourceSnapshot:
        with self._mutex:
            held, position = self.poll(), {"version": self.version}
            with suppress(TypeError):
                position["cursor"] = _tagged(self._cursor)
            return held.snapshot(position, partial(self._audit, self._cursor, held.state))

    def poll(self) -> MemoryTable:
        with self._mutex:
            batch = self._source.read(self._cursor)
            if not isinstance(batch, Batch | None):
                raise UsageError(
                    f"`read` of `{self._name}` returned a {type(batch).__name__}",
                    next_step="return Batch(rows, cursor=...), or None if nothing is new",
                )
            first = self.held is None
            held = self.held or self._holding(None, self.schema or self._inferred(batch))
            changed = batch is not None and self._take(held, batch)
            self.held, self.schema = held, held.schema
            self.version += first or changed
            if batch is not None and batch.cursor is not None:
                self._cursor = batch.cursor
            return held

    def seek(self, recorded: Sequence[Json], *, from_start: bool) -> None:
        """`recorded` has the position that each sink has on record."""
        with self._mutex:
            last = max(recorded, key=lambda position: position.get("version", 0), default={})
            restarted, self._resumed = not self._resumed, True
            if from_start and self._cursor is not None:
                self.held = self._cursor = None
            if restarted and not from_start and "cursor" in last and self._restored(last):
                return
            if (ahead := last.get("version", -1) - self.version) > 0 or (restarted and not ahead):
                self.version = last["version"] + (self.held is not None)

    def _restored(self, position: Json) -> bool:
        cursor = _untagged(position["cursor"])
        rows = None if cursor is None else self._source.restore(cursor)
        if rows is None:
            return False
        held = self._holding(rows, self.describe().schema)
        self.held, self._cursor = held, cursor
        self.version = position["version"] + (held.state.to_json() != position["state"])
        return True

    def _take(self, held: MemoryTable, batch: Batch) -> bool:
        rows, deletes = (fitted(r, held.schema, self._name) for r in (batch.rows, batch.deletes))
        if batch.kind == "snapshot":
            return held.replace(rows)
        trust = "rows appended to" if batch.kind == "append" else "the changes read from"
        assuming = f", assuming {self._source.assumes}" if self._source.assumes else ""
        return held.apply(Change(rows, deletes, f"{trust} {self._name} {{span}}{assuming}"))

    def _holding(self, rows: Any, schema: Schema) -> MemoryTable:
        return MemoryTable(self._name, schema, fitted(rows, schema, self._name))

    def _inferred(self, batch: Batch | None) -> Schema:
        rows = None if batch is None or batch.rows is None else as_arrow(batch.rows)
        if rows is None or not rows.num_columns:
            raise SchemaError(
                f"`{self._name}` has no rows yet, so its columns are not known",
                next_step="give it `schema=`",
            )
        return described(self._name, rows).schema

    def _audit(self, cursor: Any, state: Checksum) -> None:
        rows = None if cursor is None else self._source.restore(cursor)
        if rows is None:
            return
        found = state_of(fitted(rows, self.describe().schema, self._name))
        if found != state:
            raise AuditError(
                f"rows of `{self._name}` arrived late or changed, at or below its cursor",
                code="SF613",
                cause=f"up to there it has {found.rows:,} row(s), and {state.rows:,} were read",
                next_step="nothing was written; `refresh(full=True)` reads it all again",
            )


def _declared(schema: Any, name: str) -> Schema:
    """Convert a frame, a schema of Arrow, Polars or Ibis, or a mapping of names to types."""
    if (found := frame_schema(schema, name)) is not None:
        return found
    if isinstance(schema, dict) and any(isinstance(type_, str) for type_ in schema.values()):
        import ibis

        schema = ibis.schema(schema)
    arrow = schema.to_pyarrow() if hasattr(schema, "to_pyarrow") else pa.schema(schema)
    return plan_schema(arrow, name)


_TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, lambda v: v.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "float": (float, float.hex, float.fromhex),
    "bytes": (bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
    "tuple": (tuple, lambda v: _tagged(list(v)), lambda v: tuple(_untagged(v))),
    "dict": (dict, lambda v: _tagged(list(map(list, v.items()))), lambda v: dict(_untagged(v))),
}


def _tagged(cursor: Any) -> Any:
    """Convert a cursor to JSON. Raises TypeError if it has no JSON form."""
    if cursor is None or isinstance(cursor, int | str):
        return cursor
    if isinstance(cursor, list):
        return list(map(_tagged, cursor))
    for tag, (kind, spell, _) in _TAGS.items():
        if isinstance(cursor, kind):
            return {tag: spell(cursor)}
    raise TypeError(type(cursor).__name__)


def _untagged(stored: Any) -> Any:
    if isinstance(stored, dict):
        ((tag, value),) = stored.items()
        return _TAGS[tag][2](value)
    return list(map(_untagged, stored)) if isinstance(stored, list) else stored

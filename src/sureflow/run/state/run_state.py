"""What a run stores, so that it can be resumed and verified again.

`state.db` is a SQLite table of JSON values by key. `writes/` has, for each partition, the record
taken while it was written and the key and hash of each row. `work/` is scratch space.
"""

import json
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sureflow.errors import Diagnostic, Place, StoreError, SureflowError, UsageError
from sureflow.errors.diagnostic import suggest, with_cause_added
from sureflow.io.fs.atomic_files import file_errors, take_lock
from sureflow.redaction import redact_json
from sureflow.report.model import is_about_data
from sureflow.verification.results import AssertionResult, RuleResult

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT_VERSION = 1
_CREATE = (
    "BEGIN; CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);"
    f" PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
)

T = TypeVar("T")


class Entry(Generic[T]):
    """One typed value of the state. Its key is part of the stored format."""

    def __init__(self, state: "RunState", key: str) -> None:
        self._state, self._key = state, key

    def get(self) -> T | None:
        found: T | None = self._state.get(self._key)
        return found

    def set(self, value: T) -> None:
        self._state.put(self._key, value)


class RunState:
    def __init__(self, folder: Path, *, create: bool = False, durable: bool = True) -> None:
        self.folder, self.id = folder, folder.name
        self.work, self.writes = folder / "work", folder / "writes"
        self.scratch, self.durable = self.work / "scratch", durable
        """A run that nobody can resume is not durable, and so need not wait for the disk."""
        self.config_hash: Entry[str] = Entry(self, "config_hash")
        self.started: Entry[str] = Entry(self, "started")
        self.validated: Entry[bool] = Entry(self, "validated")
        self.has_unchecked_views: Entry[bool] = Entry(self, "unchecked_views")
        """Whether a view that no table depends on has yet to pass its rules."""
        self.changed_for_replay: Entry[bool] = Entry(self, "changed_for_replay")
        self.source_versions: Entry[dict[str, str | None]] = Entry(self, "versions")
        self.source_snapshots: Entry[dict[str, str | None]] = Entry(self, "snapshots")
        """What the report calls the snapshot of each source."""
        self.has_unreported_warnings: Entry[bool] = Entry(self, "unreported")
        self._mutex = threading.Lock()
        self._lock: BaseFileLock | None = None
        with file_errors(f"create {folder}"), self._errors():
            if create:
                folder.mkdir(parents=True)
                self.hold()
            if create and durable:
                # A kill must not leave an empty `state.db`, which would look damaged.
                with closing(sqlite3.connect(folder / "state.new")) as new:
                    new.executescript(_CREATE)
                (folder / "state.new").rename(folder / "state.db")
            path = folder / "state.db" if durable else ":memory:"
            self._db = sqlite3.connect(path, check_same_thread=False, timeout=30)
            if create and not durable:
                self._db.executescript(_CREATE)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise StoreError(
                f"run {self.id} was made by a newer sureflow", code="SF503", next_step="upgrade"
            )

    def hold(self) -> None:
        """Keep other processes from working on this run."""
        self._lock = self._lock or take_lock(self.folder / "lock", f"run {self.id}")

    def get(self, key: str, default: Any = None) -> Any:
        with self._mutex, self._errors():
            row = self._db.execute("SELECT value FROM state WHERE key = ?", [key]).fetchone()
            return default if row is None else json.loads(row[0])

    def under(self, prefix: str) -> dict[str, Any]:
        query = "SELECT key, value FROM state WHERE substr(key, 1, ?) = ? ORDER BY rowid"
        with self._mutex, self._errors():
            rows = self._db.execute(query, [len(prefix), prefix]).fetchall()
            return {key.removeprefix(prefix): json.loads(value) for key, value in rows}

    def put(self, key: str, value: Any) -> None:
        """Store bookkeeping. Use `put_redacted` for a value that may hold data or messages."""
        with self._mutex, self._errors(), self._db:
            self._db.execute("REPLACE INTO state VALUES (?, ?)", [key, json.dumps(value)])

    def put_redacted(self, key: str, value: Any) -> None:
        self.put(key, redact_json(value))

    def keep_notes(self, subject: str, notes: Sequence[str]) -> None:
        """Add notes that belong in every later report of the run too."""
        key = f"kept notes/{subject}"
        kept = self.get(key, [])
        if new := [note for note in redact_json(list(notes)) if note not in kept]:
            self.put(key, kept + new)

    def kept_notes(self) -> list[str]:
        return [note for notes in self.under("kept notes/").values() for note in notes]

    def keep_warnings(self, subject: str, warnings: Iterable[Diagnostic]) -> None:
        """Store the warnings about the data, which a later part of the run can't find again."""
        kept = [each.to_json() for each in warnings if is_about_data(each)]
        if kept != self.get(f"warnings/{subject}", []):
            self.has_unreported_warnings.set(True)
            self.put(f"warnings/{subject}", kept)

    def kept_warnings(self, prefix: str = "") -> list[Diagnostic]:
        stored = self.under(f"warnings/{prefix}").values()
        return [_diagnostic(each) for warnings in stored for each in warnings]

    def keep_findings(self, check: str, found: Iterable[Diagnostic]) -> None:
        """Store the errors and warnings of a check that needs the run's snapshots."""
        self.put(f"findings/{check}", [each.to_json() for each in found])

    def findings(self, check: str) -> list[Diagnostic] | None:
        """None if the check was never made."""
        stored = self.get(f"findings/{check}")
        return None if stored is None else list(map(_diagnostic, stored))

    def forget(self, prefix: str) -> None:
        with self._mutex, self._errors(), self._db:
            self._db.execute("DELETE FROM state WHERE substr(key, 1, ?) = ?", [len(prefix), prefix])

    def has_started_a_partition(self) -> bool:
        return any(each["status"] != "pending" for each in self.under("partition/").values())

    def save_rules(self, scope: str, results: Sequence[RuleResult]) -> None:
        self.put_redacted(f"rules/{scope}", list(map(asdict, results)))

    def rule_results(self) -> dict[str, list[RuleResult]]:
        stored = self.under("rules/")
        return {scope: [RuleResult(**each) for each in stored[scope]] for scope in stored}

    def save_assertions(
        self, phase: str, results: Sequence[tuple[AssertionResult, Sequence[RuleResult]]]
    ) -> None:
        self.put_redacted(f"assertions/{phase}", [asdict(result) for result, _ in results])
        self.save_rules(f"{phase} assertions", [rule for _, rules in results for rule in rules])

    def assertion_results(self, phase: str) -> list[AssertionResult]:
        return [AssertionResult(**each) for each in self.get(f"assertions/{phase}", [])]

    def close(self) -> None:
        self._db.close()
        if self._lock:
            self._lock.release()
            self._lock = None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError) as error:
            raise StoreError(
                f"the state of run {self.id} can't be used",
                code="SF503",
                cause=str(error),
                next_step="free some disk space if it is full; if the file is damaged, start over",
            ) from None


class Runs:
    """The runs under a state folder. Their ids sort by the time they started."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "runs"

    def ids(self) -> list[str]:
        return sorted(path.parent.name for path in self._folder.glob("*/state.db"))

    def start(self, *, durable: bool = True) -> RunState:
        now = datetime.now(UTC)
        run_id = f"{now:%Y%m%d-%H%M%S}-{now.microsecond:05x}{secrets.token_hex(2)}"
        return RunState(self._folder / run_id, create=True, durable=durable)

    def open(self, run_id: str) -> RunState:
        if Path(run_id).name != run_id or not (self._folder / run_id / "state.db").exists():
            advice = suggest(run_id, self.ids()[::-1])
            raise UsageError(f"there is no run `{run_id}`", code="SF003", next_step=advice)
        return RunState(self._folder / run_id)

    def drop_work(self, is_overtaken: Callable[[RunState], bool]) -> None:
        """Delete the half-done work of such runs. If one is resumed after all, it builds again."""
        for work in self._folder.glob("*/work"):
            with suppress(SureflowError), closing(self.open(work.parent.name)) as state:
                state.hold()
                if is_overtaken(state):
                    shutil.rmtree(work, ignore_errors=True)

    def pass_on_warnings(self, heir: RunState, does_same_work: Callable[[RunState], bool]) -> None:
        """Give a new run the warnings about what the one before it published, if that one died."""
        for run_id in (run_id for run_id in self.ids()[::-1] if run_id != heir.id):
            with suppress(SureflowError), closing(self.open(run_id)) as state:
                if not does_same_work(state):
                    continue
                if state.has_unreported_warnings.get():
                    state.hold()
                    origin = f"run {run_id} found this, and died before its report"
                    warnings = [with_cause_added(w, origin) for w in state.kept_warnings("loads/")]
                    heir.keep_warnings("loads/inherited", warnings)
                return

    def prune(self, keep: int) -> None:
        """Delete all but the newest runs, except any that is still running."""
        for run_id in self.ids()[:-keep]:
            with suppress(StoreError):
                take_lock(self._folder / run_id / "lock", run_id).release()
                shutil.rmtree(self._folder / run_id, ignore_errors=True)


def _diagnostic(stored: dict[str, Any]) -> Diagnostic:
    where = [stored.get(key) for key in ("file", "line", "column")]
    place = Place(where[0], where[1], where[2]) if any(where) else None
    cause, advice = stored.get("cause"), stored.get("next")
    return Diagnostic(stored["code"], stored["message"], place, cause, advice, stored["severity"])

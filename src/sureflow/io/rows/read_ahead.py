"""Streams that are read one item ahead of their user, or kept for a second reading."""

import pickle
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MEMORY_BYTES = 1 << 20
_FILE_BYTES = 1 << 30


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Make the next item on another thread, while the caller works on this one."""
    with ThreadPoolExecutor(1, "sureflow-ahead") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def map_ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on two threads. Only a few results are held at a time."""
    with ThreadPoolExecutor(2, "sureflow-ahead") as pool:
        coming: deque[Future[R]] = deque()
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > 2:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)


class Replay(Generic[T]):
    """Keeps a stream in a temporary file that has no name, if it is small enough and finds room."""

    def __init__(self) -> None:
        self._kept: tuple[IO[bytes], list[int]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, ()

    def recording(self, items: Iterable[T]) -> Iterator[T]:
        file: IO[bytes] = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, _discard, file)
        starts = []
        for item in items:
            if not file.closed:
                try:
                    starts.append(file.tell())
                    pickle.dump(item, file, protocol=5)
                    file.flush()
                except OSError:
                    _discard(file)
            if not file.closed and file.tell() > _FILE_BYTES:
                _discard(file)
            yield item
        self._kept = None if file.closed else (file, starts)

    def replay(self) -> Iterator[T] | None:
        """Return the stream again, or None if it was not kept."""
        if self._kept is None:
            return None
        file, starts = self._kept
        return (self._load(file, start) for start in starts)

    def _load(self, file: IO[bytes], start: int) -> T:
        file.seek(start)
        item: T = pickle.load(file)
        return item


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing writes what is left in the buffer
        file.close()

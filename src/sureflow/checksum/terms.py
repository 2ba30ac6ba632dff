"""A weighted sum of 32-bit limbs for each row, scrambled once.

That takes few passes over the data and few calls into numpy, each of which hands the interpreter
to another thread. With limbs of 32 bits, a change in any bit reaches 33 bits of each lane.
"""

import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Integers: TypeAlias = npt.NDArray[np.integer[Any]]
Lanes: TypeAlias = npt.NDArray[np.uint64]
"""Shape (2, n): the low and the high lane of n values."""

_MOST_LIMBS = 16
"""So many wait to be multiplied together: a block of text, and no more than the cache holds."""
_32, _29 = np.uint64(32), np.uint64(29)


class Terms:
    def __init__(self, rows: int, column: int = 0) -> None:
        self._lanes = np.zeros((2, rows), dtype=np.uint64)
        self._of_all_rows = np.zeros((2, 1), dtype=np.uint64)
        self._limbs = np.empty((_MOST_LIMBS, rows), dtype=np.uint64)
        self._names: list[str] = []
        self.column = column
        self.valid: npt.NDArray[np.bool_] | None = None
        """Of the column. What stands under a NULL is cut into limbs too, and then zeroed."""

    def add_one(self, name: str) -> None:
        if self.valid is None:
            self._of_all_rows += _constant(f"{self.column} {name}")
        else:
            self._room([name])[0] = self.valid

    def add_limbs(self, names: Sequence[str], values: Integers) -> None:
        room = self._room(names)
        np.copyto(room, values, casting="unsafe")
        if self.valid is not None:
            room *= self.valid

    def add_word(self, name: str, values: Integers) -> None:
        """The low half needs no mask: a weight for the whole word is one for that half too."""
        self.add_limbs([name], values)
        words = self._limbs[len(self._names) - 1]
        if words.max() >> _32:
            np.right_shift(words, _32, out=self._room([f"{name} high"])[0])

    def add_hash(self, name: str, lanes: Lanes) -> None:
        self.add_word(f"{name} 0", lanes[0])
        self.add_word(f"{name} 1", lanes[1])

    def add_sums(self, sums: Lanes) -> None:
        """What `sums` of other terms gave, for this column."""
        self._lanes += sums if self.valid is None else sums * self.valid

    def sums(self) -> Lanes:
        self._multiply()
        return self._lanes + self._of_all_rows

    def hashes(self) -> Lanes:
        self._of_all_rows += _constant("row")
        low, high = lanes = _mix(self.sums())
        low += high  # the low lane is used alone to find rows
        high += low
        return _mix(lanes)

    def _room(self, names: Sequence[str]) -> npt.NDArray[np.uint64]:
        if len(self._names) + len(names) > _MOST_LIMBS:
            self._multiply()
        self._names += [f"{self.column} {name}" for name in names]
        return self._limbs[len(self._names) - len(names) : len(self._names)]

    def _multiply(self) -> None:
        if names := tuple(self._names):
            self._lanes += np.einsum("lw,wn->ln", _constants(names), self._limbs[: len(names)])
        self._names = []


@cache
def _constant(name: str) -> Lanes:
    digest = hashlib.sha256(f"sureflow-checksum/1 {name}".encode()).digest()
    lanes: Lanes = np.frombuffer(digest[:16], dtype="<u8").reshape(2, 1) | np.uint64(1)
    return lanes


@lru_cache(1024)
def _constants(names: tuple[str, ...]) -> Lanes:
    return np.hstack([_constant(name) for name in names])


def _mix(lanes: Lanes) -> Lanes:
    """Scrambles in place. Each step can be undone, so unequal words stay unequal."""
    shifted = lanes >> _32
    lanes ^= shifted
    lanes *= _constant("first")
    lanes ^= np.right_shift(lanes, _29, out=shifted)
    lanes *= _constant("second")
    lanes ^= np.right_shift(lanes, _32, out=shifted)
    return lanes

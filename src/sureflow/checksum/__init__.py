"""The checksum of a table: the sum of its rows' hashes, modulo 2^128.

A sum ignores order and partitioning, sees duplicates, and can be updated by a change.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sureflow.checksum.row_hash import row_hashes
from sureflow.checksum.terms import Lanes

__all__ = ["Checksum", "row_hashes"]

_MODULUS = 1 << 128


@dataclass(frozen=True, slots=True)
class Checksum:
    rows: int = 0
    total: int = 0

    @staticmethod
    def of(hashes: Lanes) -> "Checksum":
        # Halves of 32 bits can be added up in 64 without losing a carry.
        low, high = (hashes & np.uint64(0xFFFFFFFF)).sum(1), (hashes >> np.uint64(32)).sum(1)
        parts = (low[0], high[0], low[1], high[1])
        total = sum(int(part) << 32 * position for position, part in enumerate(parts))
        return Checksum(hashes.shape[1], total % _MODULUS)

    def __add__(self, other: "Checksum") -> "Checksum":
        return Checksum(self.rows + other.rows, (self.total + other.total) % _MODULUS)

    def __sub__(self, other: "Checksum") -> "Checksum":
        return Checksum(self.rows - other.rows, (self.total - other.total) % _MODULUS)

    def __str__(self) -> str:
        return f"{self.total:032x}"

    def to_json(self) -> dict[str, Any]:
        return {"rows": self.rows, "checksum": str(self)}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Checksum":
        return Checksum(stored["rows"], int(stored["checksum"], 16))

"""Pairing off the rows of two batches by their hashes."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from sureflow.checksum.terms import Lanes

Positions: TypeAlias = npt.NDArray[np.int64]


def _starts(ordered: Lanes) -> Any:
    """Whether each hash differs from the one before it."""
    return np.concatenate([[True], (ordered[:, 1:] != ordered[:, :-1]).any(0)])[: ordered.shape[1]]


def paired(left: Lanes, right: Lanes) -> tuple[Positions, Positions]:
    """The positions of rows with equal hashes. Each row has at most one partner."""
    both, size = np.concatenate([left, right], axis=1), left.shape[1]
    order = np.lexsort(both)  # It is stable, so in each group the left rows come first.
    starts = _starts(both[:, order])
    group, first = np.cumsum(starts) - 1, np.flatnonzero(starts)
    is_left = order < size
    lefts = np.bincount(group[is_left], minlength=len(first))
    rights = np.bincount(group[~is_left], minlength=len(first))
    places = np.arange(len(order))
    matched = places[is_left & (places - first[group] < rights[group])]
    return order[matched], order[matched + lefts[group[matched]]] - size


def others(size: int, taken: Positions) -> Positions:
    return np.setdiff1d(np.arange(size), taken, assume_unique=True)


def repeated(hashes: Lanes) -> int:
    """How many hashes occur more than once."""
    low = np.sort(hashes[0])  # much quicker than sorting both lanes, and it rules out nearly all
    hashes = hashes[:, np.isin(hashes[0], low[1:][low[1:] == low[:-1]])]
    starts = _starts(hashes[:, np.lexsort(hashes)])
    return int((starts[:-1] & ~starts[1:]).sum())

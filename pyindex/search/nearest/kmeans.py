"""Exact nearest rows and k-means by NumPy's BLAS, which is several times as fast as FAISS's."""

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, unit_rows
from pyindex.kernels import native

_COSINES_AT_ONCE = 1 << 20
_ROUNDS = 10


def closest(probes: Floats, vectors: Floats, hidden: Bools | None = None) -> Ints:
    """For each unit probe, the row of the nearest unit vector that is not `hidden`."""
    rows, best = np.zeros(len(probes), np.int64), np.full(len(probes), -np.inf, np.float32)
    step = 1 + _COSINES_AT_ONCE // max(1, len(probes))
    for first in range(0, len(vectors), step):
        cosines = probes @ vectors[first : first + step].T
        if hidden is not None:
            cosines[:, hidden[first : first + step]] = -np.inf
        found = cosines.argmax(axis=1)
        scores = cosines[np.arange(len(probes)), found]
        rows, best = np.where(scores > best, first + found, rows), np.maximum(scores, best)
    return rows


def k_means(vectors: Floats, count: int) -> Floats:
    """Unit centres, starting from the first vectors. One that nothing is nearest to stays put."""
    centres = vectors[:count].copy()
    blocks = np.array_split(vectors, 1 + len(vectors) * count // _COSINES_AT_ONCE)
    for _ in range(_ROUNDS):
        homes = np.concatenate([closest(block, centres) for block in blocks])
        members = np.argsort(homes)
        starts = np.searchsorted(homes[members], np.arange(count + 1))
        centres = unit_rows(native.reduce_groups(vectors, members, starts, False) + 1e-3 * centres)
    return centres

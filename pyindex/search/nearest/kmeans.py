"""Spherical k-means by NumPy's BLAS, which is several times as fast as FAISS's."""

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, unit_rows
from pyindex.kernels import native
from pyindex.neighbours import SCORES_PER_BLOCK, nearest

_ROUNDS = 10  # More rounds give tighter clusters and a slower build (benchmarks.scale).


def closest(probes: Floats, vectors: Floats, hidden: Bools | None = None) -> Ints:
    """Return, for each unit probe, the row of the nearest unit vector that is not `hidden`."""
    return nearest(probes, vectors, excluded=hidden)[0][:, 0]


def k_means(vectors: Floats, count: int) -> Floats:
    """Return `count` unit centres, started from the first vectors. An empty cluster stays put."""
    centres = vectors[:count].copy()
    blocks = np.array_split(vectors, 1 + len(vectors) * count // SCORES_PER_BLOCK)
    for _ in range(_ROUNDS):
        clusters = np.concatenate([closest(block, centres) for block in blocks])
        members = np.argsort(clusters)
        starts = np.searchsorted(clusters[members], np.arange(count + 1))
        centres = unit_rows(native.reduce_groups(vectors, members, starts, False) + 1e-3 * centres)
    return centres

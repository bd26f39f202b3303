"""Exact nearest neighbours by NumPy's BLAS, in blocks of bounded size."""

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, row_blocks, take_per_row, top_k

SCORES_PER_BLOCK = 1 << 20  # Larger blocks take more memory, and fewer calls of BLAS.
_PROBES_PER_BLOCK = 256


def nearest(
    probes: Floats,
    points: Floats,
    count: int = 1,
    *,
    offsets: Floats | None = None,
    excluded: Bools | None = None,
) -> tuple[Ints, Floats]:
    """Find, for each probe p, the `count` points x with the highest score p . x - offset(x).

    Without `offsets`, unit vectors are ranked by cosine. With offsets of |x|^2 / 2, any vectors are
    ranked by Euclidean distance. `excluded` masks points. Each of the two has shape (points,), or
    (probes, points) where it differs between probes.

    The result is the rows and their scores, best first, each of shape (probes, count). Where too
    few points are left, the remaining scores are -inf and their rows mean nothing.
    """
    rows = np.zeros((len(probes), count), np.int64)
    best = np.full(rows.shape, -np.inf, np.float32)
    step = 1 + SCORES_PER_BLOCK // max(1, len(probes))
    for first in range(0, len(points), step):
        block = slice(first, first + step)
        scores = probes @ points[block].T
        if offsets is not None:
            scores -= offsets[..., block]
        if excluded is not None:
            scores[..., excluded[..., block]] = -np.inf
        if count == 1:  # k-means spends its time here, so nothing is sorted.
            found = scores.argmax(axis=1, keepdims=True)
            scores = take_per_row(scores, found)
            rows, best = np.where(scores > best, first + found, rows), np.maximum(scores, best)
        else:
            found = top_k(scores, count)
            rows = np.hstack([rows, first + found])
            best = np.hstack([best, take_per_row(scores, found)])
            kept = top_k(best, count)
            rows, best = take_per_row(rows, kept), take_per_row(best, kept)
    return rows, best


def nearest_euclidean(probes: Floats, points: Floats, count: int = 1) -> Ints:
    """Return the rows of each probe's nearest points, nearest first: at most `count` of them."""
    # Distances from dot products lose digits far from the origin, so it moves to one of the points.
    probes, points = (np.subtract(side, points[0], dtype=np.float64) for side in (probes, points))
    offsets, count = np.vecdot(points, points) / 2, min(count, len(points))
    blocks = row_blocks(probes, _PROBES_PER_BLOCK)
    return np.vstack([nearest(block, points, count, offsets=offsets)[0] for block in blocks])

"""The sparse neighbourhood graph of LPP and Lie-LPP."""

from dataclasses import dataclass

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.neighbours import nearest

_ROWS_AT_ONCE = 64  # Rows are sorted by label, so a small block is compared with few others.


@dataclass(frozen=True)
class Graph:
    """Undirected edges, each listed once."""

    first: Ints
    second: Ints
    weights: Floats

    def degrees(self, count: int) -> Floats:
        """Return the sum of the edges' weights at each of `count` points."""
        ends = np.concatenate([self.first, self.second])
        return np.bincount(ends, np.tile(self.weights, 2), count).astype(np.float64)


def nearest_neighbours(points: Floats, labels: Ints | None, count: int) -> tuple[Ints, Floats]:
    """Return each point's `count` nearest other points, and their squared distances.

    With labels, neighbours share the point's label, and a missing one is at infinity.
    """
    if labels is None:
        labels = np.zeros(len(points), np.int64)
    order = np.argsort(labels, kind="stable")
    ordered = points[order]
    ordered -= ordered.mean(axis=0)  # Distances from dot products lose digits far from the origin.
    labels, squares = labels[order], np.vecdot(ordered, ordered)
    neighbours = np.zeros((len(points), count), np.int64)
    distances = np.full((len(points), count), np.inf)
    for top in range(0, len(points), _ROWS_AT_ONCE):
        rows = slice(top, top + _ROWS_AT_ONCE)
        left = np.searchsorted(labels, labels[rows][0])
        columns = slice(left, np.searchsorted(labels, labels[rows][-1], "right"))
        excluded = labels[rows, None] != labels[columns]
        np.fill_diagonal(excluded[:, top - left :], True)
        offsets = (squares[rows, None] + squares[columns]) / 2  # A score is then -distance^2 / 2.
        found, scores = nearest(
            ordered[rows], ordered[columns], count, offsets=offsets, excluded=excluded
        )
        neighbours[order[rows]] = order[left + found]
        distances[order[rows]] = np.maximum(-2 * scores, 0)
    return neighbours, distances


def neighbour_graph(points: Floats, labels: Ints | None, neighbours: int) -> Graph:
    """Link each point to its nearest, weighted by exp(-d^2 / t) with t the edges' mean d^2."""
    ends, squares = nearest_neighbours(points, labels, neighbours)
    starts, columns = np.nonzero(np.isfinite(squares))
    ends, squares = ends[starts, columns], squares[starts, columns]
    first, second = np.minimum(starts, ends), np.maximum(starts, ends)
    once = np.unique(first * len(points) + second, return_index=True)[1]
    heat = squares[once].mean() if squares.any() else 1.0
    return Graph(first[once], second[once], np.exp(-squares[once] / max(heat, 1e-300)))

"""Lie-LPP (Li and Lu): a map A' log(S) A that keeps neighbouring SPD matrices close."""

import math
from dataclasses import dataclass

import numpy as np

from pyindex.arrays import Floats, Ints, centre_of
from pyindex.kernels import native
from pyindex.learning.transforms.graph import neighbour_graph
from pyindex.learning.transforms.linalg import generalised_eigh
from pyindex.parallel import thread_count

_ALIVE = 1e-3  # A direction is dead when it varies less than this share of the ridge.


@dataclass(frozen=True)
class LieLppMap:
    """The map A' (log S - mean) A, with one A for each region.

    It takes packed logs of shape (samples, regions, D (D + 1) / 2), and returns them with d for D.
    """

    mean: Floats
    maps: Floats | None = None
    """One D x d matrix per region, or None for no reduction."""

    def __call__(self, logs: Floats) -> Floats:
        if self.maps is None:
            return logs - self.mean
        return native.lie_lpp_reduce(logs, self.mean, self.maps, thread_count())


def matrix_size(logs: Floats) -> int:
    """Return D, for logs that are packed as D (D + 1) / 2 numbers."""
    return math.isqrt(2 * logs.shape[-1])


def fit_lie_lpp(
    logs: Floats,
    labels: Ints | None,
    size: int,
    *,
    neighbours: int = 5,
    centre: bool = True,
    ridge: float = 0.1,
) -> LieLppMap:
    """Solve S'LS a = l S'DS a (eq. 14) in each region, and keep the `size` smallest l.

    The paper's form is `labels=None, centre=False, ridge=0`. Its smallest eigenvalues belong to
    directions in which nothing varies. Centring, with the same ridge on both sides, moves those
    to l = 1; and with labels, only samples of one identity are drawn together.
    """
    mean = centre_of(logs) if centre else np.zeros_like(logs[0])
    graph = neighbour_graph(logs.reshape(len(logs), -1), labels, neighbours)
    rows, threads = np.arange(len(logs)), thread_count()
    # With no edges, nothing is drawn together, and the directions of most variance are kept.
    degrees = graph.degrees(len(logs)) if len(graph.weights) else np.ones(len(logs))
    edge_scatter = native.lie_lpp_scatter(
        logs, mean, graph.first, graph.second, graph.weights, threads
    )
    total_scatter = native.lie_lpp_scatter(logs, mean, rows, -np.ones_like(rows), degrees, threads)

    identity = np.eye(matrix_size(logs))
    scale = np.trace(total_scatter, axis1=1, axis2=2)[:, None, None] / len(identity)
    scale[scale == 0] = 1
    edge_scatter, total_scatter = edge_scatter / scale, total_scatter / scale
    values, vectors = generalised_eigh(
        edge_scatter + ridge * identity, total_scatter + max(ridge, 1e-9) * identity
    )
    alive = (vectors * (total_scatter @ vectors)).sum(axis=1) > _ALIVE * (ridge > 0)
    kept = np.argsort(np.where(alive, values, np.inf), axis=1, kind="stable")[:, None, :size]
    maps = np.take_along_axis(vectors * alive[:, None], kept, axis=2)
    return LieLppMap(mean, maps.astype(np.float32))

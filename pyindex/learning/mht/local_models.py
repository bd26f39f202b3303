"""The MHT's local models: a subspace for each cell, and their merges on the Grassmann manifold."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from pyindex import grassmann
from pyindex.arrays import Bools, Floats, Ints, top_k
from pyindex.learning.transforms.subspaces import Subspace, lda

RERANKED = 16  # Local models reorder this many of the root's best candidates.
# A wider local model keeps more detail, but needs more samples (benchmarks.papers mht).
_MAX_DIMENSION = 32
# More shrinkage overfits a small cell less, and adapts to it less (benchmarks.papers mht).
_SHRINKAGE = 0.1

ScoreIn: TypeAlias = Callable[[Subspace, Floats, Ints], Floats]
"""`score_in(subspace, probes, candidates)` scores each probe's candidate labels in a subspace."""


class LocalModel(NamedTuple):
    """A node's subspace: an orthonormal `basis`, and an LDA `metric` inside it.

    Grassmann distances and merges use the basis alone. Scores also need the metric.
    """

    basis: Floats
    centre: Floats
    metric: Floats

    @property
    def subspace(self) -> Subspace:
        return Subspace(self.centre, self.basis @ self.metric)


def local_order(
    subspace: Subspace, probes: Floats, candidates: Ints, root_scores: Floats, score_in: ScoreIn
) -> Ints:
    """Order the first `RERANKED` candidates by the sum of their local and root scores.

    The root's score stays in the sum because a local model knows nothing of distant identities.
    """
    local = score_in(subspace, probes, candidates[:, :RERANKED])
    return top_k(local + root_scores[:, :RERANKED], RERANKED)


class CellModels:
    """The subspaces of a kd-tree's cells and of their merges. Nodes are numbered as in `Mht`."""

    def __init__(self, vectors: Floats, labels: Ints, leaf_of: Ints, count: int) -> None:
        self._vectors, self._labels, self._leaf_of = vectors, labels, leaf_of
        self._width = max(1, min(_MAX_DIMENSION, vectors.shape[1] // 2))
        self.leaves: list[tuple[int, ...]] = [(leaf,) for leaf in range(count)]
        self._bases = [self._leaf_basis(self.rows(leaf)) for leaf in range(count)]

    def rows(self, node: int) -> Ints:
        """Return the gallery rows in a node's cells, or all rows if those cells are empty."""
        rows = np.flatnonzero(np.isin(self._leaf_of, self.leaves[node]))
        return rows if len(rows) else np.arange(len(self._vectors))

    def merge(self, a: int, b: int) -> None:
        """Add a node whose basis is the mean of two nodes' bases, weighted by their samples."""
        sizes = len(self.rows(a)), len(self.rows(b))
        self._bases.append(grassmann.merge(self._bases[a], self._bases[b], sizes))
        self.leaves.append(tuple(sorted(self.leaves[a] + self.leaves[b])))

    def merge_closest(self, adjacent: Bools) -> list[tuple[int, int]]:
        """Merge the closest adjacent nodes by arc distance until one is left; list the pairs."""
        distances = grassmann.pairwise_distances(self._bases)
        # Cells that tied points left flat may touch no other, and are then merged last.
        distances[~adjacent] = np.inf
        pairs = {(a, b): distances[a, b] for b in range(len(adjacent)) for a in range(b)}
        merges = []
        while pairs:
            merges.append(closest := min(pairs, key=pairs.__getitem__))
            self.merge(*closest)
            new = len(self._bases) - 1
            others = {node for pair in pairs for node in pair} - set(closest)
            pairs = {pair: d for pair, d in pairs.items() if others.issuperset(pair)}
            for other in sorted(others):
                touching = adjacent[np.ix_(self.leaves[other], self.leaves[new])].any()
                bases = self._bases[other], self._bases[new]
                pairs[other, new] = grassmann.distance(*bases) if touching else np.inf
        return merges

    def model(self, node: int) -> LocalModel:
        """Fit the metric inside a node's basis to the node's samples."""
        rows, basis = self.rows(node), self._bases[node].astype(np.float32)
        metric = lda(self._vectors[rows] @ basis, self._labels[rows], self._width, _SHRINKAGE)
        return LocalModel(basis, self._vectors[rows].mean(axis=0), metric.projection)

    def _leaf_basis(self, rows: Ints) -> Floats:
        found = lda(self._vectors[rows], self._labels[rows], self._width, _SHRINKAGE).projection
        padded = np.zeros((len(found), self._width))  # QR completes a basis that is short.
        padded[:, : found.shape[1]] = found
        return np.linalg.qr(padded)[0]

"""The cells that divide the working space. An identity lies in the cell of its mean vector."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints, dense_labels
from pyindex.learning.groups import GroupIndex
from pyindex.learning.transforms.subspaces import pca

_ROUNDS = 10  # Of Lloyd's algorithm.


@dataclass(frozen=True)
class VoronoiCells:
    """A point lies in the cell of the nearest centre."""

    centres: Floats

    @classmethod
    def fit(cls, points: Floats, count: int) -> Self:
        """Make up to `count` cells by bisecting k-means, and then let all the borders settle.

        A kd-tree's median cuts would run through populations, where these follow the gaps.
        """
        clusters = [points]
        for _ in range(count - 1):
            scatters = [len(cluster) * cluster.var(axis=0).sum() for cluster in clusters]
            if max(scatters) < 1e-9:
                break
            widest = clusters.pop(int(np.argmax(scatters)))
            is_above = pca(widest, 1).project(widest)[:, 0] > 0
            side = cls._settled(widest, is_above.astype(np.int64)).leaves(widest)
            clusters += [widest[side == each] for each in np.unique(side)]
        start = cls(np.array([cluster.mean(axis=0) for cluster in clusters]))
        cells = cls._settled(points, start.leaves(points))
        return cls(cells.centres[np.unique(cells.leaves(points))])

    @classmethod
    def _settled(cls, points: Floats, leaves: Ints) -> Self:
        for _ in range(_ROUNDS):
            groups = GroupIndex.of(dense_labels(leaves))
            cells = cls((groups.sums(points) / groups.counts[:, None]).astype(np.float32))
            leaves, before = cells.leaves(points), leaves
            if (leaves == before).all():
                break
        return cells

    @property
    def count(self) -> int:
        return len(self.centres)

    @property
    def width(self) -> int:
        return len(self.centres[0])

    def leaves(self, points: Floats) -> Ints:
        """Return the cell that each point falls into, numbered from 0."""
        closeness = points @ self.centres.T - np.vecdot(self.centres, self.centres) / 2
        nearest: Ints = closeness.argmax(axis=1)
        return nearest


@dataclass(frozen=True)
class KdCells:
    """The cells of a model from format 0001. Split s has the children 2s + 1 and 2s + 2."""

    axes: Floats
    split_axis: Ints
    split_value: Floats

    @property
    def count(self) -> int:
        return len(self.split_axis) + 1

    @property
    def width(self) -> int:
        return len(self.axes)

    def leaves(self, points: Floats) -> Ints:
        projected, rows = points @ self.axes, np.arange(len(points))
        node = np.zeros(len(points), np.int64)
        for _ in range(len(self.split_axis).bit_length()):
            node = 2 * node + 1 + (projected[rows, self.split_axis[node]] > self.split_value[node])
        return node - len(self.split_axis)

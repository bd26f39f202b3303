"""The kd-tree that divides the working space into cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints
from pyindex.learning.transforms.subspaces import pca


@dataclass(frozen=True)
class KdTree:
    """A complete kd-tree over the principal axes. Split s has the children 2s + 1 and 2s + 2."""

    axes: Floats
    split_axis: Ints
    split_value: Floats

    @classmethod
    def fit(cls, points: Floats, height: int) -> Self:
        """Split each cell at the median of the axis along which its points vary most."""
        axes = pca(points, 2 * height).projection if height else points[:0].T
        projected, splits = points @ axes, 2**height - 1
        split_axis, split_value = np.zeros(splits, np.int64), np.zeros(splits, np.float32)
        cells = [projected]
        for split in range(splits):
            cell = cells[split]
            if len(cell):
                split_axis[split] = cell.var(axis=0).argmax()
                split_value[split] = np.median(cell[:, split_axis[split]])
            above = cell[:, split_axis[split]] > split_value[split]
            cells += [cell[~above], cell[above]]
        return cls(axes, split_axis, split_value)

    @property
    def height(self) -> int:
        return len(self.split_axis).bit_length()

    def leaves(self, points: Floats) -> Ints:
        """Return the leaf that each point falls into, numbered from 0."""
        projected, rows = points @ self.axes, np.arange(len(points))
        node = np.zeros(len(points), np.int64)
        for _ in range(self.height):
            node = 2 * node + 1 + (projected[rows, self.split_axis[node]] > self.split_value[node])
        return node - len(self.split_axis)

    def adjacency(self) -> Bools:
        """Return which cells share a face: they touch along one axis, and overlap on the rest."""
        splits = len(self.split_axis)
        low = np.full((2 * splits + 1, self.axes.shape[1]), -np.inf)
        high = -low
        for split, (axis, value) in enumerate(zip(self.split_axis, self.split_value, strict=True)):
            below, above = 2 * split + 1, 2 * split + 2
            low[[below, above]], high[[below, above]] = low[split], high[split]
            high[below, axis] = low[above, axis] = value
        low, high = low[splits:], high[splits:]
        overlap = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
        adjacent: Bools = (overlap >= 0).all(axis=2) & ((overlap == 0).sum(axis=2) == 1)
        return adjacent

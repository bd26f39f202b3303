"""The shape of an MHT, before any node has a model: its cells, its merges and its populations."""

from collections.abc import Callable, Iterator

import numpy as np

from pyindex.arrays import Bools, Floats, Ints
from pyindex.learning.groups import GroupIndex
from pyindex.learning.mht.cells import VoronoiCells
from pyindex.learning.mht.merging import Hierarchy, count_links, merge_closest, principal_subspace
from pyindex.learning.transforms.subspaces import to_unit_sphere

# Smaller cells keep a small population apart from the others, and take longer to merge.
_IDENTITIES_PER_CELL, _SAMPLES_PER_CELL = 8, 100
_MOST_CELLS = 32
_MOST_IDENTITIES = 2000  # The cells are cut and linked on this many.
# With fewer identities, a population's own calibration is too noisy (benchmarks.mixed).
_FEWEST_IN_POPULATION = 12


class Partition:
    """Nodes are numbered as in `Mht`."""

    def __init__(
        self, vectors: Floats, labels: Ints, points_of: Callable[[Ints], Floats], height: int | None
    ) -> None:
        """`points_of` gives some rows' descriptors, in which the cells' subspaces are compared."""
        groups = GroupIndex.of(labels)
        means = to_unit_sphere(groups.sums(vectors))
        count = _cell_count(groups.counts) if height is None else min(2**height, len(means))
        some = np.random.default_rng(0).permutation(len(means))[:_MOST_IDENTITIES]
        self.cells = VoronoiCells.fit(means[some], count)
        self._leaf_of = self.cells.leaves(means)
        rows = [np.flatnonzero(self._leaf_of[labels] == leaf) for leaf in range(self.cells.count)]
        sizes, shape = np.array(list(map(len, rows))), Hierarchy([(0,)], [None], set())
        if len(rows) > 1:
            bases = [
                principal_subspace(points_of(r[:: 1 + len(r) // _SAMPLES_PER_CELL])) for r in rows
            ]
            links = count_links(means[some], self._leaf_of[some], len(rows))
            shape = merge_closest(bases, sizes, links)
        self.leaves, self.parents, self._isolated = shape
        self.sizes = [int(sizes[list(leaves)].sum()) for leaves in self.leaves]
        self.root = len(self.leaves) - 1

    def members(self, node: int) -> Bools:
        """Marks the labels in a node's cells."""
        return np.isin(self._leaf_of, self.leaves[node])

    def path(self, node: int | None) -> Iterator[int]:
        """The node, and then its ancestors."""
        while node is not None:
            yield node
            node = self.parents[node]

    def populations(self) -> list[int]:
        """For each leaf, the lowest isolated node on its path that can be calibrated."""
        large = {n for n in self._isolated if self.members(n).sum() >= _FEWEST_IN_POPULATION}
        lowest = {
            next((node for node in self.path(leaf) if node in large), self.root)
            for leaf in range(self.cells.count)
        }
        # A node that holds others and most of the gallery would be the root all over again.
        above = {up for node in lowest for up in self.path(self.parents[node])}
        half = self.sizes[-1] / 2
        wanted = [n for n in lowest - {self.root} if n not in above or self.sizes[n] <= half]
        return sorted(wanted, key=lambda node: (-self.sizes[node], node))


def _cell_count(counts: Ints) -> int:
    by_samples = min(len(counts) // 2, int(counts.sum()) // _SAMPLES_PER_CELL)
    return min(max(1, len(counts) // _IDENTITIES_PER_CELL, by_samples), _MOST_CELLS)

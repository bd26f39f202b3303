"""Growing an MHT: cut cells, merge them, and find the best node on each cell's path."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyindex.arrays import Bools, Floats, Ints
from pyindex.learning.groups import GroupIndex
from pyindex.learning.mht.cells import VoronoiCells
from pyindex.learning.mht.local_fitting import LocalFitter
from pyindex.learning.mht.merging import Hierarchy, count_links, merge_closest, principal_subspace
from pyindex.learning.mht.tree import Mht, Node
from pyindex.learning.mht.validation import Comparison
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.parallel import parallel_map

# Smaller cells keep a small population apart from the others, and take longer to merge.
_IDENTITIES_PER_CELL = 8
_MOST_CELLS = 32
_MOST_IDENTITIES = 2000  # The cells are cut and linked on this many.
_SUBSPACE_SAMPLES = 100  # A cell's principal subspace is fitted to this many.
# With fewer identities, a population's own calibration is too noisy (benchmarks.mixed).
_FEWEST_IN_POPULATION = 12
# Second opinions are tried for the largest nodes under each of these shares of the gallery.
_OPINION_SHARES = (0.6, 0.3)
_FEWEST_FOR_OPINION = 100  # Samples.
_FEWEST_ERRORS = 7  # No node can be shown to beat a root that makes fewer.
_SIGNIFICANT = 2.5  # Standard errors; above the usual 2 because several trees get the chance.


def grow(fitter: LocalFitter) -> Mht:
    """Unless the height is set, a tree in which no local model answers is cut back to its root."""
    groups, height = GroupIndex.of(fitter.root.labels), fitter.overrides.height
    means = to_unit_sphere(groups.sums(fitter.vectors))
    count = _cell_count(groups.counts) if height is None else min(2**height, len(means))
    tree = _Tree(fitter, means, count).validated()
    return tree if tree.local_models or height is not None else _Tree(fitter, means, 1).validated()


def _cell_count(counts: Ints) -> int:
    by_samples = min(len(counts) // 2, int(counts.sum()) // _FEWEST_FOR_OPINION)
    return min(max(1, len(counts) // _IDENTITIES_PER_CELL, by_samples), _MOST_CELLS)


class _Tree:
    def __init__(self, fitter: LocalFitter, means: Floats, cell_count: int) -> None:
        self._fitter = fitter
        some = np.random.default_rng(0).permutation(len(means))[:_MOST_IDENTITIES]
        self._cells = VoronoiCells.fit(means[some], cell_count)
        self._leaf_of = self._cells.leaves(means)
        sizes = np.bincount(self._leaf_of[fitter.root.labels], minlength=self._cells.count)
        self._shape = Hierarchy([(0,)], [None], set())
        if self._cells.count > 1:
            links = count_links(means[some], self._leaf_of[some], self._cells.count)
            self._shape = merge_closest(list(map(self._basis, range(len(sizes)))), sizes, links)
        self._nodes = [
            Node(parent, leaves, int(sizes[list(leaves)].sum()))
            for parent, leaves in zip(self._shape.parents, self._shape.leaves, strict=True)
        ]
        self._root = len(self._nodes) - 1

    def validated(self) -> Mht:
        """Test the nodes against the root, and fit those that are best for some leaf."""
        shortlists = self._fitter.shortlists
        tested = sum(len(shortlist.truth) for shortlist in shortlists)
        correct = sum(int(np.sum(s.candidates[:, 0] == s.truth)) for s in shortlists)
        self._nodes[-1] = replace(self._nodes[-1], tested=tested, correct=correct)
        gains = self._fit_populations()
        if not gains and tested - correct >= _FEWEST_ERRORS:
            gains = self._fit_opinions()
        return Mht(self._cells, tuple(self._nodes), self._best_nodes(gains))

    def _fit_populations(self) -> dict[int, float]:
        """Give each isolated node a model and a calibration, unless the root is clearly better.

        A tie goes to the node, since only its own calibration gives its strangers the stated rate.
        """
        candidates = self._populations()
        tried = parallel_map(lambda n: self._fitter.try_population(self._members(n)), candidates)
        trials = {node: trial for node, trial in zip(candidates, tried, strict=True) if trial}
        comparisons = {node: trial.comparison for node, trial in trials.items()}
        self._record(comparisons)
        if not trials or Comparison.pooled(list(comparisons.values())).gain < 0:
            return {}
        used = [node for node, c in comparisons.items() if not c.root.beats(c.local, _SIGNIFICANT)]
        models = parallel_map(
            lambda node: self._fitter.fit_population(self._members(node), trials[node]), used
        )
        for node, model in zip(used, models, strict=True):
            self._nodes[node] = replace(self._nodes[node], model=model)
        return {node: 1 / self._nodes[node].sample_count for node in used}  # The lowest is best.

    def _populations(self) -> list[int]:
        """For each leaf, the lowest isolated node on its path that can be calibrated."""
        large = {n for n in self._shape.isolated if self._members(n).sum() >= _FEWEST_IN_POPULATION}
        lowest = {
            next((node for node in self._path(leaf) if node in large), self._root)
            for leaf in range(self._cells.count)
        }
        # A node that holds others and most of the gallery would be the root all over again.
        above = {up for node in lowest for up in list(self._path(node))[1:]}
        half = self._nodes[-1].sample_count / 2
        wanted = [n for n in lowest - {self._root} if n not in above or self._size(n) <= half]
        return sorted(wanted, key=lambda node: (-self._size(node), node))

    def _fit_opinions(self) -> dict[int, float]:
        """Try each level of the tree as a whole, since one node has too few samples to tell."""
        levels = [self._level(share) for share in _OPINION_SHARES]
        if not (candidates := sorted({node for level in levels for node in level})):
            return {}
        self._fitter.root.points  # noqa: B018 (computed once, before the threads need it)
        tried = parallel_map(lambda node: self._fitter.try_opinion(self._members(node)), candidates)
        comparisons = {node: found for node, found in zip(candidates, tried, strict=True) if found}
        self._record(comparisons)
        gains: dict[int, float] = {}
        for level in levels:
            parts = {node: comparisons[node] for node in level if node in comparisons}
            whole = Comparison.pooled(list(parts.values())) if parts else None
            if whole and whole.local.beats(whole.root, _SIGNIFICANT, min_gain=0.004):
                gains |= {node: part.gain for node, part in parts.items() if part.gain > 0}
        used = sorted(set(self._best_nodes(gains).tolist()) - {self._root})
        models = parallel_map(lambda node: self._fitter.fit_opinion(self._members(node)), used)
        for node, model in zip(used, models, strict=True):
            self._nodes[node] = replace(self._nodes[node], model=model)
        return gains

    def _level(self, share: float) -> list[int]:
        """For each leaf, the highest node on its path that holds at most this share."""
        limit, level = share * self._nodes[-1].sample_count, set()
        for leaf in range(self._cells.count):
            level.add([leaf, *(n for n in self._path(leaf) if self._size(n) <= limit)][-1])
        return [
            node
            for node in level - {self._root}
            if self._size(node) >= _FEWEST_FOR_OPINION and self._members(node).sum() > 1
        ]

    def _best_nodes(self, gains: dict[int, float]) -> Ints:
        gains = gains | {self._root: 0}
        paths = map(self._path, range(self._cells.count))
        return np.array([max(path, key=lambda node: gains.get(node, -1)) for path in paths])

    def _record(self, comparisons: dict[int, Comparison]) -> None:
        for index, comparison in comparisons.items():
            node = self._nodes[index]
            self._nodes[index] = Node(
                node.parent, node.leaves, node.sample_count, None, *comparison.counts
            )

    def _path(self, node: int | None) -> Iterator[int]:
        while node is not None:
            yield node
            node = self._nodes[node].parent

    def _size(self, node: int) -> int:
        return self._nodes[node].sample_count

    def _members(self, node: int) -> Bools:
        return np.isin(self._leaf_of, self._nodes[node].leaves)

    def _basis(self, leaf: int) -> Floats:
        rows = np.flatnonzero(self._leaf_of[self._fitter.root.labels] == leaf)
        rows = rows[:: 1 + len(rows) // _SUBSPACE_SAMPLES]
        return principal_subspace(self._fitter.embedding.normalise(self._fitter.reduced(rows)))

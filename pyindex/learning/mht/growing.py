"""Growing an MHT: cut cells, merge them, and find the best node on each cell's path."""

from dataclasses import replace
from functools import partial

import numpy as np

from pyindex.arrays import Ints
from pyindex.learning.mht.local_fitting import LocalFitter
from pyindex.learning.mht.partition import Partition
from pyindex.learning.mht.tree import Mht, Node
from pyindex.learning.mht.validation import Comparison
from pyindex.parallel import parallel_map

# Second opinions are tried for the largest nodes under each of these shares of the gallery.
_OPINION_SHARES = (0.6, 0.3)
_FEWEST_FOR_OPINION = 100  # Samples.
_FEWEST_ERRORS = 7  # No node can be shown to beat a root that makes fewer.
_SIGNIFICANT = 2.5  # Standard errors; above the usual 2 because several trees get the chance.


def grow(fitter: LocalFitter) -> Mht:
    """Unless the height is set, a tree in which no local model answers is cut back to its root."""
    height = fitter.overrides.height
    tree = _Tree(fitter, height).validated()
    return tree if tree.local_models or height is not None else _Tree(fitter, 0).validated()


class _Tree:
    def __init__(self, fitter: LocalFitter, height: int | None) -> None:
        self._fitter = fitter
        self._shape = shape = Partition(fitter.vectors, fitter.root.labels, fitter.points, height)
        self._members = shape.members
        self._nodes = list(map(Node, shape.parents, shape.leaves, shape.sizes))

    def validated(self) -> Mht:
        """Test the nodes against the root, and fit those that are best for some leaf."""
        shortlists = self._fitter.shortlists
        tested = sum(len(shortlist.truth) for shortlist in shortlists)
        correct = sum(int(np.sum(s.candidates[:, 0] == s.truth)) for s in shortlists)
        self._nodes[-1] = replace(self._nodes[-1], tested=tested, correct=correct)
        gains = self._fit_populations()
        if not gains and tested - correct >= _FEWEST_ERRORS:
            gains = self._fit_opinions()
        return Mht(self._shape.cells, tuple(self._nodes), self._best_nodes(gains))

    def _fit_populations(self) -> dict[int, float]:
        """Fit a model and a calibration to each population, if together they match the root.

        Only a node that the root clearly beats is then left out, since a population needs its own
        calibration to hold its strangers to the stated rate.
        """
        candidates = self._shape.populations() if self._fitter.folds else []
        tried = parallel_map(lambda n: self._fitter.try_population(self._members(n)), candidates)
        trials = dict(zip(candidates, tried, strict=True))
        comparisons = {node: trial.comparison for node, trial in trials.items() if trial.comparison}
        self._record(comparisons)
        if not comparisons or not Comparison.pooled(list(comparisons.values())).is_no_worse:
            return {}
        beaten = {node for node, c in comparisons.items() if c.root.beats(c.local, _SIGNIFICANT)}
        used = [node for node in trials if node not in beaten]
        models = parallel_map(
            lambda node: self._fitter.fit_population(self._members(node), trials[node]), used
        )
        for node, model in zip(used, models, strict=True):
            self._nodes[node] = replace(self._nodes[node], model=model)
        # The smallest node on a path gets the highest value, and so answers.
        return {node: 1 / self._nodes[node].sample_count for node in used}

    def _fit_opinions(self) -> dict[int, float]:
        """Try each level of the tree as a whole, since one node has too few samples to tell."""
        levels = [self._level(share) for share in _OPINION_SHARES]
        if not (candidates := sorted({node for level in levels for node in level})):
            return {}
        try_opinion = partial(self._fitter.try_opinion, self._fitter.root.points)
        tried = parallel_map(try_opinion, list(map(self._members, candidates)))
        comparisons = {node: found for node, found in zip(candidates, tried, strict=True) if found}
        self._record(comparisons)
        gains: dict[int, float] = {}
        for level in levels:
            parts = {node: comparisons[node] for node in level if node in comparisons}
            whole = Comparison.pooled(list(parts.values())) if parts else None
            if whole and whole.local.beats(whole.root, _SIGNIFICANT, min_gain=0.004):
                gains |= {node: part.gain for node, part in parts.items() if part.gain > 0}
        used = sorted(set(self._best_nodes(gains).tolist()) - {self._shape.root})
        models = parallel_map(lambda node: self._fitter.fit_opinion(self._members(node)), used)
        for node, model in zip(used, models, strict=True):
            self._nodes[node] = replace(self._nodes[node], model=model)
        return gains

    def _level(self, share: float) -> list[int]:
        return [
            node
            for node in self._shape.level(share)
            if self._shape.sizes[node] >= _FEWEST_FOR_OPINION and self._members(node).sum() > 1
        ]

    def _best_nodes(self, gains: dict[int, float]) -> Ints:
        gains = gains | {self._shape.root: 0}
        paths = map(self._shape.path, range(self._shape.cells.count))
        return np.array([max(path, key=lambda node: gains.get(node, -1)) for path in paths])

    def _record(self, comparisons: dict[int, Comparison]) -> None:
        for index, comparison in comparisons.items():
            node = self._nodes[index]
            self._nodes[index] = Node(
                node.parent, node.leaves, node.sample_count, None, *comparison.counts
            )

"""Growing an MHT: cut cells, merge them, and find the best node on each cell's path."""

from dataclasses import replace

import numpy as np

from pyindex.learning.mht.local_fitting import Comparison, LocalFitter
from pyindex.learning.mht.partition import Partition
from pyindex.learning.mht.tree import Mht, Node
from pyindex.parallel import parallel_map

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
        results = self._fitter.results
        self._nodes[-1] = replace(
            self._nodes[-1], tested=len(results), correct=int(results.is_right.sum())
        )
        used = {*self._fit_populations(), self._shape.root}
        paths = map(self._shape.path, range(self._shape.cells.count))
        best = [next(node for node in path if node in used) for path in paths]
        return Mht(self._shape.cells, tuple(self._nodes), np.array(best))

    def _fit_populations(self) -> list[int]:
        """Fit a model and a calibration to each population, if together they match the root.

        Only a node that the root clearly beats is then left out, since a population needs its own
        calibration to hold its strangers to the stated rate.
        """
        candidates = self._shape.populations() if len(self._fitter.results) else []
        tried = parallel_map(lambda n: self._fitter.try_population(self._members(n)), candidates)
        trials = dict(zip(candidates, tried, strict=True))
        comparisons = {node: trial.comparison for node, trial in trials.items() if trial.comparison}
        self._record(comparisons)
        if not comparisons or not Comparison.pooled(list(comparisons.values())).is_no_worse:
            return []
        beaten = {node for node, c in comparisons.items() if c.root.beats(c.local, _SIGNIFICANT)}
        used = [node for node in trials if node not in beaten]
        models = parallel_map(
            lambda node: self._fitter.fit_population(self._members(node), trials[node]), used
        )
        for node, model in zip(used, models, strict=True):
            self._nodes[node] = replace(self._nodes[node], model=model)
        return used

    def _record(self, comparisons: dict[int, Comparison]) -> None:
        for index, comparison in comparisons.items():
            node = self._nodes[index]
            self._nodes[index] = Node(
                node.parent, node.leaves, node.sample_count, None, *comparison.counts
            )

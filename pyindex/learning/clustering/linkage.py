"""Average linkage of unit vectors, cut where a link could be chance. Nothing here is N x N."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyindex.arrays import Floats, Ints, dense_labels, unit_rows
from pyindex.forking import cached_property
from pyindex.kernels import native
from pyindex.learning.groups import GroupIndex

# These move the F-scores of benchmarks.clusters.
_NEIGHBOURS = 12
_PASSES = 3  # Each later one links the clusters that no sample's neighbours had joined.
_ROBUST_WEIGHT = 1.6
_USUAL_CLUSTERS = 50
# In a few samples, most pairs are of one subject, and would pass for the spread among strangers.
_MOST_DEVIATION, _MOST_ROBUST_DEVIATION = 0.18, 0.15
_SPREAD_SAMPLES = 1000
_COPY_COSINE = 0.8  # Frames of a burst are above it, and most separate photos of a subject below.


@dataclass(frozen=True)
class Linkage:
    vectors: Floats
    neighbours: Callable[[Floats, int], Ints]
    """Finds about so many nearest rows of each unit vector. It may give -1, and the row itself."""
    apart: Ints = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """Pairs of rows that are never in one cluster."""

    def clusters(self, strictness: float) -> Ints:
        """Number the rows by cluster.

        A merge needs a mean cosine of `strictness` times the spread of the cosines between
        strangers. The best of K chance links grows as the root of log K, and so does this limit.
        """
        labels = np.arange(len(self.vectors))
        limit = strictness * self._spread / _growth(_USUAL_CLUSTERS)
        for number in range(_PASSES):
            groups = GroupIndex.of(labels)
            if (count := len(groups.counts)) < 2:
                break
            means = groups.sums(self.vectors)
            means /= groups.counts[:, None]
            edges = self._edges(unit_rows(means)) if number else self._first_edges
            kept, absorbed, links = native.average_linkage(
                means, groups.counts, edges, labels[self.apart], limit * _growth(2)
            )
            passing = np.flatnonzero(links >= limit * _growth(count - np.arange(len(links))))
            if not len(passing):
                break
            labels = _merged(count, kept[: passing[-1] + 1], absorbed[: passing[-1] + 1])[labels]
        return labels

    def near_copies(self) -> Ints:
        """Number the rows so that near copies, such as the frames of a burst, share a number."""
        count = len(self.vectors)
        kept, absorbed, _ = native.average_linkage(
            self.vectors, np.ones(count, np.int64), self._first_edges, self.apart, _COPY_COSINE
        )
        return _merged(count, kept, absorbed)

    @cached_property
    def _spread(self) -> float:
        """The usual deviation follows groups of look-alikes, and the robust one the bulk."""
        some = np.random.default_rng(0).permutation(len(self.vectors))[:_SPREAD_SAMPLES]
        cosines = (self.vectors[some] @ self.vectors[some].T)[np.triu_indices(len(some), 1)]
        if len(cosines) < 3:
            return _MOST_DEVIATION + _ROBUST_WEIGHT * _MOST_ROBUST_DEVIATION
        robust = min(
            1.48 * float(np.median(np.abs(cosines - np.median(cosines)))), _MOST_ROBUST_DEVIATION
        )
        return min(float(cosines.std()), _MOST_DEVIATION) + _ROBUST_WEIGHT * robust

    @cached_property
    def _first_edges(self) -> Ints:
        return self._edges(self.vectors)

    def _edges(self, vectors: Floats) -> Ints:
        others, count = self.neighbours(vectors, _NEIGHBOURS + 1), len(vectors)
        rows = np.arange(count)[:, None]
        codes = np.minimum(rows, others) * count + np.maximum(rows, others)
        return np.column_stack(np.divmod(np.unique(codes[(others >= 0) & (others != rows)]), count))


def _growth(clusters: Any) -> Any:
    """Centring pushes a few clusters apart, so their chance links are lower still."""
    return np.sqrt(np.log(clusters)) - 0.4


def _merged(count: int, kept: Ints, absorbed: Ints) -> Ints:
    parents = np.arange(count)
    parents[absorbed] = kept
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return dense_labels(parents)


def b_cubed(clusters: Ints, truth: Ints) -> float:
    """The harmonic mean of the mean precision and the mean recall of each sample's cluster.

    Bagga and Baldwin, "Entity-Based Cross-Document Coreferencing Using the Vector Space Model".
    """
    clusters, truth = dense_labels(clusters), dense_labels(truth)
    cells = dense_labels(clusters * len(truth) + truth)
    shared = np.bincount(cells)[cells]
    precision, recall = (np.mean(shared / np.bincount(side)[side]) for side in (clusters, truth))
    return float(2 * precision * recall / (precision + recall))

"""The slides' query-driven local models, and their weighted vote."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from pyindex.arrays import Floats, Ints
from pyindex.estimators.base import VectorClassifier
from pyindex.estimators.subspaces import fit_model
from pyindex.learning.folds import sample_folds
from pyindex.neighbours import nearest_euclidean


class QueryDrivenClassifier(VectorClassifier):
    """l-PCA, l-LDA or l-LPP: the nearest neighbour in a subspace fitted to the probe's neighbours.

    The neighbourhood is the smallest whose discriminant power coefficient, the model's D x d
    numbers over the edges of its graph, falls to `power`. It has at most `max_neighbors` samples.
    """

    def __init__(
        self,
        model: str = "lda",
        n_components: int = 16,
        *,
        power: float = 10.0,
        max_neighbors: int = 90,
        shrinkage: float = 0.1,
        graph_neighbors: int = 5,
    ) -> None:
        self.model, self.n_components, self.power = model, n_components, power
        self.max_neighbors, self.shrinkage = max_neighbors, shrinkage
        self.graph_neighbors = graph_neighbors

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self.gallery_, self.labels_ = self._gallery(X, y)
        return self

    def neighbourhoods(self, X: ArrayLike) -> list[Ints]:
        """The gallery rows that each probe's model is fitted to."""
        return self._neighbourhoods(self._probes(X))

    def _neighbourhoods(self, points: Floats) -> list[Ints]:
        edges_wanted = points.shape[1] * self.n_components / self.power
        return [
            rows[: 1 + np.searchsorted(self._edges(self.labels_[rows]), edges_wanted)]
            for rows in nearest_euclidean(points, self.gallery_, self.max_neighbors)
        ]

    def _edges(self, labels: Ints) -> Ints:
        """The edges of the model's graph on the nearest 1, 2, 3... samples."""
        if self.model == "lpp":
            return np.arange(1, len(labels) + 1) * self.graph_neighbors
        linked = (labels[:, None] == labels) | (self.model == "pca")
        return np.cumsum(np.tril(linked, -1).sum(axis=1))

    def _predict(self, points: Floats) -> Ints:
        predicted = np.empty(len(points), np.int64)
        for position, rows in enumerate(self._neighbourhoods(points)):
            near, labels = self.gallery_[rows], self.labels_[rows]
            space = fit_model(
                self.model, near, labels, self.n_components, self.shrinkage, self.graph_neighbors
            )
            probe = space.project(points[[position]])
            predicted[position] = labels[nearest_euclidean(probe, space.project(near)).item()]
        return predicted


class AreaVote(VectorClassifier):
    """A classifier per area of the image, each voting with the log odds of its held-out accuracy.

    An area is the columns of X that describe it. The default is three overlapping bands, as the
    slides' upper, lower and full face are for pixels in row order.
    """

    def __init__(self, estimator: Any = None, areas: Sequence[Any] | None = None) -> None:
        self.estimator, self.areas = estimator, areas

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        points, labels = self._gallery(X, y)
        third = points.shape[1] // 3
        self.areas_ = self.areas or [np.s_[: points.shape[1] - third], np.s_[third:], np.s_[:]]
        self.estimators_ = [self._member().fit(points[:, area], labels) for area in self.areas_]
        self.weights_ = np.array([self._weight(points[:, area], labels) for area in self.areas_])
        return self

    def _member(self) -> Any:
        return QueryDrivenClassifier() if self.estimator is None else clone(self.estimator)

    def _weight(self, points: Floats, labels: Ints) -> float:
        right, wrong = 1, 1  # Laplace's rule keeps the odds finite.
        for kept, held in sample_folds(labels, np.arange(len(labels)), enough=300):
            member = self._member().fit(points[kept], labels[kept])
            correct = member.predict(points[held]) == labels[held]
            right, wrong = right + correct.sum(), wrong + (~correct).sum()
        return max(1e-3, float(np.log(right / wrong * max(1, labels.max()))))

    def _predict(self, points: Floats) -> Ints:
        votes = np.zeros((len(points), len(self.classes_)))
        for area, member, weight in zip(self.areas_, self.estimators_, self.weights_, strict=True):
            votes[np.arange(len(points)), member.predict(points[:, area])] += weight
        winners: Ints = votes.argmax(axis=1)
        return winners

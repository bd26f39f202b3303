"""Zhu Li's query-driven local models, and their weighted vote."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from pyindex.arrays import Floats, Ints
from pyindex.estimators.base import VectorClassifier
from pyindex.estimators.subspaces import class_distances, fit_model
from pyindex.learning.folds import sample_folds
from pyindex.learning.sittings import Sittings
from pyindex.neighbours import nearest_euclidean


class QueryDrivenClassifier(VectorClassifier):
    """l-PCA, l-LDA or l-LPP: the nearest neighbour in a subspace fitted around each probe.

    The subspace is fitted to the probe's nearest samples: the fewest for which the discriminant
    power coefficient falls to `power`. That coefficient is the size of the model, n_features x
    `n_components`, over the number of edges in its graph.

    A class's score in `decision_function` is minus the squared distance to its nearest sample.
    Each probe has its own subspace, so its scores are scaled to give the farthest class among its
    neighbours -1. A class with no sample among them scores -2.

    Parameters
    ----------
    model : {"pca", "lda", "lpp"}
        The kind of subspace.
    n_components : int
        The subspace's largest dimension. LDA takes at most one less than the number of classes.
    power : float
        The coefficient to reach. A lower value takes more neighbours.
    max_neighbors : int
        The most samples that a local model is fitted to.
    shrinkage : float
        The ridge of LDA and LPP, as a share of the scatter's mean eigenvalue.
    graph_neighbors : int
        The neighbours of each sample in LPP's graph.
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
        """Store the gallery. The models are fitted in `predict`, one for each probe.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or SPD matrices (n_samples, ..., D, D)
            The gallery.
        y : array of shape (n_samples,)
            Each sample's class.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If `X` is not a finite table, or `y` is not one class per row.
        """
        self.gallery_, self.labels_ = self._gallery(X, y)
        return self

    def neighbourhoods(self, X: ArrayLike) -> list[Ints]:
        """Find the samples that each probe's model is fitted to.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or SPD matrices (n_samples, ..., D, D)
            The probes.

        Returns
        -------
        list of integer arrays
            Each probe's gallery rows, nearest first.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` is not finite, or has other columns than in `fit`.
        """
        return self._neighbourhoods(self._probes(X))

    def _neighbourhoods(self, points: Floats) -> list[Ints]:
        edges_wanted = points.shape[1] * self.n_components / self.power
        return [
            rows[: 1 + np.searchsorted(self._edges(self.labels_[rows]), edges_wanted)]
            for rows in nearest_euclidean(points, self.gallery_, self.max_neighbors)
        ]

    def _edges(self, labels: Ints) -> Ints:
        """Count the edges of the model's graph on the nearest 1, 2, 3... samples."""
        if self.model == "lpp":
            return np.arange(1, len(labels) + 1) * self.graph_neighbors
        linked = (labels[:, None] == labels) | (self.model == "pca")
        return np.cumsum(np.tril(linked, -1).sum(axis=1))

    def _scores(self, points: Floats) -> Floats:
        scores = np.full((len(points), len(self.classes_)), -2.0)
        for position, rows in enumerate(self._neighbourhoods(points)):
            near, labels = self.gallery_[rows], self.labels_[rows]
            space = fit_model(
                self.model, near, labels, self.n_components, self.shrinkage, self.graph_neighbors
            )
            probe = space.project(points[[position]])
            (distances,) = class_distances(probe, space.project(near), labels, scores.shape[1])
            scores[position, labels] = -distances[labels] / (distances[labels].max() or 1)
        return scores


class AreaVote(VectorClassifier):
    """A weighted vote of one classifier for each area of the image.

    Each classifier's weight, in `weights_`, is the log odds of its held-out accuracy against
    chance. A class's score in `decision_function` is its share of the weighted votes.

    Parameters
    ----------
    estimator : classifier, optional
        It is cloned for each area. The default is `QueryDrivenClassifier()`.
    areas : sequence of slices or index arrays, optional
        The columns of `X` in each area. The default is the first two thirds, the last two thirds
        and all: the upper, lower and full face, for pixels in row order.
    """

    def __init__(self, estimator: Any = None, areas: Sequence[Any] | None = None) -> None:
        self.estimator, self.areas = estimator, areas

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit a classifier to each area, and weigh it by cross-validation.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or SPD matrices (n_samples, ..., D, D)
            The gallery.
        y : array of shape (n_samples,)
            Each sample's class.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If `X` is not a finite table, or `y` is not one class per row.
        """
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
        for kept, held in sample_folds(labels, Sittings(np.arange(len(labels))), enough=300):
            member = self._member().fit(points[kept], labels[kept])
            correct = member.predict(points[held]) == labels[held]
            right, wrong = right + correct.sum(), wrong + (~correct).sum()
        return max(1e-3, float(np.log(right / wrong * max(1, labels.max()))))

    def _scores(self, points: Floats) -> Floats:
        votes = np.zeros((len(points), len(self.classes_)))
        for area, member, weight in zip(self.areas_, self.estimators_, self.weights_, strict=True):
            votes[np.arange(len(points)), member.predict(points[:, area])] += weight
        shares: Floats = votes / self.weights_.sum()
        return shares

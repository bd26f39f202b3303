"""The global PCA, LDA and LPP models, which Zhu Li compares the MHT with."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pyindex.arrays import Floats, Ints
from pyindex.errors import InputError
from pyindex.estimators.base import VectorClassifier
from pyindex.learning.transforms.subspaces import Subspace, lda, lpp, pca
from pyindex.neighbours import SCORES_PER_BLOCK


def fit_model(
    model: str, points: Floats, labels: Ints, dimension: int, shrinkage: float, neighbours: int
) -> Subspace:
    """Fit the subspace that `model` names, or raise `InputError` if it names none."""
    if model == "pca":
        return pca(points, dimension)
    if model == "lda":
        return lda(points, labels, min(dimension, max(1, len(set(labels)) - 1)), shrinkage)
    if model == "lpp":
        return lpp(points, None, dimension, shrinkage, neighbours)
    raise InputError(f"model {model!r}: expected pca, lda or lpp.")


def class_distances(probes: Floats, points: Floats, labels: Ints, classes: int) -> Floats:
    """Return each probe's squared distance to each class's nearest point, or inf if it has none."""
    # Distances from dot products lose digits far from the origin, so it moves to one of the points.
    probes, points = (np.subtract(side, points[0], dtype=np.float64) for side in (probes, points))
    least, step = np.full((classes, len(probes)), np.inf), 1 + SCORES_PER_BLOCK // len(probes)
    for first in range(0, len(points), step):
        block = points[first : first + step]
        partial = np.vecdot(block, block)[:, None] - 2 * block @ probes.T
        np.minimum.at(least, labels[first : first + step], partial)
    distances: Floats = np.maximum(least + np.vecdot(probes, probes), 0).T
    return distances


class SubspaceClassifier(VectorClassifier):
    """A nearest-neighbour classifier in one global subspace.

    A class's score in `decision_function` is minus the squared distance to its nearest sample.

    Parameters
    ----------
    model : {"pca", "lda", "lpp"}
        The kind of subspace.
    n_components : int
        The subspace's largest dimension. LDA takes at most one less than the number of classes.
    shrinkage : float
        The ridge of LDA and LPP, as a share of the scatter's mean eigenvalue.
    n_neighbors : int
        The neighbours of each sample in LPP's graph.
    """

    def __init__(
        self,
        model: str = "lda",
        n_components: int = 32,
        *,
        shrinkage: float = 0.03,
        n_neighbors: int = 5,
    ) -> None:
        self.model, self.n_components = model, n_components
        self.shrinkage, self.n_neighbors = shrinkage, n_neighbors

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the subspace, and project the gallery into it.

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
        InputError
            If `model` is unknown.
        """
        points, self.labels_ = self._gallery(X, y)
        self.subspace_ = fit_model(
            self.model, points, self.labels_, self.n_components, self.shrinkage, self.n_neighbors
        )
        self.gallery_ = self.subspace_.project(points)
        return self

    def project(self, X: ArrayLike) -> Floats:
        """Project probes into the subspace.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or SPD matrices (n_samples, ..., D, D)
            The probes.

        Returns
        -------
        array of shape (n_samples, dimension)
            Their coordinates.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` is not finite, or has other columns than in `fit`.
        """
        points = self._probes(X)
        return self.subspace_.project(points)

    def _scores(self, points: Floats) -> Floats:
        # In float32, a probe's scores would depend on the size of its batch.
        probes = self.subspace_.project(points.astype(np.float64))
        return -class_distances(probes, self.gallery_, self.labels_, len(self.classes_))

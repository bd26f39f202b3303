"""The global PCA, LDA and LPP models that the slides compare the MHT with."""

from typing import Self

from numpy.typing import ArrayLike

from pyindex.arrays import Floats, Ints
from pyindex.errors import InputError
from pyindex.estimators.base import VectorClassifier
from pyindex.learning.transforms.subspaces import Subspace, lda, lpp, pca
from pyindex.neighbours import nearest_euclidean


def fit_model(
    model: str, points: Floats, labels: Ints, dimension: int, shrinkage: float, neighbours: int
) -> Subspace:
    if model == "pca":
        return pca(points, dimension)
    if model == "lda":
        return lda(points, labels, min(dimension, max(1, len(set(labels)) - 1)), shrinkage)
    if model == "lpp":
        return lpp(points, None, dimension, shrinkage, neighbours)
    raise InputError(f"model {model!r}: expected pca, lda or lpp.")


class SubspaceClassifier(VectorClassifier):
    """The nearest neighbour in one subspace: `model` is "pca", "lda" or "lpp"."""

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
        points, self.labels_ = self._gallery(X, y)
        self.subspace_ = fit_model(
            self.model, points, self.labels_, self.n_components, self.shrinkage, self.n_neighbors
        )
        self.gallery_ = self.subspace_.project(points)
        return self

    def project(self, X: ArrayLike) -> Floats:
        points = self._probes(X)
        return self.subspace_.project(points)

    def _predict(self, points: Floats) -> Ints:
        return self.labels_[nearest_euclidean(self.subspace_.project(points), self.gallery_)[:, 0]]

"""Lie-LPP as a transformer of SPD matrices, and the paper's measure of such a reduction."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from pyindex import spd
from pyindex.arrays import Floats, dense_labels, finite_array
from pyindex.errors import InputError
from pyindex.kernels import native
from pyindex.learning.transforms.graph import nearest_neighbours
from pyindex.learning.transforms.lie_lpp import fit_lie_lpp, matrix_size


class LieLPP(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Reduces symmetric positive definite (SPD) matrices from D x D to d x d.

    The map is S -> exp(A' (log S - mean) A), where A keeps neighbouring matrices close. See
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite Matrix
    Lie Group". The paper's own form is `LieLPP(supervised=False, centre=False, ridge=0)`.

    Parameters
    ----------
    n_components : int or float
        The size d, or as a float its share of D.
    n_neighbors : int
        The neighbours of each matrix in the graph.
    supervised : bool
        Whether to link only neighbours of one class, when `fit` is given `y`.
    centre : bool
        Whether to subtract the mean log.
    ridge : float
        What is added to both sides of the eigenproblem (eq. 14), as a share of the total scatter's
        mean eigenvalue.
    """

    def __init__(
        self,
        n_components: float = 0.8,
        *,
        n_neighbors: int = 5,
        supervised: bool = True,
        centre: bool = True,
        ridge: float = 0.1,
    ) -> None:
        self.n_components, self.n_neighbors = n_components, n_neighbors
        self.supervised, self.centre, self.ridge = supervised, centre, ridge

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the map A.

        Parameters
        ----------
        X : array of shape (N, D, D)
            SPD matrices.
        y : array of shape (N,), optional
            Each matrix's class.

        Returns
        -------
        self
            The fitted transformer.

        Raises
        ------
        InputError
            If `X` is not a stack of SPD matrices, `y` has another length, or a parameter is out of
            range.
        """
        logs, asked, labels = _packed_logs(X), self.n_components, None
        full = matrix_size(logs)
        size = int(asked) if isinstance(asked, Integral) else max(1, round(asked * full))
        if not (asked > 0 and size <= full and self.n_neighbors >= 1 and self.ridge >= 0):
            raise InputError(f"{self!r}: expected 0 < d <= {full}, n_neighbors > 0 and ridge >= 0.")
        if self.supervised and y is not None:
            labels = dense_labels(y)
            if labels.shape != (len(logs),):
                raise InputError(f"y: expected {len(logs)} labels, not shape {labels.shape}.")
        self.map_ = fit_lie_lpp(
            logs, labels, size, neighbours=self.n_neighbors, centre=self.centre, ridge=self.ridge
        )
        return self

    @property
    def components_(self) -> Floats:
        """The fitted map A, of shape (D, d)."""
        return np.asarray(self.map_.maps)[0, :, :]

    def transform(self, X: ArrayLike) -> Floats:
        """Reduce the matrices.

        Parameters
        ----------
        X : array of shape (N, D, D)
            SPD matrices.

        Returns
        -------
        array of shape (N, d, d)
            The SPD matrices exp(A' (log S - mean) A).

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        InputError
            If `X` is not a stack of SPD matrices of the size seen in `fit`.
        """
        return spd.expm(self.transform_logs(X))

    def transform_logs(self, X: ArrayLike) -> Floats:
        """Reduce the matrices, and return the logarithms of the results.

        Parameters
        ----------
        X : array of shape (N, D, D)
            SPD matrices.

        Returns
        -------
        array of shape (N, d, d)
            The symmetric matrices A' (log S - mean) A.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        InputError
            If `X` is not a stack of SPD matrices of the size seen in `fit`.
        """
        check_is_fitted(self)
        logs = _packed_logs(X)
        if matrix_size(logs) != len(self.components_):
            raise InputError(f"X: expected matrices of size {len(self.components_)}, as in fit.")
        return native.unpack(self.map_(logs)[:, 0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def neighbourhood_preserving_ratio(before: ArrayLike, after: ArrayLike, k: int = 10) -> float:
    """Measure how well a reduction keeps each sample's nearest neighbours (Li and Lu, eq. 27).

    Parameters
    ----------
    before, after : arrays of shape (N, n) or (N, D, D)
        The same samples before and after the reduction. Rows are compared by Euclidean distance,
        and SPD matrices by log-Euclidean distance.
    k : int
        The number of neighbours, from 1 to N - 1.

    Returns
    -------
    float
        The mean share of a sample's `k` neighbours that are the same on both sides.

    Raises
    ------
    InputError
        If the lengths differ, `k` is out of range, a value is not finite, or a matrix is not SPD.
    """
    arrays = finite_array(before, "before"), finite_array(after, "after")
    if len(arrays[0]) != len(arrays[1]) or not 0 < k < len(arrays[0]):
        raise InputError(f"before and after: expected as many samples in each, and more than {k}.")
    first, second = (
        nearest_neighbours(_packed_logs(a)[:, 0] if a.ndim == 3 else a.astype(float), None, k)[0]
        for a in arrays
    )
    return float((first[:, :, None] == second[:, None]).any(axis=2).mean())


def _packed_logs(stack: ArrayLike) -> Floats:
    logs = spd.logm(stack, name="X")
    if logs.ndim != 3 or not len(logs):
        raise InputError(f"X: expected a stack of shape (N, D, D), not {logs.shape}.")
    return native.pack(logs)[:, None]

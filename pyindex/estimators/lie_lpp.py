"""Lie-LPP as a transformer of SPD matrices, and the paper's measure of such a reduction."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from pyindex import spd
from pyindex.arrays import Floats, dense_labels, finite_array, real_array
from pyindex.errors import InputError
from pyindex.learning.transforms.graph import nearest_neighbours
from pyindex.learning.transforms.lie_lpp import LieLppMap, fit_lie_lpp, matrix_size

_SMALL = 32  # By default, matrices up to this size are kept whole: reducing them saves little.
_SHARE = 0.8


class LieLPP(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Reduces symmetric positive definite (SPD) matrices from D x D to d x d.

    The map is S -> exp(A' (log S - mean) A), where A keeps neighbouring matrices close. See
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite Matrix
    Lie Group". The paper's own form is `LieLPP(supervised=False, centre=False, ridge=0)`.

    A sample is one matrix, a row of `spd.window_logs`, or a matrix for each of R regions, as from
    `regions.covariances`. Each region gets its own A, and all share one graph.

    Parameters
    ----------
    n_components : int or float, optional
        The size d, or as a float its share of D. By default, matrices up to 32 x 32 pass through
        unchanged, and larger ones keep 80% of D. With `centre=False`, as in the paper's form, the
        default is 80% at every size.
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
        n_components: float | None = None,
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
        X : array of shape (N, D, D), (N, R, D, D) or (N, D * (D + 1) // 2)
            SPD matrices, or their packed logs.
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
        logs, labels = _packed_logs(X), None
        asked = _SHARE if self.n_components is None else self.n_components
        full = matrix_size(logs)
        size = int(asked) if isinstance(asked, Integral) else max(1, round(asked * full))
        if not (asked > 0 and size <= full and self.n_neighbors >= 1 and self.ridge >= 0):
            raise InputError(f"{self!r}: expected 0 < d <= {full}, n_neighbors > 0 and ridge >= 0.")
        if self.supervised and y is not None:
            labels = dense_labels(y)
            if labels.shape != (len(logs),):
                raise InputError(f"y: expected {len(logs)} labels, not shape {labels.shape}.")
        if self.n_components is None and self.centre and full <= _SMALL:
            # Even with d = D, centring the logs would change affine-invariant distances.
            identities = np.tile(np.eye(full, dtype=np.float32), (logs.shape[1], 1, 1))
            self.map_ = LieLppMap(np.zeros_like(logs[0]), identities)
            return self
        self.map_ = fit_lie_lpp(
            logs, labels, size, neighbours=self.n_neighbors, centre=self.centre, ridge=self.ridge
        )
        return self

    @property
    def components_(self) -> Floats:
        """The fitted map A, of shape (D, d), or (R, D, d) for several regions."""
        maps = np.asarray(self.map_.maps)
        return maps[0, :, :] if len(maps) == 1 else maps

    def transform(self, X: ArrayLike) -> Floats:
        """Reduce the matrices.

        Parameters
        ----------
        X : array of shape (N, D, D), (N, R, D, D) or (N, D * (D + 1) // 2)
            SPD matrices, or their packed logs.

        Returns
        -------
        array of shape (N, d, d) or (N, R, d, d)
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
        X : array of shape (N, D, D), (N, R, D, D) or (N, D * (D + 1) // 2)
            SPD matrices, or their packed logs.

        Returns
        -------
        array of shape (N, d, d) or (N, R, d, d)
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
        if logs.shape[1:] != self.map_.mean.shape:
            count, size = len(self.map_.mean), matrix_size(self.map_.mean)
            raise InputError(f"X: expected matrices of size {size}, {count} per sample, as in fit.")
        reduced = self.map_(logs)
        return spd.unpack(reduced if np.ndim(X) == 4 else reduced[:, 0])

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
    """Return packed logs of shape (samples, regions, length)."""
    values = real_array(stack, "X")
    if values.ndim in (3, 4) and values.size:
        logs = spd.pack(spd.logm(values, name="X"))
        return logs.reshape(len(logs), -1, logs.shape[-1])
    if values.ndim == 2 and values.size and _are_packed(values):
        return finite_array(values, "X").astype(np.float32)[:, None]
    raise InputError(
        f"X: expected a stack of shape (N, D, D) or (N, R, D, D), or rows of D (D + 1) / 2 packed "
        f"logs, not {values.shape}."
    )


def _are_packed(rows: Floats) -> bool:
    """Whether the rows have a packed length, and are not one symmetric matrix given by mistake."""
    size, length = matrix_size(rows), rows.shape[1]
    is_matrix = len(rows) == length > 1 and np.allclose(rows, rows.T, atol=0)
    return size * (size + 1) // 2 == length and not is_matrix

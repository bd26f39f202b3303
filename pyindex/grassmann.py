"""Subspaces as points of the Grassmann manifold.

A subspace is the span of the columns of an n x p array. The columns must be independent; they need
not be orthonormal. Between subspaces of different dimensions there are as many principal angles
as the smaller has dimensions.

| metric | from the principal angles t |
|---|---|
| `"arc"` | sqrt(sum t^2), the geodesic distance |
| `"projection"` | sqrt(sum sin^2 t) |
| `"binet-cauchy"` | sqrt(1 - prod cos^2 t) |
"""

import numpy as np
from numpy.typing import ArrayLike

from pyindex.arrays import Floats, finite_array
from pyindex.errors import InputError
from pyindex.kernels import native
from pyindex.parallel import thread_count

__all__ = ["distance", "merge", "pairwise_distances", "principal_angles"]


def principal_angles(a: ArrayLike, b: ArrayLike) -> Floats:
    """Compute the principal angles between two subspaces.

    For orthonormal bases A and B of the subspaces::

        cos t_k = the k-th singular value of A'B

    The sines are computed too, so angles near 0 and near pi / 2 are both accurate.

    Parameters
    ----------
    a : array_like, shape (n, p)
        Independent columns that span the first subspace.
    b : array_like, shape (n, q)
        Independent columns that span the second subspace.

    Returns
    -------
    ndarray of float64, shape (min(p, q),)
        The angles in radians, ascending, from 0 to pi / 2.

    Raises
    ------
    InputError
        If an array is not finite, has the wrong shape or has dependent columns, or if the two
        differ in n.

    References
    ----------
    Zhu Li, "Subspace Indexing on Grassmannian Manifold for Large Scale Visual Analytics",
    the slide "Principle Angles Computing".
    """
    return native.principal_angles(*_pair(a, b, ndim=2))


def distance(a: ArrayLike, b: ArrayLike, metric: str = "arc") -> float:
    """Compute the distance between two subspaces.

    For their principal angles t::

        arc           sqrt(sum t^2)
        projection    sqrt(sum sin^2 t)
        binet-cauchy  sqrt(1 - prod cos^2 t)

    Parameters
    ----------
    a : array_like, shape (n, p)
        Independent columns that span the first subspace.
    b : array_like, shape (n, q)
        Independent columns that span the second subspace.
    metric : {"arc", "projection", "binet-cauchy"}, default "arc"
        The function of the principal angles to use.

    Returns
    -------
    float
        The distance, which is 0 if one subspace contains the other.

    Raises
    ------
    InputError
        If `principal_angles` refuses the arrays, or the metric is unknown.

    References
    ----------
    Zhu Li, "Subspace Indexing on Grassmannian Manifold for Large Scale Visual Analytics",
    the slides "Subspace Distance on Grassmannian Manifold".
    """
    return native.grassmann_distance(*_pair(a, b, ndim=2), _metric(metric))


def pairwise_distances(a: ArrayLike, b: ArrayLike | None = None, metric: str = "arc") -> Floats:
    """Compute the distance from each subspace of one stack to each of another.

    The result is::

        D[i, j] = distance(a[i], b[j], metric)

    Parameters
    ----------
    a : array_like, shape (M, n, p)
        M subspaces, each spanned by p independent columns.
    b : array_like, shape (N, n, q), optional
        N subspaces. By default `a` is compared with itself, in half the work.
    metric : {"arc", "projection", "binet-cauchy"}, default "arc"
        The function of the principal angles to use.

    Returns
    -------
    ndarray of float64, shape (M, N)
        The distances. The shape is (M, M) without `b`.

    Raises
    ------
    InputError
        If a stack is empty, is not finite, has the wrong shape or has dependent columns, if the two
        differ in n, or if the metric is unknown.

    References
    ----------
    Zhu Li, "Subspace Indexing on Grassmannian Manifold for Large Scale Visual Analytics",
    the slides "Subspace Distance on Grassmannian Manifold".
    """
    stacks = _pair(a, a if b is None else b, ndim=3)
    return native.grassmann_pairwise(*stacks, _metric(metric), thread_count())


def merge(a: ArrayLike, b: ArrayLike, weights: tuple[float, float] = (1, 1)) -> Floats:
    """Merge two subspaces of the same dimension into one that lies between them.

    Column k is the weighted sum of the paired principal vectors u_k and v_k, normalised::

        m_k = (w_a u_k + w_b v_k) / ||w_a u_k + w_b v_k||

    Equal weights give the midpoint of the geodesic.

    Parameters
    ----------
    a, b : array_like, shape (n, p)
        Independent columns that span each subspace.
    weights : pair of float, default (1, 1)
        The weights w_a and w_b, such as the numbers of samples behind the two subspaces.

    Returns
    -------
    ndarray of float64, shape (n, p)
        An orthonormal basis of the merged subspace.

    Raises
    ------
    InputError
        If `principal_angles` refuses the arrays, their shapes differ, or `weights` is not two
        finite numbers, neither negative and not both zero.

    References
    ----------
    Zhu Li, "Subspace Indexing on Grassmannian Manifold for Large Scale Visual Analytics",
    the slide "Weighted Merging of two subspaces".
    """
    basis_a, basis_b = _pair(a, b, ndim=2)
    if basis_a.shape != basis_b.shape:
        raise InputError(f"a and b: cannot merge shapes {basis_a.shape} and {basis_b.shape}.")
    shares = finite_array(weights, "weights")
    if shares.shape != (2,) or shares.min() < 0 or not shares.any():
        raise InputError("weights: expected two numbers, neither negative and not both zero.")
    return native.grassmann_merge(basis_a, basis_b, shares[0] / shares.sum())


def _metric(name: str) -> "native.Metric":
    metrics = native.Metric.__members__
    if not isinstance(name, str) or name not in metrics:
        raise InputError(f"metric {name!r}: expected one of {', '.join(metrics)}.")
    return metrics[name]


def _pair(a: ArrayLike, b: ArrayLike, ndim: int) -> tuple[Floats, Floats]:
    first = _orthonormal(a, "a", ndim)
    second = first if b is a else _orthonormal(b, "b", ndim)
    if first.shape[-2] != second.shape[-2]:
        raise InputError(f"a and b: shapes {first.shape} and {second.shape} differ in their rows.")
    return first, second


def _orthonormal(columns: ArrayLike, name: str, ndim: int) -> Floats:
    bases = np.ascontiguousarray(finite_array(columns, name), np.float64)
    if bases.ndim != ndim or not bases.size or bases.shape[-2] < bases.shape[-1]:
        expected = "(n, p)" if ndim == 2 else "(count, n, p)"
        raise InputError(f"{name}: expected shape {expected} with n >= p > 0, not {bases.shape}.")
    if np.abs(bases.mT @ bases - np.eye(bases.shape[-1])).max() < 1e-14:
        return bases
    orthonormal, triangle = np.linalg.qr(bases)
    outside_the_others = np.abs(np.diagonal(triangle, axis1=-2, axis2=-1))
    if (outside_the_others <= 1e-12 * np.abs(bases).max(axis=-2)).any():
        raise InputError(f"{name}: the columns are not independent, so they are no basis.")
    return np.ascontiguousarray(orthonormal)

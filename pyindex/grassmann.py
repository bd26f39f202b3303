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
    """The principal angles in radians, ascending, and accurate however small they are."""
    return native.principal_angles(*_pair(a, b, ndim=2))


def distance(a: ArrayLike, b: ArrayLike, metric: str = "arc") -> float:
    """The distance between two subspaces."""
    return native.grassmann_distance(*_pair(a, b, ndim=2), _metric(metric))


def pairwise_distances(a: ArrayLike, b: ArrayLike | None = None, metric: str = "arc") -> Floats:
    """The M x N distances between stacks (M, n, p) and (N, n, q), or within `a` alone."""
    stacks = _pair(a, a if b is None else b, ndim=3)
    return native.grassmann_pairwise(*stacks, _metric(metric), thread_count())


def merge(a: ArrayLike, b: ArrayLike, weights: tuple[float, float] = (1, 1)) -> Floats:
    """An orthonormal basis of the weighted averages of two subspaces' principal vectors."""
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

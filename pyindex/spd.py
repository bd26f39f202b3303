"""Symmetric positive definite (SPD) matrices under the log-Euclidean metric.

Each function takes one D x D matrix or a stack of shape (..., D, D), and works in float64.
Asymmetry at the level of rounding is accepted, and so is a singular covariance: its zero
eigenvalues count as machine epsilon times the largest.
"""

import numpy as np
from numpy.typing import ArrayLike

from pyindex.arrays import Bytes, Floats, finite_array, real_array
from pyindex.errors import InputError
from pyindex.kernels import native
from pyindex.parallel import thread_count

__all__ = ["distance", "expm", "logm", "mean", "product"]

# In the order of `spd::Fault`.
_FAULTS = (
    "",
    "holds NaN or infinity",
    "is not symmetric",
    "has a negative eigenvalue, so it is no covariance",
    "is all zeros",
    "has an exponential too large for float64",
)


def logm(stack: ArrayLike, *, name: str = "stack") -> Floats:
    """The logarithm U diag(log l) U' of each S = U diag(l) U'. Errors call the input `name`."""
    matrices = _squares(stack, name)
    return _checked(*native.spd_log(_flat(matrices), thread_count()), matrices.shape, name)


def expm(stack: ArrayLike) -> Floats:
    """The exponential of each symmetric matrix: the inverse of `logm`."""
    matrices = _squares(stack, "stack")
    return _checked(*native.spd_exp(_flat(matrices), thread_count()), matrices.shape, "stack")


def distance(a: ArrayLike, b: ArrayLike) -> Floats:
    """The geodesic distance ||log A - log B||, with stacks broadcast against each other."""
    logs_a, logs_b = _paired_logs(a, b)
    return native.spd_distance(_flat(logs_a), _flat(logs_b)).reshape(logs_a.shape[:-2])[()]


def product(a: ArrayLike, b: ArrayLike) -> Floats:
    """The group product exp(log A + log B), with stacks broadcast against each other."""
    logs_a, logs_b = _paired_logs(a, b)
    results = native.spd_product(_flat(logs_a), _flat(logs_b), thread_count())
    return _checked(*results, logs_a.shape, "the sum of the logs")


def mean(stack: ArrayLike, weights: ArrayLike | None = None) -> Floats:
    """The Frechet mean exp(mean of log S) of N matrices, shape (N, D, D)."""
    logs = logm(stack)
    if logs.ndim != 3 or not len(logs):
        raise InputError(f"stack: expected shape (N, D, D) with N > 0, not {logs.shape}.")
    shares = np.ones(len(logs)) if weights is None else finite_array(weights, "weights")
    if shares.shape != (len(logs),) or shares.min() < 0 or not shares.any():
        raise InputError(f"weights: expected {len(logs)} numbers, none negative and not all zero.")
    return native.spd_mean(logs, shares / shares.sum())


def _squares(stack: ArrayLike, name: str) -> Floats:
    matrices = real_array(stack, name)
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2] or not matrices.shape[-1]:
        raise InputError(f"{name}: expected square matrices (..., D, D), not {matrices.shape}.")
    return matrices


def _flat(matrices: Floats) -> Floats:
    return matrices.reshape(-1, *matrices.shape[-2:])


def _paired_logs(a: ArrayLike, b: ArrayLike) -> tuple[Floats, ...]:
    logs_a, logs_b = logm(a, name="a"), logm(b, name="b")
    mismatch = InputError(f"a and b: shapes {logs_a.shape} and {logs_b.shape} do not pair up.")
    if logs_a.shape[-1] != logs_b.shape[-1]:
        raise mismatch
    try:
        return np.broadcast_arrays(logs_a, logs_b)
    except ValueError:
        raise mismatch from None


def _checked(results: Floats, faults: Bytes, shape: tuple[int, ...], name: str) -> Floats:
    if faults.any():
        first = int(np.flatnonzero(faults)[0])
        position = [int(i) for i in np.unravel_index(first, shape[:-2])]
        raise InputError(f"{name}{position or ''}: the matrix {_FAULTS[faults[first]]}.")
    return results.reshape(shape)

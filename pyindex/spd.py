"""Symmetric positive definite (SPD) matrices under the log-Euclidean metric.

Each function takes one D x D matrix or a stack of shape (..., D, D), and works in float64.
Asymmetry at the level of rounding is accepted, and so is a singular covariance: its zero
eigenvalues count as machine epsilon times the largest. An eigenvalue is zero if it is within
float64's rounding of zero once every channel has variance 1, so units do not change the rank.
"""

import numpy as np
from numpy.typing import ArrayLike

from pyindex.arrays import Bytes, Floats, finite_array, real_array
from pyindex.errors import InputError
from pyindex.kernels import native
from pyindex.parallel import thread_count

__all__ = ["distance", "expm", "logm", "mean", "median_hausdorff", "product", "window_logs"]

_FAULT_MESSAGES = {
    native.Fault.not_finite: "holds NaN or infinity",
    native.Fault.not_symmetric: "is not symmetric",
    native.Fault.indefinite: "has a negative eigenvalue, so it is no covariance",
    native.Fault.zero: "is all zeros",
    native.Fault.overflow: "has an exponential too large for float64",
}
_ILL_CONDITIONED = native.Fault.ill_conditioned.value  # Such a matrix still has a result.
_EPSILON = np.finfo(np.float64).eps


def logm(stack: ArrayLike, *, name: str = "stack") -> Floats:
    """The logarithm U diag(log l) U' of each S = U diag(l) U'. Errors call the input `name`."""
    matrices = _squares(stack, name)
    logs, faults = native.spd_log(_flat(matrices), thread_count())
    if (doubtful := faults == _ILL_CONDITIONED).any():
        logs[doubtful] = _singular_logs(_flat(matrices)[doubtful], logs[doubtful])
    return _checked(logs, faults, matrices.shape, name)


def raw_logm(stack: ArrayLike, *, name: str = "stack") -> Floats:
    """`logm` without its test of rank: a zero eigenvalue that rounding left positive is kept.

    Stored descriptors are defined by this one, and add a ridge where a matrix may be singular.
    """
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


def window_logs(frames: ArrayLike, length: int, step: int, ridge: float) -> Floats:
    """The logs of the covariances, plus ridge * I, of windows over frames x D channels.

    A row per window holds its log's upper triangle in float32, times sqrt 2 off the diagonal, so
    that Euclidean distances between rows are log-Euclidean ones. Windows shorter than D need no
    D x D decomposition.
    """
    values = finite_array(frames, "frames")
    is_table = values.ndim == 2 and values.size
    if not (is_table and 0 < length <= len(values) and step > 0 and ridge > 0):
        raise InputError(f"frames: expected {length} rows or more, and a positive step and ridge.")
    return native.window_logs(values, length, step, ridge, thread_count())


def median_hausdorff(a: ArrayLike, b: ArrayLike) -> float:
    """Li and Lu's distance (eq. 26) between two sequences, each given as `window_logs` are."""
    first, second = finite_array(a, "a"), finite_array(b, "b")
    are_tables = all(side.ndim == 2 and side.size for side in (first, second))
    if not are_tables or first.shape[1] != second.shape[1]:
        raise InputError(
            f"a and b: expected rows of one length, not {first.shape} and {second.shape}."
        )
    return native.median_hausdorff(first, second)


def _singular_logs(matrices: Floats, logs: Floats) -> Floats:
    """The logs again, from a factor F with FF' = S, for the matrices that lack full rank."""
    size = matrices.shape[-1]
    variances = np.diagonal(matrices, axis1=1, axis2=2).astype(np.float64)
    widest = variances.max(axis=1, keepdims=True)
    scales = np.sqrt(np.where(variances > 0, variances, widest))[..., None]
    values, vectors = _scaled_eigh(matrices, scales)
    # A channel that is nothing but rounding has no scale of its own, and spoils the correlations.
    if (spoilt := values[:, 0] < -1e-5 * values[:, -1]).any():
        scales[spoilt] = np.sqrt(widest[spoilt])[..., None]
        values[spoilt], vectors[spoilt] = _scaled_eigh(matrices[spoilt], scales[spoilt])
    kept = values > (size + 32) * _EPSILON * values[:, -1:]
    factors = (scales * vectors * np.sqrt(values * kept)[:, None])[..., ::-1]
    # The SVD keeps the digits of small channels if the large ones come first.
    stacks, order = np.arange(len(matrices))[:, None], np.argsort(-scales[..., 0])
    bases, roots, _ = np.linalg.svd(factors[stacks, order])
    bases[stacks, order] = bases.copy()
    roots = np.where(kept[:, ::-1] & (roots > 0), roots, np.sqrt(_EPSILON) * roots[:, :1])
    again = (bases * 2 * np.log(roots)[:, None]) @ bases.mT
    return np.where(kept.all(axis=1)[:, None, None], logs, (again + again.mT) / 2)


def _scaled_eigh(matrices: Floats, scales: Floats) -> tuple[Floats, Floats]:
    scaled = matrices / scales / scales.mT
    return np.linalg.eigh((scaled + scaled.mT) / 2)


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
    if faults.any() and (errors := (faults > 0) & (faults != _ILL_CONDITIONED)).any():
        first = int(errors.argmax())
        position = [int(i) for i in np.unravel_index(first, shape[:-2])]
        which = f"{name}{position or ''}: " if name else ""
        raise InputError(f"{which}the matrix {_FAULT_MESSAGES[native.Fault(int(faults[first]))]}.")
    return results.reshape(shape)

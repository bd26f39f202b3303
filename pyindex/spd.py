"""Symmetric positive definite (SPD) matrices under the log-Euclidean metric.

The matrix functions take one D x D matrix or a stack of shape (..., D, D), and work in float64.
Asymmetry at the level of rounding is accepted, and so is a singular covariance: its zero
eigenvalues count as machine epsilon times the largest. An eigenvalue is zero if it is within
float64's rounding of zero once every channel has variance 1, so units do not change the rank.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from pyindex.arrays import Bytes, Floats, finite_array, real_array
from pyindex.errors import InputError
from pyindex.kernels import native
from pyindex.parallel import thread_count

__all__ = [
    "distance",
    "expm",
    "logm",
    "mean",
    "median_hausdorff",
    "pack",
    "product",
    "unpack",
    "window_covariances",
    "window_logs",
]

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
    """Compute the logarithm of each matrix.

    For the eigendecomposition S = U diag(l) U'::

        log S = U diag(log l) U'

    The zero eigenvalues of a singular matrix count as machine epsilon times the largest.

    Parameters
    ----------
    stack : array_like, shape (..., D, D)
        Symmetric positive semidefinite matrices.
    name : str, default "stack"
        What error messages call the input.

    Returns
    -------
    ndarray of float64, shape (..., D, D)
        The logarithms, which are symmetric.

    Raises
    ------
    InputError
        If the input is not real and square, or a matrix is not finite, is not symmetric, has a
        negative eigenvalue or is all zeros. The message gives the position of the first such
        matrix.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", section 2.2.
    """
    matrices = _squares(stack, name)
    logs, faults = native.spd_log(_flat(matrices), thread_count())
    if (doubtful := faults == _ILL_CONDITIONED).any():
        logs[doubtful] = _singular_logs(_flat(matrices)[doubtful], logs[doubtful])
    return _checked(logs, faults, matrices.shape, name)


def raw_logm(stack: ArrayLike, *, name: str = "stack") -> Floats:
    """Compute the logarithm of each matrix, without the rank test of `logm`.

    The formula is the same, U diag(log l) U', but a zero eigenvalue that rounding has left positive
    is used as it is. Stored descriptors are defined by this function, and add a ridge where a
    matrix may be singular.

    Parameters
    ----------
    stack : array_like, shape (..., D, D)
        Symmetric positive semidefinite matrices.
    name : str, default "stack"
        What error messages call the input.

    Returns
    -------
    ndarray of float64, shape (..., D, D)
        The logarithms, which are symmetric.

    Raises
    ------
    InputError
        In the same cases as `logm`.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", section 2.2.
    """
    matrices = _squares(stack, name)
    return _checked(*native.spd_log(_flat(matrices), thread_count()), matrices.shape, name)


def expm(stack: ArrayLike) -> Floats:
    """Compute the exponential of each symmetric matrix, which inverts `logm`.

    For the eigendecomposition T = U diag(l) U'::

        exp T = U diag(exp l) U'

    Parameters
    ----------
    stack : array_like, shape (..., D, D)
        Symmetric matrices, whose eigenvalues may have either sign.

    Returns
    -------
    ndarray of float64, shape (..., D, D)
        The exponentials, which are SPD.

    Raises
    ------
    InputError
        If the input is not real and square, or a matrix is not finite, is not symmetric or has an
        eigenvalue above 700, near which float64 overflows.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", section 2.2.
    """
    matrices = _squares(stack, "stack")
    return _checked(*native.spd_exp(_flat(matrices), thread_count()), matrices.shape, "stack")


def distance(a: ArrayLike, b: ArrayLike) -> Floats:
    """Compute the log-Euclidean geodesic distance between pairs of matrices.

    In the Frobenius norm::

        d(A, B) = ||log A - log B||

    Parameters
    ----------
    a, b : array_like, shape (..., D, D)
        Symmetric positive semidefinite matrices. The leading axes are broadcast against each other.

    Returns
    -------
    ndarray of float64, shape (...)
        The distances, or a scalar for two single matrices.

    Raises
    ------
    InputError
        If `logm` refuses a matrix, the sizes D differ or the leading axes do not broadcast.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", eq. 5, which gives the square of this distance.
    """
    logs_a, logs_b = _paired_logs(a, b)
    return native.spd_distance(_flat(logs_a), _flat(logs_b)).reshape(logs_a.shape[:-2])[()]


def product(a: ArrayLike, b: ArrayLike) -> Floats:
    """Compute the group product of pairs of matrices.

    The product is commutative, and its neutral element is the identity matrix::

        A * B = exp(log A + log B)

    Parameters
    ----------
    a, b : array_like, shape (..., D, D)
        Symmetric positive semidefinite matrices. The leading axes are broadcast against each other.

    Returns
    -------
    ndarray of float64, shape (..., D, D)
        The products, which are SPD.

    Raises
    ------
    InputError
        If `logm` refuses a matrix, the shapes do not pair up or a product overflows.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", section 2.2, for the Lie group and its metric.
    """
    logs_a, logs_b = _paired_logs(a, b)
    results = native.spd_product(_flat(logs_a), _flat(logs_b), thread_count())
    return _checked(*results, logs_a.shape, "the sum of the logs")


def mean(stack: ArrayLike, weights: ArrayLike | None = None) -> Floats:
    """Compute the weighted log-Euclidean mean of matrices.

    This is the Frechet mean, which minimises the weighted sum of squared distances::

        M = exp(sum_i w_i log S_i / sum_i w_i)

    Parameters
    ----------
    stack : array_like, shape (N, D, D)
        At least one symmetric positive semidefinite matrix.
    weights : array_like, shape (N,), optional
        The weights w, which need not add up to 1. By default they are equal.

    Returns
    -------
    ndarray of float64, shape (D, D)
        The mean, which is SPD.

    Raises
    ------
    InputError
        If `logm` refuses a matrix, `stack` is empty or not three-dimensional, or `weights` is not N
        finite numbers, none negative and not all zero.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", section 2.2, for the metric.
    """
    logs = logm(stack)
    if logs.ndim != 3 or not len(logs):
        raise InputError(f"stack: expected shape (N, D, D) with N > 0, not {logs.shape}.")
    shares = np.ones(len(logs)) if weights is None else finite_array(weights, "weights")
    if shares.shape != (len(logs),) or shares.min() < 0 or not shares.any():
        raise InputError(f"weights: expected {len(logs)} numbers, none negative and not all zero.")
    return native.spd_mean(logs, shares / shares.sum())


def pack(stack: ArrayLike) -> Floats:
    """Pack symmetric matrices, such as logarithms, into rows of the same Frobenius norm.

    Parameters
    ----------
    stack : array_like, shape (..., D, D)
        Symmetric matrices.

    Returns
    -------
    ndarray of float32, shape (..., D * (D + 1) // 2)
        Each matrix's upper triangle, row by row, times sqrt(2) off the diagonal.

    Raises
    ------
    InputError
        If the input is not finite and square.
    """
    matrices = _squares(finite_array(stack, "stack"), "stack")
    rows = native.pack(_flat(matrices))
    return rows.reshape(*matrices.shape[:-2], rows.shape[-1])


def unpack(rows: ArrayLike) -> Floats:
    """Restore the symmetric matrices from packed rows, which inverts `pack`.

    Parameters
    ----------
    rows : array_like, shape (..., D * (D + 1) // 2)
        Rows as `pack` and `window_logs` return them.

    Returns
    -------
    ndarray of float64, shape (..., D, D)
        The symmetric matrices.

    Raises
    ------
    InputError
        If a value is not finite, or no matrix packs to the rows' length.
    """
    values = finite_array(rows, "rows")
    size = math.isqrt(2 * values.shape[-1]) if values.ndim else 0
    if not size or size * (size + 1) // 2 != values.shape[-1]:
        raise InputError(f"rows: expected shape (..., D * (D + 1) / 2), not {values.shape}.")
    matrices = native.unpack(values.reshape(-1, values.shape[-1]))
    return matrices.reshape(*values.shape[:-1], size, size)


def window_covariances(frames: ArrayLike, length: int, step: int, ridge: float) -> Floats:
    """Compute the covariance of each sliding window over a time series.

    For a window's frames X, centred on their mean::

        X'X / length + ridge * I

    Parameters
    ----------
    frames : array_like, shape (T, D)
        One row of D channels for each frame.
    length : int
        The number of frames in a window, from 1 to T.
    step : int
        The positive number of frames from one window's start to the next.
    ridge : float
        The positive number that is added to the diagonal of each covariance.

    Returns
    -------
    ndarray of float64, shape ((T - length) // step + 1, D, D)
        The SPD matrices whose packed logarithms `window_logs` returns.

    Raises
    ------
    InputError
        If `frames` is not a finite, non-empty table, or another argument is out of range.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", eq. 1 and section 5.1.
    """
    values = _windowed(frames, length, step, ridge).astype(np.float64)
    windows = sliding_window_view(values, length, axis=0)[::step]
    centred = windows - windows.mean(axis=2, keepdims=True)
    stack: Floats = centred @ centred.mT / length + ridge * np.eye(values.shape[1])
    return stack


def window_logs(frames: ArrayLike, length: int, step: int, ridge: float) -> Floats:
    """Compute the log-covariance of each sliding window over a time series.

    For a window's frames X, centred on their mean::

        log(X'X / length + ridge * I)

    Windows shorter than D need no D x D decomposition.

    Parameters
    ----------
    frames : array_like, shape (T, D)
        One row of D channels for each frame.
    length : int
        The number of frames in a window, from 1 to T.
    step : int
        The positive number of frames from one window's start to the next.
    ridge : float
        The positive number that is added to the diagonal of each covariance.

    Returns
    -------
    ndarray of float32, shape ((T - length) // step + 1, D * (D + 1) // 2)
        Each row is the upper triangle of one window's logarithm, row by row, times sqrt(2) off the
        diagonal. Euclidean distances between rows are therefore log-Euclidean distances.

    Raises
    ------
    InputError
        If `frames` is not a finite, non-empty table, or another argument is out of range.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", eq. 1 and section 5.1.
    """
    values = _windowed(frames, length, step, ridge)
    return native.window_logs(values, length, step, ridge, thread_count())


def median_hausdorff(a: ArrayLike, b: ArrayLike) -> float:
    """Compute the median Hausdorff distance between two sequences of descriptors.

    The distance is the sum over both directions::

        H(a, b) = median_i min_j ||a_i - b_j||
        d(a, b) = H(a, b) + H(b, a)

    Parameters
    ----------
    a : array_like, shape (M, L)
        Packed logarithms, as `window_logs` returns them.
    b : array_like, shape (N, L)
        The packed logarithms of the other sequence.

    Returns
    -------
    float
        The distance, computed in float32.

    Raises
    ------
    InputError
        If `a` or `b` is not a finite, non-empty table, or their rows differ in length.

    References
    ----------
    Yangyang Li and Ruqian Lu, "Locally Preserving Projection on Symmetric Positive Definite
    Matrix Lie Group", eq. 26.
    """
    first, second = finite_array(a, "a"), finite_array(b, "b")
    are_tables = all(side.ndim == 2 and side.size for side in (first, second))
    if not are_tables or first.shape[1] != second.shape[1]:
        raise InputError(
            f"a and b: expected rows of one length, not {first.shape} and {second.shape}."
        )
    return native.median_hausdorff(first, second)


def _windowed(frames: ArrayLike, length: int, step: int, ridge: float) -> Floats:
    values = finite_array(frames, "frames")
    is_table = values.ndim == 2 and values.size
    if not (is_table and 0 < length <= len(values) and step > 0 and ridge > 0):
        raise InputError(f"frames: expected {length} rows or more, and a positive step and ridge.")
    return values


def _singular_logs(matrices: Floats, logs: Floats) -> Floats:
    """Recompute the logs of the rank-deficient matrices from a factor F with FF' = S."""
    size = matrices.shape[-1]
    variances = np.diagonal(matrices, axis1=1, axis2=2).astype(np.float64)
    widest = variances.max(axis=1, keepdims=True)
    scales = np.sqrt(np.where(variances > 0, variances, widest))[..., None]
    values, vectors = _scaled_eigh(matrices, scales)
    # A channel that holds only rounding error makes the correlation matrix indefinite. Such a
    # matrix is scaled by its largest variance instead.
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

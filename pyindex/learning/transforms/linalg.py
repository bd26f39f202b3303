"""The few decompositions that the subspace methods share."""

import numpy as np

from pyindex.arrays import Floats


def generalised_eigh(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Solve A v = l B v with V'BV = I and l ascending, for one pair or for stacks of them."""
    whitening = np.linalg.inv(np.linalg.cholesky(b))
    values, vectors = np.linalg.eigh(whitening @ a @ whitening.mT)
    return values, whitening.mT @ vectors


def ridge_solve(rows: Floats, ridge: float, targets: Floats) -> Floats:
    """Return (R'R + ridge I)^-1 targets for the rows R, through the smaller of R'R and RR'."""
    wide = len(rows) < rows.shape[1]
    gram = (rows @ rows.T if wide else rows.T @ rows).astype(np.float64)
    gram[np.diag_indices_from(gram)] += ridge
    if not wide:
        return np.linalg.solve(gram, targets).astype(rows.dtype)
    explained = np.linalg.solve(gram, rows @ targets).astype(rows.dtype)
    solved: Floats = (targets - rows.T @ explained) / ridge
    return solved


def ridge_predict(rows: Floats, ridge: float, targets: Floats, probes: Floats) -> Floats:
    """What the ridge regression of `targets` on `rows` predicts for `probes`.

    Wide rows take the dual form P R' (RR' + ridge I)^-1 T, which has no width x width matrix.
    """
    if len(rows) >= rows.shape[1]:
        return probes @ ridge_solve(rows, ridge, rows.T @ targets)
    return ridge_solve(rows.T, ridge, rows @ probes.T).T @ targets


def leading_factor(rows: Floats, rank: int) -> Floats:
    """Return F with `rank` columns and FF' close to R'R, by randomised subspace iteration."""
    if rank >= min(rows.shape):
        return np.transpose(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows.T
    mixed = np.random.default_rng(0).standard_normal((len(rows), rank), np.float32)
    factor: Floats = rows.T @ np.linalg.qr(rows @ (rows.T @ mixed))[0]
    return factor


def coordinates(gram: Floats) -> Floats:
    """Return points, one per row, whose dot products are `gram`."""
    jitter = 1e-5 * np.trace(gram) / len(gram) + 1e-20
    return np.linalg.cholesky(gram + jitter * np.eye(len(gram))).astype(np.float32)

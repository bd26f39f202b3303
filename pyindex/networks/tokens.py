"""Covariance descriptors of a network's patch tokens, which an index stores in place of them.

The tokens are projected on fixed directions, so that nothing learned from a gallery is stored and a
refit needs no originals. Lie-LPP then reduces the covariances as it does those of pixels.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from pyindex.arrays import ArrayDict, Floats, quantise, unit_rows
from pyindex.kernels import native

# Stored inputs depend on every constant here. Wider covariances keep more of the tokens, and their
# size grows with the square (benchmarks.networks).
_WIDTH, _STRIP_WIDTH, _STRIPS = 112, 40, 4
_RIDGE = 0.3  # Of the mean eigenvalue.
_CORE, _REACH = 0.19, 0.28  # The deviations of two central Gaussians, as shares of the side.
_WIDTH_IN_FORMAT_0001 = 64


def describe(views: Sequence[Sequence[Floats]]) -> ArrayDict:
    """Pool views of one picture, each of one or two layers of (rows, columns, width) tokens."""
    weights = [_subject_weights(layers[-1]) for layers in views]
    arrays: ArrayDict = {}
    for name, grids in zip(
        ("last", "middle"), reversed(list(zip(*views, strict=True))), strict=False
    ):
        tokens = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
        tokens = tokens @ fixed_directions(len(tokens.T), _WIDTH).astype(np.float32)
        arrays |= _stored_logs(name, tokens, np.concatenate(weights)[None])
        if len(grids[0]) >= _STRIPS:
            strips = np.hstack([_strip_weights(*grid.shape[:2]) for grid in grids])
            arrays |= _stored_logs(f"{name}:strips", tokens[:, :_STRIP_WIDTH], strips)
    return arrays


def _subject_weights(grid: Floats) -> Floats:
    """Weigh a token by how central it is, and by how much it resembles the central ones.

    The background then counts for little, which gains up to 15 points on photos from the field.
    """
    rows, columns, width = grid.shape
    tokens = unit_rows(grid.reshape(-1, width))
    tokens = unit_rows(tokens - tokens.mean(axis=0))
    likeness = tokens @ (np.outer(_bell(rows, _CORE), _bell(columns, _CORE)).ravel() @ tokens)
    standardised = (likeness - likeness.mean()) / (likeness.std() + 1e-12)
    central = np.outer(_bell(rows, _REACH), _bell(columns, _REACH)).ravel()
    weights: Floats = central * (1 + np.tanh(standardised))
    return weights


@cache
def _strip_weights(rows: int, columns: int) -> Floats:
    """Soft horizontal strips, for subjects that stand upright and fill the picture."""
    centres = (np.arange(_STRIPS) + 0.5) / _STRIPS
    bands = [_bell(rows, 0.5 / _STRIPS, centre) for centre in centres]
    return np.array([np.outer(band, _bell(columns, _REACH)).ravel() for band in bands])


def _bell(count: int, deviation: float, centre: float = 0.5) -> Floats:
    positions = (np.arange(count, dtype=np.float32) + 0.5) / count
    return np.exp(-np.square((positions - centre) / deviation) / 2, dtype=np.float32)


def _stored_logs(name: str, tokens: Floats, weights: Floats) -> ArrayDict:
    """log(I + S / ridge) in eight bits, for the second moments S under each row of weights."""
    width, shares = len(tokens.T), weights / weights.sum(axis=1, keepdims=True)
    weighted = unit_rows(tokens) * np.sqrt(shares * (width / _RIDGE))[..., None]
    values, vectors = np.linalg.eigh(weighted.mT @ weighted)
    logs = (vectors * np.log1p(np.maximum(values, 0))[:, None]) @ vectors.mT
    step, steps = quantise(native.pack(logs.astype(np.float64)).astype(np.float32), np.int8, axis=1)
    return {name: steps, f"{name} step": step}


def describe_as_format_0001(grid: Floats) -> ArrayDict:
    tokens = grid.reshape(-1, grid.shape[2]) @ fixed_directions(
        grid.shape[2], _WIDTH_IN_FORMAT_0001
    )
    ridge = 0.01 * (float(np.square(tokens).mean()) or 1)
    return {"tokens": native.window_logs(tokens, len(tokens), 1, ridge, 1)[0, :]}


@cache
def fixed_directions(inputs: int, outputs: int) -> Floats:
    """Return fixed orthonormal columns. NumPy guarantees that this generator never changes."""
    return np.linalg.qr(np.random.RandomState(0).normal(size=(inputs, min(inputs, outputs))))[0]

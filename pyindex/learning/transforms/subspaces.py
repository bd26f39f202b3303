"""Linear subspace models of labelled points: PCA, LDA and LPP."""

from dataclasses import dataclass

import numpy as np

from pyindex.arrays import Floats, Ints, centre_of, dense_labels, unit_rows
from pyindex.learning.groups import GroupIndex
from pyindex.learning.transforms.graph import neighbour_graph
from pyindex.learning.transforms.linalg import leading_factor, ridge_solve

# The weight of variation that the gallery never showed. More weight lowers strangers' scores, but
# adds noise to true matches (benchmarks.accuracy).
_NOVELTY = 0.05


@dataclass(frozen=True)
class Subspace:
    """The map (x - centre) P. Calling it also scales the result to length 1.

    The columns of the projection P come best first, and their lengths carry the model's metric.
    """

    centre: Floats
    projection: Floats
    height: float = 0
    """If it is not 0, results are `lifted` by it."""

    def project(self, points: Floats) -> Floats:
        projected = (points - self.centre) @ self.projection
        return lifted(projected, self.height) if self.height else projected

    def __call__(self, points: Floats) -> Floats:
        return to_unit_sphere(self.project(points))


def lifted(points: Floats, height: float) -> Floats:
    """Prepend a column of `height`, so that angles between rows follow their distances."""
    return np.concatenate([np.full((len(points), 1), height, points.dtype), points], axis=1)


def to_unit_sphere(points: Floats) -> Floats:
    """Scale rows to length 1. A tiny offset gives a direction to a point at the origin."""
    return unit_rows(points + 1e-12)


def pca(points: Floats, dimension: int) -> Subspace:
    """Fit principal component analysis: the `dimension` directions of most variance."""
    centre = centre_of(points)
    factor = leading_factor(points - centre, 2 * dimension + 16)
    return Subspace(centre, _leading_directions(factor, factor, dimension))


def lda(points: Floats, labels: Ints, dimension: int, shrinkage: float) -> Subspace:
    """Fit linear discriminant analysis: the largest l in S_b v = l (S_w + ridge I) v.

    S_b and S_w are the scatters between and within identities. The ridge is `shrinkage` times the
    mean eigenvalue of the total scatter. C identities give C - 1 directions; the rest are the
    leading ones within identities.
    """
    centre = centre_of(points)
    residuals = points - centre
    ridge = _ridge(residuals, shrinkage)
    codes = dense_labels(labels)
    group_index = GroupIndex.of(codes)
    counts = group_index.counts[:, None].astype(points.dtype)
    means = group_index.sums(residuals) / counts
    residuals -= means[codes]

    factor = leading_factor(means * np.sqrt(counts), len(means))
    if (missing := min(dimension + 1, len(points)) - len(means)) > 0:
        factor = np.hstack([factor, leading_factor(residuals, missing)])
    return Subspace(
        centre, _leading_directions(factor, ridge_solve(residuals, ridge, factor), dimension)
    )


def lpp(
    points: Floats, labels: Ints | None, dimension: int, shrinkage: float, neighbours: int = 5
) -> Subspace:
    """Fit locality preserving projections (He and Niyogi): the smallest l in X'LX v = l X'DX v.

    L and D are the Laplacian and the degrees of the neighbourhood graph. X'LX gets a ridge.
    """
    centre = centre_of(points)
    graph = neighbour_graph(points, labels, neighbours)
    degrees = graph.degrees(len(points)) if len(graph.weights) else np.ones(len(points))
    spread = (points - centre) * np.sqrt(degrees, dtype=points.dtype)[:, None]
    steps = points[graph.first] - points[graph.second]
    steps *= np.sqrt(graph.weights, dtype=points.dtype)[:, None]
    factor = leading_factor(spread, len(spread))
    solved = ridge_solve(steps, _ridge(spread, shrinkage), factor)
    return Subspace(centre, _leading_directions(factor, solved, dimension))


def widened(subspace: Subspace, points: Floats, dimension: int, shrinkage: float) -> Subspace:
    """Fill the dimensions that few points leave unused with a random sketch of all the others.

    Without it, whatever is new about a stranger is projected away, and the rest looks familiar.
    """
    width, found = subspace.projection.shape
    if (missing := min(dimension, width) - found) <= 0:
        return subspace
    centred = points - subspace.centre
    ridge = _ridge(centred, shrinkage)
    directions = np.random.default_rng(0).standard_normal((width, missing), np.float32)
    sketch = ridge_solve(centred, ridge, directions) * (_NOVELTY * ridge / missing) ** 0.5
    return Subspace(subspace.centre, np.hstack([subspace.projection, sketch]))


def _ridge(centred: Floats, shrinkage: float) -> float:
    total = float(np.vecdot(centred, centred).sum(dtype=np.float64))
    return shrinkage * (total or 1) / min(len(centred), len(centred[0]))


def _leading_directions(factor: Floats, solved: Floats, dimension: int) -> Floats:
    """Return the leading solutions of FF' v = l B v with V'BV = I, given F and B^-1 F."""
    values, vectors = np.linalg.eigh((factor.T @ solved).astype(np.float64))
    kept = np.flatnonzero(values > max(1e-6 * values[-1], 1e-30))[::-1][:dimension]
    if not len(kept):  # All the points coincide.
        return np.eye(len(factor), min(dimension, len(factor)), dtype=factor.dtype)
    projection: Floats = solved @ (vectors[:, kept] / np.sqrt(values[kept])).astype(solved.dtype)
    return projection

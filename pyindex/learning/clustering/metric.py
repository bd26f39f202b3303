"""The space in which unlabelled samples are clustered, and how strictly they are cut there.

A discriminant subspace would keep only what tells the labelled identities apart. This metric keeps
every direction, and turns down those in which one identity's samples vary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints, dense_labels
from pyindex.learning.clustering.linkage import Linkage, b_cubed
from pyindex.learning.groups import GroupIndex
from pyindex.learning.transforms.embedding import Descriptors, EmbeddingTransform, FeatureTransform
from pyindex.learning.transforms.subspaces import Subspace, pca, to_unit_sphere

# These move the F-scores of benchmarks.clusters.
_DIMENSION = 256
_DAMPING = 3  # A component is divided by the root of its variance plus so many mean variances.
_FEW_SAMPLES = 300  # In fewer, the leading components are more often the identities themselves.
_USUAL_STRICTNESS, _PURE_STRICTNESS = 1.08, 1.8
_STRICTNESSES = (0.5, 0.6, 0.7, 0.85, 1, 1.15, 1.3, 1.5, 1.8)
_HELD_OUT_BIAS = 1.2  # Half of the labels make a weaker metric, which needs a looser cut.
_ROUNDS = 2
_ENOUGH_REPEATS = (
    100  # Labelled samples beyond each identity's first. Fewer get help from clusters.
)
_FEWEST_REPEATS = 20
_FEWEST_IDENTITIES = 8  # To choose the cut on.


@dataclass(frozen=True)
class ClusterMetric:
    embedding: EmbeddingTransform
    strictness: float

    @classmethod
    def fit(
        cls,
        described: Sequence[Descriptors],
        labels: Ints,
        euclidean: bool,
        neighbours: Callable[[Floats, int], Ints],
    ) -> Self:
        """Fit to a few thousand samples, of which those with a label of -1 have none."""
        stages = tuple(FeatureTransform.fit(d, labels, 1, euclidean)[0] for d in described)
        plain = EmbeddingTransform(stages, None)
        points = plain.normalise(plain.reduce([d.values for d in described]))
        damped = _damped(points)
        vectors, known = damped(points), labels >= 0
        whitening = _whitening(vectors[known], labels[known], shrinkage=0.3)
        for _ in range(_ROUNDS if _repeats(labels[known]) < _ENOUGH_REPEATS else 0):
            others = Linkage(to_unit_sphere(vectors[~known] @ whitening), neighbours)
            guessed = labels.copy()
            guessed[~known] = labels.max() + 1 + others.clusters(_PURE_STRICTNESS)
            whitening = _whitening(vectors, guessed, shrinkage=1)
        subspace = Subspace(damped.centre, damped.projection @ whitening)
        strictness = _choose_strictness(vectors[known], dense_labels(labels[known]), neighbours)
        return cls(EmbeddingTransform(stages, subspace), strictness)


def _damped(points: Floats) -> Subspace:
    """The leading components are mostly pose and light, and would decide every cosine."""
    principal = pca(points, _DIMENSION)
    variances = principal.project(points).var(axis=0)
    scales = (
        variances + _DAMPING * max(1, _FEW_SAMPLES / len(points)) * variances.mean() + 1e-12
    ) ** -0.5
    return Subspace(principal.centre, principal.projection * scales)


def _repeats(labels: Ints) -> int:
    return len(labels) - len(np.unique(labels))


def _whitening(vectors: Floats, labels: Ints, shrinkage: float) -> Floats:
    """Whiten by the scatter within identities. The fewer their samples, the more it is shrunk."""
    identity, repeats = np.eye(vectors.shape[1], dtype=np.float32), _repeats(labels)
    if repeats < _FEWEST_REPEATS:
        return identity
    groups = GroupIndex.of(labels := dense_labels(labels))
    residuals = vectors - (groups.sums(vectors) / groups.counts[:, None])[labels]
    scatter = residuals.T @ residuals
    scatter /= np.trace(scatter) / len(scatter) or 1
    ridge = max(shrinkage, 2 * _FEWEST_REPEATS / repeats) * identity
    whitening: Floats = np.linalg.inv(np.linalg.cholesky(scatter + ridge)).T.astype(np.float32)
    return whitening


def _choose_strictness(
    vectors: Floats, labels: Ints, neighbours: Callable[[Floats, int], Ints]
) -> float:
    """Cluster each half of the labelled identities under the other half's metric."""
    repeated = np.bincount(labels) > 2
    if repeated.sum() < _FEWEST_IDENTITIES or _repeats(labels) < _ENOUGH_REPEATS:
        return _USUAL_STRICTNESS
    # Where the halves cannot tell cuts apart, the one nearest to the usual wins.
    scores = -0.02 * np.abs(np.log(np.array(_STRICTNESSES)))
    for side in (0, 1):
        held = repeated[labels] & (np.cumsum(repeated)[labels] % 2 == side)
        whitening = _whitening(vectors[~held], labels[~held], shrinkage=0.3)
        linkage = Linkage(to_unit_sphere(vectors[held] @ whitening), neighbours)
        scores += [b_cubed(linkage.clusters(each), labels[held]) for each in _STRICTNESSES]
    return _HELD_OUT_BIAS * _STRICTNESSES[int(scores.argmax())]

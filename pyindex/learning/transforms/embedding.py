"""From descriptors to the working space, where a cosine says how alike two samples are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, centre_of, unit_rows
from pyindex.learning.folds import subsample
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.transforms.lie_lpp import LieLppMap, fit_lie_lpp, matrix_size
from pyindex.learning.transforms.linalg import coordinates
from pyindex.learning.transforms.subspaces import (
    CompactSubspace,
    Subspace,
    lda,
    to_unit_sphere,
    widened,
)

_LONGEST_WHITENED = 400
_WHITENING_ROWS = 8000
_FEWEST_FOR_LIE_LPP = 300  # Samples; with few regions, as many as have this many in all:
_REGIONS_FOR_LIE_LPP = 5000


@dataclass(frozen=True)
class Descriptors:
    """One feature's descriptors of some samples, shape (samples, regions, length)."""

    values: Floats
    are_logs: bool

    def __getitem__(self, rows: Ints) -> "Descriptors":
        return Descriptors(self.values[rows], self.are_logs)


@dataclass(frozen=True)
class FeatureTransform:
    """What is learned for one feature. Plain vectors have neither part."""

    lie_lpp: LieLppMap | None = None
    whitening: Floats | None = None

    @classmethod
    def fit(cls, described: Descriptors, labels: Ints, keep: float) -> tuple[Self, Floats]:
        """The stage, and the evened descriptors of the samples that it was fitted to."""
        logs = described.values
        if not described.are_logs:
            return cls(), cls().normalise(logs)
        if (partial := _partial(logs)).any():
            whole = logs[~partial]
            logs = _completed(logs, centre_of(whole) if len(whole) else np.zeros_like(logs[0]))
        if keep < 1:
            enough = max(_FEWEST_FOR_LIE_LPP, _REGIONS_FOR_LIE_LPP // logs.shape[1])
            some = subsample(labels, enough, enough // 5)
            lie_lpp = fit_lie_lpp(logs[some], labels[some], max(2, round(keep * matrix_size(logs))))
            lie_lpp = replace(lie_lpp, mean=centre_of(logs))
        else:
            lie_lpp = LieLppMap(centre_of(logs))
        reduced = lie_lpp(logs)
        stage = cls(lie_lpp, _whitening(reduced.reshape(-1, reduced.shape[-1])))
        return stage, stage.normalise(reduced)

    def reduce(self, descriptors: Floats) -> Floats:
        if self.lie_lpp is None:
            return descriptors
        if _partial(descriptors).any():
            descriptors = _completed(descriptors, self.lie_lpp.mean)
        return self.lie_lpp(descriptors)

    def normalise(self, reduced: Floats) -> Floats:
        """One row of length 1 per sample, in which every entry and region has a like say."""
        count, regions, length = reduced.shape
        rows = reduced.reshape(-1, length)
        if self.whitening is not None:
            rows = rows @ self.whitening
        return unit_rows(rows, regions**-0.5).reshape(count, regions * length)


def _partial(logs: Floats) -> Bools:
    unknown: Bools = np.isnan(logs[:, 0].sum(axis=1))
    return unknown


def _completed(logs: Floats, mean: Floats) -> Floats:
    return np.where(np.isnan(logs), mean, logs)


def _whitening(rows: Floats) -> Floats | None:
    """Damps the few ways in which all regions vary most, such as their contrast."""
    if rows.shape[1] > _LONGEST_WHITENED:
        return None
    if len(rows) > _WHITENING_ROWS:
        rows = rows[np.random.default_rng(0).choice(len(rows), _WHITENING_ROWS, replace=False)]
    scatter = (rows.T @ rows).astype(np.float64)
    scatter /= np.trace(scatter) / len(scatter) or 1
    return np.linalg.inv(np.linalg.cholesky(scatter + np.eye(len(scatter)))).T.astype(np.float32)


@dataclass(frozen=True)
class EmbeddingTransform:
    stages: tuple[FeatureTransform, ...]
    subspace: Subspace | CompactSubspace | None

    @classmethod
    def fit(
        cls, described: Sequence[Descriptors], labels: Ints, hyperparameters: Hyperparameters
    ) -> tuple[Self, Floats]:
        """The embedding, and the vectors of the samples that it was fitted to."""
        stages, evened = zip(
            *(FeatureTransform.fit(d, labels, hyperparameters.keep) for d in described), strict=True
        )
        points = _joined(evened)
        subspace = fit_subspace(points, labels, hyperparameters, fill=True)
        return cls(stages, subspace), (subspace or to_unit_sphere)(points)

    def compacted(self) -> Self:
        if not isinstance(self.subspace, Subspace):
            return self
        return replace(self, subspace=CompactSubspace.of(self.subspace))

    def reduce(self, descriptors: Sequence[Floats]) -> list[Floats]:
        return [s.reduce(d) for s, d in zip(self.stages, descriptors, strict=True)]

    def embed(self, reduced: Sequence[Floats]) -> Floats:
        points = _joined([s.normalise(r) for s, r in zip(self.stages, reduced, strict=True)])
        return (self.subspace or to_unit_sphere)(points)

    def __call__(self, descriptors: Sequence[Floats]) -> Floats:
        return self.embed(self.reduce(descriptors))


def fit_subspace(
    points: Floats, labels: Ints, hyperparameters: Hyperparameters, fill: bool
) -> Subspace | None:
    """With `fill`, it gets all its dimensions even from few points."""
    if hyperparameters.no_projection:
        return None
    subspace = lda(points, labels, hyperparameters.dimension, hyperparameters.shrinkage)
    return (
        widened(subspace, points, hyperparameters.dimension, hyperparameters.shrinkage)
        if fill
        else subspace
    )


class Unreduced:
    """Features' evened descriptors without Lie-LPP, which no label has touched.

    The subspace is then the only stage that a fold must refit, and dot products are all it needs.
    """

    def __init__(self, described: Mapping[str, Descriptors]) -> None:
        self._described, self._grams = described, dict[str, Floats]()

    def points(self, features: Sequence[str]) -> Floats:
        """A row per sample, with no more columns than there are rows."""
        values = [self._described[name].values for name in features]
        if sum(v[0].size for v in values) < len(values[0]):
            return _joined([self._evened(name) for name in features])
        return coordinates(np.sum([self._gram(name) for name in features], axis=0))

    def _evened(self, name: str) -> Floats:
        described = self._described[name]
        return FeatureTransform.fit(described, np.zeros(len(described.values), np.int64), keep=1)[1]

    def _gram(self, name: str) -> Floats:
        if name not in self._grams:
            points = self._evened(name)
            if points.shape[1] < 2 * len(points):  # Near singular, so rounding could spoil it.
                points = points.astype(np.float64)
            self._grams[name] = points @ points.T
        return self._grams[name]


def _joined(blocks: Sequence[Floats]) -> Floats:
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

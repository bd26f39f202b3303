"""From descriptors to the working space, where a cosine says how alike two samples are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, centre_of, quantise, unit_rows
from pyindex.learning.folds import subsample
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.transforms.lie_lpp import LieLppMap, fit_lie_lpp, matrix_size
from pyindex.learning.transforms.linalg import coordinates
from pyindex.learning.transforms.subspaces import (
    Subspace,
    lda,
    lifted,
    to_unit_sphere,
    widened,
)

_LONGEST_WHITENED = 400  # Longer descriptors are not whitened: the cost grows with length squared.
_HEIGHT = 1  # In radii of the data. Higher follows distances more closely, and crowds the scores.
_WHITENING_ROWS = 8000  # More rows give a steadier estimate and a slower fit.
# Lie-LPP is fitted on this many samples, or on enough to hold this many regions if that is more.
_FEWEST_FOR_LIE_LPP = 300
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
    """Lie-LPP and whitening, as learned for one feature. Plain vectors need neither."""

    lie_lpp: LieLppMap | None = None
    whitening: Floats | None = None
    radius: float = 0
    """If it is not 0, descriptors are divided by it and lifted, and not scaled to length 1."""

    @classmethod
    def fit(
        cls, described: Descriptors, labels: Ints, keep: float, euclidean: bool = False
    ) -> tuple[Self, Floats]:
        """Fit the transform, and return it with the samples' normalised descriptors."""
        logs = described.values
        if not described.are_logs:
            return cls(), cls().normalise(logs)
        if (incomplete := _has_missing(logs)).any():
            whole = logs[~incomplete]
            logs = _imputed(logs, centre_of(whole) if len(whole) else np.zeros_like(logs[0]))
        if keep < 1:
            enough = max(_FEWEST_FOR_LIE_LPP, _REGIONS_FOR_LIE_LPP // logs.shape[1])
            some = subsample(labels, enough, enough // 5)
            lie_lpp = fit_lie_lpp(logs[some], labels[some], max(2, round(keep * matrix_size(logs))))
            lie_lpp = replace(lie_lpp, mean=centre_of(logs))
        else:
            lie_lpp = LieLppMap(centre_of(logs))
        reduced = lie_lpp(logs)
        if euclidean:
            stage = cls(lie_lpp, radius=_radius(reduced.reshape(len(reduced), -1)))
        else:
            stage = cls(lie_lpp, _whitening(reduced.reshape(-1, reduced.shape[-1])))
        return stage, stage.normalise(reduced)

    def reduce(self, descriptors: Floats) -> Floats:
        """Centre the logs and apply Lie-LPP. Missing (NaN) entries take the gallery's mean."""
        if self.lie_lpp is None:
            return descriptors
        if _has_missing(descriptors).any():
            descriptors = _imputed(descriptors, self.lie_lpp.mean)
        return self.lie_lpp(descriptors)

    def whiten(self, reduced: Floats) -> Floats:
        if self.whitening is None:
            return reduced
        return (reduced.reshape(-1, reduced.shape[2]) @ self.whitening).reshape(reduced.shape)

    def normalise(self, reduced: Floats) -> Floats:
        """Whiten the regions, scale them to equal length, and join them into one unit row."""
        count, regions, length = reduced.shape
        if self.radius:
            return lifted(reduced.reshape(count, regions * length) / self.radius, _HEIGHT)
        return unit_rows(self.whiten(reduced), regions**-0.5).reshape(count, regions * length)


def _radius(centred: Floats) -> float:
    return float(np.sqrt(np.vecdot(centred, centred).mean())) or 1


def _has_missing(logs: Floats) -> Bools:
    unknown: Bools = np.isnan(logs[:, 0].sum(axis=1))
    return unknown


def _imputed(logs: Floats, mean: Floats) -> Floats:
    return np.where(np.isnan(logs), mean, logs)


def _whitening(rows: Floats) -> Floats | None:
    """Return W with W'(S + I)W = I, where S is the rows' scatter with a mean eigenvalue of 1.

    This damps the few directions in which all regions vary most, such as their contrast.
    """
    if rows.shape[1] > _LONGEST_WHITENED:
        return None
    if len(rows) > _WHITENING_ROWS:
        rows = rows[np.random.default_rng(0).choice(len(rows), _WHITENING_ROWS, replace=False)]
    scatter = (rows.T @ rows).astype(np.float64)
    scatter /= np.trace(scatter) / len(scatter) or 1
    return np.linalg.inv(np.linalg.cholesky(scatter + np.eye(len(scatter)))).T.astype(np.float32)


@dataclass(frozen=True)
class EmbeddingTransform:
    """Maps descriptors to unit vectors: a transform for each feature, then one subspace."""

    stages: tuple[FeatureTransform, ...]
    subspace: Subspace | None

    @classmethod
    def fit(
        cls, described: Sequence[Descriptors], labels: Ints, hyperparameters: Hyperparameters
    ) -> tuple[Self, Floats]:
        """Fit the transform, and return it with the samples' vectors."""
        stages, normalised = zip(
            *(
                FeatureTransform.fit(d, labels, hyperparameters.keep, hyperparameters.euclidean)
                for d in described
            ),
            strict=True,
        )
        points = _concatenated(normalised)
        subspace = fit_subspace(points, labels, hyperparameters, fill=True)
        return cls(stages, subspace), (subspace or to_unit_sphere)(points)

    @property
    def is_plain(self) -> bool:
        """Whether it only scales one plain vector to length 1."""
        return self.subspace is None and len(self.stages) == 1 and not self.stages[0].lie_lpp

    def rounded(self) -> Self:
        """Round the projection to the 16 bits an entry in which it is stored."""
        if self.subspace is None:
            return self
        step, steps = quantise(self.subspace.projection, np.int16, axis=0)
        return replace(self, subspace=replace(self.subspace, projection=steps * step))

    def reduce(self, descriptors: Sequence[Floats]) -> list[Floats]:
        """Return each feature's reduced descriptors, which are what the index stores."""
        return [s.reduce(d) for s, d in zip(self.stages, descriptors, strict=True)]

    def normalise(self, reduced: Sequence[Floats]) -> Floats:
        """Join reduced descriptors into the points that the subspace is applied to, a row each."""
        return _concatenated([s.normalise(r) for s, r in zip(self.stages, reduced, strict=True)])

    def project(self, points: Floats) -> Floats:
        """Map those points to unit vectors, with shape (samples, dimension)."""
        return (self.subspace or to_unit_sphere)(points)

    def embed(self, reduced: Sequence[Floats]) -> Floats:
        return self.project(self.normalise(reduced))

    def remoteness(self, reduced: Sequence[Floats]) -> Floats:
        """The log of each sample's whitened distance from the gallery's mean. Vectors have NaN."""
        logs = [s.whiten(r) for s, r in zip(self.stages, reduced, strict=True) if s.lie_lpp]
        if not logs:
            return np.full(len(reduced[0]), np.nan)
        squares = sum(np.vecdot(values, values).sum(axis=1) for values in logs)
        remoteness: Floats = np.log(squares + 1e-30) / 2
        return remoteness

    def __call__(self, descriptors: Sequence[Floats]) -> Floats:
        return self.embed(self.reduce(descriptors))


def fit_subspace(
    points: Floats, labels: Ints, hyperparameters: Hyperparameters, fill: bool
) -> Subspace | None:
    """Fit the discriminant subspace, or return None if the hyperparameters ask for none.

    With `fill`, dimensions that few points leave unused are filled by `widened`.
    """
    if hyperparameters.no_projection:
        return None
    dimension, shrinkage = (
        hyperparameters.dimension - hyperparameters.euclidean,
        hyperparameters.shrinkage,
    )
    subspace = lda(points, labels, dimension, shrinkage)
    if fill:
        subspace = widened(subspace, points, dimension, shrinkage)
    if hyperparameters.euclidean:
        return replace(subspace, height=_HEIGHT * _radius(subspace.project(points)))
    return subspace


class Unreduced:
    """Normalised descriptors without Lie-LPP, which do not depend on the labels.

    The subspace is then the only stage that a fold must refit, and it needs only dot products.
    """

    def __init__(self, described: Mapping[str, Descriptors], euclidean: bool) -> None:
        self._described, self._euclidean, self._grams = described, euclidean, dict[str, Floats]()

    def points(self, features: Sequence[str]) -> Floats:
        """Return a row per sample, with the descriptors' dot products and no more columns than
        rows.
        """
        values = [self._described[name].values for name in features]
        if sum(v[0].size for v in values) < len(values[0]):
            return _concatenated([self._normalised(name) for name in features])
        return coordinates(np.sum([self._gram(name) for name in features], axis=0))

    def _normalised(self, name: str) -> Floats:
        described = self._described[name]
        return FeatureTransform.fit(
            described, np.zeros(len(described.values), np.int64), 1, self._euclidean
        )[1]

    def _gram(self, name: str) -> Floats:
        if name not in self._grams:
            points = self._normalised(name)
            if points.shape[1] < 2 * len(points):  # Near singular, so rounding could spoil it.
                points = points.astype(np.float64)
            self._grams[name] = points @ points.T
        return self._grams[name]


def _concatenated(blocks: Sequence[Floats]) -> Floats:
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

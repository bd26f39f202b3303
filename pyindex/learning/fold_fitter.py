"""Refitting the supervised stages on part of a gallery, so that the rest can test them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.forking import cached_property
from pyindex.learning.calibration.constants import FEWEST_IDENTITIES
from pyindex.learning.folds import Fold, identity_folds, sample_folds, subsample
from pyindex.learning.held_out import HeldOut
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.sittings import Sittings
from pyindex.learning.transforms.embedding import (
    Descriptors,
    EmbeddingTransform,
    Unreduced,
    fit_subspace,
)
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.parallel import parallel_map

DECOYS = 24
_FITTED_DECOYS = 6
# From this many samples, folds share the unsupervised stages, which saves build time.
_LARGE_GALLERY = 500
_MOST_PROBES = 2000  # More probes per fold give steadier estimates and a slower build.
_ENOUGH_STRANGERS = 1500  # The same, over all open-set folds.


class OpenSetFold(NamedTuple):
    """Strangers, under a model that was fitted to the other identities alone."""

    results: HeldOut
    vectors: Floats
    rivals: int
    """How many those others are."""


@dataclass(frozen=True)
class FoldFitter:
    """Refits every supervised stage on part of the gallery. Labels run from 0 without gaps."""

    described: Sequence[Descriptors]
    """An entry for each feature."""
    labels: Ints
    sittings: Sittings
    hyperparameters: Hyperparameters
    sample_ids: Ints
    identity_ids: Ints
    """The id of each row, and of each label."""
    decoys: Sequence[Descriptors] | None = None
    """Noise that is fitted with a gallery of few identities, whose own mean is a poor centre."""

    @property
    def has_few_identities(self) -> bool:
        return bool(self.labels.max() + 1 < FEWEST_IDENTITIES)

    @cached_property
    def points(self) -> Floats:
        """A row for each sample, with its descriptors' dot products. No label went into it."""
        chosen = self.hyperparameters
        described = dict(zip(chosen.features, self.described, strict=True))
        return Unreduced(described, chosen.euclidean).points(chosen.features)

    @property
    def _refits_subspace_alone(self) -> bool:
        chosen = self.hyperparameters
        is_large = len(self.labels) >= max(_LARGE_GALLERY, 2 * chosen.dimension)
        return chosen.keep == 1 and is_large and not self.has_few_identities

    def fit(self, rows: Ints) -> tuple[EmbeddingTransform, Floats]:
        """Fit an embedding transform to these rows, and return it with their vectors."""
        described, labels = [d[rows] for d in self.described], self.labels[rows]
        if self.decoys and self.has_few_identities:
            described = [
                Descriptors(np.concatenate([d.values, noise.values[:_FITTED_DECOYS]]), d.are_logs)
                for d, noise in zip(described, self.decoys, strict=True)
            ]
            labels = np.concatenate([labels, labels.max() + 1 + np.arange(_FITTED_DECOYS)])
        embedding, vectors = EmbeddingTransform.fit(described, labels, self.hyperparameters)
        return embedding, vectors[: len(rows)]

    @cached_property
    def closed_set_folds(self) -> list[Fold]:
        """The folds that hold out some samples of each identity."""
        return [
            Fold(kept, np.random.default_rng(0).permutation(held)[:_MOST_PROBES])
            for kept, held in sample_folds(self.labels, self.sittings)
        ]

    def test(self, folds: Sequence[Fold]) -> HeldOut:
        """Fit each fold, and score its held-out samples. The table has rows and labels."""
        fitted = zip(folds, self._hold_out_each(folds), strict=True)
        return HeldOut.joined([self._scored(fold, *vectors) for fold, vectors in fitted])

    def _scored(self, fold: Fold, gallery: Floats, probes: Floats) -> HeldOut:
        labels, scoring = self.labels, self.hyperparameters.scoring
        return HeldOut.scored(
            gallery, labels[fold.kept], probes, fold.held, labels[fold.held], scoring
        )

    def open_set_folds(self, most_strangers: int) -> list[OpenSetFold]:
        """Fit the folds that hold out whole identities, with up to so many strangers in each."""
        folds = identity_folds(self.labels, enough=min(most_strangers, _ENOUGH_STRANGERS))
        folds = [
            Fold(kept, held[subsample(self.labels[held], min(most_strangers, _MOST_PROBES), 1)])
            for kept, held in folds
        ]
        return [
            OpenSetFold(
                self._scored(fold, gallery, strangers),
                strangers,
                len(set(self.labels[fold.kept].tolist())),
            )
            for fold, (gallery, strangers) in zip(folds, self._hold_out_each(folds), strict=True)
        ]

    def hold_out(self, fold: Fold) -> tuple[Floats, Floats]:
        """Fit to the fold's kept rows, and return the vectors of its kept and held-out rows."""
        embedding, gallery = self.fit(fold.kept)
        return gallery, embedding([d.values[fold.held] for d in self.described])

    def _hold_out_each(self, folds: Sequence[Fold]) -> list[tuple[Floats, Floats]]:
        if not self._refits_subspace_alone:
            return parallel_map(self.hold_out, folds)
        points = self.points

        def project(fold: Fold) -> tuple[Floats, Floats]:
            kept, held = project_fold(points, self.labels, fold, self.hyperparameters, fill=True)
            return to_unit_sphere(kept), to_unit_sphere(held)

        return parallel_map(project, folds)


def project_fold(
    points: Floats, labels: Ints, fold: Fold, hyperparameters: Hyperparameters, fill: bool
) -> tuple[Floats, Floats]:
    """Fit the subspace to a fold's kept points, and project the kept and the held-out ones."""
    kept, held = points[fold.kept], points[fold.held]
    subspace = fit_subspace(kept, labels[fold.kept], hyperparameters, fill)
    return (subspace.project(kept), subspace.project(held)) if subspace else (kept, held)

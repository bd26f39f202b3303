"""A model: the embedding transform, the MHT and the calibration that are fitted to one gallery."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pyindex.arrays import Floats, Ints, dense_labels
from pyindex.learning.calibration.thresholds import Calibration, OpenSetFold, score_strangers
from pyindex.learning.folds import Fold, identity_folds, sample_folds
from pyindex.learning.groups import GroupIndex
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.mht.tree import Mht
from pyindex.learning.mht.validation import ClosedSetFold
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.transforms.embedding import (
    Descriptors,
    EmbeddingTransform,
    Unreduced,
    fit_subspace,
)
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.parallel import parallel_map

FEWEST_IDENTITIES = 6  # With fewer, none can be held out as a stranger.
DECOYS = 24
_FITTED_DECOYS = 6
# From this many samples, folds share the unsupervised stages, which saves build time.
_LARGE_GALLERY = 500
_MOST_PROBES = 2000  # More probes per fold give steadier estimates and a slower build.


@dataclass(frozen=True)
class Model:
    """Everything that is learned from a gallery."""

    hyperparameters: Hyperparameters
    embedding: EmbeddingTransform
    mht: Mht
    calibration: Calibration

    @property
    def width(self) -> int:
        """The working space's dimension."""
        return len(self.mht.tree.axes)

    @classmethod
    def fit(
        cls,
        described: Sequence[Descriptors],
        decoys: Sequence[Descriptors],
        labels: Ints,
        groups: Ints,
        hyperparameters: Hyperparameters,
        height: int | None,
        known_threshold: float | None = None,
    ) -> Self:
        """`decoys` are `DECOYS` inputs of pure noise, which every gallery must turn away."""
        labels, scoring = dense_labels(labels), hyperparameters.scoring
        few = labels.max() + 1 < FEWEST_IDENTITIES
        embedding, mht, vectors, fitter, folds = fit_uncalibrated(
            described, labels, groups, hyperparameters, height, decoys
        )
        embedding = embedding.rounded()
        if not few:
            return cls(
                hyperparameters, embedding, mht, Calibration.fit(fitter.open_set_folds(), scoring)
            )

        def scores(gallery: Floats, owners: Ints, probes: Floats) -> Floats:
            return score_strangers(
                IdentityScorer.of(gallery, GroupIndex.of(owners)), probes, scoring
            )

        impostors = scores(vectors, labels, embedding([d.values for d in decoys])).ravel()
        held_out = (scores(t.gallery, labels[t.kept], t.probes).max(axis=1) for t in folds)
        genuine = np.concatenate([impostors[:0], *held_out])
        if hyperparameters.no_projection and known_threshold:
            return cls(hyperparameters, embedding, mht, Calibration.fixed(known_threshold))
        if hyperparameters.no_projection:
            # Nothing pushed the identities apart, so each is the others' stranger.
            some = np.arange(0, len(labels), 1 + len(labels) // _MOST_PROBES)
            across = scores(vectors, labels, vectors[some])
            is_other = labels[some, None] != np.arange(labels.max() + 1)
            impostors = np.append(impostors, across[is_other])
        return cls(hyperparameters, embedding, mht, Calibration.rough(impostors, genuine))


@dataclass(frozen=True)
class FoldFitter:
    """Refits every supervised stage on part of the gallery. Labels run from 0 without gaps."""

    described: Sequence[Descriptors]
    labels: Ints
    hyperparameters: Hyperparameters
    decoys: Sequence[Descriptors] | None = None
    """Noise that is fitted with a gallery of few identities, whose own mean is a poor centre."""
    points: Floats | None = None
    """Points from `Unreduced`, for a gallery so large that folds need refit only the subspace."""

    def fit(self, rows: Ints) -> tuple[EmbeddingTransform, Floats]:
        """Fit an embedding transform to these rows, and return it with their vectors."""
        described, labels = [d[rows] for d in self.described], self.labels[rows]
        if self.decoys:
            described = [
                Descriptors(np.concatenate([d.values, noise.values[:_FITTED_DECOYS]]), d.are_logs)
                for d, noise in zip(described, self.decoys, strict=True)
            ]
            labels = np.concatenate([labels, labels.max() + 1 + np.arange(_FITTED_DECOYS)])
        embedding, vectors = EmbeddingTransform.fit(described, labels, self.hyperparameters)
        return embedding, vectors[: len(rows)]

    def closed_set_folds(self, groups: Ints) -> list[ClosedSetFold]:
        """Fit the folds that hold out some samples of each identity."""

        def fit_fold(fold: Fold) -> ClosedSetFold:
            held = np.random.default_rng(0).permutation(fold.held)[:_MOST_PROBES]
            return ClosedSetFold(
                fold.kept, *self.hold_out(Fold(fold.kept, held)), self.labels[held]
            )

        return parallel_map(fit_fold, sample_folds(self.labels, groups))

    def open_set_folds(self) -> list[OpenSetFold]:
        """Fit the folds that hold out whole identities."""

        def fit_fold(fold: Fold) -> OpenSetFold:
            gallery, strangers = self.hold_out(fold)
            return OpenSetFold(gallery, self.labels[fold.kept], strangers, self.labels[fold.held])

        return parallel_map(fit_fold, identity_folds(self.labels))

    def hold_out(self, fold: Fold) -> tuple[Floats, Floats]:
        """Fit to the fold's kept rows, and return the vectors of its kept and held-out rows."""
        if self.points is not None:
            kept, held = project_fold(
                self.points, self.labels, fold, self.hyperparameters, fill=True
            )
            return to_unit_sphere(kept), to_unit_sphere(held)
        embedding, gallery = self.fit(fold.kept)
        return gallery, embedding([d.values[fold.held] for d in self.described])


def project_fold(
    points: Floats, labels: Ints, fold: Fold, hyperparameters: Hyperparameters, fill: bool
) -> tuple[Floats, Floats]:
    """Fit the subspace to a fold's kept points, and project the kept and the held-out ones."""
    kept, held = points[fold.kept], points[fold.held]
    subspace = fit_subspace(kept, labels[fold.kept], hyperparameters, fill)
    return (subspace.project(kept), subspace.project(held)) if subspace else (kept, held)


class UncalibratedModel(NamedTuple):
    """An embedding and its MHT, with the gallery's vectors and the folds that calibration uses."""

    embedding: EmbeddingTransform
    mht: Mht
    vectors: Floats
    fitter: FoldFitter
    folds: list[ClosedSetFold]


def fit_uncalibrated(
    described: Sequence[Descriptors],
    labels: Ints,
    groups: Ints,
    hyperparameters: Hyperparameters,
    height: int | None,
    decoys: Sequence[Descriptors] | None = None,
) -> UncalibratedModel:
    """Fit the embedding to a gallery, then grow the MHT and validate it on held-out samples.

    `described` has one entry per feature, and `labels` run from 0 without gaps. Samples that share
    one of `groups` are held out together. A `height` of None is chosen on the folds. `decoys` are
    used only with fewer than `FEWEST_IDENTITIES` identities.
    """
    few = labels.max() + 1 < FEWEST_IDENTITIES
    fitter = FoldFitter(described, labels, hyperparameters, decoys if few else None)
    embedding, vectors = fitter.fit(np.arange(len(labels)))
    large = len(labels) >= max(_LARGE_GALLERY, 2 * hyperparameters.dimension)
    if hyperparameters.keep == 1 and large and not few:
        unreduced = Unreduced(dict(zip(hyperparameters.features, described, strict=True)))
        fitter = replace(fitter, points=unreduced.points(hyperparameters.features))
    folds = fitter.closed_set_folds(groups)
    mht = Mht.fit(vectors, labels, folds if labels.any() else [], hyperparameters.scoring, height)
    return UncalibratedModel(embedding, mht, vectors, fitter, folds)

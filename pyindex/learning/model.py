"""A model: the embedding transform and the MHT of one gallery, and the folds that test them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.learning.folds import Fold, identity_folds, sample_folds, subsample
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.mht.tree import Mht
from pyindex.learning.mht.validation import ClosedSetFold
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
_ENOUGH_STRANGERS = 1500  # The same, over all open-set folds.


@dataclass(frozen=True)
class Model:
    """Everything that is learned from a gallery."""

    hyperparameters: Hyperparameters
    embedding: EmbeddingTransform
    mht: Mht

    @property
    def width(self) -> int:
        """The working space's dimension."""
        return len(self.mht.tree.axes)

    @classmethod
    def fit(
        cls, fitter: "FoldFitter", height: int | None
    ) -> tuple[Self, Floats, list[ClosedSetFold]]:
        """Fit to all of the fitter's samples. Also return their vectors, and the folds.

        A `height` of None is chosen on the folds.
        """
        labels, hyperparameters = fitter.labels, fitter.hyperparameters
        embedding, vectors = fitter.fit(np.arange(len(labels)))
        folds = fitter.closed_set_folds()
        mht = Mht.fit(
            vectors, labels, folds if labels.any() else [], hyperparameters.scoring, height
        )
        return cls(hyperparameters, embedding.rounded(), mht), vectors, folds


class OpenSetFold(NamedTuple):
    """Strangers and a gallery, in a working space that was fitted to the gallery alone."""

    gallery: Floats
    gallery_labels: Ints
    strangers: Floats
    stranger_labels: Ints


@dataclass(frozen=True)
class FoldFitter:
    """Refits every supervised stage on part of the gallery. Labels run from 0 without gaps."""

    described: Sequence[Descriptors]
    """An entry for each feature."""
    labels: Ints
    groups: Ints
    """Samples that share one of these numbers are held out together."""
    hyperparameters: Hyperparameters
    decoys: Sequence[Descriptors] | None = None
    """Noise that is fitted with a gallery of few identities, whose own mean is a poor centre."""

    @property
    def has_few_identities(self) -> bool:
        return bool(self.labels.max() + 1 < FEWEST_IDENTITIES)

    @cached_property
    def _shared_points(self) -> Floats | None:
        """Points from `Unreduced`, if the gallery is large and folds refit only the subspace."""
        chosen = self.hyperparameters
        is_large = len(self.labels) >= max(_LARGE_GALLERY, 2 * chosen.dimension)
        if chosen.keep < 1 or not is_large or self.has_few_identities:
            return None
        return Unreduced(
            dict(zip(chosen.features, self.described, strict=True)), chosen.euclidean
        ).points(chosen.features)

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

    def closed_set_folds(self) -> list[ClosedSetFold]:
        """Fit the folds that hold out some samples of each identity."""
        folds = [
            Fold(kept, np.random.default_rng(0).permutation(held)[:_MOST_PROBES])
            for kept, held in sample_folds(self.labels, self.groups)
        ]
        return [
            ClosedSetFold(kept, gallery, probes, self.labels[held])
            for (kept, held), (gallery, probes) in zip(
                folds, self._hold_out_each(folds), strict=True
            )
        ]

    def open_set_folds(self, most_strangers: int) -> list[OpenSetFold]:
        """Fit the folds that hold out whole identities, with up to so many strangers in each."""
        folds = identity_folds(self.labels, enough=min(most_strangers, _ENOUGH_STRANGERS))
        folds = [
            Fold(kept, held[subsample(self.labels[held], min(most_strangers, _MOST_PROBES), 1)])
            for kept, held in folds
        ]
        return [
            OpenSetFold(gallery, self.labels[kept], strangers, self.labels[held])
            for (kept, held), (gallery, strangers) in zip(
                folds, self._hold_out_each(folds), strict=True
            )
        ]

    def hold_out(self, fold: Fold) -> tuple[Floats, Floats]:
        """Fit to the fold's kept rows, and return the vectors of its kept and held-out rows."""
        embedding, gallery = self.fit(fold.kept)
        return gallery, embedding([d.values[fold.held] for d in self.described])

    def _hold_out_each(self, folds: Sequence[Fold]) -> list[tuple[Floats, Floats]]:
        if (points := self._shared_points) is None:
            return parallel_map(self.hold_out, folds)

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

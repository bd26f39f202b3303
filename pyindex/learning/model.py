"""Everything that is fitted to one gallery, with the held-out evidence for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints, codes_of
from pyindex.learning.calibration import Calibration, Encounter, score_strangers
from pyindex.learning.embedding import Described, Embedding, Unreduced, fit_subspace
from pyindex.learning.folds import Fold, identity_folds, sample_folds
from pyindex.learning.mht import Mht
from pyindex.learning.referee import Trial
from pyindex.learning.roster import Roster
from pyindex.learning.scoring import Enrolled
from pyindex.learning.settings import Choice
from pyindex.learning.subspaces import on_sphere
from pyindex.parallel import side_by_side

FEWEST_IDENTITIES = 6  # With fewer, none can be spared to play a stranger.
DECOYS = 24
_FITTED_DECOYS = 6
_MANY = 500
_MOST_PROBES = 2000


@dataclass(frozen=True)
class Model:
    choice: Choice
    embedding: Embedding
    mht: Mht
    calibration: Calibration

    @property
    def width(self) -> int:
        """The working space's dimension."""
        return len(self.mht.tree.axes)

    @classmethod
    def fit(
        cls,
        described: Sequence[Described],
        decoys: Sequence[Described],
        labels: Ints,
        groups: Ints,
        choice: Choice,
        height: int | None,
        known_threshold: float | None = None,
    ) -> Self:
        """`decoys` are `DECOYS` inputs of pure noise, which every gallery must turn away."""
        labels, scoring = codes_of(labels), choice.scoring
        few = labels.max() + 1 < FEWEST_IDENTITIES
        fitter = Fitter(described, labels, choice, decoys if few else None)
        embedding, vectors = fitter.fit(np.arange(len(labels)))
        embedding = embedding.compacted()
        if choice.keep == 1 and not few and len(labels) >= max(_MANY, 2 * choice.dimension):
            unreduced = Unreduced(dict(zip(choice.features, described, strict=True)))
            fitter = replace(fitter, points=unreduced.points(choice.features))
        trials = fitter.trials(groups)
        mht = Mht.fit(vectors, labels, trials if labels.any() else [], scoring, height)
        if not few:
            return cls(choice, embedding, mht, Calibration.fit(fitter.encounters(), scoring))

        def scores(gallery: Floats, owners: Ints, probes: Floats) -> Floats:
            return score_strangers(Enrolled.of(gallery, Roster.of(owners)), probes, scoring)

        impostors = scores(vectors, labels, embedding([d.values for d in decoys])).ravel()
        held_out = (scores(t.gallery, labels[t.kept], t.probes).max(axis=1) for t in trials)
        genuine = np.concatenate([impostors[:0], *held_out])
        if choice.leaves_alone and known_threshold:
            return cls(choice, embedding, mht, Calibration.fixed(known_threshold))
        if choice.leaves_alone:
            # Nothing pushed the identities apart, so each is the others' stranger.
            some = np.arange(0, len(labels), 1 + len(labels) // _MOST_PROBES)
            across = scores(vectors, labels, vectors[some])
            is_other = labels[some, None] != np.arange(labels.max() + 1)
            impostors = np.append(impostors, across[is_other])
        return cls(choice, embedding, mht, Calibration.rough(impostors, genuine))


@dataclass(frozen=True)
class Fitter:
    """Fits every supervised stage to some of the samples. Labels run from 0 without gaps."""

    described: Sequence[Described]
    labels: Ints
    choice: Choice
    decoys: Sequence[Described] | None = None
    """Join a gallery of few identities, whose own mean would be no centre to measure from."""
    points: Floats | None = None
    """From `Unreduced`, where so many samples share the other stages that no fold moves them."""

    def fit(self, rows: Ints) -> tuple[Embedding, Floats]:
        described, labels = [d[rows] for d in self.described], self.labels[rows]
        if self.decoys:
            described = [
                Described(np.concatenate([d.values, noise.values[:_FITTED_DECOYS]]), d.are_logs)
                for d, noise in zip(described, self.decoys, strict=True)
            ]
            labels = np.concatenate([labels, labels.max() + 1 + np.arange(_FITTED_DECOYS)])
        embedding, vectors = Embedding.fit(described, labels, self.choice)
        return embedding, vectors[: len(rows)]

    def trials(self, groups: Ints) -> list[Trial]:
        def trial(fold: Fold) -> Trial:
            held = np.random.default_rng(0).permutation(fold.held)[:_MOST_PROBES]
            return Trial(fold.kept, *self.hold_out(Fold(fold.kept, held)), self.labels[held])

        return side_by_side(trial, sample_folds(self.labels, groups))

    def encounters(self) -> list[Encounter]:
        def encounter(fold: Fold) -> Encounter:
            gallery, strangers = self.hold_out(fold)
            return Encounter(gallery, self.labels[fold.kept], strangers, self.labels[fold.held])

        return side_by_side(encounter, identity_folds(self.labels))

    def hold_out(self, fold: Fold) -> tuple[Floats, Floats]:
        if self.points is not None:
            kept, held = self.points[fold.kept], self.points[fold.held]
            space = fit_subspace(kept, self.labels[fold.kept], self.choice, fill=True) or on_sphere
            return space(kept), space(held)
        embedding, gallery = self.fit(fold.kept)
        return gallery, embedding([d.values[fold.held] for d in self.described])

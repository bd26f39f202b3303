"""Everything that is fitted to one gallery, with the held-out evidence for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.learning.calibration import Calibration, Encounter
from pyindex.learning.embedding import Described, Embedding
from pyindex.learning.folds import Fold, identity_folds, sample_folds
from pyindex.learning.mht import Mht, Trial
from pyindex.learning.roster import Roster
from pyindex.learning.scoring import Enrolled
from pyindex.learning.settings import Choice

FEWEST_IDENTITIES = 6  # With fewer, none can be spared to play a stranger.
DECOYS = 24
_FITTED_DECOYS = 6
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
    ) -> Self:
        """`decoys` are `DECOYS` inputs of pure noise, which every gallery must turn away."""
        labels = np.unique(labels, return_inverse=True)[1]
        few = labels.max() + 1 < FEWEST_IDENTITIES
        fitter = _Fitter(described, labels, choice, decoys if few else None)
        embedding, vectors = fitter.fit(np.arange(len(labels)))

        trials = []
        for fold in sample_folds(labels, groups) if labels.any() else ():
            held = np.random.default_rng(0).permutation(fold.held)[:_MOST_PROBES]
            trials.append(Trial(fold.kept, *fitter.hold_out(Fold(fold.kept, held)), labels[held]))
        mht = Mht.fit(vectors, labels, trials, choice.scoring, height)

        if few:
            noise = embedding([d.values for d in decoys])
            scores = Enrolled.of(vectors, Roster.of(labels)).score_all(noise, choice.scoring)
            return cls(choice, embedding, mht, Calibration.against_noise(scores))
        encounters = []
        for fold in identity_folds(labels):
            gallery, strangers = fitter.hold_out(fold)
            encounters.append(Encounter(gallery, labels[fold.kept], strangers, labels[fold.held]))
        return cls(choice, embedding, mht, Calibration.fit(encounters, choice.scoring))


@dataclass(frozen=True)
class _Fitter:
    """Fits every supervised stage to some of the samples."""

    described: Sequence[Described]
    labels: Ints
    choice: Choice
    decoys: Sequence[Described] | None
    """Join a gallery of few identities, whose own mean would be no centre to measure from."""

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

    def hold_out(self, fold: Fold) -> tuple[Floats, Floats]:
        embedding, gallery = self.fit(fold.kept)
        return gallery, embedding([d.values[fold.held] for d in self.described])

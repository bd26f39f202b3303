"""The table of held-out results, from which every choice, threshold and estimate is made."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, dense_labels, row_blocks, take_per_row, top_k
from pyindex.learning.calibration.constants import SOFTNESS
from pyindex.learning.groups import GroupIndex
from pyindex.learning.scoring import IdentityScorer

RANKS = 20
"""How many candidates a stored table has for each sample."""
_PROBES_AT_ONCE = 256


@dataclass(frozen=True)
class HeldOut:
    """A row for each sample that was scored by a model which was fitted without it.

    A sample whose whole identity was left out is a *stranger*, and any other is a *probe*.
    """

    samples: Ints
    truth: Ints
    candidates: Ints
    """The best identities, best first. A row that has too few ends with -1."""
    scores: Floats
    own: Floats
    """The score of the true identity. It is NaN for a stranger."""

    @classmethod
    def of(cls, scores: Floats, samples: Ints, truth: Ints, ranks: int = 2) -> Self:
        """Make the table from scores against every label, which are -inf for an absent one."""
        if (lacking := max(ranks, truth.max(initial=0) + 1) - scores.shape[1]) > 0:
            scores = np.pad(scores, ((0, 0), (0, lacking)), constant_values=-np.inf)
        candidates, own = top_k(scores, ranks), scores[np.arange(len(scores)), truth]
        best = take_per_row(scores, candidates)
        candidates[np.isinf(best)] = -1
        return cls(samples, truth, candidates, best.clip(-1), np.where(np.isinf(own), np.nan, own))

    @classmethod
    def scored(
        cls, gallery: Floats, labels: Ints, probes: Floats, samples: Ints, truth: Ints, scoring: str
    ) -> Self:
        scorer = IdentityScorer.of(gallery, GroupIndex.of(labels))
        blocks = zip(
            *(row_blocks(x, _PROBES_AT_ONCE) for x in (probes, samples, truth)), strict=True
        )
        return cls.joined([cls.of(scorer.score_all(p, scoring), s, t, RANKS) for p, s, t in blocks])

    @classmethod
    def joined(cls, tables: Sequence["HeldOut"]) -> Self:
        if not tables:
            none = np.zeros(0, np.int64)
            return cls.of(np.zeros((0, 0), np.float32), none, none, RANKS)
        return cls(*(np.concatenate([getattr(t, f.name) for t in tables]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def renumbered(self, samples: Ints | None, identities: Ints) -> Self:
        """Replace rows and labels by the ids that they stand for."""
        candidates = np.append(identities, -1)[self.candidates]
        table = replace(self, truth=identities[self.truth], candidates=candidates)
        return table if samples is None else replace(table, samples=samples[self.samples])

    @property
    def is_stranger(self) -> Bools:
        return np.isnan(self.own)

    @property
    def probes(self) -> Self:
        return self[~self.is_stranger]

    @property
    def strangers(self) -> Self:
        return self[self.is_stranger]

    @property
    def is_right(self) -> Bools:
        right: Bools = self.candidates[:, 0] == self.truth
        return right

    @property
    def weights(self) -> Floats:
        """Each row's share of the table, when every identity counts as much as any other."""
        codes = dense_labels(self.truth)
        counts = np.bincount(codes)
        return 1 / (counts[codes] * len(counts))

    def share(self, flags: Bools | Floats) -> float:
        return min(1.0, float(self.weights @ flags))

    @property
    def soft_accuracy(self) -> Floats:
        """A value from 0 to 1 for each probe, above 0.5 if it is right, and less noisy than that.

        It is (1 + tanh(m / s)) / 2, where the margin m is the true identity's lead over the best
        other one, and s is a share of the margins' spread.
        """
        margins = self.own - np.where(self.is_right, self.scores[:, 1], self.scores[:, 0])
        soft: Floats = (1 + np.tanh(margins / (SOFTNESS * margins.std() + 1e-12))) / 2
        return soft


def is_gain(differences: Floats, units: Ints, standard_errors: float) -> bool:
    """The paired test: whether the mean of some differences is above 0 by more than its noise.

    Samples of one unit, such as a sitting, succeed or fail together, so the standard error is the
    cluster-robust one.
    """
    mean = differences.mean()
    noise = np.linalg.norm(np.bincount(dense_labels(units), differences - mean)) / len(differences)
    return bool(mean > standard_errors * noise + 1e-4)

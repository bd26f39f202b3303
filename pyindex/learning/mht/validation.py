"""Whether a node's model beats the root on the same held-out samples."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pyindex.arrays import Floats, Ints, take_per_row, top_k
from pyindex.learning.groups import GroupIndex
from pyindex.learning.mht.local_models import RERANKED
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.selection.cross_validation import SoftAccuracy

# Nodes choose their settings on the samples that test them, so a slight lead proves nothing.
_CLEAR_LEAD = 1.5  # Standard errors.
_TOLERATED_LOSS = 0.02  # Of rank-1, at two standard errors.


class Shortlist(NamedTuple):
    """Each held-out sample's best candidate labels, their scores, and its true label."""

    candidates: Ints
    scores: Floats
    truth: Ints

    @classmethod
    def of(cls, gallery: Floats, labels: Ints, probes: Floats, truth: Ints, scoring: str) -> Self:
        scores = IdentityScorer.of(gallery, GroupIndex.of(labels)).score_all(probes, scoring)
        candidates = top_k(scores, RERANKED)
        return cls(candidates, take_per_row(scores, candidates), truth)

    @property
    def margins(self) -> Floats:
        """The lead of the true label over the best other. One that is missing counts as last."""
        is_true = self.candidates == self.truth[:, None]
        own = np.where(is_true, self.scores, self.scores.min(axis=1, keepdims=True)).max(axis=1)
        margins: Floats = own - np.where(is_true, -np.inf, self.scores).max(axis=1)
        return margins


@dataclass(frozen=True)
class Comparison:
    """The soft accuracy of one or more nodes, and that of the root on the same samples."""

    local: SoftAccuracy
    root: SoftAccuracy

    @classmethod
    def pooled(cls, parts: list["Comparison"]) -> Self:
        local = np.concatenate([part.local.values for part in parts])
        root = np.concatenate([part.root.values for part in parts])
        return cls(SoftAccuracy(local), SoftAccuracy(root))

    @property
    def gain(self) -> float:
        return float(np.mean(self.local.values - self.root.values))

    @property
    def is_no_worse(self) -> bool:
        """Whether the nodes are superior to the root, or lead and pass a non-inferiority test."""
        tested, _, wins, losses = self.counts
        worst_loss = (losses - wins + 2 * math.sqrt(wins + losses)) / tested
        is_clear = self.local.beats(self.root, _CLEAR_LEAD, min_gain=-_TOLERATED_LOSS)
        return is_clear or (self.gain >= 0 and worst_loss <= _TOLERATED_LOSS)

    @property
    def counts(self) -> tuple[int, ...]:
        """`Node.tested`, `correct`, `wins` and `losses`."""
        local, root = self.local.values > 0.5, self.root.values > 0.5
        return len(local), *(int(flags.sum()) for flags in (local, local & ~root, root & ~local))

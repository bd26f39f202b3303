"""How well a probe matches an identity. Every vector has length 1, and a score is a cosine."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import ArrayDict, Floats, Ints
from pyindex.kernels import native
from pyindex.learning.groups import GroupIndex
from pyindex.parallel import thread_count

SCORINGS = ("mean", "nearest")


def combine(to_mean: Floats, to_nearest: Floats, scoring: str) -> Floats:
    """Make an identity's score from the cosines to its mean and to its nearest sample.

    Under `mean` the score is max(to_mean, 2 to_nearest - 1), so that a near copy of one sample
    still matches, however unlike the identity's other samples it is.
    """
    if scoring == "nearest":
        return to_nearest
    return np.minimum(np.maximum(to_mean, 2 * to_nearest - 1), 1)


def lengths_of(sums: Floats) -> Floats:
    """Return the rows' lengths, kept above zero even where an identity's samples cancel out."""
    lengths: Floats = np.maximum(np.sqrt(np.vecdot(sums, sums)), 1e-3)
    return lengths


@dataclass(frozen=True)
class IdentityScorer:
    """Scores probes against a gallery's vectors, which are grouped by identity."""

    vectors: Floats
    group_index: GroupIndex
    lengths: Floats
    """The length of the sum of each label's vectors."""

    @classmethod
    def of(cls, vectors: Floats, group_index: GroupIndex) -> Self:
        return cls(vectors, group_index, lengths_of(group_index.sums(vectors)))

    def updated(self, vectors: Floats, group_index: GroupIndex, changed: Ints) -> Self:
        """Return a scorer for a gallery in which only the `changed` labels have other rows."""
        lengths, remaining = (
            np.resize(self.lengths, len(group_index.counts)),
            group_index.present_among(changed),
        )
        lengths[remaining] = lengths_of(group_index.only(remaining).sums(vectors))
        return type(self)(vectors, group_index, lengths)

    def to_arrays(self) -> ArrayDict:
        return {
            "members": self.group_index.members,
            "starts": self.group_index.starts,
            "lengths": self.lengths,
        }

    @classmethod
    def from_arrays(cls, vectors: Floats, arrays: ArrayDict) -> Self:
        return cls(vectors, GroupIndex(arrays["members"], arrays["starts"]), arrays["lengths"])

    def cosines(self, probes: Floats) -> tuple[Floats, Floats]:
        """Return the cosines to each label's mean and to its nearest sample.

        Both have shape (probes, labels), and are -inf for a label that has no samples.
        """
        cosines = self.vectors @ probes.T
        to_mean = self.group_index.sums(cosines) / self.lengths[:, None]
        to_nearest = self.group_index.maxima(cosines)
        absent = self.group_index.counts == 0
        to_mean[absent] = to_nearest[absent] = -np.inf
        return to_mean.T, to_nearest.T

    def score_all(self, probes: Floats, scoring: str) -> Floats:
        """Score every probe against every label, with shape (probes, labels)."""
        return combine(*self.cosines(probes), scoring)

    def score(self, probes: Floats, candidates: Ints, scoring: str) -> tuple[Floats, Ints]:
        """Score each probe's candidate labels (-1 for none), and find each one's nearest row."""
        group_index = self.group_index
        total, nearest, rows = native.score_groups(
            probes,
            self.vectors,
            group_index.members,
            group_index.starts,
            candidates,
            thread_count(),
        )
        return combine(total / self.lengths[candidates], nearest, scoring), rows

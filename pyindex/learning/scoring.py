"""How well a probe matches an identity. Every vector has length 1, and a score is a cosine."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import ArrayDict, Floats, Ints
from pyindex.kernels import native
from pyindex.learning.groups import GroupIndex
from pyindex.learning.transforms.subspaces import Subspace
from pyindex.parallel import thread_count

SCORINGS = ("mean", "nearest")


def combine(to_mean: Floats, to_nearest: Floats, scoring: str) -> Floats:
    """Under `mean`, a near copy of one sample still matches, however unlike the others it is."""
    if scoring == "nearest":
        return to_nearest
    return np.minimum(np.maximum(to_mean, 2 * to_nearest - 1), 1)


def _lengths(sums: Floats) -> Floats:
    """Never zero, even where an identity's samples cancel out."""
    lengths: Floats = np.maximum(np.sqrt(np.vecdot(sums, sums)), 1e-3)
    return lengths


@dataclass(frozen=True)
class IdentityScorer:
    """Vectors grouped by identity."""

    vectors: Floats
    group_index: GroupIndex
    lengths: Floats
    """The length of the sum of each label's vectors."""

    @classmethod
    def of(cls, vectors: Floats, group_index: GroupIndex) -> Self:
        return cls(vectors, group_index, _lengths(group_index.sums(vectors)))

    def updated(self, vectors: Floats, group_index: GroupIndex, changed: Ints) -> Self:
        """With other rows for the `changed` labels."""
        lengths, left = (
            np.resize(self.lengths, len(group_index.counts)),
            group_index.present_among(changed),
        )
        lengths[left] = _lengths(group_index.only(left).sums(vectors))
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
        """From every probe to each label's mean and nearest sample; -inf where it has none."""
        similar = self.vectors @ probes.T
        to_mean = self.group_index.sums(similar) / self.lengths[:, None]
        to_nearest = self.group_index.maxima(similar)
        absent = self.group_index.counts == 0
        to_mean[absent] = to_nearest[absent] = -np.inf
        return to_mean.T, to_nearest.T

    def score_all(self, probes: Floats, scoring: str) -> Floats:
        return combine(*self.cosines(probes), scoring)

    def score(self, probes: Floats, candidates: Ints, scoring: str) -> tuple[Floats, Ints]:
        """Scores of each probe's candidate labels (-1 for none), and the rows nearest to it."""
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

    def score_in(self, space: Subspace, probes: Floats, candidates: Ints, scoring: str) -> Floats:
        """The same scores, taken in a subspace."""
        labels = np.unique(candidates[candidates >= 0])
        group_index = self.group_index.only(labels)
        projected = IdentityScorer.of(
            space(self.vectors[group_index.members]),
            GroupIndex(np.arange(len(group_index.members)), group_index.starts),
        )
        renumbered = np.where(candidates >= 0, np.searchsorted(labels, candidates), -1)
        return projected.score(space(probes), renumbered, scoring)[0]

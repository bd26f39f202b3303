"""A few vectors per identity, among which candidates are found faster than among all samples."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Ints
from pyindex.kernels import native
from pyindex.learning.groups import GroupIndex
from pyindex.search.nearest.table import RETIRED, VectorTable

# These move the build, `identify_many` and rank-1 on the "looks" set of benchmarks.scale.
_STRANGERS = 100  # Samples that show how close another identity usually comes.
_TEST_SAMPLES = 1000  # Held-out samples on which prototypes must rank as well as the samples do.
_MOST_LOST = 0.002  # The share of those that prototypes may get wrong in addition.
_MOST_PER_SAMPLE = 0.6  # With more prototypes than this for each sample, they save too little.


@dataclass(frozen=True)
class Prototypes:
    """The mean direction of each cluster of an identity's samples, labelled with the identity."""

    table: VectorTable
    closeness: float
    """A sample joins a cluster from this cosine up. At -inf, each identity has only its mean."""

    @classmethod
    def of(cls, vectors: Floats, group_index: GroupIndex, closeness: float = -math.inf) -> Self:
        prototypes = native.find_prototypes(
            vectors, group_index.members, group_index.starts, closeness
        )
        return cls(VectorTable(*prototypes), closeness)

    @classmethod
    def clustered(cls, samples: VectorTable, group_index: GroupIndex) -> Self | None:
        """Cluster each identity's samples, or return None if that saves little or costs accuracy.

        A cluster holds samples that are closer to its mean than another identity's usually come.
        """
        rows = samples.random_rows(_TEST_SAMPLES)
        owners = np.unique(samples.labels[rows[:_STRANGERS]])
        if 2 * len(owners) > len(group_index.present):
            return None
        strangers, theirs = samples.vectors[rows[:_STRANGERS]], group_index.only(owners)
        nearest = samples.vectors[samples.without(theirs.members).closest(strangers)]
        closeness = float(np.median(np.vecdot(strangers, nearest)))
        their_prototypes = cls.of(samples.vectors, theirs, closeness).table
        if len(their_prototypes.labels) > _MOST_PER_SAMPLE * len(theirs.members):
            return None

        prototypes = cls.of(samples.vectors, group_index, closeness)
        return prototypes if prototypes._rank_as_well(samples, rows) else None

    def _rank_as_well(self, samples: VectorTable, rows: Ints) -> bool:
        """Whether prototypes rank held-out `rows` within 0.2 points of the nearest sample."""
        rest, truth = samples.without(rows), samples.labels[rows]
        prototypes = self.updated(rest.vectors, GroupIndex.of(rest.labels), truth).table

        def correct(table: VectorTable, some: Ints) -> Bools:
            right: Bools = (
                table.labels[table.closest(samples.vectors[some])] == samples.labels[some]
            )
            return right

        ours = correct(prototypes, rows)
        losses = correct(rest, rows[~ours]).sum() - _MOST_LOST * len(rows)
        # Counting the wins takes a far longer scan.
        return bool(losses <= 0 or losses <= (~correct(rest, rows[ours])).sum())

    def updated(self, vectors: Floats, group_index: GroupIndex, changed: Ints) -> Self:
        """Cluster the samples of the `changed` identities again."""
        left = group_index.present_among(changed)
        fresh = self.of(vectors, group_index.only(left), self.closeness).table
        kept = self.table.without(np.flatnonzero(np.isin(self.table.labels, changed)))
        return replace(self, table=kept.appended(fresh.vectors, left[fresh.labels]))

    def restricted(self, vectors: Floats, group_index: GroupIndex, before: GroupIndex) -> Self:
        """The prototypes of the rows in `group_index`, which are some of those in `before`."""
        left, labels = group_index.present, self.table.labels
        if (group_index.counts[left] != before.counts[left]).any():
            return replace(self, table=self.of(vectors, group_index, self.closeness).table)
        labels = np.where(np.isin(labels, left), labels, RETIRED)
        return replace(self, table=self.table.filtered(labels))

    def to_arrays(self) -> ArrayDict:
        return self.table.to_arrays() | {"closeness": np.array([self.closeness])}

    @classmethod
    def from_arrays(cls, arrays: ArrayDict) -> Self:
        return cls(VectorTable.from_arrays(arrays), arrays["closeness"].item())

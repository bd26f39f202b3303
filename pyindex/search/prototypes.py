"""A few vectors per identity, among which candidates are found faster than among all samples."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Ints
from pyindex.kernels import native
from pyindex.learning.groups import GroupIndex
from pyindex.search.nearest.table import RETIRED, VectorTable

_STRANGERS = 100
_TRIED = 1000
_MOST_LOST = 0.002
_MOST_LOOKS = 0.6  # Per sample. More would save too little.


@dataclass(frozen=True)
class Prototypes:
    """The mean direction of each of an identity's looks, labelled with the identity."""

    table: VectorTable
    closeness: float
    """A sample belongs to a look at this cosine. At -inf an identity has one, its mean."""

    @classmethod
    def of(cls, vectors: Floats, group_index: GroupIndex, closeness: float = -math.inf) -> Self:
        looks = native.find_looks(vectors, group_index.members, group_index.starts, closeness)
        return cls(VectorTable(*looks), closeness)

    @classmethod
    def looks(cls, samples: VectorTable, group_index: GroupIndex) -> Self | None:
        """Or None, where they would be too many, or name fewer than the nearest sample does.

        A look holds samples that are closer to it than another identity's usually come.
        """
        rows = samples.some(_TRIED)
        owners = np.unique(samples.labels[rows[:_STRANGERS]])
        if 2 * len(owners) > len(group_index.present):
            return None
        strangers, theirs = samples.vectors[rows[:_STRANGERS]], group_index.only(owners)
        nearest = samples.vectors[samples.without(theirs.members).closest(strangers)]
        closeness = float(np.median(np.vecdot(strangers, nearest)))
        their_looks = cls.of(samples.vectors, theirs, closeness).table
        if len(their_looks.labels) > _MOST_LOOKS * len(theirs.members):
            return None

        looks = cls.of(samples.vectors, group_index, closeness)
        return looks if looks._name_as_well(samples, rows) else None

    def _name_as_well(self, samples: VectorTable, rows: Ints) -> bool:
        """As the nearest sample does, when these rows are held out."""
        rest, truth = samples.without(rows), samples.labels[rows]
        looks = self.updated(rest.vectors, GroupIndex.of(rest.labels), truth).table

        def named(table: VectorTable, some: Ints) -> Bools:
            right: Bools = (
                table.labels[table.closest(samples.vectors[some])] == samples.labels[some]
            )
            return right

        ours = named(looks, rows)
        losses = named(rest, rows[~ours]).sum() - _MOST_LOST * len(rows)
        # Counting the wins takes a far longer scan.
        return bool(losses <= 0 or losses <= (~named(rest, rows[ours])).sum())

    def updated(self, vectors: Floats, group_index: GroupIndex, changed: Ints) -> Self:
        """With the looks of the `changed` identities found anew."""
        left = group_index.present_among(changed)
        fresh = self.of(vectors, group_index.only(left), self.closeness).table
        kept = self.table.without(np.flatnonzero(np.isin(self.table.labels, changed)))
        return replace(self, table=kept.appended(fresh.vectors, left[fresh.labels]))

    def restricted(self, vectors: Floats, group_index: GroupIndex, before: GroupIndex) -> Self:
        """To a roster with only some of the rows that it had `before`."""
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

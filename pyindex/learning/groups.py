"""An index from each label to its rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints, ranges
from pyindex.forking import cached_property
from pyindex.kernels import native


@dataclass(frozen=True)
class GroupIndex:
    """Label l has the rows members[starts[l] : starts[l + 1]]."""

    members: Ints
    starts: Ints

    @classmethod
    def of(cls, labels: Ints) -> Self:
        """Group the rows by label. Rows with a negative label are left out."""
        edges = np.cumsum(np.bincount(labels + 1, minlength=1))
        return cls(np.argsort(labels, kind="stable")[edges[0] :], edges - edges[0])

    @cached_property
    def counts(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def present(self) -> Ints:
        """The labels that have a row."""
        return np.flatnonzero(self.counts)

    def present_among(self, labels: Ints) -> Ints:
        return self.present[np.isin(self.present, labels)]

    def only(self, labels: Ints) -> "GroupIndex":
        """Return the index of these labels alone, which are renumbered from 0."""
        counts = self.starts[labels + 1] - self.starts[labels]
        members = self.members[ranges(self.starts[labels], counts)]
        return GroupIndex(members, np.concatenate([[0], np.cumsum(counts)]))

    def sums(self, rows: Floats) -> Floats:
        """Sum the rows of each label: (rows, n) to (labels, n)."""
        return native.reduce_groups(np.ascontiguousarray(rows), self.members, self.starts, False)

    def maxima(self, rows: Floats) -> Floats:
        """Take the maximum over the rows of each label: (rows, n) to (labels, n)."""
        return native.reduce_groups(np.ascontiguousarray(rows), self.members, self.starts, True)

"""How hard an approximate search tries, and the trial that sets it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Ints
from pyindex.search.nearest.ivf import Scan

_DEEPEST = 512
_COVERED = 0.997  # Of the trial's probes, by each limit on a search.
_RIVALS = 5
_MOST_UNSURE = 0.3
_EVERY_LIST, _NO_SCAN = Scan(1 << 30, 256), Scan(0, 0)

Search: TypeAlias = Callable[[Floats, int, Scan], tuple[Floats, Ints]]
"""Gives the cosines and rows of some probes' nearest, as far as one scan finds them."""


@dataclass(frozen=True)
class SearchParameters:
    """A glance that misses a probe's match finds only rivals, none far ahead of the others.

    So where matches stand out, most probes get a glance, and the rest a much longer scan.
    """

    scan: Scan = _EVERY_LIST
    glance: Scan = _NO_SCAN
    lead: float = math.inf
    """By how much a glance's best must lead its rivals to be believed."""

    @classmethod
    def to_find(
        cls,
        targets: Ints,
        probes: Floats,
        homes: Bools,
        codes: Callable[[Scan], Ints],
        search: Search,
    ) -> Self:
        """At which nearly every probe finds its target row.

        `homes` marks the target's list among all, nearest first. `codes` gives the rows of the
        probes' best codes, best first.
        """
        lists = _reach(homes)
        hits = codes(Scan(lists, _DEEPEST)) == targets[:, None]
        found = hits.any(axis=1)
        depth = _reach(hits[found]) - 1 if found.mean() > 0.99 else _DEEPEST

        glance = Scan(math.ceil(lists / 3), min(depth, 2))
        cosines, rows = search(probes, _RIVALS, glance)
        leads = _leads(cosines)
        misleading = np.where(rows[:, 0] != targets, leads, 0)
        lead = float(np.quantile(misleading, _COVERED, method="higher"))
        if np.mean(leads <= lead) > _MOST_UNSURE:
            return cls(Scan(lists, depth))
        return cls(Scan(3 * lists, 2 * depth), glance, lead)

    def exhaustive(self) -> "SearchParameters":
        return SearchParameters(
            _EVERY_LIST._replace(depth=max(_EVERY_LIST.depth, 2 * self.scan.depth))
        )

    def spend(self, search: Search, probes: Floats, count: int) -> tuple[Floats, Ints]:
        if not self.glance.lists:
            return search(probes, count, self.scan)
        cosines, rows = search(probes, max(count, _RIVALS), self.glance)
        if (unsure := _leads(cosines) <= self.lead).any():
            cosines[unsure], rows[unsure] = search(probes[unsure], rows.shape[1], self.scan)
        return cosines[:, :count], rows[:, :count]

    def to_arrays(self) -> ArrayDict:
        return {"scans": np.array([self.scan, self.glance]), "lead": np.array([self.lead])}

    @classmethod
    def from_arrays(cls, arrays: ArrayDict) -> Self:
        scan, glance = map(Scan._make, arrays["scans"].tolist())
        return cls(scan, glance, arrays["lead"].item())


def _leads(cosines: Floats) -> Floats:
    return cosines[:, 0] - cosines[:, _RIVALS - 1]


def _reach(hits: Bools) -> int:
    """How many columns it takes for nearly every row to have had its hit."""
    return 1 + int(np.quantile(hits.argmax(axis=1), _COVERED, method="higher"))

"""The score that a match must pass, from how strangers score against one identity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from pyindex.arrays import Floats, Ints, dense_labels
from pyindex.learning.groups import GroupIndex
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.parallel import parallel_map

POOLS = (1, 2, 4, 8)  # The numbers of probes of one subject that are calibrated.
FEWEST_PAIRS = 20
_TWIN = 1 - 1e-5  # A score this high is one input under two names, not a stranger's.
_CAUTION = 5
_MOST_STRANGERS = 2000
_STRANGERS_AT_ONCE = 256
# Scores are handled as Fisher's z, the artanh, which has no ceiling for a tail to run into.
_GRID = np.linspace(-2, np.arctanh(_TWIN), 2048)


def _fisher(scores: Floats) -> Floats:
    z: Floats = np.arctanh(np.clip(scores, -_TWIN, _TWIN), dtype=np.float64)
    return z


def exceedance(scores: Floats, strangers: int, couples: Ints | None = None) -> Floats:
    """For each score of the grid, the share of (stranger, identity) pairs that pass it.

    The rates that matter rest on a handful of pairs or on none, so the highest scores are
    replaced by the exponential tail that fits them. `couples` numbers the two identities behind
    each score: a tail that comes from few couples is less sure, and is lengthened.
    """
    usable = scores < _TWIN
    ordered = _fisher(np.sort(scores[usable]))
    if len(ordered) < 2:
        return np.ones(len(_GRID), np.float32)
    top = min(max(30, strangers), 100, len(ordered) // 2)
    start = ordered[-top - 1]
    scale = (ordered[-top:] - start).mean() + 1e-9
    if couples is not None:
        distinct = len(np.unique(couples[usable & (scores >= math.tanh(ordered[-top]) - 1e-7)]))
        scale *= 1 + _CAUTION * max(0, 1 / max(distinct, 10) - 1 / top)
    in_tail = top * np.exp(np.minimum((start - _GRID) / scale, 0))
    counts = np.where(start < _GRID, in_tail, len(ordered) - np.searchsorted(ordered, _GRID))
    return (counts / len(ordered)).astype(np.float32)


class OpenSetFold(NamedTuple):
    """Strangers and a gallery, in a working space that was fitted to the gallery alone."""

    gallery: Floats
    gallery_labels: Ints
    strangers: Floats
    stranger_labels: Ints


@dataclass(frozen=True)
class Calibration:
    """Exceedance curves, a row for each of the first few `POOLS`.

    A model spreads out the identities that it was fitted to, and strangers land between them,
    near the identities enrolled later. So each of the two has its own curves.
    """

    fitted: Floats
    later: Floats
    strangers: int
    """How many samples the curves rest on; 0 if they give one threshold for any rate."""

    @classmethod
    def fit(cls, encounters: Sequence[OpenSetFold], scoring: str) -> Self:
        strangers = sum(min(len(e.strangers), _MOST_STRANGERS) for e in encounters)
        fitted, later = [], []
        for pool in POOLS:
            parts = parallel_map(partial(_pair_scores, pool=pool, scoring=scoring), encounters)
            outward, couples, among = map(np.concatenate, zip(*parts, strict=True))
            if pool > 1 and len(outward) < FEWEST_PAIRS:
                break
            fitted.append(exceedance(outward, strangers // pool, couples))
            enough = len(among) >= FEWEST_PAIRS
            later.append(exceedance(among, strangers // pool) if enough else fitted[-1])
        return cls(np.array(fitted), np.array(later), strangers)

    @classmethod
    def rough(cls, impostors: Floats, genuine: Floats) -> Self:
        """For a gallery with no identity to spare: a match need only beat these few impostors.

        In a few dimensions noise looks like data, so the held-out genuine scores must pass too.
        """
        threshold = _fisher(impostors[impostors < _TWIN]).max(initial=-0.05) + 0.05
        if len(genuine):
            threshold = min(threshold, np.quantile(_fisher(genuine), 0.01) - 0.1)
        return cls.fixed(math.tanh(threshold))

    @classmethod
    def fixed(cls, threshold: float) -> Self:
        passing = (np.tanh(_GRID) <= threshold).astype(np.float32)[None]
        return cls(passing, passing, strangers=0)

    def with_own(self, scores: Floats) -> "Calibration":
        """Single probes judged by the user's strangers: their scores against each identity."""
        own = exceedance(scores[np.isfinite(scores)], len(scores))[None]
        later = np.maximum(own, self.later[:1]) if self.strangers else own
        return Calibration(
            np.vstack([own, self.fitted[1:]]), np.vstack([later, self.later[1:]]), len(scores)
        )

    def threshold(self, rate: float, fitted: float, later: float, pool: int = 1) -> float:
        """The score that `rate` of strangers pass against any of that many identities.

        Probes taken together may be near copies, so they never get a lower threshold than one.
        """
        if rate >= 1:
            return -1.0
        rows = [0, min(int(np.searchsorted(POOLS, pool)), len(self.fitted) - 1)]
        expected = (fitted * self.fitted[rows] + later * self.later[rows]).max(axis=0)
        too_low = int(np.count_nonzero(expected > -math.log1p(-rate)))
        return math.tanh(_GRID[min(too_low, len(_GRID) - 1)])

    def interval(self, rate: float) -> tuple[float, float] | None:
        """Wilson's 95% interval for a rate that was measured on this many strangers."""
        if not self.strangers:
            return None
        pull = 1.96**2 / self.strangers
        reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
        low, high = ((rate + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
        return low, high


def score_strangers(scorer: IdentityScorer, strangers: Floats, scoring: str) -> Floats:
    """A row per stranger and a column per label, a block at a time to bound the memory."""
    blocks = range(0, max(1, len(strangers)), _STRANGERS_AT_ONCE)
    return np.vstack(
        [scorer.score_all(strangers[b : b + _STRANGERS_AT_ONCE], scoring) for b in blocks]
    )


def _pair_scores(encounter: OpenSetFold, pool: int, scoring: str) -> tuple[Floats, Ints, Floats]:
    """Strangers' scores against the gallery's identities, those couples, and among themselves."""
    names, codes = np.unique(encounter.stranger_labels, return_inverse=True)
    group_index, gallery_roster = (
        GroupIndex.of(codes),
        GroupIndex.of(dense_labels(encounter.gallery_labels)),
    )
    probes, owners = _pooled(encounter.strangers, group_index, pool)
    outward = score_strangers(IdentityScorer.of(encounter.gallery, gallery_roster), probes, scoring)
    couples = names[owners, None] * len(encounter.gallery) + np.arange(outward.shape[1])
    among = score_strangers(IdentityScorer.of(encounter.strangers, group_index), probes, scoring)
    return outward.ravel(), couples.ravel(), among[owners[:, None] != np.arange(len(names))]


def _pooled(vectors: Floats, group_index: GroupIndex, pool: int) -> tuple[Floats, Ints]:
    """Means of `pool` samples of one label, one starting at each sample, and their labels."""
    owners = np.repeat(np.arange(len(group_index.counts)), group_index.counts)
    starts = np.flatnonzero(group_index.counts[owners] >= pool)
    starts = np.random.default_rng(0).permutation(starts)[: _MOST_STRANGERS // pool]
    first, sizes = (
        group_index.starts[owners[starts], None],
        group_index.counts[owners[starts], None],
    )
    rows = group_index.members[np.add(first, (starts[:, None] - first + np.arange(pool)) % sizes)]
    return to_unit_sphere(vectors[rows].sum(axis=1)), owners[starts]

"""The last stage of a query: whether each probe's best match is known, doubtful or unknown."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints
from pyindex.learning.calibration import own_spread
from pyindex.learning.calibration.calibration import (
    DOUBTFUL,
    KNOWN,
    UNKNOWN,
    Calibration,
    Decisions,
    Judge,
)
from pyindex.learning.calibration.constants import POOL_DISCOUNT
from pyindex.learning.calibration.own_spread import Hull, cohesion
from pyindex.models.stored import StoredSamples
from pyindex.results import Status
from pyindex.search.gallery import Gallery
from pyindex.search.local import LocalGallery
from pyindex.search.retrieval import Candidates

STATUSES: tuple[Status, ...] = ("unknown", "doubtful", "known")
_NEWCOMER_SAMPLES = 3  # Described to tell whether a newcomer is from another source.
_MOST_HULLS = 64  # Kept in memory, at up to 2 MB each.


@dataclass(frozen=True)
class Decider:
    """Applies one node's calibration to the gallery as it is now."""

    local: LocalGallery | None
    """The node whose calibration it is, or None for the root."""
    judge: Judge
    own_spread: "OwnSpreadTest"

    @classmethod
    def of(
        cls,
        gallery: Gallery,
        local: LocalGallery | None,
        calibration: Calibration,
        stored: StoredSamples,
        rate: float,
    ) -> Self:
        counts, ids = (local or gallery).counts, calibration.identities
        # An identity with more samples than it had at the fit gives a stranger more chances.
        at_fit = np.full(len(counts), calibration.counts.mean() if len(ids) else 1.0)
        at_fit[ids[ids < len(counts)]] = calibration.counts[ids < len(counts)]
        chances = float(np.maximum(counts / at_fit, counts > 0).sum())
        judge = calibration.judge(rate, chances)
        return cls(local, judge, OwnSpreadTest(gallery, local, judge, stored))

    def decide(
        self, candidates: Candidates, points: Floats, agreement: float = 1, is_claim: bool = False
    ) -> Decisions:
        """Decide on each row's first candidate. `points` are the probes' normalised descriptors.

        Probes taken together have one row, and `agreement` is the length of their mean vector.
        Scaling that mean to length 1 raised its scores, whoever it is.
        """
        identities, scores = candidates.identities, candidates.scores
        if not scores.size:
            count = len(scores)
            return Decisions(np.full(count, UNKNOWN), np.full(count, np.nan), np.ones(count))
        if self.local:  # The scores of identities outside the node are on another scale.
            scores = np.where(self.local.inside[identities], scores, -1)
        discount = agreement**POOL_DISCOUNT
        decide = self.judge.decide_claim if is_claim else self.judge.decide
        statuses, risks, thresholds = decide(scores * discount, identities)
        thresholds = thresholds if discount == 1 else np.clip(thresholds / discount, -1, 1)
        best = identities[:, 0]
        for id_ in self.own_spread.applies_to(best[statuses != UNKNOWN]):
            risks[best == id_] = np.nan
            rows = np.flatnonzero((best == id_) & (statuses == KNOWN))
            if len(rows) and self.judge.rate < 1:
                is_pooled = len(points) > len(best)
                passes = self.own_spread.passes(id_, points if is_pooled else points[rows])
                failed = rows[~(passes.mean(keepdims=True) > 0.5 if is_pooled else passes)]
                statuses[failed], thresholds[failed] = DOUBTFUL, 1
        return Decisions(statuses, risks, thresholds)


class OwnSpreadTest:
    """The test for the identities that the held-out strangers say nothing about.

    What it reads of an identity depends only on the gallery, and is memoised.
    """

    def __init__(
        self, gallery: Gallery, local: LocalGallery | None, judge: Judge, stored: StoredSamples
    ) -> None:
        calibration, version = judge.calibration, gallery.version
        samples = _Samples(gallery, local, stored)
        self._limit, size = judge.spread_limit, len(gallery.counts)
        self._hull = lru_cache(_MOST_HULLS)(samples.hull)
        self._traits = lru_cache(None)(samples.traits)
        self._population = population = calibration.population
        self.is_certain = np.full(size, judge.needs_own_spread)
        """Marks the identity ids that need the test, apart from newcomers not yet looked at."""
        self._is_open = np.zeros(size, bool)
        if population:
            is_new = np.ones(size, bool)
            is_new[calibration.identities[calibration.identities < size]] = False
            self.is_certain[calibration.outliers[calibration.outliers < size]] = True
            if local is None:
                self.is_certain |= is_new & population.is_outlier(
                    cohesion(gallery.counts, gallery.sum_lengths)
                )
            if local or any(feature.gives_logs for feature in version.features):
                later = slice(version.training_counts.next_identity_id, None)
                self._is_open[later] = is_new[later]
        self._may_apply = self.is_certain | self._is_open

    def applies_to(self, identities: Ints) -> list[int]:
        some = set(identities[self._may_apply[identities]].tolist())
        return [id_ for id_ in some if self.is_certain[id_] or self._is_outlier(id_)]

    def passes(self, id_: int, points: Floats) -> Bools:
        hull = self._hull(id_)
        return (
            hull.distances(points) < self._limit * hull.spread
            if hull
            else np.zeros(len(points), bool)
        )

    def _is_outlier(self, id_: int) -> bool:
        return bool(self._population and self._population.is_outlier(*self._traits(id_)))


@dataclass(frozen=True)
class _Samples:
    """Reads an identity's samples back. One that was removed meanwhile has none."""

    gallery: Gallery
    local: LocalGallery | None
    stored: StoredSamples

    def hull(self, id_: int) -> Hull | None:
        reduced = self._reduced(id_, own_spread.MOST_SAMPLES)
        return Hull.of(self.gallery.version.model.embedding.normalise(reduced)) if reduced else None

    def traits(self, id_: int) -> tuple[Floats, float]:
        """Return a newcomer's cohesion and remoteness."""
        version, own = self.gallery.version, self.local or self.gallery
        embedding, reduced = version.model.embedding, self._reduced(id_, _NEWCOMER_SAMPLES)
        if reduced and self.local:
            reduced = self.local.model.reduce(reduced, embedding.embed(reduced))
            embedding = self.local.model.embedding
        remoteness = float(np.median(embedding.remoteness(reduced))) if reduced else np.nan
        # The gallery's mean is nearer to the identities that went into it than to any other.
        fitted = version.training_counts.fitted_identities
        remoteness -= math.log((fitted + 1) / (fitted - 1)) / 2
        return cohesion(own.counts[id_], own.sum_lengths[id_]), remoteness

    def _reduced(self, id_: int, most: int) -> list[Floats]:
        ids = self.gallery.samples_of(id_)
        some = ids[:: math.ceil(len(ids) / most)].tolist()
        return self.stored.described(self.gallery.version, some)[1]

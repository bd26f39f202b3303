"""The last stage of a query: whether each probe's best match is known, doubtful or unknown."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyindex.arrays import Bools, Floats, Ints
from pyindex.forking import cached_property
from pyindex.learning.calibration import own_spread
from pyindex.learning.calibration.fitting import POOLS, Calibration
from pyindex.learning.calibration.own_spread import Hull
from pyindex.learning.calibration.suspects import cohesion
from pyindex.learning.calibration.tails import GRID, DecisionRule, fisher, quantile
from pyindex.models.stored import StoredSamples
from pyindex.results import Status
from pyindex.search.gallery import Gallery
from pyindex.search.local import LocalGallery
from pyindex.search.retrieval import Candidates

STATUSES: tuple[Status, ...] = ("unknown", "doubtful", "known")
UNKNOWN, DOUBTFUL, KNOWN = range(3)

# The evidence by which an identity is accepted. A newcomer's is settled when it first matches.
_BY_STRANGERS, _BY_OWN_SPREAD, _UNSETTLED = range(3)
_PUBLISHED_RATE = 0.01  # A network's own threshold is trusted down to this rate.
_CONTESTED = 0.05  # A claim needs a lead if another identity matches with less risk than this.
_NEWCOMER_SAMPLES = 3  # Described to tell whether a newcomer is from another source.
_MOST_HULLS = 64  # Kept in memory, at up to 2 MB each.


class Decisions(NamedTuple):
    """An entry for each probe."""

    statuses: Ints
    risks: Floats
    """NaN where no strangers could be observed."""
    thresholds: Floats
    """The score that the best match needed."""


@dataclass(frozen=True)
class Decider:
    """Decides by one calibration at one rate. Its arrays have an entry for each identity id."""

    gallery: Gallery
    local: LocalGallery | None
    """The node whose calibration it is, or None for the root."""
    calibration: Calibration
    stored: StoredSamples
    rate: float
    _hulls: dict[int, Hull | None] = field(default_factory=dict)

    def identify(self, candidates: Candidates, points: Floats, pool: int = 1) -> Decisions:
        """Decide on each row's first candidate. `points` are the probes' normalised descriptors.

        With a `pool`, there is one row of candidates for the mean of that many probes.
        """
        if not candidates.scores.size:
            count = len(candidates.scores)
            return Decisions(np.full(count, UNKNOWN), np.full(count, np.nan), np.ones(count))
        z = self._scores_as_z(candidates)
        needed, risks = self._by_strangers(z, candidates.identities, pool)
        return self._conclude(z[:, 0], needed, risks, self._floor, candidates.identities, points)

    def verify(self, claim: Candidates, points: Floats) -> Decisions:
        """Decide on one claim. Its row has the claimed identity, and then the best other ones."""
        z, tails = self._scores_as_z(claim), self.calibration.tails
        needed, risks = self._by_strangers(z, claim.identities, 1)
        floor = self._floor
        if tails and self._rule:
            alone, scales = tails.among(1, self.rate), self._scales[claim.identities]
            scaled, floor = self._scaled(z, scales), self._floor_under(alone)
            rival = scaled[:, 1:].max(initial=-np.inf)
            if np.interp(rival, GRID, self._rule.score_risk) >= _CONTESTED:
                needed = self._scaled(np.array([alone.least_score]), 1 / scales[0, 0])
                risks = np.interp(scaled[:, 0], GRID, alone.score_risk)
        return self._conclude(z[:, 0], needed, risks, floor, claim.identities, points)

    @property
    def threshold(self) -> float:
        """The score that a match needs, if its identity is typical and no other comes close."""
        return -1.0 if self.rate >= 1 else math.tanh(self._least_needed)

    def expected_named(self) -> Floats:
        """The chance that each of the calibration's held-out samples would be known and right."""
        held_out, rule = self.calibration.held_out, self._rule
        assert held_out
        if self.rate >= 1:
            return held_out.right.astype(float)
        needed = rule.apply(held_out.best, held_out.runner_up)[0] if rule else self._least_needed
        chances = (held_out.right & (held_out.best >= needed)).astype(float)
        ids = self.calibration.identities[held_out.labels]
        for id_ in np.intersect1d(ids, self.by_own_spread).tolist():
            hull = self._hull(id_)
            chances[ids == id_] *= hull.share_accepted(self._limit) if hull else 0
        return chances

    @property
    def by_own_spread(self) -> Ints:
        """The identities that are known to have no others like them."""
        present = np.flatnonzero(self._counts)
        return np.extract(self._evidence[present] == _BY_OWN_SPREAD, present)

    def _by_strangers(self, z: Floats, identities: Ints, pool: int) -> tuple[Floats, Floats]:
        """The z that each first candidate needs, given the others; and its risk."""
        if self._rule is None:
            return np.full(len(z), self._least_needed), np.full(len(z), np.nan)
        scales = self._scales[identities]
        if pool > 1:
            scales *= self.calibration.pool_scales[bisect_left(POOLS[:-1], pool)]
        scaled = self._scaled(z, scales)
        needed, risks = self._rule.apply(scaled[:, 0], scaled[:, 1:].max(axis=1, initial=-np.inf))
        return self._scaled(needed, 1 / scales[:, 0]), risks

    def _conclude(
        self,
        z: Floats,
        needed: Floats,
        risks: Floats,
        floor: float,
        identities: Ints,
        points: Floats,
    ) -> Decisions:
        if len(self.calibration.close_pairs):
            extra = self._pair_handicaps[identities[:, 0]]
            # The tails leave close pairs out, so a low risk is not to be trusted for them.
            risks[(z < needed + extra) & (risks <= self.rate)] = np.nan
            needed = needed + extra
        known, above_floor = z >= needed, z >= floor
        if self._evidence[identities[:, 0]].any():
            for id_ in set(identities[known | above_floor, 0].tolist()):
                if self._settled_evidence(id_) == _BY_OWN_SPREAD:
                    rows = identities[:, 0] == id_
                    risks[rows], rows = np.nan, np.flatnonzero(rows & known & (self.rate < 1))
                    failed = rows[~self._within_own_spread(id_, rows, identities, points)]
                    known[failed], needed[failed] = False, np.inf
        if self.rate >= 1:
            return Decisions(np.full(len(z), KNOWN), risks, np.full(len(z), -1.0))
        thresholds = np.tanh(needed + self._handicaps[identities[:, 0]])
        return Decisions(np.where(known, KNOWN, above_floor), risks, thresholds)

    def _within_own_spread(self, id_: int, rows: Ints, identities: Ints, points: Floats) -> Bools:
        hull = self._hull(id_) if len(rows) else None
        if hull is None:
            return np.zeros(len(rows), bool)
        if len(points) > len(identities):  # Most of the probes that are taken together must pass.
            return np.median(hull.distances(points), keepdims=True) < self._limit * hull.spread
        distances = hull.distances(points[rows])
        excess = distances / hull.spread - self._limit
        # Only in a small gallery is the runner-up likely to be a subject from the same source.
        if self._rule is None and identities.shape[1] > 1:
            for i in np.flatnonzero((excess >= 0) & (excess < own_spread.LEAD_BONUS)):
                if theirs := self._hull(int(identities[rows[i], 1])):
                    to_runner_up = theirs.distances(points[rows[[i]]])
                    excess[i] -= own_spread.lead_bonus(distances[[i]], to_runner_up)[0]
        return excess < 0

    def _settled_evidence(self, id_: int) -> int:
        population = self.calibration.population
        if self._evidence[id_] == _UNSETTLED and population:
            reduced = self._reduced(id_, _NEWCOMER_SAMPLES)
            embedding = self.gallery.version.model.embedding
            if reduced and self.local:
                model = self.local.model
                embedding, reduced = (
                    model.embedding,
                    model.reduce(reduced, embedding.embed(reduced)),
                )
            remoteness = float(np.median(embedding.remoteness(reduced))) if reduced else np.nan
            # The gallery's mean is nearer to the identities that went into it than to any other.
            fitted = len(self.calibration.identities)
            remoteness -= math.log((fitted + 1) / (fitted - 1)) / 2
            is_atypical = population.is_atypical(self._cohesions[id_], remoteness)
            self._evidence[id_] = _BY_OWN_SPREAD if is_atypical else _BY_STRANGERS
        return int(self._evidence[id_])

    def _hull(self, id_: int) -> Hull | None:
        """None if the identity was removed after this gallery was loaded."""
        if hull := self._hulls.get(id_):
            return hull
        if len(self._hulls) >= _MOST_HULLS:
            self._hulls.clear()
        reduced = self._reduced(id_, own_spread.MOST_SAMPLES)
        embedding = self.gallery.version.model.embedding
        hull = self._hulls[id_] = Hull.of(embedding.normalise(reduced)) if reduced else None
        return hull

    def _reduced(self, id_: int, most: int) -> list[Floats]:
        """The reduced descriptors of up to `most` of an identity's samples, evenly spread."""
        ids = self.gallery.samples_of(id_)
        some = ids[:: math.ceil(len(ids) / most)].tolist()
        return self.stored.described(self.gallery.version, some)[1]

    def _scaled(self, z: Floats, scales: Floats) -> Floats:
        return self.calibration.median + scales * (z - self.calibration.median)

    def _floor_under(self, rule: DecisionRule | None) -> float:
        calibration = self.calibration
        if not (rule and calibration.tails and calibration.strangers_unknown):
            return calibration.floor
        above_usual = quantile(calibration.tails.best, 1 - calibration.strangers_unknown)
        return min(calibration.floor, rule.usual_runner_up + above_usual)

    def _scores_as_z(self, candidates: Candidates) -> Floats:
        """A node gives no weight to identities outside it, whose scores are on another scale."""
        identities = candidates.identities
        if self.local is None:
            return fisher(candidates.scores) - self._handicaps[identities]
        if self._awaits_cohesion[identities].any():
            new = identities[self._awaits_cohesion[identities]]
            self._handicaps[new] = self._find_handicaps()[new]
            self._evidence[new] = self._find_evidence()[new]
            self._awaits_cohesion[new] = False
        scores = np.where(self.local.inside[identities], candidates.scores, -1)
        return fisher(scores) - self._handicaps[identities]

    @cached_property
    def _awaits_cohesion(self) -> Bools:
        """A node learns a newcomer's cohesion only when a query first makes its vectors."""
        is_newcomer: Bools = (self._counts > 0) & (self._fitted_counts == 0)
        return is_newcomer

    @property
    def _counts(self) -> Ints:
        return (self.local or self.gallery).counts

    def _by_id(self, of_fitted: NDArray[Any], of_others: Any) -> NDArray[Any]:
        """Spread values for the identities that the model was fitted to over all identity ids."""
        ids, size = self.calibration.identities, len(self.gallery.counts)
        values = np.broadcast_to(of_others, size).astype(np.result_type(of_fitted, of_others))
        values[ids[ids < size]] = of_fitted[ids < size]
        return values

    @cached_property
    def _fitted_counts(self) -> Ints:
        """How many of each identity's samples the model was fitted to."""
        return self._by_id(self.calibration.counts, 0)

    @cached_property
    def _pair_handicaps(self) -> Floats:
        return self._by_id(self.calibration.pair_handicaps, 0)

    @cached_property
    def _rule(self) -> DecisionRule | None:
        """An identity with more samples than it had at the fit gives a stranger more chances."""
        calibration, counts = self.calibration, self._counts
        if calibration.tails is None:
            return None
        usual = calibration.counts.mean() if len(calibration.counts) else 1
        at_fit = np.where(self._fitted_counts > 0, self._fitted_counts, usual)
        chances = np.maximum(counts / at_fit, counts > 0).sum()
        return calibration.tails.among(max(1, chances), self.rate)

    @cached_property
    def _has_published_threshold(self) -> bool:
        return self.rate >= _PUBLISHED_RATE and not math.isnan(self.calibration.known_threshold)

    @cached_property
    def _least_needed(self) -> float:
        if self._rule:
            return self._rule.threshold
        return self.calibration.known_threshold if self._has_published_threshold else self._floor

    @cached_property
    def _floor(self) -> float:
        return self._floor_under(self._rule)

    @cached_property
    def _scales(self) -> Floats:
        return np.where(self._fitted_counts > 0, 1, self.calibration.newcomer_scale)

    @property
    def _cohesions(self) -> Floats:
        return cohesion(self._counts, (self.local or self.gallery).sum_lengths)

    @cached_property
    def _handicaps(self) -> Floats:
        return self._find_handicaps()

    def _find_handicaps(self) -> Floats:
        calibration, counts = self.calibration, self._counts
        if not (calibration.population and len(calibration.handicaps)):
            return np.zeros(len(counts))
        handicaps = calibration.population.handicaps(
            self._cohesions, counts, len(calibration.counts)
        )
        # The model drew its own identities together, so theirs were measured without them.
        return self._by_id(calibration.handicaps, handicaps)

    @cached_property
    def _evidence(self) -> Ints:
        return self._find_evidence()

    def _find_evidence(self) -> Ints:
        calibration, version, size = self.calibration, self.gallery.version, len(self._scales)
        if not (self._rule or self._has_published_threshold):
            return np.full(size, _BY_OWN_SPREAD)
        evidence = np.full(size, _BY_STRANGERS)
        if calibration.population:
            if any(feature.gives_logs for feature in version.features):
                evidence[version.training_counts.next_identity_id :] = _UNSETTLED
            atypical = calibration.population.is_atypical(self._cohesions)
            evidence[atypical & (self._fitted_counts == 0)] = _BY_OWN_SPREAD
            fitted = calibration.identities[calibration.atypical]
            evidence[fitted[fitted < size]] = _BY_OWN_SPREAD
        return evidence

    @cached_property
    def _limit(self) -> float:
        # Among ordinary identities, the atypical ones get a fifth of the rate.
        if self._rule:
            return own_spread.limit(self.rate / 5, 5)
        return own_spread.limit(self.rate, len(self.gallery.identities))

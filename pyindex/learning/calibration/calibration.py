"""A model's calibration, and the decision that follows from it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.forking import cached_property
from pyindex.learning.calibration import own_spread
from pyindex.learning.calibration.own_spread import Population
from pyindex.learning.calibration.rule import Rule, baselines, evidence
from pyindex.learning.calibration.suspects import Suspects
from pyindex.learning.held_out import HeldOut

UNKNOWN, DOUBTFUL, KNOWN = range(3)
_PUBLISHED_RATE = 0.01  # A network's own threshold is trusted down to this rate.


class Decisions(NamedTuple):
    """An entry for each probe."""

    statuses: Ints
    risks: Floats
    """NaN where no strangers could be observed."""
    thresholds: Floats
    """The score that the best match needed."""


class GivenStrangers(NamedTuple):
    """A user's strangers, who stand in for held-out identities."""

    table: HeldOut
    rivals: float


def _no_ids() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Calibration:
    """The evidence for one model's decisions. By default it holds none."""

    identities: Ints = field(default_factory=_no_ids)
    """The ids of the identities that the model was fitted to."""
    counts: Ints = field(default_factory=_no_ids)
    """How many samples of each it was fitted to."""
    offsets: Floats = field(default_factory=lambda: np.zeros(0))
    """How much higher than usual strangers score against each, as Fisher's z."""
    newcomer_offset: float = 0
    """The same for any other identity. The subspace has not learned to tell it from strangers."""
    table: HeldOut = field(default_factory=lambda: HeldOut.joined([]))
    rivals: float = 1
    """How many identities each held-out stranger was scored against."""
    is_representative: bool = False
    """Whether most identities could be tested."""
    spans_sittings: bool = False
    """Whether each held-out probe is known to be from another sitting than its gallery."""
    population: Population | None = None
    outliers: Ints = field(default_factory=_no_ids)
    """The identities that are unlike the rest, so that the held-out strangers do not apply."""
    spread_ratios: Floats = field(default_factory=lambda: np.zeros(0))
    """For each row of the table, what the test of own spread measures, or 0 if it is not used."""
    noise_floor: float = -np.inf
    """Where there are no strangers, the z under which a match is unknown."""
    published_threshold: float = np.nan
    """A network's own threshold as z, which then decides."""
    given: GivenStrangers | None = None

    def evidence(self, scores: Floats, identities: Ints) -> Floats:
        return evidence(scores, identities, self._offsets_by_id)

    @cached_property
    def suspects(self) -> Suspects:
        return Suspects.of(self.table, self.evidence(self.table.scores, self.table.candidates))

    @cached_property
    def strangers(self) -> HeldOut:
        return self.given.table if self.given else self.table.strangers

    def judge(self, rate: float, identities: float | None = None) -> "Judge":
        """The decision at a rate, among the fitted identities or some other number of them."""
        identities = len(self.identities) if identities is None else identities
        return Judge(
            self, self._rule(identities) if len(self.strangers) else None, rate, identities
        )

    def _rule(self, identities: float) -> Rule:
        table, suspects, rivals = self.table, self.suspects.rows, self.rivals
        if self.given:
            is_probe, rivals = ~table.is_stranger, self.given.rivals
            table = HeldOut.joined([table[is_probe], self.given.table])
            suspects = np.append(suspects[is_probe], np.zeros(len(self.given.table), bool))
        z = self.evidence(table.scores, table.candidates)
        return Rule.fit(table, z, suspects, max(1, identities) / rivals)

    @cached_property
    def _offsets_by_id(self) -> Floats:
        """Its last entry stands for every later id."""
        offsets = np.full(self.identities.max(initial=0) + 2, self.newcomer_offset, np.float32)
        offsets[self.identities] = self.offsets
        return offsets


@dataclass(frozen=True)
class Judge:
    """Decides by one calibration at one rate, on probes and on held-out samples alike."""

    calibration: Calibration
    rule: Rule | None
    """None if there were no strangers."""
    rate: float
    identities: float

    def decide_claim(self, scores: Floats, identities: Ints) -> Decisions:
        """The first candidate is the only eligible one, unless a rival would be known too."""
        is_rival = self.calibration.evidence(scores, identities)[:, 1:] >= self._least_score
        if is_rival.any() or not self.rule:
            return self.decide(scores, identities)
        return self._of_one.decide(scores[:, :1], identities[:, :1])

    def decide(self, scores: Floats, identities: Ints) -> Decisions:
        """Decide on each row's first candidate, short of the test of its own spread."""
        rule, z = self.rule, self.calibration.evidence(scores, identities)
        if rule:
            alone, contested = self._least_leads
            risks, baseline = rule.risk(z), baselines(z, rule.usual_runner_up)
            is_alone = baseline <= rule.usual_runner_up
            needed, is_known = baseline + np.where(is_alone, alone, contested), risks <= self.rate
            is_plausible = (risks <= rule.plausible_risk) | (z[:, 0] >= rule.plausible_score)
        else:
            risks, needed = np.full(len(z), np.nan), np.full(len(z), self._least_score)
            is_known, is_plausible = z[:, 0] >= needed, z[:, 0] >= self.calibration.noise_floor
        if self.rate >= 1:
            return Decisions(np.full(len(z), KNOWN), risks, np.full(len(z), -1.0))
        offsets = self.calibration.evidence(np.zeros(len(z)), identities[:, 0])
        return Decisions(np.where(is_known, KNOWN, is_plausible), risks, np.tanh(needed - offsets))

    def held_out(self) -> tuple[HeldOut, Decisions]:
        """Return the held-out probes and the strangers in force, and the decision on each."""
        calibration = self.calibration
        is_probe = ~calibration.table.is_stranger
        table = HeldOut.joined([calibration.table[is_probe], calibration.strangers])
        decisions = self.decide(table.scores, table.candidates)
        is_tested = np.isin(table.truth, calibration.outliers) | self.needs_own_spread
        ratios = np.append(
            calibration.spread_ratios[is_probe], np.zeros(len(calibration.strangers))
        )
        fails = is_tested & (ratios >= self.spread_limit) & (self.rate < 1)
        decisions.statuses[fails & (decisions.statuses == KNOWN)] = DOUBTFUL
        return table, decisions

    @property
    def threshold(self) -> float:
        """The score that a match needs, if its identity is typical and no other comes close."""
        return -1.0 if self.rate >= 1 else math.tanh(self._least_score)

    @property
    def needs_own_spread(self) -> bool:
        """Whether every identity needs that test, for lack of any other evidence."""
        is_published = not math.isnan(self.calibration.published_threshold)
        return not (self.rule or (is_published and self.rate >= _PUBLISHED_RATE))

    @property
    def spread_limit(self) -> float:
        # Among ordinary identities, the outliers get a fifth of the rate.
        if self.rule:
            return own_spread.limit(self.rate / 5, 5)
        return own_spread.limit(self.rate, self.identities)

    @cached_property
    def _of_one(self) -> "Judge":
        return self.calibration.judge(self.rate, 1)

    @cached_property
    def _least_leads(self) -> tuple[float, float]:
        assert self.rule
        return self.rule.least_lead(self.rate, True), self.rule.least_lead(self.rate, False)

    @cached_property
    def _least_score(self) -> float:
        if self.rule:
            return self.rule.usual_runner_up + self._least_leads[0]
        calibration = self.calibration
        return calibration.noise_floor if self.needs_own_spread else calibration.published_threshold

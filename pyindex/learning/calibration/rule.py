"""The one statistic, a match's lead, and its p-value among held-out strangers."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints
from pyindex.learning.calibration import constants
from pyindex.learning.held_out import HeldOut

_HIGHEST = 1 - 1e-5  # Single precision cannot tell higher cosines apart.
_LONGEST_LEAD = 2 * math.atanh(_HIGHEST)
_FEWEST_IN_TAIL = 12
_POINTS = 512  # At which the p-value is tabulated.


def fisher(scores: Floats) -> Floats:
    z: Floats = np.arctanh(np.minimum(np.maximum(scores, -_HIGHEST), _HIGHEST))
    return z


def evidence(scores: Floats, identities: Ints, offsets: Floats) -> Floats:
    """Put candidates' scores on the scale on which strangers score alike against every identity.

    Any further kind of evidence is to be added here, for probes and held-out samples alike.
    """
    z: Floats = fisher(scores) - offsets.take(identities, mode="clip")
    return z


def baselines(z: Floats, usual_runner_up: float) -> Floats:
    """What each row's first candidate must lead: its runner-up, or the usual one if that is more.

    A stranger from a new camera resembles everyone from it, and so has no lead.
    """
    return np.asarray(z[:, 1:].max(axis=1, initial=usual_runner_up))


@dataclass(frozen=True)
class Rule:
    """The risk of a match is the share of wrong matches that lead by as much."""

    usual_runner_up: float
    leads: Floats
    risks: Floats
    """The risk at each of the ascending `leads`."""
    risks_if_alone: Floats
    """The same for a match with no rival. It is lower where few identities are eligible."""
    plausible_risk: float
    """The highest risk of a match that is still worth a person's look."""
    plausible_score: float
    """A match that scores this is worth a look even with no lead: it lies between identities."""

    @classmethod
    def fit(cls, table: HeldOut, z: Floats, suspects: Bools, growth: float) -> Self:
        """Fit the rule to a table of held-out results, whose evidence is `z`.

        `growth` is the number of eligible identities over the number that each stranger was scored
        against. The rows of `suspects` are left out, since a wrong label is no stranger.
        """
        is_stranger = table.is_stranger
        listed = table.candidates[is_stranger] >= 0
        usual = float(np.median(z[is_stranger, int(listed[:, 1].all())]))
        leads = z[:, 0] - baselines(z, usual)
        right_leads = leads[table.is_right]
        is_probe = ~is_stranger & ~suspects
        lowest = z[is_stranger][listed].min() - usual
        is_stranger &= ~suspects
        grid = _grid(min(leads[is_stranger].min(), lowest), leads[is_stranger])
        null = _Null(table[is_stranger], leads[is_stranger], right_leads, grid)

        risks, tail_scale = null.p_values(leads[is_stranger, None])
        probes = table[is_probe]
        misnamed = _exceeding(leads[is_probe], probes.weights * ~probes.is_right, grid)
        risks = if_alone = np.maximum(risks, misnamed)
        if growth < 1:
            if_alone = np.minimum(risks, null.union_bound(z[is_stranger] - usual, growth))
            risks = np.maximum(risks, _exceeding(null.leads, null.strangers.weights, grid))
        # Under an exponential tail, more identities raise the runner-up and not the lead.
        rise = tail_scale * math.log(max(growth, 1))
        high = float(np.quantile(z[is_stranger, 0], 1 - constants.PLAUSIBLE_RISK))
        risks, plausible = _falling(risks), constants.PLAUSIBLE_RISK
        if len(right_leads):
            of_right = np.interp(right_leads, grid, risks)
            plausible = max(
                plausible, float(np.quantile(of_right, 1 - constants.RIGHT_BUT_UNKNOWN))
            )
        return cls(usual + rise, grid, risks, _falling(if_alone), plausible, high + rise)

    def risk(self, z: Floats) -> Floats:
        """The p-value of each row's first candidate."""
        baseline = baselines(z, self.usual_runner_up)
        risks = np.interp(z[:, 0] - baseline, self.leads, self.risks_if_alone)
        contested = np.interp(z[:, 0] - baseline, self.leads, self.risks)
        return np.where(baseline > self.usual_runner_up, contested, risks)

    def least_lead(self, rate: float, is_alone: bool) -> float:
        risks = self.risks_if_alone if is_alone else self.risks
        return float(np.interp(rate, risks[::-1], self.leads[::-1], left=np.inf))


@dataclass(frozen=True)
class _Null:
    """The null hypothesis: what strangers do. Results have an entry for each point of `grid`."""

    strangers: HeldOut
    leads: Floats
    right_leads: Floats
    grid: Floats

    def p_values(self, values: Floats) -> tuple[Floats, float]:
        """As `_survival`, with the probe's own share.

        The conformal p-value counts the probe as one more identity that leads by as much, which
        no small gallery could afford. That identity is taken to be a look-alike instead.
        """
        if not len(self.right_leads):
            return _survival(values, self.strangers, constants.LONE_TAIL_FREEDOM, self.grid)
        seen, scale = _survival(values, self.strangers, constants.TAIL_FREEDOM, self.grid)
        centre = np.median(self.leads)
        look_alikes = centre + constants.LOOK_ALIKE * (self.right_leads - centre)
        share = 1 / (len(np.unique(self.strangers.truth)) + 1)
        return (1 - share) * seen + share * _exceeding(look_alikes, None, self.grid), scale

    def union_bound(self, every_lead: Floats, share_eligible: float) -> Floats:
        """Bound the risk among fewer identities, from the leads of the strangers' candidates."""
        is_tabled = self.grid > np.quantile(every_lead[:, -1], 0.9)
        return np.where(is_tabled, share_eligible * self.p_values(every_lead)[0], 1)


def _grid(lowest: float, leads: Floats) -> Floats:
    """Points that are even over the strangers' leads, and ever wider apart beyond them."""
    top = max(leads.max(), lowest) + 1e-3
    beyond = top + np.geomspace((top - lowest) / _POINTS, _LONGEST_LEAD, _POINTS)
    return np.concatenate([np.linspace(lowest - 1e-3, top, _POINTS), beyond])


def _exceeding(values: Floats, weights: Floats | None, grid: Floats) -> Floats:
    """The weight of the values that reach each point. By default their weights are equal."""
    order = np.argsort(values)
    shares = np.ones(len(values)) / max(1, len(values)) if weights is None else weights[order]
    above = np.append(np.cumsum(shares[::-1])[::-1], 0)
    return above[np.searchsorted(values[order], grid)]


def _survival(
    values: Floats, strangers: HeldOut, freedom: float, grid: Floats
) -> tuple[Floats, float]:
    """Return how many of a stranger's `values` reach each point on average, and the tail's scale.

    The rates that matter rest on a handful of values, so a tail is fitted to the highest. It is
    exponential with an uncertain scale s, which makes it a Lomax distribution with v degrees of
    freedom: P(x > u + e | x > u) = (1 + e / (v s)) ** -v. It never says less than was seen.
    """
    weights = strangers.weights.repeat(values.shape[1])
    owners = strangers.truth.repeat(values.shape[1])
    values = values.ravel()
    size = min(
        max(_FEWEST_IN_TAIL, int(constants.TAIL_SHARE * len(strangers))), len(strangers) // 2
    )
    *tail, last = np.argsort(-values)[: size + 1]
    start = values[last]
    scale = float(np.average(values[tail] - start, weights=weights[tail])) + 1e-6
    degrees = freedom * len(np.unique(owners[tail]))
    fitted = weights[tail].sum() * (1 + np.maximum(grid - start, 0) / (degrees * scale)) ** -degrees
    seen = _exceeding(values, weights, grid)
    return np.asarray(np.maximum(seen, fitted * (grid > start))), scale


def _falling(risks: Floats) -> Floats:
    """Make a curve fall strictly, so that each rate has one least lead."""
    envelope = np.maximum.accumulate(np.minimum(risks, 1)[::-1])[::-1]
    return np.maximum(envelope, 1e-30) * np.linspace(1, 1 - 1e-9, len(risks))


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share that was measured on `count` independent trials."""
    pull = 1.96**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return max(low, 0), high

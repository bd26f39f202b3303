"""The distributions of strangers' scores, and the threshold and the risk that follow from them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints

_HIGHEST = 1 - 1e-5  # Single precision cannot tell higher cosines apart.
GRID = np.linspace(-2, math.atanh(_HIGHEST) + 0.01, 2048)
"""The values of z at which a survival function is stored."""

# These constants trade probes named for strangers accepted, in benchmarks.decisions.
_TAIL_SHARE = 0.15  # The share of the strangers whose leads the tail is fitted to.
_FREEDOM_PER_IDENTITY = 8  # Less makes the tail heavier where few identities are behind it.
_RUNNER_UP_RANK = 1.5  # This many identities are expected above the usual runner-up's score.
_MOST_RELIEF = 3  # By how much a clear lead can divide the risk that the score alone would have.


def fisher(scores: Floats) -> Floats:
    z: Floats = np.arctanh(np.minimum(np.maximum(scores, -_HIGHEST), _HIGHEST))
    return z


def survival(values: Floats, tail_size: int, freedom: float) -> Floats:
    """The share of the values that exceed each point of `GRID`.

    The rates that matter rest on a handful of values, so the highest `tail_size` are replaced by a
    fitted tail. It is exponential, with a scale known to `freedom` degrees, which makes it a Lomax
    distribution: P(x > u + e | x > u) = (1 + e / (freedom * scale)) ** -freedom.
    """
    ordered = np.sort(values)
    tail_size = min(tail_size, len(ordered) // 2)
    start = ordered[-tail_size - 1]
    scale = (ordered[-tail_size:] - start).mean() + 1e-6
    in_tail = tail_size * (1 + np.maximum(GRID - start, 0) / (freedom * scale)) ** -freedom
    counts = np.where(start < GRID, in_tail, len(ordered) - np.searchsorted(ordered, GRID))
    return counts / len(ordered)


def quantile(curve: Floats, share: float) -> float:
    """The lowest point of `GRID` that no more than `share` exceed, by a survival function."""
    return float(GRID[min(int(np.count_nonzero(curve > share)), len(GRID) - 1)])


def best_two(z: Floats) -> tuple[Floats, Floats]:
    """Each row's highest value and its second highest, which is -inf if there is one column."""
    padded = np.hstack([z, np.full((len(z), 1), -np.inf, z.dtype)])
    second, best = np.partition(padded, -2, axis=1)[:, -2:].T
    return best, second


@dataclass(frozen=True)
class StrangerTails:
    """How strangers score against a gallery, in a form that extends to other sizes of gallery.

    A match's *lead* is its z less that of the runner-up, or less the usual runner-up's if that is
    more. A stranger from a new camera resembles everyone from it, and so has no lead.
    """

    pair: Floats
    """The survival function of one stranger's z against one identity."""
    lead: Floats
    """The survival function of the lead of a stranger's best match."""
    best: Floats
    """The survival function of a stranger's best z less the usual runner-up's."""
    strangers: int
    """How many samples these rest on."""

    @classmethod
    def fit(cls, z: Floats, owners: Ints) -> Self:
        """`z` has a row for each sample of the strangers `owners`, and a column for each identity.

        A pair that was not scored is -inf.
        """
        pairs, (best, second) = z[np.isfinite(z)], best_two(z)
        tail_size = max(12, int(_TAIL_SHARE * len(z)))

        def freedom(values: Floats) -> int:
            highest = np.argsort(values)[-tail_size:]
            return _FREEDOM_PER_IDENTITY * len(np.unique(owners[highest]))

        pair = survival(pairs, max(30, min(len(z) // 2, 100)), 3 * freedom(best))
        usual = _usual_runner_up(pair, len(pairs) / len(z))
        lead, above_usual = best - np.maximum(second, usual), best - usual
        curves = (survival(values, tail_size, freedom(values)) for values in (lead, above_usual))
        return cls(pair, next(curves), next(curves), len(z))

    def stretched(self, factor: float) -> Self:
        """The same, with the tail of the leads made longer by this factor."""
        start = quantile(self.lead, _TAIL_SHARE)
        return replace(
            self, lead=np.interp(np.minimum(GRID, start + (GRID - start) / factor), GRID, self.lead)
        )

    def among(self, identities: float, rate: float) -> "DecisionRule":
        """The rule that accepts `rate` of the strangers who meet so many identities."""
        chances = identities / min(_MOST_RELIEF, identities ** (1 / 3))
        score_risk = -np.expm1(chances * np.log1p(-np.minimum(self.pair, 1 - 1e-12)))
        usual, least_lead = _usual_runner_up(self.pair, identities), quantile(self.lead, rate)
        return DecisionRule(score_risk, self.lead, usual, quantile(score_risk, rate), least_lead)


def wilson_interval(rate: float, strangers: int) -> tuple[float, float]:
    """Wilson's 95% interval for a rate that was measured on this many strangers."""
    pull = 1.96**2 / strangers
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = ((rate + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return low, high


@dataclass(frozen=True)
class DecisionRule:
    """A match is accepted if it has both the least score and the least lead, as values of z."""

    score_risk: Floats
    lead_risk: Floats
    usual_runner_up: float
    least_score: float
    least_lead: float

    def apply(self, best: Floats, runner_up: Floats) -> tuple[Floats, Floats]:
        """The z that each best match needed, and the share of strangers who match as well."""
        runner_up = np.maximum(runner_up, self.usual_runner_up)
        by_lead = np.interp(best - runner_up, GRID, self.lead_risk)
        risk = np.maximum(by_lead, np.interp(best, GRID, self.score_risk))
        return np.maximum(runner_up + self.least_lead, self.least_score), risk

    @property
    def threshold(self) -> float:
        """The z that a match needs when no other identity comes close."""
        return max(self.usual_runner_up + self.least_lead, self.least_score)


def _usual_runner_up(pair: Floats, identities: float) -> float:
    return quantile(pair, min(_RUNNER_UP_RANK / identities, 0.5))

"""Computing an evaluation's figures from answers whose true identities are known."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from pyindex.learning.held_out import RANKS
from pyindex.results import Answer

_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_LISTED = 20


class Outcome(NamedTuple):
    probe: str
    truth: str
    answer: Answer
    weight: float = 1

    @property
    def rank(self) -> int:
        """From 1; past `RANKS` if the truth is not among the matches."""
        names = [match.identity for match in self.answer.matches]
        return names.index(self.truth) + 1 if self.truth in names else RANKS + 1

    @property
    def score(self) -> float:
        return self.answer.matches[0].score

    @property
    def strength(self) -> tuple[float, float]:
        """What orders answers as the decision does: a lower risk, and then a higher score."""
        risk = self.answer.risk
        return -(self.answer.status != "known" if risk is None else risk), self.score


@dataclass(frozen=True)
class Confusion:
    """Two identities, of which the first was taken for the second."""

    identity: str
    """The probes' true identity."""
    taken_for: str
    """Their best match."""
    count: int
    """How many probes that happened to."""
    probe: str
    """The key of one such probe."""
    sample: str
    """The key of the sample that it matched."""


@dataclass(frozen=True)
class Suspect:
    """A sample that was accepted as someone else, and so may be mislabelled."""

    probe: str
    """Its key."""
    identity: str
    """Its label."""
    looks_like: str
    """The identity that it was accepted as."""
    score: float
    """The score of that match."""
    sample: str
    """The key of the sample that it matched."""


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. A share runs from 0 to 1, and is None if nothing could test it."""

    method: str
    """Where the probes came from, in words."""
    probes: int
    """How many probes of enrolled identities were tested."""
    strangers: int
    """How many probes of other identities were tested."""
    cmc: list[float]
    """The cumulative match curve: `cmc[k - 1]` is the share of probes right within the k best."""
    named: float | None
    """The share of probes that were accepted under the right name."""
    false_accepts: float | None
    """The share of strangers that were given a name."""
    threshold: float
    """The median of the answers' thresholds."""
    open_set: list[tuple[float, float]]
    """False-accept rates, each with the share named at the limit on `risk` that gives it here."""
    confusions: list[Confusion]
    """The pairs of identities that were confused most often."""
    suspects: list[Suspect]
    """The samples that look most like another identity."""
    duplicates: list[tuple[str, str]]
    """Pairs of keys whose samples are copies or near copies."""
    genuine_scores: list[float] = field(repr=False)
    """The best score of each probe whose best match was right."""
    stranger_scores: list[float] = field(repr=False)
    """The best score of each stranger, highest first."""
    items: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The labelled probes that went wrong, by key, for a report to show."""
    doubtful: float | None = None
    """The share of probes whose answer was doubtful."""
    strangers_unknown: float | None = None
    """The share of strangers whose answer was unknown."""

    @property
    def rank_one(self) -> float | None:
        """The share of probes whose best match is right, whatever the threshold says."""
        return self.cmc[0] if self.cmc else None

    @classmethod
    def of(
        cls,
        method: str,
        probes: Sequence[Outcome],
        strangers: Sequence[Outcome],
        duplicates: list[tuple[str, str]],
    ) -> Self:
        longest = max((len(outcome.answer.matches) for outcome in probes), default=0)
        bars = [*sorted((outcome.strength for outcome in strangers), reverse=True), (-np.inf, 0)]

        def rank_within(k: int) -> float:
            return _share(probes, lambda outcome: outcome.rank <= k) or 0.0

        def named_at(rate: float) -> float:
            bar = bars[int(rate * len(strangers))]
            return _share(probes, lambda o: o.rank == 1 and o.strength > bar) or 0.0

        return cls(
            method=method,
            probes=len(probes),
            strangers=len(strangers),
            cmc=[rank_within(k) for k in range(1, longest + 1)],
            named=_share(probes, lambda outcome: outcome.answer.identity == outcome.truth),
            false_accepts=_share(strangers, lambda outcome: outcome.answer.identity is not None),
            threshold=float(np.median([o.answer.threshold or 0 for o in probes or strangers])),
            open_set=[(r, named_at(r)) for r in _RATES if probes and r * len(strangers) >= 1],
            confusions=_confusions(probes),
            suspects=_suspects([*probes, *strangers]),
            duplicates=duplicates,
            genuine_scores=[outcome.score for outcome in probes if outcome.rank == 1],
            stranger_scores=sorted((outcome.score for outcome in strangers), reverse=True),
            doubtful=_share(probes, lambda outcome: outcome.answer.status == "doubtful"),
            strangers_unknown=_share(strangers, lambda o: o.answer.status == "unknown"),
        )


def _share(outcomes: Sequence[Outcome], holds: Callable[[Outcome], bool]) -> float | None:
    total = sum(outcome.weight for outcome in outcomes)
    return sum(o.weight for o in outcomes if holds(o)) / total if outcomes else None


def _confusions(probes: Sequence[Outcome]) -> list[Confusion]:
    wrong = [((o.truth, o.answer.matches[0].identity), o) for o in probes if o.rank > 1]
    examples = dict(wrong)
    return [
        Confusion(*pair, count, examples[pair].probe, examples[pair].answer.matches[0].sample)
        for pair, count in Counter(pair for pair, _ in wrong).most_common(_LISTED)
    ]


def _suspects(outcomes: Sequence[Outcome]) -> list[Suspect]:
    found: dict[str, Suspect] = {}
    for probe, truth, answer, _ in sorted(outcomes, key=lambda outcome: -outcome.score):
        if answer.identity is not None and answer.identity != truth:
            best = answer.matches[0]
            found.setdefault(probe, Suspect(probe, truth, best.identity, best.score, best.sample))
    return list(found.values())[:_LISTED]

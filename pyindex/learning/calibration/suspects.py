"""Identities that the rest of the gallery does not stand for, and labels that look wrong."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints
from pyindex.learning.calibration.tails import fisher

# These trade probes named for strangers accepted, above all in the bad_labels and second_source
# studies of benchmarks.decisions.
_FENCE = 2.5  # An outlying score is this many times (Q3 - median) above the strangers' Q3.
_LIKE_GENUINE = 0.7  # It must also be this share of the way from their median to a genuine score's.
_MOST_SET_ASIDE = (
    0.05  # With more close identities than this, they are what the population is like.
)
_MOST_COPIES = 0.02  # The same, for single samples that are near copies of another identity's.
_PARTNERS_OF_A_BIN = 3
_ATYPICAL = 3.2  # Robust standard deviations.
_HANDICAP = 0.6  # Per unit of cohesion above the median.
_MOST_CREDIT = 0.7  # A loose identity is credited with at most this many deviations below it.
# The least deviations of the two traits, since a few identities may agree by chance: outright, and
# as multiples of the median cohesion.
_LEAST_DEVIATIONS = (0.12, 0.06)
_LEAST_RELATIVE_DEVIATIONS = np.array([0.25, 0.07])


class CloseIdentities(NamedTuple):
    pairs: Ints
    """Pairs of labels that score like one subject, the closest first."""
    set_aside: Ints
    """Labels to leave out of the calibration, lest a few pairs set everyone's threshold."""
    copies: Bools
    """Marks the rows to leave out, as near copies of a sample under another label."""


def find_close_identities(z: Floats, owners: Ints, genuine: Floats) -> CloseIdentities:
    """Find them from the strangers' `z`, as `StrangerTails.fit` takes it, and genuine ones."""
    best = z.max(axis=1)
    median, upper = np.quantile(best, [0.5, 0.75])
    fence = upper + _FENCE * (upper - median) * (1 if len(genuine) else 2.5)
    like_a_copy = fence
    if len(genuine):
        fence = max(fence, median + _LIKE_GENUINE * (np.median(genuine) - median))
        like_a_copy = max(fence, np.quantile(genuine, 0.9))

    rows, columns = np.nonzero(z > fence)
    hits = Counter(zip(owners[rows].tolist(), columns.tolist(), strict=True))
    sizes, strengths = np.bincount(owners), Counter[tuple[int, int]]()
    for (owner, other), count in hits.items():
        if count >= min(2, sizes[owner]):
            strengths[min(owner, other), max(owner, other)] += count
    pairs = [pair for pair, _ in strengths.most_common()]

    set_aside: list[int] = []
    most = max(1 if z.shape[1] < 12 else 2, int(_MOST_SET_ASIDE * z.shape[1]))
    while strengths and len(set_aside) < most:
        blame = np.bincount(np.ravel(list(strengths)), np.repeat(list(strengths.values()), 2))
        set_aside.append(worst := int(blame.argmax()))
        strengths = Counter({pair: n for pair, n in strengths.items() if worst not in pair})

    rest = np.delete(z, set_aside, axis=1).max(axis=1)
    copies = (rest > like_a_copy) & ~np.isin(owners, set_aside)
    copies &= copies.sum() <= _MOST_COPIES * len(z)
    return CloseIdentities(np.array(pairs, int).reshape(-1, 2), np.array(set_aside, int), copies)


def cohesion(counts: Ints, lengths: Floats) -> Floats:
    """The z of the mean cosine among each identity's samples, from the length of their sum.

    It is NaN for an identity with one sample, or with only near copies of one.
    """
    mean = (np.square(lengths) - counts) / np.maximum(counts * (counts - 1), 1)
    return np.where((counts > 1) & (mean < 0.999), fisher(mean), np.nan)


@dataclass(frozen=True)
class Population:
    """The median and the robust deviation of two traits over a gallery's identities.

    The traits are `cohesion` under a model that never saw the identity, and *remoteness*: the log
    of its descriptors' distance from the gallery's mean. Both rise for a subject from another
    source, because all its samples share that source's offset.
    """

    centres: Floats
    deviations: Floats

    @classmethod
    def of(cls, cohesions: Floats, remoteness: Floats) -> Self:
        centres, deviations = np.full(2, np.nan), np.array(_LEAST_DEVIATIONS)
        for trait, values in enumerate((cohesions, remoteness)):
            if len(known := values[np.isfinite(values)]) >= 3:
                centres[trait] = np.median(known)
                spread = 1.48 * np.median(np.abs(known - centres[trait]))
                deviations[trait] = max(deviations[trait], spread)
        # Where every identity is tight, a source's offset must be larger to hide its differences.
        return cls(centres, np.fmax(deviations, _LEAST_RELATIVE_DEVIATIONS * centres[0]))

    def handicaps(self, cohesions: Floats, counts: Ints, identities: int) -> Floats:
        """What is taken off the z against each identity: strangers too score high on a tight one.

        This is the Z-normalisation of speaker verification, with cohesion as its predictor. It is
        shrunk where few samples or few `identities` stand behind it.
        """
        above = np.maximum(cohesions - self.centres[0], -_MOST_CREDIT * self.deviations[0])
        trust = identities / (identities + 20) * (1 - 1 / np.maximum(counts - 1, 1))
        trust /= np.fmax(1, self.centres[0]) ** 2  # Near a cosine of 1, z magnifies mere noise.
        handicaps: Floats = np.nan_to_num(_HANDICAP * trust * above)
        return handicaps

    def is_atypical(self, cohesions: Floats, remoteness: Floats | float = np.nan) -> Bools:
        """Whether strangers like the other identities say nothing about strangers like these."""
        above = [
            np.fmax((values - centre) / deviation, 0)
            for values, centre, deviation in zip(
                (cohesions, remoteness), self.centres, self.deviations, strict=True
            )
        ]
        atypical: Bools = np.hypot(*above) > _ATYPICAL
        return atypical

    def bins(self, cohesions: Floats, counts: Ints, pairs: Ints, unrelated: float) -> Ints:
        """The labels that seem to hold many subjects. `unrelated` is a stranger's median z."""
        usual = self.centres[0]
        limit = min(usual - 3 * self.deviations[0], unrelated + (usual - unrelated) / 3)
        partners = np.bincount(pairs.ravel(), minlength=len(counts))
        in_many = (partners >= _PARTNERS_OF_A_BIN) & (cohesions < usual - self.deviations[0])
        return np.flatnonzero(((cohesions < limit) | in_many) & (counts >= 4))

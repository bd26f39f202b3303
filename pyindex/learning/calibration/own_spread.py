"""Testing a match by the spread of the identity's own samples, which needs no other identity.

The test is made on descriptors, before any discriminant subspace. Fitted to an identity that has
no others like it, a subspace learns the camera or the species in place of the individual.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Floats
from pyindex.forking import cached_property

MOST_SAMPLES = 32  # Of one identity. More fill its hull better, and slow its first query.

# These trade probes named for strangers accepted, in the small galleries of benchmarks.decisions.
_RIDGE = 0.3  # In units of the samples' mean variance along their principal axes.
_LIMIT = 0.81  # The largest ratio that is accepted, at a rate of 1% among up to five identities.
_LIMIT_PER_DECADE = 0.06  # It falls by this much for each tenth of the rate per identity.
_CLEAR_LEAD = 0.6  # A probe this much nearer to one identity than to the next gets a bonus:
LEAD_BONUS = 0.08
_TWO_SAMPLES = 0.9  # One distance is a poor measure of spread, so it counts for less.
_COPY = 2e-3  # The least spread, within which a probe is a copy. Descriptors have length 1.


@dataclass(frozen=True)
class Hull:
    """The ridge-regularised affine hull of one identity's samples."""

    centre: Floats
    offsets: Floats
    """The samples less their centre, a row each."""
    geometry: "_Geometry"
    held_out: Floats
    """Each sample's distance to the hull of the others."""

    @classmethod
    def of(cls, samples: Floats) -> Self:
        centre = samples.mean(axis=0)
        offsets = samples - centre
        gram, rows = (offsets @ offsets.T).astype(np.float64), np.arange(len(samples))
        held_out = [
            _Geometry(gram[rows != i][:, rows != i]).distances(
                gram[[i]][:, rows != i], gram[i, [i]]
            )
            for i in (rows if len(rows) > 1 else ())
        ]
        return cls(centre, offsets, _Geometry(gram), np.ravel(held_out))

    @cached_property
    def spread(self) -> float:
        """How far a new sample of this identity is expected to lie from the hull."""
        count = len(self.offsets)
        if count < 2:
            return _COPY
        # A hull of one more sample is nearer. The limit was set on identities of five.
        nearer = math.sqrt((1 - 1 / count**2) / (1 - 1 / 5**2))
        trust = _TWO_SAMPLES if count == 2 else 1
        return max(float(np.median(self.held_out)) * nearer * trust, _COPY)

    def distances(self, probes: Floats) -> Floats:
        centred = probes - self.centre
        return self.geometry.distances(centred @ self.offsets.T, np.vecdot(centred, centred))

    def share_accepted(self, limit: float) -> float:
        """The share of this identity's new samples that are expected to pass the limit."""
        if len(self.held_out) < 3:
            return 0
        others = [np.median(np.delete(self.held_out, i)) for i in range(len(self.held_out))]
        return float(np.mean(self.held_out < limit * np.array(others)))


def limit(rate: float, identities: int) -> float:
    """The largest distance to a hull that is accepted, in units of that identity's spread."""
    return _LIMIT - _LIMIT_PER_DECADE * math.log10(max(1, identities / 5 * 0.01 / rate))


def lead_bonus(distances: Floats, to_runner_up: Floats) -> Floats:
    """What is added to the limit for probes far nearer to one identity than to the next."""
    return np.where(distances < _CLEAR_LEAD * to_runner_up, LEAD_BONUS, 0)


class _Geometry:
    """A hull as the dot products of its samples, which may be taken about any origin."""

    def __init__(self, gram: Floats) -> None:
        count = len(gram)
        centring = np.eye(count) - 1 / count
        inner = centring @ gram @ centring
        ridge = _RIDGE * np.trace(inner) / max(1, count - 1) + 1e-12
        solver = np.linalg.solve(inner + ridge * np.eye(count), centring)
        # Ridge regression on the centred samples explains c' E c of a square, for dot products c.
        self._explained = 2 * centring @ solver - solver.T @ inner @ solver
        self._means, self._squares = gram.mean(axis=0), gram.diagonal()

    def distances(self, products: Floats, squares: Floats) -> Floats:
        """The distance from each probe to the hull, or to the nearest sample if that is less.

        `products` has the probes' dot products with the samples, and `squares` with themselves.
        """
        cross = products - self._means
        to_centre = (self._means - 2 * products).sum(axis=1) / len(self._means)
        to_hull = to_centre - np.vecdot(cross @ self._explained, cross)
        to_sample = (self._squares - 2 * products).min(axis=1)
        distances: Floats = np.sqrt(np.maximum(squares + np.minimum(to_hull, to_sample), 0))
        return distances

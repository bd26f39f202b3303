"""Testing a match by the spread of the identity's own samples, which needs no other identity.

The test is made on descriptors, before any discriminant subspace. Fitted to an identity that has
no others like it, a subspace learns the camera or the species in place of the individual.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints
from pyindex.forking import cached_property
from pyindex.learning.calibration.constants import (
    HULL_LIMIT,
    HULL_LIMIT_PER_DECADE,
    HULL_RIDGE,
    LEAST_DEVIATIONS,
    OUTLIER,
)
from pyindex.learning.calibration.rule import fisher

MOST_SAMPLES = 32  # Of one identity. More fill its hull better, and slow its first query.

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
        return max(float(np.median(self.held_out)) * nearer, _COPY)

    def distances(self, probes: Floats) -> Floats:
        centred = probes - self.centre
        return self.geometry.distances(centred @ self.offsets.T, np.vecdot(centred, centred))

    def held_out_ratios(self) -> Floats:
        """Each sample's distance to the others' hull, in units of their spread."""
        if len(self.held_out) < 3:
            return np.array([np.inf])
        others = [np.median(np.delete(self.held_out, i)) for i in range(len(self.held_out))]
        return self.held_out / np.maximum(others, _COPY)


def limit(rate: float, identities: float) -> float:
    """The largest distance to a hull that is accepted, in units of that identity's spread."""
    return HULL_LIMIT - HULL_LIMIT_PER_DECADE * math.log10(max(1, identities / 5 * 0.01 / rate))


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
        centres, (deviations, relative) = np.full(2, np.nan), np.array(LEAST_DEVIATIONS).T
        for trait, values in enumerate((cohesions, remoteness)):
            if len(known := values[np.isfinite(values)]) >= 3:
                centres[trait] = np.median(known)
                spread = 1.48 * np.median(np.abs(known - centres[trait]))
                deviations[trait] = max(deviations[trait], spread)
        # Where every identity is tight, a source's offset must be larger to hide its differences.
        return cls(centres, np.fmax(deviations, relative * centres[0]))

    def is_outlier(self, cohesions: Floats, remoteness: Floats | float = np.nan) -> Bools:
        """Whether each identity is an outlier of the gallery, so the calibration does not apply."""
        traits = zip((cohesions, remoteness), self.centres, self.deviations, strict=True)
        above = [np.fmax((values - centre) / deviation, 0) for values, centre, deviation in traits]
        outliers: Bools = np.hypot(*above) > OUTLIER
        return outliers


class _Geometry:
    """A hull as the dot products of its samples, which may be taken about any origin."""

    def __init__(self, gram: Floats) -> None:
        count = len(gram)
        centring = np.eye(count) - 1 / count
        inner = centring @ gram @ centring
        ridge = HULL_RIDGE * np.trace(inner) / max(1, count - 1) + 1e-12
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

"""Logs of ready SPD matrices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from pyindex import spd
from pyindex.arrays import ArrayDict, Floats, stacked
from pyindex.descriptors.feature import Batch, Feature, SearchSpace, StoredAs, search_space_for
from pyindex.descriptors.vectors import Position
from pyindex.kernels import native

# This is above the default because recordings drift between sittings, which a gallery from one
# sitting cannot show (the EEG protocols of benchmarks.accuracy).
_SHRINKAGE = 0.3


@dataclass(frozen=True)
class Logarithm(Feature, stored_as="Logarithm"):
    """log(W S W + ridge I), with a symmetric W that brings the gallery's matrices near I."""

    whitener: Annotated[tuple[float, ...], StoredAs("whitener")]
    ridge: Annotated[float, StoredAs("ridge")]

    def describe(self, batch: Batch) -> Floats:
        return native.pack(self.logs(stacked(batch.inputs, "matrix")))[:, None]

    def logs(self, matrices: Floats) -> Floats:
        # Whitening magnifies the rounding that a singular matrix came with, so that goes first.
        whitened = self._matrix @ spd.expm(spd.raw_logm(matrices)) @ self._matrix
        return spd.raw_logm((whitened + whitened.mT) / 2 + self.ridge * np.eye(len(self._matrix)))

    @cached_property
    def _matrix(self) -> Floats:
        return np.reshape(self.whitener, (round(len(self.whitener) ** 0.5), -1))


@dataclass(frozen=True)
class LogPosition(Feature, stored_as="LogPosition"):
    """A log as a `Position`, so that matrices are compared by log-Euclidean distance.

    This separates classes that lie on one line from the mean, which angles about the mean cannot.
    """

    gives_logs = False
    logarithm: Annotated[Logarithm, StoredAs("logarithm")]
    position: Annotated[Position, StoredAs("position")]

    def describe(self, batch: Batch) -> Floats:
        return self.position.of(batch[self.logarithm][:, 0])


def matrix_search_space(features: str, inputs: Sequence[ArrayDict]) -> SearchSpace:
    """Offer logs taken at the gallery's mean (`recentred`) or at the identity (`plain`)."""
    matrices = stacked(inputs, "matrix").astype(np.float64) if inputs else np.ones((1, 1, 1))
    powers = np.median(np.diagonal(matrices, axis1=1, axis2=2), axis=0)
    level = powers.mean() or matrices.max()
    plain = Logarithm(_flat(np.eye(len(powers)) / np.sqrt(level)), 1e-7)
    centre = spd.mean(spd.expm(replace(plain, ridge=1e-6).logs(matrices)))
    recentred = Logarithm(_flat(spd.expm(-spd.raw_logm(centre) / 2) / np.sqrt(level)), 1e-3)
    search_space = search_space_for(
        features, {"matrix:recentred": recentred, "matrix:plain": plain}, ("matrix:recentred",)
    )
    if search_space.whole:
        return replace(search_space, shrinkage=_SHRINKAGE)
    position = Position.around(native.pack(recentred.logs(matrices)))
    offered = search_space.features | {"distances": LogPosition(recentred, position)}
    return SearchSpace(offered, search_space.prior, shrinkage=_SHRINKAGE, last_resort="distances")


def _flat(matrix: Floats) -> tuple[float, ...]:
    return tuple(matrix.ravel().tolist())

"""Logs of ready SPD matrices."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from pyindex import spd
from pyindex.arrays import ArrayDict, Floats, stacked
from pyindex.descriptors.feature import Batch, Feature, SearchSpace, StoredAs, search_space_for
from pyindex.descriptors.vectors import Position
from pyindex.errors import InputError
from pyindex.forking import cached_property
from pyindex.kernels import native

# Recordings drift between sittings. A gallery from one sitting cannot show that, and its folds
# would choose far less shrinkage than later probes need (eeg-people in benchmarks.accuracy).
_SHRINKAGES = (0.3, 3.0)
# Both are relative to the channels' powers, and swamp the rounding in a singular matrix.
_CENTRE_RIDGE = 1e-5
_RIDGE = 1e-2


@dataclass(frozen=True)
class WhitenedLog(Feature, stored_as=None):
    """The log of a matrix S after whitening by W, which `whitener` holds row by row."""

    # Each query hashes its features, and would spend a tenth of its time on these numbers.
    whitener: Annotated[tuple[float, ...], StoredAs("whitener")] = field(hash=False)
    ridge: Annotated[float, StoredAs("ridge")]

    def describe(self, batch: Batch) -> Floats:
        return native.pack(self.logs(stacked(batch.inputs, "matrix")))[:, None]

    @abstractmethod
    def logs(self, matrices: Floats) -> Floats:
        """Return the symmetric logs of a stack of matrices."""

    @cached_property
    def _matrix(self) -> Floats:
        return np.reshape(self.whitener, (round(len(self.whitener) ** 0.5), -1))


@dataclass(frozen=True)
class Tangent(WhitenedLog, stored_as="Tangent"):
    """log(W S W' + ridge I), where W brings the gallery's mean to I: the tangent space there."""

    def logs(self, matrices: Floats) -> Floats:
        whitened = self._matrix @ matrices @ self._matrix.T
        ridge = self.ridge * np.eye(len(self._matrix))
        whitened = (whitened + whitened.mT) / 2 + ridge
        try:
            return spd.raw_logm(whitened)
        except InputError:  # Whitening has magnified the rounding in a singular matrix.
            values, vectors = np.linalg.eigh(whitened)
            logs: Floats = (
                vectors * np.log(np.maximum(values, self.ridge / 2))[:, None] @ vectors.mT
            )
            return logs


@dataclass(frozen=True)
class Logarithm(WhitenedLog, stored_as="Logarithm"):
    """log(W S W + ridge I), with a symmetric W that brings the gallery's matrices near I.

    It serves `features="plain"`, and models of format 0001.
    """

    def logs(self, matrices: Floats) -> Floats:
        # Whitening magnifies the rounding that a singular matrix came with, so that goes first.
        whitened = self._matrix @ spd.expm(spd.raw_logm(matrices)) @ self._matrix
        return spd.raw_logm((whitened + whitened.mT) / 2 + self.ridge * np.eye(len(self._matrix)))


@dataclass(frozen=True)
class LogPosition(Feature, stored_as="LogPosition"):
    """A log as a `Position`, so that matrices are compared by log-Euclidean distance.

    Only models of format 0001 have it.
    """

    gives_logs = False
    logarithm: Annotated[Logarithm, StoredAs("logarithm")]
    position: Annotated[Position, StoredAs("position")]

    def describe(self, batch: Batch) -> Floats:
        return self.position.of(batch[self.logarithm][:, 0])


def matrix_search_space(features: str, inputs: Sequence[ArrayDict]) -> SearchSpace:
    """Offer logs taken at the gallery's mean (`recentred`) or at the identity (`plain`)."""
    matrices = stacked(inputs, "matrix").astype(np.float64) if inputs else np.ones((1, 1, 1))
    variances = np.diagonal(matrices, axis1=1, axis2=2)
    powers = np.median(variances, axis=0)
    plain = Logarithm(_flat(np.eye(len(powers)) / np.sqrt(powers.mean() or matrices.max())), 1e-7)
    # Each channel is first scaled by its own power, so that its unit does not matter.
    powers = np.where(
        powers > 0,
        powers,
        np.where(variances.any(axis=0), variances.max(axis=0), powers.max() or 1),
    )
    standardise = np.diag(powers**-0.5)
    mean_log = Tangent(_flat(standardise), _CENTRE_RIDGE).logs(matrices).mean(axis=0)
    recentred = Tangent(_flat(spd.expm(-mean_log / 2) @ standardise), _RIDGE)
    offered = search_space_for(features, {"recentred": recentred}, ("recentred",), {"plain": plain})
    return replace(offered, shrinkages=_SHRINKAGES, euclidean=True)


def _flat(matrix: Floats) -> tuple[float, ...]:
    return tuple(matrix.ravel().tolist())

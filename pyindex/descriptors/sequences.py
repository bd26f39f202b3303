"""Descriptors of sequences of shape (frames, channels).

Each feature first divides the frames by `scale`, which is one number or one for each channel.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np

from pyindex import spd
from pyindex.arrays import ArrayDict, Floats
from pyindex.descriptors.feature import (
    Batch,
    Feature,
    InParts,
    SearchSpace,
    StoredAs,
    search_space_for,
)
from pyindex.descriptors.units import channel_scales
from pyindex.kernels import native

Scale: TypeAlias = float | tuple[float, ...]

_MOST_WINDOWS = 200  # A long sequence takes wider steps, which bounds the cost of comparing it.


@dataclass(frozen=True)
class Covariance(Feature, stored_as="Covariance"):
    """The covariance of the whole sequence.

    `waves` cosines of time are added as channels, so that the order of the movements counts.
    """

    scale: Annotated[Scale, StoredAs("scale")]
    ridge: Annotated[float, StoredAs("ridge")]
    waves: Annotated[int, StoredAs("waves")] = 0

    def describe(self, batch: Batch) -> Floats:
        return _logs((self._timed(_scaled(s, self.scale)) for s in batch.inputs), self.ridge)

    def _timed(self, frames: Floats) -> Floats:
        phases = np.outer(np.linspace(0, np.pi, len(frames)), np.arange(1, self.waves + 1))
        timed = np.hstack([frames, 3 * np.cos(phases)])
        timed -= timed.mean(axis=0)
        return timed


@dataclass(frozen=True)
class Onset(Feature, stored_as="Onset"):
    """The second moments about the first frame, which keep the direction of a movement."""

    scale: Annotated[Scale, StoredAs("scale")]
    ridge: Annotated[float, StoredAs("ridge")]

    def describe(self, batch: Batch) -> Floats:
        scaled = (_scaled(sequence, self.scale) for sequence in batch.inputs)
        return _logs((frames - frames[0] for frames in scaled), self.ridge)


@dataclass(frozen=True)
class Windows(InParts, stored_as="Windows"):
    """Li and Lu's descriptor: the covariances of windows that overlap by half."""

    scale: Annotated[Scale, StoredAs("scale")]
    ridge: Annotated[float, StoredAs("ridge")]
    length: Annotated[int, StoredAs("length")] = 20

    def parts(self, prepared: ArrayDict) -> Floats:
        frames = _scaled(prepared, self.scale)
        step = max(self.length // 2, len(frames) // _MOST_WINDOWS)
        logs = native.window_logs(frames, min(self.length, len(frames)), step, self.ridge, 1)
        return logs[:, None]


def sequence_search_space(features: str, sequences: Sequence[ArrayDict]) -> SearchSpace:
    """Offer the features of sequences, scaled to suit these examples."""
    frames = [sequence["frames"] for sequence in sequences] or [np.ones((1, 1))]
    deviations = np.sqrt(np.mean([f.var(axis=0, dtype=np.float64) for f in frames], axis=0))
    sizes = np.max([np.abs(f).max(axis=0) for f in frames], axis=0).astype(np.float64)
    scale = tuple(channel_scales(deviations, sizes).tolist())
    tried: dict[str, Feature] = {
        "timed": Covariance(scale, 3e-3, waves=3),
        "onset": Onset(scale, 1e-2),
        "covariance": Covariance(scale, 1e-2),
    }
    return search_space_for(
        features, tried, ("timed", "onset"), on_request={"windows": Windows(scale, 1e-3)}
    )


def _scaled(sequence: ArrayDict, scale: Scale) -> Floats:
    scaled: Floats = np.divide(sequence["frames"], scale, dtype=np.float64)
    return scaled


def _logs(sequences: Iterable[Floats], ridge: float) -> Floats:
    """Return the packed log of each sequence's second moments, in one batch for SIMD's sake."""
    moments = np.array([frames.T @ frames / len(frames) for frames in sequences])
    return native.pack(spd.raw_logm(moments + ridge * np.eye(moments.shape[1])))[:, None]

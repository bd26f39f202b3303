"""Descriptors of a set of frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pyindex.arrays import ArrayDict, Bytes, Floats
from pyindex.descriptors.feature import Batch, Feature, SearchSpace, StoredAs
from pyindex.descriptors.pictures import PRESETS, Mirrored, picture_search_space
from pyindex.kernels import native
from pyindex.readers.image_sets import pictures_of


@dataclass(frozen=True)
class Pooled(Feature, stored_as="Pooled"):
    """The log-Euclidean mean of the frames' descriptors."""

    of_frames: Annotated[Feature, StoredAs("of_frames")]

    @property
    def uses_colour(self) -> bool:
        return self.of_frames.uses_colour

    def describe(self, batch: Batch) -> Floats:
        return np.array(
            [frames[self.of_frames].mean(axis=0) for frames in batch.split(pictures_of)]
        )


@dataclass(frozen=True)
class Spread(Feature, stored_as="Spread"):
    """The standard deviation, over the frames, of each entry of their logs."""

    of_frames: Annotated[Feature, StoredAs("of_frames")]

    def describe(self, batch: Batch) -> Floats:
        return np.array([frames[self.of_frames].std(axis=0) for frames in batch.split(pictures_of)])


@dataclass(frozen=True)
class FrameCovariance(Feature, stored_as="FrameCovariance"):
    """Li and Lu's descriptor: the covariance, over the frames, of side x side grey pixels."""

    side: Annotated[int, StoredAs("side")] = 20
    ridge: Annotated[float, StoredAs("ridge")] = 1e-3

    def describe(self, batch: Batch) -> Floats:
        return np.array([self._log(frames["luma"]) for frames in batch.inputs])

    def _log(self, luma: Bytes) -> Floats:
        small = [
            native.prepare_picture(plane[..., None], (self.side, self.side), (1, 1))[0]
            for plane in luma
        ]
        frames = np.reshape(small, (len(luma), -1)) / 255
        return native.window_logs(frames, len(frames), 1, self.ridge, 1)


def set_search_space(
    features: str, sets: Sequence[ArrayDict], mirror: bool | None, colour: bool | None, rotate: bool
) -> SearchSpace:
    """Offer the image presets, averaged over the frames, and the two features of whole sets."""
    set_features = {"spread": Spread(Mirrored(PRESETS["aligned"])), "frames": FrameCovariance()}
    names = features.split("+")
    presets = "+".join(name for name in names if name not in set_features)
    search_space = (
        picture_search_space(presets, sets, mirror, colour, rotate)
        if presets
        else SearchSpace({}, ())
    )
    pooled = {name: Pooled(feature) for name, feature in search_space.features.items()}
    if features == "auto":
        return SearchSpace({**pooled, **set_features}, (search_space.prior[0], "spread"))
    asked = {name: feature for name, feature in set_features.items() if name in names}
    return SearchSpace({**pooled, **asked}, (*search_space.prior, *asked), whole=True)

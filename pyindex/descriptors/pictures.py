"""Regional Gaussians of a picture's per-pixel features, and the presets among them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Ints
from pyindex.descriptors.feature import Batch, Feature, SearchSpace, StoredAs, search_space_for
from pyindex.kernels import native
from pyindex.parallel import thread_count


@dataclass(frozen=True)
class Regions(Feature, stored_as="Regions"):
    """The log of the Gaussian of per-pixel features, in each region of a grid over the picture.

    The fields are those of `Recipe` in `cpp/include/pyindex/descriptor.hpp`.
    """

    family: Annotated[str, StoredAs("family")]
    side: Annotated[int, StoredAs("side")]
    scales: Annotated[tuple[float, ...], StoredAs("scales")]
    grid: Annotated[int, StoredAs("grid")]
    ridge: Annotated[float, StoredAs("ridge")]
    colour: Annotated[bool, StoredAs("colour")] = False
    with_mean: Annotated[bool, StoredAs("with_mean")] = True

    @property
    def uses_colour(self) -> bool:
        return self.colour

    def describe(self, batch: Batch) -> Floats:
        pictures = [(picture["luma"], picture["chroma"]) for picture in batch.inputs]
        logs = _describer(self)(pictures, thread_count())
        # A grey picture's colour is unknown, which is not the same as neutral.
        grey = [i for i, (_, chroma) in enumerate(pictures) if not len(chroma)]
        if self.colour and grey:
            logs[grey] = np.where(_colour_entries(self), np.nan, logs[grey])
        return logs


@dataclass(frozen=True)
class Mirrored(Feature, stored_as="Mirrored"):
    """The mean of the logs of a picture and of its mirror image.

    Mirroring swaps the columns of regions and negates some features, so the picture is described
    only once. The mean is symmetric, so only its left half is kept.
    """

    regions: Annotated[Regions, StoredAs("regions")]

    @property
    def uses_colour(self) -> bool:
        return self.regions.colour

    def describe(self, batch: Batch) -> Floats:
        grid, logs = self.regions.grid, batch[self.regions]
        logs = logs.reshape(len(logs), grid, grid, -1)
        half = (grid + 1) // 2
        mean: Floats = logs[:, :, ::-1][:, :, :half] * _packed_signs(self.regions)
        mean += logs[:, :, :half]
        mean *= 0.5
        return mean.reshape(len(logs), grid * half, -1)


@dataclass(frozen=True)
class Rotated(Feature, stored_as="Rotated"):
    """The mean of the logs of a picture's four quarter turns, and perhaps of their mirror images.

    A turn only reorders the regions and the features, and negates some, so the picture is described
    once. The mean repeats in each quarter of the grid, so only the first is kept.
    """

    regions: Annotated[Regions, StoredAs("regions")]
    mirrored: Annotated[bool, StoredAs("mirrored")] = False

    @property
    def uses_colour(self) -> bool:
        return self.regions.colour

    def describe(self, batch: Batch) -> Floats:
        logs = batch[self.regions].reshape(len(batch.inputs), -1)
        sources, weights = _turns(self)
        mean: Floats = (logs.take(sources, axis=1) * weights).sum(axis=1)
        return mean


# Larger sides and grids see more detail, and take longer (benchmarks.accuracy, benchmarks.speed).
PRESETS = {
    "aligned": Regions("aligned", 64, (0.6, 1.8), grid=7, ridge=3e-3),
    "detailed": Regions("aligned", 96, (0.6, 1.8), grid=9, ridge=1e-3),
    "outline": Regions("aligned", 48, (0.6, 1.8), grid=3, ridge=3e-3),
    "object": Regions("object", 64, (0.6, 1.2, 2.4), grid=3, ridge=1e-3),
    "texture": Regions("texture", 128, (0.6, 1.5, 3.0), grid=1, ridge=1e-4),
    "pattern": Regions("texture", 64, (0.6, 1.5, 3.0), grid=3, ridge=1e-3),
}
# The papers' descriptors, for comparison: `auto` does not try them.
BASELINES = {
    "tuzel": Regions("tuzel", 64, (), grid=1, ridge=1e-5, with_mean=False),
    "patches": Regions("patches", 32, (), grid=1, ridge=1e-5, with_mean=False),
}
_ROTATIONS_TRIED = ("aligned", "object", "texture", "pattern")  # Each adds to a build's time.
_PRIOR = ("detailed", "object", "texture")
# By default, colour is used if more than this share of the pictures has it. Beside a grey set it
# gains several points, and where each subject has grey pictures too it costs about one.
_MIN_COLOUR_SHARE = 0.25


def picture_search_space(
    features: str,
    pictures: Sequence[ArrayDict],
    mirror: bool | None,
    colour: bool | None,
    rotate: bool | None = False,
) -> SearchSpace:
    """Make the search space for `features`, which is "auto" or presets joined by plus signs.

    With `mirror` or `rotate` None, the variants with and without it are offered. With `colour`
    None, colour is used if enough of `pictures` have it.
    """
    if colour is None:
        coloured = sum(len(picture["chroma"]) > 0 for picture in pictures)
        colour = coloured > _MIN_COLOUR_SHARE * len(pictures)
    listed = {name.partition(":")[0]: name for name in features.split("+")}
    plain = features.replace(":mirrored", "").replace(":rotated", "")
    presets = search_space_for(plain, dict(PRESETS), _PRIOR, dict(BASELINES))
    search_space: dict[str, Feature] = {}
    prior = []
    for name in presets.features:
        asked, regions = listed.get(name, ""), replace((PRESETS | BASELINES)[name], colour=colour)
        variants = (
            {name: regions}
            if name in BASELINES
            else _variants(
                name, regions, ":mirrored" in asked or mirror, ":rotated" in asked or rotate
            )
        )
        search_space |= variants
        if name in presets.prior:
            prior.append(next(reversed(variants)))
    return SearchSpace(search_space, tuple(prior), presets.whole)


def _variants(
    name: str, regions: Regions, mirror: bool | None, rotate: bool | None
) -> dict[str, Feature]:
    """The variants of a preset that the options allow, with the prior last."""
    mirrorings = [False] if regions.grid == 1 else [False, True] if mirror is None else [mirror]
    names = {mirrored: name + ":mirrored" * mirrored for mirrored in mirrorings}
    if rotate:
        return {f"{name}:rotated": Rotated(regions, m) for m, name in names.items()}
    variants: dict[str, Feature] = {}
    if rotate is None and name in _ROTATIONS_TRIED:
        variants[f"{names[mirrorings[0]]}:rotated"] = Rotated(regions, mirrorings[0])
    return variants | {name: Mirrored(regions) if m else regions for m, name in names.items()}


@cache
def _describer(r: Regions) -> "native.Describer":
    family = native.Family.__members__[r.family]
    return native.Describer(family, r.side, r.scales, r.grid, r.ridge, r.colour, r.with_mean)


@cache
def _packed_signs(regions: Regions) -> Floats:
    """Return the sign that mirroring gives to each entry of a packed log."""
    signs = np.array(_describer(regions).mirror_signs, np.float32)
    return np.outer(signs, signs)[np.triu_indices(len(signs))]


@cache
def _colour_entries(regions: Regions) -> Bools:
    """Return which entries of a packed log involve a chromaticity."""
    size = len(_describer(regions).mirror_signs)
    chromatic = np.isin(np.arange(size), size - regions.with_mean - np.array([1, 2]))
    return np.logical_or.outer(chromatic, chromatic)[np.triu_indices(size)]


@cache
def _transposed_entries(regions: Regions) -> Ints:
    """Return where each entry of a packed log comes from, when rows and columns change places."""
    size = len(_describer(regions).mirror_signs)
    order, has_position = np.arange(size), regions.family != "texture"
    if has_position:
        order[:2] = 1, 0
    if regions.family != "object":  # Each scale has the derivatives x, y, xx, yy and xy.
        for first in 1 + 2 * has_position + 5 * np.arange(len(regions.scales)):
            order[first : first + 4] = first + np.array([1, 0, 3, 2])
    places, upper = np.zeros((size, size), np.int64), np.triu_indices(size)
    places[upper] = places.T[upper] = np.arange(len(upper[0]))
    return places[np.ix_(order, order)][upper]


@cache
def _turns(feature: Rotated) -> tuple[Ints, Floats]:
    """For each turn, where each kept entry lies among a picture's logs, and its signed weight."""
    regions, signs = feature.regions, _packed_signs(feature.regions).astype(np.int64)
    grid, half = regions.grid, (regions.grid + 1) // 2
    # Numbering the entries from 1 lets them carry their signs through the turns.
    views = [1 + np.arange(grid * grid * len(signs)).reshape(grid, grid, -1)]
    for _ in range(3):
        views.append(views[-1].swapaxes(0, 1)[:, ::-1, _transposed_entries(regions)] * signs)
    if feature.mirrored:
        views += [view[:, ::-1] * signs for view in views]
    kept = np.array(views)[:, :half, :half].reshape(len(views), half * half, -1)
    return np.abs(kept) - 1, (np.sign(kept) / len(views)).astype(np.float32)

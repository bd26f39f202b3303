"""Recognising a picture after it has been converted, resized or turned.

A *sketch* finds the candidates. It holds the magnitudes of a picture's lowest DCT coefficients, in
grey levels. Flips change only their signs and a transposition only their order, so it is the same
for all eight orientations, and without the signs no picture can be made from it. The distance
between two sketches is at most the RMS difference of the blurred pictures.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pyindex.arrays import ArrayDict, Bytes, Floats

_ORDER = 8  # Frequencies on each axis.
_STEPS = 64  # A sketch is stored in this many steps to a grey level.
_EXTENT = 10_000  # Its last four numbers are a region's box, in these parts of the picture.
_WHOLE = (0, 0, _EXTENT, _EXTENT)
# A transposition swaps the frequencies (u, v) and (v, u), so a sketch has the sum of each pair,
# lowest first, and then the size of its difference. That is a rotation, so distances are kept.
_PAIRS = np.array(sorted(((u, v) for u in range(_ORDER) for v in range(u, _ORDER)), key=sum))
_UPPER, _LOWER = (np.eye(_ORDER**2)[_PAIRS @ steps] for steps in ((_ORDER, 1), (1, _ORDER)))
_PAIRING = (_STEPS * 0.5**0.5 * np.vstack([_UPPER + _LOWER, _UPPER - _LOWER])).astype(np.float32)
_HANDED = (0, 0, 1, 2), (1, 3, 1, 1)  # The lowest frequencies that a mirror negates.
_LENGTH = len(_PAIRING) + 10  # Those four signed values, the two mean tints and the box follow.

# These limits are in grey levels. `benchmarks.writes` measures what they find and confuse.
_NEAR = 2.0  # Between the sketches of two files whose pixels are worth comparing.
_CLOSE = 0.55  # Between those that are one picture by the sketches alone.
_FULL_CONTRAST = 30  # Both limits shrink with a lower contrast, so that dark frames stay apart.
_LARGEST_DIFFERENCE = 10  # Between the pixels of one picture, on a grid of `_GRID` cells a side.
_GRID = 24
# A sketch is filed in a cell of its first few numbers, and sought in all cells within the margin.
_FILED_BY = np.array([1, 2, 3, 4, 5, 6, 7, 8, 37, 38, 40, 41])
_CELL, _MARGIN = 5 * _STEPS // 2, _STEPS // 3
_CELL_WEIGHTS = 32 ** np.arange(len(_FILED_BY))


def sketch_of(prepared: ArrayDict) -> NDArray[np.int16] | None:
    """Return the sketch of a prepared picture or of a face's photo. Other inputs have none."""
    if "photo" in prepared:
        return prepared["photo"]
    return sketch(prepared) if len(prepared.get("luma", ())) == 1 else None


def sketch(picture: ArrayDict, box: Sequence[float] | None = None) -> NDArray[np.int16]:
    """Sketch a prepared picture. `box` places a region in it, in shares of its width and height."""
    luma, chroma = picture["luma"][0], picture["chroma"][:2]
    height, width = luma.shape
    spectrum = _cosines(height) @ luma.astype(np.float32) @ _cosines(width).T
    found = np.empty(_LENGTH, "<i2")
    found[: len(_PAIRING)] = np.abs(_PAIRING @ np.abs(spectrum).ravel())
    # A mirrored photo has its regions in other places, so a region's sketch keeps a few signs.
    found[-10:-6] = 0 if box is None else _STEPS * spectrum[_HANDED]
    found[-6:-4] = [_STEPS / 2 * abs(plane.sum() / plane.size - 128) for plane in chroma] or 0
    found[-4:] = _WHOLE if box is None else _EXTENT * np.asarray(box)
    return found


def without_box(sketches: Floats) -> Floats:
    return sketches[:, : -len(_WHOLE)]


@lru_cache(256)
def _cosines(length: int) -> Floats:
    """The DCT-II's basis, scaled so that a coefficient does not depend on the resolution."""
    angles = np.pi * np.outer(np.arange(_ORDER), (np.arange(length) + 0.5) / length)
    scales = np.sqrt(np.where(np.arange(_ORDER), 2, 1))[:, None] / length
    return np.asarray(scales * np.cos(angles), np.float32)


def cells(sketches: Sequence[bytes]) -> list[list[int]]:
    """For each sketch, the cell that it is filed in, and then the others to search."""
    if not sketches:
        return []
    values = _table(sketches)[:, _FILED_BY]
    own = values // _CELL
    lowest, highest = (values - _MARGIN).clip(0) // _CELL, (values + _MARGIN) // _CELL
    steps = (lowest + highest - 2 * own) * _CELL_WEIGHTS
    found = [[cell] for cell in (own @ _CELL_WEIGHTS).tolist()]
    for row, step in zip(steps.nonzero()[0].tolist(), steps[steps != 0].tolist(), strict=True):
        found[row] += [cell + step for cell in found[row]]
    return found


def near(wanted: bytes, others: Sequence[bytes]) -> dict[int, bool]:
    """Find the sketches that may be of the same picture and region, nearest first.

    The result maps the position of each to whether it is close enough to need no other evidence.
    """
    table = _table([wanted, *others])
    values, boxes = table[:, :-4], table[:, -4:]
    offsets = values[1:] - values[0]
    distances = np.sqrt(np.vecdot(offsets, offsets)) / _STEPS
    if distances.min() >= _NEAR:  # This is by far the usual case.
        return {}
    scale = min(1, np.linalg.norm(values[0, 1:]) / _STEPS / _FULL_CONTRAST)
    centre = (boxes[0, :2] + boxes[0, 2:]) / 2
    overlaps = ((boxes[1:, :2] <= centre) & (centre <= boxes[1:, 2:])).all(axis=1)
    found = np.flatnonzero((distances < scale * _NEAR) & overlaps)
    ranked = found[np.argsort(distances[found], kind="stable")].tolist()
    return {position: bool(distances[position] < scale * _CLOSE) for position in ranked}


def turn_between(first: ArrayDict, second: ArrayDict, finely: bool) -> int | None:
    """Which of the eight orientations makes two prepared pictures alike, or None if none does.

    The result is 0 if they are alike as they stand. `finely` is for pictures that may be two frames
    of a fixed camera, and differ only in a small subject.
    """
    ours, theirs = first["luma"][0], second["luma"][0]
    shortest = min(*ours.shape, *theirs.shape)
    side = max(1, shortest // 2 if finely else min(_GRID, shortest // 3))
    target, grid = _blurred(ours, side), _blurred(theirs, side)
    turned = [np.rot90(each, n) for each in (grid, grid[:, ::-1]) for n in range(4)]
    alike = (np.abs(each - target).max() <= _LARGEST_DIFFERENCE for each in turned)
    return next((turn for turn, is_alike in enumerate(alike) if is_alike), None)


def _blurred(plane: Bytes, side: int) -> Floats:
    picture = Image.fromarray(plane.astype(np.float32))
    return np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR))


def _table(sketches: Sequence[bytes]) -> NDArray[np.int64]:
    return np.frombuffer(b"".join(sketches), "<i2").reshape(len(sketches), -1).astype(np.int64)

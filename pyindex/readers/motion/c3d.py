"""This module reads the markers of a C3D file, which has no skeleton, through the `c3d` package."""

import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyindex.arrays import Floats
from pyindex.errors import InputError, MissingExtraError, first_line
from pyindex.forking import ForkSafeLock
from pyindex.readers.motion.skeleton import MAX_POINTS
from pyindex.readers.motion.upright import TO_Y_UP, channel_names, facing_forward, up_evidence

_METRES = {"mm": 1e-3, "cm": 1e-2, "dm": 0.1, "m": 1.0, "in": 0.0254, "ft": 0.3048}
_LONGEST_GAP = 0.25  # Seconds.
# These parameters list the points that a model computed, most of which are not positions.
_COMPUTED = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS", "MODELED_MARKERS")
# The evidence that an axis has beforehand, by the file's Y_SCREEN. Many writers leave that at Y.
_PRIORS = {"X": (0.9, 0, 0), "Z": (-1, 0, 0.9)}
_NO_PRIOR = (-1, 0, 0.1)
_CLEAR_LEAD = 0.15
_WARNINGS_LOCK = ForkSafeLock()  # Warning filters are global, so threads take turns.


def read_c3d(
    path: Path,
    check_size: Callable[[int, int], None],
    *,
    up: int | None = None,
    markers: Sequence[str] | None = None,
) -> tuple[Floats, list[str]]:
    """Return positions in metres, shaped (frames, 3 * markers), and the channels' names."""
    try:
        import c3d
    except ImportError:
        raise MissingExtraError.of(f"{path}: C3D", "c3d") from None
    with path.open("rb") as file, _WARNINGS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="c3d")  # It warns even of having no analog data.
        try:
            reader = c3d.Reader(file)
            names, columns = _select(reader, markers)
            check_size(max(0, int(reader.frame_count)), 3 * len(names))
            points = np.array([points[columns, :4] for _, points, _ in reader.read_frames()], float)
            if len(points) < reader.frame_count:
                raise ValueError(f"{len(points)} frames where {reader.frame_count} are announced")
            longest = max(1, round(_LONGEST_GAP * float(reader.point_rate)))
            unit, screen = ("".join(_strings(reader, name)[:1]) for name in ("UNITS", "Y_SCREEN"))
        except InputError:
            raise
        except Exception as error:  # The library fails on damage with errors of any type.
            raise InputError(f"it is cut short, or is not C3D ({first_line(error)}).") from None
    positions = _without_gaps(points, names, longest)
    positions *= _metres(unit, positions)
    positions = positions @ TO_Y_UP[_up_axis(positions, screen) if up is None else up].T
    upright = facing_forward(positions, positions.mean(axis=1), _heading(positions, names))
    return upright.reshape(len(upright), -1), channel_names(names)


def _strings(reader: Any, name: str) -> list[str]:
    """Return the strings of a POINT parameter. A list of over 255 goes on in NAME2, and so on."""
    strings, part = list[str](), 1
    while (found := reader.get(f"POINT:{name}{part if part > 1 else ''}")) is not None:
        strings += [str(string).strip(" \0") for string in np.ravel(found.string_array)]
        part += 1
    return strings


def _select(reader: Any, wanted: Sequence[str] | None) -> tuple[list[str], list[int]]:
    """Return the markers' names and columns. They are sorted, as their order varies by trial."""
    labels = _strings(reader, "LABELS")[: reader.point_used]
    if wanted is None:
        computed = {label for name in _COMPUTED for label in _strings(reader, name)}
        # Vicon calls its unlabelled trajectories *1, *2 and so on.
        wanted = [label for label in labels if label[:1] not in "*" and label not in computed]
    elif missing := [name for name in wanted if name not in labels]:
        raise InputError(f"it has no marker {missing[0]!r}, only {', '.join(labels)}.")
    found = sorted((name.casefold(), at) for at, name in enumerate(labels) if name in wanted)
    if not 3 <= len(found) <= MAX_POINTS:
        raise InputError(
            f"it has {len(found)} labelled markers, and a motion takes 3 to {MAX_POINTS}."
            " Label them, or choose some with pyindex.motion.read(path, markers=...)."
        )
    return [labels[at] for _, at in found], [at for _, at in found]


def _without_gaps(points: Floats, names: list[str], longest: int) -> Floats:
    """Interpolate over gaps of up to `longest` frames. `points` has x, y, z and the residual."""
    positions, frames = points[..., :3].copy(), np.arange(len(points))
    # The standard marks a hidden marker by a negative residual, but some writers just put zeros.
    seen = (points[..., 3] >= 0) & positions.any(axis=2)
    lost = list[str]()
    for marker in np.flatnonzero(~seen.all(axis=0)):
        known = frames[seen[:, marker]]
        edges = np.r_[-1, known, len(frames)]
        gaps = np.diff(edges) - 1
        if gaps.max() > longest or not len(known):
            start = edges[gaps.argmax()] + 1
            lost.append(f"{names[marker]} (frames {start} to {start + gaps.max() - 1})")
            continue
        for series in positions[:, marker].T:
            series[:] = np.interp(frames, known, series[known])
    if lost:
        raise InputError(
            f"markers are missing for over {_LONGEST_GAP} s: {', '.join(lost)}. Fill the gaps, or"
            " choose other markers with pyindex.motion.read(path, markers=...)."
        )
    return positions


def _metres(unit: str, positions: Floats) -> float:
    """Return the unit's length. Without a unit, a body's size tells metres from millimetres."""
    size = np.ptp(positions[0], axis=0).max()
    if not unit and not 5 < size < 300:
        return 1 if size <= 5 else 1e-3
    name = re.sub(r"met(er|re)s?$", "m", unit.lower()).replace("milli", "m").replace("centi", "c")
    if name not in _METRES:
        raise InputError(f"its POINT:UNITS is {unit!r}. Set it to one of {', '.join(_METRES)}.")
    return _METRES[name]


def _up_axis(positions: Floats, screen: str) -> int:
    prior = _PRIORS.get(screen[-1:].upper(), _NO_PRIOR)
    evidence = up_evidence(positions, positions.mean(axis=1)) + prior
    _, second, best = np.argsort(evidence).tolist()
    if evidence[best] - evidence[second] < _CLEAR_LEAD:
        raise InputError(
            f"either {'xyz'[best]} or {'xyz'[second]} could point up in it."
            " Say which with pyindex.motion.read(path, up=...)."
        )
    return int(best)


def _heading(positions: Floats, names: list[str]) -> Floats:
    """Return each frame's turn about Y, from the pose in which the body's left side is at +X."""
    ground = positions[..., 0] - 1j * positions[..., 2]  # A turn about Y multiplies it by e^(ia).
    ground -= ground.mean(axis=1, keepdims=True)
    if pairs := _mirror_pairs(names):
        left, right = np.transpose(pairs)
        # Pairs that keep their distance, as on the pelvis, count for more than hands and feet.
        widths = np.linalg.norm(positions[:, left] - positions[:, right], axis=2)
        wobble = widths.std(axis=0) / (widths.mean(axis=0) + 1e-9)
        return np.asarray(np.angle((ground[:, left] - ground[:, right]) @ (wobble + 0.02) ** -2))
    # Align each frame with the mean shape, whose own direction is set by the markers' order.
    shape = np.linalg.eigh(ground.T @ ground.conj())[1][:, -1]
    return np.asarray(np.angle(ground @ shape.conj() * (shape @ np.arange(len(names)))))


def _mirror_pairs(names: list[str]) -> list[tuple[int, int]]:
    """Pair the markers whose names differ only in their side, such as LASI and RASI."""
    places = {name.casefold(): at for at, name in enumerate(names)}
    pairs = []
    for name, at in places.items():
        for side in re.finditer(r"left|(?<![a-z])l|l$", name):
            other = name[: side.start()] + ("r" if side[0] == "l" else "right") + name[side.end() :]
            if other in places:
                pairs.append((at, places[other]))
    return pairs

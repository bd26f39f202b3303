"""Motion captures as arrays: the joint or marker positions that an index takes from a file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pyindex.arrays import Floats
from pyindex.errors import InputError
from pyindex.readers.motion.amc import read_amc
from pyindex.readers.motion.bvh import read_bvh
from pyindex.readers.motion.c3d import read_c3d
from pyindex.readers.numeric import single_precision
from pyindex.readers.reader import ErrorContext

__all__ = ["Motion", "read"]

_READERS = {".amc": read_amc, ".bvh": read_bvh}
_AXES = {None: None, "x": 0, "y": 1, "z": 2}
_MAX_NUMBERS = 50_000_000


class Motion(NamedTuple):
    """The positions in a motion capture.

    Attributes
    ----------
    frames : ndarray of float32, shape (frames, 3 * points)
        The x, y and z of each joint or marker. An index of sequences takes this array as an item.
    channels : tuple of str
        The name of each column, such as "Hips.x".
    """

    frames: Floats
    channels: tuple[str, ...]


def read(
    path: str | os.PathLike[str],
    *,
    up: Literal["x", "y", "z"] | None = None,
    markers: Sequence[str] | None = None,
) -> Motion:
    """Read a motion capture as positions with Y up, without its heading and ground position.

    Parameters
    ----------
    path : str or path-like
        A .bvh, .amc or .c3d file. An AMC file needs its ASF skeleton in the same folder, and C3D
        needs the extra `c3d`.
    up : {"x", "y", "z"}, optional
        The axis that points up in the file. By default it is inferred from the skeleton and the
        motion.
    markers : sequence of str, optional
        The markers to take from a C3D file. The default is every labelled marker.

    Returns
    -------
    Motion
        The frames and the channels' names. Joints keep the skeleton's order and unit. Markers are
        sorted by name, and are in metres.

    Raises
    ------
    InputError
        If the file is damaged or too long, or a marker is missing for over a quarter of a second.
    MissingExtraError
        If the file is C3D and the extra is not installed.
    """
    file = Path(path)
    suffix = file.suffix.lower()
    with ErrorContext(file, str(file)):
        if up not in _AXES:
            raise InputError(f'up must be "x", "y" or "z", not {up!r}.')
        if suffix == ".c3d":
            frames, names = read_c3d(file, _check_size, up=_AXES[up], markers=markers)
        elif suffix not in _READERS:
            raise InputError("expected a .bvh, .amc or .c3d file.")
        elif markers is not None:
            raise InputError("only a C3D file has markers to choose from.")
        else:
            frames, names = _READERS[suffix](file, _check_size, up=_AXES[up])
        return Motion(single_precision(frames), tuple(names))


def _check_size(frames: int, channels: int) -> None:
    if not frames:
        raise InputError("it holds no frames.")
    if frames * channels > _MAX_NUMBERS:
        raise InputError(f"it has over {_MAX_NUMBERS:,} numbers. Cut it up.")

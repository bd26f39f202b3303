"""The sequence reader takes frames x channels from an array or a .npy, CSV, BVH or AMC file."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Random, finite_array
from pyindex.errors import InputError
from pyindex.readers.motion.amc import read_amc
from pyindex.readers.motion.bvh import read_bvh
from pyindex.readers.numeric import MAX_MATRIX_SIZE, load_array, single_precision
from pyindex.readers.reader import Layout, Reader, has_suffix
from pyindex.readers.samples import path_of, uncropped
from pyindex.readers.tables import read_numbers

# These limits bound the memory that one sequence takes while it is parsed and described.
MAX_FRAMES = 500_000
MAX_NUMBERS = 50_000_000
_MAX_TEXT_BYTES = 300_000_000

_TEXT_FORMATS: dict[str, Callable[[Path, Callable[[int, int], None]], tuple[Floats, list[str]]]] = {
    ".csv": read_numbers,
    ".tsv": read_numbers,
    ".bvh": read_bvh,
    ".amc": read_amc,
}


def prepare_sequence(item: Any) -> ArrayDict:
    source, span = uncropped(item)
    path, names = Path(path_of(source) or ""), list[str]()
    if read := _TEXT_FORMATS.get(path.suffix.lower()):
        if path.stat().st_size > _MAX_TEXT_BYTES:
            raise InputError(f"it is larger than {_MAX_TEXT_BYTES // 10**6} MB. Cut it into clips.")
        frames, names = read(path, _check_size)
    else:
        frames = load_array(source)
    if frames.ndim not in (2, 3):
        raise InputError(f"expected shape (frames, channels), not {frames.shape}.")
    if span is not None:
        frames = frames[_frame_slice(span, len(frames))]
    _check_size(len(frames), frames.size // max(1, len(frames)))
    return {
        "frames": single_precision(frames).reshape(len(frames), -1),
        "channels": np.array(names, "<U"),
    }


def noise_sequence(like: ArrayDict, random: Random) -> ArrayDict:
    frames = like["frames"][:200].astype(np.float64)
    return like | {"frames": random.normal(0, frames.std() or 1, frames.shape).astype(np.float32)}


def still_sequences(inputs: Sequence[ArrayDict]) -> Bools:
    """A sequence in which nothing changes, as from a sensor that is off."""
    return np.array([(s["frames"] == s["frames"][0]).all() for s in inputs], bool)


def sequence_layout(prepared: ArrayDict) -> Layout:
    return Layout(prepared["frames"].shape[1], "channels", tuple(prepared["channels"].tolist()))


_is_sequence = partial(has_suffix, [".npy", *_TEXT_FORMATS])
SEQUENCES = Reader(
    "sequence",
    prepare_sequence,
    _is_sequence,
    noise_sequence,
    sequence_layout,
    are_blank=still_sequences,
)


def _check_size(frames: int, channels: int) -> None:
    if not frames or not channels:
        raise InputError("it holds no frames.")
    if channels > MAX_MATRIX_SIZE:
        raise InputError(f"it has {channels} channels, over {MAX_MATRIX_SIZE}. Is a frame a row?")
    if frames > MAX_FRAMES or frames * channels > MAX_NUMBERS:
        raise InputError(
            f"it has over {MAX_FRAMES:,} frames or {MAX_NUMBERS:,} numbers. Cut it up."
        )


def _frame_slice(span: Sequence[float], count: int) -> slice:
    ends = finite_array(span, "the range")
    if ends.shape != (2,) or not 0 <= ends[0] < min(ends[1], count) or (ends % 1).any():
        raise InputError(f"the range {span} is not (start, stop) in whole frames, of {count}.")
    return slice(int(ends[0]), int(ends[1]))

"""The sequence reader takes frames x channels from an array or a .npy, CSV or motion file."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Random, finite_array
from pyindex.errors import InputError
from pyindex.readers.channels import Recording, common_layout
from pyindex.readers.memo import FileMemo
from pyindex.readers.motion.amc import read_amc
from pyindex.readers.motion.bvh import read_bvh
from pyindex.readers.motion.c3d import read_c3d
from pyindex.readers.numeric import MAX_MATRIX_SIZE, load_array, single_precision
from pyindex.readers.reader import Columns, Layout, Reader, has_suffix
from pyindex.readers.samples import path_of, uncropped
from pyindex.readers.tables import read_table

# These limits bound the memory that one sequence takes while it is parsed and described.
MAX_FRAMES = 500_000
MAX_NUMBERS = 50_000_000
_MAX_TEXT_BYTES = 300_000_000

_TABLES = (".csv", ".tsv")
_TEXT_FORMATS: dict[str, Callable[[Path, Callable[[int, int], None]], tuple[Floats, list[str]]]] = {
    ".bvh": read_bvh,
    ".amc": read_amc,
    ".c3d": read_c3d,
}


@dataclass
class SequenceConverter:
    """Prepares the sequences of one call, and parses a file once for all its crops."""

    layout: Layout | None = None
    columns: Columns | None = None
    memo: FileMemo = field(default_factory=FileMemo)

    def __call__(self, item: Any) -> ArrayDict:
        source, span = uncropped(item)
        path, names, left_out = Path(path_of(source) or ""), list[str](), list[str]()
        if has_suffix([*_TABLES, *_TEXT_FORMATS], path):
            parsed = self.memo.get(path, _parse, None if span is None else _size)
        else:
            parsed = load_array(source), names
        if isinstance(parsed, Recording):
            chosen, names = parsed.choose(self.layout, self.columns)
            left_out = [label for i, label in enumerate(parsed.labels) if i not in chosen]
            frames = parsed.frames(chosen, _frame_slice(span, len(parsed.table.values)))
        else:
            frames, names = parsed
            if frames.ndim not in (2, 3):
                raise InputError(f"expected shape (frames, channels), not {frames.shape}.")
            frames = frames[_frame_slice(span, len(frames))]
        _check_size(len(frames), frames.size // max(1, len(frames)))
        return {
            "frames": single_precision(frames).reshape(len(frames), -1),
            "channels": np.array(names, "<U"),
        } | ({"left_out": np.array(left_out, "<U")} if left_out else {})

    def survey(self, items: Sequence[Any]) -> Layout | None:
        """Settle the channels on several tables, since a signal may look like a clock in one."""
        found = []
        for path in dict.fromkeys(Path(path_of(item) or "") for item in items):
            if self.columns or not has_suffix(_TABLES, path):
                continue
            with suppress(InputError, OSError, ValueError):  # Its own turn will report it.
                parsed = self.memo.get(path, _parse, _size)
                if isinstance(parsed, Recording) and parsed.signals:
                    parsed.frames(parsed.signals, slice(0))
                    found.append((parsed.labels, parsed.signals, bool(parsed.table.names)))
        self.layout = common_layout(found) if found else self.layout
        return self.layout


def prepare_sequence(item: Any) -> ArrayDict:
    return SequenceConverter()(item)


def _parse(path: Path) -> Recording | tuple[Floats, list[str]]:
    if path.stat().st_size > _MAX_TEXT_BYTES:
        raise InputError(f"it is larger than {_MAX_TEXT_BYTES // 10**6} MB. Cut it into clips.")
    if has_suffix(_TABLES, path):
        return Recording(read_table(path, _check_size))
    return _TEXT_FORMATS[path.suffix.lower()](path, _check_size)


def _size(parsed: Recording | tuple[Floats, list[str]]) -> int:
    return parsed.nbytes if isinstance(parsed, Recording) else parsed[0].nbytes


def noise_sequence(like: ArrayDict, random: Random) -> ArrayDict:
    frames = like["frames"][:200].astype(np.float64)
    return like | {"frames": random.normal(0, frames.std() or 1, frames.shape).astype(np.float32)}


def still_sequences(inputs: Sequence[ArrayDict]) -> Bools:
    """A sequence in which nothing changes, as from a sensor that is off."""
    return np.array([(s["frames"] == s["frames"][0]).all() for s in inputs], bool)


def sequence_layout(prepared: ArrayDict) -> Layout:
    names, left_out = (tuple(map(str, prepared.get(n, ()))) for n in ("channels", "left_out"))
    return Layout(prepared["frames"].shape[1], "channels", names, left_out)


_is_sequence = partial(has_suffix, [".npy", *_TABLES, *_TEXT_FORMATS])
SEQUENCES = Reader(
    "sequence",
    prepare_sequence,
    _is_sequence,
    noise_sequence,
    sequence_layout,
    are_blank=still_sequences,
    for_call=SequenceConverter,
    survey=SequenceConverter.survey,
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


def _frame_slice(span: Sequence[float] | None, count: int) -> slice:
    if span is None:
        return slice(None)
    ends = finite_array(span, "the range")
    if ends.shape != (2,) or not 0 <= ends[0] < min(ends[1], count) or (ends % 1).any():
        raise InputError(f"the range {span} is not (start, stop) in whole frames, of {count}.")
    return slice(int(ends[0]), int(ends[1]))

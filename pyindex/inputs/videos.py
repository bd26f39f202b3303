"""Frames taken evenly from a video file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pyindex.arrays import Bytes
from pyindex.errors import InputError, MissingExtraError

T = TypeVar("T")

MAX_FRAMES = 200_000
MAX_PIXELS = 8192 * 4352
SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts"),
    *(".3gp", ".ogv", ".flv", ".gif"),
}
# FFmpeg's playlist and script formats would open other files and URLs.
_CONTAINERS = "mov,mp4,avi,matroska,webm,mpeg,mpegts,mpegvideo,asf,ogg,flv,gif"


def spread(frames: Sequence[T], count: int) -> list[T]:
    positions = np.linspace(0, len(frames) - 1, min(len(frames), count))
    return [frames[round(position)] for position in positions]


def read_frames(path: Path, count: int) -> list[Bytes]:
    """Frames spread evenly over a video whose length is not known until it ends."""
    kept, step = list[Any](), 1
    for number, frame in enumerate(_decoded(path)):
        if number % step == 0:
            kept.append(frame)
            if len(kept) == 2 * count:
                kept, step = kept[::2], 2 * step
    return [
        np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
        for frame in spread(kept, count)
    ]


def _decoded(path: Path) -> Iterator[Any]:
    try:
        import av
    except ImportError:
        raise MissingExtraError.of(f"{path}: video", "video") from None
    too_long = InputError(f"it has over {MAX_FRAMES:,} frames. Cut it into clips.")
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    with path.open("rb") as file:
        try:
            with av.open(file, "r", options=options, metadata_errors="replace") as container:
                for stream in container.streams.video[:1]:
                    seconds = (container.duration or 0) / av.time_base
                    if (stream.frames or seconds * (stream.average_rate or 0)) > MAX_FRAMES:
                        raise too_long
                    if stream.width * stream.height > MAX_PIXELS:
                        raise InputError("its frames are larger than 8K. Shrink them first.")
                    stream.thread_type = "AUTO"
                    for number, frame in enumerate(container.decode(stream)):
                        if number >= MAX_FRAMES:
                            raise too_long
                        yield frame
        except av.FFmpegError as error:
            raise InputError(f"it is damaged, or is no video ({error.strerror}).") from None

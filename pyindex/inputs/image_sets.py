"""A folder, a list of images or a video file as one sample: a bounded number of its frames."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from pyindex.arrays import Bytes, Named, Random
from pyindex.errors import InputError, MissingExtraError
from pyindex.inputs.images import is_image, noise_picture, prepare_image
from pyindex.inputs.reader import Blame, Reader
from pyindex.inputs.samples import Cropped, uncropped

T = TypeVar("T")

FRAMES_KEPT = 48
MAX_VIDEO_FRAMES = 200_000
MAX_VIDEO_PIXELS = 8192 * 4352
_VIDEO_SUFFIXES = {
    ".mp4",
    ".m4v",
    ".mov",
    ".avi",
    ".mkv",
    ".webm",
    ".mpg",
    ".mpeg",
    ".wmv",
    ".mts",
    ".3gp",
    ".ogv",
    ".flv",
    ".gif",
}
# FFmpeg's playlist and script formats would open other files and URLs.
_CONTAINERS = "mov,mp4,avi,matroska,webm,mpeg,mpegts,mpegvideo,asf,ogg,flv,gif"


def prepare_set(item: Any) -> Named:
    """The frames' planes stacked: luma (F, H, W), and chroma (2F, h, w) or none."""
    source, box = uncropped(item)
    pictures = []
    for number, frame in enumerate(_frames(source)):
        with Blame(frame, f"frame {number}"):
            pictures.append(prepare_image(frame if box is None else Cropped(frame, box)))
    if not pictures:
        raise InputError("it holds no frames.")
    return _stacked(pictures)


def pictures_of(frames: Named) -> list[Named]:
    luma, chroma = frames["luma"], frames["chroma"]
    return [
        {"luma": luma[i : i + 1], "chroma": chroma[2 * i : 2 * i + 2]} for i in range(len(luma))
    ]


def is_set(path: Path) -> bool:
    if path.is_dir():
        return any(file.is_file() and is_image(file) for file in path.glob("[!.]*"))
    return path.suffix.lower() in _VIDEO_SUFFIXES or is_image(path)


def noise_set(like: Named, random: Random) -> Named:
    return _stacked([noise_picture(like, random) for _ in range(3)])


IMAGE_SETS = Reader(prepare_set, is_set, noise_set, takes_folders=True)


def _frames(source: Any) -> Sequence[Any]:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir():
            files = [file for file in path.iterdir() if file.name[0] != "." and file.is_file()]
            return _spread(sorted(filter(is_image, files), key=_natural_order))
        is_still = path.suffix.lower() != ".gif" and is_image(path)
        return [path] if is_still else _video_frames(path)
    if isinstance(source, bytes | Image.Image):
        return [source]
    if isinstance(source, np.ndarray) and (source.ndim < 3 or source.shape[2:] in ((3,), (4,))):
        return [source]
    if not hasattr(source, "__iter__"):
        raise InputError(
            f"expected a folder, a video or a list of images, not {type(source).__name__}."
        )
    return _spread(list(source))


def _natural_order(path: Path) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path.name))]


def _spread(frames: Sequence[T]) -> list[T]:
    positions = np.linspace(0, len(frames) - 1, min(len(frames), FRAMES_KEPT))
    return [frames[round(position)] for position in positions]


def _video_frames(path: Path) -> list[Bytes]:
    """Frames spread evenly over a video whose length is not known until it ends."""
    kept, step = list[Any](), 1
    for number, frame in enumerate(_decoded(path)):
        if number % step == 0:
            kept.append(frame)
            if len(kept) == 2 * FRAMES_KEPT:
                kept, step = kept[::2], 2 * step
    return [
        np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
        for frame in _spread(kept)
    ]


def _decoded(path: Path) -> Iterator[Any]:
    try:
        import av
    except ImportError:
        raise MissingExtraError.of(f"{path}: video", "video") from None
    too_long = InputError(f"it has over {MAX_VIDEO_FRAMES:,} frames. Cut it into clips.")
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    with path.open("rb") as file:
        try:
            with av.open(file, "r", options=options, metadata_errors="replace") as container:
                for stream in container.streams.video[:1]:
                    seconds = (container.duration or 0) / av.time_base
                    if (stream.frames or seconds * (stream.average_rate or 0)) > MAX_VIDEO_FRAMES:
                        raise too_long
                    if stream.width * stream.height > MAX_VIDEO_PIXELS:
                        raise InputError("its frames are larger than 8K. Shrink them first.")
                    stream.thread_type = "AUTO"
                    for number, frame in enumerate(container.decode(stream)):
                        if number >= MAX_VIDEO_FRAMES:
                            raise too_long
                        yield frame
        except av.FFmpegError as error:
            raise InputError(f"it is damaged, or is no video ({error.strerror}).") from None


def _stacked(pictures: Sequence[Named]) -> Named:
    def planes(name: str, each: int) -> Bytes:
        height, width = np.max([picture[name].shape[1:] for picture in pictures], axis=0).tolist()
        stack = np.full((len(pictures), each, height, width), 128, np.uint8)
        for frame, picture in zip(stack, pictures, strict=True):
            for out, plane in zip(frame, picture[name], strict=False):
                out[:] = Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR)
        return stack.reshape(-1, height, width)

    return {
        "luma": planes("luma", 1),
        "chroma": planes("chroma", max(len(p["chroma"]) for p in pictures)),
    }

"""The image-set reader takes a folder, a list of images, an animation or a video as one sample."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyindex.arrays import ArrayDict, Bytes, Random
from pyindex.errors import InputError
from pyindex.readers import animations, tiff, videos
from pyindex.readers.decoding import is_image, is_text
from pyindex.readers.images import blank_pictures, noise_picture, prepare_image
from pyindex.readers.reader import ErrorContext, Reader
from pyindex.readers.samples import Cropped, path_of, uncropped

# More frames cover more views of the subject, but take more space and time per sample.
FRAMES_KEPT = 48
# In a folder or a list, only these files are opened to count their frames.
_PAGED_SUFFIXES = (".tif", ".tiff", ".gif", ".webp", ".avif", ".apng")


def prepare_set(item: Any) -> ArrayDict:
    """Return the kept frames' planes: luma (F, H, W), and chroma (2F, h, w) unless all grey."""
    source, box = uncropped(item)
    numbers = count()

    def prepare(frame: Any) -> ArrayDict:
        with ErrorContext(frame, f"frame {next(numbers)}"):
            return prepare_image(frame if box is None else Cropped(frame, box))

    if _is_video(source):
        pictures = videos.read_frames(Path(source), FRAMES_KEPT, prepare)
    else:
        pictures = [prepare(frame) for frame in _frames(source)]
    if not pictures:
        raise InputError("it holds no frames.")
    return _stacked(pictures)


def pictures_of(frames: ArrayDict) -> list[ArrayDict]:
    """Split a prepared image set into one prepared image for each frame."""
    luma, chroma = frames["luma"], frames["chroma"]
    return [
        {"luma": luma[i : i + 1], "chroma": chroma[2 * i : 2 * i + 2]} for i in range(len(luma))
    ]


def is_set(path: Path) -> bool:
    if path.is_dir():
        return any(file.is_file() and is_image(file) for file in path.glob("[!.]*"))
    if (suffix := path.suffix.lower()) in (".ts", ".mod"):  # Source code has these suffixes too.
        return not is_text(path)
    return suffix in videos.SUFFIXES or is_image(path)


def noise_set(like: ArrayDict, random: Random) -> ArrayDict:
    return _stacked([noise_picture(like, random) for _ in range(3)])


IMAGE_SETS = Reader(
    "image-set",
    prepare_set,
    is_set,
    noise_set,
    takes_folders=True,
    are_blank=blank_pictures,
    decodes_natively=True,
)


def _is_video(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or (path := Path(source)).is_dir():
        return False
    return not is_image(path) and not tiff.may_be_raw(path)


def _frames(source: Any) -> Iterator[Any]:
    """Yield evenly spaced frames from all the pictures of a file, a folder or a list."""
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        files = [file for file in Path(source).iterdir() if file.name[0] != "." and file.is_file()]
        source = sorted(filter(is_image, files), key=_natural_order)
    if isinstance(source, str | os.PathLike | bytes | Image.Image):
        items, pages = [source], [animations.page_numbers(source, FRAMES_KEPT)]
    else:
        items = _listed(source)
        pages = [_pages_of_member(item) for item in items]
    frames = [(position, page) for position, numbers in enumerate(pages) for page in numbers]
    for position, kept in groupby(videos.spread(frames, FRAMES_KEPT), lambda frame: frame[0]):
        if len(pages[position]) == 1:
            yield items[position]
        else:
            yield from animations.read_pages(items[position], [page for _, page in kept])


def _listed(source: Any) -> list[Any]:
    if isinstance(source, np.ndarray) and (source.ndim < 3 or source.shape[2:] in ((3,), (4,))):
        return [source]
    if not hasattr(source, "__iter__"):
        raise InputError(
            f"expected a folder, a video or a list of images, not {type(source).__name__}."
        )
    return list(source)


def _pages_of_member(item: Any) -> Sequence[int]:
    if isinstance(item, Cropped) or not (path_of(item) or "").lower().endswith(_PAGED_SUFFIXES):
        return [0]
    with ErrorContext(item, "file"):
        return animations.page_numbers(item, FRAMES_KEPT)


def _natural_order(path: Path) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path.name))]


def _stacked(pictures: Sequence[ArrayDict]) -> ArrayDict:
    def planes(name: str, each: int) -> Bytes:
        height, width = np.max([picture[name].shape[1:] for picture in pictures], axis=0).tolist()
        stack = np.full((len(pictures), each, height, width), 128, np.uint8)
        for frame, picture in zip(stack, pictures, strict=True):
            for out, plane in zip(frame, picture[name], strict=False):
                out[:] = plane if plane.shape == out.shape else _resized(plane, width, height)
        return stack.reshape(-1, height, width)

    return {
        "luma": planes("luma", 1),
        "chroma": planes("chroma", max(len(p["chroma"]) for p in pictures)),
    }


def _resized(plane: Bytes, width: int, height: int) -> Image.Image:
    return Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR)

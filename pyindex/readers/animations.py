"""These functions read the frames of an animation and the pages of a TIFF."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from pyindex.errors import InputError
from pyindex.readers import tiff, videos
from pyindex.readers.decoding import decoding_errors, opened


def page_numbers(source: Any, count: int) -> Sequence[int]:
    """Return the numbers of the pictures from which up to `count` will be kept."""
    with _seekable(source) as image, decoding_errors():
        if image.format == "MPO":  # Its further pictures are previews or depth maps.
            return [0]
        if (length := getattr(image, "n_frames", 1)) > videos.MAX_FRAMES:
            raise InputError(f"it has over {videos.MAX_FRAMES:,} frames. Cut it into clips.")
        if isinstance(image, TiffImageFile):
            return tiff.full_pages(image) or [0]
        if image.format == "GIF":  # Stored inputs hold the frames that a video would give.
            image.seek(length - 1)
            image.load()  # A GIF declares no length, so only its last frame shows a cut.
            return videos.kept_positions(length, count)
        # An APNG may start with a still picture for viewers that cannot animate.
        return range(bool(image.info.get("default_image")), length)


def read_pages(source: Any, numbers: Sequence[int]) -> Iterator[Image.Image]:
    """Yield these pictures. Each is valid only until the next is asked for."""
    with _seekable(source) as image:
        for number in numbers:
            with decoding_errors():
                image.seek(number)
            yield image


@contextmanager
def _seekable(source: Any) -> Iterator[Image.Image]:
    """Open a file, or borrow a caller's image and then put it back on its frame."""
    if isinstance(source, Image.Image):
        current = source.tell()
        try:
            yield source
        finally:
            with decoding_errors():
                source.seek(current)
    else:
        with opened(source) as image:
            yield image

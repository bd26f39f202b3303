"""A sample's original picture, for a person to look at."""

from contextlib import closing, suppress
from pathlib import Path

from PIL import Image, ImageDraw

from pyindex.errors import PyIndexError
from pyindex.readers import videos
from pyindex.readers.decoding import upright_image
from pyindex.readers.samples import Cropped
from pyindex.results import StoredSample
from pyindex.sources.contents import content_hash

_BOX_COLOUR = (255, 196, 0)


def read(sample: StoredSample, contents: set[int], side: int) -> Image.Image | None:
    """None if the file cannot be read, or if it is a photo that is no longer the one indexed."""
    if sample.source is None or sample.missing or not Path(sample.source).is_file():
        return None
    with suppress(PyIndexError, OSError, StopIteration):
        if sample.time is not None:  # A video is too long to hash for each look.
            with closing(videos.timed_frames(Path(sample.source), 1, sample.time)) as frames:
                return _shown(Image.fromarray(next(frames)[1]), sample.box, side)
        if not contents.isdisjoint(map(content_hash, _as_indexed(sample))):
            return _shown(
                upright_image(sample.source, None if sample.box else side), sample.box, side
            )
    return None


def _as_indexed(sample: StoredSample) -> list[object]:
    """The items that it may have been: a crop's hash covers its box, as it was written."""
    boxes = [sample.box, list(map(float, sample.box))] if sample.box else []
    return [sample.source, *(Cropped(sample.source, box) for box in boxes)]


def _shown(picture: Image.Image, box: tuple[int, ...] | None, side: int) -> Image.Image:
    width, picture = picture.width, picture.convert("RGB")
    picture.thumbnail((side, side))
    if box:
        corners = [edge * picture.width / width for edge in box]
        ImageDraw.Draw(picture).rectangle(corners, None, _BOX_COLOUR, 1 + max(picture.size) // 300)
    return picture

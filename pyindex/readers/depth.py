"""These functions bring pictures of more than 8 bits to 8 bits."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from pyindex.arrays import Bools, Bytes
from pyindex.errors import InputError
from pyindex.readers.tiff import bits_per_sample, is_deep_negative

_WHITE_LEVELS = (1, 255, 4095, 65535)
_OTHER_ORDER = {"L": "B", "B": "L", "N": "B" if sys.byteorder == "little" else "L"}


def scaled_pixels(pixels: NDArray[Any], white: int | None = None) -> Bytes:
    """Scale to 0..255, from the given white level or from the one that the pixels suggest."""
    scaled = np.multiply(pixels, 255 / (white or _white_level(pixels)), dtype=np.float32)
    result: Bytes = np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
    return result


def deep_grey(image: Image.Image, pixels: NDArray[Any]) -> Bytes:
    """Scale the pixels of an image in mode I, I;16 or F, as its tags say if it is a TIFF."""
    white = 4095 if bits_per_sample(image) == 12 else None
    if not is_deep_negative(image):
        return scaled_pixels(pixels, white)
    if pixels.dtype.kind == "u" and _are_stray(pixels < 65535 - 4095):
        return scaled_pixels(65535 - pixels)  # Fewer bits were inverted as if they were 16.
    return 255 - scaled_pixels(pixels, white)


def deep_colour(image: Image.Image) -> Image.Image | None:
    """Decode a file of 16-bit colour that is not yet loaded. Return None for any other image.

    Pillow keeps only the high byte of each sample, which leaves 16 levels of a 12-bit picture.
    Decoding such a file again in the other byte order gives the low bytes.
    """
    if image.mode not in ("RGB", "RGBA") or not isinstance(image, ImageFile.ImageFile):
        return None
    if image.format not in ("TIFF", "PNG", "PPM") or not image.tile or image.fp is None:
        return None
    if not _raw_mode(_tiles(image)[0]).startswith(("RGB;16", "RGBA;16", "RGBX;16", "R;16")):
        return None
    if image.format == "PNG" and getattr(image, "is_animated", False):
        return None  # Its frames are blended with each other in 8 bits.
    picture = _decoded(image, swapped=False)
    pixels = np.array(picture)
    if _are_stray(pixels[..., :3] > 4095 >> 8):
        deep = pixels.astype(np.uint16) << 8 | np.asarray(_decoded(image, swapped=True))
        pixels[..., :3] = scaled_pixels(deep[..., :3])
        if image.mode == "RGBA":
            pixels[..., 3] = scaled_pixels(deep[..., 3])
        picture.paste(Image.fromarray(pixels))
    return picture


def _white_level(pixels: NDArray[Any]) -> int:
    """Return the smallest usual white level that holds all but stray pixels, such as 4095."""
    # Resampling leaves floats a little outside their range.
    slack = 1.25 if pixels.dtype.kind == "f" else 1
    darkest, brightest = float(pixels.min()), float(pixels.max())
    for white in _WHITE_LEVELS:
        low, high = (1 - slack) * white, slack * white
        # A few bright pixels on pure black are the picture itself.
        if brightest <= high or (_are_stray(over := pixels > high) and pixels[~over].any()):
            if darkest >= low or _are_stray(pixels < low):
                return white
            if brightest <= high:
                break
    raise InputError(
        f"the pixels run from {darkest:g} to {brightest:g}. Scale them to 0..1, 0..255 or 0..65535."
    )


def _are_stray(marked: Bools) -> bool:
    """Return whether the marked pixels could be a sensor's defects, and not a small subject.

    Defects fill at most one line and 1% of the picture, and never a patch of 4x4 pixels.
    """
    height, width = marked.shape[:2]
    most = max(1, min(max(height, width), height * width // 100))
    if np.count_nonzero(marked) > most * marked[0, 0].size:
        return False
    spots = marked if marked.ndim == 2 else np.asarray(marked.any(axis=2))
    patches = spots[:-3, :-3] & spots[3:, :-3] & spots[:-3, 3:] & spots[3:, 3:]
    return bool(np.count_nonzero(spots) <= most and not patches.any() and not spots.all())


def _decoded(image: ImageFile.ImageFile, swapped: bool) -> Image.Image:
    """Decode the high or, if `swapped`, the low bytes of the current page in a new image."""
    assert image.fp is not None
    image.fp.seek(0)
    twin = type(image)(image.fp)
    twin.seek(image.tell())
    twin.tile = _tiles(twin)
    if swapped:
        modes = map(_raw_mode, twin.tile)
        twin.tile = [
            _with_raw_mode(tile, mode[:-1] + _OTHER_ORDER[mode[-1]])
            for tile, mode in zip(twin.tile, modes, strict=True)
        ]
    twin.load()
    return twin


def _tiles(image: ImageFile.ImageFile) -> list[Any]:
    """Return Pillow's plan for decoding, with the byte order stated wherever there are 16 bits."""
    first = image.tile[0]
    if first.codec_name == "ppm" and first.args == ("RGB", 65535):
        return [first._replace(codec_name="raw", args="RGB;16B")]
    tags: Any = getattr(image, "tag_v2", {})
    planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2
    if planar and first.codec_name == "raw" and bits_per_sample(image) == 16:
        # Pillow would decode separate planes as if they had 8 bits.
        depth = ";16L" if tags.prefix == b"II" else ";16B"
        return [_with_raw_mode(tile, _raw_mode(tile)[0] + depth) for tile in image.tile]
    return image.tile


def _raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])


def _with_raw_mode(tile: Any, mode: str) -> Any:
    return tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))

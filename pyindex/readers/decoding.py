"""Image files, bytes, PIL images and arrays become upright 8-bit pixels."""

import io
import math
import os
import re
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin, UnidentifiedImageError

from pyindex.arrays import Bytes, finite_array
from pyindex.errors import InputError, MissingExtraError
from pyindex.readers.samples import uncropped

# These limits protect memory from decompression bombs. Pillow's own is slightly higher.
MAX_PIXELS = 170_000_000
MAX_JPEG_PIXELS = 260_000_000  # Phones reach 200 million, and a JPEG can be decoded at an eighth.

# Pillow would run Ghostscript on EPS, so it is told which decoders it may use.
_FORMATS = ("PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000")
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".pgm", ".ppm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".heic", ".heif"),
}
_JPEG = b"\xff\xd8\xff"
_HEIF = re.compile(b"....ftyp(he|mif1|msf1)", re.DOTALL)
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)


def upright_pixels(item: Any, min_side: int) -> Bytes:
    """Return grey or RGB pixels, shrunk by a whole factor to no less than `min_side`.

    `min_side` applies to the longer side. A smaller image keeps its size.
    """
    source, box = uncropped(item)
    if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.shape[2:] == (3,):
        return _reduced_in_strips(source, box, min_side)
    image = upright_image(item, min_side)
    if (factor := max(image.size) // min_side) > 1:
        image = image.reduce(factor)
    return np.asarray(image)


def upright_image(item: Any, min_side: int | None = None) -> Image.Image:
    """Return the image oriented, cropped, and in mode L or RGB.

    With `min_side`, a large JPEG is decoded at a reduced scale whose sides are at least that long.
    """
    source, box = uncropped(item)
    if isinstance(source, str | os.PathLike):
        with io.BufferedReader(io.FileIO(source)) as file:
            return _decode(_open(file), box, min_side)
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode(_open(io.BytesIO(source)), box, min_side)
    return _decode(source if isinstance(source, Image.Image) else _from_array(source), box, None)


def is_image(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            _open(file)
    except InputError as error:
        return not isinstance(error, _NotAnImageError)
    return True


class _NotAnImageError(InputError):
    pass


def _reduced_in_strips(pixels: Bytes, box: Sequence[float] | None, min_side: int) -> Bytes:
    """Crop and reduce as Pillow does, without its two copies of a whole video frame."""
    height, width = pixels.shape[:2]
    _check_size((width, height), MAX_PIXELS)
    if box is not None:
        left, top, right, bottom = _clipped_box(box, (width, height))
        pixels = pixels[top:bottom, left:right]
    if (factor := max(pixels.shape[:2]) // min_side) <= 1:
        return np.ascontiguousarray(pixels)
    strips = np.split(pixels, range(32 * factor, len(pixels), 32 * factor))
    return np.vstack([np.asarray(Image.fromarray(strip).reduce(factor)) for strip in strips])


def _open(file: BinaryIO, formats: tuple[str, ...] = _FORMATS) -> Image.Image:
    start = file.read(12)
    file.seek(0)
    try:
        if start.startswith(_JPEG):  # `Image.open` would warn of a phone's largest photos.
            return JpegImagePlugin.JpegImageFile(file)
        return Image.open(file, formats=formats)
    except UnidentifiedImageError:
        if formats == _FORMATS and _HEIF.match(start):
            file.seek(0)
            _register_heif()
            return _open(file, ("HEIF",))
        raise _NotAnImageError("it is not an image in a format that can be read.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large(MAX_PIXELS) from None
    except _DECODING_ERRORS as error:
        raise _damaged(error) from None


@cache
def _register_heif() -> None:
    try:
        import pillow_heif
    except ImportError:
        raise MissingExtraError.of("HEIC", "heic") from None
    pillow_heif.register_heif_opener()


def _decode(image: Image.Image, box: Sequence[float] | None, min_side: int | None) -> Image.Image:
    _check_size(image.size, MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS)
    try:
        if min_side and box is None and min(image.size) >= 2 * min_side:
            image.draft(None, (min_side, min_side))
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        image = _eight_bit(image)
    except InputError:
        raise
    except _DECODING_ERRORS as error:
        raise _damaged(error) from None
    if box is None:
        return image
    left, top, right, bottom = corners = _clipped_box(box, image.size)
    _check_size((right - left, bottom - top), MAX_PIXELS)
    return image.crop(corners)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Convert to mode L or RGB. Pillow's conversion clips deep images and ignores alpha."""
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_array(np.asarray(image))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return (
        image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")
    )


def _from_array(values: Any) -> Image.Image:
    pixels = finite_array(values, "the pixels")
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim != 2 and pixels.shape[2:] not in ((2,), (3,), (4,)):
        raise InputError(f"expected shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}.")
    _check_size(pixels.shape[:2], MAX_PIXELS)
    if pixels.dtype != np.uint8:
        scaled = np.multiply(pixels, 255 / _white_level(pixels), dtype=np.float32)
        pixels = np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
    return Image.fromarray(pixels)


def _white_level(pixels: NDArray[Any]) -> int:
    """Return the smallest usual white level that holds the pixels, such as 4095 for 12 bits."""
    # Resampling leaves floats a little outside their range.
    slack = 1.25 if pixels.dtype.kind == "f" else 1
    darkest, brightest = float(pixels.min()), float(pixels.max())
    for white in (1, 255, 4095, 65535):
        if brightest <= slack * white:
            if darkest >= (1 - slack) * white:
                return white
            break
    raise InputError(
        f"the pixels run from {darkest:g} to {brightest:g}. Scale them to 0..1, 0..255 or 0..65535."
    )


def _clipped_box(box: Sequence[float], size: tuple[int, int]) -> tuple[int, int, int, int]:
    corners = finite_array(box, "the crop box")
    if corners.shape != (4,):
        raise InputError(f"the crop box {box} is not (left, top, right, bottom).")
    left, top, right, bottom = np.rint(corners).clip(0, size * 2).astype(int).tolist()
    if right <= left or bottom <= top:
        raise InputError(f"the crop box {box} holds none of the {size[0]}x{size[1]} pixels.")
    return left, top, right, bottom


def _check_size(size: tuple[int, ...], limit: int) -> None:
    if math.prod(size) > limit:
        raise _too_large(limit)
    if 0 in size:
        raise InputError("the image has no pixels.")


def _too_large(limit: int) -> InputError:
    return InputError(f"the image has over {limit // 10**6} million pixels. Shrink it first.")


def _damaged(error: Exception) -> InputError:
    return InputError(f"the image is damaged or cut short ({error}).")

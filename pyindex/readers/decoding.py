"""Image files, bytes, PIL images and arrays become upright 8-bit pixels."""

import io
import math
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from pyindex.arrays import Bytes, finite_array, row_blocks
from pyindex.errors import InputError, MissingExtraError
from pyindex.forking import ForkSafeLock
from pyindex.readers import depth, tiff
from pyindex.readers.orientation import orientation_turn
from pyindex.readers.samples import uncropped

# These limits protect memory from decompression bombs. Pillow's own is slightly higher.
MAX_PIXELS = 170_000_000
MAX_JPEG_PIXELS = 260_000_000  # Phones reach 200 million, and a JPEG can be decoded at an eighth.

# Pillow would run Ghostscript on EPS, so it is told which decoders it may use.
_FORMATS = ("PNG", "PPM", "BMP", "GIF", "WEBP", "AVIF", "JPEG2000")
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".pgm", ".ppm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".heic", ".heif", ".hif"),
}
_JPEG = b"\xff\xd8\xff"
_HEIF = re.compile(b"....ftyp(he|mif1|msf1)", re.DOTALL)
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x19]")
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)
# Pillow passes on whatever a mistyped tag causes. Its warnings arrive here if they are made errors.
_DECODING_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error),
    *(TypeError, LookupError, AttributeError, ArithmeticError, UserWarning),
)
_BOMB_ERRORS = (Image.DecompressionBombError, Image.DecompressionBombWarning)
_CAUGHT = (*_DECODING_ERRORS, *_BOMB_ERRORS)

_limit_lock = ForkSafeLock()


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
            return _decode(_open(file), box, min_side, from_file=True)
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode(_open(io.BytesIO(source)), box, min_side, from_file=True)
    image = source if isinstance(source, Image.Image) else _from_array(source)
    return _decode(image, box, None, from_file=False)


@contextmanager
def opened(source: str | os.PathLike[str] | bytes) -> Iterator[Image.Image]:
    """Open a path or bytes as an image, without decoding its pixels."""
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        yield _open(file)


@contextmanager
def decoding_errors() -> Iterator[None]:
    """Turn Pillow's errors in the block into ours."""
    try:
        yield
    except _CAUGHT as error:
        raise _explained(error) from None


def is_image(path: Path) -> bool:
    """Return whether a file is meant as an image, by its suffix or else by its content."""
    if (suffix := path.suffix.lower()) in _SUFFIXES:
        return True
    if suffix == ".thm":  # Cameras put this thumbnail beside a raw file or a video.
        return False
    text = is_text(path)
    try:
        with opened(path) as image, decoding_errors():
            if text:  # Notes may start as an image does, and a plain PNM is text throughout.
                _check_size(image.size, MAX_PIXELS)
                image.load()
    except InputError as error:
        return not text and not isinstance(error, _NotAnImageError)
    return True


def is_text(path: Path) -> bool:
    """Return whether the start of a file is free of the control bytes that text never has."""
    with path.open("rb") as file:
        return not _BINARY.search(file.read(1024))


class _NotAnImageError(InputError):
    pass


class _TolerantJpeg(JpegImagePlugin.JpegImageFile):
    """Pillow's reader, without its search of EXIF for a resolution, which a bad tag would end."""

    def _open(self) -> None:
        # Pillow's limit is below a phone's largest photos, so it is raised for the header.
        with _limit_lock:
            usual = Image.MAX_IMAGE_PIXELS
            Image.MAX_IMAGE_PIXELS = usual and max(usual, MAX_JPEG_PIXELS)
            try:
                super()._open()
            finally:
                Image.MAX_IMAGE_PIXELS = usual

    def _read_dpi_from_exif(self) -> None:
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
    strips = row_blocks(pixels, 32 * factor)
    return np.vstack([np.asarray(Image.fromarray(strip).reduce(factor)) for strip in strips])


def _open(file: BinaryIO, formats: tuple[str, ...] = _FORMATS) -> Image.Image:
    start = file.read(18)
    file.seek(0)
    try:
        if start.startswith(_JPEG):  # `Image.open` would warn of a phone's largest photos.
            return _TolerantJpeg(file)
        if start.startswith(tiff.SIGNATURES):
            return _open_tiff(file, start)
        if start[:2] == b"BM" and int.from_bytes(start[14:], "little") not in _BMP_HEADER_SIZES:
            raise _not_an_image(file)
        return Image.open(file, formats=formats)
    except UnidentifiedImageError:
        if formats == _FORMATS and _HEIF.match(start):
            file.seek(0)
            _register_heif()
            return _open(file, ("HEIF",))
        raise _not_an_image(file) from None
    except _CAUGHT as error:
        raise _explained(error) from None


def _open_tiff(file: BinaryIO, start: bytes) -> Image.Image:
    """Open a TIFF at its first page that is not a preview."""
    if _has_raw_suffix(file):
        raise _raw_file()
    try:
        image = tiff.TolerantTiff(file)
    except SyntaxError:
        raise _not_an_image(file) from None
    if tiff.is_raw(image, start):
        raise _raw_file()
    if tiff.is_preview(image):
        image.seek(min(tiff.full_pages(image), default=0))
    return image


def _has_raw_suffix(file: BinaryIO) -> bool:
    return Path(str(getattr(file, "name", ""))).suffix.lower() in tiff.RAW_SUFFIXES


@cache
def _register_heif() -> None:
    try:
        import pillow_heif
    except ImportError:
        raise MissingExtraError.of("HEIC", "heic") from None
    pillow_heif.register_heif_opener()


def _decode(
    image: Image.Image, box: Sequence[float] | None, min_side: int | None, from_file: bool
) -> Image.Image:
    is_jpeg = image.format == "JPEG"
    _check_size(image.size, MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS)
    try:
        # Only a JPEG's draft is the picture itself. A HEIC's is its thumbnail.
        if is_jpeg and min_side and box is None and min(image.size) >= 2 * min_side:
            image.draft(None, (min_side, min_side))
        image = depth.deep_colour(image) or image
        image.load()
        turn = orientation_turn(image, from_file)
        image = _eight_bit(image)
        if turn is not None:
            image = image.transpose(turn)
    except _CAUGHT as error:
        raise _explained(error) from None
    if box is None:
        return image
    left, top, right, bottom = corners = _clipped_box(box, image.size)
    _check_size((right - left, bottom - top), MAX_PIXELS)
    return image.crop(corners)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Convert to mode L or RGB. Pillow's conversion clips deep images and ignores alpha."""
    if image.mode == "F" or image.mode.startswith("I"):
        return Image.fromarray(
            depth.deep_grey(image, finite_array(np.asarray(image), "the pixels"))
        )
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
    return Image.fromarray(pixels if pixels.dtype == np.uint8 else depth.scaled_pixels(pixels))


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


def _not_an_image(file: BinaryIO) -> InputError:
    if _has_raw_suffix(file):
        return _raw_file()
    return _NotAnImageError("it is not an image in a format that can be read.")


def _raw_file() -> InputError:
    return _NotAnImageError("it is a camera's raw file. Export it as a JPEG or a TIFF first.")


def _explained(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    if isinstance(error, _BOMB_ERRORS):
        return _too_large(MAX_PIXELS)
    return InputError(f"the image is damaged or cut short ({error}).")

"""These functions turn a picture upright, whatever the state of its other EXIF tags."""

import struct
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The `struct` code of each TIFF type that fits in a tag's entry. The standard asks for type 3.
_CODES = {1: "B", 2: "c", 3: "H", 4: "I", 6: "b", 7: "B", 8: "h", 9: "i", 11: "f"}


def orientation_turn(image: Image.Image, from_file: bool) -> Image.Transpose | None:
    """Return the turn that makes a loaded image upright, or None if it needs none.

    A caller's own image may have had its tags edited, so its raw EXIF is not trusted.
    """
    exif = image.info.get("exif")
    value = _raw_orientation(exif) if from_file and isinstance(exif, bytes) else None
    try:
        if value is None:  # Pillow also looks in XMP, in PNG text and in a TIFF's tags.
            value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return _TURNS.get(int(value))
    except Exception:  # Pillow's parser fails in many ways, and none of them harms the pixels.
        return None


def _raw_orientation(exif: bytes) -> Any:
    """Read the one tag. Pillow stops at the first damaged tag, which may come before it."""
    with suppress(struct.error, KeyError):
        tiff = exif.removeprefix(b"Exif\0\0")
        order = {b"II": "<", b"MM": ">"}[tiff[:2]]
        (start,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == ExifTags.Base.Orientation:
                return struct.unpack_from(order + _CODES[kind], tiff, entry + 8)[0]
    return None

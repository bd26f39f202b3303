"""When a photo was taken, by its camera's own clock."""

import io
from datetime import datetime
from typing import Any

from PIL import ExifTags

from pyindex.readers.decoding import opened
from pyindex.readers.samples import path_of, uncropped

_WITHOUT_EXIF = (".pgm", ".ppm", ".pbm", ".pnm", ".bmp", ".gif")
_SMALL_FILE = 1 << 16


def capture_time(item: Any) -> datetime | None:
    """None unless the item is an image file or its bytes, with a valid DateTimeOriginal."""
    source = path_of(item) or uncropped(item)[0]
    if not isinstance(source, str | bytes) or (
        isinstance(source, str) and source.lower().endswith(_WITHOUT_EXIF)
    ):
        return None
    try:
        if isinstance(source, str) and _is_small_and_bare(source):
            return None
        with opened(source) as image:
            if image.format in ("PNG", "JPEG") and "exif" not in image.info:
                return None  # Pillow would decode a whole PNG to look further.
            text = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return datetime.strptime(text.strip("\0 ")[:19].replace("-", ":"), "%Y:%m:%d %H:%M:%S")
    except Exception:  # Pillow's parser fails in many ways, and none of them harms the pixels.
        return None


def _is_small_and_bare(path: str) -> bool:
    """Parsing a small JPEG or PNG a second time would take a sixth of a scan."""
    with io.FileIO(path) as file:
        data = file.read(_SMALL_FILE)
    is_whole = len(data) < _SMALL_FILE and data.startswith((b"\xff\xd8", b"\x89PNG"))
    return is_whole and b"Exif" not in data and b"eXIf" not in data and b"exif" not in data

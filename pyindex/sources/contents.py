"""The content hash tells a sync whether a file has changed."""

from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from pyindex.readers.motion.amc import find_skeleton
from pyindex.readers.samples import uncropped

_BLOCK = 1 << 16


def content_hash(item: Any) -> int:
    """Return a 63-bit hash of an item's crop box and bytes.

    A folder's hash covers its visible files, and an AMC motion's covers its skeleton too.
    """
    source, box = uncropped(item)
    hasher, path = xxh3_64(b"" if box is None else str(list(box)).encode()), Path(source)
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    if path.suffix.lower() == ".amc" and path.exists():
        files.append(find_skeleton(path))
    for file in files:
        if file is path or file.is_file():
            with file.open("rb", buffering=0) as stream:
                while block := stream.read(_BLOCK):
                    hasher.update(block)
    return hasher.intdigest() >> 1

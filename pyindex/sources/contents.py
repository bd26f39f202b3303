"""The content hash tells a sync whether a file has changed."""

from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from pyindex.readers.memo import FileMemo
from pyindex.readers.motion.amc import find_skeleton
from pyindex.readers.numeric import load_array
from pyindex.readers.samples import StackRow, uncropped

_BLOCK = 1 << 16
_LARGEST_KEPT = 128_000_000  # Bytes. A larger file is streamed again for each crop.


def content_hash(item: Any, memo: FileMemo | None = None) -> int:
    """Return a 63-bit hash of an item's crop box and bytes.

    A folder's hash covers its visible files, and an AMC motion's covers its skeleton too.
    With a `memo`, the crops of a file share one reading of it.
    """
    if isinstance(item, StackRow):
        return xxh3_64(load_array(item).tobytes()).intdigest() >> 1
    source, box = uncropped(item)
    hasher, path = xxh3_64(b"" if box is None else str(list(box)).encode()), Path(source)
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    if path.suffix.lower() == ".amc" and path.exists():
        files.append(find_skeleton(path))
    for file in files:
        if memo and box is not None and file is path and path.stat().st_size <= _LARGEST_KEPT:
            hasher.update(memo.get(path, Path.read_bytes, len))
        elif file is path or file.is_file():
            with file.open("rb", buffering=0) as stream:
                while block := stream.read(_BLOCK):
                    hasher.update(block)
    return hasher.intdigest() >> 1

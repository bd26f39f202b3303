"""A file's stamp and its content hash tell whether it has changed."""

import io
import os
import stat
from pathlib import Path
from typing import Any

from xxhash import xxh3_64, xxh3_64_intdigest

from pyindex.readers.memo import FileMemo
from pyindex.readers.motion.amc import find_skeleton
from pyindex.readers.numeric import load_array
from pyindex.readers.samples import StackRow, uncropped

_BLOCK = 1 << 16
_LARGEST_KEPT = 128_000_000  # Bytes. A larger file is streamed again for each crop.


def stamp_of(path: Any) -> tuple[int, int]:
    """Return a hash of a file's size and times, or of those of a folder's files; and that size.

    Both are 0 for a path that cannot be reached.
    """
    try:
        found = [os.stat(path)]  # noqa: PTH116
        if stat.S_ISDIR(found[0].st_mode):
            found = [file.stat() for file in sorted(Path(path).iterdir())]
    except OSError:
        return 0, 0
    numbers = tuple(n for s in found for n in (s.st_size, s.st_mtime_ns, s.st_ctime_ns))
    return xxh3_64_intdigest(ascii(numbers).encode()) >> 1, sum(numbers[::3])


def content_hash(item: Any, memo: FileMemo | None = None) -> int:
    """Return a 63-bit hash of an item's crop box and bytes.

    A folder's hash covers its visible files, and an AMC motion's covers its skeleton too.
    With a `memo`, the crops of a file share one reading of it.
    """
    if isinstance(item, StackRow):
        return xxh3_64(load_array(item).tobytes()).intdigest() >> 1
    source, box = uncropped(item)
    hasher, path = xxh3_64(b"" if box is None else str(list(box)).encode()), os.fspath(source)
    # A `Path` takes as long to make as a small file takes to hash.
    if os.path.isdir(path):  # noqa: PTH112
        files = [str(file) for file in sorted(Path(path).glob("[!.]*")) if file.is_file()]
    elif memo and box is not None and stamp_of(path)[1] <= _LARGEST_KEPT:
        files = []
        hasher.update(memo.get(Path(path), Path.read_bytes, len))
    else:
        files = [path]
    if path.lower().endswith(".amc") and Path(path).exists():
        files.append(str(find_skeleton(Path(path))))
    for file in files:
        with io.FileIO(file) as stream:
            while block := stream.read(_BLOCK):
                hasher.update(block)
    return hasher.intdigest() >> 1

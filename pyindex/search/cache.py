"""A file of arrays that can be mapped at once, and that may be lost or damaged at any time.

It holds the header's length, a checksum, a JSON header, and then each array at a page boundary,
followed by a hole as room to grow. The checksum covers the header and every array.
"""

import json
import logging
import math
import mmap
import os
import re
import struct
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from pyindex.arrays import ArrayDict
from pyindex.parallel import thread_count

_log = logging.getLogger("pyindex")
_PREAMBLE = struct.Struct("<QQ")
_HEADER_ROOM = 1 << 16
_PIECE = 1 << 24
_UNFINISHED = ".pyindex-tmp"
_FORMAT = ["pyindex cache 3", faiss.__version__]


def save(
    path: Path, tag: Any, parts: dict[str, ArrayDict], capacity: Callable[[str, int], int]
) -> bool:
    """Write atomically, readable by the owner alone. A failure costs only a slower start.

    `capacity` gives the rows to make room for, from an array's name and its rows.
    """
    layout, arrays, offset = list[list[Any]](), list[NDArray[Any]](), _HEADER_ROOM
    for part, named in parts.items():
        for name, array in named.items():
            shape = [capacity(name, len(array)), *array.shape[1:]]
            layout.append([part, name, array.dtype.str, shape, len(array), offset])
            arrays.append(np.ascontiguousarray(array))
            offset += (math.prod(shape) * array.itemsize // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    header = json.dumps({"format": _FORMAT, "tag": tag, "layout": layout}).encode()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(_UNFINISHED, path.name + ".", path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_PREAMBLE.pack(len(header), _checksum(header, arrays)) + header)
                for array, entry in zip(arrays, layout, strict=True):
                    file.seek(entry[-1])
                    file.write(array.data)
                file.truncate(offset)
            Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        _log.info("%s: the cache was not saved (%s).", path, error.strerror)
        return False
    return True


def load(path: Path) -> tuple[Any, dict[str, ArrayDict]] | None:
    """The tag and the arrays at their full capacity, privately mapped; or None if unusable."""
    try:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        length, checksum = _PREAMBLE.unpack_from(mapped)
        header = mapped[_PREAMBLE.size : _PREAMBLE.size + min(length, _HEADER_ROOM)]
        contents, parts, filled = json.loads(header), dict[str, ArrayDict](), []
        for part, name, dtype, shape, rows, offset in contents["layout"]:
            array = np.frombuffer(mapped, dtype, math.prod(shape), offset).reshape(shape)
            parts.setdefault(part, {})[name] = array
            filled.append(array[:rows])
        if contents["format"] == _FORMAT and _checksum(header, filled) == checksum:
            return contents["tag"], parts
    except (OSError, ValueError, TypeError, KeyError, SyntaxError, struct.error):
        pass
    return None


def discard(path: Path) -> None:
    """Delete the file, and any that a writer has begun or left behind."""
    with suppress(FileNotFoundError):
        for file in list(path.parent.iterdir()):
            if file.name.startswith(path.name) and _is_ours(file, file.name[len(path.name) :]):
                file.unlink(missing_ok=True)


def _is_ours(file: Path, suffix: str) -> bool:
    if not file.is_file():
        return False
    if not suffix or (suffix.startswith(".") and suffix.endswith(_UNFINISHED)):
        return True
    # Version 0.1.0 gave unfinished files names that a user's could have, so the header decides.
    if re.fullmatch(r"\.[a-z0-9_]{8}", suffix):
        with suppress(OSError), file.open("rb") as opened:
            return opened.read(64)[_PREAMBLE.size :].startswith(b'{"format": ["pyindex cache')
    return False


def _checksum(header: bytes, arrays: Sequence[NDArray[Any]]) -> int:
    """In pieces, on all threads: at a million samples this is most of the time to open."""
    flat = (array.reshape(-1).view(np.uint8) for array in arrays)
    pieces = [data[at : at + _PIECE].data for data in flat for at in range(0, len(data), _PIECE)]
    with ThreadPoolExecutor(thread_count()) as pool:
        return xxh3_64_intdigest(b"".join([header, *pool.map(xxh3_64_digest, pieces)]))

"""A file of arrays that can be mapped at once, and that may be lost or damaged at any time.

It holds the header's length, a checksum, a JSON header, and then each array at a page boundary,
followed by a hole as room to grow. The checksum covers the header and every array. It is the
exclusive or of the hashes of small pieces, so that a few bytes can be erased in place.
"""

import fcntl
import json
import logging
import math
import mmap
import os
import re
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import starmap
from operator import xor
from pathlib import Path
from typing import IO, Any

import faiss
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from pyindex.arrays import ArrayDict, Bytes, Ints
from pyindex.parallel import thread_count

_log = logging.getLogger("pyindex")
_PREAMBLE = struct.Struct("<QQ")
_HEADER_ROOM = 1 << 16
_PIECE = 1 << 18
_UNFINISHED = ".pyindex-tmp"
_UNUSABLE = (OSError, ValueError, TypeError, LookupError, SyntaxError, struct.error)
_FORMAT = ["pyindex cache 4", faiss.__version__]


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
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(_PREAMBLE.pack(len(header), _checksum(header, arrays)) + header)
                for array, entry in zip(arrays, layout, strict=True):
                    file.seek(entry[-1])
                    file.write(array.data)
                file.truncate(offset)
                file.flush()
                Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        _log.info("%s: the cache was not saved (%s).", path, error.strerror)
        return False
    return True


def load(path: Path) -> tuple[Any, dict[str, ArrayDict]] | None:
    """The tag and the arrays at their full capacity, privately mapped; or None if unusable."""
    with suppress(*_UNUSABLE), _locked(path, "rb", fcntl.LOCK_SH) as file:
        contents = Contents(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        filled = [array for part in contents.filled.values() for array in part.values()]
        if _checksum(contents.header, filled) == contents.checksum:
            return contents.tag, contents.parts
    return None


def edit(path: Path, change: Callable[["Contents"], bool]) -> bool:
    """Let `change` overwrite parts of the file. False if it gives up, or the file is unusable."""
    with suppress(*_UNUSABLE), _locked(path, "r+b", fcntl.LOCK_EX) as file:
        contents = Contents(mmap.mmap(file.fileno(), 0))
        succeeded = change(contents)
        contents.seal()
        return succeeded
    return False


class Contents:
    """A mapped file. Its `parts` have room to grow, and `filled` has the same arrays without."""

    def __init__(self, mapped: mmap.mmap) -> None:
        length, self.checksum = _PREAMBLE.unpack_from(mapped)
        self.header = mapped[_PREAMBLE.size : _PREAMBLE.size + min(length, _HEADER_ROOM)]
        described = json.loads(self.header)
        if described["format"] != _FORMAT:
            raise ValueError("another format")
        self.tag, self.parts, self.filled = (
            described["tag"],
            dict[str, ArrayDict](),
            dict[str, ArrayDict](),
        )
        self._mapped, self._numbers, self._dirty = (
            mapped,
            dict[tuple[str, str], int](),
            dict[int, Bytes](),
        )
        for number, (part, name, dtype, shape, rows, offset) in enumerate(described["layout"]):
            array = np.frombuffer(mapped, dtype, math.prod(shape), offset).reshape(shape)
            self.parts.setdefault(part, {})[name] = array
            self.filled.setdefault(part, {})[name] = array[:rows]
            self._numbers[part, name] = number

    def overwrite(self, part: str, name: str, rows: Ints, values: Any) -> None:
        array, number = self.filled[part][name], self._numbers[part, name]
        size = array.strides[0]
        for piece in {
            *(rows * size // _PIECE).tolist(),
            *(((rows + 1) * size - 1) // _PIECE).tolist(),
        }:
            if (seed := _seed(number, piece)) not in self._dirty:
                self._dirty[seed] = data = _as_bytes(array)[piece * _PIECE :][:_PIECE]
                self.checksum ^= xxh3_64_intdigest(data.data, seed)
        array[rows] = values

    def seal(self) -> None:
        for seed, data in self._dirty.items():
            self.checksum ^= xxh3_64_intdigest(data.data, seed)
        _PREAMBLE.pack_into(self._mapped, 0, len(self.header), self.checksum)


@contextmanager
def _locked(path: Path, mode: str, kind: int) -> Iterator[IO[bytes]]:
    with path.open(mode) as file:
        fcntl.flock(file, kind)
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A map of the file would keep the lock.


def discard(path: Path, keep_whole: bool = False, keep_growing: bool = False) -> None:
    """Delete the file, and any that a writer has begun or left behind.

    With `keep_growing`, one is left to its writer if that is still alive.
    """
    with suppress(FileNotFoundError):
        for file in list(path.parent.iterdir()):
            suffix = file.name.removeprefix(path.name)
            if suffix == file.name or not _is_ours(file, suffix):
                continue
            if not (keep_growing and _is_locked(file) if suffix else keep_whole):
                file.unlink(missing_ok=True)


def _is_locked(path: Path) -> bool:
    try:
        with _locked(path, "rb", fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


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
    """On all threads: at a million samples this is most of the time to open."""
    pieces = [
        (data[at : at + _PIECE].data, _seed(number, at // _PIECE))
        for number, data in enumerate(map(_as_bytes, arrays))
        for at in range(0, len(data), _PIECE)
    ]

    def share(first: int) -> int:
        return reduce(xor, starmap(xxh3_64_intdigest, pieces[first::threads]), 0)

    with ThreadPoolExecutor(threads := thread_count()) as pool:
        return reduce(xor, pool.map(share, range(threads)), xxh3_64_intdigest(header))


def _seed(array: int, piece: int) -> int:
    return (array + 1) << 32 | piece


def _as_bytes(array: NDArray[Any]) -> Bytes:
    return array.reshape(-1).view(np.uint8)

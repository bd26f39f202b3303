"""A file of arrays that can be mapped at once, and that may be lost or damaged at any time.

It holds the header's length, a checksum, a JSON header, and then each array at a page boundary,
followed by a hole as room to grow. The checksum covers the header and every array.
"""

import json
import logging
import mmap
import os
import struct
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from xxhash import xxh3_64

from pyindex.arrays import Named

_log = logging.getLogger("pyindex")
_PREAMBLE = struct.Struct("<QQ")
_HEADER_ROOM = 1 << 16
_FORMAT = ["pyindex cache 1", faiss.__version__]


def save(path: Path, tag: Any, arrays: Named, capacities: dict[str, int]) -> bool:
    """Write atomically, readable by the owner alone. A failure costs only a slower start."""
    layout, offset = list[list[Any]](), _HEADER_ROOM
    for name, array in arrays.items():
        shape = [capacities.get(name, len(array)), *array.shape[1:]]
        layout.append([name, array.dtype.str, shape, len(array), offset])
        offset += (int(np.prod(shape)) * array.itemsize // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    header = json.dumps({"format": _FORMAT, "tag": tag, "layout": layout}).encode()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(prefix=path.name + ".", dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_PREAMBLE.pack(len(header), _checksum(header, arrays)) + header)
                for array, entry in zip(arrays.values(), layout, strict=True):
                    file.seek(entry[-1])
                    file.write(np.ascontiguousarray(array).data)
                file.truncate(offset)
            Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        _log.info("%s: the cache was not saved (%s).", path, error.strerror)
        return False
    return True


def load(path: Path) -> tuple[Any, Named] | None:
    """The tag and the arrays at their full capacity, privately mapped; or None if unusable."""
    try:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        length, checksum = _PREAMBLE.unpack_from(mapped)
        header = mapped[_PREAMBLE.size : _PREAMBLE.size + min(length, _HEADER_ROOM)]
        contents, arrays, filled = json.loads(header), {}, {}
        for name, dtype, shape, rows, offset in contents["layout"]:
            arrays[name] = np.frombuffer(mapped, dtype, int(np.prod(shape)), offset).reshape(shape)
            filled[name] = arrays[name][:rows]
        if contents["format"] == _FORMAT and _checksum(header, filled) == checksum:
            return contents["tag"], arrays
    except (OSError, ValueError, TypeError, KeyError, SyntaxError, struct.error):
        pass
    return None


def discard(path: Path) -> None:
    """Delete the file, and any that a writer has begun or left behind."""
    with suppress(FileNotFoundError):
        for entry in os.scandir(path.parent):
            if entry.name == path.name or entry.name.startswith(path.name + "."):
                Path(entry).unlink(missing_ok=True)


def _checksum(header: bytes, arrays: Named) -> int:
    running = xxh3_64(header)
    for array in arrays.values():
        running.update(np.ascontiguousarray(array).data)
    return running.intdigest()

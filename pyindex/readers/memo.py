"""A memo lets the many crops of a file, within one call, share the work of reading it."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_BYTES = 128_000_000


class FileMemo:
    """Keeps what was made of the files used last, up to a total size. The very last always stays.

    Each call has its own, so nothing in it can be stale in the next.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[Path, int, int], tuple[Any, int]] = {}
        self._bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[type["FileMemo"], tuple[()]]:
        return FileMemo, ()  # Another process starts with an empty one.

    def get(self, path: Path, read: Callable[[Path], T], size: Callable[[T], int] | None) -> T:
        """Return `read(path)`. It is kept for the next time only if `size` is given."""
        status = path.stat()
        key = (path, status.st_mtime_ns, status.st_size)
        if size is None and key not in self._entries:
            return read(path)
        with self._lock:
            if key in self._entries:
                self._entries[key] = self._entries.pop(key)
                value: T = self._entries[key][0]
                return value
            value = read(path)
            self._entries[key] = value, size(value) if size else 0
            self._bytes += self._entries[key][1]
            while self._bytes > _MOST_BYTES and len(self._entries) > 1:
                self._bytes -= self._entries.pop(next(iter(self._entries)))[1]
            return value

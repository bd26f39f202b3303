"""The scrub zeroes the unused bytes of a SQLite file that can still hold copies of removed rows.

`secure_delete` zeroes a deleted row. But when SQLite rebalances a tree, it can leave a copy of a
moved row between a page's cell pointers and its cells. A connection without `secure_delete` also
leaves rows in free pages. SQLite reads neither place, so the file is sound at every moment of a
scrub. The layout is that of https://www.sqlite.org/fileformat2.html.

Closing any descriptor of a file drops all of a process's POSIX locks on it. So this module runs as
a program, which takes the write lock itself and imports only the standard library.
"""

import os
import sqlite3
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

_INTERIOR_INDEX, _INTERIOR_TABLE, _LEAF_INDEX, _LEAF_TABLE = 2, 5, 10, 13
_HEADER_SIZES = {_INTERIOR_INDEX: 12, _INTERIOR_TABLE: 12, _LEAF_INDEX: 8, _LEAF_TABLE: 8}
# A tree page begins with its kind, its first freeblock, its cell count and where its cells start.
_PAGE_HEADER = struct.Struct(">BHHH")
# The unused bytes of a nearly full page end within this many, so the rest need not be read.
_FIRST_READ = 2048
_ZEROS = bytes(65536)
_ROOT_PAGES = "SELECT rootpage FROM sqlite_master WHERE tbl_name GLOB 'pyindex_*' AND rootpage > 0"
# SQLite's own waits grow to 100 ms, and would miss the gaps between another writer's commits.
_LOCK_POLL_SECONDS = 0.001
_READER_POLL_SECONDS = 0.01
_descriptors: dict[tuple[int, int], int] = {}

Span = tuple[int, int]
"""An offset in the file, and a number of bytes."""


class ScrubError(Exception):
    """The scrub stopped before it wrote anything."""


def scrub(path: Path, lock_seconds: float, reader_seconds: float) -> None:
    """Zero the stray bytes. The caller must truncate the WAL afterwards, as it has old pages."""
    with closing(_connect(path, lock_seconds)) as writer:
        _lock_and_checkpoint(writer, path, lock_seconds, reader_seconds)
        descriptor = _descriptor(path)
        pages = _Pages(descriptor, writer.execute("PRAGMA page_count").fetchone()[0])
        strays = list(pages.strays_in_trees([root for (root,) in writer.execute(_ROOT_PAGES)]))
        if (in_free_pages := list(pages.strays_in_free_pages())) and _confirm_free_list(writer):
            strays += in_free_pages
        for offset, size in sorted(strays):
            if os.pwrite(descriptor, _ZEROS[:size], offset) < size:
                raise OSError("a write was cut short")
        os.fsync(descriptor)
        _drop_page_caches(writer)


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout, isolation_level=None, uri=True)


def _descriptor(path: Path) -> int:
    """Return a descriptor that is never closed. Nor may it be mapped: `mmap` closes a copy."""
    status = path.stat()
    if (key := (status.st_dev, status.st_ino)) not in _descriptors:
        _descriptors[key] = os.open(path, os.O_RDWR)
    return _descriptors[key]


def _lock_and_checkpoint(
    writer: sqlite3.Connection, path: Path, lock_seconds: float, reader_seconds: float
) -> None:
    """Take the write lock and copy the whole WAL into the file, so no checkpoint has work left.

    Readers of older commits hold the copy up. Writers may go on while we wait for those who began
    before us, in case one is long. After that we keep the lock, so steady writes cannot starve us.
    """
    _begin(writer, lock_seconds)
    deadline = time.monotonic() + reader_seconds
    first_frames = None
    while True:
        with closing(_connect(path, lock_seconds)) as other:
            other.execute("PRAGMA checkpoint_fullfsync = ON")
            # Both counts are -1 if the file is not in WAL mode.
            is_busy, frames, copied = other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if not is_busy:
            if copied == frames:
                return
            first_frames = first_frames or frames
        if time.monotonic() > deadline:
            raise ScrubError("a long read still needs them")
        if is_busy or copied < first_frames <= frames:
            writer.execute("ROLLBACK")
        time.sleep(_READER_POLL_SECONDS)
        _begin(writer, lock_seconds)


def _begin(writer: sqlite3.Connection, seconds: float) -> None:
    """Take the write lock, unless the connection has it."""
    deadline = time.monotonic() + seconds
    writer.execute("PRAGMA busy_timeout = 0")
    while not writer.in_transaction:
        try:
            writer.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(_LOCK_POLL_SECONDS)
    writer.execute(f"PRAGMA busy_timeout = {int(1000 * seconds)}")


def _confirm_free_list(writer: sqlite3.Connection) -> bool:
    """Have SQLite check the whole file, since a damaged free list could name a page in use.

    The result is False if it cannot, for want of an application's own function or collation.
    """
    writer.execute("PRAGMA ignore_check_constraints = ON")
    try:
        (verdict,) = writer.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname.startswith("SQLITE_ERROR"):
            return False
        raise
    if verdict != "ok":
        raise ScrubError("the file is damaged")
    return True


def _drop_page_caches(writer: sqlite3.Connection) -> None:
    """Commit a write, or other connections would keep their cached pages and write strays back.

    Setting the version to its own value writes only the first page, which the scrub never touches.
    """
    (version,) = writer.execute("PRAGMA user_version").fetchone()
    writer.execute(f"PRAGMA user_version = {version}")
    writer.execute("COMMIT")


class _Pages:
    """The pages of a locked file that has all of its commits. Each may be visited only once."""

    def __init__(self, descriptor: int, count: int) -> None:
        header = os.pread(descriptor, 100, 0)
        size = int.from_bytes(header[16:18])
        self._descriptor = descriptor
        self._count = count
        self._size = 65536 if size == 1 else size
        self._usable = self._size - header[20]  # An extension may reserve the end of every page.
        self._first_trunk = int.from_bytes(header[32:36])
        self._visited = bytearray(count + 1)

    def strays_in_trees(self, roots: list[int]) -> Iterator[Span]:
        """Yield each page's unallocated region, if it is not all zeros."""
        numbers = roots.copy()
        first_read = min(_FIRST_READ, self._usable)
        while numbers:
            offset = self._visit(number := numbers.pop())
            page = self._read(offset, first_read)
            kind, freeblock, count, end = _PAGE_HEADER.unpack_from(page)
            if kind not in _HEADER_SIZES:
                raise _malformed(number)
            start = _HEADER_SIZES[kind] + 2 * count
            end = end or 65536
            if not start <= end <= self._usable or 0 < freeblock < end:
                raise _malformed(number)
            is_interior = kind < _LEAF_INDEX
            if is_interior or end > first_read:
                page = self._read(offset, self._usable if is_interior else end)
            has_strays = not _ZEROS.startswith(page[start:end])
            if not (has_strays or is_interior):
                continue
            cells = struct.unpack_from(f">{count}H", page, _HEADER_SIZES[kind])
            if cells and not end <= min(cells) <= max(cells) <= self._usable - 4:
                raise _malformed(number)
            if not cells and end < self._usable:
                raise _malformed(number)
            if has_strays:
                yield offset + start, end - start
            if is_interior:  # Each cell begins with a child, and the header ends with the last.
                numbers += [int.from_bytes(page[at : at + 4]) for at in (8, *reversed(cells))]

    def strays_in_free_pages(self) -> Iterator[Span]:
        """Yield the free pages that hold data. A trunk is a free page that lists some others."""
        trunk = self._first_trunk
        while trunk:
            offset = self._visit(trunk)
            page = self._read(offset, self._usable)
            next_trunk, count, *words = struct.unpack_from(f">{self._usable // 4}I", page)
            if count > len(words):
                raise _malformed(trunk)
            # SQLite leaves the numbers of reused pages after the list, and those are no strays.
            if max(words[count:], default=0) > self._count:
                yield offset + 8 + 4 * count, self._usable - 8 - 4 * count
            for leaf in map(self._visit, words[:count]):
                if not _ZEROS.startswith(self._read(leaf, self._usable)):
                    yield leaf, self._usable
            trunk = next_trunk

    def _visit(self, number: int) -> int:
        """Return the page's offset. The first page is the schema's, so nothing may lead to it."""
        if not 1 < number <= self._count or self._visited[number]:
            raise _malformed(number)
        self._visited[number] = True
        return (number - 1) * self._size

    def _read(self, offset: int, size: int) -> bytes:
        if len(data := os.pread(self._descriptor, size, offset)) < size:
            raise ScrubError("the file is cut short")
        return data


def _malformed(number: int) -> ScrubError:
    return ScrubError(f"the file is damaged at page {number}")


if __name__ == "__main__":
    try:
        scrub(Path(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
    except (ScrubError, sqlite3.Error, OSError) as failure:
        sys.exit(str(failure))

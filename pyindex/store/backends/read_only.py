"""This module reads a SQLite file that this process may not write, although another may.

Without a WAL beside it, such a file opens only as `immutable`, which takes no locks. So the file is
checked after each read, and no row is returned if it has changed.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pyindex.errors import BusyError
from pyindex.store.backends import forks

T = TypeVar("T")
# This limit keeps a read from retrying for ever while the file's owner keeps writing.
ATTEMPTS = 5


class FileChangedError(BusyError):
    """The file changed during a read. The read can be repeated at once."""

    @classmethod
    def of(cls, path: Path) -> "FileChangedError":
        return cls(f"{path}: another user wrote to it while it was being read. Try again.")


def retrying(read: Callable[[], T]) -> T:
    """Call `read`, and call it again if the file changed under it, up to `ATTEMPTS` times."""
    for _ in range(ATTEMPTS - 1):
        with suppress(FileChangedError):
            return read()
    return read()


def is_read_only(path: Path) -> bool:
    return not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def version(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file does."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def has_journal(path: Path) -> bool:
    return any(Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-journal"))


class Connection(forks.Connection):
    path: Path
    version: tuple[int, ...]

    def cursor(self, *_: Any) -> Any:
        return super().cursor(_Cursor)


def _verified(method: Callable[..., Any]) -> Any:
    def call(cursor: Any, *arguments: Any) -> Any:
        try:
            return method(cursor, *arguments)
        finally:  # After an error too: a file that changes under SQLite looks damaged to it.
            if version(cursor.connection.path) != cursor.connection.version:
                raise FileChangedError.of(cursor.connection.path) from None

    return call


class _Cursor(sqlite3.Cursor):
    execute = _verified(sqlite3.Cursor.execute)
    fetchone = _verified(sqlite3.Cursor.fetchone)
    fetchmany = _verified(sqlite3.Cursor.fetchmany)
    fetchall = _verified(sqlite3.Cursor.fetchall)

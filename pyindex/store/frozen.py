"""Reading a SQLite file that we may not write, although someone else may.

Without a WAL beside it, such a file opens only as `immutable`, which takes no locks. So the file is
looked at again after each read, and no row is handed on if it has changed.
"""

import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyindex.errors import BusyError
from pyindex.store import forks

ATTEMPTS = 5


class FileChangedError(BusyError):
    """The read was abandoned, and can be made again at once."""

    @classmethod
    def of(cls, path: Path) -> "FileChangedError":
        return cls(f"{path}: another user wrote to it while it was being read. Try again.")


def is_frozen(path: Path) -> bool:
    return not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def version(path: Path) -> tuple[int, ...]:
    """A value that changes whenever the file does."""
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

"""Builds and copies work in scratch files beside the database, under a lock."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyindex.errors import BusyError, StorageError
from pyindex.store.location import Location

SUFFIX = ".partial"


@contextmanager
def claimed(path: Path, name: str) -> Iterator[None]:
    """Hold the lock on a scratch file, or raise `BusyError` if another process holds it.

    The lock is taken on a separate file, because on BSDs it would clash with SQLite's own locks.
    """
    lock = Path(f"{path}-lock")
    with ExitStack() as stack:
        with file_errors(name):
            lock.touch(mode=0o600)
            try:
                file = stack.enter_context(lock.open())
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    raise BlockingIOError  # Its last holder deleted it, and another made it anew.
            except (BlockingIOError, FileNotFoundError):
                raise BusyError(f"{name}: another process is building it.") from None
            stack.callback(lock.unlink, missing_ok=True)
        yield


def replacement(path: Path) -> Path:
    """Return the file in which pages are prepared to replace those of a damaged database."""
    return Path(f"{path}-pages")


def discard_stale(location: Location) -> None:
    """Delete what an interrupted build or copy left, unless one is running now."""
    for path in location.companions(SUFFIX):
        if path.exists() or replacement(path).exists():
            with suppress(BusyError), claimed(path, location.name):
                delete(path)
                delete(replacement(path))


def delete(path: Path) -> None:
    for suffix in ("-journal", "-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextmanager
def file_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{name}: cannot be written ({error.strerror}).") from None

"""Builds and copies work in scratch files beside the database, under a lock."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import lock_descriptor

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
            # NFS grants an exclusive lock only on a file that is open for writing.
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, descriptor)
            if not (lock_descriptor(descriptor, blocking=False) and _is_at(descriptor, lock)):
                raise BusyError(f"{name}: another process is building it.")
            stack.callback(lock.unlink, missing_ok=True)
        yield


def _is_at(descriptor: int, path: Path) -> bool:
    """A holder deletes the lock's file as it leaves, so the one that was opened may be obsolete."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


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

"""A new index is made in a scratch file, and appears at its destination whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from pyindex.errors import BusyError, ConflictError, PyIndexError, StorageError
from pyindex.store import erasure, schema
from pyindex.store.backends import engines, read_only
from pyindex.store.database import Database
from pyindex.store.location import Location
from pyindex.store.transfer import copying, damaged_file, scratch_files


@contextmanager
def staged(destination: Location, overwrite: bool) -> Iterator[Database]:
    """Yield a scratch database, and publish it at `destination` if the block succeeds.

    If the run is interrupted, or only publishing fails, the file is kept for the next run to
    resume.
    """
    destination = destination.resolved(new=True)
    _require_free(destination, overwrite)
    with _scratch(destination, resume=True) as (scratch, path):
        with _deleted_on_error(path):
            yield scratch
        try:
            _publish(scratch, path, destination, overwrite, renumber=True)
        except PyIndexError as error:
            raise type(error)(
                f"{error} The finished build is kept in {path}, where the same build of a folder or"
                " manifest will find it."
            ) from None


def copy(source: Database, destination: Location, overwrite: bool) -> None:
    """Copy one snapshot of an index, while others go on writing to it."""
    destination = destination.resolved(new=True)
    if (destination.url, destination.schema) == (source.location.url, source.location.schema):
        raise ConflictError(f"{destination.name}: an index cannot be copied onto itself.")
    read_only.retrying(lambda: _copy(source, destination, overwrite))


def clear(database: Database) -> None:
    with database.connect(write=True) as connection:
        copying.clear(connection, database.name)


def _copy(source: Database, destination: Location, overwrite: bool) -> None:
    _require_free(destination, overwrite)
    is_current = source.schema_revision() == schema.REVISIONS[-1]
    if is_current and _is_written_in_place(destination):
        _copy_into(source, destination, overwrite, renumber=False, claimed=False)
        return
    with _scratch(destination, resume=False) as (scratch, path), _deleted_on_error(path):
        if is_current:
            copying.copy_rows(source, scratch, overwrite=True, renumber=False)
        else:
            copying.copy_and_migrate(source, scratch)
        _publish(scratch, path, destination, overwrite, renumber=False)


@contextmanager
def _scratch(destination: Location, resume: bool) -> Iterator[tuple[Database, Path]]:
    """Yield the destination's scratch database and its path, and delete it on success.

    The database is empty, or with `resume` it is as the last run left it.
    """
    path = destination.companion(scratch_files.SUFFIX)
    if not destination.path:
        with scratch_files.file_errors(destination.name):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with scratch_files.claimed(path, destination.name):
        with scratch_files.file_errors(destination.name):
            if not resume:
                scratch_files.delete(path)
            path.touch(mode=0o600)
        with closing(Database(Location.file(path, destination.name))) as scratch:
            with _deleted_on_error(path):
                scratch.pragma(f"page_size = {damaged_file.PAGE_SIZE}")
            yield scratch, path
        scratch_files.delete(path)


@contextmanager
def _deleted_on_error(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception:
        scratch_files.delete(path)
        raise


def _publish(
    scratch: Database, path: Path, destination: Location, overwrite: bool, renumber: bool
) -> None:
    _require_free(destination, overwrite)
    if _is_written_in_place(destination):
        _copy_into(scratch, destination, overwrite, renumber, claimed=True)
        return
    assert destination.path
    scratch.pragma("journal_mode = WAL")
    scratch.close()
    with scratch_files.file_errors(destination.name):
        scratch_files.delete(destination.path)
        path.replace(destination.path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _copy_into(
    source: Database, destination: Location, overwrite: bool, renumber: bool, claimed: bool
) -> None:
    with closing(Database(destination)) as target, ExitStack() as stack:
        if overwrite and destination.path and damaged_file.needs_new_pages(target):
            if not claimed:
                path = destination.companion(scratch_files.SUFFIX)
                stack.enter_context(scratch_files.claimed(path, destination.name))
            damaged_file.replace_pages(source, target, renumber)
            return
        target.pragma("journal_mode = WAL")
        try:
            state = copying.copy_rows(source, target, overwrite, renumber)
        except engines.DamagedFileError as error:
            if error.name != target.name:
                raise
            raise StorageError(
                f"{target.name}: the file is damaged, and replacing it would lose the other tables"
                " in it. Write the index to a new file."
            ) from None
        if state.erase_after or (overwrite and not destination.path):
            erasure.erase(target, state, removed=True)
        else:
            target.empty_wal(patience=1)


def _is_written_in_place(location: Location) -> bool:
    """Return whether rows must be copied into the destination's existing database.

    Replacing a database's file would corrupt it for the processes that have it open.
    """
    if not location.path:
        return True
    may_be_open = location.path.is_file() and Path(f"{location.path}-shm").exists()
    return may_be_open or _is_database(location)


def _is_database(location: Location) -> bool:
    if not location.path:
        return True
    if not location.path.is_file():
        return False
    # Not by reading the file: closing it would drop the locks that SQLite holds in this process.
    with closing(Database(location)) as database:
        try:
            return bool((database.pragma("schema_version") or [0])[0])
        except BusyError:
            raise
        except StorageError:
            return False


def is_taken(destination: Location) -> bool:
    """A database that holds only an application's own tables is free: the index can share it."""
    if not _is_database(destination):
        path = destination.path
        return path is not None and path.exists() and path.stat().st_size > 0
    with closing(Database(destination)) as database, suppress(engines.DamagedFileError):
        return database.schema_revision() is not None
    return True


def _require_free(destination: Location, overwrite: bool) -> None:
    """Raise `ConflictError` if the destination is in use and may not be overwritten."""
    if destination.path and destination.path.is_dir():
        raise ConflictError(f"{destination.name}: it is a folder. Name a file for the index.")
    if is_taken(destination) and not overwrite:
        raise copying.already_exists(destination.name)

"""A new index is made in a scratch file, and appears at its destination whole or not at all."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa

from pyindex.errors import BusyError, ConflictError, StorageError
from pyindex.store import migrate, schema
from pyindex.store.database import Database
from pyindex.store.location import Location
from pyindex.store.transaction import insert_rows

_ROWS_AT_ONCE = 500


@contextmanager
def staged(destination: Location, overwrite: bool) -> Iterator[Database]:
    """A scratch database, published on success. An interrupted run leaves it for the next."""
    _require_free(destination, overwrite)
    path = destination.companion(".partial")
    with _claimed(path, destination):
        try:
            with closing(Database(replace(Location.of(path), name=destination.name))) as scratch:
                scratch.pragma("page_size = 8192")
                yield scratch
                _publish(scratch, path, destination, overwrite)
        except Exception:
            _delete(path)
            raise
        _delete(path)


@contextmanager
def _claimed(scratch: Path, destination: Location) -> Iterator[None]:
    """Creates the scratch file. The lock is on another, or on BSDs it would clash with SQLite's."""
    lock = Path(f"{scratch}-lock")
    with ExitStack() as stack:
        with _file_errors(destination):
            if not destination.path:
                scratch.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.touch(mode=0o600)
            try:
                fcntl.flock(stack.enter_context(lock.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BusyError(f"{destination.name}: another process is building it.") from None
            stack.callback(lock.unlink, missing_ok=True)
            scratch.touch(mode=0o600)
        yield


def copy(source: Database, destination: Location, overwrite: bool) -> None:
    """Copy one snapshot of an index, while others go on writing to it."""
    if destination.url == source.location.url:
        raise ConflictError(f"{destination.name}: an index cannot be copied onto itself.")
    if _is_database(destination):
        _require_free(destination, overwrite)
        _copy_into(source, destination, overwrite)
    else:
        with staged(destination, overwrite) as scratch:
            _copy_rows(source, scratch, overwrite=True)


def clear(database: Database) -> None:
    with database.connect(write=True) as connection:
        _clear(connection, database.name)


def _clear(connection: sa.Connection, name: str) -> None:
    migrate.upgrade(connection, name)
    for table in reversed(schema.tables.sorted_tables):
        connection.execute(table.delete())


def _publish(scratch: Database, path: Path, destination: Location, overwrite: bool) -> None:
    _require_free(destination, overwrite)
    # Replacing a database's file would corrupt it under those who have it open.
    if _is_database(destination):
        return _copy_into(scratch, destination, overwrite)
    assert destination.path
    scratch.pragma("journal_mode = WAL")
    scratch.close()
    with _file_errors(destination):
        _delete(destination.path)
        path.replace(destination.path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return None


def _copy_into(source: Database, destination: Location, overwrite: bool) -> None:
    with closing(Database(destination)) as target:
        target.pragma("journal_mode = WAL")
        _copy_rows(source, target, overwrite)
        target.empty_wal(patience=1)


def _copy_rows(source: Database, target: Database, overwrite: bool) -> None:
    with source.connect(write=False) as reader, target.connect(write=True) as writer:
        if not overwrite and migrate.stored_revision(writer, target.name):
            raise _taken(target.location)
        _clear(writer, target.name)
        for table in schema.tables.sorted_tables:
            page = query = sa.select(table).order_by(*table.primary_key).limit(_ROWS_AT_ONCE)
            while rows := reader.execute(page).all():
                insert_rows(writer, table, rows)
                last = [sa.literal(rows[-1]._mapping[key], key.type) for key in table.primary_key]
                page = query.where(sa.tuple_(*table.primary_key) > sa.tuple_(*last))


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


def _require_free(destination: Location, overwrite: bool) -> None:
    """A database of an application's own tables is free: ours can join them."""
    if destination.path and destination.path.is_dir():
        raise ConflictError(f"{destination.name}: it is a folder. Name a file for the index.")
    if _is_database(destination):
        with closing(Database(destination)) as database:
            taken = database.schema_revision() is not None
    else:
        path = destination.path
        taken = path is not None and path.exists() and path.stat().st_size > 0
    if taken and not overwrite:
        raise _taken(destination)


def _taken(destination: Location) -> ConflictError:
    return ConflictError(f"{destination.name}: it already exists. Pass --overwrite to replace it.")


def _delete(path: Path) -> None:
    for suffix in ("-journal", "-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextmanager
def _file_errors(destination: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{destination.name}: cannot be written ({error.strerror}).") from None

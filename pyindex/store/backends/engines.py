"""These functions hide how SQLite and PostgreSQL differ in connecting, locking and failing."""

import sqlite3
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from pyindex.errors import BusyError, StorageError, first_line
from pyindex.store.backends import forks, postgresql, read_only
from pyindex.store.location import Location

C = TypeVar("C", bound=sqlite3.Connection)

# A writer waits this long for the write lock, so a stuck process cannot hang the others.
WAIT_SECONDS = 30.0
PRAGMAS = """
    PRAGMA trusted_schema = OFF;
    PRAGMA foreign_keys = ON;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA cache_size = -16384;
    PRAGMA journal_size_limit = 16777216;
"""


class DamagedFileError(StorageError):
    """SQLite found corrupt pages in the database called `name`."""

    name = ""


class ReadOnlyError(StorageError):
    """The file, the server or the role's privileges allow no writing."""


def make_engine(location: Location) -> sa.Engine:
    # Transactions are begun by hand, and no thread ever waits for the pool.
    options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True}
    if path := location.path:
        if read_only.is_read_only(
            path
        ):  # Each call connects anew, in case someone has begun to write.
            options["poolclass"] = sa.NullPool
        else:
            options["max_overflow"] = -1
        return sa.create_engine(location.url, creator=partial(connect_sqlite, path), **options)
    return postgresql.make_engine(location.url, max_overflow=-1, pool_pre_ping=True, **options)


def begin(connection: sa.Connection, location: Location, write: bool) -> None:
    """Begin a transaction. A reader sees one snapshot, and a writer waits for the write lock."""
    if location.schema:
        postgresql.begin(connection, location.schema, write, WAIT_SECONDS)
    else:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")


def kept_alive(connection: sa.Connection, write: bool) -> AbstractContextManager[None]:
    is_timed = write and connection.dialect.name == "postgresql"
    return postgresql.heartbeat(connection) if is_timed else nullcontext()


def truncate_wal(connection: sa.PoolProxiedConnection) -> bool:
    """Try to truncate the WAL, and return whether that succeeded.

    Writers are locked out while a checkpoint waits for readers, so it waits only briefly.
    """
    cursor = connection.cursor()
    cursor.execute("PRAGMA busy_timeout = 50")
    try:
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return not cursor.fetchall()[0][0]
    finally:
        cursor.execute(f"PRAGMA busy_timeout = {int(1000 * WAIT_SECONDS)}")
        cursor.close()


def explain(error: BaseException, location: Location) -> StorageError:
    """Translate a driver's error into a `StorageError`."""
    cause = first_line(error)
    code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""
    if code.startswith(("SQLITE_BUSY", "55P03")):
        return busy(location.name)
    if code == "SQLITE_NOTADB":
        return StorageError(f"{location.name}: it is not a pyindex database.")
    if code.startswith("SQLITE_CORRUPT"):
        damaged = DamagedFileError(
            f"{location.name}: the file is damaged ({cause}). Restore a backup."
        )
        damaged.name = location.name
        return damaged
    if code.startswith(("SQLITE_FULL", "SQLITE_IOERR", "53100")):
        cause += "; is the disk full?"
    kind = ReadOnlyError if code.startswith(("SQLITE_READONLY", "25006", "42501")) else StorageError
    return kind(f"{location.name}: the database could not be used ({cause}).")


def busy(name: str) -> BusyError:
    return BusyError(
        f"{name}: another writer held it for over {WAIT_SECONDS:g} s. Try again later."
    )


def connect_sqlite(path: Path) -> sqlite3.Connection:
    if not read_only.is_read_only(path):
        return _connect(path, "mode=rw", forks.Connection)
    for _ in range(read_only.ATTEMPTS):
        version, has_journal = read_only.version(path), read_only.has_journal(path)
        try:
            if has_journal:
                return _connect(path, "mode=ro", forks.Connection)
            # Reading a WAL database would otherwise create files beside it.
            connection = _connect(path, "immutable=1", read_only.Connection)
        except sqlite3.Error:
            if (version, has_journal) == (read_only.version(path), read_only.has_journal(path)):
                raise
        else:
            connection.path, connection.version = path, version
            return connection
    raise read_only.FileChangedError.of(path)


def _connect(path: Path, mode: str, kind: type[C]) -> C:
    uri = f"{path.as_uri()}?{mode}"
    connection = kind(uri, timeout=WAIT_SECONDS, uri=True, check_same_thread=False)
    try:
        connection.executescript(PRAGMAS)
    except sqlite3.Error:
        connection.close()
        raise
    return connection

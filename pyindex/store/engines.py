"""What differs between SQLite and PostgreSQL: connecting, and taking turns."""

import os
import sqlite3
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pyindex.errors import BusyError, MissingExtraError, StorageError
from pyindex.store.location import Location

WAIT_SECONDS = 30.0
_WRITERS_LOCK = 0x7079696E646578  # "pyindex"


class ReadOnlyError(StorageError):
    """The file, the server or the role's privileges allow no writing."""


def make_engine(location: Location) -> sa.Engine:
    # Transactions are begun by hand, and no thread ever waits for the pool.
    options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True}
    if path := location.path:
        if is_frozen(path):  # Each call connects anew, in case someone else has begun to write.
            options["poolclass"] = sa.NullPool
        else:
            options["max_overflow"] = -1
        return sa.create_engine(location.url, creator=partial(_connect_sqlite, path), **options)
    url = location.url.update_query_dict({"connect_timeout": "10", **location.url.query})
    try:
        return sa.create_engine(
            url, max_overflow=-1, pool_pre_ping=True, client_encoding="utf8", **options
        )
    except ImportError:
        raise MissingExtraError.of("PostgreSQL", "postgres") from None


def begin(connection: sa.Connection, write: bool) -> None:
    """A reader sees one snapshot. A writer waits until it is the only one, and commits durably."""
    run = connection.exec_driver_sql
    if connection.dialect.name == "sqlite":
        run("BEGIN IMMEDIATE" if write else "BEGIN")
    elif write:
        run(
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f"SET LOCAL lock_timeout = {int(1000 * WAIT_SECONDS)};"
            "SELECT set_config('synchronous_commit', 'on', true)"
            " WHERE current_setting('synchronous_commit') = 'off';"
            f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK} + hashtext(current_schema()))"
        )
    else:
        run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")


def truncate_wal(connection: sa.PoolProxiedConnection) -> bool:
    """Writers are locked out while a checkpoint waits for readers, so it waits only briefly."""
    cursor = connection.cursor()
    cursor.execute("PRAGMA busy_timeout = 50")
    try:
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return not cursor.fetchall()[0][0]
    finally:
        cursor.execute(f"PRAGMA busy_timeout = {int(1000 * WAIT_SECONDS)}")
        cursor.close()


def explain(error: BaseException, location: Location) -> StorageError:
    """A driver's error in our words."""
    cause = str(error).strip().partition("\n")[0]
    code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""
    if code.startswith(("SQLITE_BUSY", "55P03")):
        return BusyError(
            f"{location.name}: another writer held it for over {WAIT_SECONDS:g} s. Try again later."
        )
    if code == "SQLITE_NOTADB":
        return StorageError(f"{location.name}: it is not a pyindex database.")
    if code.startswith("SQLITE_CORRUPT"):
        return StorageError(f"{location.name}: the file is damaged ({cause}). Restore a backup.")
    if code.startswith(("SQLITE_FULL", "SQLITE_IOERR", "53100")):
        cause += "; is the disk full?"
    kind = ReadOnlyError if code.startswith(("SQLITE_READONLY", "25006", "42501")) else StorageError
    return kind(f"{location.name}: the database could not be used ({cause}).")


def is_frozen(path: Path) -> bool:
    return not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def _connect_sqlite(path: Path) -> sqlite3.Connection:
    mode = "mode=rw"
    if is_frozen(path):  # Reading a WAL database would otherwise create files beside it.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    connection = sqlite3.connect(
        f"{path.as_uri()}?{mode}", WAIT_SECONDS, uri=True, check_same_thread=False
    )
    try:
        connection.executescript(
            """
            PRAGMA trusted_schema = OFF;
            PRAGMA foreign_keys = ON;
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA secure_delete = ON;
            PRAGMA cache_size = -16384;
            PRAGMA journal_size_limit = 16777216;
            """
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection

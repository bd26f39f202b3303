"""These functions hide how SQLite and PostgreSQL differ in connecting, locking and failing."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from pyindex.errors import BusyError, StorageError, first_line
from pyindex.store.backends import forks, postgresql, read_only, scrub
from pyindex.store.location import Location

C = TypeVar("C", bound=sqlite3.Connection)

# A writer waits this long for the write lock, so a stuck process cannot hang the others.
WAIT_SECONDS = 30.0
# An application's JSON indexes and full-text triggers need a trusted schema. We load no extension
# and register no function with a side effect, so a schema can reach nothing outside its file.
PRAGMAS = """
    PRAGMA trusted_schema = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA cache_size = -16384;
    PRAGMA journal_size_limit = 16777216;
"""
# Not `sys.executable`, which is the host program where Python is embedded.
_PYTHON = Path(sys.base_exec_prefix, "bin", "python{}.{}".format(*sys.version_info))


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


def truncate_wal(connection: sa.PoolProxiedConnection, patience: float) -> bool:
    """Try for `patience` seconds to truncate the WAL, and return whether that succeeded.

    Writers are locked out while a checkpoint waits for readers, so the first wait is brief. Later
    ones are longer, or steady reads between steady writes would outlast every one.
    """
    deadline = time.monotonic() + patience
    wait = 0.05
    cursor = connection.cursor()
    try:
        while True:
            cursor.execute(f"PRAGMA busy_timeout = {int(1000 * wait)}")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            is_busy = cursor.fetchall()[0][0]
            if not is_busy or time.monotonic() >= deadline:
                return not is_busy
            wait = min(2 * wait, patience / 5)
            time.sleep(0.002)
    finally:
        cursor.execute(f"PRAGMA busy_timeout = {int(1000 * WAIT_SECONDS)}")
        cursor.close()


def scrub_file(path: Path, patience: float) -> None:
    """Run the scrub in a process of its own, or here if there is no interpreter to start."""
    if read_only.is_read_only(path):  # Connecting as a writer could leave files beside it.
        raise ReadOnlyError("it is read-only")
    if not (os.access(_PYTHON, os.X_OK) and Path(scrub.__file__).is_file()):
        try:
            scrub.scrub(path, WAIT_SECONDS, patience)
        except scrub.ScrubError as error:
            raise StorageError(str(error)) from None
        return
    done = subprocess.run(
        [_PYTHON, "-I", "-S", scrub.__file__, path, str(WAIT_SECONDS), str(patience)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise StorageError(done.stderr.strip() or f"the scrub ended with status {done.returncode}")


def integrity_problems(connection: sqlite3.Connection, limit: int) -> list[str]:
    """Return some of the damage that SQLite finds in a file.

    It cannot check a table that uses an application's own function or collation. If the file has
    one, the others are checked one by one.
    """

    def check(argument: object) -> list[str] | None:
        try:
            rows = connection.cursor().execute(f"PRAGMA integrity_check({argument})").fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_ERROR"):
                return None
            raise
        return [verdict for (verdict,) in rows if verdict != "ok"]

    if (problems := check(limit)) is not None:
        return problems
    names = connection.execute("SELECT quote(name) FROM sqlite_master WHERE type = 'table'")
    return [problem for (name,) in names.fetchall() for problem in check(name) or ()][:limit]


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
    if code == "2BP01":  # PostgreSQL names the objects that depend on a table only in the detail.
        detail = cast(Any, error).diag.message_detail or cause
        return StorageError(
            f"{location.name}: its migration drops a table that is in use"
            f" ({'; '.join(detail.splitlines())}), so the database was left as it is. Drop or"
            " change what depends on the table, and open the index again."
        )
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

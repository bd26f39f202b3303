"""`Database` is an open database that threads can share and that survives a fork."""

import os
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from pyindex.errors import StorageError
from pyindex.store import migrate, schema
from pyindex.store.backends import engines, forks, read_only
from pyindex.store.backends.engines import ReadOnlyError
from pyindex.store.location import Location
from pyindex.store.transaction import State, Transaction

_databases: weakref.WeakSet["Database"] = weakref.WeakSet()


def reconnect(path: Path | None = None) -> None:
    """Close this process's idle connections to one SQLite file, or to all."""
    for database in list(_databases):
        if database.location.path and path in (None, database.location.path):
            database._drop_connections(close=True)


def _forget_inherited_server_connections() -> None:
    for database in list(_databases):
        if not database.location.path:
            database._drop_connections(close=False)


_gate = forks.Gate(empty_pools=reconnect)
os.register_at_fork(after_in_child=_forget_inherited_server_connections)


class Database:
    """A pool of connections to one index, which hands out transactions."""

    def __init__(self, location: Location) -> None:
        location = location.resolved()
        self.location, self.name = location, location.name
        self._engine = engines.make_engine(location)
        self._closed = False
        self.is_unmigrated = False
        self._keeps_token_connections = location.path is not None and not read_only.is_read_only(
            location.path
        )
        self._token_connections: list[sa.PoolProxiedConnection] = []
        prefix = f"{location.schema.identifier}." if location.schema else ""
        self._read_token = f"SELECT token FROM {prefix}{schema.state.name}"
        _databases.add(self)

    @classmethod
    def open(cls, location: Location) -> Self:
        """Open an existing index, and migrate it if its format is older than the current one."""
        if location.path and not location.path.is_file():
            cause = "it is a folder" if location.path.is_dir() else "there is no such file"
            raise StorageError(f"{location.name}: {cause}. `pyindex build` makes an index.")
        database = cls(location)
        try:
            revision = database.schema_revision()
            if revision is None:
                raise StorageError(f"{location.name}: it is not a pyindex database.")
            if revision != schema.REVISIONS[-1]:
                database._migrate()
        except BaseException:
            database.close()
            raise
        return database

    def schema_revision(self) -> str | None:
        with self.connect(write=False) as connection:
            return migrate.stored_revision(connection, self.name)

    def initialise(self, state: State) -> None:
        with self.connect(write=True) as connection:
            migrate.upgrade(connection, self.name)
            connection.execute(schema.state.insert(), {"id": 1, **state.to_row()})

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self.connect(write=False) as connection:
            if self.is_unmigrated:
                migrate.read_as_newest(connection, self.name)
            yield Transaction(connection, self.name)

    def planning(self) -> AbstractContextManager[Transaction]:
        """Begin the read that comes before a write, and that needs the current format."""
        if self.is_unmigrated:
            self._upgrade()
        return self.reading()

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        if self.is_unmigrated:
            self._upgrade()
        with self.connect(write=True) as connection:
            transaction = Transaction(connection, self.name)
            yield transaction
            transaction.finish()

    @contextmanager
    def connect(self, write: bool, cascade: bool = True) -> Iterator[sa.Connection]:
        """Yield a connection in a transaction, which commits unless the block raises.

        A migration turns `cascade` off. SQLite alters a table by replacing it with a copy, and
        dropping the original would delete every row that refers to it.
        """
        with self.guarded():
            connection, process = self._engine.connect(), os.getpid()
            try:
                if self.location.path and not cascade:
                    connection.detach()  # So that it never returns to the pool in this state.
                    connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
                engines.begin(connection, self.location, write)
                with engines.kept_alive(connection, write):
                    yield connection
                if os.getpid() != process:
                    raise forks.refusal(self.name)
                connection.exec_driver_sql("COMMIT")
            finally:
                if os.getpid() == process:
                    connection.close()
                else:
                    forks.abandon(connection)

    def token(self) -> int | None:
        """Return the random token of the last commit.

        Every query calls this, and SQLAlchemy's pool takes longer than SQLite's read. So the
        connections that it uses for a file are kept outside the pool.
        """
        if self._closed or not self._keeps_token_connections:
            return next(map(int, self._fetch_row(self._read_token) or ()), None)
        thread = _gate.enter(self.name)  # As `guarded` does, without the cost of a generator.
        try:
            try:
                connection = self._token_connections.pop()
            except IndexError:
                connection = self._engine.raw_connection()
            try:
                return next(map(int, _first_row(connection, self._read_token) or ()), None)
            finally:
                self._token_connections.append(connection)
        except sqlite3.Error as error:
            raise engines.explain(error, self.location) from None
        finally:
            _gate.leave(thread)

    def pragma(self, statement: str) -> tuple[int | str, ...] | None:
        """Run a SQLite PRAGMA outside any transaction. PostgreSQL looks after its own files."""
        return self._fetch_row(f"PRAGMA {statement}") if self.location.path else None

    def empty_wal(self, patience: float = 0) -> bool:
        """Truncate SQLite's WAL, which holds old versions of deleted rows.

        The result is False if a reader still needs the WAL after `patience` seconds.
        """
        if not self.location.path or read_only.is_read_only(self.location.path):
            return True
        with self.guarded(), closing(self._engine.raw_connection()) as connection:
            return engines.truncate_wal(connection, patience)

    def scrub(self, patience: float) -> None:
        """Zero stray copies of rows in a SQLite file, waiting `patience` seconds for readers."""
        assert self.location.path
        with self.guarded():
            engines.scrub_file(self.location.path, patience)

    def close(self) -> None:
        self._closed = True
        if not (self.location.path and _gate.refused):  # Those connections are the parent's.
            with self._blocking_forks():
                self._drop_connections(close=True)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Wrap a use of a connection, so that forks wait and driver errors are translated."""
        if self._closed:
            raise StorageError(f"{self.name}: the index is closed. Open it again.")
        try:
            with self._blocking_forks():
                yield
        except sa.exc.DBAPIError as error:
            raise engines.explain(error.orig or error, self.location) from None
        except self._engine.dialect.loaded_dbapi.Error as error:
            raise engines.explain(error, self.location) from None

    @contextmanager
    def _blocking_forks(self) -> Iterator[None]:
        thread = _gate.enter(self.name) if self.location.path else None
        try:
            yield
        finally:
            if thread is not None:
                _gate.leave(thread)

    def _migrate(self) -> None:
        """Migrate the database, or else read it as it is if it is read-only."""
        try:
            self._upgrade()
        except ReadOnlyError:
            self.is_unmigrated = True

    def _upgrade(self) -> None:
        with self.connect(write=True, cascade=False) as connection:
            migrate.upgrade(connection, self.name)
        self.is_unmigrated = False

    def _drop_connections(self, close: bool) -> None:
        with suppress(IndexError):
            while connection := self._token_connections.pop():
                if close:
                    connection.close()
        self._engine.dispose(close=close)

    def _fetch_row(self, statement: str) -> tuple[int | str, ...] | None:
        def fetch() -> tuple[int | str, ...] | None:
            with self.guarded(), closing(self._engine.raw_connection()) as connection:
                return _first_row(connection, statement)

        return read_only.retrying(fetch)


def _first_row(
    connection: sa.PoolProxiedConnection, statement: str
) -> tuple[int | str, ...] | None:
    cursor = connection.cursor()
    cursor.execute(statement)
    return next(map(tuple, cursor.fetchall()), None)

"""An open database, shared by threads and safe across fork."""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Self

import sqlalchemy as sa

from pyindex.errors import StorageError
from pyindex.store import engines, migrate, schema
from pyindex.store.engines import ReadOnlyError
from pyindex.store.location import Location
from pyindex.store.transaction import State, Transaction

_READ_TOKEN = f"SELECT token FROM {schema.state.name}"
_databases: weakref.WeakSet["Database"] = weakref.WeakSet()


def _drop_connections(close: bool) -> None:
    for database in list(_databases):
        database._drop_connections(close)


# A child that inherits an open SQLite connection believes that it holds the parent's locks.
os.register_at_fork(
    before=lambda: _drop_connections(close=True),
    after_in_child=lambda: _drop_connections(close=False),
)


class Database:
    def __init__(self, location: Location) -> None:
        self.location, self.name = location, location.name
        self._engine = engines.make_engine(location)
        self._closed = False
        self._unmigrated = False
        self._watches = location.path is not None and not engines.is_frozen(location.path)
        self._watchers: list[sa.PoolProxiedConnection] = []
        _databases.add(self)

    @classmethod
    def open(cls, location: Location) -> Self:
        """Open an index, and migrate it if it is older than today's schema. Creates nothing."""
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
            if self._unmigrated:
                migrate.read_as_newest(connection, self.name)
            yield Transaction(connection, self.name)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        if self._unmigrated:
            self._upgrade()
        with self.connect(write=True) as connection:
            transaction = Transaction(connection, self.name)
            yield transaction
            transaction.finish()

    @contextmanager
    def connect(self, write: bool, cascade: bool = True) -> Iterator[sa.Connection]:
        """A transaction that commits at the end, or else rolls back.

        A migration turns `cascade` off: SQLite alters a table by dropping it for a copy, and
        would delete every row that refers to it.
        """
        with self._explained(), self._engine.connect() as connection:
            if self.location.path and not cascade:
                connection.detach()  # So that it never returns to the pool in this state.
                connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
            engines.begin(connection, write)
            yield connection
            connection.exec_driver_sql("COMMIT")

    def token(self) -> int | None:
        """The last commit's token.

        Every query asks, and the pool takes longer than SQLite does. So idle connections to a file
        are kept out of it.
        """
        if not self._watches:
            return next(map(int, self._ask(_READ_TOKEN) or ()), None)
        with self._explained():
            try:
                connection = self._watchers.pop()
            except IndexError:
                connection = self._engine.raw_connection()
            try:
                return next(map(int, _first_row(connection, _READ_TOKEN) or ()), None)
            finally:
                self._watchers.append(connection)

    def pragma(self, statement: str) -> tuple[int | str, ...] | None:
        """Run a SQLite PRAGMA outside any transaction. PostgreSQL looks after its own files."""
        return self._ask(f"PRAGMA {statement}") if self.location.path else None

    def empty_wal(self, patience: float = 0) -> bool:
        """SQLite's WAL holds old versions of deleted rows. False if a read still needs them."""
        if not self.location.path or engines.is_frozen(self.location.path):
            return True
        deadline = time.monotonic() + patience
        with self._explained(), closing(self._engine.raw_connection()) as connection:
            while not (done := engines.truncate_wal(connection)) and time.monotonic() < deadline:
                time.sleep(0.002)
        return done

    def rewrite(self) -> None:
        self._ask("VACUUM")

    def close(self) -> None:
        self._closed = True
        self._drop_connections(close=True)

    def _migrate(self) -> None:
        """Migrate the database, or else read it as it is if it is read-only."""
        try:
            self._upgrade()
        except ReadOnlyError:
            self._unmigrated = True

    def _upgrade(self) -> None:
        with self.connect(write=True, cascade=False) as connection:
            migrate.upgrade(connection, self.name)
        self._unmigrated = False

    def _drop_connections(self, close: bool) -> None:
        with suppress(IndexError):
            while connection := self._watchers.pop():
                if close:
                    connection.close()
        self._engine.dispose(close=close)

    def _ask(self, statement: str) -> tuple[int | str, ...] | None:
        with self._explained(), closing(self._engine.raw_connection()) as connection:
            return _first_row(connection, statement)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if self._closed:
            raise StorageError(f"{self.name}: the index is closed. Open it again.")
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise engines.explain(error.orig or error, self.location) from None
        except self._engine.dialect.loaded_dbapi.Error as error:
            raise engines.explain(error, self.location) from None


def _first_row(
    connection: sa.PoolProxiedConnection, statement: str
) -> tuple[int | str, ...] | None:
    cursor = connection.cursor()
    cursor.execute(statement)
    return next(map(tuple, cursor.fetchall()), None)

"""An open database, shared by threads and safe across fork."""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Self

import sqlalchemy as sa

from pyindex.errors import StorageError
from pyindex.store import engines, migrate, schema
from pyindex.store.location import Location
from pyindex.store.transaction import State, Transaction

_engines: weakref.WeakSet[sa.Engine] = weakref.WeakSet()


def _drop_connections(close: bool) -> None:
    for engine in list(_engines):
        engine.dispose(close=close)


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
        _engines.add(self._engine)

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
                with database.connect(write=True) as connection:
                    migrate.upgrade(connection, location.name)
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
            connection.execute(schema.state.insert(), {"id": 1, **vars(state)})

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self.connect(write=False) as connection:
            yield Transaction(connection, self.name)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self.connect(write=True) as connection:
            transaction = Transaction(connection, self.name)
            yield transaction
            transaction.finish()

    @contextmanager
    def connect(self, write: bool) -> Iterator[sa.Connection]:
        """A transaction that commits at the end, or else rolls back."""
        with self._explained(), self._engine.connect() as connection:
            engines.begin(connection, write)
            yield connection
            connection.exec_driver_sql("COMMIT")

    def token(self) -> int | None:
        """The last commit's token. Every query asks, so this goes straight to the driver."""
        row = self._ask(f"SELECT token FROM {schema.state.name}")
        return int(row[0]) if row else None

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
        self._engine.dispose()

    def _ask(self, statement: str) -> tuple[int | str, ...] | None:
        with self._explained(), closing(self._engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            rows = cursor.fetchall()
        return tuple(rows[0]) if rows else None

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

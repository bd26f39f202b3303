"""This module carries an application's views, triggers and indexes through a SQLite migration.

SQLite alters a table by replacing it with a copy. That drops the table's triggers and indexes, and
fails while any view or trigger in the file names a missing table.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from pyindex.errors import StorageError, first_line

_log = logging.getLogger("pyindex")
# Triggers come last, since one may belong to a view. Their order is the one that they fire by.
_OBJECTS = """
    SELECT type, name, lower(tbl_name), sql FROM sqlite_master
    WHERE type <> 'table' AND sql IS NOT NULL ORDER BY type = 'trigger', rowid
"""
_REFERENCES = """
    SELECT child.name, lower(parent."table")
    FROM sqlite_master AS child, pragma_foreign_key_list(child.name) AS parent
    WHERE child.type = 'table'
"""


@contextmanager
def set_aside(
    connection: sa.Connection, name: str, our_tables: Collection[str], our_indexes: Collection[str]
) -> Iterator[None]:
    """Drop the application's objects, and create them again from their own SQL after the block."""
    run = connection.exec_driver_sql
    quote = connection.dialect.identifier_preparer.quote_identifier
    objects = [
        (kind, object_name, table, sql)
        for kind, object_name, table, sql in run(_OBJECTS).all()
        if kind != "index" or (table in our_tables and object_name not in our_indexes)
    ]
    for kind, object_name, _, _ in reversed(objects):
        run(f"DROP {kind} {quote(object_name)}")
    yield
    dropped = set(our_tables) - set(sa.inspect(connection).get_table_names())
    for child, parent in run(_REFERENCES).all():
        if parent in dropped:
            raise _obstacle(name, f"table {child}", f"it refers to {parent}, which is dropped")
    lost = []
    for kind, object_name, table, sql in objects:
        if table in dropped:
            lost.append((kind, object_name, table, sql))
            continue
        try:
            run(sql)
            if kind == "trigger" and table in our_tables:
                _compile_triggers(connection, table)
        except sa.exc.DBAPIError as error:
            if not _code(error).startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT")):
                raise
            cause = first_line(error.orig or error)
            raise _obstacle(name, f"{kind} {object_name}", cause) from None
    for details in lost:
        _log.warning("%s: the %s %s went with the table %s. It was: %s", name, *details)


def _compile_triggers(connection: sa.Connection, table: str) -> None:
    """Raise if a trigger names a missing table or column, as it would then stop our writes."""
    run = connection.exec_driver_sql
    columns = ", ".join(f'"{row.name}" = NULL' for row in run(f"PRAGMA table_info({table})"))
    for write in (
        f"INSERT INTO {table} DEFAULT VALUES",
        f"UPDATE {table} SET {columns}",
        f"DELETE FROM {table}",
    ):
        try:
            run(f"EXPLAIN {write}").all()
        except sa.exc.OperationalError as error:
            if str(error.orig).startswith(("no such table", "no such column")):
                raise


def _code(error: sa.exc.DBAPIError) -> str:
    return getattr(error.orig, "sqlite_errorname", "")


def _obstacle(name: str, what: str, cause: str) -> StorageError:
    return StorageError(
        f"{name}: the {what} does not fit the new format ({cause}), so the database was left as it"
        " is. Drop or change it, and open the index again."
    )

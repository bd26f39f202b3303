"""These functions migrate a database's tables to the current schema."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pyindex.errors import BusyError, StorageError
from pyindex.store import schema
from pyindex.store.backends import engines, host_objects, postgresql_migration
from pyindex.store.older_formats import OLDER_FORMATS, OLDER_INDEXES, OLDER_TABLES
from pyindex.store.schema import VERSION_TABLE, tables

# Alembic keeps the running migration in global variables. There is a lock for each process, since a
# fork may copy one while another thread holds it.
_alembic_locks: dict[int, threading.Lock] = {}


def stored_revision(connection: sa.Connection, name: str) -> str | None:
    """Return the schema's revision, or None if the database holds no index.

    This reads the version table directly, because Alembic is slow to import.
    """
    if not connection.dialect.has_table(connection, VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision not in schema.REVISIONS:
        raise StorageError(
            f"{name}: its format, {revision}, is from a newer pyindex than this one, which reads up"
            f" to {schema.REVISIONS[-1]}. Upgrade pyindex."
        )
    return revision


def upgrade(connection: sa.Connection, name: str, target: str | None = None) -> None:
    """Run the migrations inside the caller's write transaction, and check what they leave.

    An error or a kill rolls all of them back, so the database stays in the format that it had.
    """
    current, target = stored_revision(connection, name), target or schema.REVISIONS[-1]
    if current == target:
        return
    before = _row_counts(connection), _broken_references(connection)
    rewritten = _run_revisions(connection, name, current, target)
    counts = _row_counts(connection)
    shrunk = {table for table, count in before[0].items() if counts.get(table, 0) < count}
    shrunk -= rewritten
    if shrunk or _broken_references(connection) > before[1]:
        harm = f"lost rows of {', '.join(sorted(shrunk))}" if shrunk else "broken references"
        raise StorageError(
            f"{name}: migrating it from format {current} would have {harm}, so it was left as it"
            " is. Please report this."
        )


def read_as_newest(connection: sa.Connection, name: str) -> None:
    """Make this connection's queries see an older format as the current one, writing nothing.

    Its owner may migrate the database at any time, so each transaction asks for the format.
    """
    hold_format(connection)
    substitutes = OLDER_FORMATS.get(stored_revision(connection, name) or "", {})
    main = "main." if connection.dialect.name == "sqlite" else ""

    def with_substitutes(statement: str, parameters: Any, **_: Any) -> tuple[str, Any]:
        used = [f"{table} AS ({sql})" for table, sql in substitutes.items() if table in statement]
        prefix = f"WITH {', '.join(used)} ".format(main=main) if used else ""
        return prefix + statement, parameters

    sa.event.listen(connection, "before_cursor_execute", with_substitutes, retval=True, named=True)


def hold_format(connection: sa.Connection) -> None:
    """Keep migrations out until this read ends. It must be the transaction's first statement.

    A PostgreSQL snapshot does not cover the tables' definitions, as SQLite's does.
    """
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"LOCK TABLE {schema.state.name} IN ACCESS SHARE MODE")


def table_names(connection: sa.Connection) -> list[str]:
    """Return the index's tables in whatever format they have, parents before children."""
    present = sa.inspect(connection).get_table_names()
    known = dict.fromkeys([*(table.name for table in tables.sorted_tables), *OLDER_TABLES])
    return [name for name in known if name in present]


def stored_tables(connection: sa.Connection) -> list[sa.Table]:
    """Reflect the columns and keys of `table_names`. An application's indexes would not reflect."""
    inspector = sa.inspect(connection)
    return [
        sa.Table(
            name,
            sa.MetaData(),
            *(sa.Column(column["name"], column["type"]) for column in inspector.get_columns(name)),
            sa.PrimaryKeyConstraint(*inspector.get_pk_constraint(name)["constrained_columns"]),
        )
        for name in table_names(connection)
    ]


def _run_revisions(
    connection: sa.Connection, name: str, current: str | None, target: str
) -> set[str]:
    """Run the revisions, and return the tables whose rows they declare that they rewrite."""
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", str(scripts_folder()).replace("%", "%%"))
    scripts = list(ScriptDirectory.from_config(config).iterate_revisions(target, current))
    with _sharing(connection, name), _alembic_locks.setdefault(os.getpid(), threading.Lock()):
        command.upgrade(config, target)
    return {table for script in scripts for table in getattr(script.module, "rewrites", ())}


@contextmanager
def _sharing(connection: sa.Connection, name: str) -> Iterator[None]:
    """Keep a migration from harming the applications, roles and readers that share the database."""
    existing = table_names(connection)
    if connection.dialect.name == "sqlite":
        indexes = {str(index.name) for table in tables.tables.values() for index in table.indexes}
        with host_objects.set_aside(connection, name, existing, {*indexes, *OLDER_INDEXES}):
            yield
    elif existing:
        access = postgresql_migration.read_access(connection, existing)
        if not all(table.may_alter for table in access.values()):
            raise engines.ReadOnlyError(
                f"{name}: it is read-only until its format is migrated, which only the owner of"
                " its tables may do. Open it once as that role."
            )
        if not postgresql_migration.lock(connection, existing, engines.WAIT_SECONDS):
            raise BusyError(
                f"{name}: its format must be migrated, but others kept reading its tables for over"
                f" {engines.WAIT_SECONDS:g} s. Try again later."
            )
        yield
        postgresql_migration.carry_over(connection, access, table_names(connection))
    else:
        yield


def scripts_folder() -> Path:
    environment = find_spec("pyindex.migrations.env")
    assert environment is not None
    return Path(environment.origin or "").parent


def _row_counts(connection: sa.Connection) -> dict[str, int]:
    count = sa.select(sa.func.count())
    return {
        name: connection.execute(count.select_from(sa.table(name))).scalar_one()
        for name in table_names(connection)
    }


def _broken_references(connection: sa.Connection) -> int:
    """Count foreign-key violations. Only SQLite allows them during a migration."""
    names = table_names(connection) if connection.dialect.name == "sqlite" else []
    checks = (connection.exec_driver_sql(f"PRAGMA foreign_key_check({name})") for name in names)
    return sum(len(check.all()) for check in checks)

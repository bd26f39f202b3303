"""Bringing a database's tables to today's schema."""

from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa

from pyindex.errors import StorageError
from pyindex.store.schema import REVISIONS, VERSION_TABLE


def stored_revision(connection: sa.Connection, name: str) -> str | None:
    """The schema's revision, or None where our tables are absent. Alembic is slow to import."""
    if not connection.dialect.has_table(connection, VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision not in REVISIONS:
        raise StorageError(
            f"{name}: its format, {revision}, is from a newer pyindex than this one, which reads up"
            f" to {REVISIONS[-1]}. Upgrade pyindex."
        )
    return revision


def upgrade(connection: sa.Connection, name: str) -> None:
    """The caller holds the writers' lock."""
    if stored_revision(connection, name) == REVISIONS[-1]:
        return
    from alembic import command
    from alembic.config import Config

    environment = find_spec("pyindex.migrations.env")
    assert environment is not None
    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    folder = Path(environment.origin or "").parent
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    command.upgrade(config, "head")

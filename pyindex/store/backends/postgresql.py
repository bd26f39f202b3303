"""These functions find an index's PostgreSQL schema, and begin transactions in it.

Every setting lasts for one transaction and no statement is prepared, because a pooler such as
PgBouncer may run each transaction in another session.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from pyindex.errors import ConflictError, StorageError, first_line
from pyindex.store.codec import row_digest
from pyindex.store.schema import VERSION_TABLE

# The server disconnects a writer that is silent for this long. It is shorter than
# `engines.WAIT_SECONDS`, so that the next writer gets the lock before it gives up.
SILENCE_SECONDS = 20.0
_WRITERS_LOCK = 0x7079696E646578  # "pyindex"
_FIND_SCHEMA = f"""
    SELECT current_database(), quote_ident(current_schema()),
        (SELECT relnamespace::regnamespace::text FROM pg_class
            WHERE oid = to_regclass('{VERSION_TABLE}')),
        current_schema() = current_user AND strpos(current_setting('search_path'), '$user') > 0,
        has_function_privilege('pg_control_system()', 'EXECUTE')
"""


class Schema(NamedTuple):
    identifier: str
    """The schema's name, quoted for SQL where it needs to be."""
    fingerprint: int
    """A hash of the cluster, database and schema, which is the same by any URL and for any role."""


def make_engine(url: sa.URL, **options: Any) -> sa.Engine:
    return sa.create_engine(
        url.update_query_dict({"connect_timeout": "10", **url.query}),
        client_encoding="utf8",
        connect_args={"prepare_threshold": None},
        use_native_hstore=False,
        **options,
    )


def find_schema(url: sa.URL, name: str, new: bool) -> Schema:
    """Return the first schema on `search_path` that holds an index.

    A `new` index goes where a new table would, so that it never replaces one further along the
    path.
    """
    engine = make_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    try:
        with engine.connect() as connection:
            run = connection.exec_driver_sql
            database, first, found, first_is_by_default, may_ask = run(_FIND_SCHEMA).one()
            query = "SELECT system_identifier FROM pg_control_system()"
            cluster = run(query).scalar() if may_ask else None
    except sa.exc.DBAPIError as error:
        cause = first_line(error.orig or error)
        raise StorageError(f"{name}: the database could not be used ({cause}).") from None
    if first is None:
        raise StorageError(f"{name}: no schema on its search_path exists. Create one.")
    if new and found not in (None, first) and first_is_by_default:
        raise ConflictError(
            f"{name}: an index already exists in schema {found}, and a new one in {first} would"
            " hide it. Say which is meant: add options=-csearch_path%3DSCHEMA to the URL."
        )
    schema = first if new else found or first
    return Schema(schema, row_digest(cluster, database, schema))


def begin(connection: sa.Connection, schema: Schema, write: bool, wait_seconds: float) -> None:
    """Begin a transaction whose tables and write lock are those of `schema` alone."""
    statements = [
        "BEGIN ISOLATION LEVEL " + ("READ COMMITTED" if write else "REPEATABLE READ READ ONLY"),
        f"SET LOCAL search_path = {schema.identifier}",
        "SET LOCAL extra_float_digits = 3",  # At 0, floats come back rounded.
    ]
    if write:
        statements += [
            f"SET LOCAL lock_timeout = {int(1000 * wait_seconds)}",
            f"SET LOCAL idle_in_transaction_session_timeout = {int(1000 * SILENCE_SECONDS)}",
            # A client that is cut off in the middle of a statement does not count as idle.
            "SET LOCAL tcp_keepalives_idle = 5",
            "SET LOCAL tcp_keepalives_interval = 5",
            "SET LOCAL tcp_keepalives_count = 3",
            "SELECT set_config('synchronous_commit', 'on', true)"
            " WHERE current_setting('synchronous_commit') = 'off'",
            f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK} + hashtext(current_schema()))",
        ]
    connection.exec_driver_sql(";".join(statements), execution_options={"no_parameters": True})


@contextmanager
def heartbeat(connection: sa.Connection) -> Iterator[None]:
    """Ping the server while a writer computes, so that it is not disconnected as idle."""
    driver: Any = connection.connection.driver_connection
    ended = threading.Event()

    def beat() -> None:
        with suppress(connection.dialect.loaded_dbapi.Error):  # The writer will meet it too.
            while not ended.wait(SILENCE_SECONDS / 5):
                driver.execute("")  # Threads may share a psycopg connection.

    thread = threading.Thread(target=beat, name="pyindex heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()

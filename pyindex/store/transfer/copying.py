"""These functions replace one database's rows with another's, in one transaction."""

from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from typing import Any, NamedTuple

import sqlalchemy as sa

from pyindex.errors import ConflictError
from pyindex.store import migrate, schema, transaction
from pyindex.store.database import Database
from pyindex.store.transaction import Operation, State, Transaction, insert_rows

# Larger batches need fewer round trips and more memory. `BYTES_AT_ONCE` also bounds them.
_ROWS_AT_ONCE = 500


class Counters(NamedTuple):
    """How far a replaced index had counted. Its users may still hold model ids and edit ids."""

    next_model_id: int
    revision: int
    """An edit's id is the revision of its commit."""


def copy_rows(
    source: Database,
    target: Database,
    overwrite: bool,
    renumber: bool,
    used: Counters | None = None,
) -> State:
    """Replace the target's rows with a snapshot of the source's, and return the new state.

    Later models and revisions go on from above the target's, or from above `used` if the target is
    new. The copied model keeps its id, unless `renumber` gives it the first unused one.
    """
    # The writer comes first, so that no write is lost if two URLs name one index.
    with target.connect(write=True) as writer:
        if replaces := migrate.stored_revision(writer, target.name) is not None:
            if not overwrite:
                raise already_exists(target.name)
            used = read_counters(writer)
        clear(writer, target.name)
        lowest_model_id = used.next_model_id if used and renumber else 0
        with closing(_snapshot(source, lowest_model_id)) as batches:
            for table, rows in batches:
                insert_rows(writer, table, rows)
        txn = Transaction(writer, target.name)
        if used:
            state, shift = txn.state, _model_id_shift(txn.state, lowest_model_id)
            state.next_model_id = max(state.next_model_id + shift, used.next_model_id)
            state.revision = max(state.revision, used.revision)
            state.model_id, state.lease_model_id = state.model_id and state.model_id + shift, None
            txn.log(Operation.EVERYTHING)
        if replaces:
            txn.require_erasure()
        txn.finish()
    return txn.unchecked_state


def copy_and_migrate(source: Database, scratch: Database) -> None:
    """Copy a read-only index of an older format as it is, and migrate the copy."""
    with scratch.connect(write=True, cascade=False) as writer:
        with source.connect(write=False) as reader:
            migrate.hold_format(reader)
            migrate.upgrade(writer, scratch.name, migrate.stored_revision(reader, source.name))
            for table in migrate.stored_tables(reader):
                for rows in _batches(reader, table, shift=0):
                    insert_rows(writer, table, rows)
        migrate.upgrade(writer, scratch.name)


def read_counters(connection: sa.Connection) -> Counters:
    """Read the counters, even from a damaged index or one of an older format."""

    def highest(column: sa.Column[int]) -> int:
        try:
            value = connection.scalar(sa.select(sa.func.max(column)))
        except sa.exc.DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                return 0
            raise
        return value if isinstance(value, int) else 0

    return Counters(
        next_model_id=max(highest(schema.state.c.next_model_id), highest(schema.models.c.id) + 1),
        revision=max(highest(schema.state.c.revision), highest(schema.changes.c.revision)),
    )


def clear(connection: sa.Connection, name: str) -> None:
    """Leave empty tables of the current schema.

    The rows are deleted first, so that damaged ones cannot stop the migration.
    """
    if migrate.stored_revision(connection, name):
        for table_name in reversed(migrate.table_names(connection)):
            connection.execute(sa.table(table_name).delete())
    migrate.upgrade(connection, name)


def already_exists(name: str) -> ConflictError:
    return ConflictError(f"{name}: it already exists. Pass --overwrite to replace it.")


def _snapshot(
    source: Database, lowest_model_id: int
) -> Generator[tuple[sa.Table, Sequence[Any]], None, None]:
    """Yield the source's rows in batches, table by table.

    This is a generator so that the target's errors are not reported as the source's.
    """
    with source.connect(write=False) as reader:
        shift = _model_id_shift(Transaction(reader, source.name).unchecked_state, lowest_model_id)
        for table in schema.tables.sorted_tables:
            for rows in _batches(reader, table, shift):
                yield table, rows


def _model_id_shift(state: State, lowest_model_id: int) -> int:
    return max(0, lowest_model_id - (state.model_id or 1))


def _batches(reader: sa.Connection, table: sa.Table, shift: int) -> Iterator[Sequence[Any]]:
    """Yield a table's rows in batches of bounded size, with `shift` added to model ids."""
    size: sa.ColumnElement[int] = sa.literal(0)
    columns: list[sa.ColumnElement[Any]] = []
    for column in table.c:
        if isinstance(column.type, sa.LargeBinary | sa.Text):
            size += sa.func.coalesce(sa.func.length(column), 0)
        is_model_id = column is schema.models.c.id or column.name == "model_id"
        shifts = shift and is_model_id and table is not schema.state
        columns.append(column + shift if shifts else column)
    keys = list(table.primary_key)
    after: sa.ColumnElement[bool] = sa.true()
    while True:
        page = sa.select(size, *keys).where(after).order_by(*keys).limit(_ROWS_AT_ONCE)
        if not (sizes := reader.execute(page).all()):
            return
        totals = list(accumulate(row[0] for row in sizes))
        count = max(1, bisect_right(totals, transaction.BYTES_AT_ONCE))
        yield reader.execute(page.with_only_columns(*columns).limit(count)).all()
        last = map(sa.literal, sizes[count - 1][1:], (key.type for key in keys))
        after = sa.tuple_(*keys) > sa.tuple_(*last)

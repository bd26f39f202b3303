"""A transaction holds a connection, the state row, and a log of what it changes."""

import json
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple, Protocol

import sqlalchemy as sa

from pyindex.store import schema
from pyindex.store.codec import damaged, row_digest

BYTES_AT_ONCE = 16 << 20  # Far below the 1 GB that PostgreSQL takes in one message.
# Longer statements need fewer driver calls, but databases limit their parameters.
_ROWS_PER_INSERT = 512
# More new samples than this are logged as one entry.
_MOST_LOGGED_ADDS = 1000
# This bounds the change log. A reader that is further behind reloads everything.
_REVISIONS_KEPT = 10_000


class Operation(StrEnum):
    """The kinds of entry in the change log, which readers replay to update their snapshots."""

    SAMPLE = "sample"
    """A sample was added, or changed its identity or its key."""
    APPENDED = "appended"
    """Many samples were added. They are those after the last that a reader has."""
    REMOVAL = "removal"
    NAME = "name"
    TUNING = "tuning"
    """The search of a large gallery was tuned again."""
    MODEL = "model"
    """Another model is in force, or the same one has a new calibration."""
    EVERYTHING = "everything"
    OTHER = "other"
    """Nothing that a reader keeps in memory has changed."""


class CommitId(NamedTuple):
    """A moment in one database's history. The random token tells restored copies apart."""

    revision: int
    token: int


@dataclass
class State:
    """The single row that holds an index's configuration, its counters and its pending work."""

    options: str
    ready: bool = False
    revision: int = 0
    token: int = 0
    next_sample_id: int = 1
    next_identity_id: int = 1
    next_model_id: int = 1
    sample_count: int = 0
    """Of the labelled samples."""
    changes_since_fit: int = 0
    model_id: int | None = None
    lease_model_id: int | None = None
    lease_time: float = 0.0
    erase_after: int | None = None
    """The revision after which the file must be scrubbed, to be rid of what it removed."""
    refit_after: int | None = None
    """The revision after which a model must be fitted, because an identity has gone."""
    tuned_for: int = 0
    """The number of samples that the model's search was last tuned for, or 0."""
    model_holds_removed: bool = False
    """Whether that refit is for a removed person, and so must follow in a gallery of any size."""

    @property
    def commit_id(self) -> CommitId:
        return CommitId(self.revision, self.token)

    def to_row(self) -> dict[str, Any]:
        """Return the row to store. The options have their own checksum, as they are not derived."""
        values = vars(self)
        counters = [values[name] for name in _CHECKSUMMED]
        counters += [True] if self.model_holds_removed else []  # Format 0003 did not have it.
        checksums = {
            "options_checksum": row_digest(self.options),
            "checksum": row_digest(*counters),
        }
        return values | checksums


_CHECKSUMMED = (
    *("ready", "revision", "token", "next_sample_id", "next_identity_id", "next_model_id"),
    *("sample_count", "changes_since_fit", "model_id", "lease_model_id"),
    *("erase_after", "refit_after", "tuned_for"),
)


class Transactions(Protocol):
    """A source of transactions: a database begins new ones, and a transaction yields itself."""

    def reading(self) -> AbstractContextManager["Transaction"]: ...
    def writing(self) -> AbstractContextManager["Transaction"]: ...


_READ_STATE = sa.select(
    *schema.state.c["options_checksum", "checksum", *(field.name for field in fields(State))]
)
_WRITE_STATE = schema.state.update()


class Transaction:
    """An open transaction. Changes made to its `state` are saved when it finishes."""

    def __init__(self, connection: sa.Connection, name: str) -> None:
        self.connection, self.name = connection, name
        row = connection.execute(_READ_STATE).first()
        if row is None:
            raise damaged(name)
        self.unchecked_state = State(*row[2:])
        self._before = replace(self.unchecked_state)
        self._log: dict[Operation, set[int]] = {}
        expected = self._before.to_row()
        # A read-only database of format 0001 has no checksums.
        self.options_are_whole = row.options_checksum in (None, expected["options_checksum"])
        self.counters_are_whole = row.checksum in (None, expected["checksum"])

    @property
    def state(self) -> State:
        if not (self.options_are_whole and self.counters_are_whole):
            raise damaged(f"{self.name}: its state row")
        return self.unchecked_state

    def accept_options(self) -> None:
        """Take the options as they now read, and give them a new checksum."""
        self.options_are_whole = True
        self.log(Operation.OTHER)

    def reading(self) -> AbstractContextManager["Transaction"]:
        return nullcontext(self)

    writing = reading

    def execute(self, statement: sa.Executable, values: Mapping[str, Any] | None = None) -> Any:
        return self.connection.execute(statement, values)

    def tuples(self, query: sa.Executable) -> list[Any]:
        """Return the driver's own rows, which take half the time of SQLAlchemy's."""
        with self.connection.execute(query) as result:
            return list(result.cursor.fetchall())

    def insert(self, table: sa.Table, rows: Sequence[Sequence[Any]]) -> None:
        insert_rows(self.connection, table, rows)

    def select_in(self, query: Any, column: sa.Column[Any], values: Collection[Any]) -> list[Any]:
        """The rows of `query` whose `column` is among any number of values."""
        return self.tuples(query.where(self._among(column, values))) if values else []

    def delete_in(self, column: sa.Column[Any], values: Collection[Any], *conditions: Any) -> int:
        """Delete the rows whose `column` is among the values, and count them."""
        if not values:
            return 0
        deletion = column.table.delete().where(self._among(column, values), *conditions)
        return int(self.execute(deletion).rowcount)

    def update_in(
        self, column: sa.Column[Any], values: Collection[Any], new: Mapping[str, Any], *where: Any
    ) -> None:
        """Give `new` values to the rows whose `column` is among `values`."""
        if values:
            self.execute(column.table.update().where(self._among(column, values), *where), new)

    def _among(self, column: sa.Column[Any], values: Collection[Any]) -> sa.ColumnElement[bool]:
        """Build an IN test. One array parameter is faster than many, and has no size limit."""
        if self.connection.dialect.name == "sqlite":
            listed = sa.func.json_each(json.dumps(list(values), ensure_ascii=False))
            return column.in_(sa.select(sa.column("value")).select_from(listed))
        return column == sa.any_(sa.literal(list(values), sa.ARRAY(column.type)))

    def stream(self, query: Any, rows_at_once: int) -> Iterator[Sequence[Any]]:
        """Yield the rows in batches, ordered by the first column, which must be unique."""
        column = query.selected_columns[0]
        page = query = query.order_by(column).limit(rows_at_once)
        while rows := self.tuples(page):
            yield rows
            page = query.where(column > rows[-1][0])

    def log(self, operation: Operation, targets: Collection[int] = (0,)) -> None:
        if targets:
            self._log.setdefault(operation, set()).update(targets)

    def require_erasure(self) -> None:
        if self.connection.dialect.name == "sqlite":
            self.state.erase_after = self.state.revision + 1

    def require_refit(self, for_removal: bool = False) -> None:
        self.state.refit_after = self.state.revision + 1
        self.state.model_holds_removed |= for_removal

    @property
    def removed_something(self) -> bool:
        return Operation.REMOVAL in self._log

    @property
    def changed_samples(self) -> bool:
        return self.removed_something or Operation.SAMPLE in self._log

    def changes_since(self, commit_id: CommitId) -> dict[Operation, set[int]] | None:
        """Return the changes after a commit, or None if the log no longer has it."""
        log = schema.changes
        token = sa.select(log.c.token).where(log.c.revision == commit_id.revision).limit(1)
        if self.tuples(token) != [(commit_id.token,)]:
            return None
        changes: dict[Operation, set[int]] = {}
        later = sa.select(log.c.operation, log.c.target).where(log.c.revision > commit_id.revision)
        for operation, target in self.tuples(later):
            changes.setdefault(Operation(operation), set()).add(target)
        return changes

    def finish(self) -> None:
        """Write the state row and the change log, if anything has changed."""
        if not self._log and self.state == self._before:
            return
        log = self._log or {Operation.OTHER: {0}}
        touched = log.get(Operation.SAMPLE, set())
        older = {id_ for id_ in touched if id_ < self._before.next_sample_id}
        if len(touched) - len(older) > _MOST_LOGGED_ADDS:
            log = log | {Operation.SAMPLE: older, Operation.APPENDED: {0}}
        if Operation.EVERYTHING in log or self._before.model_id is None:
            log = {Operation.EVERYTHING: {0}}
        state = self.state
        state.revision, state.token = state.revision + 1, secrets.randbits(63)
        self.execute(_WRITE_STATE, state.to_row())
        entries = [(state.revision, str(op), id_, state.token) for op in log for id_ in log[op]]
        self.insert(schema.changes, entries)
        if state.revision % 100 == 0:
            old = schema.changes.c.revision < state.revision - _REVISIONS_KEPT
            self.execute(schema.changes.delete().where(old))


def insert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[Sequence[Any]]) -> None:
    """Insert whole rows, in the order of the table's columns.

    Many go in one statement: the driver then takes the GIL back once, not for each row.
    """
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    names = ", ".join(f'"{column.name}"' for column in table.c)
    marks = f"({', '.join([mark] * len(table.c))})"
    for first in range(0, len(rows), _ROWS_PER_INSERT):
        for count, values in _split_by_size(rows[first : first + _ROWS_PER_INSERT]):
            statement = f"INSERT INTO {table.name} ({names}) VALUES {', '.join([marks] * count)}"
            connection.exec_driver_sql(statement, values)


def _split_by_size(rows: Sequence[Sequence[Any]]) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Halve the rows until each part is small enough, and give its row count and its values."""
    values = tuple(chain.from_iterable(rows))
    if len(rows) == 1 or sum(map(length_hint, values)) <= BYTES_AT_ONCE:
        yield len(rows), values
    else:
        yield from _split_by_size(rows[: len(rows) // 2])
        yield from _split_by_size(rows[len(rows) // 2 :])

"""This module keeps SQLite connections out of forked children.

A child that inherits an open connection believes that it holds the parent's locks, even on its own
new connections, and its writes can be lost. So a fork waits until no thread is using SQLite, and
closes every connection. Where it cannot, the child is refused SQLite.
"""

# These take locks before a fork that a thread in a transaction may need. Hooks run in the reverse
# order of their registration, so importing them first lets ours wait before those locks are taken.
import concurrent.futures.thread  # noqa: F401
import ctypes
import logging  # noqa: F401
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pyindex.errors import StorageError

# A fork waits this long for SQLite calls to end. A longer wait refuses fewer children, but stalls
# the parent for longer.
WAIT_SECONDS = 5.0
# New calls pause this long for a waiting fork, so that busy threads cannot starve it.
_HOLD_BACK_SECONDS = 0.25
_connections: weakref.WeakSet[sqlite3.Connection] = weakref.WeakSet()


class Connection(sqlite3.Connection):
    """A connection that a fork can find, even in a pool that is waiting to be collected."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        _connections.add(self)


def abandon(connection: object) -> None:
    """Leak an inherited connection, since finalising it would undo the parent's work."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


class Gate:
    """The gate records which threads are using SQLite, so that a fork can wait for them.

    Threads take no lock unless a fork is pending. A thread lists itself and then checks for a fork,
    while a fork announces itself and then checks the list, so one always sees the other.
    """

    def __init__(self, empty_pools: Callable[[], None]) -> None:
        self._empty_pools = empty_pools
        self._reset(refused=False)
        os.register_at_fork(
            before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child
        )

    def enter(self, name: str) -> int:
        """Register this thread, and return the value to pass to `leave`. Calls may nest."""
        thread = threading.get_ident()
        self._inside.append(thread)
        if self._blocked:
            self._wait(thread, name)
        return thread

    def leave(self, thread: int) -> None:
        if not self.refused:
            self._inside.remove(thread)

    def _wait(self, thread: int, name: str) -> None:
        if self.refused:
            self._inside.clear()
            raise refusal(name)
        if self._inside.count(thread) > 1:
            return
        self._inside.remove(thread)
        # Only briefly, since the transaction that the fork waits for may be waiting for us.
        if self._waiting.acquire(timeout=_HOLD_BACK_SECONDS):
            self._waiting.release()
        with self._forking:
            self._inside.append(thread)

    def _reset(self, refused: bool) -> None:
        self.refused = self._blocked = refused
        self._all_closed = False
        self._inside: list[int] = []
        self._waiting, self._forking = threading.RLock(), threading.RLock()

    def _before(self) -> None:
        self._waiting.acquire()
        self._blocked = True
        if self.refused or threading.get_ident() in self._inside:
            return
        deadline = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            self._forking.acquire()
            if not self._inside:
                self._empty_pools()
                for connection in list(_connections):
                    connection.close()
                self._all_closed = True
                return
            self._forking.release()
            time.sleep(0.001)

    def _in_parent(self) -> None:
        self._blocked, self._all_closed = self.refused, False
        for lock in (self._forking, self._waiting):
            with suppress(RuntimeError):  # `_before` gave up, or was interrupted, without it.
                lock.release()

    def _in_child(self) -> None:
        self._reset(refused=not self._all_closed)
        if self.refused:
            for connection in list(_connections):
                abandon(connection)


def refusal(name: str) -> StorageError:
    return StorageError(
        f"{name}: this process was forked in the middle of a transaction, so it cannot use the"
        " database safely. Fork between calls, or start processes with 'spawn' or 'forkserver'."
    )

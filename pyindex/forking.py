"""A lock and a cached property that a forked child can use.

A child has only the thread that forked, so a lock that another thread held is never released there.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload
from weakref import WeakSet

T = TypeVar("T")


def after_fork(function: Callable[[], None]) -> None:
    """Have every forked child call `function` first, on the platforms that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


class ForkSafeLock:
    """A lock that is free in a forked child, whichever thread held it in the parent.

    What it guards must stay usable if the holder is cut off halfway.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._held = self._lock  # A holder that forks must release this one, not its replacement.

    def __exit__(self, *_: object) -> None:
        self._held.release()


_locks: WeakSet[ForkSafeLock] = WeakSet()


def _renew_locks() -> None:
    for lock in _locks:
        lock._lock = threading.Lock()


after_fork(_renew_locks)


class cached_property(Generic[T]):
    """Like `functools.cached_property`, but without the lock that Python 3.11 holds for a class.

    Threads that ask at once may each compute the value. They all get the one that was stored first.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | T:
        if instance is None:
            return self
        value: T = vars(instance).setdefault(self._name, self._compute(instance))
        return value

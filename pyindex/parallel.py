"""Thread counts and thread pools that share the cores with BLAS."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from pyindex.forking import ForkSafeLock

T = TypeVar("T")
R = TypeVar("R")

_MOST_AT_ONCE = 4  # Each part may hold a copy of the data.
_share = threading.local()


def thread_count() -> int:
    """Return how many threads the caller may use.

    That is OMP_NUM_THREADS if it is set, as for NumPy and FAISS, and otherwise every core. Inside
    `workers`, it is the worker's share of those.
    """
    if share := getattr(_share, "threads", 0):
        return int(share)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal():
        return max(1, int(asked))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def workers(count: int) -> Iterator[ThreadPoolExecutor]:
    """Open a pool of `count` workers, which divide the caller's threads among them."""
    share = max(1, thread_count() // count)
    pool = ThreadPoolExecutor(count, initializer=setattr, initargs=(_share, "threads", share))
    with _blas_limit.to(share):
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def one_blas_thread() -> AbstractContextManager[None]:
    """Keep BLAS's threads asleep. They spin after each call, and would halve a network's speed."""
    return _blas_limit.to(1)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to the items on a few threads, and return the results in order.

    Many small decompositions gain more from a thread each than from BLAS's own threads.
    """
    count = min(thread_count(), len(items), _MOST_AT_ONCE)
    if count < 2:
        return list(map(function, items))
    with workers(count) as pool:
        return list(pool.map(function, items))


class _BlasLimit:
    """Limits BLAS's threads for the process. The first user sets it, and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._restore = ForkSafeLock(), 0, ExitStack()

    @contextmanager
    def to(self, threads: int) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._restore.enter_context(_blas().limit(limits=threads))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore.close()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    # FAISS's own BLAS is left out: it takes its threads from OpenMP, per calling thread.
    return ThreadpoolController().select(threading_layer=["pthreads", "intel", "tbb"])


_blas_limit = _BlasLimit()

"""Running a long job in batches, which bounds its memory and lets it report progress."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import chain, count, islice, pairwise, takewhile
from typing import Any, TypeAlias, TypeVar

import numpy as np

from pyindex.parallel import thread_count, workers
from pyindex.readers.samples import Samples

T = TypeVar("T")
R = TypeVar("R")

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Called with a stage's name, how many samples it has done, and how many it has if known."""

_IN_FLIGHT = 32  # Batches sent ahead to an executor: more keep a cluster busy, and hold memory.
_MOST_THREADS = 4  # More of them only queue for the GIL; the kernels spread over the other cores.


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def numbered_batches(items: Iterable[Any], size: int) -> Iterator[tuple[int, Any]]:
    """Yield batches with the position of their first item. Arrays and `Samples` are sliced."""
    edges = pairwise(count(0, size))
    if isinstance(items, np.ndarray | Samples):
        batches = ((start, items[start:stop]) for start, stop in edges)
    else:
        remaining = iter(items)
        batches = ((start, list(islice(remaining, stop - start))) for start, stop in edges)
    return takewhile(lambda batch: len(batch[1]), batches)


@dataclass(frozen=True)
class Job:
    progress: Progress | None = None
    executor: Executor | None = None

    def report(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if self.progress:
            self.progress(stage, done, total)

    def map(self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """Map batches in order: on the executor if there is one, and otherwise on threads."""
        batches = iter(batches)
        first = list(islice(batches, 2))
        if self.executor:
            yield from _in_order(self.executor, function, chain(first, batches), _IN_FLIGHT)
        elif len(first) < 2 or thread_count() < 2:
            yield from map(function, chain(first, batches))
        else:
            with workers(threads := min(thread_count(), _MOST_THREADS)) as pool:
                yield from _in_order(pool, function, chain(first, batches), threads + 1)

    def map_reading(
        self,
        function: Callable[[T], R],
        batches: Iterable[T],
        gains_from_threads: Callable[[T], bool],
    ) -> Iterator[R]:
        """As `map`, but on this thread until a batch gains from threads.

        Reading small files is mostly Python's work, for which threads only compete for the GIL.
        """
        batches = iter(batches)
        for batch in batches:
            if self.executor or gains_from_threads(batch):
                yield from self.map(function, chain([batch], batches))
            else:
                yield function(batch)


def _in_order(
    executor: Executor, function: Callable[[T], R], batches: Iterable[T], in_flight: int
) -> Iterator[R]:
    """`Executor.map` would submit every batch before it returned the first."""
    pending: deque[Future[R]] = deque()
    try:
        for batch in batches:
            pending.append(executor.submit(function, batch))
            if len(pending) >= in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()

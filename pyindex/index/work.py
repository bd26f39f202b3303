"""Long jobs, done a batch at a time: bounded memory, progress, and Ctrl-C between batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias, TypeVar

T = TypeVar("T")
R = TypeVar("R")

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Called with a stage's name, how many samples it has done, and how many it has if known."""

_IN_FLIGHT = 32


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


@dataclass(frozen=True)
class Work:
    progress: Progress | None = None
    executor: Executor | None = None

    def report(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if self.progress:
            self.progress(stage, done, total)

    def map(self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """In order. `Executor.map` would submit every batch before it returned the first."""
        if self.executor is None:
            yield from map(function, batches)
            return
        pending: deque[Future[R]] = deque()
        try:
            for batch in batches:
                pending.append(self.executor.submit(function, batch))
                if len(pending) >= _IN_FLIGHT:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

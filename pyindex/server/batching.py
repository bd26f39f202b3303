"""Answering the probes that arrive together in one call, which is several times cheaper each."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import pyindex

Identify = Callable[[Sequence[Any]], list[pyindex.Answer]]
_Waiting = tuple[Any, "asyncio.Future[pyindex.Answer]"]


class Batcher:
    """No probe waits for others to come: a batch is those that came during the one before."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, list[_Waiting]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def answer(self, item: Any, options: Hashable, identify: Identify) -> pyindex.Answer:
        """Only probes with equal `options` share a call of `identify`."""
        answer = asyncio.Future[pyindex.Answer]()
        if options not in self._queues:
            self._queues[options] = []
            self._tasks.add(task := asyncio.create_task(self._drain(options, identify)))
            task.add_done_callback(self._tasks.discard)
        self._queues[options].append((item, answer))
        return await answer

    async def _drain(self, options: Hashable, identify: Identify) -> None:
        while batch := self._queues.pop(options):
            self._queues[options] = []
            outcomes = await asyncio.to_thread(_outcomes, identify, [item for item, _ in batch])
            for (_, answer), outcome in zip(batch, outcomes, strict=True):
                if answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    answer.set_exception(outcome)
                else:
                    answer.set_result(outcome)


def _outcomes(identify: Identify, items: list[Any]) -> Sequence[pyindex.Answer | Exception]:
    try:
        return identify(items)
    except Exception as error:
        if isinstance(error, pyindex.InputError) and len(items) > 1:  # Only its sender hears of it.
            return [outcome for item in items for outcome in _outcomes(identify, [item])]
        return [error] * len(items)

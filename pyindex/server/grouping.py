"""The proposed clusters, which are found on a thread because a large index takes minutes."""

import threading
from concurrent.futures import Future, wait
from itertools import chain
from typing import NamedTuple

import pyindex

_WAIT_SECONDS = 2
_QUICK = 2000  # Up to this many samples are grouped again after every change.


class Page(NamedTuple):
    clusters: list[pyindex.Cluster]
    offsets: list[int]
    """Where each is among all the clusters."""
    next_offset: int | None
    is_stale: bool
    """Whether the index has changed since. Samples that were labelled meanwhile are left out."""


class Grouper:
    def __init__(self, index: pyindex.Index) -> None:
        self._index, self._lock = index, threading.Lock()
        self._result: Future[list[pyindex.Cluster]] | None = None
        self._state: object = None

    def page(self, offset: int, limit: int, refresh: bool = False) -> Page | None:
        """None while the work goes on."""
        info, last_edit = self._index.info(), self._index.history(limit=1)
        state = info.samples, info.unlabelled, info.model and info.model.version, last_edit
        with self._lock:
            result, is_stale = self._result, state != self._state
            may_start = result is None or result.done()
            if may_start and (
                result is None or (is_stale and (refresh or info.unlabelled <= _QUICK))
            ):
                self._result = result = Future()
                self._state, is_stale = state, False
                threading.Thread(target=self._work, args=[result], daemon=True).start()
        assert result
        if not wait([result], _WAIT_SECONDS).done:
            return None
        if result.exception():
            self._result = None
        return self._page(result.result(), offset, limit, is_stale)

    def _work(self, result: Future[list[pyindex.Cluster]]) -> None:
        try:
            result.set_result(self._index.clusters())
        except Exception as error:
            result.set_exception(error)

    def _page(
        self, clusters: list[pyindex.Cluster], offset: int, limit: int, is_stale: bool
    ) -> Page:
        found: dict[int, pyindex.Cluster] = {}
        while len(found) < limit and offset < len(clusters):
            some = clusters[offset : offset + limit - len(found)]
            keys = chain.from_iterable(cluster.keys for cluster in some)
            left = {sample.key for sample in self._index.unlabelled(keys)}
            kept = ([key for key in cluster.keys if key in left] for cluster in some)
            found |= {at: pyindex.Cluster(keys) for at, keys in enumerate(kept, offset) if keys}
            offset += len(some)
        return Page(
            [*found.values()], [*found], offset if offset < len(clusters) else None, is_stale
        )

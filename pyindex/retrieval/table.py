"""Labelled vectors that never change, so that any number of threads can search them."""

from dataclasses import dataclass, replace
from functools import cached_property

import faiss
import numpy as np

from pyindex.arrays import Floats, Ints, best_first, pick
from pyindex.kernels import native
from pyindex.parallel import thread_count
from pyindex.retrieval.threads import threads_for

RETIRED = -1
_SPARE = 4  # FAISS rounds near twins together, so a few more are fetched and scored exactly.


def with_room(rows: int) -> int:
    """The capacity to allocate. Pages that are never written take no memory."""
    return rows + rows // 4 + 64


@dataclass(frozen=True)
class Table:
    """A row whose label is `RETIRED` is never found."""

    buffer: Floats
    """The rows, then room. Later versions of the table append to it, unseen by this one."""
    labels: Ints

    @property
    def vectors(self) -> Floats:
        return self.buffer[: len(self.labels)]

    @cached_property
    def live(self) -> Ints:
        return np.flatnonzero(self.labels != RETIRED)

    def relabelled(self, labels: Ints) -> "Table":
        return replace(self, labels=labels)

    def appended(self, vectors: Floats, labels: Ints) -> "Table":
        """Only the latest version of a table may be appended to."""
        buffer, start, stop = self.buffer, len(self.labels), len(self.labels) + len(labels)
        if stop > len(buffer):
            buffer = np.empty((with_room(stop), buffer.shape[1]), np.float32)
            buffer[:start] = self.vectors
        buffer[start:stop] = vectors
        return replace(self, buffer=buffer, labels=np.concatenate([self.labels, labels]))

    def nearest(self, probes: Floats, count: int) -> tuple[Floats, Ints]:
        """The cosines and rows of each probe's `count` nearest, or of as many as there are."""
        rows = self.candidates(probes, count + _SPARE)
        scores = native.score_rows(probes, self.vectors, rows, thread_count())
        best = best_first(scores, count)
        return pick(scores, best), pick(rows, best)

    def candidates(self, probes: Floats, count: int) -> Ints:
        """About the nearest rows, in about the right order."""
        count = min(count, len(self.live))
        if not count:
            return np.zeros((len(probes), 0), np.int64)
        with threads_for(len(probes) * self._live_vectors.size):
            found = faiss.knn(probes, self._live_vectors, count, faiss.METRIC_INNER_PRODUCT)[1]
        rows: Ints = self.live[found]
        return rows

    @cached_property
    def _live_vectors(self) -> Floats:
        return self.vectors if len(self.live) == len(self.labels) else self.vectors[self.live]

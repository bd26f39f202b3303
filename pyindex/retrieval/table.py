"""Labelled vectors that never change, so that any number of threads can search them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import faiss
import numpy as np

from pyindex.arrays import Floats, Ints, Named, best_first, pick
from pyindex.kernels import native
from pyindex.parallel import thread_count
from pyindex.retrieval.ivf import Ivf
from pyindex.retrieval.threads import threads_for

RETIRED = -1
LARGEST_EXACT = 4_000_000  # Numbers: about a third of a millisecond to scan.
_LONGEST_TAIL = 1024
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
    ivf: Ivf | None = None
    """Of the first rows. The few after them are scanned exactly."""

    @property
    def vectors(self) -> Floats:
        return self.buffer[: len(self.labels)]

    @cached_property
    def live(self) -> Ints:
        return np.flatnonzero(self.labels != RETIRED)

    @property
    def is_large(self) -> bool:
        return len(self.live) * int(self.buffer.shape[1]) > LARGEST_EXACT

    def relabelled(self, labels: Ints) -> Self:
        return replace(self, labels=labels)

    def filtered(self, labels: Ints) -> Self:
        """What is left may lie far from a probe, beyond the effort that was calibrated."""
        return replace(self, labels=labels, ivf=self.ivf and self.ivf.exhaustive())

    def appended(self, vectors: Floats, labels: Ints) -> Self:
        """Only the latest version of a table may be appended to."""
        buffer, start, stop = self.buffer, len(self.labels), len(self.labels) + len(labels)
        if stop > len(buffer):
            buffer = np.empty((with_room(stop), buffer.shape[1]), np.float32)
            buffer[:start] = self.vectors
        buffer[start:stop] = vectors
        ivf = self.ivf
        if ivf and stop - len(ivf) > _LONGEST_TAIL:
            ivf = ivf.extended(buffer[len(ivf) : stop])
        return type(self)(buffer, np.concatenate([self.labels, labels]), ivf)

    def indexed(self, probes: Floats, hidden: Ints, stand_ins: Floats) -> Self:
        """With an approximate index, whose effort is what these probes need to find their nearest.

        The probes come from the table itself. So for that trial the rows that they went into are
        `hidden`, and `stand_ins`, made without them, take their place.
        """
        ivf, labels = Ivf.build(self.vectors), self.labels.copy()
        labels[hidden] = RETIRED
        trial = self.relabelled(labels).appended(stand_ins, np.zeros(len(stand_ins), np.int64))
        rows = trial.nearest(probes, 1)[1][:, 0]
        effort = ivf.extended(stand_ins).effort_to_find(
            probes, rows, trial.vectors[rows], trial._selector
        )
        return replace(self, ivf=Ivf(ivf.index, *effort))

    def nearest(self, probes: Floats, count: int) -> tuple[Floats, Ints]:
        """The cosines and rows of each probe's `count` nearest, or of as many as there are."""
        count = min(count, len(self.live))
        if self.ivf and self.is_large and count < len(self.live) // 20:
            rows = self._approximately(self.ivf, probes, count)
        else:
            rows = self._exactly(probes, min(count + _SPARE, len(self.live)))
        scores = native.score_rows(probes, self.vectors, rows, thread_count())
        best = best_first(scores, count)
        return pick(scores, best), pick(rows, best)

    def to_arrays(self) -> Named:
        return {
            "vectors": self.vectors,
            "labels": self.labels,
            **(self.ivf.to_arrays() if self.ivf else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Named) -> Self:
        return cls(
            arrays["vectors"],
            arrays["labels"],
            Ivf.from_arrays(arrays) if "ivf" in arrays else None,
        )

    def _approximately(self, ivf: Ivf, probes: Floats, count: int) -> Ints:
        rows = ivf.search(probes, count, self._selector)
        if (short := rows[:, count - 1] < 0).any():
            rows[short, :count] = self._exactly(probes[short], count)
        if len(self._tail.live):
            rows = np.hstack([rows, len(ivf) + self._tail.nearest(probes, count)[1]])
        rows[short, count:] = -1
        return rows

    def _exactly(self, probes: Floats, count: int) -> Ints:
        rows, scores = (
            np.empty((len(probes), count), np.int64),
            np.empty((len(probes), count), np.float32),
        )
        if rows.size:
            # A copy of the live rows lets FAISS use BLAS, which a selector would not.
            vectors, selector = (
                (self.vectors, self._selector) if self.is_large else (self._compact, None)
            )
            probes = np.ascontiguousarray(probes, np.float32)
            inputs, outputs = (
                map(faiss.swig_ptr, (probes, vectors)),
                map(faiss.swig_ptr, (scores, rows)),
            )
            with threads_for(len(probes) * vectors.size):
                sizes = vectors.shape[1], len(probes), len(vectors), count
                faiss.knn_inner_product(*inputs, *sizes, *outputs, selector)
        return rows if self.is_large else self.live[rows]

    @cached_property
    def _compact(self) -> Floats:
        return self.vectors if len(self.live) == len(self.labels) else self.vectors[self.live]

    @cached_property
    def _tail(self) -> "Table":
        first = len(self.ivf or ())
        return Table(self.vectors[first:], self.labels[first:])

    @cached_property
    def _selector(self) -> Any:
        if len(self.live) == len(self.labels):
            return None
        return faiss.IDSelectorBitmap(np.packbits(self.labels != RETIRED, bitorder="little"))

"""Labelled vectors that never change, so that any number of threads can search them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import faiss
import numpy as np

from pyindex.arrays import ArrayDict, Floats, Ints, unit_rows
from pyindex.forking import cached_property
from pyindex.kernels import native
from pyindex.parallel import thread_count
from pyindex.search.nearest.ivf import Ivf, SearchParameters
from pyindex.search.nearest.kmeans import closest
from pyindex.search.nearest.parameters import EXHAUSTIVE, fit_parameters
from pyindex.search.nearest.threads import threads_for

RETIRED = -1
# These trade recall for time, and move `identify` and `add` in benchmarks.scale.
LARGEST_EXACT = (
    4_000_000  # Up to this many numbers are scanned exactly, in a third of a millisecond.
)
_LONGEST_TAIL = 1024  # This many added rows are scanned exactly before the IVF index is extended.
# Later probes stray further than the gallery's own samples, to which the vectors may have been
# fitted. So the search is tuned on samples moved this many times as far from their nearest.
_STRETCH = 1.5
_SHALLOW = 64  # Coarse codes will do if no more of them than this must be scored exactly.
_SPARE = 4  # FAISS rounds near twins together, so a few more are fetched and scored exactly.


def is_large(rows: int, width: int) -> bool:
    """Whether so many vectors call for an approximate search."""
    return rows * width > LARGEST_EXACT


def with_room(rows: int) -> int:
    """The capacity to allocate. Pages that are never written take no memory."""
    return rows + rows // 4 + 64


@dataclass(frozen=True)
class VectorTable:
    """A row whose label is `RETIRED` is never found."""

    buffer: Floats
    """The rows, then room. Later versions of the table append to it, unseen by this one."""
    labels: Ints
    ivf: Ivf | None = None
    """The approximate index of the first rows. The few after them are scanned exactly."""
    parameters: SearchParameters = EXHAUSTIVE

    @property
    def vectors(self) -> Floats:
        return self.buffer[: len(self.labels)]

    @cached_property
    def live(self) -> Ints:
        return np.flatnonzero(self.labels != RETIRED)

    @cached_property
    def is_large(self) -> bool:
        return is_large(len(self.live), self.buffer.shape[1])

    def filtered(self, labels: Ints) -> Self:
        """Keep only some rows. They may all lie far from a probe, so every list is then scanned."""
        rescored = max(EXHAUSTIVE.rescored, 2 * self.parameters.rescored)
        return replace(self, labels=labels, parameters=EXHAUSTIVE._replace(rescored=rescored))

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
        return type(self)(buffer, np.concatenate([self.labels, labels]), ivf, self.parameters)

    def random_rows(self, count: int) -> Ints:
        """Choose `count` rows to hold out, but at most a quarter of all. It is repeatable."""
        return np.random.default_rng(0).permutation(self.live)[: min(count, len(self.live) // 4)]

    def without(self, rows: Ints) -> Self:
        labels = self.labels.copy()
        labels[rows] = RETIRED
        return replace(self, labels=labels)

    def indexed(self, rest: "VectorTable", probes: Floats) -> Self:
        """Add an approximate index, with parameters at which `probes` find their nearest.

        The probes are samples of this table, so they are tested on `rest`, which lacks them.
        """
        near = rest.vectors[rest.closest(probes)]
        along = near * np.vecdot(probes, near)[:, None]
        probes = unit_rows(along + _STRETCH * (probes - along))
        targets = rest.closest(probes)
        for ivf in Ivf.coarse_to_fine(self.vectors):
            tried = replace(rest, ivf=ivf.extended(rest.vectors[len(ivf) :]))
            if (parameters := tried._parameters_to_find(targets, probes)).rescored <= _SHALLOW:
                break
        return replace(self, ivf=ivf, parameters=parameters)

    def tuning(self) -> ArrayDict:
        """What `indexed` chose, so that another process can search alike."""
        return self.ivf.quantisers() | {"parameters": np.array(self.parameters)} if self.ivf else {}

    def indexed_like(self, tuning: ArrayDict) -> Self:
        if "centres" not in tuning:
            return self
        ivf = Ivf.from_quantisers(tuning).extended(self.vectors)
        return replace(self, ivf=ivf, parameters=SearchParameters(*tuning["parameters"].tolist()))

    def closest(self, probes: Floats) -> Ints:
        """Each probe's nearest row, by a full scan that suits large batches."""
        return closest(probes, self.vectors, self.labels == RETIRED)

    def nearest(self, probes: Floats, count: int) -> tuple[Floats, Ints]:
        """The cosines and rows of each probe's `count` nearest, or of as many as there are."""
        count = min(count, len(self.live))
        if self.ivf and self.is_large and count < len(self.live) // 20:
            return self._approximately(probes, count)
        rows = self._exactly(probes, min(count + _SPARE, len(self.live)))
        return self.nearest_among(probes, rows, count)

    def nearest_among(self, probes: Floats, rows: Ints, count: int) -> tuple[Floats, Ints]:
        """As `nearest`, but among a given row of candidates for each probe."""
        return native.nearest_rows(probes, self.buffer, rows, count, thread_count())

    def to_arrays(self) -> ArrayDict:
        arrays: ArrayDict = {"vectors": self.vectors, "labels": self.labels}
        return (
            arrays | self.ivf.to_arrays() | {"parameters": np.array(self.parameters)}
            if self.ivf
            else arrays
        )

    @classmethod
    def from_arrays(cls, arrays: ArrayDict) -> Self:
        table = cls(arrays["vectors"], arrays["labels"])
        if "ivf" not in arrays:
            return table
        return replace(
            table,
            ivf=Ivf.from_arrays(arrays),
            parameters=SearchParameters(*arrays["parameters"].tolist()),
        )

    def _parameters_to_find(self, targets: Ints, probes: Floats) -> SearchParameters:
        ivf = self.ivf
        assert ivf
        by_nearness = np.argsort(-(probes @ ivf.centres.T))
        target_lists = by_nearness == closest(self.vectors[targets], ivf.centres)[:, None]
        codes = partial(ivf.search, probes, 1, selector=self._selector)
        return fit_parameters(target_lists, targets, codes)

    def _approximately(self, probes: Floats, count: int) -> tuple[Floats, Ints]:
        assert self.ivf
        rows = self.ivf.search(probes, count, self.parameters, self._selector)
        if len(self._tail.live):
            rows = np.hstack([rows, len(self.ivf) + self._tail.nearest(probes, count)[1]])
        if (short := rows[:, count - 1] < 0).any():
            rows[short] = -1
            rows[short, :count] = self._exactly(probes[short], count)
        return self.nearest_among(probes, rows, count)

    def _exactly(self, probes: Floats, count: int) -> Ints:
        rows = np.empty((len(probes), count), np.int64)
        if rows.size:
            # A copy of the live rows lets FAISS use BLAS, which a selector would not.
            vectors = self.vectors if self.is_large else self._compact
            selector = self._selector if self.is_large else None
            probes, scores = np.ascontiguousarray(probes, "f"), np.empty(rows.shape, "f")
            sizes, at = (vectors.shape[1], len(probes), len(vectors), count), faiss.swig_ptr
            with threads_for(len(probes) * vectors.size):
                faiss.knn_inner_product(
                    at(probes), at(vectors), *sizes, at(scores), at(rows), selector
                )
        return rows if self.is_large else self.live[rows]

    @cached_property
    def _compact(self) -> Floats:
        return self.vectors if len(self.live) == len(self.labels) else self.vectors[self.live]

    @cached_property
    def _tail(self) -> "VectorTable":
        first = len(self.ivf or ())
        return VectorTable(self.vectors[first:], self.labels[first:])

    @cached_property
    def _selector(self) -> Any:
        if len(self.live) == len(self.labels):
            return None
        return faiss.IDSelectorBitmap(np.packbits(self.labels != RETIRED, bitorder="little"))

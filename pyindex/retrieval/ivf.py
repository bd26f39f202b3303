"""Approximate search: inverted lists of 4-bit product codes, scanned with SIMD shuffles."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import faiss
import numpy as np

from pyindex.arrays import Floats, Ints, Named
from pyindex.retrieval.threads import threads_for

_TRAINING_PER_LIST = 40
_ADDED_AT_ONCE = 65_536
_DEEPEST = 512
_COVERED = 0.998  # By each of the two limits, on probes that are left out of the index.


@dataclass(frozen=True)
class Ivf:
    """Never changed once made: FAISS crashes if it is searched during an add."""

    index: Any
    lists: int
    """How many lists a search scans."""
    depth: int
    """How many of the best codes it returns to be scored exactly."""

    @classmethod
    def build(cls, vectors: Floats) -> Self:
        width, lists = _padded(vectors[:1]).shape[1], 2 ** round(math.log2(len(vectors)) / 2 + 0.5)
        index = faiss.index_factory(width, f"IVF{lists},PQ{width // 2}x4fs")
        index.cp.niter = index.pq.cp.niter = 8
        index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
        some = np.random.default_rng(0).permutation(len(vectors))[: lists * _TRAINING_PER_LIST]
        with threads_for(math.inf):
            index.train(_padded(vectors[np.sort(some)]))
        return cls(index, lists, _DEEPEST).extended(vectors)

    def __len__(self) -> int:
        return int(self.index.ntotal)

    def extended(self, vectors: Floats) -> Self:
        """A copy with more rows."""
        index = faiss.deserialize_index(faiss.serialize_index(self.index))
        with threads_for(vectors.size * index.nlist):
            for first in range(0, len(vectors), _ADDED_AT_ONCE):
                index.add(_padded(vectors[first : first + _ADDED_AT_ONCE]))
        return replace(self, index=index)

    def exhaustive(self) -> Self:
        return replace(self, lists=self.index.nlist, depth=max(128, 2 * self.depth))

    def effort_to_find(
        self, probes: Floats, rows: Ints, targets: Floats, selector: Any
    ) -> tuple[int, int]:
        """The `lists` and `depth` at which nearly every probe finds its target, in its row."""
        quantiser = self.index.quantizer
        with threads_for(probes.size * self.index.nlist):
            homes = quantiser.search(_padded(targets), 1)[1]
            lists = _reach(quantiser.search(_padded(probes), self.index.nlist)[1] == homes)
        found = (
            replace(self, lists=lists, depth=_DEEPEST).search(probes, 1, selector) == rows[:, None]
        )
        return lists, _reach(found[found.any(axis=1)]) if found.mean(
            axis=0
        ).sum() > 0.99 else _DEEPEST

    def search(self, probes: Floats, count: int, selector: Any) -> Ints:
        """At least `count` rows per probe, and -1 where the lists scanned have too few."""
        options = faiss.SearchParametersIVF(nprobe=self.lists, sel=selector)
        with threads_for(probes.size * len(self) * self.lists / self.index.nlist / 16):
            rows: Ints = self.index.search(_padded(probes), self.depth + count, params=options)[1]
        return rows

    def to_arrays(self) -> Named:
        return {
            "ivf": faiss.serialize_index(self.index),
            "effort": np.array([self.lists, self.depth]),
        }

    @classmethod
    def from_arrays(cls, arrays: Named) -> Self:
        return cls(faiss.deserialize_index(arrays["ivf"]), *arrays["effort"].tolist())


def _reach(hits: Any) -> int:
    """How many columns it takes for nearly every row to have had its hit."""
    return min(hits.shape[1], 1 + int(np.quantile(hits.argmax(axis=1), _COVERED, method="higher")))


def _padded(vectors: Floats) -> Floats:
    """Codes cover two dimensions each, and are scanned in pairs."""
    spare = -vectors.shape[1] % 4
    return np.pad(vectors, ((0, 0), (0, spare))) if spare else vectors

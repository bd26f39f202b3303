"""Approximate search: inverted lists of 4-bit product codes, scanned with SIMD shuffles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import faiss
import numpy as np

from pyindex.arrays import ArrayDict, Floats, Ints
from pyindex.search.nearest.kmeans import k_means
from pyindex.search.nearest.threads import threads_for

# More training samples give better lists and codes, and a slower build in benchmarks.scale.
_TRAINING_PER_LIST = 100
_CODE_TRAINING = 4096
_ADDED_AT_ONCE = 65_536
_WIDE = 128  # Above this many dimensions, codes of four dimensions are tried before codes of two.


class SearchParameters(NamedTuple):
    nprobe: int
    """How many inverted lists are scanned."""
    rescored: int
    """How many of the best codes are scored exactly, beyond those asked for."""


@dataclass(frozen=True)
class Ivf:
    """An inverted file index. It never changes, since FAISS crashes if searched during an add."""

    index: Any
    centres: Floats
    """The lists' centroids. We pick the lists to scan ourselves, because FAISS is slow at that."""

    @classmethod
    def coarse_to_fine(cls, vectors: Floats) -> Iterator[Self]:
        """Yield indexes of the vectors that have the same lists, and ever longer codes."""
        count = max(1, min(round(1.6 * math.sqrt(len(vectors))), len(vectors) // 40))
        rows = np.random.default_rng(0).permutation(len(vectors))[: count * _TRAINING_PER_LIST]
        centres = k_means(vectors[rows], count)
        width = _padded(centres).shape[1]
        for codes in [width // 4] * (width > _WIDE) + [width // 2]:
            index = _untrained(centres, codes)
            index.pq.cp.niter, index.pq.cp.min_points_per_centroid = 8, 1
            with threads_for(0):
                index.train(_padded(vectors[rows[:_CODE_TRAINING]]))
            yield cls(index, centres).extended(vectors)

    @classmethod
    def from_quantisers(cls, arrays: ArrayDict) -> Self:
        """An empty index with the lists and the codes of another."""
        index = _untrained(arrays["centres"], len(arrays["codebook"]))
        faiss.copy_array_to_vector(arrays["codebook"].ravel(), index.pq.centroids)
        index.is_trained = True
        return cls(index, arrays["centres"])

    def quantisers(self) -> ArrayDict:
        """Plain arrays, which unlike a serialised index do not depend on FAISS's version."""
        codebook = faiss.vector_to_array(self.index.pq.centroids).reshape(self.index.pq.M, -1)
        return {"centres": self.centres, "codebook": codebook}

    def __len__(self) -> int:
        return int(self.index.ntotal)

    def extended(self, vectors: Floats) -> Self:
        """A copy with more rows."""
        index = faiss.deserialize_index(faiss.serialize_index(self.index))
        with threads_for(vectors.size * len(self.centres)):
            for first in range(0, len(vectors), _ADDED_AT_ONCE):
                index.add(_padded(vectors[first : first + _ADDED_AT_ONCE]))
        return replace(self, index=index)

    def search(
        self, probes: Floats, count: int, parameters: SearchParameters, selector: Any
    ) -> Ints:
        """At least `count` rows per probe, and -1 where the lists scanned have too few."""
        lists = min(parameters.nprobe, len(self.centres))
        nearest = (probes @ self.centres.T).argpartition(-lists)[:, -lists:].copy()
        rows = np.empty((len(probes), count + parameters.rescored), np.int64)
        probes, distances = _padded(probes), np.empty(rows.shape, np.float32)
        options, at = faiss.SearchParametersIVF(), faiss.swig_ptr
        options.nprobe, options.sel = lists, selector
        # FAISS's Python wrapper takes no options. Codes are not residuals, so need no distances.
        asked = len(probes), at(probes), rows.shape[1], at(nearest), None
        with threads_for(probes.size * len(self) * lists / len(self.centres) / 16):
            self.index.search_preassigned_c(*asked, at(distances), at(rows), False, options)
        return rows

    def to_arrays(self) -> ArrayDict:
        """With the place of each row's code in the serialised index, so that it can be erased.

        Codes are interleaved in blocks. A row has the bits `code masks[lane]` of its block.
        """
        serialised, lists = faiss.serialize_index(self.index), self.index.invlists
        packer, blob, start = self.index.get_CodePacker(), serialised.tobytes(), 0
        places = np.zeros((len(self), 2), np.int64)
        for number in filter(lists.list_size, range(lists.nlist)):
            rows = faiss.rev_swig_ptr(lists.get_ids(number), lists.list_size(number))
            blocks, lanes = np.divmod(np.arange(len(rows)), packer.nvec)
            codes = faiss.rev_swig_ptr(
                lists.get_codes(number), int(blocks[-1] + 1) * packer.block_size
            )
            start = blob.index(codes.tobytes(), blob.index(rows.tobytes(), start))
            places[rows] = np.column_stack([start + blocks * packer.block_size, lanes])
        masks = np.zeros((packer.nvec, packer.block_size), np.uint8)
        every_bit = np.full(packer.code_size, 255, np.uint8)
        for lane, mask in enumerate(masks):
            packer.pack_1_c(faiss.swig_ptr(every_bit), lane, faiss.swig_ptr(mask))
        return {
            "ivf": serialised,
            "centres": self.centres,
            "code places": places,
            "code masks": masks,
        }

    @classmethod
    def from_arrays(cls, arrays: ArrayDict) -> Self:
        return cls(faiss.deserialize_index(arrays["ivf"]), arrays["centres"])


def _untrained(centres: Floats, codes: int) -> Any:
    index = faiss.index_factory(_padded(centres).shape[1], f"IVF{len(centres)},PQ{codes}x4fs")
    index.quantizer.add(_padded(centres))
    return index


def _padded(vectors: Floats) -> Floats:
    """Codes cover two or four dimensions each, and are scanned in pairs."""
    spare = -vectors.shape[1] % 8
    padded = np.pad(vectors, ((0, 0), (0, spare))) if spare else vectors
    return np.ascontiguousarray(padded, np.float32)

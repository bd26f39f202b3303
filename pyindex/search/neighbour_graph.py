"""Each vector's nearest others, which clustering links along."""

import numpy as np

from pyindex.arrays import Floats, Ints, row_blocks
from pyindex.neighbours import nearest
from pyindex.search.nearest.ivf import Ivf, SearchParameters

# These trade the F-score of many samples for time, in benchmarks.clusters.
_MOST_EXACT = 12_000
_SEARCH = SearchParameters(nprobe=24, rescored=0)


def nearest_rows(vectors: Floats, count: int) -> Ints:
    """About the `count` nearest rows of each unit vector, itself among them, padded with -1."""
    if len(vectors) <= _MOST_EXACT:
        blocks = row_blocks(vectors, 1 + (1 << 20) // len(vectors))
        return np.vstack([nearest(block, vectors, min(count, len(vectors)))[0] for block in blocks])
    ivf = next(Ivf.coarse_to_fine(vectors))
    return np.vstack(
        [ivf.search(block, count, _SEARCH, None) for block in row_blocks(vectors, 8192)]
    )

"""How much of an approximate index a search scans, and the test that sets it."""

from collections.abc import Callable

import numpy as np

from pyindex.arrays import Bools, Ints
from pyindex.search.nearest.ivf import SearchParameters

# These trade recall for time, and move "top identity as exhaustive" in benchmarks.scale.
_RECALL = 0.997  # The share of test probes that each parameter by itself must serve.
_MOST_RESCORED = 512

EXHAUSTIVE = SearchParameters(nprobe=1 << 30, rescored=256)


def fit_parameters(
    target_lists: Bools, targets: Ints, search: Callable[[SearchParameters], Ints]
) -> SearchParameters:
    """Find the smallest parameters at which nearly every test probe finds its target row.

    `target_lists` has a row for each probe and a column for each inverted list, nearest first, and
    marks the list that holds the target. `search` gives the rows of the probes' best codes.
    """
    nprobe = _columns_needed(target_lists)
    hits = search(SearchParameters(nprobe, _MOST_RESCORED)) == targets[:, None]
    found = hits.any(axis=1)
    rescored = _columns_needed(hits[found]) - 1 if found.mean() > 0.99 else _MOST_RESCORED
    return SearchParameters(nprobe, rescored)


def _columns_needed(hits: Bools) -> int:
    """How many columns it takes for nearly every row to have had its hit."""
    return 1 + int(np.quantile(hits.argmax(axis=1), _RECALL, method="higher"))

"""The identities worth scoring for a probe, from FAISS's nearest prototypes or samples."""

from typing import NamedTuple

import numpy as np

from pyindex.arrays import Floats, Ints, take_per_row, top_k
from pyindex.kernels import native
from pyindex.search.gallery import Gallery
from pyindex.search.nearest.table import VectorTable

ALL_SCORED = 250_000  # Numbers. So few are all scored sooner than FAISS is asked.
_MOST_FETCHED = 1024
_FEWEST_BY_LOOKS = 5  # So that a near copy of a sample is found though its look is not nearest.


class Candidates(NamedTuple):
    """A row per probe. Its labels are distinct, but for any -1."""

    labels: Ints
    to_looks: Floats | None = None
    """The cosine to each one's nearest look, where the gallery goes by looks."""


def find(gallery: Gallery, probes: Floats, wanted: int) -> Candidates:
    """At least `wanted` identities per probe."""
    if gallery.by_looks and wanted:
        wanted = min(max(wanted, _FEWEST_BY_LOOKS), len(gallery.identities))
        return Candidates(*_nearest_distinct(gallery, probes, wanted, wanted + 2))
    if gallery.samples.vectors.size <= ALL_SCORED or not wanted:
        return Candidates(gallery.identities[None].repeat(len(probes), axis=0))
    if gallery.scoring == "nearest":
        return Candidates(_nearest_distinct(gallery, probes, wanted, 2 * wanted + 2)[0])
    labels = _near(gallery.searched, probes, wanted)[0]
    if gallery.samples.is_large:
        return Candidates(labels)
    near_copies = _near(gallery.samples, probes, 2 * wanted + 2)[0]  # May be far from their means.
    both = np.hstack([labels, near_copies])
    return Candidates(native.first_distinct(both, np.zeros(both.shape), 2 * wanted)[0])


def _nearest_distinct(
    gallery: Gallery, probes: Floats, wanted: int, count: int
) -> tuple[Ints, Floats]:
    """Fetch `count` rows, and more for a probe whose rows belong to too few identities."""
    labels, cosines = native.first_distinct(*_near(gallery.searched, probes, count), wanted)
    while len(short := np.flatnonzero(labels[:, -1] < 0)):
        if (count := 4 * count) <= _MOST_FETCHED:
            found = _near(gallery.searched, probes[short], count)
            labels[short], cosines[short] = native.first_distinct(*found, wanted)
            continue
        everyone = gallery.identities[None]
        for row in short:
            scores = gallery.scorer.score(probes[[row]], everyone, "nearest")[0]
            best = top_k(scores, wanted)
            labels[row], cosines[row] = take_per_row(everyone, best), take_per_row(scores, best)
    return labels, cosines


def _near(table: VectorTable, probes: Floats, count: int) -> tuple[Ints, Floats]:
    cosines, rows = table.nearest(probes, count)
    return table.labels[rows], cosines

"""Searching a gallery: the best identities for each probe, and the nearest samples to one."""

from typing import NamedTuple

import numpy as np

from pyindex.arrays import Floats, Ints, take_per_row, top_k
from pyindex.kernels import native
from pyindex.learning.scoring import combine
from pyindex.search.gallery import Gallery
from pyindex.search.nearest.table import VectorTable

# Up to this many numbers in all the vectors, scoring every identity is quicker than asking FAISS
# for candidates. It moves `identify` on lfw-5 in benchmarks.speed.
ALL_SCORED = 250_000
# When this many neighbours still hold too few identities, every identity is scored instead.
_MOST_FETCHED = 1024
# With prototypes, these trade time for finding a sample whose own prototype is not the nearest.
# They move `identify` and `search` in benchmarks.scale.
_FEWEST_CANDIDATES = 5
_SPARE_CANDIDATES = 40


class Candidates(NamedTuple):
    """Arrays with a row for each probe and a column for each identity, best first."""

    identities: Ints
    scores: Floats
    samples: Ints
    """The id of each identity's nearest sample."""
    sort_keys: Floats
    """What ordered the columns: the scores, unless the gallery ranks by prototypes."""

    def first(self, count: int) -> "Candidates":
        return Candidates._make(array[:, :count] for array in self)

    def rows(self, some: Ints | slice) -> "Candidates":
        return Candidates._make(array[some] for array in self)

    def reordered(self, order: Ints) -> "Candidates":
        return Candidates._make(take_per_row(array, order) for array in self)


class Neighbours(NamedTuple):
    """One probe's nearest samples, nearest first."""

    identities: Ints
    scores: Floats
    samples: Ints


def best_identities(gallery: Gallery, probes: Floats, count: int) -> Candidates:
    """The `count` best identities for each probe, or all if there are fewer, with exact scores."""
    count = min(count, len(gallery.identities))
    identities, to_prototypes = _shortlist(gallery, probes, count)
    scores, samples = gallery.score(probes, identities)
    sort_keys = scores if to_prototypes is None else combine(to_prototypes, scores, "mean")
    return Candidates(identities, scores, samples, sort_keys).reordered(top_k(sort_keys, count))


def nearest_samples(gallery: Gallery, probe: Floats, count: int) -> Neighbours:
    """The `count` nearest samples to one probe, whatever their identities."""
    table, probes = gallery.samples, probe[None]
    if gallery.ranks_by_prototypes:
        wanted = min(count + _SPARE_CANDIDATES, len(gallery.identities))
        rows = gallery.scorer.group_index.only(_shortlist(gallery, probes, wanted)[0][0]).members
        (scores,), (rows,) = table.nearest_among(probes, rows[None], min(count, len(rows)))
    else:
        (scores,), (rows,) = table.nearest(probes, count)
    return Neighbours(table.labels[rows], scores, gallery.sample_ids[rows])


def _shortlist(gallery: Gallery, probes: Floats, count: int) -> tuple[Ints, Floats | None]:
    """At least `count` distinct identities for each probe, padded with -1.

    If the gallery ranks by prototypes, the cosine to each identity's nearest one comes too.
    """
    if gallery.ranks_by_prototypes and count:
        count = min(max(count, _FEWEST_CANDIDATES), len(gallery.identities))
        return _nearest_identities(gallery, probes, count, fetched=count + 2)
    if gallery.samples.vectors.size <= ALL_SCORED or not count:
        return gallery.identities[None].repeat(len(probes), axis=0), None
    if gallery.scoring == "nearest":
        return _nearest_identities(gallery, probes, count, fetched=2 * count + 2)[0], None
    by_mean = _nearest_labels(gallery.searched, probes, count)[0]
    if gallery.samples.is_large:
        return by_mean, None
    # A near copy of an unusual sample may be far from its identity's mean.
    both = np.hstack([by_mean, _nearest_labels(gallery.samples, probes, 2 * count + 2)[0]])
    return native.first_distinct(both, np.zeros(both.shape), 2 * count)[0], None


def _nearest_identities(
    gallery: Gallery, probes: Floats, count: int, fetched: int
) -> tuple[Ints, Floats]:
    """Fetch some neighbours, and more for a probe whose neighbours hold too few identities."""
    found = _nearest_labels(gallery.searched, probes, fetched)
    identities, cosines = native.first_distinct(*found, count)
    while len(short := np.flatnonzero(identities[:, -1] < 0)):
        if (fetched := 4 * fetched) <= _MOST_FETCHED:
            found = _nearest_labels(gallery.searched, probes[short], fetched)
            identities[short], cosines[short] = native.first_distinct(*found, count)
            continue
        everyone = gallery.identities[None]
        for row in short:
            scores = gallery.scorer.score(probes[[row]], everyone, "nearest")[0]
            best = top_k(scores, count)
            identities[row], cosines[row] = take_per_row(everyone, best), take_per_row(scores, best)
    return identities, cosines


def _nearest_labels(table: VectorTable, probes: Floats, count: int) -> tuple[Ints, Floats]:
    cosines, rows = table.nearest(probes, count)
    return table.labels[rows], cosines

"""From probes' vectors to ranked identities: FAISS's candidates, exact scores, the MHT's order."""

from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, best_first, pick
from pyindex.index.gallery import Gallery
from pyindex.index.prototypes import CANDIDATES
from pyindex.kernels import native
from pyindex.learning.patches import RERANKED
from pyindex.retrieval.table import Table

ALL_SCORED = 250_000  # Numbers. So few are all scored sooner than FAISS is asked.
_MOST_FETCHED = 1024


class Ranked(NamedTuple):
    """A row per probe, best first."""

    labels: Ints
    scores: Floats
    rows: Ints
    local: Bools

    def reordered(self, order: Ints) -> "Ranked":
        """Scores stay on the root's scale, which is calibrated, but never rise with rank."""
        scores = np.minimum.accumulate(pick(self.scores, order), axis=1)
        return Ranked(pick(self.labels, order), scores, pick(self.rows, order), self.local)

    def cut(self, k: int) -> "Ranked":
        return Ranked(self.labels[:, :k], self.scores[:, :k], self.rows[:, :k], self.local)


def rank(gallery: Gallery, probes: Floats, k: int) -> Ranked:
    scoring, mht = gallery.scoring, gallery.fitted.model.mht
    wanted = min(max(k, RERANKED) if mht.local_spaces else k, len(gallery.identities))
    labels = _candidates(gallery, probes, wanted)
    scores, rows = gallery.enrolled.score(probes, labels, scoring)
    order, local = best_first(scores, wanted), np.zeros(len(probes), bool)
    if mht.local_spaces and wanted:
        reordered, nodes = mht.rerank(
            probes, gallery.enrolled, pick(labels, order), pick(scores, order), scoring
        )
        order, local = pick(order, reordered), nodes != len(mht.nodes) - 1
    return Ranked(labels, scores, rows, local).reordered(order[:, :k])


def nearest_samples(gallery: Gallery, probe: Floats, k: int) -> tuple[Floats, Ints]:
    """The cosines and rows of one probe's `k` nearest samples, shape (1, k)."""
    if gallery.scoring == "mean" or not gallery.prototypes:
        return gallery.samples.nearest(probe, k)
    labels = _candidates(gallery, probe, min(k, len(gallery.identities)))[0]
    rows = gallery.enrolled.roster.only(labels).members
    return gallery.samples.nearest_among(probe, rows[None], min(k, len(rows)))


def _candidates(gallery: Gallery, probes: Floats, wanted: int) -> Ints:
    """At least `wanted` distinct identities per probe, and perhaps some -1."""
    table, samples = gallery.searched, gallery.samples
    if samples.vectors.size <= ALL_SCORED:
        return gallery.identities[None].repeat(len(probes), axis=0)
    if gallery.scoring == "mean":
        labels = _labels_near(table, probes, wanted)
        if samples.is_large:
            return labels
        # A near copy of a sample may be far from its identity's mean.
        near_copies = _labels_near(samples, probes, 2 * wanted + 2)
        return native.first_distinct(np.hstack([labels, near_copies]), 2 * wanted)

    if gallery.prototypes:
        wanted = min(max(wanted, CANDIDATES), len(gallery.identities))
    count = wanted + 2 if gallery.prototypes else 2 * wanted + 2
    labels = native.first_distinct(_labels_near(table, probes, count), wanted)
    while wanted and len(short := np.flatnonzero(labels[:, -1] < 0)):
        if (count := 4 * count) <= _MOST_FETCHED:
            labels[short] = native.first_distinct(_labels_near(table, probes[short], count), wanted)
            continue
        everyone = gallery.identities[None]
        for row in short:  # A few identities have all the samples near it.
            scores = gallery.enrolled.score(probes[[row]], everyone, "nearest")[0]
            labels[row] = pick(everyone, best_first(scores, wanted))
    return labels


def _labels_near(table: Table, probes: Floats, count: int) -> Ints:
    labels: Ints = table.labels[table.nearest(probes, count)[1]]
    return labels

"""From probes' vectors to ranked identities: FAISS's candidates, exact scores, the MHT's order."""

from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, take_per_row, top_k
from pyindex.learning.mht.local_models import RERANKED
from pyindex.learning.scoring import combine
from pyindex.search import candidates
from pyindex.search.gallery import Gallery

_SPARE_IDENTITIES = 40


class Ranked(NamedTuple):
    """A row per probe, best first."""

    labels: Ints
    scores: Floats
    rows: Ints
    local: Bools

    def reordered(self, order: Ints) -> "Ranked":
        """Scores stay on the root's scale, which is calibrated, but never rise with rank."""
        scores = np.minimum.accumulate(take_per_row(self.scores, order), axis=1)
        return Ranked(
            take_per_row(self.labels, order), scores, take_per_row(self.rows, order), self.local
        )

    def cut(self, k: int) -> "Ranked":
        return Ranked(self.labels[:, :k], self.scores[:, :k], self.rows[:, :k], self.local)


def rank(gallery: Gallery, probes: Floats, k: int) -> Ranked:
    scoring, mht = gallery.scoring, gallery.version.model.mht
    wanted = min(max(k, RERANKED) if mht.local_spaces else k, len(gallery.identities))
    labels, to_looks = candidates.find(gallery, probes, wanted)
    scores, rows = gallery.scorer.score(probes, labels, scoring)
    merits = scores if to_looks is None else combine(to_looks, scores, "mean")
    order, local = top_k(merits, wanted), np.zeros(len(probes), bool)
    if mht.local_spaces and wanted:
        reordered, nodes = mht.rerank(
            probes,
            gallery.scorer,
            take_per_row(labels, order),
            take_per_row(merits, order),
            scoring,
        )
        order, local = take_per_row(order, reordered), nodes != len(mht.nodes) - 1
    return Ranked(labels, scores, rows, local).reordered(order[:, :k])


def nearest_samples(gallery: Gallery, probe: Floats, k: int) -> tuple[Floats, Ints]:
    """The cosines and rows of one probe's `k` nearest samples, shape (1, k)."""
    if not gallery.by_looks:
        return gallery.samples.nearest(probe, k)
    wanted = min(k + _SPARE_IDENTITIES, len(gallery.identities))
    rows = gallery.scorer.group_index.only(
        candidates.find(gallery, probe, wanted).labels[0]
    ).members
    return gallery.samples.nearest_among(probe, rows[None], min(k, len(rows)))

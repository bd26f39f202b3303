"""From probes' vectors to ranked identities: FAISS's candidates, exact scores, the MHT's order."""

from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, best_first, pick
from pyindex.index import candidates
from pyindex.index.gallery import Gallery
from pyindex.learning.patches import RERANKED
from pyindex.learning.scoring import combine

_SPARE_IDENTITIES = 40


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
    labels, to_looks = candidates.find(gallery, probes, wanted)
    scores, rows = gallery.enrolled.score(probes, labels, scoring)
    merits = scores if to_looks is None else combine(to_looks, scores, "mean")
    order, local = best_first(merits, wanted), np.zeros(len(probes), bool)
    if mht.local_spaces and wanted:
        reordered, nodes = mht.rerank(
            probes, gallery.enrolled, pick(labels, order), pick(merits, order), scoring
        )
        order, local = pick(order, reordered), nodes != len(mht.nodes) - 1
    return Ranked(labels, scores, rows, local).reordered(order[:, :k])


def nearest_samples(gallery: Gallery, probe: Floats, k: int) -> tuple[Floats, Ints]:
    """The cosines and rows of one probe's `k` nearest samples, shape (1, k)."""
    if not gallery.by_looks:
        return gallery.samples.nearest(probe, k)
    wanted = min(k + _SPARE_IDENTITIES, len(gallery.identities))
    rows = gallery.enrolled.roster.only(candidates.find(gallery, probe, wanted).labels[0]).members
    return gallery.samples.nearest_among(probe, rows[None], min(k, len(rows)))

"""From probes' vectors to ranked identities: FAISS's candidates, exact scores, the MHT's order."""

from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, best_first, pick
from pyindex.index.gallery import Gallery
from pyindex.learning.mht import RERANKED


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
    model = gallery.fitted.model
    scoring, mht = model.choice.scoring, model.mht
    wanted = min(max(k, RERANKED) if mht.local_spaces else k, len(gallery.prototypes.live))
    if scoring == "nearest":
        labels = _by_samples(gallery, probes, wanted, fill=True)
    else:
        labels = gallery.prototypes.labels[gallery.prototypes.nearest(probes, wanted)[1]]
        if not gallery.samples.is_large:  # A near copy of a sample may be far from its mean.
            labels = _distinct(
                np.hstack([labels, _by_samples(gallery, probes, wanted, fill=False)])
            )
    scores, rows = gallery.enrolled.score(probes, labels, scoring)
    order, local = best_first(scores, wanted), np.zeros(len(probes), bool)
    if mht.local_spaces and wanted:
        reordered, nodes = mht.rerank(
            probes, gallery.enrolled, pick(labels, order), pick(scores, order), scoring
        )
        order, local = pick(order, reordered), nodes != len(mht.nodes) - 1
    return Ranked(labels, scores, rows, local).reordered(order[:, :k])


def _by_samples(gallery: Gallery, probes: Floats, wanted: int, fill: bool) -> Ints:
    """The identities of the nearest samples; with `fill`, at least `wanted` of them."""
    samples, count = gallery.samples, 2 * wanted + 2
    labels = np.full((len(probes), wanted), -1)
    short = np.arange(len(probes))
    while len(short):
        found = _distinct(samples.labels[samples.nearest(probes[short], count)[1]])
        found = pick(found, np.argsort(found < 0, axis=1, kind="stable")[:, :wanted])
        labels[short, : found.shape[1]] = found
        if not fill or count >= len(samples.live):
            break
        short, count = short[labels[short, -1] < 0], 4 * count
    return labels


def _distinct(labels: Ints) -> Ints:
    """Each row with its repeats after the first replaced by -1."""
    order = np.argsort(labels, axis=1, kind="stable")
    ordered, unique = pick(labels, order), labels.copy()
    rows, columns = np.nonzero(ordered[:, 1:] == ordered[:, :-1])
    unique[rows, order[rows, columns + 1]] = -1
    return unique

"""Whether the MHT's local models beat its root on held-out samples."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, take_per_row, top_k
from pyindex.learning.groups import GroupIndex
from pyindex.learning.mht.kd_tree import KdTree
from pyindex.learning.mht.local_models import RERANKED, CellModels, local_order
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.transforms.linalg import ridge_predict
from pyindex.learning.transforms.subspaces import Subspace


class ClosedSetFold(NamedTuple):
    """One fold, in a working subspace that was fitted without its held-out samples."""

    kept: Ints
    gallery: Floats
    probes: Floats
    truth: Ints


class NodeValidator:
    """Refits a tree's local models on one fold's gallery, and tests them on its probes."""

    def __init__(self, fold: ClosedSetFold, vectors: Floats, labels: Ints, scoring: str) -> None:
        self._fold, self._labels = fold, labels[fold.kept]
        scorer = IdentityScorer.of(fold.gallery, GroupIndex.of(self._labels))
        self._score_in = partial(scorer.score_in, scoring=scoring)
        scores = scorer.score_all(fold.probes, scoring)
        self._candidates = top_k(scores, RERANKED)
        self._scores = take_per_row(scores, self._candidates)
        self.root_correct = self._candidates[:, 0] == fold.truth
        # The final embedding was fitted to these probes, so it would put them in their own
        # identity's cell too often. A regression on the gallery maps them into its space instead.
        self._final_gallery = vectors[fold.kept]
        self._final_probes = ridge_predict(fold.gallery, 1e-2, self._final_gallery, fold.probes)

    def count_outcomes(self, tree: KdTree, merges: Sequence[tuple[int, int]]) -> Ints:
        """Count each node's tested, correct, wins and losses (see `Node`): shape (nodes, 4)."""
        leaf_of = tree.leaves(self._final_gallery)
        cells = CellModels(self._fold.gallery, self._labels, leaf_of, 2**tree.height)
        for pair in merges:
            cells.merge(*pair)
        probe_leaves, rows = tree.leaves(self._final_probes), []
        for node, leaves in enumerate(cells.leaves):
            here = np.isin(probe_leaves, leaves)
            local = root = self.root_correct[here]
            if here.any() and node < 2 * len(merges):
                local = self._correct_in(cells.model(node).subspace, here)
            rows.append([here.sum(), local.sum(), (local & ~root).sum(), (root & ~local).sum()])
        return np.array(rows)

    def _correct_in(self, subspace: Subspace, here: Bools) -> Bools:
        probes, candidates = self._fold.probes[here], self._candidates[here]
        order = local_order(subspace, probes, candidates, self._scores[here], self._score_in)
        correct: Bools = take_per_row(candidates, order)[:, 0] == self._fold.truth[here]
        return correct

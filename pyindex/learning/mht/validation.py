"""Whether the MHT's local models beat its root on held-out samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, take_per_row, top_k
from pyindex.learning.groups import GroupIndex
from pyindex.learning.mht.kd_tree import KdTree
from pyindex.learning.mht.local_models import RERANKED, Patches, local_order
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.transforms.linalg import ridge_predict
from pyindex.learning.transforms.subspaces import Subspace


class ClosedSetFold(NamedTuple):
    """One fold, in a working space that was fitted without its held-out samples."""

    kept: Ints
    gallery: Floats
    probes: Floats
    truth: Ints


class NodeValidator:
    """Rebuilds a tree's models from one trial's gallery, and tries them on its probes."""

    def __init__(self, trial: ClosedSetFold, vectors: Floats, labels: Ints, scoring: str) -> None:
        self._trial, self._labels, self._scoring = trial, labels[trial.kept], scoring
        self._enrolled = IdentityScorer.of(trial.gallery, GroupIndex.of(self._labels))
        scores = self._enrolled.score_all(trial.probes, scoring)
        self._candidates = top_k(scores, RERANKED)
        self._scores = take_per_row(scores, self._candidates)
        self.root_correct = self._candidates[:, 0] == trial.truth
        # The final model was fitted to the probes, and would flatter them with their own
        # identity's leaf. They are carried into its space by the gallery's regression instead.
        self._placed_gallery = vectors[trial.kept]
        self._placed_probes = ridge_predict(trial.gallery, 1e-2, self._placed_gallery, trial.probes)

    def tally(self, tree: KdTree, merges: Sequence[tuple[int, int]]) -> Ints:
        """A row per node: tested, correct, wins and losses."""
        leaf_of = tree.leaves(self._placed_gallery)
        patches = Patches(self._trial.gallery, self._labels, leaf_of, 2**tree.height)
        for pair in merges:
            patches.merge(*pair)
        probe_leaves, rows = tree.leaves(self._placed_probes), []
        for node, leaves in enumerate(patches.leaves):
            here = np.isin(probe_leaves, leaves)
            local = root = self.root_correct[here]
            if here.any() and node < 2 * len(merges):
                local = self._named_by(patches.model(node).subspace, here)
            rows.append([here.sum(), local.sum(), (local & ~root).sum(), (root & ~local).sum()])
        return np.array(rows)

    def _named_by(self, space: Subspace, here: Bools) -> Bools:
        probes, candidates = self._trial.probes[here], self._candidates[here]
        order = local_order(
            space, probes, self._enrolled, candidates, self._scores[here], self._scoring
        )
        named: Bools = take_per_row(candidates, order)[:, 0] == self._trial.truth[here]
        return named

"""The Model Hierarchical Tree (MHT) of Zhu Li: which local model answers in each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, take_per_row, top_k
from pyindex.learning.mht.kd_tree import KdTree
from pyindex.learning.mht.local_models import RERANKED, CellModels, LocalModel, ScoreIn, local_order
from pyindex.learning.mht.validation import ClosedSetFold, NodeValidator
from pyindex.learning.transforms.subspaces import Subspace
from pyindex.parallel import parallel_map

# Smaller cells are more local, but their models are noisier (benchmarks.papers mht).
_MIN_LEAF_SAMPLES = 100
_MAX_HEIGHT = 4  # Each level doubles the number of local models that a build fits.
_SIGNIFICANT = 2.5  # Standard errors; above the usual 2 because many nodes get the chance.


@dataclass(frozen=True)
class Node:
    """A set of cells, its local model, and how that model did on held-out samples."""

    parent: int | None
    leaves: tuple[int, ...]
    sample_count: int
    model: LocalModel | None
    """None at the root, whose model is the whole working space."""
    tested: int = 0
    """The held-out samples that fell into this node's leaves."""
    correct: int = 0
    wins: int = 0
    """Of those, the ones that only this node classified correctly; `losses`, only the root."""
    losses: int = 0

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.tested if self.tested else None

    @property
    def gain(self) -> float:
        """The accuracy gained over the root on the same samples, or 0 if that could be noise."""
        net_wins = self.wins - self.losses
        return (
            net_wins / self.tested
            if net_wins > _SIGNIFICANT * (self.wins + self.losses) ** 0.5
            else 0
        )


@dataclass(frozen=True)
class Mht:
    """A kd-tree, and a tree of local models over its cells.

    `nodes` lists the leaves in the kd-tree's order, then the merges. The root is last.
    """

    tree: KdTree
    nodes: tuple[Node, ...]

    @cached_property
    def best_nodes(self) -> Ints:
        """For each leaf, the best node on its path to the root."""
        best = list(range(len(self.nodes)))
        for index, node in reversed(list(enumerate(self.nodes))):
            if node.parent is not None and node.gain <= self.nodes[best[node.parent]].gain:
                best[index] = best[node.parent]
        return np.array(best[: 2**self.tree.height])

    @cached_property
    def local_spaces(self) -> dict[int, Subspace]:
        """The subspaces of the nodes below the root that are best for some leaf."""
        used = {int(index): self.nodes[index].model for index in self.best_nodes}
        return {index: model.subspace for index, model in used.items() if model}

    @property
    def lead(self) -> float:
        """How many more held-out samples the tree gets right than its root, beyond noise."""
        leaves = zip(self.nodes, self.best_nodes, strict=False)
        return float(sum(leaf.tested * self.nodes[best].gain for leaf, best in leaves))

    @property
    def accuracy(self) -> float | None:
        """The rank-1 accuracy on held-out samples, or None if none could be held out."""
        root = self.nodes[-1]
        return (root.correct + self.lead) / root.tested if root.tested else None

    def rank(
        self, probes: Floats, candidates: Ints, scores: Floats, score_in: ScoreIn, count: int
    ) -> tuple[Ints, Bools]:
        """Take each probe's `count` best candidates, and let its cell's local model reorder them.

        `candidates` are labels and `scores` are the root's scores for them, both of shape
        (probes, candidates) and in any order. Only the best `RERANKED` are reordered, so `count`
        should be at least that wherever `local_spaces` is not empty.

        The result is the columns of `candidates`, best first, and whether a local model ranked
        each probe.
        """
        order = top_k(scores, count)
        if not (self.local_spaces and count):
            return order, np.zeros(len(probes), bool)
        nodes = self.answering_nodes(probes)
        candidates, scores = take_per_row(candidates, order), take_per_row(scores, order)
        for index, subspace in self.local_spaces.items():
            if (here := nodes == index).any():
                local = local_order(
                    subspace, probes[here], candidates[here], scores[here], score_in
                )
                order[here, :RERANKED] = take_per_row(order[here], local)
        return order, nodes != len(self.nodes) - 1

    def answering_nodes(self, probes: Floats) -> Ints:
        """Return the position in `nodes` of the model that ranks each probe."""
        return self.best_nodes[self.tree.leaves(probes)]

    @classmethod
    def fit(
        cls,
        vectors: Floats,
        labels: Ints,
        folds: Sequence[ClosedSetFold],
        scoring: str,
        height: int | None,
    ) -> Self:
        """Grow and validate a tree. With `height` None, take the height with the largest `lead`."""
        validators = [NodeValidator(fold, vectors, labels, scoring) for fold in folds]
        max_height = int(np.log2(max(1, len(vectors) // _MIN_LEAF_SAMPLES)))
        heights = [height] if height is not None else range(min(max_height, _MAX_HEIGHT), 0, -1)
        # A node cannot beat a root that makes too few errors to count.
        if sum(np.sum(~v.root_correct) for v in validators) <= _SIGNIFICANT**2:
            heights = heights[-1:]
        trees = parallel_map(partial(cls._grow, vectors, labels, validators), heights or [0])
        return max(trees, key=lambda tree: tree.lead)

    @classmethod
    def _grow(
        cls, vectors: Floats, labels: Ints, validators: Sequence[NodeValidator], height: int
    ) -> Self:
        tree = KdTree.fit(vectors, min(height, len(vectors).bit_length() - 1))
        cells = CellModels(vectors, labels, tree.leaves(vectors), 2**tree.height)
        merges = cells.merge_closest(tree.adjacency())
        parents = {child: 2**tree.height + m for m, pair in enumerate(merges) for child in pair}
        outcomes = sum(
            (v.count_outcomes(tree, merges) for v in validators), np.zeros((len(parents) + 1, 4))
        )
        nodes = [
            Node(parents.get(i), leaves, len(cells.rows(i)), cells.model(i), *map(int, counts))
            for i, (leaves, counts) in enumerate(zip(cells.leaves, outcomes, strict=True))
        ]
        return cls(tree, (*nodes[:-1], replace(nodes[-1], model=None)))

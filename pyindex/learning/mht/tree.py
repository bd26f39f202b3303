"""The Model Hierarchical Tree (Li): which local model answers in each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.learning.mht.kd_tree import KdTree
from pyindex.learning.mht.local_models import RERANKED, LocalModel, Patches, local_order
from pyindex.learning.mht.validation import ClosedSetFold, NodeValidator
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.transforms.subspaces import Subspace
from pyindex.parallel import parallel_map

_SMALLEST_LEAF = 100
_TALLEST = 4
_SIGNIFICANT = 2.5  # Standard errors; above the usual 2 because many nodes get the chance.


@dataclass(frozen=True)
class Node:
    parent: int | None
    leaves: tuple[int, ...]
    sample_count: int
    model: LocalModel | None
    """None at the root, whose model is the whole working space."""
    tested: int = 0
    """The held-out samples that fell into this node's leaves."""
    correct: int = 0
    wins: int = 0
    """Of those, the samples that it named and the root missed; `losses` are the reverse."""
    losses: int = 0

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.tested if self.tested else None

    @property
    def gain(self) -> float:
        """Accuracy over the root's on the same samples, or 0 where that could be noise."""
        lead = self.wins - self.losses
        return lead / self.tested if lead > _SIGNIFICANT * (self.wins + self.losses) ** 0.5 else 0


@dataclass(frozen=True)
class Mht:
    """Leaves come first, in the kd-tree's order, then the merges; the root is last."""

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
        """How many more held-out samples the tree names than its root, past the noise."""
        leaves = zip(self.nodes, self.best_nodes, strict=False)
        return float(sum(leaf.tested * self.nodes[best].gain for leaf, best in leaves))

    @property
    def accuracy(self) -> float | None:
        root = self.nodes[-1]
        return (root.correct + self.lead) / root.tested if root.tested else None

    def rerank(
        self, probes: Floats, scorer: IdentityScorer, candidates: Ints, scores: Floats, scoring: str
    ) -> tuple[Ints, Ints]:
        """The new order of each probe's candidates, given best first, and the node that set it."""
        order = np.tile(np.arange(candidates.shape[1]), (len(probes), 1))
        nodes = self.best_nodes[self.tree.leaves(probes)]
        for index, space in self.local_spaces.items():
            if (here := nodes == index).any():
                order[here, :RERANKED] = local_order(
                    space, probes[here], scorer, candidates[here], scores[here], scoring
                )
        return order, nodes

    @classmethod
    def fit(
        cls,
        vectors: Floats,
        labels: Ints,
        trials: Sequence[ClosedSetFold],
        scoring: str,
        height: int | None,
    ) -> Self:
        """Grow and test a tree of this height, or of the height that beats its root by most."""
        referees = [NodeValidator(trial, vectors, labels, scoring) for trial in trials]
        room = int(np.log2(max(1, len(vectors) // _SMALLEST_LEAF)))
        heights = [height] if height is not None else range(min(room, _TALLEST), 0, -1)
        # A node cannot beat a root that makes too few errors to count.
        if sum(np.sum(~r.root_correct) for r in referees) <= _SIGNIFICANT**2:
            heights = heights[-1:]
        trees = parallel_map(partial(cls._grow, vectors, labels, referees), heights or [0])
        return max(trees, key=lambda tree: tree.lead)

    @classmethod
    def _grow(
        cls, vectors: Floats, labels: Ints, referees: Sequence[NodeValidator], height: int
    ) -> Self:
        tree = KdTree.fit(vectors, min(height, len(vectors).bit_length() - 1))
        patches = Patches(vectors, labels, tree.leaves(vectors), 2**tree.height)
        merges = patches.merge_closest(tree.adjacency())
        parents = {child: 2**tree.height + m for m, pair in enumerate(merges) for child in pair}
        tallies = sum((r.tally(tree, merges) for r in referees), np.zeros((len(parents) + 1, 4)))
        nodes = [
            Node(parents.get(i), leaves, len(patches.rows(i)), patches.model(i), *map(int, tally))
            for i, (leaves, tally) in enumerate(zip(patches.leaves, tallies, strict=True))
        ]
        return cls(tree, (*nodes[:-1], replace(nodes[-1], model=None)))

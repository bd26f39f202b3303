"""The Model Hierarchical Tree (Li): local subspaces, merged on the Grassmann manifold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from pyindex import grassmann
from pyindex.arrays import Bools, Floats, Ints, best_first, pick
from pyindex.learning.kd_tree import KdTree
from pyindex.learning.linalg import ridge_solve
from pyindex.learning.roster import Roster
from pyindex.learning.scoring import Enrolled
from pyindex.learning.subspaces import Subspace, lda
from pyindex.parallel import side_by_side

RERANKED = 16  # Local models reorder this many of the root's best candidates.
_WIDEST = 32
_SHRINKAGE = 0.1
_SMALLEST_LEAF = 100
_TALLEST = 4
_SIGNIFICANT = 2.5  # Standard errors; above the usual 2 because many nodes get the chance.


class LocalModel(NamedTuple):
    """Distances and merges see the orthonormal basis alone; scores need the metric inside it."""

    basis: Floats
    centre: Floats
    metric: Floats

    @property
    def subspace(self) -> Subspace:
        return Subspace(self.centre, self.basis @ self.metric)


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


class Trial(NamedTuple):
    """One fold, in a working space that was fitted without its held-out samples."""

    kept: Ints
    gallery: Floats
    probes: Floats
    truth: Ints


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
        self, probes: Floats, enrolled: Enrolled, candidates: Ints, scores: Floats, scoring: str
    ) -> tuple[Ints, Ints]:
        """The new order of each probe's candidates, given best first, and the node that set it."""
        order = np.tile(np.arange(candidates.shape[1]), (len(probes), 1))
        nodes = self.best_nodes[self.tree.leaves(probes)]
        for index, space in self.local_spaces.items():
            if (here := nodes == index).any():
                order[here, :RERANKED] = _local_order(
                    space, probes[here], enrolled, candidates[here], scores[here], scoring
                )
        return order, nodes

    @classmethod
    def fit(
        cls,
        vectors: Floats,
        labels: Ints,
        trials: Sequence[Trial],
        scoring: str,
        height: int | None,
    ) -> Self:
        """Grow and test a tree of this height, or of the height that beats its root by most."""
        tests = [_Test(trial, vectors, labels, scoring) for trial in trials]
        room = int(np.log2(max(1, len(vectors) // _SMALLEST_LEAF)))
        heights = [height] if height is not None else range(min(room, _TALLEST), 0, -1)
        # A node cannot beat a root that makes too few errors to count.
        if sum(np.sum(~test.root_correct) for test in tests) <= _SIGNIFICANT**2:
            heights = heights[-1:]
        trees = side_by_side(partial(cls._grow, vectors, labels, tests), heights or [0])
        return max(trees, key=lambda tree: tree.lead)

    @classmethod
    def _grow(cls, vectors: Floats, labels: Ints, tests: Sequence["_Test"], height: int) -> Self:
        tree = KdTree.fit(vectors, min(height, len(vectors).bit_length() - 1))
        patches = _Patches(vectors, labels, tree.leaves(vectors), 2**tree.height)
        merges = patches.merge_closest(tree.adjacency())
        parents = {child: 2**tree.height + m for m, pair in enumerate(merges) for child in pair}
        tallies = sum((test.tally(tree, merges) for test in tests), np.zeros((len(parents) + 1, 4)))
        nodes = [
            Node(parents.get(i), leaves, len(patches.rows(i)), patches.model(i), *map(int, tally))
            for i, (leaves, tally) in enumerate(zip(patches.leaves, tallies, strict=True))
        ]
        return cls(tree, (*nodes[:-1], replace(nodes[-1], model=None)))


def _local_order(
    space: Subspace,
    probes: Floats,
    enrolled: Enrolled,
    candidates: Ints,
    root: Floats,
    scoring: str,
) -> Ints:
    """The root's score stays in the sum: a local model knows nothing of distant identities."""
    local = enrolled.score_in(space, probes, candidates[:, :RERANKED], scoring)
    return best_first(local + root[:, :RERANKED], RERANKED)


class _Patches:
    """The leaves' subspaces and their merges, in one working space."""

    def __init__(self, vectors: Floats, labels: Ints, leaf_of: Ints, count: int) -> None:
        self._vectors, self._labels, self._leaf_of = vectors, labels, leaf_of
        self._width = max(1, min(_WIDEST, vectors.shape[1] // 2))
        self.leaves: list[tuple[int, ...]] = [(leaf,) for leaf in range(count)]
        self._bases = [self._leaf_basis(self.rows(leaf)) for leaf in range(count)]

    def rows(self, node: int) -> Ints:
        rows = np.flatnonzero(np.isin(self._leaf_of, self.leaves[node]))
        return rows if len(rows) else np.arange(len(self._vectors))

    def merge(self, a: int, b: int) -> None:
        sizes = len(self.rows(a)), len(self.rows(b))
        self._bases.append(grassmann.merge(self._bases[a], self._bases[b], sizes))
        self.leaves.append(tuple(sorted(self.leaves[a] + self.leaves[b])))

    def merge_closest(self, adjacent: Bools) -> list[tuple[int, int]]:
        """Merge the closest adjacent patches by arc distance until one is left."""
        distances = grassmann.pairwise_distances(self._bases)
        # Cells that tied points left flat may touch no other, and are then merged last.
        distances[~adjacent] = np.inf
        pairs = {(a, b): distances[a, b] for b in range(len(adjacent)) for a in range(b)}
        merges = []
        while pairs:
            merges.append(closest := min(pairs, key=pairs.__getitem__))
            self.merge(*closest)
            new = len(self._bases) - 1
            others = {node for pair in pairs for node in pair} - set(closest)
            pairs = {pair: d for pair, d in pairs.items() if others.issuperset(pair)}
            for other in sorted(others):
                touching = adjacent[np.ix_(self.leaves[other], self.leaves[new])].any()
                bases = self._bases[other], self._bases[new]
                pairs[other, new] = grassmann.distance(*bases) if touching else np.inf
        return merges

    def model(self, node: int) -> LocalModel:
        rows, basis = self.rows(node), self._bases[node].astype(np.float32)
        metric = lda(self._vectors[rows] @ basis, self._labels[rows], self._width, _SHRINKAGE)
        return LocalModel(basis, self._vectors[rows].mean(axis=0), metric.projection)

    def _leaf_basis(self, rows: Ints) -> Floats:
        found = lda(self._vectors[rows], self._labels[rows], self._width, _SHRINKAGE).projection
        padded = np.zeros((len(found), self._width))  # QR completes a basis that is short.
        padded[:, : found.shape[1]] = found
        return np.linalg.qr(padded)[0]


class _Test:
    """Rebuilds a tree's models from one trial's gallery, and tries them on its probes."""

    def __init__(self, trial: Trial, vectors: Floats, labels: Ints, scoring: str) -> None:
        self._trial, self._labels, self._scoring = trial, labels[trial.kept], scoring
        self._enrolled = Enrolled.of(trial.gallery, Roster.of(self._labels))
        scores = self._enrolled.score_all(trial.probes, scoring)
        self._candidates = best_first(scores, RERANKED)
        self._scores = pick(scores, self._candidates)
        self.root_correct = self._candidates[:, 0] == trial.truth
        # The final model was fitted to the probes, and would flatter them with their own
        # identity's leaf. They are carried into its space by the gallery's regression instead.
        self._placed_gallery = vectors[trial.kept]
        carry = ridge_solve(trial.gallery, 1e-2, trial.gallery.T @ self._placed_gallery)
        self._placed_probes = trial.probes @ carry

    def tally(self, tree: KdTree, merges: Sequence[tuple[int, int]]) -> Ints:
        """A row per node: tested, correct, wins and losses."""
        leaf_of = tree.leaves(self._placed_gallery)
        patches = _Patches(self._trial.gallery, self._labels, leaf_of, 2**tree.height)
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
        order = _local_order(
            space, probes, self._enrolled, candidates, self._scores[here], self._scoring
        )
        named: Bools = pick(candidates, order)[:, 0] == self._trial.truth[here]
        return named

"""Merging cells into a tree: the closest adjacent subspaces on the Grassmann manifold go first."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pyindex import grassmann
from pyindex.arrays import Floats, Ints, top_k
from pyindex.learning.transforms.subspaces import pca

_NEIGHBOURS = 3  # Each identity is linked to this many of its nearest others.
# Two nodes are adjacent if the links between them are this share of the smaller one's. More finds
# more populations, which are less distinct (benchmarks.mixed, and benchmarks.accuracy).
_ADJACENT = 0.06
_DIMENSION = 8  # Of the subspaces that are compared.


class Hierarchy(NamedTuple):
    """Lists with an entry for each node: the cells, then the merges, and last the root."""

    leaves: list[tuple[int, ...]]
    parents: list[int | None]
    isolated: set[int]
    """The nodes that no other is adjacent to. Each holds one or more whole populations."""


def count_links(means: Floats, leaves: Ints, cell_count: int) -> Ints:
    """Count how often an identity in one cell has one of its nearest others in another cell."""
    cosines = means @ means.T
    np.fill_diagonal(cosines, -np.inf)
    links = np.zeros((cell_count, cell_count), np.int64)
    np.add.at(links, (leaves[:, None], leaves[top_k(cosines, min(_NEIGHBOURS, len(means) - 1))]), 1)
    return links


def principal_subspace(points: Floats) -> Floats:
    """An orthonormal basis of the directions in which a cell's points vary most."""
    found = pca(points, _DIMENSION).projection[:, : len(points[0]) // 2 or 1]
    padded = np.zeros((len(found), min(_DIMENSION, len(found) // 2 or 1)))
    padded[:, : found.shape[1]] = found  # QR completes a basis that is short.
    return np.linalg.qr(padded)[0]


def merge_closest(cell_bases: Sequence[Floats], cell_sizes: Ints, links: Ints) -> Hierarchy:
    """Merge by arc distance until one node is left. Nodes that are not adjacent are merged last.

    A merged basis is the mean of the two, weighted by their samples.
    """
    bases, sizes = list(cell_bases), cell_sizes.tolist()
    tree = Hierarchy([(cell,) for cell in range(len(bases))], [None] * len(bases), set())

    @cache
    def distance(pair: tuple[int, int]) -> float:
        return grassmann.distance(bases[pair[0]], bases[pair[1]])

    @cache
    def are_adjacent(pair: tuple[int, int]) -> bool:
        a, b = (list(tree.leaves[node]) for node in pair)
        between = links[a][:, b].sum() + links[b][:, a].sum()
        return bool(between >= _ADJACENT * min(links[a].sum(), links[b].sum()))

    while len(tops := [node for node, up in enumerate(tree.parents) if up is None]) > 1:
        pairs = list(combinations(tops, 2))
        adjacent = list(filter(are_adjacent, pairs))
        if not adjacent:
            tree.isolated.update(tops)
        a, b = min(adjacent or pairs, key=distance)
        tree.parents[a] = tree.parents[b] = len(bases)
        tree.parents.append(None)
        tree.leaves.append(tuple(sorted(tree.leaves[a] + tree.leaves[b])))
        bases.append(grassmann.merge(bases[a], bases[b], (sizes[a], sizes[b])))
        sizes.append(sizes[a] + sizes[b])
    return tree

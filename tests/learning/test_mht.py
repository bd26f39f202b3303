import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist

from pyindex import grassmann
from pyindex.estimators import MHTClassifier
from pyindex.learning.mht.cells import VoronoiCells
from pyindex.learning.mht.local_fitting import Comparison
from pyindex.learning.mht.merging import count_links, merge_closest
from pyindex.learning.selection.cross_validation import SoftAccuracy


def families(local, seed, shots=12):
    """Four families of 15 identities. With `local`, what is noise in one is identity in another."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    points = []
    for family in range(4):
        axes = np.linalg.qr(fixed.normal(size=(24, 24)))[0] if local else np.eye(24)
        own = np.repeat(fixed.normal(size=(15, 6)), shots, axis=0)
        inside = np.hstack(
            [own + 0.2 * random.normal(size=own.shape), 1.2 * random.normal(size=(len(own), 18))]
        )
        centre = [9 if family & 1 else -9, 7 if family & 2 else -7] if local else [0, 0]
        points.append(np.hstack([centre + 0.5 * random.normal(size=(len(own), 2)), inside @ axes]))
    return np.vstack(points).astype(np.float32)[:, None], np.repeat(np.arange(60), shots)


def fresh_accuracies(local):
    """The root's and the tree's accuracy on new samples, and how often a local node answered."""
    (gallery, labels), (probes, truth) = families(local, seed=1), families(local, seed=2)
    options = {"shrinkage": 0.03, "dimension": 256 if local else 6}
    root, tree = (
        MHTClassifier(height=height, **options).fit(gallery[:, 0], labels) for height in (0, None)
    )
    is_local = tree.answering_nodes(probes[:, 0]) != tree.mht_.root
    return root.score(probes[:, 0], truth), tree.score(probes[:, 0], truth), is_local.mean()


def test_with_local_structure_a_local_model_is_picked_and_beats_the_root():
    root, tree, local_share = fresh_accuracies(local=True)
    assert local_share > 0.7
    assert tree > root + 0.1


def test_without_local_structure_the_root_is_kept():
    root, tree, local_share = fresh_accuracies(local=False)
    assert (tree, local_share) == (root, 0)


def test_cells_follow_the_gaps_between_clusters_of_any_size():
    random, sizes = np.random.default_rng(0), [200, 12, 40, 7]
    clusters = np.repeat(np.arange(4), sizes)
    points = (8 * np.eye(6)[clusters] + random.normal(0, 0.4, (len(clusters), 6))).astype("f4")
    cells = VoronoiCells.fit(points, 8)
    leaves = cells.leaves(points)
    np.testing.assert_array_equal(leaves, cdist(points, cells.centres).argmin(axis=1))
    assert [len(set(clusters[leaves == leaf])) for leaf in range(cells.count)] == [1] * 8


def test_equal_points_make_one_cell():
    assert VoronoiCells.fit(np.ones((20, 3), np.float32), 4).count == 1


def test_links_count_each_identitys_three_nearest_others():
    random = np.random.default_rng(0)
    means, leaves = random.normal(size=(30, 5)), random.integers(0, 3, 30)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    nearest = leaves[cdist(means, means).argsort(axis=1)[:, 1:4]]
    expected = [np.bincount(nearest[leaves == leaf].ravel(), minlength=3) for leaf in range(3)]
    np.testing.assert_array_equal(count_links(means, leaves, 3), expected)


def test_each_merge_joins_the_closest_adjacent_pair_by_arc_distance():
    random, side = np.random.default_rng(0), np.arange(8) % 2
    bases, sizes = list(np.linalg.qr(random.normal(size=(8, 12, 3)))[0]), list(range(10, 18))
    tree = merge_closest(bases, np.array(sizes), 5 * (side[:, None] == side))
    tops = set(range(8))
    for parent in range(8, 14):
        distances = {
            (a, b): np.linalg.norm(subspace_angles(bases[a], bases[b]))
            for a in tops
            for b in tops
            if a < b and side[tree.leaves[a][0]] == side[tree.leaves[b][0]]
        }
        a, b = min(distances, key=distances.get)
        assert tree.parents[a] == tree.parents[b] == parent
        bases.append(grassmann.merge(bases[a], bases[b], (sizes[a], sizes[b])))
        sizes.append(sizes[a] + sizes[b])
        tops ^= {a, b, parent}
    assert {tree.leaves[node] for node in tree.isolated} == {(0, 2, 4, 6), (1, 3, 5, 7)}
    assert (tree.parents[-1], tree.leaves[-1]) == (None, tuple(range(8)))


@pytest.mark.parametrize(
    ("wins", "losses", "used"), [(40, 15, True), (2, 1, True), (21, 19, False), (0, 3, False)]
)
def test_nodes_that_tie_with_the_root_are_used_only_if_they_seldom_differ(wins, losses, used):
    outcomes = np.repeat([[1.0, 0], [0, 1], [1, 1]], [wins, losses, 300], axis=0)
    sides = (SoftAccuracy(values, np.arange(len(values))) for values in outcomes.T)
    assert Comparison(*sides).is_no_worse == used

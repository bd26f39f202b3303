from functools import partial

import numpy as np
import pytest
from pyindex.learning.mht.kd_tree import KdTree
from scipy.linalg import subspace_angles

from pyindex.learning.groups import GroupIndex
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.model import FoldFitter, Model
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.transforms.embedding import Descriptors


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


def fitted(local, height=None):
    points, labels = families(local, seed=1)
    hyperparameters = Hyperparameters(("x",), dimension=256 if local else 6)
    fitter = FoldFitter(
        [Descriptors(points, False)], labels, np.arange(len(labels)), hyperparameters
    )
    model = Model.fit(fitter, height)[0]
    return model, IdentityScorer.of(model.embedding([points]), GroupIndex.of(labels))


def fresh_accuracies(local):
    """The root's and the tree's accuracy on new samples, and how often a local node answered."""
    model, scorer = fitted(local)
    points, truth = families(local, seed=2)
    probes = model.embedding([points])
    scores = scorer.score_all(probes, "mean")
    labels = np.broadcast_to(np.arange(60), scores.shape)
    score_in = partial(scorer.score_in, scoring="mean")
    order, local = model.mht.rank(probes, labels, scores, score_in, 20)
    root, tree = np.mean(scores.argmax(axis=1) == truth), np.mean(order[:, 0] == truth)
    assert model.mht.accuracy == pytest.approx(tree, abs=0.08)
    return root, tree, local.mean()


def test_with_local_structure_a_local_model_is_picked_and_beats_the_root():
    root, tree, local_share = fresh_accuracies(local=True)
    assert local_share > 0.7
    assert tree > root + 0.1


def test_without_local_structure_the_root_is_kept():
    root, tree, local_share = fresh_accuracies(local=False)
    assert (tree, local_share) == (root, 0)


def test_each_merge_joins_the_closest_adjacent_pair_by_arc_distance():
    mht = fitted(local=True, height=3)[0].mht
    nodes, adjacent, active = mht.nodes, mht.tree.adjacency(), set(range(8))
    for parent in range(8, 15):
        distances = {
            (a, b): np.linalg.norm(subspace_angles(nodes[a].model.basis, nodes[b].model.basis))
            for a in active
            for b in active
            if a < b and adjacent[np.ix_(nodes[a].leaves, nodes[b].leaves)].any()
        }
        a, b = min(distances, key=distances.get)
        assert nodes[a].parent == nodes[b].parent == parent
        assert nodes[parent].sample_count == nodes[a].sample_count + nodes[b].sample_count
        active ^= {a, b, parent}
    assert (nodes[-1].parent, nodes[-1].leaves) == (None, tuple(range(8)))


def test_the_kd_tree_is_balanced_and_its_adjacency_is_where_small_steps_lead():
    random = np.random.default_rng(0)
    points = random.normal(size=(1600, 2)) * [1.5, 1]
    tree = KdTree.fit(points, 4)
    np.testing.assert_array_equal(np.bincount(tree.leaves(points)), 100)

    axis = np.linspace(-4, 4, 1500)
    leaves = tree.leaves(np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2) @ tree.axes.T).reshape(
        1500, -1
    )
    stepped = np.zeros((16, 16), bool)
    stepped[leaves[1:], leaves[:-1]] = stepped[leaves[:, 1:], leaves[:, :-1]] = True
    np.testing.assert_array_equal(tree.adjacency(), (stepped | stepped.T) & ~np.eye(16, dtype=bool))

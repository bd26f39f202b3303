import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist

from benchmarks.numpy_descriptor import packed
from pyindex.learning.transforms.graph import neighbour_graph
from pyindex.learning.transforms.lie_lpp import fit_lie_lpp


def symmetric(*shape, seed=0):
    halves = np.random.default_rng(seed).normal(size=(*shape, shape[-1]))
    return halves + halves.mT


def dense_weights(points, labels, count):
    squares = cdist(points, points, "sqeuclidean") + np.diag(np.full(len(points), np.inf))
    if labels is not None:
        squares[labels[:, None] != labels] = np.inf
    linked = np.isfinite(squares) & (squares <= np.sort(squares)[:, [count - 1]])
    linked |= linked.T
    return np.where(linked, np.exp(-squares / squares[linked].mean()), 0)


@pytest.mark.parametrize("identities", [None, 2, 90])
def test_the_graph_is_the_brute_force_one(identities):
    random = np.random.default_rng(0)
    points, labels = (
        random.normal(size=(200, 7)),
        identities and random.integers(identities, size=200),
    )
    graph, found = neighbour_graph(points, labels, 5), np.zeros((200, 200))
    found[graph.first, graph.second] = graph.weights
    np.testing.assert_allclose(found + found.T, dense_weights(points, labels, 5), atol=1e-9)


@pytest.mark.parametrize(("size", "kept"), [(6, 3), (19, 17), (40, 5)])
def test_the_papers_form_solves_equation_14_and_maps_by_equation_12(size, kept):
    logs = symmetric(60, size) + 3 * np.eye(size)
    fitted = fit_lie_lpp(packed(logs)[:, None], None, kept, centre=False, ridge=0)

    weights = dense_weights(packed(logs), None, 5)
    degree, stacked = np.diag(weights.sum(axis=1)), np.vstack(logs)
    rough, spread = (
        stacked.T @ np.kron(m, np.eye(size)) @ stacked for m in (degree - weights, degree)
    )
    expected, a = scipy.linalg.eigh(rough, spread)[1][:, :kept], fitted.maps[0]
    assert scipy.linalg.subspace_angles(a, expected).max() < 1e-2
    np.testing.assert_allclose(
        fitted(packed(logs)[:, None])[:, 0], packed(a.T @ logs @ a), atol=1e-3
    )


def test_it_keeps_the_directions_that_tell_identities_apart_and_never_a_dead_one():
    labels, logs = np.repeat(np.arange(20), 4), np.zeros((80, 8, 8))
    logs[:, :2, :2] = symmetric(20, 2)[labels]
    logs[:, 2:5, 2:5] = symmetric(80, 3, seed=1)
    logs[:, 5:, 5:] = -7 * np.eye(3)
    (a,) = fit_lie_lpp(packed(logs)[:, None], labels, 7).maps
    assert scipy.linalg.subspace_angles(a[:, :2], np.eye(8)[:, :2]).max() < 1e-3
    np.testing.assert_allclose(a[5:], 0, atol=1e-4)


def test_memory_is_far_below_a_square_of_the_samples():
    logs = packed(symmetric(8000, 3))[:, None]
    tracemalloc.start()
    fit_lie_lpp(logs, None, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 / 3

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

import pyindex
from pyindex.learning.transforms.embedding import EmbeddingTransform
from pyindex.learning.transforms.linalg import ridge_predict
from pyindex.learning.transforms.subspaces import Subspace, lda, lpp, pca
from tests.learning.test_lie_lpp import dense_weights


def clusters(count, width, identities):
    random = np.random.default_rng(0)
    labels = np.arange(count) % identities
    noise = random.normal(size=(count, width)) * np.geomspace(2, 0.1, width)
    return random.normal(size=(identities, width))[labels] + noise, labels


def angle(a, b):
    return scipy.linalg.subspace_angles(a, b).max()


def test_pca_agrees_with_scikit_learn():
    points, _ = clusters(300, 20, 5)
    projection = pca(points, 4).projection
    assert angle(projection, PCA(4).fit(points).components_.T) < 1e-8
    np.testing.assert_allclose(projection.T @ projection, np.eye(4), atol=1e-8)


def test_lda_without_shrinkage_agrees_with_scikit_learn():
    points, labels = clusters(300, 20, 5)
    peer = LinearDiscriminantAnalysis().fit(points, labels)
    assert angle(lda(points, labels, 4, 1e-10).projection, peer.scalings_) < 1e-6


@pytest.mark.parametrize(
    ("count", "width", "identities"), [(40, 90, 8), (200, 12, 50), (90, 30, 3)]
)
def test_shrunk_lda_solves_its_eigenproblem(count, width, identities):
    points, labels = clusters(count, width, identities)
    centred = points - points.mean(axis=0)
    means = np.array([centred[labels == label].mean(axis=0) for label in labels])
    within = (centred - means).T @ (centred - means)
    within += 0.2 * np.sum(centred**2) / min(count, width) * np.eye(width)
    dimension = min(identities - 1, 6)
    found = lda(points, labels, dimension, 0.2).projection
    assert angle(found, scipy.linalg.eigh(means.T @ means, within)[1][:, -dimension:]) < 1e-6
    np.testing.assert_allclose(found.T @ within @ found, np.eye(dimension), atol=1e-8)
    assert lda(points, labels, 10, 0.2).projection.shape == (width, 10)


@pytest.mark.parametrize("supervised", [False, True])
def test_lpp_solves_its_eigenproblem(supervised):
    points, labels = clusters(150, 10, 30)
    labels = labels if supervised else None
    weights, centred = dense_weights(points, labels, 5), points - points.mean(axis=0)
    degree = np.diag(weights.sum(axis=1))
    expected = scipy.linalg.eigh(
        centred.T @ (degree - weights) @ centred, centred.T @ degree @ centred
    )
    assert angle(lpp(points, labels, 3, 1e-10).projection, expected[1][:, :3]) < 1e-6


def test_a_projection_in_16_bits_gives_nearly_the_same_vectors():
    random = np.random.default_rng(0)
    points, projection = random.normal(size=(2, 300, 300)).astype(np.float32)
    exact = EmbeddingTransform((), Subspace(points[0], projection * np.logspace(-3, 3, 300)))
    np.testing.assert_allclose(exact.rounded().subspace(points), exact.subspace(points), atol=1e-4)


@pytest.mark.parametrize("width", [5, 20, 70])
def test_ridge_regression_agrees_with_scikit_learn(width):
    rows, targets, probes = np.random.default_rng(0).normal(size=(3, 20, width))
    expected = Ridge(0.1, fit_intercept=False).fit(rows, targets).predict(probes)
    np.testing.assert_allclose(ridge_predict(rows, 0.1, targets, probes), expected, atol=1e-9)


def test_a_few_long_vectors_need_no_square_matrix(path):
    rng, labels = np.random.default_rng(0), np.arange(60) // 5
    vectors = rng.normal(size=(12, 16384))[labels] + rng.normal(size=(60, 16384))
    tracemalloc.start()
    try:
        with pyindex.build(pyindex.Samples(vectors, labels), path, kind="vector") as index:
            assert index.identify(vectors[7]).identity == "1"
        assert tracemalloc.get_traced_memory()[1] < 25 * vectors.nbytes
    finally:
        tracemalloc.stop()

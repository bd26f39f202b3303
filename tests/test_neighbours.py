import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pyindex import neighbours


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "SCORES_PER_BLOCK", 2000)


@pytest.mark.parametrize("count", [1, 5, 400])
def test_euclidean_neighbours_match_brute_force_far_from_the_origin(count):
    probes, points = 1e7 + np.random.default_rng(0).normal(size=(2, 300, 4))
    expected = cdist(probes, points).argsort()[:, :count]
    np.testing.assert_array_equal(neighbours.nearest_euclidean(probes, points, count), expected)


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("shape", [(100,), (100, 100)])
def test_excluded_points_are_never_found(count, shape):
    random = np.random.default_rng(0)
    (probes, points), excluded = random.normal(size=(2, 100, 4)), random.random(shape) < 0.5
    expected = np.where(excluded, np.inf, -probes @ points.T).argsort()[:, :count]
    rows, _ = neighbours.nearest(probes, points, count, excluded=excluded)
    np.testing.assert_array_equal(rows, expected)

import numpy as np
import pytest
from scipy.linalg import subspace_angles

from pyindex import grassmann
from pyindex.errors import PyIndexError

FORMULAS = {
    "arc": lambda angles: np.linalg.norm(angles),
    "projection": lambda angles: np.linalg.norm(np.sin(angles)),
    "binet-cauchy": lambda angles: np.sqrt(1 - np.prod(np.cos(angles) ** 2)),
}


def spans(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def at_angles(angles):
    """Two subspaces with these principal angles, in bases that do not show them."""
    size = len(angles)
    frame = np.linalg.qr(spans(2 * size + 1, 2 * size))[0]
    a = frame[:, :size]
    b = a * np.cos(angles) + frame[:, size:] * np.sin(angles)
    return a, b @ np.linalg.qr(spans(size, size, seed=1))[0]


@pytest.mark.parametrize(("n", "p", "q"), [(2, 1, 1), (9, 3, 5), (9, 5, 3), (120, 40, 40)])
def test_angles_and_distances_agree_with_scipy(n, p, q):
    a, b = spans(n, p), spans(n, q, seed=1)
    angles = subspace_angles(a, b)[::-1]
    np.testing.assert_allclose(grassmann.principal_angles(a, b), angles, atol=1e-10)
    for metric, formula in FORMULAS.items():
        assert grassmann.distance(a, b, metric) == pytest.approx(formula(angles))


@pytest.mark.parametrize("repeats", [1, 8])
def test_tiny_and_right_angles_keep_their_digits(repeats):
    angles = np.repeat([0, 1e-12, 1e-8, 0.7, np.pi / 2 - 1e-9, np.pi / 2], repeats)
    a, b = at_angles(angles)
    np.testing.assert_allclose(grassmann.principal_angles(a, b), angles, rtol=0, atol=1e-14)
    assert grassmann.pairwise_distances([a], [b])[0, 0] == pytest.approx(
        np.linalg.norm(angles), abs=1e-13
    )


@pytest.mark.parametrize("metric", FORMULAS)
def test_near_twins_are_not_rounded_together(metric):
    a, b = at_angles(np.array([3e-10, 4e-10]))
    assert grassmann.distance(a, b, metric) == pytest.approx(5e-10, rel=1e-4, abs=0)
    assert grassmann.pairwise_distances([a, b], metric=metric)[0, 1] == pytest.approx(
        5e-10, rel=1e-4, abs=0
    )


@pytest.mark.parametrize("metric", FORMULAS)
@pytest.mark.parametrize("other", [None, (11, 30, 9), (3, 30, 2)])
def test_pairwise_agrees_with_scipy(metric, other):
    a = spans(37, 30, 6)
    b = a if other is None else spans(*other, seed=1)
    expected = [[FORMULAS[metric](subspace_angles(x, y)) for y in b] for x in a]
    found = grassmann.pairwise_distances(a, None if other is None else b, metric)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_an_even_merge_is_the_geodesic_midpoint():
    a, b = spans(50, 20), spans(50, 20, seed=1)
    merged = grassmann.merge(a, b)
    np.testing.assert_allclose(merged.T @ merged, np.eye(20), atol=1e-12)
    for end in (a, b):
        np.testing.assert_allclose(subspace_angles(end, merged), subspace_angles(a, b) / 2)


def test_a_merge_leans_towards_the_heavier_subspace():
    angles = np.array([0, 0.2, np.pi / 2])
    a, b = at_angles(angles)
    expected = np.arctan2(np.sin(angles), 3 + np.cos(angles))
    merged = grassmann.merge(a, b, weights=(30, 10))
    np.testing.assert_allclose(grassmann.principal_angles(a, merged), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: grassmann.distance(np.ones((4, 2)), spans(4, 2)), "a: .*not independent"),
        (lambda: grassmann.distance(spans(4, 2), spans(5, 2)), "differ in their rows"),
        (lambda: grassmann.distance(spans(2, 4), spans(2, 4)), "n >= p"),
        (lambda: grassmann.distance(spans(4, 2), spans(4, 2) * np.nan), "b: holds NaN"),
        (lambda: grassmann.distance(spans(4, 2), spans(4, 2), "chord"), "chord"),
        (lambda: grassmann.merge(spans(4, 2), spans(4, 3)), "cannot merge"),
        (lambda: grassmann.merge(spans(4, 2), spans(4, 2), (0, 0)), "weights"),
    ],
)
def test_bad_arguments_are_refused(call, cause):
    with pytest.raises(PyIndexError, match=cause):
        call()

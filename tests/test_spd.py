import numpy as np
import pytest
import scipy.linalg
from pyriemann.geometry.base import expm as peer_expm
from pyriemann.geometry.base import logm as peer_logm
from pyriemann.geometry.distance import distance_logeuclid
from pyriemann.geometry.mean import mean_logeuclid
from scipy.stats import ortho_group

from pyindex import spd
from pyindex.errors import PyIndexError
from pyindex.kernels import native

SIZES = [1, 2, 3, 5, 14, 17, 32, 64, 93, 128, 150]


def covariances(count, size, seed=0):
    frames = np.random.default_rng(seed).normal(size=(count, size, 2 * size + 2))
    return frames @ frames.mT / size


def hard_matrices(size):
    """The kinds that break tridiagonal solvers, so that one register holds several of them."""
    rng = np.random.default_rng(size)
    half = size // 2

    def rotated(values):
        rotation = ortho_group.rvs(size, random_state=rng) if size > 1 else np.ones((1, 1))
        return (rotation * values) @ rotation.T

    blocks = covariances(1, size, 1)[0]
    blocks[:half, half:] = blocks[half:, :half] = 0
    nearly_split = blocks + 1e-17 * np.ones((size, size))
    shuffle = rng.permutation(size)
    wilkinson = np.diag(np.abs(np.arange(size) - half) + 3.0)
    wilkinson += np.eye(size, k=1) + np.eye(size, k=-1)
    return np.stack(
        [
            np.eye(size),
            np.diag(np.geomspace(1e-12, 1e12, size)),
            blocks,
            nearly_split,
            blocks[np.ix_(shuffle, shuffle)],
            rotated(1 + 1e-13 * rng.normal(size=size)),
            rotated(np.where(np.arange(size) < half, 1e-3, 5.0)),
            rotated(np.geomspace(1e-5, 1, size)),
            wilkinson,
            np.ones((size, size)) + 1e-3 * np.eye(size),
            covariances(1, size, 2)[0] * 1e-200,
            covariances(1, size, 3)[0] * 1e200,
            np.eye(size) + 1e-160 * np.ones((size, size)),
        ]
    )


@pytest.mark.parametrize("size", SIZES)
def test_log_agrees_with_pyriemann_on_hard_matrices_in_one_batch(size):
    stack = np.concatenate([hard_matrices(size), covariances(6, size)])
    np.testing.assert_allclose(spd.logm(stack), peer_logm(stack), rtol=0, atol=1e-9)


@pytest.mark.parametrize("size", [3, 14, 25, 40, 257])
def test_log_of_a_single_matrix_agrees_with_pyriemann(size):
    for matrix in hard_matrices(size):
        np.testing.assert_allclose(spd.logm(matrix), peer_logm(matrix), rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_exp_of_a_large_matrix_with_clustered_eigenvalues_agrees_with_scipy(seed):
    """Copies of one tridiagonal block, glued weakly, are the hard case of divide and conquer."""
    rng = np.random.default_rng(seed)
    block, copies = rng.integers(2, 22), rng.integers(13, 20)
    glue = rng.choice([-1, 1]) * 10.0 ** -rng.integers(0, 17)
    beside = np.tile([*rng.normal(size=block - 1), glue], copies)[:-1]
    diagonal = np.tile(rng.choice([-1, 0.5, 2], block), copies)
    matrix = np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)
    expected = scipy.linalg.expm(matrix)
    np.testing.assert_allclose(spd.expm(matrix), expected, atol=1e-12 * expected.max())


@pytest.mark.parametrize("corner", [0, 1])
def test_entries_whose_squares_underflow_do_no_harm(corner):
    rng = np.random.default_rng(1)
    for _ in range(300):
        beside = 10.0 ** -rng.uniform(0, 300, 69)
        matrix = np.diag(beside, 1) + np.diag(beside, -1)
        matrix[0, 0] = corner * beside.max()
        np.testing.assert_allclose(spd.expm(matrix), peer_expm(matrix), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("count", "size"), [(9, 6), (9, 24), (1, 40)])
def test_channels_in_very_different_units_keep_their_small_eigenvalues(count, size):
    rng = np.random.default_rng(0)
    units = rng.permutation(np.geomspace(1e-6, 1e3, size))
    plain = covariances(count, size)
    # log det S = trace log S, and scaling the channels moves the determinant by a known amount.
    expected = np.linalg.slogdet(plain)[1] + 2 * np.log(units).sum()
    traces = np.trace(spd.logm(plain * np.outer(units, units)), axis1=1, axis2=2)
    np.testing.assert_allclose(traces, expected, rtol=0, atol=1e-8)


def test_a_result_does_not_depend_on_its_neighbours_in_the_batch():
    stack = hard_matrices(14)
    np.testing.assert_array_equal(spd.logm(stack), [spd.logm(matrix) for matrix in stack])


def test_threads_change_nothing(monkeypatch):
    stack = covariances(3000, 14)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    alone = spd.logm(stack)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    np.testing.assert_array_equal(spd.logm(stack), alone)


@pytest.mark.parametrize("size", SIZES)
def test_exp_agrees_with_scipy_and_undoes_log(size):
    stack = covariances(9, size)
    logs = spd.logm(stack)
    np.testing.assert_allclose(spd.expm(logs), stack, atol=1e-11)
    np.testing.assert_allclose(spd.expm(-logs[0]), scipy.linalg.expm(-logs[0]), atol=1e-10)
    np.testing.assert_allclose(spd.expm(np.zeros((size, size))), np.eye(size))


def test_distance_and_mean_agree_with_pyriemann():
    a, b = covariances(7, 9), covariances(7, 9, seed=1)
    weights = np.arange(7.0)
    np.testing.assert_allclose(spd.distance(a, b), distance_logeuclid(a, b))
    np.testing.assert_allclose(spd.distance(a[0], b[0]), distance_logeuclid(a[0], b[0]))
    assert spd.distance(a[:, None], b).shape == (7, 7)
    np.testing.assert_allclose(spd.mean(a), mean_logeuclid(a))
    np.testing.assert_allclose(spd.mean(a, weights), mean_logeuclid(a, sample_weight=weights))


def test_product_obeys_the_group_laws():
    a, b, c = (covariances(5, 8, seed) for seed in range(3))
    close = {"rtol": 1e-9, "atol": 1e-10}
    np.testing.assert_allclose(spd.product(a, b), peer_expm(peer_logm(a) + peer_logm(b)), **close)
    np.testing.assert_allclose(
        spd.product(spd.product(a, b), c), spd.product(a, spd.product(c, b)), **close
    )
    np.testing.assert_allclose(spd.product(a, np.eye(8)), a, **close)
    np.testing.assert_allclose(spd.product(a[0], np.linalg.inv(a[0])), np.eye(8), **close)
    np.testing.assert_allclose(
        spd.distance(spd.product(a, c), spd.product(b, c)), spd.distance(a, b), **close
    )


@pytest.mark.parametrize("size", [12, 140])
def test_singular_covariances_and_rounding_are_accepted(size):
    frames = np.random.default_rng(0).normal(size=(8, size, 2)).astype(np.float32)
    stack = frames @ frames.mT
    stack[:, 0, 1] = np.nextafter(stack[:, 0, 1], np.inf)
    np.testing.assert_allclose(spd.expm(spd.logm(stack)), stack, atol=1e-4)


@pytest.mark.parametrize("size", [4, 140])
@pytest.mark.parametrize(
    ("where", "value", "cause"),
    [
        ((0, 1), np.nan, "NaN"),
        ((2, 2), np.inf, "NaN or infinity"),
        ((0, 1), 50, "not symmetric"),
        ((1, 1), -9, "negative eigenvalue"),
        ((slice(None),), 0, "all zeros"),
    ],
)
def test_a_bad_matrix_is_named_with_its_cause(size, where, value, cause):
    stack = covariances(12, size).reshape(2, 6, size, size)
    stack[1, 3][where] = value
    with pytest.raises(PyIndexError, match=rf"stack\[1, 3\].*{cause}"):
        spd.logm(stack)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: spd.logm(np.ones((3, 4))), "square"),
        (lambda: spd.logm([1.0]), "square"),
        (lambda: spd.logm(np.eye(2) * 1j), "real numbers"),
        (lambda: spd.logm([[1, 2], [3]]), "not an array"),
        (lambda: spd.expm(800 * np.eye(2)), "too large"),
        (lambda: spd.distance(np.eye(1), np.eye(3)), "do not pair up"),
        (lambda: spd.mean(np.zeros((0, 2, 2))), "N > 0"),
        (lambda: spd.mean(covariances(2, 2), [1, -1]), "weights"),
    ],
)
def test_bad_arguments_are_refused(call, cause):
    with pytest.raises(PyIndexError, match=cause):
        call()


def test_an_empty_stack_gives_an_empty_stack():
    assert spd.logm(np.zeros((0, 3, 3))).shape == (0, 3, 3)


@pytest.mark.parametrize(("count", "size"), [(200, 2), (200, 3), (50, 12), (1, 40), (2, 300)])
def test_rounding_does_not_move_the_log_of_a_singular_matrix(count, size):
    rng = np.random.default_rng(0)
    for rank in {1, max(1, size // 3), size - 1}:
        bases = np.linalg.qr(rng.normal(size=(count, size, size)))[0]
        values = np.r_[np.linspace(3, 1, rank), np.zeros(size - rank)]
        stack = bases * values @ bases.mT
        expected = bases * np.log(np.maximum(values, 3 * np.finfo(float).eps)) @ bases.mT
        np.testing.assert_allclose(spd.logm(stack), expected, atol=1e-7)
        assert spd.distance(stack, stack * (1 + 1e-15)).max() < 1e-7


@pytest.mark.parametrize("units", [1, np.repeat([1e-5, 1e-9], 10)], ids=["alike", "mixed"])
def test_a_singular_covariance_is_the_same_whatever_the_order_of_its_frames(units):
    frames = np.random.default_rng(0).normal(size=(5000, 20))
    frames[:, :10] -= frames[:, :10].mean(axis=1, keepdims=True)  # EEG's average reference.
    frames[:, 12] = 0
    frames *= units
    assert spd.distance(np.cov(frames.T), np.cov(frames[::-1].T)) < 1e-5
    # The small channels are not mistaken for rounding.
    quieter = frames / np.where(np.arange(20) == 15, np.e, 1)
    assert spd.distance(np.cov(frames.T), np.cov(quieter.T)) == pytest.approx(2, abs=0.05)


def test_a_channel_of_pure_rounding_leaves_the_others_alone():
    matrix = np.array([[2, 1, 1e-17], [1, 2, -1e-17], [1e-17, -1e-17, 1e-40]])
    np.testing.assert_allclose(spd.logm(matrix)[:2, :2], peer_logm(matrix[:2, :2]))


def test_a_decomposition_that_fails_raises_our_error():
    # The public functions refuse NaN, and no finite matrix is known to defeat the solvers.
    with pytest.raises(PyIndexError, match="did not converge"):
        native.principal_angles(np.full((4, 2), np.nan), np.eye(4, 2))


def test_packing_keeps_the_norm_and_can_be_undone():
    stack = covariances(6, 4).reshape(2, 3, 4, 4)
    expected = (stack * np.sqrt(2 - np.eye(4)))[..., *np.triu_indices(4)]
    np.testing.assert_allclose(spd.pack(stack), expected, rtol=1e-6)
    np.testing.assert_allclose(spd.unpack(expected), stack, rtol=1e-6)
    with pytest.raises(PyIndexError, match="rows: expected shape"):
        spd.unpack(np.ones((2, 4)))

import numpy as np
import pytest
from pyriemann.classification import MDM
from pyriemann.estimation import Covariances
from pyriemann.geometry.base import logm as peer_logm
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from pyindex import PyIndexError, spd
from pyindex.estimators import (
    AreaVote,
    LieLPP,
    MHTClassifier,
    QueryDrivenClassifier,
    SubspaceClassifier,
    neighbourhood_preserving_ratio,
)
from tests.learning.test_mht import families
from tests.test_spd import covariances

DIGITS, TRUTH = load_digits(return_X_y=True)


def digits_score(estimator):
    return estimator.fit(DIGITS[::3], TRUTH[::3]).score(DIGITS[1::6], TRUTH[1::6])


@pytest.mark.parametrize(
    "estimator",
    [
        MHTClassifier(),
        SubspaceClassifier(),
        QueryDrivenClassifier(max_neighbors=9),
        AreaVote(SubspaceClassifier()),
    ],
)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert len(results) > 40


def test_lie_lpp_works_between_pyriemanns_estimators_in_a_grid_search():
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    signals = random.normal(size=(90, 8, 100))
    signals[np.arange(90), labels] *= 2
    signals[:, 3:] *= random.lognormal(0, 1, size=(90, 5, 1))
    pipeline = make_pipeline(Covariances(), LieLPP(), MDM())
    search = GridSearchCV(pipeline, {"lielpp__n_components": [1, 3]}, cv=3).fit(signals, labels)
    assert search.best_params_ == {"lielpp__n_components": 3}
    assert search.best_score_ > make_pipeline(Covariances(), MDM()).fit(signals, labels).score(
        signals, labels
    )


def test_lie_lpp_maps_by_equation_13():
    stack = covariances(30, 6)
    fitted = LieLPP(3, supervised=False, centre=False, ridge=0).fit(stack)
    expected = spd.expm(fitted.components_.T @ spd.logm(stack) @ fitted.components_)
    np.testing.assert_allclose(fitted.transform(stack), expected, rtol=1e-3, atol=1e-4)
    with pytest.raises(PyIndexError, match="size 6"):
        fitted.transform(covariances(2, 5))
    with pytest.raises(PyIndexError, match="d <= 6"):
        LieLPP(7).fit(stack)


def test_the_neighbourhood_preserving_ratio_is_equation_27():
    before = covariances(60, 5)
    after = spd.logm(before)[:, 0]
    near = [
        np.argsort(distances)[:, 1:8]
        for distances in (spd.distance(before[:, None], before), cdist(after, after))
    ]
    shared = sum(len(set(a) & set(b)) for a, b in zip(*near, strict=True))
    assert neighbourhood_preserving_ratio(before, after, k=7) == pytest.approx(shared / (7 * 60))


def test_the_global_pca_model_is_scikit_learns():
    peer = make_pipeline(PCA(30, svd_solver="full"), KNeighborsClassifier(1))
    assert digits_score(SubspaceClassifier("pca", 30)) == digits_score(peer)


def test_the_mht_classifier_is_no_worse_than_nearest_neighbours_and_uses_local_models():
    assert (
        digits_score(MHTClassifier())
        >= digits_score(KNeighborsClassifier(1, metric="cosine")) - 0.003
    )
    (gallery, labels), (probes, truth) = families(True, seed=1), families(True, seed=2)
    search = GridSearchCV(MHTClassifier(), {"height": [0, 2]}, cv=3).fit(gallery[:, 0], labels)
    assert search.best_params_ == {"height": 2}
    assert np.mean(search.best_estimator_.answering_nodes(probes[:, 0]) != 6) > 0.7
    assert search.score(probes[:, 0], truth) > 0.8


def test_a_query_driven_model_beats_the_global_one_on_local_structure():
    (gallery, labels), (probes, truth) = families(True, seed=1), families(True, seed=2, shots=3)
    local = QueryDrivenClassifier("lda", 6, power=0.1, max_neighbors=180, shrinkage=0.01)
    scores = [
        e.fit(gallery[:, 0], labels).score(probes[:, 0], truth)
        for e in (local, SubspaceClassifier())
    ]
    assert scores[0] > scores[1] + 0.1


@pytest.mark.parametrize(
    ("model", "edges"),
    [
        ("pca", lambda labels: len(labels) * (len(labels) - 1) / 2),
        ("lda", lambda labels: sum(n * (n - 1) / 2 for n in np.bincount(labels))),
        ("lpp", lambda labels: 5 * len(labels)),
    ],
)
def test_a_neighbourhood_is_the_smallest_with_the_discriminant_power(model, edges):
    estimator = QueryDrivenClassifier(model, 8, power=4)
    assert digits_score(estimator) > 0.9
    for rows in estimator.neighbourhoods(DIGITS[1:20:3]):
        labels = TRUTH[::3][rows]
        assert 64 * 8 / edges(labels) <= 4 < 64 * 8 / edges(labels[:-1])


def test_areas_vote_by_their_accuracy():
    vote = AreaVote(SubspaceClassifier("pca"), areas=[np.s_[:8], np.s_[56:], np.s_[:]])
    assert digits_score(vote) > 0.95
    assert vote.weights_.argmax() == 2


CLASSIFIERS = [
    MHTClassifier(),
    SubspaceClassifier(),
    QueryDrivenClassifier(max_neighbors=9),
    AreaVote(SubspaceClassifier()),
]


def loud_channels(classes, seed):
    """Return covariances in which each class has its own loud channel, and their labels."""
    labels = np.arange(60) % classes
    signals = np.random.default_rng(seed).normal(size=(60, 6, 80))
    signals[np.arange(60), labels] *= 3
    return signals @ signals.mT / 80, labels


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_lie_lpp_feeds_a_classifier_whose_scores_agree_with_its_answers(classifier, classes):
    pipeline = make_pipeline(LieLPP(4), clone(classifier)).fit(*loud_channels(classes, 0))
    probes, truth = loud_channels(classes, 1)
    scores = pipeline.decision_function(probes)
    assert scores.shape == ((60,) if classes == 2 else (60, 4))
    assert np.isfinite(scores).all()
    best = scores > 0 if classes == 2 else scores.argmax(axis=1)
    np.testing.assert_array_equal(best, pipeline.predict(probes))
    assert np.mean(best == truth) > 0.9


def test_matrices_are_scored_by_log_euclidean_distance():
    (gallery, labels), (probes, _) = loud_channels(3, 0), loud_channels(3, 1)
    distances = cdist(*(peer_logm(s).reshape(60, -1) for s in (probes, gallery)), "sqeuclidean")
    expected = np.transpose([-distances[:, labels == label].min(axis=1) for label in range(3)])
    scores = SubspaceClassifier("pca", 21).fit(gallery, labels).decision_function(probes)
    np.testing.assert_allclose(scores, expected, rtol=1e-3)


def test_lie_lpp_takes_windows_as_matrices_or_as_packed_logs():
    frames = np.random.default_rng(0).normal(size=(300, 5)) * np.arange(1, 6)
    stack, rows = (f(frames, 20, 5, 1e-3) for f in (spd.window_covariances, spd.window_logs))
    expected = [np.cov(frames[i : i + 20].T, bias=True) for i in range(0, 281, 5)]
    np.testing.assert_allclose(stack, expected + 1e-3 * np.eye(5))
    fitted = LieLPP(3).fit(rows)
    np.testing.assert_allclose(fitted.transform_logs(rows), fitted.transform_logs(stack), atol=1e-3)
    for wrong in (rows[:, :-1], covariances(1, 6)[0]):
        with pytest.raises(PyIndexError, match="expected a stack"):
            LieLPP().fit(wrong)


def test_lie_lpp_maps_each_region_by_its_own_matrix():
    stack, labels = covariances(90, 5).reshape(30, 3, 5, 5), np.arange(30) % 2
    fitted, logs = LieLPP(2).fit(stack, labels), peer_logm(stack)
    expected = fitted.components_.mT @ (logs - logs.mean(axis=0)) @ fitted.components_
    np.testing.assert_allclose(fitted.transform_logs(stack), expected, atol=1e-4)
    assert SubspaceClassifier().fit(fitted.transform(stack), labels).n_features_in_ == 9
    with pytest.raises(PyIndexError, match="3 per sample"):
        fitted.transform(stack[:, 0])


def test_by_default_small_matrices_are_unchanged():
    stack = covariances(20, 32)
    np.testing.assert_allclose(LieLPP().fit_transform(stack), stack, atol=1e-5)
    assert LieLPP(centre=False).fit(stack).components_.shape == (32, 26)
    assert LieLPP().fit(covariances(20, 40)).components_.shape == (40, 32)

import numpy as np
import pytest
from pyriemann.classification import MDM
from pyriemann.estimation import Covariances
from scipy.spatial.distance import cdist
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
    "estimator", [MHTClassifier(), SubspaceClassifier(), QueryDrivenClassifier(max_neighbors=9)]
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

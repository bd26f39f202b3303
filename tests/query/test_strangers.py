from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import pyindex
from benchmarks import protocols
from benchmarks.accuracy import built, open_set
from benchmarks.protocols import accepted
from pyindex.learning.calibration.own_spread import Hull
from pyindex.learning.calibration.rule import Rule
from pyindex.learning.held_out import RANKS, HeldOut
from tests.subjects import QUICK, gallery, shot

STRANGERS = [shot(subject, 0) for subject in range(1000, 2000)]


@pytest.fixture
def fifty(path):
    with pyindex.build(gallery(50, 4), path, **QUICK, auto_refit=False) as index:
        yield index


@pytest.mark.parametrize(("rate", "identities"), [(0.01, 1), (0.05, 10), (0.01, 100), (0.01, 1000)])
def test_the_rule_gives_its_rate_on_a_known_distribution(rate, identities):
    random = np.random.default_rng(0)
    rows, z = np.arange(3000), random.exponential(0.1, (3000, 100))
    table = HeldOut.of(z, rows, 100 + rows, RANKS)
    rule = Rule.fit(table, table.scores, np.zeros(3000, bool), identities / 100)
    risks = rule.risk(-np.sort(-random.exponential(0.1, (10_000, identities)))[:, :2])
    assert np.mean(risks <= rate) == pytest.approx(rate, rel=0.5)
    assert np.mean(risks <= 0.2) <= 0.3


def test_distances_to_a_hull_are_those_of_ridge_regression():
    samples, probes = np.split(np.random.default_rng(0).normal(size=(9, 40)), [6])

    def distance(probe, samples):
        offsets = samples - samples.mean(axis=0)
        ridge = Ridge(0.3 * np.sum(offsets**2) / (len(samples) - 1), fit_intercept=False)
        target = probe - samples.mean(axis=0)
        return np.linalg.norm(target - ridge.fit(offsets.T, target).predict(offsets.T))

    hull = Hull.of(samples)
    np.testing.assert_allclose(hull.distances(probes), [distance(p, samples) for p in probes])
    held_out = [distance(samples[i], np.delete(samples, i, axis=0)) for i in range(6)]
    np.testing.assert_allclose(hull.held_out, held_out)


def test_the_rate_is_set_per_index_and_per_call(fifty):
    assert accepted(fifty.identify_many(STRANGERS)) <= 3
    assert 5 <= accepted(fifty.identify_many(STRANGERS, false_accept_rate=0.2)) <= 35
    fifty.configure(false_accept_rate=1)
    assert accepted(fifty.identify_many(STRANGERS)) == 100
    assert accepted(fifty.identify_many(STRANGERS, false_accept_rate=0.01)) <= 3


def test_the_rate_holds_after_tenfold_growth_and_under_a_filter(fifty):
    before = fifty.identify(shot(0, 9)).threshold
    low, high = fifty.info().model.false_accept_interval
    assert low < 0.01 < high
    fifty.add_many(gallery(500, 4)[200:])
    few = {"among": [f"s{subject}" for subject in range(5)]}
    assert (
        fifty.identify(shot(0, 9), **few).threshold < before < fifty.identify(shot(0, 9)).threshold
    )
    for filters in ({}, few):
        assert accepted(fifty.identify_many(STRANGERS, false_accept_rate=0.05, **filters)) <= 8


def test_verify_has_a_threshold_of_its_own(fifty):
    claims = [
        fifty.verify(item, f"s{n % 50}", false_accept_rate=0.05) for n, item in enumerate(STRANGERS)
    ]
    assert 1 <= protocols.percent(map(bool, claims)) <= 9
    true = fifty.verify(shot(3, 9), "s3")
    assert true
    assert true.threshold < fifty.identify(shot(3, 9)).threshold


def test_the_users_strangers_calibrate_a_tiny_gallery_and_outlast_a_refit(path):
    with pyindex.build(gallery(3, 6), path, **QUICK) as index:
        assert "too small to calibrate" in index.info().notes[0]
        index.calibrate(STRANGERS[:300])
        for _ in range(2):
            assert (index.info().model.strangers, index.info().notes) == (300, [])
            assert accepted(index.identify_many(STRANGERS[300:])) <= 3
            assert index.identify(shot(1, 9)).identity == "s1"
            index.refit()
        preview = index.refit(dry_run=True)
        assert preview.proposed.named == pytest.approx(preview.current.named)
        with pytest.raises(pyindex.InputError, match="too few"):
            index.calibrate(STRANGERS[:3] * 10)
        index.calibrate([])
        assert not index.info().model.calibrated


def test_several_probes_give_one_answer_at_the_same_rate(fifty):
    assert fifty.identify_together([shot(7, n) for n in (10, 11, 12)]).identity == "s7"
    bursts = [fifty.identify_together([shot(s, n) for n in range(3)]) for s in range(1000, 1400)]
    assert accepted(bursts) <= 2.5


def test_groups_are_held_out_whole(tmp_path):
    """Each sitting has a look of its own, so only its other samples can name a sample."""

    def estimate(name, grouped):
        samples = [
            pyindex.Sample(
                shot(10 * s + sitting, n), f"s{s}", group=str(sitting) if grouped else None
            )
            for s in range(10)
            for sitting in range(3)
            for n in range(4)
        ]
        with pyindex.build(samples, tmp_path / name, **QUICK | {"scoring": "nearest"}) as index:
            return index.info()

    assert estimate("a", grouped=False).model.accuracy > 0.9
    honest = estimate("b", grouped=True)
    assert honest.model.accuracy < 0.4
    assert "Expect many errors" in honest.notes[0]


@pytest.mark.usefixtures("data")
def test_real_strangers_are_turned_away():
    rows = []
    for split, first in product(protocols.splits("yaleb-5")[:2], (0, 1)):
        half = split.enrolling(split.identities[first::2])
        with built(half.gallery) as index:
            rows.append(list(open_set(index, half).values()))
    named, strangers = np.mean(rows, axis=0)
    assert named >= 75
    assert strangers <= 3

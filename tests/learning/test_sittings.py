import numpy as np
import pytest

import pyindex
from benchmarks.accuracy import built
from pyindex.learning.folds import sample_folds
from pyindex.learning.sittings import Sittings, near_copies

DAY = 86_400


def test_a_night_ends_a_sitting_and_folds_run_forward_in_time():
    random, labels = np.random.default_rng(0), np.arange(5).repeat(12)
    days = np.concatenate([random.permutation(np.arange(4).repeat(3)) for _ in range(5)])
    times = days * DAY + random.uniform(0, 3600, 60)
    sittings = Sittings.of(labels, np.zeros(60, int), times, np.arange(60))
    assert (sittings.are_known, sittings.counts(labels).tolist()) == (True, [4] * 5)
    folds = sample_folds(labels, sittings)
    assert [set(days[held]) for _, held in folds] == [{3}, {2}]
    assert all(days[fitted].max() < days[held].min() for fitted, held in folds)


def test_a_chain_of_near_samples_is_no_burst():
    line = np.linspace(0, 1, 30)[:, None]
    assert len(set(near_copies(line, np.zeros(30, int), are_sketches=False))) == 30


def test_bursts_with_no_groups_do_not_inflate_the_estimate():
    random, labels = np.random.default_rng(0), np.arange(60).repeat(4)
    centres = random.normal(size=(60, 32))
    shots, probes = (centres[labels] + 1.6 * random.normal(size=(240, 32)) for _ in range(2))
    bursts = shots.repeat(3, axis=0) + 0.05 * random.normal(size=(720, 32))
    with built(pyindex.Samples(bursts, labels.repeat(3)), kind="vector") as index:
        true = np.mean(index.rank(probes, 1).identities[:, 0] == labels.astype(str))
        model = index.info().model
    assert true < 0.9
    assert model.accuracy == pytest.approx(true - 0.05, abs=0.1)
    assert "another day" in model.caveat

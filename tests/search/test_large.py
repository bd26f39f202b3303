"""The approximate search, made to set in at a size that tests can afford."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import pyindex
from pyindex import Samples
from pyindex.arrays import unit_rows
from pyindex.learning.groups import GroupIndex
from pyindex.search import retrieval
from pyindex.search.nearest import ivf, table
from pyindex.search.prototypes import Prototypes
from pyindex.search.tuning import tuning_of

DIGITS = load_digits().data[:, :62]
DIGITS -= DIGITS.mean(axis=0)
PEOPLE, SHOTS = 2000, 6
# The scoring, the looks per identity, how far samples stray, and the rows searched per identity.
GALLERIES = {
    "means": ("mean", 1, 0.4, (1, 1)),
    "looks": (None, 2, 0.1, (1.9, 2.5)),
    "samples": ("nearest", 1, 0.8, (SHOTS, SHOTS)),
}


class Crowd:
    """A look is a sum of three digits, and a sample has a little of two others in it."""

    def __init__(self, scoring, looks, stray, searched):
        self.scoring, self.looks, self.stray, self.searched = scoring, looks, stray, searched

    def draw(self, people, seed):
        own = np.random.default_rng(0).integers(len(DIGITS), size=(2 * PEOPLE, self.looks, 3))
        digits = own[people, np.arange(len(people)) % self.looks]
        a, b = np.random.default_rng(seed).integers(len(DIGITS), size=(2, len(people)))
        return DIGITS[digits].sum(axis=1) + self.stray * (DIGITS[a] - DIGITS[b])

    def brute_force(self, index, probes, among=None):
        stored = [s for s in index.samples() if among is None or int(s.identity) in among]
        stored = index.export(s.key for s in stored)
        vectors, probes = index.embed(s.item for s in stored), index.embed(probes)
        labels = np.array([int(s.identity) for s in stored])
        if self.scoring != "nearest":
            # Looks are dealt in turn, and every batch of samples has a whole number of rounds.
            turns = np.array([int(s.key.split("-")[1]) for s in stored]) % self.looks
            groups, codes = np.unique(labels * self.looks + turns, return_inverse=True)
            sums = np.zeros((len(groups), vectors.shape[1]))
            np.add.at(sums, codes, vectors)
            labels, vectors = groups // self.looks, unit_rows(sums)
        return labels[(probes @ vectors.T).argmax(axis=1)]

    def agreement(self, index, people, among=None):
        probes = self.draw(people, 2)
        found = index.rank(probes, 3, among=among).identities.astype(int)
        assert all(len(set(row)) == 3 for row in found.tolist())
        return np.mean(found[:, 0] == self.brute_force(index, probes, among))


@pytest.fixture(scope="module", params=GALLERIES)
def large(request, tmp_path_factory):
    crowd, people = Crowd(*GALLERIES[request.param]), np.arange(PEOPLE * SHOTS) // SHOTS
    place = tmp_path_factory.mktemp("large") / "i.db"
    options = {"shrinkage": 0.3, "dimension": 64, "height": 0, "auto_refit": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "LARGEST_EXACT", 50_000)
        samples = Samples(crowd.draw(people, 1), people)
        with pyindex.build(
            samples, place, kind="vector", features="direction", scoring=crowd.scoring, **options
        ) as index:
            yield crowd, index


def test_it_searches_as_few_vectors_as_will_do(large):
    crowd, index = large
    searched = index._snapshots.current().gallery.searched
    assert crowd.searched[0] <= len(searched.live) / PEOPLE <= crowd.searched[1]
    assert index.info().model.settings["scoring"] == (crowd.scoring or "looks")
    assert searched.parameters.nprobe < 1 << 30


def test_it_agrees_with_brute_force_also_from_the_cache_and_under_a_filter(large, monkeypatch):
    crowd, index = large
    assert crowd.agreement(index, np.arange(PEOPLE)) >= 0.99
    assert crowd.agreement(index, np.arange(PEOPLE), among=range(0, PEOPLE, 2)) >= 0.99
    monkeypatch.delattr(ivf.Ivf, "coarse_to_fine")
    with pyindex.open(index.name) as reopened:
        probes = crowd.draw(np.arange(200), 2)
        assert reopened.identify_many(probes) == index.identify_many(probes)


def test_a_stored_sample_is_its_own_best_match(large):
    _, index = large
    for sample in index.export(s.key for s in index.samples()[::500]):
        found = index.search(sample.item, 8)
        assert found[0].sample == sample.key
        assert len({match.sample for match in found}) == 8
        assert index.identify(sample.item).matches[0].sample == sample.key


def test_a_process_with_no_cache_searches_as_the_model_says(large):
    crowd, index = large
    people, probes = np.arange(100).repeat(SHOTS), crowd.draw(np.arange(PEOPLE), 2)
    index.add_many(Samples(crowd.draw(people, 3), people))
    expected = tuning_of(index._snapshots.current().gallery), index.rank(probes, 1).identities
    Path(f"{index.name}.cache").unlink()
    with pyindex.open(index.name) as other:
        np.testing.assert_equal(tuning_of(other._snapshots.current().gallery), expected[0])
        assert np.mean(other.rank(probes, 1).identities == expected[1]) > 0.998


def test_threads_query_during_writes(large):
    crowd, index = large
    people, finished = np.arange(1000, 1100), threading.Event()
    probes = crowd.draw(people, 2)
    before = index.rank(probes, 1).identities

    def ask():
        agreements = []
        while not finished.is_set():
            agreements.append(np.mean(index.rank(probes, 1).identities == before))
        return min(agreements)

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(ask) for _ in range(3)]
        try:
            for first in range(3600, 4000, 100):  # Enough to extend the inverted lists.
                newcomers = np.arange(first, first + 100).repeat(SHOTS)
                keys = index.add_many(Samples(crowd.draw(newcomers, first), newcomers))
                index.remove(*keys[:SHOTS])
        finally:
            finished.set()
    assert min(reader.result() for reader in readers) >= 0.85


def test_it_agrees_after_many_adds_and_removals(large):
    crowd, index = large
    index.remove_identity(*map(str, range(500)))
    for first in range(PEOPLE, PEOPLE + 1200, 400):
        people = np.arange(first, first + 400).repeat(2)
        index.add_many(Samples(crowd.draw(people, first), people))
        assert crowd.agreement(index, np.arange(500, first + 400)) >= 0.99
    assert index.rank(crowd.draw(np.arange(500), 2)).identities.astype(int).min() >= 500
    assert len(index.search(crowd.draw([0], 2)[0], 10**6)) == len(index)


def test_identities_with_thousands_of_samples_each_are_all_ranked(tmp_path, monkeypatch):
    random, labels = np.random.default_rng(0), np.arange(9000) % 3
    vectors = np.eye(8)[labels] + 0.02 * random.normal(size=(len(labels), 8))
    options = {"features": "direction", "shrinkage": np.inf, "scoring": "nearest"}
    monkeypatch.setattr(retrieval, "ALL_SCORED", 0)
    with pyindex.build(
        Samples(vectors, labels), tmp_path / "i.db", kind="vector", **options
    ) as index:
        matches = index.identify([0.4, 0, 1, 0, 0, 0, 0, 0], k=3).matches
    assert [match.identity for match in matches] == ["2", "0", "1"]


def test_prototypes_are_not_used_where_the_nearest_sample_knows_better():
    """Each identity's samples lie at two ends of a line, and pairs of lines cross midway."""
    random = np.random.default_rng(0)
    centres = unit_rows(random.normal(size=(1000, 1, 32))).repeat(2, axis=1).reshape(-1, 1, 32)
    strides = 0.03 * random.normal(size=(2000, 1, 32))
    vectors = centres + strides * np.tile([1, -1], 3)[:, None]
    vectors = unit_rows(vectors + 1e-3 * random.normal(size=vectors.shape)).astype(np.float32)
    samples = table.VectorTable(vectors.reshape(-1, 32), np.arange(12_000) // 6)
    means = Prototypes.of(samples.vectors, GroupIndex.of(samples.labels))
    assert not means._rank_as_well(samples, samples.random_rows(1000))

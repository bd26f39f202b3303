"""The approximate search, made to set in at a size that tests can afford."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import pyindex
from pyindex import Samples
from pyindex.retrieval import ivf, table

DIGITS = load_digits().data
PEOPLE, SHOTS = 3000, 4


def looks(people, seed):
    """An identity is a sum of three digits, and a sample has a little of two others in it."""
    own = np.random.default_rng(0).integers(len(DIGITS), size=(2 * PEOPLE, 3))[people]
    stray = np.random.default_rng(seed).integers(len(DIGITS), size=(2, len(people)))
    return (DIGITS[own].sum(axis=1) + 0.4 * (DIGITS[stray[0]] - DIGITS[stray[1]]))[:, :62]


@pytest.fixture(scope="module", params=["mean", "nearest"])
def large(request, tmp_path_factory):
    people, place = np.arange(PEOPLE * SHOTS) // SHOTS, tmp_path_factory.mktemp("large") / "i.db"
    options = {
        "scoring": request.param,
        "shrinkage": 0.3,
        "dimension": 64,
        "height": 0,
        "auto_refit": False,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "LARGEST_EXACT", 50_000)
        with pyindex.build(
            Samples(looks(people, 1), people), place, kind="vector", features="direction", **options
        ) as index:
            yield index


def agreement(index, people, monkeypatch, **filters):
    probes, calls = looks(people, 2), []
    search = ivf.Ivf.search
    with monkeypatch.context() as patch:
        patch.setattr(ivf.Ivf, "search", lambda *args: calls.append(1) or search(*args))
        found = index.rank(probes, 3, **filters).identities
        assert calls
        patch.setattr(table.Table, "_approximately", lambda self, _, p, k: self._exactly(p, k))
        exact = index.rank(probes, 3, **filters).identities
    assert all(len(set(row)) == 3 for row in found.tolist())
    return np.mean(found[:, 0] == exact[:, 0])


def test_it_agrees_with_exhaustive_scoring_also_from_the_cache_and_under_a_filter(
    large, monkeypatch
):
    assert agreement(large, np.arange(PEOPLE), monkeypatch) >= 0.99
    assert agreement(large, np.arange(PEOPLE), monkeypatch, among=range(0, PEOPLE, 2)) >= 0.99
    monkeypatch.delattr(ivf.Ivf, "build")
    with pyindex.open(large.name) as reopened:
        probes = looks(np.arange(200), 2)
        assert reopened.identify_many(probes) == large.identify_many(probes)


def test_it_agrees_after_many_adds_and_removals(large, monkeypatch):
    large.remove_identity(*map(str, range(500)))
    for first in range(PEOPLE, PEOPLE + 1200, 400):
        people = np.arange(first, first + 400).repeat(2)
        large.add_many(Samples(looks(people, first), people))
        assert agreement(large, np.arange(500, first + 400), monkeypatch) >= 0.99
    assert large.rank(looks(np.arange(500), 2)).identities.astype(int).min() >= 500
    assert len(large.search(looks([0], 2)[0], 10**6)) == len(large)

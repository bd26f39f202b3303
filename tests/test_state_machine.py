"""Random histories of an index, against a plain dictionary."""

import shutil

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import pyindex
from pyindex.index import replica
from pyindex.store.location import Location
from tests.subjects import QUICK, contents, save, shot

names = st.sampled_from("abcde")
picks = st.integers(0, 100)
filled = precondition(lambda self: self.truth)


class History(RuleBasedStateMachine):
    def __init__(self, place, corpus):
        super().__init__()
        shutil.rmtree(corpus, ignore_errors=True)
        self.place, self.corpus = place, corpus
        self.index = pyindex.create(place, overwrite=True, **QUICK)
        self.watcher = pyindex.open(place)
        self.truth = {}  # key -> (identity, picture)
        self.files, self.heirs, self.pictures = {}, {}, 0

    def teardown(self):
        try:
            assert self.index.check() == pyindex.CheckReport([], [])
        finally:
            self.index.close()
            self.watcher.close()

    def new_picture(self):
        self.pictures += 1
        return self.pictures

    def identities(self):
        return sorted({identity for identity, _ in self.truth.values()})

    def forget(self, keys):
        self.truth = {key: value for key, value in self.truth.items() if key not in keys}
        self.heirs = {old: new for old, new in self.heirs.items() if new in self.identities()}

    def relabel(self, old, new):
        self.truth = {k: (new if name == old else name, p) for k, (name, p) in self.truth.items()}
        self.heirs = {name: new if heir == old else heir for name, heir in self.heirs.items()}
        self.heirs.setdefault(old, new)

    @rule(added=st.lists(names, min_size=1, max_size=4))
    def add(self, added):
        pairs = [(name, self.new_picture()) for name in added]
        keys = self.index.add_many(
            pyindex.Sample(shot(picture, 0), name) for name, picture in pairs
        )
        self.truth |= dict(zip(keys, pairs, strict=True))

    @filled
    @rule(pick=picks)
    def remove(self, pick):
        key = sorted(self.truth)[pick % len(self.truth)]
        self.index.remove(key)
        self.forget([key])

    @filled
    @rule(pick=picks)
    def remove_identity(self, pick):
        name = self.identities()[pick % len(self.identities())]
        self.index.remove_identity(name)
        self.forget([key for key, value in self.truth.items() if value[0] == name])

    @filled
    @rule(pick=picks, new=names)
    def rename_or_merge(self, pick, new):
        old = self.identities()[pick % len(self.identities())]
        if old != new:
            (self.index.merge if new in self.identities() else self.index.rename)(old, new)
            self.relabel(old, new)

    @rule(folder=names, number=st.integers(0, 1), drop=st.booleans())
    def edit_corpus_and_sync(self, folder, number, drop):
        if drop and self.files:
            (self.corpus / (gone := min(self.files))).unlink()
            del self.files[gone]
        self.files[key := f"{folder}/{number}.png"] = picture = self.new_picture()
        save(self.corpus / key, shot(picture, 0))
        self.index.sync(self.corpus)
        for key, picture in self.files.items():
            name = self.truth[key][0] if key in self.truth else self.heirs.get(key[0], key[0])
            self.truth[key] = name, picture
        self.forget([key for key in self.truth if "/" in key and key not in self.files])

    @rule()
    def refit(self):
        self.index.refit()

    @rule(drop_cache=st.booleans())
    def reopen(self, drop_cache):
        self.index.close()
        if drop_cache:
            replica.discard_cache(Location.of(self.place))
        self.index = pyindex.open(self.place)

    @invariant()
    def every_connection_agrees_with_the_dictionary(self):
        for index in (self.index, self.watcher):
            assert contents(index) == {key: name for key, (name, _) in self.truth.items()}
            assert (len(index), list(index.identities())) == (len(self.truth), self.identities())
            answers = index.identify_many([shot(p, 0) for _, p in self.truth.values()], k=9)
            for (key, (name, _)), answer in zip(self.truth.items(), answers, strict=True):
                assert answer.matches[0] == pyindex.Match(name, pytest.approx(1, abs=1e-3), key)
                assert sorted(match.identity for match in answer.matches) == self.identities()


def test_any_history_matches_a_dictionary(place, tmp_path, monkeypatch):
    monkeypatch.setattr(replica, "SMALLEST_CACHED", 1)
    quick = settings(
        max_examples=15,
        stateful_step_count=20,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: History(place, tmp_path / "corpus"), settings=quick)

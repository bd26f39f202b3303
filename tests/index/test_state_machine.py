"""Random histories of an index, against a plain dictionary.

Each sync here prunes. Samples that outlive their files are in `tests.ingest.test_folder_machine`.
"""

import shutil
from dataclasses import dataclass, replace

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
from pyindex.search import snapshots
from pyindex.store.location import Location
from tests.subjects import QUICK, contents, save, shot

names = st.sampled_from("abcde")
corpora = st.integers(0, 1)
paths = st.builds("{}/{}.png".format, names, st.integers(0, 1))
picks = st.integers(0, 100)
filled = precondition(lambda self: self.truth)


@dataclass(frozen=True)
class Enrolled:
    identity: str
    picture: int
    corpus: int | None = None
    path: str | None = None
    """In its corpus. Its first letter is the name of its folder."""


class History(RuleBasedStateMachine):
    def __init__(self, place, folder):
        super().__init__()
        shutil.rmtree(folder, ignore_errors=True)
        self.place, self.folder = place, folder
        self.index = pyindex.create(place, overwrite=True, **QUICK)
        self.watcher = pyindex.open(place)
        self.truth = {}  # key -> Enrolled
        self.files = [{}, {}]  # For each corpus, path -> picture.
        self.aliases = {}  # (corpus, name) -> identity
        self.pictures, self.last_merge = 0, {}
        self.unlabelled = {}  # key -> picture
        self.removed = set()  # pictures

    def teardown(self):
        try:
            grouped = [key for cluster in self.index.clusters() for key in cluster.keys]
            doubted = [key for key, a in self.index.suggestions().items() if a.status != "known"]
            assert sorted(grouped) == sorted(doubted)
            assert self.index.check() == pyindex.CheckReport([], [])
        finally:
            self.index.close()
            self.watcher.close()

    def new_picture(self):
        self.pictures += 1
        return self.pictures

    def identities(self):
        return sorted({sample.identity for sample in self.truth.values()})

    def forget(self, keys=()):
        self.removed |= {self.truth[key].picture for key in keys}
        self.truth = {key: sample for key, sample in self.truth.items() if key not in keys}
        corpora = {sample.corpus for sample in self.truth.values()}
        self.aliases = {
            alias: name
            for alias, name in self.aliases.items()
            if name in self.identities() and alias[0] in corpora
        }

    def give_name(self, name):
        if name not in self.identities():
            self.aliases = {alias: to for alias, to in self.aliases.items() if alias[1] != name}

    @rule(added=st.lists(names, min_size=1, max_size=4))
    def add(self, added):
        new = [Enrolled(name, self.new_picture()) for name in added]
        keys = self.index.add_many(pyindex.Sample(shot(s.picture, 0), s.identity) for s in new)
        for name in added:
            self.give_name(name)
        self.truth |= dict(zip(keys, new, strict=True))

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
        self.forget([key for key, sample in self.truth.items() if sample.identity == name])

    @filled
    @rule(pick=picks, new=names)
    def rename_or_merge(self, pick, new):
        old = self.identities()[pick % len(self.identities())]
        if old == new:
            return
        theirs = {key: sample for key, sample in self.truth.items() if sample.identity == old}
        if new in self.identities():
            self.index.merge(old, new)
            self.last_merge = {sample.picture: old for sample in theirs.values()}
        else:
            self.index.rename(old, new)
        self.aliases = {alias: new if to == old else to for alias, to in self.aliases.items()}
        for sample in theirs.values():
            if sample.path and sample.path[0] == old:
                self.aliases.setdefault((sample.corpus, old), new)
        self.give_name(new)
        self.truth |= {key: replace(sample, identity=new) for key, sample in theirs.items()}

    @precondition(lambda self: self.last_merge)
    @rule()
    def undo_the_last_merge(self):
        for key, sample in self.truth.copy().items():
            if name := self.last_merge.pop(sample.picture, None):
                self.index.update(key, identity=name)
                self.give_name(name)
                self.truth[key] = replace(sample, identity=name)
                self.forget()

    @rule(corpus=corpora, path=paths, drop=st.booleans())
    def write_a_file_and_sync(self, corpus, path, drop):
        files = self.files[corpus]
        if drop and files:
            del files[min(files)]
        files[path] = self.new_picture()
        self.sync(corpus)

    @precondition(lambda self: any(self.files))
    @rule(corpus=corpora, pick=picks, path=paths, swap=st.booleans())
    def move_a_file_and_sync(self, corpus, pick, path, swap):
        corpus = corpus if self.files[corpus] else 1 - corpus
        files = self.files[corpus]
        picture = files.pop(origin := sorted(files)[pick % len(files)])
        if swap and path in files:
            files[origin] = files[path]
        files[path] = picture
        self.sync(corpus)

    def sync(self, corpus):
        folder, files = self.folder / str(corpus), self.files[corpus]
        shutil.rmtree(folder, ignore_errors=True)
        for path, picture in files.items():
            save(folder / path, shot(picture, 0))
        self.index.sync(folder, prune=True)

        def meaning(path):
            return self.aliases.get((corpus, path[0]), path[0])

        names = set(self.identities())
        barred = {meaning(path) for path, p in files.items() if p in self.removed} - names
        old = [self.truth.pop(k) for k, s in self.truth.copy().items() if s.corpus == corpus]
        for path, picture in files.items():
            before = next((s for s in old if s.picture == picture), None)
            if picture in self.removed or (meaning(path) in barred and not before):
                continue
            stays = before and meaning(path) in {meaning(before.path), *barred}
            key = self.index.search(shot(picture, 0), 1)[0].sample
            assert key.partition("~")[0] == path
            identity = before.identity if stays else meaning(path)
            self.truth[key] = Enrolled(identity, picture, corpus, path)
        self.forget()

    @rule(count=st.integers(1, 3))
    def scan(self, count):
        pictures = [self.new_picture() for _ in range(count)]
        keys = self.index.scan([shot(picture, 0) for picture in pictures]).added
        self.unlabelled |= dict(zip(keys, pictures, strict=True))

    @precondition(lambda self: self.unlabelled)
    @rule(pick=picks, name=names, regret=st.booleans())
    def label(self, pick, name, regret):
        keys = sorted(self.unlabelled)[pick % len(self.unlabelled) :]
        self.index.label(keys, name)
        if regret:
            assert sorted(self.index.undo().keys) == keys
        else:
            self.give_name(name)
            self.truth |= {key: Enrolled(name, self.unlabelled.pop(key)) for key in keys}

    @precondition(lambda self: any(sample.corpus is None for sample in self.truth.values()))
    @rule(pick=picks)
    def take_a_label_off(self, pick):
        keys = sorted(key for key, sample in self.truth.items() if sample.corpus is None)
        self.index.label([key := keys[pick % len(keys)]], None)
        self.unlabelled[key], name = self.truth[key].picture, self.truth[key].identity
        self.forget([key])
        assert name not in [match.identity for match in self.watcher.suggestions()[key].matches]

    @rule()
    def refit(self):
        self.index.refit()

    @rule(drop_cache=st.booleans())
    def reopen(self, drop_cache):
        self.index.close()
        if drop_cache:
            snapshots.erase_local_copies(Location.of(self.place))
        self.index = pyindex.open(self.place)

    @invariant()
    def every_connection_agrees_with_the_dictionary(self):
        for index in (self.index, self.watcher):
            assert contents(index) == {key: sample.identity for key, sample in self.truth.items()}
            assert (len(index), list(index.identities())) == (len(self.truth), self.identities())
            assert {sample.key for sample in index.unlabelled()} == set(self.unlabelled)
            aliases = {(int(a.corpus[-1]), a.name): a.identity for a in index.info().aliases}
            assert aliases == self.aliases
            answers = index.identify_many([shot(s.picture, 0) for s in self.truth.values()], k=9)
            for (key, sample), answer in zip(self.truth.items(), answers, strict=True):
                perfect = pytest.approx(1, abs=1e-3)
                assert answer.matches[0] == pyindex.Match(sample.identity, perfect, key)
                assert sorted(match.identity for match in answer.matches) == self.identities()


def test_any_history_matches_a_dictionary(place, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "SMALLEST_CACHED", 1)
    quick = settings(
        max_examples=15,
        stateful_step_count=30,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: History(place, tmp_path / "corpus"), settings=quick)

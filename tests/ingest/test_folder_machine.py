"""Random histories of real folders and their index, against `folder_model`.

PYINDEX_TEST_SEEDS=100:200 runs those seeds instead of the first few. A failure lists its steps.
"""

import os
import random
import shutil
from pathlib import Path

import pytest

import pyindex
from tests.ingest.folder_model import CORPUS, Entry, Model, subfolder
from tests.ingest.pictures import RENDITIONS, File, stored_pictures
from tests.subjects import QUICK

STEPS = 120
PICTURES = 12
TURNABLE = range(0, PICTURES, 3)
"""These are never added by hand, as a turned file beside such an original is a second sample."""
FOLDERS = ("card", "album", CORPUS)
NAMES = "abcd"
WEIGHTS = {
    "appear": 8,
    "vanish": 3,
    "come_back": 3,
    "move": 6,
    "copy": 4,
    "tag": 2,
    "convert": 3,
    "turn": 2,
    "look": 18,
    "add": 1,
    "label": 4,
    "unlabel": 2,
    "accept": 1,
    "reject": 2,
    "rename": 1,
    "merge": 2,
    "remove": 1,
    "undo": 5,
}


class Machine:
    def __init__(self, index, watcher, root, seed):
        self.index, self.watcher, self.root = index, watcher, root
        self.random, self.model = random.Random(seed), Model()
        self.stored = {}  # picture -> StoredSample
        self.away, self.log = [], []

    def step(self):
        (action,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        getattr(self, action)()

    def some(self, items, most=1):
        items = sorted(items)
        return self.random.sample(items, min(len(items), self.random.randint(1, most)))

    # The files

    def any_place(self):
        """Places are few, so that pictures often overwrite each other."""
        choose = self.random.choice
        return choose(FOLDERS), f"{choose(NAMES)}/{choose('12')}.png"

    def put(self, changes):
        """Write or delete files, unless the rules would make two samples of one picture."""
        disk = {place: file for place, file in (self.model.disk | changes).items() if file}
        for picture in {file.picture for place, file in disk.items() if place[0] == CORPUS}:
            own = {place: file for place, file in disk.items() if file.picture == picture}
            names = {subfolder(place) for place in own if place[0] == CORPUS}
            if len(names) > 1 or len({file.turns for file in own.values()}) > 1:
                return
        self.log.append(f"files {changes}")
        self.model.disk = disk
        for place, file in changes.items():
            path = self.root.joinpath(*place)
            path.unlink(missing_ok=True)
            if file:
                file.write(path)

    def any_file(self):
        return self.some(self.model.disk.items())

    def appear(self):
        self.put({self.any_place(): File(self.random.randrange(PICTURES))})

    def vanish(self):
        files = self.some(self.model.disk.items(), 3)
        self.away.append(dict(files))
        self.put({place: None for place, _ in files})

    def come_back(self):
        if self.away:
            self.put(self.away.pop())

    def move(self):
        for place, file in self.any_file():
            target = self.any_place()
            swapped = self.model.disk.get(target) if self.random.random() < 0.5 else None
            self.put({place: swapped, target: file})

    def copy(self):
        for _, file in self.any_file():
            self.put({self.any_place(): file})

    def rewrite(self, place, file):
        """Save a new version over a file, beside it, or elsewhere in its stead."""
        target = self.any_place()
        self.put(self.random.choice([{place: file}, {target: file}, {place: None, target: file}]))

    def tag(self):
        for place, file in self.any_file():
            self.rewrite(place, file._replace(tag=file.tag + 1))

    def convert(self):
        for place, file in self.any_file():
            self.rewrite(place, file._replace(rendition=self.random.choice(RENDITIONS)))

    def turn(self):
        for place, file in self.some(
            x for x in self.model.disk.items() if x[1].picture in TURNABLE
        ):
            self.rewrite(place, file._replace(turns=(file.turns + 1) % 4))

    # The commands

    def call(self, method, *arguments, **options):
        self.log.append(f"{method} {arguments} {options}")
        return getattr(self.index, method)(*arguments, **options)

    def look(self):
        model, folder, prune = self.model, self.random.choice(FOLDERS), self.random.random() < 0.1
        here = {at[1]: file.picture for at, file in model.disk.items() if at[0] == folder}
        if not here:  # An empty folder is refused, as it may be a drive that is not mounted.
            return
        path, old = self.root / folder, self.stored
        aliases = {alias.name: alias.identity for alias in self.index.info().aliases}
        at_home = {picture for picture, sample in old.items() if sample.corpus == str(path)}
        changes = self.call("sync" if folder == CORPUS else "scan", path, prune=prune)
        excluded = model.look(folder, prune, aliases, at_home)
        self.verify(has_deleted=bool(old.keys() - model.samples.keys()), on_purpose=prune)

        new = self.stored
        assert (set(changes.excluded), changes.skipped) == (excluded, [])
        arrived = {new[picture].key for picture in new.keys() - old.keys()}
        left = {old[picture].key for picture in old.keys() - new.keys()}
        assert set(changes.added) <= arrived <= {*changes.added, *changes.replaced}
        assert set(changes.removed) <= left <= {*changes.removed, *changes.replaced}
        keys = [(old[picture].key, new[picture].key) for picture in old.keys() & new.keys()]
        assert changes.moved == {was: now for was, now in keys if was != now}
        assert set(changes.missing) <= {sample.key for sample in new.values() if sample.missing}
        for picture, sample in new.items():
            if sample.corpus == str(path) and not sample.missing:
                assert here.get(str(Path(sample.source).relative_to(path))) == picture
                assert sample.key.startswith("hand") or here[sample.key.split("~")[0]] == picture
                if not sample.key.startswith("hand") and "~" not in sample.key:
                    assert path / sample.key == Path(sample.source)
        # The corpus's last name for a sample is forgotten once the sample is at home elsewhere.
        for picture, sample in model.samples.items():
            is_listed = any(place[0] == CORPUS for place in sample.files)
            if not is_listed and new[picture].corpus != str(self.root / CORPUS):
                sample.listed_as = None

    def any_name(self):
        return self.random.choice(sorted({*NAMES, *self.model.identities()}))

    def pictures(self, labelled):
        return [n for n, sample in self.model.samples.items() if bool(sample.label) == labelled]

    def keys(self, pictures):
        return [self.stored[picture].key for picture in pictures]

    def edited(self, edit, labels, rejections=()):
        samples = self.model.samples
        labels = {samples[picture]: name for picture, name in labels.items()}
        self.model.edit(edit and edit.id, labels, [(samples[n], name) for n, name in rejections])
        self.verify()

    def add(self):
        for picture in self.some(set(range(PICTURES)) - {*TURNABLE, *self.pictures(True)}):
            name, path = self.any_name(), File(picture).write(self.root / f"hand-{picture}.png")
            key = None if picture in self.stored else path.name
            self.call("add", path, name, key=key)
            self.model.add(picture, name)
            self.verify()

    def label(self):
        if chosen := self.some(self.model.samples, 3):
            name, odd = self.any_name(), self.some(set(self.pictures(False)) - set(chosen))
            odd = odd if self.random.random() < 0.3 else []
            seen = pyindex.Expected({self.stored[n].key: self.stored[n].identity for n in chosen})
            edit = self.call(
                "label", self.keys(chosen), name, rejecting=self.keys(odd), expect=seen
            )
            self.edited(edit, dict.fromkeys(chosen, name), [(picture, name) for picture in odd])

    def unlabel(self):
        if chosen := self.some(self.pictures(True), 2):
            rejections = [(picture, self.model.samples[picture].label) for picture in chosen]
            edit = self.call("label", self.keys(chosen), None)
            self.edited(edit, dict.fromkeys(chosen), rejections)

    def accept(self):
        model = self.model
        labels = {
            picture: name
            for picture in self.some(self.pictures(False), 3)
            for name in self.some(model.identities() - model.rejected(model.samples[picture]))
        }
        edit = self.call("accept", dict(zip(self.keys(labels), labels.values(), strict=True)))
        self.edited(edit, labels)

    def reject(self):
        for name in self.some(self.model.identities()):
            chosen = self.some(self.pictures(False), 2)
            edit = self.call("reject", self.keys(chosen), name)
            self.edited(edit, {}, [(picture, name) for picture in chosen])

    def rename(self):
        for old in self.some(self.model.identities()):
            self.call("rename", old, new := f"name-{len(self.log)}")
            self.model.rename(old, new)
            self.model.history[self.index.history()[0].id] = Entry({}, set(), set(), {old, new})
            self.verify()

    def merge(self):
        if len(names := sorted(self.model.identities())) > 1:
            old, new = self.random.sample(names, 2)
            self.call("merge", old, new)
            self.model.merge(self.index.history()[0].id, old, new)
            self.verify()

    def remove(self):
        samples = dict(self.model.samples)
        for picture in self.some(samples):
            if (name := samples[picture].label) and self.random.random() < 0.4:
                chosen = [n for n, sample in samples.items() if sample.label == name]
                self.call("remove_identity", name)
            else:
                self.call("remove", *self.keys(chosen := [picture]))
            self.model.remove(chosen)
            assert self.index.history()[0].removed == len(chosen)
            self.verify(has_deleted=True, on_purpose=True)

    def undo(self):
        model = self.model
        if not model.history:
            with pytest.raises(pyindex.NotFoundError):
                self.call("undo")
            return
        (edit,) = [edit for edit in self.index.history() if edit.id == max(model.history)]
        try:
            assert self.call("undo").id == edit.id
        except pyindex.ConflictError:  # A sync or an add has given the retired name to another.
            assert edit.previous in model.identities()
        else:
            if edit.action == "rename":
                model.rename(edit.identity, edit.previous)
            model.undo(edit.id)
        self.verify()

    # What must hold after each command

    def verify(self, has_deleted=False, on_purpose=False):
        model = self.model
        self.stored = stored = stored_pictures(self.index, PICTURES)
        found = {picture: (sample.identity, sample.missing) for picture, sample in stored.items()}
        assert found == {n: (each.label, each.is_missing) for n, each in model.samples.items()}
        self.verify_history(has_deleted, on_purpose)
        labelled = self.pictures(True)
        for index in (self.index, self.watcher):
            assert index.samples() + index.unlabelled() == list(stored.values())
            assert set(index.identities()) == model.identities()
            suggestions = index.suggestions(k=99)
            for picture in self.pictures(False):
                suggested = {match.identity for match in suggestions[stored[picture].key].matches}
                assert suggested == model.identities() - model.rejected(model.samples[picture])
        for picture in self.some(labelled):
            probe = self.index.get(stored[picture].key).thumbnail
            ours, theirs = (index.search(probe, 99) for index in (self.index, self.watcher))
            assert ours == theirs
            assert {(match.sample, match.identity) for match in ours} == {
                (stored[n].key, stored[n].identity) for n in labelled
            }

    def verify_history(self, has_deleted, on_purpose):
        """The history loses only what concerns a deleted sample, or a removed identity."""
        model = self.model
        edits = {e.id: e for e in self.watcher.history() if not (e.undone or e.removed)}
        assert edits.keys() <= model.history.keys()
        keys = {sample: self.stored[picture].key for picture, sample in model.samples.items()}
        for id_, entry in list(model.history.items()):
            may_shrink = has_deleted and not entry.names <= model.identities()
            listed = edits[id_].keys if id_ in edits else []
            for sample in list(entry.labels):
                if keys.get(sample) not in listed:
                    assert sample not in keys or (may_shrink and on_purpose), f"entry {id_} shrank"
                    del entry.labels[sample]
            if id_ not in edits:
                has_rejections = any(sample in keys for sample, _ in entry.rejections_made)
                assert may_shrink or (has_deleted and not has_rejections), f"entry {id_} is lost"
                del model.history[id_]


def run(place, root, seed):
    shutil.rmtree(root, ignore_errors=True)
    with pyindex.create(place, overwrite=True, **QUICK) as index, pyindex.open(place) as watcher:
        machine = Machine(index, watcher, root, seed)
        try:
            for _ in range(STEPS):
                machine.step()
            assert index.check(repair=False) == pyindex.CheckReport([], [])
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}:", *machine.log]).replace(f"{root}/", ""))
            raise


def test_any_history_of_folders_keeps_the_rules(place, tmp_path):
    seeds = os.environ.get("PYINDEX_TEST_SEEDS") or ("0:2" if "://" in place else "0:6")
    for seed in range(*map(int, seeds.split(":"))):
        run(place, tmp_path / "folders", seed)

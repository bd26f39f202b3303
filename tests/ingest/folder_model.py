"""What the rules of the write path promise, for pictures whose numbers are known.

A *place* is a folder's name and a path in it. The folder `CORPUS` is synced, and has a subfolder
for each identity. The others are scanned.
"""

from dataclasses import dataclass, field

CORPUS = "corpus"


@dataclass(eq=False)
class Sample:
    label: str | None = None
    is_decided: bool = False
    is_missing: bool = False
    files: dict = field(default_factory=dict)
    """By place, each file in which it was last seen, or None if that was since found absent."""
    listed_as: str | None = None
    """The subfolder in which the corpus last had it."""


@dataclass
class Entry:
    """What an edit changed."""

    labels: dict
    """By sample: the label before, whether that was decided, and the label after."""
    rejections_made: set
    rejections_lost: set
    names: set
    """Every name that its identities have had."""


def subfolder(place):
    return place[1].partition("/")[0]


class Model:
    def __init__(self):
        self.disk = {}  # place -> File
        self.samples = {}  # picture -> Sample
        self.rejections = set()  # (Sample, identity)
        self.removed = set()  # pictures
        self.history = {}  # id -> Entry, for the edits that are in force

    def identities(self):
        return {sample.label for sample in self.samples.values()} - {None}

    def rejected(self, sample):
        return {name for each, name in self.rejections if each is sample}

    def tidy(self):
        """A rejection goes with its sample or its identity."""
        samples, names = set(self.samples.values()), self.identities()
        self.rejections = {
            (s, name) for s, name in self.rejections if s in samples and name in names
        }

    # What a person does

    def edit(self, id_, labels, rejections=()):
        changed = {s: (s.label, s.is_decided, new) for s, new in labels.items() if s.label != new}
        before = set(self.rejections)
        assert (id_ is not None) == bool(changed or set(rejections) - before)
        for sample in changed:
            sample.label, sample.is_decided = labels[sample], True
        self.rejections |= set(rejections)
        self.tidy()
        if id_ is not None:
            names = {name for old, _, new in changed.values() for name in (old, new)}
            names |= {name for _, name in rejections}
            made, lost = self.rejections - before, before - self.rejections
            self.history[id_] = Entry(changed, made, lost, names - {None})

    def merge(self, id_, old, new):
        self._note_name(old, new)
        labels = {sample: new for sample in self.samples.values() if sample.label == old}
        self.edit(id_, labels, [(sample, new) for sample, name in self.rejections if name == old])

    def _note_name(self, old, new):
        for entry in self.history.values():
            entry.names |= {new} if old in entry.names else set()

    def rename(self, old, new):
        self._note_name(old, new)
        for sample in self.samples.values():
            sample.label = new if sample.label == old else sample.label
        self.rejections = {(s, new if name == old else name) for s, name in self.rejections}

    def undo(self, id_):
        """A label that a sync or an add has changed since is left as it is."""
        entry = self.history.pop(id_)
        for sample, (before, was_decided, after) in entry.labels.items():
            if sample.label == after:
                sample.label, sample.is_decided = before, was_decided
        self.rejections = (self.rejections - entry.rejections_made) | entry.rejections_lost
        self.tidy()

    def add(self, picture, name):
        self.removed.discard(picture)
        sample = self.samples.setdefault(picture, Sample())
        sample.label, sample.is_decided = name, True

    def remove(self, pictures):
        self.removed |= set(pictures)
        for picture in pictures:
            del self.samples[picture]
        self.tidy()

    # What a scan or a sync does

    def look(self, folder, prune, aliases, at_home):
        """Return the excluded paths. `at_home` has the pictures whose samples name this folder."""
        here = {place: file for place, file in self.disk.items() if place[0] == folder}
        noticed = at_home | {
            picture
            for picture, sample in self.samples.items()
            if any(place[0] == folder for place in sample.files)
        }
        for sample in self.samples.values():
            sample.files = {at: file for at, file in sample.files.items() if at[0] != folder}
        barred = {subfolder(place) for place, file in here.items() if file.picture in self.removed}
        barred = barred - self.identities() - aliases.keys() if folder == CORPUS else set()
        excluded = set()
        for place, file in here.items():
            is_barred = subfolder(place) in barred
            if file.picture in self.removed or (is_barred and file.picture not in self.samples):
                excluded.add(place[1])
                continue
            sample = self.samples.setdefault(file.picture, Sample())
            sample.files[place], sample.is_missing = file, False
            if folder == CORPUS:
                self._list(sample, subfolder(place), aliases, is_barred)
        self._settle(noticed, folder, at_home if prune else (), set(aliases.values()))
        self.tidy()
        return excluded

    def _list(self, sample, listed_as, aliases, is_barred):
        name, before = (aliases.get(each, each) for each in (listed_as, sample.listed_as))
        if before and before != name:
            takes_name = True
        elif sample.label:
            takes_name = not (before or sample.is_decided)
        else:  # A label that a person took off stays off.
            takes_name = name not in self.rejected(sample) and not (before and sample.is_decided)
        sample.listed_as = listed_as
        if takes_name and not is_barred:
            sample.label = name

    def _settle(self, noticed, folder, pruned, aliased):
        orphans = {}
        for picture in noticed:
            sample = self.samples[picture]
            present = [
                at for at, file in sample.files.items() if file and self.disk.get(at) == file
            ]
            sample.is_missing = not present
            if not present:
                sample.files = dict.fromkeys(sample.files)
                orphans[picture] = sample
        dropped = {
            picture
            for picture, sample in orphans.items()
            if not (sample.is_decided or self.rejected(sample))
            and (folder == CORPUS or not sample.label)
        }
        staying = {
            sample.label for picture, sample in self.samples.items() if picture not in dropped
        }
        kept = (aliased | {name for _, name in self.rejections}) - staying
        for picture, sample in orphans.items():
            if picture in pruned or (picture in dropped and sample.label not in kept):
                del self.samples[picture]

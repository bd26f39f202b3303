"""What a reader must load again after each kind of write, and what a removal leaves behind."""

import shutil

import faiss
import numpy as np
import pytest

import pyindex
from pyindex import Samples
from pyindex.search import cache, snapshots
from pyindex.search.filters import Filter
from pyindex.search.gallery import Gallery
from pyindex.search.nearest import table
from tests.subjects import gallery, shot

OPTIONS = {"kind": "vector", "features": "direction", "auto_refit": False}
CENTRES = np.random.default_rng(0).normal(size=(2000, 32))


def vectors(labels, seed):
    return CENTRES[labels] + 0.2 * np.random.default_rng(seed).normal(size=(len(labels), 32))


def samples(labels, seed):
    names = [f"Zoë {label:04}" for label in labels]
    return Samples(vectors(labels, seed), names, [f"clé {seed}-{n:05}" for n in range(len(labels))])


def best(index, label):
    return index.identify(vectors([label], 99)[0]).matches[0].identity


def codes_of(arrays):
    """Each row's product code, as FAISS itself unpacks it."""
    index = faiss.deserialize_index(arrays["ivf"])
    lists, packer = index.invlists, index.get_CodePacker()
    codes = np.zeros((index.ntotal, packer.code_size), np.uint8)
    for number in range(lists.nlist):
        for offset in range(lists.list_size(number)):
            row = faiss.swig_ptr(codes[lists.get_single_id(number, offset)])
            packer.unpack_1_c(lists.get_codes(number), offset, row)
    return codes


@pytest.fixture(params=["mean", "nearest"])
def large(request, path, monkeypatch):
    monkeypatch.setattr(snapshots, "SMALLEST_CACHED", 1)
    monkeypatch.setattr(table, "LARGEST_EXACT", 10_000)
    with pyindex.build(
        samples(np.arange(3000) % 600, 1), path, scoring=request.param, **OPTIONS
    ) as index:
        yield index


@pytest.fixture
def loads(monkeypatch):
    """A list that grows whenever a gallery is read from the database."""
    calls, real = [], Gallery.load
    monkeypatch.setattr(Gallery, "load", lambda *a: calls.append(1) or real(*a))
    return calls


def test_a_reader_loads_nothing_after_a_refit_a_calibration_or_a_large_write(large, path, loads):
    def during_the_refit(stage, _done, _total):
        if stage == "indexing" and "late" not in large.counts():
            large.add(vectors([1500], 5)[0], "late")
            large.remove("clé 1-00000")

    with pyindex.open(path) as reader:
        for write in (
            lambda: large.refit(progress=during_the_refit),
            lambda: large.calibrate(vectors(np.arange(1900, 1930), 2)),
            lambda: large.add_many(samples(np.arange(1200) % 300 + 600, 3)),
        ):
            best(reader, 0)
            write()
            loads.clear()
            assert (best(reader, 1500), reader.info().model) == ("late", large.info().model)
            assert loads == []
        assert best(reader, 700) == "Zoë 0700"
        assert reader.search(vectors(np.arange(3000) % 600, 1)[0])[0].sample != "clé 1-00000"


def test_a_removal_is_erased_from_the_cache_and_the_rest_is_kept(large, path, loads):
    file = path.with_name("index.db.cache")
    before = {
        part: {n: a.copy() for n, a in arrays.items()}
        for part, arrays in cache.load(file)[1].items()
    }
    large.rename("Zoë 0007", "renamed")
    large.merge("Zoë 0008", "renamed")
    large.remove_identity("renamed")
    stored, after = file.read_bytes(), cache.load(file)[1]
    searched = "prototypes" if "prototypes" in before else "samples"
    for part in {"samples", searched}:
        for row in np.flatnonzero(np.isin(before[part]["labels"], [8, 9])):
            assert before[part]["vectors"][row].tobytes() not in stored
    assert not [text for text in ("Zoë 0007", "Zoë 0008", "clé 1-00007") if text.encode() in stored]

    old, new = (codes_of(parts[searched]) for parts in (before, after))
    theirs = np.isin(before[searched]["labels"], [8, 9])
    assert old[theirs].any()
    np.testing.assert_array_equal(new, old * ~theirs[:, None])
    with pyindex.open(path) as index:
        assert (best(index, 6), best(index, 9), loads) == ("Zoë 0006", "Zoë 0009", [])


def test_a_file_that_is_put_back_does_not_use_the_erased_cache(large, path, tmp_path):
    large.close()
    shutil.copy(path, tmp_path / "saved")
    with pyindex.open(path) as index:
        index.remove_identity("Zoë 0007")
    shutil.copy(tmp_path / "saved", path)
    with pyindex.open(path) as index:
        assert best(index, 7) == "Zoë 0007"


def test_alternating_filters_are_each_applied_once(index, monkeypatch):
    applied, real = [], Filter.apply
    monkeypatch.setattr(Filter, "apply", lambda *a: applied.append(1) or real(*a))
    for number in range(12):
        assert (
            index.search(shot(0, 9), 1, where={"shot": number % 3})[0].sample
            == f"s0/{number % 3}.png"
        )
    assert len(applied) == 3


def test_an_automatic_refit_that_is_clearly_worse_does_not_go_live(path, caplog):
    with pyindex.build(gallery(12, 4), path, features="outline") as index:
        assert not index.refit(dry_run=True).is_worse
        index.add_many(
            pyindex.Sample(shot((s + n) % 12, 20 + s), f"s{s}")
            for s in range(12)
            for n in (1, 2, 3)
        )
        preview, info = index.refit(dry_run=True), index.info()
        assert (info.model.version, preview.is_worse, preview.current.accuracy) == (1, True, 1)
        assert preview.proposed.accuracy < 0.8
        assert "was not used" in info.notes[-1]
        assert "was not used" in caplog.text
        index.refit()
        assert not any("was not used" in note for note in index.info().notes)


def test_deferred_upkeep_refits_only_when_it_is_called(index, place):
    with pyindex.open(place, defer_upkeep=True) as writer:
        writer.add_many(gallery(12, 4)[32:])
        assert (writer.info().model.version, writer.info().refit_due) == (1, True)
        writer.upkeep()
    assert (index.info().model.version, index.info().refit_due) == (2, False)

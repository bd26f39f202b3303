import shutil

import faiss
import pytest

import pyindex
from pyindex.search import cache, snapshots
from pyindex.search.gallery import Gallery
from tests.subjects import QUICK, best, gallery, shot

PROBES = [shot(subject, 9) for subject in range(8)]


@pytest.fixture(autouse=True)
def cache_even_small_galleries(monkeypatch):
    monkeypatch.setattr(snapshots, "SMALLEST_CACHED", 1)


def answers(path):
    with pyindex.open(path) as index:
        return index.identify_many(PROBES)


@pytest.fixture
def cached(path):
    pyindex.build(gallery(8, 4), path, **QUICK).close()
    return path.with_name(path.name + ".cache")


@pytest.mark.usefixtures("cached")
def test_a_cache_that_is_behind_is_caught_up_and_not_rebuilt(path, monkeypatch):
    monkeypatch.delattr(Gallery, "load")
    with pyindex.open(path) as writer:
        writer.add(shot(30, 0), "late")
        writer.rename("s0", "first")
    with pyindex.open(path) as index:
        assert (best(index, shot(30, 0)), best(index, shot(0, 9))) == ("late", "first")


def test_a_damaged_cache_is_rebuilt(path, cached):
    expected, whole = answers(path), cached.read_bytes()
    used = [position for position in range(len(whole)) if whole[position]]
    flips = [
        whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in used[:: len(used) // 40]
    ]
    for broken in (b"", b"junk", whole[: len(whole) // 2], *flips):
        cached.write_bytes(broken)
        assert answers(path) == expected
        assert cached.read_bytes() == whole


def test_a_cache_from_another_faiss_is_rebuilt(path, cached, monkeypatch):
    monkeypatch.setattr(cache, "_FORMAT", [cache._FORMAT[0], faiss.__version__ + ".next"])
    expected = answers(path)
    assert b".next" in cached.read_bytes()
    assert answers(path) == expected


def test_the_cache_of_another_database_with_as_many_rows_is_not_used(path, cached, tmp_path):
    expected = answers(path)
    pyindex.build(gallery(8, 4)[::-1], tmp_path / "other.db", **QUICK).close()
    shutil.copy(tmp_path / "other.db.cache", cached)
    assert answers(path) == expected


def test_the_cache_of_a_history_that_a_restore_undid_is_not_used(path, cached, tmp_path):
    shutil.copy(path, tmp_path / "backup.db")
    with pyindex.open(path) as index:
        index.add(shot(30, 0), "undone")
        cached.unlink()
        index.identify(shot(30, 0))
    shutil.copy(tmp_path / "backup.db", path)
    with pyindex.open(path) as index:
        index.add(shot(31, 0), "redone")
        assert best(index, shot(31, 0)) == "redone"

"""Files beside an index, and in the temporary folder."""

import subprocess

import numpy as np
import pytest

import pyindex
from pyindex import Sample
from pyindex.search import cache, snapshots
from pyindex.store.location import Location
from tests.subjects import QUICK, ROOT, gallery, python_command, shot


def test_a_removal_deletes_an_interrupted_build_but_not_a_running_one(index, place):
    partial = Location.of(place).companion(".partial")

    def remove_and_interrupt(stage, *_):
        if stage == "fitting the model":
            index.remove_identity("s0")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pyindex.build(gallery(8, 4), place, overwrite=True, progress=remove_and_interrupt, **QUICK)
    assert partial.exists()
    index.remove_identity("s1")
    assert list(partial.parent.glob(partial.name + "*")) == []


def test_nothing_of_an_overwritten_index_stays_in_the_file(path):
    random = np.random.default_rng(0)
    names = [f"PERSON{number}" for number in random.integers(10**9, size=3000)]
    with pyindex.create(path, kind="vector", auto_refit=False) as index:
        for first in range(0, len(names), 200):
            some = names[first : first + 200]
            index.add_many([Sample(random.normal(size=8), name, name) for name in some])
    pyindex.create(path, overwrite=True).close()
    assert b"PERSON" not in path.read_bytes()


def test_only_our_own_files_are_discarded_with_the_cache(tmp_path):
    path = tmp_path / "index.db.cache"
    cache.save(path, 0, {"part": {"array": np.ones(3)}}, lambda _, rows: rows)
    (tmp_path / "index.db.cache.a1b2c3_4").write_bytes(path.read_bytes())
    (tmp_path / "index.db.cache.a1b2c3_4.pyindex-tmp").touch()
    theirs = {tmp_path / f"index.db.cache{end}" for end in (".txt", ".20240131", "d")}
    for file in theirs:
        file.write_text("my notes")
    cache.discard(path)
    assert set(tmp_path.iterdir()) == theirs


def test_several_processes_rebuild_one_cache_at_once(path, monkeypatch):
    monkeypatch.setattr(snapshots, "SMALLEST_CACHED", 1)
    pyindex.build(gallery(8, 4), path, **QUICK).close()
    code = """
        pyindex.search.snapshots.SMALLEST_CACHED = 1
        print(flush=True)
        input()
        for _ in range(15):
            Path(sys.argv[1] + ".cache").unlink(missing_ok=True)
            with pyindex.open(sys.argv[1]) as index:
                assert [best(index, shot(n, 9)) for n in range(8)] == [f"s{n}" for n in range(8)]
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen(python_command(code, path), cwd=ROOT, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0, 0]
    with pyindex.open(path) as index:
        assert index.identify(shot(1, 9)).identity == "s1"
    assert cache.load(path.with_name("index.db.cache"))
    assert {file.name for file in path.parent.iterdir()} == {"index.db", "index.db.cache"}

import random
import re
import sqlite3
import subprocess
import tempfile
import traceback
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import pyindex
from pyindex import PyIndexError, Sample
from pyindex.search import snapshots
from pyindex.store import erasure
from tests.postgres import PASSWORD
from tests.subjects import QUICK, best, gallery, run_python, shot


def bytes_on_disk(folder):
    """Read by another process: closing a file here would drop SQLite's locks on it."""
    return subprocess.run(["cat", *folder.iterdir()], check=True, capture_output=True).stdout


def test_nothing_of_a_removed_identity_stays_in_any_file(path, monkeypatch):
    monkeypatch.setattr(erasure, "_SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(snapshots, "SMALLEST_CACHED", 1)
    choose = random.Random(0)
    names = [f"{choose.getrandbits(64):016x}" for _ in range(120)]
    samples = [
        Sample(
            shot(s, n),
            f"name{name}",
            f"{name}/{'k' * choose.randrange(90)}{n}",
            {"note": name},
            name,
        )
        for n in range(6)
        for s, name in enumerate(names)
    ]
    with (
        pyindex.build(samples[:300], path, auto_refit=False, **QUICK) as index,
        pyindex.open(path) as reader,
    ):
        index.add_many(samples[300:])
        for name in choose.sample(names, 60):
            reader.identify(shot(0, 0))
            index.rename(f"name{name}", f"renamed{name}")
            with closing(sqlite3.connect(path)) as connection:
                blobs = connection.execute(
                    "SELECT data, vector, reduced FROM pyindex_samples s JOIN pyindex_inputs i ON"
                    " i.sample_id = s.id JOIN pyindex_descriptors d ON d.sample_id = s.id"
                    " WHERE key LIKE ?",
                    [f"{name}%"],
                ).fetchall()
            traces = [name.encode(), *(blob[-32:] for row in blobs for blob in row)]
            assert name.encode() in bytes_on_disk(path.parent)
            index.remove_identity(f"renamed{name}")
            left = bytes_on_disk(path.parent)
            assert [trace for trace in traces if trace in left] == []


def test_an_erasure_that_a_long_read_holds_up_is_done_at_the_next_write(path, monkeypatch, caplog):
    monkeypatch.setattr(erasure, "_WAL_WAIT_SECONDS", 0.1)
    with pyindex.build(gallery(8, 2), path, **QUICK) as index:
        index.rename("s1", "Grace Hopper")
        with closing(sqlite3.connect(path)) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM pyindex_state")
            index.remove_identity("Grace Hopper")
        assert "removed data stay" in caplog.text
        assert b"Hopper" in bytes_on_disk(path.parent)
        index.rename("s2", "Ada")
        assert b"Hopper" not in bytes_on_disk(path.parent)


def test_new_files_are_readable_by_their_owner_alone(path, monkeypatch):
    monkeypatch.setattr(snapshots, "SMALLEST_CACHED", 1)
    with pyindex.build(gallery(8, 2), path, **QUICK) as index:
        index.add(shot(9, 0), "s9")
        index.backup(path.with_name("backup.db"))
        modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    names = ["backup.db", *(f"index.db{suffix}" for suffix in ("", "-wal", "-shm", ".cache"))]
    assert modes == dict.fromkeys(names, 0o600)


def test_a_password_is_never_shown(postgres):
    url = postgres.new_database()
    with pyindex.create(url) as index:
        assert PASSWORD not in f"{index!r} {index.info()}"
    for wrong in (
        postgres.url("missing"),
        postgres.url("postgres"),
        f"postgresql://postgres@127.0.0.1:{postgres.port}/missing?password={PASSWORD}",
        url.replace(PASSWORD, f"a@{PASSWORD}"),
        url.replace(str(postgres.port), "port"),
        url.replace("postgresql", "mysql"),
    ):
        with pytest.raises(PyIndexError) as caught:
            pyindex.open(wrong)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_read_only_file_is_queried_and_left_alone(folder_mode):
    code = """
        obey_file_modes()
        with pyindex.open(sys.argv[1]) as index:
            print(best(index, shot(1, 9)), index.check().ok)
            try:
                index.rename("s1", "x")
            except pyindex.StorageError as error:
                print(error)
    """
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "index.db")
        pyindex.build(gallery(3, 2), path, **QUICK).close()
        path.chmod(0o444)
        path.parent.chmod(folder_mode)
        answer, refusal = run_python(code, path).splitlines()
        assert (answer, list(path.parent.iterdir())) == ("s1 True", [path])
    assert "readonly" in refusal


def test_a_read_only_postgresql_database_is_queried(postgres):
    url = postgres.new_database()
    pyindex.build(gallery(3, 2), url, **QUICK).close()
    postgres.execute(f"ALTER DATABASE {url.split('/')[-1]} SET default_transaction_read_only = on")
    with pyindex.open(url) as index:
        assert best(index, shot(1, 9)) == "s1"
        with pytest.raises(pyindex.StorageError, match="read-only"):
            index.rename("s1", "x")


@pytest.mark.parametrize("automatic", [True, False])
def test_a_removed_persons_vector_cannot_be_recovered_from_the_model(path, automatic):
    alice, bob = np.random.default_rng(0).normal(size=(2, 16)).astype(np.float32)
    samples = [Sample(alice, "alice"), Sample(bob, "bob")]
    midway = repr(np.mean([alice, bob], axis=0, dtype=float)[0].item()).encode()
    with pyindex.build(samples, path, kind="vector", auto_refit=automatic) as index:
        assert midway in bytes_on_disk(path.parent)
        index.remove_identity("alice")
        assert index.info().refit_due != automatic
        if not automatic:
            assert "removed" in index.info().notes[0]
            index.refit()
        assert not index.info().refit_due
        assert midway not in bytes_on_disk(path.parent)


def test_a_stranger_who_enrols_and_is_removed_leaves_the_stored_strangers(index):
    index.calibrate([shot(30, 0), shot(30, 1), *(shot(s, 0) for s in range(100, 130))])
    index.add_many(Sample(shot(30, number), "late") for number in (0, 2, 3, 4))
    index.remove_identity("late")
    assert index.info().model.strangers == 30


def test_strangers_can_be_deleted_from_an_emptied_index(index):
    index.calibrate(shot(subject, 0) for subject in range(100, 120))
    index.remove_identity(*index.identities())
    index.calibrate([])
    index.add(shot(0, 0), "again")
    assert index.info().model.strangers == 0


def test_a_corrected_sample_does_not_keep_a_removed_persons_labels(corpus, tmp_path):
    manifest, path = corpus / "list.csv", tmp_path / "database/index.db"
    manifest.write_text("path,identity,note\ns0/0.png,Hopper,Admiral\ns0/1.png,Hopper,Admiral\n")
    path.parent.mkdir()
    with pyindex.build(manifest, path, **QUICK) as index:
        index.update("s0/0.png", identity="Ada", metadata={})
        index.remove_identity("Hopper")
        assert not re.search(b"Hopper|Admiral", bytes_on_disk(path.parent))


def test_cross_validation_writes_no_file_for_a_kill_to_leave(path):
    pyindex.build(gallery(8, 3), path, **QUICK).close()
    code = """
        index, written = pyindex.open(sys.argv[1]), set()
        def watch(event, arguments):
            if event in ("sqlite3.connect", "os.mkdir", "tempfile.mkstemp"):
                written.add(str(arguments[0]))
        sys.addaudithook(watch)
        pyindex.evaluate(index)
        print([name for name in written if "index.db" not in name and "pycache" not in name])
    """
    assert run_python(code, path) == "[]\n"

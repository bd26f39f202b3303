import sqlite3
import subprocess
from contextlib import closing
from itertools import pairwise

import pytest

import pyindex
from pyindex.store.backends import engines
from pyindex.store.database import Database
from pyindex.store.location import Location
from tests.store.test_storage import sql
from tests.subjects import QUICK, best, gallery, run_python, shot

PAGE = 8192
WHOLE = pyindex.CheckReport([], [])


@pytest.fixture
def backup(path, tmp_path):
    with pyindex.build(gallery(8, 4), path, **QUICK) as index:
        index.backup(tmp_path / "backup.db")
    with pyindex.open(tmp_path / "backup.db") as opened:
        yield opened


def zero(path, page):
    """By another process: closing the file here would drop SQLite's locks on it."""
    command = ["dd", "if=/dev/zero", f"of={path}", f"bs={PAGE}", f"seek={page}", "count=1"]
    subprocess.run([*command, "conv=notrunc"], check=True, capture_output=True)


def test_a_backup_is_restored_over_a_zeroed_page_or_a_truncated_file(backup, path):
    whole = path.read_bytes()
    pages = len(whole) // PAGE
    for page in (*range(4), *range(4, pages, pages // 8), None):
        path.write_bytes(whole[: len(whole) // 2] if page is None else whole)
        if page is not None:
            zero(path, page)
        with pytest.raises(pyindex.ConflictError):
            backup.copy(path)
        backup.copy(path, overwrite=True)
        with pyindex.open(path) as index:
            assert (len(index), index.check()) == (32, WHOLE)
    assert not list(path.parent.glob("*partial*"))


@pytest.mark.parametrize("page", [0, 1, 9])
def test_those_who_have_a_damaged_file_open_follow_its_restore(backup, path, page):
    with pyindex.open(path) as reader:
        reader.remove_identity("s1")
        assert best(reader, shot(1, 9)) != "s1"
        zero(path, page)
        run_python("pyindex.open(sys.argv[1]).copy(sys.argv[2], overwrite=True)", backup.name, path)
        assert best(reader, shot(1, 9)) == "s1"
        reader.add(shot(30, 0), "late")
    with pyindex.open(path) as index:
        assert (len(index), index.check()) == (33, WHOLE)


def test_a_restore_never_drops_an_applications_tables(backup, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE theirs AS SELECT 7")
        query = "SELECT rootpage - 1 FROM sqlite_master WHERE name = 'pyindex_inputs'"
        (page,) = connection.execute(query).fetchone()
    zero(path, page)
    with pytest.raises(pyindex.StorageError, match="other tables"):
        backup.copy(path, overwrite=True)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT * FROM theirs").fetchall() == [(7,)]


def test_a_model_number_is_not_used_again(index, place, tmp_path):
    index.backup(tmp_path / "backup.db")
    index.refit()
    with pyindex.open(tmp_path / "backup.db") as backup:
        backup.copy(place, overwrite=True)
    assert index.identify(shot(0, 9)).model == 1
    index.refit()
    assert index.identify(shot(0, 9)).model == 3
    pyindex.build(gallery(3, 2), place, overwrite=True, **QUICK).close()
    assert (index.identify(shot(0, 9)).model, index.check()) == (4, WHOLE)
    pyindex.create(place, overwrite=True, **QUICK).close()
    index.add(shot(0, 0), "s0")
    assert index.identify(shot(0, 9)).model == 5


def restore_and_undo_a_stale_edit(index, backup, place, damage=lambda: None):
    stale = index.rename("s0", "ada")
    damage()
    backup.copy(place, overwrite=True)
    later = [index.rename(f"s{n}", f"renamed {n}").id for n in range(1, 6)]
    assert min(later) > stale.id
    with pytest.raises(pyindex.NotFoundError):
        index.undo(stale.id)
    assert index.check() == WHOLE


def test_an_edits_id_is_not_used_again(index, place, tmp_path):
    index.backup(tmp_path / "backup.db")
    for old, new in pairwise(["s7", "a", "b", "c"]):
        index.rename(old, new)
    with pyindex.open(tmp_path / "backup.db") as backup:
        restore_and_undo_a_stale_edit(index, backup, place)


@pytest.mark.parametrize("table", ["pyindex_state", "pyindex_changes", "pyindex_models"])
def test_an_edits_id_is_not_used_again_after_damage(backup, path, table):
    def damage():
        sql(path, "PRAGMA wal_checkpoint(TRUNCATE)")
        zero(
            path, sql(path, f"SELECT rootpage - 1 FROM sqlite_master WHERE name = '{table}'")[0][0]
        )

    with pyindex.open(path) as index:
        for old, new in pairwise(["s7", "a", "b", "c"]):
            index.rename(old, new)
        restore_and_undo_a_stale_edit(index, backup, path, damage)


def test_a_build_over_a_damaged_file_takes_the_next_model_number(backup, path):
    zero(path, path.stat().st_size // PAGE - 1)
    with pyindex.build(gallery(3, 2), path, overwrite=True, **QUICK) as index:
        assert (index.identify(shot(0, 9)).model, index.check()) == (2, WHOLE)


def test_a_build_that_cannot_be_published_is_resumed(index, place, corpus, monkeypatch):
    monkeypatch.setattr(engines, "WAIT_SECONDS", 0.2)
    with (
        closing(Database.open(Location.of(place))) as holder,
        holder.writing(),
        pytest.raises(pyindex.BusyError),
    ):
        pyindex.build(corpus, place, overwrite=True, **QUICK)
    stages = set()
    with pyindex.build(
        corpus, place, overwrite=True, progress=lambda stage, *_: stages.add(stage), **QUICK
    ) as built:
        assert (len(built.built.unchanged), "fitting the model" in stages) == (24, False)
    assert (len(index), index.check()) == (24, WHOLE)
    assert not Location.of(place).companion(".partial").exists()

"""A file that we may only read, while its owner writes to it."""

import os
import shutil

import pytest
import sqlalchemy as sa

import pyindex
from tests.subjects import QUICK, ROOT, contents, gallery, run_python


@pytest.fixture
def reader(path, monkeypatch):
    """The owner, in another process, removes an identity as soon as we read the inputs."""
    pyindex.build(gallery(40, 4), path, **QUICK).close()
    access, written = os.access, []
    # Permissions would not hold back root, who may be running the tests.
    monkeypatch.setattr(os, "access", lambda file, mode: file != path and access(file, mode))

    def write_once(_connection, _cursor, statement, *_):
        if "FROM pyindex_inputs" in statement and statement.startswith("SELECT") and not written:
            code = "with pyindex.open(sys.argv[1]) as index: index.remove_identity('s0', 's7')"
            written.append(run_python(code, path))

    with pyindex.open(path) as index:
        sa.event.listen(sa.Engine, "before_cursor_execute", write_once)
        yield index
    sa.event.remove(sa.Engine, "before_cursor_execute", write_once)
    assert written


def test_a_backup_starts_again_and_is_whole(reader, tmp_path):
    reader.backup(tmp_path / "backup.db")
    with pyindex.open(tmp_path / "backup.db") as backup:
        assert backup.check(repair=False) == pyindex.CheckReport([], [])
        assert contents(backup) == contents(reader)


def test_a_file_of_an_older_format_is_copied_and_left_alone(place, tmp_path, monkeypatch):
    old, access = shutil.copy(ROOT / "tests/golden/0001.db", tmp_path / "old.db"), os.access
    monkeypatch.setattr(os, "access", lambda file, mode: file != old and access(file, mode))
    with pyindex.open(old) as index:
        for overwrite in (False, True):
            index.copy(place, overwrite=overwrite)
            with pyindex.open(place) as copy:
                assert (contents(copy), copy.check()) == (
                    contents(index),
                    pyindex.CheckReport([], []),
                )
    assert old.read_bytes() == (ROOT / "tests/golden/0001.db").read_bytes()


def test_a_sound_file_is_never_called_damaged(reader):
    with pytest.raises(pyindex.BusyError, match="Try again"):
        reader.check(repair=False)
    assert reader.check(repair=False) == pyindex.CheckReport([], [])

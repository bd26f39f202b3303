"""The lock that keeps two builds of one database apart."""

import errno
import fcntl
import os
import stat

import pytest

import pyindex
from pyindex.store.transfer.scratch_files import claimed
from tests.subjects import QUICK, gallery, run_python


def before_locking(monkeypatch, action):
    flock = fcntl.flock

    def intercepted(file, operation):
        if operation & fcntl.LOCK_EX:
            action(file)
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", intercepted)


def test_a_build_works_where_only_a_file_open_for_writing_can_be_locked(path, monkeypatch):
    def as_on_nfs(file):
        if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))

    before_locking(monkeypatch, as_on_nfs)
    pyindex.build(gallery(3, 2), path, **QUICK).close()
    assert list(path.parent.iterdir()) == [path]


def test_the_lock_is_private_and_outlasts_a_refused_claim(path):
    with claimed(path, "index"):
        for _ in range(2):
            with pytest.raises(pyindex.BusyError), claimed(path, "index"):
                pass
        (lock,) = path.parent.iterdir()
        assert stat.S_IMODE(lock.stat().st_mode) == 0o600
    assert not lock.exists()


def test_the_lock_of_a_process_that_died_is_taken_over(path):
    code = """
        from pyindex.store.transfer.scratch_files import claimed
        with claimed(Path(sys.argv[1]), "index"):
            os._exit(0)
    """
    run_python(code, path)
    (lock,) = path.parent.iterdir()
    with claimed(path, "index"):
        pass
    assert not lock.exists()


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_lock_on_a_file_that_its_last_holder_deleted_does_not_count(
    is_made_anew, path, monkeypatch
):
    def hand_over(_):
        (lock,) = path.parent.iterdir()
        lock.unlink()
        if is_made_anew:
            lock.touch()

    before_locking(monkeypatch, hand_over)
    with pytest.raises(pyindex.BusyError), claimed(path, "index"):
        pass
    assert len(list(path.parent.iterdir())) == is_made_anew

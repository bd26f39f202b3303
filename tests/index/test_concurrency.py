import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

import pyindex
from pyindex.models import calibrating, refitting
from pyindex.store import transaction
from pyindex.store.backends import engines
from pyindex.store.database import Database
from pyindex.store.location import Location
from tests.subjects import QUICK, ROOT, best, contents, gallery, python_command, run_python, shot


def test_four_threads_query_while_one_writes(index):
    finished = threading.Event()

    def ask(subject):
        answers = set()
        while not finished.is_set():
            answers |= {
                best(index, shot(subject, 9)),
                best(index, shot(subject, 8), where={"shot": 1}),
            }
        return answers

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(ask, subject) for subject in range(4)]
        try:
            for subject in range(10, 22):
                key = index.add(shot(subject, 0), f"s{subject}")
                assert best(index, shot(subject, 0)) == f"s{subject}"
                if subject % 3 == 0:
                    index.remove(key)
        finally:
            finished.set()
    assert [reader.result() for reader in readers] == [{f"s{subject}"} for subject in range(4)]


def test_two_writers_and_a_reader_as_processes_all_finish(index, place):
    writer = """
        with pyindex.open(sys.argv[1]) as index:
            for subject in range(int(sys.argv[2]), int(sys.argv[2]) + 20):
                index.add(shot(subject, 0), f"s{subject}", str(subject))
                index.remove(index.add(shot(subject, 1), "passing"))
    """
    writers = [subprocess.Popen(python_command(writer, place, n), cwd=ROOT) for n in (100, 200)]
    while any(process.poll() is None for process in writers):
        assert best(index, shot(1, 9)) == "s1"
        threading.Event().wait(0.02)
    assert [process.returncode for process in writers] == [0, 0]
    assert (len(index), best(index, shot(219, 0))) == (72, "s219")
    assert index.check() == pyindex.CheckReport([], [])


def test_a_wait_is_bounded_and_readers_never_wait(index, place, monkeypatch):
    monkeypatch.setattr(engines, "WAIT_SECONDS", 0.2)
    holder = Database.open(Location.of(place))
    with pyindex.open(place) as impatient, holder.writing():
        assert best(impatient, shot(1, 9)) == "s1"
        with pytest.raises(pyindex.BusyError, match="another writer"):
            impatient.rename("s1", "x")
    holder.close()


@pytest.mark.parametrize("stage", ["choosing settings", "fitting the model", "indexing"])
def test_writes_in_the_middle_of_a_refit_are_in_the_new_model(index, place, stage):
    with pyindex.open(place) as other:

        def interfere(now, *_):
            if now == stage and "late" not in other.counts():
                other.add(shot(30, 0), "late")
                other.remove_identity("s0")
                assert other.identify(shot(30, 0)).model == 1

        index.refit(progress=interfere)
        answer = other.identify(shot(30, 0), k=99)
    # The removal came too late for model 2, so another refit follows.
    assert (answer.model, answer.identity, len(answer.matches)) == (3, "late", 8)
    assert index.check() == pyindex.CheckReport([], [])


def test_a_writer_whose_model_changed_meanwhile_embeds_again(index):
    def samples():
        yield pyindex.Sample(shot(30, 0), "late")
        index.refit(dimension=9)

    index.add_many(samples())
    assert index.search(shot(30, 0), 1)[0].score == pytest.approx(1)


def test_a_later_refit_takes_over(index):
    def overtake(stage, *_):
        if stage == "fitting the model":
            index.refit(dimension=9)

    with pytest.raises(pyindex.BusyError, match="overtook"):
        index.refit(progress=overtake, dimension=20)
    assert index.info().set_by_hand["dimension"] == 9
    assert index.check() == pyindex.CheckReport([], [])


def test_a_backup_during_writes_is_one_whole_snapshot(index, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(
            lambda: [index.add_many(gallery(s + 1, 4)[4 * s :]) for s in range(8, 24)]
        )
        while not writer.done():
            index.backup(tmp_path / "backup.db", overwrite=True)
            with pyindex.open(tmp_path / "backup.db") as backup:
                assert backup.check(repair=False) == pyindex.CheckReport([], [])
                assert contents(backup) == {s.key: s.identity for s in gallery(len(backup) // 4, 4)}
    assert len(writer.result()) == 16


@pytest.mark.parametrize("first", ["sklearn.ensemble", "pyindex", "torch"])
def test_a_forked_child_reads_and_writes(index, place, first):
    if not find_spec(first):
        pytest.skip(f"{first} is not installed")
    code = """
        import faiss, sklearn.ensemble
        index, probes = pyindex.open(sys.argv[1]), [shot(n % 8, n) for n in range(300)]
        before = index.identify_many(probes)
        faiss.knn(*np.ones((2, 2000, 64), np.float32), 1)
        if (child := os.fork()) == 0:
            same = index.identify_many(probes) == before
            index.add(shot(30, 0), "child")
            os._exit(0 if same else 1)
        print(os.waitpid(child, 0)[1], best(index, shot(30, 0)))
    """
    assert run_python(code, place, first=first) == "0 child\n"


def test_builds_on_two_threads_all_finish(tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        def build(number):
            with pyindex.build(gallery(2, 2), f"{sys.argv[1]}/{number}.db", **QUICK) as index:
                return len(index)
        print(sum(ThreadPoolExecutor(2).map(build, range(12))))
    """
    assert run_python(code, tmp_path) == "48\n"


def test_the_first_fit_holds_no_lock(place, monkeypatch):
    monkeypatch.setattr(engines, "WAIT_SECONDS", 0.2)
    with pyindex.create(place, **QUICK) as index, pyindex.open(place) as other:

        def interfere(stage, *_):
            if stage == "fitting the model":
                other.add(shot(30, 0), "sooner")

        index.add_many(gallery(8, 2), progress=interfere)
        assert (len(index), best(index, shot(30, 0)), best(other, shot(7, 0))) == (
            17,
            "sooner",
            "s7",
        )
        assert index.check() == pyindex.CheckReport([], [])


def test_strangers_are_scored_with_no_lock_held(index, place, monkeypatch):
    monkeypatch.setattr(engines, "WAIT_SECONDS", 0.2)
    score, writes = calibrating._scored, []
    with pyindex.open(place) as other:

        def interfere(*arguments):
            writes.append(other.update("s0/0.png", metadata={"writes": len(writes)}))
            return score(*arguments)

        monkeypatch.setattr(calibrating, "_scored", interfere)
        index.calibrate(shot(subject, 0) for subject in range(100, 120))
        index.refit()
    assert (len(writes), index.info().model.strangers) == (2, 20)


def test_a_killed_refit_holds_automatic_ones_up_only_until_its_lease_expires(index, monkeypatch):
    with index._database.writing() as txn:
        refitting._lease(txn.state)
    index.add_many(gallery(12, 4)[32:])
    assert (index.info().model.version, index.info().refit_due) == (1, True)
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    index.add(shot(0, 9), "s0")
    assert (index.info().model.version, index.info().refit_due) == (3, False)
    assert index.check() == pyindex.CheckReport([], [])


def test_a_reader_that_the_change_log_no_longer_reaches_loads_afresh(index, place, monkeypatch):
    monkeypatch.setattr(transaction, "_REVISIONS_KEPT", 5)
    with pyindex.open(place) as reader:
        commit_id = reader._snapshots.current().commit_id
        index.remove("s1/0.png")
        index.add(shot(30, 0), "late")
        for number in range(100):
            index.rename(f"s{number * 100}", f"s{number * 100 + 100}")
        with index._database.reading() as txn:
            assert txn.changes_since(commit_id) is None
        assert (best(reader, shot(30, 0)), best(reader, shot(0, 9))) == ("late", "s10000")
        assert reader.search(shot(1, 0), 1)[0].sample != "s1/0.png"

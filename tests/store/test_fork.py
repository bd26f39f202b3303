import textwrap

import pytest

import pyindex
from tests.subjects import QUICK, gallery, run_python

PREAMBLE = """
import signal, threading, time, warnings
from concurrent.futures import ThreadPoolExecutor
warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of forks among threads.
signal.alarm(40)
index = pyindex.open(sys.argv[1])
database, inside = index._database, threading.Event()

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(10)
        try:
            work()
        except pyindex.StorageError as error:
            print(error, flush=True)
        os._exit(0)
    return child

def add():
    index.add(shot(30, 0), "child")

def beside(work):
    thread = threading.Thread(target=work)
    thread.start()
    inside.wait()
    return thread
"""


def run(code, place):
    return run_python(PREAMBLE + textwrap.dedent(code), place)


@pytest.fixture
def file(path):
    pyindex.build(gallery(8, 4), path, **QUICK).close()
    return path


@pytest.mark.parametrize("transaction", ["reading", "writing"])
@pytest.mark.usefixtures("index")
def test_a_child_forked_during_another_threads_call_keeps_its_writes(place, transaction):
    code = f"""
        def call():
            with database.{transaction}():
                inside.set()
                time.sleep(0.1)
                with database.reading(), ThreadPoolExecutor(1) as pool:
                    pool.submit(len, index).result()

        def add_once_the_parent_has_closed():
            len(index)
            os.write(ready[1], b".")
            os.read(closed[0], 1)
            add()

        ready, closed, thread = os.pipe(), os.pipe(), beside(call)
        child = in_child(add_once_the_parent_has_closed)
        os.read(ready[0], 1)
        thread.join()
        index.close()
        import gc; gc.collect()
        os.write(closed[1], b".")
        print(os.waitpid(child, 0)[1], pyindex.open(sys.argv[1]).counts().get("child"))
    """
    assert run(code, place) == "0 1\n"


def test_forks_get_their_turn_among_busy_threads(file):
    code = """
        def ask():
            while not stop:
                inside.set()
                index.counts(), database.token()

        stop = False
        threads = [beside(ask) for _ in range(3)]
        for number in range(5):
            os.waitpid(in_child(lambda: index.update("s0/0.png", metadata={"n": number})), 0)
        stop = True
        print(index.samples("s0")[0].metadata["n"], index.check().ok)
    """
    assert run(code, file) == "4 True\n"


def test_a_child_is_refused_when_a_transaction_outlasts_the_wait(file):
    code = """
        pyindex.store.backends.forks.WAIT_SECONDS, forked = 0.1, threading.Event()

        def call():
            with database.writing() as txn:
                txn.state.changes_since_fit = 1
                inside.set()
                forked.wait()

        thread = beside(call)
        os.waitpid(in_child(add), 0)
        os.waitpid(in_child(lambda: pyindex.open(sys.argv[1])), 0)
        forked.set()
        thread.join()
        add()
        print(len(index), index.check().ok)
    """
    *refusals, parent = run(code, file).splitlines()
    assert ["forked in the middle" in refusal for refusal in refusals] == [True, True]
    assert parent == "33 True"


@pytest.mark.usefixtures("index")
def test_a_child_never_ends_the_transaction_that_it_was_forked_in(place):
    code = """
        try:
            with database.connect(write=True) as connection:
                connection.exec_driver_sql("UPDATE pyindex_state SET lease_time = lease_time")
                if child := os.fork():
                    os.waitpid(child, 0)
        except pyindex.StorageError as error:
            print("forked in the middle" in str(error))
            sys.exit()
        add()
        print(len(index), index.check().ok)
    """
    assert run(code, place) == "True\n33 True\n"

import json
import socket
import threading
from contextlib import suppress

import pytest

import pyindex
from pyindex import StorageError
from pyindex.store.database import Database
from pyindex.store.location import Location
from tests.subjects import QUICK, best, gallery, run_python, shot


def test_no_acknowledged_write_is_lost_to_a_kill(place):
    code = "from tests import killer; killer.main(sys.argv[1], 100)"
    cut_off = json.loads(run_python(code, place))
    assert sum(cut_off.values()) == 100
    assert {"add", "remove", "refit"} <= set(cut_off)


def test_commits_are_synced_to_disk(index, place):
    database = Database.open(Location.of(place))
    with database.connect(write=True) as connection:
        query = "PRAGMA synchronous" if database.location.path else "SHOW synchronous_commit"
        assert connection.exec_driver_sql(query).scalar() in (2, "on")
    database.close()


def test_a_full_disk_gives_a_clear_error_and_a_whole_index(path):
    pyindex.build(gallery(4, 2), path, **QUICK).close()
    code = """
        import resource
        index = pyindex.open(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, -1))
        for write in (
            lambda: index.add_many(gallery(40, 5)[20:]),
            lambda: index.refit(dimension=200),
            lambda: index.backup(sys.argv[1] + "2"),
        ):
            try:
                write()
            except pyindex.StorageError as error:
                print(error)
        print(best(index, shot(1, 9)))
    """
    *errors, answer = run_python(code, path).splitlines()
    assert ["is the disk full?" in error for error in errors] == [True] * 3
    assert answer == "s1"
    with pyindex.open(path) as index:
        assert (len(index), index.check()) == (8, pyindex.CheckReport([], []))
    assert list(path.parent.iterdir()) == [path]


class FlakyLink:
    """Forwards to the test server, and hangs up once on a request that holds `trigger`."""

    def __init__(self, port):
        self.trigger, self._port = None, port
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = (
                    self.listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._port)),
                )
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                if self.trigger and self.trigger in data:
                    self.trigger = None
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def test_a_dropped_connection_gives_a_clear_error_and_a_whole_index(postgres):
    link = FlakyLink(postgres.port)
    url = postgres.new_database().replace(str(postgres.port), str(link.listener.getsockname()[1]))
    with link.listener, pyindex.build(gallery(4, 2), url, **QUICK) as index:
        link.trigger = b"INSERT INTO pyindex_descriptors"
        with pytest.raises(StorageError, match="could not be used"):
            index.add(shot(9, 0), "s9")
        assert (len(index), index.check()) == (8, pyindex.CheckReport([], []))
        postgres.execute(
            "SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity WHERE datname ~ '^test'"
        )
        assert best(index, shot(1, 9)) == "s1"

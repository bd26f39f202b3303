"""The scrub leaves no copy of a removed row, and harms nothing else in the file."""

import random
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import pyindex
from pyindex.store import erasure
from pyindex.store.backends import engines, scrub
from tests.subjects import QUICK, gallery

ROWS = 3000
STEADY_WRITER = """
import random, sqlite3, sys
connection = sqlite3.connect(sys.argv[1], 30, isolation_level=None)
connection.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = OFF")
for number in range(1, 10**9):
    connection.execute("INSERT INTO pyindex_rows VALUES (?, ?)", (-number, f"<{random.random()}"))
    print(number, flush=True)
"""


def connect(path, pragmas=""):
    connection = sqlite3.connect(path, 30, isolation_level=None)
    connection.executescript(f"{pragmas}; PRAGMA secure_delete = ON; PRAGMA synchronous = OFF")
    return closing(connection)


def on_disk(path):
    """Read by another process: closing a file here would drop SQLite's locks on it."""
    files = [file for file in (path, Path(f"{path}-wal")) if file.exists()]
    return subprocess.run(["cat", *files], check=True, capture_output=True).stdout


def fill_and_remove(connection, seed=0):
    """Make SQLite move rows between pages, then delete half of them and return their marks."""
    choose = random.Random(seed)
    ids = choose.sample(range(1, 10**6), ROWS)
    marks = {id_: f"<{choose.getrandbits(48):012x}>" for id_ in ids}
    connection.executescript(
        "BEGIN; CREATE TABLE IF NOT EXISTS pyindex_rows (id INTEGER PRIMARY KEY, name UNIQUE)"
    )
    for id_, mark in marks.items():
        repeats = 700 if choose.random() < 0.01 else choose.randrange(1, 12)
        connection.execute("REPLACE INTO pyindex_rows VALUES (?, ?)", (id_, mark * repeats))
    gone = choose.sample(ids, ROWS // 2)
    connection.executemany("DELETE FROM pyindex_rows WHERE id = ?", zip(gone))
    connection.execute("COMMIT")
    return {marks[id_].encode() for id_ in gone}


def strays(connection, path, marks):
    while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        pass
    return marks & set(re.findall(rb"<[0-9a-f]{12}>", on_disk(path)))


def is_sound(connection):
    return connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def rewrite_every_leaf(connection):
    connection.execute("UPDATE pyindex_rows SET name = replace(name, '>', ']') WHERE id % 5 = 0")


@contextmanager
def steady_writer(path):
    """Yields a list, which in the end holds the numbers of the rows that were committed."""
    committed = []
    command = [sys.executable, "-c", STEADY_WRITER, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        committed.append(process.stdout.readline())
        listener = threading.Thread(target=lambda: committed.extend(process.stdout))
        listener.start()
        try:
            yield committed
            assert process.poll() is None
        finally:
            process.kill()
            listener.join()


@pytest.fixture
def connection(path):
    with connect(path, "PRAGMA journal_mode = WAL") as opened:
        yield opened


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(engines, "_PYTHON", Path("/no/interpreter"))


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
@pytest.mark.parametrize(
    ("page_size", "auto_vacuum", "reserved"),
    [(512, 0, 0), (8192, 0, 0), (65536, 0, 0), (1024, 1, 0), (4096, 2, 0), (4096, 0, 40)],
)
def test_the_strays_that_secure_delete_leaves_are_zeroed(
    path, journal, page_size, auto_vacuum, reserved
):
    with connect(
        path, f"PRAGMA page_size = {page_size}; PRAGMA auto_vacuum = {auto_vacuum}"
    ) as new:
        new.execute("PRAGMA user_version = -7")
    if reserved:  # Python cannot ask for this, so the header of the empty file is edited.
        header = bytearray(path.read_bytes())
        header[20], header[105:107] = reserved, (page_size - reserved).to_bytes(2)
        path.write_bytes(header)
    with connect(path, f"PRAGMA journal_mode = {journal}") as connection:
        connection.execute("CREATE TABLE pyindex_empty (id)")
        marks = set().union(*(fill_and_remove(connection, seed) for seed in range(2)))
        rows = connection.execute("SELECT * FROM pyindex_rows").fetchall()
        assert strays(connection, path, marks)
        engines.scrub_file(path, 5)
        assert not strays(connection, path, marks)
        assert is_sound(connection)
        assert connection.execute("SELECT * FROM pyindex_rows").fetchall() == rows
        assert connection.execute("PRAGMA user_version").fetchone() == (-7,)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
@pytest.mark.parametrize("drops_caches", [True, False])
def test_only_the_commit_keeps_cached_strays_from_coming_back(
    path, monkeypatch, journal, drops_caches
):
    if not drops_caches:
        monkeypatch.setattr(scrub, "_drop_page_caches", lambda _: None)
    with connect(path, f"PRAGMA journal_mode = {journal}") as connection:
        marks = fill_and_remove(connection)
        engines.scrub_file(path, 5)
        rewrite_every_leaf(connection)
        assert bool(strays(connection, path, marks)) != drops_caches


@pytest.mark.usefixtures("in_process")
def test_a_scrub_without_an_interpreter_keeps_this_processs_locks(connection, path):
    fill_and_remove(connection)
    engines.scrub_file(path, 5)
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('PRAGMA journal_mode=OFF')"
    other = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert "locked" in other.stderr


def test_an_index_that_an_application_dropped_leaves_no_copies(connection, path):
    connection.executescript(
        "CREATE TABLE pyindex_rows (id INTEGER PRIMARY KEY, name UNIQUE);"
        " CREATE INDEX theirs ON pyindex_rows (name, id)"
    )
    marks = fill_and_remove(connection)
    marks |= {name[:14].encode() for (name,) in connection.execute("SELECT name FROM pyindex_rows")}
    connection.executescript(
        "PRAGMA secure_delete = OFF; DROP INDEX theirs;"
        " PRAGMA secure_delete = ON; DELETE FROM pyindex_rows"
    )
    assert strays(connection, path, marks)
    engines.scrub_file(path, 5)
    assert (strays(connection, path, marks), is_sound(connection)) == (set(), True)


def test_steady_writers_and_readers_lose_nothing_and_do_not_starve_it(connection, path):
    stop = threading.Event()

    def read(seconds):
        with connect(path) as reader:
            while not stop.is_set():
                reader.execute("BEGIN").execute("SELECT count(*) FROM pyindex_rows").fetchall()
                time.sleep(seconds)
                reader.execute("COMMIT")

    marks = fill_and_remove(connection)
    with ThreadPoolExecutor() as pool, steady_writer(path) as committed:
        readers = [pool.submit(read, seconds) for seconds in (0.07, 0.11)]
        try:
            engines.scrub_file(path, 5)
            assert engines.truncate_wal(connection, 5)
        finally:
            stop.set()
    assert [reader.result() for reader in readers] == [None, None]
    assert (strays(connection, path, marks), is_sound(connection)) == (set(), True)
    (count,) = connection.execute("SELECT count(*) FROM pyindex_rows WHERE id < 0").fetchone()
    assert count - len(committed) in (0, 1)


def test_a_long_read_stops_the_scrub_but_not_the_writers(connection, path):
    fill_and_remove(connection)
    with connect(path) as reader, ThreadPoolExecutor() as pool:
        reader.execute("BEGIN").execute("SELECT * FROM pyindex_rows")
        rewrite_every_leaf(connection)
        scrubbing = pool.submit(engines.scrub_file, path, 2)
        time.sleep(0.5)
        connection.execute("DELETE FROM pyindex_rows WHERE id % 7 = 0")
        assert not scrubbing.done()
        with pytest.raises(pyindex.StorageError, match="a long read"):
            scrubbing.result()


@pytest.mark.parametrize(
    "damage", ["kind", "count", "cells start", "loop", "child", "free list", "length"]
)
def test_a_damaged_file_is_not_written_to(path, damage):
    with connect(path, "PRAGMA page_size = 1024") as connection:
        connection.execute("CREATE TABLE theirs AS SELECT 7")
        fill_and_remove(connection)
        roots = dict(connection.execute("SELECT name, rootpage FROM sqlite_master"))
    data = bytearray(path.read_bytes())
    root = 1024 * (roots["pyindex_rows"] - 1)
    trunk = 1024 * (int.from_bytes(data[32:36]) - 1)
    offset, new = {
        "kind": (root, b"\0"),
        "count": (root + 3, b"\xff"),
        "cells start": (root + 5, (1023).to_bytes(2)),
        "loop": (root + 8, roots["pyindex_rows"].to_bytes(4)),
        "child": (root + 8, b"\x7f"),
        "free list": (trunk + 8, roots["theirs"].to_bytes(4)),
        "length": (28, b"\1"),
    }[damage]
    data[offset : offset + len(new)] = new
    path.write_bytes(data)
    with pytest.raises(pyindex.StorageError, match=r"damaged|malformed"):
        engines.scrub_file(path, 5)
    assert path.read_bytes() == data


@pytest.mark.parametrize("call", ["pwrite", "fsync"])
def test_a_killed_scrub_leaves_a_sound_file_and_the_erasure_pending(
    path, tmp_path, monkeypatch, caplog, call
):
    dying = tmp_path / "dying.py"
    dying.write_text(
        f"import os, runpy\nreal = os.{call}\n"
        f"os.{call} = lambda *arguments: (real(*arguments), os.kill(os.getpid(), 9))\n"
        f"runpy.run_path({scrub.__file__!r}, run_name='__main__')"
    )
    with pyindex.build(gallery(8, 2), path, auto_refit=False, **QUICK) as index:
        with connect(path) as connection, monkeypatch.context() as patch:
            marks = fill_and_remove(connection)
            patch.setattr(scrub, "__file__", str(dying))
            index.remove_identity("s1")
            assert f"status {-signal.SIGKILL}" in caplog.text
            assert is_sound(connection)
            assert connection.execute("SELECT erase_after FROM pyindex_state").fetchone()[0]
        index.rename("s2", "ada")
        with connect(path) as connection:
            assert connection.execute("SELECT erase_after FROM pyindex_state").fetchone() == (None,)
            assert not strays(connection, path, marks)


def test_a_removal_keeps_an_applications_rowids(path, monkeypatch):
    monkeypatch.setattr(erasure, "_SMALL_FILE_BYTES", 0)
    with pyindex.build(gallery(8, 2), path, **QUICK) as index, connect(path) as connection:
        connection.executescript(
            "CREATE TABLE theirs (note); INSERT INTO theirs (rowid, note) VALUES (5, 'a'), (9, 'b')"
        )
        marks = fill_and_remove(connection)
        index.remove_identity("s1")
        assert not marks & set(re.findall(rb"<[0-9a-f]{12}>", on_disk(path)))
        assert connection.execute("SELECT rowid FROM theirs").fetchall() == [(5,), (9,)]

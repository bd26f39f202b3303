import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

import pyindex
from pyindex.search import snapshots
from pyindex.store import schema
from pyindex.store.backends import engines
from pyindex.store.database import Database
from pyindex.store.location import Location
from tests.postgres import execute
from tests.subjects import QUICK, ROOT, best, gallery, python_command, shot


@pytest.fixture
def url(postgres):
    url = postgres.new_database()
    pyindex.build(gallery(8, 4), url, **QUICK).close()
    return url


@pytest.fixture
def as_another_role(url):
    """The URL for a role that has an empty schema of its own name."""
    role = "role_" + url.split("/")[-1]
    execute(
        url, f"CREATE ROLE {role} LOGIN IN ROLE postgres", f"CREATE SCHEMA AUTHORIZATION {role}"
    )
    return url.replace("//postgres:", f"//{role}:")


def test_two_roles_that_see_one_index_share_its_lock(url, as_another_role, monkeypatch):
    monkeypatch.setattr(engines, "WAIT_SECONDS", 0.2)
    with closing(Database.open(Location.of(url))) as holder, pyindex.open(as_another_role) as index:
        with holder.writing(), pytest.raises(pyindex.BusyError):
            index.rename("s1", "x")
        index.rename("s1", "x")
        assert best(index, shot(1, 9)) == "x"


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_roles_own_schema_neither_replaces_nor_hides_the_shared_index(as_another_role, overwrite):
    with pytest.raises(pyindex.ConflictError, match="already exists in schema public"):
        pyindex.create(as_another_role, overwrite=overwrite)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_build_goes_to_the_first_schema_and_leaves_the_others(url, overwrite):
    execute(url, 'CREATE SCHEMA "Ten%ant"')
    tenant = url + "?options=-csearch_path%3D%22Ten%25ant%22,public"
    with pyindex.open(url) as public:
        with pyindex.build(gallery(2, 2), tenant, overwrite=overwrite, **QUICK) as built:
            built.add(shot(9, 0), "s9")
            assert (len(built), best(built, shot(9, 0))) == (5, "s9")
        assert len(public) == 32


def test_a_server_that_rounds_floats_keeps_models_whole(postgres):
    url = postgres.new_database()
    postgres.execute(f"ALTER DATABASE {url.split('/')[-1]} SET extra_float_digits = 0")
    random, labels = np.random.default_rng(0), np.arange(70) // 5
    vectors = random.normal(size=(14, 16))[labels] + random.normal(size=(70, 16))
    with pyindex.build(pyindex.Samples(vectors, labels), url, kind="vector") as index:
        assert index.check() == pyindex.CheckReport([], [])


def test_everything_works_through_pgbouncer(postgres, pgbouncer, tmp_path):
    url = postgres.new_database().replace(str(postgres.port), str(pgbouncer))
    with pyindex.build(gallery(8, 4), url, auto_refit=False, **QUICK) as index:

        def enrol(subject):
            index.add(shot(subject, 0), f"s{subject}")
            return best(index, shot(subject, 0))

        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(enrol, range(10, 34))) == [f"s{n}" for n in range(10, 34)]
        index.remove_identity("s0")
        index.refit()
        index.backup(tmp_path / "backup.db")
        assert (len(index), index.check()) == (52, pyindex.CheckReport([], []))
    assert execute(url, "SHOW search_path") == [('"$user", public',)]


def test_a_silent_writer_loses_the_lock(url):
    code = """
        import signal
        pyindex.store.backends.postgresql.SILENCE_SECONDS = 0.5
        try:
            with pyindex.open(sys.argv[1])._database.writing():
                os.kill(os.getpid(), signal.SIGSTOP)
        except pyindex.StorageError:
            sys.exit(7)
    """
    with subprocess.Popen(python_command(code, url), cwd=ROOT) as silent:
        try:
            assert os.WIFSTOPPED(os.waitpid(silent.pid, os.WUNTRACED)[1])
            with pyindex.open(url) as index:
                index.rename("s1", "x")
        finally:
            silent.send_signal(signal.SIGCONT)
    assert silent.returncode == 7


def test_a_writer_that_computes_for_long_is_not_taken_for_silent(url, monkeypatch):
    monkeypatch.setattr("pyindex.store.backends.postgresql.SILENCE_SECONDS", 1)
    with closing(Database.open(Location.of(url))) as database, database.writing():
        time.sleep(1.5)


@contextmanager
def traffic():
    """Collects the bytes that each statement sends, and that each one receives."""
    sizes = []

    def measure(_connection, cursor, _statement, values, *_):
        sizes.append(sum(len(value) for value in values if isinstance(value, bytes)))
        if result := getattr(cursor, "pgresult", None):
            cells = np.ndindex(result.ntuples, result.nfields)
            sizes.append(sum(len(result.get_value(*cell) or b"") for cell in cells) // 2)  # As hex.

    sa.event.listen(sa.Engine, "after_cursor_execute", measure)
    try:
        yield sizes
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", measure)


def test_large_rows_travel_in_batches_of_bounded_size(url, path, monkeypatch):
    monkeypatch.setattr("pyindex.store.transaction.BYTES_AT_ONCE", 200_000, raising=False)
    with pyindex.open(url) as index:
        noise = np.random.default_rng(0).integers(0, 256, (60, 128, 128), np.uint8)
        index.add_many([pyindex.Sample(image, "noise") for image in noise])
        ((largest_row,),) = execute(url, "SELECT max(length(data)) FROM pyindex_model_parts")
        with traffic() as sizes:
            index.backup(path)
    assert sum(sizes) > noise.nbytes
    assert max(sizes) < max(200_000, largest_row) + 20_000
    with pyindex.open(path) as copy:
        assert (len(copy), copy.check()) == (92, pyindex.CheckReport([], []))


def test_an_insert_of_large_rows_is_split(url):
    rows = [(id_, 0, bytes(2_200_000)) for id_ in range(10)]
    with (
        closing(Database.open(Location.of(url))) as database,
        database.writing() as txn,
        traffic() as sizes,
    ):
        txn.insert(schema.strangers, rows)
    assert max(sizes) <= 16 << 20
    assert execute(url, "SELECT count(*) FROM pyindex_strangers") == [(10,)]


def test_an_index_has_one_cache_by_any_url_and_a_removal_deletes_older_ones(
    postgres, url, as_another_role, tmp_path, monkeypatch
):
    monkeypatch.setattr(snapshots, "SMALLEST_CACHED", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    by_keywords = f"host=127.0.0.1 port={postgres.port} user=postgres dbname={url.split('/')[-1]}"
    for spelling in (url, url + "?application_name=x", as_another_role, by_keywords):
        with pyindex.open(spelling) as index:
            index.identify(shot(0, 0))
    (cache,) = Path(tmp_path, "pyindex").iterdir()
    for released_name in ("1f2e3d4c5b6a7988.cache", "7a.cache.x1y2z3_4", "7a.partial"):
        cache.with_name(released_name).write_bytes(cache.read_bytes())
    with pyindex.open(url) as index:
        index.remove_identity("s0")
    assert list(cache.parent.iterdir()) == [cache]
    assert b"s0/0.png" not in cache.read_bytes()

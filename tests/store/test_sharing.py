"""Migrations, checks and restores in a database that has other applications, roles and readers."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

import pyindex
from pyindex.store import migrate, schema
from pyindex.store.backends import engines
from pyindex.store.database import Database
from pyindex.store.location import Location
from pyindex.store.transfer import copying
from tests.postgres import execute
from tests.store.test_golden import assert_as_released, restore, unpack
from tests.store.test_migrations import EDITED, next_revision  # noqa: F401
from tests.store.test_storage import sql
from tests.subjects import QUICK, gallery

WHOLE = pyindex.CheckReport([], [])
APPLICATION = """
    CREATE VIRTUAL TABLE app_text USING fts5(key);
    CREATE TABLE app_documents (body);
    CREATE INDEX app_site ON app_documents (json_extract(body, '$.site'));
    CREATE VIEW app_photos AS SELECT key, name
        FROM pyindex_samples JOIN pyindex_identities i ON i.id = identity_id;
    CREATE VIEW "app ""names"" :x" AS SELECT name FROM pyindex_aliases;
    CREATE VIEW app_broken AS SELECT * FROM gone;
    CREATE TRIGGER app_write INSTEAD OF DELETE ON app_photos BEGIN SELECT 1; END;
    CREATE TRIGGER app_audit AFTER DELETE ON PYINDEX_SAMPLES
        BEGIN INSERT INTO app_text VALUES (old.key); END;
    CREATE TRIGGER app_alias AFTER INSERT ON pyindex_aliases
        BEGIN INSERT INTO app_text VALUES (new.name); END;
    CREATE INDEX app_json ON pyindex_samples (json_extract(metadata, '$.site'));
    CREATE INDEX ix_pyindex_samples_app ON pyindex_samples ("group" COLLATE NOCASE DESC);
    CREATE INDEX app_aliases ON pyindex_aliases (name);
"""
OBJECTS = "SELECT type, name, sql FROM sqlite_master WHERE name LIKE '%app%' ORDER BY name"
VERSION = f"SELECT * FROM {schema.VERSION_TABLE}"


def run_script(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.create_function("their_own", 1, str, deterministic=True)
        connection.executescript(script)


@pytest.fixture
def drop_rejections(next_revision):  # noqa: F811
    return lambda: next_revision("op.drop_table('pyindex_rejections')", ["pyindex_rejections"])


def test_an_applications_objects_survive_every_migration(path):
    run_script(unpack(EDITED, path), APPLICATION)
    objects = sql(path, OBJECTS)
    with pyindex.open(path) as index:
        assert_as_released(index, EDITED)
        index.remove("by hand")
    assert sql(path, OBJECTS) == objects
    assert sql(path, "SELECT * FROM app_text") == [("by hand",)]
    assert sql(path, "SELECT count(*) FROM app_photos") == [(23,)]


def test_a_shared_file_of_an_older_format_is_copied_and_restored_over(path, tmp_path):
    run_script(unpack(EDITED, path), APPLICATION)
    objects = sql(path, OBJECTS)
    (copy := tmp_path / "copy.db").touch()
    with closing(Database(Location.of(path))) as old, closing(Database(Location.of(copy))) as new:
        copying.copy_and_migrate(old, new)
    with pyindex.open(copy) as backup:
        backup.copy(path, overwrite=True)
    with pyindex.open(path) as index:
        assert_as_released(index, EDITED)
    assert sql(path, OBJECTS) == objects


@pytest.mark.parametrize(
    "script",
    [
        APPLICATION,
        "CREATE INDEX app_json ON pyindex_samples (json_extract(metadata, '$.site'))",
        "CREATE TABLE app (a); CREATE INDEX app_own ON app (their_own(a))",
    ],
    ids=["everything", "no table", "own function"],
)
def test_a_sound_shared_file_is_checked_backed_up_and_restored_over(path, tmp_path, caplog, script):
    pyindex.build(gallery(4, 2), path, **QUICK).close()
    run_script(path, script)
    objects = sql(path, OBJECTS)
    with pyindex.open(path) as index:
        index.backup(tmp_path / "backup.db")
        index.remove_identity("s1")
        with pyindex.open(tmp_path / "backup.db") as backup:
            backup.copy(path, overwrite=True)
        assert (len(index), index.check()) == (8, WHOLE)
    assert (sql(path, OBJECTS), caplog.text) == (objects, "")


def test_a_view_on_a_dropped_table_stays_and_an_index_goes_with_it(path, drop_rejections, caplog):
    pyindex.build(gallery(4, 2), path, **QUICK).close()
    run_script(
        path,
        "CREATE VIEW app_view AS SELECT * FROM pyindex_rejections;"
        " CREATE INDEX app_index ON pyindex_rejections (identity_id, sample_id)",
    )
    drop_rejections()
    with pyindex.open(path) as index:
        assert index.check() == WHOLE
    assert [name for _, name, _ in sql(path, OBJECTS)] == ["app_view"]
    assert "CREATE INDEX app_index" in caplog.text


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE app_obstacle (a, b, FOREIGN KEY (a, b) REFERENCES pyindex_rejections)",
        "CREATE TRIGGER app_obstacle AFTER UPDATE OF key ON pyindex_samples"
        " BEGIN SELECT * FROM pyindex_rejections; END",
    ],
    ids=["foreign key", "trigger"],
)
def test_what_needs_a_dropped_table_is_named_and_the_file_is_kept(path, drop_rejections, script):
    pyindex.open(unpack(EDITED, path)).close()
    run_script(path, script)
    before = path.read_bytes()
    drop_rejections()
    with pytest.raises(pyindex.StorageError, match=r"app_obstacle.*pyindex_rejections"):
        pyindex.open(path)
    assert path.read_bytes() == before


def test_every_table_that_a_revision_made_is_known(place, tmp_path):
    with closing(Database(Location.of(restore(EDITED, place, tmp_path)))) as database:
        for revision in schema.REVISIONS:
            with database.connect(write=True, cascade=False) as connection:
                migrate.upgrade(connection, database.name, revision)
                present = set(connection.dialect.get_table_names(connection))
                assert present == {*migrate.table_names(connection), schema.VERSION_TABLE}


@pytest.fixture
def url(postgres, tmp_path):
    return restore(EDITED, postgres.new_database(), tmp_path)


def test_a_view_that_stops_a_server_dropping_a_table_is_named(url):
    execute(url, "CREATE VIEW app_names AS SELECT name FROM pyindex_aliases")
    with pytest.raises(pyindex.StorageError, match=r"app_names.*pyindex_aliases.*left as it is"):
        pyindex.open(url)
    assert execute(url, VERSION) == [("0001",)]


def test_the_owner_and_the_grants_carry_over_whoever_migrates(postgres, tmp_path):
    url = postgres.new_database()
    database = url.split("/")[-1]
    owner, writer, reader, narrow = roles = [f"{role}_{database}" for role in "owrn"]

    def as_role(role):
        return url.replace("//postgres:", f"//{role}:")

    execute(url, *(f"CREATE ROLE {role} LOGIN" for role in roles))
    execute(
        url,
        f"GRANT CREATE ON SCHEMA public TO {owner}",
        f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {narrow}",
    )
    execute(
        restore(EDITED, as_role(owner), tmp_path),
        f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader} WITH GRANT OPTION",
        f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {writer}",
        f"GRANT SELECT ON pyindex_state, pyindex_samples, pyindex_aliases TO {narrow}",
    )
    with pyindex.open(as_role(writer)) as index:
        with pytest.raises(pyindex.StorageError, match="only the owner"):
            index.rename("s2", "x")
        pyindex.open(url).close()
        with pyindex.open(as_role(reader)) as read:
            assert_as_released(read, EDITED)
            read.backup(tmp_path / "backup.db")
        index.rename("s2", "x")

    def tables(condition):
        query = f"SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND {condition}"
        return {name.removeprefix("pyindex_") for (name,) in execute(url, query)}

    may = "has_table_privilege('{}', schemaname || '.' || tablename, '{}')".format
    assert tables(f"tableowner <> '{owner}'") == set()
    assert tables("NOT " + may(reader, "SELECT WITH GRANT OPTION")) == set()
    assert tables(may(narrow, "SELECT, INSERT")) == {"state", "samples", "aliases"}


@pytest.mark.parametrize("order", [("state", "corpora"), ("terms", "state")])
def test_a_migration_waits_for_a_reader_and_lets_others_read(url, order):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor() as pool:
        with psycopg.connect(url) as reader:
            reader.execute(f"SELECT * FROM pyindex_{order[0]}")
            opening = pool.submit(lambda: pyindex.open(url).close())
            while not (opening.done() or execute(url, waiting)):
                time.sleep(0.01)
            execute(url, "SET lock_timeout = '3s'", "SELECT * FROM pyindex_state, pyindex_corpora")
            reader.execute(f"SELECT * FROM pyindex_{order[1]}")
            assert not opening.done()
        opening.result()
    assert execute(url, VERSION) == [(schema.REVISIONS[-1],)]


def test_a_migration_gives_way_to_a_long_read(url, monkeypatch):
    monkeypatch.setattr(engines, "WAIT_SECONDS", 0.3)
    with psycopg.connect(url) as reader:
        reader.execute("SELECT * FROM pyindex_samples")
        with pytest.raises(pyindex.BusyError, match="kept reading"):
            pyindex.open(url)
    assert execute(url, VERSION) == [("0001",)]

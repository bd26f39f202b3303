"""Migrating a released database, and reading one that cannot be migrated."""

import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import pyindex
from pyindex.store import migrate, schema
from tests.golden.cases import write_edited_corpus
from tests.store.test_golden import GOLDEN, assert_as_released, restore, unpack
from tests.store.test_storage import sql
from tests.subjects import ROOT, best, python_command, run_python, save, shot

(EDITED,) = (case for case in GOLDEN if case.match("0001/edited"))


@pytest.fixture
def released(place, tmp_path):
    return restore(EDITED, place, tmp_path)


@pytest.fixture
def next_revision(tmp_path, monkeypatch):
    """Adds a revision with the given body."""

    def add(body, rewrites=()):
        folder = shutil.copytree(ROOT / "migrations", tmp_path / "migrations")
        (folder / "versions/next.py").write_text(
            f"from alembic import op\nrevision, down_revision = 'next', {schema.REVISIONS[-1]!r}\n"
            f"rewrites = {rewrites!r}\n"
            f"def upgrade():\n    {body}"
        )
        monkeypatch.setattr(migrate, "scripts_folder", lambda: folder)
        monkeypatch.setattr(schema, "REVISIONS", (*schema.REVISIONS, "next"))

    return add


def test_a_migration_that_rebuilds_a_table_keeps_every_row(released, next_revision):
    next_revision(
        "with op.batch_alter_table('pyindex_samples') as table:\n"
        "        table.alter_column('identity_id', nullable=True)"
    )
    with pyindex.open(released) as index:
        assert_as_released(index, EDITED)
        index.remove("by hand")
    assert sql(released, "SELECT count(*) FROM pyindex_inputs") == [(23,)]


@pytest.mark.parametrize(
    "harm",
    ["DELETE FROM pyindex_inputs WHERE sample_id = 3", "UPDATE pyindex_samples SET id = -id"],
)
def test_a_harmful_migration_is_not_committed(released, next_revision, harm):
    next_revision(f"op.execute({harm!r})")
    with pytest.raises(pyindex.StorageError, match=r"left as it is|foreign key"):
        pyindex.open(released)
    assert sql(released, f"SELECT * FROM {schema.VERSION_TABLE}") == [("0001",)]
    assert sql(released, "SELECT count(*) FROM pyindex_inputs") == [(24,)]


@pytest.mark.parametrize("statement", ["CREATE TABLE pyindex_aliases", "COMMIT"])
def test_a_kill_during_a_migration_leaves_a_database_that_opens(released, statement):
    code = """
        import sqlalchemy as sa
        seen = []
        @sa.event.listens_for(sa.Engine, "before_cursor_execute")
        def kill(_connection, _cursor, statement, *_):
            seen.append("ALTER" in statement)
            if any(seen) and sys.argv[2] in statement:
                os.kill(os.getpid(), 9)
        pyindex.open(sys.argv[1])
    """
    killed = subprocess.run(python_command(code, released, statement), cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert sql(released, f"SELECT * FROM {schema.VERSION_TABLE}") == [("0001",)]
    with pyindex.open(released) as index:
        assert_as_released(index, EDITED)


def test_a_migrated_corpus_keeps_its_corrections_and_aliases(released, tmp_path):
    # The very files that were indexed: another version of Pillow would write other bytes.
    shutil.unpack_archive(
        ROOT / "tests/golden/edited-corpus.tar.xz", corpus := tmp_path / "moved", filter="data"
    )
    for subject in (0, 1):
        save(corpus / f"s{subject}/new.png", shot(subject, 9))
    with pyindex.open(released) as index:
        assert [s.sample for s in index.search(shot(0, 0), where={"site": "Málaga"})] == [
            "s5/day 1/1.png"
        ]
        changes = index.sync(corpus)
        assert changes.added == ["s0/new.png", "s1/new.png", "s6/day 0/2.png"]
        assert [index.get(key).identity for key in changes.added] == ["Ada L.", "s2", "s6"]
        assert (len(changes.unchanged), index.get("s3/day 0/0.png").identity) == (23, "s4")
        assert index.info().model.strangers == 22


def test_a_migration_does_not_hide_damage(released):
    sql(released, "UPDATE pyindex_samples SET identity_id = 3 WHERE id = 1")
    with pyindex.open(released) as index:
        (problem,) = index.check().problems
    assert "its labels are damaged" in problem


def test_a_read_only_released_file_is_queried_and_left_alone():
    code = """
        from tests.store.test_golden import assert_as_released
        obey_file_modes()
        with pyindex.open(sys.argv[1]) as index:
            assert_as_released(index, Path(sys.argv[1]))
            where = {"site": "Ma\\u0301laga"}
            print(best(index, shot(0, 9), where=where), len(index.info().aliases))
    """
    with tempfile.TemporaryDirectory() as folder:
        path = unpack(EDITED, Path(folder, "edited.db"))
        for suffix in (".json", ".npy"):
            shutil.copy(EDITED.with_suffix(suffix), folder)
        before = path.read_bytes()
        path.chmod(0o444), path.parent.chmod(0o555)
        assert run_python(code, path) == "s5 2\n"
        assert path.read_bytes() == before


def test_a_read_only_released_server_is_queried_copied_and_followed(postgres, tmp_path):
    url = restore(EDITED, postgres.new_database(), tmp_path)
    with pyindex.open(f"{url}?options=-cdefault_transaction_read_only%3Don") as reader:
        assert_as_released(reader, EDITED)
        with pytest.raises(pyindex.StorageError, match="read-only"):
            reader.rename("s2", "x")
        reader.backup(tmp_path / "backup.db")
        with pyindex.open(url) as owner:
            owner.add(shot(30, 0), "late")
        assert best(reader, shot(30, 0)) == "late"
    with pyindex.open(tmp_path / "backup.db") as backup:
        assert_as_released(backup, EDITED)
        assert backup.sync(write_edited_corpus(tmp_path / "moved")).relabelled == []

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

import pyindex
from pyindex import PyIndexError
from pyindex.store import codec, schema
from pyindex.store.location import Location
from tests.subjects import QUICK, ROOT, best, gallery, shot

GOLDEN = ROOT / "tests/golden"


@contextmanager
def outsider(place):
    engine = sa.create_engine(Location.of(place).url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        yield connection


def sql(place, statement):
    with outsider(place) as connection:
        result = connection.execute(sa.text(statement), {"junk": b"junk"})
        return result.all() if result.returns_rows else None


@pytest.mark.usefixtures("index")
def test_the_migrations_make_the_schema_that_the_code_uses(place):
    with outsider(place) as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.tables) == []
    revisions = ScriptDirectory(str(ROOT / "migrations")).walk_revisions()
    assert tuple(script.revision for script in revisions)[::-1] == schema.REVISIONS


def test_the_first_golden_database_opens_whole_and_answers_the_same(path):
    shutil.copy(GOLDEN / "0001.db", path)
    expected = json.loads((GOLDEN / "0001.json").read_text())
    with pyindex.open(path) as index:
        assert index.check() == pyindex.CheckReport([], [])
        assert [[s.key, s.identity, s.group, s.metadata] for s in index.samples()] == expected[
            "samples"
        ]
        for subject, (identity, matches) in enumerate(expected["answers"]):
            answer = index.identify(shot(subject, 50), k=2)
            # An identity with one sample, added after the fit, has too little evidence to be known.
            assert answer.identity == (None if identity == "Sánchez" else identity)
            assert answer.matches == [
                pyindex.Match(n, pytest.approx(s, abs=1e-3), k) for n, s, k in matches
            ]
        index.refit()
        assert best(index, shot(1, 50)) == "s1"


@pytest.mark.usefixtures("index")
def test_a_newer_format_is_refused_by_name(place):
    sql(place, f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(PyIndexError, match="9999, is from a newer pyindex"):
        pyindex.open(place)


def test_our_tables_share_a_database_with_an_applications(place):
    sql(place, "CREATE TABLE alembic_version AS SELECT 'theirs' AS version_num")
    sql(place, "CREATE TABLE samples AS SELECT 7 AS id")
    pyindex.create(place).close()
    with pyindex.build(gallery(2, 2), place, overwrite=True, **QUICK) as index:
        assert best(index, shot(1, 9)) == "s1"
    assert sql(place, "SELECT * FROM alembic_version, samples") == [("theirs", 7)]


def test_a_copy_to_postgresql_and_back_is_the_same_index(postgres, corpus, tmp_path):
    url, probes = postgres.new_database(), [shot(subject, 9) for subject in range(10)]
    with pyindex.build(corpus, tmp_path / "a.db", **QUICK | {"height": 2}) as original:
        original.add_many(gallery(70, 9)[100:])
        original.rename("s0", "Ada")
        original.copy(url)
        with pyindex.open(url) as middle:
            middle.copy(tmp_path / "b.db")
            with pytest.raises(pyindex.ConflictError):
                middle.copy(tmp_path / "a.db")
        for place in (url, tmp_path / "b.db"):
            with pyindex.open(place) as copy:
                assert copy.samples() == original.samples()
                assert copy.identify_many(probes) == original.identify_many(probes)
                assert copy.sync(corpus).added == []
                copy.add(shot(99, 0), "new")
                assert copy.check() == pyindex.CheckReport([], [])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE pyindex_descriptors SET vector = :junk WHERE sample_id = 3",
        "UPDATE pyindex_descriptors SET reduced = :junk WHERE sample_id = 3",
        "DELETE FROM pyindex_descriptors WHERE sample_id > 5",
        "UPDATE pyindex_model_parts SET data = :junk WHERE name = 'subspace'",
        "DELETE FROM pyindex_model_parts WHERE name = 'cells'",
        "UPDATE pyindex_mht_nodes SET accuracy = 0.123",
        "UPDATE pyindex_models SET recipe = '{}'",
        "DELETE FROM pyindex_terms WHERE sample_id = 1",
        "UPDATE pyindex_state SET sample_count = 5",
        "UPDATE pyindex_state SET next_sample_id = 7, next_identity_id = 2",
        "UPDATE pyindex_state SET changes_since_fit = 1, ready = false",
    ],
)
def test_check_repairs_what_can_be_derived(index, place, damage):
    sql(place, damage)
    assert not index.check(repair=False)
    report = index.check()
    assert (report.problems, len(report.repaired)) == ([], 1)
    with pyindex.open(place) as reopened:
        assert reopened.check() == pyindex.CheckReport([], [])
        assert reopened.search(shot(0, 0), 1, where={"shot": 0})[0].sample == "s0/0.png"
        reopened.add(shot(9, 0), "s9")
        assert len(reopened) == 33


def test_damaged_options_are_found_and_never_answered_by(index, place):
    sql(place, "UPDATE pyindex_state SET options = replace(options, '0.01', '0.81')")
    with pyindex.open(place) as reopened:
        with pytest.raises(pyindex.StorageError, match="pyindex check"):
            reopened.identify(shot(0, 9))
        (problem,) = reopened.check().problems
        assert "options are damaged" in problem
        reopened.configure(false_accept_rate=0.01, auto_refit=True)
    assert index.check() == pyindex.CheckReport([], [])


def test_check_reports_no_repair_that_did_not_take(index, place, monkeypatch):
    sql(place, "DELETE FROM pyindex_terms WHERE sample_id = 1")
    monkeypatch.setattr("pyindex.store.samples.insert_terms", lambda *_: None)
    report = index.check()
    assert (len(report.problems), report.repaired) == (1, [])


@pytest.mark.parametrize(
    ("damage", "culprit"),
    [
        ("UPDATE pyindex_inputs SET data = :junk WHERE sample_id = 3", "s0/2.png"),
        ("UPDATE pyindex_samples SET identity_id = 2 WHERE id = 3", "s0/2.png"),
        ("UPDATE pyindex_identities SET name = 'sO' WHERE id = 1", "sO"),
    ],
)
def test_check_names_what_is_lost(index, place, damage, culprit):
    sql(place, damage)
    (problem,) = index.check().problems
    assert culprit in problem


@pytest.mark.usefixtures("index")
def test_a_damaged_vector_is_never_answered_from(place):
    sql(place, "UPDATE pyindex_descriptors SET vector = :junk WHERE sample_id = 3")
    with pyindex.open(place) as index, pytest.raises(PyIndexError, match="pyindex check"):
        index.identify(shot(0, 0))


def test_a_truncated_file_gives_a_clear_error(path):
    pyindex.build(gallery(8, 4), path, **QUICK).close()
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(PyIndexError, match="damaged"), pyindex.open(path) as index:
        index.identify(shot(0, 0))


def test_the_codec_returns_every_array_and_refuses_objects():
    arrays = {
        "pixels": shot(0, 0)[None],
        "none": np.zeros((0, 3, 3), np.uint8),
        "half": np.float16([[1.5, -2]]).T,
        "names": np.array(["é", "hip"]),
        "count": np.array(7),
    }
    np.testing.assert_equal(codec.decode(codec.encode(arrays)), arrays)
    with pytest.raises(ValueError, match="OBJECT"):
        codec.decode(b'[["x","O",[1]]]\n12345678')

"""Databases that released versions wrote open whole, and give the matches that they gave then."""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

import pyindex
from pyindex.store import schema
from tests.golden import observing
from tests.golden.cases import FOLDERS, HOME, MACHINE, opening_options
from tests.subjects import ROOT

GOLDEN = sorted(path.with_suffix("") for path in ROOT.glob("tests/golden/*/*.json"))


def expected_of(case):
    return json.loads(case.with_suffix(".json").read_text())


def for_cases(cases):
    marks = {"faces": [pytest.mark.networks("dlib", "face_recognition_models")]}
    params = [pytest.param(case, marks=marks.get(case.name, [])) for case in cases]
    return pytest.mark.parametrize("case", params, ids=lambda p: f"{p.parent.name}-{p.name}")


def unpack(case, path):
    path.write_bytes(lzma.decompress(case.with_suffix(".db.xz").read_bytes()))
    return path


def restore(case, place, scratch):
    """Put a golden database at `place`, still in its own format."""
    if "://" not in place:
        return unpack(case, Path(place))
    source = sa.create_engine(f"sqlite:///{unpack(case, scratch / 'golden.db')}")
    target = sa.create_engine(place.replace("postgresql:", "postgresql+psycopg:"))
    with source.connect() as reader, target.begin() as writer:
        config = Config(attributes={"connection": writer, "version_table": schema.VERSION_TABLE})
        config.set_main_option("script_location", str(ROOT / "migrations"))
        command.upgrade(config, case.parent.name)
        (tables := sa.MetaData()).reflect(writer)
        for table in tables.sorted_tables:
            rows = reader.execute(table.select()).mappings().all()
            if rows and table.name != schema.VERSION_TABLE:
                writer.execute(table.insert(), rows)
    source.dispose(), target.dispose()
    return place


def assert_as_released(index, case):
    expected, info = expected_of(case), index.info()
    assert index.check(repair=False) == pyindex.CheckReport([], [])
    assert [info.kind, info.features, info.false_accept_rate, info.auto_refit] == expected[
        "options"
    ]
    assert (info.set_by_hand, info.model and info.model.settings) == (
        expected["set_by_hand"],
        expected["settings"],
    )
    assert [[s.key, s.identity, s.group, s.metadata] for s in index.samples()] == expected[
        "samples"
    ]
    # This model's nodes reordered the root's 16 best candidates, so its best match can move.
    was_reordered = case.match("0001/local_models")
    probes = list(np.load(case.with_suffix(".npy")))
    answers = index.identify_many(probes, k=16 if was_reordered else 3)
    for answer, matches in zip(answers, expected["matches"], strict=True):
        then = [pyindex.Match(name, pytest.approx(s, abs=1e-3), key) for name, s, key in matches]
        assert then[0] in answer.matches if was_reordered else answer.matches == then
    if "catalogue" in expected:  # It was not recorded for format 0001.
        assert observing.catalogue(index) == expected["catalogue"]
        assert [info.columns, info.columns_left_out] == expected["columns"]
        # Their thresholds differ, since an older model is calibrated anew.
        sizes = [size for size, _ in observing.populations(index)]
        assert sizes == [size for size, _ in expected["populations"]]


@pytest.fixture
def released(case, place, tmp_path):
    options = opening_options(case.name, tmp_path)
    with pyindex.open(restore(case, place, tmp_path), **options) as index:
        yield index


@for_cases(GOLDEN)
def test_a_released_database_opens_whole_and_answers_the_same(case, released):
    assert_as_released(released, case)
    if len(released):
        released.refit()
    key = released.add(probe := np.load(case.with_suffix(".npy"))[0], "newcomer")
    assert released.search(probe, 1)[0].sample == key
    assert released.check() == pyindex.CheckReport([], [])


@for_cases(case for case in GOLDEN if expected_of(case).get("undoing"))
def test_a_released_history_is_undone_step_by_step_as_it_was_then(case, released):
    steps = observing.undo_everything(released)
    for step, expected in zip(steps, expected_of(case)["undoing"], strict=True):
        assert step == expected
    assert released.check(repair=False) == pyindex.CheckReport([], [])


@for_cases(case for case in GOLDEN if case.name in FOLDERS)
def test_following_a_released_folder_at_a_new_place_changes_only_its_paths(
    case, released, tmp_path, monkeypatch
):
    """The files of the samples that were removed are there too, and must not be read again."""
    monkeypatch.setenv("PYINDEX_MACHINE", MACHINE)
    home, labels = tmp_path.resolve() / "moved", observing.labels(released)
    catalogue = json.dumps(expected_of(case)["catalogue"]).replace(str(HOME), str(home))
    calls = FOLDERS[case.name](home)
    for method, source in calls * 2:  # The second round reads what the first one recorded.
        changes = (
            released.sync(source, skip_bad=True) if method == "sync" else released.scan(source)
        )
        assert (changes.added, changes.removed, changes.moved) == ([], [], {})
        assert (changes.replaced, changes.relabelled) == ([], [])
        assert observing.labels(released) == labels
    assert observing.catalogue(released) == json.loads(catalogue)
    assert released.check(repair=False) == pyindex.CheckReport([], [])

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
from tests.golden.cases import opening_options
from tests.subjects import ROOT

GOLDEN = sorted(path.with_suffix("") for path in ROOT.glob("tests/golden/*/*.json"))
every_case = pytest.mark.parametrize("case", GOLDEN, ids=lambda p: f"{p.parent.name}-{p.name}")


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
    expected, info = json.loads(case.with_suffix(".json").read_text()), index.info()
    assert index.check(repair=False) == pyindex.CheckReport([], [])
    assert [info.kind, info.features, info.false_accept_rate, info.auto_refit] == expected[
        "options"
    ]
    assert (info.set_by_hand, info.model.settings) == (
        expected["set_by_hand"],
        expected["settings"],
    )
    assert [[s.key, s.identity, s.group, s.metadata] for s in index.samples()] == expected[
        "samples"
    ]
    answers = index.identify_many(list(np.load(case.with_suffix(".npy"))), k=3)
    assert [answer.matches for answer in answers] == [
        [pyindex.Match(name, pytest.approx(score, abs=1e-3), key) for name, score, key in matches]
        for matches in expected["matches"]
    ]


@every_case
def test_a_released_database_opens_whole_and_answers_the_same(case, place, tmp_path):
    with pyindex.open(restore(case, place, tmp_path), **opening_options(case.name)) as index:
        assert_as_released(index, case)
        index.refit()
        key = index.add(probe := np.load(case.with_suffix(".npy"))[0], "newcomer")
        assert index.search(probe, 1)[0].sample == key
        assert index.check() == pyindex.CheckReport([], [])

"""pyindex beside a clone of its source, older libraries, and an application's Alembic."""

import shutil
import subprocess
import sys
import tomllib

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from packaging.requirements import Requirement

import pyindex
from tests.subjects import ROOT
from tests.test_docs import examples


def test_python_started_in_an_unbuilt_clone_says_what_to_do(tmp_path):
    shutil.copytree(ROOT / "pyindex", tmp_path / "pyindex", ignore=shutil.ignore_patterns("*.so"))
    # Without `site`, no editable install can supply the kernels.
    code = f"import sys; sys.path += {sys.path}; import pyindex"
    done = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "start Python in another folder" in done.stderr
    assert "circular" not in done.stderr


@pytest.mark.parametrize(("extra", "broken"), [("video", "14.0.1"), ("face", "19.24.2")])
def test_versions_that_fail_on_every_input_are_ruled_out(extra, broken):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (requirement,) = project["optional-dependencies"][extra]
    assert broken not in Requirement(requirement).specifier


def test_the_documented_filter_hides_only_our_tables_from_autogenerate(place):
    pyindex.create(place).close()
    url = place.replace("postgresql:", "postgresql+psycopg:")
    engine = sa.create_engine(url if "://" in url else f"sqlite:///{url}", poolclass=sa.NullPool)
    exec(examples(ROOT / "docs/production.md", "py"), documented := {})
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE obsolete (id INTEGER)"))

        def proposals(**options):
            context = MigrationContext.configure(connection, opts=options)
            return [(step[0], step[1].name) for step in compare_metadata(context, sa.MetaData())]

        assert ("remove_table", "pyindex_state") in proposals()
        assert proposals(include_name=documented["include_name"]) == [("remove_table", "obsolete")]

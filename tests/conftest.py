import os
from importlib.util import find_spec

import pytest

import pyindex
from benchmarks.protocols import data_folder
from tests.postgres import find_binaries, find_pgbouncer, running_pgbouncer, running_server
from tests.subjects import QUICK, gallery, write_corpus


def pytest_addoption(parser):
    parser.addoption(
        "--require-networks",
        action="store_true",
        help="fail the tests that lack a module of the group `networks`, instead of skipping them",
    )


def pytest_itemcollected(item):
    if "weights" in item.fixturenames:
        item.add_marker(pytest.mark.networks("dlib", "face_recognition_models"))


def pytest_runtest_setup(item):
    """CI runs `make test` before it installs the group, so these tests skip there too."""
    give_up = pytest.fail if item.config.getoption("--require-networks") else pytest.skip
    for mark in item.iter_markers("networks"):
        for module in mark.args:
            if not find_spec(module):
                give_up(f"{module} is not installed")


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    if data_folder() is None:
        pytest.skip("PYINDEX_DATA names no folder of data sets")
    return data_folder()


@pytest.fixture(scope="session")
def postgres():
    if not (binaries := find_binaries()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with running_server(binaries) as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    """The port of a PgBouncer in transaction mode, in front of `postgres`."""
    if not (program := find_pgbouncer()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed")
    with running_pgbouncer(program, postgres) as port:
        yield port


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    """Where no index is yet, on each database."""
    if request.param == "sqlite":
        return str(tmp_path / "index.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def index(place):
    with pyindex.build(gallery(8, 4), place, **QUICK) as built:
        yield built


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.db"


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus", 8, 3)

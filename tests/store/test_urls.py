"""These only parse: nothing is connected to."""

import traceback
from pathlib import Path

import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from pyindex import InputError
from pyindex.store.location import Location


def parameters(place):
    location = Location.of(place)
    assert location.path is None
    assert "SECRET" not in f"{location.name} {location!r} {location.url.host}"
    _, found = location.url.get_dialect()().create_connect_args(location.url)
    return {name: str(value) for name, value in found.items() if value != ","}


@pytest.mark.parametrize(
    "text",
    [
        "postgres://u:SECRET@db/x?sslmode=require",
        "postgresql://db:5432/x?user=me@srv&password=SECRET",
        "postgresql://db:5432/x?password=SECRET&application_name=a@b",
        "postgresql://db:5432/x?user=app&password=top@SECRET",
        "postgresql://db/x?password=a+SECRET&sslpassword=SECRET",
        "postgresql://u:p%40SECRET%2F@[::1]:5433/x",
        "postgresql://u:SECRET#?@db/x",
        "postgresql://u:SECRET@db1:5432,db2:5433/x?target_session_attrs=read-write",
        "postgresql://db1:1,db2/x",
        "postgresql://%2Fvar%2Frun%2Fpostgresql/x",
        "postgresql://u@/x?host=/run/postgresql&port=5433",
        "postgresql://db/x?options=-csearch_path%3Da,b",
        "postgresql://",
        "host=db dbname=x user=u password=SECRET",
        "password = 'a SECRET://b' host=/run/postgresql",
        "sslmode=require dbname=x",
        "service=people",
    ],
)
def test_a_connection_string_means_what_it_does_to_libpq(text):
    assert parameters(text) == conninfo_to_dict(text)


@pytest.mark.parametrize(
    ("place", "meaning"),
    [
        (sa.URL.create("postgresql", "u", "@SECRET", "db"), "user=u password=@SECRET host=db"),
        ("postgresql+psycopg://u:SECRET@db:1/x", "user=u password=SECRET host=db port=1 dbname=x"),
        ("postgresql://u:a/SECRET%@db/x", "user=u password=a/SECRET% host=db dbname=x"),
        ("postgresql+psycopg:///x?options=-c+a%3Db", "dbname=x options='-c a=b'"),
        ("postgresql+psycopg:///x?host=a:1&host=b:2", "dbname=x host=a,b port=1,2"),
        ("host=a,b port=1", "host=a,b port=1,1"),
    ],
)
def test_the_forms_of_sqlalchemy_keep_their_meaning(place, meaning):
    assert parameters(place) == conninfo_to_dict(meaning)


@pytest.mark.parametrize(
    "place",
    [
        "postgresql://db?user=me@corp.com&password=SECRET",
        "postgresql://db:5432?password=top@SECRET",
        "postgresql://u:p@SECRET?x@db/x",
        "postgresql://u:p@SECRET@db/x",
        "postgresql://u:p@SECRET/x@db/x",
        "postgresql://u:12/SECRET@db/x",
        "postgresql://u:SECRET/x",
        "postgresql://db/x&password=SECRET",
        "postgresql://db/x?sslmode=require?password=SECRET",
        "postgresql://db/x?Password=SECRET",
        "postgresql:/u:SECRET@db/x",
        "postgresql//u:SECRET@db/x",
        "postgres:u:SECRET@db/x",
        " postgresql://u:SECRET@db/x",
        "'postgresql://u:SECRET@db/x'",
        "DATABASE_URL=postgresql://u:SECRET@db/x",
        "jdbc:postgresql://db/x?password=SECRET",
        "u:SECRET@db/x",
        "mysql://db:1/x?user=a@b&password=SECRET",
        "host=db user= password=SECRET",
        "host=db password=my SECRET",
        "Host=db;Username=u;Password=SECRET",
        "sqlite:///file:a.db?mode=ro&uri=true",
        "sqlite:/a.db",
        Path("postgresql://u:SECRET@db/x"),
        Path("postgresql://u:SECRET@db/x").absolute(),
    ],
    ids=lambda place: str(place)[-40:],
)
def test_a_malformed_url_is_refused_without_being_shown(place):
    with pytest.raises(InputError) as caught:
        Location.of(place)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "name",
    ["postgres.db", "a=b.db", "me@work.db", "12:30.db", "user=ada/a.db", "./host=db", "./a:b@c.db"],
)
def test_a_file_with_an_odd_name_is_a_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "user=ada").mkdir()
    for place in (name, tmp_path / name, f"sqlite:///{name}"):
        assert Location.of(place).path == tmp_path / name

"""A location says where a database is: in a SQLite file, or in a schema on a PostgreSQL server."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeAlias

import sqlalchemy as sa

from pyindex.errors import InputError
from pyindex.store.backends import postgresql, urls

Place: TypeAlias = str | os.PathLike[str] | sa.URL


@dataclass(frozen=True)
class Location:
    name: str
    """The name that messages use. It never holds a password."""
    url: sa.URL = field(repr=False)
    path: Path | None
    schema: postgresql.Schema | None = None
    """On PostgreSQL, `resolved` fills it in."""

    @classmethod
    def of(cls, place: Place) -> Self:
        """Parse a path, a URL or a key=value string. This connects to nothing."""
        if not isinstance(place, str | os.PathLike | sa.URL):
            raise InputError(f"database: expected a path or a URL, not {type(place).__name__}.")
        if not isinstance(place, sa.URL):
            place = os.fspath(place)
            if not urls.is_connection_string(place):
                return cls._file(place)
        with suppress(sa.exc.ArgumentError, ValueError):
            if (url := sa.make_url(place)).get_backend_name() == "sqlite":
                place = url
        if isinstance(place, sa.URL) and place.get_backend_name() == "sqlite":
            if place.host or place.username or "uri" in place.query:
                raise InputError("database: a SQLite URL holds only a path, as in sqlite:///a.db.")
            return cls._file(place.database or "")
        url = urls.parse(place)
        return cls(urls.redacted(url), url, None)

    @classmethod
    def _file(cls, name: str) -> Self:
        if name in ("", ":memory:"):
            raise InputError(f"database {name!r}: an index needs a file. Give it a path.")
        if "\0" in name:
            raise InputError(f"database {name!r}: a path cannot hold NUL.")
        return cls.file(Path(name).expanduser().resolve(), name)

    @classmethod
    def file(cls, path: Path, name: str) -> Self:
        """The SQLite file at an absolute path, which messages call `name`."""
        return cls(name, sa.URL.create("sqlite", database=str(path)), path)

    def resolved(self, new: bool = False) -> Self:
        """Ask a server which schema holds the index, or would hold a `new` one."""
        if self.path or self.schema:
            return self
        return replace(self, schema=postgresql.find_schema(self.url, self.name, new))

    def companion(self, suffix: str) -> Path:
        """Return the path of an auxiliary file, such as the cache.

        It lies beside a SQLite file, or in the user's cache folder for PostgreSQL.
        """
        if self.path:
            return self.path.with_name(self.path.name + suffix)
        schema = self.resolved().schema
        assert schema
        return _cache_folder() / f"postgresql-{schema.fingerprint:x}{suffix}"

    def companions(self, suffix: str) -> list[Path]:
        """Return the `companion` path, and those that version 0.1.0 named by a URL's hash.

        The old files are no longer read, and any of them may belong to this index under another
        URL.
        """
        paths = [self.companion(suffix)]
        if not self.path:
            old_name = re.compile(rf"-?[0-9a-f]{{1,16}}{re.escape(suffix)}")
            matches = (old_name.match(file.name) for file in _cache_folder().glob(f"*{suffix}*"))
            paths += {_cache_folder() / match[0] for match in matches if match}
        return paths


def _cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("pyindex")

"""Where a database is: a SQLite file or a PostgreSQL URL."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeAlias

import sqlalchemy as sa

from pyindex.errors import InputError
from pyindex.store.codec import digest

Place: TypeAlias = str | os.PathLike[str] | sa.URL


@dataclass(frozen=True)
class Location:
    name: str
    """For messages. It never holds a password."""
    url: sa.URL = field(repr=False)
    path: Path | None

    @classmethod
    def of(cls, place: Place) -> Self:
        if not isinstance(place, str | os.PathLike | sa.URL):
            raise InputError(f"database: expected a path or a URL, not {type(place).__name__}.")
        if not isinstance(place, sa.URL) and not (isinstance(place, str) and "://" in place):
            return cls._file(os.fspath(place))
        url = _parsed(place)
        if url.get_backend_name() == "sqlite":
            return cls._file(url.database or "")
        secrets = [name for name in url.query if "password" in name.lower()]
        name = url.difference_update_query(secrets).render_as_string(hide_password=True)
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise InputError(f"{name}: the database must be SQLite or PostgreSQL.")
        return cls(name, url.set(drivername="postgresql+psycopg"), None)

    @classmethod
    def _file(cls, name: str) -> Self:
        if name in ("", ":memory:"):
            raise InputError(f"database {name!r}: an index needs a file. Give it a path.")
        if "\0" in name:
            raise InputError(f"database {name!r}: a path cannot hold NUL.")
        path = Path(name).expanduser().resolve()
        return cls(name, sa.URL.create("sqlite", database=str(path)), path)

    def companion(self, suffix: str) -> Path:
        """A local file that belongs to this database: beside it, or in the user's cache folder."""
        if self.path:
            return self.path.with_name(self.path.name + suffix)
        import platformdirs

        return platformdirs.user_cache_path("pyindex") / f"{digest(self.name.encode()):x}{suffix}"


def _parsed(place: str | sa.URL) -> sa.URL:
    unreadable = InputError("the database URL cannot be read. Write any @ in its password as %40.")
    try:
        url = sa.make_url(place)
    except (sa.exc.ArgumentError, ValueError):
        raise unreadable from None
    if "@" in f"{url.host}{url.database}" and url.password:  # The password's tail is in them.
        raise unreadable
    return url

"""These functions parse PostgreSQL URLs and key=value strings with libpq's parser.

No error here quotes its input, since a password can be anywhere in a malformed string.
"""

import re
from pathlib import Path
from urllib.parse import quote, unquote

import sqlalchemy as sa

from pyindex.errors import InputError, MissingExtraError

_SCHEME = re.compile(r"postgres(?:ql)?(\+\w+)?://")
_KEYWORD = re.compile(r"\s*(host|hostaddr|port|dbname|user|service)\s*=|\s*\w+\s*=.*\s\w+\s*=")
_PASSWORD = re.compile(r"\b(password|sslpassword|pwd)\s*=", re.IGNORECASE)
_NEAR_URL = re.compile(
    r"""://
    | (^|/) \W* (postgres\w*|sqlite) (\+\w+)? :/  # A slash is lost, as in a `Path`.
    | ^ \W* (jdbc:)? postgres\w* (\+\w+)? (:|;?//)
    | ^ (//)? [^/:]+ : .* @  # The scheme is missing.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SECRET = re.compile(r"password|secret|^scram_")
_HOST = re.compile(r"[\w.:%-]*|[/@].*")  # A name, an address, or a socket's folder.


def is_connection_string(text: str) -> bool:
    """Return whether the text is meant as a connection string, even a malformed one."""
    if _NEAR_URL.search(text) or _PASSWORD.search(text):
        return True
    # A path such as "user=ada/index.db" is known by being there.
    return bool(_KEYWORD.match(text)) and not Path(text.partition("/")[0][:255]).exists()


def parse(place: str | sa.URL) -> sa.URL:
    """Return a URL for SQLAlchemy's psycopg dialect, with the parameters that libpq finds."""
    try:
        import psycopg
        from psycopg.conninfo import conninfo_to_dict
    except ImportError:
        raise MissingExtraError.of("PostgreSQL", "postgres") from None
    try:
        if isinstance(place, sa.URL):
            if place.get_backend_name() not in ("postgresql", "postgres"):
                raise _invalid_url()
            return _checked(place.set(drivername="postgresql+psycopg"))
        found = conninfo_to_dict(_for_libpq(place))
        parameters = {name: str(value) for name, value in found.items()}
        return _checked(_url(parameters | _listed_hosts(place)))
    except (psycopg.Error, sa.exc.ArgumentError, ValueError):
        raise _invalid_url() from None


def redacted(url: sa.URL) -> str:
    """Return the URL without its secrets, for use in messages."""
    secrets = [name for name in url.query if _SECRET.search(name.lower())]
    return url.difference_update_query(secrets).set("postgresql").render_as_string()


def _for_libpq(text: str) -> str:
    """Rewrite what only SQLAlchemy reads, and refuse what libpq would split inside a password."""
    if "\0" in text:
        raise _invalid_url()
    if not (scheme := _SCHEME.match(text)):
        return text
    rest = text[scheme.end() :]
    # SQLAlchemy allows a bare / or % in a password. A colon and digits are a port instead.
    if login := re.match(r"([^:/?@\[]*):(?!\d*[/?,])([^@]*)@", rest):
        if re.search(r"\?\w+=", login[2]):
            raise _invalid_url()
        rest = f"{login[1]}:{quote(unquote(login[2]), safe='')}@{rest[login.end() :]}"
    authority, _, path = rest.partition("/")
    if (
        authority.count("@") > 1
        or re.search(r"\?\w+=.*@", authority)
        or (":" in authority and "@" in path.partition("?")[0])
    ):
        raise _invalid_url()
    # SQLAlchemy writes a space in the query as a plus.
    if scheme[1] or "options=-c+" in rest:
        start, mark, query = rest.rpartition("?")
        rest = start + mark + query.replace("+", "%20") if mark else rest
    return "postgresql://" + rest


def _listed_hosts(text: str) -> dict[str, str]:
    """Parse SQLAlchemy's `?host=a:1&host=b:2`, where libpq would take "b:2" as a host name."""
    pairs = re.findall(r"[?&]host=([\w.-]+)(?::|%3A)(\d+)(?=&|$)", text)
    if not pairs:
        return {}
    hosts, ports = zip(*pairs, strict=True)
    return {"host": ",".join(hosts), "port": ",".join(ports)}


def _url(parameters: dict[str, str]) -> sa.URL:
    host, port = parameters.pop("host", ""), parameters.pop("port", "")
    if "," in host + port or host.startswith(("/", "@")):  # These fit only in the query.
        if port and "," not in port:
            port = ",".join([port] * len(host.split(",")))
        parameters |= {"host": host, "port": port} if port.strip(",") else {"host": host}
        host = port = ""
    if "user" not in parameters and "password" in parameters:
        password = None  # It stays in the query.
    else:
        password = parameters.pop("password", None)
    user, database = parameters.pop("user", None), parameters.pop("dbname", None)
    number = int(port) if port else None
    return sa.URL.create(
        "postgresql+psycopg", user, password, host or None, number, database, parameters
    )


def _checked(url: sa.URL) -> sa.URL:
    """Refuse a URL in which a typing mistake has moved a password into another part."""
    _, parameters = url.get_dialect()().create_connect_args(url)
    public = [str(value) for name, value in parameters.items() if not _SECRET.search(name.lower())]
    hosts = str(parameters.get("host", "")).split(",")
    if not all(map(_HOST.fullmatch, hosts)) or any(
        _PASSWORD.search(value) or re.search(r"://.*@", value) for value in public
    ):
        raise _invalid_url()
    return url


def _invalid_url() -> InputError:
    return InputError(
        "database: expected a SQLite file, or a PostgreSQL URL or key=value string such as"
        " postgresql://user:password@host/database. In a URL's user or password, write @ as %40,"
        " / as %2F and ? as %3F. Put ./ before a file's name that looks like one of those."
    )

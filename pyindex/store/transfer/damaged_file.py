"""These functions restore over a SQLite file that is too damaged for its rows to be deleted.

SQLite's backup API replaces every page in one transaction, and reads none of the old tables. The
file keeps its inode, so processes that have it open see the restored index.
"""

import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from pyindex.errors import StorageError
from pyindex.store.backends import engines, forks
from pyindex.store.database import Database, reconnect
from pyindex.store.location import Location
from pyindex.store.transfer import copying, scratch_files

# New files use this page size. Larger pages suit blobs, but make small writes cost more.
PAGE_SIZE = 8192
_CORRUPTION_CODES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_HEADER_SIZE = 100
_SCHEMA_COOKIE = slice(40, 44)


def needs_new_pages(target: Database) -> bool:
    """Return whether the file is damaged and holds no other application's tables."""
    foreign_tables = (
        "SELECT 1 FROM sqlite_master WHERE type = 'table'"
        " AND name NOT GLOB 'pyindex_*' AND name NOT GLOB 'sqlite_*'"
    )
    with target.guarded(), closing(_connect(target)) as connection:
        try:
            if connection.execute(foreign_tables).fetchall():
                return False
            return bool(engines.integrity_problems(connection, 1))
        except sqlite3.DatabaseError as error:
            if not error.sqlite_errorname.startswith(_CORRUPTION_CODES):
                raise
            return True


def replace_pages(source: Database, target: Database, renumber: bool) -> None:
    """Overwrite the target's pages with a copy of the source.

    The caller must have claimed the target's scratch files.
    """
    assert target.location.path
    used = copying.Counters(next_model_id=1, revision=0)
    with suppress(StorageError), target.connect(write=False) as connection:
        used = copying.read_counters(connection)
    page_size = _page_size(target)
    path = scratch_files.replacement(target.location.companion(scratch_files.SUFFIX))
    with scratch_files.file_errors(target.name):
        try:
            scratch_files.delete(path)
            path.touch(mode=0o600)
            with closing(Database(Location.file(path, target.name))) as pages:
                pages.pragma(f"page_size = {page_size or _page_size_of_wal(target.location.path)}")
                copying.copy_rows(source, pages, True, renumber, used)
                pages.pragma("journal_mode = WAL")
            if not page_size:
                _copy_header(path, target.location.path)
            with (
                target.guarded(),
                closing(engines.connect_sqlite(path)) as new,
                closing(_connect(target)) as old,
            ):
                old.execute("PRAGMA writable_schema = ON")  # Else a truncated file is refused.
                new.backup(old, progress=lambda status, *_: _stop_if_busy(status, target.name))
        finally:
            scratch_files.delete(path)
    target.empty_wal(patience=1)


def _connect(target: Database) -> sqlite3.Connection:
    """Connect without the usual pragmas, because some of them read the schema."""
    assert target.location.path
    uri = f"{target.location.path.as_uri()}?mode=rw"
    return forks.Connection(uri, timeout=engines.WAIT_SECONDS, uri=True, check_same_thread=False)


def _page_size(target: Database) -> int | None:
    """Return the page size, or None if SQLite does not recognise the file as a database."""
    with target.guarded(), closing(_connect(target)) as connection:
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname == "SQLITE_NOTADB":
                return None
        return int(connection.execute("PRAGMA page_size").fetchone()[0])


def _page_size_of_wal(path: Path) -> int:
    with suppress(FileNotFoundError), Path(f"{path}-wal").open("rb") as wal:
        return int.from_bytes(wal.read(12)[8:]) or PAGE_SIZE
    return PAGE_SIZE


def _copy_header(source: Path, target: Path) -> None:
    """Repair the header just enough for SQLite to take the file's locks."""
    with source.open("rb") as file:
        header = bytearray(file.read(_HEADER_SIZE))
    header[_SCHEMA_COOKIE] = secrets.randbits(30).to_bytes(4)  # Readers then reload the schema.
    with target.open("r+b") as file:
        file.write(header)
    reconnect(target)  # Closing the file has dropped the locks of this process's connections.


def _stop_if_busy(status: int, name: str) -> None:
    if status == sqlite3.SQLITE_BUSY:  # Python would try again for ever.
        raise engines.busy(name)

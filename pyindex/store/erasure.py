"""Erasure clears removed rows out of a SQLite file, and out of any database's scratch files.

`secure_delete` overwrites a row in place. But when SQLite rebalances a tree, it can leave a copy of
a moved row in a page's unused space, which the scrub in `backends/scrub.py` clears.
"""

import logging
from contextlib import suppress

from pyindex.errors import StorageError
from pyindex.store.database import Database
from pyindex.store.transaction import State
from pyindex.store.transfer import scratch_files

_log = logging.getLogger("pyindex")
# Files below this size are scrubbed after every removal. A higher limit leaves stray copies in
# fewer files, and makes removals slower.
_SMALL_FILE_BYTES = 32 << 20
# A removal waits this long for readers to leave the WAL, and then defers the erasure.
_WAL_WAIT_SECONDS = 5
# Any other write waits only this long, since each one tries again for as long as a long read lasts.
_RETRY_WAIT_SECONDS = 0.2


def erase(database: Database, state: State, removed: bool) -> None:
    """Erase removed data after a commit.

    The file is scrubbed when an identity has been removed, and after any removal if it is small.
    The write has already succeeded, so a failure is logged and the erasure is left to the next
    write.
    """
    if not (removed or state.erase_after):
        return
    try:
        scratch_files.discard_stale(database.location)
    except (StorageError, OSError) as error:
        _log.warning("%s: removed data may stay in an unfinished build (%s).", database.name, error)
    if not (path := database.location.path):
        return
    patience = _WAL_WAIT_SECONDS if removed else _RETRY_WAIT_SECONDS
    try:
        if state.erase_after or path.stat().st_size < _SMALL_FILE_BYTES:
            database.scrub(patience)
        if not database.empty_wal(patience):
            raise StorageError("a long read still needs them")
        if state.erase_after:
            with database.writing() as txn:
                if txn.state.erase_after == state.erase_after:
                    txn.state.erase_after = None
    except (StorageError, OSError) as error:
        _log.warning("%s: removed data stay in the file until a later write (%s).", path, error)
        if removed:
            with suppress(StorageError), database.writing() as txn:
                txn.require_erasure()

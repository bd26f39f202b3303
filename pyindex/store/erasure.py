"""Getting removed rows out of a SQLite file, and out of the scratch files of any database.

`secure_delete` overwrites a row where it is. But when SQLite rebalances a tree, it can leave a copy
of a row that it moved in a page's unused space, which only rewriting the whole file clears.
"""

import logging

from pyindex.errors import StorageError
from pyindex.store import partial
from pyindex.store.database import Database
from pyindex.store.transaction import State

_log = logging.getLogger("pyindex")
_QUICK_TO_REWRITE = 32 << 20
_PATIENCE = 5


def erase(database: Database, state: State, removed: bool) -> None:
    """Follows a commit, so it never raises. What it cannot do stays due for the next write.

    The file is rewritten when an identity has gone, and after any removal while that is quick.
    """
    if not (removed or state.erase_after):
        return
    try:
        partial.discard_stale(database.location)
    except (StorageError, OSError) as error:
        _log.warning("%s: removed data may stay in an unfinished build (%s).", database.name, error)
    if not (path := database.location.path):
        return
    try:
        if state.erase_after or path.stat().st_size < _QUICK_TO_REWRITE:
            database.rewrite()
        emptied = database.empty_wal(_PATIENCE if removed else 0)
        if state.erase_after or not emptied:
            with database.writing() as txn:
                if not emptied:
                    txn.require_erasure()
                elif txn.state.erase_after == state.erase_after:
                    txn.state.erase_after = None
        if not emptied:
            raise StorageError("a long read still needs them")
    except (StorageError, OSError) as error:
        _log.warning("%s: removed data stay in the file until a later write (%s).", path, error)

"""This module runs VACUUM with its working copy kept out of the system's temporary folder.

A small file's copy is made in memory, and a large one's beside the file. SQLite takes the folder
from a setting of the whole process, which is not safe to change while other threads run. So a large
file is rewritten by a process of its own.
"""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from pyindex.errors import StorageError
from pyindex.store.backends import engines

# This limit, in bytes, bounds the memory spent to avoid starting a subprocess.
_LARGEST_IN_MEMORY = 32 << 20
# Not `sys.executable`, which is the host program where Python is embedded.
_PYTHON = Path(sys.base_exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
_PROGRAM = """
import sqlite3, sys
try:
    connection = sqlite3.connect(sys.argv[1], timeout=float(sys.argv[2]), uri=True)
    connection.executescript(sys.argv[3] + "PRAGMA temp_store = FILE; VACUUM")
    connection.close()
except sqlite3.Error as error:
    sys.exit(str(error))
"""


def vacuum(path: Path) -> None:
    with closing(engines.connect_sqlite(path)) as connection:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        if connection.execute(query).fetchone()[0] <= _LARGEST_IN_MEMORY:
            connection.executescript("PRAGMA temp_store = MEMORY; VACUUM")
        elif os.access(_PYTHON, os.X_OK):
            _vacuum_in_subprocess(path)
        else:  # A bundled application has no interpreter to start, and must still erase.
            connection.executescript("VACUUM")


def _vacuum_in_subprocess(path: Path) -> None:
    arguments = [f"{path.as_uri()}?mode=rw", str(engines.WAIT_SECONDS), engines.PRAGMAS]
    done = subprocess.run(
        [str(_PYTHON), "-I", "-S", "-c", _PROGRAM, *arguments],
        env={**os.environ, "SQLITE_TMPDIR": str(path.parent)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise StorageError(f"{path}: VACUUM failed ({done.stderr.strip() or done.returncode}).")

"""Erasing removed samples from the cache in place, so that the rest of it stays usable.

Whatever is overwritten here is also named in the change log, so a process that loads the cache and
replays the log never uses it.
"""

from functools import partial

import numpy as np

from pyindex.arrays import Ints, ranges
from pyindex.errors import StorageError
from pyindex.search import cache
from pyindex.store import identities
from pyindex.store.location import Location
from pyindex.store.transaction import CommitId, Operation, Transaction

SUFFIX = ".cache"
# For each byte of UTF-8, one that plays the same part in a character and says nothing.
_BLANKS = np.repeat(np.array([0x20, 0x80, 0xC2, 0xE1, 0xF1], np.uint8), [128, 64, 32, 16, 16])


def erase_local_copies(location: Location, txn: Transaction | None = None) -> None:
    """Rid this machine's cache of the samples that `txn` no longer has, or else delete it."""
    try:
        for position, path in enumerate(location.companions(SUFFIX)):
            is_clean = bool(txn and not position and cache.edit(path, partial(_erase_removed, txn)))
            cache.discard(path, keep_whole=is_clean, keep_growing=txn is not None)
    except OSError as error:
        raise StorageError(f"{error.filename}: cannot be deleted ({error.strerror}).") from None


def _erase_removed(txn: Transaction, contents: cache.Contents) -> bool:
    changes = txn.changes_since(CommitId(*contents.tag[:2]))
    if changes is None or Operation.EVERYTHING in changes:
        return False
    samples = contents.filled["samples"]
    removed = _rows_of(samples["ids"], changes.get(Operation.REMOVAL, set()))
    rows = removed[~samples["erased"][removed]]
    contents.overwrite("samples", "erased", rows, True)
    _erase_vectors(contents, "samples", rows)
    _erase_texts(contents, "keys", rows)
    if len(rows) and "prototypes" in contents.filled:
        theirs = np.isin(contents.filled["prototypes"]["labels"], samples["labels"][rows])
        _erase_vectors(contents, "prototypes", np.flatnonzero(theirs))
    # A removed person may be in the cache under a name from before a rename or a merge.
    moved = _rows_of(samples["ids"], changes.get(Operation.SAMPLE, set()))
    owners = set(samples["labels"][np.append(removed, moved)].tolist())
    stale = owners - identities.names_of(txn, owners).keys() | changes.get(Operation.NAME, set())
    _erase_texts(contents, "names", np.array(sorted(stale), np.int64))
    return True


def _rows_of(ids: Ints, wanted: set[int]) -> Ints:
    some = np.fromiter(wanted, np.int64)
    rows = ids.searchsorted(some).clip(max=len(ids) - 1)
    return np.extract(ids[rows] == some, rows)


def _erase_vectors(contents: cache.Contents, part: str, rows: Ints) -> None:
    arrays = contents.filled[part]
    contents.overwrite(part, "vectors", rows, 0)
    if "ivf" in arrays:
        for start, lane in arrays["code places"][rows].tolist():
            mask = arrays["code masks"][lane]
            places = start + np.flatnonzero(mask)
            contents.overwrite(part, "ivf", places, arrays["ivf"][places] & ~mask[mask > 0])


def _erase_texts(contents: cache.Contents, part: str, positions: Ints) -> None:
    text, edges = contents.filled[part]["utf-8"], contents.filled[part]["edges"]
    positions = positions[positions < len(edges) - 1]
    starts, stops = edges[positions], edges[positions + 1]
    if len(positions) and edges[-1] != len(text):  # The edges count characters, and not bytes.
        offsets = np.append(np.flatnonzero(text & 0xC0 != 0x80), len(text))
        starts, stops = offsets[starts], offsets[stops]
    places = ranges(starts, stops - starts)
    contents.overwrite(part, "utf-8", places, _BLANKS[text[places]])

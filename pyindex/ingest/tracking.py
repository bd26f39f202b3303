"""Recognising a folder or a manifest as a corpus that the index has read before."""

import os
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyindex.ingest.plan import Listing
from pyindex.readers.samples import normalised
from pyindex.sources.contents import content_hash
from pyindex.sources.corpus import Corpus
from pyindex.store import corpora, samples
from pyindex.store.corpora import CorpusRow
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction

_FILES_COMPARED = 16  # More would tell lookalike corpora apart more surely, and read more files.


@dataclass(frozen=True)
class TrackedCorpus:
    row: CorpusRow
    """Its id in the index, and where it is now."""
    listed: dict[str, SampleRow]
    """The samples that came from it, by their paths in it."""
    paths: set[str]
    """The paths that it has now."""

    def vanished(self, unreadable: Collection[str]) -> list[SampleRow]:
        """The samples whose files have gone. One in a folder that cannot be read has not."""
        return [
            row
            for path, row in self.listed.items()
            if path not in self.paths and not is_within(path, unreadable)
        ]


def is_within(path: str, places: Collection[str]) -> bool:
    return any(part in places for part in [path, *map(str, Path(path).parents)])


def track(txn: Transaction, corpus: Corpus) -> TrackedCorpus:
    row = find_corpus(
        txn, corpus.location, False, lambda id_: _mostly_same(corpus, _listed(txn, id_))
    )
    paths = {normalised(sample.key or "") for sample in corpus.samples}
    return TrackedCorpus(row, _listed(txn, row.id), paths)


def find_corpus(
    txn: Transaction, location: str, is_scanned: bool, has_same_files: Callable[[int], bool]
) -> CorpusRow:
    """Find a corpus in the index, by its place or else as one that has moved; or give it an id."""
    place, everything = Path(location), corpora.everything(txn)
    known = [row for row in everything if row.is_scanned == is_scanned]
    here = CorpusRow(
        id=max((row.id for row in everything), default=0) + 1,
        location=location,
        machine=os.environ.get("PYINDEX_MACHINE") or socket.gethostname(),
        inode=str((place if place.is_dir() else place.parent).stat().st_ino),
        is_scanned=is_scanned,
    )
    # A SQLite file is used from one machine at a time, and travels with its corpora.
    shared = txn.connection.dialect.name != "sqlite"

    def is_local(row: CorpusRow) -> bool:
        return not shared or row.machine == here.machine

    for row in known:
        if is_local(row) and row.location == here.location:
            return here._replace(id=row.id)
    for row in known:
        may_be_here = is_local(row) or row.inode in (None, here.inode)
        left_its_place = row.location == here.location or not Path(row.location).exists()
        if may_be_here and left_its_place and has_same_files(row.id):
            return here._replace(id=row.id)
    return here


def _listed(txn: Transaction, corpus_id: int) -> dict[str, SampleRow]:
    rows = samples.find(txn, "corpus_id", [corpus_id])
    return {Listing.stored_in(row).path: row for row in rows}


def _mostly_same(corpus: Corpus, listed: dict[str, SampleRow]) -> bool:
    """Numbered files have the same names in any corpus, so some contents are compared too."""
    shared = [sample for sample in corpus.samples if normalised(sample.key or "") in listed]
    if 2 * len(shared) <= len(listed):
        return False
    some, same = shared[:: 1 + len(shared) // _FILES_COMPARED], 0
    for sample in some:
        with suppress(OSError):
            same += content_hash(sample.item) == listed[normalised(sample.key or "")].content_hash
    return 2 * same > len(some)

"""Recognising a corpus that the index has read before, and finding what has changed in it."""

import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pyindex.ingest.reading import File, SourceReader, path_hash
from pyindex.jobs import Job
from pyindex.readers.samples import Sample, normalised
from pyindex.sources.contents import content_hash, stamp_of
from pyindex.store import corpora, links
from pyindex.store.corpora import CorpusRow
from pyindex.store.transaction import Transaction

_FILES_COMPARED = 16  # More would tell lookalike corpora apart more surely, and read more files.


class Comparison(NamedTuple):
    known: Sequence[File]
    """The files whose contents the corpus already had. They have not been decoded."""
    unread: Iterable[Sample]
    gone: dict[int, int]
    """By path hash, the content that each vanished or overwritten file had."""


def compare(linked: Sequence[links.Summary], reader: SourceReader, job: Job) -> Comparison:
    """Compare a corpus's files with its links.

    A scan skips the files whose stamps are unchanged, which are only listed in `reader.changes`.
    """
    if not linked:
        return Comparison([], reader.samples, {})
    contents: dict[int, int] = {}
    stamps: dict[int, int] = {}
    keys = defaultdict[int, list[str | None]](list)
    for path, stamp, content, sample_id, key in linked:
        contents[path], stamps[path] = content, stamp
        keys[path] += [] if sample_id == links.NO_SAMPLE else [key]
    listed = {path_hash(sample.key): sample for sample in reader.samples}
    gone = {path: content for path, content in contents.items() if path not in listed}
    for path in [path for path in listed if reader.is_scan and path in stamps]:
        if stamps[path] and stamp_of(listed[path].item)[0] == stamps[path]:
            name = normalised(listed.pop(path).key or "")
            reader.changes.unchanged.extend(filter(None, keys[path]))
            reader.changes.excluded.extend([name] if None in keys[path] else [])

    def hashed(paths: Iterable[int]) -> list[File]:
        some = {path: listed.pop(path) for path in list(paths)}
        files = list(chain.from_iterable(reader.read(list(some.values()), job, decode=False)))
        listed.update({file.path_hash: some[file.path_hash] for file in files})
        return files

    order = {path: position for position, path in enumerate(listed)}
    files = hashed(path for path in listed if path in contents)
    overwritten = (file for file in files if file.content_hash != contents[file.path_hash])
    gone |= {file.path_hash: contents[file.path_hash] for file in overwritten}
    # In a labelled corpus, a file that has moved is decoded, as it may need a sample of its own.
    places = {content: path for path, content in contents.items()} if reader.is_scan else {}
    files += hashed(path for path in listed if path not in contents) if gone and places else []
    known = [
        file._replace(copy_of=places.get(file.content_hash))
        for file in files
        if file.content_hash in places or file.content_hash == contents.get(file.path_hash)
    ]
    unread = listed.keys() - {file.path_hash for file in known}
    return Comparison(known, [listed[path] for path in sorted(unread, key=order.__getitem__)], gone)


def find_corpus(txn: Transaction, reader: SourceReader) -> CorpusRow:
    """Find a corpus in the index, by its place or else as one that has moved; or give it an id."""
    assert reader.corpus
    place, everything = Path(reader.corpus.location), corpora.everything(txn)
    known = [row for row in everything if row.is_scanned == reader.is_scan]
    here = CorpusRow(
        id=max((row.id for row in everything), default=0) + 1,
        location=reader.corpus.location,
        machine=_machine(),
        inode=str((place if place.is_dir() else place.parent).stat().st_ino),
        is_scanned=reader.is_scan,
    )
    for row in known:
        if is_local(txn, row) and row.location == here.location:
            return here._replace(id=row.id)
    for row in known:
        may_be_here = is_local(txn, row) or row.inode in (None, here.inode)
        left_its_place = row.location == here.location or not Path(row.location).exists()
        if may_be_here and left_its_place and _mostly_same(txn, row.id, reader.corpus.samples):
            return here._replace(id=row.id)
    return here


def is_local(txn: Transaction, corpus: CorpusRow) -> bool:
    """A SQLite file is used from one machine at a time, and travels with its corpora."""
    return txn.connection.dialect.name == "sqlite" or corpus.machine == _machine()


def _machine() -> str:
    return os.environ.get("PYINDEX_MACHINE") or socket.gethostname()


def _mostly_same(txn: Transaction, corpus_id: int, samples: Sequence[Sample]) -> bool:
    """Numbered files have the same names in any corpus, so some contents are compared too."""
    contents = {path: content for path, _, content, _, _ in links.of_corpus(txn, corpus_id)}
    shared = [sample for sample in samples if path_hash(sample.key) in contents]
    if 2 * len(shared) <= len(contents):
        return False
    some, same = shared[:: 1 + len(shared) // _FILES_COMPARED], 0
    for sample in some:
        with suppress(OSError, ValueError):  # Reading it will name the cause.
            same += content_hash(sample.item) == contents[path_hash(sample.key)]
    return 2 * same > len(some)

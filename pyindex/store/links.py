"""A link says that a file of a corpus shows a sample.

A file has a link for each of its regions, and a sample has one for each of its copies. A file that
shows nothing links to `NO_SAMPLE`. That link and a removed sample's keep only a hash of the path,
which may hold a person's name.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import sqlalchemy as sa

from pyindex.store.schema import links, samples
from pyindex.store.transaction import Transaction

NO_SAMPLE = 0
FileId: TypeAlias = tuple[int, int]
"""A corpus's id, and the hash of a path in it."""

Summary: TypeAlias = tuple[int, int, int, int, str | None]
"""A link's path hash, stamp, content hash and sample id, and that sample's key if it exists."""


class Listing(NamedTuple):
    """How a corpus lists a file, so that a sync can tell the corpus's changes from a person's.

    The labels are hashed, so that a corrected sample does not keep another person's name. In a
    scanned folder they are 0.
    """

    path: str
    identity: int = 0
    group: int = 0
    metadata: int = 0

    @classmethod
    def parse(cls, text: str | None) -> "Listing":
        return cls(*json.loads(text or '[""]'))


class Link(NamedTuple):
    corpus_id: int
    path_hash: int
    sample_id: int
    stamp: int
    """A hash of the file's size and times, which tells an unchanged file without reading it."""
    content_hash: int
    listing: str | None = None
    source: str | None = None
    box: str | None = None


def of_corpus(txn: Transaction, corpus_id: int) -> list[Summary]:
    query = sa.select(*links.c["path_hash", "stamp", "content_hash", "sample_id"], samples.c.key)
    query = query.outerjoin(samples, samples.c.id == links.c.sample_id)
    return txn.tuples(query.where(links.c.corpus_id == corpus_id))


def of_files(txn: Transaction, corpus_id: int, path_hashes: Collection[int]) -> list[Link]:
    query = sa.select(links).where(links.c.corpus_id == corpus_id)
    return sorted(map(Link._make, txn.select_in(query, links.c.path_hash, path_hashes)))


def of_samples(txn: Transaction, ids: Collection[int]) -> list[Link]:
    return sorted(map(Link._make, txn.select_in(sa.select(links), links.c.sample_id, ids)))


def contents_of(txn: Transaction, sample_id: int) -> set[int]:
    query = sa.select(links.c.content_hash).where(links.c.sample_id == sample_id)
    return {content for (content,) in txn.tuples(query)}


def replace(txn: Transaction, files: Mapping[FileId, Sequence[Link]]) -> None:
    for corpus_id, path_hashes in _by_corpus(files).items():
        txn.delete_in(links.c.path_hash, path_hashes, links.c.corpus_id == corpus_id)
    txn.insert(links, [link for each in files.values() for link in each])


def mark_unread(txn: Transaction, files: Iterable[FileId]) -> None:
    """Have these files read again when they are next met."""
    for corpus_id, path_hashes in _by_corpus(files).items():
        values = {"stamp": 0, "content_hash": 0}
        txn.update_in(links.c.path_hash, path_hashes, values, links.c.corpus_id == corpus_id)


def forget(txn: Transaction, sample_ids: Collection[int]) -> None:
    """Delete the links of samples that may come back, when one of their files is next met."""
    mark_unread(txn, {link[:2] for link in of_samples(txn, sample_ids)})
    txn.delete_in(links.c.sample_id, sample_ids)


def erase_paths(txn: Transaction, sample_ids: Collection[int]) -> None:
    txn.update_in(links.c.sample_id, sample_ids, dict.fromkeys(["listing", "source", "box"]))


def _by_corpus(files: Iterable[FileId]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for corpus_id, path_hash in files:
        found.setdefault(corpus_id, []).append(path_hash)
    return found

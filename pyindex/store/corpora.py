"""A corpus is a folder or manifest that samples came from. This module stores corpora and aliases.

An alias is a name that a rename or merge retired, and that one corpus still uses.
"""

import json
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from pyindex.store.schema import aliases, corpora, identities, scanned_files
from pyindex.store.transaction import Transaction


class CorpusRow(NamedTuple):
    id: int
    location: str
    machine: str | None
    """The machine that last read it, or None if none has since format 0001."""
    inode: str | None
    """Its folder's inode, which is the same on every machine that mounts that folder."""
    is_scanned: bool = False
    """Whether `scan` follows it. The same folder is another corpus to `sync`."""


def everything(txn: Transaction) -> list[CorpusRow]:
    rows = txn.execute(sa.select(corpora).order_by(corpora.c.id))
    return [CorpusRow(id_, json.loads(location), *rest) for id_, location, *rest in rows]


def save(txn: Transaction, corpus: CorpusRow) -> None:
    """Insert or update a corpus. Its location is JSON, since a path may not be valid Unicode."""
    values = corpus._replace(location=json.dumps(corpus.location))
    if not txn.execute(
        corpora.update().where(corpora.c.id == corpus.id), values._asdict()
    ).rowcount:
        txn.insert(corpora, [values])


def aliases_of(txn: Transaction, corpus_id: int) -> dict[str, int]:
    """Return the id of the identity that each alias stands for in one corpus."""
    query = sa.select(aliases.c.name, aliases.c.identity_id)
    return dict(txn.execute(query.where(aliases.c.corpus_id == corpus_id)).all())


def all_aliases(txn: Transaction) -> list[tuple[str, str, str]]:
    """Return (alias, identity name, corpus location) for every alias, sorted."""
    query = sa.select(aliases.c.name, identities.c.name, corpora.c.location)
    rows = txn.execute(query.select_from(aliases.join(identities).join(corpora)))
    return sorted((name, identity, json.loads(location)) for name, identity, location in rows)


def add_alias(txn: Transaction, corpus_id: int, name: str, identity_id: int) -> None:
    if name not in aliases_of(txn, corpus_id):
        txn.insert(aliases, [(corpus_id, name, identity_id)])


def aliases_for(txn: Transaction, identity_id: int) -> list[tuple[int, str]]:
    """Return the corpus and the name of each alias that stands for an identity."""
    query = sa.select(aliases.c.corpus_id, aliases.c.name)
    return list(map(tuple, txn.execute(query.where(aliases.c.identity_id == identity_id))))


def redirect_alias(txn: Transaction, corpus_id: int, name: str, identity_id: int) -> None:
    one = aliases.update().where(aliases.c.corpus_id == corpus_id, aliases.c.name == name)
    txn.execute(one, {"identity_id": identity_id})


def move_aliases(txn: Transaction, old_id: int, new_id: int) -> None:
    txn.execute(aliases.update().where(aliases.c.identity_id == old_id), {"identity_id": new_id})


def drop_aliases(txn: Transaction, names: Collection[str]) -> None:
    txn.delete_in(aliases.c.name, names)


class ScannedFile(NamedTuple):
    path_hash: int
    stamp: int
    """A hash of the file's size and times, which tells an unchanged file without reading it."""
    content_hash: int


def scanned(
    txn: Transaction, corpus_id: int, path_hashes: Collection[int] | None = None
) -> dict[int, ScannedFile]:
    """Return some or all of the files that `scan` has read, by the hashes of their paths."""
    query = sa.select(*scanned_files.c[ScannedFile._fields])
    query = query.where(scanned_files.c.corpus_id == corpus_id)
    column = scanned_files.c.path_hash
    rows = txn.tuples(query) if path_hashes is None else txn.select_in(query, column, path_hashes)
    return {row[0]: ScannedFile._make(row) for row in rows}


def forget_scanned(txn: Transaction, corpus_id: int, path_hashes: Collection[int]) -> None:
    txn.delete_in(scanned_files.c.path_hash, path_hashes, scanned_files.c.corpus_id == corpus_id)


def record_scanned(txn: Transaction, corpus_id: int, files: Collection[ScannedFile]) -> None:
    forget_scanned(txn, corpus_id, [file.path_hash for file in files])
    txn.insert(scanned_files, [(corpus_id, *file) for file in files])

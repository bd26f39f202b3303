"""A corpus is a folder or manifest that samples came from. This module stores corpora and aliases.

An alias is a name that a rename or merge retired, and that one corpus still uses.
"""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from pyindex.store.schema import aliases, corpora, identities, links, samples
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


class AliasRow(NamedTuple):
    corpus_id: int
    name: str
    identity_id: int


def find_aliases(txn: Transaction, column: str, values: Collection[str | int]) -> list[AliasRow]:
    return list(map(AliasRow._make, txn.select_in(sa.select(aliases), aliases.c[column], values)))


def set_aliases(txn: Transaction, changes: Mapping[AliasRow, bool]) -> None:
    """End the aliases that map to False. Make the others, if their corpora still exist."""
    for corpus_id, name, _ in changes:
        txn.delete_in(aliases.c.name, [name], aliases.c.corpus_id == corpus_id)
    if wanted := [alias for alias, exists in changes.items() if exists]:
        known = {corpus.id for corpus in everything(txn)}
        txn.insert(aliases, [alias for alias in wanted if alias.corpus_id in known])


def drop_unused(txn: Transaction) -> None:
    """Delete the corpora that list no sample, since a path may hold a removed person's name."""
    is_home = sa.exists().where(samples.c.corpus_id == corpora.c.id)
    lists_one = sa.exists().where(links.c.corpus_id == corpora.c.id, links.c.listing.is_not(None))
    txn.execute(corpora.delete().where(~is_home, ~lists_one))

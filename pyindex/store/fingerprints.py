"""A fingerprint recognises a sample's picture in any file. A sample has one for each rendition.

A fingerprint whose sample is gone is all that remembers a removal. It holds only hashes and a
sketch, so it has no name and no picture can be made from it.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from pyindex.store.samples import ROWS, SampleRow
from pyindex.store.schema import fingerprints, inputs, samples
from pyindex.store.transaction import Transaction


class Fingerprint(NamedTuple):
    sample_id: int
    content_hash: int
    """Of the file's bytes."""
    digest: int | None
    """Of the decoded input, which tags do not change. A migration leaves it None."""
    cell: int | None = None
    size: int | None = None
    """Of the file, in bytes."""
    taken_hash: int | None = None
    sketch: bytes | None = None
    """Only pictures have a sketch and a cell. See `readers.likeness`."""


def find(txn: Transaction, wanted: Mapping[str, Collection[int]]) -> list[Fingerprint]:
    """Return the fingerprints that have, in any of these columns, one of the values given."""
    found = {
        row[:2]: row
        for column, values in wanted.items()
        for row in txn.select_in(sa.select(fingerprints), fingerprints.c[column], values)
    }
    return [Fingerprint._make(found[key]) for key in sorted(found)]


def samples_in(txn: Transaction, content_hashes: Collection[int]) -> list[SampleRow]:
    """Return the samples that were found in files with these hashes."""
    query = ROWS.join(fingerprints, fingerprints.c.sample_id == samples.c.id)
    rows = txn.select_in(query, fingerprints.c.content_hash, content_hashes)
    return list(map(SampleRow._make, rows))


def twins_of(txn: Transaction, sample_ids: Collection[int]) -> set[int]:
    """Return the ids of the samples that have the same file and pixels as one of these."""
    own = find(txn, {"sample_id": sample_ids})
    pairs = {(each.content_hash, each.digest) for each in own}
    found = find(txn, {"content_hash": {each.content_hash for each in own}})
    return {each.sample_id for each in found if (each.content_hash, each.digest) in pairs}


def incomplete(txn: Transaction, limit: int) -> list[int]:
    """Return the ids of some samples whose fingerprints a migration left without a digest."""
    query = sa.select(inputs.c.sample_id).join(
        fingerprints, fingerprints.c.sample_id == inputs.c.sample_id
    )
    return [id_ for (id_,) in txn.tuples(query.where(fingerprints.c.digest.is_(None)).limit(limit))]


def insert(txn: Transaction, rows: Sequence[Fingerprint]) -> None:
    """Insert fingerprints. One replaces any that its sample has for the same content."""
    new = {row[:2]: row for row in rows}
    for old in find(txn, {"sample_id": {row.sample_id for row in rows}}):
        if old[:2] in new:
            txn.delete_in(
                fingerprints.c.sample_id, [old.sample_id], fingerprints.c.content_hash == old[1]
            )
    txn.insert(fingerprints, list(new.values()))


def delete(txn: Transaction, sample_ids: Collection[int]) -> None:
    txn.delete_in(fingerprints.c.sample_id, sample_ids)

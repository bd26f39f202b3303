"""A rejection is a person's word that a sample is not of an identity."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import sqlalchemy as sa

from pyindex.store.schema import rejections, samples
from pyindex.store.transaction import Transaction


def find(txn: Transaction, column: str, ids: Collection[int]) -> list[tuple[int, int]]:
    """Return the pairs of a sample's id and an identity's whose `column` is among `ids`."""
    return list(map(tuple, txn.select_in(sa.select(rejections), rejections.c[column], ids)))


def of_samples(txn: Transaction, sample_ids: Collection[int]) -> defaultdict[int, set[int]]:
    """Return the ids of the identities that each of these samples is known not to be."""
    found = defaultdict(set)
    for sample_id, identity_id in find(txn, "sample_id", sample_ids):
        found[sample_id].add(identity_id)
    return found


def distinct_pairs(txn: Transaction, identity_ids: Collection[int]) -> set[frozenset[int]]:
    """Return the pairs among these identities that a person has said are different subjects.

    Each of the two has a sample for which the other is rejected. One direction is too little, since
    a suggestion that is wrongly rejected is how one subject comes to have two names.
    """
    query = sa.select(samples.c.identity_id, rejections.c.identity_id).distinct()
    query = query.select_from(rejections.join(samples)).where(samples.c.identity_id.is_not(None))
    found = set(map(tuple, txn.select_in(query, rejections.c.identity_id, identity_ids)))
    return {
        frozenset((own, other)) for own, other in found if own != other and (other, own) in found
    }


def put(txn: Transaction, changes: Mapping[tuple[int, int], bool]) -> None:
    """Insert the pairs that map to True, which must be new, and delete the others."""
    for owner in {identity_id for (_, identity_id), holds in changes.items() if not holds}:
        ids = [pair[0] for pair, holds in changes.items() if pair[1] == owner and not holds]
        txn.delete_in(rejections.c.sample_id, ids, rejections.c.identity_id == owner)
    txn.insert(rejections, [pair for pair, holds in changes.items() if holds])

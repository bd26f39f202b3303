"""The clusters that a person was last shown, so that naming one names what they saw."""

from collections.abc import Sequence

import sqlalchemy as sa

from pyindex.store.samples import IS_LABELLED, find
from pyindex.store.schema import samples, shown_clusters
from pyindex.store.transaction import Transaction


def replace(txn: Transaction, clusters: Sequence[Sequence[str]]) -> None:
    places = {key: (n, rank) for n, keys in enumerate(clusters) for rank, key in enumerate(keys)}
    txn.execute(shown_clusters.delete())
    txn.insert(shown_clusters, [(row.id, *places[row.key]) for row in find(txn, "key", places)])


def unlabelled_with(txn: Transaction, sample_id: int) -> list[str] | None:
    """Return the keys of the unlabelled samples in a sample's cluster, or None if it is in none."""
    own = sa.select(shown_clusters.c.cluster).where(shown_clusters.c.sample_id == sample_id)
    if (number := txn.execute(own).scalar()) is None:
        return None
    query = sa.select(samples.c.key).join(shown_clusters).order_by(shown_clusters.c.rank)
    rows = txn.tuples(query.where(shown_clusters.c.cluster == number, ~IS_LABELLED))
    return [key for (key,) in rows]

"""These functions read and write identities. An identity exists for as long as it has a sample."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from pyindex.store.codec import row_digest
from pyindex.store.schema import identities, samples
from pyindex.store.transaction import Operation, Transaction


def ids_of(txn: Transaction, names: Collection[str]) -> dict[str, int]:
    query = sa.select(identities.c.name, identities.c.id)
    return dict(txn.select_in(query, identities.c.name, names))


def names_of(txn: Transaction, ids: Collection[int] | None = None) -> dict[int, str]:
    query = sa.select(identities.c.id, identities.c.name)
    if ids is None:
        return dict(txn.execute(query).all())
    return dict(txn.select_in(query, identities.c.id, ids))


def sample_counts(txn: Transaction, ids: Collection[int]) -> dict[int, int]:
    query = sa.select(samples.c.identity_id, sa.func.count()).group_by(samples.c.identity_id)
    return dict(txn.select_in(query, samples.c.identity_id, ids))


def count(txn: Transaction) -> int:
    return int(txn.execute(sa.select(sa.func.count()).select_from(identities)).scalar_one())


def insert(txn: Transaction, new: Mapping[int, str]) -> None:
    """Insert identities, whose ids must count up from `state.next_identity_id`."""
    txn.state.next_identity_id += len(new)
    txn.insert(identities, [(id_, name, row_digest(id_, name)) for id_, name in new.items()])
    txn.log(Operation.NAME, new)


def rename(txn: Transaction, id_: int, new: str) -> None:
    values = {"name": new, "checksum": row_digest(id_, new)}
    txn.execute(identities.update().where(identities.c.id == id_), values)
    txn.log(Operation.NAME, [id_])


def drop_empty(txn: Transaction, ids: Collection[int]) -> int:
    """Delete those of the identities that have no samples, and return how many there were."""
    if not ids:  # Most writes have none, and the statement is slow to make.
        return 0
    has_samples = sa.exists().where(samples.c.identity_id == identities.c.id)
    return txn.delete_in(identities.c.id, ids, ~has_samples)

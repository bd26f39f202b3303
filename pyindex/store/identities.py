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


def put(txn: Transaction, names: Mapping[int, str]) -> None:
    """Rename the identities that exist, and insert the others."""
    renamed = names_of(txn, [id_ for id_ in names if id_ < txn.state.next_identity_id])
    rows = {id_: (id_, name, row_digest(id_, name)) for id_, name in names.items()}
    for id_ in renamed:
        txn.execute(identities.update().where(identities.c.id == id_).values(rows.pop(id_)))
    txn.insert(identities, list(rows.values()))
    txn.state.next_identity_id = max(txn.state.next_identity_id, max(names, default=0) + 1)
    txn.log(Operation.NAME, names)


def empty_among(txn: Transaction, ids: Collection[int]) -> set[int]:
    """Return those of the identities that have no samples."""
    if not ids:  # Most writes have none, and the statement is slow to make.
        return set()
    query = sa.select(identities.c.id).where(
        ~sa.exists().where(samples.c.identity_id == identities.c.id)
    )
    return {id_ for (id_,) in txn.select_in(query, identities.c.id, ids)}


def delete(txn: Transaction, ids: Collection[int]) -> None:
    txn.delete_in(identities.c.id, ids)

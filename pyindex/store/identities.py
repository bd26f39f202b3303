"""Identities, and the names that they had before. One exists for as long as it has a sample."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from pyindex.store.codec import row_digest
from pyindex.store.schema import aliases, identities, samples
from pyindex.store.transaction import Operation, Transaction


def ids_of(txn: Transaction, names: Collection[str]) -> dict[str, int]:
    query = sa.select(identities.c.name, identities.c.id)
    return dict(txn.select_in(query, identities.c.name, names))


def names_of(txn: Transaction, ids: Collection[int] | None = None) -> dict[int, str]:
    query = sa.select(identities.c.id, identities.c.name)
    if ids is None:
        return dict(txn.execute(query).all())
    return dict(txn.select_in(query, identities.c.id, ids))


def sample_counts(txn: Transaction) -> dict[str, int]:
    query = sa.select(identities.c.name, sa.func.count()).join(samples).group_by(identities.c.name)
    return dict(txn.execute(query).all())


def count(txn: Transaction) -> int:
    return int(txn.execute(sa.select(sa.func.count()).select_from(identities)).scalar_one())


def obtain(txn: Transaction, names: Iterable[str], follow_aliases: bool = False) -> dict[str, int]:
    """The ids of these names, with an identity made for each that is new."""
    wanted = dict.fromkeys(names)
    ids = ids_of(txn, wanted)
    if follow_aliases:
        ids |= dict(txn.select_in(sa.select(aliases), aliases.c.name, wanted))
    new = dict(enumerate((name for name in wanted if name not in ids), txn.state.next_identity_id))
    txn.state.next_identity_id += len(new)
    txn.insert(identities, [(id_, name, row_digest(id_, name)) for id_, name in new.items()])
    txn.log(Operation.NAME, new)
    return ids | {name: id_ for id_, name in new.items()}


def rename(txn: Transaction, id_: int, old: str, new: str) -> None:
    values = {"name": new, "checksum": row_digest(id_, new)}
    txn.execute(identities.update().where(identities.c.id == id_), values)
    _remember(txn, old, id_)
    txn.log(Operation.NAME, [id_])


def hand_over_names(txn: Transaction, id_: int, name: str, heir: int) -> None:
    txn.execute(aliases.update().where(aliases.c.identity_id == id_), {"identity_id": heir})
    _remember(txn, name, heir)


def drop_empty(txn: Transaction, ids: Collection[int]) -> int:
    has_samples = sa.exists().where(samples.c.identity_id == identities.c.id)
    return txn.delete_in(identities.c.id, ids, ~has_samples)


def _remember(txn: Transaction, name: str, id_: int) -> None:
    """A name's first heir keeps it: that is who a corpus meant, whoever bore the name since."""
    if not txn.select_in(sa.select(aliases), aliases.c.name, [name]):
        txn.insert(aliases, [(name, id_)])

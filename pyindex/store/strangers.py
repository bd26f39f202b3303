"""Strangers are samples of subjects who are not enrolled. `calibrate` stores their inputs here."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from pyindex.store.codec import digest, verified
from pyindex.store.schema import strangers
from pyindex.store.transaction import Operation, Transaction


def inputs(txn: Transaction) -> list[bytes]:
    rows = txn.execute(sa.select(strangers).order_by(strangers.c.id))
    what = f"{txn.name}: a stranger's input"
    return [verified(data, checksum, id_, what) for id_, checksum, data in rows]


def exist(txn: Transaction) -> bool:
    return txn.execute(sa.select(strangers.c.id).limit(1)).first() is not None


def replace(txn: Transaction, prepared: Sequence[bytes]) -> None:
    if txn.execute(strangers.delete()).rowcount:
        txn.log(Operation.REMOVAL)
        txn.require_erasure()
    txn.insert(strangers, [(i, digest(data, i), data) for i, data in enumerate(prepared, 1)])


def delete(txn: Transaction, prepared: Collection[bytes]) -> None:
    """Delete the strangers whose inputs are among these."""
    stored = inputs(txn) if prepared else []
    if len(kept := [data for data in stored if data not in prepared]) < len(stored):
        replace(txn, kept)

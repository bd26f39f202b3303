"""Fitted models, and each sample's descriptor under them."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from pyindex.arrays import Floats
from pyindex.store.codec import damaged, digest, row_digest, verified
from pyindex.store.samples import IS_LABELLED
from pyindex.store.schema import descriptors, members, mht_nodes, model_parts, models, samples
from pyindex.store.transaction import Operation, Transaction


class NodeRow(NamedTuple):
    node: int
    parent: int | None
    leaves: str
    sample_count: int
    accuracy: float | None
    tested: int
    wins: int
    losses: int
    basis: bytes

    @property
    def checksum(self) -> int:
        return digest(self.basis, row_digest(*self[:-1]))


class ModelRows(NamedTuple):
    recipe: str
    parts: dict[str, bytes]
    nodes: list[NodeRow]


class EncodedVectors(NamedTuple):
    vector: bytes
    reduced: bytes


def insert(txn: Transaction, id_: int, model: ModelRows) -> None:
    txn.insert(models, [(id_, model.recipe, row_digest(model.recipe))])
    for name, data in model.parts.items():
        put_part(txn, id_, name, data)
    txn.insert(mht_nodes, [(id_, *node[:-1], node.checksum, node.basis) for node in model.nodes])


def put_part(txn: Transaction, id_: int, name: str, data: bytes | None) -> None:
    txn.execute(
        model_parts.delete().where(model_parts.c.model_id == id_, model_parts.c.name == name)
    )
    if data is not None:
        txn.insert(model_parts, [(id_, name, digest(data), data)])


def get_part(txn: Transaction, id_: int, name: str) -> bytes | None:
    query = sa.select(model_parts).where(model_parts.c.model_id == id_, model_parts.c.name == name)
    part = txn.execute(query).first()
    return verified(part.data, part.checksum, 0, f"{txn.name}: the model") if part else None


def fingerprint(txn: Transaction, id_: int) -> tuple[int, ...]:
    """The model's number and its parts' checksums. Two databases can each have a model 1."""
    query = sa.select(model_parts.c.checksum).where(model_parts.c.model_id == id_)
    recipe = sa.select(models.c.checksum).where(models.c.id == id_)
    return id_, *sorted(checksum for (checksum,) in txn.tuples(query.union_all(recipe)))


def exists(txn: Transaction, id_: int) -> bool:
    return txn.execute(sa.select(models.c.id).where(models.c.id == id_)).first() is not None


def load(txn: Transaction, id_: int) -> ModelRows:
    what = f"{txn.name}: the model"
    head = txn.execute(sa.select(models).where(models.c.id == id_)).first()
    parts = txn.execute(sa.select(model_parts).where(model_parts.c.model_id == id_)).all()
    query = sa.select(mht_nodes.c.checksum, *mht_nodes.c[NodeRow._fields])
    stored = txn.execute(query.where(mht_nodes.c.model_id == id_).order_by(mht_nodes.c.node)).all()
    nodes = [NodeRow._make(row[1:]) for row in stored]
    if not head or head.checksum != row_digest(head.recipe):
        raise damaged(what)
    for node, row in zip(nodes, stored, strict=True):
        verified(node.basis, row.checksum, row_digest(*node[:-1]), what)
    return ModelRows(
        head.recipe, {p.name: verified(p.data, p.checksum, 0, what) for p in parts}, nodes
    )


def activate(txn: Transaction, id_: int | None) -> None:
    txn.state.model_id, txn.state.lease_model_id, txn.state.tuned_for = id_, None, 0
    txn.log(Operation.MODEL if id_ else Operation.EVERYTHING)


def drop_unused(txn: Transaction, after: int, limit: int) -> int | None:
    """Delete retired models, and their descriptors of `limit` samples with ids past `after`.

    Returns the id to go on from, or None when no such descriptor is left.
    """
    used = [id_ for id_ in (txn.state.model_id, txn.state.lease_model_id) if id_]
    txn.execute(models.delete().where(models.c.id.not_in(used)))
    unused = descriptors.c.model_id.not_in(used) & (descriptors.c.sample_id > after)
    query = sa.select(descriptors.c.sample_id).where(unused).order_by(descriptors.c.sample_id)
    ids: list[int] = txn.execute(query.limit(limit)).scalars().all()
    if ids:
        txn.execute(descriptors.delete().where(unused, descriptors.c.sample_id <= ids[-1]))
    return ids[-1] if len(ids) == limit else None


def insert_descriptors(txn: Transaction, model_id: int, rows: dict[int, EncodedVectors]) -> None:
    txn.insert(
        descriptors,
        [
            (id_, model_id, digest(vector, id_), digest(reduced, id_), vector, reduced)
            for id_, (vector, reduced) in rows.items()
        ],
    )


def described_count(txn: Transaction, model_id: int) -> int:
    query = sa.select(sa.func.count()).where(descriptors.c.model_id == model_id)
    return int(txn.execute(query).scalar_one())


def _undescribed(model_id: int) -> sa.Select[int, int]:
    described = sa.exists().where(
        descriptors.c.sample_id == members.c.sample_id, descriptors.c.model_id == model_id
    )
    return sa.select(members.c.position, members.c.sample_id).where(~described)


def undescribed_after(txn: Transaction, model_id: int, position: int, limit: int) -> dict[int, int]:
    """Return the ids of the next members that have no descriptor under a model, by position."""
    query = _undescribed(model_id).where(members.c.position > position)
    return dict(txn.tuples(query.order_by(members.c.position).limit(limit)))


def undescribed_among(txn: Transaction, model_id: int, ids: Collection[int]) -> list[int]:
    return sorted(id_ for _, id_ in txn.select_in(_undescribed(model_id), members.c.sample_id, ids))


def vectors(
    txn: Transaction, model_id: int, ids: Collection[int] | None
) -> Iterator[tuple[Sequence[int], Sequence[int], Sequence[str], Floats]]:
    """Batches of ids, identity ids, keys and vectors, for these samples or for all.

    Under the model in force a missing vector is damage. A later model may not have reached it yet.
    """
    ours = (descriptors.c.sample_id == samples.c.id) & (descriptors.c.model_id == model_id)
    query = (
        sa.select(
            *samples.c["id", "identity_id", "key"], *descriptors.c["vector", "vector_checksum"]
        )
        .join(descriptors, ours, isouter=model_id == txn.state.model_id)
        .where(IS_LABELLED)
    )
    some = None if ids is None else [sorted(txn.select_in(query, samples.c.id, ids))]
    for rows in filter(None, some or txn.stream(query, 10_000)):
        found, labels, keys, blobs, checksums = zip(*rows, strict=True)
        if set(map(type, blobs)) != {bytes} or tuple(map(digest, blobs, found)) != checksums:
            raise damaged(f"{txn.name}: a sample's vector")
        yield found, labels, keys, np.frombuffer(b"".join(blobs), "<f4").reshape(len(found), -1)


def reduced(txn: Transaction, model_id: int, ids: Collection[int]) -> dict[int, bytes]:
    query = sa.select(*descriptors.c["sample_id", "reduced", "reduced_checksum"])
    rows = txn.select_in(
        query.where(descriptors.c.model_id == model_id), descriptors.c.sample_id, ids
    )
    what = f"{txn.name}: a sample's descriptor"
    return {id_: verified(data, checksum, id_, what) for id_, data, checksum in rows}

"""The edits that can be undone, and the suggestions that a user has rejected.

An edit records names and not ids, since an identity goes with its last sample and may come back.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from pyindex.store.schema import edited_samples, edits, rejections
from pyindex.store.transaction import Operation, Transaction


class EditRow(NamedTuple):
    id: int
    time: int
    """Milliseconds since 1970, as is `undone`."""
    action: str
    identity: str | None
    previous: str | None
    """The name that a rename or a merge retired."""
    aliases: str | None = None
    """As JSON, the aliases that a merge moved."""
    undone: int | None = None


class EditedSample(NamedTuple):
    edit_id: int
    sample_id: int
    previous: str | None
    """The name of the identity that it had."""
    metadata_change: str | None = None
    """As JSON, its metadata before and after, if they changed."""


def insert(txn: Transaction, edit: EditRow, samples: Sequence[EditedSample]) -> None:
    txn.insert(edits, [edit])
    txn.insert(edited_samples, samples)
    txn.log(Operation.OTHER)


def newest(txn: Transaction, offset: int, limit: int | None, live: bool = False) -> list[EditRow]:
    """Return some edits, newest first. With `live`, those that were undone are left out."""
    query = sa.select(edits).order_by(edits.c.id.desc()).offset(offset or None).limit(limit)
    rows = txn.tuples(query.where(edits.c.undone.is_(None)) if live else query)
    return list(map(EditRow._make, rows))


def get(txn: Transaction, id_: int) -> EditRow | None:
    return next(map(EditRow._make, txn.select_in(sa.select(edits), edits.c.id, [id_])), None)


def samples_of(txn: Transaction, edit_ids: Collection[int]) -> list[EditedSample]:
    rows = txn.select_in(sa.select(edited_samples), edited_samples.c.edit_id, edit_ids)
    return sorted(map(EditedSample._make, rows))


def first_overtaking(txn: Transaction, edit: EditRow, names: Collection[str]) -> EditRow | None:
    """Return the first later edit in force that shares a sample, or retires one of `names`."""
    theirs = sa.select(edited_samples.c.sample_id).where(edited_samples.c.edit_id == edit.id)
    sharing = sa.select(edited_samples.c.edit_id).where(edited_samples.c.sample_id.in_(theirs))
    query = sa.select(edits).where(
        edits.c.id > edit.id,
        edits.c.undone.is_(None),
        edits.c.action != "reject",
        edits.c.id.in_(sharing) | edits.c.previous.in_(names),
    )
    return next(map(EditRow._make, txn.tuples(query.order_by(edits.c.id).limit(1))), None)


def mark_undone(txn: Transaction, id_: int, time: int) -> None:
    txn.execute(edits.update().where(edits.c.id == id_), {"undone": time})
    txn.log(Operation.OTHER)


def erase(txn: Transaction, names: set[str]) -> None:
    """Delete all mention of these identities, under any name that they have had."""
    retiring = sa.select(*edits.c["previous", "identity", "undone", "action"])
    links = txn.tuples(retiring.where(edits.c.previous.is_not(None)))
    while (
        more := {
            *(old for old, new, undone, _ in links if new in names and not undone),
            *(
                new
                for old, new, undone, action in links
                if old in names and undone and action == "rename"
            ),
        }
        - names
    ):
        names = names | more
    txn.delete_in(edits.c.identity, names)
    txn.delete_in(edits.c.previous, names)
    txn.delete_in(edited_samples.c.previous, names)


def drop_empty(txn: Transaction) -> None:
    """Delete the edits whose samples have all been removed."""
    has_samples = sa.exists().where(edited_samples.c.edit_id == edits.c.id)
    txn.execute(edits.delete().where(edits.c.action != "rename", ~has_samples))


def rejected(txn: Transaction, sample_ids: Collection[int]) -> dict[int, set[int]]:
    """Return the ids of the identities that each of these samples is known not to be."""
    found: dict[int, set[int]] = defaultdict(set)
    for sample, identity in txn.select_in(
        sa.select(rejections), rejections.c.sample_id, sample_ids
    ):
        found[sample].add(identity)
    return found


def reject(txn: Transaction, pairs: Collection[tuple[int, int]]) -> None:
    """Record pairs of a sample's id and an identity's."""
    known = rejected(txn, {sample for sample, _ in pairs})
    txn.insert(rejections, [pair for pair in set(pairs) if pair[1] not in known[pair[0]]])


def withdraw_rejections(txn: Transaction, sample_ids: Collection[int], identity_id: int) -> None:
    txn.delete_in(rejections.c.sample_id, sample_ids, rejections.c.identity_id == identity_id)


def copy_rejections(txn: Transaction, old_id: int, new_id: int) -> None:
    query = sa.select(rejections.c.sample_id).where(rejections.c.identity_id == old_id)
    reject(txn, [(sample_id, new_id) for (sample_id,) in txn.tuples(query)])

"""Finding, correcting and removing the samples and identities that an index has."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyindex.errors import ConflictError, NotFoundError
from pyindex.ingest.plan import Listing, label_digest
from pyindex.models import calibrating
from pyindex.readers.reader import ErrorContext
from pyindex.readers.samples import clean_text, metadata_json
from pyindex.results import StoredSample
from pyindex.store import corpora, identities, samples
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction


def identity_id(txn: Transaction, name: str) -> int:
    name = clean_text(name, "identity")
    ids = identities.ids_of(txn, [name])
    if not ids:
        raise NotFoundError(f"identity {name!r}: {txn.name} has no such identity.")
    return ids[name]


def rows_of_identities(txn: Transaction, names: Iterable[str]) -> list[SampleRow]:
    return samples.find(txn, "identity_id", {identity_id(txn, name) for name in names})


def rows_of_keys(txn: Transaction, keys: Iterable[str]) -> list[SampleRow]:
    wanted = {clean_text(key, "key") for key in keys}
    rows = samples.find(txn, "key", wanted)
    if missing := wanted - {row.key for row in rows}:
        raise NotFoundError(f"key {min(missing)!r}: {txn.name} has no such sample.")
    return rows


def stored_samples(txn: Transaction, rows: Sequence[SampleRow]) -> list[StoredSample]:
    names = identities.names_of(txn, {row.identity_id for row in rows})
    places: dict[int | None, str] = {row.id: row.location for row in corpora.everything(txn)}
    return [
        StoredSample(
            row.key,
            names[row.identity_id],
            row.group,
            json.loads(row.metadata or "{}"),
            places.get(row.corpus_id),
        )
        for row in rows
    ]


def remove(txn: Transaction, rows: Sequence[SampleRow]) -> list[str]:
    calibrating.forget_strangers_among(txn, rows)
    samples.delete(txn, rows)
    samples.tidy_after(txn, rows)
    return [row.key for row in rows]


def rename(txn: Transaction, old: str, new: str) -> None:
    id_, new = identity_id(txn, old), clean_text(new, "identity")
    if identities.ids_of(txn, [new]).get(new, id_) != id_:
        raise ConflictError(f"identity {new!r}: it already exists. Use `merge` to join the two.")
    _leave_aliases(txn, clean_text(old, "identity"), samples.find(txn, "identity_id", [id_]), id_)
    corpora.drop_aliases(txn, [new])
    identities.rename(txn, id_, new)


def merge(txn: Transaction, name: str, into: str) -> None:
    rows, successor = rows_of_identities(txn, [name]), identity_id(txn, into)
    if rows[0].identity_id == successor:
        raise ConflictError(f"identity {name!r}: it cannot be merged into itself.")
    corpora.move_aliases(txn, rows[0].identity_id, successor)
    _leave_aliases(txn, clean_text(name, "identity"), rows, successor)
    samples.update(txn, [(row, row._replace(identity_id=successor)) for row in rows])
    samples.tidy_after(txn, rows)


def update(
    txn: Transaction, key: str, identity: str | None, metadata: Mapping[str, Any] | None
) -> None:
    (old,) = (new,) = rows_of_keys(txn, [key])
    if identity is not None:
        new = new._replace(identity_id=_obtain(txn, clean_text(identity, "identity")))
    if metadata is not None:
        with ErrorContext(None, f"key {key!r}"):
            new = new._replace(metadata=metadata_json(metadata))
    samples.update(txn, [(old, new)])
    samples.tidy_after(txn, [old])


def _obtain(txn: Transaction, name: str) -> int:
    """The id of the identity with this name, made if need be. A name in use is no one's alias."""
    if ids := identities.ids_of(txn, [name]):
        return ids[name]
    id_ = txn.state.next_identity_id
    identities.insert(txn, {id_: name})
    corpora.drop_aliases(txn, [name])
    return id_


def _leave_aliases(txn: Transaction, name: str, rows: Sequence[SampleRow], successor: int) -> None:
    """Each corpus that lists one of these samples under a retired name keeps it as an alias."""
    digest = label_digest(name)
    users = {r.corpus_id for r in rows if r.corpus_id and Listing.stored_in(r).identity == digest}
    for corpus_id in users:
        corpora.add_alias(txn, corpus_id, name, successor)

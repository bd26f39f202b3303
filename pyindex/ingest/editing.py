"""Finding, correcting and removing the samples and identities that an index has."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from pyindex.errors import ConflictError, NotFoundError
from pyindex.ingest import origins
from pyindex.ingest.plan import Listing, label_digest
from pyindex.models import calibrating
from pyindex.readers.samples import clean_text
from pyindex.results import StoredSample
from pyindex.store import corpora, history, identities, samples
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
    names = identities.names_of(txn, {row.identity_id or 0 for row in rows})
    places: dict[int | None, str] = {row.id: row.location for row in corpora.everything(txn)}
    return [
        StoredSample(
            row.key,
            names.get(row.identity_id or 0),
            row.group,
            json.loads(row.metadata) if row.metadata else {},
            places.get(row.corpus_id),
            source=_source(row, places.get(row.corpus_id)),
            box=tuple(json.loads(row.box)) if row.box else None,
            time=None if row.time is None else row.time / 1000,
            taken=datetime.fromisoformat(row.taken) if row.taken else None,
            added=None if row.added is None else origins.as_datetime(row.added),
        )
        for row in rows
    ]


def _source(row: SampleRow, corpus: str | None) -> str | None:
    """A sample from before format 0003 has only the path that its corpus listed."""
    if row.source or not (corpus and row.listing):
        return row.source and origins.full_path(row.source, corpus)
    folder = Path(corpus).parent if corpus.lower().endswith((".csv", ".tsv")) else Path(corpus)
    return str(folder / re.sub(r"#[-\d.,]+$", "", Listing.stored_in(row).path))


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


def merge(txn: Transaction, rows: Sequence[SampleRow], name: str, successor: int) -> None:
    """Give all the `rows` of the identity called `name` to another."""
    if (old_id := identity_id(txn, name)) == successor:
        raise ConflictError(f"identity {name!r}: it cannot be merged into itself.")
    corpora.move_aliases(txn, old_id, successor)
    history.copy_rejections(txn, old_id, successor)
    _leave_aliases(txn, name, rows, successor)
    samples.update(txn, [(row, row._replace(identity_id=successor)) for row in rows])
    samples.tidy_after(txn, rows)


def obtain(txn: Transaction, name: str) -> int:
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
